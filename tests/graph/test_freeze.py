"""jit.freeze: what becomes a constant, what stays an attribute, and what is folded."""

import io

import pytest
import torch

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from tests.graph.freezing import Model, assert_like_eager, frozen, kinds, seasoned


@pytest.fixture(autouse=True)
def seed():
    rl.manual_seed(0)


def block():
    norm = seasoned(nn.BatchNorm2d(8))
    return nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), norm, nn.Dropout(), nn.ReLU()).eval()


@pytest.mark.parametrize("scripted", [False, True])
def test_a_frozen_module_is_one_graph_of_plain_operators(scripted):
    model, x = block(), rl.randn(2, 3, 9, 9)
    compiled = rl.jit.script(model) if scripted else rl.jit.trace(model, x)
    module = rl.jit.freeze(compiled)
    assert [kind for kind in kinds(module.graph) if "conv" in kind or "relu" in kind] == [
        "conv2d",
        "relu",
    ]
    for gone in ("GetAttr", "CallMethod", "batch_norm", "dropout"):
        assert gone not in str(module.graph)
    assert (list(module.parameters()), list(module.children())) == ([], [])
    assert not hasattr(module, "training")
    assert_like_eager(module, model, rl.randn(3, 3, 7, 11))
    assert_like_eager(compiled, model, x)
    assert len(list(compiled.parameters())) == 3


def test_it_agrees_with_pytorchs_frozen_module():
    results = []
    for lib in (torch, rl):
        lib.manual_seed(0)
        layers = lib.nn.Conv2d(3, 16, 3), seasoned(lib.nn.BatchNorm2d(16)), lib.nn.Hardswish()
        x = lib.rand(2, 3, 8, 8)
        module = lib.jit.freeze(lib.jit.trace(lib.nn.Sequential(*layers).eval(), x))
        results.append(torch.tensor(module(x).tolist()))
    torch.testing.assert_close(*results)


def test_it_saves_and_loads_after_it_has_been_optimised():
    model, x = block(), rl.randn(2, 3, 9, 9)
    module = rl.jit.optimize_for_inference(rl.jit.trace(model, x))
    expected = module(x)
    assert "batch_norm" not in kinds(module.graph)
    file = io.BytesIO()
    rl.jit.save(module, file)
    file.seek(0)
    assert rl.equal(rl.jit.load(file)(x), expected)
    assert rl.equal(rl.jit.optimize_for_inference(module)(x), expected)


def test_what_cannot_be_frozen_is_refused():
    traced = rl.jit.trace(nn.Linear(2, 2), rl.ones(2))
    for freeze in (rl.jit.freeze, rl.jit.optimize_for_inference):
        with pytest.raises(RuntimeError, match="jit.script or jit.trace"):
            freeze(nn.Linear(2, 2).eval())
    with pytest.raises(RuntimeError, match=r"training mode.*\.eval\(\)"):
        rl.jit.freeze(traced)
    with pytest.raises(RuntimeError, match="cannot preserve 'weight.x'"):
        rl.jit.freeze(traced.eval(), ["weight.x"])


class Stateful(nn.Module):
    history: list[int]

    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)
        self.calls = 0
        self.scale = 2.0
        self.history = []
        self.register_buffer("total", rl.zeros(2, 3))
        self.first_row = self.total[0]
        self.register_buffer("offset", rl.ones(3))

    def forward(self, x):
        self.calls += 1
        self.history.append(self.calls)
        row = self.total[0] if self.calls > 1 else self.total[1]
        row.add_(1)
        if self.training:
            self.offset.add_(1)
        return self.inner(x) * self.scale + self.first_row * 3 + self.offset + len(self.history)

    @rl.jit.export
    def rescale(self, scale: float):
        self.scale = scale


def test_what_forward_changes_stays_an_attribute():
    model, x = Stateful().eval(), rl.randn(2, 3)
    twin = Stateful().eval()
    twin.load_state_dict(model.state_dict())
    module = rl.jit.freeze(rl.jit.script(twin))
    for _ in range(3):
        assert_like_eager(module, model, x)
    assert (module.calls, module.history) == (3, [1, 2, 3])
    assert module.total.tolist() == [[2, 2, 2], [1, 1, 1]]
    assert not any(hasattr(module, name) for name in ("offset", "scale", "inner", "rescale"))


def test_preserved_attributes_and_methods():
    x = rl.zeros(3)
    module = rl.jit.freeze(rl.jit.script(Stateful().eval()), ["rescale", "inner.bias"])
    assert not hasattr(module.inner, "weight")
    module.inner.bias = nn.Parameter(rl.ones(3))
    module.rescale(10.0)
    assert module(x).tolist() == [12, 12, 12]
    module = rl.jit.freeze(rl.jit.script(Stateful().eval()), ["inner"])
    assert rl.equal(module.inner(x), module.inner.bias)


def test_the_private_function_freezes_without_folding():
    traced = rl.jit.trace(block(), rl.randn(1, 3, 5, 5))
    graph = rl._C._freeze_module(traced._c)._get_method("forward").graph
    assert "batch_norm" in kinds(graph) and "GetAttr" not in kinds(graph)
    rl.jit.run_frozen_optimizations(module := rl.jit.freeze(traced, optimize_numerics=False), False)
    assert "batch_norm" in kinds(module.graph)
    rl.jit.run_frozen_optimizations(module)
    assert "batch_norm" not in kinds(module.graph)
    rl._C._jit_pass_optimize_frozen_graph(graph)
    assert "batch_norm" not in kinds(graph)
    kept = rl._C._freeze_module(traced._c, preserveParameters=True)
    assert kept.getattr("1").hasattr("weight") and not kept.getattr("1").hasattr("running_mean")


class Forking(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)

    def forward(self, x):
        return rl.jit.wait(rl.jit.fork(self.inner, x)) + self.inner(x)


def test_forked_submodules_are_frozen_too():
    model = Forking().eval()
    module = rl.jit.freeze(rl.jit.script(model))
    assert not list(module.parameters())
    assert_like_eager(module, model, rl.randn(2, 3))


FOLDS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3), nn.BatchNorm1d, (2, 4, 9)),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2, bias=False), nn.BatchNorm2d, (2, 4, 5, 5)),
    "conv3d": (lambda: nn.Conv3d(4, 6, 2, padding="valid"), nn.BatchNorm3d, (2, 4, 3, 3, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, groups=2), nn.BatchNorm2d, (2, 4, 5, 5)),
    "linear": (lambda: nn.Linear(4, 6), nn.BatchNorm1d, (5, 4)),
}


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64])
@pytest.mark.parametrize("name", FOLDS)
def test_batch_norm_and_arithmetic_are_folded(name, dtype):
    layer, norm, shape = FOLDS[name]
    channels = rl.rand(6, *[1] * (len(shape) - 2)) + 1

    def forward(self, x):
        y = (2 * self.norm(self.layer(x)) - self.channels) / self.channels
        return y.add_(0.5, alpha=3)

    model = Model(forward, layer=layer(), norm=seasoned(norm(6)), channels=channels).to(dtype)
    x = rl.randn(shape, dtype=dtype)
    module = frozen(model, x)
    assert len(kinds(module.graph)) == 1
    assert_like_eager(module, model, x, tolerance=2e-5 if dtype == rl.float32 else 1e-12)


def test_batch_norm_along_another_dimension_is_not_folded():
    model = nn.Sequential(nn.Linear(4, 6), seasoned(nn.BatchNorm1d(6)))
    x = rl.randn(2, 6, 4)
    assert_like_eager(frozen(model, x), model, x)
    assert_like_eager(rl.jit.freeze(rl.jit.script(model)), model, x)
    with pytest.raises(RuntimeError, match="addmm"):
        frozen(model, x[0])(x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.conv(x) + self.along_width,
        lambda self, x: self.conv(x) * self.wider,
        lambda self, x: self.conv(x) / 0,
        lambda self, x: 1 - self.conv(x),
        lambda self, x: rl.div(self.conv(x), 0.01, rounding_mode="floor").clamp(0, 1),
        lambda self, x: (y := self.conv(x), self.norm(y)),
        lambda self, x: F.batch_norm(self.conv(x), None, None, training=True),
    ],
)
def test_what_must_not_be_folded(forward):
    parts = {"along_width": rl.randn(4), "wider": rl.randn(4, 1, 1).double()}
    model = Model(forward, conv=nn.Conv2d(3, 4, 1), norm=seasoned(nn.BatchNorm2d(4)), **parts)
    x = rl.randn(2, 3, 4, 4)
    assert_like_eager(frozen(model, x), model, x)


def test_a_tensor_that_a_trace_writes_to_is_not_folded():
    count = rl.zeros(4)
    model = Model(lambda self, x: (count.add_(1), self.layer(x) + count)[1], layer=nn.Linear(3, 4))
    module = frozen(model, rl.zeros(3))
    for _ in range(2):
        rl.testing.assert_close(module(rl.zeros(3)), model.layer.bias.detach() + count)


def test_dropout_in_training_stays():
    model = Model(lambda self, x: F.dropout(x, 0.5, training=True))
    assert set(frozen(model, rl.ones(9))(rl.ones(100)).tolist()) == {0, 2}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("scripted", [False, True])
def test_fold_convbn_keeps_the_modules(scripted, bias):
    inner = nn.Sequential(nn.Conv2d(3, 8, 3, bias=bias), seasoned(nn.BatchNorm2d(8)))
    model, x = nn.Sequential(inner, nn.ReLU()).eval(), rl.randn(2, 3, 6, 6)
    compiled = rl.jit.script(model) if scripted else rl.jit.trace(model, x)
    folded = rl._C._jit_pass_fold_convbn(compiled._c)
    for module in (folded, folded.getattr("0")):
        assert "batch_norm" not in str(module._get_method("forward").inlined_graph)
    assert folded.getattr("0").getattr("0").getattr("bias").shape == (8,)
    assert_like_eager(folded._get_method("forward"), model, x)
    assert_like_eager(folded.getattr("0")._get_method("forward"), inner, x)
    assert_like_eager(compiled, model, x)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 1), seasoned(nn.BatchNorm2d(3))

    def forward(self, x):
        return self.conv(self.norm(self.conv(x)))


def test_fold_convbn_leaves_a_convolution_that_has_other_uses():
    model, x = Twice().eval(), rl.randn(2, 3, 4, 4)
    for compiled in (rl.jit.script(model), rl.jit.trace(model, x)):
        folded = rl._C._jit_pass_fold_convbn(compiled._c)
        assert_like_eager(folded._get_method("forward"), model, x)
