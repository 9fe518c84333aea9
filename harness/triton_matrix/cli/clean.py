"""`triton-matrix clean`: the cache's sizes, and trimming it to its limit."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from triton_matrix.config import cache, settings
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import Exit
from triton_matrix.running import cache_trimming
from triton_matrix.running.cache_trimming import Entry


def main(arguments: Namespace) -> Exit:
    if arguments.all:
        limit = 0
    elif arguments.limit is None:
        limit = settings.load(Path.cwd()).cache_limit
    else:
        with values.about("--limit"):
            limit = values.size(arguments.limit)
    held = cache_trimming.entries(cache.directory())
    print(f"{cache.directory()} holds {_size(held)}; the limit is {decimal(limit)}")
    for kind in dict.fromkeys([*cache_trimming.KINDS, *(entry.kind for entry in held)]):
        print(f"  {kind:14}{_size([entry for entry in held if entry.kind == kind]):>10}")

    removed = cache_trimming.trim(held, limit, dry_run=arguments.dry_run)
    verb = "would remove" if arguments.dry_run else "removed"
    for entry in held:
        if entry.name:
            why_it_stays = "in use" if entry.in_use else "kept"
            fate = verb if entry in removed else why_it_stays
            print(f"  {fate:14}{decimal(entry.size):>10}  {entry.name}")
    print(f"{verb} {_size(removed)}" if removed else "nothing to remove")
    if sum(entry.size for entry in held) - sum(entry.size for entry in removed) > limit:
        print("the rest is over the limit, but a run is using it")
    return Exit.AS_EXPECTED


def _size(entries: Sequence[Entry]) -> str:
    return decimal(sum(entry.size for entry in entries))
