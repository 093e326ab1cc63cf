"""The frontmatter reader, held to PyYAML, and the wrapping of the hooks that it finds."""

import json
import random
import re
from pathlib import Path

import pytest
import yaml

import hooktool as ht
from support import OLD_PREFIX, PREFIX, fire, hooktool, payload, records, write

# A new line in a scalar is indented below its key.
SCALARS = [
    "./check.sh --all",
    'echo "a" b#c [d] {e}, f:g # comment',
    "echo one\ntwo\n\nthree",
    "\necho below",
    "echo 한글 😀",
    "'echo ''a'': # b'",
    "'echo one\n  two'  # comment",
    r'"echo \"a\" \\ \t \u00e9 \x41 \/"',
    '"echo one \\\n  two\n\nfour"',
    "|\necho one\n  # kept\n\necho two",
    "|- # comment\n#!/bin/sh\necho: one",
    "|+\necho one\n",
    ">\necho one\ntwo\n\nthree\n  indented\nfour",
    ">-\necho one",
]
OTHER_KEYS = [
    "tools: Read, Grep",
    "skills:\n- one\n- two",
    "notes: |\n  hooks:\n    command: no\n\n  more",
    "metadata:\n  hooks: none",
    "# hooks:",
    "",
]


def agent(scalar, handler="type: command"):
    lines = [handler, "command: " + scalar.replace("\n", "\n  ")]
    body = "\n".join(lines).replace("\n", "\n" + " " * 10)
    return (
        "---\nname: reviewer\ndescription: Reviews\nhooks:\n"
        f"  PreToolUse:\n    - hooks:\n        - {body}\n---\n"
    )


def random_frontmatter(rng):
    """The YAML between the fences, in one of the layouts that people write."""
    step = " " * rng.choice([1, 2, 4])

    def under(key, text, is_list=False):
        margin = "" if is_list and rng.random() < 0.5 else step
        return f"{key}:{rng.choice(['', ' ', ' # note', chr(10)])}" + f"\n{text}".replace(
            "\n", "\n" + margin
        )

    def items(make):
        dash = rng.choice(["- ", "-   ", "-\n  "])
        margin = " " * len(dash.rpartition("\n")[2])
        return "\n".join(
            dash + make().replace("\n", "\n" + margin) for _ in range(rng.randint(1, 2))
        )

    def shuffled(*lines):
        return "\n".join(rng.sample(lines, len(lines)))

    def handler():
        if rng.random() < 0.15:
            return rng.choice(
                ["{type: command, command: ./a.sh b}", '{"type":"command", "command": "a, b",}']
            )
        key = rng.choice(["command", '"command"'])
        extra = rng.choice(["timeout: 5", "timeout: 0.5", "once: true", "async: False"])
        return shuffled(
            "type: command", f"{key}: " + rng.choice(SCALARS).replace("\n", "\n" + step), extra
        )

    def group():
        matcher = rng.choice(["Bash", "Edit|Write", '"*"', "''"])
        return shuffled(f"matcher: {matcher}", under("hooks", items(handler), is_list=True))

    events = [
        under(name, items(group), is_list=True)
        for name in rng.sample(["PreToolUse", "Stop"], rng.randint(1, 2))
    ]
    hooks = under("hooks", "\n".join(events))
    return (
        shuffled("name: reviewer", "description: Reviews", hooks, *rng.sample(OTHER_KEYS, 2)) + "\n"
    )


def read(front):
    return ht.Document(Path("agent.md"), f"---\n{front}---\nhooks: not these\n".encode())


def handlers(data):
    return [
        handler
        for groups in data["hooks"].values()
        for group in groups
        for handler in group["hooks"]
    ]


def test_the_reader_agrees_with_pyyaml():
    for seed in range(300):
        front = random_frontmatter(random.Random(seed))
        document, expected = read(front), yaml.safe_load(front)
        assert (document.error, document.data.get("hooks")) == (None, expected["hooks"]), front
        assert document.data["name"] == expected["name"]


def test_damaged_frontmatter_is_refused_or_read_as_pyyaml_reads_it():
    rng = random.Random(0)
    for _ in range(1500):
        front = random_frontmatter(rng)
        at = rng.randrange(len(front) - 2)
        front = (
            front[:at]
            + rng.choice(["", "  ", ": ", "- ", *" \n#'\"[]{},|>&*!\\"])
            + front[at + rng.randrange(2) :]
        )
        document = read(front)
        try:
            expected = yaml.safe_load(front)
        except yaml.YAMLError:
            continue  # the client forgives much that PyYAML does not
        if not document.error and isinstance(expected, dict):
            assert document.data.get("hooks") == expected.get("hooks"), front


def wrapped(handler):
    """A plain scalar of several lines is left bare: in quotes, the client would not fold a CRLF."""
    if handler["command"] == "echo one two\nthree":
        return handler
    return {**handler, "command": PREFIX + handler["command"]}


def test_only_the_prefix_comes_and_goes_in_any_layout(project):
    rng, files = random.Random(2), {}
    for n in range(120):
        text = f"---\n{random_frontmatter(rng)}---\nBody\n---\ncommand: no".replace(
            "reviewer", f"reviewer{n}"
        )
        text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
        name = rng.choice(
            ["agents/{}.md", "agents/team/{}.md", "skills/{}/SKILL.md", "commands/{}.md"]
        ).format(n)
        files[write(project / ".claude" / name, text)] = text
    hooktool("install", project, check=True)
    for path, before in files.items():
        after = path.read_bytes().decode()
        old, new = (handlers(yaml.safe_load(text.split("---")[1])) for text in (before, after))
        assert new == list(map(wrapped, old)), before
        quoting = r"""\\x0a|\\u000a|\\n|[\\"'\s]"""
        assert re.sub(quoting, "", after.replace(PREFIX.strip(), "")) == re.sub(quoting, "", before)
    hooktool("uninstall", project, check=True)
    assert {path: path.read_bytes().decode() for path in files} == files


@pytest.mark.parametrize(
    ("name", "scope"), [("agents/a.md", "agent:reviewer"), ("skills/s/SKILL.md", "skill:s")]
)
def test_a_firing_carries_the_scope_of_its_frontmatter(project, name, scope):
    path = write(project / ".claude" / name, agent("|\necho refused >&2\nexit 2"))
    hooktool("install", project, check=True)
    (handler,) = handlers(yaml.safe_load(path.read_text().split("---")[1]))
    stdin = payload(agent="reviewer" if scope.startswith("agent") else None)
    env = {"CLAUDE_PLUGIN_ROOT": path.parent} if scope.startswith("skill") else {}
    assert fire(handler["command"], stdin, project=project, env=env).stderr == "refused\n"
    assert [(record["scope"], record["effect"]) for record in records()] == [(scope, "block")]


def test_what_cannot_be_edited_with_certainty_is_left_and_unmeasured(project):
    texts = [
        agent("&anchor ./a.sh"),
        agent("*alias"),
        agent("!!str ./b.sh"),
        agent("echo a: b"),
        agent('"unclosed'),
        agent("./c.sh", handler="command: twice"),
        agent("./d.sh", handler="<<: {type: command}"),
    ]
    files = {write(project / f".claude/agents/{n}.md", text): text for n, text in enumerate(texts)}
    assert hooktool("install", project).stdout.count("left ") == len(texts)
    assert {path: path.read_text() for path in files} == files
    hooks = json.loads(hooktool("report", project, "--json").stdout)["hooks"]
    assert [(hook["status"], bool(hook["reason"])) for hook in hooks] == [
        ("unmeasured", True)
    ] * len(texts)


def test_a_description_that_is_not_yaml_does_not_hide_the_hooks(project):
    text = agent("./a.sh").replace(
        "Reviews", "Use when: the user says \"review\". <example>user: 'hi'</example>"
    )
    path = write(project / ".claude/agents/a.md", text)
    hooktool("install", project, check=True)
    assert path.read_text() == text.replace("./a.sh", f'"{PREFIX.strip()}\\x0a./a.sh"')


@pytest.mark.parametrize("scalar", [f"{OLD_PREFIX}./a.sh", json.dumps(f"{PREFIX}./a.sh")])
def test_uninstall_unwraps_a_command_that_a_formatter_has_refolded(project, scalar):
    path = write(project / ".claude/agents/a.md", agent(scalar.replace("|| ", "||\n")))
    hooktool("uninstall", project, check=True)
    assert handlers(yaml.safe_load(path.read_text().split("---")[1])) == [
        {"type": "command", "command": "./a.sh"}
    ]
