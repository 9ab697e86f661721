// The three primitive transforms: complex to complex, real to complex, and complex to real.
#include "ops/fft/transforms.h"

#include <cmath>
#include <vector>

#include "core/threads.h"
#include "ops/define.h"
#include "ops/fft/plan.h"

namespace rushlight {
namespace {

using namespace fourier;

// Neighbouring lines are moved together, so that strided ones use whole cache lines.
constexpr int64_t kGroupLines = 8;
constexpr int64_t kGroupElements = 16384;

// All the lines of a tensor along one dimension, numbered in the order of `order`, innermost first.
class Lines {
 public:
  Lines(const Tensor& tensor, int64_t dim, Ints order, int64_t length)
      : data_(tensor.bytes()), dtype_(tensor.dtype()), length_(length), step_(tensor.stride(dim)) {
    for (const int64_t d : order) {
      if (d == dim) continue;
      sizes_.push_back(tensor.size(d));
      strides_.push_back(tensor.stride(d));
    }
  }

  // Line `first + i` goes to `buffer + i * pitch`.
  void load(int64_t first, int64_t count, Complex128* buffer, int64_t pitch) const {
    for_each_element(first, count, buffer, pitch,
                     [](auto& element, auto& wide) { wide = element; });
  }
  void store(int64_t first, int64_t count, Complex128* buffer, int64_t pitch, double scale) const {
    for_each_element(first, count, buffer, pitch,
                     [scale]<class T>(T& element, auto& wide) { element = T(wide * scale); });
  }

 private:
  int64_t offset_of(int64_t line) const {
    int64_t offset = 0;
    for (int64_t d = 0; d < sizes_.size(); ++d) {
      offset += line % sizes_[d] * strides_[d];
      line /= sizes_[d];
    }
    return offset;
  }

  template <class Move>
  void for_each_element(int64_t first, int64_t count, Complex128* buffer, int64_t pitch,
                        Move move) const {
    visit<float, double, Complex64, Complex128>(dtype_, [&]<class T>() {
      using Wide = std::conditional_t<kIsComplex<T>, Complex128, double>;
      std::array<T*, kGroupLines> lines{};
      for (int64_t i = 0; i < count; ++i)
        lines[i] = reinterpret_cast<T*>(data_) + offset_of(first + i);
      const auto wide = [&](int64_t i) { return reinterpret_cast<Wide*>(buffer + i * pitch); };
      if (step_ == 1) {
        for (int64_t i = 0; i < count; ++i) {
          for (int64_t k = 0; k < length_; ++k) move(lines[i][k], wide(i)[k]);
        }
      } else {
        for (int64_t k = 0; k < length_; ++k) {
          for (int64_t i = 0; i < count; ++i) move(lines[i][k * step_], wide(i)[k]);
        }
      }
    });
  }

  char* data_;
  DType dtype_;
  int64_t length_;
  int64_t step_;
  Dims sizes_;
  Dims strides_;
};

// The output may be the input.
void transform_lines(Kind kind, const Tensor& input, const Tensor& output, int64_t dim,
                     int64_t normalization) {
  if (!output.has_data()) return;
  const int64_t n = (kind == Kind::ToReal ? output : input).size(dim);
  const auto length = static_cast<double>(n);
  const double scale = normalization == kUnscaled
                           ? 1
                           : 1 / (normalization == kOverLength ? length : std::sqrt(length));
  const Dims order = memory_order(output.sizes(), output.strides());
  const Lines sources(input, dim, order, kind == Kind::ToReal ? n / 2 + 1 : n);
  const Lines targets(output, dim, order, output.size(dim));
  // The odd extra keeps the buffers' lines out of each other's cache sets.
  const int64_t pitch = n + 5;
  parallel_for(output.numel() / output.size(dim), grain_for(16 * n),
               [&](int64_t begin, int64_t end) {
                 const std::shared_ptr<Plan> plan = plan_for(kind, n);
                 const int64_t group =
                     std::clamp<int64_t>(kGroupElements / n, 1, std::min(kGroupLines, end - begin));
                 const Storage memory(checked_mul(2 * group * pitch, sizeof(Complex128)), Device());
                 auto* before = reinterpret_cast<Complex128*>(memory.data());
                 Complex128* after = before + group * pitch;
                 for (int64_t first = begin; first < end; first += group) {
                   const int64_t count = std::min(group, end - first);
                   sources.load(first, count, before, pitch);
                   for (int64_t i = 0; i < count; ++i)
                     plan->run(before + i * pitch, after + i * pitch);
                   targets.store(first, count, after, pitch, scale);
                 }
               });
}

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
