"""A standby as the source: it is decoded, copied and compared, and its primary only takes heartbeats."""

import pytest

from tests.harness import assert_equal, major_version, source_bin, wait_until
from tests.harness.dumps import assert_same_schema, newer_bin, put_on_path

from .cutovers import EVENTS, ORDERS, WRITE, Writers, move
from .repairs import reconciles

pytestmark = pytest.mark.skipif(major_version(source_bin()) < 16, reason="a standby decodes from 16 on")

SCANS = (
    "select seq_scan + coalesce(idx_scan, 0) + seq_tup_read from pg_stat_user_tables where relname = 'big'"
)


@pytest.fixture
def new_pair(private_source, cleanup):
    """new_pair(**settings) is a database on a primary, and the same on its standby."""

    def create(**settings):
        primary = private_source()
        primary.sql(ORDERS, EVENTS, WRITE)
        settings = {"hot_standby_feedback": "on"} | settings
        return primary, primary.on(cleanup.enter_context(primary.server.standby(slot="standby", **settings)))

    return create


def both(primary, standby):
    return f"{primary.url_at(primary.server.port, standby.server.port)}?target_session_attrs=standby"


def settle(agent, source, target):
    agent.wait()
    assert_equal(source, target)


def test_the_standby_is_read_exactly_under_writes_and_an_open_transaction(new_pair, target, new_agent):
    primary, standby = new_pair()
    primary.sql(
        "create table big as select n from generate_series(1, 20000) n; alter table big add primary key (n)"
    )
    primary.sql("create table late (id int primary key); alter table late set unlogged")
    standby.server.catch_up_with(primary.server)
    scans = primary.value(SCANS)
    agent = new_agent(standby, target)
    with Writers(primary):
        agent.start()
        agent.wait()
        with primary.session() as idler:
            idler.sql("begin; insert into orders (note) values ('late')")
            for _ in range(10):
                agent.command("verify", "main")
            primary.sql("alter table late set logged; insert into late values (1)")
            agent.wait()
            idler.sql("commit")
    agent.wait()
    assert primary.value(SCANS) == scans
    assert_equal(primary, target)
    assert (primary.slots(), standby.slots()) == ([], [f"runnel_{primary.name}_main"])
    agent.command("drop", "main", "--yes")
    assert (primary.publications(), standby.slots()) == ([], [])


def test_a_table_waits_only_for_those_that_wrote_before_it_was_published(new_pair, target, new_agent):
    primary, standby = new_pair()
    primary.sql("create table early (id int primary key)")
    agent = new_agent(standby, target)
    agent.configure({"exclude_tables": ["early"]})
    agent.start()
    agent.wait()
    agent.stop()
    agent.configure()
    with primary.session() as older, primary.session() as writer:
        older.sql("begin; select pg_current_xact_id()")
        writer.sql("begin; insert into early values (1)")
        primary.sql(WRITE)
        agent.start()
        agent.command("wait", "main", "--timeout", "1s", expect=3)
        writer.sql("commit")
        settle(agent, primary, target)


def test_it_goes_on_after_a_backlog_a_restart_and_a_promotion(new_pair, target, new_agent):
    primary, standby = new_pair()
    agent = new_agent(both(primary, standby), target)
    agent.shrink(bulk_decode_bytes=1)
    agent.start()
    agent.wait()
    agent.stop()
    primary.sql("insert into orders select from generate_series(1, 20000)")
    standby.server.restart("immediate")
    standby.server.catch_up_with(primary.server)
    agent.start()
    settle(agent, primary, target)
    assert agent.publication()["gulps"] > 0

    standby.sql("select pg_wal_replay_pause()")
    agent.wait_for_log("replay is paused")
    standby.server.stop()
    primary.sql(WRITE)
    agent.wait_for_log("retrying: cannot connect")
    assert primary.slots() == []
    standby.server.start()
    settle(agent, primary, target)

    standby.server.promote()
    standby.sql(WRITE)
    primary.server.kill()
    settle(agent, standby, target)
    assert reconciles(agent) == 0
    assert "starts anew" not in agent.log


def test_a_preferred_standby_is_read_again_once_it_is_back(new_pair, target, new_agent):
    primary, standby = new_pair()
    agent = new_agent(both(primary, standby).replace("=standby", "=prefer-standby"), target)
    agent.shrink(standby_interval_ms=200)
    agent.start()
    agent.wait()
    standby.server.stop()
    primary.sql(WRITE)
    settle(agent, primary, target)
    standby.server.start()
    wait_until(lambda: not primary.slots(), "the slot has moved back")
    primary.sql(WRITE)
    settle(agent, primary, target)


def test_a_promotion_beside_a_primary_that_lives_on_is_noticed(new_pair, target, new_agent):
    primary, standby = new_pair()
    agent = new_agent(standby, target)
    agent.start()
    agent.wait()
    standby.server.promote()
    primary.sql("insert into orders values (500, 'of the former primary')")
    standby.sql(WRITE)
    settle(agent, standby, target)


def test_a_slot_that_recovery_invalidates_is_made_anew(new_pair, target, new_agent):
    primary, standby = new_pair(hot_standby_feedback="off", max_standby_streaming_delay=0)
    agent = new_agent(standby, target)
    assert "hot_standby_feedback" in agent.check().stdout
    agent.start()
    agent.wait()
    agent.command("pause", "main")
    primary.sql(WRITE, "create table gone (); drop table gone", "vacuum full pg_class", "vacuum pg_attribute")
    wait_until(lambda: standby.count("pg_replication_slots where conflicting"), "the slot is invalid")
    agent.command("resume", "main")
    primary.sql(WRITE)
    settle(agent, primary, target)
    assert "invalidated the slot" in agent.log


def test_the_slot_moves_to_a_standby_with_no_gap_and_only_if_asked(new_pair, target, new_agent):
    primary, standby = new_pair()
    agent = new_agent(primary, target)
    agent.start()
    agent.wait()
    agent.stop()
    primary.sql(WRITE)
    agent.source = standby
    agent.start()
    agent.wait_for_log("its primary has the slot")
    agent.stop()
    agent.source = both(primary, standby)
    with Writers(primary):
        agent.start()
        wait_until(lambda: standby.slots() and not primary.slots(), "the slot has moved")
    settle(agent, primary, target)
    assert reconciles(agent) == 0


@pytest.mark.skipif(major_version(source_bin()) < 17, reason="failover slots came with PostgreSQL 17")
def test_a_synchronised_copy_of_the_slot_makes_way(new_pair, target, new_agent):
    primary, standby = new_pair(sync_replication_slots="on")
    agent = new_agent(primary, target)
    agent.start()
    agent.wait()
    wait_until(lambda: standby.count("pg_replication_slots where synced"), "the standby has a copy")
    agent.stop()
    agent.source = both(primary, standby)
    primary.sql(WRITE)
    agent.start()
    settle(agent, primary, target)
    assert primary.slots() == []


def test_a_loop_through_a_standby_is_refused(new_pair, private_source, new_agent):
    primary, standby = new_pair()
    other = private_source()
    there = new_agent(standby, other)
    there.start()
    there.wait()
    assert "in a loop" in new_agent(other, primary, name="back").check(expect=3).stdout


def test_a_role_that_cannot_find_the_primary_is_told_to_name_it(new_pair, target, new_agent):
    primary, standby = new_pair()
    role = primary.as_new_role("replication")
    standby.server.catch_up_with(primary.server)
    assert "standby,primary" in new_agent(role.on(standby.server), target).check(expect=3).stdout


def test_a_whole_migration_reads_the_standby(new_pair, target, new_agent):
    primary, standby = new_pair()
    if target.server.version < primary.server.version:
        pytest.skip("a dump is not promised to load into an older PostgreSQL")
    agent = new_agent(both(primary, standby), target, "--schema", "full")
    put_on_path(agent, newer_bin(primary, target))
    agent.start()
    agent.wait()
    primary.sql("create index on orders (note); alter table orders add total int")
    agent.wait()
    assert_same_schema(primary, target)
    move(agent, "cutover", "--keep-rollback")
    target.sql(WRITE)
    move(agent, "rollback")
    primary.sql(WRITE)
    agent.wait()
    assert (target.count("orders"), primary.slots()) == (3, [])
