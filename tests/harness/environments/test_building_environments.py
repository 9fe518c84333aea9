"""Through real uv, against indexes on loopback."""

import platform
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest
from tiny_index import evaluate, installed, write_wheel

from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import TRITON_DISTRIBUTIONS
from triton_matrix.environments import building, locking

NIGHTLY_TRITON = "3.13.0+git1234abc"


@pytest.mark.parametrize(
    ("words", "distribution", "triton", "torch", "off_pin"),
    [
        (("3.2", None), "triton", "3.2.0", "2.6.0", False),
        (("3.1", "2.10"), "triton", "3.1.0", "2.10.0", True),
        (("3.2", "2.6.0+rocm6.2.4"), "pytorch-triton-rocm", "3.2.0", "2.6.0+rocm6.2.4", False),
        (("3.6", "+rocm"), "triton-rocm", "3.6.0", "2.10.0+rocm7.1", False),
        (("3.1", "2.6.0+rocm6.2.4"), "triton", "3.1.0", "2.6.0+rocm6.2.4", True),
        (("3.2", "+xpu"), "pytorch-triton-xpu", "3.2.0", "2.6.0+xpu", False),
        (("3.6", "+xpu"), "triton-xpu", "3.6.0", "2.10.0+xpu", False),
        (("3.7", "+xpu"), "triton-xpu", "3.7.3", "2.12.1+xpu", False),
        (("3.2", "+cu126"), "triton", "3.2.0", "2.6.0+cu126", False),
        (("3.1", "2.6.0+cpu"), "triton", "3.1.0", "2.6.0+cpu", True),
        (("3.0-nightly", None), "triton-nightly", "3.0.0.post20240716052845", "2.4.1", True),
        (("nightly", None), "triton", NIGHTLY_TRITON, "2.19.0.dev20270101+cu132", False),
        (("nightly", "2.10"), "triton", NIGHTLY_TRITON, "2.10.0", True),
        ((None, "nightly+rocm"), "triton-rocm", NIGHTLY_TRITON, "2.19.0.dev20270101+rocm10.0", False),
        (("3.2", "2.19.0.dev20270101+cu132"), "triton", "3.2.0", "2.19.0.dev20270101+cu132", True),
        # Newer than the shipped data:
        (("3.10", None), "triton", "3.10.1", "2.17.0", False),
        ((None, "2.17"), "triton", "3.10.1", "2.17.0", False),
        (("latest", None), "triton", "3.11.0", "2.18.0", True),
    ],
)
def test_a_pair_is_what_was_asked_for(build, words, distribution, triton, torch, off_pin):
    environment = build(*words)
    found = installed(environment)
    assert {name: found[name] for name in TRITON_DISTRIBUTIONS if name in found} == {distribution: triton}
    assert (environment.triton_distribution, environment.triton) == (distribution, triton)
    assert (environment.torch, environment.off_pin) == (torch, off_pin)
    assert evaluate(environment, "import torch; print(torch.__version__)") == torch
    assert found["numpy"] == ("2.4.0" if triton.startswith(("3.7", "3.10", "3.11", "3.13")) else "2.3.0")


def test_reuse_needs_no_network_and_no_process(spec, cache, indexes, monkeypatch):
    first = building.prepare(spec(), cache)
    indexes.requests.clear()
    monkeypatch.setattr(subprocess, "Popen", None)
    assert building.prepare(spec(), cache) == first
    assert not indexes.requests


def test_other_requirements_are_another_environment(build):
    plain, added = build(), build(requirements=("einops", "numpy>=2.4"))
    assert "einops" not in installed(plain)
    assert installed(added).items() >= {("einops", "0.8"), ("numpy", "2.4.0")}
    assert plain.fingerprint != added.fingerprint
    assert plain.lock != added.lock
    assert plain.triton_build == added.triton_build


def test_tritons_on_one_torch_share_its_files_and_its_bytecode_but_not_their_own(build):
    one, other = (build(triton, "2.10").python.parents[1] for triton in ("3.1", "3.2"))
    for pattern, shared in [("torch/__init__.py", True), ("torch/*/*.pyc", True), ("triton/*/*.pyc", False)]:
        [[mine], [theirs]] = (venv.glob(f"lib/*/site-packages/{pattern}") for venv in (one, other))
        assert mine.samefile(theirs) == shared


def test_a_requirement_cannot_move_the_pair(build):
    found = installed(build("3.2", "2.6.0+rocm6.2.4", requirements=("demanding",)))
    assert (found["torch"], found["pytorch-triton-rocm"], found["demanding"]) == ("2.6.0+rocm6.2.4", "3.2.0", "1.0")
    assert "triton" not in found


@pytest.mark.parametrize(("torch", "vision"), [("2.6.0", "0.21.0"), ("2.6.0+rocm6.2.4", "0.21.0+rocm6.2.4")])
def test_a_companion_of_torch_matches_its_release_and_build(build, torch, vision):
    assert installed(build("3.2", torch, requirements=("sees",)))["torchvision"] == vision


def test_a_vendors_runtime_comes_from_its_index_whatever_it_is_called(build, indexes):
    vendor = "whl/rocm7.14"
    indexes.add(vendor, "torch", "2.14.1+rocm7.14", requires=["rocm[device-all]", "triton-rocm==3.8.0", "einops"])
    indexes.add(vendor, "triton-rocm", "3.8.0", module="triton")
    extra = "Metadata-Version: 2.1\nName: rocm\nVersion: 7.14\nProvides-Extra: device-all\n"
    extra += "Requires-Dist: rocm-sdk-device-gfx942; extra == 'device-all'\n"
    indexes.add(vendor, "rocm", "7.14", files={"rocm-7.14.dist-info/METADATA": extra})
    indexes.add(vendor, "rocm-sdk-device-gfx942", "7.14", requires=["unheard-of-runtime"])
    indexes.add(vendor, "unheard-of-runtime", "7.14")
    runtime = ("rocm", "rocm-sdk-device-gfx942", "unheard-of-runtime")
    for name in runtime:
        indexes.add("pypi", name, "99")
    found = installed(build("3.8", "+rocm"))
    assert [found[name] for name in (*runtime, "einops")] == ["7.14", "7.14", "7.14", "0.8"]
    assert not [path for path in indexes.requests if path.startswith(tuple(f"/pypi/{name}/" for name in runtime))]


@pytest.mark.parametrize("variable", ["TRITON_MATRIX_INDEX_PYPI", "UV_DEFAULT_INDEX", "UV_INDEX_URL"])
def test_a_mirror_that_lacks_part_of_rocm_is_not_completed_from_pypi(build, indexes, monkeypatch, variable):
    monkeypatch.setenv(variable, indexes.url("pypi"))
    indexes.add("whl/rocm7.2", "torch", "2.14.1+rocm7.2", requires=["rocm-sdk-device-gfx950"])
    indexes.add("whl/rocm7.2", "triton-rocm", "3.8.0", module="triton")
    indexes.add("pypi", "rocm-sdk-device-gfx950", "99")
    with pytest.raises(NotRunError, match="rocm-sdk-device-gfx950"):
        build("3.8", "+rocm7.2")
    assert not [path for path in indexes.requests if path.startswith("/pypi/rocm")]


def test_the_part_of_rocm_that_another_package_needs_comes_from_its_index_too(build, indexes):
    indexes.add("pypi", "profiles", "1.0", requires=["rocm-profiler"])
    indexes.add("pypi", "rocm-profiler", "99")
    indexes.add("whl/rocm7.1", "rocm-profiler", "7.1")
    assert installed(build("3.6", "2.10.0+rocm7.1", requirements=("profiles",)))["rocm-profiler"] == "7.1"


def test_on_aarch64_an_old_torch_is_found_under_its_plain_version(spec, indexes, cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(platform, "machine", lambda: "aarch64")
        wanted = spec("3.6", "2.5.1")
    indexes.add("whl/cu124", "torch", "2.5.1", source="__version__ = '2.5.1+cu124'")
    assert building.prepare(wanted, cache).torch == "2.5.1+cu124"


def test_a_torch_that_turns_out_to_have_no_cuda_is_refused(build, indexes):
    indexes.add("pypi", "torch", "2.5.0", source="__version__ = '2.5.0+cpu'")
    with pytest.raises(NotRunError, match="has no CUDA on this machine"):
        build("3.1", "2.5.0")


def test_an_extra_index_serves_only_its_packages(build, indexes):
    indexes.add("ours", "in-house", "1.0", requires=["einops"])
    indexes.add("ours", "einops", "99")
    indexes.add("pypi", "in-house", "99")
    settings = {"ours": {"url": indexes.url("ours"), "packages": ["In_House"]}}
    found = installed(build(index_settings=settings, requirements=("in-house",)))
    assert (found["in-house"], found["einops"]) == ("1.0", "0.8")


def test_a_wheel_is_installed_by_path_and_again_when_it_is_rebuilt(build, tmp_path):
    builds = set()
    for patch in ("first", "second"):
        wheel = write_wheel(tmp_path / "my dist", "triton", "3.6.0+git1", files={"triton/patch.py": f"x = {patch!r}"})
        environment = build(str(wheel))
        assert evaluate(environment, "from triton.patch import x; print(x)") == patch
        assert (environment.triton, environment.torch) == ("3.6.0+git1", "2.10.0")
        assert environment.triton_source == str(wheel)
        builds.add(environment.triton_build)
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"source": "__version__ = '3.1.0'"}, "asked for Triton 3.2.0, but the one that imports says it is 3.1.0"),
        ({"source": "import libcuda"}, "triton does not import: ModuleNotFoundError: No module named 'libcuda'"),
        ({"source": "import os; os.abort()"}, "ended with signal 6"),
    ],
)
def test_what_imports_is_checked(build, tmp_path, contents, message):
    with pytest.raises(NotRunError, match=message):
        build(str(write_wheel(tmp_path, "triton", "3.2.0", **contents)))


def test_a_second_triton_under_an_unknown_name_is_refused(build, tmp_path):
    fork = write_wheel(tmp_path, "forked", "3.2.0", module="triton")
    with pytest.raises(NotRunError, match="should come from triton alone, but comes from forked and triton"):
        build(requirements=(fork.as_uri(),))


def test_the_users_uv_variables_cannot_move_the_pair(build, tmp_path, monkeypatch):
    (tmp_path / "overrides.txt").write_text("torch==2.10.0")
    for name, value in {"UV_OVERRIDE": tmp_path / "overrides.txt", "UV_FROZEN": 1, "UV_PYTHON": "2.7"}.items():
        monkeypatch.setenv(name, str(value))
    assert build().torch == "2.6.0"


def test_an_unreachable_feed_is_not_run_quickly_and_not_remembered(build, indexes, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TRITON_MATRIX_INDEX_TRITON_NIGHTLY", f"http://127.0.0.1:{closed.getsockname()[1]}/feed")
        with pytest.raises(NotRunError, match=r"^[^\n]*1 retry.*/feed/triton-nightly/: Connection refused"):
            build("3.0-nightly")
    assert not any("/pypi/triton/" in path for path in indexes.requests)
    monkeypatch.setenv("TRITON_MATRIX_INDEX_TRITON_NIGHTLY", indexes.url("feed"))
    assert build("3.0-nightly").triton_source == indexes.url("feed")


@pytest.mark.parametrize(
    ("words", "fields", "message"),
    [
        (("3.12", "2.10"), {}, r"only triton<=3.11.0 is available and this environment needs triton==3.12"),
        (("3.2", "2.6.0+rocm6.2"), {}, r"torch==2.6.0\+rocm6.2"),
        ((), {"requirements": ("eniops",)}, "eniops was not found"),
        ((), {"python": "3.99"}, "No interpreter found for Python 3.99"),
        ((), {"python": sys.executable, "pythons": "<3.10"}, "needs Python <3.10"),
        ((), {"python": "3.4", "pythons": ">=3.11"}, "needs Python >=3.11, not 3.4"),
    ],
)
def test_what_cannot_be_built_has_the_installers_reason(build, cache, words, fields, message):
    with pytest.raises(NotRunError, match=message):
        build(*words, **fields)
    assert not list(cache.glob("environments/triton-*"))


def test_credentials_are_used_and_kept_out_of_everything(spec, indexes, cache, tmp_path, monkeypatch):
    login = f"{indexes.user}:{quote(indexes.password, safe='')}@"
    monkeypatch.setenv("TRITON_MATRIX_INDEX_PYTORCH", indexes.url("private/whl/{build}", login))
    wheel = indexes.add("private/wheels", "triton", "3.2.0rc1").relative_to(indexes.root)
    library = indexes.add("private/wheels", "library", "1.0").relative_to(indexes.root)
    wanted = spec(
        indexes.url(wheel, login),
        "2.6.0+rocm6.2.4",
        requirements=(indexes.url(library, login),),
        locks=tmp_path / "constraints",
    )
    locking.lock(wanted, cache)
    environment = building.prepare(wanted, cache)
    assert environment.torch_index == indexes.url("private/whl/rocm6.2.4")
    assert environment.triton_source == indexes.url(wheel)
    assert "library" in installed(environment)
    assert "s3cr3t" not in repr(environment)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]


@pytest.mark.parametrize("triton", ["3.2", "private/wheels/triton-3.2.0-py3-none-any.whl"])
def test_a_wrong_password_is_reported_and_not_shown(build, indexes, monkeypatch, triton):
    monkeypatch.setenv("TRITON_MATRIX_INDEX_PYTORCH", indexes.url("private/whl/{build}", "reader:wr0ng@"))
    with pytest.raises(NotRunError, match="401") as raised:
        build(indexes.url(triton, "reader:wr0ng@") if "/" in triton else triton, "+rocm")
    assert "wr0ng" not in str(raised.value)


def test_what_moves_from_day_to_day_is_never_locked(spec, cache, tmp_path):
    with pytest.raises(NotRunError, match="name a version to lock it"):
        locking.lock(spec("latest", locks=tmp_path), cache)


def test_a_lock_holds_versions_until_its_inputs_change(spec, indexes, cache, tmp_path):
    indexes.add("pypi", "drifting", "1.0")
    wanted = spec("3.2", "+rocm", requirements=("drifting",), locks=tmp_path / "constraints")
    lock = locking.lock(wanted, cache)
    assert lock.name == "triton-3.2.0-torch-2.6.0+rocm6.2.4.txt"
    assert lock.read_text().splitlines()[1:] == [
        "drifting==1.0",
        "numpy==2.3.0",
        "pytest==9.0.0",
        "pytorch-triton-rocm==3.2.0",
        "setuptools==80.0",
        "torch==2.6.0+rocm6.2.4",
    ]
    assert not list(cache.glob("environments/triton-*"))

    indexes.add("pypi", "drifting", "2.0")
    edited = "# Ours\n" + lock.read_text().replace("and inputs", "and\N{NO-BREAK SPACE}inputs")
    lock.write_text(edited, encoding="utf-8-sig", newline="\r\n")
    assert installed(building.prepare(wanted, cache))["drifting"] == "1.0"
    other = spec("3.2", "+rocm", requirements=("drifting>1",), locks=wanted.locks)
    assert installed(building.prepare(other, cache))["drifting"] == "2.0"
    locking.lock(wanted, cache)
    assert installed(building.prepare(wanted, cache))["drifting"] == "2.0"

    lock.write_text(lock.read_text().replace("drifting==2.0", "drifting==3.0"))
    with pytest.raises(NotRunError, match=r"drifting==3.0.*as locked in"):
        building.prepare(wanted, cache)
    lock.write_text("drifting==1.0")
    with pytest.raises(NotRunError, match="has lost the comment"):
        building.prepare(wanted, cache)
