"""Ctrl-C, and other signals, in the middle of an operator."""

import _thread
import operator
import os
import signal
import threading
from contextlib import contextmanager
from functools import partial

import pytest

import rushlight as torch
from rushlight.nn import functional
from tests.faults.children import in_new_process, switching_only_in_calls

ENDLESS = """
graph(%flag : Tensor):
  %most : int = prim::Constant[value=9223372036854775807]()
  %yes : bool = prim::Constant[value=1]()
  %one : int = prim::Constant[value=1]()
   = prim::Loop(%most, %yes)
    block0(%i : int):
      %same : Tensor = aten::mul_(%flag, %one)
      %go : bool = aten::Bool(%flag)
      -> (%go)
  return (%flag)
"""


def endless_function():
    """It runs until its argument is zero."""
    return torch._C.ScriptFunction("f", torch.parse_ir(ENDLESS))


class Spinner(torch.nn.Module):
    """Signals through attributes, which have a lock: a tensor's element would be a data race."""

    def __init__(self):
        super().__init__()
        self.has_started = self.must_stop = False

    def forward(self) -> bool:
        # Without a write in the loop, the optimiser would read `must_stop` only once.
        while not self.must_stop:
            self.has_started = True
        return self.has_started


@contextmanager
def running_task():
    spinner = torch.jit.script(Spinner())
    future = torch.jit.fork(spinner)
    while not spinner.has_started:
        os.sched_yield()
    try:
        yield future
    finally:
        spinner.must_stop = True
        future.wait()


def huge(*sizes, dtype=None):
    """Rows that overlap, and so take little memory."""
    line = torch.arange(sum(sizes)).remainder(7).to(dtype or torch.float32)
    return line.as_strided(sizes, [1] * len(sizes))


def product(dtype=None):
    return partial(torch.mm, huge(2000, 10**6, dtype=dtype), huge(10**6, 2000, dtype=dtype))


def attention():
    x = torch.ones(1, 1, 500_000, 8)
    return partial(functional.scaled_dot_product_attention, x, x, x)


def traced_product():
    traced = torch.jit.trace(lambda a, b: (a @ b).relu(), (torch.ones(2, 2),) * 2)
    return partial(traced, *product().args)


def frozen_convolution():
    layer = torch.nn.Conv1d(8, 64, 20_000).eval()
    traced = torch.jit.trace(layer, torch.ones(1, 8, 20_000), check_trace=False)
    return partial(torch.jit.freeze(traced).forward, torch.ones(1, 8, 400_000))


# Each would take from seconds to hours.
LONG_CALLS = {
    "mm": product,
    "half mm": lambda: product(torch.bfloat16),
    "integer mm": lambda: partial(
        torch.mm, huge(2000, 10**6, dtype=torch.int64), huge(10**6, 8, dtype=torch.int64)
    ),
    "attention": attention,
    "conv": lambda: partial(torch.conv1d, torch.ones(1, 8, 400_000), torch.ones(64, 8, 20_000)),
    "3x3 conv": lambda: partial(torch.conv2d, huge(16, 512, 64, 64), torch.ones(1024, 512, 3, 3)),
    "frozen conv": frozen_convolution,
    "cdist": lambda: partial(torch.cdist, *[torch.ones(4000, 4000)] * 2, 3.0),
    "sum": lambda: partial(torch.sum, huge(300_000, 300_000)),
    "median": lambda: partial(torch.median, huge(1_000_000, 20_000), 1),
    "graph": traced_product,
}


def finishes_after_ctrl_c(call):
    """No Python runs between the signal and the call, so the call is the first to meet it."""
    results = []
    with pytest.raises(KeyboardInterrupt):
        results.extend(map(operator.call, [_thread.interrupt_main, call]))
        sum(1 for _ in range(2))
    return len(results) == 2


@pytest.fixture(autouse=True)
def default_handler():
    """A process that was started in the background ignores SIGINT."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name):
    assert not finishes_after_ctrl_c(LONG_CALLS[name]())
    ones = torch.ones(300, 300)
    assert (ones @ ones).sum() == 300**3


def test_a_real_signal_stops_the_workers_of_a_backward_pass():
    left, right = product().args
    weight = torch.ones(1, 1, requires_grad=True)

    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())

        @staticmethod
        def backward(_, grad):
            begun.set()
            return grad * (left @ right).sum()

    begun = threading.Event()
    sender = threading.Thread(target=lambda: begun.wait() and os.kill(os.getpid(), signal.SIGINT))
    with switching_only_in_calls():
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            Slow.apply(weight).backward()
    sender.join()
    assert weight.grad is None and torch.is_grad_enabled()


def test_what_is_changed_in_place_is_whole_or_untouched():
    total = torch.zeros(2000, 2000)
    assert not finishes_after_ctrl_c(partial(total.addmm_, *product().args))
    assert not finishes_after_ctrl_c(partial(torch.mm, *product().args, out=total))
    assert not total.any() and total._version == 0
    # This one writes as it goes, for longer than it takes to stop another.
    values = torch.full((1 << 17,), 0.5, dtype=torch.float64).repeat(32)
    assert finishes_after_ctrl_c(partial(values.igamma_, values + 30))
    assert values.min() == values.max() != 0.5


def test_a_handler_of_the_users_runs_after_the_operator():
    left, right = huge(500, 40_000), huge(40_000, 500)
    results = []
    signal.signal(signal.SIGINT, lambda *_: results.append(left[:9] @ right))
    results.extend(map(operator.call, [_thread.interrupt_main, partial(torch.mm, left, right)]))
    sum(1 for _ in range(2))
    _, whole, by_handler = results
    assert (
        whole.shape == (500, 500) and whole[:9].equal(by_handler) and whole[-7:].equal(whole[3:10])
    )


def test_ctrl_c_leaves_other_threads_alone():
    left, right = huge(500, 40_000), huge(40_000, 500)
    results = []
    other = threading.Thread(target=lambda: results.append(left @ right))
    other.start()
    assert not finishes_after_ctrl_c(product())
    other.join()
    assert results[0][:9].equal(left[:9] @ right) and results[0][-7:].equal(results[0][3:10])


@pytest.mark.threaded
@in_new_process
def test_ctrl_c_stops_the_wait_for_a_task():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with running_task() as future:
        assert not finishes_after_ctrl_c(future.wait)


def test_slices_of_a_range_cover_it_once_however_it_is_shared():
    usual, sums = torch.get_num_threads(), set()
    ones = torch.ones(1, dtype=torch.int8).expand(3 * 2**25 + 5)
    try:
        for count in 1, 2, 3:
            torch.set_num_threads(count)
            assert (ones + count).eq(1 + count).all()
            sums.add(huge(17_001, 17_003).sum().item())
    finally:
        torch.set_num_threads(usual)
    assert len(sums) == 1
