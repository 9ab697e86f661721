#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {

Scalar highest_of(DType dtype) {
  if (is_floating(dtype)) return kInfinity;
  if (dtype == DType::Bool || dtype == DType::UInt8) return dtype == DType::Bool ? 1 : UINT8_MAX;
  return INT64_MAX >> (64 - 8 * size_of(dtype));
}

Scalar lowest_of(DType dtype) {
  if (is_floating(dtype)) return -kInfinity;
  return dtype <= DType::UInt8 ? 0 : -highest_of(dtype).to<int64_t>() - 1;
}

Dims dims_from(int64_t first, int64_t end) { return Ints(all_dims(end)).drop_first(first); }

Dims order_with_front(Ints front, int64_t rank) {
  Dims order(front);
  for (int64_t d = 0; d < rank; ++d) {
    if (!front.contains(d)) order.push_back(d);
  }
  return order;
}

Dims inverse_order(Ints order) {
  Dims inverse(order);
  for (int64_t d = 0; d < order.size(); ++d) inverse[order[d]] = d;
  return inverse;
}

Dims order_moving(int64_t from, int64_t to, int64_t rank) {
  Dims order = all_dims(rank);
  order.erase_at(from);
  order.insert_at(to, from);
  return order;
}

Wire along(const Wire& vector, int64_t dim, int64_t rank) {
  return vector ? vector.unsqueeze(dims_from(1, rank - dim)) : vector;
}

Wire count_of(const Wire& tensor, Ints dims) {
  Wire count;
  for (const int64_t d : dims) count = count ? count * tensor.size(d) : tensor.size(d);
  return count ? count.item().cast(tensor.dtype()) : tensor.like(1);
}

Wire affine(const Wire& x, const Wire& weight, const Wire& bias) {
  const Wire scaled = weight ? x * weight : x;
  return bias ? scaled + bias : scaled;
}

Wire uniform_like(const Wire& tensor) {
  const DType dtype = tensor.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return op("RandomUniformLike", {tensor}, {{"dtype", element_type(dtype)}});
}

Wire dropped_out(const Wire& tensor, double probability) {
  if (probability == 0) return tensor;
  if (probability == 1) return tensor * 0;
  return op("Dropout",
            {tensor, scalar_of(probability, DType::Float32), scalar_of(true, DType::Bool)});
}

Wire lower_triangle(const Wire& rows, const Wire& columns, const Term& diagonal) {
  return counting(columns) - counting(rows).unsqueeze(1) <= diagonal;
}

std::string_view kind_for(const Site& site, std::string_view pairs) {
  const std::string key = site.op().schema.name + "=";
  size_t start = pairs.starts_with(key) ? 0 : pairs.find(" " + key);
  check(start != std::string_view::npos, "{} is missing from its table", site.op().schema.name);
  start = pairs.find('=', start) + 1;
  return pairs.substr(start, pairs.find(' ', start) - start);
}

}  // namespace rushlight::onnx
