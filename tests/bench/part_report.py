"""The first and a repeated report, against a bare `json.loads` loop over the same files."""

import contextlib
import json
from collections import defaultdict

import tables
import worlds
from measure import require, typical
from tables import Target

LOOP = """
import json, pathlib, sys
lines = 0
for folder in sys.argv[1:]:
    for path in pathlib.Path(folder).rglob("*.jsonl"):
        with open(path, encoding="utf-8") as file:
            for line in file:
                json.loads(line)
                lines += 1
print(lines)
"""
BARE, FIRST, REPEAT, LATER = (
    "`json.loads` loop",
    "first report",
    "repeat",
    "repeat after 5 more firings",
)


SINCE, LOG = "repeat with `--since 30d`", "`log --json`"


@contextlib.contextmanager
def set_aside(folder):
    aside = folder.rename(folder.with_name("aside"))
    try:
        yield
    finally:
        aside.rename(folder)


def steps(world, *folders):
    home, project = world.home, world.projects[0]

    def report():
        done = home.hooktool("report", "--json", statuses=(0, 1))
        world.check_report(answer := json.loads(done.output.read_bytes()))
        return done, answer

    yield BARE, (done := home.run("-c", LOOP, *folders))
    require(int(done.output.read_text()) >= world.firings, "the loop skipped lines")
    home.drop_caches()
    (first, answer), (repeat, cached_answer) = report(), report()
    require(answer == cached_answer, "the cache changed the report")
    yield from ((FIRST, first), (REPEAT, repeat))
    for _ in range(5):
        home.fire(
            worlds.registered(project, "PostToolUse")[0],
            worlds.payload(project, "PostToolUse"),
            project,
        )
        world.firings += 1
    yield LATER, report()[0]
    done = home.hooktool("report", "--json", "--since", "30d", statuses=(0, 1))
    firings = json.loads(done.output.read_bytes())["summary"]["firings"]
    require(0 < firings < world.firings, f"--since counts {firings} firings")
    yield SINCE, done
    done = home.hooktool("log", "--json")
    require(done.output.stat().st_size == home.log_bytes(), "log lost firings")
    yield LOG, done


def run(bench):
    size = max(bench.sizes, key=list(worlds.SIZES).index)
    for each in ("busy", size) if size == "large" else (size,):
        yield from compare(bench, each)


def compare(bench, size):
    world, runs = bench.world(size), defaultdict(lambda: defaultdict(list))
    log, transcripts = world.home.state / "log", world.home.path / ".claude/projects"
    for repeat in range(bench.repeats):
        tables.progress(f"report: {size}, run {repeat + 1} of {bench.repeats}")
        with set_aside(transcripts):
            for name, done in steps(world, log):
                runs["log alone"][name].append(done)
        for name, done in steps(world, log, transcripts):
            runs["log and transcripts"][name].append(done)
    costs = {
        files: {name: typical(found) for name, found in named.items()}
        for files, named in runs.items()
    }

    def ratio(files, name):
        return costs[files][name].seconds / costs[files][BARE].seconds

    tables.table(
        f"Report on {world.size.firings:,} firings of {world.size.hooks:,} hooks",
        "`hooktool.py report --json`: time, peak memory, and the time as a ratio to the first row.",
        ("Run", *costs),
        [
            (
                name,
                *(
                    f"{tables.cost(costs[files][name])} ({ratio(files, name):.2f}x)"
                    for files in costs
                ),
            )
            for name in (BARE, FIRST, REPEAT, LATER, SINCE, LOG)
        ],
    )
    for files in costs if world.size.firings >= 1_000_000 else ():
        what = f"{world.size.hooks:,} hooks, {files}"
        for name, limit in ((FIRST, 1), (REPEAT, 0.1), (LATER, 0.1), (SINCE, 0.1), (LOG, 1)):
            yield Target(f"{name}, {what}, against the loop", ratio(files, name), limit)
        peak = max(costs[files][name].megabytes for name in (FIRST, REPEAT, LATER))
        yield Target(f"peak memory of a report, {what}", peak, 150, " MB")
