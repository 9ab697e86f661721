"""The exporter's steps, one at a time, under their names in `_C`."""

import pytest

import rushlight as torch
from rushlight import _C


def kinds(block):
    return [node.kind() for node in block.all_nodes() if "Constant" not in node.kind()]


def dtypes(values):
    return [value.type().dtype() for value in values]


def constant(graph, value):
    node = graph.create("onnx::Constant", [], [_C.JitType.like(value)]).t_("value", value)
    return graph.prependNode(node).output()


def test_lowering_a_graph():
    source = torch.jit.trace(
        lambda x, y: torch.nn.functional.silu(x) - y, (torch.ones(2),) * 2
    ).graph
    lowered = _C._jit_pass_onnx(source, _C._onnx.OperatorExportTypes.ONNX)
    assert kinds(lowered) == ["onnx::Sigmoid", "onnx::Mul", "onnx::Sub"]
    assert [value.debugName() for value in lowered.inputs()] == ["x", "y"]
    assert kinds(source) == ["aten::silu", "aten::sub"]
    with pytest.raises(ValueError, match="needs the dtype and the rank of 'x'"):
        _C._jit_pass_onnx(_C.parse_ir("graph(%x : Tensor):\n  return (%x)"))


BRANCH = """
graph(%x : Float(2, 3), %c : bool):
  %y : Tensor = prim::If(%c)
    block0():
      %r : Tensor = aten::relu(%x)
      -> (%r)
    block1():
      -> (%x)
  return (%y)"""


def test_lowering_a_block():
    source, target = _C.parse_ir(BRANCH), _C.Graph()
    x = next(source.inputs())
    block = next(source.findNode("prim::If").blocks())
    known = _C._jit_pass_onnx_block(
        block, target.block(), None, {x: target.addInput("x", x.type())}
    )
    _C._jit_pass_onnx_peephole(target, 17, True)
    assert kinds(target) == ["onnx::Relu"]
    assert [*target.outputs()] == [known[next(block.outputs())]]


def test_removing_print():
    graph = _C.parse_ir("graph(%x : Tensor):\n  = prim::Print(%x)\n  return (%x)")
    _C._jit_pass_onnx_remove_print(graph)
    assert kinds(graph) == []


def test_preparing_division():
    graph = _C.parse_ir(
        "graph(%a : int, %b : int):\n  %c : float = aten::div(%a, %b)\n  return (%c)"
    )
    _C._jit_pass_prepare_division_for_onnx(graph)
    assert kinds(graph) == ["aten::Float", "aten::Float", "aten::div"]
    assert _C.ScriptFunction("divide", graph)(1, 2) == 0.5


def test_preparing_operators_that_write_in_place():
    graph = _C.parse_ir("graph(%x : Tensor):\n  %y : Tensor = aten::relu_(%x)\n  return (%y)")
    _C._jit_pass_onnx_prepare_inplace_ops_for_onnx(graph)
    assert kinds(graph) == ["aten::relu", "aten::copy_"]
    x = torch.tensor([-1.0, 2])
    assert _C.ScriptFunction("rectify", graph)(x) is x and x.tolist() == [0, 2]


def test_erasing_number_types():
    graph = _C.parse_ir("""
        graph(%x : Long(), %scale : float):
          %two : int = prim::Constant[value=2]()
          %n : int = aten::Int(%x)
          %m : int = aten::mul(%n, %two)
          return (%m)""")
    _C._jit_pass_erase_number_types(graph)
    assert kinds(graph) == ["aten::mul"]
    assert dtypes([*graph.inputs(), *graph.outputs()]) == [torch.int64, torch.float64, torch.int64]
    assert graph.findNode("prim::Constant")["value"].equal(torch.tensor(2))


def test_scalar_type_analysis():
    graph = _C.parse_ir("""
        graph(%x : Float(2), %n : Long(2), %mask : Bool(2)):
          %sum : Float(2) = onnx::Add(%x, %n)
          %any : Bool(2) = onnx::Max(%mask, %mask)
          return (%sum, %any)""")
    _C._jit_pass_onnx_scalar_type_analysis(graph, True, 17)
    assert dtypes(graph.findNode("onnx::Add").inputs()) == [torch.float32] * 2
    assert dtypes(graph.findNode("onnx::Max").inputs()) == [torch.int32] * 2
    assert dtypes(graph.outputs()) == [torch.float32, torch.bool]


def test_casting_constants_to_floating():
    graph = _C.Graph()
    for value in 3, 2**62 + 1:
        graph.registerOutput(constant(graph, torch.tensor(value)))
    _C._jit_pass_onnx_cast_all_constant_to_floating(graph)
    small, large = (value.node() for value in graph.outputs())
    assert small.kind() == "onnx::Cast" and small["to"] == _C._onnx.TensorProtoDataType.INT64
    assert small.input().node()["value"].equal(torch.tensor(3.0, dtype=torch.float64))
    assert large["value"].item() == 2**62 + 1


@pytest.mark.parametrize("is_fixed", [False, True])
def test_peephole(is_fixed):
    graph = _C.parse_ir("""
        graph(%x : Float(2, 3)):
          %a : Tensor = onnx::Transpose[perm=[1, 0]](%x)
          %b : Tensor = onnx::Transpose[perm=[1, 0]](%a)
          %c : Tensor = onnx::Cast[to=1](%b)
          %d : Tensor = onnx::Exp(%c)
          %e : Tensor = onnx::Exp(%x)
          %s : Tensor = onnx::Shape(%c)
          return (%d, %e, %s)""")
    _C._jit_pass_onnx_peephole(graph, 17, is_fixed)
    assert kinds(graph) == ["onnx::Exp"] + ["onnx::Shape"] * (not is_fixed)


def test_constant_folding_returns_the_new_weights():
    graph = _C.parse_ir("""
        graph(%x : Float(2, 3), %w : Float(4, 3)):
          %t : Tensor = onnx::Transpose[perm=[1, 0]](%w)
          %y : Tensor = onnx::MatMul(%x, %t)
          return (%y)""")
    weight = torch.randn(4, 3)
    ((name, folded),) = _C._jit_pass_onnx_constant_fold(graph, {"w": weight}, 17).items()
    assert kinds(graph) == ["onnx::MatMul"] and folded.equal(weight.t())
    assert [value.debugName() for value in graph.inputs()] == ["x", name]


def test_fixing_up_conditionals():
    graph = _C._jit_pass_onnx(_C.parse_ir(BRANCH))
    _C._jit_pass_fixup_onnx_conditionals(graph)
    branches = graph.findNode("onnx::If").blocks()
    assert [kinds(block) for block in branches] == [["onnx::Relu"], ["onnx::Identity"]]


def test_fixing_up_loops():
    source = _C.parse_ir("""
        graph(%x : Float(2), %n : int):
          %go : bool = prim::Constant[value=1]()
          %y : Tensor = prim::Loop(%n, %go, %x)
            block0(%i : int, %v : Tensor):
              %w : Tensor = aten::exp(%v)
              -> (%go, %w)
          return (%y)""")
    graph = _C._jit_pass_onnx(source)
    (body,) = graph.findNode("onnx::Loop").blocks()
    assert dtypes(body.inputs()) == [torch.int64, torch.float32]
    _C._jit_pass_fixup_onnx_loops(graph)
    assert dtypes(body.inputs()) == [torch.int64, torch.bool, torch.float32]


def test_caffe2_is_gone():
    with pytest.raises(NotImplementedError, match="Caffe2"):
        _C._jit_pass_onnx_preprocess_caffe2(_C.Graph())
