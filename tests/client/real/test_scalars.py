"""The real client reads wrapped frontmatter as the same command, however YAML spelt it."""

import json

import pytest

import harness
from harness import bash, subagent
from support import hooktool, records, write

# Each writes its own name to a file, through the quotes and escapes that its style makes awkward.
SCALARS = {
    "plain": r"""printf '%s\n' "plain" >>heard # a comment""",
    "plain-lines": "echo plain-lines\n            >>heard",
    "single": r"""'printf ''%s\n'' "single" >>heard'""",
    "single-lines": "'echo single-lines\n            >>heard'",
    "double": r'''"printf '%s\\n' \"doubl\x65\" >>heard"''',
    "literal": "|\n            name=literal\n            echo $name >>heard",
    "literal-strip": "|-\n            echo literal-strip >>heard",
    "literal-keep": "|+\n            echo literal-keep >>heard\n",
    "literal-indented": "|2\n            echo literal-indented >>heard",
    "folded": ">\n            echo folded\n            >>heard",
    "folded-strip": ">- # a comment\n            echo folded-strip\n            >>heard",
}
HEAD = (
    "---\nname: worker\ndescription: Works\nhooks:\n"
    "  PreToolUse:\n    - matcher: Bash\n      hooks:\n"
)


def heard(home, project):
    path = write(project / "heard", "")
    result = harness.run(home, project, [subagent("worker", bash("true"))])
    assert [call.status for call in result.calls] == ["ran", "ran"], json.dumps(result.hooks)
    return sorted(path.read_text().split())


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_each_style_runs_once_and_is_recorded_and_restored(home, project, newline):
    # The client does not join the lines of a quoted scalar that end in CRLF.
    scalars = {
        name: text
        for name, text in SCALARS.items()
        if newline == "\n" or not name.endswith("-lines")
    }
    handlers = "".join(
        f"        - type: command\n          command: {scalar}\n" for scalar in scalars.values()
    )
    handlers += "        - {type: command, command: echo flow >>heard}\n"
    names = sorted([*scalars, "flow"])
    path = write(
        project / ".claude/agents/worker.md", f"{HEAD}{handlers}---\nWork.\n".replace("\n", newline)
    )
    before = path.read_bytes()
    assert heard(home, project) == names

    said = hooktool("install", project, check=True).stdout
    assert heard(home, project) == names
    wrapped = [name for name in names if name != "plain-lines"]  # quotes could change that one
    assert ("runs over several lines" in said) == ("plain-lines" in names)
    assert [record["scope"] for record in records()] == ["agent:worker"] * len(wrapped)
    hooktool("uninstall", project, check=True)
    assert path.read_bytes() == before
