"""What every sink promises, with the same steps for each. The Kafka cases need a broker."""

import pytest

from tests.harness import wait_until

from .events import Sender
from .repairs import configure, items, miss, reconciles

LOG = "create table log (id int, v text)"
LATER = "create table later (id int primary key, v text); insert into later select generate_series(1, 500)"


class Postgres:
    """`writer` has the sink. Once all `agents` are done, the consumer has what that has written."""

    in_copy, before_commit, after_commit = "range_written", "apply_before_commit", "apply_committed"

    def __init__(self, request):
        self.target, self.writer = request.getfixturevalue("target"), request.getfixturevalue("agent")
        self.agents = [self.writer]
        configure(self.writer)

    def rows(self, table):
        return self.target.rows(f"table {table} order by id") if self.target.has_table(table) else []

    def arrivals(self, table):
        """The ids of a table that has only had inserts, in the order of their coming."""
        return self.target.column(f"select id from {table} order by xmin::text::int8, ctid")

    def lose(self, table):
        self.target.sql(f"delete from {table}")


class Topic(Postgres):
    in_copy, before_commit, after_commit = "kafka_rows_sent", "kafka_before_commit", "kafka_committed"

    def __init__(self, request):
        relay = request.getfixturevalue("relay")
        self.target, self.writer, self.agents = relay.target, relay.sender, [relay.sender, relay.reader]


class Events:
    in_copy, before_commit, after_commit = Topic.in_copy, Topic.before_commit, Topic.after_commit

    def __init__(self, request):
        self.sender = Sender(*map(request.getfixturevalue, ["broker", "source", "new_agent"]))
        self.writer, self.agents, self.lost = self.sender.agent, [self.sender.agent], {}
        self.writer.shrink(reconcile_pace_ms=50)

    def rows(self, table):
        held = {}
        exists = self.sender.topic(table) in self.sender.broker.topics()
        for event in self.sender.events(table)[self.lost.get(table, 0) :] if exists else []:
            held[(event["after"] or event["before"])["id"]] = event["after"]
        return sorted(tuple(row.values()) for row in held.values() if row)

    def arrivals(self, table):
        return [id for _, id in self.sender.changes(table)]

    def lose(self, table):
        self.lost[table] = len(self.sender.events(table))


@pytest.fixture(params=[Postgres, Topic, Events], ids=["postgres", "runnel", "debezium"])
def sink(request, source):
    source.sql(items(500), LOG)
    return request.param(request)


def assert_complete(sink, source, *tables):
    """When `wait` returns, the consumer has it all."""
    for agent in sink.agents:
        if not agent.running:
            agent.start()
        agent.wait()
    for table in tables:
        assert sink.rows(table) == source.rows(f"table {table} order by id"), table


def stop_once_streaming(writer):
    """`wait` may return before the tables of the first copy have rejoined the stream."""
    wait_until(lambda: writer.subscription()["state"] == "streaming", "no table is left to catch up")
    writer.stop()


def test_rows_and_changes_come_once_and_in_order_across_kills(source, sink):
    source.sql("insert into log select generate_series(1, 2000)")
    sink.writer.shrink(range_pages=2)
    sink.writer.start(crash_at=f"{sink.in_copy}:3")
    sink.writer.wait_for_crash()
    assert_complete(sink, source, "item", "log")
    last = 2000
    for point in sink.before_commit, sink.after_commit:
        sink.writer.kill()
        for id in range(last + 1, last + 6):
            source.sql(f"insert into log values ({id}); update item set v = '{id}' where id % 100 = 0")
        last += 5
        sink.writer.start(crash_at=point)
        sink.writer.wait_for_crash()
        assert_complete(sink, source, "item", "log")
    arrivals = sink.arrivals("log")
    assert (sorted(arrivals[:2000]), arrivals[2000:]) == (list(range(1, 2001)), list(range(2001, last + 1)))


def test_others_go_on_while_a_table_is_added_and_wait_stands_still(source, sink):
    assert_complete(sink, source, "item")
    sink.writer.stop()
    sink.writer.start(hold_at=sink.in_copy)
    source.sql(LATER)
    sink.writer.wait_until_held()
    for id in 1, 2:
        source.sql(
            f"insert into log values ({id}); delete from later where id = {id};"
            f"update later set v = 'new {id}' where id > 490; insert into later values (-{id})"
        )
        wait_until(lambda id=id: len(sink.rows("log")) == id, "the other table goes on")
    for agent in sink.agents:
        agent.command("wait", "main", "--timeout", "500ms", expect=3)
    assert sink.writer.table("public.later")["state"] == "copying"
    sink.writer.release()
    assert_complete(sink, source, "item", "log", "later")
    assert sink.arrivals("log") == [1, 2]
    assert [reconciles(agent) for agent in sink.agents] == [0] * len(sink.agents)


def test_catch_up_that_is_killed_goes_on_from_its_position(source, sink):
    assert_complete(sink, source, "item")
    stop_once_streaming(sink.writer)
    sink.writer.start(hold_at=sink.in_copy, crash_at="table_rejoining")
    source.sql("create table later (id int, v text); insert into later values (0)")
    sink.writer.wait_until_held()
    source.sql(*(f"insert into later values ({id}); insert into log values ({id})" for id in (1, 2, 3)))
    wait_until(lambda: len(sink.rows("log")) == 3, "the stream is past them")
    sink.writer.release()
    sink.writer.wait_for_crash()
    assert_complete(sink, source, "log", "later")
    assert (sink.arrivals("later"), sink.arrivals("log")) == ([0, 1, 2, 3], [1, 2, 3])


def test_table_is_not_shown_as_streaming_anywhere_before_it_has_caught_up(source, sink):
    def states():
        shown = [table for agent in sink.agents for table in agent.subscription()["tables"]]
        return [table["state"] for table in shown if table["name"] == "public.later"]

    assert_complete(sink, source, "item")
    stop_once_streaming(sink.writer)
    sink.writer.start(hold_at="table_rejoining")
    source.sql(LATER)
    sink.writer.wait_until_held()
    wait_until(lambda: len(sink.rows("later")) == 500, "the consumer has its rows")
    for reader in sink.agents[1:]:
        reader.kill()
        reader.start()
    wait_until(lambda: states() == ["catching_up"] * len(sink.agents), "all show that it is behind")
    sink.writer.release()
    wait_until(lambda: states() == ["streaming"] * len(sink.agents), "all show that it has caught up")


def test_gap_is_mended_and_a_backfill_brings_back_what_the_consumer_has_lost(source, sink):
    assert_complete(sink, source, "item")
    miss(sink.writer, "delete from item where id < 5; update item set v = 'new' where id = 7", LATER)
    assert_complete(sink, source, "item", "later")
    sink.lose("item")
    assert sink.rows("item") == []
    sink.writer.command("backfill", "main", "item")
    source.sql("update item set v = 'newer' where id = 8")
    assert_complete(sink, source, "item", "later")
