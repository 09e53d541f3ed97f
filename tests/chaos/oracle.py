"""What counts as wrong."""

from __future__ import annotations

import re

import psycopg2

from tests.harness import Database, differences
from tests.harness.database import Session

from . import tables

AUDIT_REST_SECONDS = 0.02

GUARD = re.compile(r'If the source is right, run "runnel resume \S+ --accept (\S+)"')
BLOCKED = re.compile(r"blocked by error (\S+);")
RECONCILED = re.compile(r": reconciled \S+: \d+ inserted")


class Finding(Exception):
    """The agent broke a guarantee. Any other exception may as well be the fault of the run itself."""


def compare(source: Database, target: Database) -> None:
    """The workload must be halted, and the agent must have said that it has caught up."""
    if found := differences(source, target, *tables.ALL):
        raise Finding("\n".join(["source and target differ", *found]))


class Auditor:
    """A reader of the target, which must see each writer's transactions whole, once and in order."""

    def __init__(self) -> None:
        self.audits = 0
        self._session: Session | None = None
        self._serials: dict[str, int] = {}

    def audit(self, session: Session) -> float:
        if session is not self._session:  # a crash or a promotion may have taken the target back
            self._session, self._serials = session, {}
        # TRUNCATE hides rows from older snapshots, so the locks come before the snapshot. Waiting for one
        # while holding another could deadlock with the agent.
        try:
            session.sql(f"begin; lock {', '.join(tables.ALL)} in access share mode nowait")
            rows = session.sql(tables.audit_query())
        except psycopg2.errors.LockNotAvailable:
            session.sql("rollback")
            return AUDIT_REST_SECONDS
        session.sql("commit")
        if sorted(writer for writer, _, _ in rows) != sorted(tables.WRITERS):
            raise Finding(f"a reader of the target saw other than one tally for each writer: {rows}")
        for writer, serial, fits in rows:
            if not fits:
                raise Finding(f"a reader of the target saw rows that do not fit commit {serial} of {writer}")
            if serial < (before := self._serials.get(writer, 0)):
                raise Finding(f"a reader of the target saw commit {serial} of {writer} after commit {before}")
            self._serials[writer] = serial
        self.audits += 1
        return AUDIT_REST_SECONDS


class LogReader:
    """Follows the agent's log, which unlike its status also tells what a killed process met."""

    def __init__(self) -> None:
        self.reconciles = 0
        self._position = 0
        self._guards: set[str] = set()

    def read(self, log: str, is_lossy: bool) -> list[str]:
        """Judges the lines that are new. Returns the ids of the deletion guard's questions among them."""
        start, self._position = self._position, log.rfind("\n") + 1
        questions = []
        for line in log[start : self._position].splitlines():
            self._guards.update(GUARD.findall(line))
            self.reconciles += bool(RECONCILED.search(line))
            if not is_lossy and ("is in doubt" in line or RECONCILED.search(line)):
                raise Finding(f"no fault lost anything, yet the agent logged: {line}")
            if blocked := BLOCKED.search(line):
                if not (is_lossy and blocked[1] in self._guards):
                    raise Finding(f"the agent blocked: {line}")
                questions.append(blocked[1])
        return questions
