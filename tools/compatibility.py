"""Prints docs/compatibility.md, by looking up the installed PyTorch's public names in Rushlight."""

import importlib
import itertools
import sys
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from rushlight._missing import is_missing

DIFFERENCES = Path(__file__).with_name("differences.md")

# PyTorch's documented modules, and the classes whose methods are most of its interface.
NAMESPACES = """
    torch Tensor UntypedStorage accelerator amp ao.quantization autograd autograd.forward_ad
    autograd.functional autograd.graph compiler cpu cuda distributed distributions export fft func
    futures fx hub jit library linalg masked monitor multiprocessing nested nn nn.Module
    nn.attention nn.functional nn.init nn.utils nn.utils.parametrizations nn.utils.parametrize
    nn.utils.prune nn.utils.rnn onnx optim optim.lr_scheduler optim.swa_utils overrides package
    profiler quasirandom random serialization signal.windows sparse special testing utils.benchmark
    utils.checkpoint utils.cpp_extension utils.data utils.dlpack utils.tensorboard
"""
# This many absent names with one prefix are shown as `prefix_*`, if none with it is present.
LEAST_FAMILY = 3
# Below this share of its names, a namespace lists those that are present.
MOSTLY_ABSENT = 0.4

INTRODUCTION = """\
# Compatibility with PyTorch {version}

`make docs` generates this page from the code, the installed PyTorch and `tools/differences.md`.

Rushlight follows PyTorch on the CPU: names, arguments, dtypes, strides, exception types, and values
within PyTorch's own tolerances. `rushlight check script.py` lists the names that a program uses and
Rushlight lacks.

## What works

Public names that Rushlight defines, of those in each of PyTorch's namespaces. Submodules, names
that PyTorch imports from other libraries, and its pybind11 classes, which are mostly TorchScript's
internals, are not counted.
"""

ABSENT = """\
## What is absent

Using one of these names raises `NotImplementedError` with an alternative. Those that libraries
import raise only when called. The others raise at the look-up, with an error that is also an
`AttributeError` or `ImportError`. Of the members of classes, some raise a plain `AttributeError`.
"""


@dataclass
class Coverage:
    title: str
    present: list[str]
    absent: list[str]


def find(library: str, path: str) -> Any:
    """A module or a class, or None if the library lacks it."""
    *parents, last = [library] if path == "torch" else [library, *path.split(".")]
    if last[0].isupper():
        return getattr(importlib.import_module(".".join(parents)), last)
    try:
        module = importlib.import_module(".".join([*parents, last]))
    except ModuleNotFoundError:
        return None
    return module if hasattr(module, "__file__") else None  # Stand-ins have no file.


def is_interface(value: Any) -> bool:
    home = getattr(value, "__module__", None) or "torch"
    is_binding = type(value).__name__ == "pybind11_type" or "pybind11" in repr(value)
    is_foreign = home.partition(".")[0] not in ("torch", "multiprocessing")
    return not (is_binding or is_foreign or isinstance(value, ModuleType | str | dict | bool))


def public_names(namespace: Any) -> list[str]:
    names = set(getattr(namespace, "__all__", None) or dir(namespace))
    public = (name for name in names if not name.startswith("_"))
    return sorted(name for name in public if is_interface(getattr(namespace, name, "")))


def coverage_of(path: str) -> Coverage:
    coverage = Coverage("torch" if path == "torch" else f"torch.{path}", [], [])
    if (ours := find("rushlight", path)) is not None:
        for name in public_names(find("torch", path)):
            works = hasattr(ours, name) and not is_missing(getattr(ours, name))
            (coverage.present if works else coverage.absent).append(name)
    return coverage


def with_families(names: list[str], others: list[str]) -> list[str]:
    shown = []
    for prefix, group in itertools.groupby(names, lambda name: name.partition("_")[0] + "_"):
        family = list(group)
        is_whole = not any(other.startswith(prefix) for other in others)
        is_named = all(name.startswith(prefix) for name in family)
        shown += [f"{prefix}*"] if is_whole and is_named and len(family) >= LEAST_FAMILY else family
    return shown


def bullet(label: str, names: list[str]) -> str:
    text = f"- {label} " + ", ".join(f"`{name}`" for name in names)
    return textwrap.fill(text, 100, subsequent_indent="  ", break_long_words=False)


def absences(coverage: Coverage) -> str:
    title, present, absent = coverage.title, coverage.present, coverage.absent
    if len(present) < MOSTLY_ABSENT * (len(present) + len(absent)):
        return bullet(f"**{title}**, all but:", present)
    return bullet(f"**{title}**:", with_families(absent, present))


def table(coverages: list[Coverage]) -> str:
    cells = [
        f"`{each.title}` | {len(each.present)} of {len(each.present) + len(each.absent)}"
        for each in coverages
    ]
    half = (len(cells) + 1) // 2
    pairs = itertools.zip_longest(cells[:half], cells[half:], fillvalue="|")
    rows = ["Namespace | Names | Namespace | Names", "--- | ---: | --- | ---:"]
    return "".join(f"| {row} |\n" for row in [*rows, *map(" | ".join, pairs)])


def page() -> str:
    coverages = [coverage_of(path) for path in NAMESPACES.split()]
    existing = [each for each in coverages if each.present]
    lists = [bullet("**Whole modules**:", [each.title for each in coverages if not each.present])]
    lists += [absences(each) for each in existing if each.absent]
    introduction = INTRODUCTION.format(version=torch.__version__.partition("+")[0])
    return "\n".join([introduction, table(existing), DIFFERENCES.read_text(), ABSENT, *lists, ""])


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Some of PyTorch's names warn when they are looked up.
    sys.stdout.write(page())
