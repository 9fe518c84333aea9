"""What a guess or a refusal does to other tests, and what is the virtual GPU's own fault."""

import pytest

HEADER = """
import functools, os, threading, pytest
from little_kernels import *

def launch(size=64, grid=(1,)):
    out = ones(64)
    increment[grid](ones(64), out, size)
    return out

def total():
    return int(launch().long().sum())

def is_taken():
    try:
        launch(grid=(1, 70_000))  # only some releases of ROCm take it
    except Exception:
        return False
    return True
"""
FILES = {
    "test_guess_at_import.py": """
TOTAL = total()

@pytest.mark.parametrize("number", [TOTAL])
def test_parameter(number):
    assert str(number) == "128"

@pytest.mark.parametrize("size", [total()])
class TestSizes:
    def test_constexpr(self, size):
        launch(size)

@pytest.mark.skipif(TOTAL > 100, reason="the kernel is for small sums")
def test_not_skipped():
    launch(48)

@pytest.mark.parametrize("size", [48])
def test_known_parameter(size):
    print(TOTAL)
    launch(size)
""",
    "test_left_behind.py": """
SIZES = [64, 48, 32, 16]

def test_branch():
    SIZES.pop(0)
    if launch().sum() > 0:
        launch()
    else:
        launch(32)

def test_second_size():
    launch(SIZES[0])
""",
    "test_refusal.py": """
remembered = functools.cache(is_taken)

def test_caught_then_fails():
    taken = is_taken()
    assert taken

def test_caught_then_skips():
    if not is_taken():
        pytest.skip("no such grids")

@pytest.mark.parametrize("user", ["first", "second"])
def test_remembered(user):
    launch(48 if remembered() else 64)

def test_beside_a_refusal():
    launch()
""",
    "test_refusal_at_import.py": """
TAKEN = is_taken()

def test_after_a_refusal_at_import():
    assert TAKEN
""",
    "test_tracing.py": """
def test_error_in_following_a_guess(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(threading, "main_thread", None)
        total()

def test_crash_in_following_a_guess(monkeypatch):
    monkeypatch.setattr(threading, "main_thread", os.abort)
    total()
""",
}
# The kind or status of each, and what its message must say.
VERDICTS = {
    "test_parameter[2]": ("inconclusive", "may be caused by a guess"),
    "test_constexpr[2]": ("inconclusive", "kept from an earlier run"),
    "test_not_skipped": ("inconclusive", "may be caused by a guess"),
    "test_known_parameter[48]": ("compile", "power of 2"),
    "test_branch": ("pass", ""),
    "test_second_size": ("compile", "power of 2"),
    "test_caught_then_fails": ("inconclusive", "ROCm"),
    "test_caught_then_skips": ("inconclusive", "ROCm"),
    "test_remembered[first]": ("inconclusive", "ROCm"),
    "test_remembered[second]": ("inconclusive", "kept from an earlier run"),
    "test_beside_a_refusal": ("pass", ""),
    "test_after_a_refusal_at_import": ("inconclusive", "may be caused by a guess"),
    "test_error_in_following_a_guess": ("inconclusive", "TypeError in triton-matrix"),
    "test_crash_in_following_a_guess": ("inconclusive", "while standing in for a GPU"),
}


@pytest.fixture(scope="module")
def results(new_project):
    project = new_project().copy()
    for name, text in FILES.items():
        project.write(name, HEADER + text)
    return project.run(gpu="mi300x")


@pytest.mark.parametrize("test", VERDICTS)
def test_verdict(results, test):
    result, (verdict, message) = results[test], VERDICTS[test]
    assert (result.kind or result.status) == verdict, result.message
    assert message in result.message
