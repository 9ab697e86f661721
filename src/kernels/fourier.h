// Fourier transforms of several lines at once, one line to each SIMD lane.
#pragma once

#include <complex>
#include <cstdint>

namespace rushlight::kernels {

enum class Fourier : uint8_t {
  Forward,
  Inverse,
  // n real numbers to the first n / 2 + 1 frequencies, and back.
  FromReal,
  ToReal,
};

// Whether transform_bundle serves this length: not too long, and with no prime factor past 7.
bool can_bundle(int64_t n);
// How many lines make a bundle, for real numbers of this many bytes.
int64_t bundle_size(int64_t real_bytes);

// Distances are counted in real numbers, of which a complex one is two.
template <class T>
struct BundleLines {
  T* data;
  int64_t line_step;
  int64_t element_step;
};

template <class T>
struct Bundle {
  Fourier kind;
  int64_t n;
  // roots[k] is e^(-2 pi i k / n).
  const std::complex<double>* roots;
  T scale;
  int64_t count;
  // These may be the same lines.
  BundleLines<const T> input;
  BundleLines<T> output;
  // Aligned room for bundle_room(n) * bundle_size real numbers.
  T* work;
};

constexpr int64_t bundle_room(int64_t n) { return 4 * (n + 2); }

void transform_bundle(const Bundle<float>& bundle);
void transform_bundle(const Bundle<double>& bundle);

}  // namespace rushlight::kernels
