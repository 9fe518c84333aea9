"""`triton-matrix lock`: one lock file for each environment of the matrix."""

import os
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from triton_matrix.cli.plan_from_flags import settings_and_plan
from triton_matrix.config.errors import Exit, NotRunError, UsageError
from triton_matrix.environments import locking


def main(arguments: Namespace) -> Exit:
    settings, plan = settings_and_plan(arguments, detect=False)
    if settings.python:
        raise UsageError("an existing environment (--python) is used as it is, so there is nothing to lock")
    if arguments.bundled:
        raise UsageError("the bundled suite comes with its locks; change them in a checkout of triton-matrix")
    code = Exit.AS_EXPECTED
    specs = dict.fromkeys(cell.environment for cell in plan.cells)
    pool = ThreadPoolExecutor(4)  # resolving mostly waits for indexes
    try:
        for spec, locked in [(spec, pool.submit(locking.lock, spec, plan.cache)) for spec in specs]:
            try:
                print(f"locked {os.path.relpath(locked.result())}", flush=True)
            except NotRunError as error:
                print(f"not locked: {spec.name}: {error}", file=sys.stderr)
                code = Exit.INCOMPLETE
    finally:
        pool.shutdown(cancel_futures=True)
    return code
