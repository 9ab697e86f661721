"""jit.load opens what PyTorch's jit.save writes, and runs nothing that a file chooses."""

# ruff: noqa: UP006, UP035, UP045
import enum
import io
import math
import pickle
import random
import re
import zipfile
from typing import Dict, List, NamedTuple, Optional, Tuple

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import rushlight
from tests.graph.scripted import reloaded
from tests.programs import assert_same, run_child

pytestmark = pytest.mark.filterwarnings("ignore")


def saved(module, **options):
    file = io.BytesIO()
    torch.jit.save(module, file, **options)
    return file.getvalue()


def load(archive, **options):
    return rushlight.jit.load(io.BytesIO(archive), **options)


def ours(value):
    if isinstance(value, tuple | list):
        return type(value)(map(ours, value))
    return rushlight.tensor(value.numpy()) if isinstance(value, Tensor) else value


def check(compiled, *calls):
    loaded = load(saved(compiled))
    again = reloaded(loaded)
    for arguments in calls:
        with torch.no_grad():
            expected = compiled(*arguments)
        with rushlight.no_grad():
            assert_same(loaded(*ours(arguments)), expected)
            assert_same(again(*ours(arguments)), expected)
    return loaded


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1)
        )
        self.branch = nn.Sequential(nn.Conv2d(4, 4, 3, padding="same"), nn.ReLU(True), nn.Dropout())
        self.pool, self.head = nn.AdaptiveAvgPool2d(1), nn.Linear(4, 5)

    def forward(self, x):
        x = self.stem(x)
        x += self.branch(x.clone())
        return self.head(self.pool(x).view(x.size(0), -1))


FORMS = {
    "traced": lambda model, example: torch.jit.trace(model, example),
    "scripted": lambda model, example: torch.jit.script(model),
    "frozen": lambda model, example: torch.jit.freeze(torch.jit.script(model)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_convolutional_network_at_other_sizes(form):
    compiled = FORMS[form](Residual().eval(), torch.randn(1, 3, 9, 9))
    loaded = check(compiled, [torch.randn(1, 3, 9, 9)], [torch.randn(3, 3, 12, 8)])
    assert_same(dict(loaded.state_dict()), dict(compiled.state_dict()))


def test_a_loaded_model_trains():
    model, x = Residual(), torch.randn(2, 3, 8, 8)
    model.branch[2].p = 0.0
    loaded = load(saved(torch.jit.script(model)))
    assert loaded.training
    model(x).square().sum().backward()
    loaded(ours(x)).square().sum().backward()
    assert_same([p.grad for p in loaded.parameters()], [p.grad for p in model.parameters()])
    assert_same(list(loaded.buffers()), list(model.buffers()))


IMAGES, SEQUENCES = torch.randn(2, 4, 6, 6), torch.randn(2, 5, 8)
PADDING = torch.arange(5) > torch.tensor([[4], [2]])
LAYERS = {
    "Conv1d(5, 2, 3, padding=1, padding_mode='circular')": [SEQUENCES],
    "ConvTranspose2d(4, 2, 3, 2)": [IMAGES],
    "Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.LayerNorm(6), nn.GELU())": [IMAGES],
    "Sequential(nn.ReflectionPad2d(1), nn.AvgPool2d(2), nn.Hardswish(), nn.PReLU())": [IMAGES],
    "Sequential(nn.PixelShuffle(2), nn.AdaptiveMaxPool2d(3), nn.ELU(), nn.Softmax(2))": [IMAGES],
    "Upsample(scale_factor=1.5)": [IMAGES],
    "Upsample(size=(3, 9), mode='bicubic', align_corners=True)": [IMAGES],
    "Embedding(9, 3, max_norm=1.0)": [torch.tensor([[1, 8]])],
    "EmbeddingBag(9, 3)": [torch.tensor([[1, 8]])],
    "CrossEntropyLoss()": [SEQUENCES[0], torch.arange(5)],
    "MSELoss()": [IMAGES, -IMAGES],
    "LSTMCell(8, 3)": [SEQUENCES[0]],
    "MultiheadAttention(8, 2, batch_first=True)": [SEQUENCES] * 3 + [PADDING],
    "TransformerEncoderLayer(8, 2, 6, batch_first=True)": [SEQUENCES],
    "TransformerDecoderLayer(8, 2, 6)": [SEQUENCES, SEQUENCES],
}


@pytest.mark.parametrize("form", ["traced", "scripted"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer(layer, form):
    with torch.no_grad():
        check(FORMS[form](eval(f"nn.{layer}").eval(), tuple(LAYERS[layer])), LAYERS[layer])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 4, 2, batch_first=True), nn.GRU(4, 3, bidirectional=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)
        padded, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0])
        return self.gru(padded)


@pytest.mark.parametrize("form", FORMS)
def test_recurrent_layers(form):
    arguments = SEQUENCES, torch.tensor([3, 5])
    check(FORMS[form](Recurrent().eval(), arguments), arguments)


class Pair(NamedTuple):
    tensor: Tensor
    count: int


class Way(enum.Enum):
    UP = 1
    DOWN = 2


class Tally:
    def __init__(self, count: int):
        self.count = count

    def add(self, step: int) -> int:
        self.count += step
        return self.count


def times(x, factor: int = 2):
    return x * factor


def doubled(module, args: Tuple[Tensor, Optional[Tensor], float], result: Tuple[Pair, str]):
    return Pair(result[0].tensor * 2, result[0].count), result[1]


class Language(nn.Module):
    table: Dict[str, float]

    def __init__(self):
        super().__init__()
        self.sizes, self.table, self.way, self.tally = [1, 2], {"é": 1.5}, Way.DOWN, Tally(1)
        self.tensors, self.place = [torch.ones(1)], torch.device("cpu")
        self.register_forward_hook(doubled)

    def forward(self, x, y: Optional[Tensor] = None, limit: float = float("inf")):
        x = x.clone()
        parts: List[Tensor] = []
        for i in range(1, 10, 2):
            if i == 3:
                continue
            if i > 7:
                break
            parts.append(x[0, None, ..., 1:] * i)
        while x.sum() < 3 and limit > 1:
            x = x + 1
            if x.mean() > limit:
                return Pair(x, -1), "early"
        if y is not None:
            x += y
        x[x > 2] = 1
        x[:, 0] = torch.zeros(1, dtype=torch.long, device=self.place)
        with torch.no_grad():
            x = times(x) + self.tensors[0] * self.table["é"]
        x = torch.jit.wait(torch.jit.fork(times, x, 3)) + F.normalize(x).norm()
        if self.way == Way.UP or x.dtype != torch.float32:
            raise ValueError("no way")
        numbers: List[float] = x.flatten().tolist()
        count = self.tally.add(len(numbers)) + Tally(2).add(self.sizes[-1]) + int(2 ** x.dim())
        return Pair(1 - x / torch.cat(parts).sum(), count), f"{count} größe".upper()[:4]

    @torch.jit.export
    def describe(self, words: List[str]) -> Dict[str, int]:
        return {word: len(word) for word in words}


def test_the_language():
    x = torch.randn(2, 3)
    loaded = check(
        torch.jit.script(Language()), [x, None, 1e9], [x - 3, x, 1e9], [x - 9, None, 1.5]
    )
    assert loaded.describe(["ab"]) == {"ab": 2} and loaded.sizes == [1, 2]
    with pytest.raises(rushlight.jit.Error, match="ValueError: no way"):
        loaded(ours(x).double())


def test_functions_of_numbers_strings_and_lists():
    def f(x, angle: float, sizes: List[int], word: str):
        numbers = math.radians(angle), math.floor(angle), abs(angle), max(sizes), 7 // len(sizes)
        lists = all([n > 0 for n in sizes]), sorted(sizes), sizes[::2], isinstance(sizes, list)
        words = word.split(), word.find("b"), word.strip()[1:], "%d and %s" % (sum(sizes), word)  # noqa: UP031
        weighted = F.binary_cross_entropy(x.sigmoid(), x.sigmoid(), x[0].exp())
        return abs(x), x.to(torch.long)[x > 0], x.split(sizes, 1), numbers, lists, words, weighted

    check(torch.jit.script(f), [torch.randn(2, 6), -2.5, [3, 1, 2], " a bc "])


def test_traced_sizes_constants_and_casts():
    def f(x, mask):
        y = x.view(x.size(0) * 2, -1)[:, : x.size(1) // 3].to(torch.float64) + torch.arange(1) * 0.5
        z = x.masked_fill(mask & (x > 0), float("-inf")).type_as(y).to("cpu").clamp(min=-1e10)
        return y, z.max(1)[1], torch.einsum("ij,kj", x, x), x.new_ones(x.shape[1:]), x[mask] ** 2

    calls = [(x, x > -0.5) for x in (torch.randn(2, 6), torch.randn(3, 8))]
    check(torch.jit.trace(f, calls[0]), *calls)


@pytest.fixture(scope="module")
def archive():
    return saved(torch.jit.script(nn.Sequential(nn.Linear(2, 2))), _extra_files={"note": "é"})


def test_extra_files_paths_and_locations(archive, tmp_path):
    (path := tmp_path / "model.pt").write_bytes(archive)
    files = {"note": ""}
    assert rushlight.jit.load(path, "meta", files)[0].weight.is_meta
    assert files == {"note": "é".encode()}


LINEAR = r"linear.*\.py"


def edited(archive, pattern, edit):
    source, file = zipfile.ZipFile(io.BytesIO(archive)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            contents = (
                edit(source.read(name)) if re.search(f"{pattern}$", name) else source.read(name)
            )
            if contents is not None:
                target.writestr(name, contents)
    return file.getvalue()


def with_line(archive, line):
    return edited(archive, LINEAR, lambda text: text.replace(b"    return", line + b"\n    return"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"x = (", "line"),
        (b"x = torch.no_such(input)", "needs the operator aten::no_such"),
        (b"x = torch.sigmoid(1.)", "aten::sigmoid of numbers"),
        (b"x = CONSTANTS.c9", "no constant c9"),
        (b"x = self.absent", "no attribute 'absent'"),
        (b"x = __torch__.absent()", "cannot call"),
        (b"import os", "no 'import'"),
        (b"x = open('made', 'w')", "undefined value 'open'"),
        (b"x = __import__('os')", "undefined value"),
        (b"x = getattr(int, '__subclasses__')()", "no attribute"),
        (b"x = ''.__class__", "no attribute"),
        (b"x = Tensor.__init__", "no attribute"),
        (b"x = torch.cpu(Tensor)", "cannot be a value"),
        (b"x = Tensor(5)", "cannot call"),
        (b"x = input.numpy()", "no attribute"),
        (b"x = (lambda: 1)()", "no 'lambda'"),
        (b"x = ops.mine.op(input)", "needs the operator mine::op"),
    ],
)
def test_text_that_is_damaged_or_reaches_for_python(archive, line, words):
    with pytest.raises(RuntimeError, match=words) as raised:
        load(with_line(archive, b"    " + line))
    assert re.search(LINEAR + r'", line \d+\n.*\n *\^', str(raised.value))


def test_a_missing_operator_on_a_path_not_taken_waits(archive):
    branch = b"    if torch.eq(torch.dim(input), 3):\n      x = torch.no_such(input)"
    loaded = load(with_line(archive, branch))
    assert loaded(rushlight.ones(2)).shape == (2,)
    with pytest.raises(rushlight.jit.Error, match="aten::no_such"):
        loaded(rushlight.ones(1, 1, 2))


def test_a_pickle_cannot_call_what_it_likes(archive, tmp_path):
    class Making:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    for name in ("data.pkl", "constants.pkl"):
        with pytest.raises(RuntimeError, match=f"{name}.*open"):
            load(edited(archive, f"/{name}", lambda _: pickle.dumps(Making(), 2)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("pattern", "edit", "words"),
    [
        ("/data.pkl", lambda data: data[:90], r"data.pkl.*offset"),
        ("/data.pkl", lambda data: pickle.dumps([1], 2), "do not hold a module"),
        ("/data.pkl", lambda data: data.replace(b"weight", b"wright"), "lacks 'weight'"),
        ("/data/0", lambda data: data[:4], "data/0 has 4 bytes, not 16"),
        ("/data/0", lambda data: None, "no record data/0"),
        (LINEAR, lambda data: None, "no source for .*Linear"),
        (LINEAR, lambda data: data.replace(b"weight : Tensor", b"weight : str"), "expected str"),
        ("/version", lambda data: b"99\n", "version 99"),
    ],
)
def test_damaged_records(archive, pattern, edit, words):
    with pytest.raises(RuntimeError, match=words):
        load(edited(archive, pattern, edit))


def test_random_damage_loads_or_raises():
    whole, rng = saved(torch.jit.script(Language())), random.Random(0)

    def damaged(data):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        return data[:at] + data[other : other + rng.randrange(9)] + data[at + rng.randrange(9) :]

    refusals = 0
    for _ in range(60):
        try:
            load(edited(whole, rng.choice([r"archives.*\.py", "/data.pkl"]), damaged))
        except RuntimeError:
            refusals += 1
    assert refusals > 30


def test_text_that_would_grow_without_bound(archive, tmp_path):
    lines = [b"    x = (1, 1)" + b"\n    x = (x, x)" * 60, b"    x = " + b"-" * 100_000 + b"1"]
    lines += [b"    x = " + b"torch.neg(" * 150 + b"[" * 150 + b"]" * 150 + b")" * 150]
    for number, line in enumerate(lines):
        (tmp_path / f"{number}.pt").write_bytes(with_line(archive, line))
    printed = run_child(f"""
        for number in range({len(lines)}):
            try:
                torch.jit.load(f"{tmp_path}/{{number}}.pt")
            except RuntimeError as error:
                print("nest" in str(error))
    """)
    assert printed.split() == ["True"] * len(lines)


def test_a_quantized_model_is_refused_by_name():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
    with pytest.raises(NotImplementedError, match=r"C\+\+ class .*quantized.LinearPackedParams"):
        load(saved(torch.jit.trace(model, torch.ones(1, 2))))
