#include "ops/sparse/multiply.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/threads.h"
#include "kernels/sparse_product.h"

namespace rushlight::sparse {
namespace {

DType compute_dtype(DType dtype) {
  if (dtype == DType::Bool) fail_unsupported(dtype);
  if (is_complex(dtype)) return DType::Complex128;
  return is_floating(dtype) ? promote(dtype, DType::Float32) : DType::Int64;
}

Tensor packed(const Tensor& tensor) {
  return contiguous(cast(tensor, compute_dtype(tensor.dtype())));
}

// Integers are seen as unsigned, whose overflow is defined.
template <class Body>
void visit_packed(const Tensor& tensor, const Body& body) {
  if (tensor.dtype() == DType::Int64) return body.template operator()<uint64_t>();
  visit<float, double, Complex128>(tensor.dtype(), body);
}

template <class T>
T* elements(const Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.bytes());
}

// A matrix in compressed rows, whose columns may repeat and be in any order.
struct Rows {
  Tensor offsets;
  Tensor columns;
  Tensor values;

  int64_t count() const { return offsets.numel() - 1; }
};

Rows by_rows(const Tensor& rows, int64_t count, const Tensor& columns, const Tensor& values) {
  const Buckets buckets = bucket_by(rows, count);
  const int64_t* order = buckets.order.data<int64_t>();
  if (std::is_sorted(order, order + rows.numel())) {
    return {buckets.offsets, contiguous(columns), packed(values)};
  }
  return {buckets.offsets, index_select(columns, 0, buckets.order),
          packed(index_select(values, 0, buckets.order))};
}

Rows by_rows(const Tensor& matrix) {
  if (matrix.layout() == Layout::SparseCsr) {
    const Parts parts = parts_of(matrix);
    return {contiguous(parts.offsets), contiguous(parts.indices), packed(parts.values)};
  }
  const Entries entries = entries_of(matrix);
  return by_rows(entries.along(0), matrix.size(0), entries.along(1), entries.values);
}

// Gustavson's method: each row of the product is gathered in a dense row of sums.
class RowProduct {
 public:
  RowProduct(Rows left, Rows right, int64_t width)
      : left_(std::move(left)), right_(std::move(right)), width_(width) {}

  Rows run() const {
    Rows result{allocate_indices(left_.count() + 1), {}, {}};
    int64_t* offsets = result.offsets.data<int64_t>();
    offsets[0] = 0;
    parallel_for(left_.count(), grain(),
                 [&](int64_t begin, int64_t end) { count_columns(begin, end, offsets + 1); });
    std::partial_sum(offsets, offsets + left_.count() + 1, offsets);
    result.columns = allocate_indices(offsets[left_.count()]);
    result.values = allocate(result.columns.sizes(), left_.values.options());
    visit_packed(result.values, [&]<class T>() {
      parallel_for(left_.count(), grain(),
                   [&](int64_t begin, int64_t end) { fill<T>(begin, end, result); });
    });
    return result;
  }

 private:
  int64_t grain() const {
    const auto per_row = [](const Rows& rows) {
      return 1 + rows.columns.numel() / (rows.count() + 1);
    };
    return grain_for(8 * per_row(left_) * per_row(right_));
  }

  // Calls term(left entry, right entry, column).
  template <class Term>
  void for_each_term(int64_t row, const Term& term) const {
    const int64_t* left_offsets = left_.offsets.data<int64_t>();
    const int64_t* inner = left_.columns.data<int64_t>();
    const int64_t* right_offsets = right_.offsets.data<int64_t>();
    const int64_t* columns = right_.columns.data<int64_t>();
    for (int64_t a = left_offsets[row]; a < left_offsets[row + 1]; ++a) {
      const int64_t last = right_offsets[inner[a] + 1];
      for (int64_t b = right_offsets[inner[a]]; b < last; ++b) term(a, b, columns[b]);
    }
  }

  void count_columns(int64_t begin, int64_t end, int64_t* counts) const {
    std::vector<int64_t> last_row(width_, -1);
    for (int64_t row = begin; row < end; ++row) {
      int64_t count = 0;
      for_each_term(row, [&](int64_t /*a*/, int64_t /*b*/, int64_t column) {
        count += std::exchange(last_row[column], row) != row ? 1 : 0;
      });
      counts[row] = count;
    }
  }

  template <class T>
  void fill(int64_t begin, int64_t end, const Rows& result) const {
    struct Cell {
      int64_t row = -1;
      std::conditional_t<std::is_same_v<T, float>, double, T> sum{};
    };
    std::vector<Cell> cells(width_);
    const T* left = elements<T>(left_.values);
    const T* right = elements<T>(right_.values);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = result.offsets.data<int64_t>()[row];
      int64_t* first = result.columns.data<int64_t>() + start;
      int64_t* last = first;
      for_each_term(row, [&](int64_t a, int64_t b, int64_t column) {
        Cell& cell = cells[column];
        if (cell.row != row) {
          cell = {row, {}};
          *last++ = column;
        }
        cell.sum += left[a] * right[b];
      });
      std::sort(first, last);
      std::transform(first, last, elements<T>(result.values) + start,
                     [&](int64_t column) { return static_cast<T>(cells[column].sum); });
    }
  }

  Rows left_;
  Rows right_;
  int64_t width_;
};

template <class T>
void find_extremes(const Buckets& rows, const int64_t* columns, const T* values,
                   const Tensor& dense, T sign, const Tensor& result) {
  const int64_t width = dense.size(1);
  const int64_t count = rows.order.numel();
  const int64_t* offsets = rows.offsets.data<int64_t>();
  const int64_t* order = rows.order.data<int64_t>();
  const int64_t grain = grain_for(width * (1 + count / (result.size(0) + 1)));
  parallel_for(result.size(0), grain, [&](int64_t begin, int64_t end) {
    std::vector<T> best(width);
    for (int64_t row = begin; row < end; ++row) {
      int64_t* chosen = result.data<int64_t>() + row * width;
      std::fill_n(chosen, width, count);
      for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
        const int64_t e = order[i];
        const T* line = dense.data<T>() + columns[e] * width;
        const T factor = sign * values[e];
        const bool is_first = i == offsets[row];
        for (int64_t j = 0; j < width; ++j) {
          const T term = factor * line[j];
          const bool wins = is_first | (term > best[j]) | std::isnan(term);
          best[j] = wins ? term : best[j];
          chosen[j] = wins ? e : chosen[j];
        }
      }
    }
  });
}

}  // namespace

Tensor times_dense(const Tensor& matrix, const Tensor& dense) {
  if (matrix.is_meta() || dense.is_meta()) {
    return allocate({matrix.size(0), dense.size(1)}, {dense.dtype(), DeviceType::Meta});
  }
  const Rows rows = by_rows(matrix);
  const Tensor right = packed(dense);
  const Tensor out = allocate({matrix.size(0), dense.size(1)}, right.options());
  bool in_bounds = true;
  visit<int32_t, int64_t>(rows.columns.dtype(), [&]<class Index>() {
    visit_packed(out, [&]<class T>() {
      const kernels::SparseRows<T, Index> left{rows.offsets.data<Index>(),
                                               rows.columns.data<Index>(),
                                               elements<T>(rows.values),
                                               matrix.size(0),
                                               matrix.size(1),
                                               rows.columns.numel()};
      in_bounds =
          kernels::multiply_sparse_rows(left, elements<T>(right), out.size(1), elements<T>(out));
    });
  });
  if (!in_bounds) {
    check_indices(parts_of(matrix));
    fail("the indices changed while they were being read");
  }
  return cast(out, dense.dtype());
}

// Only the rows and columns in use are numbered, so the matrices' sizes cost nothing.
Entries times_sparse(const Entries& left, const Entries& right) {
  const Groups rows = group_keys(left.along(0));
  const Groups inner = group_keys(right.along(0));
  const Groups columns = group_keys(right.along(1));
  // The extra row of the right factor is empty, and stands for those that it lacks.
  const Rows product =
      RowProduct(
          by_rows(rows.slots, rows.count(), find_keys(inner.keys, left.along(1)), left.values),
          by_rows(inner.slots, inner.count() + 1, columns.slots, right.values), columns.count())
          .run();

  const int64_t count = product.columns.numel();
  const Tensor indices = allocate_indices({2, count});
  int64_t* out = indices.data<int64_t>();
  const int64_t* offsets = product.offsets.data<int64_t>();
  for (int64_t row = 0; row < rows.count(); ++row) {
    std::fill(out + offsets[row], out + offsets[row + 1], rows.keys.data<int64_t>()[row]);
  }
  const int64_t* slots = product.columns.data<int64_t>();
  const int64_t* labels = columns.keys.data<int64_t>();
  std::transform(slots, slots + count, out + count, [&](int64_t slot) { return labels[slot]; });
  const Dims sizes{left.sizes[0], right.sizes[1]};
  return {sizes, indices, cast(product.values, left.values.dtype()), true};
}

Tensor dot_rows(const Tensor& left, const Tensor& right, const Tensor& coordinates) {
  const Tensor a = packed(left);
  const Tensor b = packed(right);
  const Tensor pairs = contiguous(coordinates);
  const int64_t count = pairs.size(1);
  const Tensor out = allocate(count, a.options());
  visit_packed(out, [&]<class T>() {
    const int64_t* rows = pairs.data<int64_t>();
    kernels::dot_row_pairs<T>(
        {elements<T>(a), elements<T>(b), a.size(1), rows, rows + count, count}, elements<T>(out));
  });
  return cast(out, left.dtype());
}

Tensor extreme_terms(const Entries& matrix, const Tensor& dense, bool largest) {
  const NoGrad no_grad;
  const Buckets rows = bucket_by(matrix.along(0), matrix.sizes[0]);
  const Tensor columns = contiguous(matrix.along(1));
  const Tensor values = packed(matrix.values);
  Tensor result = allocate_indices({matrix.sizes[0], dense.size(1)});
  visit<float, double>(values.dtype(), [&]<class T>() {
    find_extremes<T>(rows, columns.data<int64_t>(), values.data<T>(), packed(dense),
                     largest ? 1 : -1, result);
  });
  return result;
}

}  // namespace rushlight::sparse
