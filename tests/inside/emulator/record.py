"""Runs every instruction form and whole kernel on a Hopper GPU, and stores the answers that the tests compare with.

    PYTHONPATH=harness python tests/inside/emulator/record.py [RAW.npz]

It needs torch and Triton 3.6. The optional file gets every result in full, which helps to see why a digest differs.
"""

import ctypes
import json
import lzma
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import answers
import numpy as np
import torch
import triton
import triton_kernels
from instruction_forms import FORMS
from triton.backends.compiler import GPUTarget
from whole_kernels import CASES

from triton_matrix_probe.emulator import snippets

MOST_DYNAMIC_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def assemble(ptx):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/kernel.ptx", "w") as file:
            file.write(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "--gpu-name=sm_90a", "kernel.ptx", "-o", "kernel.cubin"]
        subprocess.run(command, cwd=folder, check=True)
        with open(f"{folder}/kernel.cubin", "rb") as file:
            return file.read()


def call(name, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} returned {status}")


def run_on_gpu(binary, name, grid, threads, shared, values):
    """Returns the arrays among the values, as the kernel left them."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    tensors = {n: torch.from_numpy(each.view(np.uint8)).cuda() for n, each in enumerate(values) if np.ndim(each)}
    words = [ctypes.c_int64(tensors[n].data_ptr() if n in tensors else each) for n, each in enumerate(values)]
    call("cuModuleLoadData", ctypes.byref(module), binary)
    call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
    call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED_BYTES, shared)
    parameters = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    call("cuLaunchKernel", function, *grid, threads, 1, 1, shared, None, parameters, None)
    return [tensor.cpu().numpy().view(values[n].dtype) for n, tensor in tensors.items()]


def assemble_form(form):
    sizes = [each.itemsize for each in form.arrays()]
    return assemble(snippets.kernel_around(form.assembly, form.output_sizes(), sizes))


def run_form(form, binary):
    outputs = [np.zeros(form.count, f"u{size}") for size in form.output_sizes()]
    grid = form.count // snippets.THREADS, 1, 1
    return run_on_gpu(binary, "snippet", grid, snippets.THREADS, 0, outputs + form.arrays())[: len(outputs)]


def compile_case(case):
    function = getattr(triton_kernels, case.kernel)
    signature = {
        **dict(zip(function.arg_names, case.signature(), strict=False)),
        **dict.fromkeys(case.constants, "constexpr"),
    }
    aligned = [n for n, each in enumerate(case.arguments) if not isinstance(each, int) or each % 16 == 0]
    attributes = {(n,): [["tt.divisibility", 16]] for n in aligned}
    source = triton.compiler.ASTSource(function, signature, case.constants, attributes)
    kernel = triton.compile(source, GPUTarget("cuda", case.architecture, 32), case.options)
    ptx = re.sub(r"//.*|^\s*\.(loc|file)\b.*", "", kernel.asm["ptx"].partition(".section")[0], flags=re.MULTILINE)
    programs = kernel.metadata.num_ctas
    return {
        "ptx": re.sub(r"\n\s*", "\n", ptx),
        "grid": (case.grid[0] * programs, *case.grid[1:]),
        "threads": 32 * kernel.metadata.num_warps,
        "cluster": programs,
        "shared": kernel.metadata.shared,
    }


def run_case(case, compiled):
    launch = compiled["grid"], compiled["threads"], compiled["shared"]
    return run_on_gpu(assemble(compiled["ptx"]), case.kernel, *launch, case.values())[:1]


def main():
    with ThreadPoolExecutor() as pool:
        binaries = list(pool.map(assemble_form, FORMS.values()))
    compiled = {name: compile_case(case) for name, case in CASES.items()}
    results = {name: run_form(form, binary) for (name, form), binary in zip(FORMS.items(), binaries, strict=False)}
    results.update({name: run_case(case, compiled[name]) for name, case in CASES.items()})
    recorded = {
        "gpu": torch.cuda.get_device_name(),
        "triton": triton.__version__,
        "compiled": compiled,
        "answers": {name: answers.answer({**FORMS, **CASES}[name], outputs) for name, outputs in results.items()},
    }
    answers.FILE.write_bytes(lzma.compress(json.dumps(recorded, indent=0).encode()))
    for path in sys.argv[1:]:
        np.savez_compressed(
            path, **{name: np.concatenate(outputs, axis=None, dtype="u8") for name, outputs in results.items()}
        )


if __name__ == "__main__":
    main()
