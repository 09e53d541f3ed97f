"""All that takes part in a run, and the steps that faults are made of."""

from __future__ import annotations

import contextlib
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tests.harness import Agent, Authority, Ends, Link, source_bin, target_bin, wait_until

from . import auditor, oracle, tables
from .client import Client
from .disk import Disk
from .oracle import Harm
from .pair import Pair
from .topic import KAFKA, TopicEnds
from .workload import Workload

# Each start of the agent draws from these, so that little data takes the paths of much.
SIZES = {
    "bulk_decode_bytes": [4096, 65536, 2**40],
    "segment_bytes": [8192, 65536, 2**20],
    "batch_bytes": [4096, 65536, 2**23],
    "range_pages": [3, 8, 8, 64],
    "span_bytes": [20_000, 2**23],
    "copy_commit_ms": [10, 2000],
    "reconcile_pace_ms": [50],
    "proof_pace_ms": [50],
}
STALL_TIMEOUT = "1s"
# The journal must reach back as far as a promoted target may lag.
PUBLICATION = {"heartbeat": "200ms", "stall_timeout": STALL_TIMEOUT, "journal": {"retain": "2m"}}
CRASH_PATIENCE_SECONDS = 3.0
CHECK_SECONDS = 0.1
# In such small ranges, a reconcile of a bloated table takes thousands of round trips: minutes, on busy cores.
HEALING_PATIENCE_SECONDS = 600


class Rig:
    """`cleanup` removes it. It begins with no agent running and the workload paused."""

    def __init__(self, carrier: str, seed: int, cleanup: contextlib.ExitStack) -> None:
        self.source = Pair(source_bin(), cleanup)
        self.target = Pair(target_bin(), cleanup)
        tables.create(self.source.database)
        self.target.database.sql(auditor.DAMAGED)
        self._background = cleanup.enter_context(ThreadPoolExecutor())
        databases = self.source.database, self.target.database
        self.has_topic = carrier == KAFKA
        if self.has_topic:
            self.ends = TopicEnds(*databases, cleanup)
        else:
            self.ends = cleanup.enter_context(Ends(carrier, *databases, cleanup.enter_context(Authority())))
        self.publisher, self.subscriber = self.ends.publisher, self.ends.subscriber
        # Where the journal's reader writes.
        self.downstream: Pair | Link = self.ends.link if self.has_topic else self.target
        cleanup.callback(lambda: [agent.kill() for agent in self.ends.agents if agent.running])
        self.disk = Disk(self.publisher)
        self.workload = cleanup.enter_context(contextlib.closing(Workload(self.source, seed)))
        self.auditor = auditor.Auditor()
        self.harm = Harm.LOSSY
        self.comparisons = 0
        self.guards_answered = 0
        self.crashes: Counter[tuple[str, bool]] = Counter()  # by point, and whether it was reached
        self._excused: set[str] = set()
        self._attempts: list[Future] = []  # that trying() has left under way
        self._log_readers = {agent: oracle.LogReader(agent.log_file) for agent in self.ends.agents}
        self._started: set[Agent] = set()  # and so must be running
        self._reader = cleanup.enter_context(contextlib.closing(Client(self.target, self.auditor.audit)))

    @property
    def reconciles(self) -> int:
        return self._log_readers[self.subscriber].reconciles

    # Rounds

    def begin_round(self, harm: Harm, chance: random.Random) -> None:
        """Any round before it must have ended with compare()."""
        self._reader.pause()
        self._assert_agents_run()
        self.ends.stop()
        self._started.clear()
        self.check()
        self.harm = harm
        self.workload.may_cause_doubt = harm == Harm.LOSSY
        self.auditor.begin_round(is_strict=harm == Harm.LOSSLESS)
        on_gap = "stop" if harm == Harm.LOSSLESS else "reconcile"
        self.ends.configure(PUBLICATION, {"on_gap": on_gap, "stall_timeout": STALL_TIMEOUT})
        if self.comparisons:  # before the first, the target has no records of tables
            self._drop_leftovers()
            self._reader.resume()
        self.start_agents(chance)

    def excuse(self, table: str) -> None:
        """It may be in doubt until the next compare()."""
        self._excused.add(table)

    def compare(self) -> None:
        """Leaves the workload paused."""
        self.workload.pause()
        while self._attempts:  # a repair that came later would have no excuse
            self.persist(self._attempts[-1].done, "a command has ended")
            self._attempts.pop().result()
        self.catch_up()
        oracle.compare(self.source.database, self.target.database)
        # Or the reader could pass by looking at nothing.
        wait_until(lambda: self.check() or auditor.are_all_live(self.target.database), "all tables are live")
        self._excused.clear()
        self.comparisons += 1

    def check(self) -> None:
        """Raises what went wrong in the background, and answers the deletion guard."""
        self._reader.check()
        self.workload.check()
        for agent, log_reader in self._log_readers.items():
            for question in log_reader.read(self.harm, self._excused):
                # The process that asked may be dead. The next one asks again.
                answer = agent.command("resume", agent.name, "--accept", question, expect=None)
                self.guards_answered += answer.returncode == 0

    def _drop_leftovers(self) -> None:
        """The target keeps a table that the source has dropped."""
        target = self.target.database
        for table in target.column("select written_into from runnel.tables where is_gone"):
            target.sql(f"drop table if exists {table}")

    # The agents

    def role(self, agent: Agent) -> str:
        if self.publisher is self.subscriber:
            return "agent"
        return "publisher" if agent is self.publisher else "subscriber"

    def either_agent(self, chance: random.Random) -> Agent:
        return self.publisher if self.publisher is self.subscriber else chance.choice(self.ends.agents)

    def start_agent(
        self,
        agent: Agent,
        chance: random.Random,
        crash_at: str | None = None,
        hold_at: str | None = None,
        **sizes: int,
    ) -> None:
        agent.shrink(**({name: chance.choice(values) for name, values in SIZES.items()} | sizes))
        agent.start(crash_at=crash_at, hold_at=hold_at)
        self._started.add(agent)

    def start_agents(self, chance: random.Random) -> None:
        """Those that are not running."""
        for agent in self.ends.listener, self.ends.caller:
            if agent not in self._started:
                self.start_agent(agent, chance)

    def kill_agent(self, agent: Agent) -> None:
        self._assert_agents_run()
        self._started.remove(agent)
        agent.kill()

    def run_to_crash(
        self, agent: Agent, chance: random.Random, point: str, passes: int = 1, **sizes: int
    ) -> bool:
        """Starts the agent, and returns once it is dead: killed, if it did not come to the point in time."""
        self.start_agent(agent, chance, f"{point}:{passes}", **sizes)
        self.start_agents(chance)
        deadline = time.monotonic() + CRASH_PATIENCE_SECONDS
        with self.expecting_crash(agent, point):
            wait_until(lambda: self.check() or not agent.running or time.monotonic() > deadline, "it crashes")
        return "crashing at" in agent.log

    @contextlib.contextmanager
    def expecting_crash(self, agent: Agent, point: str) -> Iterator[None]:
        """Of an agent that was started with that crash point. It is dead afterwards."""
        self._started.remove(agent)
        yield
        agent.kill()
        status = agent.process.returncode
        assert status == -signal.SIGKILL, (
            f"the {self.role(agent)} exited with {status} before its crash point"
        )
        self.crashes[point, "crashing at" in agent.log] += 1

    def _assert_agents_run(self) -> None:
        for agent in self._started:
            assert agent.running, f"the {self.role(agent)} exited by itself, with {agent.process.returncode}"

    # Commands, which a fault may cut short

    def catch_up(self) -> None:
        """Returns once the subscriber says that all that was committed so far is on the target."""
        self.persist(self.try_to_catch_up, "the subscriber has caught up")

    def try_to_catch_up(self) -> bool:
        agents = self.ends.agents if self.has_topic else [self.subscriber]
        return all(
            agent.command("wait", agent.name, "--timeout", "10s", expect=None).returncode == 0
            for agent in agents
        )

    def try_to_repair(self, table: str) -> bool:
        """A topic's reader can compare nothing, so the sender sends the table again."""
        if self.has_topic:
            answer = self.publisher.command("backfill", self.ends.name, table, expect=None)
            return answer.returncode == 0 and self.try_to_catch_up()
        command = ["verify", self.ends.name, "--table", table, "--repair"]
        answer = self.subscriber.command(*command, expect=None)
        if question := oracle.GUARD.search(answer.output):
            answer = self.subscriber.command(*command, "--accept", question[1], expect=None)
        return answer.returncode == 0

    def persist(self, attempt: Callable[[], bool], what: str) -> None:
        def has_succeeded() -> bool:
            self._assert_agents_run()
            outcome = self._background.submit(attempt)
            while not wait([outcome], CHECK_SECONDS).done:
                self.check()  # the command may be waiting for the answer to the guard
            self.check()
            return outcome.result()

        with self.workload.easing():
            wait_until(has_succeeded, what, HEALING_PATIENCE_SECONDS)

    @contextlib.contextmanager
    def trying(self, attempt: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
        """Tries in the background until the block ends. Gives a test of whether it has succeeded."""
        has_ended = threading.Event()

        def keep_trying() -> None:
            while not attempt() and not has_ended.wait(CHECK_SECONDS):
                pass

        outcome = self._background.submit(keep_trying)
        try:
            yield outcome.done
        finally:
            has_ended.set()
        self._attempts.append(outcome)
