#include "kernels/indexed.h"

#include <algorithm>
#include <cstring>

#include "kernels/run_copy.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kPrefetchedRows = 16;
constexpr int64_t kPrefetchedBytes = 256;
constexpr int64_t kCacheLine = 64;

template <class T>
T& at(char* start, int64_t position, int64_t step) {
  return *reinterpret_cast<T*>(start + position * step);
}

int64_t index_of_row(const IndexedBlock& block, int64_t r) {
  return at<int64_t>(block.index.data, r, block.index.row_step);
}

char* place_of_row(const IndexedBlock& block, int64_t r) {
  return block.base.data + r * block.base.row_step + index_of_row(block, r) * block.step;
}

// Whether one index places a whole row, which is packed on both sides.
bool has_packed_rows(const IndexedBlock& block, int64_t itemsize) {
  return block.index.column_step == 0 && block.base.column_step == itemsize &&
         block.values.column_step == itemsize && block.columns > 1;
}

struct Range {
  int64_t low;
  int64_t high;

  bool holds(int64_t i) const {
    return static_cast<uint64_t>(i) - low < static_cast<uint64_t>(high - low);
  }
};

// The hardware cannot guess where the next rows lie.
void prefetch_row(const IndexedBlock& block, Range range, int64_t r, int64_t bytes) {
  if (r >= block.rows || !range.holds(index_of_row(block, r))) return;
  const char* row = place_of_row(block, r);
  for (int64_t i = 0; i < std::min(bytes, kPrefetchedBytes); i += kCacheLine) {
    __builtin_prefetch(row + i);
  }
}

// Calls visit(place, value) for each element whose index is in the range, and tells whether all
// were. The block is copied so that stores cannot change it.
template <class T, class Visit>
bool for_each_place(const IndexedBlock block, Range range, const Visit& visit) {
  constexpr int64_t kSize = sizeof(T);
  bool is_whole = true;
  const bool is_plain = block.step == kSize && block.base.column_step == 0 &&
                        block.values.column_step == kSize &&
                        block.index.column_step == sizeof(int64_t);
  for (int64_t r = 0; r < block.rows; ++r) {
    char* const values = block.values.data + r * block.values.row_step;
    char* const base = block.base.data + r * block.base.row_step;
    char* const indices = block.index.data + r * block.index.row_step;
    if (is_plain) {
#pragma GCC unroll 4
      for (int64_t c = 0; c < block.columns; ++c) {
        const int64_t i = at<int64_t>(indices, c, sizeof(int64_t));
        if (range.holds(i)) [[likely]] {
          visit(at<T>(base, i, kSize), at<T>(values, c, kSize));
        } else {
          is_whole = false;
        }
      }
      continue;
    }
    for (int64_t c = 0; c < block.columns; ++c) {
      const int64_t i = at<int64_t>(indices, c, block.index.column_step);
      if (range.holds(i)) [[likely]] {
        visit(at<T>(base + i * block.step, c, block.base.column_step),
              at<T>(values, c, block.values.column_step));
      } else {
        is_whole = false;
      }
    }
  }
  return is_whole;
}

// Integers wrap around, which C++ promises only for unsigned ones.
template <Merge kMerge, class T>
T merged(T old, T value) {
  if constexpr (kMerge == Merge::Assign) {
    return value;
  } else if constexpr (kMerge == Merge::Max) {
    return old > value || old != old ? old : value;
  } else if constexpr (kMerge == Merge::Min) {
    return old < value || old != old ? old : value;
  } else if constexpr (std::is_signed_v<T> && std::is_integral_v<T>) {
    return merged<kMerge, std::make_unsigned_t<T>>(old, value);
  } else {
    return kMerge == Merge::Add ? old + value : old * value;
  }
}

template <Merge kMerge, class T>
void merge_row(T* __restrict places, const T* __restrict values, int64_t count) {
  for (int64_t c = 0; c < count; ++c) places[c] = merged<kMerge>(places[c], values[c]);
}

template <Merge kMerge, class T>
void merge_block(const IndexedBlock& block, Range range) {
  if (!has_packed_rows(block, sizeof(T))) {
    for_each_place<T>(block, range,
                      [](T& place, T value) { place = merged<kMerge>(place, value); });
    return;
  }
  for (int64_t r = 0; r < block.rows; ++r) {
    prefetch_row(block, range, r + kPrefetchedRows, block.columns * sizeof(T));
    if (!range.holds(index_of_row(block, r))) continue;
    merge_row<kMerge>(reinterpret_cast<T*>(place_of_row(block, r)),
                      &at<T>(block.values.data, r, block.values.row_step), block.columns);
  }
}

template <Merge kMerge, class... Types>
void merge_any(const IndexedBlock& block, int64_t low, int64_t high) {
  visit<float, double, int64_t, Types...>(block.base.dtype, [&]<class T>() {
    merge_block<kMerge, T>(block, {low, high});
  });
}

}  // namespace

bool read_indexed(const IndexedBlock& block, int64_t bound) {
  const Range range{0, bound};
  bool is_whole = true;
  if (!has_packed_rows(block, size_of(block.base.dtype))) {
    visit_by_size(block.base.dtype, [&]<class T>() {
      is_whole = for_each_place<T>(block, range, [](T place, T& value) { value = place; });
    });
    return is_whole;
  }
  const int64_t bytes = block.columns * size_of(block.base.dtype);
  with_run_copier(bytes, [=, &is_whole](const auto& copy) {
    for (int64_t r = 0; r < block.rows; ++r) {
      prefetch_row(block, range, r + kPrefetchedRows, bytes);
      if (range.holds(index_of_row(block, r))) [[likely]] {
        copy(block.values.data + r * block.values.row_step, place_of_row(block, r));
      } else {
        is_whole = false;
      }
    }
  });
  return is_whole;
}

DType merging_dtype(DType dtype, Merge merge) {
  if (merge == Merge::Assign) return dtype;
  if (is_half(dtype)) return DType::Float32;
  if (is_inexact(dtype)) return dtype;
  return dtype == DType::Int32 && merge == Merge::Add ? dtype : DType::Int64;
}

void write_indexed(const IndexedBlock& block, Merge merge, int64_t low, int64_t high) {
  switch (merge) {
    case Merge::Assign:
      return visit_by_size(block.base.dtype, [&]<class T>() {
        merge_block<Merge::Assign, T>(block, {low, high});
      });
    case Merge::Add:
      return merge_any<Merge::Add, int32_t, Complex64, Complex128>(block, low, high);
    case Merge::Multiply:
      return merge_any<Merge::Multiply, Complex64, Complex128>(block, low, high);
    case Merge::Max:
      return merge_any<Merge::Max>(block, low, high);
    case Merge::Min:
      return merge_any<Merge::Min>(block, low, high);
  }
}

bool all_below(const int64_t* indices, int64_t count, int64_t bound) {
  // Only a bad index makes either term negative, and unlike comparisons this vectorises anywhere.
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<uint64_t>(indices[i]);
    signs |= index | (bound - 1 - index);
  }
  return signs >> 63 == 0;
}

int64_t count_true(const uint8_t* mask, int64_t count) {
  // Runs this short can be counted in bytes.
  constexpr int64_t kRun = 240;
  int64_t total = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    const int64_t end = std::min(start + kRun, count);
    uint8_t in_run = 0;
    for (int64_t i = start; i < end; ++i) in_run += mask[i] != 0;
    total += in_run;
  }
  return total;
}

// Every position is written and only those that are set are kept, as a branch would mispredict.
void list_true(const uint8_t* mask, int64_t begin, int64_t end, int64_t* out, int64_t count) {
  constexpr int64_t kGroup = 16;
  int64_t found = 0;
  int64_t i = begin;
  const auto consider = [&](int64_t position) {
    out[found] = position;
    found += mask[position] != 0;
  };
  for (; i + kGroup <= end && found + kGroup <= count; i += kGroup) {
    std::array<uint64_t, 2> group;
    std::memcpy(group.data(), mask + i, kGroup);
    if ((group[0] | group[1]) == 0) continue;
    for (int64_t k = 0; k < kGroup; ++k) consider(i + k);
  }
  for (; i < end && found < count; ++i) {
    if (mask[i] != 0) out[found++] = i;
  }
  // Positions are used unchecked, so they must be valid even if another thread changed the mask.
  std::fill(out + found, out + count, begin);
}

}  // namespace rushlight::kernels
