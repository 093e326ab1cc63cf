"""The page of a real session, and the payloads that doctor's table describes."""

import json

import pytest

import harness
import hooktool as ht
from fixtures.browser import HEIGHT
from fixtures.fleet import GUARD
from fixtures.history import script
from fixtures.verdicts import permission
from harness import bash, subagent
from support import hooktool, settings


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_of_a_real_session_opens_on_its_problem(browser, home, project, tmp_path, width):
    asks = f"grep -q unsure && {permission('ask')}; exit 0"
    bodies = {"guard.sh": GUARD, "ask.sh": asks, "crash.sh": f"exit 1; {GUARD}"}
    settings(project, *(("PreToolUse", "Bash", script(project, *each)) for each in bodies.items()))
    hooktool("install", project, check=True)
    calls = [bash("true"), bash("echo unsure"), subagent("general-purpose", bash("echo forbidden"))]
    harness.run(home, project, calls)
    hooktool("report", "--html", "page.html")
    browser.open(tmp_path / "page.html", width)
    browser.screenshot(tmp_path / "top.png")
    (problem,) = browser.texts("article")
    assert "the guard is off" in problem and f"why crash.sh --project {project}" in problem
    assert browser.top_of("article code") < HEIGHT
    assert {"blocks": "1", "asks": "1", "faults": "3"}.items() <= browser.figures().items()
    assert "guard.sh 1" in browser.texts("#agents tbody tr")[0]
    browser.assert_fits_the_window()


def test_the_table_of_payloads_has_each_field_that_the_client_sends(home, project):
    settings(project, *((event, "cat >> payloads") for event in ht.EVENT_PAYLOAD_FIELDS))
    harness.run(home, project, [bash("false"), subagent("general-purpose", bash("true"))])
    payloads = list(map(json.loads, (project / "payloads").read_text().splitlines()))
    assert len({each["hook_event_name"] for each in payloads}) >= 9
    for each in payloads:
        known = f"{ht.COMMON_PAYLOAD} {ht.EVENT_PAYLOAD_FIELDS[each['hook_event_name']]}".split()
        assert set(each) <= set(known)
