"""PyTorch/XLA's collectives, at once on the CPU and as nodes of the device's graphs."""

import functools
import sys

import pytest

import rushlight as torch
from rushlight import distributed as dist
from rushlight import xla
from rushlight.nn.parallel import DistributedDataParallel as DDP
from rushlight.xla import _XLAC
from rushlight.xla.core import xla_model as xm
from tests.distributed.ranks import close, on_ranks, run, same, script, succeeded, values
from tests.distributed.test_training import batch, descend, network

ON_BOTH = pytest.mark.parametrize("device", ["cpu", "xla"])


def groupings(rank, size):
    """The `groups` to pass, and the members of this replica's in their order."""
    yield [], list(range(size))
    if size == 4:
        yield [[3, 0], [1, 2]], [3, 0] if rank in (0, 3) else [1, 2]


def cases(groups, count):
    """A call on one replica's tensor, and the result at a place from the stack of all."""

    def shard(whole, place):
        return whole.chunk(count, 1)[place]

    for name, fold in [
        ("sum", torch.sum),
        ("mul", torch.prod),
        ("min", torch.amin),
        ("max", torch.amax),
    ]:
        yield (
            lambda x, token, name=name: _XLAC._xla_all_reduce(name, x, token, 0.5, groups),
            lambda xs, place, fold=fold: fold(xs, 0) / 2,
        )
        yield (
            lambda x, token, name=name: _XLAC._xla_reduce_scatter(
                name, x, token, 2.0, -1, count, groups
            ),
            lambda xs, place, fold=fold: shard(fold(xs, 0), place) * 2,
        )
    yield (
        lambda x, token: _XLAC._xla_all_gather(x.T, token, 1, count, groups),
        lambda xs, place: torch.cat([x.T for x in xs], 1),
    )
    yield (
        lambda x, token: _XLAC._xla_all_to_all(x, token, 1, 0, count, groups),
        lambda xs, place: torch.cat([shard(x, place) for x in xs]),
    )

    def in_place(x, token):
        tensors = [x.clone(), x[0] * 2]
        token = _XLAC._xla_all_reduce_inplace("sum", tensors, token, 0.25, groups)
        return tensors[0] + tensors[1], token

    yield in_place, lambda xs, place: (xs + 2 * xs[:, :1]).sum(0) / 4
    if not groups:
        chain = [[source, source + 1] for source in range(count - 1)]
        yield (
            lambda x, token: _XLAC._xla_collective_permute(x, token, chain),
            lambda xs, place: xs[place - 1] * (place > 0),
        )


@ON_BOTH
@on_ranks(2, 4)
def test_values_and_gradients(rank, size, device):
    token = _XLAC._xla_create_token(device)
    for groups, members in groupings(rank, size):
        place = members.index(rank)
        whole = torch.stack([values(member, 3, 4) / 2 for member in members]).requires_grad_()
        for spread, alone in cases(groups, len(members)):
            own = whole[place].detach().to(device).requires_grad_()
            result, following = spread(own, token)
            assert isinstance(following, _XLAC.IrValue) and following is not token
            assert result.device.type == device
            (result + place).sin().sum().backward()
            loss = sum((alone(whole, p) + p).sin().sum() for p in range(len(members)))
            close(result.cpu(), alone(whole, place))
            close(own.grad.cpu(), torch.autograd.grad(loss, whole)[0][place])
            token = following


@ON_BOTH
@on_ranks(4)
def test_xla_models_collectives(rank, size, device):
    def on_device(data):
        return torch.tensor(data).to(device)

    assert xm.all_reduce(xm.REDUCE_AND, on_device([True, rank > 0])).tolist() == [True, False]
    assert xm.all_reduce(xm.REDUCE_OR, on_device(1 << rank)).item() == 15
    assert xm.all_gather(on_device(rank), groups=[[2, 0]]).tolist() == (
        [rank] if rank % 2 else [2, 0]
    )
    assert (
        xm.reduce_scatter(xm.REDUCE_SUM, on_device([1, 2, 3, 4]), 0.5, 0, 4).item() == 2 * rank + 2
    )
    assert xm.all_to_all(on_device([rank] * 4), 0, 0, 4).tolist() == [0, 1, 2, 3]
    assert (
        xm.collective_permute(on_device(rank + 5), [[0, 0], [1, 3], [3, 1]]).item()
        == [5, 8, 0, 6][rank]
    )
    xm.collective_broadcast(shared := [on_device([rank, torch.nan if rank != 2 else 1.0])], 2)
    assert shared[0].tolist() == [2, 1]
    assert xm.mesh_reduce("mean", on_device(float(rank)), sum) == 6
    dist.all_gather_into_tensor(whole := on_device([9] * 4), on_device([rank]))
    assert whole.tolist() == [0, 1, 2, 3]


@on_ranks(2)
def test_collectives_wait_in_the_graph_and_keep_their_order(rank, size):
    own = values(rank, 4).to(xla.device())
    unread = xm.all_gather(own * 2)
    total = xm.all_reduce(xm.REDUCE_SUM, own + 1)
    text = _XLAC._get_xla_tensors_text([total])
    assert text.index("xla::all_gather") < text.index("xla::all_reduce")
    dist.barrier()
    if rank == 0:
        same(unread.cpu(), torch.cat([values(0, 4), values(1, 4)]) * 2)
    del unread
    xm.rendezvous("read")
    same(total.cpu(), values(0, 4) + values(1, 4) + 2)

    with pytest.raises(RuntimeError, match=r"rank 0 called .*\(1,\).* rank 1 called .*\(2,\)"):
        xm.all_reduce(xm.REDUCE_SUM, own[: rank + 1]).cpu()
    xm.rendezvous("failed")
    same(xm.all_reduce(xm.REDUCE_MAX, own).cpu(), values(0, 4).maximum(values(1, 4)))


@on_ranks(2)
def test_training_on_the_device_and_under_compile(rank, size):
    alone, replica = network(), network(seed=rank).to(xla.device())
    wrapped, compiled = DDP(network(seed=rank).to(xla.device())), torch.compile(DDP(network()))
    xm.broadcast_master_param(replica)
    models = alone, replica, wrapped, compiled
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    compiles = []
    for step in range(4):
        own = batch(step, size).chunk(size)[rank]
        descend(alone, optimizers[0], batch(step, size))
        descend(wrapped, optimizers[2], own.to(xla.device()))
        descend(compiled, optimizers[3], own)
        optimizers[1].zero_grad()
        replica(own.to(xla.device())).square().mean().backward()
        xm.optimizer_step(optimizers[1], barrier=True)
        xm.wait_device_ops()
        compiles.append(_XLAC._xla_metric_data("CompileTime")[0])
    for model in models:
        close([p.cpu() for p in model.parameters()], list(alone.parameters()))
    assert compiles[-1] == compiles[-2]


@on_ranks(4)
def test_rendezvous_and_replication(rank, size):
    assert _XLAC._xla_rendezvous(rank, "all", b"x" * rank, []) == [b"", b"x", b"xx", b"xxx"]
    if rank % 2:
        assert _XLAC._xla_rendezvous(rank, "odd", bytes([rank]), [3, 1]) == [b"\3", b"\1"]
    with pytest.raises(RuntimeError, match="0 is at the rendezvous 'save', but 2 is at 'load'"):
        xm.rendezvous("load" if rank == 2 else "save")

    everything = _XLAC._xla_get_all_devices()
    _XLAC._xla_set_replication_devices(everything[:3])
    assert _XLAC._xla_get_replication_devices() == everything[:3]
    assert _XLAC._xla_get_replication_devices_count() == 3
    assert xm.all_reduce(xm.REDUCE_SUM, torch.ones(())) == (3 if rank < 3 else 1)
    _XLAC._xla_set_replication_devices([])

    own = torch.ones(3, device=xla.device())
    for mistake, words in [
        (lambda: xm.all_reduce("mean", own), "one of sum, mul"),
        (lambda: xm.all_reduce("sum", own, groups=[[0, 1], [1, 2]]), "at most once"),
        (lambda: xm.all_to_all(own, 0, 0, 4), "does not divide by 4"),
        (lambda: xm.all_to_all(own, 0, 0, 3), "4 replicas take part"),
        (lambda: xm.collective_permute(own, [[0, 1], [2, 1]]), "a target once"),
        (functools.partial(_XLAC._xla_set_replication_devices, ["xla:9"]), "no device xla:9"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()


@pytest.mark.parametrize("plugin", [{}, {"PJRT_DEVICE": "CPU"}], ids=["native", "pjrt"])
def test_spawn(tmp_path, plugin):
    program = script(
        tmp_path,
        """
        import torch_xla, torch_xla.core.xla_model as xm, torch_xla.distributed.xla_backend

        def main(index, step):
            first = xm.all_reduce("sum", torch.tensor(index + step, device=torch_xla.device()) * 2)
            dist.init_process_group("xla", init_method="xla://")
            last = xm.all_gather(first + dist.get_rank())
            if index == 0:  # The other ends without ever needing a value.
                print(torch_xla.runtime.world_size(), last.tolist())

        if __name__ == "__main__":
            torch_xla.launch(main, (5,))
        """,
    )
    command = sys.executable, "-m", "rushlight", program
    assert succeeded(run(*command, CPU_NUM_DEVICES=2, **plugin)) == "2 [22, 23]\n"
    if not plugin:
        assert succeeded(run(*command)) == "1 [10]\n"
