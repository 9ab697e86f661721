#include "kernels/int8/product.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "core/allocator.h"
#include "core/threads.h"

namespace rushlight::kernels::int8 {
namespace {

constexpr TileKernel kDepthwise{"depthwise", Element::Int16, 1, kDepthwiseWidth,
                                multiply_depthwise};
constexpr int64_t kBlockRows = 8 * kTileRows;
constexpr int64_t kMostWidth = 64;

int64_t size_of(Element element) { return element == Element::Int16 ? 2 : 1; }

// What staging takes from each activation.
int32_t shift_of(Element element) { return element == Element::Int8Less128 ? 128 : 0; }

int32_t wrapping_product(int32_t a, int32_t b) { return static_cast<int32_t>(int64_t{a} * b); }

}  // namespace

PackedWeights::PackedWeights(const Weights& w, const TileKernel& kernel)
    : is_depthwise_(w.groups > 1 && w.in_channels == 1 && w.out_channels == 1),
      joined_taps_(w.joined_taps),
      runs_(w.taps / w.joined_taps) {
  const int64_t channels = w.groups * w.out_channels, depth = w.taps * w.in_channels;
  const bool has_zeros = std::any_of(w.zeros, w.zeros + channels, [](int32_t z) { return z != 0; });
  kernel_ = is_depthwise_ ? kDepthwise : kernel;
  groups_ = is_depthwise_ ? 1 : w.groups;
  columns_ = channels / groups_;
  panels_per_group_ = ceil_div(columns_, kernel_.width);
  length_ = round_up(depth / runs_, kernel_.group);
  panel_bytes_ = runs_ * length_ * kernel_.width * (is_depthwise_ ? 2 : 1);
  const int64_t panels = groups_ * panels_per_group_;
  space_.resize(checked_mul(panels + (has_zeros ? 1 : 0), panel_bytes_) + kAlignment);
  start_ = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(space_.data()) % kAlignment);
  totals_.resize(panels * kernel_.width);
  scales_.resize(totals_.size());
  zeros_.resize(has_zeros ? totals_.size() : 0);

  parallel_for(channels, grain_for(depth), [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      const int8_t* values = w.data + c * depth;
      const int64_t slot = c / columns_ * panels_per_group_ * kernel_.width + c % columns_;
      int64_t total = 0, magnitude = 0;
      for (int64_t k = 0; k < depth; ++k) {
        total += values[k] - w.zeros[c];
        magnitude += std::abs(values[k] - w.zeros[c]);
      }
      check(
          magnitude * 255 <= std::numeric_limits<int32_t>::max(),
          "the {} products of output channel {} could overflow 32 bits: leave this layer in float",
          depth, c);
      totals_[slot] = static_cast<int32_t>(total);
      scales_[slot] = w.scales[c];
      if (has_zeros) zeros_[slot] = w.zeros[c];
      pack_channel(values, depth / runs_, slot / kernel_.width, slot % kernel_.width);
    }
  });
  const std::vector<int8_t> ones(has_zeros ? depth : 0, 1);
  for (int64_t j = 0; has_zeros && j < kernel_.width; ++j) {
    pack_channel(ones.data(), depth / runs_, panels, j);
  }
}

void PackedWeights::pack_channel(const int8_t* values, int64_t count, int64_t panel,
                                 int64_t column) {
  int8_t* const start = space_.data() + start_ + panel * panel_bytes_;
  const int64_t group = kernel_.group, width = kernel_.width;
  for (int64_t run = 0; run < runs_; ++run, values += count) {
    if (is_depthwise_) {
      const auto wide = static_cast<int16_t>(*values);  // NOLINT(bugprone-signed-char-misuse)
      std::memcpy(start + (run * width + column) * 2, &wide, 2);
      continue;
    }
    int8_t* to = start + run * length_ * width + column * group;
    for (int64_t k = 0; k < count; k += group, to += width * group) {
      for (int64_t i = 0; i < group && k + i < count; ++i) to[i] = values[k + i];
    }
  }
}

// One convolution. The input is copied once, with its padding and in the tiles' element type; the
// tiles then read each window where it lies.
class Product {
 public:
  Product(const ConvShape& shape, Span<Code> codes, const PackedWeights& weights,
          const Epilogue& epilogue)
      : shape_(shape),
        w_(weights),
        epilogue_(epilogue),
        channels_(shape.groups * shape.in_channels),
        rows_(shape.batch * shape.count(&Axis::output)),
        codes_(codes.begin(), codes.end()),
        biases_(w_.totals_.size()) {
    int64_t step = channels_;
    for (int d = 2; d >= 0; --d) {
      const Axis& axis = shape.axes[d];
      padded_[d] = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
      steps_[d] = step;
      step = checked_mul(step, padded_[d]);
    }
    sample_step_ = step;
    for (int64_t tap = 0; tap < shape.count(&Axis::kernel); tap += w_.joined_taps_) {
      int64_t offset = 0;
      for (int64_t d = 2, rest = tap; d >= 0; rest /= shape.axes[d--].kernel) {
        offset += rest % shape.axes[d].kernel * shape.axes[d].dilation * steps_[d];
      }
      runs_.push_back(offset);
    }
    for (int64_t group = 0; epilogue.bias && group < w_.groups_; ++group) {
      std::copy_n(epilogue.bias + group * w_.columns_, w_.columns_,
                  &biases_[group * w_.panels_per_group_ * w_.kernel_.width]);
    }
  }

  void run(const uint8_t* input) {
    const int64_t item = size_of(w_.kernel_.element);
    const int64_t size = checked_mul(checked_mul(shape_.batch, sample_step_), item);
    // A tile reads past the end of a run, where its weights are zero.
    const Scratch<uint8_t> staged(checked_add(size, kMostWidth * item));
    std::memset(staged.data() + size, 0, kMostWidth * item);
    stage_lines(input, staged.data());
    for (Code& code : codes_) code.zero -= shift_of(w_.kernel_.element);

    const int64_t block_rows = round_up(ceil_div(rows_, ceil_div(rows_, kBlockRows)), kTileRows);
    const int64_t blocks = ceil_div(rows_, block_rows);
    const int64_t panels = w_.groups_ * w_.panels_per_group_;
    // The threads divide the larger operand between them.
    const bool by_panels = panels * w_.panel_bytes_ > size || blocks < 8;
    const int64_t work = block_rows * w_.panel_bytes_ / 16;
    parallel_for(blocks * panels, grain_for(work), [&](int64_t begin, int64_t end) {
      std::array<int64_t, kBlockRows> offsets{};
      for (int64_t task = begin, known = -1; task < end; ++task) {
        const int64_t first = (by_panels ? task % blocks : task / panels) * block_rows;
        const int64_t count = std::min(block_rows, rows_ - first);
        if (known != first) find_windows(first, count, offsets.data());
        known = first;
        multiply_block(staged.data(), first, {offsets.data(), count},
                       by_panels ? task / blocks : task % panels);
      }
    });
  }

 private:
  void stage_lines(const uint8_t* input, uint8_t* staged) const {
    const Element element = w_.kernel_.element;
    const Axis &deep = shape_.axes[0], &down = shape_.axes[1], &across = shape_.axes[2];
    const int64_t item = size_of(element), line_size = steps_[1];
    const int64_t before = std::min(across.padding, padded_[2]) * channels_;
    const int64_t inside = std::min(across.input * channels_, line_size - before);
    const Code code = codes_[0];
    const auto pad = [&](uint8_t* to, int64_t count) {
      if (element == Element::Int16) {
        std::fill_n(reinterpret_cast<int16_t*>(to), count, static_cast<int16_t>(code.zero));
      } else {
        std::fill_n(to, count, static_cast<uint8_t>(code.zero - shift_of(element)));
      }
    };
    const int64_t lines = shape_.batch * padded_[0] * padded_[1];
    parallel_for(lines, grain_for(line_size / 8), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        uint8_t* const to = staged + line * line_size * item;
        const int64_t plane = line / padded_[1], y = line % padded_[1] - down.padding;
        const int64_t sample = plane / padded_[0], z = plane % padded_[0] - deep.padding;
        if (y < 0 || y >= down.input || z < 0 || z >= deep.input) {
          pad(to, line_size);
          continue;
        }
        const int64_t source = (sample * deep.input + z) * down.input + y;
        pad(to, before);
        stage(input + source * across.input * channels_, to + before * item, inside, element,
              code.flip);
        pad(to + (before + inside) * item, line_size - before - inside);
      }
    });
  }

  void find_windows(int64_t first, int64_t count, int64_t* offsets) const {
    const int64_t across = shape_.axes[2].output, step = shape_.axes[2].stride * steps_[2];
    for (int64_t i = 0; i < count;) {
      int64_t rest = first + i, offset = 0;
      const int64_t end = std::min(count, i + across - rest % across);
      for (int d = 2; d >= 0; rest /= shape_.axes[d--].output) {
        offset += rest % shape_.axes[d].output * shape_.axes[d].stride * steps_[d];
      }
      for (offset += rest * sample_step_; i < end; offset += step) offsets[i++] = offset;
    }
  }

  void multiply_panel(const uint8_t* a, Span<int64_t> rows, int64_t panel, int32_t* sums) const {
    const int8_t* b = w_.space_.data() + w_.start_ + panel * w_.panel_bytes_;
    for (int64_t i = 0; i < rows.size(); i += kTileRows) {
      const Span<int64_t> some(rows.data() + i, std::min(kTileRows, rows.size() - i));
      w_.kernel_.multiply({a, some, runs_, w_.length_, b, sums + i * w_.kernel_.width});
    }
  }

  void multiply_block(const uint8_t* staged, int64_t first, Span<int64_t> rows,
                      int64_t panel) const {
    const int64_t width = w_.kernel_.width, slot = panel * width;
    const int64_t group = panel / w_.panels_per_group_;
    const int64_t column = panel % w_.panels_per_group_ * width;
    const uint8_t* a = staged + (w_.is_depthwise_ ? column : group * shape_.in_channels) *
                                    size_of(w_.kernel_.element);
    alignas(kAlignment) int32_t sums[kBlockRows * kMostWidth];
    multiply_panel(a, rows, panel, sums);
    if (!w_.zeros_.empty()) {
      alignas(kAlignment) int32_t plain[kBlockRows * kMostWidth];
      multiply_panel(a, rows, w_.groups_ * w_.panels_per_group_, plain);
      for (int64_t i = 0; i < rows.size() * width; i += width) {
        for (int64_t j = 0; j < width; ++j) {
          sums[i + j] = static_cast<int32_t>(int64_t{sums[i + j]} -
                                             wrapping_product(plain[i + j], w_.zeros_[slot + j]));
        }
      }
    }
    alignas(kAlignment) float values[kBlockRows * kMostWidth];
    const int64_t channel = group * w_.columns_ + column;
    const int64_t code_step = codes_.size() > 1 ? 1 : 0;
    finish({rows.size(), std::min(width, w_.columns_ - column), width, &w_.totals_[slot],
            &w_.scales_[slot], &biases_[slot], &codes_[first * code_step], code_step,
            epilogue_.residual.from(first, channel), epilogue_.low, epilogue_.high,
            epilogue_.activation, epilogue_.out.from(first, channel)},
           sums, values);
  }

  const ConvShape& shape_;
  const PackedWeights& w_;
  const Epilogue& epilogue_;
  int64_t channels_;
  int64_t rows_;
  std::vector<Code> codes_;
  std::vector<float> biases_;
  std::vector<int64_t> runs_;
  // Of the staged input, which ends with the last window.
  Triple padded_{};
  Triple steps_{};
  int64_t sample_step_ = 0;
};

void convolve(const ConvShape& shape, const uint8_t* input, Span<Code> codes,
              const PackedWeights& weights, const Epilogue& epilogue) {
  Product(shape, codes, weights, epilogue).run(input);
}

}  // namespace rushlight::kernels::int8
