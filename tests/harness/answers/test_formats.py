import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from stored_runs import MMA_TEXT, cell, crashed, failed, kernel, passed, undecided, write

A, B, C = (f"test_ops.py::test_{name}" for name in "abc")
AWKWARD = "=1+1::<script>alert(1)</script> | `a` ``b`` [red]*c*[/red] [d](e) &amp; %0A,'\""


@pytest.fixture
def awkward(results):
    broken = kernel("crash", AWKWARD, name=AWKWARD, file=AWKWARD, config={AWKWARD: AWKWARD})
    log = f"{AWKWARD}\n```\n::error::x\n\x1b[31m\x00\ud800]]>"
    write(results, cell("3.1.0"), passed(AWKWARD, kernel()))
    write(results, cell(), failed(AWKWARD, "crash", AWKWARD, broken, log=log), undecided(A, "not-run", log))
    return results


def test_the_table_ends_with_causes_kernels_and_configs(ask, results):
    write(results, cell("3.1.0"), crashed(A), passed(B))
    write(results, cell("3.10.0"), passed(A), passed(B))
    write(results, cell(gpu="a100"), passed(A))
    lines = [" ".join(line.split()) for line in ask("report", results).out.splitlines()]
    assert lines[0] == "Triton torch a100 h100"
    assert lines[2:5] == [
        "3.1.0 2.5.1+cu124 - 1 of 2 fail",
        "3.2.0 2.6.0+cu124 compiles (1) -",
        "3.10.0 2.10.0+cu128 - compiles (2)",
    ]
    assert any(line.endswith(f"crash: {MMA_TEXT}") for line in lines)
    assert "only with num_warps >= 8 (fails at num_warps 8 and 16; not at 2 and 4)" in lines
    assert "matmul (ops/matmul.py:12): 4 of 8 configs" in lines


def test_junit_is_never_green_for_what_did_not_pass(ask, results):
    write(results, cell(), passed(A), crashed(B), undecided(C, "inconclusive"), owed=["test_ops.py::test_d"])
    suite = ElementTree.fromstring(ask("report", results, "--format", "junit").out)[0]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["skipped"], ["error"]]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


def test_junit_has_an_error_when_nothing_reached_a_verdict(ask, results):
    write(results, cell(), undecided(A, "skip"))
    assert ElementTree.fromstring(ask("report", results, "--format", "junit").out).find(".//error") is not None


def test_github_gets_annotations_on_kernel_lines_and_a_summary(ask, results, tmp_path, monkeypatch):
    write(results, cell(), crashed(A), failed(B, location="test_ops.py:30"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    answer = ask("report", results, "--format", "github")
    assert answer.code == 1
    assert re.findall(r"^::error file=(.*),line=(\d+),", answer.out, re.M) == [
        ("ops/matmul.py", "12"),
        ("test_ops.py", "30"),
    ]
    assert (tmp_path / "summary.md").read_text() == ask("report", results, "--format", "markdown").out


def test_awkward_text_stays_text_in_a_terminal(ask, awkward):
    out = ask("report", awkward).out
    assert f"crash: {AWKWARD}" in out
    assert "\x1b" not in out and "\x00" not in out


@pytest.mark.parametrize("command", [["report"], ["advise"], ["audit", "--from", "3.1", "--to", "3.2"]])
def test_awkward_text_stays_text_in_markdown(ask, awkward, command):
    out = ask(command[0], awkward, *command[1:], "--format", "markdown").out
    blocks = MarkdownIt("commonmark").enable("table").parse(out)
    inline = [child for block in blocks for child in block.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline"}
    assert "html_block" not in {block.type for block in blocks}
    assert AWKWARD in [token.content for token in inline if token.type == "code_inline"]


def test_awkward_text_stays_text_in_csv_json_and_junit(ask, awkward):
    row = ask("report", awkward, "--format", "csv").rows[1]
    assert (row["test"], row["message"]) == (f"'{AWKWARD}", f"'{AWKWARD}")
    assert ask("report", awkward, "--format", "json").json["results"][1]["test"] == AWKWARD
    case = ElementTree.fromstring(ask("report", awkward, "--format", "junit").out)[1][0]
    assert case.get("name") == AWKWARD
    assert case[0].text.startswith(AWKWARD)


def test_awkward_text_stays_within_its_annotation(ask, awkward):
    commands = [line for line in ask("report", awkward, "--format", "github").out.splitlines() if line.startswith("::")]
    assert len(commands) == 2
    assert commands[1].startswith("::error file==1+1%3A%3A<script>") and "%250A%2C" in commands[1]
