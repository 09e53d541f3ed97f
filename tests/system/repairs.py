"""Steps for the tests of verify, reconcile and recovery."""

import json
import shutil
from typing import Any

from tests.harness import Agent, Database, differences, wait_until

from .steps import catch_up, idle_slot, noise

# With no key, a change that came twice would show. Being published in full, it needs no proofs.
EVENTS = "create table event (n int, v text); alter table event replica identity full"
CHANGES = (
    "insert into event select g, 'new' from generate_series(1, 20) g",
    "update event set n = n + 100 where n % 5 = 0",
    "delete from event where n = 7",
)
BULK = f"insert into event select -g, {noise(1024)} from generate_series(1, 100) g"  # 50 kB in the journal

HEAP_ROWS = 6000
HEAP = f"""
    create table heap (id int primary key, n int, pad text);
    insert into heap select g, 0, repeat('x', 100) from generate_series(1, {HEAP_ROWS}) g"""
KEYLESS = "alter table heap drop constraint heap_pkey, replica identity full"


def items(count: int) -> str:
    return f"""
        create table item (id int primary key, v text);
        insert into item select g, 'old' from generate_series(1, {count}) g"""


def configure(agent: Agent, publication: dict[str, Any] | None = None, **subscription: Any) -> None:
    """With these options, and quick to notice and mend."""
    agent.configure({"heartbeat": "100ms", **(publication or {})}, subscription)
    agent.shrink(reconcile_pace_ms=50)


def verify(agent: Agent, *options: str, expect: int = 0) -> dict[str, Any]:
    """The report, with its tables by name."""
    report = json.loads(agent.command("verify", agent.name, "--json", *options, expect=expect).stdout)
    return report | {"tables": {table["name"]: table for table in report["tables"]}}


def findings(report: dict[str, Any], table: str) -> dict[str, int]:
    """The counts that are not zero."""
    entry = report["tables"][f"public.{table}"]
    return {kind: entry[kind] for kind in ("missing", "extra", "changed", "kept") if entry[kind]}


def row_versions(target: Database, rows: str) -> set[tuple]:
    """Names the stored versions of "TABLE [where ...]". A row that is written again gets another."""
    return set(target.rows(f"select tableoid, ctid::text, xmin::text from {rows}"))


def ids(database: Database, table: str = "item") -> list[int]:
    return database.column(f"select id from {table} order by id")


def reconciles(agent: Agent) -> int:
    return agent.subscription()["reconciles"]


def miss(agent: Agent, *transactions: str) -> None:
    """Runs transactions that no stream will bring, because the slot is lost, and starts the agent anew."""
    if agent.running:
        agent.stop()
    agent.source.rows("select pg_drop_replication_slot(%s)", idle_slot(agent.source))
    agent.source.sql(*transactions)
    agent.start()


def lose_state_folder(agent: Agent) -> None:
    if agent.running:
        agent.kill()
    shutil.rmtree(agent.state)


def assert_healed(agent: Agent) -> None:
    """A reconcile makes the target equal, and leaves no doubt."""
    wait_until(lambda: reconciles(agent) > 0 or agent.blocking_error(), "a table is reconciled")
    catch_up(agent)
    assert [table["doubt"] for table in agent.subscription()["tables"] if table["doubt"]] == []


def wait_until_equal(agent: Agent) -> None:
    """Without `runnel wait`, which prods the agent."""
    wait_until(lambda: not differences(agent.source, agent.target), "the target equals the source")


def skip(agent: Agent) -> None:
    agent.command("skip", agent.name, agent.wait_until_blocked()["id"])
