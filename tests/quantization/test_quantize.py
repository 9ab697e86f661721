"""rushlight.quantize, its steps and its command."""

import io

import numpy
import pytest

import rushlight
from rushlight import _C, nn
from rushlight.ao import quantization as ao
from rushlight.cli import main
from tests.quantization.models import Residual, Text, error, images, kinds, sentences


def reloaded(model):
    return rushlight.jit.load(io.BytesIO(model.save_to_buffer()))


@pytest.mark.parametrize("form", ["plain", "traced", "scripted", "loaded"])
def test_a_static_network_stays_in_integers(form):
    model = Residual().eval()
    given = model
    if form != "plain":
        given = (
            rushlight.jit.script(model)
            if form == "scripted"
            else rushlight.jit.trace(model, images())
        )
    quantized = rushlight.quantize(reloaded(given) if form == "loaded" else given, [images(64)])
    found = kinds(quantized.graph)
    assert found.count("_quantized_convolution") == 4 and found.count("_quantized_linear") == 1
    assert found.count("quantize_per_tensor") == 1
    assert not {"dequantize", "add_", "relu_", "batch_norm"} & set(found)
    names = [layer.name for layer in quantized.report.layers]
    assert names == ["stem.0", "wide", "depthwise", "last", "head"]
    for x in images(1), images(7):
        assert error(quantized(x), model(x)) < 0.04
        assert rushlight.equal(reloaded(quantized)(x), quantized(x))


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
def test_modes_and_keyword_inputs(mode):
    for model, make in (Text(), sentences), (Residual(), lambda n: {"x": images(n)}):
        quantized = rushlight.quantize(model, (make(32) for _ in range(3)), mode=mode)
        assert model.training
        batch = make(3)
        assert 1e-4 < error(reloaded(quantized)(**batch), model.eval()(**batch)) < 0.04
        assert ("_quantized_linear" in kinds(quantized.graph)) == (mode != "weights")
        assert all(0 < layer.error < 0.03 for layer in quantized.report.layers)


@pytest.mark.parametrize("observer", ["histogram", "moving_average", ao.default_observer])
def test_observers(observer):
    assert rushlight.quantize(Residual(), images(32), observer=observer).report.error < 0.05


@pytest.mark.parametrize("mode", ["dynamic", "weights"])
def test_files_shrink_with_no_example(mode):
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64))
    quantized = rushlight.quantize(model, mode=mode)
    report = quantized.report
    assert report.int8_bytes == len(quantized.save_to_buffer()) < report.float_bytes / 3.5
    assert len(rushlight.jit.freeze(quantized).save_to_buffer()) < report.float_bytes / 3.5
    assert "x smaller" in str(report) and report.error is None


def test_labels_in_a_batch_are_left_out():
    data = rushlight.utils.data.TensorDataset(images(8), rushlight.arange(8))
    batches = rushlight.utils.data.DataLoader(data, 4)
    for model in Residual(), rushlight.jit.script(Residual()):
        assert rushlight.quantize(model, batches).report.error < 0.04


def test_tied_weights_are_stored_once():
    model = nn.Sequential(nn.Embedding(500, 128), nn.Linear(128, 500, bias=False))
    model[1].weight = model[0].weight
    report = rushlight.quantize(model, example=rushlight.tensor([1, 2])).report
    assert report.int8_bytes < 500 * 128 * 1.15


def test_sensitive_layers_stay_in_float():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 4))
    with rushlight.no_grad():
        model[0].weight[0] *= 300
        model[1].weight[:, 0] = 0
    x = rushlight.randn(64, 16)
    everything = rushlight.quantize(model, x, mode="static").report
    assert max(everything.layers, key=lambda layer: layer.error).name == "1"
    for options in {"max_error": 0.05}, {"keep_float": ["1"]}:
        report = rushlight.quantize(model, iter([x]), mode="static", **options).report
        assert [layer.mode for layer in report.layers] == ["static", "float", "static"]
        assert report.error < everything.error / 5


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
def test_an_all_zero_channel_gives_its_bias(mode):
    for layer, x in (nn.Linear(5, 3), rushlight.randn(4, 5)), (nn.Conv2d(3, 3, 3), images()):
        with rushlight.no_grad():
            layer.weight[1] = 0
        found = rushlight.quantize(layer, x, mode=mode)(x)
        assert found.isfinite().all() and (found[:, 1] == layer.bias[1]).all()


def test_outliers_make_a_linear_layer_dynamic():
    model, x = nn.Linear(64, 8), rushlight.randn(64, 64)
    x[0, 0] = 100
    chosen, forced = (rushlight.quantize(model, x, mode=mode).report for mode in (None, "static"))
    assert [report.layers[0].mode for report in (chosen, forced)] == ["dynamic", "static"]
    assert chosen.error < forced.error / 3


def test_awkward_calibration():
    model, x = nn.Sequential(nn.Linear(4, 4)), rushlight.rand(8, 4)
    for nothing in [], [x[:0]]:
        with pytest.raises(ValueError, match="empty"):
            rushlight.quantize(model, nothing)
    with pytest.raises(ValueError, match="layer '0' holds NaN"):
        rushlight.quantize(model, [x, x / 0 * 0])
    with pytest.raises(ValueError, match="matches none"):
        rushlight.quantize(model, x, keep_float=["1"])
    for constant, mode in (0, "dynamic"), (1, "static"):
        quantized = rushlight.quantize(model, x * 0 + constant)
        assert quantized.report.layers[0].mode == mode and error(quantized(x), model(x)) < 0.02


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.rare = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x: rushlight.Tensor, trips: int = 3):
        for _ in range(trips):
            y = self.step(x)
            x.mul_(0.5)
            x = (y + x).tanh()
        return self.rare(x) if trips > 5 else x


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_control_flow_and_writes(mode):
    model, x = Looping(), rushlight.randn(32, 8)
    quantized = rushlight.quantize(rushlight.jit.script(model), x, mode=mode)
    assert [layer.mode for layer in quantized.report.layers] == [mode, "dynamic"]
    for trips in 1, 7:
        assert error(quantized(x.clone(), trips), model(x.clone(), trips)) < 0.03


def test_the_steps_one_by_one():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)), rushlight.randn(16, 8)
    traced = rushlight.jit.trace(model, x)
    choices = {"": ao.default_per_channel_qconfig}
    observed = _C._jit_pass_insert_observers(traced._c, "forward", choices)
    assert "PythonOp" not in kinds(traced.inlined_graph)
    rushlight.jit.RecursiveScriptModule(observed)(x)
    module = rushlight.jit.RecursiveScriptModule(
        _C._jit_pass_insert_quant_dequant(observed, "forward")
    )
    expected = module(x)
    assert 0 < error(expected, model(x)) < 0.03
    for step, kind, before, after in [
        (lambda: _C._jit_pass_fold_quantize(module._c, "forward"), "quantize_per_channel", 2, 0),
        (lambda: _C._jit_pass_insert_prepack_unpack(module.graph), "_pack_quantized_weight", 0, 2),
        (lambda: _C._jit_pass_quant_fusion(module.graph), "_quantized_linear", 0, 2),
        (lambda: _C._jit_pass_fold_prepack(module._c), "_pack_quantized_weight", 2, 0),
    ]:
        assert kinds(module.graph).count(kind) == before
        step()
        assert kinds(module.graph).count(kind) == after
        assert error(module(x), expected) < 1e-5


def test_addition_fuses_and_edges_take_integers():
    def add(x, y):
        x = rushlight.quantize_per_tensor(x, 0.1, 50, rushlight.quint8).dequantize()
        y = rushlight.quantize_per_tensor(y, 0.2, 60, rushlight.quint8).dequantize()
        return rushlight.quantize_per_tensor((x + y).relu(), 0.3, 0, rushlight.quint8).dequantize()

    x, y = rushlight.randn(2, 9)
    traced = rushlight.jit.trace(add, (x, y))
    _C._jit_pass_quant_fusion(traced.graph)
    _C._jit_pass_fold_quant_inputs(traced.graph)
    assert [kind for kind in kinds(traced.graph) if kind != "Constant"] == ["_quantized_add"]
    a = rushlight.quantize_per_tensor(x, 0.1, 50, rushlight.quint8)
    b = rushlight.quantize_per_tensor(y, 0.2, 60, rushlight.quint8)
    assert rushlight.equal(traced(a, b).dequantize(), add(x, y))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(self.layer(x))


def test_each_use_gets_its_own_module():
    model, x = Twice(), rushlight.randn(2, 4)
    compiled = rushlight.jit.script(model)._c
    _C._jit_pass_dedup_module_uses(compiled)
    separate = rushlight.jit.RecursiveScriptModule(compiled)
    assert [name for name, _ in separate.named_children()] == ["layer", "layer_1"]
    rushlight.testing.assert_close(separate(x), model(x))
    separate.layer_1.weight = nn.Parameter(rushlight.eye(4))
    rushlight.testing.assert_close(separate(x), model.layer(x) + model.layer.bias)


@pytest.mark.parametrize("inplace", [False, True])
def test_quantize_jit(inplace):
    model, x = Residual().eval(), images(32)
    choices = {"": ao.get_default_qconfig(), "stem": None}
    traced = rushlight.jit.trace(model, x)
    static = ao.quantize_jit(traced, choices, lambda m, x: m(x), [x], inplace)
    assert (static is traced) == inplace
    assert kinds(static.graph).count("_quantized_convolution") == 3
    dynamic = ao.quantize_dynamic_jit(
        rushlight.jit.trace(model, x), {"head": ao.default_dynamic_qconfig}
    )
    assert kinds(dynamic.graph).count("_quantized_linear") == 1
    assert error(reloaded(static)(x), model(x)) < 0.04 and error(dynamic(x), model(x)) < 0.02


def test_the_command(tmp_path, capsys):
    model, x = Residual().eval(), images(40)
    path, data = str(tmp_path / "net.pt"), str(tmp_path / "x.npy")
    rushlight.jit.trace(model, x).save(path)
    numpy.save(data, x.numpy())
    assert main(["quantize", path, data, "--keep-float", "head"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "static" in rows["wide"] and "float" in rows["head"] and "ms" in rows["time:"]
    assert error(rushlight.jit.load(tmp_path / "net.int8.pt")(x), model(x)) < 0.04
    assert main(["quantize", path]) == 0 and "dynamic" in capsys.readouterr().out
    assert main(["quantize", path, "--mode", "static"]) == 1
    assert "calibration data" in capsys.readouterr().err
