"""A project's rules, for someone who has cloned it and never installed hooktool."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fixtures.rules import edit, install
from support import git, git_init, set_rules, write

WIKI = {"name": "generated-wiki", "paths": ["wiki/**/*.md"], "deny": "Generated."}


class Teammate:
    def __init__(self, project, folder):
        self.clone, self.home = folder / "their clone", folder / "teammate"
        self.copy = self.clone / ".claude/hooks/hooktool.py"
        git(git_init(project), "clone", "-q", ".", self.clone)
        self.home.mkdir()

    def edit(self, name):
        return edit(self.clone, self.clone / name, env={"HOME": self.home})

    def is_bound(self):
        return (self.edit("wiki/a.md"), self.edit("README.md")) == ("deny", None)

    def kept(self):
        return [path for path in self.home.rglob("*") if not path.is_dir()]


@pytest.fixture
def teammate(project, tmp_path):
    install(project, WIKI)
    return Teammate(project, tmp_path)


def test_rules_bind_and_only_one_cache_file_is_written(teammate):
    assert teammate.is_bound()
    (cached,) = teammate.kept()
    assert cached.parent == teammate.home / ".cache/hooktool"
    assert git(teammate.clone, "status", "--porcelain", "--ignored") == ""
    written = cached.stat().st_ino, cached.stat().st_mtime_ns
    assert teammate.is_bound()
    assert (cached.stat().st_ino, cached.stat().st_mtime_ns) == written


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "folder", "fifo"])
def test_a_damaged_cache_changes_no_answer(teammate, damage):
    assert teammate.is_bound()
    (cached,) = teammate.kept()
    sound = cached.read_bytes()
    cached.unlink()
    if damage == "folder":
        cached.mkdir()
    elif damage == "fifo":
        os.mkfifo(cached)
    else:
        flipped = sound[:5000] + bytes([sound[5000] ^ 1]) + sound[5001:]
        write(cached, {"empty": b"", "cut": sound[:5000], "flipped": flipped}[damage])
    assert teammate.is_bound()


def test_rules_bind_where_no_cache_can_be_kept(teammate):
    write(teammate.home / ".cache", "a file")
    assert teammate.is_bound()


@pytest.mark.parametrize("home", [".", ""])
def test_nothing_is_written_in_the_project_when_home_is_not_a_full_path(teammate, home):
    teammate.home = home
    assert teammate.is_bound()
    assert git(teammate.clone, "status", "--porcelain", "--ignored") == ""


def test_rules_bind_in_a_checkout_with_crlf(teammate):
    write(teammate.copy, teammate.copy.read_bytes().replace(b"\n", b"\r\n"))
    assert teammate.is_bound()


def test_first_calls_at_once_all_get_their_answer(teammate):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(teammate.edit, ["wiki/a.md"] * 6)) == ["deny"] * 6
    assert len(teammate.kept()) == 1


def test_new_rules_and_a_new_copy_apply_at_once(teammate):
    assert teammate.is_bound()
    set_rules(teammate.clone, {"name": "readme", "paths": ["README.md"], "ask": "Sure?"})
    assert (teammate.edit("wiki/a.md"), teammate.edit("README.md")) == (None, "ask")
    write(teammate.copy, teammate.copy.read_text().replace("class RulesCall", "class Renamed"))
    assert teammate.edit("wiki/a.md") == "ask"
