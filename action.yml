name: pluginwatcher check
description: Find out whether each kubelet would take a CSI, device or DRA plugin, and serve a pod with it.

inputs:
  args:
    description: >-
      The arguments of `pluginwatcher check`. They are split as a shell would split them, but
      nothing in them is expanded or run.
    required: true
  working-directory:
    description: The directory in which check runs.
    default: .
  python:
    description: The Python that runs pluginwatcher. It must be 3.11 or later.
    default: python3
  allow-user-namespaces:
    description: >-
      With true, lift Ubuntu's restriction on user namespaces while check runs, if it is in the way.
    default: "true"

outputs:
  exit-status:
    description: 0 if no stage has failed, 1 if the plugin is at fault, and 2 if it cannot be judged.
    value: ${{ steps.check.outputs.exit-status }}

# An expression is only ever given to a script as a variable, so that no input can become code.
runs:
  using: composite
  steps:
    - id: install
      name: Install pluginwatcher
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/pluginwatcher.XXXXXX")
        "$GITHUB_ACTION_PATH/scripts/install.sh" "$venv"
        echo "venv=$venv" >>"$GITHUB_OUTPUT"

    - id: allow
      name: Allow user namespaces
      if: inputs.allow-user-namespaces == 'true'
      shell: bash
      run: |
        restriction=kernel.apparmor_restrict_unprivileged_userns
        if unshare --map-root-user --mount true 2>/dev/null; then
          echo "User namespaces are allowed already."
        elif [ "$(sysctl -n "$restriction" 2>/dev/null)" = 1 ] && sudo -n sysctl -w "$restriction=0"; then
          echo "lifted=true" >>"$GITHUB_OUTPUT"
        else
          echo "::warning::User namespaces are forbidden here, and the action cannot allow them."
        fi

    - id: check
      name: Check the plugin
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_ARGS: ${{ inputs.args }}
        ACTION_VENV: ${{ steps.install.outputs.venv }}
      run: |
        status=0
        "$ACTION_VENV/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action.py" "$ACTION_ARGS" || status=$?
        echo "exit-status=$status" >>"$GITHUB_OUTPUT"
        exit "$status"

    - id: restore
      name: Restrict user namespaces again
      if: always() && steps.allow.outputs.lifted == 'true'
      shell: bash
      run: sudo -n sysctl -w kernel.apparmor_restrict_unprivileged_userns=1
