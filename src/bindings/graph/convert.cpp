#include "bindings/graph/convert.h"

#include <map>

#include "bindings/quantized_dtypes.h"
#include "core/generator.h"
#include "graph/codes.h"
#include "graph/containers.h"

namespace rushlight::python {
namespace {

using graph::Datum;
using graph::DatumKind;
using graph::Type;
using graph::TypeKind;

bool is_dict(nb::handle object) { return PyDict_Check(object.ptr()); }

ObjectHandle* handle_in(nb::handle module) {
  ObjectHandle* handle = nullptr;
  return nb::try_cast(nb::getattr(module, "_c", module), handle) ? handle : nullptr;
}

// What copies instances of a scripted class to and from Python's, or None.
nb::object scripted_class(const Type& type) {
  if (!type.is(TypeKind::Object)) return nb::none();
  return scripted_classes().attr("get")(to_python(Datum(type.name()), {}));
}

[[noreturn]] void fail_to_convert(nb::handle object, const Type& type) {
  if (type.is(TypeKind::Any))
    fail<ErrorKind::Type>("a graph has no type for a {}", type_name_of(object));
  fail<ErrorKind::Type>("expected {}, but got a {}", annotation_of(type), type_name_of(object));
}

std::optional<int64_t> code_from(nb::handle object) {
  if (PyType_Check(object.ptr())) return std::nullopt;
  if (const auto dtype = integers_of_quantized_dtype(object)) return graph::code_of(*dtype);
  if (const auto dtype = constant_from<DType>(object)) return graph::code_of(*dtype);
  if (const auto layout = constant_from<Layout>(object)) return graph::code_of(*layout);
  if (const auto format = constant_from<MemoryFormat>(object)) return graph::code_of(*format);
  return std::nullopt;
}

Datum sequence_from(nb::handle object, const Type& type) {
  const graph::Descent descent;
  const nb::tuple given(object);
  const bool is_list =
      type.is(TypeKind::Any) ? PyList_Check(object.ptr()) : type.is(TypeKind::List);
  if (type.is(TypeKind::Tuple) && given.size() != type.parts().size()) {
    fail<ErrorKind::Type>("expected {}, but got {} items", annotation_of(type), given.size());
  }
  graph::Data items;
  for (const nb::handle item : given) {
    items.push_back(datum_from(
        item, type.is(TypeKind::Any) ? type : type.part(is_list ? 0 : std::ssize(items))));
  }
  return is_list ? Datum::list(std::move(items)) : Datum::tuple(std::move(items));
}

Datum dict_from(nb::handle object, const Type& type) {
  const graph::Descent descent;
  auto dict = make_ref<graph::Dict>();
  const bool is_typed = type.is(TypeKind::Dict);
  for (const nb::handle pair : object.attr("items")()) {
    dict->set(datum_from(pair[0], is_typed ? type.part(0) : type),
              datum_from(pair[1], is_typed ? type.part(1) : type));
  }
  return dict;
}

Datum leaf_from(nb::handle object, const Type& type) {
  if (object.is_none()) return {};
  if (const std::optional<Scalar> number = scalar_from(object)) return *number;
  if (PyUnicode_Check(object.ptr())) return std::string(text_of(object));
  if (const std::optional<int64_t> code = code_from(object)) return *code;
  if (const std::optional<Device> device = constant_from<Device>(object)) return *device;
  if (Generator* generator = nullptr; nb::try_cast(object, generator)) {
    return Datum::generator(graph::host().keep_generator(*generator));
  }
  if (FutureHandle* future = nullptr; nb::try_cast(object, future)) return future->future;
  if (nb::isinstance<graph::Graph>(object)) return nb::cast<std::shared_ptr<graph::Graph>>(object);
  if (const ObjectHandle* module = handle_in(object)) return module->object;
  fail_to_convert(object, type);
}

nb::handle named_tuple_class(const Type& type) {
  static auto& classes =
      *new std::map<std::pair<std::string, std::vector<std::string>>, nb::handle>;
  nb::handle& known = classes[{type.name(), type.fields()}];
  if (!known) {
    const std::string name = type.name().substr(type.name().rfind('.') + 1);
    known = nb::module_::import_("collections").attr("namedtuple")(name, type.fields()).release();
  }
  return known;
}

nb::object sequence_to_python(const Datum& datum, const Type& type) {
  const graph::Descent descent;
  const graph::Data& items = datum.items();
  const bool is_list = datum.is(DatumKind::List);
  const bool is_typed = is_list ? type.is(TypeKind::List)
                                : type.is(TypeKind::Tuple) && type.parts().size() == items.size();
  nb::list list;
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    list.append(to_python(items[i], is_typed ? type.part(is_list ? 0 : i) : Type()));
  }
  if (is_list) return list;
  return is_typed && !type.fields().empty() ? named_tuple_class(type)(*list)
                                            : nb::object(nb::tuple(list));
}

}  // namespace

nb::handle scripted_classes() {
  static const nb::handle classes = nb::dict().release();
  return classes;
}

NodeHandle handle_of(graph::Node* node) { return {node->graph().shared_from_this(), node}; }
ValueHandle handle_of(graph::Value* value) { return {handle_of(value->node()).graph, value}; }
BlockHandle handle_of(graph::Block* block) { return {handle_of(block->param_node()).graph, block}; }

graph::Object& object_of(nb::handle module) {
  const ObjectHandle* handle = handle_in(module);
  check<ErrorKind::Type>(handle != nullptr, "expected a scripted or traced module, but got a {}",
                         type_name_of(module));
  return *handle->object;
}

Datum datum_from(nb::handle object, const Type& type) {
  if (type.is(TypeKind::Optional))
    return object.is_none() ? Datum() : datum_from(object, type.part());
  const bool is_free = type.is(TypeKind::Any);
  if (is_tensor(object)) {
    if (is_free || type.is_tensor()) return unwrap(object);
    if (!type.is_number() || unwrap(object).numel() != 1) fail_to_convert(object, type);
    return datum_from(object.attr("item")(), type);
  }
  if (ObjectHandle* module = nullptr;
      type.is(TypeKind::Object) && nb::try_cast(object, module) && module) {
    return module->object;
  }
  if (const nb::object known = scripted_class(type); !known.is_none() && !handle_in(object)) {
    return nb::cast<ObjectHandle>(known.attr("from_python")(object)).object;
  }
  if (items_of(object) && (is_free || type.is(TypeKind::List) || type.is(TypeKind::Tuple))) {
    return sequence_from(object, type);
  }
  if (is_dict(object) && (is_free || type.is(TypeKind::Dict))) return dict_from(object, type);
  Datum leaf = leaf_from(object, type);
  const bool is_whole = leaf.is(DatumKind::Int) || leaf.is(DatumKind::Bool);
  if (is_whole && type.is(TypeKind::Float)) return leaf.real();
  if (is_whole && type.is(TypeKind::Int)) return leaf.integer();
  if (is_whole && type.is(TypeKind::Bool)) return leaf.boolean();
  if (leaf.is(DatumKind::String) && type.is(TypeKind::Device)) return leaf.device();
  if (!is_instance(leaf, type)) fail_to_convert(object, type);
  return leaf;
}

Type infer_type(nb::handle object) {
  if (!PyTuple_Check(object.ptr())) return type_of(datum_from(object)).without_facts();
  const graph::Descent descent;
  std::vector<Type> items;
  for (const nb::handle item : object) items.push_back(infer_type(item));
  if (!nb::hasattr(object, "_fields")) return Type::tuple(std::move(items));
  return Type::tuple(std::move(items), type_name_of(object),
                     nb::cast<std::vector<std::string>>(object.attr("_fields")));
}

nb::object to_python(const Datum& datum, const Type& declared) {
  const Type& type = declared.is(TypeKind::Optional) ? declared.part() : declared;
  switch (datum.kind()) {
    case DatumKind::None:
      return nb::none();
    case DatumKind::Tensor:
      return wrap(datum.tensor());
    case DatumKind::String:
      return owned(
          PyUnicode_DecodeUTF8(datum.text().data(), std::ssize(datum.text()), "backslashreplace"));
    case DatumKind::Device:
      return to_python(datum.device());
    case DatumKind::Generator:
      return nb::cast(&datum.generator(), nb::rv_policy::reference);
    case DatumKind::List:
    case DatumKind::Tuple:
      return sequence_to_python(datum, type);
    case DatumKind::Dict: {
      const graph::Descent descent;
      nb::dict dict;
      for (const graph::Dict::Entry& entry : datum.dict().entries()) {
        dict[to_python(entry.first, {})] =
            to_python(entry.second, type.is(TypeKind::Dict) ? type.part(1) : Type());
      }
      return dict;
    }
    case DatumKind::Future:
      return nb::cast(FutureHandle{Ref(&datum.future())});
    case DatumKind::Object: {
      const graph::Descent descent;
      const nb::object handle = nb::cast(ObjectHandle{Ref(&datum.object())});
      const nb::object known = scripted_class(datum.object().type());
      return known.is_none() ? handle : known.attr("to_python")(handle);
    }
    case DatumKind::Graph:
      return nb::cast(datum.graph());
    case DatumKind::Opaque: {
      const auto* function = dynamic_cast<const PythonFunction*>(&datum.opaque());
      check<ErrorKind::Type>(function != nullptr, "this attribute cannot be read from Python");
      return nb::borrow(shared_object(function->callable));
    }
    default:
      return to_python(datum.scalar());
  }
}

PythonFunction::PythonFunction(nb::object function, const graph::Node& node)
    : callable(share(std::move(function))) {
  for (const graph::Value* input : node.inputs()) input_types_.push_back(input->type);
  for (const graph::Value* output : node.outputs()) output_types_.push_back(output->type);
}

graph::Data PythonFunction::call(graph::Data inputs) const {
  const nb::gil_scoped_acquire lock;
  nb::list arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.append(to_python(inputs[i], i < input_types_.size() ? input_types_[i] : Type()));
  }
  const nb::object returned = shared_object(callable)(*arguments);
  if (output_types_.empty()) return {};
  if (output_types_.size() == 1) return {datum_from(returned, output_types_[0])};
  return datum_from(returned, Type::tuple(output_types_)).items();
}

}  // namespace rushlight::python
