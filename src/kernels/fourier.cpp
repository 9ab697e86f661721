#include "kernels/fourier.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fourier.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using Root = std::complex<double>;

template <class T>
constexpr hn::ScalableTag<T> kTag;
template <class T>
constexpr int64_t kWidth = hn::MaxLanes(hn::ScalableTag<T>());

// One complex number of each line. Initialise it with braces: GCC gives an implicit constructor no
// SIMD target, which NEON's vectors need.
template <class T>
struct Values {
  using Vector = hn::Vec<hn::ScalableTag<T>>;
  Vector re, im;

  HWY_INLINE Values operator+(Values other) const { return {re + other.re, im + other.im}; }
  HWY_INLINE Values operator-(Values other) const { return {re - other.re, im - other.im}; }
  HWY_INLINE Values operator*(Values other) const {
    return {hn::NegMulAdd(im, other.im, re * other.re), hn::MulAdd(im, other.re, re * other.im)};
  }
  HWY_INLINE Values scaled(Vector factor) const { return {re * factor, im * factor}; }
  HWY_INLINE Values plus(Values other, Vector factor) const {
    return {hn::MulAdd(other.re, factor, re), hn::MulAdd(other.im, factor, im)};
  }
  HWY_INLINE Values plus_i_times(Values other) const { return {re - other.im, im + other.re}; }
  HWY_INLINE Values minus_i_times(Values other) const { return {re + other.im, im - other.re}; }
  HWY_INLINE Values conjugate() const { return {re, hn::Neg(im)}; }

  static HWY_INLINE Values all(Root root) {
    return {hn::Set(kTag<T>, static_cast<T>(root.real())),
            hn::Set(kTag<T>, static_cast<T>(root.imag()))};
  }
};

// A bundle in working memory: a vector of real parts, one of imaginary parts, and so on.
template <class T>
struct Rows {
  T* re;
  T* im;

  static Rows on(T* data) { return {data, data + kWidth<T>}; }
  // Between two exchanges of the parts, the forward transform is the inverse one.
  Rows exchanged() const { return {im, re}; }

  HWY_INLINE Values<T> get(int64_t k) const {
    return {hn::Load(kTag<T>, re + 2 * kWidth<T> * k), hn::Load(kTag<T>, im + 2 * kWidth<T> * k)};
  }
  HWY_INLINE void set(int64_t k, Values<T> values) const {
    hn::Store(values.re, kTag<T>, re + 2 * kWidth<T> * k);
    hn::Store(values.im, kTag<T>, im + 2 * kWidth<T> * k);
  }
};

// The transform of length kRadix. `units` are its roots.
template <class T, size_t kRadix>
HWY_INLINE std::array<Values<T>, kRadix> butterfly(const std::array<Values<T>, kRadix>& x,
                                                   const std::array<Values<T>, kRadix>& units) {
  if constexpr (kRadix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (kRadix == 4) {
    const Values<T> even = x[0] + x[2], even_gap = x[0] - x[2];
    const Values<T> odd = x[1] + x[3], odd_gap = x[1] - x[3];
    return {even + odd, even_gap.minus_i_times(odd_gap), even - odd,
            even_gap.plus_i_times(odd_gap)};
  } else {
    // Inputs j and -j share their cosines and their sines, and so do outputs k and -k.
    std::array<Values<T>, kRadix> y{};
    y[0] = x[0];
    for (size_t k = 1; 2 * k < kRadix; ++k) {
      y[0] = y[0] + (x[k] + x[kRadix - k]);
      Values<T> cosines = x[0], sines = Values<T>::all(0);
      for (size_t j = 1; 2 * j < kRadix; ++j) {
        cosines = cosines.plus(x[j] + x[kRadix - j], units[j * k % kRadix].re);
        sines = sines.plus(x[j] - x[kRadix - j], units[j * k % kRadix].im);
      }
      y[k] = cosines.plus_i_times(sines);
      y[kRadix - k] = cosines.minus_i_times(sines);
    }
    return y;
  }
}

// What is left to do: `count` interleaved transforms of `length`, whose roots are every
// `root_step`th of the table.
struct Stage {
  int64_t length;
  int64_t count;
  const Root* roots;
  int64_t root_step;
};

// One step of Stockham's method, which leaves kRadix times as many transforms, that much shorter.
template <size_t kRadix, class T>
HWY_NOINLINE void split(Stage& stage, Rows<T> from, Rows<T> to, T scale) {
  constexpr auto kParts = static_cast<int64_t>(kRadix);
  const int64_t shorter = stage.length / kParts, count = stage.count;
  std::array<Values<T>, kRadix> units{}, twiddles{}, x{};
  for (int64_t k = 0; k < kParts; ++k)
    units[k] = Values<T>::all(stage.roots[k * shorter * stage.root_step]);
  // Only the last step scales, and the first of its twiddles are all ones.
  const auto factor = hn::Set(kTag<T>, shorter == 1 ? scale : 1);
  for (int64_t p = 0; p < shorter; ++p) {
    for (int64_t k = 1; k < kParts; ++k)
      twiddles[k] = Values<T>::all(stage.roots[k * p * stage.root_step]);
    for (int64_t q = 0; q < count; ++q) {
      for (int64_t j = 0; j < kParts; ++j) x[j] = from.get(q + count * (p + j * shorter));
      const std::array<Values<T>, kRadix> y = butterfly(x, units);
      for (int64_t k = 0; k < kParts; ++k) {
        to.set(q + count * (kParts * p + k), p == 0   ? y[k].scaled(factor)
                                             : k == 0 ? y[k]
                                                      : y[k] * twiddles[k]);
      }
    }
  }
  stage = {shorter, count * kParts, stage.roots, stage.root_step * kParts};
}

// Gives whichever of the two buffers ends with the result.
template <class T>
Rows<T> transform_rows(Stage stage, Rows<T> from, Rows<T> to, bool inverse, T scale) {
  if (inverse)
    return transform_rows(stage, from.exchanged(), to.exchanged(), false, scale).exchanged();
  for (; stage.length > 1; std::swap(from, to)) {
    const auto divides = [&](int64_t radix) { return stage.length % radix == 0; };
    const auto step = divides(4)   ? split<4, T>
                      : divides(2) ? split<2, T>
                      : divides(3) ? split<3, T>
                      : divides(5) ? split<5, T>
                                   : split<7, T>;
    step(stage, from, to, scale);
  }
  return from;
}

// A real line of even length is read as a complex one of half the length. This goes between that
// line's transform and twice the real one's, in either direction.
template <class T>
void mix_pairs(Rows<T> rows, int64_t half, const Root* roots, bool inverse) {
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Values<T> value = rows.get(k), mirrored = rows.get(half - k).conjugate();
    const Values<T> even = value + mirrored;
    const Values<T> odd =
        (value - mirrored) * Values<T>::all(inverse ? -std::conj(roots[k]) : roots[k]);
    rows.set(k, even.minus_i_times(odd));
    rows.set(half - k, even.plus_i_times(odd).conjugate());
  }
}

template <class T>
HWY_NOINLINE void move_matrix(Matrix<const T> from, int64_t rows, int64_t cols, Matrix<T> to) {
  copy_matrix(from, rows, cols, to);
}

// Each of `length` numbers goes to every `spacing`th vector.
template <class T>
void load_real(BundleLines<const T> from, int64_t count, int64_t length, T* to, int64_t spacing) {
  move_matrix<T>({from.data, from.element_step, from.line_step}, length, count,
                 {to, spacing * kWidth<T>, 1});
}

template <class T>
void store_real(const T* from, int64_t spacing, int64_t count, int64_t length, BundleLines<T> to) {
  move_matrix<T>({from, spacing * kWidth<T>, 1}, length, count,
                 {to.data, to.element_step, to.line_step});
}

template <class T>
void load_complex(BundleLines<const T> from, int64_t count, int64_t length, Rows<T> to) {
  if (from.element_step == 2)
    return load_real<T>({from.data, from.line_step, 1}, count, 2 * length, to.re, 1);
  if (from.line_step != 2 || count < kWidth<T>) {
    load_real(from, count, length, to.re, 2);
    return load_real<T>({from.data + 1, from.line_step, from.element_step}, count, length, to.im,
                        2);
  }
  for (int64_t k = 0; k < length; ++k) {
    Values<T> values{};
    hn::LoadInterleaved2(kTag<T>, from.data + k * from.element_step, values.re, values.im);
    to.set(k, values);
  }
}

template <class T>
void store_complex(Rows<T> from, int64_t count, int64_t length, BundleLines<T> to) {
  if (to.element_step == 2)
    return store_real<T>(from.re, 1, count, 2 * length, {to.data, to.line_step, 1});
  if (to.line_step != 2 || count < kWidth<T>) {
    store_real(from.re, 2, count, length, to);
    return store_real<T>(from.im, 2, count, length, {to.data + 1, to.line_step, to.element_step});
  }
  for (int64_t k = 0; k < length; ++k) {
    const Values<T> values = from.get(k);
    hn::StoreInterleaved2(values.re, values.im, kTag<T>, to.data + k * to.element_step);
  }
}

template <class T>
void from_real(const Bundle<T>& b, Rows<T> rows, Rows<T> spare) {
  const int64_t half = b.n / 2;
  const auto zero = hn::Zero(kTag<T>);
  load_real(b.input, b.count, b.n, rows.re, b.n % 2 == 0 ? 1 : 2);
  if (b.n % 2 == 0) {
    rows = transform_rows({half, 1, b.roots, 2}, rows, spare, false, b.scale / 2);
    const Values<T> first = rows.get(0) + rows.get(0);
    rows.set(0, {first.re + first.im, zero});
    rows.set(half, {first.re - first.im, zero});
    mix_pairs(rows, half, b.roots, false);
  } else {
    for (int64_t k = 0; k < b.n; ++k) rows.set(k, {rows.get(k).re, zero});
    rows = transform_rows({b.n, 1, b.roots, 1}, rows, spare, false, b.scale);
  }
  store_complex(rows, b.count, half + 1, b.output);
}

template <class T>
void to_real(const Bundle<T>& b, Rows<T> rows, Rows<T> spare) {
  const int64_t half = b.n / 2;
  load_complex(b.input, b.count, half + 1, rows);
  const auto first = rows.get(0).re, last = rows.get(half).re;
  if (b.n % 2 == 0) {
    rows.set(0, {first + last, first - last});
    mix_pairs(rows, half, b.roots, true);
    rows = transform_rows({half, 1, b.roots, 2}, rows, spare, true, b.scale);
  } else {
    rows.set(0, {first, hn::Zero(kTag<T>)});
    for (int64_t k = 1; k <= half; ++k) rows.set(b.n - k, rows.get(k).conjugate());
    rows = transform_rows({b.n, 1, b.roots, 1}, rows, spare, true, b.scale);
  }
  store_real(rows.re, b.n % 2 == 0 ? 1 : 2, b.count, b.n, b.output);
}

template <class T>
void transform_any(const Bundle<T>& b) {
  const int64_t room = bundle_room(b.n) / 2 * kWidth<T>;
  const Rows<T> rows = Rows<T>::on(b.work), spare = Rows<T>::on(b.work + room);
  // Whatever lay in the idle lanes might be denormal, and slow.
  if (b.count < kWidth<T>) std::fill_n(b.work, room, 0);
  if (b.kind == Fourier::FromReal) return from_real(b, rows, spare);
  if (b.kind == Fourier::ToReal) return to_real(b, rows, spare);
  load_complex(b.input, b.count, b.n, rows);
  const Rows<T> result =
      transform_rows({b.n, 1, b.roots, 1}, rows, spare, b.kind == Fourier::Inverse, b.scale);
  store_complex(result, b.count, b.n, b.output);
}

int64_t bundle_size(int64_t real_bytes) {
  return real_bytes == sizeof(float) ? kWidth<float> : kWidth<double>;
}
void transform_floats(const Bundle<float>& bundle) { transform_any(bundle); }
void transform_doubles(const Bundle<double>& bundle) { transform_any(bundle); }

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

bool can_bundle(int64_t n) {
  // At the longest, a thread works in 16 MiB. At the shortest, there is still a step to scale in.
  if (n < 3 || n > 65536) return false;
  for (const int64_t prime : {2, 3, 5, 7}) {
    while (n % prime == 0) n /= prime;
  }
  return n == 1;
}

int64_t bundle_size(int64_t real_bytes) { return RUSHLIGHT_DISPATCH(bundle_size)(real_bytes); }
void transform_bundle(const Bundle<float>& bundle) { RUSHLIGHT_DISPATCH(transform_floats)(bundle); }
void transform_bundle(const Bundle<double>& bundle) {
  RUSHLIGHT_DISPATCH(transform_doubles)(bundle);
}

}  // namespace rushlight::kernels
#endif
