"""Rules that hold for any results."""

import io
from dataclasses import replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from stored_runs import cell, kernel

from triton_matrix.analysis import advice, expectation_updates, expectations
from triton_matrix.analysis.causes import Causes
from triton_matrix.analysis.findings import Findings
from triton_matrix.reports import expectations_file, exports, markdown, pins, summary
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import merge
from triton_matrix_probe.contract.records import End, Result

quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)

TRITONS = ["3.1.0", "3.2.0", "3.3.0", "3.3.1"]
TESTS = [f"test_ops.py::test_{name}" for name in "abc"]
KERNELS = {"good": kernel(), "bad": kernel("crash", "Assertion `a' failed", config={"num_warps": 8})}
GOOD = Result("", "pass", launches=1, kernels=("good",))
OUTCOMES = [
    *[GOOD] * 8,
    Result("", "pass"),
    Result("", "fail", "crash", "Assertion `a' failed", launches=1, kernels=("good", "bad")),
    Result("", "fail", "error", "KeyError: 1"),
    Result("", "fail", "mismatch", "off by 1", launches=1, kernels=("good",)),
    *(Result("", status, message="why") for status in ("skip", "inconclusive", "unsupported", "not-run")),
    None,
]


@st.composite
def runs(draw):
    triton, gpu = draw(st.sampled_from(TRITONS)), draw(st.sampled_from(["h100", "h100", "a100"]))
    other_torch = draw(st.sampled_from([{}, {}, {}, {"torch": "2.10.0+cu128", "off_pin": True}]))
    about = cell(triton, gpu, draw(st.sampled_from(["compiled", "compiled", "hardware"])), **other_torch)
    outcomes = draw(st.tuples(*[st.sampled_from(OUTCOMES)] * len(TESTS)))
    results = [replace(outcome, test=test) for test, outcome in zip(TESTS, outcomes, strict=True) if outcome]
    return Run(Path("run.jsonl"), about, TESTS, KERNELS, results, End())


def examined(some_runs, expected=()):
    matrix = merge(some_runs)
    return Findings(matrix, Causes(matrix.cells), expected)


def reports(some_runs):
    findings, out = examined(some_runs), io.StringIO()
    exports.write_json(findings, out)
    return out.getvalue(), markdown.render(summary.blocks(findings)), pins.fields(advice.advise(findings), findings)


@quick
@given(st.lists(runs(), min_size=1, max_size=8), st.randoms())
def test_merging_in_any_order_gives_the_same_answers(some_runs, random):
    again = [*some_runs, random.choice(some_runs)]
    random.shuffle(again)
    assert reports(again) == reports(some_runs)


@settings(quick, max_examples=250)
@given(st.lists(runs(), min_size=1, max_size=8))
def test_advice_never_admits_a_pair_that_failed_or_was_not_tested(some_runs):
    findings = examined(some_runs)
    given_advice = advice.advise(findings)

    def failed(gpu, triton, torch):
        """By the stored runs themselves, not by what was merged from them."""
        own = [run for run in some_runs if (run.cell.gpu, run.cell.triton) == (gpu, triton)]
        own = [run for run in own if run.cell.torch.startswith(torch)]
        assert any(result.status == "pass" and result.launches for run in own for result in run.results)
        return {result.test for run in own for result in run.results if result.status == "fail"}

    for gpu, fields in pins.fields(given_advice, findings)["gpus"].items():
        for pair in fields["use"]:
            assert not failed(gpu, pair["triton"], pair["torch"])

    text = pins.constraints(given_advice, findings)
    required = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    (triton,) = (requirement for requirement in required if requirement.name == "triton")
    for version in triton.specifier.filter([*TRITONS, "3.0.0", "3.2.1", "3.4.0"]):
        for option in given_advice.pin.options:
            for test in failed(option.entry.gpu, version, option.about.torch):
                # Only a test that no version gets through on that evidence may be broken, and the file says so.
                assert "NOT CLEAN" in text
                cells = [each for each in findings.matrix.cells if each.about.gpu == option.entry.gpu]
                broken = {each.toolchain for each in cells if each.results[test].status == "fail"}
                assert len({toolchain.triton for toolchain in broken}) > 1
                real = [each for each in cells if each.tier.runs_on_target and each.toolchain not in broken]
                assert not any(test in each.verdicts for each in real)


@settings(quick, max_examples=50)
@given(st.lists(runs(), min_size=1, max_size=6), st.lists(runs(), min_size=1, max_size=6))
def test_written_expectations_always_fit_their_run(tmp_path_factory, first, second):
    path = tmp_path_factory.getbasetemp() / "expectations.toml"
    path.write_text("")
    for some_runs in (first, second):
        findings = examined(some_runs, expectations.read(path))
        update = expectation_updates.decide(findings, expectations_file.default_reason)
        path.write_text(expectations_file.updated(path.read_text(), findings.expected, update))
        assert examined(some_runs, expectations.read(path)).judgement.as_expected
