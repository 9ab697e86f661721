// The three primitive transforms: complex to complex, real to complex, and complex to real.
#include "ops/define.h"
#include "ops/fft/lines.h"

namespace rushlight {
namespace {

using namespace fourier;

Dims checked_dims(const Tensor& self, Ints dim, int64_t normalization, bool takes_complex) {
  check(self.dtype() >= DType::Float32 && is_complex(self.dtype()) == takes_complex,
        "expected a {} tensor of single or double precision, but got {}",
        takes_complex ? "complex" : "real", self.dtype());
  check(normalization >= kUnscaled && normalization <= kOverLength, "{} is not a normalization",
        normalization);
  check(!dim.empty(), "at least one dimension must be transformed");
  Dims dims = wrap_dims(dim, self.dim());
  for (const int64_t d : dims)
    check(self.size(d) >= 1, "dimension {} of shape {} has no data points", d, self.sizes());
  return dims;
}

// The transformed dimensions lie innermost, with the last of them first if `last_is_real`. All
// else keeps the input's order.
Tensor allocate_result(const Tensor& self, Ints sizes, Ints dims, DType dtype, bool last_is_real) {
  Dims order = memory_order(self.sizes(), self.strides());
  std::stable_partition(order.begin(), order.end(), [&](int64_t d) { return dims.contains(d); });
  if (last_is_real)
    std::stable_partition(order.begin(), order.end(), [&](int64_t d) { return d == dims.back(); });
  return allocate_strided(sizes, strides_in_order(sizes, order), self.options(dtype));
}

Tensor complex_to_complex(const Tensor& self, Ints dim, int64_t normalization, bool forward) {
  if (dim.empty()) return clone(self);
  const Dims dims = checked_dims(self, dim, normalization, true);
  Tensor result = allocate_result(self, self.sizes(), dims, self.dtype(), false);
  for (const int64_t d : dims) {
    transform_lines(forward ? Kind::Forward : Kind::Inverse, d == dims[0] ? self : result, result,
                    d, normalization);
  }
  return result;
}

Tensor real_to_complex(const Tensor& self, Ints dim, int64_t normalization, bool onesided) {
  const Dims dims = checked_dims(self, dim, normalization, false);
  const DType dtype = complex_dtype(self.dtype());
  if (!onesided) return complex_to_complex(cast(self, dtype), dims, normalization, true);
  Dims sizes = self.sizes();
  sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
  Tensor result = allocate_result(self, sizes, dims, dtype, true);
  transform_lines(Kind::FromReal, self, result, dims.back(), normalization);
  for (const int64_t d : Ints(dims).drop_last())
    transform_lines(Kind::Forward, result, result, d, normalization);
  return result;
}

Tensor complex_to_real(const Tensor& self, Ints dim, int64_t normalization, int64_t length) {
  const Dims dims = checked_dims(self, dim, normalization, true);
  check(length >= 1 && self.size(dims.back()) == length / 2 + 1,
        "{} frequencies cannot give {} data points", self.size(dims.back()), length);
  Dims sizes = self.sizes();
  sizes[dims.back()] = length;
  Tensor result = allocate_result(self, sizes, dims, real_dtype(self.dtype()), true);
  const Tensor lines = dims.size() == 1
                           ? self
                           : complex_to_complex(self, Ints(dims).drop_last(), normalization, false);
  transform_lines(Kind::ToReal, lines, result, dims.back(), normalization);
  return result;
}

// How many of a real signal's n frequencies each one of a one-sided spectrum stands for.
Tensor multiplicities(const Tensor& spectrum, int64_t dim, int64_t n) {
  Dims sizes(spectrum.dim(), 1);
  sizes[wrap_dim(dim, spectrum.dim())] = n / 2 + 1;
  Tensor counts = ones(sizes, spectrum.options(real_dtype(spectrum.dtype())));
  fill_(slice(counts, dim, 1, (n + 1) / 2), 2);
  return counts;
}

}  // namespace

const Op fft_c2c_op =
    primitive("_fft_c2c(Tensor self, int[] dim, int normalization, bool forward) -> Tensor",
              complex_to_complex)
        .gradient("self", "grad, dim, normalization, forward",
                  [](const Tensor& grad, Ints dim, int64_t normalization, bool forward) {
                    return _fft_c2c(grad, dim, normalization, !forward);
                  })
        .internal();

const Op fft_r2c_op =
    primitive("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
              real_to_complex)
        .gradient(
            "self", "grad, self.sizes, dim, normalization, onesided",
            [](const Tensor& grad, Ints sizes, Ints dim, int64_t normalization, bool onesided) {
              if (!onesided) return real(_fft_c2c(grad, dim, normalization, false));
              const int64_t n = sizes[wrap_dim(dim.back(), sizes.size())];
              return _fft_c2r(grad / multiplicities(grad, dim.back(), n), dim, normalization, n);
            })
        .internal();

const Op fft_c2r_op =
    primitive("_fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size) -> Tensor",
              complex_to_real)
        .gradient("self", "grad, dim, normalization, last_dim_size",
                  [](const Tensor& grad, Ints dim, int64_t normalization, int64_t n) {
                    const Tensor spectrum = _fft_r2c(grad, dim, normalization, true);
                    return spectrum * multiplicities(spectrum, dim.back(), n);
                  })
        .internal();

}  // namespace rushlight
