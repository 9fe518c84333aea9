"""`triton-matrix run`: plan, run, conclude."""

from argparse import Namespace
from functools import partial

from triton_matrix.answers.commands import conclude
from triton_matrix.commands.selection import select
from triton_matrix.environments import building
from triton_matrix.errors import Exit
from triton_matrix.running import matrix


def main(arguments: Namespace) -> Exit:
    settings, plan = select(arguments)
    files = matrix.run(plan, partial(building.prepare, cache=plan.cache))
    return conclude(files, settings)
