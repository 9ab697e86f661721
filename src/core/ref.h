// Intrusive reference counting, on memory from the caching allocator.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <utility>

#include "core/allocator.h"

namespace rushlight {

// Starts with the one reference that Ref::adopt takes over.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  static void* operator new(size_t size) { return allocate_bytes(size); }
  static void operator delete(void* memory, size_t size) { free_bytes(memory, size); }

  int32_t use_count() const { return count_.load(std::memory_order_acquire); }
  void retain() { count_.fetch_add(1, std::memory_order_relaxed); }
  void release() {
    if (count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }
  // For holders of a plain pointer, under a lock that the destructor also takes.
  bool retain_if_alive() {
    int32_t count = use_count();
    while (count > 0 && !count_.compare_exchange_weak(count, count + 1)) {
    }
    return count > 0;
  }

 protected:
  virtual void destroy() { delete this; }

 private:
  std::atomic<int32_t> count_{1};
};

template <class T>
class Ref {
 public:
  constexpr Ref() = default;
  explicit Ref(T* shared) : object_(shared) {
    if (object_) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <std::derived_from<T> Derived>
  Ref(Ref<Derived> other) : object_(other.leak()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_) object_->release();
  }

  static Ref adopt(T* owned) {
    Ref ref;
    ref.object_ = owned;
    return ref;
  }
  // Gives up the reference without releasing it.
  T* leak() { return std::exchange(object_, nullptr); }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  T* object_ = nullptr;
};

template <class T, class... Params>
Ref<T> make_ref(Params&&... params) {
  return Ref<T>::adopt(new T(std::forward<Params>(params)...));
}

}  // namespace rushlight
