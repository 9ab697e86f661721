// From tensors to the GEMM: shapes, dtypes and batches.
#include "ops/products.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/gemm.h"
#include "ops/define.h"

namespace rushlight {
namespace {

using kernels::Batch;

// A tensor seen as a batch of matrices. A vector is one row on the left, one column on the right.
struct Factor {
  enum Side : uint8_t { Left, Right, RightTransposed };

  Factor(const Tensor& tensor, Side side) : tensor(tensor), is_matrix(tensor.dim() > 1) {
    const int64_t rank = tensor.dim();
    check(rank > 0, "both operands need at least one dimension, but one has none");
    const int64_t inner = side == Right && is_matrix ? rank - 2 : rank - 1;
    depth = tensor.sizes()[inner];
    depth_stride = tensor.strides()[inner];
    if (!is_matrix) return;
    const int64_t outer = side == Right ? rank - 1 : rank - 2;
    length = tensor.sizes()[outer];
    stride = tensor.strides()[outer];
    batch = tensor.sizes().drop_last(2);
  }

  const Tensor& tensor;
  bool is_matrix;
  Ints batch;
  int64_t depth;
  int64_t depth_stride;
  int64_t length = 1;
  int64_t stride = 0;
};

Dims result_sizes(const Factor& left, const Factor& right, Factor::Side side) {
  check(left.depth == right.depth, "cannot multiply {} by {}{}: inner sizes {} and {} differ",
        left.tensor.sizes(), side == Factor::Right ? "" : "the transpose of ", right.tensor.sizes(),
        left.depth, right.depth);
  check(left.tensor.dtype() == right.tensor.dtype(),
        "expected operands of the same dtype, but got {} and {}", left.tensor.dtype(),
        right.tensor.dtype());
  Dims sizes = right.batch.empty() ? Dims(left.batch) : broadcast_sizes(left.batch, right.batch);
  if (left.is_matrix) sizes.push_back(left.length);
  if (right.is_matrix) sizes.push_back(right.length);
  return sizes;
}

// The stride of the dimension that lies `back` from the end of these; zero if it is broadcast.
int64_t stride_from_end(Ints sizes, Ints strides, int64_t back) {
  const int64_t d = sizes.size() - 1 - back;
  return d < 0 || sizes[d] == 1 ? 0 : strides[d];
}

bool continues(const Batch& inner, const Batch& outer) {
  return outer.a == inner.a * inner.count && outer.b == inner.b * inner.count &&
         outer.addend == inner.addend * inner.count;
}

// All the work of a product as nested loops, innermost first, merged where the strides allow.
struct Loops {
  Loops(const Factor& left, const Factor& right, const Tensor& addend, const Tensor& out) {
    int64_t back = 0;
    const auto next_addend_stride = [&] {
      return addend.defined() ? stride_from_end(addend.sizes(), addend.strides(), back++) : 0;
    };
    addend_col = right.is_matrix ? next_addend_stride() : 0;
    rows = {left.length, left.stride, 0, right.length, left.is_matrix ? next_addend_stride() : 0};
    const int64_t rank = std::max(left.batch.size(), right.batch.size());
    for (int64_t i = 0; i < rank; ++i) {
      const Batch next{out.sizes()[rank - 1 - i],
                       stride_from_end(left.batch, left.tensor.strides(), i),
                       stride_from_end(right.batch, right.tensor.strides(), i),
                       out.strides()[rank - 1 - i], next_addend_stride()};
      Batch& inner = batches.empty() ? rows : batches.back();
      if (next.count == 1) continue;
      if (inner.count == 1 && next.b == 0) {
        inner = next;
      } else if (continues(inner, next)) {
        inner.count *= next.count;
      } else {
        batches.push_back(next);
      }
    }
  }

  int64_t addend_col;
  Batch rows;
  SmallVector<Batch, 3> batches;
};

template <class T>
kernels::Product<T> first_product(const Loops& loops, const Factor& left, const Factor& right,
                                  const Blend& blend, const Tensor& out) {
  using Number = typename kernels::Product<T>::Factor;
  const auto alpha = blend.alpha.to<Number>();
  return {loops.rows.count,
          right.length,
          alpha == Number(0) ? 0 : left.depth,
          {left.tensor.data<T>(), loops.rows.a, left.depth_stride},
          {right.tensor.data<T>(), right.depth_stride, right.stride},
          {out.data<T>(), loops.rows.c, 1},
          {blend.addend.data_or_null<T>(), loops.rows.addend, loops.addend_col},
          alpha,
          blend.beta.to<Number>()};
}

template <class T>
void run_product(const Factor& left, const Factor& right, const Blend& blend, const Tensor& out) {
  const Loops loops(left, right, blend.addend, out);
  const auto first = first_product<T>(loops, left, right, blend, out);
  if (loops.batches.empty()) return kernels::gemm(first);
  const Batch& inner = loops.batches[0];
  const int64_t outputs = inner.count * first.rows * first.cols;
  const int64_t count = out.numel() / outputs;
  // Large items are better served by the GEMM's own threads than by an uneven share of these.
  const int64_t steps = outputs * (first.depth / 8 + 1);
  const bool shares = count % num_threads() == 0 || steps < 4 * kParallelGrain;
  parallel_for(count, shares ? grain_for(steps) : count, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      kernels::Product<T> item = first;
      for (int64_t level = 1, rest = index; level < loops.batches.size(); ++level) {
        item = item_of(loops.batches[level], rest % loops.batches[level].count, item);
        rest /= loops.batches[level].count;
      }
      kernels::gemm(item, inner);
    }
  });
}

// Converts each element once, however often it is broadcast.
Tensor widened(const Tensor& tensor, DType dtype) {
  if (!tensor.defined()) return tensor;
  Dims sizes = tensor.sizes();
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (tensor.stride(d) == 0) sizes[d] = std::min<int64_t>(sizes[d], 1);
  }
  return expand(cast(restrided(tensor, sizes, tensor.strides(), tensor.offset()), dtype),
                tensor.sizes());
}

// Thin products are faster through the float32 loops that are made for them.
bool suits_half_kernel(const Factor& left, const Factor& right, const Blend& blend) {
  constexpr int64_t kLeastSide = 16;
  return left.depth >= kLeastSide && std::max(left.length, right.length) >= kLeastSide &&
         blend.alpha.to<float>() != 0;
}

Tensor multiply(const Tensor& a, const Tensor& b, Factor::Side side, const Blend& blend) {
  const Factor left(a, Factor::Left);
  const Factor right(b, side);
  const Dims sizes = result_sizes(left, right, side);
  const DType dtype = a.dtype();
  if (blend.addend.defined()) {
    check(blend.addend.dtype() == dtype, "cannot add {} to a product of {}: the dtypes must match",
          blend.addend.dtype(), dtype);
    check(broadcasts_to(blend.addend.sizes(), sizes),
          "cannot add shape {} to a product of shape {}", blend.addend.sizes(), sizes);
    check(is_complex(dtype) || !(blend.alpha.is_complex() || blend.beta.is_complex()),
          "alpha={} and beta={} cannot scale operands of {}", blend.alpha, blend.beta, dtype);
    if (blend.beta.equals(0)) return multiply(a, b, side, {{}, 1, blend.alpha});
  }
  if (is_half(dtype) ? !suits_half_kernel(left, right, blend)
                     : is_integer(dtype) && dtype != DType::Int64) {
    const DType wide = is_half(dtype) ? DType::Float32 : DType::Int64;
    const Blend wide_blend{widened(blend.addend, wide), blend.beta, blend.alpha};
    return cast(multiply(widened(a, wide), widened(b, wide), side, wide_blend), dtype);
  }
  Tensor out = allocate(sizes, a.options());
  visit<float, double, Float16, BFloat16, int64_t, Complex64, Complex128>(dtype, [&]<class T>() {
    if (out.has_data()) run_product<T>(left, right, blend, out);
  });
  return out;
}

}  // namespace

Tensor multiply_matrices(const Tensor& left, const Tensor& right, const Blend& blend) {
  return multiply(left, right, Factor::Right, blend);
}

Tensor multiply_by_transpose(const Tensor& left, const Tensor& right, const Blend& blend) {
  return multiply(left, right, Factor::RightTransposed, blend);
}

Dims check_matrix_product(const Tensor& left, const Tensor& right) {
  return result_sizes({left, Factor::Left}, {right, Factor::Right}, Factor::Right);
}

}  // namespace rushlight
