"""What a noxfile imports: `from triton_matrix.nox import add_sessions`."""

from triton_matrix.cli.nox_sessions import add_sessions

__all__ = ["add_sessions"]
