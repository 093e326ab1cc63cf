"""`effect` is what the client does with an answer, and `fault` is why a hook did not do its job.

tests/client/test_tables.py puts the same rows to the real client.
"""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PREFIX, fire, hooktool, payload, records, settings, wait_for, write


def say(**answer):
    return f"printf '%s\\n' {shlex.quote(json.dumps(answer))}"


def specific(event="PreToolUse", **fields):
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def permission(decision, **fields):
    return say(**specific(permissionDecision=decision, **fields))


def closed(command):
    return {"command": command, "onFailure": "block"}


def behavior(value, **fields):
    return say(**specific("PermissionRequest", decision={"behavior": value, **fields}))


DENY, ALLOW, BLOCK = permission("deny"), permission("allow"), say(decision="block", reason="no")
DENIAL = specific(permissionDecision="deny")
HALT = say(**{"continue": False})
SCRIPTS = {
    "plain.sh": ("exit 2\n", 0o644),
    "crlf.sh": ("#!/bin/sh\r\nexit 2\r\n", 0o755),
    "nojq.sh": ("#!/bin/bash\nno-such-jq . | grep -q rm && exit 2\nexit 0\n", 0o755),
    "raises.py": ("raise KeyError('SECRET')\n", 0o644),
}

# event: [(a command or a handler, effect, fault)]
VERDICTS = {
    "PreToolUse": [
        ("true", "pass", None),
        ("echo text; echo note >&2", "pass", None),
        ("echo refused >&2; exit 2", "block", None),
        ("echo 'Refused: config.yml: not found' >&2; exit 2", "block", None),
        ("echo refused >&2; exit 1", "pass", "exit-status"),
        (DENY, "block", None),
        (BLOCK, "block", None),
        (ALLOW, "pass", None),
        (say(decision="approve"), "pass", None),
        (permission("ask"), "ask", None),
        (f"{DENY}; exit 1", "block", None),
        (f"{DENY}; kill -KILL $$", "block", "killed"),
        (f"{ALLOW}; exit 2", "block", None),
        ("echo '{broken}'; exit 2", "block", None),
        (rf"printf '\357\273\277 \n'; {DENY}; echo", "block", None),
        (f"printf %s {shlex.quote(json.dumps(DENIAL, indent=2))}", "block", None),
        (say(**DENIAL, unknown=None), "block", None),
        (say(**DENIAL, decision="approve"), "block", None),
        (say(**specific(permissionDecision="allow"), decision="block"), "block", None),
        (say(**specific(permissionDecision="ask"), decision="block"), "block", None),
        (f"(sleep 0.05; {DENY}) &", "block", None),
        # A deny that is lost
        (say(hookSpecificOutput={"permissionDecision": "deny"}), "pass", "bad-output"),
        (say(**specific("PostToolUse", permissionDecision="deny")), "pass", "bad-output"),
        (say(permissionDecision="deny"), "pass", "bad-output"),
        (say(decision="deny"), "pass", "bad-output"),
        (permission("block"), "pass", "bad-output"),
        (permission("deny", permissionDecisionReason=None), "pass", "bad-output"),
        (permission("deny", updatedInput="x"), "pass", "bad-output"),
        (permission("deny", additionalContext=1), "pass", "bad-output"),
        *((say(**DENIAL, **{key: None}), "pass", "bad-output") for key in ("continue", "reason", "systemMessage")),
        *((say(**DENIAL, **{key: 1}), "pass", "bad-output") for key in ("suppressOutput", "stopReason")),
        (say(**DENIAL, terminalSequence=1), "pass", "bad-output"),
        (say(**DENIAL, unknown=float("nan")), "pass", "bad-output"),
        (f"echo checking; {DENY}", "pass", "bad-output"),
        (f"{DENY}; echo done", "pass", "bad-output"),
        (f"{DENY}; {DENY}", "pass", "bad-output"),
        (rf"printf '\034'; {DENY}", "pass", "bad-output"),
        # A hook that cannot start, or breaks
        ("python3 gone.py", "block", "not-found"),
        ("bash gone.sh", "pass", "not-found"),
        ("dash gone.sh", "block", "not-found"),
        ("dash -c 'cd gone && true'", "block", "crash"),
        ("dash -c '. ./gone.sh; true'", "block", "crash"),
        ("dash -c 'set -o no-such-option'", "block", "crash"),
        ("./gone.sh", "pass", "not-found"),
        ("./crlf.sh", "pass", "not-found"),
        ("./nojq.sh", "pass", "not-found"),
        ("no-such-jq .; exit 0", "pass", "not-found"),
        ("./plain.sh", "pass", "not-executable"),
        ("python3 -S raises.py", "pass", "crash"),
        ("dash -c 'cat <<<x'", "block", "crash"),
        ("dash -c 'echo x >/no/such/folder'", "block", "crash"),
        ("ulimit -c 0; kill -SEGV $$", "pass", "crash"),
        ("kill -KILL $$", "pass", "killed"),
        # In the background, or failing closed
        ("""echo '{"async":true}'; sleep 0.3; exit 2""", "pass", None),
        ({"command": "exit 2", "async": True}, "pass", None),
        (closed("true"), "pass", None),
        (closed("exit 1"), "block", "exit-status"),
        (closed("./gone.sh"), "block", "not-found"),
        (closed("kill -KILL $$"), "block", "killed"),
        (closed("echo '{broken}'"), "block", "bad-output"),
        (closed(say(decision="deny")), "block", "bad-output"),
        (closed(f"echo checking; {DENY}"), "pass", "bad-output"),
        (closed(f"{DENY}; {DENY}"), "block", "bad-output"),
        (closed(f"{ALLOW}; exit 1"), "block", "exit-status"),
        # A child that keeps the output open
        ("sleep 2 &", "pass", None),
        (f"{DENY}; sleep 2 &", "block", None),
        (f"{ALLOW}; sleep 2 &", "block", "bad-output"),
        ("printf '{'; sleep 2 &", "block", "bad-output"),
    ],
    "PermissionRequest": [
        ("exit 2", "pass", "exit-status"),
        (behavior("allow"), "pass", None),
        (behavior("deny"), "block", None),
        (behavior("deny", message=1), "pass", "bad-output"),
        (behavior("refuse"), "pass", "bad-output"),
        (closed("exit 1"), "block", "exit-status"),
    ],
    "PostToolUse": [("echo advice >&2; exit 2", "pass", None), (BLOCK, "pass", None)],
    "PostToolBatch": [("exit 2", "block", None), (BLOCK, "block", None), (HALT, "block", None)],
    "UserPromptSubmit": [
        ("exit 2", "block", None),
        (BLOCK, "block", None),
        (HALT, "block", None),
        ("python3 gone.py", "block", "not-found"),
        (DENY, "pass", "bad-output"),
    ],
    "Stop": [
        ("echo more >&2; exit 2", "block", None),
        (BLOCK, "block", None),
        (say(decision="block", reason="no", **{"continue": False}), "pass", None),
        ("python3 gone.py", "pass", "not-found"),
        (closed("exit 1"), "pass", "exit-status"),
    ],
    "SessionStart": [("exit 2", "pass", "exit-status")],
}
# As the client's reference has them; no test runs these events in the client.
DOCUMENTED = {
    "PreCompact": [("exit 2", "block", None)],
    "WorktreeCreate": [("true", "block", None), ("echo /path", "pass", None)],
    "WorktreeRemove": [("exit 1", "block", "exit-status")],
    "Elicitation": [(say(**specific("Elicitation", action="decline")), "block", None)],
    "Notification": [("exit 2", "pass", "exit-status")],
    "AnEventOfTheFuture": [("true", "pass", None)],
}


def numbered(rows):
    """Each row's handler, under the name that the log will give it."""
    handlers = [row[0] if isinstance(row[0], dict) else {"command": row[0]} for row in rows]
    return {
        f"{n}.sh": {**fields, "command": f": || ./{n}.sh; {fields['command']}"} for n, fields in enumerate(handlers)
    }


def write_scripts(project):
    for name, (text, mode) in SCRIPTS.items():
        write(project / name, text, mode)


def test_each_answer_is_recorded_with_its_effect_and_its_fault(project):
    rows = [(event, *row) for event, table in {**VERDICTS, **DOCUMENTED}.items() for row in table]
    handlers = numbered([row[1:] for row in rows])
    write_scripts(project)
    settings(project, *((row[0], handler) for row, handler in zip(rows, handlers.values())))
    hooktool("install", project, check=True)
    with ThreadPoolExecutor(4) as pool:
        for row, handler in zip(rows, handlers.values()):
            pool.submit(fire, PREFIX + handler["command"], payload(row[0]), project=project)
    wait_for(lambda: len(records()) >= len(rows))
    found = {record["hook"]: (record["effect"], record["fault"]) for record in records()}
    wrong = [f"{row} was recorded as {found[name]}" for row, name in zip(rows, handlers) if found[name] != row[2:]]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("no-such-jq --key SECRET", "no-such-jq"),
        ("python3 SECRET/gone.py", "gone.py"),
        ("python3 raises.py", "KeyError"),
    ],
)
def test_a_detail_names_only_the_missing_program_or_the_exception(command, named, project):
    write_scripts(project)
    hooktool("run", "--", command, cwd=project, input=payload())
    (record,) = records()
    assert named in record["detail"]
    assert "SECRET" not in json.dumps(record)
