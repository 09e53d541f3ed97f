"""What counts as wrong."""

from __future__ import annotations

import enum
import re
from pathlib import Path

from tests.harness import Database, differences

GUARD = re.compile(r'If the source is right, run "runnel \w+ .*?--accept ([^\s"]+)"')
BLOCKED = re.compile(r"blocked by error (\S+);")
RECONCILED = re.compile(r": reconciled public\.(\S+): \d+ inserted")
IN_DOUBT = re.compile(r"(?:public\.)?(\S+) is in doubt")


class Harm(enum.Enum):
    """The worst that a fault, or the faults of a round, may do."""

    LOSSLESS = "lossless"
    TABLES = "tables"  # the table that it names needs a copy or a reconcile
    LOSSY = "lossy"  # every table does


class Finding(Exception):
    """The agent broke a guarantee. Any other exception may as well be the fault of the run itself."""


def compare(source: Database, target: Database) -> None:
    """The workload must be halted, and the agent must have said that it has caught up."""
    if found := differences(source, target):
        raise Finding("\n".join(["source and target differ", *found]))


class LogReader:
    """Follows the agent's log, which unlike its status also tells what a killed process met."""

    def __init__(self, file: Path) -> None:
        self.reconciles = 0
        self._file = file
        self._position = 0
        self._guards: set[str] = set()

    def read(self, harm: Harm, excused: set[str]) -> list[str]:
        """Judges the lines that are new. Returns the ids of the deletion guard's questions among them."""
        questions = []
        for line in self._new_lines():
            self._guards.update(GUARD.findall(line))
            self.reconciles += bool(RECONCILED.search(line))
            healing = RECONCILED.search(line) or IN_DOUBT.search(line)
            if healing and harm != Harm.LOSSY and healing[1] not in excused:
                raise Finding(f"no fault lost anything of that table, yet the agent logged: {line}")
            if blocked := BLOCKED.search(line):
                if harm == Harm.LOSSLESS or blocked[1] not in self._guards:
                    raise Finding(f"the agent blocked: {line}")
                questions.append(blocked[1])
        return questions

    def _new_lines(self) -> list[str]:
        with self._file.open("rb") as log:
            log.seek(self._position)
            whole_lines = b"".join(log.read().rpartition(b"\n")[:2])
        self._position += len(whole_lines)
        return whole_lines.decode(errors="replace").splitlines()
