"""History comes when it is asked for, and once. Late rows and bulk loads arrive like any other."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import assert_equal, wait_until

from .bank import customers, let_customers_work, open_bank
from .metric_tables import (
    COLLAPSING_RULES,
    JSONB,
    KEYED,
    PAST,
    TELEGRAF,
    TSBS,
    Reading,
    Table,
    create,
    deduplicated,
    iso,
    parse_time,
    publish,
    regular_readings,
    repeating_readings,
    start,
)
from .repairs import configure, findings, ids, items, miss, reconciles, row_versions, verify
from .steps import apply, catch_up, replicate

CPU = Table("cpu", TELEGRAF)
HISTORY = regular_readings(2000)


@pytest.fixture(autouse=True)
def small_ranges(agent):
    agent.shrink(range_pages=2)


def backfill(agent, table, *options, expect=0):
    return agent.command("backfill", "main", table, *options, expect=expect)


def test_without_a_copy_only_changes_arrive_until_a_repair(source, target, agent, rows):
    source.sql(items(3 * rows), "create table whole (like item including all); insert into whole table item")
    configure(agent, copy=False, overrides=[{"name": "whole", "copy": True}])
    start(agent)
    assert_equal(source, target, "whole")
    assert ids(target) == []
    apply(
        agent,
        "insert into item values (0, 'new')",
        f"update item set v = 'new' where id between 1 and {rows}",
        f"delete from item where id > {2 * rows}",
    )
    assert target.rows("table item order by id") == [(id, "new") for id in range(rows + 1)]
    assert findings(verify(agent, "--repair"), "item") == {"missing": rows}
    assert_equal(source, target)


def test_history_is_neither_compared_nor_reconciled_until_it_is_backfilled(source, target, agent):
    source.sql(CPU.create, CPU.insert(HISTORY))
    publish(agent, [CPU], copy=False)
    agent.shrink(proof_pace_ms=3_600_000)  # or a proof may mend the target first
    start(agent)
    fresh = regular_readings(8, since=int(time.time()) + 60)
    apply(agent, CPU.insert(fresh[:4]))
    assert verify(agent)["equal"]
    miss(agent, CPU.insert(fresh[4:]))
    wait_until(lambda: reconciles(agent) > 0, "the table is reconciled")
    agent.wait()
    CPU.assert_holds(target, fresh)

    backfill(agent, "cpu")
    CPU.assert_holds(target, HISTORY + fresh)
    target.sql(f"delete from cpu where time = '{iso(PAST)}'")
    assert findings(verify(agent, expect=3), "cpu") == {"missing": 4}


def test_range_includes_its_start_but_not_its_end_and_overlaps_add_nothing(source, target, agent):
    tables = [CPU, Table("tsbs", TSBS, "keep"), Table("keyed", KEYED, "reject")]
    create(source, tables)
    source.sql(*(table.insert(HISTORY) for table in tables))
    for side in source, target:
        side.set(timezone="Asia/Kolkata")
    publish(agent, tables, copy=False)
    start(agent)
    for table in tables:
        backfill(agent, table.name, "--from", "2020-01-01T01:01:40+01:00", "--to", iso(PAST + 200))
        table.assert_holds(target, HISTORY[400:800])
        written = row_versions(target, table.name)
        backfill(agent, table.name, "--to", iso(PAST + 150))
        table.assert_holds(target, HISTORY[:800])
        backfill(agent, table.name, "--from", iso(PAST + 199))
        table.assert_holds(target, HISTORY)
        assert written <= row_versions(target, table.name)


def test_backfill_follows_the_dedup_rule_and_deletes_nothing(source, target, agent, chance):
    layouts = zip(COLLAPSING_RULES, [TELEGRAF, JSONB, TSBS, TELEGRAF], strict=True)
    tables = [Table(f"cpu_{rule.partition(':')[0]}", layout, rule) for rule, layout in layouts]
    create(source, tables)
    history = repeating_readings(chance, 600, keys=200)
    source.sql(*(table.insert(history) for table in tables))
    publish(agent, tables, copy=False)
    agent.shrink(proof_pace_ms=3_600_000)  # or a proof may mend the target first
    start(agent)
    present = deduplicated("override", repeating_readings(chance, 150, keys=300))
    for table in tables:
        target.sql(table.insert(present))
        backfill(agent, table.name)
        table.assert_holds(target, deduplicated(table.rule, present + table.read(source)))


@pytest.mark.parametrize("rule", ["override", "keep"])
def test_backfill_goes_on_after_a_crash_and_repeats_no_row(source, target, agent, rule):
    readings = HISTORY + HISTORY[::10]
    source.sql(CPU.create, CPU.insert(readings))
    publish(agent, [CPU], copy=False, dedup=rule)
    start(agent, crash_at="backfill_committed:3")
    assert backfill(agent, "cpu", expect=None).returncode != 0
    agent.wait_for_crash()
    finished = row_versions(target, "cpu")
    assert 0 < len(finished) < len(HISTORY)

    meanwhile = regular_readings(8, since=PAST - 100)
    source.sql(CPU.insert(meanwhile))
    expected = deduplicated(rule, readings + meanwhile)
    agent.start()
    wait_until(lambda: target.count("cpu") >= len(expected), "the backfill has gone on unasked")
    backfill(agent, "cpu")
    agent.wait()
    CPU.assert_holds(target, expected)
    assert finished <= row_versions(target, "cpu")


def test_changes_in_mid_backfill_are_neither_lost_nor_undone(source, agent):
    table = Table("cpu", KEYED)
    source.sql(table.create, table.insert(HISTORY))
    publish(agent, [table], copy=False)
    start(agent, hold_at="backfill_committed:2")
    with ThreadPoolExecutor(max_workers=1) as thread:
        request = thread.submit(backfill, agent, "cpu")
        try:
            agent.wait_until_held()
            source.sql(
                "update cpu set uptime = uptime + 1 where usage_system = 1",
                "update cpu set time = time - interval '1 day' where usage_system = 2",
                "delete from cpu where usage_system = 3",
                "vacuum cpu",
                table.insert(regular_readings(300, since=PAST - 100)),
            )
        finally:
            agent.release()
        request.result()
    catch_up(agent)


def test_backfill_under_load_ends_equal(source, agent, chance):
    open_bank(source)
    configure(agent, copy=False)
    agent.shrink(range_pages=16)
    with customers(source, chance.randrange(2**31)):
        start(agent)
        let_customers_work(source, 20)
        for table in "history", "accounts", "tellers", "branches":
            backfill(agent, f"pgbench_{table}")
    catch_up(agent)


def test_backfill_that_makes_no_sense_is_refused_and_stops_nothing(source, target, agent):
    source.sql(items(3))
    configure(agent, copy=False)
    start(agent)
    for word, table, *options in [
        ("itme", "itme"),
        ("time", "item", "--from", iso(PAST)),
        ("whenever", "item", "--to", "whenever"),
    ]:
        result = backfill(agent, table, *options, expect=None)
        assert result.returncode in (1, 2)
        assert word in result.stderr
    apply(agent, "insert into item values (4, 'new')")
    assert ids(target) == [4]


def test_late_rows_and_bulk_loads_arrive_like_any_other(source, agent):
    source.sql(CPU.create, CPU.insert(regular_readings(4, since=int(time.time()))))
    publish(agent, [CPU])
    start(agent)
    lines = "".join(f"{iso(PAST - n)}\thost{n % 9}\t\\N\t{n}\t\\N\t1\n" for n in range(3000))
    with source.session() as session, session.connection.cursor() as cursor:
        cursor.copy_expert("copy cpu from stdin", io.StringIO(lines))
    replicate(
        agent,
        "insert into cpu select time - interval '20 years', host, cpu, usage_user from cpu",
        "insert into cpu (time) values ('1969-12-31 23:59:59.999999'), ('-infinity')",
    )
    assert reconciles(agent) == 0


def test_status_shows_the_newest_event_time_and_counts_late_rows(source, agent, chance):
    tables = [CPU, Table("tsbs", TSBS)]
    create(source, tables)
    source.sql(items(0))
    configure(agent, {"tables": ["item", *(table.entry for table in tables)]})
    start(agent)
    assert (agent.table("public.cpu")["newest_event_time"], agent.table("public.cpu")["late_rows"]) == (
        None,
        0,
    )

    times = [PAST + n // 2 - chance.choice([0, 0, 0, 1, 500]) for n in range(300)]
    readings = [Reading(n % 50, time) for n, time in enumerate(times)]
    for batch in readings[:3], readings[3:]:
        apply(agent, *(table.insert(batch) for table in tables), "insert into item select count(*) from item")
    late = sum(time < max(times[: n + 1]) for n, time in enumerate(times))
    for table in tables:
        status = agent.table(f"public.{table.name}")
        assert (parse_time(status["newest_event_time"]).timestamp(), status["late_rows"]) == (
            max(times),
            late,
        )
    assert agent.table("public.item")["newest_event_time"] is None
