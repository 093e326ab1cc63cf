#!/bin/sh
# Usage: build/test.sh [--coverage] [PYTEST ARGUMENT...]
# Run the tests, installing what they need. PYTHON picks the interpreter, and CLAUDE_BIN the Claude Code client.
# OLDEST_PYTHON names a Python 3.9, for the tests of hooks that start under one.
# With --coverage, also say how much of each part of hooktool.py they ran.
set -eu

build=$(dirname "$0")
tools="test"
if [ "${1:-}" = --coverage ]; then
    tools=coverage
    shift
fi
venv=$("$build/tools.sh" "$tools")
"$build/tools.sh" zipapp >/dev/null # now, so that no test needs the network

if [ -z "${CLAUDE_BIN:-}" ] && command -v npm >/dev/null; then
    if client=$("$build/tools.sh" client); then
        export CLAUDE_BIN="$client/node_modules/.bin/claude"
    else
        echo "The client could not be installed, so tests/client/real cannot run." >&2
    fi
fi

if [ -z "${OLDEST_CLAUDE_BIN:-}" ] && command -v npm >/dev/null && oldest=$("$build/tools.sh" oldest-client); then
    export OLDEST_CLAUDE_BIN="$oldest/node_modules/.bin/claude"
fi

export PYTHON="$venv/bin/python"
cd "$build/.."
[ "$tools" = coverage ] || exec "$PYTHON" -m pytest -n auto "$@"

data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
trap 'exit 1' HUP INT TERM
export HOOKTOOL_COVERAGE="$data/coverage"
status=0
"$PYTHON" -m pytest -n auto "$@" || status=$?
"$PYTHON" tests/measuring.py
exit "$status"
