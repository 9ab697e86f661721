// Looking up rows of a table, alone or in bags, and one-hot encoding.
#include "kernels/layers/embedding.h"

#include <cmath>
#include <cstring>

#include "core/interruption.h"
#include "ops/layers/images.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

enum BagMode : int64_t { kSumBags = 0, kMeanBags = 1, kMaxBags = 2 };

using Bags = std::tuple<Tensor, Tensor, Tensor, Tensor>;

void check_table(const Tensor& weight) {
  check(weight.dim() == 2, "expected a weight with 2 dimensions, but got shape {}", weight.sizes());
}

Tensor packed_indices(const Tensor& indices) {
  check(indices.dtype() == DType::Int64 || indices.dtype() == DType::Int32,
        "expected indices of torch.int64 or torch.int32, but got {}", indices.dtype());
  return packed(indices, DType::Int64);
}

Ints values_of(const Tensor& indices) {
  return indices.has_data() ? Ints(indices.data<int64_t>(), indices.numel()) : Ints();
}

template <ErrorKind kKind = ErrorKind::Index>
void check_rows(Ints indices, int64_t least, int64_t rows) {
  const auto* bad = std::find_if(indices.begin(), indices.end(), [=](int64_t index) {
    return static_cast<uint64_t>(index) - least >= static_cast<uint64_t>(rows - least);
  });
  if (bad != indices.end())
    fail<kKind>("index {} is out of range for a table of {} rows", *bad, rows);
}

Tensor look_up(const Tensor& weight, const Tensor& indices, int64_t /*padding_idx*/,
               bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  check_table(weight);
  const Tensor positions = packed_indices(indices);
  const Ints rows = values_of(positions);
  check_rows(rows, 0, weight.size(0));
  Tensor out = allocate(joined(indices.sizes(), weight.size(1)), weight.options());
  if (!out.has_data()) return out;
  check(!indices.is_meta(), "expected indices on the weight's device, but they are on meta");
  if (weight.stride(1) != 1)
    return reshape(index_select(weight, 0, flatten(positions)), out.sizes());
  const int64_t width = weight.size(1) * weight.itemsize(),
                step = weight.stride(0) * weight.itemsize();
  const char* table = weight.bytes();
  char* to = out.bytes();
  parallel_for(rows.size(), grain_for(weight.size(1)), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      std::memcpy(to + i * width, table + rows[i] * step, width);
  });
  return out;
}

Tensor move_rows(const Tensor& source, const Tensor& from, const Tensor& to, const Tensor& scales,
                 int64_t rows) {
  check_table(source);
  const int64_t count = to.numel();
  check((from.defined() ? from.numel() : source.size(0)) == count &&
            (!scales.defined() || scales.numel() == count),
        "expected a source row and a scale for each of {} moves", count);
  const DType dtype = float_loop_dtype(source.dtype());
  const Tensor table = packed(source, dtype), factors = packed(scales, dtype);
  const Tensor origins = from.defined() ? packed_indices(from) : from, targets = packed_indices(to);
  const Tensor out = allocate({rows, source.size(1)}, table.options());
  if (out.has_data()) {
    if (from.defined()) check_rows(values_of(origins), -1, source.size(0));
    check_rows(values_of(targets), -1, rows);
    visit<float, double>(dtype, [&]<class T>() {
      kernels::add_rows(kernels::RowMoves<T>{count, origins.data_or_null<int64_t>(),
                                             targets.data<int64_t>(), factors.data_or_null<T>(),
                                             source.size(1), table.data<T>(), rows, out.data<T>()});
    });
  }
  return packed(out, source.dtype());
}

// With zeros for the row -1.
Tensor rows_or_zeros(const Tensor& table, const Tensor& rows) {
  return _add_rows(table, rows, arange(rows.numel(), rows.options(DType::Int64)), {}, rows.numel());
}

Tensor without_padding(const Tensor& rows, int64_t padding_idx) {
  return padding_idx < 0 ? rows : masked_fill(rows, rows == padding_idx, -1);
}

// How often each index occurs, for each of them.
Tensor frequencies(const Tensor& rows, int64_t table_rows, const Options& options) {
  const Tensor counts =
      _add_rows(ones({rows.numel(), 1}, options.with(DType::Float64)), {}, rows, {}, table_rows);
  return cast(flatten(embedding(counts, rows)), *options.dtype);
}

Tensor sparse_rows(const Tensor& values, const Tensor& rows, int64_t table_rows,
                   int64_t padding_idx) {
  const Tensor kept = flatten(nonzero(rows != padding_idx));
  return _sparse_coo_tensor_unsafe(unsqueeze(cast(index_select(rows, 0, kept), DType::Int64), 0),
                                   index_select(values, 0, kept), {table_rows, values.size(1)});
}

Tensor table_gradient(const Tensor& grad, const Tensor& indices, int64_t table_rows,
                      int64_t padding_idx, bool scale_grad_by_freq, bool sparse) {
  check(!sparse || !scale_grad_by_freq, "scale_grad_by_freq cannot be used with sparse gradients");
  const Tensor rows = flatten(indices), values = reshape(grad, {rows.numel(), grad.size(-1)});
  if (sparse) return sparse_rows(values, rows, table_rows, padding_idx);
  if (is_complex(grad.dtype())) {
    const Tensor parts = table_gradient(flatten(view_as_real(values), 1), rows, table_rows,
                                        padding_idx, scale_grad_by_freq, false);
    return view_as_complex(view(parts, {table_rows, grad.size(-1), 2}));
  }
  const Tensor scales =
      scale_grad_by_freq ? 1 / frequencies(rows, table_rows, grad.options()) : Tensor();
  return _add_rows(values, {}, without_padding(rows, padding_idx), scales, table_rows);
}

void renormalize(const Tensor& self, const Tensor& indices, double max_norm, double norm_type) {
  check_table(self);
  const Tensor positions = flatten(packed_indices(indices));
  check_rows(values_of(positions), -self.size(0), self.size(0));
  const Tensor rows = where(positions < 0, positions + self.size(0), positions);
  const Tensor picked = embedding(self, rows),
               norms = linalg_vector_norm(picked, norm_type, 1, true);
  // Rows that repeat are all given the same values.
  index_copy_(self, 0, rows, where(norms > max_norm, picked * (max_norm / (norms + 1e-7)), picked));
}

// The bag of each index (-1 for padding and for those in none), and the size of each bag.
std::tuple<Tensor, Tensor> assign_to_bags(const Tensor& indices, const Tensor& offsets,
                                          bool include_last_offset, int64_t padding_idx) {
  const int64_t count = indices.numel(), bags = offsets.numel() - (include_last_offset ? 1 : 0);
  check(bags >= 0, "include_last_offset needs at least one offset");
  const Tensor owners = full(count, -1, indices.options()), sizes = zeros(bags, indices.options());
  const Ints starts = values_of(offsets), rows = values_of(indices);
  for (int64_t b = 0; b < starts.size(); ++b) {
    check(b > 0 || starts[0] == 0, "the first offset must be 0, but got {}", starts[0]);
    check(b == 0 || starts[b - 1] <= starts[b], "offsets must not decrease, but {} follows {}",
          starts[b], starts[b == 0 ? 0 : b - 1]);
    check(starts[b] <= count, "offset {} lies beyond the {} indices", starts[b], count);
  }
  if (rows.empty() || starts.empty()) return {owners, sizes};
  int64_t *owner = owners.data<int64_t>(), *size = sizes.data<int64_t>();
  for (int64_t b = 0; b < bags; ++b) {
    const int64_t end = b + 1 < starts.size() ? starts[b + 1] : count;
    std::transform(rows.begin() + starts[b], rows.begin() + end, owner + starts[b],
                   [=](int64_t row) { return row == padding_idx ? -1 : b; });
    size[b] =
        end - starts[b] - (padding_idx < 0 ? 0 : std::count(owner + starts[b], owner + end, -1));
  }
  return {owners, sizes};
}

template <class T>
void keep_larger(const T* row, int32_t index, int64_t n, T* best, int32_t* winner) {
  for (int64_t j = 0; j < n; ++j) {
    const bool wins = (winner[j] < 0) | (row[j] > best[j]) | std::isnan(row[j]);
    const T larger = wins ? row[j] : best[j];
    winner[j] += (index - winner[j]) & -static_cast<int32_t>(wins);
    best[j] = larger;
  }
}

// For each bag and column, the row that holds the largest value, or -1 in an empty bag.
std::tuple<Tensor, Tensor> bag_maxima(const Tensor& weight, Ints rows, Ints owners, int64_t bags) {
  const int64_t n = weight.size(1);
  const Tensor table = packed(weight, float_loop_dtype(weight.dtype()));
  const Tensor out = zeros({bags, n}, table.options());
  check(weight.size(0) <= INT32_MAX, "a table of {} rows is too long for the mode 'max'",
        weight.size(0));
  const Tensor winners = full({bags, n}, -1, weight.options(DType::Int32));
  visit<float, double>(table.dtype(), [&]<class T>() {
    // Each further slice of a range would read all the owners again.
    const Uninterrupted in_one_piece(Shield::Kernels);
    parallel_for(out.has_data() ? bags : 0, grain_for(n * (rows.size() / (bags + 1) + 1)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = 0; i < rows.size(); ++i) {
                     if (owners[i] < begin || owners[i] >= end) continue;
                     keep_larger(table.data<T>() + rows[i] * n, static_cast<int32_t>(rows[i]), n,
                                 out.data<T>() + owners[i] * n,
                                 winners.data<int32_t>() + owners[i] * n);
                   }
                 });
  });
  return {packed(out, weight.dtype()), packed(winners, DType::Int64)};
}

Tensor per_bag_mean(const Tensor& totals, const Tensor& sizes) {
  return totals / unsqueeze(clamp_min(sizes, 1), 1);
}

Bags fill_bags(const Tensor& weight, const Tensor& indices, const Tensor& offsets,
               bool /*scale_grad_by_freq*/, int64_t mode, bool /*sparse*/,
               const Tensor& sample_weights, bool include_last_offset, int64_t padding_idx) {
  check_table(weight);
  check(mode >= kSumBags && mode <= kMaxBags,
        "expected a mode of 0 (sum), 1 (mean) or 2 (max), but got {}", mode);
  check(indices.dim() == 1 && offsets.dim() == 1,
        "expected indices and offsets with 1 dimension, but got shapes {} and {}", indices.sizes(),
        offsets.sizes());
  if (sample_weights.defined()) {
    check(mode == kSumBags, "per_sample_weights need the mode 'sum'");
    check(sample_weights.dtype() == weight.dtype() && sample_weights.sizes() == indices.sizes(),
          "expected per_sample_weights of {} and shape {}, but got {} and {}", weight.dtype(),
          indices.sizes(), sample_weights.dtype(), sample_weights.sizes());
  }
  const Tensor rows = packed_indices(indices);
  check_rows<ErrorKind::Runtime>(values_of(rows), 0, weight.size(0));
  const auto [owners, sizes] =
      assign_to_bags(rows, packed_indices(offsets), include_last_offset, padding_idx);
  if (mode == kMaxBags) {
    const auto [maxima, winners] =
        bag_maxima(weight, values_of(rows), values_of(owners), sizes.numel());
    return {maxima, owners, sizes, winners};
  }
  // Converting only the rows in use keeps the work independent of the table's size.
  const bool is_usable = weight.is_contiguous() && !is_half(weight.dtype());
  const Tensor table =
      is_usable ? weight : cast(embedding(weight, rows), float_loop_dtype(weight.dtype()));
  const Tensor totals =
      move_rows(table, is_usable ? rows : Tensor(), owners, sample_weights, sizes.numel());
  return {cast(mode == kMeanBags ? per_bag_mean(totals, sizes) : totals, weight.dtype()), owners,
          sizes, zeros(sizes.sizes(), sizes.options())};
}

Tensor bag_table_gradient(const Tensor& grad, Ints table_sizes, const Tensor& indices,
                          const Tensor& owners, const Tensor& sizes, const Tensor& winners,
                          bool scale_grad_by_freq, int64_t mode, bool sparse,
                          const Tensor& sample_weights, int64_t padding_idx) {
  if (mode == kMaxBags) {
    return scatter_add(zeros(table_sizes, grad.options()), 0, clamp_min(winners, 0),
                       masked_fill(grad, winners < 0, 0));
  }
  const Tensor per_bag = mode == kMeanBags ? per_bag_mean(grad, sizes) : grad;
  if (!sparse && !scale_grad_by_freq)
    return _add_rows(per_bag, owners, indices, sample_weights, table_sizes[0]);
  Tensor per_index = rows_or_zeros(per_bag, owners);
  if (sample_weights.defined()) per_index = per_index * unsqueeze(sample_weights, 1);
  return table_gradient(per_index, indices, table_sizes[0], padding_idx, scale_grad_by_freq,
                        sparse);
}

Tensor encode_one_hot(const Tensor& self, int64_t classes) {
  check(self.dtype() == DType::Int64, "expected class indices of torch.int64, but got {}",
        self.dtype());
  const Tensor indices = packed(self);
  const Ints labels = values_of(indices);
  check(classes > 0 || !labels.empty(),
        "cannot infer the number of classes from a tensor with no values");
  if (classes == -1) classes = checked_add(*std::max_element(labels.begin(), labels.end()), 1);
  for (const int64_t& label : labels) {
    check(label >= 0 && label < classes, "class {} is out of range for {} classes", label, classes);
  }
  Tensor out = zeros(joined(self.sizes(), classes), self.options());
  int64_t* hot = out.has_data() ? out.data<int64_t>() : nullptr;
  for (int64_t i = 0; i < labels.size(); ++i) hot[i * classes + labels[i]] = 1;
  return out;
}

}  // namespace

const Op embedding_op =
    primitive(
        "embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool "
        "scale_grad_by_freq=False, bool sparse=False) -> Tensor",
        look_up)
        .gradient("weight", "grad, indices, weight.sizes, padding_idx, scale_grad_by_freq, sparse",
                  [](const Tensor& grad, const Tensor& indices, Ints sizes, int64_t padding_idx,
                     bool scale_grad_by_freq, bool sparse) {
                    return table_gradient(grad, indices, sizes[0], padding_idx, scale_grad_by_freq,
                                          sparse);
                  });

// Starting from zeros, adds scales[i] * source[origins[i]] to row targets[i], unless either is -1.
const Op add_rows_op =
    primitive(
        "_add_rows(Tensor source, Tensor? origins, Tensor targets, Tensor? scales, int rows) -> "
        "Tensor",
        move_rows)
        .gradient("source", "grad, origins, targets, scales, source.sizes",
                  [](const Tensor& grad, const Tensor& from, const Tensor& to, const Tensor& scales,
                     Ints sizes) {
                    return _add_rows(grad, to,
                                     from.defined() ? from : arange(sizes[0], to.options()), scales,
                                     sizes[0]);
                  })
        .gradient(
            "scales", "grad, source, origins, targets",
            [](const Tensor& grad, const Tensor& source, const Tensor& from, const Tensor& to) {
              return sum(
                  rows_or_zeros(grad, to) * (from.defined() ? rows_or_zeros(source, from) : source),
                  1);
            })
        .internal();

const Op embedding_renorm_op = primitive(
                                   "embedding_renorm_(Tensor(a!) self, Tensor indices, float "
                                   "max_norm, float norm_type) -> Tensor(a!)",
                                   renormalize)
                                   .function_only();

const Op embedding_bag_primitive_op =
    primitive(
        "_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool "
        "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
        "bool include_last_offset=False, int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
        fill_bags)
        .gradient("weight",
                  "grad, weight.sizes, indices, result1, result2, result3, scale_grad_by_freq, "
                  "mode, sparse, per_sample_weights, padding_idx",
                  bag_table_gradient)
        .gradient("per_sample_weights", "grad, weight, indices, result1",
                  [](const Tensor& grad, const Tensor& weight, const Tensor& indices,
                     const Tensor& owners) {
                    return sum(rows_or_zeros(grad, owners) * embedding(weight, indices), 1);
                  });

const Op embedding_bag_op = composite(
    "embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, "
    "int mode=0, bool sparse=False, Tensor? per_sample_weights=None, bool "
    "include_last_offset=False, int? padding_idx=None) -> (Tensor, Tensor, Tensor, Tensor)",
    [](const Tensor& weight, const Tensor& indices, const Tensor& offsets, bool scale_grad_by_freq,
       int64_t mode, bool sparse, const Tensor& sample_weights, bool include_last_offset,
       std::optional<int64_t> padding_idx) {
      check_table(weight);
      const int64_t rows = weight.size(0), padding = padding_idx.value_or(0);
      check(!padding_idx || (padding >= -rows && padding < rows),
            "padding_idx {} is out of range for a table of {} rows", padding, rows);
      return _embedding_bag(weight, indices, offsets, scale_grad_by_freq, mode, sparse,
                            sample_weights, include_last_offset,
                            !padding_idx ? -1 : padding + (padding < 0 ? rows : 0));
    });

const Op one_hot_op =
    primitive("one_hot(Tensor self, int num_classes=-1) -> Tensor", encode_one_hot).in_nn();

}  // namespace rushlight
