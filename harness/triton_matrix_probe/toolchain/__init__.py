"""Everything that knows the private, version-dependent names of Triton. It detects features, not version numbers."""
