"""What this repository publishes about itself comes from its stored results, and stays in step with them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REAL_KERNELS = ["results/virtual", "--leave-out", "tests/kernels/test_canaries.py"]


def triton_matrix(*arguments):
    return subprocess.run([sys.executable, "-m", "triton_matrix", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("results", ["results/virtual", "results/h100"])
def test_every_stored_failure_has_its_reason(results):
    done = triton_matrix("report", results)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_readmes_table():
    table = triton_matrix("report", *REAL_KERNELS, "--format", "markdown").stdout.split("\n\n")[0]
    assert "| 3.9.0 |" in table
    assert table in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("how", [["FAQ.md"], ["constraints/pins.txt", "--format", "constraints"]])
def test_the_faq_and_the_pins(how):
    done = triton_matrix("advise", *REAL_KERNELS, "--check", "--write", *how)
    assert done.returncode == 0, done.stdout + done.stderr


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"(?ms)^(`{3,}).*?^\1$", "", page.read_text())  # `kernel[grid](x)` in an example is no link
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{page.name}: {file}#{anchor}"


def test_the_architecture_names_real_files_and_a_small_core():
    def lines_of(text):
        names = set(re.findall(r"`(\w+/\w+\.py)`", text))
        files = [next(ROOT.glob(f"harness/*/{name}"), None) for name in names]
        assert None not in files, [name for name, file in zip(names, files, strict=True) if file is None]
        return sum(len(file.read_text().splitlines()) for file in files)

    page = (ROOT / "docs/architecture.md").read_text()
    core = page.partition("## The core, in reading order")[2].partition("\n## ")[0]
    assert 1000 < lines_of(core) <= 5000
    assert lines_of(page) >= lines_of(core)
