"""`runnel query`. PostgreSQL is the oracle, on a table in which a trigger has logged every change."""

import csv
import io
import json
import subprocess

import pytest

from tests.harness import runnel_binary, spawn, wait_until

from .console import ORDERS, query, refusal, rows, under_way
from .peers import QUICK, heavy_rows

pytestmark = pytest.mark.any_version

READINGS = """
    create table readings (dev int, ts timestamptz, v numeric, tag text collate "C", primary key (dev, ts));
    create schema oracle;
    create table oracle.log (n serial, _op text, like readings);
    create function oracle.note() returns trigger language plpgsql as $$ begin
        if tg_op = 'DELETE' then insert into oracle.log (_op, dev, ts) values ('delete', old.dev, old.ts);
        else insert into oracle.log (_op, dev, ts, v, tag) select lower(tg_op), new.*; end if;
        return null; end $$;
    create trigger note after insert or update or delete on readings
        for each row execute function oracle.note()"""
SERIES = {"name": "readings", "time": "ts", "primary_tags": ["dev"]}


def kinds(agent, sql):
    return [term["kind"] for term in query(agent, sql, "--explain")[0]["terms"]]


def start(agent, *transactions, publication=None, **subscription):
    agent.configure(QUICK | (publication or {}), subscription)
    agent.start()
    agent.wait()
    agent.source.sql(*transactions)
    agent.wait()


def at(minute):
    return f"'2026-01-01 {minute // 60:02}:{minute % 60:02}:00+00'"


def random_history(chance):
    for minute in range(60):
        # Some come late.
        when = chance.randrange(minute + 1) if chance.random() < 0.2 else minute
        values = f"g, {at(when)}, nullif((g * {minute}) % 7, 0) / 2.0, (array['a', 'B', null])[g % 3 + 1]"
        devices = f"generate_series({minute % 9}, 19) g"
        yield f"insert into readings select {values} from {devices} on conflict do nothing"
        some = f"dev % 5 = {chance.randrange(5)} and ts = {at(chance.randrange(minute + 1))}"
        yield chance.choice(
            [
                f"update readings set v = {minute} where {some}",
                f"update readings set dev = dev + {100 * (minute + 1)} where dev < 100 and {some}",
                f"delete from readings where {some}",
                heavy_rows("noise", 16),
            ]
        )


def random_condition(chance, has_op, depth=0):
    if depth < 2 and chance.random() < 0.55:
        left, right = (random_condition(chance, has_op, depth + 1) for _ in range(2))
        return chance.choice([f"({left} and {right})"] * 2 + [f"({left} or {right})", f"not ({left})"])
    order = chance.choice(["=", "=", "<", "<=", ">", ">=", "<>"])
    device, minute = chance.randrange(22), chance.randrange(62)
    terms = [
        f"dev {order} {device}",
        f"{device}.5 {order} dev",
        f"dev in ({device}, {device + 100}, null)",
        f"ts {order} {at(minute)}",
        f"ts between {at(minute)} and timestamptz {at(minute)} + interval '20 minutes'",
        f"v {order} {device % 4}",
        f"lower(tag) {order} 'b'",
        "ts is not null",
        "v is null",
    ]
    return chance.choice(terms + [f"_op {order} 'insert'"] * has_op)


def test_pruned_and_unpruned_answers_are_those_of_postgres(source, agent, chance):
    source.sql(READINGS, "create table noise (id int, v text)")
    agent.shrink(stretch_bytes=1500)
    start(agent, publication={"tables": [SERIES, "noise"], "journal": {"max_size": "1MB"}})
    for transaction in random_history(chance):
        source.sql(transaction)
    agent.wait()
    assert len(list(agent.journal.glob("*.seg"))) > 1
    columns = "dev, ts, v, tag"
    for turn in range(42):
        if turn == 14:
            for index in (agent.journal.parent / "index").iterdir():
                damaged = bytearray(index.read_bytes()) or bytearray(1)
                damaged[chance.randrange(len(damaged))] ^= 1
                index.write_bytes(damaged)
        if turn == 28:
            agent.stop()
        backend, oracle, ties = chance.choice([("journal", "oracle.log", ", n"), ("latest", "readings", "")])
        where = f"where {random_condition(chance, backend == 'journal')}"
        limit = f"limit {chance.choice([1, 7, 100])}"
        what, order, rest = chance.choice(
            [
                ("count(*), count(ts) a, min(ts), max(dev)", "", ""),
                ("count(v), min(v)", "", ""),
                (columns, "order by ts desc, dev", limit),
                (columns, "order by ts, dev desc", limit),
                (columns, "order by v desc nulls last, dev, ts", ""),
            ]
        )
        same = f"select {what} from {oracle} {where} {order and order + ties} {rest}"
        copy = f"copy ({same}) to stdout (format csv)"
        psql = ["psql", "-Xq", source.url, "-c", "set timezone = 'UTC'", "-c", copy]
        wanted = list(csv.reader(io.StringIO(subprocess.check_output(psql, text=True))))
        sql = f"select {what} from {backend}.readings {where} {order} {rest}"
        agent.shrink(reads_all=int(turn % 3 == 2))
        found = list(csv.reader(io.StringIO(agent.command("query", sql, "--format", "csv").stdout)))
        if "min(v)" in what:
            found, wanted = ([[value and float(value) for value in part[-1]]] for part in (found, wanted))
            found.insert(0, [])
        assert found[1:] == wanted, sql


def test_plan_names_each_term_and_a_dear_query_is_refused_whole(source, agent):
    source.sql(READINGS)
    agent.shrink(stretch_bytes=1)
    start(agent, publication={"tables": [SERIES]})
    for minute in range(8):
        source.sql(f"insert into readings select g, {at(minute)}, g from generate_series(1, 100) g")
        agent.wait()
    terms = "_table like '%s' and dev = 1 and _op = 'insert' and v > 1 and (dev = 1 or v = 2)"
    assert kinds(agent, f'select * from journal."*" where {terms}') == [
        "target",
        *["pushdown"] * 2,
        *["scan"] * 2,
    ]
    cheap = "--max-cost", "250"
    said = refusal(agent, "select dev from journal.readings where v = 1", *cheap)
    assert all(words in said for words in ("800 rows", "ceiling is 250", "Narrow it by"))
    assert "ceiling" in refusal(agent, "select dev from journal.readings where v = 1 limit 5", *cheap)
    assert rows(agent, f"select count(*) from journal.readings where ts >= {at(2)}", "--max-cost", "0") == [
        (600,)
    ]
    assert len(rows(agent, f"select dev from latest.readings where ts = {at(3)}", *cheap)) == 100
    for backend in "journal", "latest":
        newest = f"select ts from {backend}.readings order by ts desc limit 1"
        assert rows(agent, newest, *cheap) == [("2026-01-01 00:07:00+00",)]
    assert "ceiling" in refusal(agent, "select * from source.readings", "--max-cost", "1")
    recent = "select count(*) from journal.readings where _commit_time"
    assert "reaches back" in agent.command("query", f"{recent} > now() - interval '1 day'", expect=3).stderr
    assert "reaches back" not in agent.command("query", f"{recent} > now()").stderr


def test_each_backend_tells_its_side_within_what_is_published(source, target, agent):
    source.sql(ORDERS, "alter table orders add secret text, add body text")
    source.sql(
        "alter table orders alter body set storage external", "insert into orders values (1, 'copied', 1)"
    )
    rule = {"name": "orders", "where": "id < 100", "exclude_columns": ["secret"]}
    start(
        agent,
        "insert into orders values (9, 'gone', 1); truncate orders",
        "insert into orders values (2, 'Äb', 1, 'hush', repeat('x', 9000)), (3, 'c', 2, '', '')",
        "insert into orders values (100)",
        "update orders set total = 1.50 where id = 2; update orders set id = 4 where id = 3",
        publication={"tables": [rule]},
    )
    assert rows(agent, "select _op, id, _old from orders") == [
        ("insert", 9, None),
        ("truncate", None, None),
        ("insert", 2, None),
        ("insert", 3, None),
        ("update", 2, None),
        ("update", 4, {"id": "3"}),
    ]
    unseen = agent.command("query", "select id from journal.orders where body like 'x%'", expect=3)
    assert "1 rows are left out" in unseen.stderr
    for table in "latest.orders", 'source."public.*"', "target.public.orders", "orders":
        assert rows(agent, f"select * from {table} order by id") == [
            (2, "Äb", 1.5, "x" * 9000),
            (4, "c", 2, ""),
        ]
        assert rows(agent, f"select max(id) from {table} where lower(who) = 'c' or upper(who) = 'x'") == [
            (4,)
        ]
        assert 'no column "secret"' in refusal(agent, f"select id from {table} where secret = 'hush'")
    assert rows(agent, "select id from latest.orders where lower(who) = 'äb'") == [(2,)]
    target.sql("alter table orders add check (id <> 5)")
    source.sql("insert into orders values (5)")
    agent.command("skip", "main", agent.wait_until_blocked()["id"])
    agent.wait()
    assert rows(agent, "select key, operation from skipped.orders") == [("(id)=(5)", "insert")]
    with source.session() as holder:
        holder.sql("begin; lock orders")
        slow = agent.command("query", "select id from source.orders", "--timeout", "300ms", expect=1)
        assert "--timeout" in slow.stderr


def test_journal_answers_with_no_agent_and_no_source(private_source, target, new_agent):
    source = private_source()
    source.sql(ORDERS)
    agent = new_agent(source, target)
    agent.once()
    source.sql("insert into orders values (4471, 'ann', 1)", "delete from orders")
    agent.once()
    assert rows(agent, "select count(*) from target.orders") == [(0,)]
    source.server.stop()
    with max(agent.journal.glob("*.seg")).open("ab") as segment:
        segment.write(b"RNLB, torn")
    assert rows(agent, "select _op, who from journal.orders where id = 4471") == [
        ("insert", "ann"),
        ("delete", None),
    ]
    late = agent.command("query", "select id from journal.orders where _commit_time > now()", expect=1)
    assert "source's clock" in late.stderr


def test_state_folder_that_is_empty_or_damaged_is_named(source, agent):
    sql = "select * from journal.orders"
    assert "no publication or subscription\n" in agent.command("query", sql, expect=1).stderr
    source.sql(ORDERS)
    agent.once()
    file = agent.state / "subscriptions/main/target.json"
    binding = json.loads(file.read_text())
    for key in "url", "from":
        file.write_text(json.dumps(binding | {key: "postgresql://["}))
        assert "is damaged" in refusal(agent, sql)


def test_anything_but_the_subset_is_refused(source, agent):
    source.sql(ORDERS)
    start(agent, "insert into orders values (1)")
    for sql, words in {
        "delete from source.orders": "one SELECT",
        "select id from source.orders; drop table orders": "one SELECT",
        "with d as (delete from orders returning *) select * from d": "WITH",
        "select * into copy from source.orders": "INTO",
        "select * from source.orders for update": "FOR UPDATE",
        "select pg_sleep(9) from source.orders": "count, min and max",
        "select id from source.orders where pg_sleep(9) is null": "query cannot use the function pg_sleep",
        "select id from source.orders where id in (select 1)": "subquery",
        "select id from source.orders, target.orders": "one name",
        "select id, count(*) from orders": "columns beside",
        "select id from orders limit -1": "LIMIT",
        "select * from source.pg_catalog.pg_authid": "no table here",
        "select * from target.runnel.tables": "no table here",
        "select * from jornal.public.orders": "no backend",
        "select id from journal.orders where total = 'much'": "cannot read",
        "select id from orders where " + "not " * 100 + "true": "nested",
        "select id from orders where who = '" + "x" * 20000 + "'": "limit is",
    }.items():
        assert words in refusal(agent, sql), sql[:80]
    assert source.count("orders") == 1


def test_values_stay_text_in_every_format(source, agent):
    texts = ["=1+1", " @x", "-2+3", 'a "b",\nc', "\x1b[2J", "-1.5", ""]
    source.sql('create table "Odd" (id int primary key, "=v" text, n float8 default \'NaN\', j json)')
    start(agent)
    for number, text in enumerate(texts):
        source.rows("""insert into "Odd" values (%s, %s, default, E'{"a":\\n1}') returning 1""", number, text)
    agent.wait()
    sql = 'select "=v", n, j from journal."Odd"'
    assert rows(agent, sql) == [(text, "NaN", {"a": 1}) for text in texts]
    cells = [row[0] for row in csv.reader(io.StringIO(agent.command("query", sql, "--format", "csv").stdout))]
    assert cells == ["'=v", "'=1+1", "' @x", "'-2+3", *texts[3:]]
    table = agent.command("query", sql).stdout
    assert "\x1b" not in table
    assert len(table.splitlines()) == 1 + len(texts)


def test_follow_shows_new_changes_across_segments_and_holds_nothing(source, agent, tmp_path):
    source.sql(ORDERS, "create table noise (id int, v text)")
    start(agent, "insert into orders values (1)", publication={"journal": {"max_size": "1MB"}})
    command = [
        runnel_binary(),
        "query",
        "select id from orders where id <> 3 limit 2",
        "--follow",
        "--format",
        "csv",
    ]
    with (tmp_path / "log").open("w") as log:
        tail = spawn([*command, "-c", agent.config_file], stdout=subprocess.PIPE, stderr=log)
    wait_until(lambda: "following" in (tmp_path / "log").read_text(), "it follows")
    source.sql(
        "insert into orders values (2), (3)", heavy_rows("noise", 200), "insert into orders values (4), (5)"
    )
    assert tail.communicate(timeout=60)[0].split() == [b'"id"', b"2", b"4"]
    assert tail.returncode == 0
    assert [reader["name"] for reader in agent.publication()["readers"]] == ["main"]


def test_trace_tells_each_fate(source, target, agent, new_database):
    source.sql(ORDERS, "insert into orders values (1, 'copied'), (100, 'unpublished')")
    other = new_database(target.server)
    agent.configure(
        publications={"main": {"source": source.url, "tables": [{"name": "orders", "where": "id < 100"}]}},
        subscriptions={
            "main": {"from": "main", "target": target.url},
            "other": {"from": "main", "target": other.url, "dedup": "discard", "deletes": "ignore"},
        },
    )
    agent.start()
    agent.wait()
    agent.wait("other")

    def fates(key):
        story = json.loads(agent.command("trace", "main", "orders", f"id={key}", "--json").stdout)
        return {each["name"]: each["fate"] or each["fates"] for each in story["subscriptions"]}

    target.sql("alter table orders add check (who <> 'bad')")
    other.sql("insert into orders values (2, 'first')")
    source.sql("insert into orders values (2, 'second'), (3, 'bad'), (4, 'good')")
    agent.command("skip", "main", agent.wait_until_blocked()["id"])
    source.sql("update orders set id = 5 where id = 4", "delete from orders where id = 5")
    agent.wait()
    agent.wait("other")
    agent.command("pause", "other")
    source.sql("insert into orders values (6, 'late')")
    wait_until(lambda: target.count("orders where id = 6"), "it has arrived")
    assert fates(1) == dict.fromkeys(["main", "other"], "outside what is retained")
    assert fates(100) == dict.fromkeys(["main", "other"], "filtered out")
    assert fates(2) == {"main": ["applied"], "other": ["discarded by dedup"]}
    assert fates(3) == {"main": ["skipped"], "other": ["applied"]}
    assert fates(4) == dict.fromkeys(["main", "other"], ["applied"] * 2)
    assert fates(5) == {"main": ["applied"] * 2, "other": ["applied", "ignored"]}
    agent.stop()
    assert fates(6) == {"main": ["applied"], "other": ["waiting"]}
    said = agent.command("trace", "other", "orders", "id=6", "who=late").stdout
    assert all(words in said for words in ("waiting", "The source has it", "other: the target lacks it"))
    assert "COLUMN=VALUE" in agent.command("trace", "main", "orders", "6", expect=2).stderr


def test_what_the_journal_cannot_know_is_said_and_not_guessed(source, agent):
    source.sql(ORDERS, "create table doc (id int primary key, v int)", "create table heap (body text)")
    agent.configure_publisher(QUICK)
    agent.shrink(stretch_bytes=100_000)
    agent.start()
    wait_until(lambda: agent.publication()["state"] == "streaming", "it captures")
    source.sql(
        "insert into orders values (1, 'old'), (2, 'gone')",
        "alter table orders replica identity full",
        "update orders set who = 'new' where id = 1; delete from orders where id = 2",
        "insert into doc values (1, 9)",
        "alter table doc alter v type text; insert into doc values (2, '10')",
        "alter table doc alter v type int using v::int; insert into doc values (3, 100)",
    )
    anyway = "--allow-gaps"
    wait_until(lambda: rows(agent, "select max(id) from journal.doc", anyway) == [(3,)], "it is journaled")
    assert rows(agent, "select max(v) from journal.doc", anyway) == [(100,)]
    assert rows(agent, "select id, who from latest.orders", anyway) == [(1, "new")]
    assert "another key" in agent.command("query", "select id from latest.orders", expect=3).stderr
    source.sql(
        "insert into heap select repeat('x', 500000) || g from generate_series(1, 4) g",
        "alter table doc add body text default 'b', alter body set storage external",
        "insert into doc values (4, 0, repeat('a', 9000))",
        "update doc set v = 1 where id = 4",
    )
    wait_until(lambda: rows(agent, "select id from journal.doc where v = 1", anyway), "it is journaled")
    least = agent.command("query", "select min(body) from journal.doc", "--format", "json", expect=3)
    assert json.loads(least.stdout) == {"min": "a" * 9000}
    assert "1 values that the journal lacks" in least.stderr
    assert (
        "3 rows are left out"
        in agent.command("query", "select id from latest.doc where body = 'b'", expect=3).stderr
    )
    assert sum(index.stat().st_size for index in (agent.journal.parent / "index").iterdir()) < 100_000


def test_an_answer_that_nobody_reads_is_given_up_and_says_so(source, agent):
    source.sql(ORDERS, "insert into orders select g, repeat('x', 1000) from generate_series(1, 3000) g")
    agent.shrink(send_patience_ms=1000)
    agent.start()
    agent.wait()
    asking = "pg_stat_activity where datname = current_database() and starts_with(query, 'SELECT (q.')"
    with under_way(agent, "query", "select * from source.orders", "--format", "csv") as pager:
        assert pager.stdout.readline()
        wait_until(lambda: source.count(asking) == 0, "the agent has let go of the source")
        assert b"in place of a pager" in pager.communicate()[1]
        assert pager.returncode == 1
