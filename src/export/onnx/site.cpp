#include "export/onnx/site.h"
#include "export/onnx/quantized.h"

#include <algorithm>
#include <unordered_map>

namespace rushlight::onnx {
namespace {

using graph::Datum;

DType computed_in(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

std::unordered_map<std::string_view, const Lowering*> lowerings_by_name() {
  std::unordered_map<std::string_view, const Lowering*> by_name;
  for (const Span<Lowering> table :
       {attention_lowerings(), constructor_lowerings(), image_lowerings(), indexing_lowerings(),
        layer_lowerings(), pointwise_lowerings(), quantized_lowerings(), reduction_lowerings(),
        shape_lowerings()}) {
    for (const Lowering& lowering : table) {
      for (std::string_view rest = lowering.ops; !rest.empty();) {
        const std::string_view name = rest.substr(0, rest.find(' '));
        check(by_name.emplace(name, &lowering).second, "{} has two ONNX lowerings", name);
        rest.remove_prefix(std::min(name.size() + 1, rest.size()));
      }
    }
  }
  return by_name;
}

}  // namespace

const Lowering* find_lowering(const OpDef& op) {
  static const auto by_name = lowerings_by_name();
  const auto found = by_name.find(op.schema.full_name());
  return found == by_name.end() ? nullptr : found->second;
}

Site::Site(const OpDef& op, Symbols arguments, std::vector<Content> results, const Builder& builder,
           uint32_t live_probes)
    : op_(op),
      arguments_(std::move(arguments)),
      results_(std::move(results)),
      builder_(builder),
      live_probes_(live_probes) {}

void Site::needs_opset(int version) const {
  if (opset() < version) refuse("it needs opset {} or later", version);
}

const Symbol& Site::symbol(std::string_view name) const {
  const int index = op_.schema.index_of(name);
  check(index >= 0 || name == "self", "{} has no argument '{}'", op_.schema.name, name);
  return *arguments_[std::max(index, 0)];
}

bool Site::has(std::string_view name) const {
  return op_.schema.index_of(name) >= 0 && !symbol(name).example.is_none();
}

const Tensor& Site::example(std::string_view name) const { return symbol(name).example.tensor(); }

int64_t Site::rank(std::string_view name) const {
  return symbol(name).example.is_tensor() ? example(name).dim() : 0;
}

Wire Site::wire(std::string_view name) const {
  if (name != "self" && !has(name)) return {};
  const Wire wire = wire_of(symbol(name), builder_);
  return wire.is_sequence() ? wire : wire.cast(computed_in(wire.dtype()));
}

Wire Site::operand(std::string_view name) const {
  const Wire given = wire(name);
  return given ? given.cast(dtype()) : given;
}

Wire Site::vector(std::string_view name) const { return vector_of(symbol(name), builder_); }

bool Site::is(std::string_view name, double value) const {
  const Symbol& given = symbol(name);
  return given.is_constant && given.example.is_number() && given.example.scalar().equals(value);
}

Datum Site::fixed_value(const Content& content, std::string_view name) {
  if (content.is_constant) return content.example;
  if (content.varies == Varies::WithData || differs(content) ||
      !content.example.is(graph::DatumKind::Int)) {
    refuse("ONNX needs '{}' to be a constant, but it is computed from the inputs", name);
  }
  assume(content.wire, content.example.integer());
  return content.example;
}

int64_t Site::integer(std::string_view name) { return fixed_value(symbol(name), name).integer(); }

double Site::real(std::string_view name) { return fixed_value(symbol(name), name).real(); }

const std::string& Site::text(std::string_view name) const {
  if (!symbol(name).is_constant) refuse("ONNX needs '{}' to be a constant", name);
  return symbol(name).example.text();
}

Dims Site::ints(std::string_view name, int64_t count) {
  Dims values;
  if (symbol(name).example.is_number()) values.push_back(integer(name));
  for (const SymbolPtr& item : symbol(name).items) {
    values.push_back(fixed_value(*item, name).integer());
  }
  if (values.size() == 1 && count > 1) values.resize(count, values[0]);
  return values;
}

Dims Site::axes(std::string_view name) {
  Dims given = has(name) ? wrap_dims(ints(name), rank()) : Dims();
  std::sort(given.begin(), given.end());
  return given.empty() ? all_dims(rank()) : given;
}

bool Site::differs(const Content& content, int64_t dim) const {
  for (int probe = 0; probe < kProbes; ++probe) {
    const Datum& other = content.probes[probe];
    if (!is_live(probe) || other.is_none()) continue;
    if (other.is_tensor() ? other.tensor().size(dim) != content.example.tensor().size(dim)
                          : !graph::is_identical(other, content.example)) {
      return true;
    }
  }
  return false;
}

int64_t Site::fixed_size(std::string_view name, int64_t dim) {
  const int64_t size = example(name).size(dim);
  const Wire tensor = wire_of(symbol(name), builder_);
  if (tensor.known_size(dim) != graph::kUnknownSize) return size;
  if (differs(symbol(name), dim)) {
    refuse("ONNX needs dimension {} of '{}' to have a fixed size, but it is dynamic", dim, name);
  }
  assume(tensor.size(dim).item(), size);
  return size;
}

void Site::assume(const Wire& actual, const Term& expected) {
  const Wire distance = onnx::op("Abs", {actual - expected});
  mismatch_ = mismatch_ ? mismatch_ + distance : distance;
}

Wire Site::guarded(const Wire& result) const {
  return mismatch_ && !result.is_sequence() ? onnx::guarded(result, mismatch_) : result;
}

DType Site::dtype() const {
  const Datum& first = results_[0].example;
  return first.is_tensor() ? computed_in(wire_dtype(first.tensor())) : first.scalar().exact_dtype();
}

// ONNX has no assertion, but an index out of bounds is an error. The reshape copies nothing.
Wire guarded(const Wire& tensor, const Wire& mismatch) {
  const Wire zero = op("Gather", {int64s(0), mismatch});
  zero.value()->node()->scope = "a_size_differs_from_the_example";
  return op("Reshape", {tensor, op("Shape", {tensor}) + zero});
}

}  // namespace rushlight::onnx
