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
from triton_matrix.config import releases
from triton_matrix.reports import advice_text, expectations_file, exports, markdown, pins, summary
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import merge
from triton_matrix_probe.contract.records import End, Result

quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)

KNOWN = releases.load()
TRITONS = ["3.1.0", "3.2.0", "3.3.0", "3.3.1"]
TESTS = [f"test_ops.py::test_{name}" for name in "abc"]
KERNELS = {"good": kernel(), "bad": kernel("crash", "Assertion `a' failed", config={"num_warps": 8})}
GOOD = Result("", "pass", launches=1, kernels=("good",))
OUTCOMES = [
    *[GOOD] * 8,
    Result("", "pass"),
    replace(GOOD, flaky=True),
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
    return (
        out.getvalue(),
        markdown.render(summary.blocks(findings)),
        pins.fields(advice.advise(findings), findings, KNOWN),
    )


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

    for gpu, fields in pins.fields(given_advice, findings, KNOWN)["gpus"].items():
        for pair in fields["use"]:
            assert not failed(gpu, pair["triton"], pair["torch"])

    text = pins.constraints(given_advice, findings, KNOWN)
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


@settings(quick, max_examples=300)
@given(st.lists(runs(), min_size=2, max_size=8))
def test_no_version_is_preferred_to_one_that_passes_the_same_tests_and_more(some_runs):
    # One run for each Triton and GPU, so that what each passes can be read from the stored run itself.
    stored = {
        (run.cell.triton, run.cell.gpu): replace(run, cell=cell(run.cell.triton, run.cell.gpu)) for run in some_runs
    }
    given_advice = advice.advise(examined(list(stored.values())))

    def passes(triton, gpus):
        results = [(gpu, result) for gpu in gpus for result in stored[triton, gpu].results]
        steady = {(gpu, each.test): each for gpu, each in results if each.status == "pass" and not each.flaky}
        return {key for key, result in steady.items() if result.launches}, set(steady)

    choices = [([each.gpu], each.best.about.triton) for each in given_advice.gpus if each.best]
    if pin := given_advice.pin:
        choices.append((pin.gpus, pin.options[0].about.triton))
    for gpus, chosen in choices:
        with_kernels, every = passes(chosen, gpus)
        for other in (triton for triton in TRITONS if all((triton, gpu) in stored for gpu in gpus)):
            assert not (passes(other, gpus)[0] > with_kernels and passes(other, gpus)[1] >= every), (gpus, other)


@settings(quick, max_examples=100)
@given(st.lists(runs(), min_size=1, max_size=6), st.sampled_from(TRITONS), st.integers(0, len(TESTS) - 1))
def test_an_abandoned_run_for_another_gpu_changes_no_pin(some_runs, triton, done):
    abandoned = Run(
        Path("t4.jsonl"), cell(triton, "t4"), TESTS, KERNELS, [replace(GOOD, test=test) for test in TESTS[:done]]
    )
    texts = []
    for findings in (examined(some_runs), examined([*some_runs, abandoned])):
        given_advice = advice.advise(findings)
        lines = pins.constraints(given_advice, findings, KNOWN).splitlines()
        faq = markdown.render(advice_text.blocks(given_advice, findings, KNOWN))
        texts.append(([line for line in lines if not line.startswith("#")], faq.count("No version")))
    assert texts[0] == texts[1]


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
