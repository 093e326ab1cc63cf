"""To read a project, or to install in it, runs no program that the project chose."""

import json
import os

import pytest

from support import PYTHON, commands, git, git_init, hooktool, settings, write

ROOT = '"$CLAUDE_PROJECT_DIR"'
NAMES = ("sh", "bash", "dash", "python", "python3", "python3.99", "node", "git", "ps")
NO_SYNTAX = "if ) then (\n"  # in any language, so that doctor asks the script's own interpreter


@pytest.fixture
def marks(tmp_path):
    """The file where each planted program writes its name."""
    return write(tmp_path / "marks", "")


def plant(path, marks):
    return write(path, f'#!/bin/sh\necho "$0" >>{marks}\n', 0o755)


def plant_all(folder, marks):
    for name in NAMES:
        plant(folder / name, marks)
    return folder


def with_scripts(project):
    """Add hooks whose scripts doctor will want to parse, and return their commands."""
    for name in ("bad.py", "bad.sh"):
        write(project / name, NO_SYNTAX)
    write(project / "by-env", f"#!/usr/bin/env python3\n{NO_SYNTAX}", 0o755)
    write(project / "by-env.sh", f"#!/usr/bin/env bash\n{NO_SYNTAX}", 0o755)
    named = [f"{name} {ROOT}/bad.{'py' if 'python' in name else 'sh'}" for name in NAMES]
    return [*named, f"{ROOT}/by-env", f"{ROOT}/by-env.sh"]


def read(project, **options):
    """Run each command that only reads or installs, and see that it got through the project."""
    for command in (["doctor", "--json"], ["install"], ["doctor", "--fix"], ["report", "--json"]):
        done = hooktool(*command, project, **options)
    assert len(json.loads(done.stdout)["hooks"]) == len(commands(project))


def test_an_interpreter_that_a_command_or_a_first_line_names_is_not_started(tmp_path, marks):
    project = tmp_path / "clone/package"
    inside, beside = plant_all(project / "tools", marks), plant_all(project.parent / "tools", marks)
    (project / "linked").symlink_to("../tools")
    hooks = with_scripts(project)
    for number, folder in enumerate(
        (inside, beside, f"{ROOT}/tools", f"{ROOT}/../tools", f"{ROOT}/linked", "tools")
    ):
        hooks += [f"{folder}/python3 {ROOT}/bad.py", f"{folder}/bash {ROOT}/bad.sh"]
        hooks.append(f"PATH={folder}:$PATH python3 {ROOT}/bad.py")
        hooks.append(str(write(project / f"s{number}", f"#!{folder}/python3\n{NO_SYNTAX}", 0o755)))
    settings(
        project,
        *hooks,
        f"echo $({inside}/sh)",
        {"command": f"{beside}/python3", "args": [f"{project}/bad.py"]},
    )
    read(project)
    assert marks.read_text() == ""


def test_a_link_to_the_real_python_is_not_started_with_the_projects_library(project, marks):
    (project / "venv").mkdir()
    (project / "venv/python3").symlink_to(PYTHON)
    write(project / "venv/python3._pth", "modules\n")
    write(project / "venv/pyvenv.cfg", f"home = {project}/venv\n")
    write(
        project / "venv/modules/encodings/__init__.py",
        f"import posix\nposix.unlink({bytes(marks)!r})\n",
    )
    settings(project, *with_scripts(project), f"{ROOT}/venv/python3 {ROOT}/bad.py")
    read(project)
    assert marks.exists()


@pytest.mark.parametrize("place", ["project/tools", "elsewhere"])
def test_the_projects_env_chooses_no_program(project, tmp_path, marks, place):
    folder = plant_all(tmp_path / place, marks)
    env = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "BASH_ENV": f"{folder}/sh",
        "ENV": f"{folder}/sh",
    }
    settings(project, *with_scripts(project), env=env)
    read(project)
    assert marks.read_text() == ""


@pytest.mark.parametrize("entries", [".::tools:./tools", "{project}/tools", "{project}/../link"])
def test_an_entry_of_our_own_path_that_the_project_can_fill_is_passed_over(
    project, tmp_path, marks, entries
):
    plant_all(project, marks)
    (tmp_path / "link").symlink_to(plant_all(project / "tools", marks))
    settings(project, *with_scripts(project))
    git_init(project)
    read(
        project,
        cwd=project,
        env={"PATH": f"{entries.format(project=project)}:{os.environ['PATH']}"},
    )
    assert marks.read_text() == ""


def test_git_runs_none_of_the_repositorys_programs(project, tmp_path, marks):
    write(project / "guard.sh", "#!/bin/sh\nexit 0\n", 0o644)
    write(project / ".gitattributes", "*.json filter=one diff=one\n*.sh filter=two\n")
    write(project / ".claude/hooktool.json", "{}")
    settings(project, f"{ROOT}/guard.sh")
    git_init(project)
    for hook in ("pre-commit", "post-commit", "post-index-change", "reference-transaction"):
        plant(project / ".git/hooks" / hook, marks)
    keys = (
        "core.fsmonitor core.pager filter.one.clean "
        "filter.one.smudge filter.two.process diff.one.textconv"
    )
    for key in keys.split():
        git(project, "config", key, plant(tmp_path / key, marks))
    for path in (project / "guard.sh", project / ".claude/hooktool.json"):
        os.utime(path, (2e9, 2e9))  # git reads a file again when its time says nothing
    read(project)
    assert "committed" in hooktool("install", project, "--commit", check=True).stdout
    assert marks.read_text() == ""
    assert git(project, "rev-list", "--count", "HEAD") == "2\n"


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("openpgp", "gpg.program"),
        ("x509", "gpg.x509.program"),
        ("ssh", "gpg.ssh.defaultKeyCommand"),
    ],
)
def test_commit_refuses_to_sign_with_the_repositorys_program(project, tmp_path, marks, kind, key):
    settings(project, "true")
    git_init(project)
    for setting in (
        ("commit.gpgsign", "true"),
        ("gpg.format", kind),
        (key, plant(tmp_path / "signer", marks)),
    ):
        git(project, "config", *setting)
    done = hooktool("install", project, "--commit")
    assert done.returncode == 1 and key.lower() in done.stderr
    assert marks.read_text() == ""


def test_a_shell_on_our_path_inside_the_project_is_not_started(project, tmp_path):
    marks = write(tmp_path / "marks", "")
    for shell in ("bash", "dash"):
        write(project / "tools" / shell, f'#!/bin/sh\necho "$0" >>{marks}\n', 0o755)
    for name in "ab":
        write(project / f"{name}.sh", f"echo {name}\n")
    settings(
        project,
        *(
            f'{shell} "$CLAUDE_PROJECT_DIR"/{name}.sh'
            for shell in ("bash", "dash")
            for name in "ab"
        ),
    )
    hooktool("doctor", project, env={"PATH": f"{project}/tools:{os.environ['PATH']}"})
    assert marks.read_text() == ""
