"""How fast TFRecord files from an outside writer are read, beside that writer's own reader."""

import gzip
import os
import shutil
import tempfile
import time

import numpy
from tfrecord.reader import tfrecord_iterator, tfrecord_loader
from tfrecord.writer import TFRecordWriter

from rushlight.utils.tfrecord import RecordReader

FILE_SIZE = 128 << 20


def write(path, image_size):
    pixels = numpy.random.default_rng(0).integers(0, 64, FILE_SIZE, dtype="uint8")
    writer = TFRecordWriter(path)
    for label, image in enumerate(pixels.reshape(-1, image_size)):
        writer.write({"image": (image.tobytes(), "byte"), "label": (label, "int")})
    writer.close()


def gigabytes_a_second(size, open_items):
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        for _ in open_items():
            pass
        seconds.append(time.perf_counter() - began)
    return size / min(seconds) / 1e9


def report(path, image_size):
    write(path, image_size)
    with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    readers = [
        lambda: RecordReader(path),
        lambda: RecordReader(path).examples(),
        lambda: RecordReader(f"{path}.gz"),
        lambda: tfrecord_iterator(path),
        lambda: tfrecord_loader(path, None),
    ]
    speeds = [gigabytes_a_second(os.path.getsize(path), reader) for reader in readers]
    print(f"| {image_size >> 10} KiB |", " | ".join(f"{speed:.2f}" for speed in speeds), "|")


def main():
    print("GB/s from the page cache. Rushlight verifies both checksums; tfrecord verifies none.\n")
    print("| Record | Records | Examples | GZIP records | tfrecord: records | tfrecord: examples |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for image_size in 1 << 10, 8 << 10, 128 << 10:
            report(os.path.join(folder, "data"), image_size)


if __name__ == "__main__":
    main()
