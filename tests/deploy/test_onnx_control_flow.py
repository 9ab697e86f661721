"""Scripted models as ONNX's If and Loop, and writes in place, which ONNX lacks."""

import pytest

import rushlight as torch
from rushlight import Tensor, nn
from rushlight.onnx.errors import UnsupportedOperatorError
from tests.deploy.runtime import Exported
from tests.graph import programs


def sample(rows, shift=0.0):
    return torch.arange(rows * 3.0).cos().view(rows, 3) + shift


def branches(x: Tensor):
    if x.sum() > 0:
        y, n = x * 2, 1
    elif x.size(0) > 3:
        y, n = x[1:], 2
    else:
        y, n = -x, 3
    return y + n, n


def returns_early(x: Tensor):
    if x.mean() < 0:
        return x.abs()
    if x.size(1) != 3:
        raise ValueError(f"bad width {x.size(1)}")
    print("checked", x)
    return x + 1


def accumulates(x: Tensor):
    total = torch.zeros(3)
    for i in range(x.size(0)):
        total = total + x[i] * (i / 2)
    return total


def converges(x: Tensor):
    steps = 0
    while x.abs().max() > 0.1:
        x = x / 2
        steps += 1
    return x, steps


def breaks_and_continues(x: Tensor):
    total = 0.0
    for i in range(1, x.size(0) * 3, 2):
        value = float(x[i // 3, i % 3])
        if value > 5.5:
            break
        if value < 0:
            continue
        total += value
    return x * total


def grows(x: Tensor):
    rows = x[:1]
    for i in range(1, x.size(0)):
        rows = torch.cat([rows, rows.sum(0, keepdim=True) + x[i]])
    return rows.flatten(), torch.var(rows, 0, unbiased=False), rows.renorm(2.0, 0, 1.0)


def collects(x: Tensor):
    states: list[Tensor] = []
    state = torch.zeros(3)
    for row in x.unbind(0):
        state = torch.tanh(state + row)
        if state.sum() > -100:
            states.append(state)
    return torch.stack(states) + x, len(states), states[-1]


def nests(x: Tensor):
    out = torch.zeros_like(x)
    for i in range(x.size(0)):
        for j in range(x.size(1)):
            if x[i, j] > 0:
                out[i, j] = x[i, j] * j
            else:
                out[i] += 1
    return out


def writes_in_a_loop_through_an_older_view(x: Tensor):
    y = x.clone()
    column, same = y[:, 1], y
    for _ in range(x.size(0)):
        column.mul_(2)
        y += 1
    return same, column


def swaps(x: Tensor):
    a, b = x, x + 1
    for _ in range(x.size(0)):
        a, b = b, a + b
    return a, b


def needs_its_index_as_a_constant(x: Tensor):
    parts: list[Tensor] = []
    for dim in range(x.dim()):
        parts.append(x.sum(dim))
    return torch.cat(parts)


def uses_containers(x: Tensor):
    table = {"a": x, "b": x * 2}
    table["c"] = table["a"] + table["b"]
    items = [x, x + 1, x + 2]
    items.insert(1, items.pop())
    sizes = list(x.shape)
    sizes.reverse()
    return table["c"].reshape(sizes), items[x.size(0) % 3], x[..., torch.tensor([2, 0])]


def computes_with_sizes(x: Tensor):
    n = x.size(0)
    numbers = [
        float(n // -2),
        float(-n % 3),
        n / 4,
        n**0.5,
        float(max(n, 4)),
        float(n > 2 and n < 5),
    ]
    return torch.tensor(numbers), torch.arange(n - 1), torch.full([n, 2], n)


SCRIPTS = [
    branches,
    returns_early,
    accumulates,
    converges,
    breaks_and_continues,
    grows,
    collects,
    nests,
    writes_in_a_loop_through_an_older_view,
    swaps,
    needs_its_index_as_a_constant,
    uses_containers,
    computes_with_sizes,
]


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("function", SCRIPTS)
def test_a_script_agrees_at_other_sizes_and_values(function, opset):
    exported = Exported(
        torch.jit.script(function), sample(3), dynamic_axes={"x": [0]}, opset_version=opset
    )
    for rows, shift in [(3, 0), (1, 5), (2, -1), (6, -1), (5, 5)]:
        exported.check(sample(rows, shift))


@pytest.mark.parametrize("function", SCRIPTS)
def test_a_script_agrees_at_fixed_sizes(function):
    exported = Exported(torch.jit.script(function), sample(4))
    for shift in 0, -1, 5:
        exported.check(sample(4, shift))


def test_control_flow_stays_control_flow():
    kinds = Exported(torch.jit.script(nests), sample(3)).kinds()
    assert (kinds.count("Loop"), kinds.count("If")) == (2, 1)


def test_a_loop_may_run_no_times():
    exported = Exported(torch.jit.script(accumulates), sample(3), dynamic_axes={"x": [0]})
    exported.check(sample(0))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(3, 4), nn.Linear(4, 2)
        self.register_buffer("last", torch.zeros(4))
        self.dropout = nn.Dropout()

    def forward(self, x: Tensor, steps: int, scale: float = 2.0):
        state = x.new_zeros(x.size(0), 4)
        for _ in range(steps):
            state = self.dropout(self.cell(x, state))
            self.last = state.mean(0)
        return self.head(state) * scale + self.last.sum() * (steps > 0)


def test_numbers_are_inputs_and_unused_defaults_are_constants():
    model = torch.jit.script(Recurrent().eval())
    exported = Exported(model, (sample(2), 3), dynamic_axes={"x": {0: "batch"}})
    assert exported.shapes("input") == {"x": ["batch", 3], "steps": []}
    assert "head.weight" in [tensor.name for tensor in exported.proto.graph.initializer]
    for rows, steps in (2, 3), (5, 7), (1, 0):
        exported.check(sample(rows), steps)


def test_a_scripted_part_of_an_eager_model_keeps_its_loop():
    part = torch.jit.script(accumulates)
    exported = Exported(lambda x: part(x * 2).relu(), sample(2), dynamic_axes={"x": [0]})
    exported.check(sample(7))


def assigns_a_column(x):
    y = x * 2
    y[:, 0] = x[:, 1]
    y[-1, 1:] = 7
    return y


def reads_a_view_after_a_write(x):
    y = x + 1
    turned, flat = y.t(), y.view(-1)
    y[0] *= 3
    turned[2].zero_()
    flat[::2].add_(1)
    return turned, flat, y


def writes_to_its_input(x):
    x.relu_().mul_(2)
    x.clamp_(max=1.5)
    return x + 1


def writes_by_masks_and_indices(x):
    y = x.clone()
    y[y < 0] = 0
    y[:, [0, 2]] += 1
    y[y > 1.5] = y[y > 1.5] * 2
    y.masked_fill_(x > 0.9, -1).diagonal().fill_(9)
    return y


def writes_to_parts(x):
    y = x.clone()
    left, right = y.split([1, 2], 1)
    right.copy_(left)
    y.unbind(1)[0].neg_()
    return y


def changes_shape_in_place(x):
    y = x.clone()
    y.unsqueeze_(0).transpose_(1, 2)
    torch.add(y, 1, out=y)
    return y, torch.mul(x, 2, out=torch.empty(0))


def keeps_its_dtype(x):
    counts = torch.zeros(x.size(0), 3, dtype=torch.int32)
    counts[:, 1] = x[:, 0] * 4
    counts += x > 0
    return counts


def copies_where_reshape_does(x):
    y = x.clone()
    y.t().reshape(-1).zero_()
    y.contiguous().add_(1)
    return y


WRITES = [
    assigns_a_column,
    reads_a_view_after_a_write,
    writes_to_its_input,
    writes_by_masks_and_indices,
    writes_to_parts,
    changes_shape_in_place,
    keeps_its_dtype,
    copies_where_reshape_does,
]


@pytest.mark.parametrize("function", WRITES)
def test_writes_in_place(function):
    Exported(function, sample(4)).check(sample(4, 0.2))
    exported = Exported(function, sample(4), dynamic_axes={"x": [0]})
    for rows in 2, 7:
        exported.check(sample(rows))


def test_exporting_changes_neither_the_example_nor_the_weights():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            self.total += x.relu_().sum(0)
            return self.total

    model, x = torch.jit.script(Counter()), sample(2)
    exported = Exported(model, x)
    assert torch.equal(x, sample(2)) and model.total.tolist() == [1, 1, 1]
    exported.check(x)


def writes_to_either(x: Tensor):
    a, b = x + 1, x + 2
    chosen = a if x.sum() > 0 else b
    chosen += 1
    return a


def writes_through_einsum(x: Tensor):
    torch.einsum("ij->ji", [x])[0].mul_(0.5)
    return x + 1


def writes_through_a_list_of_unknown_length(x: Tensor):
    for item in [x] * int(x.sum()):
        item.mul_(0.5)
    return x + 1


def writes_to_what_may_be_a_copy(x: Tensor):
    y = x.t() * 2 if x.sum() > 0 else x * 2
    y.contiguous().add_(1)
    return y


def transposes_under_another_name(x: Tensor):
    same = x.float()
    x.t_()
    return same + 1


def writes_through_a_list_that_a_branch_grew(x: Tensor):
    y = x + 1
    items = [y]
    if x.sum() > 0:
        items.append(x * 2)
    items[0].neg_()
    return y


def writes_through_a_list_that_a_loop_grew(x: Tensor):
    y = x + 1
    items = [y]
    for _ in range(int(x.abs().sum())):
        items.append(x * 2)
    items[0].neg_()
    return y


def changes_rank(x: Tensor):
    while x.sum() > 1:
        x = x.sum(0)
    return x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (writes_to_either, "may or may not share memory"),
        (writes_to_what_may_be_a_copy, "may or may not share memory"),
        (transposes_under_another_name, "changed in place under another name"),
        (writes_through_einsum, "may or may not share memory"),
        (writes_through_a_list_of_unknown_length, "cannot export"),
        (writes_through_a_list_that_a_branch_grew, "may or may not share memory"),
        (writes_through_a_list_that_a_loop_grew, "may or may not share memory"),
        (changes_rank, r"(?s)this loop.*the rank must not change.*while x.sum"),
    ],
)
def test_what_depends_on_the_path_is_refused(function, words):
    with pytest.raises(UnsupportedOperatorError, match=words):
        Exported(torch.jit.script(function), sample(3, 1))


@pytest.mark.parametrize("rare", [False, True])
def test_random_programs_agree_or_are_refused(request, rare):
    def arguments(seed):
        return programs.arguments(5 * seed + 1)[1]

    seeds = range(200 if request.config.getoption("--all-targets") else 16)
    agreed = 0
    for seed in seeds:
        function = torch.jit.script(programs.load(seed, programs.Features(random=False, rare=rare)))
        try:
            exported = Exported(function, arguments(seed))
        except UnsupportedOperatorError:
            continue
        for other in range(seed, seed + 4):
            exported.check(*arguments(other), tolerance=1e-9)
        agreed += 1
    assert agreed > len(seeds) / 5
