# Phases 1 and 2. A push to the default branch runs the CPU phase too, which fills the caches that pull requests read.
name: triton-matrix

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: triton-matrix-${{ github.ref }}
  cancel-in-progress: true

jobs:
  changed:
    if: ${{ github.event_name == 'pull_request' }}
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: changed

  cpu:
    needs: changed
    if: ${{ !cancelled() && needs.changed.result != 'failure' }}
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: cpu

  # Never for a fork. Delete this job if you have no GPU runners.
  gpu:
    needs: cpu
    if: ${{ github.event.pull_request.head.repo.full_name == github.repository }}
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: gpu
