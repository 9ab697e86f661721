"""TFRecord files and Examples, held against the `tfrecord` package and Google's protobuf."""

import gzip
import operator
import os
import random
import struct
import sys
import threading
import zlib

import crc32c
import numpy
import pytest
from tfrecord import example_pb2
from tfrecord.reader import tfrecord_iterator
from tfrecord.writer import TFRecordWriter

import rushlight
from rushlight.utils.data import DataLoader
from rushlight.utils.tfrecord import (
    RecordReader,
    RecordWriter,
    TFRecordDataset,
    parse_example,
    serialize_example,
)
from rushlight.xla import _XLAC
from rushlight.xla.utils.tf_record_reader import TfRecordReader
from tests.programs import run_child

COMPRESSORS = {"": bytes, "ZLIB": zlib.compress, "GZIP": gzip.compress}
RECORDS = [random.Random(size).randbytes(size) for size in [*range(20), 300_000, 5, 70_000]]


def checked(data):
    crc = crc32c.crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(*records):
    return b"".join(checked(struct.pack("<Q", len(data))) + checked(data) for data in records)


@pytest.fixture
def stored(tmp_path):
    def store(data):
        (tmp_path / "data.tfrecord").write_bytes(data)
        return str(tmp_path / "data.tfrecord")

    return store


@pytest.fixture(params=["path", "url"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "path" else f"memory://{tmp_path}"


def plain(example):
    return {name: getattr(value, "tolist", lambda v=value: v)() for name, value in example.items()}


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("buffer_size", [1, 1000, 1 << 60])
def test_records_are_read(stored, compression, buffer_size):
    path = stored(COMPRESSORS[compression](framed(*RECORDS)))
    reader = _XLAC._xla_create_tfrecord_reader(path, compression, buffer_size)
    assert isinstance(reader, _XLAC.RecordReader)
    read = [_XLAC._xla_tfrecord_read(reader) for _ in range(len(RECORDS) + 2)]
    assert read == [*RECORDS, None, None]
    assert list(RecordReader(path)) == RECORDS


def test_the_portable_checksum_agrees(stored, monkeypatch):
    path = stored(framed(*RECORDS))
    monkeypatch.setenv("RUSHLIGHT_SIMD", "portable")
    script = f"from rushlight.utils.tfrecord import *; print(len(list(RecordReader({path!r}))))"
    assert run_child(script) == str(len(RECORDS))


def test_examples_of_an_outside_writer(tmp_path):
    path = str(tmp_path / "outside")
    writer = TFRecordWriter(path)
    writer.write(
        {
            "image": (b"\x00\xff!", "byte"),
            "words": ([b"ab", b""], "byte"),
            "score": ([0.5, -2.0], "float"),
            "label": ([-(2**63), 300, 2**63 - 1], "int"),
        }
    )
    writer.close()
    reader = _XLAC._xla_create_tfrecord_reader(path)
    example = _XLAC._xla_tfexample_read(reader)
    assert _XLAC._xla_tfexample_read(reader) is None
    assert [word.tolist() for word in example.pop("words")] == [[97, 98], []]
    assert {name: (value.dtype, value.tolist()) for name, value in example.items()} == {
        "image": (rushlight.int8, [0, -1, 33]),
        "score": (rushlight.float32, [0.5, -2.0]),
        "label": (rushlight.int64, [-(2**63), 300, 2**63 - 1]),
    }
    (friendly,) = RecordReader(path).examples()
    assert (friendly["image"], friendly["words"]) == (b"\x00\xff!", [b"ab", b""])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_an_outside_reader_reads_ours(tmp_path, compression):
    path = str(tmp_path / "ours")
    with RecordWriter(path, compression) as writer:
        writer.write({"x": rushlight.arange(6.0).view(2, 3).T, "n": -1, "s": "é", "b": [b"1", "2"]})
        writer.write({"flags": numpy.array([True, False]), "none": rushlight.zeros(0)})
    records = tfrecord_iterator(path, compression_type=compression.lower() or None)
    first, second = (example_pb2.Example.FromString(bytes(r)).features.feature for r in records)
    assert first["x"].float_list.value == [0, 3, 1, 4, 2, 5]
    assert first["n"].int64_list.value == [-1]
    assert first["s"].bytes_list.value == ["é".encode()]
    assert first["b"].bytes_list.value == [b"1", b"2"]
    assert second["flags"].int64_list.value == [1, 0]
    assert second["none"].WhichOneof("kind") == "float_list"


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_writing_and_reading_by_path_and_url(folder, compression):
    with RecordWriter(f"{folder}/a", compression) as writer:
        for record in RECORDS:
            writer.write(bytearray(record))
    assert list(RecordReader(f"{folder}/a", compression)) == RECORDS
    data = _XLAC._xla_tffile_read(_XLAC._xla_tffile_open(f"{folder}/a"), 0, 1 << 60)
    assert (zlib.decompress(data, 47) if compression else data) == framed(*RECORDS)
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


def test_a_failed_writer_leaves_the_old_file(folder):
    with RecordWriter(f"{folder}/a") as writer:
        writer.write(b"old")
    with pytest.raises(TypeError, match="'bad'"), RecordWriter(f"{folder}/a") as writer:
        writer.write(bytes(1 << 20))
        writer.write({"bad": None})
    with pytest.warns(UserWarning, match="never closed"):
        RecordWriter(f"{folder}/a").write(b"new")
    assert list(RecordReader(f"{folder}/a")) == [b"old"]
    assert len(_XLAC._xla_tffs_list(f"{folder}/*") + _XLAC._xla_tffs_list(f"{folder}/.*")) == 1


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def test_rare_encodings_read_as_protobuf_reads_them():
    def entry(name, *values):
        return field(1, field(1, name) + b"".join(field(2, value) for value in values))

    floats = field(2, b"\x0d" + struct.pack("<f", 1.5) + field(1, struct.pack("<f", 2.5)))
    integers = field(3, b"\x08\x07" + field(1, b"\xac\x02\x01"))
    message = field(1, entry(b"f", floats) + entry(b"i", floats)) + b"\x78\x01"
    message += field(1, entry(b"i", floats + integers, integers) + entry(b"empty"))
    reference = example_pb2.Example.FromString(message).features.feature
    assert plain(parse_example(message)) == {
        "f": reference["f"].float_list.value,
        "i": reference["i"].int64_list.value,
        "empty": [],
    }


def test_damaged_examples_raise_or_parse():
    message = serialize_example({"f": [1.0, 2.0], "i": [1, -1, 300], "s": ["a", "bc"]})
    chance, refused = random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(message)
        damaged[chance.randrange(len(message))] = chance.randrange(256)
        try:
            parse_example(bytes(damaged))
        except ValueError:
            refused += 1
    assert 500 < refused < 3000


def test_a_record_that_is_no_example_is_placed(stored):
    reader = RecordReader(stored(framed(b"", b"\x0a\x7f")))
    assert reader.read_example() == {}
    with pytest.raises(RuntimeError, match="data.tfrecord.* offset 16 is not a tf.train.Example"):
        reader.read_example()


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_empty_files_and_records_and_joined_files(stored, compression):
    compress = COMPRESSORS[compression]
    assert list(RecordReader(stored(b""), compression)) == []
    assert list(RecordReader(stored(compress(b"")), compression)) == []
    joined = compress(framed(b"", b"a")) + compress(b"") + compress(framed(b"b"))
    assert list(RecordReader(stored(joined), compression)) == [b"", b"a", b"b"]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_every_cut_and_flip_names_the_file_and_offset(stored, compression):
    whole = framed(b"first", b"second")
    cuts = [(whole[:end], "truncated") for end in range(22, len(whole))]
    flips = [
        (whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :], "corrupt")
        for i in range(21, len(whole))
    ]
    for data, word in cuts + flips:
        reader = RecordReader(stored(COMPRESSORS[compression](data)), compression)
        assert reader.read_record() == b"first"
        for _ in range(2):
            with pytest.raises(RuntimeError, match=f"data.tfrecord: .* offset 21 .*is {word}"):
                reader.read_record()


@pytest.mark.parametrize("compression", ["ZLIB", "GZIP"])
def test_a_damaged_compressed_stream(stored, compression):
    whole = COMPRESSORS[compression](framed(b"first", b"second"))
    for end in range(3, len(whole)):
        with pytest.raises(RuntimeError, match=r"data.tfrecord: .* offset \d+ .*is truncated"):
            list(RecordReader(stored(whole[:end]), compression))
    for data in whole[:-1] + bytes([whole[-1] ^ 1]), whole + b"junk":
        with pytest.raises(RuntimeError, match="offset 43 .*is corrupt: decompressing failed"):
            list(RecordReader(stored(data), compression))


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_huge_length_allocates_nothing(tmp_path, compression):
    causes = dict.fromkeys([2**60, 2**64 - 1, 2**31 - 1], "truncated")
    causes[7 << 30] = "the limit" if compression else "truncated"
    for length in causes:
        data = framed(b"a") + checked(struct.pack("<Q", length))
        padding = os.urandom(8 << 20) if length <= 7 << 30 else b""
        (tmp_path / str(length)).write_bytes(COMPRESSORS[compression](data + padding))
    printed = run_child(f"""
        from rushlight.utils.tfrecord import RecordReader
        for length, cause in {causes}.items():
            try:
                list(RecordReader(f"{tmp_path}/{{length}}", {compression!r}))
            except RuntimeError as error:
                print("offset 17" in str(error) and cause in str(error))
    """)
    assert printed.split() == ["True"] * len(causes)


def test_the_wrong_compression_is_named(stored):
    for real, compress in COMPRESSORS.items():
        for stated in COMPRESSORS.keys() - {real}:
            with pytest.raises(RuntimeError, match=f'data.tfrecord is .*pass compression="{real}"'):
                RecordReader(stored(compress(framed(b"a"))), stated)
    with pytest.raises(RuntimeError, match="not compressed with GZIP: it is an HTML page"):
        RecordReader(stored(b"<html>Not found</html>"), "GZIP")
    with pytest.raises(RuntimeError, match="offset 0 .*an HTML page"):
        RecordReader(stored(b"<html>Not found</html>")).read_record()
    with pytest.raises(ValueError, match='not "SNAPPY"'):
        RecordReader(stored(b""), "SNAPPY")


def test_a_length_that_looks_like_a_compressed_stream(stored):
    records = [bytes(0x088B1F)]
    assert list(RecordReader(stored(framed(*records)))) == records


def test_threads_can_share_a_reader_and_a_writer(folder):
    records, read = [bytes([i]) * 50_000 for i in range(200)], []

    def in_threads(work):
        threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    with RecordWriter(f"{folder}/a") as writer:
        in_threads(lambda i: [writer.write(record) for record in records[i::4]])
    reader = RecordReader(f"{folder}/a", buffer_size=1000)
    in_threads(lambda _: read.extend(reader))
    assert sorted(read) == records


def test_torch_xlas_reader_applies_transforms(stored):
    path = stored(framed(serialize_example({"name": "café", "n": 3, "x": 1.5}), b"raw"))
    reader = TfRecordReader(path, transforms={"name": "STR", "n": lambda n: n * 2})
    assert plain(reader.read_example()) == {"name": "café", "n": [6], "x": [1.5]}
    assert (reader.read_record(), reader.read_example()) == (b"raw", None)
    with pytest.raises(RuntimeError, match="transform"):
        TfRecordReader(path, transforms={"n": "INT"})


def test_files_by_path_and_url(folder):
    file = _XLAC._xla_tffile_create(f"{folder}/a.txt")
    assert isinstance(file, _XLAC.TfWrFile)
    for part, length in ("hello ", 6), (b"world", 11):
        _XLAC._xla_tffile_write(file, part)
        _XLAC._xla_tffile_flush(file)
        status = _XLAC._xla_tffile_stat(f"{folder}/a.txt")
        assert (status["length"], status["is_directory"]) == (length, False)
    assert status["mtime_nsec"] > 10**18
    assert _XLAC._xla_tffile_stat(folder)["is_directory"]
    _XLAC._xla_tffile_write(_XLAC._xla_tffile_create(f"{folder}/b.bin"), b"unflushed")
    assert _XLAC._xla_tffile_stat(f"{folder}/b.bin")["length"] == 9

    opened = _XLAC._xla_tffile_open(f"{folder}/a.txt")
    assert isinstance(opened, _XLAC.TfRdFile)
    ranges = [(6, 3), (6, 100), (20, 1)]
    assert [_XLAC._xla_tffile_read(opened, *at) for at in ranges] == [b"wor", b"world", b""]
    with pytest.raises(ValueError, match="negative"):
        _XLAC._xla_tffile_read(opened, -1, 2)

    assert _XLAC._xla_tffs_list(f"{folder}/*.txt") == [f"{folder}/a.txt"]
    _XLAC._xla_tffs_remove(f"{folder}/a.txt")
    assert _XLAC._xla_tffs_list(f"{folder}/*") == [f"{folder}/b.bin"]
    for function in _XLAC._xla_tffile_open, _XLAC._xla_tffile_stat, _XLAC._xla_tffs_remove:
        with pytest.raises(FileNotFoundError):
            function(f"{folder}/a.txt")


def test_a_url_without_fsspec_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"rushlight\[remote\]"):
        RecordReader("memory://a")


def write_shards(folder, count):
    numbers = iter(range(1000))
    for shard in range(count):
        with RecordWriter(f"{folder}/{shard}.tfrecord", ["", "GZIP"][shard % 2]) as writer:
            for _ in range(7 * shard % 11 + 5 * (count == 1)):
                writer.write({"n": next(numbers)})
    return list(range(next(numbers)))


def number_of(example):
    return example["n"].item()


@pytest.mark.parametrize("files", [1, 3, 7])
@pytest.mark.parametrize("shard", ["files", "records"])
def test_ranks_and_workers_read_each_record_once(tmp_path, files, shard):
    everything = write_shards(tmp_path, files)
    shares = []
    for rank, workers in enumerate([2, 0, 3]):
        options = {"shard": shard, "shuffle": 3, "rank": rank, "world_size": 3}
        dataset = TFRecordDataset(f"{tmp_path}/*.tfrecord", number_of, **options)
        shares.append(list(DataLoader(dataset, batch_size=None, num_workers=workers)))
    assert sorted(sum(shares, [])) == everything
    assert shard == "files" or max(map(len, shares)) - min(map(len, shares)) <= 1


def test_shuffling_follows_the_seed_and_the_epoch(folder):
    everything = write_shards(folder, 5)
    assert list(TFRecordDataset(f"{folder}/*", number_of)) == everything
    assert next(iter(TFRecordDataset(f"{folder}/*", parse=False))) == serialize_example({"n": 0})
    dataset = TFRecordDataset(f"{folder}/*", number_of, shuffle=8)
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    first = list(loader)
    assert first == list(loader) != everything
    dataset.set_epoch(1)
    assert first != list(loader) == list(dataset)
    with pytest.raises(FileNotFoundError, match="no file matches"):
        TFRecordDataset(f"{folder}/*.csv")


def test_the_process_group_decides_the_share_even_for_spawned_workers(tmp_path, monkeypatch):
    everything = write_shards(tmp_path, 3)
    for name, answer in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(rushlight.distributed, name, lambda answer=answer: answer)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(rushlight.__file__)))
    dataset = TFRecordDataset(f"{tmp_path}/*", operator.itemgetter("n"), shard="records")
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert [n.item() for n in loader] == everything[1::2]
