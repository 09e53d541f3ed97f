"""Through Kafka too, nothing says "done" before a change that sent no event has arrived. The source's
statistics are switched off, so they cannot tell."""

import pytest

from tests.harness import Server, assert_equal, wait_until
from tests.harness.server import TIMESCALE_SETTINGS, timescale_bin

from .conftest import SMALL_SERVER
from .events import Sender
from .repairs import items, reconciles
from .steps import BEGIN_UNSEEN
from .topics import Relay

LOG = "create table log (id int, note text); insert into log values (1, 'a'), (1, 'a'), (2, 'b')"
NEVER_MS = 3_600_000


def unseen(source, *statements):
    """Returns the source's time afterwards."""
    source.admin.sql("set track_counts = off", *statements)
    return source.value("select clock_timestamp()")


def is_complete(target, time):
    return target.value("select complete_through >= %s from runnel.completeness", time)


def test_once_covers_an_unseen_update_in_either_format(source, broker, relay, new_agent):
    source.sql(LOG)
    relay.configure(partitions=2)
    events = Sender(broker, source, lambda *ends: new_agent(*ends, name="events"))
    for change in "insert into log values (3, null)", "update log set note = 'c' where id = 2":
        unseen(source, change)
        for agent in relay.sender, relay.reader, events.agent:
            agent.once()
        assert_equal(source, relay.target)
    assert events.changes("log")[4:] == [("d", 2), ("c", 2)]


def test_reader_stands_still_until_the_senders_proof_which_sends_nothing_needless(source, target, relay):
    source.sql(LOG, items(0))
    relay.sender.shrink(proof_pace_ms=NEVER_MS)
    relay.sender.start()
    relay.reader.start()

    def prove():
        now = source.value("select clock_timestamp()")
        relay.sender.wait()
        wait_until(lambda: target.has_table("log") and is_complete(target, now), "the reader is complete")
        assert_equal(source, target)

    prove()
    source.sql("insert into log values (3, E'tab\\t'), (4, null)")
    prove()
    source.sql("truncate log; insert into log values (2, 'b')")
    prove()
    assert reconciles(relay.sender) == 0

    changed_at = unseen(source, "update log set note = 'c'")
    wait_until(lambda: relay.sender.table("public.log")["awaits_proof"], "the sender has noticed")
    relay.sender.kill()
    relay.sender.start()
    for count in range(1, 4):
        source.sql(f"insert into item values ({count})")
        wait_until(lambda count=count: target.count("item") == count, "the other table goes on")
    assert not is_complete(target, changed_at)
    prove()


def test_changes_go_on_while_a_proof_reads_and_beside_an_open_writer(source, target, relay):
    source.sql(LOG, items(0))
    relay.sender.shrink(proof_pace_ms=50)
    relay.sender.start(hold_at="kafka_proof_scanning")
    relay.reader.start()
    relay.sender.wait_for_log("sent public.log")
    source.sql("insert into log values (3, 'c')")
    relay.sender.wait_until_held()
    source.sql("insert into item values (1); insert into log values (4, 'd')")
    wait_until(lambda: target.has_table("item") and target.count("item") == 1, "a change passes the scan")
    with source.session() as writer:
        writer.sql(f"{BEGIN_UNSEEN}; insert into item values (3)")
        relay.sender.release()
        source.sql("insert into item values (2)")
        relay.catch_up()
        writer.sql("commit")
    relay.catch_up()
    assert reconciles(relay.sender) == 0


@pytest.mark.skipif(not timescale_bin(), reason="RUNNEL_TIMESCALE_BIN is not set")
def test_new_chunk_is_proven_without_sending_its_table_again(broker, target, new_agent):
    def day(number):
        time = f"date '2024-01-{number:02}' + g * interval '1 hour'"
        return f"insert into cpu select {time}, g from generate_series(0, 23) g"

    with Server(timescale_bin(), **SMALL_SERVER, **TIMESCALE_SETTINGS) as server:
        source = server.database("postgres")
        source.sql(
            "create extension timescaledb; create table cpu (time timestamptz primary key, v int)",
            "select create_hypertable('cpu', 'time', chunk_time_interval => interval '1 day')",
            day(1),
        )
        relay = Relay(broker, source, target, new_agent)
        relay.sender.start()
        relay.reader.start()
        for changes, resent in [
            ([], 0),
            (["update cpu set v = 0", day(2)], 0),
            (["select drop_chunks('cpu', older_than => timestamptz '2024-01-02')", day(3)], 0),
            ([f"{day(4)}; delete from cpu where time >= '2024-01-04' and v = 7"], 1),
        ]:
            unseen(source, *changes)
            for agent in relay.sender, relay.sender, relay.reader:  # a drop goes by its bound after two looks
                agent.wait()
            assert target.rows("table cpu order by time") == source.rows("table cpu order by time")
            assert reconciles(relay.sender) == resent, changes
        relay.sender.stop()


def test_update_of_many_keyless_rows_needs_nobody_in_either_format(
    source, target, broker, relay, new_agent, new_database
):
    source.sql(
        """create table log as select timestamp '2020-01-01' + g * interval '1 s' as at, g id, 0 v
        from generate_series(1, 1300) g"""
    )
    archive = relay.new_reader(new_database(target.server), deletes="ignore")
    events = Sender(broker, source, lambda *ends: new_agent(*ends, name="events"))
    relay.start()
    for agent in archive, events.agent:
        agent.start()
        agent.wait()
    unseen(source, "delete from log where id <= 100; update log set v = 1")
    relay.catch_up()
    for agent in archive, events.agent:
        agent.wait()
    assert archive.target.rows("select v, count(*) from log group by 1 order by 1") == [(0, 100), (1, 1200)]
    assert [row[1:] for row in events.held("log")] == source.rows("select id, v from log order by id")


def test_truncated_partition_repeats_no_other_row_and_hides_no_delete(source, broker, new_agent):
    source.sql(
        """create table item (id int primary key) partition by range (id);
        create table low partition of item for values from (1) to (3);
        create table middle partition of item for values from (3) to (5);
        create table high partition of item for values from (5) to (9);
        insert into item select generate_series(1, 8)"""
    )
    sender = Sender(broker, source, new_agent)
    sender.agent.once()
    source.sql("truncate low")
    sender.agent.once()
    source.sql("alter table middle set unlogged", "truncate middle", "alter table middle set logged")
    sender.agent.once()
    assert sorted(sender.changes()[8:]) == [("d", id) for id in range(1, 5)]
