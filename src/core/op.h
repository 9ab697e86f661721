// Everything that is known about one operator. ops/define.h is how one is written.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/function.h"
#include "core/schema.h"

namespace rushlight {

struct PointwiseRule;

// One thing that a gradient formula reads. Autograd saves only these.
struct Source {
  enum Kind : uint8_t {
    Grad,
    Grads,
    Output,
    Outputs,
    Argument,
    Sizes,
    Strides,
    Offset,
    DType,
    Specs,
    Needed,
  };
  Kind kind = Grad;
  // Of the return for Grad and Output, and of the argument for Argument to Specs.
  uint8_t index = 0;

  bool operator==(const Source&) const = default;
};

struct Gradient {
  // The arguments whose gradients the formula returns, in order.
  std::vector<int> targets;
  // The formula's parameters, as positions in OpDef::sources.
  std::vector<int> reads;
  Function formula;
};

// The role of an operator among its forms.
enum class Form : uint8_t { Functional, InPlace, Out };

// Where Python shows an operator, besides _C._VariableFunctions.
enum Exposure : uint8_t { AsFunction = 1, AsMethod = 2, InNn = 4 };

struct OpDef {
  explicit OpDef(Schema parsed);

  // Raise if the function's parameters do not match what it will be given.
  void check_signature(const Function& function) const;
  void add_gradient(std::string_view targets, std::string_view reads, Function formula);

  Schema schema;
  Function kernel;
  Function decomposition;
  std::vector<Gradient> gradients;
  std::vector<Source> sources;
  // What a layer runs for this operator in place of its general treatment.
  std::array<Function, kLayerCount> rules;

  // Bit i stands for argument i.
  uint32_t tensor_arguments = 0;
  uint32_t written_arguments = 0;
  uint32_t gradient_targets = 0;
  // Bit i stands for return i.
  uint32_t differentiable_returns = 0;

  bool differentiable = true;
  // The results are views of the first argument; in place, the first argument becomes the view.
  bool is_view = false;
  // The results may be the arguments themselves, or views of them.
  bool may_alias = false;
  // The results are the written arguments.
  bool returns_written = false;
  bool takes_numbers = false;
  uint8_t exposure = AsFunction;
  std::vector<std::string> aliases;

  Form form = Form::Functional;
  const OpDef* functional = nullptr;
  const OpDef* in_place = nullptr;
  PointwiseRule* pointwise = nullptr;
};

}  // namespace rushlight
