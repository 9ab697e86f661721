"""Every collective gives what one process works out from all the ranks' inputs."""

import functools
import itertools
import os
import threading
import time
import warnings
from datetime import timedelta

import pytest

import rushlight as torch
from rushlight import distributed as dist
from rushlight.distributed import ReduceOp
from rushlight.distributed.nn import functional as differentiable
from tests.distributed.ranks import close, on_ranks, same, values

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX]
REDUCTIONS = {
    ReduceOp.SUM: (torch.add, DTYPES),
    ReduceOp.PRODUCT: (torch.mul, [torch.bool, *INTEGERS, *FLOATS]),
    ReduceOp.MIN: (torch.minimum, [torch.bool, *INTEGERS, *FLOATS]),
    ReduceOp.MAX: (torch.maximum, [torch.bool, *INTEGERS, *FLOATS]),
    ReduceOp.BAND: (torch.bitwise_and, [torch.bool, *INTEGERS]),
    ReduceOp.BOR: (torch.bitwise_or, [torch.bool, *INTEGERS]),
    ReduceOp.BXOR: (torch.bitwise_xor, [torch.bool, *INTEGERS]),
}
# Of float64: nothing, what travels with the agreement, one piece, and many with a ragged end.
SHAPES = [(), (0, 3), (1,), (5, 3), (4099,), (301, 999)]


def everyones(size, *shape, dtype=torch.float64):
    return [values(rank, *shape, dtype=dtype) for rank in range(size)]


def blanks(tensors):
    return [torch.full_like(tensor, 9) for tensor in tensors]


def strided(tensor):
    """The same values, with gaps and the dimensions reversed in memory."""
    wide = tensor.new_zeros(*reversed(tensor.shape), 2)[..., 0]
    return wide.permute(tuple(reversed(range(tensor.dim())))).copy_(tensor)


def check_reductions(rank, inputs, op, combine, group=None, arrange=torch.clone):
    expected, last = functools.reduce(combine, inputs), len(inputs) - 1
    dist.all_reduce(own := arrange(inputs[rank]), op, group)
    same(own, expected)
    dist.reduce(own := arrange(inputs[rank]), op=op, group=group, group_dst=last)
    same(own, expected if rank == last else inputs[rank])
    rotated = [arrange(inputs[(rank + to) % len(inputs)]) for to in range(len(inputs))]
    dist.reduce_scatter(own := arrange(inputs[rank]), rotated, op, group)
    same(own, expected)


def check_movements(rank, inputs, group=None, arrange=torch.clone):
    size, own = len(inputs), arrange(inputs[rank])

    def places():
        return [arrange(blank) for blank in blanks(inputs)]

    dist.all_gather(got := places(), own, group)
    same(got, inputs)
    for root in {0, size - 1}:
        dist.broadcast(got := arrange(own), group=group, group_src=root)
        same(got, inputs[root])
        dist.gather(own, got := places() if rank == root else [], group=group, group_dst=root)
        same(got, inputs if rank == root else [])
        given = [*map(arrange, inputs)] if rank == root else None
        dist.scatter(got := places()[0], given, group=group, group_src=root)
        same(got, inputs[rank])
    dist.all_to_all(
        got := places(), [arrange(inputs[(2 * rank + to) % size]) for to in range(size)], group
    )
    same(got, [inputs[(2 * source + rank) % size] for source in range(size)])


@on_ranks(2, 4)
def test_every_dtype_and_reduction(rank, size):
    for op, (combine, dtypes) in REDUCTIONS.items():
        for dtype in dtypes:
            check_reductions(rank, everyones(size, 3, 233, dtype=dtype), op, combine)
    for dtype in DTYPES:
        check_movements(rank, everyones(size, 3, 5, dtype=dtype))
        check_reductions(rank, everyones(size, 20011, dtype=dtype), ReduceOp.SUM, torch.add)


@on_ranks(2, 4)
def test_every_size_and_layout(rank, size):
    for shape, arrange in itertools.product(SHAPES, [torch.clone, strided]):
        inputs = everyones(size, *shape)
        check_reductions(rank, inputs, ReduceOp.SUM, torch.add, arrange=arrange)
        check_movements(rank, inputs, arrange=arrange)


@on_ranks(4)
def test_groups_of_any_members(rank, size):
    for members in [[2], [3, 1], [0, 2, 3]]:
        group = dist.new_group(members)
        if rank not in members:
            assert dist.get_rank(group) == dist.get_world_size(group) == -1
            with pytest.warns(UserWarning, match="not a member"):
                assert dist.all_reduce(torch.ones(1), group=group) is None
            continue
        own = sorted(members).index(rank)
        assert dist.get_process_group_ranks(group) == sorted(members)
        assert (group.rank(), group.size(), dist.get_backend(group)) == (own, len(members), "gloo")
        assert (dist.get_group_rank(group, rank), dist.get_global_rank(group, own)) == (own, rank)
        for shape in [(7,), (100_003,)]:
            check_reductions(own, everyones(len(members), *shape), ReduceOp.SUM, torch.add, group)
            check_movements(own, everyones(len(members), *shape), group)
        dist.broadcast(got := torch.tensor(rank), max(members), group)
        assert got == max(members)
    pair, pairs = dist.new_subgroups(2)
    dist.all_reduce(got := torch.tensor(rank), group=pair)
    assert got == [1, 1, 5, 5][rank] and len(pairs) == 2
    assert dist.get_process_group_ranks(dist.split_group(pair, [[0], [1]])) == [rank]
    if rank > 0:  # Rank 0 never hears of this one.
        dist.barrier(dist.new_group([1, 2, 3], use_local_synchronization=True))
    dist.barrier(dist.new_group())


@on_ranks(4)
def test_sums_are_in_rank_order_and_halves_round_once(rank, size):
    for length in (100, 300_000):
        drawn = [torch.randn(length, generator=torch.Generator().manual_seed(r)) for r in range(4)]
        dist.all_reduce(total := drawn[rank].clone())
        same(total, drawn[0] + drawn[1] + drawn[2] + drawn[3])
        dist.all_reduce(mean := drawn[rank].bfloat16(), ReduceOp.AVG)
        same(mean, (sum(each.bfloat16().float() for each in drawn) / 4).bfloat16())
    dist.all_reduce(large := torch.full((3,), 60000, dtype=torch.float16), ReduceOp.AVG)
    dist.all_reduce(small := torch.tensor([100 + rank], dtype=torch.int8), ReduceOp.AVG)
    assert large.tolist() == [60000] * 3 and small.tolist() == [101]
    for op in (ReduceOp.MIN, ReduceOp.MAX):
        dist.all_reduce(holed := torch.where(torch.arange(5) == rank, torch.nan, 1.0), op)
        assert holed.isnan().tolist() == [True] * 4 + [False]


@on_ranks(2, 4)
def test_whole_tensors_and_uneven_parts(rank, size):
    inputs = everyones(size, 2, 3)
    for join in (torch.cat, torch.stack):
        dist.all_gather_into_tensor(got := strided(join(blanks(inputs))), inputs[rank])
        same(got, join(inputs))
        dist.reduce_scatter_tensor(got := torch.empty(2, 3).double(), join(inputs) * (rank + 1))
        same(got, inputs[rank] * sum(range(size + 1)))
    whole = torch.zeros(size, 9000)
    dist.all_gather_into_tensor(whole, whole[rank].fill_(rank))
    same(whole, torch.arange(size).float()[:, None].expand(size, 9000))

    parts = [values(r, 30_000 * r, 2) for r in range(size)]
    dist.all_gather(got := blanks(parts), parts[rank])
    same(got, parts)
    dist.reduce_scatter(got := torch.empty_like(parts[rank]), parts)
    same(got, parts[rank] * size)

    counts = [rank + other for other in range(size)]
    given = torch.cat([torch.full((n, 2), 10 * rank + to) for to, n in enumerate(counts)])
    dist.all_to_all_single(got := torch.empty_like(given), given, counts, counts)
    same(got, torch.cat([torch.full((n, 2), 10 * r + rank) for r, n in enumerate(counts)]))
    dist.all_to_all_single(got := torch.empty(size).long(), torch.arange(size) + 10 * rank)
    same(got, torch.arange(size) * 10 + rank)

    dist.all_reduce_coalesced(got := [inputs[rank].clone(), torch.ones(2)])
    same(got, [sum(inputs), torch.full((2,), float(size))])
    dist.all_gather_coalesced(got := [blanks(inputs[:2]) for _ in inputs], [inputs[rank]] * 2)
    same(got, [[each, each] for each in inputs])


@on_ranks(2, 4)
def test_sparse_tensors(rank, size):
    dense = [values(r, 6, 2) * (torch.arange(6)[:, None] < 2 * r) for r in range(size)]
    dist.all_reduce(own := dense[rank].to_sparse(1))
    same(own.to_dense(), sum(dense))


@on_ranks(2, 4)
def test_objects(rank, size):
    def thing(r):
        return {"rank": r, "text": "é" * 20_000 * r, "tensor": values(r, 2).tolist()}

    everything, last = [thing(r) for r in range(size)], size - 1
    dist.all_gather_object(got := [None] * size, thing(rank))
    assert got == everything
    dist.gather_object(thing(rank), got := [None] * size if rank == last else None, last)
    assert got == (everything if rank == last else None)
    dist.scatter_object_list(got := [None], everything if rank == last else None, last)
    assert got == [thing(rank)]
    dist.broadcast_object_list(got := [thing(rank), values(rank, 3)], last)
    assert got[0] == thing(last) and got[1].equal(values(last, 3))
    if rank == last:
        dist.send_object_list(everything, 0)
    elif rank == 0:
        assert dist.recv_object_list(got := [None] * size) == last and got == everything


@on_ranks(2, 4)
def test_send_and_receive(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for shape in [*SHAPES, (1_200_000,)]:
        got = strided(values(9, *shape))
        ring = [
            dist.P2POp(dist.isend, values(rank, *shape), after),
            dist.P2POp(dist.irecv, got, before),
        ]
        assert all([work.wait() for work in dist.batch_isend_irecv(ring)])
        same(got, values(before, *shape))

    other = dist.new_group()
    tags = [(7, None), (2**31 - 1, None), (7, None), (7, other)]
    sends = [dist.isend(torch.tensor(n), after, g, tag) for n, (tag, g) in enumerate(tags)]
    for n in (3, 1, 0, 2):
        assert dist.recv(got := torch.tensor(-1), before, tags[n][1], tags[n][0]) == before
        assert got == n
    assert all([work.wait() for work in sends])

    if rank > 0:
        return dist.send(torch.tensor(rank), 0, tag=5)
    got = torch.tensor(0)
    senders = [(dist.recv(got, tag=5), int(got)) for _ in range(1, size)]
    assert sorted(senders) == [(r, r) for r in range(1, size)]


@on_ranks(2)
def test_many_receives_that_wait_for_their_sends(rank, size):
    tensors = torch.arange(600.0)[:, None].repeat(1, 5) * (rank == 0)
    if rank == 1:
        receives = [dist.irecv(row, 0, tag=n % 3) for n, row in enumerate(tensors)]
        time.sleep(0.1)
        assert not any(work.is_completed() for work in receives)
    dist.barrier()
    if rank == 0:
        for n in sorted(range(600), key=lambda n: -(n % 3)):
            dist.send(tensors[n], 1, tag=n % 3)
    else:
        assert all([work.wait() for work in receives])
    same(tensors, torch.arange(600.0)[:, None].repeat(1, 5))


@on_ranks(2, 4)
def test_calls_go_on_in_the_background(rank, size):
    own = values(rank, 300_000)
    work = dist.all_reduce(own, async_op=True)
    while not work.is_completed():
        time.sleep(0.005)
    same(own, sum(everyones(size, 300_000)))
    assert work.is_success() and work.result()[0] is own

    tensors = [torch.full((50,), float(n)) for n in range(100)]
    for work in reversed([dist.all_reduce(tensor, async_op=True) for tensor in tensors]):
        work.wait()
    assert [tensor[0] for tensor in tensors] == [n * size for n in range(100)]

    groups = [dist.new_group(), dist.new_group()][:: 1 if rank % 2 else -1]
    futures = [group.allreduce([torch.ones(1)]).get_future() for group in groups]
    doubled = [future.then(lambda done: 2 * done.value()[0].item()) for future in futures]
    assert torch.futures.wait_all(doubled) == [2 * size] * 2


@on_ranks(2)
def test_a_wait_that_times_out_leaves_the_call_going(rank, size):
    if rank == 0:
        work = dist.all_reduce(own := torch.ones(1), async_op=True)
        with pytest.raises(RuntimeError, match=r"all_reduce\(sum\).* timed out"):
            work.wait(timedelta(milliseconds=20))
        dist.send(torch.ones(1), 1)
        assert work.wait() and own == 2
    else:
        dist.recv(own := torch.empty(1), 0)
        dist.all_reduce(own)


@on_ranks(2)
def test_threads_with_a_group_each(rank, size):
    def count(group, totals):
        for step in range(30):
            dist.all_reduce(own := strided(torch.full((40_000,), step)), group=group)
            totals.append(own[-1].item())

    results = [[], [], []]
    threads = [threading.Thread(target=count, args=(dist.new_group(), r)) for r in results]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [list(range(0, 60, 2))] * 3


@on_ranks(2, 4)
def test_ranks_that_disagree_all_hear_of_both_sides(rank, size):
    last, usual = size - 1, r"all_reduce\(sum\) of torch.float32 \(2, 3\)"
    for mistake, words in [
        (lambda: dist.all_reduce(torch.ones(3, 2)), r"all_reduce.* \(3, 2\)"),
        (lambda: dist.all_reduce(torch.ones(10**6)), r"all_reduce.* \(1000000,?\)"),
        (lambda: dist.all_reduce(torch.ones(2, 3).int()), "all_reduce.* torch.int32"),
        (lambda: dist.all_reduce(torch.ones(2, 3), ReduceOp.MAX), r"all_reduce\(max\)"),
        (lambda: dist.broadcast(torch.ones(2, 3), 0), "broadcast .* with root 0"),
        (dist.barrier, "barrier"),
    ]:
        own = torch.ones(2, 3)
        message = f"rank 0 called {usual}, but rank {last} called {words}"
        with pytest.raises(RuntimeError, match=message):
            mistake() if rank == last else dist.all_reduce(own)
        same(own, torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="with root 0, but .* with root 1"):
        dist.broadcast(torch.ones(1), min(rank, 1))
    with pytest.raises(RuntimeError, match="ranks disagree"):
        dist.all_reduce(torch.ones(*[1] * 6, *((2, 3) if rank else (3, 2))))

    inputs = [torch.ones(3 if (rank, to) == (0, last) else 2) for to in range(size)]
    work = dist.all_to_all([torch.ones(2) for _ in inputs], inputs, async_op=True)
    if rank in (0, last):
        with pytest.raises(
            RuntimeError, match=f"rank 0 sends 3 elements, but rank {last} expects 2"
        ):
            work.wait()
    if rank == 0:
        dist.send(torch.ones(100_000), 1)
    elif rank == 1:
        with pytest.raises(RuntimeError, match="rank 0 called send of .*100000.* recv of .*int64"):
            dist.recv(torch.tensor([1]), 0)
    dist.all_reduce(own := torch.ones(1))
    assert own == size


@on_ranks(4)
def test_a_timeout_blames_the_absent_rank_and_not_those_that_wait_for_it(rank, size):
    group = dist.new_group()
    dist.barrier()
    if rank == 2:
        dist.recv(torch.empty(1), 0)
    group.set_timeout(timedelta(seconds=1.5 if rank == 0 else 60))
    with pytest.raises(RuntimeError, match="timed out after 1.5 s waiting for rank 2 in barrier"):
        dist.monitored_barrier(group)
    if rank == 0:
        dist.send(torch.empty(1), 2)
    quiet = dist.new_group(timeout=timedelta(milliseconds=100))
    if rank == 3:
        with pytest.raises(RuntimeError, match="waiting for rank 1 in recv"):
            dist.recv(torch.empty(1), 1, quiet)
    dist.barrier()


@on_ranks(2)
def test_bad_arguments_raise_before_anything_is_sent(rank, size):
    one = torch.ones(2)
    for kind, words, mistake in [
        (TypeError, "must be a tensor", lambda: dist.all_reduce([one])),
        (TypeError, "list of tensors", lambda: dist.all_gather(one, one)),
        (TypeError, "process group", lambda: dist.barrier("world")),
        (ValueError, "each of 2 ranks, but got 1", lambda: dist.all_gather([one], one)),
        (ValueError, "float32 and torch.int32", lambda: dist.all_gather([one.int()] * 2, one)),
        (RuntimeError, "does not fit", lambda: dist.all_gather([torch.ones(3)] * 2, one)),
        (RuntimeError, "do not make up", lambda: dist.all_gather_into_tensor(torch.ones(5), one)),
        (RuntimeError, "3 rows", lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3))),
        (ValueError, "rank 2 is not among", lambda: dist.broadcast(one, 2)),
        (ValueError, "not both", lambda: dist.broadcast(one, 0, group_src=0)),
        (ValueError, "to itself", lambda: dist.send(one, rank)),
        (ValueError, "only the root", lambda: dist.gather(one, [one, one], 1 - rank)),
        (RuntimeError, "float32 with band", lambda: dist.all_reduce(one, ReduceOp.BAND)),
        (ValueError, "complex64 with max", lambda: dist.all_reduce(one.cfloat(), ReduceOp.MAX)),
        (RuntimeError, "only dense", lambda: dist.broadcast(one.to_sparse(), 0)),
        (ValueError, "no rank 2", lambda: dist.new_group([0, 2])),
        (ValueError, "must differ", lambda: dist.new_group([0, 0])),
        (ValueError, "twice", dist.init_process_group),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    with warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            try:
                dist.barrier()
            except RuntimeError as error:
                os._exit("forked" not in str(error))
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()


@on_ranks(2)
def test_under_the_profiler_compile_and_trace(rank, size):
    def program(x):
        doubled = x * 2
        before = doubled + 1
        dist.all_reduce(doubled)
        return doubled + before

    with torch.profiler.profile() as profile:
        same(torch.compile(program)(torch.ones(50_000)), torch.full((50_000,), 7.0))
    assert "mpi:all_reduce" in [event.key for event in profile.key_averages()]
    with pytest.warns(UserWarning, match="all_reduce is not recorded in a trace"):
        torch.jit.trace(program, torch.ones(1), check_trace=False)


def routes(size):
    """Each differentiable collective, and the same on all ranks' inputs in one process."""
    F, empty, last = differentiable, torch.empty_like, size - 1

    def own_only(rank, root, result):
        return result if rank == root else result * 0

    yield lambda x, r: F.broadcast(x, last), lambda xs, r: xs[last]
    yield lambda x, r: torch.stack(F.all_gather(x)), lambda xs, r: xs
    yield lambda x, r: torch.stack(F.gather(x, last)), lambda xs, r: own_only(r, last, xs)
    yield lambda x, r: F.scatter(x.unbind(), last), lambda xs, r: xs[last, r]
    yield lambda x, r: F.all_to_all_single(empty(x), x), lambda xs, r: xs[:, r]
    yield (
        lambda x, r: torch.stack(F.all_to_all(blanks(x.unbind()), x.unbind())),
        lambda xs, r: xs[:, r],
    )
    for op, fold in [
        (ReduceOp.SUM, torch.sum),
        (ReduceOp.AVG, torch.mean),
        (ReduceOp.MAX, torch.amax),
        (ReduceOp.PRODUCT, torch.prod),
    ]:
        yield lambda x, r, op=op: F.all_reduce(x, op), lambda xs, r, fold=fold: fold(xs, 0)
        yield (
            lambda x, r, op=op: own_only(r, last, F.reduce(x, last, op)),
            lambda xs, r, fold=fold: own_only(r, last, fold(xs, 0)),
        )
        yield (
            lambda x, r, op=op: F.reduce_scatter(empty(x[0]), x.unbind(), op),
            lambda xs, r, fold=fold: fold(xs, 0)[r],
        )


def two_derivatives(loss, leaf):
    (first,) = torch.autograd.grad(loss, leaf, create_graph=True)
    return first, *torch.autograd.grad(first.square().sum(), leaf)


@on_ranks(2, 4)
def test_gradients_are_those_of_the_sum_of_all_losses(rank, size):
    whole = (torch.stack(everyones(size, size, 3)) / 4).requires_grad_()
    own = whole[rank].detach().requires_grad_()
    for spread, alone in routes(size):
        close(spread(own, rank), alone(whole, rank))
        loss = sum((alone(whole, r) + r).sin().sum() for r in range(size))
        expected = [each[rank] for each in two_derivatives(loss, whole)]
        close(two_derivatives((spread(own, rank) + rank).sin().sum(), own), expected)
