"""Three failures of one cause. Whichever of them is traced, the next one has a second fault."""

import os
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from little_kernels import ones

TRACED = Path(os.environ["MARK"])


@triton.jit
def spoilt(out):
    tl.store(out + tl.arange(0, 64), 2.0)


@pytest.mark.parametrize("number", range(3))
def test_spoilt(number):
    if os.environ["TRITON_MATRIX_EVIDENCE"] == "emulated":
        TRACED.write_text(str(number))
    is_wrong_as_well = TRACED.exists() and number == (int(TRACED.read_text()) + 1) % 3
    out = ones(64)
    spoilt[(1,)](out)
    assert torch.equal(out, ones(64) * (2 + is_wrong_as_well))
