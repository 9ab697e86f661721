// gather and scatter, whose index gives one coordinate for each element.
#include <tuple>

#include "core/overlap.h"
#include "ops/define.h"
#include "ops/indexing/places.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

enum class Reduction : uint8_t { Sum, Product, Mean, Max, Min };

Reduction reduction_named(std::string_view name) {
  if (name == "sum" || name == "add") return Reduction::Sum;
  if (name == "prod" || name == "multiply") return Reduction::Product;
  if (name == "amax" || name == "max") return Reduction::Max;
  if (name == "amin" || name == "min") return Reduction::Min;
  check(name == "mean", "reduce must be sum, prod, mean, amax or amin, but it is '{}'", name);
  return Reduction::Mean;
}

// The index may be smaller than the tensor, and along `free_dim` larger too.
void check_covers(const Tensor& tensor, const Tensor& index, int64_t free_dim) {
  check(std::max<int64_t>(index.dim(), 1) == std::max<int64_t>(tensor.dim(), 1),
        "the index has shape {}, but needs as many dimensions as the shape {}", index.sizes(),
        tensor.sizes());
  for (int64_t d = 0; d < index.dim(); ++d) {
    check(d == free_dim || index.size(d) <= length_of(tensor, d),
          "an index of shape {} exceeds the shape {} in dimension {}", index.sizes(),
          tensor.sizes(), d);
  }
}

// An empty index goes with any tensor.
Tensor checked_along(const Tensor& self, int64_t dim, const Tensor& index) {
  if (index.numel() == 0) return index;
  check(is_index_dtype(index.dtype()), "expected an index of int32 or int64, but got {}",
        index.dtype());
  check_covers(self, index, dim);
  return checked_index(index, {dim, length_of(self, dim), false, ErrorKind::Runtime});
}

Tensor gather_kernel(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  const int64_t d = wrap_dim(dim, self.dim());
  // The index is the largest of the three, so it pays to check it in the pass that reads.
  if (index.dtype() == DType::Int64 && index.is_contiguous() && index.has_data() &&
      self.has_data()) {
    check_covers(self, index, d);
    Tensor out = allocate(index.sizes(), self.options());
    if (read_places(out, places_along(self, d, index.sizes(), index))) return out;
  }
  Tensor checked = checked_along(self, d, index);
  Tensor out = allocate(index.sizes(), self.options());
  if (out.has_data()) read_places(out, places_along(self, d, index.sizes(), std::move(checked)));
  return out;
}

Tensor gather_gradient(const Tensor& grad, Ints sizes, int64_t dim, const Tensor& index,
                       bool sparse_grad) {
  if (!sparse_grad) return scatter_add_(zeros(sizes, grad.options()), dim, index, grad);
  const int64_t count = index.numel();
  const Tensor coordinates = empty({sizes.size(), count}, index.options(DType::Int64));
  for (int64_t d = 0; d < sizes.size() && count > 0; ++d) {
    Dims column(sizes.size() - d, 1);
    column[0] = length_of(index, d);
    const bool is_chosen = d == wrap_dim(dim, sizes.size());
    copy_(view(select(coordinates, 0, d), index.sizes()),
          is_chosen ? index : view(arange(column[0], coordinates.options()), column));
  }
  return _sparse_coo_tensor_unsafe(coordinates, reshape(grad, count), sizes, grad.options());
}

// The part of `src` that the index places.
Tensor corner_of(const Tensor& src, Ints sizes) {
  if (src.sizes() == sizes) return src;
  if (src.dim() == 0) return expand(src, sizes);
  return as_strided(src, sizes, src.strides().first(sizes.size()));
}

// Checks everything first, and can then write to `self` several times.
class Scatter {
 public:
  Scatter(const Tensor& self, int64_t dim, const Tensor& index)
      : self_(self),
        dim_(wrap_dim(dim, self.dim())),
        index_(index),
        checked_(checked_along(self, dim_, apart_from(self, index))) {
    check_writable(self);
  }

  Tensor values_from(const Tensor& src) const {
    check(src.dtype() == self_.dtype(), "cannot put values of {} in a tensor of {}", src.dtype(),
          self_.dtype());
    if (index_.numel() == 0) return src;
    check_covers(src, index_, -1);
    return corner_of(apart_from(self_, src), index_.sizes());
  }

  void write(const Tensor& target, const Tensor& values, Merge merge) const {
    if (index_.numel() == 0) return;
    write_places(
        target, [&](const Tensor& t) { return places_along(t, dim_, index_.sizes(), checked_); },
        values, merge);
  }

  void write(const Tensor& target, const Scalar& value, Merge merge) const {
    value.check_fits(target.dtype());
    const Tensor element = allocate({}, target.options());
    fill_elements(element, value);
    write(target, element, merge);
  }

  // How many values are averaged in each place. Dimensions along which the index only repeats are
  // left at size 1.
  Tensor counts(bool include_self) const {
    Dims places(self_.sizes());
    Dims sent(index_.sizes());
    for (int64_t d = 0; d < std::min(places.size(), sent.size()); ++d) {
      if (d != dim_ && sent[d] == places[d] && checked_.size(d) == 1) places[d] = sent[d] = 1;
    }
    const Tensor index = expand(checked_, sent);
    Tensor counts = ones(places, self_.options(DType::Int64));
    if (!include_self) scatter_(counts, dim_, index, Scalar(0));
    return scatter_add_(counts, dim_, index, expand(ones({}, counts.options()), sent));
  }

 private:
  const Tensor& self_;
  int64_t dim_;
  const Tensor& index_;
  Tensor checked_;
};

template <Merge kMerge>
void scatter_kernel(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src) {
  const Scatter plan(self, dim, index);
  plan.write(self, plan.values_from(src), kMerge);
}

Merge merge_named(std::string_view name) {
  check(name == "add" || name == "multiply", "reduce must be add or multiply, but it is '{}'",
        name);
  return name == "add" ? Merge::Add : Merge::Multiply;
}

void scatter_mean(const Scatter& plan, const Tensor& self, const Tensor& values,
                  bool include_self) {
  const Tensor counts = plan.counts(include_self);
  const Tensor sums = cast(self, kernels::merging_dtype(self.dtype(), Merge::Add));
  if (!include_self) plan.write(sums, 0, Merge::Assign);
  plan.write(sums, cast(values, sums.dtype()), Merge::Add);
  copy_(self, is_inexact(self.dtype()) ? div_(sums, cast(counts, sums.dtype()))
                                       : floor_divide(sums, counts));
}

void scatter_reduce_kernel(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
                           std::string_view name, bool include_self) {
  const Reduction reduction = reduction_named(name);
  const Scatter plan(self, dim, index);
  const Tensor values = plan.values_from(src);
  if (index.numel() == 0) return;
  if (reduction == Reduction::Mean) return scatter_mean(plan, self, values, include_self);
  if (reduction == Reduction::Sum || reduction == Reduction::Product) {
    if (!include_self) plan.write(self, reduction == Reduction::Sum ? 0 : 1, Merge::Assign);
    return plan.write(self, values, reduction == Reduction::Sum ? Merge::Add : Merge::Multiply);
  }
  if (is_complex(self.dtype())) fail_unsupported(self.dtype());
  // Any of the candidates can start the search for an extreme.
  if (!include_self) plan.write(self, values, Merge::Assign);
  plan.write(self, values, reduction == Reduction::Max ? Merge::Max : Merge::Min);
}

Tensor overwritten(const Tensor& grad, int64_t dim, const Tensor& index) {
  return scatter(grad, dim, index, Scalar(0));
}

// The gradient of corner_of.
Tensor padded(const Tensor& corner, Ints sizes) {
  if (corner.sizes() == sizes) return corner;
  Tensor whole = zeros(sizes, corner.options());
  if (corner.numel() > 0) copy_(corner_of(whole, corner.sizes()), corner);
  return whole;
}

Tensor source_gradient(const Tensor& grad, int64_t dim, const Tensor& index, Ints sizes) {
  return padded(gather(grad, dim, index), sizes);
}

// Sends values to their places, and brings the places' values back to them.
struct Routes {
  int64_t dim;
  const Tensor& index;

  Tensor sum(const Tensor& own, const Tensor& sent) const {
    return scatter_add(own, dim, index, sent);
  }
  Tensor fetch(const Tensor& placed) const { return gather(placed, dim, index); }
  Tensor reset(const Tensor& placed, int value) const {
    return scatter(placed, dim, index, Scalar(value));
  }
};

// A factor of a product, split so that nothing is ever divided by zero.
struct Factor {
  Tensor nonzero;
  Tensor zero_count;
  // Worth nothing, but it carries a lone zero's second derivative.
  Tensor zero;

  static Factor of(const Tensor& x) {
    const Tensor is_zero = x == 0;
    return {where(is_zero, 1, x), cast(is_zero, DType::Int64), where(is_zero, x, 0)};
  }
  Tensor without(const Factor& part) const {
    const Tensor count = zero_count - part.zero_count;
    return nonzero / part.nonzero * where(count == 0, 1, where(count == 1, zero - part.zero, 0));
  }
};

std::tuple<Tensor, Tensor> product_gradients(const Tensor& grad, const Routes& routes,
                                             const Tensor& self, const Tensor& src) {
  const Factor own = Factor::of(self);
  const Factor sent = Factor::of(src);
  const Factor all{scatter_reduce(own.nonzero, routes.dim, routes.index, sent.nonzero, "prod"),
                   routes.sum(own.zero_count, sent.zero_count), routes.sum(own.zero, sent.zero)};
  const Factor fetched{routes.fetch(all.nonzero), routes.fetch(all.zero_count),
                       routes.fetch(all.zero)};
  return {grad * conj(all.without(own)), routes.fetch(grad) * conj(fetched.without(sent))};
}

// The elements that are marked share their place's gradient equally.
std::tuple<Tensor, Tensor> shared_gradients(const Tensor& grad, const Routes& routes,
                                            const Tensor& own, const Tensor& sent) {
  const Tensor counts = routes.sum(cast(own, DType::Int64), cast(sent, DType::Int64));
  const Tensor share = grad / where(counts == 0, 1, counts);
  return {where(own, share, 0), where(sent, routes.fetch(share), 0)};
}

std::tuple<Tensor, Tensor> reduce_gradients(const Tensor& grad, const Tensor& self, int64_t dim,
                                            const Tensor& index, const Tensor& whole_src,
                                            std::string_view name, bool include_self) {
  if (index.numel() == 0) return {grad, zeros(whole_src.sizes(), grad.options())};
  const Routes routes{dim, index};
  const Tensor src = corner_of(whole_src, index.sizes());
  const auto counted = [&](const Tensor& own) { return include_self ? own : routes.reset(own, 0); };
  Tensor to_self;
  Tensor to_src;
  switch (reduction_named(name)) {
    case Reduction::Sum:
      to_self = counted(grad);
      to_src = routes.fetch(grad);
      break;
    case Reduction::Product:
      std::tie(to_self, to_src) =
          product_gradients(grad, routes, include_self ? self : routes.reset(self, 1), src);
      to_self = counted(to_self);
      break;
    case Reduction::Mean:
      std::tie(to_self, to_src) = shared_gradients(
          grad, routes, counted(ones_like(self, DType::Bool)), ones_like(src, DType::Bool));
      break;
    default:
      const Tensor best = scatter_reduce(detach(self), dim, index, detach(src), name, include_self);
      std::tie(to_self, to_src) =
          shared_gradients(grad, routes, counted(self == best), src == routes.fetch(best));
  }
  return {to_self, padded(to_src, whole_src.sizes())};
}

}  // namespace

const Op gather_op =
    primitive("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
              gather_kernel)
        .gradient("self", "grad, self.sizes, dim, index, sparse_grad", gather_gradient);

const Op scatter_op =
    primitive("scatter_.src(Tensor(a!) self, int dim, Tensor index, Tensor src) -> Tensor(a!)",
              scatter_kernel<Merge::Assign>)
        .gradient("self", "grad, dim, index", overwritten)
        .gradient("src", "grad, dim, index, src.sizes", source_gradient)
        .with_functional(MemoryFormat::Contiguous);

const Op scatter_value_op =
    primitive("scatter_.value(Tensor(a!) self, int dim, Tensor index, Scalar value) -> Tensor(a!)",
              [](const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value) {
                Scatter(self, dim, index).write(self, value, Merge::Assign);
              })
        .gradient("self", "grad, dim, index", overwritten)
        .with_functional(MemoryFormat::Contiguous);

const Op scatter_add_op =
    primitive("scatter_add_(Tensor(a!) self, int dim, Tensor index, Tensor src) -> Tensor(a!)",
              scatter_kernel<Merge::Add>)
        .gradient("self", "grad", [](const Tensor& grad) { return grad; })
        .gradient("src", "grad, dim, index, src.sizes", source_gradient)
        .with_functional(MemoryFormat::Contiguous);

const Op scatter_reduce_op =
    primitive(
        "scatter_reduce_.two(Tensor(a!) self, int dim, Tensor index, Tensor src, str reduce, *, "
        "bool include_self=True) -> Tensor(a!)",
        scatter_reduce_kernel)
        .gradient("self, src", "grad, self, dim, index, src, reduce, include_self",
                  reduce_gradients)
        .with_functional(MemoryFormat::Contiguous);

const Op scatter_merging_op =
    composite(
        "scatter_.reduce(Tensor(a!) self, int dim, Tensor index, Tensor src, *, str reduce) -> "
        "Tensor(a!)",
        [](const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
           std::string_view name) {
          scatter_reduce_(self, dim, index, src, merge_named(name) == Merge::Add ? "sum" : "prod");
        })
        .with_functional(MemoryFormat::Contiguous);

const Op scatter_merging_value_op =
    composite(
        "scatter_.value_reduce(Tensor(a!) self, int dim, Tensor index, Scalar value, *, str "
        "reduce) -> Tensor(a!)",
        [](const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value,
           std::string_view name) {
          scatter_(self, dim, index, expand(full({}, value, self.options()), index.sizes()), name);
        })
        .with_functional(MemoryFormat::Contiguous);

}  // namespace rushlight
