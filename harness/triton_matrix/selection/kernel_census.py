"""Lists the `triton.jit` functions that a run could have reached, whether or not any test imports them.

Sources are scanned and not parsed, which is many times faster, and works for any Python's syntax.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache, cached_property
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import imports, suite_version

# Code in these is no part of what a project's users install.
_NOT_LIBRARY = re.compile(r"tests?|benchmarks?|examples?|tutorials?|docs?|scripts|build|third_party|3rdparty")
_PROBE = "triton_matrix_probe"  # its kernel is no part of a suite, not even of the bundled one
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
_TOOLCHAIN = ("torch", "triton")

_STRING_OR_COMMENT = re.compile(r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*''')
_ALIAS = re.compile(r"\b(triton[\w.]*|gluon|jit)\s+as\s+(\w+)")
_IMPORTS_JIT = re.compile(r"\bfrom\s+triton[\w.]*\s+import\s+(?:\([^)]*|[^\n]*)(?:\bjit\b|\*)")
_DECORATOR_OR_DEF = re.compile(r"^[ \t]*(?:@[ \t]*([\w.]+)|def[ \t]+(\w+))", re.MULTILINE)
# As in `triton.jit(add)` and `triton.jit(debug=True)(add)`.
_CALL_ON_A_NAME = re.compile(r"(?<![\w.])([\w.]+)(?:\([^()]*\))?\(\s*(?:fn\s*=\s*)?(\w+)\s*[,)]")

Listing = dict[str, list[str]]  # names by file, which is spelt as in `Kernel.file`


@dataclass(frozen=True)
class Census:
    library: Listing = field(default_factory=dict)
    tests: Listing = field(default_factory=dict)  # only where there is no library


class CensusTaker:
    """It reads each file once for all the cells of a command."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._names_in = cache(lambda file: jit_functions(imports.read(file).decode(errors="replace")))

    def take(self, launched: Iterable[str], import_path: Sequence[str]) -> Census:
        """`launched` has the file of each kernel that a cell met."""
        root, files = self._plan.root, sorted(set(launched))
        own = (file for file in self._sources if file.is_relative_to(root) and _is_library(file.relative_to(root)))
        if library := self._listing(own, root):
            return Census(library)
        for top, base in {found for file in files for found in _installed(file, root, import_path)}:
            sources = sorted(top.rglob("*.py")) if top.is_dir() else [top]
            library |= self._listing((file for file in sources if _is_library(file.relative_to(top.parent))), base)
        if library:
            return Census(dict(sorted(library.items())))
        named = [Path(os.path.normpath(root / path.partition("::")[0])) for path in self._plan.paths] or [root]
        met = {Path(os.path.normpath(root / file)) for file in files}
        tests = (file for file in self._sources if file in met or any(map(file.is_relative_to, named)))
        return Census(tests=self._listing(tests, root))

    @cached_property
    def _sources(self) -> list[Path]:
        return sorted(Path(file) for file in suite_version.files_of(self._plan)[0] if file.endswith(".py"))

    def _listing(self, files: Iterable[Path], base: Path) -> Listing:
        return {_name_of(file, base): names for file in files if (names := self._names_in(file))}


def jit_functions(source: str) -> list[str]:
    r"""
    >>> jit_functions("import triton as t\n@t.jit()\ndef a(): '''\n@t.jit\ndef b(): pass'''\n@numba.jit\ndef c(): pass")
    ['a']
    """
    if "jit" not in source or "triton" not in source:
        return []
    code = _STRING_OR_COMMENT.sub('""', source)
    spellings = _spellings_of_jit(code)

    def means_jit(spelling: str) -> bool:
        return spelling in spellings or (spelling.startswith("triton.") and spelling.endswith(".jit"))

    given_to_jit = {name for function, name in _CALL_ON_A_NAME.findall(code) if means_jit(function)}
    names, is_jit = [], False
    for decorator, name in _DECORATOR_OR_DEF.findall(code):
        if name and (is_jit or name in given_to_jit):
            names.append(name)
        is_jit = not name and (is_jit or means_jit(decorator))
    return sorted(set(names))


def _spellings_of_jit(code: str) -> set[str]:
    aliases = _ALIAS.findall(code)
    spellings = {"gluon.jit", *(f"{alias}.jit" for name, alias in aliases if name != "jit")}
    if _IMPORTS_JIT.search(code):
        spellings |= {alias for name, alias in aliases if name == "jit"} or {"jit"}
    return spellings


def _name_of(file: Path, base: Path) -> str:
    """The project itself may lie among the installed packages, as the bundled suite does."""
    installed = re.split("/(?:site|dist)-packages/", str(file))
    return installed[-1] if len(installed) > 1 else os.path.relpath(file, base)


def _is_library(path: Path) -> bool:
    is_test = any(fnmatch(path.name, pattern) for pattern in _TEST_FILES)
    return not is_test and _PROBE not in path.parts and not any(map(_NOT_LIBRARY.fullmatch, path.parts[:-1]))


def _installed(file: str, root: Path, import_path: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """The package or module outside the project that holds `file`, with the folder from which its files are named.

    A file that was generated while the tests ran is in no package and on no path, and so yields nothing.
    """
    folders = [Path(os.path.normpath(root / entry)) for entry in import_path]
    if file.startswith("../"):
        top = Path(os.path.normpath(root / file))
        while (top.parent / "__init__.py").is_file():
            top = top.parent
        if (top.is_dir() or top.parent in folders) and top.name not in _TOOLCHAIN:
            yield top, root
    elif not (root / file).exists() and Path(file).parts[0] not in _TOOLCHAIN:
        yield from ((folder / Path(file).parts[0], folder) for folder in folders if (folder / file).is_file())
