"""Hypertables as source and as target, on a real TimescaleDB. `make test-timescale` runs these."""

import pytest

from tests.harness import user_tables, wait_until
from tests.harness.ends import Ends
from tests.harness.server import timescale_bin

from .hypertables import DROP_FIRST_DAY, FULL, KEYED, SHAPES, TELEGRAF, TSBS, day, repair, shapes, stream
from .steps import (
    apply,
    catch_up,
    insert_only_tables,
    start_and_catch_up,
    wait_until_journaled,
    words_of,
)

pytestmark = pytest.mark.skipif(not timescale_bin(), reason="RUNNEL_TIMESCALE_BIN is not set")


@pytest.fixture
def source(timescale_server, new_database):
    return new_database(timescale_server)


@pytest.fixture
def hyper_agent(source, timescale_server, new_database, new_agent):
    """An agent whose target has TimescaleDB too."""
    return new_agent(source, new_database(timescale_server))


def silently(source, statement):
    source.sql("set track_counts = off", statement)


def warnings(agent):
    return [words_of(warning) for warning in agent.publication()["warnings"]]


@shapes(*SHAPES)
def test_new_chunks_lose_no_rows_and_need_no_reconcile(source, agent, shape):
    source.sql(shape, day(1, shape))
    start_and_catch_up(agent, "cpu")
    stream(agent, day(2, shape), f"{day(3, shape)}; {day(4, shape)}")
    agent.stop()
    source.sql(day(5, shape))
    start_and_catch_up(agent, "cpu")
    assert agent.subscription()["reconciles"] == 0
    names = [table["name"] for table in agent.subscription()["tables"]]
    assert names == ["public.cpu", *(["public.tags"] if shape == TSBS else [])]
    assert source.count("pg_publication where puballtables") == 0


def test_hypertable_that_only_grows_is_not_published_for_updates(source, target, agent):
    source.sql(KEYED, day(1))
    agent.configure(publication={"operations": ["insert"]})
    start_and_catch_up(agent, "cpu")
    apply(agent, day(2), "delete from cpu", "select pg_stat_force_next_flush()")
    assert target.count("cpu") == 192
    assert warnings(agent) == []
    assert source.count("pg_publication_rel r join pg_publication p on p.oid = prpubid and pubupdate") == 0


def test_tag_table_filters_a_hypertable(source, target, agent):
    source.sql(TSBS, day(1, TSBS))
    rule = {
        "name": "cpu",
        "time": "time",
        "primary_tags": ["tags_id"],
        "tag_table": {"name": "tags", "key": ["id"]},
        "where": "region = 'eu-west-1'",
    }
    agent.configure(publication={"tables": [rule]})
    agent.start()
    agent.wait()
    source.sql(day(2, TSBS))
    agent.wait()
    series = "select tags_id, count(*) from cpu group by 1 order by 1"
    assert target.rows(series) == [(1, 48)]
    source.sql("update tags set region = 'eu-west-1' where id = 2", day(3, TSBS))
    agent.wait()
    assert target.rows(series) == [(1, 72), (2, 72)]
    assert user_tables(target) == ["public.cpu"]


def test_chunks_may_have_a_schema_of_their_own(source, agent):
    source.sql(
        TELEGRAF.replace("chunk_time_interval", "associated_schema_name => 'Mine', chunk_time_interval")
    )
    start_and_catch_up(agent, "cpu")
    stream(agent, day(1), day(2))


def test_other_hypertables_are_neither_sent_nor_harmed(source, target, agent):
    source.sql(KEYED, day(1), TELEGRAF.replace("table cpu", "table mem").replace("'cpu'", "'mem'"))
    agent.configure(publication={"exclude_tables": ["mem"]})
    start_and_catch_up(agent, "cpu")
    stream(agent, day(1, table="mem"), "update mem set usage_idle = 0", "delete from mem", day(2))
    stream(agent, "select drop_chunks('mem', older_than => now())", day(2, table="mem"), "truncate mem")
    assert user_tables(target) == ["public.cpu"]


@shapes("telegraf", "tsbs")
def test_keyless_hypertable_takes_updates_and_gets_one_warning(source, agent, shape):
    source.sql(shape, day(1, shape), day(2, shape))
    start_and_catch_up(agent, "cpu")
    assert insert_only_tables(agent) == ["public.cpu"]
    [warning] = warnings(agent)
    assert 'ALTER TABLE "public"."cpu" REPLICA IDENTITY FULL' in warning
    silently(source, f"{day(3, shape)}; update cpu set usage_idle = -1 where usage_user = 1")
    catch_up(agent, "cpu")


@shapes("keyed", "full")
def test_updates_and_deletes_on_a_new_chunk_are_not_lost(source, agent, shape):
    source.sql(shape, day(1))
    start_and_catch_up(agent, "cpu")
    stream(agent, "update cpu set usage_idle = -1 where usage_user = 1", day(2))
    silently(source, f"{day(3)}; delete from cpu where usage_idle = 5; update cpu set usage_user = 0")
    catch_up(agent, "cpu")
    stream(agent, "update cpu set usage_user = 7", "delete from cpu where usage_idle = 6")


def test_new_chunk_with_a_key_is_compared_once_and_alone(source, agent):
    source.sql(KEYED, day(1), day(2))
    agent.start("--verbose")
    agent.wait()
    stream(agent, day(3))
    stream(agent, "update cpu set usage_user = 7")
    assert agent.log.count(": compared ") == agent.log.count(": compared public.cpu: 96 rows") == 1


def test_replica_identity_full_reaches_every_chunk_and_is_restored(source, agent):
    identities = (
        "select distinct relreplident from pg_class where relkind = 'r' and relname ~ '^cpu|^_hyper_'"
    )
    source.sql(TELEGRAF, day(1))
    agent.configure({"replica_identity": "full"})
    start_and_catch_up(agent, "cpu")
    stream(agent, day(2))
    stream(agent, "update cpu set usage_user = 7")
    assert source.column(identities) == ["f"]
    agent.command("drop", "main", "--yes")
    assert source.column(identities) == ["d"]


def test_rows_arrive_although_the_schema_was_taken_out_of_the_publication(source, agent):
    source.sql(TELEGRAF)
    start_and_catch_up(agent, "cpu")
    agent.stop()
    name = source.value("select pubname from pg_publication where pubinsert")
    source.sql(f"alter publication {name} drop tables in schema _timescaledb_internal", day(1))
    start_and_catch_up(agent, "cpu")
    stream(agent, day(2))


def test_table_can_still_become_a_hypertable(source, target, agent):
    create, convert = TELEGRAF.split(";")
    source.sql("create table item (id int primary key)")
    start_and_catch_up(agent, "item")
    source.sql(
        create,
        "create table event (at timestamptz primary key)",
        "create table ts_kv (entity uuid, key int, ts bigint, primary key (entity, key, ts))",
        "create table device (id serial primary key, made timestamptz, size bigint)",
    )
    agent.wait()
    assert any("public.cpu is replicated once it has a row" in warning for warning in warnings(agent))
    assert user_tables(target) == ["public.device", "public.item"]
    source.sql(convert, day(1), "insert into event values (now())")
    source.sql(
        "select create_hypertable('ts_kv', 'ts', chunk_time_interval => 86400000)",
        "insert into ts_kv values (gen_random_uuid(), 1, 1700000000000)",
    )
    catch_up(agent, "cpu", "event", "ts_kv")


@pytest.mark.parametrize("shape", [KEYED, TSBS + "; alter table cpu replica identity full"], ids=["1", "2"])
def test_without_a_superuser_a_new_chunk_is_compared_alone_and_a_warning_has_the_fix(
    source, target, new_agent, shape
):
    owner = source.as_new_role("replication")
    kind = KEYED if shape == KEYED else TSBS
    source.sql(shape, day(1, kind), "drop table if exists tags")
    role = owner.value("select current_user")
    source.sql(f"alter table cpu owner to {role}; grant create on database {source.name} to {role}")
    agent = new_agent(owner, target)
    assert "ADD TABLES IN SCHEMA" in agent.check().output
    agent.start("--verbose")
    agent.wait()
    target.sql("delete from cpu where usage_idle = 1")  # only a look at the first day would bring them back
    source.sql(day(2, kind))
    agent.wait()
    assert target.count("cpu") == 2 * 96 - 4
    assert "compared public.cpu: 96 rows" in agent.log
    repair(agent)
    [warning] = [warning for warning in warnings(agent) if "each new chunk of public.cpu" in warning]
    source.sql(warning[warning.index("ALTER PUBLICATION") :].split(";")[0])
    catch_up(agent, "cpu")
    stream(agent, day(3, kind))
    assert not any("each new chunk" in warning for warning in warnings(agent))


@shapes("telegraf", "tsbs")
def test_dropped_chunks_leave_a_mirror_without_a_reconcile(source, agent, shape):
    source.sql(shape, day(1, shape), day(2, shape))
    start_and_catch_up(agent, "cpu")
    assert "rows that leave public.cpu" in agent.log
    agent.wait()
    stream(agent, DROP_FIRST_DAY)
    assert source.count("cpu") == 96


@shapes("telegraf", "tsbs")
def test_chunks_that_are_made_again_or_go_singly_leave_the_right_rows(source, agent, shape):
    source.sql(shape, day(1, shape), day(2, shape))
    start_and_catch_up(agent, "cpu")
    agent.wait()
    source.sql(f"{DROP_FIRST_DAY}; {day(1, shape)}")
    catch_up(agent, "cpu")
    source.sql(f"drop table {source.value('select min(tableoid::regclass::text) from cpu')}")
    catch_up(agent, "cpu")


@pytest.mark.parametrize(("deletes", "count"), [("apply", 96), ("ignore", 192)])
def test_chunk_that_comes_and_goes_while_the_agent_is_stopped_reaches_an_archive(
    source, target, agent, deletes, count
):
    source.sql(TELEGRAF, day(2), TELEGRAF.replace("table cpu", "table mem").replace("'cpu'", "'mem'"))
    agent.configure({"exclude_tables": ["mem"]}, {"deletes": deletes})
    start_and_catch_up(agent, "cpu")
    agent.stop()
    source.sql(day(1), DROP_FIRST_DAY, day(1, table="mem"), DROP_FIRST_DAY.replace("cpu", "mem"))
    agent.start()
    agent.wait()
    assert target.count("cpu") == count


def test_archive_keeps_dropped_chunks(source, target, agent):
    source.sql(TELEGRAF, day(1), day(2))
    agent.configure({"tables": [{"name": "cpu", "time": "time"}]}, {"source_retention": "7d"})
    start_and_catch_up(agent, "cpu")
    source.sql(DROP_FIRST_DAY)
    agent.wait()
    repair(agent)
    assert (source.count("cpu"), target.count("cpu")) == (96, 192)


@pytest.mark.parametrize(
    ("kind", "width", "old", "new"),
    [
        ("timestamp", "interval '1 day'", "'2024-01-01 23:59:59.999999'", "'2024-01-02'"),
        ("date", "interval '1 day'", "'1969-12-30'", "'1969-12-31'"),
        ("bigint", "100", "-101", "-100"),
    ],
    ids=["timestamp", "date", "bigint"],
)
def test_every_type_of_time_gives_an_exact_bound(source, agent, kind, width, old, new):
    source.sql(f"""
        create table cpu ("At" {kind}, v int);
        select create_hypertable('cpu', 'At', chunk_time_interval => {width});
        insert into cpu values ({old}, 1), ({new}, 2)""")
    start_and_catch_up(agent, "cpu")
    agent.wait()
    stream(agent, f"select drop_chunks('cpu', older_than => ({new})::{kind})")
    assert source.column("select v from cpu") == [2]


@shapes("telegraf", "tsbs")
def test_truncating_a_chunk_or_the_table_removes_just_those_rows(source, agent, shape):
    source.sql(shape, day(1, shape), day(2, shape))
    start_and_catch_up(agent, "cpu")
    chunk = source.value("select min(tableoid::regclass::text) from cpu")
    source.sql(f"truncate {chunk}")
    catch_up(agent, "cpu")
    source.sql(f"truncate cpu; {day(3, shape)}")
    catch_up(agent, "cpu")


@shapes(*SHAPES)
def test_hypertable_as_target(source, hyper_agent, shape):
    agent, target = hyper_agent, hyper_agent.target
    source.sql(shape, day(1, shape), day(2, shape))
    target.sql(shape.replace("'1 day'", "'5 hours'"), *(["delete from tags"] if shape == TSBS else []))
    start_and_catch_up(agent, "cpu")
    if shape in (KEYED, FULL):
        stream(
            agent,
            "update cpu set usage_user = -1 where usage_idle < 20",
            "delete from cpu where usage_idle = 3",
        )
        stream(agent, "update cpu set usage_user = -2 where usage_idle = 4 and host = 'host_1'")
    stream(agent, day(3, shape))
    target.sql("delete from cpu where usage_idle = 7; update cpu set usage_user = 9 where usage_idle = 8")
    repair(agent)
    catch_up(agent, "cpu")
    assert target.count("only cpu") == 0
    source.sql("truncate cpu")
    catch_up(agent, "cpu")


def test_update_may_move_a_row_to_another_chunk_of_the_target(source, hyper_agent):
    source.sql(KEYED.split(";")[0], day(1))
    hyper_agent.target.sql(KEYED)
    start_and_catch_up(hyper_agent, "cpu")
    stream(hyper_agent, "update cpu set time = time + interval '3 days' where usage_idle = 1")


@pytest.mark.parametrize("is_superuser", [True, False], ids=["chunks by schema", "chunks one by one"])
def test_an_archive_gets_the_hypertable_and_chunks_that_came_and_went_while_it_was_away(
    source, target, cleanup, is_superuser
):
    if not is_superuser:
        admin, source = source, source.as_new_role("replication")
        role = source.value("select current_user")
        admin.sql(
            f"grant create on database {source.name} to {role}; grant create on schema public to {role}"
        )
    ends = cleanup.enter_context(Ends("pull", source, target))
    source.sql(TELEGRAF)
    ends.configure({"heartbeat": "100ms"}, {"deletes": "ignore"})
    ends.start()
    ends.subscriber.wait()
    ends.subscriber.stop()
    source.sql(
        TELEGRAF.replace("table cpu", "table mem").replace("'cpu'", "'mem'") + ";" + day(1, table="mem")
    )
    wait_until(lambda: len(ends.publisher.publication()["tables"]) == 2, "the new hypertable is published")
    source.sql(*(day(number, table=table) for number in (2, 3) for table in ("cpu", "mem")))
    chunks = "pg_publication_tables where pubname like '%%inserts' and tablename like '%%chunk'"
    wait_until(lambda: source.count(chunks) == 5, "the chunks are published")
    source.sql(
        *(f"select drop_chunks('{table}', timestamptz '2024-01-03 00:00+00')" for table in ("cpu", "mem"))
    )
    wait_until_journaled(source)
    ends.subscriber.start()
    ends.subscriber.wait()
    assert (target.count("cpu"), target.count("mem")) == (2 * 96, 3 * 96)


@shapes("keyed", "tsbs")
def test_hypertable_arrives_as_one(source, hyper_agent, shape):
    source.sql(shape, day(1, shape), "create table ms (at bigint, v int)")
    source.sql("select create_hypertable('ms', 'at', chunk_time_interval => 500)")
    start_and_catch_up(hyper_agent, "cpu", "ms")
    source.sql("alter table cpu add extra int default 7, alter usage_user type numeric", day(2, shape))
    catch_up(hyper_agent, "cpu")
    unique = "pg_index join pg_inherits on inhrelid = indrelid where indisunique"
    assert hyper_agent.target.count(unique) == source.count(unique)
    dimensions = "select * from timescaledb_information.dimensions order by 2, 3"
    assert hyper_agent.target.rows(dimensions) == source.rows(dimensions)


def test_rows_that_only_move_between_markers_are_passed_over(source, target, agent):
    def marked(kind, statements):
        mark = "select pg_logical_emit_message(true, '::timescaledb-%s-%s', '')"
        return f"{mark % (kind, 'start')}; {statements}; {mark % (kind, 'end')}"

    source.sql(FULL, day(1), "create table item (id int primary key)")
    start_and_catch_up(agent, "cpu")
    apply(agent, marked("compression", "delete from cpu; insert into item values (1)"))
    assert (target.count("cpu"), target.count("item")) == (96, 1)
    stream(agent, marked("decompression", day(1)) + "; update cpu set usage_user = 0 where usage_idle = 3")
    assert agent.subscription()["reconciles"] == 0
