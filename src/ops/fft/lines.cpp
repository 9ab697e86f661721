// Many lines of a friendly length go through the SIMD kernel in bundles, and a long one is folded
// into many. Any others go one by one through a plan. The geometry alone decides which.
#include "ops/fft/lines.h"

#include <cmath>

#include "core/threads.h"
#include "ops/define.h"

namespace rushlight::fourier {
namespace {

constexpr int64_t kShortestFolded = 2048;

// The dimensions that are not transformed, innermost first, and merged where the strides allow.
struct Batch {
  Dims sizes, input_strides, output_strides;

  Batch(const Tensor& input, const Tensor& output, int64_t dim) {
    for (const int64_t d : memory_order(output.sizes(), output.strides())) {
      if (d != dim && output.size(d) > 1) add(output.size(d), input.stride(d), output.stride(d));
    }
    if (sizes.empty()) add(1, 0, 0);
  }

  void add(int64_t size, int64_t input_stride, int64_t output_stride) {
    if (!sizes.empty() && input_stride == sizes.back() * input_strides.back() &&
        output_stride == sizes.back() * output_strides.back()) {
      sizes.back() *= size;
      return;
    }
    sizes.push_back(size);
    input_strides.push_back(input_stride);
    output_strides.push_back(output_stride);
  }

  int64_t offset_of(int64_t line, Ints strides) const {
    int64_t offset = 0;
    for (int64_t d = 0; d < sizes.size(); ++d) {
      offset += line % sizes[d] * strides[d];
      line /= sizes[d];
    }
    return offset;
  }
};

struct Job {
  Kind kind;
  int64_t n;
  double scale;
  const Tensor& input;
  const Tensor& output;
  int64_t dim;
  Batch batch;
};

template <class T>
kernels::BundleLines<T> lines_from(const Job& job, const Tensor& tensor, Ints strides,
                                   int64_t line) {
  const int64_t parts = is_complex(tensor.dtype()) ? 2 : 1;
  return {reinterpret_cast<T*>(tensor.bytes()) + parts * job.batch.offset_of(line, strides),
          parts * strides[0], parts * tensor.stride(job.dim)};
}

template <class T>
void transform_in_bundles(const Job& job) {
  const int64_t width = kernels::bundle_size(sizeof(T));
  const int64_t run = job.batch.sizes[0];
  const int64_t per_run = ceil_div(run, width);
  const auto roots = roots_of_unity(job.n);
  parallel_for(product(job.batch.sizes) / run * per_run, grain_for(4 * width * job.n),
               [&](int64_t begin, int64_t end) {
                 const Storage work(kernels::bundle_room(job.n) * width * sizeof(T), Device());
                 for (int64_t bundle = begin; bundle < end; ++bundle) {
                   const int64_t start = bundle % per_run * width;
                   const int64_t line = bundle / per_run * run + start;
                   kernels::transform_bundle(kernels::Bundle<T>{
                       job.kind, job.n, roots->data(), static_cast<T>(job.scale),
                       std::min(width, run - start),
                       lines_from<const T>(job, job.input, job.batch.input_strides, line),
                       lines_from<T>(job, job.output, job.batch.output_strides, line),
                       reinterpret_cast<T*>(work.data())});
                 }
               });
}

// Calls move(element, wide) for each number of one line and its place in a buffer of doubles.
template <class Move>
void for_each_element(const Job& job, const Tensor& tensor, int64_t offset, Complex128* buffer,
                      Move move) {
  const int64_t length = tensor.size(job.dim), step = tensor.stride(job.dim);
  visit<float, double, Complex64, Complex128>(tensor.dtype(), [&]<class T>() {
    auto* wide = reinterpret_cast<std::conditional_t<kIsComplex<T>, Complex128, double>*>(buffer);
    T* line = tensor.data<T>() + offset;
    for (int64_t k = 0; k < length; ++k) move(line[k * step], wide[k]);
  });
}

void transform_singly(const Job& job) {
  const auto load = [](auto& element, auto& wide) { wide = element; };
  const auto store = [&]<class T>(T& element, auto& wide) { element = T(wide * job.scale); };
  parallel_for(product(job.batch.sizes), grain_for(16 * job.n), [&](int64_t begin, int64_t end) {
    const std::shared_ptr<Plan> plan = plan_for(job.kind, job.n);
    const Storage work(checked_mul(job.n, 2 * sizeof(Complex128)), Device());
    auto* before = reinterpret_cast<Complex128*>(work.data());
    Complex128* after = before + job.n;
    for (int64_t line = begin; line < end; ++line) {
      for_each_element(job, job.input, job.batch.offset_of(line, job.batch.input_strides), before,
                       load);
      plan->run(before, after);
      for_each_element(job, job.output, job.batch.offset_of(line, job.batch.output_strides), after,
                       store);
    }
  });
}

// The longer of the two most equal factors of n, if both can be bundled, and otherwise zero.
int64_t longer_factor(int64_t n) {
  for (auto shorter = static_cast<int64_t>(std::sqrt(n)); shorter > 0; --shorter) {
    if (n % shorter != 0) continue;
    return kernels::can_bundle(shorter) && kernels::can_bundle(n / shorter) ? n / shorter : 0;
  }
  return 0;
}

// Multiplies element (j, k) of each matrix by the (j k)th power of the root for the matrix's size.
template <class T>
void turn_matrices(const Tensor& matrices, bool inverse) {
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1);
  // A power is `coarse * columns + fine`, so two short tables serve.
  const auto coarse_roots = roots_of_unity(rows);
  std::vector<Complex128> fine_roots(columns);
  for (int64_t k = 0; k < columns; ++k) fine_roots[k] = turn(-k, rows * columns);
  parallel_for(matrices.numel() / columns, grain_for(4 * columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* elements = matrices.data<T>() + row * columns;
      const int64_t step = row % rows;
      for (int64_t k = 0, coarse = 0, fine = 0; k < columns; ++k, fine += step) {
        coarse += fine >= columns ? 1 : 0;
        fine -= fine >= columns ? columns : 0;
        const Complex128 root = times((*coarse_roots)[coarse], fine_roots[fine]);
        elements[k] = T(times(Complex128(elements[k]), inverse ? std::conj(root) : root));
      }
    }
  });
}

// A long line is folded into a matrix, which is transformed down its columns, turned, transformed
// along its rows, and read out by columns. That gives many short lines to bundle.
void transform_folded(Kind kind, const Tensor& input, const Tensor& output, int64_t dim,
                      int64_t normalization) {
  const int64_t n = input.size(dim), columns = longer_factor(n), rows = n / columns;
  const Tensor folded = unflatten(transpose(input, dim, -1), -1, {rows, columns});
  const Tensor halfway = allocate(folded.sizes(), folded.options());
  transform_lines(kind, folded, halfway, folded.dim() - 2, normalization);
  visit<Complex64, Complex128>(
      input.dtype(), [&]<class T>() { turn_matrices<T>(halfway, kind == Kind::Inverse); });
  const Tensor by_columns = mT(unflatten(transpose(output, dim, -1), -1, {columns, rows}));
  transform_lines(kind, halfway, by_columns, folded.dim() - 1, normalization);
}

void transform_long(Kind kind, const Tensor& input, const Tensor& output, int64_t dim,
                    int64_t normalization) {
  if (kind == Kind::FromReal) {
    const Tensor whole = cast(input, output.dtype());
    transform_folded(Kind::Forward, whole, whole, dim, normalization);
    copy_(output, narrow(whole, dim, 0, output.size(dim)));
  } else if (kind == Kind::ToReal) {
    // The mirrored frequencies would add as much to the real part as the given ones do.
    const Tensor whole = zeros(output.sizes(), input.options());
    copy_(narrow(whole, dim, 0, input.size(dim)), input);
    mul_(view_as_real(slice(whole, dim, 1, (output.size(dim) + 1) / 2)), 2);
    transform_folded(Kind::Inverse, whole, whole, dim, normalization);
    copy_(output, real(whole));
  } else {
    transform_folded(kind, input, output, dim, normalization);
  }
}

}  // namespace

void transform_lines(Kind kind, const Tensor& input, const Tensor& output, int64_t dim,
                     int64_t normalization) {
  if (!output.has_data()) return;
  const int64_t n = (kind == Kind::ToReal ? output : input).size(dim);
  const auto length = static_cast<double>(n);
  const double divisor = normalization == kOverLength ? length : std::sqrt(length);
  const Job job{kind,
                n,
                normalization == kUnscaled ? 1 : 1 / divisor,
                input,
                output,
                dim,
                Batch(input, output, dim)};
  if (job.batch.sizes[0] > 1 && kernels::can_bundle(n)) {
    visit<float, double>(real_dtype(input.dtype()),
                         [&]<class T>() { transform_in_bundles<T>(job); });
  } else if (n >= kShortestFolded && longer_factor(n) > 0) {
    transform_long(kind, input, output, dim, normalization);
  } else {
    transform_singly(job);
  }
}

}  // namespace rushlight::fourier
