"""Optimisers and schedulers follow PyTorch's trajectories, and share its state dicts."""

import copy

import pytest
import torch

import rushlight
from tests.programs import assert_same, refused, same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"maximize": True}),
    ("Adamax", {}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 3, "weight_decay": 0.1}),
    ("Rprop", {"etas": (0.4, 1.9)}),
    ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
]


def setup(lib, name, options, dtype="float32"):
    lib.manual_seed(0)
    params = [
        lib.rand(shape, dtype=getattr(lib, dtype)).requires_grad_() for shape in [(5, 7), (3,), ()]
    ]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.02}]
    return params, getattr(lib.optim, name)(groups, lr=0.01, **options)


def descend(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        # The second parameter joins late, so its state is younger than its neighbour's.
        used = params if step > 1 else params[::2]
        sum((parameter - 0.3).abs().pow(3).sum() for parameter in used).backward()
        optimizer.step()


def sorted_state(optimizer):
    saved = optimizer.state_dict()
    entries = [saved["state"][key] for key in sorted(saved["state"])] + saved["param_groups"]
    return [dict(sorted(entry.items())) for entry in entries]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_trajectory(name, options, dtype):
    def program(lib):
        params, optimizer = setup(lib, name, options, dtype)
        descend(params, optimizer, range(10))
        return params, sorted_state(optimizer), repr(optimizer)

    same_on_both(program, 1e-4)


def carried(value, lib):
    if isinstance(value, dict):
        return {key: carried(item, lib) for key, item in value.items()}
    return (
        lib.from_numpy(value.detach().numpy().copy())
        if hasattr(value, "numpy")
        else copy.deepcopy(value)
    )


@pytest.mark.parametrize(("source", "target"), [(torch, rushlight), (rushlight, torch)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_training_resumes_on_the_other_library(name, options, source, target):
    params, optimizer = setup(source, name, options)
    descend(params, optimizer, range(4))
    resumed = [carried(parameter, target).requires_grad_() for parameter in params]
    successor = getattr(target.optim, name)([{"params": resumed[:2]}, {"params": resumed[2:]}])
    successor.load_state_dict(carried(optimizer.state_dict(), target))
    descend(params, optimizer, range(4, 8))
    descend(resumed, successor, range(4, 8))
    assert_same(resumed, params, 1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {}), ("SGD", {"momentum": 0.9, "nesterov": True}), ("SparseAdam", {})],
)
def test_sparse_gradients(name, options):
    def program(lib):
        table = lib.nn.Embedding(9, 3, sparse=True)
        optimizer = getattr(lib.optim, name)(table.parameters(), lr=0.05, **options)
        for _ in range(5):
            optimizer.zero_grad()
            table(lib.randint(9, (6,))).square().sum().backward()
            optimizer.step()
        return table.weight

    same_on_both(program)


def test_closures_hooks_and_copies():
    def program(lib):
        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = model(lib.ones(2)).sum()
            loss.backward()
            return loss

        model, log = lib.nn.Linear(2, 1), []
        optimizer = lib.optim.AdamW(model.named_parameters())
        optimizer.register_step_pre_hook(lambda _, args, kwargs: log.append(len(args)))
        handle = optimizer.register_step_post_hook(lambda *_: log.append("after"))
        optimizer.register_state_dict_post_hook(lambda _, saved: saved | {"note": 1})
        log.append(optimizer.step(closure))
        handle.remove()
        with lib.no_grad():
            log.append(optimizer.step(closure))
        return log, optimizer.state_dict()["note"], sorted_state(copy.deepcopy(optimizer))

    same_on_both(program)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda optim, x: optim.SGD(x),
        lambda optim, x: optim.SGD([]),
        lambda optim, x: optim.SGD([1.0]),
        lambda optim, x: optim.SGD([x * 2]),
        lambda optim, x: optim.SGD([{"params": x}, {"params": x}]),
        lambda optim, x: optim.SGD([x], lr=-1),
        lambda optim, x: optim.SGD([x], nesterov=True),
        lambda optim, x: optim.Adam([x], betas=(0.9, 1.0)),
        lambda optim, x: optim.Adam([x]).load_state_dict({"state": {}, "param_groups": []}),
        lambda optim, x: optim.lr_scheduler.StepLR(x, 1),
        lambda optim, x: optim.lr_scheduler.StepLR(optim.SGD([x]), 1, last_epoch=3),
        lambda optim, x: optim.lr_scheduler.OneCycleLR(optim.SGD([x]), 1.0),
    ],
)
def test_misuse_raises_pytorchs_type(misuse):
    refused(lambda lib: misuse(lib.optim, lib.ones(2, requires_grad=True)))


SCHEDULES = [
    "LambdaLR(o, [lambda step: 1 / (1 + step), lambda step: 0.9**step])",
    "MultiplicativeLR(o, lambda step: 0.9)",
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [0, 4, 4, 9], 0.5)",
    "ExponentialLR(o, 0.9)",
    "ConstantLR(o)",
    "LinearLR(o, 0.1, 0.8, 7)",
    "LinearLR(o, 1.0, 0.0, 7)",
    "PolynomialLR(o, 9, 2)",
    "CosineAnnealingLR(o, 6, 0.001)",
    "CosineAnnealingWarmRestarts(o, 3, 2, 0.001)",
    "CyclicLR(o, 0.01, [0.1, 0.2], 3, 2, 'triangular2')",
    "CyclicLR(o, 0.01, 0.1, 3, mode='exp_range', gamma=0.9)",
    "OneCycleLR(o, 0.1, 20)",
    "OneCycleLR(o, [0.1, 0.2], None, 4, 5, anneal_strategy='linear', three_phase=True)",
    "ChainedScheduler([ConstantLR(o), ExponentialLR(o, 0.9)])",
    "SequentialLR(o, [LinearLR(o, 0.1), CosineAnnealingLR(o, 9), ConstantLR(o)], [4, 12])",
    "ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=0.002)",
]  # fmt: skip


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {})])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedule_with_a_restart_halfway(schedule, name, options):
    def program(lib):
        def build():
            _, optimizer = setup(lib, name, options)
            return optimizer, eval(schedule, vars(lib.optim.lr_scheduler) | {"o": optimizer})

        (optimizer, scheduler), history = build(), []
        for step in range(20):
            if step == 7:
                saved = optimizer.state_dict(), scheduler.state_dict()
                optimizer, scheduler = build()
                optimizer.load_state_dict(saved[0])
                scheduler.load_state_dict(saved[1])
            group = optimizer.param_groups[1]
            history.append(
                [scheduler.get_last_lr(), group["lr"], group.get("betas"), group.get("momentum")]
            )
            scheduler.step(*[max(3 - step, 1)] if "Plateau" in schedule else [])
        return history

    same_on_both(program, 1e-9)
