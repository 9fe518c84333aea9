"""Finding things in a page that is much taller than the screen, and not losing them."""

import pytest
from selenium.webdriver import Keys
from stored_runs import cell, failed, kernel, passed, write
from visiting import DESKTOP, PHONE, ROWS, page_of

VERSIONS = [f"3.{minor}.0" for minor in range(10)]
LIMITS = {"rtx4090": 101_376, "h100": 232_448, "mi300x": 65_536}
TILES = "tests/ops/test_tiles.py::test_large_tiles[bfloat16-256]"
OLD = [f"tests/ops/test_scan.py::test_scan[{size}]" for size in range(20)]
SEARCH = "[name=search]"


def too_large(gpu):
    return f"out of resource: shared memory, Required: 262144, Hardware limit: {LIMITS[gpu]}"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One test fails everywhere. 3.9.0 fixes twenty more, each of a cause of its own."""
    folder = tmp_path_factory.mktemp("navigation")
    for triton in VERSIONS:
        for gpu in LIMITS:
            tiles = kernel("resources", too_large(gpu), "tiled", {"BLOCK": 256}, shared_bytes=262_144)
            scans = [kernel(name="prefix_sum", config={"BLOCK": size}, shared_bytes=size * 1000) for size in (16, 64)]
            old = [passed(test, *scans) for test in OLD]
            if (triton, gpu) == ("3.8.0", "h100"):
                old = [failed(test, "error", f"no {'x' * number}", log=test) for number, test in enumerate(OLD)]
            if (triton, gpu) == ("3.8.0", "mi300x"):
                old = [failed(test, "error", "no scan here", log=test) for test in OLD]
            log = f"the log of {triton} on {gpu}"
            write(folder, cell(triton, gpu), failed(TILES, "resources", too_large(gpu), tiles, log=log), *old)
    return page_of(folder, 1)


@pytest.mark.parametrize("screen", [DESKTOP, PHONE])
def test_an_open_rows_address_brings_its_log_into_sight(visitor, screen):
    visitor.resize(*screen)
    visitor.open("")
    visitor.click("#more")
    visitor.click("#tests > details:nth-child(69) > summary")
    visitor.sees("#tests pre", ["the log of 3.9.0 on h100"])
    visitor.open(visitor.browser.current_url.replace("rows=100&", ""))
    assert visitor.texts("#tests pre") == ["the log of 3.9.0 on h100"]
    assert visitor.has_in_sight("#tests pre")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE])
def test_a_square_brings_its_causes_into_sight_in_its_own_words(visitor, screen):
    visitor.resize(*screen)
    for gpu in ("rtx4090", "mi300x"):
        visitor.open("")
        visitor.click(f"[data-triton='3.0.0'][data-gpu={gpu}]")
        assert visitor.texts("article h3 code") == [too_large(gpu)]
        assert visitor.has_in_sight("article h3")


@pytest.mark.parametrize(
    ("phrase", "count"),
    [
        ("Hardware limit: 65536", "10 results"),
        ("hardware   LIMIT: 65536", "10 results"),
        ("prefix_sum", "560 results"),
        (f" {TILES} ", "30 results"),
        ("log of 3.2.0 on h100", "1 result"),
        (".*", "0 results"),
    ],
)
def test_search(visitor, phrase, count):
    visitor.open("")
    visitor.press("/", phrase)
    visitor.sees("#test-count", [count])
    assert visitor.value(SEARCH) == phrase


def test_shared_memory_names_configs_nearest_to_the_limit_first(visitor):
    visitor.open("view=memory&triton=3.0.0")
    rows = [visitor.texts(f"#nearest tbody tr:nth-child({number}) td") for number in (1, 2, 3)]
    assert [[*row[:3], *row[4:]] for row in rows] == [
        ["prefix_sum", "BLOCK=64", "mi300x", "64,000", "65,536", "98%"],
        ["tiled", "BLOCK=256", "h100", "262,144", "232,448", "113%, over"],
        ["prefix_sum", "BLOCK=64", "rtx4090", "64,000", "101,376", "63%"],
    ]
    visitor.choose("[name=fit]", "over the limit")
    assert visitor.texts("#nearest td:last-child") == ["113%, over", "259%, over", "400%, over"]
    visitor.click("#nearest a")
    assert visitor.texts(f"{ROWS} code") == [TILES] * len(VERSIONS)


def test_the_audit_links_every_fixed_test_to_its_old_failure(visitor):
    visitor.open("view=audit")
    assert sorted(visitor.texts("a.test")) == sorted([*OLD, *OLD, TILES])
    assert visitor.texts("button") == []
    visitor.click("[data-upgrade]:not([hidden]) span > a.test:last-child")
    assert visitor.texts("#tests > [open] > summary .quiet") == ["3.8.0 mi300x compiled"]
    assert visitor.has_in_sight("#tests pre")


def test_a_causes_other_tests_unfold(visitor):
    visitor.open("search=no+scan+here")
    visitor.click("article:not([hidden]) button")
    assert sorted(visitor.texts("article a.test")) == sorted(OLD)


def test_back_undoes_a_whole_search_and_returns_to_the_place(visitor):
    visitor.open("")
    visitor.scroll_to(200)
    visitor.click("[data-triton='3.5.0'][data-gpu=h100]")
    visitor.press("/", "tiles")
    visitor.sees("#test-count", ["1 result"])
    visitor.back()
    visitor.sees("#test-count", ["21 results"])
    assert visitor.value(SEARCH) == ""
    visitor.back()
    visitor.sees("#test-count", ["630 results"])
    assert visitor.place == 200


def test_clearing_filters_keeps_the_place(visitor):
    visitor.open("gpu=h100")
    place = visitor.place
    assert place > 0
    visitor.choose("#filters [name=gpu]", "all")
    assert (visitor.place, visitor.texts("#test-count")) == (place, ["630 results"])
    visitor.press("/", "nothing has this")
    assert (visitor.place, visitor.texts("#no-test")) == (place, ["No result matches the filters."])
    visitor.click("#clear")
    assert (visitor.place, visitor.value(SEARCH), visitor.texts("#test-count")) == (place, "", ["630 results"])


def test_changing_tabs_keeps_the_filters_the_open_rows_and_the_place(visitor):
    visitor.open("gpu=h100&search=tiles")
    visitor.click(ROWS)
    visitor.sees("#tests pre", ["the log of 3.0.0 on h100"])
    place = visitor.place - 40
    visitor.scroll_to(place)
    visitor.click("[data-tab=memory]")
    assert set(visitor.texts("#nearest td:nth-child(3)")) == {"h100"}
    visitor.click("[data-tab=results]")
    assert (visitor.place, visitor.value(SEARCH), visitor.texts("#test-count")) == (place, "tiles", ["10 results"])
    assert visitor.texts("#tests pre") == ["the log of 3.0.0 on h100"]


def test_the_table_is_one_stop_for_tab_and_remembers_its_square(visitor):
    visitor.open("")
    visitor.find("#theme").send_keys(Keys.TAB)
    visitor.press(Keys.ARROW_DOWN, Keys.ARROW_RIGHT, Keys.TAB)
    assert visitor.browser.switch_to.active_element == visitor.find(SEARCH)
    visitor.find(SEARCH).send_keys(Keys.SHIFT, Keys.TAB)
    assert visitor.browser.switch_to.active_element == visitor.find("[data-triton='3.1.0'][data-gpu=h100]")


def test_a_phone_keeps_names_readable_and_versions_in_sight(visitor):
    visitor.resize(*PHONE)
    visitor.open("")
    assert visitor.find(f"{ROWS} code").size["width"] > 300
    assert visitor.browser.execute_script(
        "return arguments[0].scrollLeft = 999, arguments[0].scrollLeft", visitor.find(".scroll")
    )
    assert visitor.has_in_sight("#grid tbody th")
    for view in ("results", "audit", "advice", "memory"):
        visitor.click(f"[data-tab={view}]")
        assert visitor.find("html").get_property("scrollWidth") <= PHONE[0], view
