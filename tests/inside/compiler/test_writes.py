"""Which of a kernel's pointers count as written, from the IR that this Triton makes of it."""

import pytest
import torch
import triton
import triton.language as tl
from launching import HOPPER, MI300, compile_call, make_job, needs
from packaging.version import Version

from triton_matrix_probe.compiler import front_end, ttir
from triton_matrix_probe.compiler.writes import Writes, find_writes


def writes_of(kernel, target=HOPPER):
    """Every kernel here takes the pointers a, b and c, and the number n."""
    _key, _job, lowered = make_job(*compile_call(target, kernel, torch.ones(64), torch.ones(64), torch.ones(64), 5))
    return front_end.writes_of(lowered)


def written(kernel, target=HOPPER):
    writes = writes_of(kernel, target)
    assert not writes.anywhere
    return {name for name, is_written in zip("abc", writes.pointers, strict=True) if is_written}


@pytest.mark.parametrize("target", [HOPPER, MI300], ids=lambda target: target.backend)
def test_store_whose_value_index_and_mask_were_loaded(target):
    @triton.jit
    def kernel(a, b, c, n):
        values, indices = tl.load(a + tl.arange(0, 16)), tl.load(b + tl.arange(0, 16)).to(tl.int32)
        tl.store(c + indices, tl.cumsum(values, 0) + tl.sum(values, 0), values > n)

    assert written(kernel, target) == {"c"}


def test_atomics():
    @triton.jit
    def kernel(a, b, c, n):
        tl.atomic_add(a, tl.load(b))
        tl.atomic_cas(c.to(tl.pointer_type(tl.int32)), 0, n)

    assert written(kernel) == {"a", "c"}


def test_for_loop_keeps_its_pointers_apart():
    @triton.jit
    def kernel(a, b, c, n):
        for _ in range(n):
            tl.store(b, tl.load(a))
            a, b, c = a + n, b + n, c + n
        tl.store(c, tl.load(a))

    assert written(kernel) == {"b", "c"}


def test_for_loop_that_swaps_its_pointers():
    @triton.jit
    def kernel(a, b, c, n):
        for _ in range(n):
            tl.store(b, tl.load(a) + tl.load(c))
            a, b = b, a

    assert written(kernel) == {"a", "b"}


def test_while_loop_that_swaps_its_pointers():
    @triton.jit
    def kernel(a, b, c, n):
        while tl.load(c) > 0:
            a, b, c = b, a, c + 1
        tl.store(a, n)

    assert written(kernel) == {"a", "b"}


def test_pointer_from_either_side_of_a_branch():
    @triton.jit
    def kernel(a, b, c, n):
        if n > 3:
            chosen, read = a + tl.load(c).to(tl.int32), c + 1
        else:
            chosen, read = b, c
        tl.store(chosen, tl.load(read))

    assert written(kernel) == {"a", "b"}


def test_pointer_from_a_function_that_returns_early():
    @triton.jit
    def kernel(a, b, c, n):
        tl.store(first_or_second(a, b, c, n), 1.0)

    assert written(kernel) == {"a", "b"}


@triton.jit
def first_or_second(first, second, offset, n):
    if n > 3:
        return first + tl.load(offset).to(tl.int32)
    return second


def test_block_pointers():
    @triton.jit
    def kernel(a, b, c, n):
        source = tl.make_block_ptr(a, (n,), (1,), (0,), (16,), (0,))
        target = tl.make_block_ptr(b, (n,), (1,), (0,), (16,), (0,))
        tl.store(tl.advance(target, (16,)), tl.load(source))

    try:
        assert written(kernel) == {"b"}
    except triton.CompilationError as error:
        assert "have been removed" in f"{error} {error.__cause__}"
        pytest.skip("this Triton has no block pointers")


@needs("make_tensor_descriptor")
def test_descriptors():
    @triton.jit
    def kernel(a, b, c, n):
        source = tl.make_tensor_descriptor(a, (n, 16), (16, 1), (8, 16))
        target = tl.make_tensor_descriptor(b, (n, 16), (16, 1), (8, 16))
        target.store((0, 0), source.load((0, 0)))

    assert written(kernel) == {"b"}


def test_inline_assembly_may_write_whatever_it_is_given():
    @triton.jit
    def kernel(a, b, c, n):
        tl.inline_asm_elementwise("st.global.b32 [$1], $2;", "=r,l,r", [a, tl.load(b).to(tl.int32)], tl.int32, False, 1)

    assert written(kernel) == {"a"}


def test_address_from_a_number():
    @triton.jit
    def kernel(a, b, c, n):
        tl.store(tl.load(a).to(tl.int64).to(tl.pointer_type(tl.float32)), 1.0)

    assert writes_of(kernel) == Writes((False, False, False), anywhere=True)


@pytest.mark.skipif(Version(triton.__version__) >= Version("3.7"), reason="later Tritons abort on such a type")
def test_address_from_a_pointer_to_a_pointer():
    @triton.jit
    def kernel(a, b, c, n):
        tl.store(tl.load(a.to(tl.pointer_type(tl.pointer_type(tl.float32)))), 1.0)

    assert writes_of(kernel).anywhere


def test_address_as_a_number_in_assembly():
    @triton.jit
    def kernel(a, b, c, n):
        tl.inline_asm_elementwise("st.global.b32 [$1], 1;", "=r,l", [tl.load(a).to(tl.int64)], tl.int32, False, 1)

    assert writes_of(kernel).anywhere


def test_address_in_the_bytes_of_a_descriptor():
    if not hasattr(tl, "_experimental_descriptor_store"):
        pytest.skip("this Triton's descriptors are no plain pointers")

    @triton.jit
    def kernel(a, b, c, n):
        tl._experimental_descriptor_store(a.to(tl.pointer_type(tl.int8)), tl.zeros((64,), tl.float32), [0])

    assert writes_of(kernel).anywhere


@pytest.mark.parametrize("pure", [True, False])
def test_function_of_another_library(pure):
    call = f'"tt.extern_elementwise"(%a) <{{pure = {str(pure).lower()}, symbol = "put"}}> : (!tt.ptr<f32>) -> i32'
    lines = ['"builtin.module"() ({', '"tt.func"() <{function_type = (!tt.ptr<f32>) -> ()}> ({']
    lines += ["^bb0(%a: !tt.ptr<f32>):", f"%0 = {call}", '"tt.return"() : () -> ()', "}) : () -> ()", "}) : () -> ()"]
    assert find_writes(ttir.parse("\n".join(lines))) == Writes((not pure,))


@triton.jit(noinline=True)
def store_one(pointer):
    tl.store(pointer, 1.0)


def test_function_that_is_not_inlined():
    @triton.jit
    def kernel(a, b, c, n):
        store_one(a + tl.load(b).to(tl.int32))

    assert written(kernel) == {"a"}


def test_function_that_returns_early_in_a_loop():
    @triton.jit
    def kernel(a, b, c, n):
        for i in range(n):
            tl.store(a + i, sign(tl.load(b + i)))

    assert written(kernel) == {"a"}


@triton.jit
def sign(value):
    if value < 0:
        return -1.0
    return 1.0


def test_unreadable_ir_fails_no_kernel(monkeypatch):
    @triton.jit
    def kernel(a, b, c, n):
        tl.store(a, 2.0)

    parse = ttir.parse
    monkeypatch.setattr(ttir, "parse", lambda text: parse(f"syntax of a later release\n{text}"))
    assert writes_of(kernel) == Writes(None, anywhere=True)


def test_gluon():
    gluon = pytest.importorskip("triton.experimental.gluon")

    @gluon.jit
    def kernel(a, b, c, n):
        offsets = gluon.language.arange(0, 128, layout=gluon.language.BlockedLayout([1], [32], [4], [0]))
        gluon.language.store(b + offsets, gluon.language.load(a + offsets))

    assert written(kernel) == {"b"}
