"""All that takes part in a run, and the steps that faults are made of."""

from __future__ import annotations

import contextlib
import random
import signal
import time
from collections import Counter

from tests.harness import Agent, source_bin, target_bin, wait_until

from . import oracle, tables
from .client import Client
from .disk import Disk
from .pair import Pair
from .workload import Workload

# Each start of the agent draws from these, so that little data takes the paths of much.
SIZES = {
    "gulp_bytes": [4096, 65536, 2**40],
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

    def __init__(self, seed: int, cleanup: contextlib.ExitStack) -> None:
        self.source = Pair(source_bin(), cleanup)
        self.target = Pair(target_bin(), cleanup)
        tables.create(self.source.database)
        self.agent = cleanup.enter_context(Agent(self.source.database, self.target.database))
        cleanup.callback(lambda: self.agent.running and self.agent.kill())
        self.disk = Disk(self.agent)
        self.workload = cleanup.enter_context(contextlib.closing(Workload(self.source, seed)))
        self.auditor = oracle.Auditor()
        self.log_reader = oracle.LogReader()
        self.is_lossy = True
        self.comparisons = 0
        self.guards_answered = 0
        self.crashes: Counter[tuple[str, bool]] = Counter()  # by point, and whether it was reached
        self._reader = cleanup.enter_context(contextlib.closing(Client(self.target, self.auditor.audit)))

    # Rounds

    def begin_round(self, is_lossy: bool, chance: random.Random) -> None:
        """Any round before it must have ended with compare()."""
        self._reader.pause()
        if self.agent.running:
            self.agent.stop()
        self.check()
        self.is_lossy = self.workload.may_cause_doubt = is_lossy
        on_gap = "reconcile" if is_lossy else "stop"
        self.agent.configure(PUBLICATION, {"on_gap": on_gap, "stall_timeout": STALL_TIMEOUT})
        self.start_agent(chance)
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
        for question in self.log_reader.read(self.agent.whole_log, self.is_lossy):
            # The process that asked may be dead. The next one asks again.
            answer = self.agent.command("resume", self.agent.name, "--accept", question, expect=None)
            self.guards_answered += answer.returncode == 0

    # The agent

    def start_agent(self, chance: random.Random, crash_at: str | None = None, **sizes: int) -> None:
        self.agent.shrink(**({name: chance.choice(values) for name, values in SIZES.items()} | sizes))
        self.agent.start(crash_at=crash_at)

    def kill_agent(self) -> None:
        self._assert_agent_runs()
        self.agent.kill()

    def run_to_crash(self, chance: random.Random, point: str, passes: int = 1, **sizes: int) -> bool:
        """Starts the agent, and returns once it is dead: killed, if it did not come to the point in time."""
        self.start_agent(chance, f"{point}:{passes}", **sizes)
        deadline = time.monotonic() + CRASH_PATIENCE_SECONDS
        wait_until(
            lambda: self.check() or not self.agent.running or time.monotonic() > deadline, "it crashes"
        )
        self.agent.kill()
        status = self.agent.process.returncode
        assert status == -signal.SIGKILL, f"the agent exited with {status} before its crash point"
        was_reached = "crashing at" in self.agent.log
        self.crashes[point, was_reached] += 1
        return was_reached

    def catch_up(self) -> None:
        """Returns once the agent says that all that was committed so far is on the target."""

        def has_caught_up() -> bool:
            self.check()
            self._assert_agent_runs()
            return (
                self.agent.command("wait", self.agent.name, "--timeout", "10s", expect=None).returncode == 0
            )

        # In ranges of one page, a reconcile of a bloated table takes tens of thousands of round trips.
        wait_until(has_caught_up, "the agent has caught up", timeout=240)

    def _assert_agent_runs(self) -> None:
        assert self.agent.running, f"the agent exited by itself, with {self.agent.process.returncode}"
