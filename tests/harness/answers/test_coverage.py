from dataclasses import replace

import pytest
from stored_runs import cell, failed, kernel, passed, undecided, write

A, B, C = (f"test_ops.py::test_{name}" for name in "abc")
LIBRARY = {"src/ops/matmul.py": ["matmul", "swizzle", "split_k"], "src/ops/norm.py": ["norm"]}
MATMUL = kernel(helpers=["ops/matmul.py::swizzle"])  # from an installed copy of the library


def test_every_table_says_how_much_was_seen(ask, results):
    own = kernel(name="norm", file="test_ops.py")
    write(results, cell(), passed(A, MATMUL, own), passed(B, launches=0), library=LIBRARY)
    for style in ("table", "markdown", "github", "html"):
        out = ask("report", results, "--format", style).out
        assert "2 of 4 kernels compiled (50%). 1 test passed without launching a kernel." in out
        assert "Kernels that no test reached" in out and "split_k" in out
    missed = ask("report", results, "--format", "json").json["coverage"]["never_reached"]
    assert [each["name"] for each in missed] == ["split_k", "norm"]
    faq = ask("advise", results).out
    assert "This advice rests on 1 test, in which 2 of 4 kernels compiled." in faq
    assert "No test reached a kernel in `ops.norm`." in faq and "no test reached `split_k`." in faq


def test_a_kernel_counts_once_it_compiles_for_some_gpu(ask, results):
    broken = replace(MATMUL, outcome="compile", message="no")
    write(results, cell("3.1.0"), failed(A, "compile", "no", broken), library=LIBRARY)
    write(results, cell("3.1.0", "cpu"), passed(A, MATMUL), library=LIBRARY)
    found = ask("report", results, "--format", "json").json["coverage"]
    assert (found["compiled"], len(found["never_compiled"]), len(found["never_reached"])) == (0, 2, 2)
    write(results, cell("3.2.0"), passed(A, MATMUL), library=LIBRARY)
    assert "(50%) in at least one cell, and as few as 0 with 3.1.0 on h100." in ask("report", results).out


def test_shards_add_up_and_the_library_displaces_the_tests_own_kernels(ask, results):
    write(results, cell(shard="1/3"), passed(A, MATMUL), library=LIBRARY)
    write(results, cell(shard="2/3"), passed(B, kernel(name="norm", file="src/ops/norm.py")), library=LIBRARY)
    assert ask("report", results, "--fail-under", "90").code == 3
    write(results, cell(shard="3/3"), passed(C, kernel(name="own", file="test_ops.py")), own={"test_ops.py": ["own"]})
    assert "3 of 4 kernels compiled" in ask("report", results).out
    assert ask("report", results, "--fail-under", "90").code == 1


def test_the_threshold_is_a_flag_and_a_setting(ask, results, tmp_path):
    write(results, cell(), passed(A, MATMUL), library=LIBRARY)
    assert [ask("report", results, "--fail-under", least).code for least in ("50", "50.1%", "101")] == [0, 1, 2]
    (tmp_path / "pyproject.toml").write_text("[tool.triton-matrix]\nfail-under = 75")
    answer = ask("report", results)
    assert answer.code == 1 and "Not as expected: 2 of 4 kernels compiled (50%), where --fail-under" in answer.out
    assert 'errors="1"' in ask("report", results, "--format", "junit").out
    assert ask("report", results, "--fail-under", "0").code == 0


def test_the_threshold_spares_the_tests_of_one_change(ask, results):
    write(results, cell(), passed(A, MATMUL), library=LIBRARY, changed_only=True)
    answer = ask("report", results, "--fail-under", "90")
    assert answer.code == 0 and "for --fail-under to apply" in answer.out


def test_results_that_list_no_kernels_say_nothing_and_meet_no_threshold(ask, results):
    write(results, cell(), passed(A, MATMUL))
    assert "kernels compiled" not in ask("report", results).out + ask("advise", results).out
    assert ask("report", results, "--fail-under", "1").code == 3


def test_an_inconclusive_test_is_named_with_its_line(ask, results):
    write(results, cell(), replace(undecided(A, "inconclusive", "a guess"), location="test_ops.py:7"), passed(B))
    assert f"{A} at test_ops.py:7, with 3.2.0 on h100: a guess" in ask("report", results).out


@pytest.mark.parametrize("pattern", ["bugs", "bugs/test_bug.py", "*test_bug*"])
def test_tests_can_be_left_out_of_every_answer(ask, results, pattern):
    own = {"bugs/test_bug.py": ["bug"], "test_ops.py": ["matmul"]}
    bug = "bugs/test_bug.py::test_it"
    write(results, cell("3.1.0"), passed(A, kernel(file="test_ops.py")), passed(bug), own=own)
    write(results, cell("3.2.0"), passed(A, kernel(file="test_ops.py")), failed(bug), own=own)
    report = ask("report", results, "--leave-out", pattern)
    assert report.code == 0 and "1 of 1 kernel compiled" in report.out and f"left out: {pattern}" in report.out
    assert ask("audit", results, "--from", "3.1", "--to", "3.2", "--leave-out", pattern).code == 0
    faq = ask("advise", results, "--leave-out", pattern).out
    assert "use Triton 3.2.0" in faq and f"`{pattern}` are left out" in faq
    assert "did you mean 'bugs/test_bug.py'" in ask("report", results, "--leave-out", "bugs/test_bugs.py").err


def test_the_faq_states_the_sample_of_the_gpu_that_saw_least_and_what_gave_no_verdict(ask, results):
    norm = kernel(name="norm", file="src/ops/norm.py")
    others = [passed(C, launches=0), undecided(f"{C}[1]", "inconclusive"), undecided(f"{C}[2]", "skip")]
    write(results, cell(), passed(A, MATMUL), passed(B, norm), *others, library=LIBRARY)
    write(results, cell(gpu="t4"), undecided(A, "skip"), passed(B, norm), undecided(C, "skip"), library=LIBRARY)
    faq = ask("advise", results).out
    assert "rests on 2 tests, in which 3 of 4 kernels compiled. For t4, it rests on only 1 test, in which 1 of 4" in faq
    assert "3 other tests gave no verdict: 1 inconclusive, 1 without a kernel launch and 1 skipped." in faq


def test_one_installed_kernel_counts_for_one_source(ask, results):
    write(results, cell(), passed(A, MATMUL), library=LIBRARY | {"old/v1/ops/matmul.py": ["matmul", "swizzle"]})
    found = ask("report", results, "--format", "json").json["coverage"]
    assert (found["compiled"], found["kernels"]) == (2, 6)
    assert {"file": "old/v1/ops/matmul.py", "name": "matmul"} in found["never_reached"]


def test_a_kernel_that_only_inconclusive_tests_compiled_was_reached(ask, results):
    write(results, cell(), replace(undecided(A, "inconclusive"), launches=1, kernels=[MATMUL]), library=LIBRARY)
    assert "2 of 4 kernels compiled" in ask("report", results).out
