"""A firing under a wrong clock neither prunes the log nor hides what comes after it."""

from pathlib import Path

import pytest

from fixtures.history import log, record, report, script
from support import (
    PREFIX,
    PYTHON,
    SOURCE,
    execute,
    fire,
    hooktool,
    payload,
    records,
    settings,
    write,
)

HOUR, DAY = 3600, 86400
SHIFTS = {"hours-ahead": 9 * HOUR, "a-year-ahead": 365 * DAY, "years-behind": -3650 * DAY}
WITH_CLOCK = """import runpy, sys, time
_, shift, *sys.argv = sys.argv
now = time.time
time.time = lambda: now() + int(shift)
runpy.run_path(sys.argv[0], run_name="__main__")"""


@pytest.fixture
def guard(project):
    settings(project, command := script(project, "guard.sh"))
    hooktool("install", project, check=True)
    return command


def fire_with_clock(shift, command, project):
    argv = PYTHON, "-c", WITH_CLOCK, shift, SOURCE, "run", "--", command
    execute(*argv, input=payload(), env={"CLAUDE_PROJECT_DIR": project}, check=True)
    for path in Path.home().glob(".claude/hooktool/log/*"):  # as if the client had started it
        path.write_text(path.read_text().replace('"manual"', '"project"'))


@pytest.mark.parametrize("shift", SHIFTS.values(), ids=SHIFTS)
def test_the_log_is_kept_and_later_failures_show(project, guard, shift):
    for days in (80, 30, 1):
        log(record("old.sh", -days * DAY), days_ago=days)
    fire(PREFIX + guard, project=project)
    fire_with_clock(shift, guard, project)
    script(project, "guard.sh", "exit 1")
    fire(PREFIX + guard, project=project)
    assert [each["exit"] for each in records()] == [0, 0, 0, 0, 0, 1]
    for _ in ("from the log", "from the cache"):
        assert [
            (row["status"], row["fired"], row["faults"]) for row in report(project)["hooks"]
        ] == [("broken", 3, 1)]


def test_a_failure_from_the_future_does_not_outlast_the_repair(project, guard):
    (row,) = report(project)["hooks"]
    log(record(row, 365 * DAY, exit=1, fault="exit-status"), days_ago=-365)
    assert report(project)["hooks"][0]["status"] == "broken"
    fire(PREFIX + guard, project=project)
    assert report(project)["hooks"][0]["status"] == "alive"


def test_the_bound_on_days_counts_days_that_have_a_log(home, project, guard):
    write(home / ".claude/hooktool.json", '{"log": {"days": 2}}')
    for days in (900, 600, 300):
        log(record(f"{days}.sh", -days * DAY), days_ago=days)
    fire(PREFIX + guard, project=project)
    assert [each["hook"] for each in records()] == ["600.sh", "300.sh", "guard.sh"]
