"""Recognises edits that lie wholly inside kernels. They matter only to tests that launch those or their callers."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from triton_matrix.selection.imports import read


def edited_kernels(before: str | None, after: bytes) -> set[str]:
    """The jitted functions whose bodies differ. Empty unless nothing else does, signatures and decorators included."""
    trees = [_parse(before.encode(errors="surrogateescape")) if before is not None else None, _parse(after)]
    if trees[0] is None or trees[1] is None:
        return set()
    old, new = _take_bodies(trees[0]), _take_bodies(trees[1])
    if ast.dump(trees[0]) != ast.dump(trees[1]):
        return set()
    return {name for (name, was), (_, body) in zip(old, new, strict=True) if was != body}


def with_callers(kernels: set[str], files: Iterable[Path]) -> set[str] | None:
    """`kernels`, and the jitted functions that call them however indirectly, all by name.

    None if one of them is renamed or passed around, since then any launch may end up in it.
    """
    sources = {file: read(file) for file in files}
    found, waiting = set(kernels), sorted(kernels)
    trees: dict[Path, ast.Module | None] = {}
    for name in waiting:  # grows
        for file, text in sources.items():
            if name.encode() in text:
                tree = trees[file] = trees.get(file) or _parse(text)
                users = set(_users(tree, name, None, _jitted(tree))) if tree else {None}
                if None in users:
                    return None
                waiting += sorted({str(user) for user in users} - found)
                found.update(waiting)
    return found


def _parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _users(node: ast.AST, name: str, kernel: str | None, jitted: list[ast.FunctionDef]) -> Iterator[str | None]:
    """Each jitted function that mentions `name`, and None for each mention by host code that is not a launch."""
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
        return
    if _mentions(node, name):
        yield kernel
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.Subscript) and child is node.value and _mentions(child, name) and kernel is None:
            continue
        in_body = isinstance(node, ast.FunctionDef) and node in jitted and child in node.body
        yield from _users(child, name, getattr(node, "name", None) if in_body else kernel, jitted)


def _mentions(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.alias):
        return node.name == name and node.asname not in (None, name)
    if isinstance(node, ast.Constant):
        return node.value == name
    return name in (getattr(node, "id", None), getattr(node, "attr", None))


def _take_bodies(tree: ast.Module) -> list[tuple[str, list[str]]]:
    bodies = []
    for function in _jitted(tree):
        bodies.append((function.name, list(map(ast.dump, function.body))))
        function.body = []
    return bodies


def _jitted(tree: ast.Module) -> list[ast.FunctionDef]:
    """Only those that plainly are. Any other counts as host code, which errs toward running more."""
    decorators = {"triton.jit"} | {
        alias.asname or alias.name
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module == "triton"
        for alias in node.names
        if alias.name == "jit"
    }
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and node.decorator_list
        and ast.unparse(node.decorator_list[-1]).partition("(")[0] in decorators
    ]
