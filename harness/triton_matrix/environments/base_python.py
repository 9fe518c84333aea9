"""Which Python an environment is built on."""

import platform
import sys

from packaging.specifiers import SpecifierSet

from triton_matrix.plan import project
from triton_matrix.plan.cells import EnvironmentSpec


def of(spec: EnvironmentSpec) -> str:
    """What to ask uv for. It finds such an interpreter, or downloads one."""
    if spec.python:
        return spec.python
    allowed = SpecifierSet(spec.pythons)
    if spec.project and spec.project.install:
        allowed &= project.pyproject(spec.project).get("project", {}).get("requires-python", "")
    return sys.executable if allowed.contains(platform.python_version(), prereleases=True) else str(allowed)
