"""Scripted functions give what Python gives for the same source."""

# ruff: noqa: UP006, UP007, UP031, UP032, UP035, UP045
import enum
import math
import random
import threading
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Union

import pytest

import rushlight as torch
from rushlight import Tensor
from rushlight.jit.annotations import BroadcastingList2
from rushlight.nn import functional as F
from tests.graph.scripted import assert_equal, check, checked, values

X = values(2, 3, 4)


@checked((7, 2, 1.5), (-7, 2, -0.5), (7, -3, 2.0))
def test_numbers(a: int, b: int, c: float):
    ints = a + b, a - b, a * b, a // b, a % b, a**2, -a, ~a, a & b, a | b, a ^ b, a << 2, a >> 1
    floats = a / b, a + c, c * b, c // 0.4, c % 0.4, abs(c) ** 0.5, float(a), max(c, 1.0)
    rounded = int(c), round(c), math.floor(c), math.ceil(c), abs(a), min(a, b, 0), divmod(a, b)
    truths = a < b, a == c, not a, bool(c), 0 < b < a, (a > 0) & (b > 0), (a > 0) + (b > 0)
    return ints, floats, rounded, truths, math.sqrt(abs(c)) + math.pi, math.pow(a, 2), a or b


@checked(-1, 0, 3, 7, 40)
def test_jumps_in_nested_loops(n: int):
    total = 0
    for i in range(n):
        if i % 3 == 1:
            continue
        j = 0
        while True:
            j += 1
            if j > i:
                break
            if j % 2 == 0:
                continue
            if total > 100:
                return -total
            total += j
        if i == 5 and n == 7:
            break
    return total


@checked(0, 1, 2, 3, 4)
def test_a_return_on_some_paths_of_a_branch(n: int):
    if n > 0:
        if n == 1:
            return None
        y = n * 2
    else:
        y = 5
    for k in (3, 4):
        if n == k:
            return y, "early"
        y += 1
    return y, "late"


@checked(5, 27)
def test_an_endless_loop_that_returns(n: int) -> Tuple[int, float]:
    steps = 0
    while True:
        if n == 1:
            return steps, 0.5
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@checked(([3, 1, 2], 2), ([], 0), ([5], 7))
def test_kinds_of_iteration(items: List[int], n: int):
    seen: List[int] = []
    for i, (a, b) in enumerate(zip(items, range(n, -9, -2)), 1):  # noqa: B905
        seen.append(i * a + b)
    for a in reversed(items):
        seen += [a]
    for k in range(2, n):
        seen.append(k)
    squares = {str(a): a * a for a in items if a != 1}
    for key, square in squares.items():
        seen.append(len(key) + square)
    pairs = [(a, b) for a in items for b in range(a) if b % 2]
    return seen, pairs, sum(items), any(a > 2 for a in items), all([a > 1 for a in items])


@checked(0, 3)
def test_lists_are_shared_between_names(n: int):
    a = [1]
    b = a
    nested = [a, [7]]
    sizes = []
    for i in range(n):
        sizes.append(n + len(a))
        b.append(i)
    if n > 1:
        a[0] = 9
    c = a if n else [0]
    c.append(4)
    return a, b, c, nested, sizes


@checked([4, 2, 9, 2])
def test_list_methods(a: List[int]):
    b = a[::-1] + a[1:3] * 2
    b.insert(1, 8)
    b.remove(2)
    last = b.pop()
    del b[0]
    b.extend((1, 2))
    first, *middle, end = b
    b.sort(reverse=True)
    return b, last, first, middle, end, sorted(a), a.index(9), a.count(2), 9 in a, max(a), a == b


@checked(({"a": 1, "b": 2}, "a"), ({"b": 0}, "z"))
def test_dicts(d: Dict[str, int], key: str):
    e = {"x": 1}
    e.update(d)
    e[key] = e.get(key, 10) + 1
    e["x"] += 5
    del e["b"]
    found = d.get(key)
    return e, key in d, -1 if found is None else found, list(e.keys()), len(e), e.pop("x")


@checked(" Héllo, wörld 12 ", "a,b,,c", "")
def test_strings(s: str):
    cut = s.split(","), s.split(), s.rsplit(",", 1), s.partition(","), s.strip(), s.rstrip("c ")
    found = s.find("l"), s.rfind("l", 2), s.count(","), "," in s, s.startswith("a"), s.isdigit()
    made = s[1:-1], s[::-1], s * 2, s + "!", s.replace(",", ";", 2), "-".join(s.split(","))
    padded = s.center(20, "*"), s.ljust(9), s.zfill(9), s.replace("", "."), s.splitlines()
    return cut, found, made, padded, [chr(ord(c) + 1) for c in s], len(s), s < "b"


@checked(("two words", 3, 0.125))
def test_formatting(s: str, n: int, x: float):
    cases = s.upper(), s.title(), s.capitalize(), s.swapcase().lower(), int("4" * n), float(str(x))
    shown = f"{s!r} {n:>4} {x:.2f} {x:.1%} {n:.1f} {[n, n]} {(n, s)} {None}"
    return cases, shown, "{} {k} {{}}".format(n, k=s), "%s=%03d %.1f%%" % (s, n, x)


@checked((None, None), (X, None), (X, 2), (None, 3))
def test_optionals_are_narrowed(x: Optional[Tensor], n: int | None):
    if x is not None and n is not None:
        return x * n
    if x is None:
        x = torch.zeros(2)
    best: Optional[int] = None
    for i in range(3):
        if best is None or i > best:
            best = i
    assert best is not None
    return x + (n or 7) + best + (0 if n is None else n)


@checked(1, "ab", X, [2, 3], None)
def test_unions(x: Union[int, str, Tensor, List[int], None]):
    if x is None:
        return 0
    if isinstance(x, int):
        return x + 1
    if isinstance(x, str):
        return len(x)
    if torch.jit.isinstance(x, List[int]):
        return x[1]
    return x.dim()


@checked(1.5, X, "a")
def test_any(x: Any):
    return x.numel() if isinstance(x, Tensor) else int(x) if isinstance(x, float) else -1


class Box(NamedTuple):
    corner: Tensor
    size: int = 2

    def area(self):
        return self.size**2


@checked((Box(X, 3), True), (Box(X), False))
def test_named_tuples(box: Box, grow: bool):
    other = Box(size=box.area(), corner=box.corner + 1) if grow else Box(box[0])
    top = other.corner.max(1)
    return other._replace(size=other.size + 1), top.values, top.indices, [other, box][-1].size


def test_a_named_tuple_comes_back_with_its_fields():
    def make(x):
        return Box(x, 5)

    assert torch.jit.script(make)(X).size == 5


@checked((X, 2), (X, 2, [1.5]))
def test_type_comments(x, n, scales=None):
    # type: (Tensor, int, Optional[List[float]]) -> Tensor
    sizes = []  # type: List[float]
    sizes.append(n)
    return x * (scales if scales is not None else sizes)[0]


def scaled(x, *factors, shift=0.0, **others):
    for factor in factors:
        x = x * factor
    return x + shift + len(others)


@checked((X, 3))
def test_helpers_are_inlined(x, n: int):
    def twice(f, y):
        return f(f(y))

    pick = torch.sin if n > 2 else torch.cos
    return twice(lambda y: scaled(y, 2, n, shift=0.5, a=1), pick(x))


@checked((X, 2), (X, [1, 2]))
def test_a_broadcasting_list_in_a_helper(x, size: Union[int, List[int]]):
    def pooled(x, window: BroadcastingList2[int]):
        return F.avg_pool2d(x, window) * len(window)

    return pooled(x, [size, size] if isinstance(size, int) else size), pooled(x, [1, 1])


def test_defaults_and_keywords():
    @torch.jit.script
    def f(x, scale: float = 2, *, name: str = "a", sizes: Tuple[int, int] = (1, 2)):
        return x * scale, name, sizes[1]

    assert_equal(f(X), (X * 2, "a", 2))
    assert_equal(f(x=X, name="b", scale=3), (X * 3, "b", 2))
    with pytest.raises(RuntimeError, match="argument 'name'"):
        f(X, name=1)


@checked((X, 1))
def test_reading_by_index(x, i: int):
    rows, mask = torch.tensor([1, 0]), x[0] > 0
    plain = x[i], x[:, i], x[..., i], x[None, ..., None, 1::2], x[-1, :i, None], x[i, ..., i, :]
    picked = x[rows], x[:, rows, rows], x[:, mask], x[..., mask], x[rows, ..., rows], x[[0, i]]
    return plain, picked, x[x[:, :, 0] > 0, i], x[..., rows, 1:], x[rows, i], x[:, [2, 0], i:]


@checked((X, 1))
def test_writing_by_index(x, i: int):
    x[i, :, 0] = 5
    x[0, 1] = torch.arange(4)
    x[x < -0.5] = 0.25
    x[..., torch.tensor([3])] = x[..., :1] * 2
    x[:, 2] += 1
    x[x > 4] *= 2
    x -= i
    return x


@checked(X, X.double())
def test_tensor_operators_and_properties(x):
    sums = 2 - x, 2 / x, 2**x, x @ x.mT, -x // 0.3, x % 0.3, 1 < x * 3, ~(x > 0) | (x < 0.5)  # noqa: SIM300
    facts = x.ndim, x.shape[-1], len(x), list(x.shape[1:]), x.size(0), x.is_contiguous()
    kinds = x.dtype == torch.float64, x.device.type, x.requires_grad, x.shape == (2, 3, 4)
    casts = x.long(), x.to(torch.float16), x.type_as(x), x.view(torch.int32), x[0].T
    made = torch.zeros(2, x.size(1), dtype=x.dtype, device=x.device), x.new_ones(*x.shape)
    data = (
        torch.tensor([[1, 2.5]]),
        torch.as_tensor(x.size(0)),
        x.new_tensor([1]),
        x.where(x > 0, 1),
    )
    python = (
        x.norm(dim=1),
        torch.einsum("abc->ca", x),
        x.nonzero(),
        torch.meshgrid(x[0, 0], x[0, 1], indexing="ij"),
    )
    return sums, facts, kinds, casts, made, data, python, float(x.sum()), x[0, 0, 1].item()


@checked(X)
def test_tensors_as_sequences(x):
    a, b = x.chunk(2)
    rows = [row.sum() for row in x]
    numbers: List[List[float]] = x[0].tolist()
    return torch.cat([b, a], dim=1), torch.stack(rows), sum(rows), numbers


@checked((X, 0), (X, 1), (X[0], 2))
def test_a_checked_rank_is_known_only_where_it_holds(x, way: int):
    y = x.relu() * 2
    if way < 2:
        assert y.dim() == 3
        y = y.sum(0) if way else y.tanh()
    return x.dim(), y.dim(), (x[0, 0] + x).dim(), (y + y).dim()


@checked(X)
def test_a_rank_that_changes_in_place(x):
    y = x.relu()
    assert x.dim() == 3
    x.unsqueeze_(0)
    return x.dim(), y.dim()


def test_a_tensor_from_a_literal_is_new_at_each_call():
    @torch.jit.script
    def f(x):
        return torch.tensor([1.0]).add_(x), torch.tensor([2.0])

    for _ in range(3):
        first, second = f(torch.ones(1))
        assert (first.item(), second.item()) == (2, 2)
        second.zero_()


def test_gradients_and_no_grad():
    def f(x, n: int):
        with torch.no_grad():
            scale = (x * x).sum()
        y = (x * x).sum()
        for _ in range(n):
            y = (y * x).tanh().sum() * scale
        return y, scale

    scripted = torch.jit.script(f)
    for n in (0, 2, 2):
        x = values(3).requires_grad_()
        (ours, scale), (theirs, _) = scripted(x, n), f(x, n)
        assert not scale.requires_grad
        assert_equal(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_the_same_work_inside_and_outside_no_grad_stays_apart():
    @torch.jit.script
    def f(x):
        before = (x * x).tanh() + 1
        with torch.no_grad():
            inside = (x * x).tanh() + 1
        return before, inside, (x * x).tanh() + 1

    assert [y.requires_grad for y in f(X.clone().requires_grad_())] == [True, False, True]


@checked(X)
def test_autograd_inside_a_script(x):
    x = x.detach().requires_grad_()
    hidden = (x * 2).sin() + 1
    energy = ((hidden * hidden).tanh() + 3).sum()
    forces = torch.autograd.grad([energy], [x, hidden], create_graph=True)
    first = forces[0]
    assert first is not None
    first.square().sum().backward()
    return forces, x.grad


@checked(X)
def test_tensors_as_conditions(x):
    with torch.autograd.profiler.record_function("growing"):
        while x.max() < 10:
            x = x * 2
    return x, bool(x.min() > 0 and x.dim() == 3), not x.any(), math.radians(x.dim())


def test_grad_mode_is_restored_by_a_return_and_by_an_error():
    @torch.jit.script
    @torch.no_grad()
    def f(x):
        with torch.enable_grad(), torch.set_grad_enabled(False):
            if x.dim() == 1:
                return x * 2
        return x.view(7)

    assert not f(torch.ones(2, requires_grad=True)).requires_grad
    assert torch.is_grad_enabled()
    with pytest.raises(RuntimeError):
        f(X)
    assert torch.is_grad_enabled()


def test_print_raise_assert_and_warn(capsys):
    import warnings

    @torch.jit.script
    def f(n: int):
        print("n is", n, [n], 0.5, torch.ones(1))
        assert n != 1, f"not {n}"
        if n == 2:
            raise ValueError(f"bad {n}")
        warnings.warn("careful", stacklevel=1)

    with pytest.warns(UserWarning, match="careful"):
        assert f(0) is None
    assert capsys.readouterr().out == "n is 0 [0] 0.5 tensor([1.])\n"
    with pytest.raises(torch.jit.Error, match="AssertionError: not 1"):
        f(1)
    with pytest.raises(torch.jit.Error, match="ValueError: bad 2"):
        f(2)


def test_an_error_at_run_time_names_the_users_line():
    @torch.jit.script
    def f(x):
        y = x + 1
        return F.dropout(F.linear(y, torch.ones(2, 9)))

    with pytest.raises(RuntimeError, match=r"(?s)test_script_language.py.*return F.dropout"):
        f(X)


@checked((X, 3))
def test_fork_and_wait(x, n: int):
    tasks: List[torch.jit.Future[Tensor]] = []
    tasks += [torch.jit.fork(scaled, x, i, shift=1.0) for i in range(n)]
    return [torch.jit.wait(task) for task in tasks], torch.jit.fork(torch.neg, x).wait()


def test_a_future_as_an_argument():
    @torch.jit.script
    def f(task: torch.jit.Future[Tensor]):
        return task.wait() + 1

    assert_equal(f(torch.jit.fork(torch.jit.script(lambda x: x * 2), X)), X * 2 + 1)


def test_jit_isinstance_outside_a_script():
    holds = torch.jit.isinstance
    assert holds({"a": [1]}, Dict[str, List[int]]) and holds(None, Optional[int])
    assert not holds([1, "a"], List[int]) and not holds((1,), Tuple[int, int])


def test_the_decorators():
    @torch.jit.ignore
    def in_python(x, power: int) -> Tuple[Tensor, bool]:
        return torch.from_numpy(x.numpy() ** power), torch.jit.is_scripting()

    @torch.jit.unused
    def never(x):
        yield x

    @torch.jit.script
    def inner(x, n: int = 2):
        return x * n

    @torch.jit.script
    def f(x, fails: bool):
        if not torch.jit.is_scripting():
            import os  # noqa: F401
        return (never(x) if fails else in_python(inner(x), power=2)), torch.jit.is_scripting()

    assert_equal(f(X, False), (((2 * X) ** 2, False), True))
    with pytest.raises(torch.jit.Error, match="never is marked jit.unused"):
        f(X, True)


def test_script_if_tracing_keeps_branches():
    @torch.jit.script_if_tracing
    def folded(x):
        return x if x.sum() > 0 else -x

    traced = torch.jit.trace(lambda x: folded(x) + 1, torch.ones(2))
    assert_equal(traced(-torch.ones(2)), folded(-torch.ones(2)) + 1)


class Counter:
    def __init__(self, start: int):
        self.count = start
        self.history: List[int] = []
        self.last: Optional[int] = None

    def add(self, step: int = 1):
        self.history.append(self.count)
        self.last = step
        self.count += step
        return self

    @property
    def doubled(self):
        return 2 * self.count

    def __len__(self):
        return len(self.history)


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


@checked(0, 3)
def test_classes_and_enums(n: int):
    counters = [Counter(5), Counter(n)]
    mode = Mode.UP if n else Mode.DOWN
    for i in range(n):
        counters[i % 2].add(i if mode == Mode.UP else -i).add()
    first = counters[0]
    return first.doubled, first.history, first.last, len(counters[1]), mode.name, mode.value


def test_instances_and_members_go_in_and_come_out():
    @torch.jit.script
    def f(counter: Counter, mode: Mode, modes: List[Mode]):
        for other in modes:
            counter.add(other.value if other is mode else 10)
            mode = other
        return counter, [mode, Mode.UP]

    counter, modes = f(Counter(1), Mode.UP, [Mode.UP, Mode.DOWN, Mode.DOWN])
    assert (type(counter), counter.doubled, counter.history) == (Counter, 28, [1, 2, 12])
    assert modes == [Mode.DOWN, Mode.UP]
    with pytest.raises((RuntimeError, TypeError), match="expected .*Mode, but got a Counter"):
        f(counter, counter, [])


@checked(1)
def test_a_loop_sees_what_it_assigns_ahead(n: int):
    totals = [n, 2, 3, 0]
    for i, total in enumerate(totals):
        totals[(i + 1) % 4] += total
    return totals


def test_a_compilation_unit():
    unit = torch.jit.CompilationUnit("""
        def double(x, n: int = 2):
            return helper(x) * n

        def helper(x: Tensor) -> Tensor:
            return torch.relu(x)
    """)
    unit.define("def again(x):\n  return double(x, 3)")
    assert_equal([unit.double(X), unit.again(X)], [X.relu() * 2, X.relu() * 3])


def test_windows_line_ends_tabs_and_other_alphabets(tmp_path):
    lines = ["def größe(λ, число: int):", "\tif число > 1:", "\t\tλ = λ * число", "\treturn λ, 'é'"]
    path = tmp_path / "odd.py"
    path.write_bytes("\r\n".join(lines).encode())
    names = {}
    exec(compile(path.read_bytes(), path, "exec"), names)
    check(names["größe"], (X, 1), (X, 3))
    assert_equal(torch.jit.CompilationUnit("\r\n".join(lines)).größe(X, число=2), (X * 2, "é"))


def test_the_listing_reads_as_python():
    @torch.jit.script
    def f(x, n: int = 2):
        for _ in range(n):
            x = x.relu() if n > 1 else x.view(1, n)
        return x

    names = {"torch": torch, "Tensor": Tensor}
    assert "def f(x: Tensor,\n    n: int=2) -> Tensor:" in f.code
    assert "in range(n):" in f.code and "torch.view(x0, [1, n])" in f.code
    exec(f.code, names)


def test_threads_may_compile_at_once():
    def f(x, n: int):
        return F.interpolate(x, scale_factor=2.0) + n

    results = []
    threads = [
        threading.Thread(target=lambda: results.append(torch.jit.script(f)(X, 1))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_equal(results, [f(X, 1)] * 4)


def random_block(rng, depth, in_loop):
    def number():
        choices = ["a", "b", "n", "len(xs)", "xs[-1]", "2", "ys[0]", "(a if o is None else o)"]
        return f"({rng.choice(choices)} {rng.choice('+-*')} {rng.choice(choices)}) % 7"

    lines = []
    for _ in range(rng.randint(1, 3)):
        test = f"{number()} > 2" + rng.choice(["", " and a != b", " or o is None"])
        simple = [f"a = {number()}", f"b += {number()}", f"xs.append({number()})", "ys = xs"]
        simple += [f"ys[0] = {number()}", f"o = {number()}", "o = None", "ys = [b]", "a, b = b, a"]
        heads = [f"if {test}:", "for i in range(n):", "for i in (1, 2):", f"for i in [{number()}]:"]
        heads.append(f"while all([fuel > 0, {test}]):")
        if depth == 0 or rng.random() < 0.5:
            lines.append(rng.choice(simple))
            continue
        head = rng.choice([heads[0], *heads])
        inner = in_loop or not head.startswith("if")
        lines += [
            head,
            "  fuel -= 1",
            *("  " + line for line in random_block(rng, depth - 1, inner)),
        ]
        if head.startswith("if") and rng.random() < 0.5:
            lines += ["else:", *("  " + line for line in random_block(rng, depth - 1, inner))]
    if depth < 3 and rng.random() < 0.3:
        lines.append(rng.choice(["return a, b, xs, ys, o", *["break", "continue"] * in_loop]))
    return lines


@pytest.mark.parametrize("seed", range(4))
def test_random_control_flow(seed):
    rng = random.Random(seed)
    for _ in range(25):
        start = ["a, b, xs, ys = 1, n, [3], [4]", "o: Optional[int] = None", "fuel = 9"]
        body = [*start, *random_block(rng, 3, False), *random_block(rng, 3, False)]
        text = "\n  ".join(["def f(n: int):", *body, "return b, a, ys, xs, o"])
        names = {"Optional": Optional}
        exec(text, names)
        scripted = torch.jit.CompilationUnit(text).f
        for n in range(4):
            assert scripted(n) == names["f"](n), text
