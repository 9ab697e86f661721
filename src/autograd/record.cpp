#include "autograd/record.h"

#include <algorithm>

#include "autograd/history.h"
#include "autograd/op_node.h"
#include "ops/ops.h"
#include "ops/sparse/layer.h"

namespace rushlight::autograd {
namespace {

using Call = FunctionRef<Result()>;

constinit thread_local int recorded_calls = 0;

Result run_unrecorded(Call call) {
  struct Counted : NoGrad {
    Counted() { ++recorded_calls; }
    ~Counted() { --recorded_calls; }
  } const unrecorded;
  return call();
}

Result record_in_place(const OpDef& op, Args args, Call call) {
  const int written = std::countr_zero(op.written_arguments);
  const Tensor& self = args[written].tensor();
  if (!is_inexact(self.dtype())) return run_unrecorded(call);
  if (!formulas_of(op).differentiable && !self.requires_grad()) {
    return run_unrecorded(call);
  }
  check_changeable(self);
  const auto node = make_ref<OpNode>(formulas_of(op), args, self);
  Result result = run_unrecorded(call);
  const Edge edge{node, node->add_output(self)};
  // The saved result has this node as its history, also where a view's will be another.
  const Tensor changed = shallow_copy(self);
  set_history(changed, edge);
  node->save_outputs(changed);
  if (op.is_view) {
    set_history(self, edge);
  } else {
    rebase_history(self, edge, node->first_edge_of(written));
  }
  return result;
}

// A __torch_dispatch__ may keep the new tensor that it returns, to follow it through the program.
bool is_shared(const Tensor& output, const OpDef& op, Args args) {
  const TensorImpl& impl = *output.impl();
  if (impl.use_count() == 1) return false;
  bool is_new = ((thread_layers.included | impl.layers) & bit(Layer::PythonDispatch)) &&
                impl.use_count() == 2 && impl.host_object && !impl.owns_host_object &&
                !output.requires_grad();
  for_each_tensor(args, op.tensor_arguments,
                  [&](const Tensor& t) { is_new &= !t.is_same(output); });
  return !is_new;
}

Result record_functional(const OpDef& op, Args args, Call call) {
  const auto node = make_ref<OpNode>(op, args, kNoTensor);
  Result result = run_unrecorded(call);
  const bool is_list = op.schema.returns[0].type == ArgType::Tensors;
  for (Tensor& output : result.tensors) {
    const int32_t index = node->add_output(output);
    if (!output.defined() || !is_inexact(output.dtype())) continue;
    if (!op.gradients.empty() && !(op.differentiable_returns >> (is_list ? 0 : index) & 1))
      continue;
    if (op.is_view) {
      const ViewOrigin inherited = args[0].tensor().impl()->view_origin;
      output.impl()->view_origin = is_list ? ViewOrigin::MultiOutput : inherited;
    } else if (is_shared(output, op, args) || output.impl()->base) {
      // A kernel that had nothing to do gave back its input, whose history must stay its own.
      const NoGrad unrecorded;
      output = clone(output);
    }
    set_history(output, {node, index});
  }
  node->save_outputs(result.tensors);
  return result;
}

Result autograd_layer(const OpDef& op, Args args, LayerSet below) {
  const auto pass_on = [&] { return redispatch(op, args, below); };
  if ((below & bit(Layer::Sparse)) && sparse::brings_own_gradient(op, args)) return pass_on();
  // A dispatch mode sees a composite whole. Its own call of it is recorded, part by part.
  const bool mode_is_next = below & -below & thread_layers.included & bit(Layer::PythonDispatch);
  if (mode_is_next && differentiates_by_decomposition(op)) return pass_on();
  return record(op, args, pass_on);
}

int64_t position_of(const Tensor& tensor, Tensors list) {
  const auto* found = std::ranges::find(list, tensor.impl(), &Tensor::impl);
  return found == list.end() ? -1 : found - list.begin();
}

void attach_changed(const Tensor& output, const Edge& edge, const CustomCall& call, bool alone) {
  const int64_t input = position_of(output, call.inputs);
  check(input >= 0, "only a function's inputs can be marked dirty");
  check_changeable(output);
  check(alone || !output.impl()->base,
        "a function that changes a view in place must return nothing else");
  rebase_history(output, edge, input);
}

}  // namespace

const OpDef& formulas_of(const OpDef& op) {
  const bool borrows = op.kernel && op.functional && op.functional->kernel;
  return borrows ? *op.functional : op;
}

Result record(const OpDef& op, Args args, Call call) {
  if (differentiates_by_decomposition(op)) return run_decomposition(op, args);
  if (op.form == Form::Out) {
    for_each_tensor(args, op.written_arguments, [&](const Tensor& out) {
      check(!is_inexact(out.dtype()) || !(op.functional->differentiable || out.requires_grad()),
            "out= does not support automatic differentiation, but an argument requires grad");
    });
    return run_unrecorded(call);
  }
  if (op.returns_written && op.schema.returns.size() == 1) return record_in_place(op, args, call);
  for_each_tensor(args, op.written_arguments, [](const Tensor& tensor) {
    check(!tensor.requires_grad(), "cannot change a tensor that requires grad: use no_grad()");
  });
  if (!op.differentiable || op.schema.returns.empty() || op.returns_written) {
    return run_unrecorded(call);
  }
  return record_functional(op, args, call);
}

bool is_recording_call() { return recorded_calls > 0; }

void install_recording() {
  [[maybe_unused]] static const bool installed =
      (install_layer(Layer::Autograd, autograd_layer), true);
}

void attach_custom(const Ref<Node>& node, const CustomCall& call, Grads& outputs) {
  for (const Tensor& changed : call.changed) {
    check(position_of(changed, outputs) >= 0, "a tensor that is marked dirty must be returned");
    changed.bump_version();
  }
  for (Tensor& output : outputs) {
    const Edge edge{node, node ? node->add_output(output) : 0};
    if (!output.defined()) continue;
    const bool differentiable =
        node && is_inexact(output.dtype()) && position_of(output, call.not_differentiable) < 0;
    if (position_of(output, call.changed) >= 0) {
      if (differentiable) attach_changed(output, edge, call, outputs.size() == 1);
      continue;
    }
    if (!differentiable) {
      if (output.requires_grad()) output = detach(output);
      continue;
    }
    // A tensor with a past of its own keeps it, and a view of it takes the new one.
    if (position_of(output, call.inputs) >= 0 || output.requires_grad()) {
      const NoGrad unrecorded;
      output = alias(output);
    }
    TensorImpl& impl = *output.impl();
    if (impl.base && impl.base->use_count() == 1 && !impl.base->host_object) impl.base = {};
    impl.view_origin = impl.base ? ViewOrigin::CustomFunction : ViewOrigin::Plain;
    set_history(output, edge);
  }
}

}  // namespace rushlight::autograd
