import pytest

from triton_matrix.analysis import coverage
from triton_matrix.results import merging

LIBRARY = """
import torch, triton, triton.language as tl

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def in_a_dead_branch(a):
    return a

@triton.jit
def total(pointer, NEVER: tl.constexpr):
    values = tl.load(pointer + tl.arange(0, 16))
    if NEVER:
        values = in_a_dead_branch(values)
    tl.store(pointer, tl.reduce(values, 0, add))

def run():
    total[(1,)](torch.ones(16, device="cuda"), False)
"""
UNIMPORTED = "import triton\n@triton.jit\ndef unimported(): pass\n"


def seen(project):
    found = coverage.of(merging.load([project.out]).cells)
    return [sorted(function.name for function in functions) for functions in (found.compiled, found.defined)]


@pytest.mark.parametrize(("folder", "on"), [("lib", "virtual"), ("../lib", "interpreter")])
def test_a_run_counts_the_librarys_kernels_and_the_helpers_that_were_compiled_in(new_project, folder, on):
    project = new_project()
    for name, text in {"__init__.py": "", "sums.py": LIBRARY, "other.py": UNIMPORTED}.items():
        project.write(f"{folder}/{name}", text)
    project.write("test_it.py", UNIMPORTED + "from lib import sums\ndef test_it(): sums.run()\ndef test_idle(): pass")
    project.run("--fail-under", "51", on=on, PYTHONPATH=str((project.root / folder).resolve().parent))
    assert seen(project) == [["add", "total"], ["add", "in_a_dead_branch", "total", "unimported"]]
    assert project.code == 1 and "1 test passed without launching a kernel" in project.printed
    assert project.cell().about.torch_compile == ""


def test_an_environment_off_torchs_pin_tries_torch_compile_once(new_project):
    project = new_project("3.9.0", shares_inspections=False).copy()
    project.write("lib.py", LIBRARY)
    project.write("test_it.py", "import lib\ndef test_it(): lib.run()")
    assert list(project.run(gpu="a100,h100")) == ["test_it"]
    assert [project.cell(gpu).about.torch_compile for gpu in ("a100", "h100")] == ["ok", "ok"]
    [memo] = project.cache.glob("inspected/torch-compile-*")
    memo.write_text("remembered")
    project.run()
    assert project.cell().about.torch_compile == "remembered"


def test_a_triton_that_inductor_cannot_use_is_found_out(new_project, tmp_path):
    project = new_project("3.9.0")
    project.write("lib.py", LIBRARY)
    project.write("test_it.py", "import lib\ndef test_it(): lib.run()")
    # Every kernel that Inductor generates has this decorator, so the project's own are spared.
    plugin = "from torch._inductor.runtime import triton_heuristics\n"
    plugin += "def pointwise(*args, **kwargs): raise TypeError('another Triton')\n"
    (tmp_path / "breaks_inductor.py").write_text(plugin + "triton_heuristics.pointwise = pointwise\n")
    results = project.run(PYTHONPATH=str(tmp_path), PYTEST_PLUGINS="breaks_inductor")
    assert results["test_it"].status == "pass"
    assert "another Triton" in project.cell().about.torch_compile
