// Views that reshape or rearrange all of a tensor's elements.
#include <algorithm>

#include "ops/define.h"

namespace rushlight {
namespace {

struct Geometry {
  Dims sizes;
  Dims strides;

  explicit Geometry(const Tensor& tensor) : sizes(tensor.sizes()), strides(tensor.strides()) {}
  Tensor of(const Tensor& tensor) const {
    return restrided(tensor, sizes, strides, tensor.offset());
  }
};

Tensor reshaped_back(const Tensor& grad, Ints sizes) { return reshape(grad, sizes); }

Tensor swapped_back(const Tensor& grad, int64_t a, int64_t b) { return transpose(grad, a, b); }

Tensor squeezed(const Tensor& self, Ints dims) {
  const Dims wrapped = wrap_dims(dims, self.dim());
  Geometry view(self);
  for (int64_t d = self.dim() - 1; d >= 0; --d) {
    if (self.size(d) != 1 || !Ints(wrapped).contains(d)) continue;
    view.sizes.erase_at(d);
    view.strides.erase_at(d);
  }
  return view.of(self);
}

Tensor transposed(const Tensor& self, int64_t dim0, int64_t dim1) {
  const int64_t a = wrap_dim(dim0, self.dim());
  const int64_t b = wrap_dim(dim1, self.dim());
  Geometry view(self);
  if (a != b) {
    std::swap(view.sizes[a], view.sizes[b]);
    std::swap(view.strides[a], view.strides[b]);
  }
  return view.of(self);
}

// The same bytes as another dtype. The last dimension absorbs a change of element size.
Tensor reinterpreted(const Tensor& self, DType dtype) {
  const int64_t from = self.itemsize();
  const int64_t to = size_of(dtype);
  Geometry view(self);
  int64_t offset = self.offset();
  if (from != to) {
    check(self.dim() > 0 && self.stride(-1) == 1,
          "viewing {} as {} needs a last dimension of stride 1, but the strides are {}",
          self.dtype(), dtype, self.strides());
    const auto rescale = [&](int64_t& count) {
      check(checked_mul(count, from) % to == 0,
            "cannot view {} as {}: sizes {}, strides {} and offset {} do not divide evenly",
            self.dtype(), dtype, self.sizes(), self.strides(), self.offset());
      count = count * from / to;
    };
    rescale(view.sizes.back());
    rescale(offset);
    std::for_each(view.strides.begin(), view.strides.end() - 1, rescale);
  }
  Tensor result = restrided(self, view.sizes, view.strides, offset);
  result.impl()->dtype = dtype;
  return result;
}

Tensor complex_part(const Tensor& self, int64_t part) {
  return select(view_as_real(self), -1, part);
}

}  // namespace

const Op alias_op = view_primitive("alias(Tensor(a) self) -> Tensor(a)", shallow_copy)
                        .gradient("self", "grad", [](const Tensor& grad) { return grad; })
                        .internal();

const Op detach_op =
    view_primitive("detach(Tensor(a) self) -> Tensor(a)", shallow_copy).not_differentiable();

const Op view_op =
    view_primitive("view(Tensor(a) self, int[] size) -> Tensor(a)",
                   [](const Tensor& self, Ints size) {
                     const Dims sizes = infer_sizes(size, self.numel());
                     const auto strides = view_strides(self.sizes(), self.strides(), sizes);
                     check(strides.has_value(),
                           "cannot view sizes {} with strides {} as {}: use reshape, which copies "
                           "when it must",
                           self.sizes(), self.strides(), sizes);
                     return restrided(self, sizes, *strides, self.offset());
                   })
        .gradient("self", "grad, self.sizes", reshaped_back)
        .method_only();

const Op view_dtype_op =
    view_primitive("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", reinterpreted)
        .not_differentiable()
        .method_only();

const Op view_as_op =
    composite("view_as(Tensor(a) self, Tensor other) -> Tensor(a)", [](const Tensor& self,
                                                                       const Tensor& other) {
      return view(self, other.sizes());
    }).method_only();

const Op reshape_op = composite(
    "reshape(Tensor(a) self, int[] shape) -> Tensor(a)", [](const Tensor& self, Ints shape) {
      const bool can_view = self.is_contiguous() || view_strides(self.sizes(), self.strides(),
                                                                 infer_sizes(shape, self.numel()));
      return view(can_view ? self : clone(self, MemoryFormat::Contiguous), shape);
    });

const Op reshape_as_op =
    composite("reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)", [](const Tensor& self,
                                                                          const Tensor& other) {
      return reshape(self, other.sizes());
    }).method_only();

const Op flatten_op = composite(
    "flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    [](const Tensor& self, int64_t start_dim, int64_t end_dim) {
      const int64_t first = wrap_dim(start_dim, self.dim());
      const int64_t last = wrap_dim(end_dim, self.dim());
      check(first <= last, "start_dim {} cannot come after end_dim {}", start_dim, end_dim);
      if (self.dim() == 0) return reshape(self, {1});
      if (first == last) return self;
      Dims sizes(self.sizes().first(first));
      sizes.push_back(product(self.sizes().first(last + 1).drop_first(first)));
      sizes.append(self.sizes().drop_first(last + 1));
      return reshape(self, sizes);
    });

const Op unflatten_op =
    composite("unflatten.int(Tensor(a) self, int dim, int[] sizes) -> Tensor(a)",
              [](const Tensor& self, int64_t dim, Ints sizes) {
                check(!sizes.empty(), "the sizes must not be empty");
                const int64_t d = wrap_dim(dim, self.dim());
                Dims all = joined(self.sizes().first(d), infer_sizes(sizes, self.size(d)));
                all.append(self.sizes().drop_first(d + 1));
                return view(self, all);
              });

const Op ravel_op = composite("ravel(Tensor(a) self) -> Tensor(a)",
                              [](const Tensor& self) { return view(contiguous(self), {-1}); });

const Op squeeze_op =
    view_primitive("squeeze(Tensor(a) self) -> Tensor(a)",
                   [](const Tensor& self) { return squeezed(self, all_dims(self.dim())); })
        .gradient("self", "grad, self.sizes", reshaped_back)
        .with_in_place();

const Op squeeze_dim_op =
    view_primitive("squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
                   [](const Tensor& self, int64_t dim) { return squeezed(self, dim); })
        .gradient("self", "grad, self.sizes", reshaped_back)
        .with_in_place();

const Op squeeze_dims_op =
    view_primitive("squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", squeezed)
        .gradient("self", "grad, self.sizes", reshaped_back)
        .with_in_place();

const Op unsqueeze_op =
    view_primitive("unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
                   [](const Tensor& self, int64_t dim) {
                     const int64_t d = wrap_dim(dim, self.dim() + 1);
                     Geometry view(self);
                     view.sizes.insert_at(d, 1);
                     view.strides.insert_at(d, d < self.dim() ? self.size(d) * self.stride(d) : 1);
                     return view.of(self);
                   })
        .gradient("self", "grad, dim",
                  [](const Tensor& grad, int64_t dim) { return squeeze(grad, dim); })
        .with_in_place();

const Op transpose_op =
    view_primitive("transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transposed)
        .gradient("self", "grad, dim0, dim1", swapped_back)
        .alias("swapdims")
        .with_in_place();

const Op swapaxes_op =
    view_primitive("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", transposed)
        .gradient("self", "grad, axis0, axis1", swapped_back)
        .with_in_place();

const Op t_op =
    view_primitive("t(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      check(self.dim() <= 2, "expected at most 2 dimensions, but got shape {}", self.sizes());
      return transposed(self, 0, -1);
    }).gradient("self", "grad", [](const Tensor& grad) {
        return t(grad);
      }).with_in_place();

const Op permute_op =
    view_primitive("permute(Tensor(a) self, int[] dims) -> Tensor(a)", [](const Tensor& self,
                                                                          Ints dims) {
      check(dims.size() == self.dim(), "the order {} does not fit the shape {}", dims,
            self.sizes());
      const Dims order = wrap_dims(dims, self.dim());
      Geometry view(self);
      for (int64_t d = 0; d < order.size(); ++d) {
        view.sizes[d] = self.size(order[d]);
        view.strides[d] = self.stride(order[d]);
      }
      return view.of(self);
    }).gradient("self", "grad, dims", [](const Tensor& grad, Ints dims) {
      Dims inverse(dims);
      for (int64_t d = 0; d < dims.size(); ++d) inverse[wrap_dim(dims[d], dims.size())] = d;
      return permute(grad, inverse);
    });

const Op numpy_t_op = composite("numpy_T(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                        Dims order = all_dims(self.dim());
                        std::reverse(order.begin(), order.end());
                        return permute(self, order);
                      }).internal();

const Op matrix_t_op =
    composite("mT(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      check(self.dim() != 1, "expected matrices, but got shape {}", self.sizes());
      return self.dim() == 0 ? self : transpose(self, -2, -1);
    }).internal();

const Op adjoint_op = composite("adjoint(Tensor(a) self) -> Tensor(a)",
                                [](const Tensor& self) { return conj(mT(self)); });

const Op matrix_h_op =
    composite("matrix_H(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      check(self.dim() <= 2, "expected a matrix, but got shape {}: use .mH for a batch",
            self.sizes());
      return adjoint(self);
    }).internal();

const Op expand_op =
    view_primitive(
        "expand(Tensor(a) self, int[] size, *, bool implicit=False) -> Tensor(a)",
        [](const Tensor& self, Ints size, bool /*implicit*/) {
          const int64_t lead = size.size() - self.dim();
          check(lead >= 0, "cannot expand {} to the fewer dimensions of {}", self.sizes(), size);
          Dims sizes(size);
          Dims strides(size.size(), 0);
          for (int64_t d = size.size() - 1; d >= 0 && self.dim() > 0; --d) {
            const int64_t old_size = d >= lead ? self.size(d - lead) : 1;
            if (sizes[d] == -1 && d >= lead) sizes[d] = old_size;
            check(sizes[d] == old_size || (old_size == 1 && sizes[d] >= 0),
                  "cannot expand {} to {}: dimension {} has size {}", self.sizes(), size, d,
                  old_size);
            if (sizes[d] != old_size) continue;
            strides[d] =
                d >= lead ? self.stride(d - lead) : checked_mul(sizes[d + 1], strides[d + 1]);
          }
          return restrided(self, sizes, strides, self.offset());
        })
        .gradient("self", "grad, self.sizes", sum_to)
        .method_only();

const Op expand_as_op =
    composite("expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", [](const Tensor& self,
                                                                         const Tensor& other) {
      return expand(self, other.sizes());
    }).method_only();

const Op sum_to_size_op =
    composite("sum_to_size(Tensor(a) self, int[] size) -> Tensor(a)", sum_to).method_only();

const Op view_as_real_op =
    view_primitive(
        "view_as_real(Tensor(a) self) -> Tensor(a)",
        [](const Tensor& self) {
          check(is_complex(self.dtype()), "expected a complex tensor, but got {}", self.dtype());
          const Tensor pairs =
              restrided(self, joined(self.sizes(), 1), joined(self.strides(), 1), self.offset());
          return reinterpreted(pairs, real_dtype(self.dtype()));
        })
        .gradient("self", "grad",
                  [](const Tensor& grad) {
                    return view_as_complex(clone(grad, MemoryFormat::Contiguous));
                  })
        .function_only();

const Op view_as_complex_op =
    view_primitive("view_as_complex(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      check(self.dtype() == DType::Float32 || self.dtype() == DType::Float64,
            "expected float32 or float64, but got {}", self.dtype());
      check(self.dim() > 0 && self.size(-1) == 2,
            "expected a last dimension of size 2, but got shape {}", self.sizes());
      Geometry pairs(self);
      // The stride of a dimension of size 1 is never used, and so may be odd.
      for (int64_t d = 0; d < self.dim(); ++d) {
        if (self.size(d) == 1) pairs.strides[d] += pairs.strides[d] % 2;
      }
      return squeezed(reinterpreted(pairs.of(self), complex_dtype(self.dtype())), -1);
    }).gradient("self", "grad", [](const Tensor& grad) {
        return view_as_real(grad);
      }).function_only();

const Op real_op = composite("real(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                     return is_complex(self.dtype()) ? complex_part(self, 0) : self;
                   }).function_only();

const Op imag_op = composite("imag(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                     return complex_part(self, 1);
                   }).function_only();

}  // namespace rushlight
