"""What a run prints."""

from __future__ import annotations

import dataclasses
import time
import traceback
from collections import Counter

from .kinds import FAULTS
from .oracle import Finding
from .run import Event, Run

FINDING_PREFIX = "FAILED, the oracle found: "
LAST_FAULTS = 12
LAST_LOG_LINES = 80


@dataclasses.dataclass
class Outcome:
    """Of one run."""

    setting: str
    seconds: float
    counts: Counter[str | tuple[str, str]]
    has_passed: bool


def outcome_of(run: Run, seconds: float, has_passed: bool) -> Outcome:
    rig = run.rig
    counts = Counter(
        transactions=rig.workload.transactions,
        comparisons=rig.comparisons,
        audits=rig.auditor.audits,
        partial_audits=rig.auditor.partial_audits,
        reconciles=rig.reconciles,
        guards=rig.guards_answered,
        faults=len(run.events),
    )
    for event in run.events:
        counts.update([event.harm_of_round.value, ("count", event.fault.name)])
        counts["seconds", event.fault.name] += event.seconds
    for (point, was_reached), count in rig.crashes.items():
        counts["reached" if was_reached else "missed", point] = count
    versions = f"from PostgreSQL {rig.source.primary.version} to {rig.target.primary.version}"
    return Outcome(f"{versions}, {rig.ends.carrier}", seconds, counts, has_passed)


def print_summary(outcomes: list[Outcome]) -> None:
    """Of the runs over one carrier, together."""
    counts = sum((outcome.counts for outcome in outcomes), Counter())
    print(f"\n{'Fault':<22}{'Count':>6}{'Seconds':>9}")
    for name in (fault.name for fault in FAULTS if counts["count", fault.name]):
        print(f"{name:<22}{counts['count', name]:>6}{counts['seconds', name]:>9.1f}")
    if points := sorted({key[1] for key in counts if key[0] in ("reached", "missed")}):
        print(f"\n{'Crash point':<21}{'Reached':>7}{'Missed':>9}")
        for point in points:
            print(f"{point:<22}{counts['reached', point]:>6}{counts['missed', point]:>9}")
    seconds = " + ".join(f"{outcome.seconds:.0f}" for outcome in outcomes)
    print(
        f"\n{counts['faults']} faults in {seconds} s, {outcomes[0].setting}\n"
        f"{counts['lossless']} in lossless rounds, {counts['tables']} in rounds of single tables,"
        f" {counts['lossy']} in lossy ones\n"
        f"{counts['transactions']} transactions, {counts['comparisons']} comparisons,"
        f" {counts['audits']} audits by the reader,"
        f" {counts['partial_audits']} with a table that was not live\n"
        f"{counts['reconciles']} reconciles of a table, {counts['guards']} answers to the deletion guard",
        flush=True,
    )


def describe_failure(run: Run, failure: BaseException) -> str:
    lines = []
    for agent in run.rig.ends.agents:
        lines += ["", f"The end of the {run.rig.role(agent)}'s log:"]
        lines += agent.whole_log.splitlines()[-LAST_LOG_LINES:]
    lines += ["", "The last faults:", *map(_describe, run.events[-LAST_FAULTS:]), ""]
    if isinstance(failure, Finding):
        lines.append(f"{FINDING_PREFIX}{failure}")
    else:
        lines += ["".join(traceback.format_exception(failure)), "FAILED, with no finding of the oracle"]
    return "\n".join(lines)


def _describe(event: Event) -> str:
    moment = time.strftime("%H:%M:%SZ", time.gmtime(event.time))
    return (
        f"{event.number:>5} {moment} {event.harm_of_round.value:<8} {event.fault.name} {event.words}".rstrip()
    )
