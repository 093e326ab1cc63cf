"""Dead, idle, broken or alive: what counts as evidence, and what never does."""

import json
import os
import shutil
import time

import pytest

from fixtures.history import (
    LATER,
    by,
    call,
    frontmatter,
    log,
    missed,
    record,
    report,
    script,
    statuses,
    transcript,
)
from support import (
    PREFIX,
    commands,
    fire,
    git,
    git_init,
    hooktool,
    need_on_path,
    payload,
    records,
    settings,
    spawn,
    wait_for,
    write,
)


def install(*args):
    hooktool("install", *args, check=True)


def guarded(project, **fields):
    """Install guard.sh on Bash, and return its command, which no parallel test is running."""
    command = f"{script(project, 'guard.sh')} # {project.parent.name}"
    settings(project, ("PreToolUse", "Bash", {"command": command, **fields}))
    install(project)
    return commands(project)[0]


def witness(project, count=1, **fields):
    """Another hook's records of calls in the project."""
    tag = hooktool("tag", project).stdout.strip()
    log(*[record(tag=tag, scope="user", **fields)] * count)


def repeat_the_firing():
    log(*[{**records()[0], "ts": record()["ts"]}] * 5)


def test_transcripts_tell_dead_from_idle(project):
    hooks = {
        "pre-bash.sh": ("PreToolUse", "Bash", "dead", 4),
        "pre-any.sh": ("PreToolUse", "*", "dead", 5),
        "pre-task.sh": ("PreToolUse", "Task", "dead", 1),
        "pre-edit.sh": ("PreToolUse", "Edit", "idle", 0),  # it failed validation
        "pre-read.sh": ("PreToolUse", "Read", "idle", 0),  # it has no result yet
        "pre-write.sh": ("PreToolUse", "Write", "idle", 0),
        "post-bash.sh": (
            "PostToolUse",
            "Bash",
            "dead",
            2,
        ),  # neither the blocked call nor the failed one
        "failure.sh": ("PostToolUseFailure", "Bash", "dead", 1),
        "scout.sh": ("SubagentStart", "scout", "dead", 1),
        "reviewer.sh": ("SubagentStart", "reviewer", "idle", 0),
        "compact.sh": ("PreCompact", "", "idle", 0),
    }
    settings(
        project,
        *((event, matcher, script(project, name)) for name, (event, matcher, *_) in hooks.items()),
    )
    install(project)
    transcript(
        project,
        call(),
        call(result="PreToolUse:Bash hook error: no", error=True),
        call(result="Exit code 1", error=True),
        call("Edit", "<tool_use_error>String to replace not found</tool_use_error>", True),
        call("Agent"),
        call("Read", None),
    )
    transcript(project, call(), agent="scout")
    answer = report()
    rows, counts = by(answer), missed(answer)
    assert {name: (rows[name]["status"], counts[name]) for name in rows} == {
        n: h[2:] for n, h in hooks.items()
    }
    assert rows["pre-bash.sh"]["reason"].startswith("4 matching calls since ")
    assert rows["pre-write.sh"]["reason"] == "no matching call"


def test_other_hooks_records_are_evidence_and_a_call_seen_by_many_counts_once(project):
    settings(
        project, *(("PreToolUse", tool, script(project, f"{tool}.sh")) for tool in ("Bash", "Edit"))
    )
    install(project)
    witness(project, 3, id="a" * 12)
    witness(project, 3, id="b" * 12)
    transcript(project, *[call()] * 3)
    log(record(tool="Edit"))  # in another project
    answer = report()
    assert by(answer, value="status") == {"Bash.sh": "dead", "Edit.sh": "idle"}
    assert missed(answer)["Bash.sh"] == 3


def test_a_hook_that_once_fired_and_has_stopped_is_dead(project):
    fire(guarded(project), project=project)
    transcript(project, call(), call())
    assert statuses() == {
        "guard.sh": "alive"
    }  # that one session may have been started without hooks
    transcript(project, call(), session="session-2")
    witness(project, 3)
    assert statuses() == {"guard.sh": "dead"}


def if_filter(project):
    guarded(project, **{"if": "Bash(git push*)"})
    witness(project, 5)
    transcript(project, call())


def background_hook(project):
    guarded(project, **{"async": True})
    transcript(project, call())


def calls_before_install(project):
    guarded(project)
    witness(project, 5, at=-LATER)
    transcript(project, call(), at=-LATER)


def wrapped_by_hand_later(project):
    settings(project)
    install(project)
    witness(project, 5, at=0)
    transcript(project, call(), at=0)
    settings(project, ("PreToolUse", "Bash", PREFIX + script(project, "guard.sh")))


def running_client_has_not_reloaded(project):
    tag = hooktool("tag", project).stdout.strip()
    transcript(project, call("Read"), at=-LATER)
    guarded(project)
    wrapped = (project / ".claude/settings.json").stat().st_ctime
    just_after = wrapped + 1 - time.time()
    transcript(project, call(), at=just_after)
    log(record(tag=tag, scope="user", at=just_after))


def absent_on_another_branch(project):
    guarded(project)
    path = project / ".claude/settings.json"
    text = path.read_text()
    settings(project)
    witness(project, 5, at=0)
    transcript(project, call(), at=0)
    write(path, text)


def lose_the_firing(project, lose):
    command = guarded(project)
    transcript(project, call(), at=0)
    fire(command, project=project)
    (file,) = (project.parent / "home/.claude/hooktool/log").iterdir()
    lose(file)


def log_pruned(project):
    lose_the_firing(project, os.unlink)


def log_folder_deleted(project):
    lose_the_firing(project, lambda file: shutil.rmtree(file.parent))


def log_emptied(project):
    lose_the_firing(project, lambda file: write(file, ""))


def record_torn(project):
    lose_the_firing(project, lambda file: write(file, file.read_bytes()[:-30]))


def repair(project, damage):
    guarded(project)
    damage(project.parent / "home/.claude/hooktool")
    transcript(project, call(), at=0)
    (row,) = report()["hooks"]
    assert (row["status"], row["observed"]) == ("unmeasured", False)
    assert "launcher" in row["reason"]
    install(project)


def bytecode_damaged_then_repaired(project):
    repair(
        project,
        lambda folder: [write(folder / name, "junk") for name in ("runtime.pyc", "hooktool.py")],
    )


def launcher_deleted_then_repaired(project):
    repair(project, lambda folder: (folder / "run").unlink())


def probe_firings(project):
    guarded(project)
    witness(project, 5, probe=True, session="hooktool-probe")


def sdk_program(project):
    guarded(project)
    transcript(project, call(), entrypoint="sdk-py")


def session_that_only_moved_here(project):
    guarded(project)
    transcript(project.parent / "elsewhere", call(), cwd=str(project))


def call_while_switched_off(project):
    switch = settings(project, name="settings.local.json", disableAllHooks=True)
    transcript(project, call(), at=0.01)
    moment = time.time() + 0.03
    wait_for(lambda: time.time() > moment)  # a file's times come from a coarser clock
    return switch


def switched_off_for_a_while(project):
    guarded(project)
    write(call_while_switched_off(project), "{}")


def switched_off_by_a_deleted_file(project):
    guarded(project)
    call_while_switched_off(project).unlink()


def users_hook_switched_off_by_a_project(project):
    settings(project.parent / "home", "true")
    install("--user", project)
    write(call_while_switched_off(project), "{}")


def worktree_without_the_hook(project):
    git_init(project)
    git(project, "worktree", "add", "-q", project.parent / "tree")
    guarded(project)
    transcript(project.parent / "tree", call())
    fire(PREFIX + "true", project=project.parent / "tree")
    repeat_the_firing()


@pytest.mark.parametrize(
    "scene",
    [
        if_filter,
        background_hook,
        calls_before_install,
        wrapped_by_hand_later,
        running_client_has_not_reloaded,
        absent_on_another_branch,
        log_pruned,
        log_folder_deleted,
        log_emptied,
        record_torn,
        bytecode_damaged_then_repaired,
        launcher_deleted_then_repaired,
        probe_firings,
        sdk_program,
        session_that_only_moved_here,
        switched_off_for_a_while,
        switched_off_by_a_deleted_file,
        users_hook_switched_off_by_a_project,
        worktree_without_the_hook,
    ],
)
def test_doubtful_evidence_never_makes_a_hook_dead(project, scene):
    scene(project)
    (row,) = report()["hooks"]
    assert row["status"] in ("idle", "unmeasured"), row["reason"]


def test_a_session_with_another_config_dir_is_no_evidence_against_the_users_hooks(
    project, home, tmp_path
):
    settings(home, "true")
    settings(project, script(project, "guard.sh"))
    install("--user", project)
    fire(
        commands(project)[0],
        project=project,
        env={"CLAUDE_CONFIG_DIR": tmp_path / "second-account"},
    )
    repeat_the_firing()
    assert statuses() == {"guard.sh": "alive", "true": "idle"}


def test_a_hook_that_is_still_running_is_not_dead(project):
    need_on_path("ps")
    settings(project, script(project, "slow.sh", "touch started; cat"))
    install(project)
    witness(project)
    with spawn(commands(project)[0], project=project):
        wait_for((project / "started").exists)
        assert statuses() == {"slow.sh": "idle"}


def test_calls_from_a_subdirectory_start_are_counted_apart(project, home):
    settings(home, "true")
    settings(git_init(project), ("PreToolUse", "Bash", script(project, "guard.sh")))
    install("--user", project)
    (project / "src").mkdir()
    transcript(project / "src", call(), call("Read"), at=0)
    fire(commands(home)[0], project=project / "src")
    answer = report()
    assert by(answer, value="status") == {"guard.sh": "idle", "true": "alive"}
    assert (
        answer["summary"]["subdirectory_calls"] == answer["projects"][0]["subdirectory_calls"] == 2
    )
    assert f"subdirectory): 2 calls in {project}" in hooktool("report").stdout


def test_a_firing_keeps_no_namesake_alive(project, home, tmp_path):
    """The same command in another project, on another event or matcher; the same
    name in another scope.
    """
    other, guard = tmp_path / "copy/project", script(project, "guard.sh")
    git_init(tmp_path / "copy")
    settings(other, ("PreToolUse", "Bash", script(other, "guard.sh")))
    settings(
        project,
        ("PreToolUse", "Bash", guard),
        ("PreToolUse", "Edit", guard),
        ("PostToolUse", "Bash", guard),
    )
    settings(project, ("PreToolUse", "Bash", f"{guard} --local"), name="settings.local.json")
    install(project, other)
    fire(commands(project)[0], project=project)
    transcript(other, call())
    found = {
        (r["project"], r["scope"], r["event"], r["matcher"]): (r["status"], r["fired"])
        for r in report()["hooks"]
    }
    assert found.pop((str(project), "local", "PreToolUse", "Bash"))[1] == 0
    assert found == {
        (str(project), "project", "PreToolUse", "Bash"): ("alive", 1),
        (str(project), "project", "PreToolUse", "Edit"): ("idle", 0),
        (str(project), "project", "PostToolUse", "Bash"): ("idle", 0),
        (str(other), "project", "PreToolUse", "Bash"): ("dead", 0),
    }


def test_frontmatter_hooks_have_occasions_only_while_they_are_active(project):
    for name in ("fired", "silent", "unused"):
        frontmatter(project / f".claude/agents/{name}.md", "exit 0")
    for name in ("early", "late", "unused"):
        frontmatter(project / f".claude/skills/{name}/SKILL.md", "exit 0")
    install(project)
    fire(PREFIX + "exit 0", payload(agent="fired"), project=project)
    transcript(project, call(), call("Skill", skill="early"), call(), call("Skill", skill="late"))
    transcript(project, call(), agent="silent", at=2 * LATER)
    assert by(report(), "scope", "status") == {
        **{"agent:fired": "alive", "agent:silent": "dead", "agent:unused": "idle"},
        **{"skill:early": "dead", "skill:late": "idle", "skill:unused": "idle"},
    }


def test_broken_follows_the_recent_firings(project):
    pasts = {
        "failing.sh": ("...x", "broken"),
        "flapping.sh": (".x.x.x.", "broken"),
        "mended.sh": ("xxx...", "alive"),
        "long-ago.sh": ("x.x." + "." * 50, "alive"),
    }
    settings(project, *(script(project, name) for name in pasts))
    install(project)
    rows, crash = by(report()), {"exit": 1, "fault": "crash", "detail": "KeyError"}
    for name, (past, _) in pasts.items():
        log(
            *(
                record(rows[name], index - 100, **(crash if c == "x" else {}))
                for index, c in enumerate(past)
            )
        )
    rows = by(report())
    assert {name: row["status"] for name, row in rows.items()} == {
        name: past[1] for name, past in pasts.items()
    }
    assert "crash (KeyError)" in rows["failing.sh"]["reason"]


def test_a_hook_that_cannot_fire_or_start_needs_no_log(project):
    fine = script(project, "fine.sh")
    settings(
        project,
        ("PreToolUse", "bash", script(project, "miscased.sh")),
        ("Stop", {"command": script(project, "filtered.sh"), "if": "Bash(ls)"}),
        fine.replace("fine", "missing"),
        fine,
    )
    assert statuses(project) == {
        **{"miscased.sh": "dead", "filtered.sh": "dead"},
        **{"missing.sh": "broken", "fine.sh": "unmeasured"},
    }


def test_wrapped_hooks_that_vanish_or_lose_the_prefix_are_named(project):
    kept, bare, gone, edited = (
        script(project, f"{name}.sh") for name in ("kept", "bare", "gone", "edited")
    )
    settings(project, kept, bare, gone, edited)
    agent = frontmatter(
        project / ".claude/agents/scout.md", script(project, "scout.sh").replace('"', "")
    )
    install(project)
    assert report()["lost"] == []
    settings(project, PREFIX + kept, bare, f"{PREFIX}{edited} --strict")
    agent.unlink()
    lost = {item["hook"]: item["change"] for item in report()["lost"]}
    assert lost == {"bare.sh": "lost its prefix", "gone.sh": "vanished", "scout.sh": "vanished"}
    text = hooktool("report").stdout
    assert "bare.sh lost its prefix" in text and "gone.sh vanished" in text
    hooktool("uninstall", project, check=True)
    assert report(project)["lost"] == []


def test_a_hook_that_vanishes_is_named_though_a_namesake_stays(project):
    guard = script(project, "guard.sh")
    path = settings(project, ("PreToolUse", "Bash", guard), ("PreToolUse", "Edit", guard))
    install(project)
    data = json.loads(path.read_text())
    data["hooks"]["PreToolUse"].pop()
    write(path, json.dumps(data))
    assert [(item["hook"], item["change"]) for item in report()["lost"]] == [
        ("guard.sh", "vanished")
    ]


def test_odd_transcripts_are_tolerated_left_unchanged_and_not_copied(project, home):
    guarded(project)
    path = transcript(project, call(command="export KEY=hunter2", result="hunter2"))
    odd = [
        *(
            "",
            "not json",
            '["tool_use"]',
            '"tool_use"',
            "\udcff\udcfe tool_use",
            '{"tool_use":' + "[" * 100000,
        ),
        '{"type":"from-the-future","tool_use":1}',
        *(
            f'{{"timestamp":"2030-01-01T00:00:00Z","message":{{"content":{content}}}}}'
            for content in (
                '"tool_use"',
                '["tool_use",null]',
                '[{"type":"tool_use"}]',
                '[{"type":"tool_result"}]',
            )
        ),
    ]
    write(path, "\n".join(odd).encode(errors="surrogateescape") + b"\n" + path.read_bytes())
    transcript(project, call())
    os.mkfifo(path.with_name("pipe.jsonl"))
    path.with_name("folder.jsonl").mkdir()
    path.with_name("link.jsonl").symlink_to("nowhere")
    before = path.read_bytes()
    assert missed(report()) == {"guard.sh": 2}
    assert path.read_bytes() == before
    assert not [
        file
        for file in home.glob(".claude/hooktool/**/*")
        if file.is_file() and b"hunter2" in file.read_bytes()
    ]


def test_the_transcript_cache_follows_appends_rewrites_and_deletions(project):
    guarded(project)
    path = transcript(project, *[call()] * 4)
    whole = path.read_bytes()
    for content, calls in [
        (whole[:-20], 3),
        (whole, 4),
        (whole[: whole.index(b"\n") + 1], 0),
        (whole, 4),
    ]:
        write(path, content)
        assert missed(report()) == {"guard.sh": calls}
    path.unlink()
    assert statuses() == {"guard.sh": "idle"}


def test_transcripts_move_with_the_config_dir(project, tmp_path):
    guarded(project)
    transcript(project, call(), config=tmp_path / "config")
    assert statuses() == {"guard.sh": "idle"}
    assert statuses(env={"CLAUDE_CONFIG_DIR": tmp_path / "config"}) == {"guard.sh": "dead"}


def test_the_main_checkouts_firings_are_no_evidence_against_a_worktrees_hook(project, tmp_path):
    settings(project, "true")
    git(git_init(project), "worktree", "add", "-q", tmp_path / "tree")
    settings(tmp_path / "tree", "true", "echo extra")
    install(project, tmp_path / "tree")
    fire(PREFIX + "true", project=project)
    repeat_the_firing()
    assert [row["status"] for row in report()["hooks"] if row["hook"] == "echo"] == ["idle"]


def test_one_command_under_two_filters_is_ambiguous(project):
    settings(
        project, *({"command": "true", "if": rule} for rule in ("Bash(ls *)", "Bash(git push *)"))
    )
    install(project)
    fire(PREFIX + "true", project=project)
    assert [(row["status"], "ambiguous" in row["reason"]) for row in report()["hooks"]] == [
        ("unmeasured", True)
    ] * 2


def test_a_rule_is_dead_without_its_hook_and_broken_with_it(project):
    write(
        project / ".claude/hooktool.json",
        json.dumps({"rules": [{"name": "freeze", "deny": "No."}]}),
    )
    (row,) = report(project)["hooks"]
    assert row["status"] == "dead" and "`install`" in row["reason"]
    install(project)
    (project / ".claude/hooks/hooktool.py").unlink()
    assert statuses() == {"(rules)": "broken", "freeze": "broken"}


def test_a_folder_with_the_same_tag_keeps_the_repositorys_agents_known(project):
    frontmatter(git_init(project) / ".claude/agents/scout.md", "exit 1", onFailure="block")
    frontmatter(project / "sub/.claude/agents/other.md")
    install("--scan", project)
    fire(PREFIX + "exit 1", payload(agent="scout"), project=project)
    assert [each["effect"] for each in records()] == ["block"]


def test_a_renamed_commands_firings_are_logged_under_its_new_name(project):
    for name in ("old", "new"):
        shutil.rmtree(project / ".claude")
        frontmatter(project / f".claude/commands/{name}.md", "exit 0")
        install(project)
    fire(PREFIX + "exit 0", project=project)
    assert [each["scope"] for each in records()] == ["skill:new"]
