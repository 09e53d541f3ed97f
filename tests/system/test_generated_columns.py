"""Generated columns, which PostgreSQL publishes only from 18 on."""

import pytest

from .steps import apply, assert_refused, insert_only_tables, replicate, start_and_catch_up

RECTANGLES = """
    create table rect (id int primary key, w int, area int generated always as (w * h) stored, h int);
    insert into rect (id, w, h) values (1, 2, 3)"""
CHANGES = "insert into rect (id, w, h) values (2, 4, 5); update rect set w = 10 where id = 1"


@pytest.mark.parametrize("identity", ["default", "full"])
def test_generated_column_is_right_after_the_copy_and_in_the_stream(source, target, agent, identity, rows):
    source.sql(RECTANGLES, f"alter table rect replica identity {identity}")
    start_and_catch_up(agent)
    replicate(agent, f"insert into rect (id, w, h) select g, g, 5 from generate_series(2, {rows}) g")
    replicate(agent, "update rect set w = 10; delete from rect where id = 2")
    assert target.column("select attname from pg_attribute where attgenerated = 's'") == ["area"]


def test_keyless_table_with_a_generated_column_takes_updates(source, agent):
    source.sql(RECTANGLES, "alter table rect drop constraint rect_pkey, replica identity full")
    start_and_catch_up(agent)
    replicate(agent, CHANGES, "delete from rect where id = 2")


def test_target_may_lack_a_generated_column(source, target, agent):
    source.sql(RECTANGLES)
    target.sql("create table rect (id int primary key, w int, h int)")
    agent.start()
    agent.wait()
    apply(agent, CHANGES)
    assert target.rows("select * from rect order by id") == [(1, 10, 3), (2, 4, 5)]


def test_plain_target_column_gets_generated_values_or_is_refused(source, target, agent):
    source.sql(RECTANGLES)
    target.sql("create table rect (id int primary key, w int, area int, h int)")
    if source.server.version < 18:
        assert_refused(agent, "area", "generated")
    else:
        start_and_catch_up(agent)
        replicate(agent, CHANGES)


def test_generated_key_never_makes_updates_fail(source, agent):
    source.sql("""
        create table twice (n int, id int generated always as (n * 2) stored primary key);
        insert into twice values (1)""")
    start_and_catch_up(agent)
    replicate(agent, "insert into twice values (2)")
    if source.server.version < 18:
        assert insert_only_tables(agent) == ["public.twice"]
        assert source.column("update twice set n = 3 where n = 1 returning id") == [6]
    else:
        replicate(agent, "update twice set n = 3 where n = 1", "delete from twice where n = 2")


@pytest.mark.parametrize("identity", ["default", "full"])
def test_virtual_column_never_makes_updates_fail(source, target, agent, identity):
    if source.server.version < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")
    source.sql(RECTANGLES.replace("stored", "virtual"), f"alter table rect replica identity {identity}")
    agent.start()
    agent.wait()
    apply(agent, "insert into rect (id, w, h) values (2, 4, 5)")
    assert target.rows("select id, w, h from rect order by id") == [(1, 2, 3), (2, 4, 5)]
    assert source.column("update rect set w = 10 where id = 1 returning area") == [30]
