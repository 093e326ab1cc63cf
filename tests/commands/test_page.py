"""`report --html`, as a browser shows it."""

import json
import os

import pytest

from fixtures.browser import HEIGHT
from fixtures.fleet import troubled_fleet
from fixtures.history import by, frontmatter, log, record, report, script
from support import PREFIX, commands, fire, hooktool, settings, wait_for, write

HOSTILE = "\"'><img src=x onerror=alert(1)><script>window.hacked=1<!--&amp;"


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

    assert browser.figures() == {
        "asks": "0",
        "faults": "0",
        "unproven": "1",
        "unmeasured": "0",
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
    assert browser.texts("#grid th")[1:] == ["scout", "main"]
    cells = browser.texts("#grid tbody tr:first-child td")[1:]
    assert [text.split() for text in cells] == [["4", "4", "blocked"], ["30"]]

    assert browser.hooks()[0] == "absent.sh"
    assert browser.sort_by("Fired") == ["busy.sh", "guard.sh", "rare.sh", "absent.sh"]
    assert browser.sort_by("Fired") == ["absent.sh", "rare.sh", "guard.sh", "busy.sh"]
    assert browser.sort_by("Status")[:2] == ["absent.sh", "guard.sh"]
    assert browser.sort_by("Hook") == ["absent.sh", "busy.sh", "guard.sh", "rare.sh"]
    assert browser.filter_by("UNPROVEN guard") == ["guard.sh"]
    assert browser.filter_by("nonesuch") == []
    assert len(browser.filter_by(" ")) == 4

    brightness = {}
    for theme in ("light", "dark"):
        browser.set_theme(theme)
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
    assert browser.texts("#grid th").count(closing) == 1
    assert sum(closing in text for text in browser.texts("#hooks td")) >= 4
    assert browser.value(
        "[document.images.length, document.scripts.length, 'hacked' in window]"
    ) == [0, 1, False]
    browser.assert_self_contained()


def test_a_page_without_hooks_opens_cleanly(browser, tmp_path):
    browser.open(make_page(tmp_path))
    assert browser.sort_by("Fired") == browser.filter_by("x") == []
    assert "report --scan" in browser.texts("#problems")[0]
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


@pytest.mark.parametrize(("width", "theme"), [(390, "dark"), (1280, "light")])
def test_a_large_fleet_opens_on_its_problems(browser, home, tmp_path, width, theme):
    troubled_fleet(home, projects=19, sound_hooks=29)
    browser.open(make_page(tmp_path), width, theme)
    browser.screenshot(tmp_path / "top.png")
    first, *others = browser.texts("article")
    assert len(others) == 2 and browser.top_of("article") < 250
    assert browser.top_of("article code") < HEIGHT
    for words in ("paths.sh does not exist", "guard is off", "settings.json:", "restore it"):
        assert words in first
    browser.assert_fits_the_window()
    assert len(browser.texts("#agents tbody tr")) == 20
    for name in ("guarded", "grid", "hooks"):
        browser.value(f"document.querySelector('#{name}').parentNode.scrollIntoView()")
        browser.screenshot(tmp_path / f"{name}.png")
    before = browser.top_of("#hooks th")
    browser.value("document.querySelector('#hooks').parentNode.scrollTop = 2000")
    assert abs(browser.top_of("#hooks th") - before) < 2
    assert len(browser.filter_by("very-long")) == 19
    browser.screenshot(tmp_path / "long.png")
    assert browser.value("document.querySelector('#hooks tr:not([hidden]) td').offsetHeight") < 160


def test_a_project_narrows_everything_and_the_choices_survive_back(browser, home, tmp_path):
    troubled_fleet(home, projects=3, sound_hooks=2)
    browser.open(make_page(tmp_path))
    assert browser.figures()["firings"] == "15"
    browser.choose("old/app-0")
    assert (browser.figures()["hooks"], browser.figures()["firings"]) == ("8", "5")
    assert "app-1" not in browser.texts("main")[0]
    assert browser.filter_by("user") == ["true"] and browser.texts("#count") == ["1 of 8 hooks"]
    assert browser.texts("#hooks tbody td:nth-child(5)") == ["2"]

    browser.value("location.href = 'about:blank'")
    wait_for(lambda: browser.value("location.href") == "about:blank")
    browser.value("history.back()")
    wait_for(lambda: browser.texts("#count") == ["1 of 8 hooks"])
    browser.value("history.back()")
    wait_for(lambda: browser.texts("#count") == ["22 of 22 hooks"])


def test_hooks_that_are_all_unmeasured_are_not_all_observed(browser, project, tmp_path):
    settings(project, *({"command": "true", "if": f"Bash({each} *)"} for each in "ab"))
    hooktool("install", project, check=True)
    fire(commands(project)[0], project=project)
    browser.open(make_page(tmp_path))
    assert (browser.figures()["observed"], browser.figures()["unmeasured"]) == ("0%", "2")
