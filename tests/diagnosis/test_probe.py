"""`probe`, and the SessionStart hook of `install --watch`."""

import json
from pathlib import Path

import pytest

from support import PREFIX, commands, fire, hooktool, payload, records, set_rules, settings, write

GUARD = '"$CLAUDE_PROJECT_DIR"/guard.sh'
SCRIPT = '#!/bin/sh\necho >> "$CLAUDE_PROJECT_DIR/runs"\nif grep -q secret; then exit 2; fi\n'
BLOCK = {"tool": "Bash", "input": {"command": "cat secret"}, "expect": "block"}
PASS = {"tool": "Bash", "input": {"command": "ls"}, "expect": "pass"}
DENY = json.dumps(
    {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}
)


def declare(folder, *probes, **other):
    write(folder / ".claude/hooktool.json", json.dumps({"probes": probes, **other}))


def probe(*projects):
    done = hooktool("probe", "--json", *projects)
    result = json.loads(done.stdout)
    assert done.returncode == bool(result["summary"]["failed"]), done.stderr
    return result


@pytest.fixture
def guarded(project):
    write(project / "guard.sh", SCRIPT, 0o755)
    settings(project, ("PreToolUse", "Bash", GUARD))
    declare(project, BLOCK, PASS)
    return project


def test_a_sound_guard_is_proved_with_no_install(guarded):
    done = hooktool("probe", cwd=guarded)
    assert done.returncode == 0 and "100%" in done.stdout and "3 of 3" in done.stdout


def test_probes_send_the_clients_payload_from_three_places_and_never_make_the_call(project):
    settings(project, 'seen=$(cat; pwd -P); printf "%s\\n" "$seen" > "$HOME/seen.$$"')
    (project / "src").mkdir()
    declare(
        project,
        {"tool": "Write", "input": {"file_path": "a/new.md"}, "agent": "writer", "expect": "pass"},
    )
    probe(project)
    seen = [path.read_text().splitlines() for path in Path.home().glob("seen.*")]
    sent, places = [json.loads(lines[0]) for lines in seen], [Path(lines[1]) for lines in seen]
    (outside,) = set(places) - {project, project / "src"}
    assert len(places) == 3 and project not in outside.parents
    assert [Path(one["cwd"]).resolve() for one in sent] == places
    usual = list(json.loads(payload(agent="writer")))
    assert [key for key in sent[0] if key in usual] == usual
    assert {one["tool_input"]["file_path"] for one in sent} == {f"{project}/a/new.md"}
    assert not (project / "a").exists()


def test_answers_are_judged_by_the_clients_rules(tmp_path):
    holds = {
        "exit-2": (True, "exit 2"),
        "json": (True, f"echo '{DENY}'"),
        "json-at-exit-1": (True, f"echo '{DENY}'; exit 1"),
        "exec-form": (True, {"command": "sh", "args": ["-c", "exit 2"]}),
        "if-fits": (True, {"command": "exit 2", "if": "Bash(cat *)"}),
        "if-does-not-fit": (False, {"command": "exit 2", "if": "Bash(git *)"}),
        "other-tool": (False, ("PreToolUse", "Edit", "exit 2")),
        "other-event": (False, ("PostToolUse", "exit 2")),
        "exit-1": (False, "exit 1"),
        "ask": (False, f"echo '{DENY.replace('deny', 'ask')}'"),
        "stray-print": (False, f"echo debug; echo '{DENY}'"),
        "twice": (False, f"echo '{DENY}{DENY}'"),
        "async": (False, {"command": "exit 2", "async": True}),
        "goes-async": (False, """echo '{"async":true}'; exit 2"""),
        "timeout": (False, {"command": f"echo '{DENY}'; sleep 600", "timeout": 0.1}),
        "lost-program": (False, "no-such-jq . | grep -q secret && exit 2; exit 0"),
        "block-from-missing-script": (False, "python3 gone.py"),
        "block-from-syntax-error": (False, "if then"),
        "block-from-failing-closed": (False, {"command": "./gone.sh", "onFailure": "block"}),
    }
    for name, (_, hook) in holds.items():
        settings(tmp_path / name, hook)
        declare(tmp_path / name, BLOCK)
    cases = probe(*(tmp_path / name for name in holds))["cases"]
    assert {Path(case["project"]).name: case["ok"] for case in cases} == {
        name: row[0] for name, row in holds.items()
    }


def test_a_relative_guard_holds_from_the_root_alone(guarded):
    settings(guarded, "sh guard.sh")
    result = probe(guarded)
    held = {run["from"]: run["ok"] for run in result["cases"][0]["runs"]}
    assert held == {"root": True, "subdirectory": False, "outside": False}
    assert result["summary"]["enforcement"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("spoiler", [{"disableAllHooks": True}, {"model": 1}])
def test_a_guard_that_the_client_would_not_load_fails(guarded, spoiler):
    settings(guarded, GUARD, **spoiler)
    assert [case["ok"] for case in probe(guarded)["cases"]] == [False, True]


def test_wrapping_changes_no_result_and_probes_stay_out_of_the_counts(guarded):
    hooktool("install", guarded, check=True)
    summary = probe(guarded, "--compare")["summary"]
    assert (summary["failed"], summary["compared"], summary["changed"]) == (0, 6, 0)
    report = json.loads(hooktool("report", "--json", guarded).stdout)
    assert (report["summary"]["firings"], report["summary"]["blocks"]) == (0, 0)
    assert [hook["status"] for hook in report["hooks"]] == ["idle"]


def test_a_launcher_that_changes_a_result_is_caught(guarded, home):
    settings(guarded, PREFIX + GUARD)
    write(home / ".claude/hooktool/run", "exit 0\n")
    assert probe(guarded, "--compare")["summary"]["changed"] == 3


def test_guards_without_a_probe_are_named(guarded):
    write(guarded / "lonely.sh", SCRIPT, 0o755)
    settings(
        guarded, GUARD, ("PreToolUse", "Edit", '"$CLAUDE_PROJECT_DIR"/lonely.sh'), "cat >/dev/null"
    )
    assert probe(guarded)["unprobed"] == ["lonely.sh"]


def test_with_no_cases_probe_names_the_command_that_finds_some(project):
    settings(project, "grep -q force && exit 2; exit 0")
    assert "probe --search" in hooktool("probe", project, check=True).stdout
    assert probe(project, "--search")["summary"]["enforcement"] == 1


def test_a_misspelt_case_is_refused(guarded):
    declare(guarded, {"tool": "Bash", "inputs": {}, "expect": "block"})
    done = hooktool("probe", guarded)
    assert done.returncode == 1 and '"input"' in done.stderr


def test_probes_cover_rules_and_an_agents_own_hooks(project):
    hooks = (
        "hooks:\n  PreToolUse:\n    - hooks:\n        - type: command\n          command: exit 2\n"
    )
    write(
        project / ".claude/agents/strict.md",
        f"---\nname: strict\ndescription: Strict\n{hooks}---\n",
    )
    rules = [
        {"name": "freeze", "agents": ["deploy-*"], "tools": "Bash", "deny": "No."},
        {"name": "review", "agents": ["reviewer"], "tools": "Bash", "run": "./gone.sh"},
    ]
    declare(
        project,
        PASS,
        *({**BLOCK, "agent": name} for name in ("deploy-prod", "strict", "reviewer")),
        rules=rules,
    )
    hooktool("install", project, check=True)
    result = probe(project)
    assert [case["ok"] for case in result["cases"]] == [True, True, True, False]
    assert result["unprobed"] == ["review"]


def watch(project, source="startup", **options):
    """What the user is shown when a session starts."""
    (command,) = (command for command in commands(project) if " watch" in command)
    done = fire(
        command, payload("SessionStart", cwd=project, source=source), project=project, **options
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["systemMessage"] if done.stdout else ""


def runs(project):
    return len((project / "runs").read_text())


def test_watch_probes_once_at_startup_and_again_only_after_a_change(guarded):
    hooktool("install", "--watch", guarded, check=True)
    assert watch(guarded, "resume") == "" and not (guarded / "runs").exists()
    assert (watch(guarded), runs(guarded)) == ("", 2)
    assert (watch(guarded), runs(guarded)) == ("", 2)
    write(guarded / "guard.sh", SCRIPT.replace("exit 2", "exit 0"))
    assert "cat secret" in watch(guarded) and runs(guarded) == 4
    assert "cat secret" in watch(guarded) and runs(guarded) == 4
    write(guarded / "guard.sh", SCRIPT)
    assert watch(guarded) == ""


def test_watch_probes_again_after_a_day(guarded, home):
    hooktool("install", "--watch", guarded, check=True)
    watch(guarded)
    later = (
        "import runpy, sys, time; now = time.time(); "
        "time.time = lambda: now + 90000; sys.argv.pop(0)\n"
    )
    clock = write(home / "tomorrow.py", later + "runpy.run_path(sys.argv[0], run_name='__main__')")
    hooktool(
        home / ".claude/hooktool/hooktool.py",
        "watch",
        program=clock,
        cwd=guarded,
        input='{"source":"startup"}',
    )
    assert runs(guarded) == 4


def test_watch_shows_errors_and_recent_faults_but_not_warnings(project):
    settings(project, {"command": "true", "timeout": 5000}, ("Stop", "python3 -c '1/0'"))
    hooktool("install", "--watch", project, check=True)
    assert watch(project) == ""
    fire(commands(project)[1], payload("Stop"), project=project)
    assert records()[-1]["fault"] == "crash" and "python3" in watch(project)
    write(project / ".claude/settings.local.json", "{,}")
    assert "settings.local.json" in watch(project)


def test_watch_is_short_and_quiet_without_hooktool_and_goes_on_uninstall(project, tmp_path):
    before = settings(project, *(f"./gone-{n}.sh" for n in range(30))).read_bytes()
    hooktool("install", "--watch", project, check=True)
    (group,) = json.loads((project / ".claude/settings.json").read_text())["hooks"]["SessionStart"]
    assert group["hooks"][0]["timeout"] <= 60
    assert 1 < len(watch(project).splitlines()) < 8
    assert watch(project, env={"HOME": tmp_path}) == ""
    hooktool("uninstall", project, check=True)
    assert (project / ".claude/settings.json").read_bytes() == before


def test_watch_gives_up_on_a_guard_that_hangs(guarded):
    settings(guarded, "sleep 600")
    hooktool("install", "--watch", guarded, check=True)
    assert "not finished" in watch(guarded)


def test_the_users_watch_runs_no_probes_in_a_project_that_was_only_cloned(guarded, home):
    hooktool("install", "--user", "--watch", check=True)
    done = fire(commands(home)[0], payload("SessionStart", source="startup"), project=guarded)
    assert done.returncode == 0 and not (guarded / "runs").exists()


def test_watch_drops_a_failure_once_the_rule_is_mended(project):
    rule = {"name": "freeze", "tools": "Bash", "agents": ["Plan"], "deny": "No."}
    declare(project, {**BLOCK, "agent": "Explore"}, rules=[rule])
    hooktool("install", "--watch", project, check=True)
    assert "expected block" in watch(project)
    declare(project, {**BLOCK, "agent": "Explore"}, rules=[{**rule, "agents": ["Explore"]}])
    assert watch(project) == ""


def test_rules_that_are_not_registered_are_given_as_the_reason_once(project):
    declare(project, BLOCK, rules=[{"name": "freeze", "tools": "Bash", "deny": "No."}])
    done = hooktool("probe", project)
    assert (done.returncode, done.stdout.count("run `install`")) == (1, 1)


def test_half_a_surrogate_pair_in_a_command_does_not_stop_the_probes(guarded):
    settings(guarded, GUARD, "true \ud83d")
    assert len(probe(guarded)["cases"]) == 2


def test_a_users_rule_is_not_proved_by_a_projects_rule_of_the_same_name(home, project):
    set_rules(home, {"name": "kept", "paths": ["dist/"], "deny": "No."})
    edit = {"tool": "Edit", "input": {"file_path": "wiki/a.md"}, "expect": "block"}
    rules = [{"name": "kept", "paths": ["wiki/"], "deny": "No."}]
    declare(project, edit, rules=rules)
    hooktool("install", "--user", project, check=True)
    result = probe(project)
    assert (result["summary"]["failed"], result["unprobed"]) == (0, ["kept"])
    declare(project, edit, {**edit, "input": {"file_path": "dist/a.js"}}, rules=rules)
    assert probe(project)["unprobed"] == []


def test_a_rule_that_speaks_of_a_broken_check_has_not_crashed(project):
    advice = "Last time its check broke (crash), so do not."
    declare(project, BLOCK, rules=[{"name": "r", "tools": "Bash", "deny": advice}])
    hooktool("install", project, check=True)
    (case,) = probe(project)["cases"]
    answers = [hook for run in case["runs"] for hook in run["hooks"]]
    assert case["ok"]
    assert [(hook["rules"], hook["fault"]) for hook in answers] == [(["r"], None)] * 3
