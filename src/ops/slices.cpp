// Views that show a part of a tensor.
#include <algorithm>
#include <vector>

#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// The gradient of a view without overlaps: zeros, with `grad` where the view looked.
template <class View>
Tensor scattered(const Tensor& grad, Ints sizes, const View& view_of) {
  Tensor whole = zeros(sizes, grad.options());
  copy_(view_of(whole), grad);
  return whole;
}

int64_t sliced_dim(const Tensor& self, int64_t dim) {
  check<ErrorKind::Index>(self.dim() > 0, "cannot take a part of a tensor with 0 dimensions");
  return wrap_dim(dim, self.dim());
}

Tensor selected(const Tensor& self, int64_t dim, int64_t index) {
  const int64_t d = sliced_dim(self, dim);
  const int64_t size = self.size(d);
  check<ErrorKind::Index>(index >= -size && index < size,
                          "index {} is out of bounds for dimension {} with size {}", index, d,
                          size);
  Dims sizes(self.sizes());
  Dims strides(self.strides());
  sizes.erase_at(d);
  strides.erase_at(d);
  const int64_t position = index < 0 ? index + size : index;
  return restrided(self, sizes, strides, self.offset() + position * self.stride(d));
}

Tensor part_of(const Tensor& self, int64_t d, int64_t start, int64_t length, int64_t step = 1) {
  Dims sizes(self.sizes());
  Dims strides(self.strides());
  sizes[d] = length;
  // A huge step takes one element, whose stride is never used.
  if (__builtin_mul_overflow(strides[d], step, &strides[d])) strides[d] = self.stride(d);
  return restrided(self, sizes, strides, self.offset() + start * self.stride(d));
}

int64_t split_dim(const Tensor& self, int64_t dim) {
  check(self.dim() > 0, "expected a tensor with at least 1 dimension");
  return wrap_dim(dim, self.dim());
}

Tensor narrowed(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  const int64_t size = self.size(split_dim(self, dim));
  check(length >= 0, "the length cannot be negative, but it is {}", length);
  check<ErrorKind::Index>(start >= -size && start <= size,
                          "start {} is out of range for a dimension of size {}", start, size);
  if (start < 0) start += size;
  check(length <= size - start, "start {} plus length {} exceeds the size {}", start, length, size);
  return slice(self, dim, start, start + length);
}

bool may_repeat_elements(Ints sizes, Ints strides) {
  int64_t reach = 0;
  Dims order = all_dims(sizes.size());
  std::ranges::sort(order, {}, [&](int64_t d) { return strides[d]; });
  for (const int64_t d : order) {
    if (sizes[d] > 1 && strides[d] <= reach) return true;
    reach += (sizes[d] - 1) * strides[d];
  }
  return false;
}

// A line of `length` zeros, plus each value at the place that the strides give it.
Tensor summed_onto_line(const Tensor& values, int64_t length, Ints strides, int64_t offset) {
  if (may_repeat_elements(values.sizes(), strides)) {
    return _sum_by_strides(values, length, strides, offset);
  }
  return scattered(values, length, [&](const Tensor& line) {
    return as_strided(line, values.sizes(), strides, offset);
  });
}

// Both the view and the input are strided windows on one line of memory. Where the input shows
// an element several times, they share its gradient equally.
Tensor as_strided_gradient(const Tensor& grad, Ints sizes, Ints strides, int64_t offset,
                           Ints view_strides, std::optional<int64_t> view_offset) {
  if (grad.numel() == 0 || product(sizes) == 0) return zeros(sizes, grad.options());
  const int64_t view_start = view_offset.value_or(offset);
  const int64_t start = std::min(offset, view_start);
  const int64_t length =
      std::max(offset + extent(sizes, strides), view_start + extent(grad.sizes(), view_strides)) -
      start;
  const Tensor line = summed_onto_line(grad, length, view_strides, view_start - start);
  const auto as_input = [&](const Tensor& values) {
    return as_strided(values, sizes, strides, offset - start);
  };
  if (!may_repeat_elements(sizes, strides)) return as_input(line);
  const Tensor each = expand(ones({}, grad.options()), sizes);
  return as_input(line) / as_input(_sum_by_strides(each, length, strides, offset - start));
}

}  // namespace

const Op select_op =
    view_primitive("select.int(Tensor(a) self, int dim, int index) -> Tensor(a)", selected)
        .gradient("self", "grad, self.sizes, dim, index",
                  [](const Tensor& grad, Ints sizes, int64_t dim, int64_t index) {
                    return scattered(grad, sizes,
                                     [&](const Tensor& t) { return select(t, dim, index); });
                  });

const Op slice_op =
    view_primitive(
        "slice.Tensor(Tensor(a) self, int dim=0, int? start=None, int? end=None, int step=1) -> "
        "Tensor(a)",
        [](const Tensor& self, int64_t dim, std::optional<int64_t> start,
           std::optional<int64_t> end, int64_t step) {
          const int64_t d = sliced_dim(self, dim);
          const int64_t size = self.size(d);
          check(step > 0, "the step must be positive, but it is {}", step);
          const auto clamped = [&](int64_t i) {
            return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
          };
          const int64_t first = clamped(start.value_or(0));
          const int64_t span = clamped(end.value_or(size)) - first;
          return part_of(self, d, first, span > 0 ? (span - 1) / step + 1 : 0, step);
        })
        .gradient("self", "grad, self.sizes, dim, start, end, step",
                  [](const Tensor& grad, Ints sizes, int64_t dim, std::optional<int64_t> start,
                     std::optional<int64_t> end, int64_t step) {
                    if (grad.sizes() == sizes) return grad;
                    return scattered(grad, sizes, [&](const Tensor& t) {
                      return slice(t, dim, start, end, step);
                    });
                  })
        .internal();

const Op narrow_op =
    composite("narrow(Tensor(a) self, int dim, int start, int length) -> Tensor(a)", narrowed);

const Op split_with_sizes_op =
    view_primitive(
        "split_with_sizes(Tensor(a -> *) self, int[] split_sizes, int dim=0) -> Tensor(a)[]",
        [](const Tensor& self, Ints split_sizes, int64_t dim) {
          const int64_t d = split_dim(self, dim);
          int64_t total = 0;
          for (const int64_t length : split_sizes) {
            check(length >= 0, "the sizes {} include a negative one", split_sizes);
            total = checked_add(total, length);
          }
          check(total == self.size(d), "the sizes {} do not sum to {}, the size of dimension {}",
                split_sizes, self.size(d), d);
          Result parts;
          for (int64_t start = 0; const int64_t length : split_sizes) {
            parts.tensors.push_back(part_of(self, d, start, length));
            start += length;
          }
          return parts;
        })
        .gradient("self", "grads, dim", [](Tensors grads, int64_t dim) { return cat(grads, dim); })
        .alias("unsafe_split_with_sizes");

const Op split_op =
    composite("split.Tensor(Tensor(a -> *) self, int split_size, int dim=0) -> Tensor(a)[]",
              [](const Tensor& self, int64_t split_size, int64_t dim) {
                const int64_t size = self.size(split_dim(self, dim));
                check(split_size > 0 || (split_size == 0 && size == 0),
                      "cannot split a dimension of size {} into parts of size {}", size,
                      split_size);
                Dims lengths(size == 0 ? 1 : (size - 1) / split_size + 1, split_size);
                lengths.back() = size - split_size * (lengths.size() - 1);
                return split_with_sizes(self, lengths, dim);
              })
        .alias("unsafe_split");

const Op split_sizes_op = composite(
    "split.sizes(Tensor(a -> *) self, int[] split_size, int dim=0) -> Tensor(a)[]",
    [](const Tensor& self, Ints sizes, int64_t dim) { return split_with_sizes(self, sizes, dim); });

const Op chunk_op =
    composite("chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
              [](const Tensor& self, int64_t chunks, int64_t dim) {
                const int64_t size = self.size(split_dim(self, dim));
                check(chunks > 0, "the number of chunks must be positive, but it is {}", chunks);
                if (size == 0) return split_with_sizes(self, Dims(chunks, 0), dim);
                return split(self, (size - 1) / chunks + 1, dim);
              })
        .alias("unsafe_chunk");

const Op unbind_op = view_primitive("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
                                    [](const Tensor& self, int64_t dim) {
                                      Result parts;
                                      parts.tensors.reserve(self.size(dim));
                                      for (int64_t i = 0; i < self.size(dim); ++i) {
                                        parts.tensors.push_back(selected(self, dim, i));
                                      }
                                      return parts;
                                    })
                         .gradient("self", "grads, dim",
                                   [](Tensors grads, int64_t dim) { return stack(grads, dim); });

const Op diagonal_op =
    view_primitive(
        "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
        [](const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
          const int64_t rows = wrap_dim(dim1, self.dim());
          const int64_t columns = wrap_dim(dim2, self.dim());
          check(rows != columns, "the dimensions {} and {} are the same", dim1, dim2);
          const int64_t shift = std::clamp(offset, -self.size(rows), self.size(columns));
          const int64_t row = std::max<int64_t>(-shift, 0);
          const int64_t column = std::max<int64_t>(shift, 0);
          const int64_t length = std::min(self.size(rows) - row, self.size(columns) - column);
          Dims sizes = joined(self.sizes(), length);
          Dims strides = joined(self.strides(), self.stride(rows) + self.stride(columns));
          for (const int64_t d : {std::max(rows, columns), std::min(rows, columns)}) {
            sizes.erase_at(d);
            strides.erase_at(d);
          }
          const int64_t start = row * self.stride(rows) + column * self.stride(columns);
          return restrided(self, sizes, strides, self.offset() + (length > 0 ? start : 0));
        })
        .gradient("self", "grad, self.sizes, offset, dim1, dim2",
                  [](const Tensor& grad, Ints sizes, int64_t offset, int64_t dim1, int64_t dim2) {
                    return scattered(grad, sizes, [&](const Tensor& t) {
                      return diagonal(t, offset, dim1, dim2);
                    });
                  });

const Op unfold_op =
    view_primitive("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
                   [](const Tensor& self, int64_t dimension, int64_t size, int64_t step) {
                     const int64_t d = wrap_dim(dimension, self.dim());
                     const int64_t length = self.dim() == 0 ? 1 : self.size(d);
                     check(size >= 0 && size <= length,
                           "a window of size {} does not fit a dimension of size {}", size, length);
                     check(step > 0, "the step must be positive, but it is {}", step);
                     if (self.dim() == 0) return restrided(self, size, 1, self.offset());
                     const Tensor starts = part_of(self, d, 0, (length - size) / step + 1, step);
                     return restrided(self, joined(starts.sizes(), size),
                                      joined(starts.strides(), self.stride(d)), self.offset());
                   })
        .gradient(
            "self", "grad, self.sizes, dimension, size, step",
            [](const Tensor& grad, Ints sizes, int64_t dimension, int64_t size, int64_t step) {
              const Tensor model = allocate(sizes, {grad.dtype(), DeviceType::Meta});
              const Tensor windows = unfold(model, dimension, size, step);
              return as_strided_gradient(grad, sizes, model.strides(), 0, windows.strides(), 0);
            })
        .method_only();

const Op as_strided_op =
    view_primitive(
        "as_strided(Tensor(a) self, int[] size, int[] stride, int? storage_offset=None) -> "
        "Tensor(a)",
        [](const Tensor& self, Ints size, Ints stride, std::optional<int64_t> storage_offset) {
          const int64_t offset = storage_offset.value_or(self.offset());
          check_in_bounds(*self.storage(), self.dtype(), size, stride, offset);
          return restrided(self, size, stride, offset);
        })
        .gradient("self", "grad, self.sizes, self.strides, self.offset, stride, storage_offset",
                  as_strided_gradient)
        .with_in_place();

// The transpose of as_strided.
const Op sum_by_strides_op =
    primitive(
        "_sum_by_strides(Tensor self, int length, int[] stride, int offset) -> Tensor",
        [](const Tensor& self, int64_t length, Ints stride, int64_t offset) {
          Tensor line = zeros(length, self.options());
          const Tensor places = as_strided(line, self.sizes(), stride, offset);
          visit<float, double, Complex64, Complex128>(self.dtype(), [&]<class T>() {
            for_each_element_in_order<T, T>({places, self}, [](T& total, T x) { total += x; });
          });
          return line;
        })
        .computes_in_float32()
        .gradient("self", "grad, self.sizes, stride, offset",
                  [](const Tensor& grad, Ints sizes, Ints stride, int64_t offset) {
                    return as_strided(clone(grad, MemoryFormat::Contiguous), sizes, stride, offset);
                  })
        .internal();

}  // namespace rushlight
