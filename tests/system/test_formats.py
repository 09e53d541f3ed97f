"""Today's program opens what every earlier format stored. The folders are in tests/fixtures."""

import json
import re
import shutil

import psycopg2
import pytest

from tests.fixtures import FORMATS, PUBLICATION, TABLES, catalog, cutovers, folder_of

from .console import rows
from .cutovers import access, move
from .repairs import assert_healed, row_versions
from .steps import catch_up, on_both, replicate, resume

RECORD_COLUMNS = """
    select table_name, column_name, data_type, is_nullable from information_schema.columns
    where table_schema = 'runnel' order by 1, 2"""


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def stored(folder, agent):
    """Gives the agent a copy of the folder's state."""
    shutil.copytree(folder / "state", agent.state)
    agent.state.chmod(0o700)
    return folder


def test_status_and_journal_are_read_whole(agent, stored):
    result = agent.command("status", "--json")
    assert result.stderr == ""
    status = json.loads(result.stdout)
    [publication], [subscription] = status["publications"], status["subscriptions"]
    assert (publication["state"], publication["slot"]) == ("paused", "runnel_shop_main")
    assert (subscription["state"], subscription["skipped"]) == ("paused", 1)
    assert subscription["last_failure"]["error"]["key"] == "(id)=(5)"

    assert rows(agent, "select _op, id, v, body from journal.item") == [
        ("insert", 2, "new", "x" * 3000),
        ("insert", 3, "new", None),
        ("update", 2, "changed"),
        ("update", 4, "new", None),
        ("delete", 1, None, None),
        ("insert", 5, "refused", None),
    ]
    events = [("insert", "gone"), ("truncate", None), ("insert", "twin"), ("insert", "twin")]
    assert rows(agent, "select _op, v from journal.event") == events
    assert rows(agent, "select day from journal.days where _op = 'insert'") == [
        ("2025-02-10",),
        ("2025-01-10",),
    ]


def test_run_goes_on_from_the_targets_records(source, target, agent, stored, new_database, new_agent):
    """The fixture's source is gone, so this goes on as after pg_upgrade, with a source that lacks row 4."""
    target.sql((stored / "target.sql").read_text())
    source.sql(
        TABLES,
        "drop table early; insert into days values ('2025-02-10')",
        "insert into item values (2, 'changed', repeat('x', 3000))",
        "insert into event values ('twin'), ('twin')",
    )
    before, days = row_versions(target, "item where id = 2"), target.rows("table days order by 1")
    agent.configure(PUBLICATION)
    agent.start()
    resume(agent)
    question = agent.wait_until_blocked()
    assert question["message"] == "the source is not the database that was replicated so far"
    resume(agent, "--accept", question["id"])
    catch_up(agent, "item", "event")
    assert row_versions(target, "item where id = 2") == before, "nothing is copied again"
    assert target.rows("table days order by 1") == days, "rows that a dropped partition has left stay"
    assert (agent.subscription()["skipped"], agent.table("public.days")["late_rows"]) == (1, 1)
    assert rows(agent, "select count(*) from skipped.item") == [(1,)]
    target.sql("delete from days where day < '2025-02-01'")
    replicate(agent, "update item set v = 'today'")

    fresh = new_database(target.server)
    newcomer = new_agent(source, fresh, name="fresh")
    newcomer.once()
    assert target.rows(RECORD_COLUMNS) == fresh.rows(RECORD_COLUMNS), "a new layout needs a migration"
    assert folder_of(newcomer) in FORMATS, "run: python3 -m tests.fixtures"


def test_remembered_catalog_tells_which_table_was_rewritten_since(source, agent, folder):
    catalog.publish(agent)
    catalog.restore(source, folder / "catalog.json")
    source.sql("alter table item alter v type text using v || '!'")
    agent.shrink(reconcile_pace_ms=50)
    agent.start()
    assert_healed(agent)
    assert re.findall(r"(\S+) is in doubt: (.*)", agent.log) == [
        ("public.item", "public.item had a column rewritten")
    ]


@pytest.fixture
def mover(source_server, target_server, new_database, new_agent):
    """An agent between databases with the names that the records' statements have."""
    agent = new_agent(new_database(source_server, "shop"), new_database(target_server, "copy"))
    on_both(agent, TABLES)
    agent.target.sql(cutovers.OWN_TABLE)
    return agent


def restore_with_its_fence(agent, record):
    fence = json.loads(cutovers.restore(agent, record))["fences"][0]
    agent.source.server.database().sql(fence["raise"])
    with pytest.raises(psycopg2.Error, match=r"read-only|permission denied"):
        agent.source.sql("insert into event values ('fenced')")


def test_record_of_an_interrupted_cutover_lifts_its_fence(mover, folder):
    before = access(mover.source)
    restore_with_its_fence(mover, folder / "cutovers/interrupted.json")
    assert "with writes stopped" in mover.command("cutover", "main", "--yes", expect=1).stderr
    assert move(mover, "rollback")["outcome"] == "undone"
    assert access(mover.source) == before


def test_record_of_a_cutover_keeps_its_direction_and_its_way_back(mover, folder):
    old, new = mover.source, mover.target
    before = access(old)
    restore_with_its_fence(mover, folder / "cutovers/done.json")
    report = move(mover, "cutover", "--keep-rollback")
    assert (report["outcome"], report["replicates_as"]) == ("done_before", "main-back")
    new.sql("insert into item values (1, 'since the cutover')")
    mover.start()
    mover.wait()
    assert old.column("select v from item") == ["since the cutover"]
    assert not old.has_table("own")
    assert move(mover, "rollback")["outcome"] == "done"
    assert access(old) == before
