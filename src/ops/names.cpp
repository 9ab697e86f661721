#include "ops/names.h"

#include <algorithm>

#include "ops/ops.h"

namespace rushlight {
namespace {

struct StoredNames final : RefCounted {
  explicit StoredNames(Names names) : names(std::move(names)) {}
  Names names;
};

// Names line up from the last dimension, as sizes do in broadcasting.
void merge_into(Names& merged, const Names& names) {
  if (merged.size() < names.size()) merged.insert(merged.begin(), names.size() - merged.size(), "");
  auto known = merged.end() - std::ssize(names);
  for (const std::string& name : names) {
    check(known->empty() || name.empty() || *known == name,
          "cannot broadcast a dimension named '{}' with one named '{}'", *known, name);
    if (known->empty()) *known = name;
    ++known;
  }
}

Result names_layer(const OpDef& op, Args args, LayerSet below) {
  const OpDef& plain = op.functional ? *op.functional : op;
  const bool carries = plain.pointwise || &op == &clone_op.def() || &op == &to_copy_op.def() ||
                       &op == &detach_op.def();
  Names merged;
  if (carries) {
    for_each_tensor(args, plain.tensor_arguments,
                    [&](const Tensor& tensor) { merge_into(merged, names_of(tensor)); });
  }
  Result result = redispatch(op, args, below);
  if (carries) set_names(result.tensors[0], std::move(merged));
  return result;
}

}  // namespace

Names names_of(const Tensor& tensor) {
  const auto* stored = static_cast<const StoredNames*>(tensor.impl()->names.get());
  // A change of rank in place, such as squeeze_, leaves the names behind.
  return stored && std::ssize(stored->names) == tensor.dim() ? stored->names : Names(tensor.dim());
}

void set_names(const Tensor& tensor, Names names) {
  check(std::ssize(names) == tensor.dim(), "got {} names for a tensor of shape {}", names.size(),
        tensor.sizes());
  for (const std::string& name : names) {
    check(name.empty() || std::ranges::count(names, name) == 1, "the name '{}' appears twice",
          name);
  }
  install_layer(Layer::Names, names_layer);
  tensor.impl()->names = make_ref<StoredNames>(std::move(names));
  tensor.impl()->layers |= bit(Layer::Names);
}

int64_t dim_named(const Tensor& tensor, std::string_view name) {
  const Names names = names_of(tensor);
  const auto found = std::ranges::find(names, name);
  check(!name.empty() && found != names.end(), "the tensor has no dimension named '{}'", name);
  return found - names.begin();
}

}  // namespace rushlight
