// Runs the nodes of backward graphs.
#include <algorithm>

#include "autograd/engine.h"
#include "autograd/op_node.h"
#include "core/dispatch.h"
#include "graph/codes.h"
#include "graph/passes/kinds.h"
#include "ops/registry.h"
#include "ops/table.h"

namespace rushlight::graph {
namespace {

// As a list: dtype, layout, device type, offset, then the sizes and as many strides.
class Outline {
 public:
  static Datum of(const Datum& datum) {
    if (datum.is_none()) return {};
    if (datum.is(DatumKind::List)) {
      Data outlines;
      for (const Datum& item : datum.items())
        outlines.push_back(item.is_tensor() ? of(item) : Datum());
      return Datum::list(std::move(outlines));
    }
    const Tensor tensor = datum.is_number() ? number(datum.scalar()) : datum.tensor();
    Data fields{code_of(tensor.dtype()), code_of(tensor.layout()),
                static_cast<int>(tensor.device().type), tensor.offset()};
    fields.insert(fields.end(), tensor.sizes().begin(), tensor.sizes().end());
    fields.insert(fields.end(), tensor.strides().begin(), tensor.strides().end());
    fields.resize(kHeader + 2 * tensor.dim(), 0);
    return Datum::list(std::move(fields));
  }

  explicit Outline(const Datum& datum) : fields_(datum.ints()) {
    check(fields_.size() >= kHeader && fields_.size() % 2 == 0 && fields_[2] >= 0 &&
              fields_[2] <= static_cast<int>(DeviceType::Lazy),
          "{} is not the outline of a tensor", Ints(fields_));
  }

  DType dtype() const { return dtype_coded(fields_[0]); }
  int64_t offset() const { return fields_[3]; }
  Ints sizes() const { return Ints(fields_).drop_first(kHeader).first(rank()); }
  Ints strides() const { return Ints(fields_).last(rank()); }

  Spec spec() const {
    Spec spec;
    spec.sizes = sizes();
    spec.dtype = dtype();
    spec.layout = layout_coded(fields_[1]);
    spec.device = static_cast<DeviceType>(fields_[2]);
    return spec;
  }

 private:
  static constexpr int64_t kHeader = 4;
  int64_t rank() const { return (fields_.size() - kHeader) / 2; }

  Dims fields_;
};

rushlight::Value outlined(const Datum& datum, Source::Kind kind, const Parameter& parameter) {
  using Kept = rushlight::Value;
  if (datum.is_none()) {
    check(parameter.optional, "'{}' has no outline", parameter.name);
    return {};
  }
  if (parameter.type == ArgType::Tensors) {
    std::vector<Spec> specs;
    for (const Datum& item : datum.items())
      specs.push_back(item.is_none() ? Spec() : Outline(item).spec());
    return Kept(Span<Spec>(specs));
  }
  const Outline outline(datum);
  switch (kind) {
    case Source::Sizes:
      return Kept(outline.sizes());
    case Source::Strides:
      return Kept(outline.strides());
    case Source::Offset:
      return Kept(outline.offset());
    case Source::DType:
      return Kept(outline.dtype());
    default:
      return Kept(Span<Spec>(outline.spec()));
  }
}

class GradientOf {
 public:
  explicit GradientOf(const Node& node)
      : op_(find_op(node.get("op").text())),
        formula_(node.get("formula").integer()),
        needed_(static_cast<uint32_t>(node.get("needed").integer())),
        results_(node.get("results").integer()) {
    if (!op_) op_ = find_registered_op(node.get("op").text());
    check<ErrorKind::NotImplemented>(op_ != nullptr, "there is no operator {}",
                                     node.get("op").text());
    check(formula_ < std::ssize(op_->gradients) && results_ > 0 &&
              results_ <= std::ssize(node.inputs()) && op_->written_arguments == 0 &&
              (needed_ & ~op_->tensor_arguments) == 0,
          "this {} does not fit {}", node.kind(), op_->schema.name);
  }

  void operator()(Call& call) const {
    const Data inputs = call.inputs();
    std::vector<Tensor> grads;
    for (int64_t i = 0; i < results_; ++i) grads.push_back(inputs[i].optional_tensor());
    Data results;
    if (std::ranges::any_of(grads, &Tensor::defined)) {
      const Span<Datum> rest = Span<Datum>(inputs).drop_first(results_);
      results = formula_ < 0 ? through_autograd(grads, rest) : through_formula(grads, rest);
    }
    results.resize(call.output_count());
    call.give_all(std::move(results));
  }

 private:
  Data through_formula(std::vector<Tensor>& grads, Span<Datum> rest) const {
    const Gradient& gradient = op_->gradients[formula_];
    const auto is_given = [&](int read) {
      const Source source = op_->sources[read];
      return source.kind == Source::Grads ||
             (source.kind == Source::Grad && grads.at(source.index).defined());
    };
    if (std::ranges::none_of(gradient.reads, is_given)) return {};
    int64_t position = results_ > 1 ? results_ : 0;
    check(position <= rest.size(), "a gradient of {} lacks its outlines", op_->schema.name);
    const auto given_or_zeros = [&](int64_t result) -> const Tensor& {
      if (!grads.at(result).defined())
        grads[result] = autograd::zeros_for(Outline(rest[result]).spec());
      return grads[result];
    };
    const auto next = [&]() -> const Datum& {
      check(position < rest.size(), "a gradient of {} is given too few values", op_->schema.name);
      return rest[position++];
    };

    std::vector<rushlight::Value> kept;
    for (const int read : gradient.reads) {
      const Source source = op_->sources[read];
      if (source.kind == Source::Grad) {
        kept.emplace_back(given_or_zeros(source.index));
      } else if (source.kind == Source::Grads) {
        for (int64_t i = 0; i < results_; ++i) given_or_zeros(i);
        kept.emplace_back(Tensors(grads));
      } else if (source.kind == Source::Needed) {
        kept.emplace_back(autograd::targets_among(gradient, needed_));
      } else if (source.kind == Source::Output) {
        kept.emplace_back(results_ > 1 ? next().optional_tensor() : next().tensor());
      } else if (source.kind == Source::Outputs) {
        kept.emplace_back(Tensors(next().tensors()));
      } else {
        const Parameter& parameter = op_->schema.arguments[source.index];
        kept.push_back(source.kind == Source::Argument ? argument_from(next(), parameter)
                                                       : outlined(next(), source.kind, parameter));
      }
    }
    ArgList args;
    for (const rushlight::Value& value : kept) args.push_back(value.arg());
    const Result result = gradient.formula(args);
    return {result.tensors.begin(), result.tensors.end()};
  }

  Data through_autograd(const std::vector<Tensor>& grads, Span<Datum> arguments) const {
    check(arguments.size() == std::ssize(op_->schema.arguments), "{} takes {} arguments",
          op_->schema.name, op_->schema.arguments.size());
    const bool is_recorded = is_grad_enabled();
    const GradMode recording(true);
    std::vector<Tensor> leaves;
    // For each tensor that the node has an output for, its place among the leaves, or -1.
    std::vector<int64_t> places;
    const auto leaf_for = [&](const Datum& datum) -> Datum {
      const bool has_gradient = datum.is_tensor() && is_inexact(datum.tensor().dtype());
      places.push_back(has_gradient ? std::ssize(leaves) : -1);
      if (!has_gradient) return datum;
      const Tensor& tensor = datum.tensor();
      return leaves.emplace_back(is_recorded && tensor.requires_grad()
                                     ? alias(tensor)
                                     : autograd::set_requires_grad(detach(tensor)));
    };
    std::vector<rushlight::Value> kept;
    for (int64_t i = 0; i < arguments.size(); ++i) {
      Datum argument = arguments[i];
      if ((needed_ >> i & 1) && argument.is(DatumKind::List)) {
        Data items = argument.items();
        for (Datum& item : items) item = leaf_for(item);
        argument = Datum::list(std::move(items));
      } else if (needed_ >> i & 1) {
        argument = leaf_for(argument);
      }
      kept.push_back(argument_from(argument, op_->schema.arguments[i]));
    }
    if (leaves.empty()) return {};

    ArgList args;
    for (const rushlight::Value& value : kept) args.push_back(value.arg());
    const Result result = dispatch(*op_, args);
    std::vector<Tensor> outputs;
    std::vector<Tensor> seeds;
    for (int64_t i = 0; i < std::min(results_, result.tensors.size()); ++i) {
      if (!grads[i].defined() || !result.tensors[i].defined() || !result.tensors[i].requires_grad())
        continue;
      outputs.push_back(result.tensors[i]);
      seeds.push_back(grads[i]);
    }
    if (outputs.empty()) return {};
    const std::vector<Tensor> found = autograd::grad(outputs, leaves, seeds, {{}, is_recorded});
    Data gradients;
    for (const int64_t place : places)
      gradients.push_back(place < 0 ? Datum() : Datum(found[place]));
    return gradients;
  }

  const OpDef* op_;
  int64_t formula_;
  uint32_t needed_;
  int64_t results_;
};

void check_counts(const Node& node, size_t inputs) {
  check(node.inputs().size() == inputs && node.outputs().size() == 1,
        "{} has {} inputs and one output", node.kind(), inputs);
}

}  // namespace

Operation prepare_outline(const Node& node) {
  check_counts(node, 1);
  return [](Call& call) { call.give(Outline::of(call[0])); };
}

Operation prepare_gradient_of(const Node& node) { return GradientOf(node); }

// With `keeps_sizes`, it only casts.
Operation prepare_conform_gradient(const Node& node) {
  check_counts(node, 2);
  return [keeps_sizes = node.find("keeps_sizes") != nullptr](Call& call) {
    if (call[0].is_none() || call[1].is_none()) return call.give({});
    Spec spec = Outline(call[1]).spec();
    if (keeps_sizes) spec.sizes = call[0].tensor().sizes();
    call.give(is_inexact(spec.dtype)
                  ? autograd::conformed(call[0].tensor(), spec, "a backward graph")
                  : Tensor());
  };
}

Operation prepare_autograd_add(const Node& node) {
  check_counts(node, 2);
  return [](Call& call) {
    if (call[0].is_none() || call[1].is_none()) return call.give(call[call[0].is_none() ? 1 : 0]);
    call.give(call[0].tensor() + call[1].tensor());
  };
}

Operation prepare_any_non_zero(const Node& node) {
  check_counts(node, node.inputs().size());
  return [](Call& call) { call.give(!std::ranges::all_of(call.inputs(), &Datum::is_none)); };
}

}  // namespace rushlight::graph
