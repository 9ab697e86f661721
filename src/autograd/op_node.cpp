#include "autograd/op_node.h"

#include <algorithm>
#include <cctype>

#include "autograd/history.h"
#include "ops/define.h"

namespace rushlight::autograd {
int64_t targets_among(const Gradient& gradient, uint32_t arguments) {
  int64_t bits = 0;
  for (size_t k = 0; k < gradient.targets.size(); ++k) {
    bits |= int64_t{arguments >> gradient.targets[k] & 1} << k;
  }
  return bits;
}

OpNode::OpNode(const OpDef& op, Args args, const Tensor& changed) : op_(op) {
  for (int64_t i = 0; i < args.size(); ++i) {
    first_edges_.push_back(static_cast<int32_t>(edges().size()));
    if (!(op.tensor_arguments >> i & 1)) continue;
    if (args[i].is_none()) add_edge({});
    for (const Tensor& tensor : args[i].tensors()) add_edge(gradient_edge(tensor));
  }
  first_edges_.push_back(static_cast<int32_t>(edges().size()));

  const uint32_t wanted = arguments_among([&](int64_t e) { return bool(edges()[e].node); });
  for (const Gradient& gradient : op.gradients) {
    if (targets_among(gradient, wanted) == 0) continue;
    for (const int read : gradient.reads) kept_ |= uint64_t{1} << read;
  }
  slots_.resize(std::ssize(op.sources));
  for (int64_t s = 0; s < slots_.size(); ++s) {
    const Source source = op.sources[s];
    if ((kept_ >> s & 1) && source.kind >= Source::Argument && source.kind <= Source::Specs) {
      save_argument(slots_[s], source, args[source.index], changed);
    }
  }
}

uint32_t OpNode::arguments_among(FunctionRef<bool(int64_t)> has_edge) const {
  uint32_t arguments = 0;
  for_each_bit(op_.tensor_arguments, [&](int i) {
    for (int64_t e = first_edges_[i]; e < first_edges_[i + 1]; ++e) {
      if (has_edge(e)) arguments |= 1U << i;
    }
  });
  return arguments;
}

void OpNode::save_tensors(Slot& slot, Tensors tensors) {
  slot.first = static_cast<int32_t>(tensors_.size());
  slot.count = static_cast<int32_t>(tensors.size());
  for (const Tensor& tensor : tensors) tensors_.emplace_back(tensor, *this);
}

void OpNode::save_argument(Slot& slot, Source source, const Arg& arg, const Tensor& changed) {
  if (arg.is_none()) return;
  switch (source.kind) {
    case Source::Sizes:
      slot.value = Value(arg.tensor().sizes());
      break;
    case Source::Strides:
      slot.value = Value(arg.tensor().strides());
      break;
    case Source::Offset:
      slot.value = Value(arg.tensor().offset());
      break;
    case Source::DType:
      slot.value = Value(arg.tensor().dtype());
      break;
    case Source::Specs: {
      SmallVector<Spec, 2> specs;
      for (const Tensor& tensor : arg.tensors()) {
        specs.push_back(tensor.defined() ? Spec(tensor) : Spec());
      }
      slot.value = Value(Span<Spec>(specs));
      break;
    }
    default:
      if (!(op_.tensor_arguments >> source.index & 1)) {
        slot.value = Value(arg);
      } else if (arg.type() == ArgType::Tensor && arg.tensor().is_same(changed)) {
        save_tensors(slot, clone(changed));
      } else {
        save_tensors(slot, arg.tensors());
      }
  }
}

void OpNode::save_outputs(Tensors outputs) {
  for (int64_t s = 0; s < slots_.size(); ++s) {
    if (!(kept_ >> s & 1)) continue;
    const Source source = op_.sources[s];
    if (source.kind == Source::Output) save_tensors(slots_[s], outputs[source.index]);
    if (source.kind == Source::Outputs) save_tensors(slots_[s], outputs);
  }
}

void OpNode::run_formula(const Gradient& gradient, uint32_t needed, Grads& grads, Grads& results) {
  const auto is_given = [&](int read) {
    const Source source = op_.sources[read];
    if (source.kind == Source::Grads) return std::ranges::any_of(grads, &Tensor::defined);
    return source.kind == Source::Grad && grads[source.index].defined();
  };
  if (std::ranges::none_of(gradient.reads, is_given)) return;
  const auto given_or_zeros = [&](int64_t output) -> const Tensor& {
    const Spec& spec = outputs()[output];
    if (!grads[output].defined()) grads[output] = broadcast_zeros(spec.sizes, spec.options());
    return grads[output];
  };

  // Reserved, because the arguments point into it.
  SmallVector<Tensor, 4> unpacked;
  unpacked.reserve(tensors_.size());
  ArgList args;
  for (const int read : gradient.reads) {
    const Source source = op_.sources[read];
    const Slot& slot = slots_[read];
    if (source.kind == Source::Grad) {
      args.push_back(given_or_zeros(source.index));
    } else if (source.kind == Source::Grads) {
      for (int64_t i = 0; i < grads.size(); ++i) given_or_zeros(i);
      args.push_back(Tensors(grads));
    } else if (source.kind == Source::Needed) {
      args.push_back(targets_among(gradient, needed));
    } else {
      const Tensors tensors(unpacked.end(), slot.count);
      for (int32_t i = 0; i < slot.count; ++i) {
        unpacked.push_back(tensors_[slot.first + i].unpack(*this));
      }
      const bool is_list = source.kind == Source::Outputs ||
                           (source.kind == Source::Argument &&
                            op_.schema.arguments[source.index].type == ArgType::Tensors);
      args.push_back(is_list ? Arg(tensors) : slot.count > 0 ? Arg(tensors[0]) : slot.value.arg());
    }
  }

  Result computed = gradient.formula(args);
  int64_t next = 0;
  for (const int target : gradient.targets) {
    for (int64_t e = first_edges_[target]; e < first_edges_[target + 1]; ++e) {
      check(next < computed.tensors.size(), "a formula of {} gave too few gradients", *this);
      results[e] = std::move(computed.tensors[next++]);
    }
  }
}

Grads OpNode::apply(Grads grads, Span<bool> needed) {
  const uint32_t arguments = arguments_among([&](int64_t e) { return needed[e]; });
  Grads results(edges().size());
  if (std::ranges::none_of(grads, &Tensor::defined)) return results;
  if (!op_.differentiable) {
    // It overwrote a tensor with values that do not depend smoothly on anything.
    for (int64_t e = 0; e < edges().size(); ++e) {
      if (needed[e] && edges()[e].node) {
        results[e] = zeros_for(edges()[e].node->outputs()[edges()[e].index]);
      }
    }
    return results;
  }
  for_each_bit(arguments & ~op_.gradient_targets, [&](int i) {
    fail<ErrorKind::NotImplemented>("the derivative of {} for '{}' is not implemented",
                                    op_.schema.name, op_.schema.arguments[i].name);
  });
  for (const Gradient& gradient : op_.gradients) {
    if (targets_among(gradient, arguments) != 0) run_formula(gradient, arguments, grads, results);
  }
  return results;
}

void OpNode::release_saved() {
  for (SavedTensor& tensor : tensors_) tensor.release();
}

std::span<SavedTensor> OpNode::saved_as(std::string_view name) {
  for (int64_t s = 0; s < slots_.size(); ++s) {
    const auto [kind, index] = op_.sources[s];
    const bool matches =
        (kind == Source::Argument && name == op_.schema.arguments[index].name) ||
        (kind == Source::Output && name == format_text("result{}", index)) ||
        ((kind == Source::Output || kind == Source::Outputs) && index == 0 && name == "result");
    if (matches) return {tensors_.data() + slots_[s].first, static_cast<size_t>(slots_[s].count)};
  }
  return {};
}

// "native_layer_norm" gives "NativeLayerNormBackward0", in PyTorch's manner.
std::string OpNode::name() const { return node_name(op_); }

std::string node_name(const OpDef& op) {
  std::string name;
  bool starts_word = true;
  for (const char c : op.schema.name) {
    if (c != '_') name += starts_word ? static_cast<char>(std::toupper(c)) : c;
    starts_word = c == '_';
  }
  return name + "Backward0";
}

}  // namespace rushlight::autograd
