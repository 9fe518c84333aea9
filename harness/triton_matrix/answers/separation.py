"""Works out what separates the configs that fail from those that pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_matrix.answers.configs import Config
from triton_matrix.answers.wording import listed

# Among equally good explanations, these come first: a user can change them without touching the kernel.
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


@dataclass(frozen=True)
class Condition:
    """Something true of every failing config."""

    key: str
    relation: str  # ">=", "<=" or "="
    values: tuple[Any, ...]  # those that fail, sorted

    def holds(self, config: Config) -> bool:
        if self.key not in config:
            return True
        value = config[self.key]
        if self.relation == "=" or not _is_number(value):
            return value in self.values
        return bool(value >= self.values[0] if self.relation == ">=" else value <= self.values[-1])

    def __str__(self) -> str:
        if self.relation == "=":
            return f"{self.key} = {listed(list(map(str, self.values)), 'or', most=6)}"
        return f"{self.key} {self.relation} {self.values[0 if self.relation == '>=' else -1]}"


def separate(failing: Sequence[Config], passing: Sequence[Config]) -> tuple[Condition, ...]:
    """Conditions that every failing config meets, and that rule out most of the passing ones.

    >>> configs = [{"num_warps": warps, "BLOCK": block} for warps in (2, 4, 8, 16) for block in (32, 64)]
    >>> [str(condition) for condition in separate(configs[4:], configs[:4])]
    ['num_warps >= 8']
    """
    if not failing or not passing:
        return ()
    candidates = list(_candidates(failing))
    first, left = _best(candidates, passing)
    if first is None or len(left) > len(passing) / 2 + 1:
        return ()
    # A second condition that does not finish the job is more likely chance than cause.
    second, unexplained = _best(candidates, left)
    return (first, second) if second and not unexplained else (first,)


def describe(conditions: Sequence[Condition]) -> str:
    return "only with " + " and ".join(map(str, conditions)) if conditions else ""


def values_of(key: str, configs: Sequence[Config]) -> tuple[Any, ...]:
    """The distinct values of `key`, with numbers in their order."""
    distinct = {repr(config[key]): config[key] for config in configs if key in config}
    return tuple(sorted(distinct.values(), key=lambda value: (0, value) if _is_number(value) else (1, str(value))))


def _candidates(failing: Sequence[Config]) -> Iterator[Condition]:
    shared = set(failing[0]).intersection(*failing)
    for key in (*(key for key in _LAUNCH_OPTIONS if key in shared), *sorted(shared.difference(_LAUNCH_OPTIONS))):
        values = values_of(key, failing)
        for relation in (">=", "<=", "=") if all(map(_is_number, values)) else ("=",):
            yield Condition(key, relation, values)


def _best(candidates: Sequence[Condition], passing: Sequence[Config]) -> tuple[Condition | None, Sequence[Config]]:
    """The first of the candidates that rule out the most, and the passing configs that it leaves."""
    best, left = None, passing
    for candidate in candidates:
        remaining = [config for config in passing if candidate.holds(config)]
        if len(remaining) < len(left):
            best, left = candidate, remaining
    return best, left


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
