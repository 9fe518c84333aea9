"""How the page shows each kind of result."""

import pytest
from stored_runs import cell, failed, kernel, passed, undecided, write
from visiting import ROWS, page_of

from triton_matrix_probe.contract.records import Result

STEADY, FLAKY, LOST, UNSURE, IDLE, WRONG, ILLOGICAL = (
    f"test_ops.py::test_{name}" for name in ("steady", "flaky", "lost", "unsure", "idle", "wrong", "illogical")
)
WARNING = "FutureWarning: the default of enable_fp_fusion will change"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    write(
        folder,
        cell(gpu="a100"),
        passed(STEADY, warnings=[WARNING]),
        passed(FLAKY, flaky=True),
        passed(IDLE, launches=0),
    )
    write(folder, cell(gpu="rtx4090"), passed(STEADY), owed=[LOST], end=False)
    unsure = Result(UNSURE, "inconclusive", message="a branch needs a computed value", location="ops/sort.py:41")
    write(folder, cell(gpu="b200"), passed(STEADY), unsure)
    write(folder, cell(), passed(WRONG, kernel()), passed(ILLOGICAL))
    write(folder, cell(gpu="cpu"), passed(WRONG), failed(ILLOGICAL))
    write(folder, cell(evidence="hardware"), failed(WRONG, "mismatch", "3 of 8 differ", kernel()), failed(ILLOGICAL))
    return page_of(folder, 1)


def follow(visitor, status, test, badges):
    """Goes from the top of the page to the one result of that kind."""
    visitor.open("")
    visitor.click(f"#shortcuts [href='#status={status}']")
    visitor.sees(f"{ROWS} code", [test])
    assert visitor.texts(f"{ROWS} .badge") == badges
    assert visitor.has_in_sight("#tests .body")


def square(visitor, gpu):
    return " ".join(visitor.texts(f".entry[data-gpu={gpu}]")[0].split())


def test_a_flaky_pass(visitor):
    follow(visitor, "flaky", FLAKY, ["pass", "flaky"])
    assert "1 flaky" in square(visitor, "a100")
    assert visitor.texts("#no-cause") == ["No failure here."]


def test_a_test_that_was_not_run(visitor):
    follow(visitor, "not-run", LOST, ["not-run"])
    assert visitor.texts(".message") == ["the run was interrupted"]
    assert square(visitor, "rtx4090").startswith("? incomplete")


def test_an_inconclusive_test_has_its_reason_and_line(visitor):
    follow(visitor, "inconclusive", UNSURE, ["inconclusive"])
    assert visitor.texts(".message, .location") == ["a branch needs a computed value", "At ops/sort.py:41"]
    assert "1 inconclusive" in square(visitor, "b200")


def test_a_pass_with_a_warning_and_one_without_a_kernel(visitor):
    follow(visitor, "warned", STEADY, ["pass", "with warnings"])
    assert visitor.texts(".warning code") == [WARNING]
    follow(visitor, "no-launch", IDLE, ["pass", "no kernel launched"])


def test_a_failure_on_hardware_alone_is_one_that_no_other_tier_shows(visitor):
    follow(visitor, "hardware-only", WRONG, ["fail", "on hardware alone"])
    visitor.sees("#tests td:first-child", ["compiled; test failed"])
    assert visitor.texts("article .here .badge") == ["1 on hardware alone"]
    assert "1 on hardware alone" in square(visitor, "h100")
    follow(visitor, "disagree", ILLOGICAL, ["fail", "tiers disagree"])


def test_a_test_named_at_the_foot_leads_to_its_result(visitor):
    visitor.open("")
    visitor.click("[data-view=results] > ul a[href*=test_wrong]")
    assert visitor.texts(".message") == ["3 of 8 differ"]
    assert visitor.has_in_sight(".message")


def test_a_log_that_is_not_valid_text(visitor, tmp_path):
    write(tmp_path, cell(), failed(WRONG, "error", "bad byte \udcff", log="before \udcff after"))
    visitor.open(page_of(tmp_path, 1).as_uri() + "#search=after")
    assert visitor.texts("#test-count") == ["1 result"]
    assert visitor.has_in_sight("#tests pre")


def test_a_clean_run(visitor, tmp_path):
    write(tmp_path, cell(), passed(STEADY, kernel(shared_bytes=1024)))
    visitor.open(page_of(tmp_path, 0).as_uri())
    assert visitor.texts(".conclusion")[0].startswith("As expected: no failures")
    assert visitor.texts("#shortcuts a, article, #no-cause") == ["No failure here."]
    assert visitor.texts(f"{ROWS} .badge") == ["pass"]
    visitor.click("[data-tab=audit]")
    assert visitor.texts("main p") == ["An audit needs verdicts from two Triton versions."]


def test_a_run_that_never_started(visitor, tmp_path):
    write(tmp_path, cell(), undecided("(suite)", "not-run", "no wheel for this Python"))
    visitor.open(page_of(tmp_path, 3).as_uri())
    assert visitor.texts(".conclusion")[0].startswith("Incomplete")
    assert visitor.texts(".message") == ["no wheel for this Python"]
    visitor.click("[data-tab=memory]")
    assert visitor.texts("#nearest") == ["No kernel was compiled for a GPU."]
