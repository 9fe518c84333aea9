"""A tier that the answers have never heard of is worded and weighed by its record alone."""

import re
import tomllib
from dataclasses import replace

import pytest
from stored_runs import cell, crashed, failed, passed, write

from triton_matrix_probe.contract import tiers

A, B = "test_ops.py::test_a", "test_ops.py::test_b"
MEANING = "the beads came out right; no GPU was asked."


@pytest.fixture(autouse=True, params=[False, True], ids=["on a CPU", "on a device"])
def abacus(request, monkeypatch):
    """It executes a GPU's code on something else, and so ranks just below hardware."""
    tier = replace(
        tiers.HARDWARE,
        name="abacus",
        evidence="reckoned",
        needs_device=request.param,
        runs_on_target=False,
        strength=tiers.HARDWARE.strength - 0.5,
        place="the abacus",
        pass_word="adds up",
        pass_meaning=MEANING,
    )
    monkeypatch.setattr(tiers, "TIERS", (*tiers.TIERS, tier))
    monkeypatch.setitem(tiers.BY_NAME, tier.name, tier)
    monkeypatch.setitem(tiers.BY_EVIDENCE, tier.evidence, tier)


def reckoned(triton="3.2.0", gpu="h100", **fields):
    return cell(triton, gpu, "reckoned", **fields)


def test_every_answer_uses_its_own_word_and_claims_neither_more_nor_less(ask, results):
    for triton in ("3.1.0", "3.2.0"):
        write(results, reckoned(triton), passed(A))
    commands = [("report", style) for style in ("table", "markdown", "json", "github", "html")]
    commands += [("advise", style) for style in ("markdown", "constraints", "json")]
    for command, style in commands:
        answer = ask(command, results, "--format", style)
        assert answer.code == 0
        assert "adds up" in answer.out
        assert not re.search(r"\b(works|compiles|interprets)\b", answer.out), (command, style)
    assert f"adds up: {MEANING}" in ask("report", results).out
    faq = ask("advise", results).out
    assert "It adds up, and was not run on hardware." in faq and f'"adds up" means that {MEANING}' in faq
    page = ask("report", results, "--format", "html").out
    assert 'class="entry passes double"' in page and '<span class="key double"></span> reckoned' in page


@pytest.mark.parametrize(
    ("on_abacus", "on_hardware", "text"),
    [
        ([passed(A)], [], "compiles (2), 1 of 2 on the abacus"),
        ([passed(A), passed(B)], [], "adds up (2)"),
        ([passed(A), passed(B)], [passed(A)], "adds up (2), 1 of 2 on hardware"),
        ([passed(A)], [passed(B)], "adds up (2), 1 of 2 on hardware"),
        ([passed(A), passed(B)], [passed(A), passed(B)], "works (2)"),
        ([passed(A), failed(B)], [], "1 of 2 fail, on the abacus"),
    ],
)
def test_an_entry_says_the_least_that_holds_for_all_its_tests(ask, results, on_abacus, on_hardware, text):
    write(results, cell(), passed(A), passed(B))
    write(results, reckoned(), *on_abacus)
    write(results, cell(evidence="hardware"), *on_hardware)
    (entry,) = ask("report", results, "--format", "json").json["table"]
    assert (entry["text"], entry["on_hardware"]) == (text, len(on_hardware))


def test_it_is_held_against_the_other_tiers(ask, results):
    write(results, cell(), passed(A), passed(B))
    write(results, reckoned(), failed(A), passed(B))
    write(results, cell(evidence="hardware"), failed(B))
    out = ask("report", results).out
    assert f"{A} failed (mismatch) with 3.2.0 on h100 (abacus), but compiled for h100" in out
    assert f"{B} failed (mismatch) with 3.2.0 on h100 (hardware), but passed on h100 (abacus)" in out
    assert "Unless a square says hardware or the abacus, its GPU was virtual" in out


def test_compiling_does_not_clear_its_wrong_values(ask, results):
    write(results, cell("3.1.0"), passed(A))
    write(results, cell("3.2.0"), passed(A))
    write(results, reckoned("3.2.0", torch="2.11.0", off_pin=True), failed(A))
    faq = ask("advise", results).out
    assert len(ask("advise", results, "--format", "json").json["gpus"]["h100"]["avoid"]) == 2
    assert "(seen on the abacus)" in faq
    assert "Triton 3.1.0 on h100 was not run on the abacus for a test that another version fails there." in faq


def test_it_does_not_clear_a_failure_on_hardware(ask, results):
    write(results, reckoned(), passed(A))
    write(results, cell(evidence="hardware", torch="2.11.0", off_pin=True), failed(A))
    assert ask("advise", results, "--format", "json").json["gpus"]["h100"]["use"] == []


def test_advice_prefers_it_to_compiling_and_hardware_to_it(ask, results):
    write(results, cell("3.3.0"), passed(A))
    write(results, reckoned("3.2.0"), passed(A))
    assert ask("advise", results, "--format", "json").json["pin"]["triton"] == "3.2.0"
    write(results, cell("3.1.0", evidence="hardware"), passed(A))
    assert ask("advise", results, "--format", "json").json["pin"]["triton"] == "3.1.0"


def test_an_audit_compares_it_only_with_itself(ask, results):
    write(results, reckoned("3.1.0"), passed(A))
    write(results, cell("3.1.0", evidence="hardware"), failed(A))
    write(results, reckoned("3.2.0"), failed(A))
    out = ask("audit", results, "--from", "3.1", "--to", "3.2").out
    assert "1 test regressed, on h100 (abacus)" in out and "cannot show wrong values" not in out


def test_its_failures_are_listed_under_their_stage_and_reproduced_in_it(ask, results, tmp_path):
    write(results, reckoned(), crashed(A), failed(B))
    write(results, cell(evidence="hardware"), passed(B))
    assert ask("expect", results).code == 0
    listed = tomllib.loads((tmp_path / "expectations.toml").read_text())
    assert [entry["tests"] for entry in listed["compile"]] == [[A]]
    assert [(entry["tests"], entry["on"]) for entry in listed["run"]] == [([B], ["abacus"])]
    assert ask("report", results).code == 0
    (cause,) = (row["cause"] for row in ask("report", results, "--format", "csv").rows if row["kind"] == "mismatch")
    assert "--on abacus --gpu h100" in ask("reproduce", results, cause).out
