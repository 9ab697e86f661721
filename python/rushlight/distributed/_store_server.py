"""The thread that serves a TCPStore's table."""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import threading
import weakref
from collections import defaultdict

from rushlight.distributed._errors import DistNetworkError
from rushlight.distributed._table import CHANGING, Message, Table, encode, take_message

GREETING = encode([b"rushlight store", b"1"])
WELCOME = [b"welcome"]
# The first word of an answer.
DONE, REFUSED, GAVE_UP = b"done", b"refused", b"gave up"

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited_sockets() -> None:
    """A forked child that kept them would hide its parent's death."""
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sockets)


def prepare(connection: socket.socket) -> None:
    """The kernels exchange heartbeats, so a host that vanishes is missed within half a minute."""
    _sockets.add(connection)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {
        socket.TCP_NODELAY: 1,
        socket.TCP_KEEPIDLE: 10,
        socket.TCP_KEEPINTVL: 4,
        socket.TCP_KEEPCNT: 5,
    }.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.received, self.unsent = bytearray(), bytearray()
        self.has_greeted = False
        self.waiting: Message | None = None
        # A request that is carried out when the connection ends.
        self.will: Message | None = None


class _Loop:
    def __init__(self, listener: socket.socket, stop: socket.socket) -> None:
        self._listener, self._stop = listener, stop
        self._table = Table()
        self._waiters: defaultdict[bytes, dict[_Client, None]] = defaultdict(dict)
        self._selector = selectors.DefaultSelector()
        for own in (listener, stop):
            self._selector.register(own, selectors.EVENT_READ)

    def run(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.fileobj is self._stop:
                    for registered in list(self._selector.get_map().values()):
                        registered.fileobj.close()  # type: ignore[union-attr]
                    return self._selector.close()
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._serve(key.data)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._listener.accept()
            prepare(connection)
            connection.setblocking(False)
            self._selector.register(connection, selectors.EVENT_READ, _Client(connection))

    def _serve(self, client: _Client) -> None:
        self._flush(client)
        try:
            if not (data := client.connection.recv(1 << 20)):
                return self._drop(client)
            client.received += data
            if not client.has_greeted and not GREETING.startswith(client.received[: len(GREETING)]):
                return self._drop(client)
            while (request := take_message(client.received)) is not None:
                self._handle(client, request)
        except BlockingIOError:
            pass
        except (OSError, ValueError):
            self._drop(client)

    def _handle(self, client: _Client, request: Message) -> None:
        if not client.has_greeted:
            client.has_greeted = True
            return self._answer(client, WELCOME)
        if request == [GAVE_UP]:  # Its answer may have crossed this on the way.
            if self._stop_waiting(client):
                self._answer(client, [GAVE_UP])
        elif client.waiting or len(request) < 2:
            raise ValueError("a request out of turn")
        elif request[0] == b"will":
            client.will = [b"append", *request[1:]]
            self._answer(client, [DONE])
        elif (answer := self._carry_out(request)) is not None:
            self._answer(client, answer)
        else:
            client.waiting = request
            self._waiters[request[1]][client] = None

    def _carry_out(self, request: Message, wakes: bool = True) -> Message | None:
        try:
            if (answer := self._table.apply(request)) is None:
                return None
        except ValueError as error:
            return [REFUSED, str(error).encode()]
        if wakes and request[0] in CHANGING:
            for waiter in list(self._waiters.get(request[1], ())):
                if (awaited := self._carry_out(waiter.waiting or [], wakes=False)) is not None:
                    self._stop_waiting(waiter)
                    self._answer(waiter, awaited)
        return [DONE, *answer]

    def _stop_waiting(self, client: _Client) -> bool:
        if client.waiting is None:
            return False
        key, client.waiting = client.waiting[1], None
        del self._waiters[key][client]
        if not self._waiters[key]:
            del self._waiters[key]
        return True

    def _answer(self, client: _Client, answer: Message) -> None:
        try:
            client.unsent += encode(answer)
        except ValueError as error:
            client.unsent += encode([REFUSED, str(error).encode()])
        self._flush(client)

    def _flush(self, client: _Client) -> None:
        if client.unsent:
            with contextlib.suppress(OSError):  # Reading finds out if it has gone.
                del client.unsent[: client.connection.send(client.unsent)]
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if client.unsent else 0)
            self._selector.modify(client.connection, events, client)

    def _drop(self, client: _Client) -> None:
        self._stop_waiting(client)
        self._selector.unregister(client.connection)
        client.connection.close()
        if client.will:
            self._carry_out(client.will)


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise DistNetworkError(f"cannot serve a store on {host}:{port}: {error}") from None


def _shut_down(stop: socket.socket, thread: threading.Thread) -> None:
    stop.close()
    if thread is not threading.current_thread():
        thread.join(1)


class Server:
    """Listens on that address alone, for as long as it is referred to."""

    def __init__(self, host: str, port: int, descriptor: int | None = None) -> None:
        listener = _listen(host, port) if descriptor is None else socket.socket(fileno=descriptor)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        self.port: int = listener.getsockname()[1]
        self.process = os.getpid()
        stop, stopped = socket.socketpair()
        _sockets.update([listener, stop, stopped])
        thread = threading.Thread(target=_Loop(listener, stopped).run, name="store", daemon=True)
        thread.start()
        # At exit it goes on serving, for ranks that are saying that they leave.
        weakref.finalize(self, _shut_down, stop, thread).atexit = False
