"""The watch reads the catalog only when that may have changed, and DDL that overtakes it is no error."""

import pytest

from tests.harness import wait_until

from .steps import catch_up

SCHEMA = """
    create type mood as enum ('calm');
    create schema spare;
    create table item (id int primary key, mood mood, note text);
    create table secret (id int primary key);
    create table visit (day int primary key) partition by list (day);
    create table visit_1 partition of visit for values in (1);
    create table loose (day int primary key);
    insert into item values (1, 'calm'); insert into loose values (9)
"""
RULES = {"exclude_tables": ["secret"]}
QUICK = {"heartbeat": "50ms"}
READING = "WITH RECURSIVE tree(root, oid, link, stable)"
AWAITED = "select count(*) from pg_locks where relation = %s::regclass and not granted"


class Readings:
    """Counts them in the source's log."""

    def __init__(self, source, agent):
        self.source, self.agent = source, agent
        source.admin.set(log_statement="all")

    def count(self):
        return self.source.server.log.count(READING)

    def during(self, *statements):
        before = self.count()
        self.source.sql(*statements)
        self.agent.wait()
        return self.count() - before

    def wait_for_end(self):
        wait_until(lambda: self.during("select") == 0, "a heartbeat comes without a reading of the catalog")


@pytest.fixture
def readings(private_source, target, new_agent):
    source = private_source()
    source.sql(SCHEMA)
    return Readings(source, new_agent(source, target))


def test_catalog_is_read_after_every_kind_of_change_and_never_after_mere_writes(readings, target):
    source, agent = readings.source, readings.agent
    agent.configure(RULES)
    agent.start()
    agent.wait()
    inserts, updates = sorted(source.publications())
    for number, change in enumerate(
        [
            "alter type mood rename value 'calm' to 'still'",
            "alter schema spare rename to other",
            "alter table secret rename column id to key",
            "alter table secret rename to hidden",
            "alter table item alter note set statistics 5",
            f"alter publication \"{inserts}\" set (publish = 'insert')",
            f'alter publication "{updates}" drop table item',
            "alter table visit attach partition loose for values in (9)",
        ]
    ):
        readings.wait_for_end()
        assert readings.during(f"insert into item values ({number + 10})", "analyze item") == 0
        assert readings.during(change) > 0, change
    assert target.column("select mood::text from item where id = 1") == ["still"]
    assert target.column("select day from visit") == [9]


def test_change_is_seen_that_was_made_before_the_last_reading_and_commits_after_it(readings):
    source, agent = readings.source, readings.agent
    agent.start()
    readings.wait_for_end()
    with source.session() as session:
        session.sql("begin; savepoint s; alter schema spare rename to other; release s")
        assert readings.during("create schema newer") > 0
        readings.wait_for_end()
        before = readings.count()
        session.sql("commit")
    agent.wait()
    assert readings.count() > before


def start_with_hold(agent, publication):
    agent.source.sql(SCHEMA)
    agent.configure(publication)
    agent.start(hold_at="roots_selected")
    agent.release()
    agent.wait()


def hold_amid_reading(agent):
    held = agent.log.count("holding at")
    agent.hold()
    agent.source.sql("create schema newer")
    wait_until(lambda: agent.log.count("holding at") > held, "the watch is amid a reading")


def assert_undisturbed(source, agent, tables):
    source.sql("insert into item values (2)")
    catch_up(agent, *tables)
    assert agent.publication()["reconnects"] == 0
    assert "cannot" not in agent.log


@pytest.mark.parametrize(
    ("creation", "change", "tables"),
    [
        ("partition of visit for values in (2)", "drop table fresh", ["visit"]),
        ("partition of visit for values in (2)", "alter table visit detach partition fresh", ["visit"]),
        ("(id int primary key)", "drop table fresh", []),
        ("(id int primary key)", "insert into fresh values (1); alter table fresh rename to ripe", ["ripe"]),
    ],
)
def test_relation_may_go_while_the_watch_waits_for_its_lock(source, agent, creation, change, tables):
    start_with_hold(agent, QUICK)
    with source.session() as session:
        hold_amid_reading(agent)
        session.sql(f"create table fresh {creation}")
        session.sql("begin; lock fresh")
        agent.release()
        wait_until(lambda: session.value(AWAITED, "fresh") > 0, "the watch waits for the table")
        session.sql(f"{change}; commit")
    assert_undisturbed(source, agent, ["item", *tables])


@pytest.mark.parametrize("rules", [{}, RULES], ids=["plain", "with rules"])
def test_table_may_be_attached_between_two_statements_of_a_reading(source, agent, rules):
    start_with_hold(agent, QUICK | rules)
    hold_amid_reading(agent)
    source.sql("alter table visit attach partition loose for values in (9)")
    agent.release()
    assert_undisturbed(source, agent, ["item", "visit"])
