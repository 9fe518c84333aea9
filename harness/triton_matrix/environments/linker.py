"""Tools that Triton calls and does not ship: an `ld.lld` for the AMD back ends of 3.0 to 3.4, and a C compiler.

The Zig project publishes a current lld and clang on PyPI, inside its compiler, so this needs neither ROCm nor root.
"""

import platform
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
_LINKER = f"""\
#!/bin/sh
if [ "$1" = --version ]; then echo "LLD of Zig {_ZIG_VERSION}"; exit; fi
if [ "$1" = -flavor ]; then shift 2; fi
exec "${{0%/*}}/zig" ld.lld "$@"
"""

# `zig cc` would first spend seconds on its own runtime. A module for Python needs none: the process has loaded libc.
# The last folder holds the part of Python's headers that Debian keeps apart.
_C_COMPILER = """\
#!/bin/sh
here=${0%/*}
exec "$here/zig" clang -nostdinc -nostdlib --ld-path="$here/ld.lld" -isystem "$here/clang" -isystem "$here/libc" \\
    -idirafter /usr/include -D__GLIBC_MINOR__=17 "$@"
"""


def linker(cache: Path, indexes: Sequence[Index] = ()) -> Path:
    """The program to name in TRITON_HIP_LLD_PATH. It is fetched on first use, from PyPI or its mirror in `indexes`."""
    return _tool("ld.lld", cache, indexes, "no linker for AMD targets (set TRITON_HIP_LLD_PATH to an ld.lld)")


def c_compiler(cache: Path, indexes: Sequence[Index] = ()) -> Path:
    """One that builds modules for Python. It is fetched like the linker."""
    return _tool("cc", cache, indexes, "no C compiler for Triton's launcher (install gcc or clang, or set CC)")


def _tool(name: str, cache: Path, indexes: Sequence[Index], without_it: str) -> Path:
    folder = cache / "tools" / f"zig-{_ZIG_VERSION}"
    try:
        with storage.faults_reported():
            if not _is_whole(folder):
                with storage.sole_builder(folder):
                    if not _is_whole(folder):
                        _fetch(folder, cache, indexes)
    except NotRunError as error:
        raise NotRunError(f"{without_it}: {error}") from None
    return folder / name


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("zig", "ld.lld", "cc"))


def _fetch(folder: Path, cache: Path, indexes: Sequence[Index]) -> None:
    from triton_matrix.environments import uv_calls

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as directory:
        scratch = Path(directory)
        mirror = uv_calls.mirror(indexes)
        options = ("--no-deps", "--only-binary=:all:", "--python", sys.executable, "--target", scratch)
        uv_calls.uv("pip", "install", *options, f"ziglang=={_ZIG_VERSION}", cache=cache, cwd=scratch, variables=mirror)
        _keep_what_is_needed(scratch / "ziglang", folder)
    atomic.write_whole(folder / "ld.lld", _LINKER.encode(), mode=0o755)
    atomic.write_whole(folder / "cc", _C_COMPILER.encode(), mode=0o755)


def _keep_what_is_needed(package: Path, folder: Path) -> None:
    """The program, and the headers for this machine. Those for one processor replace the general ones."""
    (package / "zig").rename(folder / "zig")
    (package / "lib" / "include").rename(folder / "clang")
    processor = platform.machine().removesuffix("_64")
    for headers in ("any-linux-any", f"{processor}-linux-any", "generic-glibc", f"{processor}-linux-gnu"):
        shutil.copytree(package / "lib" / "libc" / "include" / headers, folder / "libc", dirs_exist_ok=True)
