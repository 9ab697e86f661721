"""Parametrizations, pruning, fusion and the rarer layers, against PyTorch."""

import copy
import pickle

import pytest
import torch.nn.utils.prune  # noqa: F401

import rushlight
from tests.programs import refused, same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")


def trained(lib, layer, *shape):
    optimizer = lib.optim.SGD(layer.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        (layer(lib.randn(shape)).sin().sum() + layer(lib.randn(shape)).sum()).backward()
        optimizer.step()
    return copy.deepcopy(layer.state_dict()), layer.eval()(lib.ones(shape)), repr(layer)


@pytest.mark.parametrize("sizes", [(3, 5), (5, 3), (4, 4)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("weight_norm", {}),
        ("weight_norm", {"dim": None}),
        ("spectral_norm", {"n_power_iterations": 2}),
        ("orthogonal", {}),
        ("orthogonal", {"orthogonal_map": "cayley"}),
        ("orthogonal", {"orthogonal_map": "householder", "use_trivialization": False}),
    ],
)
def test_parametrizations(name, options, sizes):
    def program(lib):
        layer = getattr(lib.nn.utils.parametrizations, name)(lib.nn.Linear(*sizes), **options)
        results = trained(lib, layer, 2, sizes[0]), copy.deepcopy(layer).weight
        layer.weight = lib.randn(sizes[::-1])
        lib.nn.utils.parametrize.remove_parametrizations(layer, "weight")
        return results, layer.state_dict(), repr(layer)

    same_on_both(program, 1e-4)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_the_hook_forms(name):
    def program(lib):
        layer = getattr(lib.nn.utils, name)(lib.nn.ConvTranspose1d(2, 3, 2))
        results = trained(lib, layer, 1, 2, 4), layer.state_dict()._metadata
        return results, getattr(lib.nn.utils, f"remove_{name}")(layer).state_dict()

    same_on_both(program, 1e-4)


def test_steps_compose_and_are_cached():
    def program(lib):
        tools, layer = lib.nn.utils.parametrize, lib.nn.Linear(2, 2)
        weight = layer.weight
        for name, step in [
            ("weight", lib.nn.Tanh()),
            ("weight", lib.nn.ReLU()),
            ("bias", lib.nn.Tanh()),
        ]:
            tools.register_parametrization(layer, name, step)
        with tools.cached():
            assert layer.weight is layer.weight
        with pytest.raises(RuntimeError):
            pickle.dumps(layer)
        other = tools.transfer_parametrizations_and_params(layer, lib.nn.Linear(2, 2))
        value = layer.weight
        assert tools.remove_parametrizations(layer, "weight", False).weight is weight
        return value, other.weight, layer.state_dict(), tools.is_parametrized(layer, "bias")

    same_on_both(program)
    refused(
        lambda lib: lib.nn.utils.parametrize.register_parametrization(
            lib.nn.Linear(2, 2), "weight", lib.nn.Flatten(0)
        )
    )


def test_weight_norm_loads_the_hook_forms_keys():
    nn = rushlight.nn
    old, new = nn.utils.weight_norm(nn.Linear(2, 3)), nn.Linear(2, 3)
    nn.utils.parametrizations.weight_norm(new).load_state_dict(old.state_dict())
    assert rushlight.equal(new.weight, old.weight)


def test_pruning():
    def program(lib):
        prune, layer = lib.nn.utils.prune, lib.nn.Linear(6, 8)
        prune.l1_unstructured(layer, "weight", 0.2)
        prune.ln_structured(layer, "weight", amount=2, n=2, dim=0)
        prune.random_unstructured(layer, "weight", 3)
        places = [(layer, "weight"), (layer, "bias")]
        prune.global_unstructured(places, prune.L1Unstructured, amount=0.25)
        state = copy.deepcopy(layer.state_dict())
        return state, prune.remove(layer, "weight").state_dict(), prune.is_pruned(layer)

    same_on_both(program)
    refused(lambda lib: lib.nn.utils.prune.l1_unstructured(lib.nn.Linear(2, 2), "bias", 3))


def test_fusion_keeps_the_function():
    nn, x = rushlight.nn, rushlight.randn(4, 3, 3)
    norm = nn.BatchNorm1d(5)
    norm(rushlight.randn(4, 5) + 2)
    norm.eval().weight.data.uniform_()
    for layer in nn.Conv1d(3, 5, 2, bias=False).eval(), nn.ConvTranspose1d(3, 5, 2).eval():
        fused = nn.utils.fuse_conv_bn_eval(layer, norm, layer.transposed)
        rushlight.testing.assert_close(fused(x), norm(layer(x)))
    layer = nn.Linear(3, 5).eval()
    rushlight.testing.assert_close(
        nn.utils.fuse_linear_bn_eval(layer, norm)(x[0]), norm(layer(x[0]))
    )


def test_skip_init_draws_nothing():
    same_on_both(lambda lib: (repr(lib.nn.utils.skip_init(lib.nn.Linear, 2, 3)), lib.rand(2)))


def test_adaptive_softmax():
    def program(lib):
        layer, x = lib.nn.AdaptiveLogSoftmaxWithLoss(8, 12, [2, 6], 2.0), 3 * lib.randn(9, 8)
        result = layer(x, lib.randint(12, (9,)))
        result.loss.backward()
        grads = [parameter.grad for parameter in layer.parameters()]
        return result, grads, layer.log_prob(x), layer.predict(x), layer(x[0], lib.tensor(7))

    same_on_both(program)
    refused(lambda lib: lib.nn.AdaptiveLogSoftmaxWithLoss(8, 12, [6, 2]))


def test_lazy_instance_norm():
    def program(lib):
        layer = lib.nn.LazyInstanceNorm1d()
        return layer(lib.randn(2, 3, 4)), layer.state_dict(), repr(layer)

    same_on_both(program)
