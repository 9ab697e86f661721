// The library as a C++ program uses it, with no Python.
#include <gtest/gtest.h>

#include <string>

#include "autograd/engine.h"
#include "ops/ops.h"

namespace rushlight {
namespace {

double value_of(const Tensor& tensor) { return item(tensor).to<double>(); }

TEST(Training, FitsALine) {
  const Tensor x = view(linspace(-1, 1, 32), {32, 1});
  const Tensor y = 3 * x - 2;
  const Tensor weight = autograd::set_requires_grad(zeros({1, 1}));
  const Tensor bias = autograd::set_requires_grad(zeros({1}));
  for (int step = 0; step < 200; ++step) {
    const auto grads = autograd::grad(mean(square(linear(x, weight, bias) - y)), {weight, bias});
    const NoGrad unrecorded;
    sub_(weight, grads[0], 0.2);
    sub_(bias, grads[1], 0.2);
  }
  EXPECT_NEAR(value_of(weight), 3, 1e-4);
  EXPECT_NEAR(value_of(bias), -2, 1e-4);
}

TEST(Autograd, GivesSecondDerivatives) {
  const Tensor x = autograd::set_requires_grad(full({}, 2.0));
  const Tensor slope = autograd::grad(x * x * x, x, {}, {true, true})[0];
  autograd::backward(slope);
  EXPECT_EQ(value_of(slope), 12);
  EXPECT_EQ(value_of(autograd::grad_of(x)), 12);
}

TEST(Errors, NameTheOperatorAndTheShapes) {
  try {
    matmul(ones({2, 3}), ones({4, 5}));
    FAIL() << "no error";
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_TRUE(message.starts_with("matmul: ")) << message;
    EXPECT_NE(message.find("(4, 5)"), std::string::npos) << message;
  }
}

}  // namespace
}  // namespace rushlight
