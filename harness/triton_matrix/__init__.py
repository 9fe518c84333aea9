"""The host: plans a matrix, runs it and turns its results into answers. It never imports torch or Triton."""

__version__ = "0.1.0"
