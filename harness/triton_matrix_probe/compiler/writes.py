"""Finds which pointer arguments a kernel may store through. The others keep their values on a virtual GPU.

It errs toward "written": a tensor wrongly thought unchanged would fail a test on values that nobody computed.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from triton_matrix_probe.compiler import ttir
from triton_matrix_probe.compiler.ttir import Block, Operation

# Their results are data, whatever address it came from.
_READS = re.compile(r"tt\.(experimental_)?(descriptor_)?(load|gather)$")
# They store through their first operand.
_STORES = re.compile(r"tt\.((experimental_)?(descriptor_)?(store|scatter)|atomic_\w+|descriptor_reduce)$")
# They only hand their operands on, to their results or to a block.
_PASSES_ON = re.compile(
    r"(arith|cf|math|scf|ub)\.|tt\.(addptr|splat|broadcast|expand_dims|reshape|trans|bitcast|advance|join|split|cat"
    r"|unsplat|make_tensor_ptr|make_tensor_descriptor|ptr_to_int|int_to_ptr|reduce|scan|dot|dot_scaled|fp_to_fp"
    r"|clampf|precise_\w+|mulhiui|histogram|assert|print)(\.return)?$|llvm\.intr\.assume"
)
_LIBRARY_CALL = "tt.extern_elementwise"
_FOREIGN = ("tt.elementwise_inline_asm", _LIBRARY_CALL)


@dataclass(frozen=True)
class Writes:
    pointers: tuple[bool, ...] | None = None  # for each pointer argument; None if that could not be worked out
    anywhere: bool = False  # it also stores through addresses that it was given as numbers


def find_writes(module: Operation) -> Writes:
    operations = list(module.walk())
    anywhere = any(map(_takes_data_for_an_address, operations))
    entry = ttir.entry(module)
    stored = _stored_through(list(entry.walk()))
    # A pointer's own number in an address may be subtracted from another tensor's.
    anywhere |= any(each.name == "tt.ptr_to_int" and not stored.isdisjoint(each.results) for each in operations)
    arguments = zip(entry.regions[0][0].arguments, ttir.parameter_types(entry))
    return Writes(tuple(name in stored for name, type in arguments if type.element == "ptr"), anywhere)


def _takes_data_for_an_address(operation: Operation) -> bool:
    if operation.name.endswith((".int_to_ptr", ".reinterpret_tensor_descriptor")):
        return True
    if operation.name == "tt.experimental_descriptor_store":  # Early descriptors are bytes in a tensor.
        return not operation.operand_types[0].is_block_pointer
    if _is_foreign(operation) and any(type.element == "i64" for type in operation.operand_types):
        return True
    gives_data = _READS.match(operation.name) or operation.name in _FOREIGN
    return bool(gives_data) and any(type.element == "ptr" for type in operation.result_types)


def _is_foreign(operation: Operation) -> bool:
    """Code that is not Triton's, and that may do more than compute its results."""
    return operation.name in _FOREIGN and not operation.flag("pure")


def _stored_through(operations: list[Operation]) -> set[str]:
    """The values that are the address of a store, and all that such an address may be computed from."""
    stored: set[str] = set()
    comes_from: defaultdict[str, set[str]] = defaultdict(set)
    for operation in operations:
        for blocks in operation.regions:
            for origin, target in jumps(blocks):
                comes_from[target].add(origin)
        if _PASSES_ON.match(operation.name) or (operation.name == _LIBRARY_CALL and operation.flag("pure")):
            for origin, target in handed_on(operation):
                comes_from[target].add(origin)
        elif _STORES.match(operation.name):
            stored.update(operation.operands[:1])
        elif not _READS.match(operation.name):  # inline assembly, a call, or an operation that is new to us
            stored.update(operation.operands, returned(operation))
    return with_origins(stored, comes_from)


def with_origins(values: set[str], comes_from: defaultdict[str, set[str]]) -> set[str]:
    found, pending = set(values), list(values)
    while pending:
        origins = comes_from[pending.pop()] - found
        found |= origins
        pending += origins
    return found


def handed_on(operation: Operation) -> Iterator[tuple[str, str]]:
    """Pairs of a value and one that may be computed from it. Loops and branches keep their variables apart."""
    if not operation.regions:
        yield from itertools.product(operation.operands, operation.results)
    elif operation.name == "scf.if":
        for (side,) in operation.regions:
            yield from zip(_last_operands(side), operation.results)
    elif operation.name == "scf.for":
        ((body,),) = operation.regions
        _start, _stop, _step, *initial = operation.operands
        _index, *variables = body.arguments
        for values in (initial, _last_operands(body)):
            yield from zip(values, variables)
            yield from zip(values, operation.results)
    elif operation.name == "scf.while":
        (test,), (body,) = operation.regions
        _condition, *passed = _last_operands(test)
        yield from zip(operation.operands, test.arguments)
        yield from zip(_last_operands(body), test.arguments)
        yield from zip(passed, body.arguments)
        yield from zip(passed, operation.results)
    else:
        arguments = [name for blocks in operation.regions for name in blocks[0].arguments]
        yield from itertools.product([*operation.operands, *returned(operation)], [*arguments, *operation.results])


def jumps(blocks: list[Block]) -> Iterator[tuple[str, str]]:
    """The same pairs for the jumps in a region: any operand of one may become any argument of where it leads."""
    arguments = {block.label: block.arguments for block in blocks}
    for block in blocks:
        for jump in block.operations[-1:]:
            for label in jump.successors:
                yield from itertools.product(jump.operands, arguments[label])


def returned(operation: Operation) -> list[str]:
    """What an operation's regions hand back to it."""
    blocks = [block for region in operation.regions for block in region if block.operations]
    return [name for block in blocks if not block.operations[-1].successors for name in _last_operands(block)]


def _last_operands(block: Block) -> list[str]:
    return block.operations[-1].operands if block.operations else []
