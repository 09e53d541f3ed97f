"""Tests the simulation itself: it must pass on the sources as they are, and find each bug of bugs.py."""

import re
import sys
from pathlib import Path

from tests.chaos.bugs import Bug
from tests.chaos.mutants import build, check_all, edited_files, execute

from .bugs import BUGS

PROGRAM = "build/test/unit/simulation"


def simulate(tree: Path) -> tuple[int, str]:
    build(tree, PROGRAM)
    return execute([f"./{PROGRAM}"], tree)


def require_pass(tree: Path) -> None:
    status, output = simulate(tree)
    if status != 0:
        sys.exit(f"{output}\nthe simulation fails without any bug")


def is_found(bug: Bug, tree: Path) -> bool:
    edited = edited_files(bug, tree)
    originals = {path: (tree / path).read_text() for path in edited}
    for path, text in edited.items():
        (tree / path).write_text(text)
    output = simulate(tree)[1]
    for path, text in originals.items():
        (tree / path).write_text(text)
    seed = re.search(r"SEED=(\d+)", output)
    verdict = f"found by seed {seed[1]}: {output.splitlines()[0]}" if seed else "NOT FOUND"
    print(f"{bug.name}: {verdict}", flush=True)
    return seed is not None


if __name__ == "__main__":
    sys.exit(check_all(__spec__.name, __doc__, BUGS, require_pass, is_found))
