name: Install outgate
description: Build outgate, put it on the PATH and set up the runner, so that later steps reach only the hosts you name.

inputs:
  cache:
    description: Keep the binary in the repository's Actions cache. Either true or false.
    default: "true"
  setup:
    description: Run `outgate setup`, which installs an AppArmor profile where one is needed. Either true or false.
    default: "true"

runs:
  using: composite
  steps:
    - name: Check the inputs
      id: prepare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/github/prepare"'
      env:
        CACHE: ${{ inputs.cache }}
        SETUP: ${{ inputs.setup }}

    - name: Restore outgate
      id: restore
      if: inputs.cache == 'true'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.prepare.outputs.key }}
        path: ${{ steps.prepare.outputs.root }}

    - name: Build outgate
      if: steps.restore.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/build" "$ROOT"'
      env:
        ROOT: ${{ steps.prepare.outputs.root }}

    # At the end of the job, untrusted code would have had a chance to replace the binary. So it is saved now.
    - name: Save outgate
      if: inputs.cache == 'true' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.prepare.outputs.key }}
        path: ${{ steps.prepare.outputs.root }}

    - name: Install outgate
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/github/install"'
      env:
        ROOT: ${{ steps.prepare.outputs.root }}
        SETUP: ${{ inputs.setup }}
