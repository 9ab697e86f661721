"""Finds the MPI library, and starts it with the settings that suit the job."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import re
import socket
from collections.abc import Iterator, Mapping
from importlib import metadata

from rushlight import _C

_SONAME = "libmpi.so.12"
_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR


def library_path() -> str:
    """The one that the user names, or else the mpich wheel's, or else the system's."""
    if named := os.environ.get("RUSHLIGHT_MPI_LIBRARY"):
        return named
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("mpich") or ():
            if file.name == _SONAME:
                return os.path.abspath(str(file.locate()))
    return _SONAME


def host_identity() -> str:
    """The same for processes that can share memory and a loopback interface."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks.append(boot.read().strip())
    for path in ("/proc/self/ns/net", "/proc/self/ns/ipc", "/proc/self/ns/pid", "/dev/shm"):
        with contextlib.suppress(OSError):
            marks.append("{0.st_dev}:{0.st_ino}".format(os.stat(path)))
    return " ".join(marks)


def _interface_with(address: str) -> str | None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None


def network_settings(is_one_host: bool, address: str | None = None) -> dict[str, str]:
    """Keeps MPI off the network on one host, and else to the interface that has `address`.

    Hosts with InfiniBand are left to MPI's own choice.
    """
    if is_one_host:
        return {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    if not interface and address and not glob.glob("/sys/class/infiniband/*"):
        interface = _interface_with(address) or ""
    if not interface:
        return {}
    return {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": interface, "FI_TCP_IFACE": interface}


@contextlib.contextmanager
def environment(forced: Mapping[str, str | None], defaults: Mapping[str, str]) -> Iterator[None]:
    """For a scope only, so that child processes do not inherit it. None removes a variable."""

    def update(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    # UCX would otherwise take over the signals of a crash, and hook the allocator.
    defaults = {"UCX_ERROR_SIGNALS": "", "UCX_MEM_EVENTS": "no", **defaults}
    changes = {**{k: v for k, v in defaults.items() if k not in os.environ}, **forced}
    before = {name: os.environ.get(name) for name in changes}
    update(changes)
    try:
        yield
    finally:
        update(before)


def start() -> None:
    _C._distributed.start(library_path())


def unlink_shared_memory() -> None:
    """Once all have mapped it, the name would only outlive a job that is killed."""
    with open("/proc/self/maps") as maps:
        paths = set(re.findall(r"/dev/shm/mpich_\S+$", maps.read(), re.MULTILINE))
    for path in paths:
        with contextlib.suppress(OSError):
            os.remove(path)
