"""A fork while other threads are at work in the library."""

import contextlib
import os
import threading

import pytest

import rushlight as torch
from rushlight import profiler
from tests.faults.children import in_fork, in_new_process
from tests.faults.models import images, in_form, network
from tests.faults.test_interrupts import running_task

FORKS = 6


@contextlib.contextmanager
def busy_with(work):
    stop, begun = threading.Event(), threading.Semaphore(0)

    def repeat():
        while not stop.is_set():
            begun.release()
            work()

    threads = [threading.Thread(target=repeat, daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    yield begun.acquire
    stop.set()
    for thread in threads:
        thread.join()


def model_in(form):
    model, x = in_form(form, network()), images(4, 24)
    return torch.no_grad()(lambda: model(x))


def random_graph():
    """It holds the generator's lock for most of its time, and runs without the GIL."""
    x = torch.ones(300_000)
    traced = torch.jit.trace(lambda x: torch.randn_like(x).isfinite().all(), x, check_trace=False)
    return lambda: traced(x)


def accumulation():
    weight = torch.ones(1_000_000, requires_grad=True)
    return lambda: weight.backward(torch.zeros_like(weight)) or weight.grad.sum()


def lapack():
    x = torch.eye(150) * 2
    return lambda: torch.linalg.inv(x)


def lazy_device():
    def step():
        y = (images(4, 64).to("xla") * 2).sum(0)
        torch.xla.sync()
        return y.cpu()

    return step


def profiled():
    profiler.profile(profile_memory=True).__enter__()
    return model_in("traced")


WORK = {
    form: lambda form=form: model_in(form) for form in ("eager", "frozen", "quantized", "compiled")
}
WORK |= {
    each.__name__: each for each in (random_graph, accumulation, lapack, lazy_device, profiled)
}


@pytest.mark.parametrize("name", WORK)
@in_new_process
def test_a_forked_child_can_do_what_other_threads_were_doing(name):
    torch.set_num_threads(3)
    work = WORK[name]()
    expected = work()

    def child():
        torch.manual_seed(1)
        assert work().equal(expected)
        assert torch.ones(300_000).add(1).sum() == 600_000
        assert len(os.listdir("/proc/self/task")) >= 3

    with busy_with(work) as wait_for_more:
        for _ in range(FORKS):
            wait_for_more()
            code, text = in_fork(child)
            assert code == 0, text


@in_new_process
def test_a_task_that_a_fork_cut_off_raises_in_the_child():
    with running_task() as future:
        code, text = in_fork(future.wait)
    assert code == 1 and "forked before this task finished" in text
