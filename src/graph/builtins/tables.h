// The tables of built-in functions. Overloads of one name are tried in this order.
#pragma once

#include <vector>

#include "graph/operation.h"

namespace rushlight::graph {

Span<Builtin> number_builtins();
Span<Builtin> tensor_builtins();
Span<Builtin> list_builtins();
Span<Builtin> dict_builtins();
Span<Builtin> string_builtins();
Span<Builtin> script_builtins();

inline std::vector<Span<Builtin>> builtin_tables() {
  return {number_builtins(), tensor_builtins(), list_builtins(),
          dict_builtins(),   string_builtins(), script_builtins()};
}

// The items that Python's [start:end:step] picks from `size` of them.
struct Slice {
  Slice(int64_t size, const Datum& start, const Datum& end, const Datum& given_step);

  int64_t first;
  int64_t step;
  int64_t count;
};

// Counts a negative index from the end, and raises IndexError outside the range.
int64_t position_of(int64_t index, int64_t size);

}  // namespace rushlight::graph
