// Trains a small network to tell two spirals apart, with tensors and autograd alone.
#include <rushlight.h>

#include <cstdio>
#include <vector>

namespace rl = rushlight;

int main() {
  rl::manual_seed(0);
  constexpr int64_t kPoints = 512;
  const rl::Tensor labels = rl::randint(2, {kPoints});
  const rl::Tensor radii = rl::rand({kPoints}) + 0.1;
  const rl::Tensor angles = radii * 7 + labels * 3.14159;
  const rl::Tensor points = rl::stack({radii * rl::cos(angles), radii * rl::sin(angles)}, 1);

  const std::vector<rl::Tensor> weights{rl::randn({64, 2}) * 2, rl::randn({64}),
                                        rl::randn({2, 64}) / 8, rl::zeros({2})};
  std::vector<rl::Tensor> velocities;
  for (const rl::Tensor& weight : weights) {
    velocities.push_back(rl::zeros_like(weight));
    rl::set_requires_grad(weight);
  }
  const auto predict = [&] {
    const rl::Tensor hidden = rl::relu(rl::linear(points, weights[0], weights[1]));
    return rl::linear(hidden, weights[2], weights[3]);
  };

  for (int step = 0; step <= 1000; ++step) {
    const rl::Tensor loss = rl::cross_entropy_loss(predict(), labels);
    const std::vector<rl::Tensor> gradients = rl::grad(loss, weights);
    const rl::NoGrad no_grad;
    for (size_t i = 0; i < weights.size(); ++i) {
      rl::add_(rl::mul_(velocities[i], 0.9), gradients[i]);
      rl::sub_(weights[i], velocities[i] * 0.1);
    }
    if (step % 200 == 0) std::printf("step %4d  loss %.4f\n", step, rl::item(loss).to<double>());
  }

  const rl::Tensor is_right = rl::argmax(predict(), 1) == labels;
  std::printf("accuracy %.3f\n", rl::item(rl::mean(is_right, rl::DType::Float32)).to<double>());
}
