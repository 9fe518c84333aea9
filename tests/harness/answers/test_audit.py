from dataclasses import replace

import pytest
from stored_runs import MMA_TEXT, cell, crashed, failed, kernel, passed, undecided, write

from triton_matrix_probe.contract.records import WHOLE_SUITE

A, B, C, D = (f"test_ops.py::test_{name}" for name in "abcd")


@pytest.fixture
def audit(ask, results):
    return lambda *flags, to="3.2.0": ask(
        "audit", results, "--from", "3.1.0", "--to", to, *(flags or ["--format=json"])
    )


def where(answer, section):
    return {(change["test"], change["gpu"]) for change in answer.json[section]}


def test_what_regressed_was_fixed_and_still_fails_by_gpu(audit, results):
    write(results, cell("3.1.0"), passed(A), crashed(B), failed(C, "error", "old"), failed(D, "error", "old"))
    write(results, cell("3.2.0"), crashed(A, "new"), passed(B), failed(C, "error", "old"), failed(D, "error", "other"))
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton, "a100"), passed(A), passed(B))
    answer = audit()
    assert answer.code == 1
    sections = ("regressed", "fixed", "still_failing", "failing_otherwise")
    assert [where(answer, section) for section in sections] == [{(test, "h100")} for test in (A, B, C, D)]
    text = audit("--format", "table").out
    assert "1 test regressed, on h100; 1 fixed." in text
    assert text.index("Fixed") < text.index(MMA_TEXT) < text.index("Still failing")


def test_only_like_evidence_is_compared(audit, results):
    write(results, cell("3.1.0"), passed(A))
    write(results, cell("3.2.0"), passed(A))
    write(results, cell("3.2.0", evidence="hardware"), failed(A))
    answer = audit()
    assert (answer.code, answer.json["regressed"], where(answer, "failing_alone")) == (0, [], {(A, "h100")})
    assert [gap["evidence"] for gap in answer.json["not_comparable"]] == ["hardware"]


def test_torch_is_held_equal_where_it_can_be(audit, results):
    write(results, cell("3.1.0", torch="2.5.1"), passed(A), passed(B))
    write(results, cell("3.1.0", torch="2.10.0", off_pin=True), failed(A), passed(B))
    write(results, cell("3.2.0", torch="2.10.0"), failed(A), passed(B))
    assert (audit().code, where(audit(), "still_failing")) == (0, {(A, "h100")})


@pytest.mark.parametrize(
    ("later", "why"),
    [
        (undecided(A, "skip"), "skipped with 3.2.0"),
        (undecided(A, "inconclusive"), "inconclusive with 3.2.0"),
        (passed(A, launches=0), "no kernel launched with 3.2.0"),
        (passed(C, launches=0), "absent with 3.2.0"),
    ],
)
def test_a_failure_that_only_went_out_of_sight_is_not_fixed(audit, results, later, why):
    write(results, cell("3.1.0"), crashed(A), passed(B))
    write(results, cell("3.2.0"), later, passed(B))
    assert audit().json["fixed"] == []
    assert (A, why) in [(gap["test"], gap["why"]) for gap in audit().json["not_comparable"]]


def test_a_file_that_no_longer_imports_regresses_each_of_its_tests(ask, audit, results):
    write(results, cell("3.1.0"), passed(A), passed(B))
    write(results, cell("3.2.0"), failed("test_ops.py", "import", "No module named 'triton.ops'", launches=0))
    assert (audit().code, where(audit(), "regressed")) == (1, {(A, "h100"), (B, "h100")})
    back = ask("audit", results, "--from", "newest", "--to", "oldest", "--format", "json")
    assert (back.code, len(back.json["fixed"]), back.json["not_comparable"]) == (0, 2, [])


def test_a_version_that_was_not_run_is_no_clean_audit(audit, results):
    write(results, cell("3.1.0"), passed(A))
    write(results, cell("3.2.0"), undecided(WHOLE_SUITE, "not-run", "no wheel"))
    answer = audit("--format", "table")
    assert answer.code == 3
    assert "nothing was compared" in answer.out and "no wheel" in answer.out


def test_what_got_worse_without_failing(audit, results):
    base = {"shared_bytes": 32768, "spills": 0, "seconds": 1.0}
    changes = {
        "fit": {"outcome": "dropped", "shared_bytes": 2**18},
        "shared_bytes": {"shared_bytes": 49152},
        "spills": {"spills": 12},
        "seconds": {"seconds": 4.0},
        "noise": {"shared_bytes": 32800, "seconds": 1.6},
    }
    write(results, cell("3.1.0"), passed(A, *(kernel(name=name, **base) for name in changes)))
    later = (kernel(name=name, signature="spelt anew", **base | change) for name, change in changes.items())
    write(results, cell("3.2.0"), passed(A, *later))
    assert audit().code == 0
    assert [(each["measure"], each["kernel"]) for each in audit().json["worse"]] == [
        (name, name) for name in list(changes)[:4]
    ]
    assert "32,768 -> 49,152 bytes" in audit("--format", "markdown").out


def test_two_runs_of_different_commits_are_compared(ask, tmp_path):
    for triton in ("3.1.0", "3.2.0"):
        write(tmp_path / "main", cell(triton, suite="aaa"), passed(A), passed(B) if triton == "3.1.0" else failed(B))
        write(tmp_path / "pr", cell(triton, suite="bbb"), crashed(A) if triton == "3.1.0" else passed(A), failed(B))
    answer = ask("audit", "--from", "main", "--to", "pr", "--format", "json")
    assert answer.code == 1
    assert {(each["test"], each["triton"]) for each in answer.json["regressed"]} == {(A, "3.1.0"), (B, "3.1.0")}


def test_how_versions_are_named(ask, audit, results):
    for triton in ("3.1.0", "3.3.0", "3.3.1", "3.3.1.post2025"):
        write(results, cell(triton), passed(A))
    assert [audit(to=word).json["to"] for word in ("3.3", "3.3.0", "3.3-nightly")] == [
        "3.3.1",
        "3.3.0",
        "3.3.1.post2025",
    ]
    assert "did you mean '3.3.1'" in audit(to="3.3.11").err
    assert "both name 3.1.0" in audit(to="3.1").err
    assert "name the directory" in ask("audit", "--from", "3.1", "--to", "3.3").err


@pytest.mark.parametrize(
    ("later", "kind", "said"),
    [
        ([undecided(WHOLE_SUITE, "unsupported", "no sm_90")], "unsupported", "No longer supported: no sm_90"),
        ([undecided(A, "unsupported", "no fp8"), passed(B)], "unsupported", "No longer supported: no fp8"),
        ([undecided(A, "skip", "too new"), passed(B)], "skipped", "Now skipped: too new"),
        ([undecided("test_ops.py", "skip", "no triton.ops")], "skipped", "Now skipped: no triton.ops"),
        ([passed(B)], "not-collected", "No longer collected"),
        ([passed(A, launches=0), passed(B)], "no-launch", "No longer launches a kernel"),
        ([passed(A, flaky=True), passed(B)], "flaky", "Now flaky"),
    ],
)
def test_a_pass_that_is_lost_without_a_failure_is_a_regression(audit, results, later, kind, said):
    write(results, cell("3.1.0"), passed(A), passed(B))
    write(results, cell("3.2.0"), *later)
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton, "a100"), passed(A), passed(B))
    answer = audit()
    assert answer.code == 1
    assert (A, "h100", kind) in [(each["test"], each["gpu"], each["kind"]) for each in answer.json["regressed"]]
    text = audit("--format", "table").out
    assert "regressed, on h100" in text and said in text


@pytest.mark.parametrize(
    "same", [passed(A, flaky=True), passed(A, launches=0), undecided(A, "skip"), undecided(A, "unsupported")]
)
def test_what_was_so_before_is_no_regression(audit, results, same):
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton), same, passed(B))
    assert audit().code == 0


@pytest.mark.parametrize(("fields", "notes"), [({"pytest_args": ["-k", "b"]}, {}), ({}, {"changed_only": True})])
def test_a_test_that_was_not_asked_for_is_no_regression(audit, results, fields, notes):
    write(results, cell("3.1.0"), passed(A), passed(B))
    write(results, cell("3.2.0", **fields), passed(B), **notes)
    assert audit().code == 0


def test_a_gpu_that_torchs_own_pairs_never_had_is_not_lost(audit, results):
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton), undecided(WHOLE_SUITE, "unsupported"))
        write(results, cell(triton, torch="2.10.0", off_pin=True), passed(A))
    assert audit().code == 0


def test_a_flaky_pass_fixes_nothing(audit, results):
    write(results, cell("3.1.0"), failed(A), passed(B))
    write(results, cell("3.2.0"), passed(A, flaky=True), passed(B))
    assert (audit().json["fixed"], [gap["why"] for gap in audit().json["not_comparable"]]) == ([], ["flaky with 3.2.0"])


def test_only_new_warnings_are_listed_whichever_test_gets_them(audit, results):
    old, new = "UserWarning: slow at line {}", "FutureWarning: fusion will be off by default"
    write(results, cell("3.1.0"), passed(A, warnings=[old.format(1)]), passed(B))
    write(results, cell("3.2.0"), passed(A), passed(B, warnings=[old.format(2), new]))
    assert (audit().code, [each["warning"] for each in audit().json["new_warnings"]]) == (0, [new])
    text = audit("--format", "markdown").out
    assert "1 new warning" in text and f"- `{new}` on h100, in `{B}`" in text


def test_a_kernel_that_a_passing_test_no_longer_launches_is_named(audit, results):
    write(results, cell("3.1.0"), passed(A, kernel(name="forward"), kernel(name="backward")))
    write(results, cell("3.2.0"), passed(A, kernel(name="forward")))
    assert [each["kernel"] for each in audit().json["kernels_left_out"]] == ["backward"]
    assert "- `backward` on h100" in audit("--format", "markdown").out


@pytest.mark.parametrize("earlier", [undecided(A, "inconclusive"), failed(A, "error", "KeyError: 1")])
@pytest.mark.parametrize(("name", "launches", "code"), [("matmul", 1, 1), ("other", 1, 0), ("matmul", 2, 0)])
def test_a_kernel_that_stops_compiling_regresses_a_test_that_never_passed(
    audit, results, earlier, name, launches, code
):
    write(results, cell("3.1.0"), replace(earlier, launches=1, kernels=[kernel(name=name)]), passed(B))
    write(results, cell("3.2.0"), failed(A, "crash", "abort", kernel("crash", "abort"), launches=launches), passed(B))
    assert (audit().code, len(audit().json["regressed"])) == (code, code)


@pytest.mark.parametrize(("later", "code"), [(["fp16"], 1), (["fp16", "float8"], 0)])
def test_a_case_that_is_no_longer_collected_regresses_unless_it_may_be_renamed(audit, results, later, code):
    write(results, cell("3.1.0"), passed(f"{A}[fp16]"), passed(f"{A}[fp8]"))
    write(results, cell("3.2.0"), *(passed(f"{A}[{case}]") for case in later))
    assert audit().code == code


def test_a_pass_that_becomes_inconclusive_is_no_clean_audit(audit, results):
    write(results, cell("3.1.0"), passed(A), passed(B))
    write(results, cell("3.2.0"), undecided(A, "inconclusive"), passed(B))
    assert (audit().code, audit().json["regressed"]) == (3, [])


def test_the_conclusion_names_a_gpu_that_only_one_side_has(audit, results):
    for triton, gpu in (("3.1.0", "h100"), ("3.1.0", "t4"), ("3.2.0", "h100")):
        write(results, cell(triton, gpu), passed(A))
    assert "No regression in 1 comparison; nothing compared on t4." in audit("--format", "markdown").out
