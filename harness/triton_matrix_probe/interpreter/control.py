"""Executes functions, branches and loops for a batch of programs at once.

Where programs disagree at a branch, both sides run, each with a mask of the programs that are active in it. Whatever
contains a loop is a generator, which yields when it may be waiting for a program of another batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_matrix_probe.compiler.ttir import Block, Operation
from triton_matrix_probe.interpreter import assembly, effects, elementwise, hints, reductions, tensors, windows
from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.values import Array, expand, select, unsigned

# It yields True when it is stuck: it will do nothing new until memory changes.
Running = Generator[bool, None, Sequence[Array]]
Region = Callable[["Frame", Array, Sequence[Array]], Running]
Control = Region  # An operation with regions is called as they are, with its operands.

EVERY_PROGRAM = np.ones(1, bool)
_PURE = {**assembly.BUILDERS, **elementwise.BUILDERS, **tensors.BUILDERS}


class OperationFailed(Exception):
    """Carries the operation at which its cause was raised."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation


@dataclass(frozen=True)
class Frame:
    """One call of a function."""

    batch: effects.Batch
    functions: dict[str, Region]
    values: dict[str, Array]


@dataclass(frozen=True)
class _Step:
    operation: Operation
    kind: str  # "pure", "effect" or "control": which arguments the function takes before the operands.
    function: Callable[..., Any]
    expired: list[str]  # Values that nothing uses afterwards. Dropping them keeps big kernels in the CPU's cache.
    has_hints: bool


def polls(operation: Operation) -> bool:
    """Whether this may wait for a write by another program."""
    if operation.name == "scf.while":
        return any(inner.name.startswith("tt.atomic") or inner.flag("isVolatile") for inner in operation.walk())
    return operation.name == "tt.atomic_poll"


def prepare(blocks: list[Block]) -> Region:
    """Turns a region into a function from its arguments to the operands of its last operation."""
    if not blocks[0].operations:
        return _empty
    prepared = {block.label: (block, _steps(block, blocks)) for block in blocks}

    def run(frame: Frame, active: Array, arguments: Sequence[Array]) -> Running:
        values = frame.values
        results: Sequence[Array] | None = None
        # Only an early `return` makes several blocks. They form no cycle, so each path is followed to its end.
        paths = [(blocks[0].label, active, arguments)]
        while paths:
            label, active, arguments = paths.pop()
            block, steps = prepared[label]
            values.update(zip(block.arguments, arguments))
            yield from _run_steps(steps, frame, active)
            last = block.operations[-1]
            operands = [values[name] for name in last.operands]
            if last.successors:
                paths += _successors(last, active, operands)
            else:
                results = operands if results is None else _merge(active, operands, results)
        return results or []

    return run


def _empty(*_: Any) -> Running:
    yield from ()
    return []


def _uses(*operations: Operation) -> set[str]:
    return {name for operation in operations for inner in operation.walk() for name in inner.operands}


def _steps(block: Block, region: list[Block]) -> list[_Step]:
    *body, last = block.operations
    local = {*block.arguments, *(name for operation in body for name in operation.results)}
    local -= _uses(last, *(operation for other in region if other is not block for operation in other.operations))
    steps = []
    for operation in reversed(body):
        expired = local & _uses(operation)
        local -= expired
        steps.append(_Step(operation, *_build(operation), list(expired), hints.are_on(operation)))
    return steps[::-1]


def _build(operation: Operation) -> tuple[str, Callable[..., Any]]:
    name, types = operation.name, (*operation.operand_types, *operation.result_types)
    try:
        if name in _CONTROL:
            return "control", _CONTROL[name](operation)
        if name in _PURE:
            return "pure", _PURE[name](operation)
        builders = windows.BUILDERS if any(type.is_block_pointer for type in types) else effects.BUILDERS
        if name in builders:
            return "effect", builders[name](operation)
        raise CannotInterpret(f"the operation {name} cannot be interpreted")
    except Exception as error:
        # An operation that no program reaches does no harm.
        return "pure", functools.partial(_raise, error)


def _raise(error: Exception, *_: Array) -> None:
    raise error.with_traceback(None)


def _run_steps(steps: list[_Step], frame: Frame, active: Array) -> Generator[bool, None, None]:
    values, watcher = frame.values, frame.batch.watcher
    for step in steps:
        operation = step.operation
        try:
            operands = [values[name] for name in operation.operands]
            if watcher:
                operands = watcher.before(operation, operands)
            if step.kind == "pure":
                result = step.function(*operands)
            elif step.kind == "effect":
                result = step.function(frame.batch, active, *operands)
            else:
                result = yield from step.function(frame, active, operands)
            results = (result,) if isinstance(result, np.ndarray) else result or ()
            if watcher:
                results = watcher.after(operation, operands, results)
        except OperationFailed:
            raise
        except Exception as error:
            raise OperationFailed(operation) from error
        values.update(zip(operation.results, results))
        if step.has_hints:
            hints.check(operation, values, active)
        for name in step.expired:
            del values[name]


def _narrow(active: Array, condition: Array) -> Array | None:
    """The active programs for which a condition holds: `active` itself if that is all of them, and None if none."""
    if len(condition) == 1:
        return active if condition[0] else None
    both = active & condition
    count = np.count_nonzero(both)
    active_count = np.count_nonzero(active) if len(active) > 1 else len(both)  # A mask of one stands for all.
    if count == active_count:
        return active
    return both if count else None


def _merge(active: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    return [select(active, chosen, other) for chosen, other in zip(new, old)]


def _successors(branch: Operation, active: Array, operands: list[Array]) -> list[tuple[str, Array, Sequence[Array]]]:
    if branch.name == "cf.br":
        return [(branch.successors[0], active, operands)]
    condition, *passed = operands
    split = branch.numbers("operandSegmentSizes")[1]
    masks = _narrow(active, condition), _narrow(active, ~condition)
    paths = zip(branch.successors, masks, (passed[:split], passed[split:]))
    return [(label, mask, arguments) for label, mask, arguments in paths if mask is not None]


def _if(operation: Operation) -> Control:
    then, otherwise = map(prepare, operation.regions)

    def run(frame: Frame, active: Array, operands: Sequence[Array]) -> Running:
        taking = _narrow(active, operands[0])
        if taking is None:
            return (yield from otherwise(frame, active, ()))
        results = yield from then(frame, taking, ())
        if taking is active:
            return results
        return _merge(taking, results, (yield from otherwise(frame, active & ~taking, ())))

    return run


def _for(operation: Operation) -> Control:
    body = prepare(operation.regions[0])
    view = unsigned if "unsignedCmp" in operation.attributes else np.asarray

    def run(frame: Frame, active: Array, operands: Sequence[Array]) -> Running:
        index, stop, step = operands[:3]
        carried, looping = operands[3:], active
        while (looping := _narrow(looping, view(index) < view(stop))) is not None:
            results = yield from body(frame, looping, [index, *carried])
            carried = results if looping is active else _merge(looping, results, carried)
            index = index + step
        return carried

    return run


def _while(operation: Operation) -> Control:
    test, body = map(prepare, operation.regions)
    waits = polls(operation)

    def run(frame: Frame, active: Array, carried: Sequence[Array]) -> Running:
        memory, looping = frame.batch.memory, active
        results: Sequence[Array] = ()
        while True:
            changes, before = memory.changes, carried
            condition, *passed = yield from test(frame, looping, carried)
            results = passed if looping is active else _merge(looping, passed, results)
            if (looping := _narrow(looping, condition)) is None:
                return results
            carried = yield from body(frame, looping, passed)
            # Stuck: this round changed neither memory nor the loop's variables, so the next would do the same.
            stuck = memory.changes == changes and all(map(np.array_equal, before, carried))
            if stuck or waits:
                yield stuck

    return run


def _poll(operation: Operation) -> Control:
    load = effects.loader(operation.operand_types[1].element)

    def run(frame: Frame, active: Array, operands: Sequence[Array]) -> Running:
        addresses, expected, *timeout = operands
        arrived = load(frame.batch, active, addresses) == expected
        while not arrived.all():
            if timeout:
                raise CannotInterpret("whether a poll times out depends on the GPU's speed")
            yield True
            arrived = arrived | (load(frame.batch, active, addresses) == expected)
        return [arrived]

    return run


def _call(operation: Operation) -> Control:
    callee = operation.attributes.partition("callee = @")[2].rpartition("}>")[0].strip('"')
    return lambda frame, active, operands: frame.functions[callee](
        Frame(frame.batch, frame.functions, {}), active, operands
    )


def _across_elements(operation: Operation) -> Control:
    region, execute = prepare(operation.regions[0]), reductions.builder(operation)

    def run(frame: Frame, active: Array, operands: Sequence[Array]) -> Running:
        def apply(arrays: Sequence[Array]) -> list[Array]:
            shape, programs = arrays[0].shape[1:], max(len(arrays[0]), len(active))
            flat = [expand(array, shape, programs).reshape(-1) for array in arrays]
            lanes = active.repeat(len(flat[0]) // programs) if len(active) > 1 else active
            results = _finish(region(frame, lanes, flat))
            return [expand(result, (), len(flat[0])).reshape(programs, *shape) for result in results]

        yield from ()  # Like every operation with regions, it is a generator.
        return execute(apply, tuple(operands))

    return run


def _finish(running: Running) -> Sequence[Array]:
    try:
        next(running)
    except StopIteration as finished:
        return list(finished.value)
    raise CannotInterpret("a combining function waits for another program")


_CONTROL: dict[str, Callable[[Operation], Control]] = {
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "tt.atomic_poll": _poll,
    "tt.call": _call,
    **dict.fromkeys(("tt.reduce", "tt.scan", "tt.map_elementwise"), _across_elements),
}
