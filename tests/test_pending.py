import os

import pytest

from fixtures.history import script
from support import commands, fire, hooktool, records, settings, write


@pytest.mark.parametrize("folder", ["${0%/*}", "${BASH_SOURCE%/*}", "${BASH_SOURCE[0]%/*}"])
def test_a_library_beside_the_script_is_read(project, folder):
    write(project / ".claude/hooks/lib.sh", "echo $PPID\n")
    settings(project, hook := script(project, "guard.sh", f'. "{folder}/lib.sh"'))
    hooktool("install", project, check=True)
    assert commands(project) == [hook]


def test_a_shell_on_our_path_inside_the_project_is_not_started(project, tmp_path):
    marks = write(tmp_path / "marks", "")
    for shell in ("bash", "dash"):
        write(project / "tools" / shell, f'#!/bin/sh\necho "$0" >>{marks}\n', 0o755)
    for name in "ab":
        write(project / f"{name}.sh", f"echo {name}\n")
    settings(project, *(f'{shell} "$CLAUDE_PROJECT_DIR"/{name}.sh' for shell in ("bash", "dash") for name in "ab"))
    hooktool("doctor", project, env={"PATH": f"{project}/tools:{os.environ['PATH']}"})
    assert marks.read_text() == ""


def test_a_word_after_a_quoting_slip_is_not_named_as_a_missing_program(project):
    settings(project, "true 'don't | swordfish won't'")
    hooktool("install", project)
    fire(commands(project)[0], project=project)
    assert [record["detail"] for record in records()] == ["a program"]
