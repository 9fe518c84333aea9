"""The three steps in which a run's work is ordered, by what it can still reveal."""

from __future__ import annotations

FIRST_OF_EACH = 1  # one case of each test function, and one config of each kernel
EACH_VALUE = 2  # each value of each parameter of a test or an autotuner, and each dtype
THE_REST = 3

SAMPLED = (FIRST_OF_EACH, EACH_VALUE)
