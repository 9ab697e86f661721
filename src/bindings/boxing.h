// A dispatched call in the form that torch.ops, __torch_dispatch__ and Python kernels use.
#pragma once

#include "bindings/python.h"
#include "core/op.h"

namespace rushlight::python {

// A list becomes a list, and a number in the guise of a tensor a number.
nb::object box(const Parameter& parameter, const Arg& arg);

struct BoxedCall {
  // Like PyTorch, this leaves out keyword-only and trailing arguments that have their default.
  BoxedCall(const Schema& schema, Args given);

  nb::tuple args;
  nb::dict kwargs;
};

// Unlike torch.name, torch.ops gives plain tuples and lists.
nb::object box_result(const Schema& schema, Result&& result);
// Raises unless the object is what the schema returns.
Result unbox_result(const OpDef& op, Args args, nb::handle returned);

// The operator's object in torch.ops, made on first use. Borrowed, and alive for good.
nb::handle overload_of(const OpDef& op);

}  // namespace rushlight::python
