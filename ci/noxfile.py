"""`nox --list` shows one session for each Triton in [tool.triton-matrix]."""

from triton_matrix.nox import add_sessions

add_sessions()
