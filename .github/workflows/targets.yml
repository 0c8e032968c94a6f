name: Windows and macOS

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The harness needs Linux. It checks the corpus there, and keeps each program with what it showed.
  record:
    # A repository that only uses esper has neither this corpus nor the script.
    if: vars.ESPER_REPOSITORY == ''
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
      - run: sudo apt-get install -y -qq wine wine64 gcc-mingw-w64-x86-64 lld
      - run: just -f .github/esper.just record
      - run: tar -czf record.tar.gz -C reports/campaigns/ci record -C "$PWD" scripts/replay
      - uses: actions/upload-artifact@v4
        with:
          name: record
          path: record.tar.gz

  replay:
    needs: record
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-windows, runner: windows-2025 }
          - { target: arm64-macos, runner: macos-15 }
          - { target: x86_64-macos, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: record
      - run: tar -xzf record.tar.gz
      - run: bash scripts/replay record/${{ matrix.target }}
