#include "kernels/cast.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/convert.h"
#include "kernels/run_copy.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kTransposeTile = 16;
constexpr int64_t kLeastSimdRow = 16;

template <class T>
T load(const char* element) {
  if constexpr (std::is_same_v<T, bool>) {
    return *element != 0;
  } else {
    T value;
    std::memcpy(&value, element, sizeof(T));
    return value;
  }
}

template <class T>
void store(char* element, const T& value) {
  std::memcpy(element, &value, sizeof(T));
}

// Constant steps let the compiler vectorise.
template <class To, class From, bool kPacked>
void convert_rows(Plane out, Plane in, int64_t rows, int64_t columns) {
  const int64_t out_step = kPacked ? sizeof(To) : out.column_step;
  const int64_t in_step = kPacked ? sizeof(From) : in.column_step;
  for (int64_t r = 0; r < rows; ++r) {
    char* __restrict to = out.data + r * out.row_step;
    const char* __restrict from = in.data + r * in.row_step;
    for (int64_t c = 0; c < columns; ++c) {
      store(to + c * out_step, convert<To>(load<From>(from + c * in_step)));
    }
  }
}

bool is_packed(const Plane& plane) { return plane.column_step == size_of(plane.dtype); }

template <class T>
constexpr bool kIsComputeType =
    std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int64_t>;

template <class To, class From>
void convert_plane(Plane out, Plane in, int64_t rows, int64_t columns) {
  if constexpr ((kIsComputeType<To> || kIsComputeType<From>)&&!kIsHalf<To> && !kIsHalf<From>) {
    if (is_packed(out) && is_packed(in))
      return convert_rows<To, From, true>(out, in, rows, columns);
  }
  convert_rows<To, From, false>(out, in, rows, columns);
}

using PlaneFunction = void (*)(Plane, Plane, int64_t, int64_t);

constexpr auto kConverters = []<size_t... kPair>(std::index_sequence<kPair...>) {
  return std::array<PlaneFunction, sizeof...(kPair)>{
      convert_plane<std::tuple_element_t<kPair / kDTypeCount, ElementTypes>,
                    std::tuple_element_t<kPair % kDTypeCount, ElementTypes>>...};
}
(std::make_index_sequence<size_t{kDTypeCount} * kDTypeCount>());

template <class To, class From>
bool by_rows(void (*loop)(To*, const From*, int64_t), Plane out, Plane in, int64_t rows,
             int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    loop(reinterpret_cast<To*>(out.data + r * out.row_step),
         reinterpret_cast<const From*>(in.data + r * in.row_step), columns);
  }
  return true;
}

bool convert_with_simd(Plane out, Plane in, int64_t rows, int64_t columns) {
  if (!is_packed(out) || !is_packed(in) || columns < kLeastSimdRow) return false;
  if (out.dtype == DType::Float32) {
    if (in.dtype == DType::Float16) return by_rows(widen_float16, out, in, rows, columns);
    if (in.dtype == DType::BFloat16) return by_rows(widen_bfloat16, out, in, rows, columns);
    if (in.dtype <= DType::UInt8) return by_rows(widen_bytes, out, in, rows, columns);
  } else if (in.dtype == DType::Float32) {
    if (out.dtype == DType::Float16) return by_rows(narrow_float16, out, in, rows, columns);
    if (out.dtype == DType::BFloat16) return by_rows(narrow_bfloat16, out, in, rows, columns);
    if (out.dtype == DType::Float64) return by_rows(widen_floats, out, in, rows, columns);
  }
  return false;
}

Plane shifted(Plane plane, int64_t rows, int64_t columns) {
  plane.data += rows * plane.row_step + columns * plane.column_step;
  return plane;
}

template <class T>
void transpose_plane(Plane out, Plane in, int64_t rows, int64_t columns) {
  if constexpr (sizeof(T) == 4) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument): its rows are the input's
    transpose_32bit(out.data, out.row_step / 4, in.data, in.column_step / 4, columns, rows);
  } else {
    for (int64_t r = 0; r < rows; r += kTransposeTile) {
      for (int64_t c = 0; c < columns; c += kTransposeTile) {
        convert_rows<T, T, false>(shifted(out, r, c), shifted(in, r, c),
                                  std::min(kTransposeTile, rows - r),
                                  std::min(kTransposeTile, columns - c));
      }
    }
  }
}

template <class T>
void move_plane(Plane out, Plane in, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  if (out.column_step != kSize) {
    convert_rows<T, T, false>(out, in, rows, columns);
  } else if (in.column_step == 0 && kSize == 4 && columns >= kLeastSimdRow) {
    spread_32bit(out.data, out.row_step / 4, in.data, in.row_step / 4, rows, columns);
  } else if (in.column_step == 0) {
    for (int64_t r = 0; r < rows; ++r) {
      const T value = load<T>(in.data + r * in.row_step);
      char* row = out.data + r * out.row_step;
      for (int64_t c = 0; c < columns; ++c) store(row + c * kSize, value);
    }
  } else if (in.column_step == -kSize && kSize == 4 && columns >= kLeastSimdRow) {
    by_rows(reverse_32bit, out, in, rows, columns);
  } else if (in.column_step == -kSize) {
    for (int64_t r = 0; r < rows; ++r) {
      char* __restrict to = out.data + r * out.row_step;
      const char* __restrict from = in.data + r * in.row_step;
      for (int64_t c = 0; c < columns; ++c) store(to + c * kSize, load<T>(from - c * kSize));
    }
  } else {
    const bool transposes = in.row_step == kSize && std::min(rows, columns) >= 8;
    (transposes ? transpose_plane<T> : convert_rows<T, T, false>)(out, in, rows, columns);
  }
}

// Rows of three bytes, such as an image's pixels, into a packed plane. All but the outer ones move
// as four: the extra byte is read from within the source, and overwritten by the next row.
void copy_triples(char* out, const char* in, int64_t in_step, int64_t rows) {
  std::memcpy(out, in, 3);
#pragma GCC unroll 8
  for (int64_t r = 1; r < rows - 1; ++r) std::memcpy(out + 3 * r, in + r * in_step, 4);
  std::memcpy(out + 3 * (rows - 1), in + (rows - 1) * in_step, 3);
}

void copy_packed_rows(Plane out, Plane in, int64_t rows, int64_t bytes) {
  if (bytes == 3 && out.row_step == 3 && in.row_step != 0 && rows > 0) {
    return copy_triples(out.data, in.data, in.row_step, rows);
  }
  with_run_copier(bytes, [=](const auto& copy) {
    for (int64_t r = 0; r < rows; ++r) copy(out.data + r * out.row_step, in.data + r * in.row_step);
  });
}

}  // namespace

void cast_plane(Plane out, Plane in, int64_t rows, int64_t columns) {
  if (out.dtype == in.dtype && is_packed(out) && is_packed(in) && columns > 1) {
    return copy_packed_rows(out, in, rows, columns * size_of(out.dtype));
  }
  // A loop over very short rows spends its time starting them.
  if (columns < 4 && rows > 4 * columns) {
    std::swap(out.row_step, out.column_step);
    std::swap(in.row_step, in.column_step);
    std::swap(rows, columns);
  }
  if (out.dtype == in.dtype) {
    visit_by_size(out.dtype, [&]<class T>() { move_plane<T>(out, in, rows, columns); });
  } else if (!convert_with_simd(out, in, rows, columns)) {
    const int pair = static_cast<int>(out.dtype) * kDTypeCount + static_cast<int>(in.dtype);
    kConverters[pair](out, in, rows, columns);
  }
}

}  // namespace rushlight::kernels
