"""Moves between imitations of managed services: their administrators' roles, on local servers."""

import dataclasses
import subprocess

import pytest

from tests.harness import assert_equal
from tests.harness.dumps import newer_bin, put_on_path

from .cutovers import move

# Each has the roles that its documentation gives, and the words of its way to turn logical decoding on.
SERVICES = {
    "rds": (
        "create role rds_replication; create role rds_superuser in role pg_monitor, pg_signal_backend;"
        " grant rds_replication to rds_superuser with admin option;"
        " create role admin login createdb createrole in role rds_superuser",
        "rds.logical_replication = 1",
    ),
    "cloud sql": (
        "create role cloudsqlsuperuser createdb createrole in role pg_monitor, pg_signal_backend;"
        " create role admin login createdb createrole in role cloudsqlsuperuser",
        "cloudsql.logical_decoding = on",
    ),
    "azure": (
        "create role azure_pg_admin in role pg_monitor;"
        " create role admin login createdb createrole in role azure_pg_admin",
        "wal_level = logical in the server parameters",
    ),
    "neon": (
        "create role neon_superuser createdb createrole bypassrls replication"
        " in role pg_read_all_data, pg_write_all_data, pg_monitor, pg_signal_backend;"
        " create role admin login createdb createrole bypassrls replication in role neon_superuser",
        '"Logical Replication"',
    ),
    "supabase": (
        "create role supabase_admin superuser;"
        " create role admin login createdb createrole bypassrls replication"
        " in role pg_read_all_data, pg_monitor, pg_signal_backend",
        "supabase postgres-config update",
    ),
}
APPLICATION = """
    create schema sales authorization app; grant usage on schema sales to reports;
    create table sales.customer (id serial primary key, name text);
    create table public.orders (id int generated always as identity primary key,
        customer int references sales.customer, at timestamptz);
    create unlogged table sales.cache (id int);
    create view sales.days as select at::date from orders; grant select on sales.days to reports;
    insert into sales.customer (name) values ('a'); insert into sales.cache values (1);
    insert into orders (customer, at) values (1, '2024-01-31 23:30Z'); select lo_from_bytea(7, 'x')"""


def managed(database, service):
    database.sql(SERVICES[service][0], f"alter database {database.name} owner to admin")
    return dataclasses.replace(database, user="admin")


def psql(database, script):
    command = [database.server.bin / "psql", "-XAtq", "--set=ON_ERROR_STOP=1", database.url]
    return subprocess.check_output(command, input=script, text=True).strip()


def as_the_service_would(database, script):
    """A service lets its administrator do a few things that PostgreSQL leaves to a superuser."""
    assert "ALTER SYSTEM" not in script
    psql(database.admin, script)
    if database.admin.count(
        "pg_roles where rolname = 'rds_replication' and pg_has_role('admin', oid, 'member')"
    ):
        database.admin.sql("alter role admin replication")


@pytest.mark.parametrize("old", SERVICES)
def test_after_one_script_for_each_server_nothing_more_is_needed(
    private_source, private_target, new_agent, old
):
    new = [*SERVICES][[*SERVICES].index(old) - 1]
    source, target = managed(private_source(wal_level="replica"), old), managed(private_target(), new)
    if target.server.version < source.server.version:
        pytest.skip("a dump is not promised to load into an older PostgreSQL")
    source.admin.sql(f"""
        create role app login password 'x'; create role reports; create role analyst login in role reports;
        alter database {source.name} owner to app;
        alter database {source.name} set timezone = 'Europe/Berlin';
        alter database {source.name} set search_path = sales, public;
        alter database {source.name} set app.key = 'top secret'; alter role app set app.pin = 'top secret';
        create schema tools; create extension pg_freespacemap schema tools;
        alter schema tools owner to app""")
    dataclasses.replace(source, user="app").sql(APPLICATION)
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))

    report = agent.check(expect=3).stdout
    assert SERVICES[old][1] in report
    assert "may not create the extension pg_freespacemap" in report
    may_read = source.value("select has_table_privilege('pg_authid', 'select')")
    assert ("the passwords of these roles cannot be carried over" in report) != may_read
    scripts = [agent.check("--sql", "--side", side, expect=3).stdout for side in ("source", "target")]
    for database, script in zip((source, target), scripts, strict=True):
        as_the_service_would(database, script)
    source.server.configure(wal_level="logical")
    source.server.restart()
    agent.check()

    agent.start()
    agent.wait()
    move(agent, "cutover", "--dry-run", "--keep-rollback")
    move(agent, "cutover", "--keep-rollback")
    assert psql(dataclasses.replace(target, user="analyst"), "table days") == "2024-02-01"
    app = dataclasses.replace(target, user="app")
    assert psql(app, "select id, lo_get(7) from cache") == "1|\\x78"
    psql(app, "create table coupon (id serial primary key); insert into coupon default values")
    agent.wait()
    move(agent, "rollback")
    assert (
        psql(dataclasses.replace(source, user="app"), "insert into coupon default values returning id") == "2"
    )
    agent.wait()
    assert_equal(source.admin, target.admin)
    assert "top secret" not in report + agent.whole_log


def test_sync_runs_without_what_only_a_cutover_needs(source, target, new_agent):
    owner = source.as_new_role().user
    source.set(timezone="Europe/Berlin")
    plain = target.as_new_role()
    target.sql(
        f"grant create on database {target.name} to {plain.user}; grant create on schema public to public"
    )
    source.sql(f"create table item (id int primary key); alter table item owner to {owner}")
    target.sql(f"alter role {plain.user} createrole")
    agent = new_agent(source, plain, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    assert "does not own the target's database" in agent.check(expect=3).stdout
    agent.start()
    agent.wait()
    assert "setting timezone" in move(agent, "cutover", "--dry-run", expect=3)["problems"][0]["message"]


def test_check_tries_the_schema_and_leaves_nothing(source, private_target, new_agent):
    target = managed(private_target(), "azure")
    target.admin.sql("alter role admin set session_replication_role = replica")
    owner = source.as_new_role().user
    source.sql(f"""
        create table item (id int primary key); alter table item owner to {owner};
        create function quick(int) returns int language internal immutable as 'int4abs';
        alter function quick owner to {owner}; create view quickly as select quick(id) from item;
        alter view quickly owner to {owner}""")
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    report = agent.check(expect=3).stdout
    assert "the target would refuse FUNCTION public.quick" in report
    assert "1 problem," in report
    assert (target.has_table("item"), target.count(f"pg_roles where rolname = '{owner}'")) == (False, 0)


def test_check_finds_an_unlogged_part_of_a_published_table(source, target, new_agent):
    source.sql("""
        create table parted (id int primary key) partition by list (id);
        create unlogged table part partition of parted default;
        create table parent (id int primary key); create unlogged table child () inherits (parent)""")
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    assert agent.check(expect=3).stdout.count("is unlogged, but is a part") == 2
