"""Today's program goes on from what each release left, with no new copy. See tests/releases/scenes.py."""

from tests.harness import assert_equal
from tests.releases.cluster import suit_minor_version

from .console import rows
from .cutovers import move
from .repairs import assert_healed, ids, row_versions, verify
from .steps import apply, catch_up, replicate


def go_on(agent, *tables):
    """Starts it, and checks that those rows of the target are left as they are, and nothing is compared."""
    before = [row_versions(agent.target, table) for table in tables]
    assert all(before)
    agent.start()
    agent.wait()
    assert [row_versions(agent.target, table) for table in tables] == before
    assert "is in doubt" not in agent.log


def test_journal_and_slot_bring_what_the_target_lacks(released):
    [agent] = released("backlog")
    assert ids(agent.target) == [0, 1, 2]
    assert rows(agent, "select _op, id from journal.item") == [
        ("insert", 3),
        ("update", 2),
        ("update", 4),
        ("delete", 1),
    ]
    go_on(agent, "item where id = 0", "log where n < 3", "days where v = 'copied'")
    assert_equal(agent.source, agent.target)
    replicate(agent, "update item set v = 'today'; update days set v = 'today'")


def test_copy_keeps_its_finished_ranges(released):
    [agent] = released("copying")
    before = row_versions(agent.target, "heap")
    assert 0 < len(before) < agent.source.count("heap")
    agent.start()
    catch_up(agent)
    assert before < row_versions(agent.target, "heap")
    replicate(agent, "update heap set pad = 'today' where id % 100 = 0")


def test_rows_of_dropped_partitions_stay_through_changes_and_repairs(released):
    [agent] = released("kept")
    go_on(agent, "days", "spread")
    apply(agent, "insert into days values ('2025-02-11')")
    verify(agent, "--repair", expect=None)
    days = ["2025-01-10", "2025-02-10", "2025-02-11", "2025-03-10"]
    assert agent.target.column("select day::text from days order by 1") == days
    assert ids(agent.target, "spread") == list(range(1, 11))


def test_collapsed_rows_come_back_and_no_more_are_merged(released):
    [agent] = released("collapsed")
    assert (agent.source.count("cpu"), agent.target.count("cpu")) == (3, 2)
    before = row_versions(agent.target, "cpu")
    agent.source.sql(
        "insert into cpu values ('2025-01-01', 'b', 4); insert into mem values ('2025-01-01', 'b', 5)"
    )
    agent.start()
    catch_up(agent)
    assert before <= row_versions(agent.target, "cpu")
    assert agent.subscription()["reconciles"] == 1, "mem has had no repeat"
    verify(agent)


def test_collapsed_rows_stay_so_once_the_rule_is_stated(released):
    [agent] = released("collapsed")
    series = {"name": "public.*", "time": "time", "primary_tags": ["host"]}
    agent.configure({"tables": [series]}, {"dedup": "override"})
    go_on(agent, "cpu", "mem")
    apply(agent, "insert into cpu values ('2025-01-01', 'a', 4)")
    assert agent.target.rows("select host, usage from cpu order by 1") == [("a", 4), ("b", 2)]


def test_what_was_withheld_stays_withheld(released):
    [agent] = released("withheld")
    go_on(agent, "person", "item")
    apply(
        agent, "update person set name = name || '!', pin = 'secret'; insert into vault values (2, 'secret')"
    )
    assert agent.target.rows("table person order by id") == [(1, "north", "Ada!"), (3, "north", "Bo!")]
    assert not agent.target.has_table("vault")


def test_remembered_catalog_tells_what_changed_during_the_upgrade(released):
    [agent] = released("backlog")
    agent.source.sql("alter table item alter v type text using v || '!'")
    agent.shrink(reconcile_pace_ms=50)
    agent.start()
    assert_healed(agent)
    assert [line.split()[-1] for line in agent.log.split(" is in doubt")[:-1]] == ["public.item"]


def test_whole_schema_is_not_made_again(released):
    [agent] = released("whole")
    for database in agent.source, agent.target:
        suit_minor_version(database)
    objects = "select oid, relname from pg_class where relnamespace = 'public'::regnamespace order by 1"
    before = agent.target.rows(objects)
    go_on(agent, "item", "days")
    agent.source.sql("create table today (id int primary key)")
    catch_up(agent)
    assert agent.target.rows(objects)[: len(before)] == before


def test_fleet_keeps_its_shares_and_gets_what_a_box_had_journaled(released):
    cloud, *boxes = released("fleet")
    before = row_versions(cloud.target, "item") | row_versions(cloud.target, "log")
    for agent in cloud, *boxes:
        agent.start()
    boxes[0].source.sql("insert into item values (6, 'one', null)")
    for name in "one", "two":
        cloud.wait(f"all/{name}")
        assert cloud.subscription(f"all/{name}")["reconciles"] == 0
    shares = cloud.target.rows("select box, array_agg(id order by id) from item group by 1 order by 1")
    assert shares == [("one", [0, 1, 2, 6]), ("two", [0, 1, 2, 5])]
    assert before < row_versions(cloud.target, "item") | row_versions(cloud.target, "log")


def test_cutover_still_has_its_way_back(released):
    [agent] = released("cutover")
    old, new = agent.source, agent.target
    before = row_versions(old, "item")
    agent.start()
    agent.wait()
    assert_equal(new, old)
    assert before < row_versions(old, "item")
    assert move(agent, "rollback")["outcome"] == "done"
    old.sql("insert into item values (6, 'written again', null)")
