"""Requests and replies between the processes of one machine, for those that know a secret.

A server listens on loopback only. Unless it is given a secret, it makes one up and leaves it in a
file that only its user can read, where that user's clients find it. Each side proves that it knows
the secret without sending it. A message is a JSON object and some runs of bytes.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import hmac
import json
import os
import secrets
import socket
import stat
import struct
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

Message = tuple[dict[str, Any], Sequence[bytes]]

_LOOPBACK = "127.0.0.1"
_GREETING = b"rushlight server 1\n"
_PROOF_SIZE = 32
_HANDSHAKE_SECONDS = 10
_MAX_CONNECTIONS = 128
_LENGTH = struct.Struct("<Q")


def _secrets_folder() -> Path:
    """Each server's file is named by its port."""
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir())
    folder /= f"rushlight-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} holds secrets, so it must be a folder for its user alone")
    return folder


def _given_secret(secret: str | None) -> str | None:
    if secret == "":
        raise ValueError("a secret cannot be empty")
    return secret or os.environ.get("RUSHLIGHT_SERVER_SECRET")


def _proof(secret: str, role: str, port: int, challenge: bytes) -> bytes:
    return hmac.digest(secret.encode(), f"{role} {port} ".encode() + challenge, "sha256")


def _receive(connection: socket.socket, size: int) -> bytes:
    """Memory grows as the bytes arrive, whatever the size."""
    parts = []
    while size > 0:
        parts.append(connection.recv(min(size, 1 << 20)))
        if not parts[-1]:
            raise ConnectionError("the other process closed the connection")
        size -= len(parts[-1])
    return b"".join(parts)


def _send_message(
    connection: socket.socket, fields: dict[str, Any], blobs: Sequence[bytes]
) -> None:
    header = json.dumps([fields, [len(blob) for blob in blobs]]).encode()
    for part in _LENGTH.pack(len(header)) + header, *blobs:
        connection.sendall(part)


def _receive_message(connection: socket.socket) -> Message:
    (length,) = _LENGTH.unpack(_receive(connection, _LENGTH.size))
    fields, sizes = json.loads(_receive(connection, length))
    return fields, [_receive(connection, size) for size in sizes]


class Server:
    """Runs on threads of its own until `stop`. Port 0 asks for any free one."""

    def __init__(
        self,
        port: int,
        handlers: Mapping[str, Callable[..., Message]],
        secret: str | None = None,
    ) -> None:
        given = _given_secret(secret)
        self._secret, self._handlers = given or secrets.token_hex(32), handlers
        folder = None if given else _secrets_folder()
        self._listener = socket.create_server((_LOOPBACK, port))
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{_LOOPBACK}:{self.port}"
        self._process, self._connections = os.getpid(), set[socket.socket]()
        self._file = folder and folder / str(self.port)
        if self._file:
            self._file.write_text(self._secret)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._accept, name=self.address, daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def wait(self) -> None:
        """Until it is stopped."""
        self._thread.join()

    def stop(self) -> None:
        if os.getpid() != self._process or self._stopping.is_set():
            return
        self._stopping.set()
        atexit.unregister(self.stop)
        if self._file:
            self._file.unlink(missing_ok=True)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _accept(self) -> None:
        while not self._stopping.is_set():
            try:
                connection, _ = self._listener.accept()
            except OSError:
                # Unless it is being stopped, the process has run out of descriptors for now.
                self._stopping.wait(0.1)
                continue
            if len(self._connections) < _MAX_CONNECTIONS:
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            else:
                connection.close()

    def _admits(self, connection: socket.socket) -> bool:
        connection.settimeout(_HANDSHAKE_SECONDS)
        challenge = secrets.token_bytes(_PROOF_SIZE)
        connection.sendall(_GREETING + challenge)
        proof, theirs = _receive(connection, _PROOF_SIZE), _receive(connection, _PROOF_SIZE)
        if not hmac.compare_digest(proof, _proof(self._secret, "client", self.port, challenge)):
            return False
        connection.sendall(_proof(self._secret, "server", self.port, theirs))
        connection.settimeout(None)
        return True

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                is_admitted = self._admits(connection)
                while is_admitted:
                    _send_message(connection, *self._answer(*_receive_message(connection)))
        finally:
            self._connections.discard(connection)

    def _answer(self, fields: dict[str, Any], blobs: Sequence[bytes]) -> Message:
        try:
            request = fields.pop("request")
            if request not in self._handlers:
                raise NotImplementedError(
                    f"the server at {self.address} does not offer {request!r}"
                )
            return self._handlers[request](*blobs, **fields)
        except Exception as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            return {"error": kind.__name__, "message": str(error)}, []


def _port_of(address: str | int) -> int:
    host, _, port = str(address).rpartition(":")
    if host not in ("", "localhost", _LOOPBACK) or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"expected an address like localhost:9012, but got {address!r}")
    return int(port)


class Client:
    """A connection to a server. Threads may share it."""

    def __init__(
        self, address: str | int, secret: str | None = None, timeout: float | None = None
    ) -> None:
        port, secret = _port_of(address), _given_secret(secret)
        self._lock = threading.Lock()
        try:
            self._socket = socket.create_connection((_LOOPBACK, port), _HANDSHAKE_SECONDS)
        except ConnectionRefusedError:
            raise ConnectionRefusedError(f"no server is listening at {address}") from None
        try:
            self._introduce(port, secret)
        except BaseException:
            self.close()
            raise
        self._socket.settimeout(timeout)

    def _introduce(self, port: int, secret: str | None) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if _receive(self._socket, len(_GREETING)) != _GREETING:
            raise ConnectionError(f"what listens on port {port} is not a Rushlight server")
        if not secret and not (_secrets_folder() / str(port)).exists():
            raise PermissionError(
                f"the server on port {port} left no secret for this user: "
                "pass secret=, or set RUSHLIGHT_SERVER_SECRET"
            )
        secret = secret or (_secrets_folder() / str(port)).read_text()
        theirs, challenge = _receive(self._socket, _PROOF_SIZE), secrets.token_bytes(_PROOF_SIZE)
        self._socket.sendall(_proof(secret, "client", port, theirs) + challenge)
        try:
            proof = _receive(self._socket, _PROOF_SIZE)
        except ConnectionError:
            raise PermissionError(f"the server on port {port} refused this secret") from None
        if not hmac.compare_digest(proof, _proof(secret, "server", port, challenge)):
            raise PermissionError(f"the server on port {port} does not know the secret")

    def request(self, request: str, *blobs: bytes, **fields: Any) -> Message:
        """What the server's handler raises is raised here, as its nearest built-in type."""
        with self._lock:
            if self._socket.fileno() < 0:
                raise ConnectionError("the connection to the server is closed")
            try:
                _send_message(self._socket, {"request": request, **fields}, blobs)
                reply, data = _receive_message(self._socket)
            except BaseException:
                # The next request would otherwise be given this one's reply.
                self.close()
                raise
        if "error" in reply:
            kind = getattr(builtins, reply["error"], RuntimeError)
            is_plain = isinstance(kind, type) and not issubclass(kind, UnicodeError)
            raise (kind if is_plain else RuntimeError)(reply["message"])
        return reply, data

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
