// A cache of bounded size, which forgets what has gone unused for longest.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/span.h"

namespace rushlight {

// Keys are lists of integers. The caller holds a lock if threads share it.
template <class T>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(int64_t capacity) : capacity_(capacity) {}

  int64_t size() const { return std::ssize(entries_); }

  // Null if there is none.
  const T* find(Ints key) {
    if (!entries_.empty() && Ints(entries_.front().key) == key) return &entries_.front().value;
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &entries_.front().value;
  }

  void add(Ints key, T value) {
    if (find(key)) return;
    if (size() == capacity_) {
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({{key.begin(), key.end()}, std::move(value)});
    positions_.emplace(entries_.front().key, entries_.begin());
  }

  void clear() {
    positions_.clear();
    entries_.clear();
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    T value;
  };
  struct Hash {
    size_t operator()(Ints key) const {
      uint64_t hash = 0;
      for (const int64_t word : key) hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
      return hash;
    }
  };

  int64_t capacity_;
  // The latest first. The map's keys borrow from these.
  std::list<Entry> entries_;
  std::unordered_map<Ints, typename std::list<Entry>::iterator, Hash> positions_;
};

}  // namespace rushlight
