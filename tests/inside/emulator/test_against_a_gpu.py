"""The emulator gives what a real GPU gave for the same PTX. record.py makes the answers."""

import answers
import numpy as np
import pytest
from emulating import launch
from instruction_forms import FORMS
from whole_kernels import CASES

from triton_matrix_probe.emulator import snippets

RECORDED = answers.load()


@pytest.mark.parametrize("name", FORMS)
def test_instruction(name):
    form = FORMS[name]
    outputs = snippets.apply(form.assembly, form.output_sizes(), form.arrays(), form.count)
    with np.errstate(all="ignore"):
        answers.assert_agrees(form, outputs, RECORDED["answers"][name])


@pytest.mark.parametrize("name", CASES)
def test_whole_kernel(name):
    compiled, values = RECORDED["compiled"][name], CASES[name].values()
    shape = {"threads": compiled["threads"], "shared_bytes": compiled["shared"], "cluster": (compiled["cluster"], 1, 1)}
    launch(compiled["ptx"], values, tuple(compiled["grid"]), **shape)
    answers.assert_agrees(CASES[name], values[:1], RECORDED["answers"][name])
