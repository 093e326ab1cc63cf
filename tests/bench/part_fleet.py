"""One command from the zipapp, on a machine that has never run it, takes 605 hooks
from unobserved to observed.
"""

import tables
import worlds
from measure import require, typical
from tables import Target

from history import own_hooks

FLEET = worlds.SIZES["middle"]


def first_install(bench):
    home = bench.home("fleet")
    home.populate(FLEET)
    before = own_hooks(home.report())
    done = home.install("pyz")
    after = own_hooks(home.report())
    require(
        (before, after) == ((FLEET.hooks, 0), (FLEET.hooks,) * 2),
        f"(hooks, observed): {before}, then {after}",
    )
    return done


def run(bench):
    tables.progress("fleet")
    cost = typical([first_install(bench) for _ in range(bench.repeats)])
    tables.table(
        "Fleet",
        "`hooktool.pyz install --user --scan DIR` in a new home, "
        "so the time includes unpacking the zipapp.",
        ("Projects", "Hooks", "Observed", "Time, peak memory"),
        [(FLEET.projects, FLEET.hooks, "0% to 100%", tables.cost(cost))],
    )
    yield Target("fleet install from the zipapp", cost.seconds, 2, " s")
