// The words, types and literals from which the texts of graphs and of signatures are made.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "graph/operators.h"
#include "graph/text.h"

namespace rushlight::graph {

// In the orders of DType and of TypeKind.
inline constexpr std::array<std::string_view, kDTypeCount> kTensorTypeNames{
    "Bool", "Byte",     "Char",  "Short",  "Int",          "Long",
    "Half", "BFloat16", "Float", "Double", "ComplexFloat", "ComplexDouble"};
inline constexpr std::array<std::string_view, 11> kPlainTypeNames{
    "Any",     "NoneType", "Tensor", "bool",   "int",      "float",
    "complex", "Scalar",   "str",    "Device", "Generator"};
inline constexpr std::string_view kClassPrefix = "__torch__.";

// Replaces what could not be read back as part of a name.
std::string as_name(std::string_view text);

// Each method first skips spaces and comments. Errors give the line and the column.
class Scanner {
 public:
  explicit Scanner(std::string_view text, const Lookup* lookup = nullptr);

  bool at_end();
  bool sees(std::string_view symbol);
  bool accept(std::string_view symbol);
  // Not the start of a longer name.
  bool accept_word(std::string_view word);
  void expect(std::string_view symbol);
  void expect_end();
  [[noreturn]] void fail_here(std::string_view problem) const;

  // Letters, digits, underscores, dots, and whatever is not ASCII.
  std::string name();
  // Such as aten::add.Tensor.
  std::string qualified_name();
  void skip_line();
  int64_t integer();

  // Given an argument, it reads a signature's type, and stores its annotations there.
  Type type(Argument* annotated = nullptr);
  Datum literal();

  // Reads items separated by commas, and then the closing symbol.
  void list_until(std::string_view close, FunctionRef<void()> item);

  // Counts a level of nesting while it lives.
  class Level {
   public:
    explicit Level(Scanner& scanner);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  size_t position() const { return position_; }
  std::string_view since(size_t start) const { return text_.substr(start, position_ - start); }

 private:
  void skip_space();
  bool sees_digit();
  Type base_type(Argument* annotated);
  Type tensor_type(std::optional<DType> dtype);
  void alias_annotation(Argument& annotated);
  Datum number();
  std::string string();
  Datum braces();
  Data literals_until(std::string_view close);

  std::string_view text_;
  const Lookup* lookup_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace rushlight::graph
