"""The application on the source."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterator

import psycopg2

from tests.harness import wait_until
from tests.harness.database import Session

from . import statements, tables
from .client import Client
from .pair import Pair

LONGEST_REST_SECONDS = 0.03
EASY_FACTOR = 20
BULK_SHARE = 0.002


@dataclasses.dataclass(frozen=True)
class Order:
    """A statement on one table, for its writer's next transaction."""

    table: str
    statement: Callable[[random.Random], str]
    drops: bool = False


class Workload:
    """A client for each writer. It begins paused. None of its statements may fail because of the agent."""

    def __init__(self, source: Pair, seed: int) -> None:
        self.may_cause_doubt = False
        self._commits = dict.fromkeys(tables.WRITERS, 0)
        self._writers = {table: writer for writer, own in tables.WRITERS.items() for table in own}
        self._orders: dict[str, Order] = {}  # by writer
        self._numbers = itertools.count(1)
        self._has_bulk = False
        self._is_easy = False
        self._clients = [
            Client(source, functools.partial(self._transact, writer, random.Random(f"{seed} {writer}")))
            for writer in tables.WRITERS
        ]

    @property
    def transactions(self) -> int:
        return sum(self._commits.values())

    @property
    def added_tables(self) -> list[str]:
        """Those that are still there, the oldest first."""
        return [table for table in self._writers if table not in tables.ALL]

    def resume(self) -> None:
        for client in self._clients:
            client.resume()

    def pause(self) -> None:
        for client in self._clients:
            client.pause()

    @contextlib.contextmanager
    def easing(self) -> Iterator[None]:
        """Fewer transactions meanwhile. They would take most of a run's CPU while it waits for a timeout."""
        self._is_easy = True
        try:
            yield
        finally:
            self._is_easy = False
            for client in self._clients:
                client.wake()

    def check(self) -> None:
        for client in self._clients:
            client.check()

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def let_commit(self, count: int) -> None:
        goal = self.transactions + count
        wait_until(lambda: self.check() or self.transactions >= goal, f"{count} more transactions commit")

    def let_commit_bulk(self) -> None:
        self._carry_out(self._writers["bulk"], Order("bulk", statements.fill_bulk))
        self._has_bulk = True

    def let_commit_statement(self, table: str, statement: str) -> None:
        self._carry_out(self._writers[table], Order(table, lambda _: statement))

    def new_name(self) -> str:
        return f"added{next(self._numbers)}"

    def add_table(self, writer: str, table: str, shape: str) -> None:
        self._carry_out(writer, Order(table, lambda _: tables.creation_with_rows(table, shape)))
        self._writers = self._writers | {table: writer}  # a new one, because the clients read it

    def drop_table(self, table: str) -> None:
        writer = self._writers[table]
        self._writers = {other: its for other, its in self._writers.items() if other != table}
        self._carry_out(writer, Order(table, lambda _: f"drop table {table}", drops=True))

    def _carry_out(self, writer: str, order: Order) -> None:
        self._orders[writer] = order
        wait_until(lambda: self.check() or writer not in self._orders, f"a change of {order.table} commits")

    def _transact(self, writer: str, chance: random.Random, session: Session) -> float:
        order = self._orders.get(writer)
        owns_bulk = self._writers["bulk"] == writer
        fills_bulk = owns_bulk and chance.random() < BULK_SHARE
        thins_bulk = owns_bulk and chance.random() < 0.05 and self._has_bulk and not order
        written = set()
        session.sql("begin")
        if order:
            session.sql(order.statement(chance))
            written |= set() if order.drops else {order.table}
        if fills_bulk or thins_bulk:
            session.sql(statements.fill_bulk(chance) if fills_bulk else statements.thin_bulk(chance))
            written.add("bulk")
        for _ in range(chance.choice([1, 1, 2, 6])):
            written.add(self._change(writer, chance, session))
        if chance.random() < 0.05:
            session.sql("rollback")
            return 0
        dropped = order.table if order and order.drops else ""
        session.sql(f"{tables.closing_statements(writer, written, dropped)}; commit")
        self._commits[writer] += 1
        if fills_bulk or thins_bulk:
            self._has_bulk = fills_bulk
        if order:
            del self._orders[writer]
        return chance.uniform(0, LONGEST_REST_SECONDS) * (EASY_FACTOR if self._is_easy else 1)

    def _change(self, writer: str, chance: random.Random, session: Session) -> str:
        """Returns the table."""
        own = [table for table, its in self._writers.items() if its == writer and table != "bulk"]
        table = chance.choice(own)
        statement = statements.random_statement(chance, table, self.may_cause_doubt)
        ending = "release step" if chance.random() < 0.9 else "rollback to step"
        try:
            session.sql(f"savepoint step; {statement}; {ending}")
        except psycopg2.errors.UniqueViolation:
            session.sql("rollback to step")
        return table
