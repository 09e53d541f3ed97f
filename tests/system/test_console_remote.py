"""`runnel query` and `runnel trace` beside a subscriber whose publisher is another agent."""

import json
import signal

import pytest

from tests.harness import DIAL_OUT, PULL, REMOTE_CARRIERS, wait_until
from tests.harness.ends import TOKEN

from .console import ORDERS, query, refusal, rows, under_way
from .peers import QUICK, connect, heavy_rows
from .steps import catch_up
from .tasks import reload

pytestmark = pytest.mark.any_version


def fates(agent, name, key):
    story = json.loads(agent.command("trace", name, "orders", f"id={key}", "--json").stdout)
    return {each["name"]: each["fate"] or each["fates"] for each in story["subscriptions"]}


def start_tail(cleanup, agent):
    arguments = "query", "select id from journal.orders", "--follow", "--format", "json"
    tail = cleanup.enter_context(under_way(agent, *arguments))
    assert b"following" in tail.stderr.readline()
    return tail


def last_words(tail):
    assert tail.wait(timeout=20) == 1
    return tail.stderr.read().decode()


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_the_far_journal_answers_as_it_does_at_home(source, new_ends, carrier):
    source.sql(ORDERS, "create table big (id int primary key, body text)")
    ends = new_ends(carrier)
    connect(ends)
    source.sql("insert into orders values (1, 'é\"', 1.50), (2, null, 2)", heavy_rows("big", 3000))
    source.sql("update orders set total = 3 where id = 1", "delete from orders where id = 2")
    catch_up(ends.subscriber)
    recent = "_commit_time < now() or id < 0"
    for sql in [
        "* from journal.orders",
        "* from latest.orders",
        "* from journal.big",
        f"count(*) from big where {recent}",
    ]:
        assert query(ends.subscriber, f"select {sql}") == query(ends.publisher, f"select {sql}") != []
    plan = query(ends.subscriber, "select * from journal.orders where id = 1", "--explain")[0]
    assert [term["kind"] for term in plan["terms"]] == ["pushdown"]
    assert "nope" in refusal(ends.subscriber, "select nope from journal.orders")
    assert "beside the publisher" in refusal(ends.subscriber, "select * from source.orders")

    # More than a peer may have sessions, and none displaces the one that replicates.
    for _ in range(20):
        assert rows(ends.subscriber, "select count(*) from journal.orders") == [(4,)]
    source.sql("insert into orders values (3)")
    catch_up(ends.subscriber)
    assert ends.subscriber.subscription()["reconnects"] == 0


def test_the_ceiling_is_the_publishers(source, new_ends):
    source.sql(ORDERS)
    ends = new_ends(PULL)
    connect(ends, {"max_query_cost": 50}, max_query_cost=1)
    source.sql("insert into orders select generate_series(1, 100)")
    catch_up(ends.subscriber)
    sql = "select id from journal.orders"
    assert "the ceiling is 50" in refusal(ends.publisher, sql)
    assert len(rows(ends.publisher, sql, "--max-cost", "100")) == 100
    assert "max_query_cost at the publisher" in refusal(ends.subscriber, sql, "--max-cost", "100")
    assert "the ceiling is 7" in refusal(ends.subscriber, sql, "--max-cost", "7")
    assert "the ceiling is 1" in refusal(ends.subscriber, "select id from target.orders")


def test_a_box_is_named_traced_and_missed(source, target, new_agent):
    source.sql("create table orders (id int primary key, at timestamptz)")
    cloud, box = new_agent(source, target), new_agent(source, target)
    fleet = {"from": "peer://*/main", "origin_column": "box", "deletes": "apply"}
    peers = {name: {"token": name + TOKEN, "offers": ["main"]} for name in ("one", "two")}
    cloud.configure_subscriber(fleet, listen=cloud.address, peers=peers)
    box.configure_publisher(QUICK | {"offer_to": {"url": f"http://{cloud.address}", "token": "one" + TOKEN}})
    cloud.start()
    box.start()
    cloud.wait("main/one")
    source.sql("insert into orders values (7, now())")
    cloud.wait("main/one")
    wait_until(lambda: fates(box, "main", 7) == {"offer_to/main": ["delivered"]}, "the box has heard so")
    cloud.command("pause", "main/one")
    source.sql("delete from orders")

    wait_until(lambda: fates(cloud, "main/one", 7) == {"main/one": ["applied", "waiting"]}, "both show")
    assert fates(box, "main", 7) == {"offer_to/main": ["delivered", "waiting"]}
    sql = "select _op from journal.orders"
    assert rows(cloud, sql, "--on", "main/one") == [("insert",), ("delete",)]
    assert rows(cloud, "select id from target.orders where at < now()", "--on", "main/one") == [(7,)]
    assert "NAME/PEER" in refusal(cloud, sql)
    assert "the peer two to dial in" in cloud.command("query", sql, "--on", "main/two", expect=1).stderr


def test_follow_crosses_the_link_and_leaves_nothing_behind(source, new_ends, cleanup):
    source.sql(ORDERS)
    ends = new_ends(DIAL_OUT)
    connect(ends)
    cloud = ends.subscriber
    tails = [start_tail(cleanup, cloud) for _ in range(4)]
    source.sql("insert into orders values (5)")
    assert [json.loads(tail.stdout.readline()) for tail in tails] == [{"id": 5}] * 4
    count = ("query", "select count(*) from journal.orders")
    assert "already answering 4" in cloud.command(*count, expect=1).stderr
    tails[0].kill()
    wait_until(lambda: cloud.command(*count, expect=None).returncode == 0, "the ended one has made room")
    ends.stop()


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_a_tail_ends_with_its_task_or_its_peer_and_holds_up_nothing(source, new_ends, cleanup, carrier):
    source.sql(ORDERS)
    ends = new_ends(carrier)
    connect(ends)
    tail = start_tail(cleanup, ends.subscriber)
    ends.configure(QUICK, {"max_query_cost": 9})
    reload(ends.subscriber)
    assert "subscription main was changed or removed" in last_words(tail)

    catch_up(ends.subscriber)
    near, far = (start_tail(cleanup, agent) for agent in ends.agents)
    ends.configure(QUICK | {"max_query_cost": 9}, {"max_query_cost": 9})
    reload(ends.publisher)
    assert "publication main was changed or removed" in last_words(near)
    assert "error: " in last_words(far), "which one depends on when it next asks"

    catch_up(ends.subscriber)
    tail = start_tail(cleanup, ends.subscriber)
    ends.peer = None
    ends.configure(QUICK | {"max_query_cost": 9}, {"max_query_cost": 9})
    if carrier == DIAL_OUT:
        ends.listener.configure_subscriber(
            {"from": "peer://other/main"},
            listen=ends.listener.address,
            peers={"other": {"token": f"other-{TOKEN}", "offers": ["main"]}},
        )
    reload(ends.listener)
    assert ("token" if carrier == PULL else "changed or removed") in last_words(tail)


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_a_silent_publisher_holds_up_neither_the_timeout_nor_a_stop(source, new_ends, cleanup, carrier):
    source.sql(ORDERS)
    ends = new_ends(carrier)
    connect(ends)
    tail = start_tail(cleanup, ends.subscriber)
    ends.publisher.process.send_signal(signal.SIGSTOP)
    cleanup.callback(ends.publisher.process.send_signal, signal.SIGCONT)
    count = "query", "select count(*) from journal.orders", "--timeout", "100ms"
    assert "has not come in time" in ends.subscriber.command(*count, expect=1, timeout=20).stderr
    ends.subscriber.stop()
    assert "the agent stopped" in last_words(tail)


def test_trace_tells_what_lost_to_a_newer_row(source, target, agent):
    source.sql(ORDERS)
    agent.configure(QUICK, {"dedup": "newest:total"})
    agent.start()
    agent.wait()
    target.sql("insert into orders values (2, 'ahead', 100)")
    source.sql("insert into orders values (1, 'a', 10), (2, 'behind', 99)")
    source.sql(*(f"update orders set total = {total} where id = 1" for total in (9, 10, 11)))
    agent.wait()
    assert fates(agent, "main", 1) == {"main": ["applied", "discarded by dedup", "applied", "applied"]}
    assert fates(agent, "main", 2) == {"main": ["discarded by dedup"]}
