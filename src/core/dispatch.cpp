#include "core/dispatch.h"

#include <array>

#include "core/deferred.h"
#include "core/interruption.h"
#include "core/results.h"
#include "core/watch.h"

namespace rushlight {

constinit thread_local ThreadLayers thread_layers;

namespace {

// Kernels work out their results' shapes before they touch data, so the meta device needs only
// a check that the devices agree.
Result meta_layer(const OpDef& op, Args args, LayerSet below) {
  if (const Function& rule = op.rules[static_cast<int>(Layer::Meta)]) {
    return run_kernel(op, rule, args);
  }
  if (op.kernel) {
    for_each_tensor(args, op.tensor_arguments, [](const Tensor& tensor) {
      check(tensor.is_meta() || tensor.dim() == 0 || !is_inexact(tensor.dtype()),
            "expected all tensors on one device, but found meta and {}", tensor.device());
    });
  }
  return redispatch(op, args, below);
}

constinit std::array<LayerHandler, kLayerCount> handlers = [] {
  std::array<LayerHandler, kLayerCount> initial{};
  initial[static_cast<int>(Layer::Meta)] = meta_layer;
  return initial;
}();

// With no tensors to tell, a constructor's device decides.
LayerSet constructor_layers(Args args) {
  Device device = default_device();
  for (const Arg& arg : args) {
    if (arg.type() == ArgType::Device) device = arg.as<Device>();
  }
  return is_lazy(device.type) ? bit(Layer::Lazy) : 0;
}

// A view of a temporary is no view to its user, who may then change it in place freely.
void forget_private_bases(Result& result) {
  for (const Tensor& tensor : result.tensors) {
    TensorImpl* impl = tensor.impl();
    if (!impl || !impl->base) continue;
    // After a change in place, the view's history has yet to be taken from its base.
    const bool awaits_history = (tensor.requires_grad() || impl->base->grad_state) &&
                                impl->view_version != tensor.version();
    if (impl->base->use_count() == 1 && !impl->base->host_object && impl->use_count() == 1 &&
        !awaits_history) {
      impl->base = {};
      impl->view_origin = ViewOrigin::Plain;
    }
  }
}

// Ctrl-C must not leave a tensor half written. An out= form that is not pointwise computes
// elsewhere first, and writes by a call of its own.
Result run_writing_kernel(const OpDef& op, const Function& kernel, Args args) {
  for_each_tensor(args, op.written_arguments, [](const Tensor& tensor) {
    check(!tensor.impl()->is_inference || thread_layers.inference_mode,
          "an inference tensor cannot be changed in place outside inference mode: clone() it");
  });
  const bool copies = op.form == Form::Out && op.functional && !op.functional->pointwise;
  const Uninterrupted whole(copies ? Shield::None : Shield::Kernels);
  Result result = kernel(args);
  if (result.declined) return result;
  for_each_tensor(args, op.written_arguments, [](const Tensor& t) { t.bump_version(); });
  if (op.returns_written) add_written_results(op, args, result);
  return result;
}

Result run_reading_kernel(const OpDef& op, const Function& kernel, Args args) {
  Result result = kernel(args);
  if (result.declined) return result;
  if (!op.is_view) {
    forget_private_bases(result);
  } else if (op.differentiable) {
    for (const Tensor& view : result.tensors) mark_as_view(*view.impl(), args[0].tensor());
  }
  return result;
}

}  // namespace

void mark_as_view(TensorImpl& view, const Tensor& parent) {
  TensorImpl& source = *parent.impl();
  view.base = source.base ? source.base : Ref<TensorImpl>(&source);
  view.view_version = parent.version();
  view.view_origin = is_grad_enabled() ? source.view_origin : ViewOrigin::NoGrad;
}

void add_written_results(const OpDef& op, Args args, Result& result) {
  result.tensors.clear();
  for_each_tensor(args, op.written_arguments,
                  [&](const Tensor& tensor) { result.tensors.push_back(tensor); });
  result.tensors.resize(std::ssize(op.schema.returns));
}

void install_layer(Layer layer, LayerHandler handler) {
  handlers[static_cast<int>(layer)] = handler;
}

Result run_kernel(const OpDef& op, const Function& kernel, Args args) {
  return op.written_arguments != 0 ? run_writing_kernel(op, kernel, args)
                                   : run_reading_kernel(op, kernel, args);
}

Result run_decomposition(const OpDef& op, Args args) {
  Result result = op.decomposition(args);
  if (op.returns_written) {
    add_written_results(op, args, result);
  } else {
    forget_private_bases(result);
  }
  return result;
}

Result redispatch(const OpDef& op, Args args, LayerSet layers) {
  if (layers != 0) {
    const LayerHandler handler = handlers[std::countr_zero(layers)];
    check(handler != nullptr, "layer {} of the dispatch is not linked", std::countr_zero(layers));
    return handler(op, args, layers & (layers - 1));
  }
  if (!op.kernel) return run_decomposition(op, args);
  Result result = run_kernel(op, op.kernel, args);
  if (result.declined) result = run_decomposition(op, args);
  return result;
}

Result dispatch(const OpDef& op, Args args) try {
  const ThreadLayers thread = thread_layers;
  LayerSet layers = thread.included | process_layers.load(std::memory_order_acquire);
  for_each_bit(op.tensor_arguments, [&](int i) {
    if (args[i].type() == ArgType::Tensor) [[likely]] {
      layers |= args[i].tensor().layers();
      return;
    }
    const Parameter& parameter = op.schema.arguments[i];
    bool missing = args[i].is_none() && !parameter.optional;
    for (const Tensor& tensor : args[i].tensors()) {
      missing |= !tensor.defined() && !parameter.optional_items;
      if (tensor.defined()) layers |= tensor.layers();
    }
    check<ErrorKind::Type>(!missing, "'{}' needs a tensor, but got none", parameter.name);
  });
  if (op.tensor_arguments == 0) layers |= constructor_layers(args);
  return redispatch(op, args, layers & ~thread.excluded);
} catch (Error& error) {
  error.attribute_to(op.schema.name);
  throw;
}

Tensor call_for_tensor(const OpDef& op, Args args) {
  return std::move(dispatch(op, args).tensors[0]);
}

std::vector<Tensor> call_for_list(const OpDef& op, Args args) {
  Result result = dispatch(op, args);
  return {std::move_iterator(result.tensors.begin()), std::move_iterator(result.tensors.end())};
}

Scalar call_for_scalar(const OpDef& op, Args args) { return dispatch(op, args).scalar; }

}  // namespace rushlight
