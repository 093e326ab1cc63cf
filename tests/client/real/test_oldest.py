"""The oldest client that is supported."""

import os

import pytest

import harness
from fixtures.history import report, script, statuses
from harness import bash, subagent
from support import CALLER_ENV, hooktool, records, set_rules, settings, unavailable


@pytest.fixture(autouse=True)
def oldest_client(monkeypatch):
    path = CALLER_ENV.get("OLDEST_CLAUDE_BIN", "")
    if not os.access(path, os.X_OK):
        unavailable("OLDEST_CLAUDE_BIN does not name a client; build/test.sh installs it")
    monkeypatch.setattr(harness, "CLAUDE_BIN", path)


def test_a_wrapped_guard_blocks_and_a_silent_break_is_announced(home, project):
    settings(project, script(project, "g.sh", "grep -q forbidden && exit 2; exit 0"))
    hooktool("install", "--watch", project, check=True)
    calls = harness.run(home, project, [bash("echo forbidden"), bash("true")]).calls
    assert [call.status for call in calls] == ["blocked", "ran"]
    assert statuses()["g.sh"] == "alive"
    script(project, "g.sh", "grep -q verboten && exit 2; exit 0")
    assert "no longer refuses" in harness.run(home, project, []).hooks[0]["stdout"]


def test_no_block_is_recorded_for_an_on_failure_that_it_ignores(home, project):
    settings(project, {"command": "exit 1", "onFailure": "block"})
    hooktool("install", project, check=True)
    assert harness.run(home, project, [bash("true")]).calls[0].status == "ran"
    assert [record["effect"] for record in records()] == ["pass"]
    assert report()["summary"]["blocks"] == 0
    assert 'ignores "onFailure"' in hooktool("doctor", project).stdout
    assert "Decision: pass" in hooktool("try", "Bash", cwd=project).stdout


def test_a_rule_tells_agents_apart(home, project):
    set_rules(project, {"name": "r", "agents": ["general-*"], "tools": "Bash", "deny": "No."})
    hooktool("install", project, check=True)
    calls = harness.run(
        home, project, [bash("true"), subagent("general-purpose", bash("ls"))]
    ).calls
    assert calls[0].status == "ran" and "No." in calls[2].output
