"""StableHLO export, and the xla device on a real PJRT plugin."""

import math
import re

import numpy
import pytest
import scipy.stats

import rushlight as torch
from rushlight import nn, xla
from rushlight.nn import functional as F
from rushlight.xla import _XLAC, stablehlo
from rushlight.xla.debug import metrics
from tests.lazy import training
from tests.ops.device_checks import check_on_device, function_of, hold_on_device, is_dense
from tests.ops.inputs import elements, first_cases
from tests.ops.test_table import OPS
from tests.programs import run_child

assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh_counters():
    metrics.clear_all()


def compiles():
    return metrics.counter_value("PluginCompile") or 0


def fallbacks():
    """Reading a number is no fallback, though it is counted with them."""
    return set(metrics.executed_fallback_ops()) - {"aten::item"}


def elements_without_subnormals(*args):
    """XLA's code for the CPU reads them as zeros."""
    values = elements(*args)
    if values.dtype.kind == "f":
        values[(values != 0) & (abs(values) < numpy.finfo(values.dtype).tiny)] = 0
    return values


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS, ids=str)
def test_the_whole_table(plugin, op, monkeypatch):
    monkeypatch.setattr("tests.ops.inputs.elements", elements_without_subnormals)
    check_on_device(op, op.dtypes[:1])


@pytest.mark.parametrize("op", OPS[::29], ids=str)
def test_a_slice_of_the_table(plugin, op):
    for case in filter(is_dense, first_cases(op, op.samples[:1])):
        hold_on_device(case, function_of(op))


@pytest.mark.slow
@pytest.mark.parametrize("problem", [training.gpt, training.cnn])
def test_training_follows_eager_mode(plugin, problem):
    training.assert_trains_as_eager(problem, training.adamw, device="xla")
    assert not fallbacks()


EXAMPLE = """
    torch.as_torch()
    import torch_xla
    from examples import fashion_cnn, gpt
    from torch_xla.debug import metrics

    def gpt_losses(device):
        model = gpt.GPT(30, context=64, width=128, heads=4, depth=2).to(device)
        return gpt.train(model, torch.arange(500) % 30, 12, 4)

    def cnn_losses(device):
        model, labels = fashion_cnn.build_model().to(device), torch.randint(10, (64,))
        images = torch.rand(64, 1, 28, 28) + labels.view(-1, 1, 1, 1) / 10
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(12):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            torch_xla.sync()
            yield loss.item()

    torch_xla.use_plugin()
    for device in "cpu", "xla":
        torch.manual_seed(0)
        print(*NAME_losses(device))
    print(metrics.counter_value("PluginCompile"), *metrics.executed_fallback_ops())
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt", "cnn"])
def test_the_examples_train_along_eager_modes_curve(has_plugin, name):
    *curves, counts = run_child(EXAMPLE.replace("NAME", name)).splitlines()
    eager, on_plugin = ([*map(float, curve.split())] for curve in curves)
    assert on_plugin == pytest.approx(eager, rel=1e-3) and eager[-1] < 0.9 * eager[0]
    assert counts.split() == ["2", "aten::item"]


def test_parameters_stay_on_the_device_and_scalars_compile_nothing(plugin):
    def losses(device):
        torch.manual_seed(0)
        model, x = nn.Linear(30, 20).to(device), torch.randn(8, 30).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for step in range(6):
            if step == 3:
                metrics.clear_all()
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 2)
            optimizer.zero_grad()
            (loss := (model(x) - step).square().mean()).backward()
            optimizer.step()
            xla.sync()
            yield loss.item()

    expected = list(losses("cpu"))
    assert list(losses("xla")) == pytest.approx(expected, rel=1e-5)
    assert compiles() == 0 and metrics.counter_value("CachedCompile") == 3 and not fallbacks()
    assert metrics.metric_data("OutboundData") is None
    assert metrics.metric_data("InboundData")[1] == 3 * 4


def test_running_statistics_stay_on_the_device(plugin):
    norm, x = nn.BatchNorm1d(2).to("xla"), torch.tensor([[0.0, 1.0], [2.0, 5.0]]).to("xla")
    norm(x)
    assert compiles() == 0 and norm.running_mean.tolist() == pytest.approx([0.1, 0.3])


def test_a_new_seed_compiles_nothing(plugin):
    def draw(seed):
        xla.manual_seed(seed)
        return F.dropout(torch.ones(200, device="xla"), 0.25).cpu()

    first, second = draw(1), draw(2)
    assert torch.equal(first, draw(1)) and not torch.equal(first, second) and compiles() == 1
    assert first.unique().tolist() == pytest.approx([0, 4 / 3]) and 25 < (first == 0).sum() < 75


@pytest.mark.slow
def test_random_operators_follow_their_distributions(plugin):
    count, stats = 4000, scipy.stats
    blank = lambda value=0.0: torch.full((count,), value, device="xla")  # noqa: E731
    weights = torch.tensor([1.0, 0.0, 3.0], device="xla")
    choice = stats.rv_discrete(values=([0, 2], [0.25, 0.75]))
    draws = [
        (torch.rand(count, device="xla"), stats.uniform()),
        (blank().uniform_(-2, 3), stats.uniform(-2, 5)),
        (torch.randn(count, device="xla"), stats.norm()),
        (torch.normal(blank(2.0), 3.0), stats.norm(2, 3)),
        (blank().log_normal_(0, 0.5), stats.lognorm(0.5)),
        (blank().exponential_(4), stats.expon(scale=0.25)),
        (blank().cauchy_(1, 2), stats.cauchy(1, 2)),
        (blank().geometric_(0.3), stats.geom(0.3)),
        (blank().bernoulli_(0.3), stats.bernoulli(0.3)),
        (torch.randint(-3, 9, (count,), device="xla"), stats.randint(-3, 9)),
        (torch.multinomial(weights, count, True), choice),
        (torch.multinomial(weights.expand(count, 3), 2)[:, 0], choice),
        (torch.randperm(count, device="xla")[: count // 2], stats.randint(0, count)),
        (F.rrelu(blank(-1.0), 0.1, 0.3, True), stats.uniform(-0.3, 0.2)),
        (torch._sample_dirichlet(weights.expand(count, 3) + 1)[:, 0], stats.beta(2, 5)),
    ]
    both = lambda *values: torch.tensor(values, device="xla")[:, None].expand(-1, count)  # noqa: E731
    draws += zip(torch._standard_gamma(both(0.3, 7.0)), map(stats.gamma, (0.3, 7)), strict=True)
    draws += zip(torch.poisson(both(2.5, 40.0)), map(stats.poisson, (2.5, 40)), strict=True)
    binomials = [stats.binom(12, 0.8), stats.binom(300, 0.4)]
    draws += zip(torch.binomial(both(12.0, 300.0), both(0.8, 0.4)), binomials, strict=True)
    xla.sync()
    for position, (drawn, law) in enumerate(draws):
        values = drawn.cpu().double().sort()[0].numpy()
        seen = values.searchsorted(values, "right") / len(values)
        assert abs(seen - law.cdf(values)).max() < 2 / math.sqrt(len(values)), position
    assert not fallbacks()


def test_what_xla_would_fold_or_simplify_wrongly(plugin):
    x = torch.tensor([[math.nan]]).to("xla")
    results = x.tril(-1), x.clamp(min=0), torch.zeros(1, device="xla").maximum(x)
    assert str([result.item() for result in results]) == "[0.0, nan, nan]"


def test_what_has_no_lowering_falls_back_and_is_counted(plugin):
    x = torch.tensor([[2.0, 0.0], [0.0, 3.0]], device="xla") + 0
    assert (x.nonzero() + 1).tolist() == [[1, 1], [2, 2]]
    assert sorted(torch.linalg.eigvals(x).real.tolist()) == [2, 3]
    assert fallbacks() == {"aten::nonzero", "aten::linalg_eig"}


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda x, i: x[i], IndexError, "out of range for a size of 3"),
        (lambda x, i: F.embedding(i, x), IndexError, "embedding: an index is out of range"),
        (lambda x, i: F.cross_entropy(x[:2], i), IndexError, "out of range"),
        (lambda x, i: 7 // i, RuntimeError, "divided by zero"),
    ],
)
def test_bad_data_raises_at_the_next_wait_and_the_device_goes_on(plugin, mistake, kind, words):
    x = torch.ones(3, 3).to("xla")
    with pytest.raises(kind, match=words):
        mistake(x, torch.tensor([0, 5]).to("xla")).cpu()
    assert (x + 1).sum().item() == 18


def test_every_dtype_makes_the_trip_and_halves_round(plugin):
    names = "bool uint8 int8 int16 int32 int64 half bfloat16 float double cfloat cdouble"
    tensors = [(torch.arange(6).view(2, 3) * 1.001).to(getattr(torch, n)).T for n in names.split()]
    tensors += [torch.ones(0, 2), torch.tensor(2.5)]

    def work(x):
        return torch.cat([x.flatten(), x.flatten()]), (x * 1.001).real.bfloat16().float()

    results = [work(x.to("xla")) for x in tensors]
    xla.sync()
    assert_close(
        [[x.cpu() for x in pair] for pair in results], [*map(work, tensors)], rtol=0, atol=0
    )
    assert compiles() == 1 and not fallbacks()


def test_live_tensors_move_between_back_ends_and_devices(has_plugin):
    x = torch.ones(2, device="xla") * 3
    xla.use_plugin(options={"cpu_device_count": 2})
    try:
        assert xla.real_devices() == ["CPU:0", "CPU:1"]
        assert (x.to("xla:1") + 1).tolist() == [4, 4] and compiles() == 1
        assert _XLAC._xla_memory_info("xla:1")["kb_free"] > 0
        y = x * 2
    finally:
        xla.use_native()
    assert (y + 1).tolist() == [7, 7]


def test_the_precision_of_products_reaches_the_program(plugin):
    x = torch.eye(2).to("xla")
    assert "precision HIGHEST" in _XLAC._get_xla_tensors_hlo([x @ x])
    assert (x @ x).sum().item() == 2
    try:
        _XLAC._xla_set_use_full_mat_mul_precision(False)
        assert "precision DEFAULT" in _XLAC._get_xla_tensors_hlo([x @ x])
        assert (x @ x).sum().item() == 2 and compiles() == 2
    finally:
        _XLAC._xla_set_use_full_mat_mul_precision(True)


def test_pending_work_reads_as_stablehlo_and_stays_pending(has_plugin, back_end):
    values = torch.randn(2, 4)

    def work(x):
        return F.layer_norm(F.linear(x, x), [2])[:, 1:].softmax(0) + 2

    result = work(values.to("xla"))
    text = _XLAC._get_xla_tensors_hlo([result])
    assert "stablehlo.dot_general" in text and not metrics.counter_value("UncachedCompile")
    module = _XLAC._xla_op_computation_from_module_proto("again", text)
    assert_close(
        _XLAC._xla_user_computation("again", [values.to("xla")], module)[0].cpu(), work(values)
    )


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, images):
        x = F.max_pool2d(self.norm(self.conv(images)).relu_(), 2)
        rows = x.view(x.size(0), 4, -1).transpose(1, 2)
        rows[:, ::2] *= 2
        x.diagonal(0, 2, 3).add_(1)
        return self.attention(rows, rows, rows)[0], x.argmax(1)


@pytest.mark.parametrize(("is_traced", "weights_as_inputs"), [(False, True), (True, False)])
def test_an_exported_module_runs_on_other_inputs(
    has_plugin, tmp_path, is_traced, weights_as_inputs
):
    model, (example, other) = Tangled().eval(), torch.randn(2, 3, 2, 8, 8)
    given = torch.jit.trace(model, example[:2]) if is_traced else model
    exported = stablehlo.export(given, (example,), weights_as_inputs=weights_as_inputs)
    assert list(exported.weights) == (
        [*dict(model.named_parameters()), *dict(model.named_buffers())] if weights_as_inputs else []
    )
    assert_close(exported(other), list(model(other)))
    exported.save(tmp_path / "model.mlir")
    assert "stablehlo.convolution" in (tmp_path / "model.mlir").read_text()
    with pytest.raises(RuntimeError, match="input 0 .* must be tensor<3x2x8x8xf32>"):
        exported(other[:1])


def test_an_export_starts_from_its_constants_as_they_were(has_plugin):
    total = torch.ones(2)

    def accumulate(x):
        made = torch.tensor([1.0, 2.0]).mul_(x.data)
        return total.add_(made) * 1, torch.jit.script(divided_by_length)(x, 3)

    exported = stablehlo.export(accumulate, torch.ones(2))
    assert [x.tolist() for x in exported(torch.full((2,), 8.0))] == [[9, 17], [1, 1]]


def divided_by_length(x, times: int):
    for _ in range(times):
        x = x / x.size(0)
    return x


def test_an_export_that_draws_takes_a_seed(has_plugin):
    exported = stablehlo.export(lambda x: (F.dropout(x), F.dropout(x)), torch.ones(64))
    runs = [*exported(torch.ones(64)), *exported(torch.ones(64))]
    assert exported.takes_seed and len({tuple(run.tolist()) for run in runs}) == 4


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: x.nonzero(), "aten::nonzero"), (lambda x: x if x.sum() > 0 else -x, "aten::item")],
)
def test_what_cannot_be_exported_is_named(function, words):
    with pytest.raises(NotImplementedError, match=f"{words} has no StableHLO form"):
        stablehlo.export(function, torch.ones(2))


def test_a_plugin_that_is_missing_or_wrong_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_PJRT_PLUGIN", raising=False)
    with pytest.raises(FileNotFoundError, match=r"no PJRT plugin at .*rushlight\[xla\]"):
        xla.use_plugin(tmp_path / "none.so")
    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(OSError, match="cannot load the PJRT plugin: .*text.so"):
        xla.use_plugin(tmp_path / "text.so")
    with pytest.raises(OSError, match="is not a PJRT plugin"):
        xla.use_plugin(torch._C.__file__)
    monkeypatch.setenv("PJRT_DEVICE", "CUDA")
    with pytest.raises(RuntimeError, match="set RUSHLIGHT_PJRT_PLUGIN"):
        xla.use_plugin()
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    printed = run_child("""
        import sys
        sys.modules["xla_plugins"] = None
        try:
            import rushlight.xla
        except ImportError as error:
            print(error)
    """)
    assert "pip install 'rushlight[xla]'" in printed


def test_the_environment_names_the_plugin_and_a_fork_is_refused(has_plugin, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_PJRT_PLUGIN", xla._pjrt._bundled_path())
    printed = run_child("""
        import os
        from rushlight.xla.debug import metrics
        x = torch.ones(2, device="xla") + 1
        print(x.tolist(), metrics.counter_value("PluginCompile"), flush=True)
        if os.fork() == 0:
            try:
                print((x + 1).tolist(), flush=True)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed.startswith("[2.0, 2.0] 1\n") and "cannot be used after a fork" in printed


def test_the_revisions_name_a_commit_or_a_release():
    revisions = _XLAC._get_git_revs()
    assert set(revisions) == {"xla", "torch"}
    assert all(re.fullmatch(r"[0-9a-f]{40,}|v\d+\.\d+\.\d+", it) for it in revisions.values())
