"""What the report and `watch` make of the client's own records of hooks."""

import json
import shutil
import time

import pytest

from fixtures.history import (
    LATER,
    append,
    blocked,
    by,
    call,
    failure,
    log,
    record,
    report,
    script,
    statuses,
    success,
    transcript,
)
from fixtures.plugins import on_bash, plugin
from support import PREFIX, hooktool, settings, snapshot, write

TRACEBACK = "Traceback (most recent call last):\n  File \"g.py\", line 1\nKeyError: 'hush-hush'"
IN_PLUGIN = "python3 ${CLAUDE_PLUGIN_ROOT}/guard.py"


@pytest.fixture
def plugin_guard(home):
    return write(plugin(home, "safety", hooks=on_bash(IN_PLUGIN)) / "guard.py", "import json\n")


def test_a_plugins_crashing_guard_is_broken_slow_and_announced(home, project, plugin_guard):
    transcript(project, *[call(hooks=[failure(IN_PLUGIN, TRACEBACK, ms=8000)])] * 3)
    row = by(report(project))["guard.py"]
    assert (row["status"], row["faults"], row["at_least"]) == ("broken", 3, True)
    assert row["reason"].startswith("crash (KeyError) at least 3 times")
    printed = hooktool("report", project).stdout
    assert "3+" in printed and "at least 24.0 s" in printed
    hooktool("install", "--watch", project, check=True)
    alarm = hooktool("watch", input='{"source": "startup"}', cwd=project, check=True).stdout
    assert "guard.py" in json.loads(alarm)["systemMessage"]
    assert b"hush-hush" not in b"".join(snapshot(home / ".claude/hooktool").values())


def test_calls_without_a_trace_clear_a_fault_but_prove_nothing(project, plugin_guard):
    transcript(project, call(hooks=[failure(IN_PLUGIN)]))
    assert statuses(project) == {"guard.py": "broken"}
    transcript(project, call(), at=LATER + 10)
    assert statuses(project) == {"guard.py": "unmeasured"}
    transcript(project, call(hooks=[success(IN_PLUGIN)]), at=LATER + 20)
    assert statuses(project) == {"guard.py": "alive"}


@pytest.mark.parametrize(
    ("runs", "status"),
    [
        ("x.x.", "broken"),
        (".xx.", "broken"),
        (".xx..", "unmeasured"),
        ("x.x" + "." * 19, "unmeasured"),
    ],
)
def test_silent_calls_count_as_the_logs_clean_firings_do(project, plugin_guard, runs, status):
    for number, run in enumerate(runs):
        hooks = [failure(IN_PLUGIN)] if run == "x" else []
        transcript(project, call(hooks=hooks), at=LATER + 10 * number)
    assert statuses(project) == {"guard.py": status}


def test_clean_calls_of_another_tool_do_not_clear_faults(project):
    command = script(project, "guard.sh")
    settings(project, command, matcher="Bash|Write")
    transcript(project, *[call("Write", hooks=[failure(command)], file_path="/a")] * 3)
    transcript(project, *[call()] * 5, at=LATER + 100)
    assert statuses(project) == {"guard.sh": "broken"}
    transcript(project, call("Write", file_path="/a"), at=LATER + 200)
    assert statuses(project) == {"guard.sh": "unmeasured"}


def test_clean_calls_in_another_project_do_not_clear_faults(project, plugin_guard, tmp_path):
    other = tmp_path / "other"
    write(other / ".claude/settings.json", "{}")
    write(other / "web/index.html", "")
    transcript(other / "web", call(), session="in-a-subfolder", at=LATER - 10)
    transcript(other, *[call(hooks=[failure(IN_PLUGIN)])] * 3, session="first")
    transcript(project, *[call()] * 5, session="second", at=LATER + 100)
    row = by(report())["guard.py"]
    assert row["status"] == "broken" and row["reason"].endswith(f"in {other}")
    shutil.rmtree(other)
    assert statuses() == {"guard.py": "unmeasured"}
    write(other / ".claude/settings.json", '{"disableAllHooks": true}')
    assert statuses() == {"guard.py": "unmeasured"}


def test_silence_in_the_transcripts_is_unknown_and_never_dead(project, plugin_guard):
    transcript(project, *[call()] * 30)
    assert statuses(project) == {"guard.py": "unmeasured"}
    printed = hooktool("report", "--all", project).stdout
    (row,) = (line for line in printed.splitlines() if "PreToolUse Bash" in line)
    assert row.split().count("?") == 4 and "unknown" in row and "never" not in row


def test_a_firing_in_the_log_and_in_a_transcript_counts_once(project):
    command = script(project, "guard.sh")
    settings(project, command)
    hooktool("install", project, check=True)
    hook = by(report(project))["guard.sh"]
    transcript(project, blocked(f"[{command}]: before install"), at=-500)
    transcript(project, blocked(f"[{PREFIX}{command}]: no"), blocked("a JSON reason"))
    log(record(hook, effect="block", exit=2), record(hook, at=LATER + 1, effect="block"))
    answer = report(project)
    assert (by(answer)["guard.sh"]["blocked"], answer["summary"]["blocks"]) == (3, 3)
    assert answer["uncredited"] == []


def test_a_record_that_fits_two_hooks_or_none_is_not_credited(project):
    label = {"statusMessage": "Checking"}
    settings(project, *({"command": script(project, name), **label} for name in ("a.sh", "b.sh")))
    transcript(project, call(hooks=[failure("Checking"), failure("./removed.sh")]), blocked("no"))
    answer = report(project)
    assert by(answer, value="faults") == {"a.sh": 0, "b.sh": 0}
    assert [(row["faults"], row["blocked"]) for row in answer["uncredited"]] == [(2, 1)]
    assert "Not credited" in hooktool("report", project).stdout


def test_namesakes_in_two_projects_keep_their_own_records(project, tmp_path):
    other = tmp_path / "other"
    for folder in (project, other):
        command = script(folder, "guard.sh")
        settings(folder, command)
    transcript(other, call(hooks=[failure(command)]))
    found = by(report(project, other), "project", "status")
    assert found == {str(project): "unmeasured", str(other): "broken"}


def test_an_http_hook_is_known_by_the_address_in_its_error(project):
    url = "http://127.0.0.1:9/check"
    settings(project, {"type": "http", "url": url})
    error = {"type": "hook_non_blocking_error", "stderr": f"HTTP 500 from {url}", "exitCode": 500}
    transcript(project, call(hooks=[error]))
    (row,) = report(project)["hooks"]
    assert row["status"] == "broken" and "HTTP 500" in row["reason"]


def test_odd_records_are_passed_over_and_counted(project, plugin_guard):
    odd = [{"type": "hook_of_tomorrow"}, failure(7), failure(IN_PLUGIN, ms="long")]
    path = transcript(project, call(hooks=odd))
    append(path, '{"type":"attachment","hookName":\n\x00\x00\n')
    transcript(project, call(hooks=[failure(IN_PLUGIN)]), at=LATER + 10)
    for _ in range(2):  # the second time, from the cache
        answer = report(project)
        assert answer["summary"]["unread_transcript_records"] == 5
        assert by(answer)["guard.py"]["faults"] == 1
    assert len(json.loads(hooktool("why", "--json", cwd=project).stdout)["events"]) == 1


def test_repeated_faults_count_where_occasions_cannot_be_counted(project):
    command = script(project, "guard.sh")
    settings(project, {"command": command, "args": [], "if": "Bash(git *)"})
    transcript(project, *[call(hooks=[failure(command)])] * 2, call(hooks=[success(command)]))
    assert statuses(project) == {"guard.sh": "broken"}


def test_an_edit_ends_a_fault_whose_next_occasion_would_leave_no_trace(project):
    command = script(project, "resume.sh")
    settings(project, ("SessionStart", "resume", command))
    failed = failure(command, hookName="SessionStart:resume", hookEvent="SessionStart")
    transcript(project, call(hooks=[{**failed, "toolUseID": "none"}]), at=0.1)
    assert statuses(project) == {"resume.sh": "broken"}
    time.sleep(0.1)
    script(project, "resume.sh", "true")
    assert statuses(project) == {"resume.sh": "unmeasured"}


def test_watch_tells_of_a_fault_that_names_no_hook(project, plugin_guard):
    transcript(project, call(hooks=[{"type": "async_hook_response", "exitCode": 1}]))
    alarm = hooktool("watch", input='{"source": "startup"}', cwd=project, check=True).stdout
    assert "an unnamed PreToolUse hook" in alarm


def test_doctor_judges_an_unwrapped_user_hook_by_every_project(
    project, plugin_guard, tmp_path, monkeypatch
):
    other = tmp_path / "other"
    other.mkdir()
    monkeypatch.chdir(project)
    transcript(other, call(hooks=[failure(IN_PLUGIN)]), session="first")
    assert hooktool("doctor").returncode == 1
    transcript(project, call(), call(), session="second", at=LATER + 100)
    assert hooktool("doctor", cwd=other).returncode == 0


def test_two_folders_with_one_slug_each_keep_their_evidence(tmp_path):
    old, new = tmp_path / "my_app", tmp_path / "my-app"
    command = script(new, "g.sh")
    settings(new, command)
    transcript(old, call(), session="a")
    transcript(new, call(hooks=[failure(command)]), session="b")
    assert statuses(new) == {"g.sh": "broken"} and hooktool("doctor", new).returncode == 1
