"""`--python`, on environments put together in the ways that people do."""

import json
import subprocess
import sys
import venv
import zipfile
from dataclasses import replace

import pytest
from tiny_index import write_wheel

from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import building, storage
from triton_matrix.plan import choosing
from triton_matrix.plan.cells import Project


def unpack(target, name, version, **contents):
    wheel = write_wheel(target, name, version, **contents)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(target)
    wheel.unlink()


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "env", symlinks=True)
    site = storage.site_packages(tmp_path / "env")
    unpack(site, "torch", "2.6.0+rocm6.2.4", requires=["pytorch-triton-rocm==3.2.0"])
    unpack(site, "pytorch-triton-rocm", "3.2.0", module="triton")
    unpack(site, "pytest", "9.0.0")
    return site


@pytest.fixture
def borrow(site, tmp_path, cache):
    (tmp_path / "project").mkdir()
    spec = replace(choosing.existing(str(tmp_path / "env")), project=Project(root=tmp_path / "project"))
    return lambda **fields: building.prepare(replace(spec, **fields), cache)


def test_it_is_described_and_left_untouched(borrow, tmp_path, monkeypatch):
    def listing():
        return {path: path.lstat().st_mtime_ns for path in (tmp_path / "env").rglob("*")}

    before = listing()
    (tmp_path / "project" / "pyproject.toml").write_text('project.dependencies = ["triton>=3.1"]')
    monkeypatch.setitem(sys.modules, "uv", None)
    found = borrow()
    assert (found.triton_distribution, found.triton, found.torch) == ("pytorch-triton-rocm", "3.2.0", "2.6.0+rocm6.2.4")
    assert (found.borrowed, found.off_pin, found.declared_triton) == (True, False, "triton>=3.1")
    assert listing() == before
    monkeypatch.setattr(subprocess, "Popen", None)
    assert borrow() == found


@pytest.mark.parametrize("through", ["PYTHONPATH", ".pth"])
def test_the_triton_that_imports_is_the_one_described(borrow, site, tmp_path, monkeypatch, through):
    borrow()
    unpack(tmp_path / "elsewhere", "triton", "3.4.0")
    if through == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    else:
        (site / "first.pth").write_text(f"import sys; sys.path.insert(0, {str(tmp_path / 'elsewhere')!r})")
    found = borrow()
    assert (found.triton_distribution, found.triton, found.off_pin) == ("triton", "3.4.0", True)


def test_a_distribution_that_was_overwritten_is_not_believed(borrow, site):
    unpack(site, "triton", "3.4.0")
    found = borrow()
    assert (found.triton_distribution, found.triton) == ("triton", "3.4.0")


def test_a_source_build_is_followed_into_its_linked_back_ends(borrow, site, tmp_path, monkeypatch):
    source = tmp_path / "checkout"
    (source / "python" / "triton").mkdir(parents=True)
    (source / "python" / "triton" / "__init__.py").write_text("__version__ = '3.9.0'")
    (source / "nvidia").mkdir()
    (source / "python" / "triton" / "nvidia").symlink_to(source / "nvidia")
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    unpack(site, "triton", "3.9.0+git1", module="finder", files={"triton-3.9.0+git1.dist-info/direct_url.json": origin})
    monkeypatch.setenv("PYTHONPATH", str(source / "python"))
    before = borrow()
    assert before.triton == "3.9.0+git1"
    (source / "nvidia" / "ptxas").write_text("newer")
    assert borrow().triton_build != before.triton_build


def test_a_package_from_conda_is_known_without_a_list_of_its_files(borrow, site):
    (site / "pytorch_triton_rocm-3.2.0.dist-info" / "RECORD").unlink()
    assert borrow().triton_distribution == "pytorch-triton-rocm"


def test_the_fingerprint_follows_what_is_installed_and_not_the_project(borrow, site, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:.")
    first = borrow().fingerprint
    (tmp_path / "project" / "kernels.py").touch()
    assert borrow().fingerprint == first
    unpack(site, "einops", "0.8", files={"einops/deep/layers.py": ""})
    second = borrow().fingerprint
    (site / "einops" / "deep" / "layers.py").write_text("edited = True")
    assert len({first, second, borrow().fingerprint}) == 3


def test_what_is_missing_is_named(borrow, site):
    assert borrow(requirements=("PyTest>=8",)).borrowed
    with pytest.raises(NotRunError, match="lacks einops, and --python installs nothing"):
        borrow(requirements=("einops",))
    (site / "triton" / "__init__.py").unlink()
    with pytest.raises(NotRunError, match=r"triton does not import: .*No module named 'triton'"):
        borrow()


@pytest.mark.parametrize(
    ("version", "index"),
    [("2.6.0+cu126", "https://download.pytorch.org/whl/cu126"), ("2.6.0", ""), ("2.7.0.dev20250101+cu126", "")],
)
def test_a_torch_that_is_not_pypis_is_traced_to_its_index(borrow, tmp_path, monkeypatch, version, index):
    unpack(tmp_path / "front", "torch", version, source="__version__ = '2.6.0+cu126'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "front"))
    assert borrow().torch_index == index


def test_projects_share_an_inspection_unless_they_import_from_their_own_folders(borrow, tmp_path, monkeypatch):
    other = Project(root=tmp_path / "other")
    unpack(other.root / "vendored", "triton", "3.4.0")
    with monkeypatch.context() as patch:
        first = borrow()
        patch.setattr(subprocess, "Popen", None)
        assert borrow(project=other) == first
    monkeypatch.setenv("PYTHONPATH", "vendored")
    assert (borrow().triton, borrow(project=other).triton) == ("3.2.0", "3.4.0")
