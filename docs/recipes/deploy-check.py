"""A PreToolUse hook that refuses shell commands which tear infrastructure down or skip its review."""

import json
import re
import sys

RISKY = r"\bterraform\b.*(\bdestroy\b|-auto-approve)|\bkubectl\b.*\bdelete\b|\bhelm\b.*\buninstall\b"

if re.search(RISKY, json.load(sys.stdin)["tool_input"]["command"]):
    print("A person must run this command. Show the plan and stop.", file=sys.stderr)
    sys.exit(2)
