"""Many hooks together: ten fired at once, and thousands in one file."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import tables
import worlds
from measure import Cost, interleave, median, require, typical
from tables import Target

from history import own_hooks

AT_ONCE = 10
IN_ONE_FILE = (300, 3000)
FLOOR = "ten of `python3 -I -S -c pass`"


def fire_all(pool, home, project, commands):
    """The wait for one call: the client starts its hooks together, and waits for the last."""
    fire = partial(home.fire, data=worlds.payload(project), project=project)
    began = time.perf_counter()
    answers = list(pool.map(fire, commands))
    seconds = time.perf_counter() - began
    require(all(answer.effect == "pass" for answer in answers), f"a hook failed: {answers}")
    return Cost(seconds, 0)


def at_once(bench):
    tables.progress("crowds: ten at once")
    home = bench.home("at-once")
    project = home.code / "shop"
    scripts = [home.script(project, f"check-{number}") for number in range(AT_ONCE)]
    no_ops = [f"true {number}" for number in range(AT_ONCE)]
    home.settings(project, (), extra=no_ops + scripts)
    home.install()
    wrapped = worlds.registered(project)
    crowds = {
        FLOOR: ["python3 -I -S -c pass"] * AT_ONCE,
        "ten no-op hooks, bare": no_ops,
        "ten no-op hooks, wrapped": wrapped[:AT_ONCE],
        "ten bash and Python guards, bare": scripts,
        "ten bash and Python guards, wrapped": wrapped[AT_ONCE:],
    }
    with ThreadPoolExecutor(AT_ONCE) as pool:
        jobs = {name: partial(fire_all, pool, home, project, each) for name, each in crowds.items()}
        rounds = max(3, bench.rounds // 5)
        times = {name: median(found) for name, found in interleave(jobs, rounds).items()}
    require(home.report()["summary"]["firings"] >= 2 * AT_ONCE * rounds, "firings were lost")
    rows = [
        (name, f"{tables.duration(seconds)} ({seconds / times[FLOOR]:.2f}x)")
        for name, seconds in times.items()
    ]
    tables.table("Ten hooks at once", f"Medians of {rounds} rounds.", ("Hooks", "Wait"), rows)


def first_report(bench, hooks):
    tables.progress(f"crowds: {hooks} in one file")
    home = bench.home("one-file")
    home.settings(home.code / "shop", range(hooks))
    home.install()
    runs = []
    for _ in range(bench.repeats):
        home.drop_caches()
        runs.append(home.hooktool("report", "--json", statuses=(0, 1)))
        found = own_hooks(json.loads(runs[-1].output.read_bytes()))
        require(found == (hooks, hooks), f"the report has {found} hooks, and observed")
    return typical(runs)


def run(bench):
    at_once(bench)
    costs = {hooks: first_report(bench, hooks) for hooks in IN_ONE_FILE}
    rows = [(f"{hooks:,}", tables.cost(cost)) for hooks, cost in costs.items()]
    tables.table("Hooks in one file", "With no cache.", ("Hooks", "`report --json`"), rows)
    few, many = IN_ONE_FILE
    growth = costs[many].seconds / costs[few].seconds
    yield Target("`report` on one file, linear in the hooks", growth, many / few)
