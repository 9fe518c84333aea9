"""A worker compiles with all the line information that Triton would, and its words about lines are translated back."""

import importlib.util
import re

import pytest
import torch
import triton
from launching import HOPPER, compile_call, make_job

from triton_matrix_probe.compiler import back_end, binaries, lines
from triton_matrix_probe.contract.failures import Failure

SOURCE = """
import triton
import triton.language as tl

@triton.jit
def centred(x):
    return x - tl.sum(x, 0)

@triton.jit
def kernel(p):
    at = p + tl.arange(0, 64)
    x = centred(tl.load(at))
    tl.device_assert(x < 5, "too large")
    x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.store(at, centred(x))
"""
LINE_OF_THE_ASSEMBLY = 14


def call_in(path, text, **options):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    source, target, usual = compile_call(HOPPER, module.kernel, torch.ones(64))
    return source, target, {**usual, **options}


def job_for(source, target, options):
    key, job, lowered = make_job(source, target, options)
    return key, job, lines.Numbering.of(lowered.lines)


def places_in(ptx):
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(?:.*/)?(.*?)"', ptx))
    found = re.findall(r"(?:\.loc|inlined_at)\s+(\d+) (\d+) (\d+)", ptx)
    return [(files[file], int(line), int(column)) for file, line, column in found]


def test_each_instruction_has_the_place_that_tritons_own_compile_gives_it(tmp_path):
    source, target, options = call_in(tmp_path / "mine.py", SOURCE)
    _, job, numbering = job_for(source, target, options)
    ours = numbering.restore_ptx(binaries.assembly_in(back_end.compile_job(job)[1]), str(tmp_path))
    assert places_in(ours) == places_in(triton.compile(source, target, options).asm["ptx"])
    assert ("mine.py", LINE_OF_THE_ASSEMBLY) in {place[:2] for place in places_in(ours)}


@pytest.mark.parametrize("asserts", [False, True])
def test_a_kernel_that_moves_keeps_its_key_unless_its_binary_prints_its_line(tmp_path, asserts):
    moved = SOURCE.replace("@triton.jit", "\n\n@triton.jit").replace("    tl.store", "    # the end\n    tl.store")
    here, *_ = job_for(*call_in(tmp_path / "here.py", SOURCE, debug=asserts))
    there, *_ = job_for(*call_in(tmp_path / "there.py", moved, debug=asserts))
    assert (here != there) == asserts


def test_what_ptxas_refuses_is_traced_to_its_line(tmp_path):
    _, job, numbering = job_for(*call_in(tmp_path / "mine.py", SOURCE.replace("mov.b32", "bogus.b32")))
    with pytest.raises(Exception, match="bogus") as caught:
        back_end.compile_job(job)
    failure = numbering.restore_failure(Failure("compile", "", caught.value.source_lines), str(tmp_path))
    assert lines.blamed_in(failure.log, str(tmp_path)) == [("mine.py", LINE_OF_THE_ASSEMBLY)]


@pytest.mark.parametrize("form", ['loc("{}":{}:4): error: no', "{}:{}:4: error: no", "{}:{}:4: note: called from"])
def test_both_forms_of_a_diagnostic_are_translated(form):
    numbering = lines.Numbering()
    assert numbering.apply('loc("/p/a b.py":70:4) loc("/p/c.py":9:0)').endswith('loc("kernel_file1":2000:0)')
    failure = numbering.restore_failure(Failure("compile", "", form.format("kernel_file0", 1000)), "/p")
    assert lines.blamed_in(failure.log, "/p") == [("a b.py", 70)]
