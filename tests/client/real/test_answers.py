"""Hooks that start and then fail at their job, or do more than their authors think."""

import json

import pytest

import harness
from fixtures.history import by, report, script, statuses
from fixtures.plugins import on_bash, plugin
from fixtures.verdicts import ALLOW, DENY, HALT, say, specific
from harness import Call, bash
from support import git, git_init, hooktool, records, settings, wait_for, write


def session(home, project, *hooks, calls=("echo a",), **options):
    settings(project, *hooks)
    hooktool("install", project, check=True)
    calls = [bash(each) if isinstance(each, str) else each for each in calls]
    return harness.run(home, project, calls, **options)


def screen():
    return " ".join(hooktool("report").stdout.split())


def heard(result):
    return json.dumps(result.requests)


def context(event, text="MARK"):
    return say(**specific(event, additionalContext=text))


# name: (event, script, whether the model gets MARK, `did`, what the report says)
SAID = {
    "context": ("PreToolUse", context("PreToolUse"), True, ["context"], ""),
    "plain-context": ("SessionStart", "echo MARK", True, ["context"], ""),
    "long-context": ("SessionStart", "seq 3000; echo MARK", False, ["context"], "cut to a preview"),
    "stop": ("PreToolUse", HALT, False, ["stop"], "the pending tool still runs"),
    "plain-after": ("PostToolUse", "echo MARK", False, None, "never sees its output"),
    "unknown-keys": ("SessionStart", say(note="MARK"), False, None, "never sees its output"),
    "reason": ("PreToolUse", "echo MARK; exit 2", False, None, "reason is on stdout"),
    "feedback": ("PostToolUse", "echo MARK >&2; exit 2", True, ["feedback"], "undoes nothing"),
}


@pytest.mark.parametrize("name", SAID)
def test_what_is_no_fault_is_recorded_and_told(home, project, name):
    event, body, is_heard, did, words = SAID[name]
    result = session(home, project, (event, script(project, "h.sh", body)))
    (record,) = records()
    assert ("MARK" in heard(result), record.get("did"), record["fault"]) == (is_heard, did, None)
    assert words in screen() and statuses()["h.sh"] in ("alive", "unproven")
    assert bool(record.get("lost")) == (not is_heard and name != "stop")


def test_a_hook_that_allows_everything_turns_the_prompt_off(home, project):
    result = session(home, project, script(project, "h.sh", ALLOW), calls=["touch a"], allow="Read")
    assert result.calls[0].status == "ran"
    assert "Skips the permission prompt for most calls: h.sh" in screen()


def test_of_two_rewrites_the_quicker_is_lost(home, project):
    def rewriter(name, wait):
        answer = say(**specific(updatedInput={"command": f"echo {name}"}))
        return script(project, name, f"sleep {wait}; {answer}")

    result = session(home, project, rewriter("slow.sh", 1.5), rewriter("quick.sh", 0))
    assert result.calls[0].output.strip() == "slow.sh"
    assert [name for name, lost in by(report(), value="lost").items() if lost] == ["quick.sh"]
    assert "was lost" in screen() and "was lost" in hooktool("try", "Bash", cwd=project).stdout


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_partial_rewrite_blocks_and_is_counted_once(home, project, wrapped):
    settings(project, script(project, "h.sh", say(**specific(updatedInput={"timeout": 5}))))
    if wrapped:
        hooktool("install", project, check=True)
    assert harness.run(home, project, [bash("true")]).calls[0].status == "blocked"
    answer = report(project)
    assert (answer["summary"]["blocks"], by(answer, value="status")) == (1, {"h.sh": "broken"})
    assert "lacks command" in hooktool("why", cwd=project).stdout


def test_a_payload_that_echo_has_mangled_is_a_fault(home, project):
    body = 'input=$(cat); echo "$input" | jq -r .tool_input.command | grep -q no && exit 2; exit 0'
    write(project / "h.sh", body)
    result = session(home, project, "dash h.sh", calls=["echo a\necho no"])
    assert result.calls[0].status == "ran" and statuses() == {"h.sh": "broken"}


def test_a_logger_on_worktree_creation_is_broken(home, project):
    enter = Call("EnterWorktree", {"name": "side"})
    hook = ("WorktreeCreate", script(git_init(project), "h.sh", "cat >/dev/null"))
    result = session(home, project, hook, calls=[enter], allow="EnterWorktree")
    assert result.calls[0].status == "failed" and "no path" in by(report())["h.sh"]["reason"]


def test_an_event_that_takes_no_specific_output_rejects_it(home, project):
    create = Call("TaskCreate", {"subject": "a", "description": "a"})
    hooks = [(event, context(event)) for event in ("TaskCreated", "PreCompact")]
    result = session(
        home, project, *hooks, calls=[create], env={"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}
    )
    assert [hook["outcome"] for hook in result.hooks] == ["error"]
    harness.run(home, project, [], prompt="/compact", args=["--continue"])
    assert by(report(), "event", "status") == {"TaskCreated": "broken", "PreCompact": "broken"}


def test_a_slow_end_of_session_is_told_of_its_short_default(home, project):
    session(home, project, ("SessionEnd", script(project, "h.sh", "sleep 9")), calls=[])
    wait_for(records)
    assert "SessionEnd allows 1.5 s by default" in by(report())["h.sh"]["reason"]


def test_a_hook_that_signals_its_own_group_is_judged_by_its_answer(home, project):
    body = 'trap "" TERM; sleep 0.3; kill 0; echo no >&2; exit 2'
    result = session(home, project, "exec " + script(project, "h.sh", body))
    assert result.calls[0].status == "blocked"
    assert [(each["effect"], each["fault"]) for each in records()] == [("block", None)]


def test_a_deny_stands_though_the_hook_then_ends_its_own_shell(home, project):
    result = session(home, project, script(project, "h.sh", f"sleep 0.3; {DENY}; kill 0"))
    assert result.calls[0].status == "blocked" and statuses() == {"h.sh": "alive"}


def test_a_plugin_without_its_hooks_key_is_an_error(home, project):
    write(plugin(home, "kit") / "hooks/hooks.json", json.dumps(on_bash("exit 2")))
    assert harness.run(home, project, [bash("true")]).calls[0].status == "ran"
    assert list(statuses(project).values()) == ["dead"]
    assert 'not under a "hooks" key' in hooktool("doctor", cwd=project).stdout


def test_calls_in_a_worktree_without_settings_are_counted(home, project, tmp_path):
    write(project / ".gitignore", ".claude/\n")
    git(git_init(project), "worktree", "add", "-q", tmp_path / "tree")
    session(home, project, "exit 2", calls=[])
    result = harness.run(home, tmp_path / "tree", [bash("true"), bash("ls")])
    assert {call.status for call in result.calls} == {"ran"}
    assert f"a worktree with no settings): 2 calls in {tmp_path}/tree" in screen()
