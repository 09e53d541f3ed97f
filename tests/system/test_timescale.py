"""Hypertables as source and as target, on a real TimescaleDB. `make test-timescale` runs these."""

import pytest

from tests.harness import Server, user_tables, wait_until
from tests.harness.ends import Ends
from tests.harness.server import TIMESCALE_SETTINGS, timescale_bin

from .conftest import SMALL_SERVER
from .steps import (
    apply,
    assert_refused,
    catch_up,
    insert_only_tables,
    start_and_catch_up,
    wait_until_journaled,
    words_of,
)

pytestmark = pytest.mark.skipif(not timescale_bin(), reason="RUNNEL_TIMESCALE_BIN is not set")

TELEGRAF = """
    create table cpu (time timestamptz, host text, cpu text, usage_idle float8, usage_user float8);
    select create_hypertable('cpu', 'time', chunk_time_interval => interval '1 day')"""
TSBS = """
    create table tags (id serial primary key, hostname text, region text);
    insert into tags (hostname, region) values ('host_0', 'eu-west-1'), ('host_1', 'us-east-1');
    create table cpu (
        time timestamptz, tags_id int, usage_idle float8, usage_user float8, additional_tags jsonb);
    create index on cpu (tags_id, time desc);
    select create_hypertable('cpu', 'time', 'tags_id', 2, chunk_time_interval => interval '1 day')"""
KEYED = TELEGRAF.replace("usage_user float8", "usage_user float8, primary key (host, time)")
FULL = TELEGRAF + "; alter table cpu replica identity full"
SHAPES = {"telegraf": TELEGRAF, "tsbs": TSBS, "keyed": KEYED, "full": FULL}

DROP_FIRST_DAY = "select drop_chunks('cpu', older_than => timestamptz '2024-01-02 00:00+00')"
COMPRESS = (
    "select compress_chunk(c) from show_chunks('cpu', older_than => timestamptz '2024-01-02 00:00+00') c"
)
DECOMPRESS = "select decompress_chunk(c, true) from show_chunks('cpu') c"


def day(number, shape=TELEGRAF, table="cpu"):
    """96 rows of four series, on that day of January 2024."""
    column, series = ("tags_id", "s") if shape == TSBS else ("host", "'host_' || s")
    return f"""
        insert into {table} (time, {column}, usage_idle, usage_user)
        select timestamptz '2024-01-{number:02} 00:00+00' + h * interval '1 hour', {series}, h, s
        from generate_series(0, 23) h, generate_series(1, 4) s"""


def shapes(*names):
    return pytest.mark.parametrize("shape", [SHAPES[name] for name in names], ids=names)


@pytest.fixture(scope="module")
def timescale_server():
    with Server(timescale_bin(), **SMALL_SERVER, **TIMESCALE_SETTINGS) as server:
        server.database("template1").sql("create extension timescaledb")
        yield server


@pytest.fixture
def source(timescale_server, new_database):
    return new_database(timescale_server)


@pytest.fixture
def hyper_agent(source, timescale_server, new_database, new_agent):
    """An agent whose target has TimescaleDB too."""
    return new_agent(source, new_database(timescale_server))


def can_compress(source):
    return source.value("show timescaledb.license") == "timescale"


@pytest.fixture
def compression(source):
    if not can_compress(source):
        pytest.skip("this build of TimescaleDB has no compression")


def set_compression(source, is_on):
    """Where the build cannot compress, this sets the mark that enabling compression leaves."""
    if can_compress(source):
        return f"alter table cpu set (timescaledb.compress = {is_on})"
    return (
        f"update _timescaledb_catalog.hypertable set compression_state = {is_on:d} where table_name = 'cpu'"
    )


def stream(agent, *transactions):
    apply(agent, *transactions)
    catch_up(agent, "cpu")


def silently(source, statement):
    source.sql("set track_counts = off", statement)


def warnings(agent):
    return [words_of(warning) for warning in agent.publication()["warnings"]]


def repair(agent):
    agent.command("verify", "main", "--repair", expect=None)
    agent.command("verify", "main")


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


def test_table_can_still_become_a_hypertable(source, agent):
    create, convert = TELEGRAF.split(";")
    source.sql("create table item (id int primary key)")
    start_and_catch_up(agent, "item")
    source.sql(create, "create table event (at timestamptz primary key)")
    agent.wait()
    assert any("public.cpu is replicated once it has a row" in warning for warning in warnings(agent))
    source.sql(convert, day(1), "insert into event values (now())")
    catch_up(agent, "cpu", "event")


def test_without_a_superuser_new_chunks_heal_and_a_warning_has_the_fix(source, target, new_agent):
    owner = source.as_new_role("replication")
    source.sql(TELEGRAF, day(1))
    role = owner.value("select current_user")
    source.sql(f"alter table cpu owner to {role}; grant create on database {source.name} to {role}")
    agent = new_agent(owner, target)
    assert "ADD TABLES IN SCHEMA" in agent.check().output
    start_and_catch_up(agent, "cpu")
    source.sql(day(2))
    catch_up(agent, "cpu")
    [warning] = [warning for warning in warnings(agent) if "each new chunk of public.cpu" in warning]
    source.sql(warning[warning.index("ALTER PUBLICATION") :].split(";")[0])
    catch_up(agent, "cpu")
    stream(agent, day(3))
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


def test_hypertable_with_compression_is_refused(source, agent):
    source.sql(TELEGRAF, set_compression(source, True))
    assert_refused(agent, "public.cpu", "compression", "deletes")


def test_compression_that_is_enabled_later_deletes_nothing_on_the_target(source, target, agent):
    source.sql(FULL, day(1), day(2), "create table item (id int primary key)")
    start_and_catch_up(agent, "cpu")
    agent.stop()
    source.sql(set_compression(source, True), "delete from cpu", "insert into item values (1)")
    agent.start()
    agent.wait_for_log("compression enabled")
    wait_until(lambda: target.count("item") == 1, "the other table goes on")
    assert "compression" in agent.command("wait", "main", "--timeout", "2s", expect=None).output
    assert target.count("cpu") == 192
    source.sql(day(2), day(3), set_compression(source, False))
    catch_up(agent, "cpu")


@pytest.mark.usefixtures("compression")
def test_hypertable_with_compressed_chunks_is_refused(source, agent):
    source.sql(TELEGRAF, day(1), day(2), set_compression(source, True), COMPRESS)
    assert_refused(agent, "public.cpu", "compression")


@pytest.mark.usefixtures("compression")
@pytest.mark.parametrize("how", ["truncate_only", "truncate_disabled"])
def test_chunk_that_is_compressed_before_the_next_heartbeat_loses_no_row(source, target, agent, how):
    source.sql(KEYED, day(1), day(2), "create table item (id int primary key)")
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent, "cpu")
    source.sql(
        set_compression(source, True),
        f"set timescaledb.compress_truncate_behaviour = {how}; {COMPRESS}",
        "insert into item values (1)",
    )
    wait_until_journaled(source)
    agent.command("wait", "main", "--timeout", "1s", expect=3)
    agent.wait_for_log("cannot replicate public.cpu")
    wait_until(lambda: target.count("item") == 1, "the other table goes on")
    assert target.count("cpu") == 192
    source.sql(DECOMPRESS, set_compression(source, False))
    catch_up(agent, "cpu")


@pytest.mark.usefixtures("compression")
def test_comparison_never_reads_a_chunk_that_was_compressed_since_the_last_heartbeat(source, target, agent):
    source.sql(TELEGRAF, day(1), day(2))
    agent.configure({"heartbeat": "1h"}, {"own": True})
    start_and_catch_up(agent, "cpu")
    source.sql(set_compression(source, True), COMPRESS)
    assert "compression" in agent.command("verify", "main", "--repair", expect=1).output
    assert target.count("cpu") == 192


@pytest.mark.usefixtures("compression")
def test_chunk_that_is_compressed_during_the_copy_is_not_copied_as_empty(source, agent):
    source.sql(TELEGRAF, day(1), day(2))
    agent.configure({"heartbeat": "1h"})
    agent.start(hold_at="tables_created")
    agent.wait_until_held()
    source.sql(set_compression(source, True), COMPRESS)
    agent.release()
    agent.wait_for_log("compression enabled")
    assert "copied public.cpu" not in agent.log
    source.sql(DECOMPRESS, set_compression(source, False))
    catch_up(agent, "cpu")


@pytest.mark.usefixtures("compression")
@shapes("telegraf", "full")
def test_compression_that_comes_and_goes_while_the_agent_is_stopped_is_seen(source, agent, shape):
    source.sql(shape, day(1), day(2))
    start_and_catch_up(agent, "cpu")
    agent.stop()
    source.sql(set_compression(source, True), COMPRESS.replace("01-02", "01-03"))
    source.sql(
        "delete from cpu where time < '2024-01-02 00:00+00'", DECOMPRESS, set_compression(source, False)
    )
    start_and_catch_up(agent, "cpu")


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
