"""What each end of a feed puts up with from the other."""

import http.server
import socket
import threading

import pytest

from tests.harness import PULL, REMOTE_CARRIERS, wait_until
from tests.harness.ends import PEER, TOKEN

from .listener import PATHS, VERSION, Listener
from .peers import MB, QUICK, connect, wait_for_link_error
from .repairs import CHANGES, EVENTS
from .steps import catch_up, replicate, wait_until_journaled
from .tasks import reload

MOST_STRANGERS = 512
MOST_REQUESTS = 64


@pytest.fixture(autouse=True)
def events(source):
    source.sql(EVENTS, *CHANGES)


@pytest.fixture
def listener(agent, authority):
    return Listener(agent, authority)


@pytest.fixture
def dial(cleanup):
    """dial(agent, count) opens connections that say nothing."""
    return lambda agent, count: [
        cleanup.enter_context(socket.create_connection(("127.0.0.1", agent.port))) for _ in range(count)
    ]


def is_open(client, drip=b""):
    try:
        if drip:
            client.sendall(drip)
        return bool(client.recv(4096, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False


# The listener


def test_unknown_protocol_version_is_refused_by_name(listener):
    for path in PATHS:
        for version in "1", "3", "0", "2x", None:
            status, error = listener.post(path, TOKEN, version=version)
            assert status == 400
            assert "version" in error, version
        assert "version" not in listener.post(path, TOKEN)[1]


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_end_of_another_version_is_told_which_to_upgrade_and_loses_nothing(source, new_ends, carrier):
    """The link changes the version in both directions, so that each end sees the other as the odd one."""
    ends = new_ends(carrier)
    connect(ends, {"journal": {"retain": "0"}})
    caller, listener = ("subscriber", "publisher") if carrier == PULL else ("publisher", "subscriber")
    for version, older_by_caller, older_by_listener in ("1", listener, caller), ("3", caller, listener):
        ends.link.replace(f"Runnel-Protocol: {VERSION}".encode(), f"Runnel-Protocol: {version}".encode())
        ends.caller.stop()
        ends.caller.start()
        wait_for_link_error(ends, f"the {older_by_caller} needs an upgrade")
        verdict = f"the {older_by_listener} needs an upgrade"
        ends.listener.wait_for_log(f"the peer {PEER}: {verdict}")
        if carrier != PULL:
            wait_until(lambda v=verdict: v in (ends.subscriber.subscription()["waiting_for"] or ""), verdict)
        source.sql(*CHANGES)
        wait_until_journaled(source)
    ends.link.replace(b"", b"")
    catch_up(ends.subscriber)
    assert ends.subscriber.subscription()["reconciles"] == 0


def test_oversized_message_is_refused(listener):
    headers = {"Authorization": f"Bearer {TOKEN}", "Runnel-Protocol": VERSION}
    for path in PATHS:
        assert listener.post(path, TOKEN, **{"Content-Length": str(4 * MB + 1)})[0] == 413
        with listener.open() as connection:
            try:
                connection.request("POST", path, (bytes(MB) for _ in range(5)), headers)  # in chunks
                status = connection.getresponse().status
            except OSError:  # it may hang up while the rest is on its way
                continue
        assert status == 413
    assert listener.admits(token=TOKEN)


def test_slow_clients_are_cut_off_and_hold_up_nobody(new_ends, dial):
    ends = new_ends(PULL)
    connect(ends)
    silent, dripping = dial(ends.publisher, 10), dial(ends.publisher, 10)
    for client in dripping:
        client.sendall(b"POST /main HTTP/1.1\r\nPadding: ")
    assert all(map(is_open, silent + dripping))
    replicate(ends.subscriber, *CHANGES)
    wait_until(
        lambda: sum(is_open(client, b"x") for client in dripping) + sum(map(is_open, silent)) == 0,
        "all are cut off",
        timeout=30,  # less than a peer's connection may be silent
    )
    replicate(ends.subscriber, *CHANGES)


def test_oldest_strangers_give_way_when_there_are_too_many(listener, dial):
    oldest, newest = dial(listener.agent, 20), dial(listener.agent, MOST_STRANGERS)
    wait_until(lambda: not any(map(is_open, oldest)), "the oldest are cut off")
    assert all(map(is_open, newest))
    assert listener.admits(token=TOKEN)


def test_peer_with_too_many_requests_under_way_is_refused_and_no_other(listener, cleanup):
    headers = {"Authorization": f"Bearer {TOKEN}", "Runnel-Protocol": VERSION, "Content-Length": "1"}
    unfinished = [cleanup.enter_context(listener.open()) for _ in range(MOST_REQUESTS)]
    for connection in unfinished:
        connection.request("POST", "/main", headers=headers | {"Expect": "100-continue"})
        assert b" 100 " in connection.sock.recv(4096)
    assert listener.post("/main", TOKEN)[0] == 429
    assert listener.post("/secret", f"reader-{TOKEN}")[0] == 400
    unfinished[0].close()
    wait_until(lambda: listener.post("/main", TOKEN)[0] == 400, "there is room again")


# The subscriber


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_row_that_unpacks_to_more_than_max_block_size_blocks_until_that_is_raised(
    source, target, new_ends, carrier
):
    """First in the copy, then in the stream. On the link each takes a few hundred bytes."""
    ends = new_ends(carrier)
    ends.configure(QUICK, {"on_gap": "stop", "max_block_size": "8MB"})
    for megabytes in 9, 11:
        source.sql(f"insert into event values (-{megabytes}, repeat('x', {megabytes * MB}))")
        ends.start()
        assert "max_block_size" in ends.subscriber.wait_until_blocked()["fix"]
        assert not (target.has_table("event") and target.count(f"event where n = -{megabytes}"))
        ends.configure(QUICK, {"on_gap": "stop", "max_block_size": f"{megabytes + 1}MB"})
        reload(ends.subscriber)
        catch_up(ends.subscriber)


@pytest.fixture
def mock_server(cleanup):
    """It gives every request its `answer`: a status, a version of the protocol or None, and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, version, body = self.server.answer
            self.send_response(status)
            if version:
                self.send_header("Runnel-Protocol", version)
            self.send_header("Location", "/moved")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


@pytest.mark.parametrize("carrier", REMOTE_CARRIERS)
def test_caller_says_what_is_wrong_with_an_answer_and_keeps_trying(new_ends, mock_server, carrier):
    ends = new_ends(carrier)
    ends.address = f"http://127.0.0.1:{mock_server.server_port}"
    ends.configure()
    for answer, words in [
        ((200, "30", b"news"), "version 30"),
        ((200, None, b"<html>Welcome</html>"), "not as Runnel does"),
        ((307, None, b""), "307"),
        ((200, VERSION, bytes(4 * MB + 1)), "more than 4"),
        ((200, VERSION, b"\xff" * 40), "malformed"),
    ]:
        mock_server.answer = answer
        ends.caller.start()
        wait_for_link_error(ends, words)
        ends.caller.stop()
