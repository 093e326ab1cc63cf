"""A path rule covers a file under each of its names, and from whichever project holds it."""

import os
import shutil
import unicodedata

import pytest

from fixtures.rules import answer, edit, install
from support import commands, git_init, hooktool, set_rules, settings, write


def denying(*paths):
    return {"name": "kept", "paths": paths, "deny": "No."}


def decisions(project, paths, **options):
    return {path: edit(project, project / path, **options) for path in paths}


@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_composed_and_decomposed_names_are_one(tmp_path, typed):
    project = tmp_path / unicodedata.normalize("NFD", "프로젝트")
    install(
        project,
        denying(*(unicodedata.normalize(typed, text) for text in ("문서/", "résumé.*", "caf?.md"))),
    )
    for form in ("NFC", "NFD"):
        paths = [
            unicodedata.normalize(form, text) for text in ("문서/a.md", "a/résumé.txt", "café.md")
        ]
        assert decisions(project, paths) == dict.fromkeys(paths, "deny"), form
    assert decisions(project, ["문자/a.md", "resume.txt"]) == {
        "문자/a.md": None,
        "resume.txt": None,
    }


def test_the_file_behind_a_denied_link_is_denied(project):
    for name in ("AGENTS.md", "build/out/a", "store/key", "source/a", "notes/free.md"):
        write(project / name, "")
    links = {
        "CLAUDE.md": "AGENTS.md",
        "dist": "build/out",
        "a/b/.env": "../../hop",
        "hop": "store/key",
    }
    links.update(
        {
            "todo.lock": "unwritten",
            "node_modules/p/dist": "../../source",
            "free.lock": "notes/free.md",
        }
    )
    for name, target in links.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).symlink_to(target)
    install(project, denying("/CLAUDE.md", "dist/", ".env", "*.lock", "!notes/free.md"))
    expected = dict.fromkeys(
        ["AGENTS.md", "build/out/a", "build/out/new", "store/key", "hop", "unwritten"], "deny"
    )
    expected.update(dict.fromkeys(["build/other", "source/a", "notes/free.md"]))
    assert decisions(project, expected) == expected


def test_a_link_counts_from_when_it_is_made_until_it_is_removed(project, tmp_path):
    install(project, denying("CLAUDE.md"))
    for target in (write(project / "a.md", ""), write(tmp_path / "outside.md", "")):
        assert edit(project, target) is None
        (project / "CLAUDE.md").symlink_to(target)
        assert edit(project, target) == "deny"
        (project / "CLAUDE.md").unlink()
        assert edit(project, target) is None


def test_a_hardlink_to_a_denied_file_is_denied(project):
    os.link(write(project / "dist/a", ""), project / "same")
    os.link(write(project / "src/b", ""), project / "free")
    install(project, denying("dist/"))
    assert decisions(project, ["same", "free"]) == {"same": "deny", "free": None}


def test_a_users_rule_is_judged_from_the_project_that_holds_the_file(home, project, tmp_path):
    git_init(project)
    settings(project / "src", name="settings.local.json")
    settings(tmp_path / "other")
    set_rules(home, denying("/.env", "src/gen/"))
    hooktool("install", "--user", check=True)
    expected = dict.fromkeys(
        ["project/.env", "project/src/gen/a", "other/.env", "other/src/gen/a"], "deny"
    )
    expected.update(dict.fromkeys(["other/deep/.env", "other/gen/a", "no-project/.env"]))
    for start in (project, project / "src"):
        assert {
            path: edit(start, tmp_path / path, registered_in=home) for path in expected
        } == expected, start


def test_a_projects_rule_stays_out_of_other_projects(project, tmp_path):
    settings(tmp_path / "other")
    install(project, denying(".env"))
    assert decisions(project, [".env", "../other/.env"]) == {".env": "deny", "../other/.env": None}


@pytest.mark.parametrize("whose", ["user", "project", "teammate"])
def test_the_rules_hook_asks_while_its_file_is_gone(home, project, whose):
    folder, target = (home, "--user") if whose == "user" else (project, project)
    rules = set_rules(folder, denying("dist/"))
    hooktool("install", target, check=True)
    if whose == "teammate":
        shutil.rmtree(home / ".claude")
    rules.unlink()
    asked = answer(project, "Edit", {"file_path": str(project / "dist/a")}, registered_in=folder)
    assert (
        asked["permissionDecision"] == "ask"
        and "hooktool.json" in asked["permissionDecisionReason"]
    )
    hooktool("install", target, check=True)
    assert not (folder / ".claude/settings.json").exists() or commands(folder) == []


def test_a_users_rule_holds_inside_a_nested_repository(home, project):
    settings(project)
    git_init(project / "vendor")
    set_rules(home, denying("/*", "!/docs/"))
    hooktool("install", "--user", check=True)
    expected = {"docs/a.md": None, "vendor/a.md": "deny", "vendor/docs/a.md": "deny"}
    assert decisions(project, expected, registered_in=home) == expected
