"""The status page: who may see it, and what it shows in a real browser."""

import contextlib
import http.client
import json
import re
import ssl
import stat
from urllib.parse import urlsplit

import pytest

from tests.harness import wait_until
from tests.harness.ends import TOKEN
from tests.harness.processes import reserve_port

from .browser import address_of, browsing
from .console import under_way
from .peers import QUICK
from .steps import start_and_catch_up
from .tasks import ITEMS, block_on_a_row, reload
from .watchers import get

MARKUP = "<img src=x onerror=alert(1)><b>"
TAIL = {"sql": "select * from journal.item", "follow": True}
PHONE = 360, 740


@pytest.fixture(scope="session")
def browser():
    with browsing() as page:
        yield page


@pytest.fixture
def page(browser):
    browser.reset()
    yield browser
    assert browser.complaints() == []
    browser.leave()


@pytest.fixture
def running(source, agent):
    """As `runnel sync`, so without `listen`."""
    source.sql(*ITEMS)
    start_and_catch_up(agent)
    return agent


def port_and_token(agent):
    page = json.loads(agent.command("status", "--web", "--json").stdout)
    return urlsplit(page["url"]).port, page["token"]


@contextlib.contextmanager
def posting(port, token, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", "/page/query", text, {"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            yield response


def first_answer(port, token, body):
    with posting(port, token, body) as response:
        return response.status, response.readline().decode()


def start_tails(cleanup, port, token, count):
    tails = [cleanup.enter_context(posting(port, token, TAIL)) for _ in range(count)]
    assert all(b'"plan"' in tail.readline() for tail in tails)
    return tails


def test_only_the_admin_token_opens_the_data_and_only_on_listen(source, agent, cleanup):
    metrics_port = cleanup.enter_context(reserve_port()).getsockname()[1]
    source.sql(*ITEMS)
    peers = {"cloud": {"token": TOKEN, "publications": ["main"]}}
    agent.configure(listen=agent.address, metrics_listen=f"127.0.0.1:{metrics_port}", peers=peers)
    assert "no agent is running" in agent.command("status", "--web", expect=1).stderr
    start_and_catch_up(agent)
    assert get(agent.port, "/page/status", Authorization="Bearer ")[0] == 401, "before there is a token"
    port, token = port_and_token(agent)
    assert address_of(agent) == f"http://{agent.address}/#token={token}"
    for path in "/page/status", "/page/history":
        assert get(port, path)[0] == 401
        for wrong in TOKEN, token[:-1], token + "0", token[::-1]:
            assert get(port, path, Authorization=f"Bearer {wrong}")[0] == 401
        assert get(port, path, Authorization=f"Bearer {token}")[0] == 200
    assert first_answer(port, TOKEN, TAIL)[0] == 401
    assert get(port, "/main", "POST", Authorization=f"Bearer {token}")[0] == 401, "it is no peer's token"
    for path in "/", "/page/main.js", "/page/status":
        assert get(metrics_port, path, Authorization=f"Bearer {token}")[0] == 404

    assert first_answer(port, token, "[")[0] == 400
    assert first_answer(port, token, {"sql": "x" * 70000}) == (413, "a request may have at most 64.0 kB\n")
    overreach = {"sql": "select * from journal.item", "command": "pause", "name": "main", "max_cost": 1}
    assert json.loads(first_answer(port, token, overreach)[1])["part"]["plan"]["max_cost"] > 1

    file = agent.state / "admin.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    agent.stop()
    agent.start()
    assert port_and_token(agent) == (port, token)
    file.unlink()
    assert get(port, "/page/status", Authorization=f"Bearer {token}")[0] == 401
    assert port_and_token(agent)[1] != token
    assert token not in agent.whole_log


def test_page_takes_the_tls_of_listen_and_needs_no_client_certificate(agent, authority):
    agent.configure(listen=agent.address, tls=authority.for_loopback() | {"client_ca": authority.ca})
    agent.start()
    port, token = port_and_token(agent)
    assert address_of(agent).startswith(f"https://{agent.address}/#")
    trust = ssl.create_default_context(cafile=authority.ca)
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
        connection.request("GET", "/page/status", headers={"Authorization": f"Bearer {token}"})
        assert json.load(connection.getresponse())["result"]["pid"] == agent.process.pid


def test_tails_are_bounded_end_with_their_client_and_hold_up_nothing(source, agent, cleanup):
    source.sql(*ITEMS)
    agent.configure(listen=agent.address)
    start_and_catch_up(agent)
    port, token = port_and_token(agent)
    tails = start_tails(cleanup, port, token, 4)
    assert "already running 4 queries" in first_answer(port, token, TAIL)[1]
    tails.pop().close()
    wait_until(lambda: '"plan"' in first_answer(port, token, TAIL)[1], "a place is free")

    agent.configure({"heartbeat": "1s"})
    reload(agent)
    assert agent.listening_ports() == set()
    port, token = port_and_token(agent)
    start_tails(cleanup, port, token, 1)
    agent.stop()


def test_tail_gets_no_row_after_its_token_is_revoked(running, cleanup):
    port, token = port_and_token(running)
    [tail] = start_tails(cleanup, port, token, 1)
    running.source.sql("insert into item values (4471, 1)")
    assert any(b"4471" in line for line in tail)
    (running.state / "admin.json").unlink()
    running.source.sql("insert into item values (4472, 1)")
    assert not any(b"4472" in line for line in tail)


def test_a_query_that_sends_nothing_ends_with_its_client(running):
    port, token = port_and_token(running)
    sql = "select * from target.item"
    clients = [
        posting(port, token, {"sql": sql}),
        under_way(running, "query", sql),
        under_way(running, "trace", "main", "item", "id=1"),
    ]

    def waiting():
        return running.target.count(
            "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        )

    with running.target.session() as user:
        user.sql("begin; lock table item")
        with contextlib.ExitStack() as stack:
            for client in clients:
                stack.enter_context(client)
            wait_until(lambda: waiting() == len(clients), "all wait for the lock")
        wait_until(lambda: waiting() == 0, "they have ended, long before their time limit", timeout=20)


def test_page_asks_for_the_token_and_fetches_nothing_from_outside(running, page):
    assert running.listening_ports() == set()
    address = address_of(running)
    root = address.partition("#")[0]
    assert root == f"http://127.0.0.1:{running.listening_ports().pop()}/"
    page.driver.get(root)
    page.wait_for("#login", "runnel status --web")
    page.type("#token", "wröng")
    page.click("#login button")
    page.wait_for("#login", "did not accept")
    page.photograph("login")
    assert "streaming" not in page.text("body")

    page.driver.get(address)
    page.wait_for("#subscriptions", "streaming")
    assert page.driver.current_url == root
    page.driver.refresh()
    page.wait_for("#publications", "streaming")
    asked = page.requests()
    assert root + "page/status" in asked
    assert all(url.startswith(root) and "token" not in url for url in asked)
    page.evaluate(
        "document.head.append(Object.assign(document.createElement('style'), {textContent: '*{}'}))"
    )
    assert "Content Security Policy" in "".join(page.complaints())

    running.stop()
    page.wait_for("#outage", "does not answer")


def test_blocked_table_shows_its_fix_while_its_subscription_streams(source, target, agent, page):
    source.sql(*ITEMS)
    agent.configure(subscription={"on_error": "hold_table"})
    start_and_catch_up(agent)
    target.sql("alter table item add check (n < 100)")
    source.sql("insert into item values (3, 100)")
    page.open(agent)
    shown = page.wait_for("#problems", "public.item of subscription main is blocked")
    error = agent.table("public.item")["error"]
    assert all(error[field] in shown for field in ("id", "message", "fix"))
    page.choose("#state", "blocked")
    assert re.search(r"streaming.*1 blocked table", page.text("#subscriptions .task"), re.S)
    agent.command("skip", "main", error["id"])
    page.wait_for("#tasks", "No task matches")
    assert page.text("#problems") == ""


def test_charts_have_what_happened_before_and_a_blocked_task_shows_its_fix(running, page):
    port, token = port_and_token(running)

    def has_applied():
        history = json.loads(get(port, "/page/history", Authorization=f"Bearer {token}")[1])
        return any(point["applied"] > 100 for point in history["result"]["points"])

    running.source.sql("insert into item select g, 1 from generate_series(10, 5000) g")
    wait_until(has_applied, "the history has the changes")
    error = block_on_a_row(running, running.target)
    page.open(running)
    assert re.fullmatch(r"[\d.]+K/s|[25]00/s", page.texts(".scale span")[0])
    assert len(page.texts("path.line.captured, path.line.applied, path.line.lag")) == 3
    shown = page.wait_for("#problems", "subscription main is blocked")
    assert all(error[field] in shown for field in ("id", "message", "fix", "sqlstate"))
    assert re.search(r"blocked.*\d m?s\n.*\d m?s ago", page.text("#subscriptions .task"), re.S)
    page.click("#subscriptions button.row")
    page.photograph("blocked")
    page.resize(*PHONE)
    page.photograph("blocked-phone")
    assert not page.scrolls_sideways()

    running.command("skip", "main", error["id"])
    wait_until(lambda: page.text("#problems") == "", "the error is gone")
    page.wait_for("#subscriptions .details", "Skipped\n1")


def test_console_plans_before_it_runs_and_says_what_it_refuses_or_leaves_out(running, page):
    running.source.sql("insert into item select g, null from generate_series(3, 1500) g")
    running.wait()
    page.open(running)
    page.click("#show-console")
    page.click("#explain")
    page.wait_for("#plan", "public.item")
    page.explain("select id, n from journal.item where id = 7")
    assert re.search(r"journal.*pushdown.*id.*the ceiling is 20,000,000", page.text("#plan"), re.S)
    assert page.text("#result") == ""
    page.click("#run")
    page.wait_for("#outcome", "done: 1 row")
    assert page.texts("#rows td") == ["7", "NULL"]

    page.run("select id from journal.item where id = 7 and _lsn > '0/1'")
    page.wait_for("#outcome", "done: 1 row; the answer is not complete")
    assert "reaches back only" in page.text("#notes")

    page.type("#sql", "select 1")
    assert (page.can_run(), page.text("#plan")) == (False, "")
    page.explain("delete from item")
    assert "SELECT" in page.text("#refusal")
    assert not page.can_run()

    page.run("select * from target.item", until="stopped")
    assert len(page.texts("#rows tr")) == 1000
    assert "more than these 1,000 rows" in page.text("#notes")


def test_tail_shows_new_changes_and_ends_when_the_browser_leaves(running, page, cleanup):
    page.open(running)
    page.click("#show-console")
    page.click("#follow")
    page.run("select id, _op from journal.item", until="tailing")
    running.source.sql(
        "insert into item select g, 1 from generate_series(3, 502) g", "delete from item where id = 1"
    )
    page.wait_for("#outcome", "501 rows, of which the last 200")
    assert page.texts("#rows td")[:4] == ["1", "delete", "502", "insert"]
    assert len(page.texts("#rows tr")) == 200
    page.click("#stop")
    page.wait_for("#outcome", "stopped")

    page.click("#run")
    page.wait_for("#outcome", "tailing, newest first: 0 rows")
    port, token = port_and_token(running)
    start_tails(cleanup, port, token, 2)
    page.leave()
    wait_until(
        lambda: '"plan"' in cleanup.enter_context(posting(port, token, TAIL)).readline().decode(), "a third"
    )
    wait_until(lambda: '"plan"' in first_answer(port, token, TAIL)[1], "the browser's place is free")


def test_markup_in_names_rows_and_errors_is_shown_as_text(source, target, agent, page):
    table = f'"{MARKUP}"'
    source.sql(f"create table {table} (id text primary key, {table} text)")
    start_and_catch_up(agent)
    source.sql(f"insert into {table} values ('long', repeat('x', 1500)), ('plain', '{MARKUP}')")
    agent.wait()
    target.sql(f"alter table {table} add check (id not like '<%')")
    source.sql(f"insert into {table} values ('{MARKUP}', '')")
    agent.wait_until_blocked()
    page.open(agent)
    page.wait_for("#problems", MARKUP)
    page.click("#subscriptions button.row")
    assert page.texts(".details td")[0].count(MARKUP) == 1
    page.run(f"select * from journal.{table}")
    assert MARKUP in page.text("#plan")
    assert MARKUP in page.texts("#columns th")
    assert page.texts("#rows td").count(MARKUP) == 2
    assert "x" * 1000 + " … and 500 more characters" in page.texts("#rows td")
    assert (
        page.evaluate("document.querySelectorAll('main img, #console b, .problem b, .details b').length") == 0
    )
    page.photograph("console")
    page.resize(*PHONE)
    page.photograph("console-phone")
    assert not page.scrolls_sideways()


@pytest.mark.usefixtures("slow_copy")
def test_copy_shows_its_progress(agent, page):
    agent.start()
    page.open(agent)
    shown = page.wait_for("#subscriptions .progress", "left")
    assert re.search(r"copying: \d+% of [\d.]+ MB, [\d,]+ rows, [\d.]+ k?B/s", shown)
    assert 0 < page.evaluate("document.querySelector('progress').position") < 1
    page.photograph("copy")


def test_200_peers_can_be_searched_on_a_phone_and_in_the_dark(source, target, new_agent, page):
    cloud, box = new_agent("", target), new_agent(source, "")
    peers = {f"box{n}": {"token": f"{n}{TOKEN}", "offers": ["main"]} for n in range(1, 201)}
    keys = {"from": "peer://*/main", "origin_column": "box", "deletes": "apply"}
    cloud.configure_subscriber(keys, listen=cloud.address, peers=peers)
    cloud.start()
    source.sql(*ITEMS)
    box.configure_publisher(QUICK | {"offer_to": {"url": f"http://{cloud.address}", "token": f"77{TOKEN}"}})
    box.start()
    cloud.wait("main/box77")
    wait_until(lambda: cloud.subscription("main/box77")["state"] == "streaming", "its table has caught up")
    page.open(cloud)
    assert "1 streaming" in page.text("#tally")
    assert len(page.texts("#peers .name")) == 25
    page.photograph("fleet")
    page.click("#peers .more")
    assert sorted(page.texts("#peers .name")) == sorted(f"main/{name}" for name in peers)
    page.choose("#state", "streaming")
    assert page.texts("#peers .name") == ["main/box77"]
    page.choose("#state", "Any state")
    page.type("#find", "box20")
    assert page.texts("#peers .name") == ["main/box20", "main/box200"]

    def brightness(part):
        colour = page.evaluate("getComputedStyle(document.body)[arguments[0]]", part)
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness("color") < 60 < 200 < brightness("backgroundColor")
    page.prefer("dark")
    assert brightness("backgroundColor") < 60 < 200 < brightness("color")
    page.resize(*PHONE)
    page.leave()
    page.open(cloud, "main/box77")
    assert page.texts("#peers .name") == ["main/box77"]
    name, version, *_ = page.texts("#network td")
    assert (name, version) == ("box77", cloud.status()["peers"][76]["version"])
    page.click("#peers button.row")
    page.photograph("fleet-phone")
    assert not page.scrolls_sideways()

    page.click("#show-console")
    page.choose("#on", "main/box77")
    page.run("select count(*) from target.item")
    assert page.texts("#rows td") == ["2"]
    source.sql("delete from item where id = 2")
    cloud.wait("main/box77")
    page.run("select _op from journal.item")
    assert page.texts("#rows td") == ["delete"]

    page.open(box)
    page.wait_for("#charts", "WAL on the source")
