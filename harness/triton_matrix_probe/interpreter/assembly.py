"""Inline assembly, which the emulator executes if it is PTX that acts on each element alone."""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.emulator import snippets
from triton_matrix_probe.emulator.lanes import UNITS, join, split
from triton_matrix_probe.interpreter.effects import unescape
from triton_matrix_probe.interpreter.elementwise import Builder, Function
from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.values import Array, storage, unsigned

# The bytes of the register that each of LLVM's constraints asks for.
_SIZES = {"h": 2, "r": 4, "f": 4, "l": 8, "d": 8}


def _inline_assembly(operation: Operation) -> Function:
    assembly, pack = unescape(operation.text("asm_string")), operation.number("packed_element")
    constraints = [each.strip() for each in operation.text("constraints").split(",") if "~" not in each]
    dtypes = [storage(result.element) for result in operation.result_types]
    known = all(each.lstrip("=&") in _SIZES for each in constraints) and np.dtype(bool) not in dtypes
    if not known or not snippets.is_elementwise(assembly):
        raise CannotInterpret("inline assembly cannot be interpreted unless it is PTX that acts on each element alone")
    output_sizes = [_SIZES[each[-1]] for each in constraints if each.startswith("=")]
    input_sizes = [_SIZES[each[-1]] for each in constraints if not each.startswith("=")]

    def apply(*operands: Array) -> Array | tuple[Array, ...]:
        shape = np.broadcast_shapes((1, *operation.result_types[0].shape), *(operand.shape for operand in operands))
        groups = -(-int(np.prod(shape)) // pack)
        registers = [each for operand in operands for each in _registers(np.broadcast_to(operand, shape), groups, pack)]
        inputs = [register.astype(UNITS[size]) for register, size in zip(registers, input_sizes)]
        outputs = iter(snippets.apply(assembly, output_sizes, inputs, groups))
        results = []
        for dtype in dtypes:
            together = _per_register(dtype.itemsize, pack)
            packed = [next(outputs).astype(UNITS[together * dtype.itemsize]) for _ in range(pack // together)]
            results.append(np.resize(np.concatenate([split(each, dtype) for each in packed], axis=1), shape))
        return results[0] if len(results) == 1 else tuple(results)

    return apply


def _per_register(size: int, pack: int) -> int:
    """Triton packs narrow elements into registers of up to 32 bits."""
    return max(min(4 // size, pack), 1)


def _registers(operand: Array, groups: int, pack: int) -> list[Array]:
    together = _per_register(operand.itemsize, pack)
    return list(join(np.resize(unsigned(operand), (groups, pack // together, together))).T)


BUILDERS: dict[str, Builder] = {"tt.elementwise_inline_asm": _inline_assembly}
