// Every SIMD target of this CPU against the portable one. Unlike the table of cases, this needs no
// PyTorch, and so also runs under emulation: see `make test-neon`.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>

#include "autograd/engine.h"
#include "autograd/history.h"
#include "core/generator.h"
#include "graph/executor.h"
#include "graph/tracer.h"
#include "kernels/target.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "ops/table.h"

namespace rushlight {
namespace {

using Results = std::vector<Tensor>;

void expect_same_on_all_targets(const std::string& what, const std::function<Results()>& compute,
                                double tolerance = 1e-4) {
  const auto on = [&](kernels::Target target) {
    kernels::set_target(name_of(target));
    default_generator().manual_seed(0);
    return compute();
  };
  const Results expected = on(kernels::Target::Portable);
  std::vector<kernels::Target> targets = kernels::supported_targets();
  // The best one comes last, and so stays in use.
  for (targets.pop_back(); !targets.empty(); targets.pop_back()) {
    const Results actual = on(targets.back());
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(allclose(to(actual[i], DType::Float64), to(expected[i], DType::Float64),
                           tolerance, tolerance, true))
          << what << ", result " << i << ", on " << name_of(targets.back());
    }
  }
}

Tensor normal_tensor(Ints sizes, DType dtype = DType::Float32) {
  return to(randn(sizes, nullptr, DType::Float64), dtype);
}

// The result, and its gradients for tensors of these shapes.
void expect_same_with_gradients(const std::string& what, const std::vector<Dims>& shapes,
                                Tensor (*function)(const Results&)) {
  expect_same_on_all_targets(
      what,
      [&] {
        Results inputs;
        for (const Dims& shape : shapes)
          inputs.push_back(autograd::set_requires_grad(normal_tensor(shape)));
        const Tensor result = function(inputs);
        autograd::backward(sum(result * normal_tensor(result.sizes())));
        Results all{detach(result)};
        for (const Tensor& input : inputs) all.push_back(autograd::grad_of(input));
        return all;
      },
      1e-3);
}

Tensor awkward_values(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Results parts{normal_tensor({61}) * 3};
  for (const double value :
       {0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-40, 1e6, -1e30, kInfinity, -kInfinity, std::nan("")}) {
    parts.push_back(full({1}, value, DType::Float32));
  }
  const Tensor all = cat(parts);
  return to(index_select(all, 0, randperm(all.numel())), dtype);
}

TEST(Targets, AgreeOnPointwiseOperators) {
  int checked = 0;
  for (const OpDef* op : all_ops()) {
    if (!op->pointwise || op->form != Form::Functional) continue;
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const auto call = [&] {
        Results tensors;
        tensors.reserve(op->schema.arguments.size());
        ArgList args;
        for (const Parameter& parameter : op->schema.arguments) {
          if (parameter.default_value) break;
          args.push_back(parameter.holds_tensors()
                             ? Arg(tensors.emplace_back(awkward_values(dtype)))
                             : Arg(Scalar(0.75)));
        }
        return Results{call_with_defaults(*op, args).tensors[0]};
      };
      try {
        call();
      } catch (const Error&) {
        continue;  // It takes no such arguments.
      }
      expect_same_on_all_targets(op->schema.full_name(), call);
      ++checked;
    }
  }
  EXPECT_GT(checked, 200);
}

TEST(Targets, AgreeOnReductionsCopiesAndOrder) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16, DType::Float16}) {
    expect_same_on_all_targets(
        to_text(dtype),
        [&] {
          const Tensor x = normal_tensor({67, 131}, dtype);
          Results all{contiguous(t(x)), to(x * 9, DType::Int32), x + select(x, 0, 0),
                      t(x) * select(x, 1, 0)};
          for (const int64_t dim : {0, 1}) {
            all.insert(all.end(),
                       {mean(x, dim), amax(x, dim), argmin(x, dim), var(x, dim), any(x > 2, dim),
                        softmax(x, dim), log_softmax(x, dim), std::get<0>(sort(x, dim)),
                        std::get<0>(topk(x, 5, dim)), x / amax(x, dim, true)});
          }
          return all;
        },
        is_half(dtype) ? 2e-2 : 1e-4);
  }
}

TEST(Targets, AgreeOnProducts) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
    for (const int64_t rows : {1, 3, 17, 70}) {
      expect_same_on_all_targets(
          format_text("{} rows of {}", rows, dtype),
          [&] {
            const Tensor x = normal_tensor({rows, 45}, dtype);
            const Tensor w = normal_tensor({133, 45}, dtype);
            return Results{linear(x, w, select(w, 1, 0)), mm(x, contiguous(t(w))), mm(t(x), x)};
          },
          is_half(dtype) ? 2e-2 : 1e-4);
    }
  }
}

TEST(Targets, AgreeOnLayersAndTheirGradients) {
  using In = const Results&;
  expect_same_with_gradients("3x3", {{2, 32, 14, 15}, {32, 32, 3, 3}}, [](In x) {
    return conv2d(x[0], x[1], {}, {1, 1}, {1, 1});
  });
  expect_same_with_gradients("strided", {{2, 3, 17, 16}, {19, 3, 5, 5}}, [](In x) {
    return conv2d(x[0], x[1], {}, {2, 2}, {2, 2});
  });
  expect_same_with_gradients("depthwise", {{2, 20, 9, 21}, {20, 1, 3, 3}}, [](In x) {
    return conv2d(x[0], x[1], {}, {1, 1}, {1, 1}, {1, 1}, 20);
  });
  expect_same_with_gradients("attention", {{2, 2, 37, 24}, {2, 2, 37, 24}}, [](In x) {
    return scaled_dot_product_attention(x[0], x[1], x[1], {}, 0, true);
  });
  expect_same_with_gradients("layer norm", {{9, 45}, {45}},
                             [](In x) { return layer_norm(x[0], {45}, x[1], x[1]); });
  expect_same_with_gradients("batch norm", {{4, 6, 5, 9}, {6}}, [](In x) {
    return batch_norm(x[0], x[1], x[1], {}, {}, true, 0.1, 1e-5, false);
  });
  expect_same_with_gradients("pooling", {{2, 5, 13, 22}}, [](In x) {
    return avg_pool2d(max_pool2d(x[0], {3, 3}, {2, 2}), {2, 2});
  });
  expect_same_with_gradients("loss", {{9, 45}},
                             [](In x) { return cross_entropy_loss(x[0], arange(9)); });
  expect_same_with_gradients("fft", {{9, 120}}, [](In x) { return view_as_real(fft_rfft(x[0])); });
}

TEST(Targets, AgreeOnPlansWithPackedWeights) {
  expect_same_on_all_targets(
      "a plan",
      [] {
        const Tensor x = normal_tensor({2, 16, 12, 13});
        const Results weights{normal_tensor({40, 16, 3, 3}) / 9, normal_tensor({40, 1, 3, 3}),
                              normal_tensor({21, 40}) / 9};
        auto traced = std::make_shared<graph::Graph>();
        {
          graph::Tracer tracer(*traced);
          tracer.bind(x, traced->block().add_input(graph::TypeKind::Tensor));
          Tensor y = relu(conv2d(x, weights[0], {}, {1, 1}, {1, 1}));
          y = max_pool2d(y + conv2d(y, weights[1], {}, {1, 1}, {1, 1}, {1, 1}, 40), {2, 2});
          y = gelu(linear(permute(y, {0, 2, 3, 1}), weights[2]));
          traced->block().add_output(tracer.value_of(y * rsqrt(mean(square(y), -1, true) + 1)));
        }
        return Results{graph::Executor(traced).run({x})[0].tensor()};
      },
      1e-3);
}

TEST(Targets, AgreeExactlyOnInt8) {
  expect_same_on_all_targets(
      "int8",
      [] {
        const auto quantized = [](Ints sizes, DType dtype) {
          const int64_t least = dtype == DType::Int8 ? -128 : 0;
          return _make_per_tensor_quantized_tensor(
              randint(least, least + 256, sizes, nullptr, dtype), 1.0 / 64,
              dtype == DType::Int8 ? 0 : 3);
        };
        const Tensor images = quantized({2, 20, 9, 11}, DType::UInt8);
        const auto convolved = [&](int64_t groups) {
          const Tensor weight = quantized({20, 20 / groups, 3, 3}, DType::Int8);
          return _quantized_convolution(images, weight, {}, {1, 1}, {1, 1}, {1, 1}, groups);
        };
        return Results{
            _quantized_linear(quantized({19, 70}, DType::UInt8), quantized({37, 70}, DType::Int8)),
            convolved(1), convolved(20)};
      },
      0);
}

}  // namespace
}  // namespace rushlight
