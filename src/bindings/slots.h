// The parts of the Tensor class that Python reaches through type slots.
#pragma once

#include "bindings/tensor_object.h"

namespace rushlight::python {

void add_number_slots(Slots& slots);
void add_indexing_slots(Slots& slots);
void add_buffer_slots(Slots& slots);
void add_property_slots(Slots& slots);

}  // namespace rushlight::python
