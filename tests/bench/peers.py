"""The tools that hooktool is compared with.

The published ones are installed in the user's cache.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from worlds import write

CCHOOKS, SAFETY_NET = "cchooks==0.1.5", "cc-safety-net@2.4.5"

# What people write to count firings: one jq call, and no care for signals,
# streaming or exact bytes.
BASH_WRAPPER = """\
#!/usr/bin/env bash
payload=$(cat)
sh -c "$1" <<<"$payload"
status=$?
jq -c --arg hook "$1" --argjson exit "$status" \\
  '{ts: (now | todate), hook: $hook, event: .hook_event_name,
    tool: .tool_name, agent_type, exit: $exit}' \\
  <<<"$payload" >>"$HOME/wrapper.jsonl"
exit "$status"
"""

CCHOOKS_GUARD = """\
from cchooks import create_context

call = create_context()
if call.tool_input.get("file_path", "").endswith(".env"):
    call.output.deny(reason="Secrets are not edited here.")
else:
    call.output.exit_success()
"""


def folder_for(python):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = hashlib.sha256(f"{python} {CCHOOKS} {SAFETY_NET}".encode()).hexdigest()[:10]
    return cache / "hooktool-build" / f"peers-{key}"


def install(python):
    """The one step that needs the network. It runs no code of theirs."""
    folder = folder_for(python)
    if (folder / "complete").exists():
        return
    pip = [folder / "venv/bin/python", "-m", "pip"]
    for argv in (
        [python, "-m", "venv", "--clear", folder / "venv"],
        [*pip, "install", "--quiet", "--only-binary", ":all:", CCHOOKS],
        [
            *pip,
            "uninstall",
            "--quiet",
            "--yes",
            "setuptools",
        ],  # its .pth file would slow every start of the peer
        [
            "npm",
            "install",
            "--no-save",
            "--no-audit",
            "--no-fund",
            "--ignore-scripts",
            "--prefix",
            folder,
            SAFETY_NET,
        ],
    ):
        subprocess.run(argv, stdout=sys.stderr, check=True)
    (folder / "complete").touch()


def wrapper(home):
    """The command for a no-op hook in the bash wrapper, and the log that it writes."""
    script = write(home.path / "wrapper.sh", BASH_WRAPPER, 0o755)
    return shlex.join([str(script), "true"]), home.path / "wrapper.jsonl"


def guards(home):
    """The commands of the published peers, each started in its quickest way: no npx, no shim."""
    folder, script = folder_for(home.python), write(home.path / "guard.py", CCHOOKS_GUARD)
    node = subprocess.check_output(
        [shutil.which("node"), "-p", "process.execPath"], text=True
    ).strip()
    safety_net = folder / "node_modules/cc-safety-net/dist/bin/cc-safety-net.js"
    return {
        CCHOOKS.replace("==", " "): shlex.join([str(folder / "venv/bin/python"), str(script)]),
        SAFETY_NET.replace("@", " "): shlex.join([node, str(safety_net), "hook", "--coding-cli"]),
    }
