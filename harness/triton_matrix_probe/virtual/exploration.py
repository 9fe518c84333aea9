"""Runs a test again with other guesses, and says when its outcome rests on them."""

from __future__ import annotations

import random
import re
import sys
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton

from triton_matrix_probe.virtual import arithmetic, dataflow, guesses, internals, marks, source
from triton_matrix_probe.virtual.guesses import Attempt, Path, Site

MAX_ATTEMPTS = 8

# What torch, and extensions built for it, say when they find out that the GPU is not there.
_NEEDS_HARDWARE = re.compile(
    r"not linked with support for cuda|CUDA_ERROR_(NO_DEVICE|NOT_INIT)|Cannot access accelerator|without ATen_cuda"
    r"|attribute '_cuda_\w+|dummy base class|Unsupported dtype Half"
    r"|must be (on CUDA|a CUDA tensor)|\.is_cuda\(\) to be true"
)
_MISSING_EXCEPTION = re.compile(r"^DID NOT (RAISE|WARN)|^\w+ not (raised|triggered)")
_DEVICE_ERRORS = re.compile(r"\b(RuntimeError|AcceleratorError|(Base)?Exception)\b")
Choices = dict[Site, int]


@dataclass(frozen=True)
class _Outcome:
    attempt: Attempt
    failure: Any  # what tells one failure from another; None for a pass
    by_triton: bool = False
    culprits: tuple[Site, ...] = ()  # guesses whose answers the failing line used
    awaited_exception: bool = False


class Exploration:
    """The attempts at one test. Only the last can be free of doubt, since only then is enough known."""

    def __init__(self, test_id: str) -> None:
        self._seed = zlib.crc32(test_id.encode())
        self._outcomes: list[_Outcome] = []
        self._next: Choices | None = {}
        self._confirming = False

    def begin(self) -> None:
        guesses.attempt = Attempt(choices=self._next or {})
        marks.state.captured = None
        random.seed(self._seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(self._seed)
        torch.default_generator.manual_seed(self._seed)
        arithmetic.gpu_generator.manual_seed(self._seed)

    def again(self, error: BaseException | None) -> bool:
        self._conclude(error)
        return self._next is not None

    def doubt(self, error: BaseException | None, expected_to_fail: bool) -> str:
        latest = self._conclude(error)
        if reason := _lack(latest.attempt, error):
            return reason
        if self._next is not None:
            return _blame_guess(error) if error else "values that no kernel computed steer this test"
        if any(each.awaited_exception for each in self._outcomes):
            return "whether the expected exception is raised depends on values that no kernel computed"
        if error is not None:
            return self._doubt_about_failure(latest, error)
        if expected_to_fail and (latest.attempt.guesses or latest.attempt.estimates):
            return "it is expected to fail, and may do so on values that no kernel computed"
        return self._doubt_about_pass()

    def _doubt_about_failure(self, latest: _Outcome, error: BaseException) -> str:
        if latest.culprits or not self._failure_is_certain():
            return _blame_guess(error)
        if _is_failed_check(error) and _rests_on(error, latest.attempt.estimates):
            return f"{type(error).__name__} on values that a GPU would compute differently"
        return ""

    def _doubt_about_pass(self) -> str:
        if any(each.by_triton for each in self._outcomes):
            return "a kernel fails on one side of a branch on values that no kernel computed"
        by_branches: dict[Any, set[Any]] = {}
        for each in self._outcomes:
            if each.failure is None:
                branches = frozenset(site for site in each.attempt.choices if site[2] is bool)
                first, other = by_branches.setdefault(branches, each.attempt.constexprs), each.attempt.constexprs
                if first - other and other - first:  # otherwise one merely launched more
                    return "a kernel's constexpr depends on values that no kernel computed"
        return ""

    def _failure_is_certain(self) -> bool:
        """Whether every attempt failed in the same way, and every guess that steers has been changed in one."""
        changed = {
            site for each in self._outcomes for site in each.attempt.choices.keys() & each.attempt.guesses.keys()
        }
        guessed = [pair for each in self._outcomes for pair in each.attempt.guesses.items()]
        steering = {site for site, guess in guessed if guess.steers and guess.options > 1}
        return len({each.failure for each in self._outcomes}) == 1 and steering <= changed

    def _conclude(self, error: BaseException | None) -> _Outcome:
        outcome = _outcome(guesses.attempt, error)
        if self._outcomes and self._outcomes[-1].attempt is outcome.attempt:
            if self._outcomes[-1].failure == outcome.failure:
                return outcome
            self._outcomes.pop()
        self._outcomes.append(outcome)
        self._next = None if self._confirming or _lack(outcome.attempt, error) else self._plan(outcome)
        return outcome

    def _plan(self, latest: _Outcome) -> Choices | None:
        if latest.awaited_exception or (latest.failure and not latest.culprits and self._failure_is_certain()):
            return None
        passed = [each for each in self._outcomes if each.failure is None]
        tried = [each.attempt.choices for each in self._outcomes]
        candidates = _other_paths(passed) if passed else _ways_out(self._outcomes)
        untried = next((each for each in candidates if each not in tried), None)
        if untried is not None and len(tried) < MAX_ATTEMPTS:
            return untried
        if passed and latest.failure:
            self._confirming = True
            return passed[0].attempt.choices
        return None


def _blame_guess(error: BaseException) -> str:
    return f"{type(error).__name__} may be caused by a guess at values that no kernel computed"


def _other_paths(passed: list[_Outcome]) -> Iterator[Choices]:
    """Choices that may reach other kernels, or other specialisations of them."""
    seen: set[Site] = set()
    for outcome in passed:
        choices = outcome.attempt.choices
        new = {site: guess for site, guess in outcome.attempt.guesses.items() if guess.steers and site not in seen}
        seen |= new.keys()
        numbers = [
            site for site, guess in new.items() if guess.branched_on or (site[2] is int and guess.launch_follows)
        ]
        branches = [
            site for site, guess in new.items() if site[2] is bool and (guess.launch_follows or not guess.optional)
        ]
        yield {**choices, **dict.fromkeys(numbers, 1)}
        yield from ({**choices, site: 1} for site in branches)


def _ways_out(failed: list[_Outcome]) -> Iterator[Choices]:
    """Choices that may get past a failure, the likeliest first."""
    for outcome in reversed(failed):
        attempt = outcome.attempt
        steering = [site for site, guess in attempt.guesses.items() if guess.steers and guess.options > 1]
        if not outcome.culprits:
            yield {**attempt.choices, **dict.fromkeys(steering, 1)}
        for site in reversed(outcome.culprits or steering):
            following = attempt.choices.get(site, 0) + 1
            if following < attempt.guesses[site].options:
                yield {**attempt.choices, site: following}


def _outcome(attempt: Attempt, error: BaseException | None) -> _Outcome:
    if error is None:
        return _Outcome(attempt, None)
    modules = [type(error).__module__, *_modules(error)[-1:]]
    by_triton = any(re.match(r"triton(_matrix_probe(?!\.virtual))?(\.|$)", each) for each in modules)
    failure = (type(error), re.sub(r"0x[0-9a-f]+", "", str(error)).partition("\n")[0], _path(error))
    if by_triton:
        return _Outcome(attempt, failure, by_triton=True)
    culprits = tuple(site for site, guess in attempt.guesses.items() if _rests_on(error, guess.paths))
    missing = _MISSING_EXCEPTION.search(str(error))
    if not missing or not _path(error):
        return _Outcome(attempt, failure, culprits=culprits)
    if any(name in str(error) for name in _names_under(triton.TritonError)):
        return _Outcome(attempt, failure)  # the compiler's verdict, which values do not change
    launching = [source.line_at(*each) for each in attempt.launching_lines]
    # A kernel that runs can raise too: it may fail a device assertion, or touch memory that is not its own.
    by_kernel = _DEVICE_ERRORS.search(str(error)) and dataflow.asks_itself(_path(error)[-1], launching)
    return _Outcome(attempt, failure, awaited_exception=bool(culprits or (by_kernel and not guesses.executes)))


def _names_under(kind: type) -> list[str]:
    below: list[type] = kind.__subclasses__()
    return [kind.__name__, *(name for each in below for name in _names_under(each))]


def _modules(error: BaseException) -> list[str]:
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]


def _path(error: BaseException) -> Path:
    frames = traceback.walk_tb(error.__traceback__)
    return tuple(source.line_at(frame.f_code, number) for frame, number in frames if guesses.is_the_suites(frame))


def _rests_on(error: BaseException, asked: set[Path]) -> bool:
    """Whether the calls that ended in this error used what was asked for during those same calls."""
    failing = _path(error)
    for depth, line in enumerate(failing):
        asking = {path[depth] for path in asked if len(path) > depth and path[:depth] == failing[:depth]}
        if asking and (
            dataflow.uses_answers(line, asking) or (line is failing[-1] and dataflow.asks_itself(line, asking))
        ):
            return True
    return False


def _is_failed_check(error: BaseException) -> bool:
    return isinstance(error, AssertionError) or not isinstance(error, Exception)  # pytest.fail raises no Exception


def _lack(attempt: Attempt, error: BaseException | None) -> str:
    """What a virtual GPU lacks to judge this attempt, whatever is guessed."""
    if attempt.undecidable or error is None:
        return attempt.undecidable
    if not isinstance(error, AssertionError) and _NEEDS_HARDWARE.search(str(error)):
        return f"it needs a real GPU: {str(error).strip().splitlines()[0]}"
    if any(map(internals.TRACERS.match, _modules(error))):
        return f"{type(error).__name__} while torch traced the program, which a virtual GPU does not support"
    return attempt.unreliable if _is_failed_check(error) else ""
