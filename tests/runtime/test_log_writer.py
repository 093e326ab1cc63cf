"""One private, readable line per firing, in a log that stays within its bounds."""

import json
import os
import random
import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from support import PREFIX, fire, hooktool, payload, records, settings, wait_for, write

KEYS = {
    "v",
    "ts",
    "tag",
    "scope",
    "event",
    "hook",
    "id",
    "tool",
    "agent_type",
    "agent_id",
    "session",
    "exit",
    "ms",
}
KEYS |= {"effect", "fault"}


@pytest.fixture(autouse=True)
def log(home, project, monkeypatch):
    """The log's folder, after an install. The test starts in the project."""
    monkeypatch.chdir(project)
    settings(project, "KEY=1 sh ./guard.sh --strict")
    hooktool("install", check=True)
    return home / ".claude/hooktool/log"


def day(ago=0):
    return f"{datetime.now(UTC) - timedelta(ago):%Y-%m-%d}.jsonl"


def shown():
    """The records, as `log --json` reads them back."""
    return [json.loads(line) for line in hooktool("log", "--json", check=True).stdout.splitlines()]


def set_bounds(home, **bounds):
    write(home / ".claude/hooktool.json", json.dumps({"log": bounds}))


def test_a_record_says_who_fired_what_when_and_how_it_ended(log, project):
    write(project / "guard.sh", "exit 2")
    before = datetime.now(UTC) - timedelta(seconds=1)
    fire(PREFIX + "KEY=1 sh ./guard.sh --strict", payload(agent="reviewer"), env={"TZ": "XXX-14"})
    (record,) = records()
    assert record.keys() >= KEYS
    expected = {
        "v": 1,
        "scope": "project",
        "event": "PreToolUse",
        "hook": "guard.sh",
        "tool": "Bash",
        "exit": 2,
    }
    expected.update(
        agent_type="reviewer",
        agent_id="id-reviewer",
        session="session-1",
        effect="block",
        fault=None,
    )
    assert {key: record[key] for key in expected} == expected
    assert before <= datetime.strptime(record["ts"], "%Y-%m-%dT%H:%M:%S.%f%z") <= datetime.now(UTC)
    assert record["ms"] >= 0
    assert [file.name for file in log.iterdir()] == [f"{record['ts'][:10]}.jsonl"]


def test_the_log_is_private_under_any_umask_and_its_folder_comes_back(log):
    log.rmdir()
    fire(PREFIX + "true", shell=("/bin/sh", "-c", 'umask 0; exec "$@"', "sh", "/bin/sh"))
    assert [path.stat().st_mode & 0o777 for path in (log.parent, log, *log.iterdir())] == [
        0o700,
        0o700,
        0o600,
    ]


def test_no_secret_reaches_any_file_of_ours(log):
    secret = "hunter2"
    stdins = [
        payload(input={"command": f"export KEY={secret}", "agent_type": secret}, cwd=f"/{secret}"),
        payload("UserPromptSubmit", prompt=secret),
        payload("FileChanged", file_path=f"/{secret}"),
        f"not JSON {secret}",
    ]
    commands = [
        f"KEY={secret} cat - {secret}",
        'echo "$TOKEN"; echo "$TOKEN" >&2; exit 2',
        f"""echo '{{"decision":"{secret}"}}'""",
        f"python3 -S -c 'int(\"{secret}\")'",
    ]
    for stdin in stdins:
        for command in commands:
            fire(PREFIX + command, stdin, env={"TOKEN": secret})
    assert len(records()) == len(stdins) * len(commands)
    assert [
        file
        for file in log.parent.rglob("*")
        if file.is_file() and secret.encode() in file.read_bytes()
    ] == []


def fire_script_named(name, project):
    write(project / name, "exit 2", 0o755)
    assert fire(PREFIX + shlex.quote(f"./{name}")).returncode == 2


def test_a_newline_in_a_hooks_name_cannot_forge_a_record(project):
    name = 'a"}\n{"v":1,"hook":"forged","effect":"pass"}\n.sh'
    fire_script_named(name, project)
    assert [(record["hook"], record["effect"]) for record in records()] == [(name, "block")]
    assert shown() == records()
    assert (
        len(
            [
                line
                for line in hooktool("log").stdout.splitlines()
                if "forged" in line or "block" in line
            ]
        )
        == 1
    )


def test_a_tab_in_a_hooks_name_leaves_the_record_readable(project):
    fire_script_named("a\tb.sh", project)
    assert [record["hook"] for record in shown()] == ["a\tb.sh"]


def test_any_hook_name_and_payload_give_exactly_one_readable_record(log):
    chance = random.Random(1)

    def text(*more):
        return "".join(
            chance.choices(
                [*"a \t\n\r\x1b\x7f\x85\u2028\"'\\{}%é😀\udcff", *more], k=chance.randrange(12)
            )
        )

    def value():
        return chance.choice(
            [
                text("\0", "\ud800"),
                text() * 500,
                None,
                True,
                1.5,
                [text()],
                {text(): 1},
                "PreToolUse",
            ]
        )

    stdins = [
        "",
        "\n",
        "null",
        "[]",
        "{",
        "{}",
        '{"a"',
        '{"a":',
        "{,}",
        "{[]:1}",
        "{1:2}",
        "\ufeff{}",
        "{\0",
    ]
    stdins += [
        '{"a":' + "[" * 100_000,
        '{"a":' * 20_000,
        '{"a":1' + "0" * 9999 + "}",
        '{"a":NaN}',
        "{" + " " * 70_000,
    ]
    stdins += [
        json.dumps({"hook_event_name": event, "tool_input": "x" * 70_000})
        for event in ([1], {"a": 1}, None)
    ]
    fields = ["session_id", "agent_id", "agent_type", "hook_event_name", "tool_name", "source"]
    for _ in range(30):
        whole = json.dumps({key: value() for key in chance.sample(fields, 5)}).encode()
        stdins += [whole, whole[: chance.randrange(len(whole))], chance.randbytes(50)]
    for count, stdin in enumerate(stdins, 1):
        command = f": || {shlex.quote(f'./{text()}')}; cat >/dev/null; exit 2"
        assert fire(PREFIX + command, stdin).returncode == 2
        assert len(records()) == count, (command, stdin[:200])
    assert all(record.keys() >= KEYS for record in records())
    assert all(
        len(line) < 16384 for file in log.iterdir() for line in file.read_bytes().splitlines()
    )
    assert shown() == records()


def test_parallel_hooks_lose_nothing():
    sessions = [f"session-{n}" for n in range(100)]
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda session: fire(PREFIX + "true", payload(session=session)), sessions))
    wait_for(lambda: len(records()) >= len(sessions))
    assert sorted(record["session"] for record in records()) == sorted(sessions)


def test_a_line_cut_short_by_a_full_disk_does_not_take_the_next_record_with_it(log):
    fire(PREFIX + "true", payload(session="first"))
    (file,) = log.iterdir()
    file.write_bytes(file.read_bytes() + file.read_bytes()[:100])
    fire(PREFIX + "true", payload(session="next"))
    assert [
        json.loads(line)["session"] for line in hooktool("log", "--json").stdout.splitlines()
    ] == ["first", "next"]


def test_a_link_or_a_fifo_in_place_of_the_log_is_not_written_to(log, tmp_path):
    victim = write(tmp_path / "victim", "mine")
    for plant in (
        lambda path: path.symlink_to(victim),
        lambda path: os.link(victim, path),
        os.mkfifo,
    ):
        file = log / day()
        plant(file)
        done = fire(PREFIX + "echo out; exit 2")
        assert (done.returncode, done.stdout, done.stderr, victim.read_text()) == (
            2,
            "out\n",
            "",
            "mine",
        )
        file.unlink()


def old_days(log, ages, size=1):
    for age in ages:
        with write(log / day(age), "").open("wb") as file:
            file.truncate(size)  # sparse


def ages_left(log, ages):
    return [age for age in ages if (log / day(age)).exists()]


@pytest.mark.parametrize(
    ("bounds", "size", "left"),
    [
        (None, 1, [1, 2, 5, 89, 92, 400]),
        (None, 200 << 20, [1, 2]),
        ({"days": 3}, 1, [1, 2, 5]),
        ({"days": 1e300}, 1, [1, 2, 5, 89, 92, 400]),
        ({"megabytes": 3.5}, 1 << 20, [1, 2, 5]),
        ({"days": 5, "megabytes": 2000}, 200 << 20, [1, 2, 5, 89, 92]),
    ],
)
def test_a_firing_deletes_the_oldest_days_past_either_bound(bounds, size, left, log, home):
    ages = [1, 2, 5, 89, 92, 400]
    if bounds:
        set_bounds(home, **bounds)
    old_days(log, ages, size)
    notes = write(log / "notes.jsonl", "not ours")
    fire(PREFIX + "true")
    assert ages_left(log, [0, *ages]) == [0, *left]
    assert notes.exists()


def test_ninety_earlier_days_with_a_log_are_kept_by_default(log):
    ages = list(range(2, 200, 2))
    old_days(log, ages)
    fire(PREFIX + "true")
    assert ages_left(log, ages) == ages[:90]


def test_bounds_that_cannot_be_read_cost_no_history_and_no_record(log, home):
    old_days(log, [400])
    for text in (
        '{"log": {"days": 0}}',
        '{"log": {"days": "999"}}',
        '{"log": {"day": 999}}',
        '{"log": {"days": 999,}}',
    ):
        write(home / ".claude/hooktool.json", text)
        done = fire(PREFIX + "true")
        assert (done.returncode, done.stderr, ages_left(log, [0, 400])) == (0, "", [0, 400]), text
        (log / day()).unlink()


def test_a_folder_among_the_old_days_does_not_stop_the_pruning(log, home):
    set_bounds(home, days=0.5)
    (log / day(100)).mkdir()
    old_days(log, [200])
    fire(PREFIX + "true")
    assert ages_left(log, [200]) == []


def test_one_busy_day_stays_within_the_size_bound_and_keeps_its_newest_records(log, home):
    set_bounds(home, megabytes=0.25)
    padding = "😀" * 200
    for n in range(100):
        fire(PREFIX + "true", payload(tool=padding, agent=padding, session=str(n)))
        assert sum(file.stat().st_size for file in log.iterdir()) <= 1 << 18
    kept = [int(record["session"]) for record in shown()]
    assert kept == list(range(kept[0], 100))
    assert 0 < kept[0] < 90
