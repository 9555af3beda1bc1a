name: Matrix

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      revision:
        description: A pin, commit or tag in place of the revisions of ci/matrix.toml
        required: false

permissions:
  contents: read

concurrency:
  group: matrix-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  REVISION: ${{ inputs.revision }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      cells: ${{ steps.plan.outputs.cells }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/cpatch
        with:
          command: none
          store: ""
      - id: plan
        run: |
          cells=$(cpatch matrix ${REVISION:+"--rev=$REVISION"})
          echo "cells=$cells" >> "$GITHUB_OUTPUT"

  cell:
    needs: plan
    name: ${{ matrix.id }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.cells) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/cpatch
        with:
          command: none
          store: ${{ matrix.id }}
      - env:
          CELL: ${{ matrix.id }}
        run: cpatch matrix ${REVISION:+"--rev=$REVISION"} --cell="$CELL" --out results
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: cell-${{ matrix.id }}
          path: results
          overwrite: true

  report:
    needs: cell
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/cpatch
        with:
          command: none
          store: ""
      - uses: actions/download-artifact@v8
        with:
          pattern: cell-*
          path: results
          merge-multiple: true
      - run: cpatch report results --github --html report/index.html --junit report/junit.xml
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: report
          overwrite: true
