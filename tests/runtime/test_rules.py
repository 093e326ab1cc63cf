"""Rules, fired through the hook that `install` registers."""

import json
import shutil

import pytest

from fixtures.rules import answer, decision, edit, install
from support import (
    SOURCE,
    git,
    git_init,
    hooktool,
    payload,
    records,
    set_rules,
    settings,
    write,
)

WIKI = {
    "name": "generated-wiki",
    "paths": ["wiki/**/*.md"],
    "deny": "Generated. Edit the source under docs/.",
}
EVERYTHING = {"name": "all", "deny": "No."}


def says(kind, reason="Because."):
    decided = {
        "hookEventName": "PreToolUse",
        "permissionDecision": kind,
        "permissionDecisionReason": reason,
    }
    return f"echo '{json.dumps({'hookSpecificOutput': decided})}'"


def test_install_registers_one_hook_that_fails_closed_and_pins_a_copy(project):
    install(project, WIKI, {"name": "shell", "tools": "Bash", "ask": "Sure?"})
    (group,) = json.loads((project / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    assert set(group["matcher"].split("|")) >= {"Edit", "Write", "NotebookEdit", "Bash"}
    assert [handler["onFailure"] for handler in group["hooks"]] == ["block"]
    assert (project / ".claude/hooks/hooktool.py").read_bytes() == SOURCE.read_bytes()


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_the_hook_goes_with_the_rules_or_on_uninstall(project, command):
    before = settings(project, ("Stop", {"command": "true", "args": []})).read_bytes()
    install(project, WIKI)
    if command == "install":
        set_rules(project)
    hooktool(command, project, check=True)
    assert (project / ".claude/settings.json").read_bytes() == before
    assert not (project / ".claude/hooks/hooktool.py").exists()


def test_install_refuses_when_git_tracks_the_settings_but_ignores_the_copy(project):
    before = settings(project).read_bytes()
    write(project / ".gitignore", ".claude/hooks/\n")
    set_rules(git_init(project), WIKI)
    done = hooktool("install", project)
    assert done.returncode == 1 and "!.claude/hooks/hooktool.py" in done.stderr
    assert (project / ".claude/settings.json").read_bytes() == before


def test_a_deny_names_the_rule_the_path_and_the_advice_for_each_editing_tool(project):
    install(project, WIKI)
    for tool, key in (
        ("Edit", "file_path"),
        ("Write", "file_path"),
        ("NotebookEdit", "notebook_path"),
    ):
        given = answer(project, tool, {key: f"{project}/wiki/a/index.md"})
        assert (given["hookEventName"], given["permissionDecision"]) == ("PreToolUse", "deny")
        for part in ("generated-wiki", "wiki/a/index.md", WIKI["deny"]):
            assert part in given["permissionDecisionReason"]
    assert answer(project, "Read", {"file_path": f"{project}/wiki/a.md"}) == {}
    assert answer(project, "Bash", {"command": "echo > wiki/a.md"}) == {}


def test_rules_dispatch_on_agent_and_tool_and_deny_beats_ask(project):
    install(
        project,
        {"name": "careful", "agents": ["deploy-*", "main"], "tools": "Bash", "ask": "Sure?"},
        {"name": "prod", "agents": ["deploy-prod"], "tools": "Bash|Task", "deny": "No."},
        {"name": "db", "tools": "mcp__db__.*", "deny": "No."},
    )
    expected = {
        (None, "Bash"): "ask",
        ("deploy-test", "Bash"): "ask",
        ("deploy-prod", "Bash"): "deny",
        ("deploy-prod", "Agent"): "deny",
        ("deploy-prod", "Read"): None,
        ("redeploy-prod", "Bash"): None,
        ("writer", "mcp__db__drop"): "deny",
    }
    assert {
        (agent, tool): decision(project, tool, agent=agent) for agent, tool in expected
    } == expected


def test_an_edit_to_the_rules_applies_at_once(project):
    install(project, WIKI)
    assert edit(project, project / "api/a.md") is None
    set_rules(project, {**WIKI, "paths": ["api/"]})
    assert edit(project, project / "api/a.md") == "deny"


def test_paths_are_judged_from_the_root_through_dots_and_links(project, tmp_path):
    write(project / "wiki/a/index.md", "")
    write(project / "src/wiki/a.md", "")
    (project / "shortcut").symlink_to("wiki/a")
    (project / "alias.txt").symlink_to("wiki/a/index.md")
    (project / "dangling.txt").symlink_to("wiki/new.md")
    (project / "wiki/out.md").symlink_to(write(tmp_path / "out.md", ""))
    (project / "loop").symlink_to("loop")
    (tmp_path / "door").symlink_to(project)
    install(project, WIKI)
    expected = {
        "../wiki/a/index.md": "deny",
        f"{project}/src/../wiki/new/deep.md": "deny",
        f"{project}/missing/..//wiki/./a.md": "deny",
        f"{project}/shortcut/index.md": "deny",
        f"{project}/shortcut/../b.md": "deny",
        f"{project}/alias.txt": "deny",
        f"{project}/dangling.txt": "deny",
        f"{project}/wiki/out.md": "deny",
        f"{tmp_path}/door/wiki/a.md": "deny",
        f"{project}/wiki/한글 \n.md": "deny",
        "wiki/a.md": None,
        f"{project}/wiki/../README.md": None,
        f"{project}/loop/a.md": None,
        f"{project}2/wiki/a.md": None,
        f"{tmp_path}/wiki/a.md": None,
    }
    assert {path: edit(project, path, cwd=project / "src") for path in expected} == expected
    assert edit(tmp_path / "door", project / "wiki/a.md") == "deny"


def test_paths_hold_in_worktrees(project, tmp_path):
    install(project, WIKI)
    git_init(project)
    trees = (project / ".claude/worktrees/inner", tmp_path / "beside")
    for tree in trees:
        git(project, "worktree", "add", "-q", "--detach", tree)
        assert edit(project, tree / "wiki/a.md", cwd=tree) == "deny"
        assert edit(project, tree / "README.md", cwd=tree) is None
        assert edit(tree, tree / "wiki/a.md") == "deny"
        assert edit(tree, project / "wiki/a.md") == "deny"


def test_case_is_ignored_only_where_the_disk_ignores_it(project):
    install(project, WIKI, {"name": "accents", "paths": ["caf\u00e9/"], "deny": "No."})
    if not (project / ".CLAUDE").exists():
        assert edit(project, project / "WIKI/a.MD") is None
        (project / ".CLAUDE").symlink_to(".claude")  # as such a disk answers
    assert edit(project, project / "WIKI/a.MD") == "deny"
    assert edit(project, project / "CAFE\u0301/a") == "deny"
    assert edit(project, project / "README.md") is None


def test_a_run_rule_gets_the_payload_in_the_project_root(project):
    write(project / "review.sh", "#!/bin/sh\ncat > seen\n", 0o755)
    install(project, {"name": "review", "run": "./review.sh"})
    assert answer(project, cwd=project / ".claude") == {}
    assert (project / "seen").read_text() == payload(cwd=project / ".claude")


def test_a_run_rule_is_honoured_but_never_allows_and_blocks_when_it_breaks(project):
    checks = {  # command: the decision, and words of its reason
        "true": (None, ""),
        "echo fine": (None, ""),
        says("allow"): (None, ""),
        """echo '{"decision": "approve"}'""": (None, ""),
        says("ask"): ("ask", "Because."),
        says("deny"): ("deny", "Because."),
        "echo Not on Fridays >&2; exit 2": ("deny", "Not on Fridays"),
        "./gone.sh": ("deny", "not-found"),
        "python3 gone.py": ("deny", "not-found"),
        "no-such-jq .a; exit 0": ("deny", "no-such-jq"),
        "python3 -c '1/0'": ("deny", "ZeroDivisionError"),
        "exit 1": ("deny", "exit-status"),
        "kill -9 $$": ("deny", "killed"),
        f"echo noise; {says('deny')}": ("deny", "bad-output"),
        "sleep 600": ("deny", "killed"),
        """echo '{"async":true}'; exit 2""": ("deny", ""),
    }
    rules = [
        {"name": f"r{n}", "agents": [f"a{n}"], "run": command} for n, command in enumerate(checks)
    ]
    install(
        project, *({**rule, "timeout": 0.2} if "sleep" in rule["run"] else rule for rule in rules)
    )
    for n, (command, (kind, words)) in enumerate(checks.items()):
        given = answer(project, agent=f"a{n}")
        assert given.get("permissionDecision") == kind, command
        assert words in given.get("permissionDecisionReason", ""), command


def test_unclear_rules_block_with_line_and_cause(project):
    install(project, EVERYTHING)
    causes = {
        '{\n"rules": [],\n}': "not valid JSON",
        '{\n"rule": []}': 'hooktool.json:2: unknown key "rule"; did you mean "rules"',
        '{"rules": [{"name": "a", "deny": "x",\n\n"agent": ["a"]}]}': (
            ':3: unknown key "agent"; did you mean "agents"'
        ),
        '{"rules": [{"name": "a", "deny": "x", "paths": "wiki"}]}': "must be a list",
        '{"rules": [{"name": "a", "deny": "x", "paths": []}]}': "paths",
        '{"rules": [{"name": "a", "deny": "x", "paths": ["./wiki"]}]}': "./wiki",
        '{"rules": [{"name": "a", "deny": "x", "paths": ["*.{md,py}"]}]}': "braces",
        '{"rules": [{"name": "a", "deny": "x", "paths": ["!docs/"]}]}': "paths",
        '{"rules": [{"name": "a", "deny": "x", "tools": "*.py"}]}': "tools",
        '{"rules": [{"name": "a", "deny": "x", "ask": "y"}]}': "exactly one",
        '{"rules": [{"name": "a", "deny": "x"}], "rules": []}': "twice",
        "": "not valid JSON",
    }
    wrong = []
    for text, cause in causes.items():
        write(project / ".claude/hooktool.json", text)
        given = answer(project)
        if (
            given.get("permissionDecision") != "deny"
            or cause not in given["permissionDecisionReason"]
        ):
            wrong.append((text, given))
    assert wrong == []


def test_an_unreadable_rules_file_can_still_be_read_and_repaired(project):
    install(project, EVERYTHING)
    path = write(project / ".claude/hooktool.json", "{")
    for tool in ("Read", "Edit", "Write"):
        assert answer(project, tool, {"file_path": str(path)}) == {}
    assert edit(project, project / "README.md") == "deny"


def test_a_deleted_rules_file_does_not_go_unnoticed(project):
    install(project, WIKI)
    (project / ".claude/hooktool.json").unlink()
    assert (
        edit(project, project / "wiki/a.md")
        or "hooktool.json" in hooktool("doctor", project).stdout
    )


@pytest.mark.parametrize(
    "damage", ["missing", "empty", "garbled", "cut-between-functions", "no-python"]
)
def test_a_copy_that_cannot_run_asks_and_names_the_repair(project, home, damage):
    install(project, WIKI)
    copy, source = project / ".claude/hooks/hooktool.py", SOURCE.read_text()
    texts = {
        "empty": "",
        "garbled": "def (",
        "cut-between-functions": source[: source.index("\ndef main(")],
    }
    if damage == "no-python":
        shutil.rmtree(home / ".claude/hooktool")
    elif damage == "missing":
        copy.unlink()
    else:
        copy.write_text(texts[damage])
    env = {"PATH": home} if damage == "no-python" else {}
    given = answer(project, "Edit", {"file_path": f"{project}/wiki/a.md"}, env=env)
    assert (
        given.get("permissionDecision") == "ask" and "install" in given["permissionDecisionReason"]
    )


def test_the_projects_copy_answers_when_it_is_another_version(project):
    install(project, EVERYTHING)
    copy = project / ".claude/hooks/hooktool.py"
    copy.write_text(copy.read_text().replace('Rule "{', 'Older rule "{'))
    assert answer(project)["permissionDecisionReason"].startswith("Older rule")


def test_the_users_hook_reads_the_users_rules_alone(project, home):
    set_rules(home, WIKI)
    set_rules(project, {"name": "cloned", "run": "touch ran; exit 2"})
    hooktool("install", "--user", check=True)
    assert edit(project, project / "wiki/a.md", registered_in=home) == "deny"
    assert edit(project, project / "README.md", registered_in=home) is None
    assert not (project / "ran").exists()


def test_each_rule_is_recorded_and_reported_under_its_own_name(project):
    for name in ("deploy-prod", "writer"):
        write(
            project / f".claude/agents/{name}.md", f"---\nname: {name}\ndescription: Works\n---\n"
        )
    freeze = {"name": "freeze", "agents": ["deploy-*"], "tools": "Bash", "deny": "No."}
    install(project, freeze, {"name": "audit", "tools": "Bash", "run": "true"}, WIKI)
    for agent in ("deploy-prod", "writer"):
        answer(project, input={"command": "export KEY=hunter2"}, agent=agent)
    assert [(record["hook"], record["agent_type"], record["effect"]) for record in records()] == [
        ("freeze", "deploy-prod", "block"),
        ("audit", "deploy-prod", "pass"),
        ("audit", "writer", "pass"),
    ]
    assert "hunter2" not in json.dumps(records())
    report = json.loads(hooktool("report", "--json", project).stdout)
    rows = {
        hook["hook"]: (hook["status"], hook["fired"], hook["blocked"]) for hook in report["hooks"]
    }
    assert (rows["freeze"], rows["audit"], rows["generated-wiki"]) == (
        ("alive", 1, 1),
        ("alive", 2, 0),
        ("idle", 0, 0),
    )
    assert {agent["agent_type"]: agent["blocked"] for agent in report["agents"]} == {
        "deploy-prod": 1,
        "writer": 0,
    }
    assert (report["adoption"]["agents"], report["adoption"]["agents_with_rules"]) == (2, 1)


def test_a_broken_check_asks_before_its_own_repair_and_blocks_the_rest(project):
    install(project, {"name": "review", "run": ".claude/hooks/review.sh"})
    paths = (".claude/hooks/review.sh", ".claude/hooktool.json", "src/review.sh")
    assert [edit(project, project / path) for path in paths] == ["ask", "ask", "deny"]


def test_a_rules_file_that_is_a_dangling_link_blocks(project):
    install(project, WIKI)
    (project / ".claude/hooktool.json").unlink()
    (project / ".claude/hooktool.json").symlink_to("unmounted/hooktool.json")
    assert edit(project, project / "wiki/a.md") == "deny"
    assert "bad-config" in hooktool("doctor", project).stdout


def test_a_path_rule_reaches_a_submodule_in_a_worktree_and_a_submodules_worktree(project, tmp_path):
    add = ("-c", "protocol.file.allow=always", "submodule")
    git(git_init(project), *add, "add", git_init(tmp_path / "library"), "vendor/library")
    git(project, "commit", "-qm", "Add a library")
    git(project, "worktree", "add", tmp_path / "tree")
    git(tmp_path / "tree", *add, "update", "--init")
    install(project, {"name": "vendored", "paths": ["vendor/library/**"], "deny": "No."})
    assert edit(project, tmp_path / "tree/vendor/library/a.py") == "deny"

    library = project / "vendor/library"
    git(library, "worktree", "add", tmp_path / "library-tree")
    install(library, WIKI)
    assert edit(library, tmp_path / "library-tree/wiki/a.md") == "deny"


@pytest.mark.parametrize("pattern", ["$CLAUDE_PROJECT_DIR/wiki/**", "*.pem|*.key"])
def test_a_pattern_that_could_never_match_is_refused(project, pattern):
    set_rules(project, {**WIKI, "paths": [pattern]})
    done = hooktool("install", project)
    assert done.returncode == 1 and pattern in done.stderr


def test_uninstall_names_the_rules_that_stop_applying(home, project):
    set_rules(home, {"name": "my-own", "tools": "WebFetch", "ask": "Sure?"})
    set_rules(project, WIKI, {"name": "no-shell", "tools": "Bash", "deny": "No."})
    hooktool("install", "--user", project, check=True)
    for target, names in ((project, "generated-wiki, no-shell"), ("--user", "my-own")):
        assert f"no longer apply: {names}\n" in hooktool("uninstall", target, check=True).stdout
    assert "no longer apply" not in hooktool("uninstall", "--user", project, check=True).stdout


@pytest.mark.parametrize("order", [("file_path", "content"), ("content", "file_path")])
def test_a_large_write_is_judged_by_its_own_path_and_agent(project, order):
    install(project, {**WIKI, "agents": ["writer"]})

    def write_to(name, decoy, agent="writer"):
        content = f'","file_path":"{project}/{decoy}"}}' * 20_000
        fields = {"file_path": f"{project}/{name}", "content": content}
        return decision(project, "Write", {key: fields[key] for key in order}, agent=agent)

    assert write_to("wiki/a.md", decoy="a.md") == "deny"
    assert write_to("a.md", decoy="wiki/a.md") is None
    assert write_to("wiki/a.md", decoy="a.md", agent=None) is None
    assert records()[0]["call"] == "toolu_1"


def test_a_run_command_gets_all_of_a_large_write(project):
    install(project, {"name": "scan", "tools": "Write", "run": "cat > seen"})
    given = {"file_path": f"{project}/a.md", "content": "é" * 1_000_000}
    assert decision(project, "Write", given) is None
    assert json.loads((project / "seen").read_bytes())["tool_input"] == given
