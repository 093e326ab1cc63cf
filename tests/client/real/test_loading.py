"""Each way that the client passes over a hook or a file: `doctor` must object
exactly when the hook does not run.
"""

import json

import pytest

import harness
import hooktool as ht
from support import hooktool, settings, write

MARK = 'echo > "$CLAUDE_PROJECT_DIR/ran"'
HANDLER = {"type": "command", "command": MARK}
GROUP = {"hooks": [HANDLER]}
OTHER = {"type": "command", "command": "true"}


def file(hooks=None, **other):
    """Settings whose SessionStart hook leaves the mark, beside whatever is under test."""
    return json.dumps({"hooks": {"SessionStart": [GROUP], **(hooks or {})}, **other})


def beside(event="PreToolUse", **fields):
    return file({event: [{"hooks": [{**OTHER, **fields}]}]})


def with_setting(name, value):
    """Beside whatever else the setting's object must have."""
    *outer, key = name.split(".")
    whole = {"type": "command", "command": "true", "mode": "append", "verbs": ["a"]}
    fields = {key: value}
    for holder in reversed(outer):
        needed = {each: whole[each] for each in ht.REQUIRED_SETTING_KEYS.get(holder, ())}
        fields = {holder: {**needed, **fields}}
    return file(**fields)


def only(event, matcher="", **fields):
    return json.dumps({"hooks": {event: [{"matcher": matcher, "hooks": [{**HANDLER, **fields}]}]}})


LOADS = {
    "bom-and-crlf": "\ufeff" + file().replace(", ", ",\r\n").replace(": ", ":\r\n"),
    "utf-16": file(),
    "stray-byte": file(note="?").replace("?", "\udcff"),
    "last-duplicate-key": '{"hooks": 1, ' + file()[1:],
    "unknown-keys": file(
        {"PreToolUse": [{"mine": 1, "hooks": [{**OTHER, "mine": 1, "timeout": 0.5}]}]}, mine=1
    ),
    "harmless-backups": file(text=file(), handlers=[OTHER], old={"Stop": [GROUP]}),
    "failure-continue": beside(onFailure="continue"),
    "managed-only-in-a-project": file(allowManagedHooksOnly=True),
    "matcher-of-commas": only("PreToolUse", "Write, Bash"),
    "matcher-with-a-named-group": only("PreToolUse", "(?<n>Bash)"),
    "matcher-that-is-ignored": only("Stop", "Bash"),
}
IGNORED = {
    "comment": "// mine\n" + file(),
    "trailing-comma": file()[:-1] + ",}",
    "nan": file(limit=float("nan")),
    "truncated": file()[:-1],
    "not-an-object": f"[{file()}]",
    "group-under-an-unknown-key": file(backup=[GROUP]),
    "guards-under-an-unknown-key": file(backup={"PreToolUse": [GROUP]}),
    "guards-at-top-level": file(PreToolUse=[GROUP]),
    "no-type": file({"PreToolUse": [{"hooks": [{"command": "true"}]}]}),
    "unknown-type": beside(type="script"),
    "no-command": file({"PreToolUse": [{"hooks": [{"type": "command"}]}]}),
    "timeout-string": beside(timeout="5"),
    "timeout-null": beside(timeout=None),
    "timeout-zero": beside(timeout=0),
    "timeout-negative": beside("PermissionRequest", timeout=-1),
    "args-string": beside(args="x"),
    "args-of-numbers": beside(args=[1]),
    "other-shell": beside(shell="zsh"),
    "other-failure": beside(onFailure="deny"),
    "async-string": beside(**{"async": "true"}),
    "matcher-null": file({"PreToolUse": [{"matcher": None, "hooks": [OTHER]}]}),
    "matcher-list": file({"PreToolUse": [{"matcher": ["Bash"], "hooks": [OTHER]}]}),
    "group-without-hooks": file({"PreToolUse": [OTHER]}),
    "wrong-model": file(model=1),
    "wrong-status-line": file(statusLine="x"),
    "wrong-permissions": file(permissions={"allow": "Bash"}),
    "miscased-event": only("sessionStart"),
    "invalid-observer": only("SessionStart", timeout=0),
    "if-without-a-tool": only("SessionStart", **{"if": "Bash(*)"}),
    "plugin-placeholder": only("SessionStart", command=MARK + " # ${CLAUDE_PLUGIN_ROOT}"),
    "matcher-in-lower-case": only("PreToolUse", "bash"),
    "matcher-as-a-permission": only("PreToolUse", "Bash(echo *)"),
    "matcher-that-is-invalid": only("PreToolUse", "Bash|*"),
}
for setting, kind in ht.SETTING_TYPES.items():
    IGNORED[f"wrong-{setting}".replace("$", "")] = with_setting(
        setting, "x" if kind == ht.NUMBER else 5
    )
IGNORED.update(
    {
        "null-model": file(model=None),
        "no-days": file(cleanupPeriodDays=0),
        "half-a-day": file(cleanupPeriodDays=1.5),
        "rate-above-1": file(feedbackSurveyRate=5),
        "status-line-without-type": file(statusLine={"command": "true"}),
        "verbs-without-mode": file(spinnerVerbs={"verbs": ["a"]}),
        "plugin-switch-as-text": file(enabledPlugins={"a@b": "true"}),
        "folder-as-number": file(permissions={"additionalDirectories": [1]}),
        "url-without-scheme": beside(type="http", url="nonsense"),
        "url-with-a-variable-port": beside(type="http", url="http://127.0.0.1:${P}/"),
        "header-as-number": beside(type="http", url="http://127.0.0.1:1/", headers={"a": 1}),
        "tool-without-server": beside(type="mcp_tool", tool="t"),
        "prompt-with-bad-model": beside(type="prompt", prompt="x", model=1),
    }
)
LOADS.update(
    {
        "lenient-values": file(effortLevel="x", env={"A": {}}, permissions={"allow": [1]}),
        "sound-values": file(
            attribution=False,
            cleanupPeriodDays=7,
            permissions={"defaultMode": "manual"},
            statusLine={"type": "command", "command": "true", "padding": 0},
            spinnerVerbs={"mode": "append", "verbs": ["a"]},
        ),
        "sound-url": beside(type="http", url="http://127.0.0.1:1/a:b", headers={"a": "b"}),
    }
)
NAMES = [*LOADS, *IGNORED]


def ran(home, project, *script, **options):
    result = harness.run(home, project, script or [harness.bash("echo hi")], **options)
    assert result.returncode == 0, result.stderr
    return (project / "ran").exists()


def objections(project):
    return [finding["code"] for finding in findings(project)]


def findings(project):
    found = json.loads(hooktool("doctor", "--json", cwd=project).stdout)["findings"]
    return [finding for finding in found if finding["severity"] != "note"]


@pytest.mark.parametrize(
    "names", [NAMES[at : at + 3] for at in range(0, len(NAMES), 3)], ids="+".join
)
def test_doctor_objects_when_the_client_does_not_run_the_hook(home, project, names):
    """A session loads three files, each on its own, so it tries three cases."""
    places = (
        project / ".claude/settings.json",
        project / ".claude/settings.local.json",
        home / ".claude/settings.json",
    )
    files = dict(zip(names, places, strict=False))  # the last batch may be short
    for name, path in files.items():
        text = {**LOADS, **IGNORED}[name].replace("/ran", f"/{name}")
        write(path, text.encode("utf-16") if name == "utf-16" else text)
    ran(home, project)
    flawed = {finding["file"] for finding in findings(project)}
    assert [name for name in names if (project / name).exists()] == [
        name for name in names if name in LOADS
    ]
    assert [name for name in names if str(files[name]) in flawed] == [
        name for name in names if name in IGNORED
    ]


def test_a_bad_entry_outside_the_guard_events_costs_only_itself(home, project):
    write(
        project / ".claude/settings.json",
        file({"Stop": [{"hooks": [{**OTHER, "timeout": 0}]}], "PreCommit": []}),
    )
    write(project / ".claude/settings.local.json", " \n")
    assert ran(home, project)
    assert objections(project) == ["ignored-hook", "unknown-event"]


def test_linked_settings_load_beside_a_file_that_does_not(home, project, tmp_path):
    (project / ".claude/settings.json").symlink_to(
        write(tmp_path / "dotfiles/settings.json", file())
    )
    write(project / ".claude/settings.local.json", "{,}")
    assert ran(home, project)
    assert objections(project) == ["ignored-file"]


@pytest.mark.parametrize(
    ("undone_in", "runs"), [("settings.json", False), ("settings.local.json", True)]
)
def test_only_local_settings_undo_the_users_disabling(home, project, undone_in, runs):
    settings(home, disableAllHooks=True)
    write(project / ".claude" / undone_in, file(disableAllHooks=False))
    assert ran(home, project) == runs
    assert objections(project) == ([] if runs else ["hooks-disabled"])


@pytest.mark.parametrize(
    ("hooks", "trusted", "codes"),
    [
        ({"PreToolUse": [GROUP]}, True, []),
        ({"PreToolUse": [GROUP]}, False, ["untrusted-folder"]),
        ({"SubagentStart": [GROUP]}, True, ["never-fires"]),
        ({"PreToolUse": [GROUP, {"hooks": [{**OTHER, "timeout": 0}]}]}, True, ["ignored-file"]),
        (
            {"PreToolUse": [GROUP], "Stop": [{"hooks": [{**OTHER, "timeout": 0}]}]},
            True,
            ["ignored-hook"],
        ),
    ],
    ids=["sound", "untrusted", "own-start", "invalid-guard", "invalid-observer"],
)
def test_doctor_knows_when_an_agents_hooks_are_skipped(
    home, project, monkeypatch, hooks, trusted, codes
):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    write(
        project / ".claude/agents/a.md",
        f"---\nname: a\ndescription: A\nhooks: {json.dumps(hooks)}\n---\nWork.\n",
    )
    runs = ran(home, project, harness.subagent("a", harness.bash("echo hi")), trusted=trusted)
    assert (runs, objections(project)) == (codes in ([], ["ignored-hook"]), codes)
