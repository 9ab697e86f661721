"""save and load, both ways with PyTorch, in one process that has imported both."""

import collections
import copy
import gzip
import io
import mmap
import os
import pickle
import threading
import zipfile

import numpy as np
import pytest
import torch

import rushlight as rl

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
DIRECTIONS = [(rl, rl), (rl, torch), (torch, rl)]
each_direction = pytest.mark.parametrize("writer, reader", DIRECTIONS, ids=["ours", "out", "in"])
each_format = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Settings:
    def __init__(self, rate):
        self.rate = rate


class Tagged(rl.Tensor):
    pass


def saved(lib, value, is_zip=True, **options):
    lib.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return io.BytesIO(file.getvalue())


def contents(lib):
    grid = lib.arange(12.0).view(3, 4)
    return {
        "dtypes": [grid.to(getattr(lib, name)) for name in DTYPES.split()],
        "views": (grid, grid.t(), grid[1:, ::2], grid[1, 1], grid[:0], grid[0].expand(2, 4)),
        "empty": [lib.empty(0), lib.empty(2, 0, dtype=lib.int64)],
        "learned": [lib.nn.Parameter(grid + 1), lib.ones(2, requires_grad=True)],
        "meta": lib.empty(2, 3, device="meta").t(),
        "conjugate": (grid * 1j).conj(),
        "names": [lib.float16, lib.sparse_csr, lib.Size([2, 3]), lib.device("cuda:1")],
        "data": [None, True, -1, 2**31, -(2**63), 2**70, -0.5, 1j, "é\n", b"\xff", {1}],
        "containers": [
            collections.OrderedDict(a=(1,)),
            collections.Counter("aab"),
            bytearray(b"a"),
        ],
    }


def described(value):
    if isinstance(value, (rl.Tensor, torch.Tensor)):
        elements = None if value.is_meta else value.tolist()
        layout = tuple(value.shape), value.stride(), value.storage_offset()
        return type(value).__name__, str(value.dtype), layout, value.requires_grad, elements
    if type(value) in (list, tuple):
        return type(value)(map(described, value))
    if type(value) is dict:
        return {key: described(item) for key, item in value.items()}
    return repr(value)


@each_direction
@each_format
def test_round_trip(writer, reader, is_zip):
    loaded = reader.load(saved(writer, contents(writer), is_zip), weights_only=True)
    assert described(loaded) == described(contents(writer))
    grid, transposed, *_ = loaded["views"]
    assert isinstance(grid, reader.Tensor)
    grid[0, 1] = -7
    assert transposed[1, 0] == -7


@each_direction
@each_format
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_newer_protocols(writer, reader, is_zip, protocol):
    value = contents(writer) | {"rushlight": ["rushlight", "rushlight._utils", "x" * 70_000]}
    file = saved(writer, value, is_zip, pickle_protocol=protocol)
    # PyTorch's restricted unpickler knows only protocol 2.
    assert described(reader.load(file, weights_only=reader is rl)) == described(value)


@each_direction
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse(writer, reader, layout):
    dense = writer.arange(16.0).view(4, 4).tril()
    blocks = {"blocksize": (2, 2)} if layout[0] == "b" else {}
    sparse = dense.to_sparse(layout=getattr(writer, f"sparse_{layout}"), **blocks)
    loaded = reader.load(saved(writer, sparse))
    assert str(loaded.layout) == str(sparse.layout)
    assert loaded.to_dense().tolist() == dense.tolist()


@each_direction
def test_whole_modules_and_state(writer, reader):
    nn = writer.nn
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.ReLU()).eval()
    model.extra = nn.functional.relu, writer.tanh
    model.kind = nn.MultiheadAttention
    state = reader.load(saved(writer, model.state_dict()))
    assert list(state) == list(model.state_dict()) and state._metadata["1"]["version"] == 2
    loaded = reader.load(saved(writer, model), weights_only=False)
    assert type(loaded[0]) is reader.nn.Linear and loaded.kind is reader.nn.MultiheadAttention
    assert loaded.extra == (reader.nn.functional.relu, reader.tanh)
    np.testing.assert_allclose(
        loaded(reader.ones(1, 3)).tolist(), model(writer.ones(1, 3)).tolist(), 1e-5
    )


@each_direction
def test_attributes_and_storages(writer, reader):
    tensor, parameter = writer.ones(2), writer.nn.Parameter(writer.ones(2))
    tensor.note = parameter.note = "kept"
    value = tensor, parameter, tensor.storage(), writer.UntypedStorage([1, 2, 3])
    tensor, parameter, typed, untyped = reader.load(saved(writer, value))
    assert tensor.note == parameter.note == "kept" and type(parameter) is reader.nn.Parameter
    assert isinstance(typed, reader.FloatStorage) and typed.data_ptr() == tensor.data_ptr()
    assert untyped.tolist() == [1, 2, 3]


def test_lazy_conjugates_and_negations():
    conjugate = torch.tensor([1 + 2j]).conj()
    assert rl.load(saved(torch, conjugate)).item() == 1 - 2j
    assert rl.load(saved(torch, conjugate.imag)).item() == -2


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_pickle(protocol):
    value = contents(rl) | {"subclass": rl.ones(2).as_subclass(Tagged)}
    assert described(pickle.loads(pickle.dumps(value, protocol))) == described(value)
    assert copy.deepcopy(rl.FloatStorage([1, 2])).tolist() == [1, 2]
    assert pickle.loads(pickle.dumps(rl.UntypedStorage([3]), protocol)).tolist() == [3]


def test_storages_from_buffers_and_files(tmp_path):
    assert rl.ShortStorage.from_buffer(b"\xff\0\1\0\2", "big", offset=1).tolist() == [1, 2]
    with pytest.raises(ValueError, match="whole elements"):
        rl.UntypedStorage.from_buffer(b"abc", dtype=rl.int16)
    rl.ByteStorage.from_file(path := tmp_path / "bytes", True, 3).fill_(7)
    assert repr(rl.UntypedStorage.from_file(path, False, 2)) == repr(torch.UntypedStorage([7, 7]))
    with pytest.raises(RuntimeError, match="it has 3 bytes"):
        rl.UntypedStorage.from_file(path, False, 4)


def test_safe_globals():
    value = Settings(0.1), rl.ones(2).as_subclass(Tagged)
    names = [f"{__name__}.Settings", f"{__name__}.Tagged"]
    assert rl.serialization.get_unsafe_globals_in_checkpoint(saved(rl, value)) == names
    with rl.serialization.safe_globals([Settings, (Tagged, names[1])]):
        settings, tagged = rl.load(saved(rl, value))
    assert settings.rate == 0.1 and type(tagged) is Tagged
    with pytest.raises(pickle.UnpicklingError, match=f"add_safe_globals.*{names[0]}"):
        rl.load(saved(rl, value))


def test_numpy_arrays_load_once_declared_safe():
    array = np.arange(3.0)
    needed = [np.ndarray, np.dtype, type(array.dtype), array.__reduce__()[0]]
    with rl.serialization.safe_globals(needed):
        assert rl.load(saved(torch, array)).tolist() == [0, 1, 2]


def rezipped(file, change=lambda name, data: (name, data), method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(out := io.BytesIO(), "w", method) as new:
        new.mkdir("archive/data")
        new.comment = b"zipped again"
        for name in reversed(old.namelist()):
            new.writestr(*change(name, old.read(name)))
    return io.BytesIO(out.getvalue())


def test_map_location():
    def on_gpu():
        move = lambda name, data: (name, data.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:1"))  # noqa: E731
        return rezipped(saved(torch, torch.ones(2)), move)

    seen = []
    for where in (
        None,
        "cpu",
        rl.device("cpu"),
        {"cuda:1": "cpu"},
        lambda s, at: seen.append(at) or s,
    ):
        assert rl.load(on_gpu(), where).tolist() == [1, 1]
    assert seen == ["cuda:1"]
    assert rl.load(on_gpu(), "meta").is_meta and rl.load(on_gpu(), {"cuda:1": "meta"}).is_meta
    with pytest.raises(RuntimeError, match="cuda"):
        rl.load(on_gpu(), "cuda")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["archive/", "", "runs/modèle/", "windows\\"])
def test_zipped_again(tmp_path, method, folder):
    value = contents(torch) | {"large": torch.arange(100_000)}
    file = rezipped(
        saved(torch, value), lambda name, data: (name.replace("archive/", folder), data), method
    )
    (path := tmp_path / "again.pt").write_bytes(file.getvalue())
    for loaded in (rl.load(file), rl.load(path), rl.load(path, mmap=True)):
        assert described(loaded) == described(value)


def test_big_endian():
    def swap(name, data):
        if "/data/" in name:
            return name, np.frombuffer(data, "<f4").astype(">f4").tobytes()
        return name, b"big" if name.endswith("byteorder") else data

    value = [torch.tensor([1.5, 2]), torch.tensor([1 + 2j])]
    assert described(rl.load(rezipped(saved(torch, value), swap))) == described(value)


@each_direction
def test_checksums_switched_off(writer, reader):
    writer.serialization.set_crc32_options(False)
    try:
        file = saved(writer, writer.ones(3))
    finally:
        writer.serialization.set_crc32_options(True)
    assert zipfile.ZipFile(file).getinfo("archive/data/0").CRC == 0
    file.seek(0)
    assert reader.load(file).tolist() == [1, 1, 1]


def test_mapped_files(tmp_path):
    rl.save([rl.ones(3, dtype=rl.int8), rl.zeros(300_000)], path := tmp_path / "mapped.pt")
    assert zipfile.ZipFile(path).testzip() is None
    assert torch.load(path, mmap=True)[0].tolist() == [1, 1, 1]
    private = rl.load(path, mmap=True)
    assert all(tensor.data_ptr() % 64 == 0 for tensor in private)
    private[1][0] = 5
    assert rl.load(path)[1][0] == 0
    rl.save(private, path)
    assert private[1].sum() == rl.load(path)[1].sum() == 5
    rl.save(rl.zeros(2), path)
    with rl.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        rl.load(path, mmap=True).fill_(3)
    assert rl.load(path, mmap=True).tolist() == [3, 3]


def test_file_objects(tmp_path):
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        rl.save(rl.ones(2), file)
    with gzip.open(tmp_path / "a.gz") as file:
        assert rl.load(file).tolist() == [1, 1]
    several = io.BytesIO(b"".join(saved(rl, rl.tensor(i), i == 2).read() for i in range(3)))
    assert [rl.load(several).item() for _ in range(3)] == [0, 1, 2]


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    loaded = []
    reader = threading.Thread(target=lambda: loaded.append(rl.load(pipe)), daemon=True)
    reader.start()
    rl.save(rl.ones(100_000), pipe)
    reader.join(30)
    assert loaded[0].sum() == 100_000


def test_saving_keeps_links_and_permissions(tmp_path):
    (link := tmp_path / "latest.pt").symlink_to("real.pt")
    rl.save(1, link)
    (tmp_path / "real.pt").chmod(0o600)
    rl.save(2, link)
    assert link.is_symlink() and link.stat().st_mode & 0o777 == 0o600
    assert rl.load(tmp_path / "real.pt") == 2


def test_more_records_than_plain_zip_can_count():
    file = saved(rl, [rl.UntypedStorage(1).fill_(i % 251) for i in range(66_000)])
    assert len(zipfile.ZipFile(file).namelist()) > 66_000
    file.seek(0)
    assert rl.load(file)[-1].tolist() == [65_999 % 251]


@pytest.mark.slow
@pytest.mark.parametrize("writer, reader", DIRECTIONS[1:], ids=["out", "in"])
def test_past_four_gibibytes(tmp_path, writer, reader):
    large = writer.empty(2**32 + 8, dtype=writer.uint8)
    large[-1] = 7
    writer.save([large, writer.ones(2)], path := tmp_path / "large.pt")
    del large
    try:
        large, after = reader.load(path)
        assert (len(large), large[-1].item(), after.tolist()) == (2**32 + 8, 7, [1, 1])
    finally:
        path.unlink()
