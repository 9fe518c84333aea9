"""The rules of sampling, on seeded suites that are only imagined."""

import asyncio
import itertools
import random
from types import SimpleNamespace

import pytest

from triton_matrix.config import gpus
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.compile_order import CompileOrder
from triton_matrix.running.scouting import WHOLE, Round, Scout
from triton_matrix.running.workload import Workload
from triton_matrix.selection import sampling
from triton_matrix_probe.contract import messages, steps
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.records import Kernel, Result

H100 = gpus.find("h100")
CONFIGS = [{("warps", warps), ("block", block)} for warps in (2, 4, 8) for block in (32, 64)]
QUIRKS = ("needs", "spoilt by", "needs config", "needs earlier config", "aborts")


def random_cases(generator):
    parameters = [
        [(name, value) for value in range(generator.randint(1, 4))] for name in range(generator.randint(0, 3))
    ]
    every = [set(case) for case in itertools.product(*parameters)]
    return generator.sample(every, generator.randint(1, len(every)))


@pytest.mark.parametrize("seed", range(100))
def test_the_second_step_has_each_value_once_and_no_case_without_a_new_one(seed):
    cases = random_cases(random.Random(seed))
    first, second, rest = (steps.sample(cases, step) for step in (*steps.SAMPLED, steps.THE_REST))
    assert {0} == first <= second <= rest == set(range(len(cases)))
    values = set().union(*cases)
    assert set().union(*(cases[position] for position in second)) == values
    assert len(second) <= 1 + len(values - cases[0])


class Suite:
    """A test may rest on an earlier one of its file or on its configs, or on a config of its own."""

    def __init__(self, generator):
        self.files, self.cases, self.quirks, numbers = {}, {}, {}, {}
        for file, function in itertools.product("ab", range(generator.randint(1, 3))):
            for number, case in enumerate(random_cases(generator)):
                earlier = [test for test in self.files if self.files[test] == file] or [None]
                test = f"{file}::test_{function}[{number}]"
                self.files[test] = file
                self.cases[test] = [numbers.setdefault(value, len(numbers)) for value in sorted(case)]
                quirk = generator.choice(["plain", "tuned", *QUIRKS])
                self.quirks[test] = quirk, generator.choice(earlier), generator.randrange(len(CONFIGS))

    async def run(self, results, this):
        results.note_tests(self.files, [], self.cases)
        ran = {None: range(len(CONFIGS))}
        for test in list(results.owed):
            tried = steps.sample(CONFIGS, steps.FIRST_OF_EACH if test in this.lead_up else this.configs)
            result, kernels = self._outcome(test, ran, tried)
            ran[test] = tried if kernels else range(len(CONFIGS))
            results.add_kernels(kernels)
            results.add(Measured(result))

    def _outcome(self, test, ran, tried):
        quirk, other, config = self.quirks[test]
        kernels = []
        for number in sorted(tried) if quirk in ("tuned", "needs config", "aborts") else ():
            outcome = "crash" if (quirk, number) == ("aborts", config) else "ok"
            left_out = 0 if kernels else len(CONFIGS) - len(tried)
            name = f"{test} {number} {left_out}"
            kernels.append(Kernel(name, "k", "", 0, {"n": number}, "", outcome, autotuned=True, left_out=left_out))
        kind = {
            "needs": "error" if other not in ran else None,
            "spoilt by": "error" if other in ran else None,
            "needs config": "error" if config not in tried else None,
            "needs earlier config": "error" if config not in ran.get(other, ()) else None,
            "aborts": "crash" if config in tried else None,
        }.get(quirk)
        return Result(test, "fail" if kind else "pass", kind, kernels=[each.id for each in kernels]), kernels


def stored_after(suite, *actions):
    records, announced = [], set()
    results = CellResults(SimpleNamespace(append=records.extend), list, None)

    def announce(result, kernels, is_certain):
        announced.update([result.test] * is_certain)

    scout = Scout(results, list, suite.run, announce, H100)
    for action in actions:
        if action == "confirm":
            asyncio.run(scout.confirm())
        else:
            asyncio.run(suite.run(results, WHOLE) if action == steps.THE_REST else scout.look(action))
    scout.store(run_has_ended=True)
    return {record.test: record for record in records if isinstance(record, Result)}, announced


@pytest.mark.parametrize("seed", range(100))
def test_samples_change_no_verdict(seed):
    suite = Suite(random.Random(seed))
    full, _ = stored_after(suite, 3)
    really_failed = {test for test in full if full[test].status == "fail"}
    assert stored_after(suite, 1, 2, 3)[0] == stored_after(suite, 1, "confirm", 2, "confirm", 3)[0] == full
    for actions in ([1], [1, "confirm"], [1, "confirm", 2], [1, 2, "confirm"]):
        stored, announced = stored_after(suite, *actions)
        assert stored.keys() == full.keys()
        assert announced | {test for test in stored if stored[test].status == "fail"} <= really_failed
        whole = [result for result in stored.values() if not result.sampled and result.status != "not-run"]
        assert all(result == full[result.test] for result in whole)
    for test in sampling.due_by(steps.EACH_VALUE, list(suite.files), suite.cases):
        quirk, _, config = suite.quirks[test]
        assert stored[test].status != "not-run"
        if quirk == "aborts" and config in steps.sample(CONFIGS, steps.EACH_VALUE):
            assert stored[test].status == "fail"


@pytest.mark.parametrize("seed", range(100))
def test_another_sample_on_a_like_gpu_changes_no_verdict(seed):
    """That GPU's sample lacks the tests that already had results there, and those that it had no time for."""
    generator = random.Random(seed)
    suite = Suite(generator)
    due = sampling.due_by(steps.EACH_VALUE, list(suite.files), suite.cases)
    start, end = sorted(generator.choices(range(len(due) + 1), k=2))
    theirs = CellResults(None, lambda _: due[start:end], None)
    asyncio.run(suite.run(theirs, Round(steps.EACH_VALUE, steps.EACH_VALUE)))

    async def run_after_taking_over(results, this):
        if this is not WHOLE:
            results.take_over(theirs.reusable)
        await suite.run(results, this)

    assert stored_after(SimpleNamespace(run=run_after_taking_over), 2, 3)[0] == stored_after(suite, 3)[0]


def test_a_pass_is_sampled_even_if_the_test_that_tuned_its_kernel_is_reported_later():
    async def run(results, this):
        results.note_tests({"f::tunes": "f", "f::reuses": "f"}, [])
        for test, left_out in (("tunes", 3), ("reuses", 0)):
            results.add_kernels([Kernel(test, "k", "", 0, {}, "", "ok", autotuned=True, left_out=left_out)])
        for test in ("reuses", "tunes"):
            results.add(Measured(Result(f"f::{test}", "pass", kernels=[test])))

    assert stored_after(SimpleNamespace(run=run), 2)[0]["f::reuses"].sampled


def test_a_cell_that_is_stopped_keeps_only_the_failures_of_its_samples():
    async def run(sample, this):
        sample.note_tests({"f::a[0]": "f", "f::a[1]": "f", "f::b": "f", "g::c[0]": "g", "g::c[1]": "g"}, [], cases)
        for test in list(sample.owed):
            sample.add(Measured(Result(test, "fail", "error") if test == "g::c[0]" else Result(test, "pass")))

    cases = {"f::a[0]": [0], "f::a[1]": [1], "g::c[0]": [0], "g::c[1]": [1]}
    results = CellResults(None, list, None)
    scout = Scout(results, list, run, lambda *_: None, H100)
    asyncio.run(scout.look(steps.FIRST_OF_EACH))
    scout.store_failures()
    assert results.failed == set(results.order) - set(results.owed) == {"g::c[0]"}


def test_a_failure_on_the_way_to_a_suspect_is_kept():
    async def run(sample, this):
        sample.note_tests(dict.fromkeys(["f::a[0]", "f::a[1]", "f::b"], "f"), [], {"f::a[0]": [0], "f::a[1]": [1]})
        failing = "f::a[1]" if "f::a[1]" in sample.owed else "f::b"
        for test in list(sample.owed):
            sample.add(Measured(Result(test, "fail", "error") if test == failing else Result(test, "pass")))

    stored, _ = stored_after(SimpleNamespace(run=run), 1, "confirm")
    assert [result.status for result in stored.values()] == ["pass", "fail", "pass"]


def test_a_suspect_that_one_step_has_cleared_is_none_in_the_next():
    async def run(sample, this):
        sample.note_tests(dict.fromkeys(["f::a[0]", "f::a[1]", "f::b"], "f"), [], {"f::a[0]": [0], "f::a[1]": [0]})
        failing = "" if "f::a[1]" in sample.owed else "f::b"
        for test in list(sample.owed):
            sample.add(Measured(Result(test, "fail", "error") if test == failing else Result(test, "pass")))

    assert stored_after(SimpleNamespace(run=run), 2)[0]["f::b"].status == "not-run"
    assert stored_after(SimpleNamespace(run=run), 1, "confirm", 2)[0]["f::b"].status == "pass"


def test_an_interruption_keeps_a_failure_that_only_the_first_step_has_got_to():
    async def run(sample, this):
        sample.note_tests({"f::a": "f", "g::b": "g"}, [])
        sample.add(Measured(Result("g::b", "fail", "error")))

    results = CellResults(None, list, None)
    scout = Scout(results, list, run, lambda *_: None, H100)
    asyncio.run(scout.herald().look(steps.FIRST_OF_EACH))
    scout.store(run_has_ended=False)
    assert (results.failed, list(results.owed)) == ({"g::b"}, ["f::a"])


def test_a_case_that_is_marked_to_skip_stands_for_no_other():
    tests = ["f::t[0]", "f::t[1]", "f::t[2]"]
    assert sampling.due_by(steps.FIRST_OF_EACH, tests, {"f::t[1]": [1], "f::t[2]": [2]}) == tests[:2]


def test_compiles_go_by_what_is_new_and_then_by_what_has_failed():
    def place(warps, block):
        job = messages.Job([], "", None, [], "", {}, "toolchain")
        return order.place(messages.Compile("", job, "k", {"warps": warps, "block": block}, "x:*fp16"), H100)

    order = CompileOrder()
    places = {config: place(*config) for config in itertools.product((2, 4, 8), (32, 64))}
    assert [each.step for each in places.values()] == [1, 2, 2, 3, 2, 3]
    assert order.priority(places[8, 64]) == order.priority(places[4, 64])
    order.note(places[8, 32], Failure("crash", "abort"), H100)
    assert order.priority(places[4, 32]) < order.priority(places[8, 64]) < order.priority(places[4, 64])


@pytest.mark.parametrize(
    ("compiles", "is_large"), [([0, 0, 0], False), ([20, 0, 0], False), ([1, 1], True), ([40], True)]
)
def test_samples_are_taken_only_where_much_is_left_to_compile(compiles, is_large):
    workload, tests = Workload(), [f"f::t[{number}]" for number in range(100)]
    workload.note_start(tests, seconds=1)
    for test, count in zip(tests, compiles, strict=False):
        for _ in range(count):
            workload.note_compile(test)
        workload.note_ended(test)
    assert workload.is_large(seconds_per_compile=1) == is_large
