// Python's arithmetic, comparison and conversion operators on tensors.
#include <algorithm>
#include <array>

#include "bindings/operators.h"
#include "bindings/slots.h"
#include "bindings/tracing.h"
#include "ops/ops.h"

namespace rushlight::python {
namespace {

// A string as a template argument.
template <size_t kLength>
struct Name {
  constexpr Name(const char (&literal)[kLength]) { std::copy_n(literal, kLength, text); }
  char text[kLength];
};

template <Name kMethod>
nb::handle method() {
  static const nb::handle kFound = method_named(kMethod.text);
  return kFound;
}

PyObject* call_binary(nb::handle method, const char* reflected, PyObject* left, PyObject* right) {
  std::array args{left, right};
  if (!is_intercepted({args.data(), 2}))
    return try_operator(method, {args.data(), 2}).release().ptr();
  if (is_tensor(left)) return offer_call(method, {args.data(), 2}).release().ptr();
  std::swap(args[0], args[1]);
  return offer_call(nb::getattr(tensor_class, reflected), {args.data(), 2}).release().ptr();
}

template <Name kMethod, Name kReflected = "">
PyObject* binary(PyObject* left, PyObject* right) {
  return guarded([&] { return call_binary(method<kMethod>(), kReflected.text, left, right); });
}

// Runs an operator that is no method, so that profiles and graphs show the name that PyTorch's do.
template <Name kOperator>
PyObject* call_function(const Call& call) {
  return guarded([&] {
    static const nb::handle kFound =
        nb::getattr(nb::module_::import_("rushlight._C").attr("_VariableFunctions"), kOperator.text)
            .release();
    return try_operator(kFound, call).release().ptr();
  });
}

// With a number on the left the tensor still goes first: 1 - x is rsub(x, 1).
template <Name kMethod, Name kReflected, Name kMirror = kMethod>
PyObject* mirrored(PyObject* left, PyObject* right) {
  const std::array args{right, left};
  const Call call{args.data(), 2};
  return is_tensor(left) || is_intercepted(call) ? binary<kMethod, kReflected>(left, right)
                                                 : call_function<kMirror>(call);
}

template <Name kMethod, Name kReflected, Name kOperator>
PyObject* bitwise(PyObject* left, PyObject* right) {
  const std::array args{left, right};
  const Call call{args.data(), 2};
  return !is_tensor(left) || is_intercepted(call) ? binary<kMethod, kReflected>(left, right)
                                                  : call_function<kOperator>(call);
}

template <Name kMethod, Name kReflected = "">
PyObject* power(PyObject* base, PyObject* exponent, PyObject* modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return binary<kMethod, kReflected>(base, exponent);
}

template <Name kMethod>
PyObject* unary(PyObject* self) {
  return guarded([&] { return PyObject_CallOneArg(method<kMethod>().ptr(), self); });
}

PyObject* compare(PyObject* self, PyObject* other, int operation) {
  // In the order of Py_LT to Py_GE.
  constexpr std::array kComparisons{binary<"lt">, binary<"le">, binary<"eq">,
                                    binary<"ne">, binary<"gt">, binary<"ge">};
  return kComparisons[operation](self, other);
}

template <class Convert>
PyObject* convert_item(PyObject* self, const char* name, const Convert& convert) {
  return guarded([&] {
    const Call call{&self, 1};
    if (is_intercepted(call))
      return intercept(nb::getattr(tensor_class, name), call).release().ptr();
    warn_of_constant(name[2] == 'b' ? "a bool" : "a number");
    return convert(unwrap(self)).release().ptr();
  });
}

nb::object real_item(const Tensor& tensor) {
  check<ErrorKind::Value>(
      tensor.numel() == 1,
      "only a tensor with one element can become a Python number, but this one has {}",
      tensor.numel());
  const Scalar value = item(tensor);
  if (!value.is_complex()) return to_python(value);
  value.check_fits(DType::Float64);
  return to_python(value.to<double>());
}

PyObject* to_float(PyObject* self) {
  return convert_item(self, "__float__", [](const Tensor& tensor) {
    return owned(PyNumber_Float(real_item(tensor).ptr()));
  });
}

PyObject* to_int(PyObject* self) {
  return convert_item(self, "__int__", [](const Tensor& tensor) {
    return owned(PyNumber_Long(real_item(tensor).ptr()));
  });
}

PyObject* to_index(PyObject* self) {
  return convert_item(self, "__index__", [](const Tensor& tensor) {
    check<ErrorKind::Type>(tensor.numel() == 1 && !is_inexact(tensor.dtype()),
                           "only an integer tensor with one element can be an index, not {} {}",
                           tensor.dtype(), tensor.sizes());
    return to_python(item(tensor).to<int64_t>());
  });
}

int to_bool(PyObject* self) {
  const nb::object truth = nb::steal(convert_item(
      self, "__bool__", [](const Tensor& tensor) { return to_python(is_nonzero(tensor)); }));
  return truth ? PyObject_IsTrue(truth.ptr()) : -1;
}

}  // namespace

void add_number_slots(Slots& slots) {
  slots.insert(slots.end(),
               {
                   slot(Py_nb_add, mirrored<"add", "__radd__">),
                   slot(Py_nb_subtract, mirrored<"sub", "__rsub__", "rsub">),
                   slot(Py_nb_multiply, mirrored<"mul", "__rmul__">),
                   slot(Py_nb_true_divide, binary<"div", "__rtruediv__">),
                   slot(Py_nb_floor_divide, binary<"floor_divide", "__rfloordiv__">),
                   slot(Py_nb_remainder, binary<"remainder", "__rmod__">),
                   slot(Py_nb_power, power<"pow", "__rpow__">),
                   slot(Py_nb_matrix_multiply, binary<"matmul", "__rmatmul__">),
                   slot(Py_nb_and, bitwise<"bitwise_and", "__rand__", "__and__">),
                   slot(Py_nb_or, bitwise<"bitwise_or", "__ror__", "__or__">),
                   slot(Py_nb_xor, bitwise<"bitwise_xor", "__rxor__", "__xor__">),
                   slot(Py_nb_lshift, bitwise<"bitwise_left_shift", "__rlshift__", "__lshift__">),
                   slot(Py_nb_rshift, bitwise<"bitwise_right_shift", "__rrshift__", "__rshift__">),
                   slot(Py_nb_inplace_add, binary<"add_">),
                   slot(Py_nb_inplace_subtract, binary<"sub_">),
                   slot(Py_nb_inplace_multiply, binary<"mul_">),
                   slot(Py_nb_inplace_true_divide, binary<"div_">),
                   slot(Py_nb_inplace_floor_divide, binary<"floor_divide_">),
                   slot(Py_nb_inplace_remainder, binary<"remainder_">),
                   slot(Py_nb_inplace_power, power<"pow_">),
                   slot(Py_nb_inplace_and, binary<"bitwise_and_">),
                   slot(Py_nb_inplace_or, binary<"bitwise_or_">),
                   slot(Py_nb_inplace_xor, binary<"bitwise_xor_">),
                   slot(Py_nb_inplace_lshift, binary<"bitwise_left_shift_">),
                   slot(Py_nb_inplace_rshift, binary<"bitwise_right_shift_">),
                   slot(Py_nb_negative, unary<"neg">),
                   slot(Py_nb_positive, unary<"positive">),
                   slot(Py_nb_absolute, unary<"abs">),
                   slot(Py_nb_invert, unary<"bitwise_not">),
                   slot(Py_nb_float, to_float),
                   slot(Py_nb_int, to_int),
                   slot(Py_nb_index, to_index),
                   slot(Py_nb_bool, to_bool),
                   slot(Py_tp_richcompare, compare),
               });
}

}  // namespace rushlight::python
