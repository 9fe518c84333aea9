"""`nox -s triton-3.2` runs the bundled suite on that Triton. The sessions come from pyproject.toml."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).parent
sys.path.insert(0, str(CHECKOUT / "harness"))  # so that a fresh clone needs only Nox

from triton_matrix.nox import add_sessions  # noqa: E402

add_sessions(checkout=CHECKOUT)
