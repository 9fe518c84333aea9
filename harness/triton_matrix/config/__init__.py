"""What the user and the catalogues say: settings, GPUs, releases and selectors."""
