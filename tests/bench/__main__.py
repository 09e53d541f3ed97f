"""The command line."""

import argparse
import math
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from tests.harness import runnel_binary

from . import (
    catalog,
    catch_up,
    chart,
    console,
    cutover,
    debezium,
    edge,
    far_link,
    first_copy,
    fleet,
    large_table,
    latency,
    migration,
    report,
    shapes,
    steady,
    time_series,
    verify,
)
from .figures import NATIVE, RUNNEL, Figure
from .rig import Rig, open_rig, progress

SCENARIOS: dict[str, Callable[[Rig], list[Figure]]] = {
    "sensors": catch_up.sensor_rows,
    "pgbench": catch_up.pgbench_transactions,
    "first-copy": first_copy.measure,
    "latency": latency.measure,
    "steady": steady.measure,
    "large-backlog": shapes.large_backlog,
    "tables": shapes.many_tables,
    "500-tables": catalog.few,
    "5000-tables": catalog.many,
    "columns": shapes.many_columns,
    "large-values": shapes.large_values,
    "uuid": shapes.uuid_keys,
    "keyless": shapes.keyless_updates,
    "open-transaction": shapes.open_transaction,
    "large-transaction": catch_up.large_transaction,
    "verify": verify.measure,
    "large-table": large_table.measure,
    "migration": migration.measure,
    "cutover": cutover.measure,
    "filter": time_series.row_filter,
    "dedup": time_series.dedup,
    "console": console.measure,
    "query-load": console.beside_replication,
    "fleet": fleet.measure,
    "downlink": fleet.measure_with_downlink,
    "far-link": far_link.measure,
    "wire-bytes": edge.wire_bytes,
    "idle": edge.idle,
    "batch-latency": edge.batch_latency,
    "debezium": debezium.measure,
}
RELEASE_BUILD = Path(__file__).parents[2] / "build/runnel"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.bench",
        description="Measures Runnel beside native logical replication, on two throw-away servers.",
        epilog="Exits with 1 if a target is missed or a scenario fails. RUNNEL names the program (default"
        " build/runnel). RUNNEL_SOURCE_BIN and RUNNEL_TARGET_BIN name PostgreSQL's bin folders.",
    )
    add = parser.add_argument
    add("--only", action="append", choices=SCENARIOS, metavar="NAME", help="one of %(choices)s; repeatable")
    add("--runs", type=int, default=3, help="how often to time each tool (default %(default)s)")
    add("--scale", type=float, default=1.0, help="multiplies every size; the targets are set for 1")
    add("--tool", choices=[RUNNEL, NATIVE], help="measure this one alone, as for a profile")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    add("--chart", type=Path, metavar="FILE", help="also draw the rates beside the other tool's here, as SVG")
    arguments = parser.parse_args()
    if arguments.runs < 1 or not 0 < arguments.scale < math.inf:
        parser.error("--runs and --scale must be greater than zero")
    for file in filter(None, [arguments.json, arguments.chart]):
        if not file.parent.is_dir():
            parser.error(f"there is no folder {file.parent}")
    if arguments.tool != NATIVE and not runnel_binary().is_file():
        parser.error(f"there is no {runnel_binary()}: run make")
    return arguments


def main() -> int:
    os.environ.setdefault("RUNNEL", str(RELEASE_BUILD))
    arguments = parse_arguments()
    tools = [arguments.tool] if arguments.tool else [RUNNEL, NATIVE]
    with open_rig(tools, arguments.runs, arguments.scale) as rig:
        outcome = report.Report(report.describe(rig))
        for name in dict.fromkeys(arguments.only or SCENARIOS):
            progress(f"{name}:")
            try:
                outcome.figures += SCENARIOS[name](rig)
            except Exception:  # the other scenarios are still worth having
                progress(traceback.format_exc() + rig.log_tails())
                outcome.failed.append(name)
    print(outcome.markdown())
    if arguments.json:
        arguments.json.write_text(outcome.json())
    if arguments.chart:
        arguments.chart.write_text(chart.svg(outcome.figures))
    return 0 if outcome.passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
