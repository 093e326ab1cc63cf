"""The report's figures equal a plain count of the log, whatever has happened to the
log or the caches.
"""

import contextlib
import json
import random
import shutil
from collections import Counter

import pytest

from fixtures.history import append, by, line, log, log_file, record, report, script
from support import hooktool, settings, write


@pytest.fixture
def hooks(project):
    """The report's rows for three installed hooks."""
    settings(
        project,
        script(project, "a.sh"),
        script(project, "b.sh"),
        ("Stop", script(project, "stop.sh")),
    )
    hooktool("install", project, check=True)
    return by(report())


def parsed(text):
    with contextlib.suppress(ValueError):
        return json.loads(text)


def plain_count(folder):
    """Firings per hook, agent and effect, and the damaged lines.

    A torn line may have a whole record behind it.
    """
    lines = [text for path in folder.iterdir() for text in path.read_text().splitlines()]
    found = [parsed(text[max(0, text.rfind('{"v":')) :]) for text in lines]
    real = [each for each in found if each and not each.get("probe")]
    firings = Counter((each["hook"], each["agent_type"] or "main", each["effect"]) for each in real)
    return firings, sum(not parsed(text) for text in lines)


def reported_count(answer):
    firings = Counter()
    for row in answer["hooks"]:
        for agent, figures in row["agents"].items():
            firings[row["hook"], agent, "block"] = figures["blocked"]
            firings[row["hook"], agent, "pass"] = figures["fired"] - figures["blocked"]
    assert sum(firings.values()) == answer["summary"]["firings"]
    return +firings, answer["summary"]["damaged_lines"]


@pytest.mark.parametrize("seed", range(2))
def test_caches_never_change_an_answer(home, hooks, seed):
    rng, folder, cache = random.Random(seed), log_file().parent, home / ".claude/hooktool/cache"

    def some_line():
        hook = rng.choice(list(hooks.values()))
        fields = {
            "agent_type": rng.choice([None, "scout", 'qu"ote\\', "é\n"]),
            "ms": rng.randrange(900) / 4,
        }
        fields.update(
            effect=rng.choice(["pass", "block"]), **({"probe": True} if rng.random() < 0.1 else {})
        )
        value = record(hook, -rng.randrange(9000), **fields)
        return line(value) if rng.random() < 0.9 else json.dumps(value) + "\n"

    def grow():
        log(
            *(some_line() for _ in range(rng.randrange(1, 60))),
            days_ago=rng.choice([0, 0, 0, 1, 2]),
        )

    def tear():
        text = some_line()
        cut = rng.randrange(1, len(text) - 2)
        log(text[:cut])
        if rng.random() < 0.5:  # its writer was only slow
            report()
            log(text[cut:])

    def some_file(place):
        return rng.choice(sorted(place.iterdir()) or [write(log_file(), "")])

    def drop_lines():
        path = some_file(folder)
        write(
            path, "".join(text for text in path.read_text().splitlines(True) if rng.random() < 0.8)
        )

    def edit_in_place():
        path = some_file(folder)
        write(path, path.read_bytes().replace(b"scout", b"trout", 1))

    def replace_with_longer():
        path = some_file(folder)
        size = path.stat().st_size
        path.unlink()
        append(path, "".join(some_line() for _ in range(size // 200 + 1)))

    def rotate():
        log("").rename(log_file().with_suffix(f".{rng.randrange(10**9)}.jsonl"))

    def damage_cache():
        for path in cache.iterdir():
            data = path.read_bytes()
            at = rng.randrange(len(data) or 1)
            write(
                path,
                rng.choice(
                    [b"", data[:at], data[:at] + bytes([rng.randrange(256)]) + data[at + 1 :]]
                ),
            )

    def delete():
        some_file(folder).unlink()

    steps = [
        grow,
        grow,
        tear,
        tear,
        drop_lines,
        edit_in_place,
        replace_with_longer,
        rotate,
        damage_cache,
        delete,
    ]
    for step in [grow, *rng.sample(steps, len(steps))]:
        step()
        if rng.random() < 0.4:
            grow()
        answer = report()
        assert reported_count(answer) == plain_count(folder), step.__name__
    shutil.rmtree(cache)
    fresh = report()
    for each in (answer, fresh):  # a reason may name the present minute
        for row in each["hooks"]:
            del row["reason"]
    assert fresh == answer


def test_an_edit_deep_in_a_file_that_then_grows_is_noticed(hooks):
    path = log(*[record(hooks["a.sh"], agent_type="scout")] * 100)
    report()
    write(path, path.read_bytes().replace(b"scout", b"trout", 1))
    log(record(hooks["a.sh"]))
    assert reported_count(report()) == plain_count(path.parent)


def test_a_cache_that_cannot_be_written_or_read_is_done_without(home, hooks):
    log(record(hooks["a.sh"]))
    shutil.rmtree(home / ".claude/hooktool/cache", ignore_errors=True)
    write(home / ".claude/hooktool/cache", "a file in the way")
    assert report()["summary"]["firings"] == 1


GOOD = record("a.sh", session="SESSION")
DAMAGE = {
    "not an object": "[1]\n",
    "no fields": "{}\n",
    "deep": "[" * 100000 + "\n",
    "zeros": "\0" * 300 + "\n",
    "time": line({**GOOD, "ts": "2027-13-45T00:00:00.000Z"}),
    "duration": line({**GOOD, "ms": "5"}),
    "effect": line({**GOOD, "effect": "maybe"}),
    "name": line({**GOOD, "hook": 7}),
    "list as tag": line({**GOOD, "tag": []}),
    "object as detail": line({**GOOD, "fault": "crash", "detail": {}}),
    "bad escape": line(GOOD).replace("SESSION", "\\q"),
    "zeros in a string": line(GOOD).replace("SESSION", "\0\0\0"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_line_is_counted_as_damage_and_not_as_a_firing(kind):
    log(GOOD, DAMAGE[kind], GOOD)
    summary = report()["summary"]
    assert (summary["firings"], summary["damaged_lines"]) == (2, 1)


def test_since_counts_only_later_firings_and_leaves_the_full_answer_alone(hooks):
    log(record(hooks["a.sh"], -3 * 86400, effect="block"), days_ago=3)
    log(
        record(hooks["a.sh"], -7200),
        record(hooks["a.sh"], -60),
        record(hooks["a.sh"], -30, probe=True),
    )
    windows = ([], ["--since", "1h"], ["--since", "1d"], [])
    found = [
        (row["fired"], row["blocked"]) for row in (by(report(*args))["a.sh"] for args in windows)
    ]
    assert found == [(3, 1), (1, 0), (2, 0), (3, 1)]


def test_since_gives_the_figures_of_a_log_that_starts_then(hooks):
    def some(start):
        return [
            record(hook, start + n, ms=n * abs(start) / 100, effect="block" if n % 3 else "pass")
            for n in range(1, 9)
            for hook in hooks.values()
        ]

    def figures(*args):
        keys = ("fired", "blocked", "p50_ms", "p95_ms", "total_ms", "stop_runs", "agents")
        return [[row[key] for key in keys] for row in report(*args)["hooks"]]

    log(*some(-7200), *some(-60))
    figures()
    cached = figures("--since", "1h")
    log_file().unlink()
    log(*some(-60))
    assert cached == figures()


def test_runs_of_stop_blocks_are_kept_apart_by_session_and_across_reports(hooks):
    def stops(*pairs):
        log(
            *(
                record(hooks["stop.sh"], tool=None, session=who, effect=effect)
                for who, effect in pairs
            )
        )
        return by(report())["stop.sh"]["stop_runs"]

    assert stops(("a", "block"), ("b", "block"), ("b", "pass"), ("a", "block")) == {
        "runs": 1,
        "longest": 2,
    }
    assert stops(("a", "block"), ("a", "pass"), ("a", "block"), ("a", "block")) == {
        "runs": 2,
        "longest": 3,
    }


def test_times_are_those_of_the_hooks_own_firings(project):
    command = script(project, "start.sh")
    settings(project, ("SubagentStart", "quick", command), ("SubagentStart", "slow", command))
    hooktool("install", project, check=True)
    row = report()["hooks"][0]
    for agent, ms in (("quick", 10), ("slow", 9000)):
        log(*[record(row, tool=None, match=agent, agent_type=agent, ms=ms)] * 5)
    found = {
        name: (r["fired"], r["p50_ms"], r["p95_ms"], r["total_ms"])
        for name, r in by(report(), "matcher").items()
    }
    assert found == {"quick": (5, 10, 10, 50), "slow": (5, 9000, 9000, 45000)}


@pytest.mark.parametrize("seed", range(3))
def test_the_cached_report_equals_a_fresh_one_in_every_key(home, hooks, seed):
    rng, cache = random.Random(seed), home / ".claude/hooktool/cache"
    outcomes = [
        {},
        {"effect": "block", "exit": 2},
        {"fault": "crash", "detail": rng.choice(["KeyError", "OSError"])},
        {"did": ["allow", "rewrite"]},
        {"lost": "unseen"},
    ]
    for _ in range(5):
        for _ in range(rng.randrange(1, 40)):
            who = {"session": rng.choice("ab"), "agent_type": rng.choice([None, "scout"])}
            firing = record(rng.choice(list(hooks.values())), **who, **rng.choice(outcomes))
            spellings = [line(firing)] * 8 + [json.dumps(firing) + "\n", line(firing)[:-2]]
            log(rng.choice(spellings))
        cached = report()
        kept = cache.rename(home / "kept")
        assert cached == report()
        shutil.rmtree(cache)
        kept.rename(cache)
