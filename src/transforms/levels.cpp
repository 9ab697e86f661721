#include "transforms/levels.h"

#include "ops/ops.h"

namespace rushlight::transforms {
namespace {

constinit thread_local Level* innermost = nullptr;

void set_innermost(Level* level) {
  innermost = level;
  LayerSet& included = thread_layers.included;
  included = level ? included | bit(Layer::Transforms) : included & ~bit(Layer::Transforms);
}

bool has_escaped(const Tensor& tensor) {
  return (tensor.impl()->layers & bit(Layer::Transforms)) && !wrapper_of(tensor)->level->is_open();
}

Result transforms_layer(const OpDef& op, Args args, LayerSet /*below*/) {
  if (any_tensor(args, op.tensor_arguments, &has_escaped)) {
    return dispatch(
        op, MappedArgs(op, args, [](const Tensor& tensor, int) {
          return has_escaped(tensor) ? wrapper_of(tensor)->level->value_for_others(tensor) : tensor;
        }));
  }
  check(innermost != nullptr,
        "a tensor from inside a function transform was used outside it, or on another thread: "
        "pass it as an argument, or return it from the transformed function");
  return innermost->run(op, args);
}

}  // namespace

Wrapper* wrapper_of(const Tensor& tensor) {
  constexpr LayerSet kWrapping = bit(Layer::Transforms) | bit(Layer::Functionalization);
  if (!tensor.defined() || !(tensor.impl()->layers & kWrapping)) return nullptr;
  return static_cast<Wrapper*>(tensor.impl()->payload.get());
}

void Level::open() {
  check(!is_open_, "this level of a function transform is open already");
  install_layer(Layer::Transforms, transforms_layer);
  retain();
  outer_ = innermost;
  is_open_ = true;
  set_innermost(this);
}

void Level::close() {
  check(innermost == this, "levels of transforms must end in the reverse order of their creation");
  is_open_ = false;
  set_innermost(outer_);
  release();
}

Wrapper* Level::own(const Tensor& tensor) const {
  Wrapper* wrapper = wrapper_of(tensor);
  return wrapper && wrapper->level.get() == this ? wrapper : nullptr;
}

Level* innermost_level() { return innermost; }

Outside::Outside() : hidden_(innermost) { set_innermost(hidden_->outer_); }
Outside::~Outside() { set_innermost(hidden_); }

Tensor fully_unwrapped(Tensor tensor) {
  while (const Wrapper* wrapper = wrapper_of(tensor)) {
    tensor = wrapper->level->value_for_others(tensor);
  }
  return tensor;
}

MappedArgs::MappedArgs(const OpDef& op, Args args, FunctionRef<Tensor(const Tensor&, int)> map)
    : ArgList(args) {
  int64_t count = 0;
  for_each_bit(op.tensor_arguments, [&](int i) { count += args[i].tensors().size(); });
  // Reserved, because the arguments point into it.
  tensors_.reserve(count);
  for_each_bit(op.tensor_arguments, [&](int i) {
    const Tensors mapped(tensors_.end(), args[i].tensors().size());
    for (const Tensor& tensor : args[i].tensors()) {
      tensors_.push_back(tensor.defined() ? map(tensor, i) : Tensor());
    }
    if (args[i].type() == ArgType::Tensor) (*this)[i] = mapped[0];
    if (args[i].type() == ArgType::Tensors) (*this)[i] = mapped;
  });
}

bool any_tensor(Args args, uint32_t bits, FunctionRef<bool(const Tensor&)> holds) {
  bool found = false;
  for_each_tensor(args, bits, [&](const Tensor& tensor) { found = found || holds(tensor); });
  return found;
}

bool hides_mutation(const OpDef& op, Args args) {
  return &op == &native_batch_norm_op.def() &&
         !args[op.schema.index_of("running_mean")].is_none() &&
         args[op.schema.index_of("training")].as<bool>();
}

}  // namespace rushlight::transforms
