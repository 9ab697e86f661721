"""Tensors cross processes by sharing, failures reach the parent, and nothing is left behind."""

import gc
import multiprocessing
import os
import pickle
import signal
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

import rushlight
import rushlight.multiprocessing as mp
from rushlight.utils.data import DataLoader
from tests.programs import agrees, refused, run_child

pytestmark = pytest.mark.filterwarnings("ignore")

LARGE = 50_000


def segments():
    """How many descriptors and mappings of shared memory this process holds."""
    gc.collect()
    links = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
    mappings = Path("/proc/self/maps").read_text()
    return sum("memfd:rushlight" in link for link in links), mappings.count("memfd:rushlight")


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    assert not multiprocessing.active_children()
    assert segments() == before


@pytest.mark.parametrize("size", [0, 6])
@agrees
def test_views_follow_their_storage(t, size):
    base = t.arange(float(size))
    view, before = base[1::2], base.is_shared()
    assert base.share_memory_() is base
    address = base.data_ptr()
    base.share_memory_().add_(1)
    return before, view.is_shared(), view, base.clone().is_shared(), base.data_ptr() == address


def test_an_array_made_before_sharing_stays_readable():
    tensor = rushlight.arange(LARGE)
    array = tensor.numpy()
    tensor.share_memory_()
    rushlight.full([LARGE], 7)  # Would reuse the array's memory, had it been freed.
    assert np.array_equal(array, np.arange(LARGE))


def test_what_has_no_memory_cannot_be_shared():
    refused(lambda t: t.ones(2, device="meta").share_memory_(), "no memory to share")
    with pytest.raises(RuntimeError, match="detach"):
        ForkingPickler.dumps(rushlight.ones(2, requires_grad=True) * 2)


def train(index, model, views):
    with rushlight.no_grad():
        model.weight[index] = index + 1
    assert views[0].untyped_storage() == views[1].untyped_storage()
    assert type(model.weight) is rushlight.nn.Parameter
    views[index].fill_(index + 1)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_write_to_the_parents_tensors(method):
    model, table = rushlight.nn.Linear(1, 2).share_memory(), rushlight.zeros(2, 2).share_memory_()
    mp.start_processes(train, (model, table.unbind(1)), nprocs=2, start_method=method)
    assert (model.weight.tolist(), table.tolist()) == ([[1], [2]], [[1, 2], [1, 2]])


def double_and_return(pipe):
    pipe.send(pipe.recv().mul_(2))
    pipe.recv()


def test_a_tensor_that_is_sent_is_shared_and_comes_back_as_itself():
    ours, theirs = mp.Pipe()
    child = mp.get_context("fork").Process(target=double_and_return, args=[theirs])
    child.start()
    tensor = rushlight.arange(6).view(2, 3).t()
    ours.send(tensor)
    returned = ours.recv()
    ours.send(None)
    child.join()
    assert returned.is_set_to(tensor)
    assert tensor.tolist() == [[0, 6], [2, 8], [4, 10]]


def test_a_pool_carries_every_kind_of_tensor():
    dense = rushlight.eye(3, dtype=rushlight.bfloat16)
    tensors = [dense, dense.to_sparse(), dense.to_sparse_csr(), dense[:0], dense.to("meta")]
    with mp.get_context("fork").Pool(2) as pool:
        results = pool.map(rushlight.neg, tensors)
    assert list(map(repr, results)) == [repr(-tensor) for tensor in tensors]


def test_a_shared_file_stays_the_storage(tmp_path):
    tensor = rushlight.from_file(str(tmp_path / "data"), True, 2, dtype=rushlight.uint8)
    assert tensor.is_shared()
    tensor.share_memory_().fill_(65)
    assert (tmp_path / "data").read_bytes() == b"AA"


def test_running_out_of_descriptors_says_so():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 64))
        kept = []
        try:
            while True:
                kept.append(torch.ones(1).share_memory_())
        except RuntimeError as error:
            print(error)
        torch.multiprocessing.set_sharing_strategy("file_system")
        torch.ones(1).share_memory_()
    """
    assert "ulimit -n" in run_child(script)


def fail_in_one(index, failure):
    failure() if index else time.sleep(600)


def fork_with(failure):
    mp.start_processes(fail_in_one, [failure], nprocs=2, start_method="fork")


def test_an_exception_in_one_process_stops_the_others():
    with pytest.raises(mp.ProcessRaisedException, match="KeyError: 'xxx") as caught:
        fork_with(lambda: {}["x" * 200_000])
    assert pickle.loads(pickle.dumps(caught.value)).error_index == 1


@pytest.mark.parametrize(
    ("failure", "code", "name"),
    [(lambda: os._exit(3), 3, None), (lambda: signal.raise_signal(9), -9, "SIGKILL")],
)
def test_a_process_that_dies_stops_the_others(failure, code, name):
    with pytest.raises(mp.ProcessExitedException, match=name or "exit code 3") as caught:
        fork_with(failure)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.error_index, error.exit_code, error.signal_name) == (1, code, name)


def test_join_gives_up_after_its_timeout():
    release = mp.get_context("fork").Event()
    running = mp.spawn(lambda _: release.wait(), join=False, start_method="fork")
    assert not running.join(0.01)
    release.set()
    assert running.join()


@pytest.mark.parametrize(
    ("handler", "printed"), [("default_int_handler", "interrupted"), ("SIG_IGN", "")]
)
def test_processes_end_when_their_parent_is_killed(handler, printed):
    script = f"""
        import os, signal, time
        import rushlight.multiprocessing as mp

        signal.signal(signal.SIGINT, signal.{handler})

        def wait(index, started):
            try:
                started.set()
                time.sleep(600)
            finally:
                print("interrupted", flush=True)

        started = mp.get_context("fork").Event()
        mp.spawn(wait, [started], join=False, start_method="fork")
        started.wait()
        os._exit(0)
    """
    assert run_child(script) == printed


def large_batch(indices):
    if indices == ["die"]:
        signal.raise_signal(signal.SIGKILL)
    values = rushlight.full([LARGE + 1], indices[0], dtype=rushlight.float64)
    return values, values.numpy() + 1, values.bool(), values.bfloat16().repeat(2), values[:2]


def test_large_batches_arrive_in_shared_memory_and_hold_no_descriptor():
    descriptors, mappings = segments()
    batches = list(DataLoader(range(4), num_workers=2, collate_fn=large_batch))
    assert segments() == (descriptors, mappings + 4)
    for index, batch in enumerate(batches):
        assert batch[0].data_ptr() % 64 == batch[3].data_ptr() % 64 == 0
        for part, expected in zip(batch, large_batch([index]), strict=True):
            part += part
            assert part.tolist() == (expected + expected).tolist()


def test_a_dead_worker_leaves_no_process_or_shared_memory():
    loader = DataLoader([0, 1, 2, "die", 4, 5, 6], num_workers=2, collate_fn=large_batch)
    with pytest.raises(RuntimeError, match="killed by signal 9"):
        sum(1 for _ in loader)


def test_a_worker_that_cannot_send_raises():
    def forbid_new_descriptors(worker):
        def refuse(*arguments):
            raise OSError("too many references")

        rushlight.utils.data._transport.send_handle = refuse

    options = {"collate_fn": large_batch, "worker_init_fn": forbid_new_descriptors}
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        next(iter(DataLoader(range(4), num_workers=1, **options)))
