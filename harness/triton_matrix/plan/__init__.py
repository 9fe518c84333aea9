"""From settings and the GPUs that are present to the cells of a run. It installs nothing."""
