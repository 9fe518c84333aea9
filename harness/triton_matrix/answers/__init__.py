"""Everything that is a pure function of stored results: the table, causes, audits, advice and reproducers."""
