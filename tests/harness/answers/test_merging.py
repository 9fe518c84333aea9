import gzip
import json

import pytest
from stored_runs import cell, crashed, failed, kernel, passed, undecided, write

from triton_matrix.cli.conclusion import conclude
from triton_matrix.config import settings
from triton_matrix_probe.contract.records import WHOLE_SUITE, to_line

A, B, C = (f"test_ops.py::test_{name}" for name in "abc")


def statuses(ask, *places):
    return {row["test"]: row["status"] for row in ask("report", *places, "--format", "csv").rows}


def entries(ask, *places):
    return {
        (row["triton"], row["gpu"]): row["text"] for row in ask("report", *places, "--format", "json").json["table"]
    }


def test_a_file_cut_at_any_byte_keeps_its_whole_lines_and_is_never_green(ask, results):
    path = write(results, cell(), passed(A), passed(B), end=False)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, 37):
        path.write_bytes(whole[:length])
        answer = ask("report", results, "--format", "csv")
        assert answer.code == 3
        first_result_is_whole = whole[: length + 1].count(b"\n") > 2
        passes = [row["test"] for row in answer.rows if row["status"] == "pass"]
        assert passes == ([A] if first_result_is_whole else [])


def test_a_missing_end_loses_nothing(ask, results):
    write(results, cell(), passed(A), end=False)
    assert ask("report", results).code == 0


def test_a_damaged_line_costs_only_its_own_test(ask, results):
    path = write(results, cell(), passed(A), passed(B), passed(C))
    path.write_text(path.read_text().replace(f'{B}","status":"pass"', f'{B}","sta\0'))
    assert statuses(ask, results) == {A: "pass", B: "not-run", C: "pass"}
    assert "damaged lines" in ask("report", results).out


def test_compressed_files_and_shard_folders_are_read_but_superseded_and_foreign_files_are_not(ask, results):
    first = write(results / "shard 1", cell(shard="1/2"), passed(A))
    first.with_suffix(".jsonl.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    write(results / "shard 2", cell(shard="2/2"), passed(B))
    write(results / "shard 2" / "earlier", cell(shard="2/2"), failed(B))
    (results / "losses.jsonl").write_text('{"loss": 0.1}\n')
    assert statuses(ask, results) == {A: "pass", B: "pass"}
    assert ask("report", results).code == 0


def test_a_file_that_git_or_an_editor_rewrote_reads_the_same(ask, results):
    path = write(results, cell(), passed(A), crashed(B))
    before = ask("report", results)
    assert "1 of 2 fail" in before.out
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert ask("report", results) == before


def test_a_missing_shard_is_not_run_except_in_a_shards_own_table(ask, results, tmp_path):
    files = [write(results, cell(shard=shard), passed(test)) for shard, test in (("1/3", A), ("3/3", B))]
    answer = ask("report", results)
    assert answer.code == 3
    assert "no results from shard 2/3" in answer.out
    assert entries(ask, results) == {("3.2.0", "h100"): "incomplete (2)"}
    assert conclude(files[:1], settings.load(tmp_path)) == 0


def test_the_worst_real_verdict_wins(ask, results):
    write(results, cell(started="1"), failed(A), passed(B), passed(C))
    write(results, cell(started="2"), passed(A), undecided(B, "inconclusive"), owed=[C])
    assert statuses(ask, results) == {A: "fail", B: "pass", C: "pass"}


def test_a_machine_with_the_gpu_makes_up_for_one_without(ask, results):
    absent = undecided(WHOLE_SUITE, "not-run", "there is no h100 here")
    write(results, cell(evidence="hardware", torch="2.6.0", triton_build=""), absent)
    assert ask("report", results).code == 3
    write(results, cell(evidence="hardware"), passed(A))
    assert (ask("report", results).code, entries(ask, results)) == (0, {("3.2.0", "h100"): "works (1)"})


def test_two_builds_of_one_version_are_two_rows(ask, results):
    write(results, cell(triton_build="aaaa1111ff"), passed(A))
    write(results, cell(triton_build="bbbb2222ff"), failed(A))
    lines = ask("report", results).out.splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["3.2.0@aaaa1111", "3.2.0@bbbb2222"]


def test_another_commit_of_the_suite_is_refused_unless_asked_for(ask, results):
    write(results, cell(), passed(A))
    write(results, cell("3.1.0", suite="def456"), passed(A))
    refusal = ask("report", results)
    assert (refusal.code, refusal.out) == (2, "")
    assert "abc123" in refusal.err and "def456" in refusal.err
    assert "2 versions of the suite" in ask("report", results, "--any-suite").out


def test_a_newer_format_is_refused_but_an_added_field_is_not(ask, results):
    path = write(results, cell(), passed(A))
    path.write_text(path.read_text().replace('"launches":1', '"launches":1,"colour":"blue"'))
    assert "colour" in path.read_text()
    assert statuses(ask, results) == {A: "pass"}
    (results / "new.jsonl").write_text(json.dumps({"record": "cell", "format": 2, "versions": {}}))
    refusal = ask("report", results)
    assert refusal.code == 2
    assert "format 2" in refusal.err


def test_an_unknown_evidence_is_refused_by_name(ask, results):
    write(results, cell(), passed(A))
    path = write(results, cell(evidence="divined"), failed(A))
    refusal = ask("report", results)
    assert (refusal.code, refusal.out) == (2, "")
    assert f"{path} holds the unknown evidence 'divined'" in refusal.err


@pytest.mark.parametrize("damage", [{"launches": "1"}, {"status": "passed"}, {"status": "fail"}, {"kernels": [1]}])
def test_a_result_of_the_wrong_shape_is_not_run(ask, results, damage):
    path = write(results, cell(), passed(A))
    about, collected, result, end = path.read_text().splitlines()
    path.write_text("\n".join([about, collected, json.dumps(json.loads(result) | damage), end]))
    assert statuses(ask, results) == {A: "not-run"}


def test_values_that_only_pythons_json_has_are_kept(ask, results):
    broken = kernel("crash", "abort", config={"FILL": float("-inf")})
    write(results, cell(), failed(A, "crash", "abort", broken, log="\udc80"))
    assert "FILL=-inf" in ask("report", results).out


def test_bad_places_get_one_line(ask, results):
    results.mkdir()
    assert "holds no results" in ask("report", results).err
    assert "did you mean 'my results'" in ask("report", "my reslts").err
    (results / "joined.jsonl").write_text(to_line(cell()) * 2)
    assert "more than one cell" in ask("report", results).err


@pytest.mark.parametrize(
    ("stored", "text", "code"),
    [
        ([passed(A), passed(B, launches=0), undecided(C, "skip")], "compiles (1)", 0),
        ([passed(A), undecided(B, "inconclusive")], "compiles (1), 1 inconclusive", 0),
        ([passed(A), failed(B)], "1 of 2 fail", 1),
        ([failed(A), undecided(B, "not-run")], "1 of 1 fail, incomplete", 1),
        ([passed(A, launches=0)], "no verdict", 3),
        ([undecided(A, "skip"), undecided(B, "inconclusive")], "no verdict", 3),
        ([], "no verdict", 3),
        ([undecided(A, "unsupported")], "unsupported", 3),
        ([undecided(WHOLE_SUITE, "not-run")], "not run", 3),
        ([failed("test_ops.py", "import", "No module named 'x'", launches=0)], "1 of 1 fail", 1),
    ],
)
def test_entries_and_exit_codes(ask, results, stored, text, code):
    write(results, cell(), *stored)
    assert (entries(ask, results), ask("report", results).code) == ({("3.2.0", "h100"): text}, code)


def test_a_change_that_affects_no_test_is_as_expected_unless_a_shard_is_missing(ask, results):
    for shard, code in (("1/2", 3), ("2/2", 0)):
        write(results, cell(shard=shard), nothing_selected=True)
        assert ask("report", results).code == code
    assert "left no test of a kernel" in ask("report", results).out


@pytest.mark.parametrize(("stored", "code"), [(passed(A, launches=0), 0), (undecided(A, "inconclusive"), 3)])
def test_a_change_to_tests_without_kernels_is_as_expected(ask, results, stored, code):
    write(results, cell(), stored, changed_only=True)
    assert ask("report", results).code == code


def test_shards_that_were_split_differently_leave_the_cell_incomplete(ask, results):
    for shard in ("1/2", "2/2"):
        write(results, cell(shard=shard), passed(A), tests_in_all_shards=2)
    answer = ask("report", results)
    assert answer.code == 3
    assert "1 of 2 tests were in no shard" in answer.out


def test_an_unsupported_cell_among_good_ones_is_as_expected(ask, results):
    write(results, cell(), passed(A))
    write(results, cell(gpu="b200"), undecided(A, "unsupported", "Triton 3.2.0 cannot target sm_100"))
    answer = ask("report", results)
    assert answer.code == 0
    assert "cannot target sm_100" in answer.out


def test_works_needs_every_test_on_hardware(ask, results):
    write(results, cell(), passed(A), passed(B))
    write(results, cell(gpu="cpu"), passed(A), passed(B))
    write(results, cell(evidence="hardware"), passed(A))
    assert entries(ask, results) == {
        ("3.2.0", "h100"): "compiles (2), 1 of 2 on hardware",
        ("3.2.0", "cpu"): "interprets (2)",
    }
    assert "works" not in ask("report", results).out + ask("report", results, "--format", "markdown").out
    write(results, cell(evidence="hardware"), passed(B))
    assert entries(ask, results)["3.2.0", "h100"] == "works (2)"


def test_disagreements_between_tiers_are_shown_both_ways(ask, results):
    write(results, cell(), passed(A), crashed(B))
    write(results, cell(evidence="hardware", torch="2.11.0"), failed(A), passed(B))
    found = ask("report", results, "--format", "json").json["disagreements"]
    assert {(each["test"], each["fails"]["evidence"]) for each in found} == {(A, "hardware"), (B, "compiled")}
    assert "The tiers disagree" in ask("report", results).out
