"""A copy that is interrupted goes on in mid-table: finished ranges stay, and the table ends equal."""

import pytest

from tests.harness import wait_until

from .repairs import HEAP, HEAP_ROWS, KEYLESS, configure, row_versions
from .steps import AGENT_SESSIONS, catch_up, replicate, start_and_catch_up

# Rows leave finished ranges for unfinished ones and the other way round. Those with odd ids stand still.
CHURN = (
    "update heap set n = n + 1 where id % 10 = 0",
    "delete from heap where id % 100 = 2",
    "vacuum heap",
    "update heap set n = n + 1 where id % 10 = 4 and id > 4000",
    "update heap set id = -id where id % 100 = 6",
)
STILL_ROWS = "heap where id % 2 = 1"


def prepare(agent, *setup, **publication):
    agent.source.sql(*setup)
    configure(agent, publication)
    agent.shrink(range_pages=4)


def hold_in_mid_copy(agent):
    """Returns the versions of the still rows that are on the target by then."""
    agent.start(hold_at="range_committed:6")
    agent.wait_until_held()
    finished = row_versions(agent.target, STILL_ROWS)
    assert 0 < len(finished) < HEAP_ROWS / 2
    return finished


def assert_copy_ends_and_keeps(agent, finished):
    catch_up(agent)
    assert finished <= row_versions(agent.target, STILL_ROWS), "finished ranges were written again"
    replicate(agent, "update heap set n = -1 where id % 50 = 0")


SHAPES = {
    "keyed": [HEAP],
    "keyless": [HEAP, KEYLESS, "insert into heap select * from heap where id % 20 = 0"],
    "partitioned": [
        HEAP,
        """alter table heap rename to plain;
           create table heap (like plain including all) partition by range (id);
           create table low partition of heap for values from (minvalue) to (3000);
           create table high partition of heap default;
           insert into heap table plain;
           drop table plain""",
    ],
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_kill_in_mid_copy_keeps_finished_ranges(source, agent, shape):
    prepare(agent, *shape)
    finished = hold_in_mid_copy(agent)
    agent.kill()
    source.sql(*CHURN)
    agent.start()
    assert_copy_ends_and_keeps(agent, finished)


def test_key_that_two_cuts_both_bring_does_not_trip_the_targets_index(source, target, agent):
    target.sql("create table heap (id int primary key, n int, pad text)")
    prepare(agent, HEAP)
    finished = hold_in_mid_copy(agent)
    agent.kill()
    source.sql(*CHURN)
    agent.start()
    assert_copy_ends_and_keeps(agent, finished)


@pytest.mark.heavy
def test_restart_reads_only_the_ranges_that_are_left(source, target, new_proxy, new_agent):
    link = new_proxy(source.server)
    agent = new_agent(source.reached_at(link.port), target)
    width = 1000
    prepare(agent, HEAP, f"update heap set pad = repeat('x', {width})", "vacuum full heap", heartbeat="1h")
    agent.shrink(range_pages=16)
    agent.start(crash_at="range_committed:40")
    agent.wait_for_crash()
    left, before = HEAP_ROWS - target.count("heap"), link.bytes_passed
    assert 0 < left < HEAP_ROWS / 3
    start_and_catch_up(agent)
    assert link.bytes_passed - before < (left + HEAP_ROWS / 4) * width


def test_copy_of_a_changing_keyless_table_advances_between_crashes(source, target, agent):
    prepare(agent, HEAP, KEYLESS)
    finished = set()
    for _ in range(3):
        agent.start(crash_at="range_committed:4")
        agent.wait_for_crash()
        earlier, finished = finished, row_versions(target, STILL_ROWS)
        assert earlier < finished
        source.sql(*CHURN)
    agent.start()
    assert_copy_ends_and_keeps(agent, finished)


@pytest.mark.parametrize("side", ["source", "target"])
def test_server_that_dies_in_mid_copy_costs_no_finished_range(agent, request, new_agent, side):
    mortal = request.getfixturevalue(f"private_{side}")()
    agent = new_agent(**{"source": agent.source, "target": agent.target, side: mortal})
    prepare(agent, HEAP, KEYLESS)
    finished = hold_in_mid_copy(agent)
    agent.target.sql("checkpoint")  # a range need not wait for the target's disk
    mortal.server.kill()
    mortal.server.start()
    agent.source.sql(*CHURN)
    agent.release()
    assert_copy_ends_and_keeps(agent, finished)


def test_table_that_was_rewritten_meanwhile_ends_equal(source, agent):
    prepare(agent, HEAP, KEYLESS)
    hold_in_mid_copy(agent)
    agent.kill()
    source.sql("delete from heap where id % 3 = 0", "vacuum full heap")
    start_and_catch_up(agent)


@pytest.mark.heavy
def test_cut_is_given_up_at_its_maximum_age_and_the_copy_goes_on(source, agent):
    prepare(agent, HEAP, KEYLESS, max_cut_age="3s")
    finished = hold_in_mid_copy(agent)
    now = source.value("select clock_timestamp()::text")
    snapshots = f"{AGENT_SESSIONS} and backend_xmin is not null and xact_start < '{now}'"
    wait_until(lambda: source.count(snapshots) == 0, "vacuum is held back no longer", timeout=15)
    source.sql(*CHURN)
    agent.release()
    assert_copy_ends_and_keeps(agent, finished)
