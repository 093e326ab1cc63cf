"""Give an installed home 90 days of work: sessions of tool calls, seen both in the
log and in the transcripts.
"""

import json
import random
import re
import time
import uuid
from collections import defaultdict
from itertools import groupby

import worlds
from measure import require
from worlds import compact

DAY = 86400
SPAN = 89 * DAY  # with today, the 90 days that the log keeps
TOOLS = {
    "Read": 30,
    "Bash": 28,
    "Edit": 18,
    "Grep": 10,
    "Write": 5,
    "WebFetch": 2,
    "mcp__github__get_issue": 2,
}
SUBAGENTS = (*worlds.AGENTS, "general-purpose", "Explore")
MODEL = "claude-opus-5-6"
USAGE = {
    **{
        "input_tokens": 3,
        "cache_creation_input_tokens": 1840,
        "cache_read_input_tokens": 48211,
        "output_tokens": 212,
    },
    "output_tokens_details": {"thinking_tokens": 0},
    "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 1840},
    **{"service_tier": "standard", "inference_geo": "", "iterations": [], "speed": "standard"},
}


def stamp(seconds):
    return (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
    )


def real_records(home, project):
    """A record for each of two kinds of event, written by the runtime itself.

    The rest are made in their image.
    """
    for event in ("SessionStart", "PreToolUse"):
        home.fire(worlds.registered(project, event)[0], worlds.payload(project, event), project)
    lines = [line for path in home.logs() for line in path.read_text().splitlines()]
    require(len(lines) == 2, f"two firings left {len(lines)} records")
    require(
        all(compact(json.loads(line)) == line for line in lines),
        "the runtime spells its records another way",
    )
    for path in home.logs():
        path.unlink()
    return map(json.loads, lines)


def backdate_install(home, began, days):
    """Make it look as if hooktool had been installed at `began`, and had started
    each log file on its day.
    """
    state, now = home.state / "state.json", time.time()

    def moved(text):
        return began if abs(float(text) - now) < DAY else float(text)

    state.write_text(json.dumps(json.loads(state.read_bytes(), parse_float=moved), sort_keys=True))
    (home.state / "days").write_text("".join(f"{name} {when}\n" for name, when in days.items()))


class History:
    """Writes the sessions, and counts what a report must then find."""

    def __init__(self, home, projects, size):
        self.home, self.size, self.random = home, size, random.Random(0)
        self.firings = self.blocks = self.faults = self.transcript_bytes = 0
        self.pending, self.days, self.hooks = [], {}, defaultdict(list)
        self.tags = {}  # by the project's folder name
        for hook in home.report()["hooks"]:
            self.tags[hook["project"].rpartition("/")[2]] = hook["tag"]
            if hook["type"] == "command" and worlds.SILENT not in hook["hook"]:
                hook.update(
                    usual_ms=self.random.choice((8, 25, 40, 60, 400)),
                    broken=self.random.random() < 0.02,
                )
                self.hooks[hook["tag"], hook["event"]].append(hook)
        self.session_record, self.record = real_records(home, projects[0])

        began, weights = (
            time.time() - SPAN,
            [1 / (rank + 3) for rank in range(len(projects))],
        )  # a few are busy
        while self.firings < size.firings:
            start = began + 60 + (SPAN - DAY / 4) * self.firings / size.firings
            self.flush(start)
            Conversation(self, self.random.choices(projects, weights)[0], start).session()
        self.flush(float("inf"))
        backdate_install(home, began, self.days)

    def flush(self, before):
        """Sessions overlap, so lines wait until no earlier one can come."""
        self.pending.sort()
        ready = [item for item in self.pending if item[0] < before]
        del self.pending[: len(ready)]
        for day, items in groupby(ready, lambda item: item[0] // DAY):
            times, lines = zip(*items, strict=True)
            path = self.home.state / f"log/{stamp(day * DAY)[:10]}.jsonl"
            self.days.setdefault(path.name, times[0])
            path.touch(0o600)
            with path.open("a") as file:
                file.writelines(lines)

    def fire(self, talk, event, subject="", call=None):
        """Record each hook that the client would run, and return whether one blocked."""
        tag, blocked = self.tags[talk.project.name], False
        for hook in self.hooks[None, event] + self.hooks[tag, event]:
            matches = hook["matcher"] in ("", "*") or re.fullmatch(hook["matcher"], subject)
            in_scope = (
                not hook["scope"].startswith("agent:") or hook["scope"] == f"agent:{talk.agent}"
            )
            if not matches or not in_scope or self.firings == self.size.firings:
                continue
            when, outcome = talk.now + self.random.random() / 100, self.outcome(hook)
            record = {
                **(self.session_record if event == "SessionStart" else self.record),
                **outcome,
            }
            record.update(
                {key: hook[key] for key in ("scope", "event", "hook", "id")},
                ts=stamp(when),
                tag=tag,
            )
            record.update(tool=subject if "ToolUse" in event else None, session=talk.session_id)
            record.update(agent_type=talk.agent, agent_id=talk.agent_id)
            record.update(ms=round(hook["usual_ms"] * self.random.lognormvariate(0, 0.4), 1))
            if call:
                record["call"] = call
            else:
                record.pop("call", None)
            self.pending.append((when, compact(record) + "\n"))
            blocked |= record["effect"] == "block"
            self.firings += 1
            self.blocks += record["effect"] == "block"
            self.faults += record["fault"] is not None
        return blocked

    def outcome(self, hook):
        luck = self.random.random()
        if hook["broken"]:
            return {"exit": 127, "effect": "pass", "fault": "not-found", "detail": "prettier"}
        if luck < 0.002:
            return {"exit": 1, "effect": "pass", "fault": "crash", "detail": "KeyError"}
        if luck < 0.02 and hook["event"] in ("PreToolUse", "Stop"):
            return {"exit": 2, "effect": "block", "fault": None, "detail": None}
        return {"exit": 0, "effect": "pass", "fault": None, "detail": None}

    def text(self):
        """A tool's result, of a length that keeps the transcripts in step with the log."""
        owed = self.size.transcript_bytes * self.firings / self.size.firings - self.transcript_bytes
        return worlds.prose(max(40, int(owed * self.random.expovariate(8))))

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))


class Conversation:
    """A session or one of its subagents, with a transcript as client 2.1.358 writes it."""

    def __init__(self, history, project, now, session_id=None, agent=None):
        self.history, self.project, self.now, self.agent = history, project, now, agent
        self.random, self.session_id = history.random, session_id or history.uuid()
        self.agent_id = agent and f"a{self.random.getrandbits(64):016x}"
        self.lines, self.last = [], None
        name = f"{self.session_id}/subagents/agent-{self.agent_id}" if agent else self.session_id
        self.stem = (
            history.home.path
            / ".claude/projects"
            / re.sub("[^A-Za-z0-9]", "-", str(project))
            / name
        )

    def session(self):
        self.history.fire(self, "SessionStart", "startup")
        for _ in range(self.random.randint(1, 5)):
            self.history.fire(self, "UserPromptSubmit")
            self.add(
                type="user",
                message={"role": "user", "content": "Fix the totals"},
                promptSource="sdk",
            )
            self.work()
            if self.random.random() < 0.4:
                self.delegate()
            self.history.fire(self, "Stop")
            self.add(
                type="system",
                subtype="stop_hook_summary",
                hookErrors=[],
                preventedContinuation=False,
            )
        self.save()

    def work(self):
        self.add(
            type="attachment", attachment={"type": "environment", "content": worlds.prose(600)}
        )
        for tool in self.random.choices(
            list(TOOLS), list(TOOLS.values()), k=self.random.randint(1, 12)
        ):
            call = self.call(tool)
            blocked = self.history.fire(self, "PreToolUse", tool, call)
            if not blocked:
                self.history.fire(self, "PostToolUse", tool, call)
            self.result(call, blocked)
        self.assistant({"type": "text", "text": worlds.prose(300)})

    def delegate(self):
        agent, call = self.random.choice(SUBAGENTS), self.call("Agent")
        helper = Conversation(self.history, self.project, self.now, self.session_id, agent)
        self.history.fire(helper, "SubagentStart", agent)
        helper.work()
        self.history.fire(helper, "SubagentStop", agent)
        helper.save()
        meta = {
            "agentType": agent,
            "description": agent,
            "toolUseId": call,
            "spawnDepth": 1,
            "finished": True,
        }
        worlds.write(helper.stem.with_suffix(".meta.json"), compact(meta))
        self.now = helper.now
        self.history.fire(self, "PostToolUse", "Agent", call)
        self.result(call, blocked=False)

    def call(self, tool):
        given = (
            {"command": "npm test"}
            if tool == "Bash"
            else {"file_path": f"{self.project}/src/cart/totals.py"}
        )
        given.update({"new_string": worlds.prose(500)} if tool in ("Edit", "Write") else {})
        call = f"toolu_{self.random.getrandbits(96):024x}"
        self.assistant({"type": "tool_use", "id": call, "name": tool, "input": given})
        return call

    def assistant(self, block):
        message = {
            "id": f"msg_{self.random.getrandbits(96):024x}",
            "type": "message",
            "role": "assistant",
        }
        message.update(model=MODEL, content=[block], usage=USAGE)
        self.add(
            message=message, requestRef=self.history.uuid(), requestedModel=MODEL, type="assistant"
        )
        self.append(
            {"type": "last-prompt", "lastPrompt": "Fix the totals", "sessionId": self.session_id}
        )

    def result(self, call, blocked):
        text = "PreToolUse hook error: blocked by policy" if blocked else self.history.text()
        block = {"tool_use_id": call, "type": "tool_result", "content": text, "is_error": blocked}
        self.add(
            type="user",
            message={"role": "user", "content": [block]},
            toolUseResult={"stdout": text, "stderr": "", "interrupted": False},
            permissionDecision={"decision": "reject", "source": "hook"}
            if blocked
            else {"decision": "accept"},
        )

    def add(self, **fields):
        self.now += self.random.uniform(1, 15)
        record = {"parentUuid": self.last, "isSidechain": bool(self.agent), **fields}
        self.last = self.history.uuid()
        record.update(
            uuid=self.last, timestamp=stamp(self.now), userType="external", entrypoint="cli"
        )
        record.update(
            cwd=str(self.project), sessionId=self.session_id, version="2.1.358", gitBranch="main"
        )
        self.append(record)

    def append(self, record):
        self.lines.append(compact(record) + "\n")
        self.history.transcript_bytes += len(self.lines[-1])

    def save(self):
        worlds.write(self.stem.with_suffix(".jsonl"), "".join(self.lines))


class World:
    """An installed home of one size, with its history."""

    def __init__(self, home, size):
        self.home, self.size, self.projects = home, size, home.populate(size)
        home.install()
        self.history = History(home, self.projects, size)
        self.firings = size.firings  # callers add their own

    def check_report(self, report):
        found = {
            key: report["summary"][key]
            for key in ("firings", "blocks", "faults", "projects", "damaged_lines")
        }
        wanted = dict(
            zip(
                found,
                (self.firings, self.history.blocks, self.history.faults, self.size.projects, 0),
                strict=True,
            )
        )
        require(found == wanted, f"the report counts {found}, not {wanted}")
        require(
            own_hooks(report) == (self.size.hooks,) * 2,
            f"the report has {own_hooks(report)} hooks, and observed",
        )
        credited = sum(hook["fired"] for hook in report["hooks"] if hook["type"] == "command")
        require(credited >= self.size.firings, f"only {credited} firings are credited to a hook")
        silent = {hook["status"] for hook in report["hooks"] if worlds.SILENT in hook["hook"]}
        require(
            silent <= {"dead", "idle"} and (self.size.projects == 1 or "dead" in silent),
            f"silent is {silent}",
        )


def own_hooks(report):
    """How many of the world's scripts a report lists, and how many of those are observed."""
    hooks = [hook for hook in report["hooks"] if hook["hook"].endswith((".sh", ".py"))]
    return len(hooks), sum(hook["observed"] for hook in hooks)
