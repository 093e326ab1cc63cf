"""`report --html`, as a browser shows it."""

import json
import os
import signal
import socket
import subprocess

import pytest

from fixtures.history import by, frontmatter, log, record, report, script
from support import PREFIX, TIMEOUT, commands, fire, hooktool, need, settings, write

FLAGS = [
    *(
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]
HOSTILE = "\"'><img src=x onerror=alert(1)><script>window.hacked=1<!--&amp;"


class Browser:
    """One tab, driven by the DevTools protocol over a socket."""

    def __init__(self, sock):
        self.sock, self.unread, self.events, self.session = sock, b"", [], {}
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.ask(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            data = self.sock.recv(1 << 16)
            assert data, "Chromium has gone"
            self.unread += data
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def ask(self, method, **params):
        self.sock.sendall(
            json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode()
            + b"\0"
        )
        while "id" not in (reply := self.receive()):
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        reply = self.ask("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, path):
        self.events.clear()
        self.ask("Page.navigate", url=path.as_uri())
        while self.value("document.readyState == 'complete' && location.href") != path.as_uri():
            pass

    def texts(self, selector):
        """The text of each visible element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(
            f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)"
        )

    def hooks(self):
        return [text.split()[0] for text in self.texts("#hooks tbody td:nth-child(2)")]

    def sort_by(self, title):
        self.value(
            "[...document.querySelectorAll('#hooks th "
            f"button')].find(b => b.innerText == '{title}').click()"
        )
        return self.hooks()

    def filter_by(self, text):
        self.value("{ const box = document.querySelector('#filter'); box.focus(); box.select() }")
        self.ask("Input.insertText", text=text)
        return self.hooks()

    def assert_self_contained(self):
        assert len(self.seen("Network.requestWillBeSent")) == 1
        assert self.seen("Runtime.exceptionThrown") == self.seen("Log.entryAdded") == []


@pytest.fixture(scope="module")
def browser(tmp_path_factory, clean_path):
    profile, (ours, theirs) = tmp_path_factory.mktemp("chromium"), socket.socketpair()
    argv = [need("chromium"), *FLAGS, "--remote-debugging-pipe", f"--user-data-dir={profile}"]
    with theirs:
        process = subprocess.Popen(
            ["/bin/sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null >/dev/null 2>&1', "sh", *argv],
            stdin=theirs,
            env={"HOME": str(profile), "PATH": clean_path},
            start_new_session=True,
        )
    try:
        with ours:
            ours.settimeout(TIMEOUT)
            yield Browser(ours)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def make_page(tmp_path, *args):
    hooktool("report", "--html", "page.html", *args)
    return tmp_path / "page.html"


def test_the_page_shows_the_figures_sorts_filters_and_has_two_themes(browser, project, tmp_path):
    fired = {"busy.sh": 1200, "guard.sh": 30, "rare.sh": 9}
    settings(
        project,
        *(("PreToolUse", "Bash", script(project, name)) for name in fired),
        ("Stop", "./absent.sh"),
    )
    hooktool("install", project, check=True)
    rows = by(report())
    log(*(record(rows[name], -n) for name, number in fired.items() for n in range(number, 0, -1)))
    log(*[record(rows["guard.sh"], -5, agent_type="scout", effect="block")] * 4)
    browser.open(make_page(tmp_path))

    figures = dict(reversed(text.split()) for text in browser.texts(".figures > div"))
    assert figures == {
        "hooks": "4",
        "observed": "100%",
        "firings": "1,243",
        "blocks": "4",
        "broken": "1",
        "dead": "0",
    }
    for kind, total in (("firings", 1243), ("blocks", 4)):
        assert (
            sum(int(tip.split()[-1].replace(",", "")) for tip in browser.texts(f".{kind}-bar"))
            == total
        )
    assert browser.texts("table:not(#hooks) th")[1:] == ["main", "scout"]
    cells = browser.texts("table:not(#hooks) tbody tr:first-child td")[1:]
    assert [text.split() for text in cells] == [["30"], ["4", "4", "blocked"]]

    assert browser.hooks()[0] == "absent.sh"
    assert browser.sort_by("Fired") == ["absent.sh", "rare.sh", "guard.sh", "busy.sh"]
    assert browser.sort_by("Fired") == ["busy.sh", "guard.sh", "rare.sh", "absent.sh"]
    assert browser.sort_by("Hook") == ["absent.sh", "busy.sh", "guard.sh", "rare.sh"]
    assert browser.filter_by("UNPROVEN guard") == ["guard.sh"]
    assert browser.filter_by("nonesuch") == []
    assert len(browser.filter_by(" ")) == 4

    brightness = {}
    for theme in ("light", "dark"):
        browser.ask(
            "Emulation.setEmulatedMedia",
            features=[{"name": "prefers-color-scheme", "value": theme}],
        )
        colours = "(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))"
        brightness[theme] = browser.value(rf"{colours}.map(colour => colour.match(/\d+/)[0] > 128)")
    assert brightness == {"light": [True, False], "dark": [False, True]}
    browser.assert_self_contained()


def test_hostile_names_stay_text(browser, tmp_path):
    project, closing = tmp_path / HOSTILE, f"</script></title></svg>{HOSTILE}"
    settings(project, ("PreToolUse", f"Bash|{closing}", "true"), (closing, "true"))
    frontmatter(project / ".claude/agents/a.md", "exit 0", name=json.dumps(closing))
    hooktool("install", project, check=True)
    row = next(row for row in report()["hooks"] if row["matcher"].startswith("Bash|"))
    log(record(row, agent_type=closing, effect="block", fault=closing, detail=closing))
    log(record(closing, tag=row["tag"], tool=closing + "\ud800", event="PostToolUse"))
    browser.open(make_page(tmp_path))
    assert browser.texts("table:not(#hooks) th").count(closing) == 1
    assert sum(closing in text for text in browser.texts("#hooks td")) >= 4
    assert browser.value(
        "[document.images.length, document.scripts.length, 'hacked' in window]"
    ) == [0, 1, False]
    browser.assert_self_contained()


def test_a_page_without_hooks_opens_cleanly(browser, tmp_path):
    browser.open(make_page(tmp_path))
    assert browser.sort_by("Fired") == browser.filter_by("x") == []
    browser.assert_self_contained()


def test_the_page_holds_no_command_text_or_hook_output(project, tmp_path):
    noisy = script(project, "noisy.sh", "echo hunter2; echo hunter2 >&2; exit 1")
    settings(
        project,
        f"TOKEN=hunter2 {noisy} --key hunter2",
        "echo hunter2 >&2; exit 2",
        "python3 -c 'raise KeyError(\"hunter2\")'",
        "echo ok\necho 'hunter2",
        "cat <<< hunter2",
        "./absent.sh hunter2",
        {"command": "echo", "args": ["hunter2"]},
        {"command": "true", "if": "Bash(login hunter2)", "statusMessage": "hunter2"},
        {"type": "http", "url": "http://localhost/hunter2"},
        {"type": "prompt", "prompt": "hunter2"},
    )
    frontmatter(project / ".claude/agents/odd.md", '"echo hunter2')
    write(project / ".claude/settings.local.json", '{"hooks": hunter2}')
    before = make_page(tmp_path, project).read_text()
    (project / ".claude/settings.local.json").unlink()
    hooktool("install", project)
    for command in commands(project)[:6]:
        fire(command, project=project)
    after = make_page(tmp_path).read_text()
    assert "noisy.sh" in after and PREFIX not in after
    assert "hunter2" not in before + after


def test_a_page_that_cannot_be_written_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in ("pipe", "."):
        done = hooktool("report", "--html", target)
        assert done.returncode == 1 and "not a regular file" in done.stderr
