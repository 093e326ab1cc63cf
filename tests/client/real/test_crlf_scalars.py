import pytest

import harness
from harness import bash, subagent
from support import hooktool, write

HEAD = (
    "---\nname: worker\ndescription: Works\nhooks:\n"
    "  PreToolUse:\n    - matcher: Bash\n      hooks:\n"
)


@pytest.mark.parametrize("quote", ["", "'", '"'], ids=["plain", "single", "double"])
def test_a_scalar_of_two_lines_in_a_crlf_file_means_the_same_wrapped(home, project, quote):
    handler = (
        f"        - type: command\n          command: {quote}echo one\n            two{quote}\n"
    )
    write(
        project / ".claude/agents/worker.md", f"{HEAD}{handler}---\nWork.\n".replace("\n", "\r\n")
    )

    def heard():
        result = harness.run(home, project, [subagent("worker", bash("true"))])
        return [(hook["exit_code"], hook["stdout"]) for hook in result.hooks]

    bare = heard()
    assert bare
    hooktool("install", project, check=True)
    assert heard() == bare
