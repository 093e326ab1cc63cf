"""A guard that has blocked a real call is edited, and the next session starts."""

import pytest

import harness
from fixtures.history import script, statuses
from harness import bash
from support import hooktool, settings, write

GUARD = """# Keeps the tables.
. "$(dirname "$0")/words.sh"
if jq -r .tool_input.command | grep -q "$FORBIDDEN TABLE"; then echo "Ask first" >&2; exit 2; fi"""
EDITS = {
    "renamed-field": ("hooks/guard.sh", ".tool_input.command", ".input.command"),
    "pattern": ("hooks/guard.sh", " TABLE", "  TABLE"),
    "early-exit": ("hooks/guard.sh", "# Keeps the tables.", "exit 0"),
    "or-true": ("settings.json", 'guard.sh"', 'guard.sh || true"'),
    "sourced-file": ("hooks/words.sh", "=DROP", "=DORP"),
    "matcher": ("settings.json", '"Bash"', '"Edit"'),
}


@pytest.fixture
def has_blocked(home, project):
    write(project / ".claude/hooks/words.sh", "FORBIDDEN=DROP\n")
    settings(project, ("PreToolUse", "Bash", script(project, "guard.sh", GUARD)))
    hooktool("install", "--watch", project, check=True)
    calls = harness.run(home, project, [bash("echo DROP TABLE a"), bash("echo fine")]).calls
    assert [call.status for call in calls] == ["blocked", "ran"]


def edit(project, name, old, new):
    path = project / ".claude" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def said_at_start(home, project):
    hooks = harness.run(home, project, []).hooks
    (watch,) = (hook for hook in hooks if hook["hook_event"] == "SessionStart")
    assert (watch["exit_code"], watch["stderr"]) == (0, "")
    return watch["stdout"]


@pytest.mark.parametrize("name", EDITS)
def test_a_silent_break_is_announced_until_it_is_mended(home, project, has_blocked, name):
    file, old, new = EDITS[name]
    edit(project, file, old, new)
    for _ in range(2):
        assert "guard.sh: it no longer" in said_at_start(home, project)
    assert statuses(project)["guard.sh"] == "broken"
    probed = hooktool("probe", project)
    assert probed.returncode == 1 and "echo DROP TABLE a" in probed.stdout

    edit(project, file, new, old)
    assert said_at_start(home, project) == ""
    assert statuses(project)["guard.sh"] == "alive"


def test_a_reworded_comment_raises_nothing(home, project, has_blocked):
    edit(project, "hooks/guard.sh", "Keeps the tables", "Protects the database")
    assert said_at_start(home, project) == ""
    assert statuses(project)["guard.sh"] == "alive"
