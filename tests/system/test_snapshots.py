"""A snapshot is exact, needs no slot, and waits for nobody. A table waits only for writers of its own."""

import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import IN_PROCESS, PULL, Agent, Database, wait_until

from .peers import QUICK
from .repairs import EVENTS, configure, ids, items, reconciles, verify
from .steps import AGENT_SESSIONS, BEGIN_UNSEEN, catch_up, start_and_catch_up, wait_until_journaled
from .tasks import reload
from .wire import ask_for_snapshot

LATE = "create table late (id int primary key)"


def wait_until_named(agent: Agent, *words: object) -> None:
    def is_named() -> bool:
        return all(str(word) in (agent.subscription()["waiting_for"] or "") for word in words)

    wait_until(is_named, f"it says that it waits for {words}")


def wait_for_rows(target: Database, table: str, count: int) -> None:
    wait_until(lambda: target.has_table(table) and target.count(table) == count, f"{table} has its rows")


def test_snapshots_are_exact_beside_busy_and_open_writers_with_no_slot_to_spare(
    private_source, target, new_agent, chance
):
    """A commit that waits for the disk is overtaken by those that do not."""
    slow_disk = {"fsync": "on", "commit_delay": 3000, "commit_siblings": 0}
    source = private_source(max_replication_slots=1, max_prepared_transactions=5, **slow_disk)
    source.sql(EVENTS)
    elsewhere = source.server.create_database()
    agent = new_agent(source, target)
    configure(agent, on_gap="stop")
    start_and_catch_up(agent)
    is_done = threading.Event()

    def write(client: int, seed: int) -> None:
        own = random.Random(seed)
        insert = f"insert into event values ({client}, 'busy')"
        transactions = [
            [insert],
            [f"begin; savepoint s; {insert}; release s; {insert}; commit"],
            [f"begin; set local synchronous_commit = off; {insert}; commit"],
            [f"begin; {insert}; prepare transaction '{client}'", f"commit prepared '{client}'"],
            [f"begin; {insert}; rollback"],
        ]
        with source.session() as session:
            while not is_done.wait(own.uniform(0, 0.01)):
                for statement in own.choice(transactions):
                    session.sql(statement)

    with source.session() as writer, elsewhere.session() as stranger, ThreadPoolExecutor() as pool:
        stranger.sql("begin; create table work ()")
        writer.sql(f"{BEGIN_UNSEEN}; insert into event values (0, 'open')")
        clients = [pool.submit(write, client, chance.getrandbits(32)) for client in range(4)]
        try:
            for _ in range(20):
                assert verify(agent)["equal"]
        finally:
            is_done.set()
        for client in clients:
            client.result()
        writer.sql("commit")
    catch_up(agent)
    assert reconciles(agent) == 0


@pytest.mark.parametrize(
    ("carrier", "is_prepared"), [(IN_PROCESS, False), (PULL, True)], ids=["open", "prepared"]
)
def test_newly_published_table_waits_for_its_own_earlier_writer_and_no_other(
    private_source, new_ends, target, carrier, is_prepared
):
    source = private_source(max_prepared_transactions=1)
    source.sql(items(1), LATE, "create table fresh (id int primary key); insert into fresh values (1)")
    ends = new_ends(carrier)
    for agent in ends.agents:
        agent.source = source
    ends.configure(QUICK | {"tables": ["public.item"]})
    ends.start()
    catch_up(ends.subscriber, "item")
    with source.session() as early, source.session() as other, source.session() as later:
        pid = early.value("begin; savepoint s; insert into late values (1); select pg_backend_pid()")
        other.sql("begin; insert into item values (2, 'open')")
        if is_prepared:
            early.sql("prepare transaction 'pending'")
        # The second time, only the source remembers the writer.
        for _ in range(2):
            ends.stop()
            ends.configure(QUICK)
            ends.start()
            wait_until_named(ends.subscriber, "public.late", "pending" if is_prepared else f"pid {pid}")
        wait_for_rows(target, "fresh", 1)
        later.sql(f"{BEGIN_UNSEEN}; insert into late values (2)")
        early.sql("commit prepared 'pending'" if is_prepared else "commit")
        wait_for_rows(target, "late", 1)
        wait_until(lambda: not ends.subscriber.subscription()["waiting_for"], "it waits for nothing")
        later.sql("commit")
        other.sql("commit")
    catch_up(ends.subscriber)


@pytest.mark.parametrize("meanwhile", ["nothing", "a restart", "a new journal"])
def test_commit_that_waits_for_a_standby_is_not_lost_and_holds_up_only_its_table(
    private_source, target, new_agent, meanwhile
):
    """It is in the stream before the subscriber's start, and no snapshot sees it."""
    source = private_source(synchronous_commit="local", synchronous_standby_names="absent")
    source.sql(items(1), LATE)
    agent = new_agent(source, target)
    agent.configure_publisher(QUICK)
    agent.start()
    wait_until(lambda: agent.publication()["state"] == "streaming", "it has its slot")
    source.sql("update item set v = 'first'")  # capture reads the catalog, for which a commit must show
    wait_until_journaled(source)
    with source.session() as writer, ThreadPoolExecutor() as pool:
        pid = writer.value("set synchronous_commit = on; select pg_backend_pid()")
        committing = pool.submit(writer.sql, "insert into late values (1)")
        try:
            wait_until(lambda: source.count("pg_stat_activity where wait_event = 'SyncRep'"), "it waits")
            source.sql("insert into item values (2, 'overtakes')")
            wait_until_journaled(source)
            agent.configure(QUICK)
            if meanwhile == "nothing":
                reload(agent)
            else:
                agent.stop()
                if meanwhile == "a new journal":
                    shutil.rmtree(agent.journal)
                agent.start()
            wait_until_named(agent, "public.late", f"pid {pid}")
            wait_for_rows(target, "item", 2)
        finally:
            source.server.configure(synchronous_standby_names="")
        committing.result()
    catch_up(agent)
    assert ids(target, "late") == [1]


def test_table_that_a_migration_has_locked_holds_up_no_other(source, target, agent):
    source.sql(items(1), LATE, "insert into late values (1)")
    agent.configure(QUICK)
    agent.start(hold_at="snapshot_taken")
    agent.wait_until_held()
    with source.session() as migration:
        migration.sql("begin; lock table late")
        agent.release()
        wait_until_named(agent, "lock on public.late")
        wait_for_rows(target, "item", 1)
        migration.sql("commit")
    catch_up(agent)


def test_snapshot_is_taken_by_a_slot_while_capture_stands_still(source, agent):
    """As it does when the journal is full. The slot waits for writers, but not for good."""
    source.sql(EVENTS)
    agent.configure_publisher(QUICK)
    agent.start(hold_at="wal_confirmed")
    agent.wait_until_held()
    source.sql("insert into event values (1, 'before')")
    temporary_slots = "pg_replication_slots where database = current_database() and temporary"
    with source.session() as writer:
        writer.sql("begin; insert into event values (2, 'open')")
        agent.configure(QUICK, {"on_gap": "stop"})
        reload(agent)
        wait_until(lambda: source.count(temporary_slots), "it tries a slot")
        wait_until(lambda: not source.count(temporary_slots), "the source gives up the wait")
        writer.sql("commit")
    described = f"{AGENT_SESSIONS} and state = 'idle in transaction' and query like 'ROLLBACK TO unlocked%'"
    wait_until(lambda: source.count(described) and not source.count(temporary_slots), "it has a snapshot")
    source.sql("insert into event values (3, 'after')")
    agent.release()
    catch_up(agent)


def test_snapshot_of_some_tables_describes_only_them_and_their_types(source, new_ends):
    source.sql("""
        create type mood as enum ('glad'); create type colour as enum ('red');
        create table a (id int primary key, v mood) partition by list (id);
        create table b (id int primary key, v colour);
        create table secret (id int primary key, v mood)""")
    ends = new_ends(PULL)
    ends.configure({"heartbeat": "1h", "exclude_tables": ["public.secret"]})
    ends.publisher.start()

    def names(*labels: str) -> list[str]:
        schema = ask_for_snapshot(ends.publisher, *labels)
        return sorted(entry["name"] for entry in schema["tables"] + schema["types"])

    assert names() == ["a", "b", "colour", "mood"]
    assert names("public.a") == ["a", "mood"]
    assert names("public.b", "public.secret", "public.none") == ["b", "colour"]


def test_snapshot_of_one_table_sees_a_withheld_partition_before_the_watch_does(source, new_ends):
    source.sql(
        "create table a (id int primary key) partition by list (id); create table secret (id int primary key)"
    )
    ends = new_ends(PULL)
    ends.configure(QUICK | {"exclude_tables": ["public.secret"]})
    ends.publisher.start(hold_at="roots_selected")
    ends.publisher.release()
    wait_until(lambda: ends.publisher.publication()["state"] == "streaming", "it has its slot")
    holds = ends.publisher.log.count("holding at")
    ends.publisher.hold()
    source.sql("create table other ()")
    wait_until(lambda: ends.publisher.log.count("holding at") > holds, "the watch stands still")
    source.sql("alter table a attach partition secret default")
    assert "withhold more" in ask_for_snapshot(ends.publisher, "public.a")["message"]
    ends.publisher.release()
