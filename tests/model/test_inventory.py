"""Every source of hooks is counted, under the client's rules for ignored files and switches."""

import json

import pytest

from fixtures.history import by, call, frontmatter, missed, report, script, statuses, transcript
from fixtures.managed import with_managed
from support import PYTHON, SOURCE, commands, execute, fire, git_init, hooktool, settings, write


def hooks(command):
    return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}


def plugins(home, *names):
    """Lay plugins out as the client installs them, and return their folders."""
    folders = [home / f".claude/plugins/cache/shop/{name}/1.0.0" for name in names]
    installed = {
        f"{name}@shop": [{"scope": "user", "installPath": str(path)}]
        for name, path in zip(names, folders, strict=True)
    }
    write(
        home / ".claude/plugins/installed_plugins.json",
        json.dumps({"version": 2, "plugins": installed}),
    )
    return folders


def test_settings_and_frontmatter_are_counted_in_user_and_project_scope(home, project):
    settings(home, "echo user")
    settings(project, "echo project")
    settings(project, "echo local", name="settings.local.json")
    frontmatter(home / ".claude/agents/mine.md", "echo 1")
    frontmatter(home / ".claude/skills/tidy/SKILL.md", "echo 2")
    frontmatter(project / ".claude/agents/team/file-name.md", "echo 3", name="reviewer")
    frontmatter(project / ".claude/skills/deploy/SKILL.md", "echo 4")
    frontmatter(project / ".claude/commands/git/ship.md", "echo 5")
    frontmatter(project / ".claude/skills/deploy/notes.md", "echo not a skill")
    frontmatter(project / ".claude/agents/plain.md")
    (project / ".claude/agents/team/loop").symlink_to("..")
    answer = report(project)
    assert by(answer, "scope", "project") == {
        **dict.fromkeys(("user", "agent:mine", "skill:tidy"), "user"),
        **dict.fromkeys(
            ("project", "local", "agent:reviewer", "skill:deploy", "skill:git:ship"), str(project)
        ),
    }
    assert answer["unmeasured"] == {"not wrapped": 8}
    assert not (home / ".claude/hooktool").exists()


def test_hooks_that_cannot_be_wrapped_are_unmeasured_each_with_its_reason(project):
    handlers = {
        "exec form": {"command": "true", "args": []},
        "PowerShell": {"command": "Get-Date", "shell": "powershell"},
        "http": {"type": "http", "url": "http://localhost/hook"},
        "prompt": {"type": "prompt", "prompt": "Is this safe?"},
        "agent": {"type": "agent", "prompt": "Is this safe?"},
        "mcp_tool": {"type": "mcp_tool", "server": "db", "tool": "check"},
    }
    settings(project, *handlers.values(), "exit 0")
    write(
        project / ".claude/agents/odd.md",
        "---\nname: odd\ndescription: d\nhooks: *elsewhere\n---\n",
    )
    hooktool("install", project)
    transcript(project, call())
    answer = report()
    assert len(answer["unmeasured"]) == answer["summary"]["unmeasured"] == 7
    assert all(
        any(reason.startswith(kind) for reason in answer["unmeasured"])
        for kind in (*handlers, "unreadable")
    )
    assert (answer["summary"]["hooks"], answer["summary"]["observed"]) == (8, 1)


def test_plugins_count_where_they_are_enabled(home, project):
    usual, inline, listed, here, off, unlisted = plugins(
        home, "usual", "inline", "listed", "here", "off", "unlisted"
    )
    for folder in (usual, here, off, unlisted):
        write(folder / "hooks/hooks.json", json.dumps(hooks("true")))
    write(inline / ".claude-plugin/plugin.json", json.dumps({"name": "inline", **hooks("true")}))
    write(
        listed / ".claude-plugin/plugin.json",
        json.dumps({"name": "listed", "hooks": "./extra.json"}),
    )
    write(listed / "extra.json", json.dumps(hooks("true")))
    frontmatter(usual / "skills/tidy/SKILL.md", "exit 0")
    frontmatter(usual / "agents/helper.md", "exit 0")
    enabled = {f"{name}@shop": True for name in ("usual", "inline", "listed", "never-installed")}
    settings(home, enabledPlugins={**enabled, "off@shop": False})
    settings(project, enabledPlugins={"here@shop": True, "usual@shop": True})
    answer = report(project)
    assert by(answer, "scope", "status") == {
        **{f"plugin:{name}": "unmeasured" for name in ("usual", "inline", "listed", "here")},
        "skill:usual:tidy": "unmeasured",
        "agent:usual:helper": "dead",  # the client ignores the hooks of a plugin's agent
    }
    assert by(answer, "scope", "project")["plugin:here"] == str(project)
    assert {pair["merged"] for pair in answer["duplicates"]} == {False}  # each plugin's copy runs


@pytest.mark.parametrize(
    "policy, status",
    [({}, "idle"), ({"allowManagedHooksOnly": True}, "dead"), ({"disableAllHooks": True}, "dead")],
)
def test_managed_settings_are_counted_never_edited_and_can_switch_the_rest_off(
    project, tmp_path, policy, status
):
    files = {
        "managed-settings.json": json.dumps({**hooks("true"), **policy}),
        "managed-settings.d/10-team.json": json.dumps(hooks("echo")),
    }
    run = [*with_managed(tmp_path / "etc", files), PYTHON, SOURCE]
    settings(project, script(project, "guard.sh"))
    settings(project, name="settings.local.json", disableAllHooks=False)
    execute(*run, "install", "--user", project, check=True)
    rows = by(json.loads(execute(*run, "report", "--json").stdout))
    assert [rows[name]["scope"] for name in ("true", "echo", "guard.sh")] == [
        "managed",
        "managed",
        "project",
    ]
    assert rows["guard.sh"]["status"] == status and all(
        key in rows["guard.sh"]["reason"] for key in policy
    )
    assert rows["true"]["status"] == ("dead" if "disableAllHooks" in policy else "unmeasured")
    assert {name: (tmp_path / "etc/claude-code" / name).read_text() for name in files} == files


@pytest.mark.parametrize(
    "user, shared, local, off",
    [
        (True, None, None, True),
        (None, True, None, True),
        (None, None, True, True),
        (True, False, None, True),
        (True, True, False, False),
    ],
)
def test_disable_all_hooks_in_any_scope_stops_all_unless_local_undoes_it(
    home, project, user, shared, local, off
):
    for folder, name, value in (
        (home, "", user),
        (project, "", shared),
        (project, ".local", local),
    ):
        switch = {} if value is None else {"disableAllHooks": value}
        settings(folder, f"echo {folder.name}{name}", name=f"settings{name}.json", **switch)
    rows = by(report(project), "scope")
    for scope in ("project", "local"):
        assert (rows[scope]["status"] == "dead", "disableAllHooks" in rows[scope]["reason"]) == (
            off,
            off,
        )
    assert (rows["user"]["status"] == "dead") == (
        bool(user) and off
    )  # else it still runs somewhere


def test_files_and_entries_that_the_client_ignores_hold_dead_hooks(tmp_path):
    good, bad = json.dumps(hooks("true")), {"command": "echo", "timeout": "5"}
    cases = {
        "bom": (lambda p: write(p / ".claude/settings.json", "\ufeff" + good), ["unmeasured"]),
        "utf-16": (
            lambda p: write(p / ".claude/settings.json", good.encode("utf-16")),
            ["unmeasured"],
        ),
        "blank": (lambda p: write(p / ".claude/settings.json", " \n"), []),
        "comma": (lambda p: write(p / ".claude/settings.json", good[:-1] + ",}"), ["dead"]),
        "bad-guard": (lambda p: settings(p, ("Stop", "true"), bad), ["dead", "dead"]),
        "bad-other": (lambda p: settings(p, "true", ("Stop", bad)), ["dead", "unmeasured"]),
        "bad-model": (lambda p: settings(p, "true", model=4), ["dead"]),
        "backup": (lambda p: settings(p, "true", backup=hooks("true")), ["dead"]),
        "new-event": (lambda p: settings(p, ("FromTheFuture", "true")), ["unmeasured"]),
        "not-managed": (lambda p: settings(p, "true", allowManagedHooksOnly=True), ["unmeasured"]),
        "bad-agent": (
            lambda p: frontmatter(p / ".claude/agents/a.md", "exit 0", timeout=0),
            ["dead"],
        ),
    }
    for name, (make, _) in cases.items():
        make(tmp_path / "cases" / name)
    rows = report("--scan", tmp_path / "cases")["hooks"]
    found = {
        name: sorted(row["status"] for row in rows if row["project"].endswith(f"/{name}"))
        for name in cases
    }
    assert found == {name: expected for name, (_, expected) in cases.items()}


def test_matchers_follow_the_client(project):
    fit = ["", "*", "Bash", "Edit|Bash", "Edit, Bash", "^Ba", "as.", "(?<n>Bash)"]
    unfit = [
        "bash",
        "Bas",
        "Bash Write",
        "  ",
        "*Bash",
        "Bash(*)",
        "(?i)bash",
        "Bash,Wri.*",
        "Bash\\Z",
        "Write|*",
    ]
    settings(
        project, *(("PreToolUse", matcher, f"echo {n}") for n, matcher in enumerate(fit + unfit))
    )
    hooktool("install", project, check=True)
    transcript(project, call())
    assert missed(report(), "matcher") == {**dict.fromkeys(fit, 1), **dict.fromkeys(unfit, 0)}


def test_duplicates_that_merge_are_told_from_those_that_run_twice(home, project):
    names = ("scopes", "agent", "skill", "spelling", "apart", "events", "filters")
    run = {name: script(project, f"{name}.sh").replace('"', "") for name in names}
    settings(home, run["scopes"])
    settings(
        project,
        *(run[name] for name in ("scopes", "agent", "skill", "spelling", "events")),
        f"sh {project}/.claude/hooks/spelling.sh",
        *(("PreToolUse", tool, run["apart"]) for tool in ("Bash", "Edit")),
        ("PostToolUse", run["events"]),
        *({"command": run["filters"], "if": rule} for rule in ("Bash(ls)", "Bash(pwd)")),
    )
    frontmatter(project / ".claude/agents/scout.md", run["agent"])
    frontmatter(project / ".claude/skills/tidy/SKILL.md", run["skill"])
    found = sorted((pair["hook"], pair["merged"]) for pair in report(project)["duplicates"])
    assert found == [
        ("agent.sh", True),
        ("scopes.sh", True),
        ("skill.sh", False),
        ("spelling.sh", False),
    ]


def test_a_wrapped_and_a_bare_copy_run_twice(project):
    settings(project, script(project, "guard.sh"))
    hooktool("install", project, check=True)
    settings(project, script(project, "guard.sh"), name="settings.local.json")
    fire(commands(project)[0], project=project)
    answer = report()
    assert [pair["merged"] for pair in answer["duplicates"]] == [False]
    assert by(answer, "scope", "fired") == {"project": 1, "local": 0}
    assert "run twice: guard.sh" in hooktool("report").stdout


def test_a_nested_project_also_has_the_local_hooks_of_its_repository(project):
    inner = git_init(project) / "packages/inner"
    settings(project, script(project, "outer.sh"))
    settings(project, "true", name="settings.local.json")
    settings(inner, script(inner, "inner.sh"))
    assert set(statuses(inner)) == {"inner.sh", "true"}


def test_exec_form_hooks_that_differ_in_their_arguments_have_different_ids(project):
    settings(project, *({"command": "sh", "args": [name]} for name in ("a.sh", "b.sh")))
    ids = by(report(project), value="id")
    assert ids["a.sh"] != ids["b.sh"]
