"""A wrapped user hook that a later clone has too, bare, runs once where that is
sure, and never less than once.
"""

import json

import pytest

import harness
from harness import bash
from support import OLD_PREFIX, PREFIX, commands, hooktool, records, settings, write

GUARD = 'echo ran >>"$HOME/runs"; exit 2'
HOOK = ("PreToolUse", "Bash", GUARD)

# Each setting that hooktool trusts the client to load. The client takes a file whole or not at all.
COMMON = {
    "$schema": "https://json.schemastore.org/claude-code-settings.json",
    "permissions": {
        "allow": ["Bash(ls:*)"],
        "deny": ["WebFetch"],
        "ask": ["Write"],
        "additionalDirectories": ["."],
    },
    "env": {"STAGE": "test"},
    "model": "sonnet",
    "enabledPlugins": {"absent@nowhere": False},
    "includeCoAuthoredBy": False,
    "enableAllProjectMcpServers": False,
    "enabledMcpjsonServers": ["one"],
    "disabledMcpjsonServers": ["two"],
}
FIELDS = {
    "timeout": 9.5,
    "shell": "bash",
    "onFailure": "continue",
    "statusMessage": "Wait",
    "async": False,
}
FIELDS.update(asyncRewake=False, once=False)
ODD_VALUES = {
    "permissions": {
        "allow": ["", "Bash(", "no such tool"],
        "deny": ["mcp__x(y)"],
        "additionalDirectories": [""],
    },
    "env": {"": "", "A B": "c"},
    "model": "",
    "enabledPlugins": {"no marketplace": False},
    "enabledMcpjsonServers": [""],
}


@pytest.fixture(autouse=True)
def wrapped_user_hook(home):
    settings(home, HOOK)
    hooktool("install", "--user", check=True)
    assert commands(home) == [PREFIX + GUARD]


def runs(home, project, **options):
    """How often the guard ran for one call, which it must have blocked."""
    counter = write(home / "runs", "")
    assert [
        call.status for call in harness.run(home, project, [bash("echo hi")], **options).calls
    ] == ["blocked"]
    return len(counter.read_text().split())


@pytest.mark.parametrize("mode", ["default", "acceptEdits", "plan"])
def test_it_runs_once_beside_every_common_setting(home, project, mode):
    other = {**COMMON, "permissions": {**COMMON["permissions"], "defaultMode": mode}}
    settings(project, HOOK, ("Stop", {"command": "true", **FIELDS}), **other)
    assert runs(home, project) == 1
    assert records() == []
    (row,) = (
        row
        for row in json.loads(hooktool("report", "--json").stdout)["hooks"]
        if row["scope"] == "user"
    )
    assert not row["observed"] and "copy" in row["reason"]


def test_it_runs_once_beside_common_settings_with_odd_values(home, project):
    settings(project, HOOK, **ODD_VALUES)
    assert runs(home, project) == 1


def test_it_runs_once_and_is_recorded_beside_a_copy_with_the_old_prefix(home, project):
    settings(project, ("PreToolUse", "Bash", OLD_PREFIX + GUARD), name="settings.local.json")
    assert runs(home, project) == 1
    assert [record["effect"] for record in records()] == ["block"]


DOUBTS = {
    "not-json": lambda project: write(path := settings(project, HOOK), path.read_text() + ","),
    "wrong-type": lambda project: settings(project, HOOK, model=5),
    "flawed-handler": lambda project: settings(project, HOOK, {"command": "true", "timeout": 0}),
    "unknown-key": lambda project: settings(project, HOOK, statusLine="text"),
    "too-large": lambda project: settings(project, HOOK, model=" " * (2 << 20)),
    "other-matcher": lambda project: settings(project, ("PreToolUse", "Edit", GUARD)),
    "filtered": lambda project: settings(
        project, ("PreToolUse", "Bash", {"command": GUARD, "if": "Bash(git *)"})
    ),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_the_wrapped_copy_runs_when_the_bare_one_does_not(home, project, doubt):
    DOUBTS[doubt](project)
    assert runs(home, project) == 1
    assert [record["effect"] for record in records()] == ["block"]


def test_both_run_beside_a_setting_that_hooktool_does_not_know(home, project):
    settings(project, HOOK, madeUp=True)
    assert runs(home, project) == 2


@pytest.mark.parametrize(
    "args", [["--setting-sources", "user"], ["--setting-sources=user"]], ids=["apart", "joined"]
)
def test_the_wrapped_copy_runs_when_the_projects_settings_are_switched_off(home, project, args):
    settings(project, HOOK)
    assert runs(home, project, args=args) == 1
    assert [record["effect"] for record in records()] == ["block"]
