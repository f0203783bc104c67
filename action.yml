name: outgate
description: Install outgate, and run a script that reaches only the hosts you name.

inputs:
  run:
    description: A bash script to run in the sandbox. Its report goes into the job's summary. Without it, outgate is only installed.
    default: ""
  flags:
    description: The flags of `outgate run` for that script, separated by white space and without quotes.
    default: ""
  cache:
    description: Keep the binary in the repository's Actions cache. Either true or false.
    default: "true"
  setup:
    description: Run `outgate setup`, which installs an AppArmor profile where one is needed. Either true or false.
    default: "true"

outputs:
  report:
    description: The path of the script's report, as JSON.
    value: ${{ steps.run.outputs.report }}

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

    - name: Run the script
      id: run
      if: inputs.run != ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/github/run"'
      env:
        RUN: ${{ inputs.run }}
        FLAGS: ${{ inputs.flags }}
