"""Turns a sample from the table into the same arguments in either library."""

import functools
import math
import zlib

import numpy as np
import torch

from tests.ops.table import DTYPE, Lib, T

LAYOUTS = ("plain", "transposed", "strided")


def resolve(lib, path):
    return functools.reduce(getattr, path.split("."), lib)


def is_inexact(dtype):
    return "float" in dtype or "complex" in dtype


def draw(spec, dtype, rng):
    """Elements for a spec, in the widest NumPy dtype of their kind."""
    if spec.values is not None:
        values = np.array(spec.values)
        return values.reshape(spec.shape) if spec.shape else values
    if dtype == "bool":
        return np.asarray(rng.random(spec.shape) < 0.5)
    reach = 2 if is_inexact(dtype) else 9
    low, high = spec.low, spec.high
    if low is None:
        low = -reach if high is None or high > -reach else high - reach
    if high is None:
        high = reach if low < reach else low + reach
    if not is_inexact(dtype):
        low = max(math.ceil(low), 0) if dtype.startswith("uint") else math.ceil(low)
        high = max(math.ceil(high), low + 1)
    count = math.prod(spec.shape)
    if spec.distinct:
        if is_inexact(dtype):
            pool = np.linspace(low, high, count, endpoint=False)
        else:
            pool = np.arange(low, max(high, low + count))
        return rng.permutation(pool)[:count].reshape(spec.shape)
    if not is_inexact(dtype):
        return np.asarray(rng.integers(low, high, spec.shape))
    real = rng.uniform(low, high, spec.shape)
    return np.asarray(
        real + 1j * rng.uniform(low, high, spec.shape) if "complex" in dtype else real
    )


def elements(spec, dtype, rng):
    """An array that holds exactly the elements; bfloat16 travels as float32."""
    tensor = torch.from_numpy(draw(spec, dtype, rng))
    if spec.make:
        if is_inexact(dtype):
            tensor = tensor.to(torch.complex128 if "complex" in dtype else torch.float64)
        tensor = spec.make(torch, tensor)
    return to_numpy(torch, tensor.to(getattr(torch, dtype))).copy()


def to_numpy(lib, tensor):
    tensor = tensor.detach()
    if tensor.layout != lib.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == lib.bfloat16:
        tensor = tensor.to(lib.float32)
    return tensor.numpy(force=True)


def strides_for(shape, layout, channels_last=False):
    fastest_first = list(reversed(range(len(shape))))
    if layout == "transposed":
        fastest_first.reverse()
    elif channels_last:
        fastest_first = [1, *fastest_first[:-2], 0]
    strides, step = [0] * len(shape), 2 if layout == "strided" else 1
    for dim in fastest_first:
        strides[dim] = step
        step *= max(shape[dim], 1)
    return strides


def from_numpy(lib, array, dtype, layout="plain", channels_last=False, device="cpu"):
    strides = strides_for(array.shape, layout, channels_last)
    tensor = lib.empty_strided(array.shape, strides, dtype=getattr(lib, dtype), device=device)
    return tensor if device == "meta" else tensor.copy_(lib.from_numpy(array))


class Call:
    """A sample's arguments in one library. `leaves` are its tensors, before any `convert`."""

    def __init__(self, case, lib, layout="plain", requires_grad=False, device="cpu"):
        self.lib, self.leaves = lib, []
        self._case, self._layout, self._grad, self._device = case, layout, requires_grad, device
        self.args = self._build(case.sample.args)
        self.kwargs = {name: self._build(value) for name, value in case.sample.kwargs.items()}

    def _build(self, value):
        if isinstance(value, T):
            return self._tensor(value)
        if isinstance(value, Lib):
            return resolve(self.lib, self._case.dtype if value is DTYPE else value.path)
        if type(value) in (list, tuple):
            return type(value)(map(self._build, value))
        return value

    def _tensor(self, spec):
        dtype = spec.dtype or self._case.dtype
        array = self._case.array(len(self.leaves), spec, dtype)
        tensor = from_numpy(self.lib, array, dtype, self._layout, spec.channels_last, self._device)
        if self._grad and spec.grad and is_inexact(dtype):
            tensor.requires_grad_()
        self.leaves.append(tensor)
        return spec.convert(tensor) if spec.convert else tensor

    def run(self, function, **extra):
        if self._case.op.seeded:
            self.lib.manual_seed(7)
        return function(self.lib, *self.args, **self.kwargs, **extra)


class Case:
    """One sample in one dtype. Its numbers depend on the operator's name and the sample alone."""

    def __init__(self, op, sample, dtype):
        self.op, self.sample, self.dtype = op, sample, dtype
        self.rng = np.random.default_rng(zlib.crc32(op.name.encode()) + len(sample.args))
        self._arrays = []

    def array(self, position, spec, dtype):
        if position == len(self._arrays):
            self._arrays.append(elements(spec, dtype, self.rng))
        return self._arrays[position]

    def __str__(self):
        return f"{self.op.name}{self.sample} in {self.dtype}"


def cases_of(op, samples, dtypes):
    """The samples in those of `dtypes` that they and their operator allow."""
    for sample in samples:
        for dtype in dtypes:
            if dtype in op.dtypes and dtype in (sample.dtypes or op.dtypes):
                yield Case(op, sample, dtype)


def first_cases(op, samples):
    """Each sample in the first dtype that it allows."""
    return [Case(op, sample, (sample.dtypes or op.dtypes)[0]) for sample in samples]
