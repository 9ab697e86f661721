"""Quantized models export as QDQ, and ONNX Runtime agrees with them."""

import io

import onnx
import onnxruntime
import pytest

import rushlight
from rushlight import _C, nn
from tests.quantization.models import Residual, Text, error, images, kinds, sentences


def exported(model, example):
    """The operators of the checked file, and a function that runs it."""
    file, names = io.BytesIO(), [f"input{i}" for i in range(len(example))]
    axes = {name: {0: "batch"} for name in names}
    rushlight.onnx.export(model, example, file, input_names=names, dynamic_axes=axes)
    proto = onnx.load_from_string(file.getvalue())
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(file.getvalue())

    def run(*inputs):
        feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        return rushlight.tensor(session.run(None, feeds)[0])

    return [node.op_type for node in proto.graph.node], run


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
@pytest.mark.parametrize(
    "kind, make", [(Residual, lambda n: (images(n),)), (Text, lambda n: (*sentences(n).values(),))]
)
def test_quantized_models(kind, make, mode):
    model = kind().eval()
    quantized = rushlight.quantize(model, [make(32)], mode=mode)
    operators, run = exported(quantized, make(2))
    assert "DequantizeLinear" in operators and ("QuantizeLinear" in operators) == (mode == "static")
    for inputs in make(1), make(5):
        assert error(run(*inputs), quantized(*inputs)) < 0.7 * error(
            model(*inputs), quantized(*inputs)
        )


def test_operators_on_quantized_tensors():
    class Pooling(nn.Module):
        def forward(self, x):
            x = rushlight.fake_quantize_per_tensor_affine(x, 0.05, 0, -128, 127)
            x = rushlight.fake_quantize_per_tensor_affine(x, 0.11, 3, 0, 15)
            q = rushlight.quantize_per_tensor_dynamic(x, rushlight.quint8, False)
            return nn.functional.avg_pool2d(q, 3).relu().flatten(1).dequantize()

    _, run = exported(Pooling(), (images(2),))
    x = images(3) / 10
    rushlight.testing.assert_close(run(x), Pooling()(x))


def test_weights_become_plain_inputs():
    x = rushlight.randn(3, 6)
    quantized = rushlight.quantize(nn.Linear(6, 4), x)
    graph = quantized.graph.copy()
    graph.eraseInput(0)
    weights = {}
    for step, shape in [
        (_C._jit_pass_onnx_unpack_quantized_weights, (4, 6)),
        (_C._jit_pass_onnx_quantization_insert_permutes, (6, 4)),
    ]:
        weights = step(graph, weights)
        assert (weights["integers_0"].dtype, weights["integers_0"].shape) == (rushlight.int8, shape)
        found = _C.ScriptFunction("f", graph.copy())(x, **weights)
        assert rushlight.equal(found, quantized(x))
    assert kinds(_C._jit_pass_onnx(graph)).count("DequantizeLinear") >= 2
