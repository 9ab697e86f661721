"""What the stored files hold. Released files depend on this: add to it, and change nothing."""

import enum
from collections import OrderedDict

import rushlight as torch
from rushlight import Tensor, nn, optim
from rushlight.ao import quantization as ao

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def uneven(*shape):
    """Multiples of 1/8 from -1 to 1, the same whatever becomes of the random numbers."""
    return (torch.arange(torch.Size(shape).numel()) * 7 % 17 - 8).view(shape) / 8


def tensors():
    grid, edges = uneven(4, 4), torch.tensor([-0.0, 1e-40, torch.inf, torch.nan])
    holes, counts = grid * (grid > 0), torch.arange(3)
    scales = torch.tensor([0.5, 0.25, 0.125, 1])
    return {
        "dtypes": [counts.to(getattr(torch, name)) for name in DTYPES.split()],
        "views": [grid, grid.t(), grid[1:, ::2], grid[0].expand(2, 4), grid[2, 2], grid[:0]],
        "edges": [edges, torch.tensor([-(2**63), 2**63 - 1]), torch.tensor(1.5 - 2j)],
        "autograd": [nn.Parameter(uneven(2)), uneven(2).requires_grad_()],
        "meta": torch.empty(2, 3, device="meta"),
        "sparse": [holes.to_sparse(), holes.to_sparse_csr(), holes.to_sparse_csc()]
        + [holes.to_sparse_bsr((2, 2)), holes.to_sparse_bsc((2, 2))],
        "quantized": [
            torch.quantize_per_tensor(grid[0], 0.25, 3, dtype)
            for dtype in (torch.quint8, torch.qint8, torch.qint32)
        ]
        + [torch.quantize_per_channel(grid, scales, torch.arange(4), 1, torch.qint8)],
        "plain": [None, True, -(2**70), 0.1, 1j, "é\n", b"\xff", (1, [2]), {3}, OrderedDict(a=1)],
        "names": [torch.Size([2, 3]), torch.device("cpu"), torch.bfloat16],
    }


def examples():
    return [
        {"label": [3, -(2**63)], "pixels": [0.5, -1.25], "name": b"\xff", "words": [b"a", b""]},
        {},
        {"label": [1]},
    ]


def images(count):
    return uneven(count, 2, 4, 4)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 3, 3, padding=1),
        nn.BatchNorm2d(3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(12, 2),
    )


def layers():
    """Each takes a tensor of (2, 4, 4)."""
    parametrized = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))
    pruned = nn.utils.prune.l1_unstructured(nn.Linear(4, 2), "weight", 0.5)
    return {
        "convolutional": nn.Sequential(nn.Unflatten(0, (1, 2)), convolutional()),
        "lstm": nn.LSTM(4, 2, bidirectional=True),
        "transformer": nn.TransformerEncoderLayer(4, 2, 2, activation="gelu"),
        "norms": nn.Sequential(nn.GroupNorm(2, 4), nn.RMSNorm(4), nn.Dropout(), nn.PReLU()),
        "weight_norm": nn.utils.weight_norm(nn.Linear(4, 2)),
        "spectral_norm": nn.utils.spectral_norm(nn.Linear(4, 2)),
        "pruned": pruned,
        "parametrized": parametrized,
        "dynamic_int8": ao.quantize_dynamic(nn.Sequential(nn.Linear(4, 2), nn.GRU(2, 2))),
        "training_int8": _in_training(),
        "static_int8": ao.convert(_in_training().eval()),
    }


def _in_training():
    model = nn.Sequential(
        ao.QuantStub(), nn.Conv1d(4, 2, 3), nn.BatchNorm1d(2), nn.ReLU(), ao.DeQuantStub()
    )
    model = ao.fuse_modules_qat(model, ["1", "2", "3"])
    model.qconfig = ao.get_default_qat_qconfig()
    model = ao.prepare_qat(model)
    model(uneven(2, 4, 4) * torch.rand(()))
    return model.apply(ao.disable_observer)


schedule = optim.lr_scheduler
# Each optimizer, with its options and one of the schedulers.
TRAINERS = {
    "ASGD": ({}, lambda o: schedule.StepLR(o, 2)),
    "Adadelta": ({}, lambda o: schedule.MultiStepLR(o, [1, 4])),
    "Adafactor": ({}, lambda o: schedule.ExponentialLR(o, 0.5)),
    "Adagrad": ({}, lambda o: schedule.LinearLR(o)),
    "Adam": ({"amsgrad": True}, lambda o: schedule.CosineAnnealingLR(o, 9)),
    "AdamW": ({}, lambda o: schedule.OneCycleLR(o, 0.1, 9)),
    "Adamax": ({}, lambda o: schedule.CosineAnnealingWarmRestarts(o, 2, 2)),
    "LBFGS": ({"max_iter": 1}, lambda o: schedule.ConstantLR(o, 0.1, 4)),
    "Muon": ({}, lambda o: schedule.PolynomialLR(o, 9)),
    "NAdam": ({}, lambda o: schedule.LambdaLR(o, lambda step: 1 / (1 + step))),
    "RAdam": ({}, lambda o: schedule.MultiplicativeLR(o, lambda step: 0.5)),
    "RMSprop": (
        {"centered": True, "momentum": 0.5},
        lambda o: schedule.SequentialLR(o, [schedule.LinearLR(o), schedule.StepLR(o, 1)], [2]),
    ),
    "Rprop": ({}, lambda o: schedule.ChainedScheduler([schedule.StepLR(o, 2)])),
    "SGD": ({"momentum": 0.9}, lambda o: schedule.CyclicLR(o, 0.01, 0.1, 2)),
    "SparseAdam": ({}, lambda o: schedule.ReduceLROnPlateau(o, patience=3)),
}


class Trainer:
    def __init__(self, name):
        options, scheduler = TRAINERS[name]
        self.model = nn.Embedding.from_pretrained(uneven(2, 3), False, sparse=name == "SparseAdam")
        self.optimizer = getattr(optim, name)(self.model.parameters(), lr=0.1, **options)
        self.scheduler = scheduler(self.optimizer)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "rates": self.scheduler}

    def loss(self):
        self.optimizer.zero_grad()
        loss = (self.model(torch.arange(2)) - 2).pow(4).mean()
        loss.backward()
        return loss

    def train(self):
        for _ in range(3):
            self.optimizer.step(self.loss)
            on_plateau = isinstance(self.scheduler, schedule.ReduceLROnPlateau)
            self.scheduler.step(*[1.0] * on_plateau)
        return self.model.weight.detach().clone(), self.optimizer.param_groups[0]["lr"]


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Tally:
    def __init__(self, start: int):
        self.total = start

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


def doubled(x: Tensor) -> Tensor:
    return x * 2


class Program(nn.Module):
    """Has control flow, containers, a class, a task, shared and sparse tensors, and literals."""

    names: dict[str, list[int]]

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Tanh()])
        self.register_buffer("sparse", torch.eye(4).to_sparse())
        self.register_buffer("compressed", torch.eye(4).to_sparse_csr())
        self.tied, self.names, self.calls = self.layers[0].weight, {'é"\n': [1, 2]}, 0
        self.literals = (None, True, -torch.inf, 1e-5, 1 + 2j, torch.device("cpu"))

    def forward(self, x: Tensor, shift: float | None = 0.5):
        self.calls += 1
        task = torch.jit.fork(doubled, x)
        for layer in self.layers:
            x = layer(x)
        if shift is not None:
            x = x + shift
        if x.dim() < 2:
            raise ValueError("needs rows")
        tally, rows = Tally(self.calls), []
        while tally.add(1) < 4:
            rows.append(x[..., tally.total].sum().item())
        left, right = x.flatten(0, -2).chunk(2)
        products = {"coo": self.sparse @ left.t(), "csr": self.compressed @ right.t()}
        first = self.tied[0] if Side.LEFT.value == 1 else self.tied[1]
        return torch.jit.wait(task).sum(), rows, products, first, self.names, self.literals

    @torch.jit.export
    def label(self, number: int = 7) -> str:
        return f"{number}".upper() + "!"
