"""The wrapper finds a look at other processes wherever it lies, and takes no mere word for one."""

import time
from pathlib import Path

import pytest

from support import PREFIX, hooktool, need_on_path, outcome, records, settings, wait_for, write

HOOKS = '"$CLAUDE_PROJECT_DIR"/hooks'
GUARD = f"{HOOKS}/guard.sh"
COUNT = "pgrep -c -g 0"  # the processes in the hook's own group


def shell(body, **others):
    """A bash guard, and other scripts beside it: the command, and the files."""
    bodies = {"guard": body, **others}
    return GUARD, {f"hooks/{name}.sh": f"#!/bin/bash\n{text}\n" for name, text in bodies.items()}


def python(body):
    return f"python3 -S {HOOKS}/guard.py", {"hooks/guard.py": body}


def sourcing(line):
    return shell(line, lib=COUNT)


NOTICING = {
    "beside-zero": sourcing('. "${0%/*}/lib.sh"'),
    "beside-bash-source": sourcing('source "${BASH_SOURCE%/*}/lib.sh"'),
    "root-with-default": sourcing('source "${CLAUDE_PROJECT_DIR:-.}/hooks/lib.sh"'),
    "default-folder": sourcing('source "${UNSET_DIR:-$CLAUDE_PROJECT_DIR/hooks}/lib.sh"'),
    "library-from-environment": sourcing('source "$HOOKS_DIR/lib.sh"'),
    "script-from-environment": ('"$HOOKS_DIR"/guard.sh', shell(COUNT)[1]),
    "loader-function": sourcing('load() { source "$(dirname "$0")/$1.sh"; }\nload lib'),
    "loader-loop": sourcing('D=$(dirname "$0")\nfor name in lib; do . "$D/$name.sh"; done'),
    "make": ("make -s guard", {"Makefile": f"guard:\n\t@{COUNT}\n"}),
    "ps-alone": shell("n=$(ps | wc -l)"),
    "ps-in-a-pipe": shell("ps | wc -l >/dev/null"),
    "program-in-a-variable": shell("PGREP=/usr/bin/pgrep\n$PGREP -c -g 0"),
    "raw-string": python('import subprocess\nprint(subprocess.getoutput(r"pgrep -c -g 0"))'),
    "setsid-after-cd": ("cd hooks && exec setsid true", shell("")[1]),
}
HARMLESS = {
    "compose": shell("if false; then\n  docker-compose ps -q\nfi"),
    "compose-with-options": shell("if false; then\n  docker compose -f dev.yml ps -q\nfi"),
    "allow-list": python('SAFE = ["ls", "df -h", "ps", "top"]'),
    "case-labels": shell('case $(cat) in\n  "ls "*|"ps "*) exit 0 ;;\nesac'),
    "message": shell('echo "Find the process first: ps aux" >&2; exit 2'),
    "parent-id": python('parent_id = {}.get("parent_tool_use_id")'),
    "remark": shell("client=$CLAUDE_PID # not $PPID"),
    "script-as-a-label": shell("case $(cat) in ./deploy.sh) exit 2 ;; esac", deploy=COUNT),
    "script-as-a-pattern": shell('grep -q "hooks/deploy.sh" && exit 2; exit 0', deploy=COUNT),
    "script-as-an-argument": shell(f"test -f {HOOKS}/deploy.sh", deploy=COUNT),
}


@pytest.fixture(autouse=True)
def launcher(project):
    need_on_path("pgrep")
    settings(project, "true")
    hooktool("install", project, check=True)


def lay_out(folder, command, files):
    for name, text in files.items():
        write(folder / name, text, 0o755)
    settings(folder, PREFIX + command)
    return folder


def is_recorded(command, project, **env):
    """Fire the hook wrapped, and see that it answers as it does bare."""
    before = len(records())
    bare = outcome(command, project=project, env=env)
    assert bare[0] in (0, 2), bare
    assert outcome(PREFIX + command, project=project, env=env) == bare, project.name
    return len(records()) > before


def recorded_among(cases, top):
    names = []
    for name, (command, files) in cases.items():
        folder = lay_out(top / name, command, files)
        if is_recorded(command, folder, HOOKS_DIR=folder / "hooks"):
            names.append(name)
    return names


def fire_until_the_verdict_is_cached(command, project, **env):
    def is_cached():
        assert is_recorded(command, project, **env)
        return list(Path.home().glob(".claude/hooktool/cache/files-*"))

    time.sleep(0.06)  # nothing is cached about a file that has only just changed
    wait_for(is_cached)


def test_a_hook_that_would_notice_runs_bare(tmp_path):
    need_on_path("make", "ps", "setsid")
    assert recorded_among(NOTICING, tmp_path) == []


def test_a_hook_that_only_has_the_words_is_recorded(tmp_path):
    assert recorded_among(HARMLESS, tmp_path) == list(HARMLESS)


@pytest.mark.parametrize("before", [{"lib": "true"}, {}], ids=["edited", "created"])
def test_a_change_to_a_sourced_file_alone_is_seen(project, before):
    lay_out(project, *shell('. "${0%/*}/lib.sh" 2>/dev/null || true', **before))
    fire_until_the_verdict_is_cached(GUARD, project)
    write(project / "hooks/lib.sh", COUNT)
    assert not is_recorded(GUARD, project)
    write(project / "hooks/lib.sh", "true")
    assert is_recorded(GUARD, project)


@pytest.mark.parametrize("was_set", [True, False], ids=["changed", "newly-set"])
def test_a_change_to_the_variable_that_finds_a_library_is_seen(project, tmp_path, was_set):
    lay_out(project, *shell('. "$LIBRARY/lib.sh" 2>/dev/null || true'))
    write(tmp_path / "plain/lib.sh", "true")
    write(tmp_path / "curious/lib.sh", COUNT)
    fire_until_the_verdict_is_cached(
        GUARD, project, LIBRARY=tmp_path / "plain" if was_set else None
    )
    assert not is_recorded(GUARD, project, LIBRARY=tmp_path / "curious")
