"""A transaction of any size appears at once, in bounded memory."""

import pytest

from tests.harness import wait_until

from .steps import (
    NEVER_GULP,
    apply,
    catch_up,
    on_both,
    replicate,
    start_and_catch_up,
    stop_on_gaps,
    wait_until_journaled,
    words_of,
)

MEMORY_LIMIT_BYTES = 128 * 1024 * 1024
BIG = "create table big (id int primary key, pad text)"

both_gears = pytest.mark.parametrize("bulk_decode_bytes", [NEVER_GULP, 4096], ids=["stream", "gulp"])


def large_transaction(rows):
    """It leaves one row more than `rows`, of 500 bytes each."""
    return f"""begin;
        insert into big select g, repeat('x', 500) from generate_series(1, {rows}) g;
        savepoint s;
        delete from big where id <= 1000;
        rollback to s;
        update big set pad = 'changed' where id % 100 = 0;
        insert into big values (0, 'last');
        commit"""


def first_count_seen(target):
    with target.session() as reader:
        return wait_until(lambda: reader.value("select count(*) from big"), "rows appear")


@pytest.mark.heavy
@both_gears
def test_transaction_larger_than_memory_appears_at_once(source, target, agent, bulk_decode_bytes):
    source.sql(BIG)
    agent.shrink(bulk_decode_bytes=bulk_decode_bytes)
    agent.once()
    source.sql(large_transaction(400_000))
    agent.start()
    assert first_count_seen(target) == 400_001
    assert agent.peak_memory_bytes() < MEMORY_LIMIT_BYTES


@pytest.mark.heavy
def test_table_larger_than_memory_is_copied(source, target, agent):
    source.sql(BIG, large_transaction(400_000))
    agent.start()
    agent.wait()
    assert target.count("big") == 400_001
    assert agent.peak_memory_bytes() < MEMORY_LIMIT_BYTES


@pytest.mark.heavy
def test_backlog_waits_in_the_journal_and_not_in_memory_while_the_target_is_stuck(source, target, agent):
    source.sql(BIG)
    stop_on_gaps(agent, heartbeat="100ms")
    agent.shrink(bulk_decode_bytes=NEVER_GULP)
    start_and_catch_up(agent)
    with target.session() as user:
        user.sql("begin; lock table big")
        for n in range(20):
            source.sql(
                f"insert into big select {n} * 100 + g, repeat('x', 100000) from generate_series(1, 100) g"
            )
        wait_until_journaled(source)
        assert agent.peak_memory_bytes() < MEMORY_LIMIT_BYTES
    agent.wait()
    assert target.value("select sum(octet_length(pad)) from big") == 200_000_000


@both_gears
def test_crash_in_mid_transaction_shows_no_part_and_repeats_none(source, target, agent, bulk_decode_bytes):
    source.sql("create table big (id int, pad text); alter table big replica identity full")
    source.set(logical_decoding_work_mem="64kB")
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=bulk_decode_bytes, segment_bytes=4096)
    agent.once()
    source.sql(large_transaction(40_000))
    agent.start(crash_at="journal_written:3")
    agent.wait_for_crash()
    assert target.count("big") == 0
    agent.start()
    assert first_count_seen(target) == 40_001
    catch_up(agent)


def test_statements_do_not_pile_up_within_a_transaction(source, target, agent):
    tables = [f"t{number}" for number in range(12)]
    on_both(agent, *(f"create table {table} (pad text)" for table in tables))
    target.sql(f"alter table {tables[-1]} add prepared int8")
    target.sql(
        "create function prepared() returns int8 return (select count(*) from pg_prepared_statements)",
        f"alter table {tables[-1]} alter prepared set default public.prepared()",
    )
    agent.shrink(batch_bytes=1, max_prepared=3)
    agent.start()
    agent.wait()
    apply(agent, ";".join(f"insert into {table} values (repeat('x', 1 << 20))" for table in tables))
    assert target.value(f"select prepared from {tables[-1]}") <= 6


@pytest.mark.heavy
def test_set_that_fails_late_in_a_large_transaction_is_replayed(source, target, agent):
    on_both(agent, BIG, "create table locker (id int primary key, label int unique)")
    source.sql("insert into locker select g, g from generate_series(1, 1000) g")
    start_and_catch_up(agent)
    replicate(
        agent,
        """insert into big select g, repeat('x', 5000) from generate_series(1, 20000) g;
        update locker set label = -label;
        update locker set label = 1001 + label""",
    )
    assert agent.subscription()["fallbacks"] > 0


@pytest.mark.heavy
def test_value_too_large_for_the_source_to_print_blocks_and_names_its_table(source, target, new_agent):
    """The point keeps the copy from going in binary, where the value would pass."""
    source.sql("create table payload (id int primary key, b bytea compression lz4, p point)")
    streaming = new_agent(source, target)
    start_and_catch_up(streaming)
    source.sql("insert into payload values (1, repeat(repeat('a', 1000), 540000)::bytea)")
    assert "payload" in words_of(streaming.wait_until_blocked())
    streaming.stop()

    copying = new_agent(source, target, name="copying")
    target.sql("drop schema runnel cascade")
    copying.start()
    assert "payload" in words_of(copying.wait_until_blocked())
    assert target.count("payload") == 0
