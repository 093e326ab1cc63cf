"""A home made by the first release is upgraded without loss, and an older hooktool
does not replace a newer one.
"""

import hashlib
import json
import re
import shutil

import pytest
import yaml

from fixtures.history import frontmatter, report, script
from support import (
    OLD_PREFIX,
    PREFIX,
    ROOT,
    SOURCE,
    commands,
    execute,
    fire,
    hooktool,
    payload,
    records,
    set_rules,
    settings,
    snapshot,
    unavailable,
    write,
)

RULE = {"name": "built", "paths": ["dist/"], "deny": "Built."}


def release(version, folder):
    """This hooktool under another version number."""
    text, count = re.subn(
        r'(?m)^__version__ = ".*"', f'__version__ = "{version}"', SOURCE.read_text(encoding="utf-8")
    )
    assert count == 1
    return write(folder / version / "hooktool.py", text)


@pytest.mark.parametrize("holder", ["home", "project"])
def test_install_replaces_a_newer_copy_only_with_force(home, project, tmp_path, holder):
    newer, older = release("1.10.0", tmp_path), release("1.9.0", tmp_path)
    set_rules(project, RULE)
    hooktool("install", project, program=newer, check=True)
    copy = project / ".claude/hooks/hooktool.py"
    if holder == "home":
        copy = home / ".claude/hooktool/hooktool.py"
    else:
        shutil.rmtree(home / ".claude")  # a teammate's machine
    before = snapshot(project)
    done = hooktool("install", project, program=older)
    assert done.returncode == 1 and all(
        word in done.stderr for word in ("1.10.0", "1.9.0", "--force")
    )
    assert (copy.read_bytes(), snapshot(project)) == (newer.read_bytes(), before)
    hooktool("install", project, "--force", program=older, check=True)
    assert copy.read_bytes() == older.read_bytes()
    hooktool("install", project, program=newer, check=True)
    assert copy.read_bytes() == newer.read_bytes()


def place(file, *flags):
    return execute(
        ROOT / "install.sh", *flags, "--pin", hashlib.sha256(file.read_bytes()).hexdigest(), file
    )


@pytest.mark.parametrize(
    "versions", [("1.9.0", "1.10.0"), ("1.0.9", "1.0.10"), ("9.9.9", "10.0.0")], ids="<".join
)
def test_install_sh_replaces_a_newer_file_only_with_force(home, tmp_path, versions):
    older, newer = (release(version, tmp_path) for version in versions)
    placed = home / ".claude/hooks/hooktool.py"
    assert [place(file).returncode for file in (older, newer, newer)] == [0, 0, 0]
    done = place(older)
    assert done.returncode == 1 and all(word in done.stderr for word in (*versions, "--force"))
    assert placed.read_bytes() == newer.read_bytes()
    assert place(older, "--force").returncode == 0
    assert placed.read_bytes() == older.read_bytes()


@pytest.fixture
def first_release(tmp_path):
    done = execute("git", "-c", "safe.directory=*", "-C", ROOT, "show", "5bb783a:hooktool.py")
    if done.returncode:
        unavailable("git cannot give the first release: this is a shallow clone, or none")
    return write(tmp_path / "first/hooktool.py", done.stdout)


def test_a_home_made_by_the_first_release_is_upgraded_and_can_be_undone(
    first_release, home, project
):
    shared = 'echo ran >>"$HOME/runs"'
    settings(home, shared)
    settings(project, script(project, "guard.sh", "exit 2"), shared)
    scalars = {"plain": "echo 'a' \"b\"", "single": "'echo ''c'''", "double": '"echo \\"d\\""'}
    scalars.update(literal="|\n            echo e", folded=">-\n            echo f")
    agents = {
        name: frontmatter(project / f".claude/agents/{name}.md", text)
        for name, text in scalars.items()
    }
    set_rules(project, RULE)
    original = snapshot(project), (home / ".claude/settings.json").read_bytes()

    def agent_command(name):
        head = yaml.safe_load(agents[name].read_text().split("---\n")[1])
        return head["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

    def prefixes():
        texts = [*commands(home), *commands(project), *map(agent_command, agents)]
        return {
            re.match(f"({re.escape(PREFIX)}|{re.escape(OLD_PREFIX)})*", text)[0] for text in texts
        }

    def work():
        """Fire each hook once, and return how often the report says that each has fired."""
        guard, once, rules, watch = commands(project)
        assert commands(home) == [
            once
        ]  # the client merges copies only while their text is the same
        assert [fire(command, project=project).returncode for command in (guard, once)] == [2, 0]
        for name, answer in (("dist/a", "deny"), ("src/a", "")):
            done = fire(
                rules,
                payload(tool="Write", input={"file_path": str(project / name)}),
                project=project,
            )
            assert (
                done.stdout and json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"]
            ) == answer
        assert (
            fire(watch, payload("SessionStart", source="startup"), project=project).returncode == 0
        )
        said = [
            fire(agent_command(name), payload(agent=name), project=project).stdout
            for name in agents
        ]
        assert said == ["a b\n", "c\n", "d\n", "e\n", "f\n"]
        return [(row["status"], row["fired"]) for row in report(project)["hooks"]]

    hooks = (
        11  # the user's, two of the project's, the rules hook and its rule, watch, and five agents'
    )
    hooktool("install", "--user", project, program=first_release, check=True)
    hooktool("install", "--watch", project, program=first_release, check=True)
    assert prefixes() == {OLD_PREFIX}
    work()
    history = records()

    hooktool("install", "--user")  # the new runtime, under the project's old prefix
    assert prefixes() == {OLD_PREFIX}
    assert work() == [("alive", 2)] * hooks

    hooktool("install", project)  # the shared hook must wait for its other copy
    assert prefixes() == {OLD_PREFIX, PREFIX}
    assert work() == [("alive", 3)] * hooks

    hooktool("install", "--user", project, check=True)
    assert prefixes() == {PREFIX}
    assert work() == [("alive", 4)] * hooks
    assert (project / ".claude/hooks/hooktool.py").read_bytes() == SOURCE.read_bytes()
    assert (home / "runs").read_text() == "ran\n" * 4
    assert report(project)["lost"] == []

    hooktool("uninstall", "--user", project, check=True)
    assert (snapshot(project), (home / ".claude/settings.json").read_bytes()) == original
    assert records()[: len(history)] == history


def test_uninstall_undoes_the_first_release_without_an_upgrade(first_release, project):
    settings(project, "true")
    frontmatter(project / ".claude/agents/a.md", "'echo ''a'''")
    set_rules(project, RULE)
    original = snapshot(project)
    hooktool("install", "--watch", project, program=first_release, check=True)
    hooktool("uninstall", project, check=True)
    assert snapshot(project) == original
