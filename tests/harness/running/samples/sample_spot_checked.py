"""Triton 3.6.0 divides a run of negative numbers wrongly, where the divisor is a power of two."""

import pytest
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"WIDTH": width}) for width in (3, 7, 8)], key=[])
@triton.jit
def bucket(offsets, out, lowest, WIDTH: tl.constexpr):
    lanes = tl.arange(0, 512)
    tl.store(out + lanes, (lowest + lanes) // WIDTH + tl.load(offsets + lanes))


@triton.jit
def look_up(table, indices, out):
    lanes = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + lanes, tl.load(table + tl.load(indices + lanes)))


@triton.jit
def fill(out):
    tl.store(out + tl.program_id(0) * 1024 + tl.arange(0, 1024), 1)


@pytest.mark.parametrize("lowest", [256, -256, -64])
def test_buckets(lowest):
    bucket[(1,)](torch.randn(512, device="cuda"), torch.empty(512, device="cuda"), lowest)


def test_known_indices():
    indices = torch.arange(1 << 14, device="cuda") * 1000
    look_up[(128,)](torch.randn(1 << 24, device="cuda"), indices, torch.empty(1 << 14, device="cuda"))


def test_computed_indices():
    indices = torch.empty(1024, dtype=torch.int32, device="cuda")
    fill[(1,)](indices)
    look_up[(8,)](torch.randn(2, device="cuda"), indices, torch.empty(1024, device="cuda"))


def test_more_elements_than_int32_counts():
    out = torch.empty((1 << 31) + 1024, dtype=torch.int8, device="cuda")
    fill[(len(out) // 1024,)](out)


def test_a_graph_gets_its_indices_later():
    indices, graph = torch.full((128,), 1 << 30, device="cuda"), torch.cuda.CUDAGraph()
    table, out = torch.randn(8, device="cuda"), torch.empty(128, device="cuda")
    with torch.cuda.graph(graph):
        look_up[(1,)](table, indices, out)
    indices.zero_()
    graph.replay()


def test_guessed_size():
    sizes = torch.empty(1024, dtype=torch.int32, device="cuda")
    fill[(1,)](sizes)
    assert filled(torch.empty(int(sizes.sum()), dtype=torch.int32, device="cuda")).dim() == 1


@pytest.mark.xfail
def test_known_to_be_wrong():
    bucket[(1,)](torch.randn(512, device="cuda"), torch.empty(512, dtype=torch.half, device="cuda"), -256)


def filled(out):
    fill[(1,)](out)
    return out
