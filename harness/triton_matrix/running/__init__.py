"""Runs the planned cells and stores their results."""
