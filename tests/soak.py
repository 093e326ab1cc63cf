"""Fire a wrapped hook many times at once across a change of day, and check that no
record is lost or torn.

    python3 tests/soak.py [--firings 10000] [--parallel 50]

It works in a scratch home. Only the wrapper's clock is moved, so that midnight
falls halfway through.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "hooktool.py"
HOOK = 'read -r line; printf %s "$line"; exit $STATUS'
MOVE_CLOCK = (
    'import time,posix;time.time=lambda now=time.time:now()+float(posix.environ[b"SHIFT"]);'
)


def install(home, env):
    """Wrap HOOK in a new project, and return its command."""
    file = home / "project/.claude/settings.json"
    file.parent.mkdir(parents=True)
    file.write_text(
        json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": HOOK}]}]}})
    )
    subprocess.run(
        [sys.executable, SOURCE, "install", home / "project"],
        env=env,
        check=True,
        capture_output=True,
    )
    launcher = home / ".claude/hooktool/run"
    before, flag, after = launcher.read_text().partition(" -c '")
    if not flag:
        sys.exit("The launcher no longer starts Python with -c, so the clock cannot be moved.")
    launcher.write_text(before + flag + MOVE_CLOCK + after)
    return json.loads(file.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]


def fire(command, number, env):
    """Run the hook on sockets, as the client does. Whether it gave its own output and status."""
    line = json.dumps(
        {"session_id": str(number), "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    ).encode()
    status = number % 2 * 2
    with ExitStack() as stack:
        ours, theirs = zip(
            *(map(stack.enter_context, socket.socketpair()) for _ in range(3)), strict=True
        )
        streams = dict(zip(("stdin", "stdout", "stderr"), theirs, strict=True))
        hook = subprocess.Popen(
            ["/bin/sh", "-c", command],
            env={**env, "STATUS": str(status)},
            start_new_session=True,
            **streams,
        )
        for sock in theirs:
            sock.close()
        ours[0].sendall(line + b"\n")
        ours[0].shutdown(socket.SHUT_WR)
        output = [stack.enter_context(sock.makefile("rb")).read() for sock in ours[1:]]
        return [hook.wait(), *output] == [status, line, b""]


def read_log(home):
    """The lines in each day, how often each firing was recorded rightly, and the
    number of torn lines.
    """
    days, seen, torn = Counter(), Counter(), 0
    for file in sorted(home.glob(".claude/hooktool/log/*.jsonl")):
        for line in file.read_bytes().splitlines():
            days[file.name[:10]] += 1
            try:
                record = json.loads(line)
                number = int(record["session"])
                seen[number] += (record["effect"], record["fault"]) == (
                    "block" if number % 2 else "pass",
                    None,
                )
            except ValueError, KeyError, TypeError:
                torn += 1
    return days, seen, torn


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--firings", type=int, default=10_000)
    parser.add_argument("--parallel", type=int, default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        env = {"HOME": folder, "PATH": os.defpath, "CLAUDE_PROJECT_DIR": f"{folder}/project"}
        command = install(home, env)
        began = time.time()
        midnight = (began // 86400 + 1) * 86400

        def fire_on_time(number):
            shift = midnight + (number - args.firings / 2) / 10 - time.time()
            return fire(command, number, {**env, "SHIFT": str(shift)})

        with ThreadPoolExecutor(args.parallel) as pool:
            results = list(pool.map(fire_on_time, range(args.firings)))
        days, seen, torn = read_log(home)
    faults = {
        "wrong results": results.count(False),
        "lost": sum(not seen[number] for number in range(args.firings)),
        "repeated": sum(count > 1 for count in seen.values()),
        "torn": torn,
    }
    print(f"{args.firings} firings, {args.parallel} at a time, in {time.time() - began:.0f} s")
    print(", ".join(f"{day}: {count} records" for day, count in days.items()))
    print(", ".join(f"{name}: {count}" for name, count in faults.items()))
    return int(any(faults.values()) or len(days) != 2)


if __name__ == "__main__":
    sys.exit(main())
