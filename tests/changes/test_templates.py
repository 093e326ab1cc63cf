"""`install --from` and `verify --from`: one hook set, shared by many projects."""

import json
import os

import pytest

from support import PREFIX, commands, fire, hooktool, settings, write

SHARED = '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'
SCRIPT = "#!/bin/sh\nexit 2\n"


@pytest.fixture
def template(tmp_path):
    folder = settings(tmp_path / "team", ("PreToolUse", "Bash", SHARED)).parent
    write(folder / "hooks/guard.sh", SCRIPT, 0o755)
    write(folder / "hooks/lib/words.txt", "rm\n", 0o640)
    return folder


def test_a_template_is_deployed_with_its_modes_beside_custom_hooks(template, project):
    path = settings(project, "echo custom", model="mine")
    hooktool("install", project, "--from", template, check=True)
    assert commands(project) == [PREFIX + "echo custom", PREFIX + SHARED]
    assert json.loads(path.read_text())["model"] == "mine"
    assert fire(commands(project)[1], project=project).returncode == 2
    files = [project / ".claude/hooks/guard.sh", project / ".claude/hooks/lib/words.txt"]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o755, 0o640]

    inodes = [file.stat().st_ino for file in (path, *files)]
    hooktool("install", project, "--from", template, check=True)
    assert [file.stat().st_ino for file in (path, *files)] == inodes
    hooktool("uninstall", project, check=True)
    assert (commands(project), files[0].read_text()) == (["echo custom", SHARED], SCRIPT)


def test_an_earlier_registration_in_any_spelling_is_replaced(template, tmp_path):
    spellings = [
        ".claude/hooks/guard.sh",
        "bash ./.claude/hooks/guard.sh",
        "${CLAUDE_PROJECT_DIR}/.claude/hooks/guard.sh --old",
        'cd "$CLAUDE_PROJECT_DIR/.claude/hooks" && ./guard.sh',
        "/Users/someone/app/.claude/hooks/guard.sh",
        '"$(git rev-parse --show-toplevel)/.claude/hooks/guard.sh"',
        'DEBUG=1 sh "${CLAUDE_PROJECT_DIR:-.}/.claude/hooks/guard.sh"',
        PREFIX + ".claude/hooks/guard.sh",
        {"command": "${CLAUDE_PROJECT_DIR}/.claude/hooks/guard.sh", "args": []},
    ]
    files = [
        settings(tmp_path / f"all/{n}", hook, ("PreToolUse", "Bash", hook))
        for n, hook in enumerate(spellings)
    ]
    local = settings(tmp_path / "all/0", spellings[1], name="settings.local.json")
    hooktool("install", "--scan", "all", "--from", template, check=True)
    assert [commands(path) for path in files] == [[PREFIX + SHARED]] * len(spellings)
    assert commands(local) == []


def test_custom_hooks_that_resemble_the_templates_stay(template, project):
    custom = ["tools/guard.sh", "~/.claude/hooks/guard.sh", "shellcheck .claude/hooks/guard.sh"]
    settings(project, *custom)
    hooktool("install", project, "--from", template, check=True)
    assert commands(project) == [PREFIX + text for text in (*custom, SHARED)]


def test_a_custom_guard_chained_to_the_templates_script_is_not_dropped(template, project):
    settings(project, f"{SHARED} && tools/custom.sh")
    hooktool("install", project, "--from", template)
    assert any("tools/custom.sh" in text for text in commands(project))


def test_updates_flow_but_an_edited_script_needs_force(template, project, tmp_path):
    other = settings(tmp_path / "other").parent.parent
    arguments = ["install", project, other, "--from", template]
    hooktool(*arguments, check=True)
    edited = write(project / ".claude/hooks/guard.sh", "edited here")
    write(template / "hooks/guard.sh", SCRIPT + "# new\n")
    settings(template.parent, ("PostToolUse", "Edit", SHARED))

    assert "--force" in hooktool(*arguments).stderr
    assert (edited.read_text(), (other / ".claude/hooks/guard.sh").read_text()) == (
        "edited here",
        SCRIPT + "# new\n",
    )
    assert list(json.loads((other / ".claude/settings.json").read_text())["hooks"]) == [
        "PostToolUse"
    ]
    hooktool(*arguments, "--force", check=True)
    assert edited.read_text() == SCRIPT + "# new\n"


@pytest.mark.parametrize("kind", ["symlink", "dangling", "hardlink", "fifo"])
def test_a_link_or_fifo_at_a_destination_harms_nothing(template, project, tmp_path, kind):
    other, target = write(tmp_path / "other/file", "precious"), project / ".claude/hooks/guard.sh"
    target.parent.mkdir()
    {
        "symlink": lambda: target.symlink_to(other),
        "dangling": lambda: target.symlink_to(other.with_name("absent")),
        "hardlink": lambda: os.link(other, target),
        "fifo": lambda: os.mkfifo(target),
    }[kind]()
    assert hooktool("install", project, "--from", template).returncode == 1
    hooktool("install", project, "--from", template, "--force", check=True)
    assert (target.is_symlink(), target.read_text()) == (False, SCRIPT)
    assert (os.listdir(other.parent), other.read_text()) == (["file"], "precious")


def test_a_script_that_cannot_be_placed_is_not_registered(template, project):
    settings(project, "true")
    write(project / ".claude/hooks", "a file in the way")
    assert hooktool("install", project, "--from", template).returncode == 1
    assert not any(SHARED in text for text in commands(project))


def test_a_bad_template_changes_nothing(template, project, tmp_path):
    write(tmp_path / "broken/settings.json", "{,}")
    settings(template.parent, {"command": SHARED, "timeout": "5"})
    for folder in ("absent", "broken", template):
        done = hooktool("install", project, "--from", folder)
        assert (done.returncode, os.listdir(project / ".claude")) == (1, [])
        assert str(folder) in done.stderr


def test_verify_shows_each_projects_drift(template, tmp_path):
    folders = [
        settings(tmp_path / "all" / name).parent
        for name in ("same", "edited", "gone", "mode", "unregistered")
    ]
    hooktool("install", "--scan", "all", "--from", template, check=True)
    hooktool("verify", "--from", template, check=True)
    write(folders[1] / "hooks/guard.sh", SCRIPT.replace("2", "0"))
    (folders[2] / "hooks/guard.sh").unlink()
    (folders[3] / "hooks/guard.sh").chmod(0o644)
    settings(folders[4].parent)
    done = hooktool("verify", "--from", template, "--json")
    assert done.returncode == 1
    assert {
        row["path"]: row["state"]
        for row in json.loads(done.stdout)["copies"]
        if row["state"] != "same"
    } == {
        f"{folders[1]}/hooks/guard.sh": "differs",
        f"{folders[2]}/hooks/guard.sh": "missing",
        f"{folders[3]}/hooks/guard.sh": "differs",
        f"{folders[4]}/settings.json": "differs",
    }
    assert commands(folders[4].parent) == []


@pytest.mark.parametrize(
    "command", [SHARED, 'bash -c "sh $CLAUDE_PROJECT_DIR/.claude/hooks/guard.sh"']
)
def test_a_hook_that_looks_in_the_project_is_kept_out_of_the_users_settings(
    template, project, home, command
):
    settings(home)
    settings(template.parent, command)
    hooktool("install", "--user", project, "--from", template, check=True)
    assert (commands(home), commands(project)) == ([], [PREFIX + command])


def test_a_new_script_that_asks_for_its_parent_is_left_bare(template, project):
    write(template / "hooks/guard.sh", "#!/bin/sh\necho $PPID\n", 0o755)
    assert "parent process" in hooktool("install", project, "--from", template, check=True).stdout
    assert commands(project) == [SHARED]


def test_a_guard_that_fails_closed_still_does_after_an_update(template, project):
    path = settings(project, ("PreToolUse", "Bash", {"command": SHARED, "onFailure": "block"}))
    settings(template.parent, ("PreToolUse", "Bash", {"command": SHARED, "timeout": 7}))
    hooktool("install", project, "--from", template, check=True)
    (group,) = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert [(hook["timeout"], hook.get("onFailure")) for hook in group["hooks"]] == [(7, "block")]
