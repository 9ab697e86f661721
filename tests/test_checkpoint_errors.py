"""Damaged and foreign files raise errors that name the cause, and failed saves harm nothing."""

import gzip
import io
import pickle
import random
import resource
import signal
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch

import rushlight as rl
from tests.test_checkpoints import each_format, rezipped, saved

REFUSALS = (RuntimeError, pickle.UnpicklingError, EOFError, ValueError)
calls = []


def note_call():
    calls.append(True)


class Calling:
    """Pickles as a call."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def zipped(records):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return file.getvalue()


def written(write, *args):
    write(file := io.BytesIO(), *args)
    return file.getvalue()


FOREIGN = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML": b"\n<!DOCTYPE html><html><title>404</title>",
    "safetensors": (2).to_bytes(8, "little") + b"{}",
    "empty": b"",
    "gzip": gzip.compress(b"a"),
    "NumPy array": written(np.save, [1]),
    "npz": written(np.savez, [1]),
    "plain pickle": pickle.dumps({"a": 1}),
    "zeros": bytes(1000),
    "Access denied": b"Access denied",
    "extract that first. It holds: model.pt": zipped({"model.pt": b""}),
    "TorchScript": zipped({"m/data.pkl": b"", "m/constants.pkl": b""}),
}


@pytest.mark.parametrize("looks", FOREIGN)
def test_foreign_files(looks):
    with pytest.raises(REFUSALS, match=looks):
        rl.load(io.BytesIO(FOREIGN[looks]))


@each_format
def test_every_truncation(is_zip):
    whole = saved(rl, {"a": rl.ones(3)}, is_zip).read()
    for length in range(32, len(whole)):
        with pytest.raises(REFUSALS, match="truncated"):
            rl.load(io.BytesIO(whole[:length]))


def test_a_changed_byte_names_its_record():
    damaged = saved(rl, rl.full((9,), 77, dtype=rl.uint8)).read().replace(b"MMMM", b"MMNM", 1)
    with pytest.raises(RuntimeError, match="archive/data/0 is corrupt"):
        rl.load(io.BytesIO(damaged))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_to_an_archive_never_gives_other_numbers(method):
    whole = rezipped(saved(rl, rl.arange(50)), method=method).read()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 0xFF
        try:
            loaded = rl.load(io.BytesIO(damaged))
        except REFUSALS:
            continue
        assert loaded.tolist() == list(range(50))


def test_damage_to_a_pickle_raises_plain_errors():
    value = OrderedDict(a=rl.nn.Parameter(rl.ones(2, 3)), b=[{1}, b"a", rl.Size([1]), rl.strided])
    whole, draw, refused = saved(rl, value, False).read(), random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] = draw.choice([*whole, draw.randrange(256)])
        try:
            rl.load(io.BytesIO(damaged))
        except REFUSALS:
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize(
    "view",
    [
        (1, (4,), (1,)),
        (0, (5,), (1,)),
        (-1, (1,), (1,)),
        (3, (4,), (-2,)),
        (0, (4, 4), (2**62, 2**62)),
        (0, (2,), ()),
    ],
)
def test_views_stay_inside_their_storage(view):
    storage = torch.ones(4).untyped_storage()
    tensor = Calling(torch._utils._rebuild_tensor_v3, (storage, *view, False, None, torch.float32))
    with pytest.raises(RuntimeError):
        rl.load(saved(torch, tensor))


def test_a_short_record():
    cut = lambda name, data: (name, data[:4] if name.endswith("/0") else data)  # noqa: E731
    with pytest.raises(RuntimeError, match="archive/data/0 has 4 bytes"):
        rl.load(rezipped(saved(rl, rl.ones(2)), cut))


def test_sparse_indices_are_checked():
    outside = torch.sparse_coo_tensor([[5], [0]], [1.0], (2, 2), check_invariants=False)
    with pytest.raises(RuntimeError, match="5"):
        rl.load(saved(torch, outside))


@pytest.mark.parametrize(
    "reduced",
    [
        (note_call, ()),
        (bytearray, (2**40,)),
        (torch.Tensor, (2**40,)),
        (set, (torch.ones(1).expand(2**40),)),
        (torch._tensor._rebuild_from_type_v2, (bytearray, torch.Tensor, (2**40,), {})),
        (torch.Size, ((1,),), {"a": 1}),
        (OrderedDict, (), {"to": bytearray}),
        (
            torch._utils._rebuild_parameter_with_state,
            (torch.ones(1), False, None, {"to": bytearray}),
        ),
    ],
)
def test_weights_only_runs_nothing_else(reduced):
    with pytest.raises(pickle.UnpicklingError, match="weights_only=True does not allow"):
        rl.load(saved(torch, Calling(*reduced)))
    assert not calls


@pytest.mark.parametrize(
    "cause, body",
    [
        ("nest more than 1000", b")" + b"\x85" * 100_000),
        ("expands to more", b")" + b"2\x86" * 60),
        ("bytes are needed", b"\x8e" + (2**60).to_bytes(8, "little")),
        ("memo lacks", b"j\xff\xff\xff\x7f"),
        ("stack lacks", b"R"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_of_the_unpickler(cause, body):
    with pytest.raises(pickle.UnpicklingError, match=cause):
        rl.load(io.BytesIO(zipped({"a/data.pkl": b"\x80\x04" + body + b"."})))


def test_a_dtype_that_we_lack_is_named():
    with pytest.raises(pickle.UnpicklingError, match="torch.float8_e5m2, which Rushlight does not"):
        rl.load(saved(torch, torch.ones(1).to(torch.float8_e5m2)))


@each_format
def test_a_failed_save_leaves_the_old_file(tmp_path, is_zip):
    rl.save("old", path := tmp_path / "model.pt")
    with pytest.raises(TypeError, match="generator"):
        rl.save([rl.ones(2), (x for x in ())], path, _use_new_zipfile_serialization=is_zip)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(RuntimeError, match="cannot write .*model.pt"):
            rl.save(rl.ones(10_000), path, _use_new_zipfile_serialization=is_zip)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert rl.load(path) == "old" and list(tmp_path.iterdir()) == [path]


def test_wrong_arguments(tmp_path):
    with pytest.raises(FileNotFoundError):
        rl.load(tmp_path / "absent.pt")
    with pytest.raises(RuntimeError, match="parent directory"):
        rl.save(1, tmp_path / "absent" / "model.pt")
    with pytest.raises(TypeError, match="binary"):
        rl.load(io.StringIO())
    with pytest.raises(AttributeError, match="path or a file object"):
        rl.save("model.pt", {})
    with pytest.raises(RuntimeError, match="same memory"):
        rl.save([x := rl.ones(2), x.view(rl.int32)], io.BytesIO())
