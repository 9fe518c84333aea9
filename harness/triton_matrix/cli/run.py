"""`triton-matrix run`: plan, run, conclude."""

from argparse import Namespace
from functools import partial

from triton_matrix.cli.conclusion import break_off, check_inputs, conclude
from triton_matrix.cli.plan_from_flags import settings_and_plan
from triton_matrix.config.errors import Exit
from triton_matrix.environments import building
from triton_matrix.reports import sighting_text
from triton_matrix.running import matrix


def main(arguments: Namespace) -> Exit:
    settings, plan = settings_and_plan(arguments)
    check_inputs(settings, [cell.gpu_id for cell in plan.cells])
    prepare = partial(building.prepare, cache=plan.cache)
    on_interruption = partial(break_off, settings=settings, plan=plan)
    if settings.executor == "slurm":
        from triton_matrix.running import slurm

        files = slurm.run(plan, settings, prepare, on_interruption)
    else:
        files = matrix.run(plan, prepare, sighting_text.lines, on_interruption)
    if plan.compile_only and not files:
        print(f"compiled into {plan.cache / 'store'}; nothing was run")
        return Exit.AS_EXPECTED
    return conclude(files, settings)
