// A vector that keeps its first few elements inline, so that shapes and edges need no heap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>

#include "core/allocator.h"
#include "core/span.h"

namespace rushlight {

template <class T, int kInline>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the buffer
  explicit SmallVector(int64_t count) { resize(count); }
  SmallVector(int64_t count, const T& value) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values); }
  SmallVector(Span<T> values) { append(values); }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) *this = SmallVector(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }
  ~SmallVector() { release(); }

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](int64_t i) { return data_[i]; }
  const T& operator[](int64_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(int64_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count);
    }
  }
  void push_back(T value) {
    reserve(size_ + 1);
    new (data_ + size_++) T(std::move(value));
  }
  template <class... Params>
  T& emplace_back(Params&&... params) {
    reserve(size_ + 1);
    T* made = new (data_ + size_) T(std::forward<Params>(params)...);
    ++size_;
    return *made;
  }
  // `values` must lie outside this vector.
  void append(Span<T> values) {
    reserve(size_ + values.size());
    for (const T& value : values) new (data_ + size_++) T(value);
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void clear() {
    while (size_ > 0) pop_back();
  }
  void resize(int64_t count) {
    reserve(count);
    while (size_ > count && size_ > 0) pop_back();
    while (size_ < count) new (data_ + size_++) T();
  }
  void resize(int64_t count, T value) {
    reserve(count);
    while (size_ > count && size_ > 0) pop_back();
    while (size_ < count) new (data_ + size_++) T(value);
  }
  void insert_at(int64_t position, T value) {
    push_back(std::move(value));
    for (int64_t i = size_ - 1; i > position; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase_at(int64_t position) {
    for (int64_t i = position + 1; i < size_; ++i) data_[i - 1] = std::move(data_[i]);
    pop_back();
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(buffer_); }

  [[gnu::noinline]] void grow(int64_t count) {
    check(count < INT32_MAX / 2, "a list of {} items is too long", count);
    const int32_t capacity = std::max(static_cast<int32_t>(count), 2 * capacity_);
    T* larger = static_cast<T*>(allocate_bytes(capacity * sizeof(T)));
    const int32_t size = size_;
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger;
    size_ = size;
    capacity_ = capacity;
  }

  void release() {
    std::destroy(begin(), end());
    if (data_ != inline_data()) free_bytes(data_, capacity_ * sizeof(T));
  }

  void take(SmallVector& other) {
    if (other.data_ == other.inline_data()) {
      data_ = inline_data();
      capacity_ = kInline;
      for (size_ = 0; size_ < other.size_; ++size_) new (end()) T(std::move(other[size_]));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, kInline);
    }
  }

  T* data_ = inline_data();
  int32_t size_ = 0;
  int32_t capacity_ = kInline;
  alignas(T) char buffer_[kInline * sizeof(T)];
};

// Sizes, strides, or a list of dimensions.
using Dims = SmallVector<int64_t, 5>;

}  // namespace rushlight
