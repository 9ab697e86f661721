"""Plans, threads, forked tasks and the executor's switches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as torch
from rushlight import _C, nn
from rushlight.testing import assert_close
from tests.faults.test_interrupts import ENDLESS
from tests.graph.test_ir import function_of
from tests.programs import run_child


def test_one_plan_for_each_kind_of_arguments():
    traced = torch.jit.trace(lambda x: (x * 2 + 1).relu(), torch.ones(2), check_trace=False)
    for x in torch.ones(2), torch.ones(7), torch.ones(2, 2), torch.ones(2).double():
        traced(x)
    state = traced.get_debug_state()
    assert isinstance(state, _C.GraphExecutorState) and len(state.execution_plans) == 3
    for spec, plan in state.execution_plans.items():
        assert isinstance(spec, _C.ArgumentSpec) and isinstance(plan, _C.ExecutionPlan)
        assert isinstance(plan.code, _C.Code) and plan.code.grad_executor_states() == []
        assert plan.graph.findNode("prim::FusionGroup")
    assert "float64" in spec and "dims=1" in spec
    assert state.fallback.graph.str() == state.graph.str() == traced.graph.str()
    assert _C.CompleteArgumentSpec(torch.ones(2)) != _C.CompleteArgumentSpec(torch.ones(7))


def test_switching_optimisation_off():
    traced = torch.jit.trace(lambda x: (x * 2 + 1).relu(), torch.ones(2), check_trace=False)

    def is_fused():
        return traced.graph_for(torch.ones(2)).findNode("prim::FusionGroup") is not None

    with torch.jit.optimized_execution(False):
        assert not is_fused()
    assert _C._jit_set_profiling_mode(False) is True
    try:
        assert not is_fused()
        assert _C._jit_set_profiling_executor(False) is True
        assert is_fused()
    finally:
        assert _C._jit_set_profiling_mode(True) is False
        _C._jit_set_profiling_executor(True)


def test_inlining_everything():
    inner = torch.jit.trace(lambda x: -x, torch.ones(1))

    def kinds():
        return [
            node.kind() for node in torch.jit.trace(lambda x: inner(x), torch.ones(1)).graph.nodes()
        ]

    assert not _C._jit_get_inline_everything_mode() and kinds() == ["prim::CallFunction"]
    _C._jit_set_inline_everything_mode(True)
    try:
        assert _C._jit_get_inline_everything_mode() and kinds() == ["aten::neg"]
    finally:
        _C._jit_set_inline_everything_mode(False)


def test_an_edited_graph_gets_a_new_plan():
    traced = torch.jit.trace(lambda x: x + 2.0, torch.ones(1))
    assert traced(torch.ones(1)).item() == 3
    traced.graph.findNode("aten::add").inputsAt(1).node().f_("value", 5.0)
    assert traced(torch.ones(1)).item() == 6


def test_python_goes_on_while_a_graph_runs():
    printed = run_child(f"""
        import threading, time
        endless, flag = torch._C.ScriptFunction("f", torch.parse_ir({ENDLESS!r})), torch.ones(1)
        (thread := threading.Thread(target=endless, args=(flag,))).start()
        while flag._version < 100:
            time.sleep(0.001)
        while thread.is_alive():
            flag.zero_()
            thread.join(0.01)
        print("stopped")
    """)
    assert printed == "stopped"


def test_a_program_may_end_while_a_daemon_thread_runs_graphs():
    run_child("""
        import threading, time
        traced = torch.jit.trace(lambda x: x @ x, torch.ones(9, 9))
        def serve():
            while True:
                traced(torch.ones(200, 200))
        for _ in range(4):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)
    """)


def test_ctrl_c_stops_an_endless_loop():
    printed = run_child(f"""
        import signal
        endless = torch._C.ScriptFunction("f", torch.parse_ir({ENDLESS!r}))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            endless(torch.ones(1))
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert printed == "stopped"


@pytest.mark.parametrize("freezes", [False, True])
def test_many_threads_share_one_module(freezes):
    net = nn.Sequential(
        nn.Conv2d(2, 8, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 4),
        nn.GELU(),
    ).eval()
    traced = torch.jit.trace(net, torch.ones(1, 2, 9, 9), check_trace=False)
    compiled = torch.jit.freeze(traced) if freezes else traced
    inputs = [torch.randn(1 + i % 5, 2, 20 + i % 3, 20) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(compiled, inputs))
    assert_close(results, [net(x) for x in inputs])


def test_print_and_raise(capsys):
    loud = function_of("""
    graph(%x : Tensor, %items : float[]):
      %text : str = prim::Constant[value="no good"]()
      %kind : str = prim::Constant[value="builtins.ValueError"]()
       = prim::Print(%text, %x, %items)
       = prim::RaiseException(%text, %kind)
      return (%x)
    """)
    with pytest.raises(_C.JITException, match="builtins.ValueError: no good"):
        loud(torch.ones(2), [1, 1e-7])
    assert capsys.readouterr().out == "no good tensor([1., 1.]) [1.0, 1e-07]\n"


def test_forking_python_and_compiled_functions():
    x = torch.ones(2, requires_grad=True)
    doubled = torch.jit.trace(lambda x: x * 2, x)
    futures = [_C.fork(doubled, x), _C.fork(lambda x, by: {"a": x * by}, x, by=3)]
    assert all(isinstance(future, _C.Future) for future in futures)
    total = _C.wait(futures[0]) + _C.wait(futures[1])["a"]
    assert torch.autograd.grad(total.sum(), x)[0].tolist() == [5, 5]
    with torch.no_grad():
        assert not torch.jit.fork(doubled, x).wait().requires_grad
    failing = torch.jit.fork(torch.jit.trace(lambda x: x.view(2), x), torch.ones(3))
    with pytest.raises(RuntimeError, match="view"):
        failing.wait()


class Ensemble(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.members = nn.ModuleList(nn.Linear(3, 3) for _ in range(count))

    def forward(self, x):
        futures = [torch.jit.fork(member, x.float()) for member in self.members]
        return sum(map(torch.jit.wait, futures)) + self.members[0](x)


def test_a_traced_fork_stays_a_task():
    model, x = Ensemble(5), torch.randn(4, 3)
    traced = torch.jit.trace(model, x[:1])
    assert len(traced.graph.findAllNodes("prim::fork")) == 5
    assert_close(traced(x), model(x))
    weights = list(model.parameters())
    assert_close(
        *(torch.autograd.grad(each(x).square().sum(), weights) for each in (traced, model))
    )


def test_a_traced_fork_runs_beside_its_parent():
    meeting = threading.Barrier(1)

    class Meet(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            meeting.wait(60)
            return x + 1

    def program(x):
        future = torch.jit.fork(Meet.apply, x)
        return Meet.apply(x) + future.wait()

    traced = torch.jit.trace(program, torch.ones(1))
    meeting = threading.Barrier(2)
    assert traced(torch.ones(1)).item() == 4


def test_forks_nest_and_survive_a_process_fork_and_an_exit():
    printed = run_child("""
        import os
        def tree(x, depth=5):
            if depth == 0:
                return x + 1
            halves = [torch.jit.fork(tree, x, depth - 1) for _ in range(2)]
            return halves[0].wait() + halves[1].wait()
        traced = torch.jit.trace(tree, torch.ones(1))
        if os.fork() == 0:
            print(traced(torch.zeros(1)).item(), flush=True)
            os._exit(0)
        os.wait()
        for _ in range(50):
            torch.jit.fork(traced, torch.ones(1000))
    """)
    assert printed == "32.0"


NESTING = """
graph(%trips : int, %innermost : Any):
  %yes : bool = prim::Constant[value=1]()
  %nested : Any = prim::Loop(%trips, %yes, %innermost)
    block0(%i : int, %inner : Any):
      %outer : Any[] = prim::ListConstruct(%inner)
      -> (%yes, %outer)
  return (%nested)
"""


def test_lists_nested_without_limit_are_refused_and_freed():
    assert function_of(NESTING)(2, 7) == [[7]]
    assert "nested more than 200 deep" in run_child(f"""
        try:
            torch._C.ScriptFunction("f", torch._C.parse_ir({NESTING!r}))(2_000_000, 7)
        except RuntimeError as error:
            print(error)
    """)


def test_calls_that_inline_to_an_exponential_size_are_refused():
    assert "more than 4000000 nodes" in run_child("""
        import io
        from rushlight.jit._modules import as_module
        graph = torch._C.parse_ir("graph(%x : Tensor):\\n  return (%x)")
        for _ in range(60):
            callee, graph = graph, torch._C.Graph()
            x = graph.addInput("x", torch._C.TensorType.get())
            for _ in range(2):
                call = graph.create("prim::CallFunction", [x], [x.type()])
                x = graph.insertNode(call.s_("name", "f").g_("callee", callee)).output()
            graph.registerOutput(x)
        archive = as_module(torch.ScriptFunction("f", graph)).save_to_buffer()
        try:
            torch.jit.load(io.BytesIO(archive))(torch.ones(1))
        except RuntimeError as error:
            print(error)
    """)
