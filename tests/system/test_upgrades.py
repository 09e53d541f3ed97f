"""pg_upgrade on either side of a running agent. No table is copied again."""

import pytest

from tests.harness import assert_equal, major_version, source_bin, target_bin

from .peers import QUICK
from .steps import catch_up, idle_slot, replicate, resume, start_and_catch_up, words_of

TABLES = """
    create type hue as enum ('red');
    create table item (id int primary key, gone int, h hue, v text);
    alter table item drop gone;
    insert into item select g, 'red', 'first' from generate_series(1, 1000) g;
    create table days (day int primary key) partition by range (day);
    create table early partition of days for values from (0) to (10);
    create table late partition of days for values from (10) to (20);
    insert into days values (1), (11)"""
UNTOUCHED = "select string_agg(xmin::text || ctid, ' ' order by id) from item where id > 10"


@pytest.fixture
def newest():
    return max(source_bin(), target_bin(), key=major_version)


def test_an_upgraded_source_goes_on_after_one_answer(private_source, target, new_agent, newest):
    source = private_source()
    source.sql(TABLES)
    agent = new_agent(source, target)
    agent.configure(QUICK)
    start_and_catch_up(agent)
    source.sql("drop table early")
    agent.wait()
    before = target.value(UNTOUCHED)
    source.sql("update item set v = 'last of the old' where id = 1")

    if source.server.version >= 17:  # where pg_upgrade refuses a slot with a change to spare
        agent.command("pause", "main")
        source.sql(f"select pg_drop_replication_slot('{idle_slot(source)}')")
    source.server.upgrade(newest)
    resume(agent)
    source.sql("update item set v = 'first of the new' where id = 2", "delete from item where id = 3")
    question = agent.wait_until_blocked()
    assert "pg_upgrade" in words_of(question)
    resume(agent, "--accept", question["id"])
    catch_up(agent, "item")
    assert target.value(UNTOUCHED) == before
    assert target.column("select day from days order by 1") == [11]
    assert len(source.slots()) == 1

    reconciles = agent.subscription()["reconciles"]
    source.sql("alter table item rename v to w; alter table item add n int default 1; update item set w = n")
    agent.wait()
    assert_equal(source, target, "item")
    assert agent.subscription()["reconciles"] == reconciles


def test_an_upgraded_target_goes_on_unasked(source, private_source, new_agent, newest):
    target = private_source()
    source.sql(TABLES)
    agent = new_agent(source, target)
    agent.configure(QUICK, {"on_gap": "stop"})
    start_and_catch_up(agent)
    before = target.value(UNTOUCHED)
    target.server.stop()
    source.sql("update item set v = 'meanwhile' where id = 1")

    target.server.upgrade(newest)
    replicate(agent, "delete from item where id = 2")
    assert agent.subscription()["reconciles"] == 0
    assert target.value(UNTOUCHED) == before
    agent.stop()
    start_and_catch_up(agent)
