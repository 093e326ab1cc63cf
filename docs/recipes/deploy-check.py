"""A PreToolUse hook that refuses commands which tear infrastructure down or skip its review."""

import json
import re
import sys

RISKY = r"\b(terraform\b.*(\bdestroy|-auto-approve)|kubectl\b.*\bdelete|helm\b.*\buninstall)\b"

if re.search(RISKY, json.load(sys.stdin)["tool_input"]["command"]):
    print("A person must run this command. Show the plan and stop.", file=sys.stderr)
    sys.exit(2)
