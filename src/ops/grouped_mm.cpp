// Many matrix products of uneven sizes in one call, as a mixture of experts needs.
#include <vector>

#include "ops/define.h"

namespace rushlight {
namespace {

// The lengths of the groups that end at `offsets`, followed by that of what is left over.
Dims group_lengths(const Tensor& offsets, int64_t total) {
  check(offsets.dim() == 1 && offsets.dtype() == DType::Int32,
        "offs must be a vector of int32, but is {} of {}", offsets.sizes(), offsets.dtype());
  Dims lengths;
  int64_t start = 0;
  for (const Tensor& offset : unbind(offsets)) {
    // No shape depends on the offsets, so any will do where there is no data.
    const int64_t end = offsets.is_meta() ? 0 : item(offset).to<int64_t>();
    check(start <= end && end <= total, "offs must rise from 0 to at most {}, but {} follows {}",
          total, end, start);
    lengths.push_back(end - start);
    start = end;
  }
  lengths.push_back(total - start);
  return lengths;
}

// A stack is divided along its first dimension, and a matrix along `dim`.
std::vector<Tensor> groups_of(const Tensor& operand, const Tensor& offsets, int64_t dim) {
  if (operand.dim() == 2) return split(operand, group_lengths(offsets, operand.size(dim)), dim);
  check(operand.size(0) == offsets.numel(), "there are {} offsets for {} matrices", offsets.numel(),
        operand.size(0));
  return unbind(operand);
}

Tensor grouped_product(const Tensor& a, const Tensor& b, const Tensor& offsets, const Tensor& bias,
                       std::optional<DType> out_dtype) {
  check(a.dim() >= 2 && a.dim() <= 3 && b.dim() >= 2 && b.dim() <= 3 && a.size(-1) == b.size(-2),
        "cannot multiply groups of {} by groups of {}", a.sizes(), b.sizes());
  check(!bias.defined(), "a bias is not supported: add it to the result");
  check(out_dtype.value_or(a.dtype()) == a.dtype(), "out_dtype must be that of the inputs, {}",
        a.dtype());
  check(offsets.defined() == (a.dim() == 2 || b.dim() == 2),
        "offs is needed if, and only if, an operand is a matrix; got {} and {}", a.sizes(),
        b.sizes());
  if (!offsets.defined()) return bmm(a, b);

  const bool splits_inner = a.dim() == b.dim();
  const std::vector<Tensor> left = groups_of(a, offsets, splits_inner ? 1 : 0);
  const std::vector<Tensor> right = groups_of(b, offsets, splits_inner ? 0 : 1);
  std::vector<Tensor> products;
  products.reserve(offsets.numel() + 1);
  for (int64_t i = 0; i < offsets.numel(); ++i) products.push_back(mm(left[i], right[i]));
  if (splits_inner) {
    return products.empty() ? zeros({0, a.size(0), b.size(1)}, a.options()) : stack(products);
  }
  // What lies past the last offset belongs to no group.
  const bool splits_rows = a.dim() == 2;
  products.push_back(
      zeros({(splits_rows ? left.back() : a).size(-2), (splits_rows ? b : right.back()).size(-1)},
            a.options()));
  return cat(products, splits_rows ? 0 : 1);
}

}  // namespace

const Op grouped_mm_op =
    composite(
        "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
        "ScalarType? out_dtype=None) -> Tensor",
        grouped_product)
        .internal();

}  // namespace rushlight
