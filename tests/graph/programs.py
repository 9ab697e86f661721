"""Seeded random programs with views, mutation, containers and control flow, as Python source.

    function = load(seed)                        # runs eagerly, and jit.script accepts it
    expected = outcome(function, seed)
    assert_same_outcome(outcome(compiled, seed), expected)

`Features` leaves parts of the language out. `python -m tests.graph.programs SEED` prints a program.
"""

import linecache
import random
import sys
from dataclasses import dataclass

import numpy

import rushlight

SIZE = 4
# The kinds of variables. Matrices are square, so that any two can meet.
MATRIX, VECTOR, INT, LIST, PAIR, TABLE = "matrix", "vector", "int", "list", "pair", "table"

PRELUDE = """\
def blend(a, b):
    return a * 0.5 + b.sin()

def bump(a, amount: float):
    a.add_(amount)
    return a.t()

"""

# {m} and {v} stand for a matrix and a vector, {M} and {V} for variables of those kinds.
FRESH = {
    MATRIX: [
        "({m} + {m})",
        "({m} - {v})",
        "({m} * {m}).tanh()",
        "({m} * 0.5 + {v})",
        "torch.sigmoid({m} + 1.0)",
        "torch.relu({m})",
        "{m}.sin()",
        "({m} / ({m}.abs() + 2.0))",
        "torch.where({m} > 0.123, {m}, {m})",
        "(torch.mm({m}, {m}) * 0.25).tanh()",
        "torch.softmax({m}, 1)",
        "(torch.matmul({m}, {M}.t()) + {v}).tanh()",
        "torch.cat([{m}[:1], {m}[1:]], 0)",
        "{m}.clone()",
        "({m} * 1)",
        "({m} + {i})",
        "blend({m}, {m})",
        f"torch.ones([{SIZE}, {SIZE}], dtype=torch.float64)",
        f"(torch.eye({SIZE}, dtype=torch.float64) * 2.0)",
    ],
    VECTOR: [
        "{m}.mean(0)",
        "{m}.sum(1).tanh()",
        "({v} * {v}).cos()",
        "({v} + 1.0)",
        f"torch.zeros([{SIZE}], dtype=torch.float64)",
    ],
}
ALIASES = {
    MATRIX: [
        "{M}",
        "{M}.t()",
        "{M}.t().t()",
        "{M}.transpose(0, 1)",
        "{M}.permute(1, 0)",
        "{M}[:]",
        "{M}.contiguous()",
        "{M}.unsqueeze(0).squeeze(0)",
        "{M}.reshape(-1).reshape({M}.size())",
        "{M}.to(torch.float64)",
        "torch.dropout({M}, 0.5, False)",
    ],
    VECTOR: ["{V}", "{M}[{k}]", "{M}[:, {k}]", "{M}.diagonal()", "{V}.view(-1)"],
}
WRITES = [
    "{t}.add_({f})",
    "{t}.mul_(0.5)",
    "{t}.sub_(0.25)",
    "{t}.copy_({f})",
    "{t}.add_(1.0).mul_(0.5)",
    "{t}.neg_()",
    "{t}.zero_()",
    "{t}.fill_(0.75)",
    "{t}.relu_()",
    "{t}[1:3] += 1.0",
    "{t}[0] = 2.0",
]


@dataclass(frozen=True)
class Features:
    control_flow: bool = True
    mutation: bool = True
    containers: bool = True
    random: bool = True
    no_grad: bool = True
    # Shapes that change in place, lists of views, optional values, `while` and early returns.
    rare: bool = False
    statements: int = 12


class Writer:
    def __init__(self, seed, features):
        self.random, self.features = random.Random(seed), features
        self.variables = {"x": MATRIX, "y": MATRIX, "b": VECTOR, "n": INT}
        self.lines, self.depth, self.count = [], 1, 0
        # Expressions that may be written again, for passes that look for repeats.
        self.earlier = {MATRIX: [], VECTOR: []}

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def chance(self, probability):
        return self.random.random() < probability

    def named(self, kind):
        return [name for name, own in self.variables.items() if own == kind]

    def variable(self, kind):
        names = self.named(kind)
        return self.random.choice(names[-3:] if self.chance(0.6) else names)

    def define(self, kind, expression):
        self.count += 1
        name = f"{kind[0]}{self.count}"
        self.emit(f"{name} = {expression}")
        self.variables[name] = kind
        return name

    def filled(self, template, depth):
        makers = {
            "m": lambda: self.expression(MATRIX, depth + 1),
            "v": lambda: self.expression(VECTOR, depth + 1),
            "M": lambda: self.variable(MATRIX),
            "V": lambda: self.variable(VECTOR),
            "i": self.integer,
            "k": lambda: str(self.random.randrange(-1, SIZE)),
        }
        first, *parts = template.split("{")
        return first + "".join(makers[part[0]]() + part[2:] for part in parts)

    def integer(self):
        name = self.variable(INT)
        choices = [name, f"({name} + 0)", f"({name} * 2 - 1)", "(2 + 1)"]
        choices += [f"{self.variable(MATRIX)}.size(0)", f"len({self.variable(MATRIX)}.size())"]
        return self.random.choice(choices + [f"len({items})" for items in self.named(LIST)])

    def fresh(self, kind, depth=0):
        if self.earlier[kind] and self.chance(0.25):
            return self.random.choice(self.earlier[kind])
        if self.features.random and self.chance(0.04):
            return f"torch.rand_like({self.variable(kind)}.contiguous())"
        text = self.filled(self.random.choice(FRESH[kind]), depth)
        self.earlier[kind].append(text)
        return text

    def alias(self, kind):
        held = []
        if kind == MATRIX:
            held += [f"{items}[{i}]" for items in self.named(LIST) for i in (0, -1)]
            held += [f"{pair}[{i}]" for pair in self.named(PAIR) for i in (0, 1)]
            held += [f"{table}['a']" for table in self.named(TABLE)]
        if held and self.chance(0.4):
            return self.random.choice(held)
        return self.filled(self.random.choice(ALIASES[kind]), 0)

    def expression(self, kind, depth=0):
        if depth >= 2 or (depth > 0 and self.chance(0.5)):
            return self.variable(kind)
        return self.alias(kind) if self.chance(0.3) else self.fresh(kind, depth)

    def tensor_kind(self):
        return MATRIX if self.chance(0.75) else VECTOR

    def assignment(self):
        kind = self.tensor_kind()
        if self.chance(0.6 if self.depth > 1 else 0.15):
            self.emit(f"{self.variable(kind)} = {self.expression(kind)}")
        else:
            self.define(kind, self.expression(kind))

    def write(self):
        kind = self.tensor_kind()
        if self.chance(0.1):
            self.define(MATRIX, f"bump({self.variable(MATRIX)}, 0.5)")
            return
        if self.chance(0.3):
            self.define(kind, self.fresh(kind))
        target = self.alias(kind) if self.chance(0.4) else self.variable(kind)
        self.emit(self.random.choice(WRITES).format(t=target, f=self.fresh(kind, 1)))

    def container(self):
        first, second = self.expression(MATRIX, 1), self.expression(MATRIX, 1)
        lists, pairs, tables = self.named(LIST), self.named(PAIR), self.named(TABLE)
        if lists and self.chance(0.6):
            items = self.random.choice(lists)
            action = self.random.randrange(4)
            if action == 0:
                self.emit(f"{items}.append({first})")
            elif action == 1:
                self.emit(f"{items}[0] = {first}")
            elif action == 2:
                self.define(LIST, self.random.choice([items, f"{items} + [{first}]"]))
            else:
                self.define(MATRIX, f"torch.stack({items}).mean(0)")
        elif pairs and self.chance(0.5):
            self.emit(f"{self.random.choice(pairs)} = ({first}, {second})")
        elif tables and self.chance(0.5):
            self.emit(f"{self.random.choice(tables)}['a'] = {first}")
        else:
            forms = {LIST: "[{}, {}]", PAIR: "({}, {})", TABLE: "{{'a': {}, 'b': {}}}"}
            kind = self.random.choice([LIST, LIST, PAIR, TABLE])
            self.define(kind, forms[kind].format(first, second))

    def rarity(self):
        first, second, row = self.variable(MATRIX), self.variable(MATRIX), self.variable(VECTOR)
        self.count += 1
        own = f"r{self.count}"
        lines = [
            [f"{first}.t_()"],
            [
                f"{first}.unsqueeze_(0)",
                f"{own} = {first}.size()",
                f"{first}.squeeze_(0)",
                f"n += len({own}) - 3",
            ],
            [f"{first}[{second} > 0.123] = 0.5"],
            [f"{first}.narrow(1, 1, 2).mul_(0.5)"],
            [f"{first}.view_as({first}).diagonal().add_({row} * 0.5)"],
            [f"torch.einsum('ij->ji', [{first}])[0].mul_(0.5)"],
            [f"{first}.detach().mul_(0.5)"],
            [f"{own}, _ = {first}.chunk(2)", f"{own}.mul_(0.5)"],
            [f"for {own} in {first}.unbind(1):", f"    {row} = ({row} + {own}).tanh()"],
            [f"for {own} in [{first}, {second}] * (n % 2):", f"    {own}.mul_(0.5)"],
            [f"{own} = {first} if flag else None", f"if {own} is not None:", f"    {own}.neg_()"],
            [
                f"{own} = [1, 0]",
                f"if {self.condition()}:",
                f"    {own}.reverse()",
                f"{first} = {second}.permute({own})",
            ],
            [
                f"{own} = 0",
                f"while {own} < n:",
                f"    {first}[{own} % 4] += 0.25",
                f"    {own} += 1",
            ],
            [f"{own} = {first}.float() * 1", f"{own}.add_({second})", f"{first} = {own}.double()"],
            [f"if {self.integer()} == 2:", f"    return {first}, {row}, {second}, {first} * 2"],
        ]
        for line in self.random.choice(lines):
            self.emit(line)

    def condition(self):
        return self.random.choice(
            [
                "flag",
                "not flag",
                "2 > 1",
                "1 + 1 == 3",
                f"{self.integer()} % 2 == 0",
                f"bool({self.variable(MATRIX)}.sum() > 0.123)",
            ]
        )

    def block(self, header, index=None):
        self.emit(header)
        outer = dict(self.variables), {kind: list(texts) for kind, texts in self.earlier.items()}
        self.depth += 1
        if index:
            self.variables[index] = INT
        for _ in range(self.random.randint(1, 3)):
            self.statement()
        if index and self.chance(0.15):
            self.emit(f"if {self.condition()}:")
            self.emit(f"    {self.random.choice(['break', 'continue'])}")
            self.assignment()
        self.depth -= 1
        self.variables, self.earlier = outer

    def branch(self):
        self.block(f"if {self.condition()}:")
        if self.chance(0.6):
            self.block("else:")

    def loop(self):
        self.count += 1
        index = f"i{self.count}"
        trips = ["0", "1", "2", "n", "n - 3"] + ["n + 8"] * (self.depth == 1)
        self.block(f"for {index} in range({self.random.choice(trips)}):", index)

    def statement(self):
        features, nests = self.features, self.depth < 3
        weights = {
            self.assignment: 5,
            self.write: 3 * features.mutation,
            self.container: 2 * features.containers,
            self.rarity: 3 * features.rare,
            self.branch: nests * features.control_flow,
            self.loop: nests * features.control_flow,
            lambda: self.block("with torch.no_grad():"): 0.1 * (self.depth == 1) * features.no_grad,
        }
        self.random.choices([*weights], [*weights.values()])[0]()

    def program(self):
        for _ in range(self.features.statements):
            self.statement()
        results = [self.expression(self.tensor_kind(), 1) for _ in range(3)]
        # Most of the work counts, without being returned itself.
        terms = [name for name in self.named(MATRIX) + self.named(VECTOR) if self.chance(0.7)]
        self.emit(f"return {', '.join(results)}, {' + '.join(['x * 0.5', *terms])}")
        return (
            PRELUDE + "def program(x, y, b, n: int, flag: bool):\n" + "\n".join(self.lines) + "\n"
        )


def source(seed, features=None):
    return Writer(seed, features or Features()).program()


def load(seed, features=None, lib=rushlight):
    """The program as a function whose source `inspect` can find."""
    text, name = source(seed, features), f"<program {seed}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"torch": lib, "__name__": f"program_{seed}"}
    exec(compile(text, name, "exec"), namespace)
    return namespace["program"]


def arguments(seed, lib=rushlight, requires_grad=False, device="cpu"):
    """The leaves, and the arguments made of them. Sometimes two arguments share memory."""
    rng = numpy.random.default_rng(seed)
    leaves = [
        lib.tensor(rng.uniform(-1, 1, shape), device=device, requires_grad=requires_grad)
        for shape in [(SIZE, SIZE), (SIZE, SIZE), (SIZE,)]
    ]
    x, y, b = (leaf.clone() for leaf in leaves)
    if seed % 5 == 0:
        y = x.t()
    return leaves, (x, y, b, int(rng.integers(4)), bool(rng.integers(2)))


def outcome(function, seed, requires_grad=False, lib=rushlight, device="cpu"):
    """All that a caller can see of a run.

    With `requires_grad`, autograd may refuse a program that overwrites what it saved, and raise.
    """
    leaves, given = arguments(seed, lib, requires_grad, device)
    lib.manual_seed(seed)
    results = function(*given)
    tensors = [*results, *given[:3]]
    seen = {"next random number": lib.rand(1)}
    seen |= {f"result {i}": result for i, result in enumerate(results)}
    seen |= {f"argument {i}": argument for i, argument in enumerate(given[:3])}
    if requires_grad:
        weights = lib.linspace(0.5, 1.5, SIZE, dtype=lib.float64, device=device)
        loss = sum((tensor * weights * (i + 1)).sum() for i, tensor in enumerate(tensors))
        gradients = lib.autograd.grad(loss, leaves, materialize_grads=True)
        seen |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
    seen = {name: tensor.detach().cpu().numpy().copy() for name, tensor in seen.items()}
    # What shares memory shows in what a later write does, and so does a result that the next run
    # would return again.
    with lib.no_grad():
        for i, tensor in enumerate(tensors):
            tensor.add_(2**i)
    return seen | {
        f"tensor {i}, after writes": t.detach().cpu().numpy().copy() for i, t in enumerate(tensors)
    }


def assert_same_outcome(actual, expected, context=""):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (value.shape, value.dtype), name
        if not numpy.allclose(actual[name], value, 1e-9, 1e-9):
            raise AssertionError(f"{name} is\n{actual[name]}\ninstead of\n{value}\n{context}")


if __name__ == "__main__":
    print(source(int(sys.argv[1])))
