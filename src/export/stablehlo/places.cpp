// The operations of arrays.h that read and write chosen places: by index, and by strides.
#include <algorithm>
#include <optional>

#include "export/stablehlo/arrays.h"

namespace rushlight::stablehlo {
namespace {

// What gather and scatter share.
struct Selection {
  Selection(Array x, const Places& places) {
    Dims batch;
    for (const Array& coordinate : places.coordinates) {
      batch = broadcast_sizes(batch, coordinate.sizes());
    }
    Arrays columns;
    for (const Array& coordinate : places.coordinates) {
      columns.push_back(unsqueeze(expand(cast(coordinate, DType::Int64), batch), -1));
    }
    indices = cat(columns, -1);
    Dims whole;
    for (int64_t d = 0; d < x.dim(); ++d) {
      const bool is_indexed = Ints(places.dims).contains(d);
      slice_sizes.push_back(is_indexed ? 1 : x.size(d));
      if (is_indexed) continue;
      window_dims.push_back(whole.size() + (whole.size() < places.position ? 0 : batch.size()));
      whole.push_back(x.size(d));
    }
    sizes = joined(joined(Ints(whole).first(places.position), batch),
                   Ints(whole).drop_first(places.position));
  }

  Array indices;
  Dims window_dims;
  Dims slice_sizes;
  Dims sizes;
};

// A strided view as a box in the vector, once that has been given a shape.
struct Box {
  Dims whole;
  Dims starts;
  Dims sizes;
  // The view's dimensions that the box has, outermost first.
  Dims order;
};

std::optional<Box> box_of(int64_t length, Ints sizes, Ints strides, int64_t offset) {
  Box box;
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1 && strides[d] > 0) box.order.push_back(d);
  }
  std::stable_sort(box.order.begin(), box.order.end(),
                   [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  const auto add = [&](int64_t size, int64_t stride) {
    if (length % stride != 0 || offset / stride + size > length / stride) return false;
    box.whole.push_back(length / stride);
    box.starts.push_back(offset / stride);
    box.sizes.push_back(size);
    length = stride;
    offset %= stride;
    return true;
  };
  for (const int64_t d : box.order) {
    if (!add(sizes[d], strides[d])) return std::nullopt;
  }
  if (length > 1) add(1, 1);
  return box;
}

Array positions_of(Builder& builder, Ints sizes, Ints strides, int64_t offset) {
  Array positions = builder.full(sizes, offset, DType::Int64);
  for (int64_t d = 0; d < sizes.size(); ++d) {
    positions = positions + builder.iota(sizes, d) * like(positions, strides[d]);
  }
  return positions;
}

}  // namespace

Places Places::lines(int64_t dim, Array index) { return {{dim}, {index}, dim}; }

Places Places::elements(int64_t dim, Array index) {
  Places places{all_dims(index.dim()), {}, 0};
  for (const int64_t d : places.dims) {
    places.coordinates.push_back(d == wrap_dim(dim, index.dim()) ? index : iota_like(index, d));
  }
  return places;
}

Array gather(Array x, const Places& places) {
  const Selection selection(x, places);
  if (x.numel() == 0 || product(selection.sizes) == 0) {
    return x.builder().full(selection.sizes, 0, x.element());
  }
  Instruction instruction(
      "gather",
      format_text("dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims "
                  "= [{}], start_index_map = [{}], index_vector_dim = {}>, slice_sizes = "
                  "array<i64: {}>",
                  listed(selection.window_dims), listed(places.dims), listed(places.dims),
                  selection.indices.dim() - 1, listed(selection.slice_sizes)));
  return x.builder().add(std::move(instruction), {x, selection.indices},
                         Shape{selection.sizes, x.element()})[0];
}

Array scatter(Array x, const Places& places, Array updates, Combine combine) {
  const Selection selection(x, places);
  if (x.numel() == 0 || product(selection.sizes) == 0) return x;
  updates = updates.defined() ? cast(updates, x.element()) : like(x, updates.number());
  Instruction instruction(
      "scatter",
      format_text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], "
                  "inserted_window_dims = [{}], scatter_dims_to_operand_dims = [{}], "
                  "index_vector_dim = {}>",
                  listed(selection.window_dims), listed(places.dims), listed(places.dims),
                  selection.indices.dim() - 1));
  const Shape scalar{{}, x.element()};
  instruction.regions.push_back(x.builder().region(
      {scalar, scalar}, [&](const Arrays& pair) { return Arrays{combine(pair[0], pair[1])}; }));
  return x.builder().add(std::move(instruction),
                         {x, selection.indices, expand(updates, selection.sizes)}, x.shape())[0];
}

Array read_strided(Array line, Ints sizes, Ints strides, int64_t offset) {
  if (product(sizes) == 0) return line.builder().full(sizes, 0, line.element());
  const std::optional<Box> box = box_of(line.numel(), sizes, strides, offset);
  if (!box) {
    return gather(flatten(line),
                  Places::lines(0, positions_of(line.builder(), sizes, strides, offset)));
  }
  Dims limits = box->starts;
  for (int64_t d = 0; d < limits.size(); ++d) limits[d] += box->sizes[d];
  const Array part = slice(reshape(line, box->whole), box->starts, limits, Dims(limits.size(), 1));
  Dims order = all_dims(box->order.size());
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return box->order[a] < box->order[b]; });
  Dims distinct(sizes.size(), 1);
  for (const int64_t d : box->order) distinct[d] = sizes[d];
  const Array ordered = permute(reshape(part, Ints(box->sizes).first(order.size())), order);
  return expand(reshape(ordered, distinct), sizes);
}

Array write_strided(Array line, Array values, Ints strides, int64_t offset, Combine combine) {
  if (values.numel() == 0) return line;
  const std::optional<Box> box = box_of(line.numel(), values.sizes(), strides, offset);
  if (!box || product(box->sizes) != values.numel()) {
    const Array positions = positions_of(line.builder(), values.sizes(), strides, offset);
    return reshape(scatter(flatten(line), Places::lines(0, positions), values, combine),
                   line.sizes());
  }
  values = combine(read_strided(line, values.sizes(), strides, offset), values);
  Dims order = box->order;
  for (int64_t d = 0; d < values.dim(); ++d) {
    if (values.size(d) == 1) order.push_back(d);
  }
  values = permute(values, order);
  if (values.numel() == line.numel()) return reshape(values, line.sizes());
  Arrays starts;
  for (const int64_t start : box->starts)
    starts.push_back(line.builder().scalar(start, DType::Int64));
  return reshape(update_slice(reshape(line, box->whole), reshape(values, box->sizes), starts),
                 line.sizes());
}

}  // namespace rushlight::stablehlo
