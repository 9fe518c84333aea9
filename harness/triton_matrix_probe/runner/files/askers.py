"""Tells whether the suite is behind a call, or else Triton, pytest or we, for ends of their own."""

from __future__ import annotations

import os
import re
from os.path import dirname, realpath

import _pytest
import pluggy
import torch
import triton

import triton_matrix_probe
from triton_matrix_probe.runner.files import file_calls


def prefixes(*folders: str) -> tuple[str, ...]:
    return tuple(f"{spelling}/" for folder in folders for spelling in (folder, realpath(folder)))


STANDARD_LIBRARY = dirname(os.__file__)
_MACHINERY = prefixes(*triton_matrix_probe.__path__, *triton.__path__)
_GO_BETWEENS = prefixes(*torch.__path__, *_pytest.__path__, *pluggy.__path__, f"{dirname(torch.__path__[0])}/numpy")
_STARTS_PYTEST = [f"{folder}runner/main.py" for folder in prefixes(*triton_matrix_probe.__path__)]
# Any other plugin may be a tuner's or a benchmark's.
_REPORTERS = re.compile(r"-packages/(coverage|pytest_(cov|html|jsonreport|reportlog)|allure_\w+)/")


def suite_asks() -> bool:
    asker = _asker()
    return bool(asker) and not asker.startswith(_MACHINERY)


def reporter_asks() -> bool:
    """Whether it is pytest itself, outside any test, or a plugin that only writes reports."""
    asker = _asker()
    return asker in _STARTS_PYTEST or bool(_REPORTERS.search(asker))


def _asker() -> str:
    return next((file for file in file_calls.callers() if not only_passes_on(file)), "")


def only_passes_on(file: str) -> bool:
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return is_standard or file.startswith(("<", *_GO_BETWEENS))
