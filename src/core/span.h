// A borrowed, read-only run of values, with signed sizes and brace initialisation.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>

namespace rushlight {

template <class T>
class Span {
 public:
  using value_type = T;

  constexpr Span() = default;
  constexpr Span(const T* first, int64_t count) : data_(first), size_(count) {}
  // These two borrow from a temporary when given one, so they suit arguments, not variables.
  constexpr Span(const T& only) : data_(&only), size_(1) {}
  constexpr Span(std::initializer_list<T> values) : Span(values.begin(), values.size()) {}
  template <class Container>
  requires std::same_as<typename Container::value_type, T>
  constexpr Span(const Container& values) : Span(values.data(), values.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr int64_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](int64_t i) const { return data_[i]; }
  constexpr const T& front() const { return data_[0]; }
  constexpr const T& back() const { return data_[size_ - 1]; }

  constexpr Span first(int64_t count) const { return Span(data_, count); }
  constexpr Span last(int64_t count) const { return Span(end() - count, count); }
  constexpr Span drop_first(int64_t count = 1) const { return last(size_ - count); }
  constexpr Span drop_last(int64_t count = 1) const { return first(size_ - count); }
  constexpr bool contains(const T& value) const {
    return std::find(begin(), end(), value) != end();
  }

 private:
  const T* data_ = nullptr;
  int64_t size_ = 0;
};

using Ints = Span<int64_t>;
using Floats = Span<double>;

// A loop, because these lists are too short to repay a call to memcmp.
constexpr bool operator==(Ints a, Ints b) {
  if (a.size() != b.size()) return false;
  for (int64_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

// Stands for std::optional<Span<T>>, which braces cannot initialise. `{}` is "none".
template <class T>
class OptionalSpan {
 public:
  constexpr OptionalSpan() = default;
  constexpr OptionalSpan(const T& only) : values_(only), present_(true) {}
  constexpr OptionalSpan(std::initializer_list<T> values) : values_(values), present_(true) {}
  template <class Container>
  requires std::same_as<typename Container::value_type, T>
  constexpr OptionalSpan(const Container& values) : values_(values), present_(true) {}

  constexpr bool has_value() const { return present_; }
  constexpr explicit operator bool() const { return present_; }
  // Empty when there is none.
  constexpr Span<T> operator*() const { return values_; }
  constexpr const Span<T>* operator->() const { return &values_; }

 private:
  Span<T> values_;
  bool present_ = false;
};

using OptionalInts = OptionalSpan<int64_t>;
using OptionalFloats = OptionalSpan<double>;

}  // namespace rushlight
