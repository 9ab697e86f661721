"""The processes of a job that run on this host."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import IO, Any

from rushlight.distributed._stores import pauses
from rushlight.multiprocessing.spawn import _signal_name

_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
STDOUT, STDERR = 1, 2


def cpus_by_core() -> list[list[int]]:
    """The CPUs that this process may use, with the hardware threads of a core together."""

    def topology(cpu: int, name: str) -> int:
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/{name}") as file:
                return int(file.read())
        except (OSError, ValueError):
            return cpu

    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        key = topology(cpu, "physical_package_id"), topology(cpu, "core_id")
        cores.setdefault(key, []).append(cpu)
    return [cores[key] for key in sorted(cores)]


@dataclass
class Output:
    """Which of a worker's streams go to files in `folder`, and which of those are also shown."""

    folder: str
    logged: int
    shown: int
    prefix: str


def _relay(source: IO[bytes], path: str, terminal: Any, prefix: str) -> None:
    with source, open(path, "wb", buffering=0) as log:
        for line in source:
            log.write(line)
            with contextlib.suppress(OSError):
                os.write(terminal.fileno(), prefix.encode() + line)


class Worker:
    """Has a process group of its own, which ends with it, and is killed if the launcher dies."""

    def __init__(
        self, command: list[str], variables: dict[str, str], cpus: list[int], output: Output
    ) -> None:
        self.rank, self._error_file = variables["RANK"], os.path.join(output.folder, "error.txt")
        os.makedirs(output.folder, exist_ok=True)
        launcher, control = os.getpid(), ctypes.CDLL(None).prctl

        def prepare() -> None:
            control(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            if os.getppid() != launcher:
                os._exit(1)
            if cpus:
                os.sched_setaffinity(0, cpus)

        names = {STDOUT: "stdout", STDERR: "stderr"}
        paths = {name: os.path.join(output.folder, f"{name}.log") for name in names.values()}
        with contextlib.ExitStack() as files:
            streams: dict[str, Any] = {
                name: subprocess.PIPE
                if output.shown & bit
                else files.enter_context(open(paths[name], "wb"))
                for bit, name in names.items()
                if output.logged & bit
            }
            self._process = subprocess.Popen(
                command,
                env=variables | {"TORCHELASTIC_ERROR_FILE": self._error_file},
                preexec_fn=prepare,
                start_new_session=True,
                **streams,
            )
        self._relays = [
            threading.Thread(
                target=_relay,
                args=[pipe, paths[name], getattr(sys, name), output.prefix],
                daemon=True,
            )
            for name in names.values()
            if (pipe := getattr(self._process, name))
        ]
        for relay in self._relays:
            relay.start()

    def status(self) -> os.waitid_result | None:
        """None while it runs. It is not reaped, so that its id stays its own."""
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def failure(self) -> str | None:
        if (status := self.status()) is None or status.si_status == 0:
            return None
        if status.si_code == os.CLD_EXITED:
            text = f"rank {self.rank} exited with code {status.si_status}"
        else:
            text = f"rank {self.rank} was killed by {_signal_name(status.si_status)}"
        with contextlib.suppress(OSError), open(self._error_file) as recorded:
            text += f" ({recorded.read()})"
        return text

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self._process.wait()
        for relay in self._relays:
            relay.join(1)


def stop(workers: list[Worker], number: int, seconds: float) -> None:
    """Sends the signal, and kills what is left after that time."""
    try:
        for worker in workers:
            worker.send(number)
            worker.send(signal.SIGCONT)
        for _ in pauses(seconds):
            if all(worker.status() for worker in workers):
                break
    finally:
        for worker in workers:
            worker.kill()
