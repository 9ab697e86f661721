#include "kernels/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/arithmetic.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {
namespace {

template <Arithmetic kOperation>
HWY_INLINE Floats combine(Floats a, Floats b, Floats alpha) {
  if constexpr (kOperation == Arithmetic::Add) return hn::MulAdd(alpha, b, a);
  if constexpr (kOperation == Arithmetic::Subtract) return hn::NegMulAdd(alpha, b, a);
  return kOperation == Arithmetic::Multiply ? a * b : a / b;
}

template <Arithmetic kOperation, bool kVariesA, bool kVariesB>
void combine_rows(float* out, Plane a, Plane b, float alpha, int64_t rows, int64_t columns) {
  constexpr int64_t kUnrolled = 4;
  const Floats scale = splat(alpha);
  for (int64_t r = 0; r < rows; ++r, out += columns) {
    const auto* x = reinterpret_cast<const float*>(a.data + r * a.row_step);
    const auto* y = reinterpret_cast<const float*>(b.data + r * b.row_step);
    const Floats first_x = splat(*x);
    const Floats first_y = splat(*y);
    int64_t i = 0;
    for (; i + kUnrolled * kLanes <= columns; i += kUnrolled * kLanes) {
      for (int64_t k = i; k < i + kUnrolled * kLanes; k += kLanes) {
        store(out + k, combine<kOperation>(kVariesA ? load(x + k) : first_x,
                                           kVariesB ? load(y + k) : first_y, scale));
      }
    }
    for (; i + kLanes <= columns; i += kLanes) {
      store(out + i, combine<kOperation>(kVariesA ? load(x + i) : first_x,
                                         kVariesB ? load(y + i) : first_y, scale));
    }
    if (const int64_t rest = columns - i; kLanes > 1 && rest > 0) {
      store_partial(
          out + i,
          combine<kOperation>(kVariesA ? load_partial(x + i, rest, 1.0F) : first_x,
                              kVariesB ? load_partial(y + i, rest, 1.0F) : first_y, scale),
          rest);
    }
  }
}

template <Arithmetic kOperation>
void combine_planes(float* out, const Plane& a, const Plane& b, float alpha, int64_t rows,
                    int64_t columns) {
  if (a.column_step == 0)
    return combine_rows<kOperation, false, true>(out, a, b, alpha, rows, columns);
  if (b.column_step == 0)
    return combine_rows<kOperation, true, false>(out, a, b, alpha, rows, columns);
  combine_rows<kOperation, true, true>(out, a, b, alpha, rows, columns);
}

void run_arithmetic(Arithmetic operation, float* out, const Plane& a, const Plane& b, float alpha,
                    int64_t rows, int64_t columns) {
  switch (operation) {
    case Arithmetic::Add:
      return combine_planes<Arithmetic::Add>(out, a, b, alpha, rows, columns);
    case Arithmetic::Subtract:
      return combine_planes<Arithmetic::Subtract>(out, a, b, alpha, rows, columns);
    case Arithmetic::Multiply:
      return combine_planes<Arithmetic::Multiply>(out, a, b, alpha, rows, columns);
    case Arithmetic::Divide:
      return combine_planes<Arithmetic::Divide>(out, a, b, alpha, rows, columns);
  }
}

void run_clamp(float* out, const float* in, float low, float high, int64_t count) {
  const Floats least = splat(low);
  const Floats most = splat(high);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(out + i, at_most(at_least(load(in + i), least), most));
  if (const int64_t rest = count - i; kLanes > 1 && rest > 0) {
    store_partial(out + i, at_most(at_least(load_partial(in + i, rest), least), most), rest);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void arithmetic(Arithmetic operation, float* out, const Plane& a, const Plane& b, float alpha,
                int64_t rows, int64_t columns) {
  RUSHLIGHT_DISPATCH(simd::run_arithmetic)(operation, out, a, b, alpha, rows, columns);
}

void clamp_to_numbers(float* out, const float* in, float low, float high, int64_t count) {
  RUSHLIGHT_DISPATCH(simd::run_clamp)(out, in, low, high, count);
}

}  // namespace rushlight::kernels
#endif
