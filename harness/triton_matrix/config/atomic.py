"""Writes a file all at once or not at all."""

import os
import shutil
import uuid
from pathlib import Path

# A process that is killed while it writes leaves a file of such a name behind.
DRAFT_NAME = r"\.[0-9a-f]{32}\.draft"


def write_whole(path: Path, content: bytes, *, mode: int | None = None, durable: bool = False) -> None:
    """Readers see the old file or the new one, never a part.

    A link stays a link, and without a `mode` the file keeps its permissions. A `durable` file also survives a power
    cut, which takes time that an entry of a cache is not worth.
    """
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        elif target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
