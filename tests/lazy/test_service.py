"""The service that lends a machine's devices, and its compile cache, to other processes."""

import io
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
import torch

import rushlight
from rushlight import nn
from rushlight.xla import service

pytestmark = pytest.mark.usefixtures("secrets_folder")


@pytest.fixture
def client():
    with service.serve(0) as server, service.connect(server.address) as connection:
        yield connection


def traced_model():
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
    return rushlight.jit.trace(model.eval(), rushlight.randn(3, 4))


def test_clients_share_another_processs_devices_and_cache():
    script = "from rushlight.xla import _XLAC; _XLAC._run_xrt_local_service(0)"
    model, x, compiles = traced_model(), rushlight.randn(3, 4), []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("127.0.0.1:")
            for _ in range(2):
                with service.connect(address) as client:
                    assert client.devices() == ["CPU:0"]
                    rushlight.testing.assert_close(client.load(model)(x), model(x))
                    compiles.append(client.counters()["UncachedCompile"])
            with pytest.raises(PermissionError, match="refused this secret"):
                service.connect(address, secret="wrong")
        finally:
            server.send_signal(signal.SIGTERM)
    assert compiles == [1, 1]


def test_tensors_of_all_kinds_travel(back_end, client):
    def function(z, half, flags):
        return z * 2, half.T + 1, ~flags, flags.sum()

    inputs = (
        rushlight.tensor([1 + 2j, 3j]),
        rushlight.arange(12, dtype=rushlight.bfloat16).view(3, 4)[:, ::2],
        rushlight.zeros(0, 3, dtype=rushlight.bool),
    )
    remote = client.load(rushlight.jit.trace(function, inputs))
    rushlight.testing.assert_close(remote(*inputs), function(*inputs), check_stride=False)


def test_threads_share_a_client(client):
    model, batches = traced_model(), [rushlight.randn(size, 4) for size in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(client.load(model), batches))
    rushlight.testing.assert_close(results, [model(x) for x in batches])


def test_a_mistake_is_raised_in_the_client_and_the_service_goes_on(client):
    model = traced_model()
    remote = client.load(model)
    with pytest.raises(RuntimeError, match=r"\(3, 5\)"):
        remote(rushlight.ones(3, 5))
    with pytest.raises(RuntimeError, match="no device xla:7"):
        client.load(model, device=7)(rushlight.ones(3, 4))
    with pytest.raises(NotImplementedError, match="does not offer 'trace'"):
        client.request("trace")
    with pytest.raises(RuntimeError, match="invalid|cannot"):
        fields = {"model": "", "device": 0, "shapes": [["f32", [2**40]]]}
        client.request("run", b"", bytes(4), **fields)
    assert remote(rushlight.ones(1, 4)).shape == (1, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_archive_of_pickles_is_refused(client):
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), file := io.BytesIO())
    archive = file.getvalue()
    with pytest.raises(RuntimeError, match="PyTorch"):
        client.request("run", archive, model=sha256(archive).hexdigest(), device=0, shapes=[])
