"""A row whose key is already there follows the dedup rule, however it arrives."""

import dataclasses
import re

import pytest

from tests.harness import assert_equal

from .metric_tables import (
    COLLAPSING_RULES,
    JSONB,
    KEYED,
    KEYLESS_LAYOUTS,
    PAST,
    TELEGRAF,
    TSBS,
    Reading,
    Table,
    create,
    deduplicated,
    publish,
    regular_readings,
    repeating_readings,
    start,
)
from .repairs import configure, findings, miss, row_versions, verify
from .steps import apply, assert_refused, replicate, start_and_catch_up

ACCEPTING_RULES = [*COLLAPSING_RULES, "keep"]
ALL_RULES = [*ACCEPTING_RULES, "reject"]
CPU = Table("cpu", TELEGRAF)


def tables_for(rules, layouts=KEYLESS_LAYOUTS):
    """A table for each rule in each layout."""
    return [
        Table(f"{name}_{rule.partition(':')[0]}", layout, rule)
        for rule in rules
        for name, layout in layouts.items()
    ]


def in_any_layout(chance, rules):
    """A table for each rule. The layouts take turns."""
    layouts = chance.sample(list(KEYLESS_LAYOUTS.items()), len(KEYLESS_LAYOUTS))
    return [tables_for([rule], dict([layouts[n % len(layouts)]]))[0] for n, rule in enumerate(rules)]


def insert_into_all(tables, readings):
    return ";".join(table.insert(readings) for table in tables)


def assert_follow_their_rules(target, tables, readings):
    for table in tables:
        table.assert_holds(target, deduplicated(table.rule, readings))


def test_repeats_within_and_across_batches_follow_each_tables_rule(source, target, agent, chance, rows):
    tables = tables_for(ACCEPTING_RULES)
    create(source, tables)
    publish(agent, tables)
    start(agent)
    sent = []
    for keys in rows // 2, rows:
        batch = repeating_readings(chance, rows, keys)
        apply(agent, insert_into_all(tables, batch))
        sent += batch
        assert_follow_their_rules(target, tables, sent)
    assert agent.subscription()["fallbacks"] == 0


def test_repeats_in_a_backlog_of_small_transactions_go_by_commit_order(source, target, agent, chance):
    tables = in_any_layout(chance, ACCEPTING_RULES)
    create(source, tables)
    publish(agent, tables, on_gap="stop")
    agent.once()
    slow, quick = (repeating_readings(chance, 60, keys=15) for _ in range(2))
    with source.session() as session:
        session.sql(f"begin; {insert_into_all(tables, slow)}")
        source.sql(*(insert_into_all(tables, [reading]) for reading in quick))
        session.sql("commit")
    agent.once()
    assert_follow_their_rules(target, tables, quick + slow)


@pytest.mark.parametrize("rule", [None, "newest:uptime", "keep"], ids=["default", "newest", "keep"])
def test_subscriptions_rule_holds_where_no_override_names_another(source, target, agent, chance, rule):
    exception = Table("mem", JSONB, "merge")
    create(source, [CPU, exception])
    publish(agent, [CPU, exception], **({"dedup": rule} if rule else {}))
    start(agent)
    readings = repeating_readings(chance, 100, keys=20)
    apply(agent, insert_into_all([CPU, exception], readings))
    CPU.assert_holds(target, deduplicated(rule or "keep", readings))
    exception.assert_holds(target, deduplicated("merge", readings))


@pytest.mark.parametrize("is_interrupted", [False, True], ids=["whole", "interrupted"])
def test_copy_takes_repeats_in_physical_order(source, target, agent, chance, is_interrupted):
    tables = in_any_layout(chance, ACCEPTING_RULES)
    create(source, tables)
    source.sql(insert_into_all(tables, repeating_readings(chance, 1200, keys=400)))
    publish(agent, tables)
    agent.shrink(range_pages=2)
    if is_interrupted:
        agent.start(crash_at="range_committed:8")
        agent.wait_for_crash()
        source.sql(insert_into_all(tables, [Reading(0, PAST - 1, 1, 1, 1)]))
    start(agent)
    for table in tables:
        table.assert_holds(target, deduplicated(table.rule, table.read(source)))


def test_unique_index_on_the_target_changes_no_result(source, target, agent, chance, rows):
    """The index lets NULL tags repeat, and the rules do not."""
    tables = in_any_layout(chance, COLLAPSING_RULES)
    for side in source, target:
        create(side, tables)
    target.sql(*(f"create unique index on {table.name} ({table.key_columns})" for table in tables))
    source.sql(insert_into_all(tables, repeating_readings(chance, rows, keys=rows // 2)))
    copied = {table: table.read(source) for table in tables}
    publish(agent, tables)
    start(agent)
    streamed = repeating_readings(chance, rows, keys=rows)
    apply(agent, insert_into_all(tables, streamed))
    for table in tables:
        table.assert_holds(target, deduplicated(table.rule, copied[table] + streamed))


def test_rows_that_the_target_had_before_count_as_the_old_ones(source, target, agent, chance, rows):
    tables = in_any_layout(chance, ACCEPTING_RULES)
    for side in source, target:
        create(side, tables)
    own = deduplicated("override", repeating_readings(chance, rows, keys=rows))
    own = [reading._replace(usage_user=-1) for reading in own]
    target.sql(insert_into_all(tables, own))
    source.sql(insert_into_all(tables, repeating_readings(chance, rows, keys=rows // 2)))
    taken = {table: own + table.read(source) for table in tables}
    publish(agent, tables)
    start(agent)
    for table in tables:
        table.assert_holds(target, deduplicated(table.rule, taken[table]))

    streamed = repeating_readings(chance, rows, keys=rows)
    apply(agent, insert_into_all(tables, streamed))
    for table in tables:
        table.assert_holds(target, deduplicated(table.rule, taken[table] + streamed))


def test_without_primary_tags_the_key_is_the_sources_or_there_is_none(source, target, agent, chance, rows):
    keyed = tables_for(COLLAPSING_RULES, {"keyed": KEYED})
    create(source, [*keyed, CPU])
    configure(agent, overrides=[{"name": table.name, "dedup": table.rule} for table in keyed])
    start(agent)
    own, sent = (deduplicated("override", repeating_readings(chance, rows, rows // 2)) for _ in range(2))
    target.sql(insert_into_all(keyed, own))
    apply(agent, insert_into_all([*keyed, CPU, CPU], sent))
    assert_follow_their_rules(target, keyed, own + sent)
    CPU.assert_holds(target, sent + sent)


def test_primary_tags_outrank_a_serial_key(source, target, agent, chance):
    numbered = dataclasses.replace(TSBS, columns=f"id serial primary key, {TSBS.columns}")
    tables = tables_for(COLLAPSING_RULES, {"numbered": numbered})
    create(source, tables)
    copied, streamed = repeating_readings(chance, 40, keys=20), repeating_readings(chance, 300, keys=100)
    source.sql(insert_into_all(tables, copied))
    publish(agent, tables)
    start(agent)
    apply(agent, insert_into_all(tables, streamed))
    assert_follow_their_rules(target, tables, copied + streamed)


@pytest.mark.parametrize("keys", [{}, {"deletes": "ignore", "origin_column": "box"}, {"write": "history"}])
def test_with_no_rule_stated_rows_that_the_source_keeps_apart_stay_apart(source, target, agent, chance, keys):
    numbered = dataclasses.replace(TSBS, columns=f"id serial primary key, {TSBS.columns}")
    tables = [CPU, Table("full_identity", JSONB), Table("numbered", numbered)]
    create(source, tables)
    copied, streamed, missed = (repeating_readings(chance, 40, keys=10) for _ in range(3))
    source.sql(tables[1].publish_in_full, insert_into_all(tables, copied))
    publish(agent, tables, **keys)
    start(agent)
    source.sql(
        *(f"alter table {table.name} add core text" for table in tables), insert_into_all(tables, streamed)
    )
    agent.wait()
    miss(agent, insert_into_all(tables, missed))
    agent.wait()
    for table in tables:
        table.assert_holds(target, copied + streamed + missed)
    assert verify(agent)["equal"]


def test_rule_merges_rows_from_when_it_is_stated_until_it_is_taken_away(source, target, agent, chance):
    readings = repeating_readings(chance, 40, keys=10)
    source.sql(CPU.create, CPU.insert(readings))
    for keys in {}, {"dedup": "override"}, {}:
        publish(agent, [CPU], **keys)
        agent.once()
        CPU.assert_holds(target, deduplicated(keys.get("dedup", "keep"), readings))


def test_unique_index_of_the_target_merges_nothing_with_no_rule_stated(source, target, agent):
    source.sql(CPU.create)
    target.sql(CPU.create, "create unique index on cpu (time, host, cpu)")
    publish(agent, [CPU])
    start(agent)
    source.sql(CPU.insert([Reading(4, PAST, 1)]), CPU.insert([Reading(4, PAST, 2)]))
    assert "dedup" in agent.wait_until_blocked()["fix"]
    CPU.assert_holds(target, [Reading(4, PAST, 1)])


def test_reject_blocks_on_each_repeat_and_skip_keeps_the_old_row(source, target, agent, rows):
    source.sql(CPU.create)
    publish(agent, [CPU], dedup="reject")
    start(agent)
    first, second = Reading(3, PAST - 1, 1), Reading(6, PAST - 1, 2)
    beside = regular_readings(rows)
    apply(agent, CPU.insert([first]))
    source.sql(CPU.insert([first._replace(usage_user=9), *beside, second, second._replace(usage_user=9)]))
    for host in "host1", "host2":
        error = agent.wait_until_blocked()
        assert error["table"] == "public.cpu"
        assert host in error["key"]
        CPU.assert_holds(target, [first])
        agent.command("skip", "main", error["id"])
    agent.wait()
    CPU.assert_holds(target, [first, *beside, second])
    assert agent.subscription()["skipped"] == 2


def test_reject_blocks_on_a_repeat_in_the_copy(source, target, agent):
    readings = [Reading(3, PAST - 1, 1), *regular_readings(1000)]
    source.sql(CPU.create, CPU.insert([*readings, Reading(3, PAST - 1, 2, 2, 2)]))
    publish(agent, [CPU], dedup="reject")
    agent.shrink(range_pages=2)
    agent.start()
    error = agent.wait_until_blocked()
    assert error["table"] == "public.cpu"
    assert "host1" in error["key"]
    agent.command("skip", "main", error["id"])
    agent.wait()
    CPU.assert_holds(target, readings)


def test_keep_is_refused_where_a_unique_index_forbids_it(source, target, agent):
    source.sql(CPU.create)
    target.sql(CPU.create, "create unique index on cpu (time, host, cpu)")
    publish(agent, [CPU], dedup="keep")
    assert_refused(agent, "cpu", "keep", "unique")


def test_only_created_tables_get_a_look_up_index_and_check_suggests_one_for_others(source, target, agent):
    created, keyed = Table("created", TELEGRAF), Table("keyed", KEYED)
    create(source, [created, keyed, CPU])
    target.sql(CPU.create)
    publish(agent, [created, keyed, CPU])
    [suggestion] = set(re.findall(r"CREATE INDEX [^(]*\([^)]*\)", agent.check().output))
    start(agent)

    def indexes(table):
        definitions = target.column("select indexdef from pg_indexes where tablename = %s", table.name)
        return [("UNIQUE" in text, re.search(r"\((.*)\)", text)[1].replace('"', "")) for text in definitions]

    assert indexes(created) == [(False, "host, cpu, time")]
    assert indexes(keyed) == [(True, "device, time")]
    assert indexes(CPU) == []
    agent.stop()
    target.sql(suggestion)
    assert indexes(CPU) == [(False, "host, cpu, time")]
    assert "CREATE INDEX" not in agent.check().output


def test_updates_and_deletes_apply_under_every_rule_while_no_key_repeats(source, agent, chance, rows):
    keyless = in_any_layout(chance, ALL_RULES)
    tables = keyless + tables_for([*COLLAPSING_RULES, "reject"], {"keyed": KEYED})
    create(source, tables)
    source.sql(*(table.publish_in_full for table in keyless))
    readings = regular_readings(min(rows, 200))
    source.sql(insert_into_all(tables, readings))
    publish(agent, tables)
    start_and_catch_up(agent)

    def on_all(statement):
        return ";".join(statement.format(table.name) for table in tables)

    again = [reading._replace(usage_system=None, uptime=1) for reading in readings]
    replicate(agent, f"{on_all('delete from {}')}; {insert_into_all(tables, again)}")
    replicate(
        agent,
        on_all("update {} set time = time + interval '1 day' where usage_user::int % 4 = 0"),
        on_all("update {} set usage_user = null, uptime = 2 where usage_user::int % 4 = 1"),
        on_all("delete from {} where usage_user::int % 4 = 2"),
    )


def test_newest_ignores_an_update_that_goes_back(source, target, agent, rows):
    table = Table("cpu", KEYED, "newest:uptime")
    readings = regular_readings(rows)
    source.sql(table.create, table.insert(readings))
    publish(agent, [table])
    start(agent)
    apply(agent, "update cpu set usage_user = -1, uptime = (array[null, 4, 5, 10])[device + 1]")
    uptimes = [None, 4, 5, 10]
    updated = [reading._replace(usage_user=-1, uptime=uptimes[reading.series]) for reading in readings]
    assert_follow_their_rules(target, [table], readings + updated)

    apply(agent, "update cpu set usage_user = -2, uptime = 20; update cpu set usage_user = -3, uptime = 15")
    table.assert_holds(target, [reading._replace(usage_user=-2, uptime=20) for reading in readings])


def test_key_stays_until_the_last_of_its_repeats_is_deleted(source, target, agent, chance):
    tables = in_any_layout(chance, COLLAPSING_RULES)
    create(source, tables)
    source.sql(*(table.publish_in_full for table in tables))
    publish(agent, tables)
    start(agent)
    older = [Reading(series, PAST, 1, series, 1) for series in range(3)]
    newer = [Reading(series, PAST, 2, series, 2) for series in range(3)]
    apply(agent, insert_into_all(tables, older + newer))
    agent.stop()  # the next process must know of the repeats too
    going = "(usage_user, usage_system) in ((1, 0), (2, 1)) or usage_system = 2"
    source.sql(";".join(f"delete from {table.name} where {going}" for table in tables))
    start(agent)
    for table in tables:
        assert sorted(reading.series for reading in table.read(target)) == [0, 1], table.name
    tables[0].assert_holds(target, [newer[0], older[1]])
    assert verify(agent)["equal"]


def test_verify_compares_rows_or_only_keys_as_the_rule_says(source, target, agent, chance):
    tables = in_any_layout(chance, ALL_RULES)
    create(source, tables)
    readings = regular_readings(200)
    source.sql(insert_into_all(tables, readings))
    publish(agent, tables)
    agent.shrink(proof_pace_ms=3_600_000)  # or a proof may mend the target first
    start_and_catch_up(agent)
    for table in tables:
        target.sql(
            f"delete from {table.name} where usage_user in (0, 1)",
            f"update {table.name} set usage_system = -1 where usage_user = 4",
            table.insert([Reading(0, PAST - 1)]),
        )
    report = verify(agent, expect=3)
    of_keys = {"missing": 2, "extra": 1}
    assert {table.rule: findings(report, table.name) for table in tables} == {
        "override": of_keys | {"changed": 1},
        "reject": of_keys | {"changed": 1},
        "keep": {"missing": 3, "extra": 2},
        "merge": of_keys,
        "discard": of_keys,
        "newest:uptime": of_keys,
    }

    assert verify(agent, "--repair")["repaired"]
    assert verify(agent)["equal"]
    left_alone = [*readings[:4], readings[4]._replace(usage_system=-1), *readings[5:]]
    for table in tables:
        if table.rule in ("override", "reject", "keep"):
            assert_equal(source, target, table.name)
        else:
            table.assert_holds(target, left_alone)


def test_repeats_on_the_source_are_no_difference_and_a_repair_collapses_them(source, target, agent, chance):
    tables = in_any_layout(chance, ACCEPTING_RULES)
    create(source, tables)
    source.sql(insert_into_all(tables, repeating_readings(chance, 400, keys=60)))
    publish(agent, tables)
    agent.shrink(proof_pace_ms=3_600_000)  # or a proof may mend the target first
    start(agent)
    assert verify(agent)["equal"]

    first_second = f"extract(epoch from time) = {PAST}"
    lost = {table: len(table.read(target, first_second)) for table in tables}
    target.sql(*(f"delete from {table.name} where {first_second}" for table in tables))
    sound = {table: row_versions(target, table.name) for table in tables}
    report = verify(agent, "--repair")
    assert report["repaired"]
    for table in tables:
        assert findings(report, table.name) == {"missing": lost[table]}
        table.assert_holds(target, deduplicated(table.rule, table.read(source)))
        assert sound[table] <= row_versions(target, table.name)
