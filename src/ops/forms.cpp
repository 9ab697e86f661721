#include "ops/forms.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/fork_gate.h"
#include "ops/pointwise.h"
#include "ops/tracking.h"

namespace rushlight {
namespace {

const OpDef& op_at(const void* target) { return *static_cast<const OpDef*>(target); }

void set_written(Parameter& parameter, char alias_set) {
  parameter.written = alias_set != 0;
  parameter.alias_set = alias_set;
  parameter.type_text = alias_set ? format_text("Tensor({}!)", alias_set) : "Tensor";
}

Schema with_self_written(Schema schema, bool written) {
  const int self = std::max(schema.index_of("self"), 0);
  check(schema.returns.size() == 1 && schema.arguments[self].type == ArgType::Tensor,
        "{} cannot have both a functional and an in-place form", schema.name);
  set_written(schema.arguments[self], written ? 'a' : 0);
  set_written(schema.returns[0], written ? 'a' : 0);
  if (written) {
    schema.name += '_';
  } else {
    schema.name.pop_back();
  }
  return schema;
}

int self_of(const OpDef& in_place) { return std::countr_zero(in_place.written_arguments); }

Result pointwise_in_place(const void* target, Args args) {
  const OpDef& op = op_at(target);
  return run_pointwise(*op.functional, args, args[self_of(op)].tensor(), Form::InPlace);
}

Result view_in_place(const void* target, Args args) {
  const Tensor view = op_at(target).functional->kernel(args).tensors[0];
  args[0].tensor().impl()->set_geometry(view.sizes(), view.strides(), view.offset());
  return {};
}

Result compute_then_copy(const void* target, Args args) {
  const OpDef& op = op_at(target);
  const Tensor& self = args[self_of(op)].tensor();
  bool records = false;
  for_each_tensor(args, op.tensor_arguments,
                  [&](const Tensor& t) { records |= may_be_differentiated(t); });
  // Backward may read the values that are about to be overwritten.
  const Tensor original = records ? clone(self) : self;
  ArgList inputs(args);
  for (Arg& input : inputs) {
    if (input.type() == ArgType::Tensor && input.tensor().is_same(self)) input = original;
  }
  const Tensor result = call_for_tensor(*op.functional, inputs);
  check_in_place_sizes(self, result.sizes());
  check_output_dtype(self, result.dtype());
  const int asked = op.schema.index_of("dtype");
  check(asked < 0 || args[asked].is_none() || result.dtype() == self.dtype(),
        "dtype={} cannot be written in place to {}", result.dtype(), self.dtype());
  copy_(self, result);
  return {};
}

template <MemoryFormat kFormat>
Result copy_then_change(const void* target, Args args) {
  const OpDef& op = op_at(target);
  const int self = self_of(*op.in_place);
  const Tensor copy = clone(args[self].tensor(), kFormat);
  ArgList inputs(args);
  inputs[self] = copy;
  return dispatch(*op.in_place, inputs);
}

Result compute_into_outputs(const void* target, Args args) {
  const OpDef& op = op_at(target);
  const int64_t count = std::ssize(op.schema.returns);
  const Args outputs = args.last(count);
  ArgList inputs(args.drop_last(count));
  if (op.functional->pointwise) {
    return run_pointwise(*op.functional, inputs, outputs[0].tensor(), Form::Out);
  }
  const int dtype = op.functional->schema.index_of("dtype");
  const Tensor& first = outputs[0].tensor();
  if (dtype >= 0 && inputs[dtype].is_none()) {
    // A norm's dtype is that of its input, which may be complex where the output is not.
    const bool loses_part = inputs[0].type() == ArgType::Tensor &&
                            is_complex(inputs[0].tensor().dtype()) && !is_complex(first.dtype());
    if (!loses_part) inputs[dtype] = first.dtype();
  }
  const Result results = dispatch(*op.functional, inputs);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor& result = results.tensors[i];
    const Tensor& out = outputs[i].tensor();
    check_output_dtype(out, result.dtype());
    check(out.layout() == result.layout(), "the result is {}, but out= is {}", result.layout(),
          out.layout());
    if (out.is_sparse()) {
      out.impl()->set_data(*cast(result, out.dtype()).impl());
    } else {
      resize_output(out, result.sizes(), dense_strides_like(result));
      copy_(out, result);
    }
  }
  return {};
}

const OpDef* make_out_form(const OpDef& functional) {
  Schema schema = functional.schema;
  const auto is_tensor = [](const Parameter& result) { return result.type == ArgType::Tensor; };
  if (functional.may_alias || schema.returns.empty() ||
      !std::ranges::all_of(schema.returns, is_tensor)) {
    return nullptr;
  }
  schema.overload += schema.overload.empty() ? "out" : "_out";
  for (size_t i = 0; i < schema.returns.size(); ++i) {
    set_written(schema.returns[i], static_cast<char>('a' + i));
    Parameter out = schema.returns[i];
    out.keyword_only = true;
    if (out.name.empty()) out.name = schema.returns.size() == 1 ? "out" : format_text("out{}", i);
    schema.arguments.push_back(out);
  }
  auto* op = new OpDef(schema);
  op->form = Form::Out;
  op->functional = &functional;
  op->kernel = Function(compute_into_outputs, op);
  return op;
}

}  // namespace

const OpDef* make_in_place_form(const OpDef& functional) {
  auto* op = new OpDef(with_self_written(functional.schema, true));
  op->form = Form::InPlace;
  op->functional = &functional;
  op->is_view = functional.is_view;
  if (functional.pointwise || functional.is_view) {
    op->kernel = Function(functional.is_view ? view_in_place : pointwise_in_place, op);
  } else {
    op->decomposition = Function(compute_then_copy, op);
  }
  return op;
}

const OpDef* make_functional_form(const OpDef& in_place, MemoryFormat of_copy) {
  auto* op = new OpDef(with_self_written(in_place.schema, false));
  op->in_place = &in_place;
  op->decomposition =
      Function(of_copy == MemoryFormat::Contiguous ? copy_then_change<MemoryFormat::Contiguous>
                                                   : copy_then_change<MemoryFormat::Preserve>,
               op);
  return op;
}

const OpDef* out_form(const OpDef& functional) {
  static std::mutex mutex;
  static auto& forms = *new std::unordered_map<const OpDef*, const OpDef*>;
  const BriefLock lock(mutex);
  const auto [entry, is_new] = forms.try_emplace(&functional);
  if (is_new) entry->second = make_out_form(functional);
  return entry->second;
}

void resize_output(const Tensor& out, Ints sizes, Ints strides) {
  if (out.sizes() == sizes) return;
  if (out.numel() > 0) {
    warn(format_text("an out= tensor of shape {} was resized to {}; resize it to 0 elements first",
                     out.sizes(), sizes));
  }
  resize_(out, sizes);
  out.impl()->set_geometry(sizes, strides, out.offset());
}

void check_output_dtype(const Tensor& out, DType result) {
  check(is_castable(result, out.dtype()), "the result type {} can't be cast to the output type {}",
        result, out.dtype());
}

void check_in_place_sizes(const Tensor& self, Ints result) {
  check(self.sizes() == result, "a result of shape {} cannot be written in place to shape {}",
        result, self.sizes());
}

}  // namespace rushlight
