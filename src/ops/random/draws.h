// What the random operators share: single draws, and filling a tensor with draws.
//
// Which words of the generator each number uses, and in what order, is fixed by the promise that
// a seed gives PyTorch's numbers.
#pragma once

#include <algorithm>
#include <array>

#include "core/generator.h"
#include "core/overlap.h"
#include "kernels/random.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {

// In [0, 1).
inline double next_unit(Twister& twister) {
  const uint32_t high = twister.next32();
  return kernels::unit_double(high, twister.next32());
}

double next_normal(Twister& twister);

// The words for one tile of numbers.
class Words {
 public:
  Words(Twister& twister, int64_t count) { twister.fill(words_.data(), count); }

  const uint32_t* data() const { return words_.data(); }
  uint64_t pair(int64_t i) const { return uint64_t{words_[2 * i]} << 32 | words_[2 * i + 1]; }

 private:
  std::array<uint32_t, 2 * kernels::kRandomTile> words_;
};

template <class T>
void next_uniforms(Twister& twister, T* out, int64_t count, T start = 0, T width = 1) {
  const Words words(twister, count * sizeof(T) / sizeof(uint32_t));
  kernels::uniform_from_words(out, words.data(), count, start, width);
}

// Fills `self` in the order of its memory, by calls of fill(twister, tile, start, count) that each
// write `count` values of `dtype`, which are then converted.
void draw_tiles(const Tensor& self, Generator* generator, DType dtype,
                FunctionRef<void(Twister&, void*, int64_t, int64_t)> fill);

template <class T, class Fill>
void draw_tiles(const Tensor& self, Generator* generator, const Fill& fill) {
  draw_tiles(self, generator, dtype_of<T>(),
             [&](Twister& twister, void* tile, int64_t start, int64_t count) {
               fill(twister, static_cast<T*>(tile), start, count);
             });
}

// Element i, in the order of memory, is draw(twister, i).
template <class Draw>
void draw_each(const Tensor& self, Generator* generator, const Draw& draw) {
  draw_tiles<double>(self, generator,
                     [&](Twister& twister, double* tile, int64_t start, int64_t count) {
                       for (int64_t i = 0; i < count; ++i) tile[i] = draw(twister, start + i);
                     });
}

// Each element is transform(u), for a uniform double u in [0, 1).
template <class Transform>
void draw_by_inversion(const Tensor& self, Generator* generator, const Transform& transform) {
  draw_tiles<double>(self, generator,
                     [&](Twister& twister, double* tile, int64_t /*start*/, int64_t count) {
                       next_uniforms(twister, tile, count);
                       std::transform(tile, tile + count, tile, transform);
                     });
}

inline void check_floating(const Tensor& self) {
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
}

}  // namespace rushlight
