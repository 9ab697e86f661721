"""Module and its containers behave as PyTorch's do."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest

import rushlight
from rushlight import nn
from tests.programs import refused, same_on_both


def network(lib):
    nn = lib.nn
    layers = OrderedDict(first=nn.Linear(3, 4), norm=nn.BatchNorm1d(4), last=nn.Linear(4, 4))
    model = nn.Sequential(layers).append(layers["last"])
    model.register_buffer("scratch", lib.ones(2), persistent=False)
    model.count = nn.Buffer(lib.tensor(3))
    return model


def on_both(program):
    """Makes a test of a function of the library."""
    return lambda: same_on_both(program)


@on_both
def test_walking_the_tree(lib):
    model = network(lib)
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    return [
        visited,
        dict(model.named_parameters(prefix="net")),
        dict(model.named_parameters(remove_duplicate=False)),
        dict(model.named_buffers()),
        [name for name, _ in (*model.named_modules(), *model.named_children())],
        model.state_dict(),
        model.state_dict()._metadata,
        [module.training for module in model.eval().modules()],
        model.get_parameter("first.bias"),
        model.get_buffer("norm.running_var"),
        [name for name in dir(model) if name in ("first", "3", "count")],
    ]


@on_both
def test_an_attribute_changes_kind(lib):
    module, seen = lib.nn.Module(), []
    for value in (
        lib.nn.Buffer(lib.ones(1)),
        lib.zeros(1),
        lib.nn.ReLU(),
        lib.nn.Parameter(),
        None,
    ):
        module.x = value
        tables = module._parameters, module._buffers, module._modules
        seen.append([module.x is value, *("x" in table for table in tables)])
    del module.x
    return seen, hasattr(module, "x")


@on_both
def test_editing_the_tables_directly(lib):
    layer, seen = lib.nn.Linear(2, 2), []
    for edit in (
        lambda table: table.__setitem__("bias", lib.zeros(2)),
        lambda table: table.update(bias=lib.ones(2)),
        lambda table: table.pop("bias"),
        lambda table: table.setdefault("bias", None),
        lambda table: table.popitem(),
        lambda table: table.clear(),
        lambda table: setattr(layer, "_parameters", {"bias": lib.ones(3)}),
        lambda table: table.__setitem__("bias", lib.ones(4)),
    ):
        edit(layer._parameters)
        seen.append([getattr(layer, name, "absent") for name in ("weight", "bias")])
    return seen


@on_both
def test_copies_follow_their_own_tables(lib):
    original = lib.nn.Linear(2, 2)
    by_dict = lib.nn.Linear.__new__(lib.nn.Linear)
    by_dict.__dict__ = dict(vars(original))
    by_dict._parameters = dict(original._parameters)
    copies = [
        copy.copy(original),
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
        by_dict,
    ]
    for value, module in enumerate(copies):
        module._parameters["bias"] = lib.full((2,), value)
    return [
        [module.weight, module.bias, type(module.weight).__name__] for module in (original, *copies)
    ]


@on_both
def test_deep_copies_keep_shared_layers_and_hooks(lib):
    model = network(lib)
    model.first.register_forward_hook(lambda module, args, output: output.square())
    clone = copy.deepcopy(model)
    return clone[2] is clone[3], clone.last is model.last, clone(lib.rand(5, 3))


@on_both
def test_a_partial_state_keeps_the_rest(lib):
    layer = lib.nn.Linear(2, 2)
    layer.__setstate__({"note": 1})
    return layer.note, layer.weight, layer.state_dict()


def test_a_model_is_freed_without_the_collector():
    gc.disable()
    try:
        model = network(rushlight)
        alive = weakref.ref(model.first)
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_members_are_found_without_getattr():
    model = copy.deepcopy(network(rushlight))
    assert object.__getattribute__(model.first, "weight") is model.first._parameters["weight"]


@on_both
def test_conversions(lib):
    model, seen = network(lib), []
    model(lib.rand(5, 3)).sum().backward()
    weight = model.first.weight
    for convert in (
        lambda: model.double(),
        lambda: model.to("cpu", lib.bfloat16),
        lambda: model.to(lib.ones(1)),
        lambda: model.to(device="meta"),
        lambda: model.to(dtype=lib.float16),
        lambda: model.to_empty(device="cpu"),
    ):
        convert()
        tensors = model.first.weight, model.first.weight.grad, model.norm.running_mean, model.count
        seen.append([model.first.weight is weight, *(f"{x.dtype} {x.device}" for x in tensors)])
    conv = lib.nn.Conv2d(2, 3, 2).to(memory_format=lib.channels_last)
    return seen, conv.weight.stride()


@on_both
def test_loading(lib):
    source, target, adopter = network(lib), network(lib), network(lib).to("meta")
    state = source.state_dict()
    messages = [repr(adopter.load_state_dict(state, assign=True))]
    state["first.other"] = state.pop("first.bias")
    state["unknown.weight"] = state["scratch"] = lib.ones(1)
    messages.append(repr(target.load_state_dict(state, strict=False)))
    return messages, target.state_dict(), adopter.state_dict(), adopter.first.weight.requires_grad


def test_a_failed_load_lists_every_problem():
    state = {"weight": rushlight.ones(3, 3), "extra": rushlight.ones(1)}
    with pytest.raises(
        RuntimeError, match=r'(?s)Unexpected.*"extra".*Missing.*"bias".*size mismatch for weight'
    ):
        nn.Linear(2, 2).load_state_dict(state)


@on_both
def test_state_dict_hooks_and_extra_state(lib):
    class Noted(lib.nn.Linear):
        def get_extra_state(self):
            return {"note": 1}

        def set_extra_state(self, state):
            log.append(state)

    log, inner = [], Noted(1, 1)
    inner.register_state_dict_pre_hook(lambda module, *rest: log.append(rest))
    inner.register_state_dict_post_hook(lambda module, state, prefix, _: state.update(x=prefix))
    inner.register_load_state_dict_pre_hook(lambda module, state, *_: log.append(list(state)))
    inner.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    model = lib.nn.Sequential(inner)
    model.load_state_dict(model.state_dict())
    return log, model.state_dict()


@on_both
def test_forward_hooks(lib):
    layer, log = lib.nn.Linear(2, 2), []
    model, x = lib.nn.Sequential(layer), lib.rand(2)
    handles = [
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_pre_hook(
            lambda m, args, kwargs: ((args[0] * 2,), kwargs), prepend=True, with_kwargs=True
        ),
        layer.register_forward_hook(lambda module, args, output: -output),
        layer.register_forward_hook(
            lambda m, a, k, out: log.append(out), with_kwargs=True, always_call=True
        ),
        lib.nn.modules.module.register_module_forward_hook(lambda m, *_: log.append(m._get_name())),
    ]
    log.append(model(x))
    with pytest.raises(RuntimeError):
        model(lib.rand(3))
    for handle in handles:
        handle.remove()
    log.append(model(x))
    layer._forward_hooks[-1] = lambda module, args, output: "direct"
    return log, model(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_backward_hooks(input_needs_grad):
    def program(lib):
        def after(module, grad_input, grad_output):
            log.append((grad_input, grad_output))
            return (grad_input[0] + 1,) if input_needs_grad else None

        layer, log = lib.nn.Linear(2, 3), []
        layer.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 2,))
        layer.register_full_backward_hook(after)
        x = lib.rand(4, 2, requires_grad=input_needs_grad)
        layer(x).square().sum().backward()
        return log, x.grad, layer.weight.grad

    same_on_both(program)


@on_both
def test_sequential_honours_overrides(lib):
    class Doubling(lib.nn.Identity):
        def __call__(self, x):
            return 2 * super().__call__(x)

    patched = lib.nn.Identity()
    patched.forward = lambda x: x + 1
    return lib.nn.Sequential(Doubling(), patched)(lib.ones(1))


@on_both
def test_containers(lib):
    nn = lib.nn
    sequence = nn.Sequential(nn.ReLU(), nn.Tanh()) + 2 * nn.Sequential(nn.GELU())
    sequence.insert(1, nn.SiLU())
    del sequence[2]
    sequence[-1] = nn.Sigmoid()
    modules = nn.ModuleList([nn.ReLU(), nn.ReLU(), *[sequence] * 3, nn.Tanh()])
    modules += [modules.pop(0)]
    table = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh(), "c": nn.GELU()})
    table.pop("a")
    values = nn.ParameterList([lib.ones(2, 3), "text"]).append(lib.ones(1))
    named = nn.ParameterDict({"b": lib.ones(2), "a": lib.ones(1, 2)})
    named["c"] = 3
    containers = [
        sequence,
        sequence[1:],
        modules,
        modules[::2],
        table,
        values,
        named,
        nn.ModuleList(),
    ]
    return [[repr(x), len(x), x.state_dict()] for x in containers], list(table), "a" in named


@on_both
def test_parameter(lib):
    data = lib.ones(2)
    parameter = lib.nn.Parameter(data)
    data.add_(1)
    parameter.note = "kept"
    loaded = pickle.loads(pickle.dumps(parameter))
    return repr(parameter), type(parameter * 2).__name__, repr(loaded), loaded.note


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, model: setattr(model.first, "weight", lib.ones(1)),
        lambda lib, model: setattr(model, "first", 3),
        lambda lib, model: setattr(model, "count", 3),
        lambda lib, model: model.register_buffer("a.b", None),
        lambda lib, model: model.add_module("forward", None),
        lambda lib, model: model.register_parameter(3, None),
        lambda lib, model: model.absent,
        lambda lib, model: model.get_submodule("first.weight"),
        lambda lib, model: model[7],
        lambda lib, model: model.to(lib.int32),
        lambda lib, model: model.train("yes"),
        lambda lib, model: model.load_state_dict([]),
        lambda lib, model: lib.nn.Module()(1),
        lambda lib, model: lib.nn.Module(1),
        lambda lib, model: lib.nn.Sequential([model]),
        lambda lib, model: setattr(lib.nn.Module.__new__(lib.nn.Module), "child", model),
    ],
)
def test_misuse_raises_pytorchs_type(misuse):
    refused(lambda lib: misuse(lib, network(lib)))
