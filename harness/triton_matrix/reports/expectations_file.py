"""Writes an update into the list of known failures, and keeps the rest as the user typed it."""

import re
from collections import Counter
from collections.abc import Sequence

import tomlkit

from triton_matrix.analysis.causes import Cause
from triton_matrix.analysis.expectation_updates import NewEntry, Update
from triton_matrix.analysis.expectations import STAGES, Expectation
from triton_matrix.config.errors import UsageError

HEADER = "# Known failures. `triton-matrix expect` adds and removes entries, and keeps your reasons and comments.\n"
_HEADING = re.compile(r"^(?: *#.*\n)*[ \t]*\[\[\W*(?P<stage>compile|run)\W*\]\]", re.MULTILINE)


def default_reason(cause: Cause) -> str:
    known = cause.signature
    return f"reported in {known.links[0]}" if known and known.links else "not yet explained"


def updated(text: str, entries: Sequence[Expectation], update: Update) -> str:
    """`entries` are those that were read from `text`."""
    if not update.added and not update.removed:
        return text
    pieces = [_without(text, update.removed, entries), *map(_toml, update.added)]
    return "\n\n".join(piece.rstrip() for piece in pieces if piece.strip()) + "\n"


def _without(text: str, stale: Sequence[Expectation], entries: Sequence[Expectation]) -> str:
    """Cuts out each stale entry with the comments directly above it.

    tomlkit cannot do this. It gathers the entries of each stage, which parts them from the comments above them.
    """
    headings = list(_HEADING.finditer(text))
    if len(headings) != len(entries) or re.search(rf"^\s*({'|'.join(STAGES)})\s*=", text, re.MULTILINE):
        raise UsageError("to update it, each entry must stand under a heading of its own, [[compile]] or [[run]]")
    unwanted = {(entry.stage, entry.number) for entry in stale}
    numbers: Counter[str] = Counter()
    starts = [*(heading.start() for heading in headings), len(text)]
    kept = text[: starts[0]]
    for heading, end in zip(headings, starts[1:], strict=True):
        numbers[heading["stage"]] += 1
        if (heading["stage"], numbers[heading["stage"]]) not in unwanted:
            kept += text[heading.start() : end]
    return kept


def _toml(entry: NewEntry) -> str:
    tests = tomlkit.array().multiline(len(entry.tests) > 1)
    tests.extend(entry.tests)
    said = entry.description
    fields = {"tests": tests, **vars(entry.where), "kind": said.kind, "message": said.message, "reason": said.reason}
    return tomlkit.dumps({said.stage: [{key: value for key, value in fields.items() if value}]})
