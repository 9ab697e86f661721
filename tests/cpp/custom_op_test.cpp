// Operators that a C++ program defines for itself.
#include <gtest/gtest.h>

#include "autograd/engine.h"
#include "ops/registry.h"

namespace rushlight {
namespace {

Tensor cube_kernel(const Tensor& x, double scale) { return x * x * x * scale; }

Tensor cube_gradient(const Tensor& grad, const Tensor& x, double scale) {
  return grad * x * x * (3 * scale);
}

const Op cube = register_op(primitive("demo::cube(Tensor x, float scale=1) -> Tensor", cube_kernel)
                                .gradient("x", "grad, x, scale", cube_gradient)
                                .with_in_place());

TEST(CustomOp, HasDerivativesOfAnyOrder) {
  const Tensor x = autograd::set_requires_grad(full({}, 2.0));
  const Tensor y = call_op(cube.def(), x, 0.5).tensors[0];
  const Tensor slope = autograd::grad(y, x, {}, {true, true})[0];
  EXPECT_EQ(item(y).to<double>(), 4);
  EXPECT_EQ(item(slope).to<double>(), 6);
  EXPECT_EQ(item(autograd::grad(slope, x)[0]).to<double>(), 6);
}

TEST(CustomOp, IsFoundByNameWithItsInPlaceForm) {
  const Tensor x = full({}, 2.0);
  call_op(*find_registered_op("demo::cube_"), x);
  EXPECT_EQ(item(x).to<double>(), 8);
  EXPECT_EQ(find_registered_op("demo::absent"), nullptr);
}

TEST(CustomOp, RunsOnTheMetaDevice) {
  const Tensor y =
      call_op(cube.def(), empty({2, 3}, {DType::Float32, DeviceType::Meta})).tensors[0];
  EXPECT_TRUE(y.is_meta());
  EXPECT_EQ(y.numel(), 6);
}

TEST(CustomOp, RefusesBadNamesAndArguments) {
  EXPECT_THROW(register_op(cube), Error);
  // A definition is never freed, so LeakSanitizer has to see a pointer to it.
  static const Op bare = primitive("bare(Tensor x, float scale) -> Tensor", cube_kernel);
  EXPECT_THROW(register_op(bare), Error);
  EXPECT_THROW(call_op(cube.def()), Error);
  EXPECT_THROW(call_op(cube.def(), 1.0), Error);
  EXPECT_THROW(call_op(cube.def(), ones({1}), 1.0, 1.0), Error);
}

}  // namespace
}  // namespace rushlight
