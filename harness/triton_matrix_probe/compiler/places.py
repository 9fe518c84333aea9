"""Names source files the same way on every machine."""

from __future__ import annotations

import functools
import os
import re

import torch
import triton

import triton_matrix_probe

_MACHINERY = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (triton_matrix_probe, torch, triton))
# Inductor names each file that it writes by a digest, in a folder that differs from run to run.
_GENERATED = re.compile(r"/[a-z2-7]{2}/c[a-z2-7]{51}\.py$")


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def is_machinery(path: str) -> bool:
    return path.startswith(_MACHINERY) or is_generated(path)


@functools.cache
def short(path: str, root: str) -> str:
    """Relative to site-packages, or else to the project's `root`."""
    if is_generated(path):
        return "<inductor>"
    for packages in ("/site-packages/", "/dist-packages/"):
        if packages in path:
            return path.rpartition(packages)[2]
    return os.path.relpath(os.path.join(root, path), root)


def location(path: str, line: int, root: str) -> str:
    return f"{short(path, root)}:{line}"
