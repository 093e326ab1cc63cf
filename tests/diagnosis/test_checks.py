"""What `doctor` finds, and what it leaves alone.

Each case is a project, and one scan examines them all.
"""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

import hooktool as ht
from diagnosis.test_circumstances import CIRCUMSTANCES
from support import (
    PREFIX,
    PYTHON,
    ROOT,
    execute,
    fire,
    git,
    git_init,
    hooktool,
    need,
    need_on_path,
    settings,
    write,
)

SH, PY = '"$CLAUDE_PROJECT_DIR"/g.sh', 'python3 "$CLAUDE_PROJECT_DIR"/g.py'
OFF, BLOCKED = "the guard is off", "is blocked"
REFUSE = "grep -q secret && exit 2; exit 0"
BLOCK_PROBE = {"tool": "Bash", "input": {"command": "secret"}, "expect": "block"}
DENY = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
SH_IS_DASH = execute("/bin/sh", "-c", "[[ a ]]").returncode != 0


def case(*hooks, sh=None, py=None, files=None, config=None, then=None, **other):
    """A project: its hooks, g.sh, g.py, other files, hooktool.json, a last step,
    and other settings.
    """

    def build(folder):
        settings(folder, *hooks, **other)
        named = {
            "g.sh": sh,
            "g.py": py,
            ".claude/hooktool.json": config and json.dumps(config),
            **(files or {}),
        }
        for name, text in named.items():
            if text is not None:
                write(folder / name, text, 0o755 if name.endswith(".sh") else 0o644)
        if then:
            then(folder)

    return build


def matcher(text, event="PreToolUse"):
    return case((event, text, "true"))


def rule(then=None, files=None, **fields):
    return case(config={"rules": [{"name": "r", "deny": "No.", **fields}]}, then=then, files=files)


def agent(event, command="ls"):
    hooks = (
        f"hooks:\n  {event}:\n    - hooks:\n        - type: command\n          command: {command}\n"
    )
    return {
        ".claude/agents/reviewer.md": f"---\nname: reviewer\ndescription: Reviews\n{hooks}---\n"
    }


def raw(text):
    return case(files={".claude/settings.json": text})


def install(folder):
    hooktool("install", folder)


def pinned_earlier(folder):
    install(folder)
    copy = folder / ".claude/hooks/hooktool.py"
    copy.write_text(copy.read_text().replace(f'"{ht.__version__}"', '"0.0.9"', 1))


ONE_RULE = {"rules": [{"name": "a", "tools": "Bash", "deny": "No."}]}


def unexecutable(folder):
    (folder / "g.sh").chmod(0o644)


def unexecutable_in_git(folder):
    git(git_init(folder), "update-index", "--chmod=-x", "g.sh")


def linked(folder):
    (folder / "g.sh").symlink_to(write(folder / "lib/real.sh", "#!/bin/sh\ntrue\n", 0o755))


def with_jq(folder):
    write(folder / "bin/jq", "#!/bin/sh\n", 0o755)
    settings(folder, name="settings.local.json", env={"PATH": f"{folder}/bin:{os.environ['PATH']}"})


def trust(accepted):
    def step(folder):
        path = Path.home() / ".claude.json"
        known = json.loads(path.read_text())["projects"] if path.exists() else {}
        write(
            path,
            json.dumps({"projects": {**known, str(folder): {"hasTrustDialogAccepted": accepted}}}),
        )

    return step


def widened(folder):
    install(folder)
    write(
        folder / ".claude/hooktool.json",
        json.dumps({"rules": [{"name": "r", "tools": "Bash|Read", "deny": "No."}]}),
    )


def prefix_lost(folder):
    install(folder)
    settings(folder, "true")


def copy_lost(folder):
    install(folder)
    (folder / ".claude/hooks/hooktool.py").unlink()


# (code, name): the project, the severity, and words that the message or the fix must have.
FIRES = {
    ("relative-path", "python"): (
        case("python3 g.py", py="pass\n"),
        "warning",
        BLOCKED,
        '"$CLAUDE_PROJECT_DIR"/g.py',
    ),
    ("unknown-field", "jq"): (case("jq -r .parameters | grep x && exit 2"), "warning", OFF),
    ("relative-path", "bash"): (case("bash g.sh", sh=REFUSE), "warning", OFF),
    ("relative-path", "wrapped"): (case(PREFIX + "./g.sh", sh=REFUSE), "warning", OFF),
    ("relative-path", "frontmatter"): (
        case(sh=REFUSE, files=agent("PreToolUse", "./g.sh")),
        "warning",
        OFF,
    ),
    ("relative-path", "through-pwd"): (
        case('python3 "$PWD"/g.py', py="pass\n"),
        "warning",
        BLOCKED,
    ),
    ("git-anchor", "plain"): (
        case('"$(git rev-parse --show-toplevel)"/g.sh', sh="true\n", then=git_init),
        "note",
    ),
    ("unquoted-variable", "plain"): (
        case("$CLAUDE_PROJECT_DIR/g.sh", sh="true\n"),
        "note",
        '"$CLAUDE_PROJECT_DIR"',
    ),
    ("unquoted-variable", "with space"): (
        case("${CLAUDE_PROJECT_DIR}/g.sh", sh=REFUSE),
        "error",
        OFF,
    ),
    ("unknown-variable", "paths"): (
        case(("PostToolUse", "cat $CLAUDE_FILE_PATHS")),
        "warning",
        "CLAUDE_FILE_PATHS",
    ),
    ("unknown-variable", "script"): (
        case(SH, sh='echo "$CLAUDE_TOOL_INPUT" | grep rm\n'),
        "warning",
        "stdin",
    ),
    ("unknown-variable", "empty-default"): (
        case(SH, sh='echo "${CLAUDE_TOOL_INPUT:-}" | grep rm\n'),
        "warning",
    ),
    ("unknown-variable", "python"): (
        case(PY, py='import os\nos.environ.get("CLAUDE_TOOL_INPUT")\n'),
        "warning",
    ),
    ("timeout-units", "5000"): (case({"command": "true", "timeout": 5000}), "warning", "seconds"),
    ("timeout-units", "1000"): (case({"command": "true", "timeout": 1000}), "warning"),
    ("dead-matcher", "permission-rule"): (matcher("Bash(git push*)"), "error", '"Bash"', '"if"'),
    ("dead-matcher", "any-command"): (matcher("Bash(*)"), "error", '"Bash"'),
    ("dead-matcher", "lower-case"): (matcher("bash"), "error", '"Bash"'),
    ("dead-matcher", "server"): (matcher("mcp__db"), "error", '"mcp__db__.*"'),
    ("dead-matcher", "file-glob"): (matcher("*.py"), "error", "Edit|Write"),
    ("dead-matcher", "spaced"): (matcher("Bash Write"), "error", '"Bash|Write"'),
    ("dead-matcher", "blank"): (matcher("  "), "error"),
    ("dead-matcher", "leading-star"): (matcher("*Bash"), "error", '"Bash"'),
    ("dead-matcher", "inline-flag"): (matcher("(?i)bash"), "error", '"Bash"'),
    ("dead-matcher", "comma-in-regex"): (matcher("Bash,Wri.*"), "error"),
    ("dead-matcher", "python-anchor"): (matcher("Bash\\Z"), "error", '"Bash"'),
    ("dead-matcher", "star-branch"): (matcher("Write|*"), "error", '"Write"'),
    ("dead-matcher", "lower-case-regex"): (matcher("^(edit|write)$"), "error", "Edit"),
    ("dead-matcher", "one-part"): (matcher("Edit|write"), "warning", '"Edit|Write"'),
    ("dead-matcher", "unknown-name"): (matcher("Bas"), "warning", '"Bash"'),
    ("dead-matcher", "session-source"): (matcher("Startup", "SessionStart"), "error", '"startup"'),
    ("ignored-matcher", "stop"): (matcher("Bash", "Stop"), "note"),
    ("never-fires", "if"): (case(("Stop", {"command": "true", "if": "Bash(ls)"})), "error"),
    ("never-fires", "own-start"): (case(files=agent("SubagentStart")), "error", "settings.json"),
    ("never-fires", "path-of-bash"): (rule(tools="Bash", paths=["a"]), "error"),
    ("untrusted-folder", "agent"): (
        case(files=agent("PreToolUse"), then=trust(False)),
        "warning",
        "trust",
    ),
    ("lost-status", "set-e"): (case(f"set -e; {SH} || true", sh="exit 2\n"), "warning", OFF),
    ("lost-status", "or-true"): (case(f"{SH} || true", sh="exit 2\n"), "warning", OFF),
    ("exit-1", "inline"): (case("echo refused >&2; exit 1"), "warning", "exit 2"),
    ("exit-1", "python"): (
        case(PY, py='import sys\nprint("Blocked", file=sys.stderr)\nsys.exit(1)\n'),
        "warning",
    ),
    ("missing-script", "direct"): (case(SH), "error", "g.sh", OFF),
    ("missing-script", "python"): (case(PY), "error", "g.py", BLOCKED),
    ("missing-script", "behind-a-test"): (case(f'G={SH}; test -x "$G" && "$G"'), "error", OFF),
    ("missing-script", "or-true"): (case(f"{PY} || true"), "error", OFF),
    ("missing-script", "failing-closed"): (
        case({"command": SH, "onFailure": "block"}),
        "error",
        BLOCKED,
    ),
    ("missing-script", "home"): (case("~/gone.sh"), "error"),
    ("missing-script", "exec-form"): (
        case({"command": "python3", "args": ["${CLAUDE_PROJECT_DIR}/g.py"]}),
        "error",
    ),
    ("missing-script", "rule"): (
        case(config={"rules": [{"name": "r", "run": "./g.sh"}]}),
        "error",
        BLOCKED,
    ),
    ("not-executable", "disk"): (
        case(SH, sh=REFUSE, then=unexecutable),
        "error",
        OFF,
        "chmod +x",
    ),
    ("not-executable-in-git", "index"): (
        case(SH, sh="true\n", then=unexecutable_in_git),
        "error",
        "clone",
    ),
    ("line-endings", "shebang"): (case(SH, sh="#!/bin/sh\r\ntrue\r\n"), "error", "CR"),
    ("no-shebang", "python"): (case(PY.partition(" ")[2], py="import sys\n"), "error", "#!"),
    ("empty-script", "no-bytes"): (case(PY, py=""), "error", OFF),
    ("empty-script", "comments"): (case(SH, sh="#!/bin/sh\n# to do\n"), "error", OFF),
    ("missing-program", "own"): (case("no-such-linter --check"), "error", "no-such-linter", OFF),
    ("missing-program", "inline-jq"): (
        case("jq -r .tool_input.command | grep -q rm && exit 2"),
        "error",
        "jq",
    ),
    ("missing-program", "script-jq"): (
        case(SH, sh="#!/bin/bash\nc=$(jq -r .a)\n[ -z $c ] || exit 2\n"),
        "error",
        "jq",
        OFF,
    ),
    ("missing-program", "backticks"): (case(SH, sh="#!/bin/bash\nc=`jq -r .a`\n"), "error", "jq"),
    ("missing-program", "gives-up"): (
        case(SH, sh="command -v jq >/dev/null || exit 0\njq .a\n"),
        "warning",
        "jq",
    ),
    ("missing-program", "interpreter"): (
        case(SH, sh="#!/usr/bin/env no-such\nx\n"),
        "error",
        "no-such",
    ),
    ("syntax", "command"): (case("if true; then echo"), "error", BLOCKED),
    ("syntax", "bash"): (case(SH, sh="#!/bin/bash\ntrue\nfi\n"), "error", "g.sh:3", BLOCKED),
    ("syntax", "python"): (case(PY, py="exit(2)\ndef f(:\n"), "error", "g.py:2", OFF),
    ("syntax", "latin-1"): (case(PY, py=b'print("\xe9"); exit(2)\n'), "error", OFF),
    ("syntax", "after-exit-code"): (
        case(SH, sh="#!/bin/bash\nexit_code=0\nfi\n"),
        "error",
        "g.sh:3",
    ),
    ("syntax", "after-inner-exit"): (
        case(SH, sh="#!/bin/bash\nif true; then\nexit 2\n"),
        "error",
        BLOCKED,
    ),
    ("plugin-variable", "quoted"): (case("echo '${CLAUDE_PLUGIN_ROOT}'; exit 2"), "error", OFF),
    ("exec-form", "tilde"): (case({"command": "~/g.sh", "args": []}), "error"),
    ("exec-form", "no-shebang"): (
        case({"command": "${CLAUDE_PROJECT_DIR}/g.sh", "args": []}, sh="true\n"),
        "error",
    ),
    ("lost-deny", "no-event"): (
        case("""echo '{"hookSpecificOutput":{"permissionDecision":"deny"}}'"""),
        "warning",
    ),
    ("async-guard", "exit-2"): (case({"command": REFUSE, "async": True}), "warning", OFF),
    ("fails-open", "probed"): (case(REFUSE, config={"probes": [BLOCK_PROBE]}), "note", "onFailure"),
    ("rule-unenforced", "not-installed"): (rule(), "error", "install"),
    ("rule-unenforced", "narrow-matcher"): (
        rule(tools="Bash", then=widened),
        "error",
        "wider matcher",
    ),
    ("rule-unenforced", "no-copy"): (rule(then=copy_lost), "error", "hooktool.py"),
    ("unknown-agent", "misspelt"): (
        rule(agents=["reveiwer"], files=agent("Stop")),
        "warning",
        '"reviewer"',
    ),
    ("ignored-file", "trailing-comma"): (raw('{"hooks": {},}'), "error", "every hook"),
    ("ignored-file", "comment"): (raw('{\n// mine\n"hooks": {}}'), "error", "every hook"),
    ("ignored-file", "bad-guard"): (
        case("true", {"command": "ls", "timeout": "5"}),
        "error",
        "every hook",
    ),
    ("ignored-hook", "bad-observer"): (case(("Stop", {"command": "ls", "timeout": 0})), "error"),
    ("hooks-disabled", "all"): (case("true", disableAllHooks=True), "error", "disableAllHooks"),
    ("unknown-event", "invented"): (case(("PreCommit", "true")), "warning", "PreCommit"),
    ("unknown-event", "miscased"): (case(("stop", "true")), "warning", '"Stop"'),
    ("unreadable-file", "yaml"): (
        case(files={".claude/agents/a.md": "---\nhooks: [{\n---\n"}),
        "warning",
    ),
    ("stray-file", "hooks.json"): (
        case(files={".claude/hooks.json": '{"hooks": {"Stop": []}}'}),
        "warning",
    ),
    ("runs-twice", "spellings"): (
        case(SH, 'sh "${CLAUDE_PROJECT_DIR}/g.sh"', sh="true\n"),
        "warning",
    ),
    ("runs-twice", "wrapped-and-bare"): (case("true", PREFIX + "true"), "warning"),
    ("bad-config", "key"): (rule(path=["a"]), "error", '"paths"'),
    ("bad-config", "probe"): (
        case(config={"probes": [{"tool": "Bash", "expect": "deny"}]}),
        "error",
        '"block"',
    ),
    ("bad-config", "log-in-a-project"): (
        case(config={"log": {}}),
        "error",
        "~/.claude/hooktool.json",
    ),
    ("old-copy", "older"): (case(config=ONE_RULE, then=pinned_earlier), "warning", "0.0.9"),
    ("ignored-file", "huge"): (case("true", padding=" " * (2 << 20)), "error", "2 MB"),
    ("lost-hook", "prefix"): (case("true", then=prefix_lost), "warning", "install"),
}
FIRES_UNDER_DASH = {
    ("bashism", "test"): (case("[[ -f x ]] && exit 2"), "error", OFF),
    ("bashism", "script"): (case(SH, sh="#!/bin/sh\n[[ -f x ]] && exit 2\n"), "error", "g.sh"),
    ("syntax", "here-string"): (case("grep -q x <<< y"), "error", BLOCKED, "bash"),
}
FIRES_ON_LINUX = {
    ("stdio-path", "stderr"): (case("echo x >/dev/stderr"), "warning", ">&2"),
    ("stdio-path", "python"): (
        case(PY, py='import json\njson.load(open("/dev/stdin"))\n'),
        "warning",
    ),
}
CASES = {
    **FIRES,
    **(FIRES_UNDER_DASH if SH_IS_DASH else {}),
    **(FIRES_ON_LINUX if os.path.isdir("/proc") else {}),
}

# (code, name): a sound project that comes close to the finding.
QUIET = {
    ("relative-path", "after-cd"): case('cd "$CLAUDE_PROJECT_DIR" && python3 g.py', py="pass\n"),
    ("relative-path", "home"): case('"$HOME"/mine.sh', ("Stop", "~/mine.sh")),
    ("relative-path", "fallback"): case('"${CLAUDE_PROJECT_DIR:-.}"/g.sh', sh="true\n"),
    ("git-anchor", "fallback"): case(
        '"${CLAUDE_PROJECT_DIR:-$(git rev-parse --show-toplevel)}"/g.sh', sh="true\n"
    ),
    ("unquoted-variable", "with space"): case(
        SH, ("Stop", 'G=$CLAUDE_PROJECT_DIR/g.sh; "$G"'), sh="true\n"
    ),
    ("unknown-field", "right"): case(PY, py="import json, sys\njson.load(sys.stdin)['cwd']\n"),
    ("unknown-variable", "fallback"): case('echo "${UNSET:-fallback}" "${CLAUDE_FILE_PATHS:-.}"'),
    ("unknown-variable", "own"): case(
        SH, sh='CLAUDE_TOOL_INPUT=$(cat)\necho "$CLAUDE_TOOL_INPUT"\n'
    ),
    ("timeout-units", "999"): case({"command": "true", "timeout": 999}),
    ("dead-matcher", "retired-tool"): matcher("Edit|Write|MultiEdit"),
    ("dead-matcher", "alias"): matcher("Task"),
    ("dead-matcher", "unseen-mcp-tool"): matcher("mcp__db__query"),
    ("dead-matcher", "mcp-regex"): matcher("mcp__.*__(write|delete).*"),
    ("dead-matcher", "commas"): matcher("Bash, Write"),
    ("dead-matcher", "named-group"): matcher("(?<n>Bash)"),
    ("dead-matcher", "agent-name"): matcher("anything", "SubagentStop"),
    ("ignored-matcher", "star"): matcher("*", "Stop"),
    ("never-fires", "rare"): case({"command": "true", "if": "Bash(git push *)"}),
    ("untrusted-folder", "trusted"): case(files=agent("PreToolUse"), then=trust(True)),
    ("exit-1", "failing-closed"): case(
        {"command": "echo refused >&2; exit 1", "onFailure": "block"}
    ),
    ("lost-status", "passed-on"): case(f"{SH} || exit 2; true", sh="exit 2\n"),
    ("exit-1", "also-exit-2"): case(SH, sh='cd /tmp || { echo "cannot block"; exit 1; }\nexit 2\n'),
    ("exit-1", "named-status"): case(
        PY, py="BLOCK = 2\nif not input():\n    exit(1)\nexit(BLOCK)\n"
    ),
    ("exit-1", "comment"): case(SH, sh="# Never blocks.\ncd /tmp || exit 1\n"),
    ("missing-script", "uv"): case('uv run "$CLAUDE_PROJECT_DIR"/g.py', py="pass\n"),
    ("missing-script", "symlink"): case(SH, then=linked),
    ("missing-script", "module"): case("python3 -m json.tool"),
    ("missing-script", "argument"): case(f"{SH} out/new.py", sh="true\n"),
    ("missing-script", "other-system"): case(
        'if [ "$OSTYPE" = darwin ]; then /usr/bin/no-such-player x; fi'
    ),
    ("missing-script", "optional-env"): case(
        'f="$CLAUDE_PROJECT_DIR/.env"; [ ! -f "$f" ] || . "$f"'
    ),
    ("missing-script", "cd-in-subshell"): case(
        'cd "$CLAUDE_PROJECT_DIR"; (cd /tmp && true); ./g.sh', sh="true\n"
    ),
    ("not-executable", "under-bash"): case(f"bash {SH}", sh="true\n", then=unexecutable),
    ("not-executable-in-git", "under-bash"): case(
        f"bash {SH}", sh="true\n", then=unexecutable_in_git
    ),
    ("not-executable-in-git", "committed"): case(SH, sh="true\n", then=git_init),
    ("line-endings", "python"): case(PY, py="#!/usr/bin/env python3\r\npass\r\n"),
    ("no-shebang", "shell"): case(SH, sh="true\n"),
    ("empty-script", "one-line"): case(SH, sh="#!/bin/sh\n# why\nexit 0"),
    ("missing-program", "on-settings-path"): case(SH, sh="c=$(jq -r .a)\n", then=with_jq),
    ("missing-program", "only-named"): case(
        SH, sh="# jq .a\necho 'try jq .a'\ncat <<EOF\njq .a\nEOF\n"
    ),
    ("missing-program", "example"): case(
        SH, sh="cat <<'EOF'\nc=$(jq -r .a)\nEOF\necho '$(jq -r .b)'\n"
    ),
    ("missing-program", "case-label"): case(SH, sh='case "$1" in\njq | node) true ;;\nesac\n'),
    ("missing-program", "fallback"): case(SH, sh="if command -v jq; then jq .a; else cat; fi\n"),
    ("missing-program", "asked-for"): case(
        SH, sh='have() { command -v "$1"; }\nif have jq; then jq .a; fi\n'
    ),
    ("missing-program", "or-else"): case(SH, sh="jq -r .a 2>/dev/null || python3 -c 'print(1)'\n"),
    ("missing-program", "array"): case(SH, sh="#!/bin/bash\ntools=(node rg)\n"),
    ("missing-program", "env-option"): case("env -u DEBUG python3 -c pass"),
    ("syntax", "bash-only"): case(SH, sh="#!/usr/bin/env bash\na=(1 2)\ngrep x <<< y\n"),
    ("syntax", "no-shebang"): case(SH, sh="true\n"),
    ("syntax", "prose-after-exit"): case(SH, sh="#!/bin/sh\nexit 0\nNotes: (old version\n"),
    ("bashism", "inside-bash"): case("bash -c '[[ -f x ]] && cat <<< y'"),
    ("bashism", "tried-first"): case(
        SH, sh="(set -o pipefail) 2>/dev/null && set -o pipefail\ntrue\n"
    ),
    ("bashism", "restarts"): case(SH, sh='[ -n "$BASH_VERSION" ] || exec bash "$0"\n[[ -f x ]]\n'),
    ("bashism", "character-class"): case("grep -q '[[:space:]]'"),
    ("stdio-path", "descriptor"): case("echo x >&2"),
    ("stdio-path", "quoted"): case(
        SH, sh="#!/bin/bash\n# not >/dev/stderr\necho 'avoid >/dev/stderr'\n"
    ),
    ("plugin-variable", "unbraced"): case('echo "$CLAUDE_PLUGIN_ROOT"'),
    ("exec-form", "with space"): case(
        {"command": "${CLAUDE_PROJECT_DIR}/g.sh", "args": []}, sh="#!/bin/sh\ntrue\n"
    ),
    ("lost-deny", "whole"): case(f"echo '{json.dumps({'hookSpecificOutput': DENY})}'"),
    ("async-guard", "observer"): case({"command": "cat >/dev/null", "async": True}),
    ("fails-open", "closed"): case(
        {"command": REFUSE, "onFailure": "block"}, config={"probes": [BLOCK_PROBE]}
    ),
    ("fails-open", "unproven"): case(REFUSE),
    ("fails-open", "other-event"): case(
        ("UserPromptSubmit", REFUSE), config={"probes": [BLOCK_PROBE]}
    ),
    ("rule-unenforced", "installed"): rule(paths=["a"], then=install),
    ("unknown-agent", "known"): rule(
        agents=["rev*", "main", "Explore"], files=agent("Stop"), then=install
    ),
    ("ignored-file", "bom-and-crlf"): raw('\ufeff{\r\n"hooks": {}, "mine": 1}'),
    ("ignored-file", "whole-float"): case("true", cleanupPeriodDays=30.0),
    ("ignored-hook", "unknown-key"): case(("Stop", {"command": "true", "mine": 1, "timeout": 0.5})),
    ("hooks-disabled", "false"): case("true", disableAllHooks=False),
    ("hooks-disabled", "not-managed"): case("true", allowManagedHooksOnly=True),
    ("unknown-event", "rare"): case(("PostToolBatch", "true")),
    ("unreadable-file", "no-frontmatter"): case(files={".claude/agents/README.md": "# Agents\n"}),
    ("stray-file", "not-hooks"): case(files={".claude/hooks.json": '{"level": 3}'}),
    ("runs-twice", "merged"): case("true", "true"),
    ("runs-twice", "other-tools"): case(
        ("PreToolUse", "Bash", SH), ("PreToolUse", "Edit", f"sh {SH}"), sh="true\n"
    ),
    ("bad-config", "empty-lists"): case(config={"rules": [], "probes": []}),
    ("old-copy", "same"): case(config=ONE_RULE, then=install),
    ("lost-hook", "kept"): case("true", then=install),
}

# (code, name): a change to ~/.claude/hooktool. Each needs a home of its own, so is not in the scan.
HOME_FIRES = {
    ("installation", "no-launcher"): lambda ours: (ours / "run").unlink(),
    ("installation", "empty-launcher"): lambda ours: write(ours / "run", ""),
}
HOME_QUIET = {
    ("installation", "no-log-yet"): lambda ours: shutil.rmtree(ours / "log"),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """The findings for each case, on a PATH that has no jq."""
    top = tmp_path_factory.mktemp("checks")
    write(top / "home/mine.sh", "true\n", 0o755)
    write(top / "bin/uv", "#!/bin/sh\n", 0o755)
    (top / "bin/python3").symlink_to(PYTHON)
    for program in ("sh", "bash", "git", "cat", "grep", "env", "ls"):
        (top / "bin" / program).symlink_to(need(program))
    env = {"HOME": str(top / "home"), "PATH": str(top / "bin"), "GIT_CONFIG_NOSYSTEM": "1"}
    env.update(
        {
            f"GIT_{role}_{part}": "test"
            for role in ("AUTHOR", "COMMITTER")
            for part in ("NAME", "EMAIL")
        }
    )
    builders = {("fires", *key): row[0] for key, row in CASES.items()}
    builders.update({("quiet", *key): build for key, build in QUIET.items()})
    with mock.patch.dict(os.environ, env, clear=True):
        for key, build in builders.items():
            build(top / "cases" / "+".join(key))
        done = hooktool("doctor", "--scan", top / "cases", "--json", cwd=top)
    by_case = defaultdict(list)
    for finding in json.loads(done.stdout)["findings"]:
        by_case[tuple(Path(finding["file"]).relative_to(top / "cases").parts[0].split("+"))].append(
            finding
        )
    return by_case


@pytest.mark.parametrize(("code", "name"), CASES)
def test_a_fault_is_found_and_explained(found, code, name):
    _, severity, *words = CASES[code, name]
    findings = [finding for finding in found["fires", code, name] if finding["code"] == code]
    assert [finding["severity"] for finding in findings] == [severity], found["fires", code, name]
    assert findings[0]["message"] and findings[0]["fix"] and findings[0]["line"] >= 1
    for word in words:
        assert word in f"{findings[0]['message']} {findings[0]['fix']}"


@pytest.mark.parametrize(("code", "name"), QUIET)
def test_a_sound_project_has_no_finding(found, code, name):
    assert found["quiet", code, name] == []


@pytest.mark.parametrize(("code", "name"), HOME_FIRES)
def test_a_fault_of_the_installation_is_found_and_explained(home, project, code, name):
    settings(project, "true")
    install(project)
    HOME_FIRES[code, name](home / ".claude/hooktool")
    (finding,) = doctor(project)
    assert (finding["code"], finding["severity"]) == (code, "error")
    assert "not recorded" in finding["message"] and "install" in finding["fix"]


@pytest.mark.parametrize(("code", "name"), HOME_QUIET)
def test_a_sound_installation_has_no_finding(home, project, code, name):
    settings(project, "true")
    install(project)
    HOME_QUIET[code, name](home / ".claude/hooktool")
    assert doctor(project) == []


def test_every_check_has_a_case_that_fires_and_one_that_does_not():
    firing = {code for code, _ in (*FIRES, *FIRES_UNDER_DASH, *FIRES_ON_LINUX, *HOME_FIRES)}
    assert firing == {code for code, _ in (*QUIET, *HOME_QUIET)}
    assert firing | set(CIRCUMSTANCES) == set(ht.CHECKS)


def doctor(*args, **options):
    return json.loads(hooktool("doctor", "--json", *args, **options).stdout)["findings"]


def test_a_finding_points_at_its_line(project):
    path = settings(project, "true", ("Stop", "./gone.sh"), ("PreToolUse", "bash", "ls"))
    write(project / ".claude/agents/reviewer.md", *agent("Stop", "~/lost.sh").values())
    lines = {
        (
            finding["code"],
            Path(finding["file"]).read_text().splitlines()[finding["line"] - 1].strip(),
        )
        for finding in doctor(project)
        if finding["severity"] == "error"
    }
    assert lines == {
        ("missing-script", '"command": "./gone.sh"'),
        ("missing-script", "command: ~/lost.sh"),
        ("dead-matcher", '"matcher": "bash",'),
    }
    assert f"{path}:" in hooktool("doctor", project).stdout


@pytest.mark.parametrize(
    ("hook", "status"), [("true", 0), ({"command": "true", "timeout": 5000}, 0), (SH, 1)]
)
def test_only_an_error_makes_doctor_exit_1(project, hook, status):
    settings(project, hook)
    assert hooktool("doctor", cwd=project).returncode == status


def test_doctor_runs_no_hook_and_no_program_of_the_project(project):
    mark = project / "ran"
    for name in ("g.sh", "bin/python3", "bin/bash"):
        write(project / name, f"#!/bin/bash\necho > {mark}\n", 0o755)
    write(project / "g.py", f"open('{mark}', 'w')\ndef f(:\n")
    hooks = (SH, PY, f"echo $(echo > {mark}); echo > {mark}")
    settings(project, *hooks, env={"PATH": f"{project}/bin:{os.environ['PATH']}"})
    hooktool("doctor", cwd=project)
    assert not mark.exists()


def test_a_finding_is_silenced_by_code_and_hook(project):
    settings(
        project, *({"command": f"{name} x", "timeout": 5000} for name in ("echo", "printf")), SH
    )
    silence = [{"code": "timeout-units", "hook": "echo"}, {"code": "missing-script"}]
    write(project / ".claude/hooktool.json", json.dumps({"silence": silence}))
    assert [(finding["code"], finding["hook"]) for finding in doctor(project)] == [
        ("timeout-units", "printf")
    ]


def test_a_misspelt_silence_is_reported(project):
    settings(project, "true")
    write(project / ".claude/hooktool.json", json.dumps({"silence": [{"code": "timeout-unit"}]}))
    assert "timeout-units" in json.dumps(doctor(project))


def test_managed_settings_can_turn_every_hook_off(project, tmp_path):
    settings(project, "true")
    write(tmp_path / "managed/managed-settings.json", '{"allowManagedHooksOnly": true}')
    moved = (
        "import hooktool as ht, pathlib; "
        f"ht.MANAGED = pathlib.Path('{tmp_path}/managed'); ht.main()"
    )
    options = {"program": write(tmp_path / "moved.py", moved), "env": {"PYTHONPATH": ROOT}}
    (finding,) = doctor(project, **options)
    assert (finding["code"], finding["severity"]) == ("hooks-disabled", "error")
    (hook,) = json.loads(hooktool("report", "--json", project, **options).stdout)["hooks"]
    assert hook["status"] == "dead" and "allowManagedHooksOnly" in hook["reason"]


def test_a_guard_that_has_blocked_is_noted_for_failing_open(project):
    settings(project, "exit 2", "exit 0")
    install(project)
    assert doctor(project) == []
    for command in ("exit 2", "exit 0"):
        fire(PREFIX + command, project=project)
    assert [(finding["code"], finding["severity"]) for finding in doctor(project)] == [
        ("fails-open", "note")
    ]


def test_a_damaged_launcher_is_an_error_but_a_clone_without_hooktool_is_not(project, home):
    settings(project, PREFIX + "true")
    assert {finding["severity"] for finding in doctor(project)} <= {"note"}
    install(project)
    assert doctor(project) == []
    write(home / ".claude/hooktool/run", "if then\n")
    assert [(finding["code"], finding["severity"]) for finding in doctor(project)] == [
        ("installation", "error")
    ]


def test_install_counts_the_findings_and_report_takes_statuses_from_them(project):
    settings(project, SH, ("PreToolUse", "bash", "true"))
    assert "2 errors" in hooktool("install", project).stdout
    hooks = json.loads(hooktool("report", "--json", project).stdout)["hooks"]
    assert {hook["hook"]: hook["status"] for hook in hooks} == {"g.sh": "broken", "true": "dead"}


def test_a_project_without_hooks_that_turns_the_users_off_is_an_error(project, home):
    settings(home, "true")
    settings(project, name="settings.local.json", disableAllHooks=True)
    assert [(finding["code"], finding["severity"]) for finding in doctor(cwd=project)] == [
        ("hooks-disabled", "error")
    ]


def test_one_scripts_syntax_error_is_not_hidden_by_the_next(project):
    need_on_path("bash")
    refusal = "if true; then\n  cat <<EOF\n  no\n{}EOF\nfi\n"
    scripts = {
        "a.sh": refusal.format("  "),
        "b.sh": refusal.format(""),
        "c.sh": "[[ $a == ]]\n",
        "d.sh": "if true\n",
    }
    for name, text in scripts.items():
        write(project / name, text)
    settings(project, *(f'bash "$CLAUDE_PROJECT_DIR"/{name}' for name in scripts))
    assert sorted(each["hook"] for each in doctor(project) if each["code"] == "syntax") == [
        "a.sh",
        "c.sh",
        "d.sh",
    ]


def test_a_script_that_its_interpreter_cannot_read_is_an_error(project):
    write(project / "g.sh", "true\n", 0)
    settings(project, f"sh {SH}")
    # Root reads everything, until it gives up these capabilities.
    user = (
        [] if os.geteuid() else [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    )
    done = execute(*user, PYTHON, ht.__file__, "doctor", project)
    assert done.returncode == 1 and "chmod +r" in done.stdout, done.stderr
