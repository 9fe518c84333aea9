"""Gives a worker all of a kernel's line information, in a form that does not change when the kernel is moved.

Files and lines are numbered as they first appear. Which operations share a line or a file, their columns, their names
and the calls that they were inlined from all stay as they are, so the compiler has the same work to do with them. What
it then says of a line is translated back.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from triton_matrix_probe.compiler import places
from triton_matrix_probe.contract.failures import Failure

_FILE = "kernel_file"
# Between two numbers. LLVM gives each further line of inline assembly the line after its call's.
_STEP = 1000
_IN_IR = re.compile(r'\("([^"]*)":([1-9]\d*):')  # Line 0 means "none" to LLVM, and stays.
_IN_A_LOG = re.compile(rf'{_FILE}\d+("?):(\d+)')
_DIAGNOSTIC = re.compile(r'^(?:loc\(.*?")?([^\n"]+?)"?:(\d+):\d+.*?: (?:error|note): ', re.MULTILINE)
_PTX_FILE = re.compile(rf'"[^"\n]*({_FILE}\d+)"')
_PTX_LINE = re.compile(r"((?:\.loc|inlined_at)\s+\d+\s+)(\d+)")
_PTXAS_ERROR = re.compile(r"^ptxas.*, line (\d+); (?:error|fatal)", re.MULTILINE)
_PTX_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+([1-9]\d*)\s+(\d+)")


@dataclass
class Numbering:
    files: dict[str, str] = field(default_factory=dict)  # the stand-in for each path
    lines: dict[tuple[str, int], int] = field(default_factory=dict)  # the number for each path and line

    @classmethod
    def of(cls, lines: Iterable[tuple[str, int]]) -> Numbering:
        """With these as its first."""
        numbering = cls()
        for path, line in lines:
            numbering._stand_in(path)
            numbering._line_number(path, line)
        return numbering

    def apply(self, ir: str) -> str:
        """Extends the numbering by what is new in this text. Nothing may be restored until the last has been seen."""
        return _IN_IR.sub(self._number, ir)

    def restore_failure(self, failure: Failure, root: str) -> Failure:
        return replace(failure, log=self.restore(failure.log, root))

    def restore(self, text: str, root: str) -> str:
        def restore(found: re.Match[str]) -> str:
            path, line = self._place(int(found[2]))
            return f"{places.short(path, root)}{found[1]}:{line}"

        return _IN_A_LOG.sub(restore, text)

    def restore_ptx(self, ptx: str, root: str) -> str:
        """Its `.file` and `.loc` directives then name the real source."""
        if not self.lines:
            return ptx
        paths = {name: places.short(path, root) for path, name in self.files.items()}
        ptx = _PTX_FILE.sub(lambda found: f'"{paths[found[1]]}"', ptx)
        return _PTX_LINE.sub(lambda found: f"{found[1]}{self._place(int(found[2]))[1]}", ptx)

    def _number(self, found: re.Match[str]) -> str:
        return f'("{self._stand_in(found[1])}":{self._line_number(found[1], int(found[2]))}:'

    def _stand_in(self, path: str) -> str:
        return self.files.setdefault(path, f"{_FILE}{len(self.files)}")

    def _line_number(self, path: str, line: int) -> int:
        return self.lines.setdefault((path, line), (len(self.lines) + 1) * _STEP)

    def _place(self, number: int) -> tuple[str, int]:
        further = number % _STEP
        path, line = self._places.get(number - further, (_FILE, 0))
        return path, line + further

    @functools.cached_property
    def _places(self) -> dict[int, tuple[str, int]]:
        return {number: place for place, number in self.lines.items()}


def behind_ptxas_error(error: str, ptx: str) -> str:
    """`ptxas` names a line of the PTX. This names the source of that line, as MLIR would, or is empty."""
    if not (refused := _PTXAS_ERROR.search(error)):
        return ""
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx))
    before = reversed(ptx.split("\n")[: int(refused[1])])
    nearest: list[tuple[str, str, str]] = next(filter(None, map(_PTX_PLACE.findall, before)), [])
    return "".join(f"{files.get(file)}:{line}:{column}: note: compiled from here\n" for file, line, column in nearest)


def blamed_in(log: str, root: str) -> list[tuple[str, int]]:
    """The files and lines at which a compiler's log reports an error, and the calls that led there."""
    return [(places.short(path, root), int(line)) for path, line in _DIAGNOSTIC.findall(log)]
