"""Tensors from lists, arrays, buffers and DLPack capsules, and the way back."""

import array
import gc

import numpy
import pytest
import torch

import rushlight
from tests.programs import agrees, leaf, refused

NUMPY_DTYPES = (
    "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()
)


@pytest.mark.parametrize(
    "data",
    [
        3,
        True,
        [],
        [[], []],
        [1, 2.5],
        [(True, 2), [3, 4]],
        [1j, 2],
        range(3),
        [2**63 - 1],
        [2**70, 0.5],
        numpy.float64(2),
        numpy.array(2, "int16"),
        [numpy.int8(1), numpy.float16(2)],
        [numpy.ones(2), numpy.zeros(2)],
        numpy.arange(6).reshape(2, 3).T,
    ],
    ids=repr,
)
@agrees
def test_tensor_infers_shape_and_dtype(t, data):
    return t.tensor(data), t.tensor(data, dtype=t.complex128), t.as_tensor(data), t.asarray(data)


@agrees
def test_tensor_copies_and_as_tensor_shares(t):
    source, x = numpy.zeros(2), leaf(t, 2)
    made = (
        t.tensor(source),
        t.as_tensor(source),
        t.as_tensor(source, dtype=t.int8),
        t.from_numpy(source),
    )
    source += 1
    histories = (
        t.tensor(x).requires_grad,
        t.as_tensor(x) is x,
        t.as_tensor(x, dtype=t.float32).is_leaf,
    )
    return made, histories, t.tensor([x[0], t.ones(1)]), t.tensor([1], device="meta").device


def test_tensor_reads_arrays_that_it_cannot_share():
    values = numpy.arange(4)
    for awkward in (values[::-1], values.astype(">f4"), values.astype("uint16")):
        assert rushlight.tensor(awkward).tolist() == awkward.tolist()


def endless():
    nest = []
    nest.append(nest)
    return nest


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t: t.tensor([[1, 2], [3]]), "length 2 at dim 1"),
        (lambda t: t.tensor([[1], 2]), "sequence"),
        (lambda t: t.tensor([1, [2]]), "ragged"),
        (lambda t: t.tensor("ab"), "text"),
        (lambda t: t.tensor(None), "NoneType"),
        (lambda t: t.tensor(endless()), "nested"),
        (lambda t: t.tensor([t.ones(2)]), "stack"),
        (lambda t: t.tensor([300], dtype=t.int8), "overflow"),
        (lambda t: t.from_numpy([1]), "list"),
        (lambda t: t.from_numpy(numpy.array(["a"])), "supported dtypes"),
        (lambda t: t.from_numpy(numpy.array([None])), "object"),
        (lambda t: t.from_numpy(numpy.ones(2)[::-1]), "negative"),
        (lambda t: t.from_numpy(numpy.ones(2, ">f4")), "byte order"),
        (lambda t: t.from_numpy(numpy.ones(2)).resize_(5), "shared"),
        (lambda t: t.ones(1, dtype=t.bfloat16).numpy(), "bfloat16"),
        (lambda t: t.frombuffer([1], dtype=t.int8), "buffer protocol"),
        (lambda t: t.frombuffer(bytearray(), dtype=t.int8), "length"),
        (lambda t: t.frombuffer(bytearray(4), dtype=t.int8, count=5), "exceed"),
        (lambda t: t.frombuffer(bytearray(4), dtype=t.int8, offset=4), "offset 4"),
        (lambda t: t.frombuffer(bytearray(5), dtype=t.int16), "whole number"),
        (lambda t: t.asarray([1], copy=False), "copy=False"),
        (lambda t: t.asarray(t.ones(1), dtype=t.int8, copy=False), "copy=False"),
        (lambda t: t.nonzero(t.ones(1), as_tuple=True, out=t.ones(1)), "as_tuple"),
        (lambda t: t.from_dlpack(leaf(t, 1)), "grad"),
    ],
)
def test_bad_input_is_named(mistake, words):
    refused(mistake, words)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_buffers_and_dlpack_share_memory_both_ways(dtype):
    source = numpy.zeros((3, 4), dtype)[1:, ::2].T
    tensors = rushlight.from_numpy(source), rushlight.from_dlpack(source), rushlight.asarray(source)
    arrays = [
        back(tensors[0]) for back in (rushlight.Tensor.numpy, numpy.asarray, numpy.from_dlpack)
    ]
    arrays.append(numpy.asarray(memoryview(tensors[1])))
    source[1, 0] = 1
    for shared in (*tensors, *arrays):
        assert shared.tolist() == source.tolist()
        assert str(shared.dtype).endswith(dtype)


def test_dlpack_with_pytorch_and_with_bare_capsules():
    ours = rushlight.arange(6, dtype=rushlight.bfloat16).view(2, 3).t()[1:]
    theirs = torch.from_dlpack(ours)
    capsule = torch.utils.dlpack.to_dlpack(theirs)
    again = rushlight.asarray(capsule)
    assert ours.data_ptr() == theirs.data_ptr() == again.data_ptr()
    del ours, theirs
    assert again.tolist() == [[1, 4], [2, 5]]
    with pytest.raises(RuntimeError, match="not been used"):
        rushlight.from_dlpack(capsule)
    assert (
        rushlight.from_dlpack(rushlight.to_dlpack(again), copy=True).data_ptr() != again.data_ptr()
    )


def test_shared_memory_outlives_its_first_owner():
    from_buffer = rushlight.frombuffer(array.array("f", range(1000)), dtype=rushlight.float32)
    tensor = rushlight.arange(1000.0)
    exported = tensor.numpy()
    tensor.set_()
    gc.collect()
    rushlight.zeros(1000)
    assert from_buffer.tolist() == exported.tolist() == list(range(1000))


def test_a_buffer_cannot_move_while_a_tensor_uses_it():
    buffer = bytearray(8)
    tensor = rushlight.frombuffer(buffer, dtype=rushlight.uint8)
    with pytest.raises(BufferError):
        buffer.extend(bytes(1000))
    del tensor
    buffer.extend(bytes(1000))


@agrees
def test_frombuffer_and_asarray(t):
    buffer = array.array("f", [1, 2, 3, 4])
    part = t.frombuffer(buffer, dtype=t.float32, count=2, offset=4, requires_grad=True)
    shared, copied = t.asarray(buffer), t.asarray(buffer, copy=True)
    buffer[1] = 9
    x = t.ones(2)
    return (
        part,
        part.requires_grad,
        shared,
        copied,
        t.asarray(x) is x,
        t.asarray(b"ab", dtype=t.uint8),
    )


@agrees
def test_nonzero_numel_get_device_and_range(t):
    x, out = t.tensor([[0, 1], [2, 0]]), t.empty(0, dtype=t.int64)
    t.nonzero(x, out=out)
    tuples = x.nonzero(as_tuple=True), t.nonzero(t.tensor(1), as_tuple=True)
    return out, tuples, t.numel(x), t.get_device(x), t.range(1, 3), t.range(0, 1, out=t.empty(0))


def test_names_follow_pointwise_operators_and_serve_as_dims():
    x = rushlight.tensor([[1.0, 2.0]], names=("N", "C"), pin_memory=False, requires_grad=True)
    y = (x.exp() + rushlight.zeros(3, 1, 2, names=("T", None, "C"))).clone()
    assert y.names == ("T", "N", "C")
    assert y.sum("T").shape == (1, 2) and y.softmax(dim="C").shape == (3, 1, 2)
    assert rushlight.ones(2).names == (None,)
    with pytest.raises(RuntimeError, match="'C' with one named 'W'"):
        x + rushlight.tensor([1.0, 2.0], names=["W"])
    with pytest.raises(RuntimeError, match="no dimension named 'H'"):
        x.sum("H")


def test_the_namespace_of_all_operators():
    functions = rushlight._C._VariableFunctions
    assert type(functions) is rushlight._C._VariableFunctionsClass
    assert functions.add is rushlight.add and functions.linalg_inv is rushlight.linalg.inv


@pytest.mark.parametrize(
    "name",
    "tensor as_tensor from_numpy asarray frombuffer range nonzero numel get_device".split(),
)
def test_constructors_honour_torch_function(name):
    class Intercepts:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func

    class Mode(rushlight.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func

    function = getattr(rushlight, name)
    assert function(Intercepts()) is function
    with Mode():
        assert function(1) is function
