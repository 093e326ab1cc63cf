#!/bin/sh
# Usage: build/test.sh [PYTEST ARGUMENT...]
# Run the tests, installing what they need. PYTHON picks the interpreter, and CLAUDE_BIN the Claude Code client.
set -eu

build=$(dirname "$0")
venv=$("$build/tools.sh" test)
"$build/tools.sh" zipapp >/dev/null # now, so that no test needs the network

if [ -z "${CLAUDE_BIN:-}" ] && command -v npm >/dev/null; then
    if client=$("$build/tools.sh" client); then
        export CLAUDE_BIN="$client/node_modules/.bin/claude"
    else
        echo "The client could not be installed, so tests/client/real cannot run." >&2
    fi
fi

export PYTHON="$venv/bin/python"
cd "$build/.."
exec "$PYTHON" -m pytest -n auto "$@"
