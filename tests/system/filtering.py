"""Steps for the tests of filters, which compare the target with the source's own SELECT."""

import ctypes
import struct
import subprocess
from typing import Any

from tests.harness import Agent
from tests.harness.oracle import COLUMNS, text_rows

from .repairs import configure
from .tasks import reload

SEGMENT_HEADER_BYTES = 512
BLOCK_HEADER_BYTES = 100


def publish(agent: Agent, *tables: str | dict[str, Any], **publication: Any) -> None:
    configure(agent, {"tables": list(tables), **publication}, own=True)
    if agent.running:
        reload(agent)


def assert_selected(agent: Agent, table: str, where: str = "true") -> None:
    """Waits for the agent. In the columns that the target has, it must hold these rows of the source."""
    __tracebackhide__ = True
    agent.wait()
    columns = agent.target.value(COLUMNS, table)
    wanted = text_rows(agent.source.admin, f"{table} where {where}", columns)
    present = text_rows(agent.target, table, columns)
    missing, extra = ([row[:120] for row in rows] for rows in (wanted - present, present - wanted))
    assert not missing + extra, (
        f"{table} lacks {len(missing)}: {missing[:3]}; has extra {len(extra)}: {extra[:3]}"
    )


def assert_each_refused(agent: Agent, causes: list[str]) -> None:
    """`check` gives each cause for the table of its number: t0, t1 and so on. Each comes with a fix."""
    output = agent.check(expect=3).output
    reports = {
        int(report.partition(":")[0]): report for report in output.split("cannot publish public.t")[1:]
    }
    for number, cause in enumerate(causes):
        assert cause in reports.get(number, ""), output
        assert "fix" in reports[number].lower(), output


def journal_records(agent: Agent) -> bytes:
    """All that the journal holds, uncompressed."""
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    records = b""
    for segment in sorted(agent.journal.glob("*.seg")):
        data, at = segment.read_bytes(), SEGMENT_HEADER_BYTES
        while at < len(data):
            is_compressed, statistics, stored, size = struct.unpack_from(">14x?xIII", data, at)
            at += BLOCK_HEADER_BYTES + statistics + stored
            payload = data[at - stored : at]
            plain = ctypes.create_string_buffer(size)
            assert not is_compressed or zstd.ZSTD_decompress(plain, size, payload, stored) == size
            records += plain.raw if is_compressed else payload
    return records


def assert_withheld(agent: Agent) -> None:
    """Stops the agent. The word hush must be neither in its journal nor anywhere on the target."""
    __tracebackhide__ = True
    if agent.running:
        agent.stop()
    records = journal_records(agent)
    assert b"hush" not in records, records[max(records.find(b"hush") - 200, 0) :][:400]
    dump = subprocess.check_output([agent.target.server.bin / "pg_dump", agent.target.admin.url], text=True)
    assert [line for line in dump.splitlines() if "hush" in line] == []
