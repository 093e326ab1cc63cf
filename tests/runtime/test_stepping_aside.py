"""A hook that could notice the wrapper runs bare, and so does one that the user skips.

The report says why.
"""

import pytest

from fixtures.history import by, report, script
from support import (
    PREFIX,
    commands,
    fire,
    hooktool,
    need_on_path,
    outcome,
    payload,
    records,
    settings,
    write,
)

# Each says something that two more processes above it would change: (files, body of
# the hook's script, reason).
NOTICING = {
    "direct": ({}, 'echo "$PPID"', "parent"),
    "braces": ({}, 'echo "${PPID}"', "parent"),
    "sourced": ({"a.sh": "echo $PPID"}, '. "$(dirname "$0")/a.sh"', "parent"),
    "by-variable": ({"lib/b": "echo $PPID"}, 'LIB="$(dirname "$0")/lib/b"\n. "$LIB"', "parent"),
    "nested": (
        {"c.sh": '. "$(dirname "$0")/d.sh"', "d.sh": "echo $PPID"},
        '. "$(dirname "$0")/c.sh"',
        "parent",
    ),
    "looped": (
        {"e.d/1.sh": "echo $PPID"},
        'for f in "$(dirname "$0")"/e.d/*.sh; do . "$f"; done',
        "parent",
    ),
    "imported": (
        {"f.py": "import g", "g.py": "import os\nprint(os.getppid())"},
        'exec python3 -BS "$(dirname "$0")/f.py"',
        "parent",
    ),
    "package": (
        {
            "h.py": "from pkg import i",
            "pkg/__init__.py": "",
            "pkg/i.py": "from os import getppid\nprint(getppid())",
        },
        'exec python3 -BS "$(dirname "$0")/h.py"',
        "parent",
    ),
    "group": ({}, "trap '' TERM\nkill -s TERM -- -$$ || exit 2", "group"),
    "killpg": (
        {"j.py": "import os\nos.killpg(os.getpid(), 0)"},
        'exec python3 -S "$(dirname "$0")/j.py"',
        "group",
    ),
}
LISTING = {
    "lists": ({}, "ps -o pgid= -p $$ | grep -cw $$", "ps"),
    "counts": ({}, 'pgrep -c -g 0 -f "hooks/counts"', "pgrep"),
}
MERE_MENTIONS = [
    """grep -Eq 'pkill|killall|shutdown' && exit 2; exit 0""",
    """case $(cat) in *"pkill "* | *"killall "*) exit 2 ;; esac""",
    """grep -q "docker ps -a" && exit 0; exit 2""",
    """grep -qF -e 'docker ps' -e 'kill -9' || exit 0""",
    """# not $PPID, nor ps -ef\necho https steps""",
]


def edit_scripts(project, cases):
    for name, (files, body, _) in cases.items():
        script(project, name, body)
        for file, text in files.items():
            write(project / ".claude/hooks" / file, text + "\n")


def register(project, cases):
    """Register a harmless script for each case."""
    hooks = [f"exec {script(project, name)}" for name in cases]
    settings(project, *hooks)
    return hooks


def assert_unmeasured(project, cases):
    for name, row in by(report(project)).items():
        assert row["status"] == "unmeasured" and cases[name][2] in row["reason"], row


def test_install_leaves_a_hook_that_would_notice_and_says_why(project):
    never_run = {
        "pkill": ({}, "exit 0\npkill -f python3", "pkill"),
        "large": ({}, "true\n" * 300_000, "too large"),
    }
    cases = {**NOTICING, **LISTING, **never_run}
    hooks = register(project, cases)
    edit_scripts(project, cases)
    lines = hooktool("install", project, check=True).stdout.splitlines()
    assert commands(project) == hooks
    for name, (_, _, reason) in cases.items():
        assert any(
            f"left {name} " in line and reason in line.partition(":")[2] for line in lines
        ), name
    assert_unmeasured(project, cases)


@pytest.mark.parametrize("cases", [NOTICING, LISTING], ids=["parent-or-group", "process-list"])
@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_hook_that_is_edited_after_install_gives_its_bare_result(project, cases, shell):
    need_on_path(*(cases[name][2] for name in cases.keys() & LISTING.keys()))
    hooks = register(project, cases)
    hooktool("install", project, check=True)
    assert commands(project) == [PREFIX + hook for hook in hooks]
    edit_scripts(project, cases)
    for hook in hooks:
        bare = outcome(hook, project=project, shell=shell)
        assert (bare[0], bare[2]) == (0, ""), hook
        assert outcome(PREFIX + hook, project=project, shell=shell) == bare, hook
    assert records() == []
    assert_unmeasured(project, cases)


def test_a_hook_keeps_its_input_while_aside_and_is_recorded_again_afterwards(project):
    settings(project, hook := script(project, "guard.sh"))
    hooktool("install", project, check=True)
    script(project, "guard.sh", ": $PPID; cat; echo refused >&2; exit 2")
    assert outcome(PREFIX + hook, payload(), project=project) == (2, payload(), "refused\n")
    assert by(report(project), value="status") == {"guard.sh": "unmeasured"}
    script(project, "guard.sh")
    fire(PREFIX + hook, project=project)
    assert [(row["status"], row["fired"]) for row in report(project)["hooks"]] == [("alive", 1)]


def test_a_guard_that_only_mentions_such_programs_is_recorded(project):
    listing = (
        'BANNED = ["pkill", "killall", "docker ps"]\n'
        "exit(2 if any(w in input() for w in BANNED[:1]) else 0)\n"
    )
    hooks = [
        script(project, f"guard{number}.sh", body) for number, body in enumerate(MERE_MENTIONS)
    ]
    hooks += [*MERE_MENTIONS, f"python3 -S {write(project / 'list.py', listing)}"]
    settings(project, *hooks)
    hooktool("install", project, check=True)
    assert commands(project) == [PREFIX + hook for hook in hooks]
    for command in commands(project):
        fire(command, project=project)
    assert len(records()) == len(hooks)


@pytest.mark.parametrize("key", ["hook", "id"])
def test_skip_holds_until_unskip(project, key):
    settings(project, one := script(project, "one.sh"), two := script(project, "two.sh"))
    hooktool("install", project, check=True)
    name = by(report(project))["one.sh"][key]
    for step in (["install", "--skip", name], ["install"], ["uninstall"], ["install", "--watch"]):
        hooktool(*step, project, check=True)
        assert commands(project)[:2] == [one, two if step == ["uninstall"] else PREFIX + two], step
    row = by(report(project))["one.sh"]
    assert row["status"] == "unmeasured" and "--skip" in row["reason"]
    for step in (["install", "--unskip", name], ["install"]):
        hooktool(*step, project, check=True)
        assert commands(project)[:2] == [PREFIX + one, PREFIX + two], step


def test_skip_binds_only_the_projects_named_with_it(project, tmp_path):
    for folder in (project, tmp_path / "other"):
        settings(folder, hook := script(folder, "one.sh"))
    hooktool("install", project, "--skip", "one.sh", check=True)
    hooktool("install", project, "other", check=True)
    assert (commands(project), commands(tmp_path / "other")) == ([hook], [PREFIX + hook])


def test_skip_and_unskip_refuse_what_cannot_be_meant(project):
    settings(project, "true")
    assert hooktool("install", project, "--skip", "true", "--unskip", "true").returncode == 2
    done = hooktool("install", project, "--unskip", "nothing.sh")
    assert done.returncode == 1 and "nothing.sh" in done.stderr


@pytest.mark.parametrize("folder", ["${0%/*}", "${BASH_SOURCE%/*}", "${BASH_SOURCE[0]%/*}"])
def test_a_library_beside_the_script_is_read(project, folder):
    write(project / ".claude/hooks/lib.sh", "echo $PPID\n")
    settings(project, hook := script(project, "guard.sh", f'. "{folder}/lib.sh"'))
    hooktool("install", project, check=True)
    assert commands(project) == [hook]


def test_a_skipped_hook_that_comes_back_wrapped_runs_unrecorded(project):
    settings(project, hook := script(project, "guard.sh", "echo refused >&2; exit 2"))
    hooktool("install", project, "--skip", "guard.sh", check=True)
    settings(project, PREFIX + hook)  # as after a teammate's commit
    assert outcome(PREFIX + hook, project=project) == (2, "", "refused\n")
    assert records() == []
    row = by(report(project))["guard.sh"]
    assert row["status"] == "unmeasured" and "--skip" in row["reason"]
