"""`triton-matrix plan`: the cells of a run, as a table or as JSON."""

import json
from argparse import Namespace
from typing import Any

from triton_matrix import planning
from triton_matrix.cells import TIER_OF, Plan, PlannedCell
from triton_matrix.commands.selection import select
from triton_matrix.errors import Exit


def main(arguments: Namespace) -> Exit:
    _, plan = select(arguments)
    if arguments.format == "json":
        cells = [_describe(cell) for cell in plan.cells]
        print(json.dumps({"root": str(plan.root), "paths": plan.paths, "cells": cells}, indent=2))
    else:
        _print_table(plan)
    return Exit.AS_EXPECTED


def _describe(cell: PlannedCell) -> dict[str, Any]:
    spec = cell.environment
    return {
        "name": planning.name_of(cell),
        "environment": spec.name,
        "triton": spec.triton,
        "torch": spec.torch,
        "gpu": cell.gpu_id,
        "on": TIER_OF[cell.evidence],
        "evidence": cell.evidence,
        "off_pin": spec.off_pin,
        "torch_stand_in": _stands_in(cell),
        "devices": len(cell.devices),
        "variables": sorted(cell.variables),  # their values may be secrets
    }


def _stands_in(cell: PlannedCell) -> bool:
    spec = cell.environment
    virtual_amd = cell.evidence == "compiled" and cell.gpu.vendor == "amd"
    return virtual_amd and not spec.existing_python and planning.vendor_of(spec) != "amd"


def _notes(cell: PlannedCell, plan: Plan) -> str:
    absent = cell.evidence == "hardware" and not cell.devices and not plan.compile_only
    notes = {
        "off torch's pin": cell.environment.off_pin,
        "torch stands in for ROCm's": _stands_in(cell),
        "absent, so not-run": absent,
        f"{len(cell.devices)} devices": len(cell.devices) > 1,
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
