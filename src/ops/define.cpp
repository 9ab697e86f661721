#include "ops/define.h"

#include <vector>

#include "ops/forms.h"

namespace rushlight {
namespace {

struct Widened {
  const OpDef* op;
  Function inner;
};

Result call_widened(const void* target, Args args) {
  const auto& [op, inner] = *static_cast<const Widened*>(target);
  const Tensors leading = args[std::countr_zero(op->tensor_arguments)].tensors();
  if (leading.empty() || !is_half(leading[0].dtype())) return inner(args);
  const DType half = leading[0].dtype();
  bool is_mixed = false;
  const auto widen = [&](const Tensor& tensor) {
    is_mixed |= tensor.defined() && tensor.dtype() == DType::Float32;
    return tensor.defined() && is_half(tensor.dtype()) ? cast(tensor, DType::Float32) : tensor;
  };

  ArgList wide(args);
  std::vector<std::vector<Tensor>> kept(args.size());
  for_each_bit(op->tensor_arguments, [&](int i) {
    for (const Tensor& tensor : args[i].tensors()) kept[i].push_back(widen(tensor));
    if (args[i].type() == ArgType::Tensor) wide[i] = kept[i][0];
    if (args[i].type() == ArgType::Tensors) wide[i] = Tensors(kept[i]);
  });
  Result result = inner(wide);
  if (result.declined) return result;

  for_each_bit(op->written_arguments, [&](int i) {
    for (size_t k = 0; k < kept[i].size(); ++k) {
      if (!kept[i][k].is_same(args[i].tensors()[k])) copy_(args[i].tensors()[k], kept[i][k]);
    }
  });
  const int asked = op->schema.index_of("dtype");
  if (asked >= 0 && !args[asked].is_none()) return result;
  for (Tensor& tensor : result.tensors) {
    if (tensor.defined() && tensor.dtype() == DType::Float32) tensor = cast(tensor, half);
    // The results after the first are statistics, or gradients of parameters: they go with those.
    if (is_mixed) break;
  }
  return result;
}

Op define(std::string_view schema, Function OpDef::*role, Function function) {
  auto* def = new OpDef(Schema::parse(schema));
  def->check_signature(function);
  def->*role = function;
  return Op(def);
}

}  // namespace

Op primitive(std::string_view schema, Function kernel) {
  return define(schema, &OpDef::kernel, kernel);
}

Op composite(std::string_view schema, Function decomposition) {
  return define(schema, &OpDef::decomposition, decomposition);
}

Op view_primitive(std::string_view schema, Function kernel) {
  const Op op = primitive(schema, kernel);
  const_cast<OpDef&>(op.def()).is_view = true;
  return op;
}

Op Op::kernel(Function function) const {
  def_->check_signature(function);
  def_->kernel = function;
  return *this;
}

Op Op::gradient(std::string_view targets, std::string_view reads, Function formula) const {
  def_->add_gradient(targets, reads, formula);
  return *this;
}

Op Op::not_differentiable() const {
  def_->differentiable = false;
  return *this;
}

Op Op::computes_in_float32() const {
  for (Function* function : {&def_->kernel, &def_->decomposition}) {
    if (*function) *function = Function(call_widened, new Widened{def_, *function});
  }
  return *this;
}

Op Op::with_in_place() const {
  def_->in_place = make_in_place_form(*def_);
  return *this;
}

Op Op::with_functional(MemoryFormat of_copy) const {
  def_->form = Form::InPlace;
  def_->functional = make_functional_form(*def_, of_copy);
  return *this;
}

Op Op::alias(std::string_view name) const {
  def_->aliases.emplace_back(name);
  return *this;
}

Op Op::function_only() const {
  def_->exposure &= ~AsMethod;
  return *this;
}

Op Op::method_only() const {
  def_->exposure = AsMethod;
  return *this;
}

Op Op::in_nn() const {
  def_->exposure = InNn;
  return *this;
}

Op Op::also_in_nn() const {
  def_->exposure |= InNn;
  return *this;
}

Op Op::internal() const {
  def_->exposure = 0;
  return *this;
}

Op Op::takes_numbers() const {
  def_->takes_numbers = true;
  return *this;
}

Tensor zero_gradient(const Tensor& grad) { return zeros_like(grad); }

Tensor cast(const Tensor& tensor, DType dtype) {
  if (!tensor.defined() || tensor.dtype() == dtype) return tensor;
  return _to_copy(tensor, dtype);
}

Tensor broadcast_zeros(Ints sizes, const Options& options) {
  return expand(zeros({}, options), sizes);
}

Tensor sum_to(const Tensor& tensor, Ints sizes) {
  if (tensor.sizes() == sizes) return tensor;
  check(broadcasts_to(sizes, tensor.sizes()), "cannot sum {} to the size {}", tensor.sizes(),
        sizes);
  const int64_t lead = tensor.dim() - sizes.size();
  Dims dims = all_dims(lead);
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != tensor.size(lead + d)) dims.push_back(lead + d);
  }
  if (dims.size() == lead) return sum(tensor, dims);
  const Tensor summed = sum(tensor, dims, true);
  return lead == 0 ? summed : view(summed, sizes);
}

}  // namespace rushlight
