"""`try`, `run` by hand, and probes of other events."""

import json

import pytest

from fixtures.history import by, frontmatter, report, script
from support import commands, hooktool, records, set_rules, settings, write


def attempt(project, *args, status=0):
    done = hooktool("try", "--json", *args, cwd=project)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_it_says_why_each_other_hook_does_not_run(home, project):
    settings(
        project,
        ("PreToolUse", "Bash", script(project, "runs.sh", "echo no >&2; exit 2")),
        ("PreToolUse", "Edit", script(project, "matcher.sh")),
        ("PreToolUse", "Bash", {"command": script(project, "if.sh"), "if": "Bash(git *)"}),
        ("Stop", script(project, "other-event.sh")),
    )
    frontmatter(project / ".claude/agents/scout.md", "./agent.sh")
    frontmatter(project / ".claude/skills/ship/SKILL.md", "./skill.sh")
    write(project / ".claude/settings.local.json", "{,}")
    answer = attempt(project, "Bash", "ls")
    rows = by(answer)
    assert (answer["effect"], rows["runs.sh"]["stderr"]) == ("block", "no\n")
    expected = {
        "matcher.sh": "matcher",
        "if.sh": "Bash(git *)",
        "agent.sh": "scout",
        "skill.sh": "--skill ship",
        "settings.local.json": "not valid JSON",
    }
    assert {name for name, row in rows.items() if not row["runs"]} == expected.keys()
    for name, words in expected.items():
        assert words in rows[name]["why"]

    trust = {"projects": {str(project): {"hasTrustDialogAccepted": False}}}
    write(home / ".claude.json", json.dumps(trust))
    assert "trusted" in by(attempt(project, "Bash", "ls", "--agent", "scout"))["agent.sh"]["why"]


def test_hooks_run_side_by_side(project):
    meet = "touch {}; until test -e {}; do sleep 0.01; done".format
    settings(project, *({"command": meet(*pair), "timeout": 30} for pair in ("ab", "ba")))
    assert [row["exit"] for row in attempt(project, "Bash", "ls")["hooks"]] == [0, 0]


def test_neither_the_tool_nor_a_dry_run_runs_anything(project):
    settings(project, "touch hook-ran")
    assert attempt(project, "Bash", "touch tool-ran", "--dry-run")["effect"] is None
    assert not (project / "hook-ran").exists()
    attempt(project, "Bash", "touch tool-ran")
    assert [path.name for path in project.glob("*-ran")] == ["hook-ran"]


def test_a_fault_exits_1_and_is_no_real_firing(project):
    settings(project, script(project, "crash.sh", "exit 1"), script(project, "fine.sh"))
    hooktool("install", project, check=True)
    assert by(attempt(project, "Bash", "ls", status=1))["crash.sh"]["fault"] == "exit-status"
    assert list(by(attempt(project, "Bash", "ls", "--hook", "fine.sh"))) == ["fine.sh"]
    assert [each["probe"] for each in records()] == [True] * 3
    assert report(project)["summary"]["firings"] == 0


def test_each_rule_has_a_row(project):
    set_rules(
        project,
        {"name": "locks", "paths": ["*.lock"], "deny": "Generated"},
        {"name": "wiki", "paths": ["wiki/**"], "deny": "Also generated"},
    )
    hooktool("install", project, check=True)
    rows = by(attempt(project, "Write", "a.lock"))
    assert rows["locks"]["effect"] == "block" and "Generated" in rows["locks"]["stdout"]
    assert not rows["wiki"]["runs"] and "paths" in rows["wiki"]["why"]


def test_the_decision_admits_a_hook_that_was_not_tried(project):
    settings(project, {"type": "prompt", "prompt": "Is it safe?"})
    assert "1 hook not tried" in hooktool("try", "Bash", "ls", cwd=project, check=True).stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "name a tool"),
        (("--event", "Stpo"), "Stop"),
        (("Bash", "--input", "[1]"), "not a JSON object"),
        (("mcp__x__y", "text"), "--input"),
        (("--call", "toolu_gone"), "no transcript"),
        (("Bash", "ls", "--hook", "absent"), "absent"),
    ],
)
def test_bad_input_names_its_cause(project, args, cause):
    done = hooktool("try", *args, cwd=project)
    assert done.returncode and cause in done.stderr


def test_a_probe_may_name_an_event(project):
    settings(project, ("UserPromptSubmit", "! grep -q password || exit 2"))
    case = {"event": "UserPromptSubmit", "expect": "block"}
    for prompt, status in (("my password", 0), ("hello", 1)):
        probes = [{**case, "input": {"prompt": prompt}}]
        write(project / ".claude/hooktool.json", json.dumps({"probes": probes}))
        assert hooktool("probe", project).returncode == status


def test_run_by_hand_has_the_project_and_leaves_the_hooks_status_alone(project):
    settings(project, ("Stop", script(project, "stop.sh", 'echo "$CLAUDE_PROJECT_DIR"; exit 1')))
    (command,) = commands(project)
    hooktool("install", project, check=True)
    done = hooktool("run", "--", command, input='{"hook_event_name": "Stop"}', cwd=project)
    assert (done.returncode, done.stdout) == (1, f"{project}\n")
    assert by(report(project), value="status") == {"stop.sh": "idle"}


def test_the_first_help_screen_has_only_what_people_type():
    listed = {line.split()[0] for line in hooktool("--help").stdout.splitlines() if line.strip()}
    assert {"why", "try"} <= listed and not {"check", "watch"} & listed
