// What several files of lowerings need.
#pragma once

#include <limits>

#include "export/onnx/site.h"

namespace rushlight::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The least and the greatest value of a dtype: infinite where it has such values.
Scalar lowest_of(DType dtype);
Scalar highest_of(DType dtype);

// first, first + 1, ..., end - 1.
Dims dims_from(int64_t first, int64_t end);
// The order of a transpose that puts `front` first and keeps the others as they were, and the
// order that undoes another.
Dims order_with_front(Ints front, int64_t rank);
Dims inverse_order(Ints order);
Dims order_moving(int64_t from, int64_t to, int64_t rank);

// A vector, shaped to broadcast along that dimension of a tensor of that rank.
Wire along(const Wire& vector, int64_t dim, int64_t rank);
// The product of the tensor's sizes in those dimensions, in its own dtype and at rank 0.
Wire count_of(const Wire& tensor, Ints dims);
// x * weight + bias, of which either may be null.
Wire affine(const Wire& x, const Wire& weight, const Wire& bias);
Wire gelu_of(const Wire& x, bool approximates);
Wire hard_sigmoid(const Wire& x);
Wire uniform_like(const Wire& tensor);
Wire dropped_out(const Wire& tensor, double probability);
// The mask of a matrix's elements whose column minus row is at most `diagonal`.
Wire lower_triangle(const Wire& rows, const Wire& columns, const Term& diagonal);
// The ONNX operator whose name is that of the call's in a list of "op=Kind" pairs.
std::string_view kind_for(const Site& site, std::string_view pairs);

}  // namespace rushlight::onnx
