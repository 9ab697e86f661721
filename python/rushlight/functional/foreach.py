"""Operators over lists of tensors, as optimisers and gradient clipping in other libraries use."""

from __future__ import annotations

from rushlight._C import Tensor, dtype
from rushlight._C import _VariableFunctions as ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any


def _rows(arguments: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """One call's arguments for each position in the lists. Anything else is shared by all."""
    lengths = {len(argument) for argument in arguments if isinstance(argument, list | tuple)}
    if len(lengths) != 1 or 0 in lengths:
        raise RuntimeError(f"expected non-empty lists of one length, but got {sorted(lengths)}")
    count = lengths.pop()
    columns = (item if isinstance(item, list | tuple) else [item] * count for item in arguments)
    return zip(*columns, strict=True)


def _over_lists(name: str, operator: Callable[..., Tensor] | None = None) -> Callable[..., Any]:
    call = operator or getattr(ops, name)

    def foreach(*arguments: Any, **options: Any) -> Any:
        results = tuple(call(*row, **options) for row in _rows(arguments))
        return arguments[0] if name.endswith("_") else results

    foreach.__name__ = foreach.__qualname__ = f"_foreach_{name}"
    return foreach


def _with_factors(name: str) -> Callable[..., Any]:
    """The factor of addcmul or addcdiv may be one number, or a list or a vector of them."""
    operator = getattr(ops, name)
    each = _over_lists(name, lambda x, a, b, value: operator(x, a, b, value=value))

    def foreach(
        self: Sequence[Tensor], tensor1: Sequence[Tensor], tensor2: Sequence[Tensor], value: Any = 1
    ) -> Any:
        return each(self, tensor1, tensor2, value.tolist() if isinstance(value, Tensor) else value)

    foreach.__name__ = foreach.__qualname__ = each.__name__
    return foreach


def _foreach_norm(
    self: Sequence[Tensor], ord: float = 2, dtype: dtype | None = None
) -> tuple[Tensor, ...]:
    return tuple(ops.linalg_vector_norm(tensor, ord, dtype=dtype) for (tensor,) in _rows([self]))


_foreach_abs = _over_lists("abs")
_foreach_abs_ = _over_lists("abs_")
_foreach_acos = _over_lists("acos")
_foreach_acos_ = _over_lists("acos_")
_foreach_add = _over_lists("add")
_foreach_add_ = _over_lists("add_")
_foreach_addcdiv = _with_factors("addcdiv")
_foreach_addcdiv_ = _with_factors("addcdiv_")
_foreach_addcmul = _with_factors("addcmul")
_foreach_addcmul_ = _with_factors("addcmul_")
_foreach_asin = _over_lists("asin")
_foreach_asin_ = _over_lists("asin_")
_foreach_atan = _over_lists("atan")
_foreach_atan_ = _over_lists("atan_")
_foreach_ceil = _over_lists("ceil")
_foreach_ceil_ = _over_lists("ceil_")
_foreach_clamp_max = _over_lists("clamp_max")
_foreach_clamp_max_ = _over_lists("clamp_max_")
_foreach_clamp_min = _over_lists("clamp_min")
_foreach_clamp_min_ = _over_lists("clamp_min_")
_foreach_clone = _over_lists("clone")
_foreach_copy_ = _over_lists("copy_")
_foreach_cos = _over_lists("cos")
_foreach_cos_ = _over_lists("cos_")
_foreach_cosh = _over_lists("cosh")
_foreach_cosh_ = _over_lists("cosh_")
_foreach_div = _over_lists("div")
_foreach_div_ = _over_lists("div_")
_foreach_erf = _over_lists("erf")
_foreach_erf_ = _over_lists("erf_")
_foreach_erfc = _over_lists("erfc")
_foreach_erfc_ = _over_lists("erfc_")
_foreach_exp = _over_lists("exp")
_foreach_exp_ = _over_lists("exp_")
_foreach_expm1 = _over_lists("expm1")
_foreach_expm1_ = _over_lists("expm1_")
_foreach_floor = _over_lists("floor")
_foreach_floor_ = _over_lists("floor_")
_foreach_frac = _over_lists("frac")
_foreach_frac_ = _over_lists("frac_")
_foreach_lerp = _over_lists("lerp")
_foreach_lerp_ = _over_lists("lerp_")
_foreach_lgamma = _over_lists("lgamma")
_foreach_lgamma_ = _over_lists("lgamma_")
_foreach_log = _over_lists("log")
_foreach_log10 = _over_lists("log10")
_foreach_log10_ = _over_lists("log10_")
_foreach_log1p = _over_lists("log1p")
_foreach_log1p_ = _over_lists("log1p_")
_foreach_log2 = _over_lists("log2")
_foreach_log2_ = _over_lists("log2_")
_foreach_log_ = _over_lists("log_")
_foreach_max = _over_lists("max", lambda tensor: tensor.max())
_foreach_maximum = _over_lists("maximum", ops.clamp_min)
_foreach_maximum_ = _over_lists("maximum_", ops.clamp_min_)
_foreach_minimum = _over_lists("minimum", ops.clamp_max)
_foreach_minimum_ = _over_lists("minimum_", ops.clamp_max_)
_foreach_mul = _over_lists("mul")
_foreach_mul_ = _over_lists("mul_")
_foreach_neg = _over_lists("neg")
_foreach_neg_ = _over_lists("neg_")
_foreach_pow = _over_lists("pow")
_foreach_pow_ = _over_lists("pow_")
_foreach_reciprocal = _over_lists("reciprocal")
_foreach_reciprocal_ = _over_lists("reciprocal_")
_foreach_round = _over_lists("round")
_foreach_round_ = _over_lists("round_")
_foreach_rsqrt = _over_lists("rsqrt")
_foreach_rsqrt_ = _over_lists("rsqrt_")
_foreach_sigmoid = _over_lists("sigmoid")
_foreach_sigmoid_ = _over_lists("sigmoid_")
_foreach_sign = _over_lists("sign")
_foreach_sign_ = _over_lists("sign_")
_foreach_sin = _over_lists("sin")
_foreach_sin_ = _over_lists("sin_")
_foreach_sinh = _over_lists("sinh")
_foreach_sinh_ = _over_lists("sinh_")
_foreach_sqrt = _over_lists("sqrt")
_foreach_sqrt_ = _over_lists("sqrt_")
_foreach_sub = _over_lists("sub")
_foreach_sub_ = _over_lists("sub_")
_foreach_tan = _over_lists("tan")
_foreach_tan_ = _over_lists("tan_")
_foreach_tanh = _over_lists("tanh")
_foreach_tanh_ = _over_lists("tanh_")
_foreach_trunc = _over_lists("trunc")
_foreach_trunc_ = _over_lists("trunc_")
_foreach_zero_ = _over_lists("zero_")

__all__ = [name for name in dir() if name.startswith("_foreach_")]
