"""The plan of a frozen module: packed weights, epilogues, layouts and attention."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from tests.graph.freezing import Model, assert_like_eager, frozen, planned, seasoned


@pytest.fixture(autouse=True)
def seed():
    rl.manual_seed(0)


@pytest.fixture(params=rl._C._simd_targets())
def simd_target(request):
    rl._C._set_simd_target(request.param)
    yield
    rl._C._set_simd_target(rl._C._simd_targets()[0])


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("inputs", [1, 17, 600])
@pytest.mark.parametrize("outputs", [5, 16, 70, 141])
def test_linear_layers_of_all_sizes(simd_target, inputs, outputs):
    model = Model(lambda self, x, r: F.gelu(r + self.layer(x)), layer=nn.Linear(inputs, outputs))
    module = frozen(model, rl.randn(2, inputs), rl.randn(2, outputs))
    for lead in [(), (0,), (1,), (2,), (3,), (5,), (2, 4), (13,), (3, 67)]:
        example = rl.randn(*lead, inputs), rl.randn(*lead, outputs)
        assert_like_eager(module, model, *example)
        assert planned(module, *example) == ["PackedLinear"]


ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU(True), nn.ReLU6(True), nn.Hardtanh(-0.5, 0.25), nn.LeakyReLU(0.1, True)),
    *(nn.GELU(), nn.GELU("tanh"), nn.Tanh(), nn.Sigmoid(), nn.SiLU(True), nn.Mish()),
    *(nn.Hardswish(True), nn.Hardsigmoid(), F.relu6, rl.Tensor.tanh_),
    *(lambda x: x.clamp(max=0.5), lambda x: x.clamp_min_(0.1)),
]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_join_their_layer(activation):
    for layer, shape in [
        (nn.Linear(9, 37), (20, 9)),
        (nn.Conv2d(16, 20, 3), (1, 16, 20, 20)),
        (nn.Conv2d(11, 11, 3, groups=11), (2, 11, 6, 9)),
        (nn.Conv2d(8, 2, 3), (1, 8, 6, 9)),
    ]:
        model = Model(lambda self, x: activation(self.layer(x)), layer=layer)
        x = 8 * rl.randn(shape)
        module = frozen(model, x)
        assert {*planned(module, x)} <= {*PACKED, "IsRowMajor", "ToRowMajor"}
        assert_like_eager(module, model, x)
        x.view(-1)[[7, -5]] = rl.tensor([math.nan, math.inf])
        assert_like_eager(module, model, x)


PACKED = "PackedLinear", "PackedConvolution"


def random_convolution(draw):
    axes = draw.choice([1, 2, 2, 2, 3])
    groups, inputs, outputs = draw.choice(
        [(1, 3, 16), (1, 17, 35), (1, 70, 20), (1, 5, 1), (2, 16, 18), (8, 4, 4), (5, 1, 2)]
        + [(3, 1, 1), (19, 1, 1), (72, 1, 1), (11, 2, 2), (5, 4, 4), (3, 8, 8)]
    )

    def each(*choices):
        return tuple(draw.choice(choices) for _ in range(axes))

    windows = draw.choice(
        [
            {"kernel_size": 3, "padding": each(0, 1, 1, 2)},
            {"kernel_size": 1, "stride": each(1, 1, 2), "padding": draw.choice([0, 0, 1])},
            {"kernel_size": each(1, 2, 4), "padding": "same", "dilation": each(1, 3)},
            {"kernel_size": each(1, 2, 3), "stride": each(1, 2, 3), "padding": each(0, 0, 1, 4)},
        ]
    )
    kind = getattr(nn, f"Conv{axes}d")
    layer = kind(
        groups * inputs, groups * outputs, groups=groups, bias=draw.random() < 0.7, **windows
    )
    sizes = [0, (3, 8, 100), (3, 7, 13, 22), (3, 4, 6)][axes]
    return layer, lambda: rl.randn(draw.choice([1, 2, 5]), groups * inputs, *each(*sizes))


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_convolutions(simd_target, first):
    for number in range(first, first + 20):
        layer, images = random_convolution(random.Random(number))
        model = Model(lambda self, x, r: self.layer(x).add_(r * 1).relu_(), layer=layer)
        module = frozen(model, x := images(), layer(x).detach())
        for batch in (x, channels_last(images())):
            example = batch, rl.randn_like(layer(batch))
            assert_like_eager(module, model, *example)
            assert "PackedConvolution" in planned(module, *example)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()

        def normed(inputs, size, stride):
            conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            return nn.Sequential(conv, seasoned(nn.BatchNorm2d(outputs)))

        self.first, self.second = normed(inputs, 3, outputs // inputs), normed(outputs, 3, 1)
        self.skip = normed(inputs, 1, 2) if outputs > inputs else nn.Identity()

    def forward(self, x):
        y = self.first(x)
        y.relu_()
        y = self.second(y)
        y += self.skip(x)
        return F.relu(y, inplace=True)


def small_resnet():
    stem = nn.Conv2d(3, 32, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, Residual(32, 32), Residual(32, 64), Residual(64, 64)).eval()


@pytest.mark.parametrize("scripted", [False, True])
def test_a_resnet_changes_layout_only_at_its_ends(scripted):
    model, x = small_resnet(), rl.randn(1, 3, 64, 64)
    module = rl.jit.freeze(rl.jit.script(model)) if scripted else frozen(model, x)
    plan = planned(module, x)
    counted = "PackedConvolution", "IsRowMajor", "ToRowMajor", "relu", "relu_", "add_"
    assert [plan.count(kind) for kind in counted] == [8, 1, 1, 0, 0, 0]
    for images in (x, rl.randn(3, 3, 40, 72), channels_last(x), x.mT, x[:0]):
        assert_like_eager(module, model, images)
    assert len(module.get_debug_state().execution_plans) == 1
    assert_like_eager(frozen(model.to(memory_format=rl.channels_last), x), model, x)


def test_results_have_the_same_bits_on_any_number_of_threads():
    head = nn.Conv2d(64, 64, 3, groups=64), nn.Flatten(2), nn.Linear(100, 700), nn.Linear(700, 90)
    module = frozen(nn.Sequential(small_resnet(), *head), x := rl.randn(3, 3, 96, 96))
    before, expected = rl.get_num_threads(), [module(x), module(x[:1])]
    try:
        for threads in (1, 3, 7):
            rl.set_num_threads(threads)
            assert all(map(rl.equal, [module(x), module(x[:1])], expected))
    finally:
        rl.set_num_threads(before)
    with ThreadPoolExecutor(4) as pool:
        assert all(rl.equal(y, expected[0]) for y in pool.map(module, [x] * 8))


def written_through_a_view(self, x, other):
    y = self.a(x)
    y.view(-1)[::2] = 1
    return self.b(y), y


def written_between(self, x, other):
    y = self.a(x)
    x.mul_(2)
    return y + other


def written_after_a_use(self, x, other):
    y = self.a(x)
    z = self.b(y)
    return z, self.b(y.sigmoid_())


@pytest.mark.parametrize(
    "forward",
    [
        written_through_a_view,
        written_between,
        written_after_a_use,
        lambda self, x, other: self.b(other + self.a(x)),
        lambda self, x, other: self.b(self.a(x) * other),
        lambda self, x, other: self.b(other.add_(self.a(x))),
        lambda self, x, other: self.b(self.a(x).mul_(other)),
        lambda self, x, other: self.b(self.a(other) * self.a(x) + self.b(x)),
        lambda self, x, other: self.a(x) + other.mean((2, 3), keepdim=True),
        lambda self, x, other: self.a(x) + other.double(),
        lambda self, x, other: (y := x.cos()) + self.a(y),
        lambda self, x, other: self.b(rl.cat([self.a(x), other, self.b(x)], 2)).flatten(1),
        lambda self, x, other: self.b(F.interpolate(F.pad(self.a(x), (1, 2)), scale_factor=2)),
        lambda self, x, other: self.b((y := self.a(x)) * y.mean((2, 3), keepdim=True).sigmoid()),
        lambda self, x, other: (y := self.a(x)).view(y.size(0), -1),
        lambda self, x, other: F.layer_norm(self.a(x).permute(0, 2, 3, 1), [8]),
        lambda self, x, other: F.avg_pool2d(self.a(x), 2),
    ],
)
def test_nothing_can_tell_the_layout_between_convolutions(forward):
    model = Model(forward, a=nn.Conv2d(8, 8, 1), b=nn.Conv2d(8, 8, 3, padding=1))
    x, other = rl.randn(2, 2, 8, 6, 6)
    module = frozen(model, x, other)
    for first in (x, channels_last(x)):
        for second in (other, channels_last(other), other.mT):
            try:
                model(first.clone(), second.clone())
            except RuntimeError:
                with pytest.raises(RuntimeError, match="view"):
                    module(first.clone(), second.clone())
            else:
                assert_like_eager(module, model, first, second)


def test_linear_layers_of_one_input_run_together():
    def forward(self, x):
        early = self.a(x).t(), self.b(x).relu(), x @ self.matrix
        x.add_(1)
        return *early, self.a(x)

    model = Model(forward, a=nn.Linear(300, 40), b=nn.Linear(300, 7), matrix=rl.randn(300, 99))
    module = frozen(model, x := rl.randn(30, 300))
    assert planned(module, x).count("PackedLinear") == 2
    assert_like_eager(module, model, x)


def test_inputs_that_the_packed_layers_cannot_take():
    model = Model(lambda self, x, r: (self.layer(x) + r).relu(), layer=nn.Linear(8, 8))
    module = frozen(model, x := rl.randn(8, 8), x)
    for residual in (x[0], x.t(), x.double(), x.long(), rl.randn(2, 8, 8), rl.tensor(2.0)):
        assert_like_eager(module, model, x, residual)
        assert_like_eager(module, model, x.t(), residual)
    with pytest.raises(RuntimeError, match=r"(?s)linear: .*\(8, 7\).*\.py"):
        module(x[:, :7], x)
    with pytest.raises(RuntimeError, match="float64"):
        module(x.double(), x)
    with rl.autocast("cpu"):
        assert_like_eager(module, model, x, x.bfloat16())
    rl.testing.assert_close(rl.vmap(module)(x, x), model(x, x))
    x.requires_grad_()
    rl.testing.assert_close(*(rl.autograd.grad(run(x, x).sum(), x) for run in (module, model)))


def test_images_that_the_packed_layers_cannot_take():
    model = nn.Conv2d(4, 8, 3)
    module = frozen(model, rl.randn(1, 4, 5, 5))
    assert_like_eager(module, model, rl.randn(4, 5, 5))
    with pytest.raises(RuntimeError, match="needs 4 channels"):
        module(rl.randn(1, 3, 5, 5))
    with pytest.raises(RuntimeError, match="larger than input"):
        module(rl.randn(1, 4, 2, 5))


def test_a_weight_that_changes_after_it_was_packed_is_not_stale():
    model, x = nn.Linear(8, 8), rl.randn(3, 8)
    module = frozen(model, x)
    module(x)
    with rl.no_grad():
        model.weight.mul_(2)
    assert_like_eager(module, model, x)


def test_the_profiler_sees_fused_nodes():
    module = frozen(nn.Linear(8, 8), x := rl.randn(3, 8))
    with rl.profiler.profile() as profile:
        module(x)
    assert "prim::PackedLinear" in [event.name for event in profile.events()]


def hugging_face(self, q, k, v, mask):
    scores = rl.matmul(q, k.transpose(2, 3)) * q.size(-1) ** -0.5 + mask
    weights = F.dropout(F.softmax(scores, -1, dtype=rl.float32).to(q.dtype), 0.1, self.training)
    return rl.matmul(weights, v).transpose(1, 2).contiguous()


def filled(value):
    def forward(self, q, k, v, mask):
        hidden = mask < 0
        return (q @ k.mT / math.sqrt(8)).masked_fill_(hidden, value).softmax(dim=3) @ v

    return forward


def batched(self, q, k, v, mask):
    q, k, v = (x.flatten(0, 1) for x in (q, k.mT, v))
    return rl.bmm(rl.bmm(q, k).softmax(-1), v)


@pytest.mark.parametrize("forward", [hugging_face, filled(-math.inf), filled(-1e9), batched])
def test_attention_written_by_hand(forward):
    def example(batch, queries, keys):
        q, k, v = (rl.randn(batch, n, 3, 8).transpose(1, 2) for n in (queries, keys, keys))
        mask = rl.zeros(batch, 1, queries, keys)
        mask[..., 1::3] = rl.finfo(rl.float32).min
        return q, k, v, mask

    model = Model(forward)
    module = frozen(model, *example(2, 5, 5))
    plan = planned(module, *example(2, 5, 5))
    assert "Attention" in plan and "softmax" not in plan
    for sizes in [(2, 5, 5), (1, 1, 300), (3, 40, 7), (0, 2, 2)]:
        assert_like_eager(module, model, *example(*sizes))
    q, k, v, mask = example(2, 4, 6)
    with rl.profiler.profile() as profile:
        module(q, k, v, mask)
    assert "aten::softmax" not in [event.name for event in profile.events()]
    if forward is not batched:
        assert_like_eager(module, model, q, k[:1], v[:1], mask)
        assert_like_eager(module, model, q[:1], k[:1], v[:1], mask[:1, 0, 0])
    if forward is not hugging_face:
        assert_like_eager(module, model, q.double(), k.double(), v.double(), mask.double())
    k[0, 0, 1] = math.nan
    assert_like_eager(module, model, q, k, v, mask)
    for hidden in (-math.inf, rl.finfo(rl.float32).min):
        mask[1, 0, 2] = hidden
        assert_like_eager(module, model, 30 * q, k.nan_to_num(), v, mask)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, q, k: (weights := (q @ k.mT).softmax(-1), weights @ k),
        lambda self, q, k: (q @ k.mT).softmax(-2) @ k,
        lambda self, q, k: ((q @ k.mT) * q).softmax(-1) @ k,
        lambda self, q, k: (q @ k.mT).softmax(-1).half().float() @ k,
        lambda self, q, k: F.dropout((q @ k.mT).softmax(-1), 1.0) @ k,
    ],
)
def test_what_only_resembles_attention(forward):
    model, (q, k) = Model(forward), rl.randn(2, 2, 3, 4, 4)
    assert_like_eager(frozen(model, q, k), model, q, k)


def test_multihead_attention_whose_weights_go_unused():
    model = Model(lambda self, x: self.heads(x, x, x)[0], heads=nn.MultiheadAttention(16, 2))
    module = frozen(model, x := rl.randn(5, 2, 16))
    assert "Attention" in planned(module, x)
    assert_like_eager(module, model, rl.randn(7, 3, 16))
