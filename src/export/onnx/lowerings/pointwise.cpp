// Lowerings of the pointwise operators.
#include <cmath>
#include <numbers>

#include "core/promotion.h"
#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr std::string_view kSameOperator =
    "abs=Abs neg=Neg exp=Exp log=Log sqrt=Sqrt reciprocal=Reciprocal sin=Sin cos=Cos tan=Tan "
    "asin=Asin acos=Acos atan=Atan sinh=Sinh cosh=Cosh asinh=Asinh acosh=Acosh atanh=Atanh "
    "erf=Erf tanh=Tanh sigmoid=Sigmoid floor=Floor ceil=Ceil round=Round "
    "mul=Mul div=Div maximum=Max minimum=Min clamp_min=Max clamp_max=Min pow=Pow "
    "eq=Equal ne=Equal lt=Less le=LessOrEqual gt=Greater ge=GreaterOrEqual "
    "logical_and=And logical_or=Or logical_xor=Xor logical_not=Not "
    "bitwise_and=And bitwise_or=Or bitwise_xor=Xor bitwise_not=Not";

Terms operands_as(const Site& s, DType dtype) {
  Terms operands;
  for (const Parameter& parameter : s.op().schema.arguments) {
    operands.emplace_back(s.wire(parameter.name).cast(dtype));
  }
  return operands;
}

Wire same_operator(Site& s) { return op(kind_for(s, kSameOperator), operands_as(s, s.dtype())); }

DType common_dtype_of(const Site& s) {
  Promotion promotion;
  for (const char* name : {"self", "other"}) {
    const graph::Datum& example = s.symbol(name).example;
    example.is_tensor() ? promotion.add(example.tensor()) : promotion.add(example.scalar());
  }
  return promotion.result() == DType::BFloat16 ? DType::Float32 : promotion.result();
}

Wire scaled(const Site& s, const Wire& x, std::string_view factor) {
  return s.is(factor, 1) ? x : x * s.operand(factor);
}

Wire abs_of(const Wire& x) { return op("Abs", {x}); }
Wire exp_of(const Wire& x) { return op("Exp", {x}); }
Wire log_of(const Wire& x) { return op("Log", {x}); }
Wire is_nan(const Wire& x) { return op("IsNaN", {x}); }
Wire clipped(const Wire& x, const Term& low, const Term& high) {
  return op("Clip", {x, low, high});
}

// These two keep their precision near zero.
Wire expm1_of(const Wire& x) { return op("Tanh", {x * 0.5}) * (exp_of(x) + 1); }
Wire log1p_of(const Wire& x) {
  const Wire rounded = (x + 1) - 1;
  return choose(equals(rounded, 0), x, log_of(x + 1) * choose(equals(rounded, x), 1, x / rounded));
}

Wire truncated(const Wire& x) { return choose(x < 0, op("Ceil", {x}), op("Floor", {x})); }
// True for -0.0 too.
Wire has_sign(const Wire& x) { return is_floating(x.dtype()) ? (x < 0) | (1 / x < 0) : x < 0; }

Wire has_wrong_sign(const Wire& rest, const Wire& divisor) {
  return ~equals(rest, 0) & op("Xor", {rest < 0, divisor < 0});
}

Wire remainder_of(const Wire& a, const Wire& b) {
  if (!is_floating(a.dtype())) return op("Mod", {a, b});
  const Wire rest = op("Mod", {a, b}, {{"fmod", 1}});
  return choose(has_wrong_sign(rest, b), rest + b, rest);
}

Wire floor_quotient(Site& s) {
  const Wire a = s.operand();
  const Wire b = s.operand("other");
  if (!is_floating(s.dtype())) return (a - remainder_of(a, b)) / b;
  const Wire rest = op("Mod", {a, b}, {{"fmod", 1}});
  const Wire quotient = op("Round", {(a - rest) / b}) - has_wrong_sign(rest, b).cast(s.dtype());
  return choose(equals(b, 0), a / b, quotient);
}

Wire truncated_quotient(Site& s) {
  const Wire quotient = s.operand() / s.operand("other");
  return is_floating(s.dtype()) ? truncated(quotient) : quotient;
}

Wire clamp(Site& s) {
  Wire x = s.operand();
  const bool takes_numbers = s.op().schema.overload.empty() && s.op().schema.name == "clamp";
  if (takes_numbers && s.has("min") && s.has("max") && s.symbol("min").is_constant &&
      s.symbol("max").is_constant && s.real("min") <= s.real("max")) {
    return clipped(x, s.operand("min"), s.operand("max"));
  }
  if (s.has("min")) x = op("Max", {x, s.operand("min")});
  return s.has("max") ? op("Min", {x, s.operand("max")}) : x;
}

Wire log_add_exp(const Wire& a, const Wire& b) {
  const Wire sum = op("Max", {a, b}) + log1p_of(exp_of(-abs_of(a - b)));
  return choose(equals(a, b) & op("IsInf", {a}), a, sum);
}

Wire times_log(const Wire& x, const Wire& y, const Wire& log) {
  return choose(equals(x, 0) & ~is_nan(y), 0, x * log);
}

Wire arc_tangent(Site& s) {
  const Wire y = s.operand();
  const Wire x = s.operand("other");
  const Wire at_infinity = op("IsInf", {y}) & op("IsInf", {x});
  const Wire slope =
      choose(equals(y, 0) & equals(x, 0), 0, choose(at_infinity, op("Sign", {y * x}), y / x));
  const Wire half_turn = choose(has_sign(y), y.like(-pi), pi);
  return op("Atan", {slope}) + choose(has_sign(x), half_turn, 0);
}

// ONNX shifts only unsigned numbers, so this multiplies or divides, in two steps that fit an int64.
Wire shift(Site& s) {
  Wire x = s.operand().cast(DType::Int64);
  const Wire given = s.wire("other").cast(DType::Int64);
  const Wire count = choose((given < 0) | (given > 64), 64, given);
  for (const Wire& part : {count / 2, count - count / 2}) {
    const Wire factor = op("Pow", {2, part.cast(DType::Float64)}).cast(DType::Int64);
    x = s.op().schema.name == "bitwise_left_shift" ? x * factor
                                                   : (x - remainder_of(x, factor)) / factor;
  }
  return x;
}

Wire test_float(Site& s, bool for_integers, Wire (*test)(const Wire&)) {
  const Wire x = s.wire();
  return is_floating(x.dtype()) ? test(x) : filled(x.shape(), for_integers, DType::Bool);
}

}  // namespace

Wire gelu_of(const Wire& x, bool approximates) {
  if (x.builder().opset >= 20) {
    return op("Gelu", {x}, {{"approximate", approximates ? "tanh" : "none"}});
  }
  if (!approximates) return x * (op("Erf", {x / sqrt2}) + 1) * 0.5;
  return x * 0.5 * (op("Tanh", {(x + op("Pow", {x, 3}) * 0.044715) * std::sqrt(2 / pi)}) + 1);
}

Wire hard_sigmoid(const Wire& x) {
  return op("HardSigmoid", {x}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
}

Span<Lowering> pointwise_lowerings() {
  static const std::vector<Lowering> table{
      {"abs neg exp log sqrt reciprocal sin cos tan asin acos atan sinh cosh asinh acosh atanh erf "
       "tanh sigmoid mul.Tensor div.Tensor maximum minimum clamp_min.Tensor "
       "clamp_max.Tensor pow.Tensor_Tensor pow.Scalar logical_and logical_or "
       "logical_xor logical_not",
       same_operator},
      {"sign sgn",
       [](Site& s) {
         const Wire sign = op("Sign", {s.wire()});
         return is_floating(s.dtype()) ? choose(is_nan(sign), 0, sign) : sign;
       }},
      {"pow.Tensor_Scalar",
       [](Site& s) {
         if (!s.is("exponent", 0.5) && !s.is("exponent", -0.5)) return same_operator(s);
         const Wire root = op("Sqrt", {s.operand()});
         return s.is("exponent", 0.5) ? root : op("Reciprocal", {root});
       }},
      {"floor ceil round",
       [](Site& s) { return is_floating(s.dtype()) ? same_operator(s) : s.wire(); }},
      {"eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor",
       [](Site& s) {
         const Wire result = op(kind_for(s, kSameOperator), operands_as(s, common_dtype_of(s)));
         return s.op().schema.name == "ne" ? ~result : result;
       }},
      {"bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor bitwise_not",
       [](Site& s) {
         if (s.dtype() == DType::Bool) return same_operator(s);
         if (s.op().schema.name == "bitwise_not") return -1 - s.wire();
         s.needs_opset(18);
         return op(format_text("Bitwise{}", kind_for(s, kSameOperator)), operands_as(s, s.dtype()));
       }},
      {"bitwise_left_shift.Tensor bitwise_right_shift.Tensor", shift},

      {"add.Tensor", [](Site& s) { return s.operand() + scaled(s, s.operand("other"), "alpha"); }},
      {"sub.Tensor", [](Site& s) { return s.operand() - scaled(s, s.operand("other"), "alpha"); }},
      {"rsub.Tensor rsub.Scalar",
       [](Site& s) { return s.operand("other") - scaled(s, s.operand(), "alpha"); }},
      {"addcmul",
       [](Site& s) {
         return s.operand() + scaled(s, s.operand("tensor1"), "value") * s.operand("tensor2");
       }},
      {"addcdiv",
       [](Site& s) {
         return s.operand() + scaled(s, s.operand("tensor1"), "value") / s.operand("tensor2");
       }},
      {"lerp.Tensor",
       [](Site& s) {
         return s.operand() + (s.operand("end") - s.operand()) * s.operand("weight");
       }},
      {"floor_divide", floor_quotient},
      {"_trunc_divide", truncated_quotient},
      {"div.Tensor_mode",
       [](Site& s) {
         if (!s.has("rounding_mode")) return s.operand() / s.operand("other");
         return s.text("rounding_mode") == "floor" ? floor_quotient(s) : truncated_quotient(s);
       }},
      {"remainder.Tensor", [](Site& s) { return remainder_of(s.operand(), s.operand("other")); }},
      {"fmod.Tensor",
       [](Site& s) {
         const Wire a = s.operand();
         const Wire b = s.operand("other");
         return is_floating(s.dtype()) ? op("Mod", {a, b}, {{"fmod", 1}}) : a - a / b * b;
       }},
      {"trunc", [](Site& s) { return is_floating(s.dtype()) ? truncated(s.wire()) : s.wire(); }},
      {"frac", [](Site& s) { return s.wire() - truncated(s.wire()); }},

      {"where.self",
       [](Site& s) {
         return choose(s.wire("condition").cast(DType::Bool), s.operand(), s.operand("other"));
       }},
      {"masked_fill.Scalar masked_fill.Tensor",
       [](Site& s) {
         return choose(s.wire("mask").cast(DType::Bool), s.operand("value"), s.operand());
       }},
      {"clamp clamp.Tensor _clamp_between", clamp},
      {"fmax fmin",
       [](Site& s) {
         const Wire a = s.operand();
         const Wire b = s.operand("other");
         const Wire either = op(kind_for(s, "fmax=Max fmin=Min"), {a, b});
         return is_floating(s.dtype()) ? choose(is_nan(a), b, choose(is_nan(b), a, either))
                                       : either;
       }},
      {"_replace_nonfinite",
       [](Site& s) {
         const Wire x = s.wire();
         const Wire finite = choose(equals(x, kInfinity), s.operand("posinf"),
                                    choose(equals(x, -kInfinity), s.operand("neginf"), x));
         return choose(is_nan(x), s.operand("nan"), finite);
       }},
      {"isnan", [](Site& s) { return test_float(s, false, is_nan); }},
      {"isinf",
       [](Site& s) {
         return test_float(s, false, [](const Wire& x) { return op("IsInf", {x}); });
       }},
      {"isfinite",
       [](Site& s) {
         return test_float(s, true, [](const Wire& x) { return abs_of(x) < kInfinity; });
       }},
      {"_within_tolerance",
       [](Site& s) {
         const DType dtype = is_floating(common_dtype_of(s)) ? common_dtype_of(s) : DType::Float64;
         const Wire a = s.wire().cast(dtype);
         const Wire b = s.wire("other").cast(dtype);
         const Wire distance = abs_of(a - b);
         const Wire near =
             equals(a, b) |
             ((distance < kInfinity) & (distance <= abs_of(b) * s.real("rtol") + s.real("atol")));
         return s.flag("equal_nan") ? near | (is_nan(a) & is_nan(b)) : near;
       }},
      {"signbit", [](Site& s) { return has_sign(s.wire()); }},
      {"copysign.Tensor",
       [](Site& s) {
         return abs_of(s.operand()) * choose(has_sign(s.operand("other")), s.operand().like(-1), 1);
       }},
      {"heaviside",
       [](Site& s) {
         return choose(equals(s.wire(), 0), s.operand("values"), (s.wire() > 0).cast(s.dtype()));
       }},
      {"angle",
       [](Site& s) {
         const Wire x = s.operand();
         return choose(is_nan(x), x, (x < 0).cast(s.dtype()) * pi);
       }},

      {"rsqrt", [](Site& s) { return op("Reciprocal", {op("Sqrt", {s.operand()})}); }},
      {"exp2",
       [](Site& s) {
         return op("Pow", {2, s.operand()});
       }},
      {"expm1", [](Site& s) { return expm1_of(s.operand()); }},
      {"log1p", [](Site& s) { return log1p_of(s.operand()); }},
      {"log2", [](Site& s) { return log_of(s.operand()) / ln2; }},
      {"log10", [](Site& s) { return log_of(s.operand()) / ln10; }},
      {"ldexp.Tensor",
       [](Site& s) {
         return s.operand() * op("Pow", {2, s.operand("other")});
       }},
      {"hypot",
       [](Site& s) {
         const Wire a = s.operand().cast(DType::Float64);
         const Wire b = s.operand("other").cast(DType::Float64);
         return choose(op("IsInf", {a}) | op("IsInf", {b}), kInfinity, op("Sqrt", {a * a + b * b}));
       }},
      {"logaddexp", [](Site& s) { return log_add_exp(s.operand(), s.operand("other")); }},
      {"logaddexp2",
       [](Site& s) { return log_add_exp(s.operand() * ln2, s.operand("other") * ln2) / ln2; }},
      {"xlogy.Tensor",
       [](Site& s) {
         return times_log(s.operand(), s.operand("other"), log_of(s.operand("other")));
       }},
      {"special_xlog1py",
       [](Site& s) {
         return times_log(s.operand(), s.operand("other"), log1p_of(s.operand("other")));
       }},
      {"special_entr",
       [](Site& s) {
         const Wire x = s.operand();
         return choose(x < 0, -kInfinity, -times_log(x, x, log_of(x)));
       }},
      {"erfc", [](Site& s) { return 1 - op("Erf", {s.operand()}); }},
      {"atan2", arc_tangent},
      {"sinc",
       [](Site& s) {
         const Wire x = s.operand() * pi;
         return choose(equals(x, 0), 1, op("Sin", {x}) / x);
       }},

      {"relu",
       [](Site& s) {
         return is_floating(s.dtype()) ? op("Relu", {s.wire()}) : op("Max", {s.wire(), 0});
       }},
      {"threshold",
       [](Site& s) {
         return choose(s.wire() <= s.operand("threshold"), s.operand("value"), s.wire());
       }},
      {"hardtanh",
       [](Site& s) { return clipped(s.wire(), s.operand("min_val"), s.operand("max_val")); }},
      {"leaky_relu",
       [](Site& s) {
         return op("LeakyRelu", {s.wire()}, {{"alpha", s.real("negative_slope")}});
       }},
      {"prelu",
       [](Site& s) {
         const Wire slopes = s.operand("weight");
         if (s.rank() < 2) return op("PRelu", {s.wire(), slopes.reshape(int64s({}))});
         return op("PRelu", {s.wire(), along(slopes.flat(), 1, s.rank())});
       }},
      {"_prelu_kernel",
       [](Site& s) {
         return choose(s.operand() > 0, s.operand(), s.operand() * s.operand("weight"));
       }},
      {"hardsigmoid", [](Site& s) { return hard_sigmoid(s.wire()); }},
      {"hardswish",
       [](Site& s) {
         return s.opset() >= 14 ? op("HardSwish", {s.wire()}) : s.wire() * hard_sigmoid(s.wire());
       }},
      {"hardshrink",
       [](Site& s) { return choose(abs_of(s.wire()) <= s.operand("lambd"), 0, s.wire()); }},
      {"softshrink",
       [](Site& s) {
         return s.wire() - clipped(s.wire(), -s.operand("lambd"), s.operand("lambd"));
       }},
      {"gelu", [](Site& s) { return gelu_of(s.wire(), s.text("approximate") == "tanh"); }},
      {"_gelu_erf", [](Site& s) { return gelu_of(s.wire(), false); }},
      {"_gelu_tanh", [](Site& s) { return gelu_of(s.wire(), true); }},
      {"silu", [](Site& s) { return s.wire() * op("Sigmoid", {s.wire()}); }},
      {"mish", [](Site& s) { return s.wire() * op("Tanh", {op("Softplus", {s.wire()})}); }},
      {"log_sigmoid", [](Site& s) { return -op("Softplus", {-s.wire()}); }},
      {"softplus",
       [](Site& s) {
         const Wire x = scaled(s, s.wire(), "beta");
         const Wire smooth = op("Softplus", {x});
         return choose(x > s.operand("threshold"), s.wire(),
                       s.is("beta", 1) ? smooth : smooth / s.operand("beta"));
       }},
      {"elu",
       [](Site& s) {
         const Wire x = s.wire();
         if (s.is("input_scale", 1)) {
           return scaled(s, op("Elu", {x}, {{"alpha", s.real("alpha")}}), "scale");
         }
         const Wire below = expm1_of(x * s.operand("input_scale")) * s.operand("alpha");
         return scaled(s, choose(x > 0, x, below), "scale");
       }},
      {"_huber",
       [](Site& s) {
         const Wire distance = abs_of(s.operand("a") - s.operand("b"));
         const Wire near = op("Min", {distance, s.operand("limit")});
         return near * (distance - near * 0.5) * s.operand("scale");
       }},
  };
  return table;
}

}  // namespace rushlight::onnx
