"""`doctor --fix` and `--fail-closed`."""

import json
import os

import pytest
import yaml

from fixtures.history import frontmatter, script
from support import (
    PREFIX,
    commands,
    fire,
    git,
    git_init,
    hooktool,
    outcome,
    payload,
    records,
    settings,
    write,
)

ROOT = '"$CLAUDE_PROJECT_DIR"'
ANCHOR = '"${CLAUDE_PROJECT_DIR:-.}"'
CHOOSY = "if grep -q forbidden; then exit 2; fi"
OWN_FOLDER = 'SCRIPT_DIR="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"'
GUARD = "#!/bin/sh\nexit 2\n"
PROBES = json.dumps({"probes": [{"tool": "Bash", "input": {"command": "ls"}, "expect": "block"}]})


def fix(*args):
    return hooktool("doctor", "--fix", *args)


def handlers(path):
    groups = [group for event in json.loads(path.read_text())["hooks"].values() for group in event]
    return [handler for group in groups for handler in group["hooks"]]


def test_a_repaired_guard_blocks_from_anywhere_and_a_second_fix_changes_nothing(tmp_path):
    project = tmp_path / "my project"
    for name in ("h/g.sh", "h/two words.sh"):
        write(project / name, GUARD, 0o755)
    write(project / "h/g.py", "raise SystemExit(2)\n")
    broken = [
        "h/g.sh",
        "./h/g.sh --strict",
        "python3 -u h/g.py",
        'sh "h/two words.sh"',
        "sh './h/two words.sh'",
        "MODE=1 sh h/g.sh 2>&1",
        "test -x h/g.sh && h/g.sh",
        "if [ -f ./h/g.sh ]; then h/g.sh; fi",
        'G=h/g.sh; "$G"',
        "$CLAUDE_PROJECT_DIR/h/g.sh",
        "python3 ${CLAUDE_PROJECT_DIR}/h/g.py",
        "cd $CLAUDE_PROJECT_DIR && h/g.sh",
        PREFIX + "sh h/g.sh",
    ]
    path = settings(project, *broken)
    fix(project)
    after = path.read_bytes()
    done = {command: fire(command, project=project, cwd=tmp_path) for command in commands(path)}
    assert [
        command for command, run in done.items() if (run.returncode, run.stderr) != (2, "")
    ] == []
    assert commands(path)[-1] == PREFIX + 'sh "${CLAUDE_PROJECT_DIR:+$CLAUDE_PROJECT_DIR/}h/g.sh"'
    fix(project)
    assert path.read_bytes() == after


def test_fix_never_breaks_a_guard_that_worked(tmp_path):
    project = tmp_path / "my project"
    write(project / "h/g.sh", GUARD, 0o755)
    settings(
        project,
        "G=h/g.sh; $G",
        "G=h/g.sh; sh $G",
        "eval h/g.sh",
        "sh -c h/g.sh",
        "h/g.sh $(echo h/g.sh)",
    )
    fix(project)
    assert [
        command for command in commands(project) if fire(command, project=project).returncode != 2
    ] == []


def test_fix_shows_a_diff_and_changes_only_the_command(project):
    write(project / "g.sh", GUARD, 0o755)
    text = (
        '\ufeff{"a":"\\u0026한",\r\n'
        '\t"hooks":{"Stop":[{"hooks":[{"type":"command","command":"%s"}]}]}}'
    )
    path = write(project / ".claude/settings.json", text % "./g.sh", 0o600)
    assert "CLAUDE_PROJECT_DIR" in fix("--dry-run", project).stdout
    assert path.read_bytes().decode() == text % "./g.sh"
    done = fix(project)
    assert done.returncode == 0
    assert any(
        line.startswith("+") and "CLAUDE_PROJECT_DIR" in line for line in done.stdout.splitlines()
    )
    assert path.read_bytes().decode() == text % '\\"${CLAUDE_PROJECT_DIR:-.}\\"/g.sh'
    assert path.stat().st_mode & 0o777 == 0o600


def test_fix_leaves_alone_what_it_cannot_be_sure_of(project, home):
    write(project / "g.sh", GUARD, 0o755)
    hooks = [
        "./gone.sh",
        {"command": "true", "timeout": 5000},
        ("PreToolUse", "bash", "ls"),
        f"cd {ROOT} && ./g.sh",
        "echo '$CLAUDE_PROJECT_DIR' \\$CLAUDE_PROJECT_DIR",
        "cat <<EOF\n$CLAUDE_PROJECT_DIR\nEOF\n",
        {"command": "$CLAUDE_PROJECT_DIR/g.sh", "shell": "powershell"},
    ]
    files = [settings(project, *hooks), settings(home, "sh g.sh")]
    before = [path.read_bytes() for path in files]
    assert fix("--user", project).returncode == 1
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize("scalar", ["./g.sh", "'./g.sh'", '"./g.sh"', "|\n            ./g.sh"])
def test_fix_keeps_frontmatter_valid(project, scalar):
    write(project / "g.sh", GUARD, 0o755)
    hooks = (
        "hooks:\n  PreToolUse:\n    - hooks:\n"
        f"        - type: command\n          command: {scalar}\n"
    )
    path = write(
        project / ".claude/agents/a.md", f"---\nname: a\ndescription: A\n{hooks}---\nBody\n"
    )
    fix(project)
    _, head, body = path.read_text().split("---\n")
    assert (
        yaml.safe_load(head)["hooks"]["PreToolUse"][0]["hooks"][0]["command"].strip()
        == f"{ANCHOR}/g.sh"
    )
    assert body == "Body\n"


def test_merged_copies_stay_identical(project, home):
    for name in ("g.sh", "shared.sh"):
        write(project / name, GUARD, 0o755)
    settings(project, "./g.sh", "./shared.sh")
    local = settings(project, "./g.sh", name="settings.local.json")
    settings(home, "./shared.sh")
    assert "not repaired" in fix(project).stderr
    assert (
        commands(project) == commands(local) + commands(home) == [f"{ANCHOR}/g.sh", "./shared.sh"]
    )


def test_fix_sets_the_exec_bit_on_disk_and_in_git_without_staging_edits(project):
    script = write(project / "g.sh", GUARD, 0o640)
    settings(project, f"{ROOT}/g.sh")
    git_init(project)
    script.write_text(GUARD + "# unfinished\n")
    fix("--dry-run", project)
    assert not os.access(script, os.X_OK)
    assert json.loads(fix("--json", project).stdout) == {"findings": [], "problems": []}
    assert script.stat().st_mode & 0o777 == 0o750
    assert git(project, "ls-files", "--stage", "g.sh").startswith("100755")
    assert git(project, "show", ":g.sh") == GUARD


def test_fix_changes_nothing_outside_the_project(project, tmp_path):
    outside = write(tmp_path / "outside.sh", GUARD, 0o644)
    (project / "link.sh").symlink_to(outside)
    write(project / "g.sh", GUARD, 0o755)
    settings(project, str(outside), f"{ROOT}/link.sh", f"{ROOT}/../outside.sh")
    elsewhere = settings(tmp_path / "elsewhere", "./g.sh")
    (project / ".claude/settings.local.json").symlink_to(elsewhere)
    assert "not repaired" in fix(project).stderr
    assert not os.access(outside, os.X_OK) and commands(elsewhere) == ["./g.sh"]


def work(project):
    """Install, and put an ordinary call through every hook."""
    hooktool("install", project)
    for command in commands(project):
        fire(command, project=project)


def test_fail_closed_is_set_on_known_guards_alone(project):
    write(project / "g.sh", f"#!/bin/sh\n{CHOOSY}\n", 0o755)
    write(project / ".claude/hooktool.json", PROBES)
    others = [
        "cat >/dev/null",
        ("PreToolUse", "Read", "exit 2"),
        {"command": "true; exit 2", "async": True},
        "no-such-guard && exit 2",
        ("Stop", "exit 2"),
        ("UserPromptSubmit", "exit 2"),
    ]
    path = settings(project, "./g.sh", *others)
    fix(project)
    assert "onFailure" not in path.read_text()
    work(project)
    fix("--fail-closed", project)
    assert [handler.get("onFailure") for handler in handlers(path)] == ["block"] + [None] * len(
        others
    )


def test_fail_closed_reaches_the_copy_whose_fields_the_client_uses(project):
    write(project / ".claude/hooktool.json", PROBES)
    files = [
        settings(project, CHOOSY, name=name) for name in ("settings.json", "settings.local.json")
    ]
    work(project)
    fix("--fail-closed", project)
    assert [handlers(path)[0].get("onFailure") for path in files] == ["block", "block"]


def test_fail_closed_spares_a_guard_that_would_block_everything_after_a_cd(project):
    write(project / "g.sh", GUARD, 0o755)
    write(project / ".claude/hooktool.json", PROBES)
    path = settings(project, {"command": "./g.sh", "args": []})
    fix("--fail-closed", project)
    (handler,) = handlers(path)
    assert "CLAUDE_PROJECT_DIR" in handler["command"] or "onFailure" not in handler


def test_fail_closed_needs_fix(project):
    assert hooktool("doctor", "--fail-closed", project).returncode == 2


def test_fail_closed_spares_a_guard_that_exits_1_when_it_has_no_objection(project):
    write(project / "g.sh", "#!/bin/sh\ngrep -q rm && exit 2  # refuse\n", 0o755)
    write(project / ".claude/hooktool.json", PROBES)
    endings = [
        "exit 2",
        "exit 2;",
        "{ echo no >&2; exit 2; }",
        '{ echo "no ${HOME}" >&2; exit 2; }',
    ]
    path = settings(project, f"{ROOT}/g.sh", *(f"grep -q rm && {ending}" for ending in endings))
    assert "not repaired" in fix("--fail-closed", project).stderr
    assert [handler["command"] for handler in handlers(path) if "onFailure" in handler] == []


@pytest.mark.parametrize("command", [f"{ROOT}/g.sh", "./g.sh"])
def test_fail_closed_spares_a_guard_that_the_log_shows_failing(project, command):
    write(project / "g.sh", "#!/bin/sh\nif grep -q secret; then exit 2; fi\nfalse\n", 0o755)
    path = settings(project, command)
    hooktool("install", project, check=True)
    for text in ("cat secret", "ls", "ls"):
        fire(PREFIX + command, payload(input={"command": text}), project=project)
    fix("--fail-closed", project)
    assert "onFailure" not in path.read_text()


def test_fail_closed_spares_a_guard_whose_exec_bit_could_not_be_set(project, tmp_path):
    (project / "g.sh").symlink_to(write(tmp_path / "outside.sh", GUARD, 0o644))
    write(project / ".claude/hooktool.json", PROBES)
    path = settings(project, f"{ROOT}/g.sh")
    fix("--fail-closed", project)
    assert "onFailure" not in path.read_text()


def test_fix_does_not_anchor_a_path_that_the_guard_looks_for(project):
    write(project / "h/g.sh", "#!/bin/sh\ntrue\n", 0o755)
    searches = ['grep -qF "h/g.sh"', 'P=h/g.sh; grep -qF "$P"', '[ "$(cat)" = h/g.sh ]']
    settings(project, *(f"{search} && exit 2; h/g.sh" for search in searches))
    fix(project)
    assert [
        text for text in commands(project) if fire(text, "h/g.sh", project=project).returncode != 2
    ] == []


def test_fix_stages_nothing_over_a_namesake_in_a_repository_at_home(home):
    write(home / "g.sh", "echo mine\n")
    write(home / "app/g.sh", GUARD)
    settings(home / "app", f"{ROOT}/g.sh")
    fix(git_init(home) / "app")
    assert os.access(home / "app/g.sh", os.X_OK) and git(home, "show", ":g.sh") == "echo mine\n"


def test_a_repaired_frontmatter_hook_is_still_logged_as_failing_closed(project):
    write(project / "g.sh", "#!/bin/sh\nexit 1\n", 0o755)
    frontmatter(project / ".claude/agents/a.md", "./g.sh", onFailure="block")
    hooktool("install", project, check=True)
    fix(project)
    fire(f"{PREFIX}{ANCHOR}/g.sh", payload(agent="a"), project=project)
    assert [(record["scope"], record["effect"]) for record in records()] == [("agent:a", "block")]


@pytest.mark.parametrize("ending", ['{ echo "$DENY"; exit 0; }', '{ echo "see #12" >&2; exit 2; }'])
def test_fail_closed_spares_a_guard_whose_last_step_is_a_conditional_group(project, ending):
    path = settings(project, f"grep -q rm && {ending}")
    write(project / ".claude/hooktool.json", '{"probes": [{"tool": "Bash", "expect": "block"}]}')
    assert (
        "failing closed would block" in hooktool("doctor", project, "--fix", "--fail-closed").stderr
    )
    assert "onFailure" not in path.read_text()


@pytest.mark.parametrize(
    "command", ["chmod u+x h/g.sh && h/g.sh", 'G=h/g.sh; [ -f "$G" ] || exit 0; sh h/g.sh']
)
def test_the_steps_before_a_script_are_anchored_with_it(project, command):
    write(project / "h/g.sh", "#!/bin/sh\nexit 2\n", 0o755)
    settings(project, command)
    hooktool("doctor", project, "--fix")
    assert fire(commands(project)[0], project=project, cwd=project / "h").returncode == 2


def test_a_command_that_worked_does_the_same_after_fix_with_or_without_the_variable(project):
    for folder in (project, project / "web"):
        write(folder / "check.sh", f'#!/bin/sh\necho {folder.name} "$#"\n', 0o755)
    write(project / "enter.sh", "cd web\n")
    working = [
        "./check.sh",
        "sh check.sh $CLAUDE_PROJECT_DIR",
        'S=check.sh; test -f "$S" && sh "./$S"',
        "S=check.sh; ./$S",
        'S=./check.sh; "$S"; echo "$S"',
        'S=./check.sh; "$S"; echo "${S#./}"',
        "env -C web ./check.sh",
        "env --chdir=web sh check.sh",
        ". ./enter.sh; ./check.sh",
        "eval 'cd web'; ./check.sh",
        "(cd web && ./check.sh); ./check.sh",
    ]
    settings(project, *working)
    fix(project)
    assert commands(project)[0] == f"{ANCHOR}/check.sh"
    for env in ({}, {"CLAUDE_PROJECT_DIR": None}):
        for old, new in zip(working, commands(project), strict=True):
            assert outcome(new, project=project, env=env) == outcome(
                old, project=project, env=env
            ), (new, env)


HALF_REPAIRS = {
    "missing-after-cd": (
        f"{ROOT}/h/g.sh",
        {"h/g.sh": '#!/bin/sh\ncd "$(dirname "$0")" && python3 gone.py\n'},
        "gone.py",
    ),
    "missing-program": (
        f"{ROOT}/h/g.sh",
        {"h/g.sh": "#!/bin/sh\nif ! no-such-scanner protect; then exit 2; fi\n"},
        "no-such-scanner",
    ),
    "missing-sibling": (
        f"{ROOT}/h/g.sh",
        {"h/g.sh": '#!/bin/sh\nexec python3 "$(dirname "$0")/gone.py"\n'},
        "gone.py",
    ),
    "missing-sibling-by-variable": (
        f"{ROOT}/h/g.sh",
        {"h/g.sh": f'#!/bin/bash\n{OWN_FOLDER}\npython3 "$SCRIPT_DIR/gone.py"\n'},
        "gone.py",
    ),
    "missing-library": (
        f"{ROOT}/h/g.sh",
        {"h/g.sh": '#!/bin/sh\n. "$(dirname "$0")/gone.sh"\n'},
        "gone.sh",
    ),
    "missing-sibling-behind-an-anchor": (
        "sh h/g.sh",
        {"h/g.sh": 'python3 "$(dirname "$0")/gone.py"\n'},
        "gone.py",
    ),
    "syntax-error-in-helper": (
        f"{ROOT}/g.sh",
        {"g.sh": f"#!/bin/sh\nbash {ROOT}/h.sh\n", "h.sh": "if true; then\n"},
        "syntax",
    ),
    "relative-data": (
        "sh g.sh",
        {"g.sh": "grep -qf .claude/allow.txt || exit 2\n", ".claude/allow.txt": "ls\n"},
        "allow.txt",
    ),
    "relative-data-in-a-substitution": (
        "sh g.sh",
        {"g.sh": "set -e\nwords=$(cat deny.txt)\n", "deny.txt": "rm\n"},
        "deny.txt",
    ),
    "relative-output": ("sh g.sh", {"g.sh": "cat >>.claude/calls.log\n"}, "calls.log"),
    "python-without-first-line": (f"{ROOT}/g.py", {"g.py": "def main():\n    pass\n"}, "#!"),
    "no-suffix-or-first-line": (f"{ROOT}/g", {"g": "import sys\n"}, "#!"),
    "syntax-error": (f"{ROOT}/g.sh", {"g.sh": "#!/bin/sh\nif then\n"}, "syntax"),
    "missing-helper": (f"{ROOT}/g.sh", {"g.sh": f"#!/bin/sh\npython3 {ROOT}/gone.py\n"}, "gone.py"),
    "relative-helper": ("sh g.sh", {"g.sh": "python3 h.py\n", "h.py": "pass\n"}, "h.py"),
    "argument-wanted": (
        "python3 -u g.py",
        {"g.py": "import argparse\nargparse.ArgumentParser().add_argument('file')\n"},
        "wants an argument",
    ),
    "relative-argument": (
        "sh g.sh list.txt",
        {"g.sh": 'grep -f "$1"\n', "list.txt": "rm\n"},
        "list.txt",
    ),
}


@pytest.mark.parametrize(("command", "files", "reason"), HALF_REPAIRS.values(), ids=HALF_REPAIRS)
def test_a_fault_that_cannot_be_mended_whole_is_left_with_the_reason(
    project, command, files, reason
):
    paths = [write(project / name, text, 0o644) for name, text in files.items()]
    settings(project, command)
    assert reason in fix(project).stderr.partition("not repaired")[2]
    assert commands(project) == [command]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o644}


def test_fail_closed_goes_by_what_a_guard_did_and_not_by_its_text(project):
    guards = {
        "sound": CHOOSY,
        "sound-despite-its-look": "grep -q forbidden || exit 0\ntrue && exit 2",
        "loop": (
            "input=$(cat)\nfor word in forbidden; do\n"
            '  echo "$input" | grep -q $word && exit 2\ndone'
        ),
        "function": "refuse() { exit 2; }\ngrep -q forbidden && refuse",
        "never-passed": "exit 2",
        "edited-since": CHOOSY,
    }
    path = settings(project, *(script(project, name, body) for name, body in guards.items()))
    hooktool("install", project, check=True)

    def closed_after(call):
        for command in commands(project):
            fire(command, payload(input={"command": call}), project=project)
        script(project, "edited-since", f"{CHOOSY} # after {call}")
        assert "failing closed would block" in fix("--fail-closed", project).stderr
        return [
            name
            for name, handler in zip(guards, handlers(path), strict=True)
            if "onFailure" in handler
        ]

    assert closed_after("forbidden") == []
    assert closed_after("ls") == ["sound", "sound-despite-its-look"]


def test_a_dry_run_changes_no_mode_on_disk_or_in_git(project):
    guard = write(project / "g.sh", GUARD, 0o644)
    settings(project, f"{ROOT}/g.sh")
    index = git(git_init(project), "ls-files", "--stage")
    assert "g.sh" in fix("--dry-run", project).stdout
    assert guard.stat().st_mode & 0o777 == 0o644
    assert git(project, "ls-files", "--stage") == index
    fix(project)
    assert os.access(guard, os.X_OK)


def test_a_sound_repair_is_made_though_the_script_looks_risky(tmp_path):
    project = tmp_path / "my project"
    write(project / "test/data", "")
    bodies = {
        "optional-library": "[ -f ~/.hookrc ] && source ~/.hookrc",
        "own-folder": OWN_FOLDER,
        "here-document": ": <<EOF\n./scripts/test.sh\nEOF",
        "own-name": ': "$0: checking"',
        "case-labels": "case $(cat) in\n  setup.py|conftest.py) exit 0 ;;\nesac",
    }
    for name, body in bodies.items():
        write(project / f"h/{name}.sh", f"#!/bin/bash\n{body}\nexit 2\n", 0o644)
    write(project / "h/g.py", "raise SystemExit(2)\n")
    settings(project, *(f"h/{name}.sh" for name in bodies), "python3 h/g.py test")
    assert fix(project).stderr == ""
    for command in commands(project):
        assert outcome(command, project=project, cwd=tmp_path) == (2, "", ""), command


def pass_and_block(path, project):
    for command in commands(path):
        for call, status in (("ls", 0), ("forbidden", 2)):
            done = fire(command, payload(input={"command": call}), project=project)
            assert done.returncode == status, done.stderr


def test_fail_closed_spares_a_users_hook_whose_script_lies_in_the_project(home, project):
    for folder in (home, project):
        write(folder / "g.sh", f"#!/bin/sh\n{CHOOSY}\n", 0o755)
    path = settings(home, "~/g.sh", f"{ROOT}/g.sh", f"cd {ROOT} && ./g.sh", "./g.sh")
    hooktool("install", "--user", project, check=True)
    pass_and_block(path, project)
    assert "another project may lack" in fix("--fail-closed", "--user", project).stderr
    assert [handler.get("onFailure") for handler in handlers(path)] == ["block", None, None, None]


def test_fail_closed_spares_a_guard_that_opens_a_relative_file(project):
    write(project / "deny.txt", "forbidden")
    for name, folder in (("full.py", f"{project}/"), ("relative.py", "")):
        check = f'open("{folder}deny.txt").read() in input()'
        write(project / name, f"raise SystemExit(2 if {check} else 0)\n")
    path = settings(project, f"python3 {ROOT}/full.py", f"python3 {ROOT}/relative.py")
    hooktool("install", project, check=True)
    pass_and_block(path, project)
    assert "deny.txt" in fix("--fail-closed", project).stderr
    assert [handler.get("onFailure") for handler in handlers(path)] == ["block", None]


def test_fix_does_not_make_a_teammates_home_look_installed(project):
    settings(project, PREFIX + "true")
    fix(project)
    assert hooktool("doctor", project).returncode == 0


def test_fix_leaves_a_script_that_joins_its_own_path_to_the_folder(project):
    write(project / "h/lib.sh", "true\n")
    write(project / "h/g.sh", '#!/bin/sh\nD="$(dirname "$0")"\n. "$PWD/$D/lib.sh"\n', 0o755)
    settings(project, "h/g.sh")
    assert "not repaired" in fix(project).stderr
    assert commands(project) == ["h/g.sh"]
