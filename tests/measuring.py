"""Coverage, for `build/test.sh --coverage`. Run as a program, this prints the figures.

It measures the tests' own calls, and each hooktool.py that support.execute() starts as a command.
It cannot see the wrapper, which runs from bytecode that has no line numbers, nor any other copy.
"""

import os
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "hooktool.py"
DATA_FILE = os.environ.get("HOOKTOOL_COVERAGE")  # read before the tests clear the environment


def measured(argv):
    """The same command, under coverage if that was asked for and it is `python hooktool.py`."""
    if not DATA_FILE or argv[:2] != [os.path.realpath(sys.executable), str(SOURCE)]:
        return argv
    program = os.path.join(sys.prefix, "bin/coverage")
    options = ["--parallel-mode", f"--data-file={DATA_FILE}", f"--include={SOURCE}"]
    return [program, "run", *options, *argv[1:]]


def measure_this_process():
    if DATA_FILE:
        import coverage

        measurer = coverage.Coverage(
            DATA_FILE, data_suffix=True, auto_data=True, include=str(SOURCE)
        )
        measurer.set_option("run:disable_warnings", ["no-data-collected"])
        measurer.start()


def parts():
    """Each part of hooktool.py, with its line numbers."""
    lines = {}
    part = "Client"  # with the head of the file
    for number, line in enumerate(SOURCE.read_text(encoding="utf-8").split("\n"), 1):
        if banner := re.fullmatch(r"# ======== (.+) ========", line):
            part = banner[1]
        lines.setdefault(part, set()).add(number)
    return lines


def main():
    import coverage

    data = coverage.Coverage(DATA_FILE)
    data.combine()
    data.save()
    _, statements, _, missed, _ = data.analysis2(str(SOURCE))
    print(f"\n{'Part':10} {'Statements':>10} {'Missed':>7} {'Covered':>8}")
    for part, lines in {**parts(), "Total": set(statements)}.items():
        total, lost = len(lines.intersection(statements)), len(lines.intersection(missed))
        print(f"{part:10} {total:10} {lost:7} {1 - lost / total:8.1%}")
    print("Not measured: the wrapper's own firings, which are most of what tests the Runtime.")
    data.html_report(directory="htmlcov")
    print("Line by line: htmlcov/index.html")


if __name__ == "__main__":
    main()
