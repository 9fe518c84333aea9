"""Instructions that the recorded GPU lacks, or that another `ptxas` assembles differently."""

import numpy as np
import pytest
from emulating import launch

from triton_matrix_probe.emulator import CannotEmulate, snippets

A, B, C = np.random.default_rng(0).normal(size=(3, 256)).astype(np.float32)
NARROW = {"f16": lambda a: a.astype(np.float16).view(np.uint16), "bf16": lambda a: (a.view("u4") >> 16).astype("u2")}


@pytest.mark.parametrize("type", NARROW)
@pytest.mark.parametrize(
    ("opcode", "operands"), [("add", "a, $3"), ("sub.rz.sat", "a, $3"), ("fma.rn", "a, b, $3"), ("fma.rm", "a, b, $3")]
)
def test_mixed_precision_is_a_conversion_and_then_float32(opcode, operands, type):
    inputs = [NARROW[type](A), NARROW[type](B), C]
    mixed = f".reg .b16 a, b; mov.b16 a, $1; mov.b16 b, $2; {opcode}.f32.{type} $0, {operands};"
    plain = f".reg .b32 a, b; cvt.f32.{type} a, $1; cvt.f32.{type} b, $2; {opcode}.f32 $0, {operands};"
    assert np.array_equal(*(snippets.apply(each, [4], inputs, len(A)) for each in (mixed, plain)))


@pytest.mark.parametrize(
    "assembly",
    ["add.f32 $0, $1, $2;", "sub.rp.f32 $0, $1, $2;", "mul.rz.ftz.f32 $0, $1, $2;", "fma.rn.f32 $0, $1, $2, $3;"],
)
def test_a_pair_of_float32_is_two_of_them(assembly):
    (singles,) = snippets.apply(assembly, [4], [A, B, C], len(A))
    (pairs,) = snippets.apply(
        assembly.replace("f32", "f32x2"), [8], [each.view("u8") for each in (A, B, C)], len(A) // 2
    )
    assert np.array_equal(pairs.view("u4"), singles)


def store_two_rows(version, stride):
    """Each has 16 bytes. Returns which bytes were written."""
    fields = [
        "global_address.global.b1024.b64 [%map], %target",
        "rank.global.b1024.b32 [%map], 1",
        f"global_stride.global.b1024.b64 [%map], 0, {stride}",
    ]
    for axis, size in enumerate((16, 2)):
        sizes = {"global_dim": size, "box_dim": size, "element_stride": 1}
        fields += [f"{name}.global.b1024.b32 [%map], {axis}, {value}" for name, value in sizes.items()]
    ptx = f""".version {version}
        .extern .shared .align 128 .b8 memory[];
        .entry rows(.param .u64 map, .param .u64 target) {{
            .reg .b64 %map, %target; ld.param.u64 %map, [map]; ld.param.u64 %target, [target];
            {"".join(f"tensormap.replace.tile.{field};" for field in fields)}
            cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {{0, 0}}], [memory];
        }}"""
    target = np.zeros(128, np.uint8)
    launch(ptx, [np.zeros(128, np.uint8), target], threads=32, shared_bytes=32)
    return np.flatnonzero(target).tolist()


def test_the_unit_of_a_descriptors_stride_goes_by_the_version():
    assert store_two_rows("8.4", 4) == store_two_rows("8.7", 64) == [*range(16), *range(64, 80)]


def test_a_misaligned_stride_is_no_pass():
    with pytest.raises(CannotEmulate, match="no multiple of 16"):
        store_two_rows("8.7", 24)
