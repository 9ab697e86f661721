// Looks values up among others: buckets, membership, and distinct values.
#include "ops/search.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/promotion.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using Groups = std::tuple<Tensor, Tensor, Tensor>;

// A dtype with loops here, which holds every value of `dtype`.
DType search_dtype(DType dtype) {
  check(!is_complex(dtype), "complex numbers have no order, but got {}", dtype);
  if (!is_floating(dtype)) return DType::Int64;
  return is_half(dtype) ? DType::Float32 : dtype;
}

Tensor in_sorted_order(const Tensor& bounds, const Tensor& sorter) {
  if (!sorter.defined()) return bounds;
  check(sorter.dtype() == DType::Int64 && sorter.sizes() == bounds.sizes(),
        "expected a sorter of torch.int64 and shape {}, but got {} and {}", bounds.sizes(),
        sorter.dtype(), sorter.sizes());
  return gather(bounds, -1, sorter);
}

template <bool kRight, class T>
void search_row(int64_t* out, const T* values, int64_t count, const T* bounds, int64_t length) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) find_buckets<kRight, 8>(out + i, values + i, bounds, length);
  for (; i < count; ++i) find_buckets<kRight, 1>(out + i, values + i, bounds, length);
}

Tensor search(const Tensor& bounds, const Tensor& self, bool out_int32, bool right,
              std::optional<std::string_view> side, const Tensor& sorter) {
  if (side) {
    check(*side == "left" || *side == "right", "side must be 'left' or 'right', but got '{}'",
          *side);
    check(!right || *side == "right", "side='left' contradicts right=True");
    right = *side == "right";
  }
  check(bounds.dim() == 1 || (bounds.dim() > 1 && self.dim() == bounds.dim() &&
                              self.sizes().drop_last() == bounds.sizes().drop_last()),
        "the sorted sequence must be a vector or match the values in all but the last dimension, "
        "but the shapes are {} and {}",
        bounds.sizes(), self.sizes());
  const int64_t length = bounds.size(-1);
  check(!out_int32 || length < INT32_MAX, "{} boundaries are too many for out_int32", length);
  const DType common = common_dtype({bounds, self});
  const auto prepared = [&](const Tensor& x) {
    return packed(cast(x, common), search_dtype(common));
  };
  const Tensor sorted = prepared(in_sorted_order(bounds, sorter));
  const Tensor values = prepared(self);
  const Tensor out = allocate(self.sizes(), bounds.options(DType::Int64));
  if (out.has_data()) {
    const int64_t per_row = bounds.dim() == 1 ? self.numel() : self.size(-1);
    const int64_t grain = grain_for(2 + 2 * std::bit_width(static_cast<uint64_t>(length)));
    visit<float, double, int64_t>(values.dtype(), [&]<class T>() {
      parallel_for(out.numel(), grain, [&](int64_t i, int64_t end) {
        while (i < end) {
          const int64_t count = std::min(end, round_up(i + 1, per_row)) - i;
          (right ? search_row<true, T>
                 : search_row<false, T>)(out.data<int64_t>() + i, values.data<T>() + i, count,
                                         sorted.data<T>() + i / per_row * length, length);
          i += count;
        }
      });
    });
  }
  return out_int32 ? packed(out, DType::Int32) : out;
}

Tensor buckets_among(const Tensor& self, const Tensor& bounds, bool out_int32, bool right) {
  check(bounds.dim() == 1, "expected a vector of boundaries, but got shape {}", bounds.sizes());
  return searchsorted(bounds, self, out_int32, right);
}

Tensor membership(const Tensor& elements, const Tensor& tests, bool /*assume_unique*/,
                  bool invert) {
  for (const DType dtype : {elements.dtype(), tests.dtype()}) {
    check(dtype != DType::Bool && !is_complex(dtype), "does not support {} input", dtype);
  }
  const DType common = common_dtype({elements, tests});
  const int64_t count = tests.numel();
  if (count == 0) return full(elements.sizes(), invert, elements.options(DType::Bool));
  const Tensor values = cast(elements, common);
  Tensor nearest = cast(reshape(tests, count), common);
  if (count == 1) {
    nearest = squeeze(nearest);
  } else {
    const Tensor sorted = msort(nearest);
    nearest = take(sorted, searchsorted(narrow(sorted, 0, 0, count - 1), values));
  }
  return contiguous(invert ? values != nearest : values == nearest);
}

// The stable lexicographic order of a matrix's rows.
Tensor order_of_rows(const Tensor& matrix) {
  const Tensor rows = packed(matrix, search_dtype(matrix.dtype()));
  const int64_t width = rows.size(1);
  if (width == 1) return argsort(view(rows, -1));
  const Tensor order = allocate(rows.size(0), rows.options(DType::Int64));
  int64_t* first = order.data<int64_t>();
  std::iota(first, first + order.numel(), 0);
  const auto is_before = [&](int64_t a, int64_t b) {
    return visit<float, double, int64_t>(rows.dtype(), [&]<class T>() {
      const T* left = rows.data<T>() + a * width;
      const T* right = rows.data<T>() + b * width;
      return std::lexicographical_compare(left, left + width, right, right + width,
                                          [](T x, T y) { return x < y || (x == x && y != y); });
    });
  };
  std::stable_sort(first, first + order.numel(), is_before);
  return order;
}

// Merges runs of equal slices along the first dimension, after sorting them if asked to. Returns
// one of each run, the run that each slice is in, and the runs' lengths.
Groups group_slices(const Tensor& slices, bool sorts) {
  check<ErrorKind::NotImplemented>(
      !slices.is_meta(), "the result's shape depends on the data, and a meta tensor has none");
  const int64_t count = slices.size(0);
  const Tensor inverse = allocate(count, slices.options(DType::Int64));
  if (count == 0) return {clone(slices), inverse, clone(inverse)};
  check(slices.numel() > 0, "cannot compare empty slices, of shape {}",
        slices.sizes().drop_first());
  const Tensor order = sorts ? order_of_rows(reshape(slices, {count, -1})) : Tensor();
  const Tensor sorted = sorts ? index_select(slices, 0, order) : slices;
  Tensor changes = narrow(sorted, 0, 1, count - 1) != narrow(sorted, 0, 0, count - 1);
  if (changes.dim() > 1) changes = any(flatten(changes, 1), int64_t{1});
  changes = packed(changes);

  const bool* changed = changes.data<bool>();
  const int64_t* origins = order.data_or_null<int64_t>();
  const int64_t runs = 1 + std::count(changed, changed + (count - 1), true);
  const Tensor bounds = allocate(runs + 1, inverse.options());
  int64_t* starts = bounds.data<int64_t>();
  int64_t* run_of = inverse.data<int64_t>();
  starts[0] = 0;
  for (int64_t i = 0, run = 0; i < count; ++i) {
    run_of[origins ? origins[i] : i] = run;
    starts[run + 1] = i + 1;
    run += i + 1 < count && changed[i];
  }
  const Tensor firsts = narrow(bounds, 0, 0, runs);
  return {index_select(sorted, 0, firsts), inverse, narrow(bounds, 0, 1, runs) - firsts};
}

// Results that are not asked for are empty.
Groups distinct(const Tensor& self, std::optional<int64_t> dim, bool sorts, bool with_inverse,
                bool with_counts) {
  if (is_complex(self.dtype())) fail_unsupported(self.dtype());
  check<ErrorKind::Index>(!dim || self.dim() > 0,
                          "dim={} was given for a tensor with no dimensions", dim.value_or(0));
  auto [values, inverse, counts] =
      group_slices(dim ? movedim(self, *dim, 0) : reshape(self, self.numel()), sorts);
  if (dim) {
    values = movedim(values, int64_t{0}, *dim);
  } else {
    inverse = view(inverse, self.sizes());
  }
  const auto nothing = [&] { return allocate(int64_t{0}, self.options(DType::Int64)); };
  return {values, with_inverse ? inverse : nothing(), with_counts ? counts : nothing()};
}

}  // namespace

const Op searchsorted_op =
    primitive(
        "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool "
        "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
        search)
        .not_differentiable()
        .function_only();
const Op searchsorted_scalar_op = composite(
    "searchsorted.Scalar(Tensor sorted_sequence, Scalar self, *, bool out_int32=False, bool "
    "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
    [](const Tensor& bounds, const Scalar& self, bool out_int32, bool right,
       std::optional<std::string_view> side, const Tensor& sorter) {
      return searchsorted(bounds, number(self), out_int32, right, side, sorter);
    });

const Op bucketize_op = composite(
                            "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool "
                            "out_int32=False, bool right=False) -> Tensor",
                            buckets_among)
                            .function_only();
const Op bucketize_scalar_op = composite(
    "bucketize.Scalar(Scalar self, Tensor boundaries, *, bool out_int32=False, bool right=False) "
    "-> Tensor",
    [](const Scalar& self, const Tensor& bounds, bool out_int32, bool right) {
      return buckets_among(number(self), bounds, out_int32, right);
    });

const Op isin_op = primitive(
                       "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool "
                       "assume_unique=False, bool invert=False) -> Tensor",
                       membership)
                       .not_differentiable();
const Op isin_one_test_op = composite(
    "isin.Tensor_Scalar(Tensor elements, Scalar test_element, *, bool assume_unique=False, bool "
    "invert=False) -> Tensor",
    [](const Tensor& elements, const Scalar& test, bool assume_unique, bool invert) {
      return isin(elements, number(test), assume_unique, invert);
    });
const Op isin_one_element_op = composite(
    "isin.Scalar_Tensor(Scalar element, Tensor test_elements, *, bool assume_unique=False, bool "
    "invert=False) -> Tensor",
    [](const Scalar& element, const Tensor& tests, bool assume_unique, bool invert) {
      return isin(number(element), tests, assume_unique, invert);
    });

// The values always come out sorted.
const Op unique_op =
    primitive(
        "_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool "
        "return_counts=False) -> (Tensor, Tensor, Tensor)",
        [](const Tensor& self, bool /*sorted*/, bool with_inverse, bool with_counts) {
          return distinct(self, {}, true, with_inverse, with_counts);
        })
        .function_only();
const Op unique_dim_op =
    primitive(
        "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
        "return_counts=False) -> (Tensor, Tensor, Tensor)",
        [](const Tensor& self, int64_t dim, bool /*sorted*/, bool with_inverse, bool with_counts) {
          return distinct(self, dim, true, with_inverse, with_counts);
        })
        .internal();
const Op unique_consecutive_op =
    primitive(
        "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? "
        "dim=None) -> (Tensor, Tensor, Tensor)",
        [](const Tensor& self, bool with_inverse, bool with_counts, std::optional<int64_t> dim) {
          return distinct(self, dim, false, with_inverse, with_counts);
        })
        .internal();

}  // namespace rushlight
