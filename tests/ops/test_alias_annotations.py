"""Operators write, alias and draw only as their schemas say, which the graph passes rely on."""

import warnings

import pytest

import rushlight
from rushlight import _C
from tests.ops.checks import Report, function_of, tensors_in
from tests.ops.inputs import LAYOUTS, Call, cases_of
from tests.ops.test_table import OPS
from tests.ops.transform_checks import CallWith

F = rushlight.nn.functional


def check(function, *tensors):
    with warnings.catch_warnings(action="ignore"):
        try:
            examples = tuple(tensor.clone() for tensor in tensors)
            graph = rushlight.jit.trace(function, examples, check_trace=False, strict=False).graph
        except (RuntimeError, IndexError, TypeError, ValueError):
            return False
        _C._jit_check_alias_annotation(graph, tensors, "")
    return True


@pytest.mark.parametrize("family", sorted({op.family for op in OPS}))
def test_the_table(family):
    checked = 0
    with Report() as report:
        for op in (op for op in OPS if op.family == family):
            for case in cases_of(op, op.samples, op.dtypes[:1]):

                def function(*leaves, case=case):
                    results = CallWith(case, rushlight, leaves).run(function_of(case.op))
                    return tuple(tensors_in(rushlight, results))

                for layout in LAYOUTS[:2]:
                    with report.trying(case, layout):
                        checked += check(function, *Call(case, rushlight, layout).leaves)
    assert checked > 0


# Calls with nothing to do, where a composite is tempted to hand back what it was given.
IDLE = """
    t.einsum("ij->ij", x); t.einsum("ij->ji", x); t.einsum("ii->i", x); t.cartesian_prod(v)
    t.diff(x, n=0); F.pad(x, (0, 0)); F.pad(x, ()); F.pad(x, (-1, 0))
    F.pad(x[None], (0, 0), "circular"); t.tile(x, ()); x.repeat(1, 1); t.flip(x, ()); t.rot90(x, 0)
    t.roll(x, 0); t.cat([x]); t.stack([x]); t.hstack([x]); t.vstack([x]); t.dstack([x])
    t.column_stack([x]); t.block_diag(x); t.chain_matmul(x); t.linalg.matrix_power(x, 1); x.pow(1)
    t.float_power(x.double(), 1); x.round(decimals=0); x.long().round(); x.long().floor()
    x.long().nan_to_num(); x.conj_physical(); x.repeat_interleave(1, 0); x.sum(()); s.sum()
    s.mean(); s.amax(); s.cumsum(0); s.logsumexp(0); s.sort(); s.squeeze(); s.prod(); s.median()
    t.diag(x); t.diagflat(s); t.msort(s); t.fft.fftshift(s[None]); t.fft.fftn(x.cfloat(), dim=())
    t.fft.fft(s[None].cfloat()); t.combinations(v, 1); F.pixel_shuffle(x[None], 1)
    F.pixel_unshuffle(x[None], 1); F.channel_shuffle(x[None], 1); F.interpolate(x[None], size=3)
    F.interpolate(x[None], size=3, mode="linear"); F.adaptive_avg_pool1d(x, 3)
    F.adaptive_avg_pool2d(x[None], 3); F.avg_pool1d(x, 1); F.max_pool1d(x, 1)
    F.max_pool2d(x[None], 1); F.unfold(x[None], 1); F.rrelu(x); t.native_dropout(x, 0.0, True)
    t.native_dropout(x, 0.5, False); F.dropout(x, 0.0); t.kron(s, s); t.tensordot(x, s, 0)
    t.linalg.multi_dot([x, x]); t.norm_except_dim(x); t.quantile(s, 0.5); t.renorm(x, 2, 0, 100)
    x.bool().count_nonzero(0); x.bool().any(()); t.isreal(x); t.var_mean(x); t.aminmax(s)
    x.masked_select(x > -9); t.take_along_dim(x, x.long() * 0); x.clamp(min=-9)
    t.broadcast_tensors(x, v); t.meshgrid(v, v, indexing="xy"); x.type_as(v); x[None, ...]
    x[x > -9]
"""


@pytest.mark.parametrize(
    "call", [c.strip() for c in IDLE.replace("\n", ";").split(";") if c.strip()]
)
def test_calls_with_nothing_to_do(call):
    def function(x, v, s):
        return eval(call, {"t": rushlight, "F": F, "x": x, "v": v, "s": s})

    assert check(function, rushlight.rand(3, 3), rushlight.rand(3), rushlight.rand(()))
