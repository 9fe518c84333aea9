"""A script must do what the call did, in a process that has nothing but Triton."""

import enum
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import library_of_kernels as library
import pytest
import torch
import triton
import triton.language as tl
from launching import HOPPER, MI300, compile_call
from library_of_kernels import store_first as renamed

from triton_matrix_probe.compiler import standalone

VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])

WIDTH = tl.constexpr(32)
ANNOTATED: tl.constexpr = 4
NOT_CONSTANT = torch.ones(1)


@pytest.fixture
def run_alone(tmp_path):
    """Runs a script where only Python's own modules and Triton can be imported."""
    (tmp_path / "triton").symlink_to(Path(triton.__file__).parent)
    for metadata in Path(triton.__file__).parent.parent.glob("triton-*.dist-info"):
        (tmp_path / metadata.name).symlink_to(metadata)

    def run(text):
        (tmp_path / "script.py").write_text(text, encoding="utf-8")
        variables = {"PATH": os.environ["PATH"], "TRITON_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-S", "script.py"]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=600)

    return run


@pytest.fixture(autouse=True)
def private_cache_and_no_linker(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "original"))
    monkeypatch.setenv("TRITON_HIP_LLD_PATH", "/bin/true")


def assert_same_ir(call, run_alone, tmp_path):
    """The script compiles the same IR, whatever its functions and values are called, with the same options."""

    def essence(text):
        return re.sub(r"(?m) ?loc\(.*|^#loc.*\n|[%@][\w.$\"]+", "", text)

    original = triton.compile(call[0], target=call[1], options=call[2])
    result = run_alone(standalone.script(*call))
    assert result.returncode == 0, result.stderr
    (repeated,) = (tmp_path / "cache").glob("*/*.ttgir")
    assert essence(repeated.read_text()) == essence(original.asm["ttgir"])


@triton.jit
def helper(x):
    return x * WIDTH


@triton.jit
def tangled(pointer, missing, stride, count, DTYPE: tl.constexpr, NAME: tl.constexpr):
    activate = pointer + tl.arange(0, library.WIDTH) * stride
    if NAME == "it's":
        tl.store(activate + count, library.activate(helper(tl.load(activate))).to(DTYPE))
    if missing is not None:
        tl.store(missing, NOT_CONSTANT)
    renamed(pointer)


def test_callees_globals_and_specialisation_carry_over(run_alone, tmp_path):
    call = compile_call(HOPPER, tangled, torch.ones(9), None, 1, 48, tl.bfloat16, "it's", num_warps=2)
    assert_same_ir(call, run_alone, tmp_path)
    text = standalone.script(*call)
    assert "# Größe" in text
    assert sys.prefix not in text


class Mode(enum.IntEnum):
    DOUBLE = 2


class Pair(NamedTuple):
    pointer: object
    size: int


@pytest.mark.skipif(not hasattr(tl, "target_info"), reason="needs closures, tuples and constexpr functions")
def test_closures_functions_tuples_and_questions_about_the_target(run_alone, tmp_path):
    offset = tl.constexpr(3)

    @triton.constexpr_function
    def doubled(number):
        return number * Mode.DOUBLE.value

    @triton.jit
    def kernel(pair, FUNCTION: tl.constexpr, MODE: tl.constexpr):
        if tl.target_info.is_hip() and MODE == 2:
            tl.store(pair.pointer + pair.size, FUNCTION(tl.load(pair.pointer + doubled(offset))))

    call = compile_call(MI300, kernel, Pair(torch.ones(9), 1), helper, Mode.DOUBLE)
    assert_same_ir(call, run_alone, tmp_path)


@triton.jit
def reads_odd_globals(pointer):
    tl.store(pointer + tl.arange(0, ANNOTATED), NOT_CONSTANT)


@triton.jit
def dots_in_tf32(pointer):
    square = pointer + tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    tl.store(square, tl.dot(tl.load(square), tl.load(square), input_precision="tf32x3"))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (reads_odd_globals, f"Cannot access global variable {'ANNOTATED' if VERSION >= (3, 3) else 'NOT_CONSTANT'}"),
        (dots_in_tf32, "input_precision must be one of"),
    ],
    ids=["globals", "target"],
)
def test_a_failure_repeats(run_alone, kernel, message):
    source, target, options = call = compile_call(MI300, kernel, torch.ones(9))
    with pytest.raises(triton.CompilationError) as caught:
        triton.compile(source, target=target, options=options)
    assert message in f"{caught.value} {caught.value.__cause__}"
    assert message in run_alone(standalone.script(*call)).stderr


def test_variables_that_steer_the_compiler_carry_over_and_no_others(monkeypatch):
    monkeypatch.setenv("DISABLE_MMA_V3", "1")
    monkeypatch.setenv("TRITON_API_TOKEN", "hunter2")
    text = standalone.script(*compile_call(HOPPER, dots_in_tf32, torch.ones(9)))
    assert "os.environ['DISABLE_MMA_V3'] = '1'" in text
    assert "hunter2" not in text


def test_a_constant_that_needs_torch_gives_no_script():
    def script(dtype):
        return standalone.script(*compile_call(HOPPER, tangled, torch.ones(9), None, 1, 48, dtype, ""))

    assert "tl.bfloat16" in script(tl.bfloat16)
    assert script(torch.bfloat16) == ""
