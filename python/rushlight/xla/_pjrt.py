"""Finds a PJRT plugin, and makes it the xla device's back end."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from rushlight import Tensor
from rushlight._C import _pjrt

Options = Mapping[str, bool | int | float | str]

_in_use: Any = None


def _bundled_path() -> str:
    spec = find_spec("xla_plugins") and find_spec("xla_plugins.xla_cpu_pjrt")
    if not spec or not spec.origin:
        raise ImportError(
            "there is no PJRT plugin: pip install 'rushlight[xla]' gives OpenXLA's for the CPU, "
            "and RUSHLIGHT_PJRT_PLUGIN can name another"
        )
    return os.path.join(os.path.dirname(spec.origin), "xla_cpu_pjrt.so")


def _load(path: str | os.PathLike[str] | None = None, options: Options | None = None) -> Any:
    path = path or os.environ.get("RUSHLIGHT_PJRT_PLUGIN")
    if not path and (wanted := os.environ.get("PJRT_DEVICE") or "CPU").upper() != "CPU":
        raise RuntimeError(
            f"PJRT_DEVICE is {wanted}, but 'rushlight[xla]' has a plugin only for the CPU: "
            "set RUSHLIGHT_PJRT_PLUGIN to the path of that device's plugin"
        )
    if path and not os.path.isfile(path):
        raise FileNotFoundError(
            f"there is no PJRT plugin at {path}; 'rushlight[xla]' has OpenXLA's for the CPU"
        )
    # XLA prints notes on standard error unless it is told to keep to warnings.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    # Left to itself, OpenXLA's CPU plugin would show this machine as four devices.
    chosen = {**({} if path else {"cpu_device_count": 1}), **(options or {})}
    return _pjrt.Plugin(os.path.realpath(path or _bundled_path()), sorted(chosen.items()))


def current_plugin() -> Any:
    """The one behind the device, or else the one that `use_plugin()` would load."""
    return _in_use or _load()


def use_plugin(path: str | os.PathLike[str] | None = None, options: Options | None = None) -> None:
    """From now on the xla device runs on a PJRT plugin. Its live tensors move over.

    The plugin is the library at `path`, at RUSHLIGHT_PJRT_PLUGIN, or in the [xla] extra. `options`
    go to the plugin, as {"cpu_device_count": 2} does to that last one.
    """
    _use(_load(path, options))


def use_native() -> None:
    """From now on the xla device runs on Rushlight's own kernels, as it does at first."""
    _use(None)


def _use(plugin: Any) -> None:
    global _in_use
    _pjrt.use(plugin)
    _in_use = plugin


def _get_xla_tensors_hlo(tensors: Sequence[Tensor]) -> str:
    return _pjrt.pending_text(list(tensors))


def _xla_set_use_full_mat_mul_precision(use_full_mat_mul_precision: bool = True) -> None:
    from rushlight.xla import _XLAC

    _XLAC._xla_wait_device_ops([])
    _pjrt.set_full_precision(use_full_mat_mul_precision)


def _get_git_revs() -> dict[str, str]:
    """One library stands for both."""
    return dict.fromkeys(["xla", "torch"], _pjrt.revision)
