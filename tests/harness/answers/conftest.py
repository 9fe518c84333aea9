import csv
import io
import json
from typing import NamedTuple

import pytest

from triton_matrix.cli import main


class Answer(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def results(tmp_path):
    return tmp_path / "my results"


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty project."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def run(*words):
        code = main.main(list(map(str, words)))
        return Answer(code, *capsys.readouterr())

    return run
