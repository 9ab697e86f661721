#!/usr/bin/env python3
"""Record PyTorch's own operator samples on PyTorch, and replay them on Rushlight.

    op_database.py [--check values|gradients|errors] [--dtype D] [--seed N] [--at-least F]
                   [GLOB ...]

An operator passes when all its samples do. Gradients are checked in float64. Left out: private
operators, and samples whose result on PyTorch is not repeatable (random or uninitialised).
The PyTorch side needs the `expecttest` package.
"""

import argparse
import fnmatch
import functools
import io
import os
import pickle
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from sides import PYTORCH, RUSHLIGHT

SAMPLES_PER_OP = 24
SECONDS_PER_OP = 60
MEMORY_CAP = 12 << 30
LEFT_OUT = re.compile(r"_[a-z]|torch\.ops|jiterator|.*empty|resize_|.*_backward$")
UP_TO_SIGN = {"svd", "qr", "linalg.svd", "linalg.qr", "linalg.eig", "linalg.eigh"}
TOLERANCE = {"float16": 2e-2, "bfloat16": 5e-2, "float64": 1e-6, "complex128": 1e-6}


def pack(arguments):
    """Arguments as bytes that need no PyTorch to read. Strides and shared memory survive."""
    import torch

    buffers = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, x):
            if isinstance(x, (torch.dtype, torch.layout, torch.memory_format)):
                return "constant", str(x).removeprefix("torch.")
            if isinstance(x, (torch.device, torch.Size)):
                return type(x).__name__, str(x) if isinstance(x, torch.device) else tuple(x)
            if not isinstance(x, torch.Tensor):
                return None
            if x.layout != torch.strided:
                return "sparse", x.detach().to_dense(), x.layout, x.requires_grad
            plain = x.detach().resolve_conj().resolve_neg()
            raw = torch.empty(0, dtype=torch.uint8).set_(plain.untyped_storage())
            memory, _ = buffers.setdefault(raw.data_ptr(), (bytearray(raw.numpy()), raw))
            view = tuple(plain.shape), plain.stride(), plain.storage_offset()
            return "tensor", memory, x.dtype, view, x.requires_grad

    Packer(file := io.BytesIO()).dump(arguments)
    return file.getvalue()


def unpack(packed):
    """The arguments, and those of their tensors that require a gradient."""
    import torch

    bases, leaves = {}, []

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, record):
            match record:
                case "constant", name:
                    return getattr(torch, name)
                case "sparse", dense, layout, requires_grad:
                    x = dense.to_sparse(layout=layout)
                case "tensor", memory, dtype, view, requires_grad:
                    if (key := (id(memory), dtype)) not in bases:
                        make = functools.partial(torch.frombuffer, memory)
                        bases[key] = make(dtype=dtype) if memory else torch.empty(0, dtype=dtype)
                    x = bases[key].as_strided(*view).detach()
                case kind, value:
                    return getattr(torch, kind)(value)
            if requires_grad:
                leaves.append(x.requires_grad_())
            return x

    return Unpacker(io.BytesIO(packed)).load(), leaves


def flatten(x):
    return [leaf for part in x for leaf in flatten(part)] if isinstance(x, (tuple, list)) else [x]


def describe(x):
    """(type, shape, values) of one result."""
    if not hasattr(x, "layout"):
        return type(x).__name__, (), np.array(x)
    kind = f"{x.dtype} {x.layout}".replace("torch.", "")
    dense = x.detach() if kind.endswith("strided") else x.detach().to_dense()
    return kind, tuple(x.shape), np.array(dense.tolist())


def outcome(path, packed, check):
    """What calling torch.<path> gives: described results or gradients, or exception types."""
    import torch

    function = functools.reduce(getattr, path.split("."), torch)
    (args, kwargs), leaves = unpack(packed)
    if check == "errors":
        try:
            function(*args, **kwargs)
        except Exception as error:
            return [kind.__name__ for kind in type(error).__mro__]
        return ["no error"]
    results = flatten(function(*args, **kwargs))
    if check == "gradients":
        loss = 0
        for y in (y for y in results if getattr(y, "requires_grad", False)):
            y = y if y.layout == torch.strided else y.to_dense()
            y = y.real + 2 * y.imag if y.is_complex() else y
            weights = torch.arange(y.numel(), dtype=torch.float64).cos().reshape(y.shape)
            loss = loss + (y * weights).sum()
        results = torch.autograd.grad(loss, leaves, allow_unused=True)
        results = [
            torch.zeros_like(x) if g is None else g for x, g in zip(leaves, results, strict=True)
        ]
    return [describe(x) for x in results]


def difference(ours, theirs, path, check):
    if check == "errors":
        absent = ours[0] == "NotImplementedError" != theirs[0]
        return f"{ours[0]}, not {theirs[0]}" if absent or theirs[0] not in ours else None
    if [x[:2] for x in ours] != [x[:2] for x in theirs]:
        return f"{[x[:2] for x in ours]}, not {[x[:2] for x in theirs]}"
    for (kind, _, a), (_, _, b) in zip(ours, theirs, strict=True):
        if b.dtype.kind not in "fc":
            same = np.array_equal(a, b)
        else:
            a, b = (abs(a), abs(b)) if path in UP_TO_SIGN else (a, b)
            tolerance = TOLERANCE.get(kind.split()[0], 2e-4)
            scale = np.median(abs(b[np.isfinite(b)])) if np.isfinite(b).any() else 0
            same = np.allclose(a, b, tolerance, tolerance * max(scale, 0.1), equal_nan=True)
        if not same:
            return f"values {a.ravel()[:4]}..., not {b.ravel()[:4]}..."
    return None


def samples_of(op, options):
    import torch

    if options.check == "errors":
        errors = op.error_inputs("cpu", set_seed=False) if op.error_inputs_func else []
        return [error.sample_input for error in errors]
    gradients = options.check == "gradients"
    dtype = torch.float64 if gradients else getattr(torch, options.dtype)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    if gradients and (not op.supports_autograd or op.name in UP_TO_SIGN):
        return []
    return list(op.sample_inputs("cpu", dtype, requires_grad=gradients, set_seed=False))


def case_of(op, sample, check):
    """(path, arguments, outcome), or None where PyTorch has no one public answer."""
    import torch

    for path in (op.name, f"Tensor.{op.name}", f"Tensor.{op.name}.__get__"):
        try:
            packed = pack(((sample.input, *sample.args), sample.kwargs))
            first, *others = (outcome(path, packed, check) for _ in range(3))
            before = torch.get_rng_state()
            outcome(path, packed, check)
        except Exception:
            continue
        repeatable = torch.equal(before, torch.get_rng_state()) and first != ["no error"]
        if repeatable and not any(difference(other, first, path, check) for other in others):
            return path, packed, first
    return None


def record(options):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    table = {}
    for op in op_db:
        wanted = any(fnmatch.fnmatch(op.full_name, glob) for glob in options.globs or ["*"])
        if wanted and not LEFT_OUT.match(op.name):
            torch.manual_seed(options.seed)
            samples = samples_of(op, options)
            random.Random(options.seed).shuffle(samples)
            cases = [case_of(op, sample, options.check) for sample in samples[:SAMPLES_PER_OP]]
            if any(cases):
                table[op.full_name] = [case for case in cases if case]
    with open(options.record, "wb") as file:
        pickle.dump(table, file)


def first_failure(cases, check):
    for path, packed, theirs in cases:
        try:
            problem = difference(outcome(path, packed, check), theirs, path, check)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            return problem, packed
    return None


def brief(x):
    if isinstance(x, (tuple, list)):
        return f"({', '.join(map(brief, x))})"
    if isinstance(x, dict):
        return ", ".join(f"{name}={brief(value)}" for name, value in x.items())
    return f"{x.dtype}{list(x.shape)}" if hasattr(x, "layout") else repr(x)


def passes(name, cases, check):
    """Runs one operator in a child process, so that a crash or a hang costs only that one."""
    if (child := os.fork()) == 0:
        try:
            signal.alarm(SECONDS_PER_OP)
            if failure := first_failure(cases, check):
                print(f"{name}: {' '.join(failure[0].split())[:200]}", flush=True)
                print(f"    on {brief(unpack(failure[1])[0])[:200]}", flush=True)
            os._exit(bool(failure))
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"{name}: ended by {signal.Signals(-status).name}", flush=True)
    return status == 0


def replay(options):
    with open(options.replay, "rb") as file:
        table = pickle.load(file)
    if not table:
        sys.exit("no operator matches")
    passed = sum(passes(name, cases, options.check) for name, cases in table.items())
    samples, share = sum(map(len, table.values())), passed / len(table)
    print(
        f"{options.check}: {passed} of {len(table)} operators pass ({share:.1%}), {samples} samples"
    )
    sys.exit(share < options.at_least)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="such as 'linalg.*'")
    parser.add_argument("--check", default="values", choices=["values", "gradients", "errors"])
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-least", type=float, default=1, help="the share that must pass")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    parser.add_argument("--replay", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    if options.record or options.replay:
        return record(options) if options.record else replay(options)
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([*PYTORCH, __file__, *sys.argv[1:], "--record", file.name], check=True)
        sys.exit(subprocess.call([*RUSHLIGHT, __file__, *sys.argv[1:], "--replay", file.name]))


if __name__ == "__main__":
    main()
