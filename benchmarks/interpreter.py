"""Times four kernels on the interpreter tier's executor or, with TRITON_INTERPRET=1, on Triton's own interpreter.

Run it with the Python of an environment, and with harness/ on PYTHONPATH.
"""

import os
import time

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from triton_matrix_probe import interpreter


@triton.jit
def add(x, out, size):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside = offsets < size
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(x + size + offsets, inside), inside)


@triton.jit
def softmax(x, out, size):
    offsets, inside = tl.program_id(0) * size + tl.arange(0, 1024), tl.arange(0, 1024) < size
    row = tl.load(x + offsets, inside, float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, powers / tl.sum(powers, 0), inside)


@triton.jit
def matmul(x, out, size):
    rows = (tl.program_id(0) // 8 * 64 + tl.arange(0, 64))[:, None]
    columns = (tl.program_id(0) % 8 * 64 + tl.arange(0, 64))[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        total += tl.dot(tl.load(x + rows * size + inner[None, :]), tl.load(x + inner[:, None] * size + columns))
    tl.store(out + rows * size + columns, total)


@triton.jit
def recurrence(x, out, size):
    state = tl.zeros((64, 64), tl.float32)
    for step in range(size):
        offsets = (tl.program_id(0) * size + step) * 64 + tl.arange(0, 64)
        key = tl.load(x + offsets)
        state = state * 0.9 + key[:, None] * key[None, :]
        tl.store(out + offsets, tl.sum(state * key[:, None], 0))


def launch(kernel, programs, **arguments):
    if os.environ.get("TRITON_INTERPRET") == "1":
        kernel[(programs,)](**arguments)
    else:
        target = GPUTarget("cuda", 90, 32)
        source = ASTSource(kernel, {"x": "*fp32", "out": "*fp32", "size": "i32"})
        interpreter.execute(source, target, make_backend(target).parse_options({}), (programs, 1, 1), arguments)


if __name__ == "__main__":
    x, out = torch.randn(2**23), torch.empty(2**22)
    for kernel, programs, size in [(add, 4096, 2**22), (softmax, 4096, 1000), (matmul, 64, 512), (recurrence, 16, 256)]:
        for which in ("first", "second"):
            start = time.process_time()
            launch(kernel, programs, x=x, out=out, size=size)
            print(f"{kernel.fn.__name__}, {which} launch: {time.process_time() - start:.3f} s of CPU")
