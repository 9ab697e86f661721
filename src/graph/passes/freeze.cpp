// Turns a module's attributes into constants of its methods, except those that can change.
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/containers.h"
#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/ranks.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

// Constants decide branches, and what those no longer change can be frozen in the next round.
constexpr int kMostRounds = 8;

// Calls visit(part) for the datum and for all that its containers hold.
void for_each_part(const Datum& datum, FunctionRef<void(const Datum&)> visit, int depth = 0) {
  check(depth < kMaxNesting, "freeze: an attribute nests more than {} deep", kMaxNesting);
  visit(datum);
  if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
    for (const Datum& item : datum.items()) for_each_part(item, visit, depth + 1);
  } else if (datum.is(DatumKind::Dict)) {
    for (const Dict::Entry& entry : datum.dict().entries()) {
      for_each_part(entry.second, visit, depth + 1);
    }
  }
}

// What a write through any alias would change; null for what cannot be written.
const void* memory_of(const Datum& datum) {
  if (datum.is_tensor()) return datum.tensor().storage().get();
  return datum.is(DatumKind::List) || datum.is(DatumKind::Dict) ? datum.identity() : nullptr;
}

// The values that may be written to, through themselves or through what is made from them. Alias
// analysis would not do: it takes all attributes and inputs for aliases of each other.
class WrittenValues {
 public:
  explicit WrittenValues(const Graph& graph)
      : sources_(graph.value_count()), written_(graph.value_count()) {
    for (const Node* node : graph.block().all_nodes()) add(*node);
    while (!pending_.empty()) {
      const Value* value = pending_.back();
      pending_.pop_back();
      for (const Value* source : sources_[value->id()]) mark(source);
    }
  }

  bool contains(const Value* value) const { return written_[value->id()]; }

 private:
  void mark(const Value* value) {
    if (written_[value->id()] || !is_mutable(value->type)) return;
    written_[value->id()] = true;
    pending_.push_back(value);
  }
  void flow(Values from, Values to) {
    for (const Value* target : to) {
      std::vector<const Value*>& sources = sources_[target->id()];
      sources.insert(sources.end(), from.begin(), from.end());
    }
  }

  void add(const Node& node) {
    if (!node.blocks().empty()) return add_control_flow(node);
    if (node.is("prim::GetAttr") || node.is("prim::Print")) return;
    const Operator* op = operator_of(node);
    bool says_what_it_writes = false;
    bool may_alias = !op || !op->tensor_op || op->tensor_op->may_alias || op->tensor_op->is_view;
    for (size_t i = 0; op && i < std::min(node.inputs().size(), op->signature.arguments.size());
         ++i) {
      const Argument& argument = op->signature.arguments[i];
      may_alias |= argument.alias_set != 0;
      if (!argument.written) continue;
      says_what_it_writes = true;
      mark(node.inputs()[i]);
      // A container keeps what it is given.
      if (!op->tensor_op) flow(node.inputs(), node.inputs()[i]);
    }
    if (node.is("prim::SetAttr") || node.is("prim::fork") || has_side_effects(node) ||
        (is_writer(node) && !says_what_it_writes)) {
      for (const Value* input : node.inputs()) mark(input);
    }
    if (!may_alias) return;
    flow(
        op && op->tensor_op && works_on_first(*op) ? Values(node.inputs()).first(1) : node.inputs(),
        node.outputs());
  }

  // Whether the result can be an alias of the first argument only.
  static bool works_on_first(const Operator& op) {
    const std::vector<Argument>& arguments = op.signature.arguments;
    return !arguments.empty() && arguments[0].alias_set != 0 &&
           std::none_of(arguments.begin() + 1, arguments.end(),
                        [](const Argument& argument) { return argument.alias_set != 0; });
  }

  // The lists of carried values all end together.
  void add_control_flow(const Node& node) {
    const auto count = std::ssize(node.outputs());
    const auto carry = [&](Values from, Values to) {
      for (int64_t i = 1; i <= count; ++i) flow(from[from.size() - i], to[to.size() - i]);
    };
    for (const Block* block : node.blocks()) {
      carry(block->outputs(), node.outputs());
      if (!node.is("prim::Loop")) continue;
      carry(node.inputs(), node.outputs());
      carry(node.inputs(), block->inputs());
      carry(block->outputs(), block->inputs());
    }
  }

  std::vector<std::vector<const Value*>> sources_;
  std::vector<bool> written_;
  std::vector<const Value*> pending_;
};

using AttributeKey = std::pair<const Object*, std::string>;

// How the methods use the module.
class Usage {
 public:
  struct Read {
    Node* node;
    Object* object;
  };

  // Code that is not seen here may do anything to the object, so all of it stays as it is.
  void pin(const Datum& datum) {
    for_each_part(datum, [&](const Datum& part) {
      if (const void* memory = memory_of(part)) changing_memory_.insert(memory);
      if (!part.is(DatumKind::Object) || !pinned_.insert(&part.object()).second) return;
      for (const Object::Attribute& attribute : part.object().attributes()) pin(attribute.value);
    });
  }
  void keep(const Object& object, const std::string& name) {
    changing_.insert({&object, name});
    needed_.insert({&object, name});
    if (const auto attribute = object.find(name)) pin(attribute->value);
  }
  void need(const Object& object, const std::string& name) { needed_.insert({&object, name}); }

  // `objects` are the graph's inputs that are known to be certain objects.
  void scan(Graph& graph, std::unordered_map<const Value*, Object*> objects) {
    graphs.push_back(&graph);
    const WrittenValues written(graph);
    for (Node* node : graph.block().all_nodes()) {
      if (node->is("prim::fork")) scan_fork(*node, objects);
      if (!node->is("prim::GetAttr") && !node->is("prim::SetAttr")) continue;
      const auto found = objects.find(node->input());
      if (found == objects.end()) continue;
      Object& object = *found->second;
      const std::string& name = node->get("name").text();
      need(object, name);
      const std::optional<Object::Attribute> attribute = object.find(name);
      if (!attribute || node->is("prim::SetAttr")) {
        keep(object, name);
      } else if (attribute->value.is(DatumKind::Object)) {
        objects[node->output()] = &attribute->value.object();
      } else if (written.contains(node->output()) || !can_be_constant(attribute->value)) {
        keep(object, name);
      } else {
        reads.push_back({node, &object});
      }
    }
    for (const auto& [value, object] : objects) {
      for (const Use& use : value->uses()) {
        const bool is_followed = use.user->is("prim::GetAttr") || use.user->is("prim::fork") ||
                                 (use.user->is("prim::SetAttr") && use.index == 0);
        if (!is_followed) pin(Ref<Object>(object));
      }
    }
  }

  bool is_pinned(const Object& object) const { return pinned_.contains(&object); }
  bool is_needed(const Object& object, const std::string& name) const {
    return needed_.contains({&object, name});
  }
  bool may_change(const Object& object, const std::string& name) const {
    // Often only a branch for training hands the module to other code.
    if (changing_.contains({&object, name}) || (is_pinned(object) && name != "training"))
      return true;
    bool is_shared = false;
    for_each_part(object.get(name), [&](const Datum& part) {
      is_shared |= changing_memory_.contains(memory_of(part));
    });
    return is_shared;
  }

  // Of attributes that could be constants.
  std::vector<Read> reads;
  // The methods, and what they fork.
  std::vector<Graph*> graphs;

 private:
  static bool can_be_constant(const Datum& datum) {
    bool can = true;
    for_each_part(datum, [&](const Datum& part) {
      can &= !part.is(DatumKind::Object) && !part.is(DatumKind::Generator) &&
             !part.is(DatumKind::Future) && !part.is(DatumKind::Opaque);
    });
    return can;
  }

  void scan_fork(Node& fork, const std::unordered_map<const Value*, Object*>& objects) {
    const std::shared_ptr<Graph> body = fork.get("Subgraph").graph()->copy();
    fork.set("Subgraph", body);
    std::unordered_map<const Value*, Object*> given;
    for (size_t i = 0; i < fork.inputs().size(); ++i) {
      const auto found = objects.find(fork.inputs()[i]);
      if (found != objects.end()) given[body->inputs().at(i)] = found->second;
    }
    scan(*body, std::move(given));
  }

  std::set<AttributeKey> changing_;
  std::set<AttributeKey> needed_;
  std::unordered_set<const void*> changing_memory_;
  std::unordered_set<const Object*> pinned_;
};

class Freezer {
 public:
  Freezer(Object& module, const std::vector<std::string>& preserved, bool preserves_parameters) {
    link_calls(module);
    if (module.methods.contains("forward")) methods_.insert({&module, "forward"});
    for (const std::string& path : preserved) preserve(module, path);
    if (preserves_parameters) preserve_parameters(module, 0);

    for (const auto& [object, name] : methods_) inline_calls(graph_of(*object, name));
    for (int round = 0; round < kMostRounds && freeze_reads(round == 0); ++round) {
    }
    prune(module, usage());
  }

 private:
  static Graph& graph_of(const Object& object, const std::string& method) {
    return *object.method(method)->graph_to_edit();
  }

  void preserve(Object& module, const std::string& path) {
    Object* object = &module;
    std::string rest = path;
    for (size_t dot = rest.find('.'); dot != std::string::npos; dot = rest.find('.')) {
      const auto child = object->find(rest.substr(0, dot));
      if (!child || !child->value.is(DatumKind::Object)) break;
      leading_.emplace_back(object, child->name);
      object = &child->value.object();
      rest.erase(0, dot + 1);
    }
    if (object->methods.contains(rest)) {
      methods_.insert({object, rest});
      return;
    }
    check(object->find(rest).has_value(),
          "freeze: cannot preserve '{}': the module has no such attribute or method", path);
    preserved_.emplace_back(object, rest);
  }

  void preserve_parameters(const Object& object, int depth) {
    check(depth < kMaxNesting, "freeze: modules nest more than {} deep", kMaxNesting);
    for (const Object::Attribute& attribute : object.attributes()) {
      if (attribute.role == Object::Role::Parameter && attribute.value.is_tensor()) {
        preserved_.emplace_back(&object, attribute.name);
      } else if (attribute.role == Object::Role::Module && attribute.value.is(DatumKind::Object)) {
        leading_.emplace_back(&object, attribute.name);
        preserve_parameters(attribute.value.object(), depth + 1);
      }
    }
  }

  Usage usage() const {
    Usage usage;
    for (const auto& [object, name] : preserved_) usage.keep(*object, name);
    for (const auto& [object, name] : leading_) usage.need(*object, name);
    for (const auto& [object, name] : methods_) {
      Graph& graph = graph_of(*object, name);
      usage.scan(graph, {{graph.inputs().at(0), object}});
    }
    return usage;
  }

  // Without gradients. A tensor that two attributes share gives one constant.
  Datum constant_from(const Datum& datum) {
    if (datum.is_tensor()) {
      if (!datum.tensor().requires_grad()) return datum;
      Datum& detached = detached_[datum.identity()];
      if (detached.is_none()) detached = detach(datum.tensor());
      return detached;
    }
    if (datum.is(DatumKind::Dict)) {
      auto dict = make_ref<Dict>();
      for (const Dict::Entry& entry : datum.dict().entries()) {
        dict->set(entry.first, constant_from(entry.second));
      }
      return dict;
    }
    if (!datum.is(DatumKind::List) && !datum.is(DatumKind::Tuple)) return datum;
    Data items;
    for (const Datum& item : datum.items()) items.push_back(constant_from(item));
    return datum.is(DatumKind::List) ? Datum::list(std::move(items))
                                     : Datum::tuple(std::move(items));
  }

  // Returns whether any became a constant.
  bool freeze_reads(bool is_first) {
    const Usage found = usage();
    bool is_changed = false;
    for (const Usage::Read& read : found.reads) {
      Node& node = *read.node;
      const std::string& name = node.get("name").text();
      if (found.may_change(*read.object, name)) continue;
      const Datum value = constant_from(read.object->get(name));
      const Type& declared = node.output()->type;
      const bool is_plain = value.is_tensor() || value.is_none() || value.is_number();
      const InsertBefore point(&node);
      Value* constant = node.graph().insert_constant(
          value, is_plain && !declared.is_number() ? std::nullopt : std::optional(declared));
      constant->name = name;
      replace_node(&node, constant);
      is_changed = true;
    }
    if (!is_changed && !is_first) return false;
    // Inner graphs come first, since simplifying an outer one may drop them.
    for (auto graph = found.graphs.rbegin(); graph != found.graphs.rend(); ++graph) {
      propagate_constants(**graph);
      peephole(**graph);
      propagate_ranks(**graph);
      eliminate_dead_code(**graph);
    }
    return is_changed;
  }

  void prune(Object& object, const Usage& found) {
    if (found.is_pinned(object) || !pruned_.insert(&object).second) return;
    std::erase_if(object.methods, [&](const auto& method) {
      return !methods_.contains({&object, method.first});
    });
    for (const Object::Attribute& attribute : object.attributes()) {
      if (!found.is_needed(object, attribute.name)) {
        object.remove(attribute.name);
      } else if (attribute.value.is(DatumKind::Object)) {
        prune(attribute.value.object(), found);
      }
    }
  }

  std::set<std::pair<Object*, std::string>> methods_;
  std::vector<AttributeKey> preserved_;
  // The submodules on the way to what is preserved.
  std::vector<AttributeKey> leading_;
  std::unordered_map<const void*, Datum> detached_;
  std::unordered_set<const Object*> pruned_;
};

}  // namespace

Ref<Object> freeze(const Object& module, const std::vector<std::string>& preserved,
                   bool preserves_parameters) {
  const std::optional<Object::Attribute> training = module.find("training");
  check(!training || !training->value.boolean(),
        "freeze: the module is in training mode; call .eval() on it first");
  const PlainCalls plain;
  Ref<Object> frozen = module.copy(false);
  const Freezer freezer(*frozen, preserved, preserves_parameters);
  return frozen;
}

}  // namespace rushlight::graph
