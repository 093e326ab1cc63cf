"""Every subcommand, from the .py and the .pyz, at each size."""

import hashlib
import json
import os
import shutil
from collections import defaultdict

import tables
import worlds
from measure import require, typical
from tables import Target

from history import own_hooks

FOUND_PROBLEMS = (0, 1)
UNDER_A_SECOND = ("install", "report, no cache", "doctor, no cache")
GROWS_WITH = {  # what a command has to read, as a field of worlds.Size
    "install": "hooks",
    "uninstall": "hooks",
    "doctor, no cache": "hooks",
    "report, no cache": "firings",
    "log --json": "firings",
}


def settings_bytes(projects):
    return [
        path.read_bytes()
        for root in projects
        for path in sorted(root.glob(".claude/settings*.json"))
    ]


def installing(home, projects, size, form):
    """A first install and its undoing, in a home with no history."""
    original = settings_bytes(projects)
    shutil.rmtree(home.state, ignore_errors=True)
    yield "install", home.install(form)
    require(own_hooks(home.report()) == (size.hooks,) * 2, "install left hooks unobserved")
    yield "uninstall", home.hooktool("uninstall", "--user", "--scan", home.code, form=form)
    require(settings_bytes(projects) == original, "uninstall did not restore the settings")


def session_start(home, projects, form):
    """What `install --watch` adds to the start of a session in which nothing has changed."""
    project = projects[0]
    home.hooktool("install", "--user", "--watch", project, form=form)
    for _ in range(2):
        stdin = worlds.payload(project, "SessionStart")
        done = home.hooktool("watch", form=form, cwd=project, stdin=stdin)
    yield "watch, nothing changed", done
    home.hooktool("uninstall", "--user", project, form=form)


def reading(world, form):
    """The commands that look at the whole world."""
    home = world.home

    def hooktool(*args, says="", **options):
        done = home.hooktool(*args, form=form, **options)
        require(
            not says or says in done.output.read_text(),
            f"{args} did not say {says!r}; see {done.output}",
        )
        return done

    wrapped = settings_bytes(world.projects)
    yield "install, nothing to change", home.install(form)
    require(settings_bytes(world.projects) == wrapped, "a second install changed the settings")

    total = f"{world.firings:,} firings"
    home.drop_caches()
    yield "report, no cache", hooktool("report", says=total, statuses=FOUND_PROBLEMS)
    yield "report", hooktool("report", says=total, statuses=FOUND_PROBLEMS)
    yield "report --json", (done := hooktool("report", "--json", statuses=FOUND_PROBLEMS))
    world.check_report(json.loads(done.output.read_bytes()))
    page = home.folder / "report.html"
    yield "report --html", hooktool("report", "--html", page, statuses=FOUND_PROBLEMS)
    require(f"{world.firings:,}" in page.read_text(), "the page lacks the number of firings")
    page.unlink()

    home.drop_caches()
    for name in ("doctor, no cache", "doctor"):
        yield (
            name,
            (
                done := hooktool(
                    "doctor", "--user", "--scan", home.code, "--json", statuses=FOUND_PROBLEMS
                )
            ),
        )
        findings = json.loads(done.output.read_bytes())["findings"]
        # The history makes some hooks fail, on top of the one script that is lost.
        in_the_text = [found for found in findings if found["code"] != "failing"]
        errors = [found["file"] for found in in_the_text if found["severity"] == "error"]
        require(
            len(errors) == 1 and world.projects[-1].name in errors[0],
            f"doctor finds errors in {errors}",
        )

    home.drop_caches()
    yield "why, no cache", (done := hooktool("why", "--json", "--project", world.projects[0]))
    events = json.loads(done.output.read_bytes())["events"]
    require(events and any(event["input"] for event in events), "why found no call's input")

    yield "log --json", (done := hooktool("log", "--json"))
    with done.output.open("rb") as lines:
        require(sum(b'"probe"' not in line for line in lines) == world.firings, "log lost firings")
    yield "log --since 7d", hooktool("log", "--since", "7d")
    pin = hashlib.sha256(home.program("pyz").read_bytes()).hexdigest()
    yield "verify", hooktool("verify", "--pin", pin, says="same")


def in_a_project(world, form):
    """The commands that concern one project. Some of them add to the log."""
    home, project = world.home, world.projects[0]

    def hooktool(*args, logs=False, **options):
        before = home.log_bytes()
        done = home.hooktool(*args, form=form, cwd=project, **options)
        require(not logs or home.log_bytes() > before, f"{args} recorded nothing")
        return done

    # The history's blocks are made up, so the guards do not repeat them.
    yield "probe", (done := hooktool("probe", "--json", logs=True, statuses=FOUND_PROBLEMS))
    cases = json.loads(done.output.read_bytes())["cases"]
    held = [case["ok"] for case in cases if case["kind"] == "declared"]
    require(held == [True] * len(worlds.PROBES), "a declared probe did not hold")
    for kind in ("--search", "--replay", "--compare"):
        done = hooktool("probe", kind, "--json", logs=True, statuses=FOUND_PROBLEMS)
        summary = json.loads(done.output.read_bytes())["summary"]
        counted = {"--search": "cases", "--replay": "replayed", "--compare": "compared"}[kind]
        require(summary[counted], f"probe {kind} ran nothing")
        yield f"probe {kind}", done
    (home.state / "proofs.json").unlink()  # so that the next search has as much to prove
    yield "try", (done := hooktool("try", "--json", "Bash", "npm test", logs=True))
    require(json.loads(done.output.read_bytes())["effect"] == "pass", "try refused a plain call")
    yield "watch", hooktool("watch", stdin=worlds.payload(project, "SessionStart"))
    yield "tag", (done := hooktool("tag"))
    require(
        done.output.read_text().strip() == world.history.tags[project.name],
        "tag names another project",
    )
    for args in (("run", "--", "true"), ("check", "--project")):
        yield args[0], (done := hooktool(*args, stdin=worlds.payload(project), logs=True))
        require(not done.output.read_bytes(), f"{args} did not let the edit pass")
        world.firings += 1


def measure_size(bench, size):
    runs, world, bare = defaultdict(list), bench.world(size), bench.home(f"{size}-uninstalled")
    projects = bare.populate(world.size)
    for home in (bare, world.home):
        home.hooktool("--version", form="pyz")  # the fleet part times the unpacking
    os.sync()  # or the first install's fsync calls would wait for the new worlds to reach the disk
    for repeat in range(bench.repeats):
        for form in worlds.FORMS:
            tables.progress(f"commands: {size}, .{form}, run {repeat + 1} of {bench.repeats}")
            for steps in (
                installing(bare, projects, world.size, form),
                session_start(bare, projects, form),
                reading(world, form),
                in_a_project(world, form),
            ):
                for name, done in steps:
                    runs[name, size, form].append(done)
    return {key: typical(found) for key, found in runs.items()}


def growth(costs, form):
    middle, large = worlds.SIZES["middle"], worlds.SIZES["large"]
    for name, field in GROWS_WITH.items():
        before, after = costs[name, "middle", form], costs[name, "large", form]
        linear, label = (
            getattr(large, field) / getattr(middle, field),
            f"`{name}` (.{form}), middle to large",
        )
        yield Target(f"{label}: time, linear in {field}", after.seconds / before.seconds, linear)
        yield Target(f"{label}: memory", after.megabytes / before.megabytes, linear)


def run(bench):
    costs = {key: cost for size in bench.sizes for key, cost in measure_size(bench, size).items()}
    rows = []
    for size in bench.sizes:
        world = bench.world(size)
        volumes = map(tables.size, (world.home.log_bytes(), world.history.transcript_bytes))
        rows.append(
            (
                size,
                *(f"{n:,}" for n in (world.size.projects, world.size.hooks, world.size.firings)),
                *volumes,
            )
        )
    header = ("Size", "Projects", "Hooks", "Firings", "Log", "Transcripts")
    tables.table(
        "Worlds", "One project of each world also has 50 rules and two probes.", header, rows
    )

    columns = [(size, form) for size in bench.sizes for form in worlds.FORMS]
    names = dict.fromkeys(name for name, _, _ in costs)
    tables.table(
        "Commands",
        "Median time and highest peak memory; runs of each: "
        f"{bench.repeats}. The files are in the page cache.",
        ("Command", *(f"{size}, .{form}" for size, form in columns)),
        [
            (f"`{name}`", *(tables.cost(costs[name, size, form]) for size, form in columns))
            for name in names
        ],
    )
    for form in worlds.FORMS if "middle" in bench.sizes else ():
        for name in UNDER_A_SECOND:
            yield Target(
                f"`{name}` (.{form}), middle size", costs[name, "middle", form].seconds, 1, " s"
            )
    for form in worlds.FORMS if "large" in bench.sizes else ():
        seconds = costs["why, no cache", "large", form].seconds
        yield Target(f"`why, no cache` (.{form}), large size", seconds, 1, " s")
    if {"middle", "large"} <= set(bench.sizes):
        yield from growth(costs, "py")
