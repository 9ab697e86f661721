"""The awkward things that the sweep puts in place of a call's arguments.

A change is a function from an argument, and all the call's tensors, to another argument.
"""

import math

import rushlight
from tests.ops.compare import flatten

HUGE = 2**40
INTS = [0, -1, 1, 2, -9, 65, 2**31, HUGE, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e300, -1e300, 1e-320, math.inf, math.nan]
DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float64", "complex64"]
LAYOUTS = ["strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr"]
FORMATS = ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"]
CONSTANTS = {
    int: INTS,
    float: FLOATS,
    complex: [complex(math.nan, math.inf)],
    bool: [False, True],
    str: ["", "?"],
    rushlight.dtype: [getattr(rushlight, name) for name in DTYPES],
    rushlight.layout: [getattr(rushlight, name) for name in LAYOUTS],
    rushlight.memory_format: [getattr(rushlight, name) for name in FORMATS],
}


def constant(value):
    return lambda x, others: value


def filled(value):
    return lambda x, others: rushlight.full_like(x, value)


def converted(*how):
    return lambda x, others: x.to(*how)


def resized(dim, size):
    return lambda x, others: x.new_ones(
        [size if d == dim % x.dim() else n for d, n in enumerate(x.shape)]
    )


def shifted_over_another(x, others):
    other = next(other for other in others if other is not x)
    return other.as_strided([max(n - 1, 1) for n in other.shape], other.stride(), 1)


TENSORS = {
    "empty": lambda x, others: x.new_ones(0),
    "empty first": resized(0, 0),
    "empty second": resized(1, 0),
    "empty last": resized(-1, 0),
    "one first": resized(0, 1),
    "longer first": resized(0, 41),
    "longer last": resized(-1, 41),
    "no dimensions": lambda x, others: x.new_ones(()),
    "one more dimension": lambda x, others: x[None],
    "one less dimension": lambda x, others: x[0],
    "70 dimensions": lambda x, others: x.view([1] * 70 + [*x.shape]),
    # A huge tensor that has elements would take as long as its user asked for.
    "huge and empty": lambda x, others: x.new_ones([0, *x.shape[1:-1], HUGE]),
    "huge and empty last": lambda x, others: x.new_ones([HUGE, *x.shape[1:-1], 0]),
    "overlapping": lambda x, others: x.new_ones(()).expand(x.shape),
    "strided": lambda x, others: rushlight.stack([x, x], -1)[..., 0],
    "another argument": lambda x, others: next(other for other in others if other is not x),
    "part of another argument": shifted_over_another,
    "NaN": filled(math.nan),
    "infinite": filled(math.inf),
    "negative": filled(-7),
    "zero": filled(0),
    "out of range": filled(2**31 - 1),
    "far out of range": filled(2**62),
    "least": filled(-(2**63)),
    **{name: converted(getattr(rushlight, name)) for name in DTYPES},
    "meta": converted("meta"),
    "sparse": lambda x, others: x.to_sparse(),
    "quantized": lambda x, others: rushlight.quantize_per_tensor(x.float(), 1, 0, rushlight.qint8),
}


def tensors_in(arguments):
    return [x for x in flatten([*arguments.values()]) if isinstance(x, rushlight.Tensor)]


def changes(value):
    """Pairs of a label and a change that suits this value."""
    if isinstance(value, rushlight.Tensor):
        yield from TENSORS.items()
    elif type(value) in (list, tuple):
        yield "no items", lambda items, _: items[:0]
        yield "one item less", lambda items, _: items[:-1]
        yield "twice the items", lambda items, _: items * 2
        for at in sorted({0, len(value) - 1}) if value else ():
            for label, change in changes(value[at]):

                def with_item(items, others, at=at, change=change):
                    return type(items)([*items[:at], change(items[at], others), *items[at + 1 :]])

                yield f"item {at}: {label}", with_item
    else:
        yield from ((repr(other), constant(other)) for other in CONSTANTS.get(type(value), ()))


def changes_of_type(text):
    """What a schema's type allows besides the values like the one that was given."""
    if text.endswith("?"):
        yield "None", constant(None)
    kind = text.partition("[")[0].rstrip("?")
    examples = {
        "int": [1],
        "float": [1.0],
        "Scalar": [1, 1.0, 1j],
        "ScalarType": [rushlight.float32],
        "Layout": [rushlight.strided],
        "MemoryFormat": [rushlight.contiguous_format],
    }
    for example in examples.get(kind, ()):
        for other in CONSTANTS[type(example)]:
            value = [other] if "[" in text else other
            yield repr(value), constant(value)


def everywhere(change):
    """Makes a change to a value at any depth of lists."""

    def changed(value, others):
        if type(value) in (list, tuple):
            return type(value)(changed(item, others) for item in value)
        return change(value, others)

    return changed


def of_tensors(change):
    return everywhere(lambda x, others: change(x, others) if isinstance(x, rushlight.Tensor) else x)


def with_sizes(replacements):
    def change(x, others):
        if isinstance(x, rushlight.Tensor) and replacements.keys() & set(x.shape):
            return x.new_zeros([replacements.get(size, size) for size in x.shape])
        return replacements.get(x, x) if type(x) is int and x > 1 else x

    return everywhere(change)


def changes_of_all(arguments):
    """Changes for every argument at once, which get past the checks that arguments agree."""
    tensors = tensors_in(arguments)
    if len(tensors) > 1:
        yield from ((label, of_tensors(change)) for label, change in TENSORS.items())
    sizes = sorted({size for x in tensors for size in x.shape})
    for size in sizes:
        for other in 0, 1:
            yield f"{other} for size {size}", with_sizes({size: other})
        for empty in sizes:
            if empty != size:
                yield f"0 for size {empty}, huge for {size}", with_sizes({size: HUGE, empty: 0})
