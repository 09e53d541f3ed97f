"""Randomness that can be repeated."""

import os
import random


def seeded_random() -> random.Random:
    """A generator seeded from RUNNEL_SEED, or else by chance. It prints the seed."""
    seed = int(os.environ.get("RUNNEL_SEED") or random.SystemRandom().randrange(2**31))
    print(f"repeat with RUNNEL_SEED={seed}", flush=True)
    return random.Random(seed)
