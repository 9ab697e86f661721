// The four operations, comparisons and selection: what every other operator is written in.
#include <functional>

#include "kernels/pointwise.h"
#include "ops/pointwise.h"

namespace rushlight {
namespace {

// Integers wrap around, which C++ promises only for unsigned ones.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

// A complex infinity times one is not itself.
template <class T>
auto scaled(T value, T alpha) {
  if constexpr (kIsComplex<T>) {
    if (alpha == T(1)) return value;
  }
  return wrapping(value) * wrapping(alpha);
}

void check_alpha(DType common, Args args) {
  const Scalar alpha = args[2].scalar();
  check(alpha.category() != Category::Bool || common == DType::Bool,
        "a bool alpha needs bool operands, but they are {}", common);
  check(alpha.category() <= std::max(category_of(common), Category::Integer),
        "alpha={} cannot scale operands of {}", alpha, common);
}

void check_subtraction(DType common, Args args) {
  check(args[0].tensor().dtype() != DType::Bool && args[1].tensor().dtype() != DType::Bool,
        "cannot subtract with a bool operand: use ^ for a difference or ~ for a negation");
  check_alpha(common, args);
}

void check_ordered(DType common, Args /*args*/) {
  if (is_complex(common)) fail_unsupported(common);
}

void check_mask(const Tensor& mask) {
  check(mask.dtype() == DType::Bool, "expected a mask of torch.bool, but got {}", mask.dtype());
}

Tensor times_alpha(const Tensor& grad, const Scalar& alpha) {
  return alpha.equals(1) ? grad : grad * alpha.conjugate();
}

Tensor outside_mask(const Tensor& grad, const Tensor& mask) { return where(mask, 0, grad); }
Tensor inside_mask(const Tensor& grad, const Tensor& mask) { return where(mask, grad, 0); }
Tensor times_conjugate(const Tensor& grad, const Tensor& factor) { return grad * conj(factor); }

template <auto kLoop, class Compare>
Op comparison(std::string_view schema, Compare compare) {
  const PointwiseOp op =
      pointwise(schema).simd<kLoop>().template loops<double, int64_t, uint8_t>(compare);
  if constexpr (std::is_invocable_v<Compare, Complex128, Complex128>) {
    op.loops<Complex128>(compare);
  } else {
    op.checks(check_ordered);
  }
  return op.not_differentiable();
}

}  // namespace

const Op add_op = pointwise("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor")
                      .checks(check_alpha)
                      .simd<kernels::add>()
                      .loops<double, int32_t, int64_t, Complex64, Complex128>(
                          [](auto a, auto b, auto alpha) { return wrapping(a) + scaled(b, alpha); })
                      .gradient("self", "grad", same_gradient)
                      .gradient("other", "grad, alpha", times_alpha)
                      .takes_numbers()
                      .with_in_place();

const Op sub_op =
    pointwise("sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor")
        .checks(check_subtraction)
        .simd<kernels::sub>()
        .loops<double, int32_t, int64_t, Complex128>(
            [](auto a, auto b, auto alpha) { return wrapping(a) - scaled(b, alpha); })
        .gradient("self", "grad", same_gradient)
        .gradient("other", "grad, alpha",
                  [](const Tensor& grad, const Scalar& alpha) { return -times_alpha(grad, alpha); })
        .takes_numbers()
        .alias("subtract")
        .with_in_place();

const Op rsub_op = composite("rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
                             [](const Tensor& self, const Tensor& other, const Scalar& alpha) {
                               return sub(other, self, alpha);
                             })
                       .takes_numbers()
                       .function_only();

const Op rsub_scalar_op =
    composite("rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
              [](const Tensor& self, const Scalar& other, const Scalar& alpha) {
                return sub(other, self, alpha);
              })
        .function_only();

const Op mul_op = pointwise("mul.Tensor(Tensor self, Tensor other) -> Tensor")
                      .simd<kernels::mul>()
                      .loops<double, int32_t, int64_t, Complex64, Complex128>(
                          [](auto a, auto b) { return wrapping(a) * wrapping(b); })
                      .gradient("self", "grad, other", times_conjugate)
                      .gradient("other", "grad, self", times_conjugate)
                      .takes_numbers()
                      .alias("multiply")
                      .with_in_place();

const Op div_op =
    pointwise("div.Tensor(Tensor self, Tensor other) -> Tensor")
        .promotes_to_float()
        .simd<kernels::div>()
        .loops<double, Complex128>([](auto a, auto b) { return a / b; })
        .gradient("self", "grad, other",
                  [](const Tensor& grad, const Tensor& other) { return grad / conj(other); })
        .gradient("other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& self, const Tensor& other) {
                    return -grad * conj(self / other / other);
                  })
        .takes_numbers()
        .alias("divide")
        .alias("true_divide")
        .with_in_place();

const Op neg_op =
    pointwise("neg(Tensor self) -> Tensor")
        .checks([](DType common, Args /*args*/) {
          check(common != DType::Bool, "cannot negate a bool tensor: use ~ to invert it");
        })
        .simd<kernels::neg>()
        .loops<double, int64_t, Complex128>([](auto x) { return -wrapping(x); })
        .gradient("self", "grad", [](const Tensor& grad) { return -grad; })
        .alias("negative")
        .with_in_place();

const Op conj_physical_op =
    pointwise("conj_physical(Tensor self) -> Tensor")
        .loops<double, int64_t>([](auto x) { return x; })
        .loops<Complex64, Complex128>([](auto x) { return std::conj(x); })
        .gradient("self", "grad", [](const Tensor& grad) { return conj(grad); })
        .with_in_place();

// Conjugation is done at once, so no tensor has a pending one to resolve.
const Op conj_op = composite("conj(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
  if (!is_complex(self.dtype())) return self;
  // An operator on a number alone would round it to the default dtype.
  return self.impl()->is_number ? number(item(self).conjugate()) : conj_physical(self);
});
const Op resolve_conj_op = composite("resolve_conj(Tensor(a) self) -> Tensor(a)", same_gradient);
const Op resolve_neg_op = composite("resolve_neg(Tensor(a) self) -> Tensor(a)", same_gradient);

const Op eq_op =
    comparison<kernels::eq>("eq.Tensor(Tensor self, Tensor other) -> Tensor", std::equal_to())
        .takes_numbers()
        .with_in_place();
const Op ne_op =
    comparison<kernels::ne>("ne.Tensor(Tensor self, Tensor other) -> Tensor", std::not_equal_to())
        .takes_numbers()
        .alias("not_equal")
        .with_in_place();
const Op lt_op =
    comparison<kernels::lt>("lt.Tensor(Tensor self, Tensor other) -> Tensor", std::less())
        .takes_numbers()
        .alias("less")
        .with_in_place();
const Op le_op =
    comparison<kernels::le>("le.Tensor(Tensor self, Tensor other) -> Tensor", std::less_equal())
        .takes_numbers()
        .alias("less_equal")
        .with_in_place();
const Op gt_op =
    comparison<kernels::gt>("gt.Tensor(Tensor self, Tensor other) -> Tensor", std::greater())
        .takes_numbers()
        .alias("greater")
        .with_in_place();
const Op ge_op =
    comparison<kernels::ge>("ge.Tensor(Tensor self, Tensor other) -> Tensor", std::greater_equal())
        .takes_numbers()
        .alias("greater_equal")
        .with_in_place();

const Op where_op = pointwise("where.self(Tensor condition, Tensor self, Tensor other) -> Tensor")
                        .promotes("self, other")
                        .checks([](DType /*common*/, Args args) { check_mask(args[0].tensor()); })
                        .simd<kernels::where>()
                        .loops<double, int64_t, Complex128>([](auto condition, auto a, auto b) {
                          return condition != decltype(a){} ? a : b;
                        })
                        .gradient("self", "grad, condition", inside_mask)
                        .gradient("other", "grad, condition", outside_mask)
                        .takes_numbers();

const Op masked_fill_op =
    pointwise("masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor")
        .promotes("self")
        .returns_contiguous()
        .checks([](DType common, Args args) {
          check_mask(args[1].tensor());
          args[2].scalar().check_fits(common);
        })
        .simd<kernels::masked_fill>()
        .loops<double, int64_t, Complex128>(
            [](auto x, auto mask, auto value) { return mask != decltype(x){} ? value : x; })
        .gradient("self", "grad, mask", outside_mask)
        .with_in_place();

const Op masked_fill_tensor_op =
    composite("masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
              [](const Tensor& self, const Tensor& mask, const Tensor& value) {
                check(value.dim() == 0, "expected a value with 0 dimensions, but got shape {}",
                      value.sizes());
                if (value.has_data()) item(value).check_fits(self.dtype());
                return contiguous(where(mask, cast(value, self.dtype()), self));
              })
        .with_in_place();

}  // namespace rushlight
