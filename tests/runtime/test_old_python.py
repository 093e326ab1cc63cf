"""A hook's `python3` may be older than the one that hooktool needs. No guard is lost there."""

import json
import os
import shutil

import pytest

from fixtures.history import blocked, script, transcript
from support import (
    CALLER_ENV,
    SOURCE,
    commands,
    execute,
    fire,
    hooktool,
    payload,
    records,
    set_rules,
    settings,
    unavailable,
    write,
)

GUARD = "if grep -q forbidden; then echo no >&2; exit 2; fi"


@pytest.fixture
def old_python():
    return CALLER_ENV.get("OLDEST_PYTHON") or unavailable("OLDEST_PYTHON does not name Python 3.9")


@pytest.fixture
def old_env(old_python, tmp_path):
    """A hook's environment, with the old Python first on PATH, as a virtual environment has it."""
    folder = tmp_path / "venv/bin"
    folder.mkdir(parents=True)
    (folder / "python3").symlink_to(old_python)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_teammates_rules_apply(home, project, old_env):
    check = script(project, "check.sh", GUARD)
    set_rules(
        project,
        {"name": "generated", "paths": ["docs/**/*.html", "!docs/own/**"], "deny": "Generated."},
        {"name": "servers", "tools": "mcp__(db|mail)__.+", "ask": "Sure?"},
        {"name": "checked", "tools": "Bash", "run": check},
    )
    hooktool("install", project, check=True)
    shutil.rmtree(home / ".claude/hooktool")

    def decision(tool, **given):
        stdin = payload(tool=tool, input=given, cwd=project)
        done = fire(commands(project)[0], stdin, project=project, env=old_env)
        answer = json.loads(done.stdout or "{}")
        return answer.get("hookSpecificOutput", {}).get("permissionDecision")

    for _ in ("compiling", "from the cache"):
        assert decision("Write", file_path=f"{project}/docs/api/a.html") == "deny"
        assert decision("Write", file_path=f"{project}/docs/own/a.html") is None
        assert decision("mcp__db__drop") == "ask"
        assert decision("Bash", command="forbidden") == "deny"
        assert decision("Bash", command="ls") is None


def test_firings_are_recorded_once_the_installed_python_has_gone(home, project, old_env):
    write(project / "hooks/lib/words.py", "BAD = 'forbidden'\n")
    guard = "import sys\nfrom lib import words\nsys.exit(2 if words.BAD in sys.stdin.read() else 0)"
    settings(project, f"python3 -B {write(project / 'hooks/guard.py', guard)}", "no-such-program")
    hooktool("install", project, check=True)
    python = json.loads((home / ".claude/hooktool/state.json").read_bytes())["python"]
    launcher = home / ".claude/hooktool/run"
    write(launcher, launcher.read_text().replace(python, "/gone/python3"))
    stdin = payload(input={"command": "forbidden"})
    for command in commands(project) * 2:
        fire(command, stdin, project=project, env=old_env)
    outcomes = [(record["effect"], record["fault"]) for record in records()]
    assert outcomes == [("block", None), ("pass", "not-found")] * 2


def test_watch_still_tells_of_a_silent_break(project, old_env):
    settings(project, script(project, "guard.sh", GUARD))
    hooktool("install", "--watch", project, check=True)
    guard, watch = commands(project)
    stdin = payload(input={"command": "forbidden"}, cwd=project, tool_use_id="toolu_1")
    assert fire(guard, stdin, project=project, env=old_env).returncode == 2
    transcript(project, blocked("no", id="toolu_1", command="forbidden"), at=0)
    script(project, "guard.sh", GUARD.replace("forbidden", "verboten"))
    done = fire(watch, payload("SessionStart", source="startup"), project=project, env=old_env)
    assert "no longer refuses" in json.loads(done.stdout)["systemMessage"]


def test_watch_says_when_no_python_can_run_it(home, project, old_env):
    hooktool("install", "--watch", project, check=True)
    state = home / ".claude/hooktool/state.json"
    write(state, json.dumps({**json.loads(state.read_bytes()), "python": "/gone/python3"}))
    stdin = payload("SessionStart", source="startup")
    done = fire(commands(project)[0], stdin, project=project, env=old_env)
    assert done.returncode == 0
    assert "Your hooks were not checked" in json.loads(done.stdout)["systemMessage"]


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize("form", ["py", "pyz"])
def test_run_keeps_the_hooks_input_environment_and_answer(
    project, old_python, zipapp, form, is_installed
):
    if is_installed:
        hooktool("install", project, check=True)
    program = zipapp if form == "pyz" else SOURCE
    command = 'cat; echo "${LC_CTYPE-unset}"; exit 2'
    done = execute(old_python, program, "run", "--", command, input="{}\n")
    assert (done.returncode, done.stdout) == (2, "{}\nunset\n")


def test_check_applies_rules_where_no_new_python_is_known(project, old_python):
    set_rules(project, {"name": "sure", "tools": "Bash", "deny": "No."})
    done = execute(old_python, SOURCE, "check", "--project", input=payload(), cwd=project)
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_the_zipapp_restarts_under_the_installed_python(project, old_python, zipapp):
    hooktool("install", project, check=True)
    done = execute(old_python, zipapp, "report", "--json", project)
    assert json.loads(done.stdout)["summary"]["projects"] == 1


@pytest.mark.parametrize("installed", ["nothing", "gone", "old"])
def test_without_a_new_python_a_command_says_what_it_needs(home, old_python, installed):
    if python := {"gone": "/gone/python3", "old": old_python}.get(installed):
        write(home / ".claude/hooktool/state.json", json.dumps({"v": 1, "python": python}))
    done = execute(old_python, SOURCE, "report")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "Python 3.15 or later is needed" in line
