"""Runs inside each environment. Standard library, pytest, torch and Triton only; Python 3.9 or later."""
