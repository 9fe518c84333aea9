"""How `run` ends: with the table of its results, judged against the expectations."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from triton_matrix.analysis import expectations, signatures
from triton_matrix.analysis.findings import examine, expectations_in
from triton_matrix.cli import answering
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.plan.cells import Plan
from triton_matrix.reports import summary
from triton_matrix.results import merging


def conclude(files: Sequence[Path], settings: Settings) -> Exit:
    """Prints the table of a run's `files`, and gives the exit code."""
    matrix = merging.load(files, any_suite=True, all_shards=False)
    findings = examine(matrix, settings, expectations_in(settings))
    answering.prepare_output("table")
    answering.show(summary.blocks(findings), "table")
    return findings.exit


def break_off(files: Sequence[Path], settings: Settings, plan: Plan) -> None:
    """Prints the table so far of a run that was interrupted, and how to go on."""
    with contextlib.suppress(OSError, UsageError):  # whoever was reading may have been interrupted too
        if files:
            conclude(files, settings)
            sys.stdout.flush()
    if not plan.use_cache:
        kept = "With --no-cache it starts from the beginning."
    elif plan.may_stop_early:
        kept = "Finished compiles are kept."
    else:
        kept = "Finished compiles are kept, and so are results if the project is unchanged. --quick stops sooner."
    print(f"To go on, run the same command again. {kept}", file=sys.stderr)


def check_inputs(settings: Settings, gpu_ids: Sequence[str]) -> None:
    """Raises before a run on `gpu_ids` what `conclude` would raise after it, for bad expectations or signatures."""
    signatures.read(settings.signatures, settings.gpus)
    if path := expectations_in(settings):
        expectations.read(path, settings.gpus, gpu_ids)
