"""`verify`: one pin accounts for every copy."""

import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from support import PYTHON, SOURCE, execute, hooktool, need, settings, write

RULES = json.dumps({"rules": [{"name": "no-fetch", "tools": "WebFetch", "deny": "No."}]})
COPIES = [
    "home/.claude/hooktool/hooktool.py",
    "home/.claude/hooktool/run",
    "home/.claude/hooktool/runtime.pyc",
    "project/.claude/hooks/hooktool.py",
]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def change_a_byte(path):
    """Change the case of a letter in a message, if there is one, so that a program still runs."""
    data = bytearray(path.read_bytes())
    data[max(data.find(b"a hardlink to another file"), 0)] ^= 0x20
    path.write_bytes(data)


def faults(*args, **options):
    """The state of each copy that is not the same, by path.

    Each must name its repair, and set the exit status.
    """
    done = hooktool("verify", "--json", *args, **options)
    rows = [row for row in json.loads(done.stdout)["copies"] if row["state"] != "same"]
    assert all(row["repair"] for row in rows)
    assert done.returncode == bool(rows)
    return {Path(row["path"]): row["state"] for row in rows}


def place_and_install(release, home, project):
    placed = write(home / ".claude/hooks" / release.name, release.read_bytes())
    settings(project, "true")
    write(project / ".claude/hooktool.json", RULES)
    hooktool("install", project, program=placed, check=True)
    return placed


@pytest.fixture(params=["source", "zipapp"])
def release(request):
    return SOURCE if request.param == "source" else request.getfixturevalue("zipapp")


def test_a_one_byte_change_is_caught_in_each_place(release, home, project, tmp_path):
    placed = place_and_install(release, home, project)
    mirrors = [
        write(tmp_path / "mirror/deep" / release.name, release.read_bytes()),
        tmp_path / "renamed",
    ]
    shutil.copy(SOURCE, mirrors[1])
    arguments = ["--pin", sha256(release), "mirror", "renamed"]
    assert faults(*arguments, program=placed) == {}
    places = [placed, *mirrors, *(tmp_path / name for name in COPIES)]
    places += [*home.glob(".shiv/*/site-packages/hooktool.py")]
    assert len(places) == 7 + (release != SOURCE)
    for path in places:
        before = path.read_bytes()
        change_a_byte(path)
        assert faults(*arguments, program=release).get(path) == "differs", path
        path.write_bytes(before)


def test_missing_copies_are_named_and_install_repairs_them(home, project, tmp_path):
    place_and_install(SOURCE, home, project)
    for name in COPIES:
        (tmp_path / name).unlink()
    (tmp_path / "empty").mkdir()
    missing = [*COPIES, "empty/hooktool.py", "absent.pyz"]
    assert faults("empty", "absent.pyz") == {tmp_path / name: "missing" for name in missing}
    hooktool("install", project, check=True)
    assert faults() == {}


def test_swapped_bytecode_and_added_files_in_shivs_cache_are_caught(zipapp, home, project):
    placed = place_and_install(zipapp, home, project)
    (compiled,) = home.glob(".shiv/*/site-packages/__pycache__/hooktool.*.pyc")
    change_a_byte(compiled)
    added = write(compiled.parent.parent / "extra.pth", "# nothing\n")
    assert faults("--pin", sha256(zipapp), program=placed) == {
        compiled: "differs",
        added: "differs",
    }


def test_install_takes_its_bytes_from_the_archive_and_not_from_shivs_cache(zipapp, home, project):
    hooktool("--version", program=zipapp, check=True)
    (cached,) = home.glob(".shiv/*/site-packages/hooktool.py")
    change_a_byte(cached)
    place_and_install(zipapp, home, project)
    for folder in (home / ".claude/hooktool", project / ".claude/hooks"):
        assert sha256(folder / "hooktool.py") == sha256(SOURCE)


def test_a_damaged_zipapp_installs_nothing_and_fails_verify(zipapp, project, tmp_path):
    damaged = shutil.copy(zipapp, tmp_path / "hooktool.pyz")
    hooktool("--version", program=damaged, check=True)
    change_a_byte(damaged)
    before = settings(project, "true").read_bytes()
    for arguments in (["install", project], ["verify"], ["verify", "--pin", sha256(zipapp)]):
        assert hooktool(*arguments, program=damaged).returncode == 1
    assert (project / ".claude/settings.json").read_bytes() == before


def test_verify_runs_and_writes_nothing(home, project, tmp_path):
    placed = place_and_install(SOURCE, home, project)
    for path in (placed, *(tmp_path / name for name in COPIES)):
        write(
            path, f"touch {tmp_path}/ran" if path.name == "run" else f"open('{tmp_path}/ran', 'w')"
        )
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert list(faults("--pin", sha256(SOURCE)).values()) == ["differs"] * 5
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_without_a_pin_it_compares_with_itself_and_says_so():
    output = hooktool("verify", check=True).stdout
    assert "itself" in output
    assert sha256(SOURCE) in output


def test_a_pin_is_taken_as_sha256sum_prints_it_and_never_ignored():
    assert faults("--pin", f"{sha256(SOURCE).upper()}  hooktool.py") == {}
    assert faults("--pin", "0" * 64)[SOURCE] == "differs"
    assert [hooktool("verify", "--pin", pin).returncode for pin in ("", "abc")] == [2, 2]


def test_the_pin_of_some_other_archive_is_refused(tmp_path):
    zipfile.ZipFile(tmp_path / "other.pyz", "w").close()
    assert hooktool("verify", "other.pyz", "--pin", sha256(tmp_path / "other.pyz")).returncode == 1


def test_an_unreadable_project_stops_neither_verify_nor_report(home, project):
    place_and_install(SOURCE, home, project)
    # Root reads everything, until it gives up these capabilities.
    user = (
        [] if os.geteuid() else [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    )
    (project / ".claude").chmod(0)
    try:
        verify, report = (
            execute(*user, PYTHON, SOURCE, name, "--json", cwd=project)
            for name in ("verify", "report")
        )
    finally:
        (project / ".claude").chmod(0o755)
    assert "launcher" in verify.stdout, verify.stderr
    assert {hook["status"] for hook in json.loads(report.stdout)["hooks"]} == {"unmeasured"}
