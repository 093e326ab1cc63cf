"""`why`, and the filters of `log`."""

import json

import pytest

from fixtures.history import LATER, blocked, by, log, record, report, script, transcript
from support import commands, fire, hooktool, payload, records, settings


def why(project, *args):
    return json.loads(hooktool("why", "--json", *args, cwd=project, check=True).stdout)["events"]


@pytest.fixture
def guard(project):
    """The report's row for an installed guard."""
    settings(project, script(project, "guard.sh", "exit 2"))
    hooktool("install", project, check=True)
    return by(report(project))["guard.sh"]


def test_without_the_transcript_it_says_what_the_log_knows_and_what_is_missing(project, guard):
    fire(*commands(project), payload(agent="scout", cwd=project), project=project)
    (event,) = why(project)
    assert (event["hook"], event["agent_type"], event["call"]) == ("guard.sh", "scout", "toolu_1")
    assert (event["input"], event["message"]) == (None, None)
    assert "transcript is gone" in hooktool("why", cwd=project).stdout


def test_the_id_of_a_call_is_recorded_behind_a_large_input(project, guard):
    fire(*commands(project), payload(input={"command": "x" * 500_000}), project=project)
    assert [each["call"] for each in records()] == ["toolu_1"]


def test_the_newest_come_first_from_every_session_and_can_be_narrowed(project, tmp_path):
    first, second = script(project, "first.sh"), script(project, "second.sh")
    settings(project, first, second)
    for number in range(8):
        said = f"[{(first, second)[number % 2]}]: reason {number}"
        transcript(project, blocked(said), session=f"s{number % 3}", at=3600 * (number - 8) + 60)
    transcript(tmp_path / "other", blocked("elsewhere"))

    def numbers(*args):
        return [int(event["message"].split()[1]) for event in why(project, *args)]

    assert numbers() == [7, 6, 5, 4, 3]
    assert numbers("--last", "2") == [7, 6]
    assert numbers("first*") == [6, 4, 2, 0]
    assert numbers("--since", "3h") == [7, 6, 5]
    assert "No block, ask or fault of third.sh" in hooktool("why", "third.sh", cwd=project).stdout


def test_a_json_deny_is_credited_by_its_call(project, guard):
    log(record(guard, effect="block", call="toolu_a"))
    transcript(project, blocked("its reason", id="toolu_a", command="ls -l"))
    (event,) = why(project)
    assert (event["hook"], event["message"]) == ("guard.sh", "its reason")
    assert event["input"] == {"command": "ls -l"}


def test_users_text_is_printable_and_short(project):
    noise = "\x1b]0;title\x07\u202e" + "x" * 5000 + "\nline" * 5000 + "\nthe end"
    transcript(project, blocked(noise, command=noise))
    printed = hooktool("why", cwd=project, check=True).stdout
    assert all(line.isprintable() for line in printed.split("\n"))
    assert len(printed) < 2000 and printed.count("the end") == 2


def test_log_filters_combine(project, guard):
    log(
        record(guard, ms=1),
        record(guard, ms=2, effect="block", session="abc"),
        record(guard, ms=3, fault="crash", detail="KeyError"),
        record("other.sh", ms=4, effect="block"),
        record(guard, at=LATER + 1, ms=5),
    )

    def shown(*args):
        lines = hooktool("log", "--json", *args, check=True).stdout.splitlines()
        return [json.loads(line)["ms"] for line in lines]

    assert shown("--blocks") == [2, 4]
    assert shown("--faults") == [3]
    assert shown("--blocks", "--faults", "--project", project) == [2, 3]
    assert shown("--session", "ab") == [2]
    assert shown("--last", "2") == [4, 5]
    assert shown("--last", "1", "--blocks", "--project", project) == [2]
    assert hooktool("log", "--last", "0").returncode == 2
