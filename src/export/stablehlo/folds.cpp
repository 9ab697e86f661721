// The operations of arrays.h that combine elements: reductions, sorting, products and loops.
#include <bit>
#include <cmath>

#include "export/stablehlo/arrays.h"

namespace rushlight::stablehlo {
namespace {

Dims without(Ints sizes, Ints dims) {
  Dims kept;
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (!dims.contains(d)) kept.push_back(sizes[d]);
  }
  return kept;
}

Dims reduced_dims(Array x, Ints dims) { return x.dim() == 0 ? Dims() : wrap_dims(dims, x.dim()); }

Array with_dims_kept(Array reduced, Array x, Ints dims) {
  Dims sizes = x.sizes();
  for (const int64_t d : reduced_dims(x, dims)) sizes[d] = 1;
  return reshape(reduced, sizes);
}

void check_alike(Span<Array> inputs) {
  check(!inputs.empty(), "expected at least one operand");
  for (const Array& input : inputs) {
    check(Ints(input.sizes()) == inputs[0].sizes(), "the operands {} and {} differ in shape",
          input.shape(), inputs[0].shape());
  }
}

// A region whose results must have the given shapes.
Region giving(Builder& builder, Span<Shape> parameters, Span<Shape> results, Body body) {
  return builder.region(parameters, [&](const Arrays& inputs) {
    Arrays given = body(inputs);
    check(std::ssize(given) == results.size(), "the computation must give {} results, not {}",
          results.size(), given.size());
    for (int64_t i = 0; i < results.size(); ++i) {
      check(given[i].shape() == results[i], "result {} of the computation must be {}, not {}", i,
            results[i], given[i].shape());
    }
    return given;
  });
}

std::string precision_text(const Builder& builder) {
  const char* precision = builder.full_precision ? "HIGHEST" : "DEFAULT";
  return format_text("precision_config = [#stablehlo<precision {}>, #stablehlo<precision {}>]",
                     precision, precision);
}

Array is_less(Array a, Array b) {
  return is_floating(a.dtype()) ? (a < b) | (isnan(b) & ~isnan(a)) : a < b;
}

}  // namespace

Arrays reduce(Span<Array> inputs, Span<Array> initial, Ints dims, Body body) {
  check_alike(inputs);
  check(initial.size() == inputs.size(), "expected an initial value for each operand");
  Builder& builder = inputs[0].builder();
  const Dims reduced = reduced_dims(inputs[0], dims);
  Arrays operands(inputs.begin(), inputs.end());
  std::vector<Shape> scalars;
  std::vector<Shape> results;
  for (int64_t i = 0; i < inputs.size(); ++i) {
    const Array start = initial[i].defined() ? initial[i] : like(inputs[i], initial[i].number());
    operands.push_back(reshape(cast(start, inputs[i].element()), {}));
    scalars.push_back({{}, inputs[i].element()});
    results.push_back({without(inputs[i].sizes(), reduced), inputs[i].element()});
  }
  std::vector<Shape> pairs = scalars;
  pairs.insert(pairs.end(), scalars.begin(), scalars.end());
  Instruction instruction("reduce", "dimensions = " + array_text(reduced), {reduced});
  instruction.regions.push_back(giving(builder, pairs, scalars, body));
  return builder.add(std::move(instruction), operands, results);
}

Array reduce(Array x, Ints dims, Array initial, Combine combine) {
  if (reduced_dims(x, dims).empty()) return x;
  const auto body = [&](const Arrays& pair) { return Arrays{combine(pair[0], pair[1])}; };
  return with_dims_kept(reduce(x, initial, dims, body)[0], x, dims);
}

Arrays keep_extreme(const Arrays& pairs, bool largest) {
  const Array a = pairs[0];
  const Array b = pairs[2];
  const Array beats = (largest ? a > b : a < b) | (isnan(a) & ~isnan(b));
  const Array ties = (a == b) | (isnan(a) & isnan(b));
  const Array wins = beats | (ties & (pairs[1] < pairs[3]));
  return {where(wins, a, b), where(wins, pairs[1], pairs[3])};
}

Arrays extreme(Array x, int64_t dim, bool largest) {
  const Array indices = iota_like(x, dim);
  const Arrays best =
      reduce({x, indices}, {largest ? lowest(x) : highest(x), highest(indices)}, dim,
             [&](const Arrays& pairs) { return keep_extreme(pairs, largest); });
  return {with_dims_kept(best[0], x, dim), with_dims_kept(best[1], x, dim)};
}

// Each round doubles the stretch that an element has taken in.
Arrays scan(Arrays inputs, int64_t dim, Body body) {
  const int64_t length = inputs[0].size(dim);
  for (int64_t shift = 1; shift < length; shift *= 2) {
    Arrays pairs;
    for (const int64_t start : {int64_t{0}, shift}) {
      for (const Array& x : inputs) pairs.push_back(narrow(x, dim, start, length - shift));
    }
    const Arrays combined = body(pairs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = cat({narrow(inputs[i], dim, 0, shift), combined[i]}, dim);
    }
  }
  return inputs;
}

Array cumsum(Array x, int64_t dim) {
  return scan({x}, dim, [](const Arrays& pair) { return Arrays{pair[0] + pair[1]}; })[0];
}

Array vector_norm(Array x, double order, Ints dims) {
  const Array size = abs(x);
  if (order == 0) return sum(cast(size != 0, size.element()), dims);
  if (order == 1) return sum(size, dims);
  if (order == 2) return sqrt(sum(size * size, dims));
  if (std::isinf(order)) return order > 0 ? reduce(size, dims, 0, maximum) : amin(size, dims);
  return pow(sum(pow(size, order), dims), 1 / order);
}

Arrays sort(Span<Array> inputs, int64_t dim, Body is_before) {
  check_alike(inputs);
  if (inputs[0].dim() == 0) return {inputs.begin(), inputs.end()};
  dim = wrap_dim(dim, inputs[0].dim());
  std::vector<Shape> scalars;
  for (const Array& input : inputs) scalars.insert(scalars.end(), 2, Shape{{}, input.element()});
  Builder& builder = inputs[0].builder();
  Instruction instruction("sort", format_text("dimension = {} : i64, is_stable = true", dim),
                          {{dim}});
  instruction.regions.push_back(giving(builder, scalars, Shape{{}, DType::Bool}, is_before));
  return builder.add(std::move(instruction), inputs, shapes_of(inputs));
}

Arrays sorted(Array x, int64_t dim, bool descending) {
  return sort({x, iota_like(x, dim)}, dim, [&](const Arrays& in) {
    return Arrays{descending ? is_less(in[1], in[0]) : is_less(in[0], in[1])};
  });
}

// The count gains one bit in each round, from the highest down.
Array search_sorted(Array rows, Array values, bool right) {
  const int64_t length = rows.size(-1);
  const Array none = rows.builder().full(values.sizes(), 0, DType::Int64);
  const auto rounds = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length)));
  return repeat(rounds, {none}, [&](Array round, const Arrays& state) {
    const Array count = state[0] + (like(none, 1) << (like(none, rounds - 1) - round));
    const Array last = gather(
        rows, rows.dim() == 1 ? Places::lines(0, count - 1) : Places::elements(-1, count - 1));
    const Array is_below = right ? ~is_less(values, last) : is_less(last, values);
    return Arrays{where((count <= like(none, length)) & is_below, count, state[0])};
  })[0];
}

Array dot(Array a, Array b, Ints a_summed, Ints b_summed, Ints a_batch, Ints b_batch) {
  const Dims a_dims = wrap_dims(joined(a_batch, a_summed), a.dim());
  const Dims b_dims = wrap_dims(joined(b_batch, b_summed), b.dim());
  bool fits = a.element() == b.element() && a_batch.size() == b_batch.size() &&
              a_dims.size() == b_dims.size() && a_dims.size() <= std::min(a.dim(), b.dim());
  for (int64_t i = 0; fits && i < a_dims.size(); ++i) fits = a.size(a_dims[i]) == b.size(b_dims[i]);
  check(fits, "cannot multiply {} by {}", a.shape(), b.shape());
  const int64_t count = a_batch.size();
  Dims sizes;
  for (const int64_t d : a_batch) sizes.push_back(a.size(d));
  sizes.append(joined(without(a.sizes(), a_dims), without(b.sizes(), b_dims)));
  Instruction instruction(
      "dot_general",
      format_text("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{}], "
                  "rhs_batching_dimensions = [{}], lhs_contracting_dimensions = [{}], "
                  "rhs_contracting_dimensions = [{}]>, {}",
                  listed(Ints(a_dims).first(count)), listed(Ints(b_dims).first(count)),
                  listed(Ints(a_dims).drop_first(count)), listed(Ints(b_dims).drop_first(count)),
                  precision_text(a.builder())),
      {a_dims, b_dims, {count}});
  return a.builder().add(std::move(instruction), {a, b}, Shape{sizes, a.element()})[0];
}

Array matmul(Array a, Array b) {
  const Dims batch = all_dims(a.dim() - 2);
  return dot(a, b, -1, -2, batch, batch);
}

std::string padding_text(Ints before, Ints after) {
  std::string pairs;
  for (int64_t d = 0; d < before.size(); ++d) {
    pairs += format_text("{}[{}, {}]", d > 0 ? ", " : "", before[d], after[d]);
  }
  return format_text("dense<[{}]> : tensor<{}x2xi64>", pairs, before.size());
}

Array convolve(Array x, Array kernel, const Window& window, int64_t groups, int64_t batch_groups) {
  const int64_t axes = x.dim() - 2;
  check(axes > 0 && kernel.dim() == x.dim() && x.element() == kernel.element() && groups > 0 &&
            x.size(1) == checked_mul(kernel.size(1), groups) && kernel.size(0) % groups == 0,
        "cannot convolve {} with {} in {} groups", x.shape(), kernel.shape(), groups);
  const std::vector<Dims> lists{window.stride,         window.before,          window.after,
                                window.input_dilation, window.kernel_dilation, Dims(axes, groups)};
  for (const Dims& list : lists) {
    check(list.size() == axes, "expected {} values, but got {}", axes, Ints(list));
  }
  Dims sizes{x.size(0) / batch_groups, kernel.size(0)};
  for (int64_t d = 0; d < axes; ++d) {
    check(std::min({window.stride[d], window.input_dilation[d], window.kernel_dilation[d]}) > 0,
          "strides and dilations must be positive");
    const int64_t room = checked_mul(x.size(2 + d) - 1, window.input_dilation[d]) +
                         checked_add(window.before[d], window.after[d]) -
                         checked_mul(kernel.size(2 + d) - 1, window.kernel_dilation[d]);
    sizes.push_back(room < 0 ? 0 : room / window.stride[d] + 1);
  }
  const std::string space = listed(all_dims(axes));
  Instruction instruction(
      "convolution",
      format_text("dimension_numbers = #stablehlo.conv<[b, f, {}]x[o, i, {}]->[b, f, {}]>, "
                  "window_strides = array<i64: {}>, padding = {}, lhs_dilation = array<i64: {}>, "
                  "rhs_dilation = array<i64: {}>, feature_group_count = {} : i64, "
                  "batch_group_count = {} : i64, {}",
                  space, space, space, listed(window.stride),
                  padding_text(window.before, window.after), listed(window.input_dilation),
                  listed(window.kernel_dilation), groups, batch_groups,
                  precision_text(x.builder())),
      lists);
  return x.builder().add(std::move(instruction), {x, kernel}, Shape{sizes, x.element()})[0];
}

Array map(Span<Array> inputs, Body body) {
  check_alike(inputs);
  Builder& builder = inputs[0].builder();
  std::vector<Shape> scalars;
  for (const Array& input : inputs) scalars.push_back({{}, input.element()});
  Shape shape = inputs[0].shape();
  Instruction instruction("map", "dimensions = " + array_text(all_dims(shape.sizes.size())));
  instruction.regions.push_back(builder.region(scalars, [&](const Arrays& elements) {
    Arrays results = body(elements);
    check(results.size() == 1 && results[0].dim() == 0, "the computation must give one scalar");
    shape.element = results[0].element();
    return results;
  }));
  return builder.add(std::move(instruction), inputs, shape)[0];
}

Arrays loop(Span<Array> state, Body goes_on, Body body) {
  check(!state.empty(), "a loop needs a state");
  Builder& builder = state[0].builder();
  const std::vector<Shape> shapes = shapes_of(state);
  Instruction instruction("while");
  instruction.regions.push_back(giving(builder, shapes, Shape{{}, DType::Bool}, goes_on));
  instruction.regions.push_back(giving(builder, shapes, shapes, body));
  return builder.add(std::move(instruction), state, shapes);
}

Arrays repeat(int64_t count, const Arrays& state, FunctionRef<Arrays(Array, const Arrays&)> body) {
  if (count <= 0) return state;
  Arrays counted = state;
  counted.push_back(state[0].builder().scalar(0, DType::Int64));
  counted = loop(
      counted, [&](const Arrays& in) { return Arrays{in.back() < like(in.back(), count)}; },
      [&](const Arrays& in) {
        Arrays next = body(in.back(), Arrays(in.begin(), in.end() - 1));
        next.push_back(in.back() + 1);
        return next;
      });
  counted.pop_back();
  return counted;
}

Arrays branch(Array condition, Body if_true, Body if_false) {
  check(condition.shape() == Shape{{}, DType::Bool}, "a condition must be one bool, not {}",
        condition.shape());
  Builder& builder = condition.builder();
  std::vector<Shape> shapes;
  Instruction instruction("if");
  instruction.regions.push_back(builder.region({}, [&](const Arrays& none) {
    Arrays results = if_true(none);
    shapes = shapes_of(results);
    return results;
  }));
  instruction.regions.push_back(giving(builder, {}, shapes, if_false));
  return builder.add(std::move(instruction), condition, shapes);
}

}  // namespace rushlight::stablehlo
