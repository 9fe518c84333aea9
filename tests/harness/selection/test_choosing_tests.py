"""`--changed-since`, `--shard` and the order of tests, in real git repositories."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from triton_matrix.config.errors import UsageError
from triton_matrix.plan.cells import Plan
from triton_matrix.results import merging
from triton_matrix.selection import Selector, suite_version
from triton_matrix_probe.contract.records import Cell, Result, to_line

KERNELS = """\
import triton
import triton.language as tl

@triton.jit
def scale(x):
    return x * 2

@triton.jit
def forward(x):
    tl.store(x, scale(tl.load(x)))

@triton.jit
def backward(x):
    tl.store(x, tl.load(x) + 1)

def run(x, back):
    backward[(1,)](x) if back else forward[(1,)](x)
"""
LAUNCHES = """\
import torch
from lib.ops import run

def test_forward():
    run(torch.ones(1, device="cuda"), False)

def test_backward():
    run(torch.ones(1, device="cuda"), True)
"""
SOURCES = {
    "src/lib/__init__.py": "",
    "src/lib/ops/__init__.py": "from .kernels import run",
    "src/lib/ops/kernels.py": KERNELS,
    "src/lib/norm.py": "def norm():\n    from . import maths",
    "src/lib/maths.py": "",
    "src/lib/unused.py": "",
    "tests/test_ops.py": LAUNCHES,
    "tests/test_norm.py": "import lib.norm\ndef test_norm(): pass",
    "tests/deep/conftest.py": "import fixtures",
    "tests/deep/fixtures.py": "",
    "tests/deep/test_deep.py": "def test_deep(): pass",
    "scripts/plot.py": "import lib.ops",
    "README.md": "",
}
FILES = {"forward": "tests/test_ops.py", "backward": "tests/test_ops.py"}
FILES |= {"norm": "tests/test_norm.py", "deep": "tests/deep/test_deep.py"}
IDS = {name: f"{file}::test_{name}" for name, file in FILES.items()}
ALL = list(FILES)


class Repository:
    def __init__(self, root):
        self.root = root
        where = {"root": root, "out": root / "results", "cache": root.parent / "cache"}
        self.plan = Plan(paths=(), pytest_args=(), requirements=(), cells=(), jobs=1, **where)
        self.write(SOURCES)
        self.git("init", "--initial-branch=main")
        self.commit()

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.root, text=True).strip()

    def commit(self):
        self.git("add", "--all", "--", ".", ":!results")
        self.git("commit", "--quiet", "--message=change")

    def write(self, sources):
        for name, text in sources.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def record(self, folder="results", results={}):  # noqa: B006
        """Results as a run at HEAD would leave them, a minute ago."""
        records = [Cell("3.6.0", "2.10.0+cu128", "h100", "compiled", suite=self.git("rev-parse", "--short=12", "HEAD"))]
        records += [replace(Result(test, "pass", seconds=1), **results.get(name, {})) for name, test in IDS.items()]
        self.write({f"{folder}/triton-cell.jsonl": "".join(map(to_line, records))})
        file = self.root / folder / "triton-cell.jsonl"
        os.utime(file, (0, file.stat().st_mtime - 60))

    def choose(self, selector=None, **flags):
        selector = selector or Selector(replace(self.plan, **flags), print)
        chosen = selector.choose({IDS[name]: str(self.root / file) for name, file in FILES.items()})
        return [test.rpartition("::test_")[2] for test in chosen]

    def changed(self, ref="main"):
        return self.choose(changed_since=ref)


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "my project")


@pytest.mark.parametrize(
    ("file", "expected", "reason"),
    [
        ("tests/test_norm.py", ["norm"], "tests/test_norm.py: it changed"),
        ("src/lib/maths.py", ["norm"], "tests/test_norm.py: it imports src/lib/maths.py"),
        ("src/lib/ops/kernels.py", ["forward", "backward"], "it imports src/lib/ops/kernels.py"),
        ("src/lib/__init__.py", ["forward", "backward", "norm"], "it imports src/lib/__init__.py"),
        ("tests/deep/fixtures.py", ["deep"], "it imports tests/deep/fixtures.py"),
        ("src/lib/unused.py", [], "changed since main: 1 file"),
        ("scripts/plot.py", [], "changed since main: 1 file"),
        ("README.md", [], "changed since main: 1 file"),
        ("tests/deep/conftest.py", ALL, "every test, because tests/deep/conftest.py concerns them all"),
        ("tests/new shapes é.json", ALL, "new shapes é.json is not Python"),
        ("pyproject.toml", ALL, "pyproject.toml is not Python"),
        ("renamed/__init__.py", ALL, "in a package that no test imports by its name"),
    ],
)
def test_a_change_selects_the_tests_that_reach_it_and_says_why_once(repo, capsys, file, expected, reason):
    repo.write({file: SOURCES.get(file, "") + "\n# changed"})
    selector = Selector(replace(repo.plan, changed_since="main"), print)
    assert repo.choose(selector) == repo.choose(selector) == expected
    said = capsys.readouterr().out
    assert reason in said
    assert len(said.splitlines()) == len(set(said.splitlines()))


@pytest.mark.parametrize(
    "loading",
    [
        "importlib.import_module('lib.unused')",
        "importlib.import_module(f'lib.{name}')",
        "monkeypatch.setattr('lib.unused.LIMIT', 1)",
        "subprocess.run([sys.executable, script])",
        "subprocess.run(['the-command', '--check'])",
        "os.system('python -m lib.unused --check')",
        "run('src/lib/unused.py')",
        "from lib import (\n    maths,  # (not norm)\n    unused as u,\n)",
        "from lib import maths; import os, \\\r\n    lib.unused",
        "if True: from ...src.lib.unused import*",
    ],
)
def test_every_way_of_loading_code_counts(repo, loading):
    repo.write({"tests/deep/test_deep.py": loading})
    repo.commit()
    repo.write({"src/lib/unused.py": "LIMIT = 2"})
    assert repo.changed() == ["deep"]


def test_a_plugin_and_a_deleted_file_select_everything(repo):
    repo.write({"pytest.ini": "[pytest]\naddopts = -p lib.unused"})
    repo.commit()
    repo.write({"src/lib/unused.py": "LIMIT = 2"})
    assert repo.changed() == ALL
    repo.commit()
    repo.git("mv", "src/lib/maths.py", "src/lib/sums.py")
    assert repo.changed() == ALL


def test_a_file_that_does_not_load_is_always_reported(repo):
    selector = Selector(replace(repo.plan, changed_since="main"), print)
    assert selector.choose({"tests/test_ops.py": ""}) == ["tests/test_ops.py"]


def test_changes_count_from_where_the_branch_parted(repo):
    repo.git("branch", "topic")
    repo.write({"tests/deep/fixtures.py": "on_main = 1"})
    repo.commit()
    repo.git("switch", "--quiet", "topic")
    repo.write({"src/lib/maths.py": "on_topic = 1"})
    repo.commit()
    assert repo.changed() == ["norm"]
    repo.git("checkout", "--quiet", "--orphan", "unrelated")
    repo.commit()
    assert repo.changed() == ALL


def test_a_bad_ref_is_refused_with_the_nearest(repo, tmp_path):
    for ref in ("mian", "--output=x"):
        with pytest.raises(UsageError, match=r"unknown git ref.*did you mean"):
            repo.changed(ref)
    with pytest.raises(UsageError, match="needs git and a repository"):
        repo.choose(changed_since="main", root=tmp_path)


def test_prose_selects_the_tests_that_name_it(repo):
    repo.write({"src/lib/maths.py": "EXAMPLES = open(ROOT + '/README.md')"})
    repo.commit()
    repo.write({"README.md": "changed"})
    assert repo.changed() == ["norm"]


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("glob.glob('docs/*')", "README.md"),
        ("Path(manifest['page']).read_text()", "README.md"),
        ("[check(file) for file in Path('scripts').iterdir()]", "scripts/plot.py"),
    ],
)
def test_a_file_selects_the_tests_that_may_read_it_without_naming_it(repo, code, changed):
    repo.write({"src/lib/maths.py": code})
    repo.commit()
    repo.write({changed: "changed = 1"})
    assert repo.changed() == ["norm"]


@pytest.mark.parametrize(("name", "value"), [("PYTEST_PLUGINS", "plot"), ("PYTEST_ADDOPTS", "-q -p plot")])
def test_a_plugin_that_a_variable_names_selects_everything(repo, monkeypatch, name, value):
    repo.write({"scripts/plot.py": "changed = 1"})
    assert repo.changed() == []
    monkeypatch.setenv(name, value)
    assert repo.changed() == ALL


def test_sources_count_toward_the_suites_version_where_the_results_go_too(repo):
    plan = replace(repo.plan, out=repo.root / "tests")
    before = suite_version.of(plan)
    repo.write({"tests/test_new.py": "def test_new(): pass"})
    assert suite_version.of(plan) != before


@pytest.mark.parametrize(("name", "counts"), [("src/lib/blocks.json", True), ("src/op.cu", True), ("FAQ.md", False)])
def test_an_edit_to_data_or_to_other_code_makes_another_version_of_the_suite(repo, name, counts):
    repo.write({name: "16"})
    repo.commit()
    before = suite_version.of(repo.plan)
    repo.write({name: "24"})
    assert (suite_version.of(repo.plan) != before) == counts


def test_failures_go_first_and_then_what_was_edited_in_whole_files(repo):
    assert repo.choose() == ALL
    repo.record(results={"deep": {"status": "fail", "kind": "error"}})
    repo.write({"src/lib/maths.py": "edited = 1"})
    assert repo.choose() == ["deep", "norm", "forward", "backward"]
    repo.record(results={"backward": {"status": "fail", "kind": "error"}})
    assert repo.choose() == ["forward", "backward", "norm", "deep"]


def test_shards_follow_the_recorded_costs_and_not_local_results(repo):
    repo.record("costs", results={"deep": {"seconds": 3}})
    repo.record(results={"norm": {"seconds": 100}})
    costs = (repo.root / "costs", repo.root / "scripts")
    assert [repo.choose(shard=(index, 2), costs=costs) for index in (1, 2)] == [["deep"], ALL[:3]]
    repo.write({"src/lib/maths.py": "edited = 1"})
    assert [repo.choose(shard=(index, 2), costs=costs, changed_since="main") for index in (1, 2)] == [[], ["norm"]]
    with pytest.raises(UsageError, match="--out lies in --costs"):
        repo.choose(shard=(1, 2), costs=(repo.plan.out,))


def test_a_real_run_gives_results_for_the_affected_tests_alone(repo, environment):
    repo.write({"src/lib/ops/kernels.py": KERNELS.replace("x * 2", "x * 3")})
    where = ["--python", environment(), "--gpu", "h100", "--on", "virtual", "--out", "results"]
    variables = {**os.environ, "PYTHONPATH": "src", "TRITON_MATRIX_CACHE": str(repo.plan.cache)}
    command = [sys.executable, "-m", "triton_matrix", "run", "tests", *where, "--changed-since", "HEAD"]
    done = subprocess.run(command, cwd=repo.root, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "tests/test_ops.py: it imports src/lib/ops/kernels.py" in done.stderr
    [cell] = merging.load([repo.plan.out]).cells
    assert set(cell.results) == {IDS["forward"], IDS["backward"]}
