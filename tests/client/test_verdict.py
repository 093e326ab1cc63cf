"""`effect` is what the client does with an answer, and `fault` is why a hook did not do its job.

tests/client/real/test_tables.py puts the same rows to the real client.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from fixtures.verdicts import DOCUMENTED, VERDICTS, numbered, write_scripts
from support import PREFIX, fire, hooktool, payload, records, settings, wait_for


def test_each_answer_is_recorded_with_its_effect_and_its_fault(project):
    rows = [(event, *row) for event, table in {**VERDICTS, **DOCUMENTED}.items() for row in table]
    handlers = numbered([row[1:] for row in rows])
    write_scripts(project)
    settings(
        project, *((row[0], handler) for row, handler in zip(rows, handlers.values(), strict=True))
    )
    hooktool("install", project, check=True)
    with ThreadPoolExecutor(4) as pool:
        for row, handler in zip(rows, handlers.values(), strict=True):
            pool.submit(fire, PREFIX + handler["command"], payload(row[0]), project=project)
    wait_for(lambda: len(records()) >= len(rows))
    found = {record["hook"]: (record["effect"], record["fault"]) for record in records()}
    wrong = [
        f"{row} was recorded as {found[name]}"
        for row, name in zip(rows, handlers, strict=True)
        if found[name] != row[2:]
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("no-such-jq --key SECRET", "no-such-jq"),
        ("python3 SECRET/gone.py", "gone.py"),
        ("python3 raises.py", "KeyError"),
    ],
)
def test_a_detail_names_only_the_missing_program_or_the_exception(command, named, project):
    write_scripts(project)
    hooktool("run", "--", command, cwd=project, input=payload())
    (record,) = records()
    assert named in record["detail"]
    assert "SECRET" not in json.dumps(record)
