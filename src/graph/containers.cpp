#include "graph/containers.h"

#include <algorithm>

#include "graph/node_kinds.h"
#include "ops/ops.h"

namespace rushlight::graph {

bool is_equal(const Datum& a, const Datum& b) {
  if (a.is_number() && b.is_number()) {
    if (a.scalar().is_inexact() || b.scalar().is_inexact()) {
      return a.scalar().to<Complex128>() == b.scalar().to<Complex128>();
    }
    return a.integer() == b.integer();
  }
  if (a.kind() != b.kind()) return false;
  if (a.identity() && a.identity() == b.identity()) return true;
  const Descent descent;
  switch (a.kind()) {
    case DatumKind::Tensor:
      return is_nonzero(eq(a.tensor(), b.tensor()));
    case DatumKind::List:
    case DatumKind::Tuple:
      return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(),
                        is_equal);
    case DatumKind::Dict:
      for (const Dict::Entry& entry : a.dict().entries()) {
        const Datum* other = b.dict().find(entry.first);
        if (!other || !is_equal(entry.second, *other)) return false;
      }
      return a.dict().size() == b.dict().size();
    default:
      return is_identical(a, b);
  }
}

size_t Dict::Hash::operator()(const Datum& key) const {
  check<ErrorKind::Type>(!key.is(DatumKind::List) && !key.is(DatumKind::Dict),
                         "a list or a dict cannot be a key");
  return hash_of(key);
}

bool Dict::Same::operator()(const Datum& a, const Datum& b) const {
  return a.is_tensor() ? a.identity() == b.identity() : is_equal(a, b);
}

std::vector<Dict::Entry> Dict::entries() const {
  std::vector<Entry> present;
  for (const std::optional<Entry>& entry : entries_) {
    if (entry) present.push_back(*entry);
  }
  return present;
}

const Datum* Dict::find(const Datum& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second]->second;
}

void Dict::set(Datum key, Datum value) {
  const auto [found, is_new] = positions_.try_emplace(std::move(key), entries_.size());
  if (is_new) entries_.emplace_back(Entry(found->first, Datum()));
  entries_[found->second]->second = std::move(value);
}

void Dict::erase(const Datum& key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return;
  entries_[found->second].reset();
  positions_.erase(found);
  if (entries_.size() <= 2 * positions_.size()) return;
  std::vector<Entry> present = entries();
  clear();
  for (Entry& entry : present) set(std::move(entry.first), std::move(entry.second));
}

void Dict::clear() {
  entries_.clear();
  positions_.clear();
}

}  // namespace rushlight::graph
