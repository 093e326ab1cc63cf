"""`install --commit` commits hooktool's changes and nobody else's."""

import json

import pytest

from support import (
    JSON_PREFIX,
    PREFIX,
    commands,
    execute,
    git,
    git_init,
    hooktool,
    settings,
    snapshot,
    write,
)

RULES = json.dumps({"rules": [{"name": "no-fetch", "tools": "WebFetch", "deny": "No."}]})
SETTINGS = ".claude/settings.json"


def committed(repository):
    return git(repository, "show", "--format=", "--name-only", "-z").strip("\0").split("\0")


def history(repository):
    return int(git(repository, "rev-list", "--count", "--all"))


def test_staged_dirty_and_untracked_work_stays_as_it_was(project):
    settings(project, "true")
    write(project / "dirty", "old")
    git_init(project)
    settings(project, "echo secret", name="settings.local.json")
    for name in ("staged", "dirty", "untracked"):
        write(project / name, "new")
    git(project, "add", "staged")
    write(project / ".git/hooks/pre-commit", "#!/bin/sh\ngit add -A\n", 0o755)
    status = git(project, "status", "--porcelain")
    for _ in range(2):
        hooktool("install", project, "--commit", check=True)
        assert (committed(project), history(project), git(project, "status", "--porcelain")) == (
            [SETTINGS],
            2,
            status,
        )


def test_the_users_edits_to_the_same_file_stay_out_of_the_commit(project):
    def version(model):
        return (
            settings(project, "true", model=model)
            .read_text()
            .replace('"true"', f'"{JSON_PREFIX}true"')
        )

    head = version("committed")
    git_init(project)
    staged = version("staged")
    git(project, "add", "-A")
    dirty = version("dirty")
    hooktool("install", project, "--commit", check=True)
    assert git(project, "show", f"HEAD:{SETTINGS}") == head
    assert git(project, "show", f":{SETTINGS}") == staged
    assert (project / SETTINGS).read_text() == dirty


def test_new_files_are_committed_with_their_modes(project, tmp_path):
    write(project / ".claude/hooktool.json", RULES)
    git_init(project)
    template = settings(tmp_path / "team", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh').parent
    write(template / "hooks/guard.sh", "#!/bin/sh\n", 0o755)
    hooktool("install", project, "--from", template, "--watch", "--commit", check=True)
    assert committed(project) == [".claude/hooks/guard.sh", ".claude/hooks/hooktool.py", SETTINGS]
    assert git(project, "ls-tree", "HEAD", ".claude/hooks/guard.sh").startswith("100755")
    assert git(project, "status", "--porcelain") == ""


def test_a_hook_is_not_committed_without_its_script(project, tmp_path):
    settings(project, "true")
    write(project / ".gitignore", f".claude/*\n!{SETTINGS}\n")
    template = settings(
        tmp_path / "team", 'python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.py'
    ).parent
    write(template / "hooks/guard.py", "pass\n")
    hooktool("install", git_init(project), "--from", template, "--commit")
    assert ("guard.py" in git(project, "show", f"HEAD:{SETTINGS}")) == (
        "guard.py" in git(project, "ls-files")
    )


def test_an_earlier_install_can_be_committed_in_subfolders_and_worktrees(tmp_path):
    repository, worktree = tmp_path / "repository", tmp_path / "worktree"
    for name in ("a b", "c\nd"):
        settings(repository / name, "true")
    git(git_init(repository), "worktree", "add", "-q", worktree)
    hooktool("install", "--scan", worktree, check=True)
    hooktool("install", "--scan", worktree, "--commit", check=True)
    assert (
        git(worktree, "diff", "--name-only", "-z", "main", "HEAD")
        == f"a b/{SETTINGS}\0c\nd/{SETTINGS}\0"
    )
    assert git(worktree, "status", "--porcelain") == git(repository, "status", "--porcelain") == ""


def test_an_ignored_folder_or_no_repository_is_a_reported_no_op(project, tmp_path):
    for folder in (project, tmp_path / "plain"):
        settings(folder, "true")
    write(project / ".gitignore", ".claude/\n")
    git_init(project)
    output = hooktool("install", project, "plain", "--commit", check=True).stdout
    assert all(words in output for words in ("git ignores .claude", "no git repository"))
    assert (history(project), commands(project)) == (1, [PREFIX + "true"])


def test_a_repository_that_cannot_take_a_commit_keeps_its_history_and_index(tmp_path):
    marks = {"merging": "MERGE_HEAD", "busy": "index.lock", "branch-busy": "refs/heads/main.lock"}
    for name, mark in marks.items():
        settings(tmp_path / name, "true")
        write(git_init(tmp_path / name) / ".git" / mark, git(tmp_path / name, "rev-parse", "HEAD"))
    done = hooktool("install", *marks, "--commit")
    assert done.returncode == 1
    for name in marks:
        assert str(tmp_path / name) in done.stderr
        assert (history(tmp_path / name), commands(tmp_path / name)) == (
            1,
            ["true" if name == "merging" else PREFIX + "true"],
        )
    assert (
        git(tmp_path / "merging", "diff", "--cached")
        == git(tmp_path / "busy", "diff", "--cached")
        == ""
    )


def test_a_dry_run_commits_nothing(project):
    settings(project, "true")
    hooktool("install", git_init(project), "--commit", "--dry-run", check=True)
    assert (history(project), git(project, "status", "--porcelain")) == (1, "")


def test_line_endings_that_git_converts_leave_a_clean_tree(project):
    path = settings(project, "true")
    write(path, path.read_text().replace("\n", "\r\n"))
    write(project / ".gitattributes", "*.json text eol=crlf\n")
    hooktool("install", git_init(project), "--watch", "--commit", check=True)
    assert (committed(project), git(project, "status", "--porcelain")) == ([SETTINGS], "")


def test_a_tracked_link_to_the_settings_stays_a_link(project):
    path = settings(project, "true")
    path.rename(project / "shared.json")
    path.symlink_to("../shared.json")
    done = hooktool("install", git_init(project), "--commit")
    assert git(project, "show", f"HEAD:{SETTINGS}") == "../shared.json"
    assert "not valid JSON" not in done.stdout + done.stderr


@pytest.mark.parametrize("layout", ["repository-at-home", "empty-git-folder"])
def test_the_settings_of_a_repository_above_are_not_overwritten(home, project, layout):
    outer = home if layout == "repository-at-home" else project
    before = settings(outer, "echo outer").read_text()
    settings(outer / "inner", "echo inner")
    git_init(outer)
    if layout == "empty-git-folder":
        (outer / "inner/.git").mkdir()
    hooktool("install", outer / "inner", "--commit")
    assert git(outer, "show", f"HEAD:{SETTINGS}") == git(outer, "show", f":{SETTINGS}") == before


@pytest.mark.parametrize("rules", ["emptied-locally", "linked"])
def test_committed_rules_keep_their_hook(project, rules):
    config = write(project / ".claude/hooktool.json", RULES)
    if rules == "linked":
        config.rename(project / "rules.json")
        config.symlink_to("../rules.json")
    hooktool("install", project, check=True)
    git_init(project)
    if rules == "emptied-locally":
        write(config, "{}")
    hooktool("install", project, "--commit")
    assert history(project) == 1


def test_uncommitted_rules_are_named_and_their_hook_waits_for_them(project):
    settings(project, "true")
    write(git_init(project) / ".claude/hooktool.json", RULES)
    output = hooktool("install", project, "--commit", check=True).stdout
    assert any("committed" in line and "hooktool.json" in line for line in output.splitlines())
    assert committed(project) == [SETTINGS] and " check " not in git(
        project, "show", f"HEAD:{SETTINGS}"
    )


def test_a_templates_hook_in_the_local_settings_leaves_a_clean_tree(project, tmp_path):
    settings(project)
    settings(project, "true", name="settings.local.json")
    write(project / ".gitignore", "*.local.json\n")
    hooktool(
        "install",
        git_init(project),
        "--from",
        settings(tmp_path / "team", "true").parent,
        "--commit",
    )
    assert git(project, "status", "--porcelain") == ""


def test_a_file_marked_skip_worktree_keeps_its_mark(project):
    settings(project, "true")
    git(git_init(project), "update-index", "--skip-worktree", SETTINGS)
    settings(project, "true", env={"TOKEN": "secret"})
    hooktool("install", project, "--commit")
    assert git(project, "ls-files", "-v") == f"S {SETTINGS}\n"


def diverged(project):
    """A repository whose branches `main` and `side` conflict."""
    settings(project, "true")
    write(project / "src/file", "start\n")
    git(git_init(project), "branch", "side")
    for branch in ("side", "main"):
        git(project, "switch", "-q", branch)
        write(project / "src/file", f"{branch}\n")
        git(project, "commit", "-qam", branch)
    return project


STATES = {
    "git switch --detach": "detached",
    "git merge side": "merge",
    "git merge --squash -X theirs side": "squash",
    "git rebase side": "rebase",
    "git format-patch -1 --stdout side | git am": "am",
    "git cherry-pick side": "cherry-pick",
    "git revert --no-commit HEAD": "revert",
    "git bisect start": "bisect",
    "echo mine >src/file; git stash; git reset --hard side; git stash pop": "conflicts",
    "git sparse-checkout set src": "sparse",
    "git sparse-checkout set --no-cone '/*' '!/.claude/'": "sparse",
}


@pytest.mark.parametrize("steps", STATES)
def test_commit_and_from_refuse_a_state_in_which_git_would_lose_the_change(
    project, tmp_path, steps
):
    template = settings(tmp_path / "team", "echo team").parent
    execute("sh", "-c", steps, cwd=diverged(project))
    before = snapshot(project), history(project)
    for flags in (["--commit"], ["--from", template]):
        done = hooktool("install", project, *flags)
        assert done.returncode == 1 and STATES[steps] in done.stderr.replace(str(tmp_path), ""), (
            flags
        )
        assert (snapshot(project), history(project)) == before


def test_a_sparse_checkout_that_has_the_settings_takes_a_commit(project):
    git(diverged(project), "sparse-checkout", "set", ".claude")
    hooktool("install", project, "--commit", check=True)
    assert committed(project) == [SETTINGS]


def test_a_plain_install_works_on_a_detached_head(project):
    git(diverged(project), "switch", "-q", "--detach")
    hooktool("install", project, check=True)
    assert commands(project) == [PREFIX + "true"]
