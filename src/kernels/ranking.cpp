#include "kernels/ranking.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace rushlight::kernels {
namespace {

// An element as an unsigned number of the same order, and where it came from.
template <class Key>
struct Entry {
  Key key;
  Key position;
};

template <class Key>
constexpr Key kNanKey = std::numeric_limits<Key>::max();

// Up to this many entries, comparing all pairs beats clearing the tables of a radix sort.
constexpr int64_t kFew = 40;

bool needs_wide_keys(const Ranking& ranking) {
  return size_of(ranking.dtype) > 4 || ranking.length > INT32_MAX;
}

template <class Key, class T>
Key key_of(T value) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  using Signed = std::make_signed_t<Key>;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(static_cast<Signed>(value)) ^ kSign;
  } else {
    using Float = std::conditional_t<sizeof(Key) == 4, float, double>;
    // Adding zero turns -0 into 0.
    const Float number = convert<Float>(value) + Float{0};
    const Key bits = std::bit_cast<Key>(number);
    const Key flip = static_cast<Key>(static_cast<Signed>(bits) >> (8 * sizeof(Key) - 1)) | kSign;
    return (bits ^ flip) | (number != number ? kNanKey<Key> : 0);
  }
}

template <class Key>
void load_entries(const Ranking& ranking, const void* line, Entry<Key>* entries) {
  const Key flip = ranking.descending ? ~Key{0} : 0;
  const int64_t length = ranking.length;
  const int64_t stride = ranking.stride;
  visit_all(ranking.dtype, [&]<class T>() {
    if constexpr (!kIsComplex<T> && sizeof(T) <= sizeof(Key)) {
      const T* in = static_cast<const T*>(line);
      for (int64_t i = 0; i < length; ++i) {
        entries[i] = {key_of<Key>(in[i * stride]) ^ flip, static_cast<Key>(i)};
      }
    }
  });
}

// An entry's rank is the number of those that go before it, which takes no branch to count.
template <class Key>
void sort_few(Entry<Key>* out, const Entry<Key>* in, int64_t count) {
  std::array<Key, kFew> keys;
  for (int64_t i = 0; i < count; ++i) keys[i] = in[i].key;
  uint64_t taken = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t smaller = 0;
    for (int64_t j = 0; j < count; ++j) smaller += keys[j] < keys[i];
    // Equal keys line up behind one another.
    const int rank = static_cast<int>(smaller) + std::countr_one(taken >> smaller);
    taken |= uint64_t{1} << rank;
    out[rank] = in[i];
  }
}

template <class Key>
Key varying_bits(const Entry<Key>* entries, int64_t count) {
  Key varying = 0;
  for (int64_t i = 0; i < count; ++i) varying |= entries[i].key ^ entries[0].key;
  return varying;
}

// Moves the entries to `out`, in the order of the byte at `shift`. Returns where each bucket ends.
template <class Key>
std::array<Key, 256> distribute(Entry<Key>* out, const Entry<Key>* in, int64_t count, int shift) {
  std::array<Key, 256> next{};
  for (int64_t i = 0; i < count; ++i) ++next[in[i].key >> shift & 255];
  Key start = 0;
  for (Key& bucket : next) start += std::exchange(bucket, start);
  for (int64_t i = 0; i < count; ++i) out[next[in[i].key >> shift & 255]++] = in[i];
  return next;
}

template <class Key>
int top_byte_shift(Key varying) {
  return std::max(static_cast<int>(std::bit_width(varying)) - 8, 0);
}

// Returns whichever of the two arrays holds the sorted entries.
template <class Key>
Entry<Key>* sort_entries(Entry<Key>* entries, Entry<Key>* spare, int64_t count) {
  if (count <= kFew) {
    sort_few(spare, entries, count);
    return spare;
  }
  const Key varying = varying_bits(entries, count);
  // A pass for each byte, lowest first, is the fastest way while there are few and the entries
  // stay in the cache. Otherwise the highest byte splits them first.
  constexpr int64_t kCached = 32768;
  if (varying >> 8 == 0 || (count <= kCached && std::bit_width(varying) <= 32)) {
    for (int shift = 0; shift < 32; shift += 8) {
      if ((varying >> shift & 255) == 0) continue;
      distribute(spare, entries, count, shift);
      std::swap(entries, spare);
    }
    return entries;
  }
  int64_t begin = 0;
  for (const int64_t end : distribute(spare, entries, count, top_byte_shift(varying))) {
    if (end - begin == 1) {
      entries[begin] = spare[begin];
    } else if (end > begin) {
      const Entry<Key>* sorted = sort_entries(spare + begin, entries + begin, end - begin);
      if (sorted != entries + begin) std::copy_n(sorted, end - begin, entries + begin);
    }
    begin = end;
  }
  return entries;
}

// The entry of a rank, from 0. Each round keeps those that share its highest varying byte.
template <class Key>
Entry<Key> entry_of_rank(const Entry<Key>* entries, Entry<Key>* spare, int64_t count,
                         int64_t rank) {
  while (count > kFew) {
    const Key varying = varying_bits(entries, count);
    if (varying == 0) return entries[rank];
    const int shift = top_byte_shift(varying);
    std::array<int64_t, 256> counts{};
    for (int64_t i = 0; i < count; ++i) ++counts[entries[i].key >> shift & 255];
    Key byte = 0;
    while (rank >= counts[byte]) rank -= counts[byte++];
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Entry<Key> entry = entries[i];
      spare[kept] = entry;
      kept += (entry.key >> shift & 255) == byte;
    }
    entries = spare;
    count = kept;
  }
  std::array<Entry<Key>, kFew> sorted;
  sort_few(sorted.data(), entries, count);
  return sorted[rank];
}

// Keeps the best so far in order. Few entries get past the first comparison.
template <class Key>
void insert_first_k(Entry<Key>* entries, int64_t count, int64_t k) {
  const auto insert = [&](Entry<Key> entry, int64_t place) {
    for (; place > 0 && entry.key < entries[place - 1].key; --place)
      entries[place] = entries[place - 1];
    entries[place] = entry;
  };
  for (int64_t i = 1; i < k; ++i) insert(entries[i], i);
  Key worst = entries[k - 1].key;
  for (int64_t i = k; i < count; ++i) {
    if (entries[i].key >= worst) [[likely]]
      continue;
    insert(entries[i], k - 1);
    worst = entries[k - 1].key;
  }
}

template <class Key>
const Entry<Key>* first_k(Entry<Key>* entries, Entry<Key>* spare, int64_t count, int64_t k) {
  if (k <= 64 && k * k * 4 <= count) {
    insert_first_k(entries, count, k);
    return entries;
  }
  if (count <= kFew || 2 * k > count) return sort_entries(entries, spare, count);
  const Entry<Key> last = entry_of_rank(entries, spare, count, k - 1);
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Entry<Key> entry = entries[i];
    entries[kept] = entry;
    kept += (entry.key < last.key) | ((entry.key == last.key) & (entry.position <= last.position));
  }
  return sort_entries(entries, spare, k);
}

template <class Key>
Entry<Key> commonest(const Entry<Key>* sorted, int64_t count, bool has_nans) {
  int64_t best = 0;
  for (int64_t i = 1, run = 1, longest = 1; i < count; ++i) {
    if (has_nans && sorted[i].key == kNanKey<Key>) break;
    run = sorted[i].key == sorted[i - 1].key ? run + 1 : 1;
    if (run <= longest) continue;
    longest = run;
    best = i;
  }
  return sorted[best];
}

template <class Key>
Entry<Key> pick_one(const Ranking& ranking, Entry<Key>* entries, Entry<Key>* spare) {
  const int64_t count = ranking.length;
  const bool has_nans = is_floating(ranking.dtype);
  if (ranking.pick == Pick::Kth) return entry_of_rank(entries, spare, count, ranking.k - 1);
  if (ranking.pick == Pick::Mode) {
    return commonest(sort_entries(entries, spare, count), count, has_nans);
  }
  const auto is_nan = [](Entry<Key> entry) { return entry.key == kNanKey<Key>; };
  const int64_t numbers = count - (has_nans ? std::count_if(entries, entries + count, is_nan) : 0);
  if (numbers < count && ranking.pick == Pick::Median) {
    return *std::find_if(entries, entries + count, is_nan);
  }
  return entry_of_rank(entries, spare, count, ((numbers > 0 ? numbers : count) - 1) / 2);
}

template <class Key>
const int64_t* rank_line(const Ranking& ranking, const void* line, void* scratch) {
  auto* entries = static_cast<Entry<Key>*>(scratch);
  Entry<Key>* spare = entries + ranking.length;
  auto* positions = reinterpret_cast<int64_t*>(spare + ranking.length);
  load_entries(ranking, line, entries);
  if (ranking.pick == Pick::FirstK) {
    const Entry<Key>* first = first_k(entries, spare, ranking.length, ranking.k);
    std::transform(first, first + ranking.k, positions, [](auto entry) { return entry.position; });
  } else {
    *positions = pick_one(ranking, entries, spare).position;
  }
  return positions;
}

}  // namespace

int64_t Ranking::scratch_bytes() const {
  const int64_t entry = needs_wide_keys(*this) ? sizeof(Entry<uint64_t>) : sizeof(Entry<uint32_t>);
  return checked_add(checked_mul(length, 2 * entry), checked_mul(k, sizeof(int64_t)));
}

const int64_t* Ranking::run(const void* line, void* scratch) const {
  return needs_wide_keys(*this) ? rank_line<uint64_t>(*this, line, scratch)
                                : rank_line<uint32_t>(*this, line, scratch);
}

}  // namespace rushlight::kernels
