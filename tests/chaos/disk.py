"""What a disk can do to the state folder. The agent must not be running."""

from __future__ import annotations

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness import Agent

SHIM_SOURCE = Path(__file__).with_name("synced_sizes.c")


class Disk:
    """SIGKILL loses nothing that was written, synced or not. So a shim in the agent notes each sync."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._notes = agent.folder / "synced-sizes"
        self._notes.mkdir()
        shim = agent.folder / "synced_sizes.so"
        flags = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", shim, SHIM_SOURCE], check=True)
        agent.environment |= {
            "LD_PRELOAD": str(shim),
            "SYNCED_SIZES_FOLDER": str(self._notes),
            # AddressSanitizer would insist on being the first library.
            "ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        }

    def segments(self) -> list[Path]:
        return sorted(self._agent.journal.glob("*.seg"))

    def lose_unsynced(self, chance: random.Random) -> int:
        """Cuts each segment back to its synced size, or now and then less far. Returns the bytes lost."""
        is_torn = chance.random() < 0.25
        lost = 0
        for segment in self.segments():
            note = self._notes / segment.name
            assert note.exists(), f"the shim saw no sync of {segment.name}"
            synced, size = int.from_bytes(note.read_bytes(), sys.byteorder), segment.stat().st_size
            if synced < size:
                kept = chance.randrange(synced, size) if is_torn else synced
                os.truncate(segment, kept)
                lost += size - kept
        return lost

    def lose_state(self) -> None:
        shutil.rmtree(self._agent.state)
        shutil.rmtree(self._notes)
        self._notes.mkdir()


def flip_bytes(segment: Path, chance: random.Random) -> None:
    content = bytearray(segment.read_bytes())
    for place in chance.sample(range(len(content)), min(chance.randint(1, 3), len(content))):
        content[place] ^= chance.randint(1, 255)
    segment.write_bytes(content)


def cut_short(segment: Path, chance: random.Random) -> None:
    os.truncate(segment, int(segment.stat().st_size * chance.random()))


def remove(segment: Path, _: random.Random) -> None:
    segment.unlink()


DAMAGES = [flip_bytes, cut_short, remove]
