"""Under pgbench the agent may die at any instant: no reader sees a part; nothing is lost or repeated."""

import pytest

from tests.harness import wait_until

from .bank import auditor, customers, let_customers_work, open_bank
from .steps import NEVER_GULP, catch_up, idle_slot, stop_on_gaps

GEARS = {"stream": NEVER_GULP, "gulp": 16384}


@pytest.fixture(autouse=True)
def small_bank(source, agent):
    open_bank(source)
    agent.shrink(range_pages=8, segment_bytes=4096)


def wait_until_all_stream(agent):
    """A table may be complete while it still catches up, and is then at another commit than the others."""
    agent.wait()
    wait_until(
        lambda: all(table["state"] == "streaming" for table in agent.subscription()["tables"]),
        "all tables are in the stream",
    )


@pytest.mark.parametrize(
    "point",
    [
        "publications_created",
        "slot_created",
        "journal_written",
        "segment_started",
        "tables_created",
        "range_written:5",
        "range_committed:5",
        "before_index",
        "apply_before_commit",
    ],
)
def test_crash_in_the_first_run_loses_and_repeats_nothing(source, target, agent, chance, point):
    with customers(source, chance.randrange(2**31)):
        agent.start(crash_at=point)
        agent.wait_for_crash()
        agent.start()
        wait_until_all_stream(agent)
        with auditor(target):
            let_customers_work(source, 50)
    catch_up(agent)
    assert source.slots() == [agent.publication()["slot"]]
    assert target.count("pg_index where indisprimary and indrelid::regclass::text like 'pgbench%'") == 3


@pytest.mark.parametrize(
    ("point", "gear"),
    [
        ("journal_written", "stream"),
        ("journal_written", "gulp"),
        ("journal_synced", "stream"),
        ("journal_synced", "gulp"),
        ("wal_confirmed", "stream"),
        ("wal_confirmed", "gulp"),
        ("bulk_decode_journaled", "gulp"),
        ("segment_started", "stream"),
        ("apply_before_commit", "stream"),
        ("apply_committed", "stream"),
    ],
)
def test_crash_while_streaming_needs_no_repair(source, target, agent, chance, point, gear):
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=GEARS[gear])
    agent.once()
    with auditor(target), customers(source, chance.randrange(2**31)):
        for passes in 1, chance.randint(1, 1 if point == "bulk_decode_journaled" else 3):
            let_customers_work(source, 100)
            agent.start(crash_at=f"{point}:{passes}")
            agent.wait_for_crash()
        agent.start()
        agent.wait()
    catch_up(agent)


def test_crash_in_a_repair_loses_and_repeats_nothing(source, target, agent, chance):
    agent.once()
    with customers(source, chance.randrange(2**31)):
        source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
        agent.start(crash_at="repair_before_commit")
        agent.wait_for_crash()
        agent.start()
        wait_until_all_stream(agent)
        with auditor(target):
            let_customers_work(source, 50)
    catch_up(agent)


@pytest.mark.parametrize("gear", GEARS)
def test_kills_at_random_moments_while_streaming_need_no_repair(source, target, agent, chance, gear):
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=GEARS[gear])
    agent.once()
    with auditor(target), customers(source, chance.randrange(2**31)):
        for _ in range(12):
            agent.start()
            let_customers_work(source, chance.randint(0, 150))
            agent.kill()
        agent.start()
        agent.wait()
    catch_up(agent)


def test_kills_at_random_moments_from_the_very_start_end_equal(source, target, agent, chance):
    agent.shrink(range_pages=1)
    with customers(source, chance.randrange(2**31)):
        for attempt in range(12):
            agent.start()
            let_customers_work(source, chance.randint(0, 15 * attempt))
            agent.kill()
        agent.start()
        wait_until_all_stream(agent)
        with auditor(target):
            let_customers_work(source, 50)
    catch_up(agent)
