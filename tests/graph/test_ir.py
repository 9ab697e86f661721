"""Graphs as text and from Python, schemas, and the table of operators."""

import re
import shutil
import subprocess

import pytest
import torch

import rushlight
from rushlight import _C
from tests.programs import agrees, run_child

CONTROL_FLOW = """\
graph(%x : Tensor,
      %n : int):
  %yes : bool = prim::Constant[value=1]()
  %one : int = prim::Constant[value=1]()
  %half : float = prim::Constant[value=0.5]()
  %y : Tensor = prim::Loop(%n, %yes, %x)
    block0(%i : int, %sum : Tensor):
      %late : bool = aten::gt(%i, %one)
      %next : Tensor = prim::If(%late)
        block0():
          %small : Tensor = aten::mul(%sum, %half)
          -> (%small)
        block1():
          %large : Tensor = aten::add(%sum, %x, %one)
          -> (%large)
      -> (%yes, %next)
  return (%y)
"""


def function_of(text):
    return _C.ScriptFunction("f", _C.parse_ir(text))


def test_text_comes_back_as_it_was_and_as_pytorch_prints_it():
    assert str(_C.parse_ir(CONTROL_FLOW)) == CONTROL_FLOW
    theirs = str(torch._C.parse_ir(CONTROL_FLOW))
    assert str(_C.parse_ir(theirs)) == theirs


def test_a_parsed_graph_runs():
    assert function_of(CONTROL_FLOW)(rushlight.ones(2), 4).tolist() == [0.75, 0.75]


@pytest.mark.parametrize(
    "text",
    [
        CONTROL_FLOW.replace("\n", "\r\n"),
        "\ufeff" + CONTROL_FLOW.replace("  ", "\t"),
        CONTROL_FLOW.replace(")\n", ") # why\n"),
    ],
)
def test_line_ends_tabs_and_comments_make_no_difference(text):
    assert str(_C.parse_ir(text)) == CONTROL_FLOW


@pytest.mark.parametrize(
    "type",
    [
        "Float(2, 3, strides=[3, 1], requires_grad=0, device=cpu)",
        "Long(*, *)",
        "int[]",
        "Tensor?[]",
        "(int, Tensor)",
        "Dict(str, float[])",
        "Future(Tensor)",
        "Device?",
        "Scalar",
    ],
)
@agrees
def test_types_print_back(t, type):
    graph = t._C.parse_ir(f"graph(%x : {type}):\n  return (%x)\n")
    return (
        str(graph),
        next(graph.inputs()).type().kind(),
        next(graph.inputs()).type().annotation_str,
    )


@pytest.mark.parametrize(
    "type, literal, value",
    [
        ("float", "10000000000.", 1e10),
        ("float", "-inf", float("-inf")),
        ("float", "5e-324", 5e-324),
        ("int", "-9223372036854775808", -(2**63)),
        ("str", r'"a\"b\n\\é\001"', 'a"b\n\\é\x01'),
        ("bool[]", "[True, False]", [True, False]),
        ("(int, str)", '(1, "a")', (1, "a")),
        ("Dict(str, int)", '{"a": 1}', {"a": 1}),
        ("Device", '"cpu"', rushlight.device("cpu")),
        ("complex", "complex(1., -2.5)", 1 - 2.5j),
    ],
)
def test_constants(type, literal, value):
    text = f"graph():\n  %c : {type} = prim::Constant[value={literal}]()\n  return (%c)\n"
    assert str(_C.parse_ir(text)) == text
    assert repr(function_of(text)()) == repr(value)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("aten::mul(%sum", "aten::mul(%nothing", r"line 11, column 47: %nothing is not defined"),
        ("%n : int", "%n : integer", r"line 2, column 12: 'integer' is not a known type"),
        ("value=0.5]", "value=0.5", r"line 5, .*expected '\]'"),
        ("value=0.5", 'value="text"', "is no float"),
        ("value=0.5", 'value="text', "this string does not end"),
        ("value=0.5", "value=99999999999999999999", "out of range"),
        ("-> (%small)", "-> (%small, %small)", "each branch takes nothing"),
        ("return (%y)", "return (%small)", "used where it is not defined"),
        ("-> (%yes, %next)", "-> (%next)", "a Loop's block"),
        ("  return (%y)\n", "", "expected 'return'"),
    ],
)
def test_malformed_text_is_refused_with_its_place(old, new, words):
    with pytest.raises(RuntimeError, match=words):
        _C.parse_ir(CONTROL_FLOW.replace(old, new))


def test_no_cut_or_damaged_text_crashes():
    refused = 0
    for i in range(len(CONTROL_FLOW)):
        for text in CONTROL_FLOW[:i], CONTROL_FLOW[:i] + CONTROL_FLOW[i + 1 :]:
            try:
                function_of(text)(rushlight.ones(2), 3)
            except (RuntimeError, TypeError):
                refused += 1
    assert refused > len(CONTROL_FLOW)


def test_deep_nesting_is_refused():
    printed = run_child("""
        n = 100_000
        block = "= prim::If(%c)\\n block0():\\n"
        for text in (
            "graph(%c : " + "(" * n,
            "graph(%c : int" + "[]" * n,
            "graph():\\n %c = prim::Constant[value=" + "[" * n,
            "graph(%c : bool):\\n" + block * n,
        ):
            try:
                torch._C.parse_ir(text)
            except RuntimeError as error:
                print("200 deep" in str(error))
    """)
    assert printed.split() == ["True"] * 4


@pytest.mark.parametrize(
    "line, error, words",
    [
        ("%y = aten::nonesuch(%x)", NotImplementedError, "aten::nonesuch"),
        ("%y = aten::mm(%x)", RuntimeError, r"no overload of aten::mm takes \(Tensor\)"),
        ("%y, %z = aten::relu(%x)", RuntimeError, "1 outputs, not 2"),
        ("%y = prim::TupleIndex(%x)", RuntimeError, "cannot have 1 inputs"),
        ('%y = prim::GetAttr[name="a"](%x)', TypeError, "expected an object, but got a tensor"),
    ],
)
def test_a_graph_that_cannot_run_says_why(line, error, words):
    with pytest.raises(error, match=words):
        function_of(f"graph(%x):\n  {line}\n  return (%y)")(rushlight.ones(1))


@agrees
def test_inspecting(t):
    graph = t._C.parse_ir(CONTROL_FLOW)
    loop = graph.findNode("prim::Loop")
    (body,) = loop.blocks()
    x = next(graph.inputs())
    assert isinstance(graph, t._C.Graph) and isinstance(loop, t._C.Node)
    assert isinstance(body, t._C.Block) and isinstance(x, t._C.Value)
    return (
        [node.kind() for node in graph.nodes()],
        [
            (value.offset(), str(value.type()))
            for value in (*loop.inputs(), *body.inputs(), *body.outputs())
        ],
        sorted((use.user.kind(), use.offset) for use in x.uses()),
        [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")],
        (loop.inputsSize(), loop.outputsSize(), x.node().kind(), body.owningNode() == loop),
        graph.findNode("aten::gt").isBefore(graph.findNode("aten::mul")),
        isinstance(x.type(), t._C.TensorType),
    )


def test_editing():
    graph = _C.parse_ir(CONTROL_FLOW)
    product = graph.findNode("aten::mul")
    negation = graph.create("aten::neg", [product.inputsAt(0)]).insertBefore(product)
    with pytest.raises(RuntimeError, match="still in use"):
        product.destroy()
    product.output().replaceAllUsesWith(negation.output())
    product.destroy()
    graph.lint()
    assert _C.ScriptFunction("f", graph)(rushlight.ones(1), 3).tolist() == [-3]
    negation.moveBefore(graph.findNode("prim::Loop"))
    with pytest.raises(RuntimeError, match="not defined"):
        graph.lint()
    with pytest.raises(RuntimeError, match="another graph"):
        negation.addInput(_C.Graph().addInput())


def test_order_survives_many_insertions_at_one_place():
    graph = _C.Graph()
    first, last = (graph.insertNode(graph.create("prim::Uninitialized")) for _ in range(2))
    for i in range(5000):
        node = graph.create("prim::Uninitialized")
        node.insertAfter(first) if i % 2 else node.insertBefore(last)
    nodes = list(graph.nodes())
    assert all(a.isBefore(b) and not b.isBefore(a) for a, b in zip(nodes, nodes[1:], strict=False))


def test_building_with_defaults_and_keywords():
    graph = _C.Graph()
    x = graph.addInput("x")
    total = graph.insert("aten::sum", [x, 1], {"keepdim": True})
    graph.registerOutput(graph.insert("aten::view", [total, 1, -1]))
    assert _C.ScriptFunction("f", graph)(rushlight.ones(2, 3)).tolist() == [[3, 3]]
    with pytest.raises(TypeError, match="'dim' must be int, not str"):
        graph.insert("aten::softmax", [x, "last"])


def test_a_drawing_keeps_text_as_text():
    text = CONTROL_FLOW.replace(
        "%one : int = prim::Constant[value=1]",
        '%one : str = prim::Constant[value="\\"]; evil [x=\\""]',
    )
    drawing = _C.parse_ir(text).to_dot()
    assert shutil.which("dot"), "Graphviz is needed"
    plain = subprocess.run(
        ["dot", "-Tplain"], input=drawing, capture_output=True, text=True, check=True
    )
    assert {name[0] for name in re.findall(r"^node (\S+)", plain.stdout, re.MULTILINE)} == {"n"}
    assert "aten::mul" in plain.stdout


SCHEMAS = [
    "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)",
    "my::pool(Tensor x, int[2] size, int[2] stride=1, float? scale=None) -> (Tensor a, Tensor b)",
    'my::named(str mode="mean", bool flag=False, int[] dims=[0, 1], float eps=0.5) -> ()',
    "my::lookup(Dict(str, Tensor) table, Tensor?[] indices) -> Tensor[]",
    "my::any(str format, ...) -> str",
]


@pytest.mark.parametrize("text", SCHEMAS)
@agrees
def test_schemas(t, text):
    schema = t._C.parse_schema(text)
    assert schema == t._C.parse_schema(str(schema)) != t._C.parse_schema("my::other() -> ()")
    assert isinstance(schema, t._C.FunctionSchema) and isinstance(
        schema.arguments[0], t._C.Argument
    )
    parts = [(a.name, str(a.type), a.N, a.default_value) for a in schema.arguments + schema.returns]
    return str(schema), schema.name, schema.overload_name, parts


@pytest.mark.parametrize(
    "new",
    [
        "f(Tensor x, int n=1) -> Tensor?",
        "f(Tensor x, int n=1, int more=2) -> Tensor",
        "f(Tensor x, int n=1, *, int more) -> Tensor",
        "f(Tensor? x, int n=1) -> Tensor?",
        "f(Tensor y, int n=1) -> Tensor?",
        "f(Tensor x, int n=2) -> Tensor?",
        "f(Tensor x, *, int n=1) -> Tensor?",
        "f(Tensor x) -> Tensor?",
        "f(Tensor x, int n=1) -> int",
        "g(Tensor x, int n=1) -> Tensor?",
    ],
)
@agrees
def test_backward_compatibility(t, new):
    old = t._C.parse_schema("f(Tensor x, int n=1) -> Tensor?")
    return t._C.parse_schema(new).is_backward_compatible_with(old)


def test_a_malformed_schema_gives_its_place():
    with pytest.raises(RuntimeError, match="column 15: expected '->'"):
        _C.parse_schema("f(Tensor self)")


def test_the_table_of_operators():
    assert _C._jit_init()
    schemas = _C._jit_get_all_schemas()
    assert all(_C.parse_schema(str(schema)) == schema for schema in schemas)
    assert {"aten::conv2d", "aten::append", "prim::dtype"} <= {schema.name for schema in schemas}
    assert SCHEMAS[0] in map(str, _C._jit_get_schemas_for_operator("aten::add"))
    add, overloads = _C._jit_get_operation("aten::add")
    assert {"Tensor", "int"} <= set(overloads)
    assert (add(2, 3), add(rushlight.ones(1), 2, alpha=3).item(), add([1], [2])) == (5, 7, [1, 2])
    assert _C._jit_get_operation("aten::nonesuch") == (None, None)


@pytest.mark.parametrize(
    "kind, function",
    [("floordiv", "//"), ("remainder", "%"), ("sub", "-"), ("div", "/"), ("lt", "<")],
)
def test_arithmetic_is_pythons(kind, function):
    operation, _ = _C._jit_get_operation(f"aten::{kind}")
    numbers = [-7, -2, 3, 2**53 + 1, -2.5, 0.1, 6.0]
    for a in numbers:
        for b in numbers:
            assert operation(a, b) == pytest.approx(eval(f"a {function} b"), rel=1e-15)
            assert type(operation(a, b)) is type(eval(f"a {function} b"))


def test_slices_of_lists_are_pythons():
    operation, _ = _C._jit_get_operation("aten::slice")
    items, bounds = [1, 2, 3, 4], [None, -9, -2, 0, 1, 4, 2**63 - 1]
    for step in -(2**63), -2, -1, 1, 3:
        for start in bounds:
            assert [operation(items, start, end, step) for end in bounds] == [
                items[start:end:step] for end in bounds
            ]


@agrees
def test_flattening(t):
    a, b, c = t.zeros(1), t.ones(1), t.ones(2)
    tensors, descriptor = t._C._jit_flatten((a, [b, (c,)], {"key": a}))
    assert isinstance(descriptor, t._C.IODescriptor)
    with pytest.raises(RuntimeError, match="(?i)too many"):
        t._C._jit_unflatten([*tensors, a], descriptor)
    return tensors, t._C._jit_unflatten([x + 1 for x in tensors], descriptor)


@agrees
def test_types_of_values(t):
    values = [
        1,
        2.0,
        True,
        None,
        "a",
        t.ones(1),
        [1],
        (1, [2.0]),
        {"a": t.ones(1)},
        t.float32,
        t.device("cpu"),
        [],
        object(),
    ]
    inferred = [t._C._jit_try_infer_type(value) for value in values]
    return [each.success() and each.type().annotation_str for each in inferred]


def test_asserting_a_type():
    _C._jit_assert_is_instance([1, 2], _C.ListType.ofInts())
    with pytest.raises(RuntimeError, match="expected int, but got a str"):
        _C._jit_assert_is_instance([1, "2"], _C.ListType.ofInts())


def test_the_cpp_tests_are_a_program_of_their_own():
    assert _C._jit_has_cpp_tests() is False
    with pytest.raises(NotImplementedError, match="program of their own"):
        _C._jit_run_cpp_tests()
