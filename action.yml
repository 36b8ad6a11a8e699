name: mj doctor
description: Check an mj config, and show what a pull request changes in each agent's files.
inputs:
  config:
    description: The config file, or its folder.
    default: .
  strict:
    description: Fail on warnings too.
    default: "false"
  fetch:
    description: Fetch the commits that mj.lock pins, so that a pin bump is linted and shown.
    default: "true"
  base:
    description: A commit to compare with. The difference goes into the job's summary.
    default: ""
outputs:
  diff:
    description: The path of that difference as Markdown, for a comment.
    value: ${{ steps.diff.outputs.path }}
runs:
  using: composite
  steps:
    - name: Get a Python for mj
      id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        # The job's other steps keep their own.
        update-environment: false
    - name: Install mj
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # On a self-hosted runner that Python does not find its own library.
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib
        echo "libraries=$LD_LIBRARY_PATH" >>"$GITHUB_OUTPUT"
        # -I keeps the checkout, which may be anyone's branch, off Python's import path.
        "$PYTHON" -I -m venv "$RUNNER_TEMP/mj"
        "$RUNNER_TEMP/mj/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - name: Check the config
      shell: bash
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        CONFIG: ${{ inputs.config }}
        STRICT: ${{ inputs.strict }}
        FETCH: ${{ inputs.fetch }}
      run: |
        options=(--ci --format github --config "$CONFIG")
        if [ "$STRICT" = true ]; then options+=(--strict); fi
        if [ "$FETCH" = true ]; then options+=(--fetch); fi
        "$RUNNER_TEMP/mj/bin/mj" doctor "${options[@]}"
    - name: Show the difference
      id: diff
      if: inputs.base != ''
      shell: bash
      env:
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        CONFIG: ${{ inputs.config }}
        BASE: ${{ inputs.base }}
        FETCH: ${{ inputs.fetch }}
      run: |
        options=(--format markdown --config "$CONFIG")
        if [ "$FETCH" = true ]; then options+=(--fetch); fi
        "$RUNNER_TEMP/mj/bin/mj" diff "${options[@]}" -- "$BASE" >"$RUNNER_TEMP/mj-diff.md"
        cat "$RUNNER_TEMP/mj-diff.md" >>"$GITHUB_STEP_SUMMARY"
        echo "path=$RUNNER_TEMP/mj-diff.md" >>"$GITHUB_OUTPUT"
