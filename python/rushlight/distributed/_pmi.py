"""Plays the process manager for one MPI process: answers PMI-1's lines from a store."""

from __future__ import annotations

import itertools
import socket

from rushlight.distributed._stores import Store


def process_mapping(hosts: list[int]) -> str:
    """PMI's account of the ranks' hosts: runs of (first host, hosts, ranks on each)."""
    runs: list[list[int]] = []
    for host, ranks in itertools.groupby(hosts):
        count = len(list(ranks))
        if runs and runs[-1][0] + runs[-1][1] == host and runs[-1][2] == count:
            runs[-1][1] += 1
        else:
            runs.append([host, 1, count])
    return f"(vector,{','.join('({},{},{})'.format(*run) for run in runs)})"


class ProcessManager:
    """`name` must be new on each host, because MPICH names its shared memory after it."""

    def __init__(self, store: Store, name: str, hosts: list[int]) -> None:
        self._store, self._name, self._hosts = store, name, hosts

    def serve(self, connection: socket.socket) -> None:
        for line in connection.makefile("r"):
            words = dict(word.partition("=")[::2] for word in line.split())
            connection.sendall(f"cmd={self._answer(words)}\n".encode())

    def _answer(self, words: dict[str, str]) -> str:
        store = self._store
        match words:
            case {"cmd": "init"}:
                return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case {"cmd": "get_maxes"}:
                return "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"
            case {"cmd": "get_appnum"}:
                return "appnum rc=0 appnum=0"
            case {"cmd": "get_universe_size"}:
                return f"universe_size rc=0 size={len(self._hosts)}"
            case {"cmd": "get_my_kvsname"}:
                return f"my_kvsname rc=0 kvsname={self._name}"
            case {"cmd": "put", "key": key, "value": value}:
                store.set(f"value/{key}", value)
                return "put_result rc=0"
            case {"cmd": "get", "key": "PMI_process_mapping"}:
                return f"get_result rc=0 value={process_mapping(self._hosts)}"
            case {"cmd": "get", "key": key} if store.check([f"value/{key}"]):
                return f"get_result rc=0 value={store.get(f'value/{key}').decode()}"
            case {"cmd": "get"}:
                return "get_result rc=-1 msg=key_not_found"
            case {"cmd": "barrier_in"}:
                store.barrier("barrier", len(self._hosts))
                return "barrier_out rc=0"
            case {"cmd": "finalize"}:
                return "finalize_ack rc=0"
        raise NotImplementedError(f"MPI asked its process manager for {words}")
