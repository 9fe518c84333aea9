# Runs one phase of [tool.triton-matrix.phases] in parallel jobs, and merges their results.
name: triton-matrix phase

on:
  workflow_call:
    inputs:
      phase:
        type: string
        required: true

permissions:
  contents: read

env:
  PHASE: ${{ inputs.phase }}

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      all: ${{ steps.plan.outputs.all }}
      hardware: ${{ steps.plan.outputs.hardware }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/triton-matrix
      - uses: actions/cache/restore@v5
        with:
          path: matrix-results
          key: triton-matrix-results/${{ inputs.phase }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: triton-matrix-results/${{ inputs.phase }}/
      - id: plan
        name: Plan the jobs
        run: |
          mkdir -p matrix-results
          triton-matrix plan --phase "$PHASE" --format github > matrix-results/jobs.json
          echo "all=$(jq -c .include matrix-results/jobs.json)" >> "$GITHUB_OUTPUT"
          echo "hardware=$(jq -c '.include | map(select(.hardware))' matrix-results/jobs.json)" >> "$GITHUB_OUTPUT"
      # Shards cover each test once only if all of them balance by the same earlier results.
      - uses: actions/upload-artifact@v6
        with:
          name: costs@${{ inputs.phase }}
          path: matrix-results
          overwrite: true

  # Runs the virtual and interpreter cells, and compiles for the hardware ones.
  # Exit 3 is left to `merge`: one shard may reach no verdict, and only the whole can be incomplete.
  cpu:
    name: ${{ matrix.job }}
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.all) }}
    env:
      JOB: ${{ matrix.job }}
      CELLS: ${{ matrix.cells }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # for changed-since
      - uses: ./.github/actions/triton-matrix
      - uses: actions/download-artifact@v7
        with:
          name: costs@${{ inputs.phase }}
          path: ${{ runner.temp }}/costs
      - uses: actions/cache/restore@v5
        with:
          path: ${{ env.TRITON_MATRIX_CACHE }}/store
          key: triton-matrix/${{ matrix.job }}/${{ inputs.phase }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: |
            triton-matrix/${{ matrix.job }}/
            triton-matrix/${{ matrix.environment }}-
      - name: Run
        if: ${{ !matrix.hardware }}
        run: >-
          triton-matrix run --phase "$PHASE" --cell "$CELLS" --shard "$SHARD"
          --costs "$RUNNER_TEMP/costs" --out "matrix-results/$JOB" || test $? = 3
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && !matrix.hardware }}
        with:
          name: results@${{ inputs.phase }}@${{ matrix.job }}
          path: matrix-results
          overwrite: true
      - name: Compile for the GPU runner
        if: ${{ matrix.hardware }}
        run: |
          triton-matrix run --phase "$PHASE" --cell "$CELLS" --shard "$SHARD" \
            --costs "$RUNNER_TEMP/costs" --out "matrix-results/$JOB" --compile-only || test $? = 3
          mkdir -p "$TRITON_MATRIX_CACHE/store"
          tar -cf "$RUNNER_TEMP/store.tar" -C "$TRITON_MATRIX_CACHE" store
      - uses: actions/upload-artifact@v6
        if: ${{ matrix.hardware }}
        with:
          name: store@${{ inputs.phase }}@${{ matrix.job }}
          path: ${{ runner.temp }}/store.tar
          retention-days: 1
          overwrite: true
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: ${{ env.TRITON_MATRIX_CACHE }}/store
          key: triton-matrix/${{ matrix.job }}/${{ inputs.phase }}-${{ github.run_id }}-${{ github.run_attempt }}

  # Each runner carries the id of its GPU as a label: a100, h100, rtx4090, mi300x.
  gpu:
    name: ${{ matrix.job }} on hardware
    needs: [plan, cpu]
    if: >-
      !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.hardware != '[]' &&
      (github.event_name == 'workflow_dispatch' || github.event_name == 'schedule' || github.event_name == 'push' ||
      github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hardware) }}
    env:
      JOB: ${{ matrix.job }}
      CELLS: ${{ matrix.cells }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: ./.github/actions/triton-matrix
      - uses: actions/download-artifact@v7
        with:
          name: costs@${{ inputs.phase }}
          path: ${{ runner.temp }}/costs
      - uses: actions/download-artifact@v7
        with:
          name: store@${{ inputs.phase }}@${{ matrix.job }}
          path: ${{ runner.temp }}
      - name: Run
        run: |
          mkdir -p "$TRITON_MATRIX_CACHE"
          tar -xf "$RUNNER_TEMP/store.tar" -C "$TRITON_MATRIX_CACHE"
          triton-matrix run --phase "$PHASE" --cell "$CELLS" --shard "$SHARD" \
            --costs "$RUNNER_TEMP/costs" --out "matrix-results/$JOB" || test $? = 3
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results@${{ inputs.phase }}@${{ matrix.job }}
          path: matrix-results
          overwrite: true
      - name: Keep the runner's cache under its limit
        if: ${{ !cancelled() }}
        run: triton-matrix clean

  merge:
    needs: [plan, cpu, gpu]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/triton-matrix
      - uses: actions/download-artifact@v7
        with:
          pattern: results@${{ inputs.phase }}@*
          path: matrix-results
          merge-multiple: true
      - name: Write the summary and the annotations
        run: |
          triton-matrix gather --phase "$PHASE" --out matrix-results
          triton-matrix report matrix-results --format html > matrix-results/report.html || true
          triton-matrix report matrix-results --format github
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: merged@${{ inputs.phase }}
          path: matrix-results
          overwrite: true
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: matrix-results
          key: triton-matrix-results/${{ inputs.phase }}/${{ github.run_id }}-${{ github.run_attempt }}
