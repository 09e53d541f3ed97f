"""The journal on disk: what is confirmed when, what a crash leaves, and what is kept for how long."""

import pytest

from tests.harness import wait_until

from .steps import (
    NEVER_GULP,
    catch_up,
    noise,
    replicate,
    slot_has_passed,
    start_and_catch_up,
    stop_on_gaps,
    wait_until_journaled,
    words_of,
)

MB = 1024 * 1024
EVENT = f"insert into event select {noise(1024)} from generate_series(1, 100) g"  # 50 kB in the journal


@pytest.fixture
def link(target, new_proxy):
    return new_proxy(target.server)


@pytest.fixture
def agent(source, target, link, new_agent):
    """Its table has no key, so a change that came twice would show."""
    source.sql("create table event (v text)")
    agent = new_agent(source, target.reached_at(link.port))
    agent.shrink(segment_bytes=32768, bulk_decode_bytes=NEVER_GULP)
    stop_on_gaps(agent, heartbeat="100ms")
    return agent


def segments(agent):
    return sorted(agent.journal.glob("*.seg"))


def journal_events(source, count):
    for _ in range(count):
        source.sql(EVENT)
        wait_until_journaled(source)


@pytest.mark.parametrize("bulk_decode_bytes", [NEVER_GULP, 4096], ids=["stream", "gulp"])
def test_change_is_neither_confirmed_nor_applied_before_it_is_synced(
    source, target, agent, bulk_decode_bytes
):
    agent.shrink(bulk_decode_bytes=bulk_decode_bytes)
    agent.once()
    before_commit = source.value(f"{EVENT}; select pg_current_wal_insert_lsn() + 1")
    agent.start(hold_at="journal_written")
    agent.wait_until_held()
    assert not slot_has_passed(source, before_commit)
    assert target.count("event") == 0
    agent.release()
    catch_up(agent)


TORN_TAILS = {
    "cut short": lambda whole: whole[:-5],
    "wrong last byte": lambda whole: whole[:-1] + bytes([whole[-1] ^ 0xFF]),
    "zeros at the end": lambda whole: whole[:-16] + bytes(4096),
    "rubbish after the end": lambda whole: whole + bytes(range(256)),
}


@pytest.mark.parametrize("tear", TORN_TAILS.values(), ids=TORN_TAILS)
def test_torn_tail_is_cut_off_and_read_again_from_the_slot(source, agent, tear):
    agent.once()
    source.sql(EVENT)
    agent.start(crash_at="journal_written")
    agent.wait_for_crash()
    last = segments(agent)[-1]
    last.write_bytes(tear(last.read_bytes()))
    start_and_catch_up(agent)
    replicate(agent, EVENT)
    agent.stop()
    start_and_catch_up(agent)


@pytest.mark.parametrize("size", [0, 7], ids=["empty", "half a header"])
def test_segment_that_was_barely_begun_is_no_damage(source, agent, size):
    start_and_catch_up(agent)
    agent.stop()
    source.sql(EVENT)
    agent.start(crash_at="segment_started")
    wait_until(lambda: source.sql(EVENT) or not agent.running, "it begins a segment")
    last = segments(agent)[-1]
    last.write_bytes(last.read_bytes()[:size])
    start_and_catch_up(agent)


def flip_a_byte(segment):
    content = bytearray(segment.read_bytes())
    content[len(content) // 2] ^= 0xFF
    segment.write_bytes(content)


DAMAGE = {
    "flipped byte": flip_a_byte,
    "cut short": lambda segment: segment.write_bytes(segment.read_bytes()[:1000]),
    "deleted": lambda segment: segment.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_to_unread_blocks_is_a_gap(source, target, agent, link, damage):
    start_and_catch_up(agent)
    link.cut()
    journal_events(source, 5)
    agent.stop()
    damage(segments(agent)[2])
    link.mend()
    agent.start()
    assert "journal" in words_of(agent.wait_until_blocked())
    assert target.count("event") in (0, 100, 200)


def test_wal_is_released_while_the_target_is_away_and_nothing_unread_is_dropped(source, target, agent, link):
    stop_on_gaps(agent, heartbeat="100ms", journal={"retain": 0})
    start_and_catch_up(agent)
    link.cut()
    journal_events(source, 4)
    agent.kill()
    agent.start()
    journal_events(source, 2)
    assert target.count("event") == 0
    link.mend()
    catch_up(agent)


def test_blocks_are_compressed(source, agent):
    start_and_catch_up(agent)
    replicate(agent, "insert into event select repeat('reading ', 100) || g from generate_series(1, 5000) g")
    assert 0 < agent.publication()["journal_bytes"] < 5000 * 800 / 10


def test_history_is_kept_by_default(source, agent):
    start_and_catch_up(agent)
    first = segments(agent)[0]
    for _ in range(4):
        replicate(agent, EVENT)
    assert first.exists()
    assert agent.publication()["journal_bytes"] > 4 * 50_000


@pytest.mark.parametrize("retain", ["0", "1s"])
def test_blocks_go_once_read_and_older_than_retain(source, agent, retain):
    stop_on_gaps(agent, heartbeat="100ms", journal={"retain": retain})
    start_and_catch_up(agent)
    for _ in range(5):
        replicate(agent, EVENT)
    wait_until(lambda: len(segments(agent)) <= 2, "the old segments are gone")
    agent.stop()
    source.sql(EVENT)
    start_and_catch_up(agent)


def test_max_size_drops_history_before_retain_has_passed(source, agent):
    stop_on_gaps(agent, heartbeat="100ms", journal={"max_size": "1MB"})
    start_and_catch_up(agent)
    replicate(agent, *[EVENT] * 60)
    wait_until(lambda: agent.publication()["journal_bytes"] <= MB, "the journal fits")


def test_full_journal_leaves_changes_on_the_source_until_there_is_room(source, agent, link):
    stop_on_gaps(agent, heartbeat="100ms", journal={"max_size": "1MB"})
    start_and_catch_up(agent)
    link.cut()
    source.sql(*[EVENT] * 120)
    wait_until(lambda: agent.publication()["gear"] == "waiting", "capture waits")
    assert agent.publication()["journal_bytes"] < 3 * MB
    link.mend()
    catch_up(agent)


def test_transaction_larger_than_the_journal_passes(source, agent):
    stop_on_gaps(agent, journal={"max_size": "1MB"})
    start_and_catch_up(agent)
    replicate(agent, ";".join([EVENT] * 120))
