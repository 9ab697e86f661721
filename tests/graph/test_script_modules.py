"""Scripted modules, the library's layers among them, behave as they did before."""

# ruff: noqa: UP006, UP035, UP045
import copy
from typing import Dict, Final, List, Optional, Tuple

import pytest

import rushlight as torch
from rushlight import Tensor, nn
from rushlight.nn import functional as F
from tests.graph.scripted import assert_equal, reloaded, values

IMAGES, SEQUENCES = values(2, 4, 6, 6), values(5, 3, 8)
LINES, VOLUMES, ROWS = values(2, 4, 6), values(2, 4, 4, 4, 4), values(3, 8)
LABELS, SHARES = torch.tensor([1, 0, 7]), ROWS.flip(0).softmax(1)
CAUSAL = torch.ones(5, 5).triu(1).bool()
PADDING = torch.arange(5) > torch.tensor([[4], [2], [3]])

ACTIVATIONS = "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU "
ACTIVATIONS += "LogSigmoid Mish PReLU ReLU ReLU6 RReLU SELU SiLU Sigmoid Softplus Softshrink "
ACTIVATIONS += "Softsign Tanh Tanhshrink Softmax2d Flatten Dropout Dropout2d AlphaDropout"
PAIR_LOSSES = "L1Loss MSELoss SmoothL1Loss HuberLoss BCEWithLogitsLoss SoftMarginLoss "
PAIR_LOSSES += "PoissonNLLLoss MultiLabelSoftMarginLoss HingeEmbeddingLoss CrossEntropyLoss "
PAIR_LOSSES += "CosineSimilarity PairwiseDistance"
LAYERS = {
    **{f"{name}()": [IMAGES] for name in ACTIVATIONS.split()},
    **{f"{name}()": [ROWS, SHARES] for name in PAIR_LOSSES.split()},
    "Softmax(1)": [ROWS],
    "LogSoftmax(-1)": [ROWS],
    "Threshold(0.1, 2)": [ROWS],
    "Linear(8, 2)": [ROWS],
    "Bilinear(8, 8, 2, bias=False)": [ROWS, SHARES],
    "Conv1d(4, 2, 3, padding='same')": [LINES],
    "Conv2d(4, 2, 3, 2, 1, groups=2, padding_mode='reflect')": [IMAGES],
    "Conv3d(4, 2, 2, bias=False)": [VOLUMES],
    "ConvTranspose2d(4, 2, 3, 2)": [IMAGES, [14, 13]],
    "BatchNorm1d(4, momentum=None)": [LINES],
    "BatchNorm2d(4)": [IMAGES],
    "BatchNorm3d(4, affine=False, track_running_stats=False)": [VOLUMES],
    "InstanceNorm2d(4, affine=True, track_running_stats=True)": [IMAGES],
    "GroupNorm(2, 4)": [IMAGES],
    "LayerNorm((6, 6))": [IMAGES],
    "RMSNorm(8)": [ROWS],
    "LocalResponseNorm(2)": [IMAGES],
    "MaxPool1d(2)": [LINES],
    "MaxPool2d(3, 2, 1, return_indices=True)": [IMAGES],
    "MaxUnpool1d(2)": [LINES, torch.arange(6).mul(2).expand(2, 4, 6)],
    "AvgPool2d(2, divisor_override=3)": [IMAGES],
    "AvgPool3d(2)": [VOLUMES],
    "LPPool2d(2, 2)": [IMAGES],
    "AdaptiveAvgPool2d((None, 2))": [IMAGES],
    "AdaptiveMaxPool2d(2)": [IMAGES],
    "FractionalMaxPool2d(2, output_ratio=0.5)": [IMAGES],
    "Upsample(scale_factor=1.5)": [IMAGES],
    "Upsample(size=(3, 9), mode='bilinear', align_corners=True)": [IMAGES],
    "Upsample(size=3, mode='area')": [IMAGES],
    "PixelShuffle(2)": [IMAGES],
    "ChannelShuffle(2)": [IMAGES],
    "Unfold(2)": [IMAGES],
    "Fold((3, 4), 2)": [LINES],
    "Unflatten(1, (2, 2))": [IMAGES],
    "ZeroPad2d(1)": [IMAGES],
    "ReflectionPad1d((1, 2))": [LINES],
    "Embedding(8, 3, padding_idx=0, max_norm=1.0)": [LABELS],
    "EmbeddingBag(8, 3)": [LABELS, torch.tensor([0, 2])],
    "CrossEntropyLoss(torch.arange(8.0), label_smoothing=0.1)": [ROWS, LABELS],
    "NLLLoss(reduction='none')": [ROWS, LABELS],
    "BCELoss()": [SHARES, SHARES.flip(0)],
    "KLDivLoss(reduction='batchmean')": [ROWS, SHARES],
    "MultiMarginLoss()": [ROWS, LABELS],
    "GaussianNLLLoss()": [ROWS, SHARES, SHARES],
    "TripletMarginLoss()": [ROWS, SHARES, -ROWS],
    "CosineEmbeddingLoss()": [ROWS, SHARES, torch.tensor([1, -1, 1])],
    "MarginRankingLoss()": [ROWS, SHARES, ROWS.sign()],
    "CTCLoss()": [SEQUENCES, LABELS[:, None] % 3 + 1, LABELS * 0 + 5, LABELS * 0 + 1],
    "RNN(8, 4, nonlinearity='relu', batch_first=True)": [SEQUENCES],
    "GRU(8, 4, 2, bidirectional=True)": [SEQUENCES, values(4, 3, 4)],
    "LSTM(8, 4, 2, dropout=0.5, proj_size=2)": [SEQUENCES],
    "LSTM(8, 4)": [ROWS, (values(1, 4), values(1, 4))],
    "LSTMCell(8, 4)": [ROWS],
    "GRUCell(8, 4)": [ROWS[0], values(4)],
    "RNNCell(8, 4)": [ROWS],
    "MultiheadAttention(8, 2)": [SEQUENCES, SEQUENCES + 1, -SEQUENCES, PADDING, True, CAUSAL],
    "MultiheadAttention(8, 2, add_bias_kv=True, kdim=8, add_zero_attn=True)": [ROWS] * 3,
    "TransformerEncoderLayer(8, 2, 6, activation='gelu')": [SEQUENCES, CAUSAL, None, True],
    "TransformerDecoderLayer(8, 2, 6, norm_first=True)": [SEQUENCES, SEQUENCES[:2]],
    "Transformer(8, 2, 1, 1, 6)": [SEQUENCES, SEQUENCES, CAUSAL],
    "Sequential(nn.Linear(8, 4), nn.Sequential(nn.ReLU(True), nn.Dropout()))": [ROWS],
}


def first_tensor(result):
    return result if isinstance(result, Tensor) else first_tensor(result[0])


def check_module(module, *arguments):
    """In training and evaluation, with gradients and buffers, and after saving."""
    scripted = torch.jit.script(copy.deepcopy(module))
    for is_training in (True, False):
        results = []
        for each in (scripted, module):
            torch.manual_seed(0)
            result = each.train(is_training)(*arguments)
            if first_tensor(result).requires_grad:
                first_tensor(result).square().sum().backward()
            gradients = {name: p.grad for name, p in each.named_parameters()}
            results.append((result, gradients, each.state_dict()))
        assert_equal(*results)
    torch.manual_seed(0)
    assert_equal(reloaded(scripted)(*arguments), results[1][0])
    assert "could not be compiled" not in str(scripted.inlined_graph)
    return scripted


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer(layer):
    check_module(eval(f"nn.{layer}"), *LAYERS[layer])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 4)

    def forward(self, x, lengths, state: Optional[Tuple[Tensor, Tensor]] = None):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        packed, (h, _) = self.lstm(packed, state)
        return nn.utils.rnn.pad_packed_sequence(packed)[0], h


def test_packed_sequences():
    check_module(Recurrent(), SEQUENCES, torch.tensor([2, 5, 3]))


class Functions(nn.Module):
    def forward(self, x, size: List[int], mode: str, inplace: bool, dim: Optional[int]):
        x = F.interpolate(x, size=size, mode=mode) + F.interpolate(x, x.shape[2:]).mean()
        x = F.dropout(F.leaky_relu(x, 0.2, inplace), 0.1, self.training, inplace)
        x = F.max_pool2d(F.pad(x, [1, 1]), size[:1] * 2) + F.adaptive_avg_pool2d(x, 1)
        return F.normalize(F.softmax(x, dim), dim=-1), F.layer_norm(x, x.shape[1:])


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_functions_whose_options_come_at_run_time(mode):
    scripted = torch.jit.script(Functions().eval())
    arguments = IMAGES, [2, 5], mode, mode == "nearest", 1
    assert_equal(scripted(*arguments), Functions().eval()(*arguments))


class Block(nn.Module):
    def __init__(self, width, has_norm):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width) if has_norm else None

    def forward(self, x, scale: float = 1.0):
        y = self.linear(x)
        return x + scale * (y if self.norm is None else self.norm(y))


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block(8, i % 2) for i in range(3))
        self.chain = nn.Sequential(nn.Tanh(), self.blocks[0], nn.Linear(8, 8))
        self.heads = nn.ModuleDict({"a": nn.Linear(8, 2), "b": nn.Linear(8, 3)})
        self.shifts = nn.ParameterList([values(8), -values(8)])

    def forward(self, x, depth: int, head: str):
        for i, block in enumerate(self.blocks):
            if i == depth:
                break
            x = block(x, scale=0.5)
        for block, shift in zip(self.blocks[1:], self.shifts, strict=True):
            x = block(x) + shift
        x = self.chain[:2](self.blocks[-1](self.blocks[depth % len(self.blocks)](x)))
        outputs = {name: layer(x) for name, layer in self.heads.items()}
        return self.heads[head](self.chain(x)), outputs, head in self.heads


@pytest.mark.parametrize("arguments", [(1, "a"), (5, "b")])
def test_containers(arguments):
    scripted = check_module(Containers(), ROWS, *arguments)
    assert scripted.chain[1] is scripted.blocks[0]
    assert scripted.blocks[1](ROWS, 2.0).shape == (3, 8)
    assert "self.blocks" in scripted.code


class Stateful(nn.Module):
    __constants__ = ["width"]
    is_wide: Final[bool]
    last: Optional[Tensor]

    def __init__(self):
        super().__init__()
        self.width, self.is_wide, self.scale, self.calls = 8, False, 2.0, 0
        self.last, self.unscriptable = None, {1, 2}
        self.counts: Dict[str, int] = {}
        self.sums = torch.jit.Attribute([], List[float])
        self.register_buffer("total", torch.zeros(()), persistent=False)

    @property
    def factor(self):
        return self.scale * self.width

    def forward(self, x):
        if self.is_wide:
            return self.absent(x)
        self.calls += 1
        self.total += x.sum()
        self.counts["n"] = self.calls
        self.sums.append(float(x.sum()))
        last, self.last = self.last, x
        return self.in_python(x) * self.factor + (x * 0 if last is None else last)

    @torch.jit.ignore
    def in_python(self, x):
        return x + len(self.unscriptable) * self.calls

    @torch.jit.export
    def reset(self, calls: int = 0):
        self.calls = calls


def test_attributes_and_marked_methods():
    original, one = Stateful(), torch.ones(1)
    scripted = torch.jit.script(original)
    assert scripted(one).item() == 3 * 16
    scripted.scale = 1.0
    assert scripted(one).item() == 5 * 8 + 1
    assert (scripted.calls, scripted.counts, scripted.sums) == (2, {"n": 2}, [1.0, 1.0])
    assert original.calls == 0 and original.total.item() == 2 and not scripted.state_dict()
    scripted.reset(calls=7)
    assert scripted.in_python(one).item() == 15
    with pytest.raises(AttributeError, match="constant"):
        scripted.width = 3
    with pytest.raises(RuntimeError, match="in_python"):
        reloaded(scripted)


def test_parameters_are_shared_with_the_original():
    block = Block(8, True)
    scripted = torch.jit.script(block)
    assert [*map(id, scripted.parameters())] == [*map(id, block.parameters())]
    assert torch.jit.script(scripted) is scripted
    assert_equal(scripted.double()(ROWS.double()), block(ROWS.double()))


def test_what_was_compiled_in_cannot_be_replaced():
    model = nn.Sequential(Block(8, False), nn.Dropout(0.5)).eval()
    other = torch.jit.script(Block(8, True))
    for scripted in (torch.jit.script(model), reloaded(torch.jit.script(model))):
        with pytest.raises(AttributeError, match="'p' was compiled in"):
            scripted[1].p = 0.1
        with pytest.raises(AttributeError, match="'1' was compiled in"):
            setattr(scripted, "1", other)
        setattr(scripted, "0", other)
        assert_equal(scripted(ROWS), other(ROWS))


def test_a_script_cannot_make_attributes_or_set_constants():
    class Careless(nn.Conv1d):
        def forward(self, x):
            self.groups = 1
            self.novel = x

    class Contrary(nn.Conv1d):
        def forward(self, x):
            x = super().forward(x)
            self.groups = 1

    with pytest.raises(RuntimeError, match="no attribute 'novel'"):
        torch.jit.script(Careless(1, 1, 1))
    with pytest.raises(RuntimeError, match="'groups' is a constant"):
        torch.jit.script(Contrary(1, 1, 1))


def test_subclasses_of_layers():
    class ChannelNorm(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.permute(0, 2, 1)).permute(0, 2, 1) + self.eps

    class Same(nn.Conv1d):
        def forward(self, x):
            return self._conv_forward(
                F.pad(x, (self.kernel_size[0] - 1, 0)), self.weight, self.bias
            )

    check_module(nn.Sequential(Same(4, 4, 3), ChannelNorm(4)), LINES)


def test_a_parametrized_layer():
    check_module(nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(8, 2))), ROWS)


def test_layers_that_differ_only_in_an_option_keep_their_own():
    pools = nn.ModuleList([nn.MaxPool2d(2), nn.MaxPool2d(3), nn.MaxPool2d(2)])
    assert [pool(IMAGES).size(-1) for pool in torch.jit.script(pools)] == [3, 2, 3]


def test_hooks():
    model = nn.Sequential(Block(8, False), nn.Linear(8, 2))
    model.register_forward_pre_hook(lambda module, args: (args[0] + 1,))
    model[0].register_forward_hook(lambda module, args, result: result * args[0])
    model[1].register_forward_hook(lambda module, args, result: result + module.bias)
    check_module(model, ROWS)
    outer = nn.Sequential(torch.jit.script(model))
    outer[0].register_forward_hook(lambda module, args, result: -result)
    assert_equal(torch.jit.script(outer)(ROWS), -model(ROWS))
    model[1].register_full_backward_hook(lambda *gradients: None)
    with pytest.raises(RuntimeError, match="has backward hooks"):
        torch.jit.script(model)


def test_compiled_parts_inside_a_script():
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.traced = torch.jit.trace(nn.Linear(8, 8), ROWS)
            self.scripted = torch.jit.script(nn.Sequential(Block(8, True), nn.ReLU()))
            self.function = torch.jit.trace(lambda x: x * 3, ROWS)

        def forward(self, x):
            for layer in self.scripted:
                x = layer(x)
            task = torch.jit.fork(self.traced, x)
            return self.function(self.scripted(x)) + task.wait() + self.traced.bias

    check_module(Outer(), ROWS)


def test_a_subclass_of_script_module():
    class Cell(torch.jit.ScriptModule):
        def __init__(self, steps):
            super().__init__()
            self.linear, self.steps = nn.Linear(8, 8), steps

        @torch.jit.script_method
        def forward(self, x):
            for _ in range(self.steps):
                x = self.step(x)
            return x

        @torch.jit.script_method
        def step(self, x):
            return self.linear(x).tanh()

        def width(self):
            return self.linear.weight.size(0)

    cell = Cell(2)
    assert isinstance(cell, Cell) and cell.width() == 8 and "prim::Loop" in str(cell.graph)
    assert_equal(cell(ROWS), cell.step(cell.linear(ROWS).tanh()))
    assert_equal(reloaded(torch.jit.script(nn.Sequential(cell)))(ROWS), cell(ROWS))


def test_an_instance_of_a_scripted_class_as_an_attribute():
    @torch.jit.script
    class Mean:
        def __init__(self):
            self.total, self.count = 0.0, 0

        def add(self, x: float) -> float:
            self.total += x
            self.count += 1
            return self.total / self.count

    class Meter(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = Mean()
            self.mean.add(4.0)

        def forward(self, x: float):
            return self.mean.add(x)

    meter = torch.jit.script(Meter())
    assert (meter(2.0), reloaded(meter)(6.0)) == (3.0, 4.0)


def test_an_error_inside_a_layer_names_the_line_that_called_it():
    with pytest.raises(RuntimeError, match=r"(?s)test_script_modules.py.*y = self.linear\(x\)"):
        torch.jit.script(Block(3, False))(ROWS)


def test_a_scripted_network_freezes():
    stages = [
        (nn.Conv2d(4, 4, 2), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout()) for _ in range(3)
    ]
    model = nn.Sequential(*(layer for stage in stages for layer in stage)).eval()
    frozen = torch.jit.freeze(torch.jit.script(model))
    assert not frozen.graph.findNode("aten::batch_norm")
    assert len(frozen.graph.findAllNodes("prim::If")) == 1
    assert_equal(frozen(IMAGES), model(IMAGES))
    with pytest.raises(torch.jit.Error, match="expected 4D input, got 3D"):
        frozen(IMAGES[0])
