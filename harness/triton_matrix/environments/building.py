"""`prepare`: from a spec to an environment that is ready to run.

Reusing one takes a few `stat` calls, so the modules that build one are imported only when needed.
"""

import json
import os
import re
import shutil
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from triton_matrix.config import atomic
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import NotRunError, UsageError
from triton_matrix.environments import existing_python, extensions, fingerprints, storage
from triton_matrix.plan import project
from triton_matrix.plan.cells import Environment, EnvironmentSpec
from triton_matrix_probe.contract.digests import digest, stamp

# Raise this when environments that were built before must not be reused.
_LAYOUT = 1


def prepare(spec: EnvironmentSpec, cache: Path) -> Environment:
    """Builds the environment unless it exists. Any number of threads and processes may ask at once."""
    try:
        with storage.faults_reported():
            if spec.existing_python:
                return existing_python.borrow(spec, spec.existing_python, cache)
            venv = _place(spec, cache)
            storage.mark_in_use(venv)
            with extensions.turn(spec, venv, cache) as outdated:
                if outdated:
                    (venv / storage.MARKER).unlink(missing_ok=True)
                return _reuse(spec, venv) or _build(spec, venv, cache)
    except UsageError as error:  # of a kind that only building reveals, such as an extra that setup.py lacks
        raise NotRunError(str(error)) from None


def if_built(spec: EnvironmentSpec, cache: Path) -> Environment | None:
    """As `prepare`, but only for an environment that has been built before."""
    return prepare(spec, cache) if _reuse(spec, _place(spec, cache)) else None


def _place(spec: EnvironmentSpec, cache: Path) -> Path:
    return storage.environments(cache) / f"{spec.name}-{_inputs(spec)}"


def _inputs(spec: EnvironmentSpec) -> str:
    requirements = [spec.triton_requirement, spec.torch_requirement, *spec.requirements, *spec.needs]
    local = [path for path in map(project.local_path, requirements) if path]
    lock = storage.lock_file(spec)
    return digest(
        _LAYOUT,
        [re.sub(r"(?<=://)[^\s/]+@", "", requirement) for requirement in requirements],  # a new password is no change
        [stamp(file) for path in local for file in _describing(path)],
        [(redact(index.url), index.packages) for index in spec.indexes],
        spec.python or (sys.base_prefix, sys.version),
        project.inputs(spec.project) if spec.project else None,
        lock.read_bytes().hex() if lock and lock.is_file() else None,
        datetime.now(UTC).date() if storage.moves(spec) else None,
        length=fingerprints.LENGTH,
    )


def _describing(path: Path) -> list[Path]:
    """The files that say what a local requirement installs: a wheel itself, or a source tree's build settings."""
    return [path / name for name in ("pyproject.toml", "setup.py", "setup.cfg")] if path.is_dir() else [path]


def _reuse(spec: EnvironmentSpec, venv: Path) -> Environment | None:
    """None if the environment is missing, half built, or has been tampered with."""
    python, marker = venv / "bin" / "python", venv / storage.MARKER
    try:
        stored = json.loads(marker.read_bytes())
        environment = Environment(**{**stored["environment"], "python": python})
        if stored["state"] != _state(venv):
            return None
        editable = list(map(Path, stored["editable"]))
    except (OSError, KeyError, TypeError, ValueError):
        return None
    marker.touch()  # for eviction
    root = spec.project.root.resolve() if spec.project else venv
    sources = [fingerprints.of_importable(tree, ignored=root) for tree in editable if tree != root]
    return replace(
        environment,
        fingerprint=digest(environment.fingerprint, sources, length=fingerprints.LENGTH),
        import_path=tuple(map(str, [storage.site_packages(venv), *editable])),
    )


def _build(spec: EnvironmentSpec, venv: Path, cache: Path) -> Environment:
    from triton_matrix.environments import installing

    with storage.sole_builder(venv):
        if not _reuse(spec, venv):
            (venv / storage.MARKER).unlink(missing_ok=True)
            shutil.rmtree(venv, ignore_errors=True)
            try:
                environment, editable = installing.install(spec, venv, cache)
                stored = {"environment": vars(environment), "state": _state(venv), "editable": editable}
                atomic.write_whole(venv / storage.MARKER, json.dumps(stored, default=str).encode())
            except Exception:
                shutil.rmtree(venv, ignore_errors=True)
                raise
        built = _reuse(spec, venv)
    if built is None:
        raise NotRunError(f"{venv} changed while it was being built")
    return built


def _state(venv: Path) -> str:
    """Changes if the environment moves, loses its interpreter, has packages added or removed, or its Triton edited."""
    site = storage.site_packages(venv)
    names = sorted(name for name in os.listdir(site) if name != "__pycache__")
    watched = map(os.stat, [f"{venv}/bin/python", f"{site}/torch/__init__.py", *fingerprints.files(site / "triton")])
    # Whole seconds, which is all that a CI system's archive of the cache keeps.
    return digest(
        venv, names, [(status.st_size, int(status.st_mtime)) for status in watched], length=fingerprints.LENGTH
    )
