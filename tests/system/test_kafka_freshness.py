"""Both ends of a topic say so when nothing flows, and its reader can take over."""

from tests.harness import Link

from .cutovers import ORDERS, move
from .freshness import assert_flows, assert_stands_still
from .tasks import ITEMS


def test_lost_source_shows_at_the_sender_and_as_silence_at_the_reader(source, target, relay, cleanup):
    source.sql(*ITEMS)
    to_source = cleanup.enter_context(Link(source.server.port))
    relay.configure({"source": source.url_at(to_source.port)})
    relay.reader = relay.new_reader(target, stall_timeout="3s")
    relay.start()
    to_source.cut()
    for agent in relay.sender, relay.reader:
        assert_stands_still(agent, "waiting")
        assert agent.table("public.item")["complete_through"] == agent.subscription()["complete_through"]
    assert "heartbeat" in relay.reader.subscription()["waiting_for"]
    to_source.mend()
    for agent in relay.sender, relay.reader:
        assert_flows(agent)


def test_a_reader_is_promoted_with_all_that_the_topic_has(source, target, relay):
    for database in source, target:
        database.sql(ORDERS)
    relay.configure(partitions=2)
    relay.start()
    relay.reader.stop()
    source.sql("insert into orders select from generate_series(1, 50); select setval('orders_id_seq', 70000)")
    relay.sender.wait()
    assert "no agent is running" in move(relay.reader, "promote", expect=3)["problems"][0]["message"]
    relay.reader.start()
    move(relay.reader, "promote")
    assert target.count("orders") == 50
    assert target.value("insert into orders default values returning id") > 71000
    assert "was promoted" in relay.reader.wait_until_blocked()["message"]
