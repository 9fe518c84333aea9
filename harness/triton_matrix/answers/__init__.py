"""Tables, causes, audits and advice: pure functions of stored results."""
