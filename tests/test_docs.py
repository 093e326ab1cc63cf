"""The examples and tables of the README, docs/ and --help, taken from where they
are printed and run.
"""

import hashlib
import json
import re
import shlex
import shutil

import duckdb
import pytest
import yaml

import hooktool as ht
from diagnosis.test_anchors import FINDS_ITS_SCRIPT, PLACES
from support import (
    ROOT,
    SOURCE,
    commands,
    execute,
    fire,
    git_init,
    hooktool,
    payload,
    records,
    settings,
    write,
)

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
RECIPES = ROOT / "docs/recipes"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
GUARD = '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'
PRELUDE = 'hooktool() { python3 ~/.claude/hooks/hooktool.py "$@"; }\n'
NOT_RUN = ("build/test.sh", "python3 tests/")  # the suite itself, the soak and the benchmark


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [body for name, body in FENCE.findall(text_of(page)) if name == language]


def examples(language):
    found = [(page, enumerate(blocks(page, language), 1)) for page in PAGES]
    return [
        pytest.param(body, id=f"{page}-{number}")
        for page, bodies in found
        for number, body in bodies
    ]


def table(page, heading):
    """The rows of the table whose first column has this heading, its own row first."""
    lines = re.search(rf"^\| {re.escape(heading)} \|.*\n(\|.*\n)+", text_of(page), re.M)[
        0
    ].splitlines()
    return [
        [cell.strip() for cell in line.strip("|").split(" | ")]
        for line in lines
        if not line.startswith("|--")
    ]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def call(project, command, agent=None):
    """Put a Bash call through the project's first hook."""
    return fire(
        commands(project)[0],
        payload(input={"command": command}, agent=agent, cwd=project),
        project=project,
    )


@pytest.fixture
def shop(home):
    """The project that the pages speak of: a repository with one guard, and the
    agents that they name.
    """
    folder = home / "code/shop"
    write(
        folder / ".claude/hooks/guard.sh",
        "#!/bin/sh\nif grep -q 'push --force'; then exit 2; fi\n",
        0o755,
    )
    shutil.copy(RECIPES / "deploy-check.py", folder / ".claude/hooks")
    settings(folder, ("PreToolUse", "Bash", GUARD))
    for agent in ("reviewer", "deploy-prod"):
        write(
            folder / f".claude/agents/{agent}.md", f"---\nname: {agent}\ndescription: Works\n---\n"
        )
    return git_init(folder)


def test_every_fenced_block_is_of_a_kind_that_is_checked_here():
    kinds = {name for page in PAGES for name, _ in FENCE.findall(text_of(page))}
    assert kinds == {"sh", "json", "sql", "markdown", "text", "python"}


def with_additions(examples):
    """hooktool.py with a command, a check, a column and a kind of source, each in its one place."""
    places = (
        r"^# --- Small commands ---\n",
        r"^# --- Checks on registrations ---\n",
        r"^COLUMNS = \(.*\n",
        r"^SOURCE_KINDS = \(.*\n",
    )
    assert len(examples) == len(places)
    text = SOURCE.read_text(encoding="utf-8")
    for place, example in zip(places, examples, strict=True):
        at = re.search(place, text, re.M).end()
        addition = re.sub(place, "", example).removesuffix("    ...,\n)\n")
        text = text[:at] + addition + text[at:]
    return text


def test_each_python_example_adds_what_it_says(project, tmp_path):
    examples = [example for page in PAGES for example in blocks(page, "python")]
    extended = write(tmp_path / "hooktool.py", with_additions(examples))

    def output(*args):
        return hooktool(*args, project, program=extended, check=True).stdout

    team = settings(project, "true", name="settings.team.json")
    output("install")
    fire(*commands(team), project=project)
    assert [record["scope"] for record in records()] == ["team"]
    assert output("count") == "1\n"
    assert "no-timeout" in output("doctor", "--json")
    (row,) = json.loads(output("report", "--json"))["hooks"]
    assert row["p99_ms"] == row["p50_ms"] is not None
    assert "p99 ms" in output("report")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_a_pages_shell_examples_succeed_in_order(page, shop, home):
    settings(home, ("Stop", "true"))
    template = settings(
        home / "draft", ("Stop", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/team.sh')
    ).parent
    write(template / "hooks/team.sh", "#!/bin/sh\nexit 0\n", 0o755)
    template.rename(home / "team-hooks")
    if page == "README.md":
        cwd = home / "clone"
        for name in ("install.sh", "hooktool.py", "docs/demo.sh"):
            write(cwd / name, (ROOT / name).read_bytes(), 0o755)
    else:
        cwd = shop
        execute(ROOT / "install.sh", check=True)
        hooktool("install", shop, check=True)
        assert call(shop, "git push --force").returncode == 2
    pin = hashlib.sha256(SOURCE.read_bytes()).hexdigest()
    for language, body in FENCE.findall(text_of(page)):
        if language == "json":
            write((home if '"log"' in body else shop) / ".claude/hooktool.json", body)
        elif language == "sh":
            script = "".join(line for line in body.splitlines(True) if not line.startswith(NOT_RUN))
            done = execute("sh", "-euc", PRELUDE + script, cwd=cwd, env={"PIN": pin})
            assert done.returncode == 0, body + done.stdout + done.stderr
            assert "Traceback" not in done.stderr


def test_the_command_that_install_suggests_shows_the_findings_that_it_counted(shop, home):
    (shop / ".claude/hooks/guard.sh").chmod(0o644)
    execute(ROOT / "install.sh", check=True)
    output = hooktool("install", "--user", shop, program=home / ".claude/hooks/hooktool.py").stdout
    assert (
        "not-executable" in execute("sh", "-c", re.search(r"See them with: (.*)", output)[1]).stdout
    )


@pytest.mark.parametrize("body", examples("json"))
def test_a_json_example_is_a_config_that_doctor_accepts(body, shop, home):
    write((home if "log" in json.loads(body) else shop) / ".claude/hooktool.json", body)
    hooktool("install", "--user", shop, check=True)
    findings = json.loads(hooktool("doctor", "--json", cwd=shop).stdout)["findings"]
    assert [finding for finding in findings if finding["severity"] != "note"] == []


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.json")), ids=lambda path: path.stem)
def test_a_recipe_is_listed_and_its_probes_prove_each_of_its_rules(recipe, shop):
    assert f"(recipes/{recipe.name})" in text_of("docs/rules.md")
    settings(shop)
    shutil.copy(recipe, shop / ".claude/hooktool.json")
    assert "0 errors, 0 warnings" in hooktool("install", shop, check=True).stdout
    result = json.loads(hooktool("probe", "--json", shop, check=True).stdout)
    assert len(result["cases"]) == len(json.loads(recipe.read_bytes())["probes"])
    assert not result["unprobed"]


def test_the_agent_example_is_wrapped_blocks_and_is_reported_under_the_agent(shop):
    (body,) = blocks("docs/rules.md", "markdown")
    agent = write(shop / ".claude/agents/deploy-prod.md", body)
    assert "0 errors, 0 warnings" in hooktool("install", shop, check=True).stdout
    command = yaml.safe_load(re.search(r" command: (.*)", agent.read_text())[1])
    for text, status in (("terraform plan", 0), ("terraform destroy", 2)):
        assert (
            fire(
                command, payload(input={"command": text}, agent="deploy-prod"), project=shop
            ).returncode
            == status
        )
    rows = json.loads(hooktool("report", "--json", shop).stdout)["hooks"]
    (row,) = (row for row in rows if row["hook"] == "deploy-check.py")
    assert (row["scope"], row["status"], row["fired"], row["blocked"]) == (
        "agent:deploy-prod",
        "alive",
        2,
        1,
    )


def test_the_query_counts_real_firings_per_machine(shop, home, tmp_path):
    log = home / ".claude/hooktool/log"
    write(shop / ".claude/hooktool.json", blocks("docs/probes.md", "json")[0])
    hooktool("install", shop, check=True)
    call(shop, "git push --force")
    hooktool("probe", shop, check=True)
    assert any(record.get("probe") for record in records())
    newest = max(log.glob("*.jsonl"))
    write(newest, newest.read_bytes() + newest.read_bytes()[:70] + b"\nnot a record\n")
    call(shop, "ls")
    shutil.copytree(log, tmp_path / "logs/laptop")
    shutil.rmtree(log)
    call(shop, "ls")
    (shop / ".claude/hooks/guard.sh").unlink()
    call(shop, "ls")
    shutil.copytree(log, tmp_path / "logs/desktop")
    (query,) = blocks("docs/export.md", "sql")
    with duckdb.connect() as database:
        assert database.sql(query).fetchall() == [
            ("laptop", "guard.sh", 2, 1, 0),
            ("desktop", "guard.sh", 2, 0, 1),
        ]


def test_the_readme_shows_what_the_demo_prints(home, tmp_path):
    def without_timings(report):
        report = re.sub(r"since \d+ \w+", "since", report)
        return [
            re.sub(r"( +[\d,]+){2} +(just now|\S+ \S* ?ago)$", "", line).split()
            for line in report.splitlines()
        ]

    printed = without_timings(execute(ROOT / "docs/demo.sh", "page.html", check=True).stdout)
    shown = without_timings(blocks("README.md", "text")[0])
    assert shown == printed[: len(shown)]
    assert "secrets.py" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert list(home.iterdir()) == []


def test_the_anchor_table_is_the_one_that_is_tested():
    header, *rows = table("docs/doctor.md", "Anchor")
    assert tuple(place.lower() for place in header[1:]) == PLACES
    assert {
        row[0].strip("`"): tuple(cell == "yes" for cell in row[1:]) for row in rows
    } == FINDS_ITS_SCRIPT


def test_the_findings_table_has_each_code_once():
    assert sorted(row[0].strip("`") for row in table("docs/doctor.md", "Code")[1:]) == sorted(
        set(ht.CHECKS)
    )


def test_the_key_tables_match_a_real_record_and_report(shop):
    hooktool("install", shop, check=True)
    call(shop, "ls")
    keys = {key for row in table("docs/recording.md", "Key")[1:] for key in quoted(row[0])}
    assert keys == set(ht.RECORD_KEYS)
    assert keys - set(ht.OPTIONAL_KEYS) == set(records()[0]) - {"call"}
    report = json.loads(hooktool("report", "--json", shop).stdout)
    rows = table("docs/export.md", "Key of `report --json`")[1:]
    listed = {
        key: set(quoted(content)) - {"main"} for keys, content in rows for key in quoted(keys)
    }
    assert set(listed) == set(report)
    assert listed["summary"] == set(report["summary"]) - {
        "alive",
        "broken",
        "dead",
        "idle",
        "unmeasured",
        "unproven",
    }
    for key in ("hooks", "agents", "projects"):
        assert listed[key] == set(report[key][0])


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_in_the_manual_and_its_links_and_test_files_exist(page):
    assert page == "README.md" or f"({page})" in text_of("README.md")
    prose = FENCE.sub("", text_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], link
    named = re.findall(r"\b(?:tests|build|docs)/[\w/-]+\.(?:py|sh)\b", prose)
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("command", ["", *ht.COMMANDS])
def test_help_has_an_example_that_parses(command, capsys):
    parser = ht.argument_parser()
    with pytest.raises(SystemExit, match="0"):
        parser.parse_args([*command.split(), "--help"])
    lines = capsys.readouterr().out.partition("\nexample:\n")[2].splitlines()
    assert lines
    for line in lines:
        words = shlex.split(line.partition(" < ")[0].replace("$PIN", "0" * 64))
        arguments = words[words.index("hooktool") + 1 :]
        assert parser.parse_args(arguments).name == (command or arguments[0])
