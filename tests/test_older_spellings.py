"""The deprecated names, second paths and private corners that published programs rely on."""

import importlib
import io

import pytest
import torch

import rushlight
from tests.programs import agrees, leaf, refused, run_child, same_on_both

SECOND_PATHS = """
    autograd.variable.Variable cuda.amp.autocast_mode.autocast cuda.amp.grad_scaler.GradScaler
    cpu.amp.grad_scaler.GradScaler cuda.memory.empty_cache cuda.random.manual_seed_all
    optim.adadelta.Adadelta optim.adagrad.Adagrad optim.adamax.Adamax optim.asgd.ASGD
    optim.nadam.NAdam optim.radam.RAdam optim.rmsprop.RMSprop optim.rprop.Rprop
    distributions.one_hot_categorical.OneHotCategorical nn.parallel.data_parallel.DataParallel
    nn.intrinsic.ConvReLU2d nn.intrinsic.qat.freeze_bn_stats ao.nn.intrinsic.qat.freeze_bn_stats
    quantization.observer.MinMaxObserver quantization.qconfig.QConfig quantization.stubs.QuantStub
    quantization.fake_quantize.FakeQuantize nn.utils.stateless.functional_call
    utils.data._utils.collate.default_collate nn.modules.transformer._get_clones
    nn.functional.handle_torch_function nn.functional.Tensor fft.Tensor
"""


def test_pytorchs_paths_import_under_the_alias():
    paths = [path.rpartition(".")[::2] for path in SECOND_PATHS.split()]
    for module, name in paths:
        assert hasattr(importlib.import_module(f"torch.{module}"), name)
    lines = [f"from torch.{module} import {name}" for module, name in paths]
    ending = "print(RMSprop is torch.optim.RMSprop, DataParallel is torch.nn.DataParallel)"
    assert run_child("\n".join(["torch.as_torch()", *lines, ending])) == "True True"


def test_a_whole_optimizer_that_pytorch_saved_opens():
    torch.save(torch.optim.RMSprop([torch.ones(2)], lr=0.5), file := io.BytesIO())
    loaded = rushlight.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(loaded) is rushlight.optim.RMSprop and loaded.param_groups[0]["lr"] == 0.5


INITIALISERS = dict.fromkeys("eye kaiming_normal kaiming_uniform normal uniform".split(), ())
INITIALISERS |= {"constant": (2,), "xavier_normal": (3,), "xavier_uniform": ()}


@pytest.mark.parametrize("name", INITIALISERS)
def test_initialisers_without_the_underscore_work_and_warn(name):
    def program(t):
        with pytest.warns(FutureWarning, match=f"{name}_"):
            return getattr(t.nn.init, name)(t.empty(3, 4), *INITIALISERS[name])

    same_on_both(program)


@agrees
def test_clipping_without_the_underscore(t):
    x = leaf(t, 3)
    (x * 9).sum().backward()
    return t.nn.utils.clip_grad_norm([x], 1.0), x.grad


def test_assert_allclose_has_looser_tolerances_and_takes_any_dtype():
    x = rushlight.ones(2)
    with pytest.warns(FutureWarning, match="assert_close"):
        rushlight.testing.assert_allclose(x, x.double() + 5e-5)
        rushlight.testing.assert_allclose(x, [1, 1])
        refused(lambda t: t.testing.assert_allclose(t.ones(2), t.ones(2) + 5e-4))


@agrees
def test_overrides_are_switched_off_by_the_public_names(t):
    class Kind(t.Tensor): ...

    x, kinds = t.ones(1).as_subclass(Kind), []
    for guard in t.DisableTorchFunction, t.DisableTorchFunctionSubclass:
        with guard():
            kinds.append(type(x + 1).__name__)
    return kinds, type(x + 1).__name__


@agrees
def test_variable_takes_its_oldest_arguments(t):
    made = t.autograd.Variable(t.ones(2), volatile=True)
    return made, made.requires_grad, t.autograd.Variable()


@agrees
def test_gradients_for_a_dict_of_inputs(t):
    inputs = {"a": leaf(t, 2), "b": leaf(t, 2, 2)}
    loss = (inputs["a"] * inputs["b"]).sum()
    found = t.autograd.grad(loss, inputs, retain_graph=True)
    t.autograd.backward(loss, inputs={"b": inputs["b"]})
    return found, inputs["a"].grad, inputs["b"].grad


@agrees
def test_a_packed_sequence_finds_its_inverse_order_and_converts(t):
    rnn, order = t.nn.utils.rnn, t.tensor([2, 0, 1])
    packed = rnn.PackedSequence(t.arange(4.0), t.tensor([3, 1]), order)
    forms = packed.double(), packed.long(), packed.half(), packed.cpu(), packed.to(t.int8)
    unchanged = packed.float() is packed
    return [tuple(form) for form in forms], unchanged, packed.is_cuda, rnn.invert_permutation(order)


@agrees
def test_padding_takes_any_iterable_and_the_first_dtype(t):
    return t.nn.utils.rnn.pad_sequence(x for x in (t.tensor([1, 2]), t.tensor([3.5])))


@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "bidirectional": True}, {"num_layers": 2, "proj_size": 1}]
)
@agrees
def test_the_names_of_recurrent_weights(t, options):
    return t.nn.LSTM(2, 3, **options)._all_weights


@agrees
def test_adamw_stays_decoupled_with_adams_state(t):
    x = leaf(t, 3)
    optimizer = t.optim.AdamW([x])
    optimizer.load_state_dict(t.optim.Adam([x], lr=0.1, weight_decay=0.5).state_dict())
    x.sum().backward()
    optimizer.step()
    return x


@agrees
def test_switches_for_gpus_are_remembered(t):
    cuda = t.backends.cuda
    with cuda.sdp_kernel(enable_flash=False):
        inside = cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()
    cuda.enable_mem_efficient_sdp(False)
    switched = cuda.mem_efficient_sdp_enabled()
    cuda.enable_mem_efficient_sdp(True)
    t.cuda.set_rng_state_all(t.cuda.get_rng_state_all())
    x = t.ones(1)
    return inside, switched, cuda.flash_sdp_enabled(), x.is_ipu, x.is_mtia, x.is_vulkan
