"""Results merge only if the code outside the project was the same, wherever it lay."""

import shutil
from pathlib import Path

import pytest

from triton_matrix.config.errors import UsageError
from triton_matrix.plan.cells import Environment, EnvironmentSpec, Plan
from triton_matrix.results import merging
from triton_matrix.results.writing import ResultsFolder
from triton_matrix.selection.libraries import Libraries
from triton_matrix_probe.contract.records import Cell

SITE = "env/site-packages"
FILES = {
    "project/test_it.py": "import sys; sys.path.append('../beside')\nimport loose, editable, linked, kernels, near",
    "project/conftest.py": "import numpy",
    "path/loose.py": "import helper",
    "path/helper.py": "",
    "path/by_computed_name.py": "import triton",
    "path/unrelated.py": "",
    "beside/near.py": "",
    "checkout/pyproject.toml": "",
    "checkout/src/editable/configs.json": "",
    "elsewhere/linked/__init__.py": "",
    f"{SITE}/linked.pth": "../../elsewhere",
    f"{SITE}/kernels/__init__.py": "import triton",
    f"{SITE}/kernels-1.0.dist-info/RECORD": "kernels/__init__.py,hash,1",
    f"{SITE}/numpy/__init__.py": "",
    f"{SITE}/numpy-1.0.dist-info/RECORD": "numpy/__init__.py,hash,1",
}


@pytest.fixture
def machines(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "one" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "one" / name).write_text(text)
    return tmp_path / "one", shutil.copytree(tmp_path / "one", tmp_path / "other")


def record(top, out, gpu, torch="2.10.0"):
    plan = Plan(
        root=top / "project", paths=(), pytest_args=(), requirements=(), cells=(), out=out, cache=top / "c", jobs=1
    )
    environment = Environment(
        **dict.fromkeys(["python_version", "triton_distribution", "triton_build", "fingerprint"], ""),
        python=Path("python"),
        triton="3.6.0",
        torch=torch,
        import_path=(str(top / SITE), str(top / "checkout")),
    )
    spec = EnvironmentSpec(name="", triton="", torch="")
    libraries = Libraries(plan).digests(spec, environment, str(top / "path"))
    ResultsFolder(out, None).open(Cell("3.6.0", torch, gpu, "compiled", libraries=libraries))
    return out


def upgrade(top, name):
    (top / SITE / f"{name}-1.0.dist-info").rename(top / SITE / f"{name}-2.0.dist-info")
    (top / SITE / name / "new.py").touch()


@pytest.mark.parametrize(
    "edited",
    [name for name in FILES if name.endswith((".py", ".json")) and "project" not in name and "unrel" not in name],
)
def test_an_edit_refuses_the_merge_and_sets_old_results_aside(machines, edited):
    one, other = machines
    (other / edited).write_text(FILES[edited] + "\n# edited")
    places = [record(one, one / "out", "a100"), record(other, other / "out", "h100")]
    with pytest.raises(UsageError, match="different versions of the library"):
        merging.load(places)
    assert "versions of the library" in merging.load(places, any_suite=True).notes[0]
    assert merging.load([record(other, one / "out", "h100")]).gpus == ["h100"]


def test_equal_code_merges_whatever_else_differs(machines):
    one, other = machines
    (other / "path/unrelated.py").write_text("# edited")
    upgrade(other, "numpy")
    ResultsFolder(one / "old", None).open(Cell("3.6.0", "2.10.0", "t4", "compiled"))
    places = [one / "old", record(one, one / "out", "a100"), record(other, other / "out", "h100")]
    assert len(merging.load(places).cells) == 3


def test_another_release_of_a_kernel_library_merges_only_if_it_goes_with_another_torch(machines):
    one, other = machines
    upgrade(other, "kernels")
    first = record(one, one / "out", "a100")
    assert len(merging.load([first, record(other, other / "new", "h100", torch="2.11.0")]).cells) == 2
    with pytest.raises(UsageError, match="library kernels"):
        merging.load([first, record(other, other / "same", "h100")])
