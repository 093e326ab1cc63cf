"""Which hooks the managed settings leave running, in the client and in the report."""

import json

import pytest

import harness
from fixtures.history import by
from fixtures.managed import with_managed
from fixtures.plugins import on_bash, plugin
from support import PYTHON, SOURCE, execute, settings, write

ENABLED = {"enabledPlugins": {"kit@market": True}}
EVERYONE = {"user", "project", "local", "plugin:kit"}
POLICIES = {
    "only-managed": ({"allowManagedHooksOnly": True}, set()),
    "its-own-plugin": ({"allowManagedHooksOnly": True, **ENABLED}, {"plugin:kit"}),
    "only-plugins": ({"strictPluginOnlyCustomization": ["hooks"]}, {"plugin:kit"}),
    "all-only-plugins": ({"strictPluginOnlyCustomization": True}, {"plugin:kit"}),
    "only-plugins-skills": ({"strictPluginOnlyCustomization": ["skills"]}, EVERYONE),
    "never-disabled": ({"disableAllHooks": False}, EVERYONE),
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_hooks_that_do_not_run_are_the_dead_ones(home, project, tmp_path, monkeypatch, name):
    policy, running = POLICIES[name]
    files = {
        "managed-settings.json": json.dumps(policy),
        "managed-settings.d/.old.json": '{"disableAllHooks": true}',
    }
    private = with_managed(tmp_path / "etc", files)
    settings(home, "echo user >> fired", disableAllHooks=name == "never-disabled")
    settings(project, "echo project >> fired")
    settings(project, "echo local >> fired", name="settings.local.json")
    plugin(home, "kit", hooks=on_bash("echo plugin:kit >> fired"))
    fired = write(project / "fired", "")
    monkeypatch.setattr(harness, "UNSHARE", [*private, *harness.UNSHARE])
    harness.run(home, project, [harness.bash("true")])
    assert set(fired.read_text().split()) == running
    answer = json.loads(execute(*private, PYTHON, SOURCE, "report", "--json", project).stdout)
    statuses = by(answer, "scope", "status")
    assert {scope for scope in statuses if statuses[scope] != "dead"} == running
