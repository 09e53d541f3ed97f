"""A target may be published in turn, unless that brings a table's rows back to it."""

import pytest

from tests.harness import assert_equal, wait_until
from tests.harness.ends import DIAL_OUT

from .tasks import ITEMS


@pytest.fixture
def link(new_agent):
    """link(source, target, table) starts an agent of its own for that table."""

    def start(source, target, table="item", name="main", **subscription):
        agent = new_agent(source, target, name=name)
        agent.configure({"tables": [table]}, subscription)
        agent.start()
        return agent

    return start


@pytest.fixture
def third(source, new_database):
    return new_database(source.server)


def test_chain_passes_every_change_on(source, target, third, link):
    source.sql(*ITEMS)
    first = link(source, target, origin_column="edge", deletes="apply")
    first.wait()
    second = link(target, third, origin_column="region", deletes="apply", on_gap="stop")
    second.wait()
    source.sql(
        "update item set n = 9 where id = 1", "truncate item", "insert into item values (3, 3), (4, 4)"
    )
    source.sql("update item set n = 0 where id = 3", "delete from item where id = 4")
    first.wait()
    second.wait()
    assert third.rows("select region, edge, id, n from item") == [("main", "main", 3, 0)]


def test_way_back_is_refused_for_the_same_table_only(source, target, link):
    source.sql(*ITEMS)
    target.sql("create table orders (id int primary key)", "insert into orders values (1)")
    forth = link(source, target)
    forth.wait()

    reader = target.as_new_role("replication")
    target.sql(
        f"alter table item owner to {reader.user}", f"grant create on database {target.name} to {reader.user}"
    )
    back = link(reader, source, name="back")
    assert back.wait_for_exit() != 0
    assert "public.item would be replicated in a loop" in back.log
    assert not source.has_table("runnel.tables")

    orders = link(target, source, "orders")
    renamed = link(target, source, name="renamed", overrides=[{"name": "item", "into": "echo"}])
    source.sql("insert into item values (3, 3)")
    for agent in forth, orders, renamed:
        agent.wait()
    assert_equal(source, target, "public.item", "public.orders")
    assert source.count("echo") == 3


def test_longer_loop_is_refused_in_whatever_order_its_links_were_made(source, target, third, link):
    source.sql(*ITEMS)
    target.sql(ITEMS[0])
    second = link(target, third, on_gap="stop")
    second.wait()
    link(source, target).wait()
    second.wait()
    back = link(third, source)
    assert back.wait_for_exit() != 0
    assert "in a loop" in back.check(expect=3).output
    assert second.subscription()["reconciles"] == 0


def test_loop_that_closes_while_running_is_refused_before_a_row_comes_back(source, target, link, new_ends):
    ends = new_ends(DIAL_OUT)
    ends.configure()
    ends.start()
    forth = ends.subscriber
    back = link(target, source, "*")
    back.wait()
    source.sql("create table log (n int)", "insert into log values (1)")
    forth.wait()
    error = back.wait_until_blocked()
    assert "public.log would be replicated in a loop" in error["message"]
    assert "into" in error["fix"]
    source.sql("insert into log values (2)")
    forth.wait()
    assert source.count("log") == target.count("log") == 2


def test_links_that_start_together_bring_no_row_back(source, target, new_agent):
    source.sql("create table log (n int)", "insert into log values (1)")
    target.sql("create table log (n int)", "insert into log values (2)")
    agents = new_agent(source, target), new_agent(target, source, name="back")
    with source.session() as here, target.session() as there:
        # Each takes its cut, and then waits to list its table.
        for session in here, there:
            session.sql("select pg_advisory_lock(('x' || left(md5('runnel tables'), 16))::bit(64)::int8)")
        for agent in agents:
            agent.start()
        waiting = "pg_locks where locktype = 'advisory' and not granted and database = {}"
        own = "(select oid from pg_database where datname = current_database())"
        wait_until(lambda: all(each.count(waiting.format(own)) for each in (source, target)), "both wait")
        source.sql("insert into log values (3)")
    for agent in agents:
        assert "in a loop" in agent.wait_until_blocked()["message"]
    for database in source, target:
        assert database.value("select count(*) = count(distinct n) from log")


def test_table_that_goes_by_a_unique_index_is_streamed_down_a_chain(source, target, third, link):
    source.sql("create table item (id int not null unique, n int)", "insert into item values (1, 1), (2, 2)")
    source.sql("alter table item replica identity using index item_id_key")
    first = link(source, target, origin_column="edge", deletes="apply")
    first.wait()
    second = link(target, third, on_gap="stop")
    second.wait()
    source.sql("update item set n = 9 where id = 1", "delete from item where id = 2")
    first.wait()
    second.wait()
    assert third.rows("select id, n from item") == [(1, 9)]
