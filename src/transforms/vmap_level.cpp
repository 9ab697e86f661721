#include "transforms/vmap_level.h"

#include <algorithm>

#include "autograd/view_history.h"
#include "core/results.h"
#include "ops/define.h"
#include "transforms/batching.h"

namespace rushlight::transforms {
namespace {

void show_one_sample(TensorImpl& wrapper, const Tensor& value, bool batched) {
  const int64_t lead = batched ? 1 : 0;
  wrapper.set_geometry(value.sizes().drop_first(lead), value.strides().drop_first(lead),
                       value.offset());
  // With no memory, code that reads a batched tensor directly raises rather than see one sample.
  wrapper.storage =
      batched ? make_ref<Storage>(nullptr, value.storage()->nbytes(), nullptr) : value.storage();
}

}  // namespace

// Tensors that are made inside the level are wrapped even while all samples agree on them, so that
// they can become batched when something batched is written into them.
struct VmapLevel::Sample final : Wrapper {
  bool batched = false;
  // For a view, the tensor whose elements it shows.
  Tensor root;
};

VmapLevel::Sample* VmapLevel::sample_of(const Tensor& tensor) const {
  return static_cast<Sample*>(own(tensor));
}

Tensor VmapLevel::wrap_result(const Tensor& value, bool batched, const Tensor& viewed) {
  if (!value.defined() || (value.is_sparse() && !batched)) return value;
  check<ErrorKind::NotImplemented>(!value.is_sparse(),
                                   "vmap does not support batches of sparse tensors");
  auto sample = make_ref<Sample>();
  sample->level = Ref<Level>(this);
  sample->value = value;
  sample->batched = batched;
  auto impl = make_ref<TensorImpl>(Ref<Storage>(), value.dtype(), value.device());
  show_one_sample(*impl, value, batched);
  impl->layers = bit(Layer::Transforms);
  impl->is_inference = value.impl()->is_inference;
  impl->own_version = viewed.defined() ? viewed.impl()->own_version : make_ref<VersionCounter>();
  if (viewed.defined())
    sample->root =
        sample_of(viewed)->root.defined() ? sample_of(viewed)->root : shallow_copy(viewed);
  impl->payload = std::move(sample);
  return Tensor(std::move(impl));
}

Tensor VmapLevel::wrap(const Tensor& value) {
  check(value.dim() > 0 && value.size(0) == size_,
        "expected a batch of {} along dimension 0, but got shape {}", size_, value.sizes());
  return wrap_result(value, true, {});
}

bool VmapLevel::is_batched(const Tensor& tensor) {
  Sample* sample = sample_of(tensor);
  if (!sample) return false;
  if (!sample->batched && sample->root.defined() && sample_of(sample->root)->batched) {
    sample->value = unwrap(autograd::Window(tensor, sample->root).of(sample->root));
    sample->batched = true;
  }
  if (sample->batched && tensor.storage()->data())
    show_one_sample(*tensor.impl(), sample->value, true);
  return sample->batched;
}

Tensor VmapLevel::unwrap(const Tensor& tensor) {
  is_batched(tensor);
  const Sample* sample = sample_of(tensor);
  return sample ? sample->value : tensor;
}

Tensor VmapLevel::value_for_others(const Tensor& wrapper) {
  const Sample& sample = *sample_of(wrapper);
  if (sample.batched || (sample.root.defined() && sample_of(sample.root)->batched)) {
    check(is_open(),
          "a batched tensor has escaped from vmap: return it from the function instead of storing "
          "it");
    fail(
        "a tensor inside vmap stands for a whole batch, so its numbers cannot be read there: "
        "return it instead");
  }
  return sample.value;
}

// Every sample gets a copy, with the strides and offset that the tensor's views rely on.
void VmapLevel::make_batched(const Tensor& tensor) {
  if (is_batched(tensor)) return;
  check(sample_of(tensor) != nullptr,
        "under vmap, a batched value cannot be written into a tensor from outside that is not "
        "batched: "
        "use the out-of-place operator, or pass that tensor with an in_dim");
  const Tensor& root = sample_of(tensor)->root.defined() ? sample_of(tensor)->root : tensor;
  Sample& sample = *sample_of(root);
  const Outside outside;
  const GradMode keeps_history(is_grad_enabled() || sample.value.requires_grad());
  const int64_t reach = root.offset() + extent(root.sizes(), root.strides());
  const Tensor memory = empty(checked_mul(size_, reach), root.options());
  sample.value = copy_(
      as_strided(memory, joined(size_, root.sizes()), joined(reach, root.strides()), root.offset()),
      sample.value);
  sample.batched = true;
}

Result VmapLevel::finish(const OpDef& op, Args args, Result result, bool batched) {
  for_each_tensor(args, op.written_arguments, [&](const Tensor& tensor) {
    if (!sample_of(tensor)) return;
    tensor.bump_version();
    if (!batched || op.is_view) show_one_sample(*tensor.impl(), sample_of(tensor)->value, batched);
  });
  if (op.returns_written) {
    add_written_results(op, args, result);
    return result;
  }
  const Tensor& viewed = op.is_view ? args[0].tensor() : kNoTensor;
  if (op.is_view && !sample_of(viewed)) return result;
  for (Tensor& tensor : result.tensors) {
    tensor = wrap_result(tensor, batched, viewed);
    if (op.is_view && op.differentiable) mark_as_view(*tensor.impl(), viewed);
  }
  return result;
}

Result VmapLevel::run_batched(const OpDef& op, Args args, bool draws) {
  for_each_tensor(args, op.written_arguments, [&](const Tensor& tensor) { make_batched(tensor); });
  if (op.is_view && op.form == Form::InPlace) {
    const Tensor& self = args[0].tensor();
    const Tensor view = call_for_tensor(*op.functional, args);
    // The root must go on showing the old geometry to its views.
    self.impl()->payload = view.impl()->payload;
    return finish(op, args, {}, true);
  }
  const MappedArgs values(op, args, [&](const Tensor& tensor, int) { return unwrap(tensor); });
  const BatchedCall call{op, args, values, size_};
  Result result;
  {
    const Outside outside;
    result = draws ? loop_over_samples(call, randomness_ == Randomness::Same) : run_on_batch(call);
  }
  return finish(op, args, std::move(result), true);
}

Result VmapLevel::run(const OpDef& op, Args args) {
  const bool batched =
      any_tensor(args, op.tensor_arguments, [&](const Tensor& t) { return is_batched(t); });
  const bool moves = op.schema.name == "resize_" || op.schema.name == "set_";
  check<ErrorKind::NotImplemented>(!moves || !batched,
                                   "vmap cannot give a batched tensor other memory");
  if (batched && hides_mutation(op, args)) return run_decomposition(op, args);
  const bool decomposes =
      op.decomposition && !moves && !has_batching_rule(op) &&
      (batched || !(op.kernel || any_tensor(args, op.tensor_arguments,
                                            [](const Tensor& t) { return t.is_sparse(); })));
  // Where a composite has a gradient of its own, an outer level must see it whole.
  if (decomposes && op.gradients.empty()) {
    try {
      return run_decomposition(op, args);
    } catch (const Error& error) {
      // It looked at its data, which only a single sample can show.
      if (error.kind() != ErrorKind::NotImplemented || !batched || op.may_alias) throw;
    }
  }

  const bool draws = is_random(op);
  check(!draws || randomness_ != Randomness::Error,
        "a random operator was called under vmap: pass randomness=\"same\" or \"different\"");
  if (batched || (draws && randomness_ == Randomness::Different))
    return run_batched(op, args, draws);
  const MappedArgs values(op, args, [&](const Tensor& tensor, int) { return unwrap(tensor); });
  Result result;
  {
    const Outside outside;
    result = dispatch(op, values);
  }
  return finish(op, args, std::move(result), false);
}

}  // namespace rushlight::transforms
