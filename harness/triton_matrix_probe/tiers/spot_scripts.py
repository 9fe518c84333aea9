"""The script that shows on a GPU what a spot check found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triton_matrix_probe.compiler import standalone
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.spot_checks import Checked
from triton_matrix_probe.spot_checks import seeds
from triton_matrix_probe.spot_checks.launches import Launch

_FUNCTIONS = '''\
def repeat(text, size):
    pattern = unpack(text).cuda()
    return pattern.repeat(size // len(pattern) + 1)[:size]


def check(storage, dtype):
    """Only some of the elements that one program stores."""
    for index, expected, tolerance in EXPECTED:
        actual = storage[index * dtype.itemsize :][: dtype.itemsize].cpu().view(dtype).item()
        expected = float(expected) if dtype.is_floating_point else expected
        is_same = str(actual) == str(expected) or abs(actual - expected) <= tolerance
        assert is_same, f"element {index} is {actual}, where the source gives {expected}"'''

_DTYPES = {
    "i1": "int8",
    "bf16": "bfloat16",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FN": "float8_e4m3fn",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def script(kernel: PendingKernel, launch: Launch, views: Sequence[Any], checked: Checked) -> str:
    patterns = seeds.patterns(launch, checked.elements, seeds.Seed(*checked.seed))
    # A float is given as text, which may be "inf".
    rows = [(each.index, _literal(each.expected), each.tolerance) for each in checked.wrong]
    data = (
        f"INPUTS = [\n{''.join(standalone.pack(each.tobytes()) for each in patterns)}]\n"
        f"SIZES = {[each.size for each in launch.storages]}\n"
        "# The index of an element, its value, and how far rounding may move it.\n"
        "EXPECTED = [\n" + "".join(f"    {row},\n" for row in rows) + "]"
    )
    checks = "".join(
        f"    check(storages[{first.storage}], torch.{_DTYPES.get(checked.elements[first.storage], 'int8')})\n"
        for first in checked.wrong[:1]
    )
    parts = standalone.LaunchParts(_FUNCTIONS, data, "list(map(repeat, INPUTS, SIZES))", checks)
    return standalone.launch_script(kernel.src, kernel.target, vars(kernel.options), launch.grid, views, parts)


def _literal(number: float) -> float | str:
    return repr(number) if isinstance(number, float) else number
