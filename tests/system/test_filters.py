"""`columns`, `exclude_columns`, `operations` and `where` publish what the source's own SELECT would."""

import pytest

from tests.harness import wait_until

from .filtering import assert_each_refused, assert_selected, assert_withheld, journal_records, publish
from .repairs import configure, findings, ids, reconciles, verify
from .steps import apply, assert_refused, noise, resume, words_of
from .tasks import reload

COLUMNS = "id int not null, site text, temp float8, secret text, note text"
PROBES = f"create table probe ({COLUMNS}, primary key (id))"
IDENTITIES = {
    "key": PROBES,
    "index": f"create table probe ({COLUMNS}); create unique index named on probe (id);"
    "alter table probe replica identity using index named",
    "full": f"create table probe ({COLUMNS}); alter table probe replica identity full",
    "full with key": f"{PROBES}; alter table probe replica identity full",
    "partitions": f"""{PROBES} partition by range (id);
        create table low partition of probe for values from (minvalue) to (30);
        create table high (note text, secret text, temp float8, site text, id int not null);
        alter table probe attach partition high for values from (30) to (maxvalue)""",
}
NORTH = "site = 'north' and temp > -5"


def probes(first, last, note="'short'"):
    return f"""insert into probe
        select g, (array['north', 'south', null])[g % 3 + 1], g % 20 - 10, 'hush' || g % 2, {note}
        from generate_series({first}, {last}) g"""


def start(agent, where, **rule):
    publish(agent, {"name": "probe", "where": where, **rule})
    agent.start()
    assert_selected(agent, "probe", where)


@pytest.mark.parametrize("identity", IDENTITIES)
def test_rows_move_in_and_out_under_every_identity(source, agent, identity):
    source.sql(IDENTITIES[identity], probes(1, 60))
    where = f"{NORTH} and secret <> 'hush0' or id > 1000"
    start(agent, where, exclude_columns=["secret"])
    for change in (
        probes(61, 120),
        "update probe set site = 'north' where id % 4 = 1; update probe set temp = null where id % 7 = 0",
        "update probe set secret = 'hush' || id % 3; update probe set note = 'new' where id < 50",
        "update probe set id = id + 1000 where id % 5 = 0; update probe set id = -id where id > 1080",
        "update probe set site = 'south' where id = 9; update probe set site = 'north' where id = 9",
        "delete from probe where id % 6 < 2",
    ):
        source.sql(change)
        assert_selected(agent, "probe", where)
    assert reconciles(agent) == 0
    assert findings(verify(agent), "probe") == {}


def test_update_of_a_table_without_identity_moves_rows_by_a_reconcile(source, agent):
    source.sql(f"create table probe ({COLUMNS})", probes(1, 60))
    start(agent, NORTH)
    source.sql("update probe set temp = -temp")
    wait_until(lambda: reconciles(agent) > 0, "the statistics show the update")
    assert_selected(agent, "probe", NORTH)


@pytest.mark.parametrize(
    ("tags", "value", "where", "primary_tags"),
    [
        (
            "host text, cpu text",
            "'host' || g % 5, 'cpu' || g % 2",
            "host in ('host1', 'host2')",
            ["host", "cpu"],
        ),
        ("tags jsonb", "jsonb_build_object('host', 'host' || g % 5)", "tags ->> 'host' like '%2'", ["tags"]),
    ],
    ids=["columns", "jsonb"],
)
def test_telegraf_table_is_filtered_by_time_tags_and_data(
    source, target, agent, tags, value, where, primary_tags
):
    where += " and time >= '2020-01-01 00:00:30' and usage_idle between -1 and 80.5"
    rows = f"insert into cpu select timestamp '2020-01-01' + g * interval '1s', {value}, g % 100 from"
    source.sql(
        f"create table cpu (time timestamp, {tags}, usage_idle float8)", f"{rows} generate_series(1, 200) g"
    )
    publish(agent, {"name": "c*", "where": where, "time": "time", "primary_tags": primary_tags})
    agent.start()
    assert_selected(agent, "cpu", where)
    apply(agent, f"{rows} generate_series(201, 2000) g", f"{rows} generate_series(-50, 0) g")
    assert_selected(agent, "cpu", where)
    assert 0 < target.count("cpu") < source.count("cpu")


@pytest.mark.parametrize("identity", ["key", "full"])
@pytest.mark.parametrize("where", ["site = 'north'", "id > 5"])
def test_row_that_moves_in_brings_its_toast_values(source, agent, identity, where):
    source.sql(IDENTITIES[identity], probes(1, 9, noise(8192)))
    start(agent, where)
    source.sql(
        "update probe set site = 'north', id = 100 where id = 1",
        "update probe set site = null, id = 0 where id = 6",
    )
    assert_selected(agent, "probe", where)
    assert identity == "key" or reconciles(agent) == 0


def test_filter_on_a_toast_value_that_is_left_alone(source, agent):
    source.sql(PROBES, probes(1, 12, f"g % 2 || {noise(8192)}"))
    where = "note like '1%'"
    start(agent, where)
    apply(agent, "update probe set temp = 99", "update probe set note = '1' where id = 2")
    assert_selected(agent, "probe", where)
    source.sql("update probe set id = id + 100")
    assert_selected(agent, "probe", where)


@pytest.mark.parametrize("identity", ["key", "full with key"])
@pytest.mark.parametrize("is_running", [True, False], ids=["reload", "restart"])
def test_changed_filter_reconciles(source, agent, is_running, identity):
    source.sql(IDENTITIES[identity], probes(1, 60))
    start(agent, "site = 'north'")
    if not is_running:
        agent.stop()
    source.sql(
        "update probe set site = 'south' where id = 3",
        "update probe set temp = 0 where id < 20",
        "delete from probe where id in (6, 7)",
        probes(61, 70),
    )
    publish(agent, {"name": "probe", "where": "site = 'south'"})
    if not is_running:
        agent.start()
    assert_selected(agent, "probe", "site = 'south'")
    publish(agent, "probe")
    assert_selected(agent, "probe")


@pytest.mark.parametrize(
    "rule",
    [{"name": "p*", "exclude_columns": ["secret", "absent"]}, {"name": "probe", "columns": ["id", "note"]}],
)
def test_withheld_column_never_reaches_the_journal(source, target, agent, rule):
    source.sql(IDENTITIES["full with key"], probes(1, 9))
    publish(agent, rule, journal={"retain": "1h"})
    agent.start()
    agent.wait()
    apply(
        agent,
        probes(10, 99),
        "update probe set note = 'shown', secret = 'hush'",
        "delete from probe where id < 5",
    )
    assert_selected(agent, "probe")
    agent.stop()
    records = journal_records(agent)
    assert b"shown" in records
    assert b"hush" not in records
    assert b"secret" not in records
    assert target.count("information_schema.columns where column_name = 'secret'") == 0


@pytest.mark.parametrize("is_late", [False, True])
def test_excluded_column_in_other_capitals_blocks_and_leaks_nothing(source, agent, is_late):
    staff = """create table staff (id int primary key, "Secret" text); insert into staff values (1, 'hush')"""
    source.sql(PROBES)
    publish(agent, {"name": "*", "exclude_columns": ["secret"]}, journal={"retain": "1h"})
    if is_late:
        agent.start()
        agent.wait()
        source.sql(staff)
        assert 'does not cover the column "Secret"' in words_of(agent.wait_until_blocked())
        agent.stop()
    else:
        source.sql(staff)
        assert_refused(agent, 'does not cover the column "Secret"')
    publish(agent, {"name": "*", "exclude_columns": ["secret", '"Secret"']}, journal={"retain": "1h"})
    agent.start()
    agent.wait()
    apply(agent, "insert into staff values (2, 'hush')")
    assert agent.target.rows("table staff order by id") == [(1,), (2,)]
    agent.stop()
    assert b"hush" not in journal_records(agent)


def test_names_that_match_nothing_are_warned_of_also_after_a_reload(source, agent):
    def configure_with(column, table):
        configure(
            agent,
            {"tables": [{"name": "*", "exclude_columns": [column]}]},
            overrides=[{"name": table, "dedup": "override"}],
        )

    source.sql(PROBES, "create table other (id int primary key)")
    configure_with("secret", "probe")
    assert "0 warnings" in agent.check().stdout
    agent.start()
    agent.wait()
    for column, table in ("absent", "probe"), ("absent", "prboe"):
        configure_with(column, table)
        reload(agent)
        agent.wait()
    for text in agent.check().stdout, agent.log:
        assert '"absent", which none of its tables has' in text
        assert "no published table matches the override prboe" in text


def test_backlog_from_before_an_exclusion_was_respelt_leaks_nothing(source, agent):
    source.sql(PROBES, probes(1, 9))
    publish(agent, {"name": "probe", "exclude_columns": ["secret"]}, journal={"retain": "1h"})
    agent.start()
    agent.wait()
    agent.stop()
    source.sql(probes(10, 11), f"alter table probe rename secret to private; {probes(12, 13)}")
    source.sql("alter table probe rename private to hidden", probes(14, 15))
    publish(agent, {"name": "probe", "exclude_columns": ["hidden"]}, journal={"retain": "1h"})
    agent.start()
    assert_selected(agent, "probe")
    assert_withheld(agent)


def test_only_the_named_operations_are_published(source, target, agent):
    source.sql(
        PROBES,
        probes(1, 3),
        "create table other (id int primary key, n int); insert into other values (1, 0), (2, 0)",
    )
    publish(agent, "probe", {"name": "other", "operations": ["update", "delete"]}, operations=["insert"])
    agent.start()
    agent.wait()
    apply(
        agent,
        "update probe set id = 10 where id = 1; delete from probe where id = 2; truncate probe",
        probes(4, 4),
        "insert into other values (3, 0), (4, 0)",
        "update other set n = 1; delete from other where id in (1, 3)",
    )
    assert ids(target, "probe") == [1, 2, 3, 4]
    assert target.rows("table other") == [(2, 1)]


def test_backlog_from_before_a_column_or_of_a_dropped_table_raises_a_doubt(source, target, agent):
    source.sql(PROBES, probes(1, 9), "create table past (id int primary key)")
    publish(agent, "probe", {"name": "pas*", "where": "id > 0"})
    agent.start()
    agent.wait()
    agent.stop()
    source.sql(
        probes(10, 20),
        "insert into past values (1); drop table past",
        "alter table probe add level int default 1",
        "update probe set level = 0 where id % 2 = 0",
    )
    target.sql("alter table probe add level int")
    publish(agent, {"name": "probe", "where": "level = 1"}, {"name": "pas*", "where": "id > 0"})
    agent.start()
    assert_selected(agent, "probe", "level = 1")
    assert target.count("probe") == 10


def test_filter_that_no_longer_fits_blocks_until_it_does(source, agent):
    source.sql(PROBES, probes(1, 30))
    start(agent, NORTH)
    source.sql("alter table probe drop site; insert into probe (id, temp) values (31, 1)")
    assert '"site"' in words_of(agent.wait_until_blocked())
    source.sql("alter table probe add site text default 'north'")
    resume(agent)
    assert_selected(agent, "probe", NORTH)


def test_wrong_rules_are_refused_with_cause_and_fix(source, agent):
    refusals = [
        ({"columns": ["id", "nope"]}, 'columns names the column "nope"'),
        ({"exclude_columns": ["nope"]}, 'exclude_columns names the column "nope"'),
        ({"exclude_columns": ["id"]}, 'the key column "id" cannot be left out'),
        ({"columns": ["site"]}, 'the key column "id" cannot be left out'),
        ({"time": "nope"}, 'time names the column "nope"'),
        ({"time": "temp"}, "which is of type double precision"),
        ({"primary_tags": ["nope"]}, 'primary_tags names the column "nope"'),
        ({"tags": ["nope"]}, 'tags names the column "nope"'),
        ({"where": "nope = 1"}, 'where names the column "nope"'),
        ({"where": "temp = 'warm'"}, "warm"),
    ]
    if source.server.version < 18:
        refusals += [
            ({"where": "twice > 1"}, 'the generated column "twice", which the source does not send'),
            ({"exclude_columns": ["temp"]}, '"twice" is computed from "temp"'),
        ]
    columns = f"{COLUMNS}, twice float8 generated always as (temp * 2) stored, primary key (id)"
    source.sql(";".join(f"create table t{n} ({columns})" for n in range(len(refusals))))
    publish(agent, *({"name": f"t{n}", **rule} for n, (rule, _) in enumerate(refusals)))
    assert_each_refused(agent, [cause for _, cause in refusals])
    assert_refused(agent, "cannot publish public.t0", '"nope"')
