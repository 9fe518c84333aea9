"""Known failures, each with its upstream thread and a workaround: data/signatures.toml and the user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from triton_matrix.config import selectors
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.config.user_text import read_toml
from triton_matrix_probe.contract.records import Cell, Gpu


@dataclass(frozen=True, kw_only=True)
class Signature:
    contains: tuple[str, ...] = ()  # any of these
    also: str = ""  # and this too, in the message or the log
    kind: tuple[str, ...] = ()
    where: CellSelector
    generic: bool = False  # the text has many causes, so `where` must agree too
    threads: tuple[str, ...] = ()
    fixed_in: str = ""
    workaround: str = ""

    def matches(self, cell: Cell, kind: str, text: str) -> bool:
        return (
            (not self.kind or kind in self.kind)
            and (not self.contains or any(part in text for part in self.contains))
            and self.also in text
            and (not self.generic or self.where.includes(cell))
        )

    @property
    def is_guess(self) -> bool:
        """Whether it is another project's report, which shares only a common message, a GPU and a version."""
        return self.generic and bool(self.threads) and self in built_in()

    @property
    def links(self) -> list[str]:
        """Each thread's address. `owner/name#1` is on GitHub."""
        return [
            thread if "://" in thread else "https://github.com/" + thread.replace("#", "/issues/")
            for thread in self.threads
        ]


@cache
def built_in() -> tuple[Signature, ...]:
    return read(read_toml(Path(__file__).parents[1] / "config" / "data" / "signatures.toml")["signatures"])


def read(tables: Sequence[Mapping[str, Any]], extra_gpus: Sequence[Gpu] = ()) -> tuple[Signature, ...]:
    readers: dict[str, values.Reader] = {
        **selectors.readers(extra_gpus),
        "contains": values.texts,
        "also": values.text,
        "kind": selectors.kinds,
        "generic": values.switch,
        "threads": values.texts,
        "fixed-in": values.text,
        "workaround": values.text,
    }
    found = []
    for number, table in enumerate(tables, 1):
        with values.about(f"signatures: entry {number}"):
            fields = {key.replace("-", "_"): value for key, value in values.read_table(dict(table), readers).items()}
            where = selectors.take_from(fields)
            known_by_kind = fields.get("generic") and fields.get("kind")
            if not fields.get("contains") and not known_by_kind:
                raise UsageError("give `contains`, a part of the message")
            if fields.get("generic") and not (where.triton and where.gpu):
                raise UsageError("a generic signature needs both `triton` and `gpu`")
            found.append(Signature(where=where, **fields))
    return tuple(found)
