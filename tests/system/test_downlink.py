"""One publication serves every box, and each gets only the rows with its name."""

import json

import pytest

from tests.harness import wait_until

from .site import SETPOINTS, Site
from .steps import noise

NAMES = ["one", "two"]
# Of each layout: how the source says who had a row.
KEYS = {"in the key": "primary key (box, id)", "beside it": "primary key (id)", "no key": "check (true)"}


def ask(agent, sql, expect=None):
    output = agent.command("query", sql, "--on", "down", "--format", "json", expect=expect)
    return [json.loads(line) for line in output.stdout.splitlines()]


@pytest.fixture
def site(source, new_agent):
    return Site(source, new_agent)


@pytest.fixture
def start(site, source, source_server, new_database):
    def start(key=KEYS["beside it"], tables=None, **down):
        source.sql(
            f"create table setpoints (id int, box text, value text, {key})",
            "insert into setpoints select g, (array['one', 'two', 'ONE'])[g % 3 + 1], 'first'"
            " from generate_series(1, 9) g",
        )
        site.start_cloud(NAMES, tables)
        for name in NAMES:
            database = new_database(source_server)
            database.sql("create table reading (id int primary key)", "insert into reading values (1)")
            site.start_box(name, database, down)
        site.assert_each_has_its_own()

    return start


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_stream_alone_keeps_each_box_to_its_own_rows(site, source, start, chance, key):
    start(key)
    for number in range(10, 60):
        owner, some = chance.choice([*NAMES, "other"]), f"id % 5 = {chance.randrange(5)}"
        steps = [
            f"insert into setpoints values ({number}, '{owner}', 'new')",
            f"update setpoints set box = '{owner}' where {some}",
            f"update setpoints set value = '{number}' where {some}",
            f"update setpoints set id = id + 100 * {number} where id = {chance.randrange(number)}",
            f"delete from setpoints where id = {chance.randrange(number)}",
        ]
        source.sql(";".join(chance.sample(steps, 3)))
    site.assert_each_has_its_own()
    assert site.reconciles() == 0
    site.boxes["one"].command("verify", "down")
    assert len(source.slots()) == 1


def test_uplink_goes_on_and_leaves_out_what_came_down(site, source, start):
    start()
    before = source.rows("table setpoints")
    for box in site.boxes.values():
        box.source.sql("insert into reading values (2)")
    site.cloud.wait()
    assert source.count("reading") == 4
    assert source.rows("table setpoints") == before
    assert [table["name"] for table in site.boxes["one"].publication("plant")["tables"]] == ["public.reading"]


def test_large_value_changes_hands_and_a_box_that_was_away_catches_up(site, source, start):
    start(KEYS["in the key"], on_gap="reconcile")
    source.sql(f"update setpoints set value = {noise(20000)} from (select 1) t(g) where id = 3")
    site.boxes["two"].wait()
    site.boxes["two"].stop()
    before = source.value("select pg_current_wal_insert_lsn()")
    source.sql(
        "update setpoints set box = 'two' where id = 3",
        "insert into setpoints select g, (array['one', 'two'])[g % 2 + 1], repeat('x', 100)"
        " from generate_series(10, 20000) g",
    )
    site.boxes["one"].wait()

    def backlog(name):
        readers = site.cloud.publication("down")["readers"]
        return next(each["backlog_bytes"] for each in readers if each["name"] == f"{name}/down")

    wait_until(lambda: backlog("one") < 1000, "the box that is there has no backlog")
    assert backlog("two") > 10000
    site.boxes["two"].start()
    site.assert_each_has_its_own()
    ask(site.boxes["two"], f"select id from journal.setpoints where _lsn > '{before}' and id = 3", 3)


@pytest.mark.parametrize("table", ["setpoints", "units"], ids=["rule", "table"])
def test_past_rows_stay_their_peers_when_the_rule_is_taken_out(site, source, start, table):
    source.sql("create table units (id int primary key)")
    start(tables=[SETPOINTS, "units"], on_gap="stop" if table == "setpoints" else "reconcile")
    box = site.boxes["one"]
    box.stop()
    source.sql("insert into setpoints values (10, 'one', 'mine'), (11, 'two', 'secret')")
    source.sql("delete from setpoints where id = 11")
    site.boxes["two"].wait()
    site.start_cloud(NAMES, [table])
    box.start()
    wait_until(lambda: ask(box, "select id from journal.setpoints"), "the console answers")
    assert ask(box, "select value from journal.setpoints") == [{"value": "mine"}]
    assert [*ask(box, "select max(value) from journal.setpoints")[0].values()] == ["mine"]
    if table == "units":
        box.wait()
        assert box.target.column("select distinct box from setpoints") == ["one"]


def test_repair_and_console_show_a_box_only_its_own(site, source, start):
    start()
    source.sql("update setpoints set value = 'of ' || box", "update setpoints set box = 'two' where id = 3")
    box = site.boxes["one"]
    box.wait()
    box.target.sql("delete from setpoints")
    box.command("verify", "down", "--repair")
    site.assert_each_has_its_own()

    for backend in "journal", "latest":
        assert {row["box"] for row in ask(box, f"select box from {backend}.setpoints")} == {"one"}
        assert [*ask(box, f"select max(box) from {backend}.setpoints")[0].values()] == ["one"]
    assert "two" in {row["box"] for row in ask(site.cloud, "select box from journal.setpoints")}


def test_rule_follows_renames_and_new_tables(site, source, start):
    source.sql("create schema down")
    start(tables=["public.*ts", SETPOINTS, {"name": "down.*", "peer_column": "box"}], on_gap="reconcile")
    source.sql(
        "alter table setpoints rename box to owner; update setpoints set value = 'renamed'",
        "create table down.later (box text primary key); insert into down.later values ('one'), ('two')",
    )
    site.assert_each_has_its_own(column="owner")
    site.assert_each_has_its_own("down.later")

    source.sql("alter table setpoints rename to targets; update targets set value = 'moved'")
    site.assert_each_has_its_own("targets", "owner")

    site.boxes.pop("one").stop()  # which would lose all its rows, and ask about that
    source.sql("alter table targets drop owner, add box text default 'two'")
    site.boxes["two"].wait()
    assert site.boxes["two"].target.column("select id from targets order by 1") == [*range(1, 10)]

    source.sql("alter table targets drop box; insert into targets values (99, 'of nobody')")
    wait_until(lambda: site.cloud.publication("down")["state"] == "blocked", "the publication blocks")
    assert "peer_column" in site.cloud.publication("down")["error"]["message"]
    for box in site.boxes.values():
        assert box.target.column("select id from targets where id = 99") == []


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"peer_column": "bx"}, "which is not in"),
        ({"peer_column": "padded"}, "character(8)"),
        ({"peer_column": "box", "exclude_columns": ["box"]}, "the peer column"),
    ],
)
def test_column_that_cannot_name_a_peer_is_refused(agent, source, rule, words):
    source.sql("create table setpoints (id int primary key, box text, padded char(8))")
    agent.configure_publisher({"tables": [{"name": "setpoints"} | rule]})
    assert words in agent.check(expect=3).stdout


def test_check_counts_the_slots_of_all_publications(private_source, new_agent):
    source = private_source(max_replication_slots=2)
    agent = new_agent(source, "")
    for count, status in (2, 0), (3, 3):
        publications = {f"p{number}": {"source": source.url} for number in range(count)}
        agent.write_config(json.dumps({"state": str(agent.state), "publications": publications}))
        assert ("max_replication_slots" in agent.check(expect=status).stdout) == bool(status)
