"""Finding projects with `--scan`, and rolling out to a fleet of them."""

import json
import os
import pty
import re
import subprocess

from support import PREFIX, PYTHON, SOURCE, TIMEOUT, commands, git_init, hooktool, settings


def closing_table(output):
    return dict(re.findall(r"(?m)^ +([a-z ]+?)  +(\d.*)$", output))


def test_scan_finds_projects_at_any_depth_and_says_what_it_skipped(tmp_path):
    top = tmp_path / "code"
    found = [
        top / name
        for name in ("", "a", "a/nested", "b/" * 30, "a space", "a\nnewline", ".hidden", "-dash")
    ]
    skipped = [top / "a/node_modules/x", top / ".venv/x", top / ".cache/x", tmp_path / "outside"]
    for folder in found + skipped:
        settings(folder, "true")
    local = settings(top / "local", "true", name="settings.local.json")
    (top / "link").symlink_to(tmp_path / "outside")
    (top / "loop").symlink_to(top)

    done = hooktool("install", "--scan", top, check=True)
    assert [commands(path) for path in (*found, local)] == [[PREFIX + "true"]] * 9
    assert [commands(folder) for folder in skipped] == [["true"]] * 4
    assert all(word in done.stderr for word in ("node_modules", ".venv", ".cache", "links"))
    assert "\r" not in done.stderr
    assert json.loads(hooktool("report", "--scan", top, "--json").stdout)["summary"]["hooks"] == 9
    hooktool("uninstall", "--scan", top, check=True)
    assert [commands(path) for path in (*found, local)] == [["true"]] * 9


def test_scanning_home_leaves_the_users_own_hooks(home):
    for folder, text in ((home, "echo user"), (home / "code", "true")):
        settings(folder, text)
    hooktool("install", "--scan", home, check=True)
    assert (commands(home), commands(home / "code")) == (["echo user"], [PREFIX + "true"])


def test_scan_says_what_it_could_not_read_and_goes_on(project, tmp_path):
    settings(project, "true")
    place = os.open(tmp_path, os.O_RDONLY)
    for _ in range(20):  # a path too long to open, which stops root too
        os.mkdir("x" * 250, dir_fd=place)
        outer, place = place, os.open("x" * 250, os.O_RDONLY, dir_fd=place)
        os.close(outer)
    os.close(place)
    assert "could not read" in hooktool("install", "--scan", tmp_path).stderr
    assert commands(project) == [PREFIX + "true"]


def test_an_empty_or_missing_scan_never_falls_back_to_the_current_project(project):
    settings(project, "true")
    (project / "empty").mkdir()
    assert "no projects" in hooktool("install", "--scan", "empty", cwd=project).stderr
    assert hooktool("install", "--scan", "absent", cwd=project).returncode == 1
    assert commands(project) == ["true"]


def test_scan_shows_progress_on_a_terminal(project):
    settings(project, "true")
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        argv = [PYTHON, SOURCE, "install", "--dry-run", "--scan", project]
        subprocess.run(
            argv, stdout=subprocess.DEVNULL, stderr=terminal, timeout=TIMEOUT, check=True
        )
        os.set_blocking(ours, False)
        assert b"scanning" in screen.read(4096)


def test_the_closing_table_counts_duplicates_and_absolute_paths(tmp_path):
    settings(
        tmp_path / "code/a", "bash .claude/hooks/g.sh", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/g.sh'
    )
    settings(tmp_path / "code/b", "/Users/someone/g.sh", {"command": "true", "args": []})
    settings(tmp_path / "code/c").write_text("{,}")
    assert closing_table(hooktool("install", "--scan", "code").stdout) == {
        "projects done": "2 of 3",
        "hooks wrapped": "3 of 4",
        "unique tags": "2",
        "duplicate registrations": "1",
        "absolute paths": "1",
    }


def test_one_command_from_the_zipapp_takes_a_fleet_from_none_observed_to_all(zipapp, home):
    git_init(home)
    events = ["PreToolUse", "PostToolUse", "SessionStart", "Stop"]
    files = [
        settings(
            home / f"code/team {n}/app", *((events[k % 4], f"echo {k}") for k in range(n, 605, 19))
        )
        for n in range(19)
    ]
    before = [path.read_bytes() for path in files]

    def run(*args):
        return hooktool(*args, "--scan", home / "code", program=zipapp, check=True).stdout

    def coverage():
        summary = json.loads(run("report", "--json"))["summary"]
        return summary["observed"], summary["hooks"]

    assert coverage() == (0, 605)
    assert closing_table(run("install")) == {
        "projects done": "19 of 19",
        "hooks wrapped": "605 of 605",
        "unique tags": "19",
        "duplicate registrations": "0",
        "absolute paths": "0",
    }
    assert coverage() == (605, 605)
    run("uninstall")
    assert [path.read_bytes() for path in files] == before
