"""Which of a kernel's promises to the compiler are found to be false."""

import pytest
import torch
import triton
import triton.language as tl
from launching import launch, needs

from triton_matrix_probe.interpreter import hints


@triton.jit
def promising(source, target, HINT: tl.constexpr):
    at = tl.arange(0, 8)
    values = tl.load(source + at)
    if HINT == "multiple_of":
        values = tl.multiple_of(values, 4)
    elif HINT == "max_contiguous":
        values = tl.max_contiguous(values, 4)
    else:
        values = tl.max_constancy(values, 4)
    tl.store(target + at, values)


def false_hints(kernel, *arguments):
    with hints.collecting_false() as found:
        launch(kernel, *arguments)
    return found


@pytest.mark.parametrize(
    ("hint", "true", "false"),
    [
        ("multiple_of", [8, 9, 10, 11, 0, 1, 2, 3], [8, 9, 10, 11, 1, 2, 3, 4]),
        ("multiple_of", [0, 4, 8, 4, 0, -4, 0, 0], [0, 4, 8, 4, 0, -4, 0, 2]),
        ("max_contiguous", [5, 6, 7, 8, 1, 2, 3, 4], [5, 6, 7, 8, 1, 2, 0, 1]),
        ("max_constancy", [5, 5, 5, 5, 1, 1, 1, 1], [5, 5, 5, 1, 1, 1, 1, 1]),
    ],
)
def test_hints_on_values(hint, true, false):
    target = torch.zeros(8, dtype=torch.int64)
    assert false_hints(promising, 1, torch.tensor(true), target, hint) == set()
    assert false_hints(promising, 1, torch.tensor(false), target, hint) == {f"tl.{hint}"}


@triton.jit
def assuming(target, below):
    if tl.program_id(0) < 3:
        tl.assume(tl.program_id(0) < below)
        tl.store(target, 1.0)


@needs("assume")
def test_only_programs_that_reach_an_assumption_make_it():
    assert false_hints(assuming, 8, torch.zeros(1), 3) == set()
    assert false_hints(assuming, 8, torch.zeros(1), 2) == {"tl.assume"}
