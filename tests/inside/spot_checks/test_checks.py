"""One kernel's source is checked against its own code, against code with a fault, or against a correct rewrite."""

import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from launching import HOPPER, compile_call
from triton.language.extra.cuda import libdevice

from triton_matrix_probe.compiler import sources
from triton_matrix_probe.emulator.lanes import ALL
from triton_matrix_probe.interpreter import lowering
from triton_matrix_probe.spot_checks import checking
from triton_matrix_probe.spot_checks.compiled import Compiled
from triton_matrix_probe.spot_checks.launches import Launch, Pointer, Storage
from triton_matrix_probe.spot_checks.memory import SparseMemory, address_of


def unknown(*shape, dtype=torch.float32):
    tensor = torch.empty(1, dtype=dtype)
    tensor.pretended_bytes = int(np.prod(shape)) * dtype.itemsize
    return tensor


def check(kernel, programs, *args, code=None, edit=str, certain=True, launched=(), **options):
    """`code` holds other constexprs for the compiled side, `edit` changes its PTX, and `launched` its numbers."""
    source, target, given = compile_call(HOPPER, kernel, *args, **options)
    ir = lowering.generic_ir(source, target, triton.compiler.make_backend(target).parse_options(given))
    built = triton.compile(*compile_call(HOPPER, kernel, *args, **{**options, **(code or {})}))
    arguments, storages = [], []
    for name, value in sources.ir_arguments(source, dict(zip(kernel.arg_names, args, strict=False)) | options):
        arguments.append(Pointer(len(storages), 0) if torch.is_tensor(value) else dict(launched).get(name, value))
        if hasattr(value, "pretended_bytes"):
            storages.append(Storage(name, value.pretended_bytes))
        elif torch.is_tensor(value):
            storages.append(Storage(name, value.nbytes, value.view(torch.uint8).numpy().tobytes(), certain=True))
    compiled = Compiled(edit(built.asm["ptx"]), built.metadata.num_warps, built.metadata.shared)
    return checking.check(ir, compiled, Launch((programs, 1, 1), tuple(arguments), tuple(storages), certain))


@triton.jit
def row_sums(x, out, n, ROWS: tl.constexpr, FAULT: tl.constexpr):
    total = tl.zeros((512,), tl.float32)
    for start in range(0, n, 512):
        columns = start + tl.arange(0, 512)
        total += tl.load(x + tl.program_id(0).to(tl.int64) * n + columns, columns < n, 0.0)
    if FAULT:
        total = tl.where((tl.program_id(0) == ROWS - 1) & (tl.arange(0, 512) == 7), 0.0, total)
    tl.store(out + tl.program_id(0), tl.sum(total))


def sum_rows(n=1000, rows=1 << 22, **options):
    return check(row_sums, rows, unknown(rows, n), unknown(rows), n, ROWS=rows, FAULT=False, **options)


def test_a_launch_on_gigabytes_agrees():
    assert sum_rows().verdict == "agrees"


def test_one_lost_term_in_the_last_program_is_found():
    found = sum_rows(code={"FAULT": True})
    assert found.verdict == "miscompile"
    assert re.match(r"program \(4194303, 0, 0\) leaves \S+ in element 4194303 of out, where its source", found.message)
    assert [(each.storage, each.index) for each in found.wrong] == [(1, 4194303)]


def test_a_dropped_barrier_is_found():
    found = sum_rows(edit=lambda ptx: re.sub(r"bar\.sync\s+0;", "", ptx))
    assert (found.verdict, "race in shared memory" in found.message) == ("miscompile", True)


def test_long_loops_are_shortened_but_only_the_real_launch_convicts():
    assert sum_rows(n=1 << 18, rows=4, code={"FAULT": True}).verdict == "miscompile"
    assert sum_rows(n=1 << 28, rows=4).verdict == "agrees"
    found = sum_rows(n=1 << 28, rows=4, code={"FAULT": True})
    assert (found.verdict, found.message) == ("unchecked", "its programs are too long")


@triton.jit
def long_product(x, y, out, n, FAULT_FROM: tl.constexpr):
    rows, inner = tl.arange(0, 64), tl.arange(0, 128)
    total = tl.zeros((64, 64), tl.float32)
    for step in range(n // 128):
        places = step * 8192 + rows[:, None] * 128 + inner
        total += tl.dot(tl.load(x + places + 16 * (step >= FAULT_FROM)), tl.load(y + places).T)
    tl.store(out + rows[:, None] * 64 + rows, total)


@pytest.mark.parametrize(("fault_from", "verdict"), [(1000, "agrees"), (5, "miscompile")])
def test_a_shortened_pipeline_still_comes_round_to_its_first_buffer(fault_from, verdict):
    tensors = [unknown(1 << 20, dtype=torch.float16) for _ in range(3)]
    found = check(long_product, 1, *tensors, 4096, FAULT_FROM=1000, code={"FAULT_FROM": fault_from})
    assert found.verdict == verdict, found.message


@triton.jit
def in_large_steps(x, out, n, FAULT: tl.constexpr):
    lanes, total = tl.arange(0, 512), tl.zeros((512,), tl.float32)
    for step in range(n // 1024 * 1024):
        total += tl.load(x + step + lanes) + FAULT
    tl.store(out + lanes, total)


def test_a_loop_that_is_shortened_to_nothing_shows_no_agreement():
    found = check(in_large_steps, 1, unknown(1 << 20), unknown(512), 1 << 16, FAULT=0, code={"FAULT": 1})
    assert (found.verdict, found.message) == ("unchecked", "its programs are too long")


def test_code_that_never_ends_is_stopped():
    found = sum_rows(edit=lambda ptx: ptx.replace("ret;", "AGAIN: bra AGAIN;"))
    assert (found.verdict, found.message) == ("unchecked", "its programs are too long")


@triton.jit
def rewritten(x, y, out, HOW: tl.constexpr, OTHERWISE: tl.constexpr):
    """Both sides of each case are what a correct compiler may make of the first."""
    lanes = tl.arange(0, 1024)
    a, b = tl.load(x + lanes), tl.load(y + lanes)
    if HOW == "quantises at an edge":
        half = (lanes + 0.5) * b
        result = tl.floor((half * (1 / b) if OTHERWISE else half / b) + 0.5)
    elif HOW == "fuses before an exponential":
        large = a * 1e6
        result = tl.exp((tl.fma(a, 1e6, -large) if OTHERWISE else large - a * 1e6) * 100)
    elif HOW == "cancels":
        result = (a + 1e4) - 1e4 if not OTHERWISE else a
    elif HOW == "masks without other":
        result = tl.load(x + lanes, lanes < 300, 9.0) if OTHERWISE else tl.load(x + lanes, lanes < 300)
    elif HOW == "divides by zero":
        result = tl.where(lanes % 4 == 0, 77, lanes // (lanes % 4)) if OTHERWISE else lanes // (lanes % 4)
    elif HOW == "breaks a tie":
        result = a + tl.argmax((lanes % 8).to(tl.float32), 0, tie_break_left=OTHERWISE) * (lanes < 9)
    elif HOW == "overflows":
        result = tl.where(lanes < 9, b if OTHERWISE else (b * 1e30) * 1e30 * 1e-30 * 1e-30, a)
    elif HOW == "takes the sign of a NaN":
        root = tl.sqrt(tl.where(lanes < 9, -1.0, 1.0) * tl.abs(a))
        result = tl.where(root.to(tl.int32, bitcast=True) < 0, b, a)
    elif HOW == "takes the sign of the larger zero":
        result = tl.where(tl.maximum(a * 0, b * 0).to(tl.int32, bitcast=True) < 0, b, a)
    elif HOW == "takes the sign of a sum of zeros":
        result = tl.where(tl.sum(tl.abs(a) * -0.5 * 0).to(tl.int32, bitcast=True) < 0, b, a)
    elif HOW == "lands on equality":
        result = tl.where(tl.exp(a) * tl.exp(-a) == 1, a, b)
    elif HOW == "lands on zero":
        result = tl.where(tl.exp(a) * tl.exp(-a) - 1 == 0, a, b)
    elif HOW == "clamps a NaN":
        result = tl.clamp(tl.sqrt(tl.where(lanes < 9, -1.0, 1.0) * tl.abs(a)), -0.5, 0.5)
    tl.store(out + lanes, result)


@pytest.mark.parametrize(
    "how",
    [
        "quantises at an edge",
        "fuses before an exponential",
        "cancels",
        "masks without other",
        "divides by zero",
        "breaks a tie",
        "overflows",
        "takes the sign of a NaN",
        "takes the sign of the larger zero",
        "takes the sign of a sum of zeros",
        "lands on equality",
        "lands on zero",
        "clamps a NaN",
    ],
)
def test_what_the_source_leaves_open_raises_no_alarm(how):
    tensors = [unknown(1024) for _ in range(3)]
    found = check(rewritten, 1, *tensors, HOW=how, OTHERWISE=False, code={"OTHERWISE": True})
    assert found.verdict in ("agrees", "unchecked"), found.message


@triton.jit
def within_a_key(total, key, value, next_key):
    return tl.where(key == next_key, total + value, value), next_key


@triton.jit
def since_a_flag(total, flag, value, next_flag):
    return total * (1 - next_flag) + value, tl.maximum(flag, next_flag)


@triton.jit
def decaying(total, decay, value, next_decay):
    return total * next_decay + value, decay * next_decay


@triton.jit
def scanned(x, y, out, COMBINE: tl.constexpr, FAULT: tl.constexpr):
    lanes = tl.arange(0, 512)
    pairs = tl.load(x + lanes), tl.load(y + lanes)
    if COMBINE == "within a key":
        totals, _ = tl.associative_scan(pairs, 0, within_a_key)
    elif COMBINE == "since a flag":
        totals, _ = tl.associative_scan(pairs, 0, since_a_flag)
    else:
        totals, _ = tl.associative_scan(pairs, 0, decaying)
    tl.store(out + lanes, totals + FAULT * (lanes == 77))


@pytest.mark.parametrize(("combine", "dtype"), [("within a key", torch.int32), ("since a flag", torch.float32)])
def test_a_scan_may_be_associative_only_on_its_real_values(combine, dtype):
    found = check(scanned, 1, unknown(512), unknown(512, dtype=dtype), unknown(512), COMBINE=combine, FAULT=0)
    assert found.message == "a scan or reduction in it depends on the order of its steps"


@pytest.mark.parametrize(("combine", "y"), [("within a key", torch.arange(512) // 9), ("decaying", unknown(512))])
def test_a_fault_is_still_found_in_a_scan_that_is_associative(combine, y):
    found = check(scanned, 1, unknown(512), y, unknown(512), COMBINE=combine, FAULT=0, code={"FAULT": 1})
    assert [each.index for each in found.wrong] == [77]


@triton.jit
def nonzero(one, other):
    return tl.where(one != 0, one, other)


@triton.jit
def on_seeded_values(x, out, HOW: tl.constexpr):
    """Each is right for the values that its test would give it."""
    lanes = tl.arange(0, 1024)
    values = tl.load(x + lanes)
    if HOW == "divides":
        result = tl.where(values != 0, lanes // values, 0)
    elif HOW == "widens":
        result = tl.minimum(values.to(tl.float8e5, bitcast=True).to(tl.bfloat16), 100.0)
    elif HOW == "picks":
        rows = tl.load(x + tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128))
        result = (tl.argmax(tl.log(rows + 0.99), 1)[:, None] + tl.arange(0, 16)).ravel()
    elif HOW == "takes any":
        rows = tl.load(x + tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128))
        result = tl.reduce((rows > 3).to(tl.int32) + 1, 1, nonzero)[:, None].broadcast_to(64, 16).ravel()
    elif HOW == "looks up":
        result = tl.gather(tl.load(x + tl.arange(0, 16)), values, 0)
    elif HOW == "masks an atomic":
        result = tl.atomic_add(x, 1, tl.program_id(0) > 0) + lanes
    tl.store(out + lanes, result)


@pytest.mark.parametrize(
    ("how", "dtype", "reason"),
    [
        ("divides", torch.int64, "divides an integer by zero"),
        ("widens", torch.uint8, "fp8 infinity or NaN"),
        ("picks", torch.float32, "one is NaN"),
        ("takes any", torch.int32, "order of its steps"),
        ("looks up", torch.int32, "out of range"),
        ("masks an atomic", torch.int32, "undefined"),
    ],
)
def test_values_on_which_a_compiler_owes_nothing_raise_no_alarm(how, dtype, reason):
    found = check(on_seeded_values, 1, unknown(8192, dtype=dtype), unknown(1024), HOW=how)
    assert (found.verdict, reason in found.message) == ("unchecked", True), found.message


def test_but_the_tests_own_fp8_nans_must_stay_nans():
    codes = torch.arange(1024).to(torch.uint8)
    assert check(on_seeded_values, 1, codes, unknown(1024), HOW="widens").verdict == "miscompile"


@triton.jit
def sum_of_rows(x, counts, out, MASK: tl.constexpr):
    lanes, total = tl.arange(0, 128), tl.zeros((128,), tl.float32)
    for row in range(tl.load(counts)):
        total += tl.load(x + row * 128 + (lanes & MASK))
    tl.store(out + lanes, total)


@pytest.mark.parametrize(
    ("x", "count", "mask", "verdict"),
    [
        (torch.ones(256), 2, 127, "agrees"),
        (torch.ones(256), 2, 63, "unchecked"),
        (unknown(256), 0, 63, "unchecked"),
    ],
    ids=["right", "wrong but for ones", "no round"],
)
def test_one_number_everywhere_shows_no_agreement(x, count, mask, verdict):
    found = check(sum_of_rows, 1, x, torch.tensor([count]), unknown(128), MASK=127, code={"MASK": mask})
    assert found.verdict == verdict


@triton.jit
def clear(indices, out):
    tl.store(out + tl.load(indices + tl.arange(0, 128)), 0.0)


def test_but_it_does_in_a_kernel_that_only_fills():
    assert check(clear, 1, torch.arange(128), unknown(128)).verdict == "agrees"


@triton.jit
def two_results(x, copied, total, FAULT: tl.constexpr):
    lanes = tl.arange(0, 128)
    row = tl.load(x + lanes, lanes < 100)
    tl.store(copied + lanes, row, lanes < 100)
    tl.store(total, tl.sum(row) + FAULT)


def test_one_result_that_agrees_does_not_speak_for_another_that_is_undefined():
    found = check(two_results, 1, unknown(128), unknown(128), unknown(1), FAULT=0, code={"FAULT": 1})
    assert (found.verdict, found.message) == ("unchecked", "its results are undefined, or rounding decides them")


@triton.jit
def unpack(weights, out, SHIFT: tl.constexpr):
    tl.store(out + tl.arange(0, 128), (tl.load(weights + tl.arange(0, 128)) >> SHIFT) & 15)


@pytest.mark.parametrize(("shift", "verdict"), [(28, "agrees"), (24, "miscompile")])
def test_packed_weights_are_seeded_in_all_their_bits(shift, verdict):
    tensors = [unknown(128, dtype=torch.int32) for _ in range(2)]
    assert check(unpack, 1, *tensors, SHIFT=28, code={"SHIFT": shift}).verdict == verdict


@triton.jit
def product(x, y, out, PRECISION: tl.constexpr):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(out + square, tl.dot(tl.load(x + square), tl.load(y + square), input_precision=PRECISION))


@pytest.mark.parametrize(("asked", "verdict"), [("tf32", "agrees"), ("ieee", "miscompile")])
def test_tf32_is_noise_only_where_it_is_asked_for(asked, verdict):
    tensors = [unknown(64, 64) for _ in range(3)]
    assert check(product, 1, *tensors, PRECISION=asked, code={"PRECISION": "tf32"}).verdict == verdict


@triton.jit
def scatter(indices, out, BACKWARDS: tl.constexpr, ATOMIC: tl.constexpr):
    lanes = 127 - tl.arange(0, 128) if BACKWARDS else tl.arange(0, 128)
    places = out + tl.load(indices + lanes)
    if ATOMIC:
        tl.store(out + 200 + lanes, tl.atomic_add(places, 1))
    else:
        tl.store(places, lanes + tl.program_id(0))


@pytest.mark.parametrize("atomic", [False, True])
def test_lanes_and_programs_that_meet_come_in_any_order(atomic):
    indices, out = torch.arange(128) % 64, unknown(400, dtype=torch.int32)
    found = check(scatter, 5, indices, out, BACKWARDS=False, ATOMIC=atomic, code={"BACKWARDS": True})
    assert found.verdict in ("agrees", "unchecked"), found.message


@triton.jit
def in_any_order(x, keys, counts, out, HOW: tl.constexpr):
    """Most of what it stores is equal, so a few shuffles leave some places unchanged."""
    lanes = tl.arange(0, 32)[:, None] + 32 * tl.arange(0, 32)
    if HOW == "marks the first":
        tl.store(out + lanes, tl.atomic_xchg(counts + tl.load(keys + lanes), 1) == 0)
    elif HOW == "compacts":
        tl.store(out + tl.atomic_add(counts + lanes * 0, 1), tl.load(x + lanes) > 0.8)
    else:
        first, second = tl.load(x + tl.arange(0, 512)), tl.load(x + 512 + tl.arange(0, 512))
        tl.store(out + tl.arange(0, 1024), tl.cat(first, second, can_reorder=True) > 0.8)


@pytest.mark.parametrize("how", ["marks the first", "compacts", "joins"])
def test_an_order_that_no_shuffle_met_raises_no_alarm(how):
    keys = torch.randint(8, (1024,), generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    counts, out = torch.zeros(8, dtype=torch.int32), unknown(1024, dtype=torch.int32)
    found = check(in_any_order, 1, unknown(1024), keys, counts, out, HOW=how)
    assert (found.verdict, "order" in found.message) == ("unchecked", True), found.message


@triton.jit
def counted(keys, counts, out, FAULT: tl.constexpr):
    lanes = tl.arange(0, 128)
    tl.atomic_add(counts + tl.load(keys + lanes), 1)
    tl.store(out + lanes, tl.atomic_add(counts + 8 + lanes, 1) + FAULT)


def test_but_a_fault_is_found_where_the_order_of_atomics_does_not_matter():
    tensors = torch.arange(128) % 8, unknown(136, dtype=torch.int32), unknown(128, dtype=torch.int32)
    assert check(counted, 1, *tensors, FAULT=0, code={"FAULT": 1}).verdict == "miscompile"


@triton.jit
def times(one, other):
    return one * other


@triton.jit
def combined(x, out, HOW: tl.constexpr):
    places = tl.arange(0, 128)[:, None] * 64 + tl.arange(0, 64)
    if HOW == "product":
        tl.store(out + tl.arange(0, 128), tl.reduce(tl.load(x + places), 1, times))
    else:
        tl.store(out + places, tl.cumsum(tl.load(x + places) * 12000, 1, reverse=HOW == "sums from the end"))


@pytest.mark.parametrize("how", ["product", "sums", "sums from the end"])
def test_a_part_of_a_sum_or_product_may_overflow(how):
    x = (torch.randn(8192, generator=torch.Generator().manual_seed(0)) * 2).clamp(-5, 5).half()
    found = check(combined, 1, x, unknown(8192, dtype=torch.float16), HOW=how)
    assert found.verdict in ("agrees", "unchecked"), found.message


@triton.jit
def from_libdevice(x, out, HOW: tl.constexpr):
    values = tl.load(x + tl.arange(0, 512))
    result = libdevice.j0(values * 10) if HOW == "Bessel" else libdevice.llrint(tl.sqrt(values) * 1000) // 2
    tl.store(out + tl.arange(0, 512), result)


@pytest.mark.parametrize(("how", "dtype"), [("Bessel", torch.float64), ("rounds a NaN", torch.int64)])
def test_where_torch_and_libdevice_differ_there_is_no_alarm(how, dtype):
    found = check(from_libdevice, 1, unknown(512, dtype=torch.float64), unknown(512, dtype=dtype), HOW=how)
    assert found.verdict == "agrees", found.message


@triton.jit
def beside(x, out, other, HOW: tl.constexpr, FAULT: tl.constexpr):
    lanes = tl.arange(0, 1024)
    values = tl.load(x + lanes + FAULT)
    if HOW == "a filler":
        tl.store(out + lanes, tl.where(lanes < 512, values, -1e9))
    elif HOW == "added fillers":
        tl.store(out + lanes, values + tl.where(lanes < 100, 0, -1e9) + tl.where(lanes < 600, 0, -1e9))
    elif HOW == "zeros":
        tl.store(out + lanes, tl.where(lanes < 100, values + tl.sum(tl.load(x + lanes, lanes < 9)), 0))
    elif HOW == "a finite tensor":
        tl.store(out + lanes, tl.sqrt(values - 1))
        tl.store(other + lanes, tl.load(x + lanes))
    elif HOW == "floats":
        tl.store(out + lanes, tl.load(x + lanes))
        tl.store((out + 1024).to(tl.pointer_type(tl.int32)) + lanes, lanes + FAULT)


@pytest.mark.parametrize(
    ("how", "verdict"),
    [
        ("a filler", "miscompile"),
        ("added fillers", "miscompile"),
        ("zeros", "unchecked"),
        ("a finite tensor", "unchecked"),
        ("floats", "unchecked"),
    ],
)
def test_what_lies_beside_a_fault_does_not_make_it_agree(how, verdict):
    found = check(beside, 1, *(unknown(2048) for _ in range(3)), HOW=how, FAULT=0, code={"FAULT": 1})
    assert found.verdict == verdict, found.message


@triton.jit
def discard(out, BACKWARDS: tl.constexpr):
    lanes = 1023 - tl.arange(0, 1024) if BACKWARDS else tl.arange(0, 1024)
    tl.store(out + tl.where(lanes < 8, lanes, 0), (lanes < 8).to(tl.float32))


def test_any_lane_may_win_an_address_however_many_store_something_else():
    assert check(discard, 1, unknown(8), BACKWARDS=False, code={"BACKWARDS": True}).verdict == "agrees"


@triton.jit
def mark(x, places, out, HOW: tl.constexpr):
    program = tl.program_id(0)
    if HOW == "by the program before":
        place = tl.load(places + program)
        tl.store(places + program + 1, 0)
    elif HOW == "through memory":
        tl.store(places + program, (tl.load(x + program) * 1e6).to(tl.int64))
        tl.debug_barrier()
        place = tl.load(places + program)
    elif HOW == "by rounding":
        place = tl.where(tl.load(x) * 3 - 0.3 == 0, 100, 0)  # A fused multiply-add leaves a remainder.
    tl.store(out + place, 1.0)


@pytest.mark.parametrize("how", ["by the program before", "through memory", "by rounding"])
def test_an_address_that_a_gpu_may_not_have_is_not_the_librarys_fault(how):
    x = torch.tensor([0.1]) if how == "by rounding" else unknown(8)
    found = check(mark, 8, x, torch.tensor([0] + [-1] * 8), unknown(100), HOW=how)
    assert found.message == "its source faults on values that a GPU may not have"


def test_only_real_values_make_a_fault_the_librarys():
    def scatter_to(indices, **options):
        return check(scatter, 1, indices, unknown(100, dtype=torch.int32), BACKWARDS=False, ATOMIC=False, **options)

    found = scatter_to(torch.arange(128))
    assert found.verdict == "device-fault"
    assert "a store at byte 400 of out, which has 400 bytes" in found.message
    assert scatter_to(torch.arange(128), certain=False).verdict == "unchecked"
    assert scatter_to(unknown(128, dtype=torch.int64)).message == "its sizes or indices are unknown"


@triton.jit
def look_up(table, indices, out, lowest, FAULT: tl.constexpr):
    places = tl.load(indices + tl.arange(0, 128))
    tl.store(out + tl.arange(0, 128), tl.load(table + places + FAULT, places >= lowest, 0.0))


@pytest.mark.parametrize(
    ("size", "lowest", "fault", "verdict"),
    [(256, 0, 0, "agrees"), (256, 0, 1, "unchecked"), (8, 0, 0, "unchecked"), (256, 200, 0, "unchecked")],
    ids=["right", "wrong", "outside the table", "all masked out"],
)
def test_seeded_indices_can_only_show_agreement(size, lowest, fault, verdict):
    tensors = unknown(size), unknown(128, dtype=torch.int32), unknown(128)
    assert check(look_up, 1, *tensors, lowest, FAULT=0, code={"FAULT": fault}).verdict == verdict


@triton.jit
def copy(x, out, shift, HINTED: tl.constexpr):
    places = tl.program_id(0) * 1024 + shift + tl.arange(0, 1024)
    if HINTED:
        places = tl.multiple_of(places, 16)
    tl.store(out + tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024), tl.load(x + places))


def test_an_offset_that_overflows_in_the_last_program_is_the_librarys():
    programs = (1 << 21) + 1
    found = check(copy, programs, unknown(programs, 1024), unknown(programs, 1024), 0, HINTED=False)
    assert (found.verdict, "a load at byte -8589934592 of x" in found.message) == ("device-fault", True)


def test_a_false_hint_is_not_the_compilers_fault():
    def shifted(**options):
        return check(copy, 1, unknown(2048), unknown(1024), 3, code={"HINTED": True}, **options)

    assert shifted(HINTED=True).message == "a hint in it, such as tl.multiple_of, is false"
    assert "misaligned address" in shifted(HINTED=False).message


@triton.jit
def copy_some(x, out, unused, n):
    lanes = tl.arange(0, 1024)
    tl.store(out + lanes, tl.load(x + lanes, lanes < n), lanes < n)


def test_nor_is_a_launch_of_code_that_was_compiled_for_other_arguments():
    def copy_only(n, **options):
        return check(copy_some, 1, unknown(1024), unknown(1024), 7, 1024, launched={"n": n}, **options)

    assert copy_only(1001).message == "it was compiled for arguments that are multiples of 16, and launched with others"
    assert copy_only(1008, edit=lambda ptx: ptx.replace("setp.lt", "setp.le")).verdict == "miscompile"


@pytest.mark.parametrize("seed", range(5))
def test_sparse_memory_behaves_as_a_dense_one(seed):
    random = np.random.default_rng(seed)
    sizes = 16 * random.integers(1, 2000, 3)
    patterns = [random.integers(256, size=random.integers(1, 3000), dtype=np.uint8) for _ in sizes]
    dense = [np.resize(pattern, size) for pattern, size in zip(patterns, sizes, strict=True)]
    stored = [np.zeros(size, bool) for size in sizes]
    memory = SparseMemory([Storage("x", int(size)) for size in sizes], patterns)
    for place, size in zip(random.integers(3, size=60).tolist(), random.choice([1, 2, 4, 8], 60).tolist(), strict=True):
        elements = dense[place].view(f"u{size}")
        indices = random.permutation(len(elements))[:20]
        addresses, on = (address_of(place) + indices * size).astype(np.uint64), random.random(len(indices)) < 0.7
        assert (memory.load(addresses, size, ALL) == elements[indices]).all()
        values = random.integers(256, size=len(indices)).astype(elements.dtype)
        memory.store(addresses, values, on)
        elements[indices[on]] = values[on]
        stored[place].reshape(-1, size)[indices[on]] = True
    for place in range(3):
        assert (memory.stored(place, 1) - np.uint64(address_of(place))).tolist() == np.flatnonzero(
            stored[place]
        ).tolist()
