#include "ops/pointwise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/overlap.h"
#include "core/promotion.h"
#include "ops/forms.h"
#include "ops/pointwise_types.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using kernels::Plane;

// All the tiles of one call stay in the first-level cache.
constexpr int64_t kTileBytes = 4096;
constexpr int64_t kLineElements = kAlignment / sizeof(float);
constexpr int64_t kLeastDirectRow = 48;
constexpr int64_t kTransposedTileWidth = 32;
constexpr int64_t kSpreadTileWidth = 256;

// One call, once its dtypes are settled. In a Block, plane 0 is the output, and the planes of the
// operands that vary follow in order.
struct Call : PointwiseTypes {
  int operand_count;
  // Bit i is set if operand i has one value throughout, held in `constants` as the compute dtype.
  uint32_t constant = 0;
  struct alignas(Complex128) Element {
    std::array<char, sizeof(Complex128)> bytes;
  };
  std::array<Element, kMaxOperands> constants;
  std::optional<kernels::Arithmetic> arithmetic;
  // It holds float32 values between two constants.
  bool clamps = false;
};

// Runs a call's loop over blocks. Whatever is not packed in the compute dtype goes through a tile.
class TileRunner {
 public:
  explicit TileRunner(const Call& call) : call_(call) {}

  void run(const Block& block) {
    if ((call_.arithmetic && run_arithmetic(block)) || (call_.clamps && run_clamp(block))) return;
    const int64_t capacity = kTileBytes >> std::countr_zero<uint64_t>(size_of(call_.compute));
    if (block.rows * block.columns <= capacity && (block.rows == 1 || is_narrow(block))) {
      return run_tile(block, 0, 0, block.rows, block.columns);
    }
    if (block.rows == 1 && run_packed_row(block, capacity)) return;
    int64_t width = std::min(block.columns, capacity);
    const bool transposed = has_transposed_input(block);
    if (transposed) width = std::min(width, kTransposedTileWidth);
    if (block.columns > 2 * kSpreadTileWidth && has_value_per_row(block)) {
      return run_by_pieces(block, std::min(width, kSpreadTileWidth));
    }
    int64_t height = transposed || is_narrow(block) || joins_rows(block) ? capacity / width : 1;
    // Tiles of whole cache lines keep the loops' vectors aligned.
    const int64_t line_rows = kLineElements / std::gcd(width, kLineElements);
    if (height > line_rows) height -= height % line_rows;
    for (int64_t r = 0; r < block.rows; r += height) {
      for (int64_t c = 0; c < block.columns; c += width) {
        run_tile(block, r, c, std::min(height, block.rows - r), std::min(width, block.columns - c));
      }
    }
  }

 private:
  struct Tile {
    // What it holds, so that a broadcast operand is not gathered again.
    const char* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    alignas(kAlignment) std::array<char, kTileBytes> bytes;
  };

  static bool is_narrow(const Block& block) { return block.columns < kLeastDirectRow; }

  // These loops take an operand with one value for a row as it is, and so need no tiles.
  bool run_arithmetic(const Block& block) const {
    const auto constant = [&](int i) { return const_cast<char*>(call_.constants[i].bytes.data()); };
    std::array<Plane, 2> in;
    for (int i = 0, next = 1; i < 2; ++i) {
      in[i] =
          call_.constant >> i & 1 ? Plane{constant(i), DType::Float32, 0, 0} : block.planes[next++];
      const bool is_direct = in[i].column_step == 0 || in[i].column_step == sizeof(float);
      if (in[i].dtype != DType::Float32 || !is_direct) return false;
    }
    const Plane& out = block.planes[0];
    if (is_narrow(block) || in[0].column_step + in[1].column_step == 0 ||
        !is_packed(out, DType::Float32, block.rows, block.columns)) {
      return false;
    }
    const float alpha = call_.operand_count > 2 ? *reinterpret_cast<float*>(constant(2)) : 1;
    kernels::arithmetic(*call_.arithmetic, reinterpret_cast<float*>(out.data), in[0], in[1], alpha,
                        block.rows, block.columns);
    return true;
  }

  // Reading the bounds from tiles would take as long as the rest of the work.
  bool run_clamp(const Block& block) const {
    const float low = *reinterpret_cast<const float*>(call_.constants[1].bytes.data());
    const float high = *reinterpret_cast<const float*>(call_.constants[2].bytes.data());
    const Plane& out = block.planes[0];
    const Plane& in = block.planes[1];
    if (std::isunordered(low, high) || !is_packed(out, DType::Float32, block.rows, block.columns) ||
        !is_packed(in, DType::Float32, block.rows, block.columns)) {
      return false;
    }
    kernels::clamp_to_numbers(reinterpret_cast<float*>(out.data),
                              reinterpret_cast<const float*>(in.data), low, high,
                              block.rows * block.columns);
    return true;
  }

  // Only constants need tiles here. Any work between tiles would interrupt the stream from memory.
  bool run_packed_row(const Block& block, int64_t capacity) {
    const Plane& out = block.planes[0];
    if (!is_packed(out, call_.loop.out, 1, block.columns)) return false;
    std::array<const void*, kMaxOperands> inputs{};
    std::array<int64_t, kMaxOperands> steps{};
    for (int i = 0, next = 1; i < call_.operand_count; ++i) {
      if (call_.constant >> i & 1) {
        inputs[i] = spread_constant(i, capacity);
        continue;
      }
      const Plane& plane = block.planes[next++];
      if (!is_packed(plane, call_.compute, 1, block.columns)) return false;
      inputs[i] = plane.data;
      steps[i] = capacity * plane.column_step;
    }
    const int64_t width = call_.constant == 0 ? block.columns : capacity;
    for (int64_t c = 0; c < block.columns; c += width) {
      call_.loop.run(out.data + c * out.column_step, inputs.data(),
                     std::min(width, block.columns - c));
      for (int i = 0; i < call_.operand_count; ++i) {
        inputs[i] = static_cast<const char*>(inputs[i]) + steps[i];
      }
    }
    return true;
  }

  // Whether a tile can span rows with no more copying than a single row takes.
  bool joins_rows(const Block& block) const {
    const int varying = call_.operand_count - std::popcount(call_.constant);
    return std::all_of(block.planes.data(), block.planes.data() + varying + 1,
                       [&](const Plane& plane) {
                         return plane.column_step != size_of(plane.dtype) || plane.row_step == 0 ||
                                plane.row_step == block.columns * plane.column_step;
                       });
  }

  bool has_value_per_row(const Block& block) const {
    const int varying = call_.operand_count - std::popcount(call_.constant);
    return !has_transposed_input(block) &&
           std::any_of(&block.planes[1], &block.planes[1] + varying,
                       [](const Plane& plane) { return plane.column_step == 0; });
  }

  // A row's one value is spread over a short tile, which all pieces of the row reuse.
  void run_by_pieces(const Block& block, int64_t width) {
    for (int64_t r = 0; r < block.rows; ++r) {
      for (int64_t c = 0; c < block.columns; c += width) {
        run_tile(block, r, c, 1, std::min(width, block.columns - c));
      }
    }
  }

  bool has_transposed_input(const Block& block) const {
    const int varying = call_.operand_count - std::popcount(call_.constant);
    return block.rows >= 8 &&
           std::any_of(&block.planes[1], &block.planes[1] + varying, [](const Plane& plane) {
             return plane.row_step == size_of(plane.dtype) && plane.column_step > plane.row_step;
           });
  }

  static bool is_packed(const Plane& plane, DType dtype, int64_t rows, int64_t columns) {
    const int64_t size = size_of(dtype);
    return plane.dtype == dtype && plane.column_step == size &&
           (rows == 1 || plane.row_step == columns * size);
  }

  static Plane plane_of(Tile& tile, DType dtype, int64_t columns) {
    return {tile.bytes.data(), dtype, size_of(dtype), columns * size_of(dtype)};
  }

  const char* gather(Tile& tile, const Plane& plane, int64_t rows, int64_t columns) const {
    const bool covers =
        rows == 1 ? tile.columns >= columns : tile.columns == columns && tile.rows >= rows;
    if (tile.source != plane.data || !covers) {
      kernels::cast_plane(plane_of(tile, call_.compute, columns), plane, rows, columns);
      tile.source = plane.data;
      tile.rows = rows;
      tile.columns = columns;
    }
    return tile.bytes.data();
  }

  const char* spread_constant(int operand, int64_t count) {
    char* value = const_cast<char*>(call_.constants[operand].bytes.data());
    return gather(tiles_[operand], {value, call_.compute, 0, 0}, 1, count);
  }

  void run_tile(const Block& block, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const auto part_of = [&](Plane plane) {
      plane.data += row * plane.row_step + column * plane.column_step;
      return plane;
    };
    std::array<const void*, kMaxOperands> inputs;
    for (int i = 0, next = 1; i < call_.operand_count; ++i) {
      if (call_.constant >> i & 1) {
        inputs[i] = spread_constant(i, rows * columns);
      } else {
        const Plane plane = part_of(block.planes[next++]);
        inputs[i] = is_packed(plane, call_.compute, rows, columns)
                        ? plane.data
                        : gather(tiles_[i], plane, rows, columns);
      }
    }
    const Plane out = part_of(block.planes[0]);
    if (is_packed(out, call_.loop.out, rows, columns)) {
      call_.loop.run(out.data, inputs.data(), rows * columns);
    } else {
      call_.loop.run(out_tile_.bytes.data(), inputs.data(), rows * columns);
      kernels::cast_plane(out, plane_of(out_tile_, call_.loop.out, columns), rows, columns);
    }
  }

  const Call& call_;
  std::array<Tile, kMaxOperands> tiles_;
  Tile out_tile_;
};

DType common_dtype_of(const PointwiseRule& rule, Args args) {
  // Most calls have tensors of one dtype, and perhaps numbers that do not outrank it.
  DType dtype = DType::Bool;
  int tensors = 0;
  bool agree = true;
  Category numbers = Category::Bool;
  for_each_bit(rule.promoted, [&](int i) {
    if (args[i].type() != ArgType::Tensor) {
      numbers = std::max(numbers, args[i].scalar().category());
    } else if (const Tensor& tensor = args[i].tensor(); tensor.impl()->is_number) {
      numbers = std::max(numbers, category_of(tensor.dtype()));
    } else {
      agree &= tensors++ == 0 || tensor.dtype() == dtype;
      dtype = tensor.dtype();
    }
  });
  if (!agree || numbers > category_of(dtype)) {
    Promotion promotion;
    for_each_bit(rule.promoted, [&](int i) {
      if (args[i].type() == ArgType::Tensor) {
        promotion.add(args[i].tensor());
      } else {
        promotion.add(args[i].scalar());
      }
    });
    dtype = promotion.result();
  }
  return rule.promotes_to_float ? inexact_dtype(dtype) : dtype;
}

DType compute_dtype_of(const PointwiseRule& rule, DType common) {
  const auto has_loop = [&](DType dtype) { return rule.loops[static_cast<int>(dtype)].run; };
  if (has_loop(common)) return common;
  if (is_half(common) && has_loop(DType::Float32)) return DType::Float32;
  const DType widest = is_complex(common)    ? DType::Complex128
                       : is_floating(common) ? DType::Float64
                                             : DType::Int64;
  if (!has_loop(widest)) fail_unsupported(common);
  return widest;
}

void set_constant(Call& call, int operand, const Scalar& value) {
  store_operand(call, value, call.constants[operand].bytes.data());
  call.constant |= 1U << operand;
}

using Operands = SmallVector<const Tensor*, kMaxOperands>;

// The result follows the memory order of the operands, the first one deciding.
Dims result_strides(const Operands& operands, Ints sizes) {
  const Tensor& first = *operands[0];
  const auto is_like_first = [&](const Tensor* operand) {
    return operand->sizes() == sizes && operand->strides() == first.strides();
  };
  if (std::ranges::all_of(operands, is_like_first) && first.is_dense()) return first.strides();
  SmallVector<Dims, 3> strides;
  for (const Tensor* operand : operands) {
    strides.push_back(broadcast_strides(operand->sizes(), operand->strides(), sizes));
  }
  SmallVector<Ints, kMaxOperands> lists;
  for (const Dims& list : strides) lists.push_back(list);
  return strides_in_order(sizes, memory_order(sizes, lists));
}

void run_flat(const Call& call, const Tensor& out, const Operands& operands, int64_t grain) {
  parallel_for(out.numel(), grain, [&](int64_t begin, int64_t end) {
    const auto part_of = [&](const Tensor& tensor) {
      return Plane{tensor.bytes() + begin * tensor.itemsize(), tensor.dtype(), tensor.itemsize(),
                   0};
    };
    Block block;
    block.rows = 1;
    block.columns = end - begin;
    block.planes[0] = part_of(out);
    for (int64_t i = 0; i < operands.size(); ++i) block.planes[i + 1] = part_of(*operands[i]);
    TileRunner(call).run(block);
  });
}

void run_strided(const Call& call, const Tensor& out, const Operands& operands, int64_t grain) {
  SmallVector<Tensor, kMaxWalked> tensors{out};
  for (const Tensor* operand : operands) tensors.push_back(*operand);
  const Walk walk(tensors);
  parallel_for(walk.count(), grain, [&](int64_t begin, int64_t end) {
    TileRunner runner(call);
    walk.for_each_block(begin, end, [&](const Block& block) { runner.run(block); });
  });
}

// The tensors of a call, and the shape that they broadcast to.
struct Inputs {
  Operands varying;
  Ints sizes;
  Dims broadcast;
  Device device;
  // All that vary are contiguous and of the result's shape.
  bool flat = true;

  void add(const Tensor& tensor) {
    if (varying.empty()) {
      sizes = tensor.sizes();
    } else if (tensor.sizes() != sizes) {
      broadcast = broadcast_sizes(sizes, tensor.sizes());
      sizes = broadcast;
      flat = false;
    }
    flat &= tensor.is_contiguous();
    if (tensor.is_meta()) device = tensor.device();
    varying.push_back(&tensor);
  }

  Dims strides() const { return flat ? contiguous_strides(sizes) : result_strides(varying, sizes); }
};

}  // namespace

PointwiseTypes pointwise_types(const PointwiseRule& rule, Args args) {
  const DType common = common_dtype_of(rule, args);
  if (rule.check) rule.check(common, args);
  const DType compute = compute_dtype_of(rule, common);
  const Loop loop = rule.loops[static_cast<int>(compute)];
  const DType result = loop.out == compute ? common : real_dtype(common);
  return {common, compute, loop.out == DType::Bool ? DType::Bool : result, loop};
}

std::optional<kernels::Arithmetic> arithmetic_of(const OpDef& op) {
  const std::string_view name = op.schema.name;
  if (name == "add") return kernels::Arithmetic::Add;
  if (name == "sub") return kernels::Arithmetic::Subtract;
  if (name == "mul") return kernels::Arithmetic::Multiply;
  if (name == "div") return kernels::Arithmetic::Divide;
  return std::nullopt;
}

void store_operand(const PointwiseTypes& types, Scalar value, void* element) {
  // Arithmetic on halves sees a number in full, but everything else sees it as the common dtype.
  if (types.common != types.compute && (!is_half(types.common) || types.loop.out == DType::Bool)) {
    value.store(element, types.common);
    value = Scalar::load(element, types.common);
  }
  value.store(element, types.compute);
}

Tensor run_pointwise(const OpDef& op, Args args, const Tensor& out, Form form) {
  const PointwiseRule& rule = *op.pointwise;
  Call call;
  static_cast<PointwiseTypes&>(call) = pointwise_types(rule, args);
  call.operand_count = static_cast<int>(args.size());
  const DType dtype = call.result;

  Inputs inputs;
  for (int i = 0; i < call.operand_count; ++i) {
    if (args[i].type() != ArgType::Tensor) {
      set_constant(call, i, args[i].scalar());
    } else if (const Tensor& tensor = args[i].tensor(); tensor.dim() > 0) {
      inputs.add(tensor);
    } else if (tensor.is_meta()) {
      inputs.device = tensor.device();
    } else {
      if (form != Form::Functional) must_read_first(out, tensor);
      set_constant(call, i, Scalar::load(tensor.bytes(), tensor.dtype()));
    }
  }

  Tensor result;
  SmallVector<Tensor, kMaxOperands> copies;
  if (form == Form::Functional) {
    const Options options(dtype, inputs.device);
    result = inputs.flat || rule.returns_contiguous
                 ? allocate(inputs.sizes, options)
                 : allocate_strided(inputs.sizes, inputs.strides(), options);
  } else {
    check_output_dtype(out, dtype);
    if (form == Form::InPlace) check_in_place_sizes(out, inputs.sizes);
    check_writable(out);
    const bool resizes = out.sizes() != inputs.sizes;
    for (const Tensor*& operand : inputs.varying) {
      check(!resizes || !operand->is_same(out), "out= is an input too, so it cannot become {}",
            inputs.sizes);
      if (must_read_first(out, *operand) || (resizes && operand->storage() == out.storage())) {
        operand = &copies.emplace_back(clone(*operand));
      }
    }
    if (resizes) resize_output(out, inputs.sizes, inputs.strides());
    inputs.flat &= out.is_contiguous();
    check(out.is_meta() || inputs.device.type != DeviceType::Meta,
          "cannot write a result on meta to a tensor on {}", out.device());
    result = out;
  }

  if (result.has_data()) {
    if (result.numel() >= kLeastDirectRow && call.compute == DType::Float32) {
      call.arithmetic = arithmetic_of(op);
      call.clamps = call.constant == 0b110 &&
                    (op.schema.name == "_clamp_between" || op.schema.name == "hardtanh");
    }
    (inputs.flat ? run_flat : run_strided)(call, result, inputs.varying, grain_for(rule.cost));
  }
  return result;
}

PointwiseOp pointwise(std::string_view schema) {
  auto* def = new OpDef(Schema::parse(schema));
  check(def->schema.arguments.size() <= kMaxOperands, "{} has too many operands", schema);
  for (const Parameter& argument : def->schema.arguments) {
    const bool is_number = argument.type >= ArgType::Bool && argument.type <= ArgType::Scalar;
    check(!argument.optional && (is_number || argument.type == ArgType::Tensor),
          "'{}' cannot be an operand of {}", argument.name, schema);
  }
  def->pointwise = new PointwiseRule;
  def->pointwise->promoted = def->tensor_arguments;
  def->kernel = Function(
      [](const void* target, Args args) -> Result {
        return run_pointwise(*static_cast<const OpDef*>(target), args, {}, Form::Functional);
      },
      def);
  return PointwiseOp(def);
}

PointwiseOp PointwiseOp::add_loop(DType in, Loop loop, int64_t arity) const {
  check(arity == std::ssize(def_->schema.arguments), "a loop of {} takes {} operands",
        def_->schema.name, arity);
  def_->pointwise->loops[static_cast<int>(in)] = loop;
  return *this;
}

PointwiseOp PointwiseOp::promotes_to_float() const {
  def_->pointwise->promotes_to_float = true;
  return *this;
}

PointwiseOp PointwiseOp::promotes(std::string_view arguments) const {
  def_->pointwise->promoted = 0;
  for (const std::string_view name : split_list(arguments)) {
    const int index = def_->schema.index_of(name);
    check(index >= 0, "{} has no argument '{}'", def_->schema.name, name);
    def_->pointwise->promoted |= 1U << index;
  }
  return *this;
}

PointwiseOp PointwiseOp::returns_contiguous() const {
  def_->pointwise->returns_contiguous = true;
  return *this;
}

PointwiseOp PointwiseOp::costs(int64_t steps) const {
  def_->pointwise->cost = steps;
  return *this;
}

PointwiseOp PointwiseOp::checks(void (*check)(DType, Args)) const {
  def_->pointwise->check = check;
  return *this;
}

}  // namespace rushlight
