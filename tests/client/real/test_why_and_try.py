"""`why` and `try`, held to what the real client did."""

import json
import shlex

import pytest

import harness
from fixtures.history import by, frontmatter, report, script
from fixtures.plugins import add_key, on_bash, plugin
from harness import Call, bash, subagent
from support import hooktool, records, set_rules, settings, snapshot, write

CRASH = "import json, sys\nif 'volcano' in sys.stdin.read():\n    raise KeyError('lava-key')\n"
EXEC_GUARD = "if grep -q glacier; then echo 'no ice-talk' >&2; exit 2; fi"


def answer(decision, reason):
    specific = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **specific}})


def answers(word, decision, reason):
    return f"if grep -q {word}; then echo '{answer(decision, reason)}'; fi"


def why(project, *args):
    return json.loads(hooktool("why", "--json", *args, cwd=project, check=True).stdout)["events"]


def attempt(project, *args):
    return json.loads(hooktool("try", "--json", *args, cwd=project).stdout)


@pytest.fixture
def three_guards(home, project):
    hooks = on_bash('python3 "${CLAUDE_PLUGIN_ROOT}/crash.py"')
    write(plugin(home, "safety", hooks=hooks) / "crash.py", CRASH)
    script(project, "exec.sh", EXEC_GUARD)
    settings(
        project,
        ("PreToolUse", "Bash", script(project, "deny.sh", answers("tundra", "deny", "too-cold"))),
        (
            "PreToolUse",
            "Bash",
            {"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/.claude/hooks/exec.sh"]},
        ),
    )
    frontmatter(project / ".claude/agents/scout.md")
    return [bash("echo volcano"), bash("echo glacier"), subagent("scout", bash("echo tundra"))]


def test_why_explains_three_kinds_of_hook_and_try_repeats_each(home, project, three_guards):
    hooktool("install", project, check=True)
    result = harness.run(home, project, three_guards)
    assert [call.status for call in result.calls] == ["ran", "blocked", "ran", "blocked"]

    events = why(project)
    facts = [(e["hook"], e["agent_type"], e["effect"], e["fault"], e["input"]) for e in events]
    assert facts == [
        ("deny.sh", "scout", "block", None, {"command": "echo tundra"}),
        ("exec.sh", "main", "block", None, {"command": "echo glacier"}),
        ("crash.py", "main", "pass", "crash", {"command": "echo volcano"}),
    ]
    for event, words in zip(
        events, ("too-cold", "no ice-talk", "KeyError: 'lava-key'"), strict=True
    ):
        assert event["message"].endswith(words)
        with open(event["file"]) as file:
            assert '"command":' in file.readlines()[event["line"] - 1]
        repeated = attempt(project, "--call", event["call"])
        (row,) = (row for row in repeated["hooks"] if row["hook"] == event["hook"])
        assert (row["effect"], row["fault"]) == (event["effect"], event["fault"])
        assert repeated["effect"] == event["effect"]
        assert words in row["stdout"] + row["stderr"]

    rows = by(report(project))
    assert (rows["deny.sh"]["fired"], rows["deny.sh"]["blocked"]) == (3, 1)
    assert (rows["exec.sh"]["blocked"], rows["exec.sh"]["at_least"]) == (1, True)
    assert (rows["crash.py"]["faults"], rows["crash.py"]["at_least"]) == (1, True)
    hooktool("report", "--html", home / ".claude/hooktool/page.html", project)
    hooktool("watch", input='{"source": "startup"}', cwd=project, check=True)
    stored = b"".join(snapshot(home / ".claude/hooktool").values())
    for word in (b"volcano", b"glacier", b"tundra", b"too-cold", b"ice-talk", b"lava-key"):
        assert word not in stored


def test_the_first_report_shows_failures_before_any_install(home, project, three_guards):
    harness.run(home, project, [*three_guards[1:], three_guards[0]])
    answer = report(project)
    statuses = {"crash.py": "broken", "exec.sh": "alive", "deny.sh": "unmeasured"}
    assert by(answer, value="status") == statuses
    assert [row["blocked"] for row in answer["uncredited"]] == [1]
    assert answer["summary"]["unread_transcript_records"] == 0
    assert "at least 3 firings, 2 blocks, 1 fault" in hooktool("report", project).stdout
    (unnamed,) = (event for event in why(project) if not event["hook"])
    assert (unnamed["agent_type"], unnamed["message"]) == ("scout", "too-cold")


def test_each_of_two_blockers_is_credited_and_counted_once(home, project):
    settings(
        project,
        script(project, "first.sh", "echo first-words >&2; exit 2"),
        script(project, "second.sh", answers("echo", "deny", "second-words")),
        script(project, "crash.sh", "echo crash-words >&2; exit 1"),
    )
    hooktool("install", project, check=True)
    harness.run(home, project, [bash("echo hi")])
    assert {record["call"] for record in records()} == {"toolu_0_0"}
    events = why(project)
    assert sorted(event["hook"] for event in events) == ["crash.sh", "first.sh", "second.sh"]
    for event in events:
        assert event["message"] in (event["hook"].replace(".sh", "-words"), None)
        assert event["message"] or "another hook" in event["missing"]
    summary = report(project)["summary"]
    assert (summary["firings"], summary["blocks"], summary["faults"]) == (3, 2, 1)


@pytest.mark.parametrize("installed", [False, True], ids=["bare", "wrapped"])
def test_why_explains_events_that_have_no_tool(home, project, installed):
    once = "test -e seen && exit 0; touch seen; echo keep-going >&2; exit 2"
    settings(
        project,
        ("SessionStart", script(project, "start.sh", "echo no-start >&2; exit 1")),
        ("UserPromptSubmit", script(project, "prompt.sh", "! grep -q sesame || exit 2")),
        ("Stop", script(project, "stop.sh", once)),
        ("PostToolUse", script(project, "post.sh", "echo lint-failed >&2; exit 2")),
        ("PreToolUse", {"command": script(project, "slow.sh", "sleep 30"), "timeout": 1}),
    )
    if installed:
        hooktool("install", project, check=True)
    harness.run(home, project, [bash("echo hi")])
    harness.run(home, project, [], prompt="open sesame")
    events = why(project, "--last", "20")
    assert [(e["hook"], e["effect"], e["fault"], e["message"] or "") for e in events][::-1] == [
        ("start.sh", "pass", "exit-status", "no-start"),
        ("slow.sh", "pass", "killed", ""),
        ("stop.sh", "block", None, "keep-going"),
        ("start.sh", "pass", "exit-status", "no-start"),
        ("prompt.sh", "block", None, "No stderr output"),
    ]
    summary = report(project)["summary"]
    assert (summary["blocks"], summary["faults"]) == (2, 3)

    (project / "seen").unlink()
    lines = hooktool("why", "--last", "20", cwd=project).stdout.splitlines()
    again = [shlex.split(line) for line in lines if line.startswith("  again")]
    for event, words in zip(events, again, strict=True):
        repeated = attempt(project, *words[words.index("try") + 1 :])
        facts = [(row["hook"], row["effect"], row["fault"]) for row in repeated["hooks"]]
        assert facts == [(event["hook"], event["effect"], event["fault"])]


def test_a_command_with_invisible_characters_is_credited(home, project):
    settings(project, "exit 1 #\ta\r\n# \x1b[0m \u200b é \u00a0", "exit 2 #\n#" + "long " * 6000)
    harness.run(home, project, [bash("echo hi")])
    names = sorted(row["hook"] for row in report(project)["hooks"])
    assert sorted(event["hook"] for event in why(project)) == names and len(set(names)) == 2
    assert report(project)["uncredited"] == []


def test_try_decides_a_table_of_calls_as_the_client_does(home, project):
    refuse = "! grep -q {} || exit 2".format
    hooks = on_bash('test -d "${CLAUDE_PLUGIN_ROOT}/hooks" && ' + refuse("plugin-word"))
    plugin(home, "safety", hooks=hooks)
    settings(
        project,
        ("PreToolUse", "Bash", script(project, "json.sh", answers("json-word", "deny", "no"))),
        ("PreToolUse", "Bash", script(project, "ask.sh", answers("ask-word", "ask", "sure?"))),
        ("PreToolUse", "Bash", {"command": "sh", "args": ["-c", refuse("exec-word")]}),
        ("PreToolUse", "Bash", {"command": "no-such-program", "args": []}),
        ("PreToolUse", "Bash", {"command": "exit 2", "if": "Bash(echo if-word*)"}),
        ("PreToolUse", "Bash", {"command": refuse("async-word"), "async": True}),
        ("PreToolUse", "Bash", {"command": "! grep -q closed-word", "onFailure": "block"}),
        ("PreToolUse", "Bash", "! grep -q open-word"),
        ("PreToolUse", "Bash", refuse('"$WORD"')),
        ("PreToolUse", "bash", "exit 2 # never"),
        ("PreToolUse", "Read", refuse('"$CLAUDE_PROJECT_DIR/secret"')),
        env={"WORD": "env-word"},
    )
    frontmatter(project / ".claude/agents/scout.md", f"'{refuse('agent-word')}'")
    set_rules(project, {"name": "no-locks", "tools": "Write", "paths": ["*.lock"], "deny": "No"})
    hooktool("install", project, check=True)
    words = "plain plugin json ask exec if async closed open env agent".split()
    calls = [bash(f"echo {word}-word") for word in words]
    for name in ("secret", "public"):
        calls.append(Call("Read", {"file_path": str(write(project / name, "x"))}))
    for name in ("a.lock", "a.txt"):
        calls.append(Call("Write", {"file_path": str(project / name), "content": "x"}))
    calls.append(subagent("scout", bash("echo agent-word"), bash("echo plain-word")))

    made = [call for call in harness.run(home, project, calls).calls if call.tool != "Agent"]
    assert sum(call.status == "blocked" for call in made) == 10
    firings = report(project)["summary"]["firings"]
    for call in made:
        text = next(iter(call.input.values()))
        effect = attempt(project, call.tool, text, "--agent", call.agent)["effect"]
        assert (effect != "pass") == (call.status == "blocked"), call
    assert report(project)["summary"]["firings"] == firings


def test_try_sends_the_payload_and_environment_that_the_client_does(home, project):
    keep = 'mkdir -p "$HOME/$KEPT"; cat > "$HOME/$KEPT/{0}"; env > "$HOME/$KEPT/{0}.env"'.format
    events = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "SessionStart", "Stop")
    events += ("SubagentStart", "SubagentStop", "SessionEnd")
    hooks = {each: [{"hooks": [{"type": "command", "command": keep(each)}]}] for each in events}
    plugin(home, "keeper", hooks=hooks)
    harness.run(home, project, [subagent("general-purpose"), bash("true")], env={"KEPT": "real"})
    for event in events:
        call = ("Bash", "true") if "Tool" in event else ()
        hooktool("try", "--event", event, *call, cwd=project, env={"KEPT": "made"}, check=True)
        real, made = (json.loads((home / kind / event).read_text()) for kind in ("real", "made"))
        assert real.keys() <= made.keys(), event
        real, made = (
            dict(line.split("=", 1) for line in (home / kind / f"{event}.env").open())
            for kind in ("real", "made")
        )
        for name in ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "PWD"):
            assert made[name] == real[name]
        assert ("CLAUDE_ENV_FILE" in made) == ("CLAUDE_ENV_FILE" in real)


def test_every_layout_of_a_plugin_is_listed_as_the_client_runs_it(home, project):
    def mark(name, event="PreToolUse"):
        return on_bash(f'echo {name} >> "$HOME/ran"', event)

    def skill(path, name):
        frontmatter(path, f"'echo {name} >> \"$HOME/ran\"'", name=name)

    plugin(home, "usual", hooks=mark("usual"))
    plugin(home, "inline", {"hooks": mark("inline")}, hooks=mark("beside-inline"))
    folder = plugin(home, "path", {"hooks": "./own.json"})
    write(folder / "own.json", json.dumps({"hooks": mark("path")}))
    folder = plugin(home, "list", {"hooks": ["./own.json", mark("list-object")]})
    write(folder / "own.json", json.dumps({"hooks": mark("list-path")}))
    own = {**mark("replaced"), **mark("other-event", "PostToolUse")}
    plugin(home, "listed", listing={"hooks": mark("listing")}, hooks=own)
    skill(plugin(home, "root") / "SKILL.md", "root-skill")
    skill(plugin(home, "custom", {"skills": "./mine/"}) / "mine/own-skill/SKILL.md", "own-skill")
    for folder, name in ((home, "users"), (project, "projects")):
        write(folder / ".claude/skills/x/.claude-plugin/plugin.json", json.dumps({"name": name}))
        write(folder / ".claude/skills/x/hooks/hooks.json", json.dumps({"hooks": mark(name)}))

    skills = ("root:root-skill", "custom:own-skill")
    harness.run(home, project, [*(Call("Skill", {"skill": name}) for name in skills), bash("true")])
    ran = sorted((home / "ran").read_text().split())
    assert len(ran) >= 11
    (home / "ran").unlink()
    for event in ("PreToolUse", "PostToolUse"):
        invoked = [word for name in skills for word in ("--skill", name)]
        hooktool("try", "Bash", "true", "--event", event, *invoked, cwd=project, check=True)
    assert sorted((home / "ran").read_text().split()) == ran
    assert sum(row["status"] != "dead" for row in report(project)["hooks"]) == len(ran)


def test_try_follows_the_clients_reading_of_if(home, project):
    conditions = ("Bash(rm *)", "Bash(git push *)", "Read(~/s/**)", f"Read(/{home}/s/*)")
    mark = "echo {} $(grep -o 'toolu_[0-9_]*') >> \"$HOME/ran\"".format
    hooks = ({"command": mark(index), "if": each} for index, each in enumerate(conditions))
    settings(project, *hooks, "exit 2")
    texts = """rm x, ls, sudo rm x, ls | xargs rm, A=1 git push x, timeout 5 git push x, $X a,
        for i in a; do ls; done, while true; do ls; done, if true; then ls; fi, echo for x,
        case a in a) ls;; esac, cat <<E\nhi\nE, cat <<'E'\nhi\nE, bash -c 'rm x',
        for i in a; do echo $i; done, echo "$FOO", echo $FOO, X=1; echo "$X", f() { ls; },
        echo ${X:-a}, diff <(ls) b, echo '"$FOO"', echo "$(ls)" a"""
    calls = [bash(text.strip()) for text in texts.split(",")]
    calls.append(Call("Read", {"file_path": str(write(home / "s/key", "x"))}))
    made = harness.run(home, project, calls).calls
    ran = (home / "ran").read_text().splitlines()
    (home / "ran").unlink()
    for call in made:
        attempt(project, "--call", call.id)
    assert set((home / "ran").read_text().splitlines()) ^ set(ran) == set()


def test_try_gives_a_plugin_its_options_and_its_folder(home, project):
    option = {"type": "string", "title": "A word", "description": "A word"}
    options = {"set": option, "usual": {**option, "default": "b"}}
    keep = 'echo $CLAUDE_PLUGIN_OPTION_SET $CLAUDE_PLUGIN_OPTION_USUAL >>"$CLAUDE_PLUGIN_DATA/log"'
    plugin(home, "tuned", {"userConfig": options}, hooks=on_bash(keep))
    add_key(home / ".claude/settings.json", "pluginConfigs", "tuned", {"options": {"set": "a"}})
    assert attempt(project, "Bash", "true")["effect"] == "pass"
    harness.run(home, project, [bash("true")])
    made, real = (home / ".claude/plugins/data/tuned-market/log").read_text().splitlines()
    assert made == real and real.startswith("a")


def test_a_forked_session_counts_nothing_twice(home, project, three_guards):
    harness.run(home, project, three_guards[:2])
    before = report(project)["hooks"], why(project)
    harness.run(home, project, [], args=["--continue", "--fork-session"])
    assert (report(project)["hooks"], why(project)) == before


def test_words_that_may_be_an_unrecorded_hooks_are_marked(home, project):
    settings(project, script(project, "own.sh", answers("echo", "deny", "[policy]: own")))
    plugin(home, "safety", hooks=on_bash(answers("other", "deny", "theirs")))
    hooktool("install", project, check=True)
    harness.run(home, project, [bash("echo hi")])
    (event,) = why(project)
    assert event["message"] == "[policy]: own" and "may be those of" in event["missing"]
