"""Tile validation. It lives in the probe, so that suites can call it inside every environment too."""

from triton_matrix_probe.tiles import Shape, load_rules, rejection

__all__ = ["Shape", "load_rules", "rejection"]
