"""The ways hooktool reaches a machine: the zipapp, install.sh and the package."""

import functools
import hashlib
import importlib.metadata
import json
import os
import shutil
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import (
    CALLER_ENV,
    PREFIX,
    PYTHON,
    ROOT,
    SHELLS,
    SOURCE,
    commands,
    execute,
    fire,
    git_init,
    need,
    need_on_path,
    records,
    settings,
    write,
)

GUARD = "echo refused >&2; exit 2"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def clone(tmp_path):
    """A copy of the files that a release is made from."""
    folder = tmp_path / "a clone"
    shutil.copytree(ROOT / "build", folder / "build")
    for name in ("hooktool.py", "install.sh", "pyproject.toml", "LICENSE", "README.md"):
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, folder)
    return folder


def assert_works_and_outlives(program, project, remove):
    """`program` wraps, records and reports; the hook is still run and recorded after `remove()`."""
    settings(project, GUARD)
    execute(*program, "install", cwd=project, check=True)
    assert commands(project) == [PREFIX + GUARD]
    assert fire(PREFIX + GUARD, project=project).returncode == 2
    report = json.loads(execute(*program, "report", "--json", cwd=project, check=True).stdout)
    assert [(hook["status"], hook["fired"], hook["blocked"]) for hook in report["hooks"]] == [
        ("alive", 1, 1)
    ]

    remove()
    done = fire(PREFIX + GUARD, project=project)
    assert (done.returncode, done.stderr) == (2, "refused\n")
    assert [record["effect"] for record in records()] == ["block", "block"]


# The zipapp


def test_zipapp_holds_the_source_and_no_other_package(zipapp):
    with zipfile.ZipFile(zipapp) as archive:
        assert [name for name in archive.namelist() if "site-packages" in name] == [
            "site-packages/hooktool.py"
        ]
        assert archive.read("site-packages/hooktool.py") == SOURCE.read_bytes()


def test_zipapp_is_the_same_from_another_path_time_and_umask(zipapp, clone):
    (clone / "hooktool.py").chmod(0o600)
    os.utime(clone / "hooktool.py", (1e9, 1e9))
    env = {**CALLER_ENV, "TZ": "Asia/Tokyo", "SOURCE_DATE_EPOCH": "1234567890"}
    done = execute("sh", "-c", 'umask 077; "$0"', clone / "build/zipapp.sh", env=env, check=True)
    assert done.stdout == f"{sha256(zipapp)}  dist/hooktool.pyz\n"
    assert os.listdir(clone / "dist") == ["hooktool.pyz"]
    assert sha256(clone / "dist/hooktool.pyz") == sha256(zipapp)


def test_zipapp_takes_no_order_mode_or_compression_from_the_building_machine(zipapp):
    with zipfile.ZipFile(zipapp) as archive:
        assert archive.namelist() == sorted(archive.namelist())
        kinds = {
            (member.external_attr >> 16, member.compress_type) for member in archive.infolist()
        }
    assert kinds == {(0o100644, zipfile.ZIP_STORED)}


def test_hooks_wrapped_by_the_zipapp_need_neither_it_nor_shivs_cache(zipapp, home, project):
    execute(ROOT / "install.sh", "--pin", sha256(zipapp), zipapp, check=True)
    installed = home / ".claude/hooks/hooktool.pyz"

    def remove():
        installed.unlink()
        shutil.rmtree(home / ".shiv")

    assert_works_and_outlives([installed], project, remove)
    assert not (home / ".shiv").exists()


# install.sh


@pytest.fixture(params=SHELLS)
def install(request, home):
    """Run install.sh under each shell, and check that it leaves no temporary file."""
    program, *flags = SHELLS[request.param]
    temporary = home.parent / "tmp"
    temporary.mkdir()

    def run(*args, script=ROOT / "install.sh"):
        done = execute(need(program), *flags, script, *args, env={"TMPDIR": temporary})
        assert [*temporary.iterdir(), *home.glob(".claude/hooks/.*")] == []
        return done

    return run


@pytest.fixture
def target(home):
    path = home / ".claude/hooks/hooktool.py"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def mirror(zipapp):
    """The URL of the zipapp's folder, served on loopback."""
    need_on_path("wget" if shutil.which("wget") else "curl")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=zipapp.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_install_names_the_file_by_its_content(install, zipapp, home, tmp_path):
    for source, misnamed, name in [
        (zipapp, "a b.py", "hooktool.pyz"),
        (SOURCE, "a b.pyz", "hooktool.py"),
    ]:
        shutil.copy(source, tmp_path / misnamed)
        done = install("--pin", sha256(source).upper(), misnamed)
        placed = home / ".claude/hooks" / name
        assert (done.returncode, done.stdout) == (0, f"{sha256(source)}  {placed}\n")
        assert placed.read_bytes() == source.read_bytes()
    assert "hooktool.pyz is still there" in done.stderr


def test_install_without_arguments_takes_the_file_beside_it(install, clone, target):
    done = install(script=clone / "install.sh")
    assert (done.returncode, done.stdout) == (0, f"{sha256(SOURCE)}  {target}\n")
    assert target.read_bytes() == SOURCE.read_bytes()


def test_install_from_a_pipe_takes_nothing_from_the_current_directory(clone, home):
    assert execute("sh", input=(clone / "install.sh").read_text(), cwd=clone).returncode == 2
    assert os.listdir(home) == []


def test_install_from_a_mirror(install, mirror, zipapp, home):
    assert install(f"--pin={sha256(zipapp)}", f"{mirror}/hooktool.pyz").returncode == 0
    assert sha256(home / ".claude/hooks/hooktool.pyz") == sha256(zipapp)


@pytest.mark.parametrize(
    ("name", "message"), [("hooktool.pyz", "does not match"), ("gone.pyz", "cannot read")]
)
def test_a_bad_mirror_changes_nothing(install, mirror, home, name, message):
    done = install("--pin", sha256(SOURCE), f"{mirror}/{name}")
    assert (done.returncode, done.stdout, os.listdir(home)) == (1, "", [])
    assert message in done.stderr


def test_a_mismatch_keeps_the_old_file(install, target, tmp_path):
    write(target, "old")
    changed = write(tmp_path / "hooktool.py", SOURCE.read_bytes() + b"\n")
    done = install("--pin", sha256(SOURCE), changed)
    assert (done.returncode, target.read_text()) == (1, "old")
    assert sha256(SOURCE) in done.stderr
    assert sha256(changed) in done.stderr


def test_install_refuses_a_source_that_is_not_hooktool(install, home, tmp_path):
    page = write(tmp_path / "page", "<html>")
    os.mkfifo(tmp_path / "fifo")
    for source in (page, "fifo", "missing", tmp_path):
        assert install("--pin", sha256(page), source).returncode == 1
    assert os.listdir(home) == []


def test_install_refuses_bad_usage(install, home):
    pin = ["--pin", sha256(SOURCE)]
    bad_pins = [["--pin", text, SOURCE] for text in ("", "abc", "g" * 64)]
    for args in ([SOURCE], ["--pin"], ["--forget"], [*pin, ""], [*pin, SOURCE, SOURCE], *bad_pins):
        done = install(*args)
        assert done.returncode == 2, args
        assert "usage:" in done.stderr
    assert os.listdir(home) == []


@pytest.mark.parametrize("kind", ["symlink", "dangling", "hardlink", "fifo"])
def test_install_replaces_the_destination_without_writing_through_it(
    install, target, tmp_path, kind
):
    other = write(tmp_path / "other/file", "precious")
    {
        "symlink": lambda: target.symlink_to(other),
        "dangling": lambda: target.symlink_to(other.with_name("absent")),
        "hardlink": lambda: os.link(other, target),
        "fifo": lambda: os.mkfifo(target),
    }[kind]()
    assert install().returncode == 0
    assert target.is_file()
    assert target.read_bytes() == SOURCE.read_bytes()
    assert (os.listdir(other.parent), other.read_text()) == (["file"], "precious")


@pytest.mark.parametrize("linked", [False, True])
def test_install_refuses_a_directory_at_the_destination(install, target, tmp_path, linked):
    folder = tmp_path / "folder" if linked else target
    folder.mkdir()
    if linked:
        target.symlink_to(folder)
    done = install()
    assert (done.returncode, os.listdir(target)) == (1, [])
    assert "is a directory" in done.stderr


# The package


@pytest.fixture
def pip(tmp_path):
    """Run pip offline.

    Its only package is the build backend, zipped up from the test environment.
    """
    backend = importlib.metadata.distribution("flit_core")
    with zipfile.ZipFile(tmp_path / f"flit_core-{backend.version}-py3-none-any.whl", "w") as wheel:
        for file in backend.files:
            if file.suffix != ".pyc":
                wheel.writestr(str(file), file.read_binary())
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path.as_uri()}
    return functools.partial(execute, sys.executable, "-m", "pip", env=env, check=True)


@pytest.mark.parametrize("route", ["folder", "wheel", "git"])
def test_package_works_outside_the_checkout_and_hooks_outlive_it(
    pip, clone, project, tmp_path, route
):
    requirement = "."
    if route == "wheel":
        pip("wheel", ".", cwd=clone)
        (requirement,) = clone.glob("hooktool-*-py3-none-any.whl")
    elif route == "git":
        clone = git_init(clone.rename(tmp_path / "repository"))
        requirement = f"git+{clone.as_uri()}"
    venv = tmp_path / "venv"
    execute(PYTHON, "-m", "venv", "--without-pip", venv, check=True)
    pip("--python", venv, "install", requirement, cwd=clone)
    shutil.rmtree(clone)

    (module,) = venv.glob("lib/*/site-packages/hooktool.py")
    assert module.read_bytes() == SOURCE.read_bytes()
    assert_works_and_outlives([venv / "bin/hooktool"], project, lambda: shutil.rmtree(venv))
