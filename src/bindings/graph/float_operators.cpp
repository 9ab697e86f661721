#include "bindings/graph/float_operators.h"

#include "bindings/tracing.h"

namespace rushlight::python {
namespace {

int living = 0;
// Never freed, because a class that is made during a trace may inherit the deferring slots.
PyObject* traced_int = nullptr;
PyNumberMethods plain_arithmetic;
richcmpfunc plain_comparison = nullptr;

bool is_traced(PyObject* number) {
  return reinterpret_cast<PyObject*>(Py_TYPE(number)) == traced_int;
}

template <auto slot, class... Rest>
PyObject* compute(PyObject* a, PyObject* b, Rest... rest) {
  return is_traced(b) ? Py_NewRef(Py_NotImplemented) : (plain_arithmetic.*slot)(a, b, rest...);
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  return is_traced(b) ? Py_NewRef(Py_NotImplemented) : plain_comparison(a, b, relation);
}

template <auto... slots>
void defer_binary() {
  ((PyFloat_Type.tp_as_number->*slots = compute<slots>), ...);
}

}  // namespace

FloatsDeferToSizes::FloatsDeferToSizes() {
  if (!traced_int) traced_int = tracing_hook("TracedInt").release().ptr();
  if (living++ > 0) return;
  using Slots = PyNumberMethods;
  plain_arithmetic = *PyFloat_Type.tp_as_number;
  plain_comparison = PyFloat_Type.tp_richcompare;
  defer_binary<&Slots::nb_add, &Slots::nb_subtract, &Slots::nb_multiply, &Slots::nb_true_divide,
               &Slots::nb_floor_divide, &Slots::nb_remainder, &Slots::nb_divmod>();
  PyFloat_Type.tp_as_number->nb_power = compute<&Slots::nb_power, PyObject*>;
  PyFloat_Type.tp_richcompare = compare;
}

FloatsDeferToSizes::~FloatsDeferToSizes() {
  if (--living > 0) return;
  *PyFloat_Type.tp_as_number = plain_arithmetic;
  PyFloat_Type.tp_richcompare = plain_comparison;
}

}  // namespace rushlight::python
