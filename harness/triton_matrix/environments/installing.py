"""Fills a new environment, and checks that what imports there is what was asked for."""

import csv
import os
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import bytecode, fingerprints, fresh_venv, inspection, locking, news, storage
from triton_matrix.environments.inspection import Inspection, Package
from triton_matrix.environments.uv_calls import UvError
from triton_matrix.plan import project
from triton_matrix.plan.cells import Environment, EnvironmentSpec
from triton_matrix_probe.contract.digests import digest


def install(spec: EnvironmentSpec, venv: Path, cache: Path) -> tuple[Environment, list[Path]]:
    """The environment, and the source trees that are installed in it as editable."""
    news.tell("choosing the versions to install")
    with fresh_venv.create(spec, venv, cache) as resolver:
        spec, request, declared_triton = fresh_venv.gather(spec, resolver)
        pins = locking.pins(spec, request, fresh_venv.python_version(venv))
        try:
            resolver.resolve(spec, replace(request, constraints=pins))
        except UvError as error:
            if pins and error.is_conflict:
                raise NotRunError(f"{error} (as locked in {storage.lock_file(spec)})") from None
            raise
        resolver.install()
        try:
            seen = _first_import(spec, venv)
        except NotRunError:
            if not (damaged := _damaged(venv)):
                raise
            resolver.download_again(damaged)
            seen = _first_import(spec, venv)

    _check(venv, "Triton", seen.triton, Requirement(spec.triton_requirement), spec.triton)
    _check(venv, "torch", seen.torch, Requirement(spec.torch_requirement), spec.torch)
    if seen.torch.version.endswith("+cpu") and not spec.torch.endswith("+cpu"):
        raise NotRunError(f"torch {spec.torch} has no CUDA on this machine; name a build, such as {spec.torch}+cu128")
    found = inspection.environment(venv / "bin" / "python", seen)
    environment = replace(
        found,
        lock=digest(seen.installed, length=fingerprints.LENGTH),
        # A CPU build pins no Triton, and then only the data can say which one goes with its release.
        off_pin=found.off_pin or (spec.off_pin and not inspection.triton_pins(seen.torch)),
        triton_source=_source(spec, spec.triton_requirement),
        torch_index=_source(spec, spec.torch_requirement),
        declared_triton=declared_triton,
    )
    return environment, seen.editable


def _first_import(spec: EnvironmentSpec, venv: Path) -> Inspection:
    """It also compiles bytecode, so environments on one torch take turns, and the later ones adopt the first's."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with storage.sole_builder(venv.with_name(f"torch-{spec.torch}")):
        adopted = bytecode.adopt(venv)
        news.tell("importing torch and Triton" if adopted else "compiling the bytecode of torch and Triton")
        seen = inspection.inspect(venv / "bin" / "python", cwd=venv, variables=variables, warm=not adopted)
        bytecode.offer(venv)
    return seen


def _damaged(venv: Path) -> list[str]:
    """The distributions whose files are not as their wheels list them, as when uv's cache has been written to."""
    installed = metadata.distributions(path=[str(storage.site_packages(venv))])
    return [distribution.name for distribution in installed if not _has_its_listed_sizes(distribution)]


def _has_its_listed_sizes(distribution: metadata.Distribution) -> bool:
    # Not `distribution.files`, which leaves out those that are missing.
    for name, _, size in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
        file = str(distribution.locate_file(name))
        if size and not (os.path.isfile(file) and os.path.getsize(file) == int(size)):
            return False
    return True


def _check(venv: Path, title: str, package: Package, wanted: Requirement, label: str) -> None:
    if not Path(package.directory).is_relative_to(venv.resolve()):
        raise NotRunError(f"asked for {title} {label}, but the one in {package.directory} is imported")
    names = sorted(map(canonicalize_name, package.distributions))
    if names != [canonicalize_name(wanted.name)]:
        raise NotRunError(
            f"{title} should come from {wanted.name} alone, but comes from {' and '.join(names) or 'none'}"
        )
    [version] = package.distributions.values()
    if not wanted.specifier.contains(version, prereleases=True):
        raise NotRunError(f"asked for {title} {label}, but {version} was installed")
    if not inspection.same_minor(version, package.version):
        raise NotRunError(f"asked for {title} {label}, but the one that imports says it is {package.version}")


def _source(spec: EnvironmentSpec, requirement: str) -> str:
    """The wheel or index that a package came from; empty for PyPI and its mirrors."""
    wanted = Requirement(requirement)
    if wanted.url:
        return str(project.local_path(wanted.url) or redact(wanted.url))
    return next((redact(index.url) for index in spec.indexes if wanted.name in index.packages), "")
