#include "export/stablehlo/lowering.h"

#include <unordered_map>

#include "core/promotion.h"
#include "ops/pointwise.h"
#include "ops/table.h"

namespace rushlight::stablehlo {
namespace {

using Table = std::unordered_map<const OpDef*, Lowering>;

Table make_table() {
  Table table;
  for (const auto family : {pointwise_lowerings, special_lowerings, shape_lowerings,
                            indexing_lowerings, reduction_lowerings, layer_lowerings,
                            image_lowerings, linalg_lowerings, random_lowerings}) {
    for (const Lowering& lowering : family()) {
      for (std::string_view rest = lowering.names; !rest.empty();) {
        const std::string_view name = rest.substr(0, rest.find(' '));
        rest.remove_prefix(std::min(name.size() + 1, rest.size()));
        const OpDef* op = find_op(name);
        check(op != nullptr, "there is a lowering for {}, which is no operator", name);
        table.emplace(op->functional ? op->functional : op, lowering);
      }
    }
  }
  return table;
}

const Lowering* find_lowering(const OpDef& op) {
  static const Table& table = *new Table(make_table());
  if (op.is_view && op.form == Form::InPlace) return nullptr;
  const auto found = table.find(op.functional ? op.functional : &op);
  return found == table.end() ? nullptr : &found->second;
}

DType widened(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

Array fitted(Array result, const Shape& shape) {
  result = cast(result, shape.element);
  return result.numel() == product(shape.sizes) ? reshape(result, shape.sizes)
                                                : expand(result, shape.sizes);
}

template <class... Operands>
std::function<Arrays(const Call&)> on_operands(Array (*formula)(Operands...)) {
  return [formula](const Call& call) {
    const Arrays operands = operands_of(call);
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return Arrays{formula(operands.at(kIndex)...)};
    }
    (std::index_sequence_for<Operands...>());
  };
}

}  // namespace

Lowering::Lowering(std::string_view names, Array (*lower)(const Call&), int traits,
                   bool (*accepts)(Args))
    : names(names),
      lower([lower](const Call& call) { return Arrays{lower(call)}; }),
      traits(traits),
      accepts(accepts) {}
Lowering::Lowering(std::string_view names, Arrays (*lower)(const Call&), int traits,
                   bool (*accepts)(Args))
    : names(names), lower(lower), traits(traits), accepts(accepts) {}
Lowering::Lowering(std::string_view names, Array (*formula)(Array), int traits)
    : names(names), lower(on_operands(formula)), traits(traits) {}
Lowering::Lowering(std::string_view names, Array (*formula)(Array, Array), int traits)
    : names(names), lower(on_operands(formula)), traits(traits) {}
Lowering::Lowering(std::string_view names, Array (*formula)(Array, Array, Array), int traits)
    : names(names), lower(on_operands(formula)), traits(traits) {}
Lowering::Lowering(std::string_view names, Array (*formula)(Array, Array, Array, Array), int traits)
    : names(names), lower(on_operands(formula)), traits(traits) {}

Array Call::operator[](int argument) const {
  return arrays[argument].empty() ? Array() : arrays[argument][0];
}

DType Call::dtype() const { return widened(results[0].element.dtype); }

void Call::refuse(Array condition, const char* message, ErrorKind kind) const {
  if (condition.numel() == 0) return;
  context.faults.push_back({kind, format_text("{}: {}", op.schema.name, message)});
  context.occurrences.push_back(any(condition));
}

Array Call::checked_index(Array index, int64_t size, bool may_be_negative, ErrorKind kind) const {
  index = cast(index, DType::Int64);
  const Array limit = like(index, size);
  if (may_be_negative) index = where(index < 0, index + limit, index);
  const std::string message = format_text("an index is out of range for a size of {}", size);
  refuse((index < 0) | (index >= limit), message.c_str(), kind);
  return index;
}

Array Call::seed() const {
  const int generator = op.schema.index_of("generator");
  if (generator >= 0 && (*this)[generator].defined()) return cast((*this)[generator], kUInt64);
  if (!context.seed.defined()) context.seed = builder().parameter({{}, DType::Int64});
  return cast(context.seed ^ like(context.seed, ++context.draws << 40), kUInt64);
}

Arrays operands_of(const Call& call) {
  const OpDef& op = call.op.functional ? *call.op.functional : call.op;
  Promotion promotion;
  for_each_bit(op.pointwise->promoted, [&](int i) {
    const Arg& arg = call.args[i];
    arg.type() == ArgType::Tensor ? promotion.add(arg.tensor()) : promotion.add(arg.scalar());
  });
  const DType common =
      op.pointwise->promotes_to_float ? inexact_dtype(promotion.result()) : promotion.result();
  Arrays operands;
  for (int i = 0; i < std::ssize(op.schema.arguments); ++i) {
    // Arithmetic on halves sees a number in full, but a comparison sees it rounded.
    const bool is_rounded = is_half(common) && call.dtype() == DType::Bool;
    operands.push_back(cast(is_rounded ? cast(call[i], common) : call[i], widened(common)));
  }
  return operands;
}

bool can_lower(const OpDef& op, Args args) {
  const Lowering* lowering = find_lowering(op);
  if (!lowering) return false;
  bool fits = true;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    fits &= !tensor.is_sparse() && !tensor.is_quantized();
    fits &= !(lowering->traits & kNoComplex) || !is_complex(tensor.dtype());
  });
  return fits && (!lowering->accepts || lowering->accepts(args));
}

bool takes_at_run_time(const OpDef& op, int argument) {
  const Lowering* lowering = find_lowering(op);
  const ArgType type = op.schema.arguments[argument].type;
  if (type == ArgType::Tensor) return true;
  return lowering && !(lowering->traits & kFixedNumbers) &&
         (type == ArgType::Scalar || type == ArgType::Float);
}

Arrays lower_call(Call call) {
  check<ErrorKind::NotImplemented>(can_lower(call.op, call.args),
                                   "aten::{} has no StableHLO form for these arguments",
                                   call.op.schema.full_name());
  const Lowering& lowering = *find_lowering(call.op);
  Arrays results;
  if (std::ranges::all_of(call.results, [](const Shape& it) { return product(it.sizes) == 0; })) {
    for (const Shape& it : call.results)
      results.push_back(call.builder().full(it.sizes, 0, it.element));
    return results;
  }
  for (Arrays& arrays : call.arrays) {
    for (Array& x : arrays) {
      if (x.defined() && !(lowering.traits & kMoves)) x = cast(x, widened(x.dtype()));
    }
  }
  results = lowering.lower(call);
  results.resize(call.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Shape& shape = call.results[i];
    results[i] = product(shape.sizes) == 0 ? call.builder().full(shape.sizes, 0, shape.element)
                                           : fitted(results[i], shape);
  }
  return results;
}

}  // namespace rushlight::stablehlo
