"""What stored results mean: causes, expectations, audits and advice. All are pure functions of the results."""
