"""onnx.export: its arguments, dynamic axes, files, errors and a program's own symbolics."""

import io

import numpy
import onnx
import pytest

import rushlight as torch
from rushlight import nn
from rushlight.export import Dim
from rushlight.jit import TracerWarning
from rushlight.nn import functional as F
from rushlight.onnx import symbolic_helper
from rushlight.onnx.errors import UnsupportedOperatorError
from tests.deploy.runtime import Exported, assert_agree, session_for
from tests.programs import run_child

BATCH = {"x": {0: "batch"}}


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        x = F.interpolate(F.max_pool2d(self.norm(self.conv(x)).relu_(), 2), scale_factor=1.5)
        tokens = self.encoder(x.flatten(2).transpose(1, 2))
        return self.head(self.lstm(tokens)[0].mean(1)).softmax(-1)


def loaded(model):
    file = io.BytesIO()
    torch.jit.save(model, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


FORMS = {
    "eager": lambda model, x: model,
    "traced": torch.jit.trace,
    "scripted": lambda model, x: torch.jit.script(model),
    "loaded": lambda model, x: loaded(torch.jit.trace(model, x)),
    "frozen": lambda model, x: torch.jit.freeze(torch.jit.trace(model, x)),
    "optimized": lambda model, x: torch.jit.optimize_for_inference(torch.jit.trace(model, x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_model_runs_at_other_sizes(form):
    x = torch.randn(1, 2, 8, 8)
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    exported = Exported(FORMS[form](Tiny().eval(), x), x, dynamic_axes=axes)
    assert exported.shapes("input") == {"x": ["batch", 2, "height", "width"]}
    assert exported.shapes("output") == {"output": ["batch", 5]}
    exported.check(x)
    exported.check(torch.randn(3, 2, 6, 13))


@pytest.mark.parametrize("opset", range(13, 21))
def test_each_opset(opset):
    exported = Exported(Tiny().eval(), torch.randn(2, 2, 8, 8), opset_version=opset)
    assert [(x.domain, x.version) for x in exported.proto.opset_import] == [("", opset)]
    assert ("LayerNormalization" in exported.kinds()) == (opset >= 17)
    assert "Shape" not in exported.kinds()
    exported.check(torch.randn(2, 2, 8, 8))


def test_counts_of_a_mask_are_int64():
    exported = Exported(lambda x: (x > 0).cumsum(0), torch.randn(4), dynamic_axes=BATCH)
    (counts,) = exported(torch.tensor([1.0, -1, 2, 3, 0]))
    assert counts.dtype == numpy.int64 and counts.tolist() == [1, 1, 2, 3, 3]


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "int8", "uint8", "bool"])
@pytest.mark.parametrize("opset", [13, 18])
def test_other_dtypes(dtype, opset):
    def function(x):
        return x + x, x * 2.5, x.sum(0), torch.where(x > 0, x, x.flip(0)), x.max(), x.tril()

    x = (torch.arange(6).view(2, 3) * 25).to(getattr(torch, dtype))
    Exported(function, x, opset_version=opset).check(x)


def test_bfloat16_weights_stay_small():
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU()).bfloat16()
    exported = Exported(lambda x: model(x.bfloat16()).float(), torch.randn(2, 64))
    assert exported.proto.ByteSize() < 3 * 64 * 64
    exported.check(torch.randn(2, 64), tolerance=3e-2)


class Keywords(nn.Module):
    def forward(self, x, pair=None, *, mask=None, scale=1.0):
        y = x * scale + pair["a"][0] - pair["b"]
        return {"masked": y * mask, "nothing": None, "both": (y, y), "same": x}


def test_keywords_containers_and_names():
    x, mask = torch.randn(2, 3), torch.rand(2, 3) > 0.5
    pair = {"a": [torch.randn(3)], "b": torch.randn(())}
    keywords = {"scale": 3.0, "mask": mask, "pair": pair}
    expected = [y := x * 3 + pair["a"][0] - pair["b"], y, x]
    for exported in (
        Exported(Keywords(), (x,), kwargs=keywords, input_names=["in"], output_names=["out"]),
        Exported(Keywords(), (x, keywords), input_names=["in"], output_names=["out"]),
    ):
        assert [*exported.shapes("input")] == ["in", "pair_0", "pair_1", "mask"]
        assert [*exported.shapes("output")] == ["out", "output_1", "output_2", "output_3"]
        assert_agree(exported(x, pair, mask), [y * mask, *expected], 1e-6)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"x": {0: Dim("n", min=2)}, "y": None}, {"x": ["n", 3], "y": [1, 3]}),
        (({0: "n"}, [Dim.STATIC, None]), {"x": ["n", 3], "y": [1, 3]}),
        ([[Dim.DYNAMIC, Dim("m")], {1: Dim("m")}], {"x": ["x_0", "m"], "y": [1, "m"]}),
    ],
)
def test_dynamic_shapes(shapes, expected):
    example = torch.randn(2, 3), torch.randn(1, 3)
    exported = Exported(lambda x, y: x + y, example, dynamic_shapes=shapes)
    assert exported.shapes("input") == expected
    assert exported.shapes("output") == {"output": expected["x"]}
    exported.check(torch.randn(5, 3), example[1])


def test_sizes_that_depend_on_values_are_dynamic_without_being_declared():
    def function(x):
        kept = x[x.sum(1) > 0]
        return kept.flatten(), F.normalize(kept), kept.new_ones(kept.size(0))

    exported = Exported(function, torch.tensor([[1.0, 2], [-3, 1], [4, 4]]))
    exported.check(torch.ones(3, 2))
    exported.check(torch.tensor([[1.0, 2], [-3, 1], [-4, 1]]))


@pytest.mark.parametrize("batch", [1, 2])
def test_the_sizes_that_a_decomposition_reads_are_recovered(batch):
    def function(x):
        return F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), torch.tensordot(x, x, ([1], [1]))

    axes = {"x": [0, 2, 3]}
    exported = Exported(function, torch.randn(batch, 4, 2, 2), dynamic_axes=axes)
    exported.check(torch.randn(3, 4, 6, 4))
    exported.check(torch.randn(1, 4, 2, 8))


def test_a_size_that_cannot_be_recovered_is_refused_by_name():
    with pytest.raises(UnsupportedOperatorError, match="tensor_split.*dynamic axis"):
        Exported(lambda x: x.tensor_split(3), torch.randn(7), dynamic_axes=BATCH)
    with pytest.raises(UnsupportedOperatorError, match="number of tensors.*dynamic axis"):
        Exported(lambda x: sum(x.unbind(0)), torch.randn(3, 2), dynamic_axes=BATCH)
    with pytest.raises(UnsupportedOperatorError, match="squeeze.*dimension 0 is dynamic"):
        Exported(lambda x: x.squeeze(), torch.randn(1, 2, 1), dynamic_axes=BATCH)


def test_a_size_that_only_seemed_fixed_fails_at_run_time():
    def function(x):
        return F.adaptive_avg_pool1d(x[:, :4], 2)

    exported = Exported(function, torch.randn(1, 16), dynamic_axes={"x": [1]})
    exported.check(torch.randn(1, 5))
    with pytest.raises(Exception, match="a_size_differs_from_the_example"):
        exported(torch.randn(1, 3))


def test_a_size_that_python_reads_is_warned_of():
    def function(x):
        return sum(x[i] for i in range(x.size(0)))

    with pytest.warns(TracerWarning, match="does something else"):
        Exported(function, torch.randn(3, 2), dynamic_axes=BATCH)
    with pytest.warns(UserWarning, match="ran at none of the other sizes.*view"):
        Exported(lambda x: x.view(6), torch.randn(3, 2), dynamic_axes=BATCH)


def test_modes_and_is_in_onnx_export():
    seen = []
    model = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(200).eval())
    model.register_forward_hook(lambda *_: seen.append(torch.onnx.is_in_onnx_export()))
    x = torch.ones(4, 200)
    assert "Dropout" not in Exported(model, x).kinds()
    assert "Dropout" in Exported(model, x, training=torch.onnx.TrainingMode.PRESERVE).kinds()
    assert [module.training for module in model.modules()] == [True, True, False]
    assert seen == [True, True] and not torch.onnx.is_in_onnx_export()


def test_weights_are_named_stored_once_or_left_out():
    model = nn.Sequential(nn.Embedding(300, 8), nn.Linear(8, 300, bias=False), nn.Linear(300, 2))
    model[1].weight = model[0].weight
    ids = torch.tensor([[1, 2]])

    def stored(**options):
        exported = Exported(model, ids, **options)
        return {x.name for x in exported.proto.graph.initializer}, {*exported.shapes("input")}

    weights = {"0.weight", "2.weight", "2.bias"}
    assert stored() == ({"0.weight", "2.weight/Transpose", "2.bias"}, {"input"})
    assert stored(do_constant_folding=False) == (weights, {"input"})
    assert stored(keep_initializers_as_inputs=True) == (weights, {"input", *weights})
    assert stored(export_params=False) == (set(), {"input", *weights})


def test_paths_programs_and_external_data(tmp_path):
    model, x = nn.Sequential(nn.Linear(40, 30), nn.Linear(30, 20)), torch.randn(2, 40)
    assert torch.onnx.export(model, x, tmp_path / "one.onnx", dynamo=False) is None
    program = torch.onnx.export(model, (x,))
    assert program.model_proto == onnx.load(tmp_path / "one.onnx")
    program.save(tmp_path / "two.onnx", external_data=True)
    assert {path.name for path in tmp_path.iterdir()} == {"one.onnx", "two.onnx", "two.onnx.data"}
    assert (tmp_path / "two.onnx").stat().st_size < 1000
    onnx.checker.check_model(tmp_path / "two.onnx", full_check=True)
    actual = session_for(tmp_path / "two.onnx").run(None, {"input": x.numpy()})
    assert_agree(actual, [model(x)], 1e-5)


@pytest.mark.slow
def test_weights_past_two_gibibytes_go_to_a_second_file(tmp_path):
    run_child(f"""
        import io, pytest
        weight = torch.zeros(2**19 + 8, 1024)
        weight[-1] = 7
        model = torch.nn.Embedding.from_pretrained(weight)
        program = torch.onnx.export(model, torch.tensor([0]), {str(tmp_path / "big.onnx")!r})
        with pytest.raises(RuntimeError, match="export it to a path"):
            program.save(io.BytesIO())
    """)
    assert (tmp_path / "big.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(tmp_path / "big.onnx")
    (row,) = session_for(tmp_path / "big.onnx").run(None, {"input": numpy.array([2**19 + 7])})
    assert (row == 7).all()
    (tmp_path / "big.onnx.data").unlink()


def cannot_be_exported(x):
    unused = torch.digamma(x)  # noqa: F841
    return torch.lgamma(x) + torch.linalg.inv(x)


@pytest.mark.parametrize("prepare", [lambda f: f, torch.jit.script], ids=["eager", "scripted"])
def test_each_missing_operator_is_named_with_its_line_and_no_file_is_left(tmp_path, prepare):
    (tmp_path / "old.onnx").write_bytes(b"old")
    for name in "old.onnx", "new.onnx":
        with pytest.raises(UnsupportedOperatorError) as caught:
            torch.onnx.export(prepare(cannot_be_exported), torch.eye(2) + 1, tmp_path / name)
    line = cannot_be_exported.__code__.co_firstlineno + 2
    for words in "aten::lgamma", "aten::linalg_inv", f'test_onnx_export.py", line {line}':
        assert words in str(caught.value)
    assert "digamma" not in str(caught.value)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_what_onnx_lacks_may_still_be_computed_from_weights():
    model = nn.Linear(2, 2)
    Exported(lambda x: x @ model.weight.inverse(), torch.randn(1, 2)).check(torch.ones(1, 2))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"opset_version": 12}, ValueError, "from 13 to 20"),
        ({"opset_version": 21}, ValueError, "from 13 to 20"),
        ({"opset_version": 13}, UnsupportedOperatorError, "scatter_add.*needs opset 16"),
        ({"dynamic_axes": {"x": [2]}}, ValueError, "'x' has 1 dimensions, and so no axis 2"),
        ({"dynamic_shapes": {"y": None}}, ValueError, "dynamic_shapes names"),
        ({"dynamic_shapes": [{0: 1.5}]}, ValueError, "must be a name, a Dim or None"),
        ({"input_names": ["a", "b"]}, RuntimeError, "has 1 inputs"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "a name of its own"),
        ({"custom_translation_table": {1: 2}}, NotImplementedError, "custom_translation_table"),
        ({"f": 3}, TypeError, "a path or a binary file"),
        ({"f": "/no/such/folder/model.onnx"}, RuntimeError, "/no/such/folder"),
    ],
)
def test_mistakes(options, error, words):
    with pytest.raises(error, match=words):
        torch.onnx.export(lambda x: x.scatter_add(0, x, x), torch.tensor([0, 1]), **options)


class Shrink(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        return torch.from_numpy(numpy.clip(x.numpy(), -limit, limit)), x + 1

    @staticmethod
    def symbolic(g, x, limit):
        bound = g.op("Constant", value_t=torch.tensor(limit))
        return g.op("Clip", x, g.op("Neg", bound), bound), g.op("Add", x, torch.tensor(1))


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


def test_a_function_exports_as_its_symbolic_or_else_as_its_forward():
    def function(x):
        clipped, shifted = Shrink.apply(Doubles.apply(x), 0.5)
        return (clipped * shifted).flatten()

    exported = Exported(function, torch.randn(2, 3), dynamic_axes=BATCH)
    assert "Clip" in exported.kinds()
    exported.check(torch.randn(5, 3))


@pytest.fixture
def register():
    registered = []

    def add(name, symbolic, opset):
        registered.append((name, opset))
        torch.onnx.register_custom_op_symbolic(name, symbolic, opset)

    yield add
    for pair in registered:
        torch.onnx.unregister_custom_op_symbolic(*pair)


def test_a_symbolic_for_a_custom_operator(register):
    @torch.library.custom_op("deploy_tests::scaled_sum", mutates_args=())
    def scaled_sum(xs: list[torch.Tensor], dims: list[int], scale: float) -> torch.Tensor:
        return torch.cat(xs).sum(dims) * scale

    @symbolic_helper.parse_args("v", "is", "f")
    def symbolic(g, xs, dims, scale):
        parts = symbolic_helper._unpack_list(xs)
        assert symbolic_helper._get_tensor_sizes(parts[0]) == [None, 3]
        total = g.op(
            "ReduceSum", g.op("Concat", *parts, axis_i=0), torch.tensor(dims), keepdims_i=0
        )
        return g.op("Mul", total, torch.tensor(scale, dtype=torch.float64))

    def function(x):
        return scaled_sum([x, x + 1], [1], 0.5)

    with pytest.raises(UnsupportedOperatorError, match="deploy_tests::scaled_sum"):
        Exported(function, torch.randn(2, 3))
    register("deploy_tests::scaled_sum", symbolic, 14)
    Exported(function, torch.randn(2, 3), dynamic_axes=BATCH).check(torch.randn(4, 3))
    with pytest.raises(UnsupportedOperatorError):
        Exported(function, torch.randn(2, 3), opset_version=13)


def test_a_symbolic_replaces_ours_and_may_use_another_domain(register):
    @symbolic_helper.parse_args("v", "s")
    def symbolic(g, x, approximate):
        assert approximate == "none"
        return g.op("com.microsoft::Gelu", x).setType(x.type().with_sizes([None, 3]))

    register("::gelu", symbolic, 1)
    exported = Exported(
        lambda x: F.gelu(x) + 1, torch.randn(2, 3), custom_opsets={"com.microsoft": 1}
    )
    assert ("com.microsoft", 1) in [(x.domain, x.version) for x in exported.proto.opset_import]
    assert "Erf" not in exported.kinds()
    exported.check(torch.randn(2, 3))


@pytest.mark.parametrize(
    ("symbolic", "error", "words"),
    [
        (lambda g, x: 3, TypeError, "a value made by g.op"),
        (lambda g, x: (x, x), RuntimeError, "gave 2 values for its 1 results"),
        (lambda g, x: g.op("Elu", x, alpha=1.0), ValueError, "must end in _i, _f, _s or _t"),
    ],
)
def test_a_faulty_symbolic(register, symbolic, error, words):
    register("aten::relu", symbolic, 13)
    with pytest.raises(error, match=words):
        Exported(torch.relu, torch.randn(2))


def test_a_shape_as_a_tensor_stays_dynamic():
    def function(x):
        shape = torch.onnx.operators.shape_as_tensor(x)
        return shape, torch.onnx.operators.reshape_from_tensor_shape(x, shape.flip(0))

    Exported(function, torch.randn(2, 3), dynamic_axes=BATCH).check(torch.randn(5, 3))
