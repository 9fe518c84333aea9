"""An `ld.lld` for the AMD back ends of Triton 3.0 to 3.4, which call one and do not ship it.

The Zig project publishes a current lld on PyPI, inside its compiler, so this needs neither ROCm nor root.
"""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from triton_matrix.config import atomic
from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import Index
from triton_matrix.environments import storage

_ZIG_VERSION = "0.17.1"

# Triton says `-flavor gnu`, which only a multi-flavoured lld takes, and keys its cache by the answer to `--version`.
_WRAPPER = f"""\
#!/bin/sh
if [ "$1" = --version ]; then echo "LLD of Zig {_ZIG_VERSION}"; exit; fi
if [ "$1" = -flavor ]; then shift 2; fi
exec "${{0%/*}}/zig" ld.lld "$@"
"""


def linker(cache: Path, indexes: Sequence[Index] = ()) -> Path:
    """The program to name in TRITON_HIP_LLD_PATH. It is fetched on first use, from PyPI or its mirror in `indexes`."""
    folder = cache / "tools" / f"lld-{_ZIG_VERSION}"
    wrapper = folder / "ld.lld"
    try:
        with storage.faults_reported():
            if not _is_whole(folder):
                with storage.sole_builder(folder):
                    if not _is_whole(folder):
                        _fetch(folder, cache, indexes)
    except NotRunError as error:
        raise NotRunError(f"no linker for AMD targets (set TRITON_HIP_LLD_PATH to an ld.lld): {error}") from None
    return wrapper


def _is_whole(folder: Path) -> bool:
    return (folder / "ld.lld").is_file() and (folder / "zig").is_file()


def _fetch(folder: Path, cache: Path, indexes: Sequence[Index]) -> None:
    from triton_matrix.environments import uv_calls

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as directory:
        scratch = Path(directory)
        mirror = uv_calls.mirror(indexes)
        options = ("--no-deps", "--only-binary=:all:", "--python", sys.executable, "--target", scratch)
        uv_calls.uv("pip", "install", *options, f"ziglang=={_ZIG_VERSION}", cache=cache, cwd=scratch, variables=mirror)
        (scratch / "ziglang" / "zig").rename(folder / "zig")  # linking needs none of the rest
    atomic.write_whole(folder / "ld.lld", _WRAPPER.encode(), mode=0o755)
