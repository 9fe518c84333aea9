"""Loads, stores, atomics, block pointers, descriptors, and accesses out of bounds."""

import math

import pytest
import torch
import triton
import triton.language as tl
from launching import assert_same, launch, needs, random
from triton.compiler import CompilationError

from triton_matrix_probe.interpreter import CannotInterpret, OutOfBounds


@triton.jit
def accumulate(source, target, shift, stored, loaded):
    offsets = tl.arange(0, 8)
    values = tl.load(source + shift + offsets, offsets < loaded, -1.0)
    tl.store(target + offsets, tl.load(target + offsets, offsets < stored) + values, offsets < stored)


def test_masks_keep_accesses_in_bounds():
    target = torch.zeros(6)
    launch(accumulate, 1, torch.arange(4.0), target, 0, 6, 4)
    assert target.tolist() == [0, 1, 2, 3, -1, -1]


def test_a_view_reaches_all_of_its_storage():
    whole = torch.arange(12.0)
    launch(accumulate, 1, whole[8:9], whole[4:], -8, 2, 8)
    assert whole[4:7].tolist() == [4, 6, 6]


def test_a_store_past_the_end_is_a_fault_and_writes_nothing_there():
    neighbours = torch.zeros(8)
    target = torch.from_numpy(neighbours.numpy()[:6])
    with pytest.raises(OutOfBounds, match=r"store at byte 24 of target, which has 24 bytes.*memory.py:\d+"):
        launch(accumulate, 1, torch.ones(8), target, 0, 8, 8)
    assert neighbours[6:].tolist() == [0, 0]


def test_a_load_past_the_end_is_tolerated_if_nothing_depends_on_it():
    target = torch.ones(4)
    launch(accumulate, 1, torch.arange(4.0), target, 0, 4, 8)
    assert target.tolist() == [1, 2, 3, 4]


def test_a_result_made_of_undefined_memory_has_no_verdict():
    with pytest.raises(CannotInterpret, match="undefined memory: a load at byte 16 of source"):
        launch(accumulate, 1, torch.ones(4), torch.zeros(8), 0, 8, 8)


@pytest.mark.parametrize(("length", "shift"), [(8, 10**7), (8, -(10**7)), (0, 0)])
def test_a_load_far_away_or_through_null_is_a_fault(length, shift):
    with pytest.raises(OutOfBounds, match="illegal memory access"):
        launch(accumulate, 1, torch.ones(length), torch.zeros(8), shift, 8, 8)


def test_a_misaligned_load_is_a_fault():
    @triton.jit
    def kernel(data, out):
        tl.store(out, tl.load((data + 2).to(tl.pointer_type(tl.int32))))

    with pytest.raises(OutOfBounds, match="misaligned"):
        launch(kernel, 1, torch.zeros(16, dtype=torch.int8), torch.zeros(1))


def test_a_table_of_pointers_reaches_live_tensors_only():
    @triton.jit
    def kernel(table):
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 2)
        tl.store(row, tl.load(row) * 2)

    tensors = [torch.full((2,), float(index)) for index in range(3)]
    launch(kernel, 3, torch.tensor([tensor.data_ptr() for tensor in tensors]))
    assert torch.stack(tensors).tolist() == [[0, 0], [2, 2], [4, 4]]
    with pytest.raises(CannotInterpret, match="outside every live tensor"):
        launch(kernel, 1, torch.tensor([2**60]))


def test_a_reinterpreted_tensor():
    target = torch.zeros(8)
    launch(accumulate, 1, triton.reinterpret(torch.ones(8).view(torch.int32), tl.float32), target, 0, 8, 8)
    assert target.tolist() == [1] * 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32], ids=str)
def test_atomic_adds_to_one_address_take_turns(dtype):
    @triton.jit
    def kernel(counters, tickets):
        lanes = tl.arange(0, 8)
        ticket = tl.atomic_add(counters + lanes % 2, tl.full([8], 1, counters.dtype.element_ty), lanes < 6)
        tl.store(tickets + tl.program_id(0) * 8 + lanes, ticket)

    counters, tickets = torch.zeros(2, dtype=dtype), torch.zeros(5, 8)
    try:
        launch(kernel, 5, counters, tickets)
    except CompilationError as error:
        assert "does not support bf16" in f"{error} {error.__cause__}"
        pytest.skip("this Triton has no bf16 atomics")
    assert counters.tolist() == [15, 15]
    assert sorted(tickets[:, 0:6:2].flatten().tolist()) == list(range(15))


def test_atomic_extremes_of_floats():
    @triton.jit
    def kernel(x, low, high):
        value = tl.load(x + tl.program_id(0))
        tl.atomic_min(low, value)
        tl.atomic_max(high, -tl.abs(value))

    x, low, high = random(50), torch.tensor([math.inf]), torch.tensor([-math.inf])
    launch(kernel, 50, x, low, high)
    assert (low.item(), high.item()) == (x.min().item(), -x.abs().min().item())


def test_block_pointers():
    @triton.jit
    def kernel(source, target, rows, columns):
        row = tl.program_id(0) * 4
        reading = tl.make_block_ptr(source, (rows, columns), (1, rows), (row, -1), (4, 2), (0, 1))
        for column in range(0, columns + 2, 2):
            block = tl.load(reading, boundary_check=(0, 1), padding_option="nan")
            writing = tl.make_block_ptr(target, (rows, columns + 2), (columns + 2, 1), (row, column), (4, 2), (1, 0))
            tl.store(writing, block, boundary_check=(0, 1))
            reading = tl.advance(reading, (0, 2))

    source, target = random(5, 7, dtype=torch.bfloat16), torch.zeros(7, 7, dtype=torch.bfloat16)
    try:
        launch(kernel, 2, source, target, 7, 5)
    except CompilationError as error:
        assert "have been removed" in f"{error} {error.__cause__}"
        pytest.skip("this Triton has no block pointers")
    assert_same(target, torch.nn.functional.pad(source.T, (1, 1), value=math.nan))


@needs("make_tensor_descriptor")
def test_descriptors_from_the_host_and_the_kernel():
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(source, copy, total, gathered):
        row, rows = tl.program_id(0) * 8, source.shape[0]
        block = source.load([row, 0])
        tl.make_tensor_descriptor(copy, [rows, 12], [12, 1], [8, 16]).store([row, 0], block)
        total.atomic_add([0, 0], block)
        by_rows = tl.make_tensor_descriptor(copy, [rows, 12], [12, 1], [1, 16])
        gathered.scatter(by_rows.gather(row + tl.arange(0, 8), 0), 15 - row - tl.arange(0, 8), 0)

    source, copy, total, gathered = random(13, 12), torch.zeros(13, 12), torch.zeros(8, 16), torch.ones(16, 16)
    described = TensorDescriptor.from_tensor
    launch(kernel, 2, described(source, [8, 16]), copy, described(total, [8, 16]), described(gathered, [1, 16]))
    padded = torch.nn.functional.pad(source, (0, 4, 0, 3))
    assert_same(copy, source)
    assert_same(total, padded[:8] + padded[8:])
    assert_same(gathered, padded.flip(0))


def test_an_offset_from_one_tensor_to_another_is_no_fault():
    @triton.jit
    def kernel(base, distance):
        tl.store(base + distance + tl.arange(0, 2), tl.load(base))

    base, other = torch.zeros(2), torch.zeros(2)
    with pytest.raises(CannotInterpret, match="another tensor begins"):
        launch(kernel, 1, base, (other.data_ptr() - base.data_ptr()) // 4)
