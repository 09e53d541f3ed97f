"""pgbench's bank, in which every commit leaves the sums of accounts, tellers, branches and history equal."""

import contextlib
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness import Database, spawn, wait_until

ACCOUNTS = 5000
SCRIPT = Path(__file__).with_name("bank.sql")
SUMS = """
    select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
           (select sum(bbalance) from pgbench_branches),
           (select coalesce(sum(delta), 0) from pgbench_history)"""


def open_bank(source: Database) -> None:
    """pgbench's own tables, with fewer accounts than its smallest scale so that a test is quick."""
    create = [source.server.bin / "pgbench", "--initialize", "--init-steps=tp", source.url]
    assert spawn(create, stderr=subprocess.DEVNULL).wait() == 0
    source.sql(f"""
        insert into pgbench_branches select g, 0 from generate_series(1, 4) g;
        insert into pgbench_tellers select g, 1, 0 from generate_series(1, 10) g;
        insert into pgbench_accounts select g, 1, 0, '' from generate_series(1, {ACCOUNTS}) g""")


@contextlib.contextmanager
def customers(source: Database, seed: int) -> Iterator[None]:
    """Runs pgbench meanwhile. None of its transactions may fail."""
    load = ["--no-vacuum", "--client=3", "--rate=500", "--time=170", f"--random-seed={seed}"]
    script = [f"--file={SCRIPT}", f"--define=accounts={ACCOUNTS}"]
    command = [source.server.bin / "pgbench", *load, *script, source.url]
    with spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as pgbench:
        try:
            let_customers_work(source, 10)
            yield
            assert pgbench.poll() is None, "pgbench ended early"
        finally:
            pgbench.kill()
        assert "error" not in pgbench.stderr.read()
    sessions = "pg_stat_activity where application_name = 'pgbench'"
    wait_until(lambda: source.count(sessions) == 0, "pgbench's sessions have ended")


def let_customers_work(source: Database, transactions: int) -> None:
    with source.session() as session:
        done = "select count(*) from pgbench_history"
        goal = session.value(done) + transactions
        wait_until(lambda: session.value(done) >= goal, f"pgbench has done {transactions} more transactions")


@contextlib.contextmanager
def auditor(target: Database) -> Iterator[None]:
    """Reads the target again and again meanwhile. The sums must agree every time."""
    finished = threading.Event()

    def audit() -> None:
        with target.session() as session:
            while True:
                [sums] = session.sql(SUMS)
                assert len(set(sums)) == 1, f"a reader saw sums that disagree: {sums}"
                if finished.wait(0.005):
                    return

    with ThreadPoolExecutor(max_workers=1) as thread:
        outcome = thread.submit(audit)
        try:
            yield
        finally:
            finished.set()
        outcome.result()
