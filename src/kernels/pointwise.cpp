// Arithmetic, comparison and selection loops.
#include "kernels/pointwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels {

RUSHLIGHT_LOOP(add, Floats a, Floats b, Floats alpha) { return hn::MulAdd(alpha, b, a); }
RUSHLIGHT_LOOP(sub, Floats a, Floats b, Floats alpha) { return hn::NegMulAdd(alpha, b, a); }
RUSHLIGHT_LOOP(mul, Floats a, Floats b) { return a * b; }
RUSHLIGHT_LOOP(div, Floats a, Floats b) { return a / b; }
RUSHLIGHT_LOOP(neg, Floats x) { return hn::Neg(x); }

RUSHLIGHT_LOOP(where, Floats condition, Floats a, Floats b) {
  return hn::IfThenElse(hn::Eq(condition, zeros()), b, a);
}
RUSHLIGHT_LOOP(masked_fill, Floats x, Floats mask, Floats value) { return where(mask, value, x); }

RUSHLIGHT_PREDICATE(eq, Floats a, Floats b) { return hn::Eq(a, b); }
RUSHLIGHT_PREDICATE(ne, Floats a, Floats b) { return not_equal(a, b); }
RUSHLIGHT_PREDICATE(lt, Floats a, Floats b) { return hn::Lt(a, b); }
RUSHLIGHT_PREDICATE(le, Floats a, Floats b) { return hn::Le(a, b); }
RUSHLIGHT_PREDICATE(gt, Floats a, Floats b) { return hn::Gt(a, b); }
RUSHLIGHT_PREDICATE(ge, Floats a, Floats b) { return hn::Ge(a, b); }

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();
