name: Pull request

on: pull_request

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

jobs:
  campaign:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/esper
        with:
          repository: ${{ vars.ESPER_REPOSITORY }}
          ref: ${{ vars.ESPER_REF }}
      - run: just -f .github/esper.just pull-request
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: reports/campaigns/ci
