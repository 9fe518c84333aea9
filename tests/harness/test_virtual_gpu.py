"""Runs the suites in tests/inside that describe a virtual GPU, and checks each test's verdict."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

INSIDE = Path(__file__).parents[1] / "inside"
STATUS_BY_CLASS = {"TestPasses": "pass", "TestFails": "fail", "TestInconclusive": "inconclusive"}


def triton_matrix(*arguments, cwd):
    command = [Path(sys.executable).with_name("triton-matrix"), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def rows_of(environment, tmp_path):
    def run(file, *arguments):
        done = triton_matrix("run", INSIDE / file, "--python", environment(), "--out", "out", *arguments, cwd=tmp_path)
        report = triton_matrix("report", "out", "--format", "csv", cwd=tmp_path)
        rows = list(csv.DictReader(io.StringIO(report.stdout)))
        assert len(rows) > 10, done.stdout + done.stderr
        return rows

    return run


@pytest.mark.parametrize(
    "where",
    [("--on", "virtual", "--gpu", "h100"), ("--on", "virtual", "--gpu", "mi300x"), ("--on", "interpreter")],
    ids=" ".join,
)
def test_torch_behaves_as_with_a_gpu(rows_of, where):
    assert [row for row in rows_of("test_virtual_torch.py", *where) if row["status"] != "pass"] == []


def test_unknown_values_give_no_wrong_verdict(rows_of):
    rows = rows_of("test_virtual_verdicts.py", "--on", "virtual", "--gpu", "h100")
    assert [row for row in rows if row["status"] != STATUS_BY_CLASS[row["test"].split("::")[1]]] == []
    assert {row["kind"] for row in rows if row["status"] == "fail"} == {"compile", "error"}
