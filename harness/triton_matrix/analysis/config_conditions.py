"""Works out what separates the configs that fail from those that pass."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any

from triton_matrix.results.kernel_configs import Config

# Among equally good explanations, these come first: a user can change them without touching the kernel.
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_MOST_COMPARED = 500
_ABSENT = object()
_POINTER_TYPE = re.compile(r"(?:\w+:)?\*\w+")


@dataclass(frozen=True)
class Condition:
    """Something true of every failing config."""

    key: str
    relation: str  # ">=", "<=" or "="
    values: tuple[Any, ...]  # those that fail, sorted

    def holds(self, config: Config) -> bool:
        return self.allows(config.get(self.key, _ABSENT))

    def allows(self, value: Any) -> bool:
        if value is _ABSENT:
            return True
        if self.relation == "=" or not _is_number(value):
            return value in self.values
        return bool(value >= self.values[0] if self.relation == ">=" else value <= self.values[-1])


def separate(failing: Sequence[Config], passing: Sequence[Config]) -> tuple[Condition, ...]:
    """Conditions that every failing config meets, and that rule out most of the passing ones.

    >>> configs = [{"num_warps": warps, "BLOCK": block} for warps in (2, 4, 8, 16) for block in (32, 64)]
    >>> separate(configs[4:], configs[:4])
    (Condition(key='num_warps', relation='>=', values=(8, 16)),)
    """
    if not failing or not passing:
        return ()
    candidates = list(_candidates(failing))
    if len(passing) > _MOST_COMPARED:  # every candidate is true, and a sample is enough to choose among them
        passing = Random(0).sample(passing, _MOST_COMPARED)
    first, left = _best(candidates, passing)
    if first is None or len(left) > len(passing) / 2 + 1:
        return ()
    if not left:
        return (first,)
    # A second condition that does not finish the job is more likely chance than cause.
    second, _ = _best([each for each in candidates if not any(map(each.holds, left))], left)
    return (first, second) if second else (first,)


def separating_types(failing: Collection[str], passing: Collection[str]) -> list[str]:
    """The typed pointers in every failing signature and in no passing one.

    >>> separating_types(["a:*bf16:16, out:*fp32"], ["a:*fp16:16, out:*fp32"])
    ['a:*bf16']
    """
    if not failing or not passing:
        return []
    always = set.intersection(*(set(_POINTER_TYPE.findall(signature)) for signature in failing))
    return sorted(always.difference(*map(_POINTER_TYPE.findall, passing)))


def values_of(key: str, configs: Sequence[Config]) -> tuple[Any, ...]:
    """The distinct values of `key`, with numbers in their order."""
    distinct = dict.fromkeys(config[key] for config in configs if key in config)
    return tuple(sorted(distinct, key=lambda value: (0, value) if _is_number(value) else (1, str(value))))


def _candidates(failing: Sequence[Config]) -> Iterator[Condition]:
    shared = set(failing[0]).intersection(*failing)
    options = [key for key in _LAUNCH_OPTIONS if key in shared]
    constants = sorted(shared.difference(_LAUNCH_OPTIONS))
    for key in [*options, *constants]:
        values = values_of(key, failing)
        relations = (">=", "<=", "=") if all(map(_is_number, values)) else ("=",)
        for relation in relations:
            yield Condition(key, relation, values)


def _best(candidates: Sequence[Condition], passing: Sequence[Config]) -> tuple[Condition | None, Sequence[Config]]:
    """The candidate that rules out the most passing configs, and those that it leaves."""

    @cache
    def tally(key: str) -> Counter[Any]:
        return Counter([config.get(key, _ABSENT) for config in passing])

    scores = {}
    for candidate in candidates:
        scores[candidate] = sum(count for value, count in tally(candidate.key).items() if not candidate.allows(value))
        if candidate.key in _LAUNCH_OPTIONS and scores[candidate] == len(passing):
            return candidate, []
    most = max(scores.values(), default=0)
    if not most:
        return None, passing
    tied = [candidate for candidate, score in scores.items() if score == most]
    # Constants that change together explain equally well, and naming one of them would be a guess.
    if tied[0].key not in _LAUNCH_OPTIONS and tied[0].key != tied[-1].key:
        return None, passing
    return tied[0], [config for config in passing if tied[0].holds(config)]


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
