import tomllib

from stored_runs import cell, failed, kernel, passed, write

TEST, MESSAGE = "test_ops.py::test_a", "scan: program (0, 0, 0) leaves 1 in element 3 of out, where its source gives 2"


def miscompiled():
    return failed(TEST, "miscompile", MESSAGE, kernel("miscompile", MESSAGE, spot_check="wrong"))


def test_an_entry_for_wrong_values_lists_a_miscompile_and_does_not_demand_one(ask, results, tmp_path):
    write(results, cell("3.1.0"), miscompiled())
    write(results, cell("3.2.0"), passed(TEST))
    assert ask("report", results).code == 1
    entry = f'[[run]]\ntests = "{TEST}"\nkind = "mismatch"\nmessage = "not close"\nreason = "an old bug"\n'
    (tmp_path / "expectations.toml").write_text(entry)
    assert ask("report", results).code == 0


def test_a_miscompile_is_written_down_as_a_failure_of_running(ask, results, tmp_path):
    write(results, cell("3.1.0"), miscompiled())
    ask("expect", results)
    (entry,) = tomllib.loads((tmp_path / "expectations.toml").read_text())["run"]
    assert entry["kind"] == "miscompile"
    assert ask("report", results).code == 0


def test_the_advice_avoids_a_triton_that_miscompiles(ask, results):
    write(results, cell("3.2.0"), passed(TEST))
    write(results, cell("3.6.0"), miscompiled())
    assert "triton==3.2.0" in ask("advise", results, "--format", "constraints").out
    assert ": compiled wrongly" in ask("advise", results).out
