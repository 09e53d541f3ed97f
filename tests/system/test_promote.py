"""`promote` takes over from a source that is gone: the journal is applied, and no key is given out twice."""

import json

import pytest

from tests.harness import assert_equal, wait_until
from tests.harness.dumps import newer_bin, put_on_path
from tests.harness.ends import REMOTE_CARRIERS

from .cutovers import ORDERS, WRITE, move, start_mirror

ORDER = "insert into orders default values returning id"
KINDS = """
    create table ident (id int generated always as identity primary key);
    create sequence "Od d" increment 2;
    create table odd (id int primary key default nextval('"Od d"'));
    create sequence down increment -1; create table minus (id numeric primary key default nextval('down'));
    create table small (id smallserial primary key); select setval('small_id_seq', 32000);
    create table parted (id bigserial primary key) partition by hash (id);
    create table parted_0 partition of parted for values with (modulus 1, remainder 0);
    create sequence invoice; create table invoices (id text primary key default 'N' || nextval('invoice'));
    create sequence pooled increment 50; create table entity (id bigint primary key);
    create sequence restarted; alter sequence restarted restart with 70000;
    create sequence wide; create table narrow (id smallint default nextval('wide'));
    select setval('wide', 32000); create table queue (id serial); create sequence uncalled;
    select nextval('uncalled'); create sequence ring maxvalue 9 cycle"""
DEFAULTED = ["orders", "ident", "odd", "minus", "small", "parted", "invoices"]
SEQUENCES = "select sequencename, last_value from pg_sequences where schemaname = 'public' order by 1"


def lose(agent, database=None):
    """As if its machine had burnt."""
    database = database or agent.source
    admin = database.server.database()
    admin.sql(f"alter database {database.name} allow_connections false")
    users = f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database.name}'"
    wait_until(lambda: not admin.rows(users), "nobody uses the source")
    wait_until(lambda: all(task["gear"] is None for task in agent.status()["publications"]), "capture ends")


def bring_back(database):
    database.server.database().sql(f"alter database {database.name} allow_connections true")


def journal_all(publisher, source):
    end = source.value("select pg_logical_emit_message(true, 'mark', '')")
    confirmed = (
        "select confirmed_flush_lsn >= %s from pg_replication_slots where database = current_database()"
    )
    wait_until(lambda: any(source.column(confirmed, end)), f"the journal of {publisher.name} has all")


def messages(findings):
    return " ".join(finding["message"] for finding in findings)


@pytest.fixture
def full(source, target, new_agent):
    if target.server.version < source.server.version:
        pytest.skip("a dump is not promised to load into an older PostgreSQL")

    def create(*options):
        agent = new_agent(source, target, "--schema", "full", *options)
        put_on_path(agent, newer_bin(source, target))
        return agent

    source.sql(ORDERS)
    return create


def test_every_kind_of_sequence_goes_past_its_value_and_its_rows(source, target, full):
    agent = full("--heartbeat", "1h")
    source.sql(KINDS)
    agent.start()
    source.sql("select nextval('orders_id_seq') from generate_series(1, 5000)", ORDER, "delete from orders")
    agent.wait()
    source.sql("select setval('uncalled', 5000000, false)")
    agent.wait()
    # No heartbeat tells of these.
    source.sql(
        *(f"insert into {table} select from generate_series(1, 3000)" for table in ["ident", "odd", "minus"]),
        "insert into parted values (80000); insert into small default values",
        "insert into queue select from generate_series(1, 3000); delete from queue",
        "insert into invoices select from generate_series(1, 3000)",
        "insert into entity select nextval('pooled') from generate_series(1, 3000)",
    )
    wait_until(lambda: target.count("entity"), "the last rows have come")
    last = dict(source.rows(SEQUENCES)) | {"parted_id_seq": 80000, "restarted": 70000, "uncalled": 5000000}
    before = source.value("select now()")
    lose(agent)

    untouched = target.rows(SEQUENCES)
    assert move(agent, "promote", "--dry-run")["outcome"] == "ready"
    assert target.rows(SEQUENCES) == untouched
    assert not target.has_table("runnel.promotions")

    report = move(agent, "promote")
    assert (report["outcome"], report["warnings"]) == ("done", [])
    assert report["complete_through"] < report["last_commit_time"]
    assert target.value("select %s::timestamptz < %s", report["last_commit_time"], before)
    now = dict(target.rows(SEQUENCES))
    assert now.pop("down") < last["down"] - 900
    assert now.pop("ring") <= 9
    assert 32001 < now.pop("small_id_seq") < 32100
    assert 32001 < now.pop("wide") < 32100
    assert {name for name, value in now.items() if value < last[name] + 1000} == set()
    assert (now["Od d"] % 2, now["pooled"] % 50) == (1, 1)
    target.sql(*(f"insert into {table} default values" for table in DEFAULTED))
    assert move(agent, "promote")["sequences"] == 0


def test_a_promoted_target_takes_nothing_more_unasked(source, target, agent):
    start_mirror(agent)
    assert "still answers" in messages(move(agent, "promote", expect=3)["problems"])
    agent.command("pause", "main")
    assert "still answers" in messages(move(agent, "promote", expect=3)["problems"])
    agent.stop()
    assert "still answers" in messages(move(agent, "promote", expect=3)["problems"])
    agent.start()
    agent.command("resume", "main")
    agent.wait()
    target.sql("create sequence foreign_one; select setval('foreign_one', 77)")
    assert "--yes" in agent.command("promote", "main", expect=2).stderr
    lose(agent)
    assert "complete through 20" in agent.command("promote", "main", "--yes").stdout
    assert '"promote"' in (agent.state / "audit.log").read_text()
    assert target.value("select nextval('foreign_one')") == 78
    own = target.value(ORDER)
    bring_back(source)
    source.sql(WRITE)

    assert "was promoted" in agent.wait_until_blocked()["message"]
    agent.command("resume", "main")
    agent.stop()
    agent.start()
    question = agent.wait_until_blocked()
    journal_all(agent, source)
    assert target.column("select id from orders order by 1") == [1, own]

    agent.command("resume", "main", "--accept", question["id"])
    agent.wait()
    assert_equal(source, target)


def test_it_outlasts_a_drop_that_needs_no_source(source, target, agent, new_agent):
    start_mirror(agent)
    lose(agent)
    move(agent, "promote")
    assert "pg_drop_replication_slot" in agent.command("drop", "main", "--yes").stdout
    assert agent.wait_for_exit() == 0
    bring_back(source)
    source.sql(WRITE)
    other = new_agent(source, target, name="other")
    other.start()
    assert "was promoted" in other.wait_until_blocked()["message"]
    assert target.count("orders") == 1


def test_the_journal_comes_first_even_past_a_deploy(source, target, new_agent):
    agent = new_agent(source, target)
    subscription = {"copy": {"from": "main", "target": target.url}}
    agent.configure_publisher(subscriptions=subscription)
    source.sql(ORDERS, ORDER)
    agent.start()
    agent.wait("copy")
    agent.command("pause", "copy")
    source.sql(ORDER, "alter table orders add total int", "insert into orders (total) values (7)")
    journal_all(agent, source)
    lose(agent)
    agent.stop()

    def promote(expect=0):
        return json.loads(agent.command("promote", "copy", "--yes", "--json", expect=expect).stdout)

    assert "no agent is running" in messages(promote(3)["problems"])
    agent.start()
    assert "paused" in messages(promote(3)["problems"])
    agent.command("resume", "copy")
    [lack] = [warning for warning in promote()["warnings"] if "lacks the sequence" in warning["message"]]
    assert target.rows("select id, total from orders order by 1") == [(1, None), (2, None), (3, 7)]
    target.sql(lack["sql"])
    assert promote()["sequences"] == 1
    assert target.value(ORDER) > 1000


def test_a_batch_that_was_received_is_not_lost_with_the_source(source, target, agent):
    agent.configure({"mode": "batch", "interval": "1h"})
    start_mirror(agent)
    source.sql(WRITE)
    end = source.value("select pg_current_wal_lsn()")
    sent = (
        "select sent_lsn >= %s from pg_stat_replication join pg_stat_activity using (pid) where datname = %s"
    )
    wait_until(lambda: any(source.column(sent, end, source.name)), "the change is sent")
    assert target.count("orders") == 1
    lose(agent)
    move(agent, "promote")
    assert target.count("orders") == 2


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
@pytest.mark.parametrize("publisher_lives", [True, False])
def test_the_publisher_may_be_another_agent(source, target, new_ends, carrier, publisher_lives):
    ends = new_ends(carrier)
    ends.configure()
    for database in source, target:
        database.sql(ORDERS)
    source.sql("select setval('orders_id_seq', 50000)")
    ends.start()
    ends.subscriber.wait()
    assert "still answers" in messages(move(ends.subscriber, "promote", expect=3)["problems"])
    ends.subscriber.stop()
    source.sql(ORDER)
    journal_all(ends.publisher, source)
    lose(ends.publisher)
    if not publisher_lives:
        ends.publisher.kill()
    ends.subscriber.start()
    report = move(ends.subscriber, "promote")
    assert ("out of reach" in messages(report["warnings"])) != publisher_lives
    assert target.count("orders") == publisher_lives
    assert target.value(ORDER) > 51000


def test_the_target_alone_will_do(source, target, agent, new_agent):
    start_mirror(agent)
    laptop = new_agent(source, target)
    assert "--target" in laptop.command("promote", "main", "--yes", expect=None).stderr
    assert "another state folder" in messages(
        move(laptop, "promote", "--target", target.url, expect=3)["problems"]
    )
    agent.kill()
    wait_until(lambda: target.count("pg_stat_activity where datname = current_database()") == 1, "it is gone")
    move(laptop, "promote", "--target", target.url)
    assert target.value(ORDER) > 1000
    agent.start()
    assert "was promoted" in agent.wait_until_blocked()["message"]


def test_a_first_copy_that_is_not_finished_needs_consent(source, agent, slow_copy):
    agent.start()
    wait_until(lambda: agent.subscription()["tables"], "the copy has begun")
    lose(agent)
    assert "never been complete" in messages(move(agent, "promote", expect=3)["problems"])
    report = move(agent, "promote", "--allow-gaps")
    assert report["complete_through"] is None
    assert "public.item has only some of its rows" in messages(report["warnings"])


def test_the_old_database_takes_over_again_from_behind_its_fence(source, target, agent):
    start_mirror(agent)
    move(agent, "cutover", "--keep-rollback")
    written = target.value(WRITE)
    agent.wait()
    lose(agent, target)
    move(agent, "promote")
    assert source.value(WRITE) > written + 1000


def test_values_travel_past_locks_and_tell_nothing_of_what_is_withheld(source, target, agent):
    source.sql("""
        create table shown (id serial primary key, secret serial); create sequence free;
        create table filtered (id serial primary key); create table excluded (id serial primary key)""")
    tables = ["*", {"name": "shown", "exclude_columns": ["secret"]}, {"name": "filtered", "where": "id < 0"}]
    agent.configure({"tables": tables, "exclude_tables": ["excluded"]})
    agent.start()
    agent.wait()
    known = "select sequence_name, last_value from runnel.sequences"
    assert target.rows(known) == [("shown_id_seq", 1)]

    source.sql("insert into shown select from generate_series(1, 5)")
    with source.session() as migration:
        migration.sql("begin; alter sequence shown_id_seq increment 2")
        agent.wait()
    source.sql("alter sequence shown_id_seq rename to renamed")
    agent.wait()
    assert target.rows(known) == [("renamed", 5)]

    for text in ['{"sequences":[{"schema":1},{"schema":"a","name":"b","increment":1,"value":"x"}]}', "{"]:
        message = b"\x01\x00Nq\x00\x00" + text.encode() + b"\x00"
        source.rows("select pg_logical_emit_message(true, %s, %s)", f"runnel:{source.slots()[0]}", message)
    source.sql("insert into shown default values")
    agent.wait()
    assert target.rows(known) == [("renamed", 6)]
