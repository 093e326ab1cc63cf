"""`log`: its filters, its three formats, damage, and following."""

import json
import os
import re
import subprocess
from datetime import datetime

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from fixtures.history import line, log, log_file, record
from support import PYTHON, SOURCE, execute, hooktool, payload, records, wait_for

DAY = 86400


def logged(*args):
    return [
        json.loads(text)
        for text in hooktool("log", "--json", *args, check=True).stdout.splitlines()
    ]


@pytest.fixture
def past():
    log(record("old.sh", -3 * DAY), days_ago=3)
    log(
        record("guard.py", -7200, agent_type="deploy-prod", effect="block", exit=2),
        record("guard.py", -60, id="a" * 12),
        record(
            "lint[1].sh", -30, agent_type="deploy-test", fault="not-found", detail="jq", ms=1234.5
        ),
        record("guard.sh", -10, agent_type="reviewer", effect="ask", probe=True, exit=None),
    )
    return records()


@pytest.mark.parametrize(
    "args, indexes",
    [
        ([], [0, 1, 2, 3, 4]),
        (["--since", "1h"], [2, 3, 4]),
        (["--since", "2d"], [1, 2, 3, 4]),
        (["--since", "2999-01-01"], []),
        (["--hook", "guard.py"], [1, 2]),
        (["--hook", "guard.*"], [1, 2, 4]),
        (["--hook", "lint[1].sh"], [3]),
        (["--hook", "a" * 12], [2]),
        (["--agent", "main"], [0, 2]),
        (["--agent", "deploy-*", "--hook", "guard*", "--since", "3h"], [1]),
    ],
)
def test_filters_choose_records_oldest_first(past, args, indexes):
    assert logged(*args) == [past[index] for index in indexes]


def test_text_has_a_line_per_firing(past):
    lines = hooktool("log", check=True).stdout.splitlines()
    assert len(lines) == 5
    assert {"block", "PreToolUse:Bash", "guard.py", "deploy-prod"} <= set(lines[1].split())
    assert "main" in lines[2] and "not-found (jq)" in lines[3] and "probe" in lines[4]


def test_names_cannot_forge_a_line_or_steer_the_terminal():
    name = "a\nb\tc\x1b[2J\u2028\ud800"
    log(record(name, agent_type=name, tool=name, tag=name, fault=name, detail=name))
    assert hooktool("log", check=True).stdout.removesuffix("\n").isprintable()
    assert logged() == records()


def test_an_empty_log_says_so_and_a_bad_time_is_bad_usage():
    done = hooktool("log", "--json")
    assert (done.returncode, done.stdout) == (0, "") and "no firings" in done.stderr
    done = hooktool("log", "--since", "yesterday")
    assert done.returncode == 2 and "7d" in done.stderr


def test_damaged_lines_are_counted_and_the_record_behind_a_torn_one_is_kept():
    first, behind, last = (record(name) for name in ("first.sh", "behind.sh", "last.sh"))
    log(first, "junk\n", "\n", "\udcff\0\0\n", line(first)[:70], behind, last)
    done = hooktool("log", "--json", check=True)
    assert [json.loads(text) for text in done.stdout.splitlines()] == [first, behind, last]
    assert "3 damaged lines" in done.stderr and log_file().name in done.stderr


def test_a_closed_pipe_ends_the_log_quietly():
    log(*[record()] * 5000)
    done = execute("sh", "-c", '"$0" "$1" log | head -n 1', PYTHON, SOURCE)
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "")


def test_follow_prints_each_record_once_through_half_lines_renames_and_new_days(tmp_path):
    output, expected = tmp_path / "output", []

    def expect(name):
        expected.append(name)
        wait_for(lambda: output.read_text().count("\n") >= len(expected))
        assert [json.loads(text)["hook"] for text in output.read_text().splitlines()] == expected

    log(record("before.sh"), days_ago=1)
    with output.open("w") as file:
        argv = [PYTHON, SOURCE, "log", "--follow", "--json", "--agent", "main"]
        follower = subprocess.Popen(argv, stdout=file, stderr=file)
    try:
        expect("before.sh")
        halves = line(record("halves.sh"))
        path = log(record(agent_type="scout"), record("new-day.sh"), halves[:50])
        expect("new-day.sh")
        log(halves[50:])
        expect("halves.sh")
        path.rename(path.with_suffix(".1.jsonl"))
        log_file(1).unlink()
        log(record("after-the-rename.sh"))
        expect("after-the-rename.sh")
        os.truncate(path, 0)
        log(record("emptied.sh"))
        expect("emptied.sh")
    finally:
        follower.kill()
        follower.wait()


def test_otlp_is_what_a_collector_parses(past):
    hooktool("run", "--", "exit 2", input=payload(agent="스카우트"))
    lines = hooktool("log", "--otlp", check=True).stdout.splitlines()
    resources = [
        r
        for text in lines
        for r in json_format.Parse(text, ExportLogsServiceRequest()).resource_logs
    ]
    entries = [
        entry
        for resource in resources
        for scope in resource.scope_logs
        for entry in scope.log_records
    ]
    assert {a.key: a.value.string_value for a in resources[0].resource.attributes}[
        "service.name"
    ] == "hooktool"
    assert [entry.severity_text for entry in entries] == [
        "INFO",
        "WARN",
        "INFO",
        "ERROR",
        "WARN",
        "WARN",
    ]
    for entry, source in zip(entries, records(), strict=True):
        seconds = datetime.fromisoformat(source.pop("ts").replace("Z", "+00:00")).timestamp()
        assert entry.time_unix_nano == round(seconds * 1000) * 10**6
        values = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in entry.attributes}
        assert values == {
            f"hooktool.{key}": value for key, value in source.items() if value is not None
        }
    filtered = json.loads(hooktool("log", "--otlp", "--agent", "reviewer").stdout)
    assert len(filtered["resourceLogs"][0]["scopeLogs"][0]["logRecords"]) == 1


def test_no_otlp_line_is_too_long_for_a_collector():
    log(*(record("guard.sh", -number) for number in range(3000)))
    for args in ([], ["--last", "3000"]):
        lines = hooktool("log", "--otlp", *args, check=True).stdout.splitlines()
        assert max(map(len, lines)) < 2**20
        assert sum(text.count("hooktool.hook") for text in lines) == 3000


@pytest.mark.parametrize(
    "pattern, damage",
    [
        (r'"ts":"[\d-]*', '"ts":"2027-13-45'),
        (r'Z",', '+01:00Z",'),
        (r'"call":"', '"call":"\t'),
        (r'"call":"', '"call":"\n'),
        (r'"tag":', '"tag":\n'),
        (r'"ms":', '"ms":0'),
        (r'"ms":[\d.]*', '"ms":5.'),
        (r'"exit":', '"exit":0'),
        (r'"effect".*', ""),
        (r".+", ""),
    ],
)
def test_unfiltered_json_has_every_sound_record_and_no_damage(pattern, damage):
    hooktool("run", "--", "exit 2", input=payload())
    usual = log_file().read_text()
    log_file().write_text(usual * 500 + re.sub(pattern, damage, usual) + usual * 500)
    assert logged() == logged("--agent", "*")
    assert len(logged()) >= 1000
