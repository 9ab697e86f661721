"""Running out of memory at each stage of a job, and memory that must not grow."""

import contextlib
import gc
import io
import mmap
import os
import resource
import subprocess
from pathlib import Path

import pytest

import rushlight as torch
from rushlight.nn import functional
from tests.faults.children import in_new_process
from tests.faults.models import FORMS, images, in_form, network

pytestmark = pytest.mark.measures_memory


@contextlib.contextmanager
def spare_memory(size):
    torch._C._release_cached_memory()
    usual = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


def inference(form):
    model, x = in_form(form, network()), images(8, 64)
    return torch.no_grad()(lambda: model(x))


def training(form):
    model, x = in_form(form, net := network()), images(8, 48)
    return lambda: torch.autograd.grad(model(x).sin().sum(), net[0].weight)[0]


def kernels():
    x = torch.arange(400_000.0).sin().view(1, 4, 1000, 100)

    def run():
        y = functional.scaled_dot_product_attention(x, x, x)
        return torch.fft.rfft(y.flatten().sort().values).abs().half().cumsum(0)[:9] + y.std()

    return run


def lapack():
    x = torch.arange(160_000.0).sin().view(400, 400) + 400 * torch.eye(400)
    return lambda: torch.linalg.inv(x)


def loading():
    torch.save([torch.arange(300_000.0), list(range(100_000))], saved := io.BytesIO())
    torch.jit.save(in_form("traced", network()), archive := io.BytesIO())
    checkpoint, model = saved.getvalue(), archive.getvalue()
    return lambda: (
        torch.jit.load(io.BytesIO(model))(images()) + torch.load(io.BytesIO(checkpoint))[0][9]
    )


def lazy_device():
    x = images(64, 64).to("xla")

    def run():
        y = (x.sin() @ x).cumsum(0)
        torch.xla.sync()
        return y.cpu()

    return run


def tasks():
    task, x = torch.jit.trace(lambda x: (x * 2).cumsum(0), images()), images(64, 64)
    return lambda: torch.jit.fork(task, x).wait()


JOBS = {f"{form} inference": lambda form=form: inference(form) for form in FORMS}
JOBS |= {f"{f} training": lambda f=f: training(f) for f in ("eager", "traced", "compiled")}
JOBS |= {job.__name__: job for job in (kernels, lapack, loading, lazy_device, tasks)}


SLOW = "traced inference", "scripted inference", "compiled inference", "traced training"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in JOBS]
)
@in_new_process
def test_a_job_raises_until_it_has_the_memory_and_then_is_right(name):
    """The first round meets the lack while it starts threads and makes plans."""
    torch.set_num_threads(3)
    job, results, failures = JOBS[name](), [], 0
    for _ in range(2):
        spare = 0
        while True:
            try:
                with spare_memory(spare):
                    results.append(job())
                break
            except (torch.OutOfMemoryError, MemoryError):
                failures += 1
                spare += spare // 4 + 100_000
                assert spare < 1 << 30
        results.append(job())
    assert failures > 0 and all(result.equal(results[-1]) for result in results)


@in_new_process
def test_a_gradient_survives_a_failure_to_add_to_it():
    weight = torch.ones(1 << 20, requires_grad=True)
    weight.grad, more = torch.ones_like(weight), torch.ones_like(weight)
    with spare_memory(1 << 20), pytest.raises(torch.OutOfMemoryError):
        weight.backward(more, create_graph=True)
    assert weight.grad.equal(more)


@in_new_process
def test_the_pool_starts_the_threads_that_it_once_had_no_memory_for():
    torch.set_num_threads(3)
    x, before = torch.empty(1 << 20), len(os.listdir("/proc/self/task"))
    with spare_memory(1 << 20):
        x.fill_(2)
    assert len(os.listdir("/proc/self/task")) == before
    assert x.sum() == 2 << 20
    assert len(os.listdir("/proc/self/task")) == before + 2


@in_new_process
def test_lapack_runs_on_one_thread_without_memory_for_more():
    torch.set_num_threads(3)
    x = (torch.eye(200) * 4).repeat(12, 1, 1)
    torch.linalg.det(torch.eye(1))
    x.sum()
    with spare_memory(20 << 20):
        inverse = torch.linalg.inv(x)
    assert inverse.equal(x / 16)


def test_thread_local_data_fits_the_fast_kind():
    """Past 512 bytes, glibc makes each access from a loaded library a look-up."""
    headers = subprocess.check_output(["readelf", "-lW", torch._C.__file__], text=True)
    (segment,) = (line.split() for line in headers.splitlines() if line.split()[:1] == ["TLS"])
    assert int(segment[5], 16) <= 512


def held_bytes():
    gc.collect()
    return torch._C._memory_stats()["in_use"]


@pytest.mark.parametrize("form", FORMS)
def test_errors_and_new_shapes_leave_no_tensors_behind(form):
    model = in_form(form, network())

    def refuse(_):
        raise KeyError

    def run(sides):
        for side in sides:
            with pytest.raises(RuntimeError):
                model(images(3, side)[:, :2])
            x = images(3, side).requires_grad_(form != "quantized")
            if (y := model(x)).requires_grad:
                x.register_hook(refuse)
                with pytest.raises(KeyError):
                    y.sum().backward()

    run([9, 30])
    before = held_bytes()
    run(range(10, 30))
    assert held_bytes() <= before
