# Phase 4: may we upgrade, and what do we tell our users?
name: triton-matrix audit

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        candidate: [latest, nightly]
    env:
      CANDIDATE: ${{ matrix.candidate }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/triton-matrix
      # Failing tests (exit 1) are the audit's to judge. Any other trouble stops the job.
      - name: Run on the pinned Triton and on the candidate
        run: |
          triton-matrix run --phase pinned --out matrix-results/pinned || test $? = 1
          triton-matrix run --phase pinned --triton "$CANDIDATE" --out matrix-results/candidate || test $? = 1
      - name: Audit
        run: >-
          triton-matrix audit --from matrix-results/pinned --to matrix-results/candidate
          --format markdown >> "$GITHUB_STEP_SUMMARY"

  matrix:
    uses: ./.github/workflows/triton-matrix-phase.yml
    with:
      phase: faq

  # The one job that may write. It runs no tests and installs no Triton.
  # It needs "Allow GitHub Actions to create and approve pull requests", under Settings > Actions > General.
  faq:
    needs: matrix
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/triton-matrix
      - uses: actions/download-artifact@v7
        with:
          name: merged@faq
          path: matrix-results
      - name: Refresh the FAQ
        run: triton-matrix advise matrix-results --write FAQ.md
      - name: Open a pull request if it changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add FAQ.md
          if git diff --cached --quiet; then exit 0; fi
          git switch -C triton-matrix-faq
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -m "Refresh the Triton advice in the FAQ"
          gh auth setup-git
          git push --force origin triton-matrix-faq
          if [ -z "$(gh pr list --head triton-matrix-faq --json number --jq '.[]')" ]; then
            gh pr create --head triton-matrix-faq --title "Refresh the Triton advice in the FAQ" --body ""
          fi
