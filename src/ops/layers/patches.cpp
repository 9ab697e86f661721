// Layers that rearrange images: patches as columns, and pixels or channels shuffled.
#include "ops/layers/images.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// The patches along one axis.
struct PatchAxis {
  int64_t size;
  int64_t kernel;
  int64_t dilation;
  int64_t padding;
  int64_t stride;
  int64_t count;

  // Where tap `k` of patch 0 lies, and the patches for which that tap is inside the image.
  int64_t origin(int64_t k) const { return k * dilation - padding; }
  int64_t first_inside(int64_t k) const { return patches_before(-origin(k)); }
  int64_t last_inside(int64_t k) const { return patches_before(size - origin(k)); }
  int64_t patches_before(int64_t distance) const {
    return distance <= 0 ? 0 : std::min((distance - 1) / stride + 1, count);
  }
};

class Patches {
 public:
  Patches(Ints size, Ints kernel, Ints dilation, Ints padding, Ints stride) {
    for (int d = 0; d < 2; ++d) {
      PatchAxis& axis = d == 0 ? rows_ : columns_;
      axis = {per_axis(size, 2, "output_size")[d],  per_axis(kernel, 2, "kernel_size")[d],
              per_axis(dilation, 2, "dilation")[d], per_axis(padding, 2, "padding")[d],
              per_axis(stride, 2, "stride")[d],     0};
      check(axis.kernel > 0 && axis.dilation > 0 && axis.stride > 0 && axis.padding >= 0 &&
                axis.size >= 0,
            "expected a positive kernel_size {}, dilation {} and stride {}, and no negative "
            "padding {} or size {}",
            kernel, dilation, stride, padding, size);
      const int64_t slack = checked_add(axis.size, checked_mul(2, axis.padding)) - 1 -
                            checked_mul(axis.dilation, axis.kernel - 1);
      check(slack >= 0, "a patch of size {} and dilation {} does not fit in {} with padding {}",
            kernel, dilation, size, padding);
      axis.count = slack / axis.stride + 1;
    }
  }

  int64_t taps() const { return checked_mul(rows_.kernel, columns_.kernel); }
  int64_t count() const { return checked_mul(rows_.count, columns_.count); }
  Dims image_size() const { return {rows_.size, columns_.size}; }

  // Calls move(pixel, entry, count, step) for runs of entries whose pixels lie `step` apart, after
  // start(plane). Each plane is one channel of one image.
  template <class Start, class Move>
  void for_each_run(int64_t planes, const Start& start, const Move& move) const {
    parallel_for(planes, grain_for(taps() * count()), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        start(plane);
        for (int64_t tap = 0; tap < taps(); ++tap) move_tap(plane, tap, move);
      }
    });
  }

 private:
  template <class Move>
  void move_tap(int64_t plane, int64_t tap, const Move& move) const {
    const int64_t i = tap / columns_.kernel, j = tap % columns_.kernel;
    const int64_t first = columns_.first_inside(j), length = columns_.last_inside(j) - first;
    if (length <= 0) return;
    const int64_t column = columns_.origin(j) + first * columns_.stride;
    const int64_t entry = (plane * taps() + tap) * count() + first;
    for (int64_t y = rows_.first_inside(i), last = rows_.last_inside(i); y < last; ++y) {
      const int64_t row = plane * rows_.size + rows_.origin(i) + y * rows_.stride;
      move(row * columns_.size + column, entry + y * columns_.count, length, columns_.stride);
    }
  }

  PatchAxis rows_{};
  PatchAxis columns_{};
};

Tensor cut_patches(const Tensor& self, Ints kernel, Ints dilation, Ints padding, Ints stride) {
  check_images(self, 2);
  const Patches patches(self.sizes().last(2), kernel, dilation, padding, stride);
  const Dims sizes = joined(self.sizes().drop_last(3),
                            {checked_mul(self.size(-3), patches.taps()), patches.count()});
  Tensor out = allocate(sizes, self.options());
  if (!out.has_data()) return out;
  const Tensor images = packed(self);
  const int64_t entries = patches.taps() * patches.count();
  visit_by_size(self.dtype(), [&]<class T>() {
    const auto* from = reinterpret_cast<const T*>(images.bytes());
    auto* to = reinterpret_cast<T*>(out.bytes());
    patches.for_each_run(
        out.numel() / entries,
        [=](int64_t plane) { std::fill_n(to + plane * entries, entries, T{}); },
        [=](int64_t pixel, int64_t entry, int64_t count, int64_t step) {
          if (step == 1) std::copy_n(from + pixel, count, to + entry);
          for (int64_t k = 0; step > 1 && k < count; ++k) to[entry + k] = from[pixel + k * step];
        });
  });
  return out;
}

Tensor add_up_patches(const Tensor& self, Ints size, Ints kernel, Ints dilation, Ints padding,
                      Ints stride) {
  check_images(self, 1);
  const Patches patches(size, kernel, dilation, padding, stride);
  check(self.size(-2) % patches.taps() == 0 && self.size(-1) == patches.count(),
        "expected shape (..., channels * {}, {}), but got {}", patches.taps(), patches.count(),
        self.sizes());
  if (is_complex(self.dtype())) {
    return complex(add_up_patches(real(self), size, kernel, dilation, padding, stride),
                   add_up_patches(imag(self), size, kernel, dilation, padding, stride));
  }
  const Tensor columns =
      packed(self, self.dtype() == DType::Bool ? DType::Float32 : float_loop_dtype(self.dtype()));
  const Dims lead = joined(self.sizes().drop_last(2), self.size(-2) / patches.taps());
  const Tensor out = allocate(joined(lead, patches.image_size()), columns.options());
  if (!out.has_data()) return packed(out, self.dtype());
  const int64_t area = product(patches.image_size());
  visit<float, double>(out.dtype(), [&]<class T>() {
    const T* from = columns.data<T>();
    T* to = out.data<T>();
    patches.for_each_run(
        product(lead), [=](int64_t plane) { std::fill_n(to + plane * area, area, T{}); },
        [=](int64_t pixel, int64_t entry, int64_t count, int64_t step) {
          for (int64_t k = 0; step == 1 && k < count; ++k) to[pixel + k] += from[entry + k];
          for (int64_t k = 0; step > 1 && k < count; ++k) to[pixel + k * step] += from[entry + k];
        });
  });
  return packed(out, self.dtype());
}

// Splits the last dimensions into `parts`, puts those in another order, and joins them to `result`.
Tensor shuffled(const Tensor& self, Ints parts, Ints order, Ints result) {
  const Ints lead = self.sizes().drop_last(result.size());
  Dims dims = all_dims(lead.size());
  for (const int64_t d : order) dims.push_back(lead.size() + d);
  const Tensor moved = permute(reshape(self, joined(lead, parts)), dims);
  Tensor out = empty(joined(lead, result), self.options(), self.memory_format());
  copy_(view(out, moved.sizes()), moved);
  return out;
}

void check_shuffle(const Tensor& self, int64_t factor) {
  check(self.dim() >= 3, "expected at least 3 dimensions, but got shape {}", self.sizes());
  check(factor > 0, "expected a positive factor, but got {}", factor);
}

Tensor shuffle_channels(const Tensor& self, int64_t groups) {
  check_shuffle(self, groups);
  check(self.size(1) % groups == 0, "cannot divide {} channels into {} groups", self.size(1),
        groups);
  Dims order = all_dims(self.dim());
  std::swap(order[0], order[1]);
  return shuffled(self, joined({groups, self.size(1) / groups}, self.sizes().drop_first(2)), order,
                  self.sizes().drop_first());
}

}  // namespace

const Op im2col_op =
    primitive(
        "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) "
        "-> Tensor",
        cut_patches)
        .gradient("self", "grad, self.sizes, kernel_size, dilation, padding, stride",
                  [](const Tensor& grad, Ints sizes, Ints kernel, Ints dilation, Ints padding,
                     Ints stride) {
                    return col2im(grad, sizes.last(2), kernel, dilation, padding, stride);
                  })
        .internal();

const Op col2im_op = primitive(
                         "col2im(Tensor self, int[2] output_size, int[2] kernel_size, int[2] "
                         "dilation, int[2] padding, int[2] stride) -> Tensor",
                         add_up_patches)
                         .gradient("self", "grad, kernel_size, dilation, padding, stride", im2col)
                         .internal();

const Op pixel_shuffle_op =
    composite("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
              [](const Tensor& self, int64_t factor) {
                check_shuffle(self, factor);
                const int64_t block = checked_mul(factor, factor), channels = self.size(-3) / block;
                check(self.size(-3) % block == 0, "{} channels are not a multiple of {} squared",
                      self.size(-3), factor);
                const int64_t height = self.size(-2), width = self.size(-1);
                return shuffled(
                    self, {channels, factor, factor, height, width}, {0, 3, 1, 4, 2},
                    {channels, checked_mul(height, factor), checked_mul(width, factor)});
              })
        .function_only()
        .also_in_nn();

const Op pixel_unshuffle_op =
    composite(
        "pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
        [](const Tensor& self, int64_t factor) {
          check_shuffle(self, factor);
          check(self.size(-2) % factor == 0 && self.size(-1) % factor == 0,
                "the height and width of shape {} are not multiples of {}", self.sizes(), factor);
          const int64_t channels = self.size(-3), height = self.size(-2) / factor,
                        width = self.size(-1) / factor;
          return shuffled(self, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3},
                          {checked_mul(channels, checked_mul(factor, factor)), height, width});
        })
        .function_only()
        .also_in_nn();

const Op channel_shuffle_op =
    composite("channel_shuffle(Tensor self, int groups) -> Tensor", shuffle_channels)
        .alias("native_channel_shuffle")
        .function_only()
        .also_in_nn();

}  // namespace rushlight
