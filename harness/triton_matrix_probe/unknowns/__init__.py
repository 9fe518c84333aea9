"""Values that no kernel computed: the guesses that stand in for them, and what those mean for a verdict.

The rule: a guess taints whatever is computed from it, for as long as that lives, and a failure that no taint
reached stands.

scalars, arrays, nested     the unknown values that a suite is handed, and containers of them
guesses, instruments        answers when the suite asks about one, or reads a clock or the profiler
flow, following, holders    follow each answer as the suite runs, and after the test has ended
outside, disk               follow it through files and the environment
triton_cache                a test that looks there for what was compiled
frames, statements          which code is the suite's, and what its syntax says
checks, comparisons         whether a statement only checks, and which numbers it compares
outcomes, exploration, gaps which guesses to try next, and whether the verdict rests on them
"""
