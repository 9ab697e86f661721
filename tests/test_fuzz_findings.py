"""Graphs that the fuzzers crashed with. Each runs in a child."""

from tests.programs import run_child


def result_of(text):
    """What the graph gives for a matrix of ones, or its error."""
    return run_child(f"""
        function = torch._C.ScriptFunction("f", torch._C.parse_ir({text!r}))
        try:
            print(function(torch.ones(2, 2)).tolist())
        except RuntimeError as error:
            print(error)
    """)


def test_a_call_may_leave_out_its_defaults():
    text = """
    graph(%x : Tensor):
      %copy : Tensor = aten::_to_copy(%x)
      %sum : Tensor = aten::add(%copy, %x)
      %negated : Tensor = aten::neg(%sum)
      return (%negated)
    """
    assert result_of(text) == str([[-2.0, -2.0]] * 2)


def test_a_fusion_group_holds_only_what_the_fuser_knows():
    text = """
    graph(%x : Tensor):
      %y : Tensor = prim::FusionGroup_0(%x)
      return (%y)
    with prim::FusionGroup_0 = graph(%x : Tensor):
      %sizes : int[] = prim::Constant[value=[0, 3]]()
      %empty : Tensor = aten::rand(%sizes)
      %negated : Tensor = aten::neg(%empty)
      %y : Tensor = aten::tanh(%negated)
      return (%y)
    """
    assert "prim::FusionGroup cannot hold aten::rand" in result_of(text)


def test_int8_fusion_passes_over_a_convolution_that_leaves_out_its_defaults():
    text = """
    graph(%x : Tensor, %w : Tensor):
      %none : NoneType = prim::Constant()
      %floats : Tensor = aten::dequantize(%x)
      %weight : Tensor = aten::dequantize(%w)
      %y : Tensor = aten::conv2d(%floats, %weight, %none)
      return (%y)
    """
    printed = run_child(f"""
        graph = torch._C.parse_ir({text!r})
        torch._C._jit_pass_quant_fusion(graph)
        x = torch.quantize_per_tensor(torch.ones(1, 1, 3, 3), 0.5, 0, torch.quint8)
        w = torch.quantize_per_tensor(torch.ones(1, 1, 2, 2), 0.5, 0, torch.qint8)
        print(torch._C.ScriptFunction("f", graph)(x, w).flatten().tolist())
    """)
    assert printed == str([4.0] * 4)
