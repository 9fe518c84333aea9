"""A script, run by the interpreter of an environment: which Triton and torch import there, and where from.

It prints one line of JSON, last. With the argument `warm` it also imports what a run will, to have it compiled.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import platform
import sys
from importlib import metadata
from typing import Any
from urllib.parse import unquote, urlsplit


def provides(distribution: metadata.Distribution, package: str, file: str) -> bool:
    """Whether `distribution` installed `file`, or is an editable installation of a tree that holds it."""
    record = distribution.read_text("RECORD")
    lies_beside = os.path.realpath(str(distribution.locate_file(f"{package}/__init__.py"))) == file
    if any(line.startswith(f"{package}/__init__.py,") for line in (record or "").splitlines()):
        return lies_beside
    if package not in (distribution.metadata["Name"] or "").split("-"):
        return False
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return file.startswith(os.path.realpath(unquote(urlsplit(origin["url"]).path)) + "/")
    # An egg-info or conda's, with no list of files, lies beside the package.
    return lies_beside and record is None


def describe(package: str, distributions: list[metadata.Distribution]) -> dict[str, Any]:
    module = importlib.import_module(package)
    if not getattr(module, "__file__", None):
        raise ModuleNotFoundError(f"No module named {package!r}")  # only a stray folder of that name
    file = os.path.realpath(str(module.__file__))
    owners = [each for each in distributions if provides(each, package, file)]
    return {
        "version": str(module.__version__),
        "directory": os.path.dirname(file),
        "distributions": {each.metadata["Name"]: each.version for each in owners},
        "requires": [line for each in owners for line in each.requires or []],
    }


def main() -> str | None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    found: dict[str, Any] = {"python": platform.python_version(), "path": list(sys.path)}
    distributions = list(metadata.distributions())
    found["installed"] = sorted(f"{each.metadata['Name']}=={each.version}" for each in distributions)
    found["origins"] = [json.loads(each.read_text("direct_url.json") or "{}") for each in distributions]
    for package in ("torch", "triton", "pytest"):
        try:
            found[package] = describe(package, distributions)
        except Exception as error:
            return f"{package} does not import: {type(error).__name__}: {' '.join(str(error).split())}"
    if "warm" in sys.argv:
        with contextlib.suppress(Exception):
            sys.modules["torch"].compile(main, backend="eager")
    print("\n" + json.dumps(found), flush=True)
    os._exit(0)  # unloading torch takes longer than all of the above


if __name__ == "__main__":
    sys.exit(main())
