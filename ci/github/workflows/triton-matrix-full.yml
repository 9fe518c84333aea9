# Phase 3, started by hand on a branch of this repository before it is merged.
name: triton-matrix on all hardware

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nvidia:
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: nvidia

  intel-amd:
    needs: nvidia
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: intel-amd
