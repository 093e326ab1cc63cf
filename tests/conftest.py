"""Every test runs in a scratch HOME, with none of the caller's environment."""

import os
import shutil
import sys
import types
from unittest import mock

import pytest

pytest.register_assert_rewrite("support")

import measuring  # noqa: E402
import support  # noqa: E402
from fixtures.browser import chromium  # noqa: E402

measuring.measure_this_process()


@pytest.fixture(scope="session")
def clean_path(tmp_path_factory):
    """The system folders, after one that holds the Python under test and the caller's Node.js."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "python3").symlink_to(support.PYTHON)
    if node := shutil.which("node", path=support.CALLER_ENV.get("PATH")):
        (folder / "node").symlink_to(node)
    return f"{folder}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


@pytest.fixture(autouse=True)
def home(tmp_path, clean_path):
    """An empty HOME. The test starts in tmp_path, the folder above it."""
    folder = tmp_path / "home"
    folder.mkdir()
    env = {"HOME": str(folder), "PATH": clean_path, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env.update({f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"})
    with mock.patch.dict(os.environ, env, clear=True), pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        yield folder


@pytest.fixture
def project(tmp_path):
    """A folder beside HOME, with an empty .claude and no repository."""
    folder = tmp_path / "project"
    (folder / ".claude").mkdir(parents=True)
    return folder


@pytest.fixture(scope="session")
def compiled_source():
    return compile(support.SOURCE.read_bytes(), support.SOURCE, "exec")


@pytest.fixture
def ht(compiled_source, home, tmp_path, monkeypatch):
    """A new copy of the module, for a test of what reads files: it caches HOME and much else."""
    module = types.ModuleType("fresh_hooktool")
    module.__file__ = str(support.SOURCE)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compiled_source, vars(module))
    module.MANAGED = tmp_path / "managed"
    return module


@pytest.fixture(scope="session")
def zipapp(tmp_path_factory):
    """The path of a zipapp built from this checkout. Tests share it: change only a copy."""
    return support.build_zipapp(support.ROOT, tmp_path_factory.mktemp("dist") / "hooktool.pyz")


@pytest.fixture(scope="module")
def browser(tmp_path_factory, clean_path):
    with chromium(tmp_path_factory.mktemp("chromium"), clean_path) as tab:
        yield tab
