#include "transforms/tangents.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "autograd/engine.h"
#include "autograd/op_node.h"
#include "ops/define.h"
#include "transforms/grad_level.h"

namespace rushlight::transforms {
namespace {

using autograd::Grads;

// These lists only save work: transposing the gradient is right for every operator.
constexpr auto kLinear =
    std::to_array<std::string_view>({"_to_copy", "cat", "clone", "cumsum", "flip", "gather",
                                     "index", "index_select", "mean", "stack", "sum"});
// Linear in each factor. An optional argument is a bias.
constexpr auto kProducts = std::to_array<std::string_view>({"bmm", "linear", "mm"});

Tensor plus(const Tensor& total, const Tensor& term) {
  return total.defined() ? total + term : term;
}

// Bit i is set if argument i has a tangent.
uint32_t with_tangents(const OpDef& op, Args tangents) {
  uint32_t bits = 0;
  for_each_bit(op.tensor_arguments, [&](int i) {
    if (std::ranges::any_of(tangents[i].tensors(), &Tensor::defined)) bits |= 1U << i;
  });
  return bits;
}

// Runs a gradient formula on the call's own arguments, for the targets among `needed`.
Result run_formula(const OpDef& op, const Gradient& gradient, Args args, Tensors outputs,
                   Tensors grads, uint32_t needed) {
  std::vector<std::vector<Spec>> specs;
  const auto read = [&](Source source) -> Arg {
    const Arg& arg = args[source.kind >= Source::Argument ? source.index : 0];
    if (source.kind >= Source::Argument && source.kind < Source::Needed && arg.is_none()) return {};
    switch (source.kind) {
      case Source::Grad:
        return grads[source.index];
      case Source::Grads:
        return grads;
      case Source::Output:
        return outputs[source.index];
      case Source::Outputs:
        return outputs;
      case Source::Argument:
        return arg;
      case Source::Sizes:
        return arg.tensor().sizes();
      case Source::Strides:
        return arg.tensor().strides();
      case Source::Offset:
        return arg.tensor().offset();
      case Source::DType:
        return arg.tensor().dtype();
      case Source::Specs:
        specs.emplace_back();
        for (const Tensor& t : arg.tensors())
          specs.back().push_back(t.defined() ? Spec(t) : Spec());
        return Span<Spec>(specs.back());
      default:
        return autograd::targets_among(gradient, needed);
    }
  };
  ArgList reads;
  for (const int position : gradient.reads) reads.push_back(read(op.sources[position]));
  return gradient.formula(reads);
}

Grads by_linearity(const OpDef& op, Args args, Args tangents) {
  const MappedArgs linear(op, args, [&](const Tensor& primal, int i) {
    if (!(op.gradient_targets >> i & 1)) return primal;
    const Tensor& tangent = tangents[i].tensors()[&primal - args[i].tensors().data()];
    return tangent.defined() ? tangent : broadcast_zeros(primal.sizes(), primal.options());
  });
  // A tangent need not have its primal's strides.
  if (&op == &view_op.def()) return {reshape(linear[0].tensor(), args[1].as<Ints>())};
  return dispatch(op, linear).tensors;
}

Grads by_product_rule(const OpDef& op, Args args, Args tangents) {
  ArgList unbiased(args);
  Tensor total;
  for_each_bit(op.tensor_arguments, [&](int i) {
    if (!op.schema.arguments[i].optional) return;
    unbiased[i] = {};
    total = tangents[i].tensor();
  });
  for_each_bit(with_tangents(op, tangents), [&](int i) {
    if (op.schema.arguments[i].optional) return;
    ArgList term(unbiased);
    term[i] = tangents[i];
    total = plus(total, call_for_tensor(op, term));
  });
  return {total};
}

// A real pointwise gradient is its argument times the slope, so the same formula serves.
Grads by_slopes(const OpDef& op, Args args, Args tangents, Tensors outputs) {
  Tensor total;
  for (const Gradient& gradient : op.gradients) {
    for (size_t k = 0; k < gradient.targets.size(); ++k) {
      const int target = gradient.targets[k];
      Tensor tangent = cast(tangents[target].tensor(), outputs[0].dtype());
      if (!tangent.defined()) continue;
      if (tangent.sizes() != outputs[0].sizes()) tangent = expand(tangent, outputs[0].sizes());
      const Tensor term = run_formula(op, gradient, args, outputs, tangent, 1U << target)
                              .tensors[static_cast<int64_t>(k)];
      if (term.defined()) total = plus(total, term);
    }
  }
  return {total};
}

// The gradient is linear in the outputs' cotangents, and its transpose is the forward derivative.
// Reverse mode finds that transpose, at a level of its own.
Grads by_transposing(const OpDef& op, Args args, Args tangents, Tensors outputs) {
  const uint32_t needed = with_tangents(op, tangents);
  const auto level = make_ref<GradLevel>();
  const bool is_list = op.schema.returns[0].type == ArgType::Tensors;
  Grads cotangents(outputs.size());
  std::vector<Tensor> leaves;
  std::vector<Tensor> gradients;
  std::vector<Tensor> seeds;
  {
    const Opened opened(*level);
    const GradMode recording(true);
    for (int64_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].defined() || !(op.differentiable_returns >> (is_list ? 0 : i) & 1)) continue;
      cotangents[i] = leaves.emplace_back(
          level->track(level->unwrap(zeros(outputs[i].sizes(), outputs[i].options()))));
    }
    const MappedArgs constants(op, args, [&](const Tensor& t, int) { return level->lift(t); });
    Grads results;
    for (const Tensor& output : outputs)
      results.push_back(output.defined() ? level->lift(output) : output);
    for (const Gradient& gradient : op.gradients) {
      if (autograd::targets_among(gradient, needed) == 0) continue;
      const Result computed = run_formula(op, gradient, constants, results, cotangents, needed);
      const Tensor* next = computed.tensors.begin();
      for (const int target : gradient.targets) {
        for (int64_t k = 0;
             k < std::max<int64_t>(args[target].tensors().size(), args[target].is_none());
             ++k, ++next) {
          const Tensors given = tangents[target].tensors();
          if (k >= given.size() || !given[k].defined() || !level->own(*next) ||
              !next->requires_grad())
            continue;
          gradients.push_back(autograd::conformed(*next, Spec(given[k]), op.schema.name));
          seeds.push_back(given[k]);
        }
      }
    }
  }
  Grads pushed(outputs.size());
  if (gradients.empty()) return pushed;
  const std::vector<Tensor> found =
      autograd::grad(gradients, leaves, seeds, {false, is_grad_enabled()});
  for (int64_t i = 0, next = 0; i < outputs.size(); ++i) {
    if (cotangents[i].defined()) pushed[i] = level->unwrap(found[next++]);
  }
  return pushed;
}

}  // namespace

Grads push_forward(const OpDef& op, Args args, Args tangents, Tensors outputs) {
  for_each_bit(with_tangents(op, tangents) & ~op.gradient_targets, [&](int i) {
    fail<ErrorKind::NotImplemented>("the derivative for '{}' is not implemented",
                                    op.schema.arguments[i].name);
  });
  const auto is_among = [&](Span<std::string_view> names) {
    return names.contains(op.schema.name);
  };
  const bool depends_on_strides = &op == &as_strided_op.def() || &op == &view_as_complex_op.def();
  if ((op.is_view && !depends_on_strides) || is_among(kLinear))
    return by_linearity(op, args, tangents);
  if (is_among(kProducts)) return by_product_rule(op, args, tangents);
  const auto is_real = [](const Tensor& t) { return !is_complex(t.dtype()); };
  if (op.pointwise && is_real(outputs[0]) &&
      !any_tensor(args, op.tensor_arguments, std::not_fn(is_real))) {
    return by_slopes(op, args, tangents, outputs);
  }
  return by_transposing(op, args, tangents, outputs);
}

}  // namespace rushlight::transforms
