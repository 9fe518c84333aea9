"""Reads Triton IR in MLIR's generic form, where every operation has the same syntax."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_OPERATION = re.compile(r'(?:(%[^ :]+)(?::(\d+))? = )?"([^"]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_LABEL = re.compile(r"\^\w+")
_ARGUMENT = re.compile(r"(?:\(|, )(%[^ :]+): ")
_TENSOR = re.compile(r"((?:\d+x)*)(.+)")
_LOCATION = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    element: str  # As MLIR spells it ("i32", "bf16"), or "ptr" for pointers and descriptors.
    pointee: Type | None = None

    @property
    def is_block_pointer(self) -> bool:
        return self.pointee is not None and bool(self.pointee.shape)


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    regions: list[list[Block]] = field(default_factory=list)
    attributes: str = ""
    operand_types: tuple[Type, ...] = ()
    result_types: tuple[Type, ...] = ()
    location: str = ""

    def text(self, attribute: str, default: str | None = None) -> str:
        found = re.search(rf'[{{ ]{attribute} = (?:"([^"]*)"|array<\w+:?([^>]*)>|([^,}}]+))', self.attributes)
        if found:
            return found[1] or found[2] or found[3] or ""
        if default is None:
            raise LookupError(f"{self.name} has no attribute {attribute}")
        return default

    def number(self, attribute: str, default: int | None = None) -> int:
        return int(self.text(attribute, None if default is None else str(default)).split(" : ")[0])

    def numbers(self, attribute: str) -> list[int]:
        return [int(word) for word in self.text(attribute, "").split(",") if word]

    def flag(self, attribute: str) -> bool:
        return self.text(attribute, "false") == "true"

    def walk(self) -> Iterator[Operation]:
        """This operation and all those nested in it."""
        yield self
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield from operation.walk()


def parse(text: str) -> Operation:
    """The module's operation."""
    top = Block()
    block = top
    enclosing: list[Block] = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith("^"):  # a block's label and arguments
            if block.label or block.operations:
                block = Block()
                enclosing[-1].operations[-1].regions[-1].append(block)
            block.label = _LABEL.findall(line)[0]
            block.arguments = _ARGUMENT.findall(line)
        elif line == "}, {":  # the operation's next region
            block = Block()
            enclosing[-1].operations[-1].regions.append([block])
        elif line.startswith("})"):  # the end of its last region
            block = enclosing.pop()
            _read_tail(block.operations[-1], line[2:])
        elif found := _OPERATION.match(line):
            result, count, name, operands, successors, tail = found.groups("")
            # `%0:2 = ` defines `%0#0` and `%0#1`.
            results = [f"{result}#{index}" for index in range(int(count))] if count else _split(result)
            operation = Operation(name, results, _split(operands), _split(successors))
            block.operations.append(operation)
            if tail.endswith("({"):  # the start of its first region
                enclosing.append(block)
                block = Block()
                operation.attributes, operation.regions = tail, [[block]]
            else:
                _read_tail(operation, tail)
        elif line and not line.startswith("#"):
            raise ValueError(f"unreadable line of Triton IR: {line[:200]}")
    return top.operations[0]


def functions(module: Operation) -> list[Operation]:
    """The module's functions that have a body."""
    members = module.regions[0][0].operations
    return [member for member in members if member.name == "tt.func" and member.regions[0][0].operations]


def entry(module: Operation) -> Operation:
    """The kernel itself. Any other function is one that it calls, and that was not inlined."""
    return next(each for each in functions(module) if each.text("sym_visibility", "public") == "public")


def parameter_types(function: Operation) -> tuple[Type, ...]:
    return _types(re.findall(r"function_type = (\(.*?\)) -> ", function.attributes)[0])


def source_line(text: str, location: str) -> str:
    """`file:line` for an operation's location. In an inlined call that is the line within the callee."""
    aliases = dict(_LOCATION.findall(text))
    while alias := re.search(r"#loc\d*", location):
        location = aliases.get(alias[0], "")
    found = re.search(r'"([^"]+)":(\d+)', location)
    return f"{found[1]}:{found[2]}" if found else "an unknown line"


def _read_tail(operation: Operation, tail: str) -> None:
    attributes, _, rest = tail.rpartition(" : (")
    signature, _, operation.location = rest.partition(" loc(")
    operands, _, results = signature.partition(" -> ")
    operation.attributes += attributes
    operation.operand_types, operation.result_types = _types("(" + operands), _types(results)


@functools.lru_cache(maxsize=4096)
def _types(text: str) -> tuple[Type, ...]:
    return tuple(_type(word) for word in _split(text.strip("()")))


def _type(text: str) -> Type:
    kind, _, rest = text.partition("<")
    if not rest:
        dimensions, element = _TENSOR.findall(text)[0]
        return Type(tuple(int(size) for size in dimensions.split("x")[:-1]), element)
    inner = _type(_split(rest[:-1])[0])
    if kind == "tensor":
        return inner
    # In `tensor<16x!tt.ptr<f32>>`, the dimensions come before the pointer.
    return Type(_type(kind).shape, "ptr", inner)


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside angle brackets."""
    words: list[str] = []
    for piece in text.split(", ") if text else ():
        if words and words[-1].count("<") > words[-1].count(">"):
            words[-1] += ", " + piece
        else:
            words.append(piece)
    return words
