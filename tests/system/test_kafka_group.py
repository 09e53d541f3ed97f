"""Partitions, and the members that share them."""

import collections
import signal

import pytest

from tests.harness import assert_equal, differences, wait_until

from .peers import QUICK
from .repairs import CHANGES, EVENTS, items
from .steps import wait_until_journaled
from .topics import FAMILY, plain_role, wait_for_shares
from .workload import TABLES, run_random_transactions

PARTITIONS = 4


@pytest.fixture
def members(relay, target):
    relay.configure(partitions=PARTITIONS)
    return [relay.reader, relay.new_reader(target)]


def test_keys_of_one_table_spread_over_the_partitions(source, target, relay, members):
    source.sql(items(0))
    relay.start()
    members[1].start()
    wait_for_shares(PARTITIONS, *members)
    source.sql("insert into item select g, md5(g::text) from generate_series(1, 4000) g")
    relay.catch_up()
    assert all(1500 < member.subscription()["changes"] < 2500 for member in members)
    sizes = collections.Counter()
    for message in relay.broker.messages(relay.topic):
        sizes[message.partition()] += len(message)
    assert len(sizes) == PARTITIONS
    assert target.column("select subscription from runnel.completeness") == ["main"]


def test_what_concerns_several_partitions_waits_for_the_slowest(source, target, relay, members):
    """Each step would go wrong if one partition could overtake another."""
    source.sql(
        items(0),
        "alter table item alter v set storage external",
        "create table price (n numeric primary key)",
        "create table seat (id int primary key, n int unique)",
        "insert into seat select g, g from generate_series(1, 20) g",
        "create table series (id int primary key, device int not null, ts timestamptz default '2020-01-01')",
        "alter table series replica identity full",
    )
    target.sql("create table seat (id int primary key, n int unique)")
    series = {"name": "series", "time": "ts", "primary_tags": ["device"]}
    relay.configure({"tables": ["*", series]}, partitions=PARTITIONS)
    relay.start()
    members[1].start()
    wait_for_shares(PARTITIONS, *members)
    for slow in members:
        slow.process.send_signal(signal.SIGSTOP)
        source.sql(
            "insert into item select g, repeat('a', 9000) from generate_series(1001, 1020) g",
            "truncate item; insert into item select g, repeat(g::text, 9000) from generate_series(1, 20) g",
            "update item set id = id + 100",
            "insert into item select g, 'again' from generate_series(1, 20) g",
            "update seat set n = -n; update seat set n = 21 + n",
            "insert into series select g, g from generate_series(1, 20) g",
            "delete from series; insert into series select g, g + 100 from generate_series(1, 20) g",
        )
        relay.sender.wait()
        source.sql("insert into price select generate_series(1, 20)::numeric(9, 1)", "delete from price")
        source.sql("insert into price select generate_series(1, 20)::numeric(9, 2)")
        relay.sender.wait()
        slow.process.send_signal(signal.SIGCONT)
        relay.catch_up()
        source.sql("delete from price", "delete from series")
    assert all("reconciled" not in member.whole_log for member in members)


def test_members_that_come_die_and_hang_lose_and_repeat_nothing(source, target, relay, members, chance):
    source.sql(TABLES, EVENTS)
    relay.start()

    def work():
        run_random_transactions(source, chance, 30)
        source.sql(*CHANGES)

    first, second = members
    work()
    second.start()
    work()
    wait_for_shares(PARTITIONS, first, second)
    work()
    first.kill()
    work()
    relay.catch_up(second)
    first.start()
    wait_for_shares(PARTITIONS, first, second)
    work()
    second.process.send_signal(signal.SIGSTOP)
    try:
        work()
        relay.catch_up(first)
    finally:
        second.process.send_signal(signal.SIGCONT)
    work()
    wait_for_shares(PARTITIONS, first, second)
    relay.catch_up(second)
    assert all("reconciled" not in member.whole_log for member in members)


def test_refused_row_blocks_under_the_subscriptions_own_name(source, target, relay, members):
    source.sql(items(0))
    relay.start()
    target.sql("alter table item add check (v <> 'bad')")
    source.sql("insert into item select g, 'bad' from generate_series(1, 6) g")
    while target.count("runnel.skipped") < 6:
        error = wait_until(
            lambda: relay.reader.blocking_error() or target.count("runnel.skipped") == 6, "it blocks"
        )
        if error is not True:
            assert f"runnel skip main {error['id']}" in error["fix"]
            relay.reader.command("skip", "main", error["id"])
    source.sql("delete from item", "insert into item values (9, 'good')")
    relay.sender.command("backfill", "main", "item")
    relay.reader.wait()
    assert_equal(source, target)


def test_foreign_key_in_force_blocks_before_a_row_is_written(source, target, relay):
    role = plain_role(target)
    for database in source, role:
        database.sql(FAMILY)
    source.sql("insert into parent values (1)")
    relay.configure(partitions=2)
    relay.sender.once()
    assert "session_replication_role" in relay.new_reader(role).once(expect=1).stderr
    assert target.count("parent") == 0


def test_member_cannot_drop_the_records_of_a_group_at_work(source, relay, members):
    source.sql(EVENTS, *CHANGES)
    relay.start()
    members[1].start()
    wait_for_shares(PARTITIONS, *members)
    members[1].stop()
    assert "Stop that agent" in members[1].command("drop", "main", "--yes", expect=1).stderr
    relay.replicate(*CHANGES)


def test_reader_follows_a_new_sender_that_has_more_partitions(source, relay):
    source.sql(items(10))
    relay.start()
    relay.sender.command("drop", "main", "--yes")
    relay.sender.wait_for_exit()
    wait_until(lambda: f"__runnel.{relay.topic}" not in relay.broker.topics(), "its records are gone")
    relay.broker.widen(relay.topic, 3)
    assert "3 partitions, not 1" in relay.sender.check(expect=3).stdout
    relay.configure(partitions=3)
    relay.sender.start()
    relay.sender.wait()
    source.sql("insert into item select g, 'new' from generate_series(11, 100) g")
    relay.catch_up()


def test_reader_moves_to_another_topic_only_when_told_to(source, target, relay, members, new_agent):
    source.sql(EVENTS, *CHANGES)
    for agent in relay.sender, relay.reader:
        agent.once()
    source.sql(*CHANGES)
    url = relay.broker.url(relay.broker.new_name())
    new_agent(source, url, name="second").once()
    relay.reader.configure_subscriber({"from": url})
    relay.reader.start()
    error = relay.reader.wait_until_blocked()
    assert f"comes from the topic {relay.topic}," in error["message"]
    relay.reader.command("resume", "main", "--accept", error["id"])
    wait_until(lambda: not differences(source, target), "the target is equal")
    assert target.column("select name from runnel.subscriptions") == ["main"]


def test_an_archive_gets_every_version_of_a_table_that_came_while_no_sender_ran(source, target, relay):
    source.sql(items(1))
    relay.configure(partitions=PARTITIONS)
    archive = relay.new_reader(target, write="history")
    relay.sender.start()
    relay.sender.wait()
    archive.start()
    archive.wait()
    relay.sender.stop()
    relay.sender.configure_publisher(QUICK)
    relay.sender.start()
    for table in "kept", "dropped":
        source.sql(
            f"create table {table} (id int primary key, v text); insert into {table} values (1, 'first')"
        )
    wait_until(lambda: len(relay.sender.publication()["tables"]) == 3, "the tables are published")
    for table in "kept", "dropped":
        source.sql(
            f"insert into {table} select g, 'later' from generate_series(2, 9) g",
            f"update {table} set v = 'last'",
            f"delete from {table} where id < 9",
        )
    source.sql("drop table dropped")
    wait_until_journaled(source)
    relay.sender.stop()
    relay.configure(partitions=PARTITIONS)
    relay.sender.start()
    relay.sender.wait()
    archive.wait()
    for table in "kept", "dropped":
        assert dict(target.rows(f"select v, count(*) from {table} group by v")) == {
            "first": 1,
            "later": 8,
            "last": 9,
        }
        assert target.column(f"select id from {table} where _valid_to is null") == [9]
    source.sql("insert into kept select g, 'spread' from generate_series(10, 99) g")
    relay.sender.wait()
    archive.wait()
    assert target.count("kept where _valid_to is null") == 91


def test_an_archive_keeps_no_row_of_the_table_that_took_its_name(source, target, relay):
    source.sql("create table log (id int primary key, v text); insert into log values (1, 'former')")
    relay.configure()
    archive = relay.new_reader(target, deletes="ignore")
    relay.sender.once()
    relay.sender.configure_publisher(QUICK)
    source.sql("alter table log rename to log_old; create table log (id int primary key, v text)")
    relay.sender.start()
    wait_until(lambda: len(relay.sender.publication()["tables"]) == 2, "the new table is published")
    source.sql("insert into log values (2, 'new')")
    wait_until_journaled(source)
    relay.sender.stop()
    relay.configure()
    relay.sender.start()
    relay.sender.wait()
    archive.start()
    archive.wait()
    assert target.rows("select * from log_old") == [(1, "former")]
    assert target.rows("select * from log") == [(2, "new")]
