"""How the time of each pass grows with the graph, and what a plan that trains gains on eager mode.

A graph ten times larger should take about ten times as long.
"""

import argparse
import time

import rushlight as torch
from rushlight import _C

HEADER = """graph(%x0 : Tensor, %w : Tensor, %flag : bool):
  %items : Tensor[] = prim::ListConstruct()
"""
# Something for every pass: repeats, constants, dead code, views, writes, tuples, a branch, a loop.
STEP = """\
  %one{i} : int = prim::Constant[value=1]()
  %yes{i} : bool = prim::Constant[value=1]()
  %two{i} : int = aten::add(%one{i}, %one{i})
  %a{i} : Tensor = aten::sin(%x{i})
  %b{i} : Tensor = aten::sin(%x{i})
  %dead{i} : Tensor = aten::cos(%a{i})
  %t{i} : Tensor = aten::t(%w)
  %c{i} : Tensor = aten::matmul(%a{i}, %t{i})
  %row{i} : Tensor = aten::select(%c{i}, %one{i}, %one{i})
  %same{i} : Tensor = aten::relu_(%row{i})
  %pair{i} : (Tensor, Tensor) = prim::TupleConstruct(%b{i}, %c{i})
  %d{i} : Tensor, %e{i} : Tensor = prim::TupleUnpack(%pair{i})
  %f{i} : Tensor = prim::If(%flag)
    block0():
      %g{i} : Tensor = aten::mul(%d{i}, %e{i})
      %h{i} : Tensor = aten::tanh(%g{i})
      %k{i} : Tensor = aten::sigmoid(%h{i})
      -> (%k{i})
    block1():
      -> (%d{i})
  %more{i} : Tensor[] = aten::append(%items, %f{i})
  %x{next} : Tensor = prim::Loop(%two{i}, %yes{i}, %f{i})
    block0(%i{i} : int, %l{i} : Tensor):
      %m{i} : Tensor = aten::cos(%l{i})
      -> (%yes{i}, %m{i})
"""
PASSES = """lint dce cse constant_propagation constant_pooling peephole loop_unrolling inline
canonicalize canonicalize_ops lower_all_tuples remove_inplace_ops fuse_linear
create_autodiff_subgraphs erase_shape_information"""


def graph_of(steps):
    body = "".join(STEP.format(i=i, next=i + 1) for i in range(steps))
    ending = (
        f"  %all : (Tensor, Tensor[]) = prim::TupleConstruct(%x{steps}, %items)\n  return (%all)"
    )
    return _C.parse_ir(HEADER + body + ending)


def chain_of(steps):
    def chain(x, w, flag):
        for _ in range(5 * steps):
            x = (x * w).tanh() + x
        return x

    return torch.jit.trace(
        chain, (torch.ones(2), torch.ones(2), torch.ones(2)), check_trace=False
    ).graph


def seconds(prepare, run, repeats=3):
    best = float("inf")
    for _ in range(repeats):
        subject = prepare()
        began = time.process_time()
        run(subject)
        best = min(best, time.process_time() - began)
    return best


def first_call(requires_grad):
    x, w = torch.ones(2, 2), torch.ones(2, 2, requires_grad=requires_grad)
    return lambda graph: _C.ScriptFunction("f", graph)(x, w, True)


def growth(steps):
    example = torch.ones(2, 2), torch.ones(2, 2), True
    jobs = {name: getattr(_C, f"_jit_pass_{name}") for name in PASSES.split()} | {
        "complete_shape_analysis": lambda g: _C._jit_pass_complete_shape_analysis(g, example),
        "differentiate": _C._jit_differentiate,
        "first call": first_call(False),
        "first call, training": first_call(True),
    }
    mixed, chains = ([make(n) for n in (steps, 10 * steps)] for make in (graph_of, chain_of))
    counts = [len(graph.all_nodes()) for graph in mixed]
    print(f"{'ms':28}{counts[0]:>9,}{counts[1]:>9,} nodes")
    for name, job in jobs.items():
        graphs = chains if name == "differentiate" else mixed
        small, large = (seconds(graph.copy, job) for graph in graphs)
        print(f"{name:28}{small * 1e3:9.2f}{large * 1e3:9.2f}{large / small:7.1f}x")


def lstm_gates(gates, cell):
    keep, add, new, show = gates.chunk(4, 1)
    cell = torch.sigmoid(keep) * cell + torch.sigmoid(add) * torch.tanh(new)
    return torch.sigmoid(show) * torch.tanh(cell) + cell


def spelled_gelu(x, bias):
    x = x + bias
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def scaled_residual(x, y):
    return torch.relu(x * 0.5 + y)


def inside_a_model(function):
    """Its inputs are then nobody else's, and a plan need not guard against changes to them."""
    return lambda *inputs: function(*(x.clone() for x in inputs))


def training():
    print(f"\n{'forward and backward, us':26}{'eager':>10}{'graph':>9}{'inside a model':>26}")
    for rows in (1, 64, 4096):
        cases = {
            lstm_gates: [(rows, 1024), (rows, 256)],
            spelled_gelu: [(rows, 256), (256,)],
            scaled_residual: [(rows, 256), (rows, 256)],
        }
        for function, shapes in cases.items():
            inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
            seed, calls = torch.randn(rows, 256), max(5, 2000 // (rows + 8))

            def steps(run, inputs=inputs, seed=seed, calls=calls):
                for _ in range(calls):
                    torch.autograd.grad(run(*inputs), inputs, seed)

            line = f"{function.__name__:16}{rows:>5} rows"
            for eager in (function, inside_a_model(function)):
                runs = eager, torch.jit.trace(eager, tuple(inputs))
                before, after = (seconds(lambda r=r: r, steps, 5) / calls * 1e6 for r in runs)
                line += f"{before:10.1f}{after:9.1f}{before / after:6.2f}x"
            print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="of the smaller graph")
    torch.set_num_threads(1)
    growth(parser.parse_args().steps)
    training()
