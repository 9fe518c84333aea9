"""Runs a plan as Slurm jobs: compiling on CPU nodes, and each cell that needs a GPU on a node with one.

Environments are built here, since compute nodes often have no network. The project, the results, the cache and this
Python must lie on a file system that the nodes share.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import which
from typing import Any

from triton_matrix.config.credentials import redact, scrub, scrub_arguments
from triton_matrix.config.errors import NotRunError, UsageError
from triton_matrix.config.settings import Settings, Slurm
from triton_matrix.environments.linker import linker
from triton_matrix.plan import detection, jobs, machine, planning
from triton_matrix.plan.cells import Environment, Plan, Prepare
from triton_matrix.results.writing import Claims
from triton_matrix.running import matrix

# A job gets the variables of the command that submits it, and unlike its plan they are not stored with the results.
_SECRETS = "TRITON_MATRIX_WITHHELD"
_FORGOTTEN = "FORGOTTEN"  # our word for a job that squeue no longer lists
_CUT_SHORT = {"PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL", _FORGOTTEN}
_ENDED = {*_CUT_SHORT, "COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE"}
# Seconds between polls. They grow with the time waited, since a busy scheduler should not be asked often.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 15


@dataclass(frozen=True, kw_only=True)
class _Task:
    """One submission of a job. A job that needs a GPU has two stages: compiling, and then executing on its GPU."""

    job: jobs.Job
    environment: Environment
    executes_on_gpu: bool = False
    attempt: int = 1

    @property
    def compiles_ahead(self) -> bool:
        return bool(self.job.needed_gpu) and not self.executes_on_gpu


def run(plan: Plan, settings: Settings, prepare: Prepare, on_interruption: Callable[[list[Path]], None]) -> list[Path]:
    """Submits the plan, waits for it, and returns its result files. Whatever ends this cancels what is left."""
    if not which("sbatch"):
        raise UsageError("--executor slurm needs sbatch on the PATH; run it on the cluster's login node")
    if plan.shard and settings.shards > 1:
        raise UsageError("--shard picks one part of the tests, and --shards submits them all; give one of the two")
    # Hidden, or each new log would count as a change to the project, and no job could resume.
    cluster = _Cluster(settings, plan.out / ".slurm")
    try:
        for job in jobs.split(plan, settings.shards):
            try:
                environment = prepare(job.plan.cells[0].environment)
            except NotRunError as error:
                cluster.files += jobs.account_for(job, [], str(error))
                continue
            if any(cell.target.vendor == "amd" for cell in job.plan.cells):
                with suppress(NotRunError):  # only older Tritons need it, and their cells will say so
                    linker(plan.cache, job.plan.cells[0].environment.indexes)
            cluster.submit(_Task(job=job, environment=environment))
        cluster.wait()
    except (KeyboardInterrupt, SystemExit):
        cluster.cancel()
        on_interruption(cluster.files)
        raise
    finally:
        cluster.cancel()
    return cluster.files


class _Cluster:
    def __init__(self, settings: Settings, logs: Path) -> None:
        try:
            import submitit
        except ImportError:
            raise UsageError("--executor slurm needs submitit: pip install submitit") from None
        self.submitit, self.settings, self.logs = submitit, settings, logs
        self.active: dict[str, tuple[_Task, Any]] = {}
        self.files: list[Path] = []
        self.claims = Claims(logs.parent)
        self.started = time.time()

    def submit(self, task: _Task) -> None:
        executor = self.submitit.SlurmExecutor(self.logs)
        executor.update_parameters(**_request(task, self.settings.slurm))
        plan, withheld = _without_credentials(task.job.plan), _secrets_of(task.job.plan)
        if withheld:
            os.environ[_SECRETS] = withheld
            plan = replace(plan, pytest_args=(), cells=tuple(replace(cell, variables={}) for cell in plan.cells))
        if task.compiles_ahead:
            plan = replace(plan, compile_only=True)
        plan = replace(plan, compiled_ahead=task.executes_on_gpu and plan.use_cache)
        with _signals_held():  # or Ctrl-C could come between submitting a job and learning its id
            try:
                submitted = executor.submit(_work, plan, task.environment, self.settings.jobs, bool(withheld))
            except self.submitit.core.utils.FailedJobError as error:
                self._give_up(task, f"Slurm refused the job: {str(error).strip().splitlines()[0]}")
                return
            self.active[submitted.job_id] = task, submitted
        where = ", on its GPU" if task.executes_on_gpu else ""
        _say(f"job {submitted.job_id}: {task.job.name}{where}")

    def wait(self) -> None:
        shown, pause = None, _SHORTEST_PAUSE
        while self.active:
            time.sleep(pause)
            states = _states(list(self.active))
            for job_id, state in states.items():
                if state in _ENDED:
                    self._settle(*self.active.pop(job_id), state)
            waiting = Counter(state.lower() for state in states.values() if state not in _ENDED)
            if waiting and waiting != shown:
                _say(", ".join(f"{number} {state}" for state, number in sorted(waiting.items())))
            shown = waiting
            pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.time() - self.started) / 20))

    def cancel(self) -> None:
        if self.active:
            with _signals_held():
                subprocess.run(["scancel", *self.active], check=False)
            _say(f"cancelled {len(self.active)} jobs; the same command resumes")
            for task, _ in self.active.values():
                self._keep_what_it_has(task, "the run was interrupted")
            self.active.clear()

    def _settle(self, task: _Task, submitted: Any, state: str) -> None:
        gpu_stage_follows = task.compiles_ahead and not task.job.plan.compile_only
        if state in _CUT_SHORT and task.attempt < self.settings.slurm.attempts:
            _say(f"job {submitted.job_id} ended as {state}, and resumes")
            self.submit(replace(task, attempt=task.attempt + 1))
        elif gpu_stage_follows and state != "CANCELLED":
            # Whatever was not compiled ahead is compiled on demand.
            self.submit(replace(task, executes_on_gpu=True, attempt=1))
        elif state == "COMPLETED":
            self.files += submitted.result()
            for file in submitted.result():  # or another command could replace it before it is read
                self.claims.take(file)
            jobs.forget_missing(task.job)
        else:
            self._give_up(task, f"Slurm job {submitted.job_id} ended as {state}; see {submitted.paths.stderr}")

    def _give_up(self, task: _Task, reason: str) -> None:
        _say(reason)
        self._keep_what_it_has(task, reason)

    def _keep_what_it_has(self, task: _Task, reason: str) -> None:
        kept = [file for file in jobs.results_of(task.job) if file.stat().st_mtime >= self.started]
        self.files += [*kept, *jobs.account_for(task.job, kept, reason)]


def _request(task: _Task, slurm: Slurm) -> dict[str, Any]:
    gpu = task.job.needed_gpu
    request = {
        "job_name": task.job.name,
        "partition": slurm.gpu_partition if task.executes_on_gpu else slurm.cpu_partition,
        "gres": f"gpu:{slurm.gpu_types.get(gpu, gpu)}:1" if task.executes_on_gpu else None,
        "account": slurm.account,
        "cpus_per_task": slurm.gpu_cpus if task.executes_on_gpu else slurm.cpus,
        "mem": f"{slurm.memory_gb}G" if slurm.memory_gb else None,
        "time": slurm.minutes,
        # Or the job's shell would end at once on SIGTERM, and Slurm would call the job ended while its Python still
        # holds what the next attempt resumes from.
        "setup": ["trap : TERM"],
        "additional_parameters": dict(slurm.sbatch),
    }
    # A batch script needs no srun for one task. No warning is needed either, since results are written as they come.
    return {key: value for key, value in request.items() if value} | {"use_srun": False, "signal_delay_s": 0}


def _without_credentials(plan: Plan) -> Plan:
    """The plan is stored beside the logs, and a job, which installs nothing, needs no index."""
    cells = (
        replace(cell, environment=replace(cell.environment, indexes=(), requirements=(), triton_requirement=""))
        for cell in plan.cells
    )
    return replace(plan, cells=tuple(cells), requirements=tuple(map(redact, plan.requirements)))


def _secrets_of(plan: Plan) -> str:
    """pytest's arguments and each cell's variables, if any of them holds a credential."""
    words = [*plan.pytest_args, *(f"{name}={value}" for cell in plan.cells for name, value in cell.variables.items())]
    if scrub_arguments(words) == words:
        return ""
    return json.dumps([plan.pytest_args, [dict(cell.variables) for cell in plan.cells]])


def _with_secrets(plan: Plan) -> Plan:
    arguments, variables = json.loads(os.environ.pop(_SECRETS))
    cells = (replace(cell, variables=own) for cell, own in zip(plan.cells, variables, strict=True))
    return replace(plan, pytest_args=tuple(arguments), cells=tuple(cells))


def _work(plan: Plan, environment: Environment, workers: int | None, lacks_secrets: bool) -> list[Path]:
    """What runs on a node."""
    # submitit ignores SIGTERM, by which Slurm ends a job, and requeues on SIGUSR2. We resubmit instead.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    if not plan.compile_only and any(cell.tier.needs_device for cell in plan.cells):
        present = detection.devices()
        plan = replace(plan, cells=tuple(planning.with_executors(cell, present) for cell in plan.cells))
    if lacks_secrets:
        plan = _with_secrets(plan)
    granted = min(machine.cores(), int(os.environ.get("SLURM_CPUS_ON_NODE", machine.cores())))
    return matrix.run(replace(plan, jobs=workers or granted), lambda _: environment)


def _states(job_ids: list[str]) -> Mapping[str, str]:
    """From squeue, since submitit's own source, sacct, needs an accounting database that not every cluster has."""
    command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i %T"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode:
        return dict.fromkeys(job_ids, "UNKNOWN, since squeue fails")
    listed = dict(line.split(maxsplit=1) for line in listing.stdout.splitlines())
    return {job_id: listed.get(job_id, _FORGOTTEN) for job_id in job_ids}


@contextmanager
def _signals_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _say(message: str) -> None:
    print(f"slurm: {scrub(message)}", file=sys.stderr, flush=True)
