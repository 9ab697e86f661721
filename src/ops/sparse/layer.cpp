#include "ops/sparse/layer.h"

#include <algorithm>
#include <vector>

#include "ops/forms.h"
#include "ops/sparse/entries.h"
#include "ops/table.h"

namespace rushlight::sparse {
namespace {

// The formulas of these would build a strided tensor of the input's whole size.
constexpr std::array<std::string_view, 9> kFormulaIsDense{
    "select.int",      "unsqueeze",          "unbind.int",   "index_select",   "cat",
    "sum.dim_IntList", "linalg_vector_norm", "view_as_real", "view_as_complex"};

const Function& rule_of(const OpDef& op) { return op.rules[static_cast<int>(Layer::Sparse)]; }

Layout sparse_layout_in(const OpDef& op, Args args) {
  Layout layout = Layout::Strided;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    if (layout == Layout::Strided) layout = tensor.layout();
  });
  return layout;
}

Tensor call_with(const OpDef& op, Args args, Ints places, Tensors replacements) {
  ArgList changed(args);
  for (int64_t i = 0; i < places.size(); ++i) changed[places[i]] = replacements[i];
  return call_for_tensor(op, changed);
}

void check_keeps_zeros(const OpDef& op, Args args, Ints places) {
  const NoGrad no_grad;
  std::vector<Tensor> probes;
  for (const int64_t i : places) {
    probes.push_back(zeros(1, {args[i].tensor().dtype(), DeviceType::CPU}));
  }
  const Scalar image = item(call_with(op, args, places, probes));
  check<ErrorKind::NotImplemented>(
      image.equals(0),
      "not supported for {}, since it would turn every unspecified element into {}: call "
      "to_dense() first",
      args[places[0]].tensor().layout(), image);
}

Tensor map_over_union(const OpDef& op, Args args, Ints places) {
  const Tensor& first = args[places[0]].tensor();
  std::vector<Tensor> keys;
  Entries all = entries_of(first);
  for (const int64_t i : places) {
    const Entries entries = entries_of(args[i].tensor());
    check(Ints(entries.sizes) == all.sizes && entries.sparse_dims() == all.sparse_dims(),
          "sparse operands must agree, but have the sizes {} and {} with {} and {} dense "
          "dimensions",
          all.sizes, entries.sizes, all.dense_sizes().size(), entries.dense_sizes().size());
    keys.push_back(entries.keys());
  }
  all.indices = coordinates_of(group_keys(cat(keys, 0)).keys, all.sparse_sizes());
  all.coalesced = true;
  std::vector<Tensor> operands;
  for (const int64_t i : places) operands.push_back(values_at(args[i].tensor(), all.indices));
  all.values = call_with(op, args, places, operands);
  return stored_as(all, parts_of(first).format());
}

Result write_in_place(const void* target, Args args) {
  const OpDef& op = *static_cast<const OpDef*>(target);
  const Tensor& self = args[std::countr_zero(op.written_arguments)].tensor();
  const Tensor result = call_for_tensor(*op.functional, args);
  if (op.is_view) {
    self.impl()->set_data(*result.impl());
    return {};
  }
  check_in_place_sizes(self, result.sizes());
  check_output_dtype(self, result.dtype());
  if (self.is_sparse() && result.layout() == self.layout()) {
    overwrite(self, result);
  } else {
    copy_(self, result);
  }
  return {};
}

Result write_to_out(const void* target, Args args) {
  const OpDef& op = *static_cast<const OpDef*>(target);
  const Tensor& out = args.back().tensor();
  const Tensor result = call_for_tensor(*op.functional, args.drop_last());
  check_output_dtype(out, result.dtype());
  if (!out.is_sparse()) resize_output(out, result.sizes(), contiguous_strides(result.sizes()));
  copy_(out, result);
  return {};
}

Result sparse_layer(const OpDef& op, Args args, LayerSet /*below*/) {
  if (const Function& rule = rule_of(op)) {
    // What shares memory with a sparse tensor is no window on a storage, and so has no base.
    return op.is_view ? rule(args) : run_kernel(op, rule, args);
  }
  if (op.pointwise) return map_stored_values(op, args);
  if (op.form == Form::Out) {
    const bool has_one_result = op.schema.returns.size() == 1;
    return run_kernel(op, has_one_result ? Function(write_to_out, &op) : op.kernel, args);
  }
  if (op.form == Form::InPlace && (op.functional->pointwise || rule_of(*op.functional))) {
    return run_kernel(op, Function(write_in_place, &op), args);
  }
  check<ErrorKind::NotImplemented>(static_cast<bool>(op.decomposition),
                                   "{} is not implemented for the layout {}", op.schema.name,
                                   sparse_layout_in(op, args));
  return run_decomposition(op, args);
}

}  // namespace

void install() {
  [[maybe_unused]] static const bool installed = [] {
    all_ops();
    install_layer(Layer::Sparse, sparse_layer);
    return true;
  }();
}

bool brings_own_gradient(const OpDef& op, Args args) {
  if (op.form != Form::Functional || op.written_arguments != 0 || !op.differentiable) return false;
  if (!rule_of(op)) return op.pointwise != nullptr;
  // The formula would hand a sparse gradient to a strided vector of scales.
  if (op.pointwise && args.size() > 1 && args[1].type() == ArgType::Tensor) {
    const Tensor& a = args[0].tensor();
    const Tensor& b = args[1].tensor();
    return a.dim() > 0 && b.dim() > 0 && a.sizes() != b.sizes();
  }
  return op.gradients.empty() ||
         std::ranges::find(kFormulaIsDense, op.schema.full_name()) != kFormulaIsDense.end();
}

Tensor map_stored_values(const OpDef& op, Args args) {
  Dims places;
  for_each_bit(op.tensor_arguments, [&](int i) {
    const Tensor& operand = args[i].tensor();
    if (!operand.defined()) return;
    if (operand.is_sparse()) places.push_back(i);
    check<ErrorKind::NotImplemented>(
        operand.is_sparse() || operand.dim() == 0,
        "not supported between {} and a strided tensor of shape {}: call to_dense() first",
        sparse_layout_in(op, args), operand.sizes());
  });
  check_keeps_zeros(op, args, places);
  if (places.size() > 1) return map_over_union(op, args, places);
  const Tensor pattern = without_duplicates(args[places[0]].tensor());
  return with_values(pattern, call_with(op, args, places, values(pattern)));
}

}  // namespace rushlight::sparse
