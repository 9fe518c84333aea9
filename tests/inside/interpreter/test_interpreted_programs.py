"""Control flow, reductions, arguments, and programs that wait for each other."""

import pytest
import torch
import triton
import triton.language as tl
from launching import assert_same, launch, needs, random
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from triton_matrix_probe.interpreter import CannotInterpret, DeviceAssertion


@triton.jit
def collatz_steps(number):
    steps = 0
    while number != 1:
        if number % 2 == 0:
            number //= 2
        else:
            number = 3 * number + 1
        steps += 1
    return steps


@triton.jit(noinline=True)
def clipped(number, limit):
    if number > limit:
        return limit
    return number


def test_each_program_takes_its_own_path():
    @triton.jit
    def kernel(out, skipped):
        program = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
        if program % skipped == 0:
            return
        total = tl.zeros([2], tl.int32)
        for index in range(program, 0, -3):
            if index % 2 == 1:
                total += tl.arange(0, 2) * index + clipped(collatz_steps(index), skipped)
        tl.store(out + 2 * program + tl.arange(0, 2), total)

    def steps(number):
        return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    def total(program, lane):
        return sum(lane * index + min(steps(index), 7) for index in range(program, 0, -3) if index % 2)

    out = torch.full((30, 2), -1, dtype=torch.int32)
    launch(kernel, (6, 5), out, skipped=7, num_warps=2)
    assert out.tolist() == [
        [total(program, 0), total(program, 1)] if program % 7 else [-1, -1] for program in range(30)
    ]


def test_scalars_are_those_of_compiled_code():
    @triton.jit
    def kernel(out, big, fraction, flag, missing, stride):
        for index in range(-7, -6):
            tl.store(out, index // 2)
            tl.store(out + stride, (index * big).to(tl.int64))
        tl.store(out + 2, fraction.to(tl.int32, bitcast=True))
        if flag and missing is None:
            tl.store(out + 3, 1)

    out = torch.zeros(4, dtype=torch.int64)
    launch(kernel, 1, out, 2**30, 0.1, True, None, 1)
    assert out.tolist() == [-3, 2**30, 0x3DCCCCCD, 1]


def test_constants_that_are_equal_in_python_stay_apart():
    @triton.jit
    def kernel(out, VALUE: tl.constexpr):
        tl.store(out, (tl.program_id(0) + 2**24 + 1) * VALUE)

    out = torch.zeros(2, dtype=torch.int32)
    launch(kernel, 1, out, 1)
    launch(kernel, 1, out[1:], 1.0)
    assert out.tolist() == [2**24 + 1, 2**24]


@needs("tuple")
def test_tuple_arguments():
    @triton.jit
    def kernel(pointers, numbers):
        tl.store(pointers[1], tl.load(pointers[0]) * numbers[0] + numbers[1][0] + numbers[1][1])

    out = torch.zeros(1)
    launch(kernel, 1, (torch.full((1,), 2.0), out), (3, (1, 0.5)))
    assert out.item() == 7.5


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def larger_by_branch(left, right):
    if left > right:
        return left
    else:
        return right


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_scans(dtype, axis):
    @triton.jit
    def kernel(x_pointer, rows, squares, AXIS: tl.constexpr):
        row = tl.program_id(0) * 8 + tl.arange(0, 8)
        square = row[:, None] * 8 + tl.arange(0, 8)[None, :]
        x = tl.load(x_pointer + square)
        tl.store(rows + row, tl.sum(x, AXIS))
        tl.store(rows + 24 + row, tl.argmax(x, AXIS))
        tl.store(rows + 48 + row, tl.min(x, AXIS) + tl.max(x))
        tl.store(rows + 72 + row, tl.reduce(x, AXIS, larger_by_branch))
        tl.store(rows + 96 + row, tl.sum(tl.full([8, 8], 2, x.dtype), AXIS))
        tl.store(squares + square, tl.cumsum(x, AXIS, reverse=True))
        _, recurrence = tl.associative_scan((tl.full([8, 8], 2, tl.float32), x.to(tl.float32)), AXIS, compose)
        tl.store(squares + 192 + square, recurrence)

    x, rows, squares = (random(3, 8, 8) * 3).round(), torch.empty(5, 3, 8), torch.empty(2, 3, 8, 8)
    launch(kernel, 3, x.to(dtype), rows, squares, axis)
    along = axis + 1
    extremes = x.amin(along) + x.amax((1, 2))[:, None]
    assert_same(rows, torch.stack([x.sum(along), x.argmax(along), extremes, x.amax(along), torch.full((3, 8), 16)]))
    powers = (2.0 ** torch.arange(8)).unsqueeze(1 - axis)
    assert_same(squares, torch.stack([x.flip(along).cumsum(along).flip(along), (x / powers).cumsum(along) * powers]))


def test_rearrangements():
    @triton.jit
    def kernel(x_pointer, out, counts):
        row = tl.program_id(0) * 16 + tl.arange(0, 16)
        x = tl.load(x_pointer + row)
        even, odd = tl.split(tl.reshape(x, (8, 2)))
        tl.store(out + row, tl.sort(x))
        tl.store(out + 32 + row, tl.reshape(tl.join(odd, even), (16,)))
        tl.store(out + 64 + row, tl.reshape(tl.permute(tl.reshape(x, (2, 4, 2)), (2, 0, 1)), (16,)))
        tl.store(counts + row, tl.histogram(tl.abs(x * 4).to(tl.int32), 16))

    x, out, counts = random(2, 16, dtype=torch.float16), torch.empty(3, 2, 16).half(), torch.empty(2, 16).long()
    launch(kernel, 2, x, out, counts)
    expected = [x.sort().values, x.view(2, 8, 2).flip(2), x.view(2, 2, 4, 2).permute(0, 3, 1, 2)]
    assert_same(out, torch.stack([each.reshape(2, 16) for each in expected]))
    assert_same(counts, torch.stack([(row * 4).abs().long().bincount(minlength=16) for row in x]))


@needs("gather")
def test_gather():
    @triton.jit
    def kernel(x):
        row = x + tl.program_id(0) * 8 + tl.arange(0, 8)
        tl.store(row, tl.gather(tl.load(row), (tl.arange(0, 8) + tl.program_id(0)) % 8, 0))

    x = random(3, 8)
    expected = torch.stack([row.roll(-index) for index, row in enumerate(x)])
    launch(kernel, 3, x)
    assert_same(x, expected)


@needs("map_elementwise")
def test_map_elementwise():
    @triton.jit
    def kernel(x):
        row = x + tl.program_id(0) * 4 + tl.arange(0, 4)
        tl.store(row, tl.map_elementwise(collatz_steps, tl.load(row)))

    x = torch.arange(1, 9, dtype=torch.int32)
    launch(kernel, 2, x)
    assert x.tolist() == [0, 1, 7, 2, 5, 8, 16, 3]


def test_a_lock_admits_one_program_at_a_time():
    @triton.jit
    def kernel(lock, total):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + tl.program_id(0))
        tl.atomic_xchg(lock, 0)

    lock, total = torch.zeros(2, 1, dtype=torch.int32)
    launch(kernel, 10, lock, total)
    assert total.item() == 45


@triton.jit
def wait_for_the_next(flags):
    flag = flags + tl.program_id(0)
    while tl.load(flag + 1, volatile=True) == 0:
        pass
    tl.store(flag, tl.load(flag + 1, volatile=True) + 1)


def test_a_program_may_wait_for_a_later_one():
    flags = torch.tensor([0, 0, 0, 0, 1])
    launch(wait_for_the_next, 4, flags)
    assert flags.tolist() == [5, 4, 3, 2, 1]


def test_waiting_for_ever_ends_without_a_verdict():
    with pytest.raises(CannotInterpret, match="waits for something"):
        launch(wait_for_the_next, 4, torch.zeros(5, dtype=torch.int64))


def test_inline_assembly_unpacks_and_packs_its_elements():
    @triton.jit
    def kernel(x, y, doubled, widened):
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        first, second = tl.inline_asm_elementwise(
            """add.f16x2 $0, $6, $6; add.f16x2 $1, $7, $7;
            bfe.s32 $2, $8, 0, 8; bfe.s32 $3, $8, 8, 8; bfe.s32 $4, $8, 16, 8; bfe.s32 $5, $8, 24, 8;""",
            "=r,=r,=r,=r,=r,=r,r,r,r",
            [tl.load(x + at), tl.load(y + at)],
            (tl.float16, tl.int32),
            True,
            4,
        )
        tl.store(doubled + at, first)
        tl.store(widened + at, second)

    x, y = torch.arange(24.0).half() / 8, torch.arange(-12, 12, dtype=torch.int8)
    doubled, widened = torch.zeros_like(x), torch.zeros(24, dtype=torch.int32)
    launch(kernel, 3, x, y, doubled, widened)
    assert torch.equal(doubled, 2 * x) and torch.equal(widened, y.int())


def test_inline_assembly_that_depends_on_its_thread_has_no_verdict_once_it_is_reached():
    @triton.jit
    def kernel(x):
        if tl.program_id(0) == 1:
            tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, %tid.x;", "=r,r", [tl.load(x)], tl.float32, True, 1))

    launch(kernel, 1, torch.zeros(1))
    with pytest.raises(CannotInterpret, match=r"inline assembly.*test_interpreted_programs.py:\d+"):
        launch(kernel, 2, torch.zeros(1))


def test_device_assertions_count_only_when_debugging():
    @triton.jit(debug=True)
    def checked(limit):
        tl.device_assert(tl.program_id(0) < limit, 'too "far"')

    launch(checked, 3, 3, debug=True)
    launch(triton.jit(checked.fn), 4, 3)
    with pytest.raises(DeviceAssertion, match='too "far"'):
        launch(checked, 4, 3, debug=True)


def test_errors_of_the_source_are_tritons_own():
    @triton.jit
    def kernel(out, N: tl.constexpr):
        tl.static_assert(N < 8)
        tl.store(out + tl.arange(0, N), 1.0)

    launch(kernel, 1, torch.zeros(8), 4)
    with pytest.raises(CompileTimeAssertionFailure):
        launch(kernel, 1, torch.zeros(8), 8)
    with pytest.raises(CompilationError) as caught:
        launch(kernel, 1, torch.zeros(8), 3)
    assert "power of 2" in f"{caught.value} {caught.value.__cause__}"


def test_printing(capsys):
    @triton.jit
    def kernel():
        if tl.program_id(0) > 0:
            tl.device_print("x", tl.arange(0, 2) + tl.program_id(0))

    launch(kernel, 2)
    assert capsys.readouterr().out.split() == ["pid", "(1,", "0,", "0)", "x:", "[1", "2]"]


@needs("atomic_poll")
def test_polling():
    @triton.jit
    def kernel(flags):
        flag = flags + tl.program_id(0)
        tl.atomic_poll(flag + 1, 1)
        tl.atomic_store(flag, tl.atomic_load(flag + 1))

    flags = torch.tensor([0, 0, 0, 1])
    launch(kernel, 3, flags)
    assert flags.tolist() == [1, 1, 1, 1]
