#include "ops/sparse/entries.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/threads.h"

namespace rushlight::sparse {
namespace {

// A float32 sum of more terms than this is done in float64.
constexpr int64_t kLongestPlainSum = 256;

Tensor counting_to(int64_t count) { return arange(count, {DType::Int64, DeviceType::CPU}); }

template <class Index>
void expand_lines(const Parts& parts, const Index* offsets, const Index* indices, int64_t* rows,
                  int64_t* columns) {
  const BlockSize block = parts.block();
  const bool by_columns = is_by_columns(parts.layout);
  const int64_t area = block[0] * block[1];
  parallel_for(parts.lines(), grain_for(8 * area), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      for (int64_t e = offsets[line]; e < offsets[line + 1]; ++e) {
        const int64_t top = (by_columns ? indices[e] : line) * block[0];
        const int64_t left = (by_columns ? line : indices[e]) * block[1];
        for (int64_t r = 0, at = e * area; r < block[0]; ++r) {
          for (int64_t c = 0; c < block[1]; ++c, ++at) {
            rows[at] = top + r;
            columns[at] = left + c;
          }
        }
      }
    }
  });
}

// The indices have been checked.
Tensor coordinates_in(const Parts& parts) {
  if (parts.is_coo()) return shallow_copy(contiguous(parts.indices));
  const Ints batch = Ints(parts.sizes).first(parts.batch_dims());
  const int64_t batches = product(batch);
  const int64_t each = checked_mul(parts.nnz(), product(parts.block()));
  const int64_t count = checked_mul(batches, each);
  Tensor coordinates = allocate_indices({batch.size() + 2, count});
  if (count == 0) return coordinates;
  const Tensor offsets = contiguous(parts.offsets);
  const Tensor indices = contiguous(parts.indices);
  for (int64_t b = 0; b < batches; ++b) {
    int64_t* out = coordinates.data<int64_t>() + b * each;
    for (int64_t d = batch.size() - 1, rest = b; d >= 0; rest /= batch[d--]) {
      std::fill_n(out + d * count, each, rest % batch[d]);
    }
    out += batch.size() * count;
    visit<int32_t, int64_t>(indices.dtype(), [&]<class Index>() {
      expand_lines(parts, offsets.data<Index>() + b * (parts.lines() + 1),
                   indices.data<Index>() + b * parts.nnz(), out, out + count);
    });
  }
  return coordinates;
}

// The matrices of a compressed tensor, counted in blocks.
struct Grid {
  Ints batch;
  int64_t lines;
  int64_t length;
};

Grid grid_of(const Entries& entries, const Format& format) {
  const Ints sizes = entries.sparse_sizes();
  check<ErrorKind::Index>(sizes.size() >= 2,
                          "{} needs 2 sparse dimensions, but there are {} in the size {}",
                          format.layout, sizes.size(), entries.sizes);
  const Ints matrix = sizes.last(2);
  const BlockSize block = format.block;
  check(block[0] > 0 && block[1] > 0 && matrix[0] % block[0] == 0 && matrix[1] % block[1] == 0,
        "blocks of size {} do not divide a matrix of size {}", Ints(block), matrix);
  Grid grid{sizes.drop_last(2), matrix[0] / block[0], matrix[1] / block[1]};
  if (is_by_columns(format.layout)) std::swap(grid.lines, grid.length);
  return grid;
}

// For each entry, the place of its block in the order of storage.
Tensor block_keys(const Entries& entries, const Format& format, const Grid& grid) {
  if (format.layout == Layout::SparseCsr) return entries.keys();
  Tensor line = entries.along(-2);
  Tensor across = entries.along(-1);
  if (is_blocked(format.layout)) {
    line = floor_divide(line, format.block[0]);
    across = floor_divide(across, format.block[1]);
  }
  if (is_by_columns(format.layout)) std::swap(line, across);
  const Tensor keys = keys_of(narrow(entries.indices, 0, 0, grid.batch.size()), grid.batch);
  return add_(mul_(add_(mul_(keys, grid.lines), line), grid.length), across);
}

// Fills in the offsets and indices of the blocks that have these ascending keys.
void index_blocks(const Tensor& keys, const Grid& grid, Parts& parts) {
  const int64_t batches = product(grid.batch);
  const int64_t nnz = batches == 0 ? 0 : keys.numel() / batches;
  parts.offsets = allocate_indices(joined(grid.batch, checked_add(grid.lines, 1)));
  parts.indices = allocate_indices(joined(grid.batch, nnz));
  const int64_t* in = keys.data<int64_t>();
  const int64_t* last = in + keys.numel();
  int64_t* offsets = parts.offsets.data<int64_t>();
  int64_t* indices = parts.indices.data<int64_t>();
  for (int64_t b = 0, start = 0; b < batches; ++b) {
    const int64_t held = std::lower_bound(in, last, start + grid.lines * grid.length) - in;
    check(held == nnz,
          "each matrix of a batch needs the same number of specified elements, but matrix {} has "
          "{} of the {} in all {}",
          b, held, keys.numel(), batches);
    const int64_t* first = in;
    *offsets++ = 0;
    for (int64_t line = 0; line < grid.lines; ++line, start += grid.length) {
      for (; in != last && *in < start + grid.length; ++in) *indices++ = *in - start;
      *offsets++ = in - first;
    }
  }
}

Tensor compressed(const Entries& entries, const Format& format) {
  const Grid grid = grid_of(entries, format);
  const Groups blocks = group_keys(block_keys(entries, format, grid));
  Parts parts{format.layout, entries.sizes, {}, {}, {}};
  index_blocks(blocks.keys, grid, parts);
  Dims shape = parts.indices.sizes();
  if (is_blocked(format.layout)) {
    const BlockSize block = format.block;
    const Tensor rows = blocks.slots * block[0] + remainder(entries.along(-2), block[0]);
    const Tensor slots = rows * block[1] + remainder(entries.along(-1), block[1]);
    parts.values =
        sum_into_slots(entries.values, slots, checked_mul(blocks.count(), product(block)),
                       entries.coalesced ? 1 : blocks.largest);
    shape.append(block);
  } else if (blocks.unchanged) {
    parts.values = unshared(entries.values);
  } else {
    parts.values = sum_into_slots(entries.values, blocks.slots, blocks.count(), blocks.largest);
  }
  parts.values = reshape(parts.values, joined(shape, entries.dense_sizes()));
  if (std::max(parts.nnz(), grid.length) <= INT32_MAX) {
    parts.offsets = cast(parts.offsets, format.index_dtype);
    parts.indices = cast(parts.indices, format.index_dtype);
  }
  return assemble(parts);
}

// Each key followed by all the positions of some further dimensions.
Tensor refined(const Tensor& keys, Ints further) {
  const int64_t each = product(further);
  return flatten(unsqueeze(keys * each, 1) + counting_to(each));
}

}  // namespace

Tensor stored_coordinates(const Parts& parts) {
  check_indices(parts);
  return coordinates_in(parts);
}

Entries entries_of(const Tensor& tensor) {
  // Duplicates would each receive the whole gradient of their position.
  const bool records = tensor.requires_grad() && is_grad_enabled();
  const Tensor source = records ? without_duplicates(tensor) : tensor;
  const Parts parts = parts_of(source);
  const bool ascending = check_indices(parts);
  Entries entries{parts.sizes, coordinates_in(parts),
                  records ? values(source) : shallow_copy(parts.values),
                  ascending && (parts.is_coo() || parts.layout == Layout::SparseCsr)};
  if (!parts.is_coo()) {
    entries.values = reshape(entries.values, joined(entries.count(), entries.dense_sizes()));
  }
  return entries;
}

Tensor without_duplicates(const Tensor& tensor) {
  return tensor.layout() == Layout::SparseCoo ? coalesce(tensor) : tensor;
}

Entries coalesced(const Entries& entries) {
  if (entries.coalesced) return entries;
  const Groups groups = group_keys(entries.keys());
  if (groups.unchanged) return {entries.sizes, entries.indices, entries.values, true};
  return {entries.sizes, coordinates_of(groups.keys, entries.sparse_sizes()),
          sum_into_slots(entries.values, groups.slots, groups.count(), groups.largest), true};
}

Entries picked(const Entries& entries, const Tensor& places) {
  return {entries.sizes, index_select(entries.indices, 1, places),
          index_select(entries.values, 0, places)};
}

Entries broadcast_entries(const Entries& entries, Ints sizes) {
  if (sizes == entries.sizes) return entries;
  check(broadcasts_to(entries.sizes, sizes), "cannot broadcast {} to {}", entries.sizes, sizes);
  const int64_t lead = sizes.size() - entries.sizes.size();
  const Ints sparse_sizes = sizes.first(lead + entries.sparse_dims());
  const Ints dense_sizes = sizes.drop_first(sparse_sizes.size());
  const Dims strides = contiguous_strides(sparse_sizes);
  Tensor keys = keys_of(entries.indices, sparse_sizes.drop_first(lead));
  int64_t copies = 1;
  for (int64_t d = sparse_sizes.size() - 1; d >= 0; --d) {
    if (d >= lead && entries.sizes[d - lead] == sizes[d]) continue;
    keys = flatten(unsqueeze(counting_to(sizes[d]) * strides[d], 1) + keys);
    copies *= sizes[d];
  }
  const Tensor repeated = expand(entries.values, joined({copies, entries.count()}, dense_sizes));
  return {sizes, coordinates_of(keys, sparse_sizes), flatten(repeated, 0, 1)};
}

Entries with_sparse_sizes(const Entries& entries, Ints sparse_sizes) {
  if (sparse_sizes == entries.sparse_sizes()) return entries;
  return {joined(sparse_sizes, entries.dense_sizes()), coordinates_of(entries.keys(), sparse_sizes),
          entries.values, entries.coalesced};
}

Entries with_sparse_dims(const Entries& entries, int64_t sparse_dims) {
  const int64_t added = sparse_dims - entries.sparse_dims();
  if (added <= 0) return entries;
  const Tensor keys = refined(entries.keys(), entries.dense_sizes().first(added));
  return {entries.sizes, coordinates_of(keys, Ints(entries.sizes).first(sparse_dims)),
          flatten(entries.values, 0, added), entries.coalesced};
}

Tensor stored_as(const Entries& entries, const Format& format) {
  if (is_compressed(format.layout)) return compressed(entries, format);
  return assemble({Layout::SparseCoo, entries.sizes, Tensor(), unshared(entries.indices),
                   unshared(entries.values), entries.coalesced || entries.count() < 2});
}

Tensor sum_into_slots(const Tensor& values, const Tensor& slots, int64_t count, int64_t largest) {
  DType dtype = values.dtype();
  if (is_half(dtype) && largest > 1) dtype = DType::Float32;
  if (is_inexact(dtype) && largest > kLongestPlainSum) dtype = promote(dtype, DType::Float64);
  const Tensor sums = zeros(joined(count, values.sizes().drop_first()), values.options(dtype));
  return cast(index_add_(sums, 0, slots, cast(values, dtype)), values.dtype());
}

Tensor values_at(const Tensor& source, const Tensor& coordinates) {
  const int64_t dims = coordinates.size(0);
  const Dims shape = joined(coordinates.size(1), source.sizes().drop_first(dims));
  if (!source.is_sparse()) {
    if (dims == 0) return clone(expand(source, shape), MemoryFormat::Contiguous);
    return contiguous(index(source, unbind(coordinates, 0)));
  }
  const Entries held = coalesced(with_sparse_dims(entries_of(source), dims));
  const Tensor wanted = keys_of(coordinates, source.sizes());
  const Ints further = held.sparse_sizes().drop_first(dims);
  const Tensor places = find_keys(held.keys(), further.empty() ? wanted : refined(wanted, further));
  const Tensor absent = zeros(joined(1, held.dense_sizes()), source.options());
  return reshape(index_select(cat({held.values, absent}, 0), 0, places), shape);
}

void add_entries(const Tensor& dense, const Entries& entries) {
  if (is_half(dense.dtype()) && !entries.coalesced) return add_entries(dense, coalesced(entries));
  const Tensor values = cast(entries.values, dense.dtype());
  if (entries.sparse_dims() == 1) {
    index_add_(dense, 0, entries.along(0), values);
  } else if (dense.is_contiguous() || entries.sparse_dims() == 0) {
    const Dims rows = joined(product(entries.sparse_sizes()), entries.dense_sizes());
    index_add_(view(dense, rows), 0, entries.keys(), values);
  } else {
    index_put_(dense, unbind(entries.indices, 0), values, true);
  }
}

}  // namespace rushlight::sparse
