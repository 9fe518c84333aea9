"""Spares Triton's front end the work that it has done before: for an earlier config, or in an earlier run."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from triton_matrix_probe.compiler import front_end_inputs, helpers, pipeline
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.messages import Lowered


class Store(Protocol):
    """Keeps what the front end has made, from run to run."""

    def recall(self, key: str) -> Lowered | None: ...

    def remember(self, key: str, lowered: Lowered) -> None: ...


@dataclass(frozen=True)
class _Recent:
    function: Any
    specialisation: tuple[Any, ...]
    options: dict[str, Any]
    lowered: Lowered
    tuning: object  # the autotuner's launch that it was made for, if any
    is_lasting: bool  # all that it was made from is known, and it gave no warning


# The configs of an autotuned kernel come one after another, and most differ only in options that no front end reads.
_recent: deque[_Recent] = deque(maxlen=64)


def lowered_once(
    source: Any, options: Any, compiler: str, store: Store, lower: Callable[[], Lowered], tuning: object
) -> Lowered:
    """`compiler` is a digest of the toolchain and the target. `tuning` is one object for all configs of a launch."""
    fields = vars(options)
    inputs = front_end_inputs.digest_of(source)
    specialisation = (source.hash(), repr(source.constants), compiler, inputs)
    for known in reversed(_recent):
        still_holds = known.is_lasting or (tuning is not None and known.tuning is tuning)
        same_source = still_holds and known.function is source.fn and known.specialisation == specialisation
        if same_source and all(fields[name] == known.options[name] for name in known.lowered.options_read):
            return known.lowered

    key = inputs and digest(inputs, compiler, pipeline.portable(options))
    if key and (lowered := store.recall(key)):
        helpers.called_by(source).update((path, name) for path, name in lowered.helpers)
        is_lasting = True
    else:
        with _hearing_warnings() as heard:
            lowered = lower()
        is_lasting = bool(key) and not heard  # A test may expect a warning, and the audit lists new ones.
        if key and is_lasting:
            store.remember(key, lowered)
    _recent.append(_Recent(source.fn, specialisation, dict(fields), lowered, tuning, is_lasting))
    return lowered


def with_content(content: str) -> Lowered | None:
    return next((known.lowered for known in _recent if known.lowered.content == content), None)


@contextlib.contextmanager
def _hearing_warnings() -> Iterator[list[str]]:
    """By a filter ahead of the suite's. Its pattern is shown each text, and matches none."""
    heard: list[str] = []
    listener: Any = ("default", SimpleNamespace(pattern="(?!)", match=heard.append), Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, listener)
    warnings._filters_mutated()  # type: ignore[attr-defined]  # or one that has been shown before reaches no filter
    calls = _calls_of_warn_once()
    try:
        yield heard
    finally:
        if _calls_of_warn_once() != calls:
            heard.append("one that only the first kernel to meet it gets")
        with contextlib.suppress(ValueError):
            filters.remove(listener)


def _calls_of_warn_once() -> Any:
    warn_once = getattr(sys.modules.get("triton._utils"), "warn_once", None)  # Early Tritons have none.
    return warn_once.cache_info() if warn_once else None
