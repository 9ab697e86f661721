"""Training on several ranks equals one process on the whole batch."""

import contextlib
import copy
import gc
import pickle
import weakref

import pytest

import rushlight as torch
from rushlight import distributed as dist
from rushlight import nn
from rushlight.distributed.algorithms.ddp_comm_hooks import default_hooks
from rushlight.distributed.algorithms.join import Join
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn.parallel import DistributedDataParallel as DDP
from rushlight.utils.checkpoint import checkpoint
from tests.distributed.ranks import close, on_ranks, same, values

TINY_BUCKETS = 1e-4


def network(seed=0):
    torch.manual_seed(seed)
    layers = (
        nn.Conv2d(2, 4, 2),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(16, 7),
        nn.Tanh(),
        nn.Linear(7, 1),
    )
    return nn.Sequential(*layers).double().to(memory_format=torch.channels_last)


def batch(step, size):
    return values(step, 2 * size, 2, 3, 3) / 3


def gradients(model):
    return [p.grad if p.grad is None else p.grad.to_dense() for p in model.parameters()]


def descend(model, optimizer, inputs):
    optimizer.zero_grad(set_to_none=len(inputs) % 4 == 0)
    model(inputs).square().mean().backward()
    optimizer.step()


@on_ranks(2, 4)
def test_steps_equal_those_on_the_whole_batch(rank, size):
    for options in [
        {},
        {"bucket_cap_mb": TINY_BUCKETS},
        {"bucket_cap_mb": TINY_BUCKETS, "gradient_as_bucket_view": True},
        {"bucket_cap_mb": TINY_BUCKETS, "static_graph": True},
        {"find_unused_parameters": True},
    ]:
        alone, spread = network(), DDP(network(seed=rank), **options)
        optimizers = [torch.optim.AdamW(model.parameters(), 0.05) for model in (alone, spread)]
        for step in range(3):
            descend(alone, optimizers[0], batch(step, size))
            descend(spread, optimizers[1], batch(step, size).chunk(size)[rank])
        close(spread.module.state_dict(), alone.state_dict())
        assert all(p.grad.stride() == p.stride() for p in spread.parameters())
    assert list(spread.state_dict()) == [f"module.{key}" for key in alone.state_dict()]


@on_ranks(2)
def test_buckets_leave_during_backward(rank, size):
    model, events = DDP(network(), bucket_cap_mb=TINY_BUCKETS), []

    def hook(state, bucket):
        events.append(bucket.index())
        same(bucket.gradients(), [p.grad for p in bucket.parameters()])
        assert bucket.is_last() == any(p is model.module[0].weight for p in bucket.parameters())
        return default_hooks.allreduce_hook(state, bucket)

    model.register_comm_hook(None, hook)
    model.module[0].weight.register_hook(lambda grad: events.append("first layer"))
    model(batch(0, size).chunk(size)[rank]).mean().backward()
    assert events == [0, 1, "first layer", 2]
    (alone := network())(batch(0, size)).mean().backward()
    close(gradients(model), gradients(alone))


@on_ranks(2)
def test_compressed_buckets(rank, size):
    (alone := network())(batch(0, size)).mean().backward()
    for hook, dtype in [
        (default_hooks.fp16_compress_hook, torch.float16),
        (default_hooks.bf16_compress_hook, torch.bfloat16),
    ]:
        (model := DDP(network())).register_comm_hook(None, hook)
        model(batch(0, size).chunk(size)[rank]).mean().backward()
        same(gradients(model), [grad.to(dtype).double() for grad in gradients(model)])
        torch.testing.assert_close(gradients(model), gradients(alone), rtol=0.01, atol=0.005)


@on_ranks(2, 4)
def test_no_sync_accumulates(rank, size):
    for as_view in (False, True):
        alone, own, spread = network(), network(), DDP(network(), gradient_as_bucket_view=as_view)
        for step in range(4):
            with spread.no_sync() if step % 2 == 0 else contextlib.nullcontext():
                spread(batch(step, size).chunk(size)[rank]).mean().backward()
            alone(batch(step, size)).mean().backward()
            own(batch(step, size).chunk(size)[rank]).mean().backward()
            if step != 2:
                close(gradients(spread), gradients(alone if step else own))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.branches = nn.ModuleList(nn.Linear(3, 3).double() for _ in range(3))

    def forward(self, inputs, route, call=lambda layer, x: layer(x)):
        for number in route:
            inputs = call(self.branches[number], inputs).tanh()
        return {"loss": inputs.sin().sum()}


@on_ranks(2, 4)
def test_unused_parameters(rank, size):
    spread = DDP(Branches(), find_unused_parameters=True, bucket_cap_mb=TINY_BUCKETS)
    for route in [lambda r: [r % 2], lambda r: [2] * r]:
        spread.zero_grad()
        spread(values(rank, 3).requires_grad_(), route(rank))["loss"].backward()
        alone = Branches()
        (sum(alone(values(r, 3), route(r))["loss"] for r in range(size)) / size).backward()
        close(gradients(spread), gradients(alone))

    strict = DDP(Branches())
    strict(values(rank, 3), [0, 2])["loss"].backward()
    with pytest.raises(RuntimeError, match="branches.1.weight.* find_unused_parameters=True"):
        strict(values(rank, 3), [0, 2])


@on_ranks(2)
def test_a_gradient_penalty_and_a_loader_with_workers(rank, size):
    def penalised(model, inputs):
        output = model(inputs.requires_grad_())
        (slope,) = torch.autograd.grad(output.sum(), inputs, create_graph=True)
        (output.mean() + slope.square().mean()).backward()
        return gradients(model)

    shares = torch.utils.data.DistributedSampler(range(4), shuffle=False)
    (own,) = torch.utils.data.DataLoader(batch(0, 2), 2, sampler=shares, num_workers=1)
    for finds_unused in (False, True):
        spread = DDP(network(), find_unused_parameters=finds_unused)
        close(penalised(spread, own), penalised(network(), batch(0, 2)))


@on_ranks(2)
def test_recomputed_layers(rank, size):
    route, alone = [0, 1, 2, 2], Branches()
    (sum(alone(values(r, 3), route)["loss"] for r in range(size)) / size).backward()

    def run(model, is_reentrant):
        model.zero_grad()
        inputs = values(rank, 3).requires_grad_()
        output = model(inputs, route, lambda f, x: checkpoint(f, x, use_reentrant=is_reentrant))
        output["loss"].backward()
        close(gradients(model), gradients(alone))

    for is_reentrant in (False, True):
        model = DDP(Branches(), bucket_cap_mb=1e-6, static_graph=is_reentrant)
        run(model, is_reentrant)
        run(model, is_reentrant)
    with pytest.raises(RuntimeError, match="static_graph=True"):
        run(DDP(Branches(), bucket_cap_mb=1e-6), True)


@on_ranks(2)
def test_sparse_tied_frozen_and_mixed_parameters(rank, size):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.table = nn.Embedding(9, 3, sparse=True).double()
            self.first, self.second = nn.Linear(3, 3).double(), nn.Linear(3, 3).double()
            self.second.weight = self.first.weight
            self.first.bias.requires_grad_(False)
            self.phase = nn.Parameter(torch.tensor(1 + 2j, dtype=torch.complex128))

        def forward(self, rows):
            return (self.second(self.first(self.table(rows))) * self.phase).abs().mean()

    rows = torch.tensor([[1, 4], [4, 7]])
    (spread := DDP(Mixed()))(rows[rank]).backward()
    (alone := Mixed())(rows).backward()
    close(gradients(spread), gradients(alone))
    assert spread.module.table.weight.grad.is_sparse


@on_ranks(2)
def test_buffers_follow_rank_0(rank, size):
    for shares in (True, False):
        model = DDP(nn.BatchNorm1d(3).double(), broadcast_buffers=shares)
        (model(values(rank, 4, 3)).sum() + model(values(rank, 4, 3)).sum()).backward()
        model.eval()(values(rank, 4, 3))
        close(model.module.running_mean, values(0 if shares else rank, 4, 3).mean(0) * 0.19)


@on_ranks(2)
def test_parameters_that_change_after_wrapping(rank, size):
    alone, spread = network().float(), DDP(network().float())
    for change in [
        lambda model: model.double(),
        lambda model: model.load_state_dict(network(1).state_dict(), assign=True),
        lambda model: model[0].requires_grad_(False),
        lambda model: model[0].requires_grad_(True),
    ]:
        for model, inputs in (spread, batch(0, 2).chunk(2)[rank]), (alone, batch(0, 2)):
            change(getattr(model, "module", model))
            model.zero_grad()
            model(inputs).mean().backward()
        close(gradients(spread), gradients(alone))


@on_ranks(2)
def test_models_that_differ_are_refused(rank, size):
    with pytest.raises(RuntimeError, match=r"rank 0 has weight .*\(2, 2\).* rank 1 has .*\(3, 2\)"):
        DDP(nn.Linear(2, 2 + rank))
    with pytest.raises(RuntimeError, match="rank 0 has nothing more, but rank 1 has bias"):
        DDP(nn.Linear(2, 2, bias=rank == 1))
    with pytest.raises(RuntimeError, match="needs a parameter"):
        DDP(nn.ReLU())


@on_ranks(2)
def test_copies_train_and_a_dropped_wrapper_lets_go(rank, size):
    (alone := network())(batch(0, size)).mean().backward()
    model = DDP(inner := network())
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        other(batch(0, size).chunk(size)[rank]).mean().backward()
        close(gradients(other), gradients(alone))
    model(batch(0, size))
    reducer = weakref.ref(model.reducer)
    del model
    gc.collect()
    assert reducer() is None
    if rank == 0:
        inner(batch(0, size)).mean().backward()


@on_ranks(2, 4)
def test_ranks_with_fewer_batches(rank, size):
    for by_all in (True, False):
        spread, alone = DDP(network(), bucket_cap_mb=TINY_BUCKETS), network()
        optimizer, reference = (torch.optim.SGD(m.parameters(), 0.1) for m in (spread, alone))
        with spread.join(divide_by_initial_world_size=by_all):
            for step in range(rank + 1):
                descend(spread, optimizer, batch(step, size).chunk(size)[rank])
        for step in range(size):
            reference.param_groups[0]["lr"] = 0.1 * ((size - step) / size if by_all else 1)
            descend(alone, reference, batch(step, size)[2 * step :])
        close(spread.module.state_dict(), alone.state_dict())
    with (
        pytest.raises(RuntimeError, match="run out of inputs"),
        Join([spread], throw_on_early_termination=True),
    ):
        for step in range(rank + 1):
            descend(spread, optimizer, batch(step, 1))


@on_ranks(2, 4)
def test_sync_batch_norm_with_uneven_and_empty_batches(rank, size):
    counts = [5, 0, 1, 3][:size] if size > 2 else [2, 5]
    for options in [{}, {"momentum": None}, {"affine": False, "track_running_stats": False}]:
        torch.manual_seed(0)
        alone = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3, **options)).double()
        spread = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)))
        for step in range(2):
            inputs = values(step, sum(counts), 2, 2, 2) + 100
            ours, expected = spread(inputs.split(counts)[rank]), alone(inputs)
            close(ours, expected.split(counts)[rank])
            ours.sin().sum().backward()
            (expected.sin().sum() / size).backward()
        close(gradients(spread), gradients(alone))
        close(spread.module.state_dict(), alone.state_dict())
    layer = nn.SyncBatchNorm(3)
    assert layer(values(rank, 4, 3).bfloat16()).dtype == torch.bfloat16
    if rank == 0:
        layer.eval()(torch.ones(1, 3))


def grouped(model):
    parameters = list(model.parameters())
    return [{"params": parameters[:1], "lr": 0.02}, {"params": parameters[1:]}]


@on_ranks(2, 4)
def test_zero_redundancy_equals_the_plain_optimizer(rank, size):
    for kind, options in [(torch.optim.AdamW, {}), (torch.optim.SGD, {"momentum": 0.9})]:
        alone, spread = network(), DDP(network())
        plain = kind(grouped(alone), lr=0.05, **options)
        sharded = ZeroRedundancyOptimizer(grouped(spread), kind, lr=0.05, **options)
        schedules = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (plain, sharded)]
        for step in range(3):
            descend(alone, plain, batch(step, size))
            descend(spread, sharded, batch(step, size).chunk(size)[rank])
            for schedule in schedules:
                schedule.step()
        close(spread.module.state_dict(), alone.state_dict())
        dist.all_reduce(held := torch.tensor(len(sharded.optim.state)))
        assert held == 6 > len(sharded.optim.state)

        with pytest.raises(RuntimeError, match="consolidate_state_dict"):
            sharded.state_dict()
        sharded.consolidate_state_dict(to=1)
        if rank == 1:
            close(sharded.state_dict()["state"], plain.state_dict()["state"])
            assert sharded.state_dict()["param_groups"] == plain.state_dict()["param_groups"]
        resumed = ZeroRedundancyOptimizer(grouped(spread), kind, lr=9.0, **options)
        resumed.load_state_dict(plain.state_dict())
        descend(alone, plain, batch(3, size))
        descend(spread, resumed, batch(3, size).chunk(size)[rank])
        close(spread.module.state_dict(), alone.state_dict())
