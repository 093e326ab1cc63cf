"""How rules show in the report: as rows like hooks, in each agent's blocks, and in adoption."""

import json
import re

from support import commands, fire, hooktool, payload, write

FREEZE = {"name": "freeze", "agents": ["deploy-*"], "tools": "Bash", "deny": "Not today."}
CONFIRM = {"name": "confirm", "agents": ["reviewer"], "tools": "Bash", "ask": "Sure?"}
OWN_HOOK = "hooks:\n  Stop:\n    - hooks:\n        - type: command\n          command: exit 2\n"


def rules(folder, *entries):
    write(folder / ".claude/hooktool.json", json.dumps({"rules": entries}))


def agents(folder, *names, extra=""):
    for name in names:
        write(
            folder / f".claude/agents/{name}.md",
            f"---\nname: {name}\ndescription: Works\n{extra}---\n",
        )


def calls(project, *callers, registered_in=None):
    (check,) = commands(registered_in or project)
    for agent in callers:
        fire(check, payload(agent=agent, cwd=project), project=project)


def report(*projects):
    return json.loads(hooktool("report", "--json", *projects).stdout)


def rows(result, *keys):
    return {row["hook"]: tuple(row[key] for key in keys) for row in result["hooks"]}


def test_blocks_and_asks_are_counted_per_rule_and_per_agent(project):
    agents(project, "deploy-prod", "deploy-test", "reviewer")
    rules(project, FREEZE, CONFIRM)
    hooktool("install", project, check=True)
    calls(project, "deploy-prod", "deploy-prod", "deploy-test", "reviewer", None)
    result = report(project)
    assert rows(result, "status", "fired", "blocked", "asked") == {
        "freeze": ("alive", 3, 3, 0),
        "confirm": ("alive", 1, 0, 1),
        "(rules)": ("alive", 1, 0, 0),
    }
    assert rows(result, "agents")["freeze"] == (
        {"deploy-prod": {"fired": 2, "blocked": 2}, "deploy-test": {"fired": 1, "blocked": 1}},
    )
    assert {
        agent["agent_type"]: (agent["asked"], agent["blocked_by"]) for agent in result["agents"]
    } == {
        "deploy-prod": (0, {"freeze": 2}),
        "deploy-test": (0, {"freeze": 1}),
        "reviewer": (1, {}),
        "main": (0, {}),
    }
    assert re.search(
        r"^ +deploy-prod +2 +2 +freeze 2$", hooktool("report", project, check=True).stdout, re.M
    )


def test_the_rules_hook_is_not_dead_when_a_rule_took_every_call(project):
    agents(project, "deploy-prod", "reviewer")
    rules(project, FREEZE, CONFIRM)
    hooktool("install", project, check=True)
    calls(project, *["deploy-prod"] * 4)
    assert rows(report(project), "status") == {
        "freeze": ("alive",),
        "confirm": ("idle",),
        "(rules)": ("alive",),
    }


def test_a_rule_is_dead_until_registered_and_broken_when_its_check_crashes(project):
    rules(project, {"name": "review", "tools": "Bash", "run": "python3 -c 'import gone'"})
    assert rows(report(project), "status", "code") == {"review": ("dead", "rule-unenforced")}
    hooktool("install", project, check=True)
    calls(project, None)
    assert rows(report(project), "status", "blocked", "faults")["review"] == ("broken", 1, 1)


def test_rules_of_one_name_keep_their_own_counts(project, home, tmp_path):
    other = tmp_path / "other"
    for folder in (project, other, home):
        rules(folder, {"name": "freeze", "tools": "Bash", "deny": "Not today."})
    hooktool("install", "--user", project, other, check=True)
    calls(project, None)
    calls(other, None, None, registered_in=home)
    found = [row for row in report()["hooks"] if row["hook"] == "freeze"]
    assert {row["project"]: row["blocked"] for row in found} == {
        str(project): 1,
        str(other): 0,
        "user": 2,
    }


def test_adoption_counts_each_agent_once_and_only_for_enforced_rules_that_name_it(project):
    agents(project, "deploy-test", "deploy-docs", "writer")
    agents(project, "deploy-prod", "tester", extra=OWN_HOOK)
    for_all = {"name": "wiki", "paths": ["wiki/"], "deny": "Generated."}
    rules(project, {**FREEZE, "agents": ["deploy-*", "!deploy-docs"]}, for_all)
    assert report(project)["adoption"]["agents_with_rules"] == 0
    hooktool("install", project, check=True)
    expected = {"agents": 5, "agents_with_hooks": 2, "agents_with_rules": 2, "agents_covered": 3}
    assert expected.items() <= report(project)["adoption"].items()
    assert "3 of 5 agents (2 by hooks, 2 by rules)" in hooktool("report", project).stdout
