"""The smaller parts of torch.jit that programs and their tests lean on."""

import copy

import pytest

import rushlight
from rushlight import nn
from rushlight.testing import assert_close
from tests.programs import agrees

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RELU = "graph(%a : Tensor):\n  %b : Tensor = aten::relu(%a)\n  return (%b)"


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.half_scale = 2
        self.register_buffer("cache", rushlight.ones(1), persistent=False)

    @property
    def scale(self) -> int:
        return self.half_scale * 2

    @scale.setter
    def scale(self, value: int):
        self.half_scale = value // 2

    @rushlight.jit.ignore
    def describe(self):
        return f"times {self.scale}"

    def forward(self, x):
        return x * self.scale


def test_properties_read_and_write_the_compiled_attributes():
    scripted = rushlight.jit.script(Scaled())
    assert scripted.scale == 4
    scripted.scale = 10
    assert (scripted.scale, scripted.half_scale, scripted(rushlight.ones(())).item()) == (10, 5, 10)


def test_a_copy_keeps_what_lives_in_python():
    scripted = rushlight.jit.script(nn.Sequential(Scaled()))
    twin = copy.deepcopy(scripted)
    twin[0].scale = 6
    assert (twin[0].describe(), scripted[0].describe()) == ("times 6", "times 4")
    assert twin(rushlight.ones(())).item() == 6 and not twin.state_dict()


def test_a_hook_that_would_not_run_warns():
    scripted = rushlight.jit.script(nn.Sequential(nn.ReLU()))
    with pytest.warns(UserWarning, match="before compiling"):
        scripted[0].register_forward_hook(print)
    scripted.register_forward_hook(lambda module, args, result: result + 1)
    assert scripted(rushlight.ones(())).item() == 2


@agrees
def test_file_check(t):
    def passes(check, *directives):
        try:
            check.run(*directives, "one two\nthree two\nfour")
        except RuntimeError:
            return False
        return True

    new = t.testing.FileCheck
    return [
        passes(new().check("one").check_same("two").check_next("three")),
        passes(new().check("three").check("one")),
        passes(new().check("one").check_next("four")),
        passes(new().check("one").check_same("three")),
        passes(new().check_not("four").check("three")),
        passes(new().check("one").check_not("three").check("four")),
        passes(new().check_dag("three").check_dag("one").check("four")),
        passes(new().check_dag("three").check_dag("one").check_count("two", 2)),
        passes(new().check_regex("t.r+e")),
        *(passes(new().check_count("two", n, exactly=True)) for n in range(4)),
        passes(new(), "# CHECK: one\n# CHECK-COUNT-2: two\n# CHECK-NOT: three\n"),
        passes(new(), "# CHECK: one\n# CHECK-NOT: three\n"),
    ]


@agrees
def test_the_flat_graph_of_a_module_takes_its_state(t):
    graph, result = t.jit._get_trace_graph(t.nn.LayerNorm(2), t.arange(6.0).view(3, 2))
    return result, [x.type().sizes() for x in (*graph.inputs(), *graph.outputs())]


@agrees
def test_switches_and_keywords(t):
    before = t.jit.set_fusion_strategy([("DYNAMIC", 3)])
    graph = t._C.parse_ir(input=RELU)
    t._C._jit_pass_peephole(graph, disable_shape_peepholes=True)
    t._C._jit_pass_fuse(graph, False)
    return (
        before,
        t.jit.set_fusion_strategy(before),
        t.jit.onednn_fusion_enabled(),
        t.jit._wait(t.jit._fork(t.neg, t.ones(1))),
        [node.kind() for node in graph.nodes()],
        str(t._C.parse_schema(schema="a::b(Tensor x) -> Tensor")),
    )


def test_the_fuser_can_be_left_out():
    def kinds():
        traced = rushlight.jit.trace(lambda x: (x * x + x).tanh(), x, check_trace=False)
        assert_close(traced(x), (x * x + x).tanh())
        return {node.kind() for node in traced.graph_for(x).nodes()}

    x = rushlight.ones(4)
    with rushlight.jit.fuser("none"):
        assert "aten::tanh" in kinds()
    assert "aten::tanh" not in kinds()
