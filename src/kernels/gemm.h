// Matrix products on any strides, for the floating types, the complex types and int64_t.
//
// The order of each sum follows from the shapes and strides alone, never from the thread count.
// c must not overlap a or b, nor the addend unless it is the addend.
#pragma once

#include <complex>
#include <cstdint>

#include "kernels/tiles.h"

namespace rushlight::kernels {

// `count` products of one shape, whose matrices lie at these distances.
struct Batch {
  int64_t count = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
  int64_t addend = 0;
};

template <class T>
Product<T> item_of(const Batch& batch, int64_t index, Product<T> first) {
  first.a = first.a.moved(index * batch.a);
  first.b = first.b.moved(index * batch.b);
  first.c = first.c.moved(index * batch.c);
  first.addend = first.addend.moved(index * batch.addend);
  return first;
}

template <class T>
void gemm(const Product<T>& product, const Batch& batch = {});
// These sum in float32 and round once, widening no more than a bounded panel. The depth is not
// zero.
void gemm(const Product<Float16>& product, const Batch& batch = {});
void gemm(const Product<BFloat16>& product, const Batch& batch = {});
void gemm(const Product<int64_t>& product, const Batch& batch = {});
void gemm(const Product<std::complex<float>>& product, const Batch& batch = {});
void gemm(const Product<std::complex<double>>& product, const Batch& batch = {});

// On the calling thread, for kernels that divide their own work. float and double only.
template <class T>
void gemm_serial(const Product<T>& product);
// The depth is not zero.
void gemm_serial(const Product<float, Float16>& product);
void gemm_serial(const Product<float, BFloat16>& product);

}  // namespace rushlight::kernels
