"""Nothing says "done" before a change that sent no event is on the target. No test here leaves the source's
statistics a chance to tell: they are switched off, unless they are the subject."""

import re

import pytest

from tests.harness import CARRIERS, differences, wait_until
from tests.harness.ends import TOKEN

from .repairs import reconciles
from .steps import BEGIN_UNSEEN, catch_up, resume, start_and_catch_up, stop_on_gaps, words_of

LOG = "create table log (n int, note text); insert into log values (1, 'a'), (1, 'a'), (2, 'b')"
QUICK = {"heartbeat": "50ms"}
NEVER_MS = 3_600_000


@pytest.fixture(autouse=True)
def log(source):
    source.sql(LOG)


def unseen(source, *statements):
    """Returns the source's time afterwards."""
    source.admin.sql("set track_counts = off", *statements)
    return source.value("select clock_timestamp()")


def complete_through(target):
    return target.value("select complete_through from runnel.completeness")


def wait_until_complete(source, target):
    """Without asking the agent to hurry."""
    now = source.value("select clock_timestamp()")
    wait_until(lambda: complete_through(target) >= now, "complete_through has passed")


def heartbeats(target, count):
    for _ in range(count):
        query = "select end_lsn from runnel.subscriptions"
        before = target.value(query)
        wait_until(lambda: target.value(query) != before, "a heartbeat is applied")  # noqa: B023


def comparisons(agent):
    return re.findall(r": compared (.*)", agent.log)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_wait_covers_updates_and_deletes_that_sent_no_event(source, new_ends, carrier):
    ends = new_ends(carrier)
    ends.configure()
    ends.start()
    catch_up(ends.subscriber)
    for change in [
        "update log set note = 'c' where n = 1",
        "begin; insert into log values (3, 'new'); update log set note = 'd' where n = 3; commit",
        "delete from log where n = 2",
    ]:
        unseen(source, change)
        catch_up(ends.subscriber)


def test_each_peer_of_a_fleet_is_proven_in_its_own_share(source, target, new_database, new_agent):
    sources = {"one": source, "two": new_database(source.server)}
    sources["two"].sql(LOG)
    cloud = new_agent("", target, name="all")
    cloud.configure_subscriber(
        {"from": "peer://*/plant", "origin_column": "box", "deletes": "apply", "max_connections": 2},
        listen=cloud.address,
        peers={name: {"token": name + TOKEN, "offers": ["plant"]} for name in sources},
    )
    cloud.start()
    for name, database in sources.items():
        box = new_agent(database, "", name="plant")
        box.configure_publisher({"offer_to": {"url": f"http://{cloud.address}", "token": name + TOKEN}})
        box.start()
        cloud.wait(f"all/{name}")
    unseen(source, "update log set note = 'c'")
    cloud.wait("all")
    notes = target.rows("select box, string_agg(note, '' order by note) from log group by 1 order by 1")
    assert notes == [("one", "ccc"), ("two", "aab")]
    assert cloud.subscription("all/two")["reconciles"] == 0


@pytest.mark.parametrize("rule", ["override", "merge", "newest:version"])
def test_repeats_of_a_key_are_equal_in_any_order_and_hide_no_update(source, target, agent, rule):
    source.sql("drop table log; create table cpu (time timestamptz, host text, version int, load int)")
    table = {"name": "cpu", "time": "time", "primary_tags": ["host"]}
    agent.configure({"tables": [table]}, {"dedup": rule, "on_gap": "stop"})
    start_and_catch_up(agent)
    with source.session() as slow:
        slow.sql("begin; insert into cpu values ('2024-01-01', 'a', 1, 10)")
        source.sql("insert into cpu values ('2024-01-01', 'a', 1, 20)")
        slow.sql("commit")
    agent.wait()
    assert target.column("select load from cpu") == [10]
    unseen(source, "update cpu set load = 11 where load = 10")
    agent.command("wait", "main", expect=1)
    assert "differs" in words_of(agent.blocking_error())


def test_table_that_cannot_be_compared_says_why_and_is_not_called_complete(source, target, agent):
    agent.configure(subscription={"schema": "none"})
    target.sql("create table log (n int, note text)")
    start_and_catch_up(agent)
    target.sql("alter table log drop column note")
    unseen(source, "update log set note = 'c'")
    assert "note" in agent.command("wait", "main", "--timeout", "60s", expect=1).stderr


def test_row_that_was_skipped_asks_no_question_at_each_proof(source, target, agent):
    target.sql("create table log (n int check (n < 9), note text)")
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    source.sql("insert into log values (9, 'refused')")
    agent.command("skip", "main", agent.wait_until_blocked()["id"])
    source.sql("insert into log values (3, 'c')")
    agent.wait()
    assert target.count("log") == 4


def test_once_covers_them(source, agent):
    agent.once()
    unseen(source, "update log set note = 'c'")
    agent.once()
    assert not differences(source, agent.target)


def test_complete_through_stands_until_the_proof_and_outlasts_a_kill(source, target, agent):
    source.sql("create table item (id int primary key)")
    agent.configure(QUICK)
    agent.shrink(proof_pace_ms=NEVER_MS)
    start_and_catch_up(agent)
    changed_at = unseen(source, "update log set note = 'c'", "insert into item values (1)")
    wait_until(lambda: target.count("item") == 1, "the other table goes on")
    heartbeats(target, 3)
    assert complete_through(target) < changed_at
    table = agent.table("public.log")
    assert (table["state"], table["doubt"], table["awaits_proof"]) == ("streaming", None, True)
    assert table["complete_through"] < agent.table("public.item")["complete_through"]
    assert agent.subscription()["lag_allowance_seconds"] >= NEVER_MS / 1000

    agent.kill()
    agent.shrink(proof_pace_ms=100)
    agent.start()
    wait_until(lambda: complete_through(target) >= changed_at, "it is proven with nobody waiting")
    assert not differences(source, target)


def test_subscriber_remembers_what_the_publisher_says_only_once(source, target, new_ends):
    ends = new_ends("pull")
    ends.configure(QUICK)
    ends.shrink(proof_pace_ms=NEVER_MS)
    ends.start()
    catch_up(ends.subscriber)
    changed_at = unseen(source, "update log set note = 'c'")
    wait_until(lambda: ends.subscriber.table("public.log")["awaits_proof"], "it has heard")
    ends.subscriber.kill()
    ends.start()
    heartbeats(target, 3)
    assert complete_through(target) < changed_at
    catch_up(ends.subscriber)


def test_table_that_is_equal_is_no_doubt_even_if_the_statistics_move(source, target, agent):
    stop_on_gaps(agent, **QUICK)
    agent.start("--verbose")
    agent.wait()
    warnings = agent.log.lower().count("warning")
    source.sql("insert into log values (3, 'c')", "begin; delete from log; rollback", "update log set n = n")
    wait_until(lambda: comparisons(agent), "the hint has started a comparison")
    catch_up(agent)
    assert reconciles(agent) == 0
    assert agent.log.lower().count("warning") == warnings

    unseen(source, "delete from log where n = 3")
    agent.command("wait", "main", expect=1)
    assert "public.log" in words_of(agent.blocking_error())
    resume(agent, "--accept", agent.blocking_error()["id"])
    catch_up(agent)


def test_only_an_insert_only_table_on_a_busy_source_is_scanned(private_source, target, new_agent):
    source = private_source(autovacuum="off")
    source.sql(LOG, "create table grows (n int); create table item (id int primary key)")
    source.sql("create table whole (n int); alter table whole replica identity full")
    agent = new_agent(source, target)
    agent.configure(QUICK | {"tables": ["*.*", {"name": "grows", "operations": ["insert"]}]})
    agent.shrink(proof_pace_ms=50)
    agent.start("--verbose")
    agent.wait()
    source.sql(*(f"insert into {table} values (9)" for table in ["grows", "item", "whole"]))
    agent.wait()
    wait_until(lambda: not agent.table("public.log")["awaits_proof"], "it is proven")
    seen = comparisons(agent)
    assert set(seen) == {"public.log: 3 rows"}
    for _ in range(3):
        agent.wait()
        wait_until_complete(source, target)
    assert comparisons(agent) == seen


def test_changes_go_on_while_a_proof_compares(source, target, agent):
    source.sql("create table item (id int primary key)")
    agent.configure(QUICK)
    agent.shrink(proof_pace_ms=50)
    agent.start(hold_at="verify_at_snapshot")
    agent.release()
    agent.wait()
    agent.hold()
    unseen(source, "update log set note = 'c'")
    source.sql("insert into item values (1), (2)")
    wait_until(lambda: target.count("pg_stat_activity where state = 'idle in transaction'"), "it compares")
    source.sql("insert into item values (3)")
    wait_until(lambda: target.count("item") == 3, "changes go on")
    agent.release()
    catch_up(agent)


def test_idle_writers_hold_up_no_proof_and_lose_no_change(source, target, agent, new_database):
    start_and_catch_up(agent)
    with source.session() as writer, new_database(source.server).session() as stranger:
        stranger.sql(f"{BEGIN_UNSEEN}; create table elsewhere ()")
        writer.sql("begin; set local track_counts = off; update log set note = 'c' where n = 2")
        writer.sql("insert into log values (5, 'late')")
        unseen(source, "update log set note = 'd' where n = 1")
        catch_up(agent)
        writer.sql("commit")
        catch_up(agent)
    assert target.count("log where note in ('c', 'late')") == 2


def test_wait_for_a_moment_that_lies_ahead_asks_for_its_proof(source, agent):
    agent.shrink(proof_pace_ms=NEVER_MS)
    start_and_catch_up(agent)
    with source.session() as session:
        soon = session.value("select clock_timestamp() + interval '2 s'").isoformat()
    unseen(source, "update log set note = 'c'")
    agent.command("wait", "main", "--committed-through", soon, "--timeout", "60s")
    assert not differences(source, agent.target)


def test_proof_brings_no_rows_that_were_not_to_be_copied(source, target, agent):
    agent.configure(subscription={"copy": False, "on_gap": "stop"})
    agent.start()
    agent.wait()
    source.sql("insert into log values (3, 'c')")
    agent.wait()
    assert target.rows("table log") == [(3, "c")]
    unseen(source, "update log set note = 'd' where n = 3")
    agent.command("wait", "main", expect=1)


UNLOGGED = {
    "no index and no toast": ("n int", "insert into ev values (1, 3)"),
    "emptied": ("n int, primary key (id)", "delete from ev1"),
    "toast": ("n text", "insert into ev values (1, 3)"),
}


@pytest.mark.parametrize(("columns", "change"), UNLOGGED.values(), ids=UNLOGGED)
def test_partition_that_was_unlogged_for_a_while_is_compared(source, agent, columns, change):
    source.sql(
        f"drop table log; create table ev (id int, {columns}) partition by list (id)",
        "create table ev1 partition of ev for values in (1); insert into ev values (1, 1)",
    )
    operations = ["insert", "delete", "truncate"] if "key" in columns else ["insert"]
    agent.configure({"heartbeat": "1h", "operations": operations})
    start_and_catch_up(agent)
    if "key" in columns:
        source.sql("create table ev0 partition of ev for values in (0); insert into ev values (0, 0)")
    unseen(source, "alter table ev1 set unlogged", change, "alter table ev1 set logged")
    catch_up(agent)
    unseen(
        source,
        "create unlogged table ev2 partition of ev for values in (2); insert into ev values (2, 2)",
        "alter table ev2 set logged",
    )
    catch_up(agent)


def test_rewritten_partition_is_compared_alone_and_is_no_doubt(source, agent):
    source.sql(
        "drop table log; create table ev (id int primary key) partition by range (id)",
        "create table ev1 partition of ev for values from (0) to (3)",
        "create table ev2 partition of ev for values from (3) to (99)",
        "insert into ev select generate_series(1, 50)",
    )
    stop_on_gaps(agent)
    agent.start("--verbose")
    agent.wait()
    source.sql("vacuum full ev1")
    catch_up(agent)
    assert comparisons(agent) == ["public.ev: 2 rows"]


def test_source_that_only_takes_writes_sees_no_ddl(source, target, agent):
    source.sql(
        """create table ddl (tag text);
        create function note() returns event_trigger language plpgsql
            as 'begin insert into public.ddl values (tg_tag); end';
        create table ev (id int primary key) partition by range (id);
        create table ev1 partition of ev default;
        create event trigger note on ddl_command_end execute function note()"""
    )
    agent.configure(QUICK)
    agent.shrink(reconcile_pace_ms=50)
    start_and_catch_up(agent)
    seen = source.count("ddl")
    source.sql("insert into ev values (1)", "analyze", "update log set n = 3")
    wait_until(lambda: not differences(source, target, "log"), "the statistics have told")
    source.sql("truncate log, ev", "select pg_stat_reset()")
    catch_up(agent)
    agent.stop()
    start_and_catch_up(agent)
    assert source.count("ddl") == seen


@pytest.mark.parametrize(("own", "left"), [(True, [2]), (False, [1, 1, 2, 9]), (None, [1, 1, 2, 9])])
def test_delete_that_cannot_be_told_from_the_targets_own_rows_is_asked_about(
    source, target, agent, own, left
):
    target.sql(LOG, "insert into log values (9, 'own')")
    agent.configure()
    agent.start()
    agent.wait()
    unseen(source, "insert into log values (3, 'c')")
    agent.wait()
    unseen(source, "delete from log where n = 1")
    agent.command("wait", "main", expect=1)
    question = agent.wait_until_blocked()
    assert "public.log has 2 more rows that the source lacks" in words_of(question)
    if own is None:
        resume(agent, "--accept", question["id"])
    else:
        agent.stop()
        agent.configure(subscription={"own": own})
        agent.start()
    agent.wait()
    assert target.column("select n from log where n <> 3 order by n") == left
