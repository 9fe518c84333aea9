"""The steps that make a virtual environment for a spec, shared by `run` and `lock`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import PAIR
from triton_matrix.environments import base_python, extensions, subprocesses, uv_calls
from triton_matrix.environments.resolving import Request, Resolver
from triton_matrix.environments.storage import environments, site_packages
from triton_matrix.environments.uv_calls import UvError
from triton_matrix.plan import project
from triton_matrix.plan.cells import EnvironmentSpec

# The operators whose version is the lowest that they allow, or near it.
_FLOORS = (">", ">=", "==", "===", "~=")


@contextmanager
def create(spec: EnvironmentSpec, venv: Path | None, cache: Path) -> Iterator[Resolver]:
    """An empty environment at `venv`, or a temporary one, and the resolver that fills it."""
    with subprocesses.private_directory() as scratch:
        venv = venv or scratch / "venv"
        base = base_python.of(spec)
        if re.fullmatch(r"\d+\.[\d.]*\d", base):
            _check_python(spec, base)  # before uv downloads it for nothing
        try:
            uv_calls.uv("venv", "--no-project", "--python", base, venv, cache=cache, cwd=scratch)
        except UvError as error:
            raise NotRunError(f"cannot make an environment with Python {base}: {error}") from None
        _check_python(spec, python_version(venv))
        yield Resolver(cache=cache, scratch=scratch, venv=venv)


def python_version(venv: Path) -> str:
    lines = (venv / "pyvenv.cfg").read_text(encoding="utf-8").splitlines()
    return next(line.partition("=")[2].strip() for line in lines if line.startswith("version_info"))


def minor(python: str) -> str:
    return ".".join(python.split(".")[:2])


def gather(spec: EnvironmentSpec, resolver: Resolver) -> tuple[EnvironmentSpec, Request, str]:
    """Installs the project by itself. Returns the settled spec, all else to install, and the project's Triton."""
    python = python_version(resolver.venv)
    spec = resolver.settle(spec, f"=={minor(python)}.*")
    added = [resolver.named(requirement) for requirement in spec.requirements]
    request = Request(pythons=f"=={minor(python)}.*", requirements=_with_needs(spec, added))
    if spec.project is None:
        return spec, request, ""

    if project.is_package(spec.project) and not extensions.copy_installation(spec, resolver.venv, resolver.cache):
        _install_project(spec, resolver, request)
        if resolver.venv.is_relative_to(environments(resolver.cache)):  # or else it is a temporary one
            extensions.note_installation(spec, resolver.venv, resolver.cache)
    built = project.installed(spec.project, site_packages(resolver.venv))
    name, required = project.requirements(spec.project, built, python)
    sources, indexes = project.uv_sources(spec.project)
    # What the project says of torch holds for its companions too, which must come from the same place.
    ours = {*PAIR, "torchaudio", "torchvision"}
    request = replace(
        request,
        requirements=_with_needs(spec, [*required, *added]),
        excluded=[name] if built else [],
        sources={package: source for package, source in sources.items() if package not in ours},
        indexes=indexes,
    )
    return spec, request, project.declared_triton(required)


def _with_needs(spec: EnvironmentSpec, wanted: list[Requirement]) -> list[Requirement]:
    """`wanted` but for the pair, and what a run needs. A version that the user chose outranks ours."""
    wanted = [each for each in wanted if canonicalize_name(each.name) not in PAIR]
    needs = [need for need in map(Requirement, spec.needs) if not any(_rules_out(each, need) for each in wanted)]
    return [*wanted, *needs]


def _rules_out(wanted: Requirement, need: Requirement) -> bool:
    if canonicalize_name(wanted.name) != canonicalize_name(need.name):
        return False
    floors = [clause.version.removesuffix(".*") for clause in wanted.specifier if clause.operator in _FLOORS]
    return bool(wanted.url) or not all(need.specifier.contains(floor, prereleases=True) for floor in floors)


def _install_project(spec: EnvironmentSpec, resolver: Resolver, without_it: Request) -> None:
    assert spec.project
    install = ("pip", "install", "--no-deps", "--no-sources", "--editable", spec.project.root.resolve().as_uri())
    mirror = uv_calls.mirror(spec.indexes)
    try:
        resolver.uv(*install, variables=mirror)
    except UvError as error:
        if "No module named 'torch'" in error.output or "No module named 'triton'" in error.output:
            # Many a setup.py imports torch without declaring it, and expects to be built beside it.
            building = project.pyproject(spec.project).get("build-system", {}).get("requires", ["setuptools", "wheel"])
            wanted = _with_needs(spec, [*without_it.requirements, *map(Requirement, building)])
            resolver.resolve(spec, replace(without_it, requirements=wanted))
            resolver.install()
            resolver.uv(*install, "--no-build-isolation", variables=mirror)
        elif project.has_byte_order_mark(spec.project):
            raise NotRunError("build back ends need pyproject.toml in UTF-8 without a byte-order mark") from None
        elif "Multiple top-level" in error.output and project.only_lists_dependencies(spec.project):
            return  # setuptools finds no one package in it, and it never meant to be one
        else:
            raise NotRunError(f"cannot install the project: {error}") from None


def _check_python(spec: EnvironmentSpec, python: str) -> None:
    if not SpecifierSet(spec.pythons).contains(python, prereleases=True):
        raise NotRunError(f"Triton {spec.triton} with torch {spec.torch} needs Python {spec.pythons}, not {python}")
