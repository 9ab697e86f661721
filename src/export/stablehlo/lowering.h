// How an operator is written in StableHLO. Each file of lowerings holds a table for one family.
#pragma once

#include <functional>

#include "core/op.h"
#include "export/stablehlo/arrays.h"
#include "export/stablehlo/export.h"

namespace rushlight::stablehlo {

// What the calls of one program share.
struct Context {
  Builder builder;
  std::vector<Fault> faults;
  // For each fault, whether it occurs.
  Arrays occurrences;
  // For the random operators that have no generator; made on first use.
  Array seed;
  int64_t draws = 0;
};

// One call of an operator. Its arguments have passed the operator's own checks.
struct Call {
  Context& context;
  const OpDef& op;
  // Tensors have no data, and a number that comes at run time has only its kind.
  Args args;
  // For each argument, its tensors, or its number or seed as a scalar.
  std::vector<Arrays> arrays;
  std::vector<Shape> results;

  Builder& builder() const { return context.builder; }
  bool has(int argument) const { return !args[argument].is_none(); }
  // Undefined for None.
  Array operator[](int argument) const;
  // Converted to the type that the first result is computed in.
  Array as_result(int argument) const { return cast((*this)[argument], dtype()); }

  int64_t integer(int argument) const { return args[argument].scalar().to<int64_t>(); }
  double real(int argument) const { return args[argument].scalar().to<double>(); }
  bool flag(int argument) const { return has(argument) && args[argument].scalar().to<bool>(); }
  // Empty for None.
  Ints ints(int argument) const { return has(argument) ? args[argument].as<Ints>() : Ints(); }
  std::string_view text(int argument) const { return args[argument].as<std::string_view>(); }
  // A dimension of the first argument, as an index.
  int64_t dim(int argument) const { return wrap_dim(integer(argument), (*this)[0].dim()); }

  // Of the first result. Half types are computed in float32.
  const Dims& sizes() const { return results[0].sizes; }
  DType dtype() const;
  Array full(const Scalar& value) const { return builder().full(sizes(), value, dtype()); }

  // The program's caller raises if this holds anywhere. Not for use inside a region.
  void refuse(Array condition, const char* message, ErrorKind kind = ErrorKind::Runtime) const;
  // An int64 index into `size` items. Negative ones count from the end if they may.
  Array checked_index(Array index, int64_t size, bool may_be_negative = false,
                      ErrorKind kind = ErrorKind::Index) const;
  // A uint64 that differs for each call and each run.
  Array seed() const;
};

enum Trait : uint8_t {
  // It does no arithmetic, so half types come as they are.
  kMoves = 1,
  // Its Scalar and float arguments are constants, as its int arguments always are.
  kFixedNumbers = 2,
  kNoComplex = 4,
};

// A result is converted to the operator's dtype, and reshaped or broadcast to its shape. A call
// whose results are all empty never gets here.
struct Lowering {
  // Full names, with spaces between. Their in-place, functional and out= forms follow.
  std::string_view names;
  std::function<Arrays(const Call&)> lower;
  int traits;
  bool (*accepts)(Args args) = nullptr;

  Lowering(std::string_view names, Array (*lower)(const Call&), int traits = 0,
           bool (*accepts)(Args) = nullptr);
  Lowering(std::string_view names, Arrays (*lower)(const Call&), int traits = 0,
           bool (*accepts)(Args) = nullptr);
  // For pointwise operators: a function of the operands, converted to their common dtype.
  Lowering(std::string_view names, Array (*formula)(Array), int traits = 0);
  Lowering(std::string_view names, Array (*formula)(Array, Array), int traits = 0);
  Lowering(std::string_view names, Array (*formula)(Array, Array, Array), int traits = 0);
  Lowering(std::string_view names, Array (*formula)(Array, Array, Array, Array), int traits = 0);
};

using Lowerings = std::vector<Lowering>;

Lowerings pointwise_lowerings();
Lowerings special_lowerings();
Lowerings shape_lowerings();
Lowerings indexing_lowerings();
Lowerings reduction_lowerings();
Lowerings layer_lowerings();
Lowerings image_lowerings();
Lowerings linalg_lowerings();
Lowerings random_lowerings();

// Raises NotImplementedError unless can_lower holds.
Arrays lower_call(Call call);
// The same, through the operators that a composite calls.
Arrays lower_decomposition(const Call& call);

// The operands of a pointwise operator, in their common dtype.
Arrays operands_of(const Call& call);
// The same bytes as a vector of another dtype.
Array reinterpreted(Array x, DType dtype);
// From `first` to `last` along a new vector, in the type of those scalars.
Array evenly_spaced(Array first, Array last, int64_t count);
Array softmax_weights(Array x, int64_t dim);
// Of the first kind and order 0, times exp(-|x|).
Array scaled_bessel_i0(Array x);

}  // namespace rushlight::stablehlo
