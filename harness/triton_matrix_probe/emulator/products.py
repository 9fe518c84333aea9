"""Merges neighbouring `mma` statements into one of a larger shape, which numpy multiplies in one call."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from triton_matrix_probe.emulator.syntax import Statement

Item = TypeVar("Item")

_MERGEABLE = re.compile(r"mma\.sync\.aligned\.m16n8k\d+\.row\.col(\.satfinite)?\.\w+\.(b?f16|tf32|e\dm\d|[su]8)\.")
_TILES_HIGH = 2


class _Product(NamedTuple):
    """The registers of one `mma`."""

    result: list[str]
    left: list[str]
    right: list[str]
    addend: list[str]


def merged(items: Iterable[Item]) -> Iterator[Item | Statement]:
    run: list[Statement] = []  # alike, and none uses what an earlier one writes
    written: set[str] = set()
    for item in items:
        statement = item if isinstance(item, Statement) and _is_mergeable(item) else None
        if run and not (statement and statement.opcode == run[0].opcode and _is_independent(statement, written)):
            yield from _grids(run)
            run, written = [], set()
        if statement:
            run.append(statement)
            written.update(_product(statement).result)
        else:
            yield item
    yield from _grids(run)


def _is_mergeable(statement: Statement) -> bool:
    if not _MERGEABLE.match(statement.opcode) or statement.guard:
        return False
    return [type(operand) for operand in statement.operands] == [list] * 4


def _is_independent(statement: Statement, written: set[str]) -> bool:
    return all(map(written.isdisjoint, _product(statement)))


def _product(statement: Statement) -> _Product:
    return _Product._make(statement.operands)


def _grids(run: list[Statement]) -> Iterator[Statement]:
    """Products with one left operand make a row, and rows with the same right operands make a grid."""
    rows = [list(row) for _, row in itertools.groupby(map(_product, run), lambda product: product.left)]
    for _, alike in itertools.groupby(rows, lambda row: [product.right for product in row]):
        yield _grid(run[0], list(alike))


def _grid(model: Statement, rows: list[list[_Product]]) -> Statement:
    by_column = [product for column in zip(*rows) for product in column]
    return model._replace(
        opcode=model.opcode.replace("m16n8", f"m{16 * len(rows)}n{8 * len(rows[0])}"),
        operands=[
            [name for product in by_column for name in product.result],
            _stacked([row[0].left for row in rows], _TILES_HIGH),
            _stacked([product.right for product in rows[0]], 1),
            [name for product in by_column for name in product.addend],
        ],
    )


def _stacked(operands: list[list[str]], tiles_high: int) -> list[str]:
    """One above the other, with registers that go down each column of tiles first."""
    starts = range(0, len(operands[0]), tiles_high)
    return [name for start in starts for operand in operands for name in operand[start : start + tiles_high]]
