"""The client cannot tell a wrapped hook from a bare one, whatever has happened to our files."""

import os
import random
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from support import (
    PREFIX,
    PYTHON,
    SHELLS,
    SOURCE,
    execute,
    fire,
    hooktool,
    need,
    need_on_path,
    outcome,
    payload,
    receive,
    records,
    send,
    settings,
    spawn,
    unshare,
    wait_for,
    write,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and namespaces")
every_shell = pytest.mark.parametrize("shell", SHELLS)

GUARD = "echo ran >>runs; cat; echo refused >&2; exit 2"
INSTALLED = {}


@pytest.fixture(autouse=True)
def ours(home, project, monkeypatch):
    """~/.claude/hooktool, as one real install wrote it. The test starts in the project."""
    folder = home / ".claude/hooktool"
    monkeypatch.chdir(project)
    if not INSTALLED:
        settings(project, "true")
        hooktool("install", check=True)
        INSTALLED.update(
            {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
        )
    settings(project, PREFIX + "true")
    for name, data in INSTALLED.items():
        write(folder / name, data, 0o600)
    (folder / "log").mkdir(exist_ok=True)
    return folder


def python(code):
    return f"python3 -I -S -c {shlex.quote(code)}"


def logged(*keys):
    return [tuple(record[key] for key in keys) for record in records()]


def guard_works(**options):
    """Whether GUARD ran exactly once, heard its payload, and gave its own answer."""
    runs = write(Path("runs"), "")
    status, stdout, stderr = outcome(PREFIX + GUARD, payload(), **options)
    return (status, stdout, runs.read_text()) == (2, payload(), "ran\n") and stderr.endswith(
        "refused\n"
    )


def after_mounting(setup, *shell):
    """As `shell=`: a shell in a mount namespace of its own, prepared by `setup`."""
    need_on_path("mount", shell[0])
    return (*unshare("-rm"), "/bin/sh", "-c", f'{setup} && exec "$@"', "sh", *shell)


def without_proc(*shell):
    return after_mounting("mount -t tmpfs none /proc", *shell)


@pytest.fixture
def bash_as_sh(tmp_path):
    (tmp_path / "sh").symlink_to(need("bash"))
    return str(tmp_path / "sh")


# --- Bare and wrapped ---

COMMANDS = [
    "",
    "# only a comment",
    "true # then a comment",
    "#!/bin/bash\necho second line",
    "echo $?; exit",
    *(f"exit {status}" for status in (1, 2, 126, 127, 130, 143, 255)),
    *(f"kill -{name} $$" for name in ("HUP", "INT", "KILL", "PIPE", "TERM", "USR1")),
    "cat",
    "head -c 5 | od -c",
    'read -r line; printf %s "$line" >&2',
    "printf 'no newline'; printf 'nor here' >&2",
    r"printf '\000\377\r\n\n\n'; printf '\376\000' >&2",
    "echo 'é 한글 \u2028 \udcff'",
    "head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2",
    "echo hooktool-started 0; exit 3",
    "yes | head -n 1",
    "exec >&- 2>&- <&-; exit 4",
    "echo x >/dev/stderr",
    "cat /dev/stdin",
    "no-such-program",
    "./no-such-script.sh",
    "./.claude/settings.json",
    "echo first\nif then",
    "echo ${UNSET_VARIABLE?}",
    "set -e; false; echo unreached",
    "trap 'echo leaving; exit 5' EXIT",
    "cat <<EOF\n$0 $# $-\nEOF",
    "pwd; pwd -P; umask; ulimit -n; trap",
    "env | sort",
    "set | grep -c '^hooktoo[l]_'",
    "for fd in 3 4 5 6 7 8 9; do (: >&$fd) 2>/dev/null && echo $fd; done; true",
    "(sleep 0.1; echo late; echo later >&2) & echo early",
    "exec 3<&0; (sleep 0.1; cat <&3) & exit 0",
    "trap '' TERM; kill 0; echo survived; exit 2",
    python(
        "import os; print([(os.fstat(n).st_mode >> 12, "
        "os.get_blocking(n), os.isatty(n)) for n in range(3)])"
    ),
    "grep -E '^Sig(Blk|Ign)' /proc/self/status",
]


@every_shell
def test_a_command_behaves_the_same_bare_and_wrapped_and_leaves_one_record(shell):
    if shell != "bash" and sys.platform != "linux":
        pytest.skip("without /proc, only bash can say what it is running")
    bare = {command: outcome(command, shell=shell) for command in COMMANDS}
    assert {command: outcome(PREFIX + command, shell=shell) for command in COMMANDS} == bare
    wait_for(lambda: len(records()) >= len(COMMANDS))
    assert len(set(logged("id"))) == len(records()) == len(COMMANDS)
    assert sorted(logged("exit")) == sorted((status,) for status, _, _ in bare.values())


ENVIRONMENTS = [
    {"LC_ALL": "C"},
    {"LANG": "C"},
    {"LC_CTYPE": "POSIX"},
    {"LC_CTYPE": ""},
    {"LANG": "xx_XX.NONE"},
    {"SHLVL": "7", "OLDPWD": "/", "EMPTY": "", "ODD": "a=b\n'c' \udcff"},
    {"PYTHONHOME": "/nowhere", "PYTHONPATH": ".", "PYTHONINSPECT": "1", "PYTHONVERBOSE": "1"},
    {"PATH": "/nowhere"},
]
SHOW_ENVIRONMENT = "echo é; /usr/bin/env | /usr/bin/sort"


@every_shell
def test_the_environment_arrives_unchanged_in_any_locale(shell, project):
    for name in ("marshal", "select", "_json", "_socket", "_blake2"):
        write(project / f"{name}.py", "raise SystemExit(9)")
    for env in ENVIRONMENTS:
        options = {"shell": shell, "env": env}
        assert outcome(PREFIX + SHOW_ENVIRONMENT, **options) == outcome(
            SHOW_ENVIRONMENT, **options
        ), env
    assert len(records()) == len(ENVIRONMENTS)


def test_a_diagnostic_variable_cannot_make_hooks_exit_0():
    names = [
        "DEBUG",
        "VERBOSE",
        "TRACE",
        "DRY_RUN",
        "DIAGNOSE",
        "SELF_TEST",
        "PRINT_TAG",
        "DISABLE",
        "PROBE",
        "MODE",
    ]
    env = {f"{prefix}{name}": "1" for name in names for prefix in ("", "HOOK_", "HOOKTOOL_")}
    env.update(
        hooktool_said="hooktool-started 0",
        hooktool_signal="-9",
        BASH_EXECUTION_STRING=PREFIX + "exit 0",
    )
    assert all(guard_works(shell=shell, env=env) for shell in SHELLS)
    assert logged("exit", "effect") == [(2, "block")] * len(SHELLS)
    assert hooktool("run", "--", "exit 2", input=payload(), env=env).returncode == 2


@every_shell
def test_a_doubled_prefix_runs_the_hook_once(shell):
    assert outcome(PREFIX * 2 + "echo once", shell=shell) == (0, "once\n", "")
    assert len(records()) == 1


@every_shell
def test_a_prefix_that_is_not_at_the_front_leaves_the_command_unobserved(shell):
    assert outcome(f"echo before; {PREFIX}cat; exit 2", "input", shell=shell) == (
        2,
        "before\ninput",
        "",
    )
    assert records() == []


def test_a_home_with_odd_characters_works(home):
    moved = home.rename(home.with_name("my 'home' $x *\né"))
    assert all(
        guard_works(shell=shell, env={"HOME": moved}) for shell in ("dash", "busybox", "bash")
    )
    assert len(records(moved)) == 3


def test_a_hook_runs_when_its_home_or_project_directory_is_missing():
    assert guard_works(env={"HOME": "/nowhere"})
    assert guard_works(env={"CLAUDE_PROJECT_DIR": None})
    assert guard_works(env={"CLAUDE_PROJECT_DIR": "/nowhere"})
    assert len(records()) == 2


# --- Streams ---


def test_a_large_payload_arrives_whole_or_may_go_unread():
    large = payload(input={"content": "é" * 2_500_000}, agent="writer")
    assert outcome(PREFIX + "cat", large) == (0, large, "")
    assert outcome(PREFIX + "exit 0", large) == (0, "", "")
    assert outcome(PREFIX + "head -c 1; exec <&-; exit 2", large) == (2, "{", "")
    wait_for(lambda: len(records()) == 3)
    assert set(logged("event", "tool", "agent_type", "fault")) == {
        ("PreToolUse", "Bash", "writer", None)
    }


@pytest.mark.parametrize(
    "sent", ["", '{"session_id":', '{"session_id":"s"}\n'], ids=["nothing", "a part", "all"]
)
def test_stdin_that_is_never_closed_holds_nothing_up(sent):
    with spawn(PREFIX + "echo done; exit 2") as hook:
        hook.sockets[0].sendall(sent.encode())
        assert receive(hook.sockets[1]) == "done\n"
        assert hook.wait(60) == 2
        wait_for(records)
    assert logged("exit") == [(2,)]


def test_a_payload_that_comes_after_a_quick_hook_has_ended_is_still_recorded():
    with spawn(PREFIX + "echo done; exit 2") as hook:
        hook.sockets[1].recv(99)
        time.sleep(0.15)  # a busy client
        send(hook.sockets[0], payload(agent="worker"))
        assert hook.wait(60) == 2
        wait_for(records)
    assert logged("event", "agent_type", "effect") == [("PreToolUse", "worker", "block")]


def test_output_and_input_are_relayed_as_they_come():
    with spawn(
        PREFIX + """printf '{"async":true}'; read -r a; printf "$a" >&2; read -r b; exit 2"""
    ) as hook:
        assert hook.sockets[1].recv(99) == b'{"async":true}'
        hook.sockets[0].sendall(payload().encode())
        assert hook.sockets[2].recv(1) == b"{"
        send(hook.sockets[0], "\n")
        assert hook.wait(60) == 2
    assert logged("effect") == [("pass",)]


@every_shell
def test_a_background_child_does_not_delay_the_exit_and_is_still_heard(shell):
    os.mkfifo("gate")
    with spawn(PREFIX + "(cat gate; echo err >&2) & exit 0", shell=shell) as hook:
        send(hook.sockets[0], payload())
        assert hook.wait(60) == 0
        wait_for(records)
        Path("gate").write_text("late")
        assert [receive(sock) for sock in hook.sockets[1:]] == ["late", "err\n"]
    assert logged("exit", "effect", "fault") == [(0, "pass", None)]


def test_a_detached_child_does_not_hold_the_output_open():
    os.mkfifo("gate")
    try:
        assert outcome(PREFIX + "cat gate >/dev/null 2>&1 & echo done") == (0, "done\n", "")
    finally:
        Path("gate").write_text("")
    assert len(records()) == 1


def test_a_hook_whose_reader_has_gone_ends_as_it_does_bare():
    def status(command):
        with spawn(command) as hook:
            send(hook.sockets[0], payload())
            hook.sockets[1].recv(1)
            hook.sockets[1].close()
            return hook.wait(60)

    assert status(PREFIX + "yes; exit 7") == status("yes; exit 7") == 7


# --- Signals ---


def group_is_gone(group):
    table = execute("ps", "-A", "-o", "pgid=", "-o", "stat=", check=True).stdout
    return not [
        row
        for row in map(str.split, table.splitlines())
        if row[0] == str(group) and row[1][0] != "Z"
    ]


def interrupted(command, number, **options):
    """Signal the hook's group once it has spoken. Its status, and what it said after that."""
    with spawn(command, **options) as hook:
        send(hook.sockets[0], payload(agent="worker"))
        hook.sockets[1].recv(99)
        os.killpg(hook.pid, number)
        result = hook.wait(60), receive(hook.sockets[1])
    wait_for(lambda: group_is_gone(hook.pid))
    return result


@every_shell
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_group_leaves_one_killed_record_and_no_orphans(shell, number):
    assert interrupted(PREFIX + "sh -c 'echo ready; exec sleep 600'; :", number, shell=shell) == (
        -number,
        "",
    )
    assert logged("effect", "fault", "agent_type") == [("pass", "killed", "worker")]


@every_shell
def test_a_hook_may_clean_up_after_sigterm(shell):
    command = "trap 'echo tidied; exit 2' TERM; echo ready; while :; do sleep 0.05; done"
    assert interrupted(PREFIX + command, signal.SIGTERM, shell=shell) == (2, "tidied\n")
    assert logged("effect", "fault") == [("pass", "killed")]


def test_a_hook_that_ignores_sigterm_is_recorded_before_the_hard_kill():
    with spawn(PREFIX + "trap '' TERM; echo ready; sleep 600") as hook:
        send(hook.sockets[0], payload())
        hook.sockets[1].recv(99)
        os.killpg(hook.pid, signal.SIGTERM)
        wait_for(records)
        assert hook.poll() is None
    assert logged("exit", "effect", "fault") == [(None, "pass", "killed")]


def test_a_guard_that_stops_its_own_children_with_kill_0_still_blocks():
    assert outcome(PREFIX + "trap '' TERM; sleep 0.3; kill 0; exit 2")[0] == 2
    assert outcome(PREFIX + "trap '' USR1; kill -USR1 0; exit 2")[0] == 2
    assert logged("exit", "fault") == [(2, None), (2, None)]


# --- Damage ---


def damaged(data):
    yield "empty", b""
    yield "zeroed", bytes(len(data))
    yield "garbage", random.Random(1).randbytes(len(data))
    yield "text", b"<<<<<<< HEAD\n(\n"
    yield "half", data[: len(data) // 2]


@every_shell
def test_a_hook_runs_once_whichever_file_of_ours_is_missing_or_damaged(shell, ours):
    failures = []
    for name, data in INSTALLED.items():
        file = ours / name
        for kind, content in damaged(data):
            file.write_bytes(content)
            failures += [] if guard_works(shell=shell) else [(name, kind)]
        file.unlink()
        failures += [] if guard_works(shell=shell) else [(name, "missing")]
        file.mkdir()
        failures += [] if guard_works(shell=shell) else [(name, "a folder")]
        file.rmdir()
        file.write_bytes(data)
    assert failures == []
    shutil.rmtree(ours)
    assert guard_works(shell=shell)
    assert not ours.exists()


@every_shell
def test_a_hook_runs_once_wherever_the_launcher_is_cut_short(shell, ours):
    launcher, failures = INSTALLED["run"], []
    line_ends = [at + 1 for at, byte in enumerate(launcher) if byte == ord("\n")]
    for size in sorted({*range(1, len(launcher), 13), *line_ends, len(launcher) - 1}):
        (ours / "run").write_bytes(launcher[:size])
        failures += [] if guard_works(shell=shell) else [launcher[:size][-30:]]
    assert failures == []


def test_a_hook_runs_once_whichever_byte_of_the_bytecode_is_flipped_or_cut(ours):
    code, chance = INSTALLED["runtime.pyc"], random.Random(2)
    for at in [0, 4, 8, 15, 16, 17, len(code) - 1, *chance.sample(range(len(code)), 12)]:
        for content in (
            code[:at],
            code[:at] + bytes([code[at] ^ 1 << chance.randrange(8)]) + code[at + 1 :],
        ):
            (ours / "runtime.pyc").write_bytes(content)
            assert guard_works(), at


def test_a_fifo_in_place_of_a_file_that_python_reads_does_not_hang_the_hook(ours):
    for name in sorted(INSTALLED.keys() - {"run"}):
        (ours / name).unlink()
        os.mkfifo(ours / name)
        with spawn(PREFIX + "exit 2") as hook:
            send(hook.sockets[0], payload())
            assert hook.wait(20) == 2
        (ours / name).unlink()
        write(ours / name, INSTALLED[name])


def use_interpreter(ours, path):
    launcher = INSTALLED["run"].decode()
    assert PYTHON in launcher
    write(ours / "run", launcher.replace(PYTHON, str(path)))


BROKEN_INTERPRETERS = {
    "gone": None,
    "not executable": ("#!/bin/sh\n", 0o644),
    "emptied": ("", 0o755),
    "for another machine": (b"\x7fELF" + bytes(99), 0o755),
    "lost its loader": ("#!/no/such/loader\n", 0o755),
    "lost a library": (
        "#!/bin/sh\necho 'error while loading shared libraries' >&2; exit 127",
        0o755,
    ),
    "lost its standard library": (
        f'#!/bin/sh\nshift; PYTHONHOME=/nowhere exec {PYTHON} "$@"',
        0o755,
    ),
    "crashes": ("#!/bin/sh\nulimit -c 0; kill -SEGV $$", 0o755),
    "is a stub that talks": ("#!/bin/sh\ncat; echo 'Install the developer tools'", 0o755),
}


@every_shell
def test_a_hook_gives_its_own_result_when_the_interpreter_cannot_start(shell, ours, tmp_path):
    bare = outcome(GUARD, shell=shell)
    for index, (kind, file) in enumerate(BROKEN_INTERPRETERS.items()):
        path = tmp_path / f"python{index}"
        use_interpreter(ours, write(path, *file) if file else path)
        assert outcome(PREFIX + GUARD, shell=shell) == bare, kind
    assert Path("runs").read_text() == "ran\n" * (1 + len(BROKEN_INTERPRETERS))
    assert len(records()) == 2  # where it is gone or not executable, the python3 on PATH stands in


def python_after(code, tmp_path):
    """A stand-in for the interpreter, which runs `code` before the launcher's own."""
    script = f"""#!/bin/sh
        while [ "$1" != -c ]; do shift; done
        code=$2; shift 2
        exec {PYTHON} -I -S -c {shlex.quote(code + os.linesep)}"$code" "$@"
    """
    return write(tmp_path / "python", script, 0o755)


@pytest.mark.parametrize(
    ("step", "trusted"), [(0x100, True), (0x10000, False)], ids=["patch release", "new version"]
)
def test_bytecode_is_trusted_only_by_the_python_version_that_made_it(step, trusted, ours, tmp_path):
    use_interpreter(ours, python_after(f"import sys; sys.hexversion += {step}", tmp_path))
    assert guard_works()
    assert len(records()) == 1
    assert ((ours / "runtime.pyc").read_bytes() == INSTALLED["runtime.pyc"]) == trusted


@pytest.mark.parametrize("module", ["select", "_socket", "_json", "_blake2"])
def test_a_hook_runs_once_when_python_has_lost_a_module(module, ours, tmp_path):
    use_interpreter(ours, python_after(f"import sys; sys.modules[{module!r}] = None", tmp_path))
    assert guard_works()


@every_shell
def test_a_hook_runs_once_with_few_descriptors_to_spare(shell):
    need_on_path(SHELLS[shell][0])
    for limit in (16, 20, 24):
        limited = ("/bin/sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh", *SHELLS[shell])
        assert guard_works(shell=limited), limit


@linux_only
def test_a_full_disk_changes_nothing_for_the_hook(ours):
    fill = f"mount -t tmpfs -o size=4k none {ours}/log && head -c 4096 /dev/zero >{ours}/log/filler"
    assert outcome(PREFIX + GUARD, shell=after_mounting(fill, "/bin/sh")) == outcome(GUARD)


@linux_only
def test_a_read_only_home_changes_nothing_for_the_hook(home):
    seal = f"mount --bind {home} {home} && mount -o remount,bind,ro {home}"
    assert outcome(PREFIX + GUARD, shell=after_mounting(seal, "/bin/sh")) == outcome(GUARD)
    assert records() == []


def test_a_user_without_privileges_is_recorded_and_survives_each_refusal(ours):
    shell = (
        (*unshare("--map-user=1000", "--map-group=1000"), "/bin/sh")
        if os.geteuid() == 0
        else "/bin/sh"
    )
    assert guard_works(shell=shell)
    for path in [*(ours / "log").iterdir(), ours / "log", ours / "runtime.pyc", ours / "run", ours]:
        mode = path.stat().st_mode
        path.chmod(0)
        result = outcome(PREFIX + GUARD, shell=shell)
        path.chmod(mode)
        assert result == outcome(GUARD), path
    assert len(records()) == 1


# --- Without /proc, as on macOS ---


@linux_only
def test_without_proc_bash_as_sh_is_still_transparent_and_recorded(bash_as_sh):
    shell = without_proc(bash_as_sh)
    rows = [(command, {}) for command in COMMANDS[::2] if "/proc" not in command]
    rows += [(SHOW_ENVIRONMENT, env) for env in [{}, *ENVIRONMENTS] if "PATH" not in env]
    for command, env in rows:
        assert outcome(PREFIX + command, shell=shell, env=env) == outcome(
            command, shell=shell, env=env
        ), (command, env)
    wait_for(lambda: len(records()) == len(rows))


@linux_only
def test_without_proc_a_killed_hook_is_recorded(bash_as_sh):
    command = PREFIX + "echo ready; exec sleep 600"
    assert interrupted(command, signal.SIGTERM, shell=without_proc(bash_as_sh)) == (
        -signal.SIGTERM,
        "",
    )
    assert logged("fault") == [("killed",)]


@linux_only
def test_without_proc_an_inherited_command_text_is_never_run(bash_as_sh):
    env = {"BASH_EXECUTION_STRING": PREFIX + "exit 0", "BASH": bash_as_sh, "SHLVL": "1"}
    assert guard_works(shell=without_proc("dash"))
    assert guard_works(shell=without_proc("dash"), env=env)
    assert guard_works(shell=without_proc(bash_as_sh), env=env)


# --- What the runtime loads, and what it records ---


def test_the_runtime_imports_only_a_few_c_modules(ours, project, tmp_path):
    spy = f"""import sys
out = open({str(tmp_path / "imports")!r}, "a", 1)
sys.addaudithook(lambda event, args: event == "import" and print(args[0], file=out))"""
    use_interpreter(ours, python_after(spy, tmp_path))
    deny = """echo '{"decision":"block","reason":"no"}'"""
    settings(
        project,
        ("PreToolUse", "^(Bash|Edit)$", PREFIX + deny),
        ("PreToolUse", "mcp__.*", PREFIX + deny),
    )
    for command in ("true", deny, "no-such-program"):
        fire(PREFIX + command)
    assert len(records()) == 3
    imported = set((tmp_path / "imports").read_text().split())
    assert (
        {"_json"} <= imported <= {"_blake2", "_json", "_posixsubprocess", "_socket", "gc", "select"}
    )


def test_the_scope_is_worked_out_when_the_hook_fires(home, project):
    a, b, c, d = (f"{PREFIX}./{name}.sh" for name in "abcd")
    settings(home, a, b, c, ("PreToolUse", "Bash", d))
    settings(project, b, c, ("PreToolUse", "Edit", d))
    settings(project, c, ("Stop", a), name="settings.local.json")
    for command in (a, b, c, d):
        fire(command)
    assert logged("hook", "scope") == [
        ("a.sh", "user"),
        ("b.sh", "project"),
        ("c.sh", "local"),
        ("d.sh", "user"),
    ]


# --- `run` ---


def test_run_relays_pipes_and_returns_the_status():
    done = hooktool("run", "--", GUARD, input=payload(agent="reviewer"))
    assert (done.returncode, done.stdout, done.stderr) == (
        2,
        payload(agent="reviewer"),
        "refused\n",
    )
    assert logged("effect", "agent_type", "agent_id") == [("block", "reviewer", "id-reviewer")]


def test_run_keeps_arguments_apart_and_needs_no_install(home):
    shutil.rmtree(home / ".claude")
    assert (
        hooktool("run", "--", "printf", "[%s]", "a b", "$HOME", "--", "--help").stdout
        == "[a b][$HOME][--][--help]"
    )
    assert logged("hook", "exit") == [("printf", 0)]


def test_run_dies_of_the_signal_that_ended_the_command():
    assert hooktool("run", "--", "kill -TERM $$").returncode == -signal.SIGTERM
    assert logged("fault") == [("killed",)]


def test_run_passes_on_a_signal_sent_to_it_alone():
    with spawn(f"exec {PYTHON} {SOURCE} run -- 'echo ready; exec sleep 600'") as hook:
        hook.sockets[1].recv(99)
        hook.terminate()
        assert hook.wait(60) == -signal.SIGTERM
    wait_for(lambda: group_is_gone(hook.pid))


def test_run_relays_files_and_does_not_wrap_twice(project):
    data = write(project / "in", random.Random(3).randbytes(1 << 20)).read_bytes()
    fire(f"{PYTHON} {SOURCE} run -- {shlex.quote(PREFIX + 'cat')} <in >out")
    assert (project / "out").read_bytes() == data
    assert len(records()) == 1
