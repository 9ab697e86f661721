// Constructors of tensors that are uninitialised or hold one value throughout.
#include "ops/define.h"

namespace rushlight {
namespace {

using Format = std::optional<MemoryFormat>;

bool asks_for_sparse(const Options& options) {
  return options.layout.value_or(Layout::Strided) != Layout::Strided;
}

Tensor filled(Tensor tensor, const Scalar& value) {
  if (value.equals(0) && !value.is_inexact()) {
    zero_(tensor);
  } else {
    check(!tensor.is_sparse() || _nnz(tensor) > 0, "a tensor of {} has no entries to fill with {}",
          tensor.layout(), value);
    fill_(tensor, value);
  }
  // Filling is part of making it, not a change.
  tensor.impl()->version().store(0, std::memory_order_relaxed);
  return tensor;
}

Options beside(const Tensor& self, const Options& options) {
  Options own = self.options();
  own.layout = self.layout();
  return options.or_else(own);
}

template <int kValue>
Tensor constant(Ints size, const Options& options) {
  return filled(empty(size, options), kValue);
}

template <int kValue>
Tensor constant_like(const Tensor& self, const Options& options, Format format) {
  return filled(empty_like(self, options, format), kValue);
}

template <int kValue>
Tensor new_constant(const Tensor& self, Ints size, const Options& options) {
  return constant<kValue>(size, beside(self, options));
}

}  // namespace

const Op empty_op = primitive(
    "empty.memory_format(int[] size, *, Options options, MemoryFormat? memory_format=None) -> "
    "Tensor",
    [](Ints size, const Options& options, Format format) {
      if (asks_for_sparse(options)) return _sparse_empty(size, options);
      return allocate(size, options, format.value_or(MemoryFormat::Contiguous));
    });

const Op empty_strided_op = primitive(
    "empty_strided(int[] size, int[] stride, *, Options options) -> Tensor", allocate_strided);

const Op empty_permuted_op =
    composite("empty_permuted(int[] size, int[] physical_layout, *, Options options) -> Tensor",
              [](Ints size, Ints physical_layout, const Options& options) {
                Dims order(physical_layout);
                std::ranges::sort(order);
                check(Ints(order) == all_dims(size.size()),
                      "{} is not an order of the {} dimensions", physical_layout, size.size());
                std::ranges::reverse_copy(physical_layout, order.begin());
                return empty_strided(size, strides_in_order(size, order), options);
              });

const Op empty_like_op =
    primitive(
        "empty_like(Tensor self, *, Options options, MemoryFormat? memory_format=None) -> Tensor",
        [](const Tensor& self, const Options& options, Format format) {
          if (asks_for_sparse(options)) return _sparse_empty(self.sizes(), beside(self, options));
          if (format && format != MemoryFormat::Preserve) {
            return allocate(self.sizes(), beside(self, options), *format);
          }
          return allocate_strided(self.sizes(), dense_strides_like(self), beside(self, options));
        })
        .not_differentiable()
        .function_only();

const Op zeros_op = composite("zeros(int[] size, *, Options options) -> Tensor", constant<0>);
const Op ones_op = composite("ones(int[] size, *, Options options) -> Tensor", constant<1>);

const Op full_op =
    composite("full(int[] size, Scalar fill_value, *, Options options) -> Tensor",
              [](Ints size, const Scalar& value, const Options& options) {
                return filled(empty(size, options.or_else(value.natural_dtype())), value);
              });

const Op zeros_like_op =
    composite(
        "zeros_like(Tensor self, *, Options options, MemoryFormat? memory_format=None) -> Tensor",
        constant_like<0>)
        .function_only();

const Op ones_like_op =
    composite(
        "ones_like(Tensor self, *, Options options, MemoryFormat? memory_format=None) -> Tensor",
        constant_like<1>)
        .function_only();

const Op full_like_op =
    composite(
        "full_like(Tensor self, Scalar fill_value, *, Options options, MemoryFormat? "
        "memory_format=None) -> Tensor",
        [](const Tensor& self, const Scalar& value, const Options& options, Format format) {
          return filled(empty_like(self, options, format), value);
        })
        .function_only();

const Op new_empty_op =
    composite("new_empty(Tensor self, int[] size, *, Options options) -> Tensor",
              [](const Tensor& self, Ints size, const Options& options) {
                return empty(size, beside(self, options));
              })
        .method_only();

const Op new_empty_strided_op =
    composite(
        "new_empty_strided(Tensor self, int[] size, int[] stride, *, Options options) -> Tensor",
        [](const Tensor& self, Ints size, Ints stride, const Options& options) {
          return empty_strided(size, stride, beside(self, options));
        })
        .method_only();

const Op new_zeros_op =
    composite("new_zeros(Tensor self, int[] size, *, Options options) -> Tensor", new_constant<0>)
        .method_only();

const Op new_ones_op =
    composite("new_ones(Tensor self, int[] size, *, Options options) -> Tensor", new_constant<1>)
        .method_only();

const Op new_full_op =
    composite("new_full(Tensor self, int[] size, Scalar fill_value, *, Options options) -> Tensor",
              [](const Tensor& self, Ints size, const Scalar& value, const Options& options) {
                return full(size, value, beside(self, options));
              })
        .method_only();

const Op scalar_tensor_op = composite(
    "scalar_tensor(Scalar s, *, Options options) -> Tensor",
    [](const Scalar& value, const Options& options) { return filled(empty({}, options), value); });

}  // namespace rushlight
