name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  ESPER_SHARDS: 4
  ESPER_TIME: 1h

jobs:
  # It also fills the cache with the build that the other jobs start from.
  plan:
    runs-on: ubuntu-24.04
    outputs:
      seed: ${{ steps.plan.outputs.seed }}
      shards: ${{ steps.plan.outputs.shards }}
      targets: ${{ steps.plan.outputs.targets }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
        with:
          repository: ${{ vars.ESPER_REPOSITORY }}
          ref: ${{ vars.ESPER_REF }}
      - id: plan
        run: just -f .github/esper.just plan | tee -a "$GITHUB_OUTPUT"
        shell: bash

  shard:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
        with:
          repository: ${{ vars.ESPER_REPOSITORY }}
          ref: ${{ vars.ESPER_REF }}
      - run: just -f .github/esper.just shard "$SHARD" "$SEED"
        env:
          SHARD: ${{ matrix.shard }}
          SEED: ${{ needs.plan.outputs.seed }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: reports/campaigns/ci/shards
          overwrite: true
          retention-days: 3

  merge:
    needs: [plan, shard]
    # If a shard failed, the report names it and holds what the others found.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
        with:
          repository: ${{ vars.ESPER_REPOSITORY }}
          ref: ${{ vars.ESPER_REF }}
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          merge-multiple: true
          path: reports/campaigns/ci/shards
      - uses: actions/cache/restore@v4
        with:
          path: reports/campaigns/ci/kept
          key: kept-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: kept-
      - run: just -f .github/esper.just merge
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: reports/campaigns/ci/kept
          key: kept-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          overwrite: true
          path: |
            reports/campaigns/ci
            !reports/campaigns/ci/shards

  guided:
    needs: plan
    if: needs.plan.outputs.targets != '[]'
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.plan.outputs.targets) }}
    env:
      ESPER_TIME: 20m
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
        with:
          repository: ${{ vars.ESPER_REPOSITORY }}
          ref: ${{ vars.ESPER_REF }}
      - uses: actions/cache/restore@v4
        with:
          path: fuzz/corpus
          key: corpus-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: corpus-${{ matrix.target }}-
      - run: just -f .github/esper.just guided "$TARGET"
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: fuzz/corpus
          key: corpus-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: target-${{ matrix.target }}
          overwrite: true
          if-no-files-found: ignore
          path: |
            fuzz/artifacts
            reports/campaigns/ci
