"""Time whole processes: hooks as the client starts them, and commands with their peak memory."""

import contextlib
import os
import random
import socket
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HANG = 60  # seconds
WARM_UP = 2  # rounds

# A child's peak memory starts at its parent's, so a parent smaller than any command
# does the measuring.
METER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - began
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def require(condition, failure):
    """A figure counts only if the job was done."""
    if not condition:
        sys.exit(f"benchmark: {failure}")


@dataclass
class Answer:
    seconds: float
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def effect(self):
        if self.status == 2 or b'"deny"' in self.stdout:
            return "block"
        return "fault" if self.status or self.stderr or b'"ask"' in self.stdout else "pass"


def fire(command, payload, project, env):
    """Run a hook that prints little, as the client does: `sh -c` with sockets for its streams.

    It leads a process group, not a session, since some Pythons' posix_spawn cannot start one.
    """
    os.chdir(project)  # posix_spawn cannot, and Popen's overhead would flatter every ratio
    argv, env = ["/bin/sh", "-c", command], {**env, "CLAUDE_PROJECT_DIR": str(project)}
    ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
    streams = [(os.POSIX_SPAWN_DUP2, end.fileno(), fd) for fd, end in enumerate(theirs)]
    for end in ours:
        end.settimeout(HANG)
    began = time.perf_counter()
    pid = os.posix_spawn(argv[0], argv, env, file_actions=streams, setpgroup=0)
    for end in theirs:
        end.close()
    with contextlib.suppress(ConnectionError):  # a hook need not read its input
        ours[0].sendall(payload)
        ours[0].shutdown(socket.SHUT_WR)
    output = [receive(end) for end in ours[1:]]
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    seconds = time.perf_counter() - began
    for end in ours:
        end.close()
    return Answer(seconds, status, *output)


def receive(end):
    return b"".join(iter(lambda: end.recv(65536), b""))


def interleave(jobs, rounds):
    """Run each job once a round, in a new order each time, so that all meet the same load.

    Returns their results.
    """
    results, order = {name: [] for name in jobs}, random.Random(0)
    for _ in range(WARM_UP + rounds):
        for name in order.sample(list(jobs), len(jobs)):
            results[name].append(jobs[name]())
    return {name: found[WARM_UP:] for name, found in results.items()}


@dataclass
class Cost:
    seconds: float
    megabytes: float


@dataclass
class Run(Cost):
    output: Path  # until the next run in the same folder


def execute(argv, cwd, env, scratch, stdin=b"", statuses=(0,)):
    """Run a command to its end, with its output going to a file in `scratch`."""
    output, meter = scratch / "stdout", scratch / "meter"
    with output.open("wb") as file:
        metered = [sys.executable, "-I", "-S", "-c", METER, meter, *argv]
        done = subprocess.run(
            metered, cwd=cwd, env=env, input=stdin, stdout=file, stderr=subprocess.PIPE
        )
    sound = done.returncode in statuses and b"Traceback" not in done.stderr
    require(
        sound,
        f"{' '.join(map(str, argv))} exited {done.returncode}; see {output}\n"
        f"{done.stderr.decode()}",
    )
    seconds, peak = map(float, meter.read_text().split())
    return Run(seconds, peak / 1e6, output)


def median(results):
    return statistics.median(result.seconds for result in results)


def typical(runs):
    """The median time and the highest peak."""
    return Cost(median(runs), max(run.megabytes for run in runs))
