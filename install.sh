#!/bin/sh
# Check hooktool against its pin, then place it in ~/.claude/hooks. Nothing in the file is run.
set -eu

usage='usage: install.sh --pin SHA256 FILE    check FILE, a path or an http(s) URL, and install it
       install.sh [--pin SHA256]       install the hooktool.py beside this script
       --force                         replace a newer release'

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit "${2:-1}"
}

misuse() {
    fail "$1
$usage" 2
}

has() {
    command -v "$1" >/dev/null
}

sha256() {
    if has sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

fetch() {
    case $1 in
    http://* | https://*) if has curl; then curl -fsSL "$1"; else wget -q -O - "$1"; fi ;;
    *) [ -f "$1" ] && cat <"$1" ;;
    esac
}

set_pin() {
    pin=$(printf %s "$1" | tr A-F a-f)
    case ${#pin}:$pin in
    64:*[!0-9a-f]*) ;;
    64:*) return ;;
    esac
    misuse "--pin takes a SHA-256: 64 hexadecimal digits"
}

version() {
    LC_ALL=C sed -n 's/^__version__ = "\([0-9.]*\).*/\1/p' "$1" | head -n 1 # a zipapp holds its source uncompressed
}

pin='' file='' force=''
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) echo "$usage" && exit ;;
    --force) force=yes ;;
    --pin) set_pin "${2:-}" && shift ;;
    --pin=*) set_pin "${1#*=}" ;;
    -* | '') misuse "unknown argument '$1'" ;;
    *) if [ -z "$file" ]; then file=$1; else misuse "give one file"; fi ;;
    esac
    shift
done
if [ -z "$file" ]; then
    [ -f "$0" ] || misuse "give a file and its pin" # read from a pipe, this script has nothing beside it
    file=$(dirname "$0")/hooktool.py
elif [ -z "$pin" ]; then
    misuse "give the pin of $file"
fi
has sha256sum || has shasum || fail "sha256sum or shasum is needed to check the pin"

hooks=${HOME:?}/.claude/hooks
work=$(mktemp -d) staged=''
trap 'rm -rf "$work" ${staged:+"$staged"}' EXIT
trap 'exit 1' HUP INT TERM

# Only this private copy is used from here on, so the source cannot change between the check and the move.
copy=$work/copy
fetch "$file" >"$copy" || fail "cannot read $file; nothing was changed"
actual=$(sha256 "$copy")
[ "$actual" = "${pin:-$actual}" ] || fail "$file does not match the pin; nothing was changed
  expected $pin
  found    $actual"

# A zip archive ends with a 22-byte record that starts PK\5\6.
if [ "$(tail -c 22 "$copy" | od -An -N4 -tx1 | tr -d ' \n')" = 504b0506 ]; then
    target=$hooks/hooktool.pyz other=$hooks/hooktool.py
elif grep -q '^__version__ = ' "$copy"; then
    target=$hooks/hooktool.py other=$hooks/hooktool.pyz
else
    fail "$file is neither hooktool.py nor a zipapp; nothing was changed"
fi

# mv replaces a link or a FIFO without opening it, but would move the file into a directory.
[ ! -d "$target" ] || fail "$target is a directory, or a link to one; move it away and try again"
if [ -f "$target" ] && [ -z "$force" ]; then
    present=$(version "$target") offered=$(version "$copy")
    newest=$(printf '%s\n' "$present" "$offered" | sort -t . -k 1,1n -k 2,2n -k 3,3n | tail -n 1)
    [ "$newest" = "$offered" ] || fail "$target is hooktool $present, newer than $offered; --force replaces it"
fi
mkdir -p "$hooks"
staged=$(mktemp "$hooks/.hooktool.XXXXXX") # on the target's file system, where mv is one rename
cat "$copy" >"$staged"
chmod 755 "$staged"
mv -f "$staged" "$target"

printf '%s  %s\n' "$actual" "$target"
[ ! -e "$other" ] || printf '%s is still there; remove it if this replaces it.\n' "$other" >&2
printf 'Next, in a project: python3 ~/.claude/hooks/%s install\n' "${target##*/}" >&2
