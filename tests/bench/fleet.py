"""Many publishers dial one subscriber over TLS, which has few connections to its target.

Each is a process with a slot, a journal and a token of its own. They publish one table of one server, since
every slot reads all of a server's WAL. Each leaves out another device, so that no two have the same rows.
They make their first copies, follow live rows, and then all bring a backlog at once.
With a downlink, each also takes its set-points from one publication of the same agent.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.harness import Agent, Authority, Database, Server, source_bin, wait_until
from tests.harness.ends import TOKEN

from . import sensors
from .checksum import ROW_HASH
from .figures import RUNNEL, Figure, PeakMemory, Target
from .remote import wait_until_journaled
from .rig import PATIENCE_SECONDS, Rig, progress, scratch_database, showing_logs

CONNECTIONS = 8
# In seconds of sensor rows. The backlogs of 200 publishers are twice the memory that the subscriber may use.
HISTORY_SECONDS, LIVE, BACKLOG = 3, range(3, 6), range(6, 36)
SAMPLE_SECONDS = 0.02
# Every slot of the shared server decodes every heartbeat, so their cost grows with the square of the fleet.
SHARING = {"mode": "batch", "heartbeat": "1h"}

SETPOINTS = """create table setpoints (id int primary key, box text, value float8);
    insert into setpoints select g, 'box' || g % {count}, 0 from generate_series(1, 100 * {count}) g"""
HAND_OVER = "update setpoints set value = random(), box = 'box' || (id + id / {count} % 2) % {count}"

STREAMS = "select count(*) from pg_replication_slots where slot_name = %s and active"
SESSIONS = "pg_stat_activity where datname = current_database() and application_name = 'runnel'"
SUMS = "count(*), sum({})".format(
    ROW_HASH.format("row(ts, device_id, site, temperature, humidity, voltage, status)")
)


def measure(rig: Rig) -> list[Figure]:
    if RUNNEL not in rig.tools:
        return []
    count = min(rig.scaled(200, at_least=2), sensors.DEVICES)
    rows = count * len(BACKLOG) * (sensors.DEVICES - 1)
    speed = Figure(f"Fleet of {count} publishers, catch-up on {rows:,} sensor rows", "rows/s")
    memory = PeakMemory("Fleet, the subscriber", Target("worst", "under", 256))
    sessions = Figure("Fleet: connections to the target", "at once", Target("worst", "at most", CONNECTIONS))
    for _ in range(rig.runs):
        with _open_fleet(rig, count) as (source, cloud), _counting_sessions(cloud.target) as counts:
            cloud.start()
            cloud.wait(timeout=PATIENCE_SECONDS)
            progress(f"  first copies are done, in {cloud.peak_memory_bytes():,} bytes")
            for second in LIVE:
                sensors.write(source, range(second, second + 1))
                cloud.wait(timeout=PATIENCE_SECONDS)
            peak_bytes = cloud.peak_memory_bytes()
            cloud.stop()

            sensors.write(source, BACKLOG)
            wait_until_journaled(source)
            start = time.perf_counter()
            cloud.start()
            cloud.wait(timeout=PATIENCE_SECONDS)
            seconds = time.perf_counter() - start
            memory.add_bytes(max(peak_bytes, cloud.peak_memory_bytes()))
            cloud.stop()
            _assert_each_has_its_rows(source, cloud.target, count)
        speed.add(RUNNEL, rows / seconds)
        sessions.add(RUNNEL, max(counts))
        progress(f"  the backlog took {seconds:.2f} s")
    return [speed, memory, sessions]


def measure_with_downlink(rig: Rig) -> list[Figure]:
    if RUNNEL not in rig.tools:
        return []
    count = min(rig.scaled(200, at_least=2), sensors.DEVICES)
    memory = PeakMemory(f"Fleet of {count} with a downlink, the cloud", Target("worst", "under", 256))
    for _ in range(rig.runs):
        # Not the source's server, where every slot would decode what all boxes apply.
        with (
            Server(source_bin(), max_connections=4 * count + 20) as server,
            _open_fleet(rig, count, boxes := server.create_database()) as (source, cloud),
        ):
            cloud.command("resume", "main")
            cloud.wait(timeout=PATIENCE_SECONDS)
            _await_setpoints(cloud.target, boxes, count)
            progress(f"  first copies are done, in {cloud.peak_memory_bytes():,} bytes")

            cloud.command("pause", "main")
            sensors.write(source, BACKLOG)
            wait_until_journaled(source)
            cloud.command("resume", "main")
            cloud.target.sql(HAND_OVER.format(count=count))
            cloud.wait(timeout=PATIENCE_SECONDS)
            _await_setpoints(cloud.target, boxes, count)
            memory.add_bytes(cloud.peak_memory_bytes())
            _assert_each_has_its_rows(source, cloud.target, count)
    return [memory]


def _await_setpoints(cloud: Database, boxes: Database, count: int) -> None:
    def has_its_own(name: str) -> bool:
        own = cloud.rows("select * from setpoints where box = %s order by id", name)
        return boxes.has_table(name) and boxes.rows(f"select * from {name} order by id") == own

    for name in (f"box{number}" for number in range(count)):
        wait_until(lambda name=name: has_its_own(name), f"{name} has its set-points", PATIENCE_SECONDS)


@contextlib.contextmanager
def _open_fleet(rig: Rig, count: int, boxes: Database | None = None) -> Iterator[tuple[Database, Agent]]:
    """The boxes are running, and the cloud is not. With `boxes`, for their set-points, it is only paused:
    boxes that keep trying to reach it would take all of this machine."""
    room = {
        "max_replication_slots": 3 * count,
        "max_wal_senders": 3 * count,
        "max_connections": 8 * count + 20,
    }
    with contextlib.ExitStack() as cleanup:
        authority = cleanup.enter_context(Authority())
        source = cleanup.enter_context(Server(source_bin(), autovacuum="off", **room)).create_database()
        sensors.create_with_history(source, HISTORY_SECONDS)
        cloud = cleanup.enter_context(Agent(source, cleanup.enter_context(scratch_database(rig.target))))
        peers = {
            f"box{number}": {"token": f"{number}-{TOKEN}", "offers": ["main"]} for number in range(count)
        }
        subscription = {"from": "peer://*/main", "origin_column": "box", "deletes": "apply", "on_gap": "stop"}
        subscription["max_connections"] = CONNECTIONS
        top = {"listen": cloud.address, "tls": authority.for_loopback(), "peers": peers}
        if boxes is not None:
            tables = [{"name": "setpoints", "peer_column": "box"}]
            top["publications"] = {"down": {"source": cloud.target.url, "tables": tables, "heartbeat": "30s"}}
            top["peers"] = {name: peer | {"publications": ["down"]} for name, peer in peers.items()}
        cloud.configure_subscriber(subscription, **top)
        if boxes is not None:
            cloud.target.sql(SETPOINTS.format(count=count))
            cloud.start()
            cloud.command("pause", "main")
        for number, (name, peer) in enumerate(peers.items()):
            box = cleanup.enter_context(Agent(source, ""))
            offer = {"url": f"https://{cloud.address}", "token": peer["token"], "ca": authority.ca}
            table = {"name": "readings", "where": f"device_id <> {number}"}
            down = {}
            if boxes is not None:
                keys = {"from": f"{offer['url']}/down", "token": peer["token"], "ca": authority.ca}
                into = [{"name": "setpoints", "into": f"public.{name}"}]
                down["subscriptions"] = {name: keys | {"target": boxes.url, "overrides": into}}
            box.configure_publisher({"slot": name, "tables": [table], "offer_to": offer} | SHARING, **down)
            box.start()
            wait_until(lambda name=name: source.value(STREAMS, name), f"{name} streams", PATIENCE_SECONDS)
        with showing_logs(box, cloud):
            yield source, cloud


@contextlib.contextmanager
def _counting_sessions(target: Database) -> Iterator[list[int]]:
    counts, finished = [], threading.Event()

    def sample() -> None:
        with target.session() as session:
            while not finished.wait(SAMPLE_SECONDS):
                counts.append(session.value(f"select count(*) from {SESSIONS}"))

    with ThreadPoolExecutor(max_workers=1) as thread:
        outcome = thread.submit(sample)
        try:
            yield counts
        finally:
            finished.set()
        outcome.result()


def _assert_each_has_its_rows(source: Database, target: Database, count: int) -> None:
    found = {box: tuple(sums) for box, *sums in target.rows(f"select box, {SUMS} from readings group by 1")}
    wanted = {
        f"box{number}": source.rows(f"select {SUMS} from readings where device_id <> {number}")[0]
        for number in range(count)
    }
    wrong = sorted(box for box in found | wanted if found.get(box) != wanted.get(box))
    assert not wrong, f"the rows of these differ: {wrong}"
