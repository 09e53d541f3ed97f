"""All that takes part in a run, and the steps that faults are made of."""

from __future__ import annotations

import contextlib
import random
import signal
import time
from collections import Counter

from tests.harness import Agent, Authority, Ends, source_bin, target_bin, wait_until

from . import oracle, tables
from .client import Client
from .disk import Disk
from .pair import Pair
from .workload import Workload

# Each start of the agent draws from these, so that little data takes the paths of much.
SIZES = {
    "bulk_decode_bytes": [4096, 65536, 2**40],
    "segment_bytes": [8192, 65536, 2**20],
    "batch_bytes": [4096, 65536, 2**23],
    "range_pages": [1, 8, 8, 64],
    "reconcile_pace_ms": [50],
}
STALL_TIMEOUT = "1s"
# The journal must reach back as far as a promoted target may lag.
PUBLICATION = {"heartbeat": "200ms", "stall_timeout": STALL_TIMEOUT, "journal": {"retain": "2m"}}
CRASH_PATIENCE_SECONDS = 3.0


class Rig:
    """`cleanup` removes it. It begins with no agent running and the workload paused."""

    def __init__(self, carrier: str, seed: int, cleanup: contextlib.ExitStack) -> None:
        self.source = Pair(source_bin(), cleanup)
        self.target = Pair(target_bin(), cleanup)
        tables.create(self.source.database)
        authority = cleanup.enter_context(Authority())
        self.ends = cleanup.enter_context(
            Ends(carrier, self.source.database, self.target.database, authority)
        )
        self.publisher, self.subscriber = self.ends.publisher, self.ends.subscriber
        cleanup.callback(lambda: [agent.kill() for agent in self.ends.agents if agent.running])
        self.disk = Disk(self.publisher)
        self.workload = cleanup.enter_context(contextlib.closing(Workload(self.source, seed)))
        self.auditor = oracle.Auditor()
        self.is_lossy = True
        self.comparisons = 0
        self.guards_answered = 0
        self.crashes: Counter[tuple[str, bool]] = Counter()  # by point, and whether it was reached
        self._log_readers = {agent: oracle.LogReader() for agent in self.ends.agents}
        self._started: set[Agent] = set()  # and so must be running
        self._reader = cleanup.enter_context(contextlib.closing(Client(self.target, self.auditor.audit)))

    @property
    def reconciles(self) -> int:
        return self._log_readers[self.subscriber].reconciles

    # Rounds

    def begin_round(self, is_lossy: bool, chance: random.Random) -> None:
        """Any round before it must have ended with compare()."""
        self._reader.pause()
        self._assert_agents_run()
        self.ends.stop()
        self._started.clear()
        self.check()
        self.is_lossy = self.workload.may_cause_doubt = is_lossy
        on_gap = "reconcile" if is_lossy else "stop"
        self.ends.configure(PUBLICATION, {"on_gap": on_gap, "stall_timeout": STALL_TIMEOUT})
        self.start_agents(chance)
        if not is_lossy:
            self._reader.resume()

    def compare(self) -> None:
        """Leaves the workload paused."""
        self.workload.pause()
        self.catch_up()
        oracle.compare(self.source.database, self.target.database)
        self.check()
        self.comparisons += 1

    def check(self) -> None:
        """Raises what went wrong in the background, and answers the deletion guard."""
        self._reader.check()
        self.workload.check()
        for agent, log_reader in self._log_readers.items():
            for question in log_reader.read(agent.whole_log, self.is_lossy):
                # The process that asked may be dead. The next one asks again.
                answer = agent.command("resume", agent.name, "--accept", question, expect=None)
                self.guards_answered += answer.returncode == 0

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
        self._started.remove(agent)
        deadline = time.monotonic() + CRASH_PATIENCE_SECONDS
        wait_until(lambda: self.check() or not agent.running or time.monotonic() > deadline, "it crashes")
        agent.kill()
        status = agent.process.returncode
        assert status == -signal.SIGKILL, (
            f"the {self.role(agent)} exited with {status} before its crash point"
        )
        was_reached = "crashing at" in agent.log
        self.crashes[point, was_reached] += 1
        return was_reached

    def catch_up(self) -> None:
        """Returns once the subscriber says that all that was committed so far is on the target."""

        def has_caught_up() -> bool:
            self.check()
            self._assert_agents_run()
            answer = self.subscriber.command("wait", self.ends.name, "--timeout", "10s", expect=None)
            return answer.returncode == 0

        # In ranges of one page, a reconcile of a bloated table takes tens of thousands of round trips.
        wait_until(has_caught_up, "the subscriber has caught up", timeout=240)

    def _assert_agents_run(self) -> None:
        for agent in self._started:
            assert agent.running, f"the {self.role(agent)} exited by itself, with {agent.process.returncode}"
