"""Whether a hook looks for its input where the client puts it, and other readings of intent."""

import json

import pytest

from support import hooktool, need_on_path, settings, write

JQ = '#!/bin/bash\ninput=$(cat)\nx=$(echo "$input" | jq -r {})\n'.format
PYTHON = "#!/usr/bin/env python3\nimport json, sys\ndata = json.load(sys.stdin)\n{}\n".format
NODE = "const data = JSON.parse(require('fs').readFileSync(0, 'utf8'));\n{}\n".format
BASH = "#!/bin/bash\n{}\n".format

# name: (event, a script or a command, the words of the finding, or None for a sound hook)
HOOKS = {
    "jq": ("PreToolUse", JQ(".parameters.command"), "read .tool_input"),
    "jq-camel": ("PreToolUse", JQ("'.toolName // empty'"), "read .tool_name"),
    "jq-here": ("Stop", BASH('a=$(cat); jq -r .sessionId <<<"$a"'), "read .session_id"),
    "jq-inline": ("PostToolUseFailure", 'jq -r ".tool_response.stderr" >> log', "read .error"),
    "python": ("PostToolUse", PYTHON('data.get("tool_result", {})'), "read .tool_response"),
    "node": ("UserPromptSubmit", NODE("console.log(data.userMessage)"), "read .prompt"),
    "read": ("PreToolUse", BASH('read -r a; echo "$a" | jq -r .params'), "read .tool_input"),
    "node-parts": ("PreToolUse", NODE("const { parameters } = data;"), "read .tool_input"),
    "node-stream": (
        "PreToolUse",
        "const i = process.stdin; let s = '';\nprocess.stdin.on('data', c => s += c);\n"
        "i.on('end', () => { const d = JSON.parse(s); d.parameters })",
        "read .tool_input",
    ),
    "assignment": ("PreToolUse", PYTHON('data["event"] = "x"'), None),
    "task-in-a-message": ("PreToolUse", PYTHON('print("Task", data["tool_name"])'), None),
    "proxy": ("Stop", 'echo "$http_proxy"', None),
    "only-a-warning": ("PreToolUse", "echo 'Warning: sudo (not blocked)' >&2; exit 1", None),
    "fallback": ("PreToolUse", JQ("'.tool_input.command // .command'"), None),
    "nested": ("PreToolUse", JQ("'.tool_input | .command'"), None),
    "another-file": ("PreToolUse", BASH("x=$(jq -r .name package.json)"), None),
    "another-pipe": ("PreToolUse", BASH("git log | jq -r .name"), None),
    "python-inner": ("PreToolUse", PYTHON('data["tool_input"].get("command")'), None),
    "python-other": ("Notification", PYTHON('data.get("message"); {}.get("event")'), None),
    "task": ("PreToolUse", JQ(".tool_name") + '[ "$x" = "Task" ] || exit 0\n', '"Agent"'),
    "task-or-agent": ("PreToolUse", JQ(".tool_name") + "case $x in Task|Agent) ;; esac\n", None),
    "placeholder": ("PostToolUse", 'echo "${file}" >> edits', "sets no $file"),
    "own-variable": ("PostToolUse", 'for file in a; do echo "$file"; done', None),
    "users-variable": ("Stop", 'echo "$MY_WEBHOOK"', None),
    "from-itself": ("PreToolUse", BASH('TOOL_INPUT="${TOOL_INPUT:-}"'), "sets no $TOOL_INPUT"),
    "another-stdin": (
        "PreToolUse",
        BASH('echo "$CLAUDE_TOOL_INPUT" | python3 -c "import sys; sys.stdin.read()"'),
        "sets no $CLAUDE_TOOL_INPUT",
    ),
    "variable-or-stdin": ("PreToolUse", BASH('x=$CLAUDE_TOOL_INPUT; [ "$x" ] || x=$(cat)'), None),
    "skill-folder": ("Stop", "cat; ls ${CLAUDE_SKILL_DIR}", "$CLAUDE_PLUGIN_ROOT"),
    "silent-gate": ("PreToolUse", "grep -q x && exit 1 || exit 0", "blocks nothing"),
    "error-handling": ("PreToolUse", "cd /tmp || exit 1", None),
    "stop-gate": ("Stop", PYTHON('print({"result": "block"})\nsys.exit(1)'), "the turn ends"),
    "drain": ("Stop", BASH("cat /dev/stdin >/dev/null 2>&1 || true"), None),
    "behind-a-variable": (
        "PreToolUse",
        's="$(echo "$CLAUDE_PROJECT_DIR" || pwd)/.claude/gone.sh"; [ -x "$s" ] && bash "$s"',
        "gone.sh does not exist, so the guard is off",
    ),
    "package-tested-for": (
        "Stop",
        'p="$CLAUDE_PROJECT_DIR/node_modules/.bin/x"; [ ! -x "$p" ] || "$p"',
        None,
    ),
    "logger": ("PreToolUse", "no-such-logger --append", "so the hook does nothing"),
}


def said(project):
    findings = json.loads(hooktool("doctor", "--json", project).stdout)["findings"]
    return [f"{each['message']}; {each['fix']}" for each in findings if each["severity"] != "note"]


@pytest.mark.parametrize("name", HOOKS)
def test_doctor_says_what_is_wrong_and_nothing_else(project, name):
    need_on_path("jq")
    event, text, words = HOOKS[name]
    if text.startswith("const"):
        node = write(project / "node", "#!/bin/sh\ntrue\n", 0o755)  # doctor never runs it
        text = f"{node} {write(project / 'h.js', text)}"
    elif "\n" in text:
        write(project / "h", text, 0o755)
        text = '"$CLAUDE_PROJECT_DIR"/h'
    settings(project, (event, text))
    found = said(project)
    assert len(found) == bool(words) and (words or "") in "".join(found), found


def test_a_repository_of_dotfiles_is_no_error(project):
    write(project / ".claude/hooks/g.sh", "true\n")
    settings(project, "bash ~/.claude/hooks/g.sh")
    assert said(project) == []


def test_a_background_hook_is_not_said_to_hold_the_session(project):
    settings(project, ("Stop", {"command": "true", "async": True, "timeout": 5000}))
    (finding,) = said(project)
    assert "in seconds" in finding and "session" not in finding


def test_a_guard_is_not_sent_to_an_if_filter(project):
    settings(project, ("PreToolUse", "Bash(git commit:*)", "exit 2"))
    (finding,) = said(project)
    assert '"if"' not in finding and '"Bash"' in finding
