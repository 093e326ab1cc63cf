"""`judge`, called directly: from how a hook ended to what the client does."""

import json

import pytest

import hooktool as ht
from fixtures.verdicts import specific
from hooktool import Result

PLAIN = {}
CLOSED = {"onFailure": "block"}
OPEN = {"onFailure": "continue"}
ASYNC = {"async": True}
REWAKE = {"asyncRewake": True}

DENY = json.dumps(specific(permissionDecision="deny"))
ALLOW = json.dumps(specific(permissionDecision="allow"))
ASK = json.dumps(specific(permissionDecision="ask"))
REFUSE = json.dumps(specific("PermissionRequest", decision={"behavior": "deny"}))
BLOCK = '{"decision": "block"}'
HALT = '{"continue": false}'

TIMED_OUT = Result(None)
NO_PROGRAM = Result(127, stderr="sh: 1: guard: not found")
NO_SCRIPT = Result(2, stderr="python3: can't open file 'g.py': [Errno 2] No such file or directory")
RAISED = Result(1, stderr='Traceback:\n  File "g.py", line 1\nKeyError: 1')

# event: {name: (handler, result, effect, fault)}
TABLE = {
    "PreToolUse": {
        "silence": (PLAIN, Result(0), "pass", None),
        "exit-2": (PLAIN, Result(2), "block", None),
        "exit-1": (PLAIN, Result(1), "pass", "exit-status"),
        "deny": (PLAIN, Result(0, DENY), "block", None),
        "ask": (PLAIN, Result(0, ASK), "ask", None),
        "deny-at-exit-1": (PLAIN, Result(1, DENY), "block", None),
        "allow-at-exit-2": (PLAIN, Result(2, ALLOW), "block", None),
        "deny-after-text": (PLAIN, Result(0, f"checking\n{DENY}"), "pass", "bad-output"),
        "no-program": (PLAIN, NO_PROGRAM, "pass", "not-found"),
        "no-script": (PLAIN, NO_SCRIPT, "block", "not-found"),
        "exit-126": (PLAIN, Result(126), "pass", "not-executable"),
        "exception": (PLAIN, RAISED, "pass", "crash"),
        "segfault": (PLAIN, Result(-11), "pass", "crash"),
        "killed-under-a-shell": (PLAIN, Result(137), "pass", "killed"),
        "timeout": (PLAIN, TIMED_OUT, "pass", "killed"),
        "held-open": (PLAIN, Result(0, output_left_open=True), "pass", None),
        "allow-held-open": (PLAIN, Result(0, ALLOW, output_left_open=True), "block", "bad-output"),
        "closed-silence": (CLOSED, Result(0), "pass", None),
        "closed-no-program": (CLOSED, NO_PROGRAM, "block", "not-found"),
        "closed-timeout": (CLOSED, TIMED_OUT, "block", "killed"),
        "closed-bad-json": (CLOSED, Result(0, "{broken}"), "block", "bad-output"),
        "open-no-program": (OPEN, NO_PROGRAM, "pass", "not-found"),
        "open-timeout": (OPEN, TIMED_OUT, "pass", "killed"),
        "open-exit-2": (OPEN, Result(2), "block", None),
        "async-exit-2": (ASYNC, Result(2), "pass", None),
        "async-closed": ({**ASYNC, **CLOSED}, NO_PROGRAM, "pass", "not-found"),
        "async-closed-timeout": ({**ASYNC, **CLOSED}, TIMED_OUT, "pass", "killed"),
        "goes-async": (PLAIN, Result(2, '{"async": true}\n'), "pass", None),
        "rewake": (REWAKE, Result(2), "pass", None),
        "rewake-in-one-shot": (REWAKE, Result(2, is_print_mode=True), "block", None),
    },
    "PermissionRequest": {
        "deny": (PLAIN, Result(0, REFUSE), "block", None),
        "exit-2": (PLAIN, Result(2), "pass", "exit-status"),
        "another-events-deny": (PLAIN, Result(0, DENY), "pass", "bad-output"),
        "closed-exit-1": (CLOSED, Result(1), "block", "exit-status"),
    },
    "PostToolUse": {
        "feedback": (PLAIN, Result(2), "pass", None),
        "closed-exit-1": (CLOSED, Result(1), "pass", "exit-status"),
    },
    "UserPromptSubmit": {
        "block": (PLAIN, Result(0, BLOCK), "block", None),
        "halt": (PLAIN, Result(0, HALT), "block", None),
        "closed-exception": (CLOSED, RAISED, "block", "crash"),
    },
    "Stop": {
        "exit-2": (PLAIN, Result(2), "block", None),
        "halt-at-exit-2": (PLAIN, Result(2, HALT), "pass", None),
        "no-script": (PLAIN, NO_SCRIPT, "pass", "not-found"),
        "closed-exit-1": (CLOSED, Result(1), "pass", "exit-status"),
    },
    "SessionStart": {"exit-2": (PLAIN, Result(2), "pass", "exit-status")},
    "PreModelSwitch": {"timeout": (PLAIN, TIMED_OUT, "block", "killed")},
    "WorktreeCreate": {
        "a-path": (PLAIN, Result(0, "/path\n"), "pass", None),
        "no-path": (PLAIN, Result(0), "block", "bad-output"),
    },
}


@pytest.mark.parametrize(
    ("event", "name"), [(event, name) for event in TABLE for name in TABLE[event]]
)
def test_a_result_has_its_effect_and_its_fault(event, name):
    handler, result, effect, fault = TABLE[event][name]
    verdict = ht.judge(event, handler, result)
    assert (verdict.effect, verdict.fault and verdict.fault.kind) == (effect, fault)


@pytest.mark.parametrize("event", ht.EVENTS)
def test_continue_is_the_same_as_no_on_failure(event):
    for result in (Result(1), NO_PROGRAM, NO_SCRIPT, TIMED_OUT):
        assert ht.judge(event, OPEN, result).effect == ht.judge(event, PLAIN, result).effect
