import re
import tomllib

import pytest
from stored_runs import MMA_TEXT, cell, crashed, failed, kernel, passed, undecided, write

from triton_matrix.cli.conclusion import check_inputs
from triton_matrix.config import settings
from triton_matrix.config.errors import UsageError

A, B = "ops/test_ops.py::test_a[8-fp16]", "ops/test_ops.py::test_b"
ENTRY = {"tests": f'"{A}"', "triton": '">=3.0,<3.2"', "gpu": '"h100"', "kind": '"crash"', "reason": '"an old bug"'}


@pytest.fixture
def listing(tmp_path):
    path = tmp_path / "expectations.toml"

    def save(stage="compile", encoding="utf-8", newline="\n", **changes):
        lines = [f"[[{stage}]]", *(f"{key} = {value}" for key, value in (ENTRY | changes).items() if value)]
        path.write_text("\n".join(lines) + "\n", encoding=encoding, newline=newline)
        return path

    return save


def test_a_listed_failure_keeps_the_exit_code_and_still_shows(ask, results, listing):
    write(results, cell("3.1.0"), crashed(A), passed(B))
    write(results, cell("3.2.0"), passed(A), passed(B))
    assert ask("report", results).code == 1
    listing()
    answer = ask("report", results)
    assert answer.code == 0
    assert "1 of 2 fail (known)" in answer.out and MMA_TEXT in answer.out and "known: an old bug" in answer.out


@pytest.mark.parametrize(
    ("stored", "code", "said"),
    [
        (passed(A), 1, "passed with 3.1.0 on h100 ([[compile]] entry 1: an old bug)"),
        (failed(A, "resources", "out of resource"), 1, "failed in another way"),
        (crashed(A, "Assertion `other' failed"), 1, "failed in another way"),
        (failed(A, "crash", MMA_TEXT, kernel("crash", MMA_TEXT), kernel("crash", "new")), 1, "1 unexpected failure"),
        (undecided(A, "skip"), 0, "As expected"),
        (undecided(A, "not-run"), 3, "Incomplete"),
    ],
)
def test_a_listed_failure_must_happen_in_the_listed_way(ask, results, listing, stored, code, said):
    listing(message='"mma layout conversion"')
    write(results, cell("3.1.0"), stored, passed(B))
    answer = ask("report", results)
    assert answer.code == code
    assert said in answer.out


@pytest.mark.parametrize(
    ("changes", "known"),
    [
        ({"tests": '"ops/test_ops.py::test_a"'}, True),
        ({"tests": '"ops/"'}, True),
        ({"tests": '["x", "*::test_a[8-*]"]'}, True),
        ({"tests": '"*::test_a[16-*]"'}, False),
        ({"tests": '"ops/test_ops.py::test_"'}, False),
        ({"triton": "3.10"}, True),
        ({"triton": "3.1"}, False),
        ({"triton": '"3.2, 3.10.0"'}, True),
        ({"triton": '">=3.2,!=3.10.0"'}, False),
        ({"gpu": '"NVIDIA H800"'}, True),
        ({"gpu": '"SM90"'}, True),
        ({"gpu": '"nvidia"'}, True),
        ({"gpu": '["h100", 4090]'}, False),
        ({"torch": '"2.9"'}, False),
        ({"stage": "run"}, False),
        ({"encoding": "utf-8-sig", "newline": "\r\n"}, True),
        ({"encoding": "utf-16"}, True),
    ],
)
def test_what_an_entry_covers(ask, results, listing, changes, known):
    listing(**{"triton": "", "gpu": ""} | changes)
    write(results, cell("3.10.0", "h800"), crashed(A))
    assert ask("report", results).code == (0 if known else 1)


def test_compiling_and_running_are_listed_apart(ask, results, listing):
    listing("run", kind='"mismatch"')
    write(results, cell("3.1.0"), passed(A))
    write(results, cell("3.1.0", evidence="hardware"), failed(A))
    assert ask("report", results).code == 0


def test_a_compile_failure_is_known_on_hardware_and_may_show_on_the_interpreter(ask, results, listing):
    listing(gpu="")
    write(results, cell("3.1.0", evidence="hardware"), crashed(A))
    write(results, cell("3.1.0", "cpu"), passed(A))
    write(results, cell("3.0.0", "cpu"), crashed(A))
    assert ask("report", results).code == 0


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"reason": ""}, "entry 1: give its `reason`"),
        ({"gpu": '"h1OO"'}, "gpu: unknown GPU 'h1OO'"),
        ({"kind": '"crush"'}, "did you mean 'crash'"),
        ({"triton": '"=>3.1"'}, "is not a version"),
        ({"test": '"x"'}, "did you mean 'tests'"),
        ({"stage": "compiled"}, "did you mean 'compile'"),
        ({"reason": "unquoted text"}, "not valid TOML"),
    ],
)
def test_a_bad_entry_is_named_before_a_run_and_after(ask, results, listing, tmp_path, changes, said):
    listing(**changes)
    write(results, cell(), passed(A))
    answer = ask("report", results)
    assert (answer.code, answer.err.count("\n")) == (2, 1)
    assert "expectations.toml" in answer.err and said in answer.err
    with pytest.raises(UsageError, match=re.escape(said)):
        check_inputs(settings.load(tmp_path), ["h100"])


def test_the_written_file_makes_its_run_green_and_no_other(ask, results, tmp_path):
    starred = 'ops/test_ops.py::test_c[*"\\é]'
    for triton in ("3.0.0", "3.1.0"):
        write(results, cell(triton), crashed(A), passed(B), failed(starred, "error", 'KeyError: "x" at 0x7f12'))
    write(results, cell("3.1.0", evidence="hardware"), passed(A), failed(B), passed(starred.replace("*", "x")))
    assert ask("expect", results).code == 0
    assert ask("report", results).code == 0
    written = (tmp_path / "expectations.toml").read_text()
    assert [entry["tests"] for entry in tomllib.loads(written)["run"]] == [[B]]
    assert "0 added, 0 removed" in ask("expect", results).out
    write(results, cell("3.2.0"), crashed(A))
    assert ask("report", results).code == 1


def test_rewriting_keeps_comments_reasons_and_entries_for_other_cells(ask, results, listing):
    path = listing(triton='">=3.0"')
    other = '# ask upstream\n[[run]]\ntests = "x.py"  # all of it\nkind = "mismatch"\nreason = "mine"\n'
    path.write_text(f"# Ours.\n\n# stale\n{path.read_text()}\n{other}")
    write(results, cell("3.1.0"), crashed(A))
    write(results, cell("3.2.0"), passed(A))
    assert "1 added, 1 removed" in ask("expect", results).out
    assert path.read_text().startswith(f"# Ours.\n\n{other}")
    (entry,) = tomllib.loads(path.read_text())["compile"]
    assert (entry["triton"], entry["reason"]) == (["3.1.0"], "an old bug")
    assert ask("report", results).code == 0


def test_entries_of_both_stages_keep_their_order_and_their_comments(ask, results, tmp_path):
    def entry(stage, test):
        return f'# about {test}\n[[{stage}]]\ntests = "{test}"\nkind = "crash"\nreason = "mine"\n'

    kept = [entry("compile", "x.py"), entry("run", "y.py"), entry("compile", "z.py")]
    path = tmp_path / "expectations.toml"
    path.write_text("\n".join([kept[0], entry("compile", A), *kept[1:]]))
    write(results, cell(), passed(A))
    assert "0 added, 1 removed" in ask("expect", results).out
    assert path.read_text() == "\n".join(kept)


def test_a_file_of_inline_tables_is_left_alone(ask, results, tmp_path):
    inline = 'compile = [{tests = "x.py", kind = "crash", reason = "mine"}]\n'
    (tmp_path / "expectations.toml").write_text(inline)
    write(results, cell("3.1.0"), crashed(A))
    assert "under a heading of its own" in ask("expect", results).err
    assert (tmp_path / "expectations.toml").read_text() == inline


def test_a_config_with_wrong_values_is_a_failure_of_running(ask, results, tmp_path):
    wrong = kernel("mismatch", "off by 1", config={"num_warps": 8})
    write(results, cell(evidence="hardware"), failed(A, "mismatch", "off by 1", kernel(), wrong))
    ask("expect", results)
    assert list(tomllib.loads((tmp_path / "expectations.toml").read_text())) == ["run"]
    assert "only with num_warps >= 8" in ask("report", results).out
