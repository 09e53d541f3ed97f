"""An archive gets what the journal has of a new or stale table, though the source has expired it since."""

import pytest

from tests.harness import wait_until

from .peers import QUICK
from .repairs import configure, verify
from .steps import catch_up, idle_slot, resume, wait_until_journaled, words_of

KEYED = "(id int primary key, v text)"
TABLES = {
    "ignoring": KEYED,
    "marking": KEYED,
    "versioned": KEYED,
    "keyless": "(id int, v text)",
    "parted": f"{KEYED} partition by range (id)",
    "mirror": KEYED,
}
OVERRIDES = [
    {"name": "marking", "write": "soft_delete", "deletes": "apply"},
    {"name": "versioned", "write": "history", "deletes": "apply"},
    {"name": "mirror", "deletes": "apply"},
]
CREATE = ";".join(
    [
        *(f"create table {name} {columns}" for name, columns in TABLES.items()),
        "create table parted_low partition of parted for values from (0) to (3)",
    ]
)
HIGH_PARTITION = "create table parted_high partition of parted for values from (3) to (100)"


def each(statement, but=()):
    return ";".join(statement.format(table) for table in TABLES if table not in but)


def rows(target, table):
    return target.rows(f"select id, v from {table} order by id, v")


def connect(ends, publication=None, **subscription):
    ends.publisher.source.sql("create table old (id int primary key)")
    ends.configure(QUICK | (publication or {}), {"deletes": "ignore"} | subscription)
    ends.start()
    ends.subscriber.wait()


def publish(box, sql, table):
    """Runs that, and waits until the box has published the table and journaled all."""
    box.source.sql(sql)
    query = "select count(*) from pg_publication_tables where pubname like '%%inserts' and tablename = %s"
    wait_until(lambda: box.source.value(query, table), f"{table} is published")
    wait_until(
        lambda: f"public.{table}" in [each["name"] for each in box.publication()["tables"]], "it is shown"
    )
    wait_until_journaled(box.source)


@pytest.mark.parametrize("origin_column", [None, "box"])
def test_new_tables_arrive_with_every_row_and_version(new_ends, source, target, origin_column):
    ends = new_ends("dial_out")
    box, cloud = ends.publisher, ends.subscriber
    shared = {"origin_column": origin_column} if origin_column else {}
    connect(ends, overrides=OVERRIDES, on_gap="stop", **shared)
    cloud.stop()
    publish(box, CREATE + ";" + each("insert into {} values (1, 'first'), (2, 'first')"), "mirror")
    source.sql(
        HIGH_PARTITION,
        each("insert into {} values (3, 'a'), (4, 'stays')"),
        each("update {} set v = 'b' where id in (1, 3)", but=["keyless"]),
        each("delete from {} where id < 4"),
    )
    wait_until_journaled(source)
    cloud.start(crash_at="definition_met")
    cloud.wait_for_crash()
    cloud.start()
    cloud.wait()
    for table in "ignoring", "marking", "parted":
        assert rows(target, table) == [(1, "b"), (2, "first"), (3, "b"), (4, "stays")]
    assert rows(target, "marking where _deleted_at is null") == [(4, "stays")]
    assert rows(target, "keyless") == [(1, "first"), (2, "first"), (3, "a"), (4, "stays")]
    assert rows(target, "versioned") == [
        (1, "b"),
        (1, "first"),
        (2, "first"),
        (3, "a"),
        (3, "b"),
        (4, "stays"),
    ]
    assert rows(target, "versioned where _valid_to is null") == [(4, "stays")]
    assert rows(target, "mirror") == [(4, "stays")]
    verify(cloud)


def test_a_table_that_was_dropped_or_made_anew_arrives_too(new_ends, source, target):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    connect(ends)
    cloud.stop()
    make = "create table {0} (id int primary key, v text); insert into {0} values ({1}, 'first')"
    for table in "dropped", "replaced", "returned":
        publish(box, make.format(table, 1), table)
        source.sql(f"insert into {table} values (2, 'later')")
    source.sql("drop table dropped, returned")
    wait_until(lambda: len(box.publication()["tables"]) == 2, "the box has let them go")
    publish(
        box,
        "drop table replaced;" + make.format("replaced", 3) + ";" + make.format("returned", 3),
        "returned",
    )
    source.sql("delete from replaced; delete from returned")
    cloud.start()
    cloud.wait()
    assert rows(target, "dropped") == [(1, "first"), (2, "later")]
    assert rows(target, "replaced") == rows(target, "returned") == [(1, "first"), (2, "later"), (3, "first")]


@pytest.mark.parametrize("parting", ["drop table late", "alter table late rename to former"])
def test_table_that_takes_a_name_just_before_that_is_published_has_its_first_rows(
    new_ends, source, target, parting
):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    connect(ends)
    cloud.stop()
    box.stop()
    box.start(hold_at="new_table_chosen")
    source.sql("create table late (id int primary key, v text)")
    box.wait_until_held()
    source.sql(
        f"{parting}; create table late (id int primary key, v text); insert into late values (1, 'first')"
    )
    box.release()
    publish(box, "select", "late")
    source.sql("delete from late")
    cloud.start()
    cloud.wait()
    assert rows(target, "late") == [(1, "first")]


@pytest.mark.parametrize("is_made_anew", [False, True], ids=["gone", "made anew"])
def test_last_changes_of_tables_that_are_dropped_while_the_publisher_is_stopped_arrive(
    agent, source, target, is_made_anew
):
    make = """create table plain (id int primary key, v text, secret text default 'hidden');
        create table parted (like plain including all) partition by range (id);
        create table low partition of parted for values from (0) to (10);
        create table high partition of parted for values from (10) to (20)"""
    source.sql(make, "create table other (id int primary key)")
    agent.configure(
        {"tables": ["other", {"name": "p*", "exclude_columns": ["secret"]}]}, {"deletes": "ignore"}
    )
    agent.start()
    agent.wait()
    agent.stop()
    source.sql(*(f"insert into {table} values (1, 'low'), (11, 'high')" for table in ("plain", "parted")))
    source.sql("drop table plain, parted", *[make] * is_made_anew)
    agent.start()
    agent.wait()
    assert rows(target, "plain") == rows(target, "parted") == [(1, "low"), (11, "high")]
    assert target.count("information_schema.columns where column_name = 'secret'") == 0


@pytest.mark.parametrize(
    "change", ["drop table parted", "drop table low", "alter table parted detach partition low"]
)
def test_last_changes_of_a_partition_that_goes_in_the_middle_of_a_look_arrive(agent, source, target, change):
    source.sql(
        "create table parted (id int primary key, v text) partition by range (id)",
        "create table low partition of parted for values from (0) to (10)",
        "create table other (id int primary key)",
    )
    agent.configure({}, {"deletes": "ignore"})
    agent.once()
    agent.start(hold_at="look_begun")
    agent.wait_until_held()
    source.sql("insert into parted values (1, 'last')", change)
    agent.release()
    agent.wait()
    assert rows(target, "parted") == [(1, "last")]


def test_first_rows_have_nothing_that_is_withheld(new_ends, source, target):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    rule = {"name": "note*", "where": "id > 1", "exclude_columns": ["secret"]}
    source.sql("create table note_old (id int primary key, v text, secret text)")
    connect(ends, {"tables": ["old", rule]})
    cloud.stop()
    make = """
        create table note (id int primary key, v text, secret text default 'hidden');
        insert into note values (1, 'rejected'), (2, 'passes')"""
    publish(box, make, "note")
    source.sql("delete from note")
    cloud.start()
    cloud.wait()
    assert target.rows("select * from note") == [(2, "passes")]


@pytest.mark.parametrize("fault", ["none", "damage", "new rule"])
def test_a_definition_outlasts_a_kill(new_ends, source, target, fault):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    connect(ends)
    cloud.stop()
    box.stop()
    source.sql(f"create table item {KEYED}; insert into item values (1, 'first')")
    box.start(crash_at="new_table_published")
    box.wait_for_crash()
    source.sql("delete from item; insert into item values (2, 'stays')")
    (file,) = box.state.glob("publications/*/new-table-*")
    if fault == "damage":
        file.write_bytes(file.read_bytes().replace(b"first", b"wrong"))
    if fault == "new rule":
        ends.configure(
            QUICK | {"tables": ["old", {"name": "item", "where": "id > 1"}]}, {"deletes": "ignore"}
        )
    ends.start()
    cloud.wait()
    assert rows(target, "item") == [(1, "first")] * (fault == "none") + [(2, "stays")]
    wait_until(lambda: not file.exists(), "the file is removed")


def test_a_misspelt_exclusion_keeps_no_first_rows(source, agent):
    source.sql("create table old (id int primary key)")
    agent.once()
    source.sql(f"create table staff {KEYED}; insert into staff values (1, 'hush')")
    agent.configure({"exclude_tables": ["stafff"]})
    agent.start()
    assert "public.staff would be published" in words_of(agent.wait_until_blocked())
    assert not list(agent.state.glob("publications/*/new-table-*"))


def test_a_new_table_is_not_locked_again_once_its_writers_had_to_wait(source, agent):
    source.sql("create table old (id int primary key)")
    agent.configure(QUICK, {"deletes": "ignore"})
    agent.start(hold_at="new_table_read")
    agent.wait()
    source.sql(f"create table item {KEYED}; insert into item values (1, 'first')")
    agent.wait_until_held()
    source.sql("insert into item values (2, 'waited')")
    agent.release()
    agent.wait()
    agent.hold()
    source.sql(f"create table later {KEYED}")
    locks = "pg_locks where relation = 'later'::regclass and mode = '{}'"
    wait_until(
        lambda: (
            source.count(locks.format("ShareUpdateExclusiveLock"))
            or source.count("pg_publication_tables where pubname ~ 'inserts' and tablename = 'later'")
        ),
        "it is being published",
    )
    assert source.count(locks.format("ShareLock")) == 0
    agent.release()
    catch_up(agent, "item", "later")


def test_rows_too_many_for_the_journal_come_by_a_repair(new_ends, source, target):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    connect(ends, deletes="apply", write="history")
    cloud.stop()
    make = f"""
        create table item {KEYED}; alter table item alter v set storage external;
        insert into item values (1, 'old'), (2, 'old'), (3, repeat('x', 9000000))"""
    publish(box, make, "item")
    source.sql(
        "update item set v = 'a' where id = 1",
        "update item set v = 'b' where id = 1",
        "delete from item where id = 3",
        "insert into item values (3, 'again')",
    )
    cloud.start()
    cloud.wait()
    assert rows(target, "item") == [(1, "a"), (1, "b"), (2, "old"), (3, "again")]


def test_a_definition_that_the_target_refuses_waits_for_a_person(new_ends, source, target):
    ends = new_ends("pull")
    box, cloud = ends.publisher, ends.subscriber
    connect(ends)
    cloud.stop()
    for table in "mended", "skipped":
        target.sql(f"create table {table} (id int primary key)")
        publish(box, f"create table {table} {KEYED}; insert into {table} values (1, 'gone')", table)
    source.sql(
        "delete from mended; delete from skipped; alter table skipped drop v; insert into skipped values (2)"
    )
    cloud.start()
    assert "mended" in words_of(cloud.wait_until_blocked())
    target.sql("alter table mended add v text")
    resume(cloud)
    wait_until(lambda: "skipped" in words_of(cloud.wait_until_blocked()), "the next one is refused")
    cloud.command("skip", cloud.name, cloud.wait_until_blocked()["id"])
    cloud.wait()
    assert rows(target, "mended") == [(1, "gone")]
    assert target.rows("select * from skipped") == [(2,)]


def test_what_was_journaled_after_a_gap_arrives(new_ends, source, target):
    ends = new_ends("dial_out")
    box, cloud = ends.publisher, ends.subscriber
    source.sql(CREATE, HIGH_PARTITION, each("insert into {} values (1, 'old'), (2, 'old')"))
    connect(ends, overrides=OVERRIDES)
    cloud.stop()
    box.stop()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    source.sql(
        each("delete from {} where id = 2", but=["keyless"]), each("insert into {} values (3, 'missed')")
    )
    box.start()
    wait_until(lambda: box.publication()["state"] == "streaming", "the box has a new slot")
    source.sql(
        each("insert into {} values (2, 'again')", but=["keyless"]),
        each("insert into {} values (4, 'expired')"),
        each("update {} set v = 'updated' where id = 3", but=["keyless"]),
        each("delete from {} where id = 4"),
        each("delete from {} where id = 3", but=["keyless"]),
    )
    wait_until_journaled(source)
    cloud.start()
    cloud.wait()
    for table in "ignoring", "marking", "parted":
        assert rows(target, table) == [(1, "old"), (2, "again"), (3, "updated"), (4, "expired")]
    assert rows(target, "keyless") == [(1, "old"), (2, "old"), (3, "missed"), (4, "expired")]
    assert rows(target, "versioned") == [(1, "old"), (2, "again"), (2, "old"), (3, "updated"), (4, "expired")]
    assert rows(target, "versioned where _valid_to is null") == [(1, "old"), (2, "again")]
    assert rows(target, "mirror") == [(1, "old"), (2, "again")]


def test_after_a_gap_with_a_restart_no_update_reaches_a_row_whose_key_was_reused(
    private_source, target, new_agent
):
    source = private_source()
    agent = new_agent(source, target)
    source.sql(f"create table item {KEYED}", "insert into item values (1, 'archived')")
    configure(agent, deletes="ignore")
    agent.once()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    source.server.restart()
    source.sql("delete from item", "insert into item values (1, 'reused')")
    agent.configure_publisher(QUICK)
    agent.start()
    wait_until(lambda: agent.publication()["state"] == "streaming", "it has a new slot")
    source.sql(
        "update item set v = 'reused again'", "insert into item values (2, 'expired')", "delete from item"
    )
    wait_until_journaled(source)
    agent.stop()
    configure(agent, deletes="ignore")
    agent.once()
    assert rows(target, "item") == [(1, "archived"), (2, "expired")]
