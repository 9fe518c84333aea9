import csv
import io
import json
import shutil
from typing import NamedTuple

import pytest
from selenium import webdriver
from visiting import Visitor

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


@pytest.fixture(scope="session")
def chromium():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and its driver (Debian: chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1300,900"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


@pytest.fixture
def visitor(chromium, page):
    """A reader of the module's `page`."""
    yield Visitor(chromium, page)
    assert chromium.get_log("browser") == []
    assert chromium.title == "triton-matrix report"
