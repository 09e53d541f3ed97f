"""A loopback proxy in front of a test's server: a link that can fail, or a mock of a pooler."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

from .processes import reserve_port
from .server import Server

ENCRYPTION_REQUESTS = {struct.pack("!I", 80877103), struct.pack("!I", 80877104)}  # TLS, GSSAPI


class Proxy:
    """Passes bytes on unchanged, unless told to do what poolers do.

    A pooler opens ordinary connections whatever the client asked for (`drops_replication`), and makes up
    the process id of the handshake (`invents_pid`).
    """

    def __init__(self, server: Server, drops_replication: bool = False, invents_pid: bool = False) -> None:
        self._server = server
        self._drops_replication = drops_replication
        self._invents_pid = invents_pid
        self._listener = reserve_port()
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Condition()
        self._sockets: set[socket.socket] = set()
        self._frozen: set[socket.socket] = set()
        self._is_cut = False
        self._is_stalled = False
        self._bytes_passed = 0

    def __enter__(self) -> Proxy:
        self._listener.listen()
        _in_background(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    @property
    def bytes_passed(self) -> int:
        """In both directions, not counting the packets that start connections."""
        with self._lock:
            return self._bytes_passed

    def cut(self) -> None:
        """Ends every connection, frozen ones too, and every new one until mend()."""
        with self._lock:
            self._is_cut = True
            _hang_up(*self._sockets)
            self._frozen.clear()
            self._lock.notify_all()

    def freeze(self) -> None:
        """Leaves every connection half open: it passes nothing again, not even a hang-up. New ones work."""
        with self._lock:
            self._frozen |= self._sockets

    def stall(self) -> None:
        """Like freeze(), and new connections are accepted but get no answer until mend()."""
        with self._lock:
            self.freeze()
            self._is_stalled = True

    def mend(self) -> None:
        """Lets new connections through. Frozen ones stay frozen."""
        with self._lock:
            self._is_cut = self._is_stalled = False
            self._lock.notify_all()

    def _accept(self) -> None:
        while True:
            _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._is_cut or not self._is_stalled)
        with client, socket.create_connection(("127.0.0.1", self._server.port)) as server:
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {client, server}
                if self._is_stalled:
                    self.freeze()
            try:
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._pass_startup(client, server)
                _in_background(self._pump, client, server)
                if self._invents_pid:
                    _pass_handshake_with_other_pid(server, client)
                self._pump(server, client)
            finally:
                with self._lock:
                    self._sockets -= {client, server}

    def _pass_startup(self, client: socket.socket, server: socket.socket) -> None:
        while (startup := _read_body(client)) in ENCRYPTION_REQUESTS:
            client.sendall(b"N")
        if self._drops_replication:
            startup = startup.replace(b"\0replication\0database\0", b"\0")
        self._wait_while_frozen(client)
        server.sendall(_framed(startup))

    def _pump(self, origin: socket.socket, destination: socket.socket) -> None:
        try:
            while chunk := origin.recv(1 << 16):
                self._wait_while_frozen(origin)
                with self._lock:
                    self._bytes_passed += len(chunk)
                destination.sendall(chunk)
        finally:
            self._wait_while_frozen(origin)
            _hang_up(origin, destination)

    def _wait_while_frozen(self, end: socket.socket) -> None:
        with self._lock:
            self._lock.wait_for(lambda: end not in self._frozen)


def _pass_handshake_with_other_pid(server: socket.socket, client: socket.socket) -> None:
    kind = b""
    while kind != b"K":
        kind, body = _read(server, 1), _read_body(server)
        client.sendall(kind + _framed(b"\x7f" + body[1:] if kind == b"K" else body))


def _read(end: socket.socket, size: int) -> bytes:
    received = end.recv(size, socket.MSG_WAITALL)
    if len(received) < size:
        raise ConnectionError("the peer hung up")
    return received


def _read_body(end: socket.socket) -> bytes:
    (length,) = struct.unpack("!I", _read(end, 4))
    return _read(end, length - 4)


def _framed(body: bytes) -> bytes:
    return struct.pack("!I", len(body) + 4) + body


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _in_background(work: Callable[..., None], *ends: socket.socket) -> None:
    """Runs `work` until one of its sockets fails."""

    def run() -> None:
        with contextlib.suppress(OSError):
            work(*ends)

    threading.Thread(target=run, daemon=True).start()
