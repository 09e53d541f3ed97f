"""`soft_delete` and `history` lose nothing that the source had, and `into` says where it goes."""

import bisect
import itertools
from collections import Counter

import pytest

from tests.harness import wait_until

from .metric_tables import PAST, TELEGRAF, Reading, Table, now, publish, start
from .repairs import configure, findings, ids, items, miss, reconciles, row_versions, verify
from .steps import apply, assert_refused

COLUMNS = "id, n, md5(body)"
TABLES = """
    create table keyed (id int primary key, n int, body text);
    create table keyless (id int, n int, body text);
    alter table keyed alter body set storage external;
    alter table keyless alter body set storage external, replica identity full"""
BODY = "case when id % 20 = 0 then repeat(id || ' {step}', 900) when id % 3 > 0 then 'of {step}' end"
FILL = f"""
    insert into {{table}} select id, {{step}}, {BODY} from generate_series({{first}}, {{last}}) id
    where id not in (select id from {{table}})"""
SOME = "where id between {first} and {last}"
CHANGES = [
    FILL,
    f"update {{table}} set n = {{step}} {SOME}",
    f"update {{table}} set n = {{step}}, body = {BODY} {SOME}",
    f"update {{table}} set n = {{step}}, id = id + {{step}} * 10000 {SOME}",
    f"delete from {{table}} {SOME}",
]


class Chronicle:
    """Changes the source step by step, and notes its rows and its clock after each.

    Every row that a step writes gets the step's number, so the rows before and after tell what it did.
    """

    def __init__(self, source, tables):
        self.source = source
        self.states = {table: [] for table in tables}
        self.clock = []

    def note(self, session):
        self.clock.append(session.value("select clock_timestamp()"))
        for table, states in self.states.items():
            states.append(set(session.sql(f"select {COLUMNS} from {table}")))

    def change(self, chance, size, statements):
        with self.source.session() as session:
            if not self.clock:
                self.note(session)
            for statement in statements:
                first = chance.choice([0, chance.randrange(size)])
                values = {"step": len(self.clock), "first": first, "last": first + size // 2}
                session.sql(";".join(statement.format(table=table, **values) for table in self.states))
                self.note(session)

    def step_at(self, time):
        return time and bisect.bisect_left(self.clock, time)

    def versions(self, table):
        """Each row that there has been, with the step that wrote it and the one that ended it."""
        began, ended = {}, {}
        for step, (before, after) in enumerate(itertools.pairwise([set(), *self.states[table]])):
            began |= dict.fromkeys(after - before, step)
            ended |= dict.fromkeys(before - after, step)
        return [(*row, step, ended.get(row)) for row, step in began.items()]


def run_random_changes(agent, chance, size, write, tables):
    """Some arrive as they happen, and some as one backlog."""
    agent.source.sql(TABLES, *(FILL.format(table=table, step=0, first=0, last=size) for table in tables))
    configure(agent, write=write, on_gap="stop")
    start(agent)
    chronicle = Chronicle(agent.source, tables)
    chronicle.change(chance, size, chance.sample(CHANGES, len(CHANGES)))
    agent.wait()
    agent.stop()
    backlog = [FILL, *chance.sample(CHANGES, len(CHANGES)), "truncate {table}", FILL]
    chronicle.change(chance, size, backlog + chance.choices(CHANGES, k=3))
    start(agent)
    assert verify(agent)["equal"]
    return chronicle


def test_soft_delete_keeps_each_keys_last_row_with_the_time_it_went(target, agent, chance, rows):
    chronicle = run_random_changes(agent, chance, min(rows, 400), "soft_delete", ["keyed"])
    last = {id: (id, n, body, ended) for id, n, body, _, ended in chronicle.versions("keyed")}
    found = target.rows(f"select {COLUMNS}, _deleted_at from keyed")
    assert Counter((*row, chronicle.step_at(time)) for *row, time in found) == Counter(last.values())


def test_history_keeps_every_version_with_its_commit_times(target, agent, chance, rows):
    chronicle = run_random_changes(agent, chance, min(rows, 400), "history", ["keyed", "keyless"])
    for table in "keyed", "keyless":
        found = target.rows(f"select {COLUMNS}, _valid_from, _valid_to from {table}")
        steps = Counter(
            (*row, chronicle.step_at(began), chronicle.step_at(end)) for *row, began, end in found
        )
        assert steps == Counter(chronicle.versions(table)), table


def test_history_has_no_gaps_even_within_one_transaction(source, target, agent):
    source.sql(items(1))
    configure(agent, write="history")
    before = now(source)
    start(agent)
    apply(agent, "update item set v = 'a'; update item set v = 'b'", "update item set v = 'c'")
    versions = target.rows("select v, _valid_from, _valid_to from item order by _valid_from, _valid_to")
    values, beginnings, ends = zip(*versions, strict=True)
    assert values == ("old", "a", "b", "c")
    assert ends == (*beginnings[1:], None)
    assert before < beginnings[0] < beginnings[1] == beginnings[2] < beginnings[3]
    assert target.count("pg_index where indrelid = 'item'::regclass and indisunique") == 0


def test_one_of_several_equal_rows_is_marked_at_a_time(source, target, agent):
    for table in "soft", "past":
        source.sql(f"""
            create table {table} (host text, v int);
            alter table {table} replica identity full;
            insert into {table} values (null, 1), (null, 1), (null, 1)""")
    configure(agent, write="soft_delete", overrides=[{"name": "past", "write": "history"}])
    start(agent)
    one = "ctid = (select min(ctid) from {0} where v = 1)"
    for change in f"delete from {{0}} where {one}", f"update {{0}} set v = 2 where {one}":
        apply(agent, change.format("soft"), change.format("past"))
    soft = target.rows("select v, _deleted_at is null from soft order by 1, 2")
    assert soft == [(1, False), (1, True), (2, True)]
    past = target.rows("select v, _valid_to is null from past order by 1, 2")
    assert past == [(1, False), (1, False), (1, True), (2, True)]
    assert verify(agent)["equal"]


def test_dedup_sees_only_current_rows(source, target, agent):
    soft, past = Table("soft", TELEGRAF), Table("past", TELEGRAF)
    source.sql(soft.create, soft.publish_in_full, past.create, past.publish_in_full)
    overrides = [{"name": "soft", "write": "soft_delete", "dedup": "discard"}]
    publish(agent, [soft, past], write="history", dedup="merge", overrides=overrides)
    start(agent)
    first, second, repeat = Reading(0, PAST, 1, 1, 1), Reading(0, PAST, 2), Reading(0, PAST, None, 3)
    for table in soft, past:
        apply(agent, table.insert([first]), f"delete from {table.name}", table.insert([second]))
        apply(agent, table.insert([repeat]))
    soft.assert_holds(target, [second])
    assert soft.read(target, "_deleted_at is null") == [second]
    past.assert_holds(target, [first, second, Reading(0, PAST, 2, 3)])
    assert past.read(target, "_valid_to is null") == [Reading(0, PAST, 2, 3)]


@pytest.mark.parametrize(("write", "mark"), [("soft_delete", "_deleted_at"), ("history", "_valid_to")])
def test_verify_sees_current_rows_and_a_repair_writes_as_the_mode_does(source, target, agent, write, mark):
    source.sql(items(9))
    configure(agent, write=write)
    start(agent)
    apply(agent, "delete from item where id in (1, 2)", "update item set v = 'new' where id = 3")
    report = verify(agent)
    assert (report["tables"]["public.item"]["rows"], findings(report, "item")) == (7, {})

    target.sql(f"""
        update item set {mark} = null where id = 2;
        update item set {mark} = now() where id = 4;
        update item set v = 'wrong' where id = 5""")
    sound = row_versions(target, "item where id not in (2, 4, 5)")
    report = verify(agent, "--repair")
    assert findings(report, "item") == {"missing": 1, "extra": 1, "changed": 1}
    assert verify(agent)["equal"]
    current = target.rows(f"select id, v from item where {mark} is null order by id")
    assert current == source.rows("table item order by id")
    marked = target.rows(f"select id, v from item where {mark} is not null order by id")
    replaced = [(3, "old"), (4, "old"), (5, "wrong")] if write == "history" else []
    assert marked == [(1, "old"), (2, "old"), *replaced]
    assert sound <= row_versions(target, "item")


def test_reconcile_marks_what_it_missed_as_of_its_cut(source, target, agent):
    source.sql(items(4), "create table past (like item including all); insert into past table item")
    configure(agent, write="soft_delete", overrides=[{"name": "past", "write": "history"}])
    start(agent)
    apply(agent, "delete from item where id = 1; delete from past where id = 1")
    before = now(source)
    unseen = """
        insert into {0} values (1, 'back'), (5, 'new');
        delete from {0} where id = 2;
        update {0} set v = 'new' where id = 3"""
    miss(agent, unseen.format("item"), unseen.format("past"))
    wait_until(lambda: reconciles(agent) > 0, "the tables are reconciled")
    agent.wait()
    soft = target.rows("select id, v, _deleted_at > %s from item order by id", before)
    assert soft == [(1, "back", None), (2, "old", True), (3, "new", None), (4, "old", None), (5, "new", None)]
    query = "select id, v, _valid_from > %s, _valid_to > %s from past order by id, _valid_from"
    assert target.rows(query, before, before) == [
        (1, "old", False, False),
        (1, "back", True, None),
        (2, "old", False, True),
        (3, "old", False, True),
        (3, "new", True, None),
        (4, "old", False, None),
        (5, "new", True, None),
    ]


def test_table_that_cannot_take_the_mode_is_refused_with_the_fix(source, target, agent):
    source.sql(items(1))
    target.sql("create table item (id int primary key, v text)")
    configure(agent, write="soft_delete")
    assert_refused(agent, "ALTER TABLE", "_deleted_at")
    configure(agent, write="history")
    assert "_valid_from" in agent.check(expect=3).output
    target.sql("alter table item add _valid_from timestamptz, add _valid_to timestamptz")
    assert "unique" in agent.check(expect=3).output.lower()
    target.sql("alter table item drop constraint item_pkey")
    agent.check()


def test_into_renames_the_table_on_the_target_only(source, target, agent):
    source.sql(items(3), "create table log_a (like item including all); insert into log_a table item")
    target.sql("create table item (mine text); insert into item values ('untouched')")
    overrides = [{"name": "item", "into": '"Old Stock".goods'}, {"name": "log_*", "into": "archive.*"}]
    configure(agent, overrides=overrides)
    start(agent)
    places = {"item": '"Old Stock".goods', "log_a": "archive.log_a"}
    for table, place in places.items():
        apply(agent, f"truncate {table}; insert into {table} values (1, 'a'), (2, 'a'), (3, 'a')")
        apply(agent, f"update {table} set v = 'b' where id = 1; delete from {table} where id = 2")
        assert target.rows(f"table {place} order by id") == [(1, "b"), (3, "a")]
        assert agent.table(f"public.{table}")["into"] == place

    target.sql(f"delete from {places['item']} where id = 1")
    assert findings(verify(agent, "--table", "item", "--repair"), "item") == {"missing": 1}
    assert ids(target, places["item"]) == [1, 3]
    assert target.rows("table item") == [("untouched",)]
    assert not target.has_table("log_a")


def test_two_tables_cannot_go_into_one(source, agent):
    source.sql(items(1), "create table other (like item including all)")
    configure(agent, overrides=[{"name": "other", "into": "public.item"}])
    assert_refused(agent, "public.other", "public.item", "into")


def test_targets_extra_columns_get_their_defaults_and_keep_their_values(source, target, agent, rows):
    cpu = Table("cpu", TELEGRAF)
    readings = [Reading(0, PAST + n, n) for n in range(rows)]
    source.sql(items(rows), cpu.create, cpu.insert(readings))
    own = "note text not null default 'none', serial_number int generated always as identity"
    target.sql(
        f"create table item (v text, {own}, _deleted_at timestamptz, id int primary key)",
        cpu.create.removesuffix(")") + f", {own}); create index on cpu (host, cpu, time)",
    )
    configure(
        agent,
        {"tables": ["item", cpu.entry]},
        dedup="override",
        overrides=[{"name": "item", "write": "soft_delete"}],
    )
    start(agent)
    target.sql("update item set note = 'mine'", "update cpu set note = 'mine'")
    again = [reading._replace(usage_user=-1) for reading in [*readings, Reading(1, PAST)]]
    apply(
        agent,
        "update item set v = 'new'; delete from item where id % 2 = 0; insert into item values (0, 'new')",
        cpu.insert(again),
    )
    target.sql("update item set v = 'wrong' where id = 1")
    report = verify(agent, "--repair")
    assert (findings(report, "item"), findings(report, "cpu")) == ({"changed": 1}, {})
    cpu.assert_holds(target, again)
    assert target.count("item where v = 'new'") == rows + 1
    for table in "item", "cpu":
        assert Counter(target.column(f"select note from {table}")) == {"mine": rows, "none": 1}
