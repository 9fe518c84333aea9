"""Parses PTX into functions, scopes and statements. It knows no instruction."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple, Union

from triton_matrix_probe.emulator.errors import CannotEmulate


class Address(NamedTuple):
    """`[base + offset]`, or `[base, {coordinates}]`."""

    base: str
    offset: int
    coordinates: list[str]


Operand = Union[str, list[str], Address]


class Statement(NamedTuple):
    opcode: str  # with its modifiers
    operands: list[Operand]
    guard: str = ""  # a predicate, perhaps after "!"
    source: str = ""  # "file:line" of the code that it was compiled from


class Label(NamedTuple):
    name: str


class Variable(NamedTuple):
    space: str
    type: str
    name: str
    elements: int = 1
    alignment: int = 0
    numbered: int = 0  # `%r<9>` declares %r0 to %r8
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scope:
    items: list[Statement | Label | Variable | Scope]


@dataclass(frozen=True)
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    body: Scope
    cluster: tuple[int, int, int] | None


@dataclass(frozen=True)
class Module:
    variables: list[Variable]
    functions: dict[str, Function]
    version: tuple[int, ...]  # of the PTX ISA


_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)".*', re.MULTILINE)
_VERSION = re.compile(r"\.version\s+(\d+)\.(\d+)")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TOP_LEVEL = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?"
    r"(?P<directives>[^{;]*)(?P<opening>[{;])|(?P<variable>\.(?:global|shared|const)\s[^;]*);"
)
_ITEM = re.compile(
    r"\s*(?:(?P<brace>[{}])|\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)[^\n]*|(?P<label>[\w$%]+)\s*:(?!:)"
    r"|(?:@\s*(?P<negation>!?)\s*(?P<guard>[\w$%]+)\s+)?(?P<opcode>[\w.:]+)(?P<rest>[^;]*);|;)"
)
_OPERAND = re.compile(r"[{(]([^})]*)[})]|\[([^\]]*)\]|([^,]+)")
_DECLARATION = re.compile(r"\.(\w+)((?:\s*\.\w+(?:\s+\d+)?)+)\s+([^=]+)(?:=(.*))?", re.DOTALL)
_NAME = re.compile(r"([\w$%]+)\s*(?:<(\d+)>|\[(\d*)\])?")
_SPACES = (".reg", ".param", ".local", ".shared")


def parse(ptx: str) -> Module:
    files = dict(_FILE.findall(ptx))
    text = _COMMENT.sub("", _FILE.sub("", ptx)).partition(".section")[0]
    version = _VERSION.search(text)
    module, position = Module([], {}, tuple(map(int, version.groups())) if version else ()), 0
    while found := _TOP_LEVEL.search(text, position):
        position = found.end()
        if found["variable"]:
            module.variables.extend(_variables(found["variable"]))
        elif found["opening"] == "{":
            body, position = _body(text, position, files)
            results, parameters = _parameters(found["results"]), _parameters(found["parameters"])
            name, cluster = found["name"], _cluster(found["directives"])
            module.functions[name] = Function(name, found["kind"] == "entry", results, parameters, body, cluster)
    return module


def integer(text: str) -> int:
    digits = text.rstrip("U")
    return int(digits, 8) if digits[0] == "0" and digits.isdigit() else int(digits, 0)


def _cluster(directives: str) -> tuple[int, int, int] | None:
    found = re.search(r"\.reqnctapercluster\s+([\d,\s]+)", directives)
    if not found:
        return None
    x, y, z, *_ = *map(int, found[1].split(",")), 1, 1
    return x, y, z


def _body(text: str, position: int, files: dict[str, str]) -> tuple[Scope, int]:
    scopes, source = [Scope([])], ""
    while found := _ITEM.match(text, position):
        position = found.end()
        brace, file, line, label, negation, guard, opcode, rest = found.groups("")
        if opcode and opcode.startswith(_SPACES):
            scopes[-1].items.extend(_variables(opcode + rest))
        elif opcode and opcode != ".pragma":
            scopes[-1].items.append(Statement(opcode, _operands(rest), negation + guard, source))
        elif file:
            source = f"{files.get(file, '?')}:{line}"
        elif label:
            scopes[-1].items.append(Label(label))
        elif brace == "{":
            scopes.append(Scope([]))
        elif brace == "}":
            closed = scopes.pop()
            if not scopes:
                return closed, position
            scopes[-1].items.append(closed)
    raise CannotEmulate(f"the emulator cannot parse this PTX: {text[position : position + 80].strip()!r}")


def _operands(text: str) -> list[Operand]:
    operands: list[Operand] = []
    for listed, address, plain in _OPERAND.findall("".join(text.split())):
        if plain:
            operands.append(plain)
        elif address:
            place, _, coordinates = address.partition(",")
            base, _, offset = place.partition("+")
            operands.append(Address(base, integer(offset or "0"), _names(coordinates.strip("{}"))))
        else:
            operands.append(_names(listed))
    return operands


def _names(text: str) -> list[str]:
    return text.split(",") if text else []


def _parameters(text: str | None) -> list[Variable]:
    return [variable for part in (text or "").split(",") if part.strip() for variable in _variables(part)]


def _variables(text: str) -> list[Variable]:
    found = _DECLARATION.match(text.strip())
    type = re.search(r"\.(pred|[bsuf]\d+(?:x2)?)\b", found[2]) if found else None
    if not found or not type or re.search(r"\.v\d", found[2]):
        raise CannotEmulate(f"the emulator lacks the declaration {text.strip()[:80]!r}")
    space, qualifiers, names, values = found.groups()
    # After `.ptr`, an alignment is that of what the parameter points to.
    aligned = re.search(r"\.align\s+(\d+)", qualifiers.partition(".ptr")[0])
    alignment = int(aligned[1]) if aligned else 0
    initial = tuple(re.findall(r"[^\s,{}]+", values or ""))
    return [
        Variable(space, type[1], name[1], _elements(name[3], initial), alignment, int(name[2] or 0), initial)
        for name in _NAME.finditer(names)
    ]


def _elements(extent: str | None, initial: tuple[str, ...]) -> int:
    return 1 if extent is None else int(extent or len(initial))
