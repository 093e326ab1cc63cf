"""Helpers for tests that run real processes on real files.

conftest.py gives each test a scratch HOME.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from measuring import measured

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "hooktool.py"
PREFIX = (
    "` #`; test ! -r ~/.claude/hooktool/run || test "
    "$ZSH_VERSION || command . ~/.claude/hooktool/run\n"
)
JSON_PREFIX = json.dumps(PREFIX)[1:-1]  # as it stands in a settings file
OLD_PREFIX = "test ! -r ~/.claude/hooktool/run || command . ~/.claude/hooktool/run; "  # of 0.1.0
PYTHON = os.path.realpath(
    sys.executable
)  # outside the venv, so hooktool sees the standard library alone
CALLER_ENV = dict(
    os.environ
)  # as pytest was started: for finding outside tools, never for running hooktool
TIMEOUT = 60  # turns a hang into a failure

# As `shell=` of fire(): the programs that are /bin/sh somewhere.
SHELLS = {"dash": ("dash",), "bash": ("bash", "--posix"), "busybox": ("busybox", "sh")}


def unavailable(reason):
    """Skip the test; in CI, where everything is installed, fail it."""
    if CALLER_ENV.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(program):
    """Return the path of an outside program that the test cannot do without."""
    path = shutil.which(program) or shutil.which(program, path=CALLER_ENV.get("PATH"))
    return path or unavailable(f"{program} is not installed")


def need_on_path(*programs):
    """Like need(), for programs that a hook or hooktool will start by name."""
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def unshare(*flags):
    """The words to put before a command so that it runs in these new namespaces."""
    argv = (need("unshare"), *flags)
    if execute(*argv, "true").returncode:
        unavailable(f"unshare {' '.join(flags)} is not allowed here")
    return argv


def environment(changes=None):
    """The test's environment with `changes`; None removes a variable."""
    return {
        name: str(value)
        for name, value in {**os.environ, **(changes or {})}.items()
        if value is not None
    }


def execute(*argv, cwd=None, input="", env=None, check=False, timeout=TIMEOUT):
    """Run any program, with text in and out. With `check`, a non-zero exit fails the test."""
    if "/" not in str(argv[0]):
        need_on_path(argv[0])
    done = subprocess.run(
        measured([str(arg) for arg in argv]),
        cwd=cwd,
        input=_encode(input),
        env=environment(env),
        capture_output=True,
        timeout=timeout,
    )
    done.stdout, done.stderr = _decode(done.stdout), _decode(done.stderr)
    assert not (check and done.returncode), (
        f"{argv} exited {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def hooktool(*args, program=SOURCE, **options):
    """Run hooktool.py, or another copy or a zipapp as `program`. Options are those of execute().

    A test that also needs the module writes `import hooktool as ht`.
    """
    done = execute(PYTHON, program, *args, **options)
    assert not re.search(r'^  File "[^"\n]*hooktool[^"/\n]*", line \d+', done.stderr, re.M), (
        done.stderr
    )
    return done


def write(path, text, mode=None):
    """Write text or bytes exactly, making the folders above."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_encode(text))
    if mode is not None:
        path.chmod(mode)
    return path


def settings(folder, *hooks, name="settings.json", **other):
    """Write FOLDER/.claude/NAME, with a matcher group per hook and `other` at top
    level, and return its path.

    A hook is HANDLER (on PreToolUse), (EVENT, HANDLER) or (EVENT, MATCHER, HANDLER).
    A handler is a command, or a dict of fields whose type defaults to "command".
    """
    events = {}
    for hook in hooks:
        event, *matcher, handler = hook if isinstance(hook, tuple) else ("PreToolUse", hook)
        fields = handler if isinstance(handler, dict) else {"command": handler}
        group = {"matcher": matcher[0]} if matcher else {}
        events.setdefault(event, []).append({**group, "hooks": [{"type": "command", **fields}]})
    return write(folder / ".claude" / name, json.dumps({**other, "hooks": events}, indent=2) + "\n")


def set_rules(folder, *rules):
    return write(folder / ".claude/hooktool.json", json.dumps({"rules": rules}, indent=2))


def commands(path):
    """The commands registered in a settings file, or in a folder's
    .claude/settings.json, in file order.
    """
    file = path / ".claude/settings.json" if path.is_dir() else path
    groups = [
        group
        for event in json.loads(file.read_bytes()).get("hooks", {}).values()
        for group in event
    ]
    return [
        handler["command"] for group in groups for handler in group["hooks"] if "command" in handler
    ]


def payload(
    event="PreToolUse",
    tool="Bash",
    input=None,
    *,
    agent=None,
    session="session-1",
    cwd=None,
    **fields,
):
    """A hook's stdin, in the client's key order and spelling.

    `agent` names a subagent; None removes a field.
    """
    data = {
        "session_id": session,
        "transcript_path": f"{Path.home()}/.claude/projects/project/{session}.jsonl",
        "cwd": str(cwd or Path.cwd()),
        "permission_mode": "default",
        "agent_id": agent and f"id-{agent}",
        "agent_type": agent,
        "hook_event_name": event,
    }
    if "ToolUse" in event or event.startswith("Permission"):
        data["tool_name"] = tool
        data["tool_input"] = {"command": "ls"} if input is None else input
        data["tool_response"] = {} if event == "PostToolUse" else None
        data["tool_use_id"] = None if event == "PermissionRequest" else "toolu_1"
    present = {key: value for key, value in {**data, **fields}.items() if value is not None}
    return json.dumps(present, separators=(",", ":"), ensure_ascii=False) + "\n"


@contextlib.contextmanager
def spawn(command, *, project=None, shell=("/bin/sh",), cwd=None, env=None):
    """Start a hook as the client does, and yield a Popen whose `sockets` are our
    ends of its fds 0, 1 and 2.

    `project` defaults to the current directory, and `cwd` to the project. `shell`
    is an argv or a key of SHELLS.
    A hook that is still running at the end of the block is killed with its group.
    """
    program, *flags = SHELLS.get(shell, (shell,)) if isinstance(shell, str) else shell
    project = project or Path.cwd()
    with contextlib.ExitStack() as stack:
        ours, theirs = zip(
            *(map(stack.enter_context, socket.socketpair()) for _ in range(3)), strict=True
        )
        process = subprocess.Popen(
            [need(program), *flags, "-c", command],
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=theirs[2],
            cwd=cwd or project,
            env=environment({"CLAUDE_PROJECT_DIR": project, **(env or {})}),
            start_new_session=True,
        )
        for mine, other in zip(ours, theirs, strict=True):
            mine.settimeout(TIMEOUT)
            other.close()
        process.sockets = ours
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def fire(command, stdin=None, **options):
    """Run a hook on `stdin` (default: payload()) until it exits and its output ends.

    Options are those of spawn().

    The CompletedProcess holds text, with undecodable bytes as surrogates. Death by
    signal N is status -N.
    """
    if stdin is None:
        stdin = payload(cwd=options.get("cwd") or options.get("project"))
    with ThreadPoolExecutor(3) as pool, spawn(command, **options) as process:
        sending = pool.submit(send, process.sockets[0], stdin)
        if len(stdin) < 4096:  # it fits the socket, and must be there before that is closed
            sending.result()
        output = [pool.submit(receive, sock) for sock in process.sockets[1:]]
        status = process.wait(TIMEOUT)
        return subprocess.CompletedProcess(command, status, *(future.result() for future in output))


def outcome(command, stdin=None, **options):
    """All that the client hears from a hook: status, stdout and stderr.

    Options are those of fire().
    """
    done = fire(command, stdin, **options)
    return done.returncode, done.stdout, done.stderr


def send(sock, data):
    """Send text or bytes, then end of file. A hook need not read them."""
    with contextlib.suppress(OSError):
        sock.sendall(_encode(data))
        sock.shutdown(socket.SHUT_WR)


def receive(sock):
    """Read text up to end of file."""
    return _decode(b"".join(iter(lambda: sock.recv(65536), b"")))


def records(home=None):
    """Every record in the log, oldest first."""
    files = sorted((home or Path.home()).glob(".claude/hooktool/log/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def snapshot(folder):
    """The content of each file under a folder, outside .git."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wait_for(condition):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def git(folder, *args):
    return execute("git", "-C", folder, *args, check=True).stdout


def git_init(folder):
    """Make `folder` a repository, with whatever it holds in a first commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
    return folder


def build_zipapp(checkout, output):
    """Build with the caller's environment, which pip needs if shiv is not yet installed."""
    done = subprocess.run(
        [checkout / "build/zipapp.sh", output], env=CALLER_ENV, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return output


def _encode(data):
    return data if isinstance(data, bytes) else data.encode(errors="surrogateescape")


def _decode(data):
    return data.decode(errors="surrogateescape")
