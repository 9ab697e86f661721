// Special functions of one element, in double precision. Outside its domain a function gives NaN.
#pragma once

namespace rushlight::kernels::special {

double log_gamma(double x);
double digamma(double x);
// The derivative of digamma of a whole, non-negative order.
double polygamma(double order, double x);
// Hurwitz's: the sum of (q + k)^-s over k >= 0.
double zeta(double s, double q);
// The regularised incomplete gamma functions P and Q.
double lower_gamma(double a, double x);
double upper_gamma(double a, double x);

double erfinv(double x);
// exp(x^2) erfc(x)
double erfcx(double x);
// The standard normal distribution function, its logarithm and its inverse.
double ndtr(double x);
double log_ndtr(double x);
double ndtri(double p);

// Modified Bessel functions. The scaled ones are multiplied by exp(-|x|) for I and exp(x) for K.
double i0(double x);
double i1(double x);
double scaled_i0(double x);
double scaled_i1(double x);
double k0(double x);
double k1(double x);
double scaled_k0(double x);
double scaled_k1(double x);
double airy_ai(double x);

// Orthogonal polynomials. The degree is truncated to an integer; a negative one gives 0.
double chebyshev_t(double x, double degree);
double chebyshev_u(double x, double degree);
double chebyshev_v(double x, double degree);
double chebyshev_w(double x, double degree);
double hermite_h(double x, double degree);
double hermite_he(double x, double degree);
double laguerre(double x, double degree);
double legendre(double x, double degree);

}  // namespace rushlight::kernels::special
