"""Times two kernels on the emulator or, with TRITON_INTERPRET=1, on Triton's own interpreter.

Run it with the Python of an environment, with harness/ on PYTHONPATH and OPENBLAS_NUM_THREADS=1.
"""

import os
import time

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from triton_matrix_probe import emulator


@triton.jit
def matmul(x, out, size):
    rows = (tl.program_id(0) // 4 * 128 + tl.arange(0, 128))[:, None]
    columns = (tl.program_id(0) % 4 * 128 + tl.arange(0, 128))[None, :]
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        total += tl.dot(tl.load(x + rows * size + inner[None, :]), tl.load(x + inner[:, None] * size + columns))
    tl.store(out + rows * size + columns, total.to(tl.float16))


@triton.jit
def softmax(x, out, size):
    offsets, inside = tl.program_id(0) * size + tl.arange(0, 1024), tl.arange(0, 1024) < size
    row = tl.load(x + offsets, inside, float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, powers / tl.sum(powers, 0), inside)


def timed(label, function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    print(f"{label}: {time.process_time() - start:.3f} s of CPU")
    return result


def compiled_for(architecture, kernel, x, size):
    pointer = "*fp16" if x.dtype == torch.float16 else "*fp32"
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(2 if size % 16 else 3)}
    source = ASTSource(kernel, {"x": pointer, "out": pointer, "size": "i32"}, attrs=aligned)
    return triton.compile(source, GPUTarget("cuda", architecture, 32))


def emulate(architecture, kernel, programs, x, out, size):
    compiled, label = compiled_for(architecture, kernel, x, size), f"{kernel.fn.__name__} for sm_{architecture}"
    code = timed(f"{label}, decoding", emulator.decode, compiled.asm["ptx"])
    parameters = np.array([x.data_ptr(), out.data_ptr(), size, 0, 0], np.uint64).tobytes()
    launch = emulator.Launch((programs, 1, 1), (128, 1, 1), parameters, compiled.metadata.shared)
    memory = emulator.Regions(emulator.Region.of_host(each.data_ptr(), each.nbytes, "") for each in (x, out))
    timed(f"{label}, running", emulator.run, code, launch, memory)


if __name__ == "__main__":
    torch.set_num_threads(1)
    square, rows = torch.randn(512, 512).half(), torch.randn(4096, 1000)
    cases = [(matmul, 16, square, (square.float() @ square.float()).half()), (softmax, 4096, rows, rows.softmax(1))]
    for kernel, programs, x, expected in cases:
        out, size = torch.empty_like(x), x.shape[1]
        if os.environ.get("TRITON_INTERPRET") == "1":
            timed(kernel.fn.__name__, kernel[(programs,)], x, out, size)
        else:
            for architecture in (80, 90):
                emulate(architecture, kernel, programs, x, out, size)
        torch.testing.assert_close(out, expected, rtol=2e-3, atol=1e-3)
