"""Lends this process's xla devices, and all that it has compiled, to others on the same machine."""

from __future__ import annotations

import hashlib
import io
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor, xla
from rushlight._C import _graph, _io
from rushlight.jit._modules import RecursiveScriptModule
from rushlight.serialization import formats
from rushlight.utils._pytree import tree_leaves
from rushlight.xla._op_builder import TYPE_NAMES, dtype_named
from rushlight.xla._server import Client, Message, Server
from rushlight.xla.debug import metrics

__all__ = ["DeviceClient", "DeviceService", "connect", "serve"]

_MAX_MODELS = 32


def _packed(tensors: Sequence[Tensor]) -> Message:
    copies = [x.detach().cpu().clone(memory_format=rushlight.contiguous_format) for x in tensors]
    shapes = [[TYPE_NAMES[x.dtype], [*x.shape]] for x in copies]
    return {"shapes": shapes}, [_io.storage_to_bytes(x.untyped_storage()) for x in copies]


def _unpacked(shapes: Sequence[Any], blobs: Sequence[bytes]) -> list[Tensor]:
    tensors = []
    for (name, sizes), blob in zip(shapes, blobs, strict=True):
        dtype = dtype_named(name)
        line = _io.tensor_on(
            _io.storage_from_bytes(blob), dtype, [len(blob) // dtype.itemsize], [1], 0
        )
        tensors.append(line.view(sizes))
    return tensors


class DeviceService(Server):
    """Keeps the models that were used last, with their weights on the device."""

    def __init__(self, port: int, secret: str | None = None) -> None:
        self._models: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self._turn = threading.Lock()
        super().__init__(port, {"status": self._status, "run": self._run}, secret)

    def _status(self) -> Message:
        counters = {name: metrics.counter_value(name) for name in metrics.counter_names()}
        return {"devices": xla.real_devices(), "counters": counters}, []

    def _run(self, archive: bytes, *blobs: bytes, model: str, device: int, shapes: Any) -> Message:
        """The archive is empty until the client has been told that it is needed."""
        target, key, inputs = xla.device(device), (model, device), _unpacked(shapes, blobs)
        with self._turn, rushlight.no_grad():
            if key not in self._models:
                if not archive:
                    return {"needs_archive": True}, []
                if hashlib.sha256(archive).hexdigest() != model:
                    raise ValueError("the archive is not the one that its name says")
                # Unlike jit.load, this refuses PyTorch's archives, which hold pickles.
                compiled, _ = _graph.load(formats.source_of(io.BytesIO(archive)))
                self._models[key] = RecursiveScriptModule(compiled).to(target)
                if len(self._models) > _MAX_MODELS:
                    self._models.popitem(last=False)
            self._models.move_to_end(key)
            results = tree_leaves(self._models[key](*(x.to(target) for x in inputs)))
            if not all(isinstance(result, Tensor) for result in results):
                raise TypeError("a model that is served must return only tensors")
            xla.sync()
            return _packed(results)


class DeviceClient(Client):
    def devices(self) -> list[str]:
        return self.request("status")[0]["devices"]

    def counters(self) -> dict[str, int]:
        """Those of the service's metrics report."""
        return self.request("status")[0]["counters"]

    def load(self, model: Any, device: int = 0) -> Callable[..., Any]:
        """For a traced or scripted model as it is now, a function that runs it in the service.

        That takes tensors, and gives one CPU tensor or a flat tuple of them, with no gradients.
        """
        rushlight.jit.save(model, file := io.BytesIO())
        archive = file.getvalue()
        name = hashlib.sha256(archive).hexdigest()

        def run(*inputs: Tensor) -> Any:
            fields, blobs = _packed(inputs)
            fields |= {"model": name, "device": device}
            reply, data = self.request("run", b"", *blobs, **fields)
            if reply.get("needs_archive"):
                reply, data = self.request("run", archive, *blobs, **fields)
            results = _unpacked(reply["shapes"], data)
            return results[0] if len(results) == 1 else tuple(results)

        return run


serve, connect = DeviceService, DeviceClient


def _run_xrt_local_service(port: int) -> None:
    """Serves until the process is interrupted."""
    with DeviceService(port) as service:
        print(f"Serving {', '.join(xla.real_devices())} at {service.address}", flush=True)
        service.wait()
