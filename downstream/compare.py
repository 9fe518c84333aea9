"""Says how faithful virtual and emulated runs were to hardware runs of the same tests, from their stored results.

python downstream/compare.py DIR...

Each DIR holds one library's results. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_matrix.config.errors import UsageError
from triton_matrix.results import loading
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.contract.tiers import EMULATOR, HARDWARE, VIRTUAL, Tier

LEAST_DECIDED = 0.95
LEAST_COMPILED = 0.98


@dataclass
class Side:
    """One cell's results, which may come from several files."""

    results: dict[str, Result] = field(default_factory=dict)
    specialisations: dict[str, set[str]] = field(default_factory=dict)  # by test

    def add(self, run: loading.Run) -> None:
        names = {
            id: f"{kernel.name} {json.dumps(dict(kernel.config), sort_keys=True)} {kernel.signature}"
            for id, kernel in run.kernels.items()
        }
        for result in run.results:
            self.results[result.test] = result
            self.specialisations[result.test] = {names[id] for id in result.kernels}

    def compiled(self, tests: Iterable[str]) -> set[str]:
        return {each for test in tests for each in self.specialisations.get(test, ())}


@dataclass(frozen=True)
class Comparison:
    title: str
    tier: Tier
    tests: int
    not_run: list[str]  # on the GPU, so there is nothing to compare with
    false_failures: list[str]
    false_passes: list[str]
    launching: int
    undecided: list[str]
    specialisations: int
    missed: list[str]

    @property
    def meets_targets(self) -> bool:
        """A tier that computes values cannot decide what is too large for a CPU, so only its errors count."""
        if self.false_failures or self.false_passes or not self.launching:
            return False
        return self.tier.computes_values or (
            self.launching - len(self.undecided) >= LEAST_DECIDED * self.launching
            and self.specialisations - len(self.missed) >= LEAST_COMPILED * self.specialisations
        )


def compare(title: str, tier: Tier, judged: Side, hardware: Side) -> Comparison:
    """Over the tests that the hardware ran. One that the other run lacks counts against it."""
    real = {test: result for test, result in hardware.results.items() if result.status != "not-run"}
    launching = [test for test, result in real.items() if result.launches]
    decided = {test for test, result in judged.results.items() if result.counts}
    failed = {test for test, result in judged.results.items() if result.status == "fail"}
    passed = {test for test, result in judged.results.items() if result.status == "pass"}
    specialisations = hardware.compiled(real)
    return Comparison(
        title=title,
        tier=tier,
        tests=len(real),
        not_run=[test for test in {**judged.results, **hardware.results} if test not in real],
        false_failures=[test for test, result in real.items() if test in failed and result.status != "fail"],
        false_passes=[test for test, result in real.items() if test in passed and _belies_a_pass(result, tier)],
        launching=len(launching),
        undecided=[test for test in launching if test not in decided],
        specialisations=len(specialisations),
        missed=sorted(specialisations - judged.compiled(real)),
    )


def _belies_a_pass(result: Result, tier: Tier) -> bool:
    """A virtual pass says nothing of values, so wrong ones do not make it false."""
    return result.status == "fail" and (tier.computes_values or result.kind != "mismatch")


def comparisons(folder: Path) -> list[Comparison]:
    sides: dict[tuple[str, str, str], dict[Tier, Side]] = {}
    for run in filter(None, map(loading.read_run, loading.find_files([folder]))):
        pair = sides.setdefault((run.cell.triton, run.cell.torch, run.cell.gpu), {})
        pair.setdefault(run.cell.tier, Side()).add(run)
    found = [
        compare(f"{folder.name}, Triton {triton}, {gpu}, {tier.name}", tier, pair[tier], pair[HARDWARE])
        for (triton, _, gpu), pair in sorted(sides.items())
        for tier in (VIRTUAL, EMULATOR)
        if tier in pair and HARDWARE in pair
    ]
    if not found:
        raise UsageError(
            f"{folder} has no hardware results beside virtual or emulated ones for the same Triton, torch and GPU"
        )
    return found


def _share(lacking: list[str], total: int) -> str:
    return f"{total - len(lacking)} of {total} ({1 - len(lacking) / total:.1%})" if total else "none"


def markdown(found: Sequence[Comparison]) -> str:
    lines = [
        "| Suite | Tests | False failures | False passes | Launching tests with a verdict | Specialisations compiled |",
        "|---|---|---|---|---|---|",
    ]
    lines += [
        f"| {each.title} | {each.tests} | {len(each.false_failures)} | {len(each.false_passes)}"
        f" | {_share(each.undecided, each.launching)} | {_share(each.missed, each.specialisations)} |"
        for each in found
    ]
    for each in found:
        lists = {
            "false failures": each.false_failures,
            "false passes": each.false_passes,
            "no verdict": each.undecided,
            "not compiled": each.missed,
            "not run on the GPU, and left out": each.not_run,
        }
        for heading, items in lists.items():
            if items:
                lines += ["", f"{each.title}: {heading}", "", *(f"    {item}" for item in items)]
    return "\n".join(lines)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    try:
        found = [each for folder in parser.parse_args(argv).folders for each in comparisons(folder)]
    except UsageError as error:
        parser.exit(2, f"error: {error}\n")
    print(markdown(found))
    return 0 if all(each.meets_targets for each in found) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
