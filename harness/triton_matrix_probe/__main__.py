"""Starts a zygote. The host runs this file by its path, with an environment's Python."""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # The package's parent may be the host's site-packages, none of which may leak into the environment.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(here.name, here / "__init__.py")
    assert spec is not None
    sys.modules[here.name] = importlib.util.module_from_spec(spec)

    # Nothing may be written into a borrowed environment. If it has no bytecode, every start would compile torch anew.
    torch = importlib.util.find_spec("torch")
    if (elsewhere := os.environ.get("TRITON_MATRIX_BYTECODE")) and torch and not os.path.exists(torch.cached or ""):
        sys.pycache_prefix, sys.dont_write_bytecode = elsewhere, False

    from triton_matrix_probe.runner import zygote

    zygote.serve(control=int(sys.argv[1]))
