"""How `run` ends: with the table of its results, judged against the expectations."""

from collections.abc import Sequence
from pathlib import Path

from triton_matrix.analysis import expectations, signatures
from triton_matrix.analysis.findings import examine, expectations_in
from triton_matrix.cli import answering
from triton_matrix.config.errors import Exit
from triton_matrix.config.settings import Settings
from triton_matrix.reports import summary
from triton_matrix.results import merging


def conclude(files: Sequence[Path], settings: Settings) -> Exit:
    """Prints the table of a run's `files`, and gives the exit code."""
    matrix = merging.load(files, any_suite=True, all_shards=False)
    findings = examine(matrix, settings, expectations_in(settings))
    answering.prepare_output("table")
    answering.show(summary.blocks(findings), "table")
    return findings.exit


def check_inputs(settings: Settings, gpu_ids: Sequence[str]) -> None:
    """Raises before a run on `gpu_ids` what `conclude` would raise after it, for bad expectations or signatures."""
    signatures.read(settings.signatures, settings.gpus)
    if path := expectations_in(settings):
        expectations.read(path, settings.gpus, gpu_ids)
