"""The outcomes of compiles, failures included, by the content of their input.

Every file carries its own checksum, so a torn or corrupt one is a miss. The directory can be moved to another machine.
"""

import contextlib
import hashlib
import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any

Outcome = dict[str, Any]


class Store:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get(self, key: str) -> Outcome | None:
        try:
            outcome: Outcome = json.loads(zlib.decompress(self._read(key)))
            if "binary" in outcome and _name(self._read(outcome["binary"])) != outcome["binary"]:
                return None
        except (OSError, ValueError, zlib.error):
            return None
        return outcome

    def put(self, key: str, outcome: Outcome) -> None:
        self._write(key, zlib.compress(json.dumps(outcome).encode(), 1))

    def put_binary(self, binary: bytes) -> str:
        self._write(name := _name(binary), binary)
        return name

    def path(self, name: str) -> Path:
        return self._directory / name[:2] / name

    def _read(self, name: str) -> bytes:
        content = self.path(name).read_bytes()
        with contextlib.suppress(OSError):
            os.utime(self.path(name))  # `clean` removes what was used longest ago
        return content

    def _write(self, name: str, content: bytes) -> None:
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(uuid.uuid4().hex)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]
