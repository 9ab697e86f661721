// Lowerings of convolution, pooling, resizing and padding.
#include <algorithm>

#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

using graph::Datum;

// ONNX's operators always take a batch.
struct Batched {
  Batched(const Site& s, int64_t spatial_dims)
      : axes(spatial_dims),
        added(all_dims(spatial_dims + 2 - s.rank())),
        x(s.wire().unsqueeze(added)) {}

  Wire restored(const Wire& result) const { return result.squeeze(added); }

  int64_t axes;
  Dims added;
  Wire x;
};

// The digit in a name such as "max_pool2d", or else the length of a list.
int64_t spatial_dims_of(const Site& s, std::string_view list) {
  const std::string& name = s.op().schema.name;
  const size_t digit = name.find_first_of("123");
  return digit != std::string::npos ? name[digit] - '0' : std::ssize(s.symbol(list).items);
}

void check_floating(const Site& s) {
  if (!is_floating(s.dtype())) refuse("ONNX has it only for floating-point numbers");
}

Wire convolution(Site& s) {
  check_floating(s);
  const Batched input(s, s.rank("weight") - 2);
  const Dims dilation = s.ints("dilation", input.axes);
  const bool is_transposed = s.has("transposed") ? s.flag("transposed") : s.has("output_padding");
  Dims pads(2 * input.axes, 0);
  if (!s.symbol("padding").example.is(graph::DatumKind::String)) {
    pads = joined(s.ints("padding", input.axes), s.ints("padding", input.axes));
  } else if (s.text("padding") == "same") {
    for (int64_t d = 0; d < input.axes; ++d) {
      const int64_t total = dilation[d] * (s.fixed_size("weight", d + 2) - 1);
      pads[d] = total / 2;
      pads[d + input.axes] = total - total / 2;
    }
  }
  Attributes attributes{{"strides", Datum::ints(s.ints("stride", input.axes))},
                        {"pads", Datum::ints(pads)},
                        {"dilations", Datum::ints(dilation)},
                        {"group", s.integer("groups")}};
  if (s.symbol("weight").varies == Varies::Never) {
    attributes.push_back({"kernel_shape", Datum::ints(s.example("weight").sizes().drop_first(2))});
  }
  if (is_transposed) {
    const Dims extra = s.ints("output_padding", input.axes);
    if (!std::equal(extra.begin(), extra.end(), s.ints("stride", input.axes).begin(),
                    std::less())) {
      refuse("ONNX's runtimes need an output padding below the stride");
    }
    attributes.push_back({"output_padding", Datum::ints(extra)});
  }
  Terms inputs{input.x, s.operand("weight")};
  if (s.has("bias")) inputs.emplace_back(s.operand("bias"));
  return input.restored(op(is_transposed ? "ConvTranspose" : "Conv", inputs, attributes));
}

struct Window {
  Window(Site& s, int64_t axes)
      : kernel(s.ints("kernel_size", axes)),
        stride(s.has("stride") ? s.ints("stride", axes) : Dims()),
        before(s.ints("padding", axes)),
        after(before),
        dilation(s.has("dilation") ? s.ints("dilation", axes) : Dims(axes, 1)) {
    if (stride.empty()) stride = kernel;
  }

  // ONNX's ceil_mode keeps a last window that starts in the padding, and PyTorch's drops it. More
  // padding at the end gives exactly PyTorch's windows, for any size.
  void round_up(Ints padding) {
    for (int64_t d = 0; d < kernel.size(); ++d) {
      const int64_t reach = (kernel[d] - 1) * dilation[d];
      after[d] += std::min(stride[d] - 1, reach - padding[d]);
    }
  }

  Attributes attributes() const {
    return {{"kernel_shape", Datum::ints(kernel)},
            {"strides", Datum::ints(stride)},
            {"pads", Datum::ints(joined(before, after))}};
  }

  Dims kernel, stride, before, after, dilation;
};

Wire padded(const Wire& x, Ints before, Ints after, const Term& value) {
  return op("Pad", {x, int64s(joined(joined({0, 0}, before), joined({0, 0}, after))), value});
}

// ONNX counts positions through the whole batch, and PyTorch through one plane.
Wires max_pool_of(const Site& s, const Batched& input, const Attributes& attributes) {
  if (s.results().size() == 1) return {input.restored(op("MaxPool", {input.x}, attributes))};
  const Wires pooled = ops("MaxPool", {input.x}, {s.dtype(), DType::Int64}, attributes);
  const Wire plane = s.wire().sizes(-input.axes).reduce("ReduceProd", 0);
  return {input.restored(pooled[0]), input.restored(op("Mod", {pooled[1], plane}))};
}

Wires max_pool(Site& s) {
  const Batched input(s, spatial_dims_of(s, "kernel_size"));
  Window window(s, input.axes);
  Window rounded = window;
  if (s.flag("ceil_mode")) rounded.round_up(window.before);
  // Runtimes refuse padding as wide as the kernel, which dilation can make it.
  const bool fits =
      std::equal(rounded.after.begin(), rounded.after.end(), rounded.kernel.begin(), std::less());
  Attributes attributes = (fits ? rounded : window).attributes();
  attributes.push_back({"dilations", Datum::ints(window.dilation)});
  if (!fits) attributes.push_back({"ceil_mode", s.flag("ceil_mode")});
  return max_pool_of(s, input, attributes);
}

Wire average_pool(Site& s) {
  check_floating(s);
  const Batched input(s, spatial_dims_of(s, "kernel_size"));
  if (s.flag("transposed")) refuse("ONNX has no transposed pooling");
  Window window(s, input.axes);
  const Dims padding = window.before;
  const bool has_divisor = s.has("divisor_override");
  bool counts_padding = s.flag("count_include_pad") || has_divisor;
  Wire x = input.x;
  if (s.flag("ceil_mode")) {
    if (counts_padding && !has_divisor) {
      // The padding that was asked for counts, and that which rounds up does not.
      x = padded(x, padding, padding, 0);
      window.before = window.after = Dims(input.axes, 0);
      counts_padding = false;
    }
    window.round_up(padding);
  }
  Attributes attributes = window.attributes();
  attributes.push_back({"count_include_pad", counts_padding});
  const Wire means = input.restored(op("AveragePool", {x}, attributes));
  if (!has_divisor) return means;
  return means * (static_cast<double>(product(window.kernel)) / s.real("divisor_override"));
}

// The kernel, if the windows are all alike for sizes that do not vary.
std::optional<Dims> even_windows(Site& s, int64_t axes) {
  if (!is_all_constant(s.symbol("output_size"))) return {};
  Dims kernel;
  for (int64_t d = -axes; d < 0; ++d) {
    const int64_t size = s.example().size(d);
    const int64_t count = s.result().size(d);
    if (s.differs(s.symbol("self"), d) || count == 0 || size % count != 0) return {};
    kernel.push_back(size / count);
  }
  for (int64_t d = -axes; d < 0; ++d) s.fixed_size("self", d);
  return kernel;
}

// The first and the end of each window along one axis, as columns.
std::pair<Wire, Wire> adaptive_bounds(const Site& s, int64_t dim) {
  const Wire size = s.wire().size(dim);
  const Wire counts = s.vector("output_size");
  const Wire count = s.symbol("output_size").items.size() > 1
                         ? counts.slice(0, dim, dim == -1 ? kEnd : dim + 1)
                         : counts;
  const Wire steps = counting(count).unsqueeze(1);
  return {steps * size / count, ((steps + 1) * size + count - 1) / count};
}

bool pools_everything(Site& s) {
  const Symbol& sizes = s.symbol("output_size");
  return is_all_constant(sizes) && product(s.ints("output_size")) == 1;
}

Wire adaptive_average_pool(Site& s) {
  const Batched input(s, spatial_dims_of(s, "output_size"));
  if (s.flag("transposed")) refuse("ONNX has no transposed pooling");
  if (pools_everything(s)) return input.restored(op("GlobalAveragePool", {input.x}));
  if (const std::optional<Dims> kernel = even_windows(s, input.axes)) {
    return input.restored(
        op("AveragePool", {input.x},
           {{"kernel_shape", Datum::ints(*kernel)}, {"strides", Datum::ints(*kernel)}}));
  }
  // Along each axis, a product with the matrix of the windows' weights.
  Wire x = s.wire();
  for (int64_t d = -input.axes; d < 0; ++d) {
    const auto [first, end] = adaptive_bounds(s, d);
    const Wire steps = counting(s.wire().size(d));
    const Wire weights =
        ((steps >= first) & (steps < end)).cast(s.dtype()) / (end - first).cast(s.dtype());
    const Dims order = order_moving(s.rank() + d, s.rank() - 1, s.rank());
    x = op("MatMul", {x.transpose(order), weights.transpose({1, 0})})
            .transpose(inverse_order(order));
  }
  return x;
}

Wires adaptive_max_pool(Site& s) {
  const Batched input(s, spatial_dims_of(s, "output_size"));
  if (const std::optional<Dims> kernel = even_windows(s, input.axes)) {
    return max_pool_of(s, input,
                       {{"kernel_shape", Datum::ints(*kernel)}, {"strides", Datum::ints(*kernel)}});
  }
  // Along each axis, the last first, shorter windows repeat their last element. The positions of
  // the maxima go the same way as the values.
  Wire x = s.wire();
  const Wire plane = x.sizes(-input.axes);
  Wire positions = counting(plane.reduce("ReduceProd", 0, true)).reshape(plane).expand(x.shape());
  for (int64_t d = -1; d >= -input.axes; --d) {
    const auto [first, end] = adaptive_bounds(s, d);
    const Wire longest = (end - first).flat().reduce("ReduceMax", 0, true);
    const Wire members = op("Min", {first + counting(longest), end - 1});
    const Wire windows = x.gather(d, members);
    const Wire best = op("ArgMax", {windows}, {{"axis", d}});
    positions =
        op("GatherElements", {positions.gather(d, members), best}, {{"axis", d}}).squeeze(d);
    x = windows.reduce("ReduceMax", d);
  }
  return {x, positions};
}

Wire unpool(Site& s) {
  if (s.flag("accumulate")) refuse("ONNX has no operator for it");
  const Wire sizes = s.vector(s.has("size") ? "size" : "output_size");
  const Wire leading = s.wire().sizes(0, -spatial_dims_of(s, "size"));
  const Wire rows = join({leading, -1});
  const Wire planes = filled(join({leading, sizes.reduce("ReduceProd", 0, true)}), 0, s.dtype());
  return op("ScatterElements", {planes, s.wire("indices").reshape(rows), s.wire().reshape(rows)},
            {{"axis", -1}})
      .reshape(join({leading, sizes}));
}

Wire interpolate(Site& s) {
  const std::string& filter = s.text("filter");
  if (s.flag("transposed") || filter == "lanczos") refuse("ONNX's Resize has no such filter");
  const bool is_nearest = filter.starts_with("nearest");
  const char* coordinates = s.flag("align_corners") ? "align_corners"
                            : filter == "nearest"   ? "asymmetric"
                                                    : "half_pixel";
  Attributes attributes{{"mode", is_nearest ? "nearest" : filter},
                        {"coordinate_transformation_mode", coordinates}};
  if (is_nearest)
    attributes.push_back({"nearest_mode", filter == "nearest" ? "floor" : "round_prefer_ceil"});
  if (s.flag("antialias")) {
    s.needs_opset(18);
    attributes.insert(attributes.end(),
                      {{"antialias", 1}, {"exclude_outside", 1}, {"cubic_coeff_a", -0.5}});
  }
  if (!s.has("scale_factors")) {
    const Wire sizes = join({s.wire().sizes(0, 2), s.vector("output_size")});
    return op("Resize", {s.wire(), Wire(), Wire(), sizes}, attributes);
  }
  Terms scales(2, s.builder().constant(scalar_of(1, DType::Float32)).unsqueeze(0));
  for (const SymbolPtr& factor : s.symbol("scale_factors").items) {
    scales.emplace_back(wire_of(*factor, s.builder()).cast(DType::Float32).unsqueeze(0));
  }
  return op("Resize", {s.wire(), Wire(), join(scales)}, attributes);
}

Wire grid_sample(Site& s) {
  s.needs_opset(s.rank() == 4 ? 16 : 20);
  const int64_t mode = s.integer("interpolation_mode");
  const std::string prefix = s.opset() < 20 ? "bi" : "";
  const int64_t padding = s.integer("padding_mode");
  return op("GridSample", {s.wire(), s.operand("grid")},
            {{"mode", mode == 1 ? "nearest" : prefix + (mode == 0 ? "linear" : "cubic")},
             {"padding_mode", padding == 0   ? "zeros"
                              : padding == 1 ? "border"
                                             : "reflection"},
             {"align_corners", s.flag("align_corners")}});
}

Wire affine_grid(Site& s) {
  const int64_t axes = std::ssize(s.symbol("size").items) - 2;
  const Wire sizes = s.vector("size").slice(0, 2, kEnd);
  Terms coordinates;
  for (int64_t d = axes - 1; d >= 0; --d) {
    const Wire size = sizes.slice(0, d, d + 1);
    const Wire span = s.flag("align_corners") ? op("Max", {size - 1, 1}) : size;
    const Wire line = (counting(size) * 2 + 1 - size).cast(s.dtype()) / span.cast(s.dtype());
    coordinates.emplace_back(along(line, d, axes).expand(sizes).reshape(int64s({-1, 1})));
  }
  coordinates.emplace_back(filled(coordinates[0].wire.shape(), 1, s.dtype()));
  const Wire grid = op("MatMul", {join(coordinates, 1), s.wire().transpose({0, 2, 1})});
  return grid.reshape(join({s.wire().size(0), sizes, axes}));
}

Wire pad(Site& s) {
  const std::string mode = s.has("mode") ? s.text("mode") : "constant";
  if (s.flag("transposed")) refuse("ONNX has no transposed padding");
  const Symbols& amounts = s.symbol("pad").items;
  const int64_t count = std::ssize(amounts) / 2;
  const auto amount = [&](int64_t dim, int64_t side) {
    const int64_t pair = s.rank() - 1 - dim;
    return pair < count ? vector_of(*amounts[2 * pair + side], s.builder())
                        : s.builder().constant(int64s(0));
  };
  const bool crops = std::any_of(amounts.begin(), amounts.end(), [](const SymbolPtr& each) {
    return !each->is_constant || each->example.integer() < 0;
  });
  if (count == 0) return s.wire();
  if (mode == "constant" || (mode != "circular" && !crops)) {
    Terms pads;
    for (int64_t i = 0; i < 2 * s.rank(); ++i)
      pads.emplace_back(amount(i % s.rank(), i / s.rank()));
    Terms inputs{s.wire(), join(pads)};
    if (mode == "constant" && s.has("value")) inputs.emplace_back(s.operand("value"));
    return op("Pad", inputs, {{"mode", mode == "replicate" ? "edge" : mode}});
  }
  Wire x = s.wire();
  for (int64_t d = s.rank() - count; d < s.rank(); ++d) {
    const Wire size = s.wire().size(d);
    const Wire steps = counting(size + amount(d, 0) + amount(d, 1)) - amount(d, 0);
    if (mode == "circular") {
      // It wraps around what is left after cropping.
      const Wire first = op("Max", {-amount(d, 0), 0});
      x = x.gather(d,
                   op("Mod", {steps - first, size - first + op("Min", {amount(d, 1), 0})}) + first);
    } else if (mode == "reflect") {
      x = x.gather(d, size - 1 - op("Abs", {size - 1 - op("Abs", {steps})}));
    } else {
      x = x.gather(d, op("Max", {op("Min", {steps, size - 1}), 0}));
    }
  }
  return x;
}

Wire patches(Site& s) {
  const Batched input(s, 2);
  const Window window(s, 2);
  Wire x = padded(input.x, window.before, window.after, 0);
  for (const int64_t d : {1, 0}) {
    const Wire end =
        s.wire().size(d - 2) + (2 * window.before[d] - (window.kernel[d] - 1) * window.dilation[d]);
    Dims taps = all_dims(window.kernel[d]);
    for (int64_t& tap : taps) tap *= window.dilation[d];
    const Wire starts = op("Range", {0, end.item(), window.stride[d]});
    x = x.gather(d + 2, starts + s.builder().constant(int64s(taps)).unsqueeze(1));
  }
  const Wire rows = s.wire().size(-3) * product(window.kernel);
  const Wire columns = x.size(3) * x.size(5);
  return input.restored(x.transpose({0, 1, 2, 4, 3, 5}).reshape(join({x.size(0), rows, columns})));
}

Wire sum_of_patches(Site& s) {
  s.needs_opset(18);
  const Batched input(s, 1);
  const Window window(s, 2);
  const Wire sizes = s.vector("output_size").expand(int64s(2));
  return input.restored(op("Col2Im", {input.x, sizes, int64s(window.kernel)},
                           {{"strides", Datum::ints(window.stride)},
                            {"pads", Datum::ints(joined(window.before, window.after))},
                            {"dilations", Datum::ints(window.dilation)}}));
}

Wire pixel_shuffle(Site& s) {
  if (s.rank() > 4 || !is_floating(s.dtype())) refuse("ONNX shuffles only batches of images");
  const Batched input(s, 2);
  return input.restored(
      op("DepthToSpace", {input.x}, {{"blocksize", s.integer("upscale_factor")}, {"mode", "CRD"}}));
}

}  // namespace

Span<Lowering> image_lowerings() {
  static const std::vector<Lowering> table{
      {"convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding "
       "conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
       convolution},
      {"_max_pool max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
       "max_pool3d_with_indices",
       max_pool},
      {"_avg_pool avg_pool1d avg_pool2d avg_pool3d", average_pool},
      {"_adaptive_avg_pool adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
       adaptive_average_pool},
      {"_adaptive_max_pool adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
       adaptive_max_pool},
      {"_scatter_planes max_unpool2d max_unpool3d", unpool},
      {"_interpolate", interpolate},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample},
      {"affine_grid_generator", affine_grid},
      {"pad constant_pad_nd _pad_edges", pad},
      {"im2col", patches},
      {"col2im", sum_of_patches},
      {"pixel_shuffle", pixel_shuffle},
  };
  return table;
}

}  // namespace rushlight::onnx
