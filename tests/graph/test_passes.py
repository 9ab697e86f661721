"""Each pass does its job, and holds back where aliasing, mutation or chance forbid it."""

import collections

import pytest

import rushlight as t
from rushlight import _C, nn
from rushlight.testing import assert_close


def kinds(graph):
    return collections.Counter(node.kind().split("::")[1] for node in graph.all_nodes())


def function_of(graph):
    """Several outputs become a tuple."""
    graph = graph.copy()
    outputs = [*graph.outputs()]
    if len(outputs) != 1:
        together = _C.TupleType([output.type() for output in outputs])
        packed = graph.appendNode(graph.create("prim::TupleConstruct", outputs, [together]))
        for _ in outputs:
            graph.eraseOutput(0)
        graph.registerOutput(packed.output())
    _C._jit_pass_lint(graph)
    return _C.ScriptFunction("f", graph)


def run(graph, *arguments):
    with t.jit.optimized_execution(False):
        return function_of(graph)(*arguments)


def copies(arguments):
    return [a.clone() if isinstance(a, t.Tensor) else a for a in arguments]


def after(passes, function, *arguments):
    """The kinds of nodes that the passes leave, once the graph has proved to act as before."""
    graph = t.jit.script(function).graph.copy()
    for each in passes if isinstance(passes, list) else [passes]:
        each(graph)
    ours, theirs = copies(arguments), copies(arguments)
    t.manual_seed(0)
    actual = run(graph, *ours)
    t.manual_seed(0)
    assert_close((actual, ours), (function(*theirs), theirs))
    return kinds(graph)


X = t.linspace(-1, 1, 12).view(3, 4)
POOLED_CSE = [_C._jit_pass_constant_pooling, _C._jit_pass_cse]


class TestDeadCode:
    def test_unused_work_and_unseen_writes_go(self):
        def f(x, n: int):
            unused = x.sin()
            unused.add_(1)
            kept = x
            for _ in range(n):
                unused = unused.exp()
                kept = kept.cos()
            return kept

        left = after(_C._jit_pass_dce, f, X, 2)
        assert (left["sin"], left["add_"], left["exp"], left["cos"]) == (0, 0, 0, 1)

    def test_writes_that_show_stay(self):
        def f(x):
            y = x * 2
            items = [y]
            items[0][1].add_(1)
            x.t().mul_(2)
            return y

        left = after(_C._jit_pass_dce, f, X)
        assert (left["add_"], left["mul_"]) == (1, 1)

    def test_running_statistics_and_random_draws_stay(self):
        def f(x, mean, variance):
            t.batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5, False)
            t.batch_norm(x, None, None, mean, variance, False, 0.1, 1e-5, False)
            t.dropout(x, 0.5, True)
            return t.rand_like(x)

        left = after(_C._jit_pass_dce, f, X, t.zeros(4), t.ones(4))
        assert (left["batch_norm"], left["dropout"]) == (1, 1)

    def test_side_effects_go_only_when_allowed(self, capsys):
        def f(x):
            print("seen")
            x.add_(1)
            return x.sin()

        assert after(_C._jit_pass_dce, f, X)["Print"] == 1
        left = after(_C._jit_pass_dce_allow_deleting_nodes_with_side_effects, f, X)
        assert (left["Print"], left["add_"]) == (0, 1)
        assert capsys.readouterr().out == "seen\n" * 3


class TestCommonSubexpressions:
    def test_repeats_merge_into_inner_blocks(self):
        def f(x, flag: bool):
            y = (x + 1).sin() * (x + 1).sin()
            if flag:
                y = y + (x + 1).sin() + x.cos()
            return y + x.cos()

        left = after(POOLED_CSE, f, X, True)
        assert (left["sin"], left["cos"]) == (1, 2)

    def test_a_write_in_between_or_later_in_a_loop(self):
        def between(x, y):
            a = x.sin()
            y.add_(1)
            return a + x.sin()

        def in_loop(x, n: int):
            total = x.sin()
            for _ in range(n):
                total = total + x.sin()
                x.add_(1)
            return total

        assert after(POOLED_CSE, between, X, X)["sin"] == 2
        assert after(POOLED_CSE, in_loop, X, 3)["sin"] == 2

    def test_results_that_are_written_or_returned_stay_apart(self):
        def written(x):
            a, b = x.sin(), x.sin()
            a.add_(1)
            return a * b

        def returned(x):
            return x.sin(), x.sin()

        assert after(POOLED_CSE, written, X)["sin"] == 2
        assert after(POOLED_CSE, returned, X)["sin"] == 2

    def test_chance_and_grad_mode(self):
        def drawn(x):
            return t.dropout(x, 0.5, True) + t.dropout(x, 0.5, True)

        def modes(x):
            with t.no_grad():
                a = x.sin()
            return a + x.sin()

        assert after(POOLED_CSE, drawn, X)["dropout"] == 2
        assert after(POOLED_CSE, modes, X)["sin"] == 2

    def test_an_attribute_is_read_again_after_it_is_set(self):
        class Counter(nn.Module):
            def __init__(self):
                super().__init__()
                self.count = 0

            def forward(self):
                before = self.count + self.count
                self.count = self.count + 1
                return before + self.count

        module = t.jit.script(Counter())
        _C._jit_pass_cse(module.graph)
        assert kinds(module.graph)["GetAttr"] == 2
        assert (module(), module()) == (1, 4)


class TestConstants:
    def test_numbers_tensors_and_branches_fold(self):
        def f(x):
            scale = t.ones(4) * (2 + 3)
            x = x * scale if bool(scale.sum() > 5) else x - 1
            for _ in range(0):
                x = x.exp()
            return x

        assert {*after(_C._jit_pass_constant_propagation, f, X)} == {"Constant", "mul"}

    def test_each_run_gets_its_own_results(self):
        def f():
            written = t.zeros(2)
            written.add_(1)
            sizes = [1]
            sizes.append(2)
            return written * len(sizes), t.ones(2), t.rand(2)

        graph = t.jit.script(f).graph.copy()
        _C._jit_pass_constant_propagation(graph)
        first = run(graph)
        first[1].add_(5)
        second = run(graph)
        assert (second[0].tolist(), second[1].tolist()) == ([2, 2], [1, 1])
        assert not t.equal(first[2], second[2])

    def test_an_error_waits_for_the_run(self):
        def f(flag: bool):
            return 1 // (2 - 2) if flag else 7

        graph = t.jit.script(f).graph.copy()
        _C._jit_pass_constant_propagation(graph)
        assert run(graph, False) == 7
        with pytest.raises(Exception, match="zero"):
            run(graph, True)

    def test_pooling_tells_kinds_and_bits_apart(self):
        graph = _C.parse_ir("""
            graph(%flag : bool):
              %a : int = prim::Constant[value=1]()
              %b : float = prim::Constant[value=1.]()
              %c : float = prim::Constant[value=0.]()
              %d : float = prim::Constant[value=-0.]()
              %e : int = prim::If(%flag)
                block0():
                  %f : int = prim::Constant[value=1]()
                  -> (%f)
                block1():
                  -> (%a)
              %all : (int, float, float, float, int) = prim::TupleConstruct(%a, %b, %c, %d, %e)
              return (%all)""")
        _C._jit_pass_constant_pooling(graph)
        assert kinds(graph)["Constant"] == 4
        assert repr(run(graph, True)) == "(1, 1.0, 0.0, -0.0, 1)"

    def test_a_plan_sees_changes_to_a_captured_tensor(self):
        weight = t.ones(4)
        traced = t.jit.trace(lambda x: x + weight.exp(), X)
        traced(X)
        weight.zero_()
        assert_close(traced(X), X + 1)


class TestPeephole:
    def test_simplifications(self):
        def f(x, n: int):
            items = [x, x.t().t()]
            pair = (items[1], len(items) + 0)
            return t.dropout(pair[0].type_as(pair[0]), 0.5, False) * (pair[1] * 1 + n * 1)

        assert {*after(_C._jit_pass_peephole, f, X, 2)} == {"Constant", "add", "mul"}

    def test_a_list_is_read_once_it_may_have_changed(self):
        graph = _C.parse_ir("""
            graph(%x : int, %y : int):
              %last : int = prim::Constant[value=-1]()
              %items : int[] = prim::ListConstruct(%x)
              %before : int = aten::__getitem__(%items, %last)
              %same : int[] = aten::append(%items, %y)
              %after : int = aten::__getitem__(%items, %last)
              %length : int = aten::len(%items)
              return (%before, %after, %length)""")
        _C._jit_pass_peephole(graph)
        assert (kinds(graph)["__getitem__"], run(graph, 7, 8)) == (1, (7, 8, 2))

    @pytest.mark.parametrize(("bias", "fuses"), [((3,), True), ((2, 3, 3), False)])
    def test_addmm_on_request(self, bias, fuses):
        arguments = X, X.t(), t.ones(bias)
        graph = t.jit.trace(lambda a, b, c: a.mm(b) + c, arguments).graph.copy()
        _C._jit_pass_peephole(graph)
        assert kinds(graph)["addmm"] == 0
        _C._jit_pass_peephole(graph, addmm_fusion_enabled=True)
        assert (kinds(graph)["addmm"], kinds(graph)["mm"]) == (fuses, not fuses)
        assert_close(run(graph, *arguments), X @ X.t() + 1 * arguments[2])

    def test_only_implicit_expands_go(self):
        def f(x, row):
            return x + row.expand([3, 4], implicit=True), row.expand([3, 4])

        assert after(_C._jit_pass_remove_expands, f, X, X[0])["expand"] == 1


class TestLoops:
    def test_a_short_loop_is_written_out(self):
        def f(x):
            for i in range(5):
                x = x.sin() + i
            return x

        left = after(_C._jit_pass_loop_unrolling, f, X)
        assert (left["Loop"], left["sin"]) == (0, 5)

    @pytest.mark.parametrize("trips", [-3, 0, 7, 8, 21])
    def test_a_long_one_takes_eight_trips_at_a_time(self, trips):
        def f(x, n: int):
            for i in range(n):
                x = x.sin() + i
            return x

        left = after(_C._jit_pass_loop_unrolling, f, X, trips)
        assert (left["Loop"], left["sin"]) == (2, 9)


def doubled(x):
    return x * 2


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
        self.layers[2].weight = self.layers[0].weight
        self.scale = 3.0

    def forward(self, x):
        return doubled(self.layers(x)) * self.scale


class TestStructure:
    def test_inline(self):
        eager = Scaled()
        eager.layers[0] = t.jit.script(eager.layers[0])
        eager.layers = t.jit.script(eager.layers)
        module = t.jit.script(eager)
        assert kinds(module.graph)["CallMethod"] == 1
        graph = module.graph.copy()
        _C._jit_pass_inline(graph)
        assert not {"CallMethod", "CallFunction"} & {*kinds(graph)}
        assert graph.findNode("aten::linear").scopeName() == "layers.0"
        assert_close(run(graph, module, X), module(X))

    def test_inline_fork_wait(self):
        def f(x):
            return t.jit.wait(t.jit.fork(doubled, x)) + 1

        assert not {"fork", "wait"} & {*after(_C._jit_pass_inline_fork_wait, f, X)}

    def test_lower_graph(self):
        module = t.jit.script(Scaled())
        graph, tensors = _C._jit_pass_lower_graph(module.graph, module._c)
        assert kinds(graph)["GetAttr"] == 0 and len(tensors) == 3
        assert_close(run(graph, X, *tensors), module(X))
        assert run(graph, X, *map(t.zeros_like, tensors)).abs().sum() == 0

    def test_lower_graph_refuses_state(self):
        class Counter(nn.Module):
            def __init__(self):
                super().__init__()
                self.count = 0

            def forward(self):
                self.count += 1

        module = t.jit.script(Counter())
        with pytest.raises(RuntimeError, match="prim::SetAttr"):
            _C._jit_pass_lower_graph(module.graph, module._c)

    def test_lower_all_tuples(self):
        def f(pair: tuple[t.Tensor, tuple[int, t.Tensor]], n: int):
            for _ in range(n):
                if pair[1][0] > 1:
                    pair = (pair[1][1] + 1, (pair[1][0] - 1, pair[0]))
            return pair

        graph = t.jit.script(f).graph.copy()
        _C._jit_pass_lower_all_tuples(graph)
        assert not any(kind.startswith("Tuple") for kind in kinds(graph))
        first, (count, second) = f((X, (4, -X)), 5)
        assert_close(run(graph, X, 4, -X, 5), (first, count, second))

    def test_a_tuple_in_a_list_cannot_be_lowered(self):
        def f(x):
            return [(x, 1)]

        with pytest.raises(RuntimeError, match="cannot lower the tuple"):
            _C._jit_pass_lower_all_tuples(t.jit.script(f).graph.copy())

    def test_canonicalize(self):
        texts = {
            str(_C._jit_pass_canonicalize(_C.parse_ir(text), keep_unique_names=False))
            for text in [
                "graph(%a : Tensor):\n  %b : Tensor = aten::sin(%a)\n  return (%b)",
                "graph(%7 : Tensor):\n  %y : Tensor = aten::sin(%7)\n  return (%y)",
            ]
        }
        assert len(texts) == 1

    def test_canonicalize_ops(self):
        graph = _C.parse_ir("""
            graph(%x : Tensor):
              %two : int = prim::Constant[value=2]()
              %one : int = prim::Constant[value=1]()
              %parts : Tensor[] = aten::chunk(%x, %two, %one)
              %a : Tensor, %b : Tensor = prim::ListUnpack(%parts)
              %y : Tensor = aten::multiply(%a, %b)
              return (%y)""")
        _C._jit_pass_canonicalize_ops(graph)
        assert kinds(graph) == {"ConstantChunk": 1, "mul": 1}
        assert_close(run(graph, X), X[:, :2] * X[:, 2:])

    def test_lint_finds_a_use_before_its_definition(self):
        graph = t.jit.trace(lambda x: x.sin().cos(), X).graph.copy()
        graph.findNode("aten::cos").moveBefore(graph.findNode("aten::sin"))
        for check in (_C._jit_pass_lint, _C._jit_pass_dce):
            with pytest.raises(RuntimeError, match="aten::cos"):
                check(graph)


def writers(left):
    return {kind for kind in left if kind.endswith("_") and not kind.endswith("__")}


class TestInPlace:
    def test_through_views_branches_and_loops(self):
        def f(x, n: int):
            y = x * 2
            row = y[1]
            y.add_(1).relu_()
            for i in range(n):
                y[:, i] = x[:, i].sin()
                if i > 0:
                    y.t()[1:3].mul_(2)
            y.view(-1)[0] = 7.0
            return y, row

        assert writers(after(_C._jit_pass_remove_inplace_ops, f, X, 3)) == set()

    def test_a_write_keeps_its_dtype(self):
        def f(x, wide):
            y = x + 1
            y.add_(wide)
            y.gt_(0.5)
            return y

        assert writers(after(_C._jit_pass_remove_inplace_ops, f, X, X.double())) == set()

    def test_what_an_alias_could_tell_stays(self):
        def f(x):
            x.add_(1)
            y = x * 2
            maybe_same = y.contiguous()
            y.mul_(2)
            return maybe_same

        assert writers(after(_C._jit_pass_remove_inplace_ops, f, X)) == {"add_", "mul_"}

    def test_appends_join_the_construction(self):
        graph = _C.parse_ir("""
            graph(%x : int, %y : int):
              %items : int[] = prim::ListConstruct()
              %a : int[] = aten::append(%items, %x)
              %sum : int = aten::add(%x, %y)
              %b : int[] = aten::append(%items, %sum)
              %length : int = aten::len(%items)
              %c : int[] = aten::append(%items, %length)
              return (%items)""")
        _C._jit_pass_remove_inplace_ops(graph)
        assert (kinds(graph)["append"], run(graph, 3, 4)) == (1, [3, 7, 2])


def type_of(graph, kind):
    found = graph.findNode(kind).output().type()
    return found.dtype(), found.varyingSizes()


class TestShapes:
    def analyzed(self, function, *arguments, with_grad=False):
        graph = t.jit.script(function).graph.copy()
        _C._jit_pass_complete_shape_analysis(graph, arguments, with_grad)
        return graph

    def test_dtypes_sizes_and_gradients(self):
        def f(x, w):
            return (x @ w).sum(0).gt(0)

        weight = t.ones(4, 5, requires_grad=True)
        graph = self.analyzed(f, X, weight, with_grad=True)
        assert type_of(graph, "aten::matmul") == (t.float32, [3, 5])
        assert type_of(graph, "aten::gt") == (t.bool, [5])
        assert graph.findNode("aten::sum").output().type().requires_grad()
        assert not self.analyzed(f, X, weight).findNode("aten::sum").output().type().requires_grad()
        _C._jit_pass_erase_shape_information(graph)
        assert type_of(graph, "aten::matmul") == (None, None)

    def test_what_varies_is_unknown(self):
        def f(x, n: int):
            grown = x
            for _ in range(n):
                grown = t.cat([grown, x])
            return grown.sin(), x[x > 0].cos()

        graph = self.analyzed(f, X, 2)
        assert type_of(graph, "aten::cat") == (t.float32, [None, 4])
        assert type_of(graph, "aten::sin") == (t.float32, [9, 4])
        assert type_of(graph, "aten::cos") == (t.float32, [None])

    def test_the_branch_not_taken_has_types_and_no_effects(self, capsys):
        def f(x, flag: bool):
            print("ran")
            x.add_(t.rand_like(x))
            if flag:
                x = x.sum(0)
            return x

        x, state = X.clone(), t.get_rng_state()
        assert type_of(self.analyzed(f, x, False), "aten::sum") == (t.float32, [4])
        assert t.equal(x, X) and t.equal(state, t.get_rng_state())
        assert capsys.readouterr().out == ""

    def test_a_module_keeps_its_statistics(self):
        module = t.jit.script(nn.BatchNorm1d(4))
        graph = module.graph.copy()
        _C._jit_pass_inline(graph)
        _C._jit_pass_complete_shape_analysis(graph, (module, X), False)
        assert type_of(graph, "aten::batch_norm") == (t.float32, [3, 4])
        assert module.num_batches_tracked == 0 and module.running_mean.abs().sum() == 0

    def test_inputs_that_do_not_fit(self):
        with pytest.raises(ValueError, match="takes 1 inputs"):
            self.analyzed(doubled, X, X)

    def test_decompose(self):
        def f(x, w):
            return t.outer(nn.functional.linear(x, w).std(0), x[0])

        graph = self.analyzed(f, X, X + 1)
        _C._jit_pass_decompose_ops(graph)
        assert not {"linear", "outer"} & {*kinds(graph)}
        assert_close(run(graph, X.sin(), X), f(X.sin(), X))
        with pytest.raises(RuntimeError, match=r"decomposed for .* shape \(3, 4\)"):
            run(graph, X[:2], X)


PATTERN = """
    graph(%a, %b):
      %s = aten::sin(%a)
      %y = aten::mul(%s, %b)
      return (%y)"""
REPLACEMENT = """
    graph(%a, %b):
      %s = aten::sin(%a)
      %y = aten::multiply(%b, %s)
      return (%y)"""


def rewrite(graph):
    _C._jit_pass_custom_pattern_based_rewrite_graph(PATTERN, REPLACEMENT, graph)


class Spelled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(t.linspace(0, 1, 8).view(2, 4))

    def forward(self, x):
        return x.sin() * t.matmul(x, self.weight.t()).sum()


class TestRewrites:
    def test_matches_in_every_block(self):
        def f(x, flag: bool):
            sine = x.sin()
            other = x.cos()
            y = sine * other
            if flag:
                y = y.sin() * 2
            return y

        assert after(rewrite, f, X, True)["multiply"] == 2

    def test_shared_values_and_writes_block_a_match(self):
        def shared(x):
            sine = x.sin()
            return sine * x + sine

        def overwritten(x):
            sine = x.sin()
            x.add_(1)
            return sine * x

        assert after(rewrite, shared, X)["multiply"] == 0
        assert after(rewrite, overwritten, X)["multiply"] == 0

    def test_a_fresh_result_that_is_written_stays_fresh(self):
        def drop_clones(graph):
            pattern = "graph(%x, %format):\n  %y = aten::clone(%x, %format)\n  return (%y)"
            _C._jit_pass_custom_pattern_based_rewrite_graph(
                pattern, "graph(%x, %format):\n  return (%x)", graph
            )

        def f(x):
            a = (x + 1).clone()
            b = x.clone()
            b.add_(1)
            return a * b

        assert after(drop_clones, f, X)["clone"] == 1

    def test_guard(self):
        def guarded(graph):
            _C._jit_pass_custom_pattern_based_rewrite_graph(
                PATTERN, REPLACEMENT, graph, guard=lambda values: values["b"].toIValue() == 2
            )

        def f(x):
            return x.sin() * 2 + x.sin() * 3

        assert after(guarded, f, X)["multiply"] == 1

    def test_on_a_module_and_those_inside_it(self):
        eager = nn.Sequential(Spelled())
        module = t.jit.script(eager)
        module(X)
        _C._jit_pass_custom_pattern_based_rewrite(PATTERN, REPLACEMENT, module._c)
        _C._jit_pass_pattern_based_rewrite(module._c)
        left = kinds(module.inlined_graph)
        assert (left["multiply"], left["linear"], left["matmul"]) == (1, 1, 0)
        assert_close(module(X), eager(X))

    def test_fuse_linear(self):
        def f(x, w, b):
            product = t.matmul(x, w.t())
            product += b
            return t.addmm(b, x, w.t()), product, t.addmm(b, x, w.t(), alpha=2)

        left = after(_C._jit_pass_fuse_linear, f, X, X + 1, X[:, 0])
        assert (left["linear"], left["addmm"], left["add_"]) == (2, 1, 0)

    @pytest.mark.parametrize(
        ("pattern", "replacement", "words"),
        [
            (PATTERN, "graph(%a):\n  return (%a)", "has 2 inputs"),
            ("graph(%a):\n  return (%a)", "graph(%a):\n  return (%a)", "needs a node"),
            (PATTERN.replace("(%s, %b)", "(%a, %b)"), REPLACEMENT, "does not lead to its last"),
            (PATTERN.replace("(%s, %b)", "(%s, %s)"), REPLACEMENT, "uses %b"),
        ],
    )
    def test_malformed(self, pattern, replacement, words):
        with pytest.raises(ValueError, match=words):
            _C._jit_pass_custom_pattern_based_rewrite_graph(pattern, replacement, _C.Graph())


class TestAliasAnnotations:
    def test_an_honest_schema_passes(self):
        def f(x):
            return x.t().add_(1)

        graph = t.jit.script(f).graph
        _C._jit_check_alias_annotation(graph, (X.clone(),), "add_")
        with pytest.raises(ValueError, match="calls no operator sin"):
            _C._jit_check_alias_annotation(graph, (X.clone(),), "sin")

    @pytest.mark.parametrize(
        ("body", "words"),
        [
            (lambda x: x.add_(1).clone(), "wrote to 'x'"),
            (lambda x: x[1:], "returned an alias of 'x'"),
            (lambda x: t.rand_like(x), "drew random numbers"),
        ],
    )
    def test_a_lying_one_is_caught(self, body, words):
        with t.library._scoped_library("liar", "DEF") as library:
            library.define("op(Tensor x) -> Tensor")
            library.impl("op", body, "CompositeImplicitAutograd")
            graph = _C.parse_ir("graph(%x : Tensor):\n  %y : Tensor = liar::op(%x)\n  return (%y)")
            with pytest.raises(RuntimeError, match=words):
                _C._jit_check_alias_annotation(graph, (X.clone(),), "liar::op")
