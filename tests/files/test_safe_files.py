"""The lock and the atomic writer, under links, rivals, failures and kills."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (
    PREFIX,
    PYTHON,
    ROOT,
    SOURCE,
    commands,
    execute,
    fire,
    hooktool,
    payload,
    settings,
    write,
)

GUARD = "echo refused >&2; exit 2"
RULES = json.dumps({"rules": [{"name": "no-fetch", "tools": "WebFetch", "deny": "No."}]})

# Runs hooktool with some Python before each rename or removal, caches aside. It
# sees `target`, and `step` from 1.
INTERFERE = """
import os, sys
action, step = sys.argv.pop(1), 0

def audit(event, args):
    global step, target
    if event == "os.rename" or (event == "os.remove" and os.path.lexists(args[0])):
        target = os.fspath(args[event == "os.rename"])
        if "/.claude/" in target and "/cache/" not in target:
            step += 1
            exec(action, globals())

import hooktool
sys.addaudithook(audit)
sys.exit(hooktool.main())
"""


@pytest.fixture(scope="module")
def interfere(tmp_path_factory):
    env = {"PYTHONPATH": ROOT, "PYTHONPYCACHEPREFIX": tmp_path_factory.mktemp("bytecode")}
    return lambda action, *args: execute(PYTHON, "-c", INTERFERE, action, *args, env=env)


@pytest.fixture
def lock(home):
    (home / ".claude/hooktool").mkdir(parents=True)
    return home / ".claude/hooktool/lock"


def assert_lock_refused(project, lock):
    settings(project, GUARD)
    done = hooktool("install", project)
    assert (done.returncode, commands(project), os.listdir(lock.parent)) == (1, [GUARD], ["lock"])
    assert "hooktool/lock" in done.stderr


# The lock


def test_a_symlink_at_the_lock_does_not_truncate_its_target(project, lock, tmp_path):
    lock.symlink_to(write(tmp_path / "other", "precious"))
    assert_lock_refused(project, lock)
    assert (tmp_path / "other").read_text() == "precious"


def test_a_dangling_symlink_at_the_lock_creates_nothing(project, lock, tmp_path):
    lock.symlink_to(tmp_path / "absent")
    assert_lock_refused(project, lock)
    assert not (tmp_path / "absent").exists()


def test_a_hardlink_at_the_lock_is_refused(project, lock, tmp_path):
    os.link(write(tmp_path / "other", "precious"), lock)
    assert_lock_refused(project, lock)
    assert lock.read_text() == "precious"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_fifo_or_folder_at_the_lock_does_not_hang(project, lock, make):
    make(lock)
    assert_lock_refused(project, lock)


def test_the_wait_for_the_lock_ends_with_nothing_written(project, lock):
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert_lock_refused(project, lock)


def test_the_lock_is_held_at_every_write(interfere, project, lock):
    settings(project, GUARD)
    try_lock = f"""
import fcntl
try:
    fcntl.flock(open({str(lock)!r}), fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("free at", target)
except BlockingIOError:
    print("held at", target)
"""
    for command in ("install", "uninstall"):
        output = interfere(try_lock, command, project).stdout
        assert f"held at {project}/.claude/settings.json" in output
        assert "free at" not in output


def test_two_installers_keep_each_others_update(project, tmp_path):
    settings(project, GUARD)
    templates = [settings(tmp_path / name, f"echo {name}").parent for name in ("one", "two")]
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda template: hooktool("install", project, "--from", template, check=True),
                templates,
            )
        )
    assert sorted(commands(project)) == [PREFIX + text for text in ("echo one", GUARD, "echo two")]


# Links and modes


def test_a_copy_onto_a_hardlinked_destination_leaves_the_other_file(project, home, tmp_path):
    write(project / ".claude/hooktool.json", RULES)
    settings(project, GUARD)
    copies = [home / ".claude/hooktool" / name for name in ("hooktool.py", "run", "runtime.pyc")]
    copies.append(project / ".claude/hooks/hooktool.py")
    others = {}
    for number, path in enumerate(write(path, "precious") for path in copies):
        os.link(path, tmp_path / f"other{number}")
        others[tmp_path / f"other{number}"] = path.read_bytes()
    hooktool("install", project, check=True)
    assert {path: path.read_bytes() for path in others} == others
    assert commands(project)[0] == PREFIX + GUARD
    assert copies[0].read_bytes() == copies[-1].read_bytes() == SOURCE.read_bytes()


def test_links_and_fifos_among_our_files_are_replaced_not_entered(project, home, tmp_path):
    ours, other = home / ".claude/hooktool", write(tmp_path / "other", "precious")
    ours.mkdir(parents=True)
    for name in ("hooktool.py", "state.json"):
        (ours / name).symlink_to(other)
    os.mkfifo(ours / "runtime.pyc")
    settings(project, GUARD)
    hooktool("install", project, check=True)
    assert other.read_text() == "precious"
    hooktool("verify", check=True)


def test_a_chain_of_links_into_dotfiles_stays_and_the_mode_is_kept(home, tmp_path):
    real = settings(tmp_path / "dotfiles", GUARD)
    real.chmod(0o600)
    before, links = real.read_bytes(), [home / "middle.json", home / ".claude/settings.json"]
    links[1].parent.mkdir()
    links[0].symlink_to(real)
    links[1].symlink_to("../middle.json")
    hooktool("install", "--user", check=True)
    assert commands(real) == [PREFIX + GUARD]
    hooktool("uninstall", "--user", check=True)
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (before, 0o600)
    assert all(link.is_symlink() for link in links)


@pytest.mark.parametrize("name", [".claude", ".claude/settings.json", ".claude/hooks"])
def test_a_project_cannot_steer_writes_outside_itself(project, tmp_path, name):
    outside = tmp_path / "project-outside"
    for folder in (project, outside):
        settings(folder, GUARD)
        write(folder / ".claude/hooktool.json", RULES)
        (folder / ".claude/hooks").mkdir()
    (project / name).rename(tmp_path / "displaced")
    (project / name).symlink_to(outside / name)
    done = hooktool("install", project)
    assert (done.returncode, commands(outside), os.listdir(outside / ".claude/hooks")) == (
        1,
        [GUARD],
        [],
    )
    assert str(outside) in done.stderr


@pytest.mark.parametrize("name", [".claude", ".claude/settings.json"])
def test_a_read_only_target_is_refused(project, name):
    settings(project, GUARD)
    (project / name).chmod(0o555)
    done = hooktool("install", project)
    assert (done.returncode, commands(project)) == (1, [GUARD])
    assert "read-only" in done.stderr


def test_a_fifo_as_the_settings_file_is_refused(project):
    os.mkfifo(project / ".claude/settings.json")
    done = hooktool("install", project)
    assert done.returncode == 1
    assert "not a regular file" in done.stderr


# Other writers


def test_a_write_between_our_read_and_our_rename_is_kept(project, tmp_path):
    path, theirs = (
        settings(project, GUARD),
        settings(tmp_path / "theirs", GUARD, "echo new", model="theirs"),
    )
    on_sync = f"""
import os, runpy, sys
sync = os.fsync
def write_first(fd):
    if os.path.exists({str(theirs)!r}) and len(os.listdir({str(path.parent)!r})) > 1:
        os.rename({str(theirs)!r}, {str(path)!r})
    sync(fd)
os.fsync = write_first
runpy.run_path({str(SOURCE)!r}, run_name="__main__")
"""
    execute(PYTHON, "-c", on_sync, "install", project, check=True)
    assert commands(project) == [PREFIX + GUARD, PREFIX + "echo new"]
    assert json.loads(path.read_text())["model"] == "theirs"


def test_sixteen_installers_and_an_outside_writer_keep_the_settings_whole(project, tmp_path):
    path, own = settings(project, GUARD), [tmp_path / f"project{number}" for number in range(16)]
    for folder in own:
        settings(folder, "true")
    installers = [
        subprocess.Popen([PYTHON, SOURCE, "install", project, folder], stdout=subprocess.DEVNULL)
        for folder in own
    ]
    while any(installer.poll() is None for installer in installers):
        assert commands(project) in ([GUARD], [PREFIX + GUARD])
        assert fire(commands(project)[0], project=project).returncode == 2
        settings(tmp_path / "writer", GUARD, note=os.urandom(4).hex()).replace(path)
    assert {installer.returncode for installer in installers} <= {
        0,
        1,
    }  # on a busy machine the wait may run out
    finished = [
        folder
        for folder, installer in zip(own, installers, strict=True)
        if installer.returncode == 0
    ]
    assert {commands(folder)[0] for folder in finished} == {PREFIX + "true"}
    report = json.loads(hooktool("report", "--json").stdout)
    assert len({hook["tag"] for hook in report["hooks"]}) > len(finished)
    assert os.listdir(path.parent) == ["settings.json"]


# Failures and kills


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_failed_write_leaves_the_copies_of_a_merged_hook_alike(interfere, project, home, command):
    for folder in (home, project):
        settings(folder, GUARD)
    if command == "uninstall":
        hooktool("install", "--user", project, check=True)
    full = (
        f"if target.startswith({str(project)!r}) and target.endswith('.json'): "
        "raise OSError(28, 'No space left')"
    )
    done = interfere(full, command, "--user", project)
    assert (done.returncode, os.listdir(project / ".claude")) == (1, ["settings.json"])
    assert "No space left" in done.stderr
    assert commands(home) == commands(project)


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_kill_at_any_write_leaves_working_hooks_and_the_next_run_finishes(
    interfere, tmp_path, home, command
):
    project, template, saved = home / "project", tmp_path / "template", tmp_path / "saved"
    path = settings(project, GUARD)
    write(project / ".claude/hooktool.json", RULES)
    settings(template, '"$CLAUDE_PROJECT_DIR"/.claude/hooks/shared.sh')
    write(template / ".claude/hooks/shared.sh", "#!/bin/sh\n", 0o755)
    arguments = ["install", project, "--from", template / ".claude"]
    if command == "uninstall":
        hooktool(*arguments, check=True)
        arguments = ["uninstall", project]
    shutil.copytree(home, saved)
    old = path.read_bytes()
    steps = interfere("print('step')", *arguments).stdout.splitlines().count("step")
    new = path.read_bytes()
    assert steps >= 3

    for step in range(1, steps + 1):
        shutil.rmtree(home)
        shutil.copytree(saved, home)
        assert (
            interfere(f"if step == {step}: os.kill(os.getpid(), 9)", *arguments).returncode
            == -signal.SIGKILL
        )
        assert path.read_bytes() in (old, new), step
        answers = [fire(text, payload(cwd=project), project=project) for text in commands(project)]
        assert [(done.returncode, done.stdout) for done in answers] == [(2, "")] + [(0, "")] * (
            len(answers) - 1
        ), step
        assert interfere("", *arguments).returncode == 0, step
        assert (path.read_bytes(), list(home.rglob("*tmp"))) == (new, []), step


@pytest.mark.parametrize("command", ["install", "uninstall", "doctor --fix"])
def test_a_hardlinked_settings_file_is_refused_with_the_reason(project, tmp_path, command):
    write(project / "g.sh", "#!/bin/sh\ntrue\n", 0o755)
    path = settings(project, PREFIX + "./g.sh" if command == "uninstall" else "./g.sh")
    os.link(path, other := tmp_path / "dotfile.json")
    before = path.read_bytes()
    done = hooktool(*command.split(), project)
    assert "is a hardlink" in done.stdout + done.stderr
    assert done.returncode == 1 or command == "doctor --fix"
    assert path.samefile(other) and path.read_bytes() == before
