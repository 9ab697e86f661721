// Graph, Node, Value, Block and JitType, under PyTorch's names.
#include <nanobind/stl/pair.h>

#include "bindings/graph/convert.h"
#include "graph/scanner.h"
#include "graph/text.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using graph::Datum;
using graph::Graph;
using graph::Type;
using graph::TypeKind;

constexpr std::array kKindNames{
    "AnyType",     "NoneType",   "TensorType",   "BoolType",      "IntType",       "FloatType",
    "ComplexType", "NumberType", "StringType",   "DeviceObjType", "GeneratorType", "ListType",
    "TupleType",   "DictType",   "OptionalType", "FutureType",    "ClassType",     "VarType"};

template <class Part>
nb::object handle_or_none(Part* part) {
  return part ? nb::cast(handle_of(part)) : nb::none();
}

template <class Part>
nb::list handles_of(const std::vector<Part*>& parts) {
  nb::list handles;
  for (Part* part : parts) handles.append(handle_of(part));
  return handles;
}

// PyTorch gives iterators, on which programs call next().
template <class Part>
nb::object iterator_of(const std::vector<Part*>& parts) {
  return nb::iter(handles_of(parts));
}

std::vector<graph::Value*> values_in(nb::handle handles) {
  std::vector<graph::Value*> values;
  for (const nb::handle handle : handles)
    values.push_back(nb::cast<const ValueHandle&>(handle).part);
  return values;
}

// Anything but a Value becomes a constant.
graph::Value* value_from(Graph& graph, nb::handle given) {
  if (nb::isinstance<ValueHandle>(given)) return nb::cast<const ValueHandle&>(given).part;
  return graph.insert_constant(datum_from(given));
}

nb::str text_from(const std::string& text) { return nb::str(to_python(Datum(text), {})); }

nb::object dims_or_none(const std::optional<Dims>& dims, bool all_known) {
  if (!dims || (all_known && Ints(*dims).contains(graph::kUnknownSize))) return nb::none();
  nb::list sizes;
  for (const int64_t size : *dims)
    sizes.append(size == graph::kUnknownSize ? nb::none() : nb::cast(size));
  return sizes;
}

template <class Part>
nb::class_<Handle<Part>> handle_class(nb::module_& module, const char* name) {
  using Self = const Handle<Part>&;
  return nb::class_<Handle<Part>>(module, name)
      .def(
          "__eq__", [](Self self, Self other) { return self.part == other.part; },
          nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.part); });
}

void bind_type(nb::module_& module) {
  using Self = const Type&;
  nb::class_<Type>(module, "JitType")
      .def_static("parse", graph::parse_type)
      .def_static("of_argument",
                  [](std::string_view text) {
                    graph::Argument annotations;
                    return graph::Scanner(text).type(&annotations);
                  })
      .def_static("like", Type::like)
      .def_static("list", Type::list)
      .def_static("optional", Type::optional)
      .def_static("future", Type::future)
      .def_static("dict", Type::dict)
      .def_static("tuple", Type::tuple, "items"_a, "name"_a = "", "fields"_a = nb::list())
      .def_static("object", Type::object)
      .def("kind", [](Self self) { return kKindNames[static_cast<int>(self.kind())]; })
      .def("str", [](Self self) { return to_text(self); })
      .def("__str__", graph::annotation_of)
      .def("__repr__", graph::annotation_of)
      .def_prop_ro("annotation_str", graph::annotation_of)
      .def("__eq__", &Type::operator==, nb::is_operator())
      .def("__hash__", [](Self self) { return std::hash<std::string>()(annotation_of(self)) >> 1; })
      .def("isSubtypeOf", &Type::is_subtype_of)
      .def("unify", graph::unify)
      .def("without_facts", &Type::without_facts)
      .def("containedTypes", &Type::parts, nb::rv_policy::copy)
      .def("elements", &Type::parts, nb::rv_policy::copy)
      .def("getElementType", [](Self self) { return self.part(0); })
      .def("getKeyType", [](Self self) { return self.part(0); })
      .def("getValueType", [](Self self) { return self.part(1); })
      .def("name", &Type::name)
      .def("fields", &Type::fields)
      .def("dtype", [](Self self) { return self.facts().dtype; })
      .def("with_dtype",
           [](Self self, DType dtype) {
             graph::TensorFacts facts = self.facts();
             facts.dtype = dtype;
             return Type::tensor(std::move(facts));
           })
      .def("with_sizes",
           [](Self self, const std::vector<std::optional<int64_t>>& sizes) {
             graph::TensorFacts facts = self.facts();
             facts.strides.reset();
             facts.sizes = Dims();
             for (const auto& size : sizes)
               facts.sizes->push_back(size.value_or(graph::kUnknownSize));
             return Type::tensor(std::move(facts));
           })
      .def("device", [](Self self) { return self.facts().device; })
      .def("requires_grad", [](Self self) { return self.facts().requires_grad; })
      .def("sizes", [](Self self) { return dims_or_none(self.facts().sizes, true); })
      .def("varyingSizes", [](Self self) { return dims_or_none(self.facts().sizes, false); })
      .def("strides", [](Self self) { return dims_or_none(self.facts().strides, true); })
      .def("dim",
           [](Self self) {
             return self.facts().sizes ? nb::cast(self.facts().sizes->size()) : nb::none();
           })
      .def("scalarType", [](Self self) {
        const std::optional<DType> dtype = self.facts().dtype;
        return dtype ? nb::cast(graph::kTensorTypeNames[static_cast<int>(*dtype)]) : nb::none();
      });
}

struct UseHandle {
  NodeHandle user;
  int offset;
};

void bind_value(nb::module_& module) {
  using Self = const ValueHandle&;
  nb::class_<UseHandle>(module, "Use")
      .def_ro("user", &UseHandle::user)
      .def_ro("offset", &UseHandle::offset);
  handle_class<graph::Value>(module, "Value")
      .def("type", [](Self self) { return self.part->type; })
      .def("setType", [](Self self, const Type& type) { return self.part->type = type, self; })
      .def("debugName",
           [](Self self) {
             return self.part->name.empty() ? std::to_string(self.part->id()) : self.part->name;
           })
      .def("setDebugName",
           [](Self self, std::string name) { return self.part->name = std::move(name), self; })
      .def("unique", [](Self self) { return self.part->id(); })
      .def("offset", [](Self self) { return self.part->index(); })
      .def("node", [](Self self) { return handle_of(self.part->node()); })
      .def("uses",
           [](Self self) {
             nb::list uses;
             for (const graph::Use& use : self.part->uses())
               uses.append(UseHandle{handle_of(use.user), use.index});
             return uses;
           })
      .def("toIValue",
           [](Self self) {
             const Datum* constant = self.part->constant();
             return constant ? to_python(*constant, self.part->type) : nb::none();
           })
      .def("replaceAllUsesWith",
           [](Self self, Self other) { self.part->replace_uses_with(other.part); })
      .def("replaceAllUsesAfterNodeWith",
           [](Self self, const NodeHandle& node, Self other) {
             self.part->replace_uses_after(*node.part, other.part);
           })
      .def("__repr__", [](Self self) {
        return text_from(format_text("output {} of {}", self.part->index(), *self.part->node()));
      });
}

const graph::Block& block_of(const Graph& graph) { return graph.block(); }
const graph::Block& block_of(const BlockHandle& handle) { return *handle.part; }

nb::list nodes_of_kind(const graph::Block& block, std::string_view kind, bool recurses) {
  std::vector<graph::Node*> nodes = recurses ? block.all_nodes() : block.nodes();
  std::erase_if(nodes, [&](const graph::Node* node) { return !node->is(kind); });
  return handles_of(nodes);
}

// What a graph and a block have in common.
template <class Owner>
void bind_body(nb::class_<Owner>& bound) {
  using Self = const Owner&;
  bound.def("nodes", [](Self self) { return iterator_of(block_of(self).nodes()); })
      .def("all_nodes", [](Self self) { return handles_of(block_of(self).all_nodes()); })
      .def("inputs", [](Self self) { return iterator_of(block_of(self).inputs()); })
      .def("outputs", [](Self self) { return iterator_of(block_of(self).outputs()); })
      .def(
          "findAllNodes",
          [](Self self, std::string_view kind, bool recurse) {
            return nodes_of_kind(block_of(self), kind, recurse);
          },
          "kind"_a, "recurse"_a = true)
      .def(
          "findNode",
          [](Self self, std::string_view kind, bool recurse) {
            const nb::list found = nodes_of_kind(block_of(self), kind, recurse);
            return found.size() == 0 ? nb::none() : nb::object(found[0]);
          },
          "kind"_a, "recurse"_a = true)
      .def("registerOutput",
           [](Self self, const ValueHandle& value) {
             block_of(self).return_node()->add_input(value.part);
             return block_of(self).outputs().size() - 1;
           })
      .def("eraseInput",
           [](Self self, int64_t index) { block_of(self).param_node()->erase_output(index); })
      .def("eraseOutput",
           [](Self self, int64_t index) { block_of(self).return_node()->erase_input(index); });
  for (const char* name : {"addInput", "addInputToBlock"}) {
    bound.def(
        name,
        [](Self self, std::string hint, const Type& type) {
          graph::Value* input = block_of(self).param_node()->add_output(type);
          input->name = std::move(hint);
          return handle_of(input);
        },
        "name"_a = "", "type"_a = Type(TypeKind::Tensor));
  }
  for (const char* name : {"paramNode", "param_node"}) {
    bound.def(name, [](Self self) { return handle_of(block_of(self).param_node()); });
  }
  for (const char* name : {"returnNode", "return_node"}) {
    bound.def(name, [](Self self) { return handle_of(block_of(self).return_node()); });
  }
}

void bind_attributes(nb::class_<NodeHandle>& bound) {
  using Self = const NodeHandle&;
  const auto get = [](Self self, std::string_view name) {
    return to_python(self.part->get(name), {});
  };
  const auto set = [](Self self, std::string_view name, nb::handle value) {
    const bool is_function = PyCallable_Check(value.ptr());
    self.part->set(
        name, is_function ? Datum::opaque(make_ref<PythonFunction>(nb::borrow(value), *self.part))
                          : datum_from(value));
    return self;
  };
  // PyTorch has a pair of methods for each type of attribute.
  for (const std::string type : {"i", "f", "s", "t", "g", "c", "is", "fs", "ss", "ts", "ival"}) {
    bound.def(type.c_str(), get).def((type + "_").c_str(), set, "name"_a, "value"_a.none());
  }
  bound.def("__getitem__", get)
      .def("hasAttribute",
           [](Self self, std::string_view name) { return self.part->find(name) != nullptr; })
      .def("removeAttribute",
           [](Self self, std::string_view name) { return self.part->unset(name), self; })
      .def("attributeNames", [](Self self) {
        nb::list names;
        for (const graph::Node::Attribute& attribute : self.part->attributes())
          names.append(attribute.name);
        return names;
      });
}

void bind_node(nb::module_& module) {
  using Self = const NodeHandle&;
  using Given = const ValueHandle&;
  auto bound = handle_class<graph::Node>(module, "Node");
  bind_attributes(bound);
  bound.def("kind", [](Self self) { return self.part->kind(); })
      .def("__repr__", [](Self self) { return text_from(to_text(*self.part)); })
      .def("schema",
           [](Self self) {
             const graph::Operator* op = operator_of(*self.part);
             return op ? to_text(op->signature) : "(no schema)";
           })
      .def("scopeName", [](Self self) { return self.part->scope; })
      .def("sourceRange", [](Self self) { return text_from(describe_place(*self.part)); })
      .def("inputs", [](Self self) { return iterator_of(self.part->inputs()); })
      .def("outputs", [](Self self) { return iterator_of(self.part->outputs()); })
      .def("blocks", [](Self self) { return iterator_of(self.part->blocks()); })
      .def("inputsSize", [](Self self) { return self.part->inputs().size(); })
      .def("outputsSize", [](Self self) { return self.part->outputs().size(); })
      .def("inputsAt", [](Self self, int64_t index) { return handle_of(self.part->input(index)); })
      .def("outputsAt",
           [](Self self, int64_t index) { return handle_of(self.part->output(index)); })
      .def("input", [](Self self) { return handle_of(self.part->input()); })
      .def("output", [](Self self) { return handle_of(self.part->output()); })
      .def("namedInput",
           [](Self self, std::string_view name) {
             return handle_or_none(input_named(*self.part, name));
           })
      .def("addInput",
           [](Self self, Given value) { return self.part->add_input(value.part), value; })
      .def("replaceInput", [](Self self, int64_t index,
                              Given value) { self.part->replace_input(index, value.part); })
      .def("replaceInputWith",
           [](Self self, Given old, Given value) {
             for (int64_t i = 0; i < std::ssize(self.part->inputs()); ++i) {
               if (self.part->input(i) == old.part) self.part->replace_input(i, value.part);
             }
           })
      .def("removeInput", [](Self self, int64_t index) { self.part->erase_input(index); })
      .def(
          "addOutput",
          [](Self self, const Type& type) { return handle_of(self.part->add_output(type)); },
          "type"_a = Type(TypeKind::Tensor))
      .def("eraseOutput", [](Self self, int64_t index) { self.part->erase_output(index); })
      .def("addBlock", [](Self self) { return handle_of(self.part->add_block()); })
      .def("replaceAllUsesWith",
           [](Self self, Self other) {
             for (graph::Value* output : self.part->outputs())
               output->replace_uses_with(other.part->output(output->index()));
           })
      .def("owningBlock", [](Self self) { return handle_or_none(self.part->block()); })
      .def("prev", [](Self self) { return handle_or_none(self.part->previous()); })
      .def("next", [](Self self) { return handle_or_none(self.part->next()); })
      .def("isBefore", [](Self self, Self other) { return self.part->is_before(*other.part); })
      .def("isAfter", [](Self self, Self other) { return other.part->is_before(*self.part); })
      .def("destroy", [](Self self) { self.part->destroy(); });
  for (const std::string verb : {"insert", "move"}) {
    bound
        .def((verb + "Before").c_str(),
             [](Self self, Self other) { return handle_of(self.part->move_before(other.part)); })
        .def((verb + "After").c_str(),
             [](Self self, Self other) { return handle_of(self.part->move_after(other.part)); });
  }
}

nb::object insert_operator(Graph& self, std::string_view kind, nb::handle arguments,
                           const nb::dict& named) {
  std::vector<graph::Value*> inputs;
  for (const nb::handle argument : arguments) inputs.push_back(value_from(self, argument));
  std::vector<graph::Keyword> keywords;
  for (const auto [name, value] : named)
    keywords.push_back({std::string(text_of(name)), value_from(self, value)});
  const std::vector<graph::Value*>& outputs = insert_call(self, kind, inputs, keywords)->outputs();
  if (outputs.empty()) return nb::cast(handle_of(self.insert_constant({})));
  if (outputs.size() == 1) return nb::cast(handle_of(outputs[0]));
  const graph::Signature& signature = operator_of(*outputs[0]->node())->signature;
  std::vector<Type> types;
  std::vector<std::string> fields;
  for (const graph::Value* output : outputs) {
    types.push_back(output->type);
    if (!signature.returns[0].name.empty())
      fields.push_back(signature.returns[output->index()].name);
  }
  const Type tuple =
      Type::tuple(types, signature.name.substr(signature.name.rfind(':') + 1), fields);
  return nb::cast(handle_of(self.insert("prim::TupleConstruct", outputs, tuple)->output()));
}

void bind_graph_class(nb::module_& module) {
  nb::class_<Graph> bound(module, "Graph", nb::is_weak_referenceable());
  bind_body(bound);
  const auto text = [](const Graph& self, bool places) { return text_from(to_text(self, places)); };
  bound.def(nb::new_([] { return std::make_shared<Graph>(); }))
      .def("str", text, "print_source_ranges"_a = true)
      .def("__repr__", [text](const Graph& self) { return text(self, true); })
      .def("to_dot", [](const Graph& self) { return text_from(to_dot(self)); })
      .def("lint", graph::lint)
      .def("copy", &Graph::copy)
      .def("block", [](const Graph& self) { return handle_of(&self.block()); })
      .def(
          "create",
          [](Graph& self, std::string_view kind, nb::handle inputs, nb::handle outputs) {
            if (nb::isinstance<nb::int_>(inputs)) outputs = std::exchange(inputs, nb::handle());
            const std::vector<Type> types =
                nb::isinstance<nb::int_>(outputs)
                    ? std::vector<Type>(nb::cast<uint16_t>(outputs), TypeKind::Tensor)
                    : nb::cast<std::vector<Type>>(outputs);
            return handle_of(self.create(
                kind, inputs ? values_in(inputs) : std::vector<graph::Value*>(), types));
          },
          "kind"_a, "inputs"_a = nb::tuple(), "outputs"_a = 1)
      .def("createClone",
           [](Graph& self, const NodeHandle& node, const nb::callable& map) {
             return handle_of(self.create_copy(*node.part, [&](graph::Value* value) {
               return nb::cast<ValueHandle>(map(handle_of(value))).part;
             }));
           })
      .def("insertNode",
           [](Graph& self, const NodeHandle& node) {
             return handle_of(node.part->move_before(self.insert_point));
           })
      .def("appendNode",
           [](Graph& self, const NodeHandle& node) {
             return handle_of(node.part->move_before(self.block().return_node()));
           })
      .def("prependNode",
           [](Graph& self, const NodeHandle& node) {
             return handle_of(node.part->move_after(self.block().param_node()));
           })
      .def(
          "insertConstant",
          [](Graph& self, nb::handle value, const std::optional<Type>& type) {
            const bool is_tuple = PyTuple_Check(value.ptr());
            return handle_of(self.insert_constant(datum_from(value, type.value_or(Type())),
                                                  type || !is_tuple ? type : infer_type(value)));
          },
          "value"_a.none(), "type"_a = nb::none())
      .def("insert", insert_operator, "kind"_a, "args"_a, "kwargs"_a = nb::dict())
      .def("insertGraph",
           [](Graph& self, const Graph& body, nb::handle inputs) {
             return handles_of(self.insert_copy(body.copy()->block(), values_in(inputs)));
           })
      .def("insertPoint", [](const Graph& self) { return handle_of(self.insert_point); })
      .def("setInsertPoint",
           [](Graph& self, nb::handle point) {
             graph::Node* node = nb::isinstance<BlockHandle>(point)
                                     ? nb::cast<BlockHandle>(point).part->return_node()
                                     : nb::cast<NodeHandle>(point).part;
             check(&node->graph() == &self, "the insert point must be in this graph");
             self.insert_point = node;
           })
      .def("set_place",
           [](Graph& self, std::string file, int line, std::string source) {
             self.place = std::make_shared<const graph::Place>(
                 graph::Place{std::move(file), line, std::move(source)});
           })
      .def_rw("scope", &Graph::scope);
}

}  // namespace

void bind_ir(nb::module_& module) {
  bind_type(module);
  bind_value(module);
  bind_node(module);
  auto block = handle_class<graph::Block>(module, "Block");
  bind_body(block);
  block.def("owningNode",
            [](const BlockHandle& self) { return handle_or_none(self.part->owner()); });
  bind_graph_class(module);
  module.def("parse_ir", graph::parse_graph, "input"_a);
}

}  // namespace rushlight::python
