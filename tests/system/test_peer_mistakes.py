"""What happens when peers are cloned, forgotten or set up wrongly."""

import json
import shutil
import signal

import pytest

from tests.harness import DIAL_OUT, PULL, Link, wait_until
from tests.harness.ends import PEER, TOKEN

from .peers import QUICK, connect, heavy_rows, link_error, readers
from .repairs import CHANGES, EVENTS
from .steps import catch_up, replicate, start_and_catch_up
from .tasks import reload

pytestmark = pytest.mark.any_version


@pytest.fixture(autouse=True)
def events(source):
    source.sql(EVENTS, *CHANGES)


@pytest.fixture
def serve(source, target_server, agent, new_database, new_agent):
    """Starts the publisher with these keys, and two subscribers, of which the second is stopped again."""

    def start(publication):
        peers = {name: {"token": name + TOKEN, "publications": ["main"]} for name in ("one", "two")}
        agent.configure_publisher(QUICK | publication, listen=agent.address, peers=peers)
        agent.start()
        subscribers = [new_agent(source, new_database(target_server)) for _ in peers]
        for subscriber, peer in zip(subscribers, peers.values(), strict=True):
            origin = {"from": f"http://{agent.address}/main", "token": peer["token"]}
            subscriber.configure_subscriber(origin | {"on_gap": "stop"})
            start_and_catch_up(subscriber)
        subscribers[1].stop()
        return subscribers

    return start


def test_second_machine_with_the_same_token_never_takes_over(
    source, target, new_ends, new_agent, new_database
):
    ends = new_ends(DIAL_OUT)
    connect(ends)
    twin = new_agent(new_database(source.server), target)
    twin.source.sql(EVENTS)
    twin.configure_publisher(QUICK | {"offer_to": {"url": f"http://{ends.listener.address}", "token": TOKEN}})
    twin.start()

    def is_turned_away():
        return "two machines" in json.dumps(twin.publication()["offer"]["error"])

    wait_until(is_turned_away, "the twin is known as one")
    assert "two machines" in ends.listener.log
    ends.publisher.kill()
    ends.subscriber.command("wait", "main", "--timeout", "2s", expect=3)
    assert is_turned_away()
    ends.publisher.start()
    replicate(ends.subscriber, *CHANGES)


def test_reader_that_fills_the_journal_is_named_with_the_command_that_frees_it(source, agent, serve):
    agent.shrink(segment_bytes=32768)
    live, absent = serve({"journal": {"max_size": "1MB"}})
    source.sql(*[heavy_rows("event", 150)] * 12)
    wait_until(
        lambda: "two/main" in (live.subscription()["waiting_for"] or ""), "the live one says why it waits"
    )
    wait_until(lambda: live.subscription()["state"] == "waiting", "it no longer claims to stream")
    assert "runnel drop main/two/main" in json.dumps(agent.publication()["warnings"])
    assert "runnel drop main/PEER/main" in absent.command("drop", "main", "--yes").stdout
    agent.command("drop", "main/two/main", "--yes")
    assert readers(agent) == {"one/main"}
    catch_up(live)


def test_publisher_without_a_lasting_disk_keeps_wal_for_a_peer_that_it_has_forgotten(source, agent, serve):
    live, absent = serve({"journal": {"durable": False}})
    for _ in range(2):
        agent.kill()
        shutil.rmtree(agent.state)
        agent.start()
        for _ in range(8):
            replicate(live, *CHANGES)
        assert agent.publication()["readers"][0]["applied_through"]
    start_and_catch_up(absent)


@pytest.mark.parametrize("proxy", ["http://me:hush/hush@127.0.0.1:{port}", "htp://me:hush@127.0.0.1:{port}"])
def test_password_of_a_malformed_proxy_is_not_shown(new_ends, proxy):
    ends = new_ends(PULL)
    proxy = proxy.format(port=ends.link.port)
    ends.configure()
    ends.subscriber.environment["http_proxy"] = proxy
    from_environment = ends.subscriber.check(expect=3).output
    ends.credentials["proxy"] = proxy
    ends.configure()
    for output in from_environment, ends.subscriber.check(expect=2).output:
        assert "proxy" in output
        assert "hush" not in output


def test_listener_logs_whom_it_refuses_and_shows_a_reload_that_failed(new_ends):
    ends = new_ends(PULL)
    token = ends.listener.folder / "token"
    token.write_text(f"other-than-{TOKEN}")
    ends.peer = {"token_file": "token"}
    ends.configure()
    ends.start()
    wait_until(lambda: "refused a request from 127.0.0.1: the token" in ends.listener.log, "it is logged")
    token.unlink()
    ends.listener.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "token_file" in json.dumps(ends.listener.status()["reload_error"]), "it is shown")
    ends.listener.wait_for_log("not reloaded")  # or reload() would take this line for its own
    token.write_text(TOKEN)
    reload(ends.listener)
    assert ends.listener.status()["reload_error"] is None
    catch_up(ends.subscriber)
    assert (link_error(ends), readers(ends.publisher)) == ("", {f"{PEER}/main"})


def test_check_warns_of_what_will_fail_later(new_ends, authority):
    ends = new_ends(PULL)
    ends.configure({}, {"from": [f"{ends.address}/main", f"{ends.address}/mian"]})
    ends.publisher.start()
    assert "mian" in ends.subscriber.check().stdout
    fleet = {"from": "peer://*/plnat", "origin_column": "box", "deletes": "apply"}
    expired = authority.issue("server", "IP:127.0.0.1", is_expired=True)
    ends.subscriber.configure_subscriber(fleet, listen=ends.subscriber.address, tls=expired)
    output = ends.subscriber.check().stdout
    assert "plnat" in output
    assert "expired" in output


def test_silent_publisher_holds_up_no_other_task(target, target_server, agent, new_database, cleanup):
    silent = cleanup.enter_context(Link(agent.port))
    silent.stall()
    far = {"from": f"http://127.0.0.1:{silent.port}/far", "token": TOKEN, "stall_timeout": "1h"}
    far["target"] = new_database(target_server).url
    agent.configure(subscriptions={"far": far, "main": {"from": "main", "target": target.url}})
    start_and_catch_up(agent)


def test_check_names_a_port_that_another_has_and_drop_names_remote_readers(source, new_ends, new_agent):
    ends = new_ends(PULL)
    connect(ends)
    ends.publisher.check()
    rival = new_agent(source, "", name="rival")
    rival.configure_publisher(listen=ends.publisher.address)
    assert "cannot listen on" in rival.check(expect=3).stdout
    assert "wait there" in ends.publisher.command("wait", "main", expect=1).stderr
    assert f"{PEER}/main still lacks" in ends.publisher.command("drop", "main", "--dry-run").stdout
