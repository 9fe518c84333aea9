"""Calls GPUs, kernels and modules by the names that a project's users know."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from triton_matrix.config import gpus
from triton_matrix.reports.document import Code, joined
from triton_matrix.reports.english import listed
from triton_matrix_probe.contract.records import Cell


def of_gpus(cells: Iterable[Cell]) -> str:
    """Such as "Hopper (h100, h800) and Ada (rtx4090)"."""
    by_family: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        by_family[gpus.family(cell.arch)][cell.gpu] = None
    return listed([f"{family} ({', '.join(ids)})" if family else ", ".join(ids) for family, ids in by_family.items()])


def of_module(file: str) -> str:
    """
    >>> [of_module(file) for file in ("src/ops/mlp.py", "../lib/ops/__init__.py", "my-ops/a.py", "a.py")]
    ['ops.mlp', 'lib.ops', 'my-ops/a.py', 'a']
    """
    parts = [part for part in file.removesuffix(".py").split("/") if part not in ("", "..", "__init__")]
    if "src" in parts[:-1]:
        parts = parts[parts.index("src") + 1 :]
    return ".".join(parts) if parts and all(map(str.isidentifier, parts)) else file


def code_list(words: Sequence[str], most: int = 4, last: str = "and") -> list[str]:
    """Such as "`a`, `b` and `c`", or "`a`, `b` and 7 more"."""
    shown: list[str] = [Code(word) for word in words]
    if len(words) > most + 1:
        shown = [*shown[:most], f"{len(words) - most:,} more"]
    return [*joined(shown[:-1]), f" {last} ", shown[-1]] if len(shown) > 1 else shown


def of_modules(files: Iterable[str]) -> list[str]:
    """A few by name, and more by the package that holds them all."""
    modules = sorted(set(map(of_module, files)))
    package = _shared_start(modules, ".")
    if len(modules) > 3 and package:
        return [f"{len(modules):,} modules of ", Code(package)]
    return code_list(modules)


def of_kernels(names: Iterable[str]) -> list[str]:
    """A few by name, and more by the words that their names start with.

    >>> "".join(of_kernels(["chunk_dplr_fwd_h", "chunk_dplr_fwd_o", "chunk_dplr_bwd_h", "chunk_dplr_bwd_o"]))
    '4 chunk_dplr_* kernels'
    """
    distinct = sorted(set(names))
    start = _shared_start(distinct, "_")
    if len(distinct) > 3 and start.strip("_"):
        return [f"{len(distinct):,} ", Code(f"{start}_*"), " kernels"]
    return code_list(distinct)


def _shared_start(names: Sequence[str], separator: str) -> str:
    columns = zip(*(name.split(separator)[:-1] for name in names), strict=False)
    return separator.join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))
