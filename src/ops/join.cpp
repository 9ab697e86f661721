// Operators that join tensors along a dimension.
#include <algorithm>
#include <vector>

#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr int64_t kJoinGrain = 2 * kParallelGrain;
// Narrow parts are interleaved a band of rows at a time, so that the band stays in the cache.
constexpr int64_t kBandElements = 4096;

// A tensor of shape (0) may be joined to anything, and adds nothing.
bool is_placeholder(Ints sizes) { return sizes.size() == 1 && sizes[0] == 0; }

// A part as a matrix, whose columns are those from `start` to `start + width` of the result.
struct Strip {
  char* data;
  DType dtype;
  int64_t start;
  int64_t width;
};

// For parts that are all laid out like the result, which has `width` elements in a row.
void copy_strips(const Tensor& out, Span<Strip> strips, int64_t width) {
  char* const target = out.bytes();
  const int64_t itemsize = out.itemsize();
  const int64_t rows = out.numel() / width;
  const auto copy_rectangle = [&](int64_t top, int64_t bottom, int64_t left, int64_t right) {
    for (const Strip& strip : strips) {
      const int64_t first = std::max(left, strip.start);
      const int64_t count = std::min(right, strip.start + strip.width) - first;
      if (count <= 0) continue;
      const int64_t step = size_of(strip.dtype);
      kernels::Plane to{target + (top * width + first) * itemsize, out.dtype(), itemsize,
                        width * itemsize};
      kernels::Plane from{strip.data + (top * strip.width + first - strip.start) * step,
                          strip.dtype, step, strip.width * step};
      kernels::cast_plane(to, from, bottom - top, count);
    }
  };
  if (rows < 16) {
    return parallel_for(width, ceil_div(kJoinGrain, rows),
                        [&](int64_t left, int64_t right) { copy_rectangle(0, rows, left, right); });
  }
  const int64_t band = std::max<int64_t>(kBandElements / width, 16);
  parallel_for(rows, ceil_div(kJoinGrain, width), [&](int64_t begin, int64_t end) {
    for (int64_t top = begin; top < end; top += band) {
      copy_rectangle(top, std::min(top + band, end), 0, width);
    }
  });
}

// `out` is dense in `format`. Each part has its sizes but along `dim`.
void copy_parts(const Tensor& out, Tensors parts, int64_t dim, MemoryFormat format) {
  if (!out.has_data()) return;
  const auto is_packed = [&](const Tensor& part) { return part.is_contiguous(format); };
  if (std::ranges::all_of(parts, is_packed)) {
    const int64_t inner = out.stride(dim);
    SmallVector<Strip, 8> strips;
    int64_t width = 0;
    for (const Tensor& part : parts) {
      if (part.numel() == 0) continue;
      strips.push_back({part.bytes(), part.dtype(), width, part.size(dim) * inner});
      width += strips.back().width;
    }
    return copy_strips(out, strips, width);
  }
  for (int64_t start = 0; const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    copy_elements(restrided(out, part.sizes(), out.strides(), start * out.stride(dim)), part);
    start += part.size(dim);
  }
}

Options joined_options(Tensors parts) {
  Options options = parts[0].options();
  for (const Tensor& part : parts) {
    options.dtype = promote(*options.dtype, part.dtype());
    if (part.is_meta()) options.device = part.device();
  }
  return options;
}

MemoryFormat shared_format(Tensors parts) {
  const MemoryFormat format = parts[0].memory_format();
  const auto agrees = [&](const Tensor& part) { return part.memory_format() == format; };
  return format == MemoryFormat::Contiguous || std::ranges::all_of(parts, agrees)
             ? format
             : MemoryFormat::Contiguous;
}

Tensor cat_kernel(Tensors parts, int64_t dim) {
  check<ErrorKind::Value>(!parts.empty(), "expected a non-empty list of tensors");
  const Tensor* model = nullptr;
  for (int64_t i = 0; i < parts.size(); ++i) {
    check(parts[i].dim() > 0, "the zero-dimensional tensor at position {} cannot be joined", i);
    if (!model && !is_placeholder(parts[i].sizes())) model = &parts[i];
  }
  if (!model) return allocate(0, joined_options(parts));

  const int64_t d = wrap_dim(dim, model->dim());
  Dims sizes(model->sizes());
  int64_t total = 0;
  for (int64_t i = 0; i < parts.size(); ++i) {
    const Ints own = parts[i].sizes();
    if (is_placeholder(own)) continue;
    if (own.size() == sizes.size()) sizes[d] = own[d];
    check(own == sizes,
          "the sizes must match except in dimension {}, but got {} and, at position {}, {}", d,
          model->sizes(), i, own);
    total = checked_add(total, own[d]);
  }
  sizes[d] = total;
  const MemoryFormat format = shared_format(parts);
  Tensor out = allocate(sizes, joined_options(parts), format);
  copy_parts(out, parts, d, format);
  return out;
}

std::vector<Tensor> cat_gradient(const Tensor& grad, Span<Spec> specs, int64_t dim) {
  Dims lengths;
  for (const Spec& spec : specs) {
    if (is_placeholder(spec.sizes)) continue;
    lengths.push_back(spec.sizes[wrap_dim(dim, grad.dim())]);
  }
  std::vector<Tensor> pieces;
  if (!lengths.empty()) pieces = split_with_sizes(grad, lengths, dim);
  std::vector<Tensor> grads;
  grads.reserve(specs.size());
  for (auto piece = pieces.begin(); const Spec& spec : specs) {
    grads.push_back(is_placeholder(spec.sizes) ? zeros(0, grad.options()) : std::move(*piece++));
  }
  return grads;
}

Tensor stack_kernel(Tensors parts, int64_t dim) {
  check(!parts.empty(), "expected a non-empty list of tensors");
  const Ints each = parts[0].sizes();
  const int64_t d = wrap_dim(dim, each.size() + 1);
  bool all_contiguous = true;
  for (int64_t i = 0; i < parts.size(); ++i) {
    check(parts[i].sizes() == each,
          "the tensors must be of equal size, but got {} and, at position {}, {}", each, i,
          parts[i].sizes());
    all_contiguous &= parts[i].is_contiguous();
  }
  Dims sizes(each);
  sizes.insert_at(d, parts.size());
  if (!all_contiguous) {
    // Below the last dimension, the parts' memory format is kept.
    const bool is_last = d == each.size();
    std::vector<Tensor> lifted;
    for (const Tensor& part : parts) lifted.push_back(is_last ? unsqueeze(part, d) : part);
    const Tensor whole = cat_kernel(lifted, d);
    return is_last ? whole : view(whole, sizes);
  }
  Tensor out = allocate(sizes, joined_options(parts));
  if (!out.has_data()) return out;
  const int64_t inner = out.stride(d);
  SmallVector<Strip, 8> strips;
  for (const Tensor& part : parts) {
    strips.push_back({part.bytes(), part.dtype(), strips.size() * inner, inner});
  }
  copy_strips(out, strips, parts.size() * inner);
  return out;
}

}  // namespace

const Op cat_op = primitive("cat(Tensor[] tensors, int dim=0) -> Tensor", cat_kernel)
                      .gradient("tensors", "grad, tensors.specs, dim", cat_gradient)
                      .alias("concat")
                      .alias("concatenate");

const Op stack_op = primitive("stack(Tensor[] tensors, int dim=0) -> Tensor", stack_kernel)
                        .gradient("tensors", "grad, dim", [](const Tensor& grad, int64_t dim) {
                          return unbind(grad, dim);
                        });

}  // namespace rushlight
