#!/bin/sh
# Usage: docs/demo.sh [PAGE.html]
# Make a small project in a scratch home, install hooktool, fire the project's hooks as Claude Code would, and break a
# guard. Then print what the next session says, and the report.
# Every figure comes from a real firing. Claude Code is not needed, and your own ~/.claude is not touched.
set -eu

case ${1-} in
    -*) echo "usage: docs/demo.sh [PAGE.html]" >&2; exit 2 ;;
    '' | /*) page=${1-} ;;
    *) page=$PWD/$1 ;;
esac
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
python=$("${PYTHON:-python3}" -c 'import os, sys; print(os.path.realpath(sys.executable))')
scratch=$(mktemp -d)
trap 'cd / && rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM

home=$(cd "$scratch" && pwd -P)/home
mkdir -p "$scratch/bin" "$home/.claude/hooks" "$home/shop/.claude/hooks" "$home/shop/.claude/agents"
ln -s "$python" "$scratch/bin/python3"
cp "$root/hooktool.py" "$home/.claude/hooks"
cd "$home/shop"

python() { env -i HOME="$home" PATH="$scratch/bin:/usr/bin:/bin" TERM="${TERM-}" ${NO_COLOR:+NO_COLOR=1} python3 "$@"; }
hooktool() { python "$home/.claude/hooks/hooktool.py" "$@"; }
script() { cat >".claude/hooks/$1" && chmod +x ".claude/hooks/$1"; }

# The project. Two of its hooks have stopped doing their job, and nothing would tell you.

script guard.sh <<'HOOK'
#!/bin/sh
if grep -Eq 'push --force|rm -rf|DROP TABLE'; then
    echo "That cannot be undone. Ask first." >&2
    exit 2
fi
HOOK

script history.sh <<'HOOK'
#!/bin/sh
if grep -q 'git commit --amend'; then
    echo "Make a new commit." >&2
    exit 2
fi
HOOK

script format.py <<'HOOK'
#!/usr/bin/env python3
import json, pathlib, sys

path = pathlib.Path(json.load(sys.stdin)["tool_input"]["file_path"])
path.write_text("".join(line.rstrip() + "\n" for line in path.read_text().splitlines()))
HOOK

# Broken: the module that it imports is gone. It crashes, and the client lets each edit through.
script secrets.py <<'HOOK'
#!/usr/bin/env python3
import sys

from leakscan import find_keys

sys.exit(2 if find_keys(sys.stdin.read()) else 0)
HOOK

# Dead: its matcher below says "bash", and the tool is "Bash".
script audit.sh <<'HOOK'
#!/bin/sh
cat >>"$HOME/audit.jsonl"
HOOK

# Idle: nothing is wrong with it, but no conversation has been compacted yet.
script backup.sh <<'HOOK'
#!/bin/sh
cat >"$HOME/before-compaction.json"
HOOK

group() {
    # shellcheck disable=SC2016 # the hook's shell expands it
    printf '{"matcher": "%s", "hooks": [{"type": "command", "command": "\\"$CLAUDE_PROJECT_DIR\\"/.claude/hooks/%s"}]}' "$@"
}
cat >.claude/settings.json <<JSON
{
  "hooks": {
    "PreToolUse": [
      $(group Bash guard.sh),
      $(group Bash history.sh),
      $(group 'Edit|Write' secrets.py)
    ],
    "PostToolUse": [
      $(group 'Edit|Write' format.py),
      $(group bash audit.sh)
    ],
    "PreCompact": [
      $(group '' backup.sh)
    ]
  }
}
JSON

cat >.claude/hooktool.json <<'JSON'
{"rules": [{"name": "reviewers-read", "agents": ["reviewer"], "tools": "Edit|Write", "deny": "Reviewers do not edit."}]}
JSON

for agent in reviewer deployer; do
    printf -- '---\nname: %s\ndescription: The %s of the shop\n---\n' "$agent" "$agent" >".claude/agents/$agent.md"
done

hooktool install --watch >"$scratch/install.txt" 2>&1 || { cat "$scratch/install.txt" >&2; exit 1; }

# A stand-in for the client: it runs the matching hooks of each call at once, and never the commands in the calls.
python - <<'PYTHON'
import datetime, json, os, pathlib, re, subprocess
from concurrent.futures import ThreadPoolExecutor

CALLS = """\
main      Bash   git status
main      Edit   cart.py
main      Bash   pytest -q
main      Edit   cart.py
main      Write  test_cart.py
main      Bash   pytest -q
main      Bash   rm -rf build
reviewer  Bash   git diff main
reviewer  Edit   cart.py
reviewer  Bash   git log -5
reviewer  Write  review.md
main      Edit   checkout.py
main      Bash   git commit -am 'Round the totals'
main      Bash   git commit --amend
deployer  Bash   make release
deployer  Edit   CHANGELOG.md
deployer  Bash   git push --force
deployer  Bash   psql -c 'DROP TABLE carts'
deployer  Bash   git push
"""
project = pathlib.Path.cwd()
registered = json.loads((project / ".claude/settings.json").read_text())["hooks"]


def blocked(event, call):
    def fire(hook):
        payload = json.dumps({"session_id": "demo", "cwd": str(project), "hook_event_name": event, **call}) + "\n"
        env = {**os.environ, "CLAUDE_PROJECT_DIR": str(project)}
        done = subprocess.run(hook["command"], shell=True, input=payload, env=env, capture_output=True, text=True)
        return done.returncode == 2 or '"deny"' in done.stdout

    groups = [group for group in registered[event] if re.fullmatch(group.get("matcher") or ".*", call["tool_name"])]
    with ThreadPoolExecutor() as pool:
        return any(list(pool.map(fire, [hook for group in groups for hook in group["hooks"]])))


def transcribe(call):
    folder = pathlib.Path.home() / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(project))
    path = folder / "demo.jsonl"
    if "agent_id" in call:
        path = folder / f"demo/subagents/agent-{call['agent_id']}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".meta.json").write_text(json.dumps({"agentType": call["agent_type"]}))
    use = {"type": "tool_use", "id": call["tool_use_id"], "name": call["tool_name"], "input": call["tool_input"]}
    now = datetime.datetime.now(datetime.timezone.utc).isoformat()
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"timestamp": now, "cwd": str(project), "message": {"content": [use]}}), file=file)


for number, (agent, tool, subject) in enumerate(line.split(None, 2) for line in CALLS.splitlines()):
    call = {} if agent == "main" else {"agent_id": f"{agent}-1", "agent_type": agent}
    call["tool_name"] = tool
    call["tool_input"] = {"command": subject} if tool == "Bash" else {"file_path": str(project / subject)}
    call["tool_use_id"] = f"toolu_{number}"
    transcribe(call)
    if not blocked("PreToolUse", call):
        if tool != "Bash":
            (project / subject).write_text("# edited  \n")
        blocked("PostToolUse", call)
PYTHON

# One slip in a guard that has blocked, and it passes everything without an error.
sed 's/--amend/--ammend/' .claude/hooks/history.sh >"$scratch/edited"
script history.sh <"$scratch/edited"
echo '{"source": "startup"}' | hooktool watch | python -c 'import json; print(json.loads(input())["systemMessage"], end="\n\n")'

# Status 1 is the report's verdict on the bad hooks. A failure to report at all shows on stderr.
hooktool report ${page:+--html "$page"} 2>"$scratch/errors.txt" || [ $? = 1 ]
! grep '' "$scratch/errors.txt" >&2
