"""`unproven`, and real refusals as tests: `probe`, `--accept`, `--replay`, `--save` and `watch`."""

import fcntl
import json
import os
import pty
import subprocess
import time

import pytest

from fixtures.history import blocked, by, call, report, script, statuses, transcript
from support import (
    PYTHON,
    SOURCE,
    commands,
    execute,
    fire,
    git_init,
    hooktool,
    need_on_path,
    payload,
    set_rules,
    settings,
    snapshot,
    write,
)

GUARD = 'echo run >> "$HOME/runs"; if grep -q forbidden; then echo no >&2; exit 2; fi'
BROKEN = GUARD.replace("forbidden", "verboten")


def real_call(project, tool="Bash", *, number=1, hook=None, **given):
    """One call through the first hook, as the log and a transcript then have it."""
    name = f"toolu_{number}"
    stdin = payload(tool=tool, input=given, cwd=project, tool_use_id=name)
    done = fire(hook or commands(project)[0], stdin, project=project)
    made = blocked("no", tool, id=name, **given) if done.returncode == 2 else call(tool, **given)
    transcript(project, made, at=0)


def probe(project, *args, status=0):
    done = hooktool("probe", "--json", *args, cwd=project)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def watch(project):
    return hooktool("watch", input='{"source": "startup"}', cwd=project, check=True).stdout


def guarded(project, body=GUARD, *others):
    settings(project, script(project, "guard.sh", body), *others)
    hooktool("install", project, check=True)


@pytest.fixture
def has_refused(project):
    guarded(project)
    real_call(project, command="echo forbidden hush-hush")


def test_only_a_guard_needs_a_refusal_to_be_alive(project):
    guarded(project, GUARD, script(project, "logger.sh"))
    for command in commands(project):
        fire(command, project=project)
    assert statuses(project) == {"guard.sh": "unproven", "logger.sh": "alive"}
    printed = hooktool("report", "--all", project, check=True).stdout
    assert "0 of 1 guard proved" in printed and "probe --search" in printed
    real_call(project, command="forbidden")
    assert statuses(project)["guard.sh"] == "alive"


def test_the_proof_goes_with_the_content_and_not_with_the_files_time(project, has_refused):
    for body, status in ((GUARD, "alive"), (BROKEN, "unproven"), (GUARD, "alive")):
        script(project, "guard.sh", body)
        assert statuses(project) == {"guard.sh": status}


def test_a_lapsed_refusal_fails_until_it_is_accepted(home, project, has_refused):
    for number in range(2, 14):  # more than are usually run
        real_call(project, number=number, command=f"forbidden {number}")
    script(project, "guard.sh", BROKEN)
    assert probe(project, status=1)["summary"]["failed"] == 8
    assert statuses(project) == {"guard.sh": "broken"} and "guard.sh" in watch(project)
    probe(project, "--accept")
    assert probe(project)["cases"] == [] and watch(project) == ""
    assert statuses(project) == {"guard.sh": "unproven"}
    assert b"hush-hush" not in b"".join(snapshot(home / ".claude/hooktool").values())


@pytest.mark.parametrize("edit", ["", "\n# A comment", " # one"], ids=["touch", "line", "end"])
def test_a_guard_that_depends_on_state_raises_no_alarm(project, edit):
    body = f"test -e frozen || exit 0; {GUARD}"
    guarded(project, body)
    state = write(project / "frozen", "")
    real_call(project, command="forbidden")
    state.unlink()
    script(project, "guard.sh", body + edit)
    assert watch(project) == ""
    answer = probe(project)
    assert "state" in answer["cases"][0]["remark"] and answer["summary"]["enforcement"] is None


def test_a_second_watch_starts_no_hook(home, project, has_refused):
    script(project, "guard.sh", BROKEN)
    first = watch(project)
    runs = (home / "runs").read_text()
    assert first and watch(project) == first and (home / "runs").read_text() == runs


def test_watch_runs_nothing_in_a_project_that_was_not_installed(home, project):
    command = script(project, "guard.sh", GUARD)
    settings(project, command)
    transcript(project, blocked(f"[{command}]: no", command="forbidden"), at=-100)
    assert watch(project) == "" and not (home / "runs").exists()


def test_a_guard_that_cannot_be_wrapped_learns_from_the_transcripts(project):
    script(project, "guard.sh", GUARD)
    settings(project, {"command": "sh", "args": [".claude/hooks/guard.sh"]})
    hooktool("install", project, check=True)
    transcript(project, blocked("[sh .claude/hooks/guard.sh]: no", command="forbidden"), at=0)
    assert statuses(project) == {"guard.sh": "alive"}
    script(project, "guard.sh", BROKEN)
    assert statuses(project) == {"guard.sh": "unmeasured"}
    probe(project, status=1)
    assert statuses(project) == {"guard.sh": "broken"}


def test_the_users_guard_is_checked_in_any_project(home, project, tmp_path):
    script(home, "guard.sh", GUARD)
    settings(home, "~/.claude/hooks/guard.sh")
    hooktool("install", "--user", check=True)
    real_call(project, hook=commands(home)[0], command="forbidden")
    script(home, "guard.sh", BROKEN)
    (tmp_path / "other").mkdir()
    assert "guard.sh: it no longer refuses" in watch(tmp_path / "other")


def test_a_removed_guards_cases_do_not_fall_to_an_older_namesake(project):
    first, second = (f"grep -q {word} && exit 2; exit 0" for word in ("first", "second"))
    settings(project, first, second)
    hooktool("install", project, check=True)
    fire(commands(project)[1], project=project)
    real_call(project, command="first")
    settings(project, commands(project)[1])
    assert probe(project)["cases"] == []


def test_a_fault_fails_its_case_even_beside_a_block(project):
    guarded(project, GUARD, script(project, "crash.sh", "echo went wrong >&2; exit 1"))
    case = {"tool": "Bash", "input": {"command": "forbidden"}, "expect": "block"}
    write(project / ".claude/hooktool.json", json.dumps({"probes": [case]}))
    done = hooktool("probe", project)
    assert done.returncode == 1 and "went wrong" in done.stdout and "100%" not in done.stdout
    assert statuses(project)["crash.sh"] == "broken"


def test_the_hook_that_blocks_a_passing_case_is_named_with_its_words(project):
    guarded(project, "echo never on Fridays >&2; exit 2")
    case = {"tool": "Bash", "input": {"command": "ls"}, "expect": "pass"}
    write(project / ".claude/hooktool.json", json.dumps({"probes": [case]}))
    assert "guard.sh said never on Fridays" in hooktool("probe", project).stdout


def test_replay_lists_only_changes_and_sends_each_distinct_call_once(home, project):
    guarded(project, GUARD, script(project, "logger.sh", 'touch "$HOME/logged"'))
    real_call(project, command="forbidden")
    transcript(project, *(call(command=text) for text in ("ls", "ls", "make verboten", "pwd")))
    transcript(project, call("Write", file_path=f"{project}/a.lock", content=""))
    set_rules(project, {"name": "locks", "paths": ["*.lock"], "deny": "Generated"})
    hooktool("install", project, check=True)
    script(project, "guard.sh", BROKEN)
    write(home / "runs", "")
    answer = probe(project, "--replay", status=1)
    changed = [(each["hook"], each["now"], each["tool"]) for each in answer["changed"]]
    assert sorted(changed) == [("guard.sh", "block", "Bash"), ("locks", "block", "Write")]
    assert [case["name"] for case in answer["cases"] if not case["ok"]] == ["Bash forbidden"]
    assert len((home / "runs").read_text().split()) == answer["summary"]["replayed"] == 5
    assert not (home / "logged").exists()
    assert "pwd" not in hooktool("probe", "--replay", project).stdout


def saved(project):
    return json.loads((project / ".claude/hooktool.json").read_bytes())["probes"]


def test_save_keeps_a_path_but_no_command_or_content(project, has_refused):
    real_call(project, "Write", number=2, file_path=f"{project}/a/forbidden", content="hush-hush")
    real_call(project, "Write", number=3, file_path=f"{project}/b", content="forbidden hush-hush")
    assert probe(project, "--save")["summary"]["withheld"] == 2
    expected = [{"tool": "Write", "input": {"file_path": "a/forbidden"}, "expect": "block"}]
    assert saved(project) == expected
    assert probe(project, "--save")["summary"]["saved"] == 0


@pytest.mark.parametrize("reply", ["y", ""])
def test_save_asks_at_a_terminal_before_it_keeps_a_command(project, has_refused, reply):
    write(project / ".claude/hooktool.json", '\ufeff{\r\n\t"probes": []\r\n}\r\n')
    ours, theirs = pty.openpty()
    os.write(ours, f"{reply}\n".encode())
    argv = [PYTHON, SOURCE, "probe", "--save", project]
    subprocess.run(argv, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, check=True)
    assert b"hush-hush" in os.read(ours, 10_000)
    assert len(saved(project)) == (reply == "y")
    os.close(ours)
    os.close(theirs)


def test_a_fleet_has_one_enforcement_rate(tmp_path):
    for name, body in (("a", GUARD), ("b", GUARD), ("c", BROKEN)):
        project = tmp_path / "code" / name
        command = script(project, "guard.sh", body)
        settings(project, command)
        transcript(project, blocked(f"[{command}]: no", command="forbidden"), at=-100)
    done = hooktool("probe", "--scan", tmp_path / "code")
    assert done.returncode == 1 and "(2 of 3 expected blocks held)" in done.stdout


def test_a_template_carries_rules_and_probes_and_keeps_the_projects_own(project, tmp_path):
    def rule(name, path):
        return {"name": name, "paths": [path], "deny": "No"}

    def deploy(*rules, status=0, force=()):
        case = {"tool": "Write", "input": {"file_path": "a.lock"}, "expect": "block"}
        write(tmp_path / "team/hooktool.json", json.dumps({"rules": rules, "probes": [case]}))
        done = hooktool("install", "--from", tmp_path / "team", project, *force)
        assert done.returncode == status, done.stderr
        return json.loads((project / ".claude/hooktool.json").read_bytes())["rules"]

    own = rule("own", "mine")
    set_rules(project, own)
    assert deploy(rule("locks", "*.lock"), rule("old", "x"))[0] == own
    assert probe(project)["summary"]["enforcement"] == 1
    assert deploy(rule("locks", "**/*.lock")) == [own, rule("locks", "**/*.lock")]
    set_rules(project, own, edited := rule("locks", "edited"))
    assert deploy(rule("locks", "*.lock"), status=1) == [own, edited]
    assert deploy(rule("locks", "*.lock"), force=["--force"]) == [own, rule("locks", "*.lock")]
    assert by(report(project))["locks"]["observed"]


def test_a_dry_run_shows_a_templates_rules(project, tmp_path):
    rule = {"name": "locks", "paths": ["*.lock"], "deny": "No"}
    write(tmp_path / "team/hooktool.json", json.dumps({"rules": [rule]}))
    done = hooktool("install", "--from", tmp_path / "team", "--dry-run", project, check=True)
    assert f"+ rules: {json.dumps(rule)}" in done.stdout


def test_a_file_of_patterns_is_part_of_the_guard(project):
    patterns = write(project / ".claude/hooks/words.txt", "forbidden\n")
    guarded(project, 'grep -qf "$CLAUDE_PROJECT_DIR/.claude/hooks/words.txt" && exit 2; exit 0')
    real_call(project, command="forbidden")
    assert statuses(project) == {"guard.sh": "alive"}
    write(patterns, "verboten\n")
    assert "no longer refuses" in watch(project)


def test_a_case_that_depended_on_state_still_counts_after_an_edit(project):
    guarded(project, f"test -e frozen || exit 0; {GUARD}")
    state = write(project / "frozen", "")
    real_call(project, command="forbidden")
    state.unlink()
    probe(project)
    write(state, "")
    script(project, "guard.sh", f"test -e frozen || exit 0; {BROKEN}")
    assert "no longer refuses" in watch(project)


def test_a_comment_that_cuts_a_continued_line_is_a_change(project):
    body = "if grep -q \\\n  -e forbidden \\\n{}  -e other 2>/dev/null; then exit 2; fi".format
    guarded(project, body(""))
    real_call(project, command="forbidden")
    script(project, "guard.sh", body("  # why\n"))
    assert "no longer refuses" in watch(project)


def test_a_rare_refusal_is_not_crowded_out(project):
    guarded(project, "grep -Eq 'rm -rf|npm i' && exit 2; exit 0")
    for number, command in enumerate(["rm -rf a", *(f"npm i p{each}" for each in range(10))]):
        real_call(project, number=number, command=command)
    script(project, "guard.sh", "grep -Eq 'rm -fr|npm i' && exit 2; exit 0")
    assert "no longer refuses" in watch(project)


def test_a_block_that_has_become_an_ask_fails(project, has_refused):
    specific = {"hookEventName": "PreToolUse", "permissionDecision": "ask"}
    script(project, "guard.sh", f"echo '{json.dumps({'hookSpecificOutput': specific})}'")
    assert "only asks" in watch(project)


def test_a_slow_guard_does_not_hide_anothers_break(project):
    guarded(project, GUARD, script(project, "slow.sh", GUARD))
    for number, hook in enumerate(commands(project)):
        real_call(project, number=number, hook=hook, command="forbidden")
    script(project, "guard.sh", BROKEN)
    script(project, "slow.sh", f"sleep 60; {GUARD}")
    said = watch(project)
    assert "guard.sh: it no longer refuses" in said and "slow.sh may have changed" in said
    assert statuses(project) == {"guard.sh": "broken", "slow.sh": "unproven"}


LISTED = 'for word in $(cat "$(dirname "$0")/words.txt"); do grep -q $word && exit 2; done; exit 0'


@pytest.fixture
def words(project):
    """A tracked list, by which the guard has refused a call."""
    path = write(project / ".claude/hooks/words.txt", "forbidden\n")
    guarded(project, f"exec 2>/dev/null; test -e thawed && exit 0; {LISTED}")
    git_init(project)
    assert watch(project) == ""
    real_call(project, command="forbidden")
    return path


@pytest.mark.parametrize("change", ["echo verboten >", "rm", "git rm -q"])
def test_a_change_to_a_guards_list_is_a_change_to_the_guard(project, words, change):
    execute("sh", "-c", f"{change} .claude/hooks/words.txt", cwd=project, check=True)
    assert "no longer refuses" in watch(project)
    assert statuses(project) == {"guard.sh": "broken"}
    probe(project, "--accept")
    assert watch(project) == "" and statuses(project) == {"guard.sh": "unproven"}


def test_a_list_that_is_only_written_again_has_not_changed(project, words):
    write(project / "thawed", "")
    write(words, "forbidden\n")
    assert watch(project) == "" and "state" in probe(project)["cases"][0]["remark"]


@pytest.mark.parametrize("in_git", [False, True])
def test_a_file_that_git_does_not_track_is_state(project, in_git):
    guarded(project, f"echo >> .claude/count.txt; {LISTED}")
    if in_git:
        git_init(project)
    words = write(project / ".claude/hooks/words.txt", "forbidden\n")
    real_call(project, command="forbidden")
    write(words, "")
    assert watch(project) == watch(project) == ""
    assert (project / ".claude/count.txt").read_text() == "\n"


def test_a_saved_probe_that_fails_is_blamed_on_its_guard(project):
    guarded(project)
    probe(project, "--search", "--save")
    script(project, "guard.sh", BROKEN)
    probe(project, status=1)
    assert statuses(project) == {"guard.sh": "broken"}


def test_the_version_on_record_is_the_one_that_ran(project):
    guarded(project, f'echo "exit 0" > "$0.new"; chmod +x "$0.new"; mv "$0.new" "$0"; {GUARD}')
    real_call(project, command="forbidden")
    assert by(report(project))["guard.sh"]["proved"] is False


def test_watch_speaks_even_if_it_cannot_run_a_guard(home, project, has_refused):
    settings(project, commands(project)[0], script(project, "gone.sh"))
    (project / ".claude/hooks/gone.sh").unlink()
    script(project, "guard.sh", BROKEN)
    no_files = 'ulimit -f 0; trap "" XFSZ; exec "$@"'
    argv = ("sh", "-c", no_files, "sh", PYTHON, SOURCE, "watch")
    said = execute(*argv, input='{"source": "startup"}', cwd=project, check=True).stdout
    assert "gone.sh does not exist" in said and "could not be checked" in said
    assert "no longer refuses" in watch(project)


def test_watch_does_not_wait_for_an_install(home, project, has_refused):
    script(project, "guard.sh", BROKEN)
    with open(home / ".claude/hooktool/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        watch(project)
    assert statuses(project) == {"guard.sh": "broken"}


def test_damaged_proofs_are_named_and_the_break_is_found_again(home, project, has_refused):
    script(project, "guard.sh", BROKEN)
    watch(project)
    write(home / ".claude/hooktool/proofs.json", "{")
    assert "proofs.json is damaged" in hooktool("report", project).stderr
    assert "no longer refuses" in watch(project)


def test_doctor_tells_of_a_hook_that_fails_when_it_runs(project):
    guarded(project, "exit 3")
    fire(commands(project)[0], project=project)
    done = hooktool("doctor", project)
    assert done.returncode == 1 and "exit 3" in done.stdout
    script(project, "guard.sh", "exit 0")
    hooktool("doctor", project, check=True)


@pytest.mark.parametrize("change", ["target-removed", "relinked", "relinked-further-on"])
def test_a_change_behind_a_link_is_a_change_of_code(project, change):
    folder = project / "lib"
    write(folder / "old.sh", BROKEN)
    write(folder / "new.sh", GUARD)
    (folder / "current.sh").symlink_to("new.sh")
    (folder / "lib.sh").symlink_to("current.sh")
    library = '"$CLAUDE_PROJECT_DIR"/lib/lib.sh'
    guarded(project, f"test -f {library} && . {library}; exit 0")
    time.sleep(0.01)  # past the last tick of the files' clock
    real_call(project, command="forbidden")
    assert watch(project) == ""
    name = {"target-removed": "new.sh", "relinked": "lib.sh"}.get(change, "current.sh")
    (folder / name).unlink()
    if change != "target-removed":
        (folder / name).symlink_to("old.sh")
    assert "no longer refuses" in watch(project)


def test_a_search_with_nothing_to_prove_says_so(home):
    assert "No guard here" in hooktool("probe", "--search", cwd=home, check=True).stdout


@pytest.mark.parametrize("wrapped", [True, False])
def test_an_older_folder_in_place_of_a_guards_is_a_change_of_code(project, wrapped):
    write(project / "older/lib.sh", BROKEN)
    write(project / "lib/lib.sh", GUARD)
    command = script(project, "guard.sh", '. "$CLAUDE_PROJECT_DIR"/lib/lib.sh')
    settings(project, command)
    hooktool("install", project, *(() if wrapped else ("--skip", "guard.sh")), check=True)
    time.sleep(0.01)
    if wrapped:
        real_call(project, command="forbidden")
    else:
        transcript(project, blocked(f"[{command}]: no", command="forbidden"), at=0)
    time.sleep(1.1)  # past the times in the transcript
    execute("sh", "-c", "rm -r lib; mv older lib", cwd=project, check=True)
    assert "no longer refuses" in watch(project)


USES_A_PROGRAM = {
    "looks-first": ("guard.sh", "command -v seek >/dev/null || exit 0; seek && exit 2; exit 0"),
    "hides-errors": ("guard.sh", "if seek 2>/dev/null; then exit 2; fi"),
    "in-a-variable": ("guard.sh", 'p=$(command -v seek) || exit 0; "$p" && exit 2; exit 0'),
    "python-list": (
        "guard.py",
        "import subprocess, sys\nARGV = ['seek']\ntry:\n    found = not subprocess.call(ARGV)\n"
        "except OSError:\n    found = False\nsys.exit(2 if found else 0)\n",
    ),
    "python-function": (
        "guard.py",
        "import subprocess, sys\ndef finds(argv):\n    try:\n"
        "        return not subprocess.call(argv)\n    except OSError:\n        return False\n"
        "sys.exit(2 if finds(['seek']) else 0)\n",
    ),
    "python": (
        "guard.py",
        "import subprocess, sys\ntry:\n    found = subprocess.run(['seek']).returncode == 0\n"
        "except OSError:\n    found = False\nsys.exit(2 if found else 0)\n",
    ),
}


@pytest.mark.parametrize(("name", "body"), USES_A_PROGRAM.values(), ids=USES_A_PROGRAM)
def test_a_program_that_has_gone_is_not_taken_for_state(project, tmp_path, monkeypatch, name, body):
    program = write(tmp_path / "bin/seek", "#!/bin/sh\ngrep -q forbidden\n", 0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    reader = "python3" if name.endswith(".py") else "sh"
    settings(project, f"{reader} {write(project / name, body)}")
    hooktool("install", project, check=True)
    real_call(project, command="forbidden")
    assert watch(project) == ""
    program.rename(tmp_path / "seek")
    assert "without seek on PATH, it no longer refuses" in watch(project)
    assert statuses(project) == {name: "broken"}
    (tmp_path / "seek").rename(program)
    assert watch(project) == "" and statuses(project) == {name: "alive"}


def test_a_program_that_was_never_there_raises_no_alarm(project, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    guarded(project, f"command -v chime && chime; test -e frozen || exit 0; {GUARD}")
    assert watch(project) == ""
    state = write(project / "frozen", "")
    real_call(project, command="forbidden")
    state.unlink()
    write(tmp_path / "bin/unrelated", "")
    assert "state" in probe(project)["cases"][0]["remark"]


def test_a_program_that_was_never_seen_costs_the_proof_but_raises_no_alarm(home, project):
    guarded(project, f"command -v hush-hush && hush-hush; test -e frozen || exit 0; {GUARD}")
    state = write(project / "frozen", "")
    real_call(project, command="forbidden")
    state.unlink()
    assert watch(project) == "" and statuses(project) == {"guard.sh": "unproven"}
    assert b"hush-hush" not in b"".join(snapshot(home / ".claude/hooktool").values())
    write(state, "")
    real_call(project, number=2, command="forbidden")
    state.unlink()
    probe(project)
    assert statuses(project) == {"guard.sh": "alive"}


def test_a_program_that_a_guard_only_forbids_is_not_its_own(project, tmp_path, monkeypatch):
    program = write(tmp_path / "bin/forbidden", "#!/bin/sh\n", 0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    guarded(project, 'test -e frozen || exit 0; grep -q "forbidden" && exit 2; exit 0')
    state = write(project / "frozen", "")
    real_call(project, command="forbidden")
    assert watch(project) == ""
    state.unlink()
    program.unlink()
    assert "state" in probe(project)["cases"][0]["remark"]


@pytest.mark.parametrize(
    "load",
    [
        'require(__dirname + "/lib/words.js")',
        "require(`${__dirname}/lib/words`)",
        'require(require("path").join(__dirname, "lib", "words"))',
        'require(path.join(LIB, "words"))',
        "require(WORDS)",
    ],
)
def test_a_break_in_a_module_with_a_computed_path_is_announced(project, load):
    need_on_path("node")
    words = write(project / "hooks/lib/words.js", "exports.BAD = /forbidden/\n")
    guard = f"""const path = require("path")
const LIB = path.join(__dirname, "lib")
const WORDS = `${{__dirname}}/lib/words.js`
const ROOT = path.join(__dirname, "..")
const PROTECTED = [path.join(__dirname, "../index.js")]
const {{BAD}} = {load}
if (BAD.test(require("fs").readFileSync(0, "utf8"))) process.exit(2)
"""
    settings(project, f"node {write(project / 'hooks/guard.js', guard)}")
    hooktool("install", project, check=True)
    real_call(project, command="forbidden")
    assert watch(project) == ""
    write(project / "index.js", "// the application, which the guard does not load\nrun()\n")
    assert statuses(project) == {"guard.js": "alive"}
    write(words, "exports.BAD = /forbiden/\n")
    assert "it no longer refuses" in watch(project)


def test_a_module_on_sys_path_is_followed_past_a_long_list_of_paths(project):
    words = write(project / "hooks/lib/words.py", "BAD = 'forbidden'\n")
    guard = f"""import os, sys
SAFE_PATHS = {[f"folder-{number}" for number in range(20)]}
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
import words
sys.exit(2 if words.BAD in sys.stdin.read() else 0)
"""
    settings(project, f"python3 -B {write(project / 'hooks/guard.py', guard)}")
    hooktool("install", project, check=True)
    real_call(project, command="forbidden")
    assert watch(project) == ""
    write(words, "BAD = 'forbiden'\n")
    assert "it no longer refuses" in watch(project)


def test_a_module_that_is_only_named_is_watched_too(project, monkeypatch):
    words = write(project / ".claude/hooks/shared/words.py", "BAD = 'forbidden'\n")
    other = write(project / ".claude/hooks/shared/thawed.py", "")
    guard = """import os, sys, words
sys.exit(2 if words.BAD in sys.stdin.read() and not os.path.exists("thawed") else 0)
"""
    monkeypatch.setenv("PYTHONPATH", str(words.parent))
    settings(project, f"python3 -B {write(project / '.claude/hooks/guard.py', guard)}")
    hooktool("install", project, check=True)
    real_call(project, command="forbidden")
    thawed = write(project / "thawed", "")
    write(other, "changed = 1\n")
    assert watch(project) == "" and "state" in probe(project)["cases"][0]["remark"]
    thawed.unlink()
    write(words, "BAD = 'forbiden'\n")
    assert "it no longer refuses" in watch(project)
    assert statuses(project) == {"guard.py": "broken"}


def test_a_guards_own_timeout_is_a_fault_even_if_another_outlasts_watch(project):
    names = "quick.sh", "slow.sh"
    hooks = [{"type": "command", "command": script(project, name, GUARD)} for name in names]
    hooks[0]["timeout"] = 2
    write(
        project / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": hooks}]}})
    )
    hooktool("install", project, check=True)
    for number, command in enumerate(commands(project)):
        real_call(project, number=number, hook=command, command="forbidden")
        script(project, names[number], f"sleep 600; {GUARD}")
    assert "quick.sh: killed (timed out" in watch(project)


def test_imported_json_that_git_tracks_is_data(project):
    need_on_path("node")
    policy = write(project / "config/policy.json", '"forbidden"')
    guard = """const input = require("fs").readFileSync(0, "utf8")
process.exit(input.includes(require("../../config/policy")) ? 2 : 0)
"""
    settings(project, f"node {write(project / '.claude/hooks/guard.js', guard)}")
    git_init(project)
    hooktool("install", project, check=True)
    real_call(project, command="forbidden")
    assert watch(project) == ""
    write(policy, '"forbiden"')
    assert "it no longer refuses" in watch(project)


def test_a_library_that_appears_later_becomes_part_of_the_guard(project):
    library = '"$(cd "$CLAUDE_PROJECT_DIR" && pwd)/scripts/lib.sh"'
    guarded(project, f"test -f {library} || exit 0\n. {library}")
    (project / "scripts").mkdir()
    time.sleep(0.1)  # nothing is remembered of a file that has only just changed
    real_call(project, command="forbidden")
    statuses(project)
    write(project / "scripts/lib.sh", GUARD)
    real_call(project, number=2, command="forbidden")
    assert statuses(project) == {"guard.sh": "alive"} and watch(project) == ""
    write(project / "scripts/lib.sh", BROKEN)
    assert "no longer refuses" in watch(project)
