"""An archive of a table without a key has each row once, whatever the source updates and expires."""

import pytest

from tests.harness import wait_until

from .repairs import configure, miss, reconciles, verify
from .steps import resume, words_of

IGNORE = {"deletes": "ignore"}
DESCRIBED = {"tables": [{"name": "cpu", "time": "time", "primary_tags": ["host"]}]}
EXPIRE = "delete from cpu where hour < 3"


def readings(hours, hosts="'a', 'b'"):
    """`v` starts as the hour."""
    return f"""
        insert into cpu select timestamp '2020-01-01' + h * interval '1 hour', host, h, h
        from generate_series({hours[0]}, {hours[-1]}) h, unnest(array[{hosts}]) host"""


def archive(agent, *statements, publication=None, **subscription):
    """It has the hours 0 to 9, of which the source has expired three."""
    agent.source.sql("create table cpu (time timestamp, host text, hour int, v float8)", *statements)
    agent.source.sql(readings(range(10)))
    configure(agent, publication, **subscription)
    agent.start()
    agent.wait()
    change(agent, EXPIRE)


def change(agent, *transactions):
    agent.source.sql(*transactions)
    agent.wait()


def values(target, host="a", where="true"):
    return target.column(f"select v::int from cpu where host = %s and {where} order by time, v", host)


@pytest.mark.parametrize(
    ("publication", "identity", "keys"),
    [
        (None, "default", IGNORE),
        (DESCRIBED, "default", IGNORE | {"origin_column": "box"}),
        (DESCRIBED, "full", IGNORE),
        (DESCRIBED, "default", IGNORE | {"write": "history"}),
        (None, "default", {"write": "soft_delete"}),
    ],
    ids=["plain", "described and shared", "full identity", "history", "soft_delete"],
)
def test_update_replaces_the_old_form_and_no_expired_row(target, agent, publication, identity, keys):
    archive(agent, f"alter table cpu replica identity {identity}", publication=publication, **keys)
    change(agent, "update cpu set v = v + 100 where hour in (4, 6) or hour = 8 and host = 'b'")
    current = "_valid_to is null" if keys.get("write") == "history" else "true"
    assert values(target, "a", current) == [0, 1, 2, 3, 104, 5, 106, 7, 8, 9]
    assert values(target, "b", current) == [0, 1, 2, 3, 104, 5, 106, 7, 108, 9]
    assert target.count("cpu") == (25 if keys.get("write") == "history" else 20)
    assert verify(agent)["equal"]


def test_mirrors_own_columns_keep_their_values_through_an_update(target, agent):
    archive(agent, publication=DESCRIBED)
    target.sql("alter table cpu add note text", "update cpu set note = host || hour")
    change(agent, "update cpu set v = -v")
    assert target.count("cpu") == target.count("cpu where v < 0 and note = host || hour") == 14


def test_column_that_comes_with_values_doubles_no_row(target, agent):
    archive(agent, origin_column="box", **IGNORE)
    change(agent, "alter table cpu add unit text default 'percent'")
    assert target.rows("select unit, count(*) from cpu group by 1 order by 1") == [("percent", 14), (None, 6)]


@pytest.mark.parametrize(
    ("update", "keys", "rows"),
    [
        ("time = time + interval '1 minute' where hour = 5", IGNORE, 22),
        ("time = time - interval '2 hours', v = -1 where hour >= 3", IGNORE, 34),
        ("time = now() where hour = 5", {"source_retention": "7d"}, 22),
        ("v = -1 where hour = 5", {"own": False}, 22),
    ],
    ids=["to a new time", "onto expired rows", "into the retention", "not owned"],
)
def test_update_whose_old_form_cannot_be_told_waits_for_an_answer(source, target, agent, update, keys, rows):
    archive(agent, publication=DESCRIBED, **keys)
    before = target.rows("table cpu order by 1, 2")
    source.sql(f"update cpu set {update}")
    question = agent.wait_until_blocked()
    assert "REPLICA IDENTITY FULL" in words_of(question)
    assert target.rows("table cpu order by 1, 2") == before
    resume(agent, "--accept", question["id"])
    agent.wait()
    assert target.count("cpu") == rows


@pytest.mark.parametrize(
    ("identity", "has_time"), [("default", True), ("full", False)], ids=["timestamp", "counter"]
)
def test_gap_with_inserts_and_expiry_needs_nobody_but_one_with_an_update_does(
    target, agent, identity, has_time
):
    archive(agent, f"alter table cpu replica identity {identity}", **IGNORE)
    added = readings(range(10, 13))
    if not has_time:
        change(agent, "alter table cpu drop time")
        added = (
            "insert into cpu select host, h, h from generate_series(10, 12) h, unnest('{a,b}'::text[]) host"
        )
    miss(agent, "delete from cpu where hour < 6", added)
    wait_until(lambda: reconciles(agent) > 0 or agent.blocking_error(), "the table is reconciled")
    agent.wait()
    assert target.count("cpu") == 26

    miss(agent, "update cpu set v = -1 where hour = 7 and host = 'a'")
    question = agent.wait_until_blocked()
    assert target.count("cpu where v = -1") == 0
    target.sql("delete from cpu where hour = 7 and host = 'a'")
    resume(agent, "--accept", question["id"])
    agent.wait()
    assert (target.count("cpu"), target.count("cpu where v = -1")) == (26, 1)


def test_rows_of_another_filter_are_not_taken_for_updates(target, agent):
    archive(agent, publication={"tables": [{"name": "cpu", "where": "host = 'a'"}]}, **IGNORE)
    agent.stop()
    configure(agent, {"tables": [{"name": "cpu", "where": "host = 'b'"}]}, **IGNORE)
    agent.start()
    resume(agent, "--accept", agent.wait_until_blocked()["id"])
    agent.wait()
    assert (values(target, "a"), values(target, "b")) == ([*range(10)], [*range(3, 10)])


def test_partition_that_comes_with_its_rows_needs_nobody(source, target, agent):
    source.sql(
        "create table cpu (time timestamp, host text, hour int, v float8) partition by range (hour)",
        "create table early partition of cpu for values from (0) to (10)",
        readings(range(10)),
    )
    configure(agent, **IGNORE)
    agent.start()
    agent.wait()
    change(
        agent,
        EXPIRE,
        "create table late (like cpu)",
        readings(range(10, 12)).replace("into cpu", "into late"),
        "alter table cpu attach partition late for values from (10) to (20)",
    )
    assert values(target) == [*range(12)]


@pytest.mark.parametrize("publication", [None, DESCRIBED], ids=["plain", "described"])
def test_proof_fetches_no_row_where_the_source_has_only_expired_some(target, agent, publication):
    archive(agent, publication=publication, **IGNORE)
    target.sql(
        """create sequence scratch_tables;
        create function count_one() returns event_trigger language plpgsql
            as $$begin perform nextval('public.scratch_tables'); end$$;
        create event trigger count_one on ddl_command_start when tag in ('CREATE TABLE')
            execute function count_one();
        alter event trigger count_one enable always"""
    )
    change(agent, readings([10]), "delete from cpu where hour < 5")
    assert not target.value("select is_called from scratch_tables")
    change(agent, "update cpu set v = 106 where hour = 6")
    assert target.value("select is_called from scratch_tables")
    assert values(target) == [0, 1, 2, 3, 4, 5, 106, 7, 8, 9, 10]
