"""Writes the fuzzers' first inputs, with Rushlight's writers and with PyTorch's.

python tests/fuzz/seeds.py FOLDER
"""

# ruff: noqa: UP006, UP035, UP045
import collections
import enum
import io
import re
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy
import records
import torch

import rushlight
from rushlight.utils import tfrecord

Seeds = Iterator[bytes]


def written(write: Callable[..., object], *args: Any, **options: Any) -> bytes:
    write(*args, file := io.BytesIO(), **options)
    return file.getvalue()


def tensors(t: Any) -> list[Any]:
    matrix = t.tensor([[1.0, 0, 2, 0], [0, 3, 0, 0]])
    return [
        matrix.t()[1:],
        matrix[:0].half(),
        matrix > 0,
        matrix[0].cfloat().expand(3, 4),
        matrix.to_sparse(),
        matrix.to_sparse_csr(),
        matrix.to_sparse_bsc((1, 2)),
        t.quantize_per_tensor(matrix, 0.1, 3, t.quint8),
        t.quantize_per_channel(matrix, t.tensor([0.1, 0.2]), t.tensor([0, 1]), 0, t.qint8),
    ]


def checkpoint_seeds() -> Seeds:
    for t in rushlight, torch:
        tagged, parameter = t.ones(2), t.nn.Parameter(t.ones(2))
        tagged.note = parameter.note = "a"
        plain = [{1: None, (2, 3): 2**70}, {1.5}, b"a", bytearray(b"b"), 1j, t.Size([1]), t.strided]
        plain += [collections.Counter("aab"), frozenset([1]), t.device("cpu"), t.float32]
        others = [tagged, parameter, t.ones(2, device="meta"), t.ones(1).cfloat().conj(), plain]
        for value in *tensors(t), *others, t.nn.Linear(1, 2).state_dict():
            yield records.listed(written(t.save, value))
            yield written(t.save, value, pickle_protocol=4, _use_new_zipfile_serialization=False)


def zip_seeds() -> Seeds:
    yield written(rushlight.save, rushlight.ones(2))
    yield written(torch.save, torch.ones(2))
    for is_large in False, True:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.comment = b"a comment"
            archive.mkdir("folder")
            with archive.open("folder/text", "w", force_zip64=is_large) as record:
                record.write(b"abc" * 50)
        yield file.getvalue()


class Pair(NamedTuple):
    first: int
    second: float


class Way(enum.Enum):
    UP = 1
    DOWN = 2


def scripts(t: Any) -> list[Any]:
    def branches(x, y: Optional[int] = None):
        if y is not None and x.dim() > y:
            raise ValueError("too deep")
        return (x + 1, 2) if x.sum() > 0 else (x.neg(), 3)

    def loops(x, n: int):
        parts = [x]
        for i in range(n):
            if i == 1:
                continue
            parts.append(x[0, None, ..., :] * i)
        while n < 4:
            n += 1
        return t.cat(parts), n

    def containers(table: Dict[str, int], sizes: List[int], pair: Tuple[int, float]):
        table["b"] = sizes.pop() + len(table.keys())
        sizes.insert(0, max(sorted(sizes)))
        return sizes[::2] * 2, table.get("a"), Pair(pair[0], pair[1]), isinstance(pair[0], int)

    def words(text: str, number: float):
        print(text.split()[0].upper(), f"{number}")
        return text[1:].center(9).replace("a", "bc"), text.find("b"), int(number) // 3, abs(number)

    def pointwise(x, y):
        first, second = (x * y + 2).tanh().chunk(2)
        return (first.sigmoid() * second).relu().sum(1, keepdim=True) / x.size(0)

    def views(x):
        y = x.clone()
        y[:, 0] += 1
        y[y > 1] = 0.0
        numbers: List[float] = y.view(-1).tolist()
        return y.t().unsqueeze(0).expand(2, 3, 2).to(t.float64), t.tensor(numbers), t.zeros(2, 1)

    def tasks(x):
        with t.no_grad():
            return t.jit.wait(t.jit.fork(t.neg, x)) * 2

    def attention(x):
        rows = x.view(1, 1, 2, 3)
        return (rows @ rows.transpose(-2, -1) * 0.5).softmax(-1) @ rows

    functions = branches, loops, containers, words, pointwise, views, tasks, attention
    return [t.jit.script(function) for function in functions]


def modules(t: Any) -> list[Any]:
    nn = t.nn

    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.table, self.way, self.calls = nn.Linear(3, 2), {"a": [1.5]}, Way.UP, 0

        def forward(self, x, scale: float = 2.0):
            self.calls += 1
            return self.inner(x) * (self.table["a"][0] if self.way == Way.UP else scale)

    image, rows = t.ones(1, 2, 4, 4), t.ones(2, 3)
    examples = [
        (nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU()), image),
        (nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1)), image),
        (nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.LayerNorm(4), nn.Dropout()), rows),
        (nn.Embedding(3, 2), rows.long()),
        (nn.GRU(3, 2), rows),
    ]
    traced = [t.jit.trace(module.eval(), example) for module, example in examples]
    return [*traced, *map(t.jit.freeze, traced[:3]), t.jit.script(Stateful())]


def graph_archive_seeds() -> Seeds:
    for compiled in *scripts(rushlight), *modules(rushlight):
        yield records.listed(compiled.save_to_buffer({"note": "a"}))
    for tensor in tensors(rushlight):
        holder = rushlight.nn.Identity()
        holder.register_buffer("held", tensor)
        yield records.listed(rushlight.jit.script(holder).save_to_buffer())


def pytorch_archive_seeds() -> Seeds:
    for compiled in *scripts(torch), *modules(torch):
        yield records.listed(written(torch.jit.save, compiled))


def ir_seeds() -> Seeds:
    x = rushlight.ones(2, 3)
    for function in scripts(rushlight):
        yield str(function.graph).encode()
        if function.name == "pointwise":
            yield str(function.graph_for(x, x)).encode()
            leaf = x.clone().requires_grad_()
            yield str(function.graph_for(leaf, leaf)).encode()
    for function in scripts(torch):
        yield str(function.graph).encode()
    functional = rushlight.nn.functional
    image = rushlight.ones(1, 2, 4, 4)
    for function, example in [
        (lambda x: functional.avg_pool2d(functional.conv2d(x, x).relu() + x, 2), image),
        (lambda x: functional.layer_norm(functional.linear(x, x, x[:, 0]), [2]), x),
        (lambda x: x.gather(1, x.argsort(1)).cumsum(0).max(1)[0] * rushlight.tensor(2.0), x),
    ]:
        yield str(rushlight.jit.trace(function, example).graph).encode()


def schema_seeds() -> Seeds:
    for schema in rushlight._C._jit_get_all_schemas()[::12]:
        yield str(schema).encode()
        yield str(schema).removeprefix("aten::").encode()


def example_seeds() -> Seeds:
    yield tfrecord.serialize_example({"ids": [1, -2, 2**40], "x": [0.5, 2.0], "names": ["a", b"b"]})
    yield tfrecord.serialize_example({"": []})


def tfrecord_seeds() -> Seeds:
    with tempfile.TemporaryDirectory() as folder:
        for compression in "", "ZLIB", "GZIP":
            with tfrecord.RecordWriter(path := Path(folder, "records"), compression) as writer:
                for record in b"", b"abc" * 20, b"d":
                    writer.write(record)
            for choices in 0x00, 0x41, 0xF3:
                yield bytes([choices]) + path.read_bytes()
                yield bytes([choices]) + path.read_bytes() * 2


def npy_seeds() -> Seeds:
    for number, dtype in enumerate("? u1 >i2 u4 u8 f2 >f4 f8 >c8 c16".split()):
        array = numpy.arange(6).reshape(2, 3).astype(dtype)
        version = number % 3 + 1, 0
        numpy.lib.format.write_array(
            file := io.BytesIO(), array.T if number % 2 else array, version
        )
        yield file.getvalue()


SEEDS = {
    "zip": zip_seeds,
    "checkpoint": checkpoint_seeds,
    "graph_archive": graph_archive_seeds,
    "pytorch_archive": pytorch_archive_seeds,
    "ir": ir_seeds,
    "schema": schema_seeds,
    "tfrecord": tfrecord_seeds,
    "example": example_seeds,
    "npy": npy_seeds,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, seeds in SEEDS.items():
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            if name == "ir":  # Mutating a comment would be time lost.
                seed = re.sub(rb" # .*", b"", seed)
            (folder / f"seed-{number}").write_bytes(seed)
