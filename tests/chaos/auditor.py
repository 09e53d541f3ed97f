"""A reader of the target, which must find all live tables at one commit of the source."""

from __future__ import annotations

import psycopg2

from tests.harness import Database
from tests.harness.database import Session

from . import tables
from .oracle import Finding

REST_SECONDS = 0.02

# On the target. It names a table from the commit that damages it until its repair has been reported.
DAMAGED = "create table damaged (name text)"
# A table that a fault has dropped counts again once the agent has recorded the new one.
STATES = """
    select table_name,
           not is_copying and doubt is null and table_name not in (select name from damaged)
           and target_oid = coalesce(to_regclass(written_into)::oid::int8, -1)
           and not exists (select from runnel.subscriptions
                           where positions @> jsonb_build_array(jsonb_build_object('tables', array[t.name])))
    from runnel.tables t where not is_gone"""
# For each writer: its last commit, the digests as of that, and the commits that the table shows.
TESTIMONIES = {
    "tally": "select writer, serial, digests, array[serial] from tally",
    "history": """select writer, serial, digests, serials
                  from (select writer, max(serial) serial, array_agg(serial order by serial) serials
                        from history group by writer) last join history using (writer, serial)""",
}


def are_all_live(target: Database) -> bool:
    return all(is_live for _, is_live in target.rows(STATES))


class Auditor:
    def __init__(self) -> None:
        self.audits = 0
        self.partial_audits = 0  # those of them in which a table was not live
        self._is_strict = False
        self._session: Session | None = None
        self._serials: dict[str, int] = {}
        self._prepared: dict[str, str] = {}
        self._last_snapshot = ""

    def begin_round(self, is_strict: bool) -> None:
        """In a strict one every table counts as live, and no writer's commits may go back."""
        self._is_strict, self._serials = is_strict, {}

    def audit(self, session: Session) -> float:
        if session is not self._session:  # a crash or a promotion may have taken the target back
            self._session, self._serials, self._prepared = session, {}, {}
        if (snapshot := session.value("select pg_current_snapshot()")) == self._last_snapshot:
            return REST_SECONDS  # nothing has committed
        # TRUNCATE hides rows from older snapshots, so the locks come before the snapshot. Waiting for one
        # while holding another could deadlock with the agent.
        locked = [table for table, is_live in self._states().items() if is_live]
        if not set(locked) & set(tables.WITNESSES):
            return REST_SECONDS
        try:
            session.sql(
                f"begin isolation level repeatable read; lock {', '.join(locked)} in access share mode nowait"
            )
        except (psycopg2.errors.LockNotAvailable, psycopg2.errors.UndefinedTable):
            session.sql("rollback")
            return REST_SECONDS
        states = self._states()
        self._judge(sorted(table for table in locked if states.get(table)), all(states.values()))
        session.sql("commit")
        self._last_snapshot = snapshot
        return REST_SECONDS

    def _states(self) -> dict[str, bool]:
        """Whether each table is live."""
        return {table: is_live or self._is_strict for table, is_live in self._query(STATES)}

    def _judge(self, live: list[str], is_whole: bool) -> None:
        testimonies = [self._testimony(table) for table in tables.WITNESSES if table in live]
        if not testimonies:
            return
        commits = testimonies[0]
        if commits != testimonies[-1]:
            raise Finding(f"a reader of the target saw tally and history at different commits: {testimonies}")
        [(found,)] = self._query(f"select {tables.digests(t for t in live if t not in tables.WITNESSES)}")
        for writer, (serial, digests) in commits.items():
            # A table that has no digest any more was dropped, and its record is about to say so.
            wrong = [table for table in digests if table in found and found[table] != digests[table]]
            if wrong or (self._is_strict and digests.keys() - found.keys()):
                raise Finding(
                    f"a reader of the target saw rows of {', '.join(wrong or digests.keys() - found.keys())}"
                    f" that do not fit commit {serial} of {writer}; live were {', '.join(live)}"
                )
            if self._is_strict and serial < (before := self._serials.get(writer, 0)):
                raise Finding(f"a reader of the target saw commit {serial} of {writer} after commit {before}")
            self._serials[writer] = serial
        self.audits += 1
        self.partial_audits += not is_whole

    def _testimony(self, witness: str) -> dict[str, tuple[int, dict[str, int]]]:
        rows = self._query(TESTIMONIES[witness])
        if sorted(writer for writer, *_ in rows) != sorted(tables.WRITERS):
            raise Finding(f"a reader of the target saw other than one last commit of each writer: {rows}")
        depth = tables.HISTORY_ROWS if witness == "history" else 1
        for writer, serial, _, serials in rows:
            if serials != list(range(max(serial - depth, 0) + 1, serial + 1)):
                raise Finding(f"a reader of the target saw these commits of {writer} in {witness}: {serials}")
        return {writer: (serial, digests) for writer, serial, digests, _ in rows}

    def _query(self, text: str) -> list[tuple]:
        """Planning would cost more than running."""
        if text not in self._prepared:
            name = f"query{len(self._prepared)}"
            self._session.sql(f"prepare {name} as {text}")
            self._prepared[text] = name
        return self._session.sql(f"execute {self._prepared[text]}")
