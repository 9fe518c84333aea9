"""What a test's other processes, and the tools that it ran, mean for its result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_matrix_probe.contract.failures import one_line, result_of
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.contract.records import Kernel, Result
from triton_matrix_probe.contract.tiers import Tier
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.runner import library_warnings
from triton_matrix_probe.runner.journal import MAY_MISS_A_FILE, Journal, Note

_BAD_FORK = "Cannot re-initialize CUDA in forked subprocess"


class Children:
    def __init__(self, orders: Orders) -> None:
        self._journal = Journal(orders.scratch)
        self._lasting: dict[str, Note] = {}  # by the file or folder whose import it casts doubt on
        self._stashed: list[Note] = []

    def hear(self) -> list[Note]:
        """The new notes. Their facts and warnings become this process's own."""
        notes = self._journal.take()
        self._stashed += [note for note in notes if note.stashed]
        for note in notes:
            for fact in note.facts:
                device.fact(fact)
            for warning in note.warnings:
                library_warnings.add(warning)
        return notes

    def hear_import(self, path: str) -> list[Note]:
        """An import that may have gone another way than on a real GPU takes all the tests under `path` with it."""
        notes = self.hear()
        for note in notes:
            if note.undecidable:
                self._lasting.setdefault(path, Note(undecidable=note.undecidable))
        return notes

    def hear_test(self, file: Path) -> list[Note]:
        lasting = [note for path, note in self._lasting.items() if not path or file.is_relative_to(path)]
        return [*self.hear(), *lasting, *self._stashed]


def kernels_in(notes: Sequence[Note]) -> list[Kernel]:
    """A kernel that was compiled and then launched is listed once, with the outcome of its launch."""
    launched = {kernel.id: kernel for note in notes for kernel in note.launched}
    compiled = {kernel.id: kernel for note in notes for kernel in note.compiled}
    taken = set(map(_specialisation, launched.values()))
    return [*launched.values(), *(kernel for kernel in compiled.values() if _specialisation(kernel) not in taken)]


def judge(result: Result, notes: Sequence[Note], tier: Tier, about_a_kernel: bool) -> Result:
    """`about_a_kernel` says whether the test's own process failed on one."""
    if result.status in ("not-run", "unsupported"):
        return result
    if undecidable := next((note.undecidable for note in notes if note.undecidable), ""):
        return _inconclusive(result, undecidable)
    if fatal := next((note.fatal for note in notes if note.fatal), None):
        return _with_cause(result, result_of(fatal))
    if about_a_kernel:
        return result
    uncaught = [note.uncaught for note in notes if note.uncaught] if result.status == "fail" else []
    if telling := next((each for each in uncaught if each.kind != "error"), None):
        return _with_cause(result, telling)
    is_bad_fork = result.status == "fail" and any(_BAD_FORK in each.message + each.log for each in [result, *uncaught])
    if tier.needs_device and is_bad_fork:
        return _inconclusive(result, "it uses the GPU after a fork, and CUDA is started before the first test")
    if tier.runs_on_target:  # a child that was out of reach still had the GPU
        return result
    if unseen := next((note.unseen for note in notes if note.unseen), ""):
        return _inconclusive(result, unseen)
    if result.status == "fail" and not uncaught and (doubt := _doubt_about_failure(result, notes, tier)):
        return _inconclusive(result, doubt)
    return result


def _doubt_about_failure(result: Result, notes: Sequence[Note], tier: Tier) -> str:
    if not tier.computes_values and any(note.launches for note in notes):
        return "it may have failed on a child process's values, which no kernel computed"
    said = f"{result.message}\n{result.log}"
    if any(note.stashed and re.search(rf"(?<!\w){re.escape(note.stashed)}(?!\w)", said) for note in notes):
        return MAY_MISS_A_FILE
    return next((note.unreliable for note in notes if note.unreliable), "")


def _inconclusive(result: Result, reason: str) -> Result:
    return replace(result, status="inconclusive", kind=None, message=one_line(reason))


def _with_cause(result: Result, cause: Result) -> Result:
    log, location = result.log or cause.log, cause.location or result.location
    return replace(result, status=cause.status, kind=cause.kind, message=cause.message, log=log, location=location)


def _specialisation(kernel: Kernel) -> str:
    return repr((kernel.file, kernel.name, kernel.signature, kernel.config))
