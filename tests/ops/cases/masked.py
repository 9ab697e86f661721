"""torch.masked. Each mask keeps something in every row and column."""

from tests.ops.table import FLOATS, Mask, S, T, op

KEPT = Mask(values=[[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0]])
ROW = Mask(values=[1, 0, 1, 1])
X = T(3, 4, distinct=True)
WITH_INTEGERS = (*FLOATS, "int64")
COMPOSED = {"without": "method inplace out meta aliasing strides"}

for name in ("sum", "prod", "amax", "amin", "mean", "var", "std", "logsumexp"):
    op(
        f"masked.{name}",
        S(X),
        S(X, 1, mask=KEPT),
        S(X, -1, keepdim=True, mask=ROW),
        S(T(2, 3, 4, distinct=True), (0, 2), mask=KEPT),
        dtypes=FLOATS if name == "logsumexp" else WITH_INTEGERS,
        **COMPOSED,
    )
for name in ("argmax", "argmin", "median", "cumsum", "cumprod"):
    op(f"masked.{name}", S(X, 0), S(X, 1, mask=KEPT), dtypes=WITH_INTEGERS, **COMPOSED)
for name in ("softmax", "log_softmax", "softmin"):
    op(f"masked.{name}", S(X, 0), S(X, 1, mask=KEPT), **COMPOSED)

op("masked.norm", S(X), S(X, 1, 1, mask=KEPT), S(X, float("-inf"), 0, mask=KEPT), **COMPOSED)
op("masked.normalize", S(X, 2, 1), S(X, 1, 0, mask=KEPT), **COMPOSED)
# PyTorch's second derivative is NaN beside a masked element.
op("masked.logaddexp", S(X, T(3, 4), input_mask=KEPT), without=COMPOSED["without"] + " second")
