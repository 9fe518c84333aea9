"""Splits a plan into jobs for other machines, and accounts for the jobs that never reported."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from triton_matrix.plan import planning, provenance
from triton_matrix.plan.cells import EnvironmentSpec, Plan, PlannedCell
from triton_matrix.results import loading
from triton_matrix_probe.contract.records import WHOLE_SUITE, End, Record, Result, to_line

_MISSING_PREFIX = "missing-"


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str  # also that of its folder in the results
    plan: Plan
    hardware: str  # the id of the GPU that it needs, if any


def split(plan: Plan, shards: int = 1, limit: int | None = None) -> list[Job]:
    """One job for each environment's CPU cells, which share their work, and one for each hardware cell; times `shards`.

    To stay within `limit` there are fewer shards, and then several environments to a job.
    """
    by_machine: dict[str, dict[EnvironmentSpec, list[PlannedCell]]] = {}
    for cell in plan.cells:
        hardware = cell.gpu_id if cell.tier.needs_device else ""
        by_machine.setdefault(hardware, {}).setdefault(cell.environment, []).append(cell)
    for size in count(1):
        groups = [
            (hardware, [cell for cells in [*by_spec.values()][first : first + size] for cell in cells])
            for hardware, by_spec in by_machine.items()
            for first in range(0, len(by_spec), size)
        ]
        if limit is None or len(groups) <= max(limit, len(by_machine)):
            break
    shards = max(1, min(shards, limit // len(groups))) if limit else shards
    jobs = []
    for hardware, cells in groups:
        for index in range(1, shards + 1):
            name = f"{cells[0].environment.name}-{hardware or 'cpu'}" + (f"-{index}of{shards}" if shards > 1 else "")
            shard = (index, shards) if shards > 1 else plan.shard
            part = replace(plan, cells=tuple(cells), shard=shard, out=plan.out / name)
            jobs.append(Job(name=name, plan=part, hardware=hardware))
    return jobs


def results_of(job: Job) -> list[Path]:
    return sorted(file for file in job.plan.out.glob("*.jsonl") if not file.name.startswith(_MISSING_PREFIX))


def forget_missing(job: Job) -> None:
    """Removes what `account_for` wrote after an earlier attempt."""
    for cell in job.plan.cells:
        _missing_file(cell, job).unlink(missing_ok=True)


def account_for(job: Job, files: Iterable[Path], reason: str) -> list[Path]:
    """Writes a not-run result for each cell of `job` that has none in `files`, and returns the new files."""
    forget_missing(job)
    runs = map(loading.read_run, files)
    reported = Counter((run.cell.gpu, run.cell.evidence) for run in runs if run)
    planned = Counter((cell.gpu_id, cell.tier.evidence) for cell in job.plan.cells)
    written = []
    for cell in job.plan.cells:
        if reported[cell.gpu_id, cell.tier.evidence] < planned[cell.gpu_id, cell.tier.evidence]:
            job.plan.out.mkdir(parents=True, exist_ok=True)
            written.append(_missing_file(cell, job))
            written[-1].write_text("".join(map(to_line, _not_run(cell, job.plan, reason))))
    return written


def _missing_file(cell: PlannedCell, job: Job) -> Path:
    return job.plan.out / f"{_MISSING_PREFIX}{planning.name_of(cell).replace('/', '-')}.jsonl"


def _not_run(cell: PlannedCell, plan: Plan, reason: str) -> list[Record]:
    about = provenance.describe(cell, plan, suite="", environment=None)
    return [about, Result(WHOLE_SUITE, "not-run", message=reason), End()]
