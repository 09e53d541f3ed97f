"""A whole migration, with schema, rows and indexes, beside pgcopydb."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.harness import Agent, Database
from tests.harness.dumps import assert_same_schema, put_on_path
from tests.harness.processes import clean_environment
from tests.harness.server import timescale_bin

from .checksum import assert_matches, checksums
from .figures import MEMORY_TARGET, PGCOPYDB, RUNNEL, Figure, PeakMemory, Target
from .replica import Cost
from .rig import PATIENCE_SECONDS, Rig, progress, scratch_database, settle
from .runnel import time_once

# How many tables, and the rows of each.
SIZES = [(2, 1_000_000), (8, 100_000), (40, 10_000), (150, 100)]
TABLE = """
    create table {name} (id bigserial primary key, owner int not null, at timestamptz not null default now(),
        amount numeric(12, 2) check (amount >= 0), code uuid not null, note text);
    insert into {name} (owner, at, amount, code, note)
        select 1 + n % 100, '2024-01-01'::timestamptz + n * interval '1 s', n % 100000 / 100.0,
            md5(n::text)::uuid, repeat(md5((n % 1000)::text), 1 + n % 4) from generate_series(1, {rows}) n;
    create index on {name} (at); create unique index on {name} (code);
    alter table {name} add foreign key (owner) references owners"""


def measure(rig: Rig) -> list[Figure]:
    sizes = [rig.scaled(rows) for count, rows in SIZES for _ in range(count)]
    name = f"Whole migration, {len(sizes)} tables with {sum(sizes):,} rows"
    speed = Figure(name, "rows/s", Target("ratio", "at least", 1), rival=PGCOPYDB)
    memory = PeakMemory("Whole migration", MEMORY_TARGET)
    with scratch_database(rig.source) as source:
        source.sql(
            "create table owners as select generate_series(1, 100) id;"
            " alter table owners add primary key (id)"
        )
        source.sql(*(TABLE.format(name=f"t{number}", rows=rows) for number, rows in enumerate(sizes)))
        settle(source)
        wanted = checksums(source)
        for turn in rig.turns():
            tool = RUNNEL if turn == RUNNEL else PGCOPYDB
            with scratch_database(rig.target) as target:
                rig.checkpoint()
                cost = (_by_runnel if tool == RUNNEL else _by_pgcopydb)(source, target)
                assert_matches(target, wanted)
                assert_same_schema(source, target)
            speed.add(tool, sum(sizes) / cost.seconds)
            memory.add_bytes(cost.peak_memory_bytes)
            progress(f"  {tool} took {cost.seconds:.2f} s")
    return [speed, memory]


def _by_runnel(source: Database, target: Database) -> Cost:
    with Agent(source, target, "--schema", "full") as agent:
        put_on_path(agent, target.server.bin)
        cost = time_once(agent)
        agent.command("drop", "main", "--yes")
    return cost


def _by_pgcopydb(source: Database, target: Database) -> Cost:
    """Runnel analyses only the keys before a cutover, so pgcopydb is spared its vacuum and analysis."""
    folder = timescale_bin()
    assert folder is not None, "pgcopydb is missing: `make bench` fetches it"
    path = os.pathsep.join([str(target.server.bin), os.environ["PATH"]])
    with tempfile.TemporaryDirectory(prefix="runnel-pgcopydb-") as work:
        command: list[str | Path] = [
            folder / "pgcopydb",
            "clone",
            "--source",
            source.url,
            "--target",
            target.url,
        ]
        command += ["--dir", f"{work}/run", "--skip-vacuum", "--skip-analyze"]
        environment = clean_environment() | {"PATH": path, "HOME": work}
        start = time.perf_counter()
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        seconds = time.perf_counter() - start
    assert done.returncode == 0, done.stderr[-4000:]
    return Cost(seconds, None)
