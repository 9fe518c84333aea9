"""Tells whether the suite is behind a call, or else Triton, pytest or we, for ends of their own."""

from __future__ import annotations

import os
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


def suite_asks() -> bool:
    asker = next((file for file in file_calls.callers() if not only_passes_on(file)), None)
    return asker is not None and not asker.startswith(_MACHINERY)


def only_passes_on(file: str) -> bool:
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return is_standard or file.startswith(("<", *_GO_BETWEENS))
