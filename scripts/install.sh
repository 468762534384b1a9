#!/bin/sh
# Installs this checkout, with the pinned libraries, into a new virtual environment at VENV.
# PYTHON names the Python to use. The action and the GitLab job of docs/ci.md both call this.
set -eu
python=${PYTHON:-python3}
if ! "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "pluginwatcher needs Python 3.11 or later. Name one in PYTHON, or in the action's input python." >&2
    exit 2
fi
"$python" -I -m venv "${1:?Usage: install.sh VENV}"
venv=$(cd "$1" && pwd)

# Older pips apply the first variable to the build's own environment too, and newer ones need the
# second. The path is relative, as pip splits it at spaces.
cd "$(dirname "$0")/.."
export PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt
"$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check '.[node]'
