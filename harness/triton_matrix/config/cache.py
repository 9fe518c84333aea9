"""Where environments and compile results are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def directory() -> Path:
    return Path(os.environ.get("TRITON_MATRIX_CACHE") or user_cache_path("triton-matrix")).expanduser().resolve()
