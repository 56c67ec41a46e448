#!/usr/bin/env bash
# Usage: check.sh WHEEL [REQUIREMENT]...
# Installs the wheel as a user would, in a new environment outside the checkout, and tries it.
# Then it does the same with the checkout's last commit, by a git URL.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/venv"
bin=$scratch/venv/bin
unset PYTHONPATH

install_and_try() {
    # Compiling all of torch, or caching its wheels, would take longer than the check.
    "$bin/pip" install --quiet --disable-pip-version-check --no-compile --no-cache-dir "$@"
    (
        cd "$(mktemp -d "$scratch/user.XXXXXX")"
        "$bin/cosodkit" demo
        "$bin/python" -I "$checkout/tests/package/installed.py"
    )
}

install_and_try "$@"
if [ -e "$checkout/.git" ]; then
    install_and_try --no-deps --force-reinstall "git+file://$checkout"
fi
