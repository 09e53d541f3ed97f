"""A half-open link, a stalled server and a full disk are noticed in time, and recovery needs no person."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import spawn, wait_until

from .repairs import (
    BULK,
    CHANGES,
    EVENTS,
    HEAP,
    KEYLESS,
    assert_healed,
    configure,
    reconciles,
    wait_until_equal,
)
from .steps import AGENT_SESSIONS, catch_up, replicate, start_and_catch_up, words_of

STALL_SECONDS = 1
# The promise, and an allowance for a busy machine.
NOTICE_SECONDS = (2 * STALL_SECONDS + 3) + 4
SIDES = ["source", "target"]


def be_impatient(agent, **subscription):
    timeout = {"stall_timeout": f"{STALL_SECONDS}s"}
    configure(agent, timeout, **timeout, **subscription)


def prepare(agent):
    agent.source.sql(EVENTS, *CHANGES)
    be_impatient(agent, on_gap="stop")
    start_and_catch_up(agent)


def wait_for_failure(agent, side):
    """Returns the error of the task that talks to this side."""
    task = agent.publication if side == "source" else agent.subscription
    return wait_until(lambda: task()["last_failure"], "the agent notices", NOTICE_SECONDS)["error"]


@pytest.fixture
def link(agent, side, new_proxy):
    database = getattr(agent, side)
    proxy = new_proxy(database.server)
    setattr(agent, side, database.reached_at(proxy.port))
    return proxy


@pytest.mark.parametrize("side", SIDES)
def test_half_open_link_is_replaced(source, agent, link, side):
    prepare(agent)
    link.freeze()
    source.sql(*CHANGES)
    assert side in wait_for_failure(agent, side)["message"]
    wait_until_equal(agent)
    replicate(agent, *CHANGES)


@pytest.mark.heavy
@pytest.mark.parametrize("side", SIDES)
def test_half_open_link_in_mid_copy_is_replaced(source, agent, link):
    source.sql(HEAP, KEYLESS)
    be_impatient(agent)
    agent.shrink(range_pages=4)
    agent.start(hold_at="range_written:3")
    agent.wait_until_held()
    link.freeze()
    agent.release()
    catch_up(agent)


@pytest.mark.heavy
@pytest.mark.parametrize("side", ["target"])
def test_transaction_stranded_behind_a_half_open_link_does_not_keep_its_locks(source, agent, link):
    prepare(agent)
    agent.stop()
    source.sql(*CHANGES)
    agent.start(hold_at="apply_before_commit")
    agent.wait_until_held()
    link.freeze()
    agent.release()
    catch_up(agent)


@pytest.mark.heavy
@pytest.mark.parametrize("side", SIDES)
def test_link_that_passes_nothing_is_retried_until_it_does(source, agent, link, side):
    prepare(agent)
    link.stall()
    source.sql(*CHANGES)
    assert wait_for_failure(agent, side)["fix"]
    link.mend()
    catch_up(agent)


@pytest.mark.parametrize("side", SIDES)
def test_stall_does_not_hold_up_a_stop(source, agent, link):
    source.sql(EVENTS)
    configure(agent, on_gap="stop")
    start_and_catch_up(agent)
    link.stall()
    source.sql(*CHANGES)
    agent.command("wait", "main", "--timeout", "200ms", expect=3)
    agent.process.terminate()
    assert agent.wait_for_exit(timeout=NOTICE_SECONDS) == 0


@pytest.mark.heavy
def test_source_that_stands_still_is_noticed_and_outlasted(private_source, target, new_agent):
    agent = new_agent(private_source(), target)
    prepare(agent)
    with agent.source.server.suspended():
        wait_for_failure(agent, "source")
    replicate(agent, *CHANGES)


@pytest.mark.heavy
def test_server_that_is_merely_slow_is_no_stall(source, target, agent):
    prepare(agent)
    with target.session() as user:
        user.sql("begin; lock table event")
        source.sql(*CHANGES)
        patient = f"{AGENT_SESSIONS} and wait_event_type = 'Lock' and now() - query_start > '3s'"
        wait_until(lambda: target.count(patient), "a statement has outlived stall_timeout", 15)
    catch_up(agent)
    assert agent.subscription()["last_failure"] is None


@pytest.fixture
def small_disk(tmp_path, cleanup):
    """A folder with 16 MB of room. It is mounted in a namespace of its own, which ends with the test."""
    is_root = os.geteuid() == 0
    # Servers run as nobody under root, and only its own user may look into a process.
    owner = "setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups --pdeathsig KILL" * is_root
    script = (
        f'mount -t tmpfs -o size=16m tmpfs "$0" && cd "$0" && exec {owner} sh -c \'echo; exec sleep 600\''
    )
    command = ["unshare", "--mount", *["--map-root-user"] * (not is_root), "sh", "-c", script, tmp_path]
    holder = cleanup.enter_context(spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
    cleanup.callback(holder.kill)
    if not holder.stdout.readline():
        pytest.skip(f"cannot mount a tmpfs: {holder.stderr.read().strip()}")
    return Path(f"/proc/{holder.pid}/cwd")


def fill(disk):
    """Returns the file that takes all the room."""
    ballast = disk / "ballast"
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        ballast.write_bytes(bytes(32 * 1024 * 1024))
    return ballast


def test_full_journal_disk_loses_nothing(small_disk, source, target, agent):
    agent.state = small_disk / "state"
    prepare(agent)
    ballast = fill(small_disk)
    source.sql(BULK, *CHANGES)
    assert "space" in words_of(wait_for_failure(agent, "source"))
    assert target.count("event where n < 0") == 0
    ballast.unlink()
    catch_up(agent)
    assert reconciles(agent) == 0


@pytest.mark.heavy
def test_full_journal_disk_does_not_fill_the_sources_too(small_disk, source, agent):
    agent.state = small_disk / "state"
    source.sql(EVENTS, *CHANGES)
    configure(agent, {"max_source_wal": "1MB"})
    agent.shrink(wal_look_ms=200)
    start_and_catch_up(agent)
    ballast = fill(small_disk)
    source.sql(*CHANGES, *[BULK] * 30)
    agent.wait_for_log("max_source_wal")
    hoarding = """pg_replication_slots where database = current_database()
                  and pg_current_wal_lsn() - confirmed_flush_lsn > 1024 * 1024"""
    wait_until(lambda: source.count(hoarding) == 0, "the WAL is released")
    ballast.unlink()
    assert_healed(agent)


@pytest.mark.heavy
def test_full_target_disk_loses_nothing(small_disk, source, private_target, new_agent):
    target = private_target()
    folder = small_disk / "tablespace"
    folder.mkdir()
    data = target.server.data.stat()
    os.chown(folder, data.st_uid, data.st_gid)
    target.sql(
        f"create tablespace small location '{folder}'", "create table event (n int, v text) tablespace small"
    )
    agent = new_agent(source, target)
    prepare(agent)
    ballast = fill(small_disk)
    source.sql(BULK, *CHANGES)
    error = wait_for_failure(agent, "target")
    assert error["sqlstate"] == "53100"
    assert "space" in error["fix"]
    ballast.unlink()
    catch_up(agent)
    assert agent.subscription()["skipped"] == 0
