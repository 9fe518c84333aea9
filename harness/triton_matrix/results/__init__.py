"""Stored results: writing them, reading them back, and merging several runs into one matrix."""
