// What the bindings of tensors do differently while a trace is being recorded. Sizes are then
// subclasses of int that know their place in the graph; rushlight.jit._numbers defines them.
#pragma once

#include "bindings/python.h"
#include "core/schema.h"

namespace rushlight::python {

inline bool is_tracing() {
  const ThreadLayers layers = thread_layers;
  return layers.included & ~layers.excluded & bit(Layer::Tracer);
}

// A function of rushlight.jit._numbers.
nb::object tracing_hook(const char* name);

// Warns, if a trace is being recorded, that the tensor's conversion to `what` fixes its value.
void warn_of_constant(const char* what);

// These tell the tracer of the traced numbers, and the tensors read as numbers, among what was
// given for an argument of the next operator.
void note_number(int argument, nb::handle given, int item = -1);
void note_numbers(const Parameter& parameter, int argument, Span<PyObject*> given);

}  // namespace rushlight::python
