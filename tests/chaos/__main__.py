"""The command line."""

import argparse
import contextlib
import random
import sys
import time

from tests.harness import runnel_binary

from . import report
from .faults import FAULTS
from .plan import plan_rounds
from .rig import Rig
from .run import Run

PROGRESS_SECONDS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.chaos",
        description="Injects random faults under a random workload, between throw-away servers.",
        epilog="Exits with 1 on a failure. RUNNEL names the program, which must have crash points (default"
        " build/test/runnel). RUNNEL_SOURCE_BIN and RUNNEL_TARGET_BIN name PostgreSQL's bin folders.",
    )
    add = parser.add_argument
    kinds = [fault.name for fault in FAULTS]
    add("--seed", type=int, default=random.SystemRandom().randrange(2**31), metavar="N", help="repeats a run")
    add("--faults", type=int, default=40, metavar="N", help="how many to inject (default %(default)s)")
    add("--only", action="append", choices=kinds, metavar="KIND", help="one of %(choices)s; repeatable")
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be greater than zero")
    if not runnel_binary().is_file():
        parser.error(f"there is no {runnel_binary()}: run make VARIANT=test")
    if b"RUNNEL_CRASH_AT" not in runnel_binary().read_bytes():
        parser.error(f"{runnel_binary()} has no crash points: use the build of make VARIANT=test")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    kinds = [fault for fault in FAULTS if not arguments.only or fault.name in arguments.only]
    rounds = plan_rounds(kinds, arguments.faults, random.Random(arguments.seed))
    print(f"Seed {arguments.seed}", flush=True)
    started = shown = time.monotonic()
    with contextlib.ExitStack() as cleanup:
        run = Run(Rig(arguments.seed, cleanup), arguments.seed)
        try:
            run.copy_first()
            for round_ in rounds:
                run.play(round_)
                if time.monotonic() - shown >= PROGRESS_SECONDS:
                    shown = time.monotonic()
                    print(f"{len(run.events)} faults after {shown - started:.0f} s", file=sys.stderr)
            run.rig.agent.stop()
            run.rig.check()
        except (Exception, KeyboardInterrupt) as failure:
            report.print_summary(run, time.monotonic() - started)
            report.print_failure(run, failure)
            only = "".join(f" --only {kind}" for kind in arguments.only or [])
            print(f"Repeat with --seed {arguments.seed} --faults {arguments.faults}{only}", flush=True)
            return 1
        report.print_summary(run, time.monotonic() - started)
    print("Passed: no row was lost, repeated or changed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
