"""L-BFGS, the matrix methods and weight averaging, against PyTorch."""

import pytest

import rushlight
from tests.programs import same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")


def rosenbrock(lib, steps, **options):
    x = lib.tensor([-1.2, 1.0, 0.5], dtype=lib.float64, requires_grad=True)
    optimizer = lib.optim.LBFGS([x], **options)

    def closure():
        optimizer.zero_grad()
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    losses = [optimizer.step(closure) for _ in range(steps)]
    return x, losses, optimizer.state[x]["func_evals"], optimizer.state[x]["n_iter"]


@pytest.mark.parametrize(
    "options", [{"lr": 0.3, "history_size": 3}, {"line_search_fn": "strong_wolfe"}]
)
def test_lbfgs_takes_pytorchs_steps(options):
    same_on_both(lambda lib: rosenbrock(lib, 2, max_iter=8, **options), 1e-6)


def test_lbfgs_converges():
    x, *_ = rosenbrock(rushlight, 5, line_search_fn="strong_wolfe")
    assert x.tolist() == pytest.approx([1, 1, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "shapes", "tolerance"),
    [
        ("Adafactor", {"weight_decay": 0.1}, [(2, 3, 4), (5,), ()], 1e-5),
        ("Adafactor", {"maximize": True, "eps": (0.1, 2.0), "d": 1.5}, [(3, 4)], 1e-5),
        ("Muon", {}, [(3, 8), (8, 3)], 3e-3),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, [(3, 8)], 3e-3),
    ],
)
def test_matrix_methods(name, options, shapes, tolerance):
    def program(lib):
        params = [lib.randn(shape).requires_grad_() for shape in shapes]
        optimizer = getattr(lib.optim, name)(params, lr=0.02, **options)
        for _ in range(5):
            optimizer.zero_grad()
            sum(parameter.sin().sum() for parameter in params).backward()
            optimizer.step()
        return params, optimizer.state_dict()["state"], repr(optimizer)

    same_on_both(program, tolerance)


@pytest.mark.parametrize(("exponential", "strategy"), [(False, "cos"), (True, "linear")])
def test_weight_averaging(exponential, strategy):
    def program(lib):
        tools, rates = lib.optim.swa_utils, []
        model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4))
        rule = tools.get_ema_multi_avg_fn(0.8) if exponential else None
        averaged = tools.AveragedModel(model, multi_avg_fn=rule, use_buffers=exponential)
        optimizer = lib.optim.SGD(model.parameters(), 0.1)
        schedule = tools.SWALR(optimizer, 0.01, 3, strategy)
        for _ in range(5):
            model(lib.randn(6, 3)).sin().mean().backward()
            optimizer.step()
            schedule.step()
            averaged.update_parameters(model)
            rates += schedule.get_last_lr()
        before = averaged.eval()(lib.ones(1, 3))
        tools.update_bn(lib.randn(2, 6, 3), averaged)
        return rates, before, averaged.state_dict()

    same_on_both(program)
