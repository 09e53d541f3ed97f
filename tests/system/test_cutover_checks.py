"""What a cutover refuses, before it stops any write."""

import pytest

from tests.harness import assert_equal

from .cutovers import ORDERS, WRITE, access, move, start_mirror


def refusal(agent, *flags):
    before = access(agent.source)
    result = move(agent, "cutover", *flags, expect=3)
    assert (result["outcome"], access(agent.source)) == ("refused", before)
    return result


def assert_mentions(findings, *phrases):
    """Each finding has one of the phrases, and each phrase is in one finding."""
    messages = [finding["message"] for finding in findings]
    assert sorted(sum(phrase in message for message in messages) for phrase in phrases) == [1] * len(
        messages
    ), messages
    assert all(finding["fix"] for finding in findings)


def test_dry_run_and_a_command_without_yes_change_nothing(source, target, agent):
    assert "no agent is running" in agent.command("cutover", "main", "--yes", expect=1).stderr
    start_mirror(agent)

    assert "Add --yes" in agent.command("cutover", "main", expect=2).stderr
    assert "The checks pass" in agent.command("cutover", "main", "--keep-rollback", "--dry-run").stdout
    assert "no publication or subscription" in agent.command("cutover", "other", "--yes", expect=1).stderr

    source.sql(WRITE)
    assert (target.slots(), target.publications()) == ([], [])
    assert not (agent.state / "audit.log").exists()


def test_row_level_security_that_the_target_lacks_is_refused(source, target, agent):
    start_mirror(agent)
    policy = "create policy own on orders using (note = current_user)"
    source.sql("alter table orders enable row level security, force row level security", policy)

    problems = refusal(agent)["problems"]
    assert_mentions(problems, "the policy own of public.orders", "ENABLE ROW LEVEL", "FORCE ROW LEVEL")
    target.sql(policy, *(problem["sql"] for problem in problems if problem.get("sql")))
    move(agent, "cutover", "--dry-run")


def test_settings_that_make_no_plain_mirror_are_all_listed(source, target, agent):
    names = ["filtered", "narrow", "grows", "moved", "merged", "soft", "fresh"]
    source.sql(*(f"create table {name} (id int primary key, v int)" for name in names))
    source.sql("create table tagged (id int primary key)", "create table tags (id int primary key)")
    source.sql("create table aged (id int primary key, ts timestamptz)")
    rules = [
        {"name": "filtered", "where": "id > 0"},
        {"name": "tagged", "primary_tags": ["id"], "tag_table": {"name": "tags", "key": ["id"]}},
        {"name": "aged", "time": "ts"},
        {"name": "narrow", "exclude_columns": ["v"]},
        {"name": "grows", "operations": ["insert"]},
    ]
    overrides = [
        {"name": "moved", "into": "elsewhere"},
        {"name": "merged", "dedup": "merge"},
        {"name": "soft", "write": "soft_delete"},
        {"name": "fresh", "copy": False},
        {"name": "aged", "source_retention": "7d"},
    ]
    agent.configure(
        {"tables": ["*", *rules]}, {"overrides": overrides, "deletes": "ignore", "origin_column": "edge"}
    )
    agent.start()

    assert_mentions(
        [problem for problem in refusal(agent)["problems"] if "no plain mirror" in problem["message"]],
        *['"where"', '"columns"', '"operations"', '"into"', '"dedup"', '"write"', '"copy: false"'],
        *['"deletes: ignore"', '"origin_column"', '"tag_table"', '"source_retention"'],
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"from": "http://{}/main", "token": "t" * 32},
        pytest.param({"target": "kafka://{}/t"}, marks=pytest.mark.no_tsan),
    ],
)
def test_subscription_without_both_databases_at_hand_is_refused(source, agent, keys):
    source.sql(ORDERS)
    agent.configure({}, {key: value.format(agent.address) for key, value in keys.items()})
    agent.start()

    assert_mentions(refusal(agent)["problems"], "does not replicate from a publication of this agent")


def test_differences_skips_insert_only_tables_and_other_readers_are_all_listed(
    source, target, target_server, new_database, agent
):
    subscriptions = {"main": target, "second": new_database(target_server)}
    agent.configure_publisher(
        subscriptions={name: {"from": "main", "target": end.url} for name, end in subscriptions.items()}
    )
    start_mirror(agent, "create table keyless (n int)")
    target.sql("alter table orders add check (note <> 'bad')")
    source.sql("insert into orders (note) values ('bad')")
    agent.command("skip", "main", agent.wait_until_blocked()["id"])

    assert_mentions(
        refusal(agent)["problems"],
        "public.orders differs on the target: 1 missing",
        "has skipped changes: 1",
        "public.keyless has no usable replica identity",
        "is also read by second",
    )

    target.sql("alter table orders drop constraint orders_note_check", "delete from runnel.skipped")
    for database in source, target:
        database.sql("alter table keyless replica identity full")
    for fix in ["verify main --repair", "pause main", "resume main", "drop second --yes"]:
        agent.command(*fix.split())
    move(agent, "cutover", "--dry-run")


def test_paused_or_lagging_subscription_and_an_open_transaction_are_refused(source, target, agent):
    start_mirror(agent)
    with target.session() as blocker:
        blocker.sql("begin; lock orders")
        source.sql(WRITE)
        assert_mentions(
            refusal(agent, "--timeout", "300ms")["problems"], "the target lags", "a table is locked"
        )

    agent.command("pause", "main")
    with source.session() as session:
        session.sql(f"begin; {WRITE}")
        problems = refusal(agent, "--timeout", "100ms")["problems"]
        session.sql("commit")
    assert_mentions(problems, "is paused", "keeps a transaction open")


def test_schema_that_would_break_inserts_is_refused_with_statements_that_mend_it(source, target, agent):
    source.sql(
        "create sequence down increment -1",
        'create table "It\'s" (id serial primary key, n int generated always as identity,'
        " d bigint default nextval('down'), made date not null default now(), note text default 'x' unique)",
        'create index on "It\'s" (made); create view v as select 1; create materialized view m as select 1',
        "create function f() returns trigger language plpgsql as 'begin return new; end'",
        'create trigger t before insert on "It\'s" for each row execute function f()',
        "create unlogged table cache (n int); select lo_create(0)",
        'insert into "It\'s" default values',
    )
    agent.start()
    agent.wait()

    result = refusal(agent, "--keep-rollback")
    assert_mentions(
        result["problems"],
        *["sequence public.down", 'sequence public."It\'s_id_seq"', "is no identity"],
        *["column id of", "column d of", "column made of"],
    )
    assert_mentions(
        result["warnings"],
        *["column note of", "constraint UNIQUE (note)", "index USING btree (made)", "the view public.v"],
        *["lacks the materialized view", "function public.f()", "trigger t", "lacks the table public.cache"],
        *["the unlogged table", "contents of the materialized view", "large objects"],
    )

    target.sql(*(problem["sql"] for problem in result["problems"]))
    move(agent, "cutover")
    assert_equal(source, target)
    assert target.rows('insert into "It\'s" default values returning id, n, d') == [(2, 2, -2)]


def test_other_columns_and_tables_that_are_left_out_are_refused(source, target, new_agent):
    agent = new_agent(source, target, "--table", "orders", "--schema", "none")
    source.sql("create table forgotten (id int primary key)")
    start_mirror(agent)
    target.sql("alter table orders alter note type varchar, add extra int")

    result = refusal(agent)

    assert_mentions(
        result["problems"],
        "public.forgotten is not replicated",
        "is text on the source, and character varying on the target",
        "only the target has the column extra",
    )
    assert_mentions(result["warnings"], "public.events is not replicated")


def test_columns_that_only_a_child_table_has_are_warned_of(agent):
    start_mirror(
        agent,
        "create table wrapped (paper text); alter table wrapped replica identity full",
        "create table gifts (wish text, primary key (id)) inherits (orders, wrapped)",
        "create table parts (id int primary key) partition by hash (id)",
        "create table part partition of parts for values with (modulus 1, remainder 0)",
    )

    assert_mentions(move(agent, "cutover", "--dry-run")["warnings"], "the column wish", "the column paper")


def test_way_back_needs_replica_identities_on_the_target(target, agent):
    start_mirror(agent)
    target.sql("alter table events replica identity default")

    assert_mentions(refusal(agent, "--keep-rollback")["problems"], "the other way afterwards: public.events")
    move(agent, "cutover", "--dry-run")
