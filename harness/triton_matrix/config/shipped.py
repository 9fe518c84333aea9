"""The files that come with the package and are not its code: the bundled suite and the templates in ci/."""

from pathlib import Path


def root() -> Path:
    """The checkout, or the wheel's copy of its pyproject.toml, constraints/, tests/kernels/ and ci/."""
    package = Path(__file__).resolve().parents[1]
    return package / "shipped" if (package / "shipped").is_dir() else package.parents[1]
