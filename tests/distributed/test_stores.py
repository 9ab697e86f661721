"""The stores answer as PyTorch's do, and shrug off what they cannot read."""

import gc
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

from rushlight import distributed as dist
from rushlight.distributed import _pmi, _rendezvous, _store_server, _tcp_store
from tests.distributed.ranks import free_port

SOON, LONG = timedelta(milliseconds=50), timedelta(seconds=60)


def served():
    return dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=LONG)


@pytest.fixture(params=["hash", "file", "tcp", "prefix"])
def pair(request, tmp_path):
    """Two handles on one store."""
    if request.param == "hash":
        return (store := dist.HashStore()), store.clone()
    if request.param == "file":
        return dist.FileStore(tmp_path / "store", 2), dist.FileStore(tmp_path / "store", 2)
    stores = (master := served()), dist.TCPStore("localhost", master.port)
    if request.param == "tcp":
        return stores
    master.set("outside", "")
    return tuple(dist.PrefixStore("job", store) for store in stores)


def answers(first, second):
    first.set("text", "é")
    first.multi_set(["bytes", "empty"], [bytes(range(256)) * 9000, ""])
    first.append("text", b"!")
    first.append("new", "a")
    first.queue_push("queue", "a")
    first.queue_push("queue", "b")
    return [
        second.multi_get(["text", "bytes", "empty", "new"]),
        [first.add("count", 5), second.add("count", -7), first.get("count")],
        [second.compare_set("lock", *words) for words in ["ab", ("", "c"), "de", "cf"]],
        [first.check(["text", "lock"]), first.check(["text", "absent"])],
        [second.delete_key("text"), second.delete_key("text"), first.check(["text"])],
        [second.queue_len("queue"), second.queue_pop("queue"), first.queue_pop("queue", False)],
        [sorted(first.list_keys()), second.num_keys()],
    ]


def test_answers_are_pytorchs(pair):
    theirs = torch.distributed.HashStore()
    assert answers(*pair) == answers(theirs, theirs)


def test_waiting_and_timing_out(pair):
    first, second = pair
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(second.clone().queue_pop, "queue") for _ in range(2)]
        waits += [pool.submit(second.clone().get, "late"), pool.submit(second.barrier, "gate", 2)]
        time.sleep(0.05)
        assert not any(wait.done() for wait in waits)
        for value in "ab":
            first.queue_push("queue", value)
        first.set("late", "c")
        first.barrier("gate", 2)
        assert {wait.result() for wait in waits} == {b"a", b"b", b"c", None}
    with pytest.raises(dist.DistStoreError, match="waiting for the key 'never'"):
        second.wait(["late", "never"], SOON)
    with pytest.raises(dist.QueueEmptyError):
        second.queue_pop("queue", block=False)
    with pytest.raises(dist.DistStoreError, match="late'"):
        second.add("late", 1)
    with pytest.raises(TypeError, match="str or bytes"):
        second.set("object", object())
    first.set("never", "now")
    assert second.get("late") == b"c"


def test_no_addition_is_lost(pair):
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda n: pair[n % 2].add("count", 1), range(100))
    assert sorted(counts) == list(range(1, 101))


def test_the_server_listens_only_where_it_is_told_and_while_it_is_held():
    store = dist.TCPStore("", 0, is_master=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", store.port))
    with pytest.raises(dist.DistNetworkError, match="cannot serve .* in use"):
        dist.TCPStore("127.0.0.1", store.port, is_master=True)
    client = dist.TCPStore("127.0.0.1", store.port)
    del store
    gc.collect()
    with pytest.raises(dist.DistNetworkError, match="lost the store"):
        client.get("key")


def test_the_master_waits_for_its_workers():
    port = free_port()
    with pytest.raises(dist.DistNetworkError, match=f"no store answered at 127.0.0.1:{port}"):
        dist.TCPStore("127.0.0.1", port, timeout=SOON)
    with pytest.raises(dist.DistStoreError, match="only 1 of 2"):
        dist.TCPStore("127.0.0.1", 0, 2, True, timedelta(seconds=0.5))
    worker = threading.Thread(target=lambda: dist.TCPStore("127.0.0.1", port, 2).set("a", "b"))
    worker.start()
    assert dist.TCPStore("127.0.0.1", port, 2, True).get("a") == b"b"
    worker.join()


def test_a_client_that_talks_nonsense_is_dropped():
    store, greeting = served(), _store_server.GREETING
    for nonsense in [
        b"GET / HTTP/1.1\r\n\r\n",
        greeting + struct.pack("<I", 2**32 - 1),
        greeting + struct.pack("<II", 4, 99),
        greeting + struct.pack("<I", 0),
    ]:
        with socket.create_connection(("127.0.0.1", store.port), 60) as connection:
            connection.sendall(nonsense)
            assert len(connection.makefile("rb").read()) < 20
    assert store.add("count", 1) == 1


def test_a_will_is_carried_out_when_the_connection_ends():
    store = served()
    _tcp_store.bequeath(client := dist.TCPStore("127.0.0.1", store.port), "news", "gone")
    assert not store.check(["news"])
    del client
    assert store.get("news") == b"gone"


def test_the_file_outlives_a_torn_write_and_goes_with_its_last_user(tmp_path):
    path = tmp_path / "store"
    (first := dist.FileStore(path, 2)).set("a", "b")
    with path.open("ab") as file:
        file.write(b"\x20\0\0\0torn")
    (second := dist.FileStore(path, 2)).set("c", "d")
    assert first.multi_get(["a", "c"]) == [b"b", b"d"]
    del first
    assert path.exists()
    del second
    assert not path.exists()
    path.write_text("my notes")
    with pytest.raises(dist.DistStoreError, match="other than a store"):
        dist.FileStore(path, 1)
    assert path.read_text() == "my notes"


def test_a_user_who_leaves_late_does_not_make_the_file_anew(tmp_path, monkeypatch):
    store = dist.FileStore(path := tmp_path / "store", 2)
    path.unlink()
    # As if the last user had removed it just after a look at it.
    monkeypatch.setattr("os.path.exists", lambda _: True)
    del store
    assert not list(tmp_path.iterdir())


def test_hosts_in_the_words_of_pmi_and_slurm():
    assert _pmi.process_mapping([0, 0, 1, 1, 2, 0]) == "(vector,(0,2,2),(2,1,1),(0,1,1))"
    for hosts, first in [
        ("n[07-09,12]-ib,m3", "n07-ib"),
        ("a,b[1-2]", "a"),
        ("r[1,2]n[3-4]", "r1n3"),
    ]:
        assert _rendezvous.first_slurm_host(hosts) == first


@pytest.mark.parametrize(
    ("kind", "words", "options"),
    [
        (ValueError, "RANK is not set", {}),
        (ValueError, "no rank 2 in a world of size 2", {"rank": 2, "world_size": 2}),
        (RuntimeError, 'ask for "gloo"', {"backend": "nccl"}),
        (RuntimeError, "env://, tcp:// or file://", {"init_method": "127.0.0.1:80"}),
        (ValueError, "lacks a host or a port", {"init_method": "tcp://?rank=0&world_size=1"}),
        (TypeError, "timedelta", {"timeout": 30}),
        (ValueError, "not both", {"init_method": "env://", "store": dist.HashStore()}),
    ],
)
def test_bad_ways_to_meet(kind, words, options):
    with pytest.raises(kind, match=words):
        dist.init_process_group(**options)
    with pytest.raises(ValueError, match="has not been initialized"):
        dist.get_rank()


def test_an_absent_rank_is_named():
    store = dist.HashStore()
    with pytest.raises(dist.DistStoreError, match="ranks 1, 2 did not join"):
        dist.init_process_group(store=store, rank=0, world_size=3, timeout=SOON)
