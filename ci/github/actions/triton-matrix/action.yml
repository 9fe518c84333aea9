name: Set up triton-matrix
description: Installs triton-matrix and gives it a cache, which outlives the job on a self-hosted runner.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12" # has wheels for every Triton
    - name: Install triton-matrix
      shell: bash
      env:
        # What pip installs: a git URL with its commit, or a wheel's URL or path in this repository.
        SOURCE: ""
      run: |
        # A self-hosted runner keeps its Python, in which pip would keep another commit of the same version.
        python -m venv --clear "$RUNNER_TEMP/triton-matrix"
        "$RUNNER_TEMP/triton-matrix/bin/python" -m pip install "$SOURCE"
        echo "$RUNNER_TEMP/triton-matrix/bin" >> "$GITHUB_PATH"
        echo "TRITON_MATRIX_CACHE=$RUNNER_TOOL_CACHE/triton-matrix" >> "$GITHUB_ENV"
