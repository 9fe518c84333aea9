"""The HTML report in a real browser."""

import re

import pytest
from selenium.webdriver import Keys
from stored_runs import MMA_TEXT, cell, crashed, failed, kernel, passed, write
from visiting import page_of

A, B = "test_ops.py::test_a", "test_ops.py::test_b"
AWKWARD = "x.py::</script><script>document.title='broken'</script><img src=x> <!-- `|` &lt;"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    small, large = kernel(shared_bytes=16384), kernel("dropped", config={"num_warps": 32}, shared_bytes=300_000)
    awkward = kernel("compile", AWKWARD, name=AWKWARD, file=AWKWARD, config={AWKWARD: AWKWARD}, shared_bytes=0)
    write(folder, cell("3.1.0"), crashed(A), passed(B, small), passed(AWKWARD))
    write(
        folder,
        cell("3.2.0"),
        passed(A),
        passed(B, small, large),
        failed(AWKWARD, "compile", AWKWARD, awkward, log=AWKWARD, location=AWKWARD, warnings=[AWKWARD]),
    )
    write(folder, cell("3.2.0", "a100", "hardware"), passed(A), passed(B, small))
    return page_of(folder, 1)


def test_the_page_loads_nothing_from_elsewhere(page):
    assert "</html>" in page.read_text()
    assert not re.search(r"<link|<img|<iframe|<script[^>]* src|url\(|@import", page.read_text())


def test_from_an_entry_to_its_cause_test_and_configs_by_keyboard(visitor):
    visitor.open("")
    stops_before = len(visitor.texts("header a, header select, #shortcuts a"))
    visitor.press(*[Keys.TAB] * (stops_before + 1), Keys.ARROW_DOWN, Keys.ARROW_UP, Keys.ENTER)
    visitor.sees("article h3 code", [MMA_TEXT])
    visitor.press("/", "TEST_A")
    visitor.sees("#tests > details > summary code", [A])
    visitor.sees("#tests td:first-child", ["crash"] * 4 + ["compiled"] * 4)

    visitor.open(visitor.browser.current_url)
    visitor.sees("#tests > details > summary code", [A])
    assert visitor.find("[name=gpu]").get_attribute("value") == "h100"


def test_evidence_differs_in_words_and_outline(visitor):
    visitor.open("")
    entries = [visitor.find(f"[data-triton='3.2.0'][data-gpu={gpu}]") for gpu in ("a100", "h100")]
    assert [entry.text.split()[-1] for entry in entries] == ["hardware", "compiled"]
    assert [entry.value_of_css_property("border-top-style") for entry in entries] == ["solid", "dashed"]


def test_awkward_text_stays_text(visitor):
    visitor.open("status=fail&triton=3.2.0")
    for selector in ("#tests > details > summary code", "#tests .body summary code", "#tests pre", "article h3 code"):
        visitor.sees(selector, [AWKWARD])
    assert visitor.texts(".location code, .warning code") == [AWKWARD] * 2
    visitor.click("[data-tab=memory]")
    assert AWKWARD in visitor.texts("#nearest code")
    visitor.click("[data-tab=audit]")
    assert visitor.texts("a.test")[0] == AWKWARD
    visitor.click("[data-upgrade] a.test")
    visitor.sees("#tests pre", [AWKWARD])
    assert not visitor.browser.find_elements("css selector", "img")


def test_the_audit_the_advice_and_the_chart(visitor):
    visitor.open("view=audit")
    assert visitor.texts("h2")[:3] == ["From 3.1.0 to 3.2.0", "Regressed", "Fixed"]
    visitor.find("[data-tab=advice]").click()
    questions = ["Which Triton version should I install?", "Which other versions can I use?"]
    visitor.sees("h2", [*questions, "What does this error mean?", "What was tested?"])
    visitor.open("view=memory&kernel=matmul")
    visitor.sees("figcaption", ["a100 KiB; limit 163", "h100 KiB; limit 227"])
    assert visitor.texts("svg .over") == ["3.2.0: 300,000 bytes in matmul"]


def test_the_page_follows_the_systems_theme_unless_told_otherwise(visitor):
    def is_dark():
        return int(re.findall(r"\d+", visitor.find("body").value_of_css_property("background-color"))[0]) < 100

    visitor.open("")
    assert not is_dark()
    media = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    visitor.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    assert is_dark()
    visitor.find("#theme").send_keys("light")
    assert not is_dark()
