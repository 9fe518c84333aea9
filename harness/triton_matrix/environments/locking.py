"""Lock files: one for each environment, a line for each package, and no URL."""

import platform
import re
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_matrix.config import atomic, user_text
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import extensions, fingerprints, fresh_venv, storage
from triton_matrix.environments.resolving import Request
from triton_matrix.environments.uv_calls import UvError
from triton_matrix.plan.cells import EnvironmentSpec
from triton_matrix_probe.contract.digests import digest

_OLDEST_HOST = "3.11"
_HEADER = "# Written by `triton-matrix lock` for Python {pythons} and inputs {inputs}."
_HEADER_PATTERN = re.compile(r"for Python (?P<pythons>\S+) and inputs (?P<inputs>\w+)")


def lock(spec: EnvironmentSpec, cache: Path) -> Path:
    """Resolves `spec` afresh and writes its lock. Neither Triton nor torch is downloaded."""
    path = storage.lock_file(spec)
    if path is None:
        raise NotRunError("it follows its index from day to day; name a version to lock it")
    with (
        storage.faults_reported(),
        extensions.turn(spec, None, cache),
        fresh_venv.create(spec, None, cache) as resolver,
    ):
        settled, request, _ = fresh_venv.gather(spec, resolver)
        ranges = _python_ranges(spec, fresh_venv.minor(fresh_venv.python_version(resolver.venv)))
        for pythons in ranges:
            try:
                lines = resolver.resolve(settled, replace(request, pythons=pythons))
                break
            except UvError as error:
                if pythons == ranges[-1] or not error.is_conflict:
                    raise
        header = _HEADER.format(pythons=pythons, inputs=_inputs(spec, request))
        pins = [line for line in lines if re.match(r"[\w.-]+==", line)]  # a path or a URL is its own pin
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_whole(path, "\n".join([header, *pins, ""]).encode())
    return path


def pins(spec: EnvironmentSpec, request: Request, python: str) -> list[str]:
    """The lines of this spec's lock, if there is one and it was written for the same requirements."""
    path = storage.lock_file(spec)
    if not path or not path.is_file():
        return []
    text = user_text.read_text(path)
    found = _HEADER_PATTERN.search(" ".join(text.split()))
    if not found:
        raise NotRunError(f"{path} has lost the comment that says what it is for; delete it, or run `lock` again")
    if found["inputs"] != _inputs(spec, request):
        return []
    if not SpecifierSet(found["pythons"]).contains(python, prereleases=True):
        return []
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]


def _python_ranges(spec: EnvironmentSpec, current: str) -> list[str]:
    """What to lock for, widest first, so that one lock serves a team whose members run different Pythons."""
    only_this = f"=={current}.*"
    if spec.python:
        return [only_this]
    ceiling = sorted(str(clause) for clause in SpecifierSet(spec.pythons) if clause.operator == "<")[:1]
    floors = dict.fromkeys([min(_OLDEST_HOST, current, key=Version), current])
    return [*(",".join([f">={floor}", *ceiling]) for floor in floors), only_this]


def _inputs(spec: EnvironmentSpec, request: Request) -> str:
    """The same on every machine of this kind, whatever its paths, mirrors and credentials."""
    wanted = {each.name if each.url else str(each) for each in request.requirements}
    return digest(spec.triton, spec.torch, platform.machine(), sorted(wanted), length=fingerprints.LENGTH)
