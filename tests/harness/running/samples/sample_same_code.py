"""Workers compile from text without locations, and share stages. Nothing that runs on the GPU may differ for it."""

import re

import pytest
import torch
import triton
from little_kernels import chained_dots, increment, ones, products
from triton.compiler import compiler

from triton_matrix_probe.compiler import pending_kernel

HALF = {"dtype": torch.float16}
LAUNCHES = {
    "increment": lambda **options: increment[(1,)](ones(512), ones(512), 512, **options),
    "products": lambda **options: products[(1,)](ones(2, **HALF), ones(2, **HALF), ones(2), 4, **options),
    "chained_dots": lambda **options: chained_dots[(1,)](ones(2, **HALF), ones(2), **options),
}


def instructions(elf):
    """The contents of an ELF file's executable sections."""
    number = lambda at, size: int.from_bytes(elf[at : at + size], "little")  # noqa: E731
    headers = [number(0x28, 8) + index * number(0x3A, 2) for index in range(number(0x3C, 2))]
    return [elf[number(at + 24, 8) :][: number(at + 32, 8)] for at in headers if number(at + 8, 8) & 4]


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("name", LAUNCHES)
def test_same(name, stages):
    ours = LAUNCHES[name](num_stages=stages)
    target = triton.runtime.driver.active.get_current_target()
    options = pending_kernel.with_metadata(ours.metadata).options
    tritons = compiler.compile.__wrapped__(ours.src, target=target, options=vars(options))
    assert instructions(ours.kernel) == instructions(tritons.kernel) != []
    theirs = {**tritons.metadata._asdict(), "hash": ours.metadata.hash}
    assert {name: getattr(ours.metadata, name) for name in theirs} == theirs
    if "amdgcn" in tritons.asm:
        assert ours.n_regs == int(re.search(r"\.vgpr_count:\s*(\d+)", tritons.asm["amdgcn"])[1])
