"""A link to any loopback port, which can be slow, far or broken."""

from __future__ import annotations

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .processes import reserve_port

AnyLink = TypeVar("AnyLink", bound="Link")

CHUNK_BYTES = 1 << 16
CHUNKS_IN_FLIGHT = 128  # of one connection in one direction, as TCP's window would have it
QUEUE_SECONDS = 0.02  # what may wait for its turn on a capped link, so that a late wake-up wastes none of it


class Link:
    """Passes bytes on unchanged, from its own `port` to `far_port`.

    With a round trip, each byte takes half of it, and a new connection a whole one more. The cap holds for
    all connections together, in each direction. There is no loss, and no slow start.
    """

    def __init__(self, far_port: int, round_trip_seconds: float = 0, bytes_per_second: float = 0) -> None:
        self._far_port = far_port
        self._replacement = b"", b""
        self._round_trip_seconds = round_trip_seconds
        self._bytes_per_second = bytes_per_second
        self._listener = reserve_port()
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Condition()
        self._sockets: set[socket.socket] = set()
        self._frozen: set[socket.socket] = set()
        self._is_cut = False
        self._is_stalled = False
        self._bytes_passed = 0
        self._cut_at: int | None = None
        self._busy_until = {"out": 0.0, "back": 0.0}

    def __enter__(self: AnyLink) -> AnyLink:
        self._listener.listen(socket.SOMAXCONN)
        _in_background(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    @property
    def bytes_passed(self) -> int:
        """In both directions, not counting what a subclass's _greet() takes."""
        with self._lock:
            return self._bytes_passed

    @property
    def is_cut(self) -> bool:
        with self._lock:
            return self._is_cut

    def cut(self) -> None:
        """Ends every connection, frozen ones too, and every new one until mend()."""
        with self._lock:
            self._is_cut = True
            _hang_up(*self._sockets)
            self._frozen.clear()
            self._lock.notify_all()

    def cut_after(self, size: int) -> None:
        """Passes exactly this many more bytes, and then does cut(). mend() calls that off."""
        with self._lock:
            self._cut_at = self._bytes_passed + size

    def freeze(self) -> None:
        """Leaves every connection half open: it passes nothing again, not even a hang-up. New ones work."""
        with self._lock:
            self._frozen |= self._sockets

    def stall(self) -> None:
        """Like freeze(), and new connections are accepted but get no answer until mend()."""
        with self._lock:
            self.freeze()
            self._is_stalled = True

    def replace(self, old: bytes, new: bytes) -> None:
        """Alters what passes from now on, in both directions, where it is whole in one piece."""
        self._replacement = old, new

    def mend(self) -> None:
        """Lets new connections through. Frozen ones stay frozen."""
        with self._lock:
            self._is_cut = self._is_stalled = False
            self._cut_at = None
            self._lock.notify_all()

    def _greet(self, client: socket.socket, server: socket.socket) -> None:
        """What a subclass does with a new connection before the client's bytes are passed on."""

    def _greet_back(self, client: socket.socket, server: socket.socket) -> None:
        """The same before the server's are."""

    def _accept(self) -> None:
        while True:
            _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._is_cut or not self._is_stalled)
        time.sleep(self._round_trip_seconds)
        with client, socket.create_connection(("127.0.0.1", self._far_port)) as server:
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {client, server}
                if self._is_stalled:
                    self.freeze()
            try:
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._greet(client, server)
                _in_background(self._pump, client, server, "out")
                self._greet_back(client, server)
                self._pump(server, client, "back")
            finally:
                with self._lock:
                    self._sockets -= {client, server}

    def _pump(self, origin: socket.socket, destination: socket.socket, direction: str) -> None:
        try:
            if self._round_trip_seconds or self._bytes_per_second:
                self._pump_slowly(origin, destination, direction)
            else:
                while chunk := origin.recv(CHUNK_BYTES):
                    self._deliver(chunk, origin, destination)
        finally:
            self._wait_while_frozen(origin)
            _hang_up(origin, destination)

    def _pump_slowly(self, origin: socket.socket, destination: socket.socket, direction: str) -> None:
        in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(CHUNKS_IN_FLIGHT)

        def take_in() -> None:
            with contextlib.suppress(OSError):
                while chunk := origin.recv(CHUNK_BYTES):
                    departure = self._book(len(chunk), direction)
                    in_flight.put((departure + self._round_trip_seconds / 2, chunk))
                    _sleep_until(departure - QUEUE_SECONDS)
            in_flight.put((0, b""))

        _in_background(take_in)
        for arrival, chunk in iter(in_flight.get, (0, b"")):
            _sleep_until(arrival)
            try:
                self._deliver(chunk, origin, destination)
            except OSError:  # take_in() ends, and the rest of the queue is drained here
                _hang_up(origin, destination)

    def _book(self, size: int, direction: str) -> float:
        """When the last of these bytes will have left."""
        with self._lock:
            start = max(self._busy_until[direction], time.monotonic())
            self._busy_until[direction] = start + (self._bytes_per_second and size / self._bytes_per_second)
            return self._busy_until[direction]

    def _deliver(self, chunk: bytes, origin: socket.socket, destination: socket.socket) -> None:
        self._wait_while_frozen(origin)
        if self._replacement[0]:
            chunk = chunk.replace(*self._replacement)
        with self._lock:
            if self._cut_at is not None:
                chunk = chunk[: self._cut_at - self._bytes_passed]
            self._bytes_passed += len(chunk)
            is_last = self._bytes_passed == self._cut_at
        try:
            destination.sendall(chunk)
        finally:
            if is_last:
                with self._lock:
                    if self._cut_at is not None:
                        self.cut()

    def _wait_while_frozen(self, end: socket.socket) -> None:
        with self._lock:
            self._lock.wait_for(lambda: end not in self._frozen)


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    """Runs `work` until one of its sockets fails."""

    def run() -> None:
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
