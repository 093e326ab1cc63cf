"""What a firing costs: the wrapper, the rules and the peers, against an empty Python start."""

import json
from functools import partial

import peers
import tables
import worlds
from measure import WARM_UP, interleave, median, require
from tables import Target

PAYLOADS = (1_000, 10_000, 100_000, 1_000_000, 10_000_000)
FLOOR, BASH = "`python3 -I -S -c pass`", "bash and jq wrapper, no-op hook"
WRAPPER, RULES = "wrapped no-op hook", "50 rules"
TEAMMATE = "50 rules, hooktool not installed"
NO_OP, READER = "true", "cat >/dev/null"
RECORDED = 3  # of the contenders below: the two wrapped hooks and the installed rules


def run(bench):
    home = bench.home("hooks")
    home.settings(home.path, range(worlds.USER_HOOKS))
    project = home.project("shop", 32, extra=(NO_OP, READER), rules=True)
    home.install()
    teammate = bench.home("hooks-teammate")  # who has the project's files, and never ran `install`

    def hook(text):
        (command,) = (
            found
            for found in worlds.registered(project)
            if found.endswith(text) or f" {text} " in found
        )
        return command

    wrapper, wrapper_log = peers.wrapper(home)
    published = peers.guards(home) if bench.isolated else {}
    guards = {
        RULES: (home, hook("check --project")),
        TEAMMATE: (teammate, hook("check --project")),
        **{name: (home, command) for name, command in published.items()},
    }
    for name, (where, command) in guards.items():
        answer = where.fire(command, worlds.payload(project, path=".env"), project)
        require(answer.effect == "block", f"{name} did not block an edit of .env: {answer}")
    contenders = {
        FLOOR: (home, "python3 -I -S -c pass"),
        "bare no-op hook": (home, NO_OP),
        WRAPPER: (home, hook(NO_OP)),
        "bare hook that reads its input": (home, READER),
        "wrapped hook that reads its input": (home, hook(READER)),
        BASH: (home, wrapper),
        **guards,
    }

    times, refused, fired = {}, set(), 0
    for size in PAYLOADS:
        rounds = (
            bench.rounds
            if size == PAYLOADS[0]
            else max(3, bench.rounds // (5 if size < 1e6 else 20))
        )
        tables.progress(f"hooks: {rounds} rounds on {tables.size(size)}")
        data = worlds.payload(project, size=size)
        jobs = {
            name: partial(where.fire, command, data, project)
            for name, (where, command) in contenders.items()
        }
        for name, answers in interleave(jobs, rounds).items():
            times[name, size] = median(answers)
            if failed := [answer for answer in answers if answer.effect != "pass"]:
                require(
                    name in published and size > PAYLOADS[0],
                    f"{name} did not let the edit pass: {failed[0]}",
                )
                refused.add((name, size))
        fired += WARM_UP + rounds

    records = [json.loads(line) for path in home.logs() for line in path.read_bytes().splitlines()]
    wanted = {
        "effect": "pass",
        "fault": None,
        "tool": "Edit",
        "agent_type": "general-purpose",
        "scope": "project",
    }
    passes = sum(wanted.items() <= record.items() for record in records)
    require(passes == RECORDED * fired, f"{passes} passes were recorded, not {RECORDED * fired}")
    require(len(wrapper_log.read_bytes().splitlines()) == fired, "the bash wrapper lost records")

    def cell(name, size):
        figure = (
            f"{tables.duration(times[name, size])} ({times[name, size] / times[FLOOR, size]:.2f}x)"
        )
        return "refuses the call" if (name, size) in refused else figure

    tables.table(
        "One firing",
        "A subagent's Edit passes, "
        "in a project with 32 hooks. Whole processes through `/bin/sh -c` on sockets,\n"
        f"interleaved; medians of {bench.rounds} rounds (fewer above 1 KB), "
        "and their ratio to the first row.",
        ("Payload", *map(tables.size, PAYLOADS)),
        [(name, *(cell(name, size) for size in PAYLOADS)) for name in contenders],
    )
    usual = {name: times[name, PAYLOADS[0]] for name in contenders}
    added = (usual[WRAPPER] - usual["bare no-op hook"]) / usual[FLOOR]
    yield Target("what wrapping adds, against an empty Python start", added, 1.15)
    yield Target(f"{TEAMMATE}, against an empty Python start", usual[TEAMMATE] / usual[FLOOR], 2)
    largest = PAYLOADS[-1]
    yield Target(f"{RULES}, on the largest edit", times[RULES, largest] / times[FLOOR, largest], 3)
    for ours in (WRAPPER, RULES):
        yield Target(f"{ours}, against an empty Python start", usual[ours] / usual[FLOOR], 1.5)
        for peer in (BASH, *published):
            yield Target(
                f"{ours}, speed against {peer}", usual[peer] / usual[ours], 2, at_least=True
            )
