"""The scripts in downstream/, on a library and on results made up here."""

import json
import os
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from triton_matrix.config import user_text
from triton_matrix_probe.contract.records import Cell, End, Kernel, Kind, Result, to_line

DOWNSTREAM = Path(__file__).parents[2] / "downstream"


def script(name, *arguments, **options):
    return subprocess.run([sys.executable, DOWNSTREAM / name, *arguments], capture_output=True, text=True, **options)


def write_run(folder, evidence, tests):
    """`tests` gives each test's status, or its kind of failure, and the block sizes that it launched."""
    blocks = {block for _, used in tests.values() for block in used}
    records = [Cell("3.6.0", "2.10.0", "h100", evidence)]
    records += [Kernel(f"{evidence}{n}", "add", "add.py", 1, {"BLOCK": n}, "*fp32", "ok") for n in blocks]
    records += [
        Result(
            test,
            "fail" if outcome in get_args(Kind) else outcome,
            outcome if outcome in get_args(Kind) else None,
            launches=len(used),
            kernels=[f"{evidence}{n}" for n in used],
        )
        for test, (outcome, used) in tests.items()
    ]
    (folder / f"{evidence}.jsonl").write_text("".join(map(to_line, [*records, End()])))


HARDWARE = {"a": ("pass", [16]), "b": ("error", [32]), "c": ("mismatch", [64]), "d": ("pass", [])}


@pytest.mark.parametrize(
    ("changes", "row", "code"),
    [
        ({}, "| 4 | 0 | 0 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 0),
        ({"c": ("pass", [64]), "d": ("inconclusive", [])}, "| 4 | 0 | 0 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 0),
        ({"d": ("error", [])}, "| 4 | 1 | 0 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 1),
        ({"b": ("pass", [32])}, "| 4 | 0 | 1 | 3 of 3 (100.0%) | 3 of 3 (100.0%) |", 1),
        ({"b": ("inconclusive", [32])}, "| 4 | 0 | 0 | 2 of 3 (66.7%) | 3 of 3 (100.0%) |", 1),
        ({"a": ("pass", [128])}, "| 4 | 0 | 0 | 3 of 3 (100.0%) | 2 of 3 (66.7%) |", 1),
    ],
)
def test_compare(tmp_path, changes, row, code):
    write_run(tmp_path, "hardware", HARDWARE)
    write_run(tmp_path, "compiled", HARDWARE | changes)
    done = script("compare.py", tmp_path)
    assert row in done.stdout
    assert done.returncode == code


@pytest.mark.parametrize(
    ("changes", "row", "code"),
    [
        ({"a": ("inconclusive", [])}, "emulator | 4 | 0 | 0 | 2 of 3 (66.7%) |", 0),
        ({"c": ("pass", [64])}, "emulator | 4 | 0 | 1 | 3 of 3 (100.0%) |", 1),
        ({"a": ("race", [16])}, "emulator | 4 | 1 | 0 | 3 of 3 (100.0%) |", 1),
    ],
)
def test_compare_holds_the_emulator_to_values_too(tmp_path, changes, row, code):
    write_run(tmp_path, "hardware", HARDWARE)
    write_run(tmp_path, "emulated", HARDWARE | changes)
    done = script("compare.py", tmp_path)
    assert (row in done.stdout, done.returncode) == (True, code)


def test_compare_names_the_tests_that_the_gpu_did_not_run(tmp_path):
    write_run(tmp_path, "hardware", HARDWARE | {"e": ("not-run", [])})
    write_run(tmp_path, "compiled", HARDWARE | {"e": ("pass", [16]), "f": ("pass", [16])})
    assert script("compare.py", tmp_path).stdout.endswith("not run on the GPU, and left out\n\n    e\n    f\n")


def drawn(count, lines):
    return tomllib.loads(script("draw.py", str(count), input="\n".join(lines)).stdout)["sample"]


def test_test_functions_take_turns_in_a_draw():
    tests = ["t.py::test_one", *(f"t.py::test_{name}[{n} {n}]" for name in "ab" for n in range(9))]
    sample = drawn(5, [*tests, "", "t.py::test_that_warned"])
    assert Counter(each.partition("[")[0] for each in sample) == {
        "t.py::test_one": 1,
        "t.py::test_a": 2,
        "t.py::test_b": 2,
    }
    assert sample == drawn(5, tests[::-1])
    assert set(drawn(2, tests)) < set(sample)
    assert drawn(99, tests) == sorted(tests)


def test_a_draw_needs_node_ids():
    done = script("draw.py", "5", input="no tests collected\n")
    assert (done.returncode, "node ids" in done.stderr) == (2, True)


def test_compare_needs_both_sides(tmp_path):
    write_run(tmp_path, "compiled", HARDWARE)
    done = script("compare.py", tmp_path)
    assert (done.returncode, "no hardware results" in done.stderr) == (2, True)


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
