"""A metrics table is filtered by the tags in a side table, and a series follows its tags."""

import pytest

from .filtering import assert_each_refused, assert_selected, assert_withheld, journal_records, publish
from .repairs import findings, reconciles, verify
from .steps import apply, noise, resume, words_of

TSBS = """
    create table tags (id serial primary key, name text, fleet text, driver text);
    insert into tags select g, 'truck_' || g, (array['North', 'South', null])[g % 3 + 1], 'Seth'
        from generate_series(1, 12) g;
    create table readings (time timestamptz, tags_id int, velocity float8, additional_tags jsonb)"""
RULE = {
    "name": "readings",
    "time": "time",
    "primary_tags": ["tags_id"],
    "tags": ["fleet"],
    "tag_table": {"name": "tags", "key": ["id"]},
}
NORTH = "fleet = 'North'"
MIXED = "fleet = 'North' and velocity > 2 or fleet is null and velocity < 2"
RETAGS = (
    "update tags set fleet = 'North' where id = 1",
    "update tags set fleet = 'South' where id = 3",
    "delete from tags where id = 6",
    "update tags set id = 14 where id = 9",
    "insert into tags values (13, 'late', 'North')",
)


def readings(day):
    """Series 13 and 14 have no tags at first, and one row has no series."""
    return f"""insert into readings
        select date '2020-01-01' + {day} + n * interval '1s', nullif(series, 0), n
        from generate_series(0, 14) series, generate_series(0, 4) n"""


def assert_follows(agent, where):
    __tracebackhide__ = True
    assert_selected(agent, "readings", f"exists (select from tags where id = tags_id and ({where}))")


def start(agent, where, *others):
    publish(agent, RULE | {"where": where}, *others, journal={"retain": "1h"})
    agent.start()
    assert_follows(agent, where)


@pytest.mark.parametrize("where", [NORTH, MIXED], ids=["tags", "tags and data"])
def test_series_follows_its_tags(source, target, agent, where):
    source.sql(TSBS, readings(0))
    start(agent, where)
    apply(agent, readings(1), "update tags set driver = 'Trish'")
    assert_follows(agent, where)
    for day, retag in enumerate(RETAGS, 2):
        source.sql(f"{readings(day)}; {retag}; {readings(-day)}")
        assert_follows(agent, where)
    assert findings(verify(agent), "readings") == {}
    assert [table["name"] for table in agent.publication()["tables"]] == ["public.readings"]
    assert not target.has_table("tags")
    agent.stop()
    assert b"Trish" not in journal_records(agent)


def test_retag_that_keeps_the_verdict_costs_nothing(source, agent):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    apply(agent, "update tags set fleet = 'West' where id = 1; delete from tags where id = 4", readings(1))
    assert_follows(agent, NORTH)


def test_series_follows_tags_that_changed_while_stopped(source, agent):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    agent.stop()
    there_and_back = (
        "update tags set fleet = 'South' where id = 12",
        "update tags set fleet = 'North' where id = 12",
    )
    for day, retag in enumerate(RETAGS + there_and_back, 1):
        source.sql(readings(day), retag)
    agent.start()
    assert_follows(agent, NORTH)
    apply(agent, readings(20))
    assert_follows(agent, NORTH)


def test_retag_that_is_open_while_the_map_loads_is_not_lost(source, agent):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    agent.stop()
    with source.session() as writer:
        writer.sql(f"begin; {RETAGS[0]}")
        source.sql(readings(1))
        agent.start()
        assert_follows(agent, NORTH)
        writer.sql("commit")
    assert_follows(agent, NORTH)
    apply(agent, readings(2))
    assert_follows(agent, NORTH)


@pytest.mark.parametrize("identity", ["replica identity full", "add primary key (time, tags_id)"])
def test_updated_row_moves_with_its_series_and_its_data(source, agent, identity):
    source.sql(
        TSBS, readings(0), "delete from readings where tags_id is null", f"alter table readings {identity}"
    )
    start(agent, MIXED)
    apply(
        agent,
        "update readings set velocity = 4 - velocity",
        "update readings set tags_id = tags_id + 1, time = time + interval '1 day' where tags_id < 7",
        "delete from readings where velocity in (0, 3)",
    )
    assert_follows(agent, MIXED)


def test_telegraf_tag_table_of_jsonb_is_replicated_too(source, agent):
    """Its tags are large, so an update that leaves them alone does not send them."""
    source.sql(
        "create table cpu_tag (tag_id int8 primary key, tags jsonb, seen int)",
        f"""insert into cpu_tag select -g, jsonb_build_object('host', 'h' || g % 2, 'pad', {noise(8192)}), 0
            from generate_series(1, 6) g""",
        "create table cpu (time timestamp, tag_id int8, usage_idle float8)",
    )
    rows = "insert into cpu select clock_timestamp(), -g, g from generate_series(1, 8) g"
    where = "tags ->> 'host' = 'h1' and seen < 5"
    selected = f"tag_id in (select tag_id from cpu_tag where {where})"
    tag_table = {"name": "cpu_tag", "key": ["tag_id"]}
    publish(
        agent,
        "cpu_tag",
        {"name": "cpu", "primary_tags": ["tag_id"], "tag_table": tag_table, "where": where, "time": "time"},
    )
    agent.start()
    agent.wait()
    for change in "seen = 1", "seen = 9 where tag_id = -1", "tag_id = -7 where tag_id = -3", "seen = 2":
        source.sql(rows, f"update cpu_tag set {change}", rows)
        assert_selected(agent, "cpu", selected)
    assert_selected(agent, "cpu_tag")


def test_two_tables_share_a_tag_table_with_a_key_of_two_columns(source, agent):
    source.sql(
        "create table hosts (site text, n int2, role text, unique (n, site))",
        "alter table hosts replica identity full",
        r"insert into hosts values (E'a\t\'\\', 1, 'db'), ('b', 1, 'web'), (null, 1, 'db')",
        "create table cpu (site varchar, n int8, v int); create table mem (like cpu)",
    )
    rule = {"primary_tags": ["site", "n"], "tag_table": {"name": "hosts", "key": ["site", "n"]}}
    publish(agent, {"name": "cpu", "where": "role = 'db'", **rule}, {"name": "mem", **rule})
    agent.start()
    agent.wait()
    rows = "insert into {} select site, n + g, g from hosts, generate_series(0, 1) g"
    for change in "role = role", "role = case role when 'db' then 'web' else 'db' end", "n = 2":
        source.sql(rows.format("cpu"), rows.format("mem"), f"update hosts set {change}")
        assert_selected(agent, "cpu", "(site, n) in (select site, n from hosts where role = 'db')")
        assert_selected(agent, "mem", "(site, n) in (select site, n from hosts)")


@pytest.mark.parametrize(
    "change",
    [
        "truncate tags; insert into tags values (1, 'new', 'North')",
        "insert into tags select g, 'new', 'North' from generate_series(1500, 13, -1) g",
        "alter table tags alter fleet type text using case when id < 5 then 'North' end",
        """create table next (like tags including indexes); insert into next values (2, 'new', 'North');
           drop table tags; alter table next rename to tags""",
    ],
    ids=["truncate", "many", "rewrite", "swap"],
)
def test_change_of_the_whole_tag_table_moves_every_series(source, agent, change):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    source.sql(change, readings(1))
    assert_follows(agent, NORTH)
    source.sql(readings(2))
    assert_follows(agent, NORTH)


def test_tag_table_that_loses_its_key_blocks_until_it_has_one(source, agent):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    source.sql("alter table tags drop constraint tags_pkey")
    assert "CREATE UNIQUE INDEX" in words_of(agent.wait_until_blocked())
    source.sql(RETAGS[0], readings(1), "alter table tags add primary key (id)")
    resume(agent)
    assert_follows(agent, NORTH)


@pytest.mark.heavy
def test_million_series_fit_in_little_memory(source, agent):
    source.sql(
        TSBS,
        "insert into tags (id, fleet) select g, 'North' from generate_series(15, 1000000) g; analyze tags",
        readings(0),
    )
    start(agent, MIXED)
    source.sql(
        "insert into readings select now(), g, 3 from generate_series(1, 1000500, 500) g",
        "update tags set fleet = 'South' where id = 999501",
    )
    assert_follows(agent, MIXED)
    assert reconciles(agent) > 0
    assert agent.peak_memory_bytes() < 48 * 2**20


def test_unfit_tag_tables_are_refused_with_cause_and_fix(source, new_agent, target):
    refusals = [
        (None, "is not on the source"),
        ("(id int primary key, fleet text) partition by hash (id)", "is not an ordinary table"),
        ("(id int, fleet text)", "CREATE UNIQUE INDEX"),
        ("(id int primary key deferrable, fleet text)", "is not unique"),
        ("(id int unique, fleet text)", "REPLICA IDENTITY FULL"),
        ("(id int unique, fleet text primary key)", "REPLICA IDENTITY FULL"),
        ("(id numeric primary key, fleet text)", '(integer) cannot be matched with "id" (numeric)'),
        ("(other int primary key, fleet text)", 'the key of tag_table names the column "id"'),
        ("(id int primary key)", 'tags names the column "fleet"'),
        ("(id int primary key, fleet text)", "GRANT SELECT"),
    ]
    reader = source.as_new_role("replication")
    for n, (definition, cause) in enumerate(refusals):
        source.sql(f"create table t{n} (time timestamptz, tags_id int)")
        if definition:
            source.sql(f"create table tags{n} {definition}")
        if definition and cause != "GRANT SELECT":
            source.sql(f"grant select on tags{n} to {reader.user}")
    agent = new_agent(reader, target)
    publish(
        agent,
        *(
            RULE | {"name": f"t{n}", "tag_table": {"name": f"tags{n}", "key": ["id"]}}
            for n in range(len(refusals))
        ),
    )
    assert_each_refused(agent, [cause for _, cause in refusals])


SWAP = """alter table tags rename fleet to x; alter table tags rename driver to fleet;
    alter table tags rename x to driver"""
RETAG = "insert into tags values (13, 'late', 'South', 'North')"
REJECTED = "insert into readings values (now(), 13, 0, '\"hush\"'), (now(), 1, 0, '\"hush\"')"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (SWAP, 'of its tag table was renamed to "driver"'),
        ("alter table readings add fleet text default 'North'", "has got a column of that name"),
    ],
    ids=["swapped", "shadowed"],
)
def test_tag_whose_name_passes_to_another_column_blocks(source, agent, change, cause):
    source.sql(TSBS, "update tags set driver = 'North'", readings(0))
    start(agent, NORTH)
    source.sql(f"{change}; {RETAG}; {REJECTED}")
    words = words_of(agent.wait_until_blocked())
    assert cause in words
    assert "inherit_rules: false" in words
    assert_withheld(agent)
    publish(agent, RULE | {"where": NORTH, "inherit_rules": False})
    agent.start()
    assert_selected(agent, "readings", "exists (select from tags where id = tags_id)")


def test_tags_whose_names_went_round_unseen_let_no_series_in(source, agent):
    source.sql(TSBS, readings(0))
    start(agent, NORTH)
    source.sql(f"{SWAP}; {RETAG}; {REJECTED}; {SWAP}")
    assert_follows(agent, NORTH)
    assert_withheld(agent)
