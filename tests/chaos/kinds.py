"""Every kind of fault: how often it comes, what harm it does, and over which carriers."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Sequence
from functools import partial

from tests.harness import CARRIERS, IN_PROCESS, REMOTE_CARRIERS

from . import faults, table_faults
from .oracle import Harm
from .rig import Rig
from .topic import KAFKA

ALL_CARRIERS = (*CARRIERS, KAFKA)
TWO_AGENTS = (*REMOTE_CARRIERS, KAFKA)


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[[Rig, random.Random], str]
    weight: float  # the slow ones are rare
    harm: Harm = Harm.LOSSLESS
    carriers: Sequence[str] = ALL_CARRIERS

    @property
    def needs_two_agents(self) -> bool:
        return IN_PROCESS not in self.carriers


FAULTS = [
    Fault("kill-agent", faults.kill_agent, 20),
    Fault("crash-point", faults.crash_point, 20),
    Fault("power-cut", faults.power_cut, 12),
    Fault("kill-source", partial(faults.kill_server, "source"), 4),
    Fault("kill-target", partial(faults.kill_server, "target"), 4),
    Fault("restart-source", partial(faults.restart_server, "source"), 3),
    Fault("restart-target", partial(faults.restart_server, "target"), 3),
    Fault("promote-target", partial(faults.promote, "target"), 1.5),
    Fault("cut-link", faults.cut_link, 9),
    Fault("half-open-link", faults.half_open_link, 2),
    Fault("cut-in-block", faults.cut_in_block, 8, carriers=TWO_AGENTS),
    Fault("cut-feed", faults.cut_feed, 8, carriers=TWO_AGENTS),
    Fault("half-open-feed", faults.half_open_feed, 2, carriers=TWO_AGENTS),
    Fault("kill-broker", faults.kill_broker, 1, carriers=[KAFKA]),
    Fault("suspend-broker", faults.suspend_broker, 3, carriers=[KAFKA]),
    Fault("add-table", table_faults.add_table, 4, Harm.TABLES),
    Fault("repair-table", table_faults.repair_table, 3, Harm.TABLES),
    Fault("stale-table", table_faults.stale_table, 3, Harm.TABLES),
    Fault("promote-source", partial(faults.promote, "source"), 2, Harm.LOSSY),
    Fault("drop-slot", faults.drop_slot, 4, Harm.LOSSY),
    Fault("damage-journal", faults.damage_journal, 7, Harm.LOSSY),
    Fault("lose-state", faults.lose_state, 3, Harm.LOSSY),
    Fault("crash-in-repair", faults.crash_in_repair, 3, Harm.LOSSY),
    # A topic's reader cannot ask for a table that it has lost.
    Fault("crash-in-copy", faults.crash_in_copy, 4, Harm.LOSSY, CARRIERS),
    Fault("cut-in-copy", faults.cut_in_copy, 5, Harm.LOSSY, REMOTE_CARRIERS),
]
