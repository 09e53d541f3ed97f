"""An override is written against a name, and from then on belongs to the table."""

import pytest

from .repairs import configure, ids, lose_state_folder, miss, verify

COLUMNS = "(id int primary key, at timestamptz default '2020-01-01Z', v text)"
WITH_TIME = {"tables": [{"name": "*.*", "time": "at"}]}


def start(agent, overrides, **subscription):
    for table in "item", "other":
        agent.source.sql(
            f"create table {table} {COLUMNS}", f"insert into {table} (id) values (1), (2), (3), (4)"
        )
    configure(agent, WITH_TIME, overrides=overrides, **subscription)
    agent.start()
    agent.wait()


def change(agent, *transactions):
    for transaction in transactions:
        agent.source.sql(transaction)
        agent.wait()


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ({"deletes": "ignore"}, "thing"),
        ({"source_retention": "7d", "into": "vault.*"}, "vault.thing"),
        ({"write": "soft_delete", "into": "vault.fixed"}, "vault.fixed"),
        ({"write": "history"}, "thing"),
    ],
    ids=["deletes", "retention", "soft_delete", "history"],
)
def test_archive_stays_one_through_renames_and_a_lost_state_folder(source, target, agent, rule, name):
    start(agent, [{"name": "item"} | rule])
    change(agent, "delete from item where id = 1; delete from other where id = 1")
    change(agent, "alter table item rename to interim", "delete from interim where id = 2")
    agent.stop()
    source.sql("alter table interim rename to thing")
    lose_state_folder(agent)
    agent.start()
    agent.wait()
    miss(agent, "delete from thing where id = 3", "insert into thing (id) values (5)")
    agent.wait()
    change(agent, "truncate thing")
    assert (ids(target, name), ids(target, "other")) == ([1, 2, 3, 4, 5], [2, 3, 4])
    assert agent.table("public.thing")["owned"]
    assert verify(agent)["equal"]
    assert "no published table matches" not in agent.whole_log + agent.check().output


@pytest.mark.parametrize(
    ("subscription", "of_table", "of_name", "left"),
    [
        ("apply", "ignore", "apply", [1, 2, 3, 4]),
        ("apply", "apply", "ignore", [1, 2, 3, 4]),
        ("ignore", None, "apply", [1, 2, 3, 4]),
        ("ignore", "apply", None, [2, 3, 4]),
    ],
)
def test_of_two_rules_the_one_that_loses_no_rows_holds(target, agent, subscription, of_table, of_name, left):
    rules = {"item": of_table, "thing": of_name}
    start(
        agent, [{"name": name, "deletes": rule} for name, rule in rules.items() if rule], deletes=subscription
    )
    change(agent, "alter table item rename to thing", "delete from thing where id = 1")
    assert ids(target, "thing") == left


def test_override_that_a_person_takes_away_holds_no_more(target, agent):
    start(agent, [{"name": "item", "deletes": "ignore"}])
    change(agent, "alter table item rename to thing")
    agent.stop()
    configure(agent, WITH_TIME, overrides=[{"name": "thing", "deletes": "apply"}])
    agent.start()
    change(agent, "delete from thing where id = 1")
    assert ids(target, "thing") == [2, 3, 4]


@pytest.mark.parametrize("into", [None, "vault.fixed"])
def test_table_that_is_swapped_in_takes_the_rules_and_the_old_one_keeps_them(target, agent, into):
    start(agent, [{"name": "item", "deletes": "ignore"} | ({"into": into} if into else {})])
    change(
        agent,
        "alter table item rename to thing",
        f"alter table thing rename to retired; create table thing {COLUMNS}",
        "insert into thing (id) values (7)",
        "delete from thing; delete from retired",
    )
    assert ids(target, into or "thing") == ([1, 2, 3, 4, 7] if into else [7])
    assert ids(target, "retired") == [1, 2, 3, 4]


@pytest.mark.parametrize("into", [None, "vault.fixed"])
def test_shared_table_keeps_its_rules_under_a_new_name(target, agent, into):
    start(
        agent, [{"name": "item", "deletes": "ignore"} | ({"into": into} if into else {})], origin_column="box"
    )
    change(
        agent,
        "alter table item rename to interim",
        "alter table interim rename to thing",
        "delete from thing",
    )
    assert ids(target, into or "thing") == [1, 2, 3, 4]
    assert agent.table("public.thing")["owned"]
