"""The scripts in downstream/, on a library and on results made up here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from triton_matrix.config import user_text
from triton_matrix_probe.contract.records import Cell, End, Kernel, Result, to_line

DOWNSTREAM = Path(__file__).parents[2] / "downstream"


def script(name, *arguments, **options):
    return subprocess.run([sys.executable, DOWNSTREAM / name, *arguments], capture_output=True, text=True, **options)


def write_run(folder, evidence, tests):
    """`tests` gives each test's status and the block sizes that it launched."""
    blocks = {block for _, used in tests.values() for block in used}
    records = [Cell("3.6.0", "2.10.0", "h100", evidence)]
    records += [Kernel(f"{evidence}{n}", "add", "add.py", 1, {"BLOCK": n}, "*fp32", "ok") for n in blocks]
    records += [
        Result(
            test,
            status,
            "error" if status == "fail" else None,
            launches=len(used),
            kernels=[f"{evidence}{n}" for n in used],
        )
        for test, (status, used) in tests.items()
    ]
    (folder / f"{evidence}.jsonl").write_text("".join(map(to_line, [*records, End()])))


HARDWARE = {"a": ("pass", [16]), "b": ("pass", [32]), "c": ("fail", [64]), "d": ("pass", [])}


@pytest.mark.parametrize(
    ("changes", "row", "code"),
    [
        ({}, "| 4 | 0 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 0),
        ({"c": ("pass", [64]), "d": ("inconclusive", [])}, "| 4 | 0 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 0),
        ({"d": ("fail", [])}, "| 4 | 1 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 1),
        ({"a": ("inconclusive", [16])}, "| 4 | 0 | 2 of 3 (66.7%) | 3 of 3 (100.0%) |", 1),
        ({"a": ("pass", [128])}, "| 4 | 0 | 3 of 3 (100.0%) | 2 of 3 (66.7%) |", 1),
    ],
)
def test_compare(tmp_path, changes, row, code):
    write_run(tmp_path, "hardware", HARDWARE)
    write_run(tmp_path, "compiled", HARDWARE | changes)
    done = script("compare.py", tmp_path)
    assert row in done.stdout
    assert done.returncode == code


def test_compare_needs_both_sides(tmp_path):
    write_run(tmp_path, "compiled", HARDWARE)
    done = script("compare.py", tmp_path)
    assert (done.returncode, "no virtual and hardware results" in done.stderr) == (2, True)


@pytest.fixture
def library(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "test_library.py").write_text("def test_kept():\n    pass\ndef test_dropped():\n    pass\n")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return source, subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def run_recipe(tmp_path, source, commit, *flags):
    recipe = tmp_path / "mine.toml"
    recipe.write_text(f'source = "{source}"\ncommit = "{commit}"\ntests = ["."]\npytest-args = ["-k", "kept"]\n')
    variables = {**os.environ, "TRITON_MATRIX_CACHE": str(tmp_path / "cache")}
    return script("run.py", recipe, "--out", "out", "--", *flags, cwd=tmp_path, env=variables)


def test_a_recipe_is_fetched_and_run(tmp_path, library, environment):
    done = run_recipe(tmp_path, *library, "--python", environment(), "--gpu", "h100", "--on", "virtual")
    (results,) = (tmp_path / "out" / "mine").glob("*.jsonl")
    records = [json.loads(line) for line in results.read_text().splitlines()]
    assert [each["test"] for each in records if each["record"] == "result"] == ["test_library.py::test_kept"]
    assert records[0]["suite"].startswith(library[1][:7])
    assert done.returncode == 3  # no kernel was launched


def test_a_failed_fetch_leaves_nothing_behind(tmp_path, library):
    done = run_recipe(tmp_path, library[0], "0" * 40)
    assert (done.returncode, "cannot fetch" in done.stderr) == (2, True)
    assert list((tmp_path / "cache" / "downstream").iterdir()) == []


@pytest.mark.parametrize("path", sorted(DOWNSTREAM.glob("recipes/*.toml")), ids=lambda path: path.stem)
def test_a_sample_is_part_of_its_recipes_tests(path):
    recipe = user_text.read_toml(path)
    assert len(recipe["commit"]) == 40
    assert recipe["sample"] and all(each.startswith(tuple(recipe["tests"])) for each in recipe["sample"])
