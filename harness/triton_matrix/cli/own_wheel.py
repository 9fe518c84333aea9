"""Packs this installation into a wheel, for CI runners that could not otherwise get it. It needs no network."""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import triton_matrix
import triton_matrix_probe
from triton_matrix.config import shipped
from triton_matrix.config.user_text import read_toml

_STEM = f"triton_matrix-{triton_matrix.__version__}"
NAME = f"{_STEM}-py3-none-any.whl"
_WHEEL = "Wheel-Version: 1.0\nGenerator: triton-matrix\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write(folder: Path) -> None:
    contents = dict(_package_files())
    about = f"{_STEM}.dist-info"
    installed = metadata.distribution("triton-matrix")
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        contents[f"{about}/{name}"] = (installed.read_text(name) or "").encode()
    contents[f"{about}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_hash(content)},{len(content)}" for name, content in contents.items()]
    contents[f"{about}/RECORD"] = "\n".join([*record, f"{about}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(folder / NAME, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)


def _package_files() -> Iterator[tuple[str, bytes]]:
    places = {package.__name__: Path(package.__path__[0]) for package in (triton_matrix, triton_matrix_probe)}
    # In a checkout, these lie outside the package.
    build = read_toml(shipped.root() / "pyproject.toml")["tool"]["hatch"]["build"]["targets"]["wheel"]
    places |= {target: shipped.root() / source for source, target in build["force-include"].items()}
    for target, place in places.items():
        for file in sorted([place, *place.rglob("*")]):
            if file.is_file() and file.suffix != ".pyc":
                yield (target / file.relative_to(place)).as_posix(), file.read_bytes()


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
