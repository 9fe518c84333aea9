"""Each symbol that this Triton's libdevice modules can call, against Python's own arithmetic."""

import inspect
import math
import re
import statistics

import numpy as np
import pytest
from triton.language.extra.cuda import libdevice as nvidia
from triton.language.extra.hip import libdevice as amd

from triton_matrix_probe.interpreter import CannotInterpret, libdevice


def test_only_directed_rounding_and_three_rarities_are_missing():
    symbols = set(re.findall(r'"(__\w+)"', inspect.getsource(nvidia) + inspect.getsource(amd)))
    assert len(symbols) > 300
    for symbol in symbols:
        if re.search(r"(add|sub|mul|div|rcp|sqrt|fmaf?|2float|2double)_r[zdu]$|_[jy]nf?$|rcp64h", symbol):
            with pytest.raises(CannotInterpret):
                libdevice.find(symbol)
        else:
            assert callable(libdevice.find(symbol))


FLOATS = [-2.5, -0.75, 0.25, 0.5, 1.5, 3.25]
REFERENCES = {
    "__nv_tgamma": math.gamma,
    "__nv_lgamma": math.lgamma,
    "__ocml_erfc_f64": math.erfc,
    "__nv_erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "__nv_normcdf": statistics.NormalDist().cdf,
    "__nv_sinpi": lambda x: math.sin(math.pi * x),
    "__nv_cospi": lambda x: math.cos(math.pi * x),
    "__nv_fast_exp10f": lambda x: 10**x,
    "__nv_round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "__nv_llrint": lambda x: round(x),
    "__nv_double2int_rd": math.floor,
    "__nv_double2uint_ru": lambda x: max(math.ceil(x), 0),
    "__nv_ilogb": lambda x: math.floor(math.log2(abs(x))),
    "__nv_saturatef": lambda x: min(max(x, 0), 1),
    "__nv_remainder": math.remainder,
    "__nv_fmod": math.fmod,
    "__nv_fdim": lambda x, y: max(x - y, 0),
    "__nv_rhypot": lambda x, y: 1 / math.hypot(x, y),
    "__nv_dsub_rn": lambda x, y: x - y,
}


@pytest.mark.parametrize("symbol", REFERENCES)
def test_functions_of_floats(symbol):
    reference = REFERENCES[symbol]
    columns = [FLOATS, FLOATS[::-1]][: len(inspect.signature(reference).parameters)]
    actual = libdevice.find(symbol)(*map(np.array, columns))
    assert actual.tolist() == pytest.approx(list(map(reference, *columns)), abs=1e-12)


@pytest.mark.parametrize(
    ("symbol", "arguments", "expected"),
    [
        ("__nv_clz", [0], 32),
        ("__nv_clz", [0x100], 23),
        ("__nv_ffs", [0x500], 9),
        ("__nv_popc", [-1], 32),
        ("__nv_brev", [6], 0x60000000),
        ("__nv_mulhi", [-2, 2**30], -1),
        ("__nv_umulhi", [-2, 2**30], 2**30 - 1),
        ("__nv_mul24", [0x1FFFFFF, 3], -3),
        ("__nv_rhadd", [2**31 - 1, 2**31 - 2], 2**31 - 1),
        ("__nv_sad", [-3, 4, 1], 8),
        ("__nv_byte_perm", [0x33221100, 0x77665544, 0x5170], 0x55117700),
        ("__nv_int_as_float", [0x3FC00000], 1.5),
        ("__nv_hiloint2double", [0x3FF80000, 0], 1.5),
    ],
)
def test_functions_of_integers(symbol, arguments, expected):
    assert libdevice.find(symbol)(*(np.array([each], np.int32) for each in arguments)).tolist() == [expected]
