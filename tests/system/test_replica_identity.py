"""`replica_identity: full` has tables without a key pay in WAL, and gives them back as they were."""

import pytest

from tests.harness import wait_until

from .cutovers import move
from .steps import catch_up, insert_only_tables, replicate, start_and_catch_up, words_of

FULL = {"replica_identity": "full", "heartbeat": "100ms"}
LOG = "create table log (n int, note text); insert into log values (1, 'a'), (1, 'a'), (2, 'b')"


def identities(source):
    query = "select relname, relreplident from pg_class where relkind = 'r' and oid >= 16384"
    return dict(source.rows(query))


def test_tables_without_a_key_are_streamed_and_get_their_identity_back_on_drop(source, agent):
    source.sql(
        LOG,
        """create table "it's %s" (n int); alter table "it's %s" replica identity nothing""",
        "create table seat (n int primary key deferrable)",
        "create table keyed (id int primary key)",
        "create table own (n int); alter table own replica identity full",
        "create table grows (n int); create table unselected (n int)",
    )
    before = identities(source)
    rules = ["*.*", {"name": "grows", "operations": ["insert"]}]
    agent.configure(FULL | {"tables": rules, "exclude_tables": ["unselected"]}, {"on_gap": "stop"})
    assert "scans" not in agent.check().output
    assert identities(source) == before
    agent.start()
    agent.wait()
    source.sql("create table later (n int); insert into later values (1)")
    agent.wait()
    assert identities(source) == before | dict.fromkeys(["log", "it's %s", "seat", "later"], "f")
    assert insert_only_tables(agent) == []
    source.sql("update log set note = 'c' where n = 1; delete from log where n = 2; update later set n = 2")
    catch_up(agent, "log", "later")
    assert agent.subscription()["reconciles"] == 0

    assert (
        "REPLICA IDENTITY FULL that Runnel set on public.log"
        in agent.command("drop", "main", "--dry-run").stdout
    )
    source.sql("alter table log rename to renamed")
    agent.command("drop", "main", "--yes")
    before["renamed"] = before.pop("log")
    assert identities(source) == before | {"later": "d"}
    source.sql("update renamed set n = 3")


def test_new_partition_gets_it_and_loses_no_early_update(source, agent):
    source.sql("create table ev (zone int, n int) partition by list (zone)")
    agent.configure(FULL | {"heartbeat": "1h"})
    start_and_catch_up(agent)
    source.sql("create table ev1 partition of ev for values in (1); insert into ev values (1, 1)")
    source.sql("update ev set n = 2")
    catch_up(agent)
    assert identities(source) == {"ev1": "f"}
    replicate(agent, "update ev set n = 3")


def test_excluded_column_stays_withheld(source, target, agent):
    source.sql(LOG)
    agent.configure(FULL | {"tables": [{"name": "log", "exclude_columns": ["note"]}]}, {"on_gap": "stop"})
    agent.start()
    agent.wait()
    source.sql("update log set n = n + 10")
    agent.wait()
    assert target.rows("table log order by n") == [(11,), (11,), (12,)]


def test_application_never_queues_behind_it(source, agent):
    source.sql(LOG)
    agent.configure(FULL | {"heartbeat": "10ms"})
    with source.session() as reader, source.session() as writer:
        reader.sql("begin; select from log")
        start_and_catch_up(agent)
        # Any wait for the table's lock, however short, fails.
        writer.sql("set lock_timeout = 1")
        since = agent.subscription()["complete_through"]
        for _ in range(3):
            for _ in range(100):
                writer.sql("insert into log values (3, 'c')")
            agent.wait()
        assert agent.subscription()["complete_through"] > since
        assert insert_only_tables(agent) == ["public.log"]
        reader.sql("commit")
    wait_until(lambda: insert_only_tables(agent) == [], "it is set once the table is free")
    catch_up(agent)


@pytest.mark.parametrize("other", ["for table log", "for all tables"])
def test_drop_keeps_it_where_another_publication_needs_it(source, agent, other):
    source.sql(LOG)
    agent.configure(FULL)
    agent.once()
    source.sql(f"create publication theirs {other}")
    assert "theirs" in agent.command("drop", "main", "--yes").output
    source.sql("update log set n = 3")


def test_way_back_of_a_cutover_has_it_too(source, target, agent):
    source.sql(LOG)
    target.sql("create table log (n int, note text)")
    agent.configure(FULL)
    start_and_catch_up(agent)
    move(agent, "cutover", "--keep-rollback")
    target.sql("update log set note = 'c'")
    move(agent, "rollback")
    assert source.column("select distinct note from log") == ["c"]


def test_drop_does_not_queue_for_a_table_in_use_and_can_be_run_again(source, agent):
    source.sql(LOG)
    agent.configure(FULL)
    agent.shrink(restore_for_ms=200)
    agent.once()
    with source.session() as reader:
        reader.sql("begin; select from log")
        assert "public.log, which is in use" in agent.command("drop", "main", "--yes", expect=1).stderr
        source.sql("update log set n = 3")
    assert source.slots() == []
    agent.command("drop", "main", "--yes")
    assert identities(source) == {"log": "d"}
    assert source.publications() == []


def test_check_and_status_name_the_tables_that_pay_in_scans(source, agent):
    source.sql(LOG, "create table keyed (id int primary key)")
    report = agent.check().output
    assert "public.log" in report
    assert "scans" in report
    assert "replica_identity: full" in report
    start_and_catch_up(agent)
    [line] = [line for line in agent.command("status").stdout.splitlines() if "paying in scans" in line]
    assert line.split()[3:] == ["public.log"]
    [warning] = agent.publication()["warnings"]
    assert "scans" in words_of(warning)
    assert identities(source)["log"] == "d"
