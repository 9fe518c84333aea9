import ast

import pytest

from triton_matrix.config import shipped
from triton_matrix.plan.cells import Plan
from triton_matrix.selection.kernel_census import Census, CensusTaker, jit_functions

KERNEL = "import triton\n@triton.jit\ndef {}(): pass\n"


@pytest.fixture
def census(tmp_path):
    def take(files, launched=(), paths=(), import_path=("../site-packages",), project="project"):
        root = tmp_path / project
        for file, name in files.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(KERNEL.format(name) if name else "")
        plan = Plan(
            root=root, paths=paths, pytest_args=(), requirements=(), cells=(), out=root / "out", cache=tmp_path, jobs=1
        )
        return CensusTaker(plan).take(launched, import_path)

    return take


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import triton\n@triton.autotune(\n  key=['#'],\n)\n@triton.jit(debug=True)\n@mine\ndef a(): ...", ["a"]),
        ("import triton\nclass K:\n    @staticmethod\n    @triton.jit\n    def a(): ...\n    def b(): ...", ["a"]),
        ("from triton import (\n  cdiv,\n  jit,\n)\n@jit\ndef a(): ...", ["a"]),
        ("from triton.runtime import jit as compiled\n@compiled\ndef a(): ...\n@jit\ndef b(): ...", ["a"]),
        ("import triton\ndef a(): ...\ndef b(): ...\nA = triton.autotune([], [])(triton.jit(a)); mine(b)", ["a"]),
        ("from triton import jit\ndef a(): ...\ndef b(): ...\nA, B = jit(debug=True)(a), jit(b, debug=1)", ["a", "b"]),
        ("from triton.experimental import gluon\n@gluon.jit\ndef a(): ...", ["a"]),
        ("import triton\nfrom numba import jit\n@jit\ndef a(): ...\n@torch.jit.script\ndef b(): ...", []),
        ('import triton\n# @triton.jit\ndef a(): ...\nTEMPLATE = """\n@triton.jit\ndef b(): ..."""', []),
    ],
)
def test_only_tritons_decorator_counts_however_it_is_spelt(source, names):
    assert jit_functions(source) == names


def test_scanning_agrees_with_parsing_on_our_own_kernels():
    def is_jit(function):
        return any(ast.unparse(each).startswith(("triton.jit", "gluon.jit")) for each in function.decorator_list)

    files = [file for top in ("harness", "tests", "benchmarks") for file in (shipped.root() / top).rglob("*.py")]
    found = {file: jit_functions(file.read_text()) for file in files}
    assert sum(map(len, found.values())) > 50
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text())))
        calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "triton.jit"]
        given = {ast.unparse(argument) for call in calls for argument in call.args}
        functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        parsed = {each.name for each in functions if is_jit(each) or each.name in given}
        assert found[file] == sorted(parsed), file


def test_a_library_in_the_project_is_listed_whole_and_alone(census):
    files = {"src/lib/a.py": "a", "src/lib/unused.py": "b", "tests/utils.py": "c", "benchmarks/x.py": "d"}
    files |= {"src/lib/test_a.py": "e", "venv/pyvenv.cfg": "", "venv/x.py": "f", "../site-packages/other/k.py": "g"}
    found = census(files, launched=["other/k.py", "tests/utils.py"], paths=("tests",))
    assert found == Census({"src/lib/a.py": ["a"], "src/lib/unused.py": ["b"]})


def test_an_installed_library_is_listed_if_the_tests_launch_from_it(census):
    files = {"test_a.py": "own", "../site-packages/lib/ops/a.py": "a", "../site-packages/lib/b.py": "b"}
    files |= {"../site-packages/unused/c.py": "c", "../site-packages/torch/d.py": "d", "../generated/e.py": "e"}
    files |= {"../checkout/pkg/__init__.py": "", "../checkout/pkg/f.py": "f", "../checkout/pkg/g.py": "g"}
    found = census(files, launched=["lib/ops/a.py", "torch/d.py", "../generated/e.py", "../checkout/pkg/f.py"])
    assert found.library == {
        "../checkout/pkg/f.py": ["f"],
        "../checkout/pkg/g.py": ["g"],
        "lib/b.py": ["b"],
        "lib/ops/a.py": ["a"],
    }


def test_without_a_library_the_chosen_tests_own_are_listed(census):
    files = {"tests/test_a.py": "a", "tests/test_b.py": "b", "tests/utils.py": "c"}
    found = census(files, launched=["tests/utils.py"], paths=("tests/test_a.py::test_it",))
    assert found == Census(tests={"tests/test_a.py": ["a"], "tests/utils.py": ["c"]})


def test_the_bundled_suite_counts_its_own_kernels_in_the_checkout(census):
    found = census({}, launched=["tests/kernels/test_matmul.py"], paths=("tests/kernels",), project=shipped.root())
    assert not found.library
    assert "tests/kernels/test_matmul.py" in found.tests
    assert all(file.startswith("tests/kernels/") for file in found.tests)


def test_a_project_among_the_installed_packages_is_named_as_its_kernels_are(census):
    launched = "tool/shipped/tests/test_a.py"
    found = census({"tests/test_a.py": "a"}, [launched], import_path=["../.."], project="site-packages/tool/shipped")
    assert found == Census(tests={launched: ["a"]})
