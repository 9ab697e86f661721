#include "ops/linalg/matrices.h"

#include <cmath>
#include <limits>

#include "core/threads.h"
#include "ops/linalg/lapack_memory.h"

namespace rushlight {
namespace linalg {
namespace {

// What a call into LAPACK costs before it does any work, in elementwise steps.
constexpr int64_t kCallCost = 300;
constexpr int64_t kStripWidth = 128;

void run_on_pool(int64_t count, int64_t cost, FunctionRef<void(int64_t)> body) {
  lapack::load();
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  };
  const int64_t grain = grain_for(cost + kCallCost);
  const auto threads = static_cast<int>(std::min<int64_t>(count / grain, num_threads()));
  if (threads > 1 && !lapack::has_room_for(threads - 1)) return run_ranges(count, count, run);
  if (cost >= 64 * kParallelGrain) return parallel_tasks(count, body);
  parallel_for(count, grain, run);
}

// The position of the first status that is not zero, or -1.
int64_t first_failure(const Tensor& info) {
  if (!info.has_data()) return -1;
  const int32_t* first = info.data<int32_t>();
  const int32_t* found =
      std::find_if(first, first + info.numel(), [](int32_t s) { return s != 0; });
  return found == first + info.numel() ? -1 : found - first;
}

void check_errors(const Tensor& strided_info, std::string_view api_name, bool is_matrix) {
  const Tensor info = contiguous(strided_info);
  const int64_t index = first_failure(info);
  if (index < 0) return;
  const int32_t status = info.data<int32_t>()[index];
  const std::string which = which_matrix(is_matrix ? 0 : 1, index);
  check<ErrorKind::LinAlg>(
      api_name.find("cholesky") == std::string_view::npos,
      "the input{} is not positive-definite: its leading minor of order {} is not positive", which,
      status);
  fail<ErrorKind::LinAlg>(
      "the input matrix{} is singular: diagonal element {} of its factor is zero", which, status);
}

}  // namespace

void check_matrix(const Tensor& a, std::string_view name) {
  check(a.dim() >= 2, "{} must have at least 2 dimensions, but has shape {}", name, a.sizes());
}

void check_square(const Tensor& a, std::string_view name) {
  check_matrix(a, name);
  check(a.size(-2) == a.size(-1), "{} must be batches of square matrices, but has shape {}", name,
        a.sizes());
}

void check_precision(const Tensor& a) {
  check(a.dtype() >= DType::Float32,
        "expected a float32, float64, complex64 or complex128 tensor, but got {}", a.dtype());
}

void check_same_dtype(const Tensor& a, const Tensor& b) {
  check(a.dtype() == b.dtype(), "expected tensors of the same dtype, but got {} and {}", a.dtype(),
        b.dtype());
}

void check_system(const Tensor& a, const Tensor& b, bool left) {
  check_square(a);
  check_matrix(b, "B");
  check_precision(a);
  check_same_dtype(a, b);
  check(a.size(-1) == b.size(left ? -2 : -1),
        "cannot solve {} = B for A of shape {} and B of shape {}", left ? "AX" : "XA", a.sizes(),
        b.sizes());
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.sizes() == a.sizes().drop_last();
}

double epsilon_of(DType dtype) {
  return real_dtype(dtype) == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                             : std::numeric_limits<float>::epsilon();
}

Tensor allocate_columns(Ints batch, int64_t rows, int64_t columns, const Options& options) {
  Dims strides = contiguous_strides(joined(batch, {columns, rows}));
  std::swap(strides[batch.size()], strides.back());
  return allocate_strided(joined(batch, {rows, columns}), strides, options);
}

Tensor copy_to_columns(const Tensor& a, OptionalInts batch) {
  return copy_(allocate_columns(batch ? *batch : batch_of(a), a.size(-2), a.size(-1), a.options()),
               a);
}

Tensor as_columns(const Tensor& a) { return mT(a).is_contiguous() ? a : copy_to_columns(a); }

Tensor blank_info(const Tensor& a) { return zeros(batch_of(a), a.options(DType::Int32)); }

Stack::Stack(const Tensor& tensor, int64_t item_rank, OptionalInts batch)
    : data_(tensor.has_data() ? tensor.bytes() : nullptr),
      itemsize_(tensor.itemsize()),
      lead_(item_rank == 2 ? std::max<int64_t>(tensor.size(-2), 1) : 1) {
  const Ints own = tensor.sizes().drop_last(item_rank);
  if (batch && *batch != own) {
    batch_ = *batch;
    steps_ = broadcast_strides(own, tensor.strides().drop_last(item_rank), batch_);
  } else {
    steps_ = {product(tensor.sizes().last(item_rank))};
  }
}

char* Stack::operator[](int64_t index) const {
  if (!data_) return nullptr;
  if (batch_.empty()) return data_ + index * steps_[0] * itemsize_;
  int64_t offset = 0;
  for (int64_t d = batch_.size() - 1; d >= 0; --d) {
    offset += index % batch_[d] * steps_[d];
    index /= batch_[d];
  }
  return data_ + offset * itemsize_;
}

void for_each_matrix(const Tensor& a, FunctionRef<void(int64_t)> body) {
  if (!a.has_data()) return;
  run_on_pool(product(batch_of(a)), a.size(-2) * a.size(-1) * shorter_side(a), body);
}

void for_each_strip(const Tensor& b, bool of_columns,
                    FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  if (!b.has_data()) return;
  const int64_t total = b.size(of_columns ? -1 : -2);
  const int64_t order = b.size(of_columns ? -2 : -1);
  const int64_t width = std::min(total, std::max(kStripWidth, kParallelGrain / order));
  const int64_t strips = ceil_div(total, width);
  run_on_pool(product(batch_of(b)) * strips, order * order * width, [&](int64_t task) {
    const int64_t first = task % strips * width;
    body(task / strips, first, std::min(width, total - first));
  });
}

std::string which_matrix(int64_t batch_rank, int64_t index) {
  return batch_rank == 0 ? "" : format_text(" (batch element {})", index);
}

void check_finite(const Tensor& a) {
  if (!a.has_data()) return;
  const int64_t parts = a.numel() * (is_complex(a.dtype()) ? 2 : 1);
  const int64_t position = visit<float, double>(real_dtype(a.dtype()), [&]<class T>() {
    const auto* first = reinterpret_cast<const T*>(a.bytes());
    return std::find_if(first, first + parts, [](T x) { return !std::isfinite(x); }) - first;
  });
  if (position == parts) return;
  fail<ErrorKind::LinAlg>("the input matrix{} contains non-finite values: NaN or infinity",
                          which_matrix(a.dim() - 2, position / (parts / product(batch_of(a)))));
}

void check_converged(const Tensor& info) {
  const int64_t index = first_failure(info);
  if (index < 0) return;
  fail<ErrorKind::LinAlg>("the algorithm failed to converge{}, with LAPACK's status {}",
                          which_matrix(info.dim(), index), info.data<int32_t>()[index]);
}

Tensor identity_like(const Tensor& a) { return eye(a.size(-2), a.size(-1), a.options()); }

Tensor pseudoinverse_gradient(const Tensor& grad, const Tensor& a, const Tensor& pseudoinverse) {
  // Work on the transposed problem if that keeps the square products small.
  if (a.size(-2) < a.size(-1)) {
    return mT(pseudoinverse_gradient(mT(grad), mT(a), mT(pseudoinverse)));
  }
  const Tensor& p = pseudoinverse;
  const Tensor p_h = adjoint(p);
  const Tensor p_grad_h = matmul(p, adjoint(grad));
  const Tensor outside_range = matmul(adjoint(grad), matmul(p, p_h));
  const Tensor outside_domain = p_grad_h - matmul(p_grad_h, matmul(p, a));
  return matmul(p_h, outside_domain - adjoint(p_grad_h)) + outside_range -
         matmul(a, matmul(p, outside_range));
}

}  // namespace linalg

const Op linalg_check_errors_op =
    primitive("_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()",
              linalg::check_errors)
        .not_differentiable()
        .internal();

}  // namespace rushlight
