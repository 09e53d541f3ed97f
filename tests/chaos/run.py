"""Carries out a plan."""

from __future__ import annotations

import dataclasses
import random
import time

from .kinds import Fault
from .oracle import Harm
from .plan import Round
from .rig import Rig

COMPARE_SHARE = 0.2
OVERLAP_SHARE = 0.3  # of faults, the next of which does not wait for the agent to recover


@dataclasses.dataclass
class Event:
    """A fault that was injected. Its seconds include the recovery that was waited for."""

    number: int
    fault: Fault
    harm_of_round: Harm
    time: float = dataclasses.field(default_factory=time.time)
    words: str = "(not finished)"
    seconds: float = 0.0


class Run:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.events: list[Event] = []
        self._seed = seed

    def copy_first(self) -> None:
        """Under load. It may end with a reconcile, so it counts as a lossy round."""
        self.rig.workload.resume()
        self.rig.workload.let_commit(60)
        self.rig.begin_round(Harm.LOSSY, self._chance("first copy"))
        self.rig.catch_up()
        self.rig.compare()

    def play(self, round_: Round) -> None:
        self.rig.begin_round(round_.harm, self._chance("round"))
        for fault in round_.faults:
            self.rig.workload.resume()
            self._inject(fault)
        self.rig.compare()
        # It lets the slot release WAL, which every start of capture would otherwise read again.
        self.rig.source.database.sql("checkpoint")

    def _inject(self, fault: Fault) -> None:
        pace = self._chance("pace")
        self.rig.workload.let_commit(pace.randint(1, 10))
        chance = self._chance("fault")
        event = Event(len(self.events) + 1, fault, self.rig.harm)
        self.events.append(event)
        event.words = fault.inject(self.rig, chance)
        self.rig.check()
        sequel = pace.random()
        if sequel > OVERLAP_SHARE:
            self.rig.catch_up()
        if sequel > 1 - COMPARE_SHARE:
            self.rig.compare()
        event.seconds = time.time() - event.time

    def _chance(self, purpose: str) -> random.Random:
        """One for each step, so that a draw that depends on timing does not shift the later ones."""
        return random.Random(f"{self._seed} {purpose} {len(self.events)}")
