"""A topic's reader copies, repairs and holds a table beside its stream, and follows renames."""

import pytest

from tests.harness import assert_equal, wait_until

from .holds import TABLES, assert_goes_on, refuse_bad, wait_until_held
from .repairs import CHANGES, EVENTS, HEAP, KEYLESS, ids, items, reconciles, row_versions
from .steps import resume
from .topics import plain_role


def hold_at_next_copy(relay):
    relay.reader.stop()
    relay.reader.start(hold_at="range_written")
    relay.source.sql(HEAP, KEYLESS)
    relay.reader.wait_until_held()


def assert_stream_goes_on(relay, number):
    relay.source.sql(f"insert into item values ({number})")
    wait_until(lambda: number in ids(relay.target), "the other table goes on")


@pytest.mark.parametrize("is_killed", [False, True], ids=["running", "killed"])
def test_others_go_on_beside_a_copy_whose_table_meets_later_snapshots_by_itself(
    source, target, relay, is_killed
):
    source.sql(items(1))
    relay.start()
    hold_at_next_copy(relay)
    source.sql("update heap set n = n + 1 where id < 9")
    assert_stream_goes_on(relay, 2)
    source.sql("alter table heap rename pad to filler")
    relay.sender.wait()
    relay.sender.command("backfill", "main", "heap")
    source.sql("insert into heap values (0, 0, 'new')", "delete from heap where id = 3")
    relay.sender.wait()
    assert_stream_goes_on(relay, 3)
    relay.reader.command("wait", "main", "--timeout", "300ms", expect=3)
    if is_killed:
        relay.reader.kill()
        relay.reader.start()
    else:
        relay.reader.release()
    relay.catch_up()
    relay.replicate("update heap set n = n + 1 where id < 9")


@pytest.mark.parametrize(
    "change",
    ["alter table heap rename to pile", f"drop table heap; {HEAP}; delete from heap where id < 5"],
    ids=["renamed", "replaced"],
)
def test_table_whose_name_changes_hands_during_its_copy_needs_nobody(source, relay, change):
    source.sql(items(1))
    relay.start()
    hold_at_next_copy(relay)
    source.sql(change)
    relay.sender.wait()
    relay.reader.release()
    relay.catch_up()


@pytest.mark.parametrize("partitions", [1, 3])
def test_refused_row_holds_only_its_table(source, target, relay, partitions):
    source.sql(*TABLES)
    relay.configure(partitions=partitions)
    reader = relay.reader = relay.new_reader(target, on_error="hold_table")
    relay.start()
    target.sql(refuse_bad("a"))
    source.sql("insert into a values (1, 'bad'), (2, 'good')", "update a set v = 'later' where id = 2")
    error = wait_until_held(reader, "a")
    assert f"runnel skip main {error['id']}" in error["fix"]
    assert_goes_on(reader, "b", "c")
    assert reader.subscription()["tables_blocked"] == 1
    target.sql("alter table a drop constraint picky")
    resume(reader)
    relay.catch_up()
    assert reconciles(reader) == 0


def hold_a(relay, partitions=1):
    relay.source.sql(*TABLES)
    relay.configure(partitions=partitions)
    relay.reader = relay.new_reader(relay.target, on_error="hold_table")
    relay.reader.shrink(dry_patience_ms=200)
    relay.start()
    relay.target.sql(refuse_bad("a"))
    relay.source.sql("insert into a values (1, 'bad')")
    return wait_until_held(relay.reader, "a")


@pytest.mark.parametrize(
    "change",
    ["alter table a rename to z", f"drop table a; {TABLES[0]}; insert into a values (2, 'new')"],
    ids=["renamed", "replaced"],
)
def test_reader_whose_stream_must_wait_for_a_held_table_is_blocked(source, target, relay, change):
    held = hold_a(relay)
    source.sql("delete from a", change)
    error = relay.reader.wait_until_blocked()
    assert (error["id"], error["fix"]) == (held["id"], held["fix"])
    assert "all tables wait for public.a" in error["message"]
    relay.reader.command("skip", "main", error["id"])
    relay.catch_up()


def test_log_of_a_table_that_is_held_in_any_partition_names_commands_that_work(source, target, relay):
    source.sql(items(0))
    relay.configure(partitions=3)
    reader = relay.reader = relay.new_reader(target, on_error="hold_table")
    relay.start()
    target.sql(refuse_bad("item"))
    source.sql("insert into item select g, 'bad' from generate_series(1, 30) g")
    wait_until(lambda: reader.log.count("it tries again on") == 3, "each partition holds it")
    assert "main#" not in reader.log


def test_wait_ends_when_partitions_wait_for_a_held_table(source, target, relay):
    hold_a(relay, partitions=3)
    source.sql("truncate b")
    assert "public.a" in relay.reader.command("wait", "main", expect=1, timeout=30).output
    wait_until(lambda: relay.reader.subscription()["state"] == "waiting", "the status says so")
    target.sql("alter table a drop constraint picky")
    resume(relay.reader)
    relay.catch_up()


def test_copy_that_the_target_refuses_waits_in_the_topic(source, target, relay):
    source.sql(TABLES[1])
    reader = relay.reader = relay.new_reader(target, on_error="hold_table")
    relay.start()
    target.sql(TABLES[0], refuse_bad("a"))
    source.sql(TABLES[0] + "; insert into a values (1, 'bad')")
    wait_until_held(reader, "a")
    source.sql("insert into a values (2, 'later')")
    assert_goes_on(reader, "b")
    target.sql("alter table a drop constraint picky")
    resume(reader)
    relay.catch_up()


def test_new_table_waits_alone_for_the_copy_of_its_parent(source, target, relay):
    source.sql(items(1))
    guest = plain_role(target)
    relay.reader = relay.new_reader(guest)
    relay.start()
    parent = "create table parent (id int primary key)"
    child = "create table child (id int primary key, parent int references parent)"
    guest.sql(parent, child)
    relay.reader.stop()
    relay.reader.start(hold_at="range_written")
    source.sql(f"{parent}; insert into parent values (1)")
    relay.reader.wait_until_held()
    source.sql("insert into parent values (2)", f"{child}; insert into child values (1, 1), (2, 2)")
    relay.sender.wait()
    source.sql("insert into parent values (3); insert into child values (3, 3)")
    assert_stream_goes_on(relay, 2)
    relay.reader.release()
    relay.catch_up()


@pytest.mark.parametrize("partitions", [1, 3])
def test_history_has_every_version_of_tables_that_were_renamed_while_no_sender_ran(
    source, target, relay, partitions
):
    source.sql(items(9), "create table spare (like item including all); insert into spare values (1, 'own')")
    relay.configure(partitions=partitions)
    archive = relay.new_reader(target, write="history")
    relay.sender.once()
    source.sql(
        "update item set v = 'before'",
        "alter table item rename to t; alter table spare rename to item; alter table t rename to spare",
        "update spare set v = 'swapped'; update item set v = 'own too'",
        "alter table spare rename to thing",
        "update thing set v = 'after'",
        "delete from thing where id > 1",
    )
    relay.sender.start()
    relay.sender.wait()
    source.sql("update thing set v = 'last'")
    archive.start()
    archive.wait()
    versions = dict(target.rows("select v, count(*) from thing group by v"))
    assert versions == {"old": 9, "before": 9, "swapped": 9, "after": 9, "last": 1}
    assert sorted(target.column("select v from item")) == ["own", "own too"]
    assert not target.has_table("spare")


def test_history_misses_nothing_in_any_partition_while_the_rows_of_a_renamed_table_are_yet_to_come(
    source, target, relay
):
    source.sql(items(9))
    relay.configure(partitions=3)
    archive = relay.new_reader(target, write="history")
    relay.sender.once()
    relay.sender.start(hold_at="kafka_rows_sent")
    source.sql("alter table item rename to thing")
    relay.sender.wait_until_held()
    relay.sender.kill()
    source.sql("update thing set v = 'between'", "update thing set v = 'last'")
    relay.sender.start()
    relay.sender.wait()
    archive.start()
    archive.wait()
    versions = dict(target.rows("select v, count(*) from thing group by v"))
    assert versions == {"old": 9, "between": 9, "last": 9}


@pytest.mark.parametrize("partitions", [1, 3])
def test_history_has_every_version_of_a_new_table_that_is_renamed_before_it_is_sent(
    source, target, relay, new_database, partitions
):
    source.sql(EVENTS)
    relay.configure(partitions=partitions)
    other = new_database(target.server)
    archive = relay.new_reader(other, write="history")
    relay.sender.once()
    relay.sender.start(hold_at="definition_met")
    source.sql(items(9))
    relay.sender.wait_until_held()
    source.sql("update item set v = 'before'", "alter table item rename to thing")
    wait_until(
        lambda: "public.thing" in [table["name"] for table in relay.sender.publication()["tables"]],
        "the publication has its new name",
    )
    source.sql("update thing set v = 'after'", "update thing set v = 'last'")
    relay.sender.release()
    relay.reader.start()
    relay.catch_up()
    archive.start()
    archive.wait()
    versions = dict(other.rows("select v, count(*) from thing group by v"))
    assert versions == {"old": 9, "before": 9, "after": 9, "last": 9}
    assert not other.has_table("item")
    assert not target.has_table("item")


def test_renamed_table_is_not_compared_and_a_reader_that_cannot_rename_gets_its_rows(
    source, target, relay, new_database
):
    source.sql(items(20), EVENTS, *CHANGES)
    other = new_database(target.server)
    guest = relay.new_reader(other, schema="none")
    other.sql(items(0), EVENTS, "create table thing (like item including all)")
    relay.start()
    guest.start()
    guest.wait()
    sound = row_versions(target, "item where id > 1")
    source.sql("alter table item rename to thing; delete from thing where id = 1")
    relay.catch_up()
    assert (row_versions(target, "thing"), reconciles(relay.reader)) == (sound, 0)
    guest.wait()
    assert_equal(source, other, "thing")
