import tomllib

import pytest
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


@pytest.mark.parametrize("remark", ["", "its programs are too long", "agrees"])
def test_only_a_pass_that_was_spot_checked_tells_of_a_miscompile(ask, results, remark):
    write(results, cell("3.2.0"), miscompiled())
    for triton in ("3.1.0", "3.6.0"):
        write(results, cell(triton), passed(TEST, kernel(spot_check=remark)))
    is_checked = remark == "agrees"
    broken, mended = (
        ask("audit", results, "--from", old, "--to", new) for old, new in [("3.1", "3.2"), ("3.2", "3.6")]
    )
    assert broken.code == (1 if is_checked else 3)
    for audit in (broken, mended):
        assert ("passed without a spot check" in audit.out) != is_checked
    assert ("triton==3.6.0" in ask("advise", results, "--format", "constraints").out) == is_checked


def test_a_miscompile_is_not_excused_because_no_other_version_was_checked(ask, results):
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton), miscompiled())
    write(results, cell("3.6.0"), passed(TEST, kernel()))
    assert "triton==" not in ask("advise", results, "--format", "constraints").out
