"""The three ways to name a hook's script, each run from the four places where a session can be."""

import shutil

import pytest

from support import fire, git, git_init, write

# Whether the hook finds its script. The other clone is on a machine that lacks the first.
PLACES = ("a subdirectory", "outside the repository", "a nested repository", "another clone")
FINDS_ITS_SCRIPT = {
    "/absolute/path/guard.sh": (True, True, True, False),
    '"$(git rev-parse --show-toplevel)"/guard.sh': (True, False, False, True),
    '"$CLAUDE_PROJECT_DIR"/guard.sh': (True, True, True, True),
}


@pytest.mark.parametrize("anchor", FINDS_ITS_SCRIPT)
def test_where_an_anchor_finds_its_script(project, tmp_path, anchor):
    write(project / "guard.sh", "#!/bin/sh\nexit 2\n", 0o755)
    write(project / "src/main.py", "")
    clone = tmp_path / "clone"
    git(git_init(project), "clone", "-q", ".", clone)
    command = anchor.replace("/absolute/path", str(project))
    places = (project / "src", tmp_path, git_init(project / "vendor/library"))
    statuses = [fire(command, project=project, cwd=cwd).returncode for cwd in places]
    shutil.rmtree(project)
    statuses.append(fire(command, project=clone).returncode)
    assert dict(zip(PLACES, statuses, strict=True)) == {
        place: 2 if finds else 127
        for place, finds in zip(PLACES, FINDS_ITS_SCRIPT[anchor], strict=True)
    }
