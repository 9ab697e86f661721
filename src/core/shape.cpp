#include "core/shape.h"

#include <algorithm>
#include <numeric>

namespace rushlight {

std::string to_text(Ints values) {
  std::string text = "(";
  for (const int64_t& value : values) {
    if (&value != values.begin()) text += ", ";
    text += to_text(value);
  }
  return text + (values.size() == 1 ? ",)" : ")");
}

Dims wrap_dims(Ints dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t dim : dims) {
    const int64_t index = wrap_dim(dim, rank);
    check(!Ints(wrapped).contains(index), "dimension {} appears more than once in {}", index, dims);
    wrapped.push_back(index);
  }
  return wrapped;
}

int64_t product(Ints sizes) {
  // Zeros are left out of the check, so that strides cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    check(size >= 0, "the sizes {} include the negative {}", sizes, size);
    empty |= size == 0;
    check(size == 0 || !__builtin_mul_overflow(count, size, &count),
          "the sizes {} overflow the number of elements", sizes);
  }
  return empty ? 0 : count;
}

Dims joined(Ints first, Ints second) {
  Dims both(first);
  both.append(second);
  return both;
}

Dims all_dims(int64_t count) {
  Dims dims(count);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

Dims contiguous_strides(Ints sizes) {
  Dims strides(sizes);
  int64_t stride = 1;
  for (int64_t d = sizes.size() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride = checked_mul(stride, std::max<int64_t>(sizes[d], 1));
  }
  return strides;
}

Dims strides_in_order(Ints sizes, Ints order) {
  Dims strides(sizes);
  int64_t stride = 1;
  for (const int64_t d : order) {
    strides[d] = stride;
    stride = checked_mul(stride, std::max<int64_t>(sizes[d], 1));
  }
  return strides;
}

Dims strides_for(Ints sizes, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous) return contiguous_strides(sizes);
  check(format != MemoryFormat::Preserve, "{} needs a tensor whose format it can keep", format);
  const int64_t rank = format == MemoryFormat::ChannelsLast ? 4 : 5;
  check(sizes.size() == rank, "{} needs {} dimensions, but the sizes are {}", format, rank, sizes);
  return rank == 4 ? strides_in_order(sizes, {1, 3, 2, 0})
                   : strides_in_order(sizes, {1, 4, 3, 2, 0});
}

Dims memory_order(Ints sizes, Span<Ints> strides) {
  // Positive if `a` belongs outside `b`, and zero if nothing tells.
  const auto compare = [&](int64_t a, int64_t b) {
    for (const Ints steps : strides) {
      if (steps[a] == 0 || steps[b] == 0) continue;
      if (steps[a] != steps[b]) return steps[a] > steps[b] ? 1 : -1;
      if (sizes[a] > sizes[b]) return 1;
    }
    return 0;
  };
  Dims order = all_dims(sizes.size());
  std::reverse(order.begin(), order.end());
  // An insertion sort, because the ties are not transitive.
  for (int64_t next = 1; next < order.size(); ++next) {
    int64_t moving = next;
    for (int64_t inner = next - 1; inner >= 0; --inner) {
      const int verdict = compare(order[inner], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return order;
}

bool is_dense(Ints sizes, Ints strides) {
  int64_t remaining = std::ranges::count_if(sizes, [](int64_t size) { return size > 1; });
  for (int64_t expected = 1; remaining > 0; --remaining) {
    int64_t d = 0;
    while (d < sizes.size() && (sizes[d] < 2 || strides[d] != expected)) ++d;
    if (d == sizes.size()) return false;
    expected *= sizes[d];
  }
  return true;
}

int64_t extent(Ints sizes, Ints strides) {
  if (sizes.contains(0)) return 0;
  int64_t count = 1;
  for (int64_t d = 0; d < sizes.size(); ++d) {
    count = checked_add(count, checked_mul(sizes[d] - 1, strides[d]));
  }
  return count;
}

Dims broadcast_sizes(Ints a, Ints b) {
  const Ints shorter = a.size() < b.size() ? a : b;
  Dims sizes(a.size() < b.size() ? b : a);
  const int64_t lead = sizes.size() - shorter.size();
  for (int64_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = sizes[lead + d];
    if (size == 1) size = shorter[d];
    check(shorter[d] == size || shorter[d] == 1,
          "cannot broadcast {} with {}: the sizes {} and {} differ at dimension {}", a, b, size,
          shorter[d], lead + d);
  }
  return sizes;
}

bool broadcasts_to(Ints from, Ints to) {
  return from.size() <= to.size() &&
         std::ranges::equal(from, to.last(from.size()), [](int64_t size, int64_t target) {
           return size == 1 || size == target;
         });
}

Dims broadcast_strides(Ints sizes, Ints strides, Ints to) {
  Dims result(to.size(), 0);
  const int64_t lead = to.size() - sizes.size();
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == to[lead + d]) result[lead + d] = strides[d];
  }
  return result;
}

Dims infer_sizes(Ints sizes, int64_t numel) {
  Dims inferred(sizes);
  int64_t* unknown = nullptr;
  for (int64_t& size : inferred) {
    if (size != -1) continue;
    check(!unknown, "only one size can be inferred, but the sizes are {}", sizes);
    unknown = &size;
    size = 1;
  }
  const int64_t known = product(inferred);
  check(!unknown || known > 0 || numel > 0, "the -1 in {} could be any size for 0 elements", sizes);
  check(unknown && known > 0 ? numel % known == 0 : numel == known,
        "shape {} is invalid for input of size {}", sizes, numel);
  if (unknown) *unknown = numel / known;
  return inferred;
}

std::optional<Dims> view_strides(Ints sizes, Ints strides, Ints new_sizes) {
  if (sizes.empty()) return contiguous_strides(new_sizes);
  if (sizes.contains(0)) return sizes == new_sizes ? Dims(strides) : contiguous_strides(new_sizes);
  // Each run of dimensions that steps evenly through memory can be cut up anew.
  Dims result(new_sizes);
  int64_t next = new_sizes.size() - 1;
  for (int64_t d = sizes.size() - 1; d >= 0;) {
    const int64_t step = strides[d];
    int64_t run = sizes[d--];
    while (d >= 0 && (sizes[d] == 1 || strides[d] == run * step)) run *= sizes[d--];
    int64_t covered = 1;
    for (; next >= 0 && (covered < run || new_sizes[next] == 1); --next) {
      result[next] = covered * step;
      covered *= new_sizes[next];
    }
    if (covered != run) return std::nullopt;
  }
  return result;
}

}  // namespace rushlight
