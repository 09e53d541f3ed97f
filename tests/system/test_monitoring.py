"""Metrics, probes, alerts, the log's format, and word to systemd."""

import json
import signal
import socket
import subprocess
import time

import pytest

from tests.harness import Link, runnel_binary, spawn, wait_until
from tests.harness.processes import reserve_port

from .repairs import BULK, EVENTS, items
from .steps import catch_up, idle_slot, replicate, start_and_catch_up
from .watchers import SECRET, assert_promtool_accepts, get, receiving, scrape

PUBLICATION = '{kind="publication",name="main"}'
SUBSCRIPTION = '{kind="subscription",name="main"}'
QUICK = {"heartbeat": "100ms"}
ROW_DATA = "4471"


@pytest.fixture
def port(cleanup):
    return cleanup.enter_context(reserve_port()).getsockname()[1]


@pytest.fixture
def receiver(cleanup):
    return cleanup.enter_context(receiving())


@pytest.fixture
def link(target, cleanup):
    return cleanup.enter_context(Link(target.server.port))


@pytest.fixture
def distant_agent(source, target, link, new_agent):
    return new_agent(source, target.reached_at(link.port))


def reload(agent):
    before = agent.log.count("reloaded ")
    agent.process.send_signal(signal.SIGHUP)
    wait_until(lambda: agent.log.count("reloaded ") > before, "it has reloaded")


def wait_for_metric(port, series, least):
    wait_until(lambda: scrape(port).get(series, 0) >= least, f"{series} is at least {least}")
    return scrape(port)


def block(agent):
    """With an error whose message, detail and key all quote the row."""
    agent.target.sql("alter table item alter v type int using 0")
    agent.source.sql(f"insert into item values ({ROW_DATA}, 'order {ROW_DATA}')")
    return agent.wait_until_blocked()


def test_metrics_tell_what_happened_and_pass_promtool(source, target, agent):
    source.sql(items(30))
    agent.configure(QUICK, listen=agent.address)
    start_and_catch_up(agent)
    before = time.time()
    replicate(agent, "update item set v = repeat('private', 100) where id <= 10")
    metrics = wait_for_metric(agent.port, "runnel_complete_through_timestamp_seconds" + SUBSCRIPTION, before)
    assert metrics["runnel_complete_through_timestamp_seconds" + SUBSCRIPTION] <= time.time()
    for task in (PUBLICATION, SUBSCRIPTION):
        metrics = wait_for_metric(agent.port, "runnel_changes_total" + task, 10)
        assert metrics["runnel_changes_total" + task] == 10
        assert 7000 < metrics["runnel_change_bytes_total" + task] < 70000
        assert metrics["runnel_task_state" + task[:-1] + ',state="streaming"}'] == 1
        assert metrics["runnel_task_state" + task[:-1] + ',state="blocked"}'] == 0
    assert metrics["runnel_copied_rows" + SUBSCRIPTION] == 30
    assert metrics["runnel_conflicts_total" + SUBSCRIPTION] == 0
    assert metrics["runnel_slots_lost_total" + PUBLICATION] == 0
    assert metrics["runnel_lag_seconds" + SUBSCRIPTION] >= 0
    assert metrics["runnel_journal_bytes" + PUBLICATION] > 0
    assert metrics["runnel_source_wal_limit_bytes" + PUBLICATION] == 10 * 2**30
    assert 2**20 < metrics["process_resident_memory_bytes"] < 1.1 * agent.peak_memory_bytes()
    assert 0 < metrics["process_cpu_seconds_total"] < agent.cpu_seconds() + 0.1
    wait_for_metric(agent.port, "runnel_source_wal_bytes" + PUBLICATION, 1)

    target.sql("delete from item where id = 1")
    source.sql("update item set v = 'private' where id = 1")
    catch_up(agent)
    metrics = wait_for_metric(agent.port, "runnel_reconciles_total" + SUBSCRIPTION, 1)
    assert metrics["runnel_conflicts_total" + SUBSCRIPTION] == 1
    text = get(agent.port, "/metrics")[1]
    assert_promtool_accepts(text)
    assert "private" not in text


def test_metrics_on_listen_are_for_this_machine_or_for_the_token(agent, port):
    addresses = {"listen": agent.address, "metrics_listen": f"127.0.0.1:{port}"}
    agent.configure(**addresses)
    agent.start()
    afar = {"X-Forwarded-For": "192.0.2.1"}
    assert [get(at, "/metrics", **afar)[0] for at in (agent.port, port)] == [403, 200]
    assert get(agent.port, "/metrics")[0] == 200
    assert [get(at, "/main", "POST")[0] for at in (agent.port, port)] == [401, 405]
    assert [get(at, "/main")[0] for at in (agent.port, port)] == [401, 404]
    assert get(agent.port, "/metrics", "POST")[0] == 401, "a publication may have this name"

    (agent.folder / "token").write_text("sesame\n")
    agent.configure(**addresses, metrics_token_file="token")
    reload(agent)
    for at in (agent.port, port):
        assert get(at, "/metrics")[0] == 401
        tokens = ["sesame", "sesam", "sesamo"]
        assert [get(at, "/metrics", Authorization=f"Bearer {t}", **afar)[0] for t in tokens] == [
            200,
            401,
            401,
        ]
        assert get(at, "/healthz", **afar) == get(at, "/readyz", **afar) == (200, "ok\n")
        assert get(at, "/healthz", "HEAD") == (200, "")


def test_both_addresses_follow_a_reload(agent, port, receiver):
    other = f"127.0.0.1:{port}"
    agent.configure(metrics_listen=agent.address)
    agent.start()
    assert agent.listening_ports() == {agent.port}
    for feeds, metrics in [(other, agent.address), (agent.address, other)]:
        agent.configure(listen=feeds, metrics_listen=metrics)
        reload(agent)
        assert [get(int(at.partition(":")[2]), "/main")[0] for at in (feeds, metrics)] == [401, 404]
    agent.configure(metrics_listen=f"127.0.0.1:{receiver.server_port}")
    reload(agent)
    assert "metrics_listen: cannot listen on" in agent.log
    assert agent.listening_ports() == {port}
    agent.configure()
    reload(agent)
    assert agent.listening_ports() == set()


def test_probes_fail_only_while_the_agent_itself_is_stuck(agent):
    agent.configure(metrics_listen=agent.address)
    agent.shrink(stuck_after_ms=600)
    agent.start(hold_at="reload_begun")
    agent.process.send_signal(signal.SIGHUP)
    agent.wait_until_held()
    wait_until(lambda: get(agent.port, "/healthz") == (503, "stuck\n"), "it is unhealthy")
    assert get(agent.port, "/readyz")[0] == 503
    assert "runnel_reconnects_total" + PUBLICATION in scrape(agent.port)
    agent.release()
    wait_until(lambda: get(agent.port, "/healthz")[0] == 200, "it is healthy")


def test_target_that_is_down_raises_a_lag_alert_and_fails_no_probe(source, link, distant_agent, receiver):
    agent = distant_agent
    source.sql(items(3))
    agent.configure(QUICK)  # a slow first start would raise the alert too
    start_and_catch_up(agent)
    agent.stop()
    agent.configure(QUICK, metrics_listen=agent.address, alerts={"webhook": receiver.url, "lag": "1s"})
    link.cut()
    agent.start()
    alert = receiver.wait_for("lag", "firing")
    assert (alert["kind"], alert["name"], alert["host"]) == ("subscription", "main", socket.gethostname())
    wait_for_metric(agent.port, "runnel_reconnects_total" + SUBSCRIPTION, 1)
    assert get(agent.port, "/healthz") == get(agent.port, "/readyz") == (200, "ok\n")
    assert receiver.statuses("lag") == ["firing"]
    link.mend()
    assert receiver.wait_for("lag", "resolved")["since"] == alert["time"]


def test_block_alert_is_retried_in_order_and_tells_no_secret(source, target, agent, receiver):
    source.sql(items(3))
    receiver.status = 503
    agent.configure(metrics_listen=agent.address, alerts={"webhook": receiver.url})
    start_and_catch_up(agent)
    error = block(agent)
    assert ROW_DATA in error["message"] + error["key"]
    agent.wait_for_log("alert firing: subscription main is blocked")
    agent.command("skip", "main", error["id"])
    agent.wait_for_log("alert resolved: subscription main is no longer blocked")
    wait_until(lambda: receiver.attempts >= 2, "it has tried again")
    wait_for_metric(agent.port, "runnel_alerts_queued", 2)
    receiver.status = 200
    receiver.wait_for("blocked", "resolved")
    assert receiver.statuses("blocked") == ["firing", "resolved"]
    alert = receiver.wait_for("blocked", "firing")
    assert alert["error"] == {"id": error["id"], "sqlstate": error["sqlstate"], "table": "public.item"}
    assert alert.keys() == {"alert", "status", "kind", "name", "host", "time", "since", "text", "error"}
    assert ROW_DATA not in alert["text"].replace(error["id"], "")
    assert wait_for_metric(agent.port, "runnel_alerts_sent_total", 2)["runnel_alerts_dropped_total"] == 0
    assert "HTTP status 503" in agent.log
    assert SECRET not in agent.log + json.dumps([receiver.taken, agent.status(), scrape(agent.port)])


def test_lost_slot_alert_goes_to_the_webhook_of_the_last_reload(source, agent, receiver, port):
    source.sql(items(3))
    agent.configure(alerts={"webhook": f"http://127.0.0.1:{port}/{SECRET}"})
    agent.once()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    agent.start()
    agent.wait_for_log("cannot reach the webhook")
    agent.configure(alerts={"webhook": receiver.url})
    reload(agent)
    assert receiver.wait_for("slot_lost", "resolved")["kind"] == "publication"
    assert receiver.statuses("slot_lost") == ["firing", "resolved"]
    assert agent.publication()["slots_lost"] == 1
    assert SECRET not in agent.log


def test_full_journal_and_held_wal_raise_alerts(source, agent, receiver):
    source.sql(EVENTS)
    agent.configure(
        {"journal": {"max_size": "1MB"}, "max_source_wal": "1GB"},
        subscriptions={"copy": {"from": "main", "target": agent.target.url}},
        alerts={"webhook": receiver.url},
    )
    agent.start()
    agent.wait("copy")
    agent.command("pause", "copy")
    while agent.publication()["journal_unread_bytes"] <= 0.7 * 2**20:
        before = agent.publication()["changes"]
        source.sql(BULK)
        wait_until(lambda before=before: agent.publication()["changes"] > before, "it is captured")
    receiver.wait_for("journal_filling", "firing")
    assert agent.publication()["gear"] != "waiting"
    assert receiver.statuses("journal_full") == []
    source.sql(*[BULK] * 25)
    receiver.wait_for("journal_full", "firing")
    assert receiver.statuses("source_wal") == []
    agent.config_file.write_text(agent.config_file.read_text().replace("1GB", "1MB"))
    reload(agent)
    assert "max_source_wal is 1" in receiver.wait_for("source_wal", "firing")["text"]


def test_history_that_fills_the_journal_is_not_unread(source, agent):
    source.sql(EVENTS)
    agent.configure(QUICK | {"journal": {"max_size": "1MB"}}, metrics_listen=agent.address)
    start_and_catch_up(agent)
    source.sql(*[BULK] * 15)
    wait_for_metric(agent.port, "runnel_journal_bytes" + PUBLICATION, 2**19)
    unread = "runnel_journal_unread_bytes" + PUBLICATION
    wait_until(lambda: scrape(agent.port)[unread] < 2**18, "only the last segment is needed")


def test_journal_with_room_is_not_called_full_between_gears(source, agent):
    source.sql(items(3))
    agent.start(hold_at="gear_due")
    agent.wait_until_held()
    publication = agent.publication()
    assert (publication["gear"], publication["warnings"]) == (None, [])


def test_source_that_is_away_raises_alerts_and_has_no_stale_wal(source, target, new_agent, cleanup, receiver):
    link = cleanup.enter_context(Link(source.server.port))
    agent = new_agent(source.reached_at(link.port), target)
    source.sql(items(3))
    agent.configure(QUICK, metrics_listen=agent.address)  # a slow start would raise the alerts too
    agent.start()
    agent.wait()
    wal = "runnel_source_wal_bytes" + PUBLICATION
    wait_for_metric(agent.port, wal, 1)
    agent.configure(QUICK, metrics_listen=agent.address, alerts={"webhook": receiver.url, "lag": "1s"})
    reload(agent)
    link.cut()
    assert receiver.wait_for("capture_stopped", "firing")["kind"] == "publication"
    receiver.wait_for("lag", "firing")
    wait_until(lambda: wal not in scrape(agent.port), "the WAL is unknown")
    assert "unknown while not connected" in agent.command("status").output
    link.mend()
    receiver.wait_for("capture_stopped", "resolved")
    receiver.wait_for("lag", "resolved")
    wait_for_metric(agent.port, wal, 1)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_restart_loses_neither_an_unsent_alert_nor_its_end(source, target, agent, receiver, ending):
    source.sql(items(3))
    receiver.status = 503
    agent.configure(alerts={"webhook": receiver.url})
    start_and_catch_up(agent)
    block(agent)
    wait_until((agent.state / "alerts.json").exists, "the alert is saved")
    getattr(agent, ending)()
    assert SECRET not in (agent.state / "alerts.json").read_text()
    target.sql("alter table item alter v type text")
    receiver.status = 200
    agent.start()
    assert receiver.wait_for("blocked", "resolved")["since"] == receiver.wait_for("blocked", "firing")["time"]
    agent.stop()
    agent.once()
    assert receiver.statuses("blocked") == ["firing", "resolved"]


def test_runs_with_once_tell_of_a_block_and_of_its_end(source, target, agent, receiver):
    source.sql(items(3))
    agent.configure(alerts={"webhook": receiver.url})
    agent.once()
    target.sql("alter table item add constraint small check (id < 10)")
    source.sql("insert into item values (10, 'ten')")
    agent.once(expect=1)
    assert receiver.statuses("blocked") == ["firing"]
    target.sql("alter table item drop constraint small")
    agent.once()
    assert receiver.statuses("blocked") == ["firing", "resolved"]


def test_unreadable_file_of_alerts_is_left_alone_and_stops_nothing(source, agent, receiver):
    source.sql(items(3))
    agent.configure(alerts={"webhook": receiver.url})
    agent.once()
    saved = agent.state / "alerts.json"
    saved.write_text('{"version": 99}')
    start_and_catch_up(agent)
    block(agent)
    receiver.wait_for("blocked", "firing")
    agent.stop()
    assert "alerts will not outlast a restart" in agent.log
    assert saved.read_text() == '{"version": 99}'


def test_silent_webhook_holds_up_neither_rows_nor_the_stop(source, agent, receiver):
    source.sql(items(3))
    receiver.status = None
    agent.configure(alerts={"webhook": receiver.url})
    start_and_catch_up(agent)
    error = block(agent)
    wait_until(lambda: receiver.attempts > 0, "an alert is under way")
    agent.command("skip", "main", error["id"])
    source.sql("insert into item values (5, '5')")
    agent.wait()
    assert agent.target.value("select v from item where id = 5") == 5
    agent.stop()
    assert "alerts that the webhook has not taken wait for the next start" in agent.log


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"alerts": {"lag": "1m"}}, 'alerts: it lacks the key "webhook"'),
        ({"alerts": {"webhook": f"hooks.example/{SECRET}"}}, "alerts.webhook: it is not an HTTP URL"),
        ({"alerts": f"http://127.0.0.1/{SECRET}"}, "must be a map"),
        ({"metrics_listen": "9433"}, "metrics_listen: it is not an IP address with a port"),
        ({"listen": "127.0.0.1:1", "metrics_listen": "127.0.0.1:1"}, 'it is the address of "listen"'),
        ({"log_format": "xml"}, "Write one of text|json"),
    ],
)
def test_bad_setting_is_refused_with_its_fix(new_agent, keys, words):
    agent = new_agent("dbname=source", "dbname=target")
    agent.configure(**keys)
    output = agent.run(*agent.arguments(), expect=2).output
    assert words in output
    assert SECRET not in output


def test_json_log_has_an_object_on_each_line_until_a_reload_says_text(source, agent):
    source.sql(items(3))
    agent.configure(log_format="json")
    start_and_catch_up(agent)
    error = block(agent)
    lines = [json.loads(line) for line in agent.log.splitlines()]
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    failure = next(line for line in lines if line.get("id") == error["id"])
    assert (failure["level"], failure["task"]) == ("error", "subscription main")
    assert all(failure[key] == error[key] for key in ("message", "table", "sqlstate", "fix"))
    agent.configure()
    reload(agent)
    assert "Z info: reloaded " in agent.log


@pytest.mark.parametrize("is_abstract", [False, True], ids=["path", "abstract"])
def test_systemd_hears_of_readiness_life_reload_and_stop(agent, cleanup, is_abstract):
    path = str(agent.folder / "notify")
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind("\0" * is_abstract + path)
    systemd.settimeout(60)

    def next_word():
        return next(word for word in iter(lambda: systemd.recv(256).decode(), "") if word != "WATCHDOG=1")

    agent.environment |= {"NOTIFY_SOCKET": "@" * is_abstract + path, "WATCHDOG_USEC": "600000"}
    agent.configure()
    agent.start()
    assert next_word() == "READY=1"
    assert [systemd.recv(256) for _ in range(2)] == [b"WATCHDOG=1"] * 2
    signalled_us = time.monotonic_ns() // 1000
    agent.process.send_signal(signal.SIGHUP)
    word, _, time_us = next_word().partition("\nMONOTONIC_USEC=")
    assert word == "RELOADING=1"
    assert signalled_us <= int(time_us) <= time.monotonic_ns() // 1000
    assert next_word() == "READY=1"
    agent.process.terminate()
    assert next_word() == "STOPPING=1"
    assert agent.wait_for_exit() == 0


def test_watch_shows_a_change_of_state_as_text(agent):
    agent.start()
    with spawn(
        [runnel_binary(), "status", "--watch", "--state", agent.state], stdout=subprocess.PIPE
    ) as watch:
        try:
            assert b"subscription main: streaming\n" in watch.stdout
            agent.command("pause", "main")
            assert b"subscription main: paused\n" in watch.stdout
        finally:
            watch.kill()
