"""Benchmark hooktool in scratch homes, and print Markdown tables.

    python3 tests/bench/run.py    # everything: some minutes, and 2 GB of disk
    python3 tests/bench/run.py hooks --python /opt/python/bin/python3
    python3 tests/bench/run.py report --sizes large --keep /tmp/worlds
    /tmp/worlds/large/enter python3 -m cProfile -s cumtime .claude/hooks/hooktool.py report

It needs git, bash, jq, node and npm. A missed target is a result; it fails only if
something timed did not do its job.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import part_commands
import part_crowds
import part_fleet
import part_hooks
import part_replay
import part_report
import peers
import tables
import worlds
from measure import require

import history

ROOT = Path(__file__).resolve().parents[2]
PARTS = {
    "hooks": part_hooks,
    "crowds": part_crowds,
    "fleet": part_fleet,
    "commands": part_commands,
    "report": part_report,
    "replay": part_replay,
}
NO_NETWORK = ["unshare", "--map-root-user", "--net"]
MARK = ".hooktool-bench"


class Bench:
    """What the parts share: the options, one build of hooktool, and a folder for homes."""

    def __init__(self, options, folder):
        self.python, self.sizes, self.isolated = options.python, options.sizes, options.isolated
        self.rounds, self.repeats, self.folder = options.rounds, options.repeats, folder
        self.release, self.built = folder / "release", {}
        self.release.mkdir(exist_ok=True)
        shutil.copy(options.zipapp, self.release / "hooktool.pyz")
        with zipfile.ZipFile(options.zipapp) as archive:
            (self.release / "hooktool.py").write_bytes(archive.read("site-packages/hooktool.py"))

    def home(self, name):
        return worlds.Home(self.folder / name, self.python, self.release)

    def world(self, size):
        if size not in self.built:
            tables.progress(f"building the {size} world")
            self.built[size] = history.World(self.home(size), worlds.SIZES.get(size, worlds.BUSY))
        return self.built[size]


def real_python(name):
    """The interpreter itself: a shim or a venv would slow the floor, and so flatter every ratio."""
    ask = "import os, sys; print(os.path.realpath(sys.executable))"
    require(shutil.which(name), f"{name} is not installed")
    return subprocess.check_output([name, "-c", ask], text=True).strip()


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    add("--sizes", nargs="+", choices=worlds.SIZES, default=list(worlds.SIZES), help="default: all")
    add(
        "--python",
        type=real_python,
        default=sys.executable,
        help="the interpreter to measure; default: this one",
    )
    add("--rounds", type=int, default=200, metavar="N", help="firings of each hook; default: 200")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each command; default: 3")
    add("--keep", type=Path, metavar="DIR", help="build the worlds here, and leave them")
    add(
        "--zipapp",
        type=Path,
        metavar="FILE",
        help="measure this build; default: build the checkout",
    )
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if min(options.rounds, options.repeats) < 1:
        parser.error("--rounds and --repeats must be at least 1")
    options.parts = [name for name in PARTS if name in options.parts or not options.parts]
    return options


def can_isolate():
    return (
        shutil.which("unshare")
        and subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode == 0
    )


def claim(folder):
    """Worlds are rebuilt by deleting them, so only in a folder that holds nothing else."""
    folder.mkdir(parents=True, exist_ok=True)
    require(
        (folder / MARK).exists() or not any(folder.iterdir()),
        f"{folder} is not empty; keep the worlds elsewhere",
    )
    (folder / MARK).touch()
    return folder.resolve()


def main():
    options = parse_options()
    for program in ("git", "bash", "jq"):
        require(shutil.which(program), f"{program} is not installed")
    with (
        tempfile.TemporaryDirectory(prefix="hooktool-bench-") as scratch,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(os.chdir, os.getcwd())
        if not options.zipapp:
            options.zipapp = Path(scratch, "hooktool.pyz")
            subprocess.run(
                [ROOT / "build/zipapp.sh", options.zipapp], stdout=sys.stderr, check=True
            )
        if (
            not options.isolated and can_isolate()
        ):  # fetch what is needed, then start again with no network
            if "hooks" in options.parts:
                require(shutil.which("npm"), "npm is not installed, and a peer needs it")
                peers.install(options.python)
            again = [
                sys.executable,
                __file__,
                *sys.argv[1:],
                "--isolated",
                "--zipapp",
                options.zipapp,
            ]
            return subprocess.run([*NO_NETWORK, *again]).returncode
        bench = Bench(options, claim(options.keep or Path(scratch, "worlds")))
        tables.show_machine(options.python, options.isolated)
        tables.show_targets([target for name in options.parts for target in PARTS[name].run(bench)])
    return 0


if __name__ == "__main__":
    sys.exit(main())
