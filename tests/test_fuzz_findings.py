"""What the fuzzers have found. A graph that crashed runs in a child."""

import zipfile

import pytest

import rushlight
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


@pytest.mark.parametrize(
    "files",
    [
        {"PK\6\7" + "x" * 16: b"where a reader looks for the ZIP64 locator"},
        {"PK\5\6" + "x" * 18: b"as long as the end record"},
        {"a\\b": b"1", "a/b": b"2"},
    ],
)
def test_no_name_of_a_record_is_mistaken_for_the_structure_of_its_archive(files, tmp_path):
    module = rushlight.jit.script(rushlight.nn.Identity())
    rushlight.jit.save(module, path := tmp_path / "model.pt", _extra_files=files)
    rushlight.jit.load(path, _extra_files=(found := dict.fromkeys(files, b"")))
    assert found == files
    with zipfile.ZipFile(path) as archive:
        assert {name: archive.read(f"extra/{name}") for name in files} == files


@pytest.mark.parametrize("name", ["", "notes/"])
def test_a_record_with_the_name_of_a_folder_is_refused(name, tmp_path):
    module = rushlight.jit.script(rushlight.nn.Identity())
    with pytest.raises(RuntimeError, match="name of a folder"):
        rushlight.jit.save(module, tmp_path / "model.pt", _extra_files={name: "lost"})
    assert not list(tmp_path.iterdir())
