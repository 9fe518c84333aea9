"""Values that no kernel computed: the guesses that stand in for them, and what those mean for a verdict."""
