#include "transforms/functionalize.h"

#include <optional>
#include <utility>

#include "autograd/record.h"
#include "core/overlap.h"
#include "core/results.h"
#include "ops/define.h"
#include "ops/forms.h"
#include "transforms/pure_forms.h"

namespace rushlight::transforms {
namespace {

constinit thread_local bool thread_reapplies_views = false;

// A tensor of the same geometry with no memory: a wrapper's value may be stale, so nothing may
// read it directly.
Tensor hollow(const Tensor& model, int64_t nbytes) {
  auto impl = make_ref<TensorImpl>(make_ref<Storage>(nbytes, DeviceType::Meta), model.dtype(),
                                   model.device());
  impl->set_geometry(model.sizes(), model.strides(), model.offset());
  return Tensor(std::move(impl));
}

}  // namespace

// The scope in which values are computed.
class Functionalizer::Below {
 public:
  explicit Below(const Functionalizer& level) {
    if (level.layer() == Layer::Functionalization) excluded_.emplace(Layer::Functionalization);
    if (innermost_level() == &level) outside_.emplace();
  }

 private:
  std::optional<ExcludeLayer> excluded_;
  std::optional<Outside> outside_;
};

void set_reapply_views(bool reapply) { thread_reapplies_views = reapply; }
bool reapply_views() { return thread_reapplies_views; }

FunctionalWrapper* functional_of(const Tensor& tensor) {
  return dynamic_cast<FunctionalWrapper*>(wrapper_of(tensor));
}

Functionalizer& Functionalizer::below_autograd() {
  static Functionalizer& instance = []() -> Functionalizer& {
    install_layer(Layer::Functionalization, [](const OpDef& op, Args args, LayerSet /*below*/) {
      return below_autograd().run(op, args);
    });
    return *new Functionalizer(false);
  }();
  return instance;
}

Layer Functionalizer::layer() const {
  return this == &below_autograd() ? Layer::Functionalization : Layer::Transforms;
}

bool Functionalizer::reapplies_views() const {
  return layer() == Layer::Transforms ? reapply_views_ : thread_reapplies_views;
}

FunctionalWrapper* Functionalizer::state_of(const Tensor& tensor) const {
  return static_cast<FunctionalWrapper*>(own(tensor));
}

Tensor Functionalizer::wrap(const Tensor& value) {
  if (!value.defined() || value.is_sparse()) return value;
  auto state = make_ref<FunctionalWrapper>();
  state->level = Ref<Level>(this);
  state->value = value;
  state->storage = make_ref<FunctionalStorage>();
  FunctionalStorage& storage = *state->storage;
  storage.base = value;
  storage.nbytes = storage.original_nbytes = value.storage()->nbytes();
  storage.layout = hollow(value, storage.nbytes);
  Tensor wrapped = shallow_copy(storage.layout);
  wrapped.impl()->layers = bit(layer());
  wrapped.impl()->payload = std::move(state);
  return wrapped;
}

Tensor Functionalizer::replay_views(const Tensor& tensor, Tensor base) {
  const FunctionalWrapper& state = *state_of(tensor);
  for (const ViewStep& step : state.steps)
    base = step.apply(base, state.storage->layout, reapplies_views());
  return base;
}

Tensor Functionalizer::unwrap(const Tensor& tensor) {
  FunctionalWrapper* state = state_of(tensor);
  if (!state) return tensor;
  if (state->generation != state->storage->generation) {
    const Below below(*this);
    state->value = replay_views(tensor, state->storage->base);
    state->generation = state->storage->generation;
  }
  return state->value;
}

void Functionalizer::replace(const Tensor& tensor, const Tensor& value) {
  FunctionalWrapper& state = *state_of(tensor);
  check(!state.storage->frozen,
        "cannot mutate a tensor whose storage is frozen: change a clone() of it");
  const Below below(*this);
  state.value = cast(value, tensor.dtype());
  state.generation = state.storage->generation;
  if (value.sizes() != tensor.sizes())
    tensor.impl()->set_geometry(value.sizes(), value.strides(), 0);
  ++state.storage->mutations;
  if (!is_grad_enabled() && !autograd::is_recording_call()) ++state.storage->mutations_without_grad;
}

void Functionalizer::commit(const Tensor& tensor) {
  FunctionalWrapper& state = *state_of(tensor);
  FunctionalStorage& storage = *state.storage;
  check(!storage.frozen, "cannot mutate a tensor whose storage is frozen: change a clone() of it");
  const Below below(*this);
  std::vector<Tensor> parents{storage.base};
  for (size_t i = 0; i + 1 < state.steps.size(); ++i) {
    parents.push_back(state.steps[i].apply(parents.back(), storage.layout, reapplies_views()));
  }
  Tensor value = state.value;
  for (size_t i = state.steps.size(); i-- > 0;) {
    value = state.steps[i].put_back(parents[i], value, storage.layout, reapplies_views());
  }
  storage.base = value;
  state.generation = ++storage.generation;
}

void Functionalizer::share_storage(const Tensor& tensor, const Tensor& source) {
  FunctionalWrapper& state = *state_of(tensor);
  const FunctionalWrapper& other = *state_of(source);
  state.value = other.value;
  state.storage = other.storage;
  state.steps = other.steps;
  state.generation = other.generation;
  tensor.impl()->storage = source.storage();
  tensor.impl()->base = {};
  tensor.impl()->set_geometry(source.sizes(), source.strides(), source.offset());
}

// Within its storage a resized tensor is a view. Beyond, it moves, which only a base may do.
void Functionalizer::resize(const Tensor& tensor, Ints sizes) {
  FunctionalWrapper& state = *state_of(tensor);
  const int64_t kept = state.storage->layout.numel();
  const Dims strides = contiguous_strides(sizes);
  if ((tensor.offset() + product(sizes)) * tensor.itemsize() <= state.storage->nbytes) {
    as_strided_(tensor, sizes, strides, tensor.offset());
    return;
  }
  check<ErrorKind::NotImplemented>(
      state.storage->use_count() == 1 && state.steps.empty() && tensor.is_contiguous(),
      "under functionalization, a tensor that has aliases cannot grow");
  const Tensor grown =
      view(cat({reshape(tensor, -1), zeros(product(sizes) - kept, tensor.options())}), sizes);
  const int64_t original = state.storage->original_nbytes;
  share_storage(tensor, wrap(unwrap(grown)));
  state.storage->original_nbytes = original;
  state.has_metadata_mutation = true;
}

Result Functionalizer::pass_on(const OpDef& op, Args args) {
  const MappedArgs values(op, args, [&](const Tensor& tensor, int) { return unwrap(tensor); });
  const Below below(*this);
  return dispatch(op, values);
}

Result Functionalizer::run_view(const OpDef& op, Args args) {
  const Tensor& self = args[0].tensor();
  const OpDef& viewing = op.form == Form::InPlace ? *op.functional : op;
  const Tensor parent = unwrap(self);
  const FunctionalWrapper& source = *state_of(self);
  const Tensor& layout = source.storage->layout;
  // A view's kernel needs no data, so it gives the geometry that eager mode would have.
  Result result = viewing.kernel(args);
  const Below below(*this);
  for (int64_t i = 0; i < result.tensors.size(); ++i) {
    TensorImpl& view = *result.tensors[i].impl();
    const ViewStep step(viewing, args, result.tensors, i);
    auto state = make_ref<FunctionalWrapper>();
    state->level = source.level;
    state->storage = source.storage;
    state->generation = source.generation;
    state->steps = with_step(source.steps, step, result.tensors[i], layout);
    state->value =
        step.apply(step.is_from_base() ? source.storage->base : parent, layout, reapplies_views());
    state->is_multi_output_view =
        source.is_multi_output_view || viewing.schema.returns[0].type == ArgType::Tensors;
    view.layers = bit(layer());
    view.payload = std::move(state);
    if (viewing.differentiable) mark_as_view(view, self);
  }
  if (op.form != Form::InPlace) return result;
  const Tensor& view = result.tensors[0];
  state_of(view)->has_metadata_mutation = true;
  self.impl()->payload = view.impl()->payload;
  self.impl()->set_geometry(view.sizes(), view.strides(), view.offset());
  self.bump_version();
  return self;
}

Result Functionalizer::run_mutation(const OpDef& op, Args args) {
  const Tensor& self = args[0].type() == ArgType::Tensor ? args[0].tensor() : kNoTensor;
  if (op.schema.name == "resize_") {
    if (self.sizes() != args[1].as<Ints>()) resize(self, args[1].as<Ints>());
    return self;
  }
  if (op.schema.name == "set_") {
    check<ErrorKind::NotImplemented>(op.schema.overload == "source_Tensor" && own(args[1].tensor()),
                                     "under functionalization, only set_(tensor) is supported");
    share_storage(self, args[1].tensor());
    state_of(self)->storage_changed = true;
    return self;
  }

  for_each_tensor(args, op.written_arguments, [](const Tensor& tensor) { check_writable(tensor); });
  const PureForm pure = pure_form(op);
  Result result = pass_on(*pure.op, args.first(std::ssize(pure.op->schema.arguments)));
  Tensors values = Tensors(result.tensors).drop_first(pure.own_results);
  for_each_tensor(args, op.written_arguments, [&](const Tensor& tensor) {
    const Tensor& value = values[0];
    values = values.drop_first();
    check_output_dtype(tensor, value.dtype());
    if (op.form == Form::Out && tensor.sizes() != value.sizes()) resize(tensor, value.sizes());
    check_in_place_sizes(tensor, value.sizes());
    replace(tensor, value);
    commit(tensor);
    tensor.bump_version();
  });
  result.tensors.resize(pure.own_results);
  for (Tensor& tensor : result.tensors) tensor = wrap(tensor);
  if (op.returns_written) add_written_results(op, args, result);
  return result;
}

Result Functionalizer::run(const OpDef& op, Args args) {
  const auto is_own = [&](const Tensor& tensor) { return own(tensor) != nullptr; };
  if (op.is_view) return is_own(args[0].tensor()) ? run_view(op, args) : pass_on(op, args);
  if (hides_views(op)) {
    // Any further tensors only say which view to take, and may be read for that.
    return run_decomposition(op, MappedArgs(op, args, [&](const Tensor& tensor, int i) {
                               return op.schema.arguments[i].alias_set || is_inexact(tensor.dtype())
                                          ? tensor
                                          : unwrap(tensor);
                             }));
  }
  if (hides_mutation(op, args) || (op.decomposition && op.written_arguments != 0 &&
                                   !op.functional && op.schema.name != "resize_")) {
    return run_decomposition(op, args);
  }
  if (op.written_arguments != 0) {
    if (!any_tensor(args, op.written_arguments, [&](const Tensor& t) { return !is_own(t); }))
      return run_mutation(op, args);
    check(!any_tensor(args, op.tensor_arguments, is_own),
          "under functionalization, a tensor from outside cannot be changed with one from inside: "
          "pass it as an argument");
    return pass_on(op, args);
  }
  Result result = pass_on(op, args);
  for (Tensor& tensor : result.tensors) tensor = wrap(tensor);
  return result;
}

}  // namespace rushlight::transforms
