"""Gives each cell its requirements, Python and variables: the common ones, then those of the rules that match it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_matrix.config import selectors
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import NotRunError
from triton_matrix.config.settings import RUN_READERS, TABLE, Settings
from triton_matrix.plan import version_words
from triton_matrix.plan.cells import PlannedCell, Prepare


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One entry of the `cells` setting."""

    selector: selectors.CellSelector
    requirements: tuple[str, ...]
    python_version: str
    variables: Mapping[str, str]

    @property
    def splits_an_environment(self) -> bool:
        """Whether it changes what is installed for only some of the cells that share a Triton and a torch."""
        only_some_cells = bool(self.selector.gpu or self.selector.on)
        return only_some_cells and bool(self.requirements or self.python_version)


def read(settings: Settings) -> list[Rule]:
    readers = selectors.readers(settings.gpus) | {key: RUN_READERS[key] for key in ("with", "python-version", "env")}
    rules = []
    for number, table in enumerate(settings.cells, 1):
        with values.about(f"[[tool.{TABLE}.cells]], entry {number}"):
            fields = values.read_table(table, readers)
            rule = Rule(
                selector=selectors.take_from(fields),
                requirements=requirements(fields.get("with", ()), settings),
                python_version=fields.get("python-version", ""),
                variables=fields.get("env", {}),
            )
        rules.append(rule)
    return rules


def apply(rules: Sequence[Rule], cell: PlannedCell, settings: Settings, prepare: Prepare) -> PlannedCell:
    spec = cell.environment
    common = requirements(settings.requirements, settings)
    name, wanted, python, variables = spec.name, common, settings.python_version, settings.env
    for number, rule in enumerate(rules, 1):
        if _selects(rule.selector, cell, prepare):
            wanted += rule.requirements
            python = rule.python_version or python
            variables = {**variables, **rule.variables}
            if rule.splits_an_environment:
                name += f"-cells{number}"  # each part needs its own lock file
    if spec.existing_python:
        spec = replace(spec, requirements=common)
    else:
        spec = replace(spec, name=name, requirements=wanted, python=python)
    return replace(cell, environment=spec, variables=variables)


def requirements(words: Iterable[str], settings: Settings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(version_words.requirement(word, settings.root) for word in words))


def _selects(selector: selectors.CellSelector, cell: PlannedCell, prepare: Prepare) -> bool:
    asked, spec = cell.as_asked(), cell.environment
    if selector.includes(asked):
        return True
    if not selector.triton and not selector.torch:
        return False
    if not spec.existing_python:
        # A range also covers the version behind a word such as `3.0-nightly` or `latest`.
        return selector.includes(replace(asked, triton=spec.triton_requirement.rpartition("=")[2]))
    try:
        found = prepare(spec)  # an existing Python is only looked into
    except NotRunError:
        return False
    return selector.includes(replace(asked, triton=found.triton, torch=found.torch))
