// Convolution of integers, by plain loops. Unsigned arithmetic wraps, as the result must.
#include "core/threads.h"
#include "kernels/convolution.h"

namespace rushlight::kernels {
namespace {

template <class Visit>
void for_each_position(const Triple& sizes, const Visit& visit) {
  for (int64_t z = 0; z < sizes[0]; ++z) {
    for (int64_t y = 0; y < sizes[1]; ++y) {
      for (int64_t x = 0; x < sizes[2]; ++x) visit(Triple{z, y, x});
    }
  }
}

// `from` is the input of the convolution that `shape` describes, or if `transposed` its output.
void convolve_plainly(const ConvShape& shape, bool transposed, Images<const int64_t> from,
                      Filters<const int64_t> filters, const int64_t* bias, Images<int64_t> to) {
  const int64_t sources = transposed ? shape.out_channels : shape.in_channels;
  const int64_t targets = transposed ? shape.in_channels : shape.out_channels;
  const int64_t channels = shape.groups * targets;
  if (transposed) std::swap(filters.in, filters.out);
  const int64_t steps = sources * shape.count(&Axis::output) * shape.count(&Axis::kernel);
  parallel_for(shape.batch * channels, grain_for(steps), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t channel = plane % channels;
      const auto source = from.from(plane / channels, channel / targets * sources);
      const auto target = to.from(plane / channels, channel);
      const auto filter = filters.of_group(channel / targets).from(0, channel % targets);
      for_each_position(
          shape.sizes(transposed ? &Axis::input : &Axis::output),
          [&](const Triple& at) { *target.from(0, 0, at).data = bias ? bias[channel] : 0; });
      for_each_position(shape.sizes(&Axis::output), [&](const Triple& output) {
        for_each_position(shape.sizes(&Axis::kernel), [&](const Triple& tap) {
          Triple input;
          for (int i = 0; i < 3; ++i) {
            const Axis& axis = shape.axes[i];
            input[i] = output[i] * axis.stride - axis.padding + tap[i] * axis.dilation;
            if (input[i] < 0 || input[i] >= axis.input) return;
          }
          int64_t& result = *target.from(0, 0, transposed ? input : output).data;
          auto sum = static_cast<uint64_t>(result);
          for (int64_t c = 0; c < sources; ++c) {
            sum += static_cast<uint64_t>(*source.from(0, c, transposed ? output : input).data) *
                   *filter.from(c, 0, tap).data;
          }
          result = static_cast<int64_t>(sum);
        });
      });
    }
  });
}

}  // namespace

void convolve(const ConvShape& shape, Images<const int64_t> input, Filters<const int64_t> filters,
              const int64_t* bias, Images<int64_t> output) {
  convolve_plainly(shape, false, input, filters, bias, output);
}

void convolve_input_gradient(const ConvShape& shape, Images<const int64_t> output,
                             Filters<const int64_t> filters, const int64_t* bias,
                             Images<int64_t> input) {
  convolve_plainly(shape, true, output, filters, bias, input);
}

}  // namespace rushlight::kernels
