"""Drive the real Claude Code client (-p mode) with a scripted model, offline.

The client and a mock Messages API share a new network namespace that has only
loopback. The client gets a scratch HOME, a dummy key and, of the test's environment,
only PATH. Needs Linux, unshare(1) and CLAUDE_BIN=/path/to/claude.
"""

from __future__ import annotations

import fcntl
import functools
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
UNSHARE = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
CLAUDE_BIN = os.environ.get("CLAUDE_BIN") and os.path.abspath(
    os.environ["CLAUDE_BIN"]
)  # before tests clear it


@dataclass(frozen=True)
class Call:
    """One tool call the model makes; `script` is what a spawned subagent does."""

    tool: str
    input: Json
    script: Sequence[Call] = ()


def bash(command: str) -> Call:
    return Call("Bash", {"command": command})


def subagent(name: str, *script: Call) -> Call:
    return Call(
        "Agent", {"subagent_type": name, "description": name, "run_in_background": False}, script
    )


@dataclass
class Outcome:
    id: str  # the tool_use_id that hooks see
    agent: str  # "main" or the subagent's name
    tool: str
    input: Json
    status: str = (
        "unreached"  # ran | failed (tool error) | blocked (hook or permission) | unreached
    )
    output: str = ""  # what the model is told


@dataclass
class Result:
    returncode: int
    seconds: float
    stderr: str
    stream: list[Json]  # the client's stream-json messages
    requests: list[Json]  # what the client sent to the model
    calls: list[Outcome] = field(default_factory=list)

    @property
    def hooks(self) -> list[Json]:
        """Finished hook runs: hook_event, hook_name, exit_code, outcome, stdout, stderr.

        The client does not name the command, and omits some events (SessionEnd, CwdChanged...).
        """
        return [m for m in self.stream if m.get("subtype") == "hook_response"]


@functools.cache
def obstacle() -> str | None:
    """Why the client cannot be run here, if it cannot."""
    if not CLAUDE_BIN or not os.access(CLAUDE_BIN, os.X_OK):
        return (
            "CLAUDE_BIN does not name the Claude Code client; "
            "build/test.sh installs it if npm exists"
        )
    if (
        not shutil.which("unshare")
        or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode
    ):
        return "unshare cannot make a network namespace"
    return None


def run(
    home: Path,
    project: Path,
    script: Sequence[Call],
    *,
    prompt: str = "go",
    trusted: bool = True,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    timeout: float = 60,
    allow: str = "Bash,Read,Write,Edit,Agent,Skill",
) -> Result:
    """Run one session in `project`. Subagent frontmatter hooks need `trusted`."""
    home, project = home.resolve(), project.resolve()
    config = home / ".claude"
    config.mkdir(parents=True, exist_ok=True)
    state_file = config / ".claude.json"
    state = json.loads(state_file.read_text()) if state_file.exists() else {}
    state.setdefault("projects", {}).setdefault(str(project), {})["hasTrustDialogAccepted"] = (
        trusted
    )
    state_file.write_text(json.dumps(state))
    scripts: dict[str, list[Json]] = {}
    calls = _compile(script, "0", "main", scripts)
    spec = {
        "argv": [
            CLAUDE_BIN,
            "-p",
            f"{prompt} [script 0]",
            "--verbose",
            "--output-format=stream-json",
            "--include-hook-events",
            "--permission-mode=default",
            f"--allowedTools={allow}",
            *args,
        ],
        "env": {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "CLAUDE_CONFIG_DIR": str(config),
            "TMPDIR": str(home),
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **(env or {}),
        },
        "cwd": str(project),
        "scripts": scripts,
        "timeout": timeout,
    }
    inner = subprocess.run(
        [*UNSHARE, sys.executable, "-I", __file__],
        input=json.dumps(spec),
        capture_output=True,
        text=True,
        check=False,
    )
    if inner.returncode:
        raise RuntimeError(f"harness failed: {inner.stderr}")
    result = Result(**json.loads(inner.stdout), calls=calls)
    _score(result)
    return result


def _compile(
    script: Sequence[Call], key: str, agent: str, scripts: dict[str, list[Json]]
) -> list[Outcome]:
    """Fill `scripts` with tool_use blocks. A subagent finds its own by a tag in its prompt."""
    calls: list[Outcome] = []
    scripts[key] = []
    for index, call in enumerate(script):
        child, tool_input = f"{key}_{index}", dict(call.input)
        calls.append(Outcome(f"toolu_{child}", agent, call.tool, tool_input))
        if call.tool == "Agent":
            tool_input["prompt"] = f"{tool_input.get('prompt', 'go')} [script {child}]"
            calls += _compile(
                call.script, child, tool_input.get("subagent_type", "general-purpose"), scripts
            )
        scripts[key].append(
            {"type": "tool_use", "id": f"toolu_{child}", "name": call.tool, "input": tool_input}
        )
    return calls


def _blocks(messages: Sequence[Json], kind: str) -> list[Json]:
    return [
        b
        for m in messages
        if isinstance(m.get("content"), list)
        for b in m["content"]
        if b["type"] == kind
    ]


def _score(result: Result) -> None:
    messages = [m["message"] for m in result.stream if m.get("type") == "user"]
    messages += [m for request in result.requests for m in request["messages"]]
    replies = {b["tool_use_id"]: b for b in reversed(_blocks(messages, "tool_result"))}
    denied = {d["tool_use_id"] for m in result.stream for d in m.get("permission_denials", [])}
    for call in result.calls:
        if (reply := replies.get(call.id)) is not None:
            body = reply.get("content", "")
            call.output = (
                body if isinstance(body, str) else "\n".join(b.get("text", "") for b in body)
            )
            call.status = (
                "blocked" if call.id in denied else "failed" if reply.get("is_error") else "ran"
            )


def serve(scripts: Mapping[str, list[Json]], requests: list[Json]) -> ThreadingHTTPServer:
    """Start the mock: each request gets its script's next call, then the text "done"."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, format: str, *args: Any) -> None:
            pass

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.split("?")[0] != "/v1/messages":
                return self.send_error(404)
            requests.append(request)
            tag = re.search(r"\[script ([\d_]+)\]", json.dumps(request["messages"]))
            made = {b["id"] for b in _blocks(request["messages"], "tool_use")}
            todo = (
                [b for b in scripts[tag[1]] if b["id"] not in made]
                if tag and request.get("tools")
                else []
            )
            start: Json
            if todo:
                start, stop = {**todo[0], "input": {}}, "tool_use"
                delta = {"type": "input_json_delta", "partial_json": json.dumps(todo[0]["input"])}
            else:
                start, stop, delta = (
                    {"type": "text", "text": ""},
                    "end_turn",
                    {"type": "text_delta", "text": "done"},
                )
            usage = {"input_tokens": 1, "output_tokens": 1}
            message = {
                "id": f"msg_{len(requests)}",
                "type": "message",
                "role": "assistant",
                "model": request["model"],
                "content": [],
                "stop_reason": None,
                "usage": usage,
            }
            events: list[Json] = [
                {"type": "message_start", "message": message},
                {"type": "content_block_start", "index": 0, "content_block": start},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
                {"type": "message_stop"},
            ]
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(
                "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
            )

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def loopback_up() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("refusing to run: this network namespace has more than loopback")
    with socket.socket() as sock:
        fcntl.ioctl(sock, 0x8914, struct.pack("16sH22x", b"lo", 0x1))  # SIOCSIFFLAGS, IFF_UP


def _inside(spec: Json) -> None:
    loopback_up()
    requests: list[Json] = []
    url = f"http://127.0.0.1:{serve(spec['scripts'], requests).server_port}"
    began = time.monotonic()
    # Files, not pipes: a process that a hook leaves behind must not hold the harness up.
    home = spec["env"]["HOME"]
    with tempfile.TemporaryFile(dir=home) as out, tempfile.TemporaryFile(dir=home) as err:
        client = subprocess.Popen(
            spec["argv"],
            cwd=spec["cwd"],
            env={**spec["env"], "ANTHROPIC_BASE_URL": url},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            client.wait(spec["timeout"])
        except subprocess.TimeoutExpired:
            os.killpg(client.pid, signal.SIGKILL)
        returncode, seconds = client.wait(), time.monotonic() - began
        out.seek(0)
        err.seek(0)
        stream = [
            json.loads(line) for line in out if line.startswith(b"{") and line.endswith(b"\n")
        ]
        json.dump(
            {
                "returncode": returncode,
                "seconds": seconds,
                "stream": stream,
                "requests": requests,
                "stderr": err.read().decode(errors="replace"),
            },
            sys.stdout,
        )


if __name__ == "__main__":
    _inside(json.load(sys.stdin))
