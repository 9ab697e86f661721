"""Sharded checkpoints load at any world size, and survive crashes and damage."""

import json
import os
from unittest import mock

import pytest

import rushlight as torch
from rushlight import distributed as dist
from rushlight.distributed import checkpoint as dcp
from rushlight.distributed.checkpoint import format_utils
from rushlight.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_state_dict,
)
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn.parallel import DistributedDataParallel as DDP
from tests.distributed.ranks import LAUNCH, close, on_ranks, run, same, script, values
from tests.distributed.test_training import batch, descend, network


class Training:
    def __init__(self, group, is_sharded, seed):
        self.group, self.model = group, DDP(network(seed), process_group=group)
        parameters = self.model.parameters()
        if is_sharded:
            self.optimizer = ZeroRedundancyOptimizer(parameters, torch.optim.Adam, group, lr=seed)
        else:
            self.optimizer = torch.optim.Adam(parameters, lr=seed)

    def step(self, number):
        own = batch(number, 6).chunk(self.group.size())[self.group.rank()]
        descend(self.model, self.optimizer, own)

    def state_dict(self):
        return dict(
            zip(("model", "optim"), get_state_dict(self.model, self.optimizer), strict=True)
        )

    def load_state_dict(self, state):
        saved = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(self.model, self.optimizer, **saved)


@on_ranks(4)
def test_training_resumes_at_other_world_sizes(rank, size, tmp_path):
    first = Training(dist.group.WORLD, True, 0.05)
    first.step(0)
    dcp.save({"app": first, "step": 1}, checkpoint_id=tmp_path / "named")
    dcp.save({"model": first.model, "optim": first.optimizer}, checkpoint_id=tmp_path / "plain")
    sizes = [file.stat().st_size for file in (tmp_path / "named").glob("*.pt")]
    assert len(sizes) == 4 and sum(sizes) < 4 * 3 * 163 * 8
    whole = get_optimizer_state_dict(
        first.model, first.optimizer, options=StateDictOptions(full_state_dict=True)
    )
    assert sorted(whole["state"]) == sorted(network().state_dict())
    first.step(1)
    for members in ([0, 1, 2], [3]):
        group = dist.new_group(members)
        for is_sharded in (True, False) if rank in members else ():
            named, plain = Training(group, is_sharded, 7), Training(group, is_sharded, 7)
            state = {"app": named, "step": None}
            dcp.load(state, checkpoint_id=tmp_path / "named", process_group=group)
            reader = dcp.FileSystemReader(tmp_path / "plain")
            objects = {"model": plain.model, "optim": plain.optimizer}
            dcp.load(objects, storage_reader=reader, process_group=group)
            for resumed in (named, plain):
                resumed.step(state["step"])
                close(resumed.model.state_dict(), first.model.state_dict())


@on_ranks(2, 4)
def test_parts_of_a_tensor_are_cut_anew(rank, size, tmp_path):
    whole = values(0, 3, 10)

    def part(tensor, dim):
        parts = tensor.tensor_split(size, dim)
        start = sum(each.shape[dim] for each in parts[:rank])
        return dcp.TensorPart(parts[rank], [start * (d == dim) for d in (0, 1)], tensor.shape)

    dcp.save({"w": part(whole, 1), f"own {rank}": [rank]}, checkpoint_id=tmp_path)
    dcp.load(state := {"w": part(torch.zeros(3, 10).double(), 0)}, checkpoint_id=tmp_path)
    same(state["w"].tensor, part(whole, 0).tensor)
    format_utils.dcp_to_torch_save(tmp_path, tmp_path / f"{rank}.pt")
    same(torch.load(tmp_path / f"{rank}.pt"), {"w": whole} | {f"own {r}": [r] for r in range(size)})

    for bad, words in [
        (dcp.TensorPart(whole[:1], [0, 0], [3, 10]), "do not fill"),
        (dcp.TensorPart(torch.ones(2), [min(rank, 1)], [4]), "overlap"),
        (torch.ones(1 + rank), r"rank 0 has torch.float32 \(1,\), but rank 1 has"),
    ]:
        with pytest.raises(dcp.CheckpointException, match=words):
            dcp.save({"w": bad}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_a_failure_on_one_rank_raises_on_all_and_keeps_the_old(rank, size, tmp_path):
    def state(value):
        return {"a": torch.full((9,), value), "b": torch.full((9,), value)}

    dcp.save(state(1.0), checkpoint_id=tmp_path)
    full = mock.patch.object(torch, "save", side_effect=OSError("no space") if rank else torch.save)
    with full, pytest.raises(dcp.CheckpointException, match="on rank 1: OSError: no space"):
        dcp.save(state(2.0), checkpoint_id=tmp_path)
    dcp.load(loaded := state(0.0), checkpoint_id=tmp_path)
    same(loaded, state(1.0))

    saving = dcp.async_save(changing := state(3.0), checkpoint_id=tmp_path)
    dist.all_reduce(changing["a"])
    saving.result()
    dcp.load(loaded, checkpoint_id=tmp_path)
    same(loaded, state(3.0))
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize(("victim", "moment"), [(1, "fsync"), (0, "replace")])
def test_a_crash_leaves_the_previous_checkpoint_whole(tmp_path, victim, moment):
    program = script(
        tmp_path,
        f"""
        dist.init_process_group()
        for value in (1.0, 2.0):
            state = {{name: torch.full((9,), value) for name in "ab"}}
            dist.checkpoint.save(state, checkpoint_id=sys.argv[1])
            if dist.get_rank() == {victim}:
                os.{moment} = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    crashed = run(*LAUNCH, "--nproc-per-node=2", program, tmp_path / "saved")
    assert f"rank {victim} was killed by SIGKILL" in crashed.stderr
    dcp.load(state := {}, checkpoint_id=tmp_path / "saved")
    same(state, {"a": torch.ones(9), "b": torch.ones(9)})


def test_every_kind_of_value_comes_back(tmp_path):
    base = torch.arange(100_000.0)
    state = {
        "tensors": [base[5:8], torch.tensor(True), torch.empty(0, 2), values(0, 2, 3).T.cfloat()],
        "nested": {0: {"0": 1.5, 0: None}, "a.b": (1, 2), "a": {"b": "c"}, "none": {}},
        "groups": [{"lr": 0.1, "params": [0, 1]}, {}],
    }
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path))
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 10_000
    dcp.load(loaded := {}, checkpoint_id=tmp_path)
    same(loaded.pop("tensors"), state.pop("tensors"))
    assert loaded == state
    with pytest.raises(dcp.CheckpointException, match="overwrite is False"):
        dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, overwrite=False))
    with pytest.raises(dcp.CheckpointException, match="add_safe_globals"):
        dcp.save({"path": tmp_path}, checkpoint_id=tmp_path)
    state["loop"] = state
    with pytest.raises(dcp.CheckpointException, match="holds itself"):
        dcp.save(state, checkpoint_id=tmp_path)


def test_a_state_that_does_not_fit_is_left_alone(tmp_path):
    dcp.save({"a": torch.ones(2), "b": torch.ones(2)}, checkpoint_id=tmp_path)
    for other, words in [({"b": torch.ones(3)}, r"\(3,\), but shape \(2,\)"), ({"c": 1}, "no 'c'")]:
        with pytest.raises(dcp.CheckpointException, match=words):
            dcp.load(state := {"a": torch.zeros(2), **other}, checkpoint_id=tmp_path)
        assert not state["a"].any()


def test_damage_is_named(tmp_path):
    dcp.save({"w": torch.full((64,), 7, dtype=torch.uint8)}, checkpoint_id=tmp_path)
    index, (data,) = tmp_path / "checkpoint.json", tmp_path.glob("*.pt")
    text, stored = index.read_text(), data.read_bytes()
    assert json.loads(text)["version"] == 1

    def refused(words):
        with pytest.raises(dcp.CheckpointException, match=words):
            dcp.load({}, checkpoint_id=tmp_path)

    for changed, words in [
        (text[:40], "is damaged"),
        ("[" * 100_000, "is damaged"),
        (text.replace('"version": 1', '"version": 2'), "version 2"),
        (text.replace(data.name, "../other.pt"), "not a data file"),
        (text.replace('"shape": [64]', '"shape": [65]'), "do not fill"),
        (text.replace("[64]", f"[{2**60}]"), "does not hold what the index says"),
        (text.replace('"item": 0', '"item": 5'), "does not hold what the index says"),
    ]:
        index.write_text(changed)
        refused(words)
    index.write_text(text)
    data.write_bytes(stored.replace(b"\7" * 64, b"\6" * 64))
    refused(data.name)
    data.unlink()
    refused(data.name)
    index.rename(tmp_path / ".metadata")
    refused("PyTorch's sharded format")
