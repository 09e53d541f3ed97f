"""Steps for the tests of `on_error: hold_table`."""

from typing import Any

from tests.harness import Agent, assert_equal, wait_until

# With no key, a change that came twice would show.
TABLES = [f"create table {name} (id int, v text); alter table {name} replica identity full" for name in "abc"]


def refuse_bad(table: str) -> str:
    return f"alter table {table} add constraint picky check (v <> 'bad')"


def blocked(agent: Agent, name: str | None = None) -> dict[str, Any]:
    tables = agent.subscription(name)["tables"]
    return {t["name"].removeprefix("public."): t["error"] for t in tables if t["state"] == "blocked"}


def wait_until_held(agent: Agent, *tables: str) -> dict[str, Any]:
    """Returns the first one's error, once exactly these are blocked, and not the subscription."""

    def find() -> dict[str, Any] | bool:
        assert agent.blocking_error() is None
        errors = blocked(agent)
        return errors.keys() == set(tables) and errors[tables[0]]

    return wait_until(find, f"{tables} are blocked")


def assert_goes_on(agent: Agent, *tables: str) -> None:
    """`wait` fails and says why, but only once these tables have what was committed."""
    for table in tables:
        agent.source.sql(f"insert into {table} values (-1, 'meanwhile')")
    output = agent.command("wait", agent.name, "--timeout", "100s", expect=1).output
    assert " blocked: " in output
    assert "fix" in output
    assert_equal(agent.source, agent.target, *tables)
