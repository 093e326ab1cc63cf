#!/bin/sh
# Usage: build/tools.sh test|coverage|lint|zipapp|client|oldest-client
# Print the folder that holds these pinned tools, after installing them into the user's cache if need be.
# A dependency group of pyproject.toml becomes a venv of $PYTHON; the client is an npm prefix.
set -eu

name=${1:?usage: build/tools.sh test|coverage|lint|zipapp|client|oldest-client}
case $name in
client) client=@anthropic-ai/claude-code@2.1.358 ;;
oldest-client) client=@anthropic-ai/claude-code@2.1.128 ;;
*) client= ;;
esac
python=${PYTHON:-python3}
pyproject=$(dirname "$0")/../pyproject.toml
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hooktool-build

if [ -n "$client" ]; then
    pins=$client
else
    pins=$("$python" -c 'import sys; print(sys.base_prefix, sys.version)')
    pins=$pins$(sed -n '/^\[dependency-groups]/,/^\[/p' "$pyproject")
fi
link=$cache/$name-$(printf %s "$pins" | cksum | cut -d ' ' -f 1)

if [ ! -d "$link" ]; then
    echo "Installing the $name tools in $cache" >&2
    mkdir -p "$cache"
    # Each run fills a folder of its own and then links to it, so none sees another's half-done work.
    folder=$(mktemp -d "$link.XXXXXX")
    trap 'rm -rf "$folder"' EXIT
    trap 'exit 1' HUP INT TERM
    if [ -n "$client" ]; then
        npm install --no-save --no-audit --no-fund --prefix "$folder" "$client"
    else
        "$python" -m venv "$folder"
        "$folder/bin/python" -m pip install --quiet --group "$pyproject:$name"
    fi >&2
    if [ ! -d "$link" ]; then
        trap - EXIT
        ln -sfn "$folder" "$link" || [ -d "$link" ]
    fi
fi
cd "$link" && pwd -P
