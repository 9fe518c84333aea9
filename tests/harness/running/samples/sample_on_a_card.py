"""For an A100 (163 KiB of shared memory, 108 processors) and a T4 (64, 40), both on an RTX 4070 (99, 46)."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from little_kernels import double, increment, ones
from triton.backends.compiler import GPUTarget

NAME, CAPABILITY, SHARED_BYTES, PROCESSORS = {
    "a100": ("NVIDIA A100-SXM4-80GB", (8, 0), 166912, 108),
    "t4": ("Tesla T4", (7, 5), 65536, 40),
}[os.environ["TARGET"]]


def good():
    x, out = ones(64), ones(64)
    kernel = increment[(1,)](x, out, 64)
    assert torch.equal(out, x + 1)
    return kernel


def test_sees_the_target():
    properties = torch.cuda.get_device_properties(0)
    assert (torch.cuda.get_device_name(), torch.cuda.get_device_capability()) == (NAME, CAPABILITY)
    assert (properties.shared_memory_per_block_optin, properties.multi_processor_count) == (SHARED_BYTES, PROCESSORS)
    driver = triton.runtime.driver.active
    of_triton = driver.utils.get_device_properties(0)
    assert (of_triton["max_shared_mem"], of_triton["multiprocessor_count"]) == (SHARED_BYTES, PROCESSORS)
    assert divmod(driver.get_current_target().arch, 10) == CAPABILITY
    assert NAME in subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv"], text=True)
    assert os.environ.get("NVIDIA_TF32_OVERRIDE") == ("0" if CAPABILITY < (8, 0) else None)
    assert divmod(good().asm["cubin"][0x30], 10) == CAPABILITY


def test_torch_builds_extensions_for_the_card():
    good()
    asks = "import torch; minor = torch.cuda.get_device_properties(0).minor"
    exec(asks, names := {"__name__": "torch.utils.cpp_extension"})
    assert names["minor"] == 9


def test_compiled_by_triton_itself(monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    x, out = ones(32), ones(32)
    double[(1,)](x, out, 32)
    assert torch.equal(out, x * 2)


@triton.jit
def transposed(x, ROWS: tl.constexpr):
    """Its operands take ROWS * 512 bytes of shared memory, and a little more."""
    rows, depth, columns = tl.arange(0, ROWS), tl.arange(0, 256), tl.arange(0, 16)
    left = tl.load(x + rows[:, None] * 256 + depth[None, :])
    right = tl.load(x + depth[:, None] * 16 + columns[None, :])
    tl.store(x + rows[:, None] * 16 + columns[None, :], tl.dot(left, right).to(tl.float16))


def half():
    return ones(512, 256, dtype=torch.float16)


def needs_136_kib():
    transposed[(1,)](half(), 256, num_warps=16)


@pytest.mark.skipif(CAPABILITY < (8, 0), reason="slow to compile without tensor cores")
class TestSharedMemory:
    tuned = triton.autotune([triton.Config({"ROWS": rows}, num_warps=16) for rows in (256, 16)], key=[])(transposed)

    def test_fits_only_the_target(self):
        needs_136_kib()

    def test_caught(self):
        with contextlib.suppress(Exception):
            needs_136_kib()
        os.environ["REMEMBERED"] = "1"
        good()

    def test_after_it_was_caught(self):
        good()
        assert "REMEMBERED" not in os.environ or os.environ["TRITON_MATRIX_EVIDENCE"] == "compiled"

    @pytest.mark.parametrize("turn", [1, 2])
    def test_dropped_by_the_autotuner(self, turn):
        self.tuned[(1,)](half())

    def test_dropped_and_then_refused_by_the_target(self):
        self.tuned[(1,)](half())
        transposed[(1,)](half(), 512, num_warps=16)

    def test_caught_in_a_child(self):
        script = "import contextlib, test_on_a_card as t\nwith contextlib.suppress(Exception): t.needs_136_kib()"
        subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("blocks", [40, 44, 100, 400])
def test_cooperative(blocks):
    increment[(blocks,)](ones(64), ones(64), 64, num_warps=32, launch_cooperative_grid=True)


def test_bf16_instruction():
    from_bf16 = ones(64, dtype=torch.int32)
    with_assembly[(1,)](from_bf16, "neg.bf16x2 $0, $1;")


@triton.jit
def with_assembly(values, ASSEMBLY: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(values + at, tl.inline_asm_elementwise(ASSEMBLY, "=r,r", [tl.load(values + at)], tl.int32, False, 1))


def test_out_of_memory():
    good()
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")


def test_python_out_of_reach():
    good()
    subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)


@pytest.mark.parametrize("capability", [80, 89], ids="sm{}".format)
def test_compiled_for(capability):
    source = triton.compiler.ASTSource(with_assembly, {"values": "*i32"}, {"ASSEMBLY": "mov.b32 $0, $1;"})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    kernel[(1, 1, 1)](ones(64, dtype=torch.int32))


def test_asks_for_its_multiprocessor():
    with_assembly[(1,)](ones(64, dtype=torch.int32), "mov.u32 $0, %smid;")


def test_from_a_file_for_all_multiprocessors(tmp_path):
    path = tmp_path / "increment.ttgir"
    path.write_text(good().asm["ttgir"])
    triton.compile(str(path), options={"launch_cooperative_grid": True})
