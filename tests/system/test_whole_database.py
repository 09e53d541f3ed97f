"""Under `schema: full` a cutover moves the whole database, and the way back follows a deploy."""

import dataclasses
import json

import pytest

from tests.harness import assert_equal
from tests.harness.dumps import assert_same_schema, newer_bin, put_on_path

from .cutovers import EVENTS, ORDERS, access, assert_fenced, held_cutover, move, outcome_of

LARGE_OBJECTS = """
    set role none;
    select oid, md5(lo_get(oid)), lomowner::regrole::text, obj_description(oid, 'pg_largeobject'),
        array(select grantee::regrole || privilege_type from aclexplode(lomacl) where grantee <> lomowner)
    from pg_largeobject_metadata order by 1"""
FAR = "create foreign data wrapper none_such; create server far foreign data wrapper none_such"
ROLES = """
    select rolname, rolcanlogin, rolinherit, rolcreatedb, rolconnlimit, rolvaliduntil, rolpassword,
        array(select roleid::regrole::text from pg_auth_members where member = r.oid order by 1),
        (select setconfig from pg_db_role_setting where setrole = r.oid and setdatabase = 0)
    from pg_authid r where rolname !~ '^(pg_|postgres$|runnel_|stranger)' order by 1"""


@pytest.fixture
def full(source, target, new_agent):
    if target.server.version < source.server.version:
        pytest.skip("a dump is not promised to load into an older PostgreSQL")
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    source.sql(ORDERS)
    return agent


def start(agent, **options):
    agent.start(**options)
    agent.wait()


def test_roles_and_the_databases_own_settings_come(private_source, private_target, new_agent):
    source, target = private_source(), private_target()
    source.sql(f"""
        create role owner; create role "Re;aders"; create role stranger login;
        create role web login noinherit createdb connection limit 7 password 'se cret' valid until
            '2099-01-01'
            in role owner, "Re;aders", pg_monitor;
        alter role web set search_path = "a b", public; alter role web set work_mem = '5MB';
        alter database {source.name} owner to owner; revoke all on database {source.name} from public;
        grant connect on database {source.name} to "Re;aders";
        alter database {source.name} set search_path = sales, "$user";
        alter database {source.name} set timezone = 'Europe/Berlin';
        alter database {source.name} set app.motto = 'it''s; on';
        alter role web in database {source.name} set datestyle = 'SQL, DMY';
        create table item (id int primary key); alter table item owner to owner""")
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    agent.check()
    assert target.rows(ROLES) == []
    start(agent)
    source.sql(
        f"alter database {source.name} reset app.motto; alter database {source.name} set work_mem = '6MB'"
    )
    wanted = access(source)
    move(agent, "cutover", "--keep-rollback")
    fenced = access(source)
    assert target.rows(ROLES) == source.rows(ROLES)
    assert target.count("pg_roles where rolname = 'stranger'") == 0
    assert [(who, sorted(text.strip("{}").split(","))) for who, text in access(target)] == [
        (who, sorted(text.strip("{}").split(","))) for who, text in wanted
    ]
    target.sql("create view later as table item")
    agent.wait()
    assert access(source) == fenced
    assert "SCRAM" not in agent.whole_log


def test_a_role_gets_no_right_that_it_lacks_on_the_source(private_source, private_target, new_agent):
    source, target = private_source(), private_target()
    source.sql("""
        create role staff; create role admins; create role boss superuser;
        create role rdsouza login in role staff;
        create role bob login password 'old' createdb in role staff, admins;
        create role gone login in role staff; create role had login in role staff;
        create role ops; create role dev; create role carol login in role staff, ops, dev;
        create role analyst login in role pg_read_all_data;
        create table item (id int primary key); grant select on item to staff, admins""")
    if source.server.version >= 16:
        source.sql("grant boss to rdsouza with set false")
    target.sql("create role admins in role pg_write_all_data; create role ops createrole; create role dev")
    target.sql("create role had login", "create database other owner dev")
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    start(agent)
    source.sql("alter role bob nocreatedb password 'new'; revoke staff from bob, had; drop role gone")
    target.sql("alter role carol password 'given here'")
    move(agent, "cutover", "--dry-run")
    assert target.value("select rolcreatedb from pg_roles where rolname = 'bob'")
    warnings = json.dumps(move(agent, "cutover")["warnings"])
    assert 'no member of \\"admins' in warnings
    assert 'analyst\\" differs on the target: it is missing' in warnings
    assert target.value("select rolpassword is not null from pg_authid where rolname = 'carol'")
    groups = "select roleid::regrole::text from pg_auth_members where member = %s::regrole"
    assert [target.column(groups, role) for role in ("bob", "had", "carol")] == [[], [], ["staff"]]
    bob = "set role none; select rolpassword, rolcreatedb from pg_authid where rolname = 'bob'"
    assert target.rows(bob) == source.rows(bob)
    assert target.column("select rolname from pg_roles where rolcanlogin and not rolsuper order by 1") == [
        "bob",
        "carol",
        "had",
        "rdsouza",
    ]
    assert target.error_of("set session authorization rdsouza; set role boss")


def test_who_may_connect_is_followed_only_once_the_fence_is_lifted(private_source, private_target, new_agent):
    source, target = private_source(), private_target()
    source.sql(
        ORDERS,
        EVENTS,
        f"""
        create role staff; create role fired login in role staff; grant select on orders to staff;
        revoke connect on database {source.name} from public;
        grant connect on database {source.name} to fired""",
    )
    agent = new_agent(source, target, "--schema", "full")
    put_on_path(agent, newer_bin(source, target))
    start(agent)
    move(agent, "cutover", "--keep-rollback")
    target.sql(f"""
        create role hired login; create role owner login; create role boss login superuser;
        alter role boss set role = boss; alter role boss set default_transaction_read_only = off;
        alter role hired set default_transaction_read_only = on; revoke staff from fired;
        revoke connect on database {target.name} from fired; grant connect on database {target.name} to hired;
        alter database {target.name} owner to owner; create table bonus (id int primary key);
        alter table bonus owner to boss""")
    agent.wait()
    may_connect = (
        "select rolname from pg_roles where rolcanlogin and not rolsuper"
        " and has_database_privilege(oid, current_database(), 'connect') order by 1"
    )
    assert source.column(may_connect) == []
    assert_fenced(dataclasses.replace(source, user="boss"))
    assert "is a member of" in json.dumps(move(agent, "rollback")["warnings"])
    assert source.column(may_connect) == ["hired", "owner"]
    assert source.value("select rolconfig from pg_roles where rolname = 'hired'")

    source.sql("alter role fired nologin")
    agent.wait()
    move(agent, "cutover")
    assert not target.value("select rolcanlogin from pg_roles where rolname = 'fired'")


@pytest.mark.parametrize("is_superuser", [False, True], ids=["grantee owns it", "owner is a superuser"])
def test_rights_that_go_without_saying_on_the_target_are_not_missed(source, target, full, is_superuser):
    app = f"app_of_{source.name}"
    source.sql(f"create role {app}; grant all on database {source.name} to {app}")
    target.sql(f"create role {app} {'superuser' * is_superuser}")
    owned = source if is_superuser else target
    owned.sql(f"alter database {owned.name} owner to {app}")
    start(full)
    move(full, "cutover")


def test_runnels_own_ddl_adds_no_row_to_an_audit_table_in_a_move(source, target, full):
    source.sql("""
        create table audit (id serial primary key, tag text);
        create function audit() returns event_trigger language plpgsql
            as 'begin insert into public.audit (tag) values (tg_tag); end';
        create event trigger audit on ddl_command_end execute function audit()""")
    start(full)
    for command in ["cutover", "--keep-rollback"], ["rollback"]:
        move(full, *command)
        full.wait()
        assert_equal(source, target)


def test_an_excluded_unlogged_table_stays_behind(source, target, full, new_agent):
    source.sql("""
        create unlogged table secret as select 1 n; create unlogged table cache as select 1 n;
        create materialized view total as select count(*) from cache""")
    agent = new_agent(source, target, "--schema", "full", "--exclude-table", "public.secret")
    agent.environment = full.environment
    start(agent)
    move(agent, "cutover")
    assert (target.count("secret"), target.count("cache"), target.value("table total")) == (0, 1, 1)


def test_what_no_stream_carries_comes_and_goes_back(source, target, full):
    source.sql("""
        create unlogged table cache (id int primary key, twice int generated always as (id * 2)
            stored, v text);
        insert into cache (id, v) values (1, E'a\\tb'), (2, null);
        create extension citext; create table setting (name text, is_stock bool);
        alter extension citext add table setting;
        update pg_extension set extconfig = array['setting'::regclass], extcondition = '{where not is_stock}'
            where extname = 'citext';
        select lo_from_bytea(n, convert_to(repeat(n::text, n / 1000 * 700), 'UTF8')) from
            generate_series(500, 1100) n;
        select lo_from_bytea(9000, convert_to(repeat('big', 900000), 'UTF8'));
        grant select on large object 600 to pg_monitor; comment on large object 601 is 'it''s'""")
    target.sql("""
        create extension citext; create table setting (name text, is_stock bool);
        alter extension citext add table setting; insert into setting values ('of the target', true)""")
    source.sql("insert into setting values ('of the source', true), ('added', false)")
    start(full, hold_at="cutover_prepared")
    with held_cutover(full, "--keep-rollback") as process:
        source.sql(
            "select lo_put(700, 0, 'x'), lo_unlink(701), lo_create(10); delete from cache where id = 2"
        )
        outcome_of(full, process, expect=0)
    assert target.rows(LARGE_OBJECTS) == source.rows(LARGE_OBJECTS)
    assert target.rows("table cache") == [(1, 2, "a\tb")]
    assert target.column("select name from setting order by 1") == ["added", "of the target"]
    assert target.value("select last_analyze is not null from pg_stat_user_tables where relname = 'cache'")

    target.sql("select lo_unlink(600), lo_put(9000, 2000000, 'y'); delete from cache")
    full.stop()
    start(full)
    move(full, "rollback")
    assert source.rows(LARGE_OBJECTS) == target.rows(LARGE_OBJECTS)
    assert source.count("cache") == 0


@pytest.mark.parametrize(
    ("theirs", "own"),
    [
        ("select lo_from_bytea(5, 'theirs')", "select lo_from_bytea(5, 'own')"),
        ("create unlogged table cache as select 1 n", "insert into cache values (2)"),
    ],
    ids=["large object", "unlogged row"],
)
def test_the_targets_own_contents_are_not_replaced(source, target, full, theirs, own):
    source.sql(theirs)
    start(full)
    target.sql(own)
    for flags in ["--dry-run"], []:
        assert "of its own" in json.dumps(move(full, "cutover", *flags, expect=3)["problems"])


@pytest.mark.parametrize(
    ("theirs", "own", "message"),
    [
        ("create view notes as select 2 n", "create view notes as select 1 n", "VIEW public.notes differs"),
        ("create unlogged table u as select 0 n; alter table u add check (n > 0) not valid", "", "a row of"),
        (
            f"{FAR}; create user mapping for public server far options (password 'secret 1')",
            f"{FAR}; create user mapping for public server far options (password 'secret 2')",
            "USER MAPPING",
        ),
    ],
    ids=["view", "unlogged row", "user mapping"],
)
def test_a_dry_run_refuses_what_the_cutover_would(source, target, full, theirs, own, message):
    target.sql(own or "select")
    source.sql(theirs)
    start(full)
    problems = [move(full, "cutover", *flags, expect=3)["problems"] for flags in (["--dry-run"], [])]
    assert problems[0] == problems[1]
    assert message in problems[0][0]["message"]
    assert "secret 1" not in json.dumps(problems) + full.whole_log


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped at the switch"])
def test_rollback_works_after_a_deploy(source, target, full, is_stopped):
    source.sql("create view notes as select note from orders; create index by_note on orders (note)")
    source.sql(*(f"create unlogged table {name} as select 1 n" for name in ("cache", "old_cache")))
    start(full, **({"crash_at": "cutover_switched"} if is_stopped else {}))
    target.sql(f"create view only_new as select 1; alter database {target.name} set work_mem = '7MB'")
    full.command("cutover", full.name, "--yes", "--keep-rollback", expect=1 if is_stopped else 0)
    app = target.as_new_role().user
    target.sql(f"""
        drop view notes; drop index by_note; drop table old_cache;
        alter table cache add hits int default 5; alter table cache rename n to key;
        alter table orders add total numeric not null default 0 check (total >= 0);
        create table coupon (id serial primary key, order_id bigint references orders);
        alter table coupon owner to {app}; grant select on coupon to pg_monitor;
        insert into orders default values; insert into coupon (order_id) select id from orders""")
    if is_stopped:
        full.wait_for_crash()
        full.start()
        move(full, "cutover", "--keep-rollback")
    full.wait()
    move(full, "rollback")
    assert source.value("insert into coupon default values returning id") == 2
    assert source.rows("select key, hits from cache") == [(1, 5)]
    assert source.value("select to_regclass('only_new')") is None
    assert source.value("show work_mem") != "7MB"
    full.wait()
    source.sql("create view only_new as select 1")
    assert_same_schema(source, target)
    assert_equal(source, target)
