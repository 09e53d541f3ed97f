"""A set-up that cannot work gets its cause and its fix, before anything is created."""

import dataclasses

import pytest

from .steps import assert_nothing_created, assert_refused, start_and_catch_up

ITEMS = "create table item (id int primary key, v text); insert into item values (1, 'a')"


def test_check_of_a_sound_set_up_creates_nothing(source, target, agent):
    source.sql(ITEMS)
    agent.check()
    assert_nothing_created(source, target)
    assert not target.has_table("item")


def test_source_settings_that_prevent_capture_are_named(private_source, target, new_agent):
    source = private_source()
    source.sql(ITEMS)
    sound = dict(source.server.settings)
    for setting, value in {"wal_level": "replica", "max_wal_senders": 0, "max_replication_slots": 0}.items():
        source.server.configure(**sound | {setting: value})
        source.server.restart()
        assert_refused(new_agent(source, target), setting, "ALTER SYSTEM", "restart")


def test_check_lists_every_problem_at_once(source, target, new_agent):
    source.sql(ITEMS)
    report = new_agent(source.as_new_role(), target.as_new_role()).check(expect=3).output
    assert "REPLICATION" in report
    assert f"ON DATABASE {source.name}" in report.replace('"', "")
    assert f"ON DATABASE {target.name}" in report.replace('"', "")


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("field", ["name", "user"])
def test_unknown_database_or_role_is_named(source, target, agent, side, field):
    source.sql(ITEMS)
    setattr(agent, side, dataclasses.replace(getattr(agent, side), **{field: "misspelt"}))
    for result in agent.check(expect=3), agent.once(expect=1):
        assert "misspelt" in result.output
        assert side in result.output
    assert_nothing_created(source, target)


@pytest.mark.parametrize("side", ["source", "target"])
def test_wrong_password_is_named_but_never_shown(source, target, agent, side):
    source.sql(ITEMS)
    role = getattr(agent, side).as_new_role("superuser password 'right-secret'")
    role.server.add_access_rule(f"host all {role.user} 127.0.0.1/32 scram-sha-256")
    setattr(agent, side, role.url.replace("@", ":wrong-secret@"))
    for result in agent.check(expect=3), agent.once(expect=1):
        assert "password" in result.output
        assert "wrong-secret" not in result.output
    assert_nothing_created(source, target)

    setattr(agent, side, role)
    agent.environment["PGPASSWORD"] = "right-secret"
    start_and_catch_up(agent)


@pytest.mark.parametrize("side", ["source", "target"])
def test_check_names_a_server_that_does_not_answer(source, target, agent, new_proxy, side):
    source.sql(ITEMS)
    link = new_proxy(getattr(agent, side).server)
    link.cut()
    setattr(agent, side, getattr(agent, side).reached_at(link.port))
    report = agent.check(expect=3).output
    assert side in report
    assert str(link.port) in report
    assert_nothing_created(source, target)


@pytest.mark.parametrize(
    ("side", "behaviour"),
    [
        ("source", {"drops_replication": True}),
        ("source", {"drops_replication": True, "drops_name": True, "invents_pid": True}),
        ("target", {"drops_name": True, "invents_pid": True}),
    ],
    ids=["proxy without replication", "pooler before the source", "pooler before the target"],
)
def test_pooler_is_refused(source, agent, new_proxy, side, behaviour):
    source.sql(ITEMS)
    pooler = new_proxy(getattr(agent, side).server, **behaviour)
    setattr(agent, side, getattr(agent, side).reached_at(pooler.port))
    assert_refused(agent, side, "pooler", "direct")


def test_source_cannot_be_its_own_target(source, new_proxy, new_agent):
    source.sql(ITEMS)
    assert_refused(new_agent(source, source.reached_at(new_proxy(source.server).port)), "same database")
    assert source.count("item") == 1


def test_source_and_target_may_share_a_server(source, new_database, new_agent):
    source.sql(ITEMS)
    start_and_catch_up(new_agent(source, new_database(source.server)))


@pytest.mark.parametrize("side", ["source", "target"])
def test_check_names_a_standby(source, agent, cleanup, side):
    source.sql(ITEMS)
    standby = cleanup.enter_context(getattr(agent, side).server.standby())
    setattr(agent, side, getattr(agent, side).on(standby))
    is_refused = side == "target" or source.server.version < 16
    assert "standby" in agent.check(expect=3 if is_refused else 0).output


def test_table_that_the_source_lacks_is_named(source, agent):
    source.sql(ITEMS)
    agent.options += ["--table", "public.itme"]
    assert_refused(agent, "public.itme")


def test_slot_of_another_tool_is_left_alone(source, target, agent):
    source.sql(ITEMS, "select pg_create_logical_replication_slot('theirs', 'test_decoding')")
    agent.configure(publication={"slot": "theirs"})
    assert "theirs" in agent.once(expect=1).output
    assert source.column("select plugin from pg_replication_slots where slot_name = 'theirs'") == [
        "test_decoding"
    ]
    assert source.publications() == []
    assert not target.has_table("item")


UNFIT_TARGETS = {
    "missing column": ("create table item (id int primary key)", ["item", "ADD COLUMN"]),
    "required column": (
        "create table item (id int primary key, v text, needed int not null)",
        ["item", "needed"],
    ),
    "generated column": (
        "create table item (id int primary key, v text generated always as ('x') stored)",
        ["item", "generated"],
    ),
    "view": ("create view item as select 1 as id, 'a' as v", ["item", "table"]),
}


@pytest.mark.parametrize(("table", "words"), UNFIT_TARGETS.values(), ids=UNFIT_TARGETS)
def test_target_table_that_cannot_take_the_rows_is_named(source, target, agent, table, words):
    source.sql(ITEMS)
    target.sql(table)
    assert_refused(agent, *words)


def test_extension_that_the_role_may_not_create_is_named(source, target, new_agent):
    source.sql("create extension earthdistance cascade; create table place (at earth)")
    limited = target.as_new_role()
    target.sql(f"grant all on database {target.name} to public; grant all on schema public to public")
    agent = new_agent(source, limited)
    assert_refused(agent, "CREATE EXTENSION", "earthdistance")
    target.sql("create extension earthdistance cascade")
    start_and_catch_up(agent)


def test_first_start_names_a_locked_table_that_it_waits_for(source, target, agent):
    source.sql("create table busy (id int primary key); insert into busy values (1)")
    with source.session() as migration:
        pid = migration.value("begin; lock table busy; select pg_backend_pid()")
        agent.start()
        agent.wait_for_log(f"public.busy, which pid {pid} has locked")
    agent.wait()
    assert target.count("busy") == 1
