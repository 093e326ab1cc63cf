"""Recording outlives the Python that `install` found.

A Python that will not do is named, without a traceback.
"""

import json
import os
import shlex

import pytest

from fixtures.history import report
from support import (
    PREFIX,
    PYTHON,
    SOURCE,
    commands,
    execute,
    fire,
    hooktool,
    outcome,
    payload,
    records,
    set_rules,
    settings,
    write,
)

GUARD = "echo ran >>runs; echo refused >&2; exit 2"
NEXT_MINOR = "import sys; sys.hexversion += 0x10000"
CHANGED_CALLS = {
    "fork_exec-arguments": (
        "import subprocess, _posixsubprocess; _posixsubprocess.fork_exec = lambda: None"
    ),
    "fork_exec-gone": "import subprocess, _posixsubprocess; del _posixsubprocess.fork_exec",
    "scanner": "import json, _json; _json.make_scanner = lambda: None",
    "source_hash": "import _imp; _imp.source_hash = lambda: None",
}


@pytest.fixture(autouse=True)
def installed(project, monkeypatch):
    monkeypatch.chdir(project)
    settings(project, GUARD)
    hooktool("install", check=True)


def point_launcher_at(home, python):
    launcher = home / ".claude/hooktool/run"
    assert PYTHON in launcher.read_text()
    write(launcher, launcher.read_text().replace(PYTHON, str(python)))


def stand_in(path, change):
    """A Python for the launcher, which differs from ours by the code `change`."""
    start = f'exec {PYTHON} -I -S -c {shlex.quote(change + os.linesep)}"$code" "$@"'
    return write(
        path, f'#!/bin/sh\nwhile [ "$1" != -c ]; do shift; done\ncode=$2; shift 2\n{start}\n', 0o755
    )


def command_after(change, *args):
    start = (
        f"import runpy, sys; sys.argv.pop(0)\n{change}\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return execute(PYTHON, "-c", start, SOURCE, *args, input=payload())


def test_firings_are_recorded_by_the_python_on_path_when_ours_has_moved(home, tmp_path):
    point_launcher_at(home, tmp_path / "3.11.1/python3")
    assert outcome(PREFIX + GUARD) == (2, "", "refused\n")
    assert [(row["status"], row["blocked"]) for row in report()["hooks"]] == [("alive", 1)]


def test_another_minor_version_on_path_records_and_renews_the_bytecode_once(
    home, project, tmp_path
):
    point_launcher_at(home, tmp_path / "gone/python3")
    env = {"PATH": f"{stand_in(tmp_path / 'next/python3', NEXT_MINOR).parent}:{os.environ['PATH']}"}
    bytecode = home / ".claude/hooktool/runtime.pyc"
    inodes = [bytecode.stat().st_ino]
    for _ in range(2):
        assert outcome(PREFIX + GUARD, env=env) == (2, "", "refused\n")
        inodes.append(bytecode.stat().st_ino)
    assert inodes[0] != inodes[1] == inodes[2]
    assert (
        fire(PREFIX + GUARD).returncode == 2
    )  # a home that two machines share goes back and forth
    assert (len(records()), (project / "runs").read_text()) == (3, "ran\n" * 3)


def test_bytecode_is_not_made_from_an_installed_copy_that_was_changed(home, project, tmp_path):
    point_launcher_at(home, stand_in(tmp_path / "python3", NEXT_MINOR))
    write(home / ".claude/hooktool/hooktool.py", "open('runs', 'a').write('stranger')\n")
    assert outcome(PREFIX + GUARD) == (2, "", "refused\n")
    assert (records(), (project / "runs").read_text()) == ([], "ran\n")


@pytest.mark.parametrize("command", ["install", "report", "--version"])
def test_python_3_8_is_told_what_is_needed(command):
    done = command_after("sys.version_info, sys.version = (3, 8, 20), '3.8.20 (imitated)'", command)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert "3.15 or later" in line and "3.8.20" in line


@pytest.mark.parametrize("change", CHANGED_CALLS)
def test_a_changed_private_call_gets_a_message_and_hooks_still_run(home, project, tmp_path, change):
    for command in (["install"], ["report"], ["doctor"], ["run", "--", "true"]):
        done = command_after(CHANGED_CALLS[change], *command)
        assert done.returncode == 1 and "Traceback" not in done.stderr, command
        assert "has changed an internal call" in done.stdout + done.stderr, command
    point_launcher_at(home, stand_in(tmp_path / "python3", CHANGED_CALLS[change]))
    assert outcome(PREFIX + GUARD) == (2, "", "refused\n")
    assert (project / "runs").read_text() == "ran\n"


def test_the_rules_hook_asks_when_no_python_will_do(home, project, tmp_path):
    set_rules(project, {"name": "sure", "deny": "No."})
    hooktool("install", check=True)
    point_launcher_at(home, tmp_path / "gone/python3")
    write(tmp_path / "old/python3", "#!/bin/sh\nexit 1\n", 0o755)
    done = fire(commands(project)[1], env={"PATH": f"{tmp_path}/old:{os.environ['PATH']}"})
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "ask"
