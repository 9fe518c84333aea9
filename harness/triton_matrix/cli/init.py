"""`triton-matrix init`: settings, a noxfile and workflows for the project here. It overwrites nothing."""

import json
import os
import tomllib
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from string import Template

from triton_matrix.cli import own_wheel
from triton_matrix.config import releases, settings, shipped
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.user_text import read_text, read_toml
from triton_matrix.plan import choosing, declared, planning
from triton_matrix.selection.suite_version import git

_TEST_NAMES = ("test", "tests", "testing")
_ACTION = Path(".github/actions/triton-matrix")


def main(arguments: Namespace) -> Exit:
    root, templates = Path.cwd(), shipped.root() / "ci"
    pyproject = root / "pyproject.toml"
    document = read_toml(pyproject) if pyproject.exists() else {}
    current = settings.load(root)  # refuses broken settings before anything is written
    ours = document.get("tool", {}).get(settings.TABLE)
    known = releases.load(current.releases, current.indexes)
    tritons = current.triton or _first_tritons(root, known)
    branch = _default_branch(root)

    additions = []
    if ours is None:
        fields = {"triton": json.dumps(tritons), "gpu": json.dumps(planning.DEFAULT_GPUS)}
        template = Template(read_text(templates / "settings.toml"))
        additions.append(template.substitute(fields, found=_found_settings(root, document)))
    if arguments.ci and "phases" not in (ours or {}):
        pin = declared.pinned_triton(root, known) or tritons[-1]
        pinned = json.dumps(pin)[1:-1]  # escaped, but without the quotes, which the template has
        phases = Template(read_text(templates / "phases.toml")).substitute(pinned=pinned)
        additions.append(phases.replace('"origin/main"', json.dumps(f"origin/{branch}")))
    if additions:
        _append(pyproject, "\n".join(additions))
    else:
        print("kept pyproject.toml, which has these settings already")

    noxfile = root / "noxfile.py"
    _create(noxfile, read_text(templates / "noxfile.py"))
    if "add_sessions" not in read_text(noxfile):
        print("  for Nox sessions, add to it: from triton_matrix.nox import add_sessions; add_sessions()")
    if arguments.ci:
        _write_workflows(templates / "github", root, branch)
    print("next: `triton-matrix doctor --build` checks that the tests import, and `triton-matrix run` runs them")
    return Exit.AS_EXPECTED


def _first_tritons(root: Path, known: releases.Releases) -> list[str]:
    """The two ends of the project's range. Each Triton brings a torch of several GB, so the middle is left out."""
    allowed = declared.triton_range(root, known)
    words = declared.words_for(allowed, known) if allowed else []
    if not words:
        if allowed:
            print(f"the project requires triton{allowed}, which no known release meets; taking the newest")
        return choosing.newest_minors(known, planning.DEFAULT_MINORS)
    return [words[0], *words[1:][-(planning.DEFAULT_MINORS - 1) :]]


def _found_settings(root: Path, document: dict[str, dict[str, dict[str, object]]]) -> str:
    """The settings that follow from the project's layout."""
    found = {
        "paths": [name for name in _TEST_NAMES if (root / name).is_dir()],
        "extras": [
            name for name in _TEST_NAMES if name in document.get("project", {}).get("optional-dependencies", {})
        ],
        "groups": [name for name in _TEST_NAMES if name in document.get("dependency-groups", {})],
    }
    return "".join(f"{key} = {json.dumps(names)}\n" for key, names in found.items() if names)


def _append(pyproject: Path, addition: str) -> None:
    """Adds to the end of the file, in its own encoding and line ends, so that every other byte stays."""
    before = pyproject.read_bytes() if pyproject.exists() else b""
    if before:
        addition = ("\n" if read_text(pyproject).endswith("\n") else "\n\n") + addition
        try:
            tomllib.loads(read_text(pyproject) + addition)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"cannot add settings to the end of {pyproject}: {error}") from None
    encoding = json.detect_encoding(before)
    newline = "\r\n" if "\r\n" in before.decode(encoding) else "\n"
    with pyproject.open("a", encoding=encoding, newline=newline) as file:
        file.write(addition)
    print("added settings to pyproject.toml" if before else "wrote pyproject.toml")


def _create(file: Path, content: str) -> bool:
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as created:
            created.write(content)
    except FileExistsError:
        print(f"kept {os.path.relpath(file)}, which exists")
        return False
    print(f"wrote {os.path.relpath(file)}")
    return True


def _write_workflows(templates: Path, root: Path, branch: str) -> None:
    source = _installed_from()
    if not source and not (root / _ACTION / "action.yml").exists():
        _create(root / _ACTION / ".gitignore", "!*.whl\n")  # in case the project ignores wheels
        own_wheel.write(root / _ACTION)
        print(f"wrote {_ACTION / own_wheel.NAME}, from which runners install triton-matrix")
    source = source or f"./{_ACTION / own_wheel.NAME}"
    for template in sorted(templates.rglob("*.yml")):
        content = read_text(template).replace("branches: [main]", f"branches: [{json.dumps(branch)}]")
        filled = content.replace('SOURCE: ""', f"SOURCE: {json.dumps(source)}")
        _create(root / ".github" / template.relative_to(templates), filled)


def _installed_from() -> str:
    """This very installation as a requirement for a CI runner, or "" if it came from no URL that one can reach."""
    records = (found.read_text("direct_url.json") for found in metadata.distributions(name="triton-matrix"))
    origin = json.loads(next(records, None) or "{}")
    url, repository = redact(origin.get("url", "")), origin.get("vcs_info")
    if not url.startswith("https://"):
        return ""
    return f"{repository['vcs']}+{url}@{repository['commit_id']}" if repository else url


def _default_branch(root: Path) -> str:
    head = git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or "main"
    return head.strip().removeprefix("origin/")
