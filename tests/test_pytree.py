"""utils._pytree."""

import importlib
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest

from tests.programs import agrees, refused

Point = namedtuple("Point", "x y")
TREES = [
    3,
    None,
    (),
    [1, (2, [3, None])],
    {"b": 1, "a": {"c": 2}},
    OrderedDict(z=1, y=[2]),
    defaultdict(list, k=(1, 2)),
    deque([1, [2]], maxlen=5),
    Point(1, Point(2, 3)),
]


def trees(t):
    return importlib.import_module(f"{t.__name__}.utils._pytree")


@pytest.mark.parametrize("tree", TREES, ids=repr)
@agrees
def test_round_trip(t, tree):
    py = trees(t)
    leaves, spec = py.tree_flatten(tree)
    paths = [path for path, _ in py.tree_flatten_with_path(tree)[0]]
    return (
        (leaves, repr(spec), spec.num_leaves, spec.num_nodes, spec == py.tree_structure(tree)),
        repr(py.tree_unflatten(leaves, spec)),
        [(py.keystr(path), py.key_get(tree, path)) for path in paths],
        repr(py.tree_map_only(int, lambda n: -n, tree)),
        repr(py.tree_map_with_path(lambda path, leaf: len(path), tree)),
    )


@agrees
def test_several_trees_and_chosen_leaves(t):
    py = trees(t)
    spec = py.tree_structure(([1, 2], {"a": 3}))
    return (
        py.tree_map(lambda a, b: (a, b), {"a": 1, "b": 2}, {"b": [3], "a": 4}),
        py.tree_leaves([(1, 2), 3], is_leaf=lambda node: isinstance(node, tuple)),
        [py._broadcast_to_and_flatten(dims, spec) for dims in (0, (0, None), (0,), [0, 1])],
        py.tree_all_only(int, lambda n: n > 0, [1, "a"]),
        py.tree_any(callable, [1, 2]),
    )


@agrees
def test_named_results_and_registered_classes(t):
    class Pair:
        def __init__(self, *items):
            self.items = items

    py = trees(t)
    py.register_pytree_node(Pair, lambda p: (list(p.items), None), lambda items, _: Pair(*items))
    pair = py.tree_map(lambda x: x + 1, Pair(t.ones(2, 2).max(0), 1))
    return pair.items, pair.items[0].indices, py.tree_map(str, t.Size([1, 2]))


def test_mistakes():
    refused(lambda t: trees(t).tree_unflatten([1], trees(t).tree_structure([1, 2])), "1 leaves")
    refused(lambda t: trees(t).tree_unflatten([1], [1]), "TreeSpec")
    refused(lambda t: trees(t).tree_map(max, [1, 2], [1]), "arity")
    refused(lambda t: trees(t).tree_map(max, {"a": 1}, {"b": 1}), "keys")
    refused(lambda t: trees(t).register_pytree_node(list, list, list), "already")
