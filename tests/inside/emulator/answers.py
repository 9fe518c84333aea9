"""What a GPU gave for each form and each kernel: a digest where results are exact, and otherwise the results."""

import base64
import hashlib
import json
import lzma
from pathlib import Path

import numpy as np

from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.numbers import to_numbers

FILE = Path(__file__).with_name("answers.json.xz")


def load():
    return json.loads(lzma.decompress(FILE.read_bytes()))


def answer(case, outputs):
    if not case.exact:
        return [base64.b64encode(output.tobytes()).decode() for output in outputs]
    if "f64" in (*case.outputs, *case.inputs):  # The PTX ISA does not say which NaN such an instruction gives.
        outputs = [_with_one_nan(*pair) for pair in zip(outputs, case.outputs, strict=False)]
    return hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()[:16]


def _with_one_nan(bits, type):
    if not is_float(type):
        return bits
    return np.where(np.isnan(to_numbers(bits.view(DTYPES[type]), type)), ~np.zeros_like(bits), bits)


def assert_agrees(case, outputs, recorded):
    if case.exact:
        assert answer(case, outputs) == recorded
        return
    for output, text, type in zip(outputs, recorded, case.outputs, strict=False):
        assert is_float(type)
        expected = np.frombuffer(base64.b64decode(text), DTYPES[type])
        actual, expected = to_numbers(output.view(DTYPES[type]), type), to_numbers(expected, type)
        np.testing.assert_allclose(actual, expected, rtol=case.relative, atol=case.absolute)
