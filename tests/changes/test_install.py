"""`install` and `uninstall`, as a user runs them."""

import json
import os
import shutil

import pytest

from support import (
    JSON_PREFIX,
    PREFIX,
    PYTHON,
    SOURCE,
    commands,
    execute,
    fire,
    git,
    git_init,
    hooktool,
    records,
    settings,
    write,
)

GUARD = "echo refused >&2; exit 2"
LOCAL = "settings.local.json"
RULES = json.dumps({"rules": [{"name": "no-fetch", "tools": "WebFetch", "deny": "No."}]})
AGENT = """---
name: reviewer
description: Reviews
hooks:
  PreToolUse:
    - hooks:
        - type: command
          command: {}
---
"""


def identities(folder):
    """Changes whenever a file under the folder is written or replaced."""
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_install_wraps_the_current_project_and_uninstall_restores_it(project, home):
    files = [
        settings(project, "./guard.sh"),
        settings(project, ("Stop", "./notify.sh"), name=LOCAL),
    ]
    before = [path.read_text() for path in files]
    settings(home, "./mine.sh")
    (project / "src").mkdir()

    output = hooktool("install", cwd=project / "src", check=True).stdout
    assert [path.read_text() for path in files] == [
        text.replace('"./', f'"{JSON_PREFIX}./') for text in before
    ]
    assert commands(home) == ["./mine.sh"]
    assert all(words in output for words in ("guard.sh", "notify.sh", "install --user", "report"))
    assert (home / ".claude/hooktool").stat().st_mode & 0o777 == 0o700
    assert "guard.sh" in hooktool("report", "--json", cwd=home).stdout

    hooktool("uninstall", cwd=project, check=True)
    assert [path.read_text() for path in files] == before
    assert sorted(os.listdir(project / ".claude")) == ["settings.json", LOCAL]
    assert "guard.sh" not in hooktool("report", "--json", cwd=home).stdout


def test_an_install_with_nothing_to_change_rebuilds_a_deleted_cache(project, home):
    settings(project, "true")
    hooktool("install", project, check=True)
    cache = home / ".claude/hooktool/cache/readings"
    cache.unlink()
    hooktool("install", project, check=True)
    assert cache.exists()


def test_a_second_install_writes_nothing_and_hooks_run_once(project, tmp_path):
    settings(project, "echo ran >> count")
    write(project / ".claude/hooktool.json", RULES)
    hooktool("install", project, "--watch", check=True)
    before = identities(tmp_path)
    moved = shutil.copy(SOURCE, tmp_path / "moved.py")
    hooktool("install", project, "--watch", check=True)
    hooktool("install", project, program=moved, check=True)
    moved.unlink()
    assert identities(tmp_path) == before
    assert not any(
        str(tmp_path) in text or str(SOURCE.parent) in text for text in commands(project)
    )
    fire(commands(project)[0], project=project)
    assert ((project / "count").read_text(), len(records())) == ("ran\n", 1)


@pytest.mark.parametrize("name", ["a space", "a\nnewline", "it's $(a) *\t\\"])
def test_a_space_or_newline_in_a_path_does_not_drop_the_project(tmp_path, name):
    folder = tmp_path / name
    settings(folder, GUARD)
    hooktool("install", folder, check=True)
    assert fire(commands(folder)[0], project=folder).returncode == 2
    report = json.loads(hooktool("report", "--json").stdout)
    assert [(hook["status"], hook["blocked"]) for hook in report["hooks"]] == [("alive", 1)]
    hooktool("uninstall", "--scan", tmp_path, check=True)
    assert commands(folder) == [GUARD]


def test_what_cannot_be_wrapped_is_left_with_a_reason(project):
    left = {
        "exec form": {"command": "true", "args": []},
        "PowerShell": {"command": "Get-Date", "shell": "powershell"},
        "http hook": {"type": "http", "url": "http://hooks.invalid/"},
        "prompt hook": {"type": "prompt", "prompt": "Safe?"},
        "hooktool itself": "python3 ~/.claude/hooks/hooktool.py run -- true",
        "parent process": "echo $PPID",
    }
    path = settings(project, *left.values(), statusLine={"type": "command", "command": "date"})
    before = path.read_bytes()
    output = hooktool("install", project, check=True).stdout
    assert path.read_bytes() == before
    assert [reason for reason in left if reason not in output] == []


def test_dry_run_shows_a_diff_and_writes_nothing(project, home, tmp_path):
    settings(project, GUARD)
    write(project / ".claude/hooktool.json", RULES)
    for command, sign in (("install", "+"), ("uninstall", "-")):
        before = identities(tmp_path), os.listdir(home)
        lines = hooktool(command, project, "--dry-run", check=True).stdout.splitlines()
        assert any(line.startswith(sign) and JSON_PREFIX + GUARD in line for line in lines)
        assert (identities(tmp_path), os.listdir(home)) == before
        hooktool(command, project, check=True)


def test_one_projects_failure_does_not_stop_the_others(project, tmp_path):
    settings(project, GUARD)
    broken = write(tmp_path / "broken/.claude/settings.json", '{\n"model":"x",}')
    settings(tmp_path / "bad-rules", GUARD)
    write(tmp_path / "bad-rules/.claude/hooktool.json", '{"rulez": []}')
    done = hooktool("install", "broken", "absent", "bad-rules", project, "--watch")
    assert (done.returncode, commands(project)[0]) == (1, PREFIX + GUARD)
    assert broken.read_text() == '{\n"model":"x",}'
    assert all(words in done.stderr for words in ("line 2, column 1", "absent", "rulez"))


def test_edits_by_hand_and_by_the_client_survive_uninstall(project):
    path = settings(project, "echo one", "echo two")
    hooktool("install", project, "--watch", check=True)
    data = json.loads(path.read_text().replace("echo one", "echo edited"))
    assert list(data) == ["hooks"]
    data["hooks"]["Stop"] = [{"hooks": [{"type": "command", "command": "echo new"}]}]
    path.write_text(
        json.dumps({**data, "model": "x"}, sort_keys=True, indent=4).replace("/", "\\/")
    )
    hooktool("uninstall", project, check=True)
    assert commands(project) == ["echo edited", "echo two", "echo new"]
    assert json.loads(path.read_text())["model"] == "x"


def test_hooks_that_vanish_or_lose_the_prefix_are_reported(project):
    settings(project, "echo one", ("Stop", "true"))
    hooktool("install", project, check=True)
    settings(project, "echo one")
    for command in ("report", "doctor"):
        output = hooktool(command, project, "--json").stdout
        assert "vanished" in output, output
        assert "prefix" in output, output


@pytest.mark.parametrize("damage", ["{", '{"files": []}', '{"projects": 3, "files": {"PATH": 3}}'])
def test_uninstall_needs_nothing_that_install_remembered(project, home, damage):
    path = settings(project, GUARD)
    hooktool("install", project, check=True)
    write(home / ".claude/hooktool/state.json", damage.replace("PATH", str(path)))
    hooktool("uninstall", project, check=True)
    assert commands(project) == [GUARD]


def test_the_config_dir_moves_the_settings_and_not_our_files(home, tmp_path):
    path = settings(tmp_path / "elsewhere", GUARD)
    hooktool("install", "--user", env={"CLAUDE_CONFIG_DIR": path.parent}, check=True)
    assert (commands(path), os.listdir(path.parent)) == ([PREFIX + GUARD], ["settings.json"])
    assert (home / ".claude/hooktool/run").is_file()


def test_uninstall_in_home_keeps_the_file_that_the_user_placed(home):
    placed = write(home / ".claude/hooks/hooktool.py", SOURCE.read_bytes())
    write(home / ".claude/hooktool.json", RULES)
    for command in ("install", "uninstall"):
        hooktool(command, cwd=home, env={"CLAUDE_CONFIG_DIR": home / "config"}, check=True)
    assert placed.exists()


def test_a_named_folder_with_rules_is_not_mistaken_for_the_repository_above(project):
    write(git_init(project) / "service/.claude/hooktool.json", RULES)
    hooktool("install", project / "service", check=True)
    assert (project / "service/.claude/settings.json").exists()


def test_a_scan_keeps_the_users_rules_when_the_settings_live_in_a_dotfiles_folder(home):
    write(home / ".claude/hooktool.json", RULES)
    (home / ".claude/settings.json").symlink_to(settings(home / "dotfiles", "true"))
    hooktool("install", "--user", "--scan", home, check=True)
    assert any("check --user" in text for text in commands(home))


def test_uninstall_forgets_a_project_whose_folder_is_gone(project):
    settings(project, "true")
    hooktool("install", project, check=True)
    shutil.rmtree(project)
    hooktool("install", "--user", check=True)
    assert "is gone" in hooktool("report").stderr
    assert "Still installed" not in hooktool("uninstall", project, check=True).stdout
    assert hooktool("report").stderr == ""
    assert hooktool("uninstall", project).returncode == 1


@pytest.mark.parametrize(
    "arguments", ["install --user", "uninstall --user", "doctor --user --fix", "report"]
)
def test_a_deleted_working_directory_stops_no_command(home, arguments):
    settings(home, "true")
    done = execute(
        "sh", "-c", f'mkdir gone; cd gone; rmdir ../gone; "$@" {arguments}', "sh", PYTHON, SOURCE
    )
    assert done.stdout and "Errno" not in done.stderr, done.stderr


def test_odd_handlers_stop_neither_install_nor_report(project):
    odd = [{"type": "file", "command": "x"}, {"type": "rule", "command": "x"}, "./a\ud83d.sh"]
    settings(project, *(("Stop", handler) for handler in odd))
    hooktool("install", project)
    assert len(json.loads(hooktool("report", "--json", project).stdout)["hooks"]) == len(odd)


def test_install_closes_with_advice_that_fits(project, tmp_path):
    settings(project, "./gone.sh")
    output = hooktool("install", "--user", project, f"--scan={project}", check=True).stdout
    assert all(
        words in output
        for words in (f"doctor {project} --scan={project} --user", "1 of 1\n  hooks", "Next")
    )
    assert "install" not in hooktool("log").stderr
    (tmp_path / "empty").mkdir()
    for folders in (["empty"], [project, "absent"]):
        assert "Next" not in hooktool("install", *folders).stdout


# Hooks that the client merges


def test_copies_of_a_merged_hook_change_together_or_not_at_all(project, home):
    files = [settings(home, GUARD), settings(project, GUARD), settings(project, GUARD, name=LOCAL)]
    agent = write(project / ".claude/agents/reviewer.md", AGENT.format(GUARD))

    def wrapped():
        return {PREFIX.strip() in path.read_text() for path in (*files, agent)}

    for command, before in (("install", False), ("uninstall", True)):
        assert "--user" in hooktool(command, project).stdout
        assert wrapped() == {before}
        assert str(project) in hooktool(command, "--user").stdout
        assert wrapped() == {before}
        hooktool(command, "--user", project, check=True)
        assert wrapped() == {not before}


def test_a_copy_in_a_project_that_only_the_client_knows_holds_the_users_back(project, home):
    settings(home, GUARD, "true")
    settings(project, GUARD)
    write(home / ".claude.json", json.dumps({"projects": {str(project): {}}}))
    hooktool("install", "--user")
    assert (commands(home), commands(project)) == ([GUARD, PREFIX + "true"], [GUARD])


def test_a_copy_that_cannot_be_written_holds_the_others_back(project):
    settings(project, GUARD, "true")
    settings(project, GUARD, name=LOCAL).chmod(0o444)
    done = hooktool("install", project)
    assert (done.returncode, commands(project)) == (1, [GUARD, PREFIX + "true"])


def test_a_project_that_fails_holds_back_the_copies_of_its_hooks(project, home):
    settings(home, GUARD)
    settings(project, GUARD)
    write(project / ".claude" / LOCAL, "{,}")
    assert hooktool("install", "--user", project).returncode == 1
    assert commands(home) == commands(project)


def test_the_same_command_on_other_occasions_is_no_copy(project, home):
    settings(home, ("PreToolUse", "Edit", GUARD), ("Stop", GUARD))
    settings(project, ("PreToolUse", "Bash", GUARD))
    hooktool("install", project, check=True)
    assert (commands(home), commands(project)) == ([GUARD] * 2, [PREFIX + GUARD])


def test_skip_leaves_every_copy_bare(project, home):
    for folder in (home, project):
        settings(folder, "./slow.sh", "./fast.sh")
    hooktool("install", "--user", project, check=True)
    hooktool("install", project, "--skip", "slow.sh")
    assert commands(home) == commands(project)
    done = hooktool("install", "--user", project, "--skip", "slow.sh", "--skip", "typo.sh")
    assert commands(home) == commands(project) == ["./slow.sh", PREFIX + "./fast.sh"]
    assert "still runs, but unrecorded" in done.stdout
    assert done.returncode == 1 and "typo.sh" in done.stderr


def test_a_copy_in_a_worktree_that_only_the_client_knows_holds_the_local_one_back(
    project, home, tmp_path
):
    settings(project, GUARD)
    git(git_init(project), "worktree", "add", "-q", tmp_path / "tree")
    local = settings(project, GUARD, name=LOCAL)
    write(home / ".claude.json", json.dumps({"projects": {str(tmp_path / "tree"): {}}}))
    hooktool("install", project)
    assert commands(local) == commands(tmp_path / "tree")


def test_uninstall_names_the_projects_that_are_still_installed(home, project):
    other = settings(home / "other", "true").parents[1]
    settings(project, "true")
    hooktool("install", project, other, check=True)
    assert "Still installed: ~/other" in hooktool("uninstall", project, check=True).stdout
    assert "Still installed" not in hooktool("uninstall", other, check=True).stdout


def test_a_folder_to_scan_that_is_missing_does_not_stop_the_rest(home):
    original = settings(home, "true").read_bytes()
    hooktool("install", "--user", check=True)
    done = hooktool("uninstall", "--user", "--scan", home / "code")
    assert done.returncode == 1 and "no such folder" in done.stderr
    assert (home / ".claude/settings.json").read_bytes() == original
