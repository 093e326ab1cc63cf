"""Build scratch homes and the projects in them, as they are before hooktool is installed."""

import json
import random
import shutil
import subprocess
from dataclasses import dataclass

import measure


@dataclass(frozen=True)
class Size:
    projects: int
    hooks: int
    firings: int
    transcript_bytes: int


SIZES = {
    "small": Size(1, 20, 600, 600_000),
    "middle": Size(19, 605, 12_000, 12_000_000),
    "large": Size(200, 6_000, 1_000_000, 1_000_000_000),
}
BUSY = Size(
    19, 605, 1_000_000, 1_000_000_000
)  # the middle size's hooks, with the large one's history
FORMS = ("py", "pyz")
AGENTS = ("reviewer", "test-runner", "docs-writer", "deploy-prod", "migrator")
USER_HOOKS = 5
LOCAL_HOOKS = (160, 162)  # a hook's number is in its name, and picks its occasion
SILENT = (
    "retired"  # the hooks with this in their name never fire, so the report has dead ones to find
)
OCCASIONS = (
    *(("PreToolUse", "Bash"), ("PostToolUse", "Edit|Write"), ("Stop", ""), ("SessionStart", "")),
    *(
        ("UserPromptSubmit", ""),
        ("PreToolUse", "Edit|Write"),
        ("SubagentStop", ""),
        ("PreToolUse", "Bash"),
    ),
    *(
        ("PostToolUse", ""),
        ("PreToolUse", "Read|Grep"),
        ("PreToolUse", "mcp__github__.*"),
        ("PostToolUse", "Bash"),
    ),
    *(
        ("PreToolUse", "WebFetch"),
        ("PreCompact", ""),
        ("PostToolUse", "Write"),
        ("SubagentStart", "deploy-prod"),
    ),
)
TOPICS = (
    "secrets",
    "branch",
    "format",
    "lint",
    "types",
    "licence",
    "schema",
    "notify",
    "context",
    "budget",
    "audit",
)

# A script is a head, a number of checks and a tail. No two scripts are the same.
BASH = (
    """#!/usr/bin/env bash
# {name} for {owner}
set -euo pipefail
input=$(cat)
subject=$(jq -r '.tool_input.command // .tool_input.file_path // empty' <<<"$input")
""",
    """
# Policy {number}: keep {topic} changes out of unattended runs.
if [[ "$subject" == *"{topic}-{number}"* ]] &&
  ! grep -qs "^{number}$" "$CLAUDE_PROJECT_DIR/.approved"; then
  echo "Blocked by {topic} policy {number}: $(basename "$subject")" >&2
  exit 2
fi
""",
    "\nexit 0\n",
)
PYTHON = (
    '''#!/usr/bin/env python3
"""{name} for {owner}"""
import json
import re
import sys

call = json.load(sys.stdin).get("tool_input", dict())
subject = call.get("command") or call.get("file_path") or ""
''',
    """
# Policy {number}: keep {topic} changes out of unattended runs.
if re.search(r"\\b{topic}-{number}\\b", subject) and not subject.startswith(("echo", "git log")):
    print("Blocked by {topic} policy {number}:", subject[:80], file=sys.stderr)
    sys.exit(2)
""",
    "\nsys.exit(0)\n",
)
FRONTMATTER_HOOK = """\
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - type: command
          command: '{}'
"""
PROBES = [
    {"tool": "Edit", "input": {"file_path": "wiki/a/index.md"}, "expect": "block"},
    {"tool": "Bash", "input": {"command": "ls"}, "expect": "pass"},
]


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(mode)
    return path


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def prose(length):
    """Source code, with the quotes, newlines and non-ASCII text that JSON has to carry."""
    lines = (
        'def total(items):\n    """Sum the prices, in €."""\n'
        '    return sum(item["price"] for item in items)\n\n'
    )
    return (lines * (length // len(lines) + 1))[:length]


def payload(project, event="PreToolUse", path="src/cart/totals.py", size=1000):
    """A hook's input. For a tool event it is a subagent's Edit, of about `size` bytes."""
    session = "6739a698-58b7-4a49-912b-79bb230ecef7"
    data = {
        "session_id": session,
        "transcript_path": f"{project}/{session}.jsonl",
        "cwd": str(project),
    }
    data.update(prompt_id="9afa2913-2ad9-405f-a3ab-3860992e7c25", permission_mode="default")
    if "ToolUse" not in event:
        own = {"source": "startup"} if event == "SessionStart" else {}
        return compact({**data, "hook_event_name": event, **own}).encode() + b"\n"
    text = prose(int((size - 600) * 1000 / len(compact(prose(1000)).encode())))
    data.update(
        agent_id="abe7d6accb1d7b0b0", agent_type="general-purpose", effort={"level": "medium"}
    )
    edit = {
        "file_path": f"{project}/{path}",
        "old_string": "pass",
        "new_string": text,
        "replace_all": False,
    }
    data.update(
        hook_event_name=event,
        tool_name="Edit",
        tool_input=edit,
        tool_use_id="toolu_01A09q90qw90lq917835lq9",
    )
    return compact(data).encode() + b"\n"


def fifty_rules():
    """30 on paths, 10 on agents and tools, 5 on agents and paths, and 5 that run a check."""
    generated = (
        *(
            "wiki/**/*.md",
            ".env",
            ".env.*",
            "*.pem",
            "secrets/",
            "package-lock.json",
            "*.lock",
            "dist/",
            "/build",
        ),
        *(
            "vendor/**",
            "**/node_modules/**",
            "*.min.js",
            "*_pb2.py",
            "**/*.generated.*",
            "src/**/__snapshots__/",
        ),
        *(
            "db/schema.sql",
            "db/migrations/[0-9]*.sql",
            "docs/api/**/*.html",
            "CHANGELOG.md",
            "src/gen/**",
        ),
    )
    sensitive = (
        ".github/workflows",
        "infra",
        "charts",
        "billing",
        "auth",
        "legal",
        "i18n",
        "proto",
        "ops",
        "release",
    )
    rules = [
        {"paths": [glob], "deny": "Not edited by hand. Change its source."} for glob in generated
    ]
    rules += [
        {"paths": [f"{name}/**", f"!{name}/README.md"], "ask": "Its owners review this."}
        for name in sensitive
    ]
    for agent, family in zip(
        AGENTS, ("audit-*", "*-scout", "research-*", "deploy-*", "db-*"), strict=True
    ):
        rules += [
            {"agents": [agent], "tools": "WebFetch|WebSearch", "deny": "This agent works offline."},
            {
                "agents": [family],
                "tools": "mcp__github__.*",
                "ask": "This changes the shared repository.",
            },
            {
                "agents": [agent, family],
                "paths": ["src/**", "!src/**/*.md"],
                "deny": "This agent leaves code alone.",
            },
            {"agents": [family], "tools": "Bash", "run": ".claude/hooks/review.sh"},
        ]
    return [{"name": f"policy-{number}", **rule} for number, rule in enumerate(rules, 1)]


class Home:
    """A scratch HOME in a folder of its own, with both forms of hooktool in ~/.claude/hooks."""

    def __init__(self, folder, python, release):
        shutil.rmtree(folder, ignore_errors=True)
        self.folder, self.python, self.path = folder, python, folder / "home"
        self.state, self.code = self.path / ".claude/hooktool", self.path / "code"
        self.random = random.Random(0)
        shutil.copytree(release, self.path / ".claude/hooks")
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(python)
        if jq := shutil.which("jq"):
            (folder / "bin/jq").symlink_to(jq)
        self.env = {
            "HOME": str(self.path),
            "PATH": f"{folder}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        variables = " ".join(f"{name}='{value}'" for name, value in self.env.items())
        write(
            folder / "enter",
            f'#!/bin/sh\ncd "{self.path}" && exec env -i {variables} "$@"\n',
            0o755,
        )

    def program(self, form):
        return self.path / f".claude/hooks/hooktool.{form}"

    def run(self, *args, cwd=None, **options):
        return measure.execute(
            [self.python, *args], cwd or self.code, self.env, self.folder, **options
        )

    def hooktool(self, *args, form="py", **options):
        return self.run(self.program(form), *args, **options)

    def install(self, form="py"):
        return self.hooktool("install", "--user", "--scan", self.code, form=form)

    def report(self):
        return json.loads(
            self.hooktool(
                "report", "--json", "--scan", self.code, statuses=(0, 1)
            ).output.read_bytes()
        )

    def fire(self, command, data, project):
        return measure.fire(command, data, project, self.env)

    def logs(self):
        return sorted(self.state.glob("log/*.jsonl"))

    def log_bytes(self):
        return sum(path.stat().st_size for path in self.logs())

    def drop_caches(self):
        shutil.rmtree(self.state / "cache", ignore_errors=True)

    def script(self, owner, name):
        """Write a hook's script, of 20 to 150 lines, and return the command that runs it."""
        is_bash = self.random.random() < 0.6
        (head, check, tail), name = (BASH, f"{name}.sh") if is_bash else (PYTHON, f"{name}.py")
        numbers = self.random.sample(range(10_000), self.random.choice((2, 3, 4, 6, 10, 24)))
        checks = "".join(
            check.format(topic=self.random.choice(TOPICS), number=number) for number in numbers
        )
        write(
            owner / ".claude/hooks" / name,
            head.format(name=name, owner=owner.name) + checks + tail,
            0o755,
        )
        anchor = "~" if owner == self.path else '"$CLAUDE_PROJECT_DIR"'
        runner = self.random.choice(("", "bash " if is_bash else "python3 "))
        return f"{runner}{anchor}/.claude/hooks/{name}"

    def settings(self, owner, numbers, name="settings.json", extra=()):
        """Register a new script for each number, and the `extra` commands on Edit."""
        groups = {("PreToolUse", "Edit|Write"): list(extra)} if extra else {}
        for number in numbers:
            topic = (
                SILENT if number == 7 and self.random.random() < 0.3 else self.random.choice(TOPICS)
            )
            command = self.script(
                owner, f"{topic}-{'user' if owner == self.path else 'check'}-{number}"
            )
            groups.setdefault(OCCASIONS[number % len(OCCASIONS)], []).append(command)
        events = {}
        for (event, matcher), commands in groups.items():
            handlers = [
                {"type": "command", "command": command, "timeout": 30} for command in commands
            ]
            events.setdefault(event, []).append(
                {**({"matcher": matcher} if matcher else {}), "hooks": handlers}
            )
        allowed = [f"Bash(npm run {topic}:*)" for topic in TOPICS]
        write(
            owner / ".claude" / name,
            json.dumps({"permissions": {"allow": allowed}, "hooks": events}, indent=2),
        )

    def project(self, name, hooks, extra=(), rules=False):
        """A repository with code, dependencies, agents and `hooks` hooks: two
        local, and one in an agent.
        """
        root = self.code / name
        self.settings(root, range(hooks - 3 - len(extra)), extra=extra)
        self.settings(root, LOCAL_HOOKS, "settings.local.json")
        for agent in AGENTS:
            own = (
                FRONTMATTER_HOOK.format(self.script(root, "read-only"))
                if agent == "reviewer"
                else ""
            )
            text = (
                f"---\nname: {agent}\ndescription: The {agent} of {root.name}\n"
                f"{own}---\n{prose(2000)}"
            )
            write(root / f".claude/agents/{agent}.md", text)
        write(
            root / ".claude/skills/release/SKILL.md",
            f"---\ndescription: Cut a release\n---\n{prose(3000)}",
        )
        for folder in (
            "src/cart",
            *(f"{top}/{topic}" for top in ("src", "tests", "node_modules") for topic in TOPICS),
        ):
            write(root / folder / "totals.py", prose(400))
        write(root / ".gitignore", "node_modules/\n.claude/settings.local.json\n")
        if rules:
            write(
                root / ".claude/hooks/review.sh",
                "#!/bin/sh\n! grep -q -e --force || exit 2\n",
                0o755,
            )
            write(
                root / ".claude/hooktool.json",
                json.dumps({"rules": fifty_rules(), "probes": PROBES}, indent=2),
            )
        for git in (["init", "-q", "--template="], ["add", "-A"]):
            subprocess.run(["git", *git], cwd=root, env=self.env, check=True, capture_output=True)
        return root

    def populate(self, size):
        """The user's hooks and the projects.

        The first has rules and probes, and the last has lost a script.
        """
        self.settings(self.path, range(USER_HOOKS))
        each, spare = divmod(size.hooks - USER_HOOKS, size.projects)
        projects = [
            self.project(
                f"team-{number % 4}/service-{number}", each + (number < spare), rules=number == 0
            )
            for number in range(size.projects)
        ]
        next(projects[-1].glob(f".claude/hooks/*-{LOCAL_HOOKS[-1]}.*")).unlink()
        return projects


def registered(owner, event=None):
    """The commands in a folder's settings.json."""
    events = json.loads((owner / ".claude/settings.json").read_bytes())["hooks"]
    groups = [group for name, found in events.items() if event in (None, name) for group in found]
    return [handler["command"] for group in groups for handler in group["hooks"]]
