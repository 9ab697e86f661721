// A program written against release 0.1's C++ API. Later releases must build it unchanged.
#include <gtest/gtest.h>

#include <cstdio>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

#include "../../include/rushlight.h"

namespace {

namespace rl = rushlight;
using Floats = std::vector<float>;

TEST(Promised, TensorsAndOperators) {
  rl::set_num_threads(2);
  rl::manual_seed(0);
  const rl::Tensor x = rl::tensor_of<float>({1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(x.dim() == 2 && x.size(1) == 2 && x.sizes()[0] == 2 && x.numel() == 4);
  EXPECT_TRUE(x.is_contiguous() && x.dtype() == rl::DType::Float32);
  EXPECT_EQ(x.data<float>()[3], 4);
  rl::add_(x, rl::zeros({2, 2}, rl::DType::Int64));
  EXPECT_EQ(rl::values_of<float>((x + x - 1) * x / 2), (Floats{0.5, 3, 7.5, 14}));
  EXPECT_EQ(rl::item(rl::sum((x < 3) == (x < 2))).to<int64_t>(), 3);
  EXPECT_EQ(rl::values_of<int64_t>(argmax(softmax(x, -1), 1)), (std::vector<int64_t>{1, 1}));
}

TEST(Promised, NpyFilesOfEachDType) {
  using enum rl::DType;
  const std::string path = testing::TempDir() + "rushlight_promised.npy";
  for (const rl::DType dtype :
       {Bool, UInt8, Int8, Int16, Int32, Int64, Float16, Float32, Float64, Complex64, Complex128}) {
    rl::write_npy(rl::ones({2}, dtype), path);
    EXPECT_TRUE(rl::equal(rl::read_npy(path), rl::ones({2}, dtype)));
  }
  EXPECT_EQ(rl::ones({2}, BFloat16).dtype(), BFloat16);
  EXPECT_EQ(std::remove(path.c_str()), 0);
}

TEST(Promised, Autograd) {
  const rl::Tensor x = rl::set_requires_grad(rl::tensor_of<float>({3}, {1}));
  EXPECT_EQ(rl::values_of<float>(rl::grad(rl::sum(x * x), x)[0]), Floats{6});
  rl::backward(rl::sum(x * 2));
  const rl::NoGrad no_grad;
  rl::sub_(x, rl::grad_of(x));
  rl::set_grad(x, rl::Tensor());
  EXPECT_EQ(rl::values_of<float>(x), Floats{1});
}

TEST(Promised, Data) {
  const rl::Datum list = rl::Datum::list({int64_t{1}, 0.5, std::string("a"), rl::ones({2})});
  EXPECT_EQ(list.items()[0].integer(), 1);
  EXPECT_EQ(list.items()[1].real(), 0.5);
  EXPECT_EQ(list.items()[2].text(), "a");
  EXPECT_EQ(list.items()[3].tensor().numel(), 2);
}

// tests/deploy runs these calls. Here they only have to compile.
template <class Model>
constexpr bool kHasPromisedMethods = requires(const Model model, const rl::Tensor x) {
  std::vector<rl::Tensor>(model(x));
  std::vector<rl::Tensor>(model({x, x}));
  model.call("forward", {x}).dict();
  std::vector<rl::NamedTensor>(model.parameters());
  std::string(model.tensors()[0].name);
  rl::Tensor(model.tensors()[0].tensor);
  model.train(false);
  model.save("tuned.pt");
};
static_assert(kHasPromisedMethods<rl::Model>);

TEST(Promised, AModelThatIsNotThereThrows) {
  static_assert(std::is_base_of_v<std::exception, rl::Error>);
  static_assert(std::is_member_function_pointer_v<decltype(&rl::Error::kind)>);
  EXPECT_THROW(rl::Model(testing::TempDir() + "rushlight_absent.pt"), rl::Error);
}

}  // namespace
