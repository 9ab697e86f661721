"""Exports a model, checks the file, and runs it in ONNX Runtime."""

import io

import numpy
import onnx
import onnxruntime

import rushlight
from rushlight.onnx._inputs import leaves_of


def as_array(value):
    if isinstance(value, rushlight.Tensor):
        return value.detach().contiguous().numpy()
    return numpy.array(value)


def session_for(contents):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])


class Exported:
    def __init__(self, model, example, **options):
        file = io.BytesIO()
        rushlight.onnx.export(model, example, file, **options)
        self.model, self.proto = model, onnx.load_model_from_string(file.getvalue())
        onnx.checker.check_model(self.proto, full_check=True)
        self.session = session_for(file.getvalue())

    def __call__(self, *inputs):
        names = [given.name for given in self.session.get_inputs()]
        return self.session.run(
            None, dict(zip(names, map(as_array, leaves_of(inputs)), strict=True))
        )

    def kinds(self, graph=None):
        """The types of all nodes, those of subgraphs included."""
        nodes = (graph or self.proto.graph).node
        inner = [x.g for node in nodes for x in node.attribute if x.HasField("g")]
        return [node.op_type for node in nodes] + [kind for g in inner for kind in self.kinds(g)]

    def shapes(self, ports):
        return {
            port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
            for port in getattr(self.proto.graph, ports)
        }

    def check(self, *inputs, tolerance=1e-5):
        """It gives what the model does."""
        actual = self(*inputs)
        with rushlight.no_grad():
            copies = rushlight.utils._pytree.tree_map_only(
                rushlight.Tensor, rushlight.clone, inputs
            )
            expected = [x for x in leaves_of(self.model(*copies)) if x is not None]
        assert_agree(actual, expected, tolerance)


def assert_agree(actual, expected, tolerance):
    actual = [array for x in actual for array in (x if isinstance(x, list) else [x])]
    for ours, theirs in zip(actual, map(as_array, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            numpy.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            numpy.testing.assert_array_equal(ours, theirs)
