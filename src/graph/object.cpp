#include "graph/object.h"

#include <algorithm>
#include <unordered_map>

#include "autograd/history.h"
#include "core/fork_gate.h"
#include "graph/containers.h"
#include "graph/limits.h"
#include "graph/node_kinds.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

// They are found by a search from the first.
constexpr size_t kMostAttributes = 1 << 14;
constexpr int64_t kMostModules = 1'000'000;

template <class Attributes>
auto* named(Attributes& attributes, std::string_view name) {
  const auto found = std::find_if(attributes.begin(), attributes.end(),
                                  [&](const Object::Attribute& own) { return own.name == name; });
  return found == attributes.end() ? nullptr : &*found;
}

class Copier {
 public:
  explicit Copier(bool copies_tensors) : copies_tensors_(copies_tensors) {}

  Ref<Object> object(const Object& original) {
    auto made = make_ref<Object>(original.type().name());
    copies_[&original] = made;
    for (Object::Attribute& attribute : original.attributes()) {
      attribute.value = copy(attribute.value);
      made->add(std::move(attribute));
    }
    for (const auto& [name, method] : original.methods) made->methods[name] = method->copy();
    return made;
  }

 private:
  Datum copy(const Datum& datum) {
    if (!datum.identity()) return datum;
    if (const auto found = copies_.find(datum.identity()); found != copies_.end())
      return found->second;
    const Descent descent;
    Datum made = first_copy(datum);
    return copies_[datum.identity()] = std::move(made);
  }

  Datum first_copy(const Datum& datum) {
    if (datum.is_tensor() && copies_tensors_) {
      const Tensor made = clone(detach(datum.tensor()));
      return datum.tensor().requires_grad() ? autograd::set_requires_grad(made) : made;
    }
    if (datum.is(DatumKind::Object)) return object(datum.object());
    if (datum.is(DatumKind::Dict)) {
      auto made = make_ref<Dict>();
      for (const Dict::Entry& entry : datum.dict().entries())
        made->set(entry.first, copy(entry.second));
      return made;
    }
    if (!datum.is(DatumKind::List) && !datum.is(DatumKind::Tuple)) return datum;
    Data items = datum.items();
    for (Datum& item : items) item = copy(item);
    return datum.is(DatumKind::List) ? Datum::list(std::move(items))
                                     : Datum::tuple(std::move(items));
  }

  bool copies_tensors_;
  std::unordered_map<const void*, Datum> copies_;
};

// Links callees first, and refuses a method that calls itself: inlining it would never end.
class Linker {
 public:
  void run(Object& root) {
    link_all(root);
    SizeLimit limit;
    for (const auto& entry : finished_) limit.enforce(entry.first->graph());
  }

 private:
  // Of the tree of submodules that Python walks, in which a shared one appears at each place.
  struct Tree {
    int64_t modules = 0;
    int height = 0;
  };

  Tree link_all(Object& module) {
    if (const auto [seen, is_new] = trees_.try_emplace(&module); !is_new) return seen->second;
    const Descent descent;
    for (const auto& entry : module.methods) link(module, *entry.second);
    Tree tree{1, 1};
    for (const Object::Attribute& attribute : module.attributes()) {
      if (!attribute.value.is(DatumKind::Object)) continue;
      const Tree inner = link_all(attribute.value.object());
      if (attribute.role != Object::Role::Module) continue;
      tree = {tree.modules + inner.modules, std::max(tree.height, inner.height + 1)};
    }
    check(tree.height <= kMaxNesting, "modules are nested more than {} deep", kMaxNesting);
    check(tree.modules <= kMostModules,
          "there are more than {} submodules, counting a shared one at each of its places",
          kMostModules);
    return trees_[&module] = tree;
  }

  void link(Object& module, const Routine& method) {
    const auto [state, is_new] = finished_.try_emplace(&method, false);
    check(is_new || state->second, "the method {} of {} calls itself", method.name(),
          module.type());
    if (!is_new) return;
    const Descent descent;
    const Graph& graph = *method.graph_to_edit();
    std::unordered_map<const Value*, Datum> objects;
    if (!graph.inputs().empty()) objects[graph.inputs()[0]] = Ref<Object>(&module);
    const std::vector<Node*> nodes = graph.block().all_nodes();
    nodes_ += std::ssize(nodes);
    check(nodes_ <= kMaxNodes, "the methods of a module and its parts have more than {} nodes",
          kMaxNodes);
    for (Node* node : nodes) {
      if (!node->is("prim::GetAttr") && !node->is("prim::CallMethod")) continue;
      const auto owner = objects.find(node->input());
      if (owner == objects.end()) continue;
      Object& object = owner->second.object();
      const std::string& name = node->get("name").text();
      if (node->is("prim::CallMethod")) {
        const Routine& callee = *object.method(name);
        link(object, callee);
        node->set("callee", callee.graph_to_edit());
      } else if (const auto found = object.find(name);
                 found && found->value.is(DatumKind::Object)) {
        objects[node->output()] = found->value;
      }
    }
    finished_[&method] = true;
  }

  int64_t nodes_ = 0;
  std::unordered_map<const Object*, Tree> trees_;
  std::unordered_map<const Routine*, bool> finished_;
};

}  // namespace

Routine::Routine(std::string name, std::shared_ptr<Graph> graph, const Data& defaults)
    : name_(std::move(name)), graph_(std::move(graph)), defaults_(defaults), executor_(graph_) {
  check(graph_->outputs().size() == 1, "the graph of {} must have one output, not {}", name_,
        graph_->outputs().size());
  check(defaults_.size() <= graph_->inputs().size(), "{} has more defaults than inputs", name_);
}

const std::shared_ptr<Graph>& Routine::graph_to_edit() const {
  executor_.forget();
  return graph_;
}

Signature Routine::signature() const {
  const auto argument_for = [](const Value& value, std::string name) {
    const Type type = value.type.without_facts();
    return Argument{std::move(name), type, to_text(type), {}};
  };
  Signature signature{name_, {}, {}, {}};
  for (const Value* input : graph_->inputs()) {
    const std::string name = input->name.substr(0, input->name.find('.'));
    signature.arguments.push_back(
        argument_for(*input, name.empty() ? format_text("argument_{}", input->index()) : name));
  }
  for (const Value* output : graph_->outputs())
    signature.returns.push_back(argument_for(*output, {}));
  for (size_t i = 1; i <= std::min(defaults_.size(), signature.arguments.size()); ++i) {
    signature.arguments.end()[-i].default_value = defaults_.end()[-i];
  }
  return signature;
}

std::shared_ptr<Routine> Routine::copy() const {
  return std::make_shared<Routine>(name_, graph_->copy(), defaults_);
}

Datum Routine::operator()(Data arguments) const {
  const std::vector<Value*>& inputs = graph_->inputs();
  const int64_t missing = std::ssize(inputs) - std::ssize(arguments);
  if (missing < 0 || missing > std::ssize(defaults_)) {
    fail<ErrorKind::Type>("{} was given {} arguments", signature(), arguments.size());
  }
  arguments.insert(arguments.end(), defaults_.end() - missing, defaults_.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_instance(arguments[i], inputs[i]->type)) continue;
    fail<ErrorKind::Type>("{}: '{}' must be {}, not {}", name_, signature().arguments[i].name,
                          annotation_of(inputs[i]->type), annotation_of(type_of(arguments[i])));
  }
  // An error may leave a scripted `with no_grad()` unfinished.
  const GradMode restored(is_grad_enabled());
  Data outputs = executor_.run(std::move(arguments));
  return outputs.size() == 1 ? std::move(outputs[0]) : Datum::tuple(std::move(outputs));
}

std::vector<Object::Attribute> Object::attributes() const {
  const BriefLock lock(mutex_);
  return attributes_;
}

std::optional<Object::Attribute> Object::find(std::string_view name) const {
  const BriefLock lock(mutex_);
  const Attribute* found = named(attributes_, name);
  return found ? std::optional(*found) : std::nullopt;
}

Datum Object::get(std::string_view name) const {
  const BriefLock lock(mutex_);
  const Attribute* found = named(attributes_, name);
  check(found != nullptr, "{} has no attribute '{}'", type_, name);
  return found->value;
}

// These three let go of the old value outside the lock, because that may need the host's lock.
void Object::set(std::string_view name, Datum value) {
  const BriefLock lock(mutex_);
  Attribute* found = named(attributes_, name);
  check(found != nullptr, "{} has no attribute '{}'", type_, name);
  std::swap(found->value, value);
}

void Object::add(Attribute attribute) {
  const BriefLock lock(mutex_);
  Attribute* found = named(attributes_, attribute.name);
  check(found || attributes_.size() < kMostAttributes, "{} cannot have more than {} attributes",
        type_, kMostAttributes);
  std::swap(found ? *found : attributes_.emplace_back(), attribute);
}

void Object::remove(std::string_view name) {
  const std::optional<Attribute> old = find(name);
  const BriefLock lock(mutex_);
  std::erase_if(attributes_, [&](const Attribute& own) { return own.name == name; });
}

const std::shared_ptr<Routine>& Object::method(std::string_view name) const {
  const auto found = methods.find(name);
  check(found != methods.end(), "{} has no method '{}'", type_, name);
  return found->second;
}

Datum Object::call(std::string_view name, Data arguments) {
  arguments.insert(arguments.begin(), Ref<Object>(this));
  return (*method(name))(std::move(arguments));
}

Ref<Object> Object::copy(bool copies_tensors) const {
  Ref<Object> made = Copier(copies_tensors).object(*this);
  link_calls(*made);
  return made;
}

void link_calls(Object& module) { Linker().run(module); }

}  // namespace rushlight::graph
