#include "bindings/unpickle.h"

#include <nanobind/stl/string_view.h>

#include "core/small_vector.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;

// A value is an index into the list of all that were made.
class ObjectBuilder final : public io::PickleBuilder {
 public:
  ObjectBuilder(nb::handle policy, io::Allowance& allowance)
      : policy_(policy), allowance_(allowance) {}

  nb::handle at(Value value) const { return PyList_GET_ITEM(made_.ptr(), value); }

  Value none() override { return keep(nb::none()); }
  Value boolean(bool value) override { return keep(nb::bool_(value)); }
  Value integer(int64_t value) override { return keep(nb::int_(value)); }
  Value real(double value) override { return keep(nb::float_(value)); }

  Value text(Text kind, std::string_view view) override {
    if (kind == Text::Utf8)
      return keep(owned(PyUnicode_DecodeUTF8(view.data(), std::ssize(view), "surrogatepass")));
    if (kind == Text::ByteArray) return keep(nb::bytearray(view.data(), view.size()));
    const nb::bytes bytes(view.data(), view.size());
    if (kind == Text::Bytes) return keep(bytes);
    if (kind == Text::OldString) return keep(policy_.attr("old_string")(bytes));
    return keep(nb::handle(&PyLong_Type).attr("from_bytes")(bytes, "little", "signed"_a = true));
  }

  Value container(Container kind, Values items) override {
    if (kind == Container::List) return keep(nb::list());
    if (kind == Container::Dict) return keep(nb::dict());
    if (kind == Container::Set) return keep(nb::set());
    const nb::object tuple = tuple_of(items);
    if (kind == Container::FrozenSet) spend_on(allowance_, tuple);
    return keep(kind == Container::Tuple ? tuple : owned(PyFrozenSet_New(tuple.ptr())));
  }

  void extend(Container kind, Value target, Values items) override {
    const nb::handle to = at(target);
    // Keys are hashed and compared anew each time that they are used.
    const int64_t step = kind == Container::Dict ? 2 : 1;
    for (int64_t i = 0; kind != Container::List && i < items.size(); i += step) {
      spend_on(allowance_, at(items[i]));
    }
    if (kind == Container::List && PyList_CheckExact(to.ptr())) {
      for (const Value item : items) nb::borrow<nb::list>(to).append(at(item));
    } else if (kind == Container::Set && PySet_CheckExact(to.ptr())) {
      for (const Value item : items) nb::borrow<nb::set>(to).add(at(item));
    } else if (kind == Container::Dict && PyDict_CheckExact(to.ptr())) {
      for (int64_t i = 0; i < items.size(); i += 2) to[at(items[i])] = at(items[i + 1]);
    } else {
      policy_.attr(kind == Container::Dict ? "set_items" : "append")(to, tuple_of(items));
    }
  }

  Value global(std::string_view module, std::string_view name) override {
    const auto decoded = [](std::string_view view) {
      return owned(PyUnicode_DecodeUTF8(view.data(), std::ssize(view), "replace"));
    };
    return keep(policy_.attr("find")(decoded(module), decoded(name)));
  }
  Value call(Value callable, Value arguments) override {
    return keep(policy_.attr("call")(at(callable), at(arguments)));
  }
  Value create(Value type, Value arguments, std::optional<Value> keywords) override {
    return keep(policy_.attr("create")(at(type), at(arguments),
                                       keywords ? nb::borrow(at(*keywords)) : nb::dict()));
  }
  void set_state(Value target, Value state) override {
    policy_.attr("set_state")(at(target), at(state));
  }
  Value persistent(Value id) override { return keep(policy_.attr("persistent")(at(id))); }

 private:
  Value keep(nb::handle object) {
    made_.append(object);
    return static_cast<Value>(made_.size()) - 1;
  }

  nb::object tuple_of(Values items) const {
    nb::object tuple = owned(PyTuple_New(items.size()));
    for (int64_t i = 0; i < items.size(); ++i)
      PyTuple_SET_ITEM(tuple.ptr(), i, at(items[i]).inc_ref().ptr());
    return tuple;
  }

  nb::handle policy_;
  io::Allowance& allowance_;
  nb::list made_;
};

// Of a string, bytes or a large integer.
int64_t items_in_leaf(PyObject* leaf) {
  constexpr int64_t kBytesPerItem = 16;
  if (PyUnicode_Check(leaf)) return PyUnicode_GET_LENGTH(leaf) / kBytesPerItem;
  // Each byte of these can become an item of a container.
  if (PyBytes_Check(leaf) || PyByteArray_Check(leaf)) return PyObject_Size(leaf);
  int overflow = 0;
  if (PyLong_Check(leaf)) PyLong_AsLongLongAndOverflow(leaf, &overflow);
  if (overflow == 0) return 0;
  return nb::cast<int64_t>(nb::handle(leaf).attr("bit_length")()) / 8 / kBytesPerItem;
}

}  // namespace

void spend_on(io::Allowance& allowance, nb::handle value) {
  SmallVector<PyObject*, 16> pending{value.ptr()};
  const auto add = [&](PyObject* part) {
    allowance.spend(1);
    pending.push_back(part);
  };
  while (!pending.empty()) {
    PyObject* part = pending.back();
    pending.pop_back();
    if (PyTuple_Check(part) || PyList_Check(part)) {
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(part); ++i) {
        add(PySequence_Fast_GET_ITEM(part, i));
      }
    } else if (PyDict_Check(part)) {
      for (const auto [key, item] : nb::borrow<nb::dict>(part)) {
        add(key.ptr());
        add(item.ptr());
      }
    } else if (PyAnySet_CheckExact(part)) {
      for (const nb::handle item : nb::handle(part)) add(item.ptr());
    } else {
      allowance.spend(items_in_leaf(part));
    }
  }
}

std::pair<nb::object, int64_t> unpickle(const io::Source& source, int64_t offset,
                                        nb::handle policy) {
  const nb::object held = policy.attr("allowance");
  auto& allowance = nb::cast<io::Allowance&>(held);
  allowance.earn(std::max<int64_t>(source.size() - offset, 0));
  ObjectBuilder builder(policy, allowance);
  const io::Unpickled result = io::unpickle(source, offset, builder);
  return {nb::borrow(builder.at(result.value)), result.end};
}

}  // namespace rushlight::python
