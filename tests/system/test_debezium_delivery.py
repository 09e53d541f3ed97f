"""What reaches a read_committed consumer of Debezium's events, when things go wrong."""

import json
import signal

import pytest

from tests.harness import PULL, wait_until

from .events import BARE, ITEM, Sender
from .peers import MB
from .steps import resume, words_of


@pytest.fixture
def sender(broker, source, new_agent):
    return Sender(broker, source, new_agent)


def insert(first, last, value="'v'"):
    return f"insert into item select g, {value} from generate_series({first}, {last}) g"


def test_each_change_comes_once_across_kills_of_the_agent_and_the_broker(source, broker, sender):
    agent, change = sender.agent, "update item set v = v || '+'"
    source.sql(ITEM, insert(1, 3000))
    sender.configure(partitions=2, stall_timeout="2s")
    agent.shrink(range_pages=2)
    for point in "kafka_rows_sent:3", "kafka_rows_before_commit", "kafka_rows_committed":
        agent.start(crash_at=point)
        agent.wait_for_crash()
    agent.once()
    for point in "kafka_before_commit", "kafka_committed":
        source.sql(change)
        agent.start(crash_at=point)
        agent.wait_for_crash()
    source.sql(change)
    agent.start(hold_at="kafka_before_commit")
    agent.wait_until_held()
    broker.kill()
    try:
        agent.release()
        source.sql(change)
        wait_until(lambda: "Kafka" in json.dumps(agent.subscription()["error"]), "it says what is wrong")
    finally:
        broker.start()
    agent.wait()

    history = {}
    for event in sender.events():
        history.setdefault(event["after"]["id"], []).append((event["op"], event["after"]["v"]))
    expected = [("r", "v"), ("u", "v+"), ("u", "v++"), ("u", "v+++"), ("u", "v++++")]
    assert history == dict.fromkeys(range(1, 3001), expected)


def test_memory_is_bounded_while_the_broker_takes_nothing(source, broker, sender):
    """With their schemas, these events take over 200 MB."""
    agent, rows = sender.agent, 80_000
    agent.environment["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    source.sql(ITEM, insert(0, 0))
    sender.configure({"heartbeat": "1h"}, {}, stall_timeout="2s", kafka={"compression.type": "lz4"})
    agent.start()
    agent.wait()
    broker.process.send_signal(signal.SIGSTOP)
    try:
        source.sql(insert(1, rows))
        wait_until(lambda: agent.subscription()["state"] == "retrying", "it has given up waiting")
    finally:
        broker.process.send_signal(signal.SIGCONT)
    agent.wait()
    assert agent.peak_memory_bytes() < 80 * MB
    assert sum(1 for _ in broker.read(sender.topic())) == rows + 1


def test_filters_apply_and_a_row_that_crosses_one_comes_or_goes(source, sender):
    source.sql(
        "create table item (id int primary key, v text, secret text); alter table item replica identity full"
    )
    source.sql(
        "create table other as select 1 id", "insert into item values (1, 'in', 'hush'), (2, 'out', 'hush')"
    )
    sender.configure({"tables": [{"name": "item", "where": "v = 'in'", "exclude_columns": ["secret"]}]})
    sender.agent.once()
    source.sql("insert into item values (3, 'out', 'hush'), (4, 'in', 'hush'); insert into other values (2)")
    source.sql("update item set v = 'in' where id = 2", "update item set v = 'out' where id = 1")
    sender.agent.once()
    assert sender.changes() == [("r", 1), ("c", 4), ("c", 2), ("d", 1)]
    assert "hush" not in json.dumps(sender.events())
    assert sender.topic("other") not in sender.broker.topics()


def test_event_that_is_too_large_blocks_until_it_is_skipped_or_fits(source, broker, sender):
    agent, large = sender.agent, "repeat('x', 30000)"
    broker.create(sender.topic(), settings={"max.message.bytes": "20000"})
    source.sql(ITEM, insert(1, 1), insert(2, 2, large))
    agent.start()
    error = agent.wait_until_blocked()
    assert (error["table"], error["key"]) == ("public.item", "id=2")
    agent.command("skip", "main", error["id"])
    agent.wait()

    source.sql(insert(3, 3), f"{insert(4, 4)}; {insert(5, 5, large)}", insert(6, 6))
    error = agent.wait_until_blocked()
    assert error["key"] == "id=5"
    assert "max.message.bytes" in error["fix"]
    assert sender.changes() == [("r", 1), ("c", 3)]
    broker.alter(sender.topic(), {"max.message.bytes": "50000"})
    resume(agent)
    agent.wait()
    assert sender.changes() == [("r", 1), ("c", 3), ("c", 4), ("c", 5), ("c", 6)]
    assert agent.subscription()["skipped"] == 1


def test_value_without_a_form_blocks_until_a_mode_has_one(source, sender):
    source.sql("create table item (id int primary key, v numeric)")
    sender.agent.once()
    source.sql(insert(1, 1, "'NaN'"))
    sender.agent.start()
    error = sender.agent.wait_until_blocked()
    assert error["key"] == "id=1"
    assert "column v" in error["message"]
    assert "decimal.handling.mode" in words_of(error)
    sender.agent.stop()
    sender.configure(properties=BARE | {"decimal.handling.mode": "string"})
    sender.agent.once()
    assert [event["after"] for event in sender.events()] == [{"id": 1, "v": "NAN"}]


def test_backlog_keeps_the_types_and_nulls_that_it_was_written_with(source, sender):
    source.sql("create table item (id int primary key, v numeric(4,1))")
    sender.agent.once()
    source.sql(insert(1, 1, "1.5"), insert(2, 2, "null"), "update item set v = 0 where id = 2")
    source.sql("alter table item alter v set not null, alter v type numeric(5,2)", insert(3, 3, "1.5"))
    sender.agent.once()
    values = [event["after"]["v"] for event in sender.events() if event["op"] != "r"]
    assert values == ["Dw==", None, "AA==", "AJY="]


def test_changed_default_is_noticed(source, sender):
    source.sql("create table item (id int primary key, v text default 'old')")
    sender.agent.shrink(description_lifetime_ms=0)
    sender.agent.start()
    sender.agent.wait()
    source.sql("alter table item alter v drop default", insert(1, 1, "null"))
    sender.agent.wait()
    assert [event["after"]["v"] for event in sender.events()] == [None]


def test_changes_alone_are_sent_without_a_copy_and_a_backfill_sends_the_rest(source, sender):
    source.sql(ITEM, insert(1, 2))
    sender.configure(copy=False)
    sender.agent.start()
    sender.agent.wait()
    source.sql(insert(3, 3))
    sender.agent.command("backfill", "main", "item")
    assert sender.changes() == [("c", 3), ("r", 1), ("r", 2), ("r", 3)]
    assert [event["source"]["snapshot"] for event in sender.events()] == ["false", "first", "true", "last"]


def test_check_names_what_the_events_would_lack_or_a_topic_refuse(source, broker, sender):
    source.sql("create table item (id int primary key, v circle)")
    assert "column v of public.item" in sender.agent.check().output
    source.sql("create table heap (id int)", "create table odd (at pg_lsn primary key)")
    broker.create(sender.topic("heap"), settings={"cleanup.policy": "compact"})
    said = sender.agent.check(expect=3).output
    assert "public.heap have no key" in said
    assert "column at of public.odd is in the key" in said
    source.sql('create table "a.b" (id int primary key)', "create table a_b (id int primary key)")
    sender.configure(properties={"message.key.columns": "public.item:id,region"})
    said = sender.agent.check(expect=3).output
    assert "topics that Kafka cannot tell apart" in said
    assert "names region, which is no published column of public.item" in said
    sender.configure(properties={"message.key.columns": r"(.*.*.*.*)*\d:id"})
    assert "too costly to match with public.item" in sender.agent.check(expect=3).output


LATER_CHANGES = {
    "dropped": "drop table {0}",
    "renamed": "alter table {0} rename to {0}2",
    "retyped": "alter table {0} alter id type bigint",
    "recolumned": "alter table {0} rename id to k",
    "rekeyed": "alter table {0} drop constraint {0}_pkey, add primary key (v, id, n)",
    "full_dropped": "drop table {0}",
    "full_recolumned": "alter table {0} rename id to k",
}


def test_backlog_keeps_its_keys_whatever_becomes_of_the_table(source, broker, sender):
    for table in LATER_CHANGES:
        source.sql(f"create table {table} (n int, id serial, v text, primary key (id, n))")
        source.sql(f"alter table {table} replica identity {'full' if 'full' in table else 'default'}")
        source.sql(f"insert into {table} values (1, 2, 'v')")
    sender.configure(properties={})
    sender.agent.once()
    for table, change in LATER_CHANGES.items():
        source.sql(f"delete from {table}", change.format(table))
    sender.agent.once()
    for table in LATER_CHANGES:
        row, delete, tombstone = (message.key() for message in broker.messages(sender.topic(table)))
        assert row is not None
        assert row == delete == tombstone, table


def test_new_column_sends_no_row_again_and_a_renamed_table_loses_no_delete(source, sender):
    source.sql("create table item (id int primary key, v varchar(5))", insert(1, 2))
    sender.agent.start()
    sender.agent.wait()
    source.sql("alter table item add n int default 7, alter v type varchar(9)", insert(3, 3))
    sender.agent.wait()
    assert sender.changes() == [("r", 1), ("r", 2), ("c", 3)]
    source.sql("alter table item rename to thing; delete from thing where id = 1")
    sender.agent.wait()
    assert sender.changes("thing") == [("d", 1), ("r", 2), ("r", 3)]


def test_table_that_comes_later_loses_no_change_when_its_copy_is_interrupted(source, sender):
    source.sql(ITEM, insert(1, 2))
    sender.agent.once()
    source.sql("alter table item rename to thing; insert into thing values (3)")
    sender.agent.start(crash_at="kafka_rows_sent")
    sender.agent.wait_for_crash()
    assert sender.changes("thing") == [("c", 3)]
    source.sql("delete from thing where id = 3")
    sender.agent.once()
    assert sender.changes("thing") == [("c", 3), ("d", 3), ("r", 1), ("r", 2)]


def test_column_that_blocks_can_be_excluded_afterwards(source, sender):
    internal = "language internal immutable strict as"
    source.sql(
        f"create function vector_in(cstring) returns vector {internal} 'textin'",
        f"create function vector_out(vector) returns cstring {internal} 'textout'",
        "create type vector (input = vector_in, output = vector_out, like = text)",
        ITEM,
    )
    sender.agent.once()
    sender.agent.start()
    source.sql("alter table item add embedding vector; insert into item values (1, 'v', '[1]')")
    assert "exclude_columns" in sender.agent.wait_until_blocked()["fix"]
    sender.agent.stop()
    sender.configure({"tables": [{"name": "item", "exclude_columns": ["embedding"]}]})
    sender.agent.once()
    assert sender.events()[0]["after"] == {"id": 1, "v": "v"}


def test_size_of_an_event_is_that_of_its_key_and_its_escaped_value(source, broker, sender):
    agent = sender.agent
    broker.create(sender.topic(), settings={"max.message.bytes": "20000"})
    source.sql("create table item (id text primary key, v text)")
    agent.start()
    agent.wait()
    for row in "repeat('k', 12000), null", "'escaped', repeat(chr(1), 5000)":
        source.sql(f"insert into item values ({row})")
        error = agent.wait_until_blocked()
        assert "max.message.bytes" in error["fix"]
        agent.command("skip", "main", error["id"])
        agent.wait()
    source.sql("insert into item values ('plain', repeat('x', 12000))")
    agent.wait()
    assert sender.changes() == [("c", "plain")]


def test_copy_and_stream_have_the_same_columns_and_names_keep_their_case(source, sender):
    source.sql(
        "create table item (id int primary key, area int generated always as (id * h) stored, h int)",
        """create table "It""em %s" (id int primary key); create table "it""em %s" (id int primary key)""",
        """insert into item (id, h) values (1, 3); insert into "It""em %s" values (1)""",
    )
    sender.agent.start()
    sender.agent.wait()
    source.sql("""insert into item (id, h) values (2, 5); insert into "it""em %s" values (2)""")
    sender.agent.wait()
    copied, streamed = (event["after"] for event in sender.events())
    assert list(copied) == list(streamed)
    assert (copied["h"], streamed["h"]) == (3, 5)
    assert (sender.changes("It_em__s"), sender.changes("it_em__s")) == ([("r", 1)], [("c", 2)])


def test_refused_event_holds_only_its_table_if_that_is_asked_for(source, broker, sender):
    agent = sender.agent
    broker.create(sender.topic(), settings={"max.message.bytes": "20000"})
    source.sql(ITEM, "create table other (id int primary key)")
    sender.configure(on_error="hold_table")
    agent.start()
    agent.wait()
    large = insert(2, 2, "repeat('x', 30000)")
    source.sql(
        insert(1, 1), f"insert into other values (1); {large}", insert(3, 3), "insert into other values (2)"
    )
    wait_until(lambda: agent.subscription()["changes"] == 3, "the other table goes on")
    assert agent.table("public.item")["error"]["key"] == "id=2"
    assert (sender.changes(), sender.changes("other")) == ([("c", 1)], [("c", 1), ("c", 2)])
    broker.alter(sender.topic(), {"max.message.bytes": "50000"})
    resume(agent)
    agent.wait()
    assert sender.changes() == [("c", 1), ("c", 2), ("c", 3)]
    assert sender.changes("other") == [("c", 1), ("c", 2)]


def test_remote_description_is_checked_before_an_event_is_drawn_from_it(source, broker, sender, new_ends):
    ends = new_ends(PULL)
    source.sql(ITEM, insert(1, 1))
    ends.configure({}, {"target": broker.url(sender.prefix), "format": "debezium", "debezium": BARE})
    ends.start()
    ends.subscriber.wait()
    source.sql(f'alter table item add "a\nb" int; {insert(2, 2)}')
    assert "control character" in ends.subscriber.wait_until_blocked()["message"]
    assert sender.changes() == [("r", 1)]
