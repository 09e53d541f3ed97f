"""Both gears, both modes, and heartbeats."""

from datetime import datetime

import pytest

from tests.harness import assert_equal, major_version, source_bin, wait_until

from .steps import NEVER_GULP, catch_up, replicate, start_and_catch_up, stop_on_gaps, wal_position
from .workload import TABLES, run_random_transactions

EVENTS = "create table event (id serial primary key, v text)"
BACKLOG = "insert into event (v) select md5(g::text) from generate_series(1, 5000) g"


def test_both_gears_give_the_same_result(source, target_server, new_database, new_agent, chance):
    source.sql(TABLES)
    streaming = new_agent(source, new_database(target_server), name="streaming")
    gulping = new_agent(source, new_database(target_server), name="gulping")
    for agent, bulk_decode_bytes in (streaming, NEVER_GULP), (gulping, 4096):
        stop_on_gaps(agent)
        agent.shrink(bulk_decode_bytes=bulk_decode_bytes)
        agent.once()
    run_random_transactions(source, chance, 150)
    start_and_catch_up(streaming)
    start_and_catch_up(gulping)
    assert streaming.publication()["gulps"] == 0
    assert gulping.publication()["gulps"] > 0
    assert streaming.publication()["changes"] == gulping.publication()["changes"]


def test_it_gulps_when_behind_and_streams_once_close(source, agent):
    source.sql(EVENTS)
    agent.shrink(bulk_decode_bytes=200_000)
    agent.once()
    source.sql(BACKLOG, BACKLOG)
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] > 0
    wait_until(lambda: agent.publication()["gear"] == "stream", "it streams again")
    replicate(agent, "insert into event (v) values ('live')")
    copies = "pg_replication_slots where database = current_database() and temporary"
    wait_until(lambda: source.count(copies) == 0, "the slot's copy is gone")


def test_transaction_that_spans_gulps_arrives_once(source, target, agent):
    source.sql("create table event (v text)")
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096)
    agent.once()
    with source.session() as slow:
        slow.sql("begin; insert into event values ('slow')")
        source.sql(BACKLOG)
        start_and_catch_up(agent)
        agent.stop()
        slow.sql("insert into event values ('slow'); commit")
    source.sql(BACKLOG)
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] > 0
    assert target.count("event where v = 'slow'") == 2


def test_changing_gears_under_load_loses_nothing(source, agent, chance):
    source.sql(TABLES)
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096)
    agent.start(hold_at="journal_synced")
    agent.release()
    catch_up(agent)
    for _ in range(4):
        agent.hold()
        run_random_transactions(source, chance, 30)
        agent.release()
        run_random_transactions(source, chance, 10)
    catch_up(agent)


def test_it_streams_when_a_gulp_fails(private_source, target, new_agent):
    source = private_source(max_replication_slots=3)
    source.sql(EVENTS)
    agent = new_agent(source, target)
    agent.shrink(bulk_decode_bytes=4096)
    agent.once()
    wait_until(lambda: source.count("pg_replication_slots") == 1, "only the agent's slot is left")
    source.sql(*(f"select pg_create_physical_replication_slot('taken_{n}')" for n in (1, 2)), BACKLOG)
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] == 0


def publish_as_role_without(source, agent, function):
    agent.source = source.as_new_role("replication")
    source.sql(
        f"{EVENTS}; alter table event owner to {agent.source.user}",
        f"grant create on database {source.name} to {agent.source.user}",
        f"revoke execute on function {function} from public",
    )


def test_error_in_mid_gulp_takes_only_the_slots_copy(source, agent):
    publish_as_role_without(source, agent, "pg_logical_slot_get_binary_changes")
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096)
    agent.once()
    source.sql(BACKLOG)
    start_and_catch_up(agent)
    assert "a bulk decode failed" in agent.log


@pytest.mark.skipif(major_version(source_bin()) >= 18, reason="no release of PostgreSQL 18 has these faults")
def test_old_minor_version_is_never_gulped_and_publishes_under_a_lock(source, target, new_proxy, new_agent):
    old = new_proxy(source.server, claims_version=f"{source.server.version}.1")
    agent = new_agent(source.reached_at(old.port), target)
    source.sql(EVENTS)
    assert "known faults" in agent.check().output
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096)
    with source.session() as writer:
        writer.sql("begin; insert into event (v) values ('before')")
        agent.start()
        guard = "pg_locks where relation = 'event'::regclass and mode = 'ShareRowExclusiveLock'"
        wait_until(lambda: source.count(guard), "the agent waits for the writer")
        writer.sql("insert into event (v) values ('after'); commit")
    catch_up(agent)
    agent.stop()
    source.sql(BACKLOG)
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] == 0


def test_stream_mode_delivers_a_commit_unasked(source, target, agent):
    source.sql(EVENTS)
    agent.configure(publication={"heartbeat": "1h", "interval": "1h"})
    start_and_catch_up(agent)
    source.sql("insert into event (v) values ('a')")
    wait_until(lambda: target.count("event") == 1, "the row arrives")


@pytest.mark.parametrize("way", ["direct", "proxy", "socket"])
def test_dense_stream_arrives_whole_and_unasked(source, target, new_proxy, new_agent, way):
    urls = {
        "direct": lambda: source.url,
        "proxy": lambda: source.url_at(new_proxy(source.server).port),
        "socket": lambda: (
            f"postgresql://{source.user}@/{source.name}?host={source.server.folder}&port={source.server.port}"
        ),
    }
    agent = new_agent(urls[way](), target)
    source.sql("create table event (id int)")
    stop_on_gaps(agent, heartbeat="1h")
    agent.shrink(bulk_decode_bytes=NEVER_GULP)
    agent.start()
    agent.wait()
    source.sql(*["insert into event select generate_series(1, 10000)"] * 3)
    wait_until(lambda: target.count("event") >= 30000, "the last rows arrive")
    assert_equal(source, target)


def test_role_that_may_not_ask_for_the_servers_address_streams(source, agent):
    publish_as_role_without(source, agent, "inet_server_addr")
    start_and_catch_up(agent)
    replicate(agent, "insert into event (v) values ('a')")


def test_batch_mode_delivers_every_interval_unasked(source, target, agent):
    source.sql(EVENTS)
    agent.configure(publication={"mode": "batch", "interval": "200ms", "heartbeat": "1h"})
    start_and_catch_up(agent)
    source.sql("insert into event (v) values ('a')")
    wait_until(lambda: target.count("event") == 1, "the row arrives")


def test_batch_mode_gathers_many_commits_into_one(source, target, agent):
    source.sql(EVENTS)
    agent.configure(publication={"mode": "batch", "interval": "1h", "heartbeat": "1h"})
    start_and_catch_up(agent)
    for _ in range(20):
        source.sql("insert into event (v) values ('a')")
    sent = "select count(*) from pg_stat_replication where sent_lsn >= %s"
    lsn = wal_position(source)
    wait_until(lambda: source.value(sent, lsn), "the source has sent it all")
    assert target.count("event") == 0
    catch_up(agent)
    assert target.value("select count(distinct xmin::text) from event") == 1


def test_kill_loses_nothing_of_an_open_batch(source, target, agent):
    source.sql(EVENTS)
    stop_on_gaps(agent, mode="batch", interval="1h", heartbeat="100ms")
    start_and_catch_up(agent)
    source.sql(BACKLOG)
    replied = "select count(*) from pg_stat_replication where sent_lsn >= %s"
    lsn = wal_position(source)
    wait_until(lambda: source.value(replied, lsn), "the source has sent it all")
    agent.kill()
    agent.once()
    assert_equal(source, target)


def test_idle_source_keeps_moving_complete_through(source, agent):
    source.sql(EVENTS)
    agent.configure(publication={"heartbeat": "100ms"})
    start_and_catch_up(agent)
    now = source.value("select clock_timestamp()")

    def complete_through():
        return datetime.fromisoformat(agent.subscription()["complete_through"].replace("Z", "+00:00"))

    wait_until(lambda: complete_through() > now, "a heartbeat arrives")
    assert complete_through() <= source.value("select clock_timestamp()")


def test_wait_covers_asynchronous_commits(source, target, agent):
    source.sql(EVENTS)
    source.set(synchronous_commit="off")
    start_and_catch_up(agent)
    for count in range(1, 6):
        source.sql("insert into event (v) values ('a')")
        agent.wait()
        assert target.count("event") == count


def test_slot_fails_over_where_the_source_can(source, agent):
    if source.server.version < 17:
        pytest.skip("failover slots came with PostgreSQL 17")
    source.sql(EVENTS)
    agent.once()
    assert source.value("select failover from pg_replication_slots where slot_name = %s", *source.slots())


def heal(agent, *transactions):
    """The agent first looks at the catalog after the last of them, and may reconcile."""
    agent.source.sql(*transactions)
    catch_up(agent)


RENAMES = {
    "schema": ("alter schema old rename to new", "alter schema new rename to old", "new.item"),
    "table": ("alter table old.item rename to new", "alter table old.new rename to item", "old.new"),
}


@pytest.mark.parametrize(("rename", "undo", "new_name"), RENAMES.values(), ids=RENAMES)
def test_changes_follow_a_rename_that_stays_or_is_undone_unseen(source, agent, rename, undo, new_name):
    source.sql("create schema old; create table old.item (id int primary key)")
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    heal(agent, rename, f"insert into {new_name} values (1)", undo, "insert into old.item values (2)")
    heal(agent, rename)
    replicate(agent, f"insert into {new_name} values (3)")


def test_enum_labels_that_are_swapped_and_put_back_unseen_heal(source, agent):
    source.sql("create type hue as enum ('a', 'b'); create table item (id int primary key, h hue)")
    swap = ";".join(f"alter type hue rename value '{old}' to '{new}'" for old, new in ["ac", "ba", "cb"])
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    heal(agent, swap, "insert into item values (1, 'a')", swap)


@pytest.mark.parametrize(("kind", "value"), [("pair", "(1,2)"), ("pair[]", '{"(1,2)"}')])
def test_change_of_a_table_that_serves_as_a_type_heals(source, agent, kind, value):
    source.sql(f"create table pair (a int, b int); create table item (id int primary key, v {kind})")
    source.sql(f"insert into item values (1, '{value}')")
    start_and_catch_up(agent)
    heal(agent, "alter table pair drop b; alter table pair add b int")


@pytest.mark.parametrize("narrowing", ["where (id > 5)", "(id)"], ids=["row filter", "column list"])
def test_filter_that_someone_puts_on_the_publications_is_taken_off(source, agent, narrowing):
    if source.server.version < 15:
        pytest.skip("row filters and column lists came with PostgreSQL 15")
    source.sql("create table item (id int primary key, v int)")
    start_and_catch_up(agent)
    narrow = [f"alter publication {name} set table item {narrowing}" for name in source.publications()]
    heal(agent, ";".join([*narrow, "insert into item values (1, 1)"]))
    replicate(agent, "insert into item values (2, 2)", "update item set v = 3")


@pytest.mark.parametrize("spare_slots", [2, 8])
def test_gulps_that_overlap_or_take_turns_lose_and_repeat_nothing(
    private_source, target, new_agent, chance, spare_slots
):
    source = private_source(max_replication_slots=1 + spare_slots, log_statement="all")
    source.sql(TABLES, "create table event (v text)")
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096, smallest_bulk_decode=4096)
    agent.once()
    with source.session() as slow:
        slow.sql("begin; insert into event values ('slow')")
        run_random_transactions(source, chance, 150)
        slow.sql("commit")
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] > 1
    assert ("pg_copy_logical_replication_slot('runnel_gulp" in source.server.log) == (spare_slots > 2)


def test_restore_is_noticed_though_the_next_change_lies_beyond_a_gulp(private_source, target, new_agent):
    source = private_source()
    source.sql(EVENTS)
    agent = new_agent(source, target)
    agent.shrink(bulk_decode_bytes=4096, smallest_bulk_decode=4096)
    agent.once()
    source.server.save_files()
    source.sql("insert into event (v) values ('lost')")
    agent.once()
    source.server.restore_files()
    source.sql(
        "select pg_logical_emit_message(true, 'other', repeat('x', 3000)) from generate_series(1, 1000)"
    )
    source.sql("insert into event (v) values ('new')")
    start_and_catch_up(agent)
    assert "diverged" in agent.log
