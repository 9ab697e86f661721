"""Datasets, samplers and DataLoader give PyTorch's batches; workers fail and stop cleanly."""

import collections
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest

import rushlight
from rushlight.utils.data import DataLoader
from tests.programs import refused, same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")

Point = collections.namedtuple("Point", "x y")


class Computed:
    def __init__(self, sample_at, length=10):
        self.sample_at, self.length = sample_at, length

    def __getitem__(self, index):
        return self.sample_at(index)

    def __len__(self):
        return self.length


@pytest.fixture(autouse=True)
def no_worker_outlives_its_test():
    yield
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "options",
    [
        "batch_size=4",
        "batch_size=None",
        "batch_size=4, shuffle=True, drop_last=True",
        "batch_size=4, shuffle=True, generator=lib.Generator().manual_seed(1)",
        "batch_size=4, sampler=data.RandomSampler(range(10), True, 40)",
        "batch_size=4, sampler=data.RandomSampler(range(10), False, 23)",
        "batch_size=4, sampler=data.SubsetRandomSampler([1, 3, -1])",
        "batch_size=4, sampler=data.WeightedRandomSampler(range(10), 7)",
        "batch_sampler=[[0, 2], [5]], collate_fn=len",
        "batch_size=3, shuffle=True, num_workers=2",
        "batch_size=None, shuffle=True, num_workers=2, persistent_workers=True",
    ],
)
def test_two_epochs(options):
    def program(lib):
        data = lib.utils.data
        dataset = data.TensorDataset(lib.rand(10, 2), lib.arange(10))
        loader = data.DataLoader(dataset, **eval(f"dict({options})"))
        return len(loader), list(loader), list(loader), lib.rand(1)

    same_on_both(program)


def test_combining_datasets():
    def program(lib):
        data = lib.utils.data
        parts = data.random_split(data.TensorDataset(lib.arange(11)), [0.5, 0.3, 0.2])
        joined, stacked = parts[0] + parts[2], data.StackDataset(a=parts[1], b=parts[1])
        return [list(data.DataLoader(x, 2)) for x in (*parts, joined, stacked)], joined[-1]

    same_on_both(program)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_collation(batch_size):
    def sample_at(index):
        arrays = np.full(2, index, np.int16), np.float32(index)
        return {"point": Point(index, index / 2), "rest": [str(index), index > 1, arrays]}

    def program(lib):
        batches = list(lib.utils.data.DataLoader(Computed(sample_at, 4), batch_size))
        return batches, batches[0]["point"].y

    same_on_both(program)


@pytest.mark.parametrize("workers", [0, 3])
def test_streams_of_unequal_length(workers):
    def program(lib):
        class Stream(lib.utils.data.IterableDataset):
            def __iter__(self):
                info = lib.utils.data.get_worker_info()
                return iter(range(7) if info is None else range(10 * info.id, 14 * info.id + 1))

        return list(lib.utils.data.DataLoader(Stream(), 2, num_workers=workers))

    same_on_both(program)


def test_workers_draw_pytorchs_numbers():
    def program(lib):
        dataset = Computed(lambda _: (lib.rand(1), random.random(), np.random.rand()), 4)
        return list(lib.utils.data.DataLoader(dataset, num_workers=2))

    same_on_both(program)


def test_spawned_workers():
    loader = DataLoader(range(5), 2, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]


def test_messages_larger_than_the_pipe():
    loader = DataLoader(range(600_000), 200_000, num_workers=1, collate_fn=rushlight.tensor)
    assert [int(batch[-1]) for batch in loader] == [199_999, 399_999, 599_999]


def test_persistent_workers_restart_an_abandoned_epoch():
    loader = DataLoader(range(8), 2, num_workers=2, persistent_workers=True)
    next(iter(loader))
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_out_of_order_loading_loses_nothing():
    assert sorted(map(int, DataLoader(range(9), num_workers=2, in_order=False))) == [*range(9)]


def test_leaving_the_loop_stops_busy_workers():
    for _ in DataLoader(Computed(lambda index: index and time.sleep(600)), None, num_workers=2):
        break


def test_an_error_in_a_worker_keeps_its_type_and_its_place():
    batches = iter(DataLoader(Computed(lambda index: 6 // (index - 1), 3), num_workers=2))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError, match=r"(?s)worker process 1.*6 // \(index - 1\)"):
        next(batches)
    assert list(map(int, batches)) == [6]


@pytest.mark.parametrize(
    ("sample_at", "timeout", "message"),
    [
        (lambda _: os._exit(3), 0, "exited unexpectedly: exit code 3"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), 0, "killed by signal 9"),
        (lambda _: time.sleep(600), 0.1, "timed out"),
    ],
)
def test_a_lost_worker_raises(sample_at, timeout, message):
    with pytest.raises(RuntimeError, match=message):
        list(DataLoader(Computed(sample_at), num_workers=2, timeout=timeout))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda data: data.DataLoader([1], batch_size=0),
        lambda data: data.DataLoader([], shuffle=True),
        lambda data: data.DataLoader([1], shuffle=True, sampler=[0]),
        lambda data: data.DataLoader([1], 2, batch_sampler=[[0]]),
        lambda data: data.DataLoader([1], num_workers=-1),
        lambda data: data.DataLoader([1], persistent_workers=True),
        lambda data: setattr(data.DataLoader([1]), "batch_size", 2),
        lambda data: data.random_split([1, 2], [1, 2]),
        lambda data: data.default_collate([[1], [1, 2]]),
        lambda data: data.default_collate([None]),
    ],
)
def test_misuse_raises_pytorchs_type(misuse):
    refused(lambda lib: misuse(lib.utils.data))
