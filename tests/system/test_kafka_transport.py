"""A feed that goes through a Kafka topic into PostgreSQL."""

import base64
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import assert_equal, differences, wait_until

from .peers import MB, heavy_rows
from .repairs import CHANGES, EVENTS, HEAP, ids, items, reconciles, row_versions
from .steps import idle_slot, resume, words_of
from .topics import FAMILY, plain_role
from .workload import TABLES, run_random_transactions


@pytest.fixture(params=[1, 3], ids=["one partition", "three partitions"])
def partitions(request, relay):
    relay.configure(partitions=request.param)
    return request.param


def test_copy_and_changes_reach_every_target_however_late(source, relay, partitions, new_database, chance):
    source.sql(TABLES, HEAP, 'create table "odd ""name"" é" ("a b" text primary key, "select" bytea)')
    source.sql(r"""insert into "odd ""name"" é" values (E'tab\t, line\n, \\N', '\x00ff'), ('', null)""")
    run_random_transactions(source, chance, 20)
    relay.sender.shrink(span_bytes=100_000, range_pages=8)
    relay.start()
    assert relay.broker.topics()[relay.topic] == partitions
    run_random_transactions(source, chance, 80)
    relay.catch_up()
    source.sql("create table later (id int primary key); insert into later values (1)")
    relay.catch_up()
    late = relay.new_reader(new_database(relay.target.server))
    late.start()
    relay.catch_up(late)
    assert reconciles(relay.sender) == reconciles(relay.reader) == reconciles(late) == 0


def test_reader_starts_and_is_waited_for_while_the_sender_commits_without_a_pause(source, relay):
    source.sql(items(3))
    relay.sender.start()
    relay.sender.wait()
    with ThreadPoolExecutor(1) as pool, source.session() as session:
        is_done = threading.Event()

        def keep_writing():
            while not is_done.wait(0.002):
                session.sql("update item set v = clock_timestamp() where id = 1")

        writing = pool.submit(keep_writing)
        try:
            relay.reader.start()
            relay.reader.wait()
        finally:
            is_done.set()
        writing.result()
    relay.catch_up()


def test_readers_follow_tables_that_are_renamed_or_swapped(source, relay):
    source.sql(items(3), "create table spare (like item including all); insert into spare values (7, 'x')")
    relay.start()
    relay.catch_up()
    source.sql("alter table item rename to thing; delete from thing where id = 1")
    relay.catch_up()
    source.sql("""alter table thing rename to t; alter table spare rename to thing;
        alter table t rename to spare; insert into thing values (8, 'y'); delete from spare where id = 2""")
    relay.catch_up()


def test_once_on_each_side_in_turn_moves_everything_and_the_marker_has_the_offset(source, target, relay):
    source.sql(EVENTS)
    for _ in range(2):
        source.sql(*CHANGES)
        relay.sender.once()
        relay.reader.once()
        assert_equal(source, target)
    offset = target.value("select block from runnel.subscriptions")
    assert offset in [message.offset() for message in relay.broker.messages(relay.topic)][3:]


def test_rows_and_transactions_larger_than_a_message_are_split_and_rejoined(source, relay, chance):
    value = base64.b64encode(chance.randbytes(2 * MB)).decode()
    relay.broker.create(relay.topic, settings={"max.message.bytes": "50000"})
    source.sql(items(2), EVENTS, f"insert into item values (3, '{value}')")
    relay.start()
    relay.replicate(
        "insert into item select 4, v from item where id = 3", heavy_rows("event", 3000), *CHANGES
    )
    assert max(len(message) for message in relay.broker.messages(relay.topic)) < 50000


def test_kills_of_either_agent_lose_and_repeat_nothing(source, relay, partitions):
    source.sql(EVENTS, items(5000), heavy_rows("event", 300))
    relay.sender.shrink(span_bytes=50_000, range_pages=8)
    for point in "kafka_rows_sent:3", "kafka_before_commit:3":
        relay.sender.start(crash_at=point)
        relay.sender.wait_for_crash()
    relay.sender.start()
    relay.reader.shrink(range_pages=8)
    relay.reader.start(crash_at="range_committed:2")
    relay.reader.wait_for_crash()
    relay.reader.start()
    relay.catch_up()
    for agent, point in [
        (relay.sender, "kafka_before_commit"),
        (relay.sender, "kafka_committed"),
        (relay.reader, "apply_before_commit"),
        (relay.reader, "apply_committed"),
    ]:
        agent.kill()
        source.sql(*CHANGES, heavy_rows("event", 1500), "update item set v = v || '+' where id % 7 = 0")
        agent.start(crash_at=point)
        agent.wait_for_crash()
        agent.start()
        relay.catch_up()
    assert "reconciled" not in relay.reader.whole_log


def test_sender_that_is_stopped_with_copied_rows_under_way_ends_cleanly(source, relay):
    source.sql(items(0), "insert into item select g, repeat('v', 1000) from generate_series(1, 4000) g")
    relay.sender.shrink(range_pages=8)
    relay.sender.start(hold_at="kafka_rows_sent:12")
    relay.sender.wait_until_held()
    relay.sender.process.terminate()
    relay.sender.release()
    assert relay.sender.wait_for_exit() == 0
    relay.start()


def test_broker_that_is_killed_loses_nothing_and_its_absence_shows(source, relay):
    def state_with_error(agent):
        status = agent.subscription()
        return "Kafka" in json.dumps(status["error"]) and status["state"]

    source.sql(EVENTS)
    relay.configure(stall_timeout="2s")
    relay.start()
    source.sql(*CHANGES, heavy_rows("event", 2000))
    relay.broker.kill()
    try:
        source.sql(*CHANGES, heavy_rows("event", 2000))
        for agent in relay.sender, relay.reader:
            assert wait_until(lambda a=agent: state_with_error(a), "it says what is wrong") == "retrying"
    finally:
        relay.broker.start()
    relay.catch_up()
    assert "reconciled" not in relay.reader.whole_log


def test_doubt_sends_the_table_again_and_only_what_differs_is_written(source, target, relay, partitions):
    source.sql(items(2000), EVENTS, *CHANGES)
    relay.start()
    sound = row_versions(target, "item where id > 10")
    relay.sender.stop()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    source.sql("delete from item where id < 5", "update item set v = 'new' where id = 7", *CHANGES)
    relay.sender.start()
    relay.catch_up()
    assert row_versions(target, "item where id > 10") == sound
    relay.replicate(*CHANGES, "update item set v = 'newer'")


def test_table_that_comes_again_empty_is_not_emptied_unasked(source, target, relay):
    source.sql(items(20))
    relay.start()
    relay.sender.stop()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    source.sql("delete from item")
    relay.sender.start()
    error = relay.reader.wait_until_blocked()
    assert target.count("item") == 20
    resume(relay.reader, "--accept", error["id"])
    relay.catch_up()


def test_damage_on_the_target_waits_for_a_backfill_of_the_sender(source, target, relay, partitions):
    source.sql(items(30))
    relay.start()
    target.sql("delete from item")
    source.sql("update item set v = 'new'")
    wait_until(lambda: "backfill" in (relay.reader.subscription()["waiting_for"] or ""), "it names the fix")
    relay.reader.command("wait", "main", "--timeout", "500ms", expect=3)
    assert "backfill" in relay.reader.command("verify", "main", expect=2).stderr
    assert "30 rows" in relay.sender.command("backfill", "main", "item").stdout
    relay.catch_up()
    relay.replicate("update item set v = 'newer'")


def test_expired_offset_blocks_with_a_fix_that_works(source, target, relay, partitions, new_database):
    source.sql(items(30), EVENTS)
    relay.start()
    relay.reader.stop()
    source.sql("delete from item where id < 3", *CHANGES)
    relay.sender.wait()
    relay.sender.stop()
    relay.broker.expire(relay.topic)
    relay.sender.start()
    readers = relay.reader, relay.new_reader(new_database(target.server))
    for reader in readers:
        reader.start()
    errors = [reader.wait_until_blocked() for reader in readers]
    assert all("backfill NAME '*'" in error["fix"] for error in errors)
    assert target.count("item") == 30
    relay.sender.command("backfill", "main", "*")
    for reader, error in zip(readers, errors, strict=True):
        resume(reader, "--accept", error["id"])
        relay.catch_up(reader)


def test_foreign_message_blocks_until_it_is_skipped(source, target, relay):
    source.sql(items(1))
    relay.start()
    relay.broker.produce(relay.topic, b'{"hello": 1}')
    source.sql("insert into item values (2)")
    error = relay.reader.wait_until_blocked()
    assert "not Runnel's" in words_of(error)
    assert ids(target) == [1]
    relay.reader.command("skip", "main", error["id"])
    relay.catch_up()


def test_sender_that_has_lost_its_records_starts_anew_and_the_target_follows(source, relay, partitions):
    source.sql(items(30), EVENTS)
    relay.start()
    assert f"__runnel.{relay.topic}" in relay.sender.command("drop", "main", "--yes").stdout
    relay.sender.wait_for_exit()
    wait_until(lambda: f"__runnel.{relay.topic}" not in relay.broker.topics(), "its records are gone")
    source.sql("delete from item where id < 3", *CHANGES)
    relay.sender.start()
    relay.catch_up()
    relay.reader.command("drop", "main", "--yes")
    assert relay.target.count("pg_namespace where nspname = 'runnel'") == 0


def test_filters_apply_when_sending_and_rules_when_reading(source, target, relay):
    """From PostgreSQL 18 on the topic has the generated column, which the target must leave out."""
    twice = "twice int generated always as (2 * id) stored"
    source.sql(f"create table item (id int primary key, {twice}, v text)")
    source.sql("create table account as select 1 id, 'hush' secret")
    source.sql("insert into item (id, v) select g, 'old' from generate_series(1, 6) g")
    target.sql("create table kept (v text, id int primary key, _deleted_at timestamptz)")
    target.sql(f"alter table kept add {twice}")
    relay.configure(
        {
            "tables": [
                {"name": "item", "where": "id in (2, 4, 6, 8)"},
                {"name": "account", "exclude_columns": ["secret"]},
            ]
        }
    )
    reader = relay.new_reader(target, write="soft_delete", overrides=[{"name": "item", "into": "kept"}])
    relay.sender.once()
    source.sql("delete from item where id = 2", "insert into item (id, v) values (7, 'new'), (8, 'new')")
    relay.sender.once()
    reader.once()
    rows = target.rows("select id, v, twice, _deleted_at is null from kept order by id")
    assert rows == [(2, "old", 4, False), (4, "old", 8, True), (6, "old", 12, True), (8, "new", 16, True)]
    assert target.value("select to_json(account) from account") == {"id": 1, "_deleted_at": None}


def test_backlog_waits_in_the_journal_and_not_in_memory_while_the_broker_hangs(source, relay):
    source.sql(EVENTS)
    relay.sender.environment["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    relay.start()
    before = relay.sender.peak_memory_bytes()
    relay.broker.process.send_signal(signal.SIGSTOP)
    try:
        source.sql(*[heavy_rows("event", 2000)] * 50)
        end = source.value("select pg_current_wal_lsn()")
        journaled = """select confirmed_flush_lsn >= %s from pg_replication_slots
                       where database = current_database() and not temporary"""
        wait_until(lambda: source.value(journaled, end), "the backlog is in the journal")
        growth = relay.sender.peak_memory_bytes() - before
    finally:
        relay.broker.process.send_signal(signal.SIGCONT)
    relay.catch_up()
    assert growth < 60 * MB


def test_once_takes_what_the_topic_has_after_its_last_heartbeat(source, target, relay):
    source.sql(EVENTS)
    relay.configure({"heartbeat": "1h"})
    relay.sender.start()
    relay.sender.wait()
    source.sql(*[heavy_rows("event", 2000)] * 5)
    wait_until(lambda: relay.sender.subscription()["changes"] == 10000, "all is sent")
    relay.sender.stop()
    relay.reader.once()
    assert_equal(source, target)


def test_new_reader_replays_the_topic_over_rows_only_as_their_owner(source, target, relay):
    source.sql(EVENTS, *CHANGES)
    relay.start()
    relay.replicate(*CHANGES)
    for agent in relay.reader, relay.sender:
        agent.command("drop", "main", "--yes")
        agent.wait_for_exit()
    relay.reader.start()
    assert "own: true" in relay.reader.wait_until_blocked()["fix"]
    assert_equal(source, target)
    relay.reader.stop()
    owner = relay.new_reader(target, own=True)
    owner.start()
    wait_until(lambda: owner.subscription()["changes"] > 0 and not differences(source, target), "it is equal")


def test_child_that_comes_before_its_parent_waits_for_it(source, target, relay):
    role = plain_role(target)
    for database in source, role:
        database.sql(FAMILY)
    source.sql("insert into parent values (1)", "insert into child values (1, 1)")
    relay.sender.shrink(copy_commit_ms=1)

    def parcels():
        return sum(message.value()[13:14] == b"C" for message in relay.broker.messages(relay.topic))

    relay.sender.start(hold_at="kafka_rows_sent:2")
    relay.sender.wait_until_held()
    wait_until(parcels, "the child is in the topic without its parent")
    relay.sender.release()
    relay.sender.wait()
    relay.sender.stop()
    relay.new_reader(role).once()
    assert_equal(source, target)
    assert parcels() > 1


def test_a_reader_follows_schema_changes(source, target, relay, partitions):
    source.sql(items(50))
    relay.start()
    source.sql(
        "alter table item add n int default 5;"
        "insert into item select g, 'new', g from generate_series(51, 99) g"
    )
    relay.catch_up()
    source.sql("alter table item rename v to w; alter table item alter n drop not null")
    relay.catch_up()
    source.sql("update item set w = n")
    relay.catch_up()
    assert target.count("pg_attribute where attrelid = 'item'::regclass and attnum > 0") == 3


def test_tables_that_a_foreign_key_links_wait_for_each_other_and_no_other_does(source, target, relay):
    role = plain_role(target)
    for database in source, role:
        database.sql(FAMILY)
    source.sql(items(0), "insert into parent values (1), (2)", "insert into child values (1, 1)")
    relay.reader = relay.new_reader(role)
    relay.start()
    relay.sender.stop()
    relay.sender.start(hold_at="kafka_rows_sent")
    with ThreadPoolExecutor() as pool:
        backfill = pool.submit(relay.sender.command, "backfill", "main", "parent")
        relay.sender.wait_until_held()
        source.sql(
            "insert into parent values (3); insert into child values (3, 3); insert into item values (1)"
        )
        wait_until(lambda: ids(target) == [1], "the table without a link goes on")
        relay.sender.release()
        backfill.result()
    relay.catch_up()


def test_small_table_passes_a_large_one_and_the_reader_follows_the_others_meanwhile(
    source, relay, partitions
):
    source.sql(items(1), EVENTS)
    relay.sender.shrink(span_bytes=50_000, range_pages=8)
    relay.start()
    relay.sender.stop()
    relay.sender.start(hold_at="kafka_rows_sent:3")
    source.sql(HEAP)
    relay.sender.wait_until_held()
    source.sql("create table empty (id int primary key)")
    wait_until(lambda: relay.target.has_table("empty"), "the small table has come")
    source.sql("alter table item add n int; update item set n = 1", "insert into empty values (1)")
    wait_until(lambda: ids(relay.target, "empty") == [1], "it streams")
    relay.sender.release()
    relay.catch_up()
