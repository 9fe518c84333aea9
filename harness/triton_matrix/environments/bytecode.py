"""Shares compiled bytecode between environments, so that only the first on each torch pays for compiling it."""

import os
from contextlib import suppress
from pathlib import Path

from triton_matrix.environments import storage

_OFFER = "bytecode-compiled"


def offer(venv: Path) -> None:
    (venv / _OFFER).touch()


def adopt(venv: Path) -> bool:
    """Links in the bytecode of the newest environment that has the same torch, if there is one."""
    site = storage.site_packages(venv)
    donors = [
        marker
        for marker in venv.parent.glob(f"*/{_OFFER}")
        if _same_file(marker.parent / site.relative_to(venv), site, "torch/__init__.py")
    ]
    if not donors:
        return False
    with suppress(OSError):  # the donor may be evicted meanwhile, and nothing depends on it
        donor = max(donors, key=os.path.getmtime).parent / site.relative_to(venv)
        for directory, folders, names in os.walk(donor):
            if os.path.basename(directory) == "__pycache__":
                _link(donor, site, os.path.relpath(os.path.dirname(directory), donor), names)
            folders[:] = [name for name in folders if name.isidentifier() and name != "include"]
    return True


def _link(donor: Path, site: Path, package: str, compiled: list[str]) -> None:
    # Python would accept bytecode of any source with the same size and second of change, as two Tritons' files can
    # have. Only a source that is the very same file is safe.
    for name in compiled:
        if _same_file(donor, site, f"{package}/{name.partition('.')[0]}.py"):
            os.makedirs(f"{site}/{package}/__pycache__", exist_ok=True)
            with suppress(FileExistsError):
                os.link(f"{donor}/{package}/__pycache__/{name}", f"{site}/{package}/__pycache__/{name}")


def _same_file(one: Path, other: Path, relative: str) -> bool:
    try:
        return os.path.samefile(f"{one}/{relative}", f"{other}/{relative}")
    except OSError:
        return False
