// Matrix products with a sparse operand.
//
// As in PyTorch, mm and its kin give a sparse operand the gradient that its strided twin would
// get, while the operators of torch.sparse give one that is sparse in the operand's pattern.
#include "ops/products.h"

#include "ops/sparse/multiply.h"

namespace rushlight {
namespace {

using sparse::Entries;
using sparse::parts_of;

void check_factors(const Tensor& left, const Tensor& right, int64_t rank) {
  check(left.dim() == rank && right.dim() == rank,
        "expected tensors of {} dimensions, but got shapes {} and {}", rank, left.sizes(),
        right.sizes());
  check_matrix_product(left, right);
  check(left.sizes().drop_last(2) == right.sizes().drop_last(2),
        "cannot multiply {} by {}: the batch sizes differ", left.sizes(), right.sizes());
  for (const Tensor& factor : {left, right}) {
    check(!factor.is_sparse() || parts_of(factor).dense_dims() == 0,
          "cannot multiply a sparse tensor that has dense dimensions");
  }
}

Tensor product_of(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 2);
  if (!right.is_sparse())
    return left.is_sparse() ? sparse::times_dense(left, right) : mm(left, right);
  if (!left.is_sparse()) return contiguous(t(sparse::times_dense(t(right), t(left))));
  sparse::Format format;
  if (sparse::is_compressed(left.layout())) {
    format = {Layout::SparseCsr, {1, 1}, parts_of(left).indices.dtype()};
  }
  return sparse::stored_as(
      sparse::times_sparse(sparse::entries_of(left), sparse::entries_of(right)), format);
}

// The elements of `left` times `right` at the entries of `pattern`, without making the others.
Tensor sampled_like(const Tensor& pattern, const Tensor& left, const Tensor& right) {
  const Tensor mask = sparse::without_duplicates(detach(pattern));
  if (left.is_sparse() || right.is_sparse()) return sparse_mask(_sparse_mm(left, right), mask);
  const Tensor coordinates = sparse::stored_coordinates(parts_of(mask));
  return sparse::with_values(mask, _dot_rows(left, t(right), coordinates));
}

Tensor gradient_for(const Tensor& factor, const Tensor& left, const Tensor& right) {
  return factor.is_sparse() ? sampled_like(factor, left, right) : to_dense(_sparse_mm(left, right));
}

// The matrices of a batch along the diagonal of one, or one above another if they are strided.
Tensor as_one_matrix(const Tensor& batch) {
  if (!batch.is_sparse()) return flatten(batch, 0, 1);
  const Entries entries = sparse::entries_of(batch);
  const Tensor item = entries.along(0);
  const Tensor indices =
      stack({item * batch.size(1) + entries.along(1), item * batch.size(2) + entries.along(2)}, 0);
  const Dims sizes{checked_mul(batch.size(0), batch.size(1)),
                   checked_mul(batch.size(0), batch.size(2))};
  return sparse::stored_as({sizes, indices, entries.values});
}

Tensor batched_product(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 3);
  if (!left.is_sparse() && !right.is_sparse()) return bmm(left, right);
  if (!left.is_sparse()) return contiguous(mT(batched_product(mT(right), mT(left))));
  const Dims sizes{left.size(0), left.size(1), right.size(2)};
  const Tensor whole = product_of(as_one_matrix(left), as_one_matrix(right));
  if (!whole.is_sparse()) return view(whole, sizes);
  const Entries entries = sparse::entries_of(whole);
  const Tensor keys = entries.along(0) * sizes[2] + remainder(entries.along(1), sizes[2]);
  return sparse::stored_as({sizes, sparse::coordinates_of(keys, sizes), entries.values, true});
}

// A reshape, after a broadcast to `broadcast`, for strided and sparse tensors alike.
Tensor regrouped(const Tensor& tensor, Ints broadcast, Ints sizes) {
  if (tensor.sizes() == sizes) return tensor;
  if (!tensor.is_sparse()) {
    return reshape(tensor.sizes() == broadcast ? tensor : expand(tensor, broadcast), sizes);
  }
  const Entries entries = sparse::broadcast_entries(sparse::entries_of(tensor), broadcast);
  check(entries.dense_sizes().empty(), "cannot multiply a sparse tensor that has dense dimensions");
  return sparse::stored_as(sparse::with_sparse_sizes(entries, sizes));
}

Tensor regrouped(const Tensor& tensor, Ints sizes) {
  return regrouped(tensor, tensor.sizes(), sizes);
}

Tensor general_product(const Tensor& self, const Tensor& other) {
  const Dims sizes = check_matrix_product(self, other);
  const int64_t depth = self.size(-1);
  if (other.dim() <= 2) {
    const Tensor rows = regrouped(self, {product(self.sizes().drop_last()), depth});
    return regrouped(mm(rows, other.dim() == 1 ? regrouped(other, {depth, 1}) : other), sizes);
  }
  const Tensor left = self.dim() == 1 ? regrouped(self, {1, depth}) : self;
  if (left.dim() == 2 && !other.is_sparse()) {
    const Tensor by_depth = movedim(other, -2, 0);
    const Tensor wide = mm(left, flatten(by_depth, 1));
    return reshape(contiguous(movedim(unflatten(wide, 1, by_depth.sizes().drop_first()), 0, -2)),
                   sizes);
  }
  const Dims batch = broadcast_sizes(left.sizes().drop_last(2), other.sizes().drop_last(2));
  const auto as_batch = [&](const Tensor& x) {
    return regrouped(x, joined(batch, x.sizes().last(2)),
                     joined(product(batch), x.sizes().last(2)));
  };
  return regrouped(bmm(as_batch(left), as_batch(other)), sizes);
}

// Strided if either term is. A beta of zero hides even a NaN in the addend.
Tensor blended(const Tensor& addend, const Tensor& product, const Scalar& beta,
               const Scalar& alpha) {
  check(addend.dtype() == product.dtype(),
        "cannot add {} to a product of {}: the dtypes must match", addend.dtype(), product.dtype());
  check(broadcasts_to(addend.sizes(), product.sizes()),
        "cannot add shape {} to a product of shape {}", addend.sizes(), product.sizes());
  const auto scaled = [](const Tensor& term, const Scalar& factor) {
    return factor.equals(1) ? term : term * scalar_tensor(factor, term.dtype());
  };
  const Tensor second = scaled(product, alpha);
  if (addend.is_sparse()) return beta.equals(0) ? second : scaled(addend, beta) + second;
  const Tensor first =
      beta.equals(0) ? where(zeros({}, DType::Bool), addend, 0) : scaled(addend, beta);
  return expand(first, product.sizes()) + second;
}

template <Tensor (*kProduct)(const Tensor&, const Tensor&)>
Tensor product_plus(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
                    const Scalar& alpha) {
  return blended(self, kProduct(left, right), beta, alpha);
}

// A hybrid result that holds the rows in which the sparse factor has entries.
Entries rows_of_product(const Tensor& left, const Tensor& right) {
  check(left.is_sparse() && !right.is_sparse(),
        "expected a sparse and a strided matrix, but got the layouts {} and {}", left.layout(),
        right.layout());
  check_factors(left, right, 2);
  const Entries entries = sparse::entries_of(left);
  const sparse::Groups rows = sparse::group_keys(entries.along(0));
  const Tensor in_use = sparse::stored_as(
      {{rows.count(), left.size(1)}, stack({rows.slots, entries.along(1)}, 0), entries.values});
  return {{left.size(0), right.size(1)}, unsqueeze(rows.keys, 0), _sparse_mm(in_use, right), true};
}

Tensor reduced_product(const Tensor& left, const Tensor& right, std::string_view reduce) {
  check(left.is_sparse() && !right.is_sparse(),
        "a reduction needs a sparse and a strided matrix, but got the layouts {} and {}",
        left.layout(), right.layout());
  check_factors(left, right, 2);
  if (!is_floating(left.dtype())) fail_unsupported(left.dtype());
  if (reduce == "sum") return _sparse_mm(left, right);
  const Entries entries = sparse::coalesced(sparse::entries_of(left));
  if (reduce == "mean") {
    const Tensor counts = diff(sparse::bucket_by(entries.along(0), left.size(0)).offsets);
    return _sparse_mm(left, right) / unsqueeze(clamp_min(counts, 1), 1);
  }
  const bool largest = reduce == "amax" || reduce == "max";
  check(largest || reduce == "amin" || reduce == "min",
        "expected 'sum', 'mean', 'amax' or 'amin' as the reduction, but got '{}'", reduce);
  if (left.size(1) == 0) return _sparse_mm(left, right);
  const bool records = is_grad_enabled() && (left.requires_grad() || right.requires_grad());
  const sparse::Extremes extremes = sparse::extreme_terms(entries, right, largest, records);
  if (!records) return extremes.values;
  const Tensor& chosen = extremes.chosen;
  const auto of_chosen = [&](const Tensor& list) {
    return take(cat({list, zeros(1, list.options())}, 0), chosen);
  };
  const Tensor factors = gather(right, 0, of_chosen(entries.along(1)));
  return of_chosen(entries.values) * where(chosen < entries.count(), factors, 0);
}

Tensor sampled_addmm(const Tensor& self, const Tensor& mat1, const Tensor& mat2, const Scalar& beta,
                     const Scalar& alpha) {
  check(self.is_sparse() && !mat1.is_sparse() && !mat2.is_sparse(),
        "expected a sparse input and strided matrices, but got the layouts {}, {} and {}",
        self.layout(), mat1.layout(), mat2.layout());
  check_factors(mat1, mat2, std::max<int64_t>(mat1.dim(), 2));
  const Dims sizes = check_matrix_product(mat1, mat2);
  const sparse::Parts parts = parts_of(self);
  check(parts.dense_dims() == 0 && (self.sizes() == sizes || self.sizes() == Ints(sizes).last(2)),
        "cannot sample a product of shape {} with a pattern of shape {} and {} dense dimensions",
        sizes, self.sizes(), parts.dense_dims());
  const Tensor pattern =
      self.sizes() == sizes
          ? sparse::without_duplicates(self)
          : sparse::stored_as(sparse::broadcast_entries(sparse::entries_of(self), sizes),
                              parts.format());
  const Entries entries = sparse::entries_of(pattern);
  Tensor coordinates = entries.indices;
  if (sizes.size() > 2) {
    const Tensor item = sparse::keys_of(narrow(coordinates, 0, 0, sizes.size() - 2), sizes);
    coordinates = stack(
        {item * mat1.size(-2) + entries.along(-2), item * mat2.size(-1) + entries.along(-1)}, 0);
  }
  const Tensor dots = _dot_rows(flatten(mat1, 0, -2), flatten(mT(mat2), 0, -2), coordinates);
  return sparse::with_values(pattern, blended(entries.values, dots, beta, alpha));
}

Tensor checked_dots(const Tensor& left, const Tensor& right, const Tensor& coordinates) {
  check(!left.is_sparse() && !right.is_sparse(), "expected strided matrices");
  check_factors(left, t(right), 2);
  const Tensor weights = broadcast_zeros(coordinates.size(-1), left.options());
  sparse::check_indices(
      parts_of(_sparse_coo_tensor_unsafe(coordinates, weights, {left.size(0), right.size(0)})));
  return sparse::dot_rows(left, right, coordinates);
}

std::tuple<Tensor, Tensor> dots_gradients(const Tensor& grad, const Tensor& left,
                                          const Tensor& right, const Tensor& coordinates,
                                          Needed needed) {
  const Tensor weights =
      _sparse_coo_tensor_unsafe(coordinates, grad, {left.size(0), right.size(0)});
  return {needed[0] ? _sparse_mm(weights, conj(right)) : Tensor(),
          needed[1] ? _sparse_mm(t(weights), conj(left)) : Tensor()};
}

Tensor masked_product(const Tensor& left, const Tensor& right) { return _sparse_mm(left, right); }

Tensor sparse_result_mm(const Tensor& left, const Tensor& right) {
  return sparse::stored_as(sparse::with_sparse_dims(rows_of_product(left, right), 2));
}

}  // namespace

const Rule sparse_mm_rule = rule(Layer::Sparse, "mm", product_of);
const Rule sparse_bmm_rule = rule(Layer::Sparse, "bmm", batched_product);
const Rule sparse_matmul_rule = rule(Layer::Sparse, "matmul", general_product);
const Rule sparse_addmm_rule = rule(Layer::Sparse, "addmm", product_plus<product_of>);
const Rule sparse_baddbmm_rule = rule(Layer::Sparse, "baddbmm", product_plus<batched_product>);

const Op sparse_mm_op =
    composite("_sparse_mm(Tensor sparse, Tensor dense) -> Tensor", product_of)
        .gradient("sparse", "grad, sparse, dense",
                  [](const Tensor& grad, const Tensor& left, const Tensor& right) {
                    return gradient_for(left, grad, adjoint(right));
                  })
        .gradient("dense", "grad, sparse, dense",
                  [](const Tensor& grad, const Tensor& left, const Tensor& right) {
                    return gradient_for(right, adjoint(left), grad);
                  })
        .alias("_sparse_sparse_matmul")
        .internal();

const Op sparse_mm_reduce_op =
    composite("_sparse_mm.reduce(Tensor sparse, Tensor dense, str reduce) -> Tensor",
              reduced_product)
        .internal();

const Op sparse_addmm_op =
    composite(
        "_sparse_addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
        "Tensor",
        product_plus<masked_product>)
        .internal();

const Op spmm_op = composite("spmm(Tensor self, Tensor mat2) -> Tensor",
                             [](const Tensor& self, const Tensor& mat2) { return mm(self, mat2); })
                       .alias("dsmm")
                       .function_only();

const Op smm_op = composite("smm(Tensor self, Tensor mat2) -> Tensor", sparse_result_mm);

const Op hspmm_op = composite("hspmm(Tensor mat1, Tensor mat2) -> Tensor", [](const Tensor& mat1,
                                                                              const Tensor& mat2) {
                      return sparse::stored_as(rows_of_product(mat1, mat2));
                    }).alias("hsmm");

const Op sspaddmm_op = composite(
                           "sspaddmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, "
                           "Scalar alpha=1) -> Tensor",
                           product_plus<sparse_result_mm>)
                           .alias("saddmm");

const Op sampled_addmm_op =
    composite(
        "sparse_sampled_addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar "
        "alpha=1) -> Tensor",
        sampled_addmm)
        .internal();

const Op dot_rows_op =
    composite("_dot_rows(Tensor left, Tensor right, Tensor coordinates) -> Tensor", checked_dots)
        .gradient("left, right", "grad, left, right, coordinates, needed", dots_gradients)
        .internal();

}  // namespace rushlight
