#include "bindings/constants.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <vector>

#include "bindings/quantized_dtypes.h"
#include "bindings/tracing.h"
#include "core/shape.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;

template <class T>
struct Boxed {
  T value;
};

template <class T>
PyTypeObject* class_of = nullptr;
// One object for each value of an enum, so that `is` compares them.
template <class Enum>
std::vector<nb::handle> instances_of;
PyTypeObject* size_class = nullptr;

template <class T>
std::optional<T> unboxed(nb::handle object) {
  if (Py_TYPE(object.ptr()) != class_of<T>) return std::nullopt;
  return nb::inst_ptr<Boxed<T>>(object)->value;
}

template <class T>
nb::class_<Boxed<T>> bind_class(nb::module_& module, const char* name) {
  nb::class_<Boxed<T>> type(module, name, nb::is_final());
  type.attr("__module__") = "rushlight";
  class_of<T> = reinterpret_cast<PyTypeObject*>(type.ptr());
  return type;
}

// The boxes of the quantized dtypes hold the numbers that follow those of DType.
constexpr std::array kQuantizedIntegers{DType::Int8, DType::UInt8, DType::Int32};

bool is_quantized(DType boxed) { return static_cast<int>(boxed) >= kDTypeCount; }

DType stored_as(DType boxed) {
  return is_quantized(boxed) ? kQuantizedIntegers[static_cast<int>(boxed) - kDTypeCount] : boxed;
}

template <class Enum>
std::string python_name(Enum value) {
  if constexpr (std::is_same_v<Enum, DType>) {
    if (is_quantized(value)) return "q" + python_name(stored_as(value));
  }
  return std::string(name_of(value));
}

template <class Enum>
nb::class_<Boxed<Enum>> bind_enum(nb::module_& module, const char* name, int count) {
  auto type = bind_class<Enum>(module, name);
  type.def("__repr__", [](const Boxed<Enum>& self) { return "torch." + python_name(self.value); });
  type.def("__reduce__", [](const Boxed<Enum>& self) { return python_name(self.value); });
  for (int i = 0; i < count; ++i) {
    const auto value = static_cast<Enum>(i);
    instances_of<Enum>.push_back(nb::cast(Boxed<Enum>{value}).release());
    module.attr(python_name(value).c_str()) = instances_of<Enum>.back();
  }
  return type;
}

void bind_dtype(nb::module_& module) {
  using Self = const Boxed<DType>&;
  bind_enum<DType>(module, "dtype", kDTypeCount + kQuantizedIntegers.size())
      .def_prop_ro("is_floating_point",
                   [](Self self) { return is_floating(stored_as(self.value)); })
      .def_prop_ro("is_complex", [](Self self) { return is_complex(stored_as(self.value)); })
      .def_prop_ro("is_signed", [](Self self) { return stored_as(self.value) > DType::UInt8; })
      .def_prop_ro("itemsize", [](Self self) { return size_of(stored_as(self.value)); })
      .def("to_real",
           [](Self self) {
             return to_python(is_quantized(self.value) ? self.value : real_dtype(self.value));
           })
      .def("to_complex", [](Self self) { return to_python(complex_dtype(self.value)); });
}

void bind_device(nb::module_& module) {
  using Self = const Boxed<Device>&;
  const auto construct = [](Boxed<Device>* self, nb::handle type, std::optional<int64_t> index) {
    const std::optional<Device> named = constant_from<Device>(type);
    check<ErrorKind::Type>(named.has_value(), "a device cannot be made from a {}",
                           type_name_of(type));
    check(!index || named->index < 0, "the device {} has an index already", *named);
    new (self) Boxed<Device>{index ? Device::parse(format_text("{}:{}", *named, *index)) : *named};
  };
  bind_class<Device>(module, "device")
      .def("__init__", construct, "type"_a, "index"_a = nb::none())
      .def_prop_ro("type", [](Self self) { return name_of(self.value.type); })
      .def_prop_ro("index",
                   [](Self self) {
                     return self.value.index < 0 ? std::nullopt
                                                 : std::optional<int>(self.value.index);
                   })
      .def(
          "__eq__", [](Self self, Self other) { return self.value == other.value; },
          nb::is_operator())
      .def(
          "__hash__",
          [](Self self) { return static_cast<int>(self.value.type) << 8 | (self.value.index + 1); })
      .def("__str__", [](Self self) { return to_text(self.value); })
      .def("__repr__",
           [](Self self) {
             return format_text(
                 self.value.index < 0 ? "device(type='{}')" : "device(type='{}', index={})",
                 name_of(self.value.type), self.value.index);
           })
      .def("__reduce__", [](nb::handle self) {
        return nb::make_tuple(self.type(), nb::make_tuple(nb::str(self)));
      });
}

PyObject* size_new(PyTypeObject* /*type*/, PyObject* args, PyObject* /*keywords*/) {
  return guarded([&] {
    Dims sizes;
    const nb::tuple items(owned(PyObject_Call(nb::handle(&PyTuple_Type).ptr(), args, nullptr)));
    for (const nb::handle item : items) {
      const Py_ssize_t size = PyNumber_AsSsize_t(item.ptr(), PyExc_OverflowError);
      if (size == -1 && PyErr_Occurred()) nb::raise_python_error();
      sizes.push_back(size);
    }
    nb::object made = to_size(sizes);
    for (int64_t i = 0; is_tracing() && i < sizes.size(); ++i) {
      const nb::object item = items[i];
      if (nb::hasattr(item, "_traced")) PyTuple_SetItem(made.ptr(), i, item.inc_ref().ptr());
    }
    return made.release().ptr();
  });
}

// Slices, sums and multiples of a Size are Sizes.
PyObject* as_size(PyObject* result) {
  if (!result || !PyTuple_CheckExact(result)) return result;
  return PyObject_CallOneArg(nb::handle(size_class).ptr(), nb::steal(result).ptr());
}

PyObject* size_item(PyObject* self, PyObject* key) {
  return as_size(PyTuple_Type.tp_as_mapping->mp_subscript(self, key));
}

PyObject* size_add(PyObject* left, PyObject* right) {
  if (!PyTuple_Check(left) || !PyTuple_Check(right)) Py_RETURN_NOTIMPLEMENTED;
  return as_size(PyTuple_Type.tp_as_sequence->sq_concat(left, right));
}

PyObject* size_repeat(PyObject* self, Py_ssize_t count) {
  return as_size(PyTuple_Type.tp_as_sequence->sq_repeat(self, count));
}

void bind_size(nb::module_& module) {
  std::array<PyType_Slot, 5> slots{{{Py_tp_new, reinterpret_cast<void*>(size_new)},
                                    {Py_mp_subscript, reinterpret_cast<void*>(size_item)},
                                    {Py_nb_add, reinterpret_cast<void*>(size_add)},
                                    {Py_sq_repeat, reinterpret_cast<void*>(size_repeat)},
                                    {}}};
  PyType_Spec spec{"rushlight.Size", 0, 0, Py_TPFLAGS_DEFAULT, slots.data()};
  const nb::handle type =
      owned(PyType_FromSpecWithBases(&spec, nb::handle(&PyTuple_Type).ptr())).release();
  size_class = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("Size") = type;
  const auto method = [&](const char* name, auto body) {
    nb::cpp_function_def(body, nb::scope(type), nb::name(name), nb::is_method());
  };
  method("numel", [](nb::handle self) {
    nb::object count = nb::int_(1);
    for (const nb::handle size : self) count = count * size;
    return count;
  });
  method("__repr__",
         [](nb::handle self) { return nb::str("torch.Size({})").format(nb::list(self)); });
  method("__reduce__", [](nb::handle self) {
    return nb::make_tuple(self.type(),
                          nb::make_tuple(owned(PySequence_Tuple(nb::list(self).ptr()))));
  });
}

nb::object filled(nb::object tuple, Ints values) {
  for (int64_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, owned(PyLong_FromLongLong(values[i])).release().ptr());
  }
  return tuple;
}

template <class Enum>
nb::object instance_of(Enum value) {
  return nb::borrow(instances_of<Enum>[static_cast<int>(value)]);
}

}  // namespace

nb::object to_python(DType dtype) { return instance_of(dtype); }
nb::object quantized_dtype_on(DType integers) {
  const auto at = std::ranges::find(kQuantizedIntegers, integers) - kQuantizedIntegers.begin();
  return nb::borrow(instances_of<DType>.at(kDTypeCount + at));
}

std::optional<DType> integers_of_quantized_dtype(nb::handle object) {
  const std::optional<DType> boxed = unboxed<DType>(object);
  return boxed && is_quantized(*boxed) ? std::optional(stored_as(*boxed)) : std::nullopt;
}

nb::object to_python(Layout layout) { return instance_of(layout); }
nb::object to_python(MemoryFormat format) { return instance_of(format); }

nb::object to_python(Device device) {
  static const nb::handle kCpu = nb::cast(Boxed<Device>{}).release();
  return device == Device() ? nb::borrow(kCpu) : nb::cast(Boxed<Device>{device});
}

nb::object to_size(Ints sizes) {
  return filled(owned(size_class->tp_alloc(size_class, sizes.size())), sizes);
}

nb::object to_tuple(Ints values) { return filled(owned(PyTuple_New(values.size())), values); }

template <>
std::optional<DType> constant_from(nb::handle object) {
  if (object.is(&PyFloat_Type)) return DType::Float64;
  if (object.is(&PyLong_Type)) return DType::Int64;
  if (object.is(&PyBool_Type)) return DType::Bool;
  if (object.is(&PyComplex_Type)) return DType::Complex128;
  const std::optional<DType> dtype = unboxed<DType>(object);
  if (dtype && is_quantized(*dtype)) {
    fail<ErrorKind::NotImplemented>("torch.{} is only for quantize_per_tensor and its kin",
                                    python_name(*dtype));
  }
  // A dtype that exists as a name only raises its own error.
  if (!dtype && std::string_view(Py_TYPE(object.ptr())->tp_name) == "MissingDType") {
    object.attr("refuse")();
  }
  return dtype;
}

template <>
std::optional<Layout> constant_from(nb::handle object) {
  return unboxed<Layout>(object);
}

template <>
std::optional<MemoryFormat> constant_from(nb::handle object) {
  return unboxed<MemoryFormat>(object);
}

template <>
std::optional<Device> constant_from(nb::handle object) {
  if (PyUnicode_Check(object.ptr())) return Device::parse(text_of(object));
  if (PyLong_CheckExact(object.ptr())) {
    return Device::parse(format_text("cuda:{}", text_of(nb::str(object))));
  }
  return unboxed<Device>(object);
}

void bind_constants(nb::module_& module) {
  bind_dtype(module);
  bind_enum<Layout>(module, "layout", kLayoutCount);
  bind_enum<MemoryFormat>(module, "memory_format", kMemoryFormatCount);
  bind_device(module);
  bind_size(module);
}

}  // namespace rushlight::python
