from types import SimpleNamespace

import pytest

from triton_matrix.running import ptx_only
from triton_matrix_probe.contract.messages import Built

WITH_EACH_TUNER = pytest.mark.parametrize("tuner", ["Autotuner", "OwnTuner"])


@pytest.fixture(scope="module")
def tables(new_project):
    project = new_project().copy("sample_assembling.py")
    found = {}
    for name, flags in {"all": ["--assemble-all"], "default after all": [], "default": ["--no-cache"]}.items():
        project.run(*flags, gpu="rtx4090")
        found[name] = project.table("rtx4090")
    return found


def configs(table, test):
    """The outcome of each, and whether it has a binary."""
    return [(outcome, bool(registers)) for _, _, _, outcome, _, registers in table[test][-1]]


def test_leaving_binaries_out_changes_no_verdict(tables):
    verdicts = {test: row[:-1] for test, row in tables["default"].items()}
    assert verdicts == {test: row[:-1] for test, row in tables["all"].items()}
    assert {test: kind for test, (status, kind, *_) in verdicts.items() if status != "pass"} == {
        "test_none_fits[Autotuner]": "resources",
        "test_none_fits[OwnTuner]": "resources",
        "test_a_later_config_is_then_launched_by_hand[1]": "compile",
        "test_a_later_config_is_then_launched_by_hand[3]": "compile",
        "test_tuned_anew_among_configs_that_do_not_fit": "resources",
        "test_a_later_config_is_then_put_in_the_cache": "compile",
    }


@WITH_EACH_TUNER
def test_ptxas_runs_only_until_a_config_fits(tables, tuner):
    first, third = f"test_the_first_fits[{tuner}]", f"test_the_third_fits[{tuner}]"
    assert configs(tables["default"], first) == [("ok", True), ("ok", False), ("ok", False)]
    assert configs(tables["default"], third) == [("dropped", True), ("dropped", False), ("ok", True), ("ok", False)]
    assert configs(tables["all"], first) == [("ok", True), ("ok", True), ("dropped", False)]


def test_binaries_in_the_cache_change_no_result(tables):
    assert tables["default after all"] == tables["default"]


def test_a_whole_compile_in_the_cache_adds_nothing_to_the_time_of_one_that_stops_at_ptx():
    job = SimpleNamespace(stops_at_ptx=True, spot_check=None, reassembly=None)
    cache = {"whole": Built({}, "binary", 32, 0, seconds=9.0, seconds_to_ptx=2.0)}
    assert ptx_only.from_the_whole(SimpleNamespace(job=job, other_key="whole"), cache).seconds == 2.0


def test_a_triton_whose_autotuner_raises_what_ptxas_refuses_assembles_every_config(new_project):
    results = new_project("3.1.0").copy("sample_assembling.py").run("--", "-k", "first_fits")
    assert [result.kind for result in results.values()] == ["compile", "compile"]
