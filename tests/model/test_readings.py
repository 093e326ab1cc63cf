"""What is remembered of a hook's files never changes an answer."""

import json
import shutil
import time

import pytest

from support import git, git_init, hooktool, settings, write

SECRET = "sk-live-51HxQ9vT2mLp"
HOOKS = '"$CLAUDE_PROJECT_DIR"/.claude/hooks'
GUARD = f"#!/bin/sh\n. {HOOKS}/lib.sh\njq -r .tool_name | grep -q {SECRET} && exit 2\nexit 0\n"


class Shop:
    """A sound project, and the changes that each give doctor something to find."""

    def __init__(self, project, folder):
        self.root, self.tools = project, folder / "tools"
        self.guard = write(project / ".claude/hooks/guard.sh", GUARD, 0o755)
        self.library = write(project / ".claude/hooks/lib.sh", "true\n")
        self.link = project / ".claude/hooks/link.sh"
        self.link.symlink_to(write(folder / "elsewhere/real.sh", GUARD, 0o755))
        write(self.tools / "tidy", "#!/bin/sh\n", 0o755)
        commands = (f"{HOOKS}/guard.sh", f"{HOOKS}/link.sh", f"tidy --key {SECRET}")
        settings(project, *(("PreToolUse", "Bash", command) for command in commands))
        git_init(project)
        self.env = {"PATH": f"{self.tools}:/usr/bin:/bin"}
        hooktool("install", project, env=self.env, check=True)

    def findings(self):
        time.sleep(0.1)  # nothing is remembered of a file that has only just changed
        return json.loads(hooktool("doctor", "--json", self.root, env=self.env).stdout)["findings"]

    def edit(self):
        write(self.guard, GUARD.replace("exit 0", "if x 0"))

    def edit_the_library(self):
        write(self.library, "echo $PPID\nif\n")
        write(self.guard, GUARD.replace(".tool_name", ".parameters"))

    def chmod(self):
        self.guard.chmod(0o644)

    def delete(self):
        self.guard.unlink()

    def empty_behind_a_link(self):
        write(self.link.resolve(), "#!/bin/sh\n")

    def remove_a_program(self):
        (self.tools / "tidy").unlink()

    def change_the_path(self):
        self.env = {"PATH": "/usr/bin:/bin"}

    def chmod_in_git(self):
        git(self.root, "update-index", "--chmod=-x", self.guard)


@pytest.fixture
def shop(project, tmp_path):
    return Shop(project, tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        Shop.edit,
        Shop.edit_the_library,
        Shop.chmod,
        Shop.delete,
        Shop.empty_behind_a_link,
        Shop.remove_a_program,
        Shop.change_the_path,
        Shop.chmod_in_git,
    ],
)
def test_a_change_is_found_as_it_would_be_with_no_cache(shop, home, change):
    before = shop.findings()
    assert shop.findings() == before
    assert (home / ".claude/hooktool/cache/readings").exists()
    change(shop)
    after = shop.findings()
    shutil.rmtree(home / ".claude/hooktool/cache")
    assert before != after == shop.findings()


def test_no_text_of_a_command_or_script_is_remembered(shop, home):
    shop.findings()
    hooktool("report", shop.root, env=shop.env)
    assert SECRET.encode() not in (home / ".claude/hooktool/cache/readings").read_bytes()
