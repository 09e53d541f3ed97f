"""Under `journal.durable: false` the agent and its disk can be replaced at any moment, with no reconcile."""

import pytest

from tests.harness import wait_until

from .bank import auditor, customers, let_customers_work, open_bank
from .repairs import CHANGES, EVENTS, HEAP, KEYLESS, configure, lose_state_folder, reconciles, row_versions
from .steps import NEVER_GULP, catch_up, slot_has_passed, start_and_catch_up, wait_until_journaled

SIDECAR = {"journal": {"durable": False}}
GEARS = {"stream": NEVER_GULP, "gulp": 16384}


@pytest.fixture
def link(target, new_proxy):
    return new_proxy(target.server)


@pytest.fixture
def agent(source, target, link, new_agent):
    agent = new_agent(source, target.reached_at(link.port))
    configure(agent, SIDECAR, on_gap="stop")
    return agent


def test_wal_is_kept_until_the_target_has_it(source, agent, link):
    source.sql(EVENTS)
    start_and_catch_up(agent)
    link.cut()
    before_commit = source.value(f"{CHANGES[0]}; select pg_current_wal_insert_lsn() + 1")
    now = source.value("select clock_timestamp()")
    reported = """
        select 1 from pg_stat_replication r join pg_replication_slots s on s.active_pid = r.pid
        where s.database = current_database() and r.reply_time > %s + interval '700 ms'"""
    wait_until(lambda: source.rows(reported, now), "the agent has had the chance to confirm")
    assert not slot_has_passed(source, before_commit)

    lose_state_folder(agent)
    agent.start()
    link.mend()
    catch_up(agent)
    wait_until_journaled(source)


def test_idle_sidecar_releases_wal_and_can_be_replaced(source, agent):
    source.sql(EVENTS, *CHANGES)
    for _ in range(2):
        start_and_catch_up(agent)
        source.sql("create unlogged table if not exists scratch (n int); select pg_switch_wal()")
        wait_until_journaled(source)
        lose_state_folder(agent)
    source.sql(*CHANGES)
    start_and_catch_up(agent)


@pytest.mark.parametrize(
    ("point", "gear"),
    [
        ("wal_confirmed", "stream"),
        ("bulk_decode_journaled", "gulp"),
        ("apply_before_commit", "stream"),
        ("apply_committed", "gulp"),
    ],
)
def test_replacement_at_any_step_loses_and_repeats_nothing(source, target, agent, chance, point, gear):
    open_bank(source)
    agent.shrink(bulk_decode_bytes=GEARS[gear])
    agent.once()
    with auditor(target), customers(source, chance.randrange(2**31)):
        let_customers_work(source, 100)
        agent.start(crash_at=point)
        agent.wait_for_crash()
        lose_state_folder(agent)
        agent.start()
        agent.wait()
    catch_up(agent)


@pytest.mark.heavy
def test_replacements_at_random_moments_lose_and_repeat_nothing(source, target, agent, chance):
    open_bank(source)
    agent.once()
    with auditor(target), customers(source, chance.randrange(2**31)):
        for _ in range(8):
            lose_state_folder(agent)
            agent.shrink(bulk_decode_bytes=chance.choice(list(GEARS.values())))
            agent.start()
            let_customers_work(source, chance.randint(0, 200))
        agent.wait()
    catch_up(agent)


def test_replacement_in_mid_copy_keeps_finished_ranges(source, target, agent):
    source.sql(HEAP, KEYLESS)
    configure(agent, SIDECAR)
    agent.shrink(range_pages=4)
    agent.start(crash_at="range_committed:6")
    agent.wait_for_crash()
    finished = row_versions(target, "heap where id % 10 <> 0")
    lose_state_folder(agent)
    source.sql("update heap set n = 1 where id % 10 = 0")
    start_and_catch_up(agent)
    assert finished <= row_versions(target, "heap")


@pytest.mark.parametrize("is_running", [True, False], ids=["before the replacement", "between two agents"])
def test_replacement_forgets_no_doubt(source, agent, link, is_running):
    source.sql(EVENTS, *CHANGES)
    configure(agent, SIDECAR)
    start_and_catch_up(agent)
    link.cut()
    if not is_running:
        agent.kill()
    source.sql("alter table event alter n type int using n * 10")
    if is_running:
        agent.command("wait", "main", "--timeout", "300ms", expect=3)
    lose_state_folder(agent)
    link.mend()
    start_and_catch_up(agent)
    assert reconciles(agent) == 1
