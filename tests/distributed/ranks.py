"""Runs a test's body on every rank of a job, and whole programs as jobs of their own.

Ranks import the test modules, so those leave PyTorch alone.
"""

import atexit
import contextlib
import functools
import importlib
import inspect
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import traceback
from datetime import timedelta
from pathlib import Path

import pytest

import rushlight
from rushlight import distributed as dist

ROOT = Path(__file__).parents[2]
PATIENCE = 120
LAUNCH = [sys.executable, "-m", "rushlight.cli", "launch"]
PRELUDE = """\
import os, sys, time, signal
from datetime import timedelta
import torch
import torch.distributed as dist
"""


def environment(**variables):
    paths = os.pathsep.join([str(Path(rushlight.__file__).parents[1]), str(ROOT)])
    ours = ("OMP_NUM_THREADS", "RUSHLIGHT_NUM_THREADS", "SLURM_", "PMI_", "MASTER_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return inherited | {"PYTHONPATH": paths} | {k: str(v) for k, v in variables.items()}


class Job:
    """Ranks that stay up from one test to the next."""

    def __init__(self, size):
        self.folder = tempfile.TemporaryDirectory()
        command = [sys.executable, "-m", __name__, f"file://{self.folder.name}/store"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.ranks = [
            subprocess.Popen(command, env=environment(RANK=rank, WORLD_SIZE=size), **pipes)
            for rank in range(size)
        ]
        atexit.register(self.kill)

    def first_failure(self, request):
        for rank in self.ranks:
            print(json.dumps(request), file=rank.stdin, flush=True)
        waiting = [rank.stdout for rank in self.ranks]
        while waiting:
            if not (ready := select.select(waiting, [], [], PATIENCE)[0]):
                return "the ranks hang"
            waiting.remove(ready[0])
            if failure := json.loads(ready[0].readline() or '"a rank died"'):
                return failure
        return None

    def kill(self):
        for rank in self.ranks:
            rank.kill()
            rank.wait()
        self.folder.cleanup()


job_of = functools.cache(Job)


def on_ranks(*sizes):
    """Makes a test of `body(rank, size, ...)`. Further arguments are `tmp_path` or plain values."""

    def decorate(body):
        @functools.wraps(body)
        def test(size, **arguments):
            if "tmp_path" in arguments:
                arguments["tmp_path"] = str(arguments["tmp_path"])
            if failure := job_of(size).first_failure([body.__module__, body.__name__, arguments]):
                job_of(size).kill()
                job_of.cache_clear()
                pytest.fail(failure, pytrace=False)

        test.__signature__ = inspect.Signature([*inspect.signature(body).parameters.values()][1:])
        return pytest.mark.parametrize("size", sizes)(test)

    return decorate


def serve(url):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    dist.init_process_group("gloo", url, timedelta(seconds=PATIENCE))
    for line in sys.stdin:
        module, name, arguments = json.loads(line)
        if "tmp_path" in arguments:
            arguments["tmp_path"] = Path(arguments["tmp_path"])
        failure = None
        try:
            body = getattr(importlib.import_module(module), name).__wrapped__
            body(dist.get_rank(), dist.get_world_size(), **arguments)
        except BaseException:
            failure = f"on rank {dist.get_rank()}:\n{traceback.format_exc()}"
        print(json.dumps(failure), file=answers, flush=True)


def values(rank, *shape, dtype=rushlight.float64):
    """Small whole numbers, which differ by rank and which every rank can work out."""
    generator = rushlight.Generator().manual_seed(rank)
    drawn = rushlight.randint(-3, 4, (2, *shape), generator=generator)
    if dtype.is_complex:
        return rushlight.complex(*drawn.double()).to(dtype)
    return drawn[0] > 0 if dtype == rushlight.bool else drawn[0].to(dtype)


def same(ours, expected):
    rushlight.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


def close(ours, expected):
    rushlight.testing.assert_close(ours, expected, rtol=1e-9, atol=1e-11)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def script(folder, text):
    path = folder / "program.py"
    path.write_text(PRELUDE + textwrap.dedent(text))
    return path


@contextlib.contextmanager
def started(*command, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    process = subprocess.Popen(
        [str(word) for word in command],
        env=environment(**variables),
        text=True,
        start_new_session=True,
        **pipes,
    )
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def outcome(process):
    output, errors = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(*command, **variables):
    with started(*command, **variables) as process:
        return outcome(process)


def run_each(commands):
    """Starts all of (command, variables) together."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(*words, **extra)) for words, extra in commands]
        return [outcome(process) for process in processes]


def run_by_hand(path, size, **variables):
    """With no launcher to clean up after them."""
    command = [sys.executable, "-m", "rushlight", path]
    shared = {"WORLD_SIZE": size, "MASTER_PORT": free_port(), **variables}
    return run_each([(command, shared | {"RANK": rank}) for rank in range(size)])


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def running(path):
    """The processes whose command line names a file."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [entry.parent.name] * (os.fsencode(path) in entry.read_bytes())
    return found


def in_own_network():
    """The start of a command that sees only its own network, mounts and loopback interface."""
    enter = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
    enter += ['ip link set lo up; mount -t sysfs none /sys; exec "$@"', "sh"]
    if (probe := run("env", *enter, "true")).returncode != 0:
        pytest.skip(f"network namespaces cannot be made here: {probe.stderr.strip()}")
    return enter


if __name__ == "__main__":
    serve(sys.argv[1])
