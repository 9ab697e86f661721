#include "transforms/grad_level.h"

#include "autograd/history.h"
#include "autograd/record.h"
#include "core/results.h"

namespace rushlight::transforms {
namespace {

void refuse_sparse(const Tensor& tensor) {
  check<ErrorKind::NotImplemented>(
      !tensor.defined() || !tensor.is_sparse(),
      "torch.func cannot differentiate a sparse tensor: use torch.autograd.grad");
}

}  // namespace

// The wrapper shares the value's memory and version, so the value's writes count as its own.
Tensor GradLevel::wrap(const Tensor& value) {
  if (!value.defined() || value.is_sparse()) return value;
  auto wrapper = make_ref<Wrapper>();
  wrapper->level = Ref<Level>(this);
  wrapper->value = value;
  Tensor wrapped = shallow_copy(value);
  wrapped.impl()->layers = bit(Layer::Transforms);
  wrapped.impl()->is_inference = false;
  wrapped.impl()->payload = std::move(wrapper);
  return wrapped;
}

Tensor GradLevel::track(const Tensor& value) {
  refuse_sparse(value);
  return autograd::set_requires_grad(wrap(value));
}

Tensor GradLevel::unwrap(const Tensor& tensor) const {
  const Wrapper* wrapper = own(tensor);
  return wrapper ? wrapper->value : tensor;
}

Tensor GradLevel::lift(const Tensor& tensor) {
  const bool concerns_autograd = tensor.requires_grad() || tensor.impl()->is_inference;
  return concerns_autograd && !own(tensor) ? wrap(tensor) : tensor;
}

Result GradLevel::pass_on(const OpDef& op, Args args) {
  Result result;
  {
    const MappedArgs values(op, args, [&](const Tensor& tensor, int) { return unwrap(tensor); });
    const Outside outside;
    const GradMode mode(is_grad_enabled() && outer_grad_mode_);
    result = dispatch(op, values);
  }
  for_each_tensor(args, op.written_arguments, [&](const Tensor& tensor) {
    const Tensor value = unwrap(tensor);
    tensor.impl()->storage = value.storage();
    tensor.impl()->set_geometry(value.sizes(), value.strides(), value.offset());
  });
  if (op.returns_written) {
    add_written_results(op, args, result);
    return result;
  }
  for (Tensor& tensor : result.tensors) {
    tensor = wrap(tensor);
    if (op.is_view && op.differentiable && own(args[0].tensor())) {
      mark_as_view(*tensor.impl(), args[0].tensor());
    }
  }
  return result;
}

Result GradLevel::run(const OpDef& op, Args args) {
  const auto is_tracked = [&](const Tensor& tensor) {
    return own(tensor) && tensor.requires_grad();
  };
  if (!is_grad_enabled() || !any_tensor(args, op.tensor_arguments, is_tracked)) {
    return hides_views(op) ? run_decomposition(op, args) : pass_on(op, args);
  }
  check(!any_tensor(args, op.written_arguments,
                    [&](const Tensor& t) { return !own(t) && is_inexact(t.dtype()); }),
        "a function under grad or vjp cannot write what it differentiates into a tensor from "
        "outside: pass that tensor as an argument, or change a clone() of it");
  const MappedArgs lifted(op, args, [&](const Tensor& tensor, int) { return lift(tensor); });
  return autograd::record(op, lifted, [&] {
    const GradMode mode(true);
    Result result = pass_on(op, lifted);
    for (const Tensor& tensor : result.tensors) refuse_sparse(tensor);
    return result;
  });
}

}  // namespace rushlight::transforms
