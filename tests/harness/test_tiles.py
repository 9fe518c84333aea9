import doctest
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triton_matrix import tiles
from triton_matrix.config import gpus
from triton_matrix_probe import tiles as probe_tiles

CDNA = ["gfx90a", "gfx942", "gfx950"]


def test_examples_in_the_docstring_hold():
    failed, attempted = doctest.testmod(probe_tiles)
    assert (failed, attempted) == (0, 2)


@pytest.mark.parametrize("arch", CDNA)
def test_fp16_warp_tiles(arch):
    for valid in ("4x64x16", "64x4x16", "32x32x8", "32x32x16", "16x16x16", "16x16x32"):
        assert tiles.rejection(arch, "fp16", warp_tile=valid) is None
    for invalid in ("4x64x8", "128x128x128"):
        assert f"warp tile {invalid} is not allowed for fp16 on {arch}" in tiles.rejection(
            arch, "fp16", warp_tile=invalid
        )


@pytest.mark.parametrize("epilogue", ["default", "cshuffle"])
@pytest.mark.parametrize("pipeline", ["mem", "compv3", "compv4"])
def test_only_mem_goes_with_interwave(pipeline, epilogue):
    traits = {"pipeline": pipeline, "epilogue": epilogue}
    assert tiles.rejection("gfx942", "fp16", **traits, scheduler="intrawave") is None
    reason = tiles.rejection("gfx942", "fp16", **traits, scheduler="interwave")
    if pipeline == "mem":
        assert reason is None
    else:
        assert pipeline in reason and "interwave" in reason


@pytest.mark.parametrize("arch", CDNA)
def test_a_whole_configuration(arch):
    block = {"block": (256, 256, 32), "warps": (1, 4, 1)}
    assert tiles.rejection(arch, "fp16", **block, warp_tile=(4, 64, 16)) is None
    assert "4x64x8" in tiles.rejection(arch, "fp16", **block, warp_tile=(4, 64, 8))


def test_warp_layouts_differ_by_gpu():
    assert tiles.rejection("gfx1201", "fp16", warps="2x4x1") is None
    assert "warp layout 2x4x1" in tiles.rejection("gfx942", "fp16", warps="2x4x1")


def test_shared_memory_counts_element_size_and_buffers():
    assert tiles.rejection("gfx942", "fp16", block="256x256x64") is None  # exactly 64 KB
    assert "needs 131072 bytes" in tiles.rejection("gfx942", "fp16", block="256x256x64", pipeline="compv4")
    assert "needs 131072 bytes" in tiles.rejection("gfx942", "fp32", block="256x256x64")
    assert tiles.rejection("gfx950", "fp16", block="256x256x64", pipeline="compv4") is None


def test_shared_memory_agrees_with_the_catalogue():
    listed = tiles.load_rules()["shared_bytes"]
    assert listed == {gpu.arch: gpu.shared_bytes for gpu in gpus.catalogue()}


sizes = st.tuples(*[st.integers(1, 6)] * 3)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(warps=sizes, warp_tile=sizes, repeats=sizes, axis=st.integers(0, 2), excess=st.integers(0, 40))
def test_a_block_is_valid_exactly_when_its_warps_tile_it(warps, warp_tile, repeats, axis, excess):
    block = [count * each * times for count, each, times in zip(warps, warp_tile, repeats, strict=True)]
    block[axis] += excess
    reason = tiles.rejection("sm_90", "int8", block=block, warps=warps, warp_tile=warp_tile)
    if excess % (warps[axis] * warp_tile[axis]):
        assert reason.startswith(f"block {'MNK'[axis]} of {block[axis]} ")
    else:
        assert reason is None


def test_what_is_not_listed_passes():
    assert tiles.rejection("gfx1250", "fp16", warp_tile="4x64x8") is None
    assert tiles.rejection("gfx90a", "int8", warp_tile="4x64x8") is None


def test_names_may_be_spelt_as_tools_print_them():
    assert "on gfx90a" in tiles.rejection("GFX90A:sramecc+:xnack-", "FP16", warp_tile="4X64X8")


@pytest.mark.parametrize(
    ("arch", "dtype", "parts", "named"),
    [
        ("mi300x", "fp16", {}, "mi300x"),
        ("gfx942", "half", {}, "half"),
        ("gfx942", "fp16", {"scheduler": "intra"}, "intra"),
        ("gfx942", "fp16", {"block": "128x128"}, "128x128"),
        ("gfx942", "fp16", {"warps": (0, 4, 1)}, "positive"),
    ],
)
def test_a_misspelling_never_passes_as_valid(arch, dtype, parts, named):
    with pytest.raises(ValueError, match=named):
        tiles.rejection(arch, dtype, **parts)


def test_added_rules_join_the_bundled_ones(monkeypatch):
    extra = {
        "warp-tiles": {"gfx942": {"fp16": [[4, 64, 8]]}, "sm_90": {"fp16": ["16x8x16"]}},
        "shared_bytes": {"gfx942": 1024},
        "invalid_combinations": ["mem default interwave"],
    }
    monkeypatch.setenv(probe_tiles.RULES_VARIABLE, json.dumps(extra))
    assert tiles.rejection("gfx942", "fp16", warp_tile="4x64x8") is None
    assert tiles.rejection("gfx942", "fp16", warp_tile="32x32x8") is None
    assert "allowed: 16x8x16" in tiles.rejection("sm_90", "fp16", warp_tile="32x32x8")
    assert "has 1024" in tiles.rejection("gfx942", "fp16", block="32x32x32")
    assert "interwave" in tiles.rejection("gfx942", "fp16", scheduler="interwave")
    assert "4x64x8" in tiles.rejection("gfx942", "fp16", warp_tile="4x64x8", rules=tiles.load_rules())


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"warp_tile": {}}, "'warp_tile'"),
        ({"warp_tiles": {"gfx942": ["16x16x16"]}}, "warp_tiles.gfx942: expected a table"),
        ({"warp_tiles": {"gfx942": {"fp16": ["16x16"]}}}, "warp_tiles.gfx942.fp16: '16x16'"),
        ({"warp_tiles": {"gfx942": {"half": ["16x16x16"]}}}, "'half'"),
        ({"warp_layouts": {"gfx942": "2x4x1"}}, "warp_layouts.gfx942: expected a list"),
        ({"shared_bytes": {"gfx942": "64K"}}, "shared_bytes.gfx942"),
        ({"invalid_combinations": ["mem interwave"]}, "PIPELINE EPILOGUE SCHEDULER"),
        ({"invalid_combinations": ["mem interwave default"]}, "'interwave'"),
    ],
)
def test_a_bad_rule_names_its_key(extra, named):
    with pytest.raises(ValueError, match=named):
        tiles.load_rules(extra)
