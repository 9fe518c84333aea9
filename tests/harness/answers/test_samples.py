"""What every answer makes of a sample: it says so, and takes it for no more than it is."""

import itertools
import json
from dataclasses import replace

import pytest
from stored_runs import cell, crashed, kernel, passed, write

from triton_matrix.cli.main import main
from triton_matrix.results import merging
from triton_matrix.results.writing import ResultsFolder
from triton_matrix_probe.contract.records import WHOLE_SUITE, End, Result, to_line

A, B = "test_a.py::test_a[0]", "test_a.py::test_a[1]"
FEW_WARPS = {"num_warps": 2, "BLOCK": 32}
SAMPLED = passed(A, kernel(config=FEW_WARPS, autotuned=True, left_out=7), sampled=True)
LEFT_OUT = Result(B, "not-run", message="left out of the sample", sampled=True)
SIZE = "sampled: 1 of 2 tests, 1 of 8 configs"


@pytest.fixture
def say(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(list(map(str, words))), capsys.readouterr().out)


@pytest.fixture
def sample(tmp_path):
    return write(tmp_path / "sample", cell(), SAMPLED, LEFT_OUT).parent


@pytest.mark.parametrize("style", ["markdown", "html", "json", "github"])
def test_a_report_says_how_much_was_sampled(say, sample, style):
    code, text = say("report", sample, "--format", style)
    assert code == 0
    assert f"compiles (1), {SIZE}" in text


@pytest.mark.parametrize(("warps_in_full", "size"), [((1, 2, 4), "sampled"), ((1, 2), "sampled: 3 of 4 configs")])
def test_configs_that_another_test_tried_are_not_counted_as_left_out(say, tmp_path, warps_in_full, size):
    sampled = passed(A, kernel(config={"num_warps": 1}, left_out=1), kernel(config={"num_warps": 4}), sampled=True)
    write(tmp_path / "both", cell(), sampled, passed(B, *(kernel(config={"num_warps": n}) for n in warps_in_full)))
    (entry,) = json.loads(say("report", tmp_path / "both", "--format", "json")[1])["table"]
    assert entry["text"] == f"compiles (2), {size}"


def test_rows_are_marked_and_junit_has_no_pass(say, sample):
    assert all(row.endswith(",true") for row in say("report", sample, "--format", "csv")[1].splitlines()[1:])
    assert 'tests="2" failures="0" errors="0" skipped="2"' in say("report", sample, "--format", "junit")[1]


@pytest.mark.parametrize("style", ["markdown", "constraints", "json"])
def test_advice_says_how_much_was_sampled(say, sample, style):
    assert SIZE in say("advise", sample, "--format", style)[1]


def test_a_sample_does_not_clear_a_version_of_a_config_that_it_left_out(say, sample):
    write(sample, cell("3.1.0"), crashed(A), passed(B))
    advice = json.loads(say("advise", sample, "--format", "json")[1])["gpus"]["h100"]
    assert advice["use"] == [] and [each["triton"] for each in advice["unproven"]] == ["3.2.0"]


@pytest.mark.parametrize("whole", [passed(A), crashed(A), Result(A, "inconclusive", message="unknown values")])
def test_a_sample_displaces_no_whole_result(tmp_path, whole):
    for number, times in enumerate(itertools.permutations(["1", "2"])):
        write(tmp_path / str(number), cell(started=times[0]), whole, passed(B))
        write(tmp_path / str(number), cell(started=times[1]), SAMPLED, LEFT_OUT)
        (merged,) = merging.load([tmp_path / str(number)]).cells
        assert not merged.sampled
        assert merged.results[A].status == whole.status


@pytest.mark.parametrize(
    ("done", "out_of_time", "notes", "is_sampled"),
    [
        ({}, {}, {}, False),
        ({"paths": ["a"]}, {"paths": ["b"]}, {}, True),
        ({"shard": "1/2"}, {"shard": "2/2"}, {"changed_only": True}, True),
        ({"shard": "1/2"}, {"shard": "2/2"}, {"tests_in_all_shards": 2}, True),
    ],
)
def test_what_had_no_time_to_start_is_left_out_unless_another_run_did_it(
    tmp_path, done, out_of_time, notes, is_sampled
):
    write(tmp_path, cell(**done), passed(A), **notes)
    records = [cell(**out_of_time), replace(LEFT_OUT, test=WHOLE_SUITE), End()]
    (tmp_path / "late.jsonl").write_text("".join(map(to_line, records)))
    (merged,) = merging.load([tmp_path]).cells
    assert bool(merged.sampled) == is_sampled and not merged.unfinished


def test_a_full_run_replaces_a_samples_file_and_not_the_other_way_round(tmp_path):
    def files_after(may_be_sampled):
        ResultsFolder(tmp_path, None, may_be_sampled).open(cell())
        return len(list(tmp_path.glob("*.jsonl")))

    assert list(map(files_after, [False, True, True, False])) == [1, 2, 2, 1]


def test_an_audit_takes_what_was_left_out_for_neither_fixed_nor_lost(say, sample):
    write(sample, cell("3.1.0"), crashed(A), passed(B))
    forward = json.loads(say("audit", sample, "--from", "3.1", "--to", "3.2", "--format", "json")[1])
    assert forward["fixed"] == forward["regressed"] == []
    assert [gap["why"] for gap in forward["not_comparable"]] == [
        "passed only in a sample with 3.2.0",
        "left out of the sample with 3.2.0",
    ]
    code, backward = say("audit", sample, "--from", "3.2", "--to", "3.1", "--format", "markdown")
    assert code == 3 and f"3.2.0 was {SIZE}" in backward


def test_a_config_that_a_sample_did_try_can_regress(say, tmp_path):
    tried = replace(SAMPLED, kernels=[kernel(config={"num_warps": 8, "BLOCK": 32}, left_out=7)])
    write(tmp_path / "both", cell("3.1.0"), tried)
    write(tmp_path / "both", cell("3.2.0"), crashed(A))
    assert say("audit", tmp_path / "both", "--from", "3.1", "--to", "3.2")[0] == 1


def test_expect_keeps_what_a_sample_could_not_show(say, sample, tmp_path):
    write(tmp_path / "full", cell(), crashed(A), crashed(B))
    say("expect", tmp_path / "full")
    listed = (tmp_path / "expectations.toml").read_text()
    assert say("report", sample)[0] == say("expect", sample)[0] == 0
    write(tmp_path / "half", cell(), passed(A), LEFT_OUT)
    assert say("expect", tmp_path / "half")[0] == 1
    assert (tmp_path / "expectations.toml").read_text() == listed
