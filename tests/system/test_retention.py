"""A target can keep what the source has expired."""

import time

import pytest

from tests.harness import wait_until

from .metric_tables import JSONB, KEYED, TELEGRAF, TSBS, Table, create, publish, regular_readings, start
from .repairs import configure, findings, ids, items, miss, reconciles, verify
from .steps import apply

HOUR = 3600
WEEK = 7 * 24 * HOUR
CPU = Table("cpu", TELEGRAF)
EXPIRE = "delete from cpu where time < now() - interval '7 days'"


def expired(count):
    """Only just, so that a time read in the wrong zone shows."""
    return regular_readings(count, since=int(time.time()) - WEEK - HOUR)


def retained(count):
    return regular_readings(count, since=int(time.time()) - WEEK + HOUR)


@pytest.fixture(autouse=True)
def far_zones(source, target):
    source.set(timezone="Pacific/Auckland")
    target.set(timezone="America/Denver")


def test_delete_and_truncate_remove_only_rows_within_the_retention(source, target, agent, rows):
    keyless = [CPU, Table("tsbs", TSBS, "keep")]
    tables = [*keyless, Table("keyed", KEYED)]
    create(source, tables)
    old, recent = expired(rows), retained(min(rows, 200))
    source.sql(
        *(table.publish_in_full for table in keyless), *(table.insert(old + recent) for table in tables)
    )
    publish(agent, tables, source_retention="7d")
    start(agent)
    apply(agent, *(f"delete from {table.name} where usage_user::int % 2 = 0" for table in tables))
    for table in tables:
        table.assert_holds(target, old + recent[1::2])
    apply(agent, *(f"truncate {table.name}; {table.insert(recent[:1])}" for table in tables))
    for table in tables:
        table.assert_holds(target, old + recent[:1])
    assert verify(agent)["equal"]


def test_retention_goes_by_table_and_needs_an_event_time(source, target, agent):
    tables = week, month = Table("week", KEYED), Table("month", KEYED)
    create(source, tables)
    old = expired(4)
    source.sql(items(2), *(table.insert(old) for table in tables))
    configure(
        agent,
        {"tables": ["item", week.entry, month.entry]},
        source_retention="7d",
        overrides=[{"name": "month", "source_retention": "30d"}],
    )
    start(agent)
    apply(agent, "delete from week; delete from month; delete from item")
    week.assert_holds(target, old)
    month.assert_holds(target, [])
    assert ids(target) == []


@pytest.mark.parametrize("policy", [{"source_retention": "7d"}, {"deletes": "ignore"}], ids=lambda p: min(p))
def test_row_that_comes_and_goes_within_one_batch_is_kept(source, target, agent, policy):
    tables = [CPU, Table("keyed", KEYED)]
    create(source, tables)
    source.sql(CPU.publish_in_full)
    publish(agent, tables, **policy)
    start(agent)
    old = expired(400)
    for table in tables:
        deleted = f"{table.insert(old[:200])}; delete from {table.name}"
        apply(agent, f"{deleted}; {table.insert(old[200:])}; truncate {table.name}")
        table.assert_holds(target, old)


def test_verify_and_repair_leave_out_only_rows_that_the_source_has_expired(source, target, agent):
    old, recent = expired(8), retained(8)
    source.sql(CPU.create, CPU.publish_in_full, CPU.insert(old + recent))
    publish(agent, [CPU], source_retention="7d", dedup="override")
    start(agent)
    apply(agent, f"{EXPIRE} and usage_user >= 4")
    target.sql("delete from cpu where usage_user = 0", "update cpu set uptime = -1 where usage_user = 1")
    assert findings(verify(agent, "--repair"), "cpu") == {"missing": 2, "changed": 2}
    CPU.assert_holds(target, old + recent)
    assert verify(agent)["equal"]


def test_expiry_that_no_stream_brings_deletes_nothing_and_asks_nothing(source, target, agent):
    """The table is insert-only, as Telegraf leaves it, and loses more than the guard would allow."""
    old, recent = expired(1500), retained(8)
    source.sql(CPU.create, CPU.insert(old + recent))
    publish(agent, [CPU], source_retention="7d")
    agent.once()
    miss(agent, EXPIRE, "delete from cpu where usage_user = 0")
    wait_until(lambda: reconciles(agent) > 0 or agent.blocking_error(), "the table is reconciled")
    agent.wait()
    CPU.assert_holds(target, old + recent[1:])


def test_gap_hides_no_row_that_is_older_than_the_retention(source, target, agent):
    old = expired(12)
    source.sql(CPU.create, CPU.insert(old[:4]))
    publish(agent, [CPU], source_retention="7d")
    agent.once()
    miss(agent, EXPIRE, CPU.insert(old[4:]))
    agent.wait()
    CPU.assert_holds(target, old)


def test_under_deletes_ignore_a_row_that_comes_again_is_a_repeat(source, target, agent):
    tables = merged, discarded = Table("merged", JSONB, "merge"), Table("discarded", KEYED, "discard")
    create(source, tables)
    first = retained(8)
    source.sql(merged.publish_in_full, *(table.insert(first) for table in tables))
    publish(agent, list(tables), deletes="ignore")
    start(agent)
    again = [reading._replace(usage_user=None, uptime=6) for reading in first[:4]]
    apply(agent, *(f"delete from {table.name}; {table.insert(again)}" for table in tables))
    report = verify(agent, "--repair")
    assert [findings(report, table.name) for table in tables] == [{"kept": 4}, {"kept": 4}]
    merged.assert_holds(target, [reading._replace(uptime=6) for reading in first[:4]] + first[4:])
    discarded.assert_holds(target, first)


@pytest.mark.parametrize("count", [8, 3000], ids=["fetched whole", "narrowed down"])
def test_update_without_an_event_arrives_whatever_the_age_of_its_row(source, target, agent, count):
    source.sql(
        "create table cpu (time timestamptz, n int, v int default 0)",
        f"""insert into cpu select now() - interval '20 days' * g / {count}, g
            from generate_series(1, {count}) g""",
    )
    configure(agent, {"tables": [{"name": "cpu", "time": "time"}]}, source_retention="7d")
    start(agent)
    source.sql("delete from cpu where time < now() - interval '16 days'")
    for change in [f"v = 1 where n = {count * 3 // 4}", "time = time - interval '8 days' where n = 1"]:
        source.sql(f"update cpu set {change}")
        agent.wait()
        assert set(source.rows("table cpu")) < set(target.rows("table cpu"))
        assert target.count("cpu") == count
    report = verify(agent)
    assert report["equal"]
    assert report["bytes_moved"] < 1000


def test_partition_that_is_attached_with_old_rows_brings_them(source, target, agent):
    source.sql("create table cpu (time timestamptz primary key) partition by range (time)")
    configure(agent, {"tables": [{"name": "cpu", "time": "time"}]}, source_retention="7d")
    start(agent)
    source.sql(
        """create table old (like cpu); insert into old values ('2020-02-02');
        alter table cpu attach partition old for values from ('2020-01-01') to ('2021-01-01')"""
    )
    agent.wait()
    assert target.count("cpu") == 1
