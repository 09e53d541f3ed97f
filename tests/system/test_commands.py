"""The commands that look at an agent and steer it."""

import json
import os
import pwd
import subprocess

import pytest

from tests.harness import assert_equal, runnel_binary, spawn, wait_until

from .steps import catch_up, start_and_catch_up
from .tasks import ITEMS, audit_records, block_on_a_row, fan_out, states, wait_for_state


@pytest.fixture(autouse=True)
def items(source):
    source.sql(*ITEMS)


def test_status_shows_tasks_with_their_history(agent):
    start_and_catch_up(agent)
    wait_for_state(agent, "subscriptions/main", "streaming")
    status = agent.status()
    assert (status["running"], status["pid"]) == (True, agent.process.pid)
    for task in status["publications"] + status["subscriptions"]:
        assert (task["name"], task["state"], task["error"]) == ("main", "streaming", None)
        assert task["created_by"] == pwd.getpwuid(os.geteuid()).pw_name
        assert task["created_at"] <= task["last_start"]
        assert task["last_failure"] is None
    text = agent.command("status", "main").stdout
    assert "subscription main: streaming" in text
    assert "public.item" in text
    assert "other" in agent.command("status", "other", expect=1).stderr


def test_status_of_a_stopped_agent_is_what_it_saved(agent):
    assert agent.status() == {"running": False, "publications": [], "subscriptions": []}
    assert not agent.state.exists()
    agent.once()
    first = agent.subscription()
    assert set(states(agent).values()) == {"stopped"}
    assert first["complete_through"]
    assert first["last_start"] <= first["last_stop"]
    assert agent.table("public.item")["rows_copied"] == 2
    agent.start()
    assert agent.subscription()["created_at"] == first["created_at"]
    agent.kill()
    assert agent.status()["running"] is False


def test_watch_prints_a_line_at_a_time_until_its_reader_leaves(agent):
    start_and_catch_up(agent)
    command = [runnel_binary(), "status", "--json", "--watch", "--state", agent.state]
    with spawn(command, stdout=subprocess.PIPE) as watcher:
        assert json.loads(watcher.stdout.readline())["running"]
        agent.stop()
        wait_until(lambda: not json.loads(watcher.stdout.readline())["running"], "it shows the stop")
        watcher.stdout.close()
        assert watcher.wait(30) == 0


def test_names_and_keys_cannot_steer_a_terminal(source, target, agent):
    table = '"red\033[31m"'
    source.sql(f"create table {table} (k text primary key)", f"insert into {table} values ('\033[2J')")
    start_and_catch_up(agent)
    target.sql(f"delete from {table}")
    for output in agent.command("status").output, agent.command("verify", "main", expect=3).output:
        assert "red\\x1b[31m" in output
        assert "\033" not in output


def test_pause_holds_changes_back_across_a_restart(source, target, agent):
    start_and_catch_up(agent)
    agent.command("pause", "main")
    source.sql("insert into item values (3, 3)")
    agent.kill()
    assert set(states(agent).values()) == {"paused"}
    agent.start()
    assert set(states(agent).values()) == {"paused"}
    assert "is paused" in agent.command("wait", "main", "--timeout", "100ms", expect=3).stderr
    assert "is paused" in agent.command("verify", "main", expect=1).stderr
    assert target.count("item") == 2
    agent.command("resume", "main")
    catch_up(agent)


def test_once_with_a_paused_task_fails_until_it_is_resumed(agent):
    agent.once()
    agent.command("pause", "main")
    assert "runnel resume main" in agent.once(expect=1).stderr
    agent.command("resume", "main")
    agent.once()


def test_retrying_task_recovers_and_keeps_its_last_failure(source, target, new_agent, new_proxy):
    link = new_proxy(target.server)
    agent = new_agent(source, target.reached_at(link.port))
    start_and_catch_up(agent)
    link.cut()
    source.sql("insert into item values (3, 3)")
    wait_for_state(agent, "subscriptions/main", "retrying")
    assert agent.subscription()["error"]["message"]
    assert "is retrying" in agent.command("wait", "main", "--timeout=0.2", expect=3).stderr
    link.mend()
    catch_up(agent)
    task = agent.subscription()
    assert (task["state"], task["error"]) == ("streaming", None)
    assert task["last_failure"]["reason"]


def test_blocked_task_leaves_the_others_running(source, target, agent, new_database):
    other = new_database(target.server)
    fan_out(agent, strict=target, lax=other)
    agent.start()
    error = block_on_a_row(agent, target)
    assert error["message"] in agent.command("wait", "strict", expect=1).stderr
    agent.command("wait", "lax")
    agent.stop()
    assert agent.subscription("strict")["error"] == error

    source.sql("insert into item values (4, 4)")
    assert "subscription strict is blocked" in agent.once(expect=1).stderr
    assert_equal(source, other)

    agent.start()
    agent.wait_until_blocked()
    target.sql("alter table item drop constraint small")
    agent.command("resume", "strict")
    agent.command("wait", "plant")
    assert_equal(source, target)


@pytest.mark.parametrize("kind", ["publication", "subscription"])
def test_new_task_that_fails_its_checks_stops_a_start_only_if_none_has_run(
    source, target, agent, new_database, kind
):
    def configure(has_faulty):
        publications = {"main": {"source": source.url}}
        subscriptions = {"main": {"from": "main", "target": target.url}}
        if has_faulty and kind == "publication":
            publications["faulty"] = {"source": source.url, "tables": ["absent"]}
        elif has_faulty:
            subscriptions["faulty"] = {"from": "main", "target": other.url}
        agent.configure(publications=publications, subscriptions=subscriptions)

    other = new_database(target.server)
    other.sql("create table item (unrelated int not null)")
    configure(has_faulty=True)
    assert "not starting" in agent.run(*agent.arguments(), expect=1).stderr
    configure(has_faulty=False)
    agent.once()
    configure(has_faulty=True)
    source.sql("insert into item values (3, 3)")
    agent.start()
    wait_until(
        lambda: any(each["state"] == "blocked" for each in agent.status()[f"{kind}s"]), "it is blocked"
    )
    wait_until(lambda: target.count("item") == 3, "the other tasks go on")


def test_skip_needs_the_errors_id_and_leaves_a_record(source, target, agent):
    agent.start()
    error = block_on_a_row(agent, target)
    assert error["id"] in agent.command("skip", "main", "00000000", expect=1).stderr
    agent.command("resume", "main", "--new-source", expect=1)
    assert "Would skip" in agent.command("skip", "main", error["id"], "--dry-run").stdout
    assert agent.blocking_error() == error
    assert audit_records(agent) == []

    source.sql("insert into item values (4, 4)")
    agent.command("skip", "main", error["id"])
    agent.wait()
    assert target.column("select id from item order by 1") == [1, 2, 4]
    [record] = audit_records(agent)
    assert (record["command"], record["name"], record["error"]) == ("skip", "main", error)


def test_wait_compares_with_the_time_given(source, target, agent):
    start_and_catch_up(agent)
    source.sql("insert into item values (3, 3)")
    agent.command("wait", "main", "--committed-through", source.value("select clock_timestamp()::text"))
    assert target.count("item") == 3
    late = agent.command("wait", "main", "--committed-through=2999-01-01T00:00Z", "--timeout=50ms", expect=3)
    assert "complete through 2999-01-01T00:00:00" in late.stderr
    assert "zone" in agent.command("wait", "main", "--committed-through=2026-01-01T00:00", expect=2).stderr
    agent.stop()
    assert "no agent is running" in agent.command("wait", "main", expect=1).stderr


def test_verify_reports_and_repairs(target, agent):
    start_and_catch_up(agent)
    assert "Source and target are equal." in agent.command("verify", "main").stdout
    target.sql("update item set n = 0 where id = 1", "delete from item where id = 2")
    assert "1 missing, 1 changed" in agent.command("verify", "main", "--table", "item", expect=3).stdout
    report = json.loads(agent.command("verify", "main", "--repair", "--dry-run", "--json", expect=3).stdout)
    assert (report["equal"], report["repaired"]) == (False, False)
    assert audit_records(agent) == []
    assert "Repaired 1 table." in agent.command("verify", "main", "--repair").stdout
    assert [record["command"] for record in audit_records(agent)] == ["verify --repair"]
    catch_up(agent)
