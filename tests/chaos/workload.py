"""The application on the source."""

from __future__ import annotations

import functools
import random

import psycopg2

from tests.harness import wait_until
from tests.harness.database import Session

from . import statements, tables
from .client import Client
from .pair import Pair

LONGEST_REST_SECONDS = 0.03
BULK_SHARE = 0.002


class Workload:
    """A client for each writer. It begins paused. None of its statements may fail because of the agent."""

    def __init__(self, source: Pair, seed: int) -> None:
        self.may_cause_doubt = False
        self._commits = dict.fromkeys(tables.WRITERS, 0)
        self._wants_bulk = False
        self._has_bulk = False
        self._clients = [
            Client(source, functools.partial(self._transact, writer, random.Random(f"{seed} {writer}")))
            for writer in tables.WRITERS
        ]

    @property
    def transactions(self) -> int:
        return sum(self._commits.values())

    def resume(self) -> None:
        for client in self._clients:
            client.resume()

    def pause(self) -> None:
        for client in self._clients:
            client.pause()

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
        self._wants_bulk = True
        wait_until(lambda: self.check() or not self._wants_bulk, "a large transaction commits")

    def _transact(self, writer: str, chance: random.Random, session: Session) -> float:
        owns_bulk = "bulk" in tables.WRITERS[writer]
        fills_bulk = owns_bulk and (chance.random() < BULK_SHARE or self._wants_bulk)
        thins_bulk = owns_bulk and chance.random() < 0.05 and self._has_bulk
        session.sql("begin")
        if fills_bulk or thins_bulk:
            session.sql(statements.fill_bulk(chance) if fills_bulk else statements.thin_bulk(chance))
        for _ in range(chance.choice([1, 1, 2, 6])):
            self._change(writer, chance, session)
        if chance.random() < 0.05:
            session.sql("rollback")
            return 0
        session.sql(f"{tables.closing_statements(writer)}; commit")
        self._commits[writer] += 1
        if fills_bulk or thins_bulk:
            self._has_bulk = fills_bulk
        if fills_bulk:
            self._wants_bulk = False
        return chance.uniform(0, LONGEST_REST_SECONDS)

    def _change(self, writer: str, chance: random.Random, session: Session) -> None:
        table = chance.choice([table for table in tables.WRITERS[writer] if table != "bulk"])
        statement = statements.random_statement(chance, table, self.may_cause_doubt)
        ending = "release step" if chance.random() < 0.9 else "rollback to step"
        try:
            session.sql(f"savepoint step; {statement}; {ending}")
        except psycopg2.errors.UniqueViolation:
            session.sql("rollback to step")
