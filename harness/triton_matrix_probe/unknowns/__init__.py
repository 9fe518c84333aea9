"""Values that no kernel computed: the guesses that stand in for them, and what those mean for a verdict.

scalars, arrays, nested               the unknown values that a suite is handed, and containers of them
guesses                               answers when the suite asks about one
checks_in_source, uses_in_source      what the suite's source says of the asking line, and of where the answer goes
outcomes, exploration                 which guesses to try next, and whether the verdict rests on them
"""
