#include "ops/sparse/multiply.h"

#include <algorithm>
#include <bit>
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

  template <class T, class Index>
  kernels::SparseRows<T, Index> for_kernel(int64_t depth) const {
    return {offsets.data<Index>(), columns.data<Index>(), elements<T>(values), count(), depth,
            columns.numel()};
  }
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

// Each row of blocks is cut into its rows of elements.
Rows by_rows_of_blocks(const Parts& parts) {
  check_indices(parts);
  const Tensor block_offsets = contiguous(cast(parts.offsets, DType::Int64));
  const Tensor block_columns = contiguous(cast(parts.indices, DType::Int64));
  const Tensor blocks = packed(parts.values);
  const int64_t height = blocks.size(1);
  const int64_t width = blocks.size(2);
  Rows rows{allocate_indices(checked_add(parts.sizes[0], 1)), allocate_indices(blocks.numel()),
            allocate(blocks.numel(), blocks.options())};
  const int64_t* starts = block_offsets.data<int64_t>();
  const int64_t* lefts = block_columns.data<int64_t>();
  int64_t* offsets = rows.offsets.data<int64_t>();
  int64_t* columns = rows.columns.data<int64_t>();
  offsets[rows.count()] = blocks.numel();
  visit_packed(blocks, [&]<class T>() {
    const T* in = elements<T>(blocks);
    T* values = elements<T>(rows.values);
    for (int64_t row = 0, at = 0; row < rows.count(); ++row) {
      offsets[row] = at;
      for (int64_t b = starts[row / height]; b < starts[row / height + 1]; ++b, at += width) {
        std::iota(columns + at, columns + at + width, lefts[b] * width);
        std::copy_n(in + (b * height + row % height) * width, width, values + at);
      }
    }
  });
  return rows;
}

Rows by_rows(const Tensor& matrix) {
  if (matrix.layout() == Layout::SparseBsr) return by_rows_of_blocks(parts_of(matrix));
  if (matrix.layout() == Layout::SparseCsr) {
    const Parts parts = parts_of(matrix);
    return {contiguous(parts.offsets), contiguous(parts.indices), packed(parts.values)};
  }
  const Entries entries = entries_of(matrix);
  return by_rows(entries.along(0), matrix.size(0), entries.along(1), entries.values);
}

class ColumnSet {
 public:
  explicit ColumnSet(int64_t width) : words_(ceil_div(width, kBits)) {}

  // Tells whether the column is new.
  bool insert(uint64_t column) {
    const uint64_t flag = uint64_t{1} << column % kBits;
    uint64_t& word = words_[column / kBits];
    return (std::exchange(word, word | flag) & flag) == 0;
  }

  // The range lists the members. Unless they are very few, reading off the bits beats sorting.
  void sort_and_clear(int64_t* first, int64_t* last) {
    if ((last - first) * kWordsPerMember < std::ssize(words_)) {
      std::sort(first, last);
      std::for_each(first, last, [&](int64_t column) { words_[column / kBits] = 0; });
      return;
    }
    for (int64_t w = 0; first != last; ++w) {
      for (uint64_t& word = words_[w]; word != 0; word &= word - 1) {
        *first++ = w * kBits + std::countr_zero(word);
      }
    }
  }

 private:
  static constexpr int64_t kBits = 64;
  static constexpr int64_t kWordsPerMember = 16;

  std::vector<uint64_t> words_;
};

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
    std::vector<std::conditional_t<std::is_same_v<T, float>, double, T>> sums(width_);
    ColumnSet seen(width_);
    const T* left = elements<T>(left_.values);
    const T* right = elements<T>(right_.values);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = result.offsets.data<int64_t>()[row];
      int64_t* first = result.columns.data<int64_t>() + start;
      int64_t* last = first;
      for_each_term(row, [&](int64_t a, int64_t b, int64_t column) {
        if (seen.insert(column)) *last++ = column;
        sums[column] += left[a] * right[b];
      });
      seen.sort_and_clear(first, last);
      std::transform(first, last, elements<T>(result.values) + start, [&](int64_t column) {
        return static_cast<T>(std::exchange(sums[column], {}));
      });
    }
  }

  Rows left_;
  Rows right_;
  int64_t width_;
};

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
      in_bounds = kernels::multiply_sparse_rows(rows.for_kernel<T, Index>(matrix.size(1)),
                                                elements<T>(right), out.size(1), elements<T>(out));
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

Extremes extreme_terms(const Entries& matrix, const Tensor& dense, bool largest, bool with_chosen) {
  check<ErrorKind::NotImplemented>(std::min(matrix.count(), matrix.sizes[1]) <= INT32_MAX,
                                   "rows of 2^31 entries or more are not supported");
  const NoGrad no_grad;
  const Rows rows = by_rows(matrix.along(0), matrix.sizes[0], matrix.along(1), matrix.values);
  const Tensor right = packed(dense);
  const Tensor out = allocate({rows.count(), dense.size(1)}, right.options());
  const Tensor chosen = with_chosen ? allocate_indices(out.sizes()) : Tensor();
  visit<float, double>(out.dtype(), [&]<class T>() {
    kernels::find_extreme_terms<T>(rows.for_kernel<T, int64_t>(dense.size(0)), right.data<T>(),
                                   out.size(1), largest ? 1 : -1, out.data<T>(),
                                   chosen.data_or_null<int64_t>());
  });
  return {cast(out, dense.dtype()), chosen};
}

}  // namespace rushlight::sparse
