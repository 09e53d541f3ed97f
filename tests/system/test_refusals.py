"""A table whose rows are not in its own pages is refused, and never copied as empty."""

import pytest

from tests.harness import wait_until

from .repairs import ids, items
from .steps import assert_refused, catch_up, start_and_catch_up

# No other access method comes with PostgreSQL. Runnel cannot tell that this one is heap in disguise.
OTHER_METHOD = """
    create function other_handler(internal) returns table_am_handler
        language internal as 'heap_tableam_handler';
    create access method other type table handler other_handler"""
PARTITIONED = """
    create table item (id int primary key, v text) partition by range (id);
    create table upper partition of item for values from (0) to (9) partition by range (id);
    create table lower partition of upper default using other"""
# All that Runnel reads of Citus.
CITUS = """
    set allow_system_table_mods = on;
    create table pg_catalog.pg_dist_partition (logicalrelid regclass);
    grant select on pg_dist_partition to public"""
DISTRIBUTE = "insert into pg_dist_partition values ('item')"


@pytest.mark.parametrize(
    ("statements", "word"),
    [
        ([OTHER_METHOD, "create table item (id int primary key) using other"], "access method"),
        ([OTHER_METHOD, PARTITIONED], "access method"),
        ([CITUS, items(1), DISTRIBUTE], "Citus"),
    ],
    ids=["access method", "access method of a partition", "Citus"],
)
def test_table_that_cannot_be_read_whole_is_refused(source, agent, statements, word):
    source.sql(*statements)
    assert_refused(agent, "public.item", word, "exclude")


def test_heap_under_another_name_is_read(source, agent):
    source.sql(
        "create access method alias type table handler heap_tableam_handler",
        "create table item (id int primary key) using alias; insert into item values (1)",
    )
    start_and_catch_up(agent)


def test_table_whose_rows_move_away_later_is_not_called_equal_and_loses_none(source, target, agent):
    source.sql(CITUS, items(3), "create table other (id int primary key)")
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    source.sql(DISTRIBUTE)
    assert "Citus" in agent.command("verify", "main", "--repair", expect=1).output
    agent.command("wait", "main", "--timeout", "1s", expect=3)
    wait_until(lambda: agent.publication()["warnings"], "the watch has refused it")
    source.sql("delete from item", "insert into other values (1)")
    wait_until(lambda: target.count("other") == 1, "the other table goes on")
    assert "public.item" in agent.command("verify", "main", expect=1).output
    agent.command("verify", "main", "--table", "other")
    assert ids(target) == [1, 2, 3]
    source.sql("insert into item values (4, 'back')", "delete from pg_dist_partition")
    catch_up(agent)
