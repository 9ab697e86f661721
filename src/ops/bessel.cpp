// Bessel functions and orthogonal polynomials. As in PyTorch, most have no derivative.
#include "kernels/special.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

namespace special = kernels::special;

template <double (*kFunction)(double)>
PointwiseOp function_of_one(std::string_view schema) {
  return pointwise(schema).promotes_to_float().costs(50).loops<double>(
      [](double x) { return kFunction(x); });
}

// The shifted polynomials live on [0, 1] rather than on [-1, 1].
template <double (*kPolynomial)(double, double), bool kShifted = false>
Op polynomial(std::string_view schema) {
  const auto value = [](double x, double n) { return kPolynomial(kShifted ? 2 * x - 1 : x, n); };
  return pointwise(schema)
      .promotes_to_float()
      .checks(refuse_two_numbers)
      .costs(20)
      .loops<double>(value)
      .not_differentiable();
}

double spherical_j0(double x) {
  if (std::isinf(x)) return 0;
  return x == 0 ? 1 : std::sin(x) / x;
}

// I1(x) / x, which tends to 1/2, from I1 or its scaled form.
Tensor over_argument(const Tensor& value, const Tensor& x) {
  const Tensor origin = abs(x) < 1e-30;
  return where(origin, 0.5, value / where(origin, 1, x));
}

}  // namespace

const Op i0_op =
    function_of_one<special::i0>("i0(Tensor self) -> Tensor")
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * special_i1(x); })
        .alias("special_i0")
        .with_in_place();

const Op i0e_op = function_of_one<special::scaled_i0>("special_i0e(Tensor self) -> Tensor")
                      .gradient("self", "grad, self, result",
                                [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                                  return grad * (special_i1e(x) - sign(x) * y);
                                });

const Op i1_op = function_of_one<special::i1>("special_i1(Tensor self) -> Tensor")
                     .gradient("self", "grad, self, result",
                               [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                                 return grad * (i0(x) - over_argument(y, x));
                               });

const Op i1e_op =
    function_of_one<special::scaled_i1>("special_i1e(Tensor self) -> Tensor")
        .gradient("self", "grad, self, result",
                  [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                    return grad * (special_i0e(x) - sign(x) * y - over_argument(y, x));
                  });

const Op bessel_j0_op =
    function_of_one<::j0>("special_bessel_j0(Tensor self) -> Tensor").not_differentiable();
const Op bessel_j1_op =
    function_of_one<::j1>("special_bessel_j1(Tensor self) -> Tensor").not_differentiable();
const Op bessel_y0_op =
    function_of_one<::y0>("special_bessel_y0(Tensor self) -> Tensor").not_differentiable();
const Op bessel_y1_op =
    function_of_one<::y1>("special_bessel_y1(Tensor self) -> Tensor").not_differentiable();
const Op modified_bessel_i0_op =
    function_of_one<special::i0>("special_modified_bessel_i0(Tensor self) -> Tensor")
        .not_differentiable();
const Op modified_bessel_i1_op =
    function_of_one<special::i1>("special_modified_bessel_i1(Tensor self) -> Tensor")
        .not_differentiable();
const Op modified_bessel_k0_op =
    function_of_one<special::k0>("special_modified_bessel_k0(Tensor self) -> Tensor")
        .not_differentiable();
const Op modified_bessel_k1_op =
    function_of_one<special::k1>("special_modified_bessel_k1(Tensor self) -> Tensor")
        .not_differentiable();
const Op scaled_modified_bessel_k0_op =
    function_of_one<special::scaled_k0>("special_scaled_modified_bessel_k0(Tensor x) -> Tensor")
        .not_differentiable();
const Op scaled_modified_bessel_k1_op =
    function_of_one<special::scaled_k1>("special_scaled_modified_bessel_k1(Tensor x) -> Tensor")
        .not_differentiable();
const Op spherical_bessel_j0_op =
    function_of_one<spherical_j0>("special_spherical_bessel_j0(Tensor x) -> Tensor")
        .not_differentiable();
const Op airy_ai_op =
    function_of_one<special::airy_ai>("special_airy_ai(Tensor x) -> Tensor").not_differentiable();

const Op chebyshev_t_op =
    polynomial<special::chebyshev_t>("special_chebyshev_polynomial_t(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op chebyshev_u_op =
    polynomial<special::chebyshev_u>("special_chebyshev_polynomial_u(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op chebyshev_v_op =
    polynomial<special::chebyshev_v>("special_chebyshev_polynomial_v(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op chebyshev_w_op =
    polynomial<special::chebyshev_w>("special_chebyshev_polynomial_w(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op shifted_chebyshev_t_op =
    polynomial<special::chebyshev_t, true>(
        "special_shifted_chebyshev_polynomial_t(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op shifted_chebyshev_u_op =
    polynomial<special::chebyshev_u, true>(
        "special_shifted_chebyshev_polynomial_u(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op shifted_chebyshev_v_op =
    polynomial<special::chebyshev_v, true>(
        "special_shifted_chebyshev_polynomial_v(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op shifted_chebyshev_w_op =
    polynomial<special::chebyshev_w, true>(
        "special_shifted_chebyshev_polynomial_w(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op hermite_h_op =
    polynomial<special::hermite_h>("special_hermite_polynomial_h(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op hermite_he_op =
    polynomial<special::hermite_he>("special_hermite_polynomial_he(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op laguerre_l_op =
    polynomial<special::laguerre>("special_laguerre_polynomial_l(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();
const Op legendre_p_op =
    polynomial<special::legendre>("special_legendre_polynomial_p(Tensor x, Tensor n) -> Tensor")
        .takes_numbers();

}  // namespace rushlight
