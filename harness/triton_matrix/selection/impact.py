"""The tests that a set of changes can affect, and why. In doubt, a test is affected."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from triton_matrix.environments import building
from triton_matrix.plan.cells import Plan, PlannedCell
from triton_matrix.results.loading import SUPERSEDED_FOLDER, Run
from triton_matrix.selection import changes, history, imports, kernel_edits
from triton_matrix.selection.changes import Changes

_PROSE = (".md", ".rst")
_LOADED_UNASKED = ("conftest.py", "setup.py", "sitecustomize.py")
_PYTEST_SETTINGS = ("pyproject.toml", "pytest.toml", "pytest.ini", "setup.cfg", "tox.ini")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")  # which no loader is after
# Further off than this, a library's tests all reach the same files.
_STEPS_FOR_ORDERING = 2


class Impact:
    def __init__(self, plan: Plan, changed: Changes) -> None:
        self._plan = plan
        self._changed = changed
        self._files = changes.python_files(changed.top)
        self._imports = imports.Imports(self._files)
        self._reached = cache(self._imports.reached)
        self._causes = cache(self._causes_of)
        self._still_holds = cache(self._history_holds)

    @cached_property
    def everything(self) -> str:
        """Why no test can be left out, or ""."""
        if not self._changed.base:
            return "it shares no history with HEAD, as in a shallow clone"
        for file in self._changed.files:
            if doubt := self._doubt(file):
                return f"{self._changed.name(file)} {doubt}"
        return ""

    @property
    def summary(self) -> str:
        ref, count = self._plan.changed_since, len(self._changed.files)
        if self.everything:
            return f"changed since {ref}: running every test, because {self.everything}"
        return f"changed since {ref}: {count} file{'s' * (count != 1)}"

    def reasons(self, cell: PlannedCell, files: Mapping[str, str]) -> dict[str, str]:
        """The affected tests among `files`, in their order, each with why."""
        if self.everything:
            return dict.fromkeys(files, self.everything)
        launched = self._launched(cell) if self._kernels else {}
        stray = self._stray(files)
        reasons = {test: stray or self._reason(file, launched.get(test)) for test, file in files.items()}
        return {test: reason for test, reason in reasons.items() if reason}

    def nearest(self, files: Mapping[str, str]) -> dict[str, int]:
        """For the test files close to a change, how many imports away it is. Launching its kernels counts as one."""
        steps = {}
        for file in filter(None, set(files.values())):
            reached = self._reached(Path(file).resolve(), _STEPS_FOR_ORDERING)
            if found := [reached[each] for each in self._changed.files if each in reached]:
                steps[file] = min(found)
        for test in self._launchers & files.keys():
            steps[files[test]] = min(steps.get(files[test], 1), 1)
        return steps

    def _doubt(self, file: Path) -> str:
        if file.suffix in _PROSE:
            return ""
        if not file.exists():
            return "was deleted"
        if file.suffix != ".py":
            return "is not Python, so any test may read it"
        if file.name in _LOADED_UNASKED:
            return "concerns them all"
        plugin = file.parent.name if file.stem == "__init__" else file.stem
        return "may be a pytest plugin" if plugin in self._plugin_words else ""

    @cached_property
    def _plugin_words(self) -> set[str]:
        settings = (imports.read(self._plan.root / name).decode(errors="replace") for name in _PYTEST_SETTINGS)
        text = "\n".join([" ".join(self._plan.pytest_args), *settings])
        return set(re.findall(r"\w+", " ".join(re.findall(r"(?<![\w-])-p\W*[\w.]+|pytest11[^\[]*", text))))

    def _stray(self, files: Mapping[str, str]) -> str:
        """A package that no test seems to import may be installed under another name, or loaded by a plugin."""
        tests = {Path(file).resolve() for file in set(files.values()) if file}
        for file in self._changed.files:
            packages = [init for folder in file.parents if (init := folder / "__init__.py").is_file()]
            if file.suffix == ".py" and packages and not any(packages[-1] in self._reached(test) for test in tests):
                return f"{self._changed.name(file)} is in a package that no test imports by its name"
        return ""

    def _reason(self, file: str, launched: set[str] | None) -> str:
        if not file:
            return "it does not load"
        for reason, kernels in self._causes(file):
            if kernels is None or launched is None:
                return reason
            if kernels & launched:
                return f"it launches {min(kernels & launched)}, which is or calls an edited kernel"
        return ""

    def _causes_of(self, file: str) -> list[tuple[str, set[str] | None]]:
        """The changes that a test file reaches, each with the kernels to which it is confined, if it is."""
        path, name = Path(file).resolve(), self._changed.name
        reached = self._reached(path)
        loader = min(filter(self._imports.reaches_any, reached), default=None)
        causes = []
        for each in sorted(self._changed.files, key=lambda each: reached.get(each, len(reached))):
            if each in reached:
                causes.append(("it changed" if each == path else f"it imports {name(each)}", self._kernels.get(each)))
            elif each.suffix in _PROSE:
                if any(each.name.encode() in imports.read(source) for source in reached):
                    causes.append((f"it may read {name(each)}", None))
            elif loader and not _TEST_FILE.fullmatch(each.name):
                causes.append((f"{name(loader)} may load any code", self._kernels.get(each)))
        return causes

    @cached_property
    def _kernels(self) -> dict[Path, set[str]]:
        """For each file that changed only inside kernels, those and their callers."""
        edited = {file: _edited_kernels(self._changed, file) for file in self._changed.files}
        affected = {file: kernel_edits.with_callers(names, self._files) for file, names in edited.items() if names}
        return {file: names for file, names in affected.items() if names}

    def _launched(self, cell: PlannedCell) -> dict[str, set[str]]:
        """Host code picks kernels by version and GPU, so only this very cell's past counts."""
        spec = cell.environment
        asked = building.prepare(spec, self._plan.cache) if spec.existing_python else spec
        launched: defaultdict[str, set[str]] = defaultdict(set)
        for run in self._runs:
            was = run.cell
            same_pair = was.triton == asked.triton and asked.torch in (was.torch, was.torch.partition("+")[0])
            if (
                same_pair
                and (was.gpu, was.evidence) == (cell.gpu_id, cell.tier.evidence)
                and self._still_holds(was.suite)
            ):
                for test, kernels in history.launched(run).items():
                    launched[test] |= kernels
        return dict(launched)

    def _history_holds(self, suite: str) -> bool:
        """Whether the host code of that commit is today's, but for files whose importers are run anyway."""
        since = changes.since_commit(self._plan, self._changed.top, suite)
        run_anyway = set(self._changed.files) - self._kernels.keys()
        return since is not None and all(
            file in run_anyway or file.suffix in _PROSE or _edited_kernels(since, file) for file in since.files
        )

    @cached_property
    def _runs(self) -> list[Run]:
        return list(history.runs([self._plan.out, self._plan.out / SUPERSEDED_FOLDER, *self._plan.costs]))

    @cached_property
    def _launchers(self) -> set[str]:
        """The tests that an earlier cell saw launch a kernel from a changed file."""
        places = [self._plan.out / SUPERSEDED_FOLDER, self._plan.out, *self._plan.costs]
        run = next((run for run in history.runs(places) if run.kernels), None)
        if run is None:
            return set()
        root = self._plan.root.resolve()
        names = {str(file.relative_to(root)) for file in self._changed.files if file.is_relative_to(root)}
        edited = {name for name, kernel in run.kernels.items() if kernel.file in names}
        return {result.test for result in run.results if edited.intersection(result.kernels)}


def _edited_kernels(changed: Changes, file: Path) -> set[str]:
    return (
        kernel_edits.edited_kernels(changed.text_at_base(file), imports.read(file)) if file.suffix == ".py" else set()
    )
