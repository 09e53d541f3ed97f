"""Nothing of a row that the filter rejects leaves the publisher, not even its key."""

import pytest

from .filtering import assert_selected, assert_withheld, publish
from .repairs import lose_state_folder, miss, reconciles
from .steps import apply, idle_slot, noise

POINTS = "create table point (tag text primary key, box text, value int, doc text)"
PARTITIONED = f"""{POINTS} partition by range (tag);
    create table low partition of point for values from (minvalue) to ('m');
    create table high (doc text, value int, box text, tag text not null);
    alter table point attach partition high for values from ('m') to ('p')"""
MINE = "box = 'mine'"


def points(first, last, doc="''", table="point"):
    """Half of them are rejected, and have hush in their keys."""
    return f"""insert into {table} (tag, box, value, doc)
        select (array['open', 'hush'])[g % 2 + 1] || g, (array['mine', 'other'])[g % 2 + 1], g, {doc}
        from generate_series({first}, {last}) g"""


def churn(step):
    """Changes rows of both kinds. A row is renamed in the statement that moves it in."""
    return (
        "update point set value = value + 1000",
        f"delete from point where value % 10 in ({step}, {step + 1}) and value % 1000 < 50",
        f"update point set tag = tag || 'x' where value % 7 = {step}",
        f"update point set box = 'mine', tag = 'in' || value where box = 'other' and value % 11 = {step}",
        f"update point set box = 'gone' where box = 'mine' and value % 13 = {step}",
    )


def start(agent, where=MINE, **rule):
    publish(agent, {"name": "point", "where": where, **rule}, journal={"retain": "1h"})
    agent.start()
    assert_selected(agent, "point", where)


@pytest.mark.parametrize("tables", [POINTS, PARTITIONED], ids=["plain", "partitioned"])
@pytest.mark.parametrize("interruption", ["none", "stop", "kill"])
def test_keys_of_rejected_rows_stay_back_and_cost_no_reconcile(source, agent, tables, interruption):
    source.sql(tables, points(1, 60))
    start(agent)
    apply(agent, points(61, 120), *churn(0))
    if interruption != "none":
        getattr(agent, interruption)()
    if tables == PARTITIONED:
        source.sql(
            "create table later partition of point for values from ('p') to (maxvalue)",
            "insert into point values ('y_open', 'mine'), ('z_open', 'mine'), ('z_hush', 'other')",
            "delete from point where tag like 'z%'",
        )
    source.sql(*churn(2))
    if interruption != "none":
        agent.start()
    assert_selected(agent, "point", MINE)
    apply(agent, "truncate point", points(1, 30), *churn(4))
    assert_selected(agent, "point", MINE)
    assert reconciles(agent) == 0
    assert_withheld(agent)


@pytest.mark.parametrize("loss", ["file", "damage", "state folder", "slot"])
def test_keys_that_are_lost_are_read_again(source, agent, loss):
    source.sql(POINTS, points(1, 60))
    start(agent)
    agent.stop()
    file = agent.journal.parent / "passed_keys.db"
    if loss == "file":
        file.unlink()
    elif loss == "damage":
        file.write_bytes(b"no database" * 1000)
    elif loss == "state folder":
        lose_state_folder(agent)
    if loss == "slot":
        miss(agent, points(61, 90), *churn(0))
    else:
        source.sql(points(61, 90), *churn(0))
        agent.start()
    assert_selected(agent, "point", MINE)
    apply(agent, *churn(2))
    assert_selected(agent, "point", MINE)
    assert_withheld(agent)


@pytest.mark.parametrize(
    "change",
    [
        f"""create table later (like point); {points(61, 90, table="later")};
            update later set tag = 'z' || tag; alter table point attach partition later default""",
        f"""alter table high replica identity full; {points(61, 90)};
            alter table high replica identity default""",
        "alter table point alter box type text using case when tag like 'open%' then 'mine' else 'other' end",
    ],
    ids=["attach", "identity", "rewrite"],
)
def test_rows_that_came_to_pass_with_no_event_get_their_deletes(source, agent, change):
    source.sql(PARTITIONED, points(1, 60), "update point set box = 'other' where value % 4 = 0")
    start(agent)
    source.sql(change)
    assert_selected(agent, "point", MINE)
    apply(agent, "delete from point")
    assert agent.target.count("point") == 0
    assert_withheld(agent)


def test_rows_that_moved_in_before_their_partition_sent_updates_get_their_deletes(source, agent):
    source.sql(f"{POINTS.replace('primary key', '')} partition by list (lower(doc))")
    start(agent)
    source.sql(
        f"""create table later partition of point (primary key (tag)) for values in (''); {points(1, 20)};
            update point set box = 'mine', tag = 'in' || value where box = 'other'"""
    )
    assert_selected(agent, "point", MINE)
    apply(agent, "delete from point")
    assert agent.target.count("point") == 0


def test_table_that_gets_its_key_later_costs_no_more_reconciles(source, agent):
    source.sql(POINTS.replace("primary key", ""), points(1, 60))
    start(agent)
    source.sql("alter table point add primary key (tag)")
    assert_selected(agent, "point", MINE)
    apply(agent, *churn(0))
    assert_selected(agent, "point", MINE)
    assert_withheld(agent)


def test_column_that_is_added_under_writes_costs_no_reconcile(source, agent):
    source.sql(POINTS, points(1, 60))
    start(agent)
    agent.stop()
    source.sql("alter table point add more int")
    agent.start(hold_at="gear_due")
    agent.wait_until_held()
    source.sql(*churn(0))
    agent.release()
    assert_selected(agent, "point", MINE)
    assert reconciles(agent) == 0


@pytest.mark.parametrize("excluded", [["doc"], ["box", "next"]], ids=["published", "excluded"])
def test_rows_follow_a_column_that_replaces_the_one_that_the_filter_reads(source, agent, excluded):
    source.sql(POINTS, points(1, 60), "alter table point add next text", "update point set next = 'mine'")
    source.sql("update point set next = 'other' where value % 4 = 0")
    start(agent, exclude_columns=excluded)
    source.sql("alter table point drop box; alter table point rename next to box")
    agent.wait()
    assert (agent.target.count("point"), agent.target.count("point where value % 4 = 0")) == (45, 0)
    apply(agent, "delete from point")
    assert agent.target.count("point") == 0


def test_keys_that_a_new_type_spells_differently_get_their_deletes(source, agent):
    source.sql(
        "create table point (at timestamp primary key, box text)",
        "insert into point select date '2026-01-01' + g, 'mine' from generate_series(1, 9) g",
    )
    start(agent)
    source.sql(
        "set local timezone = 'UTC'; alter table point alter at type timestamptz;"
        "delete from point where at < '2026-01-05'"
    )
    assert_selected(agent, "point", MINE)
    apply(agent, "delete from point")
    assert agent.target.count("point") == 0


def test_row_that_left_by_a_withheld_operation_gets_its_later_changes(source, target, agent):
    source.sql(POINTS, points(1, 20), "create table other (like point including all)")
    source.sql(points(1, 20, table="other"))
    publish(
        agent,
        {"name": "point", "where": MINE, "operations": ["insert", "delete"]},
        {"name": "other", "where": MINE, "operations": ["update"]},
    )
    agent.start()
    agent.wait()
    apply(agent, "update point set box = 'done'; update other set box = 'done' where box = 'mine'")
    apply(agent, "delete from point; update other set box = 'mine', value = 0 where box = 'done'")
    assert (target.count("point"), target.count("other where value = 0")) == (0, 10)
    assert_withheld(agent)


def test_one_question_to_the_source_does_not_bring_one_for_each_later_update(source, agent):
    source.sql(POINTS, points(1, 100, f"0 || {noise(4096)}"))
    where = "doc like '0%' and tag <> ''"
    start(agent, where)
    agent.stop()
    source.sql("update point set tag = 'x' where value = 1", "update point set value = -value")
    agent.start()
    assert_selected(agent, "point", where)
    agent.stop()
    idle_slot(source)
    assert source.value("select idx_scan from pg_stat_user_tables where relname = 'point'") < 10


def test_values_of_a_rejected_row_stay_back_when_its_large_column_is_left_alone(source, agent):
    source.sql(POINTS, points(1, 12, f"g % 2 || {noise(8192)}"))
    where = "doc like '0%' and tag <> ''"
    start(agent, where)
    apply(agent, "update point set box = 'hush' where tag like 'hush%'", "update point set value = -value")
    assert_selected(agent, "point", where)
    source.sql("update point set tag = tag || 'x'")
    assert_selected(agent, "point", where)
    apply(agent, "update point set value = -value", "delete from point where value < 5")
    assert_selected(agent, "point", where)
    assert_withheld(agent)


def test_table_that_is_written_while_its_keys_are_read_loses_no_delete(source, agent):
    source.sql(POINTS, points(1, 60000, "repeat('x', 200)"))
    publish(agent, {"name": "point", "where": MINE}, journal={"retain": "1h"})
    agent.start()
    for step in range(40):
        source.sql(
            f"update point set value = -value where tag in ('open{step * 1000}', 'hush{step * 1000 + 1}')"
        )
    assert_selected(agent, "point", MINE)
    apply(agent, "delete from point where value < 0 or value % 1000 in (2, 3)")
    assert_selected(agent, "point", MINE)
    assert_withheld(agent)


@pytest.mark.parametrize(
    "identity", ["replica identity full", "add primary key (device, n)", "add primary key (id)"]
)
def test_rejected_series_stay_back(source, agent, identity):
    source.sql(
        "create table device (name text primary key, fleet text)",
        "insert into device values ('open', 'North'), ('hush', 'South'), ('moves', 'South')",
        "create table reading (id text, device text, n int, v int)",
        f"alter table reading {identity}",
        "insert into reading select name || n, name, n, 0 from device, generate_series(1, 9) n",
    )
    rule = {"primary_tags": ["device"], "tag_table": {"name": "device", "key": ["name"]}}
    publish(agent, {"name": "reading", "where": "fleet = 'North'", **rule}, journal={"retain": "1h"})
    passing = "device in (select name from device where fleet = 'North')"
    agent.start()
    agent.wait()
    apply(agent, "update reading set v = 1", "delete from reading where n = 1")
    agent.stop()
    source.sql(
        "insert into device values ('hush2', 'South'); update device set fleet = 'West' where name = 'hush'",
        "update device set fleet = 'North' where name = 'moves'",
    )
    agent.start()
    for n in 2, 3:
        assert_selected(agent, "reading", passing)
        source.sql(f"delete from reading where n = {n}")
    assert_selected(agent, "reading", passing)
    assert_withheld(agent)
