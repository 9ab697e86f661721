"""jit.save and jit.load in Rushlight's own format, and the zip container."""

import io
import random
import struct
import zipfile

import numpy
import pytest
import torch

import rushlight
from rushlight import _C, nn
from rushlight.testing import assert_close
from tests.graph.test_trace import Net, reloaded


@pytest.fixture(scope="module")
def saved():
    rushlight.manual_seed(0)
    net = Net()
    return net, rushlight.jit.trace(net, rushlight.ones(1, 3)).save_to_buffer()


def rezipped(archive, edit=lambda name, contents: contents, folder=""):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in reversed(old.namelist()):
            if (contents := edit(name, old.read(name))) is not None:
                new.writestr(folder + name, contents)
    return io.BytesIO(buffer.getvalue())


def test_a_module_comes_back_whole(tmp_path, saved):
    net, archive = saved
    path = tmp_path / "modèle 1.pt"
    rushlight.jit.save(
        rushlight.jit.load(io.BytesIO(archive)), path, {"notes/a.txt": "é", "b": b"\0"}
    )
    extra = {"notes/a.txt": "", "b": "", "absent": ""}
    loaded, x = rushlight.jit.load(path, "cpu", extra), rushlight.randn(4, 3)
    assert extra == {"notes/a.txt": "é".encode(), "b": b"\0", "absent": b""}
    assert_close(loaded.state_dict(), net.state_dict())
    assert_close((loaded(features=x), loaded.head(net.body(x)) + 1), (net(x), net(x)))
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert loaded.save_to_buffer() == archive


@pytest.mark.parametrize("folder", ["", "model/"])
def test_an_archive_may_be_unzipped_and_zipped_again(saved, folder):
    net, archive = saved
    assert_close(
        rushlight.jit.load(rezipped(archive, folder=folder)).state_dict(), net.state_dict()
    )


@pytest.mark.parametrize(
    "value",
    [1e10, 0.1, -0.0, 2.0**-1074, struct.unpack("d", struct.pack("Q", 0xFFF8000000000123))[0]],
)
def test_constants_keep_their_type_and_every_bit(value):
    x = rushlight.tensor([float("nan")], dtype=rushlight.float64)
    loaded = reloaded(rushlight.jit.trace(lambda x: x.nan_to_num(nan=value), x))
    assert loaded(x).numpy().tobytes() == numpy.float64(value).tobytes()


def test_a_whole_float_stays_a_float():
    loaded = reloaded(
        rushlight.jit.trace(lambda x: (x * 2.0, x * 2, x * True), rushlight.arange(2))
    )
    assert [y.dtype for y in loaded(rushlight.arange(2))] == [
        rushlight.float32,
        rushlight.int64,
        rushlight.int64,
    ]


def test_sharing_layouts_and_dtypes_are_kept():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Linear(2, 2)
            whole = rushlight.arange(6).view(2, 3)
            buffers = {"whole": whole, "part": whole.t()[1:], "empty": rushlight.ones(0, 2).half()}
            buffers |= {
                "coo": whole.to_sparse(),
                "csr": whole.to_sparse_csr(),
                'größe "x"': whole.cfloat(),
            }
            for name, buffer in buffers.items():
                self.register_buffer(name, buffer)

        def forward(self, x):
            return self.second(self.first(x))

    module = Odd()
    loaded = reloaded(rushlight.jit.trace(module, rushlight.ones(2)))
    assert_close(loaded.state_dict(), module.state_dict())
    assert loaded.first is loaded.second and loaded.part.stride() == (1, 3)
    loaded.whole.zero_()
    assert not loaded.part.any()


def replacing(record, old, new):
    def edit(name, contents):
        return contents.replace(old, new) if name.startswith(record) else contents

    return edit


@pytest.mark.parametrize(
    "edit, words",
    [
        (replacing("rushlight_version", b"1", b"99"), "format version 99, but .* up to 1"),
        (
            replacing("graphs", b"aten::tanh(", b"aten::tanh(("),
            r"in 'graphs/\d+', line \d+, column \d+",
        ),
        (replacing("entries", b"[4, 3]", b"[400, 3]"), "line 2 of 'entries'.*storage"),
        (replacing("entries", b"@0", b"@77"), "no earlier entry @77"),
        (replacing("entries", b'"tensor"', b'"exec"'), "no entry of the kind 'exec'"),
        (lambda name, contents: None if name == "storages/0" else contents, "storages/0"),
        (lambda name, contents: b"" if name == "entries" else contents, "holds no module"),
    ],
)
def test_a_damaged_archive_says_where(saved, edit, words):
    with pytest.raises(RuntimeError, match=words):
        rushlight.jit.load(rezipped(saved[1], edit))


def test_random_damage_never_crashes(saved):
    generator, refused = random.Random(0), 0

    def damage(name, contents):
        if name.startswith("storages") or generator.random() < 0.8:
            return contents
        at = generator.randrange(len(contents))
        return contents[:at] + bytes([generator.choice(b'0179-@%(),"x')]) + contents[at + 1 :]

    for _ in range(300):
        try:
            rushlight.jit.load(rezipped(saved[1], damage))(rushlight.ones(1, 3))
        except (RuntimeError, TypeError, AttributeError, IndexError):
            refused += 1
    assert refused > 100


def test_other_files_are_named(tmp_path, saved):
    rushlight.save(saved[0].state_dict(), tmp_path / "weights.pt")
    (tmp_path / "cut.pt").write_bytes(saved[1][:-30])
    (tmp_path / "page.pt").write_text("<!DOCTYPE html>")
    (tmp_path / "module.pt").write_bytes(saved[1])
    for name, words in {"weights": "torch.load", "cut": "zip", "page": "(?i)html"}.items():
        with pytest.raises(RuntimeError, match=words):
            rushlight.jit.load(tmp_path / f"{name}.pt")
    with pytest.raises(RuntimeError, match="jit.load"):
        rushlight.load(tmp_path / "module.pt")
    with pytest.raises(ValueError, match="no file"):
        rushlight.jit.load(tmp_path / "absent.pt")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    generator = rushlight.Generator()
    traced = rushlight.jit.trace(lambda x: x.bernoulli(generator=generator), rushlight.ones(1))
    (path := tmp_path / "model.pt").write_text("old")
    with pytest.raises(RuntimeError, match="Generator cannot be saved"):
        traced.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("writing, reading", [(_C, torch._C), (torch._C, _C), (_C, _C)])
@pytest.mark.parametrize("in_memory", [False, True])
def test_the_container_goes_both_ways(tmp_path, writing, reading, in_memory):
    target = io.BytesIO() if in_memory else str(tmp_path / "box.zip")
    numbers = numpy.arange(4, dtype="u1")
    writer = writing.PyTorchFileWriter(target)
    writer.write_record("text", b"hello", 5)
    writer.write_record("data/0", numbers.ctypes.data, 4)
    writer.write_end_of_file()
    reader = reading.PyTorchFileReader(io.BytesIO(target.getvalue()) if in_memory else target)
    assert {"text", "data/0", "version"} <= set(reader.get_all_records())
    assert (reader.get_record("text"), reader.get_record("data/0")) == (b"hello", bytes(range(4)))
    with pytest.raises(RuntimeError, match="absent"):
        reader.get_record("absent")
