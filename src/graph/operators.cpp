// The table of operators by kind.
#include "graph/operators.h"

#include <deque>
#include <mutex>
#include <unordered_map>

#include "core/fork_gate.h"
#include "graph/builtins/tables.h"
#include "ops/forms.h"
#include "ops/registry.h"
#include "ops/table.h"

namespace rushlight::graph {
namespace {

// Signatures are parsed when their name is first asked for, which keeps a first trace quick.
class Table {
 public:
  Table() {
    for (const Span<Builtin> builtins : builtin_tables()) {
      for (const Builtin& builtin : builtins) {
        const std::string_view text = builtin.signature;
        named_[text.substr(0, text.find_first_of(".("))].builtins.push_back(&builtin);
      }
    }
    for (const OpDef* op : all_ops()) {
      entry_for(op->schema.name).ops.push_back(op);
      for (const std::string& alias : op->aliases) entry_for(alias).ops.push_back(op);
    }
  }

  std::vector<const Operator*> find(std::string_view kind) {
    const BriefLock lock(mutex_);
    const auto found = named_.find(kind);
    if (found == named_.end()) {
      std::vector<const Operator*> registered;
      for (const OpDef* op : registered_ops()) {
        if (op->schema.name == kind) registered.push_back(&wrap(*op));
      }
      return registered;
    }
    Entry& entry = found->second;
    if (!entry.operators.empty()) return entry.operators;
    for (const Builtin* builtin : entry.builtins) {
      entry.operators.push_back(new Operator{Signature::parse(builtin->signature), nullptr,
                                             builtin->run, builtin->has_side_effects});
    }
    for (const OpDef* op : entry.ops) entry.operators.push_back(&wrap(*op));
    for (const OpDef* op : entry.ops) {
      if (const OpDef* with_out = out_form(*op)) entry.operators.push_back(&wrap(*with_out));
    }
    return entry.operators;
  }

  const Operator& wrap(const OpDef& op) {
    const BriefLock lock(mutex_);
    if (const auto found = wrapped_.find(&op); found != wrapped_.end()) return found->second;
    const bool is_own = op.schema.name.find("::") == std::string::npos;
    Operator wrapper{Signature::parse((is_own ? "aten::" : "") + to_text(op.schema)), &op};
    // Such an operator can only be a check.
    wrapper.has_side_effects = op.schema.returns.empty() && op.written_arguments == 0;
    return wrapped_.emplace(&op, std::move(wrapper)).first->second;
  }

  std::vector<std::string_view> kinds() const {
    std::vector<std::string_view> all;
    all.reserve(named_.size());
    for (const auto& entry : named_) all.push_back(entry.first);
    return all;
  }

 private:
  struct Entry {
    std::vector<const Builtin*> builtins;
    std::vector<const OpDef*> ops;
    std::vector<const Operator*> operators;
  };

  Entry& entry_for(const std::string& name) {
    return named_[names_.emplace_back(name.find("::") == std::string::npos ? "aten::" + name
                                                                           : name)];
  }

  std::recursive_mutex mutex_;
  std::deque<std::string> names_;
  std::unordered_map<std::string_view, Entry> named_;
  std::unordered_map<const OpDef*, Operator> wrapped_;
};

Table& table() {
  static Table& instance = *new Table;
  return instance;
}

}  // namespace

std::vector<const Operator*> operators_named(std::string_view kind) { return table().find(kind); }

const Operator& operator_for(const OpDef& op) { return table().wrap(op); }

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> all;
  for (const std::string_view kind : table().kinds()) {
    for (const Operator* op : operators_named(kind)) {
      if (op->signature.name == kind) all.push_back(op);
    }
  }
  for (const OpDef* op : registered_ops()) all.push_back(&operator_for(*op));
  return all;
}

}  // namespace rushlight::graph
