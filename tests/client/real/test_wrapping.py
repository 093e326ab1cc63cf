"""The real client does the same with wrapped hooks as with bare ones, and the
report says what it did.
"""

import json
import shutil

import harness
from fixtures.verdicts import DENY
from harness import bash, subagent
from support import PREFIX, commands, hooktool, records, settings, write

SCRIPT = [
    bash("echo fine"),
    bash("echo by-status"),
    subagent(
        "reviewer",
        bash("echo by-json"),
        bash("echo fine"),
        bash("echo by-status"),
        bash("echo by-json again"),
    ),
    bash("echo last"),
]
STATUSES = ["ran", "blocked", "ran", "blocked", "ran", "blocked", "blocked", "ran"]


def guarded(project):
    write(project / "status.sh", "grep -q by-status || exit 0; echo refused >&2; exit 2\n")
    write(project / "json.sh", f"grep -q by-json || exit 0; {DENY}\n")
    write(
        project / ".claude/agents/reviewer.md",
        "---\nname: reviewer\ndescription: Reviews\n---\nReview.\n",
    )
    guards = [
        ("PreToolUse", "Bash", f'sh "$CLAUDE_PROJECT_DIR/{name}.sh"') for name in ("status", "json")
    ]
    settings(
        project,
        *guards,
        ("SessionStart", "echo Remember the milk"),
        ("SubagentStop", "reviewer", "./gone.sh"),
    )


def session(home, project):
    """What became of each call, what the model was told, and what each hook told the client."""
    result = harness.run(home, project, SCRIPT)
    assert [call.status for call in result.calls] == STATUSES
    assert "Remember the milk" in json.dumps(result.requests[0])
    told = [call.output.replace(PREFIX, "") for call in result.calls if call.tool == "Bash"]
    heard = sorted(
        (h["hook_name"], h["exit_code"], h["outcome"], h["stdout"], h["stderr"])
        for h in result.hooks
    )
    return told, heard


def test_outcomes_are_the_same_after_install_and_blocks_go_to_the_right_agent(home, project):
    guarded(project)
    before = session(home, project)
    hooktool("install", project, check=True)
    assert all(command.startswith(PREFIX) for command in commands(project))
    assert session(home, project) == before

    assert len(records()) == len(before[1])
    assert [
        (r["hook"], r["exit"], r["agent_type"], bool(r["agent_id"]))
        for r in records()
        if r["effect"] != "pass"
    ] == [
        ("status.sh", 2, None, False),
        ("json.sh", 0, "reviewer", True),
        ("status.sh", 2, "reviewer", True),
        ("json.sh", 0, "reviewer", True),
    ]
    report = json.loads(hooktool("report", project, "--json").stdout)
    assert {a["agent_type"] or "main": a["blocked"] for a in report["agents"]} == {
        "main": 2,  # half of each from the transcript of the first session
        "reviewer": 6,
    }
    assert {h["hook"]: (h["status"], h["fired"], h["blocked"]) for h in report["hooks"]} == {
        "status.sh": ("alive", 9, 4),
        "json.sh": ("alive", 7, 2),
        "echo": ("alive", 2, 0),
        "gone.sh": ("broken", 2, 0),
    }

    shutil.rmtree(home / ".claude/hooktool")
    on_line_two = (
        json.dumps(before)
        .replace("/bin/sh: 1:", "/bin/sh: 2:")
        .replace("/bin/sh: line 1:", "/bin/sh: line 2:")
    )
    assert json.dumps(session(home, project)) == on_line_two


def test_a_hook_in_both_user_and_project_settings_runs_once(home, project):
    for folder in (home, project):
        settings(folder, "echo ran >>runs")
    for targets in ([project], ["--user", project]):
        hooktool("install", *targets)
        runs = write(project / "runs", "")
        harness.run(home, project, [bash("true")])
        assert runs.read_text() == "ran\n", targets
    assert commands(home) == commands(project) == [PREFIX + "echo ran >>runs"]
    assert [record["scope"] for record in records()] == ["project"]
