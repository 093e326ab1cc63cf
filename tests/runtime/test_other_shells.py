"""Other programs run committed settings under zsh or PowerShell, or with the
payload in a here-document.
"""

import json
import os
import shutil

import pytest

from support import (
    commands,
    execute,
    hooktool,
    need,
    need_on_path,
    payload,
    set_rules,
    settings,
    unshare,
    write,
)

GUARD = "python3 -S guard.py"
GUARD_TEXT = 'import sys\nprint("heard", "forbidden" in sys.stdin.read())\nsys.exit(2)\n'
QUIET_POWERSHELL = {
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "POWERSHELL_TELEMETRY_OPTOUT": "1",
    "POWERSHELL_UPDATECHECK": "Off",
}


def zsh(command, stdin):
    return execute(need("zsh"), "-c", command, input=stdin)


def here_document(command, stdin):
    return execute("/bin/sh", "-c", f"{command} <<'PAYLOAD'\n{stdin}PAYLOAD")


def powershell(command, stdin):
    """With no network, since PowerShell would report its start."""
    program = need("pwsh")
    need_on_path("bash")  # conda-forge's pwsh is a script
    dotnet = os.path.realpath(
        f"{os.path.realpath(program)}/../../lib/dotnet"
    )  # as conda-forge lays it out
    env = {**QUIET_POWERSHELL, "DOTNET_ROOT": dotnet if os.path.isdir(dotnet) else None}
    offline = unshare("-n" if os.geteuid() == 0 else "-rn")
    return execute(
        *offline,
        program,
        "-NoProfile",
        "-c",
        f"{command}; exit $LASTEXITCODE",
        input=stdin,
        env=env,
    )


def powershell_pipe(command, stdin):
    quoted = stdin.replace("'", "''")
    return powershell(f"'{quoted}' | & {{ $input | {command} }}", "")


@pytest.fixture(params=["with-hooktool", "without"])
def installed(request, home, project, monkeypatch):
    """The wrapped guard and the rules hook, on the installer's machine or a teammate's."""
    monkeypatch.chdir(project)
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    write(project / "guard.py", GUARD_TEXT)
    settings(project, GUARD)
    set_rules(project, {"name": "built", "paths": ["dist/"], "deny": "Built."})
    hooktool("install", check=True)
    if request.param == "without":
        shutil.rmtree(home / ".claude")
    return commands(project)


def decision(way, command, path):
    done = way(command, payload(tool="Write", input={"file_path": os.path.abspath(path)}))
    assert done.returncode == 0, done.stderr
    return (
        json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] if done.stdout else None
    )


@pytest.mark.parametrize("way", [zsh, here_document, powershell, powershell_pipe])
def test_a_wrapped_guard_hears_its_payload_and_blocks_as_it_does_bare(installed, way):
    assert installed[0] != GUARD
    done = way(installed[0], payload(input={"command": "forbidden"}))
    assert (done.returncode, done.stdout, done.stderr) == (2, "heard True\n", "")


@pytest.mark.parametrize("way", [zsh, here_document])
def test_the_rules_are_applied(installed, way):
    assert [decision(way, installed[1], path) for path in ("dist/a", "src/a")] == ["deny", None]


@pytest.mark.parametrize("way", [powershell, powershell_pipe])
def test_the_rules_hook_asks_under_powershell(installed, way):
    assert decision(way, installed[1], "dist/a") == "ask"


def test_a_repaired_guard_still_blocks_under_powershell(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    write(project / "h/g.py", GUARD_TEXT)
    settings(project, "python3 h/g.py")
    hooktool("doctor", "--fix", check=True)
    (command,) = commands(project)
    assert "CLAUDE_PROJECT_DIR" in command
    done = powershell(command, payload(input={"command": "forbidden"}))
    assert (done.returncode, done.stdout, done.stderr) == (2, "heard True\n", "")
