"""Capturing a running process from outside, and the secret that guards it."""

import json
import os
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import rushlight
from rushlight.xla import _XLAC
from rushlight.xla.debug import metrics
from rushlight.xla.debug import profiler as xp

pytestmark = pytest.mark.usefixtures("secrets_folder")

WORKER = """
import sys, threading, rushlight
from rushlight.xla import _XLAC

server = _XLAC.profiler.start_server(0)
print(server.port, flush=True)
(reader := threading.Thread(target=sys.stdin.read)).start()
x = rushlight.ones(200, 200)
while reader.is_alive():
    with _XLAC.profiler.scope_pusher('a "quoted" <scope>'):
        x @ x
    reader.join(0.005)
"""


def names_in(path):
    return {event["name"] for event in json.loads(Path(path).read_text())["traceEvents"]}


def test_another_process_is_captured(tmp_path, secrets_folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        address = f"localhost:{int(worker.stdout.readline())}"
        assert stat.S_IMODE(secrets_folder.stat().st_mode) == 0o700
        paths = [_XLAC.profiler.trace(address, tmp_path / "logs", 500) for _ in range(2)]
    assert sorted(paths) == sorted(map(str, (tmp_path / "logs").iterdir()))
    assert all(names_in(path) >= {'a "quoted" <scope>', "aten::matmul"} for path in paths)
    assert worker.returncode == 0 and not list(secrets_folder.iterdir())


def test_it_listens_on_loopback_until_it_is_stopped(tmp_path):
    with xp.start_server(0) as server:
        assert server._listener.getsockname() == ("127.0.0.1", server.port)
        with pytest.raises(OSError, match="in use"):
            xp.start_server(server.port)
        with pytest.raises(ValueError, match="like localhost:9012"):
            xp.trace("localhost", tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError, match="no server is listening"):
            xp.trace(f"localhost:{reserved.getsockname()[1]}", tmp_path, interval_s=0.01)
    assert server.address not in [thread.name for thread in threading.enumerate()]


def test_a_client_without_the_secret_is_refused(tmp_path, monkeypatch):
    logs = tmp_path / "logs"
    with xp.start_server(0, secret="right") as server:
        with pytest.raises(PermissionError, match="left no secret"):
            xp.trace(server.address, logs, 1)
        with pytest.raises(PermissionError, match="refused this secret"):
            xp.trace(server.address, logs, 1, secret="wrong")
        with socket.create_connection(("127.0.0.1", server.port), 10) as stranger:
            stranger.sendall(b'{"request": "trace", "duration_ms": 1}'.ljust(64))
            assert len(stranger.makefile("rb").read()) == len(b"rushlight server 1\n") + 32
        assert not logs.exists()
        monkeypatch.setenv("RUSHLIGHT_SERVER_SECRET", "right")
        assert os.path.exists(xp.trace(server.address, logs, 1))


def test_a_folder_that_others_can_read_holds_no_secret(secrets_folder):
    secrets_folder.mkdir()
    secrets_folder.chmod(0o755)
    with pytest.raises(PermissionError, match="for its user alone"):
        xp.start_server(0)
    assert not list(secrets_folder.iterdir())


def test_the_servers_errors_reach_the_client(tmp_path):
    with xp.start_server(0) as server:
        with pytest.raises(ValueError, match="duration must be positive"):
            xp.trace(server.address, tmp_path, -5)
        with rushlight.profiler.profile(), pytest.raises(RuntimeError, match="already running"):
            xp.trace(server.address, tmp_path, 1)
        xp.trace_detached(server.address, tmp_path / "later", 1).join()
        assert len(list((tmp_path / "later").iterdir())) == 1


def test_scopes_and_steps_in_this_process(tmp_path):
    @xp.trace_me("decorated")
    def work():
        with xp.Trace("inner"):
            return rushlight.ones(2, device="xla") + 1

    metrics.clear_all()
    xp.start_trace(tmp_path / "logs")
    with xp.StepTrace("train", step_num=3):
        result = work()
    xp.stop_trace()
    assert metrics.counter_value("MarkStep") == 1 and result.tolist() == [2, 2]
    (path,) = (tmp_path / "logs").iterdir()
    assert names_in(path) >= {"train (step_num=3)", "decorated", "inner"}
    with pytest.raises(RuntimeError, match="has not been called"):
        xp.stop_trace()
