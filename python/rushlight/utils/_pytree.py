"""Trees of containers: take one apart into its leaves and its shape, and put it together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from types import UnionType
from typing import Any, NamedTuple

from rushlight._C import Size

PyTree = Any
Context = Any
KeyPath = tuple[Any, ...]
IsLeaf = Callable[[PyTree], bool] | None
FlattenFunc = Callable[[PyTree], tuple[list[Any], Context]]
UnflattenFunc = Callable[[Iterable[Any], Context], PyTree]
FlattenWithKeysFunc = Callable[[PyTree], tuple[list[tuple[Any, Any]], Context]]


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenWithKeysFunc | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: FlattenWithKeysFunc | None = None,
) -> None:
    """Makes a class a container. `flatten_fn` gives its children and whatever else rebuilds it."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


_register_pytree_node = _private_register_pytree_node = register_pytree_node


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]


def _register_keyed(
    cls: Any, flatten: FlattenFunc, unflatten: UnflattenFunc, keys: Callable[[Any], Iterable[Any]]
) -> None:
    def with_keys(node: PyTree) -> tuple[list[tuple[Any, Any]], Context]:
        children, context = flatten(node)
        return list(zip(keys(node), children, strict=True)), context

    register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=with_keys)


def register_dataclass(cls: Any, *, serialized_type_name: str | None = None) -> None:
    names = [field.name for field in fields(cls) if field.init]
    _register_keyed(
        cls,
        lambda node: ([getattr(node, name) for name in names], names),
        lambda values, _: cls(**dict(zip(names, values, strict=True))),
        lambda _: map(GetAttrKey, names),
    )


def _positions(node: Any) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Any) -> Iterable[MappingKey]:
    return map(MappingKey, node)


def _values_and_keys(node: Any) -> tuple[list[Any], Context]:
    return list(node.values()), list(node)


def _register_sequence(cls: type, rebuild: type) -> None:
    _register_keyed(cls, lambda node: (list(node), None), lambda v, _: rebuild(v), _positions)


def _register_built_ins() -> None:
    def register_mapping(cls: type) -> None:
        _register_keyed(cls, _values_and_keys, lambda v, k: cls(zip(k, v, strict=True)), _keys)

    _register_sequence(tuple, tuple)
    _register_sequence(list, list)
    # Its leaves may have been mapped to anything.
    _register_sequence(Size, tuple)
    register_mapping(dict)
    register_mapping(OrderedDict)
    _register_keyed(
        defaultdict,
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values, strict=True)),
        _keys,
    )
    _register_keyed(deque, lambda node: (list(node), node.maxlen), deque, _positions)
    _register_keyed(
        namedtuple,
        lambda node: (list(node), type(node)),
        lambda values, cls: cls(*values),
        lambda node: map(GetAttrKey, node._fields),
    )


def is_namedtuple_class(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def is_namedtuple_instance(obj: object) -> bool:
    return is_namedtuple_class(type(obj))


def _get_node_type(tree: PyTree) -> Any:
    cls = type(tree)
    if cls in SUPPORTED_NODES or not isinstance(tree, tuple):
        return cls
    # The classes of operators' named results are made on first use, so they register here.
    if cls.__module__.endswith(".return_types"):
        _register_sequence(cls, cls)
        return cls
    return namedtuple if is_namedtuple_class(cls) else cls


def _node_of(tree: PyTree, is_leaf: IsLeaf) -> NodeDef | None:
    return None if is_leaf and is_leaf(tree) else SUPPORTED_NODES.get(_get_node_type(tree))


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return _node_of(tree, is_leaf) is None


class TreeSpec:
    """The shape of a tree: a container's type and context, and the shapes of its children."""

    def __init__(self, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> None:
        self.type = type
        self.context = context
        self.children_specs = list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = sum(child.num_leaves for child in self.children_specs) + (not type)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        same_node = self.type is other.type and self.context == other.context
        return same_node and self.children_specs == other.children_specs

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self, indent: int = 0) -> str:
        if self.is_leaf():
            return "*"
        separator = ",\n" + " " * (indent + 2)
        children = separator.join(child.__repr__(indent + 2) for child in self.children_specs)
        return f"TreeSpec({self.type.__name__}, {self.context}, [{children}])"

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(
                f"got {len(leaves)} leaves for a tree that holds {self.num_leaves}: {self}"
            )
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The subtrees of `tree` that lie where this shape has its leaves."""
        if self.is_leaf():
            return [tree]
        pairs = zip(self.children_specs, self._children_of(tree), strict=True)
        return [part for child, subtree in pairs for part in child.flatten_up_to(subtree)]

    def _children_of(self, tree: PyTree) -> list[PyTree]:
        kind = _get_node_type(tree)
        if kind in _MAPPINGS and self.type in _MAPPINGS:
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"Node keys mismatch; expected {keys}, but got {list(tree)}.")
            return [tree[key] for key in keys]
        if kind is not self.type:
            raise ValueError(f"Node type mismatch; expected {self.type}, but got {kind}.")
        children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
        if len(children) != self.num_children:
            raise ValueError(
                f"Node arity mismatch; expected {self.num_children}, but got {len(children)}."
            )
        if kind is not deque and context != self.context:
            raise ValueError(f"Node context mismatch; expected {self.context}, but got {context}.")
        return children


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, ())


_LEAF = LeafSpec()
_MAPPINGS = (dict, OrderedDict, defaultdict)
_register_built_ins()


def treespec_leaf() -> LeafSpec:
    return _LEAF


def _flatten_into(leaves: list[Any], tree: PyTree, is_leaf: IsLeaf) -> TreeSpec:
    node = _node_of(tree, is_leaf)
    if node is None:
        leaves.append(tree)
        return _LEAF
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_flatten_into(leaves, c, is_leaf) for c in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _flatten_into(leaves, tree, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"expected the leaves and then a TreeSpec, but got {type(treespec)}")
    return treespec.unflatten(leaves)


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    node = _node_of(tree, is_leaf)
    if node is None:
        yield tree
        return
    for child in node.flatten_fn(tree)[0]:
        yield from tree_iter(child, is_leaf)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    tree_map(func, tree, *rests, is_leaf=is_leaf)
    return tree


def _selector(wanted: Any) -> Callable[[Any], bool]:
    if isinstance(wanted, type | tuple | UnionType):
        return lambda leaf: isinstance(leaf, wanted)
    if not callable(wanted):
        raise TypeError(f"expected a type, a tuple of types or a predicate, but got {wanted!r}")
    return wanted


def map_only(wanted: Any, /) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Decorates a function so that it passes through what is not of the wanted types."""
    selects = _selector(wanted)
    return lambda func: lambda leaf: func(leaf) if selects(leaf) else leaf


def tree_map_only(
    wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    return tree_map(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_map_only_(
    wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    return tree_map_(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(
    types: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None
) -> bool:
    return all(map(pred, filter(_selector(types), tree_iter(tree, is_leaf))))


def tree_any_only(
    types: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None
) -> bool:
    return any(map(pred, filter(_selector(types), tree_iter(tree, is_leaf))))


def _broadcast_to_and_flatten(
    tree: PyTree, treespec: TreeSpec, is_leaf: IsLeaf = None
) -> list[Any] | None:
    """Repeats each leaf of `tree` over the part of `treespec` below it. None if they differ."""
    node = _node_of(tree, is_leaf)
    if node is None:
        return [tree] * treespec.num_leaves
    if node.type is not treespec.type:
        return None
    children, context = node.flatten_fn(tree)
    if len(children) != treespec.num_children or context != treespec.context:
        return None
    leaves = []
    for child, spec in zip(children, treespec.children_specs, strict=True):
        part = _broadcast_to_and_flatten(child, spec, is_leaf)
        if part is None:
            return None
        leaves += part
    return leaves


def _walk(path: KeyPath, tree: PyTree, is_leaf: IsLeaf) -> Iterator[tuple[KeyPath, Any]]:
    node = _node_of(tree, is_leaf)
    if node is None:
        yield path, tree
        return
    if node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} was registered without a flatten_with_keys_fn")
    for key, child in node.flatten_with_keys_fn(tree)[0]:
        yield from _walk((*path, key), child, is_leaf)


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return list(_walk((), tree, is_leaf))


def tree_flatten_with_path(
    tree: PyTree, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    paths = (path for path, _ in _walk((), tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths), *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: Sequence[Any]) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: Sequence[Any]) -> Any:
    for key in kp:
        obj = key.get(obj)
    return obj


# Libraries register their own mappings with these.
_, _dict_flatten, _dict_unflatten, _dict_flatten_with_keys = SUPPORTED_NODES[dict][:4]
