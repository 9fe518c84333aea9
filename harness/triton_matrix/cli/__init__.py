"""Every command, and the Nox sessions."""
