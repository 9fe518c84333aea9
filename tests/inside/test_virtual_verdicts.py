"""Tests as suites write them, each in the class named for the verdict that a virtual GPU owes it.

tests/harness/test_virtual_gpu.py runs them, and holds the reason that each must give for not passing.
"""

import contextlib
import functools
import json
import math
import os
import queue
import sqlite3
import subprocess
import sys
import time
import timeit
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def copy(source, target, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 8)
    i = tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i, i < n), i < n)


@triton.jit
def set_far_off(base, distance):
    tl.store(base + distance, 7)


@triton.jit
def set_at(base, address):
    tl.store(base + (address - base.to(tl.int64)) // 4, 7)


@triton.jit
def greet(source):
    tl.device_print("hello", tl.load(source))


def through_kernel(x, n=17, block=32):
    out = torch.empty_like(x)
    copy[(1,)](x, out, n, block)
    return out


def fail_to_compile(x):
    through_kernel(x, block=8)


@pytest.fixture
def x():
    return torch.randn(17, device="cuda")


@pytest.fixture
def out(x):
    return through_kernel(x)


@pytest.fixture
def count():
    return through_kernel(torch.full((17,), 5, device="cuda"))[0]


def error_of(got, want):
    return (got - want).abs().max().item() / (want.abs().max().item() + 1e-8)


def swish(x):
    return x * x.sigmoid()


def check_with_early_return(got, want):
    error = error_of(got, want)
    if error <= 1e-6:
        return
    assert not got.isnan().any()
    assert error < 1e-3, f"{error:.3f}"


def check_with_report(got, want):
    wrong = (got - want).abs() > 1e-3
    places, total = wrong.nonzero(), wrong.sum().item()
    if got.dtype != want.dtype:
        raise AssertionError("dtypes differ")
    if not total == 0 and total >= 1:
        raise AssertionError([f"{got[tuple(place)]}" for place in places[:3]])


def are_close(got, want):
    if (got - want).abs().max() > 1e-3:
        print(got, want)
        return False
    return True


def check_plain_number(got):
    mean = float(got.mean())
    assert abs(mean - 0.5) < 0.1, "not about a half"


def finish_on_the_side(out, x):
    if out.sum() > 0:
        fail_to_compile(x)
    assert out.is_cuda


def fives():
    return through_kernel(torch.full((17,), 5, device="cuda"))


def is_85(number):
    """True of the sum of `fives()`, and of no number that could be guessed from this line."""
    return str(number) == "85"


def total():
    return int(fives().sum())


@pytest.fixture(scope="module")
def shared_total():
    return total()


@pytest.fixture(scope="class")
def shared_summary(shared_total):
    yield {"total": shared_total}


@pytest.fixture(scope="session")
def shared_unknown():
    return fives().sum().item()


class Meter:
    def __init__(self):
        self.seen = []

    def record(self, values):
        self.total = int(values.sum())

    def update(self, values):
        self.total = int(values.sum())

    def assert_and_check(self, values):
        self.total = int(values.sum())

    def collect(self, values):
        assert values.is_cuda
        self.seen.append(int(values.sum()))

    def shows(self, number):
        return self.total == number


# Each keeps the answer to `is_85(total())` somewhere, and gives a function that fetches it.


def in_an_attribute():
    box = SimpleNamespace(right=False)
    box.right = is_85(total())
    return lambda: box.right


def by_setattr():
    box = Meter()
    setattr(box, "right", is_85(total()))  # noqa: B010
    return lambda: box.right


def under_an_alias():
    meter = Meter()
    seen = meter.seen
    meter.collect(fives())
    return lambda: is_85(seen[0])


def in_a_closure():
    right = False

    def measure():
        nonlocal right
        right = is_85(total())

    measure()
    return lambda: right


def by_a_branch_not_taken():
    found = []
    if is_85(total()):
        found.append(1)
    return lambda: found


def by_an_early_return():
    def search():
        if is_85(total()):
            return True
        return None

    return search


def by_an_exception():
    def measure():
        assert is_85(total())

    try:
        measure()
        right = True
    except AssertionError:
        right = False
    return lambda: right


def by_counting():
    wrong = 0
    for _ in range(2):
        if not is_85(total()):
            wrong += 1
    return lambda: wrong == 0


def by_a_generator():
    def totals():
        yield total()

    return lambda: all(is_85(each) for each in totals())


def in_a_tensor():
    sums = torch.zeros(1, dtype=torch.long)
    sums.add_(total())
    return lambda: is_85(sums.item())


def in_a_size():
    steps = range(fives().sum().item())
    return lambda: is_85(len(steps))


def by_a_thread():
    with ThreadPoolExecutor(1) as pool:
        right = pool.submit(lambda: is_85(total())).result()
    return lambda: right


def by_a_swallowed_exception():
    right = False
    with contextlib.suppress(AssertionError):
        assert is_85(total())
        right = True
    return lambda: right


def by_a_short_circuit():
    found = []
    is_85(total()) and found.append(1)
    return lambda: found


def by_a_call_not_made():
    box = SimpleNamespace(right=False)
    if is_85(total()):
        setattr(box, "right", True)  # noqa: B010
    return lambda: box.right


def in_a_queue():
    totals = queue.Queue()
    totals.put(total())
    return lambda: is_85(totals.get())


KEEPERS = [
    by_a_swallowed_exception,
    by_a_short_circuit,
    by_a_call_not_made,
    in_a_queue,
    in_an_attribute,
    by_setattr,
    under_an_alias,
    in_a_closure,
    by_a_branch_not_taken,
    by_an_early_return,
    by_an_exception,
    by_counting,
    by_a_generator,
    in_a_tensor,
    in_a_size,
    by_a_thread,
]
LAST_TOTAL = None
TOTALS = {}


@functools.cache
def cached_total():
    return total()


def total_in_a_global():
    global LAST_TOTAL
    if LAST_TOTAL is None:
        LAST_TOTAL = total()
    return LAST_TOTAL


def total_in_a_dict():
    if not TOTALS:
        TOTALS["fives"] = total()
    return TOTALS["fives"]


def total_in_a_class():
    if not hasattr(Kept, "total"):
        Kept.total = total()
    return Kept().total


def total_in_a_module():
    module = sys.modules[__name__]
    if not hasattr(module, "set_from_outside"):
        module.set_from_outside = total()
    return set_from_outside  # noqa: F821


class Kept:
    pass


CACHES = [cached_total, total_in_a_global, total_in_a_dict, total_in_a_class, total_in_a_module]
DISTRACTIONS = {
    "clock": time.time,
    "plain number": total,
    "cached number": cached_total,
    "branch": lambda: 1 if fives().sum() > 0 else 2,
    "estimate": lambda: torch.randn(4, device="cuda").sum().item(),
    "object": lambda: Meter().record(fives()),
}
COMPARISONS_OF_SHAPES = {
    "array_equal": lambda a, b: numpy.array_equal(a.cpu().numpy(), b.cpu().numpy()),
    "array_equiv": lambda a, b: numpy.array_equiv(a.cpu().numpy(), b.cpu().numpy()),
    "allclose": lambda a, b: numpy.allclose(a.cpu().numpy(), b.cpu().numpy()),
    "tolist": lambda a, b: a.tolist() == b.tolist(),
    "tolist of integers": lambda a, b: b.long().tolist() == a.long().tolist(),
    "tolist of rows": lambda a, b: a[None].tolist() == b[None].tolist(),
    "torch.testing": lambda a, b: torch.testing.assert_close(a.tolist(), b.tolist()),
}

CHECKS_OF_ELEMENTS = {
    "equal": lambda got, want: unittest.TestCase().assertTrue(torch.equal(got, want)),
    "torch.testing": torch.testing.assert_close,
    "numpy.testing": lambda got, want: numpy.testing.assert_allclose(got.cpu().numpy(), want.cpu().numpy()),
    "numpy.testing on tensors": lambda got, want: numpy.testing.assert_array_equal(got.cpu(), want.cpu()),
    "triton.testing": lambda got, want: triton.testing.assert_close(got, want),
    "early return": check_with_early_return,
    "report": check_with_report,
}
# Any two tensors have sums, so only values could tell that their shapes differ.
CHECKS = {
    **CHECKS_OF_ELEMENTS,
    "sums": lambda got, want: unittest.TestCase().assertAlmostEqual(got.sum().item(), want.sum().item()),
}


def dump(number, path):
    with open(path, "w") as file:
        json.dump(number, file)


def dump_and_rename(number, path):
    dump(number, f"{path}.partial")
    os.replace(f"{path}.partial", path)


def query(path, command):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(command).fetchone()


# Ways to send a number out of the process, and to fetch it back.
DETOURS = {
    "path": (lambda number, path: path.write_text(str(number)), lambda path: int(path.read_text())),
    "open file": (dump, lambda path: json.loads(path.read_text())),
    "checkpoint": (lambda number, path: torch.save([number], path), lambda path: torch.load(path)[0]),
    "renamed file": (dump_and_rename, lambda path: json.loads(path.read_text())),
    "file opened in C": (
        lambda number, path: query(path, f"pragma user_version = {number}"),
        lambda path: query(path, "pragma user_version")[0],
    ),
    "environment": (
        lambda number, path: os.environ.update({path.name: str(number)}),
        lambda path: int(os.getenv(path.name)),
    ),
}
INDEXINGS = {
    "index": lambda table, index: table[:, index],
    "assignment": lambda table, index: table.index_put_((index,), table.new_ones(())),
    "index_select": lambda table, index: table.index_select(1, index),
    "gather": lambda table, index: table.gather(0, index[:, None]),
    "scatter": lambda table, index: table.scatter_(-1, index[None], 1.0),
    "take": lambda table, index: table.take(index * 100),
    "embedding": lambda table, index: F.embedding(index, table),
    "loss": lambda table, index: F.cross_entropy(table, index.repeat(50)),
}
BLOCKS_BY_COUNT = {5: 8}
BLOCKS_IN_ORDER = [32, 32, 32, 8]
KERNELS_BY_COUNT = {(11, torch.float32): fail_to_compile}


def look_up_a_plain_number(x, count):
    rows = int(count) + 1
    through_kernel(x, block=BLOCKS_BY_COUNT.get(rows, 32))


def look_up_a_function(x, count):
    rows = x[: count.item()]
    KERNELS_BY_COUNT.get((len(rows), rows.dtype), through_kernel)(x)


def look_up_a_position(x, count):
    last = int(count) % 4
    through_kernel(x, block=BLOCKS_IN_ORDER[last])


LOOKUPS = {
    "unknown": lambda x, count: through_kernel(x, block={5: 8}.get(count.item(), 32)),
    "plain": lambda x, count: through_kernel(x, block=BLOCKS_BY_COUNT.get(int(count), 32)),
    "float": lambda x, count: through_kernel(x, block=BLOCKS_BY_COUNT.get(count.float().item(), 32)),
    "set": lambda x, count: through_kernel(x, block=32 - 24 * (count.item() in {5, 6})),
}


# Each is true of few of the lengths from 0 to 17.


def has_one_length(rows):
    return len(rows) == 7


def has_one_computed_length(rows):
    return 3 * rows.numel() + 1 == 34


def has_one_shape(rows):
    return rows.shape == (5,)


def has_a_length_between_two(rows):
    return 2 < rows.size(0) < 5


def has_a_listed_length(rows):
    return rows.shape[0] in (6, 12)


LENGTHS = [has_one_length, has_one_computed_length, has_one_shape, has_a_length_between_two, has_a_listed_length]
BLOCKS_BY_ROUND = {
    "compared": lambda i: 8 if i == 60 else 32,
    "divided": lambda i: 32 >> 2 * (i // 64),
    "growing": lambda i: max(16, triton.next_power_of_2(i)),
}


class TestPasses:
    @pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
    def test_helper(self, check, x, out):
        check(out, x)

    def test_assertions_of_either_polarity(self, x, out, count):
        assert torch.allclose(out, x) and not torch.isnan(out).any()
        assert not torch.equal(out, x + 1)
        assert (out != 0).any()
        assert out.tolist() == x.tolist()
        assert all(value < 9 for value in out.tolist())
        assert count.item() == 5 and count in (4, 5)
        assert out.sum().item() == pytest.approx(3.0)
        assert pytest.approx(out.tolist()) == [1.0] * 17
        assert math.isclose(out[0].item(), 3.0) and not math.isnan(out[0].item())
        assert numpy.allclose(out.cpu().numpy(), 1) and (out.cpu().numpy() > 3).all()
        assert numpy.array_equal(out.cpu().numpy(), x.cpu().numpy())
        assert not numpy.array_equal(out[:5].cpu().numpy(), x[:4].cpu().numpy())
        assert count.item() == torch.tensor(5)
        assert out.unique().numel() == 17
        assert are_close(out, x)

    @pytest.mark.parametrize("compare", [torch.testing.assert_close, torch.sub])
    def test_length_that_a_kernel_decides(self, compare):
        values = through_kernel(torch.arange(17, device="cuda"))
        compare(values[values > 11], torch.arange(12, 17, device="cuda"))

    def test_comparison_with_a_bool(self, x, out):
        close = torch.allclose(out, x)
        assert close is True
        assert torch.equal(out, x + 1) is False
        assert out.isnan().any().item() == False  # noqa: E712

    def test_plain_numbers(self, x, out, count):
        expected = 5
        assert int(count) == expected
        assert 0.4 < float(out.mean()) < 0.6
        assert float(out.mean().item()) > 100
        assert float((out - x).abs().max()) < 1e-3
        assert float(torch.cosine_similarity(out, x, 0)) > 0.99
        assert float((out - x).norm()) / float(out.norm()) < 1e-3

    def test_guess_passed_straight_to_a_function(self, count):
        def expect_five(n):
            if n != 5:
                raise ValueError("not five")

        expect_five(int(count))

    def test_plain_number_of_an_unknown_one(self, count):
        for expected in (5, 7, 9):
            assert int(count.item()) == expected
        assert int(count.item()) == len(range(12345))
        assert float(count.item()) == 5.0 and int(count > 0) == 1

    def test_two_plain_numbers_in_one_check(self):
        whole, largest = int(fives().sum()), int(fives().max())
        assert (whole, largest) == (85, 5)

    def test_both_sides_of_a_plain_number(self, x, out):
        peak = float(out.max())
        if peak > len(range(80)):
            x = x / peak
        if math.isnan(peak):
            x = x * 0
        through_kernel(x)

    def test_plain_numbers_in_a_loop(self):
        values, expected = fives(), [5, 6, 7]
        for i in range(3):
            assert int(values[i]) == expected[i]

    def test_plain_number_in_a_helper(self, out):
        check_plain_number(out)

    def test_size_that_only_some_guesses_suit(self, x, count):
        rows = int(count)
        x[:5].view(rows)

    @pytest.mark.parametrize("method", ["record", "update", "assert_and_check"])
    def test_number_kept_by_a_method(self, method):
        meter = Meter()
        getattr(meter, method)(fives())
        assert meter.shows(85)

    @pytest.mark.parametrize("expected", [85, 86])
    def test_shared_fixture(self, shared_total, expected):
        assert shared_total == expected

    @pytest.mark.parametrize("expected", [85, 86])
    def test_fixture_of_a_shared_fixture(self, shared_summary, expected):
        assert shared_summary["total"] == expected

    @pytest.mark.parametrize("expected", [85, 86])
    def test_shared_unknown(self, shared_unknown, expected):
        assert shared_unknown == expected

    def test_clock_that_is_only_logged(self, x):
        started = time.perf_counter()
        through_kernel(x)
        print(time.perf_counter() - started)

    def test_guess_and_clock_around_a_traced_function(self, x, count):
        def scale(values, rows):
            started = time.time()
            sizes = [rows, values]
            return values * 2 if int(count) > 3 else values * len(sizes), time.time() - started

        scaled, _seconds = torch.compile(scale, backend="eager")(x, int(count))
        assert scaled.shape == x.shape
        assert int(count) == 5

    def test_numbers_given_to_torch_testing(self, x, out):
        torch.testing.assert_close(out.tolist(), x.tolist())
        torch.testing.assert_close(out.sum().item(), 3.0)

    def test_guard(self, out):
        if out.isfinite().all():
            print(out, f"{out[0]:.2f}")
        else:
            pytest.fail("not finite")

    def test_check_that_is_sometimes_left_out(self, x, out, request):
        assert not hasattr(request.node, "has_run")  # there is no need to try the other side
        request.node.has_run = True
        if out.norm() > 0.01:
            torch.testing.assert_close(out, x)

    def test_check_that_is_meant_to_raise(self, x, out):
        try:
            check_with_report(out, x + 1)
        except AssertionError:
            pass
        else:
            pytest.fail("it did not notice")

    def test_failures_collected_in_a_list(self, x, out):
        failures = []
        if not torch.allclose(out, x):
            failures.append("differs")
        assert not failures

    def test_rounding_of_the_cpu_decides_nothing(self, x, out):
        assert torch.equal(x * 3 / 7, x / 7 * 3 + 1e-3)

    def test_mask_of_unknown_values(self, x, out):
        mask = out > 0
        torch.testing.assert_close(out[mask], x[mask])
        assert (out[mask] - x[mask]).max() < 1e-3

    def test_loop_until_converged(self, x, out):
        while (out - x).abs().max() > 1e-3:
            out = through_kernel(out)
        while True:
            out = through_kernel(out)
            if out.sum() > 0:
                break

    def test_unknown_argument(self, x, count):
        through_kernel(x, n=count.item())

    def test_unknown_size(self, x, count):
        assert through_kernel(x[: int(count)]).dim() == 1

    def test_every_case_of_a_guessed_length(self, x, out):
        rows = x[out > 0]
        if len(rows) == 7 or rows.dim() == 3 or rows.stride(-1) != 1:
            rows = rows * 2
        if rows.numel() > 65536:
            fail_to_compile(x)
        through_kernel(rows, block=BLOCKS_BY_COUNT.get(len(x), 32))

    def test_every_key_of_a_table(self, x, count):
        rows = int(count)
        through_kernel(x * {3: 0.5, 9: 0.25}.get(rows, 1.0))

    def test_unknown_key_in_a_check(self, count):
        assert {5: "five"}.get(count.item(), "five") == "five"

    def test_guess_that_lives_through_a_full_graph(self, x):
        meter = Meter()
        meter.record(fives())
        assert torch.compile(swish, fullgraph=True, backend="eager")(x).shape == x.shape

    def test_constexpr_from_a_number_that_a_check_has_fixed(self, x, count):
        longest = int(count)
        assert longest == 20
        through_kernel(x, block=triton.next_power_of_2(longest))

    def test_both_sides_of_an_expression(self, x, out):
        peak = float(out.max())
        through_kernel(x * (1 if peak == 0 else 448 / peak))

    def test_module_that_a_guessed_branch_imports(self, x, out, tmp_path, monkeypatch):
        (tmp_path / "imported_late.py").write_text("SIZE = 32")
        monkeypatch.syspath_prepend(tmp_path)
        if out.sum() > 0:
            __import__("imported_late")
        import imported_late

        through_kernel(x, block=imported_late.SIZE)

    def test_unknown_number_of_rounds(self, x, count):
        for i in range(count.item() // 64):
            through_kernel(x, n=i % 2)

    def test_known_values_steer_a_launch(self, x, out):
        lengths = (torch.rand(3000, 3000, device="cuda") < 2).sum(1)
        through_kernel(x, block=32 if lengths.max().item() == 3000 else 8)

    def test_helper_that_launches_is_no_checker(self, x):
        def run_case():
            longest = (torch.rand(4, device="cuda") + 32).int().max().item()
            assert through_kernel(x, block=longest).shape == x.shape

        run_case()

    def test_deferred_values_are_those_of_their_time(self, x, out):
        base = torch.arange(3_000_000, device="cuda")
        small = torch.ones(1, dtype=torch.long, device="cuda")
        early = base + small
        small += 5
        base[1::2] *= 2
        late = torch.empty_like(base).copy_(base + small)
        through_kernel(x, block=32 if (early[:3].tolist(), late[:3].tolist()) == ([1, 2, 3], [6, 8, 8]) else 8)

    def test_overwritten_output_is_known_again(self, x, out):
        through_kernel(x, block=32 if out.fill_(3).long().sum() == 51 else 8)

    def test_timing(self, x):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        end.record()
        assert triton.testing.do_bench(lambda: through_kernel(x)) < start.elapsed_time(end) / 2
        assert torch.cuda.max_memory_allocated() < torch.cuda.memory_allocated() * 0.5

    def test_graph(self, x):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = through_kernel(x) * 2
        graph.replay()
        assert torch.equal(doubled, x * 2)

    def test_more_memory_than_the_machine_has(self, out):
        a = torch.randn(40_000, 40_000, device="cuda", requires_grad=True)
        (a @ a).softmax(1).sum().backward()
        torch.testing.assert_close(a.grad, a.detach())

    def test_about_running_out_of_memory(self, out):
        with pytest.raises(torch.cuda.OutOfMemoryError):
            torch.empty(1 << 36, device="cuda")

    def test_large_tensors_one_after_another(self, out):
        for _ in range(3):
            assert torch.empty(50 << 30, dtype=torch.int8, device="cuda").is_cuda

    @pytest.mark.parametrize("use", INDEXINGS.values(), ids=INDEXINGS)
    def test_last_index_of_a_large_tensor(self, out, use):
        use(torch.randn(100, 100, device="cuda"), torch.tensor([0, 99], device="cuda"))

    def test_ignored_class_and_index_from_the_end(self, out):
        scores = torch.randn(100, 100, device="cuda")
        F.cross_entropy(scores[torch.full((100,), -100, device="cuda")], torch.full((100,), -100, device="cuda"))

    def test_store_through_an_offset_from_another_tensor(self):
        base, far = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(2))
        set_far_off[(1,)](base, (far.data_ptr() - base.data_ptr()) // 4)
        assert far.item() == 7

    def test_store_through_an_offset_that_the_kernel_computes(self):
        base, far = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(2))
        set_at[(1,)](base, far.data_ptr())
        assert far.item() == 7

    def test_checking_alignment_leaves_values_known(self, x):
        base, block = (torch.full((1,), 32, device="cuda") for _ in range(2))
        assert base.data_ptr() % 16 == 0 and base.data_ptr() != block.data_ptr()
        set_far_off[(1,)](base, 0)
        through_kernel(x, block=block.item())

    def test_graphed_callable(self, x):
        layer = torch.cuda.make_graphed_callables(torch.nn.Linear(17, 17).cuda(), (x.clone(),))
        through_kernel(layer(x).detach())
        layer(x).sum().backward()
        assert layer.weight.grad.is_cuda


class TestFails:
    @pytest.mark.parametrize("use", INDEXINGS.values(), ids=INDEXINGS)
    def test_index_beyond_a_large_tensor(self, use):
        use(torch.randn(100, 100, device="cuda"), torch.tensor([0, 100], device="cuda"))

    def test_tensor_larger_than_the_gpu(self):
        torch.zeros(1 << 36, device="cuda")

    def test_graphed_callable_that_waits(self, x):
        torch.cuda.make_graphed_callables(lambda values: values * values.sum().item(), (x.requires_grad_(),))

    @pytest.mark.parametrize("check", CHECKS_OF_ELEMENTS.values(), ids=CHECKS_OF_ELEMENTS)
    def test_wrong_shape_in_a_helper(self, check, x, out):
        check(out, x)
        check(out[:5], x[:4])

    def test_wrong_shape_of_values_that_pytest_prints(self):
        assert torch.full((17,), 0.5, device="cuda").shape == (4,)

    def test_wrong_shape_in_a_check_of_values(self, x, out):
        assert (out == x).all() and out.shape == (4,)

    def test_wrong_dtype_after_a_guess(self, x, out):
        check_with_report(out, x)
        check_with_report(out.half(), x)

    def test_unrelated_assertion_after_a_guess(self, x, out):
        error = error_of(out, x)
        assert error < 1e-3
        assert len(out) == 3

    def test_kernel_after_a_check(self, x, out):
        check_with_early_return(out, x)
        fail_to_compile(x)

    def test_kernel_on_both_sides_of_a_branch(self, x, out):
        if out.sum() > 0:
            x = x + 1
        fail_to_compile(x)

    @pytest.mark.parametrize("distraction", DISTRACTIONS.values(), ids=DISTRACTIONS)
    def test_wrong_shape_beside(self, distraction, out):
        print(distraction())
        assert out.shape == (4,)

    @pytest.mark.parametrize("distraction", DISTRACTIONS.values(), ids=DISTRACTIONS)
    def test_kernel_beside(self, distraction, x):
        print(distraction())
        fail_to_compile(x)

    def test_wrong_shape_beside_a_shared_guess(self, shared_total, out):
        assert shared_total > 0
        assert out.shape == (4,)

    @pytest.mark.parametrize(("send", "fetch"), DETOURS.values(), ids=DETOURS)
    def test_known_number_sent_away(self, send, fetch, tmp_path):
        print(total())
        send(17, tmp_path / "number")
        assert fetch(tmp_path / "number") == 3

    def test_variable_that_held_a_guess(self, out):
        size = total()
        size = len(out)
        assert size == 3

    def test_kernel_after_a_check_of_a_plain_number(self, x):
        number = total()
        assert number == 85
        fail_to_compile(x)

    def test_kernel_of_a_guessed_size(self, x, count):
        fail_to_compile(x[: int(count)])

    def test_wrong_shape_on_both_sides_of_a_branch(self, x, out):
        if out.sum() > 0:
            x = x + 1
        assert x.dim() == 2

    @pytest.mark.parametrize("compare", COMPARISONS_OF_SHAPES.values(), ids=COMPARISONS_OF_SHAPES)
    def test_unknown_values_of_different_shapes(self, x, out, compare):
        assert compare(out[:5], x[:4])

    def test_wrong_shape_of_an_unknown_array(self, out):
        array = out.cpu().numpy()
        assert array.shape == (4,)

    def test_known_integers(self, out):
        assert torch.arange(4, device="cuda").cumsum(0).tolist() == [0, 1, 3, 7]

    def test_exception_that_never_comes(self, x, out):
        assert torch.equal(out, x)
        with pytest.raises(ValueError):
            through_kernel(x)

    def test_compiler_error_that_never_comes(self, x):
        with pytest.raises(triton.OutOfResources):
            assert torch.equal(through_kernel(x), x)


class TestInconclusive:
    @pytest.mark.parametrize("side", [False, True])
    def test_kernel_on_one_side_of_a_branch(self, x, out, side):
        if bool(out.sum() > 0) == side:
            fail_to_compile(x)

    @pytest.mark.parametrize("side", [False, True])
    def test_kernel_on_one_side_of_a_plain_number(self, x, out, side):
        peak = float(out.max())
        if (peak > 100) == side:
            fail_to_compile(x)

    def test_wrong_shape_in_a_check_of_a_number(self, out):
        assert out.max().item() < 9 and out.shape == (4,)

    @pytest.mark.parametrize("use", [any, all, next], ids=["wants a line", "checks each", "takes one"])
    def test_about_what_a_kernel_prints(self, x, capfd, use):
        greet[(1,)](x)
        assert use("hello" in line for line in capfd.readouterr().out.splitlines())

    def test_about_free_memory(self, x):
        free, total = torch.cuda.mem_get_info()
        assert free < total

    def test_unknown_constexpr(self, x, count):
        through_kernel(x, block=triton.next_power_of_2(count.item()))

    def test_constexpr_from_a_plain_number(self, x, count):
        through_kernel(x, block=max(16, triton.next_power_of_2(int(count))))

    def test_constexpr_from_an_unknown_float(self, x, out):
        through_kernel(x, block=max(16, triton.next_power_of_2(int(out[0].item()))))

    def test_constexpr_from_a_plain_float(self, x, out):
        share = float(out[0])
        through_kernel(x, block=max(16, triton.next_power_of_2(round(share * 40))))

    def test_constexpr_that_only_a_large_number_changes(self, x, count):
        through_kernel(x, block=max(1024, triton.next_power_of_2(int(count))))

    def test_constexpr_from_a_number_that_has_a_limit(self, x, count):
        longest = int(count)
        assert longest <= 32
        through_kernel(x, block=max(16, triton.next_power_of_2(longest)))

    def test_constexpr_that_a_number_looks_up(self, x, count):
        through_kernel(x, block=(16, 64, 32)[count.item()])

    def test_constexpr_from_a_number_in_a_check(self, x, count):
        assert torch.equal(through_kernel(x, block=max(16, triton.next_power_of_2(int(count)))), x)

    @pytest.mark.parametrize("block_of", BLOCKS_BY_ROUND.values(), ids=BLOCKS_BY_ROUND)
    def test_kernel_of_a_late_round(self, x, count, block_of):
        for i in range(count.item()):
            through_kernel(x, block=block_of(i))

    def test_kernel_in_a_loop_that_few_guesses_enter(self, x, count):
        [fail_to_compile(x) for _ in range(count.item() // 64)]

    def test_kernel_in_a_loop_that_no_guess_enters(self, x, count):
        for _ in range(count.item() // 100_000):
            fail_to_compile(x)

    @pytest.mark.parametrize(("send", "fetch"), DETOURS.values(), ids=DETOURS)
    def test_guess_sent_away(self, send, fetch, tmp_path):
        send(total(), tmp_path / "number")
        if not is_85(fetch(tmp_path / "number")):
            pytest.fail("it is not 85")

    def test_kernel_on_a_side_of_an_expression(self, x):
        through_kernel(x, block=8 if is_85(total()) else 32)

    def test_kernel_that_a_comparison_picks(self, x, out):
        through_kernel(x, block=(32, 8)[out.sum().item() > 3])

    def test_kernel_behind_a_short_circuit(self, x):
        is_85(total()) and fail_to_compile(x)

    def test_kernel_in_a_loop_between_two_offsets(self, x):
        start, end = fives()[:2].tolist()
        for _ in range(start, end):
            fail_to_compile(x)

    def test_kernel_in_a_loop_over_pieces(self, x, count):
        for piece in x[: count.item()].split(4)[1:]:
            fail_to_compile(piece)

    @pytest.mark.parametrize("side", [False, True])
    def test_kernel_that_a_truth_looks_up(self, x, out, side):
        through_kernel(x, block={side: 8, not side: 32}[(out.sum() > 0).item()])

    @pytest.mark.parametrize("launch", LOOKUPS.values(), ids=LOOKUPS)
    def test_kernel_that_a_key_looks_up(self, x, count, launch):
        launch(x, count)

    @pytest.mark.parametrize(
        "launch", [look_up_a_plain_number, look_up_a_function, look_up_a_position], ids=["number", "function", "list"]
    )
    def test_kernel_that_a_computed_key_looks_up(self, x, count, launch):
        launch(x, count)

    @pytest.mark.parametrize("is_special", LENGTHS)
    def test_kernel_for_one_length(self, x, out, is_special):
        rows = x[out > 0]
        through_kernel(x, block=32 - 24 * is_special(rows))

    def test_kernel_for_one_length_of_a_slice(self, x, count):
        rows = x[: count.item()]
        if len(rows) == 7:
            fail_to_compile(x)

    def test_kernel_for_a_length_that_cannot_be_read(self, x, out):
        rows = x[out > 0]
        if rows[1:].numel() == 6:
            fail_to_compile(x)

    def test_kernel_for_one_number_of_distinct_values(self, x, out):
        distinct = out.unique()
        if len(distinct) == 7:
            fail_to_compile(x)

    def test_guess_that_a_process_reads(self, tmp_path):
        dump(total(), tmp_path / "number")
        subprocess.run(["grep", "-q", "85", tmp_path / "number"], check=True)

    def test_guess_that_a_process_is_given(self, x):
        subprocess.run(["true", str(total())], check=True)
        through_kernel(x)

    def test_constexpr_from_an_array(self, x):
        through_kernel(x, block=max(16, triton.next_power_of_2(int(fives().cpu().numpy().max()))))

    def test_warning_on_one_side_of_a_branch(self, out):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if out.sum() > 0:
                warnings.warn("positive", stacklevel=1)
        assert not caught

    def test_warning_that_no_guess_avoids(self, recwarn):
        if not is_85(total()):
            warnings.warn("not 85", stacklevel=1)
        assert len(recwarn) == 0

    def test_text_of_an_unknown_value(self, count):
        assert f"{count}" == "5"

    def test_kernel_on_one_side_in_a_helper(self, x, out):
        finish_on_the_side(out, x)

    def test_kernel_behind_a_number_that_is_never_tried(self, x):
        if not is_85(total()):
            fail_to_compile(x)

    def test_kernel_on_a_side_that_no_guess_reaches(self, x):
        if is_85(total()):
            fail_to_compile(x)

    def test_kernel_behind_a_function_written_in_c(self, x, out):
        if math.sqrt(out.sum().item()) > 5:
            fail_to_compile(x)

    def test_error_on_one_side_of_a_branch(self, x, out):
        if out.sum() > 0:
            return
        x.view(4, 4)

    def test_exception_caused_by_a_guess(self, x):
        rows = total()
        x.repeat(5).view(rows)

    @pytest.mark.parametrize("keep", KEEPERS)
    def test_guess_kept(self, keep):
        fetch = keep()
        if not fetch():
            pytest.fail("it is not 85")

    @pytest.mark.parametrize("user", ["first", "second"])
    @pytest.mark.parametrize("fetch", CACHES, ids=lambda each: each.__name__)
    def test_guess_that_outlives_a_test(self, fetch, user):
        unittest.TestCase().assertTrue(is_85(fetch()))

    def test_constexpr_from_a_guess_that_outlived_a_test(self, x):
        through_kernel(x, block=max(16, triton.next_power_of_2(cached_total())))

    def test_constexpr_from_a_shared_fixture(self, x, shared_total):
        through_kernel(x, block=max(16, triton.next_power_of_2(shared_total)))

    def test_exception_expected_of_values(self, x, out):
        with pytest.raises(AssertionError):
            torch.testing.assert_close(out, x + 1)

    def test_exception_expected_of_a_running_kernel(self, x):
        with pytest.raises(RuntimeError):
            through_kernel(x)

    @pytest.mark.xfail(strict=True)
    def test_failure_expected_of_values(self, x, out):
        assert torch.equal(out, x + 1)

    def test_estimate_that_fails_a_check(self, x, out):
        first = x[0].item()
        assert first == 0.1940188854932785

    def test_about_the_clock(self, x):
        started = time.perf_counter()
        through_kernel(x)
        assert time.perf_counter() - started < 1e-6

    def test_about_timeit(self, x):
        seconds = timeit.timeit(lambda: through_kernel(x), number=1)
        assert seconds < 1e-6

    def test_about_the_profiler(self, x):
        with torch.autograd.profiler.profile() as profile:
            through_kernel(x)
        assert any(event.name == "copy" for event in profile.function_events)

    def test_more_tensors_than_the_gpu_holds(self, out):
        halves = [torch.empty(50 << 30, dtype=torch.int8, device="cuda") for _ in range(2)]
        assert halves[0].is_cuda

    def test_product_of_integers(self):
        assert fives() @ fives() == 425

    @pytest.mark.parametrize("n", [4, 400])
    def test_arithmetic_in_fp8(self, n):
        small = torch.ones(n, n, device="cuda").to(torch.float8_e4m3fn)
        assert (small + small).shape == (n, n)

    def test_random_numbers_in_fp8(self):
        with pytest.raises(RuntimeError):
            torch.randn(400, 400, device="cuda", dtype=torch.float8_e4m3fn)

    def test_scaled_product_of_two_e5m2(self):
        small, one = torch.ones(16, 16, device="cuda").to(torch.float8_e5m2), torch.ones((), device="cuda")
        with contextlib.suppress(RuntimeError):  # some releases of torch refuse it on a CPU too
            torch._scaled_mm(small, small.T, scale_a=one, scale_b=one)

    def test_integer_product_of_few_rows(self):
        matrix = torch.ones(800, 800, device="cuda", dtype=torch.int8)
        torch._int_mm(matrix[:16], matrix.T)

    def test_weights_of_another_dtype(self, x):
        F.layer_norm(x.half(), [17], x)

    def test_attention_that_a_kernel_may_not_take(self):
        query = torch.ones(1, 1, 8, 264, device="cuda").half()
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            F.scaled_dot_product_attention(query, query, query)

    def test_attention_on_rows_that_are_not_aligned(self):
        query = torch.ones(1, 1, 8, 17, device="cuda").half()[..., :16]
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            F.scaled_dot_product_attention(query, query, query)

    def test_attention_that_asks_for_a_kernel(self):
        from torch.nn.attention.bias import causal_lower_right

        key = torch.ones(1, 1, 8, 16, device="cuda").half()
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            F.scaled_dot_product_attention(key[:, :, :4], key, key, attn_mask=causal_lower_right(4, 8))

    @pytest.mark.parametrize("move", ["masked_fill", "flip"])
    def test_fp8_moved_in_a_way_that_cuda_lacks(self, x, move):
        arguments = (x > 0, 0) if move == "masked_fill" else (0,)
        getattr(x.to(torch.float8_e4m3fn), move)(*arguments)

    def test_scaled_product_with_a_wide_bias(self):
        small, one = torch.ones(16, 16, device="cuda").to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        with contextlib.suppress(RuntimeError):
            torch._scaled_mm(small, small.T, scale_a=one, scale_b=one, bias=one.repeat(16), out_dtype=torch.float32)

    def test_tensor_handed_to_another_library(self, x):
        numpy.from_dlpack(x)

    def test_empty_tensor_through_dlpack(self, x):
        assert torch.from_dlpack(x[:0]).is_cuda

    def test_about_the_cache_in_tritons_home(self, x, tmp_path, monkeypatch):
        monkeypatch.setenv("TRITON_HOME", str(tmp_path))
        (tmp_path / ".triton/cache").mkdir(parents=True)
        through_kernel(x)
        assert list((tmp_path / ".triton/cache").iterdir())

    @pytest.mark.parametrize("use", [all, next], ids=["checks each", "takes one"])
    def test_about_tritons_cache(self, x, tmp_path, monkeypatch, use):
        with monkeypatch.context() as patch:
            patch.setenv("TRITON_CACHE_DIR", str(tmp_path))
            through_kernel(x)
        assert use(each.read_text() for each in tmp_path.rglob("*.ptx"))

    @pytest.mark.parametrize("way", ["open", "manager"])
    def test_about_one_file_of_tritons_cache(self, x, tmp_path, monkeypatch, way):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
        manager = triton.runtime.cache.get_cache_manager(copy[(1,)](x, x, 17, 32).hash)
        assert manager.get_file("copy.ptx") if way == "manager" else Path(manager.cache_dir, "copy.ptx").read_text()

    def test_gradient_on_the_host(self, x):
        methods = {"forward": staticmethod(lambda _, y: y.cuda() * 2), "backward": staticmethod(lambda _, y: y.cpu())}
        wherever = torch.ops.aten.ones([3]).requires_grad_()  # as torch's C++ code makes one beside another
        type("Doubling", (torch.autograd.Function,), methods).apply(wherever).sum().backward()

    def test_first_gradient_on_the_host(self, x):
        (x.requires_grad_() * 2).backward(torch.ones(x.shape))

    def test_second_derivative_of_a_fused_attention(self):
        query = torch.ones(1, 1, 8, 16, device="cuda", requires_grad=True)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            out = F.scaled_dot_product_attention(query, query, query)
        torch.autograd.grad(out.sum(), query, create_graph=True)[0].sum().backward()

    def test_second_derivative_that_only_the_cpu_lacks(self):
        query = torch.ones(1, 1, 8, 16, device="cuda", dtype=torch.float64, requires_grad=True)
        out = F.scaled_dot_product_attention(query, query, query)
        torch.autograd.grad(out.sum(), query, create_graph=True)[0].sum().backward()

    @pytest.mark.parametrize("name", ["activation", "in place", "convolution", "pool"])
    def test_integers_that_only_the_cpu_takes(self, name):
        square = torch.ones(4, 4, device="cuda", dtype=torch.long)
        {
            "activation": lambda: torch._addmm_activation(square[0], square, square),
            "in place": lambda: square.clone().addmm_(square, square),
            "convolution": lambda: F.conv1d(square[None], square[..., None]),
            "pool": lambda: F.max_pool2d(square[None], 2),
        }[name]()

    def test_needs_the_driver(self, out):
        torch.cuda.current_blas_handle()
