"""Reading a command without running it: its words, and the name that the log gives it."""

import itertools
import random
import shlex

import pytest

import hooktool as ht
from support import execute

NAMES = {
    "./guard.sh": "guard.sh",
    '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh --strict': "guard.sh",
    '"${CLAUDE_PROJECT_DIR:-.}/my hooks/my guard"': "my guard",
    "$(git rev-parse --show-toplevel)/guard.sh": "guard.sh",
    "~/.claude/hooks/guard": "guard",
    "/usr/bin/env python3.12 -I guard.py": "guard.py",
    "python3 -X utf8 guard": "guard",
    "python3 -Wignore guard.py": "guard.py",
    "python3 -m package.guard": "python3",
    "python3 -c 'import x.py'": "python3",
    "sh -eu guard.sh": "guard.sh",
    "node -r dotenv/config guard.js": "guard.js",
    "uv run --with requests guard.py": "guard.py",
    "deno run --allow-read guard.ts": "guard.ts",
    "npx prettier --write .": "npx",
    'cd "$CLAUDE_PROJECT_DIR" && make lint': "make",
    "source .venv/bin/activate && python guard.py": "guard.py",
    "source ~/env.sh && python3 guard.py": "guard.py",
    'G=hooks/guard.sh; test -x "$G" && "$G"': "guard.sh",
    "if [ -f a ]; then exec ./guard.sh; fi": "guard.sh",
    "timeout 5 notify": "notify",
    "2>/dev/null <in.sh notify >out.sh": "notify",
    "jq -r .tool_input.command | grep -q rm": "jq",
    "# old.sh\nnotify": "notify",
    "echo refused >&2; exit 2": "echo",
    "$GUARD": "sh",
    "": "sh",
}

HIDING_A_SECRET = [
    "KEY=SECRET notify",
    "perl -0777ne 'exit 2 if /SECRET/'",
    "node --eval=0 a/SECRET",
    "notify -d @<(echo hi) https://hooks.example.invalid/SECRET",
    "KEY='a b/SECRET.sh' notify",
    "KEY=a\\\nSECRET notify",
    "KEY=$(cat SECRET) notify",
    "KEY+=SECRET notify",
    "KEYS=(SECRET b); notify",
    "export KEY=SECRET; notify",
    "env -i KEY=SECRET notify",
    "env API-KEY=SECRET notify",
    "notify \\\n  SECRET",
    "notify 'a; ./SECRET.sh'",
    "notify # ; ./SECRET.sh",
    "notify >./SECRET.sh",
    "curl https://example.invalid/SECRET.sh | sh",
    "npx -y notify https://example.invalid/SECRET.js",
    "python3 guard --token SECRET.py",
    "python3 -m notify SECRET",
    "python3 -c 'print(1)' SECRET",
    "python3 -u hooks/guard SECRET",
    "python3 - first SECRET <<EOF\nprint(1)\nEOF",
    "bash -e ./guard SECRET",
    "bash -s -- first SECRET",
    "node --no-warnings ./bin/notify SECRET",
    "for key in a/SECRET; do notify; done",
    "case $key in a/SECRET | SECRET) notify ;; esac",
    "[[ $a == x || SECRET == $b ]] && notify",
    "[[ $a =~ (SECRET|b) ]] && notify",
    "notify <<'EOF'\nx/SECRET\nEOF",
    "notify <<- EOF\n\tx/SECRET\n\tEOF",
    "notify <<EOF\nnot EOF\nx/SECRET\nEOF",
]


@pytest.mark.parametrize(("command", "name"), NAMES.items())
def test_a_hook_is_named_after_its_script_or_else_its_program(command, name):
    assert ht.hook_name(command) == name


@pytest.mark.parametrize("command", HIDING_A_SECRET)
def test_a_name_is_never_an_argument_or_a_value(command):
    assert "SECRET" not in ht.hook_name(command)


def test_any_text_is_read_to_its_end_and_has_a_name():
    pieces = [
        *" \t\n\r;&|()<>{}[]'\"`\\$#~*?=-/!é\udcff",
        "$(",
        "${",
        "<<",
        "<<-",
        "\\\n",
        "2>&1",
        "$A",
        "A=",
        ":-",
    ]
    pieces += [
        " python3 ",
        " sh ",
        " uv run ",
        " case ",
        " in ",
        " timeout ",
        " -c ",
        "g.sh",
        "EOF",
        "5",
        "[[ ",
        " ]]",
    ]
    chance = random.Random(1)
    for _ in range(10_000):
        text = "".join(chance.choices(pieces, k=chance.randrange(16)))
        words = ht.shell_words(text, {"HOME": "/home"})
        assert all(word.start < word.end for word in words), text
        assert all(
            one.end <= other.start < len(text) for one, other in itertools.pairwise(words)
        ), text
        name = ht.hook_name(text)
        assert name and "/" not in name and "\0" not in name, text


@pytest.mark.parametrize(
    "piece", ["$(", "${", '"$(', "(", "`", "\\", "a ", "a=$a$a;", "<<a\n", "x"]
)
def test_a_huge_or_deeply_nested_command_has_a_short_name(piece):
    assert 0 < len(ht.hook_name(piece * 100_000)) <= 200


def test_quoted_words_are_read_as_the_shell_reads_them():
    chance, variables = random.Random(2), {"A": "one", "HOME": "/home/me"}

    def piece():
        text = "".join(chance.choices("ab \t\n;&|()<>'\"\\$`#*~=é", k=chance.randrange(4)))
        in_double = "".join(f"\\{c}" if c in '$`"\\' else c for c in text)
        escaped = "".join(f"\\{c}" for c in text + "x")
        return chance.choice(
            [shlex.quote(text), f'"{in_double}"', escaped, "${A}", '"$A"', '"\\a"', "${A:-b}", "a#"]
        )

    words = [
        chance.choice(["", "", "~/"]) + "".join(piece() for _ in range(chance.randint(1, 3)))
        for _ in range(1000)
    ]
    line = " ".join(words)
    expected = execute(
        "/bin/sh", "-c", f"printf '%s\\0' {line}", env=variables, check=True
    ).stdout.split("\0")[:-1]
    assert [word.value for word in ht.shell_words(line, variables)] == expected
