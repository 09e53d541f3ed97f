"""Which faults come in which order."""

from __future__ import annotations

import dataclasses
import random

from .kinds import Fault
from .oracle import Harm

MOST_FAULTS_PER_ROUND = {Harm.LOSSLESS: 14, Harm.TABLES: 8, Harm.LOSSY: 8}
MOST_OF_A_RUN = 0.4  # in one round, so that a short run has every sort
OWN_SHARE = 0.7  # of a round's faults; the others lose nothing, and strike while the agent heals


@dataclasses.dataclass(frozen=True)
class Round:
    harm: Harm
    faults: list[Fault]


def plan_rounds(kinds: list[Fault], count: int, chance: random.Random) -> list[Round]:
    """Each sort of round in turn. It begins by going once through its own kinds, those first that only
    some carriers have."""
    groups = {harm: [kind for kind in kinds if kind.harm == harm] for harm in Harm}
    unused = {harm: chance.sample(group, len(group)) for harm, group in groups.items()}
    for group in unused.values():
        group.sort(key=lambda kind: kind.needs_two_agents)
    turns = [harm for harm, group in groups.items() if group]

    def draw(harm: Harm) -> Fault:
        if unused[harm]:
            return unused[harm].pop()
        group = groups[harm] if chance.random() < OWN_SHARE else groups[Harm.LOSSLESS] or groups[harm]
        return chance.choices(group, [kind.weight for kind in group])[0]

    longest = max(round(count * MOST_OF_A_RUN), 2)
    rounds: list[Round] = []
    while count > 0:
        harm = turns[len(rounds) % len(turns)]
        most = min(MOST_FAULTS_PER_ROUND[harm], longest)
        faults = [draw(harm) for _ in range(chance.randint(most // 2, most))][:count]
        rounds.append(Round(harm, faults))
        count -= len(faults)
    return rounds
