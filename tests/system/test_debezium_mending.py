"""Consumers of Debezium's events end up with the source's rows, also where the source sent no event."""

import json
import shutil

import pytest

from tests.harness import wait_until

from .events import BARE, ITEM, Sender
from .steps import idle_slot, resume, wait_until_journaled, words_of

ITEMS = "insert into item select g, 'v' || g from generate_series(1, 9) g"
HEAP = "create table item (id int, v text)"
MONTHS = """create table item (id int primary key, v text) partition by range (id);
            create table low partition of item for values from (1) to (4);
            create table middle partition of item for values from (4) to (7);
            create table high partition of item for values from (7) to (99)"""


@pytest.fixture
def sender(broker, source, new_agent):
    sender = Sender(broker, source, new_agent)
    sender.agent.shrink(sort_entries=4, reconcile_pace_ms=50)
    return sender


def lose_slot(source):
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))


def rows(source, query="item"):
    return sorted(source.rows(f"select * from {query}"))


def ask(agent):
    agent.start()
    return agent.wait_until_blocked()


@pytest.mark.parametrize("loss", ["slot", "state folder", "logbook"])
def test_rows_deleted_in_a_gap_get_their_deletes(source, broker, sender, loss):
    source.sql(ITEM, ITEMS, "create table heap as table item", "insert into heap table item")
    sender.configure(properties={}, partitions=3)
    sender.agent.once()
    source.sql("delete from item where id = 1")
    sender.agent.once()
    lose_slot(source)
    if loss == "state folder":
        shutil.rmtree(sender.agent.state)
    if loss == "logbook":
        broker.delete(f"__runnel.{sender.prefix}")
    for table in "item", "heap":
        source.sql(
            f"delete from {table} where id in (2, 3, 4); update {table} set v = 'new' where id = 5;"
            f"insert into {table} values (10, 'late')"
        )
    sender.agent.once()
    assert (sender.held(), sender.held("heap")) == (rows(source), rows(source, "heap"))
    messages = broker.messages(sender.topic())
    tombstones = [json.loads(m.key())["payload"]["id"] for m in messages if m.value() is None]
    assert sorted(tombstones) == [1, 2, 3, 4]


def test_new_filter_deletes_what_it_rejects_and_repeats_no_excluded_value(source, sender):
    source.sql(
        ITEM, ITEMS, "alter table item add secret text default 'hush'", "create table heap as table item"
    )
    sender.agent.once()
    rules = {"where": "id > 2", "exclude_columns": ["secret"]}
    sender.configure({"tables": [{"name": table} | rules for table in ("item", "heap")]})
    sender.agent.once()
    assert sender.held() == source.rows("select id, v from item where id > 2 order by id")
    assert sender.changes("heap")[9:] == [("d", 1), ("d", 2)]
    assert "hush" not in json.dumps(sender.events()[9:] + sender.events("heap")[9:])


def test_rows_that_leave_with_a_partition_get_deletes_and_the_rest_is_not_repeated(source, sender):
    source.sql(MONTHS, ITEMS)
    sender.configure({"tables": ["item"]}, on_gap="stop")
    assert "get a delete each" in sender.agent.check().output
    sender.agent.start()
    sender.agent.wait()
    for leave in "drop table low", "alter table item detach partition middle", "truncate high":
        source.sql(leave)
        sender.agent.wait()
        assert sender.held() == rows(source), leave
    assert sender.changes()[9:] == [("d", id) for id in range(1, 10)]


def test_table_that_takes_the_name_of_another_replaces_its_rows(source, sender):
    source.sql(ITEM, ITEMS)
    sender.agent.once()
    source.sql("drop table item")
    sender.agent.once()
    source.sql(ITEM, "insert into item values (2, 'again')")
    sender.agent.once()
    assert sender.held() == [(2, "again")]


def test_keyless_table_sends_only_what_differs_whatever_became_of_its_columns(source, sender):
    source.sql(HEAP, ITEMS, "insert into item values (9, 'v9')")
    sender.agent.start()
    sender.agent.wait()
    for change in "add n int default 7", "rename v to w", "add gone text", "drop gone":
        source.sql(f"alter table item {change}")
        sender.agent.wait()
    source.sql("delete from item where id = 1; delete from item where ctid = '(0,10)'")
    sender.agent.wait()
    source.sql("update item set n = 8 where id = 2")
    sender.agent.wait()
    assert sender.changes()[10:] == [("d", 1), ("d", 9), ("d", 2), ("c", 2)]
    assert [sender.events()[-2]["before"]["n"], sender.events()[-1]["after"]["n"]] == [7, 8]
    sender.agent.command("backfill", "main", "item")
    source.sql("delete from item where id = 3")
    sender.agent.wait()
    assert sender.changes()[22:] == [("d", 3)]


def test_keyless_history_stays_out_under_copy_false_until_its_list_is_lost(source, sender):
    agent = sender.agent
    source.sql(HEAP, ITEMS)
    sender.configure(copy=False)
    agent.once()
    source.sql("insert into item values (10), (11)", "delete from item where id in (1, 10)")
    agent.once()
    source.sql("update item set v = 'new' where id = 2")
    agent.once()
    sent = [("c", 10), ("c", 11), ("d", 10), ("c", 2)]
    assert sender.changes() == sent

    [file] = agent.state.rglob("left-out-*")
    file.write_bytes(file.read_bytes()[::-1])
    source.sql("delete from item where id in (3, 11)")
    question = ask(agent)
    assert "never sent is lost" in words_of(question)
    agent.command("skip", "main", question["id"])
    agent.wait()
    source.sql("update item set v = 'new' where id = 4")
    agent.wait()
    assert sender.changes() == [*sent, ("d", 11), ("c", 4)]


def test_mending_that_is_interrupted_repeats_no_event(source, sender):
    source.sql(HEAP, ITEMS)
    sender.agent.once()
    source.sql("update item set v = 'new' where id < 5")
    sender.agent.shrink(kafka_long_ms=1)
    for point in "kafka_rows_committed:2", "kafka_difference_sent":
        sender.agent.start(crash_at=point)
        sender.agent.wait_for_crash()
    sender.agent.once()
    assert sender.changes()[9:] == [(op, id) for op in "dc" for id in range(1, 5)]


@pytest.mark.parametrize("cause", ["expired", "copy: false"])
def test_topic_that_lacks_rows_asks_once_and_sends_the_deletes_that_it_can(source, broker, sender, cause):
    agent = sender.agent
    source.sql(ITEM, ITEMS)
    sender.configure(copy=cause == "expired")
    agent.once()
    if cause == "expired":
        broker.expire(sender.topic())
    source.sql("insert into item values (10), (11)")
    agent.once()
    lose_slot(source)
    source.sql("delete from item where id in (1, 10)")
    question = ask(agent)
    assert cause in words_of(question)
    agent.command("wait", "main", "--timeout", "500ms", expect=1)
    resume(agent, "--accept", question["id"])
    agent.wait()
    agent.stop()
    lose_slot(source)
    source.sql("delete from item where id = 2")
    agent.once()
    assert [id for op, id in sender.changes() if op == "d"] == [10, 2]


def test_emptied_table_asks_first_and_one_that_is_not_owned_gets_no_deletes(source, sender):
    source.sql(ITEM, ITEMS)
    sender.agent.once()
    lose_slot(source)
    source.sql("delete from item")
    question = ask(sender.agent)
    assert "9 of the 9 rows" in question["message"]
    sender.agent.stop()
    sender.configure(own=False)
    sender.agent.once()
    assert len(sender.held()) == 9
    lose_slot(source)
    sender.configure()
    resume(sender.agent, "--accept", ask(sender.agent)["id"])
    sender.agent.wait()
    assert sender.held() == []


def test_rows_of_another_writer_or_a_former_source_are_left_alone(source, sender, new_database, new_agent):
    source.sql('create table "a b" (id int primary key); create table a_b (like "a b" including all)')
    source.sql('insert into "a b" values (1); insert into a_b values (2)')
    sender.agent.once()
    sender.broker.produce(sender.topic("a_b"), b'{"after":')
    other = new_database(source.server)
    other.sql("create table a_b (id int primary key); insert into a_b values (3)")
    lose_slot(source)
    sender.agent.once()
    successor = new_agent(other, sender.broker.url(sender.prefix))
    successor.configure({}, {"format": "debezium", "debezium": BARE})
    ask(successor)
    resume(successor, "--new-source")
    successor.wait()
    successor.stop()
    lose_slot(other)
    successor.once()
    values = [message.value() for message in sender.broker.messages(sender.topic("a_b"))]
    assert [value.count(b'"op":"r"') for value in values] == [1, 1, 0, 1, 1, 1, 1]


def test_what_was_journaled_after_a_gap_or_of_a_new_table_has_its_own_events(source, sender):
    source.sql(ITEM, "insert into item values (1, 'old')")
    sender.configure()
    sender.agent.once()
    lose_slot(source)
    sender.agent.configure_publisher({"heartbeat": "100ms"})
    sender.agent.start()
    wait_until(lambda: sender.agent.publication()["state"] == "streaming", "it has a new slot")
    source.sql("create table late (id int primary key, v text)")
    wait_until(lambda: len(sender.agent.publication()["tables"]) == 2, "the table is published")
    for table in "item", "late":
        source.sql(
            f"insert into {table} values (2, 'a')",
            f"update {table} set v = 'b' where id = 2",
            f"delete from {table} where id = 2",
        )
    wait_until_journaled(source)
    sender.agent.stop()
    sender.configure()
    sender.agent.once()
    assert [event["op"] for event in sender.events()] == ["r", "c", "u", "d", "r"]
    assert [event["op"] for event in sender.events("late")] == ["c", "u", "d"]
