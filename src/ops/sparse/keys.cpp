#include "ops/sparse/keys.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "core/threads.h"
#include "ops/define.h"

namespace rushlight::sparse {
namespace {

constexpr int kMostDigitBits = 11;
constexpr int64_t kMostToInsert = 24;
constexpr int64_t kNearby = 8;

struct Item {
  int64_t key;
  int64_t position;
};

int bits_of(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(value)));
}

// One pass of a radix sort, on the leading digit of keys that differ only in their low `bits`.
struct Pass {
  template <class Source>
  Pass(const Source& item_at, int64_t count, int bits, Item* out)
      : shift(std::max(bits - std::min(kMostDigitBits, bits_of(count / 4)), 0)),
        ends((int64_t{1} << (bits - shift)) + 1) {
    const int64_t mask = std::ssize(ends) - 2;
    for (int64_t i = 0; i < count; ++i) ++ends[(item_at(i).key >> shift & mask) + 1];
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    for (int64_t i = 0; i < count; ++i) out[ends[item_at(i).key >> shift & mask]++] = item_at(i);
  }

  int64_t buckets() const { return std::ssize(ends) - 1; }
  int64_t start(int64_t bucket) const { return bucket == 0 ? 0 : ends[bucket - 1]; }
  int64_t length(int64_t bucket) const { return ends[bucket] - start(bucket); }

  int shift;
  std::vector<int64_t> ends;
};

void sort_low_bits(Item* items, int64_t count, int bits, std::vector<Item>& scratch) {
  if (bits == 0) return;
  if (count <= kMostToInsert) {
    for (int64_t i = 1; i < count; ++i) {
      const Item item = items[i];
      int64_t at = i;
      for (; at > 0 && items[at - 1].key > item.key; --at) items[at] = items[at - 1];
      items[at] = item;
    }
    return;
  }
  scratch.assign(items, items + count);
  const Pass pass([&](int64_t i) { return scratch[i]; }, count, bits, items);
  for (int64_t b = 0; b < pass.buckets(); ++b) {
    sort_low_bits(items + pass.start(b), pass.length(b), pass.shift, scratch);
  }
}

// The sum of two coalesced tensors has two ascending runs, which need only a merge.
void sort_keys(const int64_t* keys, int64_t count, Item* out) {
  const auto item_at = [keys](int64_t i) { return Item{keys[i], i}; };
  const int64_t split = std::is_sorted_until(keys, keys + count) - keys;
  if (std::is_sorted(keys + split, keys + count)) {
    for (int64_t i = 0, left = 0, right = split; i < count; ++i) {
      const bool takes_left = right == count || (left < split && keys[left] <= keys[right]);
      out[i] = item_at(takes_left ? left++ : right++);
    }
    return;
  }
  const Pass pass(item_at, count, bits_of(*std::max_element(keys, keys + count)), out);
  const int64_t grain = grain_for(8 * count / pass.buckets());
  parallel_for(pass.buckets(), grain, [&](int64_t begin, int64_t end) {
    std::vector<Item> scratch;
    for (int64_t b = begin; b < end; ++b) {
      sort_low_bits(out + pass.start(b), pass.length(b), pass.shift, scratch);
    }
  });
}

}  // namespace

Tensor allocate_indices(Ints sizes) { return allocate(sizes, {DType::Int64, DeviceType::CPU}); }

Tensor keys_of(const Tensor& coordinates, Ints sizes) {
  const Tensor packed = contiguous(coordinates);
  const int64_t count = packed.size(1);
  const int64_t dims = packed.size(0);
  Tensor keys = allocate_indices(count);
  const int64_t* in = packed.data<int64_t>();
  int64_t* out = keys.data<int64_t>();
  parallel_for(count, kParallelGrain, [&](int64_t begin, int64_t end) {
    for (int64_t e = begin; e < end; ++e) {
      int64_t key = 0;
      for (int64_t d = 0; d < dims; ++d) key = key * sizes[d] + in[d * count + e];
      out[e] = key;
    }
  });
  return keys;
}

Tensor coordinates_of(const Tensor& keys, Ints sizes) {
  const Tensor packed = contiguous(keys);
  const int64_t count = packed.numel();
  Tensor coordinates = allocate_indices({sizes.size(), count});
  if (sizes.empty()) return coordinates;
  const int64_t* in = packed.data<int64_t>();
  int64_t* out = coordinates.data<int64_t>();
  parallel_for(count, grain_for(8), [&](int64_t begin, int64_t end) {
    for (int64_t e = begin; e < end; ++e) {
      int64_t key = in[e];
      for (int64_t d = sizes.size() - 1; d > 0; key /= sizes[d--]) {
        out[d * count + e] = key % sizes[d];
      }
      out[e] = key;
    }
  });
  return coordinates;
}

Groups group_keys(const Tensor& keys) {
  const Tensor packed = contiguous(keys);
  const int64_t count = packed.numel();
  const int64_t* in = packed.data<int64_t>();
  Groups groups{packed, allocate_indices(count)};
  int64_t* slots = groups.slots.data<int64_t>();
  groups.unchanged = std::adjacent_find(in, in + count, std::greater_equal()) == in + count;
  if (groups.unchanged) {
    std::iota(slots, slots + count, 0);
    return groups;
  }

  const Tensor buffer = allocate_indices({count, 2});
  auto* items = reinterpret_cast<Item*>(buffer.bytes());
  sort_keys(in, count, items);
  int64_t distinct = 0;
  for (int64_t i = 0, run = 0; i < count; ++i) {
    const Item item = items[i];
    if (distinct == 0 || item.key != items[distinct - 1].key) {
      items[distinct++].key = item.key;
      run = 0;
    }
    groups.largest = std::max(groups.largest, ++run);
    slots[item.position] = distinct - 1;
  }
  groups.keys = allocate_indices(distinct);
  std::transform(items, items + distinct, groups.keys.data<int64_t>(),
                 [](const Item& item) { return item.key; });
  return groups;
}

Tensor find_keys(const Tensor& ascending, const Tensor& wanted) {
  const Tensor haystack = contiguous(ascending);
  const Tensor needles = contiguous(wanted);
  Tensor places = allocate_indices(needles.numel());
  const int64_t* first = haystack.data<int64_t>();
  const int64_t* last = first + haystack.numel();
  const int64_t* in = needles.data<int64_t>();
  int64_t* out = places.data<int64_t>();
  parallel_for(needles.numel(), grain_for(16), [&](int64_t begin, int64_t end) {
    // The keys wanted mostly ascend too, so the next few are tried before all are searched.
    const int64_t* next = first;
    for (int64_t e = begin; e < end; ++e) {
      const int64_t* near = next + std::min(kNearby, last - next);
      while (next != near && *next < in[e]) ++next;
      if (next == near || (next != first && next[-1] >= in[e])) {
        next = std::lower_bound(first, last, in[e]);
      }
      out[e] = (next != last && *next == in[e] ? next++ : last) - first;
    }
  });
  return places;
}

Buckets bucket_by(const Tensor& numbers, int64_t limit) {
  const Tensor packed = contiguous(numbers);
  const int64_t count = packed.numel();
  Buckets buckets{allocate_indices(checked_add(limit, 1)), allocate_indices(count)};
  const int64_t* in = packed.data<int64_t>();
  int64_t* offsets = buckets.offsets.data<int64_t>();
  int64_t* order = buckets.order.data<int64_t>();
  std::fill_n(offsets, limit + 1, 0);
  for (int64_t e = 0; e < count; ++e) ++offsets[in[e]];
  std::partial_sum(offsets, offsets + limit + 1, offsets);
  for (int64_t e = count - 1; e >= 0; --e) order[--offsets[in[e]]] = e;
  return buckets;
}

}  // namespace rushlight::sparse
