"""Says what a cell's results were measured on, and why a cell cannot be run at all."""

from dataclasses import replace
from datetime import UTC, datetime

from triton_matrix.config.credentials import redact, scrub_arguments
from triton_matrix.config.gpus import vendor_of_torch
from triton_matrix.plan.cells import Environment, Plan, PlannedCell
from triton_matrix_probe.contract.records import Cell


def describe(cell: PlannedCell, plan: Plan, suite: str, environment: Environment | None) -> Cell:
    about = replace(
        cell.as_asked(),
        shared_bytes=cell.target.shared_bytes if cell.tier.speaks_for_gpu else 0,
        suite=suite,
        paths=list(plan.paths),
        pytest_args=scrub_arguments(plan.pytest_args),
        requirements=list(map(redact, cell.environment.requirements or plan.requirements)),
        shard="/".join(map(str, plan.shard or ())),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    if cell.executors:
        about = replace(about, device_name=cell.executors[0].gpu.name, driver=cell.executors[0].driver)
    if environment is None:
        return about
    return replace(
        about,
        triton=environment.triton,
        torch=environment.torch,
        triton_distribution=environment.triton_distribution,
        triton_build=environment.triton_build,
        triton_source=environment.triton_source,
        torch_index=environment.torch_index,
        off_pin=environment.off_pin,
        torch_compile=environment.torch_compile,
        torch_stand_in=cell.imitates_target and vendor_of_torch(environment.torch) != cell.target.vendor,
        python=environment.python_version,
        lock=environment.lock or environment.fingerprint[:16],
        declared_triton=environment.declared_triton,
    )


def obstacle(cell: PlannedCell, environment: Environment) -> str:
    """Why a cell's torch cannot drive the real GPU that is to execute it, or ""."""
    if not cell.tier.needs_device or cell.target.vendor == vendor_of_torch(environment.torch):
        return ""
    if cell.target.vendor == "intel":
        return ""  # a version does not show whether torch can drive these: not every such build is tagged `xpu`
    return f"torch {environment.torch} is not a build for {cell.target.vendor.upper()} GPUs"
