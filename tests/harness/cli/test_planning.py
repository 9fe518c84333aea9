import json
import os
import sys
from dataclasses import replace

import pytest

from triton_matrix.cli import matrix_flags
from triton_matrix.config import gpus, releases, setting_values
from triton_matrix.plan import choosing, machine
from triton_matrix.plan.cells import Device
from triton_matrix.plan.detection.common import identify
from triton_matrix_probe.contract import tiers as contract


def card(word):
    return Device(gpu=gpus.find(word), driver="580.1", visibility={})


def tiers(cells):
    return sorted({(cell["gpu"], cell["on"]) for cell in cells})


def test_the_default_is_three_minors_on_five_virtual_gpus(planned):
    cells = planned()
    assert tiers(cells) == [(gpu, "virtual") for gpu in ("a100", "b200", "h100", "mi300x", "rtx4090")]
    assert [cell["triton"].rpartition(".")[0] for cell in cells[::5]] == choosing.minors(releases.load())[-3:]
    assert not any(cell["off_pin"] for cell in cells)


def test_tritons_and_torches_are_crossed_and_pairs_off_the_pin_marked(planned):
    cells = planned("--triton", "3.2,3.6", "--torch", "2.6.0", "--torch", "2.10.0", "--gpu", "h100")
    assert [cell["off_pin"] for cell in cells] == [False, True, True, False]


def test_a_vendors_build_serves_its_own_gpus_and_cuda_stands_in_for_rocm(planned):
    cells = planned("--triton", "3.2", "--torch", "own,+rocm,+xpu", "--gpu", "h100,mi300x,b580")
    assert [(cell["gpu"], cell["torch"], cell["torch_stand_in"]) for cell in cells] == [
        ("h100", "2.6.0", False),
        ("mi300x", "2.6.0", True),
        ("mi300x", "2.6.0+rocm6.2.4", False),
        ("b580", "2.6.0+xpu", False),
    ]


def test_a_named_gpu_that_no_build_serves_is_not_dropped_quietly(command):
    code, _, err = command("plan", "--torch", "2.6.0+rocm6.2.4", "--gpu", "h100,mi300x")
    assert code == 2
    assert "serves h100" in err


def test_the_interpreter_runs_once_as_an_h100(select):
    (cell,) = select("--triton", "3.2", "--torch", "own,+rocm", "--gpu", "t4,mi300x", "--on", "interpreter").cells
    assert (cell.target.id, cell.gpu_id, cell.environment.torch) == ("h100", "cpu", "2.6.0")


@pytest.mark.parametrize(
    ("here", "flags", "expected"),
    [
        (["h100"], [], [("a100", "other-gpu"), ("h100", "hardware")]),
        (["l4"], [], [("a100", "other-gpu"), ("h100", "virtual"), ("l4", "hardware")]),
        (["t4"], ["--gpu", "a100"], [("a100", "virtual")]),
        (["h100"], ["--on", "virtual"], [("a100", "virtual"), ("h100", "virtual")]),
        (["h100"], ["--gpu", "h100", "--on", "virtual,hardware"], [("h100", "hardware"), ("h100", "virtual")]),
        (["h200"], ["--gpu", "sm_90"], [("h200", "hardware")]),
        (["h200"], ["--gpu", "h100"], [("h100", "other-gpu")]),
        (["h100-pcie"], [], [("a100", "other-gpu"), ("h100", "hardware")]),
        ([], ["--on", "hardware"], [("a100", "hardware"), ("h100", "hardware")]),
    ],
)
def test_auto_prefers_hardware_then_another_gpu_then_a_virtual_one(configure, planned, present, here, flags, expected):
    configure('gpu = ["a100", "h100"]')
    present += map(card, here)
    assert tiers(planned(*flags)) == expected


def test_hardware_with_no_gpu_named_is_what_is_here_and_like_cards_share_a_cell(select, present):
    present += [card("l4"), replace(card("l4"), visibility={"CUDA_VISIBLE_DEVICES": "1"})]
    (cell,) = select("--triton", "3.6", "--on", "hardware").cells
    assert cell.executors == tuple(present)


def test_default_gpus_that_are_absent_are_missed_only_if_none_is_here(planned, present):
    assert len(planned("--triton", "3.2", "--on", "hardware")) == 5
    present.append(card("l4"))
    cells = planned("--triton", "3.2", "--on", "virtual,hardware")
    assert [cell["gpu"] for cell in cells if cell["on"] == "hardware"] == ["l4"]
    assert {cell["torch"] for cell in cells} == {"2.6.0"}


def test_a_card_that_the_catalogue_lacks_is_planned_and_can_be_named(planned, present):
    present.append(Device(gpu=identify("NVIDIA RTX 4070 Ti", "sm_89"), driver="580", visibility={}))
    assert ("rtx4070ti", "hardware") in tiers(planned())
    assert tiers(planned("--gpu", "4070 ti")) == [("rtx4070ti", "hardware")]


def test_a_present_amd_card_gets_the_rocm_build(planned, present):
    present.append(card("mi300x"))
    assert [cell["torch"] for cell in planned("--triton", "3.2") if cell["gpu"] == "mi300x"] == ["2.6.0+rocm6.2.4"]


def test_the_newest_tritons_get_their_vendors_torch_on_its_hardware(planned, present):
    present += [card("mi300x"), card("b580")]
    cells = planned("--triton", "3.5,3.7,3.9,latest", "--on", "hardware")
    builds = [(cell["gpu"], cell["torch"].partition("+")[2].rstrip("0123456789.")) for cell in cells]
    assert builds == [("mi300x", "rocm"), ("b580", "xpu")] * 4


def test_integrated_graphics_run_only_when_named(planned, present):
    present.append(Device(gpu=identify("", "gfx1103", processors=6), driver="6", visibility={}))
    assert {cell["on"] for cell in planned()} == {"virtual"}
    assert tiers(planned("--gpu", "gfx1103")) == [("gfx1103", "hardware")]


def test_rules_reach_only_their_cells(configure, select):
    configure("""
        triton = ["3.0-nightly", "3.2", "3.6"]
        gpu = ["h100", "mi300x"]
        env = {MODE = "all"}
        cells = [
            {triton = ">=3.0,<3.3", with = ["numpy<2"], python-version = 3.10},
            {gpu = "amd", triton = 3.6, env = {MODE = "amd"}, with = "einops"},
        ]
    """)
    cells = select().cells
    found = [(cell.environment.requirements, cell.environment.python, cell.variables["MODE"]) for cell in cells]
    assert found == [(("numpy<2",), "3.10", "all")] * 4 + [((), "", "all"), (("einops",), "", "amd")]
    assert cells[-1].environment.name != cells[-2].environment.name  # or they would share a lock file


def test_cells_are_chosen_by_name(planned, command):
    assert tiers(planned("--cell", "*/h100/*", "--cell", "*/b200/virtual")) == [
        ("b200", "virtual"),
        ("h100", "virtual"),
    ]
    assert "did you mean" in command("plan", "--cell", "*/t4/*").err


def test_execution_flags_reach_the_plan(select, project):
    flags = "--no-cache -j 3 --compile-timeout 1.5 --each-config --compile-only --changed-since main --shard 2/3"
    plan = select(*flags.split(), "--costs", "tests")
    assert (plan.use_cache, plan.jobs, plan.compile_timeout, plan.each_config) == (False, 3, 1.5, True)
    assert (plan.compile_only, plan.changed_since, plan.shard, plan.costs) == (
        True,
        "main",
        (2, 3),
        (project / "tests",),
    )
    assert {cell.tier.name for cell in plan.cells} == {"hardware"}


def test_the_bundled_suite_reports_into_the_current_directory(select, project):
    plan = select("--bundled")
    assert list((plan.root / plan.paths[0]).glob("test_*.py"))
    assert plan.out == project / "matrix-results"
    assert not any(cell.environment.indexes for cell in plan.cells)


def test_a_containers_quota_limits_the_default_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert machine.cores(tmp_path) == machine.cores(tmp_path / "absent") == 8
    (tmp_path / "cpu.max").write_text("250000 100000\n")
    assert machine.cores(tmp_path) == 3


def test_an_existing_environment_replaces_what_the_settings_would_build(configure, select):
    configure('triton = [3.1, 3.2]\ngpu = "h100"\nwith = "numpy<2"')
    (cell,) = select("--python", sys.executable, "--with", "einops").cells
    assert (str(cell.environment.existing_python), cell.environment.requirements) == (sys.executable, ("einops",))


def test_a_rule_can_name_the_versions_in_an_existing_environment(configure, select, environment):
    configure('gpu = "h100"\ncells = [{triton = "3.6", env = {NEW = 1}}, {triton = "3.2", env = {OLD = 1}}]')
    (cell,) = select("--python", environment("3.6.0")).cells
    assert cell.variables == {"NEW": "1"}


def test_a_new_cpu_tier_is_planned_by_its_properties_alone(planned, command, present, monkeypatch, capsys):
    new = replace(contract.VIRTUAL, name="abacus", evidence="counted", computes_values=True)
    every_tier = (*contract.TIERS, new)
    for module in (contract, setting_values, matrix_flags):
        monkeypatch.setattr(module, "TIERS", every_tier)
    present.append(card("h100"))
    flags = ("--triton", "3.2", "--gpu", "h100,mi300x", "--on", "abacus")

    found = [(cell["gpu"], cell["on"], cell["devices"], cell["torch_stand_in"]) for cell in planned(*flags)]
    assert found == [("h100", "abacus", 0, False), ("mi300x", "abacus", 0, True)]
    (job,) = json.loads(command("plan", "--format", "github", *flags).out)["include"]
    assert (job["on"], job["hardware"]) == ("abacus", False)
    assert "abacus        not checked" in command("doctor").out
    with pytest.raises(SystemExit):
        command("run", "--help")
    assert "abacus" in capsys.readouterr().out
