// Products that rearrange their operands around matmul or mul: outer, Kronecker, tensor and chain.
#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/define.h"
#include "ops/products.h"
#include "ops/promoting.h"

namespace rushlight {
namespace {

void check_scale(std::string_view name, const Scalar& factor, DType dtype) {
  const bool fits = factor.category() == Category::Bool
                        ? dtype == DType::Bool
                        : factor.category() <= std::max(category_of(dtype), Category::Integer);
  check(fits, "{}={} cannot scale operands of {}", name, factor, dtype);
}

Tensor times(const Tensor& tensor, const Scalar& factor) {
  if (factor.equals(1)) return tensor;
  return tensor * (tensor.dtype() == DType::Bool ? Scalar(factor.to<bool>()) : factor);
}

Tensor add_outer(const Tensor& self, const Tensor& vec1, const Tensor& vec2, const Scalar& beta,
                 const Scalar& alpha) {
  const DType dtype = promote(self.dtype(), promote(vec1.dtype(), vec2.dtype()));
  check_scale("beta", beta, dtype);
  check_scale("alpha", alpha, dtype);
  const Tensor pairs = times(outer(cast(vec1, dtype), cast(vec2, dtype)), alpha);
  check(broadcasts_to(self.sizes(), pairs.sizes()), "cannot add shape {} to a product of shape {}",
        self.sizes(), pairs.sizes());
  const Tensor addend = cast(self, dtype);
  // A zero beta hides NaN, but the addend still gets a gradient of zeros.
  if (beta.equals(0)) return pairs + masked_fill(addend, ones({}, self.options(DType::Bool)), 0);
  return times(addend, beta) + pairs;
}

// Each dimension is followed, or preceded, by a new one of size 1.
Tensor interleaved(const Tensor& tensor, int64_t rank, int64_t slot) {
  Dims sizes(2 * rank, 1);
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    sizes[2 * (rank - tensor.dim() + d) + slot] = tensor.size(d);
  }
  return view(tensor, sizes);
}

Tensor kronecker(const Tensor& self, const Tensor& other) {
  const int64_t rank = std::max(self.dim(), other.dim());
  const Tensor pairs = interleaved(self, rank, 0) * interleaved(other, rank, 1);
  Dims sizes;
  for (int64_t d = 0; d < rank; ++d) {
    sizes.push_back(checked_mul(pairs.size(2 * d), pairs.size(2 * d + 1)));
  }
  return reshape(pairs, sizes);
}

// A matrix with a column for each position in `dims`. The other sizes are added to `kept_sizes`.
Tensor with_columns(const Tensor& tensor, Ints dims, Dims& kept_sizes) {
  Dims order;
  int64_t rows = 1;
  int64_t columns = 1;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    (dims.contains(d) ? columns : rows) *= tensor.size(d);
    if (dims.contains(d)) continue;
    order.push_back(d);
    kept_sizes.push_back(tensor.size(d));
  }
  return reshape(permute(tensor, joined(order, dims)), {rows, columns});
}

Tensor contract_dims(const Tensor& self, const Tensor& other, Ints dims_self, Ints dims_other) {
  check(dims_self.size() == dims_other.size(), "cannot pair the dimensions {} with {}", dims_self,
        dims_other);
  const Dims left_dims = wrap_dims(dims_self, self.dim());
  const Dims right_dims = wrap_dims(dims_other, other.dim());
  Tensor left = self;
  Tensor right = other;
  for (int64_t i = 0; i < left_dims.size(); ++i) {
    const int64_t left_size = self.size(left_dims[i]);
    const int64_t right_size = other.size(right_dims[i]);
    if (left_size == right_size) continue;
    check(left_size == 1 || right_size == 1,
          "cannot contract dimension {} of {} with dimension {} of {}: the sizes differ",
          left_dims[i], self.sizes(), right_dims[i], other.sizes());
    Tensor& longer = right_size == 1 ? left : right;
    longer = sum(longer, (right_size == 1 ? left_dims : right_dims)[i], true, longer.dtype());
  }
  Dims sizes;
  const Tensor rows = with_columns(left, left_dims, sizes);
  const Tensor columns = t(with_columns(right, right_dims, sizes));
  return view(mm(rows, columns), sizes);
}

// Multiplies a chain in the order that takes the fewest multiplications.
class Chain {
 public:
  explicit Chain(Tensors factors)
      : factors_(factors), count_(factors.size()), splits_(count_ * count_) {
    std::vector<double> edges{factors[0].dim() == 1 ? 1 : static_cast<double>(factors[0].size(0))};
    for (int64_t i = 0; i < count_; ++i) {
      if (i > 0) check_matrix_product(factors[i - 1], factors[i]);
      const bool is_column = i > 0 && factors[i].dim() == 1;
      edges.push_back(is_column ? 1 : static_cast<double>(factors[i].size(-1)));
    }
    std::vector<double> costs(count_ * count_);
    for (int64_t length = 1; length < count_; ++length) {
      for (int64_t first = 0, last = length; last < count_; ++first, ++last) {
        double& best = costs[first * count_ + last] = INFINITY;
        for (int64_t split = first; split < last; ++split) {
          const double cost = costs[first * count_ + split] + costs[(split + 1) * count_ + last] +
                              edges[first] * edges[split + 1] * edges[last + 1];
          if (cost > best) continue;
          best = cost;
          splits_[first * count_ + last] = split;
        }
      }
    }
  }

  Tensor multiply(int64_t first, int64_t last) const {
    if (first == last) return factors_[first];
    const int64_t split = splits_[first * count_ + last];
    return matmul(multiply(first, split), multiply(split + 1, last));
  }

 private:
  Tensors factors_;
  int64_t count_;
  std::vector<int64_t> splits_;
};

Tensor multiply_chain(Tensors factors, bool vectors_at_ends) {
  for (int64_t i = 0; i < factors.size(); ++i) {
    const bool may_be_vector = vectors_at_ends && (i == 0 || i + 1 == factors.size());
    check(factors[i].dim() == 2 || (may_be_vector && factors[i].dim() == 1),
          "expected tensor {} to be a matrix{}, but got shape {}", i,
          may_be_vector ? " or a vector" : "", factors[i].sizes());
  }
  return factors.size() == 1 ? clone(factors[0]) : Chain(factors).multiply(0, factors.size() - 1);
}

Tensor bilinear_form(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                     const Tensor& bias) {
  check(weight.dim() == 3, "expected a weight of 3 dimensions, but got shape {}", weight.sizes());
  check(input1.dim() > 0 && input2.dim() > 0 &&
            input1.sizes().drop_last() == input2.sizes().drop_last() &&
            input1.size(-1) == weight.size(1) && input2.size(-1) == weight.size(2),
        "inputs of shapes {} and {} do not fit a weight of shape {}", input1.sizes(),
        input2.sizes(), weight.sizes());
  check(!bias.defined() || bias.sizes() == weight.sizes().first(1),
        "expected a bias with one value for each of {} outputs", weight.size(0));
  // A few outputs at a time, as each takes as much memory on the way as the first input.
  constexpr int64_t kMostValues = 1 << 22;
  const bool is_empty = input1.numel() == 0 || weight.numel() == 0;
  const int64_t step = is_empty ? weight.size(0) : kMostValues / input1.numel() + 1;
  std::vector<Tensor> parts;
  for (const Tensor& part : split(weight, step)) {
    const Tensor halfway = view(linear(input2, flatten(part, 0, 1)),
                                joined(input1.sizes().drop_last(), part.sizes().first(2)));
    parts.push_back(squeeze(matmul(halfway, unsqueeze(input1, -1)), -1));
  }
  const Tensor result = parts.size() == 1 ? parts[0] : cat(parts, -1);
  return bias.defined() ? result + bias : result;
}

}  // namespace

const Op outer_op =
    composite("outer(Tensor self, Tensor vec2) -> Tensor", [](const Tensor& self,
                                                              const Tensor& vec2) {
      check(self.dim() == 1 && vec2.dim() == 1, "expected two vectors, but got shapes {} and {}",
            self.sizes(), vec2.sizes());
      return unsqueeze(self, 1) * vec2;
    }).alias("ger");

const Op addr_op =
    composite(
        "addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
        add_outer)
        .with_in_place();

const Op kron_op = composite("kron(Tensor self, Tensor other) -> Tensor", kronecker);

const Op inner_op = composite(
    "inner(Tensor self, Tensor other) -> Tensor", [](const Tensor& self, const Tensor& other) {
      if (self.dim() == 0 || other.dim() == 0) return self * other;
      check(self.size(-1) == other.size(-1), "the last sizes of {} and {} differ", self.sizes(),
            other.sizes());
      return contract_dims(self, other, -1, -1);
    });

const Op tensordot_op =
    composite("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
              contract_dims)
        .internal();

const Op linalg_vecdot_op = composite(
    "linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor",
    [](const Tensor& x, const Tensor& y, int64_t dim) {
      check(is_inexact(x.dtype()) && x.dtype() == y.dtype(),
            "expected one floating or complex dtype, but got {} and {}", x.dtype(), y.dtype());
      const DType wide = is_half(x.dtype()) ? DType::Float32 : x.dtype();
      return cast(sum(conj(cast(x, wide)) * cast(y, wide), dim), x.dtype());
    });

const Op linalg_multi_dot_op =
    composite("linalg_multi_dot(Tensor[] tensors) -> Tensor", [](Tensors tensors) {
      check(tensors.size() >= 2, "expected at least 2 tensors, but got {}", tensors.size());
      return multiply_chain(tensors, true);
    });

const Op chain_matmul_op =
    composite("chain_matmul(Tensor[] matrices) -> Tensor", [](Tensors matrices) {
      check(!matrices.empty(), "expected at least one matrix");
      return multiply_chain(matrices, false);
    }).internal();

const Op bilinear_op =
    promoting_composite(
        "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
        bilinear_form)
        .also_in_nn();

}  // namespace rushlight
