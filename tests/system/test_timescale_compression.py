"""Compressed hypertables, policies and continuous aggregates. Most need a TimescaleDB that has those."""

import pytest

from tests.harness import assert_equal
from tests.harness.dumps import put_on_path
from tests.harness.server import timescale_bin

from .cutovers import move
from .hypertables import DROP_FIRST_DAY, FULL, KEYED, TELEGRAF, TSBS, day, repair, shapes, stream
from .steps import apply, catch_up, start_and_catch_up

pytestmark = pytest.mark.skipif(not timescale_bin(), reason="RUNNEL_TIMESCALE_BIN is not set")

ENABLE = "alter table cpu set (timescaledb.compress, timescaledb.compress_segmentby = 'host')"
COMPRESS = "select compress_chunk(c) from show_chunks('cpu') c"
DECOMPRESS = "select decompress_chunk(c, true) from show_chunks('cpu') c"
WHOLE_BATCH = "delete from cpu where host = 'host_2' and time < '2024-01-02 00:00+00'"
LATE = "insert into cpu (time, host) values ('2024-01-01 00:30+00', 'host_1')"
HOURLY = """create materialized view hourly with (timescaledb.continuous) as
    select time_bucket('6h', time) at, host, sum(usage_user) from cpu group by 1, 2"""


@pytest.fixture
def any_source(timescale_server, new_database):
    return new_database(timescale_server)


@pytest.fixture
def source(any_source):
    if any_source.value("show timescaledb.license") != "timescale":
        pytest.skip("this build of TimescaleDB has no compression")
    return any_source


@pytest.fixture
def hyper_target(timescale_server, new_database):
    return new_database(timescale_server)


@pytest.fixture
def full(any_source, hyper_target, new_agent):
    hyper_target.sql("drop extension timescaledb")
    agent = new_agent(any_source, hyper_target, "--schema", "full")
    put_on_path(agent, timescale_bin())
    return agent


def compressed_rows(database):
    return database.count("cpu") - sum(
        database.count(f"only {chunk}") for chunk in database.column("select show_chunks('cpu')::text")
    )


@shapes("telegraf", "keyed", "full")
def test_compressed_chunks_are_copied_streamed_and_repaired(source, target, agent, shape):
    source.sql(shape, day(1), day(2), ENABLE, COMPRESS, LATE, day(3))
    start_and_catch_up(agent, "cpu")
    source.sql(
        LATE.replace("00:30", "00:40"),
        "update cpu set usage_user = -1 where usage_idle = 5 and host = 'host_1'",
        "delete from cpu where usage_idle = 6 and host = 'host_3'",
    )
    catch_up(agent, "cpu")
    assert shape == TELEGRAF or agent.subscription()["reconciles"] == 0
    source.sql(WHOLE_BATCH)
    catch_up(agent, "cpu")
    target.sql("delete from cpu where usage_idle = 7; update cpu set usage_user = 9 where usage_idle = 8")
    repair(agent)
    assert_equal(source, target, "cpu")
    assert compressed_rows(source) > 0
    agent.command("drop", "main", "--yes")
    assert source.count("pg_class where relname ~ '_compressed$' and relreplident = 'f'") == 0


@pytest.mark.parametrize("how", ["truncate_only", "truncate_disabled"])
@pytest.mark.parametrize("home", ["", "associated_schema_name => 'Mine', "], ids=["usual", "own schema"])
def test_compressing_and_decompressing_cost_nothing(source, target, agent, how, home):
    source.sql(KEYED.replace("chunk_time", home + "chunk_time"), day(1), day(2))
    agent.start("--verbose")
    agent.wait()
    versions = "select xmin::text, ctid from cpu"
    before = target.rows(versions)
    stream(agent, ENABLE, f"set timescaledb.compress_truncate_behaviour = {how}; {COMPRESS}")
    assert compressed_rows(source) == 192
    stream(agent, DECOMPRESS)
    assert target.rows(versions) == before
    assert ": compared " not in agent.log
    stream(agent, COMPRESS, LATE, COMPRESS)
    assert agent.subscription()["reconciles"] == 0


@pytest.mark.parametrize("is_superuser", [True, False], ids=["by schema", "one by one"])
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_batches_without_events_cost_only_their_chunk(source, target, new_agent, is_superuser, is_running):
    source.sql(KEYED, day(1), day(2), day(3), ENABLE)
    login = source if is_superuser else source.as_new_role("replication")
    role = login.value("select current_user")
    source.sql(f"alter table cpu owner to {role}; grant create on database {source.name} to {role}")
    agent = new_agent(login, target)
    start_and_catch_up(agent, "cpu")
    target.sql("delete from cpu where time = '2024-01-03 00:00+00'")  # no comparison may notice
    first = COMPRESS.replace("'cpu'", "'cpu', timestamptz '2024-01-02 00:00+00'")
    direct = """set timescaledb.enable_direct_compress_insert = on; insert into cpu (time, host)
        select timestamptz '2024-01-02 00:00+00' + n * interval '1s', '%s' from generate_series(1, 1500) n"""
    rounds = [
        [first, WHOLE_BATCH],
        [WHOLE_BATCH.replace("_2", "_3")],
        [DECOMPRESS, first, WHOLE_BATCH.replace("_2", "_4"), DECOMPRESS],
        [direct % "a"],
        [direct % "b", DECOMPRESS],
    ]
    for statements in rounds:
        if not is_running:
            agent.stop()
        source.sql(*statements)
        if not is_running:
            agent.start()
        agent.wait()
        assert target.count("cpu") == source.count("cpu") - 4


def test_a_batch_that_is_deleted_inside_the_markers_is_noticed(source, agent):
    source.sql(KEYED, day(1), ENABLE, COMPRESS)
    start_and_catch_up(agent, "cpu")
    mark = "select pg_logical_emit_message(true, '::timescaledb-decompression-%s', '')"
    source.sql(f"{mark % 'start'}; {WHOLE_BATCH}; {mark % 'end'}")
    catch_up(agent, "cpu")


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ([], [f"set timescaledb.compress_truncate_behaviour = truncate_disabled; {COMPRESS}"]),
        ([], [COMPRESS]),
        ([COMPRESS], [DECOMPRESS]),
        ([COMPRESS, LATE], [COMPRESS]),
    ],
    ids=["compressed by deletes", "compressed", "decompressed", "compressed again"],
)
def test_a_copy_reads_its_snapshot_whatever_becomes_of_the_chunk(source, agent, before, meanwhile):
    source.sql(FULL, day(1), day(2), ENABLE, *before)
    agent.configure({"heartbeat": "1h"})
    agent.start(hold_at="tables_created")
    agent.wait_until_held()
    source.sql(*meanwhile)
    agent.release()
    catch_up(agent, "cpu")


def test_a_filter_knows_the_keys_of_compressed_rows(source, target, agent):
    source.sql(KEYED, day(1), ENABLE, COMPRESS)
    agent.configure({"tables": [{"name": "cpu", "where": "usage_idle < 10"}]})
    agent.start()
    apply(
        agent, "delete from cpu where usage_idle = 3", "update cpu set usage_idle = 50 where usage_idle = 4"
    )
    assert target.count("cpu") == 32


def test_compression_without_markers_is_refused(source, agent):
    source.sql(TELEGRAF, ENABLE, f"alter database {source.name} set timescaledb.restoring = on")
    assert "enable_compression_wal_markers" in agent.check(expect=3).output


@pytest.mark.parametrize("write", ["mirror", "soft_delete", "history"])
@shapes("keyed", "full")
def test_a_target_that_compresses_takes_late_rows_and_repairs(source, hyper_target, new_agent, shape, write):
    target, agent = hyper_target, new_agent(source, hyper_target)
    source.sql(shape, *(day(number) for number in (1, 2, 3)), *([day(1)] if shape == FULL else []))
    agent.configure(subscription={"write": write})
    agent.start()
    agent.wait()
    target.sql(ENABLE, COMPRESS, HOURLY)
    target.sql(
        f"alter database {target.name} set timescaledb.max_tuples_decompressed_per_dml_transaction = 1"
    )
    agent.stop()
    agent.start()
    one_twin = "tableoid::text || ctid = (select min(tableoid::text || ctid) from cpu where usage_idle = 2)"
    apply(
        agent,
        LATE,
        "update cpu set usage_user = -1 where time < '2024-01-02 00:00+00' and usage_idle > 9",
        "delete from cpu where time < '2024-01-02 00:00+00' and usage_idle between 3 and 8",
        f"delete from cpu where {one_twin}",
    )
    assert agent.subscription()["reconciles"] == 0
    assert compressed_rows(target) == 192
    target.sql(
        "set timescaledb.max_tuples_decompressed_per_dml_transaction = 0",
        "update cpu set usage_user = 9 where time = '2024-01-02 08:00+00'",
        "delete from cpu where time = '2024-01-02 09:00+00'",
        COMPRESS,
    )
    held = compressed_rows(target)
    agent.command("verify", "main", expect=3)
    assert compressed_rows(target) == held
    repair(agent)
    assert compressed_rows(target) >= held - 96
    target.sql("call refresh_continuous_aggregate('hourly', null, null)")
    assert target.rows("table hourly order by 1, 2") == target.rows(
        HOURLY.split(" as", 1)[1] + " order by 1, 2"
    )


def test_a_whole_schema_has_its_hypertables(any_source, hyper_target, full):
    any_source.sql(TSBS, day(1, TSBS), "alter table cpu alter usage_idle set default 5")
    any_source.sql(
        "alter table cpu replica identity full, add foreign key (tags_id) references tags not valid"
    )
    start_and_catch_up(full, "cpu")
    stream(full, day(2, TSBS).replace("1, 4", "1, 2"), "select set_chunk_time_interval('cpu', interval '3d')")
    assert move(full, "cutover")["warnings"] == []
    for query in (
        "table timescaledb_information.dimensions",
        "select indexdef from pg_indexes where tablename = 'cpu'",
    ):
        assert sorted(hyper_target.rows(query), key=str) == sorted(any_source.rows(query), key=str)


def test_a_whole_schema_has_compression_policies_and_aggregates_with_their_past(source, hyper_target, full):
    source.sql(KEYED, day(1), day(2), ENABLE, HOURLY)
    source.sql(
        """create materialized view daily with (timescaledb.continuous, timescaledb.materialized_only = false)
            as select time_bucket('1d', at) at, sum(sum) from hourly group by 1""",
        "create view a_report as table daily; grant select on hourly to public",
        "comment on view hourly is 'for charts'; alter materialized view hourly set (timescaledb.compress)",
        "create procedure tidy(job int, config jsonb) language sql as 'select 1'",
        """select add_compression_policy('cpu', interval '50 years'), add_job('tidy', '1d', '{"a": 1}'),
            add_retention_policy('cpu', interval '90 years'), add_reorder_policy('cpu', 'cpu_time_idx'),
            add_continuous_aggregate_policy('hourly', interval '7d', interval '1h', interval '1d')""",
        DROP_FIRST_DAY,
        COMPRESS,
    )
    jobs = """select proc_name, hypertable_name, schedule_interval, scheduled,
        config - 'hypertable_id' - 'mat_hypertable_id' from timescaledb_information.jobs
        where job_id >= 1000 order by 1, 2"""
    views = ["table hourly order by 1, 2", "table a_report order by 1"]
    assert full.check().returncode == 0
    start_and_catch_up(full, "cpu")
    assert [hyper_target.rows(view) for view in views] == [source.rows(view) for view in views]
    assert hyper_target.count("hourly") == 32
    assert {job[0]: job[3] for job in hyper_target.rows(jobs)} == {
        "policy_compression": True,
        "policy_refresh_continuous_aggregate": True,
        "policy_reorder": True,
        "policy_retention": False,
    }
    stream(
        full, day(3), "select remove_compression_policy('cpu'), add_compression_policy('cpu', interval '60y')"
    )
    source.sql(
        *(f"call refresh_continuous_aggregate('{v}', '2024-01-02', null)" for v in ("hourly", "daily"))
    )
    assert [warning["message"] for warning in move(full, "cutover")["warnings"]] == []
    settings = (
        "select segmentby, orderby from timescaledb_information.hypertable_compression_settings order by 1, 2"
    )
    for query in jobs, settings, *views, "select relacl::text from pg_class where relname = 'hourly'":
        assert hyper_target.rows(query) == source.admin.rows(query)
