name: cpatch
description: Patches, builds and tests CPython, and reports what the change broke.

inputs:
  command:
    description: "`test` for a repository of patches, `check` for a fork of CPython, `none` to only install cpatch"
    default: test
  rev:
    description: For `test`, the revision. By default, the first in cpatch.toml.
    default: ""
  patches:
    description: For `test`, one patch or series a line. By default, those in cpatch.toml.
    default: ""
  base:
    description: For `check`, the branch that the change is for.
    default: ""
  profile:
    description: optimized, release or debug
    default: ""
  tests:
    description: Test modules, separated by spaces. By default, all.
    default: ""
  store:
    description: Names the cached store and the report's artifact. Give each job its own; if empty, no store is cached.
    default: default

runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      env:
        STORE: ${{ inputs.store }}
      run: '"$GITHUB_ACTION_PATH/../../../ci/action" prepare'
    - uses: actions/cache@v6
      with:
        path: ${{ runner.temp }}/cpatch-tool
        key: ${{ steps.prepare.outputs.binary }}
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/../../../ci/action" install'
    # Builds are left out: ccache makes them again in seconds, from a tenth of the bytes.
    - if: inputs.store != ''
      uses: actions/cache@v6
      with:
        path: |
          ${{ runner.temp }}/cpatch/store/*/ccache
          ${{ runner.temp }}/cpatch/store/*/configured
          ${{ runner.temp }}/cpatch/store/*/durations
          ${{ runner.temp }}/cpatch/store/*/objects
          ${{ runner.temp }}/cpatch/store/*/sources
        key: ${{ steps.prepare.outputs.store }}-${{ steps.prepare.outputs.week }}
        restore-keys: ${{ steps.prepare.outputs.store }}-
    - if: inputs.command != 'none'
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        REV: ${{ inputs.rev }}
        PATCHES: ${{ inputs.patches }}
        BASE: ${{ inputs.base }}
        PROFILE: ${{ inputs.profile }}
        TESTS: ${{ inputs.tests }}
      run: '"$GITHUB_ACTION_PATH/../../../ci/action" run'
    - if: ${{ !cancelled() && inputs.command != 'none' }}
      uses: actions/upload-artifact@v7
      with:
        name: cpatch-${{ inputs.store }}-${{ runner.arch }}
        path: ${{ runner.temp }}/cpatch-report
        overwrite: true
