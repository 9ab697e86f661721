"""Each layer against PyTorch's: repr, initial state, outputs, gradients and updated buffers."""

import io

import pytest
import torch

import rushlight
from tests.programs import refused, same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")

VECTORS, SIGNAL, IMAGE, VOLUME = "r(5, 4)", "r(2, 4, 7)", "r(2, 4, 6, 7)", "r(2, 4, 5, 4, 6)"
PAIR, LABELS, SIGNS = "r(5, 4), r(5, 4)", "r(5, 4), n(4, 5)", "n(2, 5) * 2 - 1"
CAUSAL = "lib.ones(5, 5).triu(1) > 0"
PADDING = "lib.tensor([[False] * 5, [False] * 3 + [True] * 2])"

# (the layer, its arguments): r draws floats, n(below, *shape) integers and p probabilities.
LAYERS = [
    *((layer, VECTORS) for layer in [
        "Identity(3)", "Linear(4, 3)", "Linear(4, 3, bias=False)", "LazyLinear(3)", "ReLU()",
        "ReLU6()", "SiLU()", "Mish()", "SELU()", "ELU(0.5)", "CELU(2.0)", "LeakyReLU(0.2)",
        "RReLU().eval()", "Threshold(0.1, 2)", "Hardsigmoid()", "Hardswish()",
        "Hardtanh(-0.5, 0.3)", "Sigmoid()", "Tanh()", "LogSigmoid()", "Softsign()", "Tanhshrink()",
        "Hardshrink()", "Softshrink(0.2)", "Softplus(2.0)", "GLU()", "Softmax(0)", "Softmin(1)",
        "LogSoftmax(-1)", "GELU()", "GELU('tanh')", "PReLU(4)", "LayerNorm(4)",
        "LayerNorm([5, 4], bias=False)", "RMSNorm(4)", "LayerNorm(4, elementwise_affine=False)",
        "BatchNorm1d(4)", "Dropout(0.0)", "Dropout().eval()", "AlphaDropout().eval()",
        "Unflatten(1, (2, 2))", "RNNCell(4, 3, False, 'relu')", "LSTMCell(4, 3)", "GRUCell(4, 3)",
        "LSTM(4, 3)", "InstanceNorm1d(5)",
        "Sequential(nn.Linear(4, 3), nn.ReLU(True), nn.Sequential(nn.Linear(3, 2)))",
    ]),
    *((layer, IMAGE) for layer in [
        "Softmax2d()", "GroupNorm(2, 4)", "LocalResponseNorm(2)", "Flatten()", "PixelShuffle(2)",
        "ChannelShuffle(2)", "Unfold(2, padding=1)", "Upsample(scale_factor=(2, 3))",
        "Upsample((4, 9), mode='bicubic')", "UpsamplingBilinear2d(scale_factor=2)",
        "UpsamplingNearest2d(9)", "Conv2d(4, 2, (2, 3), padding='same', padding_mode='reflect')",
        "Conv2d(4, 2, 3, padding=(1, 2), padding_mode='circular')",
        "AvgPool2d(2, divisor_override=3)", "BatchNorm2d(4, momentum=None)",
        "BatchNorm2d(4, track_running_stats=False, bias=False)",
        "BatchNorm2d(4, affine=False).eval()", "FractionalMaxPool2d(2, output_ratio=0.5)",
    ]),
    *(
        (layer.replace("#", str(dims)), argument)
        for dims, argument in enumerate([SIGNAL, IMAGE, VOLUME], 1)
        for layer in [
            "Conv#d(4, 6, 3)", "Conv#d(4, 6, 2, 2, 1, 2, 2, False)", "LazyConv#d(3, 2)",
            "ConvTranspose#d(4, 6, 2, 2, 1, 1, 2)", "LazyConvTranspose#d(3, 2)", "MaxPool#d(2)",
            "MaxPool#d(3, 2, 1, return_indices=True, ceil_mode=True)", "AvgPool#d(3, 2, 1)",
            "LPPool#d(2, 2)", "AdaptiveMaxPool#d(3)", "AdaptiveAvgPool#d(3)", "BatchNorm#d(4)",
            "LazyBatchNorm#d()", "InstanceNorm#d(4, affine=True, track_running_stats=True)",
            "ReflectionPad#d(1)", "ReplicationPad#d(2)", "CircularPad#d(1)", "ZeroPad#d(1)",
            "ConstantPad#d(1, 0.5)", "Dropout#d().eval()",
        ]
    ),
    ("ConvTranspose2d(4, 2, 3, 2)", f"{IMAGE}, output_size=(14, 15)"),
    ("MaxUnpool2d(2)", "*nn.MaxPool2d(2, return_indices=True)(r(2, 4, 6))"),
    ("PixelUnshuffle(2)", "r(1, 2, 4, 4)"),
    ("Fold((4, 4), 2)", "r(1, 8, 9)"),
    ("Bilinear(4, 4, 3)", PAIR),
    ("Embedding(7, 3, padding_idx=-1)", "n(7, 4, 5)"),
    ("Embedding(7, 3, max_norm=1.0, sparse=True)", "n(7, 9)"),
    ("Embedding.from_pretrained(lib.rand(7, 3), freeze=False)", "n(7, 9)"),
    ("EmbeddingBag(7, 3, mode='sum')", "n(7, 9), lib.tensor([0, 4]), r(9)"),
    *((layer, PAIR) for layer in [
        "CosineSimilarity()", "PairwiseDistance(1.0)", "L1Loss()", "MSELoss(reduction='none')",
        "MSELoss(size_average=False)", "SmoothL1Loss(beta=0.3)", "HuberLoss(delta=0.3)",
        "PoissonNLLLoss()", "KLDivLoss(reduction='batchmean', log_target=True)",
    ]),
    ("NLLLoss(lib.rand(4), ignore_index=1)", LABELS),
    ("CrossEntropyLoss(label_smoothing=0.1)", LABELS),
    ("MultiMarginLoss(2)", LABELS),
    ("MultiLabelMarginLoss()", "r(5, 4), n(4, 5, 4)"),
    ("MultiLabelSoftMarginLoss()", "r(5, 4), p(5, 4)"),
    ("BCELoss()", "r(5).sigmoid(), p(5)"),
    ("BCEWithLogitsLoss(pos_weight=lib.rand(5))", "r(5), p(5)"),
    ("GaussianNLLLoss(full=True)", f"{PAIR}, p(5, 4)"),
    ("SoftMarginLoss()", f"r(5), ({SIGNS}).float()"),
    ("HingeEmbeddingLoss()", f"r(5), {SIGNS}"),
    ("CosineEmbeddingLoss(0.1)", f"{PAIR}, {SIGNS}"),
    ("MarginRankingLoss(0.1)", f"r(5), r(5), {SIGNS}"),
    ("TripletMarginLoss(swap=True)", f"{PAIR}, r(5, 4)"),
    ("TripletMarginWithDistanceLoss()", f"{PAIR}, r(5, 4)"),
    ("CTCLoss()", "r(6, 2, 4).log_softmax(2), n(3, 2, 2) + 1, [6, 5], [2, 1]"),
    ("MultiheadAttention(4, 2)", "*[r(5, 2, 4)] * 3"),
    ("MultiheadAttention(4, 2)", "r(3, 4), r(5, 4), r(5, 4), attn_mask=p(2, 3, 5)"),
    ("MultiheadAttention(4, 2, kdim=3, vdim=6, bias=False)", "r(3, 2, 4), r(5, 2, 3), r(5, 2, 6)"),
    (
        "MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)",
        f"*[r(5, 2, 4)] * 3, {PADDING}, True, {CAUSAL}, False",
    ),
    (
        "MultiheadAttention(4, 2, batch_first=True)",
        f"*[r(2, 5, 4)] * 3, None, False, {CAUSAL}, is_causal=True",
    ),
    ("TransformerEncoderLayer(4, 2, 8, 0.0, 'gelu', norm_first=True)", f"r(5, 2, 4), {CAUSAL}"),
    (
        "Transformer(4, 2, 2, 2, 8, 0.0, batch_first=True)",
        f"r(2, 5, 4), r(2, 5, 4), tgt_mask={CAUSAL}, src_key_padding_mask={PADDING}",
    ),
    ("RNN(4, 3, 2, 'relu')", "r(5, 2, 4), r(2, 2, 3)"),
    ("GRU(4, 3, bias=False, batch_first=True)", "r(2, 5, 4)"),
    ("LSTM(4, 3, 2, bidirectional=True, proj_size=2)", "r(5, 2, 4), (r(4, 2, 2), r(4, 2, 3))"),
    (
        "GRU(4, 3, bidirectional=True)",
        "nn.utils.rnn.pack_sequence([r(2, 4), r(5, 4), r(3, 4)], False), r(2, 3, 3)",
    ),
]  # fmt: skip


def evaluate(lib, source, leaves):
    def r(*shape):
        leaves.append((lib.rand(shape) * 4 - 2).requires_grad_())
        return leaves[-1]

    def n(below, *shape):
        return lib.randint(below, shape)

    return eval(source, {"lib": lib, "nn": lib.nn, "r": r, "n": n, "p": lib.rand})


def differentiable_parts(result):
    if isinstance(result, tuple):
        return [part for item in result for part in differentiable_parts(item)]
    return [result] if result is not None and result.requires_grad else []


@pytest.mark.parametrize(("layer", "arguments"), LAYERS, ids=[layer for layer, _ in LAYERS])
def test_layer(layer, arguments):
    def program(lib):
        leaves = []
        module = evaluate(lib, f"nn.{layer}", leaves)
        before = repr(module)
        result = evaluate(lib, f"lambda module: module({arguments})", leaves)(module)
        sum((part * lib.rand(part.shape)).sum() for part in differentiable_parts(result)).backward()
        return {
            "repr": [before, repr(module)],
            "state": module.state_dict(),
            "result": result,
            "gradients": [tensor.grad for tensor in (*leaves, *module.parameters())],
        }

    same_on_both(program, 1e-4)


@pytest.mark.parametrize(("layer", "arguments"), [x for x in LAYERS if "Lazy" not in x[0]], ids=str)
def test_a_layer_saved_whole_by_pytorch_runs(layer, arguments):
    original = evaluate(torch, f"nn.{layer}", [])
    torch.save(original, file := io.BytesIO())
    loaded = rushlight.load(io.BytesIO(file.getvalue()), weights_only=False)
    modules = {rushlight: loaded, torch: original}
    same_on_both(lambda lib: evaluate(lib, f"lambda f: f({arguments})", [])(modules[lib]), 1e-4)


@pytest.mark.parametrize(
    "source",
    [
        "nn.Conv2d(3, 4, 1, groups=2)",
        "nn.Conv2d(3, 4, 1, 2, 'same')",
        "nn.Conv2d(3, 4, 1, padding_mode='wrap')",
        "nn.ConvTranspose1d(4, 1, 1)(r(2, 4, 7), [9])",
        "nn.BatchNorm2d(4)(r(5, 4))",
        "nn.InstanceNorm1d(3, affine=True)(r(2, 4, 7))",
        "nn.GroupNorm(3, 4)",
        "nn.Dropout(1.5)",
        "nn.Embedding(3, 2, padding_idx=3)",
        "nn.MultiheadAttention(5, 2)",
        "nn.MultiheadAttention(4, 2)(*[r(5, 2, 4)] * 3, attn_mask=r(4, 5))",
        "nn.LSTM(4, 3)(r(5, 2, 3))",
        "nn.GRU(4, 3)(r(5, 2, 4), r(1, 1, 3))",
        "nn.init.xavier_uniform_(r(3))",
        "nn.init.calculate_gain('swish')",
    ],
)
def test_bad_options_raise_pytorchs_type(source):
    refused(lambda lib: evaluate(lib, source, []))


@pytest.mark.parametrize(
    "call",
    [
        "uniform_(r(4, 6), -1, 3)", "normal_(r(4, 6), 1, 2)", "constant_(r(2), 3)", "eye_(r(2, 3))",
        "dirac_(r(6, 2, 3, 2), 2)", "xavier_uniform_(r(4, 3, 2), 2)", "xavier_normal_(r(4, 6))",
        "kaiming_uniform_(r(4, 3, 2), 0.1, 'fan_out')",
        "kaiming_normal_(r(4, 6), nonlinearity='relu')", "orthogonal_(r(3, 2, 3), 2)",
        "orthogonal_(r(5, 3))", "sparse_(r(6, 4), 0.5)", "trunc_normal_(r(9, 9))",
        "trunc_normal_(r(9, 9), 1, 2, 4, 5)", "trunc_normal_(r(9, 9), a=0, b=0.83)",
        "trunc_normal_(r(9, 9), a=0, b=0.85)",
    ],
)  # fmt: skip
def test_init(call):
    same_on_both(lambda lib: [evaluate(lib, f"nn.init.{call}", []), lib.rand(1)])


def test_functional_attention_with_static_keys():
    def program(lib):
        x, static = lib.rand(3, 2, 4), lib.rand(4, 5, 2)
        weights = lib.rand(12, 4), lib.rand(12), None, None, False, 0.0, lib.rand(4, 4), None
        attention = lib.nn.functional.multi_head_attention_forward
        return attention(x, x, x, 4, 2, *weights, static_k=static, static_v=static)

    same_on_both(program)


def test_padding_and_packing():
    def program(lib):
        rnn, sequences = lib.nn.utils.rnn, [lib.rand(length, 2) for length in (2, 4, 1)]
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        padded = rnn.pad_packed_sequence(packed, True, -1.0, total_length=5)
        return (
            packed,
            padded,
            rnn.unpack_sequence(packed),
            rnn.pad_sequence(sequences, True, 9, "left"),
        )

    same_on_both(program)


@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize("order", [1, 2, float("inf")])
def test_gradient_clipping(limit, order):
    def program(lib):
        model = lib.nn.Linear(3, 2)
        model(lib.rand(4, 3)).square().sum().backward()
        total = lib.nn.utils.clip_grad_norm_(model.parameters(), limit, order)
        lib.nn.utils.clip_grad_value_(model.bias, 0.1)
        return total, model.weight.grad, model.bias.grad

    same_on_both(program)
