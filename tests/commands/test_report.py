"""What `report` answers, as JSON and as text."""

import json
import re
import shutil

from fixtures.history import by, call, frontmatter, log, record, report, script, transcript
from support import commands, fire, hooktool, payload, records, settings, write


def test_with_nothing_to_report_it_says_so(home):
    done = hooktool("report", check=True)
    assert "No hooks" in done.stdout
    assert not list(home.iterdir())


def test_before_install_every_hook_is_unmeasured_and_the_next_step_is_named(project):
    settings(project, script(project, "guard.sh"))
    text = hooktool("report", cwd=project, check=True).stdout
    assert "0 observed (0%)" in text and "not wrapped (1)" in text and " install " in text
    assert "alive" not in text


def test_real_firings_are_credited_to_their_hook_and_agent(project):
    deny = json.dumps(
        {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}
    )
    bodies = {
        "exit.sh": "grep -q scout && exit 2; exit 0",
        "deny.sh": f"grep -q reviewer && echo '{deny}'; exit 0",
        "ask.sh": f"echo '{deny.replace('deny', 'ask')}'",
        "fail.sh": "exit 1",
    }
    settings(
        project,
        *(script(project, *item) for item in bodies.items()),
        {"command": "true", "args": []},
    )
    hooktool("install", project, check=True)
    for agent in (None, "scout", "scout", "reviewer"):
        for command in commands(project)[:4]:
            fire(command, payload(agent=agent), project=project)
    answer = report()
    figures = {
        name: [row[k] for k in ("fired", "blocked", "asked", "faults")]
        for name, row in by(answer).items()
    }
    assert figures == {
        **{"exit.sh": [4, 2, 0, 0], "deny.sh": [4, 1, 0, 0], "ask.sh": [4, 0, 4, 0]},
        **{"fail.sh": [4, 0, 0, 4], "true": [0, 0, 0, 0]},
    }
    assert [(cause["fault"], cause["count"]) for cause in by(answer)["fail.sh"]["causes"]] == [
        ("exit-status", 4)
    ]
    assert by(answer)["fail.sh"]["last_seen"] == records()[-1]["ts"]
    assert {
        a["agent_type"]: (a["fired"], a["blocked"], a["blocked_by"]) for a in answer["agents"]
    } == {
        "main": (4, 0, {}),
        "scout": (8, 2, {"exit.sh": 2}),
        "reviewer": (4, 1, {"deny.sh": 1}),
    }
    summary = {
        "hooks": 5,
        "observed": 4,
        "coverage": 0.8,
        "firings": 16,
        "blocks": 3,
        "broken": 1,
        "unmeasured": 1,
    }
    assert summary.items() <= answer["summary"].items()

    done = hooktool("report")
    lines = [text.split() for text in done.stdout.splitlines()]
    assert done.returncode == 1 and "4 observed (80%)" in done.stdout
    assert ["scout", "8", "2", "exit.sh", "2"] in lines
    assert next(words for words in lines if ".sh" in "".join(words))[:2] == ["broken", "fail.sh"]


def test_times_waiting_stop_runs_and_damage_are_shown(project):
    background = {"command": script(project, "background.sh"), "async": True}
    settings(project, script(project, "often.sh"), background, ("Stop", script(project, "nag.sh")))
    hooktool("install", project, check=True)
    rows = by(report())
    log(
        *(record(rows["often.sh"], ms=10 * n) for n in range(100, 0, -1)),
        record(rows["background.sh"], ms=99000),
    )
    log(*[record(rows["nag.sh"], tool=None, effect="block", ms=2000)] * 8, "junk\n")
    assert [by(report())["often.sh"][key] for key in ("p50_ms", "p95_ms", "total_ms")] == [
        500,
        950,
        50500,
    ]
    text = hooktool("report", check=True).stdout
    assert re.search(r"Most waiting: often.sh.* 50\.50? s, nag.sh.* 16\.00? s\n", text)
    assert "nag.sh 8 in a row" in text and "Damaged log lines: 1" in text


def test_adoption_counts_agents_skills_and_catch_all_subagent_hooks(project):
    for name, command in {"a": "exit 2", "b": None, "c": None}.items():
        frontmatter(project / f".claude/agents/{name}.md", command, event="Stop")
    for name, command in {"a": "exit 2", "b": None}.items():
        frontmatter(project / f".claude/skills/{name}/SKILL.md", command)
    settings(
        project,
        ("SubagentStart", "", "true"),
        ("SubagentStop", "true"),
        ("SubagentStop", "b", "echo"),
    )
    expected = {"agents": 3, "agents_with_hooks": 1, "skills": 2, "skills_with_hooks": 1}
    expected.update(subagent_hooks=3, subagent_hooks_unmatched=2)
    assert expected.items() <= report(project)["adoption"].items()
    text = hooktool("report", project).stdout
    assert all(
        part in text for part in ("1 of 3 agents", "1 of 2 skills", "2 of 3 SubagentStart/Stop")
    )


def test_blind_spots_are_the_called_tools_that_no_guard_sees(home, project):
    settings(home, ("PreToolUse", "Read", "exit 2"))
    settings(
        project,
        ("PreToolUse", "Bash|mcp__db__.*", "exit 2"),
        ("PostToolUse", "Write", "exit 2"),
        "cat",
    )
    frontmatter(project / ".claude/agents/scout.md", "exit 2", matcher="WebFetch")
    tools = ["Bash", "Read", "mcp__db__query", "mcp__mail__send", "Write", "Write", "WebFetch"]
    transcript(
        project, *map(call, tools), call("Monitor", command="tail -f x")
    )  # a Bash matcher sees Monitor
    transcript(project, call("WebFetch"), agent="scout")  # its own hook sees this one
    assert report(project)["projects"][0]["blind_spots"] == {
        "Write": 2,
        "mcp__mail__send": 1,
        "WebFetch": 1,
    }
    assert "no guard sees: Write 2" in hooktool("report", project).stdout


def test_the_default_is_user_scope_each_installed_project_and_the_current_one(home, tmp_path):
    folders = {name: tmp_path / name for name in ("installed", "gone", "current", "unrelated")}
    for name, folder in {"user": home, **folders}.items():
        settings(folder, f"echo {name}")
    hooktool("install", folders["installed"], folders["gone"], check=True)
    fire(commands(folders["installed"])[0], project=folders["installed"])
    shutil.rmtree(folders["gone"])
    done = hooktool("report", "--json", cwd=folders["current"], check=True)
    assert set(by(json.loads(done.stdout), "project")) == {
        "user",
        str(folders["installed"]),
        str(folders["current"]),
    }
    assert str(folders["gone"]) in done.stderr
    named = report(folders["unrelated"])
    assert (set(by(named, "project")), named["summary"]["firings"]) == (
        {"user", str(folders["unrelated"])},
        0,
    )
    done = hooktool("report", tmp_path / "absent")
    assert done.returncode == 1 and "no such folder" in done.stderr


def test_605_hooks_fit_one_screen_with_problems_first_and_all_lists_the_rest(home):
    for p in range(55):
        folder = home / f"code/customer-portal-{p}"
        hooks = [
            ("PreToolUse", "Edit|Write|Bash", script(folder, f"check-things-{p}-{n}.sh"))
            for n in range(9)
        ]
        settings(folder, *hooks, hooks[0], ("Stop", script(folder, f"missing-{p}.sh")))
        (folder / f".claude/hooks/missing-{p}.sh").unlink()
        frontmatter(folder / ".claude/agents/scout.md")
    hooktool("install", "--scan", home / "code", check=True)
    rows = report()["hooks"]
    log(
        *(
            record(row, agent_type=f"specialist-{n % 30}", effect="block")
            for n, row in enumerate(rows)
        ),
        "junk\n",
    )
    transcript(folder, *(call(f"mcp__server__tool_{n}") for n in range(30)), at=0)
    lines = hooktool("report").stdout.splitlines()
    assert lines[0].startswith("605 hooks")
    assert sum(len(text) // 121 + 1 for text in lines) <= 50, "\n".join(
        lines
    )  # rows, on 120 columns
    assert next(text for text in lines if ".sh" in text).split()[0] == "broken"
    assert any("--all" in text for text in lines)
    everything = hooktool("report", "--all").stdout
    assert all(row["hook"] in everything for row in rows) and "specialist-29" in everything


def test_names_cannot_forge_a_line_or_steer_the_terminal(tmp_path):
    name = "x\x1b[2J\nforged"
    project = tmp_path / name
    settings(project, ("PreToolUse", name, f"'./{name}.sh'"), (name, "true"))
    write(project / f".claude/agents/{name}.md", "---\nhooks: *a\n---\n")
    log(
        record(
            name,
            tag=report(project)["projects"][0]["tag"],
            agent_type=name,
            tool=name,
            effect="block",
        )
    )
    lines = hooktool("report", "--all", project).stdout.split("\n")
    assert any("forged" in text for text in lines)
    assert all(text.isprintable() and not text.startswith("forged") for text in lines)
