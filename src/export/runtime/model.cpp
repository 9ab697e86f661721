#include "export/runtime/model.h"

#include <algorithm>
#include <set>

#include "graph/archive.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "ops/ops.h"

namespace rushlight {
namespace {

using graph::Datum;
using graph::DatumKind;
using graph::Object;
using graph::Type;

// Each module once, outermost first, with a prefix for the names of its attributes.
std::vector<std::pair<std::string, Object*>> modules_in(Object& root) {
  std::vector<std::pair<std::string, Object*>> modules{{"", &root}};
  std::set<Object*> seen{&root};
  for (size_t i = 0; i < modules.size(); ++i) {
    for (const Object::Attribute& attribute : modules[i].second->attributes()) {
      if (attribute.value.is(DatumKind::Object) && seen.insert(&attribute.value.object()).second) {
        modules.emplace_back(modules[i].first + attribute.name + ".", &attribute.value.object());
      }
    }
  }
  return modules;
}

std::vector<NamedTensor> attribute_tensors(Object& root, bool only_parameters) {
  std::vector<NamedTensor> found;
  std::set<const TensorImpl*> seen;
  for (const auto& [prefix, module] : modules_in(root)) {
    for (const Object::Attribute& attribute : module->attributes()) {
      const bool is_wanted = !only_parameters || attribute.role == Object::Role::Parameter;
      if (is_wanted && attribute.value.is_tensor() &&
          seen.insert(attribute.value.tensor().impl()).second) {
        found.push_back({prefix + attribute.name, attribute.value.tensor()});
      }
    }
  }
  return found;
}

// Other sizes than the example's may work, and another dtype or rank is taken for a mistake.
bool resembles(const Datum& given, const Type& type) {
  if (type.is(graph::TypeKind::Tuple) && given.is(DatumKind::Tuple)) {
    return std::equal(given.items().begin(), given.items().end(), type.parts().begin(),
                      type.parts().end(), resembles);
  }
  if (!type.is_tensor() || !given.is_tensor()) return true;
  const graph::TensorFacts& facts = type.facts();
  return facts.dtype.value_or(given.tensor().dtype()) == given.tensor().dtype() &&
         (!facts.sizes || facts.sizes->size() == given.tensor().dim());
}

Type type_with_facts(const Datum& datum) {
  if (datum.is_tensor()) return Type::like(datum.tensor());
  if (!datum.is(DatumKind::Tuple)) return graph::type_of(datum);
  const graph::Descent descent;
  std::vector<Type> parts;
  for (const Datum& item : datum.items()) parts.push_back(type_with_facts(item));
  return Type::tuple(std::move(parts));
}

std::string expectation(const graph::Value& input, const Datum& given) {
  const std::string wanted = describe(input.type);
  const bool was_traced = wanted != graph::annotation_of(input.type);
  return format_text("input '{}': the model {} {}, and got {}", input.name,
                     was_traced ? "was traced with" : "expects", wanted,
                     describe(type_with_facts(given)));
}

void collect_outputs(const Datum& result, const std::string& name,
                     std::vector<NamedTensor>& found) {
  const graph::Descent descent;
  if (result.is_tensor()) {
    found.push_back({name, result.tensor()});
  } else if (result.is_number()) {
    found.push_back({name, scalar_tensor(result.scalar(), result.scalar().exact_dtype())});
  } else if (result.is(DatumKind::Dict)) {
    for (const graph::Dict::Entry& entry : result.dict().entries()) {
      collect_outputs(entry.second, (name == "output" ? "" : name + "_") + to_text(entry.first),
                      found);
    }
  } else if (result.is(DatumKind::List) || result.is(DatumKind::Tuple)) {
    for (size_t i = 0; i < result.items().size(); ++i) {
      collect_outputs(result.items()[i], format_text("{}_{}", name, i), found);
    }
  }
}

}  // namespace

Model::Model(const std::string& path) : module_(graph::load(path)) {}

std::vector<Tensor> Model::operator()(Tensors inputs) const {
  const NoGrad no_grad;
  std::vector<Tensor> results;
  for (NamedTensor& output : outputs_in(call("forward", {inputs.begin(), inputs.end()}))) {
    results.push_back(std::move(output.tensor));
  }
  return results;
}

Datum Model::call(std::string_view method, graph::Data arguments) const {
  const graph::Values inputs =
      graph::Values(module_->method(method)->graph().inputs()).drop_first();
  const int64_t count = std::min<int64_t>(inputs.size(), std::ssize(arguments));
  for (int64_t i = 0; i < count; ++i) {
    if (!resembles(arguments[i], inputs[i]->type)) {
      fail<ErrorKind::Type>("{}; the sizes may differ, but not the dtype or the rank",
                            expectation(*inputs[i], arguments[i]));
    }
  }
  try {
    return module_->call(method, arguments);
  } catch (Error& error) {
    for (int64_t i = 0; i < count; ++i) error.add_note(expectation(*inputs[i], arguments[i]));
    throw;
  }
}

std::vector<NamedTensor> Model::parameters() const { return attribute_tensors(*module_, true); }

std::vector<NamedTensor> Model::tensors() const {
  std::vector<NamedTensor> found = attribute_tensors(*module_, false);
  std::set<const TensorImpl*> seen;
  for (const NamedTensor& each : found) seen.insert(each.tensor.impl());
  for (const auto& [name, method] : module_->methods) {
    for_each_node(method->graph(), [&](const graph::Node& node) {
      for (const graph::Node::Attribute& attribute : node.attributes()) {
        if (attribute.value.is_tensor() && seen.insert(attribute.value.tensor().impl()).second) {
          const std::string& hint = node.outputs().empty() ? node.kind() : node.output()->name;
          found.push_back({hint.empty() ? "constant" : hint, attribute.value.tensor()});
        }
      }
    });
  }
  return found;
}

void Model::train(bool mode) const {
  for (const auto& [prefix, module] : modules_in(*module_)) {
    if (module->find("training")) module->set("training", mode);
  }
}

void Model::save(const std::string& path) const { graph::save(*module_, *io::replace_file(path)); }

std::vector<NamedTensor> outputs_in(const Datum& result) {
  std::vector<NamedTensor> found;
  collect_outputs(result, "output", found);
  return found;
}

std::string describe(const Type& type) {
  if (type.is(graph::TypeKind::Tuple)) {
    std::string parts;
    for (const Type& part : type.parts()) parts += (parts.empty() ? "" : ", ") + describe(part);
    return format_text("Tuple[{}]", parts);
  }
  if (!type.is_tensor() || !type.facts().dtype) return graph::annotation_of(type);
  const std::optional<Dims>& sizes = type.facts().sizes;
  return format_text("{} {}", name_of(*type.facts().dtype), sizes ? to_text(*sizes) : "tensor");
}

void for_each_node(const graph::Graph& graph, FunctionRef<void(const graph::Node&)> visit) {
  const graph::Descent descent;
  for (const graph::Node* node : graph.block().all_nodes()) {
    visit(*node);
    for (const graph::Node::Attribute& attribute : node->attributes()) {
      if (attribute.value.is(DatumKind::Graph)) for_each_node(*attribute.value.graph(), visit);
    }
  }
}

}  // namespace rushlight
