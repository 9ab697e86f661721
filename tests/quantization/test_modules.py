"""The eager flows of torch.ao.quantization, held against PyTorch."""

import copy
import io

import pytest
import torch
import torch.ao.quantization

import rushlight
from rushlight import nn
from rushlight.ao import quantization as ao
from tests.quantization.models import error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def network(t):
    class Network(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.quant, self.dequant = (
                t.ao.quantization.QuantStub(),
                t.ao.quantization.DeQuantStub(),
            )
            self.conv, self.bn = t.nn.Conv2d(3, 3, 3, padding=1), t.nn.BatchNorm2d(3)
            self.relu, self.skip = t.nn.ReLU(), t.nn.quantized.FloatFunctional()
            self.head = t.nn.Linear(48, 5)

        def forward(self, x):
            x = self.quant(x)
            x = self.skip.add(self.relu(self.bn(self.conv(x))), x)
            return self.dequant(self.head(t.nn.functional.max_pool2d(x, 2).flatten(1)))

    t.manual_seed(0)
    return Network(), t.randn(16, 3, 8, 8)


def converted(t):
    model, x = network(t)
    model = t.ao.quantization.fuse_modules(model.eval(), [["conv", "bn", "relu"]])
    model.qconfig = t.ao.quantization.default_per_channel_qconfig
    model = t.ao.quantization.prepare(model)
    model(x)
    return t.ao.quantization.convert(model), x


def test_a_model_in_training_keeps_the_names_of_its_parameters():
    def names(t):
        model = t.ao.quantization.fuse_modules_qat(network(t)[0], [["conv", "bn", "relu"]])
        model.qconfig = t.ao.quantization.get_default_qat_qconfig()
        return sorted(dict(t.ao.quantization.prepare_qat(model).named_parameters()))

    assert names(rushlight) == names(torch)


def test_static_flow_and_pytorchs_state_dict():
    (ours, x), (theirs, their_x) = converted(rushlight), converted(torch)
    expected = rushlight.tensor(theirs(their_x).tolist())
    assert (ours(x) - expected).abs().max() <= 1.01 * ours.head.scale
    assert set(ours.state_dict()) == set(theirs.state_dict())
    file = io.BytesIO()
    torch.save(theirs.state_dict(), file)
    ours.head.scale = ours.conv.scale = 1.0
    ours.load_state_dict(rushlight.load(io.BytesIO(file.getvalue())))
    assert (ours(x) - expected).abs().max() <= 1.01 * ours.head.scale
    saved = rushlight.jit.trace(ours, x).save_to_buffer()
    assert rushlight.equal(rushlight.jit.load(io.BytesIO(saved))(x[:3]), copy.deepcopy(ours)(x[:3]))


def test_layers_without_kernels_work_between_integers():
    layers = nn.Conv1d(2, 4, 2, padding="same"), nn.BatchNorm1d(4), nn.Hardswish()
    model, x = ao.QuantWrapper(nn.Sequential(*layers)).eval(), rushlight.randn(32, 2, 9)
    with pytest.raises(ValueError, match="qconfig"):
        ao.prepare(model)
    model.qconfig = ao.get_default_qconfig()
    quantized = ao.quantize(model, lambda m: m(x), [])
    assert 0 < error(quantized(x), model(x)) < 0.04
    with pytest.raises(NotImplementedError, match="QuantStub"):
        quantized.module(x)


def test_training_with_rounding():
    model, x = network(rushlight)
    model = ao.fuse_modules_qat(model, ["conv", "bn", "relu"])
    model.qconfig = ao.get_default_qat_qconfig()
    model = ao.prepare_qat(model)
    optimizer, losses = rushlight.optim.SGD(model.parameters(), 0.02), []
    for step in range(30):
        if step == 20:
            model.apply(rushlight.ao.nn.qat.freeze_bn_stats)
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(x), rushlight.arange(16) % 5))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0] and model.conv.weight.grad.any()
    model.eval().apply(ao.disable_observer)
    assert error(ao.convert(model)(x), model(x)) < 0.01


def test_dynamic_linear_and_embedding():
    model = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4))
    tokens = rushlight.tensor([[1, 8, 3]])
    choices = {nn.Embedding: ao.float_qparams_weight_only_qconfig, "1": ao.default_dynamic_qconfig}
    for spec, changed in (None, [1, 3]), ({"3"}, [3]), (choices, [0, 1]):
        quantized = rushlight.quantization.quantize_dynamic(model, spec)
        assert [i for i in range(4) if type(quantized[i]) is not type(model[i])] == changed
        assert 0 < error(quantized(tokens), model(tokens)) < 0.02


def test_a_dynamic_transformer():
    model, x = nn.TransformerEncoderLayer(16, 2, 32).eval(), rushlight.randn(5, 2, 16)
    assert 0 < error(ao.quantize_dynamic(model)(x), model(x)) < 0.02


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(6, 8, bias=False, proj_size=4),
        lambda: nn.GRU(6, 8, 2, bidirectional=True),
    ],
)
def test_dynamic_recurrence(make):
    model, x = make(), rushlight.randn(3, 3, 6)
    quantized = ao.quantize_dynamic(model)
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3, 1], enforce_sorted=False)
    for given in x, x[0], packed:
        (found, last), (expected, expected_last) = quantized(given), model(given)
        assert 0 < error(found.data, expected.data) < 0.03
        assert error(last[-1], expected_last[-1]) < 0.03
