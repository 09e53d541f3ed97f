"""Both ends of a topic say so when nothing flows."""

from tests.harness import Link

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
