// Runs the operations that an op builder offers with the native kernels, so that they need no
// plugin.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "core/threads.h"
#include "export/stablehlo/program.h"
#include "ops/registry.h"
#include "ops/table.h"

namespace rushlight::stablehlo {
namespace {

using List = std::vector<Tensor>;

// The operator that does an elementwise instruction's work, or null.
const OpDef* elementwise_operator(const Instruction& it, DType dtype) {
  static const std::unordered_map<std::string_view, std::string_view> kNames{
      {"add", "add.Tensor"},
      {"subtract", "sub.Tensor"},
      {"multiply", "mul.Tensor"},
      {"divide", "div.Tensor"},
      {"remainder", "fmod.Tensor"},
      {"power", "pow.Tensor_Tensor"},
      {"maximum", "maximum"},
      {"minimum", "minimum"},
      {"atan2", "atan2"},
      {"and", "bitwise_and.Tensor"},
      {"or", "bitwise_or.Tensor"},
      {"xor", "bitwise_xor.Tensor"},
      {"not", "bitwise_not"},
      {"shift_left", "bitwise_left_shift.Tensor"},
      {"shift_right_arithmetic", "bitwise_right_shift.Tensor"},
      {"shift_right_logical", "bitwise_right_shift.Tensor"},
      {"negate", "neg"},
      {"abs", "abs"},
      {"floor", "floor"},
      {"ceil", "ceil"},
      {"round_nearest_even", "round"},
      {"exponential", "exp"},
      {"exponential_minus_one", "expm1"},
      {"log", "log"},
      {"log_plus_one", "log1p"},
      {"logistic", "sigmoid"},
      {"sqrt", "sqrt"},
      {"rsqrt", "rsqrt"},
      {"sine", "sin"},
      {"cosine", "cos"},
      {"tan", "tan"},
      {"tanh", "tanh"},
      {"real", "real"},
      {"imag", "imag"},
      {"complex", "complex"},
      {"select", "where.self"},
      {"EQ", "eq.Tensor"},
      {"NE", "ne.Tensor"},
      {"LT", "lt.Tensor"},
      {"LE", "le.Tensor"},
      {"GT", "gt.Tensor"},
      {"GE", "ge.Tensor"}};
  std::string_view name = it.name;
  if (name.starts_with("chlo.")) return find_op(name == "chlo.erf_inv" ? "erfinv" : name.substr(5));
  if (name == "divide" && !is_inexact(dtype)) return find_op("_trunc_divide");
  // Its attribute ends with the direction and a bracket.
  if (name == "compare") name = std::string_view(it.attributes).substr(it.attributes.size() - 3, 2);
  const auto found = kNames.find(name);
  return found == kNames.end() ? nullptr : find_op(found->second);
}

Tensor window(Tensor x, Tensors starts, Ints sizes) {
  for (int64_t d = 0; d < sizes.size(); ++d) {
    const auto start = std::clamp<int64_t>(item(starts[d]).to<int64_t>(), 0, x.size(d) - sizes[d]);
    x = narrow(x, d, start, sizes[d]);
  }
  return x;
}

Tensor padded(const Tensor& x, const Tensor& value, Ints before, Ints after, Ints between) {
  Dims sizes;
  for (int64_t d = 0; d < x.dim(); ++d) {
    sizes.push_back(x.size(d) + std::max<int64_t>(x.size(d) - 1, 0) * between[d] +
                    std::max<int64_t>(before[d], 0) + std::max<int64_t>(after[d], 0));
  }
  Tensor whole = clone(expand(value, sizes), MemoryFormat::Contiguous);
  Tensor inner = whole;
  for (int64_t d = 0; d < x.dim(); ++d) {
    inner = slice(inner, d, std::max<int64_t>(before[d], 0),
                  sizes[d] - std::max<int64_t>(after[d], 0), between[d] + 1);
    whole = slice(whole, d, std::max<int64_t>(-before[d], 0),
                  sizes[d] + std::min<int64_t>(after[d], 0), 1);
  }
  copy_(inner, x);
  return whole;
}

Tensor convolved(const Tensor& x, const Tensor& kernel, const std::vector<Dims>& numbers) {
  Dims between{0, 0};
  for (const int64_t dilation : numbers[3]) between.push_back(dilation - 1);
  const Tensor input = padded(x, zeros({}, x.options()), joined({0, 0}, numbers[1]),
                              joined({0, 0}, numbers[2]), between);
  return convolution(input, kernel, {}, numbers[0], 0, numbers[4], false, 0, numbers[5][0]);
}

// With the dimensions that are not named first.
Tensor moved_last(const Tensor& x, Ints dims) {
  return movedim(x, dims, Ints(all_dims(x.dim())).last(dims.size()));
}

Tensor contracted(const Tensor& a, const Tensor& b, const std::vector<Dims>& numbers) {
  const int64_t batch_count = numbers[2][0];
  const auto as_matrices = [&](const Tensor& x, Ints dims) {
    const Tensor moved = moved_last(x, dims);
    const Ints named = moved.sizes().last(dims.size());
    return transpose(
        reshape(moved, {product(moved.sizes().drop_last(dims.size())),
                        product(named.first(batch_count)), product(named.drop_first(batch_count))}),
        0, 1);
  };
  return bmm(as_matrices(a, numbers[0]), transpose(as_matrices(b, numbers[1]), 1, 2));
}

Tensor broadcast_to_dims(const Tensor& x, Ints dims, Ints sizes) {
  Dims strides(sizes.size(), 0);
  for (int64_t d = 0; d < x.dim(); ++d) strides[dims[d]] = x.size(d) == 1 ? 0 : x.stride(d);
  return as_strided(x, sizes, strides, x.offset());
}

class Interpreter {
 public:
  explicit Interpreter(const Program& program)
      : program_(program), values_(program.shapes.size()) {}

  List run(const Region& region, Tensors inputs) {
    for (int64_t i = 0; i < inputs.size(); ++i) values_[region.parameters[i]] = inputs[i];
    for (const Instruction& it : region.body) {
      const List results = run(it, values_of(it.operands));
      for (size_t i = 0; i < results.size(); ++i) values_[it.results[i]] = results[i];
    }
    return values_of(region.results);
  }

 private:
  List values_of(const std::vector<int>& ids) const {
    List found;
    found.reserve(ids.size());
    for (const int id : ids) found.push_back(values_[id]);
    return found;
  }

  bool is_elementwise(const Region& region) const {
    return std::ranges::all_of(region.body, [&](const Instruction& it) {
      const Shape& shape = program_.shapes[it.results[0]];
      return shape.sizes.empty() && (it.name == "constant" || it.name == "convert" ||
                                     elementwise_operator(it, shape.element.dtype));
    });
  }

  // Applies a region of scalars to each element of tensors of one shape.
  List map(const Region& region, const List& inputs) {
    const Ints sizes = inputs[0].sizes();
    List results;
    if (is_elementwise(region)) {
      for (const Tensor& result : run(region, inputs)) results.push_back(expand(result, sizes));
      return results;
    }
    List lines;
    lines.reserve(inputs.size());
    for (const Tensor& input : inputs) lines.push_back(reshape(input, input.numel()));
    for (const int id : region.results)
      results.push_back(empty(sizes, inputs[0].options(program_.shapes[id].element.dtype)));
    for (int64_t i = 0; i < product(sizes); ++i) {
      List elements;
      elements.reserve(lines.size());
      for (const Tensor& line : lines) elements.push_back(select(line, 0, i));
      elements = run(region, elements);
      for (size_t k = 0; k < results.size(); ++k)
        copy_(select(flatten(results[k]), 0, i), elements[k]);
    }
    return results;
  }

  // Neighbours are combined in pairs until one is left.
  List reduce(const Instruction& it, const List& in) {
    const size_t count = it.results.size();
    const Ints dims = it.numbers[0];
    const Dims& sizes = program_.shapes[it.results[0]].sizes;
    List rows;
    for (size_t i = 0; i < count; ++i) {
      const Tensor moved = moved_last(in[i], dims);
      const Tensor row = reshape(moved, joined(sizes, product(moved.sizes().last(dims.size()))));
      rows.push_back(cat({expand(in[count + i], joined(sizes, 1)), row}, -1));
    }
    while (rows[0].size(-1) > 1) {
      const int64_t paired = rows[0].size(-1) / 2 * 2;
      List pairs;
      for (const int64_t first : {0, 1}) {
        for (const Tensor& row : rows) pairs.push_back(slice(row, -1, first, paired, 2));
      }
      const List combined = map(it.regions[0], pairs);
      for (size_t i = 0; i < count; ++i)
        rows[i] = cat({combined[i], slice(rows[i], -1, paired)}, -1);
    }
    for (Tensor& row : rows) row = squeeze(row, -1);
    return rows;
  }

  // Batcher's merge exchange, on all lines at once. Ties go by the first position, so it is stable.
  List sort(const Instruction& it, const List& in) {
    const int64_t dim = it.numbers[0][0];
    const int64_t length = in[0].size(dim);
    const Tensor positions = arange(length, in[0].options(DType::Int64));
    const Tensor order =
        clone(broadcast_to_dims(positions, dim, in[0].sizes()), MemoryFormat::Contiguous);
    const auto is_before = [&](const Tensor& first, const Tensor& second) {
      List pairs;
      for (const Tensor& x : in)
        pairs.insert(pairs.end(), {gather(x, dim, first), gather(x, dim, second)});
      return map(it.regions[0], pairs)[0];
    };
    const auto exchange = [&](int64_t bit, int64_t wanted, int64_t distance) {
      const Tensor near = slice(positions, 0, 0, std::max<int64_t>(length - distance, 0));
      const Tensor low = masked_select(near, bitwise_and(near, number(bit)) == wanted);
      const Tensor a = index_select(order, dim, low);
      const Tensor b = index_select(order, dim, low + distance);
      const Tensor forth = is_before(a, b);
      const Tensor back = is_before(b, a);
      const Tensor swaps = where(forth == back, a > b, back);
      index_copy_(order, dim, low, where(swaps, b, a));
      index_copy_(order, dim, low + distance, where(swaps, a, b));
    };
    const auto top = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)) / 2);
    for (int64_t p = top; p > 0; p /= 2) {
      exchange(p, 0, p);
      for (int64_t q = top; q > p; q /= 2) exchange(p, p, q - p);
    }
    List results;
    results.reserve(in.size());
    for (const Tensor& x : in) results.push_back(gather(x, dim, order));
    return results;
  }

  static Tensor rearrange(const Instruction& it, const List& in, const Shape& shape) {
    const std::string& name = it.name;
    const std::vector<Dims>& numbers = it.numbers;
    const Options options(shape.element.dtype, Device());
    if (name == "constant") return it.constant;
    if (name == "convert") return cast(in[0], shape.element.dtype);
    if (product(shape.sizes) == 0) return empty(shape.sizes, options);
    if (name == "iota") {
      const Tensor line = arange(shape.sizes[numbers[0][0]], options.with(DType::Int64));
      return broadcast_to_dims(cast(line, shape.element.dtype), numbers[0], shape.sizes);
    }
    if (name == "bitcast_convert") {
      return reshape(
          view(clone(reshape(in[0], in[0].numel()), MemoryFormat::Contiguous), shape.element.dtype),
          shape.sizes);
    }
    if (name == "reshape") return reshape(in[0], shape.sizes);
    if (name == "broadcast_in_dim") return broadcast_to_dims(in[0], numbers[0], shape.sizes);
    if (name == "transpose") return permute(in[0], numbers[0]);
    if (name == "reverse") return flip(in[0], numbers[0]);
    if (name == "concatenate") return cat(in, numbers[0][0]);
    if (name == "pad") return padded(in[0], in[1], numbers[0], numbers[1], numbers[2]);
    if (name == "dot_general") return reshape(contracted(in[0], in[1], numbers), shape.sizes);
    if (name == "convolution") return convolved(in[0], in[1], numbers);
    if (name == "dynamic_slice") return window(in[0], Tensors(in).drop_first(), shape.sizes);
    if (name == "dynamic_update_slice") {
      Tensor x = clone(in[0], MemoryFormat::Contiguous);
      copy_(window(x, Tensors(in).drop_first(2), in[1].sizes()), in[1]);
      return x;
    }
    check<ErrorKind::NotImplemented>(name == "slice", "stablehlo.{} runs only on a PJRT plugin",
                                     name);
    Tensor x = in[0];
    for (int64_t d = 0; d < x.dim(); ++d)
      x = slice(x, d, numbers[0][d], numbers[1][d], numbers[2][d]);
    return x;
  }

  List run(const Instruction& it, List in) {
    const Shape& shape = program_.shapes[it.results[0]];
    if (const OpDef* op = elementwise_operator(it, shape.element.dtype)) {
      ArgList args;
      for (const Tensor& operand : in) args.push_back(operand);
      return {call_with_defaults(*op, args).tensors[0]};
    }
    if (it.name == "map") return map(it.regions[0], in);
    if (it.name == "reduce") return reduce(it, in);
    if (it.name == "sort") return sort(it, in);
    if (it.name == "if") return run(it.regions[item(in[0]).to<bool>() ? 0 : 1], {});
    if (it.name != "while") return {rearrange(it, in, shape)};
    while (item(run(it.regions[0], in)[0]).to<bool>()) {
      poll_interrupt();
      in = run(it.regions[1], in);
    }
    return in;
  }

  const Program& program_;
  List values_;
};

}  // namespace

std::vector<Tensor> interpret(const Program& program, Tensors inputs) {
  const NoGrad no_grad;
  List results = Interpreter(program).run(program.main, inputs);
  for (Tensor& result : results) result = clone(result, MemoryFormat::Contiguous);
  return results;
}

}  // namespace rushlight::stablehlo
