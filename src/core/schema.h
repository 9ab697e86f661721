// An operator's signature, in ATen's syntax.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/arg.h"

namespace rushlight {

// An argument or a return.
struct Parameter {
  std::string name;
  // As written, alias annotation included: "Tensor(a!)", "int[2]?".
  std::string type_text;
  std::string default_text;
  std::optional<Value> default_value;
  ArgType type = ArgType::None;
  // The N of int[N], which lets one number stand for N of them.
  int fixed_length = 0;
  bool optional = false;
  // Tensor?[]
  bool optional_items = false;
  bool keyword_only = false;
  // The letter that ties a return to the argument that it views, or zero.
  char alias_set = 0;
  bool written = false;

  bool holds_tensors() const { return type == ArgType::Tensor || type == ArgType::Tensors; }
};

struct Schema {
  std::string name;
  std::string overload;
  std::vector<Parameter> arguments;
  std::vector<Parameter> returns;

  // Besides ATen's syntax, `Options options` abbreviates the four arguments of a constructor:
  // dtype, layout, device and pin_memory.
  static Schema parse(std::string_view text);

  // -1 if there is none.
  int index_of(std::string_view argument) const;
  // "add.Tensor"
  std::string full_name() const;
};

std::string to_text(const Schema& schema);

// Splits at the commas that are outside brackets and quotes, and trims each part.
std::vector<std::string_view> split_list(std::string_view text);

}  // namespace rushlight
