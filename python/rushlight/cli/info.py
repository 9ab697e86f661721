"""`rushlight info`: what a bug report needs to say about this installation."""

import argparse
import os
import platform
from importlib import metadata

import rushlight
from rushlight import _C

_PACKAGES = {
    "scipy-openblas32": "linear algebra",
    "numpy": "exchange of arrays",
    "matplotlib": "the examples' plots",
    "tqdm": "the examples' progress bars",
}
_FEATURES = "avx2 fma f16c avx512f avx512_vnni avx512_bf16 amx_tile asimd asimddp bf16 i8mm sve"


def _processor() -> dict[str, str]:
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read().partition("\n\n")[0]
    except OSError:
        return {}
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(arguments: argparse.Namespace) -> int:
    interface, _, version = rushlight.__version__.partition("+rushlight.")
    processor = _processor()
    flags = processor.get("flags", processor.get("Features", "")).split()
    rows = {
        "Rushlight": f"{version}, with the interface of PyTorch {interface}",
        "Location": os.path.dirname(rushlight.__file__),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "CPU": processor.get("model name", platform.machine()),
        "Features": " ".join(name for name in _FEATURES.split() if name in flags) or "none",
        "Kernels": f"{_C._simd_target()} (available: {', '.join(_C._simd_targets())})",
        "Threads": str(rushlight.get_num_threads()),
        **{name: f"{_installed(name)} (for {use})" for name, use in _PACKAGES.items()},
    }
    for label, value in rows.items():
        print(f"{label:<18}{value}")
    return 0
