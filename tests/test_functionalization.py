"""Functionalization, as a transform and through its low-level names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from rushlight.utils._python_dispatch import TorchDispatchMode
from tests.programs import agrees, leaf, refused

VIEWS = [
    "x.transpose(0, -1)",
    "x[1:]",
    "x[..., ::2]",
    "x[None]",
    "x.squeeze()[None]",
    "x.permute(*range(x.dim())[::-1])",
    "x.chunk(2)[0].detach().clone()",
    "x.reshape(-1, 1)",
    "x[None].diagonal()",
    "x.expand(2, *x.shape)[1]",
    "x.unfold(0, min(1, len(x)), 2)",
    "x.as_strided(x.shape, x.stride())",
    "x.sin()",
]
CHANGES = [
    "x.mul_(w)",
    "x.add_(w * 2)",
    "x.zero_()",
    "x.copy_(w)",
    "x.unsqueeze_(0)",
    "x.neg_()",
    "x.cumsum_(0)",
    "x.masked_fill_(x > 0, 2)",
    "x.__setitem__(x > 0, w) or x",
]


class Listing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__.partition(".")[0])
        return func(*args, **(kwargs or {}))


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 20), st.sampled_from(VIEWS + CHANGES)), max_size=10),
    st.sampled_from(["mutations", "mutations_and_views"]),
)
def test_random_programs_become_pure_and_keep_their_meaning(steps, remove):
    def program(a, w):
        tensors = [a * 1]
        for which, step in steps:
            tensors.append(eval(step, {"x": tensors[which % len(tensors)], "w": w}))
        return tensors

    def outcome(function):
        a, w = leaf(rushlight, 4, 3), leaf(rushlight)
        tensors = function(a, w)
        loss = sum((i + 1) * x.square().sum() for i, x in enumerate(tensors)) + w
        return *tensors, *rushlight.autograd.grad(loss, [a, w])

    pure = rushlight.func.functionalize(program, remove=remove)
    try:
        expected = outcome(program)
    except RuntimeError as error:
        assert "inplace" in str(error)  # Eager mode has overwritten what its backward needs.
        return
    for ours, eager in zip(outcome(pure), expected, strict=True):
        assert ours.shape == eager.shape and ours.allclose(eager)
    inputs = leaf(rushlight, 4, 3).detach(), leaf(rushlight).detach()
    with Listing() as listing:
        pure(*inputs)
    assert not [name for name in listing.names if name.endswith("_")]
    assert remove == "mutations" or not {"select", "slice", "view", "transpose"} & set(
        listing.names
    )


@agrees
def test_a_changed_argument_is_written_back(t):
    def function(x, out):
        t.add(x[0], 1, out=out)
        x.t()[0].mul_(3)
        return t.view_as_complex(x).imag.neg_().sum()

    x, out = leaf(t, 2, 2).detach(), t.zeros(2, dtype=t.float64)
    return t.func.functionalize(function)(x, out), x, out


@agrees
def test_a_view_catches_up_when_it_is_synced(t):
    plain = t.zeros(2, 2)
    base = t._to_functional_tensor(plain)
    row = base[0]
    row.add_(1)
    stale = t._from_functional_tensor(base)
    t._functionalize_sync(base)
    kinds = [(t._is_functional_tensor(x), t._is_functional_tensor_base(x)) for x in (base, row)]
    return plain, stale, t._from_functional_tensor(base), kinds, t._is_functional_tensor(plain)


def test_a_chain_of_views_replays_on_another_base():
    view = rushlight._to_functional_tensor(rushlight.zeros(2, 3)).t()[1:]
    replayed = rushlight._functionalize_apply_view_metas(view, rushlight.arange(6.0).view(2, 3))
    assert replayed.tolist() == [[1, 4], [2, 5]]


@agrees
def test_replace_reaches_the_base_only_when_committed(t):
    base = t._to_functional_tensor(t.zeros(2, 2))
    row, seen = base[1], []
    t._functionalize_replace(row, t.ones(2))
    for step in (t._functionalize_sync, t._functionalize_commit_update):
        step(row)
        t._functionalize_sync(base)
        seen.append(t._from_functional_tensor(base))
    return seen


def test_unsafe_set_shares_a_storage():
    a, b = (rushlight._to_functional_tensor(rushlight.zeros(2)) for _ in range(2))
    rushlight._functionalize_unsafe_set(a, b)
    b.add_(1)
    assert a.tolist() == [1, 1]


@pytest.mark.parametrize("reapply", [False, True])
def test_the_mode_wraps_new_tensors_and_chooses_views_or_copies(reapply):
    rushlight._enable_functionalization(reapply_views=not reapply)
    try:
        assert rushlight._functionalize_enable_reapply_views(reapply) is not reapply
        with pytest.raises(RuntimeError, match="nest"):
            rushlight._enable_functionalization()
        base = rushlight.zeros(2, 2)
        base, view = map(rushlight._from_functional_tensor, (base, base.t()))
    finally:
        rushlight._disable_functionalization()
    assert (base.data_ptr() == view.data_ptr()) is reapply
    assert not rushlight._is_functional_tensor(rushlight.zeros(1))


@agrees
def test_a_wrapper_remembers_what_happened_to_it(t):
    def facts(x):
        return (
            t._functionalize_has_data_mutation(x),
            t._functionalize_has_metadata_mutation(x),
            t._functionalize_is_multi_output_view(x),
            t._functionalize_is_symbolic(x),
            t._functionalize_was_storage_changed(x),
            t._functionalize_are_all_mutations_hidden_from_autograd(x),
            t._functionalize_are_all_mutations_under_no_grad_or_inference_mode(x),
        )

    fresh, turned, changed, quiet, hidden, swapped = (
        t._to_functional_tensor(t.zeros(2, 2)) for _ in range(6)
    )
    turned.t_()
    changed[0].add_(1)
    with t.no_grad():
        quiet.add_(1)
    hidden.add_(1)
    t._functionalize_mark_mutation_hidden_from_autograd(hidden)
    swapped.set_(fresh)
    return [facts(x) for x in (fresh, fresh.unbind()[0], turned, changed, quiet, hidden, swapped)]


def test_storage_changes_and_sizes():
    x = rushlight._to_functional_tensor(rushlight.ones(2))
    rushlight._functionalize_set_storage_changed(x)
    assert rushlight._functionalize_was_storage_changed(x)
    assert x.resize_(3)[:2].tolist() == [1, 1]
    assert not rushlight._functionalize_was_inductor_storage_resized(x)
    x.untyped_storage().resize_(0)
    assert rushlight._functionalize_was_inductor_storage_resized(x)
    assert [rushlight._functionalize_get_storage_size(x, before) for before in (True, False)] == [
        8,
        0,
    ]


def test_a_frozen_tensor_cannot_change():
    def mistake(t):
        x = t._to_functional_tensor(t.zeros(2))
        t._freeze_functional_tensor(x)
        x[0].add_(1)

    refused(mistake, "frozen")


def test_mirrored_autograd_metadata_has_no_gradient_behind_it():
    x = leaf(rushlight, 1)
    copies = [rushlight._to_functional_tensor(rushlight.ones(1)) for _ in range(3)]
    for source, copy in zip((x.detach(), x, x * 2), copies, strict=True):
        rushlight._mirror_autograd_meta_to(source, copy)
        assert (copy.requires_grad, copy.is_leaf) == (source.requires_grad, source.is_leaf)
    copies[1].mul(3).sum().backward()
    assert copies[1].grad.tolist() == [3]
    with pytest.raises(RuntimeError, match="mirrored"):
        copies[2].sum().backward()
