"""Missing tables are created like the source's. Tables that are there are used, and their rows are safe."""

import pytest

from tests.harness import wait_until

from .steps import apply, assert_refused, catch_up, replicate, resume, start_and_catch_up, words_of

ITEMS = "create table item (id int primary key, v text); insert into item values (1, 'a'), (2, 'b')"


def definition(database, table):
    columns = database.rows(
        """select attname, format_type(atttypid, atttypmod), attnotnull, attgenerated,
            attcollation::regcollation
        from pg_attribute where attrelid = %s::regclass and attnum > 0 and not attisdropped
        order by attnum""",
        table,
    )
    key = (
        "select pg_get_constraintdef(oid) from pg_constraint where conrelid = %s::regclass and contype = 'p'"
    )
    return columns, database.column(key, table)


def test_created_table_has_the_sources_columns_and_key(source, target, agent):
    source.sql("""
        create schema sales;
        create table sales.line (
            gone int, id bigserial, n int generated always as identity, code varchar(12) collate "C" not null,
            price numeric(8, 2), at timestamptz(3), tags text[],
            double numeric generated always as (price * 2) stored,
            primary key (code, id));
        alter table sales.line drop gone;
        insert into sales.line (code, price) values ('a', 1.5)""")
    start_and_catch_up(agent)
    assert definition(target, "sales.line") == definition(source, "sales.line")
    replicate(agent, "insert into sales.line (code) values ('b')")


def test_types_are_created_with_all_that_they_need(source, target, agent):
    source.sql("""
        create schema kinds;
        create type kinds.hue as enum ('red', 'blue');
        alter type kinds.hue add value 'green' before 'blue';
        create domain kinds.pct as numeric(5, 2) not null check (value between 0 and 100);
        create domain kinds.small as kinds.pct check (value < 10);
        create type kinds.mix as (hues kinds.hue[], share kinds.small);
        create domain kinds.mixes as kinds.mix[];
        create type kinds.unused as enum ('x');
        create table paint (id int primary key, m kinds.mixes)""")
    source.sql("""insert into paint values (1, array[row('{green}', 9.5)::kinds.mix])""")
    start_and_catch_up(agent)
    assert definition(target, "paint") == definition(source, "paint")
    assert target.value("select enum_range(null::kinds.hue)::text") == "{red,green,blue}"
    checks = "select pg_get_constraintdef(oid) from pg_constraint where contype = 'c'"
    checks += " and connamespace = 'kinds'::regnamespace order by 1"
    assert target.column(checks) == source.column(checks)
    assert target.value("select to_regtype('kinds.unused')") is None


def test_type_that_the_target_has_is_used(source, target, agent):
    source.sql("create type hue as enum ('red'); create table paint (h hue primary key)")
    target.sql("create type hue as enum ('black', 'red')")
    start_and_catch_up(agent)
    replicate(agent, "insert into paint values ('red')")


def test_only_lasting_tables_are_taken(source, target, agent):
    source.sql(
        ITEMS,
        """create unlogged table scratch (id int);
        create view shown as table item;
        create materialized view kept as table item;
        create sequence counter""",
    )
    start_and_catch_up(agent)
    assert target.column(
        "select relname from pg_class where relnamespace = 'public'::regnamespace order by 1"
    ) == [
        "item",
        "item_pkey",
    ]


def test_patterns_narrow_the_tables(source, target, agent):
    names = ["public.item", "public.other", "sales.line", "sales.tmp_1"]
    source.sql("create schema sales", *(f"create table {name} (id int primary key)" for name in names))
    agent.configure(publication={"tables": ["public.item", "sales.*"], "exclude_tables": ["sales.tmp_*"]})
    agent.start()
    agent.wait()
    apply(agent, *(f"insert into {name} values (1)" for name in names))
    catch_up(agent, "public.item", "sales.line")
    assert [name for name in names if target.has_table(name)] == ["public.item", "sales.line"]
    assert sorted(set(source.column("select tablename from pg_publication_tables"))) == ["item", "line"]


def test_columns_are_matched_by_name_and_the_targets_own_keep_their_values(source, target, agent, rows):
    source.sql(ITEMS)
    target.sql("create table item (note text not null default 'new', v text, id int primary key)")
    start_and_catch_up(agent)
    target.sql("update item set note = 'seen'")
    replicate(
        agent, f"insert into item select g, 'c' from generate_series(3, {rows}) g; update item set v = 'd'"
    )
    assert target.rows("select note, count(*) from item group by 1 order by 1") == [
        ("new", rows - 2),
        ("seen", 2),
    ]


@pytest.mark.parametrize("keyless", [False, True], ids=["keyed", "keyless"])
def test_target_columns_may_have_other_types(source, target, agent, keyless, rows):
    key = "" if keyless else "primary key"
    source.sql(
        f"create table item (id int {key}, price numeric, ok bool, code char(3), doc json)",
        f"alter table item replica identity {'full' if keyless else 'default'}",
    )
    target.sql(f"create table item (id bigint {key}, price numeric(8, 2), ok text, code text, doc jsonb)")
    fill = """insert into item select g, 1.5, true, 'a', '{"b":1}' from generate_series"""
    source.sql(f"{fill}(1, 1) g")
    agent.start()
    agent.wait()
    apply(agent, f"{fill}(2, {rows}) g")
    apply(agent, "update item set price = 2.5; delete from item where id = 2")
    found = target.rows("select price::text, ok, code, doc::text, count(*) from item group by 1, 2, 3, 4")
    assert found == [("2.50", "t", "a  ", '{"b": 1}', rows - 1)]


def test_target_needs_no_index(source, target, agent, rows):
    source.sql(ITEMS)
    target.sql("create table item (id int, v text)")
    start_and_catch_up(agent)
    replicate(agent, f"insert into item select g, 'c' from generate_series(3, {rows}) g")
    replicate(agent, "update item set v = 'd'; delete from item where id % 2 = 0")


def test_identity_column_on_the_target_takes_the_sources_values(source, target, agent, rows):
    table = "create table item (id int generated always as identity primary key, v text)"
    source.sql(table, "alter table item alter id restart 50", "insert into item (v) values ('a')")
    target.sql(table)
    start_and_catch_up(agent)
    replicate(agent, f"insert into item (v) select 'b' from generate_series(1, {rows})")
    replicate(agent, "update item set v = 'c'")
    replicate(agent, "update item set id = default")


@pytest.mark.parametrize(
    "change",
    [
        "insert into item select g, 'too long' from generate_series(-{}, -1) g",
        "update item set v = 'too long'",
    ],
    ids=["insert", "update"],
)
def test_value_too_long_for_the_target_is_never_cut(source, target, agent, change, rows):
    source.sql(ITEMS, f"insert into item select g, 'c' from generate_series(3, {rows}) g")
    target.sql("create table item (id int primary key, v varchar(3))")
    start_and_catch_up(agent)
    source.sql(change.format(rows))
    error = agent.wait_until_blocked()
    assert (error["table"], error["sqlstate"]) == ("public.item", "22001")
    assert target.count("item where v like 'too%'") == 0

    target.sql("alter table item alter v type text")
    resume(agent)
    catch_up(agent)


def test_copied_value_that_the_target_refuses_blocks_until_it_is_mended(source, target, agent):
    source.sql(ITEMS)
    target.sql("create table item (id int primary key, v text constraint picky check (v <> 'b'))")
    agent.start()
    error = agent.wait_until_blocked()
    assert (error["table"], error["sqlstate"]) == ("public.item", "23514")
    target.sql("alter table item drop constraint picky")
    resume(agent)
    catch_up(agent)


def test_rows_that_the_target_had_stay_unless_their_key_arrives(source, target, agent, rows):
    source.sql(ITEMS)
    target.sql("create table item (id int primary key, v text)")
    target.sql("insert into item values (-1, 'mine'), (2, 'mine'), (3, 'mine')")
    agent.start()
    agent.wait()
    apply(
        agent,
        f"insert into item select g, 'c' from generate_series(3, {rows}) g",
        "delete from item where id = 1",
    )
    assert target.rows("select * from item order by id") == [
        (-1, "mine"),
        *source.rows("table item order by id"),
    ]
    assert agent.table("public.item")["owned"] is False


def test_rows_that_the_target_had_survive_an_interrupted_copy(source, target, agent):
    source.sql(ITEMS, "insert into item select g, 'c' from generate_series(3, 5000) g")
    target.sql("create table item (id int primary key, v text); insert into item values (-1, 'mine')")
    agent.shrink(range_pages=2)
    agent.start(crash_at="repair_before_commit")
    agent.wait_for_crash()
    agent.start()
    agent.wait()
    assert target.rows("select * from item order by id") == [
        (-1, "mine"),
        *source.rows("table item order by id"),
    ]


def test_truncate_of_a_table_with_the_targets_own_rows_asks_first(source, target, agent):
    source.sql(ITEMS)
    target.sql("create table item (id int primary key, v text); insert into item values (-1, 'mine')")
    agent.start()
    agent.wait()
    source.sql("truncate item")
    error = agent.wait_until_blocked()
    assert "item" in words_of(error)
    assert target.count("item") == 3

    resume(agent, "--accept", error["id"])
    catch_up(agent)


def test_schema_none_uses_the_tables_that_are_there(source, target, agent):
    source.sql(ITEMS)
    agent.options += ["--schema", "none"]
    assert_refused(agent, "item")
    target.sql("create table item (id int primary key, v text)")
    start_and_catch_up(agent)


def test_one_source_feeds_two_targets(source, target, target_server, new_database, new_agent):
    source.sql(ITEMS)
    second = new_database(target_server)
    agent = new_agent(source, target)
    targets = {"main": target, "second": second}
    agent.configure(
        subscriptions={name: {"from": "main", "target": end.url} for name, end in targets.items()}
    )
    agent.start()
    for value in "c", "d":
        source.sql(f"update item set v = '{value}'")
        for name, end in targets.items():
            agent.wait(name)
            assert end.column("select v from item") == [value, value]
    assert len(source.slots()) == 1


def test_target_can_be_the_source_of_a_further_copy(source, target, target_server, new_database, new_agent):
    source.sql(ITEMS)
    last = new_database(target_server)
    first_leg, second_leg = new_agent(source, target), new_agent(target, last)
    start_and_catch_up(first_leg)
    start_and_catch_up(second_leg)
    replicate(first_leg, "update item set v = 'c'; delete from item where id = 1")
    replicate(second_leg)
    assert [table["name"] for table in second_leg.subscription()["tables"]] == ["public.item"]


@pytest.mark.parametrize("probe_from_tables", [1, 200], ids=["as with many tables", "as with few"])
def test_table_that_is_dropped_on_an_idle_target_is_copied_anew(source, target, agent, probe_from_tables):
    source.sql("create table item (id int primary key); insert into item values (1)")
    agent.shrink(probe_from_tables=probe_from_tables)
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    looked = "select query_start from pg_stat_activity where datname = current_database() and query ~ %s"
    check = r"^SELECT (pg_snapshot_xmax|known\.oid)"
    wait_until(lambda: target.rows(looked, check), "the agent has checked the target's catalog")
    target.sql("drop table item")
    agent.wait_for_log("was dropped on the target")
    catch_up(agent)


@pytest.mark.parametrize("probe_from_tables", [1, 200], ids=["as with many tables", "as with few"])
@pytest.mark.parametrize(
    "change",
    [
        "alter table item rename to old",
        "create schema attic; alter table item set schema attic",
        """create table twin (like item including all);
           alter table item rename to old; alter table twin rename to item""",
    ],
    ids=["renamed", "moved", "swapped"],
)
def test_table_that_loses_its_name_on_the_target_is_copied_anew(
    source, target, agent, probe_from_tables, change
):
    source.sql("create table item (id int primary key); insert into item values (1)")
    agent.shrink(probe_from_tables=probe_from_tables)
    start_and_catch_up(agent)
    target.sql(change)
    agent.wait_for_log("dropped on the target")
    source.sql("insert into item values (2)")
    catch_up(agent, "item")
