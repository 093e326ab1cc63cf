"""Our tables of matchers and verdicts, row by row against the real client."""

import re

import pytest

import harness
import hooktool as ht
from fixtures.verdicts import DENY, VERDICTS, closed, numbered, say, specific, write_scripts
from harness import Call, bash, subagent
from support import hooktool, records, settings, wait_for, write

MATCHERS = [
    "",
    "*",
    "**",
    ".*",
    ".",
    "  ",
    "|",
    ",",
    "Bash",
    "bash",
    "Bas",
    " Bash ",
    "Bash Write",
    "Bash|",
    "Bash\t",
    "Bash\n",
    "Bash|Write",
    "Bash,Read",
    "Bash , Read | Write",
    "Edit|Write|MultiEdit",
    "MultiEdit",
    "Task",
    "Agent",
    "Bash-x",
    "^Task$",
    "Tas.",
    "^Ag",
    "^(Task|Read)$",
    "^(?!Task)",
    "^(?!Agent)",
    "^(?!Bash$).*",
    "Bash,Wri.*",
    "Wri.*|",
    "*Bash",
    "Write|*",
    "Bash*",
    "Bash(echo *)",
    "Bash(*)",
    "Bash()",
    "*.py",
    "mcp__db",
    "mcp__.*",
    "^$",
    "^",
    "ash$",
    "^Bash|ead$",
    "^(Bash|Write)$",
    "^(Bash)|(Read)$",
    "^(Bash|)$",
    "(Bash",
    "Bash)",
    "B.*h",
    ".*a.*",
    "^.*e$",
    "[BR]",
    "(?i)bash",
    "(?i:bash)",
    "(?<n>Bash)",
    "(?P<n>Bash)",
    r"(?<n>a)\k<n>?",
    "(?<=B)ash",
    "(?<=B|Wr)[ai]",
    "(?#x)Bash",
    r"Bash\Z",
    r"\ABash",
    r"\Bash",
    r"\bRead\b",
    r"^\w{4}$",
    r"\x42ash",
    r"\u0042ash",
    r"\p{L}",
    r"[\w-.]+",
    r"Re\ad",
    "Bas{,1}h",
    "Bas{1}h",
    "Bas++h",
    "Bas+?h",
    "(?>Bash)",
    "[^]",
    "[]|Read",
    "[[:alpha:]]",
    "Bash{",
    "/Bash/",
]


def test_matchers_select_the_tools_that_we_say(home, project):
    settings(project, *(("PreToolUse", text, f"cat >>{n}.seen") for n, text in enumerate(MATCHERS)))
    file = str(write(project / "file", "text"))
    script = [
        bash("true"),
        Call("Read", {"file_path": file}),
        Call("Write", {"file_path": file, "content": "new"}),
    ]
    result = harness.run(home, project, [*script, subagent("general-purpose")], timeout=300)
    assert [call.status for call in result.calls] == ["ran"] * 4
    wrong = []
    for n, text in enumerate(MATCHERS):
        seen = (project / f"{n}.seen").read_text() if (project / f"{n}.seen").exists() else ""
        client = [call.tool for call in result.calls if f'"{call.id}"' in seen]
        ours = [call.tool for call in result.calls if ht.matches(text, call.tool)]
        wrong += [] if ours == client else [(text, client, ours)]
    assert wrong == []


def one_call_per_row(event, rows, home, project, **options):
    """Give each row's hook a Bash call of its own, and return the calls."""
    handlers = numbered(rows)
    settings(
        project,
        *((event, {**fields, "if": f"Bash(touch {name})"}) for name, fields in handlers.items()),
    )
    return harness.run(
        home, project, [bash(f"touch {name}") for name in handlers], timeout=300, **options
    ).calls


def effect_on(call):
    """With nobody to ask, the client refuses the call, but does not call that a hook's error."""
    assert call.status in ("ran", "blocked")
    if call.status == "ran":
        return "pass"
    return "block" if "hook error" in call.output or "updatedInput" in call.output else "ask"


def test_answers_before_a_tool_call_have_the_effects_in_our_table(home, project):
    rows = VERDICTS["PreToolUse"]
    write_scripts(project)
    calls = one_call_per_row("PreToolUse", rows, home, project)
    assert [
        (row, call.status, call.output)
        for row, call in zip(rows, calls, strict=True)
        if effect_on(call) != row[1]
    ] == []


def test_answers_to_a_permission_request_have_the_effects_in_our_table(home, project):
    rows = VERDICTS["PermissionRequest"]
    calls = one_call_per_row("PermissionRequest", rows, home, project, allow="Read")
    refused = [
        call.status == "blocked" and any(word in call.output for word in ("hook", "onFailure"))
        for call in calls
    ]
    assert [
        (row, call.output)
        for row, call, no in zip(rows, calls, refused, strict=True)
        if no != (row[1] == "block")
    ] == []


OTHER_EVENTS = [(event, row) for event in list(VERDICTS)[2:] for row in VERDICTS[event]]


@pytest.mark.parametrize(("event", "row"), OTHER_EVENTS, ids=[event for event, _ in OTHER_EVENTS])
def test_answers_to_other_events_have_the_effects_in_our_table(event, row, home, project):
    settings(project, (event, *numbered([row]).values()))
    result = harness.run(home, project, [bash("true")])
    # Left alone, the model is asked twice: for the call, and for its last word. A
    # block adds or removes turns.
    assert result.stream
    assert ("pass" if len(result.requests) == 2 else "block") == row[1]


def test_a_timeout_is_recorded_as_killed_with_the_effect_that_it_had(home, project):
    slow = f"{DENY}; sleep 600"
    handlers = numbered([({"command": slow, "timeout": 3},), ({**closed(slow), "timeout": 3},)])
    hooks = [{**fields, "if": f"Bash(touch {name})"} for name, fields in handlers.items()]
    settings(project, *hooks, ("SessionEnd", {"command": "sleep 600", "timeout": 3}))
    hooktool("install", project, check=True)
    result = harness.run(home, project, [bash(f"touch {name}") for name in handlers])
    assert [call.status for call in result.calls] == ["ran", "blocked"]
    wait_for(lambda: len(records()) == 3)
    assert [(r["effect"], r["fault"]) for r in records()] == [
        (e, "killed") for e in ("pass", "block", "pass")
    ]


def test_each_tool_needs_the_input_that_we_say(home, project):
    file = str(write(project / "a.ipynb", '{"cells": []}'))
    given = {"description": "x", "prompt": "x", "command": "true", "pattern": "x", "query": "xx"}
    given.update(file_path=file, notebook_path=file, old_string="cells", new_string="x")
    given.update(new_source="x", content="x", skill="s", url="http://127.0.0.1:1/")
    write(project / ".claude/skills/s/SKILL.md", "---\ndescription: S\n---\nWork.\n")
    settings(
        project, f"test -e read || {{ touch read; exit; }}; {say(**specific(updatedInput={}))}"
    )
    calls = [
        Call(tool, {key: given[key] for key in keys}) for tool, keys in ht.REQUIRED_INPUT.items()
    ]
    for each in calls:
        if each.tool == "Edit":
            each.input["file_path"] = str(project / "new")
            each.input["old_string"] = ""
        if each.tool == "NotebookEdit":
            each.input["edit_mode"] = "insert"
            each.input["cell_type"] = "code"
    first = Call("Read", {"file_path": file})
    result = harness.run(home, project, [first, *calls], allow=",".join(ht.REQUIRED_INPUT))
    for made in result.calls[1:]:
        missing = re.findall(r"required parameter `(\w+)`", made.output)
        assert sorted(missing) == sorted(ht.REQUIRED_INPUT[made.tool]), made


def test_an_old_name_of_a_tool_still_matches(home, project):
    settings(project, ("PreToolUse", "ListPeers", "exit 2"))
    (call,) = harness.run(home, project, [Call("ListAgents", {})]).calls
    assert call.status == "blocked" and ht.matches("ListPeers", call.tool)
