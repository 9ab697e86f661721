// Lets functions that are bound with nanobind take and return the library's own types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/constants.h"
#include "bindings/tensor_object.h"

namespace rushlight::python {

// UntypedStorage is a nanobind class of this.
struct StorageObject {
  Ref<Storage> storage;
};

}  // namespace rushlight::python

namespace nanobind::detail {

// An argument that may be None is a std::optional<Tensor>. An undefined result becomes None.
template <>
struct type_caster<rushlight::Tensor> {
  NB_TYPE_CASTER(rushlight::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!rushlight::python::is_tensor(source)) return false;
    value = rushlight::python::unwrap(source);
    return true;
  }

  static handle from_cpp(const Value& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return rushlight::python::guarded(
        [&] { return rushlight::python::wrap(tensor).release().ptr(); });
  }
};

template <class T>
struct constant_caster {
  NB_TYPE_CASTER(T, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept try {
    const std::optional<T> constant = rushlight::python::constant_from<T>(source);
    if (constant) value = *constant;
    return constant.has_value();
  } catch (const std::exception&) {
    return false;
  }

  static handle from_cpp(T constant, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return rushlight::python::guarded(
        [&] { return rushlight::python::to_python(constant).release().ptr(); });
  }
};

template <>
struct type_caster<rushlight::DType> : constant_caster<rushlight::DType> {};
template <>
struct type_caster<rushlight::Layout> : constant_caster<rushlight::Layout> {};
template <>
struct type_caster<rushlight::MemoryFormat> : constant_caster<rushlight::MemoryFormat> {};
template <>
struct type_caster<rushlight::Device> : constant_caster<rushlight::Device> {};

}  // namespace nanobind::detail
