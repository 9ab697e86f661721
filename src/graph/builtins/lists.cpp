// Python's operations on lists.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/builtins/tables.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"

namespace rushlight::graph {
namespace {

Datum& item_at(const Call& call) {
  Data& items = call[0].items();
  return items[position_of(call[1].integer(), std::ssize(items))];
}

Data::iterator find_item(const Call& call) {
  Data& items = call[0].items();
  return std::find_if(items.begin(), items.end(),
                      [&](const Datum& item) { return is_equal(item, call[1]); });
}

int64_t index_of_item(const Call& call) {
  const auto found = find_item(call);
  if (found == call[0].items().end())
    fail<ErrorKind::Value>("{} is not in the list", repr_of(call[1]));
  return found - call[0].items().begin();
}

void erase_item(const Call& call, int64_t index) {
  Data& items = call[0].items();
  items.erase(items.begin() + position_of(index, std::ssize(items)));
}

void pop_item(Call& call) {
  call.give(item_at(call));
  erase_item(call, call[1].integer());
}

void insert_item(Call& call) {
  Data& items = call[0].items();
  items.insert(items.begin() + Slice(std::ssize(items), call[1], {}, 1).first, call[2]);
}

// `more` is a copy, because a list may extend itself.
Data& extended(Data& items, const Data more) {  // NOLINT(performance-unnecessary-value-param)
  items.insert(items.end(), more.begin(), more.end());
  return items;
}

void concatenate(Call& call) {
  Data items = call[0].items();
  call.give(Datum::list(std::move(extended(items, call[1].items()))));
}

Datum repeated(const Data& items, int64_t times) {
  Data all;
  const int64_t count = checked_mul(std::ssize(items), std::max<int64_t>(times, 0));
  check<ErrorKind::OutOfMemory>(static_cast<size_t>(count) < all.max_size(),
                                "a list cannot have {} items", count);
  all.reserve(count);
  while (std::ssize(all) < count) all.insert(all.end(), items.begin(), items.end());
  return Datum::list(std::move(all));
}

void slice_list(Call& call) {
  const Data& items = call[0].items();
  const Slice slice(std::ssize(items), call[1], call[2], call[3]);
  Data picked;
  for (int64_t i = 0; i < slice.count; ++i) picked.push_back(items[slice.first + i * slice.step]);
  call.give(Datum::list(std::move(picked)));
}

// NaN goes last, so that this is an order.
bool is_less(const Datum& a, const Datum& b) {
  if (a.is(DatumKind::String)) return a.text() < b.text();
  if (a.is(DatumKind::Tuple) || a.is(DatumKind::List)) {
    const Descent descent;
    return std::lexicographical_compare(a.items().begin(), a.items().end(), b.items().begin(),
                                        b.items().end(), is_less);
  }
  if (!a.is(DatumKind::Float) && !b.is(DatumKind::Float)) return a.integer() < b.integer();
  return a.real() < b.real() || (std::isnan(b.real()) && !std::isnan(a.real()));
}

Data& sorted(Data& items, bool reverses) {
  std::stable_sort(items.begin(), items.end(), [=](const Datum& a, const Datum& b) {
    return reverses ? is_less(b, a) : is_less(a, b);
  });
  return items;
}

template <bool kGreatest>
void extreme(Call& call) {
  const Data& items = call[0].items();
  check<ErrorKind::Value>(!items.empty(), "an empty list has no {}", kGreatest ? "max" : "min");
  call.give(*(kGreatest ? std::max_element(items.begin(), items.end(), is_less)
                        : std::min_element(items.begin(), items.end(), is_less)));
}

void sum_ints(Call& call) {
  uint64_t sum = 0;
  for (const Datum& item : call[0].items()) sum += item.integer();
  call.give(static_cast<int64_t>(sum));
}

void sum_floats(Call& call) {
  double sum = 0;
  for (const Datum& item : call[0].items()) sum += item.real();
  call.give(sum);
}

template <bool kTruth>
bool has_item_that_is(const Datum& list) {
  return std::any_of(list.items().begin(), list.items().end(),
                     [](const Datum& item) { return (item.real() != 0) == kTruth; });
}

const auto kLists = std::to_array<Builtin>({
    {"aten::len.t(t[] list) -> int", [](Call& call) { call.give(call[0].items().size()); }},
    {"aten::__getitem__.t(t[](a) list, int index) -> t(*)",
     [](Call& call) { call.give(item_at(call)); }},
    {"aten::_set_item.t(t[](a!) list, int index, t(b -> *) item) -> t[](a!)",
     [](Call& call) {
       item_at(call) = call[2];
       call.give(call[0]);
     }},
    {"aten::append.t(t[](a!) self, t(c -> *) item) -> t[](a!)",
     [](Call& call) {
       call[0].items().push_back(call[1]);
       call.give(call[0]);
     }},
    {"aten::extend.t(t[](a!) self, t[](b -> *) other) -> ()",
     [](Call& call) { extended(call[0].items(), call[1].items()); }},
    {"aten::add_.t(t[](a!) self, t[](b -> *) other) -> t[](a!)",
     [](Call& call) {
       extended(call[0].items(), call[1].items());
       call.give(call[0]);
     }},
    {"aten::insert.t(t[](a!) self, int index, t(b -> *) item) -> ()", insert_item},
    {"aten::pop.t(t[](a!) self, int index=-1) -> t(*)", pop_item},
    {"aten::Delete.t(t[](a!) self, int index) -> ()",
     [](Call& call) { erase_item(call, call[1].integer()); }},
    {"aten::remove.t(t[](a!) self, t item) -> ()",
     [](Call& call) { erase_item(call, index_of_item(call)); }},
    {"aten::clear.t(t[](a!) self) -> ()", [](Call& call) { call[0].items().clear(); }},
    {"aten::reverse.t(t[](a!) self) -> ()",
     [](Call& call) { std::reverse(call[0].items().begin(), call[0].items().end()); }},
    {"aten::sort.t(t[](a!) self, bool reverse=False) -> ()",
     [](Call& call) {
       // A comparison may raise.
       Data items = call[0].items();
       call[0].items() = sorted(items, call[1].boolean());
     }},
    {"aten::sorted.t(t[](a) list, bool reverse=False) -> t(*)[]",
     [](Call& call) {
       Data items = call[0].items();
       call.give(Datum::list(sorted(items, call[1].boolean())));
     }},
    {"aten::list.t(t[](a) list) -> t(*)[]",
     [](Call& call) { call.give(Datum::list(call[0].items())); }},
    {"aten::copy.t(t[](a) self) -> t(*)[]",
     [](Call& call) { call.give(Datum::list(call[0].items())); }},
    {"aten::add.t(t[](a) a, t[](b) b) -> t(*)[]", concatenate},
    {"aten::mul.left_t(t[](a) list, int times) -> t(*)[]",
     [](Call& call) { call.give(repeated(call[0].items(), call[1].integer())); }},
    {"aten::mul.right_t(int times, t[](a) list) -> t(*)[]",
     [](Call& call) { call.give(repeated(call[1].items(), call[0].integer())); }},
    {"aten::slice.t(t[](a) list, int? start=None, int? end=None, int step=1) -> t(*)[]",
     slice_list},
    {"aten::__contains__.t(t[] list, t item) -> bool",
     [](Call& call) { call.give(find_item(call) != call[0].items().end()); }},
    {"aten::index.t(t[] self, t item) -> int", [](Call& call) { call.give(index_of_item(call)); }},
    {"aten::count.t(t[] self, t item) -> int",
     [](Call& call) {
       call.give(std::count_if(call[0].items().begin(), call[0].items().end(),
                               [&](const Datum& item) { return is_equal(item, call[1]); }));
     }},
    {"aten::eq.t(t[] a, t[] b) -> bool", [](Call& call) { call.give(is_equal(call[0], call[1])); }},
    {"aten::ne.t(t[] a, t[] b) -> bool",
     [](Call& call) { call.give(!is_equal(call[0], call[1])); }},
    {"prim::min.t(t[] list) -> t", extreme<false>},
    {"prim::max.t(t[] list) -> t", extreme<true>},
    {"aten::sum.int(int[] list) -> int", sum_ints},
    {"aten::sum.bool(bool[] list) -> int", sum_ints},
    {"aten::sum.float(float[] list) -> float", sum_floats},
    {"aten::any.list(Scalar[] list) -> bool",
     [](Call& call) { call.give(has_item_that_is<true>(call[0])); }},
    {"aten::all.list(Scalar[] list) -> bool",
     [](Call& call) { call.give(!has_item_that_is<false>(call[0])); }},
});

}  // namespace

Span<Builtin> list_builtins() { return kLists; }

Slice::Slice(int64_t size, const Datum& start, const Datum& end, const Datum& given_step)
    : step(std::max(given_step.integer(), -INT64_MAX)) {
  check<ErrorKind::Value>(step != 0, "a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](const Datum& given, bool is_low) {
    if (given.is_none()) return is_low ? lowest : size + lowest;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, size + lowest);
  };
  first = bound(start, step > 0);
  const int64_t span = (bound(end, step < 0) - first) * (step > 0 ? 1 : -1);
  count = span <= 0 ? 0 : (span - 1) / std::abs(step) + 1;
}

int64_t position_of(int64_t index, int64_t size) {
  check<ErrorKind::Index>(index >= -size && index < size, "index {} is out of range for {} items",
                          index, size);
  return index < 0 ? index + size : index;
}

}  // namespace rushlight::graph
