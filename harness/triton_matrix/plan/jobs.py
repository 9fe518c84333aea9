"""Splits a plan into jobs for other machines, and accounts for the jobs that never reported."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, count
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
    needed_gpu: str  # the id of the real GPU that executes it; empty if any machine can


def split(plan: Plan, shards: int = 1, limit: int | None = None) -> list[Job]:
    """One job for each environment's CPU cells, which share their work, and one for each real GPU; times `shards`.

    To stay within `limit` there are fewer shards, and then several environments to a job.
    """
    by_gpu: dict[str, dict[EnvironmentSpec, list[PlannedCell]]] = {}
    for cell in plan.cells:
        needed_gpu = cell.needed_gpu.id if cell.needed_gpu else ""
        by_gpu.setdefault(needed_gpu, {}).setdefault(cell.environment, []).append(cell)
    for environments_to_a_job in count(1):
        groups = [
            (needed_gpu, cells)
            for needed_gpu, by_environment in by_gpu.items()
            for cells in _joined(list(by_environment.values()), environments_to_a_job)
        ]
        if limit is None or len(groups) <= limit or len(groups) == len(by_gpu):  # or there is no more to join
            break
    if limit:
        shards = max(1, min(shards, limit // len(groups)))
    jobs = []
    for needed_gpu, cells in groups:
        for index in range(1, shards + 1):
            name, shard = f"{cells[0].environment.name}-{needed_gpu or 'cpu'}", plan.shard
            if shards > 1:
                name, shard = f"{name}-{index}of{shards}", (index, shards)
            part = replace(plan, cells=cells, shard=shard, out=plan.out / name)
            jobs.append(Job(name=name, plan=part, needed_gpu=needed_gpu))
    return jobs


def _joined(lists: list[list[PlannedCell]], size: int) -> list[tuple[PlannedCell, ...]]:
    """Every `size` neighbouring lists as one."""
    return [tuple(chain(*lists[first : first + size])) for first in range(0, len(lists), size)]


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
    reported = Counter((run.cell.gpu, run.cell.tier) for run in runs if run)
    planned = Counter((cell.gpu_id, cell.tier) for cell in job.plan.cells)
    written = []
    for cell in job.plan.cells:
        if reported[cell.gpu_id, cell.tier] < planned[cell.gpu_id, cell.tier]:
            job.plan.out.mkdir(parents=True, exist_ok=True)
            written.append(_missing_file(cell, job))
            written[-1].write_text("".join(map(to_line, _not_run(cell, job.plan, reason))))
    return written


def _missing_file(cell: PlannedCell, job: Job) -> Path:
    return job.plan.out / f"{_MISSING_PREFIX}{planning.name_of(cell).replace('/', '-')}.jsonl"


def _not_run(cell: PlannedCell, plan: Plan, reason: str) -> list[Record]:
    about = provenance.describe(cell, plan, suite="", environment=None)
    return [about, Result(WHOLE_SUITE, "not-run", message=reason), End()]
