// Padding with a constant, or with the tensor's own reflected, repeated or wrapped edges.
#include <cstring>

#include "ops/layers/images.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// Amounts come in pairs of before and after, from the last dimension on. Negative ones crop.
Dims padded_sizes(Ints sizes, Ints pad, int64_t sign = 1) {
  check(pad.size() % 2 == 0 && pad.size() / 2 <= sizes.size(),
        "expected two amounts for each padded dimension of {}, but got {}", sizes, pad);
  Dims padded(sizes);
  for (int64_t i = 0; i < pad.size(); ++i) {
    int64_t& size = padded[sizes.size() - 1 - i / 2];
    size = checked_add(size, checked_mul(sign, pad[i]));
    check(i % 2 == 0 || size >= 0, "padding {} crops more than shape {} holds", pad, sizes);
  }
  return padded;
}

// Without the elements that negative amounts, or with `sign` -1 positive ones, take away.
Tensor cropped(Tensor x, Ints pad, int64_t sign) {
  for (int64_t i = 0; i < pad.size(); i += 2) {
    const int64_t dim = -1 - i / 2, size = x.size(dim);
    const int64_t before = std::clamp<int64_t>(-sign * pad[i], 0, size);
    const int64_t after = std::clamp<int64_t>(-sign * pad[i + 1], 0, size - before);
    if (before + after > 0) x = narrow(x, dim, before, size - before - after);
  }
  return x;
}

Tensor pad_with_constant(const Tensor& self, Ints pad, const Scalar& value) {
  const Dims sizes = padded_sizes(self.sizes(), pad);
  if (std::ranges::none_of(pad, [](int64_t amount) { return amount > 0; }))
    return clone(cropped(self, pad, 1));
  value.check_fits(self.dtype());
  Tensor out = allocate(sizes, self.options(), self.memory_format());
  fill_elements(out, value);
  const Tensor kept = cropped(self, pad, 1);
  if (kept.has_data()) copy_elements(cropped(out, pad, -1), kept);
  return out;
}

// Which position of the plain tensor each padded position shows, for the last three dimensions.
class EdgeMap {
 public:
  EdgeMap(Ints plain_sizes, Ints pad, std::string_view mode) {
    for (int64_t d = 0; d < 3; ++d) {
      const bool is_padded = 2 * d < pad.size();
      const int64_t size = sizes_[d] = is_padded ? plain_sizes[plain_sizes.size() - 1 - d] : 1;
      const int64_t before = is_padded ? pad[2 * d] : 0, after = is_padded ? pad[2 * d + 1] : 0;
      sources_[d].resize(size + before + after);
      for (int64_t i = -before; i < size + after; ++i) {
        sources_[d][i + before] = i >= 0 && i < size ? i : beyond_edge(i, size, mode);
      }
    }
    run_begin_ = std::clamp<int64_t>(pad[0], 0, width());
    run_end_ = std::clamp<int64_t>(pad[0] + sizes_[0], run_begin_, width());
  }

  // Calls move(plain, padded, count) for runs of positions. One image is never split among threads.
  template <class Move>
  void for_each_run(int64_t images, int64_t cost, const Move& move) const {
    const int64_t area = width() * std::ssize(sources_[1]) * std::ssize(sources_[2]);
    parallel_for(images, grain_for(area * cost), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin, to = begin * area; image < end; ++image) {
        for (const int64_t z : sources_[2]) {
          for (const int64_t y : sources_[1]) {
            move_row(((image * sizes_[2] + z) * sizes_[1] + y) * sizes_[0], to, move);
            to += width();
          }
        }
      }
    });
  }

 private:
  static int64_t beyond_edge(int64_t i, int64_t size, std::string_view mode) {
    if (mode == "reflect") return i < 0 ? -i : 2 * (size - 1) - i;
    if (mode == "circular") return i < 0 ? i + size : i - size;
    return i < 0 ? 0 : size - 1;
  }

  int64_t width() const { return std::ssize(sources_[0]); }

  template <class Move>
  void move_row(int64_t from, int64_t to, const Move& move) const {
    const int64_t* columns = sources_[0].data();
    for (int64_t x = 0; x < run_begin_; ++x) move(from + columns[x], to + x, 1);
    if (run_begin_ < run_end_)
      move(from + columns[run_begin_], to + run_begin_, run_end_ - run_begin_);
    for (int64_t x = run_end_; x < width(); ++x) move(from + columns[x], to + x, 1);
  }

  std::array<int64_t, 3> sizes_{};
  std::array<std::vector<int64_t>, 3> sources_;
  // The columns that show the plain row as it is.
  int64_t run_begin_;
  int64_t run_end_;
};

void check_edges(Ints plain, Ints pad, std::string_view mode) {
  check<ErrorKind::NotImplemented>(mode == "reflect" || mode == "replicate" || mode == "circular",
                                   "there is no padding mode '{}'", mode);
  const int64_t axes = pad.size() / 2, lead = plain.size() - axes;
  check<ErrorKind::NotImplemented>(
      axes >= 1 && axes <= 3 && (lead == 1 || lead == 2),
      "the mode '{}' pads 1 to 3 dimensions that follow 1 or 2 others, but got {} for shape {}",
      mode, pad, plain);
  check(!plain.last(axes + 1).contains(0), "only the batch may be empty, but got shape {}", plain);
  for (int64_t i = 0; i < pad.size() && mode != "replicate"; ++i) {
    const int64_t most = plain[plain.size() - 1 - i / 2] - (mode == "reflect" ? 1 : 0);
    check(pad[i] <= most, "the mode '{}' can pad shape {} by at most {} there, but got {}", mode,
          plain, most, pad);
  }
}

Tensor pad_with_edges(const Tensor& self, Ints pad, std::string_view mode, bool transposed) {
  const Dims sizes = padded_sizes(self.sizes(), pad, transposed ? -1 : 1);
  const Ints plain = transposed ? Ints(sizes) : self.sizes();
  check_edges(plain, pad, mode);
  const int64_t axes = pad.size() / 2;
  const MemoryFormat format =
      mode == "circular" ? MemoryFormat::Contiguous : image_format(self, axes);
  const DType dtype = transposed ? promote(self.dtype(), DType::Float32) : self.dtype();
  const Tensor in = laid_out(self, dtype, format), out = allocate(sizes, in.options(), format);
  if (transposed) fill_elements(out, 0);
  if (!out.has_data() || !in.has_data()) return laid_out(out, self.dtype(), format);

  const EdgeMap map(plain, pad, mode);
  const int64_t channels = format == MemoryFormat::Contiguous ? 1 : self.size(1);
  const int64_t images = product(plain.drop_last(axes)) / channels,
                bytes = channels * in.itemsize();
  if (!transposed) {
    map.for_each_run(
        images, channels,
        [from = in.bytes(), to = out.bytes(), bytes](int64_t i, int64_t o, int64_t count) {
          // A copy of known size needs no call.
          if (count * bytes == sizeof(float)) {
            std::memcpy(to + o * bytes, from + i * bytes, sizeof(float));
          } else {
            std::memcpy(to + o * bytes, from + i * bytes, count * bytes);
          }
        });
    return out;
  }
  visit<float, double>(real_dtype(dtype), [&]<class T>() {
    const auto* from = reinterpret_cast<const T*>(in.bytes());
    auto* to = reinterpret_cast<T*>(out.bytes());
    const int64_t n = bytes / static_cast<int64_t>(sizeof(T));
    map.for_each_run(images, channels, [=](int64_t o, int64_t i, int64_t count) {
      for (int64_t k = 0; k < count * n; ++k) to[o * n + k] += from[i * n + k];
    });
  });
  return laid_out(out, self.dtype(), format);
}

Tensor pad_in_mode(const Tensor& self, Ints pad, std::string_view mode,
                   std::optional<double> value) {
  if (mode == "constant") return constant_pad_nd(self, pad, value.value_or(0));
  check(value.value_or(0) == 0, "the mode '{}' takes no value", mode);
  const Dims sizes = padded_sizes(self.sizes(), pad);
  if (mode != "circular") {
    const Ints padded = Ints(sizes).last(pad.size() / 2);
    check(padded.empty() || std::ranges::max(padded) > 0, "padding {} leaves nothing of shape {}",
          pad, self.sizes());
    return _pad_edges(self, pad, mode, false);
  }
  // It wraps around what is left after cropping.
  Dims added(pad);
  for (int64_t& amount : added) amount = std::max<int64_t>(amount, 0);
  return _pad_edges(cropped(self, pad, 1), added, mode, false);
}

}  // namespace

const Op constant_pad_nd_op =
    primitive("constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor",
              pad_with_constant)
        .gradient("self", "grad, pad",
                  [](const Tensor& grad, Ints pad) {
                    Dims undone(pad);
                    for (int64_t& amount : undone) amount = -amount;
                    return constant_pad_nd(grad, undone);
                  })
        .function_only();

// Transposed, it adds the padding back onto the elements that it shows.
const Op pad_edges_op =
    primitive("_pad_edges(Tensor self, int[] pad, str mode, bool transposed) -> Tensor",
              pad_with_edges)
        .gradient("self", "grad, pad, mode, transposed",
                  [](const Tensor& grad, Ints pad, std::string_view mode, bool transposed) {
                    return _pad_edges(grad, pad, mode, !transposed);
                  })
        .internal();

const Op pad_op =
    composite("pad(Tensor self, int[] pad, str mode='constant', float? value=None) -> Tensor",
              pad_in_mode)
        .in_nn();

}  // namespace rushlight
