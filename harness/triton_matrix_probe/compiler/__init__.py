"""Triton's internals, which differ by release. It detects features, not version numbers."""
