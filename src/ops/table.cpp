#include "ops/table.h"

#include <string>
#include <unordered_map>

namespace rushlight {
namespace {

// A derived form appears in Python wherever the written one does.
void share_names(const OpDef& written, OpDef& derived) {
  derived.exposure = written.exposure;
  derived.takes_numbers = written.takes_numbers;
  for (const std::string& alias : written.aliases) {
    derived.aliases.push_back(derived.form == Form::InPlace ? alias + "_"
                                                            : alias.substr(0, alias.size() - 1));
  }
}

struct Table {
  Table() {
    for (const Op* op : written_ops()) {
      const OpDef& written = op->def();
      add(written);
      if (const OpDef* derived = written.in_place ? written.in_place : written.functional) {
        share_names(written, const_cast<OpDef&>(*derived));
        add(*derived);
      }
    }
    for (const Rule* rule : written_rules()) {
      const auto found = by_name.find(std::string(rule->op));
      check(found != by_name.end(), "there is a rule for '{}', but no such operator", rule->op);
      found->second->check_signature(rule->function);
      const_cast<OpDef*>(found->second)->rules[static_cast<int>(rule->layer)] = rule->function;
    }
  }

  void add(const OpDef& op) {
    check(by_name.emplace(op.schema.full_name(), &op).second, "{} is defined twice", op.schema);
    ops.push_back(&op);
  }

  std::vector<const OpDef*> ops;
  std::unordered_map<std::string, const OpDef*> by_name;
};

const Table& table() {
  static const Table& instance = *new Table;
  return instance;
}

}  // namespace

const std::vector<const OpDef*>& all_ops() { return table().ops; }

const OpDef* find_op(std::string_view full_name) {
  const auto found = table().by_name.find(std::string(full_name));
  return found == table().by_name.end() ? nullptr : found->second;
}

}  // namespace rushlight
