"""Random programs equal eager mode after each pass, after all, and once saved and loaded."""

import contextlib
import io

import pytest

import rushlight
from rushlight import _C
from tests.graph import programs
from tests.graph.test_passes import function_of

# The last two change the shape of x[:] in place.
QUICK_SEEDS = [*range(40), 1251, 1371]
SLOW_SEEDS = range(40, 1000)


def in_place(name):
    def run(graph, seed):
        getattr(_C, f"_jit_pass_{name}")(graph)
        return graph

    return run


def analyze_shapes(graph, seed):
    _C._jit_pass_complete_shape_analysis(graph, programs.arguments(seed)[1], False)
    return graph


def decompose(graph, seed):
    _C._jit_pass_decompose_ops(analyze_shapes(graph, seed))
    return graph


PASSES = {
    name: in_place(name)
    for name in """inline inline_fork_wait constant_propagation peephole loop_unrolling
    constant_pooling cse dce canonicalize_ops remove_expands fuse_linear remove_inplace_ops
    lower_all_tuples create_autodiff_subgraphs specialize_autogradzero
    erase_shape_information""".split()
} | {
    "canonicalize": lambda graph, seed: _C._jit_pass_canonicalize(graph),
    "complete_shape_analysis": analyze_shapes,
    "decompose_ops": decompose,
}


def as_it_is(graph):
    """A function that runs the graph with no further optimisation."""
    function = function_of(graph)

    def run(*arguments):
        with rushlight.jit.optimized_execution(False):
            return function(*arguments)

    return run


def variants(scripted, seed):
    yield "no pass", as_it_is(scripted.graph.copy())
    inlined = PASSES["inline"](scripted.graph.copy(), seed)
    for name, run in PASSES.items():
        yield name, as_it_is(run(inlined.copy(), seed))
    graph = scripted.graph.copy()
    for run in PASSES.values():
        graph = run(graph, seed)
    yield "all passes", as_it_is(graph)
    yield "the executor's plan", scripted
    yield "the plan, again", scripted
    for name, saved in [("as written", scripted), ("optimised", function_of(graph))]:
        file = io.BytesIO()
        rushlight.jit.save(saved, file)
        yield f"saved {name}", rushlight.jit.load(io.BytesIO(file.getvalue()))


def check_program(seed, features=None):
    function = programs.load(seed, features)
    expected = {False: programs.outcome(function, seed)}
    with contextlib.suppress(RuntimeError):
        expected[True] = programs.outcome(function, seed, requires_grad=True)
    for name, variant in variants(rushlight.jit.script(function), seed):
        for requires_grad, wanted in expected.items():
            context = (
                f"with {name}, requires_grad={requires_grad}, in\n{programs.source(seed, features)}"
            )
            try:
                actual = programs.outcome(variant, seed, requires_grad)
            except Exception as error:
                error.add_note(context)
                raise
            programs.assert_same_outcome(actual, wanted, context)
    return True in expected


def features_for(seed):
    """A third of the programs are short and a sixth never write, so that more have gradients."""
    return programs.Features(
        statements=5 if seed % 3 == 1 else 12, mutation=seed % 6 != 2, rare=seed % 2 == 1
    )


def test_quick_seeds():
    differentiated = sum(check_program(seed, features_for(seed)) for seed in QUICK_SEEDS)
    assert differentiated > len(QUICK_SEEDS) // 3


@pytest.mark.slow
@pytest.mark.parametrize("first", SLOW_SEEDS[::80])
def test_more_seeds(first):
    for seed in range(first, first + 80):
        check_program(seed, features_for(seed))
