"""The real ptxas, as each Triton calls it."""

import struct

import pytest
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from triton_matrix_probe.compiler import reassembly
from triton_matrix_probe.contract import ptxas
from triton_matrix_probe.contract.messages import Reassembly

SUMS = "add.s32 %r, %r, 1;\n" * 64  # which an optimiser makes one
PTX = f"""
.version 8.0
.target TARGET
.address_size 64
.visible .entry count(.param .u64 out) {{
    .reg .b32 %r; .reg .b64 %p;
    ld.param.u64 %p, [out]; ld.global.b32 %r, [%p];
    {SUMS}
    st.global.b32 [%p], %r;
    ret;
}}
"""


def assemble(how, target="sm_75"):
    options = compiler.make_backend(GPUTarget("cuda", 75, 32)).parse_options({})
    return reassembly.assemble(PTX.replace("TARGET", target), options, how)


@pytest.mark.parametrize("capability", [80, 89, 90])
def test_older_ptx_becomes_the_cards_machine_code(capability):
    binary, program = assemble(Reassembly(capability))
    (flags,) = struct.unpack_from("<I", binary, 0x30)
    assert (flags if binary[8] < 8 else flags >> 8) & 0xFF == capability
    assert ptxas.version(program).startswith(("12.", "13."))


@pytest.mark.parametrize(("target", "capability"), [("sm_89", 80), ("sm_90a", 100)])
def test_ptxas_agrees_on_what_does_not_run(target, capability):
    with pytest.raises(Exception, match="ptxas"):
        assemble(Reassembly(capability), target)


def test_unoptimised_code_keeps_every_instruction():
    optimised, unoptimised = (assemble(Reassembly(90, flag))[0] for flag in ("", "--opt-level=0"))
    assert len(unoptimised) > len(optimised) + 50 * 16


def test_another_ptxas_is_really_used(tmp_path):
    other = tmp_path / "another ptxas"
    other.write_text(f'#!/bin/sh\ntouch "$0.ran"\nexec {assemble(Reassembly(90))[1]} "$@"\n')
    other.chmod(0o755)
    assert assemble(Reassembly(90, ptxas=str(other)))[1] == str(other)
    assert (tmp_path / "another ptxas.ran").exists()
