"""Guards and rules from end to end: what `probe` and `watch` say, and what the real
client then does.
"""

import json
import os

import pytest

import harness
from harness import Call, bash, subagent
from support import git, git_init, hooktool, need, records, settings, write

GUARD = """\
import json, sys

if "/wiki/" in json.load(sys.stdin)["tool_input"]["file_path"]:
    answer = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    answer["permissionDecisionReason"] = "Generated."
    print(json.dumps({"hookSpecificOutput": answer}))
"""
SILENT_BREAKS = {
    "emptied": "",
    "stray-print": 'print("checking")\n' + GUARD,
    "missing-jq": (
        'import os\nif os.system("jq -e .tool_input.file_path | grep -q /wiki/") == 0:\n'
        "    exit(2)\n"
    ),
}
PROBES = [
    {"tool": "Write", "input": {"file_path": "wiki/index.md"}, "expect": "block"},
    {"tool": "Write", "input": {"file_path": "src/main.py"}, "expect": "pass"},
]
RULES = [
    {
        "name": "generated-wiki",
        "paths": ["wiki/**/*.md"],
        "deny": "Generated. Edit the source under docs/.",
    },
    {
        "name": "deploy-review",
        "agents": ["deploy-*"],
        "tools": "Bash",
        "run": ".claude/hooks/review.sh",
    },
]


@pytest.fixture
def guarded(project):
    (project / "src").mkdir()
    write(project / ".claude/hooks/guard.py", GUARD)
    write(project / ".claude/hooktool.json", json.dumps({"probes": PROBES}))
    settings(project, ("PreToolUse", "Edit|Write", "python3 .claude/hooks/guard.py"))
    return project


def create(path):
    return Call("Write", {"file_path": str(path), "content": "new\n"})


def statuses(result):
    return [call.status for call in result.calls]


def greeting(result):
    return "".join(hook["stdout"] for hook in result.hooks if hook["hook_event"] == "SessionStart")


def test_a_relative_guard_fails_its_probe_until_doctor_mends_it(home, guarded):
    script = [bash("cd src"), create(guarded / "wiki/index.md"), create(guarded / "src/main.py")]
    hooktool("install", "--watch", guarded, check=True)
    done = hooktool("probe", guarded)
    assert (
        done.returncode == 1
        and "from subdirectory" in done.stdout
        and "from root" not in done.stdout
    )
    assert statuses(harness.run(home, guarded, script)) == ["ran", "blocked", "blocked"]

    hooktool("doctor", "--fix", guarded, check=True)
    hooktool("probe", guarded, check=True)
    result = harness.run(home, guarded, script)
    assert statuses(result) == ["ran", "blocked", "ran"] and "Generated." in result.calls[1].output
    assert greeting(result) == "" and not (guarded / "wiki").exists()


@pytest.mark.parametrize("damage", SILENT_BREAKS)
def test_probe_and_the_next_start_say_that_a_guard_broke_silently(
    home, guarded, tmp_path, monkeypatch, damage
):
    (tmp_path / "bin").mkdir()
    for program in ("python3", "sh", "bash", "grep", "git", "unshare"):
        os.symlink(need(program), tmp_path / "bin" / program)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    hooktool("doctor", "--fix", guarded, check=True)
    hooktool("install", "--watch", guarded, check=True)
    assert greeting(harness.run(home, guarded, [])) == ""

    write(guarded / ".claude/hooks/guard.py", SILENT_BREAKS[damage])
    result = harness.run(home, guarded, [create(guarded / "wiki/index.md")])
    assert statuses(result) == ["ran"]
    assert "wiki/index.md" in json.loads(greeting(result))["systemMessage"]
    done = hooktool("probe", guarded)
    assert done.returncode == 1 and "0 of 3" in done.stdout


def test_a_wrapped_guard_that_fails_closed_blocks_when_it_crashes(home, guarded):
    hooktool("install", guarded, check=True)
    assert statuses(harness.run(home, guarded, [create(guarded / "src/first.py")])) == ["ran"]
    hooktool("doctor", "--fix", "--fail-closed", guarded, check=True)
    assert statuses(harness.run(home, guarded, [create(guarded / "src/a.py")])) == ["ran"]
    write(guarded / ".claude/hooks/guard.py", "1/0\n")
    assert statuses(harness.run(home, guarded, [create(guarded / "src/b.py")])) == ["blocked"]
    assert (records()[-1]["effect"], records()[-1]["fault"]) == ("block", "crash")


@pytest.mark.parametrize("user", ["installer", "teammate"])
def test_rules_bind_one_agent_and_one_path(home, project, tmp_path, user):
    for name in ("deploy-prod", "writer"):
        write(
            project / f".claude/agents/{name}.md",
            f"---\nname: {name}\ndescription: Works\n---\nWork.\n",
        )
    write(
        project / ".claude/hooks/review.sh",
        "#!/bin/sh\n! grep -q release || { echo Frozen >&2; exit 2; }\n",
        0o755,
    )
    write(project / ".claude/hooktool.json", json.dumps({"rules": RULES}))
    write(project / "src/main.py", "")
    hooktool("install", project, check=True)
    if user == "teammate":
        git(git_init(project), "clone", "-q", ".", tmp_path / "clone")
        home, project = tmp_path / "teammate", tmp_path / "clone"
    release = bash("echo release")
    script = [
        release,
        subagent("deploy-prod", release, bash("ls")),
        subagent("writer", release),
        bash("cd src"),
    ]
    result = harness.run(
        home, project, [*script, create(project / "wiki/a/index.md"), create(project / "src/a.md")]
    )
    blocked = [call for call in result.calls if call.status != "ran"]
    assert [(call.agent, call.tool, call.status) for call in blocked] == [
        ("deploy-prod", "Bash", "blocked"),
        ("main", "Write", "blocked"),
    ]
    assert "Frozen" in blocked[0].output and "generated-wiki" in blocked[1].output
    assert not (project / "wiki").exists() and (project / "src/a.md").exists()
    assert (home / ".claude/hooktool").exists() == (user == "installer")


def test_the_model_can_repair_a_broken_rules_file_and_nothing_else(home, project):
    good = json.dumps({"rules": RULES})
    path = write(project / ".claude/hooktool.json", good)
    hooktool("install", project, check=True)
    write(path, good[:-1])
    repair = [
        Call("Read", {"file_path": str(path)}),
        Call("Write", {"file_path": str(path), "content": good}),
    ]
    result = harness.run(home, project, [bash("ls"), *repair])
    assert (
        statuses(result)[:2] == ["blocked", "ran"] and "hooktool.json:1" in result.calls[0].output
    )
    assert (
        "hooktool cannot" not in result.calls[2].output
    )  # the client asks the user about writes under .claude


def test_probe_reads_an_if_filter_as_the_client_does(home, project):
    filters = ["Bash(git push *)", "Bash(rm:*)", "Write(wiki/**)", "Edit(*.lock)", "Write(/gen/*)"]
    settings(project, *({"command": "exit 2", "if": text} for text in filters))
    lines = [
        "git push",
        "true && git push x",
        "A=1 git push x",
        "echo git push",
        "echo $(git push x)",
        "rm x",
        "rmdir x",
    ]
    paths = ["wiki/a/b.md", "src/wiki/a.md", "src/a.lock", "gen/a", "src/gen/a"]
    calls = [*map(bash, lines), *(create(project / path) for path in paths)]
    outcomes = harness.run(home, project, calls).calls
    probes = [
        {
            "tool": call.tool,
            "input": call.input,
            "expect": "block" if "hook error" in call.output else "pass",
        }
        for call in outcomes
    ]
    write(project / ".claude/hooktool.json", json.dumps({"probes": probes}))
    assert {case["expect"] for case in probes} == {"block", "pass"}
    cases = json.loads(hooktool("probe", "--json", project).stdout)["cases"]
    declared = [case for case in cases if case["kind"] == "declared"]
    assert [
        (case, result["expect"])
        for case, result in zip(lines + paths, declared, strict=True)
        if not result["ok"]
    ] == []
