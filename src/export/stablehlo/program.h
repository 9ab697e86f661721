// A StableHLO function in memory, the builder that makes one, and its text.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace rushlight::stablehlo {

// A dtype, or the unsigned integer of its size.
struct Element {
  DType dtype = DType::Float32;
  bool is_unsigned = false;

  constexpr Element() = default;
  constexpr Element(DType dtype, bool is_unsigned = false)
      : dtype(dtype), is_unsigned(is_unsigned || dtype == DType::UInt8) {}
  bool operator==(const Element&) const = default;
};

inline constexpr Element kUInt32(DType::Int32, true);
inline constexpr Element kUInt64(DType::Int64, true);

struct Shape {
  Dims sizes;
  Element element;

  bool operator==(const Shape& other) const {
    return Ints(sizes) == other.sizes && element == other.element;
  }
};

std::string to_text(const Shape& shape);  // "tensor<2x3xf32>"
// Raises unless the lists agree.
void check_inputs(Span<Shape> expected, Span<Shape> given);

struct Instruction;

// Values are indices into Program::shapes. A region may use those of the regions around it.
struct Region {
  std::vector<int> parameters;
  std::vector<Instruction> body;
  std::vector<int> results;
};

struct Instruction {
  // Those of the CHLO dialect start with "chlo.", and the others with no prefix.
  std::string name;
  std::string attributes;
  // The numbers among the attributes, for the interpreter.
  std::vector<Dims> numbers;
  std::vector<Region> regions;
  Tensor constant;
  std::vector<int> operands;
  std::vector<int> results;

  explicit Instruction(std::string_view name, std::string attributes = {},
                       std::vector<Dims> numbers = {})
      : name(name), attributes(std::move(attributes)), numbers(std::move(numbers)) {}
};

struct Program {
  std::vector<Shape> shapes;
  Region main;

  std::vector<Shape> shapes_of(const std::vector<int>& values) const;
};

// A module in MLIR's generic syntax, with the one function `main`.
std::string to_text(const Program& program);

// Runs a program of the operations that an op builder offers, with the native kernels.
std::vector<Tensor> interpret(const Program& program, Tensors inputs);

class Builder;

// A value in a program that is being built. A bare number stands for a constant of whatever type
// the other operand has.
class Array {
 public:
  Array() = default;
  Array(double number) : number_(number) {}
  Array(Builder* builder, int id) : builder_(builder), id_(id) {}

  // False for a bare number too.
  bool defined() const { return builder_ != nullptr; }
  double number() const { return number_; }
  Builder& builder() const;
  int id() const { return id_; }

  const Shape& shape() const;
  const Dims& sizes() const { return shape().sizes; }
  int64_t dim() const { return sizes().size(); }
  int64_t size(int64_t d) const;
  int64_t numel() const { return product(sizes()); }
  Element element() const { return shape().element; }
  DType dtype() const { return element().dtype; }

 private:
  Builder* builder_ = nullptr;
  int id_ = 0;
  double number_ = 0;
};

using Arrays = std::vector<Array>;
using Body = FunctionRef<Arrays(const Arrays&)>;

class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  Array parameter(const Shape& shape);
  Array constant(const Tensor& values, bool is_unsigned = false);
  // Converts without a check of the range.
  Array scalar(const Scalar& value, Element element);
  Array full(Ints sizes, const Scalar& value, Element element);
  Array iota(Ints sizes, int64_t dim, Element element = DType::Int64);

  Arrays add(Instruction instruction, Span<Array> operands, Span<Shape> results);
  Region region(Span<Shape> parameters, Body body);
  // Copies another program's instructions here.
  Arrays inline_call(const Program& callee, Span<Array> inputs);

  // Of what has been built so far, only what the results need.
  Program finish(Span<Array> parameters, Span<Array> results) const;

  // If false, a device may round the inputs of matrix products and convolutions to bfloat16.
  bool full_precision = true;

 private:
  friend class Array;
  struct State;

  Arrays copy_region(const Program& from, const Region& region, Span<Array> inputs, Arrays& values);

  std::unique_ptr<State> state_;
};

}  // namespace rushlight::stablehlo
