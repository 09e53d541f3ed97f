"""A subscription that gets nowhere says so, and its lag grows."""

import pytest

from tests.harness import DIAL_OUT, Link, wait_until
from tests.harness.ends import CARRIERS, IN_PROCESS, PEER

from .freshness import assert_flows, assert_stands_still
from .peers import QUICK, connect
from .steps import start_and_catch_up
from .tasks import ITEMS, block_on_a_row, fan_out, reload
from .watchers import receiving, scrape

OTHER = "create table other (id int primary key)"


@pytest.mark.parametrize("carrier", CARRIERS)
def test_lost_source_paused_publication_and_absent_publisher_all_show(source, new_ends, cleanup, carrier):
    source.sql(*ITEMS)
    to_source = cleanup.enter_context(Link(source.server.port))
    ends = new_ends(carrier)
    # A publisher's word comes with its next reply, which a short stall_timeout hastens.
    connect(ends, {"source": source.url_at(to_source.port)}, stall_timeout="3s")
    assert_flows(ends.subscriber)

    to_source.cut()
    assert_stands_still(ends.subscriber, "waiting")
    to_source.mend()
    assert_flows(ends.subscriber)

    if carrier != IN_PROCESS:
        ends.publisher.command("pause", "main")
        assert_stands_still(ends.subscriber, "waiting")
        ends.publisher.command("resume", "main")
        assert_flows(ends.subscriber)

        ends.publisher.kill()
        assert_stands_still(ends.subscriber, "offline" if carrier == DIAL_OUT else "retrying")
        ends.publisher.start()
        assert_flows(ends.subscriber)


def test_paused_publication_shows_in_its_own_agent(source, target, agent):
    source.sql(*ITEMS)
    fan_out(agent, main=target)
    start_and_catch_up(agent)
    agent.command("pause", "plant")
    assert_stands_still(agent, "waiting")
    assert "plant" in agent.subscription()["waiting_for"]


def test_peer_is_offline_before_its_first_call_and_across_a_restart(source, new_ends):
    source.sql(*ITEMS)
    ends = new_ends(DIAL_OUT)
    cloud = ends.subscriber
    ends.configure(QUICK, {"stall_timeout": "1s"})
    cloud.start()
    wait_until(lambda: cloud.subscription()["reconnects"] > 0, "a run has failed for lack of the peer")
    assert_stands_still(cloud, "offline")
    labels = f'{{kind="subscription",name="main",peer="{PEER}"'
    wait_until(lambda: scrape(cloud.port)[f"runnel_lag_seconds{labels}}}"] > 1, "the metrics show the lag")
    assert scrape(cloud.port)[f'runnel_task_state{labels},state="offline"}}'] == 1

    ends.start()
    assert_flows(cloud)
    ends.publisher.stop()
    assert_stands_still(cloud, "offline")
    lag = cloud.subscription()["lag_seconds"]
    cloud.stop()
    cloud.start()
    assert cloud.subscription()["lag_seconds"] > lag
    assert cloud.subscription()["state"] == "offline"


def test_tables_share_a_block_and_only_its_cause_has_the_error(source, target, agent):
    source.sql(*ITEMS, OTHER)
    start_and_catch_up(agent)
    error = block_on_a_row(agent, target)
    assert_stands_still(agent, "blocked")
    assert (agent.table("public.item")["error"], agent.table("public.other")["error"]) == (error, None)
    assert f"has the error {error['id']}" in agent.command("status").stdout

    target.sql("alter table item drop constraint small")
    agent.command("resume", "main")
    agent.wait()
    assert (agent.table("public.item")["state"], agent.table("public.item")["error"]) == ("streaming", None)
    agent.stop()
    assert agent.table("public.item")["state"] == "stopped"


def test_table_in_doubt_holds_back_its_own_completeness_and_the_lag_shows_it(source, target, agent):
    source.sql(*ITEMS, OTHER)
    agent.configure(QUICK)
    agent.shrink(reconcile_pace_ms=600_000)
    start_and_catch_up(agent)
    target.sql("delete from item where id = 1")
    source.sql("update item set n = 5 where id = 1")
    wait_until(lambda: agent.subscription()["reconciles"] == 1, "the first doubt is mended at once")
    target.sql("delete from item where id = 2")
    source.sql("update item set n = 5 where id = 2")
    wait_until(lambda: agent.table("public.item")["doubt"], "the second doubt waits its turn")
    held = agent.subscription()["complete_through"]

    wait_until(lambda: agent.subscription()["lag_seconds"] > 5, "the lag grows")
    assert agent.subscription()["state"] == "streaming"
    assert agent.table("public.item")["complete_through"] == held
    assert agent.table("public.other")["complete_through"] > held


def test_lag_of_a_paced_proof_raises_no_alert_and_excuses_no_outage(source, agent, cleanup):
    receiver = cleanup.enter_context(receiving())
    to_source = cleanup.enter_context(Link(source.server.port))
    publication = QUICK | {"source": source.url_at(to_source.port)}
    source.sql("create table keyless (n int)")
    agent.configure(publication)
    agent.shrink(proof_pace_ms=600_000)
    start_and_catch_up(agent)
    source.sql("insert into keyless values (1)")
    wait_until(lambda: agent.table("public.keyless")["awaits_proof"], "the table awaits its proof")
    agent.configure(publication, alerts={"webhook": receiver.url, "lag": "1s"})
    reload(agent)

    wait_until(lambda: agent.subscription()["lag_seconds"] > 5, "the lag grows")
    assert (agent.subscription()["state"], receiver.taken) == ("streaming", [])
    to_source.cut()
    receiver.wait_for("lag", "firing")
