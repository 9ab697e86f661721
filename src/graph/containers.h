// A graph's dict, which keeps its order as Python's does, and equality between data.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/datum.h"

namespace rushlight::graph {

// Python's ==. Tensors are equal if they are the same one, or hold one equal element each.
bool is_equal(const Datum& a, const Datum& b);

class Dict final : public RefCounted {
 public:
  using Entry = std::pair<Datum, Datum>;

  int64_t size() const { return std::ssize(positions_); }
  std::vector<Entry> entries() const;
  // Null if there is none.
  const Datum* find(const Datum& key) const;
  void set(Datum key, Datum value);
  void erase(const Datum& key);
  void clear();

 private:
  struct Hash {
    size_t operator()(const Datum& key) const;
  };
  struct Same {
    bool operator()(const Datum& a, const Datum& b) const;
  };

  // An erased entry leaves a gap, until the gaps outnumber the entries.
  std::vector<std::optional<Entry>> entries_;
  std::unordered_map<Datum, size_t, Hash, Same> positions_;
};

}  // namespace rushlight::graph
