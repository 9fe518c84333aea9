"""Builds, locks and reuses the environments that the suite runs in."""
