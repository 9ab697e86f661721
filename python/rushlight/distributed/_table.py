"""What every store holds, and the form in which requests to it are sent or logged."""

from __future__ import annotations

import struct
from collections import deque

# A list of byte strings. A request is the operation, the key and the operands.
Message = list[bytes]

LONGEST_MESSAGE = 1 << 30
CHANGING = frozenset([b"set", b"add", b"append", b"compare_set", b"delete", b"push", b"pop"])
_LENGTH = struct.Struct("<I")


def encode(message: Message) -> bytes:
    """Its length in bytes, then each string after its own length."""
    if (size := sum(_LENGTH.size + len(part) for part in message)) > LONGEST_MESSAGE:
        raise ValueError(f"a store takes at most {LONGEST_MESSAGE} bytes at once, but got {size}")
    return _LENGTH.pack(size) + b"".join(_LENGTH.pack(len(part)) + part for part in message)


def take_message(buffer: bytearray) -> Message | None:
    """Removes the first message from the buffer, if all of it is there."""
    if len(buffer) < _LENGTH.size:
        return None
    (size,) = _LENGTH.unpack_from(buffer)
    if size > LONGEST_MESSAGE:
        raise ValueError(f"a message claims {size} bytes")
    position, end = _LENGTH.size, _LENGTH.size + size
    if len(buffer) < end:
        return None
    message = []
    while position + _LENGTH.size <= end:
        start = position + _LENGTH.size
        position = start + _LENGTH.unpack_from(buffer, position)[0]
        message.append(bytes(buffer[start:position]))
    if position != end:
        raise ValueError("the parts of a message do not add up to its length")
    del buffer[:end]
    return message


def _number(value: int) -> Message:
    return [b"%d" % value]


class Table:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._queues: dict[bytes, deque[bytes]] = {}

    def apply(self, request: Message) -> Message | None:
        """The answer, or None if the request must wait until its key changes."""
        values = self._values
        match request:
            case [b"set", key, value]:
                values[key] = value
            case [b"append", key, value]:
                values[key] = values.get(key, b"") + value
            case [b"get", key]:
                return [values[key]] if key in values else None
            case [b"get_after", key, offset]:
                rest = values.get(key, b"")[int(offset) :]
                return [rest] if rest else None
            case [b"wait", key]:
                return [] if key in values or self._queues.get(key) else None
            case [b"check", key]:
                return _number(key in values or bool(self._queues.get(key)))
            case [b"add", key, amount]:
                values[key] = b"%d" % (int(values.get(key, b"0")) + int(amount))
                return [values[key]]
            case [b"compare_set", key, expected, desired]:
                if values.get(key, b"") == expected:
                    values[key] = desired
                return [values.get(key, expected)]
            case [b"delete", key]:
                return _number(values.pop(key, None) is not None)
            case [b"keys", prefix]:
                return [key.removeprefix(prefix) for key in values if key.startswith(prefix)]
            case [b"push", key, value]:
                self._queues.setdefault(key, deque()).append(value)
            case [b"pop", key]:
                return [self._queues[key].popleft()] if self._queues.get(key) else None
            case [b"length", key]:
                return _number(len(self._queues.get(key, ())))
            case _:
                raise ValueError("there is no such request")
        return []
