"""Many Python threads on one model, one generator or one tensor."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as torch
from rushlight.testing import assert_close
from tests.faults.children import in_new_process, switching_only_in_calls
from tests.faults.models import FORMS, images, in_form, network

pytestmark = pytest.mark.threaded

THREADS = 4


def together(work):
    """The results of work(0), work(1) and so on, which start at one moment."""
    start = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda i: (start.wait(), work(i))[1], range(THREADS)))


def batches_for(thread):
    return [images(1 + (thread + step) % 4, 12 + 4 * step) for step in range(5)]


@pytest.mark.parametrize("form", FORMS)
def test_threads_infer_with_a_model_that_has_never_run(form):
    shared, alone = (in_form(form, network()) for _ in range(2))
    run = torch.no_grad()(lambda model, thread: [model(x) for x in batches_for(thread)])
    results = together(lambda thread: run(shared, thread))
    assert_close(results, [run(alone, thread) for thread in range(THREADS)])


@pytest.mark.parametrize("form", ["eager", "traced", "scripted", "compiled"])
def test_threads_add_up_the_gradients_of_one_model(form):
    shared, alone = in_form(form, net := network()), network()

    def train(model, thread):
        for x in batches_for(thread):
            model(x).sin().mean().backward()

    together(lambda thread: train(shared, thread))
    for thread in range(THREADS):
        train(alone, thread)
    assert_close([p.grad for p in net.parameters()], [p.grad for p in alone.parameters()])


def test_a_gradient_stays_in_place_while_threads_add_to_it():
    weight = torch.ones(200_000, requires_grad=True)
    weight.grad = grad = torch.zeros_like(weight)

    def train(_):
        for _ in range(25):
            (weight * 2).sum().backward()
            assert weight.grad is grad

    together(train)
    assert grad.min() == grad.max() == THREADS * 25 * 2


@pytest.mark.parametrize("traces", [False, True])
def test_threads_share_out_one_random_sequence(traces):
    x = torch.ones(50_000)
    draw = (
        torch.jit.trace(lambda x: torch.rand_like(x), x, check_trace=False)
        if traces
        else torch.rand_like
    )
    torch.manual_seed(0)
    drawn = together(lambda _: [draw(x).sum().item() for _ in range(10)])
    torch.manual_seed(0)
    assert sorted(sum(drawn, [])) == sorted(draw(x).sum().item() for _ in range(10 * THREADS))


@in_new_process
def test_a_thread_may_share_the_memory_that_an_operator_is_reading():
    """The feeder thread of a multiprocessing queue does that to what was put."""

    def share():
        told.wait()
        x.share_memory_()
        torch._C._release_cached_memory()

    torch.ones(1).share_memory_()
    x, told = torch.ones(1000, 1000), threading.Event()
    with switching_only_in_calls():
        (other := threading.Thread(target=share)).start()
        told.set()
        result = x @ x
    other.join()
    assert x.is_shared() and result.min() == result.max() == 1000
