"""A tag is stable for a project and differs between projects."""

import re
import shutil

import pytest

from support import PREFIX, fire, git, git_init, hooktool, records, settings, write


@pytest.fixture
def tag(project):
    """The tag under which a firing is recorded, for a session started in a folder."""
    settings(project, "true")
    hooktool("install", project, check=True)

    def recorded(start, **options):
        start.mkdir(parents=True, exist_ok=True)
        before = len(records())
        fire(PREFIX + "true", project=start, **options)
        (record,) = records()[before:]
        return record["tag"]

    return recorded


def test_the_command_prints_the_recorded_tag_of_its_argument_else_the_project_else_here(
    tag, project, tmp_path
):
    other = tmp_path / "other"
    mine, theirs = tag(project, cwd=tmp_path), tag(other)
    assert re.fullmatch(r"project-[0-9a-f]+", mine)
    assert hooktool("tag", cwd=project).stdout == f"{mine}\n"
    assert hooktool("tag", cwd=project, env={"CLAUDE_PROJECT_DIR": other}).stdout == f"{theirs}\n"
    assert hooktool("tag", "project/", env={"CLAUDE_PROJECT_DIR": other}).stdout == f"{mine}\n"


def test_projects_under_a_home_that_is_a_repository_get_different_tags(tag, home):
    git_init(home)
    settings(home, "true")
    settings(home / "code/marked", "true")
    folders = [
        home,
        home / "code",
        home / "code/marked",
        home / "code/a",
        home / "code/b",
        home / "work/a",
    ]
    assert len({tag(folder) for folder in folders}) == len(folders)


def test_a_home_behind_a_symlink_claims_nothing_below_it_either(tag, home, tmp_path):
    git_init(home)
    (tmp_path / "link").symlink_to(home)
    assert (
        len({tag(home / name, env={"HOME": f"{tmp_path}/link/"}) for name in ("", "a", "b")}) == 3
    )


def test_the_nearest_marker_decides(tag, tmp_path):
    root = git_init(tmp_path / "repository")
    settings(root / "shared", "true")
    settings(root / "local", "true", name="settings.local.json")
    write(root / "unmarked/.claude/agents/a.md", "")
    projects = [root, root / "shared", root / "local", git_init(root / "shared/nested")]
    tags = [tag(folder) for folder in projects]
    assert len(set(tags)) == len(projects)
    assert [tag(folder / "src/deep") for folder in projects] == tags
    assert tag(root / "unmarked") == tags[0]


def test_every_spelling_of_a_folder_has_one_tag(tag, project, tmp_path):
    (project / "src").mkdir()
    (tmp_path / "link").symlink_to("project/src")
    spellings = [
        f"{project}/",
        f"/{project}//.",
        f"{project}/src/..",
        f"{tmp_path}/link",
        f"{tmp_path}/link/..",
        ".",
    ]
    tags = {
        tag(project, env={"CLAUDE_PROJECT_DIR": spelling}) for spelling in [*spellings, "", None]
    }
    assert tags == {tag(project)}


def test_a_linked_worktree_counts_as_its_main_checkout(tag, tmp_path):
    main = tmp_path / "main"
    settings(main / "package", "true")
    git_init(main)
    for tree in (tmp_path / "beside", main / ".claude/worktrees/inside"):
        git(main, "worktree", "add", "-q", tree)
        assert (
            tag(tree)
            == tag(tree / "src")
            == tag(main)
            != tag(main / "package")
            == tag(tree / "package")
        )
    write(tmp_path / "beside/.git", "gitdir: ../main/.git/worktrees/beside\n")
    assert tag(tmp_path / "beside") == tag(main)


def test_a_submodule_and_a_worktree_that_lost_its_repository_are_their_own_projects(tag, tmp_path):
    main, library = git_init(tmp_path / "main"), git_init(tmp_path / "library")
    git(main, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    git(library, "worktree", "add", "-q", tmp_path / "orphan")
    shutil.rmtree(library / ".git")
    assert (
        len({tag(folder) for folder in (main, main / "library", library, tmp_path / "orphan")}) == 4
    )


def test_a_damaged_git_file_still_gives_a_tag(tag, tmp_path):
    for index, content in enumerate(
        [b"", b"gitdir: ", b"gitdir: \0", b"\xff" * 99, b"gitdir: " + b"a/" * 9999]
    ):
        folder = write(tmp_path / f"p{index}/.git", content).parent
        assert tag(folder).startswith(f"p{index}-")


def test_odd_folder_names_give_distinct_one_word_tags_in_any_locale(tag, tmp_path):
    names = ["a b", "a_b", "a\nb", "a\tb", "a'\"$b", "한글", "x" * 200 + "1", "x" * 200 + "2"]
    tags = [tag(tmp_path / name, env={"LC_ALL": "C"}) for name in names]
    assert len(set(tags)) == len(names)
    assert all(re.fullmatch(r"[\w.-]{1,64}", text) for text in tags)
    assert tag(tmp_path / "한글", env={"LC_ALL": "C.UTF-8"}) == tags[5]
