#include "bindings/results.h"

#include <map>
#include <string>

#include "bindings/tensor_object.h"

namespace rushlight::python {

bool has_named_returns(const Schema& schema) {
  return schema.returns.size() > 1 && !schema.returns[0].name.empty();
}

nb::handle return_type(const Schema& schema) {
  // The keys hold the text that the classes point to.
  static auto& types = *new std::map<std::string, nb::handle>;
  auto& [name, type] = *types.try_emplace("torch.return_types." + schema.name).first;
  if (!type) {
    std::vector<PyStructSequence_Field> fields;
    for (const Parameter& result : schema.returns) fields.push_back({result.name.c_str(), nullptr});
    fields.emplace_back();
    PyStructSequence_Desc description{name.c_str(), nullptr, fields.data(),
                                      static_cast<int>(schema.returns.size())};
    type = owned(reinterpret_cast<PyObject*>(PyStructSequence_NewType(&description))).release();
    // So that it can be unpickled whether or not Rushlight stands in for torch.
    type.attr("__module__") = "rushlight.return_types";
    const auto represent = [&name = name, &schema](nb::handle self) {
      std::string text = name + "(";
      for (size_t i = 0; i < schema.returns.size(); ++i) {
        text += format_text("{}\n{}={}", i > 0 ? "," : "", schema.returns[i].name,
                            text_of(nb::repr(self[i])));
      }
      return nb::str((text + ")").c_str());
    };
    type.attr("__repr__") = nb::cpp_function(represent, nb::is_method());
  }
  return type;
}

nb::object to_python(const Schema& schema, Result&& result) {
  const std::vector<Parameter>& returns = schema.returns;
  if (returns.empty()) return nb::none();
  if (returns.size() == 1) {
    if (returns[0].type == ArgType::Tensor) return wrap(std::move(result.tensors[0]));
    return returns[0].type == ArgType::Tensors ? wrap_all(result.tensors)
                                               : to_python(result.scalar);
  }
  const int64_t count = std::ssize(returns);
  nb::object tuple =
      owned(has_named_returns(schema)
                ? PyStructSequence_New(reinterpret_cast<PyTypeObject*>(return_type(schema).ptr()))
                : PyTuple_New(count));
  Tensors rest = result.tensors;
  for (int64_t i = 0; i < count; ++i) {
    // A list takes all the tensors that the returns after it do not need.
    const bool is_list = returns[i].type == ArgType::Tensors;
    const int64_t taken = is_list ? rest.size() - (count - 1 - i) : 1;
    nb::object item = is_list ? wrap_all(rest.first(taken)) : wrap(rest[0]);
    PyTuple_SET_ITEM(tuple.ptr(), i, item.release().ptr());
    rest = rest.drop_first(taken);
  }
  return tuple;
}

}  // namespace rushlight::python
