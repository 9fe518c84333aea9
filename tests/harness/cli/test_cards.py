"""Which card executes an other-gpu cell: here, in CI and on a cluster."""

import csv
import json

import pytest

from triton_matrix.config import gpus
from triton_matrix.config.settings import Slurm
from triton_matrix.plan import jobs, planning
from triton_matrix.plan.cells import Device
from triton_matrix.running import slurm


def card(word):
    return Device(gpu=gpus.find(word), driver="580.1", visibility={})


@pytest.mark.parametrize(
    ("here", "target", "expected"),
    [
        (["rtx4090", "h100"], "a100", "h100"),
        (["rtx4090", "h100"], "rtx3090", "rtx4090"),
        (["t4", "mi300x", "rtx5090"], "rtx4090", "rtx5090"),
        (["b200", "h200"], "h100", "h200"),
        (["rtx5090"], "rtx5080", "rtx5090"),
        (["b200"], "h100", ""),
        (["b300"], "b200", ""),
        (["a100"], "rtx3090", ""),
        (["mi300x"], "t4", ""),
    ],
)
def test_auto_takes_the_card_that_holds_most_and_is_most_alike(planned, present, here, target, expected):
    present += map(card, here)
    (cell,) = planned("--triton", "3.6", "--gpu", target)
    assert (cell["on"], cell["card"]) == ("other-gpu" if expected else "virtual", expected)


@pytest.mark.parametrize(
    ("here", "flags", "reason"),
    [
        ([], ["--gpu", "a100"], "this machine has no NVIDIA GPU to run the code for a100"),
        (["a100"], ["--gpu", "rtx4090"], "sm_80 is older than sm_89"),
        (["b200"], ["--gpu", "h100"], "PTX for sm_90a runs only on sm_90"),
        (["h100"], ["--gpu", "mi300x"], "only NVIDIA GPUs run each other's code"),
        (["h100"], ["--gpu", "t4", "--card", "l4"], "this machine has no l4"),
    ],
)
def test_a_target_that_no_card_can_run_is_not_run(command, present, here, flags, reason):
    present += map(card, here)
    assert command("run", "--triton", "3.6", "--on", "other-gpu", *flags).code == 3
    (row,) = csv.DictReader(command("report", "matrix-results", "--format", "csv").out.splitlines())
    assert (row["evidence"], row["status"]) == ("other-gpu", "not-run")
    assert reason in row["message"]


@pytest.mark.parametrize("flags", [["--format", "github"], ["--executor", "slurm"], ["--compile-only"]])
def test_a_plan_for_another_machine_must_name_its_card(command, flags):
    code, _, err = command("plan", "--on", "other-gpu", *flags)
    assert code == 2
    assert "--card" in err


def test_a_ci_job_asks_for_the_cards_runner_and_finds_its_cells_there(configure, command, planned, present):
    configure('triton = "3.6"\non = "other-gpu"\ngpu = "t4,a100,b200"\ncard = "h100"')
    on_card, on_cpu = json.loads(command("plan", "--format", "github").out)["include"]
    assert (on_card["hardware"], on_card["gpu"], on_cpu["hardware"], on_cpu["gpu"]) == (True, "h100", False, "b200")
    present.append(card("h100-pcie"))
    found = [(cell["gpu"], cell["card"], cell["devices"]) for cell in planned("--cell", on_card["cells"])]
    assert found == [("t4", "h100-pcie", 1), ("a100", "h100-pcie", 1)]


def test_a_slurm_job_asks_for_the_card_and_keeps_its_target(select):
    plan = select("--triton", "3.6", "--on", "other-gpu", "--gpu", "a100", "--card", "h100", "--executor", "slurm")
    (job,) = jobs.split(plan)
    task = slurm._Task(job=job, environment=None, executes_on_gpu=True)
    assert slurm._request(task, Slurm())["gres"] == "gpu:h100:1"
    on_node = planning.with_executors(job.plan.cells[0], [card("a100"), card("h100")])
    assert (on_node.target, on_node.executors) == (gpus.find("a100"), (card("h100"),))
