"""Quantized tensors and fake quantization, held against PyTorch."""

import copy
import io
import pickle

import pytest
import torch
import torch.ao.quantization

import rushlight
from tests.programs import agrees, leaf, refused

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def values(t, *shape):
    return 3 * leaf(t, *shape, dtype=t.float32).detach()


def per_tensor(t, *shape, dtype="quint8"):
    return t.quantize_per_tensor(values(t, *shape), 0.021, 100, getattr(t, dtype))


def per_channel(t, axis=0, zeros=(0, 5, 9)):
    scales = t.tensor([0.1, 0.02, 0.05])
    return t.quantize_per_channel(values(t, 3, 3, 3), scales, t.tensor(zeros), axis, t.qint8)


def facts(q):
    return q.int_repr(), q.dequantize(), repr(q), q.dtype, q.qscheme(), q.is_quantized, q.type()


KINDS = {
    "quint8": lambda t: per_tensor(t, 3, 37),
    "qint8": lambda t: per_tensor(t, 3, 37, dtype="qint8"),
    "qint32": lambda t: per_tensor(t, 5, dtype="qint32"),
    "scalar": per_tensor,
    "empty": lambda t: per_tensor(t, 0),
    "strided": lambda t: per_tensor(t, 4, 6).t()[::2],
    "channels": per_channel,
    "inner channels": lambda t: per_channel(t, 2),
    "fractions": lambda t: per_channel(t, 0, (0.0, 1.25, -3.1)),
    "dynamic": lambda t: t.quantize_per_tensor_dynamic(values(t, 9), t.quint8, False),
    "reduced": lambda t: t.quantize_per_tensor_dynamic(values(t, 9), t.qint8, True),
    "all zero": lambda t: t.quantize_per_tensor_dynamic(t.zeros(2), t.quint8, False),
}


@pytest.mark.parametrize("kind", KINDS)
@agrees
def test_making(t, kind):
    return facts(KINDS[kind](t))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("writer, reader", [(torch, rushlight), (rushlight, torch)])
def test_checkpoints_cross_over(kind, writer, reader):
    file = io.BytesIO()
    writer.save({"q": KINDS[kind](writer)}, file)
    file.seek(0)
    assert repr(reader.load(file)["q"]) == repr(KINDS[kind](reader))


def test_copies():
    for q in per_tensor(rushlight, 4), per_channel(rushlight):
        for twin in copy.deepcopy(q), pickle.loads(pickle.dumps(q)), q.clone(), q.detach():
            assert repr(twin) == repr(q)
            rushlight.testing.assert_close(twin, q)


OPERATIONS = {
    "views": lambda t, q: q.permute(0, 2, 3, 1).reshape(2, -1)[1, 3:40:2].unsqueeze(0),
    "index": lambda t, q: q[t.tensor([1, 0])].flip(1),
    "cat": lambda t, q: t.cat([q, q], 1),
    "relu": lambda t, q: q.relu(),
    "relu_": lambda t, q: q.clone().relu_(),
    "clamp": lambda t, q: q.clamp(-1, 1),
    "max": lambda t, q: q.max(),
    "sort": lambda t, q: q.sort().values,
    "fill_": lambda t, q: q.clone().fill_(1.0),
    "copy_": lambda t, q: q.clone().copy_(values(t, *q.shape) / 2),
    "pad": lambda t, q: t.nn.functional.pad(q, (1, 2)),
    "sigmoid": lambda t, q: q.sigmoid(),
    "dropout": lambda t, q: t.nn.functional.dropout(q, training=False),
    "max_pool": lambda t, q: t.nn.functional.max_pool2d(q, 3, 2, 1, ceil_mode=True),
    "unbatched": lambda t, q: t.nn.functional.max_pool2d(q[0], 2, 1, 0, 2),
    "avg_pool": lambda t, q: t.nn.functional.avg_pool2d(q, 3, 2, 1),
    "adaptive": lambda t, q: t.nn.functional.adaptive_avg_pool2d(q, 1),
    "upsample": lambda t, q: t.nn.functional.interpolate(q, scale_factor=2),
}


@pytest.mark.parametrize("name", OPERATIONS)
@agrees
def test_operations(t, name):
    result = OPERATIONS[name](t, per_tensor(t, 2, 3, 7, 5))
    return result.int_repr(), result.q_scale(), result.q_zero_point()


@agrees
def test_comparisons(t):
    q = per_tensor(t, 6)
    return q > 0.2, q == q, t.equal(q, q), q[2].item()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1],
        lambda x: x[:, 1:],
        lambda x: x[:, 2],
        lambda x: x[:, ::2].transpose(0, 1),
        lambda x: x.permute(2, 0, 1)[None],
        lambda x: x.split(2, 1)[1],
        lambda x: x[:, 3:],
    ],
)
def test_views_follow_their_channels(view):
    q = per_channel(rushlight, 1)
    assert rushlight.equal(view(q).dequantize(), view(q.dequantize()))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda q: q + q,
        lambda q: q * 2,
        lambda q: q.sum(),
        lambda q: q.float(),
        lambda q: q.byte(),
        lambda q: rushlight.ones(2).type_as(q),
        lambda q: q.view(rushlight.uint8),
        lambda q: q @ q,
        lambda q: q.clone().add_(1),
        lambda q: q.clone().zero_(),
        lambda q: q.clone().resize_(2),
        lambda q: rushlight.ones(3, 3)[q],
        lambda q: rushlight.zeros(2, dtype=q.dtype),
        lambda q: per_channel(rushlight).flip(0),
    ],
)
def test_nothing_computes_on_the_raw_integers(mistake):
    with pytest.raises(NotImplementedError, match="quantize"):
        mistake(per_tensor(rushlight, 3, 3))


def test_mistakes():
    refused(lambda t: t.quantize_per_tensor(t.ones(1).double(), 1, 0, t.qint8), "only float32")
    refused(lambda t: t.quantize_per_tensor(t.ones(1), 1, 300, t.qint8), "zero point 300")
    refused(lambda t: per_channel(t, 0, (1, 2)), "expected 3 scales")
    refused(lambda t: per_channel(t).q_scale(), "per channel")
    refused(lambda t: per_channel(t).view(-1).dequantize(), "")
    refused(lambda t: t.ones(1).int_repr(), "expected a quantized tensor")
    refused(lambda t: per_tensor(t, 2).numpy(), "quantized")
    refused(lambda t: t.ones(2).copy_(per_tensor(t, 2)), "dequantize")
    for scale in 0, -1, float("nan"), float("inf"):
        with pytest.raises(RuntimeError, match="a scale must be"):
            rushlight.quantize_per_tensor(rushlight.ones(1), scale, 0, rushlight.qint8)


@agrees
def test_fake_quantization(t):
    x = leaf(t, 3, 8, dtype=t.float32)
    scales, zeros = t.tensor([0.1, 0.02, 0.3]), t.tensor([0, 5, 9], dtype=t.int32)
    results = [
        t.fake_quantize_per_tensor_affine(x, 0.05, 3, 0, 15),
        t.fake_quantize_per_tensor_affine(x, scales[:1], zeros[1:2], 0, 15),
        t.fake_quantize_per_channel_affine(x, scales, zeros, 0, 0, 15),
    ]
    return [(y, t.autograd.grad((y * y).sum(), x)) for y in results]


@pytest.mark.parametrize(
    "name, scheme, dtype, reduce_range",
    [
        ("MinMaxObserver", "per_tensor_affine", "quint8", True),
        ("MinMaxObserver", "per_tensor_symmetric", "quint8", False),
        ("MovingAverageMinMaxObserver", "per_tensor_affine", "qint8", False),
        ("PerChannelMinMaxObserver", "per_channel_symmetric", "qint8", True),
        ("PerChannelMinMaxObserver", "per_channel_affine_float_qparams", "quint8", False),
        ("MovingAveragePerChannelMinMaxObserver", "per_channel_affine", "quint8", False),
        ("FakeQuantize", "per_tensor_affine", "quint8", False),
    ],
)
@agrees
def test_observers(t, name, scheme, dtype, reduce_range):
    make = getattr(t.ao.quantization, name).with_args(dtype=getattr(t, dtype))
    observer, loaded = (make(qscheme=getattr(t, scheme), reduce_range=reduce_range) for _ in "ab")
    seen = [observer(values(t, 3, 4) * step + 1) for step in (1, 0.5, 3)]
    loaded.load_state_dict(observer.state_dict())
    return seen, loaded.calculate_qparams(), sorted(observer.state_dict())


def test_a_histogram_clips_what_is_rare():
    rushlight.manual_seed(0)
    x = rushlight.randn(100_000) * rushlight.randn(100_000)
    errors = []
    for name in "HistogramObserver", "MinMaxObserver":
        observer = getattr(rushlight.ao.quantization, name)(quant_min=0, quant_max=15)
        for part in x.chunk(4):
            observer(part)
        rounded = rushlight.fake_quantize_per_tensor_affine(x, *observer.calculate_qparams(), 0, 15)
        errors.append((rounded - x).square().mean())
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("name", ["MinMaxObserver", "HistogramObserver"])
def test_observers_on_awkward_data(name):
    make = getattr(rushlight.ao.quantization, name)
    observer = make()
    observer(rushlight.zeros(0))
    with pytest.warns(UserWarning, match="no values"):
        assert observer.calculate_qparams()[0] == 1
    for _ in range(2):
        observer(rushlight.full((4,), 2.55))
    assert observer.calculate_qparams()[0].item() == pytest.approx(0.01)
    with pytest.raises(ValueError, match="NaN"):
        observer(rushlight.tensor([1, float("nan")]))
        observer.calculate_qparams()
