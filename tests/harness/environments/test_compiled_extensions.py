"""A project that compiles an extension against torch, into its own tree."""

import shutil
from dataclasses import replace

import pytest
from tiny_index import evaluate

from triton_matrix.config import releases
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import building, storage
from triton_matrix.plan import choosing
from triton_matrix.plan.cells import Project

SETUP = """
import setuptools, torch
extension = setuptools.Extension("fast", ["fast.c"], define_macros=[("TORCH", torch.__version__.split(".")[1])])
setuptools.setup(name="kernels", version="1", py_modules=[], ext_modules=[extension])
"""
ASK = "import ctypes, importlib.util; print(ctypes.CDLL(importlib.util.find_spec('fast').origin).answer())"


@pytest.fixture
def prepare(indexes, cache, tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (root / "fast.c").write_text("int answer(void) { return TORCH; }")
    (root / "setup.py").write_text(SETUP)
    tiny = {"url": indexes.url("pypi"), "packages": ["triton", "numpy", "pytest", "torch"]}
    known = releases.load(indexes={"tiny": tiny})

    def prepared(triton, torch):
        [spec] = choosing.choose([triton], [torch], known)
        return building.prepare(replace(spec, project=Project(root=root)), cache)

    return prepared


def end_the_run(cache):
    for place in [place for place in storage._held if place.is_relative_to(cache)]:
        storage._held.pop(place).close()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_no_environment_gets_an_extension_of_another_torch_or_of_older_sources(prepare, cache, tmp_path):
    prepare("3.2", "2.6.0")
    [binary] = tmp_path.glob("project/*.so")
    built = binary.stat().st_mtime_ns
    assert evaluate(prepare("3.1", "2.6.0"), ASK) == "6"
    assert binary.stat().st_mtime_ns == built
    with pytest.raises(NotRunError, match=r"in use as built for torch 2\.6\.0"):
        prepare("3.6", "2.10.0")

    end_the_run(cache)
    assert evaluate(prepare("3.6", "2.10.0"), ASK) == "10"
    end_the_run(cache)
    assert evaluate(prepare("3.2", "2.6.0"), ASK) == "6"
    end_the_run(cache)
    (tmp_path / "project" / "fast.c").write_text("int answer(void) { return -TORCH; }")
    assert evaluate(prepare("3.2", "2.6.0"), ASK) == "-6"


def test_sources_that_installing_does_not_compile_hold_no_torch_back(prepare, tmp_path):
    (tmp_path / "project" / "setup.py").write_text("import setuptools; setuptools.setup(name='k', py_modules=[])")
    assert [prepare("3.2", torch).torch for torch in ("2.6.0", "2.10.0")] == ["2.6.0", "2.10.0"]
