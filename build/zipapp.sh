#!/bin/sh
# Usage: build/zipapp.sh [OUTPUT]
# Build the zipapp (default: dist/hooktool.pyz) and print its SHA-256, which depends on hooktool.py and shiv alone.
set -eu

venv=$("$(dirname "$0")/tools.sh" zipapp)
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
[ $# -gt 0 ] || cd "$root"
output=${1:-dist/hooktool.pyz}

mkdir -p "$(dirname "$output")"
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

mkdir "$work/site"
cp "$root/hooktool.py" "$work/site"
unset SOURCE_DATE_EPOCH # shiv would write it into the archive
"$venv/bin/python" -I -W ignore -m shiv --reproducible --site-packages "$work/site" \
    --entry-point hooktool:main --output-file "$work/shiv.pyz"

# shiv takes the order and modes of its members from the file system, and deflate differs between builds of zlib.
"$venv/bin/python" -I - "$work/shiv.pyz" "$work/hooktool.pyz" "$output" <<'PYTHON'
import hashlib, os, pathlib, sys, zipfile

built, repacked, output = sys.argv[1:]
with zipfile.ZipFile(built) as source, open(repacked, "wb") as file:
    file.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(file, "w") as archive:
        for name in sorted(source.namelist()):
            member = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            member.external_attr = 0o100644 << 16
            archive.writestr(member, source.read(name), zipfile.ZIP_STORED)
digest = hashlib.sha256(pathlib.Path(repacked).read_bytes()).hexdigest()
os.chmod(repacked, 0o755)
os.replace(repacked, output)
print(f"{digest}  {output}")
PYTHON
