"""`triton-matrix gather`: makes sure that a CI job which left no results shows as not-run."""

from argparse import Namespace

from triton_matrix.cli.plan import GITHUB_JOB_LIMIT
from triton_matrix.cli.plan_from_flags import settings_and_plan
from triton_matrix.config.errors import Exit
from triton_matrix.plan import jobs


def main(arguments: Namespace) -> Exit:
    settings, plan = settings_and_plan(arguments, detect=False)
    planned = jobs.split(plan, settings.shards, GITHUB_JOB_LIMIT)
    complete = 0
    for job in planned:
        if jobs.account_for(job, jobs.results_of(job), f"the job {job.name} left no results"):
            print(f"not-run: {job.name}")
        else:
            complete += 1
    print(f"{complete} of {len(planned)} jobs reported")
    return Exit.AS_EXPECTED  # the verdict is `report`'s
