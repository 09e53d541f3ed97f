"""Either server may go away in any manner. The agent reconnects, and needs no repair."""

import shutil

import pytest

from tests.harness import wait_until

from .steps import (
    catch_up,
    end_agent_sessions,
    slot_has_passed,
    start_and_catch_up,
    stop_on_gaps,
    wait_until_journaled,
    wal_position,
)

# With no key, a change that came twice would show.
EVENTS = "create table event (n int); alter table event replica identity full"
CHANGES = ["insert into event select generate_series(1, 20)", "update event set n = n + 1 where n % 5 = 0"]


def take_down(server, manner):
    if manner == "kill":
        server.kill()
    else:
        server.stop(manner)


def test_source_may_restart_in_any_manner(private_source, target, new_agent):
    source = private_source()
    source.sql(EVENTS)
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    for manner in "fast", "immediate", "kill":
        source.sql(*CHANGES)
        take_down(source.server, manner)
        wait_until(lambda: agent.publication()["state"] == "retrying", "the publication retries")
        assert agent.publication()["error"]["message"]
        source.server.start()
        source.sql(*CHANGES)
        catch_up(agent)


def test_transactions_that_the_slot_repeats_after_a_crash_are_dropped(private_source, target, new_agent):
    source = private_source()
    source.sql(EVENTS)
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    for bulk_decode_bytes in 2**40, 1024:
        source.sql(*CHANGES * 10)
        catch_up(agent)
        agent.stop()
        source.server.restart("immediate")
        agent.shrink(bulk_decode_bytes=bulk_decode_bytes)
        source.sql(*CHANGES)
        start_and_catch_up(agent)


def test_target_may_restart_in_any_manner(source, private_target, new_agent):
    source.sql(EVENTS)
    agent = new_agent(source, private_target())
    stop_on_gaps(agent, heartbeat="100ms")
    start_and_catch_up(agent)
    for manner in "fast", "immediate", "kill":
        source.sql(*CHANGES)
        take_down(agent.target.server, manner)
        source.sql(*CHANGES)
        wait_until(lambda: agent.subscription()["state"] == "retrying", "the subscription retries")
        wait_until_journaled(source)
        agent.target.server.start()
        catch_up(agent)


@pytest.mark.parametrize("side", ["source", "target"])
def test_ended_sessions_are_opened_again(source, agent, side):
    source.sql(EVENTS)
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    for _ in range(3):
        source.sql(*CHANGES)
        end_agent_sessions(getattr(agent, side))
        source.sql(*CHANGES)
        catch_up(agent)


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("is_first_start", [True, False], ids=["first start", "later start"])
def test_agent_waits_for_a_server_that_is_away_when_it_starts(source, agent, new_proxy, side, is_first_start):
    source.sql(EVENTS, *CHANGES)
    database = getattr(agent, side)
    link = new_proxy(database.server)
    setattr(agent, side, database.reached_at(link.port))
    stop_on_gaps(agent)
    if not is_first_start:
        agent.once()
    link.cut()
    agent.start()
    task = agent.publication if side == "source" else agent.subscription
    wait_until(lambda: task()["state"] == "retrying", "it retries")
    source.sql(*CHANGES)
    link.mend()
    catch_up(agent)


@pytest.mark.parametrize("point", ["apply_before_commit", "apply_committed"])
def test_link_lost_around_a_commit_repeats_nothing(source, target, new_proxy, new_agent, point):
    source.sql(EVENTS)
    link = new_proxy(target.server)
    agent = new_agent(source, target.reached_at(link.port))
    stop_on_gaps(agent)
    agent.once()
    source.sql(*CHANGES)
    agent.start(hold_at=point)
    agent.wait_until_held()
    link.cut()
    link.mend()
    agent.release()
    catch_up(agent)


def test_of_several_hosts_the_primary_is_taken(source, target, cleanup, new_agent):
    source.sql(EVENTS, *CHANGES)
    standby = cleanup.enter_context(source.server.standby())
    start_and_catch_up(new_agent(source.reached_at(standby.port, source.server.port), target))


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("dead_hosts", [1, 2])
def test_hosts_that_accept_and_hang_up_are_passed_over(source, agent, new_proxy, side, dead_hosts):
    """So does a load balancer or a container's port whose server is down."""
    source.sql(EVENTS, *CHANGES)
    database = getattr(agent, side)
    links = [new_proxy(database.server) for _ in range(dead_hosts)]
    for link in links:
        link.cut()
    setattr(agent, side, database.reached_at(*(link.port for link in links), database.server.port))
    start_and_catch_up(agent)


def test_commits_that_a_crash_of_the_target_takes_back_were_not_acknowledged(
    source, private_target, new_agent
):
    """With no lasting journal, an early acknowledgement would release the WAL that has the only copy."""
    target = private_target(wal_writer_delay="10s", wal_writer_flush_after="1GB", bgwriter_lru_maxpages=0)
    source.sql(EVENTS)
    agent = new_agent(source, target)
    stop_on_gaps(agent, heartbeat="1h", journal={"durable": False, "retain": "0s"})
    agent.start(hold_at="apply_lazy")
    agent.wait()
    source.sql(*CHANGES)
    agent.wait_until_held()
    assert target.count("event") > 0
    lsn = target.value("select end_lsn from runnel.subscriptions")
    target.server.restart("immediate")
    assert not slot_has_passed(source, lsn)
    agent.kill()
    shutil.rmtree(agent.journal)
    agent.release()
    agent.start()
    catch_up(agent)

    source.sql(*CHANGES)
    lsn = wal_position(source)
    wait_until(lambda: slot_has_passed(source, lsn), "the last commits are acknowledged with no heartbeat")
