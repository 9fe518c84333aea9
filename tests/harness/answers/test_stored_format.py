"""Results as the first release wrote them. They are never regenerated: users keep such files.

format-1/ has every field of every record, and format-1-runs/ has real runs of the bundled suite.
"""

import json
from pathlib import Path

import pytest

from triton_matrix.results.loading import read_run
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Collected, to_fields

STORED = Path(__file__).with_name("format-1")
REAL_RUNS = Path(__file__).with_name("format-1-runs")


@pytest.mark.parametrize("name", ["virtual.jsonl", "hardware.jsonl"])
def test_every_field_of_every_record_is_read(name):
    run = read_run(STORED / name)
    loaded = [run.cell, Collected(run.collected), *run.kernels.values(), *run.results, run.end]
    for line, record in zip((STORED / name).read_text().splitlines(), loaded, strict=True):
        stored = json.loads(line)
        assert stored.keys() - {"record"} <= record.__dataclass_fields__.keys()
        assert stored.items() <= json.loads(json.dumps(to_fields(record))).items()


def test_the_table_and_the_causes_ids_stay_the_same(ask):
    report = ask("report", STORED, "--format", "json").json
    assert [entry["text"] for entry in report["table"]] == [
        "1 of 2 fail, 1 of 2 on hardware, 1 inconclusive, incomplete"
    ]
    assert [(cause["id"], cause["only_with"]) for cause in report["causes"]] == [("cdc4e213", ["num_warps >= 8"])]
    assert (report["notes"], len(report["results"])) == ([], 7)


def test_real_runs_open_as_they_did_in_the_first_release(ask):
    report = ask("report", REAL_RUNS, "--any-suite", "--format", "json").json
    assert [entry["text"] for entry in report["table"]] == [
        "interprets (150)",
        "8 of 140 fail, on hardware",
        "1 of 140 fail",
        "2 of 140 fail",
        "4 of 141 fail",
        "4 of 132 fail",
        "5 of 141 fail, on hardware",
    ]
    assert [(cause["id"], len(cause["tests"])) for cause in report["causes"]] == [
        ("cdc4e213", 7),
        ("c138c0ab", 1),
        ("c2f81e6f", 1),
        ("c48d0138", 2),
        ("c4b322e2", 2),
        ("c7ed4eec", 1),
        ("cb8e4125", 2),
        ("c3c4992a", 1),
        ("cb2038fd", 1),
        ("cedc869f", 1),
    ]
    columns = ["test", "triton", "torch", "gpu", "evidence", "status", "kind", "cause", "message", "location"]
    columns += ["expected", "launches", "flaky", "seconds", "triton_build"]
    rows = [[row[column] for column in columns] for row in report["results"]]
    assert (len(rows), digest(rows)) == (1078, "3d265d5aac949ccb30405794d6797fae060f2226")
