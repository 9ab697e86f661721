// Derives an operator's other forms: in place, functional, and with out=.
#pragma once

#include "core/op.h"

namespace rushlight {

// Like all operators, these live as long as the program.
const OpDef* make_in_place_form(const OpDef& functional);
const OpDef* make_functional_form(const OpDef& in_place, MemoryFormat of_copy);

// Takes the operator's arguments and then one tensor for each return. Null for an operator that
// returns anything but new tensors.
const OpDef* out_form(const OpDef& functional);

// Gives an out= tensor the result's sizes, warning if that discards elements.
void resize_output(const Tensor& out, Ints sizes, Ints strides);
void check_output_dtype(const Tensor& out, DType result);
void check_in_place_sizes(const Tensor& self, Ints result);

}  // namespace rushlight
