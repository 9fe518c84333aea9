"""The outcomes of compiles, failures included, and what their front ends made, by the content of their input.

Every file carries its own checksum, so a torn or corrupt one is a miss. The directory can be moved to another machine.
"""

import contextlib
import os
import zlib
from pathlib import Path
from typing import Any

from triton_matrix.config.atomic import write_whole
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.digests import digest_of_bytes
from triton_matrix_probe.contract.messages import Built, Lowered, Outcome


class CompileCache:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get(self, key: str) -> Outcome | None:
        outcome: Outcome | None = self._decoded(key)
        with contextlib.suppress(OSError):
            if not isinstance(outcome, Built) or digest_of_bytes(self._read(outcome.binary)) == outcome.binary:
                return outcome
        return None

    def get_lowered(self, key: str) -> Lowered | None:
        lowered: Lowered | None = self._decoded(key)
        return lowered

    def put(self, key: str, outcome: Outcome | Lowered) -> None:
        self._write(key, zlib.compress(messages.encode(outcome), 1))

    def put_binary(self, binary: bytes) -> None:
        self._write(digest_of_bytes(binary), binary)

    def path(self, name: str) -> Path:
        return self._directory / name[:2] / name

    def _decoded(self, key: str) -> Any:
        try:
            return messages.decode(zlib.decompress(self._read(key)))
        except (OSError, ValueError, zlib.error):
            return None

    def _read(self, name: str) -> bytes:
        content = self.path(name).read_bytes()
        with contextlib.suppress(OSError):
            os.utime(self.path(name))  # `clean` removes what was used longest ago
        return content

    def _write(self, name: str, content: bytes) -> None:
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
