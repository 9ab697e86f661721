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
