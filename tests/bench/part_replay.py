"""`probe --replay` on a thousand calls, against a plain serial loop over the same guard."""

import json
import re
import time

import tables
import worlds
from measure import require
from tables import Target

from history import stamp

CALLS = 1000
GUARDS = {
    "guard.sh": """#!/bin/sh
jq -r .tool_input.command | grep -q 'push --force' && exit 2
exit 0
""",
    "guard.py": """#!/usr/bin/env python3
import json, sys
sys.exit(2 if "push --force" in json.load(sys.stdin)["tool_input"]["command"] else 0)
""",
}
SERIAL_LOOP = """
import json, subprocess, sys
for line in open(sys.argv[2]):
    (call,) = json.loads(line)["message"]["content"]
    payload = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": call["input"]}
    done = subprocess.run(sys.argv[1], shell=True, input=json.dumps(payload).encode())
    print(done.returncode)
"""


def with_calls(home, project):
    """Write a transcript of distinct calls, of which the guard would refuse one in a hundred."""
    lines = []
    for number in range(CALLS):
        command = f"npm test {number}" if number % 100 else f"git push --force origin {number}"
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash"}
        message = {"content": [{**use, "input": {"command": command}}]}
        record = {"timestamp": stamp(time.time()), "cwd": str(project), "message": message}
        lines.append(worlds.compact(record) + "\n")
    slug = re.sub("[^A-Za-z0-9]", "-", str(project))
    return worlds.write(home.path / f".claude/projects/{slug}/session.jsonl", "".join(lines))


def measure_guard(bench, name):
    """The times of the loop and of the replay."""
    home = bench.home("replay")
    project = home.code / "shop"
    guard = worlds.write(project / ".claude/hooks" / name, GUARDS[name], 0o755)
    group = {"matcher": "Bash", "hooks": [{"type": "command", "command": str(guard)}]}
    worlds.write(project / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [group]}}))
    home.hooktool("install", project)
    transcript = with_calls(home, project)

    loop = home.run("-c", SERIAL_LOOP, guard, transcript)
    require(loop.output.read_text().count("2") == CALLS // 100, "the loop missed a refusal")
    replay = home.hooktool("probe", "--replay", "--json", project)
    changed = json.loads(replay.output.read_bytes())["changed"]
    require(len(changed) == CALLS // 100, "the replay missed a refusal")
    return loop.seconds, replay.seconds


def run(bench):
    times = {name: measure_guard(bench, name) for name in GUARDS}
    rows = [(name, *map(tables.duration, pair)) for name, pair in times.items()]
    tables.table("Replay", f"{CALLS:,} calls; one run.", ("Guard", "Serial loop", "Replay"), rows)
    for name, (loop, replay) in times.items():
        yield Target(f"replay through {name}, against a serial loop", replay / loop, 0.6)
