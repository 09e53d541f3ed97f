"""Asks a publisher that listens for a snapshot, as docs/protocol.md lays it out."""

import contextlib
import ctypes
import http.client
import json
import random
import struct
from typing import Any

from tests.harness import Agent
from tests.harness.ends import TOKEN

from .listener import VERSION
from .peers import MB

NO_MARKER = bytes(48)
SNAPSHOT_FIELDS = struct.calcsize(">QQQQIQ")


def _unpack(frame: bytes) -> bytes:
    zstd = ctypes.CDLL("libzstd.so.1")
    packed = frame, ctypes.c_size_t(len(frame))
    data = ctypes.create_string_buffer(zstd.ZSTD_getFrameContentSize(*packed))
    assert zstd.ZSTD_decompress(data, ctypes.c_size_t(len(data)), *packed) == len(data)
    return data.raw


def ask_for_snapshot(publisher: Agent, *labels: str) -> dict[str, Any]:
    """The schema of a snapshot of these tables, or of all; or the error. Every number here is one byte."""
    call = b"C" + bytes([len(labels) + 1 if labels else 0]) + b"".join(f"{x}\0".encode() for x in labels)
    headers = {"Authorization": f"Bearer {TOKEN}", "Runnel-Protocol": VERSION}
    session, output, part, kind = random.randbytes(8), b"", 0, b""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", publisher.port, timeout=60)) as link:
        while kind != b"L":
            job = bytes([1, 1, 1, part, part]) + struct.pack(">II", MB, 10000)
            link.request("POST", "/main", session + b"\1asker\0" + NO_MARKER + job + call, headers)
            reply = link.getresponse().read()
            kind, content = reply[:1], reply[6:].partition(b"\0")[2]
            assert kind != b"E", content
            output, part = output + content, part + (kind != b"W")
    return json.loads(output[5:] if output[:1] == b"E" else _unpack(output[5:])[SNAPSHOT_FIELDS:])
