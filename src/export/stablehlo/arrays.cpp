// The elementwise and the rearranging operations of arrays.h.
#include "export/stablehlo/arrays.h"

namespace rushlight::stablehlo {
namespace {

Array emit(Instruction instruction, Span<Array> operands, Ints sizes, Element element) {
  return operands[0].builder().add(std::move(instruction), operands, Shape{sizes, element})[0];
}

// An instruction whose attributes are all lists of integers.
Instruction with_lists(std::string_view name, Span<std::string_view> attributes, Span<Ints> lists) {
  Instruction instruction(name);
  for (int64_t i = 0; i < lists.size(); ++i) {
    instruction.attributes +=
        format_text("{}{} = {}", i > 0 ? ", " : "", attributes[i], array_text(lists[i]));
    instruction.numbers.emplace_back(lists[i]);
  }
  return instruction;
}

Array as_array(Array x, Array model) { return x.defined() ? x : like(model, x.number()); }

void align(Array& a, Array& b) {
  a = as_array(a, b);
  b = as_array(b, a);
  check(a.element() == b.element(), "the operands {} and {} differ in type", a.shape(), b.shape());
  const Dims sizes = broadcast_sizes(a.sizes(), b.sizes());
  a = expand(a, sizes);
  b = expand(b, sizes);
}

Array to_real(std::string_view name, Array x) {
  return emit(Instruction(name), x, x.sizes(), real_dtype(x.dtype()));
}

void check_one_for_each(Array x, int64_t count, const char* what) {
  check(count == x.dim(), "expected {} for each dimension of {}, but got {}", what, x.shape(),
        count);
}

Arrays with_starts(Arrays operands, Span<Array> starts) {
  const Array x = operands[0];
  check_one_for_each(x, starts.size(), "a start");
  for (const Array& start : starts) {
    operands.push_back(start.defined() ? reshape(cast(start, DType::Int64), {})
                                       : x.builder().scalar(start.number(), DType::Int64));
  }
  return operands;
}

void check_fits(Array x, Ints part) {
  check_one_for_each(x, part.size(), "a size");
  for (int64_t d = 0; d < x.dim(); ++d) {
    check(part[d] <= x.size(d), "a part of shape {} does not fit in {}", part, x.shape());
  }
}

}  // namespace

std::vector<Shape> shapes_of(Span<Array> values) {
  std::vector<Shape> shapes;
  for (const Array& value : values) shapes.push_back(value.shape());
  return shapes;
}

std::string listed(Ints values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return text;
}

std::string array_text(Ints values) {
  return values.empty() ? "array<i64>" : format_text("array<i64: {}>", listed(values));
}

Array unary(std::string_view name, Array x) {
  return emit(Instruction(name), x, x.sizes(), x.element());
}

Array binary(std::string_view name, Array a, Array b) {
  align(a, b);
  return emit(Instruction(name), {a, b}, a.sizes(), a.element());
}

Array compare(std::string_view direction, Array a, Array b) {
  align(a, b);
  // The type is optional, but without it constants are folded as if they had no sign.
  const bool is_unsigned = a.element().is_unsigned || a.dtype() == DType::Bool;
  const char* type = is_inexact(a.dtype()) ? "FLOAT" : is_unsigned ? "UNSIGNED" : "SIGNED";
  Instruction instruction("compare",
                          format_text("compare_type = #stablehlo<comparison_type {}>, "
                                      "comparison_direction = #stablehlo<comparison_direction {}>",
                                      type, direction));
  return emit(std::move(instruction), {a, b}, a.sizes(), DType::Bool);
}

Array where(Array condition, Array a, Array b) {
  check(condition.dtype() == DType::Bool, "a condition must be bool, not {}", condition.shape());
  align(a, b);
  const Dims sizes = broadcast_sizes(condition.sizes(), a.sizes());
  return emit(Instruction("select"), {expand(condition, sizes), expand(a, sizes), expand(b, sizes)},
              sizes, a.element());
}

Array cast(Array x, Element element) {
  if (!x.defined() || x.element() == element) return x;
  if (element.dtype == DType::Bool) return x != 0;
  if (is_complex(x.dtype()) && !is_complex(element.dtype)) return cast(real(x), element);
  // XLA would saturate where the native kernels wrap.
  if (is_floating(x.dtype()) && is_integer(element.dtype) && size_of(element.dtype) < 4) {
    x = cast(x, DType::Int64);
  }
  return emit(Instruction("convert"), x, x.sizes(), element);
}

Array bitcast(Array x, Element element) {
  Dims sizes = x.sizes();
  const int64_t from = size_of(x.dtype());
  const int64_t to = size_of(element.dtype);
  if (from > to) sizes.push_back(from / to);
  if (from < to) {
    check(x.dim() > 0 && sizes.back() == to / from, "cannot read {} as {}", x.shape(),
          element.dtype);
    sizes.pop_back();
  }
  return emit(Instruction("bitcast_convert"), x, sizes, element);
}

Array like(Array model, const Scalar& value) {
  return model.builder().scalar(value, model.element());
}

Array highest(Array model) {
  if (is_inexact(model.dtype())) return like(model, kInfinity);
  if (model.dtype() == DType::Bool || model.element().is_unsigned) return like(model, -1);
  return like(model, INT64_MAX >> (64 - 8 * size_of(model.dtype())));
}

Array lowest(Array model) {
  if (is_inexact(model.dtype())) return like(model, -kInfinity);
  if (model.dtype() == DType::Bool || model.element().is_unsigned) return like(model, 0);
  return like(model, INT64_MIN >> (64 - 8 * size_of(model.dtype())));
}

Array operator>>(Array a, Array b) {
  return binary(a.element().is_unsigned ? "shift_right_logical" : "shift_right_arithmetic", a, b);
}

Array abs(Array x) {
  return x.element().is_unsigned || x.dtype() == DType::Bool ? x : to_real("abs", x);
}

Array real(Array x) { return is_complex(x.dtype()) ? to_real("real", x) : x; }

Array imag(Array x) {
  return is_complex(x.dtype()) ? to_real("imag", x) : expand(like(x, 0), x.sizes());
}

Array complex(Array real_part, Array imaginary_part) {
  align(real_part, imaginary_part);
  return emit(Instruction("complex"), {real_part, imaginary_part}, real_part.sizes(),
              complex_dtype(real_part.dtype()));
}

Array conj(Array x) { return is_complex(x.dtype()) ? complex(real(x), -imag(x)) : x; }

Array signbit(Array x) {
  if (!is_floating(x.dtype())) return x < 0;
  if (x.dtype() == DType::Float64) return bitcast(x, DType::Int64) < 0;
  return bitcast(cast(x, DType::Float32), DType::Int32) < 0;
}

Array copysign(Array magnitude, Array sign) {
  return where(signbit(sign), -abs(magnitude), abs(magnitude));
}

Array logaddexp(Array a, Array b) {
  const Array first_wins = real(a) >= real(b);
  const Array high = where(first_wins, a, b);
  const Array low = where(first_wins, b, a);
  // Equal infinities have no difference.
  const Array is_lost = (abs(real(high)) == kInfinity) & (real(a) == real(b));
  return where(is_lost, high, high + log1p(exp(low - high)));
}

Array polynomial(Array x, Span<double> coefficients) {
  Array total = like(x, coefficients.back());
  for (int64_t i = coefficients.size() - 1; i-- > 0;) total = total * x + coefficients[i];
  return total;
}

Array reshape(Array x, Ints sizes) {
  if (Ints(x.sizes()) == sizes) return x;
  check(x.numel() == product(sizes), "cannot reshape {} to {}", x.shape(), sizes);
  return emit(Instruction("reshape"), x, sizes, x.element());
}

Array unsqueeze(Array x, int64_t dim) {
  Dims sizes = x.sizes();
  sizes.insert_at(wrap_dim(dim, x.dim() + 1), 1);
  return reshape(x, sizes);
}

Array spread(Array x, Ints sizes, Ints dims) {
  check_one_for_each(x, dims.size(), "a place");
  check(x.dim() <= sizes.size(), "cannot broadcast {} to {}", x.shape(), sizes);
  const Dims places = wrap_dims(dims, sizes.size());
  for (int64_t d = 0; d < x.dim(); ++d) {
    check(x.size(d) == 1 || x.size(d) == sizes[places[d]], "cannot broadcast {} to {}", x.shape(),
          sizes);
  }
  return emit(with_lists("broadcast_in_dim", {"broadcast_dimensions"}, Ints(places)), x, sizes,
              x.element());
}

Array expand(Array x, Ints sizes) {
  if (Ints(x.sizes()) == sizes) return x;
  check(x.dim() <= sizes.size(), "cannot broadcast {} to {}", x.shape(), sizes);
  return spread(x, sizes, Ints(all_dims(sizes.size())).last(x.dim()));
}

Array permute(Array x, Ints dims) {
  check_one_for_each(x, dims.size(), "a place");
  const Dims order = wrap_dims(dims, x.dim());
  if (std::is_sorted(order.begin(), order.end())) return x;
  Dims sizes;
  for (const int64_t d : order) sizes.push_back(x.size(d));
  return emit(with_lists("transpose", {"permutation"}, Ints(order)), x, sizes, x.element());
}

Array transpose(Array x, int64_t first, int64_t second) {
  if (x.dim() == 0) return x;
  Dims order = all_dims(x.dim());
  std::swap(order[wrap_dim(first, x.dim())], order[wrap_dim(second, x.dim())]);
  return permute(x, order);
}

Array flip(Array x, Ints dims) {
  if (x.dim() == 0 || dims.empty()) return x;
  return emit(with_lists("reverse", {"dimensions"}, Ints(wrap_dims(dims, x.dim()))), x, x.sizes(),
              x.element());
}

Array slice(Array x, Ints starts, Ints limits, Ints steps) {
  for (const Ints list : {starts, limits, steps}) check_one_for_each(x, list.size(), "a bound");
  Dims sizes;
  for (int64_t d = 0; d < x.dim(); ++d) {
    check(starts[d] >= 0 && starts[d] <= limits[d] && limits[d] <= x.size(d) && steps[d] > 0,
          "cannot slice {} from {} to {} by {}", x.shape(), starts, limits, steps);
    sizes.push_back(limits[d] == starts[d] ? 0 : (limits[d] - starts[d] - 1) / steps[d] + 1);
  }
  if (Ints(sizes) == x.sizes()) return x;
  return emit(
      with_lists("slice", {"start_indices", "limit_indices", "strides"}, {starts, limits, steps}),
      x, sizes, x.element());
}

Array narrow(Array x, int64_t dim, int64_t start, int64_t length) {
  if (x.dim() == 0) return x;
  dim = wrap_dim(dim, x.dim());
  Dims starts(x.dim(), 0);
  Dims limits = x.sizes();
  starts[dim] = start;
  limits[dim] = start + length;
  return slice(x, starts, limits, Dims(x.dim(), 1));
}

Array dynamic_slice(Array x, Span<Array> starts, Ints sizes) {
  check_fits(x, sizes);
  return emit(with_lists("dynamic_slice", {"slice_sizes"}, sizes), with_starts({x}, starts), sizes,
              x.element());
}

Array pick(Array x, int64_t dim, Array index) {
  dim = wrap_dim(dim, x.dim());
  Arrays starts(x.dim(), 0);
  Dims sizes = x.sizes();
  starts[dim] = index;
  sizes[dim] = 1;
  return dynamic_slice(x, starts, sizes);
}

Array update_slice(Array x, Array part, Span<Array> starts) {
  check_fits(x, part.sizes());
  check(x.element() == part.element(), "cannot put {} in {}", part.shape(), x.shape());
  return emit(Instruction("dynamic_update_slice"), with_starts({x, part}, starts), x.sizes(),
              x.element());
}

Array cat(Span<Array> parts, int64_t dim) {
  check(!parts.empty() && parts[0].dim() > 0, "there is nothing to join");
  if (parts.size() == 1) return parts[0];
  dim = wrap_dim(dim, parts[0].dim());
  Shape shape = parts[0].shape();
  int64_t total = 0;
  for (const Array& part : parts) {
    shape.sizes[dim] = part.size(dim);
    check(part.shape() == shape, "cannot join {} to {}", part.shape(), parts[0].shape());
    total = checked_add(total, part.size(dim));
  }
  shape.sizes[dim] = total;
  return emit(Instruction("concatenate", format_text("dimension = {} : i64", dim), {{dim}}), parts,
              shape.sizes, shape.element);
}

Array pad(Array x, Array value, Ints before, Ints after, Ints between) {
  for (const Ints list : {before, after, between}) check_one_for_each(x, list.size(), "an amount");
  Dims sizes = x.sizes();
  bool changes = false;
  for (int64_t d = 0; d < x.dim(); ++d) {
    check(between[d] >= 0, "the padding between elements cannot be negative: {}", between);
    const int64_t inner = checked_mul(std::max<int64_t>(sizes[d] - 1, 0), between[d]);
    sizes[d] = checked_add(checked_add(sizes[d], inner), checked_add(before[d], after[d]));
    changes |= before[d] != 0 || after[d] != 0 || inner != 0;
  }
  if (!changes) return x;
  return emit(with_lists("pad", {"edge_padding_low", "edge_padding_high", "interior_padding"},
                         {before, after, between}),
              {x, reshape(cast(as_array(value, x), x.element()), {})}, sizes, x.element());
}

Array pad_along(Array x, int64_t dim, int64_t before, int64_t after, Array value) {
  const Dims none(x.dim(), 0);
  Dims low = none;
  Dims high = none;
  low[wrap_dim(dim, x.dim())] = before;
  high[wrap_dim(dim, x.dim())] = after;
  return pad(x, value, low, high, none);
}

}  // namespace rushlight::stablehlo
