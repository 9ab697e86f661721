"""torch.ops, and __torch_dispatch__ on modes and subclasses."""

import copy
import functools
import gc
import importlib
import pickle
import threading

import pytest

import rushlight
from rushlight import _C
from rushlight.utils._python_dispatch import TorchDispatchMode
from tests.programs import agrees, leaf, refused

aten = rushlight.ops.aten


def utility(t, name):
    return importlib.import_module(f"{t.__name__}.utils.{name}")


def recorder(t=rushlight):
    class Recorder(utility(t, "_python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs)
            self.names.append(str(func))
            self.calls.append((args, kwargs, result))
            return result

    mode = Recorder()
    mode.names, mode.calls = [], []
    return mode


@functools.cache
def boxed_class(t):
    only = utility(t, "_pytree").tree_map_only

    class Boxed(t.Tensor):
        __slots__ = ["inner"]

        @staticmethod
        def __new__(cls, inner):
            box = t.Tensor._make_wrapper_subclass(
                cls,
                inner.shape,
                strides=inner.stride(),
                storage_offset=inner.storage_offset(),
                dtype=inner.dtype,
                requires_grad=inner.requires_grad,
            )
            box.inner = inner.detach() if inner.requires_grad else inner
            return box

        def __repr__(self):
            return f"Boxed({self.inner})"

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            args, kwargs = only(cls, lambda box: box.inner, (args, kwargs))
            return only(t.Tensor, cls, func(*args, **kwargs))

    return Boxed


Boxed = boxed_class(rushlight)


@agrees
def test_names_and_printing(t):
    aten = t.ops.aten
    overloads = aten.add.Tensor, aten.sin.default, aten.add.out, aten.mul.Scalar, aten.add_.Tensor
    facts = [(repr(op), str(op), op.__name__, op.name(), str(op._schema)) for op in overloads]
    packet = aten.add.Tensor.overloadpacket
    views = [op.is_view for op in (aten.view.default, aten.add_.Tensor, aten.sin.default)]
    return (
        facts,
        repr(packet),
        str(packet),
        packet is aten.add,
        "Tensor" in packet.overloads(),
        views,
    )


@agrees
def test_schemas(t):
    schema = t.ops.aten.add_.Tensor._schema
    arguments = [
        (a.name, str(a.type), a.kwarg_only, a.has_default_value(), a.default_value, a.is_write)
        for a in schema.arguments
    ]
    return schema.name, schema.overload_name, schema.is_mutable, arguments


@agrees
def test_calls(t):
    aten, x, out = t.ops.aten, leaf(t, 2, 3).detach(), t.empty(0)
    assert aten.add.out(x, x, alpha=2, out=out) is out
    return (
        out,
        aten.add(x, 1),
        aten.add.Scalar(x, 2),
        aten.sin(x, out=t.empty(0)),
        aten.max.dim(x, 1),
        aten.split.Tensor(x, 2, 1),
        aten.sum(x, [0], keepdim=True),
        aten.zeros.default([2], dtype=t.int32),
    )


def test_every_operator_has_an_overload_with_a_schema():
    for name in aten:
        packet = getattr(aten, name) if not name.startswith("__") else aten._packet(name)
        for overload in packet.overloads():
            assert getattr(packet, overload)._schema.name == f"aten::{name}"


def test_operators_are_copied_and_pickled_by_name():
    for op in (aten.add, aten.add.Tensor, aten.sin.default):
        assert copy.deepcopy(op) is op
        assert pickle.loads(pickle.dumps(op)) is op


def test_bad_lookups_and_calls():
    refused(lambda t: t.ops.aten.no_such_operator, "no_such_operator")
    refused(lambda t: t.ops.aten.add.no_such_overload, "no_such_overload")
    refused(lambda t: t.ops.aten.sin.default("text"), "must be Tensor")
    refused(lambda t: t.ops.aten.sin.default(t.ones(1), out=t.ones(1)), "keyword")


@agrees
def test_mode_sees_arguments_without_their_defaults(t):
    x = t.ones(2, 3)
    with recorder(t) as mode:
        t.add(x, 2, alpha=3), x.sum(1), x.sum(1, True), t.cat([x, x]), x.mul_(x)
    return mode.names, mode.calls


def test_mode_sees_a_composite_once_and_its_backward():
    x, w = leaf(rushlight, 2, 3), leaf(rushlight, 3, 3)
    expected = rushlight.autograd.grad(rushlight.einsum("ij,jk->ik", x, w).exp().sum(), w)[0]
    with recorder() as mode:
        loss = rushlight.einsum("ij,jk->ik", x, w).exp().sum()
        assert mode.names == ["aten.einsum.default", "aten.exp.default", "aten.sum.default"]
        loss.backward()
    assert "aten.mul.Tensor" in mode.names[3:]
    assert rushlight.equal(w.grad, expected)


def training_step(t, wrap=lambda x: x):
    t.manual_seed(0)
    x, w, image = wrap(leaf(t, 4, 3)), wrap(leaf(t, 5, 3)), wrap(leaf(t, 1, 2, 4, 4))
    hidden = t.nn.functional.linear(x, w).tanh() * 2
    hidden[1:3].mul_(3)
    hidden.t()[0] += x[:, 0]
    hidden = t.nn.functional.layer_norm(hidden, (5,)).relu_()
    features = t.nn.functional.conv2d(image, image[:, :, :2, :2]).reshape(-1).sigmoid()
    loss = t.nn.functional.cross_entropy(hidden, t.tensor([0, 1, 2, 4])) + features.max()
    return loss, *t.autograd.grad(loss, (x, w, image))


@agrees
def test_training_under_a_mode(t):
    with recorder(t):
        return training_step(t)


@agrees
def test_training_with_a_wrapper_subclass(t):
    return [result.inner for result in training_step(t, boxed_class(t))]


@agrees
def test_modes_nest_and_come_before_subclasses(t):
    box = boxed_class(t)(t.ones(2))
    with recorder(t) as outer, recorder(t) as inner:
        result = box.sin()
    return inner.names[0], outer.names[0], type(result).__name__, result.inner


@agrees
def test_mode_changes_results(t):
    class Negating(utility(t, "_python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return -func(*args) if func is t.ops.aten.sin.default else func(*args, **kwargs)

    with Negating():
        return t.ones(2).sin().cos()


def test_mode_is_per_thread():
    with recorder() as mode:
        thread = threading.Thread(target=lambda: rushlight.ones(2).sin())
        thread.start()
        thread.join()
    assert mode.names == []


def test_views_and_writes_of_a_wrapper_keep_autograd_informed():
    box = Boxed(leaf(rushlight, 2, 2)).exp()
    view = box.view(4)
    assert view._base is box
    assert view.add_(1) is view
    assert (box._version, view._version) == (1, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        box.sum().backward()
    turned = Boxed(rushlight.ones(2, 3)).t_()
    assert turned.shape == turned.inner.shape == (3, 2)


def test_slots_and_finalizers_wait_for_the_tensor():
    finalized = []

    class Slotted(rushlight.Tensor):
        __slots__ = ["note"]
        __torch_function__ = _C._disabled_torch_function_impl

        def __del__(self):
            finalized.append(True)

    base = rushlight.Tensor._make_subclass(Slotted, rushlight.ones(2), True)
    base.note = ["kept", base]
    view = base[0]
    del base
    gc.collect()
    assert (view._base.note[0], finalized) == ("kept", [])
    del view
    gc.collect()
    assert finalized == [True]


class Plain(Boxed):
    __repr__ = rushlight.Tensor.__repr__


def test_a_wrapper_is_printed_and_saved(tmp_path):
    rushlight.save(Plain(rushlight.tensor([1.0, 2.0])), tmp_path / "box.pt")
    with rushlight.serialization.safe_globals([Plain]):
        assert repr(rushlight.load(tmp_path / "box.pt")) == "Plain([1., 2.])"


def test_gradients_accumulate_in_a_wrapper():
    box = Boxed(leaf(rushlight, 3))
    for _ in range(2):
        (box * box).sum().backward()
    assert rushlight.allclose(box.grad.inner, 4 * box.inner)
    assert rushlight.equal(copy.deepcopy(box).grad.inner, box.grad.inner)


@pytest.mark.parametrize(
    "read",
    [
        lambda box: box.tolist(),
        lambda box: box.numpy(),
        lambda box: box.data_ptr(),
        lambda box: box.untyped_storage(),
        lambda box: rushlight.from_dlpack(box),
        lambda box: box.as_subclass(rushlight.Tensor),
        lambda box: setattr(rushlight.ones(2, 2), "data", box),
        *(
            lambda box, f=f: _C._disabled_torch_dispatch_impl(f, (), (box,))
            for f in (rushlight.sin, rushlight.sum, rushlight.clone, lambda x: x @ x)
        ),
    ],
)
def test_a_wrapper_has_no_data(read):
    with pytest.raises((RuntimeError, TypeError, BufferError)):
        read(Boxed(rushlight.ones(2, 2)))


@agrees
def test_subclass_with_data(t):
    seen = []

    class Watched(t.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            seen.append((str(func), types == (cls,)))
            return super().__torch_dispatch__(func, types, args, kwargs)

    x = t.Tensor._make_subclass(Watched, leaf(t, 3), True)
    y = x.sin()
    forward = seen.copy()
    y.sum().backward()
    return forward, type(y) is t.Tensor, y, x.grad


def test_mistakes_of_a_subclass_or_mode():
    def returning(value):
        class Wrong(rushlight.Tensor):
            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                return value(*args)

        return rushlight.Tensor._make_wrapper_subclass(Wrong, (2,))

    with pytest.raises(TypeError, match="NotImplemented"):
        returning(lambda x: NotImplemented).sin()
    with pytest.raises(RuntimeError, match="return Tensor, but it returned NoneType"):
        returning(lambda x: None).sin()
    with pytest.raises(RuntimeError, match="a tuple of 2"):
        returning(lambda x, dim: (x,)).max(0)
    with pytest.raises(RuntimeError, match="new tensor for a view"):
        returning(lambda x, size: x).view(2)
    with pytest.raises(TypeError, match="must define __torch_dispatch__"):
        rushlight.Tensor._make_wrapper_subclass(rushlight.Tensor, (2,))
    with pytest.raises(RuntimeError, match="negative"):
        rushlight.Tensor._make_wrapper_subclass(Boxed, (-2,))


def test_an_exception_in_a_mode_leaves_the_settings():
    class Failing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            rushlight.set_grad_enabled(False)
            recorder().__enter__()
            raise KeyError("from the mode")

    x = leaf(rushlight, 2)
    with Failing() as mode:
        for argument in (x, None):
            with pytest.raises(KeyError, match="from the mode"):
                rushlight.ones(1) if argument is None else argument.sin()
            assert _C._get_torch_dispatch_mode() is mode
            assert rushlight.is_grad_enabled()
    assert _C._get_torch_dispatch_mode() is None


def test_set_torch_dispatch_mode_and_get_torch_dispatch_mode():
    x, mode = rushlight.ones(1), recorder()
    _C._set_torch_dispatch_mode(mode)
    try:
        assert _C._get_torch_dispatch_mode() is mode
        x.sin()
    finally:
        _C._set_torch_dispatch_mode(None)
    x.cos()
    assert mode.names == ["aten.sin.default"]
    with recorder() as outer, recorder() as inner:
        _C._set_torch_dispatch_mode(None)
        x.cos()
        _C._set_torch_dispatch_mode(inner)
        x.exp()
    assert outer.names == inner.names == ["aten.exp.default"]
    with pytest.raises(TypeError, match="__torch_dispatch__"):
        _C._set_torch_dispatch_mode(3)


def test_disable_torch_dispatch():
    with recorder() as mode:
        with _C._DisableTorchDispatch():
            x = rushlight.ones(1)
        x.sin()
    assert mode.names == ["aten.sin.default"]


def test_restore_python_tls_snapshot():
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(rushlight.is_grad_enabled())
            with _C._RestorePythonTLSSnapshot():
                seen.append(args[0].cos().requires_grad)
            return func(*args, **kwargs)

    x = leaf(rushlight, 2)
    with Watching():
        x.sin()
        with rushlight.no_grad():
            x.sin()
    assert seen == [False, True, False, False]


def test_register_py_class_for_device():
    class Shapely(rushlight.Tensor):
        pass

    _C._register_py_class_for_device("meta", Shapely)
    try:
        assert type(rushlight.ones(2, device="meta")) is Shapely
        assert type(rushlight.ones(2)) is rushlight.Tensor
    finally:
        _C._register_py_class_for_device("meta", None)
    assert type(rushlight.ones(2, device="meta")) is rushlight.Tensor
    with pytest.raises(TypeError, match="subclass of Tensor"):
        _C._register_py_class_for_device("meta", int)
