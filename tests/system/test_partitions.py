"""Changes arrive under leaves and belong to their root, for partitions and inheritance alike."""

import pytest

from .steps import catch_up, on_both, replicate, start_and_catch_up

EVENTS = """
    create table ev (id int, zone int, v text, primary key (id, zone)) partition by list (zone);
    create table ev1 partition of ev for values in (1);
    create table ev2 partition of ev for values in (2)"""


def events(count):
    return f"insert into ev select g, z, 'v' || g from generate_series(1, {count}) g, generate_series(1, 2) z"


def test_partitioned_table_becomes_one_plain_table(source, target, agent):
    source.sql(EVENTS, events(3))
    start_and_catch_up(agent)
    tables = "select relname, relkind from pg_class where relname ~ '^ev[0-9]?$'"
    assert target.rows(tables) == [("ev", "r")]
    assert [table["name"] for table in agent.subscription()["tables"]] == ["public.ev"]


@pytest.mark.parametrize("partitioned_target", [False, True], ids=["plain target", "partitioned target"])
def test_rows_change_and_move_between_partitions(source, target, agent, partitioned_target, rows):
    source.sql(EVENTS, events(rows))
    if partitioned_target:
        target.sql(EVENTS)
    start_and_catch_up(agent)
    replicate(agent, "update ev set v = 'changed' where id % 2 = 0")
    replicate(agent, "update ev set id = -id, zone = 3 - zone where id % 2 = 1")
    replicate(agent, "delete from ev1 where id % 2 = 0; insert into ev2 values (0, 2, 'direct')")


def test_target_may_be_partitioned_another_way(source, target, agent, rows):
    source.sql(EVENTS, events(rows))
    target.sql("""
        create table ev (id int, zone int, v text, primary key (id, zone)) partition by range (id);
        create table negative partition of ev for values from (minvalue) to (0);
        create table positive partition of ev default""")
    start_and_catch_up(agent)
    replicate(agent, "update ev set id = -id where zone = 1", "delete from ev where id % 2 = 0")


def test_first_rows_of_a_new_partition_arrive(source, agent):
    source.sql(EVENTS, events(2))
    start_and_catch_up(agent)
    replicate(
        agent,
        """create table ev3 partition of ev for values in (3);
        insert into ev values (3, 3, 'first');
        update ev set zone = 3 where id = 1 and zone = 1;
        update ev set v = 'second' where zone = 3""",
    )


def test_partitioned_table_without_partitions_gets_its_first_rows(source, agent):
    source.sql("create table ev (id int primary key) partition by range (id)")
    start_and_catch_up(agent)
    replicate(agent, "create table ev1 partition of ev default; insert into ev values (1)")


def test_leaves_may_nest_and_order_their_columns_differently(source, agent, rows):
    source.sql(
        """create table ev (id int, zone int, v text, primary key (id, zone)) partition by list (zone);
        create table ev1 (v text, gone int, zone int not null, id int not null);
        alter table ev1 drop gone;
        alter table ev attach partition ev1 for values in (1);
        create schema elsewhere;
        create table ev2 partition of ev for values in (2) partition by hash (id);
        create table elsewhere.even partition of ev2 for values with (modulus 2, remainder 0);
        create table elsewhere.odd partition of ev2 for values with (modulus 2, remainder 1)""",
        events(rows),
    )
    start_and_catch_up(agent)
    replicate(
        agent, "update ev set v = v || zone", "update ev set id = -id, zone = 3 - zone where id % 2 = 0"
    )
    replicate(agent, "delete from ev where id % 3 = 0")


@pytest.mark.parametrize("full", ["ev", "ev1"])
def test_root_and_leaves_may_have_different_identities(source, agent, full, rows):
    source.sql(EVENTS, f"alter table {full} replica identity full", events(rows))
    start_and_catch_up(agent)
    replicate(agent, "update ev set v = 'x2' where id % 2 = 1; delete from ev where id % 2 = 0")


def test_leaves_with_keys_of_their_own_may_repeat_key_values(source, agent, rows):
    source.sql(
        """create table ev (id int, zone int, v text) partition by list (zone);
        create table ev1 partition of ev (primary key (id)) for values in (1);
        create table ev2 partition of ev (primary key (id)) for values in (2)""",
        events(rows),
    )
    start_and_catch_up(agent)
    replicate(agent, "update ev1 set v = 'one' where id % 2 = 0; delete from ev2 where id % 2 = 1")


def test_keyless_change_touches_one_row_although_partitions_repeat_its_address(source, agent, rows):
    on_both(agent, EVENTS.replace(", primary key (id, zone)", ""))
    source.sql("alter table ev1 replica identity full; alter table ev2 replica identity full", events(rows))
    start_and_catch_up(agent)
    replicate(agent, "delete from ev1 where id % 2 = 1", "update ev2 set v = 'two' where id % 2 = 0")


def test_new_partition_without_identity_never_makes_updates_fail(source, agent):
    source.sql("""
        create table ev (id int, zone int) partition by list (zone);
        create table ev1 partition of ev for values in (1);
        alter table ev replica identity full;
        alter table ev1 replica identity full""")
    start_and_catch_up(agent)
    replicate(
        agent, "create table ev2 partition of ev for values in (2); insert into ev values (1, 1), (1, 2)"
    )
    assert source.column("update ev set id = 2 returning id") == [2, 2]


def test_new_partition_that_is_published_singly_misses_no_update_from_before(source, agent):
    source.sql(EVENTS.replace(", primary key (id, zone)", ""))
    source.sql("alter table ev1 replica identity full; alter table ev2 replica identity full")
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    source.sql("""
        create table ev3 partition of ev for values in (3);
        alter table ev3 replica identity full;
        insert into ev values (1, 3, 'first'), (2, 3, 'first');
        update ev set v = 'unpublished' where id = 1""")
    catch_up(agent)
    replicate(agent, "update ev set v = 'published' where id = 2")


def test_leaf_with_identity_nothing_never_makes_updates_fail(source, agent):
    source.sql(EVENTS, "alter table ev2 replica identity nothing", events(1))
    start_and_catch_up(agent)
    assert source.column("update ev set v = 'changed' returning id") == [1, 1]


@pytest.mark.parametrize("partitioned_target", [False, True], ids=["plain target", "partitioned target"])
def test_truncating_a_leaf_removes_only_its_rows(source, target, agent, partitioned_target):
    source.sql(EVENTS, events(3))
    if partitioned_target:
        target.sql(EVENTS)
    start_and_catch_up(agent)
    replicate(agent, "truncate ev1; insert into ev values (9, 1, 'after')")
    assert target.count("ev") == 4


@pytest.mark.parametrize("old_leaves", ["ev1, ev2", "ev1"])
@pytest.mark.parametrize("between", [";", "; commit; begin;"], ids=["one transaction", "two"])
def test_truncating_the_old_leaves_spares_one_that_was_just_created(source, agent, old_leaves, between):
    source.sql(EVENTS, events(3))
    agent.configure({"heartbeat": "1h"})
    start_and_catch_up(agent)
    replicate(agent, "update ev set v = 'known'")
    new_leaf = "create table ev3 partition of ev for values in (3); insert into ev values (1, 3, 'new')"
    replicate(agent, f"begin; {new_leaf} {between} truncate {old_leaves}; commit")


def test_truncating_the_root_removes_all_rows(source, agent):
    source.sql(EVENTS, events(3))
    start_and_catch_up(agent)
    replicate(agent, "truncate ev; insert into ev values (9, 1, 'after')")


def test_inheritance_children_belong_to_their_root(source, target, agent):
    source.sql("""
        create table animal (id int primary key, name text);
        create table bird (wings int, primary key (id)) inherits (animal);
        insert into animal values (1, 'cat');
        insert into bird values (2, 'owl', 2)""")
    start_and_catch_up(agent)
    replicate(agent, "insert into bird values (3, 'tit', 2); update animal set name = upper(name)")
    replicate(agent, "delete from bird where id = 2")
    assert not target.has_table("bird")


def test_inheritance_child_without_a_key_never_makes_updates_fail(source, agent):
    source.sql("""
        create table animal (id int primary key, name text);
        create table bird () inherits (animal);
        insert into bird values (2, 'owl')""")
    start_and_catch_up(agent)
    assert source.column("update animal set name = 'OWL' returning id") == [2]


def test_partitions_that_go_while_the_catalog_is_read_block_nothing(source, agent):
    leaves = range(60)
    source.sql(
        "create table many (id int primary key) partition by list (id)",
        *(f"create table many{n} partition of many for values in ({n})" for n in leaves),
    )
    agent.configure({"heartbeat": "10ms"})
    agent.start()
    agent.wait()
    for n in leaves:
        source.sql(f"drop table many{n}" if n % 2 else f"alter table many detach partition many{n}")
    agent.wait()
    assert " error: " not in agent.log
