"""A source that goes back in time takes no row from an archive unasked, though it reuses its keys."""

import shutil

import pytest

from .repairs import configure, miss, reconciles, verify
from .steps import idle_slot, noise, resume, words_of

OVERRIDES = [
    {"name": "ignoring", "deletes": "ignore"},
    {"name": "retaining", "source_retention": "7d"},
    {"name": "marking", "write": "soft_delete"},
    {"name": "versioned", "write": "history"},
    {"name": "keyless*", "deletes": "ignore"},
]
GUARDED = ["ignoring", "marking", "retaining"]
KEYLESS = ["keyless", "keyless_full"]
TABLES = [*GUARDED, *KEYLESS, "versioned", "mirror"]


def begin(agent):
    for table in TABLES:
        key = "" if table in KEYLESS else "primary key"
        agent.source.sql(f"create table {table} (id serial {key}, at timestamptz default now(), day text)")
    agent.source.sql("alter table keyless_full replica identity full", day("monday", 2))
    configure(agent, {"tables": [{"name": table, "time": "at"} for table in TABLES]}, overrides=OVERRIDES)
    agent.start()
    agent.wait()


def day(name, rows):
    return ";".join(
        f"insert into {table} (day) select '{name}' from generate_series(1, {rows})" for table in TABLES
    )


def days(target, table):
    return dict(target.rows(f"select day, count(*) from {table} group by 1"))


def displaced(target, table):
    query = f"""
        select r.day from runnel.displaced, json_populate_record(null::{table}, old_row) r
        where written_into = 'public.{table}'"""
    return target.column(query)


def take_image(agent):
    """Then comes Tuesday, of which the source will know nothing."""
    agent.stop()
    shutil.copytree(agent.state, agent.state.with_name("image"), ignore=shutil.ignore_patterns("*.sock"))
    agent.source.server.save_files()
    agent.start()
    agent.source.sql(day("tuesday", 40), "delete from marking where id = 3")
    agent.wait()
    agent.stop()


def restore_state_folder(agent):
    shutil.rmtree(agent.state)
    agent.state.with_name("image").rename(agent.state)


def answer_each(agent, target):
    """Each table is asked about once, and has all of Tuesday until then."""
    asked = []
    for _ in GUARDED:
        question = agent.wait_until_blocked()
        asked.append(question["table"].removeprefix("public."))
        assert "runnel.displaced" in question["fix"]
        assert days(target, asked[-1]) == {"monday": 2, "tuesday": 40}
        agent.command("skip", "main", question["id"], expect=1)
        resume(agent, "--accept", question["id"])
    agent.wait()
    assert sorted(asked) == GUARDED


def assert_nothing_lost(target, wednesdays):
    for table in GUARDED:
        assert days(target, table) == {"monday": 2, "tuesday": 40 - wednesdays, "wednesday": wednesdays}
        assert displaced(target, table) == ["tuesday"] * wednesdays
    for table in *KEYLESS, "versioned":
        assert days(target, table) == {"monday": 2, "tuesday": 40, "wednesday": wednesdays}
    assert days(target, "mirror") == {"monday": 2, "wednesday": wednesdays}


@pytest.mark.parametrize(
    ("restored", "keys_come"),
    [
        ("database", "in a comparison"),
        ("database and state folder", "in a comparison"),
        ("database and state folder", "in the stream"),
        ("database without its slot", "in the stream"),
    ],
)
def test_reused_keys_replace_no_row_unasked_and_lose_none(
    private_source, target, new_agent, restored, keys_come
):
    source = private_source()
    agent = new_agent(source, target)
    begin(agent)
    take_image(agent)
    source.server.restore_files()
    if "state folder" in restored:
        restore_state_folder(agent)
    if "slot" in restored:  # and with its WAL past the target's marker again
        source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
        source.sql(f"create table bulk as select {noise(1024)} from generate_series(1, 2000) g")
    if keys_come == "in the stream":
        agent.start()
        agent.wait()
    source.sql(day("wednesday", 2))
    if not agent.running:
        agent.start()
    answer_each(agent, target)
    assert_nothing_lost(target, 2)

    agent.stop()
    source.sql(day("wednesday", 20))
    agent.start()
    agent.wait()
    assert_nothing_lost(target, 22)
    miss(agent, day("wednesday", 3))
    agent.wait()
    assert_nothing_lost(target, 25)
    assert verify(agent)["equal"]


def test_old_state_folder_alone_needs_nobody(source, target, agent):
    begin(agent)
    agent.stop()
    shutil.copytree(agent.state, agent.state.with_name("image"), ignore=shutil.ignore_patterns("*.sock"))
    agent.start()
    agent.command("pause", "main")
    source.sql(day("tuesday", 3), "update ignoring set day = 'mended' where id = 1")
    agent.stop()
    restore_state_folder(agent)
    source.rows("select pg_replication_slot_advance(%s, pg_current_wal_lsn())", idle_slot(source))
    agent.start()
    agent.wait()
    assert reconciles(agent) > 0
    assert days(target, "ignoring") == {"mended": 1, "monday": 1, "tuesday": 3}
    assert not target.has_table("runnel.displaced")


def test_another_commit_where_the_target_ends_is_a_break(source, target, agent):
    """As a journal has it that was restored with its source, and has grown to the same length."""
    begin(agent)
    agent.stop()
    target.sql(
        "update runnel.subscriptions set xid = xid + 1", "update ignoring set day = 'lost' where id = 2"
    )
    agent.start()
    assert "restored" in words_of(agent.wait_until_blocked())
    assert days(target, "ignoring") == {"monday": 1, "lost": 1}


@pytest.mark.parametrize("is_seen_gone", [False, True], ids=["at once", "later"])
def test_table_that_is_made_anew_can_go_into_another_one(source, target, agent, is_seen_gone):
    create = "create table item (id serial primary key, day text)"
    source.sql(
        create,
        "insert into item (day) values ('monday'), ('tuesday')",
        "create table other (id int primary key)",
    )
    configure(agent, deletes="ignore")
    agent.start()
    agent.wait()
    if is_seen_gone:
        source.sql("drop table item")
        agent.wait()
    source.sql(f"drop table if exists item; {create}; insert into item (day) values ('wednesday')")
    assert '"into"' in agent.wait_until_blocked()["detail"]
    agent.stop()
    configure(agent, deletes="ignore", overrides=[{"name": "item", "into": "public.item_since"}])
    agent.start()
    agent.wait()
    assert (days(target, "item"), days(target, "item_since")) == (
        {"monday": 1, "tuesday": 1},
        {"wednesday": 1},
    )


@pytest.mark.parametrize("keys", [{"deletes": "ignore"}, {"write": "soft_delete"}], ids=min)
def test_sequence_that_a_truncate_restarts_overwrites_no_row_unasked(source, target, agent, keys):
    source.sql("create table item (id serial primary key, day text)")
    configure(agent, **keys)
    agent.once()
    insert = "insert into item (day) values ('{}')"
    source.sql(insert.format("monday"), f"truncate item restart identity; {insert.format('tuesday')}")
    agent.start()
    question = agent.wait_until_blocked()
    assert days(target, "item") == {"monday": 1}
    resume(agent, "--accept", question["id"])
    agent.wait()
    assert (days(target, "item"), displaced(target, "item")) == ({"tuesday": 1}, ["monday"])
