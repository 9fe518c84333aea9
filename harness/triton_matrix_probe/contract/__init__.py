"""What the host and the probe agree on. It needs only the standard library."""
