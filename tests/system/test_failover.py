"""Either server may fail over or be restored, and a second agent may stand by. The target ends equal."""

import pytest

from tests.harness import major_version, source_bin, wait_until

from .repairs import (
    BULK,
    CHANGES,
    EVENTS,
    HEAP,
    assert_healed,
    configure,
    reconciles,
    wait_until_equal,
)
from .steps import catch_up, replicate, start_and_catch_up

UNDONE = "insert into event values (0, 'undone'); update event set v = 'undone' where n = 1"

needs_failover_slots = pytest.mark.skipif(
    major_version(source_bin()) < 17, reason="failover slots came with PostgreSQL 17"
)


@pytest.fixture
def with_standby(cleanup):
    """with_standby(database) is that database with both hosts in its URL, and the standby."""

    def create(database, **options):
        standby = cleanup.enter_context(database.server.standby(**options))
        return database.reached_at(database.server.port, standby.port), standby

    return create


def prepare(agent, publication=None, **subscription):
    agent.source.sql(EVENTS, *CHANGES)
    configure(agent, publication, **subscription)
    start_and_catch_up(agent)


def leave_behind(standby, primary):
    standby.catch_up_with(primary)
    standby.stop()


def fail_over(database, standby):
    """Returns the database on the new primary."""
    database.server.kill()
    if not standby.running:
        standby.start()
    standby.promote()
    return database.on(standby)


def synchronise_slot(source, standby):
    """The standby's copy lasts only once the agent has moved the slot past the point where the copy began."""
    standby.configure(sync_replication_slots="on")

    def is_lasting():
        source.sql("select pg_log_standby_snapshot()")
        return standby.database().count("pg_replication_slots where synced and not temporary")

    wait_until(is_lasting, "the standby has the slot")


def test_failover_without_the_slot_heals(private_source, target, with_standby, new_agent):
    source, standby = with_standby(private_source())
    agent = new_agent(source, target)
    prepare(agent)
    agent.command("pause", "main")
    source.sql(*CHANGES)
    standby.catch_up_with(source.server)
    agent.source = fail_over(source, standby)
    agent.command("resume", "main")
    assert_healed(agent)
    replicate(agent, *CHANGES)


@pytest.mark.parametrize("has_slot", [False, pytest.param(True, marks=needs_failover_slots)])
def test_commits_that_the_new_primary_lacks_leave_the_target(
    private_source, target, with_standby, new_agent, has_slot
):
    source, standby = with_standby(private_source(), slot="standby", hot_standby_feedback="on")
    agent = new_agent(source, target)
    prepare(agent)
    if has_slot:
        synchronise_slot(source, standby)
    leave_behind(standby, source.server)
    replicate(agent, UNDONE, BULK)
    agent.source = fail_over(source, standby)
    agent.source.sql(*CHANGES)  # at positions which the target believes it has passed
    assert_healed(agent)
    replicate(agent, *CHANGES)


@needs_failover_slots
def test_synchronised_slot_needs_no_reconcile(private_source, target, with_standby, new_agent):
    source, standby = with_standby(private_source(), slot="standby", hot_standby_feedback="on")
    source.server.configure(synchronized_standby_slots="standby")
    agent = new_agent(source, target)
    prepare(agent, on_gap="stop")
    synchronise_slot(source, standby)
    standby.configure(sync_replication_slots="off")
    replicate(agent, *CHANGES)  # the standby's slot will repeat these
    source.sql(*CHANGES)
    standby.catch_up_with(source.server)
    agent.source = fail_over(source, standby)
    agent.source.sql(*CHANGES)
    catch_up(agent)
    assert reconciles(agent) == 0


@needs_failover_slots
@pytest.mark.parametrize("is_first_start", [False, True], ids=["gulp", "cut"])
def test_nothing_arrives_that_a_synchronised_standby_lacks(private_source, target, new_agent, is_first_start):
    """A copy of the slot, and the slot of a cut, do not wait for the standby by themselves."""
    source = private_source()
    source.sql(EVENTS, "select pg_create_physical_replication_slot('standby', true)")
    agent = new_agent(source, target)
    configure(agent, on_gap="stop")
    agent.shrink(bulk_decode_bytes=4096)
    if not is_first_start:
        agent.once()
    source.server.configure(synchronized_standby_slots="standby")
    source.sql(BULK)
    agent.start()
    held_back = "pg_stat_activity where wait_event = 'WaitForStandbyConfirmation'"
    wait_until(lambda: source.count(held_back), "the stream waits for the standby")
    agent.command("wait", "main", "--timeout", "500ms", expect=3)
    assert not target.has_table("event") or target.count("event") == 0
    source.server.configure(synchronized_standby_slots="")
    catch_up(agent)


def test_failover_in_mid_copy_keeps_no_row_of_the_old_primary(
    private_source, target, with_standby, new_agent
):
    source, standby = with_standby(private_source())
    source.sql(HEAP)
    leave_behind(standby, source.server)
    source.sql("update heap set pad = 'undone'", "vacuum full heap")
    agent = new_agent(source, target)
    configure(agent)
    agent.shrink(range_pages=1)
    agent.start(hold_at="range_committed:6")
    agent.wait_until_held()
    agent.source = fail_over(source, standby)
    agent.release()
    catch_up(agent)


def test_source_restored_with_its_slot_heals(private_source, target, new_agent):
    source = private_source()
    agent = new_agent(source, target)
    prepare(agent)
    source.server.save_files()
    replicate(agent, UNDONE, BULK)
    agent.stop()
    source.server.restore_files()
    source.sql(*CHANGES, BULK, BULK)  # past the journal's end again
    agent.start()
    assert_healed(agent)
    replicate(agent, *CHANGES)


def test_promoted_target_gets_what_it_lacks_once(source, private_target, with_standby, new_agent):
    target, standby = with_standby(private_target())
    agent = new_agent(source, target)
    prepare(agent, on_gap="stop")
    replicate(agent, *CHANGES)
    leave_behind(standby, target.server)
    replicate(agent, *CHANGES)
    agent.target = fail_over(target, standby)
    wait_until_equal(agent)  # although the source has nothing new
    replicate(agent, *CHANGES)
    assert reconciles(agent) == 0


def test_restored_target_gets_what_it_lacks_once(source, private_target, new_agent):
    agent = new_agent(source, private_target())
    prepare(agent, on_gap="stop")
    agent.target.server.save_files()
    replicate(agent, *CHANGES)
    agent.target.server.restore_files()
    catch_up(agent)
    assert reconciles(agent) == 0


@pytest.mark.heavy
def test_target_restored_to_before_the_journals_start_heals(source, private_target, new_agent):
    agent = new_agent(source, private_target())
    agent.shrink(segment_bytes=4096)
    prepare(agent, {"journal": {"retain": 0}})
    agent.target.server.save_files()
    replicate(agent, *CHANGES)
    needed = max(agent.journal.glob("*.seg"))
    wait_until(lambda: replicate(agent, BULK) or not needed.exists(), "the journal has let go of the changes")
    agent.target.server.restore_files()
    assert_healed(agent)


@pytest.mark.heavy
def test_target_restored_to_before_the_first_copy_is_copied_again(source, private_target, new_agent):
    agent = new_agent(source, private_target())
    agent.target.server.save_files()
    prepare(agent)
    agent.target.server.restore_files()
    source.sql(*CHANGES)
    catch_up(agent)


@pytest.mark.parametrize("is_durable", [True, False], ids=["durable", "not durable"])
def test_second_agent_waits_and_takes_over(source, target, agent, new_agent, is_durable):
    publication = {"journal": {"durable": is_durable}}
    prepare(agent, publication)
    second = new_agent(source, target)
    configure(second, publication)
    second.start()
    wait_until(lambda: second.publication()["state"] == "retrying", "the second agent waits")
    replicate(agent, *CHANGES)
    assert second.subscription()["changes"] == 0
    agent.kill()
    source.sql(*CHANGES)
    catch_up(second)
    # A durable journal may have confirmed a heartbeat that was not applied yet.
    assert is_durable or reconciles(second) == 0


def test_of_two_subscribers_with_a_slot_each_only_one_applies(source, target, agent, new_agent):
    prepare(agent)
    second = new_agent(source, target)
    configure(second, {"slot": f"second_{source.name}"})
    second.start()
    wait_until(lambda: second.subscription()["state"] == "retrying", "the second subscriber waits")
    replicate(agent, *CHANGES)
    assert second.subscription()["changes"] == 0
    agent.kill()
    source.sql(*CHANGES)
    catch_up(second)
