"""Settings files: only the inserted text changes, whatever the layout, and bad
input is refused untouched.
"""

import json
import random

import pytest

import hooktool as ht
from support import (
    JSON_PREFIX,
    PREFIX,
    PYTHON,
    SOURCE,
    commands,
    execute,
    hooktool,
    settings,
    write,
)

RULES = json.dumps({"rules": [{"name": "no-fetch", "tools": "WebFetch", "deny": "No."}]})
MEGABYTE = 1 << 20
TEXTS = [
    "true",
    'echo "a && b" \\',
    "echo 한글 😀\u2028",
    'echo \'"command": "x"}]\'',
    " echo a\n\techo b",
    "é/<>",
]


class Pairs(list):
    """An object whose keys may repeat."""


def spell(rng, value, gaps):
    """JSON, with random gaps and escapes."""
    if isinstance(value, str):
        text = json.dumps(value, ensure_ascii=rng.random() < 0.3)
        return text.replace(
            *rng.choice([("/", "\\/"), ("&", "\\u0026"), ("h", "\\u0068"), ("", "")])
        )
    if not isinstance(value, (dict, list)):
        return json.dumps(value)

    def padded(item):
        return rng.choice(gaps) + spell(rng, item, gaps) + rng.choice(gaps)

    if type(value) is list:
        return f"[{','.join(map(padded, value)) or rng.choice(gaps)}]"
    pairs = value.items() if isinstance(value, dict) else value
    return (
        "{"
        + (",".join(f"{padded(key)}:{padded(item)}" for key, item in pairs) or rng.choice(gaps))
        + "}"
    )


def random_settings(rng):
    """A valid settings file's bytes, and how many command hooks are in force in it."""

    def handler():
        fields = [("type", "command"), ("command", rng.choice(TEXTS)), ("timeout", 1.5)][
            : rng.randint(2, 3)
        ]
        return Pairs(
            [("command", "shadowed")] * (rng.random() < 0.2) + rng.sample(fields, len(fields))
        )

    def some(make):
        return [make() for _ in range(rng.randrange(3))]

    names = rng.sample(["PreToolUse", "SessionStart", "Stop"], rng.randrange(4))
    events = {name: some(lambda: {"hooks": some(handler)}) for name in names}
    top = rng.sample(
        [("env", {"command": "x"}), ("n", [1e30, None, {}]), ("model", "x")], rng.randrange(3)
    )
    if events or rng.random() < 0.5:
        top.insert(rng.randint(0, len(top)), ("hooks", events))
        top[:0] = [("hooks", {"Stop": [{"hooks": [handler()]}]})] * (rng.random() < 0.2)
    gaps = rng.choice(
        [[""], ["", " "], ["", "\n  ", "\n"], ["\r\n\t", " ", ""], ["\r", "\n\n", "\t"]]
    )
    text = (
        rng.choice(gaps)
        + (spell(rng, Pairs(top), gaps) if top or rng.random() < 0.6 else "")
        + rng.choice(gaps)
    )
    hooks = sum(len(group["hooks"]) for groups in events.values() for group in groups)
    return text.encode() if rng.random() < 0.7 else f"\ufeff{text}".encode(
        rng.choice(["utf-8", "utf-16-le"])
    ), hooks


def text_of(data):
    return data.decode("utf-16-le" if data.startswith(b"\xff\xfe") else "utf-8", "surrogateescape")


def capped(*args):
    """Run hooktool with 1 GB of memory and 10 seconds of processor time."""
    done = execute(
        "sh", "-c", 'ulimit -v 1048576; ulimit -t 10; exec "$@"', "sh", PYTHON, SOURCE, *args
    )
    assert done.returncode in (0, 1), done
    assert "Traceback" not in done.stderr
    return done


def test_only_the_prefix_comes_and_goes_in_any_layout(tmp_path):
    cases = [random_settings(random.Random(seed)) for seed in range(200)]
    cases.append(
        (b'{"x":"\xe9","hooks":{"Stop":[{"hooks":[{"type":"command","command":"echo \xff"}]}]}}', 1)
    )
    files = {
        write(tmp_path / f"all/{n}/.claude/settings.json", case[0]): case
        for n, case in enumerate(cases)
    }
    hooktool("install", "--scan", "all", check=True)
    for path, (before, hooks) in files.items():
        text = text_of(path.read_bytes())
        assert (text.replace(JSON_PREFIX, ""), text.count(JSON_PREFIX)) == (
            text_of(before),
            hooks,
        ), path
    hooktool("uninstall", "--scan", "all", check=True)
    for path, (before, _) in files.items():
        assert path.read_bytes() == before, path


@pytest.mark.parametrize(
    "stages", [["watch"], ["rules"], ["watch rules"], ["watch", "rules"], ["rules", "watch"]]
)
def test_our_own_hooks_come_and_go_without_a_trace_in_any_layout(tmp_path, stages):
    rng = random.Random(str(stages))
    files = {
        tmp_path / f"all/{n}/.claude/settings.json": random_settings(rng)[0] for n in range(40)
    }
    for path, before in files.items():
        write(path, before)
    absent = write(tmp_path / "all/absent/.claude/settings.local.json", "{}").with_name(
        "settings.json"
    )
    for stage in stages:
        for path in (*files, absent) if "rules" in stage else ():
            write(path.with_name("hooktool.json"), RULES)
        hooktool("install", "--scan", "all", *["--watch"] * ("watch" in stage), check=True)
    for path in (*files, absent):
        events = json.loads(text_of(path.read_bytes()).lstrip("\ufeff"))["hooks"]
        for word, event in (("watch", "SessionStart"), ("rules", "PreToolUse")):
            assert ("hooktool.py" in str(events.get(event))) == (word in str(stages)), path
    hooktool("uninstall", "--scan", "all", check=True)
    for path, before in files.items():
        assert path.read_bytes() == before, path
    assert not absent.exists()
    assert list(tmp_path.glob("all/*/.claude/hooks/*")) == []


def test_damaged_json_is_judged_as_the_standard_parser_judges_it(tmp_path):
    rng = random.Random(1)
    for _ in range(2000):
        text = text_of(random_settings(rng)[0]).lstrip("\ufeff")
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *'{}[]",:\\ 0\n\0']) + text[at + rng.randrange(3) :]
        try:
            expected = json.loads(text) if text.strip() else {}
        except ValueError:
            expected = None
        document = ht.Document(tmp_path / "settings.json", text.encode())
        assert (None if document.error else document.data) == (
            expected if isinstance(expected, dict) else None
        ), text


def test_what_the_client_cannot_parse_is_refused_and_never_taken_for_empty(tmp_path):
    texts = [
        '{"model":"x",}',
        "{/* c */}",
        '{"a":NaN}',
        '{"hooks":{',
        "[]",
        "null",
        "{}{}",
        "\0",
        '{"hooks":[]}',
    ]
    files = {
        write(tmp_path / f"all/{n}/.claude/settings.json", text): text
        for n, text in enumerate(texts)
    }
    done = hooktool("install", "--scan", "all", "--watch")
    assert done.returncode == 1
    for path, text in files.items():
        assert (path.read_text(), str(path) in done.stderr) == (text, True)


def test_broken_utf16_stops_no_other_project(project, tmp_path):
    settings(project, "true")
    odd = settings(tmp_path / "odd", "true", model="HALF")
    before = f"\ufeff{odd.read_text()}".replace("HALF", "\udc80").encode(
        "utf-16-le", "surrogatepass"
    )
    odd.write_bytes(before)
    hooktool("install", "odd", project)
    assert commands(project) == [PREFIX + "true"]
    hooktool("uninstall", "odd")
    assert odd.read_bytes() == before


def test_oversized_and_deep_settings_are_refused_at_the_stated_limits(project, tmp_path):
    fine = settings(project, "true", deep=json.loads("[" * 99 + "]" * 99))
    texts = ['{"a":' + "[" * 100 + "]" * 100 + "}", '{"a":' * MEGABYTE, "[" * (8 * MEGABYTE)]
    deep = [
        write(tmp_path / f"deep{n}/.claude/settings.json", text) for n, text in enumerate(texts)
    ]
    for name, size in (("large", 8 * MEGABYTE + 1), ("huge", 4096 * MEGABYTE)):
        with settings(tmp_path / name, "true").open("ab") as file:
            file.truncate(size)
    done = capped("install", "--scan", tmp_path)
    assert (done.returncode, done.stderr.count("100 levels"), done.stderr.count("8 MB")) == (
        1,
        3,
        2,
    ), done.stderr
    assert [path.read_text() for path in deep] == texts
    assert commands(fine) == [PREFIX + "true"]


def test_install_never_makes_a_file_too_large_to_uninstall(project):
    path = settings(project, "true", padding="")
    before = settings(
        project, "true", padding="x" * (8 * MEGABYTE - 10 - path.stat().st_size)
    ).read_bytes()
    capped("install", project)
    capped("uninstall", project)
    assert path.stat().st_size == len(before)


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("x: y", "\n"),
        ("hooks: ", "["),
        ("hooks:\n", "- "),
        ("hooks: ", "a "),
        ('hooks: "', "a"),
        ("hooks: |", "\n a"),
    ],
)
def test_the_largest_frontmatter_is_read_or_refused_within_bounds(project, start, unit):
    settings(project, "true")
    text = f"---\nname: a\n{start}{unit * ((8 * MEGABYTE - 100) // len(unit))}\nz: z\n---\n"
    path = write(project / ".claude/agents/a.md", text)
    capped("install", project)
    assert (commands(project), path.stat().st_size) == ([PREFIX + "true"], len(text))


def test_install_never_grows_a_file_past_what_the_client_loads(project):
    path = settings(project, "true", padding="")
    before = settings(project, "true", padding="x" * (2 * MEGABYTE - 10 - path.stat().st_size))
    assert "2 MB" in hooktool("install", project).stderr
    assert commands(before) == ["true"]
