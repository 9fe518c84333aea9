"""The storages that a kernel may write to through an offset from another, since the suite knows their addresses."""

from __future__ import annotations

import ast
import functools
import weakref
from collections.abc import Sequence
from types import FrameType

from triton_matrix_probe.fake_cuda.marks import Mark
from triton_matrix_probe.unknowns import statements
from triton_matrix_probe.unknowns.frames import is_the_suites

_located: weakref.WeakSet[Mark] = weakref.WeakSet()


def note_address(mark: Mark, caller: FrameType) -> None:
    if is_the_suites(caller) and not _only_inspects(statements.running(caller)):
        _located.add(mark)


def within_reach(written: Sequence[Mark]) -> list[Mark]:
    """Of a kernel that stores through these."""
    return list(_located) if any(mark in _located for mark in written) else []


@functools.cache
def _only_inspects(statement: statements.Statement) -> bool:
    """Whether it only compares addresses, or asks how they are aligned."""
    mentions = [node for node in statement.of_kind(ast.Attribute) if node.attr == "data_ptr"]
    operands = [side for node in statement.of_kind(ast.Compare) for side in (node.left, *node.comparators)]
    operands += [node.left for node in statement.of_kind(ast.BinOp) if isinstance(node.op, ast.Mod)]
    inspected = [node.func for node in operands if isinstance(node, ast.Call)]
    return bool(mentions) and all(each in inspected for each in mentions)
