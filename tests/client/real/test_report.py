"""The report, held to what the real client did."""

import json
import shlex

import pytest

import harness
from fixtures.history import by, frontmatter, missed, report, script
from fixtures.managed import with_managed
from harness import Call, bash, subagent
from support import PYTHON, SOURCE, execute, git_init, hooktool, records, settings, write

REFUSE = "if grep -q forbidden; then echo no >&2; exit 2; fi"
STYLES = {
    "plain": "echo plain >> fired",
    "single": "'echo ''single'' >> fired'",
    "double": r'"echo \"double\" >> fired"',
    "folded": ">-\n            echo folded\n            >> fired",
    "literal": "|\n            word=literal\n            echo $word >> fired",
}


def test_one_session_yields_each_status_and_keeps_no_namesake_alive(home, project, tmp_path):
    other = tmp_path / "elsewhere/project"
    settings(other, ("PreToolUse", "Bash", script(other, "guard.sh", REFUSE)))
    settings(
        project,
        ("PreToolUse", "Bash", script(project, "guard.sh", REFUSE)),
        ("PreToolUse", "Bash", script(project, "crash.sh", "exit 1")),
        ("PreToolUse", "Write", script(project, "unneeded.sh")),
        ("PreToolUse", "Edit", script(project, "invalid-call.sh")),
        (
            "PreToolUse",
            "Bash",
            {"command": script(project, "filtered.sh"), "if": "Bash(git push*)"},
        ),
        ("PreToolUse", "Bash", {"command": "true", "args": []}),
        ("PostToolUseFailure", "Bash", script(project, "nothing-failed.sh")),
    )
    # The client silently skips the hooks of a project's agent until the folder is trusted.
    frontmatter(
        project / ".claude/agents/scout.md", script(project, "untrusted.sh").replace('"', "")
    )
    hooktool("install", project, other, check=True)
    edit = {
        "file_path": str(write(project / "a.txt", "a")),
        "old_string": "absent",
        "new_string": "b",
    }
    calls = [
        bash("echo hi"),
        Call("Edit", edit),
        subagent("scout", bash("echo forbidden"), bash("echo hi")),
    ]
    result = harness.run(home, project, calls, trusted=False)
    assert [call.status for call in result.calls] == ["ran", "failed", "ran", "blocked", "ran"]

    answer = report(project)
    assert by(answer, value="status") == {
        **{"guard.sh": "alive", "crash.sh": "broken", "untrusted.sh": "dead", "true": "unmeasured"},
        **dict.fromkeys(
            ("unneeded.sh", "invalid-call.sh", "filtered.sh", "nothing-failed.sh"), "idle"
        ),
    }
    assert by(answer)["untrusted.sh"]["reason"].startswith("2 matching calls since ")
    assert {a["agent_type"]: a["blocked_by"] for a in answer["agents"]} == {
        "main": {},
        "scout": {"guard.sh": 1},
    }
    assert answer["projects"][0]["blind_spots"] == {"Agent": 1}
    assert [
        (row["status"], row["fired"]) for row in report()["hooks"] if row["project"] == str(other)
    ] == [("idle", 0)]


def test_frontmatter_hooks_fire_in_every_scalar_style_under_their_own_scope(home, project):
    for style, command in STYLES.items():
        frontmatter(project / f".claude/agents/{style}.md", command)
        frontmatter(project / f".claude/skills/{style}/SKILL.md", command)
    frontmatter(
        project / ".claude/agents/in-a-file.md",
        "echo stop >> fired",
        name="closer",
        event="Stop",
        matcher="",
    )
    frontmatter(project / ".claude/commands/ship.md", "echo ship >> fired")
    frontmatter(home / ".claude/agents/mine.md", "echo mine >> fired")
    hooktool("install", "--user", project, check=True)
    agents, skills = [*STYLES, "closer", "mine"], [*STYLES, "ship"]
    calls = [
        *(subagent(name, bash("true")) for name in agents),
        *(Call("Skill", {"skill": name}) for name in skills),
    ]
    result = harness.run(home, project, [*calls, bash("true")])
    assert {call.status for call in result.calls} == {"ran"}

    assert sorted((project / "fired").read_text().split()) == sorted(
        [*STYLES, *STYLES, "stop", "ship", "mine"]
    )
    scopes = [*(f"agent:{name}" for name in agents), *(f"skill:{name}" for name in skills)]
    assert sorted(record["scope"] for record in records()) == sorted(scopes)
    found = {scope: (row["status"], row["fired"]) for scope, row in by(report(), "scope").items()}
    assert found == dict.fromkeys(scopes, ("alive", 1))


def test_commands_that_share_a_hook_are_not_mistaken_for_each_other(home, project):
    frontmatter(project / ".claude/skills/folder/SKILL.md", "exit 0", name="renamed")
    for name in ("first", "second"):
        frontmatter(project / f".claude/commands/{name}.md", "cat >/dev/null")
    hooktool("install", project, check=True)
    calls = [Call("Skill", {"skill": "folder"}), Call("Skill", {"skill": "second"}), bash("true")]
    assert {call.status for call in harness.run(home, project, calls).calls} == {"ran"}
    found = by(report(), "scope", "status")
    assert found["skill:folder"] == "alive"
    # Nothing tells a command's hook which command it belongs to, so it is fair to
    # say that we cannot know.
    assert found["skill:first"] in ("idle", "unmeasured") and found["skill:second"] in (
        "alive",
        "unmeasured",
    )


def test_an_agent_wrapped_during_a_session_is_not_dead(home, project):
    frontmatter(project / ".claude/agents/scout.md", "exit 0")
    install = shlex.join([PYTHON, str(SOURCE), "install", str(project)])
    calls = [
        bash(f"{install} && {PYTHON} -c 'import time; time.sleep(6)'"),
        subagent("scout", bash("true")),
    ]
    assert {call.status for call in harness.run(home, project, calls).calls} == {"ran"}
    assert by(report(), "scope", "status")["agent:scout"] in ("alive", "idle")


@pytest.mark.parametrize("case", ["forked", "resumed"])
def test_a_skills_hook_is_not_dead_for_calls_made_where_it_is_not_active(home, project, case):
    skill, invoke = (
        frontmatter(project / ".claude/skills/tidy/SKILL.md", "exit 0"),
        Call("Skill", {"skill": "tidy"}),
    )
    if case == "forked":
        write(skill, skill.read_text().replace("hooks:", "context: fork\nhooks:", 1))
    hooktool("install", project, check=True)
    if case == "resumed":
        harness.run(home, project, [invoke])  # the model does not repeat this call below
    result = harness.run(
        home, project, [invoke, bash("true")], args=["--continue"] * (case == "resumed")
    )
    assert (result.calls[-1].status, records()) == ("ran", [])
    assert by(report(), "scope", "status") == {"skill:tidy": "idle"}


def test_a_session_started_in_a_subdirectory_ran_without_the_projects_guards(home, project):
    settings(home, "true")
    settings(project, ("PreToolUse", "Bash", script(project, "guard.sh", REFUSE)))
    settings(project, ("PreToolUse", "Bash", "exit 0"), name="settings.local.json")
    write(project / "src/a.txt", "")
    hooktool("install", "--user", git_init(project), check=True)
    result = harness.run(
        home, project / "src", [bash("echo forbidden"), bash("cd .. && echo forbidden")]
    )
    assert [call.status for call in result.calls] == ["ran", "ran"]
    answer = report()
    found = {scope: (row["status"], row["fired"]) for scope, row in by(answer, "scope").items()}
    assert found == {"user": ("alive", 2), "project": ("idle", 0), "local": ("alive", 2)}
    assert answer["summary"]["subdirectory_calls"] == 2


def test_occasions_in_a_real_transcript_equal_the_real_firings(home, project):
    events = ["PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "Stop"]
    events += ["SubagentStart", "SubagentStop"]
    settings(project, *((event, REFUSE if event == "PreToolUse" else "true") for event in events))
    hooktool("install", project, check=True)
    calls = [
        bash("true"),
        bash("exit 3"),
        bash("echo forbidden"),
        Call("Bash", {}),
        Call("Nonesuch", {}),
    ]
    calls += [
        Call("Read", {"file_path": str(project / "absent")}),
        subagent("general-purpose", bash("true")),
    ]
    harness.run(home, project, [*calls, subagent("nobody"), Call("Skill", {"skill": "nothing"})])
    harness.run(home, project, [], prompt="/cost")
    fired = by(report(), "event", "fired")
    assert all(fired.values())
    for path in [
        *home.glob(".claude/hooktool/log/*"),
        home / ".claude/hooktool/days",
    ]:  # as if nothing had fired
        path.unlink()
    assert missed(report(), "event") == fired


def test_a_stop_hook_that_always_blocks_shows_as_a_run(home, project):
    settings(project, ("Stop", script(project, "nag.sh", "echo again >&2; exit 2")))
    hooktool("install", project, check=True)
    harness.run(home, project, [])
    assert len(records()) >= 8
    assert by(report())["nag.sh"]["stop_runs"] == {"runs": 1, "longest": len(records())}


def test_duplicates_are_called_merged_only_when_the_client_ran_them_once(home, project):
    once, twice = (
        script(project, name, f"echo {name} >> fired") for name in ("once.sh", "twice.sh")
    )
    settings(home, once)
    settings(project, once, twice, f"sh {twice}")
    hooktool("install", "--user", project, check=True)
    harness.run(home, project, [bash("true")])
    assert sorted((project / "fired").read_text().split()) == ["once.sh", "twice.sh", "twice.sh"]
    answer = report()
    assert {pair["hook"]: pair["merged"] for pair in answer["duplicates"]} == {
        "once.sh": True,
        "twice.sh": False,
    }
    assert {(row["status"], row["fired"]) for row in answer["hooks"]} == {("alive", 1)}
    assert answer["summary"]["firings"] == 3


def test_a_plugin_that_the_client_installed_is_counted_while_enabled(home, project, tmp_path):
    market, client = tmp_path / "market", shlex.quote(harness.CLAUDE_BIN)
    listing = {
        "name": "shop",
        "owner": {"name": "Test"},
        "plugins": [{"name": "lint", "source": "./lint"}],
    }
    write(market / ".claude-plugin/marketplace.json", json.dumps(listing))
    write(
        market / "lint/.claude-plugin/plugin.json", json.dumps({"name": "lint", "version": "1.0.0"})
    )
    write(market / "lint/lint.sh", "#!/bin/sh\necho lint >> fired\n", 0o755)
    hooks = settings(tmp_path / "draft", '"${CLAUDE_PLUGIN_ROOT}"/lint.sh').read_text()
    write(market / "lint/hooks/hooks.json", hooks)
    add = f"{client} plugin marketplace add {market} && {client} plugin install lint@shop"
    (added,) = harness.run(home, project, [bash(add)]).calls
    assert added.status == "ran", added.output
    hooktool("install", "--user", project, check=True)
    assert (market / "lint/hooks/hooks.json").read_text() == hooks
    (row,) = report()["hooks"]
    assert (row["scope"], row["hook"], row["status"]) == ("plugin:lint", "lint.sh", "unmeasured")
    harness.run(home, project, [bash(f"{client} plugin disable lint@shop")])
    assert (project / "fired").read_text() == "lint\n"
    assert report()["hooks"] == []


@pytest.mark.parametrize("switch", ["allowManagedHooksOnly", "disableAllHooks"])
def test_managed_settings_switch_off_the_hooks_that_the_report_calls_dead(
    home, project, tmp_path, monkeypatch, switch
):
    fired = write(project / "fired", "")
    policy = settings(tmp_path / "draft", "echo managed >> fired", **{switch: True}).read_text()
    private = with_managed(tmp_path / "etc", {"managed-settings.json": policy})
    settings(home, "echo user >> fired")
    settings(project, "echo project >> fired")
    monkeypatch.setattr(harness, "UNSHARE", [*private, *harness.UNSHARE])
    assert harness.run(home, project, [bash("true")]).calls[0].status == "ran"
    assert fired.read_text().split() == ["managed"] * (switch == "allowManagedHooksOnly")
    answer = json.loads(execute(*private, PYTHON, SOURCE, "report", "--json", project).stdout)
    managed = "unmeasured" if fired.read_text() else "dead"
    assert by(answer, "scope", "status") == {"managed": managed, "user": "dead", "project": "dead"}
