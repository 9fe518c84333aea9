"""The project under test, in its usual shapes. Build back ends come from PyPI, and the pair from loopback."""

from dataclasses import replace

import pytest
from tiny_index import evaluate, installed

from triton_matrix.config import releases
from triton_matrix.config.errors import NotRunError, UsageError
from triton_matrix.environments import building, news
from triton_matrix.plan import choosing, project
from triton_matrix.plan.cells import Project

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "kernels"
version = "1"
dependencies = ["triton==3.6.0", "torch>=2.10", "tomli; python_version < '3'"]

[project.optional-dependencies]
test = ["kernels[layers]"]
layers = ["einops"]
docs = ["sees"]

[dependency-groups]
base = ["demanding"]
dev = [{ include-group = "base" }]
"""


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my project é"


@pytest.fixture
def install(indexes, cache, root):
    tiny = ["torch", "triton", "numpy", "pytest", "einops", "demanding", "sees"]
    known = releases.load(indexes={"tiny": {"url": indexes.url("pypi"), "packages": tiny}})
    [spec] = choosing.choose(["3.2"], [], known)

    def prepared(files, requirements=(), **choices):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        fields = {"project": Project(root=root, **choices), "requirements": requirements}
        return building.prepare(replace(spec, **fields), cache)

    return prepared


def test_a_package_is_editable_and_cannot_move_the_pair(install):
    chosen = {"extras": ("test",), "groups": ("dev",)}
    environment = install({"pyproject.toml": PYPROJECT, "src/kernels/__init__.py": "x = 1"}, **chosen)
    found = installed(environment)
    assert (found["triton"], found["torch"], environment.declared_triton) == ("3.2.0", "2.6.0", "triton==3.6.0")
    assert found.keys() & {"einops", "demanding", "sees", "tomli"} == {"einops", "demanding"}

    edits = {"src/kernels/__init__.py": "x = 22", "pyproject.toml": PYPROJECT + "[tool.triton-matrix]\ngpu = ['t4']"}
    assert install(edits, **chosen) == environment
    assert evaluate(environment, "import kernels; print(kernels.x)") == "22"
    assert "einops" not in installed(install({"pyproject.toml": PYPROJECT.replace('["einops"]', "[]")}, **chosen))


def test_a_setup_py_that_imports_torch_is_built_beside_it(install):
    setup = (
        "import setuptools, torch\n"
        "setuptools.setup(name='kernels', version=torch.__version__, py_modules=['kernels'],"
        " install_requires=['triton>=3.6'], extras_require={'test': ['einops']})"
    )
    environment = install({"setup.py": setup, "kernels.py": ""}, extras=("test",))
    assert installed(environment).items() >= {("kernels", "2.6.0"), ("einops", "0.8"), ("triton", "3.2.0")}
    assert environment.declared_triton == "triton>=3.6"


def test_one_more_requirement_does_not_build_the_project_again(install, root):
    setup = (
        "import setuptools; print(file=open('builds', 'a')); setuptools.setup(name='kernels', py_modules=['kernels'])"
    )
    heard = []
    token = news.listener.set(heard.append)
    install({"setup.py": setup, "kernels.py": "x = 1"})
    news.listener.reset(token)
    assert "building kernels" in heard
    builds = (root / "builds").read_text()

    added = install({}, requirements=("einops",))
    assert (root / "builds").read_text() == builds
    assert evaluate(added, "import einops, kernels; print(kernels.x)") == "1"

    changed = install({"setup.py": setup.replace("name=", "version='2', name=")}, requirements=("einops",))
    assert installed(changed)["kernels"] == "2"


def test_a_broken_build_is_not_run_with_its_exception(install):
    with pytest.raises(NotRunError, match=r"^cannot install the project: [^\n]*RuntimeError: CUDA_HOME is not set$"):
        install({"setup.py": "raise RuntimeError('CUDA_HOME is not set')"})


def test_a_byte_order_mark_that_the_back_end_rejects_is_named(install):
    with pytest.raises(NotRunError, match="without a byte-order mark"):
        install({"pyproject.toml": "\ufeff" + PYPROJECT, "kernels.py": ""})


def test_projects_with_nothing_to_install_share_an_environment(install, root):
    root.mkdir()
    bare = install({})
    assert install({"pyproject.toml": "[tool.ruff]\nline-length = 100"}) == bare
    assert install({"pyproject.toml": PYPROJECT}, install=False) == bare


def test_a_project_that_only_lists_dependencies_gets_them(install):
    listing = "[project]\nname = 'experiments'\nversion = '0'\ndependencies = ['einops']"
    found = installed(install({"pyproject.toml": listing, "one/__init__.py": "", "two/__init__.py": ""}))
    assert "einops" in found
    assert "experiments" not in found


def test_its_uv_sources_are_followed_except_for_the_pair(install, indexes):
    sibling = "[project]\nname = 'sibling'\nversion = '7'\ndependencies = ['triton>=3.6']"
    pyproject = f"""
        project = {{ name = "top", version = "0", dependencies = ["sibling", "torch"] }}
        [tool.uv]
        package = false
        workspace.members = ["libs/*"]
        sources = {{ sibling = {{ workspace = true }}, torch = {{ index = "cpu" }} }}
        index = [{{ name = "cpu", url = "{indexes.url("whl/cpu")}" }}]
    """
    files = {"pyproject.toml": pyproject, "libs/sibling/pyproject.toml": sibling, "libs/sibling/sibling.py": ""}
    assert installed(install(files)).items() >= {("sibling", "7"), ("torch", "2.6.0"), ("triton", "3.2.0")}


def test_edits_to_a_directory_added_with_with_are_seen(install, root):
    files = {"../helper/pyproject.toml": "[project]\nname = 'helper'\nversion = '1'", "../helper/helper.py": "x = 1"}
    added = ((root.parent / "helper").as_uri(),)
    root.mkdir()
    before, after = install(files, added), install({"../helper/helper.py": "x = 22"}, added)
    assert evaluate(after, "import helper; print(helper.x)") == "22"
    assert (before.python == after.python, before.fingerprint == after.fingerprint) == (True, False)


@pytest.mark.parametrize(("choice", "nearest"), [({"extras": ("tests",)}, "test"), ({"groups": ("devs",)}, "dev")])
def test_a_mistyped_extra_or_group_is_refused_before_installing(tmp_path, choice, nearest):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    with pytest.raises(UsageError, match=f"did you mean '{nearest}'"):
        project.check(Project(root=tmp_path, **choice))
