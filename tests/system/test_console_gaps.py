"""No answer of the console is partial in silence."""

import csv
import io
import json

import pytest

from tests.harness import REMOTE_CARRIERS, wait_until

from .console import ORDERS, rows, under_way
from .peers import QUICK, connect, heavy_rows
from .repairs import miss
from .steps import catch_up, idle_slot, wait_until_journaled

pytestmark = pytest.mark.any_version

IDS = "select id from journal.orders"


def start(agent, *transactions, **publication):
    agent.configure(QUICK | publication)
    agent.shrink(reconcile_pace_ms=50)
    agent.start()
    agent.wait()
    agent.source.sql(*transactions)
    agent.wait()


def partial(agent, sql, *flags):
    """The first values of an answer that is not complete, and what is said of it."""
    result = agent.command("query", sql, "--format", "json", *flags, expect=3)
    return [next(iter(json.loads(line).values())) for line in result.stdout.splitlines()], result.stderr


def fix_in(said):
    """The condition that the last warning recommends."""
    return said.rpartition("ask with ")[2].partition("'.")[0] + "'"


def lsn_of(agent, key):
    return rows(agent, f"select _lsn from journal.orders where id = {key}", "--allow-gaps")[0][0]


def follower(cleanup, agent, sql, *flags):
    tail = cleanup.enter_context(under_way(agent, "query", sql, "--follow", "--format", "json", *flags))
    wait_until(lambda: b"following" in tail.stderr.readline(), "it follows")
    return tail


def ending(tail):
    output, said = tail.stdout.read(), tail.stderr.read()
    return [json.loads(line)["id"] for line in output.splitlines()], tail.wait(60), said.decode()


def test_lost_slot_marks_each_answer_that_it_may_touch(source, agent):
    source.sql(ORDERS)
    start(agent, "insert into orders values (1)")
    first, since = rows(agent, "select _lsn, _commit_time from journal.orders")[0]
    miss(agent, "insert into orders values (2)")
    agent.wait()
    source.sql("insert into orders values (3)")
    agent.wait()
    story = json.loads(agent.command("trace", "main", "orders", "id=2", "--json", expect=3).stdout)
    assert "the slot is gone" in story["gaps"][0]["message"]
    assert "not complete" in agent.command("trace", "main", "orders", "id=2", expect=3).stdout
    assert partial(agent, f"{IDS} where _lsn >= '{first}'", "--follow")[0] == [], "it stops before any row"
    for is_running in True, False:
        for sql in IDS, f"{IDS} where _commit_time >= '{since}'", "select id from latest.orders":
            found, said = partial(agent, sql)
            assert (found, "the slot is gone" in said) == ([1, 3], True)
            assert rows(agent, f"{sql.partition(' where')[0]} where {fix_in(said)}") == [(3,)]
        assert partial(agent, "select count(*) from journal.orders where id = 2")[0] == [0]
        assert rows(agent, f"{IDS} where _lsn = '{first}'") == [(1,)]
        assert partial(agent, f"select id from latest.orders where _lsn = '{first}'")[0] == [1]
        assert rows(agent, IDS, "--allow-gaps") == [(1,), (3,)]
        if is_running:
            agent.stop()


def test_no_lsn_leads_past_a_restore_that_took_the_lsns_back(private_source, target, new_agent):
    source = private_source()
    source.sql(ORDERS, "insert into orders values (0)")
    agent = new_agent(source, target)
    start(agent)
    agent.stop()
    source.server.save_files()
    start(agent, "select pg_switch_wal()", "insert into orders values (1)")
    last = lsn_of(agent, 1)
    agent.stop()
    source.server.restore_files()
    start(agent, "insert into orders values (2)")
    found, said = partial(agent, f"{IDS} where _lsn > '{last}'", "--follow")
    assert (found, "restored" in said) == ([], True)
    assert rows(agent, f"{IDS} where {fix_in(said)}") == [(2,)]


def test_range_must_lie_within_the_journal_and_all_its_segments(source, agent):
    source.sql(ORDERS, "create table noise (id int, v text)")
    start(agent, journal={"max_size": "4MB"})
    for key in range(1, 5):
        source.sql(f"insert into orders values ({key})", heavy_rows("noise", 520))
        agent.wait()
    lsns = [lsn for (lsn,) in rows(agent, "select _lsn from journal.orders")]
    agent.stop()
    assert "journal ends at" in partial(agent, f"{IDS} where _commit_time between now() and '3000-01-01'")[1]
    first, second, third, *_ = sorted(agent.journal.glob("*.seg"))
    third.write_bytes(third.read_bytes()[:512])
    assert partial(agent, IDS)[0] == [1, 2, 4], "a segment that has lost whole blocks"
    third.unlink()
    assert partial(agent, IDS)[0] == [1, 2, 4]
    first.unlink()
    second.unlink()
    assert rows(agent, IDS) == rows(agent, f"{IDS} where _lsn >= '{lsns[3]}'") == [(4,)]
    found, said = partial(agent, f"{IDS} where _lsn > '{lsns[0]}'")
    assert (found, "reaches back only to" in said) == ([4], True)
    assert (
        rows(agent, f"{IDS} where {fix_in(said)}")
        == rows(agent, f"{IDS} where _lsn <= '{lsns[3]}'")
        == [(4,)]
    )
    assert partial(agent, f"{IDS} where _lsn <= '{lsns[0]}'")[0] == []


def test_rows_that_changed_with_no_event_mark_their_own_table(source, agent, cleanup):
    source.sql(
        ORDERS,
        "create table parts (id int primary key) partition by range (id)",
        "create table log (id int)",
        "create table low partition of parts for values from (0) to (10)",
    )
    start(agent, "insert into orders values (1, 'old'); insert into parts values (1)")
    tail = follower(cleanup, agent, IDS)
    source.sql("alter table orders add note text", "insert into orders values (2)")
    agent.wait()
    assert rows(agent, IDS) == [(1,), (2,)], "a new column is no gap"
    source.sql("alter table orders alter who type text using who || '!'")
    agent.wait()
    assert ending(tail)[:2] == ([2], 3)
    assert "rewritten" in partial(agent, "select who from latest.orders")[1]
    assert rows(agent, """select id from journal."*" where _table = 'public.parts'""") == [(1,)]
    source.sql("drop table low")
    agent.wait()
    assert "partition was dropped" in partial(agent, "select id from journal.parts")[1]
    assert rows(agent, "select id from journal.parts where _op = 'insert'") == [(1,)]
    source.sql("insert into log values (1)", "update log set id = 2")
    updates = "select id from journal.log where _op = 'update'"
    wait_until(lambda: agent.command("query", updates, expect=None).returncode == 3, "the update is missed")


def test_follower_gets_what_it_missed_once_and_in_order(source, agent, cleanup):
    source.sql(ORDERS)
    agent.shrink(stretch_bytes=1)
    start(agent, *(f"insert into orders values ({key})" for key in range(1, 4)))
    [(second,)] = rows(agent, "select _commit_time from journal.orders where id = 2")
    conditions = f"_lsn > '{lsn_of(agent, 1)}'", f"_commit_time >= '{second}'"
    tails = [follower(cleanup, agent, f"{IDS} where {condition} limit 4") for condition in conditions]
    source.sql("insert into orders values (4)", "insert into orders values (5)")
    assert [ending(tail)[:2] for tail in tails] == [([2, 3, 4, 5], 0)] * 2
    assert "reaches back only" in partial(agent, f"{IDS} where _lsn > '0/1'", "--follow")[1]


def test_follower_stops_where_it_would_leave_something_out(source, agent, cleanup):
    source.sql(ORDERS, "alter table orders alter who set storage external")
    start(agent)
    strict, lenient = (
        follower(cleanup, agent, IDS),
        follower(cleanup, agent, f"{IDS} limit 3", "--allow-gaps"),
    )
    star = follower(cleanup, agent, "select * from journal.orders")
    by_value = follower(cleanup, agent, f"{IDS} where who like 'x%'")
    source.sql("insert into orders values (1, repeat('x', 9000))", "update orders set total = 1")
    assert ending(by_value)[:2] == ([1], 3)
    agent.wait()
    agent.command("pause", "main")
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    source.sql("insert into orders values (2)")
    agent.command("resume", "main")
    agent.wait()
    source.sql("insert into orders values (3)")
    assert [ending(tail)[:2] for tail in (strict, star, lenient)] == [
        ([1, 1], 3),
        ([1, 1], 3),
        ([1, 1, 3], 0),
    ]

    star = follower(cleanup, agent, "select * from journal.orders")
    source.sql("alter table orders add note text", "insert into orders (id, note) values (4, 'new')")
    found, status, said = ending(star)
    assert (found, status, "new column note" in said) == ([], 3, True)


def test_follower_that_retention_overtakes_says_so(source, agent, cleanup):
    source.sql("create table big (id int, v text)")
    agent.configure_publisher(QUICK | {"journal": {"max_size": "1MB"}})
    agent.start()
    wait_until(lambda: agent.publication()["state"] == "streaming", "it captures")
    tail = follower(cleanup, agent, "select id, v from journal.big")
    for _ in range(12):  # while nobody reads its output
        source.sql(heavy_rows("big", 300))
        wait_until_journaled(source)
    found, status, said = ending(tail)
    assert (status, "have expired" in said) == (3, True)
    assert len(found) in range(300, 3600, 300)


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_gap_crosses_the_link(source, new_ends, carrier, cleanup):
    source.sql(ORDERS)
    ends = new_ends(carrier)
    connect(ends, on_gap="reconcile")
    source.sql("insert into orders values (1)", "insert into orders values (2)")
    catch_up(ends.subscriber)
    tail = follower(cleanup, ends.subscriber, f"{IDS} where _lsn > '{lsn_of(ends.subscriber, 1)}'")
    source.sql("alter table orders alter who type text using who || '!'")
    assert ending(tail)[:2] == ([2], 3)
    assert partial(ends.subscriber, IDS)[0] == [1, 2]
    ends.subscriber.command("trace", "main", "orders", "id=1", expect=3)


def test_own_columns_are_not_hidden_by_those_of_the_console(source, agent):
    source.sql("create table audit (_lsn int primary key, _table text)")
    start(agent, "insert into audit values (1, 'a'), (2, 'b')")
    for backend in "journal", "latest":
        assert rows(agent, f'select "row._lsn", "row._table" from {backend}.audit') == [(1, "a"), (2, "b")]
    assert rows(agent, """select * from source.audit where "row._table" = 'b'""") == [(2, "b")]


def test_raw_csv_has_the_values_as_they_are(source, agent):
    texts = ["=1+1", " @x", "+49 30 1", "\t", 'a "b",\nc', "'", "(unchanged)", "007", "x" * 9000]
    source.sql(ORDERS, "alter table orders alter who set storage external")
    start(agent)
    for key, text in enumerate(texts):
        source.rows("insert into orders values (%s, %s)", key, text)
    agent.wait()
    raw = "--format", "csv", "--raw"
    for backend in "journal", "source":
        output = agent.command("query", f"select who from {backend}.orders order by id", *raw).stdout
        assert [who for (who,) in csv.reader(io.StringIO(output))] == ["who", *texts]
    source.sql(f"update orders set total = 1 where id = {len(texts) - 1}")
    agent.wait()
    lacking = agent.command("query", "select who from journal.orders where _op = 'update'", *raw, expect=3)
    assert lacking.stdout.split() == ['"who"', "(unchanged)"]
    assert "--format csv" in agent.command("query", IDS, "--raw", expect=2).stderr
