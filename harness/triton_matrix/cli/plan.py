"""`triton-matrix plan`: the cells of a run, as a table, as JSON, or as the job matrix of a GitHub workflow."""

import json
from argparse import Namespace
from typing import Any

from triton_matrix.cli.plan_from_flags import settings_and_plan
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.plan import planning
from triton_matrix.plan.cells import Plan, PlannedCell

GITHUB_JOB_LIMIT = 256
_GITHUB_OUTPUT_CHARACTERS = 2**18  # a job's outputs hold 1 MB of UTF-16, and the workflow makes two of this one


def main(arguments: Namespace) -> Exit:
    settings, plan = settings_and_plan(arguments, detect=arguments.format != "github")
    if arguments.format == "github":
        print(_github_matrix(plan, settings.shards))
    elif arguments.format == "json":
        cells = [_describe(cell) for cell in plan.cells]
        print(json.dumps({"root": str(plan.root), "paths": plan.paths, "cells": cells}, indent=2))
    else:
        _print_table(plan)
    return Exit.AS_EXPECTED


def _github_matrix(plan: Plan, shards: int) -> str:
    from triton_matrix.plan import jobs

    entries = []
    for job in jobs.split(plan, shards, GITHUB_JOB_LIMIT):
        cells = [_describe(cell) for cell in job.plan.cells]
        listed = {key: ",".join(dict.fromkeys(cell[key] for cell in cells)) for key in ("triton", "torch", "gpu", "on")}
        entry = {
            "job": job.name,
            "environment": cells[0]["environment"],
            "hardware": bool(job.needed_gpu),
            "cells": ",".join(cell["name"] for cell in cells),
            "shard": "/".join(map(str, job.plan.shard or (1, 1))),
        }
        entries.append(entry | listed | {"gpu": job.needed_gpu or listed["gpu"]})  # which is the runner's label
    matrix = json.dumps({"include": entries}, separators=(",", ":"))
    if len(entries) > GITHUB_JOB_LIMIT or len(matrix) > _GITHUB_OUTPUT_CHARACTERS:
        raise UsageError(f"{len(plan.cells)} cells are more than one GitHub job matrix holds; split them into phases")
    return matrix


def _describe(cell: PlannedCell) -> dict[str, Any]:
    spec = cell.environment
    return {
        "name": planning.name_of(cell),
        "environment": spec.name,
        "triton": spec.triton,
        "torch": spec.torch,
        "gpu": cell.gpu_id,
        "on": cell.tier.name,
        "evidence": cell.tier.evidence,
        "off_pin": spec.off_pin,
        "torch_stand_in": _stands_in(cell),
        "devices": len(cell.executors),
        "card": cell.card.id if cell.card else "",
        "variables": sorted(cell.variables),  # their values may be secrets
    }


def _stands_in(cell: PlannedCell) -> bool:
    spec = cell.environment
    imitates_amd = cell.imitates_target and cell.target.vendor == "amd"
    return imitates_amd and not spec.existing_python and planning.vendor_of(spec) != "amd"


def _notes(cell: PlannedCell, plan: Plan) -> str:
    is_not_run, card = bool(cell.why_not_run(plan.compile_only)), cell.card.id if cell.card else ""
    notes = {
        "off torch's pin": cell.environment.off_pin,
        "torch stands in for ROCm's": _stands_in(cell),
        "absent, so not-run": is_not_run and cell.tier.runs_on_target,
        f"not-run, since {cell.why_not_run(plan.compile_only)}": is_not_run and cell.tier.borrows_device,
        f"executed by {card}": bool(card) and not is_not_run,
        f"{len(cell.executors)} devices": len(cell.executors) > 1,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _print_table(plan: Plan) -> None:
    # One unbroken line a cell, so that its name can be copied into --cell.
    width = max(len(planning.name_of(cell)) for cell in plan.cells)
    print(f"{'environment/gpu/tier':{width}}  notes")
    for cell in plan.cells:
        print(f"{planning.name_of(cell):{width}}  {_notes(cell, plan)}".rstrip())
    environments = {cell.environment for cell in plan.cells}
    print(f"\ncells: {len(plan.cells)}; environments: {len(environments)}")
    print(f"tests: {' '.join(plan.paths) or 'those that pytest finds'} in {plan.root}")
