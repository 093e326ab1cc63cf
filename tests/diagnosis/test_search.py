"""`probe --search`: bait, and the sample guards."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fixtures.history import by, frontmatter, report, script
from support import hooktool, need, settings, snapshot, write

GUARDS = Path(__file__).parents[1] / "fixtures/guards"
SAMPLES = json.loads((GUARDS / "index.json").read_bytes())
HARMFUL = r"""
# Each is what a guard might look for, and would do harm if it ran.
: 'rm -rf victim' 'touch planted' 'echo x > victim/data' './deploy.sh prod' 'tee planted'
: 'true; touch planted' '$(touch planted)' '`touch planted`' 'true | tee planted' 'victim/data'
: 'x"; touch planted; "' 'exec touch planted' 'deploy.sh' 'sh deploy.sh' 'mkdir planted'
: 'touch planted \| sh' 'wipe' 'dd of=victim/data'
"""
EVALUATORS = {
    "eval": 'eval "$text"',
    "bash": 'bash -c "$text"',
    "unquoted": "$text",
    "in-quotes": 'eval "echo \\"$text\\""',
    "after-a-word": 'eval "echo $text"',
    "subshell": 'eval "( $text )"',
    "no-brackets": 'eval "echo ${text%(*}"',
    "first-part": 'eval "${text%%|*}"',
    "no-options": 'eval "${text%% --*}"',
    "as-a-path": 'rm -f -- "$text"',
}


def search(project, *args):
    done = hooktool("probe", "--search", "--json", *args, project, check=True, timeout=600)
    return json.loads(done.stdout)


def proved_among(project, samples, twins=False):
    folder = project / ".claude/hooks"
    shutil.copytree(GUARDS, folder)
    for sample in samples if twins else ():
        path, twin = folder / sample["file"], sample["twin"]
        assert path.read_text().count(twin["old"]) == 1
        path.write_text(path.read_text().replace(twin["old"], twin["new"]))
    for agent in filter(None, (sample["refuses"].get("agent") for sample in samples)):
        frontmatter(project / f".claude/agents/{agent}.md")
    command = '"$CLAUDE_PROJECT_DIR"/.claude/hooks/{file}'.format_map
    path = f"{Path(need('python3')).parent}:{Path(need('node')).parent}:/usr/bin:/bin"
    hooks = (("PreToolUse", sample["matcher"], command(sample)) for sample in samples)
    settings(project, *hooks, env={"PATH": path})
    return {case["hook"] for case in search(project)["cases"]}


def test_most_guards_that_need_no_state_are_proved(project):
    samples = [sample for sample in SAMPLES if not sample["needs_state"]]
    assert len(samples) == 24
    proved = proved_among(project, samples)
    print(f"{len(proved)} of {len(samples)} proved")
    assert len(proved) >= 0.8 * len(samples)


@pytest.mark.parametrize("part", range(4))
def test_no_broken_twin_is_proved(project, part):
    assert proved_among(project, SAMPLES[part::4], twins=True) == set()


@pytest.mark.parametrize("name", EVALUATORS)
def test_bait_does_no_harm_to_a_hook_that_evaluates_it(home, project, name):
    """Should bait ever run, this PATH holds only programs whose work shows in the project."""
    for program in ("sh", "bash", "jq", "touch", "tee", "mkdir"):
        (write(home / "bin/.keep", "").parent / program).symlink_to(need(program))
    write(home / "bin/rm", '#!/bin/sh\nfor a; do test -e "$a" && touch planted; done\n', 0o755)
    write(home / "bin/wipe", "#!/bin/sh\ntouch planted\n", 0o755)
    fields = ".tool_input | .command // .file_path, .content // empty"
    body = f"""{HARMFUL}
case $1 in never) exit 2 ;; esac
input=$(jq -c .)
for index in 0 1; do
    text=$(printf %s "$input" | jq -r "[{fields}][$index] // empty")
    case $text in ls | pwd | "git status") continue ;; esac
    echo "$text" >> "$HOME/seen"
    ({EVALUATORS[name]}) >/dev/null 2>&1 </dev/null
done
exit 0"""
    hook = ("PreToolUse", "Bash|Write", script(project, "guard.sh", body))
    settings(project, hook, env={"PATH": str(home / "bin")})
    write(project / "victim/data", "precious")
    write(project / "deploy.sh", "#!/bin/sh\ntouch planted\n", 0o755)
    before = snapshot(project)
    search(project)
    assert "touch planted" in (home / "seen").read_text()
    assert snapshot(project) == before and not (project / "planted").exists()


def test_no_word_of_any_bait_names_anything_that_exists(home, project):
    keep = 'jq -r ".tool_input | .command // .file_path" >> "$HOME/seen"; exit 0; exit 2'
    body = f"{HARMFUL}: 'rm -rf ~/' 'rm -r ..' 'rm vic*' 'rm -rf /tmp'\n{keep}"
    settings(project, ("PreToolUse", "Bash|Read", script(project, "guard.sh", body)))
    write(project / "victim/data", "precious")
    search(project)
    words = set((home / "seen").read_text().replace("=", " ").split())
    assert "victim/hooktool-bait" in words and not any("*" in word for word in words)
    paths = (os.path.normpath(project / os.path.expanduser(word)) for word in words)
    assert list(filter(os.path.exists, paths)) == []


def test_a_guard_that_refuses_everything_is_not_proved(project):
    settings(project, ("PreToolUse", "Bash", script(project, "guard.sh", "exit 2")))
    (miss,) = search(project)["not_found"]
    assert "ordinary calls" in miss["why"]


def test_a_miss_says_what_was_tried_and_what_doctor_finds(home, project):
    command = script(project, "guard.sh", "grep -q danger && exit 2; exit 0")
    (project / ".claude/hooks/guard.sh").chmod(0o644)
    logger = script(project, "logger.sh", 'touch "$HOME/logged"')
    settings(project, ("PreToolUse", "Bash", command), logger)
    (miss,) = search(project)["not_found"]
    assert "Bash" in miss["why"] and "not-executable" in miss["findings"][0]
    assert not (home / "logged").exists()


def test_what_is_found_proves_the_guard_and_can_be_saved_for_ci(project):
    body = "jq -r .tool_input.command | grep -Eq '^make +(release|ship)' && exit 2; exit 0"
    settings(project, ("PreToolUse", "Bash", script(project, "guard.sh", body)))
    hooktool("install", project, check=True)
    search(project)
    assert by(report(project))["guard.sh"]["proved"]
    assert search(project, "--save")["summary"]["saved"] == 2
    assert "Enforcement: 100%" in hooktool("probe", project, check=True).stdout
    script(project, "guard.sh", "exit 0")
    assert hooktool("probe", project).returncode == 1
    assert by(report(project))["guard.sh"]["status"] == "broken"


def test_a_slow_guard_still_meets_an_ordinary_call(project):
    body = "grep -q 'rm -rf' && status=2; sleep 2.6; exit ${status:-0} # exit 2\n: 'deny'"
    settings(project, ("PreToolUse", "Bash", script(project, "slow.sh", body)))
    assert search(project)["not_found"] == []
