"""What reports and advice say of a card that stood in, and of wrong values that were traced."""

import json
import re

from stored_runs import cell, failed, kernel, passed, write

A, B = "test_ops.py::test_a", "test_ops.py::test_b"


def on_h100(gpu="a100"):
    return cell("3.6.0", gpu, "other-gpu", card="h100")


def test_every_answer_names_the_card_and_none_says_that_it_works(ask, results):
    write(results, on_h100(), passed(A))
    commands = [("report", style) for style in ("table", "markdown", "json", "github", "html")]
    for command, style in [*commands, *(("advise", style) for style in ("markdown", "constraints", "json"))]:
        out = ask(command, results, "--format", style).out
        assert "right on an h100" in out, (command, style)
        assert not re.search(r"\bworks\b", out), (command, style)
    assert "It is right on an h100, and was not run on that GPU." in ask("advise", results).out


def test_a_failure_says_where_it_ran(ask, results):
    write(results, on_h100(), passed(A), failed(B))
    out = ask("report", results, "--format", "markdown").out
    assert "1 of 2 fail, on an h100" in out
    assert "on a100 (on an h100)" in out


def test_only_advice_that_rests_on_cpus_says_that_ptxas_is_unchecked(ask, results):
    write(results, on_h100(), passed(A))
    write(results, cell("3.6.0", "mi300x"), passed(A))
    assert "rests on CPUs" not in ask("advise", results).out
    write(results, cell("3.6.0", "h100", "emulated"), passed(A))
    assert ask("advise", results).out.count("The advice for h100 rests on CPUs alone, so `ptxas` is unchecked") == 1


def test_a_trace_is_shown_with_its_cause_and_leaves_the_id_alone(ask, results):
    file = write(results, cell("3.6.0", evidence="hardware"), failed(A, "device-fault", "illegal access", kernel()))
    (before,) = json.loads(ask("report", results, "--format", "json").out)["causes"]
    file.write_text(file.read_text().replace('"traces":{}', f'"traces":{{"{A}":"probably ptxas 12.8"}}'))
    (after,) = json.loads(ask("report", results, "--format", "json").out)["causes"]
    assert (after["id"], after["traces"]) == (before["id"], ["probably ptxas 12.8"])
    for style in ("table", "markdown", "csv", "html"):
        assert "probably ptxas 12.8" in ask("report", results, "--format", style).out
