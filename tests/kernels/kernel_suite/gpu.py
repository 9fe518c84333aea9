"""What the tests ask about the GPU: only its architecture, so that all GPUs of one architecture share a run."""

import os

import pytest
import triton

from triton_matrix_probe.contract.records import UNSUPPORTED_PREFIX


def architecture():
    target = triton.runtime.driver.active.get_current_target()
    return f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)


def interpreted():
    return os.environ.get("TRITON_MATRIX_EVIDENCE") == "interpreted"


def unsupported(reason):
    pytest.skip(UNSUPPORTED_PREFIX + reason)
