"""Print results as Markdown on stdout, and progress on stderr."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Target:
    name: str
    measured: float
    limit: float
    unit: str = "x"
    at_least: bool = False

    def row(self):
        met = self.measured >= self.limit if self.at_least else self.measured <= self.limit
        bound = f"{'at least' if self.at_least else 'at most'} {self.limit:.3g}{self.unit}"
        return self.name, bound, f"{self.measured:.2f}{self.unit}", "met" if met else "**missed**"


def progress(message):
    print(f"... {message}", file=sys.stderr, flush=True)


def table(title, note, header, rows):
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in cells]
    print(f"## {title}\n", *[f"{note}\n"] * bool(note), *lines, "", sep="\n", flush=True)


def duration(seconds):
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def cost(measured):
    return f"{duration(measured.seconds)}, {measured.megabytes:.0f} MB"


def size(number):
    return f"{number / 1e6:,.0f} MB" if number >= 1e6 else f"{number / 1e3:.0f} KB"


def show_targets(targets):
    table(
        "Targets",
        "",
        ("Target", "Bound", "Measured", "Result"),
        [target.row() for target in targets],
    )


def show_machine(python, isolated):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rows = [
        ("Processor", f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"),
        ("Memory", f"{memory / 2**30:.0f} GiB"),
        (
            "System",
            f"{platform.system()} {platform.release()}; "
            f"/bin/sh is {Path('/bin/sh').resolve().name}",
        ),
        ("Python", subprocess.check_output([python, "-V"], text=True).split()[1]),
        ("Load average at the start", f"{os.getloadavg()[0]:.1f}"),
        ("Network", "none" if isolated else "not cut off, so the published peers are left out"),
    ]
    table("Machine", "", ("Item", "Value"), rows)
