// Python's operations on dicts. Keys, values and items come as lists.
#include <array>

#include "graph/builtins/tables.h"
#include "graph/containers.h"

namespace rushlight::graph {
namespace {

const Datum& value_at(const Call& call) {
  const Datum* value = call[0].dict().find(call[1]);
  if (!value) fail<ErrorKind::Key>("{}", repr_of(call[1]));
  return *value;
}

void value_or_default(Call& call) {
  const Datum* value = call[0].dict().find(call[1]);
  call.give(value ? *value : call.size() > 2 ? call[2] : Datum());
}

Datum key_of(const Dict::Entry& entry) { return entry.first; }
Datum value_of(const Dict::Entry& entry) { return entry.second; }
Datum pair_of(const Dict::Entry& entry) { return Datum::tuple({entry.first, entry.second}); }

template <Datum (*kPart)(const Dict::Entry&)>
void list_each(Call& call) {
  Data parts;
  for (const Dict::Entry& entry : call[0].dict().entries()) parts.push_back(kPart(entry));
  call.give(Datum::list(std::move(parts)));
}

void add_entries(Dict& to, const Dict& from) {
  for (Dict::Entry& entry : from.entries()) to.set(std::move(entry.first), std::move(entry.second));
}

void copy_dict(Call& call) {
  auto copy = make_ref<Dict>();
  add_entries(*copy, call[0].dict());
  call.give(copy);
}

void dict_of_pairs(Call& call) {
  auto dict = make_ref<Dict>();
  for (const Datum& pair : call[0].items()) {
    check<ErrorKind::Value>(pair.items().size() == 2, "expected pairs of a key and a value");
    dict->set(pair.items()[0], pair.items()[1]);
  }
  call.give(dict);
}

void erase_entry(Call& call) {
  value_at(call);
  call[0].dict().erase(call[1]);
}

const auto kDicts = std::to_array<Builtin>({
    {"aten::len.Dict(Dict(k, v) self) -> int",
     [](Call& call) { call.give(call[0].dict().size()); }},
    {"aten::__getitem__.Dict(Dict(k, v)(a) self, k key) -> v(*)",
     [](Call& call) { call.give(value_at(call)); }},
    {"aten::_set_item.Dict(Dict(k, v)(a!) self, k(b -> *) key, v(c -> *) value) -> ()",
     [](Call& call) { call[0].dict().set(call[1], call[2]); }},
    {"aten::__contains__.Dict(Dict(k, v) self, k key) -> bool",
     [](Call& call) { call.give(call[0].dict().find(call[1]) != nullptr); }},
    {"aten::get(Dict(k, v)(a) self, k key) -> v(*)?", value_or_default},
    {"aten::get.default(Dict(k, v)(a) self, k key, v(b -> *) default_value) -> v(*)",
     value_or_default},
    {"aten::setdefault(Dict(k, v)(a!) self, k(b -> *) key, v(c -> *) default_value) -> v(*)",
     [](Call& call) {
       if (!call[0].dict().find(call[1])) call[0].dict().set(call[1], call[2]);
       call.give(value_at(call));
     }},
    {"aten::pop.Dict(Dict(k, v)(a!) self, k key) -> v(*)",
     [](Call& call) {
       call.give(value_at(call));
       call[0].dict().erase(call[1]);
     }},
    {"aten::pop.Dict_default(Dict(k, v)(a!) self, k key, v(b -> *) default_value) -> v(*)",
     [](Call& call) {
       value_or_default(call);
       call[0].dict().erase(call[1]);
     }},
    {"aten::Delete.Dict(Dict(k, v)(a!) self, k key) -> ()", erase_entry},
    {"aten::clear.Dict(Dict(k, v)(a!) self) -> ()", [](Call& call) { call[0].dict().clear(); }},
    {"aten::update(Dict(k, v)(a!) self, Dict(k, v)(b -> *) other) -> ()",
     [](Call& call) { add_entries(call[0].dict(), call[1].dict()); }},
    {"aten::keys(Dict(k, v)(a) self) -> k(*)[]", list_each<key_of>},
    {"aten::values.Dict(Dict(k, v)(a) self) -> v(*)[]", list_each<value_of>},
    {"aten::items(Dict(k, v)(a) self) -> ((k, v)(*)[])", list_each<pair_of>},
    {"aten::copy.Dict(Dict(k, v)(a) self) -> Dict(k, v(*))", copy_dict},
    {"aten::dict.Dict(Dict(k, v)(a) self) -> Dict(k, v(*))", copy_dict},
    {"aten::dict.pairs((k, v)[](a) pairs) -> Dict(k, v(*))", dict_of_pairs},
    {"aten::eq.Dict(Dict(k, v) a, Dict(k, v) b) -> bool",
     [](Call& call) { call.give(is_equal(call[0], call[1])); }},
    {"aten::ne.Dict(Dict(k, v) a, Dict(k, v) b) -> bool",
     [](Call& call) { call.give(!is_equal(call[0], call[1])); }},
});

}  // namespace

Span<Builtin> dict_builtins() { return kDicts; }

}  // namespace rushlight::graph
