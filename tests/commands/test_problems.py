"""One cause, one entry: in doctor, the report and the page."""

import json
import re

import pytest

from fixtures.fleet import GUARD, troubled_fleet
from fixtures.history import by, call, frontmatter, log, record, report, script, transcript
from support import (
    commands,
    execute,
    fire,
    git,
    git_init,
    hooktool,
    payload,
    set_rules,
    settings,
    write,
)


@pytest.mark.parametrize("command", ["doctor", "report"])
def test_twelve_projects_with_three_causes_fit_one_screen(home, command):
    troubled_fleet(home, projects=12, sound_hooks=3)
    scan = ("--scan", home / "code")
    lines = hooktool(command, *scan).stdout.splitlines()
    assert len(lines) <= 45, "\n".join(lines)
    answer = json.loads(hooktool(command, "--json", *scan).stdout)
    problems = [each for each in answer["problems"] if each["severity"] == "error"]
    assert [(each["code"], each["count"], each["where"]) for each in problems] == [
        ("missing-script", 12, "the repository"),
        ("missing-program", 24, "this machine"),
        ("dead-matcher", 12, "the repository"),
    ]
    assert {"code/app-0", "old/app-0", "app-1"} <= set(problems[0]["projects"])
    text = " ".join(" ".join(lines).split())
    assert all(each["message"] in text and each["command"] in text for each in problems)


def test_guards_that_are_off_come_first_and_then_blocked_work(project):
    settings(project, ("Stop", "./a.sh"), ("UserPromptSubmit", "python3 b.py"), "./c.sh")
    assert [each["hooks"] for each in report(project)["problems"]] == [["c.sh"], ["b.py"], ["a.sh"]]


def test_the_next_command_can_be_pasted_and_mends_it(tmp_path):
    project = tmp_path / "my shop"
    settings(project, script(project, "g.sh", GUARD))
    (project / ".claude/hooks/g.sh").chmod(0o644)
    (problem,) = report(project)["problems"]
    execute("sh", "-c", problem["command"], check=True)
    assert report(project)["problems"] == []


def test_no_repair_is_advised_that_would_be_refused(project):
    write(project / "snap.py", "import os\nos.mkdir(os.getcwd() + '/snapshots')\n")
    settings(project, ("Stop", "python3 snap.py"))
    assert "--fix" not in hooktool("doctor", project).stdout
    assert "not repaired" in hooktool("doctor", "--fix", project).stderr


def test_inline_hooks_are_told_apart_and_keep_their_old_name_for_options(project):
    settings(
        project,
        "# keep off trunk\n[ -e trunk ] && exit 2; exit 0",
        {"command": "grep -q dropdb && exit 2; exit 0", "statusMessage": "No dropdb..."},
        "# key sk-4f9a8b7c\ngrep -q a && exit 2; exit 0",
        "grep -q b && exit 2; exit 0",
    )
    hooktool("install", project, check=True)
    fire(commands(project)[1], payload(input={"command": "dropdb"}), project=project)
    answer = report(project)
    names = sorted(re.sub(r"-\w{4}$", "-ID", name) for name in by(answer))
    assert names == ["No dropdb", "inline-ID", "inline-ID", "keep off trunk"]
    assert answer["agents"][0]["blocked_by"] == {"No dropdb": 1}
    for name in ("No dropdb", "grep"):
        assert "No dropdb" in hooktool("why", name, cwd=project).stdout.partition("hook")[2]
    assert "still runs" in hooktool("install", "--skip", "grep", project, check=True).stdout


def test_each_agent_is_listed_with_its_guards_and_its_open_tools(project):
    settings(
        project,
        ("PreToolUse", "Bash", script(project, "shell.sh", GUARD)),
        ("PreToolUse", "Edit|Write", script(project, "paths.sh", GUARD)),
        ("PreToolUse", "WebFetch", "./gone.sh"),
        script(project, "logger.sh", "cat >> calls"),
    )
    set_rules(project, {"name": "web", "agents": ["reader"], "tools": "WebFetch", "deny": "No."})
    for name, tools in (("reader", "Read, WebFetch"), ("notes", "NotebookEdit")):
        text = f"---\nname: {name}\ndescription: A\ntools: {tools}\n---\n"
        write(project / f".claude/agents/{name}.md", text)
    hooktool("install", project, check=True)
    transcript(project, call("NotebookEdit"), at=-60)
    answer = report(project)
    (place,) = answer["projects"]
    assert {each["agent"]: (each["guards"], each["open_tools"]) for each in place["guarded"]} == {
        "main": (["shell.sh", "paths.sh"], ["NotebookEdit", "WebFetch"]),
        "reader": (["web"], []),
        "notes": ([], ["NotebookEdit"]),
    }
    assert place["blind_spots"] == {"NotebookEdit": 1}
    assert by(answer)["paths.sh"]["misses"] == ["NotebookEdit", "shell writes"]
    assert "miss shell writes: paths.sh" in hooktool("report", project).stdout


def test_a_formatter_is_not_a_check(project):
    frontmatter(project / ".claude/agents/a.md", "echo formatted", event="PostToolUse")
    assert report(project)["adoption"]["agents_with_hooks"] == 0


def test_the_wait_is_the_slowest_hook_before_a_call_plus_the_slowest_after(project):
    times = {"a.sh": 100, "b.sh": 300, "after.sh": 50}
    hooks = [script(project, name) for name in times]
    settings(project, *hooks[:2], ("PostToolUse", hooks[2]))
    hooktool("install", project, check=True)
    log(*(record(row, ms=times[name]) for name, row in by(report()).items()))
    assert "Wait added to a call: Bash in project 350 ms (b.sh)" in hooktool("report").stdout


def test_install_is_not_advised_for_a_hook_that_it_would_refuse(project, tmp_path):
    (project / ".claude/settings.json").symlink_to(settings(tmp_path / "outside", "true"))
    assert by(report(project))["true"]["can_be_wrapped"] is False
    assert " install " not in hooktool("report", project).stdout


def test_commit_names_a_tracked_file_that_it_changed_but_could_not_commit(project):
    settings(project)
    git_init(project)
    settings(project, "true")
    said = hooktool("install", "--commit", project).stdout
    assert "the change to .claude/settings.json" in said and git(project, "status", "--short")


def test_a_first_template_shows_how_a_script_differs_and_verify_names_the_project(project, home):
    settings(project, script(project, "g.sh", "echo mine"))
    settings(home / "team", script(home / "team", "g.sh", "echo theirs"))
    template = home / "team/.claude"
    done = hooktool("install", "--from", template, project)
    assert "-echo mine\n+echo theirs" in done.stdout and "edited" not in done.stdout + done.stderr
    assert f"~/team/.claude {project} --force" in hooktool("verify", "--from", template).stdout


def test_doctor_checks_a_plugins_source_folder(project):
    folder = git_init(project) / "plugin"
    write(folder / ".claude-plugin/plugin.json", '{"name": "demo"}')
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/a.sh"}]}]}
    write(folder / "hooks/hooks.json", json.dumps({"hooks": hooks}))
    found = json.loads(hooktool("doctor", "--json", folder).stdout)["findings"]
    assert [each["code"] for each in found] == ["missing-script", "unquoted-variable"]
