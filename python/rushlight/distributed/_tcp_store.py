"""The store that one process serves and others reach over TCP."""

from __future__ import annotations

import os
import socket
import threading
import weakref
from datetime import timedelta
from typing import Self

from rushlight.distributed import _store_server as protocol
from rushlight.distributed._errors import DistNetworkError, DistStoreError
from rushlight.distributed._stores import DEFAULT_TIMEOUT, Store, pauses, seconds_in
from rushlight.distributed._table import Message, encode, take_message

__all__ = ["TCPStore"]

LOOPBACK = "127.0.0.1"
_shared_servers: weakref.WeakValueDictionary[tuple[str, int], protocol.Server]
_shared_servers = weakref.WeakValueDictionary()


class _Connection:
    def __init__(self, host: str, port: int, seconds: float) -> None:
        self.socket = socket.create_connection((host, port), seconds)
        weakref.finalize(self, self.socket.close).atexit = False
        protocol.prepare(self.socket)
        self._received = bytearray()
        self.socket.sendall(protocol.GREETING)
        if self._receive(seconds) != protocol.WELCOME:
            raise ValueError("what answers there is not a store of Rushlight's")

    def _receive(self, seconds: float) -> Message:
        self.socket.settimeout(max(seconds, 1e-3))
        while (message := take_message(self._received)) is None:
            if not (data := self.socket.recv(1 << 20)):
                raise ConnectionResetError("its process closed the connection")
            self._received += data
        return message

    def exchange(self, request: bytes, seconds: float, patience: float) -> Message:
        """The server may hold a request for `seconds`, and be slow for `patience`."""
        self.socket.settimeout(patience)
        self.socket.sendall(request)
        try:
            return self._receive(seconds)
        except TimeoutError:
            self.socket.sendall(encode([protocol.GAVE_UP]))
            return self._receive(patience)


class TCPStore(Store):
    """The master listens on `host_name` alone. A port of 0 lets the system pick one."""

    libuvBackend = False

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        if not isinstance(port, int) or not (0 if is_master else 1) <= port < 65536:
            raise ValueError(f"a port is a number from 1 to 65535, but got {port!r}")
        self.set_timeout(timeout)
        self.host, self.port = host_name or LOOPBACK, port
        self._server = self._serve(multi_tenant, master_listen_fd) if is_master else None
        self._lock = threading.Lock()
        self._connection: _Connection | None = self._connect()
        if world_size is not None and world_size > 0:
            self._count_in(world_size, is_master and wait_for_workers)

    def _serve(self, is_shared: bool, descriptor: int | None) -> protocol.Server:
        server = _shared_servers.get((self.host, self.port)) if is_shared else None
        if server is None or server.process != os.getpid():
            server = protocol.Server(self.host, self.port, descriptor)
        self.port = server.port
        if is_shared:
            _shared_servers[self.host, self.port] = server
        return server

    def _connect(self) -> _Connection:
        """Goes on trying, since the master may start later."""
        seconds = seconds_in(self.timeout)
        for _ in pauses(seconds):
            try:
                return _Connection(self.host, self.port, seconds)
            except (OSError, ValueError) as error:
                cause = str(error)
        raise DistNetworkError(
            f"no store answered at {self.host}:{self.port} within {seconds:.3g} s: {cause}"
        )

    def _count_in(self, world_size: int, waits: bool) -> None:
        self.add("init/", 1)
        if waits and all(
            self.add("init/", 0) < world_size for _ in pauses(seconds_in(self.timeout))
        ):
            raise DistStoreError(
                f"timed out: only {self.add('init/', 0)} of {world_size} processes joined the store"
            )

    def _request(self, request: Message, seconds: float) -> Message | None:
        encoded = encode(request)
        with self._lock:
            # It is put back only in step, so not after an interrupt.
            connection, self._connection = self._connection, None
            try:
                patience = seconds_in(self.timeout)
                if connection is None or connection.socket.fileno() < 0:
                    connection = _Connection(self.host, self.port, patience)
                verdict, *answer = connection.exchange(encoded, seconds, patience)
            except (OSError, ValueError) as error:
                where = f"{self.host}:{self.port}"
                raise DistNetworkError(f"lost the store at {where}: {error}") from None
            self._connection = connection
        if verdict == protocol.REFUSED:
            raise DistStoreError(f"the key {request[1].decode()!r}: {answer[0].decode()}")
        return answer if verdict == protocol.DONE else None

    def _local_address(self) -> str:
        """This host's address on its way to the master."""
        connection = self._connection or self._connect()
        return connection.socket.getsockname()[0]

    def clone(self) -> Self:
        other = super().clone()
        other._lock, other._connection = threading.Lock(), None
        return other


def bequeath(store: Store, key: str, value: str) -> None:
    """Has the server append to the key when this handle's connection ends, however it does."""
    store._ask(b"will", key, value)
