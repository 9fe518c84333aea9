import json
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from triton_matrix.config import gpus
from triton_matrix.plan import jobs, planning
from triton_matrix.plan.cells import EnvironmentSpec, Plan, PlannedCell
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.records import Collected, End, Result, to_line

CELLS = st.builds(
    lambda number, gpu, tier: PlannedCell(
        environment=EnvironmentSpec(name=f"e{number}", triton="", torch=""), target=gpus.find(gpu), tier=tier
    ),
    st.integers(0, 9),
    st.sampled_from(["a100", "h100", "mi300x"]),
    st.sampled_from([tiers.VIRTUAL, tiers.HARDWARE]),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(CELLS, min_size=1, unique_by=planning.name_of), st.integers(1, 5), st.integers(4, 40))
def test_jobs_cover_each_shard_of_each_cell_once_within_the_limit(cells, shards, limit):
    here = Path()
    plan = Plan(root=here, paths=(), pytest_args=(), requirements=(), cells=tuple(cells), out=here, cache=here, jobs=1)
    split = jobs.split(plan, shards, limit)
    (count,) = {(job.plan.shard or (1, 1))[1] for job in split}
    covered = Counter(
        (planning.name_of(cell), (job.plan.shard or (1, 1))[0]) for job in split for cell in job.plan.cells
    )
    assert covered == Counter((planning.name_of(cell), index + 1) for cell in cells for index in range(count))
    room_for_another_shard = len(split) // count * (count + 1) <= limit
    assert count == shards or (count < shards and not room_for_another_shard)
    assert len({job.name for job in split}) == len(split) <= limit
    for job in split:
        assert {cell.gpu_id if cell.tier.needs_device else "" for cell in job.plan.cells} == {job.needed_gpu}


def test_a_huge_matrix_fits_github_and_each_job_finds_its_cells(configure, command, planned):
    ids = [gpu.id for gpu in gpus.catalogue() if gpu.vendor == "nvidia"]
    configure(f'triton = "3.0,3.1,3.2,3.3,3.4,3.5,3.6,3.7,3.8,3.9"\ngpu = {ids}\non = "virtual,hardware"\nshards = 4')
    entries = json.loads(command("plan", "--format", "github").out)["include"]
    assert len(entries) <= 256 < len(ids) * 10
    named = [name for entry in entries for name in entry["cells"].split(",")]
    assert sorted(named) == sorted(cell["name"] for cell in planned())
    assert [cell["name"] for cell in planned("--cell", entries[-1]["cells"])] == entries[-1]["cells"].split(",")


def test_a_job_that_left_nothing_is_not_run_until_it_reports(configure, command, select):
    configure('triton = [3.1, 3.2]\ngpu = "h100"')

    def report(job):
        job.plan.out.mkdir(parents=True, exist_ok=True)
        records = [job.plan.cells[0].as_asked(), Collected(["t"]), Result("t", "pass", launches=1), End()]
        (job.plan.out / "cell.jsonl").write_text("".join(map(to_line, records)))
        command("gather")
        return command("report", "matrix-results")

    first, second = jobs.split(select())
    code, out, _ = report(first)
    assert code == 3
    assert "left no results" in " ".join(out.split())
    assert report(second).code == 0


def test_the_record_of_a_missing_job_holds_no_password(configure, select):
    configure('triton = 3.2\ngpu = "h100"\npytest-args = "--data https://me:secret@example.org/x"')
    (job,) = jobs.split(select())
    (file,) = jobs.account_for(job, [], "it was lost")
    assert "https://example.org/x" in file.read_text()
    assert "secret@" not in file.read_text()
