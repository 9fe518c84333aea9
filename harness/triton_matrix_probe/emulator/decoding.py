"""Turns PTX into a `Kernel`: inlines its calls, decodes each statement, and cuts the result into blocks."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import NamedTuple

from triton_matrix_probe.emulator import instructions, products, syntax
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.code import WINDOW_SHIFT, Block, Kernel, Register, Step
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.instructions.control import RETURN, parts_of_call
from triton_matrix_probe.emulator.instructions.integers import CARRY
from triton_matrix_probe.emulator.lanes import garbage
from triton_matrix_probe.emulator.names import Names, Storage
from triton_matrix_probe.emulator.syntax import Function, Label, Module, Scope, Statement, Variable

_DEEPEST_CALL = 32
_OF_UNEXPECTED_FORMS = (LookupError, TypeError, ValueError)
# By what marks them in PTX.
_UNCHECKED = {"tcgen05.": "tcgen05", ".block_scale": "block-scaled mma"}


class _Decoded(NamedTuple):
    instruction: Instruction
    act: Act
    guard: Reader | None


def decode(ptx: str) -> Kernel:
    """An instruction that the emulator lacks raises `CannotEmulate` only if a thread comes to execute it."""
    collects = gc.isenabled()
    gc.disable()  # Nearly all that is made here stays, so searching it for garbage would waste a quarter of the time.
    try:
        return _kernel_of(syntax.parse(ptx))
    except _OF_UNEXPECTED_FORMS as error:
        raise CannotEmulate(f"the emulator cannot parse this PTX: {error!r}") from error
    finally:
        if collects:
            gc.enable()


def _kernel_of(module: Module) -> Kernel:
    entries = [function for function in module.functions.values() if function.is_entry]
    if len(entries) != 1:
        raise CannotEmulate(f"the emulator needs PTX with one kernel, and this has {len(entries)}")
    (entry,) = entries
    storage = Storage()
    outermost = Names(storage)
    outermost.declare(Variable("reg", "pred", CARRY))
    # Dynamic shared memory is declared with no size, and starts after all the rest.
    for variable in sorted(module.variables, key=lambda variable: variable.elements == 0):
        outermost.declare(variable)
    static_shared_bytes = storage.used["shared"]
    parameters = {variable.name: storage.place(variable, "param") for variable in entry.parameters}
    outermost.meanings.update(parameters)

    items = list(_Inliner(module, outermost).function(entry, Names(storage, outermost), 0))
    if storage.used["shared"] > static_shared_bytes and any(each.elements == 0 for each in module.variables):
        raise CannotEmulate("the emulator lacks a function's own shared variables beside dynamic shared memory")
    first = _cut_into_blocks(items)
    decoded = [item for item in items if isinstance(item, _Decoded)]
    _add_steps(decoded)
    _rank(first)
    unwritten = {dtype: garbage(dtype) for dtype in {register.dtype for register in storage.registers}}
    return Kernel(
        name=entry.name,
        parameters=[(symbol.address % (1 << WINDOW_SHIFT), symbol.size) for symbol in parameters.values()],
        entry=first,
        registers=[unwritten[register.dtype] for register in storage.registers],
        constants=storage.constants,
        static_shared_bytes=storage.used["shared"],
        local_bytes=storage.used["local"],
        cluster=entry.cluster,
        opcodes=frozenset(item.instruction.key for item in decoded),
        version=module.version,
    )


def unchecked_instruction(ptx: str) -> str:
    """One that the emulator has, and that no GPU has checked, or ""."""
    return next((name for mark, name in _UNCHECKED.items() if mark in ptx), "")


class _Inliner:
    """Yields instructions in order, with a block for each label."""

    def __init__(self, module: Module, outermost: Names) -> None:
        self._functions = module.functions
        self._outermost = outermost

    def function(self, function: Function, names: Names, depth: int) -> Iterator[_Decoded | Block]:
        if depth > _DEEPEST_CALL:
            raise CannotEmulate(f"the emulator lacks recursion, which {function.name} uses")
        end = names.meanings[RETURN] = Block()
        yield from self._scope(function.body, names, depth)
        yield end

    def _scope(self, scope: Scope, outer: Names, depth: int) -> Iterator[_Decoded | Block]:
        names = Names(outer.storage, outer)
        labels = {item.name: Block() for item in scope.items if isinstance(item, Label)}
        names.meanings.update(labels)
        for item, after in zip(scope.items, scope.items[1:]):
            if isinstance(item, Label) and isinstance(after, Statement) and after.opcode == ".branchtargets":
                names.meanings[item.name] = list(map(str, after.operands))
        for item in products.merged(scope.items):
            if isinstance(item, Variable):
                names.declare(item)
            elif isinstance(item, Label):
                yield labels[item.name]
            elif isinstance(item, Scope):
                yield from self._scope(item, names, depth)
            elif item.opcode.startswith("call") and not item.guard and parts_of_call(item)[1] in self._functions:
                yield from self._call(item, names, depth)
            elif item.opcode != ".branchtargets":
                yield _decode(item, names)

    def _call(self, statement: Statement, caller: Names, depth: int) -> Iterator[_Decoded | Block]:
        results, name, arguments = parts_of_call(statement)
        function, names = self._functions[name], Names(caller.storage, self._outermost)
        for formal, actual in zip(function.results + function.parameters, results + arguments):
            meaning = caller.find(actual)
            if meaning is None or formal.space != "param":
                raise CannotEmulate(f"the emulator lacks calls that pass registers, such as that of {name}")
            names.meanings[formal.name] = meaning
        yield from self.function(function, names, depth + 1)


def _decode(statement: Statement, names: Names) -> _Decoded:
    instruction = Instruction(statement, names)
    guard = instruction.source(statement.guard, "pred") if statement.guard else None
    try:
        act = instructions.build(instruction)
    except (CannotEmulate, *_OF_UNEXPECTED_FORMS):

        def act(batch: Batch) -> None:
            raise instruction.unknown()

    return _Decoded(instruction, act, guard)


def _cut_into_blocks(items: list[_Decoded | Block]) -> Block:
    """Tells each instruction its block, and returns the first. Labels that nothing jumps to cut nothing."""
    targets = {target for item in items if isinstance(item, _Decoded) for target in item.instruction.targets}
    first = block = Block()
    for item in items:
        if isinstance(item, Block):
            following = item if item in targets else None
        else:
            instruction, following = item.instruction, item.instruction.following
            instruction.block = block
            block.targets += instruction.targets
            block.needs_whole_warps |= instruction.needs_whole_warps
            block.hands_over = following is not None
        if following is not None:
            block.following = following
            block = following
    return first


def _add_steps(decoded: list[_Decoded]) -> None:
    """Also finds the temporary registers, which are dropped after their last use so that the rest stay in the cache."""
    homes: dict[Register, Block | None] = {}
    last_uses: dict[Register, Step] = {}
    for instruction, act, guard in decoded:
        block, step = instruction.block, Step(act, guard, [], instruction.statement)
        block.steps.append(step)
        for register in instruction.read:
            homes.setdefault(register, None)
        for register in instruction.written:
            homes.setdefault(register, block if guard is None else None)
        for register in instruction.read + instruction.written:
            last_uses[register] = step
            if homes[register] is not block:
                homes[register] = None
    for register, home in homes.items():
        if home is not None:
            register.temporary = True
            last_uses[register].last_use_of.append(register.slot)


def _rank(first: Block) -> None:
    """In reverse postorder, so that a block comes after all that lead to it, except around a loop."""
    positions: dict[Block, int] = {}
    block: Block | None = first
    while block is not None:
        positions[block] = len(positions)
        block = block.following

    def successors(block: Block) -> Iterator[Block]:
        always_jumps = block.targets and block.steps[-1].guard is None
        following = [block.following] if block.following and not always_jumps else []
        return iter(sorted(block.targets + following, key=lambda each: -positions[each]))

    rank, seen, path = len(positions), {first}, [(first, successors(first))]
    while path:
        block = next((each for each in path[-1][1] if each not in seen), None)
        if block is None:
            path.pop()[0].rank = rank = rank - 1
        else:
            seen.add(block)
            path.append((block, successors(block)))
