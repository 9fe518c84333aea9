"""format-1/ holds results as the first release wrote them. It is never regenerated: users keep such files."""

import json
from pathlib import Path

import pytest

from triton_matrix.results.loading import read_run
from triton_matrix_probe.contract.records import Collected, to_fields

STORED = Path(__file__).with_name("format-1")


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
