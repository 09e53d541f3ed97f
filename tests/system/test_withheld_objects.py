"""A rule belongs to the table and the column: what it withholds stays withheld under any other name."""

import pytest

from tests.harness import wait_until

from .filtering import assert_selected, assert_withheld, publish
from .repairs import lose_state_folder, reconciles
from .steps import apply, assert_refused, idle_slot, resume, words_of

COLUMNS = "id int primary key, country text, note text, password text"
STAFF = f"create table staff ({COLUMNS})"
PARTITIONED = f"""{STAFF} partition by range (id);
    create table low partition of staff for values from (0) to (100);
    create table high (password text, note text, country text, id int not null);
    alter table staff attach partition high for values from (100) to (1000)"""
US = "country = 'us'"
RULE = {"name": "staff", "exclude_columns": ["password"], "where": US}


def people(table, first):
    """Two rows. All that is to be withheld says hush."""
    return f"""insert into {table} (id, country, note, password)
        values ({first}, 'us', 'open', 'hush'), ({first + 1}, 'de', 'hush', 'hush')"""


def start(agent, *entries, **publication):
    publish(agent, "*", *entries, journal={"retain": "1h"}, **publication)
    agent.start()
    agent.wait()


def meanwhile(agent, is_running, *transactions):
    if not is_running:
        agent.stop()
    agent.source.sql(*transactions)
    if not is_running:
        agent.start()


def warnings(agent):
    return " ".join(words_of(warning) for warning in agent.publication()["warnings"])


MADE_OF_STAFF = {
    "renamed": (STAFF, "alter table staff rename to heir", "heir"),
    "moved": (STAFF, "create schema hr; alter table staff set schema hr", "hr.staff"),
    "schema renamed": (STAFF, "alter schema public rename to hr; create schema public", "hr.staff"),
    "copied": (STAFF, "create table heir as table staff", "heir"),
    "detached": (PARTITIONED, "alter table staff detach partition high", "high"),
    "came and went": (
        f"{PARTITIONED}; create table twin ({COLUMNS})",
        f"""create table heir partition of staff for values from (1000) to (2000); {people("staff", 1000)};
            alter table staff detach partition heir""",
        "heir",
    ),
    "swapped in": (
        f"{STAFF}; create table twin ({COLUMNS})",
        f"""alter table staff rename to heir;
            create table next ({COLUMNS}, more int); {people("next", 500)}; {people("heir", 600)};
            alter table next rename to staff""",
        "heir",
    ),
}


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize("how", MADE_OF_STAFF)
def test_rules_pass_to_what_is_made_of_a_table(source, agent, how, is_running):
    tables, change, heir = MADE_OF_STAFF[how]
    source.sql(tables, people("staff", 1), people("staff", 100))
    start(agent, RULE)
    first = 1100 if how == "came and went" else 200
    meanwhile(agent, is_running, f"{people('staff', 300)}; {change}; {people(heir, first)}")
    assert_selected(agent, heir, US)
    apply(agent, people(heir, first + 2))
    assert_selected(agent, heir, US)
    assert "keeps the rules of public.staff" in warnings(agent)
    assert_withheld(agent)


@pytest.mark.parametrize("loss", ["state folder", "publication"])
def test_former_names_outlive_a_loss(source, agent, loss):
    source.sql(STAFF, "create table card (pan text)", people("staff", 1), "insert into card values ('hush')")
    start(agent, RULE, exclude_tables=["card"])
    source.sql("alter table staff rename password to pin; alter table staff rename to heir")
    source.sql("alter table card rename to wallet")
    agent.wait()
    agent.stop()
    if loss == "publication":
        idle_slot(source)
        source.sql(f"drop publication {', '.join(source.publications())}")
    else:
        lose_state_folder(agent)
    source.sql("alter table heir rename to last", "insert into last values (3, 'us', 'open', 'hush')")
    agent.start()
    assert_selected(agent, "last", US)
    assert_withheld(agent)


def test_table_swapped_in_for_a_renamed_one_keeps_its_former_rules(source, agent):
    source.sql(STAFF, f"create table twin ({COLUMNS})", people("staff", 1))
    start(agent, RULE)
    source.sql("alter table staff rename to heir; alter table heir rename password to pin")
    agent.wait()
    source.sql(
        "create table next as table heir; alter table next add more int; drop table heir;"
        "alter table next rename to heir"
    )
    agent.wait()
    source.sql("insert into heir values (3, 'us', 'open', 'hush'), (4, 'de', 'hush', 'hush')")
    assert_selected(agent, "heir", US)
    assert_withheld(agent)


def test_excluded_table_stays_out_until_the_file_says_otherwise(source, target, agent):
    source.sql("create table card (id int primary key, pan text); insert into card values (1, 'hush')")
    start(agent, exclude_tables=["card"])
    source.sql("alter table card rename to wallet", "create table spare (like wallet)")
    source.sql("insert into spare table wallet")
    agent.wait()
    assert "public.wallet is left out like public.card" in warnings(agent)
    assert "public.spare is left out like public.card, because it is new" in warnings(agent)
    assert "leaves nothing out" not in agent.check().stdout
    assert_withheld(agent)
    publish(agent, "*", {"name": "wallet", "inherit_rules": False}, exclude_tables=["card"])
    agent.start()
    assert_selected(agent, "wallet")
    assert not target.has_table("spare")


def test_new_table_beside_published_twins_is_published_whole(source, agent):
    source.sql(STAFF, f"create table tenant1 ({COLUMNS})", f"create table closed ({COLUMNS})")
    start(agent, RULE, exclude_tables=["closed"])
    source.sql(f"create table tenant2 ({COLUMNS})", people("tenant2", 1))
    assert_selected(agent, "tenant2")
    assert agent.target.count("tenant2 where password = 'hush'") == 2
    assert warnings(agent) == ""


def test_rows_from_before_a_table_was_excluded_or_dropped_reach_an_archive(source, target, agent):
    source.sql(STAFF, "create table log (id int primary key, n int)", "create table card (pan text)")
    publish(
        agent,
        "*",
        {"name": "staf*", "exclude_columns": ["password"]},
        exclude_tables=["*_old", "card"],
        journal={"retain": "1h"},
    )
    agent.start()
    agent.wait()
    agent.stop()
    source.sql(
        people("staff", 1).replace("'de', 'hush'", "'de', 'open'"),
        "insert into log values (1, 1)",
        "alter table log rename to log_old; drop table staff",
    )
    agent.start()
    agent.wait()
    assert (target.count("staff"), target.count("log")) == (2, 1)
    assert_withheld(agent)


def test_work_tables_of_pg_repack_are_not_published(source, target, agent):
    source.sql(STAFF, f"create table twin ({COLUMNS})", people("staff", 1))
    start(agent, RULE)
    source.sql(
        "create schema repack; create table repack.log_16400 (id bigserial primary key, row public.staff)",
        "create table repack.table_16400 as table staff",
        "insert into repack.log_16400 (row) select s from staff s",
    )
    agent.wait()
    assert target.count("pg_namespace where nspname = 'repack'") == 0
    assert_withheld(agent)


@pytest.mark.parametrize(
    "rule",
    [
        RULE,
        RULE | {"name": "st*"},
        {"name": "staff", "columns": ["id", "country", "note"], "where": US},
    ],
    ids=["exact", "pattern", "list"],
)
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_rules_follow_renamed_columns(source, target, agent, rule, is_running):
    source.sql(PARTITIONED if is_running else STAFF, people("staff", 1))
    start(agent, rule)
    meanwhile(
        agent,
        is_running,
        people("staff", 100),
        "alter table staff rename password to pin; alter table staff rename country to land;"
        "alter table staff rename note to remark;"
        "insert into staff values (3, 'us', 'open', 'hush'), (104, 'de', 'hush', 'hush')",
    )
    assert_selected(agent, "staff", "land = 'us'")
    apply(agent, "update staff set remark = 'new' where id = 1", "alter table staff drop pin")
    assert target.rows("select land, remark from staff where id = 1") == [("us", "new")]
    assert_withheld(agent)


SWAP = """alter table staff rename {0} to spare; alter table staff rename {1} to {0};
    alter table staff rename spare to {1}"""
ROWS = (
    "insert into staff values (5, 'us', 'open', 'hush'), (6, 'de', 'hush', 'hush'), (106, 'de', 'hush', 'us')"
)
UNDONE = {
    "excluded column": (SWAP.format("note", "password"), SWAP.format("note", "password")),
    "filtered column": (SWAP.format("country", "password"), SWAP.format("country", "password")),
    "passing name": ("alter table staff rename password to x", "alter table staff rename x to password"),
    "shifted names": (
        "alter table staff rename password to x; alter table staff rename note to password",
        "alter table staff rename password to note; alter table staff rename x to password",
    ),
}


@pytest.mark.parametrize("tables", [STAFF, PARTITIONED], ids=["plain", "partitioned"])
@pytest.mark.parametrize("how", UNDONE)
def test_names_that_no_look_has_seen_leak_nothing(source, agent, how, tables):
    source.sql(tables)
    start(agent, RULE)
    there, back = UNDONE[how]
    source.sql(f"{there}; {ROWS}; {back}")
    assert_selected(agent, "staff", US)
    assert_withheld(agent)


def test_names_that_went_round_unseen_in_a_partitioned_table_are_mended(source, agent):
    source.sql(PARTITIONED)
    start(agent)
    swap = SWAP.format("note", "country")
    source.sql(f"{swap}; {ROWS}; {swap}")
    assert_selected(agent, "staff")
    assert reconciles(agent) == 1


CONFLICTS = {
    "column takes a published name": (SWAP.format("note", "password"), 'was left out as "password"'),
    "same names, other columns": (
        "alter table staff drop note; alter table staff rename password to note;"
        "alter table staff add password text; update staff set password = ''",
        'was left out as "password"',
    ),
    "filter's column is replaced": (
        "alter table staff rename country to land; alter table staff add country text default 'us'",
        'which was renamed to "land"',
    ),
    "excluded table takes a published name": (
        "drop table open; alter table card rename to open",
        "it was left out as public.card",
    ),
    "excluded table is attached": (
        "alter table open attach partition card default; insert into card values (2, 'hush')",
        "comes from public.card",
    ),
}


@pytest.mark.parametrize("how", CONFLICTS)
def test_where_name_and_object_disagree_a_person_decides(source, agent, how):
    source.sql(
        STAFF,
        people("staff", 1),
        "create table card (id int primary key, pan text); insert into card values (1, 'hush')",
        "create table open (id int primary key, pan text) partition by range (id)",
    )
    start(agent, RULE, exclude_tables=["card"])
    change, cause = CONFLICTS[how]
    source.sql(change)
    words = words_of(agent.wait_until_blocked())
    assert cause in words
    assert "inherit_rules: false" in words
    assert cause in agent.check(expect=3).stdout
    assert_withheld(agent)
    settled = {"inherit_rules": False}
    publish(agent, "*", RULE | settled, {"name": "open", **settled}, exclude_tables=["card"])
    agent.start()
    assert_selected(agent, "open")
    assert_selected(agent, "staff", US)


@pytest.mark.parametrize(
    ("entry", "excluded", "cause"),
    [
        ("*", ["stafff"], "while public.staff would be published"),
        ("*", ["hr.staff"], "while public.staff would be published"),
        ("*", ["high"], "published as a part of public.staff"),
        ({"name": "*", "exclude_columns": ["pasword"]}, [], 'does not cover the column "password"'),
    ],
    ids=["table", "schema", "partition", "column"],
)
def test_misspelt_exclusion_is_refused(source, agent, entry, excluded, cause):
    source.sql(PARTITIONED, people("staff", 100))
    publish(agent, entry, exclude_tables=excluded)
    assert_refused(agent, cause)


def test_exclusion_whose_table_is_dropped_later_stops_nothing(source, agent):
    source.sql("create table log_2025 (id int primary key)", "create table log_2026 (id int primary key)")
    start(agent, exclude_tables=["log_2025"])
    for step in "drop table log_2025", "create table log_2027 (id int primary key)":
        meanwhile(agent, False, step)
        agent.wait()
    assert_selected(agent, "log_2027")


def test_swap_during_a_copy_leaks_nothing(source, target, agent):
    source.sql(STAFF, "insert into staff select g, 'us', 'open', 'hush' from generate_series(1, 2000) g")
    publish(agent, RULE)
    agent.shrink(range_pages=1)
    agent.start(hold_at="snapshot_taken")
    agent.wait_until_held()
    swap = SWAP.format("note", "password")
    source.sql(swap)
    agent.release()
    agent.wait_until_blocked()
    assert not target.has_table("staff") or target.count("staff where note = 'hush'") == 0
    source.sql(swap)
    resume(agent)
    wait_until(lambda: not agent.blocking_error(), "the publication goes on")
    assert_selected(agent, "staff", US)


def test_types_and_indexes_of_withheld_columns_are_not_described(source, target, agent):
    source.sql(
        "create type hush_level as enum ('hush'); create type shown as enum ('open')",
        "create table staff (id int primary key, hush_column hush_level, kind shown)",
        "create unique index a_first on staff (hush_column)",
    )
    start(agent, {"name": "staff", "exclude_columns": ["hush_column"]})
    assert target.count("pg_type where typname = 'shown'") == 1
    assert_withheld(agent)


def test_bounds_that_read_a_withheld_column_are_not_sent(source, agent):
    source.sql("create table staff (id int, n int, hush_kind text) partition by list (hush_kind)")
    for n in range(4):
        source.sql(
            f"create table p{n} partition of staff (primary key (id)) for values in ('hush{n}')",
            f"insert into staff values ({n}, 0, 'hush{n}')",
        )
    start(agent, {"name": "staff", "exclude_columns": ["hush_kind"]})
    for change in (
        "update staff set n = 1",
        "truncate p0",
        "drop table p1",
        "alter table staff rename hush_kind to hush_sort; truncate p2",
        "create table p4 partition of staff (primary key (id)) for values in ('hush4');"
        "insert into staff values (4, 0, 'hush4')",
    ):
        source.sql(change)
        assert_selected(agent, "staff")
    assert_withheld(agent)


def test_cutover_refuses_a_table_that_keeps_a_filter(source, agent):
    source.sql(STAFF, people("staff", 1))
    start(agent, RULE)
    source.sql("alter table staff rename to heir")
    agent.wait()
    assert (
        "public.heir is no plain mirror" in agent.command("cutover", "main", "--dry-run", expect=None).output
    )
