"""A user's smallest project: a kernel that compiles everywhere, and two tests of it."""

import subprocess

KERNEL = """\
import triton
import triton.language as tl


@triton.jit
def double(x, N: tl.constexpr):
    offsets = tl.arange(0, N)
    tl.store(x + offsets, 2 * tl.load(x + offsets))
"""

TESTS = """\
import pytest
import torch
from doubling import double


@pytest.mark.parametrize("n", [16, 32])
def test_double(n):
    x = torch.ones(n, device="cuda")
    double[(1,)](x, n)
    assert x.sum() == 2 * n
"""


def write(root):
    (root / "tests" / "doubling.py").write_text(KERNEL)
    (root / "tests" / "test_kernels.py").write_text(TESTS)


def git(root, *words):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    return subprocess.run(["git", *identity, *words], cwd=root, check=True, capture_output=True, text=True).stdout


def commit(root):
    git(root, "init", "--initial-branch=main")
    git(root, "add", "--all")
    git(root, "commit", "--message=Work")
