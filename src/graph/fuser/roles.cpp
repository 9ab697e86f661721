#include "graph/fuser/roles.h"

#include <unordered_map>

#include "ops/table.h"

namespace rushlight::graph::fuser {
namespace {

struct Members {
  Role role;
  std::string_view names;
};

constexpr std::array<Members, 8> kMembers{{
    {Role::Convert, "_to_copy"},
    {Role::Sum, "sum.dim_IntList"},
    {Role::Mean, "mean.dim"},
    {Role::Max, "amax, max.dim"},
    {Role::Min, "amin, min.dim"},
    {Role::Variance, "var.correction"},
    {Role::Deviation, "std.correction"},
    {Role::Wrapper,
     "gelu, gelu_backward, selu, celu, relu6, square, pow.Scalar, rsub.Tensor, rsub.Scalar, clamp, "
     "clamp.Tensor, nan_to_num, div.Tensor_mode, deg2rad, rad2deg, __and__.Tensor, __or__.Tensor, "
     "__xor__.Tensor, to.dtype, type_as, var.dim, std.dim"},
}};

std::unordered_map<const OpDef*, Role> listed_roles() {
  std::unordered_map<const OpDef*, Role> roles;
  for (const Members& members : kMembers) {
    for (const std::string_view name : split_list(members.names)) {
      const OpDef* op = find_op(name);
      check(op != nullptr, "the fuser lists {}, which is no operator", name);
      roles.emplace(op, members.role);
    }
  }
  return roles;
}

}  // namespace

Role role_of(const OpDef& op) {
  if (op.pointwise) return Role::Pointwise;
  static const auto& roles = *new auto(listed_roles());
  const auto found = roles.find(&op);
  return found == roles.end() ? Role::None : found->second;
}

}  // namespace rushlight::graph::fuser
