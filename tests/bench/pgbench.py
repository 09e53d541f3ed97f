"""PostgreSQL's pgbench, as a source of writes."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator

from tests.harness import Database, spawn
from tests.harness.processes import clean_environment

CLIENTS = 2
ABORTED = 2
# Without --no-vacuum a run would begin by truncating pgbench_history.
RUN_OPTIONS = ["--no-vacuum", "--protocol=prepared", "--random-seed=1"]


def create(database: Database) -> None:
    _run(database, "--initialize", "--init-steps=tp")


def create_with_rows(database: Database, scale: int) -> None:
    _run(database, "--initialize", "--init-steps=tgp", f"--scale={scale}")


def write(database: Database, transactions_per_client: int) -> None:
    """The standard transaction, three updates and an insert, as fast as the server takes it."""
    _run(database, *RUN_OPTIONS, f"--client={CLIENTS}", f"--transactions={transactions_per_client}")


@contextlib.contextmanager
def paced(
    database: Database, statement: str, per_second: int, count: int, status: int = 0
) -> Iterator[subprocess.Popen]:
    """One client commits `statement` durably in the background, on a Poisson schedule that never varies."""
    with tempfile.NamedTemporaryFile("w", prefix="runnel-bench-") as script:
        print(statement, file=script, flush=True)
        options = [f"--file={script.name}", f"--rate={per_second}", f"--transactions={count}"]
        with _running(database, [*RUN_OPTIONS, *options], synchronous_commit="on", status=status) as process:
            yield process


@contextlib.contextmanager
def paced_in_block(database: Database, statement: str, per_second: int) -> Iterator[None]:
    """The same for as long as the block lasts."""
    with paced(database, statement, per_second, 86400 * per_second, status=ABORTED):
        yield
        database.sql(
            "select pg_terminate_backend(pid, 60000) from pg_stat_activity"
            " where application_name = 'pgbench' and datname = current_database()"
        )


@contextlib.contextmanager
def until_shut_out(database: Database, per_second: int, clients: int) -> Iterator[None]:
    """The standard transaction at a steady rate, in the background. The block must end its sessions."""
    options = [*RUN_OPTIONS, f"--client={clients}", f"--rate={per_second}", "--time=86400"]
    with _running(database, options, synchronous_commit="on", status=ABORTED):
        yield


def _run(database: Database, *options: str) -> None:
    with _running(database, list(options), synchronous_commit="off"):
        pass


@contextlib.contextmanager
def _running(
    database: Database, options: list[str], synchronous_commit: str, status: int = 0
) -> Iterator[subprocess.Popen]:
    """Leaving the block waits for its end."""
    command = [database.server.bin / "pgbench", *options, database.url]
    environment = clean_environment() | {"PGOPTIONS": f"-c synchronous_commit={synchronous_commit}"}
    with spawn(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as process:
        try:
            yield process
            output = process.communicate()[0].decode(errors="replace")
        finally:
            process.kill()
    assert process.returncode == status, f"pgbench failed:\n{output}"
