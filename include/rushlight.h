// Rushlight for C++ programs: tensors, every operator, autograd, .npy files and saved models.
// docs/cpp.md describes it. What it does not describe may change between versions.
#pragma once

#include "autograd/engine.h"
#include "autograd/history.h"
#include "core/generator.h"
#include "core/threads.h"
#include "export/runtime/model.h"
#include "graph/containers.h"
#include "io/npy.h"
#include "ops/ops.h"

namespace rushlight {

using autograd::backward;
using autograd::grad;
using autograd::grad_of;
using autograd::set_grad;
using autograd::set_requires_grad;
using graph::Datum;
using io::read_npy;
using io::write_npy;

inline void manual_seed(uint64_t seed) { default_generator().manual_seed(seed); }

// A tensor of that shape with a copy of the values, in row-major order.
template <class T>
Tensor tensor_of(Span<T> values, Ints sizes) {
  check<ErrorKind::Value>(values.size() == product(sizes), "{} values do not fill the shape {}",
                          values.size(), sizes);
  Tensor tensor = allocate(sizes, {dtype_of<T>(), DeviceType::CPU});
  std::copy(values.begin(), values.end(), tensor.data<T>());
  return tensor;
}

// A copy of the elements, in row-major order and converted to T.
template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  const Tensor packed = contiguous(to(detach(tensor), dtype_of<T>()));
  return {packed.data<T>(), packed.data<T>() + packed.numel()};
}

}  // namespace rushlight
