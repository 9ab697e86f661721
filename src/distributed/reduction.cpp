#include "distributed/reduction.h"

#include <algorithm>
#include <array>

namespace rushlight::distributed {
namespace {

// Half types are widened. So are integers that are averaged, whose sum may not fit.
template <class T, class Total, class Combine>
void fold(Span<const char*> sources, char* result, int64_t count, const Combine& combine,
          bool averages = false) {
  constexpr int64_t kBlock = 512;
  std::array<Total, kBlock> totals;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    const auto part = [&](int64_t s) { return reinterpret_cast<const T*>(sources[s]) + start; };
    const T* first = part(0);
    for (int64_t i = 0; i < length; ++i) totals[i] = convert<Total>(first[i]);
    for (int64_t s = 1; s < sources.size(); ++s) {
      const T* next = part(s);
      for (int64_t i = 0; i < length; ++i) totals[i] = combine(totals[i], convert<Total>(next[i]));
    }
    if (averages) {
      const auto divisor = static_cast<Total>(sources.size());
      for (int64_t i = 0; i < length; ++i) totals[i] /= divisor;
    }
    T* out = reinterpret_cast<T*>(result) + start;
    for (int64_t i = 0; i < length; ++i) out[i] = convert<T>(totals[i]);
  }
}

template <class T>
void combine_floats(ReduceOp op, Span<const char*> sources, char* result, int64_t count) {
  using Total = std::conditional_t<kIsHalf<T>, float, T>;
  const auto run = [&](const auto& combine) {
    fold<T, Total>(sources, result, count, combine, op == ReduceOp::Average);
  };
  if (op == ReduceOp::Product) return run([](Total a, Total b) { return a * b; });
  // NaN wins either comparison.
  if (op == ReduceOp::Min) return run([](Total a, Total b) { return a < b || a != a ? a : b; });
  if (op == ReduceOp::Max) return run([](Total a, Total b) { return a > b || a != a ? a : b; });
  run([](Total a, Total b) { return a + b; });
}

template <class T>
void combine_integers(ReduceOp op, Span<const char*> sources, char* result, int64_t count) {
  // Unsigned arithmetic wraps.
  using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const auto run = [&](const auto& combine) { fold<T, T>(sources, result, count, combine); };
  if (op == ReduceOp::Min) return run([](T a, T b) { return std::min(a, b); });
  if (op == ReduceOp::Max) return run([](T a, T b) { return std::max(a, b); });
  if (op == ReduceOp::Product) return run([](T a, T b) { return T(Word(a) * Word(b)); });
  if (op == ReduceOp::Sum) return run([](T a, T b) { return T(Word(a) + Word(b)); });
  const auto add = [](int64_t a, int64_t b) { return int64_t(uint64_t(a) + uint64_t(b)); };
  fold<T, int64_t>(sources, result, count, add, true);
}

void combine_bytes(ReduceOp op, Span<const char*> sources, char* result, int64_t count) {
  const auto run = [&](const auto& combine) {
    fold<uint8_t, uint8_t>(sources, result, count, combine);
  };
  if (op == ReduceOp::Xor) return run([](uint8_t a, uint8_t b) -> uint8_t { return a ^ b; });
  if (op == ReduceOp::And || op == ReduceOp::Product || op == ReduceOp::Min) {
    return run([](uint8_t a, uint8_t b) -> uint8_t { return a & b; });
  }
  run([](uint8_t a, uint8_t b) -> uint8_t { return a | b; });
}

}  // namespace

std::string_view name_of(ReduceOp op) {
  constexpr std::array kNames{"sum", "avg", "product", "min", "max", "band", "bor", "bxor"};
  return kNames.at(static_cast<int>(op));
}

void check_reducible(ReduceOp op, DType dtype) {
  const bool is_meaningless = (op >= ReduceOp::And && is_inexact(dtype)) ||
                              (op > ReduceOp::Average && is_complex(dtype)) ||
                              (op == ReduceOp::Average && dtype == DType::Bool);
  if (!is_meaningless) return;
  raise_error(is_complex(dtype) ? ErrorKind::Value : ErrorKind::Runtime, "cannot reduce {} with {}",
              {dtype, name_of(op)});
}

void combine(ReduceOp op, DType dtype, Span<const char*> sources, char* result, int64_t count) {
  if (op >= ReduceOp::And || dtype == DType::Bool) {
    combine_bytes(op, sources, result, count * size_of(dtype));
  } else if (is_inexact(dtype)) {
    visit<float, double, Float16, BFloat16>(real_dtype(dtype), [&]<class T>() {
      combine_floats<T>(op, sources, result, is_complex(dtype) ? 2 * count : count);
    });
  } else {
    visit<uint8_t, int8_t, int16_t, int32_t, int64_t>(
        dtype, [&]<class T>() { combine_integers<T>(op, sources, result, count); });
  }
}

}  // namespace rushlight::distributed
