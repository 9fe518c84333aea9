import os
from dataclasses import replace

import pytest
from tiny_index import TinyIndexes

from triton_matrix.config import releases
from triton_matrix.environments import building
from triton_matrix.plan import choosing


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """A small PyPI, and the vendors' indexes as PyTorch lays them out. Tests add to it, so each file gets its own."""
    served = TinyIndexes(tmp_path_factory.mktemp("indexes"))
    for name, versions in {"numpy": ["1.26.4", "2.3.0", "2.4.0"], "pytest": ["9.0.0"], "setuptools": ["80.0"]}.items():
        for version in versions:
            served.add("pypi", name, version)
    for version in ("3.0.0", "3.1.0", "3.2.0", "3.6.0", "3.9.0", "3.10.0", "3.10.1", "3.11.0"):
        served.add("pypi", "triton", version)
    pins = {"2.4.1": "==3.0.0", "2.5.1": "==3.1.0", "2.6.0": "==3.2.0", "2.10.0": "==3.6.0", "2.17.0": "~=3.10.0"}
    for version, pin in {**pins, "2.18.0": "==3.12.0"}.items():
        served.add("pypi", "torch", version, requires=[f"triton{pin}"])
    served.add("pypi", "torch", "1.13.1")
    served.add("pypi", "torchvision", "0.21.0", requires=["torch==2.6.0"])
    served.add("pypi", "torchvision", "0.25.0", requires=["torch==2.10.0"])
    served.add("pypi", "demanding", "1.0", requires=["torch>=2.10", "triton>=3.6"])
    served.add("pypi", "sees", "1.0", requires=["torchvision"])
    served.add("pypi", "einops", "0.8")

    for root in ("whl", "private/whl"):
        for torch, triton, version in [
            ("2.6.0+rocm6.2.4", "pytorch-triton-rocm", "3.2.0"),
            ("2.10.0+rocm7.1", "triton-rocm", "3.6.0"),
            ("2.6.0+xpu", "pytorch-triton-xpu", "3.2.0"),
            ("2.10.0+xpu", "triton-xpu", "3.6.0"),
            ("2.12.1+xpu", "triton-xpu", "3.7.3"),  # not the Triton that the data foresees
            ("2.6.0+cu126", "triton", "3.2.0"),
            ("2.6.0+cpu", None, None),
            ("2.19.0.dev20270101+cu132", "triton", "3.13.0+git1234abc"),
            ("2.19.0.dev20270101+rocm10.0", "triton-rocm", "3.13.0+git1234abc"),
        ]:
            index = f"{root}/{'nightly/' * ('dev' in torch)}{torch.partition('+')[2]}"
            served.add(index, "torch", torch, requires=[f"{triton}=={version}", "numpy"] if triton else [])
            served.add(index, "numpy", "2.3.99")  # must never be picked
            if triton:
                served.add(index, triton, version, module="triton")
        served.add(f"{root}/rocm6.2.4", "torchvision", "0.21.0+rocm6.2.4", requires=["torch==2.6.0"])
    served.add("whl/nightly/cu132", "triton", "3.13.0+gitffff000")  # sorts last, but no torch pins it
    served.add("feed", "triton-nightly", "3.0.0.post20240716052845", module="triton", source="__version__ = '3.0.0'")
    yield served
    served.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "a cache"


@pytest.fixture
def loopback(indexes, cache, monkeypatch):
    """Sends every request to `indexes`, and every file to `cache`."""
    for name in os.environ:
        if name.startswith(("UV_", "TRITON_MATRIX_")) or name == "PYTHONPATH":
            monkeypatch.delenv(name)
    monkeypatch.setenv("TRITON_MATRIX_CACHE", str(cache))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("TRITON_MATRIX_INDEX_PYPI", indexes.url("pypi"))
    monkeypatch.setenv("TRITON_MATRIX_INDEX_PYTORCH", indexes.url("whl/{build}"))
    monkeypatch.setenv("TRITON_MATRIX_INDEX_PYTORCH_NIGHTLY", indexes.url("whl/nightly/{build}"))
    monkeypatch.setenv("TRITON_MATRIX_INDEX_TRITON_NIGHTLY", indexes.url("feed"))
    indexes.requests.clear()


@pytest.fixture
def spec(loopback):
    def one_spec(triton="3.2", torch=None, *, index_settings=None, **fields):
        known = releases.load(indexes=index_settings or {})
        [chosen] = choosing.choose([triton] if triton else [], [torch] if torch else [], known)
        # Wheels this small suit every Python, whatever the real ones do.
        return replace(chosen, **{"pythons": "", **fields})

    return one_spec


@pytest.fixture
def build(spec, cache):
    return lambda *words, **fields: building.prepare(spec(*words, **fields), cache)
