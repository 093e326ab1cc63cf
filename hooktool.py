#!/usr/bin/env python3
"""Show which Claude Code hooks run, in which agent, with what result, and prove that guards still block.

Each section has one job and uses only the sections above it.

The runtime runs on every tool call, from its own bytecode, and imports next to nothing:

    System        the C modules beneath os, json and hashlib
    Client        what Claude Code does: events, matchers, payloads
    Tag           which project a directory belongs to
    Shell words   the programs and scripts that a command runs
    Hook files    the text behind a command, and whether it could see the wrapper
    Process       a child whose three streams pass through us
    Verdict       what the client makes of a hook's answer, and why a hook failed
    Config        hooktool.json, read strictly
    Log writer    one line per firing, within bounds
    Globs         paths and names, matched as in .gitignore
    Targets       every name of the file that a tool call names
    Rules         the `check` hook
    Twins         copies of a hook that the client no longer merges
    Wrapper       the launcher, and the observer that it starts

The commands follow, with ordinary imports:

    Terminal      text for people, and the table of commands
    Safe files    the lock, the atomic writer, the caches
    Frontmatter   a reader for the YAML that people write there
    Documents     settings and frontmatter, edited in place
    Projects      the places that hold hooks, and what we remember of them
    Sources       one file's hooks, and what makes the client ignore them
    Inventory     every source together, as the client loads and merges them
    Scripts       the files that hooks run, and hooks that run the same thing
    Installation  our own files: the copy, the bytecode, the launcher
    Drafts        pending changes, shown or written
    Templates     a shared hook set, deployed to a project
    Verify        `verify`
    Log reader    `log`
    Tally         the whole log, summed up and cached
    Transcripts   what the client's own records say happened
    Checks        what can be wrong with one hook
    Doctor        the checks, run over projects
    Repairs       `doctor`, and its `--fix`
    Commits       our changes in git, and nobody else's
    Install       `install` and `uninstall`
    Probe         `probe`
    Watch         `watch`
    Evidence      the occasions that hooks had
    Statuses      alive, broken, dead, idle or unmeasured, and the figures around them
    Page          the report as HTML
    Report        `report`
    Command line  `tag`, `run`, `check` and `main`
"""

from __future__ import annotations

import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as _signal
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import Any, NoReturn

    Json = dict[str, Any]
    Keys = tuple[Any, ...]  # the way to a value in a document: ("hooks", "Stop", 0)
    Registration = tuple[str, str, Json]  # event, matcher, handler
else:
    import _signal

__version__ = "0.1.1"

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit(f"hooktool: Python 3.9 or later is needed, and {sys.executable} is {sys.version.split()[0]}")


# === System ===
# `import json` alone costs most of a Python start, and `os`, `socket` and `hashlib` the rest of our budget. So the
# runtime calls the C modules beneath them, loading each when it is first needed: mostly while the hook runs.

MAX_FILE = 8 << 20
MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
FILE_TYPE, REGULAR, FOLDER, SOCKET = 0o170000, 0o100000, 0o040000, 0o140000


class Problem(Exception):
    """An expected failure. The message says what failed, where, and what to do next."""


def getenv(name: str) -> str:
    return decode_path(posix.environ.get(name.encode(), b""))


def decode_path(raw: bytes) -> str:
    return raw.decode(sys.getfilesystemencoding(), "surrogateescape")


def encode_path(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(sys.getfilesystemencoding(), "surrogateescape")


def our_path(name: str = "") -> str:
    return f"{getenv('HOME')}/.claude/hooktool/{name}"


def digest(text: str) -> str:
    from _blake2 import blake2s

    return blake2s(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def open_regular(path: str, flags: int) -> int:
    """Open without waiting on a FIFO, then judge the descriptor: a look at the path first could be raced."""
    fd = posix.open(path, flags | posix.O_NONBLOCK, 0o600)
    status = posix.fstat(fd)
    if status.st_mode & FILE_TYPE != REGULAR:
        problem = "not a regular file"
    elif flags & (posix.O_WRONLY | posix.O_RDWR) and status.st_nlink > 1:
        problem = "a hardlink to another file"
    else:
        return fd
    posix.close(fd)
    raise OSError(0, problem, path)


def read_file(path: str, limit: int = MAX_FILE) -> bytes | None:
    """A regular file's bytes, or None when there is no such file."""
    try:
        fd = open_regular(path, posix.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with open(fd, "rb", 0) as file:
        if posix.fstat(fd).st_size > limit:
            raise OSError(0, f"larger than the limit of {limit >> 20} MB", path)
        return file.read()


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]


def seal(body: bytes) -> bytes:
    """A hash for marshalled data, which only this minor version of Python will agree with."""
    from _imp import source_hash

    return source_hash(sys.hexversion & ~0xFF00, body)


def write_disposable(path: str, data: bytes) -> None:
    """Replace a file of ours that can be made again. It takes no lock, as a hook must never wait for one."""
    temporary = f"{parent(path)}/.{basename(path)}.{posix.getpid()}.hooktool-tmp"
    try:
        with open(posix.open(temporary, posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        posix.rename(temporary, path)
    finally:
        attempt(posix.unlink, temporary)


def unknown_python(error: Exception) -> Problem:
    return Problem(
        f"Python {sys.version.split()[0]} has changed an internal call that hooktool needs ({error}). "
        "Use another Python, or a newer hooktool. Your hooks still run."
    )


def exists(path: str) -> bool:
    return bool(attempt(posix.access, path, posix.F_OK))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def basename(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    yield path
    while path != "/":
        path = parent(path)
        yield path


def real_path(path: str, links: int = 40) -> str:
    """`os.path.realpath`, following at most `links` symlinks."""
    todo = (path if path.startswith("/") else f"{posix.getcwd()}/{path}").split("/")[::-1]
    done = ""
    while todo:
        name = todo.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif name not in ("", "."):
            target = attempt(posix.readlink, f"{done}/{name}") if links else None
            if target is None:
                done += f"/{name}"
            else:
                done, links = "" if target.startswith("/") else done, links - 1
                todo += target.split("/")[::-1]
    return done or "/"


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    """The function's result, or None if it fails. For work that must never take a hook down with it."""
    try:
        return function(*args)
    except Exception:
        return None


def stream_pair(like: int | None) -> tuple[int, int]:
    """A read end and a write end: sockets, as the client gives, unless the descriptor `like` is something else."""
    if like is not None and posix.fstat(like).st_mode & FILE_TYPE != SOCKET:
        return posix.pipe()
    from _socket import socketpair

    one, other = socketpair()
    return one.detach(), other.detach()


def spawn(program: str, argv: Sequence[str], env: Mapping[Any, Any], fds: Sequence[int], cwd: str | None) -> int:
    """Start a program on three descriptors and return its pid. Given a `cwd`, it leads a session of its own there.

    This is the call beneath `subprocess`. A Python-level fork costs a fifth of a start, and glibc's posix_spawn
    leaves two signals ignored.
    """
    failure, tell = posix.pipe()
    entries = [encode_path(key) + b"=" + encode_path(value) for key, value in env.items()]
    args: list[Any] = [argv, [encode_path(program)], False, (), cwd, entries, fds[0], -1, -1, fds[1], -1, fds[2]]
    args += [failure, tell, True, cwd is not None]  # True restores SIGPIPE and SIGXFSZ, which Python ignores
    args += [None, None, None, -1, None] if sys.version_info < (3, 11) else [-1, None, None, None, -1, None]
    args += [True] if (3, 11) <= sys.version_info < (3, 14) else []
    if sys.version_info[:2] == (3, 10):  # it imports all of subprocess to read one flag; the commands have the real one
        sys.modules.setdefault("subprocess", type(sys)("subprocess")).__dict__.setdefault("_USE_VFORK", True)
    with open(failure, "rb", 0) as pipe:
        try:
            from _posixsubprocess import fork_exec

            pid = fork_exec(*args)
        except (ImportError, TypeError, AttributeError, SystemError) as error:
            raise unknown_python(error) from None
        finally:
            posix.close(tell)
        if pipe.read():
            raise Problem(f"cannot start {program} in {cwd or 'this folder'}")
    return pid


def encoding_of(data: bytes) -> str:
    """The client reads UTF-8, and UTF-16 as Windows saves it. A BOM stays in the text, so it is written back."""
    return "utf-16-le" if data.startswith(b"\xff\xfe") else "utf-8"


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), "surrogateescape")


class JsonDialect:
    """The C scanner's settings: JSON as JavaScript reads it."""

    strict, parse_float, parse_int = True, float, int

    def __getattr__(self, hook: str) -> None:
        """No hooks, whichever this Python asks for."""

    @staticmethod
    def parse_constant(name: str) -> NoReturn:
        raise LookupError(name)


SCANNERS: dict[type, Callable[[str, int], tuple[Any, int]]] = {}


def scan_json(text: str, start: int, dialect: type[JsonDialect] = JsonDialect) -> tuple[Any, int]:
    """The value at `start`, and where it ends."""
    if dialect not in SCANNERS:
        from _json import make_scanner

        SCANNERS[dialect] = make_scanner(dialect())  # type: ignore[arg-type]
    try:
        return SCANNERS[dialect](text, start)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (StopIteration, SystemError, LookupError) as error:  # the scanner leaves it to `json` to word its errors
        import json

        if isinstance(error, LookupError):
            raise json.JSONDecodeError(
                f"{error.args[0]} is not a value", text, text.find(error.args[0], start)
            ) from None
        return json.JSONDecoder().raw_decode(text, start)


def skip(text: str, at: int, characters: str = " \t\r\n") -> int:
    while at < len(text) and text[at] in characters:
        ahead = text[at : at + 64]
        at += len(ahead) - len(ahead.lstrip(characters))
    return at


def json_start(text: str) -> int:
    return skip(text, int(text.startswith("\ufeff")))


def parse_json(text: str, dialect: type[JsonDialect] = JsonDialect) -> Any:
    value, end = scan_json(text, json_start(text), dialect)
    if skip(text, end) < len(text):
        import json

        raise json.JSONDecodeError("Extra data", text, skip(text, end))
    return value


def members(text: str, start: int) -> Iterator[tuple[Any, Any, int, int, int]]:
    """For each member of the object or array at `start`: key, value, its start, the value's start, its end."""
    at, index = skip(text, start + 1), 0
    while text[at : at + 1] not in ("]", "}"):
        key, value_at = index, at
        if text[start] == "{":
            key, value_at = scan_json(text, at)
            value_at = skip(text, value_at, " \t\r\n:")
        value, end = scan_json(text, value_at)
        yield key, value, at, value_at, end
        at, index = skip(text, end, " \t\r\n,"), index + 1


def dump_json(value: Any) -> str:
    """Compact ASCII JSON, so that no name can break a line."""
    from _json import encode_basestring_ascii as quote

    if isinstance(value, str):
        return quote(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{quote(key)}:{dump_json(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump_json, value)) + "]"
    return "null" if value is None else repr(value).lower()


def dig(value: Any, *keys: str) -> Any:
    """value[key][key]..., or None where the data has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


# === Client ===
# Measured with Claude Code 2.1.358. tests/client/ holds these tables to the real client.

# Other programs run these commands too. To PowerShell a line that starts like this is a comment; sh reads an empty
# substitution and goes on. zsh has no `command .`.
SH_ONLY = "` #`; "
PREFIX = SH_ONLY + "test ! -r ~/.claude/hooktool/run || test $ZSH_VERSION || command . ~/.claude/hooktool/run\n"
OLD_PREFIX = "test ! -r ~/.claude/hooktool/run || command . ~/.claude/hooktool/run; "  # as 0.1.0 stored it

# event: (the payload field that matchers test, whether exit 2 blocks)
EVENTS = {
    "PreToolUse": ("tool_name", True),
    "PermissionRequest": ("tool_name", False),
    "PermissionDenied": ("tool_name", False),
    "PostToolUse": ("tool_name", False),
    "PostToolUseFailure": ("tool_name", False),
    "PostToolBatch": ("", True),
    "PreSkillShellCommand": ("tool_name", True),
    "UserPromptSubmit": ("", True),
    "UserPromptExpansion": ("command_name", True),
    "Stop": ("", True),
    "SubagentStop": ("agent_type", True),
    "SubagentStart": ("agent_type", False),
    "SessionStart": ("source", False),
    "SessionEnd": ("reason", False),
    "Setup": ("trigger", False),
    "InstructionsLoaded": ("load_reason", False),
    "CwdChanged": ("", False),
    "MessageDisplay": ("", False),
    "PreCompact": ("trigger", True),
    "PostCompact": ("trigger", False),
    "TaskCreated": ("", True),
    "TaskCompleted": ("", True),
    "TeammateIdle": ("", True),
    "WorktreeCreate": ("", True),
    "WorktreeRemove": ("", True),
    "ConfigChange": ("source", True),
    "PreModelSwitch": ("to_model", True),
    "PostModelSwitch": ("to_model", False),
    "Elicitation": ("mcp_server_name", True),
    "ElicitationResult": ("mcp_server_name", True),
    "FileChanged": ("file_path", False),
    "Notification": ("notification_type", False),
    "StopFailure": ("error", False),
    "DirectoryAdded": ("source", False),
    "Interrupt": ("", False),
}
STOP_EVENTS = ("Stop", "SubagentStop")
EDITING_TOOLS = "Edit|Write|NotebookEdit|MultiEdit"
PATH_FIELDS = ("file_path", "notebook_path", "path")
NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
PAYLOAD_HEAD = 1 << 16
HANDLER_NEEDS = {"command": "command", "http": "url", "mcp_tool": "tool", "prompt": "prompt", "agent": "prompt"}
HANDLER_FIELDS: Json = {"args": list, "shell": ("bash", "powershell"), "onFailure": ("block", "continue"), "if": str}
HANDLER_FIELDS.update({"async": bool, "asyncRewake": bool, "once": bool, "statusMessage": str})
PROBE_SESSION, SELF_TEST_SESSION = "hooktool-probe", "hooktool-self-test"


def config_dir() -> str:
    return getenv("CLAUDE_CONFIG_DIR") or f"{getenv('HOME')}/.claude"


def unwrapped(command: str) -> str:
    at = 0
    while command.startswith((PREFIX, OLD_PREFIX), at):
        at += len(PREFIX if command.startswith(PREFIX, at) else OLD_PREFIX)
    return command[at:]


def subject_field(event: str | None) -> str:
    return EVENTS.get(event or "", ("", False))[0]


def handlers_in(settings: Any) -> Iterator[tuple[Keys, Any, Json]]:
    """Each handler's keys, matcher and fields, passing over whatever has another shape."""
    for event, groups in mapping(dig(settings, "hooks")).items():
        for g, group in enumerate(listed(groups)):
            for h, handler in enumerate(listed(dig(group, "hooks"))):
                if isinstance(handler, dict):
                    yield ("hooks", event, g, "hooks", h), group.get("matcher", ""), handler


def fits(value: Any, kind: Any) -> bool:
    """Whether a value is of a type, is one of a tuple, or is an object whose known fields fit."""
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(fits(value[key], kind[key]) for key in kind if key in value)
    return value in kind if isinstance(kind, tuple) else isinstance(value, kind)


def handler_flaw(handler: Any) -> str | None:
    if not isinstance(handler, dict):
        return "a handler is not an object"
    needed = HANDLER_NEEDS.get(str(handler.get("type")))
    if not needed or not isinstance(handler.get(needed), str):
        return f'a handler has no "{needed}" text' if needed else 'a handler\'s "type" is missing or unknown'
    timeout = handler.get("timeout", 1)
    if type(timeout) not in (int, float) or timeout <= 0:
        return 'a handler\'s "timeout" is not a number above 0'
    if not all(isinstance(argument, str) for argument in listed(handler.get("args"))):
        return 'a handler\'s "args" are not all strings'
    wrong = (key for key, kind in HANDLER_FIELDS.items() if not fits(handler, {key: kind}))
    return next((f'a handler\'s "{key}" has the wrong type or value' for key in wrong), None)


def hook_flaws(hooks: Any) -> Iterator[tuple[Keys, str]]:
    if not isinstance(hooks, dict):
        yield ("hooks",), '"hooks" is not an object'
    for event, groups in mapping(hooks).items():
        if event in EVENTS and not isinstance(groups, list):
            yield ("hooks", event), f"{event} is not a list of matcher groups"
        for g, group in enumerate(listed(groups) if event in EVENTS else []):
            if not isinstance(dig(group, "hooks"), list):
                yield ("hooks", event, g), 'a matcher group has no "hooks" list'
            elif not isinstance(group.get("matcher", ""), str):
                yield ("hooks", event, g), 'a "matcher" is not a string'
            for h, handler in enumerate(listed(dig(group, "hooks"))):
                if cause := handler_flaw(handler):
                    yield ("hooks", event, g, "hooks", h), cause


def exact_names(matcher: str) -> list[str] | None:
    """The names in a matcher that is a plain list; None for a catch-all or a regex."""
    if not matcher or matcher.strip(NAME_CHARACTERS + "- ,|"):
        return None
    return [name.strip() for name in matcher.replace(",", "|").split("|") if name.strip()]


def js_regex(pattern: str) -> Any:
    """A JavaScript regex in Python's dialect, or None when JavaScript would reject it."""
    import re
    import warnings

    def translate(found: re.Match[str]) -> str:
        token = found[0]
        if token.startswith("\\k<"):
            return f"(?P={token[3:-1]})"
        if token.startswith("\\"):  # JavaScript reads an unknown escape, such as \Z, as the letter
            return token[1] if token[1].isalpha() and token[1] not in "bBdDsSwWfnrtvxu" else token
        if token.startswith("["):
            literal = re.sub(r"(\\[dswDSW])-|-(?=\\[dswDSW])", r"\1\\-", token)  # no range ends in a class
            return {"[]": "(?!)", "[^]": r"[\s\S]"}.get(token, literal)
        if token.startswith(("(?<=", "(?<!")):  # Python wants one width to a lookbehind
            joint = "|" if token[3] == "=" else ""
            return f"(?:{joint.join(f'{token[:4]}{branch})' for branch in token[4:-1].split('|'))})"
        return {"(?<": "(?P<", "{,": r"\{,"}.get(token, "(?invalid")  # inline flags and possessives are Python's

    tokens = r"\\k<\w+>|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<[=!][\w|]+\)|"
    tokens += r"\(\?<(?![=!])|\(\?(?![:=!<]|[ims-]+:)|[*+?}]\+|\{,"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return attempt(re.compile, re.sub(tokens, translate, pattern), re.ASCII)


def simple_regex(pattern: str) -> list[str] | None:
    """The usual regexes, such as `^(Edit|Write)$` or `mcp__.*`, as globs: `re` takes most of a start to import."""
    if pattern.startswith("^(") and pattern.endswith(")$"):
        pattern = "^" + pattern[2:-2].replace("|", "$|^") + "$"
    globs = []
    for branch in pattern.split("|"):
        body = branch.removeprefix("^").removesuffix("$")
        if body.replace(".*", "").strip(NAME_CHARACTERS + "-"):
            return None
        before, after = "" if branch.startswith("^") else "*", "" if branch.endswith("$") else "*"
        globs.append(before + body.replace(".*", "*") + after)
    return globs


def wildcard(pattern: Sequence[Any], items: Sequence[Any], star: Any, same: Callable[[Any, Any], bool]) -> bool:
    """Whether `items` fit `pattern`, in which `star` stands for any run. It backtracks to the last star only."""
    at = index = resume = 0
    last_star = -1
    while index < len(items):
        if at < len(pattern) and pattern[at] == star:
            last_star, resume, at = at, index, at + 1
        elif at < len(pattern) and same(pattern[at], items[index]):
            at, index = at + 1, index + 1
        elif last_star >= 0:
            resume += 1
            at, index = last_star + 1, resume
        else:
            return False
    return all(part == star for part in pattern[at:])


def matches(matcher: str, subject: str) -> bool:
    """Whether the client would run a hook with this matcher for this tool, agent or source."""
    if matcher in ("", "*"):
        return True
    subjects = (subject, "Task") if subject == "Agent" else (subject,)
    if (names := exact_names(matcher)) is not None:
        return subject in names or subjects[-1] in names
    if (globs := simple_regex(matcher)) is not None:
        return any(wildcard(glob, name, "*", str.__eq__) for glob in globs for name in subjects)
    regex = js_regex(matcher)
    return regex is not None and any(map(regex.search, subjects))


def payload_fields(data: bytes) -> Json:
    """A payload's top-level fields, as far as they can be read. In a large one, all that we record comes first."""
    text = data.decode(errors="replace")
    start = json_start(text)
    fields: Json = {}
    try:
        for key, value, *_ in members(text, start) if text.startswith("{", start) else ():
            fields[key] = value
            if len(data) >= PAYLOAD_HEAD and "hook_event_name" in fields:
                wanted = subject_field(fields["hook_event_name"])
                if not wanted or wanted in fields:
                    break
    except (ValueError, TypeError):
        pass
    return fields


# === Tag ===

PROJECT_MARKS = (".claude/settings.json", ".claude/settings.local.json", ".git")


def start_dir() -> str:
    return real_path(getenv("CLAUDE_PROJECT_DIR") or ".")


def nearest(start: str, marks: Sequence[str]) -> str | None:
    """The first folder from `start` upwards that has one of `marks`. Home never claims the folders below it."""
    home = None
    for folder in ancestors(start):
        if any(exists(f"{folder}/{mark}") for mark in marks):
            return folder
        home = home or real_path(getenv("HOME") or "/")
        if home in (folder, parent(folder)):
            break
    return None


def project_root(start: str) -> str:
    return nearest(start, PROJECT_MARKS) or start


def main_checkout(checkout: str) -> str:
    """The checkout that a linked git worktree belongs to; any other checkout is its own."""
    pointer = decode_path(attempt(read_file, f"{checkout}/.git") or b"").rstrip("\r\n")
    if not pointer.startswith("gitdir: "):
        return checkout
    private = join_path(checkout, pointer.removeprefix("gitdir: "))
    common = attempt(read_file, f"{private}/commondir")  # a submodule has none
    if not common:
        return checkout
    shared = real_path(join_path(private, decode_path(common).rstrip("\r\n")))
    config = "" if shared.endswith("/.git") else decode_path(attempt(read_file, f"{shared}/config") or b"")
    moved = config.partition("\tworktree = ")[2].partition("\n")[0]  # a submodule's files lie apart from its repository
    return real_path(join_path(shared, moved)) if moved else shared.removesuffix("/.git")


def join_path(folder: str, path: str) -> str:
    return path if path.startswith("/") else f"{folder}/{path}"


def in_main_checkout(path: str) -> str:
    """Where a real path inside a linked worktree lies in the main checkout."""
    checkout = nearest(path, (".git",))
    if not checkout or exists(f"{checkout}/.git/."):
        return path
    main = main_checkout(checkout)
    if main == checkout != "/":  # a submodule, which may itself lie in a worktree
        return join_path(in_main_checkout(parent(checkout)).rstrip("/"), basename(checkout)) + path[len(checkout) :]
    return main + path[len(checkout) :]


def whereabouts() -> Json:
    """This session's tag, and whether it started away from the project's root, where other settings load."""
    start = start_dir()
    root = in_main_checkout(project_root(start))
    return {"tag": tag_of(root), "away": start != root}


def project_tag(start: str) -> str:
    return tag_of(in_main_checkout(project_root(start)))


def tag_of(root: str) -> str:
    root = encode_path(root).decode(errors="surrogateescape")  # the same tag in any locale
    name = "".join(c if c.isalnum() or c in "._-" else "_" for c in basename(root)[:40])
    return f"{name or 'root'}-{digest(root)[:8]}"


# === Shell words ===

UNKNOWN = "\0"  # stands in a word for an expansion whose value cannot be known without running something
ORDINARY = NAME_CHARACTERS + "/.-"
SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".go")
SHELLS = ("sh", "bash", "dash", "zsh")
INTERPRETERS = (*SHELLS, ".", "source", "python", "node", "ruby", "perl", "php")
RUNNERS = ("uv", "bun", "deno", "npx", "bunx", "tsx", "ts-node", "go", "poetry", "pipenv")
INLINE_LETTERS = {
    "sh": "cs",
    "python": "cm",
    "uv": "cm",
    "node": "ep",
    "bun": "e",
    "ruby": "e",
    "perl": "eE",
    "php": "r",
}
OPTIONS_WITH_VALUE = """-X -W -r -p --require --import --loader --env-file --with --python --group --extra --project
    --directory --cwd --config""".split()
WELL_KNOWN = (*INTERPRETERS, *RUNNERS, "jq", "yq", "git", "make", "npm", "pnpm", "yarn", "cargo", "curl", "grep")
LEAD_INS = ("if", "then", "else", "elif", "do", "while", "until", "!", "{", "exec", "env", "time", "nohup", "export")
BUILTINS = """: . [ [[ } break case cd command continue done echo esac eval exit false fi for function getopts hash kill
    local printf pwd read readonly return set shift source test trap true type ulimit umask unset wait""".split()


class Word:
    """One shell word, expanded as far as `variables` allow. An operator is a word with `operator` set."""

    def __init__(self, text: str, start: int, variables: Mapping[str, str]) -> None:
        self.start, self.value = start, ""
        self.uses: list[tuple[str, bool, int, int]] = []  # each plain $NAME: name, quoted, start, end
        self.nested: list[str] = []  # the text of each command substitution
        self.has_quotes = False
        self.slipped = False  # a quote ends inside a word, as in 'it's': what follows was meant as text
        self.operator = text[start] in ";&|()<>\n"
        if text.startswith(("((", "<(", ">("), start):  # arithmetic, or a process substitution
            self.operator, self.value, self.end = False, UNKNOWN, closing(text, text.index("(", start))
        elif self.operator:
            self.end = start + 1 if text[start] in "()\n" else skip(text, start, ";&|<>")
            self.value = text[start : self.end]
        else:
            self.end = self.read(text, start, variables)

    def read(self, text: str, at: int, variables: Mapping[str, str]) -> int:
        pieces, quoted = [], False
        while at < len(text) and (quoted or text[at] not in " \t\n;&|()<>"):
            piece, end = text[at], at + 1
            if piece == '"':
                piece, quoted = "", not quoted
                self.note_quote("" if quoted else text[end : end + 1])
            elif piece == "'" and not quoted:
                end = text.find("'", end) + 1 or len(text)
                piece = text[at + 1 : end - 1]
                self.note_quote(text[end : end + 1])
            elif piece == "\\" and (not quoted or text[end : end + 1] in '$`"\\\n'):
                piece, end = text[end : end + 1].strip("\n"), end + 1
            elif piece in "$`":
                piece, end = self.expand(text, at, quoted, variables)
            elif piece == "~" and not quoted and (at == self.start or text[at - 1] == "="):
                piece = variables.get("HOME", UNKNOWN) if text.startswith("/", end) else UNKNOWN
            elif piece in "*?" and not quoted:
                piece = UNKNOWN
            elif piece == "=" and not quoted and text.startswith("(", end):  # an array
                piece, end = f"={UNKNOWN}", closing(text, end)
            else:
                end = skip(text, end, ORDINARY)
                piece = text[at:end]
            pieces.append(piece)
            at = end
        self.value = "".join(pieces)
        return min(at, len(text))

    def note_quote(self, after_closing: str) -> None:
        self.has_quotes = True
        self.slipped = self.slipped or after_closing.isalnum()

    def expand(self, text: str, at: int, quoted: bool, variables: Mapping[str, str]) -> tuple[str, int]:
        if text[at] == "`":
            end = text.find("`", at + 1) + 1 or len(text)
            self.nested.append(text[at + 1 : end - 1])
            return UNKNOWN, end
        braced = text.startswith(("(", "{"), at + 1)
        end = closing(text, at + 1) if braced else skip(text, at + 1, NAME_CHARACTERS)
        name = text[at + 1 : end].strip("{}")
        if name.isidentifier():
            self.uses.append((name, quoted, at, end))
        elif name.startswith("(") and not name.startswith("(("):
            self.nested.append(name[1:-1])
        variable = name.partition(":")[0]
        is_its_value = name.startswith(f"{variable}:-") or name == f'{variable}:+"${variable}"'
        return variables.get(variable if is_its_value else name, UNKNOWN), end


def closing(text: str, at: int) -> int:
    """The end of the bracket that opens at `at`, past any quotes and brackets inside it."""
    awaited = [")" if text[at] == "(" else "}"]
    while awaited and (at := at + 1) < len(text):
        character = text[at]
        if character == awaited[-1]:
            awaited.pop()
        elif awaited[-1] == "'":
            continue
        elif character == "\\":
            at += 1
        elif character in "({" and (awaited[-1] != '"' or text[at - 1] == "$"):
            awaited.append(")" if character == "(" else "}")
        elif character in "'\"" and awaited[-1] != '"':
            awaited.append(character)
    return min(at + 1, len(text))


def shell_words(text: str, known: Mapping[str, str]) -> list[Word]:
    """The words of a command, less comments and the text of here-documents."""
    variables, at, delimiter, awaits_delimiter = dict(known), 0, "", False
    words: list[Word] = []
    while (at := skip(text, at, " \t")) < len(text):
        if text[at] == "#":
            at = text.find("\n", at) % (len(text) + 1)
            continue
        word = Word(text, at, variables)
        if word.value != "-" and awaits_delimiter:
            delimiter = word.value.removeprefix("-")
        awaits_delimiter = word.value == "<<" or (awaits_delimiter and word.value == "-")
        if delimiter and word.value == "\n":
            line = ""
            while line != delimiter and word.end < len(text):
                start, word.end = word.end, text.find("\n", word.end) + 1 or len(text)
                line = text[start : word.end].strip("\t\n")
            delimiter = ""
        if name := assigned(word):  # after a second assignment, the value depends on the path taken
            variables[name] = UNKNOWN if name in variables else word.value[len(name) + 1 :][:4096]
        if text[at : word.end] != "\\\n":
            words.append(word)
        at = word.end
    return words


def assigned(word: Word) -> str:
    name, equals, _ = word.value.partition("=")
    return name if equals and name.isidentifier() else ""


class Call:
    """One simple command: its program, the script that it runs if any, and the operator after it."""

    def __init__(self, lead_in: list[Word], words: list[Word], then: str) -> None:
        self.lead_in = lead_in  # keywords, assignments, and programs such as `env` with their options
        self.program, self.args, self.then = words[0], words[1:], then
        self.name = basename(self.program.value)
        self.kind = self.name.rstrip("0123456789.") or self.name  # python3.12 is a python
        self.script = self.program if "/" in self.program.value or self.name.endswith(SCRIPT_SUFFIXES) else None
        if self.kind in INTERPRETERS or self.kind in RUNNERS:
            self.script = self.script_argument()

    def script_argument(self) -> Word | None:
        """The first argument that is not an option or an option's value. No later one is ever taken for it."""
        is_value, sure = False, True
        for word in self.args:
            text = word.value
            if self.is_inline(text):
                return None
            if not (is_value or text.startswith("-") or text in ("run", "python", "python3", *RUNNERS)):
                is_file = text.endswith(SCRIPT_SUFFIXES) or (self.kind in INTERPRETERS and (sure or "/" in text))
                return word if is_file and "://" not in text else None
            sure = is_value  # else the next word may be the value of an option that we do not know
            is_value = text in OPTIONS_WITH_VALUE or (self.kind in SHELLS and text[:1] + text[-1:] in ("-o", "-O"))
        return None

    def public_name(self, word: Word) -> str | None:
        """The file name of its program or script, unless that may be a piece of a secret that lost its quotes."""
        name = basename(word.value)
        if not name or UNKNOWN in name:
            return None
        if name.endswith(SCRIPT_SUFFIXES) or (word is self.program and self.kind in WELL_KNOWN):
            return name
        if word is self.program and self.lead_in and assigned(self.lead_in[-1]) and not self.lead_in[-1].has_quotes:
            return None  # as in AUTH=Bearer TOKEN
        if word.value.startswith((UNKNOWN, "/", ".")) and "/" in word.value:
            return name
        looks_chosen = name == name.lower() and len(name) <= 32 and sum(map(str.isdigit, name)) <= 3
        return name if looks_chosen else None

    def is_inline(self, option: str) -> bool:
        """Whether an option says that the program's text is an argument, a module or stdin."""
        if option.partition("=")[0] in ("-", "--eval", "--print"):
            return True
        letters = option[1:] if option[:1] == "-" and option[1:].isalnum() and option[1] not in "WX" else ""
        return any(letter in letters for letter in INLINE_LETTERS.get("sh" if self.kind in SHELLS else self.kind, ""))


END = Word(";", 0, {})


def calls_in(words: list[Word]) -> list[Call]:
    calls: list[Call] = []
    current: list[Word] = []
    lead_in: list[Word] = []
    is_operand = in_case = False
    for word in [*words, END]:
        text, first = word.value, current[0].value if current else ""
        in_case = in_case or text == "case"
        if first == "[[" and current[-1].value != "]]" and text != ";":  # its operators are its own
            current.append(word)
        elif word.operator and ("<" in text or ">" in text):
            is_operand = True
            if current and current[-1].value.isdigit() and current[-1].end == word.start:
                current.pop()
        elif word.operator:
            is_pattern = in_case and len(current) == 1 and text in ("|", ")")
            calls += [Call(lead_in, current, text)] if current and not is_pattern else []
            lead_in, current, is_operand = [], [], False
        elif is_operand:
            is_operand = False
        elif first == "timeout" and text[:1].isdigit():
            lead_in += [*current, word]
            current = []
        elif not current and text in ("-u", "-C"):  # env's options that take a value
            lead_in.append(word)
            is_operand = True
        elif current or not (
            "=" in text.partition("/")[0] or "://" in text or basename(text) in LEAD_INS or text.startswith("-")
        ):
            current.append(word)
        else:
            lead_in.append(word)
    return calls


def every_call(text: str, depth: int = 5) -> Iterator[tuple[str, Call]]:
    """The calls in shell text and in its command substitutions, each with the text that holds it."""
    words = shell_words(text, {})
    yield from ((text, call) for call in calls_in(words))
    for inner in (inner for word in words for inner in word.nested) if depth else ():
        yield from every_call(inner, depth - 1)


def hook_name(command: str) -> str:
    """The script's file name, else the program. Never an argument or a variable's value: they can hold secrets."""
    words = shell_words(command[:PAYLOAD_HEAD], {})
    slip = next((index for index, word in enumerate(words) if word.slipped), len(words))
    calls = calls_in(words[: slip + 1])
    working = [call for call in calls if call.name not in BUILTINS]
    scripts = [call.public_name(call.script) for call in working if call.script]
    names = [name for name in scripts if name and name.endswith(SCRIPT_SUFFIXES)] + scripts
    names += [call.public_name(call.program) for call in working]
    names += [call.public_name(call.script or call.program) for call in calls]
    return next((name[:200] for name in names if name), "sh")


# === Hook files ===
# This is read before each hook starts, so it uses no regex, and it is generous: a file too many costs little.

MAX_HOOK_FILES, MAX_HOOK_TEXT = 100, 1 << 20
NOT_HOOK_FILES = ("/node_modules/", "/site-packages/", "/shims/")
SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/dev/", "/proc/", "/sys/")
PUNCTUATION_TO_SPACE = str.maketrans("\"'`()[],;&|<>=:", " " * 15, "{}")
ALL_BUT_NAMES_TO_SPACE = bytes(byte if chr(byte) in NAME_CHARACTERS else 32 for byte in range(128)) + b" " * 128
PARENT_WORDS = {b"ppid", b"getppid", b"parent_id", b"psutil"}
OWN_PID_SIGNS = ("$$", "${$}", "BASHPID", "getpid", "rocess.pid")
PROCESS_LISTERS, PROCESS_KILLERS = {"ps", "pgrep", "pidof", "pstree"}, {"pkill", "killall"}


def without_comments(text: str) -> str:
    return "\n".join([line for line in text.split("\n") if not line.lstrip().startswith(("#", "//"))])


def sources_a_file(line: str) -> bool:
    if ". " not in line and "source " not in line:
        return False
    return any(call.name in (".", "source") for call in calls_in(shell_words(line[:1000], {})))


class HookFiles:
    """The text behind a command: its scripts, and what those source, import or run in turn.

    Compiled programs and installed packages are not read.
    """

    def __init__(self, command: str, variables: Mapping[str, str], planned: Mapping[str, str] | None = None) -> None:
        self.command, self.variables = command[:MAX_HOOK_TEXT], variables
        self.planned = planned or {}  # the text of files that are about to be written
        self.cwd = variables.get("PWD") or "."
        self.is_whole = len(command) <= MAX_HOOK_TEXT

    def read(self, path: str) -> str:
        if path in self.planned:
            return self.planned[path]
        if path.startswith(SYSTEM_FOLDERS) or any(part in path for part in NOT_HOOK_FILES):
            return ""
        status = attempt(posix.stat, path)
        if not status or status.st_mode & FILE_TYPE != REGULAR:  # to open a FIFO would wake its writer
            return ""
        data = attempt(read_start, path, 512) or b""
        if b"\0" in data:
            return ""
        self.is_whole = self.is_whole and status.st_size <= MAX_HOOK_TEXT
        return (attempt(read_start, path, MAX_HOOK_TEXT) or b"").decode(errors="replace")

    def commanded(self) -> list[tuple[Call, str]]:
        """The command's calls that start a file, with its path."""
        found = []
        for call in calls_in(shell_words(self.command[:PAYLOAD_HEAD], self.variables)):
            if call.script and ("/" in call.script.value or call.script is not call.program):
                found.append((call, self.locate(call.script.value)))
            elif call.name not in BUILTINS and call.kind not in WELL_KNOWN and UNKNOWN not in call.name:
                paths = (f"{folder}/{call.name}" for folder in self.variables.get("PATH", "").split(":"))
                found += [(call, real_path(path)) for path in paths if path.startswith("/") and exists(path)][:1]
        return found

    def locate(self, path: str) -> str:
        """What cannot be known at the start of a path is taken for the project, as with `git rev-parse`."""
        if UNKNOWN in path:
            return self.variables.get("CLAUDE_PROJECT_DIR", self.cwd) + path.rpartition(UNKNOWN)[2]
        return join_path(self.cwd, path)

    def calls(self, name: str) -> bool:
        """Whether the hook's own text starts a program or module of this name. A sourced file may be a .env."""
        texts = [self.read(path) for call, path in self.commanded() if call.name not in (".", "source")]
        for text in (text[:PAYLOAD_HEAD] for text in [self.command, *texts] if name in text):
            first_line = text.partition("\n")[0]
            if first_line.startswith("#!") and name in map(basename, first_line[2:].split()):
                return True
            if f"require('{name}')" in text.replace('"', "'"):
                return True
            for _, call in every_call(text):
                if name in (call.public_name(call.program), call.script and call.public_name(call.script)):
                    return True
        return False

    def texts(self) -> dict[str, str]:
        """The command, under "", and each file, without lines of comment."""
        texts = {"": without_comments(self.command)}
        todo = [path for _, path in self.commanded()] + self.named_in(texts[""], f"{self.cwd}/")
        for named in todo:
            path = named if named in self.planned else real_path(named, links=0)
            if path in texts or UNKNOWN in path:
                continue
            if len(texts) > MAX_HOOK_FILES or sum(map(len, texts.values())) > MAX_HOOK_TEXT:
                self.is_whole = False
                break
            texts[path] = without_comments(self.read(path))
            todo += self.named_in(texts[path], path)
        return texts

    def named_in(self, text: str, path: str) -> list[str]:
        """The scripts that a text names. What a variable stands for is not known, so each likely folder is tried."""
        lines = text.split("\n")
        sourcing = "\n".join(filter(sources_a_file, lines))
        target = real_path(path) if attempt(posix.readlink, path) else path
        likely = [parent(path), parent(target), self.variables.get("CLAUDE_PROJECT_DIR", self.cwd), self.cwd]
        folders = dict.fromkeys(likely)
        found = []
        for line in lines:
            variable = line.partition("=")[0].rpartition(" ")[2] if "=" in line else UNKNOWN
            is_sourced = bool(sourcing) and (line in sourcing or f"${variable}" in sourcing.replace("{", ""))
            for name in names_on(line, path, is_sourced):
                for candidate in self.places(name, list(folders), is_sourced):
                    if exists(f"{candidate}/."):
                        folders.update({candidate: None} if len(folders) < 12 else {})
                    elif is_sourced or candidate.endswith(SCRIPT_SUFFIXES) or posix.access(candidate, posix.X_OK):
                        found.append(candidate)
        return found

    def places(self, name: str, folders: list[str], is_sourced: bool) -> list[str]:
        """The files and folders that exist, and that a name may mean."""
        head, _, tail = name.partition("/")
        value = self.variables.get("HOME" if head == "~" else head[1:]) if head[:1] in ("$", "~") else None
        if value:
            paths = [f"{value}/{tail}"]
        else:
            paths = [f"{folder}/{tail if head.startswith('$') else name}" for folder in folders]
        if not head and (is_sourced or name.endswith(SCRIPT_SUFFIXES)):  # any other may be a mount that hangs
            paths.append(name)
        if "*" in basename(name):
            entries = [(parent(path), entry) for path in paths for entry in attempt(posix.listdir, parent(path)) or ()]
            paths = [f"{at}/{entry}" for at, entry in entries if wildcard(basename(name), entry, "*", str.__eq__)]
        return [path for path in paths if path in self.planned or exists(path)]


def read_start(path: str, size: int) -> bytes:
    with open(open_regular(path, posix.O_RDONLY), "rb", 0) as file:
        return file.read(size)


def names_on(line: str, path: str, is_sourced: bool) -> list[str]:
    """The words on a line of the file at `path` that may name a script, or a folder with scripts."""
    imports = "import" in line or "require" in line or " -m " in line
    if not (imports or is_sourced or "/" in line or "." in line):
        return []
    words = line.translate(PUNCTUATION_TO_SPACE).split()
    if is_sourced or "sys.path" in line:
        return words + [piece.translate({123: None, 125: None}) for piece in line.split('"') if " " in piece.strip()]
    names = [word for word in words if word.endswith(SCRIPT_SUFFIXES) or (word[0] in "$/.~" and "/" in word)]
    names = [name for name in names if "*" not in name or words[0] == "for"]
    if imports and not path.endswith(".sh"):
        suffix = "." + path.rpartition(".")[2]
        names += [name + ending for name in names for ending in (suffix, ".js", "/index.js")]
        names += [word + suffix for word in words[1:2] if words[0] == "require_relative"]
    if imports:
        names += python_modules(words)
    return names


def python_modules(words: list[str]) -> list[str]:
    """The files that `import a.b`, `from a import b` or `python -m a.b` may load."""
    start = next((index for index, word in enumerate(words) if word in ("from", "import", "-m")), len(words))
    names = [word for word in words[start + 1 : start + 9] if word != "import"]
    if words[start : start + 1] == ["from"]:
        names[1:] = [f"{names[0].rstrip('.')}.{name}" for name in names[1:]]
    paths = ["../" * name.startswith("..") + name.lstrip(".").replace(".", "/") for name in names]
    return [path + ending for path in paths for ending in (".py", "/__init__.py", "/__main__.py")]


def invocations(code: str, programs: set[str]) -> Iterator[list[str]]:
    """Each use of these programs with its arguments, in shell text or in any language's strings and lists."""
    code = code.replace(",\n", " ").replace("\\\n", " ").translate(str.maketrans("\"',[]()`;|&", "     " + "\n" * 6))
    for words in (line.split() for line in code.replace("\n \n", " ").split("\n")):
        for index, word in enumerate(words[:-1]):
            before = words[index - 1] if index else ""
            is_argument = before.isalpha() and before not in (*LEAD_INS, "command", "sudo", "xargs", "f")
            if basename(word) in programs and not is_argument and words[index + 1] != "=":
                yield [basename(word), *words[index + 1 :]]


def sees_the_wrapper(files: HookFiles) -> str | None:
    """Why a hook could answer differently with our processes above it: it looks at its place among processes."""
    code = "\n".join(files.texts().values())
    words = set(code.encode(errors="replace").lower().translate(ALL_BUT_NAMES_TO_SPACE).split())
    reads_proc = "/proc/$" in code or "/proc/{" in code or "/proc/self/stat" in code.replace("/status", "")
    if words & PARENT_WORDS or reads_proc:
        return "it asks for its parent process, which would be hooktool; use $CLAUDE_PID"
    knows_itself = any(sign in code for sign in OWN_PID_SIGNS)
    if knows_itself and (words & {b"killpg", b"getpgid", b"getpgrp", b"getsid"} or "kill(-" in code):
        return "it expects to lead its process group"
    programs = {name for name in (*PROCESS_LISTERS, *PROCESS_KILLERS, "kill") if name.encode() in words}
    for program, *arguments in invocations(code, programs) if programs else ():
        if program in PROCESS_LISTERS:
            return f"it looks at running processes with {program}, and would see hooktool's"
        if program in PROCESS_KILLERS and (knows_itself or "python" in "".join(arguments).lower()):
            return f"it ends processes with {program}, and could end hooktool's"
        if knows_itself and any(word.startswith("-$") or word == "-" for word in arguments):
            return "it expects to lead its process group"
    if files.command.startswith(("setsid ", "exec setsid ")) and not files.command.rstrip().endswith("&"):
        return "it expects to lead its process group"  # setsid waits for its program unless it is the leader
    return None if files.is_whole else "its scripts are too large to tell whether it looks at other processes"


def hook_variables(env: Mapping[bytes, bytes], cwd: str) -> dict[str, str]:
    """The variables that hooks find their scripts by."""
    names = ("HOME", "PATH", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "CLAUDE_CONFIG_DIR")
    values = {name: decode_path(env.get(name.encode(), b"")) for name in names}
    return {**{name: value for name, value in values.items() if value}, "PWD": cwd}


# === Process ===

CHUNK = 1 << 16
MAX_KEPT = 64 << 20
ENDING_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
OTHER_SIGNALS = (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)  # a hook may send these to its own group
QUIET_SECONDS, LEFTOVER_SECONDS = 0.5, 10  # how long the client listens to children that a hook leaves behind


def will_pass(error: OSError) -> bool:
    from errno import EAGAIN, ENOBUFS, ENOMEM

    return error.errno in (EAGAIN, ENOBUFS, ENOMEM)


class Stream:
    """Bytes on their way from `source` to `sink`, with a copy kept. Either end may be absent."""

    def __init__(self, source: int | None, sink: int | None, pending: bytes = b"") -> None:
        self.source, self.sink, self.pending = source, sink, memoryview(pending)
        self.chunks: list[bytes] = []
        self.size = 0
        self.open = True

    def read(self) -> bytes | None:
        """The next bytes: empty at the end of the stream, and None when the read must be tried again."""
        try:
            data = posix.read(self.source, CHUNK) if self.source is not None else b""
        except OSError as error:
            return None if will_pass(error) else b""
        self.pending = memoryview(b"" if self.sink is None else data)  # first, as keeping them may run out of memory
        if data and self.size < MAX_KEPT:
            self.chunks.append(data)
            self.size += len(data)
        return data

    def advance(self) -> None:
        if not self.pending:
            if self.read() == b"":
                self.close()
        elif self.sink is not None:
            try:
                self.pending = self.pending[posix.write(self.sink, self.pending) :]
            except OSError as error:
                if not will_pass(error):
                    self.close()
        if self.source is None and not self.pending:
            self.close()

    def stop_keeping(self) -> None:
        """Give up all of the copy but its start, to leave memory for the relay."""
        del self.chunks[1:]
        self.size = MAX_KEPT if self.size else 0

    def close(self) -> None:
        if self.open:
            self.open = False
            attempt(posix.close, self.sink)
            attempt(posix.close, self.source)

    def text(self) -> str:
        return b"".join(self.chunks).decode(errors="replace")


class Process:
    """A running hook. Its streams are relayed to `outer`, three descriptors, or fed `payload` and only kept."""

    def __init__(self, outer: Sequence[int | None] = (None, None, None), payload: bytes = b"\n") -> None:
        from select import select

        self.select = select
        (read, write), out, err = (stream_pair(fd) for fd in outer)
        posix.set_blocking(write, False)
        self.inner = (read, out[1], err[1])
        self.stdin = Stream(None, write, payload) if outer[0] is None else Stream(posix.dup(outer[0]), write)
        self.stdout, self.stderr = Stream(out[0], outer[1]), Stream(err[0], outer[2])
        self.wakeup = posix.pipe()
        posix.set_blocking(self.wakeup[1], False)
        self.status: int | None = None  # negative for a signal
        self.pid = 0
        self.killed = self.forwards = self.went_quiet = False
        self.began = self.ended = time.monotonic()

    def start(self, program: str, argv: Sequence[str], env: Mapping[Any, Any], cwd: str | None = None) -> None:
        heard = [n for n in (*ENDING_SIGNALS, *OTHER_SIGNALS) if _signal.getsignal(n) != _signal.SIG_IGN]
        self.handlers = {number: _signal.signal(number, self.on_signal) for number in (*heard, _signal.SIGCHLD)}
        _signal.set_wakeup_fd(self.wakeup[1], warn_on_full_buffer=False)
        self.began, self.pid = time.monotonic(), spawn(program, argv, env, self.inner, cwd)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGCHLD])  # it is how we learn that the hook has ended
        for fd in self.inner:
            posix.close(fd)
        if self.killed:  # perhaps before there was a child to hear it
            posix.kill(self.pid, _signal.SIGTERM)

    def on_signal(self, number: int, frame: object) -> None:
        self.killed = self.killed or number in ENDING_SIGNALS
        if self.forwards and self.pid and number != _signal.SIGCHLD and self.status is None:
            attempt(posix.kill, self.pid, number)

    def step(self, timeout: float | None) -> bool:
        """Move whatever is ready, and say whether anything was."""
        try:
            return self.move(timeout)
        except MemoryError:
            for stream in (self.stdin, self.stdout, self.stderr):
                stream.stop_keeping()
            return True

    def move(self, timeout: float | None) -> bool:
        streams = [stream for stream in (self.stdin, self.stdout, self.stderr) if stream.open]
        readers: dict[Any, Stream] = {stream.source: stream for stream in streams if not stream.pending}
        writers: dict[Any, Stream] = {stream.sink: stream for stream in streams if stream.pending}
        hangup = [self.stdin.sink] if self.stdin.open else []  # readable once nobody holds the hook's stdin
        readable, writable, _ = self.select([self.wakeup[0], *readers, *hangup], list(writers), [], timeout)
        for stream in [readers[fd] for fd in readable if fd in readers] + [writers[fd] for fd in writable]:
            stream.advance()
        if self.stdin.open and self.stdin.sink in readable and not attempt(posix.read, self.stdin.sink, CHUNK):
            self.stdin.close()
        if self.wakeup[0] in readable:
            posix.read(self.wakeup[0], 512)
        if self.status is None and (ending := posix.waitpid(self.pid, posix.WNOHANG))[0]:
            self.status, self.ended = posix.waitstatus_to_exitcode(ending[1]), time.monotonic()
        return bool(readable or writable)

    def wait(self, seconds: float = 1e8, until_killed: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while self.status is None and not (until_killed and self.killed) and time.monotonic() < deadline:
            self.step(max(0, deadline - time.monotonic()))

    def drain(self) -> None:
        """Pass on what the hook wrote before it ended. Bounded, as a child that it left may write for ever."""
        for _ in range(256):
            unsent = any(stream.open and stream.pending for stream in (self.stdout, self.stderr))
            if not self.busy() or not self.step(None if unsent else 0):
                break

    def talking(self) -> bool:
        return self.stdout.open or self.stderr.open

    def busy(self) -> bool:
        return self.stdin.open or self.talking()

    def hear_out(self) -> None:
        """Listen to leftover children for as long as the client does: a late answer still counts."""
        while self.talking() and not self.killed and not self.went_quiet:
            self.went_quiet = not self.step(QUIET_SECONDS) or time.monotonic() > self.ended + LEFTOVER_SECONDS

    def relay_to_the_end(self) -> None:
        while self.busy():
            self.step(None)

    def ms(self) -> float:
        return round(((time.monotonic() if self.status is None else self.ended) - self.began) * 1000, 1)

    def close(self) -> None:
        _signal.set_wakeup_fd(-1)
        for number, handler in self.handlers.items():
            _signal.signal(number, handler)
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()
        for fd in self.wakeup:
            posix.close(fd)


def run_as_client(argv: Sequence[str], payload: bytes, cwd: str, env: Mapping[Any, Any], timeout: float) -> Process:
    """Run a hook to its end as the client would: on sockets, in a session of its own, killed when time is up."""
    hook = Process(payload=payload)
    hook.start(argv[0], argv, env, cwd)
    hook.wait(min(timeout, 1e8), until_killed=True)
    interrupted = hook.killed
    if hook.status is None:
        hook.killed = True
        for number in (_signal.SIGTERM, _signal.SIGKILL):
            attempt(posix.killpg, hook.pid, number)
            hook.wait(1)
    hook.hear_out()
    hook.close()
    if interrupted:
        raise KeyboardInterrupt
    return hook


# === Verdict ===

# The client discards a whole answer when a field that it knows has another type or value.
ANSWER_FIELDS: Json = {
    "continue": bool,
    "suppressOutput": bool,
    "stopReason": str,
    "decision": ("approve", "block"),
    "reason": str,
    "systemMessage": str,
    "terminalSequence": str,
    "hookSpecificOutput": {"additionalContext": str},
}
SPECIFIC_FIELDS: Json = {
    "PreToolUse": {
        "permissionDecision": ("allow", "deny", "ask", "defer"),
        "permissionDecisionReason": str,
        "updatedInput": dict,
    },
    "PermissionRequest": {"decision": {"behavior": ("allow", "deny"), "message": str, "interrupt": bool}},
}
EFFECTS = ("pass", "ask", "block")  # from the weakest to the strongest
JS_SPACE = " \t\n\r\v\f\xa0\u2028\u2029\u3000\ufeff"
NEVER_FAIL_CLOSED = (*STOP_EVENTS, "TaskCompleted", "TeammateIdle")
FEEDBACK_EVENTS = ("PostToolUse", "PostToolUseFailure")  # exit 2 blocks nothing there, but is how to tell the model

# How shells and interpreters end a line on stderr when something cannot be started.
UNOPENED_SCRIPT = ("Can't open perl script", "awk: cannot open", "awk: fatal: cannot open", "error: Failed to spawn")
SHELL_ERRORS = ("cannot create", "cannot open", "can't cd", "Illegal option", "Illegal number", "not set", "unbound")
START_FAILURES = (
    (": command not found", "not-found"),
    (": not found", "not-found"),
    (": cannot execute: required file not found", "not-found"),
    (": No such file or directory", "not-found"),
    (": No such file", "not-found"),
    (": Permission denied", "not-executable"),
)


class Verdict:
    """`effect` is what the client does; `fault` is why the hook did not do its job. They are judged apart."""

    def __init__(self, effect: str, cause: tuple[str, str] | None = None, answer: Json | None = None) -> None:
        self.effect = effect
        self.fault: str | None = cause[0] if cause else None
        self.detail: str | None = cause[1] if cause else None
        self.answer: Json = answer or {}


def read_answer(event: str, stdout: str) -> tuple[Json, str | None, bool]:
    """The JSON answer that the client accepts; else what is wrong, and whether the client sees that as an error."""
    text = stdout.strip(JS_SPACE)
    decisive = any(sign in text.replace(" ", "") for sign in ('"permissionDecision":"deny"', '"decision":"block"'))
    if not (text.startswith("{") and text.endswith("}")):
        return {}, "other output around the JSON answer" if decisive and can_block(event) else None, False
    answer = attempt(parse_json, text)
    if answer is None:
        lines = [attempt(parse_json, line) for line in text.split("\n") if line.strip()]
        if not all(isinstance(line, dict) for line in lines):
            return {}, "invalid JSON", True
        meant = any(key in line for line in lines for key in ANSWER_FIELDS)  # else they are taken for a log
        return {}, "more than one JSON answer" if meant else None, meant
    specific = mapping(answer.get("hookSpecificOutput"))
    if "hookSpecificOutput" in answer and specific.get("hookEventName") != event:
        return {}, "hookEventName is missing or wrong", True
    if not fits(answer, ANSWER_FIELDS) or not fits(specific, SPECIFIC_FIELDS.get(event, {})):
        return {}, "a field has the wrong type or value", True
    misplaced = answer.get("permissionDecision") in ("deny", "ask") and decision(event, answer) == "pass"
    return answer, "permissionDecision outside hookSpecificOutput" if misplaced else None, False


def decision(event: str, answer: Json) -> str:
    specific = answer.get("hookSpecificOutput", {})
    permission = specific.get("permissionDecision") if event in ("PreToolUse", "PreSkillShellCommand") else None
    if answer.get("continue") is False and event in (*STOP_EVENTS, "UserPromptSubmit", "PostToolBatch"):
        return "pass" if event in STOP_EVENTS else "block"
    if (
        permission == "deny"
        or (answer.get("decision") == "block" and can_block(event))
        or (event == "PermissionRequest" and dig(specific, "decision", "behavior") == "deny")
        or (event.startswith("Elicitation") and specific.get("action") in ("decline", "cancel"))
    ):
        return "block"
    return "ask" if permission in ("ask", "defer") else "pass"


def can_block(event: str) -> bool:
    return EVENTS.get(event, ("", False))[1]


def start_failure(line: str, status: int) -> tuple[str, str] | None:
    """The fault and the program, if this line is a shell's or an interpreter's word that one would not start."""
    speaker, _, rest = line.partition(": ")
    place, _, message = rest.partition(": ")
    if place.startswith("can't open file '"):
        return "not-executable" if "Errno 13" in message else "not-found", place.split("'")[2]
    if status == 2 and line.startswith(UNOPENED_SCRIPT):
        return "not-found", ""
    if line.startswith("Error: Cannot find module '") and status == 1:
        return "not-found", line.split("'")[1]
    numbered = place.removeprefix("line ").isdigit()
    for ending, fault in START_FAILURES:
        if line.endswith(ending) and (numbered or basename(speaker) in (*SHELLS, "env") or "bad interpreter" in line):
            # A failed redirection ends the same way, so a file counts only when the status agrees.
            certain = "found" in ending or status in (126, 127) or (status == 2 and place == "0")
            name = (message if numbered else rest).partition(": ")[0].removeprefix("cannot open ")
            return (fault, name.strip("'\u2018\u2019")) if certain else None
    return None


def find_fault(status: int, stderr: str, command: str, files: HookFiles) -> tuple[str, str] | None:
    """Why a hook broke, from its status and the shapes of known messages. Details never quote its output."""
    lines = (stderr if len(stderr) < 16384 else f"{stderr[:8192]}\n{stderr[-8192:]}").rstrip().split("\n")
    for line in lines:
        if failure := start_failure(line, status):
            name = basename(failure[1])
            plain = 0 < len(name) <= 64 and not name.strip(NAME_CHARACTERS + ".-+")
            return failure[0], name if plain and files.calls(name) else "a program"
    if status in (126, 127):
        return "not-found" if status == 127 else "not-executable", "a program"
    if status < 0 or status - 128 in (4, 6, 8, 9, 11, 15):
        number = -status if status < 0 else status - 128
        return "killed" if number in (*ENDING_SIGNALS, _signal.SIGKILL) else "crash", f"signal {number}"
    for line in reversed(lines if status else []):
        name, _, rest = line.partition(": ")
        place, _, message = rest.partition(": ")
        is_the_hook = basename(name) in SHELLS or basename(name) in command or not command  # not a file that it lints
        if is_the_hook and (place.removeprefix("line ").isdigit() or place == "-c"):
            if "yntax error" in message or message.startswith(("Bad substitution", "unexpected EOF")):
                return "crash", "shell syntax error"
            if any(phrase in message for phrase in SHELL_ERRORS):
                return "crash", "shell error"
        kind = name.rpartition(".")[2]  # the module's name is left out, as it could be anything
        raised = kind.endswith(("Error", "Exception")) and kind.isalpha() and len(kind) <= 40 and " " not in name
        if raised and status == 1 and ('  File "' in stderr or "\n    at " in stderr):
            return "crash", kind
    return None


def in_background(handler: Json, stdout: str) -> bool:
    first = stdout.partition("\n")[0]
    declared = '"async"' in first and dig(attempt(parse_json, first), "async") is True
    rewakes = handler.get("asyncRewake") is True and getenv("CLAUDE_CODE_ENTRYPOINT") != "sdk-cli"  # -p waits for it
    return declared or rewakes or handler.get("async") is True


def judge(event: str, handler: Json, hook: Process, files: HookFiles) -> Verdict:
    """What the client does with a finished hook, given the handler's `async` and `onFailure`."""
    stdout, stderr, status = hook.stdout.text(), hook.stderr.text(), hook.status
    background = in_background(handler, stdout)
    blocks = can_block(event) and not background
    decides = blocks or (event == "PermissionRequest" and not background)
    closed = decides and handler.get("onFailure") == "block" and event not in NEVER_FAIL_CLOSED
    if hook.killed or status is None:
        effect = "block" if closed or event == "PreModelSwitch" else "pass"
        return Verdict(effect, ("killed", "timed out or interrupted"))
    answer, flaw, rejected = ({}, None, False) if background else read_answer(event, stdout)
    effect = decision(event, answer)
    fault = find_fault(status, stderr, "" if event == "PreToolUse" else handler.get("command", ""), files)
    if status == 2 and blocks:
        forgiven = event in (*STOP_EVENTS, "TaskCompleted") and not stdout.strip() and "no such file" in stderr.lower()
        overruled = event in STOP_EVENTS and answer.get("continue") is False
        lost = ("exit-status", "exit 2 taken for a missing script") if forgiven else None
        return Verdict("pass" if forgiven or overruled else "block", fault or lost, answer)
    if flaw and not fault:
        fault = "bad-output", flaw
    deliberate = effect != "pass" or (status == 2 and (event in FEEDBACK_EVENTS or background))
    if status and not fault and not deliberate:
        fault = "exit-status", f"exit {status}"
    allows = dig(answer, "hookSpecificOutput", "permissionDecision") == "allow"
    unfinished = stdout.lstrip().startswith("{") and not stdout.rstrip().endswith("}")
    if hook.went_quiet and event == "PreToolUse" and blocks and effect != "block" and (allows or unfinished):
        return Verdict("block", ("bad-output", "a leftover child held the output open"))
    no_worktree = event.startswith("Worktree") and (status or (event == "WorktreeCreate" and not stdout.strip()))
    if no_worktree or (closed and (status not in (0, 2) or rejected)):
        effect = "block"
    return Verdict(effect, fault, answer)


# === Config ===

MAX_CONFIG = 1 << 20
CONFIG_KEYS: Json = {"rules": list, "probes": list, "silence": list, "log": dict, "$schema": str, "description": str}
RULE_KEYS: Json = {
    "name": str,
    "description": str,
    "agents": list,
    "tools": str,
    "paths": list,
    "deny": str,
    "ask": str,
    "run": str,
    "timeout": (int, float),
}
LOG_KEYS: Json = {"days": (int, float), "megabytes": (int, float)}
KIND_NAMES = {str: "a string", list: "a list", dict: "an object", (int, float): "a number above 0"}


class ConfigProblem(Problem):
    def __init__(self, path: str, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}")
        self.line, self.cause = line, cause


class UniqueKeys(JsonDialect):
    @staticmethod
    def object_pairs_hook(pairs: list[tuple[str, Any]]) -> Json:
        value = dict(pairs)
        if len(value) < len(pairs):
            repeated = next(key for (key, _), kept in zip(pairs, [*value, None]) if key != kept)
            raise ValueError(f'the key "{repeated}" appears twice in one object')
        return value


def json_failure(error: ValueError) -> tuple[int, str]:
    """The line of a JSON error, and its cause."""
    place = f" at line {error.lineno}, column {error.colno}" if hasattr(error, "lineno") else ""  # type: ignore[attr-defined]
    return getattr(error, "lineno", 1), f"not valid JSON{place}: {getattr(error, 'msg', error)}"


def hint(word: str, choices: Iterable[str], otherwise: str = "check the spelling") -> str:
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower, 1)
    return f'did you mean "{by_lower[close[0]]}"?' if close else otherwise


class Config:
    """A hooktool.json. Anything unclear is an error: a rule that silently matches nothing is a guard turned off."""

    def __init__(self, path: str, read: Callable[[str], bytes | None] = read_file) -> None:
        self.path = path
        try:
            raw = read(path)
            if raw is None and attempt(posix.readlink, path) and not exists(path):
                raise OSError(0, "it is a link to a file that is missing")
            if len(raw or b"") > MAX_CONFIG:
                raise OSError(0, f"larger than the limit of {MAX_CONFIG >> 20} MB")
            self.text = "{}" if raw is None else decode(raw)
            self.data: Json = parse_json(self.text, UniqueKeys)
        except OSError as error:
            raise ConfigProblem(path, 1, f"cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise ConfigProblem(path, *json_failure(error)) from None
        self.expect((), self.data, CONFIG_KEYS)

    def line(self, keys: Keys) -> int:
        at = json_start(self.text)
        for wanted in keys:
            at = next(value_at for key, _, _, value_at, _ in members(self.text, at) if key == wanted)
        return self.text.count("\n", 0, at) + 1

    def refuse(self, keys: Keys, cause: str) -> NoReturn:
        raise ConfigProblem(self.path, self.line(keys), cause)

    def expect(self, keys: Keys, value: Any, kinds: Json, required: Sequence[str] = ()) -> None:
        if not isinstance(value, dict):
            self.refuse(keys, "expected an object")
        for key, item in value.items():
            if key not in kinds:
                advice = hint(key, kinds, f"the keys are {', '.join(kinds)}")
                self.refuse((*keys, key), f'unknown key "{key}"; {advice}')
            if not isinstance(item, kinds[key]) or (isinstance(item, (int, float)) and (item is True or item <= 0)):
                self.refuse((*keys, key), f'"{key}" must be {KIND_NAMES[kinds[key]]}')
        for key in required:
            if not value.get(key):
                self.refuse(keys, f'"{key}" is missing or empty')

    def entries(self, section: str, kinds: Json, required: Sequence[str]) -> list[Json]:
        entries: list[Json] = self.data.get(section, [])
        for index, entry in enumerate(entries):
            self.expect((section, index), entry, kinds, required)
        return entries

    def log_bounds(self) -> tuple[float, float]:
        """Days and bytes."""
        bounds = self.data.get("log", {})
        self.expect(("log",), bounds, LOG_KEYS)
        return bounds.get("days", 90), bounds.get("megabytes", 512) * (1 << 20)


def user_config_path() -> str:
    return f"{getenv('HOME')}/.claude/hooktool.json"


# === Log writer ===

RECORD_VERSION = 1
SITE_KEYS = ("tag", "scope", "event", "hook", "id", "tool", "match", "rule", "probe", "away")
RECORD_KEYS = ("v", "ts", *SITE_KEYS, "agent_type", "agent_id", "session", "exit", "ms", "effect", "fault", "detail")
OPTIONAL_KEYS = ("match", "rule", "probe", "away")
UNRECORDED_SUBJECTS = ("", "tool_name", "file_path")  # the tool has its own key, and a path is private
PRUNE_EVERY = 1 << 16  # bytes appended
DAY = 86400


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def encode_record(record: Json) -> bytes:
    """The keys come in one order, which lets the tally read most lines without parsing them."""
    ordered = {key: record.get(key) for key in RECORD_KEYS if key not in OPTIONAL_KEYS or record.get(key)}
    return dump_json(ordered).encode() + b"\n"


def log_firing(hook: Json, payload: Json, verdict: Verdict, status: int | None, ms: float) -> None:
    """Append one record. `hook` gives the keys that say which hook this is."""
    event = payload.get("hook_event_name")
    subject = subject_field(event) if isinstance(event, str) else ""
    texts = {
        **hook,
        "event": event,
        "tool": payload.get("tool_name"),
        "match": None if subject in UNRECORDED_SUBJECTS else payload.get(subject),
        "agent_type": payload.get("agent_type"),
        "agent_id": payload.get("agent_id"),
        "session": payload.get("session_id"),
    }
    record: Json = {key: v[:200].encode(errors="replace").decode() for key, v in texts.items() if isinstance(v, str)}
    now = time.time()
    record.update(v=RECORD_VERSION, ts=timestamp(now - ms / 1000), exit=status, ms=ms, rule=hook.get("rule"))
    record.update(effect=verdict.effect, fault=verdict.fault, detail=verdict.detail)
    record.update(probe=record.get("session") == PROBE_SESSION, away=hook.get("away"))
    if record.get("session") != SELF_TEST_SESSION:
        append_to_log(current_log_name(), encode_record(record))


def append(path: str, line: bytes, flags: int = posix.O_CREAT) -> int:
    """One write to a file opened for appending, so that parallel hooks never interleave. Returns the new size."""
    fd = open_regular(path, posix.O_WRONLY | posix.O_APPEND | posix.O_NOFOLLOW | flags)
    try:
        posix.write(fd, line)
        return posix.lseek(fd, 0, 1)
    finally:
        posix.close(fd)


def append_to_log(name: str, line: bytes) -> None:
    path = our_path(f"log/{name}")
    try:
        size = append(path, line, 0)
    except FileNotFoundError:
        attempt(posix.mkdir, our_path("log"), 0o700)
        size = append(path, line)
    if size == len(line):  # the list of files ever begun tells a quiet day from a deleted one
        attempt(append, our_path("days"), f"{name} {time.time()}\n".encode())
    if size == len(line) or size % PRUNE_EVERY < len(line):
        prune_log(name)


def log_files() -> list[str]:
    """The log's file names, oldest first."""
    names = attempt(posix.listdir, our_path("log")) or []
    return sorted(name for name in names if name.endswith(".jsonl") and name[:10].replace("-", "").isdigit())


def current_log_name() -> str:
    """Today's file, or a later one that a wrong clock has begun: the log's order is always the order of writing."""
    today = timestamp(time.time())[:10]
    return max([today, *(name[:10] for name in log_files()[-1:])]) + ".jsonl"


def prune_log(current: str) -> None:
    """Delete the oldest files past either bound. Unreadable bounds raise: a typo must not cost anyone their log.

    Age is counted in days that have a log, since the calendar is only as good as the clock.
    """
    days, limit = Config(user_config_path()).log_bounds()
    if posix.stat(our_path(f"log/{current}")).st_size > limit / 2:  # so that one busy day can go piece by piece
        posix.rename(our_path(f"log/{current}"), our_path(f"log/{current[:10]}.{time.time_ns()}.jsonl"))
    total = PRUNE_EVERY
    later_days: set[str] = set()
    for index, name in enumerate(reversed(log_files())):
        status = attempt(posix.lstat, our_path(f"log/{name}"))  # a parallel hook may be pruning too
        total += status.st_size if status else 0
        later_days.add(name[:10])
        if len(later_days) > days + 1 or (total > limit and index):
            attempt(posix.unlink, our_path(f"log/{name}"))


# === Globs ===

STAR, ANY = ("*",), (True, ())  # the parts of a name pattern: these, a character, or (negated, ranges)
CHARACTER_CLASSES = dict(alpha="azAZ", digit="09", alnum="azAZ09", upper="AZ", lower="az", xdigit="09afAF", graph="!~")
CHARACTER_CLASSES.update(space="\t\r  ", blank="\t\t  ", punct="!/:@[`{~", print=" ~", cntrl="\0\x1f")


def bracket(pattern: str, at: int) -> tuple[Any, int]:
    """The set of characters whose `[` is just before `at`, and its end."""
    negated = pattern.startswith(("!", "^"), at)
    first = at = at + negated
    ranges: list[tuple[str, str]] = []
    while pattern[at] != "]" or at == first:
        end = pattern.find("]", at + 2)
        if pattern.startswith("[:", at) and end > at + 2 and pattern[end - 1] == ":":
            bounds = CHARACTER_CLASSES[pattern[at + 2 : end - 1]]
            ranges += zip(bounds[::2], bounds[1::2])
            at = end + 1
            continue
        at += pattern[at] == "\\"
        low = high = pattern[at]
        if pattern[at + 1] == "-" and pattern[at + 2] != "]":
            at += 2 + (pattern[at + 2] == "\\")
            high = pattern[at]
        ranges += [(low, low), (low, high)]
        at += 1
    return (negated, ranges), at + 1


def name_parts(pattern: str) -> list[Any]:
    """Raises LookupError for an unclosed bracket, an unknown class or a final backslash."""
    parts, at = [], 0
    while at < len(pattern):
        part: Any = pattern[at]
        at += 1
        if part == "\\":
            part, at = pattern[at], at + 1
        elif part == "[":
            part, at = bracket(pattern, at)
        elif part in "*?":
            part = STAR if part == "*" else ANY
        parts.append(part)
    return parts


def character_fits(part: Any, character: str) -> bool:
    if isinstance(part, str):
        return part == character
    return bool(part[0] != any(low <= character <= high for low, high in part[1]))


def name_fits(pattern: str, name: str) -> bool:
    if "[" not in pattern and "\\" not in pattern and "?" not in pattern:
        head, star, tail = pattern.partition("*")
        if not star:
            return pattern == name
        if "*" not in tail:
            return name.startswith(head) and name[len(head) :].endswith(tail)
    return wildcard(name_parts(pattern), name, STAR, character_fits)


def glob_fault(pattern: str) -> str | None:
    """Why a pattern could never match as its author means."""
    names = pattern.removeprefix("!").strip("/").split("/")
    if "" in names or "." in names or ".." in names or names[0] == "~" or pattern.startswith("#"):
        return "must be a path from the project root, without `.`, `..`, `~`, `//` or a leading `#`"
    if "$CLAUDE_" in pattern or "${" in pattern or pattern.startswith("$HOME"):
        return "uses a variable; patterns start at the project root as they are"
    if "\\" not in pattern and ("|" in pattern or "," in pattern.partition("{")[2].rpartition("}")[0]):
        return "uses `|` or braces, which .gitignore patterns lack; list each pattern"
    if ("[" in pattern or "\\" in pattern) and not all(attempt(name_parts, name) for name in names):
        return "has an unclosed bracket or a stray backslash"
    return None


class Glob:
    """One line of a .gitignore."""

    def __init__(self, pattern: str) -> None:
        trimmed = pattern.rstrip(" ")
        escapes_a_space = (len(trimmed) - len(trimmed.rstrip("\\"))) % 2
        body = pattern[: len(trimmed) + escapes_a_space].removeprefix("!")
        parts = body.strip("/").split("/") if "/" in body.rstrip("/") else ["**", body.rstrip("/")]
        parts = ["**" if part.startswith("**") and not part.strip("*") else part for part in parts]
        self.parts = [*parts, "*"] if parts[-1] == "**" else parts
        self.is_exception, self.folders_only = pattern[0] == "!", body.endswith("/")

    def fits(self, names: list[str], is_folder: bool) -> bool:
        if self.folders_only and not is_folder:
            return False
        return name_fits(self.parts[-1], names[-1]) and wildcard(self.parts, names, "**", name_fits)


def path_fits(patterns: Sequence[str], path: str, is_folder: bool = False) -> bool:
    """Whether git would ignore `path`: the last matching pattern wins, and a matched folder takes all inside it."""
    names = path.split("/")
    globs = [glob for glob in map(Glob, reversed(patterns)) if name_fits(glob.parts[0], names[0])]
    for depth in range(1, len(names) + 1) if globs else ():
        for glob in globs:
            if glob.fits(names[:depth], is_folder or depth < len(names)):
                if not glob.is_exception:
                    return True
                break
    return False


# === Targets ===

UNSCANNED = """node_modules bower_components vendor site-packages venv .venv .tox .nox __pycache__ .cache Caches .npm
    .pnpm-store .yarn .cargo .rustup .gradle .m2 .pyenv .nvm .shiv .mypy_cache .pytest_cache .ruff_cache .next
    .terraform .Trash""".split()
MAX_FOLDERS = 5000  # that are searched for links, from the root down
SETTLED_NS = 2 * 10**9  # a folder that changed more lately than this may change again within the same timestamp


def composed(text: str) -> str:
    """One spelling for accents and Hangul, which macOS writes decomposed."""
    if text.isascii():
        return text
    from unicodedata import normalize

    return normalize("NFC", text)


def folded(text: str) -> str:
    """A name as a case-insensitive disk compares it."""
    return composed(text).lower()


def ignores_case(root: str) -> bool:
    for path in (f"{root}/.claude", root):
        other = f"{parent(path)}/{basename(path).swapcase()}"
        if other != path and exists(path):
            return exists(other) and posix.stat(other)[1:3] == posix.stat(path)[1:3]  # inode and device
    return False


class Tree:
    """A project's folders and links. A folder is listed again only when it has changed since the last call."""

    def __init__(self, root: str, first_names: list[str], spell: Callable[[str], str]) -> None:
        import marshal

        self.root, self.first_names, self.spell = root, first_names, spell
        cache = our_path(f"cache/links-{digest(repr((root, first_names)))}")
        data = attempt(read_file, cache) or b""
        self.known = marshal.loads(data[8:]) if data[:8] == seal(data[8:]) else {}
        self.settled: dict[str, tuple[int, list[str], list[str]]] = {}
        self.folders = [""]  # from the root, each with a final slash
        self.links: dict[str, str] = {}  # each with the real path that it leads to
        self.walk()
        if self.settled != self.known:
            attempt(posix.mkdir, our_path("cache"), 0o700)
            body = marshal.dumps(self.settled)
            attempt(write_disposable, cache, seal(body) + body)

    def walk(self) -> None:
        followed = set()
        for folder in self.folders:
            subfolders, links = attempt(self.listing, folder) or ([], [])
            for link in (folder + name for name in links):
                target = real_path(f"{self.root}/{link}")
                if f"{self.root}/{link}".startswith(target.rstrip("/") + "/"):
                    continue  # a link to a folder above it would give every file a second name
                self.links[link] = target
                if target.startswith(f"{self.root}/") and target not in followed:
                    followed.add(target)
                    subfolders = [*subfolders, basename(link)]
            self.folders += [f"{folder}{name}/" for name in subfolders[: MAX_FOLDERS - len(self.folders)]]

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of a folder's subfolders, and of its links."""
        changed = posix.stat(f"{self.root}/{folder}").st_ctime_ns
        entry = self.known.get(folder)
        if not entry or entry[0] != changed:
            entries = [each for each in posix.scandir(f"{self.root}/{folder}") if self.is_wanted(folder, each)]
            links = [each.name for each in entries if each.is_symlink()]
            entry = changed, sorted(each.name for each in entries if not each.is_symlink()), links
        if abs(time.time_ns() - changed) > SETTLED_NS:
            self.settled[folder] = entry
        return entry[1], entry[2]

    def is_wanted(self, folder: str, entry: Any) -> bool:
        if not (entry.is_symlink() or entry.is_dir()):
            return False
        is_foreign = entry.name in UNSCANNED or entry.name == ".git" or folder + entry.name == ".claude/worktrees"
        if is_foreign and not entry.is_symlink():  # links in there lead back to the project's own sources
            return False
        return bool(folder) or any(name_fits(pattern, self.spell(entry.name)) for pattern in self.first_names)

    def other_names(self, real: str) -> list[str]:
        """The paths from the root that reach a file through a link, or that are hardlinks to it."""
        names = [link + real[len(end) :] for link, end in self.links.items() if f"{real}/".startswith(f"{end}/")]
        status = attempt(posix.stat, real)
        if status and status.st_mode & FILE_TYPE == REGULAR and status.st_nlink > 1:
            for folder in self.folders:
                entries = attempt(posix.scandir, f"{self.root}/{folder}") or ()
                names += [folder + entry.name for entry in entries if entry.inode() == status.st_ino]
        return names


def projects_around(path: str) -> Iterator[str]:
    """The projects that hold a path, from the innermost outwards."""
    home = real_path(getenv("HOME") or "/")
    root = nearest(parent(path), PROJECT_MARKS)
    while root and root not in (home, "/"):
        yield root
        root = nearest(parent(root), PROJECT_MARKS)


class Target:
    """The file that a tool call names, as paths from a project's root: as written, and with links followed.

    With `anywhere`, that is each project that holds the file, besides the session's.
    """

    def __init__(self, payload: Json, root: str, patterns: list[str], anywhere: bool = False) -> None:
        named = [path for key in PATH_FIELDS if isinstance(path := dig(payload, "tool_input", key), str) and path]
        self.spell = folded if named and ignores_case(root) else composed
        self.first_names = sorted({self.spell(Glob(pattern).parts[0]) for pattern in patterns if pattern[0] != "!"})
        self.real = ""
        self.paths: dict[str, list[str]] = {}  # per root
        self.linked: list[str] | None = None
        if not named:
            return
        path = getenv("HOME") + named[0][1:] if named[0].startswith("~/") else named[0]
        path = join_path(payload.get("cwd") or root, path).encode(errors="replace").decode()
        written, self.real = real_path(path, links=0), real_path(path)
        spellings = {self.real, real_path(written)}  # the client drops `..` before it follows links
        if written != self.real:  # any link on the way may be the name that a rule knows
            folders = filter(exists, ancestors(parent(written)))
            spellings.update(real_path(folder) + written[len(folder) :] for folder in folders)
        roots = [root, *(each for spelling in sorted(spellings) if anywhere for each in projects_around(spelling))]
        for each in dict.fromkeys(roots):
            self.paths[each] = [path for spelling in sorted(spellings) if (path := self.path_from(each, spelling))]

    def path_from(self, root: str, spelling: str) -> str:
        """A path from the root, in this checkout or any worktree of it. Empty for a file outside."""
        for top, full in ((in_main_checkout(root), in_main_checkout(spelling)), (root, spelling)):
            inside = top.rstrip("/") + "/"
            if self.spell(full).startswith(self.spell(inside)):
                return "/".join(full.split("/")[inside.count("/") :])
        return ""

    def name(self) -> str:
        return next((path for paths in self.paths.values() for path in paths), "")

    def linked_names(self) -> list[str]:
        if self.linked is None:
            self.linked = []
            for root in self.paths:
                path = self.path_from(root, self.real)
                checkout = self.real[: -len(path) - 1] if path else root
                self.linked += Tree(checkout, self.first_names, self.spell).other_names(self.real)
        return self.linked

    def first_fit(self, patterns: list[str], paths: list[str]) -> str:
        spelt = [self.spell(pattern) for pattern in patterns]
        is_folder = exists(f"{self.real}/.")
        return next((path for path in paths if path_fits(spelt, self.spell(path), is_folder)), "")

    def fitting(self, patterns: list[str]) -> str:
        """The first of its names that fits the patterns. An exception made for it holds under its other names too."""
        exceptions = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
        fit = ""
        for paths in self.paths.values():
            here = self.first_fit(patterns, paths)
            if not here and exceptions and self.first_fit(exceptions, paths):
                return ""
            fit = fit or here
        if fit or not self.first_names or not self.linked_names():
            return fit
        return self.first_fit(patterns, self.linked_names())


# === Rules ===

ACTIONS = ("deny", "ask", "run")
RUN_TIMEOUT = 60
CHECK_BROKE, RULES_BROKE = "its check broke", "hooktool cannot apply the rules"
PROJECT_COPY = ".claude/hooks/hooktool.py"
RULES_HOOK_IDS = {
    "project": "c53a2096ac55",
    "user": "fad6a0014f10",
}  # fixed, so that history outlives the command's text


def permission(kind: str, reason: str) -> Json:
    decided = {"hookEventName": "PreToolUse", "permissionDecision": kind, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": decided}


def check_command(scope: str) -> str:
    """The hook that applies a rules file. If it cannot run it asks, since a block would stop the repair too.

    PowerShell sees only the first line, which takes up a pipe, and the last, which asks. In sh that `echo` is a
    function that does the work, so a here-document added to the command reaches it.
    """
    copy = f'"$CLAUDE_PROJECT_DIR"/{PROJECT_COPY}' if scope == "project" else "~/.claude/hooktool/hooktool.py"
    cause = f"sh, python3 or {PROJECT_COPY if scope == 'project' else copy} is missing or damaged"
    answer = dump_json(permission("ask", f"{RULES_BROKE}: {cause}. Restore it, or run hooktool install."))
    is_whole = f"grep -qs '^    sys.exit(main())' {copy}"  # a copy that was cut short would let everything pass
    work = f"{is_whole} && python3 -I -S {copy} check --{scope} || printf '%s\\n' \"$1\""
    return f"cd .\n{SH_ONLY}echo() {{ {work}; }}\necho '{answer}'"


def rules_scope(command: str) -> str | None:
    """Whose rules a command applies, if it is a rules hook as any release registers it."""
    return next((scope for scope in RULES_HOOK_IDS if f"/hooktool.py check --{scope} || " in command), None)


def rules_in(config: Config) -> list[Json]:
    rules = config.entries("rules", RULE_KEYS, ("name",))
    names = set()
    for index, rule in enumerate(rules):
        cause = "has the name of an earlier rule" if rule["name"] in names else rule_fault(rule)
        if cause:
            config.refuse(("rules", index), f'rule "{rule["name"]}" {cause}')
        names.add(rule["name"])
    return rules


def rule_fault(rule: Json) -> str | None:
    actions = [rule[action] for action in ACTIONS if action in rule]
    if len(actions) != 1 or not actions[0].strip():
        return 'needs exactly one of "deny", "ask" and "run", with some text'
    for key in ("agents", "paths"):
        patterns = rule.get(key, ["*"])
        if not patterns or not all(isinstance(pattern, str) and pattern.strip() for pattern in patterns):
            return f'needs one or more patterns in "{key}"'
        if all(pattern.startswith("!") for pattern in patterns):
            return f'has only exceptions in "{key}", which match nothing'
        for pattern in rule.get(key, ()):
            if fault := glob_fault(pattern):
                return f'has the pattern "{pattern}", which {fault}'
    tools = rule.get("tools", "*")
    if tools != "*" and not (exact_names(tools) or simple_regex(tools) or (tools.strip() and js_regex(tools))):
        return f'has "tools": "{tools}", which is neither a list of names nor a regex'
    return None


def rule_tools(rule: Json) -> str:
    return str(rule.get("tools", EDITING_TOOLS if "paths" in rule else "*"))


def rule_covers(rule: Json, agent: str) -> bool:
    """The last pattern that fits decides, and `!` makes it an exception."""
    for pattern in reversed(rule.get("agents", ["*"])):
        if name_fits(pattern.removeprefix("!"), agent):
            return not pattern.startswith("!")
    return False


def apply_rule(rule: Json, data: bytes, root: str, env: Mapping[Any, Any]) -> tuple[Verdict, str, int | None]:
    """One rule's verdict, its reason and its exit status. A `run` that breaks blocks."""
    if "run" not in rule:
        return Verdict("block" if "deny" in rule else "ask"), rule.get("deny") or rule["ask"], 0
    hook = run_as_client(["/bin/sh", "-c", rule["run"]], data, root, env, rule.get("timeout", RUN_TIMEOUT))
    verdict = judge("PreToolUse", {}, hook, HookFiles(rule["run"], hook_variables(env, root)))
    if in_background({}, hook.stdout.text()):
        verdict = Verdict("block", ("bad-output", "a rule's check cannot go into the background"))
    stated = dig(verdict.answer, "hookSpecificOutput", "permissionDecisionReason") or verdict.answer.get("reason")
    reason = stated or hook.stderr.text().strip()[-2000:] or "its check refused."
    if verdict.fault:
        verdict.effect = "block"
        reason = f"{CHECK_BROKE} ({verdict.fault}: {verdict.detail}). Repair `{rule['run']}`."
    return verdict, reason, hook.status


def merge_answers(outcomes: list[tuple[Verdict, str]]) -> Json:
    """One answer for all the rules that applied. Deny beats ask, and `allow` is never passed on."""

    def collect(parts: list[Json], keys: Sequence[str]) -> Json:
        given = {key: [part[key] for part in parts if part.get(key, True) is not True] for key in keys}
        return {key: "\n".join(v) if isinstance(v[0], str) else v[-1] for key, v in given.items() if v}

    answers = [verdict.answer for verdict, _ in outcomes]
    answer = collect(answers, ("systemMessage", "continue", "stopReason"))
    specific = collect([each.get("hookSpecificOutput", {}) for each in answers], ("additionalContext", "updatedInput"))
    for effect, kind in (("ask", "ask"), ("block", "deny")):
        if reasons := [reason for verdict, reason in outcomes if verdict.effect == effect]:
            specific.update(permission(kind, "\n".join(reasons))["hookSpecificOutput"])
    return {**answer, "hookSpecificOutput": {"hookEventName": "PreToolUse", **specific}} if specific else answer


def answer_by_rules(scope: str, data: bytes, payload: Json, env: Mapping[Any, Any], log: Callable[..., Any]) -> Json:
    root = project_root(start_dir())
    files = {"user": user_config_path(), "project": f"{root}/.claude/hooktool.json"}
    tool, agent = payload["tool_name"], payload.get("agent_type") or "main"

    def may_repair(command: str = "") -> bool:
        """Whether the call reads or edits a rules file, or a script that this command runs."""
        calls = calls_in(shell_words(command, {"CLAUDE_PROJECT_DIR": root, "HOME": getenv("HOME")}))
        paths = [*files.values(), *(join_path(root, call.script.value) for call in calls if call.script)]
        return matches(f"Read|{EDITING_TOOLS}", tool) and Target(payload, root, []).real in map(real_path, paths)

    try:
        rules = rules_in(Config(files[scope]))
    except Problem as problem:
        log({}, Verdict("pass" if may_repair() else "block", ("crash", "unreadable rules")), 0, None)
        return {} if may_repair() else permission("deny", f"{RULES_BROKE}: {problem}. Repair that file.")
    if not exists(files[scope]):
        log({}, Verdict("ask", ("not-found", "hooktool.json")), 0, None)
        way_out = "Restore it, or run hooktool install to drop the rules."
        return permission("ask", f"{RULES_BROKE}: {files[scope]} is gone. {way_out}")
    patterns = [pattern for rule in rules for pattern in rule.get("paths", ())]
    target = Target(payload, root, patterns, anywhere=scope == "user")
    outcomes = []
    for rule in rules:
        if not (rule_covers(rule, agent) and matches(rule_tools(rule), tool)):
            continue
        where = target.fitting(rule["paths"]) if "paths" in rule else target.name()
        if where or "paths" not in rule:
            named, began = {"hook": rule["name"], "rule": True}, time.monotonic()
            try:
                verdict, reason, status = apply_rule(rule, data, root, env)
            except KeyboardInterrupt:
                log(named, Verdict("block", ("killed", "timed out or interrupted")), None, began)
                raise
            if verdict.fault and may_repair(rule["run"]):
                verdict.effect = "ask"
            log(named, verdict, status, began)
            outcomes.append((verdict, f'Rule "{rule["name"]}"{f" on {where}" if where else ""}: {reason}'))
    if not outcomes:
        log({}, Verdict("pass"), 0, None)
    return merge_answers(outcomes)


def check(scope: str, stdin: int, stdout: int, env: Mapping[Any, Any]) -> None:
    """Answer one PreToolUse call from one rules file."""
    started = time.monotonic()

    def log(rule: Json, verdict: Verdict, status: int | None, began: float | None) -> None:
        hook = {**whereabouts(), "scope": scope, "id": RULES_HOOK_IDS[scope]}
        ms = round((time.monotonic() - (began or started)) * 1000, 1)
        attempt(log_firing, {**hook, "hook": "(rules)", **rule}, payload, verdict, status, ms)

    payload: Json = {}
    try:
        with open(stdin, "rb", closefd=False) as file:
            data = file.read()
        payload = mapping(parse_json(data.decode(errors="replace")))
        answer = answer_by_rules(scope, data, payload, env, log)
    except Exception as error:  # our own failure may neither let the call through nor block it
        cause = str(error) if isinstance(error, Problem) else type(error).__name__
        cause = cause if "tool_name" in payload else "the input is not a tool call in JSON"
        answer = permission("ask", f"{RULES_BROKE}: {cause}. Run hooktool doctor.")
        attempt(log, {}, Verdict("ask", ("crash", type(error).__name__)), 0, None)
    if answer:
        write_all(stdout, dump_json(answer).encode() + b"\n")


# === Twins ===
# The client runs copies of a hook once only while their text is the same. A wrapped copy therefore gives way to a
# bare one, or one with the old prefix, but only when that is sure to run: to run twice is the lesser harm.

# A settings file with nothing but these is sure to load. A list holds the kind of its items; "*" is any key.
SURE_HANDLER: Json = {"type": ("command",), "command": str, "timeout": (int, float), **HANDLER_FIELDS}
SURE_SETTINGS: Json = {
    "$schema": ("https://json.schemastore.org/claude-code-settings.json",),
    "hooks": dict.fromkeys(EVENTS, [{"matcher": str, "hooks": [SURE_HANDLER]}]),  # noqa: RUF024
    "permissions": {
        "allow": [str],
        "deny": [str],
        "ask": [str],
        "additionalDirectories": [str],
        "defaultMode": ("default", "acceptEdits", "plan"),
    },
    "env": {"*": str},
    "model": str,
    "enabledPlugins": {"*": bool},
    "includeCoAuthoredBy": bool,
    "enableAllProjectMcpServers": bool,
    "enabledMcpjsonServers": [str],
    "disabledMcpjsonServers": [str],
}
SURE_SUBJECTS = ("", "tool_name", "source", "agent_type")


def settings_files(start: str) -> list[tuple[str, str]]:
    """The scopes and files that a client started in `start` loads; the last copy of a hook is the one that counts."""
    user, checkout = f"{config_dir()}/settings.json", nearest(start, (".git",))
    folders = dict.fromkeys([main_checkout(checkout) if checkout else start, start])
    project = [] if real_path(config_dir()) == f"{start}/.claude" else [("project", f"{start}/.claude/settings.json")]
    return [("user", user), *project, *(("local", f"{folder}/.claude/settings.local.json") for folder in folders)]


class SettingsFile:
    def __init__(self, scope: str, path: str) -> None:
        self.scope, self.path = scope, path
        self.text = attempt(decode, attempt(read_file, path)) or ""

    def registrations(self, text: str) -> list[Registration]:
        found = handlers_in(attempt(parse_json, self.text))
        return [(keys[1], str(matcher), handler) for keys, matcher, handler in found if handler.get("command") == text]

    def may_hold(self, text: str) -> bool:
        """A quick look, which misses unusual escapes."""
        from _json import encode_basestring, encode_basestring_ascii

        return encode_basestring(text) in self.text or encode_basestring_ascii(text) in self.text

    def is_surely_loaded(self, since: float) -> bool:
        """A change during a session may not have been noticed yet, or may have been refused."""
        data = parse_json(self.text)
        is_own = self.scope == "user" or parent(self.path) == f"{start_dir()}/.claude"
        is_older = max(posix.stat(self.path).st_ctime, posix.lstat(self.path).st_ctime) < since
        return is_own and is_older and has_only(data, SURE_SETTINGS) and not any(hook_flaws(data["hooks"]))


def has_only(value: Any, kind: Any) -> bool:
    """Like `fits`, but a key that is not known does not fit."""
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(has_only(value[key], kind.get(key, kind.get("*", ()))) for key in value)
    if isinstance(kind, list):
        return isinstance(value, list) and all(has_only(item, kind[0]) for item in value)
    return fits(value, kind) or (isinstance(kind, tuple) and type(value) in kind)


def client_started(shell: str) -> float:
    """When the client started, if it is the shell's parent and surely loads every settings file; else 0."""

    def facts(pid: str) -> list[bytes]:
        return (read_file(f"/proc/{pid}/stat") or b"").rpartition(b")")[2].split()

    client = getenv("CLAUDE_PID")
    is_client = getenv("AI_AGENT").startswith("claude-code_") and facts(shell)[1].decode() == client
    if not is_client or getenv("CLAUDE_CODE_ENTRYPOINT") not in ("cli", "sdk-cli"):
        return 0
    arguments = read_file(f"/proc/{client}/cmdline") or b""
    is_retitled = arguments.endswith(b"\0\0") or not arguments.endswith(b"\0")
    if is_retitled or b"--setting-sources" in arguments:
        return 0
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(facts(client)[19]) / posix.sysconf("SC_CLK_TCK")


def peek_payload(stdin: int) -> Json:
    """The first fields of the payload, which stays where it is for the hook."""
    from _socket import MSG_PEEK, socket
    from select import select

    if not select([stdin], [], [], 1)[0]:
        return {}
    return payload_fields(socket(fileno=posix.dup(stdin)).recv(PAYLOAD_HEAD, MSG_PEEK))


def twin_runs(text: str, settings: list[SettingsFile], shell: str, stdin: int) -> bool:
    """Whether the client is surely running another spelling of this wrapped command, for this very occasion."""
    command = unwrapped(text)
    spellings = [command, OLD_PREFIX + command] if text.startswith(PREFIX) else [command]
    suspects = [(file, spelling) for file in settings for spelling in spellings if file.may_hold(spelling)]
    started = client_started(shell) if suspects and not getenv("CLAUDE_PLUGIN_ROOT") else 0
    if not started:
        return False
    payload = peek_payload(stdin)
    event = payload["hook_event_name"]
    subject = subject_field(event)
    if subject not in SURE_SUBJECTS or event.startswith("Worktree"):  # there, silence is an answer
        return False

    def running(file: SettingsFile, spelling: str) -> list[Json]:
        found = [(matcher, handler) for at, matcher, handler in file.registrations(spelling) if at == event]
        return [{**handler, "command": ""} for matcher, handler in found if matches(matcher, payload.get(subject, ""))]

    ours = [fields for file in settings for fields in running(file, text)]
    twins = [(file, fields) for file, spelling in suspects for fields in running(file, spelling)]
    alike = ours and "if" not in ours[0] and all(fields == ours[0] for fields in ours + [twin[1] for twin in twins])
    return bool(alike) and any(file.is_surely_loaded(started) for file, _ in twins)


# === Wrapper ===

# The hook's own shell sources this. It runs Python as a child and listens on a private pipe. Until Python says
# "started", any failure at all falls through to the original command; afterwards the shell ends as the hook did.
# After "aside" the shell becomes the bare hook, in the same process.
# The braces make a truncated file a syntax error, which `command .` survives. The traps keep the shell alive while
# the hook handles a signal sent to the group. The bytecode is hashed before it is trusted. If it is damaged or
# another Python's, the second program, which is only then compiled, makes it again from the hashed source.
LAUNCHER = """\
{
# Written by `hooktool install`. Without this file, every wrapped hook simply runs.
hooktool_signal= hooktool_said=
trap hooktool_signal=-1 HUP; trap hooktool_signal=-2 INT; trap hooktool_signal=-3 QUIT; trap hooktool_signal=-15 TERM
trap : USR1 USR2 ALRM
test ! -f ~/.claude/hooktool/runtime.pyc || { hooktool_said=$(
set -- %(python)s; test -x "$1" || set -- python3
exec "$1" -I -S -c 'import sys,marshal,_imp,gc;gc.disable()
d=open(sys.argv[1],"rb").read()
exec(marshal.loads(d[16:]) if d[8:16]==_imp.source_hash(sys.hexversion&~0xff00,d[16:]) else sys.argv[2])
launched(*sys.argv[3:])' ~/.claude/hooktool/runtime.pyc 'import posix,_blake2
d=open(posix.open(sys.argv[1][:-11]+"hooktool.py",posix.O_NONBLOCK),"rb").read()
if _blake2.blake2s(d).hexdigest()=="%(source)s":
 exec(d.partition(b"\\n# === Terminal ===")[0]);attempt(renew_bytecode,d)' \\
  $$ "$0" "${BASH-}" "${BASH_EXECUTION_STRING-}" "${SHLVL-}" "${LC_CTYPE+=}${LC_CTYPE-}"
); } 7<&0 8>&1 9>&2 </dev/null 2>/dev/null
trap - HUP INT QUIT TERM USR1 USR2 ALRM
case $hooktool_said in
  "hooktool-started -"*) kill "${hooktool_said#* }" $$; exit 1 ;;
  "hooktool-started "*) exit "${hooktool_said#* }" ;;
  hooktool-started) kill "${hooktool_signal:--9}" $$; exit 1 ;;
esac
test -z "$hooktool_signal" || kill "$hooktool_signal" $$
case $hooktool_said in "hooktool-aside "*" #") eval "exec ${hooktool_said#* }" ;; esac
unset hooktool_signal hooktool_said
}
"""
STARTED = b"hooktool-started"
WATCH_COMMAND = "python3 -I -S ~/.claude/hooktool/hooktool.py watch 2>/dev/null || true"
RUNS_AS_TWIN = "a copy of it that is not wrapped in the same way ran in its place"
KILL_GRACE = 1  # seconds; the client follows SIGTERM with SIGKILL after 1.5, and the record must be out by then


def compile_runtime(source: bytes) -> Any:
    """The runtime alone, and without the import of `__future__`, which would cost every firing."""
    import __future__

    runtime = source.partition(b"\n# === Terminal ===")[0].replace(b"from __future__ import annotations", b"", 1)
    return compile(runtime, "hooktool.py", "exec", __future__.annotations.compiler_flag, True, optimize=2)


def as_pyc(body: bytes) -> bytes:
    """Marshalled code as a .pyc file, with the hash that the launcher checks."""
    from importlib.util import MAGIC_NUMBER

    return MAGIC_NUMBER + b"\1\0\0\0" + seal(body) + body


def renew_bytecode(source: bytes) -> None:
    import marshal

    if posix.access(our_path(), posix.W_OK):
        write_disposable(our_path("runtime.pyc"), as_pyc(marshal.dumps(compile_runtime(source))))


def load_settings() -> list[SettingsFile]:
    return [SettingsFile(scope, path) for scope, path in settings_files(start_dir())]


class Firing:
    """What can be learnt about a hook while it runs. Nothing tells it which registration the client is running."""

    def __init__(self, text: str, settings: list[SettingsFile], files: HookFiles) -> None:
        command, self.files = unwrapped(text), files
        self.hook: Json = {**whereabouts(), "hook": hook_name(command), "id": digest(command)}
        wrapping = (file for file in settings if "hooktool" in file.text)
        self.registered = [(file.scope, *entry) for file in wrapping for entry in file.registrations(text)]

    def registration(self, event: str, payload: Json) -> tuple[str | None, Json]:
        """The scope and the handler's fields."""
        skill, agent = getenv("CLAUDE_PLUGIN_ROOT"), payload.get("agent_type")
        scope = f"skill:{basename(skill)}" if skill and exists(f"{skill}/SKILL.md") else None
        found = [entry for entry in self.registered if entry[1] == event and not scope]
        if len(found) > 1 and isinstance(subject := payload.get(subject_field(event)), str):
            found = [entry for entry in found if matches(entry[2], subject)] or found
        if found:
            return found[-1][0], found[-1][3]
        index = attempt(parse_json, decode(attempt(read_file, our_path("frontmatter.json")) or b"{}"))
        known = {**mapping(dig(index, "", self.hook["id"])), **mapping(dig(index, self.hook["tag"], self.hook["id"]))}
        if not scope and agent and (f"agent:{agent}" in known or payload.get("agent_id") or not known):
            scope = f"agent:{agent}"
        commands = [name for name in known if dig(known, name, "is_command")]  # these set no variable
        scope = scope or (commands[0] if len(commands) == 1 else None)
        return scope, mapping(dig(known, scope or "", "Stop" if event in STOP_EVENTS else event))

    def record(self, hook: Process, stdin: int) -> None:
        payload = payload_fields(gather(hook, stdin, PAYLOAD_HEAD))
        if "hook_event_name" not in payload:
            payload = payload_fields(gather(hook, stdin, MAX_KEPT))
        event = str(payload.get("hook_event_name"))
        scope, handler = attempt(self.registration, event, payload) or (None, {})
        verdict = judge(event, handler, hook, self.files)
        log_firing({**self.hook, "scope": scope}, payload, verdict, hook.status, hook.ms())


def gather(hook: Process, stdin: int, size: int) -> bytes:
    """The first `size` bytes of the payload, read now if the hook ended without them."""
    stream = hook.stdin
    if not stream.open and hook.status is not None and not posix.isatty(stdin):
        stream.source = stdin
        while stream.size < size and not (stream.chunks and stream.chunks[-1].endswith(b"}\n")):
            patience = 0.05 if stream.size or hook.killed else LEFTOVER_SECONDS
            if not hook.select([stdin], [], [], patience)[0] or not stream.read():
                break
    return stream.chunks[0][:size] if stream.chunks and len(stream.chunks[0]) >= size else b"".join(stream.chunks)


def observe(hook: Process, firing: Firing | None, stdin: int) -> int:
    """Relay a started hook's streams, record its firing, and return its status as soon as it has one."""
    hook.wait(until_killed=True)
    hook.wait(KILL_GRACE)
    if hook.status is not None:
        hook.drain()
    unfed = not hook.stdin.size and not hook.select([stdin], [], [], 0.25)[0]  # the hook was quicker than the client
    if firing and (hook.killed or not (hook.talking() or unfed)):
        attempt(firing.record, hook, stdin)
        firing = None
    hook.wait()
    hook.drain()
    # Children that the hook left behind still need their streams, and may yet answer. A process of ours stays.
    stayer = attempt(posix.fork) if hook.busy() or firing else None
    if stayer == 0:
        posix.closerange(1, 3)
    if not stayer:  # with no second process to stay, this one listens for as long as the client would have
        attempt(hook.hear_out)
    if firing and not stayer:
        attempt(firing.record, hook, stdin)
    if stayer == 0:
        attempt(hook.relay_to_the_end)
        posix._exit(0)
    return hook.status or 0


def initial_environment(pid: str) -> dict[bytes, bytes] | None:
    """A process's environment before its shell or Python added to it. None without /proc."""
    block = attempt(read_file, f"/proc/{pid}/environ")
    return dict(entry.split(b"=", 1) for entry in block.split(b"\0") if b"=" in entry) if block else None


def invocation(pid: str, zero: str, bash: str, text: str, level: str, ctype: str) -> tuple[str, list[str], Any]:
    """The program, arguments and environment of the hook's shell: from /proc, else from what bash told us."""
    if (env := initial_environment(pid)) is not None:
        argv = decode_path(read_file(f"/proc/{pid}/cmdline") or b"").split("\0")[:-1]
        program = argv[0] if argv[0].startswith("/") else posix.readlink(f"/proc/{pid}/exe")
        return program, argv, env
    env = {key: value for key, value in posix.environ.items() if key != b"LC_CTYPE"}  # Python may have set it
    if b"BASH_EXECUTION_STRING" in env:
        raise Problem("the command text was inherited, so it may not be this hook's")
    restored = {b"SHLVL": str(int(level) - 1), **({b"LC_CTYPE": ctype[1:]} if ctype else {})}
    return bash, [zero, "-c", text], {**env, **restored}


def note_absence(command: str, reason: str) -> None:
    """Leave word that a hook ran without us, so that the report calls it unmeasured, and not dead."""
    attempt(posix.mkdir, our_path("aside"), 0o700)
    write_disposable(our_path(f"aside/{digest(command)}.{project_tag(start_dir())}"), reason.encode())


def step_aside(bare: list[str]) -> None:
    """Have the shell start afresh on the bare command. A shell runs a command alone otherwise than after our line."""
    if bare[0].startswith("/"):
        words = " ".join("'" + word.replace("'", "'\\''") + "'" for word in bare)
        write_all(1, encode_path(f"hooktool-aside {words} #"))


def has_payload_appended(text: str, settings: list[SettingsFile]) -> bool:
    """Whether another program is running this hook, with its input in a here-document."""
    carries_one = "<<" in text and '"hook_event_name"' in text.rpartition("\n{")[2]
    return carries_one and "\n{" in text and not any(file.registrations(text) for file in settings)


def run_rules(command: str, scope: str, env: Mapping[Any, Any]) -> int | None:
    """Stand in for the rules hook, unless it is another version's, which must then be the one to answer."""
    copy = read_file(our_path("hooktool.py"))
    is_this_version = scope == "user" or (copy and copy == read_file(f"{start_dir()}/{PROJECT_COPY}"))
    if command != check_command(scope) or not is_this_version:
        return None
    posix.write(1, STARTED)
    check(scope, 7, 8, env)
    return 0


def run_hook(text: str, shell: str, program: str, bare: list[str], env: Mapping[Any, Any]) -> int | None:
    """The hook's status, or None if the shell is to run it."""
    command, settings = unwrapped(text), load_settings()
    if has_payload_appended(text, settings):
        return None
    if attempt(twin_runs, text, settings, shell, 7):
        attempt(note_absence, command, RUNS_AS_TWIN)
        posix.write(1, STARTED)
        return 0
    files = HookFiles(command, hook_variables(env, attempt(posix.getcwd) or "."))
    if command != WATCH_COMMAND and (reason := sees_the_wrapper(files)):
        attempt(note_absence, command, reason)
        step_aside(bare)
        return None
    hook = Process((7, 8, 9))
    posix.write(1, STARTED)
    attempt(hook.start, program, bare, env)
    if not hook.pid:
        posix.write(1, b"-not")
        return None
    return observe(hook, attempt(Firing, text, settings, files), 7)


def launched(shell: str, *told: str) -> None:
    """The launcher's way in. The hook's streams are descriptors 7 to 9; stdout leads back to the launcher."""
    program, argv, env = invocation(shell, *told)
    at = argv.index("-c") + 1
    command = unwrapped(argv[at])
    if command == argv[at]:
        return
    for fd in (7, 8, 9):
        posix.set_inheritable(fd, False)
    if scope := rules_scope(command):
        status = run_rules(command, scope, env)
    else:
        status = run_hook(argv[at], shell, program, [*argv[:at], command, *argv[at + 1 :]], env)
    if status is not None:
        posix.write(1, b" %d" % status)
        posix._exit(0)


# === Terminal ===
# The runtime ends above this banner: `install` compiles it alone.

import argparse
import contextlib
import copy
import fcntl
import gc
import json
import marshal
import os
import re
import shlex
import stat
import subprocess
import zlib
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cache, cached_property, partial
from itertools import accumulate, chain, groupby, repeat
from numbers import Real
from operator import itemgetter, sub
from pathlib import Path

COLOURS = {
    31: "broken dead error differs missing FAIL block",
    33: "unmeasured warning unchecked ask",
    32: "alive same ok",
}
COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], int], tuple[tuple[str, Json], ...]]] = {}


class UsageProblem(Problem):
    """Options that do not go together."""


def command(*options: tuple[str, Json]) -> Callable[[Any], Any]:
    """Register `do_NAME` as a command. Its docstring is the help: a summary, then examples."""
    return lambda function: COMMANDS.setdefault(function.__name__.removeprefix("do_"), (function, options))[0]


def option(name: str, text: str, **settings: Any) -> tuple[str, Json]:
    return name, {"help": text, **(settings or {"action": "store_true"})}


def printable(text: object) -> str:
    """Users' text stays text: no name can move the cursor or begin a line."""
    shown = str(text)
    return shown if shown.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def say(*lines: object) -> None:
    for line in lines:
        print(printable(line))


def warn(message: object) -> None:
    sys.stdout.flush()
    print(f"hooktool: {printable(message)}", file=sys.stderr)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{short(error.filename)}: {error.strerror}"
    return str(error)


def paint(word: str) -> str:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        for colour, words in COLOURS.items():
            if word.strip() in words.split():
                return f"\033[{colour}m{word}\033[0m"
    return word


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def screen_width() -> int:
    size = attempt(os.get_terminal_size, 1)
    return max(80, size.columns) if size else 120


def table(rows: Sequence[Sequence[object]], header: Sequence[str] = (), limit: int | None = None) -> None:
    """Aligned columns, numbers to the right. With a `limit`, further rows are only counted and lines are cut."""
    shown = [*([header] if header and rows else []), *rows[:limit]]
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in shown]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligns = [str.rjust if any(isinstance(cell, int) for cell in column) else str.ljust for column in zip(*shown)]
    while limit and sum(widths) + 2 * len(widths) > screen_width() and max(widths) > 10:
        widths[widths.index(max(widths))] -= 1
    for row in cells:
        print("  " + "  ".join(paint(align(clip(cell, n), n)) for cell, n, align in zip(row, widths, aligns)).rstrip())
    if limit and len(rows) > limit:
        say(f"  ... and {len(rows) - limit:,} more (--all)")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def progress(message: str = "") -> None:
    """A line on a terminal that the next one replaces. With no message, clear it."""
    if sys.stderr.isatty():
        print(f"\r\033[K{printable(message)[:78]}", end="", file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def brief(items: Iterable[str], limit: int | None = 4) -> str:
    names = list(items)
    if limit is None or len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[: limit - 1])} and {len(names) - limit + 1} more"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{100 * part // whole}%" if whole else "0%"


def short(path: object) -> str:
    text, home = str(path), getenv("HOME").rstrip("/")
    return "~" + text[len(home) :] if home and f"{text}/".startswith(f"{home}/") else text


def date_and_time(seconds: float) -> str:
    return time.strftime("%d %b %H:%M UTC", time.gmtime(seconds)).lstrip("0")


def moment(text: str) -> float:
    """A time given as `7d`, `12h`, `30m` or a date, in seconds since 1970."""
    if found := re.fullmatch(r"(\d{1,6})([smhdw])", text):
        return max(0, time.time() - int(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}[found[2]])
    try:
        when = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30m, 12h, 7d or 2027-01-31") from None
    return when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp()


def how_to_run(arguments: str) -> str:
    """A command line that the user can paste."""
    program = sys.argv[0]
    if not program.endswith((".py", ".pyz")):
        return f"hooktool {arguments}"
    home, _, rest = short(program).partition("~/")
    return f"python3 {shlex.quote(program) if home else '~/' + shlex.quote(rest)} {arguments}"


PROJECTS = option("projects", "project folders", nargs="*", metavar="PROJECT")
USER = option("--user", "the user's own hooks, in ~/.claude")
SCAN = option("--scan", "every project found under DIR", action="append", default=[], metavar="DIR")
DRY_RUN = option("--dry-run", "show the changes as a diff, and write nothing")
AS_JSON = option("--json", "print JSON")
SINCE = option("--since", "only from this time: 30m, 12h, 7d or a date (UTC)", type=moment, default=0, metavar="WHEN")


# === Safe files ===

LOCK_WAIT = 10


class Changed(Problem):
    """Another program wrote to a file between our reading it and our replacing it."""


def private_folder(name: str = "") -> Path:
    Path(our_path()).parent.mkdir(exist_ok=True)
    for folder in (our_path(), our_path(name)):
        Path(folder).mkdir(mode=0o700, exist_ok=True)
    return Path(our_path(name))


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Keep other hooktools out; it binds nobody else. The file is never unlinked, or two could hold a lock each."""
    path = private_folder() / "lock"
    try:
        fd = open_regular(str(path), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    except OSError as error:
        cause = "a symlink" if path.is_symlink() else error.strerror
        raise Problem(f"cannot use the lock {short(path)}: {cause}. Nothing was written. Remove it.") from None
    deadline = time.monotonic() + LOCK_WAIT
    with open(fd, "rb"):
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise Problem(f"another hooktool holds the lock {short(path)}. Nothing was written.") from None
                time.sleep(0.02)
        yield


def replace(path: Path, data: bytes, mode: int = 0o600, check: Callable[[], None] | None = None) -> None:
    """Write beside the target, sync, and rename: a reader finds the old content or the new, and no link is entered.

    `check` runs just before the rename. It narrows the window for an outside writer; it cannot close it.
    """
    temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.hooktool-tmp")
    for name in os.listdir(path.parent):
        left = name.endswith(".hooktool-tmp") and re.search(r"\.(\d{1,9})\.[^.]*$", name)
        if left and (name == temporary.name or not is_running(int(left[1]))):
            attempt(os.unlink, path.parent / name)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if old := attempt(os.lstat, path):
                attempt(os.fchown, file.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        if check:
            check()
        os.replace(temporary, path)
    except OSError as error:
        raise Problem(f"cannot write {short(path)}: {error.strerror}") from None
    finally:
        attempt(os.unlink, temporary)


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def keep(path: Path, data: bytes) -> bool:
    """Make one of our own files hold `data`. True if it had to be written."""
    if not path.is_symlink() and attempt(read_file, str(path), MAX_KEPT) == data:
        return False
    replace(path, data)
    return True


def read_json(path: object) -> Json:
    """An object kept by us or by the client; empty if it is missing or unreadable."""
    return mapping(attempt(parse_json, decode(attempt(read_file, str(path), MAX_KEPT) or b"")))


def sha256(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


@cache
def cache_seed() -> int:
    """Another hooktool, or another Python, never trusts this one's caches."""
    return zlib.crc32(Path(__file__).read_bytes() + sys.version.encode())


def load_cache(name: str) -> Any:
    data = memoryview(attempt(read_file, our_path(f"cache/{name}"), 1 << 31) or b"")
    return marshal.loads(data[:-4]) if data[-4:] == zlib.crc32(data[:-4], cache_seed()).to_bytes(4, "big") else None


def save_cache(name: str, value: Any) -> None:
    """Only where hooktool is installed, and only if it can: nothing depends on a cache."""
    if exists(our_path()):
        data = marshal.dumps(value)
        data += zlib.crc32(data, cache_seed()).to_bytes(4, "big")
        attempt(lambda: replace(private_folder("cache") / name, data))


def trusted_folders(root: Path | None = None) -> list[str]:
    """Our PATH, less the entries that a project could fill: the relative ones, and those inside it."""
    folders = [folder for folder in os.environ.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    if root is None or f"{real_path(getenv('HOME'))}/".startswith(f"{root}/"):
        return folders
    checkout = nearest(str(root), (".git",)) or root
    return [
        folder for folder in folders if not any(Path(f).is_relative_to(checkout) for f in (folder, real_path(folder)))
    ]


def trusted_environment(root: Path | None = None) -> dict[str, str]:
    return {**os.environ, "PATH": ":".join(trusted_folders(root)) or "/usr/bin:/bin"}


def run_git(root: Path, *args: str, feed: bytes = b"", index: Path | None = None) -> bytes:
    """Git's output. No program that the repository's configuration or attributes name is run."""
    env = trusted_environment(root)
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        env.pop(name, None)
    env["GIT_CEILING_DIRECTORIES"] = real_path(getenv("HOME"))  # as in `nearest`, home claims no folder below it
    env["GIT_ALLOW_PROTOCOL"] = "none"  # a missing object is otherwise fetched, by a program of the remote's choice
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    settings = ["core.fsmonitor=false", "core.hooksPath=/dev/null", "safe.bareRepository=explicit"]
    if args[0] in ("update-index", "read-tree", "write-tree"):  # to write an index, git may filter any file
        settings += filters_off(root)
    argv = ["git", "-C", str(root), *chain.from_iterable(("-c", setting) for setting in settings), *args]
    done = subprocess.run(argv, input=feed, capture_output=True, env=env, cwd="/", check=False)
    if done.returncode:
        cause = decode_path(done.stderr).strip().partition("\n")[0]
        raise Problem(f"git {args[0]} failed in {short(root)}: {cause}")
    return done.stdout


@cache
def git_settings(root: Path) -> list[tuple[str, str]]:
    """The scope and the name of each setting in force in a repository."""
    fields = decode_path(run_git(root, "config", "--list", "--name-only", "--show-scope", "-z")).split("\0")
    return list(zip(fields[::2], fields[1::2]))


def filters_off(root: Path) -> list[str]:
    drivers = {name.rpartition(".")[0] for _, name in git_settings(root) if name.startswith("filter.")}
    if any("=" in driver for driver in drivers):
        raise Problem(f"{short(root)} has a git filter that cannot be switched off, so its index was left alone")
    return [f"{driver}.{setting}" for driver in drivers for setting in ("clean=", "process=", "required=false")]


@cache
def git_prefix(root: Path) -> str:
    """The way to a project from the top of its repository, where the index's names start."""
    return decode_path(run_git(root, "rev-parse", "--show-prefix"))[:-1]


def git_name(root: Path, path: Path) -> str:
    return git_prefix(root) + str(path.relative_to(root))


def git_entries(root: Path, *args: str) -> dict[Path, tuple[int, str]]:
    """Each file's mode and blob, from `ls-files --stage` or `ls-tree`."""
    lines = [line.split("\t", 1) for line in decode_path(run_git(root, args[0], "-z", *args[1:])).split("\0") if line]
    return {root / name: (int(facts.split()[0], 8), max(facts.split(), key=len)) for facts, name in lines}


# === Frontmatter ===

MAX_FRONTMATTER = 256 << 10
YAML_GAP = r"(?:\s+|#.*)*"
YAML_DASH = r"-(?=\s)"
YAML_KEY = r"""("[^"\\\n]*"|'[^'\n]*'|[\w$][\w$./ -]*):(?=\s)"""
YAML_QUOTED = r""""(?:[^"\\]|\\[\s\S])*"|'(?:[^']|'')*'"""
YAML_WORDS = {"true": True, "false": False, "null": None, "~": None}
YAML_ESCAPES = dict(zip('0abt\tnvfre "/\\N_LP', '\0\a\b\t\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029'))


class Unreadable(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def fold_lines(text: str) -> str:
    """In a plain or quoted scalar one line break is a space, and each further one is itself."""
    return re.sub(r"[ \t\n]+", lambda gap: "\n" * (gap[0].count("\n") - 1) or (" " if "\n" in gap[0] else gap[0]), text)


class Frontmatter:
    """Reads `name` and `hooks`, and passes over the other keys, which are often not YAML at all."""

    def __init__(self, text: str) -> None:
        lines = text.split("\n")
        fences = (row for row, line in enumerate(lines) if line.lstrip("\ufeff").rstrip() == "---")
        raw = lines[: next(fences, 0)] if next(fences, None) == 0 else []
        if sum(map(len, raw)) + len(raw) > MAX_FRONTMATTER:
            raise Unreadable(1, f"it is larger than the limit of {MAX_FRONTMATTER >> 10} KB")
        body = [line.removesuffix("\r") for line in raw[1:]]
        if any(line.startswith("\t") for line in body):  # not YAML, but the client takes a tab for two spaces
            body = [re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), line) for line in body]
        self.text, self.at = "\n".join(["", *body, ""]), 0
        self.ends = list(accumulate(len(line) + 1 for line in ["", *body]))
        self.true_ends = [end - line.endswith("\r") for line, end in zip(raw, accumulate(len(x) + 1 for x in raw))]
        self.spans: dict[Keys, tuple[int, int, int]] = {}  # start, start of a scalar's text, end

    def offset(self, at: int) -> int:
        """Where a place in our tidied text lies in the file."""
        row = min(bisect_right(self.ends, at), len(self.ends) - 1)
        return self.true_ends[row] - (self.ends[row] - at)

    def fail(self, cause: str) -> NoReturn:
        raise Unreadable(self.text.count("\n", 0, self.at) + 1, cause)

    def take(self, pattern: str, advance: bool = True) -> re.Match[str] | None:
        found = re.compile(pattern).match(self.text, self.at)
        self.at = found.end() if found and advance else self.at
        return found

    def column(self) -> int:
        """Move to the next token and give its column, or -1 at the end."""
        self.take(YAML_GAP)
        return self.at - self.text.rfind("\n", 0, self.at) - 1 if self.at < len(self.text) else -1

    def read(self) -> Json:
        data: Json = {}
        has_hooks = re.search(r"""(?m)^ *["']?hooks["']? *:""", self.text)
        top = self.column()
        while self.column() >= 0:
            found = self.take(YAML_KEY) if self.column() == top else None
            key = found[1].strip("\"' ") if found else ""
            if has_hooks and (not found or key in data):
                self.fail("a line that is not a key of its own")
            if key == "hooks":
                data[key] = self.node((key,), top, after_key=True)
                continue
            start = self.at
            data[key] = attempt(self.node, (key,), top, True) if key == "name" else None
            self.at = start
            rest = self.take(rf".*(?:\n+(?: {{{top}}}[ #-].*| *$))*")
            data[key] = data[key] or (rest[0].strip() if rest else "")
        return data

    def node(self, keys: Keys, parent: int, after_key: bool) -> Any:
        """The value after a key or a dash that stands in column `parent`."""
        before, column = self.at, self.column()
        new_line = "\n" in self.text[before : self.at]
        self.mark(keys, before, before, before)
        dash = self.take(YAML_DASH, advance=False)
        if new_line and column <= parent and not (dash and after_key and column == parent):
            return None
        if (after_key and not new_line) or not (dash or self.take(YAML_KEY, advance=False)):
            value = self.scalar(keys, parent)
            if not self.take(r"[ \t]*(?:(?<=\s)#.*)?(?=\n)"):
                self.fail("text after the end of a value")
            return value
        self.mark(keys, self.at, self.at, self.at)
        items: dict[Any, Any] = {}
        while self.column() == column and (found := self.take(YAML_DASH if dash else YAML_KEY)):
            key = len(items) if dash else found[1].strip().strip("\"'")
            if key in items:
                self.fail(f"the key {key} appears twice")
            items[key] = self.node((*keys, key), column, after_key=not dash)
        if self.column() > column:
            self.fail("unexpected indentation")
        return list(items.values()) if dash else items

    def mark(self, keys: Keys, *places: int) -> None:
        if len(keys) > MAX_DEPTH:
            self.fail(TOO_DEEP)
        self.spans[keys] = self.offset(places[0]), self.offset(places[1]), self.offset(places[2])

    def scalar(self, keys: Keys, parent: int, in_flow: bool = False) -> Any:
        start = self.at
        if self.text[start : start + 1] in ("[", "{"):
            return self.flow(keys, parent)
        if not in_flow and (header := self.take(r"([|>])([+-]?)([1-9]?)([+-]?)(?:[ \t]+(?:#.*)?)?(?=\n)")):
            return self.block_scalar(keys, parent, header)
        if found := self.take(YAML_QUOTED):
            self.mark(keys, start, start + 1, self.at)
            return self.unquote(found[0])
        plain = r"(?:[^\s:,\[\]{}]|:(?![\s,\[\]{}]))" if in_flow else r"(?:[^\s:]|:(?!\s))"
        gap = rf"[ \t]+|[ \t]*\n(?:[ \t]*\n)* {{{parent + 1},}}"
        if not (found := self.take(rf"""(?![-?]\s|[&*!|>%@`"'#,\]}}]){plain}+(?:(?:{gap})(?!#){plain}+)*""")):
            self.fail("an anchor, a tag or a value that needs quotes")
        self.mark(keys, start, start, self.at)
        text = fold_lines(found[0])
        if re.fullmatch(r"[-+]?\d{1,99}(\.\d*)?", text):
            return float(text) if "." in text else int(text)
        return YAML_WORDS.get(text.lower(), text) if text in (text.lower(), text.upper(), text.title()) else text

    def unquote(self, quoted: str) -> str:
        def unescape(found: re.Match[str]) -> str:
            code = found[1]
            if code is None or code[0] == "\n":
                return fold_lines(found[0]) if code is None else "\n" * (code.count("\n") - 1)
            character = YAML_ESCAPES.get(code) or (attempt(chr, int(code[1:], 16)) if code[1:] else None)
            return character or self.fail(f"the unknown escape \\{code}")

        if quoted[0] == "'":
            return fold_lines(quoted[1:-1]).replace("''", "'")
        escapes = r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|\n[ \t\n]*|.)|[ \t\n]+"
        return re.sub(escapes, unescape, quoted[1:-1])

    def block_scalar(self, keys: Keys, parent: int, header: re.Match[str]) -> str:
        first = self.take(r"(?:\n *(?=\n))*\n( *)", advance=False)
        indent = parent + int(header[3]) if header[3] else max(len(first[1]) if first else 0, parent + 1)
        body = self.take(rf"(?:\n(?: {{{indent}}}.*| *(?=\n)))*")
        raw = body[0] if body else ""
        self.mark(keys, header.start(), header.end() + 1 + indent, header.end() + len(raw.rstrip()))
        text = "".join(f"{line[indent:]}\n" for line in raw.split("\n")[1:])
        content = text.rstrip("\n")
        ending = {"+": text[len(content) :], "-": "", "": "\n" * bool(content)}[header[2] or header[4]]
        if header[1] == ">":  # breaks fold only between lines that are not indented further
            content = re.sub(r"(?m)^([^ \t\n].*)\n(\n*)(?=[^ \t\n])", lambda m: m[1] + (m[2] or " "), content)
        return content + ending

    def flow(self, keys: Keys, parent: int) -> Any:
        self.mark(keys, self.at, self.at, self.at)
        is_list = self.text[self.at] == "["
        closer = r"\]" if is_list else r"\}"
        self.at += 1
        items: dict[Any, Any] = {}
        while self.take(YAML_GAP) and not self.take(closer):
            key = len(items) if is_list else self.scalar((*keys, None), parent, in_flow=True)
            if not is_list and (not isinstance(key, str) or key in items or not self.take(r"\s*:\s*")):
                self.fail("expected a key of its own and a colon")
            items[key] = self.scalar((*keys, key), parent, in_flow=True)
            if not (self.take(YAML_GAP) and self.take(f",|(?={closer})")):
                self.fail("expected a comma or a closing bracket")
        return list(items.values()) if is_list else items


# === Documents ===


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [x for v in level for x in (v.values() if isinstance(v, dict) else v) if isinstance(x, (dict, list))]
        if not level:
            return
    raise ValueError(TOO_DEEP)


@dataclass
class Scalar:
    """A string as a file spells it: its opening quote or block header, and the rest.

    Plain and single-quoted YAML cannot hold our first line, so they are put in double quotes. The spelling of the
    line break then says which they were.
    """

    opening: str
    rest: str
    newline: str

    def line_breaks(self) -> dict[str, str]:
        """How the end of our line is spelt here, for each opening that the string may have had."""
        if self.opening[:1] in ("|", ">"):
            breaks = self.newline * (1 if self.opening[0] == "|" else 2)
            return {self.opening: breaks + self.opening.rpartition("\n")[2]}
        return {'"': r"\n", "": r"\x0a", "'": r"\u000a"}

    def after(self, prefix: str) -> str:
        if "\n" not in prefix:
            return self.opening + prefix + self.rest
        line = prefix.replace("\n", self.line_breaks()[self.opening])
        if self.opening not in ("", "'"):
            return self.opening + line + self.rest
        text = self.rest[:-1].replace("''", "'") if self.opening else self.rest
        return '"' + line + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    def without(self, prefix: str) -> Scalar | None:
        """The inverse of `after`; None if the prefix has since been spelt otherwise."""
        if "\n" not in prefix:
            return (
                Scalar(self.opening, self.rest[len(prefix) :], self.newline) if self.rest.startswith(prefix) else None
            )
        for opening, line_break in self.line_breaks().items():
            rest = self.rest.removeprefix(prefix.replace("\n", line_break))
            if rest != self.rest and opening == self.opening:
                return Scalar(opening, rest, self.newline)
            if rest != self.rest:
                text = re.sub(r'\\([\\"])', r"\1", rest[:-1])
                bare = Scalar(opening, text.replace("'", "''") + "'" if opening else text, self.newline)
                is_exact = bare.after(prefix) == self.opening + self.rest
                return bare if is_exact else Scalar('"', rest, self.newline)  # it was edited while in double quotes
        return None


class Document:
    """A settings file or a Markdown file with frontmatter. An edit gives a new document that differs only there."""

    def __init__(self, path: Path, raw: bytes | None) -> None:
        self.path, self.raw, self.text = path, raw, ""
        self.data: Json = {}
        self.error: tuple[int, str] | None = None
        self.is_json = path.suffix != ".md"
        self.known_members: dict[Keys, dict[Any, tuple[int, int, int]]] = {}
        try:
            self.text = decode(raw or b"")
            if not self.is_json:
                self.frontmatter = Frontmatter(self.text)
                self.data = self.frontmatter.read()
            elif json_start(self.text) < len(self.text):
                data = parse_json(self.text)
                if not isinstance(data, dict):
                    raise ValueError("the top level is not an object")
                check_depth(data)
                self.data = data
        except Unreadable as error:
            self.error = error.line, f"cannot read the frontmatter at line {error.line}: {error}"
        except ValueError as error:
            self.error = json_failure(error)

    def get(self, keys: Keys) -> Any:
        value: Any = self.data
        for key in keys:
            value = value[key] if isinstance(key, int) else dig(value, key)
        return value

    def members(self, keys: Keys) -> dict[Any, tuple[int, int, int]]:
        """Where each member starts, where its value starts, and its end. Of duplicate keys the last counts."""
        if keys not in self.known_members:
            found = members(self.text, self.span(keys)[0])
            self.known_members[keys] = {key: (at, value_at, end) for key, _, at, value_at, end in found}
        return self.known_members[keys]

    def span(self, keys: Keys) -> tuple[int, int, int]:
        """Where a value starts, where a string's own text starts, and its end."""
        if not self.is_json:
            return self.frontmatter.spans.get(keys, (0, 0, 0))
        root = 0, json_start(self.text), len(self.text.rstrip(" \t\r\n"))
        _, start, end = self.members(keys[:-1])[keys[-1]] if keys else root
        return start, start + 1, end

    @cached_property
    def line_ends(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self.text.split("\n")))

    @cached_property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def line(self, keys: Keys) -> int:
        return self.error[0] if self.error else bisect_right(self.line_ends, self.span(keys)[0]) + 1

    def spliced(self, *edits: tuple[int, int, str]) -> Document:
        pieces, at = [], 0
        for start, end, text in sorted(edits):
            pieces += [self.text[at:start], text]
            at = end
        text = "".join(pieces) + self.text[at:]
        raw = attempt(text.encode, encoding_of(self.raw or b""), "surrogateescape")
        if raw is None or (result := Document(self.path, raw)).error:
            raise Problem(f"cannot edit {short(self.path)} with certainty")
        if len(raw) > MAX_FILE:
            raise Problem(f"{short(self.path)} would grow past the limit of {MAX_FILE >> 20} MB")
        return result

    def with_strings(self, changes: Mapping[Keys, str]) -> Document:
        """Set string values. A change of prefix alone can be undone exactly."""
        if self.is_json:
            return self.respelt({keys: (new, self.spelling(keys, new)) for keys, new in changes.items()})
        document = self
        for keys, new in changes.items():
            try:
                document = document.respelt({keys: (new, document.spelling(keys, new))})
            except Problem:
                if unwrapped(document.get(keys)) == document.get(keys):
                    raise
                document = document.respelt({keys: (new, to_json(new))})  # since an edit, it needs its quotes
        return document

    def spelling(self, keys: Keys, new: str) -> str:
        start, inner, end = self.span(keys)
        old, command = self.get(keys), unwrapped(new)
        scalar = Scalar(self.text[start:inner], self.text[inner:end], self.newline)
        bare = scalar.without(old.removesuffix(command)) if unwrapped(old) == command else None
        return bare.after(new.removesuffix(command)) if bare else to_json(new)

    def respelt(self, changes: Mapping[Keys, tuple[str, str]]) -> Document:
        """Replace strings, given each one's value and spelling. The result is read back and compared."""
        edits, expected = [], marshal.loads(marshal.dumps(self.data))  # a quick deep copy
        for keys, (value, spelling) in changes.items():
            start, _, end = self.span(keys)
            edits.append((start, end, spelling))
            holder = expected
            for key in keys[:-1]:
                holder = holder[key]
            holder[keys[-1]] = value
        result = self.spliced(*edits)
        if result.data != expected:
            raise Problem(f"cannot edit {short(self.path)} with certainty")
        return result

    def with_field(self, handler: Keys, key: str, word: str) -> Document:
        """Give a handler one more field. In frontmatter it gets a line of its own, after the command."""
        if self.is_json:
            return self.with_member(handler, key, word)
        start, _, end = self.span((*handler, "command"))
        end += len(self.text[end:].partition("\n")[0].rstrip("\r"))
        line = self.line_before(start)
        margin = line[: skip(line, 0, " \t-")].replace("-", " ")
        result = self.spliced((end, end, f"{self.newline}{margin}{key}: {word}"))
        if result.get(handler) != {**self.get(handler), key: word}:
            raise Problem(f"cannot edit {short(self.path)} with certainty")
        return result

    def with_member(self, keys: Keys, key: str | None, value: Any) -> Document:
        """Add a member to the JSON object (or, with no key, the array) at `keys`, laid out like its neighbours."""
        start, inner, end = self.span(keys)
        last = max(self.members(keys).values(), default=None)
        line = self.line_before(last[0] if last else start)
        label = f"{to_json(key)}: " if key else ""
        if line.strip() if last else keys and "\n" not in self.text.strip():
            text = label + to_json(value)
            return self.spliced((last[2], last[2], f", {text}") if last else (inner, end - 1, text))
        unit = (re.findall(r"\n([ \t]+)", self.text[:4096]) or ["  "])[0]
        margin = self.newline + line[: skip(line, 0, " \t")]
        text = f"\n{label}{to_json(value, unit)}"
        if last:
            return self.spliced((last[2], last[2], "," + text.replace("\n", margin)))
        return self.spliced((inner, end - 1, text.replace("\n", margin + unit) + margin))

    def line_before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def without(self, keys: Keys) -> Document:
        """Remove a member: the inverse of `with_member`."""
        _, inner, end = self.span(keys[:-1])
        places = [place[2:] for place in members(self.text, inner - 1)]
        at = places.index(self.members(keys[:-1])[keys[-1]])
        if at:
            return self.spliced((places[at - 1][2], places[at][2], ""))
        return self.spliced((places[0][0], places[1][0], "") if places[1:] else (inner, end - 1, ""))


def to_json(value: Any, indent: str | None = None) -> str:
    """As the client writes it, but for what no encoding can hold."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace").decode()


def add_group(document: Document, event: str, group: Json, found_empty: Json) -> Document:
    """Register a matcher group. `found_empty` notes what was there but empty, so that removal can be exact."""
    if json_start(document.text) == len(document.text):
        found_empty["file"] = None if document.raw is None else document.text
        document = document.spliced((int(document.text.startswith("\ufeff")), len(document.text), "{}\n"))
    keys: Keys
    value: Any
    if "hooks" not in document.data:
        keys, key, value = (), "hooks", {event: [group]}
    elif event not in mapping(document.data["hooks"]):
        keys, key, value = ("hooks",), event, [group]
    else:
        keys, key, value = ("hooks", event), None, group
    if not isinstance(document.get(keys), dict if key else list):
        raise Problem(
            f"{short(document.path)}:{document.line(keys)}: {'.'.join(keys)} has the wrong type; see `doctor`"
        )
    if not document.get(keys):
        start, _, end = document.span(keys)
        found_empty["/".join(keys)] = document.text[start:end]
    return document.with_member(keys, key, value)


def remove_handler(document: Document, keys: Keys, found_empty: Json) -> Document:
    """Remove a handler, and each container that held nothing else and was not there before."""
    if len(document.get(keys[:-1])) == 1:
        keys = keys[:3]
        while len(keys) > 1 and len(document.get(keys[:-1])) == 1 and "/".join(keys[:-1]) not in found_empty:
            keys = keys[:-1]
    document, holder = document.without(keys), keys[:-1]
    if not document.data and "file" in found_empty:
        blank = found_empty["file"]
        return Document(document.path, None) if blank is None else document.spliced((0, len(document.text), blank))
    if not document.get(holder) and "/".join(holder) in found_empty:
        start, _, end = document.span(holder)
        return document.spliced((start, end, found_empty["/".join(holder)]))
    return document


# === Projects ===

HOOK_HOLDERS = ("settings.json", "settings.local.json", "hooktool.json", "agents", "skills", "commands")


@dataclass(frozen=True)
class Project:
    """A folder with hooks of its own. The user's scope is the project with no root."""

    root: Path | None = field(compare=False)
    name: str = field(init=False)  # what is compared and hashed: paths are slow at both

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", short(self.root) if self.root else "user")

    def __str__(self) -> str:
        return self.name

    @cached_property
    def folder(self) -> Path:
        return self.root / ".claude" if self.root else Path(config_dir()).absolute()

    @cached_property
    def tag(self) -> str | None:
        return project_tag(str(self.root)) if self.root else None

    @cached_property
    def shares_user_folder(self) -> bool:
        """Whether its settings.json is the user's: so it is at home, and can be in a dotfiles folder."""
        return bool(self.root) and real_path(f"{self.folder}/settings.json") == real_path(
            f"{config_dir()}/settings.json"
        )

    @property
    def stands_for_user(self) -> bool:
        """Whether naming it names the user's scope too. A link to the user's settings is not enough for that."""
        holds_them = real_path(f"{self.folder}/settings.json").startswith(f"{self.root}/")
        return self.shares_user_folder and (self.is_home or holds_them)

    @property
    def is_home(self) -> bool:
        """Whether its hooktool.json and hooks folder are the user's, wherever the client keeps its settings."""
        return str(self.root) == real_path(getenv("HOME"))

    @cached_property
    def is_worktree(self) -> bool:
        return bool(self.root) and in_main_checkout(str(self.root)) != str(self.root)

    @cached_property
    def outer(self) -> Project:
        """The repository whose local settings load here too."""
        checkout = self.root and nearest(str(self.root), (".git",))
        return Project(Path(main_checkout(checkout))) if checkout else self

    @property
    def scope(self) -> str:
        return "project" if self.root else "user"

    @cached_property
    def config_path(self) -> Path:
        return self.folder / "hooktool.json" if self.root else Path(user_config_path())

    @property
    def pinned_copy(self) -> Path:
        """The hooktool.py that applies this place's rules."""
        return self.root / PROJECT_COPY if self.root else Path(our_path("hooktool.py"))

    def destination(self, path: Path) -> Path:
        """The file that a write to `path` must replace, or a refusal."""
        real = Path(real_path(str(path)))
        if self.root and not real.is_relative_to(self.root):
            raise Problem(f"{short(path)} leads outside the project, to {short(real)}; hooktool does not write there")
        if real.is_file() and real.stat().st_nlink > 1:
            way_out = "make the other name a symlink, or a copy"
            raise Problem(f"{short(real)} is a hardlink, which a safe write would split from its other name; {way_out}")
        folder = next(folder for folder in real.parents if folder.exists())
        for part in (real, folder) if real.exists() else (folder,):
            if not (os.access(part, os.W_OK) and part.stat().st_mode & 0o222):
                raise Problem(f"{short(part)} is read-only; make it writable, or leave it out")
        return real


EVERYWHERE = Project(None)


def holds_hooks(folder: str) -> bool:
    inside = f"{folder}/.claude"
    unreadable = os.path.isdir(inside) and not os.access(inside, os.X_OK)
    return unreadable or any(os.path.lexists(f"{inside}/{name}") for name in HOOK_HOLDERS)


def folder_at(path: str) -> str:
    if not os.path.isdir(path) or not attempt(real_path, path):
        raise Problem(f"{path}: no such folder")
    return real_path(path)


def project_at(path: str, exact: bool = False) -> Project:
    """The project that a folder is, or lies in."""
    folder = folder_at(path)
    return Project(Path(folder if exact or holds_hooks(folder) else project_root(folder)))


def scan(top: str) -> list[Project]:
    """The projects under a folder. Links are not followed, and whatever is passed over is said."""
    found: list[Project] = []
    todo = [folder_at(top)]
    skipped: Counter[str] = Counter()
    while todo:
        folder = todo.pop()
        progress(f"scanning: {count(len(found), 'project')}, {short(folder)}")
        try:
            entries = [entry for entry in os.scandir(folder) if attempt(entry.is_dir)]
        except OSError as error:
            warn(f"could not read {explain(error)}")
            continue
        for entry in entries:
            if entry.name == ".claude":
                found += [Project(Path(folder))] if holds_hooks(folder) else []
            elif entry.name in UNSCANNED or entry.is_symlink():
                skipped["links" if entry.is_symlink() else entry.name] += 1
            elif entry.name != ".git":
                todo.append(entry.path)
    progress()
    if skipped:
        warn("the scan skipped " + ", ".join(f"{name} ({number})" for name, number in sorted(skipped.items())))
    if not found:
        warn(f"no projects under {short(top)}")
    users = [p for p in found if p.shares_user_folder and (p.is_home or not exists(f"{p.folder}/settings.local.json"))]
    return sorted(set(found).difference(users), key=str)


def chosen_projects(args: argparse.Namespace, but: Iterable[str] = ()) -> tuple[list[Project], bool]:
    """The projects named, or else the current one; and whether every name was good. Home stands for the user too."""
    projects, sound = [EVERYWHERE] if getattr(args, "user", False) else [], True
    folders = getattr(args, "scan", [])
    for path in (path for path in args.projects or ([] if projects or folders else ["."]) if path not in but):
        try:
            project = project_at(path, exact=bool(args.projects and getattr(args, "template", None)))
            projects += [EVERYWHERE, project] if project.stands_for_user else [project]
        except Problem as problem:
            warn(problem)
            sound = False
    return unique(chain(projects, *map(scan, folders))), sound


def unique(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def client_projects() -> Json:
    """The folders that the client has been started in, with what it remembers of each."""
    return mapping(read_json(f"{getenv('CLAUDE_CONFIG_DIR') or getenv('HOME')}/.claude.json").get("projects"))


class Memory:
    """What `install` remembers: the projects, the interpreter, and notes on each project's files."""

    def __init__(self) -> None:
        self.path = Path(our_path("state.json"))
        self.data = read_json(self.path)
        if self.data.get("v", 1) != 1:
            raise Problem(f"{short(self.path)} was written by a later hooktool; use that one")
        if not self.data and self.path.exists():
            warn(f"{short(self.path)} is damaged, so the installed projects are forgotten; install them again")
        self.projects = [Project(Path(root)) for root in listed(self.data.get("projects")) if isinstance(root, str)]

    def notes(self, project: Project, *keys: object) -> Json:
        """The notes under a topic (wrapped, skipped, empty, deployed or scripts) and a file, to read or change."""
        holder = self.data
        for key in map(str, ("notes", project.root or f"user:{project.folder}", *keys)):
            if not isinstance(holder.get(key), dict):
                holder[key] = {}
            holder = holder[key]
        return holder

    def save(self) -> None:
        def pruned(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return {key: kept for key, item in value.items() if (kept := pruned(item)) != {}}

        roots = sorted({str(project.root) for project in self.projects if project.root})
        keep(self.path, json.dumps(pruned({**self.data, "v": 1, "projects": roots}), sort_keys=True).encode())


def neighbours(projects: list[Project], memory: Memory) -> list[Project]:
    """These projects, and all that may hold a copy of their hooks: for the user's, each that we or the client know."""
    seen = [Project(Path(root)) for root in map(real_path, client_projects())]
    known = [*memory.projects, *seen, *filter(None, [attempt(project_at, ".")])]
    return projects + [other for other in known if EVERYWHERE in projects or other.outer in projects]


# === Sources ===

GUARD_EVENTS = ("PreToolUse", "PermissionRequest")  # one flaw under these makes the client drop the whole file
SETTING_TYPES = {"model": str, "statusLine": dict, "disableAllHooks": bool, "enabledPlugins": dict, "permissions": dict}
SETTING_TYPES.update({"cleanupPeriodDays": Real, **{f"permissions.{kind}": list for kind in ("allow", "deny", "ask")}})
SETTINGS_SCOPES = ("user", "project", "local", "managed")  # from the weakest to the strongest
OWN_HOOK = re.compile(r"python3 -I -S \S+/hooktool\.py (check|watch) \S+ \|\| ")  # as any release registers them


@dataclass(frozen=True)
class Flaw:
    """Something that makes the client pass over a handler, a group or, with `whole`, a file."""

    code: str
    keys: Keys
    cause: str
    whole: bool = False


@dataclass(eq=False)
class Source:
    """One file that can register hooks."""

    project: Project
    scope: str
    document: Document
    plugin: Path | None = None
    hooks: list[Hook] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.kind, _, self.name = self.scope.partition(":")
        self.is_command = self.kind == "skill" and self.document.path.name != "SKILL.md"
        self.is_ours_to_edit = not self.plugin and self.kind != "managed"

    @property
    def settings(self) -> Json:
        return {} if any(flaw.whole for flaw in self.flaws) else self.document.data


@dataclass(eq=False)
class Hook:
    """A registered handler, a rule (type `rule`), or the stand-in for a file that cannot be read (type `file`)."""

    source: Source
    keys: Keys
    event: str
    matcher: str
    handler: Json
    off: Flaw | None = None

    def __post_init__(self) -> None:
        self.project, self.scope = self.source.project, self.source.scope
        self.type = str(self.handler.get("type")) if str(self.handler.get("type")) in HANDLER_NEEDS else "invalid"
        if self.keys[:1] != ("hooks",):
            self.type = "rule" if self.keys else "file"
        self.path = self.source.document.path
        self.agent = self.source.name if self.source.kind == "agent" else None
        self.text_keys = (*self.keys, "run" if self.type == "rule" else "command")
        text = self.handler.get(self.text_keys[-1])
        self.text = text if isinstance(text, str) else ""
        self.command = unwrapped(self.text)
        self.prefix = self.text[: len(self.text) - len(self.command)]
        self.wrapped = bool(self.prefix)
        self.role = found[1] if (found := OWN_HOOK.search(self.command)) else None  # "check" or "watch", if it is ours
        rules = self.scope if self.type == "rule" else rules_scope(self.command)
        self.id = RULES_HOOK_IDS[rules] if rules else digest(self.command)
        self.merge_key = repr((self.event, self.command, self.handler.get("args"), self.handler.get("if")))
        self.key = digest(self.merge_key + self.matcher)

    @cached_property
    def name(self) -> str:
        if self.type in ("rule", "file"):
            return str(self.handler["name"])[:200]
        if self.role:
            return "(rules)" if self.role == "check" else "(watch)"
        return cached_name(self.shell_text) if self.type == "command" else f"({self.type})"

    @property
    def shell_text(self) -> str:
        """The command as a shell would be given it, an exec-form hook's included."""
        words = map(str, [self.command, *listed(self.handler.get("args"))])
        text = (shlex.join(words) if "args" in self.handler else self.command).encode(errors="replace").decode()
        if "args" not in self.handler:
            return text
        return re.sub(r"\$\{CLAUDE_(PROJECT_DIR|PLUGIN_ROOT)\}", lambda found: f"'\"{found[0]}\"'", text)

    def unwrappable(self) -> str | None:
        if not self.source.is_ours_to_edit:
            return "managed hook" if self.scope == "managed" else "plugin hook"
        if self.type != "command":
            return "unreadable file" if self.type == "file" else f"{self.type} hook"
        if "args" in self.handler or self.handler.get("shell") == "powershell":
            return "exec form (args)" if "args" in self.handler else "PowerShell hook"
        if all(line.strip()[:1] in ("", "#") for line in self.command.split("\n")):
            return "no command"
        if not self.role and re.search(r"hooktool/run\b|\bhooktool(\.pyz?)?[\"']? +(run|check)\b", self.command):
            return "it calls hooktool itself"
        return None

    def takes(self, subject: str | None) -> bool:
        """Whether its matcher accepts an occasion. A subject that is not known fits a catch-all only."""
        matcher = self.matcher if subject_field(self.event) else ""
        return matcher in ("", "*", ".*") if subject is None else cached_matches(matcher, subject)

    def loads_in(self, project: Project) -> bool:
        return self.project in (EVERYWHERE, project) or (self.scope == "local" and self.project == project.outer)

    def overlaps(self, other: Hook) -> bool:
        """Whether one occasion can run both."""
        names, others = (exact_names(hook.matcher) if subject_field(self.event) else None for hook in (self, other))
        apart = (names and not any(map(other.takes, names))) or (others and not any(map(self.takes, others)))
        two_agents = self.agent and other.agent and self.source is not other.source
        return not apart and not two_agents and (self.loads_in(other.project) or other.loads_in(self.project))


cached_matches, cached_name = cache(matches), cache(hook_name)


def holds_guards(key: Any, value: Any) -> bool:
    """Whether the client takes this for hooks that have gone astray."""
    if key in EVENTS:
        return key in GUARD_EVENTS and bool(value)
    if listed(dig(value, "hooks")) and all(isinstance(item, dict) for item in value["hooks"]):
        return True
    return any(holds_guards(*item) for item in (value.items() if isinstance(value, dict) else enumerate(listed(value))))


def flaws_in(source: Source) -> Iterator[Flaw]:
    data = source.document.data
    for keys, cause in hook_flaws(data.get("hooks", {}) if source.document.is_json else data.get("hooks") or {}):
        whole = len(keys) == 1 or keys[1] in GUARD_EVENTS
        yield Flaw("ignored-file" if whole else "ignored-hook", keys, cause, whole)
    for event in mapping(data.get("hooks")):
        if event not in EVENTS:
            yield Flaw("unknown-event", ("hooks", event), f"{event} is not an event that we know")
    if source.kind == "agent" and data.get("hooks"):
        if source.plugin:
            yield Flaw("ignored-hook", ("hooks",), "the client ignores the hooks of a plugin's agent")
        elif not (data.get("name") and data.get("description")):
            yield Flaw("ignored-file", ("hooks",), "an agent needs a name and a description", True)
    if source.kind in ("user", "project", "local"):
        for name, kind in SETTING_TYPES.items():
            *outer, key = name.split(".")
            if not fits(mapping(dig(data, *outer)), {key: kind}):
                yield Flaw("ignored-file", (*outer, key), f'"{name}" has the wrong type', True)
        for key, value in data.items():
            if key != "hooks" and holds_guards(key, value):
                yield Flaw("ignored-file", (key,), f'"{key}" holds hooks outside "hooks"', True)


def read_document(path: Path) -> Document:
    return Document(path, read_file(str(path)))


def load_source(
    project: Project, scope: str, path: Path, read: Callable[[Path], Document], plugin: Path | None = None
) -> Source:
    try:
        document = read(path)
    except OSError as error:
        document = Document(path, None)
        document.error = 1, f"cannot be read: {error.strerror}"
    name = document.data.get("name") if scope.startswith("agent:") else None
    source = Source(project, f"{scope.rpartition(':')[0]}:{name}" if name else scope, document, plugin)
    if document.error:  # the client's limits and its YAML are not ours: only broken JSON is surely ignored
        ignored = document.is_json and document.raw is not None and TOO_DEEP not in document.error[1]
        source.flaws = [Flaw("ignored-file" if ignored else "unreadable-file", (), document.error[1], ignored)]
        source.hooks = [Hook(source, (), "?", "", {"name": path.name}, source.flaws[0])]
        return source
    source.flaws = list(flaws_in(source))
    whole, by_place = next((flaw for flaw in source.flaws if flaw.whole), None), {f.keys: f for f in source.flaws}
    for keys, matcher, handler in handlers_in(document.data):
        event = "SubagentStop" if source.kind == "agent" and keys[1] == "Stop" else keys[1]
        off = whole or next((by_place[keys[:n]] for n in (5, 3, 2, 1) if keys[:n] in by_place), None)
        source.hooks.append(Hook(source, keys, event, str(matcher), handler, off))
    return source


# === Inventory ===

MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
MANAGED_OFF = "disableAllHooks is set in the managed settings"  # the one switch that stops managed hooks too


def frontmatter_files(folder: Path, owner: str = "") -> Iterator[tuple[str, Path]]:
    """Agents, commands and skills, each with its scope. Folder links are followed, as the client does, but once."""
    seen = set()
    for kind in ("agents", "commands"):
        for place, folders, names in os.walk(folder / kind, followlinks=True):
            if real_path(place) in seen:
                folders[:], names = [], []
            seen.add(real_path(place))
            for path in (Path(place, name) for name in sorted(names) if name.endswith(".md")):
                name = ":".join(path.relative_to(folder / kind).with_suffix("").parts)
                yield f"agent:{owner}{path.stem}" if kind == "agents" else f"skill:{owner}{name}", path
    for name in sorted(attempt(os.listdir, folder / "skills") or []):
        if exists(f"{folder}/skills/{name}/SKILL.md"):
            yield f"skill:{owner}{name}", folder / "skills" / name / "SKILL.md"


def own_files(project: Project, frontmatter: bool = True) -> list[tuple[str, Path]]:
    local = [("local", project.folder / "settings.local.json")] if project.root else []
    if project.shares_user_folder:
        return local
    settings = [(project.scope, project.folder / "settings.json"), *local]
    return [*settings, *frontmatter_files(project.folder)] if frontmatter else settings


def plugin_folder(name: str, project: Project) -> Path | None:
    plugins, (plugin, _, market) = EVERYWHERE.folder / "plugins", name.partition("@")
    origin = dig(read_json(plugins / "known_marketplaces.json"), market, "source")
    if dig(origin, "source") == "directory":  # a local marketplace runs from its source, not from the cache
        for entry in listed(read_json(f"{origin.get('path')}/.claude-plugin/marketplace.json").get("plugins")):
            if dig(entry, "name") == plugin and isinstance(entry.get("source"), str):
                return Path(str(origin.get("path")), entry["source"])
    installs = dig(read_json(plugins / "installed_plugins.json"), "plugins", name)
    found = [item for item in listed(installs) or [installs] if isinstance(dig(item, "installPath"), str)]
    found.sort(key=lambda item: (item.get("projectPath") != str(project.root), item.get("scope") != "user"))
    return Path(found[0]["installPath"]) if found else None


def plugin_files(name: str, folder: Path) -> list[tuple[str, Path]]:
    manifest, plugin = folder / ".claude-plugin/plugin.json", name.partition("@")[0]
    declared = read_json(manifest).get("hooks")
    paths = [folder / path for path in ["hooks/hooks.json", *(listed(declared) or [declared])] if isinstance(path, str)]
    paths += [manifest] if isinstance(declared, dict) else []
    return [*((f"plugin:{plugin}", path) for path in dict.fromkeys(paths)), *frontmatter_files(folder, f"{plugin}:")]


class Inventory:
    """Every source of hooks for the user and some projects, and what the client makes of them together."""

    def __init__(self, projects: Iterable[Project], read: Callable[[Path], Document] = read_document) -> None:
        self.read = read
        self.sources: dict[Project, list[Source]] = {}
        self.configs: dict[Project, Config | ConfigProblem] = {}
        self.mergeable: dict[tuple[str, Project | None], list[Hook]] = defaultdict(list)  # per repository, and all
        self.inner: dict[Project, list[Project]] = defaultdict(list)  # the projects in each repository
        for project in (EVERYWHERE, *projects):
            self.include(project)
        for project in self.sources:
            cause = self.switched_off(project)
            if cause and (project.root or all(map(self.switched_off, self.sources))):
                for hook in self.hooks([project]):
                    if not hook.off and (hook.scope != "managed" or cause == MANAGED_OFF):
                        hook.off = Flaw("hooks-disabled", hook.keys, cause)

    def include(self, project: Project) -> None:
        if project in self.sources:
            return
        managed = [] if project.root else [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("*.d/*.json"))]
        files = [*(("managed", path) for path in managed), *own_files(project)]
        sources = self.sources[project] = [load_source(project, scope, path, self.read) for scope, path in files]
        for hook in self.hooks([project]):
            if hook.type == "command" and not hook.off and hook.source.kind != "skill":
                self.mergeable[hook.merge_key, project.outer].append(hook)
                self.mergeable[hook.merge_key, None].append(hook)
        for name in self.plugins(project):
            if (not project.root or name not in self.plugins(EVERYWHERE)) and (folder := plugin_folder(name, project)):
                sources += [load_source(project, *file, self.read, folder) for file in plugin_files(name, folder)]
        if os.path.lexists(project.config_path) and not (project.is_home or project.shares_user_folder):
            sources.append(self.load_rules(project))
        self.inner[project.outer].append(project)
        self.include(project.outer)

    def load_rules(self, project: Project) -> Source:
        document = attempt(self.read, project.config_path) or Document(project.config_path, None)
        source = Source(project, project.scope, document)
        try:
            config = self.configs[project] = Config(str(project.config_path))
            for index, rule in enumerate(rules_in(config)):
                source.hooks.append(Hook(source, ("rules", index), "PreToolUse", rule_tools(rule), rule))
        except ConfigProblem as problem:
            self.configs[project] = problem
        return source

    def hooks(self, projects: Iterable[Project]) -> list[Hook]:
        return [hook for project in projects for source in self.sources[project] for hook in source.hooks]

    def values(self, project: Project, key: str) -> dict[str, Any]:
        """A setting's value in each scope that has it, from the weakest scope to the strongest."""
        sources = self.sources[EVERYWHERE] + self.sources[project]
        found = {source.scope: source.settings[key] for source in sources if key in source.settings}
        return {scope: found[scope] for scope in SETTINGS_SCOPES if scope in found}

    def merged(self, project: Project, key: str) -> Json:
        return {name: item for value in self.values(project, key).values() for name, item in mapping(value).items()}

    def plugins(self, project: Project) -> list[str]:
        return [name for name, enabled in self.merged(project, "enabledPlugins").items() if enabled]

    def switched_off(self, project: Project) -> str | None:
        """Why no hook of the user's or the project's runs there. Only a local `false` undoes a `true`."""
        values = self.values(project, "disableAllHooks")
        if values.get("managed"):
            return MANAGED_OFF
        if self.values(project, "allowManagedHooksOnly").get("managed") is True:
            return "allowManagedHooksOnly is set in the managed settings"
        for scope, value in values.items():
            if value and values.get("local") is not False:
                return f"disableAllHooks is set in the {scope} settings"
        return None

    @cache
    def running_in(self, project: Project) -> list[Hook]:
        """The hooks that a client started in the project loads."""
        self.include(project)
        plugins = [name.partition("@")[0] for name in self.plugins(project)]
        own_agents = [source.name for source in self.sources[project] if source.kind == "agent"]
        off = self.switched_off(project)

        def loads(hook: Hook) -> bool:
            hidden = hook.project != project and hook.agent in own_agents
            disabled = hook.source.name not in plugins if hook.source.kind == "plugin" else False
            return hook.loads_in(project) and not (hook.off or hidden or disabled or (off and hook.scope != "managed"))

        return list(filter(loads, self.hooks(unique([EVERYWHERE, project.outer, project]))))

    def copies(self, hook: Hook) -> list[Hook]:
        """The registrations of this command, this one included, that the client may load together."""
        places = (hook.project.outer, EVERYWHERE) if hook.project.root else (None,)
        found = [other for place in places for other in self.mergeable.get((hook.merge_key, place), ())]
        return found if hook in found else []

    def families(self, hooks: Iterable[Hook]) -> Iterator[list[Hook]]:
        """Each hook with the copies that the client runs as one with it, and theirs. They must change together."""
        seen: set[Hook] = set()
        for first in hooks:
            if first not in seen:
                family = [first]
                seen.add(first)
                for hook in family:
                    family += (new := [twin for twin in self.copies(hook) if twin not in seen and hook.overlaps(twin)])
                    seen.update(new)
                yield family

    def dispatcher(self, project: Project) -> Hook | None:
        """The registered hook that applies a project's rules."""
        return next((hook for hook in self.hooks([project]) if hook.role == "check" and not hook.off), None)


# === Scripts ===

GIT_ROOT = ("(git rev-parse --show-toplevel)", "(git rev-parse --show-toplevel 2>/dev/null)")


@dataclass
class Script:
    """A file that a hook runs. A relative one is found only while the session stays in the project's root."""

    call: Call
    word: Word
    path: str | None
    relative: bool
    project: Project

    def __str__(self) -> str:
        return short((self.path or self.word.value).removeprefix(f"{self.project.root}/"))

    @property
    def direct(self) -> bool:
        return self.word is self.call.program

    @cached_property
    def text(self) -> str:
        """Its source, BOM and all; empty for a compiled program, or one that cannot be read."""
        content = attempt(read_file, self.path, 1 << 20) or b""
        return "" if b"\0" in content[:512] else content.decode(errors="surrogateescape")

    @cached_property
    def reader(self) -> str:
        """The program that reads it."""
        if not self.direct:
            return "sh" if self.call.name in (".", "source") else self.call.program.value
        first = self.text[:256].lstrip("\ufeff").partition("\n")[0]
        words = first[2:].split() if first.startswith("#!") else ["sh"]
        return next((word for word in words if basename(word) != "env" and word[0] != "-" and "=" not in word), "")


class Anatomy:
    """A hook's words, calls and scripts, with the variables that are known in the project where it runs."""

    def __init__(self, hook: Hook, project: Project) -> None:
        known = {"HOME": getenv("HOME")}
        if project.root:
            known.update(CLAUDE_PROJECT_DIR=str(project.root), PWD=".")
            if "rev-parse" in hook.command and exists(f"{project.root}/.git"):
                known.update(dict.fromkeys(GIT_ROOT, str(project.root)))
        if hook.source.plugin or hook.path.name == "SKILL.md":
            known["CLAUDE_PLUGIN_ROOT"] = str(hook.source.plugin or hook.path.parent)
        is_shell = hook.type in ("command", "rule") and not hook.role and hook.handler.get("shell") != "powershell"
        self.words = shell_words(hook.shell_text, known) if is_shell else []
        self.calls = calls_in(self.words)
        self.scripts: list[Script] = []
        cwd, anchored = str(project.root or UNKNOWN), hook.type == "rule"
        for call in self.calls:
            if call.name == "cd" and call.args and not self.in_subshell(call):
                cwd, anchored = join_path(cwd, call.args[-1].value), True
            elif call.name in ("cd", "pushd") or any(w.value.startswith(("--directory", "--cwd")) for w in call.args):
                cwd, anchored = UNKNOWN, True
            if (word := call.script) and (word is not call.program or "/" in word.value):
                moves = any(each.value.startswith(("-C", "--chdir")) for each in call.lead_in)
                path = join_path(UNKNOWN if moves else cwd, word.value)
                relative = not anchored and not moves and not word.value.startswith(("/", UNKNOWN))
                known_path = None if UNKNOWN in path else os.path.normpath(path)
                self.scripts.append(Script(call, word, known_path, relative, project))

    def in_subshell(self, call: Call) -> bool:
        before = [word.value for word in self.words if word.operator and word.start < call.program.start]
        return before.count("(") > before.count(")")

    def meaning(self) -> list[str]:
        """The words, with each script named by its path alone: the same for two spellings of one hook."""
        paths = {script.word: script.path for script in self.scripts if script.path}
        readers = [script.call.program for script in self.scripts if script.path and not script.direct]
        return [paths.get(word) or word.value for word in self.words if word not in readers]


anatomy = cache(Anatomy)


def files_of(hook: Hook, project: Project, planned: Mapping[str, str] | None = None) -> HookFiles:
    """The text behind a hook, as the wrapper would find it from a project's root."""
    cwd = str(project.root or "/nonexistent")
    variables = hook_variables(posix.environ, cwd)
    variables.update(CLAUDE_PROJECT_DIR=cwd, CLAUDE_PLUGIN_ROOT=str(hook.source.plugin or hook.path.parent))
    return HookFiles(hook.shell_text, variables, planned)


def duplicates_in(inventory: Inventory, projects: Iterable[Project]) -> list[tuple[Hook, Hook, bool]]:
    """Pairs that register the same thing for one occasion, and whether the client merges them or runs both."""
    pairs: dict[tuple[Hook, Hook], bool] = {}
    for project in projects:
        alike: dict[str, list[Hook]] = defaultdict(list)
        for hook in inventory.running_in(project):
            if hook.type == "command" and not hook.role:
                meaning = anatomy(hook, project).meaning()
                sure = meaning and UNKNOWN not in "".join(meaning)
                earlier = alike[repr((hook.event, hook.handler.get("if"), meaning if sure else hook.shell_text))]
                if first := next(filter(hook.overlaps, earlier), None):
                    pairs[first, hook] = first.text == hook.text and first in inventory.copies(hook)
                earlier.append(hook)
    return [(*pair, merged) for pair, merged in pairs.items()]


# === Installation ===

ARCHIVE_MEMBER = "site-packages/hooktool.py"


def own_file() -> Path:
    """The file that the user started: the zipapp, or hooktool.py."""
    archive = getattr(getattr(sys.modules["__main__"], "__loader__", None), "archive", None)
    return Path(archive or __file__).absolute()


def is_archive(data: bytes) -> bool:
    return data[-22:-18] == b"PK\x05\x06"


def unzip(data: bytes) -> dict[str, bytes]:
    import io
    import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        archive.getinfo(ARCHIVE_MEMBER)
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except (zipfile.BadZipFile, KeyError, ValueError, NotImplementedError, zlib.error) as error:
        raise Problem(f"the zipapp is damaged, or is not hooktool's ({error}); fetch it again") from None


def source_in(data: bytes) -> bytes:
    """hooktool.py, from itself or from a zipapp's own bytes: shiv's unpacked cache is not covered by the pin."""
    return unzip(data)[ARCHIVE_MEMBER] if is_archive(data) else data


@cache
def own_source() -> bytes:
    return source_in(own_file().read_bytes())


def interpreter() -> str:
    """The real Python behind any venv or shim, so that wrapped hooks outlive the environment that installed them."""
    real = real_path(getattr(sys, "_base_executable", sys.executable))
    base = f"{sys.base_prefix}/bin/python{sys.version_info[0]}.{sys.version_info[1]}"
    return real_path(base) if sys.prefix != sys.base_prefix and real.startswith(f"{real_path(sys.prefix)}/") else real


def spelt_out(code: Any) -> Any:
    """All that a code object holds, for comparing: marshal's bytes differ from run to run."""
    if not hasattr(code, "co_consts"):
        return code if isinstance(code, frozenset) else repr(code)
    apart = ("co_consts", "co_lnotab") if hasattr(code, "co_linetable") else ("co_consts",)  # deprecated there
    names = [name for name in dir(code) if name.startswith("co_") and name not in apart]
    values = [getattr(code, name) for name in names]
    return [value for value in values if not callable(value)], list(map(spelt_out, code.co_consts))


def holds_code(data: bytes, code: Any) -> bool:
    return bool(attempt(lambda: spelt_out(marshal.loads(data[16:]))) == spelt_out(code))


def bytecode(source: bytes) -> bytes:
    """The runtime alone. The installed file's own bytes, if they are sound and hold just that."""
    code = compile_runtime(source)
    present = attempt(read_file, our_path("runtime.pyc")) or b""
    return present if present == as_pyc(present[16:]) and holds_code(present, code) else as_pyc(marshal.dumps(code))


def installed_files(source: bytes) -> dict[str, bytes]:
    """What ~/.claude/hooktool must hold, in the order of writing: the launcher comes last."""
    import hashlib

    launcher = LAUNCHER % {"python": shlex.quote(interpreter()), "source": hashlib.blake2s(source).hexdigest()}
    return {"hooktool.py": source, "runtime.pyc": bytecode(source), "run": os.fsencode(launcher)}


def release_number(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:3]]


def refuse_downgrade(path: Path, present: bytes | None) -> None:
    """An older hooktool may not know a newer one's rules or records."""
    found = re.search(r"(?m)^__version__ = .([0-9.]{1,40})", (present or b"").decode(errors="replace"))
    if found and release_number(found[1]) > release_number(__version__):
        newer = f"{short(path)} is hooktool {found[1]}, newer than this {__version__}"
        raise Problem(f"{newer}. Run that one, or pass --force to replace it.")


def self_test() -> str | None:
    """Fire a hook through the real launcher, and say why firings would not be recorded."""
    if not exists(our_path("run")):
        return f"the launcher {short(our_path('run'))} is missing"
    payload = dump_json({"session_id": SELF_TEST_SESSION}).encode() + b"\n"
    env = trusted_environment(Path(attempt(os.getcwd) or "/"))
    hook = run_as_client(["/bin/sh", "-c", f"{PREFIX}echo $$; exit 3"], payload, "/", env, 10)
    unobserved = hook.stdout.text().strip() in ("", str(hook.pid))  # an observed hook has a shell of its own
    if hook.status != 3 or hook.stderr.text() or unobserved:
        return "the launcher fails its self-test: it, its bytecode or its Python is damaged or gone"
    folder = our_path("log/") if os.path.lexists(our_path("log")) else our_path()
    today = folder + current_log_name()
    writable = attempt(append, today, b"", 0) is not None if os.path.lexists(today) else os.access(folder, os.W_OK)
    return None if writable and os.statvfs(folder).f_bavail else f"the log, {short(folder)}, cannot be written"


def install_runtime(memory: Memory, force: bool) -> None:
    if not force:
        refuse_downgrade(EVERYWHERE.pinned_copy, attempt(read_file, str(EVERYWHERE.pinned_copy)))
    if "python" in memory.data and self_test():  # firings may have been lost, so silence until now is no evidence
        memory.data["repaired"] = time.time()
    private_folder("log")
    os.chmod(our_path(), 0o700)
    for name, data in installed_files(own_source()).items():
        keep(Path(our_path(name)), data)
    memory.data["python"] = interpreter()


def index_frontmatter(memory: Memory, inventory: Inventory, projects: list[Project]) -> None:
    """Tell the runtime, which reads no frontmatter, the scope and the fields of each hook that is wrapped there."""
    tags = {project.tag or "" for project in projects}
    index = {tag: entry for tag, entry in read_json(our_path("frontmatter.json")).items() if tag not in tags}
    sharers = unique([*projects, *(project for project in memory.projects if project.tag in tags)])
    for project in sharers:
        inventory.include(project)
    for hook in inventory.hooks(sharers):
        if hook.wrapped and not hook.source.document.is_json:
            scopes = index.setdefault(hook.project.tag or "", {}).setdefault(hook.id, {})
            entry = scopes.setdefault(hook.scope, {"is_command": hook.source.is_command})
            fields = {key: value for key, value in hook.handler.items() if key.startswith(("async", "onFailure"))}
            entry["Stop" if hook.event in STOP_EVENTS else hook.event] = fields
    keep(Path(our_path("frontmatter.json")), json.dumps(index, sort_keys=True).encode())


def remember(memory: Memory, inventory: Inventory, projects: Iterable[Project]) -> None:
    """Note since when each hook has been wrapped, and drop the notes on what has gone."""
    for project in projects:
        hooks, now = inventory.hooks([project]), time.time()
        earlier = memory.notes(project).pop("wrapped", {})
        for hook in (hook for hook in hooks if hook.wrapped and hook.source.is_ours_to_edit and not hook.off):
            known = dig(earlier, str(hook.path), hook.key)
            memory.notes(project, "wrapped", hook.path)[hook.key] = known or [now, hook.event, hook.name]
        deployed = memory.notes(project, "deployed")
        for key in deployed.keys() - {hook.key for hook in hooks}:
            del deployed[key]
        if not any(hook.role or hook.key in deployed for hook in hooks):
            memory.notes(project, "empty").clear()
    memory.save()


def is_skipped(memory: Memory, hook: Hook) -> bool:
    skipped = memory.notes(hook.project, "skipped")
    return bool(skipped) and (hook.name in skipped or hook.id in skipped)


def why_bare(hook: Hook, memory: Memory) -> str | None:
    """Why `install` would leave a hook unwrapped."""
    if reason := hook.unwrappable():
        return reason
    if is_skipped(memory, hook):
        return "left unwrapped by --skip"
    return None if hook.role else sees_the_wrapper(files_of(hook, hook.project))


def lost_hooks(memory: Memory, inventory: Inventory, project: Project) -> Iterator[Json]:
    """The hooks that were wrapped, and have since vanished or lost their prefix. An edited hook is not lost."""
    by_file = {str(source.document.path): source.hooks for source in inventory.sources[project]}
    for file, notes in memory.notes(project, "wrapped").items():
        hooks = by_file.get(file, [])
        wrapped = {hook.key: hook.wrapped for hook in hooks}
        for key, (_, event, name) in notes.items():
            if wrapped.get(key) or any(hook.type == "file" for hook in hooks):
                continue
            if key in wrapped or not any(
                h.wrapped and h.key not in notes and (h.event, h.name) == (event, name) for h in hooks
            ):
                change = "lost its prefix" if key in wrapped else "vanished"
                yield {"project": basename(str(project)), "file": file, "event": event, "hook": name, "change": change}


# === Drafts ===

RETRIES = 20


class Draft:
    """Changes that are decided but not made. Reads see them, so that each step can build on the last."""

    def __init__(self, read: Callable[[Path], bytes | None] = lambda path: read_file(str(path))) -> None:
        self.original = cache(read)
        self.documents: dict[Path, Document] = {}
        self.changes: dict[Path, tuple[Project, bytes | None, int | None]] = {}  # in the order of writing

    def document(self, path: Path) -> Document:
        if path not in self.documents:
            self.documents[path] = Document(path, self.original(path))
        return self.documents[path]

    def edit(self, project: Project, document: Document) -> None:
        self.put(project, document.path, document.raw)
        self.documents[document.path] = document

    def put(self, project: Project, path: Path, data: bytes | None, mode: int | None = None) -> None:
        """With a mode, the file is ours to replace, whatever it is. Without, links to it and its mode are kept."""
        self.changes.pop(path, None)
        if mode is not None or data != self.original(path):
            project.destination(path if mode is None else path.with_name(".new"))
            self.changes[path] = project, data, mode

    def write(self, path: Path) -> None:
        project, data, mode = self.changes[path]

        def unchanged() -> None:
            if mode is None and read_file(str(path)) != self.original(path):
                raise Changed(f"another program keeps changing {short(path)}; try again when it has finished")

        if data is None:
            unchanged()
            path.unlink()
            if path.parent.name == "hooks":
                attempt(os.rmdir, path.parent)
            return
        target = project.destination(path) if mode is None else path
        target.parent.mkdir(parents=True, exist_ok=True)
        kept = stat.S_IMODE(target.stat().st_mode) if mode is None and target.exists() else 0o644
        replace(target, data, mode or kept, unchanged)

    def show(self) -> None:
        from difflib import unified_diff

        for path, (_, data, mode) in self.changes.items():
            old = attempt(self.original, path)
            if data is None:
                say(f"remove {path}")
            elif mode and (old in (None, data) or path.name == "hooktool.py"):
                say(f"write {path} (mode {mode:o})")
            elif mode:
                before, after = (decode(side or b"").replace("\r\n", "\n").split("\n") for side in (old, data))
                say(*(line.expandtabs(4) for line in unified_diff(before, after, str(path), str(path), lineterm="")))
            else:
                before, after = (hook_lines(Document(path, side)) for side in (old, data))
                lines = unified_diff(before, after, str(path), str(path), n=0, lineterm="")
                say(*(line for line in lines if not line.startswith("@@")))


def hook_lines(document: Document) -> list[str]:
    """A line for each hook, to compare. The rest of a settings file, and a hook's URL or headers, may hold secrets."""
    lines = []
    for keys, matcher, handler in handlers_in(document.data):
        fields = {
            key: value for key, value in handler.items() if key in ("type", "command", "timeout", *HANDLER_FIELDS)
        }
        lines.append(f" {keys[1]} {matcher}".rstrip() + f": {to_json(fields)}")
    return lines


def carry_out(plan: Callable[[Draft], None], failures: dict[Project, str], dry_run: bool) -> Draft:
    """Plan, then write. Plan again when another program gets in between, and when a project drops out: its hooks
    may have twins elsewhere. Files are removed last, when nothing runs them. Returns the last draft."""
    retries = RETRIES
    while True:
        draft, known = Draft(), len(failures)
        plan(draft)
        if len(failures) > known:
            continue
        try:
            for path in () if dry_run else sorted(draft.changes, key=lambda path: draft.changes[path][1] is None):
                draft.write(path)
            return draft
        except (Problem, OSError) as error:
            retries -= 1
            if retries < 0 or not isinstance(error, Changed):
                failures[draft.changes[path][0]] = explain(error)


def settings_hooks(draft: Draft, project: Project) -> list[Hook]:
    sources = [load_source(project, *file, draft.document) for file in own_files(project, frontmatter=False)]
    for document in (source.document for source in sources):
        if document.error:
            raise Problem(f"{short(document.path)}: {document.error[1]}. It was left as it is.")
    return [hook for source in sources for hook in source.hooks]


def register(draft: Draft, memory: Memory, project: Project, have: list[Hook], want: list[Registration]) -> bool:
    """Replace the handlers `have` with `want`. True if they differed in more than our prefix."""

    def essence(event: str, matcher: str, handler: Json) -> str:
        return json.dumps(
            [event, matcher, {**handler, "command": unwrapped(str(handler.get("command")))}], sort_keys=True
        )

    missing = {essence(*entry): entry for entry in want}
    surplus = [hook for hook in have if not missing.pop(essence(hook.event, hook.matcher, hook.handler), None)]
    for hook in sorted(surplus, key=lambda hook: hook.keys, reverse=True):
        found_empty = memory.notes(project, "empty", hook.path)
        draft.edit(project, remove_handler(draft.document(hook.path), hook.keys, found_empty))
    path = project.folder / "settings.json"
    for event, matcher, handler in missing.values():
        group = {"matcher": matcher, "hooks": [handler]} if matcher else {"hooks": [handler]}
        draft.edit(project, add_group(draft.document(path), event, group, memory.notes(project, "empty", path)))
    return bool(surplus or missing)


# === Templates ===


class Template:
    """A folder like `.claude`, with the hooks and scripts that several projects share."""

    def __init__(self, path: str) -> None:
        self.folder = Path(real_path(path))
        if not (self.folder / "settings.json").is_file():
            raise Problem(f"{path} is not a template: it has no settings.json")
        source = load_source(Project(self.folder), "project", self.folder / "settings.json", read_document)
        for flaw in source.flaws:
            if flaw.code != "unknown-event":
                raise Problem(f"{short(source.document.path)}:{source.document.line(flaw.keys)}: {flaw.cause}")
        self.hooks = [hook for hook in source.hooks if not hook.role]
        relative = any(not script.path for hook in self.hooks for script in anatomy(hook, EVERYWHERE).scripts)
        self.is_for_projects = relative or any(
            re.search(r'PROJECT_DIR[}"\']*/', hook.shell_text) for hook in self.hooks
        )
        self.scripts = {
            str(path.relative_to(self.folder)): (read_file(str(path), MAX_KEPT) or b"", path.stat().st_mode & 0o777)
            for path in sorted(self.folder.glob("hooks/**/*"))
            if path.is_file() and "__pycache__" not in path.parts and path != self.folder / "hooks/hooktool.py"
        }

    def identity(self, hook: Hook, project: Project) -> tuple[str, str]:
        """What makes two registrations the same: the event, and the template's script however it is spelt."""
        parts = anatomy(hook, project)
        paths = [script.path or f"/{script.word.value}" for script in parts.scripts]  # the anchor may be unknown
        names = [path.rpartition("/.claude/")[2] for path in paths]  # or another clone's absolute path
        does_more = any(call.name not in BUILTINS and not call.script for call in parts.calls)
        is_users = project.root and any(path.startswith(f"{getenv('HOME')}/.claude/") for path in paths)
        if names and set(names) <= self.scripts.keys() and not does_more and not is_users:
            return hook.event, " ".join(unique(names))
        return hook.event, hook.merge_key if hook.type == "command" else repr(sorted(hook.handler.items()))

    def deploy(self, draft: Draft, memory: Memory, project: Project, force: bool) -> dict[str, str]:
        """Scripts first, then their registrations. Returns each file that is missing, differs or was edited."""
        states = {name: self.place(draft, memory, project, name, force) for name in self.scripts}
        deployed, origin = memory.notes(project, "deployed"), str(self.folder)
        ours = {self.identity(hook, project) for hook in self.hooks}
        present = settings_hooks(draft, project)
        have = [hook for hook in present if deployed.get(hook.key) == origin or self.identity(hook, project) in ours]
        closed = {self.identity(hook, project) for hook in have if hook.handler.get("onFailure") == "block"}
        want = []
        for hook in self.hooks:
            handler = {**hook.handler, "command": hook.command} if hook.text else {**hook.handler}
            if self.identity(hook, project) in closed and not force:  # only --force makes a guard fail open again
                handler.setdefault("onFailure", "block")
            want.append((hook.event, hook.matcher, handler))
        states["settings.json"] = "differs" if register(draft, memory, project, have, want) else "same"
        deployed.update({hook.key: origin for hook in self.hooks})
        return {name: state for name, state in states.items() if state != "same"}

    def place(self, draft: Draft, memory: Memory, project: Project, name: str, force: bool) -> str:
        (data, mode), path = self.scripts[name], project.folder / name
        status = attempt(os.lstat, path)
        is_odd = status and not stat.S_ISREG(status.st_mode)
        if is_odd and (not force or stat.S_ISDIR(status.st_mode)):
            raise Problem(f"{short(path)} is a link or not a regular file; move it away, or pass --force")
        old = None if is_odd else draft.original(path)
        versions = memory.notes(project, "scripts", name)  # every content that came from a template
        versions[sha256(data)] = True
        if old is not None and sha256(old) not in versions and not force:
            return "edited"
        if old == data and status and status.st_mode & 0o100 == mode & 0o100:
            return "same"
        draft.put(project, path, data, mode)
        return "missing" if old is None else "differs"


# === Verify ===


def compare_file(what: str, path: Path, expected: bytes | None, repair: str) -> Json:
    same = expected is not None and attempt(read_file, str(path), MAX_KEPT) == expected
    return verify_row(what, path, "same" if same else "differs" if exists(str(path)) else "missing", repair)


def verify_row(what: str, path: Path, state: str, repair: str) -> Json:
    return {"what": what, "path": str(path), "state": state, "repair": None if state == "same" else repair}


def release_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The files named, and the copies inside the folders named. A folder with none yields the one that it lacks."""
    for path in paths:
        inside = sorted(chain(path.glob("**/hooktool.py"), path.glob("**/hooktool*.pyz"))) if path.is_dir() else [path]
        yield from inside or [path / "hooktool.py"]


def verify_cache(release: bytes) -> Iterator[Json]:
    """What shiv runs is an unpacked copy: each file must be the archive's, or bytecode compiled from one of them."""
    archive = unzip(release)
    files = {name: data for name, data in archive.items() if name.startswith("site-packages/")}
    build = json.loads(archive["environment.json"])["build_id"]
    for folder in sorted(Path(getenv("SHIV_ROOT") or "~/.shiv").expanduser().glob(f"[!.]*_{build}")):
        found = [path for path in folder.glob("site-packages/**/*") if not path.is_dir() or path.is_symlink()]
        rows = [compare_file("shiv cache", folder / name, data, "") for name, data in files.items()]
        for path in (path for path in found if str(path.relative_to(folder)) not in files):
            rows.append(verify_row("shiv cache", path, cached_bytecode_state(path, files[ARCHIVE_MEMBER]), ""))
        wrong = [{**row, "repair": f"delete {short(folder)}"} for row in rows if row["state"] != "same"]
        yield from wrong or [verify_row("shiv cache", folder, "same", "")]


def cached_bytecode_state(path: Path, source: bytes) -> str:
    from importlib.util import MAGIC_NUMBER

    module = path.parent.parent / "hooktool.py"
    if not (re.fullmatch(r"__pycache__/hooktool\.[\w-]+\.pyc", f"{path.parent.name}/{path.name}") and module.exists()):
        return "differs"
    if path.name != f"hooktool.{sys.implementation.cache_tag}.pyc":
        return "unchecked"
    data, facts = attempt(read_file, str(path)) or b"", (0, int(module.stat().st_mtime), len(source))
    header = MAGIC_NUMBER + b"".join(number.to_bytes(4, "little") for number in facts)
    names = unique([str(module), real_path(str(module))])
    compiled = (compile(source, name, "exec", dont_inherit=True) for name in names)
    return "same" if data[:16] == header and any(holds_code(data, code) for code in compiled) else "differs"


def verify_installed(source: bytes, memory: Memory) -> Iterator[Json]:
    repair = "run `install` from the pinned file"
    python = memory.data.get("python", interpreter())
    for what, (name, data) in zip(("installed copy", "bytecode", "launcher"), installed_files(source).items()):
        row = compare_file(what, Path(our_path(name)), data, repair)
        if row["state"] == "differs" and name != "hooktool.py" and python != interpreter():
            row.update(state="unchecked", repair=f"run verify with {python}, which installed it, or install again")
        yield row
    inventory = Inventory(memory.projects)
    for project in memory.projects:
        if not project.is_home and (exists(str(project.pinned_copy)) or inventory.dispatcher(project)):
            yield compare_file("project copy", project.pinned_copy, source, f"{repair} in that project")


def verify_template(template: Template, projects: list[Project], memory: Memory) -> Iterator[Json]:
    for project in projects:
        try:
            drift = template.deploy(Draft(), memory, project, force=False)
        except (Problem, OSError) as error:
            yield verify_row("template", project.folder, "differs", explain(error))
            continue
        for name, state in (drift or {"": "same"}).items():
            repair = f"install --from {short(template.folder)}"
            state, repair = ("differs", f"{repair} --force") if state == "edited" else (state, repair)
            yield verify_row("template", project.folder / name, state, repair)


def verify_release(mirrors: list[Path], pin: str, memory: Memory) -> Iterator[Json]:
    """Find the file that the pin names, and derive from it what every other must be."""
    placed = sorted(Path(getenv("HOME"), ".claude/hooks").glob("hooktool.py*"))
    files = {**dict.fromkeys(release_files(mirrors), "mirror"), own_file(): "this file"}
    files.update({path: "placed file" for path in placed if path.name in ("hooktool.py", "hooktool.pyz")})
    contents = {path: attempt(read_file, str(path), MAX_KEPT) or b"" for path in files}
    release = next((data for data in contents.values() if sha256(data) == pin), None)
    source = source_in(release) if release else None
    for path, what in files.items():
        zipped = path.suffix == ".pyz" or is_archive(contents[path])
        if zipped and source and release == source == attempt(source_in, contents[path]):
            yield verify_row(what, path, "unchecked", "this pin covers hooktool.py alone; give the zipapp's pin")
        else:
            yield compare_file(what, path, release if zipped else source, "replace it with the pinned file")
    if not (release and source):
        yield verify_row("installed files", Path(our_path()), "unchecked", "no file here matches the pin")
        return
    if exists(our_path()):
        yield from verify_installed(source, memory)
    if is_archive(release):
        yield from verify_cache(release)


@command(
    option("paths", "mirrors to check too: files or folders; with --from, projects", nargs="*", metavar="PATH"),
    option("--pin", "the release's SHA-256, as sha256sum prints it", metavar="SHA256"),
    option("--from", "also show each project's drift from this template", dest="template", metavar="DIR"),
    AS_JSON,
)
def do_verify(args: argparse.Namespace) -> int:
    """Compare every copy of hooktool with the pin.

    hooktool verify --pin "$PIN" /mnt/mirror
    """
    memory, named = Memory(), [Path(path).absolute() for path in args.paths]
    pin = sha256(own_file().read_bytes()) if args.pin is None else args.pin.strip().partition(" ")[0].lower()
    if not re.fullmatch("[0-9a-f]{64}", pin):
        raise UsageProblem("--pin takes the 64 hexadecimal digits that sha256sum prints")
    folders = [path for path in named if args.template and path.is_dir() and not any(path.glob("hooktool.py*"))]
    rows = list(verify_release([path for path in named if path not in folders], pin, memory))
    if args.template:
        projects = [project_at(str(path)) for path in folders] or memory.projects
        rows += verify_template(Template(args.template), projects, memory)
    if args.json:
        print_json({"pin": pin, "pinned": args.pin is not None, "copies": rows})
    else:
        say(f"Pin {pin}" if args.pin else f"No --pin, so this compares with itself, {pin}")
        table([(row["state"], row["what"], short(row["path"]), row["repair"] or "") for row in rows])
    return int(any(row["state"] != "same" for row in rows))


# === Log reader ===

MAX_LINE = 64 << 20
EPOCH = datetime(1970, 1, 1)
compact_json = json.JSONEncoder(separators=(",", ":")).encode
TEXT_KEYS = (*SITE_KEYS[: SITE_KEYS.index("rule")], "agent_type", "agent_id", "session", "fault", "detail")


def seconds_at(stamp: str) -> float:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()


def parse_record(line: str) -> Json | None:
    """A log line's record, or None when it is damaged."""
    try:
        record: Json = parse_json(line)
        seconds_at(record["ts"])
        texts = set(map(type, map(record.get, TEXT_KEYS))) <= {str, type(None)}
        sound = texts and record["effect"] in EFFECTS and 0 <= record["ms"] < 1e12
        return record if sound and record["v"] == RECORD_VERSION else None
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def records_in(line: str) -> list[Json | None]:
    """The record on a line, or None for damage. A write that a full disk cut short has the next record behind it."""
    if record := parse_record(line):
        return [record]
    behind = parse_record(line[max(0, line.rfind('{"v":')) :])
    return [None, behind] if behind else [None] if line.strip() else []


def blocks_of(path: str, offset: int) -> Iterator[bytes]:
    """A file from `offset`, in blocks that end with a line. Only the last, or an endless line, lacks the newline."""
    with open(open_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(offset)
        while block := file.read(1 << 17):
            block += b"" if block.endswith(b"\n") else file.readline(MAX_LINE)
            cut = block.rfind(b"\n") + 1
            yield from filter(None, (block[:cut], block[cut:]))


def checksum(path: str, start: int, end: int) -> int:
    with open(open_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(start)
        total = 0
        for at in range(start, end, 1 << 20):
            total = zlib.crc32(file.read(min(1 << 20, end - at)), total)
        return total


def bookmark(path: str, offset: int, window: int = 4096) -> tuple[int, ...]:
    """How far a file was read, and a sum of the last `window` bytes, to tell later whether it has only grown."""
    status, start = os.stat(path), max(0, offset - window)
    return offset, status.st_ino, status.st_size, status.st_ctime_ns, start, checksum(path, start, offset)


def resume_at(path: str, mark: tuple[int, ...]) -> int | None:
    """Where to go on reading, or None if what was read may have changed."""
    offset, inode, size, changed, start, total = mark
    status = attempt(os.stat, path)
    if not status or status.st_ino != inode:
        return None
    untouched = (status.st_size, status.st_ctime_ns) == (size, changed)
    return offset if untouched or (status.st_size > size and checksum(path, start, offset) == total) else None


def log_paths(since: float) -> list[str]:
    if exists(our_path("log")):
        os.listdir(our_path("log"))  # a log that cannot be read must not pass for an empty one
    return [our_path(f"log/{name}") for name in log_files() if name >= timestamp(since)[:10]]


def complete_since() -> float:
    """The time from which no log file has been pruned or deleted."""
    lines = decode(attempt(read_file, our_path("days")) or b"").splitlines()
    begun = [(name, attempt(float, when) or 0.0) for name, _, when in (line.partition(" ") for line in lines)]
    present, since = set(log_files()), time.time()
    for name, when in reversed(begun):
        if name not in present or not attempt(os.path.getsize, our_path(f"log/{name}")):
            return since
        present.remove(name)
        since = when
    return 0


def read_log(since: float, follow: bool, damage: Counter[str]) -> Iterator[list[Json]]:
    """Batches of records. A followed file is known by inode and content: it may be renamed, and its inode reused."""
    marks: dict[int, tuple[int, ...]] = {}
    while True:
        for path in log_paths(since):
            with contextlib.suppress(FileNotFoundError):
                mark = marks.get(os.stat(path).st_ino)
                offset = mark[0] if mark and checksum(path, mark[4], mark[0]) == mark[5] else 0
                for block in blocks_of(path, offset):
                    if follow and not block.endswith(b"\n"):
                        break
                    offset += len(block)
                    found = list(chain.from_iterable(map(records_in, block.decode(errors="replace").split("\n"))))
                    damage[path] += found.count(None)
                    yield [record for record in found if record and (not since or seconds_at(record["ts"]) >= since)]
                mark = bookmark(path, offset)
                marks[mark[1]] = mark
        if not follow:
            return
        time.sleep(0.2)


def otlp(records: list[Json]) -> Json:
    """An OTLP/JSON request that exports these records as logs."""

    def attribute(key: str, value: Any) -> Json:
        kind = {bool: "boolValue", int: "intValue", float: "doubleValue"}.get(type(value), "stringValue")
        return {"key": key, "value": {kind: value if kind in ("boolValue", "doubleValue") else str(value)}}

    def entry(record: Json) -> Json:
        level = (17, "ERROR") if record.get("fault") else (9, "INFO") if record["effect"] == "pass" else (13, "WARN")
        return {
            "timeUnixNano": str(round(seconds_at(record["ts"]) * 1000) * 10**6),
            "severityNumber": level[0],
            "severityText": level[1],
            "body": {"stringValue": f"{record.get('event')} {record.get('hook')}: {record['effect']}"},
            "attributes": [attribute(f"hooktool.{k}", v) for k, v in record.items() if v is not None and k != "ts"],
        }

    resource = {"attributes": [attribute("service.name", "hooktool"), attribute("host.name", os.uname().nodename)]}
    logs = {"scope": {"name": "hooktool", "version": __version__}, "logRecords": list(map(entry, records))}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [logs]}]}


def log_line(record: Json) -> str:
    event = ":".join(filter(None, (record.get("event") or "?", record.get("tool"))))
    line = f"{record['ms']:6.0f} ms  {event:22} {record.get('hook') or '?':22} "
    line += f"{record.get('agent_type') or 'main':12} {record.get('tag')}"
    if record.get("fault"):
        line += f"  {record['fault']} ({record.get('detail')})"
    if record.get("probe"):
        line += "  [probe]"
    return f"{printable(record['ts'][:19])}Z  {paint(record['effect'].ljust(5))} {printable(line)}"


@command(
    option("--follow", "keep printing firings as they happen"),
    SINCE,
    option("--hook", "only this hook: a name, a glob or an id", metavar="HOOK"),
    option("--agent", "only this agent type: a name, a glob, or main", metavar="AGENT"),
    option("--json", "print the records, one a line"),
    option("--otlp", "print OTLP/JSON export requests, one a line"),
)
def do_log(args: argparse.Namespace) -> int:
    """Print the firings, oldest first.

    hooktool log --since 1h --agent 'deploy-*'
    hooktool log --follow --hook guard.py
    """
    from fnmatch import fnmatchcase

    def wanted(record: Json) -> bool:
        names = ((args.hook, record.get("hook") or ""), (args.agent, record.get("agent_type") or "main"))
        fit = [pattern in (None, name) or fnmatchcase(name, pattern) for pattern, name in names]
        return (fit[0] or args.hook == record.get("id")) and fit[1]

    damage: Counter[str] = Counter()
    shown = 0
    for batch in read_log(args.since, args.follow, damage):
        records = list(filter(wanted, batch)) if args.hook or args.agent else batch
        shown += len(records)
        if records:
            lines = [json.dumps(otlp(records))] if args.otlp else map(compact_json if args.json else log_line, records)
            print("\n".join(lines), flush=True)
        for path, number in (+damage).items():
            warn(f"{count(number, 'damaged line')} in {short(path)}")
        damage.clear()
    if not shown:
        advice = "" if exists(our_path("run")) else "; hooks are recorded after `install`"
        warn("no firings match" if log_files() else f"no firings yet{advice}")
    return 0


# === Tally ===
# The log is read once, into columns per site: one hook seen on one kind of occasion. Nearly every line is as
# `encode_record` wrote it, so a regex cuts it into parts that repeat, and each distinct part is parsed only once.

USUAL_LINE = re.compile(
    r"""(?ax) \{"v":1,"ts":"([^Z]*)Z",
        ("tag":[^,]*,"scope":[^,]*,"event":[^,]*,"hook":[^,]*,"id":[^,]*,"tool":[^,]*.*?),("agent_type":[^,]*),
        "agent_id":((?:null|"[-\w]*"),"session":(?:null|"[-\w]*")),"exit":(?:-?\d+|null),"ms":(\d{1,11}\.?\d*),(.*)\}\n
        | (.+)"""
)
RECENT = 20
Outcome = namedtuple("Outcome", ("agent", "effect", "fault", "detail"))


@dataclass
class Site:
    tag: str | None
    scope: str | None
    event: str | None
    hook: str | None
    id: str | None
    tool: str | None
    match: str | None
    rule: bool
    probe: bool
    away: bool
    times: array[float] = field(default_factory=lambda: array("d"))
    outcomes: array[int] = field(default_factory=lambda: array("I"))  # in step with times: indexes to Tally.outcomes
    places: array[int] = field(default_factory=lambda: array("I"))  # in the log, which no wrong clock can reorder
    ms: array[float] = field(default_factory=lambda: array("f"))  # sorted
    counts: dict[int, int] = field(default_factory=dict)  # per outcome
    first: float = 0
    last: float = 0
    running: dict[str, int] = field(default_factory=dict)  # Stop blocks in a row so far, per session and agent
    runs: list[int] = field(default_factory=list)

    @property
    def subject(self) -> str | None:
        return self.tool or self.match


class Memo(dict):  # type: ignore[type-arg]
    """Looks up at the speed of a dict, and works out each missing value once."""

    def __init__(self, function: Callable[[Any], Any], known: Iterable[Any] = ()) -> None:
        super().__init__(known)
        self.function = function

    def __missing__(self, key: Any) -> Any:
        self[key] = self.function(key)
        return self[key]


class Tally:
    def __init__(self, since: float = 0) -> None:
        self.since, self.damaged, self.size = since, 0, 0
        self.outcomes: list[Outcome] = []
        self.by_text, self.outcome_at = Memo(self.new_site), Memo(self.new_outcome)
        self.marks: dict[str, tuple[int, ...]] = {}
        paths = log_paths(since)
        if not since:
            self.restore(paths)
        before, unfinished = dict(self.marks), b""
        for path in paths[max(0, len(self.marks) - 1) :]:
            self.add(unfinished)
            with contextlib.suppress(FileNotFoundError):  # pruned since it was listed
                unfinished = self.read(path, may_grow=path == paths[-1])
        progress()
        self.settle()
        if self.marks != before and not since:
            self.save()
        self.add(unfinished)  # counted, but not cached: its writer may not have finished
        self.settle()
        self.probes = [site for site in self.by_text.values() if site.probe and site.times]
        self.sites = [site for site in self.by_text.values() if not site.probe and site.times]

    def read(self, path: str, may_grow: bool) -> bytes:
        offset, rest = self.marks.get(path, (0,))[0], b""
        progress(f"reading {short(path)}")
        for block in blocks_of(path, offset):
            if block.endswith(b"\n") or len(block) >= MAX_LINE:
                self.add(block)
                offset += len(block)
            else:
                rest = block
                break
        self.marks[path] = bookmark(path, offset, offset if may_grow else 0)
        return rest

    def new_site(self, text: str) -> Site:
        record = parse_record(f'{{"v":1,"ts":"2000-01-01","ms":0,"effect":"pass",{text}}}')
        if not record:
            raise ValueError("not a usual line")
        values: list[Any] = [record.get(key) for key in SITE_KEYS]
        return Site(*values)

    def new_outcome(self, texts: tuple[str, str]) -> int:
        record = parse_record(f'{{"v":1,"ts":"2000-01-01","ms":0,{texts[0]},{texts[1]}}}')
        if not record or any(key in record for key in SITE_KEYS):
            raise ValueError("not a usual line")
        agent = record["agent_type"] or "main"
        self.outcomes.append(Outcome(agent, record["effect"], record.get("fault"), record.get("detail")))
        return len(self.outcomes) - 1

    def add(self, block: bytes) -> None:
        text, damaged = block.decode(errors="replace"), self.damaged
        rows = USUAL_LINE.findall(text)
        try:
            if not all(map(itemgetter(0), rows)):
                rows = [each for row in rows for each in ([row] if row[0] else self.rows_of(row[6] or "?"))]
            self.add_rows(rows)
        except (ValueError, TypeError):  # damage that looked usual; nothing was added
            self.damaged = damaged
            self.add_rows([row for line in text.split("\n") for row in self.rows_of(line)])

    def rows_of(self, line: str) -> Iterator[tuple[Any, ...]]:
        """The slow way: parse a line, and cut it as the regex would have."""
        for record in records_in(line):
            self.damaged += not record
            if record:
                parts = (SITE_KEYS, ["agent_type"], ("agent_id", "session"), ("effect", "fault", "detail"))
                site, agent, who, result = (compact_json({k: record.get(k) for k in keys})[1:-1] for keys in parts)
                yield timestamp(seconds_at(record["ts"]) + 1e-4)[:-1], site, agent, who, record["ms"], result, ""

    def add_rows(self, rows: list[tuple[Any, ...]]) -> None:
        stamps, texts, agents, who, ms, results, _ = zip(*rows) if rows else [()] * 7
        times = list(map(timedelta.total_seconds, map(sub, map(datetime.fromisoformat, stamps), repeat(EPOCH))))
        if min(times, default=self.since) < self.since:
            self.add_rows([row for row, when in zip(rows, times) if when >= self.since])
            return
        sites = list(map(self.by_text.__getitem__, texts))
        outcomes = list(map(self.outcome_at.__getitem__, zip(agents, results)))
        places = range(self.size, self.size + len(rows))
        self.size += len(rows)
        for site, when, place, outcome, spent, stopper in zip(sites, times, places, outcomes, map(float, ms), who):
            site.times.append(when)
            site.places.append(place)
            site.outcomes.append(outcome)
            site.ms.append(spent)
            if site.event in STOP_EVENTS:
                if self.outcomes[outcome].effect == "block":
                    site.running[stopper] = site.running.get(stopper, 0) + 1
                elif stopper in site.running:
                    site.runs.append(site.running.pop(stopper))

    def settle(self) -> None:
        for site in self.by_text.values():
            done = sum(site.counts.values())
            if done < len(site.times):
                site.counts = dict(Counter(site.outcomes[done:]) + Counter(site.counts))
                site.first = min(site.first or site.times[0], min(site.times[done:]))
                site.last = max(site.last, max(site.times[done:]))
                site.ms = array("f", sorted(site.ms))

    def save(self) -> None:
        sites = {text: tuple(vars(site).values()) for text, site in self.by_text.items()}  # arrays go as bytes
        save_cache("tally", (self.marks, self.damaged, list(map(tuple, self.outcomes)), dict(self.outcome_at), sites))

    def restore(self, paths: list[str]) -> None:
        """Take up the cached tally, if the log has since grown at its end and nowhere else."""
        marks, damaged, outcomes, outcome_at, sites = load_cache("tally") or ({}, 0, [], {}, {})
        for index, (path, mark) in enumerate(marks.items()):
            if paths[index : index + 1] != [path] or resume_at(path, mark) is None:
                return
            if index < len(marks) - 1 and os.stat(path).st_size != mark[2]:
                return
        self.marks, self.damaged, self.outcomes = marks, damaged, list(map(Outcome._make, outcomes))
        self.outcome_at.update(outcome_at)
        for text, values in sites.items():
            site = self.by_text[text] = Site(*values)
            site.times, site.outcomes, site.ms = array("d", site.times), array("I", site.outcomes), array("f", site.ms)
            site.places = array("I", site.places)
            self.size += len(site.places)

    @cached_property
    def by_hook(self) -> dict[tuple[str | None, str | None, str | None], list[Site]]:
        """The sites of each command and event: per tag, and under None for all tags."""
        index = defaultdict(list)
        for site in self.sites + self.probes:
            for tag in {site.tag, None}:
                index[site.id, site.event, tag].append(site)
        return index

    def sites_of(self, hook: Hook, inventory: Inventory, probes: bool = False) -> list[Site]:
        """The firings that are this hook's: never those of a namesake in another project, scope or matcher."""
        inner = inventory.inner[hook.project] if hook.scope == "local" else []
        tags = {hook.project.tag, *(project.tag for project in inner)}
        events = STOP_EVENTS if hook.agent and hook.event in STOP_EVENTS else (hook.event,)
        sites = [site for event in events for tag in tags for site in self.by_hook.get((hook.id, event, tag), ())]
        sites = [site for site in sites if (probes or not site.probe) and accounts_for(hook, site, inventory)]
        return [part for site in sites if (part := self.in_agent(site, hook.agent)).times] if hook.agent else sites

    def in_agent(self, site: Site, agent: str) -> Site:
        """The part of a site that one agent fired. Its timings stay those of the whole."""
        wanted = {index for index in site.counts if self.outcomes[index].agent == agent}
        if len(wanted) == len(site.counts):
            return site
        part = copy.copy(site)
        part.counts = {index: site.counts[index] for index in wanted}
        part.times = array("d", (when for when, index in zip(site.times, site.outcomes) if index in wanted))
        part.places = array("I", (place for place, index in zip(site.places, site.outcomes) if index in wanted))
        part.outcomes = array("I", (index for index in site.outcomes if index in wanted))
        part.first, part.last = min(part.times, default=0), max(part.times, default=0)
        return part


def accounts_for(hook: Hook, site: Site, inventory: Inventory) -> bool:
    if site.rule or hook.type == "rule":
        return bool(site.rule) and hook.type == "rule" and site.hook == hook.name
    if site.subject and not hook.takes(site.subject):
        return False
    if site.scope in (hook.scope, None):
        return True
    merged = (twin for twin in inventory.copies(hook) if twin.text == hook.text)  # recorded under the last copy
    return any(twin.scope == site.scope and twin.project.tag in (site.tag, None) for twin in merged)


class Activity:
    """The figures for some sites together."""

    def __init__(self, tally: Tally, sites: list[Site]) -> None:
        self.tally, self.sites = tally, sites
        self.agents: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])  # fired, blocked, asked, faults
        self.causes: dict[tuple[str, str | None], int] = defaultdict(int)
        for site in sites:
            for index, number in site.counts.items():
                agent, effect, fault, detail = tally.outcomes[index]
                figures = self.agents[agent]
                figures[0] += number
                if effect != "pass":
                    figures[1 if effect == "block" else 2] += number
                if fault:
                    figures[3] += number
                    self.causes[fault, detail] += number
        self.fired, self.blocked, self.asked, self.faults = map(sum, zip([0, 0, 0, 0], *self.agents.values()))
        self.last = max(sites, key=lambda site: site.places[-1]).times[-1] if sites else 0

    def failing(self) -> str | None:
        """The fault of a hook that is broken: its latest firing has one, or they keep coming back."""
        if not self.faults:
            return None
        latest = sorted(chain.from_iterable(zip(s.places[-RECENT:], s.outcomes[-RECENT:]) for s in self.sites))[
            -RECENT:
        ]
        recent = [self.tally.outcomes[index] for _, index in latest]
        outbreaks = [faulty for faulty, _ in groupby(bool(outcome.fault) for outcome in recent) if faulty]
        if not recent[-1].fault and len(outbreaks) < 2:
            return None
        faults = [outcome for outcome in recent if outcome.fault]
        return f"{faults[-1].fault} ({faults[-1].detail}) in {len(faults)} of its last {count(len(recent), 'firing')}"

    def timing(self) -> Json:
        ms = self.sites[0].ms if len(self.sites) == 1 else sorted(chain.from_iterable(s.ms for s in self.sites))
        ranks = {f"p{share}_ms": round(ms[-(-len(ms) * share // 100) - 1], 1) if ms else None for share in (50, 95)}
        return {**ranks, "total_ms": round(sum(ms) * self.fired / max(1, len(ms)))}


# === Transcripts ===

NEVER_STARTED = ("<tool_use_error>", "[Request interrupted", "The user doesn't want to take this action")


@dataclass
class Transcript:
    """When each kind of occasion arose in one conversation. No content is kept."""

    mark: tuple[int, ...] = (0,)
    start: str | None = None  # the folder that the client was started in
    began: float = 0
    loads_settings: bool = True
    agent: str = "main"
    session: str = ""
    awaited: dict[str, tuple[str, float, str | None]] = field(default_factory=dict)  # calls with no result yet
    occasions: dict[tuple[str, str | None], list[float]] = field(default_factory=dict)  # per event and subject
    last: float = 0
    meta: Json = field(default_factory=dict)  # a subagent's

    def join(self, session: Transcript) -> None:
        """A subagent has the settings of the session that started it, wherever it works."""
        self.agent, call = str(self.meta["agentType"] or "?"), str(self.meta["toolUseId"] or "")
        if call:
            self.note("SubagentStart", self.agent, self.began)
        if call and self.meta["finished"] and call not in session.awaited and not self.awaited:
            self.note("SubagentStop", self.agent, self.began)
        self.start, self.began = session.start, session.began

    def read(self, path: str, slug: str) -> None:
        offset = self.mark[0]
        for block in blocks_of(path, offset):
            if not block.endswith(b"\n") and len(block) < MAX_LINE:
                break
            offset += len(block)
            for line in block.split(b"\n"):
                wanted = b'"tool_use' in line or b'"promptSource"' in line or b'"stop_hook_summary"' in line
                if wanted or (not self.start and b'"cwd"' in line):
                    attempt(self.take, attempt(parse_json, line.decode(errors="replace")), slug)
        self.mark = bookmark(path, offset)

    def note(self, event: str, subject: str | None, when: float) -> None:
        self.occasions.setdefault((event, subject), []).append(when)
        self.last = max(self.last, when)

    def take(self, record: Json, slug: str) -> None:
        when = seconds_at(record["timestamp"])
        self.began = self.began or when
        if not self.start and re.sub(r"[^A-Za-z0-9]", "-", record.get("cwd", ""))[:200] == slug[:200]:
            self.start = record["cwd"]
        if record.get("entrypoint") in ("sdk-ts", "sdk-py"):  # programs on the SDK choose which settings they load
            self.loads_settings = False
        if record.get("subtype") == "stop_hook_summary" and not record.get("isSidechain"):
            self.note("Stop", None, when)
        if record.get("promptSource") and not record.get("isSidechain") and not record.get("isMeta"):
            self.note("UserPromptSubmit", None, when)
        for block in listed(dig(record, "message", "content")):
            if block.get("type") == "tool_use":
                skill = dig(block, "input", "skill") if block["name"] == "Skill" else None
                self.awaited[str(block["id"])] = str(block["name"]), when, str(skill) if skill else None
            elif block.get("type") == "tool_result" and block.get("tool_use_id") in self.awaited:
                self.finish(block, record, when)

    def finish(self, result: Json, record: Json, when: float) -> None:
        """A call counts once it has a result: by then its hooks have run, or never will."""
        tool, called, skill = self.awaited.pop(result["tool_use_id"])
        content = result.get("content")
        text = str(content if isinstance(content, str) else dig((listed(content) or [None])[0], "text"))
        if text.startswith(NEVER_STARTED):
            return
        self.note("PreToolUse", tool, called)
        if not result.get("is_error"):
            self.note("PostToolUse", tool, called)
            if skill:
                self.note("skill", skill, when)
        elif text.startswith("Exit code") or dig(record, "permissionDecision", "decision") == "accept":
            self.note("PostToolUseFailure", tool, called)


def transcript_files() -> Iterator[tuple[str, str, str]]:
    """Each transcript, its session's, and their folder's name. A session comes before its subagents."""
    top = f"{EVERYWHERE.folder}/projects"
    for slug in sorted(attempt(os.listdir, top) or []):
        for folder, _, names in os.walk(f"{top}/{slug}"):
            session = folder[len(f"{top}/{slug}/") :].partition("/")[0]
            for path in (f"{folder}/{name}" for name in sorted(names) if name.endswith(".jsonl")):
                yield path, f"{top}/{slug}/{session}.jsonl" if session else path, slug


def read_transcripts(since: float) -> list[Transcript]:
    """Each byte is read once: the cache remembers how far each file has been read."""
    cached = load_cache("transcripts") or {}
    found: dict[str, Transcript] = {}
    for path, session, slug in transcript_files():
        usable = path in cached and cached[path][0][0] and attempt(resume_at, path, cached[path][0]) is not None
        transcript = found[path] = Transcript(*cached[path]) if usable else Transcript(session=session)
        status = attempt(os.stat, path)
        if status and status.st_size > transcript.mark[0] and status.st_mtime >= since:
            progress(f"reading transcripts: {len(found):,} done")
            attempt(transcript.read, path, slug)
        if path != session and not transcript.meta.get("finished"):
            meta = read_json(path.removesuffix(".jsonl") + ".meta.json")
            transcript.meta = {key: meta.get(key) for key in ("agentType", "toolUseId", "finished")}
    progress()
    if {path: each.mark for path, each in found.items()} != {path: values[0] for path, values in cached.items()}:
        save_cache("transcripts", {path: tuple(vars(each).values()) for path, each in found.items()})
    for path, transcript in found.items():
        if path != transcript.session:
            transcript.join(found.get(transcript.session) or Transcript())
    return [transcript for transcript in found.values() if transcript.start and transcript.loads_settings]


# === Checks ===

TOOLS = """Agent Artifact AskUserQuestion Bash CronCreate CronDelete CronList Edit EndConversation EnterPlanMode
    EnterWorktree ExitPlanMode ExitWorktree Glob Grep ListAgents ListMcpResourcesTool LSP Monitor NotebookEdit
    PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger ReportFindings ScheduleWakeup SendMessage
    SendUserFile ShareOnboardingGuide Skill Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoWrite
    ToolSearch WaitForMcpServers WebFetch WebSearch Workflow Write""".split()
SUBJECTS = {"tool_name": TOOLS, "SessionStart": ["startup", "resume", "clear", "compact", "fork"]}
SUBJECTS.update(PreCompact=["manual", "auto"], PostCompact=["manual", "auto"])
BUILT_IN_AGENTS = ("main", "general-purpose", "Explore", "Plan", "claude", "claude-code-guide", "statusline-setup")
USUAL_PROGRAMS = ("jq", "yq", "python", "python3", "node", "rg", "gh", "uv")
BUILDERS = ("make", "npm", "pnpm", "yarn", "cargo", "tsc", "cp", "curl", "chmod")  # may create what runs after them
IMAGINED_VARIABLE = (  # read with no fallback, in a shell, Python or JavaScript
    r"""(?:\$\{?|environ(?:\.get\(|\[)["']|getenv\(["']|process\.env\.)"""
    r"(CLAUDE_FILE_PATHS?|CLAUDE_TOOL_(?:INPUT|OUTPUT|NAME|RES)\w*|TOOL_INPUT\w*)\b(?!:?[-=][^}])"
)
PLUGIN_VARIABLE = r"\$\{CLAUDE_PLUGIN_(ROOT|DATA)\}"
PLAIN_COMMAND = re.compile(r"""(?:[\w /.=:@~,+-]|\$\w|\$\{\w+\}|"(?:[\w /.-]|\$\w|\$\{\w+\})*")*""")
BASHISMS = {"[[": "[[ a ]]", "source": "source /dev/null", "set -o pipefail": "set -o pipefail"}  # each with a test
BATCHED = "{ :\n%s\n\n# ' & &\n# \" & &\n# ` & &\n}\n"  # each comment is an error if a quote was left open before it
SEVERITIES = ("error", "warning", "note")
ANCHOR = '"$CLAUDE_PROJECT_DIR"'
# Other programs run these hooks without the variable, so a repair must then mean what the old text meant.
REPAIR_ANCHOR = '"${CLAUDE_PROJECT_DIR:-.}"'


@dataclass
class Finding:
    """`status` is what the report makes of it: `dead` (cannot fire), `broken` (cannot start), or nothing."""

    severity: str
    status: str | None
    message: str
    fix: str
    edits: Sequence[tuple[int, int, str]] = ()  # to the command's text, for --fix
    script: str | None = None  # to make executable, for --fix
    code: str = ""
    file: str = ""
    line: int = 1
    hook: Hook | None = None

    def is_silenced_by(self, entry: Json) -> bool:
        names = (self.hook.name, self.hook.id) if self.hook else ()
        return entry["code"] == self.code and entry.get("hook") in (None, *names)

    def as_json(self) -> Json:
        shown = {key: getattr(self, key) for key in ("code", "severity", "file", "line", "message", "fix")}
        return {**shown, "hook": self.hook and self.hook.name}


dead, broken = partial(Finding, "error", "dead"), partial(Finding, "error", "broken")
error, warning, note = (partial(Finding, severity, None) for severity in SEVERITIES)


class Surroundings:
    """What the checks ask of the machine and the log. Each question is answered once."""

    def __init__(self, inventory: Inventory, memory: Memory) -> None:
        self.inventory, self.memory = inventory, memory
        self.known_syntax: dict[str, int] = load_cache("syntax") or {}

    @cache
    def which(self, project: Project, program: str) -> str | None:
        folders = str(self.inventory.merged(project, "env").get("PATH") or os.environ.get("PATH", os.defpath))
        paths = (join_path(folder or ".", program) for folder in folders.split(":"))
        return next((path for path in paths if UNKNOWN not in path and os.access(path, os.X_OK)), None)

    @cache
    def absent(self, project: Project) -> list[str]:
        return [name for name in USUAL_PROGRAMS if not self.which(project, name)]

    @cache
    def tracked(self, project: Project) -> dict[Path, tuple[int, str]]:
        paths = [script.path for hook in self.inventory.hooks([project]) for script in anatomy(hook, project).scripts]
        inside = [f":(literal){path}" for path in paths if path and path.startswith(f"{project.root}/")]
        return (inside and attempt(git_entries, project.root, "ls-files", "--stage", "--", *inside)) or {}

    @cache
    def agents(self, project: Project) -> list[str]:
        """The agents that a project's rules can meet; the user's rules meet those of every project."""
        projects = [EVERYWHERE, project] if project.root else [*self.inventory.sources, *self.memory.projects]
        for each in projects:
            self.inventory.include(each)
        sources = [source for each in projects for source in self.inventory.sources[each]]
        return [*BUILT_IN_AGENTS, *(source.name for source in sources if source.kind == "agent")]

    def syntax_error(self, reader: str, text: str, project: Project = EVERYWHERE) -> int:
        """The line at which a shell or a Python rejects a text, or 0. Nothing of the text or the project is run."""
        program, stamp = self.parser(reader, project)
        key = digest(stamp + text)
        if program and key not in self.known_syntax:
            self.known_syntax[key] = parse_with(program, text.lstrip("\ufeff"))
        return self.known_syntax.get(key, 0)

    @cache
    def parser(self, reader: str, project: Project) -> tuple[str | None, str]:
        """The program behind a name, if it is one of the user's own. A project's choice of interpreter is never run."""
        name, folders = basename(reader), trusted_folders(project.root)
        if not re.fullmatch(r"sh|bash|dash|python[\d.]*", name):
            return None, ""
        paths = [f"{folder}/{name}" for folder in folders if os.access(f"{folder}/{name}", os.X_OK)]
        wanted = self.which(project, reader) if name.startswith("python") else next(iter(paths), None)
        program = "/bin/sh" if reader == "sh" else wanted if wanted in paths else None
        return program, f"{program} {os.stat(program).st_ctime_ns} " if program else ""

    def parse_together(self, shell: str, texts: list[str]) -> None:
        """Clear many sound texts with one `sh -n`, and halve a batch that fails. A process each costs seconds."""
        program, stamp = self.parser(shell, EVERYWHERE)
        new = [text for text in texts if digest(stamp + text) not in self.known_syntax]
        new = [text for text in new if "<<" not in text.replace("<<<", "")]  # a here-document could run into the next
        if not program or len(new) < 2:
            return
        if parse_with(program, "".join(BATCHED % text for text in new)):
            self.parse_together(shell, new[::2])
            self.parse_together(shell, new[1::2])
        else:
            self.known_syntax.update(dict.fromkeys((digest(stamp + text) for text in new), 0))

    @cached_property
    def tally(self) -> Tally:
        return Tally()

    @cached_property
    def client_projects(self) -> Json:
        return client_projects()

    def entries(self, project: Project, read: Callable[[Config], list[Json]]) -> list[Json]:
        """The probes or silences that hold in a project: the user's and its own."""
        configs = map(self.inventory.configs.get, unique([EVERYWHERE, project]))
        return [entry for config in configs if isinstance(config, Config) for entry in attempt(read, config) or ()]


def parse_with(program: str, text: str) -> int:
    import tempfile

    data = text.encode(errors="surrogateescape")
    argv = [program, "-O", "extglob", "-n"] if basename(program) == "bash" else [program, "-n"]
    if basename(program).startswith("python"):
        import warnings

        warnings.simplefilter("ignore")
        if attempt(lambda: compile(data, "hook", "exec", dont_inherit=True)):
            return 0  # else the hook's own Python, which may be newer than ours, has the last word
        argv = [program, "-I", "-S", "-c", "import sys; compile(sys.stdin.buffer.read(), 'hook', 'exec')"]
    env = {"PATH": trusted_environment()["PATH"], "HOME": getenv("HOME")}  # no BASH_ENV
    with tempfile.TemporaryFile() as source:  # from a pipe, bash reads a byte at a time
        source.write(data)
        source.seek(0)
        done = subprocess.run(argv, stdin=source, capture_output=True, cwd="/", env=env, check=False)
    # bash exits 0 after an error inside [[ ]], so its words count, not its status.
    lines = re.findall(rb'(?:"hook", line |: line |sh: )(\d+)\b(?!: warning)', done.stderr)
    return int(lines[0]) if lines and (done.returncode or "-n" in argv) else 0


@cache
def sh_accepts(text: str) -> bool:
    return subprocess.run(["/bin/sh", "-c", text], capture_output=True, cwd="/", env={}, check=False).returncode == 0


def probes_in(config: Config) -> list[Json]:
    kinds = {"name": str, "description": str, "tool": str, "input": dict, "agent": str, "expect": str}
    probes = config.entries("probes", kinds, ("tool", "expect"))
    for index, case in enumerate(probes):
        if case["expect"] not in EFFECTS:
            config.refuse(("probes", index, "expect"), '"expect" must be "block", "ask" or "pass"')
    return probes


class Exam:
    """One hook, and what can be known of it without running it."""

    def __init__(self, hook: Hook, around: Surroundings) -> None:
        self.hook, self.around, self.handler, self.command = hook, around, hook.handler, hook.command
        parts = anatomy(hook, hook.project)
        self.words, self.calls, self.scripts = parts.words, parts.calls, parts.scripts
        self.shell_form = bool(self.words) and "args" not in hook.handler
        self.shell_scripts = [s for s in self.scripts if s.text and basename(s.reader) in ("sh", "bash", "dash")]

    @cached_property
    def code(self) -> str:
        """The command and its scripts, less lines of comment."""
        return re.sub(r"\n[ \t]*(?:#|//).*", "\n", "\n".join(["", self.command, *(s.text for s in self.scripts)]))

    def mentions(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.code)

    def shell_texts(self, shells: Sequence[str] = SHELLS) -> dict[str, str]:
        """The command and the scripts that these shells read, by name."""
        texts = {str(script): script.text for script in self.shell_scripts if basename(script.reader) in shells}
        return {**texts, "the command": self.command} if self.shell_form else texts

    def can_refuse(self) -> bool:
        return bool(self.mentions(r"""(?i)(exit|return|exitCode *=)[ (]*2\b|\b(deny|block)\\?["']"""))

    def is_guard(self) -> bool:
        """Whether it has blocked on purpose, or is what a probe counts on."""
        hook, tally, inventory = self.hook, self.around.tally, self.around.inventory
        sites = tally.sites_of(hook, inventory, probes=True)
        outcomes = (tally.outcomes[index] for site in sites for index in site.counts)
        if any(outcome.effect == "block" and not outcome.fault for outcome in outcomes):
            return True
        for case in self.around.entries(hook.project, probes_in):
            if case["expect"] == "block" and hook.takes(case["tool"]) and hook.agent in (None, case.get("agent")):
                peers = [other for other in inventory.running_in(hook.project) if other.event == hook.event]
                if self.can_refuse() or [other for other in peers if other.takes(case["tool"])] == [hook]:
                    return True
        return False

    def lacks(self, program: str) -> bool:
        return not self.around.which(self.hook.project, program)

    def so(self, status: int) -> str:
        """What follows when this hook keeps ending with this status."""
        event, ending = self.hook.event, re.search(r"(\|\||;) *(true|exit (\d+)) *$", self.command)
        if ending and (status or ending[1] == ";"):
            status = int(ending[3] or 0)
        closed = self.hook.type == "rule" or (self.handler.get("onFailure") and event not in NEVER_FAIL_CLOSED)
        if can_block(event) and (status == 2 or (closed and status)):
            return "so the hook fails each time" if event in STOP_EVENTS else "so everything it matches is blocked"
        return "so the guard is off" if event in GUARD_EVENTS else "so the hook does nothing"

    def so_without(self, script: Script) -> str:
        if any(call.name in ("test", "[") for call in self.calls[: self.calls.index(script.call)]):
            return self.so(0)
        return self.so(2 if script.call.kind in ("python", "uv", "sh", "dash") and not script.direct else 127)

    @cached_property
    def syntax_jobs(self) -> list[tuple[Script | None, str, str]]:
        """Each text that a shell must parse, with that shell. A plain command is sound, and saves the trouble."""
        scripts = [(s, basename(s.reader), s.text) for s in self.shell_scripts if "\r\n" not in s.text]
        plain = not self.shell_form or (PLAIN_COMMAND.fullmatch(self.command) and self.words[0].value not in LEAD_INS)
        return [*scripts] if plain else [(None, "sh", self.hook.shell_text), *scripts]


CHECKS: dict[str, Callable[[Exam], Iterable[Finding]]] = {}
DECISIVE: list[str] = []  # the checks that can make a hook dead or broken: all that `report` needs


def finds(function: Callable[[Exam], Iterable[Finding]]) -> Callable[[Exam], Iterable[Finding]]:
    """Add a check to the table. Its name is the finding's code."""
    return CHECKS.setdefault(function.__name__.replace("_", "-"), function)


def decides(function: Callable[[Exam], Iterable[Finding]]) -> Callable[[Exam], Iterable[Finding]]:
    DECISIVE.append(function.__name__.replace("_", "-"))
    return finds(function)


def known_subjects(event: str) -> list[str]:
    return SUBJECTS.get(event) or SUBJECTS.get(subject_field(event), [])


def respelt(name: str, known: list[str]) -> str | None:
    """What to write in place of a name that can match nothing. None when it may be a name that we do not know."""
    if name in known or not known:
        return None
    if re.fullmatch(r"mcp__(?!.*__.).*", name):
        return f"{name.rstrip('_')}__.*"
    return "|".join(subject for subject in known if subject.lower() in name.lower().split()) or None


def regex_repair(matcher: str, known: list[str]) -> str | None:
    """What to write in place of a regex that is invalid, or that asks in each branch for what no tool's name has."""
    if any(cached_matches(matcher, name) for name in known):
        return None
    if (rule := re.fullmatch(r"(\w+)\(.*\)", matcher)) and rule[1] in known:
        return f'write "matcher": "{rule[1]}", and give the handler "if": {to_json(matcher)}'
    branches = re.sub(r"\(\w+(\|\w+)+\)", "", matcher).split("|")
    hopeless = known is TOOLS and all(re.search(r"\\[.Z]|[ /]|,(?!\d*\})|\w\(\w+[ :]", each) for each in branches)
    meant = "|".join(name for name in known if re.search(rf"(?i)\b{name}\b", matcher))
    miscased = meant and matcher.startswith("^") and matcher.endswith("$") and "mcp" not in matcher
    if js_regex(matcher) and not (hopeless or miscased):
        return None
    return f'write "{meant}"' if meant else 'a matcher is names or a regex; for files, write "Edit|Write" and use "if"'


@decides
def dead_matcher(exam: Exam) -> Iterator[Finding]:
    matcher, event, known = exam.hook.matcher, exam.hook.event, known_subjects(exam.hook.event)
    if matcher in ("", "*") or not subject_field(event) or event == "FileChanged":
        return
    never = f'the matcher "{matcher}" never matches, so the hook never runs'
    if (names := exact_names(matcher)) is None:
        if fix := regex_repair(matcher, known):
            yield dead(never, 'name tools only; "paths" and "run" judge the input' if exam.hook.type == "rule" else fix)
        return
    better = [respelt(name, known) for name in names]
    fix = f'write "{"|".join(new or name for new, name in zip(better, names)) or "*"}"'
    if all(better):
        yield dead(never, fix)
    elif any(better):
        yield warning(f'part of the matcher "{matcher}" can never match', fix)
    elif known and not any(name in known or name.startswith("mcp__") for name in names):
        yield warning(f'the matcher "{matcher}" names nothing that we know, so it may not match', hint(names[0], known))


@finds
def ignored_matcher(exam: Exam) -> Iterator[Finding]:
    if exam.hook.matcher not in ("", "*", ".*") and not subject_field(exam.hook.event):
        yield note(f"{exam.hook.event} ignores matchers, so the hook runs every time", "remove the matcher")


@decides
def never_fires(exam: Exam) -> Iterator[Finding]:
    hook = exam.hook
    if hook.handler.get("if") and subject_field(hook.event) != "tool_name":
        yield dead(f'a handler with "if" never runs on {hook.event}', 'remove "if"')
    if hook.agent and hook.event == "SubagentStart":
        yield dead("an agent's own SubagentStart hook never fires", "move it to settings.json, with a matcher")
    paths = hook.handler.get("paths", ()) if hook.type == "rule" else ()
    if paths and exact_names(hook.matcher) == ["Bash"]:
        yield dead("a Bash call names no path, so the rule never applies", 'use "run", or drop "paths"')
    for pattern in (path for path in paths if path.startswith((f"{hook.project.root}/", f"{getenv('HOME')}/"))):
        yield error(f"{pattern} is read from the project root, so it matches nothing", "write it from there")


@finds
def untrusted_folder(exam: Exam) -> Iterator[Finding]:
    if exam.hook.agent and (root := exam.hook.project.root):
        trust = [dig(exam.around.client_projects, folder, "hasTrustDialogAccepted") for folder in ancestors(str(root))]
        if trust[0] is False and not any(trust):
            yield warning("a project agent's hooks are skipped until the folder is trusted", "trust it in Claude Code")


@finds
def relative_path(exam: Exam) -> Iterator[Finding]:
    moves = exam.hook.type == "rule" or any(call.name in ("cd", "pushd") for call in exam.calls)
    stays = exam.shell_form and not moves
    for script in {script.path or script.word.value: script for script in exam.scripts}.values():
        edits = list(anchoring(exam, script)) if stays and script.path and os.path.isfile(script.path) else []
        if edits or any(each.relative and each.path == script.path for each in exam.scripts):
            root = exam.hook.project.root
            path = os.path.relpath(script.path, root) if script.path and root else script.word.value
            fix = f"write {ANCHOR if exam.shell_form else '${CLAUDE_PROJECT_DIR}'}/{path}"
            yield warning(f"{path} is relative: after a `cd` it is not found, {exam.so_without(script)}", fix, edits)


def file_words(exam: Exam) -> list[Word]:
    """The words that surely name a file: scripts, and what is tested or given a mode."""
    words = [script.word for script in exam.scripts]
    for call in (call for call in exam.calls if call.name in ("test", "[", "[[", "chmod")):
        pairs = zip(call.args, call.args[1:])
        words += [word for flag, word in pairs if call.name == "chmod" or re.fullmatch(r"-[efrsx]", flag.value)]
    return words


def anchoring(exam: Exam, script: Script) -> Iterator[tuple[int, int, str]]:
    """The edits that anchor a script wherever its relative path is spelt out: in a test or a variable too."""
    words = file_words(exam)
    variables = [use[0] for word in words for use in word.uses]
    for word in (word for word in exam.words if word in words or assigned(word) in variables):
        name = assigned(word)
        at = word.start + len(name) + bool(name)
        spelt = exam.command[at : word.end].strip("\"'")
        if not spelt.startswith("/") and os.path.normpath(f"{exam.hook.project.root}/{spelt}") == script.path:
            yield at, at + 2 if exam.command.startswith("./", at) else at, f"{REPAIR_ANCHOR}/"
            yield from quoting(exam, name)


def quoting(exam: Exam, variable: str) -> list[tuple[int, int, str]]:
    """The edits that quote a variable wherever the shell would split it."""
    words = [word for before, word in zip([None, *exam.words], exam.words) if not (before and before.value == "case")]
    edits = []
    for word in (word for word in words if exam.shell_form and not assigned(word)):
        for name, quoted, start, end in word.uses:
            may_vanish = name == "CLAUDE_PROJECT_DIR" and (start, end) == (word.start, word.end)
            if name == variable and not quoted:
                edits.append((start, end, f'${{{name}:+"${name}"}}' if may_vanish else f'"{exam.command[start:end]}"'))
    return edits


@finds
def git_anchor(exam: Exam) -> Iterator[Finding]:
    if exam.scripts and "rev-parse --show-toplevel" in exam.command and "CLAUDE_PROJECT_DIR" not in exam.command:
        yield note("`git rev-parse` finds another root in a nested repository", f"use {ANCHOR}")


@decides
def unquoted_variable(exam: Exam) -> Iterator[Finding]:
    edits = quoting(exam, "CLAUDE_PROJECT_DIR")
    if edits and re.search(r"\s", str(exam.hook.project.root)) and any(call.name != "echo" for call in exam.calls):
        outcome = exam.so_without(exam.scripts[0]) if exam.scripts else exam.so(1)
        yield broken(f"$CLAUDE_PROJECT_DIR is unquoted and this path has a space, {outcome}", f"write {ANCHOR}", edits)
    elif edits:
        yield note("$CLAUDE_PROJECT_DIR is unquoted, which fails in a path with a space", f"write {ANCHOR}", edits)


@finds
def unknown_variable(exam: Exam) -> Iterator[Finding]:
    names = re.findall(IMAGINED_VARIABLE, exam.code) if exam.mentions("TOOL_|CLAUDE_FILE") else []
    for name in unique(names) if names and not exam.mentions(r"stdin|\$\(cat\b|readFileSync\(0") else ():
        is_set = exam.mentions(rf"\b{name}=|\b(read|for) .*(?<![$\w{{]){name}\b")
        if not is_set and name not in exam.around.inventory.merged(exam.hook.project, "env"):
            fix = "read the JSON on stdin, as in: jq -r .tool_input.file_path"
            yield warning(f"the client sets no ${name}, so the hook works on nothing", fix)


@decides
def plugin_variable(exam: Exam) -> Iterator[Finding]:
    found = exam.hook.type == "command" and re.search(PLUGIN_VARIABLE, exam.hook.shell_text)
    if found and exam.hook.scope in SETTINGS_SCOPES:
        yield dead(f"{found[0]} stops a settings hook from starting, {exam.so(1)}", f"use {ANCHOR} or ~")


@decides
def exec_form(exam: Exam) -> Iterator[Finding]:
    for script in exam.scripts if "args" in exam.handler else ():
        if script.word.value.startswith(("~", "$")):
            message = f'with "args" no shell expands {script.word.value}, {exam.so_without(script)}'
            yield broken(message, "write ${CLAUDE_PROJECT_DIR} or a full path")
        elif script.direct and script.text and not script.text.startswith("#!"):
            yield broken(f'with "args" a script needs a #! line, {exam.so(1)}', "add one")


@decides
def missing_script(exam: Exam) -> Iterator[Finding]:
    absent = [script for script in exam.scripts if script.path and not exists(script.path)]
    has_choice = len(absent) < len(exam.scripts) and any(word.value in ("||", "else", "elif") for word in exam.words)
    for script in absent if not has_choice else ():
        earlier = exam.calls[: exam.calls.index(script.call)]
        built = any(call.name in BUILDERS for call in earlier)
        resolved = script.call.kind == "node" and exists(f"{script.path}.js")
        tested = [word.value for call in earlier if call.name in ("test", "[", "[[") for word in call.args]
        is_system_program = re.fullmatch(r"/(usr|bin|opt|Applications)/(.*/)?bin/[\w-]+", str(script.path))
        optional = script.word.value in tested if script.call.name in (".", "source") else tested and is_system_program
        if not (built or resolved or optional or script.word.value.startswith(("$", "~"))):
            yield broken(f"{script} does not exist, {exam.so_without(script)}", "restore it, or correct the path")


@decides
def not_executable(exam: Exam) -> Iterator[Finding]:
    for path in (script.path for script in exam.scripts if script.direct):
        if path and exists(path) and not (os.access(path, os.X_OK) and os.path.isfile(path)):
            yield broken(f"{short(path)} is not executable, {exam.so(126)}", f"chmod +x {shlex.quote(path)}", (), path)
    for script in exam.scripts:
        if script.path and not script.direct and exists(script.path) and not os.access(script.path, os.R_OK):
            yield broken(f"{script} is not readable, {exam.so_without(script)}", f"chmod +r {shlex.quote(script.path)}")


@finds
def not_executable_in_git(exam: Exam) -> Iterator[Finding]:
    for path in (script.path for script in exam.scripts if script.direct):
        if path and os.access(path, os.X_OK):
            mode, _ = exam.around.tracked(exam.hook.project).get(Path(path), (0, ""))
            if mode == 0o100644:
                message = f"git has {short(path)} without its exec bit, {exam.so(126)} in every other clone"
                yield error(message, f"git update-index --chmod=+x {shlex.quote(path)}", (), path)


@decides
def line_endings(exam: Exam) -> Iterator[Finding]:
    for script in (script for script in exam.scripts if script.text):
        first, by_shell = script.text[:256].partition("\n")[0], script in exam.shell_scripts
        if first.endswith("\r") and (script.direct or by_shell):
            yield broken(f"{script} has CR (Windows) line ends, {exam.so(127)}", "save it with LF line ends")
        elif first.startswith("\ufeff#!") and script.direct and not by_shell:
            yield broken(f"{script} has a BOM before its #! line, {exam.so(2)}", "save it without a BOM")


@decides
def no_shebang(exam: Exam) -> Iterator[Finding]:
    for script in (script for script in exam.scripts if script.direct and exam.shell_form and script.text):
        is_foreign = str(script).endswith(SCRIPT_SUFFIXES) and not str(script).endswith("sh")
        if is_foreign and not script.text.lstrip("\ufeff").startswith("#!"):
            yield broken(f"{script} has no #! line and sh cannot read it, {exam.so(2)}", "add one")


@decides
def empty_script(exam: Exam) -> Iterator[Finding]:
    for script in (script for script in exam.scripts if script.call.name not in (".", "source")):
        blank = script.text and not re.search(r"(?m)^[ \t\ufeff]*[^#\s\ufeff]", script.text)
        if blank or (not script.text and attempt(read_file, script.path, 0) == b""):
            yield broken(f"{script} is empty, {exam.so(0)}", "restore the script")


def relies_on(text: str, program: str) -> bool:
    """Whether shell text takes a program for granted: it neither looks for it, defines it, nor changes PATH."""
    name = rf"(?<![\w.-]){re.escape(program)}(?![\w.-])"
    looks = rf"""(command +-v|which|type|hash|function)( +-\w)* +["']?({name}|\$)|{name} *(\(\)|--version|-V\b)"""
    return not re.search(looks, text) and not re.search(r"(?m)\bPATH=|(^|[;&])\s*(source|\.|eval) ", text)


def calls_plainly(text: str, program: str) -> bool:
    """Whether shell text calls a program, with nothing to fall back on."""
    calls = [call for _, call in every_call(text)]
    return any(
        call.name == program and call.args and (call.then != "||" or after is None or after.name in BUILTINS)
        for call, after in zip(calls, [*calls[1:], None])
    )


@decides
def missing_program(exam: Exam) -> Iterator[Finding]:
    fix = "install it, or give its full path"
    calls = [call for call in exam.calls if call.name not in BUILTINS]
    names = unique(call.program.value for call in calls) if all(call.then != "||" for call in calls[:-1]) else []
    for name in names:
        if re.fullmatch(r"\w[\w.+ -]*", name) and exam.lacks(name) and relies_on(exam.command, name):
            tested = any(call.name in ("[", "[[", "test", "case") for call in exam.calls)
            if name == calls[0].name and not tested:
                yield broken(f"{name} is not on PATH, {exam.so(127)}", fix)
            else:
                yield warning(f"{name} is not on PATH, so the hook fails when it gets that far", fix)
    for script in exam.scripts:
        if script.direct and script.text and script.reader and exam.lacks(script.reader):
            yield broken(f"{script} needs {script.reader}, which is missing, {exam.so(127)}", "install it")
    for caller, text in exam.shell_texts().items():
        own = [call.name for call in calls] if text is exam.command else []
        for name in (name for name in exam.around.absent(exam.hook.project) if name not in own and name in text):
            gives_up = re.search(rf"(command -v|which) {name}\b.*(\|\| *exit 0|then\s+exit 0)", text)
            if (gives_up or relies_on(text, name)) and calls_plainly(text, name):
                kind = broken if name == "jq" and not gives_up else warning  # jq is how a guard reads its input
                yield kind(f"{caller} calls {name}, which is not on PATH, {exam.so(0)}", fix)


@decides
def syntax(exam: Exam) -> Iterator[Finding]:
    for script, shell, text in exam.syntax_jobs:
        line = exam.around.syntax_error(shell, text)
        ending = re.match(r"(?s).*?\nexit\b[^\n]*\n", text) if line else None  # a shell reads no further than this
        if line and not (ending and not exam.around.syntax_error(shell, ending[0])):
            needs_bash = shell != "bash" and not exam.around.syntax_error("bash", text)
            where = f"{script}:{line}" if script else "the command"
            fix = "it needs bash: run it with `bash`" if needs_bash else f"correct it; `{shell} -n` shows the place"
            yield broken(f"{where} has a syntax error under {shell}, {exam.so(2)}", fix)
    for script in (script for script in exam.scripts if basename(script.reader).startswith("python")):
        if line := exam.around.syntax_error(script.reader, script.text, exam.hook.project):
            yield broken(f"{script}:{line} has a syntax error, {exam.so(1)}", "correct it")


@decides
def bashism(exam: Exam) -> Iterator[Finding]:
    for where, text in exam.shell_texts(("sh", "dash")).items():
        careful = re.search(r"BASH_VERSION|exec bash|pipefail\)", text)
        words = shell_words(text, {}) if re.search(r"\[\[ |source |pipefail|&>", text) and not careful else []
        calls = calls_in(words)
        used = [call.name for call in calls]
        used += ["set -o pipefail" for c in calls if c.name == "set" and "pipefail" in (w.value for w in c.args)]
        if lacking := next((name for name in used if name in BASHISMS and not sh_accepts(BASHISMS[name])), None):
            outcome = exam.so(2 if lacking.startswith("set") else 127)
            yield broken(f"{where} uses `{lacking}`, which /bin/sh lacks here, {outcome}", "run it with `bash`")
        elif any(word.operator and word.value == "&>" for word in words) and not sh_accepts(BASHISMS["[["]):
            yield warning(f"/bin/sh reads the `&>` in {where} as `&`, so a status is lost", "write `>FILE 2>&1`")


@finds
def stdio_path(exam: Exam) -> Iterator[Finding]:
    if sys.platform != "linux" or not exam.mentions("/dev/std"):
        return
    found = exam.mentions(r"""\b(?:open|readFileSync)\(["'](/dev/std\w+)""")
    paths = [found[1]] if found else []
    for text in exam.shell_texts().values():
        for words in (shell_words(part, {}) for part in [text, *(x for w in shell_words(text, {}) for x in w.nested)]):
            opened = (b.value for a, b in zip(words, words[1:]) if a.value in ("<", ">", ">>", "cat", "tee"))
            paths += [path for path in opened if path in ("/dev/stdin", "/dev/stdout", "/dev/stderr")]
    for path in unique(paths):
        message = f"{path} cannot be opened, as a hook's streams are sockets, so that step fails"
        yield warning(message, "write >&2 for stderr, and read stdin directly")


@finds
def exit_1(exam: Exam) -> Iterator[Finding]:
    unheeded = exam.hook.event in ("PreToolUse", "UserPromptSubmit") and "onFailure" not in exam.handler
    if unheeded and exam.hook.type == "command" and exam.mentions(r"exit[ (]+1\b") and not exam.can_refuse():
        refusal = r"""(?i)\b(echo|printf?|error|write)\b.*\b(block|refus|den[yi]|forbid|not allowed|reject)"""
        inline = re.search(r"\b(echo|printf)\b.*\bexit 1\b", exam.command)
        unclear = exam.mentions(r"""\bexit(?: +"?\$|\((?![01]\)))|\n\s*(source|\.) """)
        if (inline or exam.mentions(refusal + r".*(\n.*){0,2}\bexit[ (]+1\b")) and not unclear:
            yield warning("it refuses with exit 1, which blocks nothing: the call goes ahead", "exit 2")


@finds
def lost_deny(exam: Exam) -> Iterator[Finding]:
    denies = exam.hook.event == "PreToolUse" and exam.mentions(r"""permissionDecision\\?["']? *: *\\?["']deny""")
    helped = r"\n(from (?!json|sys|os|re|pathlib|typing|__)\S+ import|\s*(source|\.) )|(require\(|from )[\"']\."
    if denies and not exam.mentions(r"hookEventName|exit[ (]+2") and not exam.mentions(helped):
        fix = 'answer {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}'
        yield warning("its deny has no hookEventName, so the client discards it and the guard is off", fix)


@finds
def async_guard(exam: Exam) -> Iterator[Finding]:
    if exam.hook.event == "PreToolUse" and exam.handler.get("async") and exam.can_refuse():
        yield warning("an async hook cannot block, so the guard is off", 'remove "async"')


@finds
def timeout_units(exam: Exam) -> Iterator[Finding]:
    if (seconds := exam.handler.get("timeout", 0)) >= 1000:
        message = f"timeouts are in seconds, so a hang holds the session for {seconds // 60:.0f} minutes"
        yield warning(message, f'if you meant milliseconds, write "timeout": {seconds / 1000:g}')


@finds
def fails_open(exam: Exam) -> Iterator[Finding]:
    can_close = exam.hook.type == "command" and "onFailure" not in exam.handler and not exam.handler.get("async")
    if exam.hook.event == "PreToolUse" and can_close and exam.is_guard():
        fix = 'set "onFailure": "block", or run `doctor --fix --fail-closed`'
        yield note("if this guard crashes or times out, the call goes ahead", fix)


@decides
def rule_unenforced(exam: Exam) -> Iterator[Finding]:
    hook, fix = exam.hook, "run `install` again"
    if hook.type == "rule":
        dispatcher, tools = exam.around.inventory.dispatcher(hook.project), exact_names(hook.matcher)
        if not dispatcher:
            yield dead("no hook applies this rule until `install` registers one, so it is off", "run `install`")
        elif not (dispatcher.takes(None) or (tools and all(map(dispatcher.takes, tools)))):
            kind = dead if tools and not any(map(dispatcher.takes, tools)) else error
            yield kind(f'the rule needs a wider matcher than "{dispatcher.matcher}", so it misses calls', fix)
    if hook.role == "check" and not os.path.lexists(hook.project.config_path):
        yield broken(
            f"{short(hook.project.config_path)} is missing, so each call that the rules hook matches is asked about",
            f"restore it, or {fix}",
        )
    pinned = attempt(read_file, str(hook.project.pinned_copy)) if hook.role == "check" else None
    if hook.role == "check" and not (pinned or b"").rstrip().endswith(b"sys.exit(main())"):
        yield broken(f"{short(hook.project.pinned_copy)} is missing or cut short, so no rule is applied", fix)


@finds
def unknown_agent(exam: Exam) -> Iterator[Finding]:
    for pattern in exam.handler.get("agents", ()) if exam.hook.type == "rule" else ():
        known = exam.around.agents(exam.hook.project)
        if not any(name_fits(pattern.removeprefix("!"), name) for name in known):
            yield warning(f'no known agent is named "{pattern}", so the rule may never apply', hint(pattern, known))


# === Doctor ===

FLAW_ADVICE = {  # code: kind of finding, what follows, the fix
    "ignored-file": (error, "the client ignores the whole file, so every hook in it is off", "correct it"),
    "ignored-hook": (error, "the client ignores that entry, so it never runs", "correct it"),
    "hooks-disabled": (error, "every hook there is off", "remove that setting"),
    "unknown-event": (warning, "the client will not run its hooks, unless the event is new", ""),
    "unreadable-file": (warning, "its hooks cannot be checked", "make it readable, or simplify that line"),
}
CODES = (*CHECKS, *FLAW_ADVICE, "runs-twice", "installation", "stray-file", "lost-hook", "bad-config")


def silences_in(config: Config) -> list[Json]:
    silences = config.entries("silence", {"code": str, "hook": str, "description": str}, ("code",))
    for index, code in enumerate(entry["code"] for entry in silences):
        if code not in CODES:
            config.refuse(("silence", index, "code"), f'no finding has the code "{code}"; {hint(code, CODES)}')
    return silences


def located(finding: Finding, code: str, hook: Hook) -> Finding:
    keys = hook.text_keys if hook.text else hook.keys
    if code.endswith("-matcher") and hook.type != "rule":
        keys = (*hook.keys[:3], "matcher")
    finding.code, finding.hook, finding.file, finding.line = code, hook, str(hook.path), hook.source.document.line(keys)
    return finding


class Doctor(Surroundings):
    """Runs the checks over some projects, and adds what is wrong with their files and with our installation."""

    def __init__(self, inventory: Inventory, projects: list[Project], memory: Memory) -> None:
        super().__init__(inventory, memory)
        self.projects = projects
        outer = [hook for hook in inventory.hooks(unique(p.outer for p in projects)) if hook.scope == "local"]
        self.hooks = unique([*inventory.hooks(projects), *outer])
        self.exams = {hook: Exam(hook, self) for hook in self.hooks if not hook.off}

    @cached_property
    def launcher_fault(self) -> str | None:
        return self_test() if any(hook.wrapped for hook in self.hooks) else None

    @cached_property
    def duplicates(self) -> list[tuple[Hook, Hook, bool]]:
        return duplicates_in(self.inventory, self.projects)

    def findings(self, codes: Iterable[str] = CHECKS) -> list[Finding]:
        """Every finding that is not silenced, the gravest first."""
        cached = len(self.known_syntax)
        jobs = [job for exam in self.exams.values() for job in exam.syntax_jobs]
        for wanted in ("sh", "bash"):
            self.parse_together(wanted, unique(text for _, shell, text in jobs if shell == wanted))
        found: dict[Project, list[Finding]] = defaultdict(list)
        for project in self.projects:
            found[project] += [*self.file_findings(project), *self.config_findings(project)]
        for hook, exam in self.exams.items():
            found[hook.project] += [located(finding, code, hook) for code in codes for finding in CHECKS[code](exam)]
        for first, hook, merged in self.duplicates:
            if not merged and hook.project in found:
                fix = "install both files" if first.prefix != hook.prefix else "remove one"
                finding = warning(f"it is also in {short(first.path)}, and the client runs it twice", fix)
                found[hook.project].append(located(finding, "runs-twice", hook))
        if self.launcher_fault:
            kind = error if self.memory.path.exists() else note  # a teammate's clone needs no hooktool
            message = f"{self.launcher_fault}, so hooks run but are not recorded"
            found[EVERYWHERE].append(kind(message, "run `install`", code="installation", file=our_path("run")))
        if len(self.known_syntax) > cached:
            save_cache("syntax", dict(list(self.known_syntax.items())[-50_000:]))
        kept = []
        for project, findings in found.items():
            silences = self.entries(project, silences_in)
            kept += [finding for finding in findings if not any(map(finding.is_silenced_by, silences))]
        return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity))

    def file_findings(self, project: Project) -> Iterator[Finding]:
        for source in self.inventory.sources[project]:
            for flaw in source.flaws + list(self.switch_in(source))[:1]:
                kind, outcome, fix = FLAW_ADVICE[flaw.code]
                finding = kind(f"{flaw.cause}: {outcome}", fix or hint(flaw.keys[1], EVENTS), code=flaw.code)
                finding.file, finding.line = str(source.document.path), source.document.line(flaw.keys)
                yield finding
        for path in (project.folder / "hooks.json", project.folder / "hooks/hooks.json"):
            data = read_json(path)
            if EVENTS.keys() & mapping(data.get("hooks", data)) and not exists(f"{project.root}/.claude-plugin"):
                message = "the client never reads this file, so its hooks never run"
                yield warning(message, 'move them under "hooks" in settings.json', code="stray-file", file=str(path))
        for lost in lost_hooks(self.memory, self.inventory, project):
            message = f"{lost['hook']} ({lost['event']}) was wrapped, and has {lost['change']}"
            fix = "restore it if that was an accident; then run `install` again"
            yield warning(message, fix, code="lost-hook", file=lost["file"])

    def switch_in(self, source: Source) -> Iterator[Flaw]:
        """The setting that turns this file's hooks off, or with which this file turns the user's off."""
        yield from (hook.off for hook in source.hooks if hook.off and hook.off.code == "hooks-disabled")
        cause = source.settings.get("disableAllHooks") and self.inventory.switched_off(source.project)
        if cause and self.inventory.hooks([EVERYWHERE]) and not self.inventory.hooks([source.project]):
            yield Flaw("hooks-disabled", ("disableAllHooks",), cause)

    def config_findings(self, project: Project) -> Iterator[Finding]:
        config = self.inventory.configs.get(project)
        try:
            if isinstance(config, ConfigProblem):
                raise config
            if config:
                probes_in(config), silences_in(config), config.log_bounds()
                if project.root and "log" in config.data:
                    config.refuse(("log",), '"log" belongs in ~/.claude/hooktool.json')
        except ConfigProblem as problem:
            message = problem.cause
            if problem is config and self.inventory.dispatcher(project):
                message += ", so every call that the rules hook matches is blocked"
            yield error(message, "correct it", code="bad-config", file=str(project.config_path), line=problem.line)


def headcount(findings: list[Finding]) -> str:
    return ", ".join(count(sum(finding.severity == each for finding in findings), each) for each in SEVERITIES)


# === Repairs ===

REPAIRABLE = ("relative-path", "unquoted-variable", "not-executable", "not-executable-in-git")
STAYING_OPTION = re.compile(r"-[BEIOSbeiqsuvx]+|--(quiet|script|frozen|locked|no-project|no-sync|no-warnings|with)")
CHANGES_FOLDER = re.compile(r"\b(cd|pushd|popd)\b")


def mended_command(hook: Hook, findings: list[Finding]) -> str:
    text = hook.command
    for start, end, new in sorted({edit for finding in findings for edit in finding.edits}, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def with_command(hook: Hook, command: str) -> Hook:
    return Hook(hook.source, hook.keys, hook.event, hook.matcher, {**hook.handler, "command": command})


def changed_meaning(before: Exam, after: Exam) -> str | None:
    """Why a repaired command might not do what the old one does from the project's root."""
    root = str(before.hook.project.root)
    if len(before.words) != len(after.words):
        return "the repair would change its words"
    assignments = [word for call in after.calls for word in call.lead_in if assigned(word)]
    for old, new in zip(before.words, after.words):
        name = assigned(new)
        old_path, new_path = (join_path(root, word.value.removeprefix(f"{name}=")) for word in (old, new))
        if old.value == new.value:
            continue
        if os.path.normpath(old_path) != os.path.normpath(new_path) or not (name or new in file_words(after)):
            return "a variable that holds its script's path is also used in another way"
        uses = [use for word in after.words for use in word.uses if use[0] == name]
        is_hidden = name and len(re.findall(rf"\b{name}\b", after.command)) != len(uses) + 1
        if is_hidden or new in assignments or (name and "export" in after.command):
            return "a variable that holds its script's path is also used in another way"
    return next(filter(None, (anchoring_risk(before, script) for script in before.scripts if script.relative)), None)


def anchoring_risk(exam: Exam, script: Script) -> str | None:
    """Why a relative script may not be the one at the root, or may not work under its full path."""
    call = script.call
    options = [word.value for word in (*call.lead_in, *call.args) if word.start < script.word.start]
    if not all(STAYING_OPTION.fullmatch(option) for option in options if option.startswith("-")):
        return f"an option before {script} may change the folder"
    sourced = {each.call: each.text for each in exam.scripts if each.call.name in (".", "source")}
    for earlier in exam.calls[: exam.calls.index(call)]:
        is_unknown = earlier.name == "eval" or (earlier.name in (".", "source") and not sourced.get(earlier))
        if is_unknown or CHANGES_FOLDER.search(sourced.get(earlier) or " ".join(word.value for word in earlier.args)):
            return f"a step before {script} may change the folder"
    if script in exam.shell_scripts and re.search(r"\$\{?(0|BASH_SOURCE)", script.text):
        has_space = re.search(r"\s", str(script.project.root))
        texts = {text for text, _ in every_call(script.text)} if has_space else ()
        words = [word for text in texts for word in shell_words(text, {}) if not assigned(word)]
        splits = any(UNKNOWN in word.value and not word.has_quotes for word in words)
        if splits or re.search(r"""/"?\$(\{?0|\{?BASH_SOURCE|\(dirname)""", script.text):
            return f"{script} builds paths from its own in a way that a full path would break"
    return None


def unfinished(exam: Exam) -> str | None:
    """What would still be wrong with a repaired hook. Half a repair can turn a silent hook into one that blocks."""
    for code in (*DECISIVE, "relative-path", "stdio-path"):
        for finding in CHECKS[code](exam):
            if (finding.status == "broken" and not finding.script) or code not in DECISIVE:
                return finding.message
    for script in exam.scripts:
        is_mute = script.direct and script.text and not script.text.startswith("#!")
        if is_mute and not str(script).endswith(".sh") and not os.access(str(script.path), os.X_OK):
            return f"{script} has no #! line, so sh would read it"
    for script in exam.shell_scripts:
        for word in (call.script for _, call in every_call(script.text) if call.script):
            is_relative = UNKNOWN not in word.value and not word.value.startswith("/")
            if is_relative and not CHANGES_FOLDER.search(script.text):
                return f"{script} runs {word.value} by a relative path"
        known = {"CLAUDE_PROJECT_DIR": str(script.project.root or UNKNOWN), "HOME": getenv("HOME")}
        for word in (call.script for call in calls_in(shell_words(script.text, known)) if call.script):
            if word.value.startswith("/") and UNKNOWN not in word.value and not exists(word.value):
                return f"{script} runs {short(word.value)}, which does not exist"
    return None


def relative_argument(exam: Exam) -> str | None:
    """Why a hook whose script is anchored would still depend on the folder."""
    for word in exam.words:
        path = word.value.rpartition("=")[2]
        is_name = word.operator or path.strip("./") == "" or any(word is call.program for call in exam.calls)
        if not is_name and not path.startswith("/") and exists(f"{exam.hook.project.root}/{path}"):
            return f"{path} is relative too, and only you can say whether it is meant from the root"
    return None


class Mender:
    """The changes that one round of findings calls for."""

    def __init__(self, draft: Draft, doctor: Doctor) -> None:
        self.draft, self.doctor = draft, doctor
        self.found: dict[Hook, list[Finding]] = defaultdict(list)
        self.executables: dict[str, Project] = {}
        self.risky: set[str] = set()  # scripts that some hook had better not start yet
        for finding in doctor.findings():
            if finding.hook and finding.hook.source.is_ours_to_edit:
                self.found[finding.hook].append(finding)

    def mend(self, family: list[Hook]) -> None:
        """Give every copy of a hook the same new text, or none of them: the client would run two spellings twice."""
        findings = [finding for hook in family for finding in self.found[hook] if finding.code in REPAIRABLE]
        scripts = {finding.script: finding.hook.project for finding in findings if finding.script and finding.hook}
        texts = {mended_command(hook, self.found[hook]) for hook in family}
        to_change = family if texts != {family[0].command} else []
        try:
            for hook in to_change:
                if len(texts) > 1 or hook.project not in self.doctor.projects:
                    raise Problem(f"{hook.name} is merged with a copy that cannot get the same repair")
                hook.project.destination(hook.path)
            for hook in family if findings else ():
                self.check_repair(hook, min(texts))
            for path, project in scripts.items():
                if not project.destination(Path(path)).is_file():
                    raise Problem(f"{short(path)} is not a regular file")
        except Problem:
            self.risky.update(scripts)
            raise
        self.executables.update(scripts)
        for hook in to_change:
            new = {hook.text_keys: hook.prefix + min(texts)}
            self.draft.edit(hook.project, self.draft.document(hook.path).with_strings(new))
            if hook.id in (skipped := self.doctor.memory.notes(hook.project, "skipped")):
                skipped[digest(min(texts))] = True

    def check_repair(self, hook: Hook, command: str) -> None:
        before = Exam(hook, self.doctor)
        after = before if command == hook.command else Exam(with_command(hook, command), self.doctor)
        obstacle = after is not before and changed_meaning(before, after)
        obstacle = obstacle or unfinished(after)
        if any(script.relative for script in before.scripts):
            obstacle = obstacle or relative_argument(after)
        if obstacle:
            raise Problem(f"{hook.name}: {obstacle}")

    def fail_closed(self, family: list[Hook]) -> None:
        """Set `onFailure` on each copy, since the last one's fields win."""
        if not any(finding.code == "fails-open" for hook in family for finding in self.found[hook]):
            return
        for hook in family:
            if doubt := self.doubt(hook):
                raise Problem(f"{hook.name} {doubt}")
        for hook in family:
            if hook.project in self.doctor.projects and hook.source.is_ours_to_edit and "onFailure" not in hook.handler:
                self.draft.edit(
                    hook.project, self.draft.document(hook.path).with_field(hook.keys, "onFailure", "block")
                )

    def doubt(self, hook: Hook) -> str | None:
        """Why failing closed might block ordinary calls. Only firings of the guard as it is now can settle that."""
        if any(finding.status == "broken" and finding.code not in REPAIRABLE for finding in self.found[hook]):
            return "cannot start, so failing closed would block every call; mend it first"
        tally, paths = self.doctor.tally, files_of(hook, hook.project).texts()
        edited = max(attempt(os.path.getctime, path) or 0 for path in paths)
        was_lost = any(finding.edits for finding in self.found[hook])  # and is found again by this repair
        passed, refused = set(), set()
        for site in tally.sites_of(hook, self.doctor.inventory, probes=True):
            for when, outcome in zip(site.times, map(tally.outcomes.__getitem__, site.outcomes)):
                if not outcome.fault and outcome.effect != "pass":
                    refused.add(site.tool)
                elif not outcome.fault and edited <= when <= time.time():
                    passed.add(site.tool)
                elif outcome.fault and when >= edited and not (was_lost and outcome.fault == "not-found"):
                    return "fails on ordinary calls, so failing closed would block them; mend it first"
        if passed and passed >= refused:
            return None
        way = "install, then work as usual or probe a call that it should pass"
        return (
            f"has not been seen to pass an ordinary call with status 0, so failing closed would block on a guess; {way}"
        )


def make_executable(doctor: Doctor, project: Project, path: Path, dry_run: bool) -> None:
    real = project.destination(path)
    mode, blob = doctor.tracked(project).get(path, (0, ""))
    say(f"chmod +x {real}" + (" (in git too)" if mode == 0o100644 else ""))
    if not dry_run:
        real.chmod(real.stat().st_mode | (real.stat().st_mode & 0o444) >> 2)
        if mode == 0o100644 and project.root:  # the mode alone: --chmod would stage the file's edits too
            run_git(project.root, "update-index", "--cacheinfo", f"100755,{blob},{git_name(project.root, path)}")


def repair(projects: list[Project], close: bool, dry_run: bool) -> None:
    failures: dict[Project, str] = {}
    refusals: list[str] = []
    menders: list[Mender] = []

    @contextlib.contextmanager
    def noting_refusal() -> Iterator[None]:
        try:
            yield
        except (Problem, OSError) as refusal:
            refusals.append(explain(refusal))

    def plan(draft: Draft) -> None:
        named = [project for project in projects if project not in failures]
        doctor = Doctor(Inventory(neighbours(projects, memory), draft.document), named, memory)
        menders.append(mender := Mender(draft, doctor))
        for family in doctor.inventory.families(list(mender.found)):
            with noting_refusal():
                mender.mend(family)
                if close:
                    mender.fail_closed(family)

    with contextlib.nullcontext() if dry_run else locked():
        memory = Memory()
        carry_out(plan, failures, dry_run).show()
        for path, project in menders[-1].executables.items():
            with noting_refusal():
                if path not in menders[-1].risky:
                    make_executable(menders[-1].doctor, project, Path(path), dry_run)
        if not dry_run:
            index_frontmatter(memory, Inventory(projects), projects)
        if not dry_run and memory.path.exists():
            memory.save()
    for message in unique([*refusals, *failures.values()]):
        warn(f"not repaired: {message}")


@command(
    PROJECTS,
    USER,
    SCAN,
    AS_JSON,
    option("--fix", "anchor relative scripts, quote $CLAUDE_PROJECT_DIR and set exec bits"),
    option("--fail-closed", 'with --fix, give known PreToolUse guards "onFailure": "block"'),
    DRY_RUN,
)
def do_doctor(args: argparse.Namespace) -> int:
    """Find broken hooks without running them. With no project named: the current one, and the user's hooks.

    hooktool doctor
    hooktool doctor --fix --dry-run ~/code/shop
    """
    if (args.fail_closed or args.dry_run) and not args.fix:
        raise UsageProblem("--fail-closed and --dry-run go with --fix")
    projects, sound = chosen_projects(args)
    if args.fix:
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            repair(projects, args.fail_closed, args.dry_run)
    projects = projects if args.projects or args.scan else unique([EVERYWHERE, *projects])
    findings = Doctor(Inventory(projects), projects, Memory()).findings()
    if args.json:
        print_json({"findings": [finding.as_json() for finding in findings]})
    else:
        for finding in findings:
            name = f"{finding.hook.name}: " if finding.hook else ""
            print(paint(finding.severity), printable(f"{finding.code}  {short(finding.file)}:{finding.line}"))
            say(f"  {name}{finding.message}", f"  fix: {finding.fix}")
        say(headcount(findings) if findings else "No findings.")
    return int(not sound or any(finding.severity == "error" for finding in findings))


# === Commits ===


def git_ignores(root: Path, path: object) -> bool:
    return attempt(run_git, root, "check-ignore", "-q", str(path)) is not None


GIT_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
    "SQUASH_MSG": "squash merge",
}


def git_folder(root: Path | None) -> Path | None:
    found = root and nearest(str(root), (".git",)) and attempt(run_git, root, "rev-parse", "--absolute-git-dir")
    return Path(decode_path(found)[:-1]) if found else None


def refuse_passing_state(root: Path | None) -> None:
    """What is written or committed in the middle of a git operation, or on no branch, is gone at git's next step."""
    if not root or not (folder := git_folder(root)):
        return
    for mark, operation in GIT_OPERATIONS.items():
        if (folder / mark).exists():
            raise Problem(f"{short(root)}: a git {operation} is under way; finish it first. Nothing was changed there.")
    if run_git(root, "ls-files", "--unmerged", "--", ":/"):
        raise Problem(f"{short(root)}: git has conflicts there; resolve them first. Nothing was changed there.")
    if not attempt(run_git, root, "symbolic-ref", "-q", "HEAD"):
        raise Problem(f"{short(root)}: HEAD is detached; switch to a branch first. Nothing was changed there.")
    refuse_outside_sparse_checkout(root)


def refuse_outside_sparse_checkout(root: Path | None) -> None:
    """There git hides the repository's own settings, and new ones would take their place."""
    folder = git_folder(root)
    if not root or not folder or attempt(run_git, root, "config", "--bool", "core.sparseCheckout") != b"true\n":
        return
    lines = decode(read_file(f"{folder}/info/sparse-checkout") or b"").splitlines()
    patterns = [line for line in lines if line.strip("!/ ") and not line.startswith("#")]
    if not all(is_checked_out(patterns, git_prefix(root) + name) for name in (".claude/settings.json", PROJECT_COPY)):
        way_out = "`git sparse-checkout add .claude` brings it in"
        raise Problem(f"{short(root)}: .claude is outside the sparse checkout; {way_out}. Nothing was changed there.")


def is_checked_out(patterns: list[str], path: str) -> bool:
    """Unlike in .gitignore, the deepest of a file and its folders that any pattern fits decides."""
    names = path.split("/")
    for depth in range(len(names), 0, -1):
        for pattern in reversed(patterns):
            if Glob(pattern).fits(names[:depth], is_folder=depth < len(names)):
                return not pattern.startswith("!")
    return False


def is_committed(root: Path, path: Path) -> bool:
    """Without `git status`, which would run the repository's filters."""
    committed = attempt(run_git, root, "cat-file", "blob", f"HEAD:{git_name(root, path)}")
    return committed is not None and committed.split() == (read_file(str(path)) or b"").split()


def replayed(root: Path, listing: Sequence[str], change: Callable[[Draft], None]) -> bytes:
    """Make our changes again, to the files as git lists them, so that nobody else's edits come along.

    Returns input for `git update-index --index-info`. A file that git lacks goes in only if it is all ours.
    """
    entries = git_entries(root, *listing, ".claude") if listing else {}
    entries = {path: entry for path, entry in entries.items() if stat.S_ISREG(entry[0])}

    def read(path: Path) -> bytes | None:
        if path in entries:
            return run_git(root, "cat-file", "blob", entries[path][1])
        # Git has no such file, yet it counts: private settings, and the rules of a hook that is already committed.
        counts = path.name == "settings.local.json" or (path.name == "hooktool.json" and root / PROJECT_COPY in entries)
        return read_file(str(path)) if counts else None

    draft = Draft(read)
    change(draft)
    lines = []
    for path, (_, data, mode) in draft.changes.items():
        may_add = real_path(str(path)) == str(path) and path.name != "settings.local.json"
        if path in entries or (may_add and data == attempt(read_file, str(path)) and not git_ignores(root, path)):
            blob = run_git(root, "hash-object", "-w", "--no-filters", "--stdin", feed=data or b"").strip()
            executable = (mode or entries.get(path, (0, ""))[0]) & 0o100
            kind = b"0" if data is None else b"100755" if executable else b"100644"
            lines.append(b"%s %s\t%s\0" % (kind, blob, os.fsencode(git_name(root, path))))
        elif mode:
            raise Problem(f"clones would lack {short(path)}, which git ignores or which was edited")
    return b"".join(lines)


def commit(root: Path | None, change: Callable[[Draft], None]) -> str:
    """Commit through an index of our own. The repository's git hooks do not run: they may stage other files."""
    if not root or not (folder := git_folder(root)):
        return "not committed: no git repository"
    if git_ignores(root, ".claude/settings.json"):
        return "not committed: git ignores .claude"
    index = folder / f"hooktool-index-{os.getpid()}"
    refuse_passing_state(root)
    if any(line[:1] != b"H" for line in run_git(root, "ls-files", "-v", ".claude").splitlines()):
        raise Problem("a file under .claude is unmerged, or marked skip-worktree or assume-unchanged")
    head = (attempt(run_git, root, "rev-parse", "--verify", "HEAD") or b"").decode().strip()
    changes = replayed(root, ("ls-tree", "-r", head) if head else (), change)
    if not changes:
        return "not committed: hooktool changed no file that git tracks (links are not followed)"
    staged = replayed(root, ("ls-files", "--stage"), change)
    try:
        run_git(root, "read-tree", head or "--empty", index=index)
        run_git(root, "update-index", "-z", "--index-info", feed=changes, index=index)
        tree = run_git(root, "write-tree", index=index).decode().strip()
    finally:
        index.unlink(missing_ok=True)
    options = ["-p", head] if head else []
    if attempt(run_git, root, "config", "--bool", "commit.gpgsign") == b"true\n":
        for scope, name in git_settings(root):
            if scope in ("local", "worktree") and re.fullmatch(r"gpg\.(.*program|.*command)", name):
                raise Problem(f"the repository's own {name} would be run to sign; commit by hand")
        options.append("-S")
    new = run_git(root, "commit-tree", *options, "-m", "Install hooktool's hooks", tree).decode().strip()
    run_git(root, "update-index", "-z", "--index-info", feed=staged)
    run_git(root, "update-ref", "-m", "hooktool install", "HEAD", new, head)
    return f"committed {new[:10]}"


# === Install ===

TEMPLATE_NEWS = {"missing": "added {}", "differs": "updated {}", "edited": "kept {}"}


def rules_matcher(rules: list[Json]) -> str:
    """The narrowest plain matcher that brings every rule its calls."""
    lists = [exact_names(rule_tools(rule)) for rule in rules]
    return "|".join(unique(chain.from_iterable(filter(None, lists)))) if all(lists) else "*"


def pin_copy(draft: Draft, project: Project, root: Path, force: bool) -> bool:
    """Give a project with rules its own hooktool.py. Teammates who lacked either would be asked about every call."""
    for name in (PROJECT_COPY, ".claude/hooktool.json"):
        if git_ignores(root, name) and not git_ignores(root, ".claude/settings.json"):
            fix = f"Add `!{name}` to .gitignore (and stop ignoring its folder), then install again."
            raise Problem(f"{project}: git ignores {name} but not the settings that need it. {fix}")
    present = attempt(draft.original, project.pinned_copy)
    if not project.pinned_copy.is_symlink() and present == own_source():
        return False
    if not force:
        refuse_downgrade(project.pinned_copy, present)
    draft.put(project, project.pinned_copy, own_source(), 0o644)
    return True


def rewrap(draft: Draft, source: Source, wants: Mapping[tuple[Path, str], str]) -> list[Hook]:
    """Set the prefix, as decided for each file and hook key. Returns the hooks that changed."""
    texts = {hook: wants[hook.path, hook.key] + hook.command for hook in source.hooks if (hook.path, hook.key) in wants}
    hooks = [hook for hook, text in texts.items() if text != hook.text and (hook.wrapped or not hook.unwrappable())]
    if hooks:
        draft.edit(source.project, source.document.with_strings({hook.text_keys: texts[hook] for hook in hooks}))
    return hooks


class Installer:
    """`install` and `uninstall`, which are one job in two directions."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.installing = args, args.name == "install"
        self.template = Template(args.template) if self.installing and args.template else None
        known = {} if self.installing else {str(project.root): project for project in Memory().projects}
        self.gone = {
            path: known[real_path(path)] for path in args.projects if not exists(path) and real_path(path) in known
        }
        self.projects, self.sound = chosen_projects(args, self.gone)
        self.failures: dict[Project, str] = {}
        self.refusals: list[str] = []
        self.news: dict[Project, list[str]] = defaultdict(list)
        self.changed: dict[tuple[Path, Keys], Hook] = {}
        self.wants: dict[tuple[Path, str], str] = {}
        self.left: dict[Hook, str] = {}
        self.destination = cache(Project.destination)
        self.skip: list[str] = args.skip if self.installing else []
        self.unskip: list[str] = args.unskip if self.installing else []
        if set(self.skip) & set(self.unskip):
            raise UsageProblem("--skip and --unskip name the same hook")

    @property
    def done(self) -> list[Project]:
        return [project for project in self.projects if project not in self.failures]

    @contextlib.contextmanager
    def isolated(self, project: Project) -> Iterator[None]:
        """One project's failure does not stop the others."""
        try:
            yield
        except (Problem, OSError) as failure:
            self.failures[project] = explain(failure)

    def run(self) -> Inventory:
        """Do the work, say what was done, and return the hooks as they now are."""
        dry_run = self.args.dry_run
        with contextlib.nullcontext() if dry_run else locked():
            self.memory = Memory()
            if self.installing and not dry_run and self.projects:
                install_runtime(self.memory, self.args.force)
                self.memory.projects += self.projects
            for project in self.projects if self.installing and (self.template or self.args.commit) else ():
                with self.isolated(project):
                    refuse_passing_state(project.root)
            draft = carry_out(self.plan, self.failures, dry_run)
            inventory = Inventory(self.done, draft.document)
            if dry_run:
                draft.show()
            else:
                self.finish(inventory)
        self.tell(inventory)
        return inventory

    def plan(self, draft: Draft) -> None:
        self.wants, self.left = {}, {}
        for project in self.done:
            with self.isolated(project):
                self.news[project] += self.arrange(draft, self.memory, project)
                path = project.folder / "settings.json"
                if path in draft.changes and draft.original(path) is None:
                    refuse_outside_sparse_checkout(project.root)
        inventory, named = Inventory(neighbours(self.projects, self.memory), draft.document), set(self.done)
        for family in inventory.families(h for h in inventory.hooks(self.done) if h.type != "rule"):
            self.choose(family, named)
        for project in self.done:
            with self.isolated(project):
                for source in inventory.sources[project]:
                    self.changed.update({(hook.path, hook.keys): hook for hook in rewrap(draft, source, self.wants)})
        if not self.args.dry_run:
            self.memory.save()  # before any change, so that a kill leaves nothing that uninstall cannot undo

    def arrange(self, draft: Draft, memory: Memory, project: Project) -> list[str]:
        """Bring the template's hooks and our own in or out. Returns what to tell the user."""
        have = [hook for hook in settings_hooks(draft, project) if hook.role]
        if project.shares_user_folder and not project.stands_for_user:
            project.destination(project.folder / "settings.json")  # refuses, naming where the link leads
        if project.shares_user_folder or project.is_home:
            return []
        news, roles = [], {hook.role for hook in have}
        if self.template and not project.root and self.template.is_for_projects:
            news.append("left the template out: its hooks look for their scripts in the project")
        elif self.template:
            for name, state in self.template.deploy(draft, memory, project, self.args.force).items():
                news.append(TEMPLATE_NEWS[state].format(name))
                if state == "edited":
                    self.refusals.append(f"{short(project.folder / name)} was edited there; --force overwrites it")
            have = [hook for hook in settings_hooks(draft, project) if hook.role]
        want: dict[str, Registration] = {}
        rules = []
        if self.installing:
            rules = rules_in(Config(str(project.config_path), lambda path: draft.original(Path(path))))
        if rules:
            handler: Json = {"type": "command", "command": PREFIX + check_command(project.scope), "onFailure": "block"}
            want[f"the hook for {count(len(rules), 'rule')}"] = "PreToolUse", rules_matcher(rules), handler
            if project.root and pin_copy(draft, project, project.root, self.args.force):
                news.append(f"pinned {PROJECT_COPY}; commit it with the settings and hooktool.json")
        if self.installing and (self.args.watch or "watch" in roles):
            handler = {"type": "command", "command": PREFIX + WATCH_COMMAND, "timeout": 30}
            want["the watch hook"] = "SessionStart", "", handler
        if "check" in roles and not self.installing:
            config = attempt(lambda: Config(str(project.config_path)))
            names = ", ".join(rule["name"] for rule in attempt(rules_in, config) or ()) or "all"
            news.append(f"these rules in {short(project.config_path)} no longer apply: {names}")
        if register(draft, memory, project, have, list(want.values())):
            news.append(f"registered {' and '.join(want)}" if want else "removed hooktool's own hooks")
        is_ours = b"\ndef check_command(" in (attempt(draft.original, project.pinned_copy) or b"")
        if project.root and "check" in roles and not rules and is_ours:
            draft.put(project, project.pinned_copy, None)
        return news

    def choose(self, family: list[Hook], named: set[Project]) -> None:
        """Give every copy of a hook the same prefix, or change none: the client would run two spellings twice."""
        reason = self.reason_to_leave(family, named) if self.installing and not family[0].role else None
        want = PREFIX if self.installing and not reason else ""
        obstacles = {hook: self.obstacle(hook, want, named) for hook in family if hook.prefix != want}
        stuck = next((hook for hook, obstacle in obstacles.items() if obstacle), None)
        for hook in (hook for hook in family if hook.project in named):
            if not stuck:
                self.wants[hook.path, hook.key] = want
            elif stuck.project in self.failures:  # this copy may have been written before the other failed
                self.wants[hook.path, hook.key] = stuck.prefix
                self.changed.pop((hook.path, hook.keys), None)
            if stuck and hook in obstacles:
                twin = f"the client runs it as one with its copy in {short(stuck.path)}"
                self.left[hook] = obstacles[hook] or f"{twin} ({obstacles[stuck]})"
            elif reason:
                self.left[hook] = reason

    def reason_to_leave(self, family: list[Hook], named: set[Project]) -> str | None:
        """Why a hook that could be wrapped is to be bare. `--skip` and `--unskip` are noted here."""
        names = {family[0].name, family[0].id}
        for hook in family:
            skipped = self.memory.notes(hook.project, "skipped")
            for name in names if names.intersection(self.unskip) else ():
                skipped.pop(name, None)
            if hook.project in named:
                skipped.update(dict.fromkeys(names.intersection(self.skip), True))
        if any(is_skipped(self.memory, hook) for hook in family):
            return f"skipped, so it runs unrecorded; `install --unskip {family[0].name}` undoes that"
        for hook in (hook for hook in family if hook.project in named and not hook.unwrappable()):
            scripts = self.template.scripts.items() if self.template else ()
            planned = {f"{hook.project.folder}/{name}": decode(data) for name, (data, _) in scripts}
            if reason := sees_the_wrapper(files_of(hook, hook.project, planned)):
                return reason
        return None

    def obstacle(self, hook: Hook, want: str, named: set[Project]) -> str | None:
        document = hook.source.document
        if hook.source.is_ours_to_edit and hook.project not in named:
            argument = shlex.quote(str(hook.project.root)) if hook.project.root else "--user"
            return "which could not be changed" if hook.project in self.failures else f"not named: add {argument}"
        if (want or not hook.source.is_ours_to_edit) and (reason := hook.unwrappable()):
            return document.error[1] if document.error else reason
        if want and not document.is_json and hook.source.flaws:
            return f"the frontmatter has a flaw: {hook.source.flaws[0].cause}"
        try:
            self.destination(hook.project, hook.path)
            if not document.is_json:
                document.with_strings({hook.text_keys: want + hook.command})
        except Problem as problem:
            if document.is_json:
                self.refusals.append(str(problem))
            return str(problem)
        return None

    def finish(self, inventory: Inventory) -> None:
        needless = [*self.gone.values(), *(project for project in self.done if not holds_hooks(str(project.root)))]
        if not self.installing:
            needless += [project for project in self.done if not any(h.wrapped for h in inventory.hooks([project]))]
        self.memory.projects = [project for project in self.memory.projects if project not in needless]
        remember(self.memory, inventory, self.done)
        index_frontmatter(self.memory, inventory, self.done)
        for project in self.done if self.installing and self.args.commit else ():
            try:
                self.news[project].append(commit(project.root, partial(self.replay, project)))
                has_rules = project.root and git_folder(project.root) and project.config_path.exists()
                if project.root and has_rules and not is_committed(project.root, project.config_path):
                    self.news[project].append("your hooktool.json is not committed, so it binds nobody else yet")
            except Problem as problem:
                self.refusals.append(f"{project}: not committed: {problem}")

    def replay(self, project: Project, draft: Draft) -> None:
        self.arrange(draft, copy.deepcopy(self.memory), project)
        for scope, path in own_files(project):
            rewrap(draft, load_source(project, scope, path, draft.document), self.wants)

    def tell(self, inventory: Inventory) -> None:
        verb = "wrap" if self.installing else "unwrap"
        changed: dict[Project, list[str]] = defaultdict(list)
        for hook in self.changed.values():
            if hook.wrapped != self.installing:
                changed[hook.project].append(hook.name)
            elif self.wants.get((hook.path, hook.key)) == PREFIX:
                self.news[hook.project].append("brought the prefix of an earlier hooktool up to date")
        for hook, reason in self.left.items():
            self.news[hook.project].append(f"left {hook.name} ({hook.event}): {reason}")
        for project in self.done:
            names = changed[project]
            line = f"{project}: {f'would {verb}' if self.args.dry_run else f'{verb}ped'} {count(len(names), 'hook')}"
            line += f" ({brief(unique(names), 6)})" if names else ""
            already = sum(hook.wrapped and not hook.role for hook in inventory.hooks([project])) - len(names)
            say(f"{line}; {already} already wrapped" if self.installing and already > 0 else line)
            say(*(f"  {item}" for item in unique(self.news[project])))
        for flag, name in [*zip(repeat("--skip"), self.skip), *zip(repeat("--unskip"), self.unskip)]:
            if not any(name in (hook.name, hook.id) for hook in inventory.hooks(self.done)):
                self.refusals.append(f"{flag} {name}: no hook has that name or id")
        for message in unique([*self.failures.values(), *self.refusals]):
            warn(message)

    def status(self) -> int:
        return int(bool(self.failures or self.refusals or not self.sound))


def show_fleet(doctor: Doctor, named: list[Project]) -> None:
    done, asked = ([project for project in projects if project.root] for projects in (doctor.projects, named))
    hooks = [hook for hook in doctor.inventory.hooks(doctor.projects) if hook.type != "rule"]
    absolute = r"""(^|[\s"'=])/(home|Users|root)/"""
    local = [h for h in hooks if h.project.root and (f"{h.project.root}/" in h.text or re.search(absolute, h.text))]
    say("")
    figures = {
        "projects done": f"{len(done)} of {len(asked)}",
        "hooks wrapped": f"{sum(hook.wrapped for hook in hooks)} of {len(hooks)}",
        "unique tags": len({project.tag for project in done}),
        "duplicate registrations": len(doctor.duplicates),
        "absolute paths": len(local),
    }
    table([(name, str(figure)) for name, figure in figures.items()])


@command(
    PROJECTS,
    USER,
    SCAN,
    option("--from", "deploy a template: a folder with settings.json and hooks/", dest="template", metavar="DIR"),
    option("--force", "replace a newer hooktool and, with --from, scripts that were edited in the project"),
    option(
        "--skip",
        "from now on, let this hook run unrecorded: a name or an id",
        action="append",
        default=[],
        metavar="HOOK",
    ),
    option("--unskip", "undo --skip for this hook", action="append", default=[], metavar="HOOK"),
    option("--watch", "add a SessionStart hook that speaks up when a hook is broken"),
    option("--commit", "commit hooktool's changes, and nothing else, in each repository"),
    DRY_RUN,
)
def do_install(args: argparse.Namespace) -> int:
    """Wrap hooks so that each firing is recorded, and register rules. With no project named: the current one.

    hooktool install --user ~/code/shop
    hooktool install --scan ~/code --from ~/team-hooks --commit
    """
    installer = Installer(args)
    doctor = Doctor(installer.run(), installer.done, installer.memory)
    if args.scan or args.template or len(args.projects) > 1:
        show_fleet(doctor, installer.projects)
    if doctor.projects and not args.dry_run:
        if doctor.launcher_fault:
            warn(doctor.launcher_fault)
        findings = doctor.findings([code for code in CHECKS if code != "fails-open"])  # that one reads the whole log
        targets = [*args.projects, *(f"--scan={folder}" for folder in args.scan), *(["--user"] if args.user else [])]
        advice = f". See them with: {how_to_run(shlex.join(['doctor', *targets]))}" if findings else ""
        say("", f"doctor: {headcount(findings)}{advice}")
        bare = [
            hook for hook in doctor.inventory.hooks([EVERYWHERE]) if not (hook.wrapped or why_bare(hook, doctor.memory))
        ]
        if bare and EVERYWHERE not in doctor.projects:
            say(f"Your user hooks are not recorded yet: {how_to_run('install --user')}")
        if not doctor.hooks:
            say("There are no hooks here. Name a project that has some, or try --scan DIR.")
        elif not installer.status():
            say(f"Next, work in Claude Code as usual, then: {how_to_run('report')}")
    return installer.status()


@command(PROJECTS, USER, SCAN, DRY_RUN)
def do_uninstall(args: argparse.Namespace) -> int:
    """Undo install. The log, and hooks deployed from a template, stay.

    hooktool uninstall --user --scan ~/code
    """
    installer = Installer(args)
    installer.run()
    return installer.status()


# === Probe ===

EXAMPLE_PROBES = """\
{
  "probes": [
    {"tool": "Bash", "input": {"command": "git push --force"}, "expect": "block"},
    {"tool": "Edit", "input": {"file_path": "README.md"}, "expect": "pass"}
  ]
}"""
INPUT_DEFAULTS: Json = {
    "Edit": {"old_string": "a", "new_string": "b", "replace_all": False},
    "Write": {"content": ""},
    "NotebookEdit": {"new_source": ""},
}


def probe_payload(case: Json, root: Path, cwd: str) -> Json:
    """What the client would send for this call, in its order."""
    given = {**case.get("input", {})}
    for key, value in INPUT_DEFAULTS.get(case["tool"], {}).items():
        given.setdefault(key, value)
    for key in (key for key in PATH_FIELDS if isinstance(given.get(key), str)):
        given[key] = os.path.normpath(root / os.path.expanduser(given[key]))
    payload: Json = dict(session_id=PROBE_SESSION, transcript_path=os.devnull, cwd=cwd, permission_mode="default")
    if case.get("agent", "main") != "main":
        payload.update(agent_id=PROBE_SESSION, agent_type=case["agent"])
    tool = "Agent" if case["tool"] == "Task" else case["tool"]
    return dict(payload, hook_event_name="PreToolUse", tool_name=tool, tool_input=given, tool_use_id="toolu_probe")


def case_name(case: Json) -> str:
    what = f"{case['tool']} {str(next(iter(case.get('input', {}).values()), ''))[:60]}"
    return case.get("name") or (f"{what} as {case['agent']}" if "agent" in case else what)


def filter_admits(rule: str, payload: Json, root: Path) -> bool:
    """Whether a handler's `if`, a permission rule such as `Bash(git push *)` or `Edit(docs/**)`, fits a call."""
    tool, _, pattern = rule.removesuffix(")").partition("(")
    if not matches(tool.replace("*", ".*"), payload["tool_name"]):
        return False
    if pattern in ("", "*"):
        return True
    if payload["tool_name"] == "Bash":
        calls = every_call(str(payload["tool_input"].get("command")))
        parts = [text[call.program.start : (call.args or [call.program])[-1].end] for text, call in calls]
        globs = {re.sub(r":\*$", " *", pattern), re.sub(r"[: ]\*$", "", pattern)}
        return any(wildcard(glob, part, "*", str.__eq__) for glob in globs for part in parts)
    pattern = re.sub(rf"^(\./|/{re.escape(str(root))}/)", "/", pattern)
    return not glob_fault(pattern) and bool(Target(payload, str(root), []).fitting([pattern]))


def trouble(expected: str, answers: list[Json]) -> str | None:
    """Why these answers, taken together, are not the one expected."""
    effect = max((answer["effect"] for answer in answers), key=EFFECTS.index, default="pass")
    deliberate = [answer for answer in answers if answer["effect"] == effect != "pass" and not answer["fault"]]
    faults = "; ".join(f"{each['hook']}: {each['fault']} ({each['detail']})" for each in answers if each["fault"])
    if effect != expected:
        culprits = ", ".join(name for answer in deliberate for name in answer["rules"] or [answer["hook"]])
        cause = f"from {culprits}" if culprits else "no hook objected" if answers else "no hook matches"
        return f"expected {expected}, got {effect}: {faults or cause}"
    if effect != "pass" and not deliberate:
        return f"the {effect} came from a fault: {faults}"
    changed = ", ".join(answer["hook"] for answer in answers if answer.get("same_bare") is False)
    return f"{changed} answered differently wrapped and bare" if changed else None


class Prober:
    """Runs a project's cases through its PreToolUse hooks. The tool call itself is never made."""

    def __init__(self, doctor: Doctor, project: Project, deadline: float = float("inf")) -> None:
        self.doctor, self.project, self.root, self.deadline = doctor, project, project.folder.parent, deadline
        self.cases = []
        for config in map(doctor.inventory.configs.get, (EVERYWHERE, project)):
            if isinstance(config, ConfigProblem):
                raise config
            self.cases += probes_in(config) if config else []
        self.hooks = [hook for hook in doctor.inventory.running_in(project) if hook.event == "PreToolUse"]
        self.env = {**os.environ, **{key: str(value) for key, value in doctor.inventory.merged(project, "env").items()}}
        self.env.update(CLAUDE_PROJECT_DIR=str(self.root), CLAUDECODE="1", CLAUDE_CODE_SESSION_ID=PROBE_SESSION)
        self.proven: set[str] = set()  # the ids of hooks, and the names of rules, that refused on purpose

    def matching(self, payload: Json) -> list[Hook]:
        """The hooks that the client would wait for. Of merged copies, the last gives the fields."""
        hooks = {
            (hook.text, hook.merge_key, hook.source.plugin): hook
            for hook in self.hooks
            if hook.type == "command" and hook.takes(payload["tool_name"]) and hook.handler.get("shell") != "powershell"
            if hook.source.kind != "skill" and hook.agent in (None, payload.get("agent_type"))
            if filter_admits(hook.handler.get("if") or "*", payload, self.root)
        }
        return [hook for hook in hooks.values() if not hook.handler.get("async")]

    def fire(self, hook: Hook, text: str, payload: Json) -> Json:
        env = {**self.env, "PWD": payload["cwd"]}
        if hook.source.plugin:
            env["CLAUDE_PLUGIN_ROOT"] = str(hook.source.plugin)
        text = f"exec {hook.shell_text}" if "args" in hook.handler else text.encode(errors="replace").decode()
        if not hook.source.plugin and re.search(PLUGIN_VARIABLE, text):
            text = "exit 1"  # the client refuses to start it
        data = (json.dumps(payload, ensure_ascii=False, separators=(",", ":")) + "\n").encode(errors="replace")
        seconds = min(hook.handler.get("timeout", 600), self.deadline - time.monotonic())
        process = run_as_client(["/bin/sh", "-c", text], data, payload["cwd"], env, seconds)
        if time.monotonic() >= self.deadline:
            raise TimeoutError
        verdict = judge("PreToolUse", hook.handler, process, files_of(hook, self.project))
        reason = (hook.role and dig(verdict.answer, "hookSpecificOutput", "permissionDecisionReason")) or ""
        if CHECK_BROKE in reason or RULES_BROKE in reason:
            verdict.fault, verdict.detail = "crash", CHECK_BROKE if CHECK_BROKE in reason else RULES_BROKE
        rules = [rule.name for rule in self.hooks if rule.type == "rule" and f'Rule "{rule.name}"' in reason]
        if verdict.effect != "pass" and not verdict.fault:
            self.proven.update([hook.id, *rules])
        facts = {"effect": verdict.effect, "fault": verdict.fault, "detail": verdict.detail, "exit": process.status}
        return {"hook": hook.name, "rules": rules, **facts}

    def trial(self, case: Json, cwd: str, compare: bool) -> Json:
        """One case from one directory. With `compare`, each wrapped hook is also run bare."""
        payload, answers = probe_payload(case, self.root, cwd), []
        for hook in self.matching(payload):
            answers.append(answer := self.fire(hook, hook.text, payload))
            if compare and hook.wrapped and exists(our_path("run")):
                bare = self.fire(hook, hook.command, payload)
                answer["same_bare"] = (bare["effect"], bare["exit"]) == (answer["effect"], answer["exit"])
        problem = trouble(case["expect"], answers)
        rules = [hook for hook in self.hooks if hook.type == "rule" and hook.takes(payload["tool_name"])]
        if problem and rules and not any(answer["hook"] == "(rules)" for answer in answers):
            problem += "; the rules are not registered for this tool, so run `install`"
        return {"ok": not problem, "problem": problem, "hooks": answers}

    def run(self, outside: str) -> Iterator[Json]:
        """Each case from the root, from a subdirectory and from outside."""
        folders = [entry.path for entry in os.scandir(self.root) if entry.is_dir(follow_symlinks=False)]
        folders = [path for path in folders if os.access(path, os.X_OK)]
        folders.sort(key=lambda path: (basename(path).startswith("."), path))
        places = {"root": str(self.root), "subdirectory": (folders or [outside])[0], "outside": outside}
        for case in self.cases:
            runs = [{"from": place, **self.trial(case, cwd, compare=True)} for place, cwd in places.items()]
            about = {"project": str(self.root), "name": case_name(case), "expect": case["expect"]}
            yield {**about, "ok": all(run["ok"] for run in runs), "runs": runs}

    def unproven(self) -> list[str]:
        """The guards and rules that no case made refuse."""
        exams = [Exam(hook, self.doctor) for hook in self.hooks if not hook.role]
        guards = [exam.hook for exam in exams if exam.hook.type != "command" or exam.can_refuse() or exam.is_guard()]
        return unique(h.name for h in guards if (h.name if h.type == "rule" else h.id) not in self.proven)

    @cached_property
    def fingerprint(self) -> str:
        scripts = [script.text for hook in self.hooks for script in anatomy(hook, self.project).scripts]
        pinned = attempt(read_file, str(self.project.pinned_copy))
        return digest(repr((self.cases, [(hook.matcher, hook.handler) for hook in self.hooks], scripts, pinned)))

    @property
    def cache_name(self) -> str:
        return f"watch-{digest(str(self.root))}"

    def note_for_watch(self, problems: list[str | None]) -> None:
        """Keep what each case gave from the root, so that `watch` can repeat it without running a hook."""
        save_cache(self.cache_name, (self.fingerprint, time.time(), problems))

    def failures(self, problems: list[str | None]) -> list[str]:
        """A case's name may quote its input, so it is added only now, and never cached."""
        return [f"probe {case_name(case)}: {problem}" for case, problem in zip(self.cases, problems) if problem]


def probe_summary(results: list[Json]) -> Json:
    blocks = [run["ok"] for result in results if result["expect"] == "block" for run in result["runs"]]
    answers = [answer for result in results for run in result["runs"] for answer in run["hooks"]]
    compared = [answer["same_bare"] for answer in answers if "same_bare" in answer]
    return {
        "cases": len(results),
        "failed": sum(not result["ok"] for result in results),
        "expected_blocks": len(blocks),
        "held": sum(blocks),
        "enforcement": sum(blocks) / len(blocks) if blocks else None,
        "compared": len(compared),
        "changed": compared.count(False),
    }


def show_probes(results: list[Json], summary: Json, unproven: list[str]) -> None:
    several = len({result["project"] for result in results}) > 1
    for result in results:
        label = f"{result['expect']:5} {result['name']}" + (f"  ({short(result['project'])})" if several else "")
        print(paint("ok  " if result["ok"] else "FAIL"), printable(label))
        for problem in unique(run["problem"] for run in result["runs"] if not run["ok"]):
            places = ", ".join(run["from"] for run in result["runs"] if run["problem"] == problem)
            say(f"       from {places}: {problem}")
    if expected := summary["expected_blocks"]:
        held = f"{summary['held']} of {expected} expected blocks held, over three directories"
        say("", f"Enforcement: {percent(summary['held'], expected)} ({held})")
    if summary["compared"]:
        changed = count(summary["changed"], "result") if summary["changed"] else "no result"
        say(f"Wrapping changed {changed} in {count(summary['compared'], 'comparison')}")
    if unproven:
        say(f"Unproved guards: {', '.join(unproven)}")


@command(PROJECTS, AS_JSON)
def do_probe(args: argparse.Namespace) -> int:
    """Prove that guards block. The cases in hooktool.json go through the real hooks; no tool call is made.

    hooktool probe
    """
    import tempfile

    projects, sound = chosen_projects(args)
    doctor = Doctor(Inventory(projects), [], Memory())
    results, unproven = [], []
    for project in (project for project in projects if project.root):
        try:
            prober = Prober(doctor, project)
        except Problem as problem:
            warn(problem)
            sound = False
            continue
        with tempfile.TemporaryDirectory() as outside:
            results += (own := list(prober.run(outside)))
        prober.note_for_watch([result["runs"][0]["problem"] for result in own])
        unproven += prober.unproven()
    summary = probe_summary(results)
    if args.json:
        print_json({"summary": summary, "cases": results, "unprobed": unproven})
    else:
        show_probes(results, summary, unproven)
        if sound and not results:
            print(f"No probes, so nothing was proved. Start with this in .claude/hooktool.json:\n\n{EXAMPLE_PROBES}")
    return int(bool(summary["failed"]) or not sound)


# === Watch ===

WATCH_SECONDS = 10


def watched_probes(doctor: Doctor, project: Project, startup: bool) -> list[str]:
    """Probes run real hooks, so only in installed projects, at startup, and after a change or a day."""
    prober = Prober(doctor, project, time.monotonic() + WATCH_SECONDS)
    fingerprint, when, problems = load_cache(prober.cache_name) or ("", 0, [])
    if fingerprint == prober.fingerprint and (0 <= time.time() - when < DAY or not startup):
        return prober.failures(problems)
    if not (startup and prober.cases and project.tag in (known.tag for known in doctor.memory.projects)):
        return []
    problems = []
    try:
        for case in prober.cases:
            problems.append(prober.trial(case, str(prober.root), compare=False)["problem"])
    except TimeoutError:
        problems.append(f"not finished within {WATCH_SECONDS} seconds")
    prober.note_for_watch(problems)
    return prober.failures(problems)


def recent_faults(doctor: Doctor) -> Iterator[tuple[Hook, str]]:
    """The hooks that have been failing in the last day, unless their script has been edited since."""
    tally = Tally(time.time() - DAY)
    for hook, exam in doctor.exams.items():
        activity = Activity(tally, tally.sites_of(hook, doctor.inventory))
        edited = max((attempt(os.path.getctime, script.path) or 0 for script in exam.scripts), default=0)
        if activity.last > edited and (fault := activity.failing()):
            yield hook, fault


@command()
def do_watch(args: argparse.Namespace) -> int:
    """Speak up if a hook is broken. This is the SessionStart hook that `install --watch` registers.

    echo '{"source": "startup"}' | hooktool watch
    """
    source = payload_fields(sys.stdin.buffer.read()).get("source")
    if source == "compact":
        return 0
    projects = [EVERYWHERE, project_at(start_dir())]
    doctor = Doctor(Inventory(projects), projects, Memory())
    errors = [f for f in doctor.findings([*DECISIVE, "not-executable-in-git"]) if f.severity == "error"]
    lines = [f"{finding.hook.name if finding.hook else short(finding.file)}: {finding.message}" for finding in errors]
    lines += attempt(watched_probes, doctor, projects[1], source == "startup") or []
    named = [finding.hook for finding in errors]
    lines += [f"{hook.name}: {fault}" for hook, fault in recent_faults(doctor) if hook not in named]
    if lines:
        shown = [printable(line)[:200] for line in lines[:3]] + ([f"and {len(lines) - 3} more"] if lines[3:] else [])
        message = "\n- ".join(["hooktool: a hook is broken.", *shown])
        print(json.dumps({"systemMessage": f"{message}\nSee: {how_to_run('doctor')} (or probe, or report)"}))
    return 0


# === Evidence ===

RELOAD_SECONDS = 5  # a running client takes a second or two to notice new settings


CLOCK_SLACK = 600  # seconds by which a time may lie ahead of now before it is put down to a wrong clock


def believed(when: float) -> float:
    """A time, or 0 if it is yet to come: nothing after it would ever count."""
    return when if when <= time.time() + CLOCK_SLACK else 0


def active_between(hook: Hook, transcript: Transcript, after: float) -> tuple[float, float]:
    """When, past `after`, a conversation surely had a hook as it is now."""
    never, forever = (0.0, 0.0), float("inf")
    if transcript.began <= after:  # a running client reloads settings, but keeps the frontmatter that it has read
        return (after + RELOAD_SECONDS, forever) if hook.source.document.is_json else never
    if hook.source.kind != "skill":
        return after, forever
    invoked = transcript.occasions.get(("skill", hook.source.name))
    if not invoked or transcript.agent != "main" or "context" in hook.source.document.data:
        return never
    prompts = transcript.occasions.get(("UserPromptSubmit", None), [])  # a resumed session has lost its skills' hooks
    return invoked[0], min((when for when in prompts if when > invoked[0]), default=forever)


class Evidence:
    """The occasions that hooks had. Whatever is doubtful is left out, so that `dead` can be believed."""

    def __init__(self, doctor: Doctor, since: float, tags: set[str | None] | None) -> None:
        self.inventory, self.memory, self.tally, self.since = doctor.inventory, doctor.memory, doctor.tally, since
        self.floor = max(since, complete_since(), believed(self.memory.data.get("repaired", 0)))
        self.changed_at = cache(lambda path: attempt(os.path.getctime, path) or 0)
        self.absences: dict[str, list[str]] = defaultdict(list)  # the wrapper's notes, per hook id
        for name in attempt(os.listdir, our_path("aside")) or ():
            self.absences[name.partition(".")[0]].append(name)
        self.sites: dict[tuple[str | None, str | None], list[Site]] = defaultdict(list)  # per event and tag, and all
        for site in self.tally.sites:
            self.sites[site.event, None].append(site)
            if not site.away:  # a session started elsewhere did not load the project's settings
                self.sites[site.event, site.tag].append(site)
        starts: dict[str | None, list[Transcript]] = defaultdict(list)
        for transcript in read_transcripts(since):
            starts[transcript.start].append(transcript)
        by_project = {Project(Path(str(start))): transcripts for start, transcripts in starts.items()}
        self.transcripts = {start: found for start, found in by_project.items() if not tags or start.tag in tags}

    @cache
    def switched_at(self, project: Project) -> float:
        """When a file that can turn all hooks off in a project last changed, or can have been deleted."""
        files = [EVERYWHERE.folder / "settings.json", *(path for _, path in own_files(project, frontmatter=False))]
        absent = [path.parent for path in files[1:] if not self.changed_at(path)]
        return float(max(map(self.changed_at, files + absent)))

    def wrapped_at(self, hook: Hook) -> float:
        noted = self.memory.notes(hook.project, "wrapped", hook.path).get(hook.key)
        return float((noted and believed(noted[0])) or self.changed_at(hook.path))

    def absence(self, hook: Hook) -> tuple[float, str]:
        """When the wrapper last stood aside for this hook, and why."""
        tags = {project.tag for project in (hook.project, *self.inventory.inner[hook.project])}
        names = [name for name in self.absences[hook.id] if not hook.project.root or name.partition(".")[2] in tags]
        paths = [our_path(f"aside/{name}") for name in names]
        latest = max(paths, key=self.changed_at, default=None)
        return (self.changed_at(latest), decode(attempt(read_file, latest) or b"")) if latest else (0, "")

    def missed(self, hook: Hook, last_fired: float) -> tuple[int, float]:
        """How many occasions passed without a firing, and since when.

        Before its file last changed, another branch or a setting may have had the hook off, so that time is left out.
        """
        since = max(self.floor, self.wrapped_at(hook), self.changed_at(hook.path), last_fired)
        sessions = self.from_transcripts(hook, max(since, last_fired and last_fired + RELOAD_SECONDS))
        witnessed = self.from_records(hook, since + RELOAD_SECONDS)
        if last_fired:  # one session may have been started without hooks
            return max(witnessed, sum(sessions.values())) if witnessed >= 3 or len(sessions) >= 2 else 0, since
        # A firing of a hook that was wrapped with it, in the same file, shows that the client had loaded both.
        wrapped = self.wrapped_at(hook)
        peers = [peer.id for peer in hook.source.hooks if peer.event == hook.event and self.wrapped_at(peer) == wrapped]
        by_peers = self.from_records(hook, max(self.floor, wrapped), peers)
        return max((max(witnessed, sum(sessions.values())), since), (by_peers, max(self.floor, wrapped)))

    def from_records(self, hook: Hook, after: float, peers: list[str] | None = None) -> int:
        """Several hooks fire on one call, so for each kind of call the busiest witness counts."""
        if not hook.source.document.is_json:  # no record says whether an agent or a skill had been loaded
            return 0
        if hook.project.is_worktree:  # its records and the main checkout's have one tag
            return 0
        scope = hook.scope if peers is not None or not hook.project.root else None  # another account has other hooks
        busiest: dict[tuple[str | None, str | None], int] = defaultdict(int)
        for site in self.sites[hook.event, hook.project.tag]:
            is_witness = site.last > after and site.id != hook.id and scope in (None, site.scope)
            if is_witness and (peers is None or site.id in peers) and hook.takes(site.subject):
                is_all_later = site.first > after and believed(site.last)
                seen = len(site.times) if is_all_later else sum(believed(when) > after for when in site.times)
                busiest[site.tag, site.subject] = max(busiest[site.tag, site.subject], seen)
        return sum(busiest.values())

    def from_transcripts(self, hook: Hook, after: float) -> Counter[str]:
        """Occasions per session."""
        sessions: Counter[str] = Counter()
        for start in [hook.project] if hook.project.root else self.transcripts:
            later = [t for t in self.transcripts.get(start, ()) if t.last > after and hook.agent in (None, t.agent)]
            for transcript in later if later and hook in self.inventory.running_in(start) else ():
                begin, end = active_between(hook, transcript, max(after, self.switched_at(start)))
                for (event, subject), times in transcript.occasions.items():
                    if event == hook.event and hook.takes(subject):
                        sessions[transcript.session] += sum(begin < when < end for when in times)
        return +sessions

    @cached_property
    def processes(self) -> str:
        env = trusted_environment(Path(attempt(os.getcwd) or "/"))
        return decode_path(attempt(lambda: subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], env=env)) or b"")

    def doubt(self, hook: Hook, missed: int) -> str | None:
        """Why silence on a matching call proves nothing about this hook."""
        if hook.handler.get("if"):
            return "its `if` filter may have excluded every call"
        if hook.handler.get("once") or hook.handler.get("async") or hook.handler.get("asyncRewake"):
            return "a background or `once` hook can leave no record"
        if missed <= self.tally.damaged:
            return "its record may be among the damaged lines"
        start = re.escape(re.split(r"[^ -~]", hook.command)[0])
        if re.search(
            rf"/hooktool/run.{{1,4}}{start}", self.processes, re.DOTALL
        ):  # each ps spells a line break its own way
            return "it is running now"
        return None

    def calls(self, starts: Iterable[Project]) -> Counter[tuple[str, str]]:
        """The tool calls, per agent and tool, of the sessions that were started in these folders."""
        found: Counter[tuple[str, str]] = Counter()
        for transcript in chain.from_iterable(self.transcripts.get(start, ()) for start in starts):
            for (event, tool), times in transcript.occasions.items():
                if event == "PreToolUse" and tool:
                    found[transcript.agent, tool] += sum(map(self.since.__le__, times)) if self.since else len(times)
        return +found

    @cached_property
    def subdirectories(self) -> dict[str | None, list[Project]]:
        """For each project's root, the folders below it where a client was started without its settings."""
        below = defaultdict(list)
        for start in self.transcripts:
            root = nearest(str(start.root), (".claude/settings.json", ".git"))
            if root != str(start.root) and "/.claude/worktrees/" not in str(start.root):
                below[root].append(start)
        return below

    def blind_spots(self, project: Project) -> dict[str, int]:
        """The tools that were called in a project, and that no PreToolUse hook or rule there sees."""
        hooks = [hook for hook in self.inventory.running_in(project) if hook.event == "PreToolUse" and not hook.role]
        guards = [hook for hook in hooks if hook.source.kind != "skill"]

        @cache
        def watchers(tool: str) -> set[str | None]:
            return {hook.agent for hook in guards if hook.takes(tool) or (tool == "Monitor" and hook.takes("Bash"))}

        called = self.calls([project])
        for site in self.sites["PostToolUse", project.tag] + self.sites["PreToolUse", project.tag]:
            for index, number in site.counts.items() if site.tool and None not in watchers(site.tool) else ():
                key = self.tally.outcomes[index].agent, str(site.tool)
                called[key] = max(called[key], number)
        unseen: Counter[str] = Counter()
        for (agent, tool), number in sorted(called.items()):
            if not watchers(tool) & {None, agent}:
                unseen[tool] += number
        return dict(unseen.most_common())


# === Statuses ===

STATUSES = ("broken", "dead", "unmeasured", "idle", "alive")  # as they are listed: problems first


def status_unseen(hook: Hook, fired: int, finding: Finding | None, doctor: Doctor) -> tuple[str, str] | None:
    """The status and reason that the hook's files alone decide, if they do."""
    if hook.off and not (hook.off.code == "unknown-event" and fired):
        unsure = hook.off.code in ("unknown-event", "unreadable-file")
        return "unmeasured" if unsure else "dead", f"{hook.off.code.replace('-', ' ')}: {hook.off.cause}"
    if finding:
        return str(finding.status), finding.message
    if hook.role == "check" and isinstance(problem := doctor.inventory.configs.get(hook.project), ConfigProblem):
        return "broken", f"hooktool.json cannot be read at line {problem.line}"
    if hook.type != "rule" and not hook.wrapped:
        return "unmeasured", why_bare(hook, doctor.memory) or "not wrapped"
    if doctor.launcher_fault:
        return "unmeasured", f"not recording: {doctor.launcher_fault}"
    return None


def is_ambiguous(hook: Hook, activity: Activity, inventory: Inventory) -> bool:
    """Whether its firings look just like another hook's: one under another `if`, or in another command's file."""
    if not (hook.source.is_command or (activity.fired and hook.handler.get("if"))):
        return False
    alike = [h for h in inventory.running_in(hook.project) if (h.id, h.event) == (hook.id, hook.event) and not h.agent]
    if hook.source.is_command:
        return any(other.source is not hook.source and other.path.name != "SKILL.md" for other in alike)
    return any(other.merge_key != hook.merge_key and hook.overlaps(other) for other in alike)


def status_seen(hook: Hook, activity: Activity, evidence: Evidence) -> tuple[str, str]:
    """The status and reason of a hook that is being recorded."""
    if fault := activity.failing():
        return "broken", fault
    if hook.type == "rule":
        return ("alive", "it applied") if activity.fired else ("idle", "no call that it applies to")
    if is_ambiguous(hook, activity, evidence.inventory):
        return "unmeasured", "ambiguous: another hook has the same command, and nothing tells their firings apart"
    last = activity.last
    if hook.role == "check":  # when a rule applies, the record is the rule's
        sites = evidence.tally.by_hook.get((hook.id, hook.event, hook.project.tag), ())
        last = max((site.last for site in sites if not site.probe), default=0)
    stood_aside, why = evidence.absence(hook)
    if stood_aside > believed(last):
        return "unmeasured", why
    missed, since = evidence.missed(hook, believed(last))
    doubt = evidence.doubt(hook, missed) if missed else None
    if missed and not doubt:
        return "dead", f"{count(missed, 'matching call')} since {date_and_time(since)}, no firing"
    return ("alive", "it fired, and works") if last else ("idle", doubt or "no matching call")


def hook_row(hook: Hook, finding: Finding | None, doctor: Doctor, evidence: Evidence) -> Json:
    activity = Activity(doctor.tally, doctor.tally.sites_of(hook, doctor.inventory))
    status, reason = status_unseen(hook, activity.fired, finding, doctor) or status_seen(hook, activity, evidence)
    recorded = doctor.inventory.dispatcher(hook.project) if hook.type == "rule" else hook.wrapped
    stops = [run for site in activity.sites for run in (*site.runs, *site.running.values()) if run > 1]
    row: Json = dict(tag=hook.project.tag, project=str(hook.project), scope=hook.scope, event=hook.event)
    row.update(matcher=hook.matcher, hook=hook.name, id=hook.id, type=hook.type, file=str(hook.path))
    row.update(status=status, reason=reason, code=finding and finding.code)
    row.update(observed=bool(recorded) and not doctor.launcher_fault, background=hook.handler.get("async") is True)
    row.update(fired=activity.fired, blocked=activity.blocked, asked=activity.asked, faults=activity.faults)
    row.update(activity.timing(), last_seen=timestamp(activity.last + 1e-4) if activity.last else None)
    row["causes"] = [{"fault": fault, "detail": detail, "count": n} for (fault, detail), n in activity.causes.items()]
    row["stop_runs"] = {"runs": len(stops), "longest": max(stops, default=0)}
    row["agents"] = {agent: {"fired": figures[0], "blocked": figures[1]} for agent, figures in activity.agents.items()}
    return row


def agent_rows(everything: Activity) -> Iterator[Json]:
    blockers: dict[str, Counter[str | None]] = defaultdict(Counter)
    blocks = {index: each.agent for index, each in enumerate(everything.tally.outcomes) if each.effect == "block"}
    for site in everything.sites:
        for index in site.counts.keys() & blocks.keys():
            blockers[blocks[index]][site.hook] += site.counts[index]
    for agent, figures in sorted(everything.agents.items(), key=lambda item: (-item[1][0], item[0])):
        totals = dict(zip(("fired", "blocked", "asked", "faults"), figures))
        by_hook = sorted(blockers[agent].items(), key=lambda item: (-item[1], str(item[0])))
        yield {"agent_type": agent, **totals, "blocked_by": dict(by_hook)}


def project_row(project: Project, evidence: Evidence) -> Json:
    has_hooks = any(hook.scope == "project" for hook in evidence.inventory.hooks([project]))
    unguarded = sum(evidence.calls(evidence.subdirectories[str(project.root)]).values()) if has_hooks else 0
    blind = evidence.blind_spots(project)
    return {"tag": project.tag, "project": str(project), "subdirectory_calls": unguarded, "blind_spots": blind}


def adoption(inventory: Inventory, projects: list[Project]) -> Json:
    """How far checks are tailored to agents."""
    sources = [source for project in projects for source in inventory.sources[project] if not source.plugin]
    agents, skills = ({source for source in sources if source.kind == kind} for kind in ("agent", "skill"))
    hooks = inventory.hooks(projects)
    ruled: set[Source] = set()
    for rule in (hook for hook in hooks if hook.type == "rule" and "agents" in hook.handler):
        if rule.off or not inventory.dispatcher(rule.project):
            continue
        near = (agent for agent in agents if not agent.project.root or rule.loads_in(agent.project))
        ruled.update(agent for agent in near if rule_covers(rule.handler, agent.name))
    hooked = {hook.source for hook in hooks if hook.type != "file"}
    lifecycle = [hook for hook in hooks if subject_field(hook.event) == "agent_type" and not hook.agent]
    return {
        "agents": len(agents),
        "agents_with_hooks": len(agents & hooked),
        "agents_with_rules": len(ruled),
        "agents_covered": len(agents & hooked | ruled),
        "skills": len(skills),
        "skills_with_hooks": len(skills & hooked),
        "subagent_hooks": len(lifecycle),
        "subagent_hooks_unmatched": sum(hook.takes(None) for hook in lifecycle),
    }


def summary_of(rows: list[Json], places: list[Json], everything: Activity, since: float) -> Json:
    observed, statuses = sum(row["observed"] for row in rows), Counter(row["status"] for row in rows)
    summary: Json = dict(hooks=len(rows), observed=observed, coverage=observed / len(rows) if rows else None)
    summary.update(firings=everything.fired, blocks=everything.blocked, asks=everything.asked, faults=everything.faults)
    summary.update({status: statuses[status] for status in STATUSES}, projects=len(places))
    summary.update(subdirectory_calls=sum(place["subdirectory_calls"] for place in places))
    return dict(summary, damaged_lines=everything.tally.damaged, since=timestamp(since) if since else None)


def build_report(projects: list[Project], memory: Memory, since: float, only_these: bool) -> tuple[Json, Activity]:
    inventory = Inventory(projects)
    doctor = Doctor(inventory, projects, memory)
    tally = doctor.tally = Tally(since)
    tags = {project.tag for project in projects} if only_these else None
    tally.sites = [site for site in tally.sites if not tags or site.tag in tags]
    findings = {finding.hook: finding for finding in reversed(doctor.findings(DECISIVE)) if finding.status}
    for rule in (hook for hook in doctor.hooks if hook.type == "rule"):  # a rule falls with the hook that applies it
        if shared := findings.get(inventory.dispatcher(rule.project)):
            findings.setdefault(rule, shared)
    evidence, everything = Evidence(doctor, since, tags), Activity(tally, tally.sites)
    rows = [hook_row(hook, findings.get(hook), doctor, evidence) for hook in doctor.hooks]
    rows.sort(key=lambda row: (STATUSES.index(row["status"]), -row["blocked"], -row["fired"]))
    places = [project_row(project, evidence) for project in projects if project.root]
    unmeasured = Counter(row["reason"].partition(": ")[0] for row in rows if row["status"] == "unmeasured")
    report = {
        "summary": summary_of(rows, places, everything, since),
        "hooks": rows,
        "agents": list(agent_rows(everything)),
        "projects": places,
        "unmeasured": dict(unmeasured.most_common()),
        "adoption": adoption(inventory, projects),
        "duplicates": [
            {"hook": hook.name, "event": hook.event, "files": [str(first.path), str(hook.path)], "merged": merged}
            for first, hook, merged in doctor.duplicates
        ],
        "lost": [lost for project in projects for lost in lost_hooks(memory, inventory, project)],
    }
    return report, everything


def remarks(report: Json) -> dict[str, list[str]]:
    """What else a reader should know, as headings with their items: the same on a terminal and on the page."""
    found: dict[str, list[str]] = defaultdict(list)
    share, hooks = report["adoption"], report["hooks"]
    for reason, number in report["unmeasured"].items():
        found["Unmeasured"].append(f"{reason} ({number:,})")
    for lost in report["lost"]:
        found["Was wrapped"].append(f"{lost['hook']} {lost['change']} ({lost['project']})")
    if damaged := report["summary"]["damaged_lines"]:
        found["Damaged log lines"].append(f"{damaged:,}, not counted")
    blind: Counter[str] = Counter()
    for place in report["projects"]:
        blind.update(place["blind_spots"])
        if calls := place["subdirectory_calls"]:
            found["Guards off (started in a subdirectory)"].append(f"{count(calls, 'call')} in {place['project']}")
    for row in sorted(hooks, key=lambda row: -row["stop_runs"]["longest"]):
        runs, longest = row["stop_runs"]["runs"], row["stop_runs"]["longest"]
        if runs:
            found["Runs of Stop blocks"].append(f"{row['hook']} {longest} in a row ({count(runs, 'run')})")
    for pair in sorted(report["duplicates"], key=itemgetter("merged")):
        heading = "Duplicates that the client merges" if pair["merged"] else "Duplicates that run twice"
        found[heading].append(f"{pair['hook']} ({pair['event']})")
    for tool, number in blind.most_common():
        found["Calls that no PreToolUse hook sees"].append(f"{tool} {number:,}")
    waited = [row for row in hooks if row["total_ms"] >= 50 and not row["background"]]
    for row in sorted(waited, key=lambda row: -row["total_ms"])[:3]:
        found["Most waiting"].append(f"{row['hook']} ({basename(row['project'])}) {row['total_ms'] / 1000:,.1f} s")
    for total, template in (
        ("agents", "{agents_covered} of {agents} agents ({agents_with_hooks} by hooks, {agents_with_rules} by rules)"),
        ("skills", "{skills_with_hooks} of {skills} skills"),
        ("subagent_hooks", "{subagent_hooks_unmatched} of {subagent_hooks} SubagentStart/Stop hooks match any agent"),
    ):
        if share[total]:
            found["Checks of their own"].append(template.format(**share))
    return found


# === Page ===

PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Hook report</title><style>{}</style></head><body>
<h1>Hook report</h1><p>{}</p>
<div class="figures">{}</div>
<div class="pair"><section><h2>Over time</h2>{}</section><section><h2>Worth knowing</h2><dl>{}</dl></section></div>
<section><h2>The busiest hooks, by agent</h2>{}</section>
<section><h2>Every hook</h2><input id="filter" type="search" placeholder="Filter hooks" aria-label="Filter hooks">
{}</section>
<script>{}</script></body></html>
"""
PAGE_STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --dim: #5d6879; --line: #e1e5ec;
  --blue: #3b6fd4; --red: #c8372d; --green: #18794e; --amber: #946200 }
@media (prefers-color-scheme: dark) { :root { --page: #0f131a; --card: #181e28; --ink: #e6eaf1; --dim: #97a2b4;
  --line: #2a3342; --blue: #6c9bf5; --red: #ff7b72; --green: #4cc38a; --amber: #e3b341 } }
body { font: 14px/1.5 system-ui, sans-serif; background: var(--page); color: var(--ink); max-width: 1180px;
  margin: 0 auto; padding: 24px }
h1 { font-size: 24px; margin: 0 } h2 { font-size: 15px; margin: 0 0 10px } p, th, dt, small { color: var(--dim) }
section, .figures div { background: var(--card); border: 1px solid var(--line); border-radius: 10px; padding: 16px;
  margin: 0 0 14px; overflow-x: auto }
.figures, .pair { display: grid; gap: 0 14px; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)) }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)) }
.figures b { display: block; font-size: 28px; line-height: 1.2 }
table { border-collapse: collapse; width: 100% } th, td { text-align: left; padding: 5px 8px; font-weight: 400 }
tbody tr { border-top: 1px solid var(--line) } .n { text-align: right; font-variant-numeric: tabular-nums }
th button { all: unset; cursor: pointer } th button:focus-visible { outline: 2px solid var(--blue) }
[aria-sort=ascending]::after { content: " \\2191" } [aria-sort=descending]::after { content: " \\2193" }
.alive { color: var(--green) } .broken, .dead { color: var(--red) } .unmeasured { color: var(--amber) }
.idle { color: var(--dim) } small { display: block } dd { margin: 0 0 6px }
svg { width: 100% } text { fill: var(--dim); font-size: 11px }
.firings-bar { fill: var(--blue) } .blocks-bar { fill: var(--red) }
input { font: inherit; padding: 6px 10px; margin-bottom: 8px; width: min(320px, 90%); color: inherit;
  background: var(--page); border: 1px solid var(--line); border-radius: 6px }
"""
PAGE_SCRIPT = """
const table = document.querySelector("#hooks"), body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
document.querySelector("#filter").oninput = ({target}) => {
  const words = target.value.toLowerCase().split(" ");
  for (const row of body.rows) row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
};
heads.forEach((head, column) => head.onclick = () => {
  const sign = head.ariaSort === "ascending" ? -1 : 1, text = row => row.cells[column].textContent;
  const number = row => parseFloat(text(row).replaceAll(",", "")) || 0;
  const order = (a, b) => head.className ? number(a) - number(b) : text(a).localeCompare(text(b));
  heads.forEach(other => other.ariaSort = other !== head ? null : sign > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
});
"""


class Markup(str):
    """Text that is already HTML."""


def fill(template: str, *values: object) -> Markup:
    """Put values into a template. All but markup, and lists of it, is escaped."""
    from html import escape

    joined = (Markup("".join(value)) if isinstance(value, list) else value for value in values)
    return Markup(template.format(*(v if isinstance(v, Markup) else escape(printable(v)) for v in joined)))


def timeline(everything: Activity) -> Markup:
    """Firings above and blocks below, each on its own scale."""
    if not everything.sites:
        return fill("<p>No firings yet.</p>")
    first, last = min(site.first for site in everything.sites), max(site.last for site in everything.sites)
    units = ((0.05, "50 ms"), (1, "second"), (60, "minute"), (3600, "hour"), (DAY, "day"), (7 * DAY, "week"))
    step, unit = next((each for each in units if (last - first) / each[0] < 100), units[-1])
    series: dict[str, Counter[float]] = {"Firings": Counter(), "Blocks": Counter()}
    blocks = [outcome.effect == "block" for outcome in everything.tally.outcomes]
    for site in everything.sites:
        series["Firings"].update(when // step for when in site.times)
        series["Blocks"].update(when // step for when, index in zip(site.times, site.outcomes) if blocks[index])
    width = 520 / (last // step - first // step + 1)
    shapes = [
        fill(
            '<text y="222">{}</text><text x="520" y="222" text-anchor="end">{}</text>',
            date_and_time(first),
            date_and_time(last),
        )
    ]
    for (label, counts), base, height in zip(series.items(), (125, 205), (105, 50)):
        peak = max(counts.values(), default=0)
        shapes.append(fill('<text y="{}">{} per {}, up to {}</text>', base - height - 7, label, unit, f"{peak:,}"))
        for slot, number in counts.items():
            bar = max(1, height * number / peak)
            box = (f"{n:.1f}" for n in ((slot - first // step) * width, base - bar, width * 0.85, bar))
            shape = '<rect class="{}" x="{}" y="{}" width="{}" height="{}"><title>{}: {}</title></rect>'
            shapes.append(fill(shape, label.lower() + "-bar", *box, date_and_time(slot * step), f"{number:,}"))
    return fill('<svg viewBox="0 0 520 228" role="img" aria-label="Firings and blocks over time">{}</svg>', shapes)


def agent_grid(report: Json) -> Markup:
    agents = [row["agent_type"] for row in report["agents"][:8]]
    rows = sorted((row for row in report["hooks"] if row["fired"]), key=lambda r: (-r["blocked"], -r["fired"]))[:15]
    peak = max((figures["fired"] for row in rows for figures in row["agents"].values()), default=1)

    def cell(figures: Json | None) -> Markup:
        if not figures:
            return fill("<td></td>")
        blocked = fill('<small class="broken">{} blocked</small>', f"{figures['blocked']:,}")
        shaded = '<td class="n" style="background: rgb(80 130 230 / {})">{}{}</td>'
        shade = f"{0.06 + 0.3 * figures['fired'] / peak:.2f}"
        return fill(shaded, shade, f"{figures['fired']:,}", blocked if figures["blocked"] else "")

    line = "<tr><td>{}<small>{}</small></td>{}</tr>"
    body = [fill(line, row["hook"], row["project"], [cell(row["agents"].get(a)) for a in agents]) for row in rows]
    head = [fill('<th class="n">{}</th>', agent) for agent in agents]
    return fill("<table><thead><tr><th></th>{}</tr></thead><tbody>{}</tbody></table>", head, body)


def hook_table(report: Json) -> Markup:
    numbers = {"Fired": "fired", "Blocked": "blocked", "Faults": "faults", "p50 ms": "p50_ms", "p95 ms": "p95_ms"}
    titles = ("Status", "Hook", "Event", "Project", *numbers, "Last seen (UTC)")
    head = [fill('<th class="{}"><button>{}</button></th>', "n" if title in numbers else "", title) for title in titles]
    body = []
    for row in report["hooks"]:
        why = "" if row["status"] == "alive" else row["reason"]
        why = row["code"].replace("-", " ") if row["code"] else why  # a finding's message may quote the command
        pairs = ((row["hook"], why), (row["event"], row["matcher"]), (row["project"], row["scope"]))
        cells = [fill("<td>{}<small>{}</small></td>", *pair) for pair in pairs]
        cells += [fill('<td class="n">{}</td>', "" if row[k] is None else f"{row[k]:,.0f}") for k in numbers.values()]
        seen = (row["last_seen"] or "")[:16].replace("T", " ")
        body.append(fill('<tr><td class="{0}">{0}</td>{1}<td>{2}</td></tr>\n', row["status"], cells, seen))
    return fill('<table id="hooks"><thead><tr>{}</tr></thead><tbody>{}</tbody></table>', head, body)


def page(report: Json, everything: Activity) -> str:
    summary = report["summary"]
    figures = {"hooks": f"{summary['hooks']:,}", "observed": percent(summary["observed"], summary["hooks"])}
    figures.update({key: f"{summary[key]:,}" for key in ("firings", "blocks", "broken", "dead")})
    cards = [fill('<div><b class="{}">{}</b>{}</div>', "" if n == "0" else key, n, key) for key, n in figures.items()]
    notes = [fill("<dt>{}</dt><dd>{}</dd>", title, brief(items, 12)) for title, items in remarks(report).items()]
    statuses = ", ".join(f"{summary[status]:,} {status}" for status in reversed(STATUSES))
    window = f", from {summary['since'][:10]}" if summary["since"] else ""
    lead = f"{count(summary['projects'], 'project')}: {statuses}. Made {timestamp(time.time())[:10]}{window}."
    parts = (timeline(everything), notes, agent_grid(report), hook_table(report))
    return fill(PAGE, Markup(PAGE_STYLE), lead, cards, *parts, Markup(PAGE_SCRIPT))


# === Report ===


def ago(stamp: str | None) -> str:
    seconds = max(0, time.time() - seconds_at(stamp)) if stamp else 0
    size, unit = next((pair for pair in ((DAY, "d"), (3600, "h"), (60, "m")) if seconds >= pair[0]), (1, "s"))
    return "never" if not stamp else "just now" if seconds < 10 else f"{seconds // size:.0f}{unit} ago"


def place_of(row: Json) -> str:
    return basename(row["project"]) + ("" if row["scope"] in ("project", "user") else f" ({row['scope']})")


def hook_cells(row: Json, in_full: bool) -> list[object]:
    cells = [row["status"], row["hook"], f"{row['event']} {row['matcher']}", place_of(row)]
    cells += [row["fired"], row["blocked"], row["faults"]]
    cells += [round(row[key]) if row["fired"] else "" for key in ("p50_ms", "p95_ms")]
    causes = ", ".join(f"{cause['count']} {cause['fault']} ({cause['detail']})" for cause in row["causes"])
    remark = row["reason"] if row["status"] in ("idle", "unmeasured") else causes
    return [*cells, ago(row["last_seen"]), remark if in_full else ""]


def show_report(report: Json, in_full: bool) -> None:
    """Problems first, and within one screen unless `in_full`."""
    summary, hooks = report["summary"], report["hooks"]
    few = None if in_full else 4

    def section(rows: Sequence[Sequence[object]], header: Sequence[str], limit: int) -> None:
        if rows:
            say("")
            table(rows, header, None if in_full else limit)

    scope = f"{count(summary['hooks'], 'hook')} in {count(summary['projects'], 'project')} and user scope"
    totals = ", ".join(count(summary[f"{noun}s"], noun) for noun in ("firing", "block", "fault"))
    say(f"{scope}, {summary['observed']:,} observed ({percent(summary['observed'], summary['hooks'])}): {totals}")
    print(", ".join(f"{summary[status]:,} {paint(status)}" for status in STATUSES if summary[status]) or "No hooks.")
    problems = [row for row in hooks if row["status"] in ("broken", "dead")]
    section([(r["status"], r["hook"], place_of(r), r["reason"]) for r in problems], ("problem", "hook", "in", "why"), 6)
    busiest = [hook_cells(row, in_full) for row in sorted(hooks, key=lambda row: (-row["blocked"], -row["fired"]))]
    header = ("status", "hook", "event", "in", "fired", "blocked", "faults", "p50 ms", "p95 ms", "last seen", "")
    section(busiest, header, 15 if len(hooks) <= 15 else 8)
    agents = []
    for row in report["agents"]:
        blockers = brief((f"{hook} {number:,}" for hook, number in row["blocked_by"].items()), few)
        agents.append((row["agent_type"], row["fired"], row["blocked"], blockers))
    section(agents, ("agent", "fired", "blocked", "by"), 5)
    if notes := remarks(report):
        say("", *(f"{title}: {brief(items, few)}" for title, items in notes.items()))
    if "not wrapped" in report["unmeasured"]:
        say(f"To record the unwrapped hooks: {how_to_run('install --user PROJECT...')}")


@command(
    PROJECTS,
    SCAN,
    SINCE,
    option("--all", "list everything, not one screen"),
    AS_JSON,
    option("--html", "write a self-contained page", metavar="FILE"),
)
def do_report(args: argparse.Namespace) -> int:
    """Show every hook and its status. With no project named: the user's hooks, each installed project and this one.

    hooktool report --since 7d
    hooktool report --scan ~/code --html hooks.html
    """
    memory, named = Memory(), bool(args.projects or args.scan)
    projects, sound = chosen_projects(args)
    if not named:
        projects = [project for project in projects if any(exists(str(path)) for _, path in own_files(project))]
        for project in memory.projects:
            if project.folder.parent.is_dir():
                projects.append(project)
            else:
                warn(f"{project} was installed, and is gone; `uninstall` with that path forgets it")
    report, everything = build_report(unique([EVERYWHERE, *projects]), memory, args.since, named)
    if args.html:
        target = Path(real_path(args.html))
        if target.exists() and not target.is_file():
            raise Problem(f"{args.html} is not a regular file")
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
        replace(target, page(report, everything).encode(), mode)
    if args.json:
        print_json(report)
    else:
        show_report(report, args.all)
        if args.html:
            say(f"Wrote {args.html}")
    return int(not sound or bool(report["summary"]["broken"] or report["summary"]["dead"]))


# === Command line ===


@command(option("folder", "default: CLAUDE_PROJECT_DIR, else the current folder", nargs="?", metavar="DIR"))
def do_tag(args: argparse.Namespace) -> int:
    """Print the tag that a folder's firings are recorded under.

    hooktool tag ~/code/shop
    """
    say(project_tag(folder_at(args.folder or start_dir())))
    return 0


@command(option("words", "shell text, or a program and its arguments", nargs="+", metavar="COMMAND"))
def do_run(args: argparse.Namespace) -> int:
    """Run one command as a wrapped hook: the payload on stdin, one record in the log, the command's own status.

    hooktool run -- 'exit 0' < payload.json
    """
    text = unwrapped(args.words[0] if len(args.words) == 1 else shlex.join(args.words))
    attempt(private_folder)
    hook = Process((0, os.dup(1), os.dup(2)))
    hook.forwards = True  # no client is there to signal the whole group
    hook.start("/bin/sh", ["/bin/sh", "-c", text], initial_environment("self") or os.environb)
    files = HookFiles(text, hook_variables(os.environb, attempt(os.getcwd) or "."))
    status = observe(hook, attempt(Firing, PREFIX + text, load_settings(), files), 0)
    if status < 0:
        attempt(_signal.signal, -status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


@command(option("--project", "the project's .claude/hooktool.json"), option("--user", "~/.claude/hooktool.json"))
def do_check(args: argparse.Namespace) -> int:
    """The PreToolUse hook that `install` registers to apply one file's rules. The payload is on stdin.

    hooktool check --project < payload.json
    """
    if args.project == args.user:
        raise UsageProblem("give one of --project and --user")
    check("user" if args.user else "project", 0, 1, initial_environment("self") or os.environb)
    return 0


def argument_parser() -> argparse.ArgumentParser:
    layout: Json = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    example = "example:\n  hooktool install --user ~/code/shop\n  hooktool report"
    parser = argparse.ArgumentParser("hooktool", description=__doc__.partition("\n")[0], epilog=example, **layout)
    parser.add_argument("--version", action="version", version=f"hooktool {__version__}")
    choices = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name in ("install", "uninstall", "report", "log", "doctor", "probe", "verify", "tag", "run", "check", "watch"):
        function, options = COMMANDS[name]
        summary, *examples = (line.strip() for line in (function.__doc__ or "").split("\n") if line.strip())
        texts: Json = {"description": summary.replace(". ", ".\n"), "epilog": "\n  ".join(["example:", *examples])}
        choice = choices.add_parser(name, help=summary.partition(". ")[0].rstrip("."), **texts, **layout)
        for flag, settings in options:
            choice.add_argument(flag, **settings)
    return parser


def try_internals() -> None:
    """The private calls that everything rests on. A change in one must not pass for a damaged file."""
    try:
        parse_json(dump_json({"digest": digest(""), "seal": seal(b"").hex()}), UniqueKeys)
        parse_json("{}")
    except Exception as error:
        raise unknown_python(error) from None


def main() -> int:
    gc.disable()  # a command is short, and collecting costs a large report a third of its time
    for stream in (sys.stdout, sys.stderr):
        attempt(lambda stream: stream.reconfigure(errors="backslashreplace"), stream)
    args = argument_parser().parse_args()
    try:
        if not getenv("HOME").startswith("/") and args.name not in ("run", "check", "tag"):
            raise Problem("HOME is not set to a full path, and hooktool keeps its files there")
        try_internals()
        status = COMMANDS[args.name][0](args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except (Problem, OSError) as error:
        progress()
        warn(explain(error))
        return 2 if isinstance(error, UsageProblem) else 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
