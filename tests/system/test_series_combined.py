"""Filters, tag tables, dedup rules, write modes and backfills hold when they are used together."""

import pytest

from .metric_tables import PAST, TELEGRAF, Reading, Table, iso, publish, regular_readings, start
from .repairs import configure, miss, skip, verify
from .steps import noise
from .tasks import reload

CPU = Table("cpu", TELEGRAF)
FIRST, SECOND = Reading(4, PAST, 1), Reading(4, PAST, 2)
SERIES = {"name": "readings", "time": "time", "primary_tags": ["tags_id"]}
TAGGED = SERIES | {"tags": ["fleet"], "tag_table": {"name": "tags", "key": ["id"]}}
NORTH = TAGGED | {"where": "fleet = 'North'"}
TRUCKS = """
    create table tags (id int primary key, fleet text);
    insert into tags values (1, 'North'), (2, 'South');
    create table readings (time timestamptz, tags_id int, velocity int)"""
NUMBERED = "create table readings (id int primary key, time timestamptz, tags_id int, velocity int)"
IN_FULL = "alter table readings replica identity full"


def change(agent, *transactions):
    for transaction in transactions:
        agent.source.sql(transaction)
        agent.wait()


def velocities(database, where="true"):
    return database.column(f"select velocity from readings where {where} order by 1")


def test_deleting_a_rejected_repeat_on_the_source_keeps_the_old_row(source, target, agent):
    source.sql(CPU.create, CPU.publish_in_full, CPU.insert([FIRST]))
    publish(agent, [CPU], dedup="reject")
    start(agent)
    source.sql(CPU.insert([SECOND]))
    skip(agent)
    agent.wait()
    change(agent, "delete from cpu where usage_user = 2")
    CPU.assert_holds(target, [FIRST])


def test_deleting_a_row_that_the_filter_left_out_keeps_the_published_row_of_its_key(source, target, agent):
    source.sql(TRUCKS, IN_FULL, "insert into readings values ('2020-01-01Z', 1, 9), ('2020-01-01Z', 1, 1)")
    configure(agent, {"tables": [TAGGED | {"where": "fleet = 'South' or velocity > 5"}]}, dedup="override")
    start(agent)
    change(agent, "delete from readings where velocity = 1")
    assert velocities(target) == [9]


def test_deleting_a_row_that_was_never_copied_keeps_the_streamed_row_of_its_key(source, target, agent):
    source.sql(CPU.create, CPU.publish_in_full, CPU.insert([FIRST]))
    publish(agent, [CPU], copy=False, dedup="override")
    start(agent)
    change(agent, CPU.insert([SECOND]), "delete from cpu where usage_user = 1")
    CPU.assert_holds(target, [SECOND])


def test_without_a_copy_a_late_key_stays_until_the_last_of_its_repeats_is_deleted(source, target, agent):
    source.sql(CPU.create, CPU.publish_in_full)
    publish(agent, [CPU], copy=False, dedup="override")
    start(agent)
    change(agent, CPU.insert([FIRST, SECOND]), "delete from cpu where usage_user = 1")
    CPU.assert_holds(target, [SECOND])


@pytest.mark.parametrize(
    "setting", [{"copy": False}, {"source_retention": "7d"}], ids=["no copy", "retention"]
)
def test_late_row_that_arrives_before_its_tags_is_published(source, target, agent, setting):
    source.sql(TRUCKS)
    configure(agent, {"tables": [NORTH]}, **setting)
    start(agent)
    change(agent, "insert into readings values ('2020-01-01Z', 3, 9)", "insert into tags values (3, 'North')")
    assert velocities(target) == [9]


def test_retagged_series_takes_its_backfilled_rows_out(source, target, agent):
    source.sql(TRUCKS, "insert into readings values ('2020-01-01Z', 1, 9)")
    configure(agent, {"tables": [NORTH]}, copy=False)
    start(agent)
    agent.command("backfill", "main", "readings", "--to", "2021-01-01T00:00:00Z")
    assert velocities(target) == [9]
    change(agent, "update tags set fleet = 'South'")
    assert velocities(target) == []


def test_narrowed_filter_takes_late_rows_out_without_a_copy(source, target, agent):
    source.sql(TRUCKS)
    configure(agent, {"tables": [SERIES]}, copy=False)
    start(agent)
    change(agent, "insert into readings values ('2020-01-01Z', 1, 1), ('2020-01-01Z', 2, 9)")
    configure(agent, {"tables": [SERIES | {"where": "velocity > 5"}]}, copy=False)
    reload(agent)
    agent.wait()
    assert velocities(target) == [9]


@pytest.mark.parametrize(
    "setting", [{"copy": False}, {"source_retention": "7d"}], ids=["no copy", "retention"]
)
def test_old_row_that_moves_into_the_filter_comes_with_its_large_values(source, target, agent, setting):
    source.sql(NUMBERED, "alter table readings add photo text")
    configure(agent, {"tables": [SERIES | {"where": "velocity > 5"}]}, **setting)
    start(agent)
    change(
        agent,
        f"insert into readings select 1, '2020-01-01Z', 1, 1, {noise(20000)} from (select 1 g) one",
        "update readings set velocity = 9",
    )
    assert velocities(target) == [9]


def test_row_that_moves_into_the_filter_follows_the_dedup_rule(source, target, agent):
    source.sql(NUMBERED, "insert into readings values (1, '2020-01-01Z', 1, 8), (2, '2020-01-01Z', 1, 1)")
    configure(agent, {"tables": [SERIES | {"where": "velocity > 5"}]}, dedup="override")
    start(agent)
    change(agent, "update readings set velocity = 9 where id = 2")
    assert velocities(target) == [9]


def test_verify_covers_backfills_once_they_join_up_with_the_start(source, target, agent):
    source.sql(CPU.create, CPU.insert(regular_readings(8)))
    publish(agent, [CPU], copy=False)
    agent.shrink(proof_pace_ms=3_600_000)  # or a proof may mend the damage before verify sees it
    start(agent)
    agent.command("backfill", "main", "cpu", "--from", iso(PAST), "--to", iso(PAST + 60))
    target.sql("delete from cpu")
    assert "left out" in verify(agent)["tables"]["public.cpu"]["note"]
    agent.command("backfill", "main", "cpu", "--from", iso(PAST + 60))
    verify(agent, expect=3)


@pytest.mark.parametrize("rule", ["override", "merge"])
def test_backfill_of_what_is_there_adds_no_versions(source, target, agent, rule):
    source.sql(CPU.create, CPU.insert([FIRST, *regular_readings(1000), SECOND]))
    publish(agent, [CPU], write="history", dedup=rule)
    agent.shrink(range_pages=2)
    start(agent)
    before = target.value("select count(*) from cpu")
    agent.command("backfill", "main", "cpu")
    assert target.value("select count(*) from cpu") == before


def test_retagged_series_leaves_when_only_truncates_are_left_out(source, target, agent):
    source.sql(TRUCKS, "insert into readings values ('2020-01-01Z', 1, 1), ('2020-01-01Z', 2, 9)")
    configure(agent, {"tables": [NORTH | {"operations": ["insert", "update", "delete"]}]})
    start(agent)
    change(agent, "update tags set fleet = case id when 1 then 'South' else 'North' end")
    assert velocities(target) == [9]


@pytest.mark.parametrize(("write", "end"), [("soft_delete", "_deleted_at"), ("history", "_valid_to")])
def test_series_that_leaves_and_returns_is_written_as_the_mode_does(source, target, agent, write, end):
    source.sql(TRUCKS, "insert into readings values ('2020-01-01Z', 1, 1), ('2020-01-01Z', 1, 9)")
    configure(agent, {"tables": [NORTH]}, write=write, dedup="override")
    start(agent)
    change(agent, "update tags set fleet = 'South'")
    assert (velocities(target), velocities(target, f"{end} is null")) == ([9], [])
    change(agent, "update tags set fleet = 'North'")
    assert velocities(target, f"{end} is null") == [9]
    assert velocities(target) == ([9, 9] if write == "history" else [9])


def test_missed_update_of_an_old_rows_time_is_reconciled(source, target, agent):
    source.sql(NUMBERED, "insert into readings values (1, '2020-01-01Z', 1, 1), (2, now(), 1, 3)")
    configure(agent, {"tables": [{"name": "readings", "time": "time"}]}, source_retention="7d")
    start(agent)
    miss(agent, "update readings set time = now(), velocity = 2 where id = 1")
    agent.wait()
    assert velocities(target) == [2, 3]


def test_update_onto_another_rows_key_leaves_one_row_for_it(source, target, agent):
    source.sql(TRUCKS, IN_FULL, "insert into readings values ('2020-01-01Z', 1, 1), ('2020-01-01Z', 2, 2)")
    configure(agent, {"tables": [SERIES]}, dedup="override")
    start(agent)
    change(agent, "update readings set tags_id = 1", "insert into readings values ('2020-01-01Z', 1, 7)")
    assert velocities(target) == [7]


def test_removing_the_time_does_not_delete_what_retention_has_kept(source, target, agent):
    source.sql("create table item (id int primary key, at date); insert into item values (1, '2020-01-01')")
    source.sql("insert into item values (2, now())")
    agent.configure({"tables": [{"name": "item", "time": "at"}]}, {"source_retention": "7d"})
    agent.once()
    source.sql("delete from item where id = 1")
    agent.once()
    agent.configure({}, {"source_retention": "7d"})
    assert "source_retention" in agent.once(expect=1).stderr
    assert target.count("item") == 2
