"""Neither side needs a superuser, and a missing privilege is named with the statement that grants it."""

import pytest

from .steps import assert_refused, catch_up, on_both, replicate, start_and_catch_up

ITEMS = "create table item (id int primary key, v text); insert into item values (1, 'a'), (2, 'b')"
CHANGES = [
    "insert into item select g, 'c' from generate_series(3, 1000) g",
    "update item set v = 'd'",
    "delete from item where id % 2 = 0",
    "truncate item; insert into item values (1, 'e')",
]
FAMILY = """
    create table parent (id int primary key);
    create table child (id int primary key, parent int not null references parent on delete {})"""


@pytest.fixture
def reader(source, agent):
    """The agent's role on the source, with just what it needs."""
    agent.source = source.as_new_role("replication")
    role = agent.source.user
    source.sql(ITEMS, f"alter table item owner to {role}; grant create on database {source.name} to {role}")
    return role


@pytest.fixture
def writer(target, agent):
    """The agent's role on the target. It may create tables, but not set session_replication_role."""
    agent.target = target.as_new_role()
    role = agent.target.user
    target.sql(f"grant create on database {target.name} to {role}; grant create on schema public to {role}")
    return role


def replicate_all_kinds(agent):
    for change in CHANGES:
        replicate(agent, change)


def test_owner_with_replication_is_enough_on_the_source(source, agent, reader):
    agent.shrink(bulk_decode_bytes=4096)
    agent.check()
    agent.once()
    source.sql("insert into item select -g, 'z' from generate_series(1, 1000) g")
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] > 0
    replicate_all_kinds(agent)
    agent.stop()
    agent.command("drop", "main", "--yes")
    assert (source.slots(), source.publications()) == ([], [])


def test_tables_need_not_be_owned_once_they_are_published(source, agent):
    source.sql(ITEMS)
    agent.start(crash_at="publications_created")
    agent.wait_for_crash()
    agent.source = source.as_new_role("replication")
    source.sql(f"grant select on item to {agent.source.user}")
    fixes = agent.check("--sql", expect=3).stdout
    assert "ALTER TABLE" not in fixes
    source.sql(fixes)
    agent.check()
    start_and_catch_up(agent)
    replicate_all_kinds(agent)


SOURCE_LACKS = {
    "replication": ("alter role {role} noreplication", ["ALTER ROLE", "REPLICATION"]),
    "create": ("revoke create on database {database} from {role}", ["GRANT CREATE ON DATABASE"]),
    "ownership": ("alter table item owner to postgres; grant select on item to {role}", ["item", "own"]),
    "select": ("revoke select on item from {role}", ["GRANT SELECT", "item"]),
    "usage": ("revoke usage on schema public from public", ["GRANT USAGE ON SCHEMA"]),
}


@pytest.mark.parametrize(("loss", "words"), SOURCE_LACKS.values(), ids=SOURCE_LACKS)
def test_missing_privilege_on_the_source_is_named(source, agent, reader, loss, words):
    source.sql(loss.format(role=reader, database=source.name))
    assert_refused(agent, reader, *words)


def test_row_security_never_gives_a_partial_copy(source, agent, reader):
    source.sql("""
        alter table item enable row level security, force row level security;
        create policy first_only on item using (id = 1)""")
    assert_refused(agent, "item", "BYPASSRLS")
    source.sql(f"alter role {reader} bypassrls")
    start_and_catch_up(agent)
    replicate(agent, "update item set v = 'c' where id = 2")


def test_statements_that_check_prints_mend_the_source(source, agent):
    source.sql(ITEMS)
    agent.source = source.as_new_role()
    source.sql(agent.check("--sql", expect=3).stdout)
    agent.check()
    start_and_catch_up(agent)


def test_target_role_needs_no_replica_mode_and_no_temporary_tables(source, target, agent, writer):
    source.sql(ITEMS)
    target.sql(f"revoke temporary on database {target.name} from public")
    start_and_catch_up(agent)
    replicate_all_kinds(agent)


def test_target_role_needs_only_to_write_tables_that_are_there(source, target, agent, writer):
    source.sql(ITEMS)
    target.sql(f"""
        create table item (id int primary key, v text);
        grant select, insert, update, delete, truncate on item to {writer};
        revoke create on schema public from public, {writer}""")
    start_and_catch_up(agent)
    replicate_all_kinds(agent)


@pytest.mark.parametrize("on_delete", ["restrict", "cascade"])
def test_without_replica_mode_foreign_keys_hold_throughout(source, target, agent, writer, on_delete, rows):
    on_both(agent, FAMILY.format(on_delete))
    target.sql(f"grant all on parent, child to {writer}")
    families = "insert into parent select generate_series({0}, {1});"
    families += "insert into child select g, g from generate_series({0}, {1}) g"
    source.sql(families.format(1, 2000))
    agent.shrink(range_pages=2)
    start_and_catch_up(agent)
    replicate(agent, families.format(-rows, 0))
    if on_delete == "restrict":
        replicate(agent, "delete from child where id < 0; delete from parent where id < 0")
    else:
        source.sql("delete from parent where id < 0")
        catch_up(agent)


def test_without_replica_mode_cyclic_foreign_keys_are_refused(target, agent, writer):
    on_both(agent, FAMILY.format("restrict"), "alter table parent add favourite int references child")
    target.sql(f"grant all on parent, child to {writer}")
    assert_refused(agent, "foreign key", "session_replication_role")


TARGET_LACKS = {
    "create in the database": (
        "revoke create on database {database} from {role}",
        ["GRANT CREATE ON DATABASE"],
    ),
    "create in the schema": ("revoke create on schema public from public, {role}", ["GRANT", "ON SCHEMA"]),
    "writing": (
        "create table item (id int primary key, v text); grant select on item to {role}",
        ["GRANT", "INSERT", "item"],
    ),
    "bypassing row security": (
        """create table item (id int primary key, v text);
        grant all on item to {role};
        alter table item enable row level security""",
        ["BYPASSRLS", "item"],
    ),
}


@pytest.mark.parametrize(("loss", "words"), TARGET_LACKS.values(), ids=TARGET_LACKS)
def test_missing_privilege_on_the_target_is_named(source, target, agent, writer, loss, words):
    source.sql(ITEMS)
    target.sql(loss.format(role=writer, database=target.name))
    assert_refused(agent, writer, *words)
