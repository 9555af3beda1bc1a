# Tests the patches of cpatch.toml on each of its revisions.
name: cpatch

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      revisions: ${{ steps.plan.outputs.revisions }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: plan
        shell: python
        run: |
          import json, os, tomllib
          with open("cpatch.toml", encoding="utf-8-sig") as file:
              revisions = tomllib.loads(file.read())["revisions"]
          revisions = [revisions] if isinstance(revisions, str) else revisions
          with open(os.environ["GITHUB_OUTPUT"], "a") as output:
              print("revisions=" + json.dumps(revisions), file=output)

  test:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        rev: ${{ fromJSON(needs.plan.outputs.revisions) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install cpatch
        env:
          CPATCH_GIT: ${{ vars.CPATCH_GIT }}
        run: |
          git clone --depth 1 -- "${CPATCH_GIT:?set this repository variable to the git URL of cpatch}" "$RUNNER_TEMP/cpatch"
          "$RUNNER_TEMP/cpatch/ci/setup"
          cargo install --locked --path "$RUNNER_TEMP/cpatch"
      - name: Test
        env:
          REV: ${{ matrix.rev }}
        run: |
          cpatch test --rev="$REV" --profile release --json > "$RUNNER_TEMP/result.json" || true
          cpatch report "$RUNNER_TEMP/result.json" --github
