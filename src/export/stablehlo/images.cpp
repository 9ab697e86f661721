// Lowerings of pooling, resizing, patches and grid sampling.

#include "export/stablehlo/lowering.h"
#include "ops/layers/bands.h"
#include "ops/layers/windows.h"

namespace rushlight::stablehlo {
namespace {

// For an array of `dim` dimensions, sizes that put a list's values along the ones from `first` on.
Dims placed(Ints sizes, int64_t first, int64_t dim) {
  return joined(sizes, Dims(dim - first - sizes.size(), 1));
}

// Short runs are filled up with a zero that is put after the input, so that no NaN spreads.
Array resample(Array x, int64_t dim, const kernels::Band& band) {
  int64_t taps = 1;
  for (const kernels::Band::Run& run : band.runs) taps = std::max(taps, run.count);
  const Dims sizes{band.outputs(), taps};
  const Tensor sources = allocate(sizes, {DType::Int64, Device()});
  const Tensor weights = allocate(sizes, {DType::Float64, Device()});
  for (int64_t i = 0; i < sources.numel(); ++i) {
    const kernels::Band::Run& run = band.runs[i / taps];
    const int64_t k = i % taps;
    sources.data<int64_t>()[i] = k < run.count ? run.first + k : band.inputs;
    weights.data<double>()[i] = k < run.count ? band.weight(run, k) : 0;
  }
  Builder& builder = x.builder();
  const Array read = gather(pad_along(x, dim, 0, 1), Places::lines(dim, builder.constant(sources)));
  const Array factors =
      reshape(cast(builder.constant(weights), x.element()), placed(sizes, dim, read.dim()));
  Dims result = x.sizes();
  result[dim] = band.outputs();
  return reshape(sum(read * factors, dim + 1), result);
}

// The operator's last argument says whether it is transposed. band_of(axis, inputs, outputs) is
// that of the plain direction.
Array resampled(const Call& call, FunctionRef<kernels::Band(int64_t, int64_t, int64_t)> band_of) {
  const bool transposed = call.flag(static_cast<int>(call.args.size() - 1));
  const Ints inputs = call.ints(1);
  const Ints outputs = Ints(transposed ? call[0].sizes() : call.sizes()).last(inputs.size());
  Array x = call[0];
  for (int64_t axis = 0; axis < inputs.size(); ++axis) {
    const kernels::Band band = band_of(axis, inputs[axis], outputs[axis]);
    x = resample(x, x.dim() - inputs.size() + axis, transposed ? band.transposed() : band);
  }
  return x;
}

Array average_pool(const Call& call) {
  const Windows windows(call.ints(1).size(), call.ints(2), call.ints(3), call.ints(4), 1,
                        call.flag(5));
  const auto divisor = call.has(7) ? std::optional(call.integer(7)) : std::nullopt;
  return resampled(call, [&](int64_t axis, int64_t inputs, int64_t outputs) {
    return even_average_band(windows, axis, inputs, outputs, call.flag(6), divisor);
  });
}

Array interpolate(const Call& call) {
  return resampled(call, [&](int64_t axis, int64_t inputs, int64_t outputs) {
    const double factor = call.has(3) ? call.args[3].as<Floats>()[axis] : 0;
    return resizing_band(call[0].dtype(), inputs, outputs, factor, call.text(4), call.flag(5),
                         call.flag(6));
  });
}

// Each element's position in its plane.
Array plane_positions(Array x, int64_t axes) {
  const Ints space = Ints(x.sizes()).last(axes);
  return expand(reshape(x.builder().iota(product(space), 0), space), x.sizes());
}

// Of several NaNs, pooling keeps the last.
Arrays keep_largest(const Arrays& pairs) {
  const Arrays best = keep_extreme(pairs, true);
  return {best[0], where(isnan(pairs[0]) & isnan(pairs[2]), maximum(pairs[1], pairs[3]), best[1])};
}

Arrays max_pool(const Call& call) {
  const Array x = call[0];
  const int64_t axes = call.ints(1).size();
  const Windows windows(axes, call.ints(1), call.ints(2), call.ints(3), call.ints(4), call.flag(5));
  const Dims lead(x.dim() - axes, 1);
  const Dims before = joined(Dims(lead.size(), 0), windows.padding);
  const Dims kernel = joined(lead, windows.kernel);
  const Dims stride = joined(lead, windows.stride);
  const Dims dilation = joined(lead, windows.dilation);
  Dims after;
  for (int64_t d = 0; d < x.dim(); ++d) {
    after.push_back(std::max<int64_t>((call.sizes()[d] - 1) * stride[d] +
                                          (kernel[d] - 1) * dilation[d] + 1 - x.size(d) - before[d],
                                      0));
  }
  const Array positions = plane_positions(x, axes);
  const Shape value{{}, x.element()};
  const Shape index{{}, DType::Int64};
  Instruction instruction(
      "reduce_window",
      format_text("window_dimensions = array<i64: {}>, window_strides = array<i64: {}>, "
                  "window_dilations = array<i64: {}>, padding = {}",
                  listed(kernel), listed(stride), listed(dilation), padding_text(before, after)));
  instruction.regions.push_back(call.builder().region(
      {value, index, value, index}, [](const Arrays& pairs) { return keep_largest(pairs); }));
  return call.builder().add(std::move(instruction), {x, positions, lowest(x), highest(positions)},
                            {Shape{call.sizes(), x.element()}, Shape{call.sizes(), DType::Int64}});
}

// One axis after another. members(axis, sizes) gives the positions in each window, for an array of
// those sizes, which has the axis split into windows and their members.
Arrays max_pool_by_axes(const Call& call, Ints taps, FunctionRef<Array(int64_t, Ints)> members) {
  Arrays best{call[0], plane_positions(call[0], taps.size())};
  for (int64_t axis = 0; axis < taps.size(); ++axis) {
    const int64_t dim = call[0].dim() - taps.size() + axis;
    Dims sizes = best[0].sizes();
    sizes[dim] = call.sizes()[dim];
    Dims merged = sizes;
    merged[dim] *= taps[axis];
    sizes.insert_at(dim + 1, taps[axis]);
    const Places places =
        Places::elements(dim, reshape(expand(members(axis, sizes), sizes), merged));
    for (Array& x : best) x = reshape(gather(x, places), sizes);
    best = stablehlo::reduce(best, {lowest(best[0]), highest(best[1])}, dim + 1,
                             [](const Arrays& pairs) { return keep_largest(pairs); });
  }
  return best;
}

// A short window repeats its last member.
Arrays adaptive_max_pool(const Call& call) {
  const Ints outputs = call.ints(1);
  const int64_t lead = call[0].dim() - outputs.size();
  Dims taps;
  for (int64_t d = 0; d < outputs.size(); ++d)
    taps.push_back(call[0].size(lead + d) / outputs[d] + 2);
  return max_pool_by_axes(call, taps, [&](int64_t axis, Ints sizes) {
    const Array window = call.builder().iota(sizes, lead + axis);
    const Array size = like(window, call[0].size(lead + axis));
    const Array count = like(window, outputs[axis]);
    return minimum(window * size / count + call.builder().iota(sizes, lead + axis + 1),
                   ((window + 1) * size - 1) / count);
  });
}

Arrays fractional_max_pool(const Call& call) {
  const Ints kernel = call.ints(1);
  const int64_t lead = call[0].dim() - kernel.size();
  return max_pool_by_axes(call, kernel, [&](int64_t axis, Ints sizes) {
    // In two dimensions, the width has the first sample.
    Array sample = narrow(call[3], 2, kernel.size() == 2 ? 1 - axis : axis, 1);
    sample = reshape(narrow(sample, 0, 0, lead == 2 ? sizes[0] : 1),
                     placed(sizes.first(lead), 0, sizes.size()));
    const auto last_start = static_cast<double>(call[0].size(lead + axis) - kernel[axis]);
    const auto last = static_cast<double>(sizes[lead + axis] - 1);
    const Array window = call.builder().iota(sizes, lead + axis, sample.element());
    const Array step = like(sample, last_start / last);
    const Array start =
        where(window == last, last_start, trunc((window + sample) * step) - trunc(sample * step));
    return cast(clamp(start, 0, last_start), DType::Int64) +
           call.builder().iota(sizes, lead + axis + 1);
  });
}

Array scatter_planes(const Call& call) {
  const int64_t area = product(call.ints(2));
  const int64_t planes = product(call.sizes()) / area;
  const Dims sizes{planes, call[0].numel() / planes};
  const Array indices =
      call.checked_index(reshape(call[1], sizes), area, false, ErrorKind::Runtime);
  return scatter(reshape(call.full(0), {planes, area}), Places::elements(1, indices),
                 reshape(call[0], sizes), call.flag(3) ? Combine(operator+) : replace);
}

// Where the patches lie in the padded images, as (kernel rows, kernel columns, rows, columns). The
// kernel's size, the dilation, the padding and the stride follow from argument `first` on.
struct Patches {
  Patches(const Call& call, Ints image_sizes, int first)
      : padding(
            joined(Dims(image_sizes.size() - 2, 0), per_axis(call.ints(first + 2), 2, "padding"))) {
    const Dims dilation = per_axis(call.ints(first + 1), 2, "dilation");
    const Dims stride = per_axis(call.ints(first + 3), 2, "stride");
    const int64_t lead = image_sizes.size() - 2;
    Dims sizes = per_axis(call.ints(first), 2, "kernel_size");
    for (int64_t d = 0; d < 2; ++d) {
      const int64_t room =
          image_sizes[lead + d] + 2 * padding[lead + d] - (sizes[d] - 1) * dilation[d];
      sizes.push_back((room - 1) / stride[d] + 1);
    }
    places = {{lead, lead + 1}, {}, lead};
    for (int64_t d = 0; d < 2; ++d) {
      const Array tap = call.builder().iota(sizes, d);
      places.coordinates.push_back(tap * like(tap, dilation[d]) - like(tap, padding[lead + d]) +
                                   call.builder().iota(sizes, 2 + d) * like(tap, stride[d]));
    }
    patch_sizes = joined(image_sizes.first(lead), sizes);
  }

  Dims padding;
  Places places;
  Dims patch_sizes;
};

Array im2col(const Call& call) {
  const Patches patches(call, call[0].sizes(), 1);
  const Arrays& at = patches.places.coordinates;
  const Array is_inside = (at[0] >= 0) & (at[0] < like(at[0], call[0].size(-2))) & (at[1] >= 0) &
                          (at[1] < like(at[1], call[0].size(-1)));
  return where(is_inside, gather(call[0], patches.places), 0);
}

Array col2im(const Call& call) {
  const Patches patches(call, call.sizes(), 2);
  return scatter(call.full(0), patches.places, reshape(call[0], patches.patch_sizes), operator+);
}

enum Filter : uint8_t { kLinear, kNearest, kCubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

// Brings a coordinate into the image as the padding says, and applies the chain rule to `slope`.
Array into_image(const Call& call, Array x, double size, Array& slope) {
  if (call.integer(4) == kZeros) return x;
  if (call.integer(4) == kReflection && size > 1) {
    const double edge = call.flag(5) ? 0 : -0.5;
    const double period = 2 * (call.flag(5) ? size - 1 : size);
    const Array forth = abs(x - edge) % period;
    slope = where((x < edge) ^ (forth > period - forth), -slope, slope);
    x = minimum(forth, period - forth) + edge;
  }
  slope = where((x > 0) & (x < size - 1), slope, 0);
  return where(x > 0, minimum(x, size - 1), 0);
}

// Along one axis, the neighbours of each point and their weights, along a new last dimension.
Arrays neighbours(const Call& call, Array coordinate, double size, int64_t order) {
  constexpr double kA = -0.75;
  using Polynomials = std::vector<std::vector<double>>;
  const int64_t filter = call.integer(3);
  Polynomials taps = filter == kNearest  ? Polynomials{{1}}
                     : filter == kLinear ? Polynomials{{1, -1}, {0, 1}}
                                         : Polynomials{{0, kA, -2 * kA, kA},
                                                       {1, 0, -kA - 3, kA + 2},
                                                       {0, -kA, 2 * kA + 3, -kA - 2},
                                                       {0, 0, kA, -kA}};
  Array slope = like(coordinate, (call.flag(5) ? size - 1 : size) / 2);
  Array x = (coordinate + 1) * slope - (call.flag(5) ? 0 : 0.5);
  if (filter != kCubic) x = into_image(call, x, size, slope);
  const Array whole = filter == kNearest ? round(x) : floor(x);
  Arrays positions;
  Arrays weights;
  for (std::vector<double>& terms : taps) {
    Array chain = like(x, 1);
    for (int64_t step = 0; step < order; ++step) {
      for (size_t i = 1; i < terms.size(); ++i) terms[i - 1] = terms[i] * static_cast<double>(i);
      terms.back() = 0;
      chain = chain * slope;
    }
    weights.push_back(expand(polynomial(x - whole, terms) * chain, x.sizes()));
    const Array at = whole + static_cast<double>(positions.size());
    Array unused = slope;
    positions.push_back(filter == kCubic ? into_image(call, at - 1, size, unused) : at);
  }
  return {cat(positions, -1), cat(weights, -1)};
}

Array grid_sample(const Call& call) {
  const Ints image = call.ints(2);
  const int64_t axes = image.size();
  const int64_t batch = call[0].size(0);
  const int64_t channels = call[0].size(1);
  const int64_t points = call[1].numel() / batch / axes;
  const Array grid = reshape(call[1], {batch, points, axes});
  // Each axis adds a dimension for its neighbours. The grid names the last axis first.
  Places places{{0}, {call.builder().iota(placed(batch, 0, axes + 2), 0)}, 0};
  Array weights = like(grid, 1);
  Array is_inside = call.builder().scalar(true, DType::Bool);
  for (int64_t d = 0; d < axes; ++d) {
    const auto size = static_cast<double>(image[d]);
    const Arrays along =
        neighbours(call, narrow(grid, 2, axes - 1 - d, 1), size, call.ints(6)[axes - 1 - d]);
    Dims sizes = placed({batch, points}, 0, axes + 2);
    sizes[2 + d] = along[0].size(-1);
    const Array at = reshape(along[0], sizes);
    const Array fits = (at >= 0) & (at < size);
    is_inside = is_inside & fits;
    weights = weights * reshape(along[1], sizes);
    places.dims.push_back(2 + d);
    places.coordinates.push_back(cast(where(fits, at, -1), DType::Int64));
  }
  weights = unsqueeze(weights, -1);
  if (call.flag(7)) {
    const Array samples = transpose(reshape(call[0], {batch, channels, points}), 1, 2);
    const Dims sizes = joined(placed({batch, points}, 0, axes + 2), channels);
    return scatter(call.full(0), places, reshape(samples, sizes) * weights, operator+);
  }
  const Array terms = where(unsqueeze(is_inside, -1), gather(call[0], places), 0) * weights;
  const Array totals = sum(terms, Ints(all_dims(axes + 2)).last(axes));
  return transpose(reshape(totals, {batch, points, channels}), 1, 2);
}

}  // namespace

Lowerings image_lowerings() {
  return {
      {"_avg_pool", average_pool},
      {"_adaptive_avg_pool",
       [](const Call& call) {
         return resampled(call, [](int64_t /*axis*/, int64_t inputs, int64_t outputs) {
           return adaptive_average_band(inputs, outputs);
         });
       }},
      {"_interpolate", interpolate, 0,
       [](Args args) { return is_floating(args[0].tensor().dtype()); }},
      {"_max_pool", max_pool},
      {"_adaptive_max_pool", adaptive_max_pool},
      {"_fractional_max_pool", fractional_max_pool},
      {"_scatter_planes", scatter_planes},
      {"im2col", im2col, kMoves},
      {"col2im", col2im},
      {"_grid_sample", grid_sample},
  };
}

}  // namespace rushlight::stablehlo
