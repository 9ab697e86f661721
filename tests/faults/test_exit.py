"""The end of a program whose work is still in flight."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import rushlight as torch
from rushlight import profiler
from tests.faults.children import PATIENCE, in_new_process
from tests.faults.models import images, in_form, network
from tests.faults.test_interrupts import endless_function, product

pytestmark = pytest.mark.threaded


class SlowFarewell:
    """Gives up the GIL while the interpreter is ending, so that the daemon threads ask for it."""

    def __del__(self, sleep=time.sleep, tensor=torch.ones(9)):  # noqa: B008
        sleep(0.03)
        tensor.resize_(99)


def leave_running(*works):
    """Each is called again and again. It is given a function by which to say that it has begun."""
    sys.modules["farewell"] = SlowFarewell()
    for work in works:
        begun = threading.Event()

        def repeat(work=work, begun=begun):
            while True:
                work(begun.set)

        threading.Thread(target=repeat, daemon=True).start()
        begun.wait()


def calling(function, *arguments):
    return lambda begun: (begun(), function(*arguments))


def stay(begun):
    begun()
    while True:
        time.sleep(0.001)


@in_new_process
def test_exit_with_daemon_threads_in_python_that_cpp_called():
    def in_hook(begun):
        (x := torch.ones(1, requires_grad=True)).register_hook(lambda _: stay(begun))
        (x * 2).backward()

    def in_function(begun):
        class Staying(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x * 2)
            backward = staticmethod(lambda *_: stay(begun))

        Staying.apply(torch.ones(1, requires_grad=True)).backward()

    def in_mode(begun):
        from rushlight.utils._python_dispatch import TorchDispatchMode

        class Staying(TorchDispatchMode):
            def __torch_dispatch__(self, *_, **__):
                stay(begun)

        with Staying():
            torch.ones(1)

    def in_subclass(begun):
        class Staying(torch.Tensor):
            __torch_function__ = classmethod(lambda *_, **__: stay(begun))

        torch.ones(1).as_subclass(Staying) + 1

    def in_file_object(begun):
        class Staying:
            write = flush = staticmethod(lambda *_: stay(begun))

        torch.save(images(), Staying())

    def in_compiled(begun):
        torch.compile(lambda x: (x * 2, stay(begun)))(images(8, 64))

    leave_running(in_hook, in_function, in_mode, in_subclass, in_file_object, in_compiled)


@in_new_process
def test_exit_with_daemon_threads_in_operators_and_graphs():
    net, x = network(), images(4, 24)
    leave_running(
        calling(lambda: net(x).sum().backward()),
        calling(in_form("frozen", network()), x),
        calling(endless_function(), torch.ones(1)),
        calling(product()),
    )


@in_new_process
def test_exit_with_daemon_threads_in_lapack():
    x = torch.rand(300, 300, dtype=torch.float64)
    torch.linalg.inv(x)
    leave_running(calling(torch.linalg.svd, x), calling(torch.linalg.eig, x))


def lazy_step(side=200):
    x = torch.ones(side, side, device="xla")
    y = x @ x @ x
    torch.xla.sync()
    return y


@in_new_process
def test_exit_with_lazy_steps_tasks_and_an_open_profiler():
    profiler.profile(with_stack=True, profile_memory=True).__enter__()
    traced, x = in_form("traced", network()), images(4, 24)
    leave_running(calling(lazy_step), calling(traced, x))
    task = torch.jit.trace(lambda x: x.sin().cumsum(0), x)
    sys.kept = lazy_step(), lazy_step() + 1, [torch.jit.fork(task, x) for _ in range(20)]


@in_new_process
def test_exit_while_threads_keep_the_lazy_device_busy():
    leave_running(*[calling(lazy_step, 400)] * 8)
    time.sleep(0.5)
    torch.xla.sync(wait=True)


@in_new_process
def test_exit_while_a_thread_keeps_forking_tasks():
    x, pending = torch.ones(400, 400), []
    task = torch.jit.trace(lambda x: x @ x, x)

    def top_up():
        pending[:] = [future for future in pending if not future.done()]
        if len(pending) < 50:
            pending.append(torch.jit.fork(task, x))

    leave_running(calling(top_up))
    time.sleep(0.5)


@in_new_process
def test_exit_amid_an_epoch_of_workers():
    sys.kept = iter(torch.utils.data.DataLoader(images(64), num_workers=2))
    assert next(sys.kept).equal(images(1))


def test_exit_keeps_the_status_and_the_output_while_a_thread_is_still_computing():
    program = """if True:
        from tests.faults.test_exit import calling, leave_running, product
        from tests.faults.children import switching_only_in_calls
        with switching_only_in_calls():
            leave_running(calling(product()))
        print("last words", end="")
        raise SystemExit(7)
    """
    root = Path(__file__).parents[2]
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=root, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (ended.returncode, ended.stdout) == (7, "last words"), ended.stderr


def test_exit_with_a_collective_in_flight(tmp_path):
    from tests.distributed.ranks import LAUNCH, run, script

    program = script(
        tmp_path,
        """
        dist.init_process_group()
        work = dist.all_reduce(torch.ones(2_000_000), async_op=True)
        """,
    )
    ended = run(*LAUNCH, "--nproc-per-node=2", program)
    assert ended.returncode == 0, ended.stderr
