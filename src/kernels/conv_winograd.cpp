// Winograd convolution: the output is cut into squares of 4x4, and each of the 36 points of their
// transforms is a matrix product of squares by input channels with input by output channels.
//
// Squares go through in blocks and channels in panels of a tile's width, so that what is
// transformed is used while it is still in the cache.
#include <algorithm>
#include <atomic>
#include <utility>

#include "core/allocator.h"
#include "core/interruption.h"
#include "core/threads.h"
#include "kernels/conv_methods.h"
#include "kernels/gemm.h"
#include "kernels/winograd_transforms.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kSide = 4;
constexpr int64_t kSpan = 6;
constexpr int64_t kPoints = kSpan * kSpan;
constexpr int64_t kTaps = 9;
constexpr int64_t kLongestRun = 16;
constexpr int64_t kChannelBlock = 64;
// With few squares, transforming the filters is half of the work, and should stay in the L1 cache.
constexpr int64_t kShortChannelBlock = 16;
// Transformed filters up to this size are kept for all the blocks; larger ones are made again.
constexpr int64_t kMostKeptValues = 1 << 19;
// One cache line is added to the distance between points, which would often be a power of two.
constexpr int64_t kLine = 16;

// `count` squares in a row of one sample, the first at (y, x) and `index` into its block.
struct Run {
  int64_t index;
  int64_t count;
  int64_t sample;
  int64_t y;
  int64_t x;
};

// For each point, a matrix of `rows` by `pitch` values.
struct Points {
  float* data;
  int64_t rows;
  int64_t pitch;

  int64_t stride() const { return rows * pitch + kLine; }
  int64_t size() const { return kPoints * stride(); }
  Matrix<float> first() const { return {data, pitch, 1}; }
  Squares squares(int64_t row, int64_t channel) const {
    return {data + row * pitch + channel, kSpan * stride(), stride(), pitch};
  }
};

// `count` sets of points of one size.
class PointSpace {
 public:
  PointSpace(int64_t rows, int64_t pitch, int64_t count = 1)
      : layout_{nullptr, rows, pitch}, values_(checked_mul(count, layout_.size())) {}
  Points operator[](int64_t i) const {
    return {&values_[i * layout_.size()], layout_.rows, layout_.pitch};
  }
  // For sets that hold consecutive blocks of channels.
  Squares squares(int64_t row, int64_t channel) const {
    return (*this)[channel / layout_.pitch].squares(row, channel % layout_.pitch);
  }

 private:
  Points layout_;
  Scratch<float> values_;
};

// Filters as the caller has them, or packed.
struct FilterSource {
  Images<const float> given;
  const PackedMatrix* packed = nullptr;
  // Their transforms, for each panel and block of input channels, if those are kept.
  const PointSpace* kept = nullptr;
};

// One group of a convolution.
class Winograd {
 public:
  explicit Winograd(const ConvShape& shape)
      : in_channels_(shape.in_channels),
        out_channels_(shape.out_channels),
        rows_(shape.axes[1]),
        cols_(shape.axes[2]),
        down_(ceil_div(rows_.output, kSide)),
        across_(ceil_div(cols_.output, kSide)),
        squares_(shape.batch * down_ * across_),
        panels_(ceil_div(out_channels_, width_)),
        // An odd number of cache lines keeps the rows of a matrix in different sets.
        pitch_(round_up(in_channels_, 16) | 16) {}

  // Compares estimates of the cycles that each method takes.
  bool gains(const ConvShape& shape) const {
    const auto real = [](int64_t n) { return static_cast<double>(n); };
    const double pairs = real(in_channels_ * out_channels_);
    const double direct = real(shape.batch * shape.count(&Axis::output)) * pairs * kTaps / 16;
    const double transforms = 24 * real(in_channels_ + out_channels_);
    return real(squares_) * (pairs * kPoints / 14 + transforms) + 8 * pairs < direct;
  }

  bool forward(Images<const float> input, FilterSource filters, const Epilogue& epilogue,
               Images<float> output) const;
  bool filter_gradient(Images<const float> input, Images<const float> output,
                       Images<float> filters) const;

 private:
  int64_t channels_of(int64_t panel, int64_t total) const {
    return std::min(width_, total - panel * width_);
  }

  template <class Body>
  void for_each_run(int64_t first, int64_t count, const Body& body) const {
    for (int64_t index = 0; index < count;) {
      const int64_t row = (first + index) / across_;
      const int64_t col = (first + index) % across_;
      const int64_t length = std::min({count - index, across_ - col, kLongestRun});
      body(Run{index, length, row / down_, row % down_ * kSide, col * kSide});
      index += length;
    }
  }

  // Room for the pixels under a run, or for the taps of a block of input channels.
  Scratch<float> make_strip() const {
    return Scratch<float>(std::max(kSpan * (kLongestRun + 1) * kSide, kChannelBlock * kTaps) *
                          width_);
  }

  // A block of one panel's filters with a row for each output channel, if they lie like that.
  Matrix<const float> taps_of(Images<const float> filters, int64_t panel, int64_t channel) const {
    if (filters.sample != kTaps || filters.step[1] != 3 || filters.step[2] != 1) return {};
    return {filters.from(channel, panel * width_).data, filters.channel, 1};
  }

  void sum_panel(const PointSpace& inputs, int64_t count, const FilterSource& filters,
                 int64_t panel, float* strip, Points fresh, Points sums) const;
  Squares read_run(Images<const float> images, const Run& run, int64_t span, int64_t channels,
                   float* strip) const;
  void spread_inputs(Images<const float> input, int64_t first, int64_t count,
                     const PointSpace& to) const;
  Squares taps_in(float* panel) const { return {panel, 3 * width_, width_, kTaps * width_}; }
  Squares read_taps(const FilterSource& source, int64_t panel, int64_t first_channel, int64_t count,
                    float* strip) const;
  bool collect_outputs(Points sums, int64_t first, int64_t count, int64_t panel,
                       const Epilogue& epilogue, float* strip, Images<float> output) const;
  bool collect_filters(Points sums, int64_t panel, Images<float> filters) const;

  const Tiles<float>& loops_ = tiles<float>();
  const WinogradTransforms& transforms_ = winograd_transforms();
  int64_t width_ = loops_.width;
  int64_t in_channels_;
  int64_t out_channels_;
  Axis rows_;
  Axis cols_;
  int64_t down_;
  int64_t across_;
  int64_t squares_;
  int64_t panels_;
  int64_t pitch_;
};

// Multiplies `count` transformed squares by one panel of filters. Unless these are kept, each row
// of points is made in `fresh`, and the filters that come next are fetched from memory meanwhile.
void Winograd::sum_panel(const PointSpace& inputs, int64_t count, const FilterSource& filters,
                         int64_t panel, float* strip, Points fresh, Points sums) const {
  const auto multiply = packed_tiles().multiply_batch;
  const int64_t block = inputs[0].pitch;
  for (int64_t c = 0; c < in_channels_; c += block) {
    const Points squares = inputs[c / block];
    const Points weights =
        filters.kept ? (*filters.kept)[panel * ceil_div(in_channels_, block) + c / block] : fresh;
    const int64_t depth = std::min(block, in_channels_ - c);
    PanelBatch p{kPoints,
                 count,
                 channels_of(panel, out_channels_),
                 depth,
                 squares.data,
                 squares.pitch,
                 weights.data,
                 sums.data,
                 squares.stride(),
                 weights.stride(),
                 sums.stride(),
                 c > 0,
                 weights.data + weights.stride(),
                 weights.size() * int64_t{sizeof(float)}};
    if (filters.kept) {
      multiply(p);
      continue;
    }
    const Squares taps = read_taps(filters, panel, c, depth, strip);
    const Matrix<const float> given = c + block < in_channels_
                                          ? taps_of(filters.given, panel, c + block)
                                          : taps_of(filters.given, panel + 1, 0);
    const int64_t share = filters.packed ? depth * taps.next / kSpan : 0;
    p.count = kSpan;
    p.ahead_size = share * int64_t{sizeof(float)};
    for (int64_t row = 0; row < kSpan; ++row) {
      transforms_.filter_row(row, taps, fresh.squares(0, 0), depth, width_);
      for (int64_t i = row; given.data && i < width_; i += kSpan) {
        for (int64_t j = 0; j < depth * kTaps; j += kLine) __builtin_prefetch(&given(i, j), 0, 2);
      }
      p.ahead = taps.data + (kSpan + row) * share;
      multiply(p);
      p.a += kSpan * p.a_stride;
      p.c += kSpan * p.c_stride;
    }
  }
}

// Copies the input (a span of 6) or the output (a span of 4) under a run, with zeros beyond edges.
Squares Winograd::read_run(Images<const float> images, const Run& run, int64_t span,
                           int64_t channels, float* strip) const {
  const bool is_input = span == kSpan;
  const int64_t length = (run.count - 1) * kSide + span;
  const int64_t top = run.y - (is_input ? rows_.padding : 0);
  const int64_t left = run.x - (is_input ? cols_.padding : 0);
  const int64_t height = is_input ? rows_.input : rows_.output;
  const int64_t begin = std::clamp<int64_t>(-left, 0, length);
  const int64_t end = std::clamp((is_input ? cols_.input : cols_.output) - left, begin, length);
  for (int64_t i = 0; i < span; ++i) {
    float* const row = strip + i * length * width_;
    const bool inside = top + i >= 0 && top + i < height && begin < end;
    if (!inside || channels < width_) {
      std::fill_n(row, length * width_, 0.0F);
    } else {
      std::fill(row, row + begin * width_, 0.0F);
      std::fill(row + end * width_, row + length * width_, 0.0F);
    }
    if (!inside) continue;
    const float* pixels = images.from(run.sample, 0, {0, top + i, left + begin}).data;
    loops_.copy({pixels, images.step[2], images.channel}, end - begin, channels,
                {row + begin * width_, width_, 1});
  }
  return {strip, length * width_, width_, kSide * width_};
}

void Winograd::spread_inputs(Images<const float> input, int64_t first, int64_t count,
                             const PointSpace& to) const {
  const int64_t grain = grain_for(count * kPoints * width_);
  parallel_for(ceil_div(in_channels_, width_), grain, [&](int64_t begin, int64_t end) {
    const Scratch<float> strip = make_strip();
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t channels = channels_of(panel, in_channels_);
      for_each_run(first, count, [&](const Run& run) {
        const Squares pixels =
            read_run(input.from(0, panel * width_), run, kSpan, channels, strip.data());
        transforms_.input(pixels, to.squares(run.index, panel * width_), run.count, channels);
      });
    }
  });
}

// `count` input channels of one panel of filters, copied to the strip unless they are packed.
Squares Winograd::read_taps(const FilterSource& source, int64_t panel, int64_t first_channel,
                            int64_t count, float* strip) const {
  if (source.packed) {
    return taps_in(const_cast<float*>(source.packed->panel(panel * width_, first_channel * kTaps)));
  }
  Images<const float> filters = source.given;
  const int64_t channels = channels_of(panel, out_channels_);
  const Matrix<const float> rows = taps_of(filters, panel, first_channel);
  filters = filters.from(first_channel, panel * width_);
  if (channels < width_) std::fill_n(strip, count * kTaps * width_, 0.0F);
  const Squares taps = taps_in(strip);
  if (rows.data) {
    loops_.copy(rows.transposed(), count * kTaps, channels, {strip, width_, 1});
  } else if (filters.step[1] == -3 && filters.step[2] == -1) {
    // An input gradient reads each filter backwards.
    for (int64_t c = 0; c < count; ++c) {
      loops_.copy({filters.from(c, 0, {0, 2, 2}).data, 1, filters.channel}, kTaps, channels,
                  {strip + c * taps.next + (kTaps - 1) * width_, -width_, 1});
    }
  } else {
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      loops_.copy({filters.from(0, 0, {0, tap / 3, tap % 3}).data, filters.sample, filters.channel},
                  count, channels, {strip + tap * width_, taps.next, 1});
    }
  }
  return taps;
}

bool Winograd::collect_outputs(Points sums, int64_t first, int64_t count, int64_t panel,
                               const Epilogue& epilogue, float* strip, Images<float> output) const {
  const int64_t channels = channels_of(panel, out_channels_);
  Epilogue rest = epilogue;
  const float* const bias = std::exchange(rest.bias, nullptr) + panel * width_;
  const auto finish = packed_tiles().finish;
  bool finite = true;
  for_each_run(first, count, [&](const Run& run) {
    const Squares pixels{strip, run.count * kSide * width_, width_, kSide * width_};
    finite &= transforms_.output(sums.squares(run.index, 0), pixels, run.count, channels, bias);
    const int64_t length = std::min(run.count * kSide, cols_.output - run.x);
    for (int64_t i = 0; i < std::min(kSide, rows_.output - run.y); ++i) {
      const Matrix<float> from{strip + i * pixels.row, width_, 1};
      const Matrix<float> to{output.from(run.sample, panel * width_, {0, run.y + i, run.x}).data,
                             output.step[2], output.channel};
      if (output.channel != 1) {
        loops_.copy(from, length, channels, to);
        continue;
      }
      const int64_t pixel = (run.sample * rows_.output + run.y + i) * cols_.output + run.x;
      finish(from, length, channels, rest.from(pixel, panel * width_), to);
    }
  });
  return finite;
}

bool Winograd::collect_filters(Points sums, int64_t panel, Images<float> filters) const {
  const Scratch<float> strip = make_strip();
  const Squares taps = taps_in(strip.data());
  const int64_t channels = channels_of(panel, out_channels_);
  filters = filters.from(0, panel * width_);
  for (int64_t c = 0; c < in_channels_; c += kChannelBlock) {
    const int64_t count = std::min(kChannelBlock, in_channels_ - c);
    if (!transforms_.filter_gradient(sums.squares(c, 0), taps, count, channels, nullptr)) {
      return false;
    }
    // The block's input channels pass for one more axis of pixels.
    const Triple sizes{count, 3, 3};
    Images<float> target = filters.from(c, 0);
    target.step[0] = target.sample;
    Staging<float>::copy(channels_last(strip.data(), sizes, width_), sizes, channels, target);
  }
  return true;
}

// Only a channels-last output may have more of an epilogue than the bias.
bool Winograd::forward(Images<const float> input, FilterSource filters, const Epilogue& given,
                       Images<float> output) const {
  std::vector<float> biases(panels_ * width_);
  if (given.bias) std::copy_n(given.bias, out_channels_, biases.begin());
  const Epilogue epilogue{biases.data(), given.addend, given.activation};
  const bool keeps = squares_ > 64 && kPoints * in_channels_ * out_channels_ <= kMostKeptValues;
  const int64_t block = squares_ > kTileRows ? kChannelBlock : std::max(kShortChannelBlock, width_);
  const int64_t slices = ceil_div(in_channels_, block);
  const PointSpace kept(std::min(block, in_channels_), width_, keeps ? panels_ * slices : 0);
  if (keeps) filters.kept = &kept;
  parallel_for(keeps ? panels_ * slices : 0, 1, [&](int64_t begin, int64_t end) {
    const Scratch<float> strip = make_strip();
    for (int64_t i = begin; i < end; ++i) {
      const int64_t channel = i % slices * block;
      const int64_t count = std::min(block, in_channels_ - channel);
      transforms_.filter(read_taps(filters, i / slices, channel, count, strip.data()),
                         kept[i].squares(0, 0), count, width_);
    }
  });

  // No sum runs across squares, so the blocks may follow the number of threads.
  int64_t blocks = ceil_div(squares_, keeps ? 30 : 96);
  if (keeps) blocks = std::min(round_up(blocks, num_threads()), squares_ / kTileRows);
  const int64_t block_size = ceil_div(squares_, blocks);

  std::atomic<bool> finite = true;
  share_out(blocks, [&](int64_t first_block, int64_t last_block) {
    const PointSpace inputs(block_size, std::min(block, round_up(in_channels_, width_)), slices);
    const int64_t last = last_block * squares_ / blocks;
    for (int64_t first = first_block * squares_ / blocks, count = 0; first < last && finite;
         first += count) {
      count = std::min(block_size, last - first);
      if (first + count < last && count > kTileRows) count -= count % kTileRows;
      spread_inputs(input, first, count, inputs);
      parallel_for(panels_, 1, [&](int64_t begin, int64_t end) {
        const Scratch<float> strip = make_strip();
        Points fresh{nullptr, block, width_};
        const Scratch<float> row(keeps ? 0 : kSpan * fresh.stride());
        fresh.data = row.data();
        const PointSpace sums(count, width_);
        for (int64_t panel = begin; panel < end; ++panel) {
          count_work(kPoints * count * in_channels_ * width_);
          sum_panel(inputs, count, filters, panel, strip.data(), fresh, sums[0]);
          if (!collect_outputs(sums[0], first, count, panel, epilogue, strip.data(), output)) {
            finite = false;
          }
        }
      });
    }
  });
  return finite;
}

bool Winograd::filter_gradient(Images<const float> input, Images<const float> output,
                               Images<float> filters) const {
  constexpr int64_t kBlockSize = 64;
  const int64_t blocks = ceil_div(squares_, kBlockSize);
  const int64_t part_size = panels_ * Points{nullptr, in_channels_, width_}.size();
  const int64_t parts = partial_sums(blocks / 4, part_size);
  const PointSpace sums(in_channels_, width_, parts * panels_);
  share_out(parts, [&](int64_t first_part, int64_t last_part) {
    const PointSpace inputs(kBlockSize, pitch_);
    for (int64_t part = first_part; part < last_part; ++part) {
      std::fill_n(sums[part * panels_].data, part_size, 0.0F);
      for (int64_t block = part * blocks / parts; block < (part + 1) * blocks / parts; ++block) {
        const int64_t first = block * squares_ / blocks;
        const int64_t count = (block + 1) * squares_ / blocks - first;
        spread_inputs(input, first, count, inputs);
        parallel_for(panels_, 1, [&](int64_t begin, int64_t end) {
          const Scratch<float> strip = make_strip();
          const PointSpace outputs(count, width_);
          for (int64_t panel = begin; panel < end; ++panel) {
            count_work(kPoints * count * in_channels_ * width_);
            const int64_t channels = channels_of(panel, out_channels_);
            for_each_run(first, count, [&](const Run& run) {
              const Squares pixels =
                  read_run(output.from(0, panel * width_), run, kSide, channels, strip.data());
              transforms_.output_gradient(pixels, outputs[0].squares(run.index, 0), run.count,
                                          channels);
            });
            const Points sum = sums[part * panels_ + panel];
            const Product<float> product{in_channels_,
                                         round_up(channels, loops_.lanes),
                                         count,
                                         inputs[0].first().transposed(),
                                         outputs[0].first(),
                                         sum.first(),
                                         sum.first()};
            const Batch points{kPoints, inputs[0].stride(), outputs[0].stride(), sum.stride(),
                               sum.stride()};
            for (int64_t point = 0; point < kPoints; ++point) {
              loops_.multiply(item_of(points, point, product), 0);
            }
          }
        });
      }
    }
  });
  Staging<float>::add_up(sums[0].data, parts, part_size);
  std::atomic<bool> finite = true;
  parallel_for(panels_, 1, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      if (!collect_filters(sums[panel], panel, filters)) finite = false;
    }
  });
  return finite;
}

bool suits(const ConvShape& shape) {
  const Axis& depth = shape.axes[0];
  if (depth.kernel != 1 || depth.output != 1 || depth.padding != 0) return false;
  for (const Axis& axis : {shape.axes[1], shape.axes[2]}) {
    if (axis.kernel != 3 || axis.stride != 1 || axis.dilation != 1) return false;
  }
  return std::min(shape.in_channels, shape.out_channels) >= 16 && Winograd(shape).gains(shape);
}

}  // namespace

bool WinogradConv::forward(const ConvShape& shape, Images<const float> input,
                           const PackedMatrix& filters, const Epilogue& epilogue,
                           Images<float> output) {
  return suits(shape) && Winograd(shape).forward(input, {{}, &filters}, epilogue, output);
}

bool WinogradConv::forward(const ConvShape& shape, Images<const float> input,
                           Filters<const float> filters, const float* bias, Images<float> output) {
  if (!suits(shape)) return false;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t first = group * shape.out_channels;
    if (!Winograd(shape).forward(input.from(0, group * shape.in_channels),
                                 {filters.of_group(group)}, {bias ? bias + first : nullptr},
                                 output.from(0, first))) {
      return false;
    }
  }
  return true;
}

bool WinogradConv::filter_gradient(const ConvShape& shape, Images<const float> input,
                                   Images<const float> output, Filters<float> filters) {
  // The squares are the depth of these products, and a short depth cannot repay its sums.
  if (shape.batch * shape.count(&Axis::output) < 256 || !suits(shape)) return false;
  for (int64_t group = 0; group < shape.groups; ++group) {
    if (!Winograd(shape).filter_gradient(input.from(0, group * shape.in_channels),
                                         output.from(0, group * shape.out_channels),
                                         filters.of_group(group))) {
      return false;
    }
  }
  return true;
}

}  // namespace rushlight::kernels
