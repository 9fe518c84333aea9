"""Uses the HTML report as a reader would, in a real browser."""

import contextlib

from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from triton_matrix.cli import main

DESKTOP, PHONE = (1300, 800), (390, 800)
ROWS = "#tests > details > summary"


def page_of(folder, exit_code):
    path = folder / "report.html"
    with contextlib.chdir(folder), path.open("w") as file, contextlib.redirect_stdout(file):
        assert main.main(["report", str(folder), "--format", "html"]) == exit_code
    return path


class Visitor:
    def __init__(self, browser, page):
        self.browser, self.page = browser, page
        self.resize(*DESKTOP)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def open(self, address):
        self.browser.get("about:blank")
        self.browser.get(address if "://" in address else f"{self.page.as_uri()}#{address}")
        self.wait_for_drawing()

    def wait_for_drawing(self):
        self.browser.execute_async_script("requestAnimationFrame(() => steps.then(arguments[0]))")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()
        self.wait_for_drawing()

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)
        self.wait_for_drawing()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        self.wait_for_drawing()

    def back(self):
        self.browser.back()
        self.wait_for_drawing()

    def value(self, selector):
        return self.find(selector).get_property("value")

    def texts(self, selector):
        shown = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return self.browser.execute_script(f"return {shown}.map((node) => node.textContent)", selector)

    def sees(self, selector, texts):
        WebDriverWait(self.browser, 20, 0.05).until(lambda _: self.texts(selector) == texts, selector)

    def has_in_sight(self, selector):
        """Whether the first of them that is shown starts on the screen, with nothing over it."""
        script = """
            const node = [...document.querySelectorAll(arguments[0])].find((each) => each.checkVisibility());
            const { left, top } = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(left + 8, top + 8));
        """
        return self.browser.execute_script(script, selector)

    @property
    def place(self):
        return self.browser.execute_script("return scrollY")

    def scroll_to(self, place):
        self.browser.execute_script("scrollTo(0, arguments[0])", place)
        assert self.place == place
